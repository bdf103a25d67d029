//! The environment variables that override the location of a toolkit or library.

use super::{nvcc, search::Search};
use crate::{
    host::{Host, HostPath, Os},
    inventory::{EnvironmentOverride, SearchSource},
    tables::components::{self, TOOLKIT_VARIABLES},
};

/// Returns the override variables. Every query searches all of them, so that one snapshot serves
/// any query.
pub(super) fn list_variables() -> impl Iterator<Item = &'static str> {
    let library_variables = components::ALL.iter().flat_map(|spec| spec.variables);
    TOOLKIT_VARIABLES.iter().chain(library_variables).copied()
}

/// Searches the paths in each override variable, and records any error in its value.
pub(super) fn search_overrides(search: &mut Search<'_>) -> Vec<EnvironmentOverride> {
    let host = search.context.host;
    let mut overrides: Vec<EnvironmentOverride> = Vec::new();
    for variable in list_variables() {
        let is_duplicate = overrides.iter().any(|existing| existing.variable == variable);
        let Some(value) = host.get_variable(variable).filter(|_| !is_duplicate) else { continue };
        // CMake allows `CUDACXX` to be clang, which does not identify a toolkit.
        if is_installer_default(host, variable, value)
            || (variable == "CUDACXX" && value.contains("clang"))
        {
            continue;
        }
        let (environment_override, locations) = parse_override(host, variable, value);
        for location in &locations {
            search.visit_location(&SearchSource::Variable(variable.to_owned()), location);
        }
        if let Some(suggestion) = &environment_override.suggestion
            && locations.is_empty()
        {
            search.visit_location(&SearchSource::WellKnown, suggestion);
        }
        overrides.push(environment_override);
    }
    overrides
}

/// Whether `value` is the system-wide `CUDA_PATH` that the Windows installer sets, and so not an
/// override by the user.
fn is_installer_default(host: &Host, variable: &str, value: &str) -> bool {
    variable == "CUDA_PATH"
        && host.get_os() == Os::Windows
        && host
            .to_absolute_path(value)
            .strip_suffix("NVIDIA GPU Computing Toolkit/CUDA/*")
            .is_some()
        && host.read_machine_variable(variable).is_none_or(|machine_value| machine_value == value)
}

/// Parses the `value` of `variable`, and returns the override with the locations that it
/// unambiguously specifies.
fn parse_override(
    host: &Host,
    variable: &str,
    value: &str,
) -> (EnvironmentOverride, Vec<HostPath>) {
    let create_override = |error: Option<&str>, suggestion| EnvironmentOverride {
        variable: variable.to_owned(),
        value: value.to_owned(),
        error: error.map(str::to_owned),
        suggestion,
    };
    let trimmed = value.trim().trim_matches(['"', '\'']).trim();
    let path = host.to_absolute_path(trimmed);
    if variable == "CUDACXX" {
        // Compiler flags may follow the program.
        let program =
            host.find_program(trimmed).or_else(|| host.find_program(trimmed.split(' ').next()?));
        return (
            create_override(None, None),
            vec![program.map_or(path, |program| nvcc::find_toolkit_directory(host, &program))],
        );
    }
    let separators = [host.get_os().get_path_list_separator(), ';'];
    if trimmed.contains(separators) && !host.exists(&path) {
        let entries = trimmed.split(separators).filter(|entry| !entry.is_empty());
        let mut entries = entries.map(|entry| host.to_absolute_path(entry));
        return match variable {
            "CUDAToolkit_ROOT" => (create_override(None, None), entries.collect()),
            _ => (
                create_override(
                    Some("must be one directory, not a list"),
                    entries.find(|entry| host.exists(entry)),
                ),
                Vec::new(),
            ),
        };
    }
    let expects_root = TOOLKIT_VARIABLES.contains(&variable) && variable != "CUDAToolkit_ROOT";
    let enclosing_root = ["bin", "bin/nvcc", "bin/nvcc.exe", "lib64", "include"]
        .iter()
        .find_map(|suffix| path.strip_suffix(suffix));
    match enclosing_root.filter(|_| expects_root && host.exists(&path)) {
        Some(root) => (
            create_override(Some("names a part of the toolkit, not its root"), Some(root)),
            Vec::new(),
        ),
        None if trimmed != value => {
            (create_override(Some("has stray spaces or quotes"), Some(path.clone())), vec![path])
        }
        None => (create_override(None, None), vec![path]),
    }
}
