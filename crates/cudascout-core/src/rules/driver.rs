//! Checks that the driver supports a CUDA release and the target GPUs.

use super::{FixBuilder, catalog, create_toolkit_subject, has_nvcc};
use crate::{
    Certainty, Diagnostic, Fix, Version,
    arch::Capability,
    diagnostic::Subject,
    inventory::{DriverCompatibility, Gpu},
    request::{Purpose, RuntimeTarget},
    select::Selection,
    tables::{architectures, releases},
};

pub(super) fn check_driver(selection: &Selection<'_>) -> Vec<Diagnostic> {
    let fix_builder = FixBuilder::for_selection(selection);
    let mut diagnostics = check_gpu_support(&selection.runtime_target, fix_builder);
    diagnostics.extend(check_toolkit_support(selection));
    diagnostics
}

fn check_toolkit_support(selection: &Selection<'_>) -> Option<Diagnostic> {
    let (target, toolkit) = (&selection.runtime_target, selection.toolkit?);
    let (cuda, driver) = (toolkit.cuda.as_ref()?, target.driver.as_ref()?);
    match driver.get_compatibility(cuda, target.os) {
        DriverCompatibility::TooOld => {
            let will_run = !target.gpus.is_empty() || selection.request.driver.is_some();
            let fix_builder = FixBuilder::for_selection(selection);
            Some(
                check_cuda_support(&toolkit.to_string(), cuda, target)?
                    .with_subject(create_toolkit_subject(toolkit))
                    .limit_certainty(Certainty::certain_if(will_run))
                    .with_fixes(suggest_toolkit_or_driver(cuda, target, fix_builder)),
            )
        }
        DriverCompatibility::SassOnly
            if selection.request.purpose == Purpose::Diagnose && has_nvcc(toolkit) =>
        {
            let message = format!(
                "{driver} runs SASS from CUDA {} but cannot compile its PTX",
                cuda.release()
            );
            let fix = Fix::instruct("build for the exact GPU, with the list from `cudascout arch`");
            Some(
                Diagnostic::new(
                    &catalog::DRIVER_SASS_ONLY,
                    create_toolkit_subject(toolkit),
                    message,
                )
                .limit_certainty(Certainty::Possible)
                .with_fixes([fix]),
            )
        }
        _ => None,
    }
}

/// Reports that the driver of `target` cannot run any code built with `cuda`. `label` names that
/// code in the message. The subject is the release `cuda`, and the caller adds the fixes.
pub fn check_cuda_support(
    label: &str,
    cuda: &Version,
    target: &RuntimeTarget,
) -> Option<Diagnostic> {
    let driver = (target.driver.as_ref()).filter(|driver| {
        driver.get_compatibility(cuda, target.os) == DriverCompatibility::TooOld
    })?;
    let release = cuda.release();
    let evidence = find_min_driver(cuda, target).map(|min_driver| {
        format!(
            "CUDA {release} needs driver {min_driver} or newer; older drivers fail with \"CUDA driver version is insufficient for CUDA runtime version\" (error 35)"
        )
    });
    let message =
        format!("{driver} supports CUDA up to {}, too old for {label}", driver.cuda.as_ref()?);
    let subject = Subject::Toolkit(release.to_string());
    Some(
        Diagnostic::new(&catalog::DRIVER_TOO_OLD_FOR_CUDA, subject, message)
            .with_evidence(evidence),
    )
}

fn find_min_driver(cuda: &Version, target: &RuntimeTarget) -> Option<Version> {
    releases::find_by_version(cuda)?.get_min_driver(target.os)
}

/// Returns the fixes for a toolkit of version `cuda` that is too new for the driver of `target`.
pub fn suggest_toolkit_or_driver(
    cuda: &Version,
    target: &RuntimeTarget,
    fix_builder: FixBuilder<'_>,
) -> Vec<Fix> {
    let fix_builder = fix_builder.with_target(target);
    let release = fix_builder.select_default_release();
    let mut fixes = fix_builder.suggest_other_toolkit(|_| true, release.as_ref());
    fixes.extend(suggest_compat_library(cuda, target));
    fixes.extend(suggest_driver_upgrade(cuda, target, fix_builder));
    fixes
}

