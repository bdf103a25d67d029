//! `fix`: shows one plan for the findings of `doctor`, asks, applies it and checks again.

mod report;

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use clap::Args;
use cudascout_core::{
    Diagnostic, Severity, Shell,
    diagnostic::{Purpose, SeverityPolicy},
    machine::Machine,
    summary::SummaryEntry,
    text::format_list,
};
use cudascout_install::{
    InstallError,
    environment::TargetEnvironment,
    fix::{self, Examination, Frontend, Outcome, Plan, PlanOptions, Step},
    interrupt,
};
use cudascout_python::preload_hook;
pub use report::FixReport;
use report::Status;

use super::{
    examination,
    probe_run::{self, ProbeRun},
};
use crate::{
    options::{self, Options},
    output::{self, Report, format_count},
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation. Required without a terminal
    #[arg(short, long)]
    yes: bool,
    /// Restore the environment to its state before the last `fix`
    #[arg(long)]
    undo: bool,
    /// Use only builds from PyPI, and not from PyTorch's own index
    #[arg(long, conflicts_with = "undo")]
    pypi_only: bool,
    /// Also repair what `doctor --probe` finds, and probe again after each change
    #[arg(long, conflicts_with = "undo")]
    probe: bool,
}

pub fn run_command(options: &Options, arguments: &Arguments) -> Result<ExitCode> {
    ensure!(
        options.root.is_none() && options.snapshot.is_none(),
        "`fix` changes this machine, so it cannot be used with --root or --snapshot"
    );
    let command = FixCommand { options, arguments };
    let mut initial = examination::examine_machine(options)?;
    let predictions = initial.diagnostics.clone();
    if !arguments.undo {
        initial = command.add_probe_diagnostics(initial)?;
    }
    let result = match arguments.undo {
        true => command.undo_last_fix(&initial.machine),
        false => command.repair_environment(&initial, &predictions),
    };
    result.or_else(|error| match error.downcast::<InstallError>()? {
        InstallError::Interrupted(signal) => {
            output::print_status("interrupted; the environment was restored");
            interrupt::exit_by_signal(signal)
        }
        error => command.print_report(
            &initial.machine,
            Status::Unchanged,
            &[],
            vec![error.to_diagnostic()],
            "",
        ),
    })
}

/// Returns the line that ends the report of `doctor`, if `fix` can repair one of `diagnostics`.
/// `includes_probe` means that some of them can be from `--probe`.
pub fn format_hint(
    options: &Options,
    machine: &Machine,
    diagnostics: &[Diagnostic],
    includes_probe: bool,
) -> Option<String> {
    let plan = fix::create_plan(machine, diagnostics, &create_plan_options(options));
    let finding_count: usize = plan.steps.iter().map(|step| step.diagnostics.len()).sum();
    (finding_count > 0 && !options.json).then(|| {
        let selection_options =
            options::filter_selection_options(&options::get_leading_arguments(0));
        let words = (["cudascout", "fix"].into_iter().chain(includes_probe.then_some("--probe")))
            .chain(selection_options.iter().map(String::as_str));
        let command = Shell::from(machine.inventory.get_os()).format_command(words);
        let line = format!("`{command}` can repair {}.", format_count(finding_count, "finding"));
        output::apply_style(output::PLAIN, line) + "\n"
    })
}

/// Describes the import hook that `fix` installed in the Python environment of `machine`.
pub fn describe_preload(machine: &Machine) -> Option<SummaryEntry> {
    let (host, python) = (
        machine.host.as_ref().filter(|host| !host.is_mounted())?,
        machine.inventory.python.as_ref()?,
    );
    python.site_directories.iter().find_map(|site| {
        let entries = preload_hook::read_entries(host, site);
        let modules = BTreeSet::from_iter(entries.iter().map(|(module, _)| module));
        let value = format!("CUDA libraries for {}", format_list(&modules));
        (!modules.is_empty())
            .then(|| SummaryEntry::new("Preload", value, site.join(preload_hook::PATH_FILE)))
    })
}

