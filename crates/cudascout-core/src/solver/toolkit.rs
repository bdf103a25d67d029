//! Selects the CUDA release, and the packages of the store for it.

use std::cmp::Reverse;

use super::{
    Conflict, Constraint, Destination, Goal, GoalName, InstalledStack, InstalledToolkit,
    ManualStep, Stack, StackPackage, StackTarget,
    compiler::{add_compiler, find_newest_gcc},
    conflict::{Candidate, filter_candidates},
    goal::get_component,
    package_set::{PackageSet, iter_component_packages},
    target::is_supported_by_cudnn,
};
use crate::{
    Version,
    arch::ToolkitSupport,
    catalog::{CatalogPackage, PackageSource},
    inventory::DriverCompatibility,
    platform::{Os, Platform},
    request::RuntimeTarget,
    tables::{
        architectures,
        components::{ComponentKind, ComponentSpec},
        cudnn, releases,
    },
};

const SOURCES: [PackageSource; 2] = [PackageSource::Pypi, PackageSource::CondaForge];

/// The inputs of the selection.
#[derive(Clone, Copy)]
struct Problem<'a> {
    goal: &'a Goal,
    installed: &'a InstalledStack,
    target: &'a StackTarget,
}

/// Returns the stack for the components and the compiler of `goal`. It prefers the release
/// `framework_cuda`, or else that of an installed framework.
pub(super) fn select_toolkit(
    goal: &Goal,
    installed: &InstalledStack,
    target: &StackTarget,
    framework_cuda: Option<&Version>,
) -> Result<Stack, Vec<Conflict>> {
    let problem = Problem { goal, installed, target };
    let installed_cuda = (installed.frameworks.iter())
        .filter_map(|framework| Some((framework.name, framework.cuda.as_ref()?)))
        .min_by_key(|(name, _)| (name.as_str() != "torch", *name));
    let preferred_cuda = framework_cuda.or(installed_cuda.map(|(_, cuda)| cuda));
    let releases = problem.rank_releases(preferred_cuda).map_err(|conflict| vec![*conflict]);
    // An extension of a framework must be compiled with the framework's major version.
    let preferred_major = preferred_cuda
        .map(Version::major)
        .filter(|major| releases.iter().flatten().any(|release| release.major() == *major));
    let has_preferred_major =
        |cuda: &Version| preferred_major.is_none_or(|major| cuda.major() == major);
    // A toolkit that is older than a GPU gives it only PTX, so a newer one is worth its download.
    let count_ptx_only_gpus = |stack: &Stack| match goal.requires_nvcc() {
        true => target.count_ptx_only_gpus(&stack.cuda),
        false => 0,
    };
    let reused = (installed.toolkits.iter())
        .filter(|toolkit| has_preferred_major(&toolkit.cuda))
        .filter_map(|toolkit| problem.extend_toolkit(toolkit))
        .min_by_key(|stack| {
            (stack.manual_steps.len(), count_ptx_only_gpus(stack), stack.get_download_size())
        });
    if let Some(stack) = &reused
        && (count_ptx_only_gpus(stack) == 0 || releases.is_err())
    {
        return Ok(stack.clone());
    }
    let releases = releases?;
    let (preferred, others): (Vec<_>, Vec<_>) =
        releases.iter().partition(|cuda| has_preferred_major(cuda));
    let stack = [preferred, others].iter().find_map(|releases| {
        let find_stack = |create: fn(Problem<'_>, &Version) -> Option<Stack>| {
            releases.iter().find_map(|cuda| create(problem, cuda))
        };
        find_stack(|problem, cuda| problem.create_set(cuda, true))
            .or_else(|| find_stack(|problem, cuda| problem.create_set(cuda, false)))
            .or_else(|| find_stack(|problem, cuda| problem.extend_manual_toolkit(cuda)))
    });
    let stack = reused.into_iter().chain(stack).min_by_key(|stack| {
        (!has_preferred_major(&stack.cuda), stack.manual_steps.len(), count_ptx_only_gpus(stack))
    });
    stack.ok_or_else(|| problem.find_conflicts(&releases))
}

