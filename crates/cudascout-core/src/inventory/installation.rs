//! An installation and its files.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::CompilerLimits;
use crate::{
    Version,
    arch::{Capability, ToolkitSupport},
    host::{HostPath, Platform},
    store::HOST_COMPILER_DIRECTORY,
    tables::components::{self, ComponentSpec, TOOLKIT_VARIABLES},
};

/// A location that contains a toolkit, libraries, or both.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installation {
    pub root: HostPath,
    pub origin: Origin,
    /// For wheels, the `site-packages` that contains them.
    pub site_packages: Option<HostPath>,
    /// Each source that led the search to this installation, with the path that it gave.
    #[serde(rename = "routes")]
    pub discovery_paths: Vec<(SearchSource, HostPath)>,
    /// The toolkit's version; `None` if the installation contains only libraries.
    pub cuda: Option<Version>,
    #[serde(rename = "folders")]
    pub directories: InstallationDirectories,
    pub components: Vec<Component>,
    pub nvcc: Option<NvccProperties>,
}

impl Installation {
    pub fn iter_copies(&self, name: &str) -> impl Iterator<Item = &Component> {
        self.components.iter().filter(move |component| component.name == name)
    }

    /// Finds the component `name`, preferring a copy without a defect.
    pub fn find_component(&self, name: &str) -> Option<&Component> {
        self.iter_copies(name).min_by_key(|copy| copy.defect.is_some())
    }

    /// Finds the component `name`, unless it has a fatal defect.
    pub fn find_usable_component(&self, name: &str) -> Option<&Component> {
        self.find_component(name)
            .filter(|copy| !copy.defect.as_ref().is_some_and(FileDefect::is_fatal))
    }

    pub fn iter_sources(&self) -> impl Iterator<Item = &SearchSource> {
        self.discovery_paths.iter().map(|(source, _)| source)
    }

    pub fn has_source(&self, source: &SearchSource) -> bool {
        self.iter_sources().any(|candidate| candidate == source)
    }

    pub fn is_in_active_environment(&self) -> bool {
        self.iter_sources().any(|source| matches!(source, SearchSource::Environment(_)))
    }

    /// Returns the source that gives it the best rank as a toolkit.
    pub fn get_best_source(&self) -> &SearchSource {
        self.iter_sources()
            .min_by_key(|source| source.get_rank())
            .unwrap_or(&SearchSource::WellKnown)
    }

    pub fn is_at(&self, path: &HostPath) -> bool {
        self.root.is_same_path(path)
            || self
                .discovery_paths
                .iter()
                .any(|(_, discovery_path)| discovery_path.is_same_path(path))
    }

    /// Returns where a set of the store has its own C++ compiler, if it has one.
    pub fn get_own_compiler_path(&self) -> Option<HostPath> {
        (self.origin == Origin::Store).then(|| self.root.join(HOST_COMPILER_DIRECTORY).join("g++"))
    }

    pub fn get_toolkit_support(&self) -> Option<ToolkitSupport<'_>> {
        let nvcc_capabilities = self.nvcc.as_ref().map_or(&[][..], |nvcc| &nvcc.capabilities);
        self.cuda.as_ref().map(|cuda| ToolkitSupport { cuda, nvcc_capabilities })
    }
}

impl fmt::Display for Installation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cuda {
            Some(cuda) => write!(formatter, "CUDA {} at {}", cuda.release(), self.root),
            None => self.root.fmt(formatter),
        }
    }
}

/// The existing directories of an installation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InstallationDirectories {
    pub programs: Vec<HostPath>,
    /// Shared, static and import libraries.
    pub libraries: Vec<HostPath>,
    pub headers: Vec<HostPath>,
}

/// The properties of a toolkit's nvcc that affect a build.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NvccProperties {
    /// The directory of the resolved nvcc program, which nvcc searches before `PATH`.
    #[serde(rename = "folder")]
    pub directory: Option<HostPath>,
    /// The supported compute capabilities. Empty unless nvcc is newer than the tables.
    pub capabilities: Vec<Capability>,
    /// The version of the runtime headers, if there are any.
    #[serde(rename = "headers")]
    pub header_version: Option<Version>,
    /// Whether `crt/host_config.h` exists.
    pub has_crt: bool,
    /// The toolkit consists of wheels, without the CCCL wheel, which no other wheel requires.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "lacks_cccl")]
    pub is_missing_cccl: bool,
    #[serde(rename = "limits")]
    pub compiler_limits: CompilerLimits,
    /// Whether it reads `NVCC_CCBIN`.
    pub reads_ccbin_variable: bool,
    /// Functions whose declarations in its headers conflict with this machine's glibc.
    #[serde(rename = "glibc_clashes")]
    pub glibc_conflicts: Vec<String>,
}

/// The installer or package manager that created an installation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Origin {
    /// A separate directory, from NVIDIA's installers, packages or archives, or an environment
    /// module.
    Standalone,
    /// The distribution's system directories.
    System,
    /// A conda environment.
    Conda,
    /// Wheels in a Python environment.
    Pip,
    /// NVIDIA's HPC SDK.
    HpcSdk,
    /// The Nix store.
    Nix,
    /// A framework's private copy.
    Bundled,
    /// A set of `cudascout install`.
    Store,
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Standalone => "standalone",
            Self::System => "system",
            Self::Conda => "conda",
            Self::Pip => "pip",
            Self::HpcSdk => "hpc-sdk",
            Self::Nix => "nix",
            Self::Bundled => "bundled",
            Self::Store => "store",
        })
    }
}

