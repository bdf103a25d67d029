//! Detects the directory layout of the installations at a location.
//!
//! | Layout | Recognised by |
//! |---|---|
//! | conventional root, conda, Debian's `/usr` | `bin`, `include`, `lib64`, `lib`, `targets/*` |
//! | wheels | `nvidia/cu13`, or a directory per component under `nvidia` |
//! | HPC SDK | `<release>/cuda/X.Y` beside `math_libs` |
//! | a set of the store | its manifest |
//! | Nix | store paths that the shell's variables mention |
//! | cuDNN's Windows installer, cuTENSOR's archive | `bin/<cuda>` or `lib/<cuda>` |

use std::io;

use super::{
    context::{InstallationLayout, SearchContext},
    python,
};
use crate::{
    Version,
    host::{Host, HostPath, Os},
    inventory::{Origin, SearchSource},
    store::SET_MANIFEST,
    tables::components,
};

/// The file that marks a symlink prefix, and lists the installations that it links to.
pub const PREFIX_MANIFEST: &str = ".cudascout-prefix.json";

const DEBIAN_TOOLKIT: &str = "/usr/lib/nvidia-cuda-toolkit";

/// Subdirectories of an installation that users specify instead of its root.
const SUBDIRECTORY_PATTERNS: [&str; 23] = [
    "targets/*/lib/stubs",
    "targets/*/lib",
    "targets/*/bin",
    "targets/*/include",
    "targets/*",
    "extras/CUPTI/lib64",
    "nvvm/lib64",
    "lib64/stubs",
    "lib/stubs",
    "lib/x86_64-linux-gnu",
    "lib/aarch64-linux-gnu",
    "bin/x86_64",
    "bin/x64",
    "bin/arm64",
    "lib/arm64",
    "lib/powerpc64le-linux-gnu",
    "include/x86_64-linux-gnu",
    "include/aarch64-linux-gnu",
    "include",
    "lib/x64",
    "lib64",
    "lib",
    "bin",
];

/// Wheels under `nvidia` that are not part of the toolkit.
const ADD_ON_WHEELS: [&str; 6] = ["cudnn", "nccl", "cusparselt", "nvshmem", "cublasmp", "cufftmp"];

/// Wheels outside `nvidia`.
const OTHER_WHEELS: [(&str, Origin); 5] = [
    ("cuquantum", Origin::Pip),
    ("tensorrt_libs", Origin::Pip),
    ("tensorrt_lean_libs", Origin::Pip),
    ("cutensor", Origin::Pip),
    ("torch/lib", Origin::Bundled),
];

/// Returns the layouts of the installations that are at, around or inside `location`.
pub(super) fn detect_layouts(
    context: &SearchContext<'_>,
    location: &HostPath,
    source: &SearchSource,
) -> io::Result<Vec<InstallationLayout>> {
    let host = context.host;
    let directory = if host.read_metadata(location)?.is_dir() {
        location.clone()
    } else {
        location.get_parent_or_root()
    };
    let root = find_root(host, &directory);
    if let Some(layouts) = detect_enclosing_wheels(context, &root) {
        return Ok(layouts);
    }
    // A `site-packages` can have thousands of entries, so it is not listed.
    if root.has_file_name("site-packages") || root.has_file_name("dist-packages") {
        return Ok(list_wheel_layouts(context, &root));
    }
    let names = host.list_directory(&root)?;
    let contains = |name: &str| names.iter().any(|entry| entry.eq_ignore_ascii_case(name));
    if contains(PREFIX_MANIFEST) {
        return Ok(list_prefix_sources(context, &root, source));
    }
    let mut layouts = match () {
        () if contains(SET_MANIFEST) => vec![InstallationLayout::new(root.clone(), Origin::Store)],
        () if contains("math_libs") && contains("cuda") => list_hpc_sdk_layouts(host, &root),
        () if contains("conda-meta") => vec![create_conda_layout(host, &root)],
        () if contains("pyvenv.cfg") => {
            vec![InstallationLayout::new(root.clone(), Origin::Standalone)]
        }
        () => detect_standard_layouts(host, &root),
    };
    if contains("conda-meta") || contains("pyvenv.cfg") {
        // A library directory on a search path does not activate the environment's wheels.
        let is_sibling = matches!(source, SearchSource::SearchPath(_) | SearchSource::Nvcc);
        let directories = python::find_site_directories(host, &root);
        let wheel_layouts =
            directories.iter().flat_map(|directory| list_wheel_layouts(context, directory));
        layouts.extend(wheel_layouts.map(|layout| InstallationLayout { is_sibling, ..layout }));
    } else if names.iter().any(|name| name.ends_with(".dist-info"))
        || (contains("nvidia") && root.parent().is_some_and(|parent| !parent.has_file_name("usr")))
    {
        layouts.extend(list_wheel_layouts(context, &root));
    }
    Ok(layouts)
}

