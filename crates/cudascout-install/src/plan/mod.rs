//! From a request to a [`Plan`], without the network and without changing a file.
//!
//! `solve` selects the packages of the set, and `placement` its directory in the store.

pub(crate) mod placement;
mod project_lock;
mod solve;
mod summary;

use cudascout_core::{
    Certainty, Diagnostic, Version,
    diagnostic::Subject,
    host::{HostPath, Os, Platform},
    inventory::{CompilerFamily, Inventory},
    machine::{Machine, Query},
    request::{Requirement, RequirementKind, RuntimeTarget, ToolkitChoice},
    rules::FixBuilder,
    solver::{Goal, GoalName, GoalRequirement, InstalledStack, ManualStep, Stack, StackTarget},
    store::HOST_COMPILER_DIRECTORY,
};
pub(crate) use placement::SetChange;
pub(crate) use project_lock::ProjectLock;
pub(crate) use solve::Planner;
pub use summary::{PackageSummary, PlanSummary};

use crate::{
    installer::Installers,
    rule_catalog::{
        MANUAL_COMPILER_STEP, MANUAL_DRIVER_STEP, MANUAL_LIBRARY_STEP, MANUAL_TOOLKIT_STEP,
    },
    store::{Store, StoreState, Verification},
};

/// What `install` is asked for, in addition to the request of the query.
#[derive(Clone, Debug, Default)]
pub struct InstallOptions {
    /// If this and the request's requirements are empty, nvcc is installed.
    pub names: Vec<GoalRequirement>,
    /// `--locked`
    pub is_locked: bool,
    /// `--pypi-only`
    pub is_pypi_only: bool,
    /// A machine of `--target`. If it has another platform than this one, the plan is for that
    /// machine, and cannot be applied.
    pub target: Option<Inventory>,
}

/// What an installation would change.
#[derive(Debug)]
pub struct Plan {
    /// The solver's result. [`Self::get_summary`] has what is left of it to download.
    pub stack: Stack,
    /// `None` if the lock file's set is already installed, so that nothing had to be examined.
    pub machine: Option<Machine>,
    /// Why the project's lock file is neither used nor written.
    pub lock_skip_reason: Option<&'static str>,
    pub(crate) store: Option<Store>,
    pub(crate) installers: Installers,
    pub(crate) change: Option<SetChange>,
    /// Plans again once the store is locked. `None` if `machine` is.
    pub(crate) planner: Option<Planner>,
}

impl Plan {
    /// Whether [`apply_plan`](crate::apply_plan) would write to the store or the lock file.
    pub fn changes_store(&self) -> bool {
        self.change.as_ref().is_some_and(SetChange::has_effect)
    }

    /// Returns the directory of the set that satisfies the request, once the plan is applied.
    pub fn get_set_directory(&self) -> Option<HostPath> {
        Some(self.store.as_ref()?.get_set_directory(&self.change.as_ref()?.name))
    }

    /// Returns the path of the lock file, if the plan writes it.
    pub fn get_updated_lock_path(&self) -> Option<&HostPath> {
        let project = self.planner.as_ref()?.project.as_ref()?;
        self.change.as_ref()?.updates_lock_file.then_some(&project.path)
    }

    /// Returns the GPUs, driver and platform that the plan is for.
    pub fn get_target(&self) -> Option<&StackTarget> {
        self.planner.as_ref().map(|planner| &planner.target)
    }

    /// Returns a diagnostic for each step that cudascout cannot perform.
    pub fn report_manual_steps(&self) -> Vec<Diagnostic> {
        let Some(machine) = &self.machine else { return Vec::new() };
        let report_step = |step: &ManualStep| {
            let cuda = &self.stack.cuda;
            let describe_unpublished =
                |name: &str| format!("neither PyPI nor conda-forge has {name}");
            let (rule, subject, cause) = match step {
                ManualStep::InstallDriver { .. } => (
                    &MANUAL_DRIVER_STEP,
                    Subject::Driver,
                    describe_unpublished(&format!("the driver that CUDA {cuda} needs")),
                ),
                ManualStep::InstallToolkit { cuda } => (
                    &MANUAL_TOOLKIT_STEP,
                    Subject::Toolkit(cuda.to_string()),
                    format!(
                        "the catalog has only part of the requested CUDA {cuda} toolkit for this platform"
                    ),
                ),
                ManualStep::InstallLibrary { spec, .. } => (
                    &MANUAL_LIBRARY_STEP,
                    Subject::Component(spec.name.to_owned()),
                    describe_unpublished(&format!("{} for this platform", spec.title)),
                ),
                ManualStep::InstallMsvc { .. } => (
                    &MANUAL_COMPILER_STEP,
                    Subject::Compiler("cl".to_owned()),
                    describe_unpublished("MSVC, which nvcc needs"),
                ),
                ManualStep::InstallGcc { .. } => (
                    &MANUAL_COMPILER_STEP,
                    Subject::Compiler("gcc".to_owned()),
                    describe_unpublished(&format!("a GCC that CUDA {cuda} supports")),
                ),
            };
            // Without the toolkit or the library, the request itself is not met.
            let is_requested = matches!(subject, Subject::Toolkit(_) | Subject::Component(_));
            Diagnostic::new(rule, subject, format!("{cause}; install it manually"))
                .limit_certainty(Certainty::certain_if(is_requested))
                .with_fixes([
                    FixBuilder::for_inventory(&machine.inventory).perform_manual_step(step)
                ])
        };
        self.stack.manual_steps.iter().map(report_step).collect()
    }
}

