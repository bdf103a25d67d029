//! Finds the requirements of a framework that are missing or unusable. Installers do not keep the
//! requirements of a package that a command does not name, and releases omit upper bounds.

use std::collections::{HashSet, VecDeque};

use cudascout_core::{
    Version,
    inventory::{DependencyFault, GpuPackage, IncompatibleDependency, Inventory, Package},
};

use super::{
    Environment, SitePackages,
    distribution::{Distribution, Distributions},
};
use crate::{
    metadata::{Requirement, find_specifiers},
    pep440,
    project::is_marker_active,
    settings::list_python_releases,
};

/// Each framework, one of its dependencies, and the number of version components that must match
/// the declared range. Other requirements are checked only against the major and minor number of
/// their lower bound, because newer versions usually work.
const STRICT_REQUIREMENTS: [(&str, &str, usize); 8] = [
    ("cupy", "cuda-bindings", 1),
    ("cupy", "cuda-pathfinder", 3),
    ("cupy", "numpy", 1),
    ("jax", "jaxlib", 3),
    ("jax", "numpy", 1),
    ("tensorflow", "keras", 1),
    ("tensorflow", "protobuf", 1),
    ("torch", "triton", 2),
];

/// The prefixes of the requirements that other rules check, or that only a build uses.
const UNCHECKED_PREFIXES: [&str; 5] = ["nvidia-", "cuda-toolkit", "torch", "setuptools", "wheel"];

/// Sets the `incompatible_dependencies` of each of `frameworks`.
pub(super) fn record_incompatible_dependencies(
    Environment { inventory, sites, .. }: &Environment<'_>,
    distributions: &Distributions<'_>,
    frameworks: &mut [GpuPackage],
) {
    // conda rebuilds a release for a later NumPy or Triton.
    for framework in frameworks.iter_mut().filter(|framework| !framework.is_installed_by_conda) {
        let Some(distribution) = distributions.find_by_name(&framework.package.name) else {
            continue;
        };
        let checker =
            DependencyChecker { sites, distributions, inventory, framework, distribution };
        framework.incompatible_dependencies = checker.list_incompatible_dependencies();
    }
}

struct DependencyChecker<'a> {
    sites: &'a [SitePackages<'a>],
    distributions: &'a Distributions<'a>,
    inventory: &'a Inventory,
    framework: &'a GpuPackage,
    distribution: &'a Distribution<'a>,
}