/// Returns the root of the installation that `directory` may be a subdirectory of.
fn find_root(host: &Host, directory: &HostPath) -> HostPath {
    let is_variant_directory = |path: &HostPath| {
        path.get_file_name().parse::<Version>().is_ok()
            && ["bin", "lib", "include"]
                .iter()
                .any(|name| path.get_parent_or_root().has_file_name(name))
    };
    if let Some(variant) = directory.ancestors().take(2).find(is_variant_directory) {
        return variant.get_parent_or_root().get_parent_or_root();
    }
    if directory.strip_suffix("torch/lib").is_some() {
        return directory.clone();
    }
    let root = SUBDIRECTORY_PATTERNS
        .iter()
        .find_map(|pattern| directory.strip_suffix(pattern))
        .unwrap_or_else(|| directory.clone());
    let is_debian = ["/usr/lib/cuda", DEBIAN_TOOLKIT].contains(&root.as_str())
        && host.exists(&HostPath::new(DEBIAN_TOOLKIT));
    match root.strip_suffix("Library") {
        Some(prefix) if host.exists(&prefix.join("conda-meta")) => prefix,
        _ if is_debian || root.as_str() == "/" => HostPath::new("/usr"),
        _ => root,
    }
}

fn create_conda_layout(host: &Host, prefix: &HostPath) -> InstallationLayout {
    let mut layout = InstallationLayout::new(prefix.clone(), Origin::Conda);
    layout.prefixes.extend((host.get_os() == Os::Windows).then(|| prefix.join("Library")));
    layout
}

fn detect_standard_layouts(host: &Host, root: &HostPath) -> Vec<InstallationLayout> {
    if let Some(release) = root
        .strip_suffix("compilers")
        .or(root.strip_suffix("cuda"))
        .filter(|release| is_hpc_sdk(host, release))
    {
        return list_hpc_sdk_layouts(host, &release);
    }
    if let Some(release) = root
        .strip_suffix("cuda/*")
        .or(root.strip_suffix("math_libs/*"))
        .filter(|release| is_hpc_sdk(host, release))
    {
        return vec![create_hpc_sdk_layout(&release, root.get_file_name())];
    }
    let mut layout = InstallationLayout::new(root.clone(), Origin::Standalone);
    match root.as_str() {
        "/usr" => {
            (layout.origin, layout.prefixes) =
                (Origin::System, vec![root.clone(), HostPath::new(DEBIAN_TOOLKIT)])
        }
        "/usr/local" => layout.origin = Origin::System,
        path if path.starts_with("/nix/store/") => {
            return create_nix_layout(host, layout).into_iter().collect();
        }
        _ if root.strip_suffix("torch/lib").is_some() => layout.origin = Origin::Bundled,
        // The archives of cuDNN 7 and early 8 unpack into a directory named `cuda`.
        _ if root.get_file_name().to_ascii_lowercase().starts_with("cudnn") => {
            layout.prefixes.push(root.join("cuda"));
        }
        _ => {}
    }
    let variants = if layout.origin == Origin::Standalone {
        list_cuda_variants(host, root)
    } else {
        Vec::new()
    };
    variants.into_iter().chain([layout]).collect()
}

/// Lists the builds for different CUDA releases that `root` contains, newest first.
fn list_cuda_variants(host: &Host, root: &HostPath) -> Vec<InstallationLayout> {
    let names = host.list_directory(root).unwrap_or_default();
    let parents: &[&str] = if host.get_os() == Os::Windows { &["bin", "lib"] } else { &["lib"] };
    let mut releases: Vec<_> = (parents.iter())
        .filter(|parent| names.iter().any(|name| name.eq_ignore_ascii_case(parent)))
        .flat_map(|parent| list_version_entries(host, &root.join(parent)))
        .collect();
    releases.sort();
    releases.dedup_by_key(|cuda| cuda.to_string());
    let create_variant = |cuda: &Version| InstallationLayout {
        cuda_variant: cuda.to_string(),
        ..InstallationLayout::new(root.clone(), Origin::Standalone)
    };
    releases.iter().rev().map(create_variant).collect()
}

