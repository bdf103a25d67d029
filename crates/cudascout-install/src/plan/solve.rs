//! Selects the packages of a set, and keeps as much as possible of an earlier set or lock entry.

use cudascout_core::{
    Diagnostic, Version,
    request::RuntimeTarget,
    rules::report_conflict,
    solver::{
        Conflict, Destination, Goal, GoalName, GoalRequirement, InstalledStack, Stack, StackTarget,
        solve_stack,
    },
    tables::components::{self, ComponentKind, ComponentSpec},
    version::VersionRequest,
};

use super::{
    ProjectLock, SetChange, create_empty_stack, placement::Placement, project_lock::lists_goal,
};
use crate::{
    lock_file::{LockEntry, LockFile},
    package::{Package, SetContents, contains_all},
    store::{InstalledSet, StoreState, Verification},
};

/// The inputs of a plan, other than the store and the lock file, which a parallel run may change.
#[derive(Debug)]
pub(crate) struct Planner {
    pub goal: Goal,
    /// Everything on the machine.
    pub installed: InstalledStack,
    /// What a self-contained set can rely on.
    pub system: InstalledStack,
    pub target: StackTarget,
    pub project: Option<ProjectLock>,
    pub is_locked: bool,
}

type Solution = (Stack, SetContents);

/// An earlier set or lock entry, whose versions are preferred.
#[derive(Clone, Copy)]
struct Base<'a> {
    contents: &'a SetContents,
    /// Whether the result must also satisfy the requirements of `contents`.
    is_cumulative: bool,
}

impl Planner {
    /// Returns the solver's result, and the change to the store; `None` if no set is needed.
    pub fn plan_change(
        &self,
        state: &StoreState,
        verification: Verification,
    ) -> Result<(Stack, Option<SetChange>), Vec<Diagnostic>> {
        let project_key = self.project.as_ref().map(|project| &project.path);
        let placement = Placement { state, project_key, verification, is_locked: self.is_locked };
        match &self.project {
            Some(project) => self.plan_for_project(project, &placement),
            None => self.plan_for_user(&placement).map_err(report_conflicts),
        }
    }

    /// Outside a project, whatever is installed is used, in the store or not.
    fn plan_for_user(
        &self,
        placement: &Placement<'_>,
    ) -> Result<(Stack, Option<SetChange>), Vec<Conflict>> {
        let (stack, sets) =
            (self.solve_with_any_source(&self.goal, &self.installed)?, &placement.state.sets);
        let has_release = |set: &&InstalledSet| set.get_contents().cuda == stack.cuda;
        if stack.iter_packages(Destination::Store).next().is_none() {
            // Discovery does not notice every missing file.
            let damaged =
                sets.iter().filter(has_release).find(|set| !set.is_intact(placement.verification));
            let repair =
                damaged.map(|set| placement.place_set(set.get_contents().clone(), Some(&set.name)));
            return Ok((stack, repair));
        }
        let mut contents = list_contents(&stack, &self.goal);
        let (mut toolkits, supplements): (Vec<_>, Vec<_>) =
            sets.iter().partition(|set| set.get_contents().has_toolkit());
        if !contents.has_toolkit() && !toolkits.iter().any(has_release) {
            // The set only supplements a toolkit outside the store.
            let earlier = supplements.into_iter().find(has_release);
            earlier.iter().for_each(|set| contents.add_missing(set.get_contents()));
            return Ok((stack, Some(placement.place_set(contents, earlier.map(|set| &set.name)))));
        }
        toolkits.sort_by_key(|set| !has_release(set));
        let extended = toolkits.iter().find_map(|set| {
            let base = Base { contents: set.get_contents(), is_cumulative: true };
            let solution = self
                .solve_from_base(base, &self.target)
                .filter(|(other, _)| self.is_as_suitable(other, &stack))?;
            Some((solution, Some(&set.name)))
        });
        let ((stack, contents), name) = match extended {
            Some(extended) => extended,
            None if contents.has_toolkit() => {
                let compilers = self.system.compilers.clone();
                (self.solve_new_set(&InstalledStack { compilers, ..self.installed.clone() })?, None)
            }
            None => (self.solve_new_set(&self.system)?, None),
        };
        Ok((stack, Some(placement.place_set(contents, name))))
    }

