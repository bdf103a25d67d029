//! The result of the solver.

use std::fmt;

use crate::{
    Version,
    catalog::{CatalogPackage, PackageSource},
    tables::{components::ComponentSpec, releases},
};

/// A CUDA release, and the changes that make the goal work with it.
#[derive(Clone, Debug)]
pub struct Stack {
    /// The major and minor version.
    pub cuda: Version,
    /// Empty if what is installed satisfies the goal.
    pub packages: Vec<StackPackage>,
    /// The distributions to uninstall from the Python environment first, because they have the same
    /// files or the same version as one of `packages`.
    pub removals: Vec<String>,
    pub manual_steps: Vec<ManualStep>,
}

impl Stack {
    pub(super) fn new(cuda: Version) -> Self {
        let cuda = cuda.release();
        Self { cuda, packages: Vec::new(), removals: Vec::new(), manual_steps: Vec::new() }
    }

    /// Returns the total size in bytes.
    pub fn get_download_size(&self) -> u64 {
        self.packages.iter().map(|package| package.download_size).sum()
    }

    pub fn iter_packages(&self, destination: Destination) -> impl Iterator<Item = &StackPackage> {
        self.packages.iter().filter(move |package| package.destination == destination)
    }

    /// Returns the titles of NVIDIA's licenses that apply to `packages`.
    pub fn list_licenses(&self) -> Vec<&'static str> {
        let licenses = self.packages.iter().flat_map(|package| package.license.split(" AND "));
        let mut licenses = Vec::from_iter(licenses.filter(|title| title.starts_with("NVIDIA")));
        licenses.sort_unstable();
        licenses.dedup();
        licenses
    }

    pub fn is_verified(&self) -> bool {
        self.packages.iter().all(|package| package.is_verified)
    }
}

/// Where a package is installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// Wheels are installed without their dependencies, and conda packages with them.
    Store,
    /// The package is installed with its dependencies.
    PythonEnvironment,
}

/// One exact package to install.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StackPackage {
    pub name: String,
    /// With the local label on PyTorch's index, such as `2.14.1+cu126`.
    pub version: String,
    /// The build string of a conda package.
    pub build: Option<String>,
    pub source: PackageSource,
    pub destination: Destination,
    /// In bytes, with the large dependencies that are not listed separately.
    pub download_size: u64,
    /// For a framework, the licenses of the NVIDIA wheels that it installs, joined by `AND`.
    pub license: &'static str,
    /// Whether the catalog's facts were read from this package.
    pub is_verified: bool,
    pub extras: Vec<String>,
    /// The label of PyTorch's index, such as `cu126`.
    pub index: Option<String>,
    /// It pins a dependency of a framework, and is installed in the same call.
    pub is_constraint: bool,
}

impl StackPackage {
    /// Creates a verified wheel from PyPI for the Python environment, of unknown size and license.
    pub(super) fn for_wheel(name: &str, version: &str) -> Self {
        Self {
            name: name.to_owned(),
            version: version.to_owned(),
            build: None,
            source: PackageSource::Pypi,
            destination: Destination::PythonEnvironment,
            download_size: 0,
            license: "",
            is_verified: true,
            extras: Vec::new(),
            index: None,
            is_constraint: false,
        }
    }

    pub(super) fn from_catalog(package: &CatalogPackage, destination: Destination) -> Self {
        Self {
            build: package.build.map(str::to_owned),
            source: package.source,
            destination,
            download_size: package.download_size,
            license: package.license,
            ..Self::for_wheel(package.name, package.version_text)
        }
    }

    /// Formats the name with the extras, such as `jax[cuda13]`.
    pub fn format_name_with_extras(&self) -> String {
        match self.extras.is_empty() {
            true => self.name.clone(),
            false => format!("{}[{}]", self.name, self.extras.join(",")),
        }
    }

    /// Formats the exact requirement in the syntax of its installer.
    pub fn format_requirement(&self) -> String {
        match &self.build {
            Some(build) => format!("{}={}={build}", self.name, self.version),
            None => format!("{}=={}", self.format_name_with_extras(), self.version),
        }
    }
}

/// Something that the goal needs and that no available source has. It displays as an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ManualStep {
    /// `max_branch` is the last branch that supports every GPU, if one was dropped.
    InstallDriver {
        min_branch: u32,
        max_branch: Option<u32>,
    },
    InstallToolkit {
        cuda: Version,
    },
    InstallLibrary {
        spec: &'static ComponentSpec,
        cuda: Version,
    },
    InstallMsvc {
        cuda: Version,
    },
    InstallGcc {
        max_major: u32,
    },
}

impl fmt::Display for ManualStep {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DRIVER_URL: &str = "https://www.nvidia.com/drivers";
        formatter.pad(&match self {
            Self::InstallDriver { max_branch: Some(branch), .. } => {
                format!("install driver {branch} from {DRIVER_URL}")
            }
            Self::InstallDriver { min_branch, .. } => {
                format!("install driver {min_branch} or newer from {DRIVER_URL}")
            }
            Self::InstallToolkit { cuda } => {
                format!(
                    "install CUDA {cuda} from https://developer.nvidia.com/cuda-toolkit-archive"
                )
            }
            Self::InstallLibrary { spec, cuda } => format!(
                "install {} for CUDA {} from https://developer.nvidia.com",
                spec.title,
                cuda.major()
            ),
            Self::InstallMsvc { cuda } => format!(
                "winget install Microsoft.VisualStudio.{}.BuildTools --override '--passive --add \
                 Microsoft.VisualStudio.Workload.VCTools --includeRecommended'",
                get_visual_studio_year(cuda)
            ),
            Self::InstallGcc { max_major } => {
                format!("install g++ {max_major} or older with the system's package manager")
            }
        })
    }
}

/// Returns the Visual Studio whose current toolset `cuda` accepts. That of 2022 is 14.44.
fn get_visual_studio_year(cuda: &Version) -> u32 {
    let limits = releases::find_by_version(cuda).map(|release| release.get_compiler_limits());
    match limits.and_then(|limits| limits.msvc_range) {
        Some((_, 1944..)) => 2022,
        _ => 2019,
    }
}
