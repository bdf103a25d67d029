//! Fixes as typed actions. [`Shell`](super::Shell) renders them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::SourceLocation;
use crate::inventory::ProjectTool;

/// One way to resolve a diagnostic: actions to perform in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Fix {
    pub actions: Vec<Action>,
    /// Rendered after the actions as a shell comment.
    pub comment: Option<String>,
}

/// Who can apply a fix, least demanding first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Applicability {
    /// A child process can apply it, without root.
    Automatic,
    /// It changes the user's shell or command line.
    ParentShell,
    /// It needs root or a person.
    Manual,
}

/// One step of a fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Action {
    /// Changes the environment of the user's shell.
    EditEnvironment(EnvironmentEdit),
    /// Installs or removes packages.
    ChangePackages(PackageChange),
    /// Makes a project install some packages from another index.
    SetProjectIndex(ProjectIndex),
    /// Runs `cudascout install`.
    InstallStack {
        /// The names and options that follow `install`.
        arguments: Vec<String>,
    },
    /// Changes the command that the user ran.
    EditCommand(CommandEdit),
    /// Changes a line of a project file.
    EditFile(FileEdit),
    /// Selects another toolkit with cudascout's `--cuda` option.
    SelectToolkit {
        /// A path or a version.
        toolkit: String,
    },
    /// Runs a program.
    RunCommand {
        /// The program and its arguments.
        arguments: Vec<String>,
    },
    /// A step that is not a command.
    Manual {
        /// What to do.
        instruction: String,
    },
}

/// A change to the environment of the user's shell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline))]
#[serde(tag = "operation", rename_all = "kebab-case")]
pub enum EnvironmentEdit {
    Set {
        name: String,
        value: String,
    },
    Unset {
        name: String,
    },
    /// Puts `directories` first in the list `name`.
    Prepend {
        name: String,
        directories: Vec<String>,
    },
    /// Puts `directories` last in the list `name`.
    Append {
        name: String,
        directories: Vec<String>,
    },
    /// Sources the activation script of a virtual environment.
    Source {
        script: String,
    },
    /// Activates the conda environment in `prefix` with `program`.
    Activate {
        program: String,
        prefix: String,
    },
}

/// A change to the command that the user ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline))]
#[serde(tag = "operation", rename_all = "kebab-case")]
pub enum CommandEdit {
    /// Adds `arguments` to it.
    AddArguments { arguments: Vec<String> },
    /// Replaces it with `command`, a line in the syntax of the user's shell.
    Replace { command: String },
    /// Starts it through `cudascout run`.
    WrapInRun {
        /// The options of `run`, such as `--install`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        options: Vec<String>,
    },
}

/// A change to one line of a project file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline))]
pub struct FileEdit {
    #[serde(flatten)]
    pub location: SourceLocation,
    /// The text to replace in that line. If it is empty, `new_text` is inserted as a line before
    /// it or, without a line number, at the end of the file.
    pub old_text: String,
    /// The replacement. If it is empty, `old_text` is removed.
    pub new_text: String,
}

impl fmt::Display for FileEdit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { location, old_text, new_text } = self;
        match (old_text.as_str(), new_text.as_str(), location.line) {
            ("", _, None) => write!(formatter, "in {location}, append `{new_text}`"),
            ("", _, _) => write!(formatter, "before {location}, insert `{new_text}`"),
            (_, "", _) => write!(formatter, "in {location}, remove `{old_text}`"),
            _ => write!(formatter, "in {location}, replace `{old_text}` with `{new_text}`"),
        }
    }
}

/// One call of a package manager.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline))]
pub struct PackageChange {
    pub manager: PackageManager,
    pub operation: PackageOperation,
    /// Requirements in the syntax of `manager`.
    pub packages: Vec<String>,
    /// Further arguments for `manager`, such as `--no-deps`.
    pub options: Vec<String>,
}

/// A package index in the manifest of a project, which is used only for `requirements`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline))]
pub struct ProjectIndex {
    pub tool: ProjectTool,
    /// The path of `pyproject.toml` or `pixi.toml`.
    pub manifest: String,
    pub name: String,
    pub url: String,
    pub requirements: Vec<String>,
}

