//! The definition of one preset, and the ways in which it can be invalid.

use std::collections::BTreeMap;

use cudascout_core::host::HostPath;
use serde_json::Value;

/// The limit on the number of files, and on the depth of inheritance and of macro references.
pub const MAX_DEPTH: usize = 256;

/// One preset as its file defines it.
#[derive(Debug)]
pub struct PresetDefinition {
    pub object: Value,
    pub file: HostPath,
    pub schema_version: u64,
}

/// Why CMake rejects a preset or a presets file. The text follows the name of either.
#[derive(Debug, thiserror::Error)]
pub enum ValidationError {
    #[error("has the unknown field `{0}`")]
    UnknownField(String),
    #[error("has `{field}`, which needs `version` {first_version} or later")]
    FieldTooNew { field: String, first_version: u64 },
    #[error("has a `{0}` of the wrong JSON type")]
    WrongType(String),
    #[error("sets {name} to {value}, which is not a string")]
    NonStringValue { name: String, value: String },
    #[error("has the unclosed macro `${0}`")]
    UnclosedMacro(String),
    #[error("has the unknown macro `${{{0}}}`")]
    UnknownMacro(String),
    #[error("has `${{{name}}}`, which needs `version` {first_version}")]
    MacroTooNew { name: String, first_version: u64 },
    #[error("has a macro with no name")]
    UnnamedMacro,
}

/// Merges the maps at `key`. The first definition of a name applies, even if it is null.
pub fn merge_maps<'a>(
    inheritance_chain: &[&'a PresetDefinition],
    key: &str,
) -> BTreeMap<&'a str, (&'a Value, &'a PresetDefinition)> {
    let mut merged = BTreeMap::new();
    for &definition in inheritance_chain.iter().rev() {
        let entries = definition.object[key].as_object().into_iter().flatten();
        let entries = entries.filter(|(name, _)| *name != "$comment");
        merged.extend(entries.map(|(name, value)| (name.as_str(), (value, definition))));
    }
    merged
}
