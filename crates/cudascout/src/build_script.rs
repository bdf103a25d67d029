//! Finds the project file from a build script, and makes Cargo rerun the script when it changes.

#![expect(
    clippy::disallowed_methods,
    reason = "reads the variables that Cargo gives a build script"
)]

use std::{env, path::Path};

use cudascout_core::{
    machine::{ProjectSearch, Query},
    project, store, text,
};

/// Cargo writes one of these files into a downloaded or vendored package, or a Git checkout.
const DEPENDENCY_MARKERS: [&str; 2] = [".cargo-ok", ".cargo-checksum.json"];

/// Returns `OUT_DIR` in a build script. `cargo run` and `cargo test` set that too, but not `NUM_JOBS`.
fn get_output_directory() -> Option<String> {
    env::var_os("NUM_JOBS").and(env::var_os("OUT_DIR")).map(text::from_os)
}

/// Starts the search at the package, or for a dependency at the target directory: the settings are
/// those of the workspace that is being built, not those of the dependency's author.
pub(crate) fn get_project_search() -> ProjectSearch {
    let is_dependency = |_: &String| {
        let has_marker =
            |path: &Path| DEPENDENCY_MARKERS.iter().any(|marker| path.join(marker).exists());
        env::current_dir().is_ok_and(|directory| directory.ancestors().any(has_marker))
    };
    get_output_directory().filter(is_dependency).map_or_default(ProjectSearch::Directory)
}

/// Prints the directives for the project file of `query`, its lock file, and the store's record of
/// the locked sets, if this process is a build script.
pub(crate) fn print_project_directives(query: &Query) {
    let project = query.request.project.as_ref();
    let Some(project) = project.filter(|_| get_output_directory().is_some()) else { return };
    let local_host = query.get_host().filter(|host| !host.is_mounted());
    let store = local_host.and_then(store::find_store_directory);
    let record_path = store.map(|store| store.join(store::PROJECTS_FILE));
    for variable in [project::PROJECT_VARIABLE, project::IGNORED_KEYS_VARIABLE] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    for path in [project.path.clone(), project.get_lock_path()].into_iter().chain(record_path) {
        // Cargo reruns the script on every build if a path is missing, and reads lines of UTF-8.
        let is_one_line = text::escape_control_characters(path.as_str()) == path.as_str();
        if is_one_line && path.to_path_buf().exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
}