impl DependencyChecker<'_> {
    fn list_incompatible_dependencies(&self) -> Vec<IncompatibleDependency> {
        if let Some(fault) = self.check_python_release(self.distribution) {
            return vec![describe_dependency(self.distribution, String::new(), fault)];
        }
        let numpy = self.check_numpy_limit();
        let requirements = (self.iter_checked_requirements(self.distribution))
            .filter(|requirement| numpy.is_none() || requirement.name != "numpy");
        let declared = requirements.filter_map(|requirement| self.check_requirement(requirement));
        let mut dependencies = Vec::from_iter(declared.chain(numpy.clone()));
        for unusable in self.list_unusable_dependencies() {
            if dependencies
                .iter()
                .all(|dependency| dependency.package.name != unusable.package.name)
            {
                dependencies.push(unusable);
            }
        }
        dependencies
    }

    fn iter_checked_requirements<'d>(
        &self,
        distribution: &'d Distribution<'_>,
    ) -> impl Iterator<Item = &'d Requirement> {
        distribution.get_requirements().iter().filter(|requirement| {
            !UNCHECKED_PREFIXES.iter().any(|prefix| requirement.name.starts_with(prefix))
                && !requirement.is_optional()
                && is_marker_active(requirement, self.inventory)
        })
    }

    /// Lists the direct and indirect requirements that nothing provides, that have lost their
    /// files or that are below a lower bound, the direct ones first.
    fn list_unusable_dependencies(&self) -> Vec<IncompatibleDependency> {
        // An unpacked image may omit files.
        if self.distribution.site.host.is_mounted() || self.framework.defect.is_some() {
            return Vec::new();
        }
        let (mut queue, mut unusable) = (VecDeque::from([self.distribution]), Vec::new());
        let mut visited_names = HashSet::new();
        while let Some(dependent) = queue.pop_front() {
            let requirements = self.iter_checked_requirements(dependent);
            unusable
                .extend(requirements.filter_map(|requirement| self.check_lower_bound(requirement)));
            let requirements = self.iter_checked_requirements(dependent);
            for requirement in requirements.filter(|item| visited_names.insert(&item.name)) {
                match self.distributions.find_by_name(&requirement.name) {
                    // A conda package has other requirements than its wheel metadata lists.
                    Some(other) if other.site.is_installed_by_conda(&other.package) => {}
                    Some(other) => {
                        queue.push_back(other);
                        unusable.extend(has_lost_files(other).then(|| {
                            describe_dependency(other, String::new(), DependencyFault::MissingFiles)
                        }));
                    }
                    None => unusable.extend(self.is_missing(requirement).then(|| {
                        IncompatibleDependency {
                            package: Package {
                                name: requirement.name.clone(),
                                version: String::new(),
                            },
                            specifier: requirement.format_specifiers(),
                            fault: DependencyFault::Missing,
                            is_installed_by_conda: false,
                        }
                    })),
                }
            }
        }
        unusable
    }

    /// Checks the lower bound of an indirect `requirement`, unless the framework excludes it.
    fn check_lower_bound(&self, requirement: &Requirement) -> Option<IncompatibleDependency> {
        let dependency = self.distributions.find_by_name(&requirement.name)?;
        let specifier = requirement.format_specifiers();
        let minimum = pep440::find_min_version(&specifier)?;
        (dependency.package.parse_version()?.release() < minimum.release()).then_some(())?;
        let declared = find_specifiers(self.distribution.get_requirements(), &requirement.name);
        let limit = self.framework.find_numpy_limit(self.inventory.get_os());
        let limit = limit.filter(|_| requirement.name == "numpy").map(|limit| limit.specifier);
        let bounds =
            Vec::from_iter(limit.into_iter().chain([&*declared]).filter(|text| !text.is_empty()));
        let is_allowed = bounds.iter().all(|bound| pep440::allows_release(bound, &minimum));
        (is_allowed && !dependency.site.is_installed_by_conda(&dependency.package)).then(|| {
            let specifier = [vec![&*specifier], bounds].concat().join(",");
            describe_dependency(dependency, specifier, DependencyFault::OutsideDeclaredRange)
        })
    }

    fn check_numpy_limit(&self) -> Option<IncompatibleDependency> {
        let numpy = self.distributions.find_by_name("numpy")?;
        let limit = self.framework.find_numpy_limit(self.inventory.get_os())?;
        let is_above = |specifiers: &str| {
            (numpy.package.parse_version())
                .is_some_and(|version| !pep440::allows_release(specifiers, &version))
        };
        is_above(limit.specifier).then(|| {
            // The declared bound can be lower than the limit.
            let declared = find_specifiers(self.distribution.get_requirements(), "numpy");
            let specifier = match is_above(&declared) {
                true => format!("{declared},{}", limit.specifier),
                false => limit.specifier.to_owned(),
            };
            describe_dependency(numpy, specifier, DependencyFault::AboveNumpyLimit)
        })
    }

    fn check_requirement(&self, requirement: &Requirement) -> Option<IncompatibleDependency> {
        let name = &requirement.name;
        let dependency = self.distributions.find_by_name(name)?;
        let specifier = requirement.format_specifiers();
        let fault = self.check_python_release(dependency).or_else(|| {
            let installed = dependency.package.parse_version()?;
            let min_version = pep440::find_min_version(&specifier)?;
            let is_strictly_violated =
                STRICT_REQUIREMENTS.iter().any(|&(framework, other, count)| {
                    (framework, other) == (&self.framework.name, name)
                        && installed.truncated(count) != min_version.truncated(count)
                });
            ((is_strictly_violated
                || installed.release() < min_version.release()
                || self.needs_numpy_above_limit(dependency))
                && !pep440::allows_release(&specifier, &installed))
            .then_some(DependencyFault::OutsideDeclaredRange)
        })?;
        Some(describe_dependency(dependency, specifier, fault))
    }

    /// Whether `dependency` requires a NumPy with which the framework does not work.
    fn needs_numpy_above_limit(&self, dependency: &Distribution<'_>) -> bool {
        self.framework.find_numpy_limit(self.inventory.get_os()).is_some_and(|limit| {
            let numpy =
                self.iter_checked_requirements(dependency).filter(|item| item.name == "numpy");
            numpy
                .filter_map(|item| pep440::find_min_version(&item.format_specifiers()))
                .any(|minimum| !pep440::allows_release(limit.specifier, &minimum))
        })
    }

    /// Whether nothing provides `requirement`, which has no `.dist-info` directory. A fork such as
    /// `pillow-simd` can, and so can a system package or an editable installation.
    fn is_missing(&self, requirement: &Requirement) -> bool {
        let (name, module) = (&requirement.name, requirement.name.replace('-', "_"));
        let (distributions, init_file) = (&self.distributions.0, format!("{module}/__init__.py"));
        let mut names = distributions.iter().map(|other| &other.package.name);
        // An interrupted installation leaves a directory that no metadata describes.
        let is_partial = |site: &SitePackages<'_>| {
            site.directory == self.distribution.site.directory
                && site.has_entry(&module)
                && !site.has_metadata(name)
                && !distributions.iter().any(|other| other.is_any_recorded(&[&init_file]))
        };
        // No index has a pin with a local label.
        !names.any(|other| other.split('-').any(|word| word == name))
            && !requirement.text.contains('+')
            && !self.sites.iter().any(|site| site.has_module(&module) && !is_partial(site))
    }

    /// Returns a fault if no extension module of `distribution` is built for the environment's Python.
    fn check_python_release(&self, distribution: &Distribution<'_>) -> Option<DependencyFault> {
        let built_for = Vec::from_iter(distribution.files.iter().filter_map(|file| {
            let (_, tag) = file.get_file_name().split_once(".cpython-3")?;
            Some(Version::new(&[3, Version::leading(tag)?.major()]))
        }));
        let python = built_for.first().filter(|_| !distribution.site.host.is_mounted())?;
        let releases = list_python_releases(self.inventory.python.as_ref()?);
        (!releases.is_empty() && !releases.iter().any(|release| built_for.contains(release))).then(
            || DependencyFault::OtherPython {
                python: python.clone(),
                site: distribution.site.directory.clone(),
            },
        )
    }
}