/// The reason that a location was searched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum SearchSource {
    /// A variable that specifies a toolkit or a library.
    Variable(String),
    /// The set that was installed from the project's `cudascout.lock`.
    LockFile,
    /// The active virtual or conda environment, and the setting that activates it.
    Environment(String),
    /// The first nvcc on `PATH`.
    Nvcc,
    SystemDefault,
    /// A variable that lists directories, such as `LD_LIBRARY_PATH`.
    SearchPath(String),
    /// The sets of `cudascout install`.
    Store,
    /// The system directories and the loader cache.
    System,
    /// The packages of a Python that is not a virtual or conda environment.
    Python,
    #[serde(rename = "usual")]
    WellKnown,
    InactiveEnvironment,
    /// A path in a flag or build command. It is used only for the setting that specifies it.
    #[serde(rename = "named")]
    Explicit,
}

impl SearchSource {
    /// Returns the position in the toolkit preference order; a lower rank is preferred.
    pub fn get_rank(&self) -> usize {
        match self {
            Self::Variable(name) => {
                TOOLKIT_VARIABLES.iter().position(|variable| variable == name).unwrap_or(25)
            }
            Self::LockFile => 9,
            Self::Environment(_) => 10,
            Self::Nvcc => 20,
            Self::SystemDefault => 21,
            Self::SearchPath(_) => 22,
            Self::Store | Self::System => 23,
            Self::Python => 24,
            Self::WellKnown => 26,
            Self::InactiveEnvironment => 30,
            Self::Explicit => 31,
        }
    }
}

/// These strings are also the values of `sources` in the output of `list --json`.
impl fmt::Display for SearchSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) | Self::SearchPath(name) => formatter.pad(name),
            Self::Environment(reason) => write!(formatter, "active environment ({reason})"),
            Self::LockFile => formatter.pad("cudascout.lock"),
            Self::Store => formatter.pad("cudascout install"),
            Self::Nvcc => formatter.pad("nvcc on PATH"),
            Self::SystemDefault => formatter.pad("system default"),
            Self::System => formatter.pad("system folders"),
            Self::Python => formatter.pad("Python's packages"),
            Self::WellKnown => formatter.pad("usual place"),
            Self::InactiveEnvironment => formatter.pad("other environment"),
            Self::Explicit => formatter.pad("command line"),
        }
    }
}

/// A library, tool or other file that can be requested by name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Component {
    pub name: String,
    pub path: HostPath,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_for_cuda: Option<Version>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub include_dir: Option<HostPath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header_version: Option<Version>,
    /// The file that `-lNAME` finds: the unversioned symlink, or on Windows the import library.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link_library: Option<HostPath>,
    /// The file that the loader finds for a program without an RPATH or RUNPATH.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "loaded_as")]
    pub loader_resolved_path: Option<HostPath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defect: Option<FileDefect>,
}

impl Component {
    /// Whether `path` is a header, so that there is nothing to link or load.
    pub fn is_header_only(&self) -> bool {
        self.path.get_file_name().ends_with(".h")
    }

    pub fn new(name: &str, path: HostPath) -> Self {
        Self {
            name: name.to_owned(),
            path,
            version: None,
            built_for_cuda: None,
            include_dir: None,
            header_version: None,
            link_library: None,
            loader_resolved_path: None,
            defect: None,
        }
    }

    pub fn find_spec(&self) -> Option<&'static ComponentSpec> {
        components::find_by_name(&self.name)
    }

    /// Formats the title and version, such as `cuDNN 9.10.2`.
    pub fn format_label(&self) -> String {
        let title = components::get_title(&self.name);
        self.version
            .as_ref()
            .map_or_else(|| title.to_owned(), |version| format!("{title} {version}"))
    }
}

impl fmt::Display for Component {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at {}", self.format_label(), self.path)
    }
}

/// A problem with a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum FileDefect {
    /// For example a dangling symlink, a pipe or a truncated file.
    Broken(String),
    WrongPlatform(Platform),
    /// The file may be unusable, for this reason.
    #[serde(rename = "doubtful")]
    Suspect(String),
    /// Neither ELF nor PE, such as an empty file or a linker script.
    NotBinary,
    /// It loads this library, which is in no directory that the loader searches.
    #[serde(rename = "needs")]
    MissingDependency(String),
    /// This directory contains its main header but not the others.
    PartialHeaders(HostPath),
    /// This Python package has no `.dist-info` directory, or no `RECORD` in it.
    MissingMetadata,
    /// No user may execute this program.
    NotExecutable,
}

impl FileDefect {
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Broken(_) | Self::WrongPlatform(_) | Self::NotExecutable)
    }
}

impl fmt::Display for FileDefect {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broken(reason) | Self::Suspect(reason) => formatter.pad(reason),
            Self::WrongPlatform(platform) => write!(formatter, "it is built for {platform}"),
            Self::NotExecutable => formatter.pad("it is not executable"),
            Self::NotBinary => formatter.pad("it is not an ELF or PE file"),
            Self::MissingDependency(name) => write!(formatter, "it needs {name}, which is missing"),
            Self::MissingMetadata => formatter.pad("it has no .dist-info/RECORD"),
            Self::PartialHeaders(directory) => {
                write!(formatter, "{directory} has only some of its headers")
            }
        }
    }
}
