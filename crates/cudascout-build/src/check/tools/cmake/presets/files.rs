//! Loads and validates presets files. One invalid preset makes CMake reject all of them.

use std::collections::{BTreeMap, BTreeSet};

use cudascout_core::{Version, host::HostPath, text::format_list};
use serde_json::Value;

use super::{
    PresetError::{self, CmakeTooOld, Rejected, Unchecked},
    definition::{MAX_DEPTH, PresetDefinition, ValidationError, merge_maps},
    json::parse_strict_json,
    macros::{expand_include, validate_macros},
};
use crate::{
    check::reader::{CommandReader, ReadError},
    cmake_version,
};

pub const CONFIGURE_SECTION: &str = "configurePresets";
pub const BUILD_SECTION: &str = "buildPresets";
pub const WORKFLOW_SECTION: &str = "workflowPresets";
const SECTIONS: [&str; 5] =
    [CONFIGURE_SECTION, BUILD_SECTION, "testPresets", "packagePresets", WORKFLOW_SECTION];

const MAX_TOTAL_SIZE: usize = 4 << 20;

/// The first CMake release that reads each schema version, from version 1 on.
#[rustfmt::skip]
const FIRST_RELEASES: [[u32; 2]; 13] = [
    [3, 19], [3, 20], [3, 21], [3, 23], [3, 24], [3, 25], [3, 27], [3, 28], [3, 30], [3, 31],
    [4, 3], [4, 4], [4, 5],
];

/// Field names, each with the schema version that introduced it.
type Fields = &'static [(&'static str, u64)];
#[rustfmt::skip]
const ROOT_FIELDS: Fields = &[
    ("version", 1), ("cmakeMinimumRequired", 1), ("vendor", 1), (CONFIGURE_SECTION, 1), (BUILD_SECTION, 2),
    ("testPresets", 2), ("include", 4), ("packagePresets", 6), (WORKFLOW_SECTION, 6), ("$schema", 8),
    ("$comment", 10),
];
#[rustfmt::skip]
const COMMON_FIELDS: Fields = &[
    ("name", 1), ("hidden", 1), ("inherits", 1), ("vendor", 1), ("displayName", 1),
    ("description", 1), ("environment", 1), ("condition", 3), ("$comment", 10),
];
#[rustfmt::skip]
const CONFIGURE_FIELDS: Fields = &[
    ("generator", 1), ("architecture", 1), ("toolset", 1), ("binaryDir", 1), ("cmakeExecutable", 1),
    ("cacheVariables", 1), ("warnings", 1), ("errors", 1), ("debug", 1), ("installDir", 3),
    ("toolchainFile", 3), ("trace", 7), ("graphviz", 10),
];
#[rustfmt::skip]
const BUILD_FIELDS: Fields = &[
    ("configurePreset", 2), ("inheritConfigureEnvironment", 2), ("jobs", 2), ("targets", 2),
    ("configuration", 2), ("cleanFirst", 2), ("verbose", 2), ("nativeToolOptions", 2),
    ("resolvePackageReferences", 2),
];

#[derive(Debug, Default)]
pub struct PresetFiles {
    /// By section, then by name.
    definitions: BTreeMap<&'static str, BTreeMap<String, PresetDefinition>>,
    /// For each loaded file: itself, and the files that it includes directly or indirectly.
    reachable_files: BTreeMap<HostPath, BTreeSet<HostPath>>,
    include_stack: Vec<HostPath>,
    total_size: usize,
}

impl PresetFiles {
    pub fn load(
        reader: CommandReader<'_>,
        source_directory: &HostPath,
    ) -> Result<Self, PresetError> {
        let mut files = Self::default();
        let [project_file, user_file] =
            ["CMakePresets.json", "CMakeUserPresets.json"].map(|name| source_directory.join(name));
        if let Some(option) = reader.get_option("--presets-file") {
            files.load_file(reader, source_directory, &reader.resolve_path(&option.value), None)?;
        } else if reader.has_file(&user_file) {
            let implicit_include = Some(project_file).filter(|path| reader.has_file(path));
            files.load_file(reader, source_directory, &user_file, implicit_include)?;
        } else {
            files.load_file(reader, source_directory, &project_file, None)?;
        }
        for section in SECTIONS {
            let mut is_valid = BTreeMap::new();
            for name in files.definitions[section].keys() {
                files.validate_inheritance(section, name, &mut is_valid, 0)?;
            }
        }
        Ok(files)
    }

