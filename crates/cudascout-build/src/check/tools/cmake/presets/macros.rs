//! Macro expansion and conditions in presets.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use cudascout_core::host::{HostPath, Os};
use regex_automata::{meta::Regex, util::syntax};
use serde_json::Value;

use super::{
    PresetError::{self, Rejected, Unchecked},
    definition::{MAX_DEPTH, PresetDefinition, ValidationError, merge_maps},
};
use crate::check::reader::CommandReader;

/// Each `${name}`, with the schema version that introduced it.
#[rustfmt::skip]
const MACROS: [(&str, u64); 10] = [
    ("sourceDir", 1), ("sourceParentDir", 1), ("sourceDirName", 1), ("presetName", 1),
    ("generator", 1), ("dollar", 1), ("hostSystemName", 3), ("fileDir", 4), ("pathListSep", 5),
    ("configurePresetName", 13),
];
const NAMESPACES: [&str; 4] = ["", "env", "penv", "vendor"];
/// The limit on the text that all expansions of one preset produce.
const MAX_EXPANDED_SIZE: usize = 16 << 20;

enum Token<'a> {
    Text(&'a str),
    Macro { namespace: &'a str, name: &'a str },
}

fn split_macros(mut text: &str) -> Result<Vec<Token<'_>>, ValidationError> {
    let mut tokens = Vec::new();
    while let Some(index) = text.find('$') {
        let tail = &text[index + 1..];
        let opening = NAMESPACES.iter().find_map(|namespace| {
            Some((*namespace, tail.strip_prefix(namespace)?.strip_prefix('{')?))
        });
        let Some((namespace, body)) = opening else {
            tokens.push(Token::Text(&text[..=index]));
            text = tail;
            continue;
        };
        let (name, rest) =
            body.split_once('}').ok_or_else(|| ValidationError::UnclosedMacro(tail.to_owned()))?;
        tokens.extend([Token::Text(&text[..index]), Token::Macro { namespace, name }]);
        text = rest;
    }
    tokens.push(Token::Text(text));
    Ok(tokens)
}

pub fn validate_macros(text: &str, schema_version: u64) -> Result<(), ValidationError> {
    for token in split_macros(text)? {
        match token {
            Token::Macro { namespace: "", name } => {
                match MACROS.iter().find(|(known, _)| *known == name) {
                    None => return Err(ValidationError::UnknownMacro(name.to_owned())),
                    Some(&(_, first_version)) if first_version > schema_version => {
                        return Err(ValidationError::MacroTooNew {
                            name: name.to_owned(),
                            first_version,
                        });
                    }
                    Some(_) => {}
                }
            }
            Token::Macro { name: "", .. } => return Err(ValidationError::UnnamedMacro),
            _ => {}
        }
    }
    Ok(())
}

/// Returns the value of a macro that does not depend on a preset.
fn expand_global(
    reader: CommandReader<'_>,
    source_directory: &HostPath,
    file: &HostPath,
    namespace: &str,
    name: &str,
) -> Result<String, PresetError> {
    let os = reader.query.get_os();
    Ok(match (namespace, name) {
        ("", "sourceDir") => source_directory.to_string(),
        ("", "sourceParentDir") => source_directory.get_parent_or_root().to_string(),
        ("", "sourceDirName") => source_directory.get_file_name().to_owned(),
        ("", "fileDir") => file.get_parent_or_root().to_string(),
        ("", "dollar") => "$".to_owned(),
        ("", "pathListSep") => os.get_path_list_separator().to_string(),
        ("", "hostSystemName") => if os == Os::Windows { "Windows" } else { "Linux" }.to_owned(),
        ("env" | "penv", _) => reader.query.get_variable(name).unwrap_or_default().to_owned(),
        _ => return Err(Rejected(format!("it cannot expand `${namespace}{{{name}}}` in {file}"))),
    })
}

pub fn expand_include(
    reader: CommandReader<'_>,
    source_directory: &HostPath,
    file: &HostPath,
    schema_version: u64,
    text: &str,
) -> Result<String, PresetError> {
    if schema_version < 7 {
        return Ok(text.to_owned());
    }
    let tokens = split_macros(text).map_err(|cause| Rejected(format!("{file} {cause}")))?;
    let expand_token = |token| match token {
        Token::Text(text) => Ok(text.to_owned()),
        Token::Macro { namespace, name }
            if namespace == "penv" || (namespace.is_empty() && schema_version >= 9) =>
        {
            expand_global(reader, source_directory, file, namespace, name)
        }
        Token::Macro { .. } => {
            Err(Rejected(format!("the include `{text}` in {file} has an unsupported macro")))
        }
    };
    tokens.into_iter().map(expand_token).collect()
}

/// The preset in use, in whose context inherited fields are expanded too.
pub struct MacroContext<'a> {
    reader: CommandReader<'a>,
    source_directory: &'a HostPath,
    inheritance_chain: Vec<&'a PresetDefinition>,
    configure_chain: Vec<&'a PresetDefinition>,
    environment: BTreeMap<&'a str, (&'a Value, &'a PresetDefinition)>,
    /// A variable is `None` while it is being expanded.
    expanded_variables: RefCell<BTreeMap<String, Option<String>>>,
    depth: Cell<usize>,
    expanded_size: Cell<usize>,
}

impl<'a> MacroContext<'a> {
    pub fn new(
        reader: CommandReader<'a>,
        source_directory: &'a HostPath,
        inheritance_chain: Vec<&'a PresetDefinition>,
        configure_chain: Vec<&'a PresetDefinition>,
    ) -> Self {
        let inherits_environment = inheritance_chain
            .iter()
            .find_map(|definition| definition.object["inheritConfigureEnvironment"].as_bool());
        let inherited =
            if inherits_environment == Some(false) { &[][..] } else { &configure_chain };
        Self {
            reader,
            source_directory,
            environment: merge_maps(&[&inheritance_chain, inherited].concat(), "environment"),
            inheritance_chain,
            configure_chain,
            expanded_variables: RefCell::default(),
            depth: Cell::new(0),
            expanded_size: Cell::new(0),
        }
    }

