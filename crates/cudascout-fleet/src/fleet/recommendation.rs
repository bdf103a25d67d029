//! Computes the architecture list and the CUDA release that support every machine.

use anyhow::{Context, Result};
use cudascout_core::{
    ArchList, Certainty, Diagnostic, Fix, Version,
    arch::ToolkitSupport,
    diagnostic::Subject,
    inventory::Gpu,
    request::RuntimeTarget,
    rules::{self, FixBuilder},
    tables::{architectures, releases},
    text::format_list,
};

use super::{group::HostGroup, host_list, profile::MachineProfile};
use crate::{
    rule_catalog::{
        FLEET_GPU_CAPABILITY_UNKNOWN, FLEET_GPUS_NOT_RECORDED, FLEET_HOST_WITHOUT_GPU,
        FLEET_NO_COMMON_RELEASE,
    },
    snapshot::{merge_runtime_targets, truncate_text},
};

/// Returns the newest CUDA release that matches `version`, the value of `--cuda`.
pub fn resolve_release(version: &str) -> Result<Version> {
    let bounds = version.parse().ok();
    let bounds = bounds.context("`fleet` requires a version for --cuda, such as 12.9")?;
    releases::find_newest_matching(&bounds)
        .cloned()
        .with_context(|| format!("there is no CUDA {version}"))
}

/// The settings of one build that runs on every machine.
#[derive(Debug)]
pub struct BuildRecommendation {
    /// The requested release, or else the newest that supports every machine.
    pub cuda_version: Option<Version>,
    /// The driver or GPU that rules out a newer release, with its hosts.
    pub limit_reason: Option<String>,
    /// `None` if there is no GPU, or if the list would not cover every GPU.
    pub architectures: Option<ArchList>,
    pub diagnostics: Vec<Diagnostic>,
}

impl BuildRecommendation {
    /// Recommends a build for `groups`, with `requested_release` if it is given.
    pub fn from_groups(groups: &[HostGroup], requested_release: Option<&Version>) -> Self {
        let target =
            merge_runtime_targets(groups.iter().map(|group| &group.profile.runtime_target));
        let has_constraints = !target.gpus.is_empty() || target.driver.is_some();
        let newest_release = target.find_newest_release().filter(|_| has_constraints);
        let newest_release = newest_release.as_ref();
        let release = requested_release.or(newest_release);
        let support = release.map(ToolkitSupport::for_release);
        let mut diagnostics = match support {
            Some(support) => check_release(groups, &target, support),
            None if has_constraints => vec![report_no_common_release(groups, &target)],
            None => Vec::new(),
        };
        diagnostics.extend(check_gpu_coverage(groups));
        let is_supported = |gpu: &Gpu| {
            gpu.capability.is_some_and(|capability| {
                support.is_none_or(|support| support.find_best_capability(capability).is_some())
            })
        };
        Self {
            architectures: Some(target.create_arch_list(support))
                .filter(|list| !list.is_empty() && target.gpus.iter().all(is_supported)),
            limit_reason: newest_release
                .filter(|_| requested_release.is_none())
                .and_then(|release| format_limit_reason(groups, &target, release)),
            cuda_version: release.cloned(),
            diagnostics,
        }
    }
}

/// Checks the release of `support` against the GPUs and the driver of `target`.
fn check_release(
    groups: &[HostGroup],
    target: &RuntimeTarget,
    support: ToolkitSupport<'_>,
) -> Vec<Diagnostic> {
    let gpu_diagnostics =
        rules::arch::check_toolkit_gpu_support(support, target, FixBuilder::for_os(target.os));
    let label = format!("CUDA {}", support.cuda);
    let driver_diagnostic =
        rules::driver::check_cuda_support(&label, support.cuda, target).map(|diagnostic| {
            diagnostic
                .with_evidence(format_oldest_driver(groups, target))
                .with_fixes(target.find_newest_release().map(Fix::select_toolkit))
        });
    // The recommendation is for a build, so a compile error is an error here.
    let diagnostics = gpu_diagnostics.into_iter().chain(driver_diagnostic);
    diagnostics.map(|diagnostic| diagnostic.mark_requested(true)).collect()
}

