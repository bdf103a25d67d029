//! Formats the plan and the outcome of `fix`, as text and JSON.

use cudascout_core::{
    Shell,
    diagnostic::{Action, Subject},
    machine::Machine,
    text::format_list,
};
use cudascout_install::{
    PlanSummary,
    environment::{TargetEnvironment, UndoRecord},
    fix::{self, Outcome, Step},
    format_size,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::output::{BOLD, DIM, PLAIN, apply_style, format_count};

/// The plan of `fix`, and what became of it. `findings` are those that remain after it.
#[derive(Serialize, JsonSchema)]
pub struct FixReport<'a> {
    status: Status,
    /// The packages that the steps request.
    plan: PlanSummary,
    /// The steps that were applied or, if none was, those of the plan.
    steps: Vec<StepEntry<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Status {
    /// There was nothing to do, or the plan was declined or rolled back.
    Unchanged,
    /// `--dry-run` found something to do.
    Planned,
    Applied,
    Undone,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct StepEntry<'a> {
    /// The findings that the step removes.
    repairs: Vec<RepairedFinding<'a>>,
    /// One line for each action, and one for a preload.
    commands: Vec<String>,
    actions: &'a [Action],
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct RepairedFinding<'a> {
    rule: &'a str,
    subject: &'a Subject,
    message: &'a str,
}

impl<'a> FixReport<'a> {
    pub fn new(machine: &Machine, status: Status, steps: &'a [Step]) -> Self {
        let create_entry = |step: &'a Step| StepEntry {
            repairs: Vec::from_iter(step.diagnostics.iter().map(|diagnostic| RepairedFinding {
                rule: diagnostic.rule.id,
                subject: &diagnostic.subject,
                message: &diagnostic.message,
            })),
            commands: step.repair.format_lines(machine.inventory.get_os().into()),
            actions: &step.repair.fix.actions,
        };
        let plan = fix::summarize_steps(machine, steps);
        Self { status, plan, steps: steps.iter().map(create_entry).collect() }
    }
}

pub fn format_plan(machine: &Machine, steps: &[Step]) -> String {
    let python = (machine.inventory.python.as_ref())
        .filter(|_| steps.iter().any(|step| step.repair.changes_environment()));
    let prefix = python.map_or("the store".to_owned(), |python| python.prefix.to_string());
    let steps = Vec::from_iter(steps.iter().map(|step| format_step(machine, step)));
    format!("{}\n\n{}\n", apply_style(BOLD, format_args!("Plan for {prefix}")), steps.join("\n"))
}

pub fn format_step(machine: &Machine, step: &Step) -> String {
    let shell = Shell::from(machine.inventory.get_os());
    let mut lines = Vec::from_iter(step.diagnostics.iter().map(|diagnostic| {
        apply_style(PLAIN, format_args!("[{}] {}", diagnostic.rule.code, diagnostic.message))
    }));
    for (index, repair) in [&step.repair].into_iter().chain(&step.fallbacks).enumerate() {
        let style = if index == 0 { PLAIN } else { DIM };
        lines.extend((index > 0).then(|| apply_style(DIM, "  if that fails:")));
        let commands = repair.format_lines(shell).into_iter();
        lines.extend(commands.map(|line| apply_style(style, format_args!("    {line}"))));
        if let Some(stack) = &repair.stack {
            let licenses = stack.list_licenses();
            let notes = [
                (stack.get_download_size() > 0)
                    .then(|| format!("downloads up to {}", format_size(stack.get_download_size()))),
                (!licenses.is_empty()).then(|| format!("under the {}", format_list(&licenses))),
                (!stack.is_verified())
                    .then(|| "the catalog has not verified this build".to_owned()),
            ];
            let notes = Vec::from_iter(notes.into_iter().flatten()).join("; ");
            lines.extend(
                (!notes.is_empty()).then(|| apply_style(DIM, format_args!("    # {notes}"))),
            );
        }
    }
    lines.join("\n") + "\n"
}

pub fn format_outcome(environment: Option<TargetEnvironment<'_>>, outcome: &Outcome) -> String {
    let steps = &outcome.applied_steps;
    let mut lines = vec![format!("Applied {}.", format_count(steps.len(), "step"))];
    if let Some((environment, undo_size)) = environment.zip(outcome.undo_size) {
        lines[0] += " Restart running Python processes and Jupyter kernels.";
        let has_preload = steps.iter().any(|step| step.repair.preload.is_some());
        let preload_path = environment.get_preload_path().filter(|_| has_preload);
        lines.extend(preload_path.map(|path| format!("The preload is enabled by {path}.")));
        let directory = environment.get_backup_store().get_undo_directory();
        lines.push(match undo_size {
            0 => "`cudascout fix --undo` reverts this.".to_owned(),
            size => format!(
                "`cudascout fix --undo` reverts this, with the {} saved in {}.",
                format_size(size),
                directory.display()
            ),
        });
    }
    let sets = outcome.new_sets.iter();
    lines.extend(sets.map(|name| format!("`cudascout uninstall {name}` removes the new set.")));
    lines.into_iter().map(|line| apply_style(PLAIN, line) + "\n").collect()
}

pub fn format_undo(environment: TargetEnvironment<'_>, record: &UndoRecord) -> String {
    let title = apply_style(BOLD, format_args!("The last fix of {}", environment.python.prefix));
    let lines =
        record.descriptions.iter().map(|line| apply_style(PLAIN, format_args!("    {line}")));
    format!("{title}\n{}\n", Vec::from_iter(lines).join("\n"))
}
