//! Describes a distribution from its files alone: its CUDA version, its GPU code, the libraries
//! that it loads, and the torch that it is built against.

use std::collections::BTreeSet;

use cudascout_core::{
    Version,
    host::HostPath,
    inventory::{
        BuildKind, Dependency, FileDefect, GpuPackage, LoadKind, MissingSymbols, PackageState,
        TorchDependency, WheelRequirement, is_driver_library,
    },
    loader::SimulatedProcess,
    metadata::library::infer_cuda_from_file_name,
    tables::components,
};

use super::{
    Environment, device_code,
    distribution::{Distribution, Distributions},
    gpu_files::{self, GpuFile, Variants, is_cuda_library, is_torch_library},
    site_packages::find_assigned_value,
    torch_symbols::{TorchImports, TorchSymbols},
};
use crate::{metadata::Requirement, pep440};

/// The first release of bitsandbytes that uses a build for another minor version of CUDA.
const BITSANDBYTES_WITH_FALLBACK: [u32; 2] = [0, 50];

/// The installed torch, which a package imports before it loads its own libraries.
pub(super) struct InstalledTorch<'a> {
    pub package: &'a GpuPackage,
    pub symbols: TorchSymbols<'a>,
    /// The process after `import torch`.
    pub process: SimulatedProcess<'a>,
}

/// The facts that the scans of all distributions share.
pub(super) struct PackageScanner<'a> {
    pub environment: &'a Environment<'a>,
    pub distributions: &'a Distributions<'a>,
    pub torch: Option<InstalledTorch<'a>>,
}

/// The result of loading one file of a package.
struct LoadAttempt<'a, 'f> {
    file: &'f GpuFile<'f>,
    process: SimulatedProcess<'a>,
    defect: Option<FileDefect>,
    /// The libraries that neither the loader nor the package finds.
    missing_libraries: BTreeSet<String>,
    torch_imports: Option<TorchImports>,
}

impl LoadAttempt<'_, '_> {
    fn count_missing_symbols(&self) -> usize {
        self.torch_imports.as_ref().map_or(0, |imports| imports.missing_symbols.len())
    }

    fn count_faults(&self) -> usize {
        self.missing_libraries.len()
            + self.count_missing_symbols()
            + usize::from(self.defect.is_some())
    }
}

impl<'a> PackageScanner<'a> {
    /// Describes `distribution`, whose GPU files are `groups`.
    pub fn scan_package(
        &self,
        distribution: &Distribution<'a>,
        mut groups: Vec<Variants<'_>>,
    ) -> GpuPackage {
        let Distribution { site, package, .. } = distribution;
        let files = groups.iter().map(|variants| variants[0].file);
        let main_path =
            files.min_by_key(|file| file.is_vendored()).map_or("", |file| &file.relative_path);
        let module = main_path.split(['/', '.']).next().unwrap_or_default();
        let mut result = GpuPackage::new(
            module,
            package.clone(),
            PackageState::Installed,
            site.directory.clone(),
        );
        result.is_installed_by_conda = site.is_installed_by_conda(package);
        result.wheel_requirements = self.list_missing_requirements(distribution);
        let uses_torch = groups[0][0].links_torch() || distribution.has_requirement("torch");
        // Any other library that links torch is an optional binding.
        groups.retain(|variants| uses_torch || !variants[0].links_torch());
        let torch = self.torch.as_ref();
        let torch_cuda = torch.and_then(|torch| torch.package.cuda.as_ref());
        for variants in &mut groups {
            variants.sort_by_key(|file| rank_variant(file, torch_cuda));
        }
        if package.name == "bitsandbytes" {
            result.cuda_variants = select_bitsandbytes_build(&result, &mut groups[0], torch_cuda);
            groups.truncate(1);
        }

        let mut process = match torch.filter(|_| uses_torch) {
            Some(torch) => torch.process.clone(),
            None => self.environment.start_python_process(),
        };
        self.environment.run_preload_hook(&mut process, &result.name);
        let mut attempts = Vec::new();
        for variants in &groups {
            process.clear_requests();
            let attempt = self.load_best_variant(distribution, variants, &process);
            let is_main = attempts.is_empty();
            if is_main {
                let path = distribution.get_path(attempt.file.file);
                result.defect = attempt.defect.clone().map(|defect| (path, defect));
            }
            // A library other than the main one is a plug-in, which the package can do without.
            if is_main || (attempt.file.file.is_extension_module() && attempt.count_faults() > 0) {
                self.add_dependencies(&mut result, distribution, &attempt, is_main);
            }
            process.clone_from(&attempt.process);
            attempts.push(attempt);
        }
        if groups.iter().flatten().any(GpuFile::links_torch) {
            result.torch = Some(describe_torch_dependency(distribution, &result.name, &attempts));
        }
        let selected_files = Vec::from_iter(attempts.iter().map(|attempt| attempt.file));
        self.add_cuda_build(&mut result, distribution, &groups, &selected_files);
        self.add_pathfinder_libraries(&mut result, distribution, process);
        result
    }

