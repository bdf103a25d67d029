//! `--probe`: runs the probes of the driver, cuDNN and the frameworks, and explains failures.

use std::{slice, time::Duration};

use anyhow::Result;
use cudascout_core::{
    Certainty, Code, Diagnostic, diagnostic::Impact, host::Host, select::Selection,
    summary::SummaryEntry,
};
use cudascout_logs::{Log, Stream};
use cudascout_probe::{self as probe, FrameworkResult, ProbeReport, ProbeResult};
use cudascout_python::is_setting_of_other_software;

pub struct ProbeRun {
    library_results: Vec<ProbeResult>,
    framework_results: Vec<FrameworkResult>,
    pub diagnostics: Vec<Diagnostic>,
}

impl ProbeRun {
    /// Runs every probe. `timeout` replaces the default of each. A failure takes its cause and its
    /// fixes from `predictions`, the diagnostics of `selection`, if one of them matches.
    pub fn run_probes(
        host: &Host,
        selection: &Selection<'_>,
        predictions: &[Diagnostic],
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let library_results =
            probe::run_probes(host, selection, timeout.unwrap_or(probe::DEFAULT_TIMEOUT))?;
        let framework_results = probe::run_framework_probes(
            host,
            selection.inventory,
            library_results.iter().any(|result| result.count_working_gpus() > 0),
            timeout.unwrap_or(probe::DEFAULT_FRAMEWORK_TIMEOUT),
        );
        let mut diagnostics = probe::diagnose_results(&library_results, selection, predictions);
        diagnostics.extend(diagnose_frameworks(&framework_results, selection, predictions));
        Ok(Self { library_results, framework_results, diagnostics })
    }

    pub fn list_entries(&self) -> Vec<SummaryEntry> {
        let framework_rows =
            self.framework_results.iter().map(|result| (result.format_row(), String::new()));
        (self.library_results.iter().flat_map(ProbeResult::format_rows))
            .chain(framework_rows)
            .map(|(value, annotation)| SummaryEntry::new("Probe", value, annotation))
            .collect()
    }

    pub fn list_reports(&self) -> Vec<ProbeReport> {
        (self.library_results.iter().map(ProbeResult::create_report))
            .chain(self.framework_results.iter().map(FrameworkResult::create_report))
            .collect()
    }
}

/// Imports the frameworks of `selection`, and returns the failures, whose causes may be among
/// `predictions`.
pub fn import_frameworks(
    host: &Host,
    selection: &Selection<'_>,
    predictions: &[Diagnostic],
) -> Vec<Diagnostic> {
    let timeout = probe::DEFAULT_FRAMEWORK_TIMEOUT;
    let results = probe::run_framework_probes(host, selection.inventory, false, timeout);
    diagnose_imports(&results, selection, predictions)
}

/// Imports the distributions `names` in the environment of `selection`, and returns the failures.
pub fn import_distributions(
    host: &Host,
    selection: &Selection<'_>,
    names: &[String],
) -> Vec<Diagnostic> {
    let python = selection.inventory.python.as_ref();
    let results = python.map_or_default(|python| probe::import_distributions(host, python, names));
    diagnose_imports(&results, selection, &[])
}

/// Returns the failed imports in `results`. One that was skipped or timed out is a note.
fn diagnose_imports(
    results: &[FrameworkResult],
    selection: &Selection<'_>,
    predictions: &[Diagnostic],
) -> Vec<Diagnostic> {
    let diagnose_import = |result: &FrameworkResult| {
        let failure = diagnose_frameworks(slice::from_ref(result), selection, predictions).pop();
        // The machine that installs need not have a driver.
        let failure = failure.filter(|failure| failure.rule.code != Code::DriverMissing)?;
        Some(match result.is_conclusive() {
            true => Diagnostic { impact: Impact::Load, ..failure }.mark_requested(true),
            false => failure.limit_certainty(Certainty::Possible),
        })
    };
    results.iter().filter_map(diagnose_import).collect()
}

fn diagnose_frameworks(
    results: &[FrameworkResult],
    selection: &Selection<'_>,
    predictions: &[Diagnostic],
) -> Vec<Diagnostic> {
    let explain_output = |output: &str| {
        let mut log = Log::default();
        log.append_output(Stream::Stderr, output.as_bytes());
        log.finish_scan().find_causes(selection.request, Some(selection))
    };
    Vec::from_iter(results.iter().filter_map(|result| {
        let is_relevant = |prediction: &&Diagnostic| {
            !is_setting_of_other_software(prediction, |name| result.uses_software(name))
        };
        probe::diagnose_framework_result(
            result,
            selection.inventory,
            &Vec::from_iter(predictions.iter().filter(is_relevant).cloned()),
            explain_output,
        )
    }))
}
