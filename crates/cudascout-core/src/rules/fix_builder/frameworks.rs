//! Builds the fix that installs the framework builds of a solution.

use std::collections::{BTreeMap, BTreeSet};

use super::{FixBuilder, WheelChange};
use crate::{
    Version,
    catalog::{
        FrameworkName, find_framework_build, find_transformers_requirement,
        format_extension_requirement,
    },
    diagnostic::Fix,
    inventory::BuildKind,
    solver::{Destination, Stack, StackPackage},
};

impl FixBuilder<'_> {
    /// Installs the packages of `stack` that belong in the Python environment, after it uninstalls
    /// those that they replace.
    pub fn install_frameworks(self, stack: &Stack) -> Fix {
        let installed = self.inventory.and_then(|inventory| inventory.packages.as_ref());
        // pip cannot uninstall conda's build, and conda-forge may not have the same release.
        let (conda_packages, packages): (Vec<_>, Vec<_>) =
            stack.iter_packages(Destination::PythonEnvironment).partition(|package| {
                let framework =
                    installed.and_then(|installed| installed.find_framework(&package.name));
                framework.is_some_and(|framework| framework.is_installed_by_conda)
            });
        let conda_fix = (!conda_packages.is_empty()).then(|| {
            let cuda_constraint = format!("cuda-version={}", stack.cuda.major());
            self.install_conda_packages(
                conda_packages.iter().copied().map(format_conda_spec).chain([cuda_constraint]),
            )
        });
        // conda selects the libraries of its own builds.
        if packages.iter().all(|package| package.is_constraint) && conda_fix.is_some() {
            return conda_fix.unwrap_or_default();
        }
        let indexed = packages.iter().filter(|package| package.index.is_some());
        let index = (packages.iter().find_map(|package| package.index.as_deref())).map(|label| {
            self.create_torch_index(label, indexed.map(|package| package.name.clone()).collect())
        });
        // pip takes another build of the same version for installed, and a project would keep the
        // old source and extras.
        let replaced = (installed.iter().flat_map(|installed| &installed.frameworks))
            .flat_map(|framework| [&framework.package.name, &framework.name])
            .filter(|name| packages.iter().any(|package| package.name == **name));
        let mut removals = Vec::from_iter(replaced.chain(&stack.removals).cloned());
        // Uninstalling one of two overlapping distributions deletes the files of both.
        let overlaps = installed.iter().flat_map(|installed| &installed.overlaps);
        for names in overlaps.map(|overlap| overlap.packages.iter().map(|package| &package.name)) {
            if names.clone().any(|name| removals.contains(name) && !name.starts_with("nvidia-")) {
                removals.extend(names.cloned());
            }
        }
        removals.retain(|name| conda_packages.iter().all(|package| package.name != *name));
        removals.sort();
        removals.dedup();
        let frameworks = Vec::from_iter(packages.iter().filter_map(|package| {
            let name = FrameworkName::from_name(&package.name)
                .or_else(|| FrameworkName::from_distribution(&package.name))?;
            Some((name, Version::leading(&package.version)?))
        }));
        let numpy_limits = (frameworks.iter())
            .filter_map(|(name, version)| Some(name.find_numpy_limit(version, self.os)?.specifier));
        let bounds = (frameworks.iter())
            .filter_map(|(name, version)| name.find_dependency_bound(version).map(str::to_owned));
        let numpy = (numpy_limits.min_by_key(|limit| Version::leading(limit.trim_prefix('<'))))
            .map(|specifier| format!("numpy{specifier}"));
        let upgrades = self.list_conflicting_pins(stack, &packages);
        let requirements = packages.into_iter().map(StackPackage::format_requirement);
        let wheel_fix = self.change_wheels(&WheelChange {
            requirements: requirements.chain(numpy).chain(bounds).chain(upgrades.clone()).collect(),
            removals,
            upgrades,
            python_specifier: self.find_torch_python_specifier(stack),
            index,
            ..WheelChange::default()
        });
        conda_fix.into_iter().chain([wheel_fix]).collect()
    }

    /// Lists the NVIDIA wheels that the project declares, usually for an earlier framework, and that
    /// one of `packages` pins. They are declared again without a version, or resolution would fail.
    fn list_conflicting_pins(self, stack: &Stack, packages: &[&StackPackage]) -> Vec<String> {
        let project = self.get_python().and_then(|python| python.project.as_ref());
        let Some((project, inventory)) = project.zip(self.inventory) else { return Vec::new() };
        let builds = packages.iter().filter_map(|package| {
            find_framework_build(&package.name, &package.version, inventory.platform)
        });
        let requirements = builds.flat_map(|build| Vec::from_iter(build.iter_requirements()));
        let pinned = requirements.filter(|(name, specifiers)| {
            name.starts_with("nvidia-")
                && specifiers.starts_with("==")
                && project.dependencies.iter().any(|dependency| dependency.name == *name)
                && packages.iter().all(|package| package.name != *name)
                && stack.removals.iter().all(|removal| removal != name)
        });
        Vec::from_iter(BTreeSet::from_iter(pinned.map(|(name, _)| name.to_owned())))
    }

    /// Installs `requirements` after `stack`, with the versions of all CUDA frameworks pinned, so
    /// that the installer cannot replace one with a build for other GPUs.
    pub fn install_with_pinned_frameworks(self, stack: &Stack, requirements: &[String]) -> Fix {
        let installed = self.inventory.and_then(|inventory| inventory.packages.as_ref());
        let kept = (installed.iter().flat_map(|installed| &installed.frameworks))
            .filter(|framework| {
                framework.build_kind == BuildKind::Cuda
                    && !framework.is_torch_extension()
                    && !stack.removals.contains(&framework.package.name)
            })
            .map(|framework| (&framework.package.name, &framework.package.version));
        let new = (stack.iter_packages(Destination::PythonEnvironment))
            .map(|package| (&package.name, &package.version));
        let mut versions = BTreeMap::new();
        versions.extend(kept.chain(new));
        let torch = versions.get(&"torch".to_owned()).and_then(|version| Version::leading(version));
        let python = self.get_python_version();
        let uses_transformers = requirements.iter().any(|name| name.contains("transformers"));
        let transformers =
            torch.as_ref().filter(|_| uses_transformers).and_then(find_transformers_requirement);
        let requirements = requirements.iter().map(|name| match &torch {
            Some(torch) => format_extension_requirement(name, torch, python.as_ref()),
            None => name.clone(),
        });
        // A project's manifest and lock file already have the versions.
        versions.retain(|_, _| self.get_python().is_none_or(|python| python.project.is_none()));
        // The default index has no local versions, and a public version matches every local one.
        let pins = (versions.into_iter())
            .map(|(name, version)| format!("{name}=={}", version.split('+').next().unwrap_or("")));
        self.change_wheels(&WheelChange {
            python_specifier: self.find_torch_python_specifier(stack),
            ..WheelChange::from_requirements(requirements.chain(transformers).chain(pins))
        })
    }

    /// Returns the releases of Python that the new or else the installed torch has wheels for. Its
    /// Triton declares the same upper bound.
    fn find_torch_python_specifier(self, stack: &Stack) -> Option<String> {
        let inventory = self.inventory?;
        let installed =
            || Some(&inventory.packages.as_ref()?.find_framework("torch")?.package.version);
        let new = stack.packages.iter().find(|package| package.name == "torch");
        let version = new.map(|torch| &torch.version).or_else(installed)?;
        let (_, newest) =
            find_framework_build("torch", version, inventory.platform)?.get_python_range();
        let limit = newest?.minor() + 1;
        // torchvision excludes this release, and Poetry would select one from before that.
        Some(format!("<3.{limit}{}", if limit > 14 { ",!=3.14.1" } else { "" }))
    }
}

/// Formats the requirement on conda-forge's newest CUDA build up to the version of `package`.
fn format_conda_spec(package: &StackPackage) -> String {
    let name = match package.name.as_str() {
        "torch" => "pytorch",
        "jax" => "jaxlib",
        name => name,
    };
    let version = package.version.split('+').next().unwrap_or_default();
    format!("{name}<={version}[build=*cuda*]")
}