/// Whether the module that is named after `distribution`, one of its subpackages or its vendored
/// libraries are absent. Images delete test packages to save space.
fn has_lost_files(distribution: &Distribution<'_>) -> bool {
    let Distribution { site, package, files, .. } = distribution;
    let module = package.name.replace('-', "_");
    let vendored_files = files.iter().filter(|file| file.is_vendored());
    let mut directories = vendored_files.filter_map(|file| file.relative_path.split('/').next());
    let is_lost_subpackage = |path: &String| {
        path.ends_with("/__init__.py")
            && path.split('/').next() == Some(&module)
            && !path.contains("test")
            && !site.host.exists(&site.directory.join(path))
    };
    directories.any(|directory| directory != ".." && !site.has_entry(directory))
        || distribution.list_source_files().iter().any(is_lost_subpackage)
        || (!site.has_entry(&module)
            && !site.has_entry(&format!("{module}.py"))
            && distribution
                .is_any_recorded(&[&format!("{module}.py"), &format!("{module}/__init__.py")]))
}

fn describe_dependency(
    distribution: &Distribution<'_>,
    specifier: String,
    fault: DependencyFault,
) -> IncompatibleDependency {
    let package = distribution.package.clone();
    let is_installed_by_conda = distribution.site.is_installed_by_conda(&package);
    IncompatibleDependency { package, specifier, fault, is_installed_by_conda }
}
