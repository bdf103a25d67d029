//! Checks that cuDNN and TensorRT support the target GPUs and driver.

use crate::{
    Certainty, Diagnostic, Fix, Version,
    diagnostic::Subject,
    host::Os,
    request::RuntimeTarget,
    rules::{FixBuilder, catalog},
    tables::{components, cudnn, releases, tensorrt},
};

const CUDNN: &str = "cudnn";

/// Installs a version of the component `name` for `cuda` that is within `bounds`, if they are
/// valid, and that `target` supports.
fn suggest_version(
    fix_builder: FixBuilder<'_>,
    target: &RuntimeTarget,
    (name, bounds): (&str, &str),
    cuda: &Version,
) -> Vec<Fix> {
    components::find_by_name(name).map_or_default(|spec| {
        fix_builder.with_target(target).install_component(spec, bounds.parse().ok().as_ref(), cuda)
    })
}

/// Checks that cuDNN `version`, built for `cuda`, supports the GPUs and the driver of `target`.
pub fn check_cudnn_support(
    version: &Version,
    cuda: &Version,
    target: &RuntimeTarget,
    fix_builder: FixBuilder<'_>,
) -> Option<Diagnostic> {
    let support = cudnn::find_nearest_support(version, cuda.major())?;
    let min_capability = support.min_capability;
    let Some((gpu, _)) =
        target.iter_capabilities().find(|(_, capability)| *capability < min_capability)
    else {
        let support = cudnn::find_support(version, cuda.major())?;
        return check_cudnn_driver(version, cuda, support, target, fix_builder);
    };
    let supports_no_gpu =
        target.iter_capabilities().all(|(_, capability)| capability < min_capability);
    let will_fail = support.is_verified && (supports_no_gpu || !target.is_local);
    // Without the driver, which may be too old for `cuda`, and which another rule checks.
    let gpu_target = RuntimeTarget { driver: None, ..target.clone() };
    let fixes = suggest_version(fix_builder, &gpu_target, (CUDNN, ""), cuda);
    let message = format!(
        "cuDNN {version} does not support {gpu}: it needs compute capability {min_capability} or later"
    );
    Some(
        Diagnostic::new(
            &catalog::CUDNN_GPU_UNSUPPORTED,
            Subject::Component(CUDNN.to_owned()),
            message,
        )
        .limit_certainty(Certainty::certain_if(will_fail))
        .with_fixes(fixes),
    )
}

fn check_cudnn_driver(
    version: &Version,
    cuda: &Version,
    support: &cudnn::CudnnSupport,
    target: &RuntimeTarget,
    fix_builder: FixBuilder<'_>,
) -> Option<Diagnostic> {
    let driver = target.driver.as_ref().filter(|_| target.os == Os::Linux)?;
    let is_compat = driver.library.as_ref().is_some_and(|library| library.is_compat);
    let is_tegra = target.iter_capabilities().any(|(_, gpu)| gpu.is_tegra());
    let driver_version = driver.version.as_ref().filter(|_| !is_compat && !is_tegra)?;
    let is_satisfied = |min_driver: &Version| driver_version.cmp_shared(min_driver).is_ge();
    let min_driver =
        support.min_linux_driver.as_ref().filter(|min_driver| !is_satisfied(min_driver))?;
    // Another rule reports a driver that is too old for the whole CUDA major version.
    releases::get_max_cuda_for_driver(driver_version)
        .filter(|max_cuda| max_cuda.major() >= cuda.major())?;
    let message = format!(
        "cuDNN {version} requires driver {min_driver} or newer, but the driver is {driver_version}"
    );
    let diagnostic = Diagnostic::new(
        &catalog::CUDNN_DRIVER_TOO_OLD,
        Subject::Component(CUDNN.to_owned()),
        message,
    );
    Some(match fix_builder.find_framework_with_cudnn(version) {
        // A driver upgrade is a risk that this note does not justify.
        Some(torch) => diagnostic.limit_certainty(Certainty::Possible).with_evidence([format!(
            "{torch} ships this cuDNN; no change is needed unless a cuDNN call fails"
        )]),
        None => diagnostic
            .limit_certainty(Certainty::Likely)
            .with_fixes(suggest_version(fix_builder, target, (CUDNN, ""), cuda))
            .with_fixes([fix_builder.install_driver(Some(min_driver.major()), true)]),
    })
}

/// Checks that `version` of the TensorRT component `name` builds engines for the GPUs of `target`.
/// Jetson GPUs are skipped, because JetPack has its own TensorRT builds.
pub(super) fn check_tensorrt_support(
    name: &str,
    version: &Version,
    target: &RuntimeTarget,
    fix_builder: FixBuilder<'_>,
) -> Option<Diagnostic> {
    let support = tensorrt::find_support(version)?;
    let (gpu, capability) = target
        .iter_capabilities()
        .find(|(_, capability)| !capability.is_tegra() && !support.supports_gpu(*capability))?;
    let rows = Vec::from_iter(tensorrt::list_all().filter(|row| row.supports_gpu(capability)));
    let first_version = &rows.first()?.first_version;
    let (requirement, bounds) = match &rows.last()?.last_version {
        Some(last_version) if version > first_version => {
            (format!("{last_version} or earlier"), last_version.to_string())
        }
        _ => (format!("{first_version} or later"), format!(">={first_version}")),
    };
    let message = format!("TensorRT {version} does not support {gpu}, which needs {requirement}");
    let fixes = (fix_builder.with_target(target).select_default_release())
        .map_or_default(|cuda| suggest_version(fix_builder, target, (name, &bounds), &cuda));
    Some(
        Diagnostic::new(
            &catalog::TENSORRT_GPU_UNSUPPORTED,
            Subject::Component(name.to_owned()),
            message,
        )
        .limit_certainty(Certainty::Likely)
        .with_fixes(fixes),
    )
}
