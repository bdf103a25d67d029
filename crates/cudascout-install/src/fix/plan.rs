//! Merges the diagnostics of a machine into one plan.
//!
//! The diagnostics that depend on which framework builds are installed become one goal of the
//! solver, so that their fixes cannot undo each other. Each other diagnostic contributes its
//! cheapest fix, if that is automatic.

use cudascout_core::{
    Code, Diagnostic, Fix, Severity, Shell,
    catalog::FrameworkName,
    diagnostic::{
        Action, EnvironmentEdit,
        PackageManager::{Apt, Conda, Dnf},
        SeverityPolicy, Subject,
    },
    host::HostPath,
    inventory::{BuildKind, GpuPackage},
    machine::Machine,
    rules::{self, FixBuilder, catalog::LIBRARY_OUTSIDE_LOADER_PATH},
    solver::{Destination, Goal, GoalName, InstalledStack, Stack, StackTarget, solve_stack},
};
use cudascout_python::{metadata::Requirement, preload_hook::is_preloadable};

use crate::environment::{Preload, TargetEnvironment};

/// A machine, and the diagnostics of `doctor` for it.
#[derive(Debug)]
pub struct Examination {
    pub machine: Machine,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Default)]
pub struct PlanOptions<'a> {
    /// The findings that this policy makes notes are not fixed.
    pub policy: SeverityPolicy<'a>,
    /// Uses no build from PyTorch's own index.
    pub is_pypi_only: bool,
    /// The repairs that were already tried.
    pub excluded_repairs: Vec<Repair>,
}

/// A change to the environment that is applied, checked and kept or reverted as a whole.
#[derive(Clone, Debug, Default)]
pub struct Repair {
    /// The calls of package managers.
    pub fix: Fix,
    pub preload: Option<Preload>,
    /// The solution that `fix` installs, if the solver selected it.
    pub stack: Option<Stack>,
}

impl PartialEq for Repair {
    fn eq(&self, other: &Self) -> bool {
        self.fix.actions == other.fix.actions && self.preload == other.preload
    }
}

impl Repair {
    /// Returns the arguments of `cudascout install`, if it consists of that command.
    pub(super) fn find_install_arguments(&self) -> Option<&[String]> {
        match (&self.fix.actions[..], &self.preload) {
            ([Action::InstallStack { arguments }], None) => Some(arguments),
            _ => None,
        }
    }

    /// Whether it changes the Python environment, and not the store.
    pub fn changes_environment(&self) -> bool {
        self.find_install_arguments().is_none()
    }

    /// Whether it installs or removes the distribution with the normalized `name`.
    pub(super) fn changes_package(&self, name: &str) -> bool {
        self.fix.actions.iter().any(|action| {
            matches!(action, Action::ChangePackages(change)
                if change.packages.iter().any(|text| Requirement::parse(text).name == name))
        })
    }

    /// Renders each action as one line for `shell`.
    pub fn format_lines(&self, shell: Shell) -> Vec<String> {
        let commands =
            self.fix.actions.iter().map(|action| shell.format_fix(&action.clone().into()));
        commands.chain(self.preload.iter().map(Preload::to_string)).collect()
    }
}

/// The diagnostics that one repair clears.
#[derive(Clone, Debug)]
pub struct Step {
    pub diagnostics: Vec<Diagnostic>,
    pub repair: Repair,
    /// Tried in order, if `repair` fails or does not help.
    pub fallbacks: Vec<Repair>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Why no set of framework builds clears the diagnostics, or why the environment of the steps
    /// is not changed.
    pub blockers: Vec<Diagnostic>,
}

impl Plan {
    /// Whether a step or a fallback changes the Python environment.
    pub fn changes_environment(&self) -> bool {
        let mut repairs =
            self.steps.iter().flat_map(|step| step.fallbacks.iter().chain([&step.repair]));
        repairs.any(Repair::changes_environment)
    }

    /// Whether a step clears `diagnostic`.
    pub fn covers(&self, diagnostic: &Diagnostic) -> bool {
        self.steps.iter().any(|step| step.diagnostics.contains(diagnostic))
    }
}

/// Creates the plan that clears the errors and warnings of `diagnostics`, which describe `machine`.
/// It does not use the network, and changes nothing.
pub fn create_plan(
    machine: &Machine,
    diagnostics: &[Diagnostic],
    options: &PlanOptions<'_>,
) -> Plan {
    let problems = Vec::from_iter(
        (diagnostics.iter())
            .filter(|diagnostic| options.policy.get_severity(diagnostic) != Severity::Note),
    );
    let Some(host) =
        machine.host.as_ref().filter(|host| !host.is_mounted() && !problems.is_empty())
    else {
        return Plan::default();
    };
    let environment = TargetEnvironment::select(host, &machine.inventory);
    let planner = Planner { machine, environment: environment.as_ref().ok().copied(), options };
    let mut plan = Plan::default();
    let solved_subjects = planner.add_solver_step(&problems, &mut plan);
    for diagnostic in problems {
        if !plan.covers(diagnostic) && !solved_subjects.contains(&diagnostic.subject) {
            planner.add_step(vec![diagnostic.clone()], planner.list_repairs(diagnostic), &mut plan);
        }
    }
    if let Err(diagnostic) = environment {
        let step_count = plan.steps.len();
        plan.steps.retain(|step| !step.repair.changes_environment());
        plan.blockers.extend((plan.steps.len() < step_count).then_some(*diagnostic));
        for step in &mut plan.steps {
            step.fallbacks.retain(|repair| !repair.changes_environment());
        }
    }
    plan
}