impl Problem<'_> {
    fn list_release_constraints(self) -> Vec<Constraint> {
        let cuda = (!self.goal.cuda.is_any()).then(|| Constraint::Cuda(self.goal.cuda.clone()));
        cuda.into_iter().chain(self.target.list_hardware_constraints()).collect()
    }

    /// Returns the releases that the goal and the hardware allow, best first.
    fn rank_releases(self, preferred: Option<&Version>) -> Result<Vec<Version>, Box<Conflict>> {
        let (subject, constraints) =
            (Constraint::Requirement(GoalName::for_nvcc().into()), self.list_release_constraints());
        let candidates = iter_releases().cloned().map(Offer::for_release).collect();
        let offers = filter_candidates(subject, candidates, &constraints, self.target)?;
        let mut releases = Vec::from_iter(offers.into_iter().map(|offer| offer.cuda));
        releases.sort_by_cached_key(|cuda| {
            let support = ToolkitSupport::for_release(cuda);
            let mut gpus = self.target.runtime.iter_capabilities();
            let is_driver_older =
                self.target.get_driver_compatibility(cuda) != DriverCompatibility::Full;
            (
                preferred.is_some_and(|other| other.parts().len() > 1 && !other.agrees_with(cuda)),
                gpus.any(|(_, gpu)| !support.can_build(gpu)),
                is_driver_older,
                Reverse(cuda.clone()),
            )
        });
        Ok(releases)
    }

    fn iter_sources(self) -> impl Iterator<Item = PackageSource> {
        let available = [self.goal.sources.pypi, self.goal.sources.conda_forge];
        SOURCES.into_iter().zip(available).filter_map(|(source, exists)| exists.then_some(source))
    }

    /// Whether `toolkit` has a version of `spec` that the goal and the GPUs allow.
    fn has_component(self, toolkit: &InstalledToolkit, spec: &'static ComponentSpec) -> bool {
        let mut copies = toolkit.components.iter().filter(|(installed, _)| *installed == spec);
        copies.any(|(_, version)| {
            let mut requirements = self.goal.iter_bounded_requirements(GoalName::Component(spec));
            let Some(version) = version else { return requirements.next().is_none() };
            let supports_gpu = |gpu| is_supported_by_cudnn(gpu, version, toolkit.cuda.major());
            requirements.all(|requirement| requirement.version.is_satisfied_by(version))
                && (spec.name != "cudnn" || self.target.runtime.gpus.iter().all(supports_gpu))
        })
    }

    /// Returns the add-on libraries and the host compiler that `toolkit` lacks. Returns `None` if
    /// it is unsuitable, or lacks one of its own components.
    fn extend_toolkit(self, toolkit: &InstalledToolkit) -> Option<Stack> {
        let (cuda, offer) = (toolkit.cuda.release(), Offer::for_release(toolkit.cuda.clone()));
        let constraints = self.list_release_constraints();
        let missing = self.goal.iter_components().filter(|spec| !self.has_component(toolkit, spec));
        let missing = Vec::from_iter(missing);
        if !constraints.iter().all(|constraint| offer.satisfies(constraint, self.target))
            || missing.iter().any(|spec| spec.kind != ComponentKind::AddOn)
        {
            return None;
        }
        self.iter_sources()
            .find_map(|source| {
                self.complete_set(self.start_set(&cuda, source, Some(toolkit)), &missing)
            })
            .or_else(|| {
                let set = self.start_set(&cuda, PackageSource::Pypi, Some(toolkit));
                self.complete_set(set, &[]).filter(|_| missing.is_empty())
            })
    }

    /// Returns a set with its own toolkit of release `cuda`. The set has nvcc if `with_nvcc`.
    fn create_set(self, cuda: &Version, with_nvcc: bool) -> Option<Stack> {
        let is_installed = |spec: &&'static ComponentSpec| {
            spec.kind == ComponentKind::AddOn
                && (self.installed.toolkits.iter()).any(|toolkit| {
                    toolkit.cuda.major() == cuda.major() && self.has_component(toolkit, spec)
                })
        };
        let missing =
            Vec::from_iter(self.goal.iter_components().filter(|spec| !is_installed(spec)));
        self.iter_sources().find_map(|source| {
            let mut set = self.start_set(cuda, source, None);
            // conda-forge publishes the compiler of a release before its libraries. A set of such
            // a release could not be extended later.
            if self.goal.cuda.is_any() && source == PackageSource::CondaForge {
                iter_component_packages(get_component("cublas"), source, cuda, self.target)
                    .next()?;
            }
            if self.goal.iter_components().next().is_some() {
                set.add_toolkit(with_nvcc)?;
            }
            self.complete_set(set, &missing)
        })
    }

    /// Returns the step that installs `cuda` with NVIDIA's installer, and what that lacks.
    fn extend_manual_toolkit(self, cuda: &Version) -> Option<Stack> {
        let dependencies = ["cudart", "cccl", "cublas", "nvrtc", "nvjitlink"].map(get_component);
        let specs = self.goal.iter_components().filter(|spec| spec.kind != ComponentKind::AddOn);
        let specs = Vec::from_iter(specs);
        let describe_component = |spec: &'static ComponentSpec| {
            let package = self.start_set(cuda, PackageSource::Pypi, None).find_package(spec);
            let has_toolkit_version = spec.kind == ComponentKind::Tool || spec.name == "cudart";
            (spec, package.map(|row| row.version).or(has_toolkit_version.then(|| cuda.clone())))
        };
        let components =
            specs.iter().copied().chain(dependencies).map(describe_component).collect();
        let mut stack =
            self.extend_toolkit(&InstalledToolkit { cuda: cuda.clone(), components })?;
        stack.manual_steps.insert(0, ManualStep::InstallToolkit { cuda: cuda.clone() });
        Some(stack)
    }

    fn start_set<'a>(
        &'a self,
        cuda: &'a Version,
        source: PackageSource,
        base_toolkit: Option<&'a InstalledToolkit>,
    ) -> PackageSet<'a> {
        let (goal, target) = (self.goal, self.target);
        PackageSet { goal, target, cuda, source, base_toolkit, packages: Vec::new() }
    }

    /// Adds `specs` and a host compiler to `set`.
    fn complete_set(
        self,
        mut set: PackageSet<'_>,
        specs: &[&'static ComponentSpec],
    ) -> Option<Stack> {
        let mut stack = Stack::new(set.cuda.clone());
        for &spec in specs {
            match spec.kind == ComponentKind::AddOn && self.iter_offers(spec).next().is_none() {
                true => stack
                    .manual_steps
                    .push(ManualStep::InstallLibrary { spec, cuda: set.cuda.clone() }),
                false => set.add_component(spec)?,
            }
        }
        let cudnn = set.packages.iter().find(|package| package.name.contains("cudnn"));
        let min_driver = cudnn
            .and_then(|row| self.target.find_unmet_cudnn_driver(&row.version, set.cuda.major()));
        stack.manual_steps.extend(min_driver.map(|version| ManualStep::InstallDriver {
            min_branch: version.major(),
            max_branch: None,
        }));
        let packages = set.packages.iter();
        stack
            .packages
            .extend(packages.map(|row| StackPackage::from_catalog(row, Destination::Store)));
        add_compiler(stack, self.goal, self.installed, self.target)
    }

    /// Iterates over every package of `spec` on this platform, for every release.
    fn iter_offers(self, spec: &'static ComponentSpec) -> impl Iterator<Item = Offer> {
        iter_releases().filter(|cuda| cuda.major() >= 11).flat_map(move |cuda| {
            (SOURCES.into_iter())
                .flat_map(move |source| iter_component_packages(spec, source, cuda, self.target))
                .map(move |package| Offer { cuda: cuda.clone(), package: Some((spec, package)) })
        })
    }

    /// Explains why no stack exists for any of `releases`, which the hardware allows.
    fn find_conflicts(self, releases: &[Version]) -> Vec<Conflict> {
        let goal = self.goal;
        let check_component = |spec: &'static ComponentSpec| {
            let name = GoalName::Component(spec);
            let mut constraints =
                Vec::from_iter(goal.iter_bounded_requirements(name).map(Constraint::Requirement));
            constraints.extend(self.list_release_constraints());
            constraints.extend(self.target.glibc.clone().map(Constraint::Glibc));
            constraints.push(Constraint::Sources(goal.sources));
            let subject = Constraint::Requirement(name.into());
            let offers = Vec::from_iter(self.iter_offers(spec));
            (!offers.is_empty())
                .then(|| filter_candidates(subject, offers, &constraints, self.target).err())?
        };
        // Without a package, nvcc is a manual step and not a conflict.
        let specs = goal.iter_components().filter(|spec| {
            let mut requirements = goal.iter_bounded_requirements(GoalName::Component(spec));
            spec.kind == ComponentKind::AddOn
                || requirements.any(|requirement| {
                    spec.kind != ComponentKind::Tool
                        || !releases.iter().any(|cuda| requirement.version.is_satisfied_by(cuda))
                })
        });
        let conflicts = Vec::from_iter(specs.filter_map(check_component).map(|conflict| *conflict));
        if conflicts.is_empty() { vec![self.find_joint_conflict(&releases[0])] } else { conflicts }
    }

    /// Names the compiler, or else the first two requirements that no single release satisfies.
    fn find_joint_conflict(self, best_release: &Version) -> Conflict {
        let goal = self.goal;
        let is_solvable = |requirements: &[&super::GoalRequirement]| {
            let requirements = requirements.iter().map(|item| (*item).clone()).collect();
            let goal = Goal { requirements, host_compiler: None, ..goal.clone() };
            let problem = Problem { goal: &goal, ..self };
            (problem.rank_releases(None).iter().flatten()).any(|cuda| {
                problem
                    .create_set(cuda, false)
                    .or_else(|| problem.extend_manual_toolkit(cuda))
                    .is_some()
            })
        };
        let components = goal.requirements.iter();
        let components = components.filter(|item| matches!(item.name, GoalName::Component(_)));
        let components = Vec::from_iter(components);
        if goal.requires_gcc() && is_solvable(&components) {
            let gcc = goal.iter_bounded_requirements(GoalName::Gcc).next();
            let left = Constraint::Requirement(gcc.unwrap_or(GoalName::Gcc.into()));
            let (right, reason) = match (self.target.platform.os, find_newest_gcc(best_release)) {
                (Os::Linux, Some(max_gcc)) => (
                    Constraint::Cuda(best_release.clone().into()),
                    format!(
                        "that is the newest usable release, and conda-forge has gcc 8 to {max_gcc} for it"
                    ),
                ),
                _ => (Constraint::Platform(self.target.platform), "nvcc needs MSVC".to_owned()),
            };
            return Conflict { left, right, reason };
        }
        let mut pairs = (components.iter().enumerate()).flat_map(|(index, right)| {
            components[..=index].iter().rev().map(move |left| [*left, *right])
        });
        let [left, right] = (pairs.find(|pair| !is_solvable(pair)))
            .unwrap_or([components[0], components[components.len() - 1]]);
        let (right, reason) = match std::ptr::eq(left, right) {
            true => (Constraint::Catalog, "it has no such package for a usable CUDA release"),
            false => (Constraint::Requirement(right.clone()), "no usable CUDA release has both"),
        };
        Conflict { left: Constraint::Requirement(left.clone()), right, reason: reason.to_owned() }
    }
}

