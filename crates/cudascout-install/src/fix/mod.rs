//! Repairs a Python environment: applies a plan one step at a time, examines the machine after each
//! step, and keeps only what helps.

mod frameworks;
mod plan;
mod store;
mod summary;

use std::collections::BTreeSet;

use cudascout_core::{
    Diagnostic, Fix, Severity,
    diagnostic::{Impact, SeverityPolicy, Subject},
    host::Host,
    machine::Machine,
    text::format_list,
};
use cudascout_python::requirement_check::{ViolatedRequirement, list_violated_requirements};
pub use frameworks::{create_framework_fix, has_framework_problem, install_frameworks};
pub use plan::{Examination, Plan, PlanOptions, Repair, Step, create_plan};
pub use summary::summarize_steps;

use self::store::StoreCheckpoint;
use crate::{
    InstallError,
    environment::{EnvironmentLock, TargetEnvironment, Transaction},
    interrupt::{self, InterruptGuard},
    rule_catalog::FIX_ROLLED_BACK,
};

/// Each attempt excludes a repair, but a changed environment can suggest new ones without end.
const MAX_ATTEMPT_COUNT: usize = 32;

/// The program's part of [`apply_plan`].
pub trait Frontend {
    /// Runs discovery and the rules again.
    fn examine_machine(&self) -> Result<Examination, InstallError>;

    /// Shows `step`, which was not in the confirmed plan, and returns whether to apply it.
    fn confirm_step(&self, machine: &Machine, step: &Step) -> bool;

    fn print_status(&self, text: &str);
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// The steps that were kept.
    pub applied_steps: Vec<Step>,
    /// The state after `applied_steps`. `None` if there are none.
    pub examination: Option<Examination>,
    /// Why the findings that remain were not repaired.
    pub failures: Vec<Diagnostic>,
    /// The size in bytes of the files that are kept for `--undo`, if the environment was changed.
    pub undo_size: Option<u64>,
    /// The names of the sets that were added to the store.
    pub new_sets: Vec<String>,
}

/// Applies `plan`, which the user has confirmed for `initial`, to the store of `host` and to the
/// locked `environment`. Everything is reverted if an error is returned, or if the result is no
/// better than `initial`.
pub fn apply_plan(
    host: &Host,
    environment: Option<(TargetEnvironment<'_>, &EnvironmentLock)>,
    (initial, plan): (&Examination, &Plan),
    options: &PlanOptions<'_>,
    frontend: &dyn Frontend,
) -> Result<Outcome, InstallError> {
    let _interrupt_guard = InterruptGuard::install();
    let mut transaction = environment.map(|(_, lock)| lock.begin_transaction()).transpose()?;
    let target = environment.map(|(environment, _)| environment);
    let mut session = Session::new(host, target, initial, options.clone(), frontend);
    let result = session.apply_steps(plan, transaction.as_mut());
    let rejection = session.check_final_state();
    let Session { mut outcome, failures, .. } = session;
    let is_kept = result.is_ok() && rejection.is_none();
    let shell = host.get_os().into();
    let repairs = outcome.applied_steps.iter().map(|step| &step.repair);
    let descriptions = Vec::from_iter(
        repairs
            .filter(|repair| repair.changes_environment())
            .flat_map(|repair| repair.format_lines(shell)),
    );
    match transaction {
        Some(transaction) if is_kept && !descriptions.is_empty() => {
            outcome.undo_size = Some(transaction.commit_with_undo(descriptions)?);
        }
        Some(transaction) => transaction.roll_back()?,
        None => {}
    }
    if !is_kept {
        store::remove_named_sets(host, &outcome.new_sets, &|text| frontend.print_status(text))?;
        outcome = Outcome::default();
    }
    result?;
    let remaining = &outcome.examination.as_ref().unwrap_or(initial).diagnostics;
    let failures = failures.into_iter().filter(|(step, _)| {
        step.diagnostics.iter().any(|diagnostic| count_occurrences(remaining, diagnostic) > 0)
    });
    outcome.failures = failures.map(|(_, failure)| failure).chain(rejection).collect();
    Ok(outcome)
}

struct Session<'a> {
    host: &'a Host,
    environment: Option<TargetEnvironment<'a>>,
    initial: &'a Examination,
    options: PlanOptions<'a>,
    frontend: &'a dyn Frontend,
    initial_violations: Vec<ViolatedRequirement>,
    outcome: Outcome,
    /// Each step that was reverted, and why.
    failures: Vec<(Step, Diagnostic)>,
}

