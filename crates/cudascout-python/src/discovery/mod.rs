//! Discovers the GPU packages of a Python environment without importing them. A framework has a
//! profile of how it loads its libraries; any other package is described from its files alone.

mod dependency_versions;
mod device_code;
mod distribution;
mod gpu_files;
mod identity;
mod import;
mod integrity;
mod nccl;
mod overlap;
mod package_scan;
mod preload;
mod site_packages;
mod torch_symbols;
mod xla;

use cudascout_core::{
    discover::python::{self, PythonEnvironments},
    host::{Host, HostPath},
    inventory::{BuildKind, GpuPackage, Inventory, Package, PythonPackages},
    loader::{Loader, SimulatedProcess},
    parallel,
    tables::components,
};
use distribution::{Distribution, Distributions};
use package_scan::{InstalledTorch, PackageScanner};
pub(crate) use site_packages::SitePackages;
use torch_symbols::TorchSymbols;

/// The prefix of an environment, and its site directories in import order.
type EnvironmentPaths = (HostPath, Vec<HostPath>);

/// The Python environment that is examined.
struct Environment<'a> {
    loader: &'a Loader<'a>,
    host: &'a Host,
    inventory: &'a Inventory,
    prefix: HostPath,
    sites: Vec<SitePackages<'a>>,
}

/// Reads the packages of the first environment that has a GPU package or overlapping packages.
pub fn discover_frameworks<'a>(
    loader: &'a Loader<'a>,
    inventory: &'a Inventory,
    environments: &PythonEnvironments,
) -> Option<PythonPackages> {
    let host = loader.get_host();
    let active = (inventory.python.iter())
        .map(|python| (python.prefix.clone(), python.site_directories.clone()));
    let fallbacks =
        std::iter::once_with(|| list_fallback_environments(host, inventory, environments));
    active.chain(fallbacks.flatten()).find_map(|(prefix, directories)| {
        tracing::debug!("searching for frameworks in {prefix}");
        let sites = directories.into_iter().map(|path| SitePackages::read(host, path)).collect();
        Environment { loader, host, inventory, prefix, sites }.read_packages()
    })
}

/// Lists the environments to try on a mounted system, which has no active one.
fn list_fallback_environments(
    host: &Host,
    inventory: &Inventory,
    environments: &PythonEnvironments,
) -> Vec<EnvironmentPaths> {
    let has_environment = inventory
        .python
        .as_ref()
        .is_some_and(|active| python::is_environment(host, &active.prefix));
    if !host.is_mounted() || has_environment || environments.is_named {
        return Vec::new();
    }
    let inactive_paths = python::find_inactive_environments(host);
    let wheel_sites = (inventory.installations.iter())
        .filter_map(|installation| installation.site_packages.as_ref());
    let resolve_paths = |path: &HostPath| {
        let suffixes = ["lib/*/site-packages", "lib/*/dist-packages", "Lib/site-packages"];
        match suffixes.iter().find_map(|suffix| path.strip_suffix(suffix)) {
            Some(prefix) => (prefix, vec![path.clone()]),
            None => {
                let mut directories = python::find_import_directories(host, path);
                directories.push(path.clone());
                (path.clone(), directories)
            }
        }
    };
    let active_paths = environments.active.iter().map(|(_, path)| path);
    active_paths.chain(&inactive_paths).chain(wheel_sites).map(resolve_paths).collect()
}