impl RuntimeTarget {
    /// Returns the solver's first choice among the CUDA releases that the driver fully supports,
    /// whether or not it has packages. A GPU that is newer than the tables excludes no release.
    pub fn find_newest_release(&self) -> Option<Version> {
        let target = &StackTarget::new(Platform { os: self.os, cpu: None }, self.clone());
        let (goal, installed) = (&Goal::default(), &InstalledStack::default());
        let releases = Problem { goal, installed, target }.rank_releases(None).ok()?;
        (releases.into_iter())
            .find(|cuda| target.get_driver_compatibility(cuda) == DriverCompatibility::Full)
    }
}

/// Iterates over the major and minor version of every release, newest first.
fn iter_releases() -> impl Iterator<Item = &'static Version> {
    let updates = releases::list_all().chunk_by(|left, right| left.cuda == right.cuda);
    updates.rev().map(|rows| &rows[0].cuda)
}

/// A CUDA release, or one package of a component for it.
struct Offer {
    cuda: Version,
    package: Option<(&'static ComponentSpec, CatalogPackage)>,
}

impl Offer {
    fn for_release(cuda: Version) -> Self {
        Self { cuda, package: None }
    }

    fn find_cudnn_version(&self) -> Option<&Version> {
        let (spec, package) = self.package.as_ref()?;
        (spec.name == "cudnn").then_some(&package.version)
    }
}

impl Candidate for Offer {
    type Context<'a> = &'a StackTarget;

