//! Diagnoses the failures of cuDNN calls.

use cudascout_core::{
    Certainty, Diagnostic, Fix,
    diagnostic::{Rule, Subject},
    host::Os,
    rules::{FixBuilder, InstallMode},
    select::Selection,
    tables::components,
};

use super::{driver, suggest_longer_timeout};
use crate::{
    event::{ApiError, Failure},
    result::{CudnnLibrary, ProbeResult},
    rule_catalog as catalog,
};

const MISSING_DEPENDENCY: &str = "it cannot load a library that it needs";

pub(super) fn diagnose_failure(
    failure: &Failure,
    library: &CudnnLibrary,
    selection: &Selection<'_>,
) -> Diagnostic {
    let create_with_reinstall = |rule, cause: &str| {
        create_diagnostic(rule, cause, library).with_fixes(suggest_reinstall(library, selection))
    };
    match failure {
        Failure::Driver { .. } | Failure::Skipped(..) => {
            driver::diagnose_failure(failure, selection.inventory)
        }
        Failure::Load(loader_message) => {
            create_with_reinstall(&catalog::PROBE_CUDNN_DEPENDENCY_MISSING, MISSING_DEPENDENCY)
                .with_evidence([loader_message])
        }
        Failure::Cudnn(error) => {
            diagnose_status(error, library, selection).with_evidence([error.to_string()])
        }
        Failure::WrongResult(operation) => create_with_reinstall(
            &catalog::PROBE_CUDNN_WRONG_RESULT,
            &format!("{operation} gave a wrong result"),
        ),
        Failure::SublibraryNotLoaded(lines) => {
            let cause = "it cannot load its sub-libraries";
            create_diagnostic(&catalog::PROBE_CUDNN_OUTSIDE_LOADER_PATH, cause, library)
                .with_evidence(lines)
                .with_fixes([suggest_loader_path(library, selection.inventory.get_os())])
        }
        Failure::Crashed(lines) if lines.iter().any(|line| line.contains("load")) => {
            create_with_reinstall(&catalog::PROBE_CUDNN_DEPENDENCY_MISSING, MISSING_DEPENDENCY)
                .with_evidence(lines)
        }
        Failure::Crashed(lines) => {
            let cause = "it crashed, so it is damaged or incomplete";
            create_with_reinstall(&catalog::PROBE_CUDNN_CRASHED, cause).with_evidence(lines)
        }
        Failure::TimedOut(timeout) => {
            let cause = format!("it did not respond within {} s", timeout.as_secs());
            create_diagnostic(&catalog::PROBE_TIMED_OUT, &cause, library)
                .with_fixes([suggest_longer_timeout(timeout, "if its disk is only slow")])
        }
    }
}

/// Diagnoses the `cudnnStatus_t` in `error`. The numbers are those of cuDNN 9.
fn diagnose_status(
    error: &ApiError,
    library: &CudnnLibrary,
    selection: &Selection<'_>,
) -> Diagnostic {
    let inventory = selection.inventory;
    let name_contains = |text| error.status_name.contains(text);
    let jit_variable = ["CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT"]
        .into_iter()
        .find(|name| inventory.get_variable(name) == Some("1"));
    let create = |rule, cause: &str| create_diagnostic(rule, cause, library);
    if name_contains("ARCH_MISMATCH") || error.status == 3007 {
        create(&catalog::PROBE_CUDNN_GPU_UNSUPPORTED, "it does not support this GPU")
    } else if name_contains("VERSION_MISMATCH") || error.status == 1002 {
        create(&catalog::PROBE_CUDNN_VERSIONS_MIXED, "its sub-libraries have different versions")
            .with_fixes([suggest_loader_path(library, inventory.get_os())])
    } else if name_contains("SUBLIBRARY") || name_contains("PREREQUISITE") || error.status == 1008 {
        create(&catalog::PROBE_CUDNN_DEPENDENCY_MISSING, MISSING_DEPENDENCY)
            .with_fixes(suggest_reinstall(library, selection))
    } else if name_contains("INCOMPATIBLE_CUDA_DRIVER") {
        create(&catalog::PROBE_DRIVER_TOO_OLD, "the driver is too old for it")
            .with_fixes([FixBuilder::for_selection(selection).install_driver(None, true)])
    } else if name_contains("ALLOC") {
        create(&catalog::PROBE_GPU_BUSY, "there is no free memory")
    } else if let Some(name) = jit_variable {
        let cause = format!("{name}=1 makes the driver ignore its SASS");
        let subject = Subject::Variable(name.to_owned());
        Diagnostic { subject, ..create(&catalog::PROBE_CUDNN_JIT_FORCED, &cause) }
            .with_fixes([Fix::unset_variable(name)])
    } else {
        create(&catalog::PROBE_CUDNN_ERROR, "it does not work with this driver and GPU")
            .with_fixes(suggest_reinstall(library, selection))
    }
}

/// Compares the version in the files of the probed cuDNN with `cudnnGetVersion`, which is the
/// version of the sub-libraries that it loaded.
pub(super) fn check_runtime_version(result: &ProbeResult, os: Os) -> Option<Diagnostic> {
    let library = result.cudnn.as_ref()?;
    let (expected, actual) = (library.version.as_ref()?, result.find_runtime_version()?);
    (!actual.agrees_with(expected)).then(|| {
        let message = format!(
            "the probe loaded cuDNN {expected}, which loaded the sub-libraries of cuDNN {actual}"
        );
        let subject = Subject::File(library.path.to_string());
        Diagnostic::new(&catalog::PROBE_CUDNN_VERSIONS_MIXED, subject, message)
            .limit_certainty(Certainty::Likely)
            .with_evidence([library.path.as_str()])
            .with_fixes([suggest_loader_path(library, os)])
    })
}

fn create_diagnostic(rule: &'static Rule, cause: &str, library: &CudnnLibrary) -> Diagnostic {
    let message = format!("the probe could not use cuDNN: {cause}");
    Diagnostic::new(rule, Subject::File(library.path.to_string()), message)
        .with_evidence([library.path.as_str()])
}

fn suggest_loader_path(library: &CudnnLibrary, os: Os) -> Fix {
    Fix::prepend_directories(os.get_loader_variable(), [library.path.get_parent_or_root()])
}

fn suggest_reinstall(library: &CudnnLibrary, selection: &Selection<'_>) -> Vec<Fix> {
    let fix_builder = FixBuilder::for_selection(selection);
    // The newest cuDNN, and the newest cuBLAS that it requires, would violate torch's pins.
    let torch =
        library.version.as_ref().and_then(|version| fix_builder.find_framework_with_cudnn(version));
    let mut wheels = torch.iter().flat_map(|torch| &torch.wheel_requirements);
    if let Some(wheel) = wheels.find(|wheel| wheel.name.contains("cudnn")) {
        return vec![fix_builder.reinstall_wheels([format!("{}{}", wheel.name, wheel.specifier)])];
    }
    let cuda = (selection.toolkit.and_then(|toolkit| toolkit.cuda.clone()))
        .or_else(|| fix_builder.select_default_release());
    let fix_builder = fix_builder.with_install_mode(InstallMode::ReinstallWheelsWithDependencies);
    (components::find_by_name("cudnn").zip(cuda))
        .map_or_default(|(spec, cuda)| fix_builder.install_component(spec, None, &cuda))
}