/// Solves for the request of `query`, whose purpose is a build, and for `options`.
///
/// The result adds to a set of the store if one suits the request, and follows the project's lock
/// file as far as that satisfies the request.
pub fn create_plan(mut query: Query, options: &InstallOptions) -> Result<Plan, Vec<Diagnostic>> {
    let mut goal = create_goal(&query, options);
    let live_host = query.get_host().filter(|host| !host.is_mounted());
    let is_foreign = |platform: Platform| {
        options.target.as_ref().is_some_and(|target| !platform.can_load(target.platform))
    };
    let local_host = live_host.filter(|host| !is_foreign(host.get_platform()));
    let store =
        local_host.map(Store::locate).transpose().map_err(|error| vec![error.to_diagnostic()])?;
    let project =
        ProjectLock::find(&query.request, options.is_locked).map_err(|error| vec![*error])?;
    let mut lock_skip_reason = (project.is_none() && query.request.project.is_some())
        .then_some("a flag overrides the project file");
    if options.is_locked
        && let Some(((store, project), host)) = store.as_ref().zip(project.as_ref()).zip(local_host)
        && let Some(change) = project.find_installed_set(store, &goal, host.get_platform())
    {
        return Ok(Plan {
            stack: create_empty_stack(change.contents.cuda.clone()),
            machine: None,
            lock_skip_reason,
            store: Some(store.clone()),
            installers: Installers::default(),
            change: Some(change),
            planner: None,
        });
    }
    let installers = local_host.map_or_default(Installers::find);
    goal.sources.pypi =
        installers.uv.is_some() || installers.pip.is_some() || installers.conda.is_none();
    query.request.requirements.extend(options.names.iter().filter_map(to_requirement));
    let machine = query.discover_machine(|scope| {
        scope.includes_frameworks = true;
        scope.omits_fix_sources = true;
        scope.prefers_project_environment =
            options.names.iter().any(|item| matches!(item.name, GoalName::Framework(_)));
        scope.needs_only_framework_release = !scope.prefers_project_environment;
        // Otherwise compilers are examined only if there is an nvcc.
        scope.extra_compilers.push("c++".to_owned());
    });
    let runtime = RuntimeTarget::new(&machine.inventory, &machine.request);
    let foreign_inventory =
        options.target.as_ref().filter(|_| is_foreign(machine.inventory.platform));
    let inventory = foreign_inventory.unwrap_or(&machine.inventory);
    let mut target = StackTarget::from_inventory(inventory, runtime);
    target.libstdcxx_gcc = (machine.host.as_ref().filter(|_| options.target.is_none()))
        .and_then(cudascout_build::libstdcxx::find_newest_gcc);
    let (installed, system) =
        (InstalledStack::from_inventory(inventory), describe_system(inventory));
    let mut planner =
        Planner { goal, installed, system, target, project, is_locked: options.is_locked };
    if !options.is_locked && planner.is_lock_for_other_hardware() {
        planner.project = None;
        lock_skip_reason = Some(
            "its set does not support these GPUs and driver; list every target under `gpus` and `driver` in the project file",
        );
    }
    let state = store.as_ref().map_or_else(StoreState::default, Store::read_state);
    let (stack, change) = planner.plan_change(&state, Verification::MainFiles)?;
    let (machine, planner) = (Some(machine), Some(planner));
    Ok(Plan { stack, machine, lock_skip_reason, store, installers, change, planner })
}

fn create_goal(query: &Query, options: &InstallOptions) -> Goal {
    let request = &query.request;
    let mut requirements =
        Vec::from_iter(request.requirements.iter().filter_map(GoalRequirement::from_requirement));
    requirements.extend(options.names.iter().cloned());
    if requirements.is_empty() {
        requirements.push(GoalName::for_nvcc().into());
    }
    let gcc = (request.host_compiler.as_ref())
        .filter(|compiler| compiler.family == CompilerFamily::Gcc)
        .filter(|_| options.target.as_ref().map_or(query.get_os(), Inventory::get_os) == Os::Linux);
    Goal {
        requirements,
        cuda: match &request.toolkit {
            Some(ToolkitChoice::Version(version)) => version.clone(),
            _ => Default::default(),
        },
        host_compiler: gcc.map(|compiler| compiler.version.clone()),
        pypi_only: options.is_pypi_only,
        ..Goal::default()
    }
}

fn to_requirement(name: &GoalRequirement) -> Option<Requirement> {
    let GoalName::Component(spec) = name.name else { return None };
    Some(Requirement { kind: RequirementKind::Component(spec), version: name.version.clone() })
}

/// Returns what a self-contained set can rely on: no toolkit, and no compiler of another set.
fn describe_system(inventory: &Inventory) -> InstalledStack {
    let mut inventory = inventory.clone();
    if let Some(compilers) = &mut inventory.compilers {
        compilers.all.retain(|compiler| {
            !compiler.path.get_parent_or_root().has_file_name(HOST_COMPILER_DIRECTORY)
        });
    }
    InstalledStack { toolkits: Vec::new(), ..InstalledStack::from_inventory(&inventory) }
}

fn create_empty_stack(cuda: Version) -> Stack {
    Stack { cuda, packages: Vec::new(), removals: Vec::new(), manual_steps: Vec::new() }
}