impl<'a> Environment<'a> {
    /// Simulates the start of this environment's Python.
    fn start_python_process(&self) -> SimulatedProcess<'a> {
        SimulatedProcess::for_python(self.loader, &self.prefix)
    }

    fn read_packages(&'a self) -> Option<PythonPackages> {
        let readers = identity::FRAMEWORK_READERS.iter();
        let mut frameworks =
            Vec::from_iter(readers.filter_map(|reader| self.sites.iter().find_map(reader)));
        frameworks.iter().for_each(|framework| self.record_shadowing_sources(framework));
        let overlaps = Vec::from_iter(
            self.sites.iter().flat_map(|site| overlap::find_overlaps(self.loader, site)),
        );
        let torch = (frameworks.iter())
            .find(|framework| framework.name == "torch" && framework.build_kind == BuildKind::Cuda)
            .cloned();
        let cuda_frameworks = Vec::from_iter(frameworks.iter_mut().filter(|framework| {
            framework.build_kind == BuildKind::Cuda && !framework.is_torch_extension()
        }));
        // Most of the time is spent in system calls, which are slow in a sandbox or on NFS.
        let thread_count = cuda_frameworks.len();
        parallel::map_with_threads(thread_count, cuda_frameworks, |framework: &mut GpuPackage| {
            self.simulate_import(framework, torch.as_ref());
            if matches!(framework.name.as_str(), "jax" | "tensorflow") {
                framework.xla_tools = Some(self.find_xla_tools(framework));
            }
        });
        let distributions = Distributions::read(&self.sites);
        let related_packages = (distributions.0.iter().map(|distribution| &distribution.package))
            .filter(|package| is_related_package(&package.name));
        let mut packages = PythonPackages {
            related_packages: related_packages.cloned().collect(),
            shadowing_copies: Vec::new(),
            conda_packages: self.list_conda_packages(&frameworks),
            frameworks,
            other_packages: Vec::new(),
            overlaps,
            wheels: self.sites.iter().flat_map(|site| site.list_packages("nvidia-")).collect(),
        };
        for package in self.scan_distributions(&distributions, &packages) {
            let mut frameworks = packages.frameworks.iter_mut();
            match frameworks.find(|framework| framework.package.name == package.package.name) {
                Some(extension) => merge_scan_result(extension, package),
                None => packages.other_packages.push(package),
            }
        }
        integrity::record_damaged_files(&distributions, &mut packages);
        integrity::record_missing_metadata(&self.sites, &distributions, &mut packages.frameworks);
        dependency_versions::record_incompatible_dependencies(
            self,
            &distributions,
            &mut packages.frameworks,
        );
        packages.shadowing_copies = self.list_shadowing_copies(&distributions, &packages);
        (packages.iter_packages().next().is_some() || !packages.overlaps.is_empty())
            .then_some(packages)
    }

    /// Records as unchecked a module that Python imports instead of `framework`, and that is no
    /// installed build, such as a source tree on `PYTHONPATH`.
    fn record_shadowing_sources(&self, GpuPackage { name, site_packages, .. }: &GpuPackage) {
        for site in self.sites.iter().take_while(|site| site.directory != *site_packages) {
            let entries = [(name.clone(), "/__init__.py"), (format!("{name}.py"), "")];
            for (entry, suffix) in entries.into_iter().filter(|(entry, _)| site.has_entry(entry)) {
                if self.host.is_file(&site.directory.join(&format!("{entry}{suffix}"))) {
                    let cause = format_args!(
                        "Python imports it instead of the {name} in {site_packages}, and it is not an installed package"
                    );
                    self.host.record_unchecked(&site.directory.join(&entry), cause);
                }
            }
        }
    }

    /// Returns the value of [`PythonPackages::conda_packages`] for `frameworks`.
    fn list_conda_packages(&self, frameworks: &[GpuPackage]) -> Vec<Package> {
        if !frameworks.iter().any(|framework| framework.is_installed_by_conda) {
            return Vec::new();
        }
        let records = self.host.list_directory(&self.prefix.join("conda-meta")).unwrap_or_default();
        // Each record is named `NAME-VERSION-BUILD.json`.
        Vec::from_iter(records.iter().filter_map(|record| {
            let (name, version) = record.rsplit_once('-')?.0.rsplit_once('-')?;
            (components::ALL.iter().any(|spec| spec.get_conda_library_name() == name))
                .then(|| Package { name: name.to_owned(), version: version.to_owned() })
        }))
    }

    /// Returns the value of [`PythonPackages::shadowing_copies`] for `packages`.
    fn list_shadowing_copies(
        &self,
        distributions: &Distributions<'_>,
        packages: &PythonPackages,
    ) -> Vec<(String, HostPath)> {
        let is_external = |site: &SitePackages<'_>| !site.directory.is_within(&self.prefix);
        let candidates = packages.frameworks.iter().flat_map(|framework| {
            let dependencies = framework.incompatible_dependencies.iter();
            let names = dependencies.map(|dependency| &dependency.package.name);
            names.map(|name| (name, name)).chain([(&framework.package.name, &framework.name)])
        });
        // The CPU and GPU distributions of a framework have different names, and the same module.
        Vec::from_iter(candidates.filter_map(|(name, module)| {
            let site = distributions.find_by_name(name)?.site;
            let mut own_sites = self.sites.iter().filter(|site| !is_external(site));
            // For a system Python, the user site is the usual destination of pip.
            (is_external(site)
                && python::is_environment(self.host, &self.prefix)
                && own_sites
                    .any(|site| site.find_package(name).is_some() || site.has_entry(module)))
            .then(|| (name.clone(), site.directory.clone()))
        }))
    }

    /// Describes every GPU package that no profile in `packages` covers, largest first.
    fn scan_distributions(
        &'a self,
        distributions: &'a Distributions<'a>,
        packages: &PythonPackages,
    ) -> Vec<GpuPackage> {
        let torch = packages.find_framework("torch");
        let torch_version = torch.and_then(|torch| torch.package.parse_version());
        let unprofiled = Vec::from_iter(distributions.0.iter().filter(|distribution| {
            !distribution.files.is_empty() && !has_profile(distribution, packages)
        }));
        let mut candidates = parallel::map_items(unprofiled, |distribution| {
            (distribution, gpu_files::find_gpu_files(distribution, torch_version.as_ref()))
        });
        candidates.retain(|(_, groups)| !groups.is_empty());
        candidates.sort_by_key(|(_, groups)| {
            std::cmp::Reverse(
                groups.iter().map(|variants| variants[0].file.size).fold(0, u64::saturating_add),
            )
        });
        let torch = torch.filter(|_| !candidates.is_empty()).map(|torch| {
            let mut process = self.start_python_process();
            self.load_torch(&mut process, torch);
            InstalledTorch { package: torch, symbols: TorchSymbols::new(self.host, torch), process }
        });
        let scanner = PackageScanner { environment: self, distributions, torch };
        parallel::map_items(candidates, |(distribution, groups)| {
            scanner.scan_package(distribution, groups)
        })
    }
}

