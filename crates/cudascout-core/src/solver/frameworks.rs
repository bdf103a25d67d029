//! Selects one build of each requested framework, so that all of them can share an environment.

use super::{
    Conflict, Constraint, Goal, GoalName, InstalledFramework, InstalledStack, StackTarget,
    conflict::{Candidate, filter_candidates},
    framework_choice::{FrameworkChoice, Incompatibility},
    target::{describe_min_driver, is_supported_by_cudnn},
};
use crate::{
    catalog::{self, FrameworkName},
    inventory::DriverCompatibility,
    platform::Os,
    tables::releases,
    text::format_list,
};

/// The builds that are possible for one framework, preferred first.
struct Domain {
    constraint: Constraint,
    /// The installed build, if it satisfies the goal or may not be replaced.
    current: Option<FrameworkChoice>,
    replacements: Vec<FrameworkChoice>,
}

impl Domain {
    fn iter_choices(&self) -> impl Iterator<Item = &FrameworkChoice> {
        self.current.iter().chain(&self.replacements)
    }
}

/// Returns a build of each framework of `goal`, and then the other installed CUDA frameworks.
/// It keeps as many installed builds as possible. Empty if `goal` has no framework.
pub(super) fn select_frameworks(
    goal: &Goal,
    installed: &InstalledStack,
    target: &StackTarget,
) -> Result<Vec<FrameworkChoice>, Vec<Conflict>> {
    let is_named = |name| goal.contains(GoalName::Framework(name));
    let is_requested = |name: &FrameworkName| {
        is_named(*name) || (*name == FrameworkName::Torch && is_named(FrameworkName::Vllm))
    };
    let (requested, others): (Vec<_>, Vec<_>) =
        FrameworkName::ALL.into_iter().partition(is_requested);
    if requested.is_empty() {
        return Ok(Vec::new());
    }
    let (mut domains, mut conflicts) = (Vec::new(), Vec::new());
    for name in requested {
        match create_domain(name, goal, installed, target) {
            Ok(domain) => domains.push(domain),
            Err(conflict) => conflicts.push(*conflict),
        }
    }
    // vLLM has the same conflict as its torch.
    if is_named(FrameworkName::Vllm) && !is_named(FrameworkName::Torch) {
        conflicts.dedup_by_key(|conflict| conflict.right.to_string());
    }
    if !conflicts.is_empty() {
        return Err(conflicts);
    }
    domains.extend(others.into_iter().filter_map(|name| {
        let framework = installed.find_framework(name)?;
        let mut choice = FrameworkChoice::for_installed(framework, installed, target)?;
        choice.is_requested = false;
        let constraint = Constraint::Installed(framework.package.clone());
        Some(Domain { constraint, current: Some(choice), replacements: Vec::new() })
    }));
    if let Some(conflict) = find_pair_conflict(&domains) {
        return Err(vec![conflict]);
    }
    let mut choices = search_smallest_change(&domains, goal).ok_or_else(|| {
        let (left, right) = (domains[0].constraint.clone(), domains[1].constraint.clone());
        let others = format_list(domains[2..].iter().map(|domain| &domain.constraint));
        let reason = format!("none of their builds can also share an environment with {others}");
        vec![Conflict { left, right, reason }]
    })?;
    // The CUDA release of the stack is that of torch, which extensions are compiled against.
    choices.sort_by_key(|choice| (!choice.is_requested, choice.name != FrameworkName::Torch));
    Ok(choices)
}

