//! Converts the selected framework builds to changes of the Python environment.

use super::{
    Destination, InstalledStack, Stack, StackPackage, StackTarget,
    framework_choice::{FrameworkChoice, WheelBounds, find_overlapping_family},
    target::is_supported_by_cudnn,
};
use crate::{
    Version,
    catalog::{self, CatalogPackage, FrameworkBuild, FrameworkName, PackageSource, TorchExtension},
    inventory::Package,
    tables::wheels,
};

const TOOLKIT_LICENSE: &str = "NVIDIA CUDA Toolkit End User License Agreement";
const TOOLKIT_AND_CUDNN_LICENSES: &str =
    "NVIDIA CUDA Toolkit End User License Agreement AND NVIDIA cuDNN Software License Agreement";

/// Adds to `stack` what turns `installed` into an environment with `choices`.
pub(super) fn add_changes(
    stack: &mut Stack,
    choices: &[FrameworkChoice],
    installed: &InstalledStack,
    target: &StackTarget,
) {
    let new_torch = choices.iter().find(|c| c.name == FrameworkName::Torch && !c.is_installed);
    let has_vllm = choices.iter().any(|choice| choice.name == FrameworkName::Vllm);
    // The NVIDIA wheels of one major version are downloaded once.
    let kept =
        choices.iter().filter(|choice| choice.is_installed && !choice.requirements.is_empty());
    let mut counted_majors = Vec::from_iter(kept.map(|choice| choice.cuda.major()));
    for choice in choices {
        // vLLM pins torchvision and torchaudio, which are removed with the old torch.
        let is_reinstalled = choice.name == FrameworkName::Vllm && new_torch.is_some();
        let Some(build) = choice.build.as_ref().filter(|_| !choice.is_installed || is_reinstalled)
        else {
            continue;
        };
        let mut package = create_framework_package(choice, build);
        let has_declared_wheels = choice.requirements.iter().any(|item| item.is_declared);
        if has_declared_wheels && !counted_majors.contains(&choice.cuda.major()) {
            counted_majors.push(choice.cuda.major());
            package.download_size += build.dependency_size;
        }
        stack.packages.push(package);
        stack.removals.extend(list_replaced_distributions(choice, build, installed));
    }
    if let Some(torch) = new_torch {
        for extension in installed.iter_torch_extensions() {
            stack.removals.push(extension.name.clone());
            let release = catalog::find_torch_extension(
                &extension.name,
                &torch.version,
                target.python.as_ref(),
            )
            .filter(|_| !has_vllm);
            stack.packages.extend(release.map(|release| create_extension_package(&release, torch)));
        }
    }
    add_library_changes(stack, choices, installed, target);
}

fn create_framework_package(choice: &FrameworkChoice, build: &FrameworkBuild) -> StackPackage {
    let (name, extras) = build.get_install_name();
    let has_cudnn =
        choice.find_cudnn_requirement().is_some() || choice.name == FrameworkName::Torch;
    StackPackage {
        source: build.index.map_or(PackageSource::Pypi, |_| PackageSource::Pytorch),
        download_size: build.download_size,
        license: if has_cudnn { TOOLKIT_AND_CUDNN_LICENSES } else { TOOLKIT_LICENSE },
        is_verified: build.is_verified,
        extras: extras.into_iter().map(str::to_owned).collect(),
        index: build.index.map(str::to_owned),
        ..StackPackage::for_wheel(name, &build.format_full_version())
    }
}

/// Returns the installed distributions that an installer would not replace with `build` itself.
fn list_replaced_distributions(
    choice: &FrameworkChoice,
    build: &FrameworkBuild,
    installed: &InstalledStack,
) -> Vec<String> {
    let Some(old) = installed.find_framework(choice.name) else { return Vec::new() };
    match (choice.name, old.cuda.as_ref().map(Version::major)) {
        (FrameworkName::Jax, Some(major)) if major != choice.cuda.major() => {
            ["plugin", "pjrt"].map(|suffix| format!("jax-cuda{major}-{suffix}")).into()
        }
        (FrameworkName::Jax, _) => Vec::new(),
        // `torch==2.5.1` is satisfied by `2.5.1+cpu`.
        (name, _) if name == FrameworkName::Torch || old.package.name != build.distribution => {
            vec![old.package.name.clone()]
        }
        _ => Vec::new(),
    }
}

fn create_extension_package(release: &TorchExtension, torch: &FrameworkChoice) -> StackPackage {
    let index = torch.find_index();
    let version = format!("{}{}", release.version_text, index.map_or_default(|l| format!("+{l}")));
    StackPackage {
        source: index.map_or(PackageSource::Pypi, |_| PackageSource::Pytorch),
        download_size: release.download_size,
        is_verified: index.is_none(),
        index: index.map(str::to_owned),
        ..StackPackage::for_wheel(release.name, &version)
    }
}