    /// Lists the wheels of CUDA libraries that `distribution` requires and that are not installed.
    fn list_missing_requirements(&self, distribution: &Distribution<'_>) -> Vec<WheelRequirement> {
        (distribution.get_requirements().iter())
            .filter(|requirement| {
                let name = &requirement.name;
                (name.starts_with("nvidia-") || name.starts_with("cuda-") || name.contains("-cu1"))
                    && !requirement.is_optional()
                    && self.distributions.find_by_name(name).is_none()
            })
            .map(|requirement| WheelRequirement {
                name: requirement.name.clone(),
                specifier: requirement.format_specifiers(),
                is_optional: false,
                installed_version: None,
            })
            .collect()
    }

    /// Loads the first of `variants` that has no fault, or else the one with the fewest.
    fn load_best_variant<'f>(
        &self,
        distribution: &Distribution<'a>,
        variants: &'f [GpuFile<'f>],
        process: &SimulatedProcess<'a>,
    ) -> LoadAttempt<'a, 'f> {
        let mut best = self.load_file(distribution, &variants[0], process.clone());
        for file in &variants[1..] {
            if best.count_faults() == 0 {
                break;
            }
            let attempt = self.load_file(distribution, file, process.clone());
            best = std::cmp::min_by_key(best, attempt, LoadAttempt::count_faults);
        }
        best
    }

    /// Loads `file` into `process`, with the libraries that `distribution` would preload for it.
    fn load_file<'f>(
        &self,
        distribution: &Distribution<'a>,
        file: &'f GpuFile<'f>,
        mut process: SimulatedProcess<'a>,
    ) -> LoadAttempt<'a, 'f> {
        let path = distribution.get_path(file.file);
        let handle = process.load_from_python(&path);
        let defect = handle.and_then(|handle| process.get_defect(handle)).cloned();
        let (mut seen_names, mut missing_libraries) = (BTreeSet::new(), BTreeSet::new());
        // The torch and driver rules report a missing torch or driver.
        let is_relevant = |name: &&str| !is_torch_library(name) && !is_driver_library(name);
        loop {
            let mut names = process.iter_unresolved_names().filter(is_relevant);
            let Some(name) = names.find(|name| !seen_names.contains(*name)).map(str::to_owned)
            else {
                break;
            };
            drop(names);
            // NVIDIA's wheels have no code that loads them, so only the package can.
            let is_preloaded = |library: &HostPath| {
                !library.is_within(&distribution.site.directory.join("nvidia"))
                    || distribution.files.len() > 1
                    || file.file.get_file_name().starts_with("lib")
                    || distribution.may_preload_libraries(self.distributions)
            };
            let library =
                self.distributions.find_declared_library(distribution, &name).filter(is_preloaded);
            // A library that was preloaded for another name can have this one as its soname.
            if library.and_then(|library| process.load_from_python(&library)).is_none() {
                missing_libraries.insert(name.clone());
            }
            seen_names.insert(name);
        }
        missing_libraries.retain(|name| process.find_loaded(name).is_none());
        let torch_imports = self.torch.as_ref().filter(|_| file.links_torch()).and_then(|torch| {
            let own_files = distribution.files.iter().map(|file| distribution.get_path(file));
            torch.symbols.read_imports(&path, own_files.chain(process.iter_loaded_paths().cloned()))
        });
        LoadAttempt { file, process, defect, missing_libraries, torch_imports }
    }

    /// Adds to `package` the libraries of `attempt` that fail to load and, if `is_main`, those
    /// that are part of CUDA.
    fn add_dependencies(
        &self,
        package: &mut GpuPackage,
        distribution: &Distribution<'a>,
        attempt: &LoadAttempt<'a, '_>,
        is_main: bool,
    ) {
        let is_relevant = |dependency: &Dependency| match &dependency.resolved {
            None => attempt.missing_libraries.contains(&dependency.name),
            Some(_) if dependency.is_driver() || !dependency.is_cuda_or_broken() => false,
            // The package loads the copy that it declares before the loader can find another.
            Some(copy) => {
                copy.path.is_within(&package.site_packages)
                    || (self.distributions)
                        .find_declared_library(distribution, &dependency.name)
                        .is_none()
            }
        };
        let mut dependencies = attempt.process.collect_dependencies(self.environment.inventory);
        dependencies.retain(|dependency| {
            is_relevant(dependency)
                && (is_main
                    || !package.dependencies.iter().any(|known| known.name == dependency.name))
        });
        for dependency in dependencies.iter_mut().filter(|_| !is_main) {
            dependency.load_kind = LoadKind::Optional;
        }
        package.dependencies.extend(dependencies);
    }

    /// Adds the libraries that `package` requires from `cuda-toolkit` and opens with
    /// cuda-pathfinder, if there is no copy of them at all.
    fn add_pathfinder_libraries(
        &self,
        package: &mut GpuPackage,
        distribution: &Distribution<'a>,
        mut process: SimulatedProcess<'a>,
    ) {
        let requirements = distribution.get_requirements().iter().filter(|requirement| {
            requirement.name == "cuda-toolkit"
                && !requirement.is_optional()
                && distribution.has_requirement("cuda-pathfinder")
        });
        let names = (requirements.flat_map(Requirement::iter_extras))
            .filter_map(|extra| {
                self.environment.find_file_name(components::find_by_name(extra)?.stem, package)
            })
            .filter(|name| !package.dependencies.iter().any(|dependency| dependency.name == *name))
            .filter(|name| self.distributions.find_declared_library(distribution, name).is_none());
        let names = Vec::from_iter(names);
        if names.is_empty() {
            return;
        }
        process.clear_requests();
        let requester = process.add_assumed_object(&package.site_packages.join(&package.name), &[]);
        for name in &names {
            process.open_library(requester, std::slice::from_ref(name), LoadKind::Optional);
        }
        let dependencies = process.collect_dependencies(self.environment.inventory).into_iter();
        package.dependencies.extend(dependencies.filter(|dependency| {
            names.contains(&dependency.name)
                && dependency.resolved.is_none()
                && dependency.unused_copies.is_empty()
        }));
    }

    /// Sets the CUDA version and the GPU code of `package`. `selected_files` has the variant that
    /// is loaded for each of `groups`.
    fn add_cuda_build(
        &self,
        package: &mut GpuPackage,
        distribution: &Distribution<'_>,
        groups: &[Variants<'_>],
        selected_files: &[&GpuFile<'_>],
    ) {
        let find_linked_cuda = |file: &GpuFile<'_>| {
            let names = file.iter_needed_libraries().filter(|name| is_cuda_library(name));
            names.map(gpu_files::remove_name_hash).find_map(|name| infer_cuda_from_file_name(&name))
        };
        // Variants for one CUDA version may be builds for different GPUs, so all of them count.
        let code_files = groups.iter().zip(selected_files).flat_map(|(variants, selected)| {
            variants
                .iter()
                .filter(|file| file.has_device_code && file.named_cuda == selected.named_cuda)
        });
        let paths = Vec::from_iter(code_files.map(|file| distribution.get_path(file.file)));
        let (built_with, module_groups) =
            device_code::merge_device_code(self.environment.host, &paths);
        package.module_groups = module_groups;
        package.cuda = built_with.or_else(|| {
            selected_files
                .iter()
                .find_map(|file| find_linked_cuda(file).or(file.named_cuda.clone()))
        });
        package.cuda =
            package.cuda.take().or_else(|| gpu_files::find_named_cuda(&package.package.name));
        if package.cuda.is_some() || selected_files.iter().any(|file| file.uses_cuda()) {
            package.build_kind = BuildKind::Cuda;
        }
    }
}