/// Lists the entries of `directory` whose names are versions.
fn list_version_entries(host: &Host, directory: &HostPath) -> Vec<Version> {
    let names = host.list_directory(directory).unwrap_or_default();
    let names =
        names.iter().filter(|name| name.starts_with(|character: char| character.is_ascii_digit()));
    names.filter_map(|name| name.parse().ok()).collect()
}

fn is_hpc_sdk(host: &Host, release: &HostPath) -> bool {
    host.is_dir(&release.join("math_libs")) && host.is_dir(&release.join("cuda"))
}

/// Lists the toolkits of an HPC SDK `release`. Its default, the target of `cuda/bin`, comes first.
fn list_hpc_sdk_layouts(host: &Host, release: &HostPath) -> Vec<InstallationLayout> {
    let default_version = host
        .canonicalize(&release.join("cuda/bin"))
        .ok()
        .and_then(|bin| bin.get_parent_or_root().get_file_name().parse::<Version>().ok());
    let mut versions = list_version_entries(host, &release.join("cuda"));
    versions.sort_by_key(|version| (Some(version) == default_version.as_ref(), version.clone()));
    versions
        .iter()
        .rev()
        .map(|version| create_hpc_sdk_layout(release, &version.to_string()))
        .collect()
}

fn create_hpc_sdk_layout(release: &HostPath, cuda: &str) -> InstallationLayout {
    let parts =
        [format!("cuda/{cuda}"), format!("math_libs/{cuda}"), format!("comm_libs/{cuda}/nccl")];
    let prefixes: Vec<_> = parts.iter().map(|part| release.join(part)).collect();
    InstallationLayout {
        prefixes: prefixes.clone(),
        ..InstallationLayout::new(prefixes[0].clone(), Origin::HpcSdk)
    }
}

/// Nix has a separate store path for each component, and often for its headers. The CUDA packages
/// of a shell form one installation, whose root is nvcc's store path.
fn create_nix_layout(host: &Host, layout: InstallationLayout) -> Option<InstallationLayout> {
    const VARIABLES: [&str; 7] = [
        "PATH",
        "CUDAToolkit_ROOT",
        "CMAKE_PREFIX_PATH",
        "buildInputs",
        "NIX_LDFLAGS",
        "NIX_CFLAGS_COMPILE",
        "LD_LIBRARY_PATH",
    ];
    let is_cuda = |package: &str| {
        ["-cuda", "-libcu", "-cudnn", "-libnv", "-libnpp", "-nccl", "-tensorrt"]
            .iter()
            .any(|name| package.contains(name))
    };
    let store_references = VARIABLES
        .iter()
        .filter_map(|name| host.get_variable(name))
        .flat_map(|value| value.split("/nix/store/").skip(1));
    let packages = store_references
        .filter_map(|rest| rest.split(['/', ':', ';', ' ']).next())
        .filter(|package| is_cuda(package));
    let mut prefixes = layout.prefixes;
    if !is_cuda(layout.root.get_file_name()) {
        return None;
    }
    if !host.exists(&layout.root.join("include/cuda_runtime_api.h"))
        || !host.exists(&layout.root.join("bin/nvcc"))
    {
        prefixes.extend(packages.map(|package| HostPath::new("/nix/store").join(package)));
        prefixes.sort_by_cached_key(|prefix| !host.exists(&prefix.join("bin/nvcc")));
    }
    Some(InstallationLayout {
        prefixes: prefixes.clone(),
        ..InstallationLayout::new(prefixes[0].clone(), Origin::Nix)
    })
}

/// Returns the layouts that the symlink prefix `root` links to, so that no result depends on the
/// prefix itself.
fn list_prefix_sources(
    context: &SearchContext<'_>,
    root: &HostPath,
    source: &SearchSource,
) -> Vec<InstallationLayout> {
    if let Some(layouts) = context.prefix_sources.borrow().get(root) {
        return layouts.clone();
    }
    let installations = read_prefix_installations(context.host, root);
    let mut layouts: Vec<InstallationLayout> = Vec::new();
    for installation in &installations {
        // Each wheel leads to all the wheels of its environment.
        for layout in detect_layouts(context, installation, source).unwrap_or_default() {
            let is_sibling = !installations.contains(&layout.root);
            let layout = InstallationLayout { is_sibling, ..layout };
            layouts.extend((!layouts.contains(&layout)).then_some(layout));
        }
    }
    context.prefix_sources.borrow_mut().insert(root.clone(), layouts.clone());
    layouts
}

