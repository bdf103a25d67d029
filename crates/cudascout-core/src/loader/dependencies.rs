//! Converts a simulated process to `Dependency` records: each resolved library, its defects, and
//! the unused copies.

use std::collections::HashSet;

use super::{
    SimulatedProcess,
    image::BinaryImage,
    process::{LoadRequest, ObjectHandle},
};
use crate::{
    Version,
    host::{HostPath, Os},
    inventory::{
        Dependency, Inventory, LibraryFile, LoadKind, LoadSource, Origin, find_library_spec,
    },
    metadata::{driver, wheel::find_enclosing_site_directories},
    tables::components::{ComponentSpec, LibraryName},
};

/// The maximum number of unused copies, or missing symbols, reported for one library.
const MAX_REPORTED_ITEMS: usize = 6;

/// Name prefixes of DLLs that Windows, Visual C++ or Python supply, and that a root may not
/// contain.
const SYSTEM_DLL_PREFIXES: [&str; 7] =
    ["api-ms-", "ext-ms-", "python3", "vcruntime", "msvc", "ucrtbase", "concrt"];

impl SimulatedProcess<'_> {
    /// Lists each library once, for its first requester, and again for any requester for which it
    /// lacks symbols. Unused copies are searched for in `inventory`.
    pub fn collect_dependencies(&self, inventory: &Inventory) -> Vec<Dependency> {
        let host = self.loader.host;
        let base_library = if host.get_os() == Os::Windows { "kernel32.dll" } else { "libc.so.6" };
        // A root without this library is incomplete, so none of its system libraries is reported
        // missing.
        let is_system_complete =
            self.loader.list_system_candidates(base_library).iter().any(|path| host.exists(path));
        let mut seen = HashSet::new();
        let mut dependencies = Vec::new();
        for request in &self.requests {
            let is_first =
                seen.insert((request.name.to_ascii_lowercase(), request.resolved.is_some()));
            let is_valid_duplicate = !is_first
                && request.resolved.is_none_or(|handle| {
                    self.find_missing_symbols(request, &self.objects[handle.0].image).is_empty()
                });
            if is_valid_duplicate {
                continue;
            }
            let resolved = request.resolved.map(|handle| {
                let object = &self.objects[handle.0];
                self.create_library_file(request, &object.path, &object.image, object.load_source)
            });

            let mut dependency = Dependency {
                name: request.name.clone(),
                needed_by: self.normalize_path(self.get_path(request.requester)),
                load_kind: request.load_kind,
                resolved,
                unused_copies: Vec::new(),
                other_versions: Vec::new(),
            };
            if dependency.resolved.is_none() && is_assumed_present(&dependency, is_system_complete)
            {
                continue;
            }
            if dependency.is_cuda_or_broken() {
                self.add_other_copies(request, inventory, &mut dependency);
            }
            dependencies.push(dependency);
        }
        dependencies
    }

    fn add_other_copies(
        &self,
        request: &LoadRequest,
        inventory: &Inventory,
        dependency: &mut Dependency,
    ) {
        let (host, name) = (self.loader.host, request.name.as_str());
        let installations = inventory
            .installations
            .iter()
            .filter(|installation| inventory.is_available_to_python(installation));
        let mut installations: Vec<_> = installations.collect();
        // Another package's private copy is the last resort.
        installations.sort_by_key(|installation| {
            (installation.origin == Origin::Bundled, installation.get_best_source().get_rank())
        });
        let variable_directories = self.loader.list_variable_directories();
        let directories: Vec<_> = installations
            .iter()
            .flat_map(|installation| &installation.directories.libraries)
            .collect();
        let list_entries =
            |directory: &HostPath| host.list_directory(directory).unwrap_or_default();
        let unsearched = directories.iter().copied().filter(|directory| {
            list_entries(directory).iter().any(|entry| entry.eq_ignore_ascii_case(name))
        });
        // Python on Windows does not search `PATH`, which may contain a copy.
        // A build without a RUNPATH leaves a program's libraries next to it.
        let program_directory = super::is_program(self.loader, &dependency.needed_by)
            .then(|| dependency.needed_by.get_parent_or_root());
        let other_directories = variable_directories.iter().chain(&program_directory);
        let unsearched =
            unsearched.chain(other_directories.filter(|_| dependency.resolved.is_none()));
        let candidates = self.iter_candidates(Some(request.requester), name, request.load_kind);
        let candidates = candidates
            .chain(unsearched.map(|directory| (directory.join(name), LoadSource::NotSearched)));
        let mut seen = Vec::from_iter(
            request.resolved.map(|handle| self.objects[handle.0].image.canonical_path.clone()),
        );
        let unused = candidates.filter_map(|(path, load_source)| {
            let image = self
                .loader
                .get_image(&path)
                .filter(|image| !seen.contains(&image.canonical_path))?;
            seen.push(image.canonical_path.clone());
            Some(self.create_library_file(request, &path, &image, load_source))
        });
        let mut unused: Vec<_> = unused.take(4 * MAX_REPORTED_ITEMS).collect();
        unused.sort_by_key(|copy| (!copy.is_valid(), !copy.is_intended));
        unused.truncate(MAX_REPORTED_ITEMS);
        dependency.unused_copies = unused;

        let Some(requested) = LibraryName::parse(name).filter(|_| dependency.resolved.is_none())
        else {
            return;
        };
        let get_major =
            |name: &LibraryName<'_>| name.parse_version().map(|version| version.major());
        let is_other_version = |entry: &&String| {
            LibraryName::parse(entry).is_some_and(|candidate| {
                // Each major version of cuDNN has different sub-library names.
                let is_other_cudnn = candidate.stem == "cudnn"
                    && requested.stem.starts_with("cudnn_")
                    && get_major(&candidate) != get_major(&requested);
                (candidate.stem.eq_ignore_ascii_case(requested.stem) || is_other_cudnn)
                    && candidate.suffix != requested.suffix
                    && !candidate.suffix.is_empty()
            })
        };
        let find_shortest_name = |directory: &&HostPath| {
            Some(
                directory.join(
                    list_entries(directory)
                        .iter()
                        .filter(is_other_version)
                        .min_by_key(|entry| entry.len())?,
                ),
            )
        };
        dependency.other_versions =
            directories.iter().filter_map(find_shortest_name).take(MAX_REPORTED_ITEMS).collect();
        if name == "libcuda.so" {
            dependency.other_versions =
                self.loader.search_library("libcuda.so.1").take(1).collect();
        }
    }

    fn create_library_file(
        &self,
        request: &LoadRequest,
        path: &HostPath,
        image: &BinaryImage,
        load_source: LoadSource,
    ) -> LibraryFile {
        let (host, spec) = (self.loader.host, find_library_spec(&request.name));
        let (version, built_for_cuda) = spec
            .map(|spec| self.loader.read_library_versions(spec, &image.canonical_path))
            .unwrap_or_default();
        let driver = request.name.starts_with("libcuda.so");
        let driver =
            driver.then(|| driver::read_driver_library(host, path.clone(), &image.canonical_path));
        LibraryFile {
            path: self.normalize_path(path),
            load_source,
            is_stub: driver.as_ref().is_some_and(|driver| driver.is_stub),
            version: version.or_else(|| driver?.version),
            built_for_cuda: built_for_cuda
                .or_else(|| spec.and(parse_wheel_directory_cuda(&image.canonical_path))),
            defect: image.defect.clone(),
            missing_symbols: self.find_missing_symbols(request, image),
            is_intended: spec.is_some()
                && self.is_intended(request.requester, &image.canonical_path, load_source),
        }
    }

    /// Returns `path` without the `..` components that RPATH and RUNPATH entries leave in it.
    fn normalize_path(&self, path: &HostPath) -> HostPath {
        let directory = path
            .as_str()
            .contains("/../")
            .then(|| self.loader.host.canonicalize(&path.get_parent_or_root()));
        directory
            .and_then(Result::ok)
            .map_or_else(|| path.clone(), |directory| directory.join(path.get_file_name()))
    }

    /// Whether the library at `canonical_path` was shipped for `requester`.
    fn is_intended(
        &self,
        requester: ObjectHandle,
        canonical_path: &HostPath,
        load_source: LoadSource,
    ) -> bool {
        let requester_path = &self.objects[requester.0].image.canonical_path;

        let is_private = |directory: HostPath| {
            directory.is_same_path(&requester_path.get_parent_or_root())
                && requester_path.get_file_name().contains("cudnn")
        };
        matches!(load_source, LoadSource::Rpath | LoadSource::Runpath | LoadSource::Package)
            || is_private(canonical_path.get_parent_or_root())
            || is_sibling_wheel(requester_path, canonical_path)
    }

    /// Returns the symbol versions or symbols that `request` needs and `image` does not define.
    fn find_missing_symbols(&self, request: &LoadRequest, image: &BinaryImage) -> Vec<String> {
        let requester = &self.objects[request.requester.0].image;
        let required_versions =
            requester.required_versions.iter().filter(|required| required.library == request.name);
        let required_versions: Vec<_> =
            required_versions.filter(|_| request.load_kind == LoadKind::Linked).collect();
        if required_versions.is_empty()
            || image.defect.is_some()
            || image.defined_versions.is_empty()
        {
            return Vec::new();
        }
        let missing = required_versions
            .iter()
            .filter(|required| !image.defined_versions.contains(&required.version));
        let missing: Vec<_> =
            missing.take(MAX_REPORTED_ITEMS).map(|required| required.version.clone()).collect();
        // NVIDIA's libraries keep one symbol version for a whole major version, and add symbols to
        // it. A framework pins its wheels, so only an outdated one needs a comparison. The wheels that require
        // nvJitLink, and that of cuSOLVER, accept any version of their dependencies.
        let are_shipped_together = requester
            .canonical_path
            .get_parent_or_root()
            .is_same_path(&image.canonical_path.get_parent_or_root())
            || is_sibling_wheel(&requester.canonical_path, &image.canonical_path);
        let is_for_cusolver = requester.canonical_path.get_file_name().starts_with("libcusolver.");
        let may_add_symbols = |spec: &ComponentSpec| {
            spec.name == "nvjitlink"
                || is_for_cusolver
                || !are_shipped_together
                || self.outdated_wheels.iter().any(|name| name.starts_with(spec.wheel_name))
        };
        if !missing.is_empty() || !find_library_spec(&request.name).is_some_and(may_add_symbols) {
            return missing;
        }
        let host = self.loader.host;
        let Some((requester, library)) = host
            .open_binary(&requester.canonical_path)
            .zip(host.open_binary(&image.canonical_path))
        else {
            return missing;
        };
        let defined: HashSet<_> = library.read_defined_symbols().into_iter().collect();
        let imports = requester.read_versioned_imports(&required_versions).into_iter();
        imports.filter(|name| !defined.contains(name)).take(MAX_REPORTED_ITEMS).collect()
    }
}

/// Whether `library` is from an NVIDIA wheel in the `site-packages` of `requester`.
fn is_sibling_wheel(requester: &HostPath, library: &HostPath) -> bool {
    let site_packages = find_enclosing_site_directories(requester).next();
    site_packages.is_some_and(|site_packages| library.is_within(&site_packages.join("nvidia")))
}

/// Parses the CUDA major version in `nvidia/cu13`. A soname such as `libcurand.so.10` is the same
/// in several major versions.
fn parse_wheel_directory_cuda(library: &HostPath) -> Option<Version> {
    let directory = library
        .ancestors()
        .find(|directory| directory.get_parent_or_root().has_file_name("nvidia"))?;
    directory.get_file_name().strip_prefix("cu")?.parse().ok()
}

fn is_assumed_present(dependency: &Dependency, is_system_complete: bool) -> bool {
    let name = dependency.name.to_ascii_lowercase();
    let is_cuda_library =
        dependency.find_spec().is_some() || dependency.is_driver() || name == "zlibwapi.dll";
    let is_system_dll =
        name.ends_with(".dll") && SYSTEM_DLL_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    !is_cuda_library && (is_system_dll || !is_system_complete)
}
