//! One setting of a build: its value, its origin, and where a correction is written.

use std::collections::BTreeMap;

use cudascout_core::{diagnostic::Subject, host::HostPath, request::ExplicitPath};

use super::command_line::SettingLocation;

/// The CMake cache entry that contains the architecture list.
pub const ARCHS_ENTRY: &str = "CMAKE_CUDA_ARCHITECTURES";

/// Cache entries by name.
pub type CacheEntries = BTreeMap<String, Setting>;

/// The value of one variable, option or cache entry.
#[derive(Clone, Debug)]
pub struct Setting {
    pub name: String,
    /// The file or preset that defines it, if any.
    pub source_file: Option<String>,
    pub value: String,
    /// Where a corrected value is written.
    pub location: SettingLocation,
    /// An earlier run of the tool stored it.
    pub is_cached: bool,
}

impl Setting {
    pub fn new(name: impl Into<String>, value: impl ToString, location: SettingLocation) -> Self {
        let (name, value) = (name.into(), value.to_string());
        Self { name, source_file: None, value, location, is_cached: false }
    }

    /// Records that `source_file` defines this setting.
    pub fn with_source_file(self, source_file: &str) -> Self {
        Self { source_file: Some(source_file.to_owned()), ..self }
    }

    /// Records that only a change to the source file overrides this setting.
    pub fn pin_to_file(self) -> Self {
        Self { location: SettingLocation::InFile(self.format_origin()), ..self }
    }

    /// Returns the part of the value after `prefix`, if the setting is a word of the command.
    pub fn strip_prefix(self, prefix: &str) -> Option<Self> {
        let SettingLocation::Word { index, start } = self.location else { return None };
        let location = SettingLocation::Word { index, start: start + prefix.len() };
        Some(Self::new(self.name, self.value.strip_prefix(prefix)?, location))
    }

    /// Whether it is corrected by setting an environment variable.
    pub fn is_variable(&self) -> bool {
        matches!(self.location, SettingLocation::Variable(_))
    }

    /// Whether it is written in a word of the command.
    pub fn is_argument(&self) -> bool {
        matches!(self.location, SettingLocation::Word { .. })
    }

    /// Returns `NAME` or `NAME in FILE`.
    pub fn format_origin(&self) -> String {
        self.append_source_file(self.name.clone())
    }

    /// Returns `NAME=VALUE` or `NAME=VALUE in FILE`.
    pub fn format_assignment(&self) -> String {
        self.append_source_file(format!("{}={}", self.name, self.value))
    }

    fn append_source_file(&self, text: String) -> String {
        match &self.source_file {
            Some(source_file) => format!("{text} in {source_file}"),
            None => text,
        }
    }

    pub fn to_subject(&self) -> Subject {
        Subject::Variable(self.name.clone())
    }

    /// Converts the value to an absolute path with `resolve_path`.
    pub fn to_explicit_path(&self, resolve_path: impl Fn(&str) -> HostPath) -> ExplicitPath {
        ExplicitPath { setting: self.format_origin(), path: resolve_path(&self.value) }
    }
}