    /// Whether `stack`, for the release of an existing set, serves as well as the solver's own `choice`.
    fn is_as_suitable(&self, stack: &Stack, choice: &Stack) -> bool {
        // An extension of a framework must be compiled with the framework's major version.
        let has_framework = self.system.frameworks.iter().any(|framework| framework.cuda.is_some())
            || self
                .goal
                .requirements
                .iter()
                .any(|item| matches!(item.name, GoalName::Framework(_)));
        let count_ptx_only_gpus = |stack: &Stack| self.target.count_ptx_only_gpus(&stack.cuda);
        stack.manual_steps.len() <= choice.manual_steps.len()
            && count_ptx_only_gpus(stack) <= count_ptx_only_gpus(choice)
            && (!has_framework || stack.cuda.major() == choice.cuda.major())
    }

    fn plan_for_project(
        &self,
        project: &ProjectLock,
        placement: &Placement<'_>,
    ) -> Result<(Stack, Option<SetChange>), Vec<Diagnostic>> {
        let lock_file = LockFile::read(&project.path).map_err(|error| vec![*error])?;
        let (lock_file, platform) = (lock_file.as_ref(), self.target.platform);
        let pinned_name = placement.state.projects.get(&project.path);
        let current_entry = project.require_entry(lock_file, platform);
        if let Some((stack, contents)) =
            current_entry.as_ref().ok().and_then(|entry| self.follow_entry(entry))
        {
            return Ok((stack, Some(placement.place_set(contents, pinned_name))));
        }
        if self.is_locked {
            let predicate = "does not satisfy the names and options of this command";
            return Err(vec![
                *current_entry.err().unwrap_or_else(|| project.report_outdated(predicate)),
            ]);
        }
        let entry = lock_file.and_then(|lock_file| lock_file.find_entry(platform));
        let entry_base = entry
            .map(|entry| Base { contents: &entry.contents, is_cumulative: current_entry.is_ok() });
        let set_bases = (placement.state.sets.iter())
            .map(|set| Base { contents: set.get_contents(), is_cumulative: false });
        let new_set = self.solve_new_set(&self.describe_system()).map_err(report_conflicts)?;
        let mut solutions = entry_base
            .into_iter()
            .chain(set_bases)
            .filter_map(|base| self.solve_from_base(base, &self.target));
        let solution = solutions.find(|(stack, _)| self.is_as_suitable(stack, &new_set.0));
        let (stack, contents) = solution.unwrap_or(new_set);
        let has_packages = contents.iter_packages().next().is_some();
        let change = has_packages.then(|| SetChange {
            updates_lock_file: true,
            ..placement.place_set(contents, pinned_name)
        });
        Ok((stack, change))
    }

    /// Whether the locked set is up to date, but does not support the target's GPUs or driver. That
    /// happens if the project file names none, and the lock file was written on another machine.
    pub fn is_lock_for_other_hardware(&self) -> bool {
        let Some(project) = &self.project else { return false };
        let lock_file = LockFile::read(&project.path).ok().flatten();
        let Ok(LockEntry { contents, .. }) =
            project.require_entry(lock_file.as_ref(), self.target.platform)
        else {
            return false;
        };
        let keeps_packages = |target: &StackTarget| {
            let solution = self.solve_from_base(Base { contents, is_cumulative: true }, target);
            solution.is_some_and(|(_, solved)| contains_all(&solved.packages, &contents.packages))
        };
        let runtime =
            RuntimeTarget { gpus: Vec::new(), driver: None, ..self.target.runtime.clone() };
        !keeps_packages(&self.target)
            && keeps_packages(&StackTarget { runtime, ..self.target.clone() })
    }

    /// Returns the set of `entry` if it satisfies the goal.
    fn follow_entry(&self, entry: &LockEntry) -> Option<Solution> {
        let mut contents = entry.contents.clone();
        let solution =
            self.solve_from_base(Base { contents: &contents, is_cumulative: true }, &self.target);
        let has_solution = solution.as_ref().is_some_and(|(_, solved)| {
            let keeps_compiler =
                contents.compiler_packages.is_empty() && self.find_gcc_request().is_none();
            contains_all(&contents.packages, &solved.packages)
                && (keeps_compiler
                    || contains_all(&contents.compiler_packages, &solved.compiler_packages))
        });
        if !has_solution && !lists_goal(entry, &self.goal) {
            return None;
        }
        let Some((stack, solved)) = solution else {
            return Some((create_empty_stack(contents.cuda.clone()), contents));
        };
        // That this machine has no compiler is not a property of the project, so it is not locked.
        if contents.compiler_packages.is_empty() && !self.is_locked {
            contents.compiler_packages = solved.compiler_packages;
        }
        Some((stack, contents))
    }

