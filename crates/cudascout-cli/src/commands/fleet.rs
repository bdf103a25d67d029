//! `fleet`: prints groups of similar machines, their differences, and one build for all of them.

use std::{fmt::Write as _, path::PathBuf, process::ExitCode};

use anyhow::{Result, bail, ensure};
use clap::Args;
use cudascout_core::{
    Diagnostic, Finding, Syntax, Version, diagnostic::Purpose, host::Os, project::ProjectKey,
};
use cudascout_fleet::fleet::{
    AttributeDifference, BuildRecommendation, Fleet, HostGroup, resolve_release,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    options::Options,
    output::{self, BOLD, DIM, OrderedMap, PLAIN, Report, apply_style, format_count},
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// Snapshot files, directories, or - for standard input. The output of pdsh, clush, Ansible
    /// and `srun --label` is also accepted
    #[arg(value_name = "SNAPSHOT", required = true)]
    inputs: Vec<PathBuf>,
}

/// The machines of a fleet. `findings` includes those of each group, prefixed with its host list.
#[derive(Serialize, JsonSchema)]
pub struct FleetReport<'a> {
    /// Sorted by host count, largest first.
    groups: Vec<FleetGroup<'a>>,
    /// The list that covers every GPU, in CMake's syntax.
    architectures: Option<String>,
    /// The CUDA release that `architectures` is for.
    cuda: Option<&'a Version>,
    /// The hosts that produced no usable snapshot.
    failures: Vec<FleetFailure<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct FleetGroup<'a> {
    hosts: &'a [String],
    /// `hosts` as a host list such as `gpu[01-04,07]`.
    #[serde(rename = "range")]
    host_list: String,
    #[serde(rename = "facts")]
    attributes: OrderedMap<&'a str>,
    /// The differences from the largest group.
    differences: Vec<FleetDifference<'a>>,
    findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
struct FleetDifference<'a> {
    /// A key of `facts`.
    #[serde(rename = "fact")]
    attribute: String,
    value: &'a str,
    /// The value in the largest group.
    #[serde(rename = "usual")]
    baseline_value: &'a str,
}

#[derive(Serialize, JsonSchema)]
struct FleetFailure<'a> {
    host: &'a str,
    /// The host's output, or the reason why it is unusable.
    lines: &'a [String],
}

pub fn run_command(options: &Options, arguments: &Arguments) -> Result<ExitCode> {
    let Options { gpu, driver, target, root, snapshot, env, python, .. } = options;
    ensure!(
        (gpu.is_empty() && target.is_empty() && env.is_empty())
            && (driver.is_none() && root.is_none() && snapshot.is_none() && python.is_none()),
        "`fleet` reads all machines from snapshots, and does not accept --gpu, --driver, --target, --root, --snapshot, --env or --python"
    );
    let mut request = options.create_request();
    let mut cuda = options.cuda.clone();
    if let Some(mut project) = options.to_query_options().read_project(None)? {
        // The snapshots supply the GPUs and drivers, and the release need not be installed on them.
        cuda = cuda.or(project.format_value(ProjectKey::Cuda));
        for key in ProjectKey::ALL.into_iter().filter(|key| *key != ProjectKey::Require) {
            project.override_key(key);
        }
        output::print_status(&format!("reading `cuda` and `require` from {}", project.path));
        request.merge_project(project);
    }
    let release = cuda.as_deref().map(resolve_release).transpose()?;
    let fleet = Fleet::read_inputs(&arguments.inputs, &request, cudascout_python::check_selection)?;
    if fleet.groups.is_empty() {
        let report = create_report(options, Os::Linux, fleet.input_diagnostics);
        output::print_stderr(output::format_findings(&report.findings).trim_start_matches('\n'));
        bail!("no snapshot could be read");
    }
    let recommendation = BuildRecommendation::from_groups(&fleet.groups, release.as_ref());
    let diagnostics = [&fleet.input_diagnostics[..], &recommendation.diagnostics].concat();
    let fleet_report = create_report(options, Os::Linux, diagnostics);
    match options.json {
        true => print_json(options, &fleet, &recommendation, fleet_report),
        false => print_text(options, &fleet, &recommendation, fleet_report),
    }
}

fn create_report(options: &Options, os: Os, diagnostics: Vec<Diagnostic>) -> Report<'_> {
    Report::new(options, Purpose::Diagnose, os, diagnostics)
}

fn create_group_report<'a>(options: &'a Options, group: &HostGroup) -> Report<'a> {
    create_report(options, group.profile.os, group.profile.diagnostics.clone())
}

