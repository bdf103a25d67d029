//! Finds shared libraries by listing directories, and pairs them with their headers.

use std::io;

use super::context::{InstallationLayout, SearchContext};
use crate::{
    Version,
    formats::c_header,
    host::{Host, HostPath, Os},
    inventory::{Component, FileDefect, InstallationDirectories},
    metadata::{
        library::{open_binary, read_metadata},
        wheel::find_wheel,
    },
    tables::components::{self, ComponentKind, ComponentSpec, LibraryName},
};

/// The number of bytes read from a header. The version macros directly follow the licence.
pub(super) const HEADER_READ_LIMIT: usize = 16 << 10;

/// One library file, and every path that resolves to it.
struct LibraryPaths {
    spec: &'static ComponentSpec,
    canonical_path: io::Result<HostPath>,
    paths: Vec<HostPath>,
}

pub(super) fn identify_libraries(
    context: &SearchContext<'_>,
    layout: &InstallationLayout,
    directories: &InstallationDirectories,
) -> Vec<Component> {
    let host = context.host;
    let specs = components::ALL.iter().filter(|spec| spec.is_shared_library());
    let specs: Vec<_> = specs.filter(|spec| context.scope.includes_component(spec)).collect();
    let mut files: Vec<LibraryPaths> = Vec::new();
    for directory in &directories.libraries {
        let listing = host.list_directory(directory).unwrap_or_default();
        let find_spec = |name: &str| {
            let stem = LibraryName::parse(name)?.stem;
            specs.iter().copied().find(|spec| spec.has_stem(stem))
        };
        let names = listing.iter().filter(|name| components::may_be_component_library(name));
        let mut cuda_libraries: Vec<_> =
            names.filter_map(|name| Some((name, find_spec(name)?))).collect();
        cuda_libraries.sort_by_key(|(name, _)| *name);
        for (name, spec) in cuda_libraries {
            let path = directory.join(name);
            let canonical_path = host.canonicalize(&path);
            match files.iter_mut().find(|file| {
                file.spec.name == spec.name
                    && file.canonical_path.as_ref().ok() == canonical_path.as_ref().ok()
            }) {
                Some(file) => file.paths.push(path),
                None => files.push(LibraryPaths { spec, canonical_path, paths: vec![path] }),
            }
        }
    }
    let mut components = merge_copies(
        files.iter().map(|file| identify_library(context, layout, directories, file)).collect(),
    );
    pair_with_headers(context, layout, directories, &mut components);
    // From CUDA 12.9 on, NVTX has no library.
    if let Some(nvtx) = specs.iter().find(|spec| spec.name == "nvtx")
        && components.iter().all(|component| component.name != nvtx.name)
    {
        components.extend(find_header_component(host, directories, nvtx, "nvtx3/nvToolsExt.h"));
    }
    components
}

/// Returns the header-only component `spec`, if one of the include `directories` contains `header`.
pub(super) fn find_header_component(
    host: &Host,
    directories: &InstallationDirectories,
    spec: &ComponentSpec,
    header: &str,
) -> Option<Component> {
    let directory =
        directories.headers.iter().find(|directory| host.is_file(&directory.join(header)))?;
    let component = Component::new(spec.name, directory.join(header));
    Some(Component { include_dir: Some(directory.clone()), ..component })
}

/// Finds the first file named `name` in `directories`, ignoring case.
pub fn find_file(host: &Host, directories: &[HostPath], name: &str) -> Option<HostPath> {
    let find_in_directory = |directory: &HostPath| {
        let listing = host.list_directory(directory).ok()?;
        listing
            .iter()
            .find(|entry| entry.eq_ignore_ascii_case(name))
            .map(|entry| directory.join(entry))
    };
    directories.iter().filter_map(find_in_directory).find(|path| host.is_file(path))
}

