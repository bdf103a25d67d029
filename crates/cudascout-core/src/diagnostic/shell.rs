//! Renders fixes and commands as text to paste into a shell. Every value stays text.

use std::borrow::Cow;

use super::{Action, CommandEdit, EnvironmentEdit, Fix};
use crate::{
    host::Os,
    text::{
        escape_control_characters, quote_powershell_argument, quote_powershell_string,
        quote_sh_argument,
    },
};

/// The syntax that fixes are rendered in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shell {
    /// sh, bash and zsh.
    Posix,
    PowerShell,
}

impl From<Os> for Shell {
    fn from(os: Os) -> Self {
        match os {
            Os::Linux => Self::Posix,
            Os::Windows => Self::PowerShell,
        }
    }
}

impl Shell {
    /// Renders `fix` as one line. After a command that can fail, the rest runs only if it succeeds.
    pub fn format_fix(self, fix: &Fix) -> String {
        let is_program = |action: &Action| {
            matches!(
                action,
                Action::ChangePackages(_)
                    | Action::SetProjectIndex(_)
                    | Action::InstallStack { .. }
                    | Action::RunCommand { .. }
            )
        };
        let mut line = String::new();
        for (index, action) in fix.actions.iter().enumerate().rev() {
            let step = self.format_action(action);
            line = match self {
                _ if line.is_empty() => step,
                Self::Posix if fix.actions[..=index].iter().any(is_program) => {
                    format!("{step} && {line}")
                }
                // PowerShell 5 has no `&&`.
                Self::PowerShell if is_program(action) => {
                    format!("{step}; if ($LASTEXITCODE -eq 0) {{ {line} }}")
                }
                _ => format!("{step}; {line}"),
            };
        }
        match &fix.comment {
            // A line break would end the comment.
            Some(comment) => format!("{line}  # {}", escape_control_characters(comment)),
            None => line,
        }
    }

    fn format_action(self, action: &Action) -> String {
        match action {
            Action::EditEnvironment(edit) => self.format_environment_edit(edit),
            Action::ChangePackages(change) => self.format_command(change.to_arguments()),
            Action::SetProjectIndex(index) => match index.to_arguments() {
                Some(arguments) => self.format_command(arguments),
                None => format!(
                    "declare {} with index = {} under [pypi-dependencies] in {}",
                    self.format_arguments(&index.requirements),
                    self.quote_argument(&index.url),
                    self.quote_argument(&index.manifest)
                ),
            },
            Action::EditCommand(CommandEdit::AddArguments { arguments }) => {
                self.format_arguments(arguments)
            }
            Action::EditCommand(CommandEdit::Replace { command }) => command.clone(),
            Action::EditCommand(CommandEdit::WrapInRun { options }) => {
                let options = options.iter().map(String::as_str);
                let words = ["cudascout", "run"].into_iter().chain(options);
                format!("{} -- <your build command>", self.format_arguments(words))
            }
            Action::EditFile(edit) => edit.to_string(),
            Action::SelectToolkit { toolkit } => self.format_arguments(["--cuda", toolkit]),
            Action::InstallStack { arguments } => {
                format!("cudascout install {}", self.format_command(arguments))
            }
            Action::RunCommand { arguments } => self.format_command(arguments),
            Action::Manual { instruction } => instruction.clone(),
        }
    }

    pub fn format_environment_edit(self, edit: &EnvironmentEdit) -> String {
        use EnvironmentEdit::{Activate, Append, Prepend, Set, Source, Unset};

        match (self, edit) {
            (Self::Posix, Set { name, value }) => {
                format!("export {name}={}", quote_sh_argument(value))
            }
            (Self::Posix, Unset { name }) => format!("unset {name}"),
            (Self::Posix, Prepend { name, directories }) => {
                // An empty entry would add the working directory to the list.
                let rest = match name.as_str() {
                    "PATH" => ":\"$PATH\"".to_owned(),
                    _ => format!("\"${{{name}:+:${name}}}\""),
                };
                format!("export {name}={}{rest}", quote_sh_argument(&directories.join(":")))
            }
            (Self::Posix, Append { name, directories }) => {
                let rest = match name.as_str() {
                    "PATH" => "\"$PATH\":".to_owned(),
                    _ => format!("\"${{{name}:+${name}:}}\""),
                };
                format!("export {name}={rest}{}", quote_sh_argument(&directories.join(":")))
            }
            (Self::PowerShell, Set { name, value }) => {
                format!("$env:{name} = {}", quote_powershell_string(value))
            }
            (Self::PowerShell, Unset { name }) => format!("$env:{name} = $null"),
            (Self::PowerShell, Prepend { name, directories }) => {
                let list = quote_powershell_string(&format!("{};", directories.join(";")));
                format!("$env:{name} = {list} + $env:{name}")
            }
            (Self::PowerShell, Append { name, directories }) => {
                let list = quote_powershell_string(&format!(";{}", directories.join(";")));
                format!("$env:{name} += {list}")
            }
            (_, Source { script }) => format!(". {}", self.quote_argument(script)),
            (_, Activate { program, prefix }) => self.format_command([program, "activate", prefix]),
        }
    }

    /// Quotes `argument` if this shell would otherwise split or expand it.
    pub fn quote_argument(self, argument: &str) -> Cow<'_, str> {
        match self {
            Self::Posix => quote_sh_argument(argument),
            Self::PowerShell => quote_powershell_argument(argument),
        }
    }

    /// Quotes each of `arguments`, and joins them with spaces.
    pub fn format_arguments(self, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let quote = |argument: &str| self.quote_argument(argument).into_owned();
        Vec::from_iter(arguments.into_iter().map(|argument| quote(argument.as_ref()))).join(" ")
    }

    /// Renders a call of the program that is the first of `arguments`.
    pub fn format_command(self, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let line = self.format_arguments(arguments);
        // PowerShell takes a quoted first word for a string.
        if self == Self::PowerShell && line.starts_with('\'') { format!("& {line}") } else { line }
    }
}
