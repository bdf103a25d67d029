//! Drops the search path entries, search steps and compiler flags that are unrelated to CUDA.

use std::collections::HashSet;

use cudascout_core::{
    host::{HostPath, Os},
    inventory::{Inventory, SearchOutcome, SearchSource, SearchStep},
};
use serde_json::Value;

use super::text::Redactor;

/// Replaces each run of dropped entries, so that a fix does not treat the list as complete.
const OMITTED: &str = "OMITTED";

#[rustfmt::skip]
const SEARCH_PATHS: [&str; 7] = [
    "PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "LIBRARY_PATH", "CPATH", "CMAKE_PREFIX_PATH", "PYTHONPATH",
];

/// The nvcc options that select architectures, the host compiler, the dialect or the phase.
const NVCC_OPTIONS: &str = "allow-unsupported-compiler arch c ccbin code compile compiler-bindir \
    cubin cudart dc dlink dlto fatbin gencode generate-code gpu-architecture gpu-code optf \
    options-file ptx rdc relocatable-device-code std";

/// Removes from the variables and the search trace of `inventory` what no rule reads.
pub fn drop_unrelated_entries(inventory: &mut Inventory) -> serde_json::Result<()> {
    let os = inventory.get_os();
    let mut trace = std::mem::take(&mut inventory.search_trace);
    let mut variables = std::mem::take(&mut inventory.variables);
    let mut referenced = ReferencedPaths { os, paths: HashSet::new() };
    referenced.add_value(&serde_json::to_value(&*inventory)?);
    let mut redactor = Redactor::new(os);
    let mut is_related =
        |path: &str| referenced.contains(path) || redactor.redact_text(path) == path;
    trace.retain(|step| !is_optional(step) || is_related(step.path.as_str()));
    let python_prefix = inventory.python.as_ref().map(|python| &python.prefix);
    for (name, value) in &mut variables {
        if SEARCH_PATHS.contains(&name.as_str()) {
            let separator = os.get_path_list_separator();
            let is_separator =
                |character| character == separator || (character == ' ' && name == "LD_PRELOAD");
            let entries = value.split(is_separator).map(|entry| {
                let is_in_python = python_prefix.is_some_and(|prefix| {
                    HostPath::new(entry).get_parent_or_root().is_same_path(prefix)
                });
                if is_in_python || is_related(entry) { entry } else { OMITTED }
            });
            let mut entries: Vec<_> = entries.collect();
            entries.dedup_by(|left, right| *left == OMITTED && *right == OMITTED);
            *value = entries.join(&separator.to_string());
        } else if name.starts_with("NVCC_") && name.ends_with("_FLAGS") {
            *value = filter_nvcc_flags(value);
        }
    }
    (inventory.search_trace, inventory.variables) = (trace, variables);
    Ok(())
}

/// Whether `step` matters only if something was found at its path.
fn is_optional(step: &SearchStep) -> bool {
    let is_list_entry = match &step.source {
        SearchSource::InactiveEnvironment | SearchSource::SearchPath(_) => true,
        SearchSource::Environment(variable) => variable == "PYTHONPATH",
        _ => false,
    };
    is_list_entry && !matches!(step.outcome, SearchOutcome::Unreadable(_))
}

/// Keeps each of [`NVCC_OPTIONS`] in `flags`, with the words up to the next option.
fn filter_nvcc_flags(flags: &str) -> String {
    let mut is_kept = false;
    let words = flags.split_inclusive(char::is_whitespace).filter(|word| {
        if let Some(option) = word.trim_start_matches(['"', '\'']).strip_prefix('-') {
            let name = option.trim_prefix('-').trim_end().split('=').next();
            is_kept = NVCC_OPTIONS.split(' ').any(|candidate| Some(candidate) == name);
        }
        is_kept
    });
    words.collect::<String>().trim_end().to_owned()
}

/// The paths that an inventory refers to, and their ancestors.
struct ReferencedPaths {
    os: Os,
    paths: HashSet<HostPath>,
}

impl ReferencedPaths {
    fn add_value(&mut self, value: &Value) {
        match value {
            Value::String(text) if text.contains(['/', '\\']) => {
                for ancestor in self.normalize_path(text).ancestors() {
                    if !self.paths.insert(ancestor) {
                        break;
                    }
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.add_value(item)),
            Value::Object(map) => map.values().for_each(|item| self.add_value(item)),
            _ => {}
        }
    }

    fn contains(&self, path: &str) -> bool {
        self.paths.contains(&self.normalize_path(path))
    }

    fn normalize_path(&self, path: &str) -> HostPath {
        match self.os {
            Os::Linux => HostPath::new(path),
            Os::Windows => HostPath::new(&path.to_ascii_lowercase()),
        }
    }
}