    fn solve_new_set(&self, installed: &InstalledStack) -> Result<Solution, Vec<Conflict>> {
        let goal = self.create_set_goal(Vec::new());
        let stack = self.solve_with_any_source(&goal, installed)?;
        let contents = list_contents(&stack, &goal);
        Ok((stack, contents))
    }

    /// Solves for the release of `base`, and returns the solution that replaces the fewest of its
    /// packages.
    fn solve_from_base(&self, base: Base<'_>, target: &StackTarget) -> Option<Solution> {
        let Base { contents: earlier, is_cumulative } = base;
        if !self.goal.cuda.is_satisfied_by(&earlier.cuda) {
            return None;
        }
        let requirements = if is_cumulative { earlier.parse_requirements() } else { Vec::new() };
        let goal = Goal { cuda: earlier.cuda.clone().into(), ..self.create_set_goal(requirements) };
        let mut pinned_goal = goal.clone();
        pinned_goal.requirements.extend(list_add_on_pins(earlier, &goal));
        let system = self.describe_system();
        let count_replaced = |(_, contents): &Solution| {
            let is_replaced = |package: &&Package| !contents.packages.contains(package);
            earlier.packages.iter().filter(is_replaced).count()
        };
        let mut best: Option<Solution> = None;
        // The set may be from a time when other installers were available.
        let mut other_sources_goal = pinned_goal.clone();
        other_sources_goal.sources.pypi = !goal.sources.pypi;
        for attempt in [&pinned_goal, &other_sources_goal, &goal] {
            let Ok(stack) = solve_stack(attempt, &system, target) else { continue };
            let mut contents = list_contents(&stack, &goal);
            self.keep_earlier_versions(&mut contents, base);
            let solution = (stack, contents);
            if best.as_ref().is_none_or(|best| count_replaced(&solution) < count_replaced(best)) {
                best = Some(solution);
            }
            if best.as_ref().is_some_and(|best| count_replaced(best) == 0) {
                break;
            }
        }
        best
    }

    /// Replaces the solver's packages in `contents` with those of `base` that serve as well.
    fn keep_earlier_versions(&self, contents: &mut SetContents, base: Base<'_>) {
        let earlier = base.contents;
        // The toolkit's patch releases are interchangeable, unless a version is requested.
        let keeps_patch_release = self.goal.requirements.iter().all(|requirement| {
            requirement.version.is_any()
                || !matches!(requirement.name, GoalName::Component(spec) if spec.kind != ComponentKind::AddOn)
        });
        let find_earlier = |package: &Package| {
            earlier.packages.iter().find(|other| {
                let is_same_name = (other.source, &other.name) == (package.source, &package.name);
                other.satisfies(package)
                    || (is_same_name && keeps_patch_release && find_add_on(package).is_none())
            })
        };
        // Only conda knows which dependency belongs to which package, so all are kept or none.
        let keeps_conda_packages = (earlier.packages.iter())
            .filter(|package| package.is_conda() && !package.is_dependency)
            .all(|package| {
                contents.packages.iter().any(|solved| find_earlier(solved) == Some(package))
            });
        for package in &mut contents.packages {
            if let Some(other) =
                find_earlier(package).filter(|other| keeps_conda_packages || !other.is_conda())
            {
                *package = other.clone();
            }
        }
        let is_unlisted_dependency = |package: &&Package| {
            package.is_dependency
                && contents.packages.iter().all(|other| other.name != package.name)
        };
        let dependencies =
            Vec::from_iter(earlier.packages.iter().filter(is_unlisted_dependency).cloned());
        contents.packages.extend(dependencies.into_iter().filter(|_| keeps_conda_packages));
        let earlier_gcc =
            earlier.compiler_packages.iter().find(|package| package.name.starts_with("gxx_impl"));
        let is_gcc_accepted =
            earlier_gcc.and_then(|package| Version::leading(&package.version)).is_some_and(|gcc| {
                self.find_gcc_request().is_none_or(|request| request.is_satisfied_by(&gcc))
            });
        if is_gcc_accepted && (base.is_cumulative || !contents.compiler_packages.is_empty()) {
            contents.compiler_packages.clone_from(&earlier.compiler_packages);
        }
    }

