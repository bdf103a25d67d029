//! Classifies modules without code for a GPU as a build mistake or as intended.
//!
//! cuBLAS, cuDNN and torch contain kernels that are specialized for one GPU beside generic ones,
//! and select at run time. A library with one source file built for the wrong GPU has the same
//! structure, so only a library in the [`KernelDispatch`] tables passes. For any other, the
//! structure determines the severity.

use std::collections::BTreeSet;

use super::KernelDispatch;
use crate::{
    arch::{ArchVariant, CodeTarget, find_best_target},
    formats::device::ModuleGroup,
};

/// With this many generic modules for a GPU, a file is a library that selects at run time.
pub(super) const MIN_LIBRARY_MODULES: usize = 8;
/// With fewer generic modules, a file is a program that launches all of its kernels.
const MIN_UNCERTAIN_MODULES: usize = 3;

/// Whether the modules without code for a GPU are intended, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CoverageGap {
    Unintended,
    Uncertain,
    Intended,
}

/// Classifies the `unsupported` modules of a file that also has the `supported` ones.
pub(super) fn evaluate_coverage_gap(
    supported: &[&ModuleGroup],
    unsupported: &[&ModuleGroup],
    dispatch: KernelDispatch,
) -> CoverageGap {
    let gap = classify_gap(supported, unsupported, dispatch == KernelDispatch::Nvidia);
    if dispatch == KernelDispatch::Unknown { gap.min(CoverageGap::Uncertain) } else { gap }
}

fn classify_gap(
    supported: &[&ModuleGroup],
    unsupported: &[&ModuleGroup],
    dispatches_at_run_time: bool,
) -> CoverageGap {
    let max_generation_count = supported
        .iter()
        .chain(unsupported)
        .map(|group| count_generations(group))
        .max()
        .unwrap_or(0);
    let count_generic = |groups: &[&ModuleGroup]| -> usize {
        let generic =
            groups.iter().filter(|group| count_generations(group) * 2 > max_generation_count);
        generic.map(|group| group.module_count).sum()
    };
    let count_all =
        |groups: &[&ModuleGroup]| -> usize { groups.iter().map(|group| group.module_count).sum() };
    // If most modules support this GPU, it does not need the generic ones.
    let is_primary_target = count_all(supported) >= MIN_LIBRARY_MODULES.max(count_all(unsupported));
    let supported_count =
        if is_primary_target { count_all(supported) } else { count_generic(supported) };
    // In cuBLASLt 13, Turing has just over half of the generic modules, and 5% of all modules.
    let has_sufficient_share = supported_count > 0
        && supported_count * 3 >= count_generic(unsupported)
        && count_all(supported) * 100 >= count_all(unsupported);
    let supported_targets: BTreeSet<_> =
        supported.iter().flat_map(|group| iter_targets(group)).collect();
    let are_all_specialized = supported.iter().all(|group| is_specialized(group));
    // A module has a fallback if the supported modules also run on its GPUs.
    let has_fallback = |group: &&ModuleGroup| {
        is_specialized(group)
            || are_all_specialized
            || iter_targets(group).any(|target| {
                find_best_target(supported_targets.iter().copied(), target.arch.capability)
                    .is_some()
            })
    };
    let is_library =
        supported_count >= MIN_LIBRARY_MODULES || (dispatches_at_run_time && supported_count > 0);
    if supported_count > 0 && unsupported.iter().all(|group| is_specialized(group)) {
        // Code for an `a` or `f` target is meant to be skipped on other GPUs.
        return if supported_count > 1 || is_library {
            CoverageGap::Intended
        } else {
            CoverageGap::Uncertain
        };
    }
    match (dispatches_at_run_time || unsupported.iter().all(has_fallback), has_sufficient_share) {
        (true, true) if is_library => CoverageGap::Intended,
        (true, true) if supported_count >= MIN_UNCERTAIN_MODULES => CoverageGap::Uncertain,
        (true, false) if supported_count >= MIN_LIBRARY_MODULES => CoverageGap::Uncertain,
        _ => CoverageGap::Unintended,
    }
}

fn iter_targets(group: &ModuleGroup) -> impl Iterator<Item = CodeTarget> {
    group.entries.iter().filter_map(|entry| entry.kind.to_target())
}

/// Counts the compute capability major versions that `group` is built for.
fn count_generations(group: &ModuleGroup) -> usize {
    let majors = iter_targets(group).map(|target| target.arch.capability.get_major());
    majors.fold(0_u128, |seen, major| seen | 1 << major).count_ones() as usize
}

fn is_specialized(group: &ModuleGroup) -> bool {
    iter_targets(group).all(|target| target.arch.variant != ArchVariant::Base)
}
