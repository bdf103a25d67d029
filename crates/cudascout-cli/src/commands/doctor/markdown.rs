//! The redacted Markdown report of `doctor`, for a bug report.

use anyhow::Result;
use cudascout_core::{
    Diagnostic, Finding, host::HostPath, inventory::Inventory, machine::Machine,
    request::ToolkitChoice, rules::FixBuilder, summary::SummaryEntry,
    text::escape_control_characters,
};
use cudascout_fleet::snapshot;

use crate::output;

/// Redacts `machine` as a snapshot is redacted, so that no report on it can contain a private name.
/// The output of a probe can contain anything, so `probe_diagnostics` keep only their messages.
pub fn redact_machine(
    machine: &mut Machine,
    probe_diagnostics: &mut [Diagnostic],
    probe_entries: &mut [SummaryEntry],
) -> Result<()> {
    let request = &mut machine.request;
    let toolkit_path = match &mut request.toolkit {
        Some(ToolkitChoice::Path(explicit)) => Some(&mut explicit.path),
        _ => None,
    };
    let project_path = request.project.as_mut().map(|project| &mut project.path);
    let (inventory, mut redactor) = snapshot::redact_for_report(machine.inventory.clone())?;
    for path in toolkit_path.into_iter().chain(project_path) {
        *path = HostPath::new(&redactor.redact_text(path.as_str()));
    }
    for diagnostic in probe_diagnostics {
        diagnostic.message = redactor.redact_text(&diagnostic.message);
        (diagnostic.evidence, diagnostic.fixes) = (Vec::new(), Vec::new());
    }
    for entry in probe_entries {
        entry.value = redactor.redact_text(&entry.value);
        entry.annotation = redactor.redact_text(&entry.annotation);
    }
    (machine.inventory, machine.host) = (inventory, None);
    Ok(())
}

/// Formats the table of `entries`, the versions of all GPU packages, and `findings`.
pub fn format_report(
    inventory: &Inventory,
    entries: Vec<SummaryEntry>,
    findings: &[Finding],
) -> String {
    let system_name =
        inventory.system.name.clone().unwrap_or_else(|| inventory.get_os().to_string());
    let traits =
        [(inventory.system.is_wsl, ", WSL"), (inventory.system.is_container, ", container")];
    let traits: String =
        traits.iter().filter(|(is_set, _)| *is_set).map(|(_, text)| *text).collect();
    let python_version = FixBuilder::for_inventory(inventory).get_python_version();
    let python_entry = inventory.python.as_ref().map(|python| {
        let version = python_version.map_or("found".to_owned(), |version| version.to_string());
        SummaryEntry::new("Python", version, &python.prefix)
    });
    let header_entries = [
        SummaryEntry::new("cudascout", env!("CARGO_PKG_VERSION"), ""),
        SummaryEntry::new("OS", system_name + &traits, inventory.platform),
    ];
    let mut text = "| Component | Version | Details |\n|---|---|---|\n".to_owned();
    for entry in header_entries.into_iter().chain(python_entry).chain(entries) {
        let cells = [entry.label, entry.value + &entry.details, entry.annotation];
        text += &format!("| {} |\n", cells.map(|cell| escape_cell(&cell)).join(" | "));
    }
    if let Some(packages) = &inventory.packages {
        let all_packages = (packages.iter_packages().map(|package| &package.package))
            .chain(&packages.wheels)
            .chain(&packages.related_packages);
        let requirements = std::collections::BTreeSet::from_iter(all_packages.map(|package| {
            escape_control_characters(&package.format_pinned_requirement()).into_owned()
        }));
        let block = format_code_block(&Vec::from_iter(requirements).join("\n"));
        text += &format!("\n<details><summary>GPU packages</summary>\n\n{block}\n</details>\n");
    }
    let report = format!(
        "{}\n{}",
        output::format_findings(findings),
        output::format_finding_counts(findings)
    );
    text + "\n" + &format_code_block(anstream::adapter::strip_str(&report).to_string().trim_start())
}

fn escape_cell(text: &str) -> String {
    let mut escaped = String::new();
    for character in escape_control_characters(text).chars() {
        escaped.extend("\\`*_[]<>|~&".contains(character).then_some('\\'));
        escaped.push(character);
    }
    escaped
}

/// Wraps `text` in a fence that is longer than any run of backticks in it.
fn format_code_block(text: &str) -> String {
    let longest_run =
        text.split(|character| character != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}\n")
}