/// A package manager, and the environment that it changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(tag = "name", rename_all = "kebab-case")]
pub enum PackageManager {
    /// `program` is `pip`, or the path of an environment's own pip.
    Pip {
        program: String,
    },
    /// Runs pip as a module of the interpreter `python`.
    PipModule {
        python: String,
    },
    /// Runs the pip on `PATH` for the environment of the interpreter `python`, which has none.
    ExternalPip {
        python: String,
    },
    /// Edits the manifest of the project in `directory`, by default the current project.
    Project {
        tool: ProjectTool,
        directory: Option<String>,
    },
    /// `python` names an environment other than the active one.
    Uv {
        python: Option<String>,
    },
    /// `program` is `conda`, `mamba` or `micromamba`; `prefix` names an environment other than the active one.
    Conda {
        program: String,
        prefix: Option<String>,
    },
    Apt,
    Dnf,
}

/// What a package manager does with the packages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum PackageOperation {
    /// Checks that they can be installed, and does not change the environment.
    Resolve,
    Install,
    Uninstall,
    /// Installs them into a new environment.
    Create,
    /// Installs the packages of a project's lock file.
    Synchronize,
    /// Rewrites the files of a pixi project's packages.
    Reinstall,
    /// Installs pip itself, with `ensurepip`.
    Bootstrap,
}

impl From<Action> for Fix {
    fn from(action: Action) -> Self {
        Self { actions: vec![action], comment: None }
    }
}

impl From<EnvironmentEdit> for Fix {
    fn from(edit: EnvironmentEdit) -> Self {
        Action::EditEnvironment(edit).into()
    }
}

impl From<PackageChange> for Fix {
    fn from(change: PackageChange) -> Self {
        Action::ChangePackages(change).into()
    }
}

impl From<CommandEdit> for Fix {
    fn from(edit: CommandEdit) -> Self {
        Action::EditCommand(edit).into()
    }
}

/// Concatenates fixes into one that performs all of their actions.
impl FromIterator<Self> for Fix {
    fn from_iter<Fixes: IntoIterator<Item = Self>>(fixes: Fixes) -> Self {
        fixes.into_iter().fold(Self::default(), Self::and_then)
    }
}