    /// Returns the files that are reachable from `path`.
    fn load_file(
        &mut self,
        reader: CommandReader<'_>,
        source_directory: &HostPath,
        path: &HostPath,
        implicit_include: Option<HostPath>,
    ) -> Result<BTreeSet<HostPath>, PresetError> {
        let path = reader.canonicalize_path(path);
        if self.include_stack.contains(&path) {
            return Err(Rejected(format!("{path} includes itself")));
        } else if let Some(reachable) = self.reachable_files.get(&path) {
            return Ok(reachable.clone());
        }
        let text = reader.read_file(&path).map_err(|error| match error {
            ReadError::Absent => Rejected(format!("{path} does not exist")),
            ReadError::Unreadable(cause) => Unchecked(format!("{path}: {cause}")),
        })?;
        self.total_size += text.len();
        let file_count = self.reachable_files.len() + self.include_stack.len();
        if self.total_size > MAX_TOTAL_SIZE || file_count >= MAX_DEPTH {
            return Err(Unchecked(format!("{path} exceeds the limit of 256 files and 4 MiB")));
        }
        let mut root = parse_strict_json(&text).map_err(|error| {
            // CMake accepts a comment in some positions.
            let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
            match line.as_bytes().get(error.column().saturating_sub(1)) {
                Some(b'/') => Unchecked(format!("{path}:{} has a comment", error.line())),
                _ => Rejected(format!("{path} is not valid JSON: {error}")),
            }
        })?;
        let schema_version = validate_root(reader, &path, &root)?;
        for section in SECTIONS {
            let definitions = self.definitions.entry(section).or_default();
            let objects = match root.get_mut(section).map(Value::take) {
                None => Vec::new(),
                Some(Value::Array(objects)) => objects,
                Some(_) => return Err(Rejected(format!("`{section}` in {path} is not an array"))),
            };
            for object in objects {
                let name = object["name"].as_str().filter(|name| !name.is_empty());
                let name =
                    name.ok_or_else(|| Rejected(format!("a preset in {path} has no name")))?;
                let name = name.to_owned();
                let definition = PresetDefinition { object, file: path.clone(), schema_version };
                validate_definition(section, &definition)
                    .map_err(|cause| Rejected(format!("the preset `{name}` in {path} {cause}")))?;
                if definitions.insert(name.clone(), definition).is_some() {
                    return Err(Rejected(format!("the preset `{name}` is defined twice")));
                }
            }
        }
        let mut includes = BTreeSet::from_iter(implicit_include);
        for include in list_names(&root["include"]) {
            let include = expand_include(reader, source_directory, &path, schema_version, include)?;
            includes.insert(path.get_parent_or_root().join(&include));
        }
        self.include_stack.push(path.clone());
        let mut reachable = BTreeSet::from([path.clone()]);
        for include in includes {
            reachable.extend(self.load_file(reader, source_directory, &include, None)?);
        }
        self.include_stack.pop();
        self.reachable_files.insert(path, reachable.clone());
        Ok(reachable)
    }

    /// A preset is `false` in `is_valid` while its ancestors are being visited.
    fn validate_inheritance<'a>(
        &'a self,
        section: &str,
        name: &'a str,
        is_valid: &mut BTreeMap<&'a str, bool>,
        depth: usize,
    ) -> Result<(), PresetError> {
        match is_valid.get(name) {
            Some(true) => return Ok(()),
            Some(false) => return Err(Rejected(format!("`{name}` inherits from itself"))),
            None if depth > MAX_DEPTH => {
                return Err(Unchecked(format!("inheritance is more than {MAX_DEPTH} levels deep")));
            }
            None => is_valid.insert(name, false),
        };
        let definition = &self.definitions[section][name];
        let require_reachable = |section: &str, target: &str| {
            let reachable = &self.reachable_files[&definition.file];
            match self.definitions[section].get(target) {
                Some(target) if reachable.contains(&target.file) => Ok(()),
                _ => Err(Rejected(format!(
                    "`{name}` refers to `{target}`, which is not defined in {} or its includes",
                    definition.file
                ))),
            }
        };
        for parent in list_names(&definition.object["inherits"]) {
            require_reachable(section, parent)?;
            self.validate_inheritance(section, parent, is_valid, depth + 1)?;
        }
        if let Some(target) = definition.object["configurePreset"].as_str()
            && definition.object["hidden"] != true
        {
            require_reachable(CONFIGURE_SECTION, target)?;
        }
        is_valid.insert(name, true);
        Ok(())
    }

    /// Returns the preset `name`, if a command line may select it.
    pub fn get_selectable_preset(
        &self,
        section: &str,
        name: &str,
    ) -> Result<&PresetDefinition, PresetError> {
        let definitions = &self.definitions[section];
        let Some(definition) = definitions.get(name) else {
            let visible =
                definitions.iter().filter(|(_, definition)| definition.object["hidden"] != true);
            let names = format_list(visible.map(|(name, _)| format!("`{name}`")));
            let names = if names.is_empty() { "no visible preset" } else { &names };
            return Err(Rejected(format!("no such preset `{name}`; {section} has {names}")));
        };
        if definition.object["hidden"] == true {
            return Err(Rejected(format!("the preset `{name}` is hidden")));
        }
        if section == CONFIGURE_SECTION && definition.schema_version < 3 {
            let inheritance_chain = self.list_inheritance_chain(section, name);
            let is_missing = |key: &&str| {
                inheritance_chain.iter().all(|definition| definition.object.get(key).is_none())
            };
            if let Some(key) = ["generator", "binaryDir"].into_iter().find(is_missing) {
                return Err(Rejected(format!("`{name}` needs `{key}` before version 3")));
            }
        }
        Ok(definition)
    }

    /// Returns the preset `name` and its ancestors, in order of precedence.
    pub fn list_inheritance_chain(&self, section: &str, name: &str) -> Vec<&PresetDefinition> {
        let (mut inheritance_chain, mut pending, mut visited) =
            (Vec::new(), vec![name], BTreeSet::new());
        while let Some(name) = pending.pop() {
            let definition = self.definitions[section].get(name).filter(|_| visited.insert(name));
            let Some(definition) = definition else { continue };
            pending.extend(list_names(&definition.object["inherits"]).rev());
            inheritance_chain.push(definition);
        }
        inheritance_chain
    }
}

