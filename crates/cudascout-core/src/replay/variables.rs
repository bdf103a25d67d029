//! Applies a variable assignment that precedes a build command to a recorded inventory.

use super::{explicit_paths, scope_filter::register_compiler_name};
use crate::{
    host::HostPath,
    inventory::{EnvironmentOverride, Inventory, SearchSource, parse_ccbin},
    tables::components::{self, TOOLKIT_VARIABLES},
};

/// Sets the variable `name` to `value` in `inventory`. `resolve_path` converts a value to a path.
pub fn set_variable(
    inventory: &mut Inventory,
    name: &str,
    value: &str,
    resolve_path: impl Fn(&str) -> HostPath,
) {
    if inventory.get_variable(name) == Some(value) {
        return;
    }
    let compiler = if name == "NVCC_CCBIN" || name == "CUDAHOSTCXX" {
        Some(value.to_owned())
    } else {
        parse_ccbin(value)
    };
    compiler.iter().for_each(|compiler| register_compiler_name(inventory, compiler));
    inventory.variables.insert(name.to_owned(), value.to_owned());
    let is_override = TOOLKIT_VARIABLES.contains(&name)
        || components::ALL.iter().any(|spec| spec.variables.contains(&name));
    if is_override {
        let location = Some(value).filter(|value| !value.trim().is_empty()).map(&resolve_path);
        inventory.overrides.retain(|entry| entry.variable != name);
        inventory.overrides.extend(location.as_ref().map(|_| EnvironmentOverride {
            variable: name.to_owned(),
            value: value.to_owned(),
            error: None,
            suggestion: None,
        }));
        inventory
            .overrides
            .sort_by_key(|entry| SearchSource::Variable(entry.variable.clone()).get_rank());
        explicit_paths::redirect_source(
            inventory,
            &SearchSource::Variable(name.to_owned()),
            location.as_ref(),
        );
    } else if name == "PATH" {
        let nvcc = inventory.get_os().format_executable_name("nvcc");
        let nvcc_directory = inventory
            .split_variable(name)
            .map(resolve_path)
            .find(|directory| explicit_paths::contains_file(inventory, &directory.join(&nvcc)));
        explicit_paths::redirect_source(inventory, &SearchSource::Nvcc, nvcc_directory.as_ref());
    }
}
