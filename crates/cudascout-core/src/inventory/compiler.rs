//! The host compilers that nvcc could use.

use std::fmt;

use serde::{Deserialize, Serialize};

pub use crate::tables::releases::CompilerLimits;
use crate::{Version, arch::find_nvcc_option_values, host::HostPath};

/// Returns the host compiler that the nvcc `flags` specify with `-ccbin`.
pub fn parse_ccbin(flags: &str) -> Option<String> {
    let words: Vec<_> = flags.split_whitespace().collect();
    find_nvcc_option_values(&words, ["-ccbin", "--compiler-bindir"])
        .last()
        .map(|name| name.trim_matches(['"', '\'']).to_owned())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Compilers {
    pub all: Vec<Compiler>,
    pub visual_studios: Vec<VisualStudio>,
}

impl Compilers {
    /// Finds the compiler that `name` resolves to. `name` is the value of a variable or flag, or
    /// nvcc's default.
    pub fn find_by_name(&self, name: &str) -> Option<&Compiler> {
        self.all.iter().find(|compiler| {
            compiler.path.as_str() == name || compiler.names.iter().any(|alias| alias == name)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum CompilerFamily {
    Gcc,
    Clang,
    Msvc,
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compiler {
    pub path: HostPath,
    /// The names and paths that resolve to this compiler.
    pub names: Vec<String>,
    pub family: CompilerFamily,
    /// For MSVC, the toolset version, such as 14.41.
    pub version: Option<Version>,
    /// It is a gcc whose C++ compiler is not installed.
    #[serde(rename = "c_only")]
    pub is_c_only: bool,
    /// It has its own C headers, as conda's compilers do.
    #[serde(rename = "own_sysroot")]
    pub has_own_sysroot: bool,
}

impl Compiler {
    /// Formats the family and version, such as `gcc 12.2.0`.
    pub fn format_label(&self) -> String {
        let family = match self.family {
            CompilerFamily::Gcc => "gcc",
            CompilerFamily::Clang => "clang",
            CompilerFamily::Msvc => "MSVC",
            CompilerFamily::Other => self.path.get_file_name(),
        };
        self.version
            .as_ref()
            .map_or_else(|| family.to_owned(), |version| format!("{family} {version}"))
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at {}", self.format_label(), self.path)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VisualStudio {
    pub root: HostPath,
    /// The directory in which MSBuild searches for the CUDA build customizations.
    #[serde(rename = "customizations")]
    pub customizations_directory: Option<HostPath>,
    /// The CUDA releases whose build customizations are in that directory.
    pub cuda_releases: Vec<Version>,
}
