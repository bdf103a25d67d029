//! The text form of a plan and of its result.

use std::fmt::Write;

use cudascout_core::{Shell, host::Platform, text::format_list};
use cudascout_install::{Outcome, PackageSummary, Plan, PlanSummary, format_size};

use crate::output::{BOLD, DIM, PLAIN, SUCCESS, apply_style, format_table};

pub fn format_plan(plan: &Plan, summary: &PlanSummary) -> String {
    let mut text = format!("{}\n", apply_style(BOLD, format_title(plan, summary)));
    let create_row =
        |label: &str, value: String| vec![apply_style(DIM, label), apply_style(PLAIN, value)];
    let mut rows = Vec::new();
    if summary.packages.is_empty() {
        rows.push(create_row("Download", "nothing".to_owned()));
    } else {
        let _ = writeln!(text, "\n{}", format_packages(&summary.packages));
        rows.push(create_row("Download", format_size(summary.download_size)));
    }
    let selection = plan.machine.as_ref().map(|machine| machine.create_selection());
    // A framework brings its own CUDA, which can differ from the selected toolkit's.
    let toolkit = selection.and_then(|selection| selection.toolkit).filter(|toolkit| {
        summary.packages.is_empty()
            && toolkit.cuda.as_ref().is_none_or(|cuda| cuda.agrees_with(&plan.stack.cuda))
    });
    let directory = plan.get_set_directory().or(toolkit.map(|toolkit| toolkit.root.clone()));
    rows.extend(directory.map(|directory| create_row("Toolkit", directory.to_string())));
    rows.extend(plan.get_updated_lock_path().map(|path| create_row("Lock file", path.to_string())));
    let skip_note = plan.lock_skip_reason.map(|reason| format!("not used, because {reason}"));
    rows.extend(skip_note.map(|note| create_row("Lock file", note)));
    rows.extend(summary.licenses.iter().map(|name| create_row("License", name.clone())));
    if summary.packages.iter().any(|package| !package.is_verified) {
        let explanation = "the catalog's row was not checked against the package itself";
        rows.push(create_row("Unverified", explanation.to_owned()));
    }
    text + &format_table(rows)
}

/// Formats a line such as `CUDA 12.9 for Tesla V100 (compute capability 7.0), driver 535`.
fn format_title(plan: &Plan, summary: &PlanSummary) -> String {
    let mut title = format!("CUDA {}", summary.cuda);
    let Some(target) = plan.get_target() else { return title };
    let _ = match target.runtime.gpus.as_slice() {
        [] => write!(title, " for no particular GPU (name one with --gpu)"),
        gpus => write!(title, " for {}", format_list(gpus)),
    };
    let driver = target.runtime.driver.as_ref().and_then(|driver| driver.get_version());
    title.extend(driver.map(|version| format!(", driver {version}")));
    let is_foreign = !Platform::for_current_process().can_load(target.platform);
    title.extend(is_foreign.then(|| format!(", on {}", target.platform)));
    title
}

pub fn format_packages(packages: &[PackageSummary]) -> String {
    format_table(packages.iter().map(|package| {
        // The size of a framework includes the dependency that it pins.
        let size = match package.download_size {
            0 => "included".to_owned(),
            size => format_size(size),
        };
        let mut cells = vec![
            apply_style(PLAIN, format_args!("  {}", package.name)),
            apply_style(PLAIN, &package.version),
            apply_style(DIM, package.source),
            apply_style(PLAIN, format_args!("{size:>9}")),
        ];
        cells.extend((!package.is_verified).then(|| apply_style(BOLD, "unverified")));
        cells
    }))
}

pub fn format_commands(commands: &[String]) -> String {
    let lines = commands.iter().map(|command| format!("  {}\n", apply_style(PLAIN, command)));
    match String::from_iter(lines) {
        lines if lines.is_empty() => lines,
        lines => format!("\nEquivalent commands:\n{lines}"),
    }
}

pub fn format_outcome(outcome: &Outcome) -> String {
    let Some(directory) = &outcome.set_directory else { return String::new() };
    let status = if outcome.is_changed { "Installed." } else { "Already installed." };
    let shell = Shell::from(Platform::for_current_process().os);
    let usage = match &outcome.preferred_toolkit {
        None => "Build with: cudascout run -- COMMAND".to_owned(),
        Some(toolkit) => format!(
            "Builds use {toolkit} by default. To use this set: cudascout run --cuda {} -- COMMAND",
            shell.quote_argument(directory.as_str())
        ),
    };
    format!("\n{} {}\n", apply_style(SUCCESS, status), apply_style(PLAIN, usage))
}
