//! `doctor`: prints a summary of the machine, followed by its problems.

mod json;
mod markdown;

use std::{mem::ManuallyDrop, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use cudascout_core::{
    Certainty, Diagnostic,
    diagnostic::Subject,
    machine::Machine,
    select::Selection,
    summary::{MachineSummary, SummaryEntry},
    text::format_list,
};
pub use json::DoctorReport;

use super::{examination, fix, probe_run::ProbeRun};
use crate::{
    options::Options,
    output::{self, BOLD, DIM, PLAIN, Report, apply_style},
};

/// The number of packages that their shared line names. The JSON report has all of them.
const MAX_LISTED_PACKAGES: usize = 5;

#[derive(Debug, Default, Args)]
pub struct Arguments {
    /// Run a test kernel on each GPU, cuDNN, and an operation in each Python framework, in child processes
    #[arg(long)]
    pub probe: bool,
    /// The timeout for each step of --probe [default: 20, and 120 for a framework]
    #[arg(long, value_name = "SECONDS", requires = "probe", value_parser = value_parser!(u32).range(1..))]
    probe_timeout: Option<u32>,
    /// The format of the report [default: text]
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,
}

impl Arguments {
    /// Combines these arguments, which precede the word `doctor`, with the `later` ones.
    pub fn merge_arguments(self, later: Self) -> Self {
        Self {
            probe: self.probe || later.probe,
            probe_timeout: later.probe_timeout.or(self.probe_timeout),
            format: later.format.or(self.format),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    /// Redacted, with the versions of the OS, Python and packages, to paste in a bug report
    Markdown,
}

pub fn run_command(options: &Options, arguments: &Arguments) -> Result<ExitCode> {
    ensure!(
        !arguments.probe || (options.root.is_none() && options.snapshot.is_none()),
        "--probe runs code on this machine's GPUs, so it cannot be used with --root or --snapshot"
    );
    let is_markdown = arguments.format == Some(Format::Markdown);
    ensure!(!(is_markdown && options.json), "--format markdown cannot be used with --json");
    // The process is about to exit, which frees the machine's caches faster.
    let mut machine = ManuallyDrop::new(examination::discover_machine(options)?);
    let mut probe_run = None;
    if arguments.probe {
        let timeout = arguments.probe_timeout.map(|seconds| Duration::from_secs(seconds.into()));
        let (host, selection) = (machine.require_host("--probe")?, machine.create_selection());
        let predictions = cudascout_python::check_selection(&selection);
        probe_run = Some(ProbeRun::run_probes(host, &selection, &predictions, timeout)?);
    }
    let mut probe_diagnostics = probe_run.as_ref().map_or_default(|run| run.diagnostics.clone());
    let mut probe_entries = probe_run.as_ref().map_or_default(ProbeRun::list_entries);
    if is_markdown {
        markdown::redact_machine(&mut machine, &mut probe_diagnostics, &mut probe_entries)?;
    }
    let selection = machine.create_selection();
    let mut diagnostics = cudascout_python::check_selection(&selection);
    diagnostics.extend(probe_diagnostics);
    let summary = MachineSummary::from_selection(&selection);
    let entries = (list_entries(&summary, &selection).into_iter())
        .chain(describe_packages(&summary, &diagnostics))
        .chain(describe_inactive_python(&machine, options))
        .chain(fix::describe_preload(&machine))
        .chain(probe_entries);
    let hint = fix::format_hint(options, &machine, &diagnostics, arguments.probe);
    let report = Report::for_machine(options, &machine, diagnostics);
    if is_markdown {
        output::print_raw(&markdown::format_report(
            &machine.inventory,
            entries.collect(),
            &report.findings,
        ))?;
        return Ok(report.get_exit_code());
    }
    let exit_code = report.print_report(
        || output::format_table(entries.map(format_row)),
        || {
            DoctorReport::new(
                machine.inventory.platform,
                &summary,
                probe_run.as_ref().map(ProbeRun::list_reports),
            )
        },
    )?;
    hint.iter().try_for_each(|hint| output::print_stdout(hint))?;
    Ok(exit_code)
}

/// Returns the entries of `summary`, with a placeholder for each essential part that is absent.
fn list_entries(summary: &MachineSummary<'_>, selection: &Selection<'_>) -> Vec<SummaryEntry> {
    let create_placeholder = |label, value| SummaryEntry::new(label, value, "");
    let mut entries = summary.describe_gpus();
    if entries.is_empty() {
        let value = if summary.are_gpus_known { "no NVIDIA GPU" } else { "unknown" };
        entries.push(create_placeholder("GPU", value));
    }
    entries.push(summary.describe_driver().unwrap_or(create_placeholder("Driver", "not checked")));
    entries.push(summary.describe_toolkit().unwrap_or_else(|| {
        let value = if selection.has_invalid_override() { "none selected" } else { "none" };
        create_placeholder("Toolkit", value)
    }));
    entries.extend(summary.describe_wheels());
    entries.extend(summary.describe_libraries());
    let has_cudnn = summary.libraries.iter().any(|library| library.component.name == "cudnn");
    if summary.toolkit.is_some() && !has_cudnn {
        entries.push(create_placeholder("cuDNN", "none for this toolkit"));
    }
    if summary.host_compiler.is_some() {
        entries.push(summary.describe_compiler().unwrap_or(create_placeholder("Compiler", "none")));
    }
    let frameworks = summary.frameworks.iter().filter(|framework| !framework.is_torch_extension());
    entries.extend(frameworks.map(SummaryEntry::from_framework));
    entries.extend(summary.describe_project());
    entries
}

/// Describes the packages that are not frameworks. Those without a problem share one entry.
fn describe_packages(
    summary: &MachineSummary<'_>,
    diagnostics: &[Diagnostic],
) -> Vec<SummaryEntry> {
    let extensions = summary.frameworks.iter().filter(|framework| framework.is_torch_extension());
    let packages = summary.other_packages.iter().chain(extensions);
    let (affected, healthy): (Vec<_>, Vec<_>) = packages.partition(|package| {
        let subject = Subject::Package(package.package.name.clone());
        (diagnostics.iter()).any(|diagnostic| {
            diagnostic.subject == subject && diagnostic.certainty != Certainty::Possible
        })
    });
    let mut entries = Vec::from_iter(affected.into_iter().map(|package| SummaryEntry {
        label: package.package.name.clone(),
        ..SummaryEntry::from_framework(package)
    }));
    let mut names = Vec::from_iter(healthy.iter().map(ToString::to_string));
    if names.len() > MAX_LISTED_PACKAGES + 1 {
        let omitted_count = names.split_off(MAX_LISTED_PACKAGES).len();
        names.push(format!("{omitted_count} more"));
    }
    entries
        .extend((!names.is_empty()).then(|| SummaryEntry::new("Packages", format_list(names), "")));
    entries
}

/// Describes a virtual environment of the working directory that is not activated.
fn describe_inactive_python(machine: &Machine, options: &Options) -> Option<SummaryEntry> {
    if let Some(python) = machine.inventory.python.as_ref().filter(|python| python.is_project) {
        let value = "the project's environment, not active";
        return Some(SummaryEntry::new("Python", value, &python.prefix));
    }
    let host = machine.host.as_ref().filter(|_| options.python.is_none())?;
    let name = cudascout_python::find_inactive_venv(host, machine.inventory.python.as_ref())?;
    Some(SummaryEntry::new(
        "Python",
        format_args!("./{name} is not active"),
        format_args!("check it with --python {name}"),
    ))
}

fn format_row(SummaryEntry { label, value, details, annotation }: SummaryEntry) -> Vec<String> {
    let mut cell = apply_style(PLAIN, value + &details);
    if !annotation.is_empty() {
        cell += &format!("  {}", apply_style(DIM, annotation));
    }
    vec![apply_style(BOLD, label), cell]
}
