//! Reads a command's words, variables and files, and records each input that is not checked.

use super::setting::Setting;
use std::{cell::RefCell, fmt::Display, io::ErrorKind};

use cudascout_core::{
    Certainty, Diagnostic,
    diagnostic::{Rule, Subject},
    host::{Host, HostPath},
    machine::Query,
};

use super::command_line::{CommandLine, SettingLocation};
use crate::rule_catalog::{
    BUILD_FILE_NOT_CHECKED, BUILD_SETTING_NOT_CHECKED, SNAPSHOT_PROJECT_NOT_CHECKED,
};

pub const MAX_FILE_SIZE: usize = 8 << 20;
/// The limit on the CMake files or Makefiles of one project.
pub const MAX_FILE_COUNT: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it does not exist")]
    Absent,
    /// With the cause.
    #[error("{0}")]
    Unreadable(String),
}

/// Creates a diagnostic of the `not-checked` `rule`, for the input that `description` names.
pub fn create_unchecked_diagnostic(
    rule: &'static Rule,
    subject: Subject,
    description: impl Display,
    cause: impl Display,
) -> Diagnostic {
    Diagnostic::new(rule, subject, format!("{description} was not checked: {cause}"))
        .limit_certainty(Certainty::Likely)
}

/// When a command is read, relative to its execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadStage {
    /// `run` has not prepared the environment yet.
    Preview,
    BeforeCommand,
    /// The command has succeeded.
    AfterCommand,
}

/// A command, and the machine's variables and files. A snapshot has no files.
#[derive(Clone, Copy)]
pub struct CommandReader<'a> {
    pub query: &'a Query,
    pub command_line: &'a CommandLine,
    pub stage: ReadStage,
    /// The paths that a script deletes before this command.
    pub removed_paths: &'a [HostPath],
    pub diagnostics: &'a RefCell<Vec<Diagnostic>>,
}

