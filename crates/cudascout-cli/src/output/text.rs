//! Formats styled text, tables and findings.

use std::{
    fmt::{Display, Write as _},
    io::Write,
};

use anstyle::{AnsiColor, Style};
use cudascout_core::{
    Code, Finding, Severity,
    text::{escape_control_characters, format_count},
};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const SUCCESS: Style = AnsiColor::Green.on_default();
pub const PLAIN: Style = Style::new();

pub fn get_severity_style(severity: Severity) -> Style {
    let color = match severity {
        Severity::Error => AnsiColor::Red,
        Severity::Warning => AnsiColor::Yellow,
        Severity::Note => AnsiColor::Cyan,
    };
    color.on_default().bold()
}

/// Escapes the control characters of `text`, and wraps it in the ANSI codes of `style`.
pub fn apply_style(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", escape_control_characters(&text.to_string()))
}

/// Aligns the columns of `rows`. Each cell must have been escaped by [`apply_style`].
pub fn format_table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = tabwriter::TabWriter::new(Vec::new()).ansi(true).minwidth(0);
    let lines: String = rows.into_iter().map(|cells| cells.join("\t") + "\n").collect();
    let aligned = writer
        .write_all(lines.as_bytes())
        .ok()
        .and_then(|()| writer.into_inner().ok())
        .unwrap_or_default();
    String::from_utf8_lossy(&aligned).lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Formats `findings` in the style of rustc, with a blank line before each.
pub fn format_findings(findings: &[Finding]) -> String {
    let mut text = String::new();
    for Finding { severity, code, message, evidence, fixes, location, .. } in findings {
        let header = apply_style(get_severity_style(*severity), format_args!("{severity}[{code}]"));
        let _ = writeln!(text, "\n{header}: {}", apply_style(BOLD, message));
        if let Some(location) = location {
            let _ = writeln!(text, " {} {}", apply_style(DIM, "-->"), apply_style(PLAIN, location));
        }
        for line in evidence {
            let _ = writeln!(text, "  {} {}", apply_style(DIM, "|"), apply_style(PLAIN, line));
        }
        for (index, fix) in fixes.iter().enumerate() {
            let label = apply_style(SUCCESS, if index == 0 { "= fix:" } else { "=  or:" });
            let _ = writeln!(text, "  {label} {}", apply_style(PLAIN, fix));
        }
    }
    text
}

/// Formats the last line of a report, such as `1 error, 2 warnings` or `No problems found.`
pub fn format_finding_counts(findings: &[Finding]) -> String {
    let counts = [Severity::Error, Severity::Warning].into_iter().filter_map(|severity| {
        let count = findings.iter().filter(|finding| finding.severity == severity).count();
        (count > 0)
            .then(|| apply_style(get_severity_style(severity), format_count(count, severity)))
    });
    let counts = Vec::from_iter(counts).join(", ");
    let is_unchecked_input =
        |finding: &Finding| matches!(finding.code, Code::NotChecked | Code::SnapshotUnusable);
    if !counts.is_empty() {
        counts
    } else if findings.iter().any(is_unchecked_input) {
        apply_style(PLAIN, "No errors, but some input was not checked.")
    } else {
        apply_style(SUCCESS, "No problems found.")
    }
}