fn identify_library(
    context: &SearchContext<'_>,
    layout: &InstallationLayout,
    directories: &InstallationDirectories,
    file: &LibraryPaths,
) -> Component {
    let (host, spec) = (context.host, file.spec);
    // The shortest versioned name is the soname, which programs request from the loader.
    let versioned_paths = file.paths.iter().filter(|path| get_suffix_length(path) > 0);
    let path = versioned_paths.min_by_key(|path| get_suffix_length(path)).unwrap_or(&file.paths[0]);
    let canonical_path = file.canonical_path.as_ref().unwrap_or(path);
    let metadata = read_metadata(host, spec, canonical_path);
    let link_library = match host.get_os() {
        Os::Linux => file.paths.iter().find(|path| get_suffix_length(path) == 0).cloned(),
        Os::Windows => {
            [spec.stem, &path.get_file_name()[..path.get_file_name().len() - ".dll".len()]]
                .iter()
                .find_map(|stem| find_file(host, &directories.libraries, &format!("{stem}.lib")))
        }
    };
    let checks_loader = context.scope.includes_build_tools
        && (spec.kind == ComponentKind::AddOn || matches!(spec.name, "cudart" | "nvjitlink"));
    let resolved_path =
        checks_loader.then(|| context.loader.search_library(path.get_file_name()).next()).flatten();
    let version_from_name =
        || [canonical_path, path].into_iter().find_map(|path| parse_file_name_version(spec, path));
    let cuda_from_location = || {
        layout.cuda_variant.parse().ok().or_else(|| parse_archive_cuda(layout.root.get_file_name()))
    };
    Component {
        version: metadata.version.or_else(version_from_name),
        built_for_cuda: metadata.cuda.or_else(cuda_from_location),
        link_library,
        loader_resolved_path: resolved_path.map(|resolved| {
            if host.is_same_file(&resolved, path) { path.clone() } else { resolved }
        }),
        defect: metadata.defect.or_else(|| check_zlib_dependency(context, canonical_path)),
        ..Component::new(spec.name, path.clone())
    }
}

fn get_suffix_length(path: &HostPath) -> usize {
    LibraryName::parse(path.get_file_name()).map_or(0, |name| name.suffix.len())
}

/// Some Windows builds of cuDNN 8 need a zlib that they do not include.
fn check_zlib_dependency(context: &SearchContext<'_>, library: &HostPath) -> Option<FileDefect> {
    const ZLIB: &str = "zlibwapi.dll";
    let (host, directory) = (context.host, library.get_parent_or_root());
    if !context.scope.includes_build_tools || !library.has_file_name("cudnn64_8.dll") {
        return None;
    }
    let sublibrary = open_binary(host, &directory.join("cudnn_cnn_infer64_8.dll")).ok()?;
    let is_missing =
        sublibrary.read_linkage().needed.iter().any(|name| name.eq_ignore_ascii_case(ZLIB))
            && !host.is_file(&directory.join(ZLIB))
            && context.loader.search_library(ZLIB).next().is_none();
    is_missing.then(|| FileDefect::MissingDependency(ZLIB.to_owned()))
}

fn parse_file_name_version(spec: &ComponentSpec, path: &HostPath) -> Option<Version> {
    let version = LibraryName::parse(path.get_file_name())?.parse_version()?;
    // All of CUDA 11 ships `libcudart.so.11.0` and `libnvrtc.so.11.2`.
    let is_common_soname =
        spec.kind == ComponentKind::Library && matches!(version.parts(), [11, _]);
    Some(if is_common_soname { version.truncated(1) } else { version })
}

/// Parses the CUDA release in a `directory` name such as `…_cuda12-archive` or `…+cuda12.1_x86_64`.
fn parse_archive_cuda(directory: &str) -> Option<Version> {
    ["_cuda", "+cuda"].iter().find_map(|marker| Version::leading(directory.split_once(marker)?.1))
}

/// Merges the `copies` of one library, which `cp` without `-P` creates from its symlinks. A broken
/// file is kept only if there is no valid one.
fn merge_copies(mut copies: Vec<Component>) -> Vec<Component> {
    let is_fatal = |copy: &Component| copy.defect.as_ref().is_some_and(FileDefect::is_fatal);
    copies.sort_by_key(|copy| {
        (
            is_fatal(copy),
            copy.version.is_none(),
            copy.link_library.as_ref() == Some(&copy.path),
            copy.path.get_file_name().len(),
        )
    });
    let mut merged: Vec<Component> = Vec::new();
    for copy in copies {
        let is_duplicate = |kept: &&mut Component| {
            let versions_agree = kept
                .version
                .as_ref()
                .zip(copy.version.as_ref())
                .is_none_or(|(left, right)| left.agrees_with(right));
            kept.name == copy.name
                && (is_fatal(&copy)
                    || (versions_agree
                        && kept.path.get_parent_or_root() == copy.path.get_parent_or_root()))
        };
        match merged.iter_mut().find(is_duplicate) {
            Some(kept) if !is_fatal(&copy) => {
                kept.version = kept.version.take().max(copy.version);
                kept.link_library = kept.link_library.take().or(copy.link_library);
            }
            Some(_) => {}
            None => merged.push(copy),
        }
    }
    merged.sort_by(|left, right| left.name.cmp(&right.name).then(right.version.cmp(&left.version)));
    merged
}