/// Returns the cheapest fix that gives `target` a libcuda that supports `cuda`.
pub fn suggest_newer_driver(
    cuda: &Version,
    target: &RuntimeTarget,
    fix_builder: FixBuilder<'_>,
) -> Option<Fix> {
    suggest_compat_library(cuda, target)
        .or_else(|| suggest_driver_upgrade(cuda, target, fix_builder))
}

/// Selects an installed forward-compatibility libcuda that runs `cuda` on the loaded kernel module.
fn suggest_compat_library(cuda: &Version, target: &RuntimeTarget) -> Option<Fix> {
    let driver =
        target.driver.as_ref().filter(|_| target.is_local && target.are_gpus_supported_by(cuda))?;
    let library = driver.find_compat_library(&target.gpus)?;
    let max_cuda = releases::get_max_cuda_for_driver(library.version.as_ref()?)?;
    (cuda.cmp_shared(&max_cuda).is_le())
        .then(|| Fix::prepend_directories("LD_LIBRARY_PATH", [library.path.get_parent_or_root()]))
}

/// Installs a driver that supports `cuda`, unless that branch or `cuda` has dropped a GPU of `target`.
fn suggest_driver_upgrade(
    cuda: &Version,
    target: &RuntimeTarget,
    fix_builder: FixBuilder<'_>,
) -> Option<Fix> {
    let min_branch = find_min_driver(cuda, target).map(|version| version.major());
    let max_branch = target
        .iter_capabilities()
        .filter_map(|(_, gpu)| architectures::find_by_arch(gpu)?.last_driver_branch)
        .min();
    let has_branch = (min_branch.zip(max_branch))
        .is_none_or(|(min_branch, max_branch)| min_branch <= max_branch);
    (has_branch && target.are_gpus_supported_by(cuda))
        .then(|| fix_builder.install_driver(min_branch, true))
}

/// Reports each GPU of `target` that its driver has dropped, or does not support yet.
pub fn check_gpu_support(target: &RuntimeTarget, fix_builder: FixBuilder<'_>) -> Vec<Diagnostic> {
    let Some(driver) = &target.driver else { return Vec::new() };
    let Some(branch) = driver.version.as_ref().map(Version::major) else { return Vec::new() };
    let check_gpu = |(gpu, capability): (&Gpu, Capability)| {
        let architecture = architectures::find_by_arch(capability).filter(|row| !row.is_tegra)?;
        let subject = || Subject::Gpu(gpu.name.clone());
        if let Some(last_branch) = architecture.last_driver_branch
            && architecture.is_dropped_by_driver(branch)
        {
            let message = format!(
                "{driver} no longer supports {gpu}; the last branch for {} GPUs is {last_branch}",
                architecture.family
            );
            return Some(
                Diagnostic::new(&catalog::DRIVER_DROPPED_GPU, subject(), message)
                    .limit_certainty(Certainty::certain_if(
                        target.gpus.len() == 1 || !target.is_local,
                    ))
                    .with_fixes([fix_builder.install_driver(Some(last_branch), false)]),
            );
        }
        let first_branch = architecture.find_first_driver_branch()?;
        (!target.is_local && !gpu.has_own_driver && branch < first_branch).then(|| {
            let message =
                format!("{driver} is older than {gpu}, which needs driver {first_branch} or newer");
            Diagnostic::new(&catalog::DRIVER_TOO_OLD_FOR_GPU, subject(), message)
                .limit_certainty(Certainty::Likely)
                .with_fixes([fix_builder.install_driver(Some(first_branch), true)])
        })
    };
    target.iter_capabilities().filter_map(check_gpu).collect()
}
