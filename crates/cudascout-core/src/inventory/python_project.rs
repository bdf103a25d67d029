//! The tools that manage the packages of a Python environment.

use serde::{Deserialize, Serialize};

use crate::host::HostPath;

/// A tool that synchronizes an environment with a manifest, and so reverts other changes to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum ProjectTool {
    Uv,
    Poetry,
    Pixi,
}

impl ProjectTool {
    pub fn get_program(self) -> &'static str {
        match self {
            Self::Uv => "uv",
            Self::Poetry => "poetry",
            Self::Pixi => "pixi",
        }
    }

    pub fn get_lock_file_name(self) -> String {
        format!("{}.lock", self.get_program())
    }
}

/// The uv, Poetry or pixi project that owns an environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PythonProject {
    pub tool: ProjectTool,
    /// `pyproject.toml` or `pixi.toml`.
    pub manifest: HostPath,
    /// The directory of the lock file. In a uv workspace it is above that of `manifest`.
    pub root: HostPath,
    /// Whether `tool` finds `manifest` from the working directory.
    pub is_current: bool,
    /// The direct dependencies. Snapshots omit them, because their names can be private.
    #[serde(skip)]
    pub dependencies: Vec<ProjectDependency>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProjectDependency {
    /// The normalized distribution name.
    pub name: String,
    pub section: DependencySection,
}

/// The list of a manifest that declares a dependency.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DependencySection {
    #[default]
    Main,
    /// A dependency group, or a pixi feature.
    Group(String),
    Extra(String),
}

/// How to run pip for an environment that has no `pip` program, on a machine without uv.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PipFallback {
    /// The interpreter can import pip, for example from the system's packages.
    Module,
    /// The interpreter's `ensurepip` installs it.
    Ensurepip,
    /// The pip of another Python, with `--python`.
    External,
}

/// Returns the normalized distribution name (PEP 503) that `requirement` (PEP 508) starts with.
pub fn parse_requirement_name(requirement: &str) -> String {
    let mut names = requirement.trim_start().split(|character: char| {
        !character.is_ascii_alphanumeric() && !matches!(character, '-' | '_' | '.')
    });
    let words = names.next().unwrap_or_default().split(['-', '_', '.']);
    Vec::from_iter(words.filter(|word| !word.is_empty())).join("-").to_ascii_lowercase()
}
