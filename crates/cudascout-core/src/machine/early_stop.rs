//! Decides whether discovery can stop before its last stage.

use crate::{
    Certainty, Code, Diagnostic,
    discover::{Discovery, SearchStage},
    host::Os,
    inventory::{Inventory, Origin, SearchSource},
    request::{Purpose, Request, ToolkitChoice},
    select::{Selection, ToolkitRejection},
};

/// Whether the locations searched up to `stage` determine the result of `request`. If so, the
/// inventory of `discovery` is complete. `check_selection` runs the rules.
pub(super) fn can_stop_after(
    stage: SearchStage,
    discovery: &mut Discovery<'_>,
    request: &Request,
    check_selection: impl Fn(&Selection<'_>) -> Vec<Diagnostic>,
) -> bool {
    if !is_checkpoint(stage, discovery.get_inventory(), request) {
        return false;
    }
    // Before the well-known locations, the GPUs could still favor an installation not yet found.
    discovery.complete_inventory(stage != SearchStage::WellKnown);
    let selection = Selection::new(discovery.get_inventory(), request);
    is_selection_final(&selection, stage.get_last_rank())
        && !check_selection(&selection).iter().any(needs_alternatives)
}

/// Whether evaluating the selection after `stage` is likely to cost less than searching further.
fn is_checkpoint(stage: SearchStage, inventory: &Inventory, request: &Request) -> bool {
    // Without kernel files, listing the GPUs takes a child process, which is slower than the search.
    let has_kernel_files = inventory.get_os() == Os::Linux && !inventory.system.is_wsl;
    let is_lookup = request.purpose == Purpose::Lookup;
    !inventory.installations.is_empty()
        && match stage {
            SearchStage::Active | SearchStage::Configured => is_lookup && has_kernel_files,
            SearchStage::WellKnown => is_lookup || !inventory.system.is_mounted,
            SearchStage::Inactive => false,
        }
}

/// Whether an installation that is not yet found could supply a fix for `diagnostic`.
fn needs_alternatives(diagnostic: &Diagnostic) -> bool {
    diagnostic.certainty != Certainty::Possible
        || matches!(diagnostic.rule.code, Code::ToolkitIncomplete | Code::LibraryCudaMismatch)
}

/// Whether no location with a rank after `searched_rank` could change `selection`.
fn is_selection_final(selection: &Selection<'_>, searched_rank: usize) -> bool {
    let Selection { inventory, request, .. } = selection;
    let is_lookup = request.purpose == Purpose::Lookup;
    // Inactive environments are candidates only under a root, or if a version is requested.
    let is_version_requested = matches!(request.toolkit, Some(ToolkitChoice::Version(_)));
    let has_all_candidates = searched_rank >= SearchSource::WellKnown.get_rank()
        && !inventory.system.is_mounted
        && !is_version_requested;
    match is_lookup {
        true => has_all_candidates || is_optimal(selection, searched_rank, is_version_requested),
        false => has_all_candidates && selection.toolkit.is_some(),
    }
}

/// Whether the selected toolkit and components outrank every location after `searched_rank`.
fn is_optimal(selection: &Selection<'_>, searched_rank: usize, is_version_requested: bool) -> bool {
    let mut candidates = selection.candidates.iter();
    let Some(selected) = candidates.find(|candidate| selection.is_selected(candidate.installation))
    else {
        return false;
    };
    let is_overridden = selection.override_setting.is_some() && !is_version_requested;
    let is_best_ranked = selected.rejection.is_none()
        && selected.installation.origin != Origin::Bundled
        && selected.installation.get_best_source().get_rank() <= searched_rank;
    // A library in a later location could complete a toolkit that ranks higher.
    let has_incomplete_alternative = selection
        .list_skipped_toolkits()
        .iter()
        .any(|(_, rejection)| matches!(rejection, ToolkitRejection::MissingComponent(..)));
    let mut specs = selection.request.iter_required_components();
    (is_overridden || is_best_ranked)
        && !has_incomplete_alternative
        && specs.all(|spec| selection.select_component(spec).is_final(searched_rank))
}