impl<'a> Session<'a> {
    fn new(
        host: &'a Host,
        environment: Option<TargetEnvironment<'a>>,
        initial: &'a Examination,
        options: PlanOptions<'a>,
        frontend: &'a dyn Frontend,
    ) -> Self {
        let (initial_violations, outcome) = (list_violations(initial), Outcome::default());
        Self {
            host,
            environment,
            initial,
            options,
            frontend,
            initial_violations,
            outcome,
            failures: Vec::new(),
        }
    }

    fn get_current(&self) -> &Examination {
        self.outcome.examination.as_ref().unwrap_or(self.initial)
    }

    fn create_plan(&self, examination: &Examination) -> Plan {
        create_plan(&examination.machine, &examination.diagnostics, &self.options)
    }

    fn apply_steps(
        &mut self,
        confirmed: &Plan,
        mut transaction: Option<&mut Transaction<'_>>,
    ) -> Result<(), InstallError> {
        for _ in 0..MAX_ATTEMPT_COUNT {
            let Some(step) = self.create_plan(self.get_current()).steps.into_iter().next() else {
                break;
            };
            self.options.excluded_repairs.push(step.repair.clone());
            if step.repair.changes_environment() && transaction.is_none() {
                continue;
            }
            let is_confirmed = (confirmed.steps.iter())
                .any(|other| other.repair == step.repair || other.fallbacks.contains(&step.repair));
            if !is_confirmed && !self.frontend.confirm_step(&self.get_current().machine, &step) {
                continue;
            }
            let result = match transaction.as_mut().filter(|_| step.repair.changes_environment()) {
                Some(transaction) => transaction.try_step(|| self.apply_step(&step))?,
                None => self.try_store_step(&step)?,
            };
            match result {
                Ok(examination) => {
                    self.outcome.examination = Some(examination);
                    self.outcome.applied_steps.push(step);
                }
                Err(failure) => {
                    self.frontend.print_status(&format!("rolled back: {}", failure.message));
                    self.failures.push((step, *failure));
                }
            }
        }
        Ok(())
    }

    /// Applies `step` to the store, and removes the sets that it added if it is rejected.
    fn try_store_step(
        &mut self,
        step: &Step,
    ) -> Result<Result<Examination, Box<Diagnostic>>, InstallError> {
        let checkpoint = StoreCheckpoint::create(self.host)?;
        let result = self.apply_step(step);
        let new_sets = checkpoint.list_new_sets();
        match result {
            Ok(_) => self.outcome.new_sets.extend(new_sets),
            Err(_) => store::remove_named_sets(self.host, &new_sets, &|text| {
                self.frontend.print_status(text)
            })?,
        }
        interrupt::check_interrupted()?;
        Ok(result)
    }

    /// Applies `step`. Returns the new state, or the reason to revert the step.
    fn apply_step(&self, step: &Step) -> Result<Examination, Box<Diagnostic>> {
        let Repair { fix, preload, .. } = &step.repair;
        let subject = &step.diagnostics[0].subject;
        let apply_repair = || {
            if let Some(arguments) = step.repair.find_install_arguments() {
                store::run_install_command(self.host, arguments)?;
            } else if let Some(environment) = self.environment {
                environment.apply_fix(fix, &|text| self.frontend.print_status(text))?;
                if let Some(preload) = preload {
                    self.frontend.print_status(&preload.to_string());
                    environment.write_preload(preload)?;
                }
            }
            self.frontend.examine_machine()
        };
        let next =
            apply_repair().map_err(|error| error.to_diagnostic().with_subject(subject.clone()))?;
        let (current, next_plan) = (self.get_current(), self.create_plan(&next));
        let new_errors = list_new_errors(self.options.policy, current, &next);
        if new_errors.iter().any(|error| !next_plan.covers(error)) {
            return Err(report_rollback(subject, "the change caused new errors", new_errors).into());
        }
        // A later step may replace the dependent.
        let mut violations = self.list_new_violations(&next);
        violations.retain(|violation| {
            let dependent = Subject::Package(violation.dependent.name.clone());
            let mut diagnostics = next_plan.steps.iter().flat_map(|step| &step.diagnostics);
            !diagnostics.any(|diagnostic| diagnostic.subject == dependent)
                && !next_plan
                    .steps
                    .iter()
                    .any(|step| step.repair.changes_package(&violation.dependent.name))
        });
        if !violations.is_empty() {
            return Err(report_violations(subject, &violations).into());
        }
        let has_progress = |diagnostic: &Diagnostic| {
            let count_problems = |examination| {
                count_occurrences(list_problems(self.options.policy, examination), diagnostic)
            };
            // A library that now loads can reveal its own missing dependencies.
            let mut next_preloads =
                next_plan.steps.iter().filter(|step| step.repair.preload.is_some());
            count_problems(&next) < count_problems(current)
                || (preload.is_some()
                    && next_preloads.any(|step| step.diagnostics[0].subject == diagnostic.subject))
        };
        if !step.diagnostics.iter().any(has_progress) {
            let shell = next.machine.inventory.get_os().into();
            let diagnostic =
                report_rollback(subject, "the change did not remove the finding", Vec::new());
            return Err(diagnostic.with_evidence(step.repair.format_lines(shell)).into());
        }
        Ok(next)
    }

