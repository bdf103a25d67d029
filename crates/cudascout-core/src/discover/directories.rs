//! Finds the program, library and include directories of an installation layout.

use super::context::InstallationLayout;
use crate::{
    host::{Host, HostPath, Os},
    inventory::{InstallationDirectories, Origin},
};

const PROGRAM_DIRECTORIES: &[&str] = &["bin", "nvvm/bin"];

const LINUX_LIBRARIES: &[&str] = &[
    "lib/<multiarch>",
    "lib64",
    "lib",
    "targets/<target>/lib",
    "nvvm/lib64",
    "extras/CUPTI/lib64",
    "",
];

const LINUX_HEADERS: &[&str] = &[
    "include",
    "include/<multiarch>",
    "targets/<target>/include",
    "nvvm/include",
    "extras/CUPTI/include",
];

const WINDOWS_LIBRARIES: &[&str] = &[
    "bin",
    "bin/x64",
    "bin/x86_64",
    "bin/arm64",
    "lib/x64",
    "lib/arm64",
    "lib",
    "nvvm/bin",
    "nvvm/bin/x64",
    "nvvm/bin/x86_64",
    "nvvm/lib/x64",
    "extras/CUPTI/lib64",
    "extras/CUPTI/lib/x64",
    "",
];

const WINDOWS_HEADERS: &[&str] = &["include", "nvvm/include", "extras/CUPTI/include"];

/// For a root that contains one build per CUDA release.
const VARIANT_LIBRARIES: &[&str] = &[
    "bin/<cuda>",
    "bin/<cuda>/x64",
    "bin/<cuda>/arm64",
    "lib/<cuda>/x64",
    "lib/<cuda>/arm64",
    "lib/<cuda>",
];

const VARIANT_HEADERS: &[&str] = &["include/<cuda>", "include"];

pub(super) fn find_directories(
    host: &Host,
    layout: &InstallationLayout,
) -> InstallationDirectories {
    let (libraries, headers) = match host.get_os() {
        _ if !layout.cuda_variant.is_empty() => (VARIANT_LIBRARIES, VARIANT_HEADERS),
        Os::Windows => (WINDOWS_LIBRARIES, WINDOWS_HEADERS),
        Os::Linux => (LINUX_LIBRARIES, LINUX_HEADERS),
    };
    let mut headers = find_existing(host, layout, headers);
    if layout.origin == Origin::System {
        // Fedora's third-party packages put the toolkit's headers in a subdirectory.
        headers.extend(find_existing(host, layout, &["include/cuda"]));
    }
    InstallationDirectories {
        programs: find_existing(host, layout, PROGRAM_DIRECTORIES),
        libraries: find_existing(host, layout, libraries),
        headers,
    }
}

/// Returns the directories that match `patterns` in each prefix of `layout`. A directory with
/// several paths is listed under the first only.
fn find_existing(host: &Host, layout: &InstallationLayout, patterns: &[&str]) -> Vec<HostPath> {
    // No wheel has Debian's multiarch directories.
    let patterns = (patterns.iter())
        .filter(|pattern| layout.origin != Origin::Pip || !pattern.contains("<multiarch>"));
    let relative_paths: Vec<_> =
        patterns.flat_map(|pattern| expand_placeholders(host, layout, pattern)).collect();
    let (mut directories, mut canonical_paths) = (Vec::new(), Vec::new());
    for prefix in &layout.prefixes {
        // One listing rules out most of the candidates.
        let Some(names) = host.record_error(prefix, host.list_directory(prefix)) else { continue };
        let may_exist = |path: &&String| {
            let first_component = path.split('/').next().unwrap_or_default();
            first_component.is_empty()
                || names.iter().any(|name| name.eq_ignore_ascii_case(first_component))
        };
        for directory in relative_paths.iter().filter(may_exist).map(|path| prefix.join(path)) {
            if let Some(resolved) =
                host.canonicalize(&directory).ok().filter(|path| !canonical_paths.contains(path))
            {
                canonical_paths.push(resolved);
                directories.push(directory);
            }
        }
    }
    directories
}

fn expand_placeholders(host: &Host, layout: &InstallationLayout, pattern: &str) -> Vec<String> {
    let cpus = host.get_platform().list_possible_cpus().into_iter();
    if pattern.contains("<multiarch>") {
        cpus.map(|cpu| pattern.replace("<multiarch>", cpu.get_multiarch_triplet())).collect()
    } else if pattern.contains("<target>") {
        let targets = cpus.flat_map(|cpu| cpu.get_cuda_target_names());
        targets.map(|name| pattern.replace("<target>", name)).collect()
    } else {
        vec![pattern.replace("<cuda>", &layout.cuda_variant)]
    }
}
