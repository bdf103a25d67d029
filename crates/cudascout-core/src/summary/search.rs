//! Completes the search trace with the locations where nothing exists.

use crate::{discover::list_well_known_patterns, host::HostPath, inventory::Inventory};

/// Returns the well-known patterns, such as `/opt/cuda*`, that match no step of the search trace.
pub fn list_unmatched_patterns(inventory: &Inventory) -> Vec<HostPath> {
    let is_unmatched = |pattern: &HostPath| {
        let (prefix, _) = pattern.as_str().split_once('*').unwrap_or_default();
        !inventory.search_trace.iter().any(|step| step.path.as_str().starts_with(prefix))
    };
    list_well_known_patterns(inventory.get_os()).into_iter().filter(is_unmatched).collect()
}