fn collect_strings(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

impl Fix {
    pub fn set_variable(name: &str, value: impl ToString) -> Self {
        EnvironmentEdit::Set { name: name.to_owned(), value: value.to_string() }.into()
    }

    pub fn unset_variable(name: &str) -> Self {
        EnvironmentEdit::Unset { name: name.to_owned() }.into()
    }

    /// Puts `directories` first in the list variable `name`, such as `PATH`.
    pub fn prepend_directories(
        name: &str,
        directories: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        let directories = collect_strings(directories);
        EnvironmentEdit::Prepend { name: name.to_owned(), directories }.into()
    }

    /// Passes `toolkit`, a path or a version, to `--cuda`.
    pub fn select_toolkit(toolkit: impl ToString) -> Self {
        Action::SelectToolkit { toolkit: toolkit.to_string() }.into()
    }

    /// Runs the program that is the first of `arguments`.
    pub fn run_command(arguments: impl IntoIterator<Item = impl ToString>) -> Self {
        Action::RunCommand { arguments: collect_strings(arguments) }.into()
    }

    /// Adds `arguments` to the command that the user ran.
    pub fn add_arguments(arguments: impl IntoIterator<Item = impl ToString>) -> Self {
        CommandEdit::AddArguments { arguments: collect_strings(arguments) }.into()
    }

    /// Starts the user's build command through `cudascout run`.
    pub fn wrap_in_run() -> Self {
        CommandEdit::WrapInRun { options: Vec::new() }.into()
    }

    /// Replaces `old_text` with `new_text` at `location`. See [`FileEdit`].
    pub fn edit_file(
        location: &SourceLocation,
        old_text: impl Into<String>,
        new_text: impl Into<String>,
    ) -> Self {
        let (old_text, new_text) = (old_text.into(), new_text.into());
        Action::EditFile(FileEdit { location: location.clone(), old_text, new_text }).into()
    }

    /// Describes a step that is not a command. `instruction` is not quoted when it is rendered.
    pub fn instruct(instruction: impl Into<String>) -> Self {
        Action::Manual { instruction: instruction.into() }.into()
    }

    /// Appends the actions of `next`. Its comment, if it has one, replaces this one's.
    pub fn and_then(mut self, next: Self) -> Self {
        self.actions.extend(next.actions);
        Self { comment: next.comment.or(self.comment), ..self }
    }

    pub fn with_comment(self, comment: impl Into<String>) -> Self {
        Self { comment: Some(comment.into()), ..self }
    }

    /// Returns the applicability of the most demanding action.
    pub fn get_applicability(&self) -> Applicability {
        let classify = |action: &Action| match action {
            Action::ChangePackages(PackageChange {
                manager: PackageManager::Apt | PackageManager::Dnf,
                ..
            })
            | Action::EditFile(_)
            | Action::RunCommand { .. }
            | Action::Manual { .. } => Applicability::Manual,
            Action::ChangePackages(_)
            | Action::SetProjectIndex(_)
            | Action::InstallStack { .. } => Applicability::Automatic,
            Action::EditEnvironment(_) | Action::EditCommand(_) | Action::SelectToolkit { .. } => {
                Applicability::ParentShell
            }
        };
        self.actions.iter().map(classify).max().unwrap_or(Applicability::Manual)
    }
}

impl PackageChange {
    /// Returns the program and its arguments.
    pub fn to_arguments(&self) -> Vec<&str> {
        use PackageManager::{Apt, Conda, Dnf, ExternalPip, Pip, PipModule, Project, Uv};
        use PackageOperation::{Bootstrap, Create, Reinstall, Resolve, Synchronize, Uninstall};

        let mut arguments = match &self.manager {
            PipModule { python } if self.operation == Bootstrap => {
                return vec![python, "-m", "ensurepip", "--default-pip"];
            }
            Pip { program } | Conda { program, .. } => vec![program.as_str()],
            PipModule { python } => vec![python.as_str(), "-m", "pip"],
            ExternalPip { python } => vec!["pip", "--python", python],
            Project { tool, .. } => vec![tool.get_program()],
            Uv { .. } => vec!["uv", "pip"],
            Apt => vec!["sudo", "apt"],
            Dnf => vec!["sudo", "dnf"],
        };
        let subcommand: &[&str] = match (self.operation, &self.manager) {
            (Resolve, Pip { .. } | PipModule { .. } | ExternalPip { .. }) => {
                &["install", "--dry-run", "--ignore-installed"]
            }
            (Resolve, Uv { .. }) => &["install", "--dry-run", "--reinstall"],
            (Resolve, Project { .. }) => &["lock"],
            (Resolve, _) => &["install", "--dry-run"],
            (Uninstall, Pip { .. } | PipModule { .. } | ExternalPip { .. }) => &["uninstall", "-y"],
            (Uninstall, Uv { .. }) => &["uninstall"],
            (Uninstall, _) => &["remove"],
            (Create, Conda { .. }) => &["create"],
            (Reinstall, Project { .. }) => &["reinstall"],
            (Synchronize, Project { tool: ProjectTool::Uv, .. }) => &["sync", "--inexact"],
            (Synchronize, Project { tool: ProjectTool::Poetry, .. }) => &["install", "--no-root"],
            (Synchronize, _) => &["install"],
            (_, Project { .. }) => &["add"],
            _ => &["install"],
        };
        arguments.extend(subcommand);
        match &self.manager {
            Uv { python: Some(python) } => arguments.extend(["--python", python]),
            Conda { prefix: Some(prefix), .. } => arguments.extend(["-p", prefix]),
            Project { tool, directory: Some(directory) } => {
                let option = match tool {
                    ProjectTool::Uv => "--project",
                    ProjectTool::Poetry => "--directory",
                    ProjectTool::Pixi => "--manifest-path",
                };
                arguments.extend([option, directory]);
            }
            _ => {}
        }
        arguments.extend(self.options.iter().chain(&self.packages).map(String::as_str));
        arguments
    }
}

impl ProjectIndex {
    /// Returns the command that declares the index. pixi has none.
    pub fn to_arguments(&self) -> Option<Vec<String>> {
        let Self { name, url, .. } = self;
        let directory = self.manifest.trim_suffix("pyproject.toml");
        match self.tool {
            ProjectTool::Uv => {
                let index = format!("{name}={url}");
                let command = ["uv", "add", "--project", directory, "--frozen", "--index", &index];
                Some([collect_strings(command), self.requirements.clone()].concat())
            }
            ProjectTool::Poetry => {
                let command = ["poetry", "source", "add", "--directory", directory];
                Some(collect_strings(command.into_iter().chain(["--priority=explicit", name, url])))
            }
            ProjectTool::Pixi => None,
        }
    }
}
