//! Checks that a library or tool is installed, intact, and compatible with the toolkit and GPUs.

mod gpus;
mod unresolved;

pub use gpus::check_cudnn_support;

use super::{FixBuilder, InstallMode, catalog, create_library_subject, loading};
use crate::{
    Certainty, Diagnostic, Fix, Version,
    diagnostic::{Rule, Subject},
    inventory::{FileDefect, Origin},
    request::{Purpose, RequirementKind},
    select::{ComponentCandidate, ComponentRejection, Selection},
    tables::components::{ComponentKind, ComponentSpec},
    version::VersionRequest,
};

pub(super) fn check_library(
    selection: &Selection<'_>,
    spec: &'static ComponentSpec,
) -> Vec<Diagnostic> {
    let (copies, purpose) = (selection.select_component(spec), selection.request.purpose);
    let is_required = selection.request.is_required(RequirementKind::Component(spec));
    let Some(selected) = copies.get_selected() else {
        return Vec::from_iter(unresolved::check_unresolved_library(
            selection,
            &copies,
            is_required,
        ));
    };
    let may_be_unused = purpose == Purpose::Build && !is_required;
    let max_certainty = if may_be_unused { Certainty::Possible } else { Certainty::Certain };
    let file_diagnostics = [
        check_header_version(selection, spec, selected, is_required),
        check_cuda_release(selection, spec, selected),
        check_file_defect(selection, spec, selected),
    ];
    let mut diagnostics = Vec::from_iter(
        file_diagnostics
            .into_iter()
            .flatten()
            .map(|diagnostic| diagnostic.limit_certainty(max_certainty)),
    );
    if purpose == Purpose::Diagnose {
        diagnostics.extend(loading::check_loaded_copy(selection.inventory, selected));
        diagnostics.extend(loading::check_linked_copy(selection.inventory, &copies));
    }
    if purpose == Purpose::Diagnose || (purpose == Purpose::Build && is_required) {
        diagnostics.extend(check_target_support(selection, selected));
    }
    diagnostics
}

fn check_target_support(
    selection: &Selection<'_>,
    selected: &ComponentCandidate<'_>,
) -> Option<Diagnostic> {
    let (target, fix_builder) = (&selection.runtime_target, FixBuilder::for_selection(selection));
    let version = selected.component.version.as_ref()?;
    match &*selected.component.name {
        "cudnn" => check_cudnn_support(version, selected.get_cuda()?, target, fix_builder),
        name @ ("tensorrt" | "tensorrt-lean") => {
            gpus::check_tensorrt_support(name, version, target, fix_builder)
        }
        _ => None,
    }
}

fn create_diagnostic(rule: &'static Rule, spec: &ComponentSpec, message: String) -> Diagnostic {
    Diagnostic::new(rule, Subject::Component(spec.name.to_owned()), message)
}

fn get_damage_rule(spec: &ComponentSpec) -> &'static Rule {
    match spec.is_shared_library() {
        true => &catalog::LIBRARY_DAMAGED,
        false => &catalog::TOOLKIT_COMPONENT_DAMAGED,
    }
}

/// Installs `spec` for the selected toolkit or, without one, for the CUDA version of `replaced`.
fn suggest_packages(
    selection: &Selection<'_>,
    spec: &'static ComponentSpec,
    replaced: Option<&ComponentCandidate<'_>>,
    install_mode: InstallMode,
) -> Vec<Fix> {
    let fix_builder = FixBuilder::for_selection(selection).with_install_mode(install_mode);
    let bounds = selection.request.iter_version_bounds(RequirementKind::Component(spec)).next();
    let select_release = || match spec.kind {
        ComponentKind::AddOn
            if let Some((_, cuda)) =
                fix_builder.select_library(spec, bounds, VersionRequest::default()) =>
        {
            Some(cuda)
        }
        _ => fix_builder.select_default_release(),
    };
    let cuda = (selection.toolkit.and_then(|toolkit| toolkit.cuda.as_ref()))
        .or(replaced.and_then(ComponentCandidate::get_cuda));
    match cuda.cloned().or_else(select_release) {
        _ if spec.is_driver_component() => vec![fix_builder.install_driver(None, true)],
        Some(cuda) if spec.name == "nvcc" => {
            let requested = bounds.and_then(|bounds| {
                fix_builder.select_release(bounds).or(bounds.get_exact_version().cloned())
            });
            fix_builder.install_toolkit(&requested.unwrap_or(cuda))
        }
        Some(cuda) if replaced.is_none() => fix_builder.provide_component(spec, bounds, &cuda),
        Some(cuda) => fix_builder.install_component(spec, bounds, &cuda),
        None => Vec::new(),
    }
}

fn suggest_replacement(
    selection: &Selection<'_>,
    spec: &'static ComponentSpec,
    replaced: &ComponentCandidate<'_>,
) -> Vec<Fix> {
    suggest_packages(selection, spec, Some(replaced), select_install_mode(replaced, spec))
}