fn create_domain(
    name: FrameworkName,
    goal: &Goal,
    installed: &InstalledStack,
    target: &StackTarget,
) -> Result<Domain, Box<Conflict>> {
    let requirements = Vec::from_iter(goal.iter_bounded_requirements(GoalName::Framework(name)));
    let constraint = Constraint::Requirement(
        requirements.first().cloned().unwrap_or(GoalName::Framework(name).into()),
    );
    let mut constraints = Vec::from_iter(requirements.into_iter().map(Constraint::Requirement));
    constraints.extend((!goal.cuda.is_any()).then(|| Constraint::Cuda(goal.cuda.clone())));
    constraints.extend(target.list_hardware_constraints());
    let installed_framework = installed.find_framework(name);
    let current = installed_framework
        .and_then(|framework| FrameworkChoice::for_installed(framework, installed, target))
        .filter(|choice| constraints.iter().all(|item| choice.satisfies(item, target)));
    constraints.extend(target.python.clone().map(Constraint::Python));
    constraints.extend(target.glibc.clone().map(Constraint::Glibc));
    constraints.extend(goal.pypi_only.then_some(Constraint::PypiOnly));
    if name == FrameworkName::Torch && !goal.contains(GoalName::Framework(FrameworkName::Vllm)) {
        constraints.extend(installed.iter_torch_extensions().cloned().map(Constraint::Installed));
    }
    let builds = catalog::iter_framework_builds(name, target.platform);
    let accepts_cudnn = |choice: &FrameworkChoice| {
        let version = choice.find_cudnn_requirement().and_then(|item| item.min_version.as_ref());
        version.zip(goal.framework_cudnn_major).is_none_or(|(own, major)| own.major() == major)
    };
    let builds =
        Vec::from_iter(builds.filter_map(FrameworkChoice::for_build).filter(accepts_cudnn));
    let replacements = match builds.is_empty() {
        true => Err(Box::new(Conflict {
            left: constraint.clone(),
            right: Constraint::Platform(target.platform),
            reason: format!("{name} has no CUDA build for it"),
        })),
        false => filter_candidates(constraint.clone(), builds, &constraints, target),
    };
    let mut replacements = match current {
        Some(_) => replacements.unwrap_or_default(),
        None => replacements?,
    };
    sort_replacements(&mut replacements, goal, installed_framework, target);
    Ok(Domain { constraint, current, replacements })
}

/// Sorts `choices`, which are newest first, by preference: the requested CUDA release, the
/// installed version, the newest version, and then the default index or the nearest to it.
fn sort_replacements(
    choices: &mut [FrameworkChoice],
    goal: &Goal,
    installed: Option<&InstalledFramework>,
    target: &StackTarget,
) {
    let installed_version = installed.and_then(|framework| framework.package.parse_version());
    choices.sort_by_cached_key(|choice| {
        let is_torch = choice.name == FrameworkName::Torch;
        // On Windows, the index that corresponds to the build on PyPI for Linux is the default.
        let is_default_index = target.platform.os == Os::Linux || choice.has_default_cuda();
        (
            is_torch && !goal.cuda.is_satisfied_by(&choice.cuda),
            installed_version.as_ref() != Some(&choice.version),
            std::cmp::Reverse(choice.version.clone()),
            choice.find_index().is_some(),
            !is_default_index,
            is_torch && target.get_driver_compatibility(&choice.cuda) != DriverCompatibility::Full,
        )
    });
}

/// Finds two domains that have no compatible builds.
fn find_pair_conflict(domains: &[Domain]) -> Option<Conflict> {
    let pairs = (domains.iter().enumerate())
        .flat_map(|(index, right)| domains[..index].iter().map(move |left| (left, right)));
    let is_compatible = |left: &Domain, right: &Domain| {
        left.iter_choices().any(|left| right.iter_choices().any(|right| left.is_compatible(right)))
    };
    let (left, right) = pairs.into_iter().find(|(left, right)| !is_compatible(left, right))?;
    let (first, second) = (left.iter_choices().next()?, right.iter_choices().next()?);
    let reason = match first.find_incompatibility(second)? {
        Incompatibility::SharedFiles(left_name, right_name) => format!(
            "{first} needs {left_name} and {second} needs {right_name}, which overwrite each other"
        ),
        Incompatibility::Versions(name) => {
            let describe = |choice: &FrameworkChoice| match choice.find_requirement(name) {
                Some(requirement) => format!("{choice} needs {name}{}", requirement.specifiers),
                None => format!("{choice} is selected"),
            };
            format!("{}, and {}", describe(first), describe(second))
        }
    };
    Some(Conflict { left: left.constraint.clone(), right: right.constraint.clone(), reason })
}

/// Tries to keep every installed build, then all but one, and so on. A later domain, which has
/// smaller packages, is replaced before an earlier one.
fn search_smallest_change(domains: &[Domain], goal: &Goal) -> Option<Vec<FrameworkChoice>> {
    let get_bit = |index: usize| 1_u32 << (domains.len() - 1 - index);
    let mut replacement_masks = Vec::from_iter(0..1_u32 << domains.len());
    replacement_masks.sort_by_key(|mask| mask.count_ones());
    replacement_masks.into_iter().find_map(|mask| {
        let options = domains.iter().enumerate().map(|(index, domain)| {
            let options = match mask & get_bit(index) {
                0 => Vec::from_iter(&domain.current),
                _ => Vec::from_iter(&domain.replacements),
            };
            (!options.is_empty()).then_some(options)
        });
        let options = options.collect::<Option<Vec<_>>>()?;
        let mut kept =
            options.iter().map(|options| options[0]).filter(|choice| choice.is_installed);
        let preferred_major = kept.next().map(|choice| choice.cuda.major());
        search(&options, preferred_major.filter(|_| goal.cuda.is_any()))
    })
}

