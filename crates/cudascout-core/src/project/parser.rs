//! Converts the TOML of a project file to a [`Project`].

use std::{fmt::Display, ops::Range};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{FILE_NAME, Project, ProjectError, ProjectKey};
use crate::{host::HostPath, tables::gpus, text::format_list, version::VersionRequest};

type Value<'a> = Spanned<DeValue<'a>>;

/// Parses `text`, the content of `path`. Returns `None` if `is_pyproject` and it has no
/// `[tool.cudascout]`, even if the rest of it is invalid.
pub(super) fn parse_project(
    path: &HostPath,
    text: &str,
    is_pyproject: bool,
) -> Result<Option<Project>, ProjectError> {
    let parser = Parser { path, text };
    let (document, errors) = DeTable::parse_recoverable(text);
    let document = Spanned::new(0..0, DeValue::Table(document.into_inner()));
    let settings = match is_pyproject {
        true => document.get_ref().get("tool").and_then(|tools| tools.get_ref().get("cudascout")),
        false => Some(&document),
    };
    // An unterminated string hides the tables after it from the parser.
    let has_header = || text.lines().any(|line| line.trim_start().starts_with("[tool.cudascout"));
    if let Some(error) = errors.first().filter(|_| settings.is_some() || has_header()) {
        let span = error.span().unwrap_or_default();
        let line = text.lines().nth(parser.get_line_number(&span) - 1).unwrap_or_default();
        let excerpt = String::from_iter(line.trim().chars().take(80));
        let message = format_args!("invalid TOML in `{excerpt}`: {}", error.message());
        return Err(parser.create_error(&span, message));
    }
    settings.map(|settings| parser.parse_settings(settings)).transpose()
}

struct Parser<'a> {
    path: &'a HostPath,
    text: &'a str,
}

impl Parser<'_> {
    fn get_line_number(&self, span: &Range<usize>) -> usize {
        self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1
    }

    fn create_error(&self, span: &Range<usize>, message: impl Display) -> ProjectError {
        let line = Some(self.get_line_number(span));
        ProjectError { line, ..ProjectError::new(self.path, message) }
    }

    fn parse_settings(&self, settings: &Value<'_>) -> Result<Project, ProjectError> {
        let table = (settings.get_ref().as_table())
            .ok_or_else(|| self.create_error(&settings.span(), "tool.cudascout must be a table"))?;
        let mut project = Project {
            path: self.path.clone(),
            cuda: None,
            requirements: Vec::new(),
            gpus: Vec::new(),
            driver: None,
            host_compiler: None,
            overridden_keys: Vec::new(),
            key_lines: Vec::new(),
        };
        for (name, value) in table {
            let key = ProjectKey::from_name(name.get_ref()).ok_or_else(|| {
                self.create_error(&name.span(), describe_unknown_key(name.get_ref()))
            })?;
            project.key_lines.push((key, self.get_line_number(&name.span())));
            match key {
                ProjectKey::Cuda => project.cuda = Some(self.parse_item(key, value, parse_cuda)?),
                ProjectKey::Require => {
                    project.requirements = self.parse_list(key, value, str::parse)?;
                }
                ProjectKey::Gpus => {
                    project.gpus = self.parse_list(key, value, gpus::resolve_name)?;
                }
                ProjectKey::Driver => {
                    project.driver = Some(self.parse_item(key, value, str::parse)?);
                }
                ProjectKey::HostCompiler => {
                    project.host_compiler = Some(self.parse_item(key, value, str::parse)?);
                }
            }
        }
        Ok(project)
    }

    /// Applies `parse_text` to each element of `value`, or to `value` if it is not an array.
    fn parse_list<Item, Error: Display>(
        &self,
        key: ProjectKey,
        value: &Value<'_>,
        parse_text: impl Fn(&str) -> Result<Item, Error>,
    ) -> Result<Vec<Item>, ProjectError> {
        let parse_item = |item| self.parse_item(key, item, &parse_text);
        match value.get_ref().as_array() {
            Some(items) => items.iter().map(parse_item).collect(),
            None => Ok(vec![parse_item(value)?]),
        }
    }

    /// Applies `parse_text` to the string `value`, or to the source text of a number.
    fn parse_item<Item, Error: Display>(
        &self,
        key: ProjectKey,
        value: &Value<'_>,
        parse_text: impl Fn(&str) -> Result<Item, Error>,
    ) -> Result<Item, ProjectError> {
        let create_error = |message: &dyn Display| {
            self.create_error(&value.span(), format_args!("invalid `{}`: {message}", key.as_str()))
        };
        let source = &self.text[value.span()];
        let text = match value.get_ref() {
            DeValue::String(text) => text.trim(),
            // Any other TOML tool reads 12.10 as 12.1.
            DeValue::Float(_) if source.ends_with('0') && !source.ends_with(".0") => {
                return Err(create_error(&format_args!(
                    "the number {source} is ambiguous, because TOML ignores its trailing zero; write \"{source}\" with quotes"
                )));
            }
            DeValue::Float(_) | DeValue::Integer(_) => source,
            other => {
                let message = format_args!("expected a string, found a TOML {}", other.type_str());
                return Err(create_error(&message));
            }
        };
        parse_text(text).map_err(|error| create_error(&error))
    }
}

fn parse_cuda(text: &str) -> Result<VersionRequest, String> {
    text.parse().map_err(|error| match text.contains(['/', '\\']) {
        true => format!("`{text}` is a path; write a version such as 12.9, or pass it to --cuda"),
        false => format!("{error}"),
    })
}

fn describe_unknown_key(name: &str) -> String {
    let names = ProjectKey::ALL.map(ProjectKey::as_str);
    let lowercase_name = String::from_iter(name.chars().take(64)).to_lowercase();
    let is_similar = |other: &&str| strsim::damerau_levenshtein(other, &lowercase_name) <= 2;
    match names.into_iter().find(is_similar) {
        Some(suggestion) => format!("unknown key `{name}`; did you mean `{suggestion}`?"),
        None if ["tool", "cudascout"].contains(&name) => {
            format!("unknown table `{name}`; the keys of {FILE_NAME} are at the top level")
        }
        None => format!("unknown key `{name}`; the keys are {}", format_list(names)),
    }
}