    /// Expands `text`, a field of `definition`.
    pub fn expand_macros(
        &self,
        text: &str,
        definition: &PresetDefinition,
    ) -> Result<String, PresetError> {
        let get_field = |inheritance_chain: &[&PresetDefinition], key: &str| {
            inheritance_chain
                .iter()
                .find_map(|definition| definition.object[key].as_str())
                .unwrap_or_default()
                .to_owned()
        };
        // Before version 12, `${fileDir}` refers to the file of the preset in use.
        let file =
            &if definition.schema_version >= 12 { definition } else { self.inheritance_chain[0] }
                .file;
        let mut expanded = String::new();
        for token in split_macros(text).map_err(|cause| Rejected(format!("{file} {cause}")))? {
            let value = match token {
                Token::Text(text) => text.to_owned(),
                Token::Macro { namespace, name } => match (namespace, name) {
                    ("", "presetName") => get_field(&self.inheritance_chain, "name"),
                    ("", "configurePresetName") => get_field(&self.configure_chain, "name"),
                    ("", "generator") => get_field(&self.configure_chain, "generator"),
                    ("env", _) if let Some(value) = self.expand_variable(name)? => value,
                    _ => expand_global(self.reader, self.source_directory, file, namespace, name)?,
                },
            };
            self.expanded_size.set(self.expanded_size.get() + value.len());
            if self.expanded_size.get() > MAX_EXPANDED_SIZE {
                return Err(Unchecked("its macros expand to more than 16 MiB".to_owned()));
            }
            expanded += &value;
        }
        Ok(expanded)
    }

    /// None unless the preset's `environment` sets `name`.
    fn expand_variable(&self, name: &str) -> Result<Option<String>, PresetError> {
        let Some((Value::String(text), definition)) = self.environment.get(name) else {
            return Ok(None);
        };
        match self.expanded_variables.borrow().get(name) {
            Some(None) => {
                return Err(Rejected(format!(
                    "`$env{{{name}}}` is circular; use `$penv{{{name}}}`"
                )));
            }
            Some(value) => return Ok(value.clone()),
            None if self.depth.get() >= MAX_DEPTH => {
                return Err(Unchecked(format!("`$env` is nested over {MAX_DEPTH} levels deep")));
            }
            None => {}
        }
        self.expanded_variables.borrow_mut().insert(name.to_owned(), None);
        self.depth.update(|depth| depth + 1);
        let value = Some(self.expand_macros(text, definition)?);
        self.depth.update(|depth| depth - 1);
        self.expanded_variables.borrow_mut().insert(name.to_owned(), value.clone());
        Ok(value)
    }

    pub fn require_enabled(&self) -> Result<(), PresetError> {
        let Some(index) = self
            .inheritance_chain
            .iter()
            .position(|definition| definition.object.get("condition").is_some())
        else {
            return Ok(());
        };
        let (definition, name) =
            (self.inheritance_chain[index], &self.inheritance_chain[0].object["name"]);
        let has_condition =
            |definition: &&PresetDefinition| !definition.object["condition"].is_null();
        match &definition.object["condition"] {
            // An ancestor's null is not inherited, so the condition of another ancestor may apply.
            Value::Null if index > 0 && self.inheritance_chain.iter().any(has_condition) => {
                Err(Unchecked("it inherits both a null and a non-null condition".to_owned()))
            }
            Value::Null => Ok(()),
            condition if self.evaluate_condition(condition, definition)? => Ok(()),
            _ => Err(Rejected(format!("the preset {name} is disabled by its condition"))),
        }
    }

    fn evaluate_condition(
        &self,
        condition: &Value,
        definition: &PresetDefinition,
    ) -> Result<bool, PresetError> {
        let invalid =
            || Rejected(format!("{} has the invalid condition {condition}", definition.file));
        let expand =
            |value: &Value| self.expand_macros(value.as_str().ok_or_else(invalid)?, definition);
        let get_array = |key: &str| condition[key].as_array().ok_or_else(invalid);
        let Some(kind) = condition["type"].as_str() else {
            return condition.as_bool().ok_or_else(invalid);
        };
        let result = match kind {
            "const" => condition["value"].as_bool().ok_or_else(invalid)?,
            "equals" | "notEquals" => expand(&condition["lhs"])? == expand(&condition["rhs"])?,
            "inList" | "notInList" => {
                let list = get_array("list")?.iter().map(expand).collect::<Result<Vec<_>, _>>()?;
                list.contains(&expand(&condition["string"])?)
            }
            "matches" | "notMatches" => {
                let pattern = expand(&condition["regex"])?;
                let regex = Regex::builder()
                    .syntax(syntax::Config::new().unicode(false).utf8(false))
                    .build(&pattern)
                    .map_err(|_| Unchecked(format!("the regex `{pattern}` is not supported")))?;
                regex.is_match(&expand(&condition["string"])?)
            }
            "anyOf" | "allOf" => {
                for operand in get_array("conditions")? {
                    if self.evaluate_condition(operand, definition)? == (kind == "anyOf") {
                        return Ok(kind == "anyOf");
                    }
                }
                kind == "allOf"
            }
            "not" => self.evaluate_condition(&condition["condition"], definition)?,
            _ => return Err(invalid()),
        };
        Ok(result != kind.starts_with("not"))
    }
}