    /// Returns the goal with nvcc, and with the `earlier` requirements that it does not replace.
    fn create_set_goal(&self, mut earlier: Vec<GoalRequirement>) -> Goal {
        let mut goal = self.goal.clone();
        earlier.retain(|requirement| {
            !goal
                .requirements
                .iter()
                .any(|other| other.name == requirement.name && !other.version.is_any())
        });
        earlier.insert(0, GoalName::for_nvcc().into());
        goal.requirements.splice(0..0, earlier);
        goal
    }

    /// A project's requested GCC is always installed, so that its lock file suits every machine.
    fn describe_system(&self) -> InstalledStack {
        let mut system = self.system.clone();
        if self.project.is_some() && self.find_gcc_request().is_some() {
            system.compilers = Some(Vec::new());
        }
        system
    }

    fn find_gcc_request(&self) -> Option<&VersionRequest> {
        let requirement = self.goal.requirements.iter().find(|entry| entry.name == GoalName::Gcc);
        requirement.map(|requirement| &requirement.version).or(self.goal.host_compiler.as_ref())
    }

    /// A conda tool can supply pip, but that download is avoided if conda-forge has a solution.
    fn solve_with_any_source(
        &self,
        goal: &Goal,
        installed: &InstalledStack,
    ) -> Result<Stack, Vec<Conflict>> {
        match solve_stack(goal, installed, &self.target) {
            Ok(stack) if stack.manual_steps.is_empty() => Ok(stack),
            result if goal.sources.pypi => result,
            result => {
                let goal = Goal { sources: Default::default(), ..goal.clone() };
                let with_pypi = solve_stack(&goal, installed, &self.target);
                let count_steps = |stack: &Stack| stack.manual_steps.len();
                match (result, with_pypi) {
                    (Ok(stack), Ok(other)) if count_steps(&stack) <= count_steps(&other) => {
                        Ok(stack)
                    }
                    (_, with_pypi) => with_pypi,
                }
            }
        }
    }
}

fn report_conflicts(conflicts: Vec<Conflict>) -> Vec<Diagnostic> {
    conflicts.iter().map(report_conflict).collect()
}

/// Returns the packages of `stack` that belong in the store.
fn list_contents(stack: &Stack, goal: &Goal) -> SetContents {
    let is_compiler = |package: &Package| {
        ["gxx_impl_", "sysroot_"].iter().any(|prefix| package.name.starts_with(prefix))
    };
    let (compiler_packages, packages): (Vec<_>, Vec<_>) =
        stack.iter_packages(Destination::Store).map(Package::from).partition(is_compiler);
    let has_toolkit = packages.iter().any(Package::is_nvcc);
    let store_requirements =
        goal.requirements.iter().filter(|requirement| match requirement.name {
            GoalName::Component(spec) if spec.kind == ComponentKind::AddOn => {
                packages.iter().any(|package| is_package_of(package, spec))
            }
            GoalName::Component(_) => has_toolkit,
            GoalName::Gcc => !compiler_packages.is_empty(),
            GoalName::Framework(_) => false,
        });
    let mut requirements = Vec::from_iter(store_requirements.map(ToString::to_string));
    requirements.sort();
    requirements.dedup();
    SetContents { cuda: stack.cuda.clone(), requirements, packages, compiler_packages }
}

/// Whether `package` is the wheel or the conda package of `spec`.
fn is_package_of(package: &Package, spec: &ComponentSpec) -> bool {
    let stem = package.name.rsplit_once("-cu").filter(|(_, major)| major.parse::<u32>().is_ok());
    [spec.wheel_name, spec.conda_name]
        .contains(&stem.map_or(package.name.as_str(), |(stem, _)| stem))
}

/// Returns the add-on library that `package` is the main package of.
fn find_add_on(package: &Package) -> Option<GoalName> {
    let mut add_ons = components::ALL.iter().filter(|spec| spec.kind == ComponentKind::AddOn);
    add_ons.find(|spec| is_package_of(package, spec)).map(GoalName::Component)
}

/// Returns a requirement for the version in `contents` of each add-on that `goal` requires.
fn list_add_on_pins(contents: &SetContents, goal: &Goal) -> Vec<GoalRequirement> {
    let create_pin = |package: &Package| {
        let (name, version) = (find_add_on(package)?, Version::leading(&package.version)?);
        let mut requirements =
            goal.requirements.iter().filter(|entry| entry.name == name).peekable();
        let is_accepted = requirements.peek().is_some()
            && requirements.all(|entry| entry.version.is_satisfied_by(&version));
        is_accepted.then(|| GoalRequirement { name, version: version.into() })
    };
    contents.packages.iter().filter_map(create_pin).collect()
}
