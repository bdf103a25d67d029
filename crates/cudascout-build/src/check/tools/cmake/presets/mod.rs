//! CMake presets, as specified by cmake-presets(7).

mod definition;
mod files;
mod json;
mod macros;

use std::collections::BTreeMap;

use cudascout_core::{Diagnostic, diagnostic::Subject, host::HostPath};
use files::{BUILD_SECTION, CONFIGURE_SECTION, PresetFiles, WORKFLOW_SECTION};
use macros::MacroContext;
use serde_json::Value;

use super::input::create_file_entry;
use crate::{
    check::{reader::CommandReader, setting::CacheEntries},
    rule_catalog::{CMAKE_PRESET_INVALID, CMAKE_TOO_OLD_FOR_PRESET},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PresetKind {
    Configure,
    Build,
    Workflow,
}

/// A configure preset, with inheritance applied and macros expanded.
#[derive(Debug, Default)]
pub struct Preset {
    pub name: String,
    pub entries: CacheEntries,
    pub environment: CacheEntries,
    /// `binaryDir`, `generator`, `toolset` and `toolchainFile`.
    pub fields: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
enum PresetError {
    /// CMake exits with an error.
    Rejected(String),
    /// The installed CMake is older than the files require.
    CmakeTooOld(String),
    /// CMake may accept the preset, but it cannot be evaluated here.
    Unchecked(String),
}

/// Reads the configure preset that the preset `name` is, or refers to. A failure is reported.
pub fn read_preset(
    reader: CommandReader<'_>,
    source_directory: &HostPath,
    kind: PresetKind,
    name: &str,
) -> Option<Preset> {
    let result = PresetFiles::load(reader, source_directory)
        .and_then(|files| resolve_preset(reader, source_directory, &files, kind, name));
    let report_error = |rule, cause| {
        let message = format!("CMake rejects --preset {name}: {cause}");
        let subject = Subject::Variable("--preset".to_owned());
        reader.report_diagnostic(Diagnostic::new(rule, subject, message));
    };
    match result {
        Ok(preset) => return Some(preset),
        Err(PresetError::Rejected(cause)) => report_error(&CMAKE_PRESET_INVALID, cause),
        Err(PresetError::CmakeTooOld(cause)) => report_error(&CMAKE_TOO_OLD_FOR_PRESET, cause),
        Err(PresetError::Unchecked(cause)) => {
            reader.report_unchecked_setting("--preset", format!("the preset `{name}`"), cause);
        }
    }
    None
}

fn resolve_preset(
    reader: CommandReader<'_>,
    source_directory: &HostPath,
    files: &PresetFiles,
    kind: PresetKind,
    name: &str,
) -> Result<Preset, PresetError> {
    let create_reference_error =
        || PresetError::Rejected(format!("the preset `{name}` names no configure preset"));
    let configure_name = match kind {
        PresetKind::Configure => name,
        PresetKind::Workflow => {
            files.get_selectable_preset(WORKFLOW_SECTION, name)?.object["steps"][0]["name"]
                .as_str()
                .ok_or_else(create_reference_error)?
        }
        PresetKind::Build => {
            files.get_selectable_preset(BUILD_SECTION, name)?;
            let inheritance_chain = files.list_inheritance_chain(BUILD_SECTION, name);
            let configure_name = inheritance_chain
                .iter()
                .find_map(|definition| definition.object["configurePreset"].as_str())
                .ok_or_else(create_reference_error)?;
            let configure_chain = files.list_inheritance_chain(CONFIGURE_SECTION, configure_name);
            MacroContext::new(reader, source_directory, inheritance_chain, configure_chain)
                .require_enabled()?;
            configure_name
        }
    };
    files.get_selectable_preset(CONFIGURE_SECTION, configure_name)?;
    let inheritance_chain = files.list_inheritance_chain(CONFIGURE_SECTION, configure_name);
    let context = MacroContext::new(
        reader,
        source_directory,
        inheritance_chain.clone(),
        inheritance_chain.clone(),
    );
    // CMake builds the directory of a disabled configure preset.
    if kind != PresetKind::Build {
        context.require_enabled()?;
    }
    let expand_value = |value: &Value, definition| match value.get("value").unwrap_or(value) {
        Value::String(text) => context.expand_macros(text, definition).map(Some),
        Value::Bool(is_on) => Ok(Some(is_on.to_string())),
        _ => Ok(None),
    };
    let merge_entries = |key: &str| -> Result<CacheEntries, PresetError> {
        let (origin, mut entries) = (format!("preset {configure_name}"), CacheEntries::new());
        for (name, (value, definition)) in definition::merge_maps(&inheritance_chain, key) {
            let value = expand_value(value, definition)?;
            entries
                .extend(value.and_then(|value| create_file_entry(reader, name, &value, &origin)));
        }
        Ok(entries)
    };
    let mut fields = BTreeMap::new();
    for key in ["binaryDir", "generator", "toolset", "toolchainFile"] {
        if let Some(&definition) =
            inheritance_chain.iter().find(|definition| definition.object.get(key).is_some())
        {
            let value = expand_value(&definition.object[key], definition)?;
            fields.extend(value.map(|value| (key.to_owned(), value)));
        }
    }
    let environment = merge_entries("environment")?.into_iter();
    Ok(Preset {
        name: configure_name.to_owned(),
        entries: merge_entries("cacheVariables")?,
        environment: environment.map(|(name, setting)| (name, setting.pin_to_file())).collect(),
        fields,
    })
}