/// Assigns headers to the copy with the same version. If there is none, the first copy gets them,
/// and `header_version` shows the mismatch.
fn pair_with_headers(
    context: &SearchContext<'_>,
    layout: &InstallationLayout,
    directories: &InstallationDirectories,
    components: &mut [Component],
) {
    let host = context.host;
    for copies in components.chunk_by_mut(|left, right| left.name == right.name) {
        let Some(spec) = copies[0].find_spec() else { continue };
        let candidates = list_header_candidates(host, layout, directories, spec, &copies[0]);
        let read_directory = |directory: &HostPath| {
            let read_status = || read_headers(host, spec, directory);
            Some((directory.clone(), host.get_or_read(spec.header, directory, read_status)?))
        };
        match candidates.iter().find_map(read_directory) {
            Some((directory, HeaderStatus::Complete(version))) => {
                attach_headers(copies, directory, version)
            }
            Some((directory, HeaderStatus::Partial))
                if copies[0]
                    .defect
                    .as_ref()
                    .is_none_or(|defect| *defect == FileDefect::NotBinary) =>
            {
                copies[0].defect = Some(FileDefect::PartialHeaders(directory));
            }
            _ => {}
        }
        for copy in copies.iter_mut().filter(|_| context.scope.is_requested(spec)) {
            refine_from_wheel(host, layout, spec, copy);
        }
    }
}

/// Lists the directories that may contain the headers of `copy`, most likely first.
fn list_header_candidates(
    host: &Host,
    layout: &InstallationLayout,
    directories: &InstallationDirectories,
    spec: &ComponentSpec,
    copy: &Component,
) -> Vec<HostPath> {
    let get_paths =
        |names: &'static [&str]| names.iter().filter_map(|name| host.get_variable_path(name));
    let is_overridden = get_paths(spec.variables).any(|path| path.is_within(&layout.root));
    let overridden = get_paths(spec.include_variables).filter(|_| is_overridden);
    let local = directories.headers.iter().cloned().chain([copy.path.get_parent_or_root()]);
    overridden.chain(local).filter(|_| !spec.header.is_empty()).collect()
}

fn attach_headers(copies: &mut [Component], directory: HostPath, version: Option<Version>) {
    let matches_headers = |copy: &Component| {
        let versions = copy.version.as_ref().zip(version.as_ref());
        versions.is_none_or(|(library, header)| library.release().agrees_with(header))
    };
    let copy = &mut copies[copies.iter().position(matches_headers).unwrap_or(0)];
    if matches_headers(copy)
        && copy.version.as_ref().is_none_or(|version| version.parts().len() < 3)
    {
        copy.version = version.clone().or(copy.version.take());
    }
    (copy.include_dir, copy.header_version) = (Some(directory), version);
}

#[derive(Clone)]
enum HeaderStatus {
    /// All headers are present. Contains their version, if they define one.
    Complete(Option<Version>),
    /// Only the main header is present, as after following cuDNN 7's instructions for a later
    /// cuDNN.
    Partial,
}

fn read_headers(host: &Host, spec: &ComponentSpec, directory: &HostPath) -> Option<HeaderStatus> {
    let read_header = |name: &str| host.read_text(&directory.join(name), HEADER_READ_LIMIT).ok();
    let main_header = read_header(spec.header)?;
    if spec.name == "cudart" {
        let code = c_header::parse_define(&main_header, "CUDART_VERSION");
        return Some(HeaderStatus::Complete(code.map(Version::from_cuda_code)));
    }
    let patch = if spec.name == "cudnn" { "PATCHLEVEL" } else { "PATCH" };
    let macros = ["MAJOR", "MINOR", patch].map(|part| format!("{}_{part}", spec.version_macros));
    let version = c_header::parse_version(&main_header, &macros);
    if version.is_some() || spec.version_header.is_empty() {
        return Some(HeaderStatus::Complete(version));
    }
    Some(match read_header(spec.version_header) {
        Some(header) => HeaderStatus::Complete(c_header::parse_version(&header, &macros)),
        None if main_header.contains(spec.version_header) => HeaderStatus::Partial,
        None => HeaderStatus::Complete(None),
    })
}

/// Completes the versions of `copy` from the wheel metadata, because file names in wheels have only
/// the major version.
fn refine_from_wheel(
    host: &Host,
    layout: &InstallationLayout,
    spec: &ComponentSpec,
    copy: &mut Component,
) {
    let is_partial = copy.version.as_ref().is_none_or(|version| version.parts().len() < 3);
    let is_cuda_unknown = spec.kind == ComponentKind::AddOn && copy.built_for_cuda.is_none();
    let Some(site_packages) =
        layout.site_packages.as_ref().filter(|_| is_partial || is_cuda_unknown)
    else {
        return;
    };
    if let Some(wheel) = find_wheel(host, site_packages, spec, copy.version.as_ref()) {
        copy.version =
            if is_partial { Some(wheel.version.truncated(3)) } else { copy.version.take() };
        copy.built_for_cuda = copy.built_for_cuda.take().or(wheel.cuda);
    }
}