fn create_plan_options(options: &Options) -> PlanOptions<'_> {
    let policy = SeverityPolicy {
        purpose: Purpose::Diagnose,
        allowed_codes: &options.allow,
        is_strict: false,
    };
    PlanOptions { policy, ..PlanOptions::default() }
}

struct FixCommand<'a> {
    options: &'a Options,
    arguments: &'a Arguments,
}

impl FixCommand<'_> {
    /// `predictions` are the diagnostics of `unlocked` that no import or probe has added.
    fn repair_environment(
        &self,
        unlocked: &Examination,
        predictions: &[Diagnostic],
    ) -> Result<ExitCode> {
        let plan_options = PlanOptions {
            is_pypi_only: self.arguments.pypi_only,
            ..create_plan_options(self.options)
        };
        let create_plan = |examination: &Examination| {
            fix::create_plan(&examination.machine, &examination.diagnostics, &plan_options)
        };
        let plan = create_plan(unlocked);
        let host = unlocked.machine.require_host("fix")?;
        let environment = TargetEnvironment::select(host, &unlocked.machine.inventory).ok();
        let was_pending = environment
            .is_some_and(|environment| environment.get_backup_store().has_pending_change());
        let environment = environment.filter(|_| plan.changes_environment() || was_pending);
        if self.arguments.dry_run || (plan.steps.is_empty() && environment.is_none()) {
            return self.report_plan(unlocked, &plan);
        }
        // A parallel run may change the environment until this one has the lock.
        let lock = environment.map(|environment| environment.acquire_lock(&output::print_status));
        let lock = lock.transpose()?;
        let mut initial = examination::examine_machine(self.options)?;
        if !was_pending && initial.diagnostics == predictions {
            initial.diagnostics.clone_from(&unlocked.diagnostics);
        } else {
            initial = self.add_probe_diagnostics(initial)?;
        }
        let plan = create_plan(&initial);
        if plan.steps.is_empty() {
            return self.report_plan(&initial, &plan);
        }
        self.show_text(&report::format_plan(&initial.machine, &plan.steps))?;
        if !self.confirm("Apply this plan?")? {
            let Examination { machine, diagnostics } = initial;
            return self.print_report(
                &machine,
                Status::Unchanged,
                &plan.steps,
                diagnostics,
                "Nothing was changed.\n",
            );
        }
        let locked_environment = environment.zip(lock.as_ref());
        let outcome =
            fix::apply_plan(host, locked_environment, (&initial, &plan), &plan_options, self)?;
        let Outcome { applied_steps, examination, failures, .. } = &outcome;
        let (status, steps, summary) = match applied_steps.is_empty() {
            true => (Status::Unchanged, &plan.steps, "Nothing was changed.\n".to_owned()),
            false => {
                (Status::Applied, applied_steps, report::format_outcome(environment, &outcome))
            }
        };
        let current = examination.as_ref().unwrap_or(&initial);
        let diagnostics =
            [failures.clone(), create_plan(current).blockers, current.diagnostics.clone()];
        self.print_report(&current.machine, status, steps, diagnostics.concat(), &summary)
    }

    /// Adds to `examination` the diagnostics of `--probe`, or else those of importing the
    /// frameworks, which writes bytecode and is therefore omitted in a dry run.
    fn add_probe_diagnostics(&self, mut examination: Examination) -> Result<Examination> {
        let Examination { machine, diagnostics } = &mut examination;
        let (host, selection) = (machine.require_host("fix")?, machine.create_selection());
        if self.arguments.probe {
            diagnostics
                .extend(ProbeRun::run_probes(host, &selection, diagnostics, None)?.diagnostics);
        } else if !self.arguments.dry_run {
            diagnostics.extend(probe_run::import_frameworks(host, &selection, diagnostics));
        }
        Ok(examination)
    }

    /// Prints `plan` without applying it, and the findings that it leaves.
    fn report_plan(&self, examination: &Examination, plan: &Plan) -> Result<ExitCode> {
        let Examination { machine, diagnostics } = examination;
        let remaining = diagnostics.iter().filter(|diagnostic| !plan.covers(diagnostic));
        let remaining = Vec::from_iter(plan.blockers.iter().chain(remaining).cloned());
        if plan.steps.is_empty() {
            let summary = "There is nothing that `fix` can change.\n";
            return self.print_report(machine, Status::Unchanged, &[], remaining, summary);
        }
        let summary = report::format_plan(machine, &plan.steps);
        self.print_report(machine, Status::Planned, &plan.steps, remaining, &summary)
    }

    fn undo_last_fix(&self, machine: &Machine) -> Result<ExitCode> {
        let print_result =
            |status, text: &str| self.print_report(machine, status, &[], Vec::new(), text);
        let environment =
            TargetEnvironment::select(machine.require_host("fix")?, &machine.inventory)
                .map_err(InstallError::Rejected)?;
        let store = environment.get_backup_store();
        let was_interrupted = store.has_pending_change();
        let lock =
            (!self.arguments.dry_run).then(|| environment.acquire_lock(&output::print_status));
        let lock = lock.transpose()?;
        // After an interruption, the user means that change and not the one before it.
        let Some(record) = store.read_undo_record()?.filter(|_| !was_interrupted) else {
            return print_result(Status::Unchanged, "There is no completed `fix` to undo.\n");
        };
        let description = report::format_undo(environment, &record);
        let Some(lock) = lock else { return print_result(Status::Planned, &description) };
        self.show_text(&description)?;
        if !self.confirm("Revert it?")? {
            return print_result(Status::Unchanged, "Nothing was changed.\n");
        }
        lock.undo_change(&record)?;
        print_result(Status::Undone, "The earlier state is restored.\n")
    }

    /// Prints `text` where it does not corrupt the JSON output.
    fn show_text(&self, text: &str) -> io::Result<()> {
        if self.options.json {
            output::print_stderr(text);
            return Ok(());
        }
        output::print_stdout(text)
    }

    fn confirm(&self, question: &str) -> Result<bool> {
        if self.arguments.yes {
            return Ok(true);
        }
        ensure!(
            io::stdin().is_terminal(),
            "standard input is not a terminal; pass --yes to apply this without confirmation"
        );
        output::print_stderr(&format!("{question} [y/N] "));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        Ok(["y", "yes"].iter().any(|word| answer.trim().eq_ignore_ascii_case(word)))
    }

    fn print_report(
        &self,
        machine: &Machine,
        status: Status,
        steps: &[Step],
        diagnostics: Vec<Diagnostic>,
        summary: &str,
    ) -> Result<ExitCode> {
        let report = Report::for_machine(self.options, machine, diagnostics);
        // Without a check of the result, "No problems found" would not be true.
        if !self.options.json
            && report.findings.iter().all(|finding| finding.severity == Severity::Note)
            && (self.arguments.undo || status == Status::Planned)
        {
            output::print_stdout(summary)?;
            return Ok(ExitCode::SUCCESS);
        }
        report.print_report(|| summary.to_owned(), || FixReport::new(machine, status, steps))
    }
}

impl Frontend for FixCommand<'_> {
    fn examine_machine(&self) -> Result<Examination, InstallError> {
        let examination = examination::examine_again(self.options, false)?;
        self.add_probe_diagnostics(examination).map_err(examination::to_install_error)
    }

    fn confirm_step(&self, machine: &Machine, step: &Step) -> bool {
        let text = format!("Additional step:\n{}\n", report::format_step(machine, step));
        self.show_text(&text).is_ok() && self.confirm("Apply this step?").unwrap_or(false)
    }

    fn print_status(&self, text: &str) {
        output::print_status(text);
    }
}
