//! Groups the snapshots of many machines by configuration, and recommends one build for all.
//!
//! Memory use depends on the number of groups and host names: an inventory is dropped as soon as
//! it has been evaluated.

mod group;
mod host_list;
mod host_registry;
mod input_reader;
mod input_rules;
mod profile;
mod recommendation;
mod worker_pool;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use cudascout_core::{Diagnostic, request::Request};
pub use group::HostGroup;
pub use profile::{Attribute, AttributeDifference, MachineProfile, SelectionChecker};
pub use recommendation::{BuildRecommendation, resolve_release};

/// The machines of a set of snapshots.
#[derive(Debug)]
pub struct Fleet {
    /// Sorted by host count, largest first.
    pub groups: Vec<HostGroup>,
    /// By host, the lines that it produced instead of a usable snapshot.
    pub failures: BTreeMap<String, Vec<String>>,
    /// The diagnostics about input that was unusable or skipped.
    pub input_diagnostics: Vec<Diagnostic>,
}

impl Fleet {
    /// Reads `inputs` (files, directories and `-`), selects for `request` on each machine, and
    /// applies `check_selection` to the result.
    pub fn read_inputs(
        inputs: &[PathBuf],
        request: &Request,
        check_selection: SelectionChecker,
    ) -> Result<Self> {
        let (registry, results) = worker_pool::run_workers(request, check_selection, |pool| {
            input_reader::read_inputs(inputs, pool)
        })?;
        let (groups, problems) = registry.group_hosts(results);
        let input_diagnostics = input_rules::check_inputs(&problems);
        Ok(Self { groups, failures: problems.failures, input_diagnostics })
    }

    pub fn count_hosts(&self) -> usize {
        self.groups.iter().map(|group| group.hosts.len()).sum()
    }
}
