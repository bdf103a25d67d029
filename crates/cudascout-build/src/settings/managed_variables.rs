//! Distinguishes the values that an earlier `env` or `run` set from the user's, which take precedence.

use std::{collections::HashSet, hash::Hasher};

use cudascout_core::{
    machine::{Machine, Query},
    project::ProjectKey,
};

use super::ARCH_VARIABLES;

/// Contains `NAME:hash` for each variable that was unset before, `NAME+hash` for each directory
/// added to a list, and `@hash` for the environments that were active.
const RECORD_VARIABLE: &str = "CUDASCOUT_SET";

const LIST_VARIABLES: [&str; 10] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "COMPILER_PATH",
    "LIBRARY_PATH",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "CMAKE_PREFIX_PATH",
    "CMAKE_LIBRARY_PATH",
    "PKG_CONFIG_PATH",
];

fn hash_text(text: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(text.as_bytes());
    hasher.finish()
}

fn format_value_token(name: &str, value: &str) -> String {
    format!("{name}:{:x}", hash_text(value) & 0xffff)
}

fn format_entry_token(name: &str, entry: &str) -> String {
    format!("{name}+{:x}", hash_text(entry) & 0xffff_ffff)
}

fn format_environment_token<'a>(get_value: impl Fn(&str) -> Option<&'a str>) -> String {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].map(|name| get_value(name).unwrap_or_default());
    format!("@{:x}", hash_text(&active.join("\n")) & 0xffff_ffff)
}

/// Whether the variable `name` still has the value that an earlier `env` set.
pub(super) fn is_managed(machine: &Machine, name: &str) -> bool {
    list_unchanged_variables(machine.get_variable(RECORD_VARIABLE), |name| {
        machine.get_variable(name)
    })
    .contains(&name)
}

pub fn is_arch_variable(name: &str) -> bool {
    ARCH_VARIABLES.iter().any(|(other, _)| *other == name)
        || ["CUDA_COMPUTE_CAP", "FORCE_CUDA"].contains(&name)
}

/// Returns the variables of `record` that still have their recorded value.
fn list_unchanged_variables<'a>(
    record: Option<&'a str>,
    get_value: impl Fn(&str) -> Option<&'a str>,
) -> Vec<&'a str> {
    let tokens = record.unwrap_or_default().split(',');
    tokens
        .filter_map(|token| {
            token.split(':').next().filter(|name| {
                get_value(name).is_some_and(|value| format_value_token(name, value) == token)
            })
        })
        .collect()
}

pub fn record_managed_variables(machine: &Machine, variables: &mut Vec<(String, String)>) {
    let previous = list_unchanged_variables(machine.get_variable(RECORD_VARIABLE), |name| {
        machine.get_variable(name)
    });
    let is_managed = |name: &str| machine.get_variable(name).is_none() || previous.contains(&name);
    let kept = previous
        .iter()
        .filter(|name| !variables.iter().any(|(other, _)| other == *name))
        .filter_map(|name| Some(format_value_token(name, machine.get_variable(name)?)));
    let mut tokens: Vec<_> = variables
        .iter()
        .filter(|(name, _)| is_managed(name))
        .map(|(name, value)| format_value_token(name, value))
        .chain(kept)
        .collect();
    let separator = machine.inventory.get_os().get_path_list_separator();
    let recorded =
        Vec::from_iter(machine.get_variable(RECORD_VARIABLE).unwrap_or_default().split(','));
    for name in LIST_VARIABLES {
        let inherited = machine.get_variable(name).unwrap_or_default();
        let assignment = variables.iter().find(|(other, _)| other == name);
        let entries = assignment.map_or(inherited, |(_, value)| value).split(separator);
        let inherited: HashSet<_> = inherited.split(separator).collect();
        tokens.extend(entries.filter_map(|entry| {
            let token = format_entry_token(name, entry);
            (!inherited.contains(entry) || recorded.contains(&&*token)).then_some(token)
        }));
    }
    tokens.push(format_environment_token(|name| machine.get_variable(name)));
    tokens.sort();
    variables.push((RECORD_VARIABLE.to_owned(), tokens.join(",")));
}

/// The options that make `env` and `run` discard an earlier selection.
#[derive(Clone, Copy, Debug, Default)]
pub struct SelectionFlags {
    /// `--keep-arch`
    pub keeps_archs: bool,
    /// `--gpu` or `--target`
    pub has_gpus: bool,
    /// `--cuda`
    pub has_toolkit: bool,
    /// `--python`
    pub has_python: bool,
}

/// Resets in `query` the managed values that `flags` make obsolete. Returns the new value of each
/// such variable, which is empty if the variable is to be removed.
pub fn reset_managed_variables(query: &mut Query, flags: SelectionFlags) -> Vec<(String, String)> {
    let is_set_by_project = |key| query.request.is_set_by_project(key);
    let has_toolkit = flags.has_toolkit || is_set_by_project(ProjectKey::Cuda);
    let resets_archs = flags.keeps_archs || flags.has_gpus || is_set_by_project(ProjectKey::Gpus);
    let Some(host) = query.get_host_mut() else { return Vec::new() };
    let previous = list_unchanged_variables(host.get_variable(RECORD_VARIABLE), |name| {
        host.get_variable(name)
    });
    let recorded =
        Vec::from_iter(host.get_variable(RECORD_VARIABLE).unwrap_or_default().split(','));
    // A prefix that was deleted with the cache is created again.
    let is_deleted_root = |name: &&str| {
        name.ends_with("_ROOT")
            && host.get_variable_path(name).is_some_and(|root| !host.exists(&root))
    };
    let active = format_environment_token(|name| host.get_variable(name));
    let has_other_environment =
        recorded.iter().any(|token| token.starts_with('@') && *token != active);
    let resets_paths = has_toolkit
        || flags.has_python
        || has_other_environment
        || previous.iter().any(is_deleted_root);
    let separator = host.get_os().get_path_list_separator();
    let keep_user_entries = |name: &str| {
        let list = host.get_variable(name).filter(|_| resets_paths && !previous.contains(&name))?;
        let kept = list
            .split(separator)
            .filter(|entry| !recorded.contains(&&*format_entry_token(name, entry)));
        let kept = Vec::from_iter(kept).join(&separator.to_string());
        (kept != list).then(|| (name.to_owned(), kept))
    };
    let removed = previous
        .iter()
        .filter(|name| if is_arch_variable(name) { resets_archs } else { resets_paths });
    let removed = removed.map(|name| ((*name).to_owned(), String::new()));
    let reset_variables =
        Vec::from_iter(removed.chain(LIST_VARIABLES.into_iter().filter_map(keep_user_entries)));
    reset_variables.iter().for_each(|(name, value)| host.set_variable(name, value));
    reset_variables
}
