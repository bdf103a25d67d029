//! What the solver is asked for.

use std::{fmt, str::FromStr};

use crate::{
    catalog::FrameworkName,
    request::{Requirement, RequirementError, RequirementKind},
    tables::components::{self, ComponentSpec},
    version::VersionRequest,
};

/// Something that can be installed by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GoalName {
    /// `nvcc` means the compiler with the runtime and its headers.
    Component(&'static ComponentSpec),
    Gcc,
    Framework(FrameworkName),
}

impl GoalName {
    pub fn for_nvcc() -> Self {
        Self::Component(get_component("nvcc"))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Component(spec) => spec.name,
            Self::Gcc => "gcc",
            Self::Framework(framework) => framework.as_str(),
        }
    }

    /// Parses `name` if it is not a component.
    fn parse_non_component(name: &str) -> Option<Self> {
        match name {
            "gcc" | "g++" => Some(Self::Gcc),
            "pytorch" => Some(Self::Framework(FrameworkName::Torch)),
            "onnxruntime-gpu" => Some(Self::Framework(FrameworkName::Onnxruntime)),
            _ => FrameworkName::from_name(name).map(Self::Framework),
        }
    }
}

/// Returns the component `name`, which must be in the table.
pub(super) fn get_component(name: &str) -> &'static ComponentSpec {
    components::find_by_name(name).expect("the solver names only known components")
}

/// A name with optional version bounds: `nvcc`, `gcc@11` or `cudnn>=9,<10`.
#[derive(Clone, Debug)]
pub struct GoalRequirement {
    pub name: GoalName,
    pub version: VersionRequest,
}

impl GoalRequirement {
    /// Converts `requirement`. Returns `None` for the driver and a GPU, which cannot be installed.
    pub fn from_requirement(requirement: &Requirement) -> Option<Self> {
        let name = match requirement.kind {
            RequirementKind::Component(spec) => GoalName::Component(spec),
            RequirementKind::Toolkit => GoalName::for_nvcc(),
            RequirementKind::Driver | RequirementKind::Gpu => return None,
        };
        Some(Self { name, version: requirement.version.clone() })
    }
}

impl From<GoalName> for GoalRequirement {
    fn from(name: GoalName) -> Self {
        Self { name, version: VersionRequest::default() }
    }
}

impl FromStr for GoalRequirement {
    type Err = RequirementError;

    fn from_str(text: &str) -> Result<Self, RequirementError> {
        let (name, bounds) =
            text.split_at(text.find(['@', '<', '>', '=', '!']).unwrap_or(text.len()));
        let name = name.trim().to_ascii_lowercase();
        if let Some(name) = GoalName::parse_non_component(&name) {
            return Ok(match bounds {
                "" => name.into(),
                _ => Self { name, version: bounds.trim_prefix('@').parse()? },
            });
        }
        let other_names = FrameworkName::ALL.map(FrameworkName::as_str).into_iter().chain(["gcc"]);
        match text.parse() {
            Ok(requirement) => {
                Self::from_requirement(&requirement).ok_or(RequirementError::NotInstallable(name))
            }
            Err(RequirementError::UnknownName { .. } | RequirementError::MisspelledName { .. }) => {
                let names = components::ALL.iter().map(|spec| spec.name).chain(other_names);
                Err(RequirementError::for_unknown_name(name, names.collect()))
            }
            Err(error) => Err(error),
        }
    }
}

impl fmt::Display for GoalRequirement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.version.to_string();
        let separator = if version.starts_with(|c: char| c.is_ascii_digit()) { "@" } else { "" };
        write!(formatter, "{}{separator}{version}", self.name.as_str())
    }
}

/// The sources for which an installer is available. They limit only the packages of the store:
/// frameworks are installed by the package manager of their environment.
#[derive(Clone, Copy, Debug)]
pub struct AvailableSources {
    pub pypi: bool,
    pub conda_forge: bool,
}

impl Default for AvailableSources {
    fn default() -> Self {
        Self { pypi: true, conda_forge: true }
    }
}

/// The names to install, and the limits on their versions and sources.
#[derive(Clone, Debug, Default)]
pub struct Goal {
    pub requirements: Vec<GoalRequirement>,
    pub cuda: VersionRequest,
    /// The version of GCC. It is the same as a requirement on `gcc`.
    pub host_compiler: Option<VersionRequest>,
    /// The only major version of cuDNN that a framework may use.
    pub framework_cudnn_major: Option<u32>,
    /// Excludes the builds on PyTorch's own index.
    pub pypi_only: bool,
    pub sources: AvailableSources,
}

impl Goal {
    /// Creates the goal of any version of each of `names`.
    pub fn for_names(names: impl IntoIterator<Item = GoalName>) -> Self {
        Self { requirements: names.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub(super) fn contains(&self, name: GoalName) -> bool {
        self.requirements.iter().any(|requirement| requirement.name == name)
    }

    /// Iterates over the requirements on `name` that have version bounds.
    pub(super) fn iter_bounded_requirements(
        &self,
        name: GoalName,
    ) -> impl Iterator<Item = GoalRequirement> {
        let host_compiler = self.host_compiler.clone();
        let gcc = host_compiler.map(|version| GoalRequirement { name: GoalName::Gcc, version });
        let requirements = self.requirements.iter().cloned().chain(gcc);
        requirements.filter(move |item| item.name == name && !item.version.is_any())
    }

    /// Iterates over the requested components. One that comes with the driver needs no package.
    pub(super) fn iter_components(&self) -> impl Iterator<Item = &'static ComponentSpec> {
        self.requirements.iter().filter_map(|requirement| match requirement.name {
            GoalName::Component(spec) if spec.is_driver_component() => {
                Some(get_component("nvml.h"))
            }
            GoalName::Component(spec) => Some(spec),
            _ => None,
        })
    }

    pub(super) fn requires_nvcc(&self) -> bool {
        self.contains(GoalName::for_nvcc())
    }

    pub(super) fn requires_gcc(&self) -> bool {
        self.contains(GoalName::Gcc) || (self.host_compiler.is_some() && self.requires_nvcc())
    }
}
