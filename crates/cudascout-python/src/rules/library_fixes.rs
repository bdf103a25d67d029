//! Suggests fixes for a library that a framework cannot load.

use std::collections::{BTreeMap, BTreeSet};

use cudascout_core::{
    Fix, Version,
    host::HostPath,
    inventory::{Dependency, GpuPackage},
    metadata::library::infer_cuda_from_file_name,
    rules::InstallMode,
    solver,
    tables::components::{self, ComponentKind, LibraryName},
    version::VersionRequest,
};

use super::{FrameworkChecker, get_cuda_major, is_component};
use crate::{pep440, releases::get_wheel_library_directory};

impl FrameworkChecker<'_> {
    /// Suggests the Python statement that loads `dependencies`, if all are in the environment's wheels.
    pub(super) fn suggest_preload(
        &self,
        framework: &GpuPackage,
        dependencies: &[&Dependency],
    ) -> Option<Fix> {
        let is_in_wheel = |dependency: &&Dependency| {
            dependency
                .unused_copies
                .iter()
                .any(|copy| copy.path.is_within(&framework.site_packages))
        };
        let torch_major = self.packages.find_framework("torch").and_then(get_cuda_major);
        match framework.name.as_str() {
            _ if !dependencies.iter().all(is_in_wheel) => None,
            "onnxruntime" if has_min_version(framework, &[1, 21]) => Some(
                Fix::instruct("onnxruntime.preload_dlls()")
                    .with_comment("in Python, before the first session"),
            ),
            name @ ("onnxruntime" | "cupy") if torch_major == get_cuda_major(framework) => Some(
                Fix::instruct("import torch").with_comment(format!("in Python, before {name}")),
            ),
            _ => None,
        }
    }

    /// Finds a framework other than `framework` that uses the environment's cuDNN wheel. An
    /// environment can contain only one such wheel.
    fn find_cudnn_owner(&self, framework: &GpuPackage) -> Option<&GpuPackage> {
        let uses_wheel = |other: &GpuPackage| {
            (other.wheel_requirements.iter())
                .filter(|wheel| wheel.name.contains("cudnn"))
                .filter_map(|wheel| wheel.installed_version.as_ref())
                .any(|installed| {
                    other.min_cudnn.as_ref().map(Version::major) == Some(installed.major())
                })
        };
        self.iter_cuda_frameworks().find(|other| other.name != framework.name && uses_wheel(other))
    }

    /// Finds the owner of the cuDNN wheel, if its CUDA major version differs from that of `framework`.
    pub(super) fn find_cudnn_conflict(&self, framework: &GpuPackage) -> Option<&GpuPackage> {
        self.find_cudnn_owner(framework)
            .filter(|owner| get_cuda_major(owner) != get_cuda_major(framework))
    }

    /// Suggests installing the cuDNN of `framework` in a separate directory, if another framework
    /// uses the wheel of another cuDNN major version.
    fn suggest_separate_cudnn(&self, framework: &GpuPackage) -> Option<Fix> {
        let (cuda_major, cudnn_major) =
            (get_cuda_major(framework)?, framework.min_cudnn.as_ref()?.major());
        let owner = self.find_cudnn_owner(framework)?;
        if owner.min_cudnn.as_ref()?.major() == cudnn_major {
            return None;
        }
        let (spec, os) = (components::find_by_name("cudnn")?, self.inventory.get_os());
        let target_directory = framework.site_packages.join(&format!("cudnn{cudnn_major}"));
        let requirement = format!("{}=={cudnn_major}.*", spec.format_wheel_name(cuda_major)?);
        let requirements = self.add_compatible_cudnn(requirement, cuda_major);
        let options = ["--target".to_owned(), target_directory.to_string()];
        let library_directory =
            target_directory.join(&get_wheel_library_directory(spec, cuda_major, os));
        Some(
            (self.fix_builder.install_wheels_with_options(requirements, &options))
                .and_then(Fix::prepend_directories(os.get_loader_variable(), [library_directory]))
                .with_comment(format!("keeps the cuDNN of {}", owner.name)),
        )
    }

    /// Suggests the build of `framework` that matches the installed version of `dependency`.
    pub(super) fn suggest_build_for_installed_cuda(
        &self,
        framework: &GpuPackage,
        dependency: &Dependency,
    ) -> Option<Fix> {
        let is_cudnn =
            dependency.find_spec().filter(|_| !framework.is_installed_by_conda)?.name == "cudnn";
        let installed_name = dependency.other_versions.first().map(HostPath::get_file_name);
        let (cuda, installed_cudnn) = match is_cudnn {
            true => (
                framework.cuda.clone(),
                installed_name.and_then(|name| LibraryName::parse(name)?.parse_version()),
            ),
            false => (
                infer_cuda_from_file_name(installed_name?),
                self.find_cudnn_owner(framework).and_then(|owner| owner.min_cudnn.clone()),
            ),
        };
        let cuda = cuda.filter(|cuda| self.supports_cuda(cuda))?;
        match framework.name.as_str() {
            "cupy" | "onnxruntime" | "ctranslate2" => {
                // Without any cuDNN, only a build that needs none helps.
                let cudnn = installed_cudnn.or(is_cudnn.then(|| Version::new(&[0])));
                self.suggest_build_for_libraries(framework, &cuda, cudnn.as_ref())
            }
            _ => None,
        }
    }

    /// Suggests reinstalling the packages of `dependencies` in the same versions, if all of them are
    /// listed as installed. A plain install would do nothing, and an upgrade would violate the pins
    /// of `framework`.
    pub(super) fn suggest_library_reinstall(
        &self,
        framework: &GpuPackage,
        dependencies: &[&Dependency],
    ) -> Option<Fix> {
        if framework.is_installed_by_conda {
            let format_package = |dependency: &&Dependency| {
                // The installed package can be of another major version.
                let spec =
                    dependency.find_spec().filter(|_| dependency.other_versions.is_empty())?;
                let mut packages = self.packages.conda_packages.iter();
                let package =
                    packages.find(|package| package.name == spec.get_conda_library_name())?;
                Some(package.format_pinned_requirement())
            };
            let packages: BTreeSet<_> =
                dependencies.iter().map(format_package).collect::<Option<_>>()?;
            let fix_builder =
                self.fix_builder.with_install_mode(InstallMode::ReinstallCondaPackages);
            return Some(fix_builder.install_conda_packages(packages));
        }
        let cuda_major = get_cuda_major(framework)?;
        let format_requirement = |dependency: &&Dependency| {
            let name = dependency.find_spec()?.format_wheel_name(cuda_major)?;
            let wheel = self.packages.wheels.iter().rfind(|wheel| wheel.name == name)?;
            (dependency.resolved.as_ref())
                .is_none_or(|copy| copy.path.is_within(&framework.site_packages))
                .then(|| wheel.format_pinned_requirement())
        };
        let requirements: BTreeSet<_> =
            dependencies.iter().map(format_requirement).collect::<Option<_>>()?;
        Some(self.fix_builder.reinstall_wheels(requirements))
    }

    /// Returns the cuDNN wheel for `cuda_major` and an upper bound on it, if its newest release does
    /// not support the target. It is not a pin, because the framework may need an older release.
    fn find_cudnn_bound(&self, cuda_major: u32) -> Option<(String, String)> {
        let pin = solver::find_cudnn_pin(cuda_major, &self.fix_builder.create_stack_target())?;
        let bounds =
            VersionRequest::default().with_upper_bound(Version::leading(&pin.version)?.release());
        Some((pin.name, bounds.to_package_specifier()))
    }

    /// Returns `requirement`, whose extra installs cuDNN, and the bound on that cuDNN.
    fn add_compatible_cudnn(&self, requirement: String, cuda_major: u32) -> Vec<String> {
        let bound = self.find_cudnn_bound(cuda_major).map(|(name, specifier)| name + &specifier);
        std::iter::once(requirement).chain(bound).collect()
    }

    /// Suggests installing `dependencies` where `framework` finds them.
    pub(super) fn suggest_library_install(
        &self,
        framework: &GpuPackage,
        dependencies: &[&Dependency],
    ) -> Option<Fix> {
        let (cuda_major, version) =
            (get_cuda_major(framework)?, framework.package.parse_version()?);
        if framework.is_installed_by_conda {
            return self.suggest_conda_libraries(framework, dependencies, cuda_major);
        }
        match self.suggest_separate_cudnn(framework).filter(|_| framework.name != "torch") {
            Some(fix)
                if dependencies.iter().all(|dependency| is_component(dependency, "cudnn")) =>
            {
                Some(fix)
            }
            // An extra would also install cuDNN.
            Some(_) => self.suggest_library_wheels(framework, dependencies, cuda_major),
            // Their extras would overwrite the other framework's cuDNN.
            None if matches!(framework.name.as_str(), "jax" | "tensorflow")
                && self.find_cudnn_conflict(framework).is_some()
                && let Some(fix) = self.suggest_compatible_build(framework).into_iter().next() =>
            {
                Some(fix)
            }
            None => (self.suggest_declared_wheels(framework, dependencies, cuda_major, &version))
                .or_else(|| self.suggest_library_wheels(framework, dependencies, cuda_major)),
        }
    }

    /// conda's builds load their libraries from the environment's `lib`, never from wheels.
    fn suggest_conda_libraries(
        &self,
        framework: &GpuPackage,
        dependencies: &[&Dependency],
        cuda_major: u32,
    ) -> Option<Fix> {
        let format_package = |dependency: &&Dependency| match dependency.find_spec()? {
            spec if spec.name == "cudnn" => {
                Some(format!("cudnn={}", framework.min_cudnn.as_ref()?.major()))
            }
            spec if cuda_major < 12 && spec.kind != ComponentKind::AddOn => {
                Some("cudatoolkit".to_owned())
            }
            spec => (!spec.conda_name.is_empty()).then(|| spec.conda_name.to_owned()),
        };
        let packages: BTreeSet<_> = dependencies.iter().filter_map(format_package).collect();
        let cuda_constraint = format!("cuda-version={cuda_major}");
        (!packages.is_empty()).then(|| {
            self.fix_builder.install_conda_packages(packages.into_iter().chain([cuda_constraint]))
        })
    }

    /// Suggests installing `version` of `framework` with the NVIDIA wheels that it declares.
    fn suggest_declared_wheels(
        &self,
        framework: &GpuPackage,
        dependencies: &[&Dependency],
        cuda_major: u32,
        version: &Version,
    ) -> Option<Fix> {
        let (fix_builder, package) = (self.fix_builder, &framework.package);
        let format_requirement = |extra: &str| format!("{}[{extra}]=={version}", package.name);
        let install_with_cudnn = |extra: &str| {
            fix_builder
                .install_wheels(self.add_compatible_cudnn(format_requirement(extra), cuda_major))
        };
        let is_single_wheel = || {
            dependencies.len() == 1
                && dependencies[0]
                    .find_spec()
                    .is_none_or(|spec| self.find_wheel_requirement(framework, spec).is_some())
        };
        Some(match framework.name.as_str() {
            "jax" if has_min_version(framework, &[0, 4, 26]) => {
                install_with_cudnn(&format!("cuda{cuda_major}"))
            }
            "tensorflow" if has_min_version(framework, &[2, 14]) => install_with_cudnn("and-cuda"),
            "cupy" if has_min_version(framework, &[14]) => {
                fix_builder.install_wheels([format_requirement("ctk")])
            }
            // CuPy 14 finds the wheels without configuration, and needs Python 3.10.
            "cupy" if cuda_major >= 12 && package.name != "cupy" && self.has_python([3, 10]) => {
                fix_builder.upgrade_wheel(&package.name, [format!("{}[ctk]", package.name)])
            }
            "onnxruntime" if has_min_version(framework, &[1, 21]) => {
                let fix = match self.find_cudnn_owner(framework) {
                    Some(_) => fix_builder.install_wheels([format_requirement("cuda")]),
                    None => install_with_cudnn("cuda,cudnn"),
                };
                fix.with_comment("and call onnxruntime.preload_dlls() first")
            }
            "torch"
                if !is_single_wheel()
                    && pep440::is_public_version(&package.version)
                    && !framework.wheel_requirements.is_empty() =>
            {
                fix_builder
                    .install_wheels([package.format_pinned_requirement()])
                    .with_comment("installs its NVIDIA wheels")
            }
            _ => return None,
        })
    }

    /// Suggests the wheel of each of `dependencies`, and adds their directories to the loader's
    /// variable unless `framework` already searches them.
    fn suggest_library_wheels(
        &self,
        framework: &GpuPackage,
        dependencies: &[&Dependency],
        cuda_major: u32,
    ) -> Option<Fix> {
        let os = self.inventory.get_os();
        let describe_wheel = |dependency: &&Dependency| {
            let spec = dependency.find_spec()?;
            let mut specifier = match self.find_wheel_requirement(framework, spec) {
                Some(wheel) => wheel.specifier.clone(),
                None => spec.format_wheel_specifier(&dependency.name),
            };
            // torch pins its cuDNN.
            if spec.name == "cudnn"
                && framework.name != "torch"
                && let Some((_, bound)) = self.find_cudnn_bound(cuda_major)
            {
                specifier = format!("{specifier},{bound}").trim_prefix(',').to_owned();
            }
            let directory =
                framework.site_packages.join(&get_wheel_library_directory(spec, cuda_major, os));
            Some((format!("{}{specifier}", spec.format_wheel_name(cuda_major)?), directory))
        };
        let wheels: BTreeMap<_, _> = dependencies.iter().filter_map(describe_wheel).collect();
        let install =
            (!wheels.is_empty()).then(|| self.fix_builder.install_wheels(wheels.keys()))?;
        if framework.name == "torch" {
            return Some(install);
        }
        let mut directories = Vec::from_iter(wheels.into_values());
        directories.dedup();
        Some(install.and_then(Fix::prepend_directories(os.get_loader_variable(), directories)))
    }
}

fn has_min_version(framework: &GpuPackage, minimum: &[u32]) -> bool {
    framework.package.parse_version() >= Some(Version::new(minimum))
}
