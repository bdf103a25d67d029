//! Identifies the installations in one layout.

use super::{
    context::{InstallationLayout, SearchContext, classify_io_error},
    directories::find_directories,
    library, nvcc,
};
use crate::{
    Version,
    host::{Host, HostPath, Os},
    inventory::{
        Component, Installation, InstallationDirectories, Origin, SearchOutcome, find_library_spec,
    },
    metadata::wheel::find_wheel,
    tables::{
        components::{self, ComponentKind, ComponentSpec},
        releases, sonames,
    },
};

const MAX_VERSION_FILE_SIZE: usize = 1 << 16;

/// Returns the installations in `layout` and the outcome of the search: none if it contains no CUDA
/// file, several if runtimes share a directory.
pub(super) fn identify_installations(
    context: &SearchContext<'_>,
    layout: &InstallationLayout,
) -> (Vec<Installation>, SearchOutcome) {
    let host = context.host;
    let directories = find_directories(host, layout);
    let header_version = nvcc::read_runtime_header_version(host, &directories.headers);
    let mut components = library::identify_libraries(context, layout, &directories);
    let other_specs = components::ALL.iter().filter(|spec| !spec.is_shared_library());
    components.extend(
        other_specs.filter(|spec| context.scope.includes_component(spec)).filter_map(|spec| {
            match spec.kind {
                ComponentKind::Tool => {
                    nvcc::identify_tool(host, spec, layout, &directories, header_version.is_some())
                }
                _ => find_file_component(host, spec, layout, &directories),
            }
        }),
    );
    let outcome = check_library_directories(host, &directories);
    let mut installation = Installation {
        root: layout.root.clone(),
        origin: layout.origin,
        site_packages: layout.site_packages.clone(),
        discovery_paths: Vec::new(),
        cuda: None,
        directories,
        components,
        nvcc: None,
    };
    installation.cuda = determine_toolkit_version(host, &installation, header_version.as_ref());
    if header_version.is_none() && is_bundled_runtime(&installation) {
        installation.origin = Origin::Bundled;
        // PhysX puts a runtime of CUDA 6 on the PATH of most Windows machines.
        if installation.cuda.as_ref().is_some_and(releases::is_older_than_tables) {
            return (Vec::new(), outcome);
        }
    }
    // A framework may need a wheel, such as cuBLAS alone, that the scope does not include.
    let may_provide_dependency = || {
        context.scope.includes_build_tools
            && layout.origin == Origin::Pip
            && installation
                .directories
                .libraries
                .iter()
                .any(|directory| contains_cuda_library(host, directory))
    };
    if installation.cuda.is_none()
        && installation.components.is_empty()
        && !may_provide_dependency()
    {
        return (Vec::new(), check_version_json(host, &layout.root, false).unwrap_or(outcome));
    }
    if context.scope.includes_build_tools && layout.origin == Origin::Standalone {
        check_version_json(host, &layout.root, installation.cuda.is_some());
    }
    installation.nvcc = installation
        .cuda
        .is_some()
        .then(|| nvcc::read_nvcc_properties(context, &installation, header_version));
    for component in &mut installation.components {
        assign_cuda_release(component, installation.cuda.as_ref());
    }
    let mut installations = extract_other_runtimes(&mut installation);
    installations.insert(0, installation);
    (installations, outcome)
}

fn contains_cuda_library(host: &Host, directory: &HostPath) -> bool {
    host.list_directory(directory)
        .is_ok_and(|names| names.iter().any(|name| find_library_spec(name).is_some()))
}

/// Returns the outcome of listing each library directory, and records the unreadable ones.
fn check_library_directories(host: &Host, directories: &InstallationDirectories) -> SearchOutcome {
    let mut unreadable = None;
    for directory in &directories.libraries {
        let error = host
            .list_directory(directory)
            .err()
            .filter(|error| classify_io_error(error) != SearchOutcome::Absent);
        if let Some(error) = error {
            host.record_unchecked(directory, &error);
            unreadable.get_or_insert(SearchOutcome::Unreadable(format!("{directory}: {error}")));
        }
    }
    unreadable.unwrap_or_else(|| SearchOutcome::Searched(directories.libraries.clone()))
}

/// Whether the runtime is directly in the root, where an application bundles its private copy.
fn is_bundled_runtime(installation: &Installation) -> bool {
    installation.origin == Origin::Standalone
        && installation.find_component("nvcc").is_none()
        && installation
            .find_component("cudart")
            .is_some_and(|runtime| runtime.path.get_parent_or_root() == installation.root)
}

