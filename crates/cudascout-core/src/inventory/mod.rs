//! The facts about a machine, as plain data. Selection and rules read nothing else. These types are
//! serialized in snapshots, so a renamed field needs `#[serde(rename)]`.

mod compiler;
mod container;
mod dependency;
mod framework;
mod hardware;
mod installation;
mod python_project;
mod settings;

use std::collections::BTreeMap;

pub use compiler::{
    Compiler, CompilerFamily, CompilerLimits, Compilers, VisualStudio, parse_ccbin,
};
pub use container::{
    Comparator, ContainerSettings, DRIVER_CAPABILITIES, GpuBrand, HostCondition, HostConstraint,
};
pub use dependency::{
    Dependency, LibraryFile, LoadKind, LoadSource, find_library_spec, is_driver_library,
};
pub use framework::{
    BuildKind, DependencyFault, GpuPackage, IncompatibleDependency, MissingSymbols, Package,
    PackageOverlap, PackageState, PythonPackages, TorchDependency, WheelRequirement, XlaTools,
};
pub use hardware::{Driver, DriverCompatibility, DriverLibrary, Gpu, Hardware, ParseDriverError};
pub use installation::{
    Component, FileDefect, Installation, InstallationDirectories, NvccProperties, Origin,
    SearchSource,
};
pub use python_project::{
    DependencySection, PipFallback, ProjectDependency, ProjectTool, PythonProject,
    parse_requirement_name,
};
use serde::{Deserialize, Serialize};
pub use settings::{InterpreterFault, InvalidVariable, RuntimeSettings, VariableFault};

use crate::{
    Version,
    host::{HostPath, Os, Platform},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inventory {
    pub platform: Platform,
    pub system: SystemInfo,
    /// The environment variables that affect CUDA, and no others.
    pub variables: BTreeMap<String, String>,
    #[serde(rename = "hints")]
    pub overrides: Vec<EnvironmentOverride>,
    #[serde(rename = "installs")]
    pub installations: Vec<Installation>,
    /// `None` if not examined, which is not the same as having no GPU.
    pub hardware: Option<Hardware>,
    pub compilers: Option<Compilers>,
    /// The Python environment that `python` would use.
    pub python: Option<PythonEnvironment>,
    /// The shell's Python, while `python` is a project's inactive environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shell_python: Option<PythonEnvironment>,
    /// The frameworks in `python`. `None` if there are none, or the scope excludes them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packages: Option<PythonPackages>,
    /// Empty unless the scope includes frameworks.
    #[serde(default, skip_serializing_if = "RuntimeSettings::is_empty")]
    pub settings: RuntimeSettings,
    /// Every location searched, in order.
    #[serde(rename = "trace")]
    pub search_trace: Vec<SearchStep>,
    /// The inputs that may affect CUDA and were not read in full.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "unchecked")]
    pub unchecked_inputs: Vec<UncheckedInput>,
}

/// A file or directory that discovery skipped, truncated or could not parse.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct UncheckedInput {
    pub path: HostPath,
    pub cause: String,
    /// Whether only the examination of Python frameworks reads it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_framework_input: bool,
}

impl Inventory {
    pub fn get_os(&self) -> Os {
        self.platform.os
    }

    pub fn get_variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// Returns the non-empty entries of the path list variable `name`, such as `PATH`, unresolved.
    pub fn split_variable(&self, name: &str) -> impl Iterator<Item = &str> {
        self.get_variable(name)
            .unwrap_or_default()
            .split(self.get_os().get_path_list_separator())
            .filter(|entry| !entry.is_empty())
    }

    /// Returns the major and minor version of Python, from a directory such as `python3.10` or
    /// `Python310`.
    pub fn find_python_version(&self) -> Option<Version> {
        let frameworks = self.packages.iter().flat_map(|packages| &packages.frameworks);
        let site_directories = (frameworks.map(|framework| &framework.site_packages))
            .chain(self.python.iter().flat_map(|python| &python.site_directories));
        site_directories.flat_map(|directory| directory.ancestors().take(3)).find_map(|directory| {
            let name = directory.get_file_name();
            let minor = name.strip_prefix("python3.").or(name.strip_prefix("Python3"))?;
            Some(Version::new(&[3, Version::leading(minor)?.major()]))
        })
    }

    pub fn iter_toolkits(&self) -> impl Iterator<Item = &Installation> {
        self.installations.iter().filter(|installation| installation.cuda.is_some())
    }

    /// Returns the installations that have `path` as their root or as a discovery path.
    pub fn find_installations_at(&self, path: &HostPath) -> impl Iterator<Item = &Installation> {
        self.installations.iter().filter(move |installation| installation.is_at(path))
    }

