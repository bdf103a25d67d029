//! What a diagnostic is about.

use serde::{Deserialize, Serialize};

/// The thing that a diagnostic is about. With the rule, it identifies the diagnostic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(tag = "kind", content = "name", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Subject {
    /// A CUDA toolkit, by its root directory or, if it is not installed, its version.
    Toolkit(String),
    /// A library or tool, by the name that `find` takes.
    Component(String),
    /// A Python package, by its distribution name.
    Package(String),
    /// An environment variable, a flag or a build setting, by its name.
    Variable(String),
    /// A file or directory, by its path.
    File(String),
    /// A GPU, by its name.
    Gpu(String),
    /// The NVIDIA driver.
    Driver,
    /// A host compiler or build tool, by its name or path.
    Compiler(String),
    /// One or more hosts of a fleet, as a host list.
    Host(String),
    /// The machine or the command as a whole.
    #[default]
    Machine,
}