/// Finds libdevice, CCCL, a header-only component or a static library.
fn find_file_component(
    host: &Host,
    spec: &ComponentSpec,
    layout: &InstallationLayout,
    directories: &InstallationDirectories,
) -> Option<Component> {
    if spec.is_header() {
        return library::find_header_component(host, directories, spec, spec.header);
    }
    let path = match host.get_os() {
        _ if spec.name == "libdevice" => {
            layout.prefixes.iter().find_map(|prefix| find_libdevice(host, prefix))
        }
        _ if spec.name == "cccl" => find_cccl(host, directories),
        Os::Linux => {
            library::find_file(host, &directories.libraries, &format!("lib{}.a", spec.stem))
        }
        Os::Windows => {
            library::find_file(host, &directories.libraries, &format!("{}.lib", spec.stem))
        }
    };
    path.map(|path| Component::new(spec.name, path))
}

/// Finds the CCCL directory for `-I`, which CUDA 13 moved to `include/cccl`.
fn find_cccl(host: &Host, directories: &InstallationDirectories) -> Option<HostPath> {
    let mut candidates = directories
        .headers
        .iter()
        .flat_map(|directory| [directory.join("cccl"), directory.clone()]);
    candidates.find(|directory| host.exists(&directory.join("thrust/version.h")))
}

fn find_libdevice(host: &Host, prefix: &HostPath) -> Option<HostPath> {
    const DIRECTORIES: [&str; 6] =
        ["nvvm/libdevice", "libdevice", "lib", "share/cuda", "bin", "DLLs"];
    // Until CUDA 9 there was a file for each generation.
    const FILE_NAMES: [&str; 2] = ["libdevice.10.bc", "libdevice.compute_50.10.bc"];
    let names = host.list_directory(prefix).ok()?;
    let may_exist =
        |directory: &&&str| names.iter().any(|name| directory.split('/').next() == Some(name));
    let iter_directories =
        || DIRECTORIES.iter().filter(may_exist).map(|directory| prefix.join(directory));
    let paths = iter_directories().map(|directory| directory.join(FILE_NAMES[0]));
    paths
        .chain(iter_directories().take(1).map(|directory| directory.join(FILE_NAMES[1])))
        .find(|path| host.is_file(path))
}

/// Tries the sources of the toolkit's version from the most reliable (nvcc) to the least (the name
/// of the root).
fn determine_toolkit_version(
    host: &Host,
    installation: &Installation,
    header_version: Option<&Version>,
) -> Option<Version> {
    let find_newest_version =
        |name| installation.iter_copies(name).filter_map(|copy| copy.version.clone()).max();
    find_newest_version("nvcc")
        .or(header_version.cloned())
        .or_else(|| {
            find_newest_version("cudart")
                .map(|runtime| refine_runtime_version(host, installation, runtime))
        })
        .or_else(|| read_installer_version(host, &installation.root))
        .or_else(|| {
            parse_root_version(host, &installation.root)
                .filter(|_| !installation.components.is_empty())
        })
}

/// Adds the missing components to the version `runtime`, because a file name may have only the
/// major version.
fn refine_runtime_version(host: &Host, installation: &Installation, runtime: Version) -> Version {
    let read_from_wheel = || {
        let (site_packages, spec) =
            (installation.site_packages.as_ref()?, components::find_by_name("cudart")?);
        Some(find_wheel(host, site_packages, spec, Some(&runtime))?.version)
    };
    let read_from_root = || {
        read_installer_version(host, &installation.root)
            .or(parse_root_version(host, &installation.root))
    };
    let is_major_only = runtime.parts().len() < 2;
    let precise_version = read_from_wheel().or_else(|| is_major_only.then(read_from_root)?);
    precise_version
        .filter(|precise_version| precise_version.agrees_with(&runtime))
        .unwrap_or(runtime)
}

/// Reads the version file that NVIDIA's installers write to `root`.
fn read_installer_version(host: &Host, root: &HostPath) -> Option<Version> {
    let read_file = |name: &str| read_version_file(host, root, name);
    let read_json_version = || {
        let json: serde_json::Value = serde_json::from_str(&read_file("version.json")?).ok()?;
        json["cuda"]["version"].as_str()?.parse().ok()
    };
    let read_text_version = || {
        let text = read_file("version.txt")?.to_ascii_lowercase();
        Version::leading(text.split_once("cuda version")?.1.trim_start())
    };
    read_json_version().or_else(read_text_version)
}