/// Returns a sort key that puts the build for `torch_cuda` first, then those for its major version,
/// and then the oldest, which supports the most drivers.
fn rank_variant(file: &GpuFile<'_>, torch_cuda: Option<&Version>) -> impl Ord + use<> {
    let pair = file.named_cuda.as_ref().zip(torch_cuda);
    let is_same_release = pair.is_some_and(|(named, torch)| named.agrees_with(torch));
    let is_same_major = pair.is_some_and(|(named, torch)| named.major() == torch.major());
    (!is_same_release, !is_same_major, file.named_cuda.clone())
}

/// Keeps the one of the ranked `variants` that `bitsandbytes` loads, which it selects by the CUDA
/// version of torch. If it has none for `torch_cuda`, returns the versions that it has.
fn select_bitsandbytes_build(
    bitsandbytes: &GpuPackage,
    variants: &mut Variants<'_>,
    torch_cuda: Option<&Version>,
) -> Vec<Version> {
    let versions = BTreeSet::from_iter(variants.iter().filter_map(|file| file.named_cuda.clone()));
    variants.truncate(1);
    let has_fallback =
        bitsandbytes.package.parse_version() >= Some(Version::new(&BITSANDBYTES_WITH_FALLBACK));
    let is_usable = variants[0].named_cuda.as_ref().zip(torch_cuda).is_none_or(|(named, torch)| {
        named.agrees_with(torch) || (has_fallback && named.major() == torch.major())
    });
    if is_usable { Vec::new() } else { versions.into_iter().collect() }
}