    /// Lists the requirements that the packages of `examination` violate, and the initial ones did not.
    fn list_new_violations(&self, examination: &Examination) -> Vec<ViolatedRequirement> {
        let mut violations = list_violations(examination);
        violations.retain(|violation| {
            !self.initial_violations.iter().any(|initial| initial.has_same_names(violation))
        });
        violations
    }

    /// Returns the reason to revert all steps, if the result is no better than the initial state.
    fn check_final_state(&self) -> Option<Diagnostic> {
        let (policy, current) = (self.options.policy, self.outcome.examination.as_ref()?);
        let violations = self.list_new_violations(current);
        if !violations.is_empty() {
            return Some(report_violations(&Subject::Machine, &violations));
        }
        let count_by_severity = |examination| {
            let problems = list_problems(policy, examination);
            let errors =
                problems.iter().filter(|problem| policy.get_severity(problem) == Severity::Error);
            (errors.count(), problems.len())
        };
        let is_better = list_new_errors(policy, self.initial, current).is_empty()
            && count_by_severity(current) < count_by_severity(self.initial);
        (!is_better).then(|| {
            let message = "the environment was no better after the plan";
            report_rollback(&Subject::Machine, message, list_problems(policy, current))
        })
    }
}

fn report_rollback(subject: &Subject, message: &str, causes: Vec<&Diagnostic>) -> Diagnostic {
    Diagnostic::new(&FIX_ROLLED_BACK, subject.clone(), format!("{message}, and was reverted"))
        .with_evidence(causes.iter().map(|cause| format!("afterwards: {}", cause.message)))
        .mark_requested(true)
}

/// Uses the host of `examination`, because that of an earlier one has cached directory listings.
fn list_violations(examination: &Examination) -> Vec<ViolatedRequirement> {
    let Machine { host, inventory, .. } = &examination.machine;
    host.as_ref().map_or_default(|host| list_violated_requirements(host, inventory))
}

fn report_violations(subject: &Subject, violations: &[ViolatedRequirement]) -> Diagnostic {
    let dependents = BTreeSet::from_iter(violations.iter().map(|item| &item.dependent.name));
    let instruction = format!(
        "uninstall {}, or install a release that allows this version; then run `cudascout fix` again",
        format_list(dependents)
    );
    report_rollback(subject, "the change violated the requirements of another package", Vec::new())
        .with_evidence(violations.iter().map(|violation| format!("afterwards: {violation}")))
        .with_fixes([Fix::instruct(instruction)])
}

/// Counts the `diagnostics` that have the rule and subject of `expected`.
fn count_occurrences<'a>(
    diagnostics: impl IntoIterator<Item = &'a Diagnostic>,
    expected: &Diagnostic,
) -> usize {
    (diagnostics.into_iter())
        .filter(|diagnostic| {
            diagnostic.rule == expected.rule && diagnostic.subject == expected.subject
        })
        .count()
}

/// Lists the errors and warnings of `examination`.
fn list_problems<'a>(
    policy: SeverityPolicy<'_>,
    examination: &'a Examination,
) -> Vec<&'a Diagnostic> {
    let diagnostics = examination.diagnostics.iter();
    diagnostics.filter(|diagnostic| policy.get_severity(diagnostic) != Severity::Note).collect()
}

/// Lists the errors of `after` whose subject had none `before`. One error can hide another of the
/// same subject, but a package that loaded must still load.
fn list_new_errors<'a>(
    policy: SeverityPolicy<'_>,
    before: &Examination,
    after: &'a Examination,
) -> Vec<&'a Diagnostic> {
    let is_error = |diagnostic: &&Diagnostic| policy.get_severity(diagnostic) == Severity::Error;
    let had_error = |error: &Diagnostic| {
        before.diagnostics.iter().filter(is_error).any(|earlier| {
            earlier.subject == error.subject
                && (error.impact != Impact::Load || earlier.impact == Impact::Load)
        })
    };
    after.diagnostics.iter().filter(is_error).filter(|error| !had_error(error)).collect()
}
