//! Checks that a toolkit can compile for the target GPUs, and that the code of a build runs on them.

mod list;

pub use list::BuildArchList;

use super::{FixBuilder, catalog, create_toolkit_subject, has_nvcc};
use crate::{
    Certainty, Diagnostic, Fix, Version,
    arch::{Capability, CodeTarget, Compatibility, ToolkitSupport},
    diagnostic::Subject,
    inventory::{DriverCompatibility, Gpu, Installation},
    request::{Purpose, RuntimeTarget},
    select::Selection,
    tables::architectures,
    version::VersionRequest,
};

/// Below this compute capability, CUDA's headers compile out half-precision code.
pub(super) const MIN_HALF_PRECISION_CAPABILITY: Capability = Capability::from_number(53);

pub(super) fn check_selected_toolkit(selection: &Selection<'_>) -> Vec<Diagnostic> {
    let Some(toolkit) = selection.toolkit else { return Vec::new() };
    let Some(support) = toolkit.get_toolkit_support() else { return Vec::new() };
    // A build's architecture list is checked instead, and a toolkit without nvcc compiles nothing.
    let reports_ptx_only = selection.request.purpose == Purpose::Diagnose && has_nvcc(toolkit);
    let fix_builder = FixBuilder::for_selection(selection);
    check_toolkit_gpu_support(support, &selection.runtime_target, fix_builder)
        .into_iter()
        .filter(|diagnostic| {
            reports_ptx_only || !diagnostic.has_rule(&catalog::TOOLKIT_OLDER_THAN_GPU)
        })
        .map(|diagnostic| diagnostic.with_subject(create_toolkit_subject(toolkit)))
        .collect()
}

/// Reports each GPU of `target` for which the toolkit of `support` builds no code, or only PTX.
/// The subject is the toolkit's release.
pub fn check_toolkit_gpu_support(
    support: ToolkitSupport<'_>,
    target: &RuntimeTarget,
    fix_builder: FixBuilder<'_>,
) -> Vec<Diagnostic> {
    let (cuda, fix_builder) = (support.cuda.release(), fix_builder.with_target(target));
    let subject = || Subject::Toolkit(cuda.to_string());
    let supports_any_gpu =
        target.iter_capabilities().any(|(_, gpu)| support.find_best_capability(gpu).is_some());
    let check_gpu = |(gpu, capability): (&Gpu, Capability)| {
        let can_build = |toolkit: &Installation| {
            toolkit.get_toolkit_support().is_some_and(|support| support.can_build(capability))
        };
        let architecture = architectures::find_by_arch(capability);
        let Some(nearest_capability) = support.find_best_capability(capability) else {
            let last_toolkit = architecture.and_then(|row| row.last_toolkit.as_ref());
            let suffix = last_toolkit
                .map_or_default(|release| format!("; the last release that can is CUDA {release}"));
            let message = format!("CUDA {cuda} cannot build for {gpu}{suffix}");
            // The unsupported GPU may only drive a display, beside the GPUs that compute.
            let may_be_unused = target.is_local && supports_any_gpu;
            let release = fix_builder.select_default_release().or(last_toolkit.cloned());
            return Some(
                Diagnostic::new(&catalog::TOOLKIT_DROPPED_GPU, subject(), message)
                    .limit_certainty(Certainty::certain_if(!may_be_unused))
                    .with_fixes(fix_builder.suggest_other_toolkit(can_build, release.as_ref())),
            );
        };
        let sass = CodeTarget::for_sass(nearest_capability);
        if sass.get_compatibility(capability) != Compatibility::Incompatible {
            return None;
        }
        let first_toolkit = architecture.map(|row| &row.first_toolkit);
        let release = first_toolkit
            .and_then(|first| fix_builder.select_release(&VersionRequest::at_least(first.clone())));
        let message = format!(
            "CUDA {cuda} is older than {gpu}, and supports it only through PTX for {nearest_capability}"
        );
        Some(
            Diagnostic::new(&catalog::TOOLKIT_OLDER_THAN_GPU, subject(), message)
                .limit_certainty(Certainty::Likely)
                .with_evidence(
                    first_toolkit
                        .map(|release| format!("SASS for it needs CUDA {release} or later")),
                )
                .with_fixes(fix_builder.suggest_other_toolkit(can_build, release.as_ref())),
        )
    };
    target.iter_capabilities().filter_map(check_gpu).collect()
}

/// Reports that CUDA dropped the oldest GPU of `target` before it added the newest.
pub fn check_common_release(target: &RuntimeTarget) -> Option<Diagnostic> {
    let architectures = target
        .iter_capabilities()
        .filter_map(|(gpu, capability)| Some((gpu, architectures::find_by_arch(capability)?)));
    let (oldest_gpu, last_toolkit) = architectures
        .clone()
        .filter_map(|(gpu, row)| Some((gpu, row.last_toolkit.as_ref()?)))
        .min_by_key(|(_, release)| *release)?;
    let (newest_gpu, first_toolkit) = architectures
        .map(|(gpu, row)| (gpu, &row.first_toolkit))
        .max_by_key(|(_, release)| *release)?;
    (first_toolkit > last_toolkit).then(|| {
        let message = format!(
            "no CUDA release supports all of these GPUs: {oldest_gpu} needs {last_toolkit} or earlier, and {newest_gpu} needs {first_toolkit} or later"
        );
        let subject = Subject::Gpu(oldest_gpu.name.clone());
        Diagnostic::new(&catalog::NO_COMMON_TOOLKIT, subject, message)
            .limit_certainty(Certainty::Likely)
            .with_fixes([
                Fix::instruct("build separately for each GPU"),
                Fix::select_toolkit(last_toolkit)
                    .with_comment(format!("supports {newest_gpu} through PTX")),
            ])
    })
}

/// Reports that the driver of `target` cannot compile PTX from `cuda`, which is the only code that
/// `subject` has for `gpu`. `label` names `subject` in the message.
pub fn check_ptx_driver_support(
    subject: Subject,
    label: &str,
    cuda: &Version,
    gpu: &Gpu,
    target: &RuntimeTarget,
) -> Option<Diagnostic> {
    let driver = (target.driver.as_ref())
        .filter(|driver| driver.get_compatibility(cuda, target.os) != DriverCompatibility::Full)?;
    let message = format!(
        "{label} gives {gpu} only PTX from CUDA {}, which {driver} cannot compile",
        cuda.release()
    );
    let evidence = format!(
        "{driver} compiles PTX up to CUDA {}; newer PTX fails with \"the provided PTX was compiled with an unsupported toolchain\"",
        driver.cuda.as_ref()?
    );
    Some(
        Diagnostic::new(&catalog::PTX_NEWER_THAN_DRIVER, subject, message)
            .with_evidence([evidence]),
    )
}