/// Reads the installations that the manifest of the symlink prefix `root` lists.
fn read_prefix_installations(host: &Host, root: &HostPath) -> Vec<HostPath> {
    #[derive(Default, serde::Deserialize)]
    struct Manifest {
        #[serde(rename = "installs")]
        installations: Vec<HostPath>,
    }
    let path = root.join(PREFIX_MANIFEST);
    let text = host.read_text_checked(&path, 64 << 20).unwrap_or_default();
    let manifest = serde_json::from_str::<Manifest>(&text).map_err(io::Error::other);
    let mut installations = host.record_error(&path, manifest).unwrap_or_default().installations;
    installations
        .retain(|installation| !host.exists(&find_root(host, installation).join(PREFIX_MANIFEST)));
    installations
}

/// If `root` is a directory of NVIDIA's wheels, returns every wheel layout in the enclosing
/// `site-packages`.
fn detect_enclosing_wheels(
    context: &SearchContext<'_>,
    root: &HostPath,
) -> Option<Vec<InstallationLayout>> {
    let host = context.host;
    let directories = ["nvidia", "nvidia/*", "nvidia/*/*"]
        .into_iter()
        .chain(OTHER_WHEELS.map(|(directory, _)| directory));
    let site_packages =
        directories.into_iter().find_map(|directory| root.strip_suffix(directory))?;
    let is_site_packages = site_packages.get_file_name().ends_with("-packages")
        || !host.glob(&site_packages, "*.dist-info").is_empty();
    let mut layouts = is_site_packages.then(|| list_wheel_layouts(context, &site_packages))?;
    for layout in &mut layouts {
        layout.is_sibling = !layout.root.is_within(root)
            && !layout.prefixes.iter().any(|prefix| prefix.is_same_path(root));
    }
    Some(layouts)
}

/// Whether the directory `name` under `nvidia` contains an add-on that a single lookup does not
/// need.
fn is_out_of_scope_wheel(context: &SearchContext<'_>, name: &str) -> bool {
    context.scope.is_single_lookup
        && ADD_ON_WHEELS.contains(&name)
        && !components::find_by_name(name)
            .is_some_and(|spec| context.scope.includes_component(spec))
}

/// The `Mp` wheels have one directory per CUDA major version, and may have their headers in its
/// parent.
fn list_wheel_builds(host: &Host, root: HostPath) -> Vec<InstallationLayout> {
    let builds =
        if root.get_file_name().ends_with("mp") { host.glob(&root, "cu*") } else { Vec::new() };
    let create_layout = |build: &HostPath| InstallationLayout {
        prefixes: vec![build.clone(), root.clone()],
        ..InstallationLayout::new(build.clone(), Origin::Pip)
    };
    if builds.is_empty() {
        vec![InstallationLayout::new(root, Origin::Pip)]
    } else {
        builds.iter().map(create_layout).collect()
    }
}

fn list_wheel_layouts(
    context: &SearchContext<'_>,
    site_packages: &HostPath,
) -> Vec<InstallationLayout> {
    let (host, nvidia) = (context.host, site_packages.join("nvidia"));
    let mut directories =
        Vec::from_iter(host.list_directory_checked(&nvidia).iter().map(|name| nvidia.join(name)));
    directories.sort();
    directories.retain(|directory| {
        !directory.get_file_name().starts_with("__")
            && !is_out_of_scope_wheel(context, directory.get_file_name())
    });
    directories.reverse();
    let is_separate_installation = |directory: &HostPath| {
        ADD_ON_WHEELS.contains(&directory.get_file_name())
            || directory
                .get_file_name()
                .strip_prefix("cu")
                .is_some_and(|major| major.parse::<u32>().is_ok())
    };
    let (separate_roots, parts): (Vec<_>, Vec<_>) =
        directories.into_iter().partition(is_separate_installation);
    let mut layouts: Vec<_> =
        separate_roots.into_iter().flat_map(|root| list_wheel_builds(host, root)).collect();
    if !parts.is_empty() {
        layouts.push(InstallationLayout {
            prefixes: parts,
            ..InstallationLayout::new(nvidia, Origin::Pip)
        });
    }
    let other_layouts = OTHER_WHEELS
        .iter()
        .map(|(directory, origin)| InstallationLayout::new(site_packages.join(directory), *origin));
    layouts.extend(other_layouts.filter(|layout| host.is_dir(&layout.root)));
    layouts.iter_mut().for_each(|layout| layout.site_packages = Some(site_packages.clone()));
    layouts
}
