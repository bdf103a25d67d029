//! Finds Python and conda environments that are not active.

use std::collections::HashSet;

use super::{find_site_directories, list_project_environments};
use crate::host::{Host, HostPath, Os};

/// The names of conda base environments, relative to the home directory or `/opt`.
const CONDA_BASES: [&str; 8] = [
    "conda",
    "miniconda3",
    "miniforge3",
    "anaconda3",
    "mambaforge",
    "miniconda",
    "micromamba",
    ".conda",
];

/// Finds the inactive environments and, under a root, the package directories of every Python.
pub fn find_inactive_environments(host: &Host) -> Vec<HostPath> {
    let is_windows = host.get_os() == Os::Windows;
    let root = host.to_absolute_path("/");
    // A mounted system has no current user, so every home directory is searched.
    let homes = match host.get_home_directory() {
        None if host.is_mounted() => ["home/*", "root", "Users/*"]
            .iter()
            .flat_map(|pattern| host.glob(&root, pattern))
            .collect(),
        home => Vec::from_iter(home),
    };
    let mut bases: Vec<_> = host.get_variable_path("MAMBA_ROOT_PREFIX").into_iter().collect();
    for parent in homes.iter().chain([&root.join(if is_windows { "ProgramData" } else { "opt" })]) {
        let names = host.list_directory(parent).unwrap_or_default();
        bases.extend(
            CONDA_BASES
                .iter()
                .filter_map(|base| names.iter().find(|name| name.eq_ignore_ascii_case(base)))
                .map(|name| parent.join(name)),
        );
    }
    let mut prefixes = Vec::new();
    for base in bases {
        let registry =
            host.read_text_checked(&base.join("environments.txt"), 1 << 20).unwrap_or_default();
        prefixes.extend(
            registry
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty())
                .map(|line| host.to_absolute_path(line)),
        );
        prefixes.extend(host.glob(&base, "envs/*"));
        prefixes.extend(Some(base).filter(|base| !base.has_file_name(".conda")));
    }
    prefixes.extend(list_project_environments(host));
    prefixes.extend(Some(host.to_absolute_path("/opt/venv")).filter(|prefix| host.is_dir(prefix)));
    if is_windows {
        let per_user = homes.iter().flat_map(|home| {
            host.glob(home, "AppData/Local/Programs/Python/Python3*/Lib/site-packages")
        });
        let shared = ["Python*/Lib/site-packages", "Program Files/Python3*/Lib/site-packages"];
        prefixes
            .extend(per_user.chain(shared.iter().flat_map(|pattern| host.glob(&root, pattern))));
    } else if host.is_mounted() {
        prefixes.extend(find_site_directories(host, &host.to_absolute_path("/usr")));
        prefixes.extend(
            homes.iter().flat_map(|home| find_site_directories(host, &home.join(".local"))),
        );
    }
    let mut seen_prefixes = HashSet::new();
    prefixes.retain(|prefix| seen_prefixes.insert(prefix.clone()));
    prefixes
}
