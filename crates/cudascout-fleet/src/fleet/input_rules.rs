//! Reports the input that did not yield a usable snapshot.

use std::collections::BTreeMap;

use cudascout_core::{
    Diagnostic,
    diagnostic::{Rule, Subject},
};

use super::{
    host_list,
    host_registry::{InputProblems, SkipReason},
};
use crate::rule_catalog::{
    FLEET_ANSIBLE_TASK_FAILED, FLEET_HIDDEN_FILE_SKIPPED, FLEET_HOST_LIST_INVALID,
    FLEET_LINES_SKIPPED, FLEET_SNAPSHOT_MISSING, FLEET_SPECIAL_FILE_SKIPPED,
};

/// The number of skipped inputs that one diagnostic lists.
const MAX_LISTED_INPUTS: usize = 10;

pub fn check_inputs(problems: &InputProblems) -> Vec<Diagnostic> {
    let (failed_tasks, other_failures): (Vec<_>, Vec<_>) =
        problems.failures.iter().partition(|(host, _)| problems.failed_tasks.contains(*host));
    let failure_prefix = "no usable snapshot from";
    let unparsed_prefix = "lines that are not snapshots were skipped in the output of";
    let mut diagnostics = [
        report_by_output(&FLEET_SNAPSHOT_MISSING, failure_prefix, other_failures),
        report_by_output(&FLEET_ANSIBLE_TASK_FAILED, failure_prefix, failed_tasks),
        report_by_output(&FLEET_LINES_SKIPPED, unparsed_prefix, &problems.unparsed_lines),
    ]
    .concat();
    diagnostics.extend(problems.skipped_inputs.iter().map(|(reason, inputs)| {
        let unlisted_count = inputs.len().saturating_sub(MAX_LISTED_INPUTS);
        report_skip_reason(*reason)
            .with_evidence(inputs.iter().take(MAX_LISTED_INPUTS))
            .with_evidence((unlisted_count > 0).then(|| format!("and {unlisted_count} more")))
    }));
    diagnostics
}

fn report_skip_reason(reason: SkipReason) -> Diagnostic {
    let (rule, message) = match reason {
        SkipReason::SpecialFile => (
            &FLEET_SPECIAL_FILE_SKIPPED,
            "directory symlinks, dangling symlinks and special files were not read",
        ),
        SkipReason::HiddenFile => (&FLEET_HIDDEN_FILE_SKIPPED, "hidden files were not read"),
        SkipReason::InvalidHostList => (
            &FLEET_HOST_LIST_INVALID,
            "host lists that are malformed or exceed the limits were counted as one host",
        ),
    };
    Diagnostic::new(rule, Subject::Machine, message)
}

/// Creates one diagnostic of `rule` for each set of hosts whose lines differ only in the host name.
fn report_by_output<'a>(
    rule: &'static Rule,
    message_prefix: &str,
    lines_by_host: impl IntoIterator<Item = (&'a String, &'a Vec<String>)>,
) -> Vec<Diagnostic> {
    let mut groups = BTreeMap::<Vec<String>, (&Vec<String>, Vec<String>)>::new();
    for (host, lines) in lines_by_host {
        let host_word = format!(" {host} ");
        let key = lines.iter().map(|line| line.replace(&host_word, " HOST ")).collect();
        groups.entry(key).or_insert((lines, Vec::new())).1.push(host.clone());
    }
    let diagnostics = groups.into_values().map(|(lines, mut hosts)| {
        host_list::sort_and_dedup(&mut hosts);
        let hosts = host_list::format_ranges(&hosts);
        let message = format!("{message_prefix} {hosts}");
        Diagnostic::new(rule, Subject::Host(hosts), message).with_evidence(lines)
    });
    diagnostics.collect()
}