    /// Whether `installation` is in an inactive environment, and so is used only on request. A
    /// mounted system has no active environment, so all of its installations count as active.
    pub fn is_inactive(&self, installation: &Installation) -> bool {
        *installation.get_best_source() == SearchSource::InactiveEnvironment
            && !self.system.is_mounted
    }

    /// Whether the examined Python can use `installation`. A project's environment has its own
    /// wheels, even if it is not active.
    pub fn is_available_to_python(&self, installation: &Installation) -> bool {
        !self.is_inactive(installation)
            || (self.python.as_ref()).is_some_and(|python| {
                python.is_project && installation.root.is_within(&python.prefix)
            })
    }

    /// Returns every copy of the component `name`.
    pub fn iter_copies<'a>(
        &'a self,
        name: &str,
    ) -> impl Iterator<Item = (&'a Installation, &'a Component)> {
        self.installations.iter().flat_map(move |installation| {
            installation.iter_copies(name).map(move |copy| (installation, copy))
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SystemInfo {
    /// Such as `Ubuntu 24.04 LTS`.
    pub name: Option<String>,
    /// `ID` and `ID_LIKE` of `os-release`.
    #[serde(rename = "family")]
    pub distribution_ids: Vec<String>,
    /// The version of the glibc headers, which a build compiles against.
    pub glibc: Option<Version>,
    #[serde(rename = "wsl")]
    pub is_wsl: bool,
    #[serde(rename = "container")]
    pub is_container: bool,
    #[serde(rename = "jetson")]
    pub is_jetson: bool,
    /// Whether it is examined under `--root`, where nothing is executed.
    #[serde(rename = "mounted")]
    pub is_mounted: bool,
    /// `conda`, `mamba` or `micromamba`: the first of these that is on `PATH`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conda_program: Option<String>,
    /// Present for a saved container image, which gets its driver when a container starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ContainerSettings>,
}

impl SystemInfo {
    pub fn is_based_on(&self, distribution: &str) -> bool {
        self.distribution_ids.iter().any(|name| name == distribution)
    }
}

/// An environment variable that specifies an installation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EnvironmentOverride {
    pub variable: String,
    pub value: String,
    /// Why no tool could use the value as written.
    #[serde(rename = "fault")]
    pub error: Option<String>,
    /// The value that was probably intended.
    #[serde(rename = "meant")]
    pub suggestion: Option<HostPath>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PythonEnvironment {
    pub prefix: HostPath,
    pub is_conda: bool,
    /// It has no pip, so `pip` would run the pip of another Python, and uv can be used instead.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_uv: bool,
    /// How to run pip, if it has no `pip` program and there is no uv.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pip_fallback: Option<PipFallback>,
    /// The project whose manifest declares its packages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<PythonProject>,
    /// It is a distribution's system Python, which pip refuses to change (PEP 668).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "is_managed")]
    pub is_externally_managed: bool,
    /// `--python` specifies it, and the shell has a different Python.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "is_only_named")]
    pub is_selected_by_flag_only: bool,
    /// The executable that `--python` specifies, if it is not in a virtual or conda environment.
    /// Such a prefix can contain several Python versions, which share one `bin/pip`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<HostPath>,
    /// It is a project's inactive environment, examined only for its frameworks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_project: bool,
    /// In the order of `sys.path`.
    #[serde(rename = "site_folders")]
    pub site_directories: Vec<HostPath>,
    /// The CUDA release that its torch was built for.
    pub torch_cuda: Option<Version>,
}

impl PythonEnvironment {
    /// Iterates over the package directories inside the prefix.
    pub fn iter_own_site_directories(&self) -> impl Iterator<Item = &HostPath> {
        let sites = self.site_directories.iter();
        sites.filter(|site| {
            site.is_within(&self.prefix) && site.get_file_name().ends_with("-packages")
        })
    }

    /// Returns the path of its `python` on `os`.
    pub fn get_interpreter(&self, os: Os) -> HostPath {
        let relative_path = match os {
            Os::Linux => "bin/python",
            Os::Windows if self.is_conda => "python.exe",
            Os::Windows => "Scripts/python.exe",
        };
        self.interpreter.clone().unwrap_or_else(|| self.prefix.join(relative_path))
    }
}

/// One location in the search.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SearchStep {
    #[serde(rename = "place")]
    pub path: HostPath,
    pub source: SearchSource,
    pub outcome: SearchOutcome,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum SearchOutcome {
    Absent,
    Unreadable(String),
    /// These directories of the location were listed.
    Searched(Vec<HostPath>),
    /// The location resolves to this path, which was searched before.
    SameAs(HostPath),
    /// The query specifies the location, and the snapshot did not search it.
    NotRecorded,
}