/// Prints the JSON report. `fleet_report` has the findings that belong to no group.
fn print_json<'a>(
    options: &'a Options,
    fleet: &Fleet,
    recommendation: &BuildRecommendation,
    fleet_report: Report<'a>,
) -> Result<ExitCode> {
    let groups = fleet.groups.iter().map(|group| FleetGroup {
        hosts: &group.hosts,
        host_list: group.format_host_list(),
        attributes: (group.profile.attributes.iter())
            .map(|(label, value)| (label.to_lowercase(), value.as_str()))
            .collect(),
        differences: (group.profile.list_differences(&fleet.groups[0].profile).into_iter())
            .map(|AttributeDifference { label, value, baseline_value }| FleetDifference {
                attribute: label.to_lowercase(),
                value,
                baseline_value,
            })
            .collect(),
        findings: create_group_report(options, group).findings,
    });
    let group_reports = (fleet.groups.iter())
        .map(|group| create_report(options, group.profile.os, group.list_labeled_diagnostics()));
    let report = Report::merge_reports(options, group_reports.chain([fleet_report]));
    report.print_json(FleetReport {
        groups: groups.collect(),
        architectures: format_architectures(recommendation),
        cuda: recommendation.cuda_version.as_ref(),
        failures: fleet.failures.iter().map(|(host, lines)| FleetFailure { host, lines }).collect(),
    })?;
    Ok(report.get_exit_code())
}

/// Prints the text report. `fleet_report` has the findings that belong to no group.
fn print_text<'a>(
    options: &'a Options,
    fleet: &Fleet,
    recommendation: &BuildRecommendation,
    fleet_report: Report<'a>,
) -> Result<ExitCode> {
    let (mut text, mut group_reports) = (String::new(), Vec::new());
    for (index, group) in fleet.groups.iter().enumerate() {
        let report = create_group_report(options, group);
        text += &format_group(group, (index > 0).then(|| &fleet.groups[0]), &report.findings);
        group_reports.push(report);
    }
    text += &format_recommendation(fleet, recommendation);
    text += &output::format_findings(&fleet_report.findings);
    let report = Report::merge_reports(options, group_reports.into_iter().chain([fleet_report]));
    let counts = output::format_finding_counts(&report.findings);
    output::print_stdout(&format!("{text}\n{counts}\n"))?;
    Ok(report.get_exit_code())
}

/// Formats `group` and its `findings`. With a `baseline`, only the differences from it are listed.
fn format_group(group: &HostGroup, baseline: Option<&HostGroup>, findings: &[Finding]) -> String {
    let rows: Vec<_> = match baseline {
        None => (group.profile.attributes.iter())
            .map(|(label, value)| format_row(label, value, None))
            .collect(),
        Some(baseline) => (group.profile.list_differences(&baseline.profile).into_iter())
            .map(|AttributeDifference { label, value, baseline_value }| {
                format_row(label, value, Some(format!("first group: {baseline_value}")))
            })
            .collect(),
    };
    let comparison = match baseline {
        None => "",
        Some(_) if rows.is_empty() => ", same as the first group except for the findings",
        Some(_) => ", same as the first group except for:",
    };
    let mut text = format!(
        "{}  {}\n{}",
        apply_style(BOLD, group.format_host_list()),
        apply_style(DIM, format_count(group.hosts.len(), "host") + comparison),
        output::format_table(rows)
    );
    for line in output::format_findings(findings).lines().filter(|line| !line.is_empty()) {
        let _ = writeln!(text, "  {line}");
    }
    text + "\n"
}

fn format_recommendation(fleet: &Fleet, recommendation: &BuildRecommendation) -> String {
    let architectures = format_architectures(recommendation);
    let cuda = recommendation.cuda_version.as_ref().map(Version::to_string);
    let limit = recommendation.limit_reason.as_ref().map(|reason| format!("limited by {reason}"));
    let rows = [
        format_row("Architectures", architectures.as_deref().unwrap_or("none"), None),
        format_row("CUDA", cuda.as_deref().unwrap_or("none"), limit),
    ];
    let hosts = format_count(fleet.count_hosts(), "host");
    let groups = format_count(fleet.groups.len(), "group");
    format!(
        "{}  {}\n{}",
        apply_style(BOLD, "Build for all hosts"),
        apply_style(DIM, format_args!("{hosts} in {groups}")),
        output::format_table(rows)
    )
}

fn format_architectures(recommendation: &BuildRecommendation) -> Option<String> {
    recommendation.architectures.as_ref().map(|list| list.spelt(Syntax::Cmake))
}

fn format_row(label: &str, value: &str, annotation: Option<String>) -> Vec<String> {
    let annotation = annotation.map_or_default(|text| apply_style(DIM, format_args!("  ({text})")));
    vec![apply_style(PLAIN, format_args!("  {label}")), apply_style(PLAIN, value) + &annotation]
}
