//! A group of hosts with the same configuration.

use cudascout_core::Diagnostic;

use super::{host_list, profile::MachineProfile};
use crate::snapshot::truncate_text;

/// The hosts that have the same [`MachineProfile`].
#[derive(Debug)]
pub struct HostGroup {
    /// Sorted, and never empty.
    pub hosts: Vec<String>,
    pub profile: MachineProfile,
}

impl HostGroup {
    /// Returns the hosts as a host list such as `gpu[01-04,07]`.
    pub fn format_host_list(&self) -> String {
        host_list::format_ranges(&self.hosts)
    }

    /// Returns the group's diagnostics with its host list before each message, for a list that
    /// combines several groups.
    pub fn list_labeled_diagnostics(&self) -> Vec<Diagnostic> {
        let label = truncate_text(&self.format_host_list());
        let add_label = |diagnostic: &Diagnostic| Diagnostic {
            message: format!("{label}: {}", diagnostic.message),
            ..diagnostic.clone()
        };
        self.profile.diagnostics.iter().map(add_label).collect()
    }
}