/// Selects the first of `options[0]` that leaves a solution for the other `options`. Frameworks
/// other than torch and vLLM prefer the CUDA `preferred_major`, whose libraries they can share.
fn search(
    options: &[Vec<&FrameworkChoice>],
    preferred_major: Option<u32>,
) -> Option<Vec<FrameworkChoice>> {
    let Some((first, rest)) = options.split_first() else { return Some(Vec::new()) };
    let mut choices = first.clone();
    choices.sort_by_key(|choice| {
        choice.name > FrameworkName::Torch
            && preferred_major.is_some_and(|major| choice.cuda.major() != major)
    });
    choices.into_iter().find_map(|choice| {
        let narrow = |others: &Vec<_>| {
            let mut others: Vec<&FrameworkChoice> = others.clone();
            others.retain(|other| choice.is_compatible(other));
            (!others.is_empty()).then_some(others)
        };
        let narrowed = rest.iter().map(narrow).collect::<Option<Vec<_>>>()?;
        let mut solution = search(&narrowed, preferred_major.or(Some(choice.cuda.major())))?;
        solution.insert(0, choice.clone());
        Some(solution)
    })
}

impl Candidate for FrameworkChoice {
    type Context<'a> = &'a StackTarget;

    fn satisfies(&self, constraint: &Constraint, target: &StackTarget) -> bool {
        let (cuda, build) = (&self.cuda, self.build.as_ref());
        match constraint {
            Constraint::Requirement(item) => item.version.is_satisfied_by(&self.version),
            // A build runs with the libraries of every release of its major version.
            Constraint::Cuda(bounds) => (releases::list_all().iter())
                .filter(|release| release.cuda.major() == cuda.major())
                .any(|release| {
                    bounds.is_satisfied_by(&release.cuda)
                        || bounds.get_exact_version().is_some_and(|v| v.agrees_with(&release.cuda))
                }),
            Constraint::Gpu(gpu) => {
                let cudnn =
                    self.find_cudnn_requirement().and_then(|item| item.min_version.as_ref());
                target.can_run_code(gpu, cuda, &self.targets)
                    && cudnn.is_none_or(|version| is_supported_by_cudnn(gpu, version, cuda.major()))
            }
            Constraint::Driver(_) => {
                target.get_driver_compatibility(cuda) != DriverCompatibility::TooOld
            }
            Constraint::Python(python) => build.is_none_or(|build| build.supports_python(python)),
            Constraint::Glibc(_) => target.has_glibc(build.and_then(|row| row.min_glibc.as_ref())),
            Constraint::PypiOnly => self.find_index().is_none(),
            Constraint::Installed(extension) => catalog::find_torch_extension(
                &extension.name,
                &self.version,
                target.python.as_ref(),
            )
            .is_some(),
            _ => true,
        }
    }

    fn describe_rejection(&self, constraint: &Constraint, target: &StackTarget) -> String {
        let cuda = &self.cuda;
        match (constraint, &self.build) {
            (Constraint::Cuda(_), _) => format!("{self} is built with CUDA {cuda}"),
            (Constraint::Gpu(gpu), _) if target.can_run_code(gpu, cuda, &self.targets) => {
                format!("{self} needs a cuDNN that no longer supports it")
            }
            (Constraint::Gpu(_), _) => {
                format!("{self} has code for {}", format_list(&self.targets))
            }
            (Constraint::Driver(_), _) => {
                format!("{self} is built with CUDA {cuda}; {}", describe_min_driver(cuda, target))
            }
            (Constraint::Python(_), Some(build)) => match build.get_python_range() {
                (oldest, Some(newest)) => format!("{self} supports Python {oldest} to {newest}"),
                (oldest, None) => format!("{self} needs Python {oldest} or later"),
            },
            (Constraint::Glibc(_), Some(build)) if let Some(glibc) = &build.min_glibc => {
                format!("{self} needs glibc {glibc}")
            }
            (Constraint::PypiOnly, _) => format!("{self} is only on PyTorch's own index"),
            (Constraint::Installed(extension), _) => {
                format!("{} has no release for {self}", extension.name)
            }
            _ => format!("the newest version is {self}"),
        }
    }
}
