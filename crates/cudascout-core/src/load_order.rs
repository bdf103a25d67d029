//! Computes the order in which to load a library and its dependencies, so that all are from the
//! selected set.
//!
//! The loader uses an already loaded library instead of searching. Loading each dependency by its
//! full path first therefore determines which copy the library uses.

use std::{collections::HashSet, io};

use crate::{
    host::{Host, HostPath},
    inventory::is_driver_library,
    loader::Loader,
    select::Selection,
    tables::components::{self, LibraryName},
};

/// The libraries that each library loads with `dlopen`, and so does not list as dependencies.
const RUN_TIME_DEPENDENCIES: &[(&str, &[&str])] = &[
    ("cudnn", &["cublaslt", "cublas", "nvrtc"]),
    ("cufft", &["nvjitlink", "nvrtc"]),
    ("cutensor", &["cublaslt", "nvrtc"]),
    ("nvrtc", &["nvrtc-builtins"]),
];

/// Returns the files to load for `library` in order, or none if `library` is header-only.
///
/// The Python and Julia packages load these files, so on a live `host` an untrusted one is an error.
pub fn list_loadable_files(
    host: &Host,
    selection: &Selection<'_>,
    library: &HostPath,
) -> io::Result<Vec<HostPath>> {
    if library.get_file_name().ends_with(".h") {
        return Ok(Vec::new());
    }
    let files = compute_load_order(host, selection, library);
    // A library that is a symlink, as with uv's symlink mode, has its sub-libraries beside its target.
    if !host.is_mounted()
        && host.check_loadable(library).is_ok()
        && let Ok(target) = host.canonicalize(library)
    {
        let is_beside_target =
            |file: &&HostPath| file.get_parent_or_root() == target.get_parent_or_root();
        files.iter().filter(is_beside_target).for_each(|file| host.trust_path(file));
    }
    for file in files.iter().filter(|_| !host.is_mounted()) {
        host.check_loadable(file)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot use {file}: {error}")))?;
    }
    Ok(files)
}

/// Returns the sub-libraries and selected dependencies of `library`, followed by `library`.
/// Dependencies that `selection` does not have are omitted. Its inventory must include every
/// component.
fn compute_load_order(host: &Host, selection: &Selection<'_>, library: &HostPath) -> Vec<HostPath> {
    let installations = &selection.inventory.installations;
    let installation = installations
        .iter()
        .find(|installation| installation.components.iter().any(|copy| copy.path == *library));
    let site_packages = installation.and_then(|installation| installation.site_packages.as_ref());
    let mut walker = DependencyWalker {
        host,
        selection,
        site_packages,
        visited: HashSet::new(),
        order: Vec::new(),
    };
    walker.visit_library(library, &list_cudnn_sublibraries(host, library));
    walker.order
}

/// From cuDNN 8 on, `libcudnn.so.9` only forwards calls to `libcudnn_ops.so.9` and the like.
fn list_cudnn_sublibraries(host: &Host, library: &HostPath) -> Vec<HostPath> {
    let canonical_path = host.canonicalize(library).unwrap_or_else(|_| library.clone());
    let library_names = [library, &canonical_path]
        .into_iter()
        .filter_map(|path| LibraryName::parse(path.get_file_name()));
    let major =
        library_names.filter(|name| name.stem == "cudnn").find_map(|name| name.parse_version());
    let Some(major) = major.map(|version| version.major().to_string()) else { return Vec::new() };
    let is_sublibrary = |name: &&String| {
        LibraryName::parse(name)
            .is_some_and(|name| name.stem.starts_with("cudnn_") && name.suffix == major)
    };
    let directory = canonical_path.get_parent_or_root();
    let listing = host.list_directory(&directory).unwrap_or_default();
    let mut sublibraries: Vec<_> =
        listing.iter().filter(is_sublibrary).map(|name| directory.join(name)).collect();
    // cuDNN loads without a driver, and loads the sub-libraries that link one only for GPU work.
    let loader = Loader::new(host);
    let is_missing_driver_library =
        |name: &String| is_driver_library(name) && loader.search_library(name).next().is_none();
    sublibraries.retain(|sublibrary| {
        host.open_binary(sublibrary).is_none_or(|binary| {
            !binary.read_linkage().needed.iter().any(is_missing_driver_library)
        })
    });
    sublibraries.sort();
    sublibraries
}

struct DependencyWalker<'a> {
    host: &'a Host,
    selection: &'a Selection<'a>,
    /// The `site-packages` that contains the requested library.
    site_packages: Option<&'a HostPath>,
    visited: HashSet<HostPath>,
    order: Vec<HostPath>,
}

impl DependencyWalker<'_> {
    /// Appends the dependencies of `file` and then `file`. `sublibraries` are those of the
    /// requested library.
    fn visit_library(&mut self, file: &HostPath, sublibraries: &[HostPath]) {
        if !self.visited.insert(file.clone()) {
            return;
        }
        let Some(binary) = self.host.open_binary(file) else {
            return;
        };
        let name = LibraryName::parse(file.get_file_name()).and_then(|name| name.find_spec());
        let name = name.map_or("", |spec| spec.name);
        let run_time_names = RUN_TIME_DEPENDENCIES
            .iter()
            .filter(|(library, _)| *library == name)
            .flat_map(|row| row.1);
        let mut dependencies: Vec<_> =
            run_time_names.filter_map(|name| self.find_selected_library(name)).collect();
        for needed in binary.read_linkage().needed {
            let selected =
                LibraryName::parse(&needed).and_then(|name| self.find_selected_library(name.stem));
            let mut candidates = sublibraries.iter().chain(&selected);
            dependencies.extend(candidates.find(|path| path.has_file_name(&needed)).cloned());
        }
        if name == "cudnn" {
            dependencies.extend_from_slice(sublibraries);
        }
        for dependency in &dependencies {
            self.visit_library(dependency, sublibraries);
        }
        self.order.push(file.clone());
    }

    /// Finds the selected copy of `name`. For a library from a wheel, a wheel in the same
    /// `site-packages` takes precedence, because packages imported later need that copy.
    fn find_selected_library(&self, name: &str) -> Option<HostPath> {
        let spec = components::find_by_name(name).filter(|spec| spec.is_shared_library())?;
        let component_selection = self.selection.select_component(spec);
        let cuda = self.selection.toolkit.and_then(|toolkit| toolkit.cuda.as_ref());
        let sibling_wheel = component_selection.candidates.iter().find(|candidate| {
            self.site_packages.is_some_and(|directory| {
                candidate.installation.site_packages.as_ref() == Some(directory)
            }) && candidate.component.defect.is_none()
                && cuda.is_none_or(|cuda| !candidate.is_for_other_major(cuda))
        });
        Some(sibling_wheel.or(component_selection.get_selected())?.component.path.clone())
    }
}
