//! Formats findings as the workflow commands that GitHub Actions shows as annotations.

use clap::{Args, ValueEnum};
use cudascout_core::{
    Finding, Severity,
    diagnostic::{SourceLocation, Subject},
    text::escape_control_characters,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    /// A report for people
    #[default]
    Text,
    /// Annotations on the file and line, for GitHub Actions
    Github,
}

#[derive(Debug, Args)]
pub struct FormatArgument {
    /// The format of the report
    #[arg(long, value_enum, default_value_t, ignore_case = true, conflicts_with = "json")]
    pub format: ReportFormat,
}

/// Escapes one line of a message. The runner decodes `%0A`, `%0D` and `%25`.
fn escape_data(text: &str) -> String {
    escape_control_characters(text).replace('%', "%25")
}

fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}

/// Formats the workflow command for `lines`, as one line.
pub fn format_annotation(
    severity: Severity,
    title: &str,
    location: Option<&SourceLocation>,
    lines: &[String],
) -> String {
    let command =
        if severity == Severity::Note { "notice".to_owned() } else { severity.to_string() };
    let mut properties = Vec::new();
    if let Some(SourceLocation { path, line }) = location {
        properties.push(format!("file={}", escape_property(path.trim_prefix("./"))));
        properties.extend(line.map(|line| format!("line={line}")));
    }
    properties.push(format!("title={}", escape_property(title)));
    let message = Vec::from_iter(lines.iter().map(|line| escape_data(line))).join("%0A");
    format!("::{command} {}::{message}\n", properties.join(","))
}

pub fn format_finding(finding: &Finding) -> String {
    let mut lines =
        Vec::from_iter([&finding.message].into_iter().chain(&finding.evidence).cloned());
    lines.extend(
        finding
            .fixes
            .iter()
            .enumerate()
            .map(|(index, fix)| format!("{}: {fix}", if index == 0 { "fix" } else { "or" })),
    );
    let subject_location = match &finding.subject {
        Subject::File(path) => Some(SourceLocation::for_file(path)),
        _ => None,
    };
    format_annotation(
        finding.severity,
        &format!("cudascout: {}", finding.code),
        finding.location.as_ref().or(subject_location.as_ref()),
        &lines,
    )
}