/// Adds the NVIDIA wheels that the installer would omit or select wrongly, and removes those that
/// have the same files.
fn add_library_changes(
    stack: &mut Stack,
    choices: &[FrameworkChoice],
    installed: &InstalledStack,
    target: &StackTarget,
) {
    let all_requirements = || choices.iter().flat_map(|choice| &choice.requirements);
    let mut seen_names = vec!["torch"];
    for choice in choices.iter().filter(|choice| choice.is_requested) {
        for name in choice.requirements.iter().map(|requirement| requirement.name) {
            if seen_names.contains(&name) {
                continue;
            }
            seen_names.push(name);
            let family = find_overlapping_family(name);
            let overlapping = installed.wheels.iter().filter(|wheel| {
                family.is_some()
                    && wheel.name != name
                    && find_overlapping_family(&wheel.name) == family
            });
            let removal_count = stack.removals.len();
            stack.removals.extend(overlapping.map(|wheel| wheel.name.clone()));
            let requirements = Vec::from_iter(all_requirements().filter(|item| item.name == name));
            let library = Library { name, requirements, cuda_major: choice.cuda.major(), target };
            let current = (installed.find_wheel(name))
                .filter(|wheel| wheel.parse_version().is_some_and(|v| library.accepts(&v)));
            // Uninstalling the other wheel also deletes the files of this one.
            let is_damaged =
                stack.removals.len() > removal_count && installed.find_wheel(name).is_some();
            stack.removals.extend(is_damaged.then(|| name.to_owned()));
            let iter_declared = |is_installed| {
                (choices.iter().filter(move |choice| choice.is_installed == is_installed))
                    .flat_map(|choice| &choice.requirements)
                    .filter(|item| item.name == name && item.is_declared)
            };
            let is_pinned_by_kept = iter_declared(true).any(WheelBounds::is_pinned);
            let is_installed_by_new = iter_declared(false).next().is_some();
            // A build on PyTorch's index pins a version that the catalog does not have.
            let has_unknown_pin = choices.iter().any(|choice| {
                !choice.is_installed
                    && choice.find_index().is_some()
                    && choice.find_requirement(name).is_some()
            });
            let package = match current {
                Some(_) if has_unknown_pin => None,
                Some(wheel) if is_damaged => Some(StackPackage::for_wheel(name, &wheel.version)),
                Some(_) => None,
                // The installer does not read the pin of a framework that is kept.
                None if is_pinned_by_kept
                    && is_installed_by_new
                    && (is_damaged || installed.find_wheel(name).is_none()) =>
                {
                    library.find_best().map(|best| {
                        StackPackage::from_catalog(&best, Destination::PythonEnvironment)
                    })
                }
                // No new framework would install it again.
                None if is_damaged && !is_installed_by_new && !has_unknown_pin => {
                    let restore = |wheel: &Package| StackPackage::for_wheel(name, &wheel.version);
                    library.find_pin(true).or_else(|| installed.find_wheel(name).map(restore))
                }
                None => library.find_pin(installed.find_wheel(name).is_some()),
            };
            stack
                .packages
                .extend(package.map(|package| StackPackage { is_constraint: true, ..package }));
        }
    }
}

/// An NVIDIA wheel, with the requirements of all frameworks on it.
struct Library<'a> {
    name: &'a str,
    requirements: Vec<&'a WheelBounds>,
    cuda_major: u32,
    target: &'a StackTarget,
}

impl Library<'_> {
    fn is_cudnn(&self) -> bool {
        self.name.contains("cudnn")
    }

    /// Whether the frameworks and the GPUs work with `version`.
    fn accepts(&self, version: &Version) -> bool {
        let supports_gpu = |gpu| is_supported_by_cudnn(gpu, version, self.cuda_major);
        self.requirements.iter().all(|requirement| requirement.bounds.is_satisfied_by(version))
            && (!self.is_cudnn() || self.target.runtime.gpus.iter().all(supports_gpu))
    }

    /// Iterates over the releases that an installer could select, newest first.
    fn iter_allowed(&self) -> impl Iterator<Item = CatalogPackage> {
        catalog::iter_packages(PackageSource::Pypi, self.name, self.target.platform).filter(|row| {
            row.iter_cuda_versions().any(|cuda| cuda.major() == self.cuda_major)
                && self.target.has_glibc(row.min_glibc.as_ref())
                && self.requirements.iter().all(|item| item.bounds.is_satisfied_by(&row.version))
        })
    }

    /// Finds the newest release that supports the GPUs and, if there is one, the driver.
    fn find_best(&self) -> Option<CatalogPackage> {
        let supports_driver = |row: &CatalogPackage| {
            !self.is_cudnn()
                || self.target.find_unmet_cudnn_driver(&row.version, self.cuda_major).is_none()
        };
        let iter_usable = || self.iter_allowed().filter(|row| self.accepts(&row.version));
        iter_usable().find(supports_driver).or_else(|| iter_usable().next())
    }

    /// Returns the release to request, unless the installer selects it anyway. It would keep an
    /// unsuitable cuDNN if `is_installed`.
    fn find_pin(&self, is_installed: bool) -> Option<StackPackage> {
        let is_declared = self.requirements.iter().any(|requirement| requirement.is_declared);
        if is_declared
            && (!self.is_cudnn() || self.requirements.iter().any(|item| item.is_pinned()))
        {
            return None;
        }
        let best = self.find_best()?;
        let is_default = !is_installed && self.iter_allowed().next()?.version == best.version;
        let mut package = StackPackage::from_catalog(&best, Destination::PythonEnvironment);
        if is_declared && !is_installed {
            // The size of the framework includes it.
            package.download_size = 0;
        }
        (!is_declared || !is_default).then_some(package)
    }
}

/// Returns the cuDNN wheel for `cuda_major` to request if the newest one, which an installer would
/// select, does not support the GPUs or the driver of `target`.
pub fn find_cudnn_pin(cuda_major: u32, target: &StackTarget) -> Option<StackPackage> {
    let name = wheels::find_name("nvidia-cudnn", cuda_major)?;
    let bounds = WheelBounds::new((name, ""), true);
    Library { name, requirements: vec![&bounds], cuda_major, target }.find_pin(false)
}
