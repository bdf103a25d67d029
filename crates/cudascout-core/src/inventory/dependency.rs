//! The libraries that a binary requests, and the copies that the loader would find.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::FileDefect;
use crate::{
    Version,
    host::{HostPath, Os},
    tables::components::{self, ComponentSpec, LibraryName},
};

/// One library that a file requests.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Dependency {
    /// The requested name, such as `libcudnn.so.9`.
    pub name: String,
    pub needed_by: HostPath,
    #[serde(rename = "need")]
    pub load_kind: LoadKind,
    /// The copy that the loader uses.
    #[serde(rename = "found")]
    pub resolved: Option<LibraryFile>,
    /// Other copies with this name, shadowed or outside the search path, most relevant first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "unused")]
    pub unused_copies: Vec<LibraryFile>,
    /// If `resolved` is `None`: copies of the library with other version numbers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_versions: Vec<HostPath>,
}

impl Dependency {
    /// Finds the CUDA component that this library is, or is a sub-library of.
    pub fn find_spec(&self) -> Option<&'static ComponentSpec> {
        find_library_spec(&self.name)
    }

    /// Whether it comes with NVIDIA's driver.
    pub fn is_driver(&self) -> bool {
        is_driver_library(&self.name)
    }

    /// Whether it belongs to CUDA or the driver, or fails to load.
    pub fn is_cuda_or_broken(&self) -> bool {
        self.find_spec().is_some()
            || self.is_driver()
            || !self.resolved.as_ref().is_some_and(LibraryFile::is_valid)
    }
}

pub fn is_driver_library(file_name: &str) -> bool {
    let name = file_name.to_ascii_lowercase();
    let prefixes = ["libcuda.so", "libnvidia-", "libnvcuvid.", "nvcuda.", "nvml.", "nvcuvid."];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

pub fn find_library_spec(file_name: &str) -> Option<&'static ComponentSpec> {
    let name = LibraryName::parse(file_name)?;
    // auditwheel renames a copy to `libcudnn-74a4c495.so.9.1.0`.
    let is_cudnn = name.stem.get(..6).is_some_and(|stem_prefix| {
        ["cudnn_", "cudnn-"].iter().any(|prefix| prefix.eq_ignore_ascii_case(stem_prefix))
    });
    if is_cudnn { components::find_by_name("cudnn") } else { name.find_spec() }
}

/// When a library is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum LoadKind {
    /// The file does not load without it.
    Linked,
    /// It is loaded at run time, in normal use.
    RunTime,
    /// It is loaded at run time, for some operations only.
    #[serde(rename = "sometimes")]
    Optional,
}

/// One copy of a library.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct LibraryFile {
    pub path: HostPath,
    #[serde(rename = "via")]
    pub load_source: LoadSource,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_for_cuda: Option<Version>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defect: Option<FileDefect>,
    /// The first few required symbol versions or symbols that it does not define.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "lacks")]
    pub missing_symbols: Vec<String>,
    /// The link-time stub of the driver.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "stub")]
    pub is_stub: bool,
    /// It was shipped for the requester: it is in the same directory, on the requester's RPATH or
    /// RUNPATH, or in a wheel of the same environment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "intended")]
    pub is_intended: bool,
}

impl LibraryFile {
    pub fn is_valid(&self) -> bool {
        self.defect.is_none() && self.missing_symbols.is_empty() && !self.is_stub
    }
}

/// How the loader finds a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum LoadSource {
    /// The requester specifies its full path.
    Path,
    /// A Python package loads it by its full path first.
    Package,
    Preload,
    Rpath,
    /// `LD_LIBRARY_PATH` or `PATH`.
    #[serde(rename = "variable")]
    LoaderVariable(Os),
    Runpath,
    /// The loader cache, or the system library directories.
    System,
    /// On Windows, the directory of the program or module, or the working directory.
    #[serde(rename = "own-folder")]
    ApplicationDirectory,
    /// `os.add_dll_directory`.
    #[serde(rename = "added-folder")]
    AddedDllDirectory,
    /// The loader does not search its directory.
    #[serde(rename = "unsearched")]
    NotSearched,
}

impl fmt::Display for LoadSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Path => "its full path",
            Self::Package => "an explicit load by the package",
            Self::Preload => "LD_PRELOAD",
            Self::Rpath => "RPATH",
            Self::LoaderVariable(os) => os.get_loader_variable(),
            Self::Runpath => "RUNPATH",
            Self::System => "the system library directories",
            Self::ApplicationDirectory => "the application or working directory",
            Self::AddedDllDirectory => "os.add_dll_directory",
            Self::NotSearched => "a directory that is not searched",
        })
    }
}
