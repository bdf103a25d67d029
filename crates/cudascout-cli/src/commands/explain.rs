//! `explain`: finds the cause of a failure in a log.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use cudascout_core::{
    machine::Machine,
    request::{Purpose, Request, ToolkitChoice},
};
use cudascout_fleet::snapshot;
use cudascout_logs::{Explanation, Outcome, ScanResult, read_file, read_stream};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    options::Options,
    output::{self, Report},
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// The log of a build or a run [default: standard input]
    log: Option<PathBuf>,
    /// The log is from this machine: examine the machine to decide between possible causes
    #[arg(long)]
    here: bool,
}

/// The outcome of the job in a log, and the causes of its problems.
#[derive(Serialize, JsonSchema)]
pub struct ExplainReport {
    /// The number of lines that were read.
    #[serde(rename = "lines")]
    line_count: u64,
    outcome: Outcome,
    /// The name of the log that was explained, if the input is an archive.
    #[serde(skip_serializing_if = "Option::is_none")]
    member: Option<String>,
    /// The other logs of the archive that show a failure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    other_failed_members: Vec<String>,
}

pub fn run_command(options: &Options, arguments: &Arguments) -> Result<ExitCode> {
    let scan_result = scan_log(arguments.log.as_deref())?;
    // `--target` provides GPUs and a driver without examining this machine.
    let mut request = options.create_request();
    snapshot::apply_targets(&mut request, &options.target)?;
    let toolkit_version = options.cuda.as_ref().and_then(|cuda| cuda.parse().ok());
    let request = Request { toolkit: toolkit_version.map(ToolkitChoice::Version), ..request };
    let options = &Options {
        gpu: request.gpus.clone(),
        driver: request.driver.clone(),
        target: Vec::new(),
        ..options.clone()
    };
    let has_machine = arguments.here || options.root.is_some() || options.snapshot.is_some();
    let query = has_machine.then(|| options.create_query(Purpose::Diagnose)).transpose()?;
    let machine =
        query.map(|query| query.discover_machine(|scope| scan_result.extend_scope(scope)));
    let selection = machine.as_ref().map(Machine::create_selection);
    let Explanation { outcome, causes } = scan_result.explain_outcome(&request, selection.as_ref());
    let os = scan_result.get_os(selection.as_ref());
    let report = Report::new(options, Purpose::Lookup, os, causes);
    let ScanResult { line_count, member_name: member, other_failed_members, .. } = scan_result;
    let summary = ExplainReport { line_count, outcome, member, other_failed_members };
    if options.json {
        report.print_json(summary)?;
    } else {
        let text =
            format!("{}\n{}", output::format_findings(&report.findings), format_summary(&summary));
        output::print_stdout(text.trim_start_matches('\n'))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn format_summary(report: &ExplainReport) -> String {
    let line_count = output::format_count(report.line_count as usize, "line");
    let source = report.member.as_ref().map_or_default(|name| format!(" of {name}"));
    let detail = match report.outcome {
        Outcome::Failed | Outcome::Succeeded => "",
        Outcome::Degraded => " The job continued without the GPU or a library.",
        Outcome::Unknown => " The log shows neither a failure nor a success.",
    };
    let other_failures =
        report.other_failed_members.iter().map(|name| format!("Also failed: {name}\n"));
    format!(
        "Outcome: {} ({line_count}{source}).{detail}\n{}",
        report.outcome,
        String::from_iter(other_failures)
    )
}

/// Scans the file at `path`, or standard input if `path` is `None` or `-`.
fn scan_log(path: Option<&Path>) -> Result<ScanResult> {
    if let Some(path) = path.filter(|path| path.as_os_str() != "-") {
        return read_file(path).with_context(|| format!("cannot read {}", path.display()));
    }
    ensure!(
        path.is_some() || !io::stdin().is_terminal(),
        "pass a log file, or pipe a log to standard input: make 2>&1 | cudascout explain"
    );
    read_stream(io::stdin().lock()).context("cannot read standard input")
}