impl<'a> CommandReader<'a> {
    pub fn get_host(self) -> Option<&'a Host> {
        self.query.get_host()
    }

    /// Lists the words after the program, each with its index in the command line.
    pub fn list_arguments(self) -> impl Iterator<Item = (usize, &'a str)> + Clone {
        self.command_line
            .words
            .iter()
            .map(String::as_str)
            .enumerate()
            .skip(self.command_line.get_program_index() + 1)
    }

    pub fn has_argument(self, word: &str) -> bool {
        self.list_arguments().any(|(_, argument)| argument == word)
    }

    /// Returns the word at `index`, from the byte offset `start`, as the setting `name`.
    pub fn get_word_setting(self, name: &str, index: usize, start: usize) -> Option<Setting> {
        Some(Setting::new(
            name,
            self.command_line.words.get(index)?.get(start..)?,
            SettingLocation::Word { index, start },
        ))
    }

    /// Lists the values of the option `name`: `--name value`, `--name=value` or `-Xvalue`.
    pub fn list_option_values(self, name: &'static str) -> impl Iterator<Item = Setting> {
        self.list_arguments().filter_map(move |(index, word)| match word.strip_prefix(name)? {
            "" => self.get_word_setting(name, index + 1, 0),
            rest if rest.starts_with('=') => self.get_word_setting(name, index, name.len() + 1),
            _ => self.get_word_setting(name, index, name.len()).filter(|_| name.len() == 2),
        })
    }

    /// Returns the last value of the option `name`.
    pub fn get_option(self, name: &'static str) -> Option<Setting> {
        self.list_option_values(name).last()
    }

    pub fn get_variable(self, name: &'static str) -> Option<Setting> {
        Some(Setting::new(name, self.query.get_variable(name)?, SettingLocation::Variable(name)))
    }

    pub fn has_file(self, path: &HostPath) -> bool {
        self.get_host().is_some_and(|host| host.is_file(path)) && !self.is_removed(path)
    }

    pub fn resolve_path(self, text: &str) -> HostPath {
        self.query.resolve_path(text)
    }

    fn is_removed(self, path: &HostPath) -> bool {
        self.removed_paths.iter().any(|removed| path.is_within(removed))
    }

    /// Resolves the symlinks in `path`, or returns it unchanged if that fails.
    pub fn canonicalize_path(self, path: &HostPath) -> HostPath {
        self.get_host()
            .and_then(|host| host.canonicalize(path).ok())
            .unwrap_or_else(|| path.clone())
    }

    /// Reads the complete text of the file `path`.
    pub fn read_file(self, path: &HostPath) -> Result<String, ReadError> {
        let create_error = |cause: &str| ReadError::Unreadable(cause.to_owned());
        let host =
            self.get_host().ok_or_else(|| create_error("a snapshot contains no project files"))?;
        let convert_error = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => ReadError::Absent,
            _ => create_error(&error.to_string()),
        };
        tracing::debug!("reading the build file {path}");
        if self.is_removed(path) {
            return Err(ReadError::Absent);
        }
        if host.read_metadata(path).map_err(convert_error)?.len() > MAX_FILE_SIZE as u64 {
            return Err(create_error("it exceeds the size limit of 8 MiB"));
        }
        host.read_text(path, MAX_FILE_SIZE).map_err(convert_error)
    }

    /// Reads the text of `path`. Any failure except a missing file is reported as `not-checked`.
    pub fn read_optional_file(self, path: &HostPath) -> Option<String> {
        match self.read_file(path) {
            Ok(text) => return Some(text),
            Err(ReadError::Absent) => {}
            Err(ReadError::Unreadable(cause)) if self.get_host().is_none() => {
                self.report_unchecked_command(&SNAPSHOT_PROJECT_NOT_CHECKED, "the project", cause);
            }
            Err(ReadError::Unreadable(cause)) => self.report_unchecked_file(path, cause),
        }
        None
    }

    /// Parses the optional TOML file `path`. A syntax error is reported as `not-checked`.
    pub fn read_toml(self, path: &HostPath) -> Option<toml::Value> {
        let result = self.read_optional_file(path)?.parse::<toml::Table>().inspect_err(|error| {
            self.report_unchecked_file(path, format!("it is not valid TOML: {}", error.message()));
        });
        result.ok().map(toml::Value::Table)
    }

    /// Reports `path`, which the command names, if it does not exist.
    pub fn report_if_absent(self, path: &HostPath) {
        if self.get_host().is_some_and(|host| !host.exists(path)) {
            self.report_unchecked_file(path, ReadError::Absent);
        }
    }

    /// `run` prints no `not-checked`, so it skips the files that are read only to report it.
    pub fn should_report_unchecked(self) -> bool {
        self.command_line.run_invocation.is_none()
    }

    /// A preview applies no rule, so it skips the generated build files.
    pub fn should_read_generated_files(self) -> bool {
        self.stage != ReadStage::Preview
    }

    pub fn report_diagnostic(self, diagnostic: Diagnostic) {
        self.diagnostics.borrow_mut().push(diagnostic);
    }

    /// Reports a diagnostic of the `not-checked` `rule` about the command as a whole.
    pub fn report_unchecked_command(
        self,
        rule: &'static Rule,
        description: impl Display,
        cause: impl Display,
    ) {
        let subject = Subject::Machine;
        self.report_diagnostic(create_unchecked_diagnostic(rule, subject, description, cause));
    }

    pub fn report_unchecked_file(self, path: &HostPath, cause: impl Display) {
        self.report_unchecked_file_part(path, path, cause);
    }

    /// Reports the part of the file `path` that `description` names.
    pub fn report_unchecked_file_part(
        self,
        path: &HostPath,
        description: impl Display,
        cause: impl Display,
    ) {
        let (rule, subject) = (&BUILD_FILE_NOT_CHECKED, Subject::File(path.to_string()));
        self.report_diagnostic(create_unchecked_diagnostic(rule, subject, description, cause));
    }

    /// Reports the setting `name`, which the message calls `description`.
    pub fn report_unchecked_setting(
        self,
        name: &str,
        description: impl Display,
        cause: impl Display,
    ) {
        let (rule, subject) = (&BUILD_SETTING_NOT_CHECKED, Subject::Variable(name.to_owned()));
        self.report_diagnostic(create_unchecked_diagnostic(rule, subject, description, cause));
    }
}