/// Lists the strings of `field`, which is one string or an array of strings.
fn list_names(field: &Value) -> impl DoubleEndedIterator<Item = &str> {
    let values = field.as_array().map_or(std::slice::from_ref(field), Vec::as_slice);
    values.iter().filter_map(Value::as_str)
}

/// Converts `value` to an integer. Like CMake, accepts a number with a zero fraction, such as `3.0`.
fn parse_integer(value: &Value) -> Option<u64> {
    value
        .as_f64()
        .filter(|number| *number >= 0.0 && number.fract() == 0.0)
        .map(|number| number as u64)
}

/// Returns the schema version.
fn validate_root(
    reader: CommandReader<'_>,
    path: &HostPath,
    root: &Value,
) -> Result<u64, PresetError> {
    let schema_version = parse_integer(&root["version"]).filter(|version| *version > 0);
    let schema_version =
        schema_version.ok_or_else(|| Rejected(format!("{path} has no valid `version` field")))?;
    let first_release = FIRST_RELEASES.get(schema_version as usize - 1);
    let declared = ["major", "minor"]
        .map(|part| parse_integer(&root["cmakeMinimumRequired"][part]).unwrap_or(0) as u32);
    let program = reader.command_line.get_program();
    if let Some(installed) =
        reader.get_host().and_then(|host| cmake_version::detect_version(host, program, false))
    {
        let required = Version::new(&declared.max(first_release.copied().unwrap_or([4, 6])));
        if installed.cmp_shared(&required).is_lt() {
            return Err(CmakeTooOld(format!(
                "{path} (version {schema_version}) needs CMake {required} or later, not {installed}"
            )));
        }
    }
    if first_release.is_none() {
        return Err(Unchecked(format!("{path} has the unknown version {schema_version}")));
    }
    validate_fields(root, &[ROOT_FIELDS], schema_version)
        .map_err(|cause| Rejected(format!("{path} {cause}")))?;
    Ok(schema_version)
}

fn validate_fields(
    object: &Value,
    fields: &[Fields],
    schema_version: u64,
) -> Result<(), ValidationError> {
    for key in object.as_object().into_iter().flat_map(|object| object.keys()) {
        match fields.iter().copied().flatten().find(|(name, _)| name == key) {
            None => return Err(ValidationError::UnknownField(key.clone())),
            Some(&(_, first_version)) if first_version > schema_version => {
                return Err(ValidationError::FieldTooNew { field: key.clone(), first_version });
            }
            Some(_) => {}
        }
    }
    Ok(())
}

fn validate_definition(
    section: &str,
    definition: &PresetDefinition,
) -> Result<(), ValidationError> {
    let PresetDefinition { object, schema_version, .. } = definition;
    let fields = match section {
        CONFIGURE_SECTION => CONFIGURE_FIELDS,
        BUILD_SECTION => BUILD_FIELDS,
        _ => return Ok(()),
    };
    validate_fields(object, &[COMMON_FIELDS, fields], *schema_version)?;
    for (key, value) in object.as_object().into_iter().flatten() {
        let has_valid_type = match key.as_str() {
            "hidden" => value.is_boolean(),
            "inherits" => value.is_string() || value.is_array(),
            "cacheVariables" | "environment" => value.is_object() || value.is_null(),
            "generator" | "binaryDir" | "installDir" | "toolchainFile" => value.is_string(),
            _ => true,
        };
        if !has_valid_type {
            return Err(ValidationError::WrongType(key.clone()));
        }
    }
    let mut texts = Vec::from_iter(
        ["binaryDir", "installDir", "toolchainFile"].iter().filter_map(|key| object[key].as_str()),
    );
    for key in ["environment", "cacheVariables"] {
        let is_cache = key == "cacheVariables";
        for (name, (value, _)) in merge_maps(&[definition], key) {
            match value.get("value").filter(|_| is_cache).unwrap_or(value) {
                Value::String(text) => texts.push(text),
                Value::Null => {}
                Value::Bool(_) if is_cache => {}
                value => {
                    return Err(ValidationError::NonStringValue {
                        name: name.to_owned(),
                        value: value.to_string(),
                    });
                }
            }
        }
    }
    // CMake ignores a preset that has a vendor macro.
    if texts.iter().any(|text| text.contains("$vendor{")) {
        return Ok(());
    }
    texts.into_iter().try_for_each(|text| validate_macros(text, *schema_version))
}