/// Returns the mode in which an install takes effect while the package of `replaced` is installed.
fn select_install_mode(replaced: &ComponentCandidate<'_>, spec: &ComponentSpec) -> InstallMode {
    let is_damaged = replaced.component.defect.is_some() || replaced.has_header_mismatch();
    let old_wheel = replaced.get_cuda().and_then(|cuda| spec.format_wheel_name(cuda.major()));
    match (replaced.installation.origin, old_wheel) {
        // The wheels of one library for different CUDA major versions contain the same files.
        (Origin::Pip, Some(old_wheel))
            if replaced.rejection == Some(ComponentRejection::CudaMismatch) =>
        {
            InstallMode::ReplaceWheel(old_wheel)
        }
        (Origin::Pip, _) if is_damaged => InstallMode::ReinstallWheels,
        (Origin::Conda, _) if is_damaged => InstallMode::ReinstallCondaPackages,
        _ => InstallMode::Default,
    }
}

fn format_cuda_mismatch(
    candidate: &ComponentCandidate<'_>,
    toolkit_cuda: &Version,
) -> Option<String> {
    Some(format!(
        "{} is built for CUDA {}, but the toolkit is CUDA {}",
        candidate.component.format_label(),
        candidate.get_cuda()?.release(),
        toolkit_cuda.release()
    ))
}

fn check_header_version(
    selection: &Selection<'_>,
    spec: &'static ComponentSpec,
    selected: &ComponentCandidate<'_>,
    is_required: bool,
) -> Option<Diagnostic> {
    let library = (spec.kind == ComponentKind::AddOn && selected.has_header_mismatch())
        .then_some(selected.component)?;
    let (header_version, include_dir) =
        (library.header_version.as_ref()?, library.include_dir.as_ref()?);
    let message = format!("{} has the headers of {header_version}", library.format_label());
    Some(
        create_diagnostic(&catalog::LIBRARY_HEADERS_MISMATCH, spec, message)
            .mark_requested(is_required)
            .limit_certainty(Certainty::certain_if(
                is_required && selection.request.needs_headers(),
            ))
            .with_evidence([
                format!("library: {}", library.path),
                format!("headers: {include_dir}"),
            ])
            .with_fixes(suggest_replacement(selection, spec, selected)),
    )
}

fn check_cuda_release(
    selection: &Selection<'_>,
    spec: &'static ComponentSpec,
    selected: &ComponentCandidate<'_>,
) -> Option<Diagnostic> {
    let cuda = selection.toolkit?.cuda.as_ref()?;
    if spec.kind != ComponentKind::AddOn || !selected.is_for_other_release(cuda) {
        return None;
    }
    let reason =
        (cuda.major() < 11).then_some("before CUDA 11, each release needs its own libraries");
    Some(
        create_diagnostic(
            &catalog::LIBRARY_BUILT_FOR_OTHER_CUDA,
            spec,
            format_cuda_mismatch(selected, cuda)?,
        )
        .limit_certainty(Certainty::Likely)
        .with_evidence([selected.component.path.as_str()])
        .with_evidence(reason)
        .with_fixes(suggest_replacement(selection, spec, selected)),
    )
}

/// Reports a defect of `selected` that is not severe enough to reject it.
fn check_file_defect(
    selection: &Selection<'_>,
    spec: &'static ComponentSpec,
    selected: &ComponentCandidate<'_>,
) -> Option<Diagnostic> {
    let (path, shell) =
        (&selected.component.path, FixBuilder::for_selection(selection).get_shell());
    let diagnostic = match selected.component.defect.as_ref()? {
        FileDefect::PartialHeaders(directory) => {
            let message =
                format!("{directory} has {} without {}", spec.header, spec.version_header);
            let fix = Fix::instruct(format!(
                "copy every {}*.h from the archive into {}",
                spec.header.trim_suffix(".h"),
                shell.quote_argument(directory.as_str())
            ));
            create_diagnostic(&catalog::LIBRARY_HEADERS_INCOMPLETE, spec, message).with_fixes([fix])
        }
        FileDefect::MissingDependency(name) => {
            let label = selected.component.format_label();
            let message = format!("{label} needs {name}, which is missing or damaged");
            let directory = path.get_parent_or_root();
            let fix = Fix::instruct(format!(
                "put {name} into {}",
                shell.quote_argument(directory.as_str())
            ));
            Diagnostic::new(&catalog::DEPENDENCY_MISSING, create_library_subject(name), message)
                .with_evidence([path.as_str()])
                .with_fixes([fix])
        }
        // An image that was extracted for inspection may have placeholders for its large files.
        FileDefect::NotBinary if selection.inventory.system.is_mounted => {
            let message =
                format!("{path} is identified only by its name: it is not an ELF or PE file");
            return Some(
                create_diagnostic(get_damage_rule(spec), spec, message)
                    .limit_certainty(Certainty::Possible),
            );
        }
        defect => create_diagnostic(
            get_damage_rule(spec),
            spec,
            format!("{path} may be damaged: {defect}"),
        ),
    };
    Some(
        diagnostic
            .limit_certainty(Certainty::Likely)
            .with_fixes(suggest_replacement(selection, spec, selected)),
    )
}