fn read_version_file(host: &Host, root: &HostPath, file: &str) -> Option<String> {
    let names = host.list_directory(root).ok()?;
    let name = names.iter().find(|name| name.eq_ignore_ascii_case(file))?;
    host.read_text(&root.join(name), MAX_VERSION_FILE_SIZE).ok()
}

/// Records a `version.json` that cannot be read or parsed. Other software uses that file name too,
/// so unless `is_toolkit`, it counts only if its path or its text mentions CUDA.
fn check_version_json(host: &Host, root: &HostPath, is_toolkit: bool) -> Option<SearchOutcome> {
    let names = host.list_directory(root).ok()?;
    let path = root.join(names.iter().find(|name| name.eq_ignore_ascii_case("version.json"))?);
    let text = match is_toolkit || root.get_file_name().contains("cuda") {
        true => host.read_text_checked(&path, MAX_VERSION_FILE_SIZE)?,
        false => {
            read_version_file(host, root, "version.json").filter(|text| text.contains("cuda"))?
        }
    };
    let error = serde_json::from_str::<serde_json::Value>(&text).err()?;
    host.record_unchecked(&path, format_args!("it is not valid JSON: {error}"));
    Some(SearchOutcome::Unreadable(format!("version.json is not valid JSON: {error}")))
}

/// Parses the version in a `root` such as `cuda-12.4` or `CUDA\v12.4`.
fn parse_root_version(host: &Host, root: &HostPath) -> Option<Version> {
    let root = host.canonicalize(root).ok()?;
    let is_below_cuda_directory =
        root.get_parent_or_root().get_file_name().eq_ignore_ascii_case("cuda");
    root.get_file_name()
        .strip_prefix("cuda-")
        .or(is_below_cuda_directory.then(|| root.get_file_name()))?
        .parse()
        .ok()
}

/// Sets `built_for_cuda` of a toolkit component to the enclosing release `cuda`, unless its version
/// or file name implies another.
fn assign_cuda_release(component: &mut Component, cuda: Option<&Version>) {
    let Some(kind) =
        component.find_spec().map(|spec| spec.kind).filter(|kind| *kind != ComponentKind::AddOn)
    else {
        return;
    };
    let component_version = component
        .version
        .as_ref()
        .filter(|_| kind == ComponentKind::Tool || component.name == "cudart");
    let major_range = sonames::find_release_range(component.path.get_file_name())
        .map(|range| (range.start().major(), range.end().major()));
    component.built_for_cuda = match (component_version, major_range, cuda) {
        (Some(version), ..) => Some(version.release()),
        (_, Some((first, last)), _)
            if cuda.is_none_or(|cuda| !(first..=last).contains(&cuda.major())) =>
        {
            (first == last).then(|| Version::new(&[first]))
        }
        _ => cuda.map(Version::release),
    };
    if kind == ComponentKind::Tool
        && component.version.is_none()
        && component.defect.is_none()
        && !["ncu", "nsys"].contains(&&*component.name)
    {
        component.version = cuda.map(Version::release);
    }
}

/// Moves the components of each other CUDA major version to a new installation. The wheels of CUDA
/// 11 and 12 share directories, as do a distribution's runtime packages.
fn extract_other_runtimes(installation: &mut Installation) -> Vec<Installation> {
    let get_major = |component: &Component| component.built_for_cuda.as_ref().map(Version::major);
    let toolkit_major = installation.cuda.as_ref().map(Version::major);
    let mut other_installations = Vec::new();
    let has_toolkit_runtime =
        installation.iter_copies("cudart").any(|copy| get_major(copy) == toolkit_major);
    let has_other_major = |copy: &&Component| {
        has_toolkit_runtime && get_major(copy).is_some() && get_major(copy) != toolkit_major
    };
    let mut runtimes: Vec<_> =
        installation.iter_copies("cudart").filter(has_other_major).cloned().collect();
    runtimes.dedup_by_key(|runtime| get_major(runtime));
    for runtime in runtimes {
        let components = installation
            .components
            .extract_if(.., |component| get_major(component) == get_major(&runtime))
            .collect();
        other_installations.push(Installation {
            cuda: runtime.version,
            components,
            nvcc: None,
            ..installation.clone()
        });
    }
    other_installations
}