    fn satisfies(&self, constraint: &Constraint, target: &StackTarget) -> bool {
        let cuda = &self.cuda;
        match (constraint, self.package.as_ref().map(|(_, package)| package)) {
            (Constraint::Cuda(bounds), _) => {
                // A set has the last update of its release, whichever update was requested.
                bounds.is_satisfied_by(cuda)
                    || bounds.get_exact_version().is_some_and(|exact| exact.agrees_with(cuda))
            }
            (Constraint::Gpu(gpu), _) => {
                target.can_run_code(gpu, cuda, &[])
                    && (self.find_cudnn_version())
                        .is_none_or(|version| is_supported_by_cudnn(gpu, version, cuda.major()))
            }
            (Constraint::Driver(_), _) => {
                target.get_driver_compatibility(cuda) != DriverCompatibility::TooOld
            }
            (Constraint::Requirement(item), Some(row)) => {
                item.version.is_satisfied_by(&row.version)
            }
            (Constraint::Glibc(_), Some(row)) => target.has_glibc(row.min_glibc.as_ref()),
            (Constraint::Sources(sources), Some(row)) => match row.source {
                PackageSource::CondaForge => sources.conda_forge,
                _ => sources.pypi,
            },
            _ => true,
        }
    }

    fn describe_rejection(&self, constraint: &Constraint, target: &StackTarget) -> String {
        let cuda = &self.cuda;
        let label = match &self.package {
            Some((spec, package)) => format!("{} {}", spec.title, package.version),
            None => format!("CUDA {cuda}"),
        };
        match (constraint, self.package.as_ref().map(|(_, package)| package)) {
            (Constraint::Gpu(gpu), _) if !target.can_run_code(gpu, cuda, &[]) => {
                let row = gpu.capability.and_then(architectures::find_by_arch);
                match row.and_then(|row| row.last_toolkit.as_ref()) {
                    Some(last) if last < cuda => {
                        format!(
                            "CUDA {cuda} no longer supports it; the last release that does is {last}"
                        )
                    }
                    _ => format!("CUDA {cuda} cannot compile for it"),
                }
            }
            (Constraint::Gpu(_), Some(row))
                if let Some(support) = cudnn::find_nearest_support(&row.version, cuda.major()) =>
            {
                format!("{label} needs compute capability {} or later", support.min_capability)
            }
            (Constraint::Driver(_), _) => super::target::describe_min_driver(cuda, target),
            (Constraint::Glibc(_), Some(CatalogPackage { min_glibc: Some(glibc), .. })) => {
                format!("{label} needs glibc {glibc}")
            }
            (Constraint::Sources(_), Some(row)) if row.source == PackageSource::Pypi => {
                format!("{label} is on PyPI, which needs pip or uv")
            }
            (Constraint::Sources(_), _) => {
                format!("{label} is on conda-forge, which needs micromamba, mamba, conda or pixi")
            }
            (Constraint::Cuda(_), Some(_)) => format!("{label} is for CUDA {cuda}"),
            _ => format!("the newest version is {label}"),
        }
    }
}
