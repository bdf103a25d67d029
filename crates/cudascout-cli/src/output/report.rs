//! Converts the diagnostics of a command into findings, output and an exit code.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use cudascout_core::{
    Diagnostic, Finding, Severity,
    diagnostic::{Purpose, SeverityPolicy, SourceLocation},
    host::Os,
    machine::Machine,
    text::{escape_json, is_terminal_control},
};
use serde::Serialize;

use super::{
    github::{self, ReportFormat},
    json::JsonReport,
    stream::{ignore_broken_pipe, print_error, print_raw, print_stderr, print_stdout},
    text::{format_finding_counts, format_findings},
};
use crate::options::Options;

/// The findings of one command, with `--allow` and `--strict` applied.
#[derive(Debug)]
pub struct Report<'a> {
    is_json: bool,
    format: ReportFormat,
    policy: SeverityPolicy<'a>,
    pub findings: Vec<Finding>,
}

impl<'a> Report<'a> {
    /// Creates the report of a command that examined `machine`.
    pub fn for_machine(
        options: &'a Options,
        machine: &Machine,
        diagnostics: impl IntoIterator<Item = Diagnostic>,
    ) -> Self {
        Self::new(options, machine.request.purpose, machine.inventory.get_os(), diagnostics)
    }

    /// Creates a report with no findings.
    pub fn create_empty(options: &'a Options) -> Self {
        Self::new(options, Purpose::Lookup, Os::Linux, [])
    }

    /// Applies the severity policy of `options` and `purpose`, and renders the fixes for `os`.
    pub fn new(
        options: &'a Options,
        purpose: Purpose,
        os: Os,
        diagnostics: impl IntoIterator<Item = Diagnostic>,
    ) -> Self {
        let policy =
            SeverityPolicy { purpose, allowed_codes: &options.allow, is_strict: options.strict };
        let findings = policy.create_findings(diagnostics, os.into());
        Self { is_json: options.json, format: ReportFormat::Text, policy, findings }
    }

    /// Sets the format of [`Self::print_report`] without `--json`.
    pub fn with_format(self, format: ReportFormat) -> Self {
        Self { format, ..self }
    }

    /// Prints `message`, the reason why the input at `location` could not be read.
    pub fn print_input_error(&self, location: &SourceLocation, message: String) -> Result<()> {
        match self.format {
            ReportFormat::Text => print_error(&anyhow::Error::msg(message)),
            ReportFormat::Github => print_raw(&github::format_annotation(
                Severity::Error,
                "cudascout",
                Some(location),
                &[message],
            ))?,
        }
        Ok(())
    }

    /// Concatenates the findings of `reports`, and sorts them by severity.
    pub fn merge_reports(options: &'a Options, reports: impl IntoIterator<Item = Self>) -> Self {
        let mut findings = Vec::from_iter(reports.into_iter().flat_map(|report| report.findings));
        findings.sort_by_key(|finding| finding.severity);
        Self { findings, ..Self::create_empty(options) }
    }

    pub fn has_error(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }

    /// Whether there is an error, or a warning under `--strict`.
    pub fn is_failure(&self) -> bool {
        self.findings.iter().any(|finding| self.policy.is_failure(finding.severity))
    }

    pub fn get_exit_code(&self) -> ExitCode {
        ExitCode::from(u8::from(self.is_failure()))
    }

    /// Prints one JSON object with `schema`, the keys of `fields`, and `findings`.
    pub fn print_json(&self, fields: impl Serialize) -> Result<()> {
        let json = serde_json::to_string_pretty(&JsonReport::new(fields, &self.findings))?;
        let json = escape_json(&json, is_terminal_control);
        Ok(ignore_broken_pipe(writeln!(io::stdout().lock(), "{json}"))?)
    }

    /// Prints a report for people to standard output: the result of `format_text`, the findings and
    /// their counts. With `--json`, prints the result of `create_fields` instead.
    pub fn print_report<Fields: Serialize>(
        &self,
        format_text: impl FnOnce() -> String,
        create_fields: impl FnOnce() -> Fields,
    ) -> Result<ExitCode> {
        if self.is_json {
            self.print_json(create_fields())?;
        } else if self.format == ReportFormat::Github {
            // The runner would interpret commands in the text report, which quotes users' files.
            print_raw(&String::from_iter(self.findings.iter().map(github::format_finding)))?;
            print_stdout(&format!("{}\n", format_finding_counts(&self.findings)))?;
        } else {
            let findings = format_findings(&self.findings);
            let counts = format_finding_counts(&self.findings);
            let text = format!("{}{findings}\n{counts}\n", format_text());
            print_stdout(text.trim_start_matches('\n'))?;
        }
        Ok(self.get_exit_code())
    }

    /// Prints a result for scripts: only `value` to standard output, and the findings to standard
    /// error. With `--json`, prints the result of `create_fields` instead. The exit code is 1 if
    /// `value` is `None`.
    pub fn print_value<Fields: Serialize>(
        &self,
        value: Option<String>,
        create_fields: impl FnOnce() -> Fields,
    ) -> Result<ExitCode> {
        if self.is_json {
            self.print_json(create_fields())?;
        } else {
            print_stderr(format_findings(&self.findings).trim_start_matches('\n'));
            value.iter().try_for_each(|value| print_raw(&format!("{value}\n")))?;
        }
        Ok(if value.is_some() { self.get_exit_code() } else { ExitCode::FAILURE })
    }
}
