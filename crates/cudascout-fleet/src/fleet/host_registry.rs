//! Records what each host produced, and groups the hosts once their inventories are evaluated.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;

use super::{
    group::HostGroup,
    host_list,
    worker_pool::{TaskGroup, TaskId, WorkerResults},
};
use crate::snapshot::truncate_text;

/// The number of lines, other than snapshots, that are kept for one host.
const MAX_LINES_PER_HOST: usize = 3;

/// Why an input was skipped, in the order of the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    SpecialFile,
    HiddenFile,
    InvalidHostList,
}

/// The parts of the input that are not usable snapshots.
pub struct InputProblems {
    /// By host, the lines that it produced instead of a usable snapshot.
    pub failures: BTreeMap<String, Vec<String>>,
    /// The hosts among `failures` that Ansible reported as `UNREACHABLE!` or `FAILED`.
    pub failed_tasks: HashSet<String>,
    /// By host or input, the lines that it produced in addition to a usable snapshot.
    pub unparsed_lines: BTreeMap<String, Vec<String>>,
    /// The directory entries and host lists that were skipped.
    pub skipped_inputs: BTreeMap<SkipReason, BTreeSet<String>>,
}

#[derive(Default)]
pub struct HostRegistry {
    hosts_by_task: HashMap<TaskId, Vec<String>>,
    /// The hosts, labels and inputs that produced a snapshot.
    responding_hosts: HashSet<String>,
    /// Those that produced an unusable snapshot or an error.
    failed_hosts: HashSet<String>,
    lines_by_host: BTreeMap<String, Vec<String>>,
    failed_tasks: HashSet<String>,
    skipped_inputs: BTreeMap<SkipReason, BTreeSet<String>>,
}

impl HostRegistry {
    pub fn record_skipped(&mut self, reason: SkipReason, input: impl ToString) {
        let input = input.to_string();
        tracing::debug!("skipping {input}: {reason:?}");
        self.skipped_inputs.entry(reason).or_default().insert(input);
    }

    /// Records that the host, label or input `name` produced a snapshot, so that its other lines
    /// are not a failure.
    pub fn record_response(&mut self, name: &str) {
        self.responding_hosts.insert(name.to_owned());
    }

    /// Records the `task` that evaluates the snapshot of `host`, or the error from parsing it.
    pub fn record_snapshot(&mut self, host: String, task: &Result<TaskId>) {
        match task {
            Ok(task_id) => {
                self.record_response(&host);
                self.hosts_by_task.entry(*task_id).or_default().push(host);
            }
            Err(error) => self.record_failure(host, &error.to_string()),
        }
    }

    /// Records the `result` of an Ansible task that failed on `host`.
    pub fn record_task_failure(&mut self, host: &str, result: &str) {
        self.failed_tasks.insert(host.to_owned());
        self.record_failure(host.to_owned(), result);
    }

    pub fn record_failure(&mut self, host: String, reason: &str) {
        self.failed_hosts.insert(host.clone());
        // `reason` takes precedence over the host's earlier lines.
        self.lines_by_host.entry(host.clone()).or_default().truncate(MAX_LINES_PER_HOST - 1);
        self.record_line(host, reason);
    }

    /// Records a `line` of `host` that is not a snapshot.
    pub fn record_line(&mut self, host: String, line: &str) {
        let (lines, line) = (self.lines_by_host.entry(host).or_default(), truncate_text(line));
        if lines.len() < MAX_LINES_PER_HOST && !line.is_empty() && !lines.contains(&line) {
            lines.push(line);
        }
    }

    /// Joins the hosts with the `results` of their tasks. Returns the groups, largest first.
    pub fn group_hosts(mut self, results: WorkerResults) -> (Vec<HostGroup>, InputProblems) {
        for (task_id, error) in results.errors {
            for host in self.hosts_by_task.remove(&task_id).unwrap_or_default() {
                self.record_failure(host, &error.to_string());
            }
        }
        let create_group = |TaskGroup { profile, task_ids }| {
            let hosts = task_ids.iter().filter_map(|task_id| self.hosts_by_task.remove(task_id));
            let mut hosts = hosts.flatten().collect();
            host_list::sort_and_dedup(&mut hosts);
            HostGroup { hosts, profile }
        };
        // Ties keep the order of the keys, so that the order of the input has no effect.
        let mut groups = Vec::from_iter(results.groups_by_key.into_values().map(create_group));
        groups.sort_by(|left, right| {
            let host_order = host_list::compare_hosts(&left.hosts[0], &right.hosts[0]);
            right.hosts.len().cmp(&left.hosts.len()).then(host_order)
        });
        let Self { responding_hosts, failed_hosts, failed_tasks, skipped_inputs, .. } = self;
        let (mut unparsed_lines, failures): (BTreeMap<_, _>, _) = (self.lines_by_host.into_iter())
            .partition(|(host, _)| responding_hosts.contains(host) && !failed_hosts.contains(host));
        unparsed_lines.retain(|_, lines| !lines.is_empty());
        (groups, InputProblems { failures, failed_tasks, unparsed_lines, skipped_inputs })
    }
}