/// Whether the version of the distribution `name` can decide if a framework works.
fn is_related_package(name: &str) -> bool {
    matches!(name, "jaxlib" | "keras" | "numba" | "numba-cuda" | "numpy" | "protobuf" | "triton")
        || matches!(name, "cuda-bindings" | "cuda-core" | "cuda-pathfinder" | "nvmath-python")
        || name.starts_with("jax-cuda")
}

/// Whether `distribution` is part of a framework in `packages` whose profile simulates its import.
fn has_profile(distribution: &Distribution<'_>, packages: &PythonPackages) -> bool {
    let name = &distribution.package.name;
    let overlapping = packages.overlaps.iter().flat_map(|overlap| &overlap.packages);
    let frameworks = packages.frameworks.iter();
    let profiled = frameworks
        .filter(|framework| !framework.is_torch_extension() || framework.defect.is_some());
    profiled
        .map(|framework| &framework.package)
        .chain(overlapping)
        .any(|package| package.name == *name)
        || (packages.find_framework("jax").is_some()
            && (name == "jaxlib" || name.starts_with("jax-cuda")))
}

/// Adds to `extension`, whose version file states its build, what the scan of its files found.
fn merge_scan_result(extension: &mut GpuPackage, scanned: GpuPackage) {
    if extension.build_kind == BuildKind::Unknown {
        (extension.build_kind, extension.cuda) = (scanned.build_kind, scanned.cuda);
    }
    extension.torch = scanned.torch.or(extension.torch.take());
    (extension.defect, extension.dependencies) = (scanned.defect, scanned.dependencies);
    extension.module_groups = scanned.module_groups;
}