struct Planner<'a> {
    machine: &'a Machine,
    /// `None` if the user has selected none that may be changed.
    environment: Option<TargetEnvironment<'a>>,
    options: &'a PlanOptions<'a>,
}

impl Planner<'_> {
    fn find_package(&self, subject: &Subject) -> Option<&GpuPackage> {
        let Subject::Package(name) = subject else { return None };
        let mut packages = self.machine.inventory.packages.as_ref()?.iter_packages();
        packages.find(|package| package.package.name == *name)
    }

    /// Whether `package` is imported instead of the environment's copy, which a step would change.
    fn is_shadowing(&self, package: &GpuPackage) -> bool {
        let mut copies =
            self.machine.inventory.packages.iter().flat_map(|all| &all.shadowing_copies);
        copies.any(|(name, _)| *name == package.package.name)
    }

    /// Adds the first of `repairs` that was not tried, or merges it with an equal one.
    fn add_step(&self, diagnostics: Vec<Diagnostic>, mut repairs: Vec<Repair>, plan: &mut Plan) {
        repairs.dedup();
        repairs.retain(|repair| !self.options.excluded_repairs.contains(repair));
        let mut repairs = repairs.into_iter();
        let Some(repair) = repairs.next() else { return };
        match plan.steps.iter_mut().find(|step| step.repair == repair) {
            Some(step) => step.diagnostics.extend(diagnostics),
            None => plan.steps.push(Step { diagnostics, repair, fallbacks: repairs.collect() }),
        }
    }

    /// Whether another build of a framework, or of its NVIDIA wheels, can clear `diagnostic`.
    fn depends_on_builds(&self, diagnostic: &Diagnostic) -> bool {
        let is_about_wheels = match &diagnostic.subject {
            Subject::Package(name) => {
                name.starts_with("nvidia-")
                    || self.find_package(&diagnostic.subject).is_some_and(|package| {
                        !package.is_installed_by_conda
                            && !self.is_shadowing(package)
                            && FrameworkName::from_name(&package.name).is_some()
                    })
            }
            Subject::Component(name) => name == "cudnn",
            _ => false,
        };
        // The GPU build is already installed, and is checked once its files are restored.
        let is_overwritten = self.machine.inventory.packages.iter().any(|packages| {
            let mut overlapping = packages.overlaps.iter().flat_map(|overlap| &overlap.packages);
            diagnostic.rule.code == Code::FrameworkCpuOnly
                && overlapping
                    .any(|package| diagnostic.subject == Subject::Package(package.name.clone()))
        });
        is_about_wheels && !is_overwritten && BUILD_CODES.contains(&diagnostic.rule.code)
    }

    /// Adds the step that replaces framework builds, or the conflicts that rule it out. Returns the
    /// subjects whose own fixes no longer apply.
    fn add_solver_step(&self, problems: &[&Diagnostic], plan: &mut Plan) -> Vec<Subject> {
        let inventory = &self.machine.inventory;
        let causes = Vec::from_iter(
            problems.iter().copied().filter(|problem| self.depends_on_builds(problem)),
        );
        let Some(packages) = inventory.packages.as_ref().filter(|_| !causes.is_empty()) else {
            return Vec::new();
        };
        let mut subjects = Vec::from_iter(causes.iter().map(|cause| cause.subject.clone()));
        // A CPU build without a finding is intended.
        let frameworks = packages.iter_packages().filter(|package| {
            !package.is_installed_by_conda
                && (package.build_kind == BuildKind::Cuda
                    || subjects.contains(&Subject::Package(package.package.name.clone())))
        });
        let requirements = Vec::from_iter(frameworks.filter_map(|package| {
            Some(GoalName::Framework(FrameworkName::from_name(&package.name)?).into())
        }));
        if requirements.is_empty() {
            return Vec::new();
        }
        let selection = self.machine.create_selection();
        let target = StackTarget::from_inventory(inventory, selection.runtime_target.clone());
        let installed = InstalledStack::from_inventory(inventory);
        let solve_goal = |pypi_only| {
            let goal = Goal { requirements: requirements.clone(), pypi_only, ..Goal::default() };
            solve_stack(&goal, &installed, &target)
        };
        let stack = match solve_goal(self.options.is_pypi_only) {
            Ok(stack) => stack,
            Err(conflicts) => {
                plan.blockers.extend(conflicts.iter().map(rules::report_conflict));
                return subjects;
            }
        };
        let new_packages = Vec::from_iter(stack.iter_packages(Destination::PythonEnvironment));
        if new_packages.is_empty() && stack.removals.is_empty() {
            return Vec::new();
        }
        let replaces_torch = new_packages.iter().any(|package| package.name == "torch");
        let replaced = packages.iter_packages().filter(|package| {
            (replaces_torch && package.torch.is_some())
                || stack.removals.contains(&package.package.name)
                || new_packages.iter().any(|new_package| new_package.name == package.package.name)
        });
        subjects.extend(replaced.map(|package| Subject::Package(package.package.name.clone())));
        // PyTorch's index is often unreachable behind a mirror.
        let stacks = [stack].into_iter().chain(solve_goal(true));
        let create_repair = |stack: Stack| {
            let fix = FixBuilder::for_inventory(inventory).install_frameworks(&stack);
            Repair { fix, preload: None, stack: Some(stack) }
        };
        let repairs = stacks.map(create_repair).filter(|repair| self.is_automatic(&repair.fix));
        let diagnostics = problems.iter().filter(|problem| subjects.contains(&problem.subject));
        self.add_step(
            diagnostics.map(|&diagnostic| diagnostic.clone()).collect(),
            repairs.collect(),
            plan,
        );
        subjects
    }

    fn is_automatic(&self, fix: &Fix) -> bool {
        let can_apply = |action: &Action| match self.environment {
            Some(environment) => environment.can_apply(action),
            None => {
                matches!(action, Action::ChangePackages(change) if !matches!(change.manager, Apt | Dnf | Conda { .. }))
            }
        };
        !fix.actions.is_empty() && fix.actions.iter().all(can_apply)
    }

    /// Lists the automatic fixes of `diagnostic`, up to the first that only the user can apply: a
    /// change to packages is no substitute for a cheaper change to a variable.
    fn list_repairs(&self, diagnostic: &Diagnostic) -> Vec<Repair> {
        let repairs = diagnostic.fixes.iter().map(|fix| self.convert_fix(diagnostic, fix));
        let repairs = match diagnostic.has_rule(&LIBRARY_OUTSIDE_LOADER_PATH) {
            true => Vec::from_iter(repairs.flatten()),
            false => Vec::from_iter(repairs.map_while(|repair| repair)),
        };
        // A later fix can replace a package that works, which a mere warning does not justify.
        let is_error = self.options.policy.get_severity(diagnostic) == Severity::Error;
        let uses_other_index = |action: &Action| match action {
            Action::ChangePackages(change) => {
                change.options.iter().any(|option| option.starts_with("--index"))
            }
            action => matches!(action, Action::SetProjectIndex(_)),
        };
        (repairs.into_iter())
            .filter(|repair| {
                !(self.options.is_pypi_only && repair.fix.actions.iter().any(uses_other_index))
            })
            .take(if is_error { usize::MAX } else { 1 })
            .collect()
    }

    /// Returns `fix` as a repair, in which a preload replaces a final edit of the loader's variable.
    fn convert_fix(&self, diagnostic: &Diagnostic, fix: &Fix) -> Option<Repair> {
        let loader_variable = self.machine.inventory.get_os().get_loader_variable();
        let (actions, preload) = match fix.actions.split_last()? {
            (Action::EditEnvironment(EnvironmentEdit::Prepend { name, directories }), actions)
                if name == loader_variable && diagnostic.rule.code != Code::LibraryShadowed =>
            {
                (
                    actions,
                    Some(create_preload(self.find_package(&diagnostic.subject)?, directories)?),
                )
            }
            _ => (&fix.actions[..], None),
        };
        let fix = Fix { actions: actions.to_vec(), comment: None };
        let repair = Repair { fix, preload, stack: None };
        let is_automatic = match repair.find_install_arguments() {
            // The solver's step replaces frameworks, inside the transaction.
            Some(arguments) => {
                arguments.iter().all(|name| FrameworkName::from_name(name).is_none())
            }
            None => actions.is_empty() || self.is_automatic(&repair.fix),
        };
        is_automatic.then_some(repair)
    }
}

/// The codes of the diagnostics that can depend on the choice of a framework's build.
const BUILD_CODES: [Code; 6] = [
    Code::DriverTooOld,
    Code::ArchUnsupported,
    Code::ArchNotBuilt,
    Code::FrameworkCpuOnly,
    Code::FrameworkCudaMismatch,
    Code::LibraryCudaMismatch,
];

/// Returns the preload of the libraries that `package` cannot find, if it has any.
fn create_preload(package: &GpuPackage, directories: &[String]) -> Option<Preload> {
    let unresolved = (package.dependencies.iter())
        .filter(|dependency| dependency.resolved.is_none() && is_preloadable(&dependency.name));
    let mut library_names = Vec::from_iter(unresolved.map(|dependency| dependency.name.clone()));
    library_names.sort();
    library_names.dedup();
    (!library_names.is_empty()).then(|| Preload {
        modules: vec![package.name.clone()],
        library_names,
        directories: directories.iter().map(|directory| HostPath::new(directory)).collect(),
    })
}
