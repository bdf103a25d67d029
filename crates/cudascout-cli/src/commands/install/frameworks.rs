//! The part of `install` that changes the Python environment.

use cudascout_core::{
    Certainty, Diagnostic, Fix, Shell,
    diagnostic::Subject,
    solver::{GoalName, GoalRequirement},
    text::format_list,
};
use cudascout_install::{
    InstallError, Outcome, Plan,
    environment::{NewEnvironment, TargetEnvironment},
    fix::{self, PlanOptions},
};
use cudascout_python::metadata::Requirement;

use crate::{
    commands::{examination, probe_run},
    options::Options,
    output,
};

/// The change that a plan and `--with` make to the Python environment.
pub struct EnvironmentChange {
    /// `None` if the environment needs no change.
    fix: Option<Fix>,
    /// The names of the requested frameworks.
    framework_names: Vec<&'static str>,
    /// The distribution names of `--with`.
    extra_names: Vec<String>,
    is_pypi_only: bool,
}

impl EnvironmentChange {
    pub fn new(
        plan: &Plan,
        goals: &[GoalRequirement],
        extra_requirements: &[String],
        is_pypi_only: bool,
    ) -> Self {
        let fix = (plan.machine.as_ref()).and_then(|machine| {
            fix::create_framework_fix(machine, &plan.stack, extra_requirements)
        });
        let frameworks = goals.iter().filter(|goal| matches!(goal.name, GoalName::Framework(_)));
        let framework_names = frameworks.map(|goal| goal.name.as_str()).collect();
        let extra_names = extra_requirements.iter().map(|text| Requirement::parse(text).name);
        Self { fix, framework_names, extra_names: extra_names.collect(), is_pypi_only }
    }

    /// Returns why the packages have no environment to go into.
    pub fn check_environment(&self, plan: &Plan) -> Option<Diagnostic> {
        let machine = plan.machine.as_ref().filter(|_| self.fix.is_some())?;
        let host = machine.host.as_ref().filter(|host| !host.is_mounted())?;
        TargetEnvironment::select(host, &machine.inventory).err().map(|diagnostic| *diagnostic)
    }

    /// Returns the environment to create, if the packages need one and the user has none.
    pub fn find_new_environment(&self, options: &Options, plan: &Plan) -> Option<NewEnvironment> {
        let _ = self.check_environment(plan).filter(|_| options.python.is_none())?;
        let machine = plan.machine.as_ref()?;
        NewEnvironment::find(machine.host.as_ref()?, &machine.inventory)
    }

    /// Renders its commands for `shell`.
    pub fn list_commands(&self, shell: Shell) -> Vec<String> {
        let actions = self.fix.iter().flat_map(|fix| &fix.actions);
        actions.map(|action| shell.format_fix(&action.clone().into())).collect()
    }

    /// Names the environment that the packages went into.
    pub fn format_outcome(&self, plan: &Plan, outcome: &Outcome) -> String {
        let python = plan.machine.as_ref().and_then(|machine| machine.inventory.python.as_ref());
        python.filter(|_| outcome.is_changed && self.fix.is_some()).map_or_default(|python| {
            let text = format!("Installed in {}.", python.prefix);
            format!("\n{}\n", output::apply_style(output::SUCCESS, text))
        })
    }

    /// Installs the packages, and then the set of `plan`. If either fails, neither is kept.
    pub fn apply_plan(&self, options: &Options, plan: &mut Plan) -> Result<Outcome, InstallError> {
        let mut apply_to_store = || cudascout_install::apply_plan(plan, &output::print_status);
        let examine_machine = || examination::examine_again(options, true);
        // A framework that is already installed can be broken.
        let has_problem = self.fix.is_none()
            && !self.framework_names.is_empty()
            && fix::has_framework_problem(&examine_machine()?, &self.framework_names);
        let empty_fix = has_problem.then(Fix::default);
        let Some(framework_fix) = self.fix.as_ref().or(empty_fix.as_ref()) else {
            return apply_to_store();
        };
        let (mut outcome, diagnostics) = fix::install_frameworks(
            (framework_fix, &self.framework_names),
            PlanOptions { is_pypi_only: self.is_pypi_only, ..PlanOptions::default() },
            &examine_machine,
            &output::print_status,
            apply_to_store,
        )?;
        outcome.is_changed = true;
        outcome.diagnostics.extend(diagnostics.into_iter().filter(|diagnostic| {
            match diagnostic.subject {
                Subject::Package(_) => true,
                Subject::Component(_) => diagnostic.certainty != Certainty::Possible,
                _ => false,
            }
        }));
        let failures = self.verify_imports(options, plan, &outcome.diagnostics);
        outcome.diagnostics.extend(failures);
        Ok(outcome)
    }

    /// Imports the requested frameworks and then the packages of `--with`, because a release that is
    /// newer than the catalog can break one. Returns the failures that none of `predictions` reports.
    fn verify_imports(
        &self,
        options: &Options,
        plan: &Plan,
        predictions: &[Diagnostic],
    ) -> Vec<Diagnostic> {
        let python = plan.machine.as_ref().and_then(|machine| machine.inventory.python.as_ref());
        // The package manager has already run the Python of a project's inactive environment.
        let project_prefix = python.filter(|python| python.is_project).map(|python| &python.prefix);
        let python = project_prefix.map(ToString::to_string).or(options.python.clone());
        let machine = examination::discover_machine(&Options { python, ..options.clone() });
        let Ok(mut machine) = machine else { return Vec::new() };
        let Some(packages) = &mut machine.inventory.packages else { return Vec::new() };
        packages.frameworks.retain(|framework| {
            let subject = Subject::Package(framework.package.name.clone());
            self.framework_names.contains(&&*framework.name)
                && !predictions.iter().any(|other| other.subject == subject && other.is_certain())
        });
        let Some(host) = machine.host.as_ref().filter(|_| !packages.frameworks.is_empty()) else {
            return Vec::new();
        };
        let names = packages.frameworks.iter().map(|framework| &framework.name);
        output::print_status(&format!("importing {}", format_list(names)));
        let selection = machine.create_selection();
        let mut failures = probe_run::import_frameworks(host, &selection, &[]);
        // A package fails whenever its framework does.
        if failures.is_empty() && !self.extra_names.is_empty() {
            output::print_status(&format!("importing {}", format_list(&self.extra_names)));
            failures = probe_run::import_distributions(host, &selection, &self.extra_names);
        }
        failures
    }
}
