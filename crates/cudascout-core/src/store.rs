//! The layout of the store, the directory in which `cudascout install` keeps CUDA sets.
//!
//! `cudascout-install` writes the store. Discovery reads only what this module describes.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    Version,
    host::{Host, HostPath, Os},
};

/// The subdirectory of the store that contains one directory for each set.
pub const SETS_DIRECTORY: &str = "sets";

/// The file that marks a set, and lists its packages.
pub const SET_MANIFEST: &str = ".cudascout-set.json";

/// The subdirectory of a set with symlinks to its own GCC. The set's nvcc searches it before `PATH`.
pub const HOST_COMPILER_DIRECTORY: &str = "host-compiler";

/// The file of the store that contains the [`ProjectSets`], as JSON.
pub const PROJECTS_FILE: &str = "cudascout-projects.json";

/// Maps the path of a lock file to the name of the set that was installed from it.
pub type ProjectSets = BTreeMap<HostPath, String>;

/// Returns `CUDASCOUT_HOME`, else `cudascout` in the user's data directory. Programs in the store
/// are trusted, so only the user's own variables count.
pub fn find_store_directory(host: &Host) -> Option<HostPath> {
    let get_path = |name| host.get_variable(name).and_then(|_| host.get_user_path(name));
    let find_data_directory = || match host.get_os() {
        Os::Windows => get_path("LOCALAPPDATA"),
        // The XDG specification requires that a relative path is ignored.
        Os::Linux => get_path("XDG_DATA_HOME")
            .filter(|_| {
                host.get_variable("XDG_DATA_HOME").is_some_and(|path| path.starts_with('/'))
            })
            .or_else(|| Some(get_path("HOME")?.join(".local/share"))),
    };
    get_path("CUDASCOUT_HOME").or_else(|| Some(find_data_directory()?.join("cudascout")))
}

/// Returns the CUDA release in the directory name of a set: `cuda-12.9` or `cuda-12.9-2`.
pub fn parse_set_name(name: &str) -> Option<Version> {
    name.strip_prefix("cuda-")?.split('-').next()?.parse().ok()
}

/// Reads the [`PROJECTS_FILE`] of `store`, without the lock files that no longer exist.
pub fn read_project_sets(host: &Host, store: &HostPath) -> ProjectSets {
    let path = store.join(PROJECTS_FILE);
    let parse_json = |text: String| serde_json::from_str(&text).map_err(std::io::Error::other);
    let text = host.read_text_checked(&path, 16 << 20);
    let mut projects: ProjectSets =
        text.and_then(|text| host.record_error(&path, parse_json(text))).unwrap_or_default();
    projects.retain(|lock_path, _| host.exists(lock_path));
    projects
}

/// Lists the sets of `store` in order of preference: those of no project first, then the newest.
pub fn list_sets(host: &Host, store: &HostPath) -> Vec<HostPath> {
    let directory = store.join(SETS_DIRECTORY);
    let mut names = host.list_directory_checked(&directory).to_vec();
    names.retain(|name| {
        parse_set_name(name).is_some() && host.exists(&directory.join(name).join(SET_MANIFEST))
    });
    if names.len() > 1 {
        let projects = read_project_sets(host, store);
        names.sort_by_cached_key(|name| {
            let has_project = projects.values().any(|project_set| project_set == name);
            (has_project, Reverse(parse_set_name(name)), name.clone())
        });
    }
    names.iter().map(|name| directory.join(name)).collect()
}

/// Returns the set that was installed from the lock file `lock_path`.
pub fn find_locked_set(host: &Host, lock_path: &HostPath) -> Option<HostPath> {
    let store = find_store_directory(host)?;
    let name = read_project_sets(host, &store).remove(&host.canonicalize(lock_path).ok()?)?;
    let root = store.join(SETS_DIRECTORY).join(&name);
    (parse_set_name(&name).is_some() && host.exists(&root.join(SET_MANIFEST))).then_some(root)
}