fn report_no_common_release(groups: &[HostGroup], target: &RuntimeTarget) -> Diagnostic {
    let message = format!("no CUDA release supports all of {}", format_list(&target.gpus));
    let fix = Fix::instruct("build once for each group, with --target and one of its snapshots");
    Diagnostic::new(&FLEET_NO_COMMON_RELEASE, Subject::Machine, message)
        .with_evidence(format_oldest_driver(groups, target))
        .with_fixes([fix])
}

/// Returns the host list of the `groups` whose profile satisfies `predicate`, if there are any.
fn format_matching_hosts(
    groups: &[HostGroup],
    predicate: impl Fn(&MachineProfile) -> bool,
) -> Option<String> {
    let matching_groups = groups.iter().filter(|group| predicate(&group.profile));
    let mut hosts = matching_groups.flat_map(|group| group.hosts.iter().cloned()).collect();
    host_list::sort_and_dedup(&mut hosts);
    (!hosts.is_empty()).then(|| truncate_text(&host_list::format_ranges(&hosts)))
}

/// Formats the driver of `target` with the hosts that have it.
fn format_oldest_driver(groups: &[HostGroup], target: &RuntimeTarget) -> Option<String> {
    let oldest_driver = target.driver.as_ref()?;
    let hosts = format_matching_hosts(groups, |profile| {
        let driver = profile.runtime_target.driver.as_ref();
        driver.is_some_and(|driver| driver.get_version() == oldest_driver.get_version())
    })?;
    Some(format!("{oldest_driver} on {hosts}"))
}

/// Formats the driver or GPU of `target` that rules out a release newer than `release`.
fn format_limit_reason(
    groups: &[HostGroup],
    target: &RuntimeTarget,
    release: &Version,
) -> Option<String> {
    let target_without_driver = RuntimeTarget { driver: None, ..target.clone() };
    if target_without_driver.find_newest_release().as_ref() != Some(release) {
        return format_oldest_driver(groups, target);
    }
    let (oldest_gpu, capability) =
        target.iter_capabilities().min_by_key(|(_, capability)| *capability)?;
    architectures::find_by_arch(capability)?.last_toolkit.as_ref()?;
    let hosts = format_matching_hosts(groups, |profile| {
        profile.runtime_target.gpus.iter().any(|gpu| gpu.name == oldest_gpu.name)
    })?;
    Some(format!("{} on {hosts}", oldest_gpu.format_label()))
}

/// Reports the hosts that the architecture list may not cover.
fn check_gpu_coverage(groups: &[HostGroup]) -> Vec<Diagnostic> {
    let has_gpu = |profile: &MachineProfile| !profile.runtime_target.gpus.is_empty();
    let has_unknown_capability = |profile: &MachineProfile| {
        profile.runtime_target.gpus.iter().any(|gpu| gpu.capability.is_none())
    };
    let mut diagnostics = Vec::new();
    if let Some(hosts) = format_matching_hosts(groups, has_unknown_capability) {
        let message = format!("the compute capability of a GPU on {hosts} is unknown");
        let subject = Subject::Host(hosts);
        diagnostics.push(Diagnostic::new(&FLEET_GPU_CAPABILITY_UNKNOWN, subject, message));
    }
    if let Some(hosts) = format_matching_hosts(groups, |profile| !profile.are_gpus_known) {
        let message = format!(
            "the snapshots of {hosts} do not record GPUs, so the architecture list may not cover them"
        );
        diagnostics.push(Diagnostic::new(&FLEET_GPUS_NOT_RECORDED, Subject::Host(hosts), message));
    }
    if groups.iter().any(|group| has_gpu(&group.profile))
        && let Some(hosts) =
            format_matching_hosts(groups, |profile| profile.are_gpus_known && !has_gpu(profile))
    {
        let message = format!("no GPU was found on {hosts}, although other hosts have GPUs");
        let fixes = [
            Fix::run_command(["nvidia-smi"])
                .with_comment("on those hosts; check that the job or container requests GPUs"),
            Fix::instruct("remove login and CPU-only nodes from the input"),
        ];
        diagnostics.push(
            Diagnostic::new(&FLEET_HOST_WITHOUT_GPU, Subject::Host(hosts), message)
                .limit_certainty(Certainty::Likely)
                .with_fixes(fixes),
        );
    }
    diagnostics
}