/// Describes the torch that `attempts`, the loaded files of the package `module`, are built against.
fn describe_torch_dependency(
    distribution: &Distribution<'_>,
    module: &str,
    attempts: &[LoadAttempt<'_, '_>],
) -> TorchDependency {
    let mut torch_attempts = attempts.iter().filter(|attempt| attempt.file.links_torch());
    let uses_stable_abi = torch_attempts
        .all(|attempt| attempt.torch_imports.as_ref().is_some_and(|imports| !imports.uses_cxx_abi));
    let missing_symbols = attempts.iter().enumerate().find_map(|(index, attempt)| {
        let symbols = &attempt.torch_imports.as_ref()?.missing_symbols;
        Some(MissingSymbols {
            file: distribution.get_path(attempt.file.file),
            is_main_library: index == 0,
            count: symbols.len(),
            example: symbols.first()?.clone(),
        })
    });
    let specifier = crate::metadata::find_specifiers(distribution.get_requirements(), "torch");
    // xformers records its build environment in this file.
    let read_build_info = || {
        let text = distribution.site.read_text(&format!("{module}/cpp_lib.json"));
        Version::leading(find_assigned_value(&text, "torch")?)
    };
    let built_for = pep440::find_pinned_version(&specifier)
        .or_else(|| {
            gpu_files::find_named_torch(&pep440::find_local_label(&distribution.package.version)?)
        })
        .or_else(read_build_info);
    let needs_cuda_build = attempts[0].file.links_torch_cuda();
    TorchDependency { specifier, built_for, missing_symbols, uses_stable_abi, needs_cuda_build }
}
