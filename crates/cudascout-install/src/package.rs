//! The exact packages of a set, as the lock file and the store record them.

use std::fmt;

use cudascout_core::{
    Version, catalog::PackageSource, solver::GoalRequirement, solver::StackPackage,
};
use serde::{Deserialize, Serialize};

/// One exact package.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Package {
    pub source: PackageSource,
    pub name: String,
    pub version: String,
    /// The build string of a conda package.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<String>,
    /// The hash of the archive. It is unknown until an installer has resolved the package.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// The size of the archive, in bytes.
    pub size: u64,
    pub license: String,
    /// A conda tool added it; the solver did not select it.
    #[serde(default, rename = "dependency", skip_serializing_if = "std::ops::Not::not")]
    pub is_dependency: bool,
}

impl Package {
    pub fn is_conda(&self) -> bool {
        self.source == PackageSource::CondaForge
    }

    pub fn is_nvcc(&self) -> bool {
        self.name.contains("cuda-nvcc")
    }

    /// Whether this package is `expected`, in every field that `expected` specifies.
    pub fn satisfies(&self, expected: &Self) -> bool {
        (self.source, &self.name, &self.version)
            == (expected.source, &expected.name, &expected.version)
            && (expected.build.is_none() || self.build == expected.build)
            && (expected.sha256.is_none() || self.sha256 == expected.sha256)
    }

    /// Formats the exact requirement in the syntax of pip or conda.
    pub fn format_requirement(&self) -> String {
        match &self.build {
            Some(build) => format!("{}={}={build}", self.name, self.version),
            None => format!("{}=={}", self.name, self.version),
        }
    }
}

impl From<&StackPackage> for Package {
    fn from(package: &StackPackage) -> Self {
        Self {
            source: package.source,
            name: package.name.clone(),
            version: package.version.clone(),
            build: package.build.clone(),
            sha256: None,
            size: package.download_size,
            license: package.license.to_owned(),
            is_dependency: false,
        }
    }
}

impl fmt::Display for Package {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.name, self.version)
    }
}

/// What a set consists of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SetContents {
    pub cuda: Version,
    /// What was requested, such as `nvcc` and `cudnn>=9,<10`.
    pub requirements: Vec<String>,
    /// The packages that are merged into the set's directory.
    pub packages: Vec<Package>,
    /// The conda environment of the set's own GCC; empty if it uses the system's compiler.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compiler_packages: Vec<Package>,
}

impl SetContents {
    pub fn parse_requirements(&self) -> Vec<GoalRequirement> {
        self.requirements.iter().filter_map(|text| text.parse().ok()).collect()
    }

    pub fn iter_packages(&self) -> impl Iterator<Item = &Package> {
        self.packages.iter().chain(&self.compiler_packages)
    }

    /// If not, the set has only libraries or a GCC, for a toolkit outside the store.
    pub fn has_toolkit(&self) -> bool {
        self.packages.iter().any(Package::is_nvcc)
    }

    /// Adds the packages of `other` whose names this set does not have.
    pub fn add_missing(&mut self, other: &Self) {
        let is_missing =
            |package: &&Package| self.packages.iter().all(|listed| listed.name != package.name);
        self.packages.extend(Vec::from_iter(other.packages.iter().filter(is_missing).cloned()));
        if self.compiler_packages.is_empty() {
            self.compiler_packages.clone_from(&other.compiler_packages);
        }
    }

    /// Whether this set has every package of `other`.
    pub fn contains(&self, other: &Self) -> bool {
        contains_all(&self.packages, &other.packages)
            && contains_all(&self.compiler_packages, &other.compiler_packages)
    }
}

/// Whether each of `expected` is satisfied by one of `packages`.
pub(crate) fn contains_all(packages: &[Package], expected: &[Package]) -> bool {
    expected.iter().all(|expected| packages.iter().any(|package| package.satisfies(expected)))
}

/// Formats `byte_count` in decimal units, as the registries do.
pub fn format_size(byte_count: u64) -> String {
    match byte_count as f64 {
        bytes @ ..1e6 => format!("{:.0} kB", bytes / 1e3),
        bytes @ ..1e9 => format!("{:.1} MB", bytes / 1e6),
        bytes => format!("{:.2} GB", bytes / 1e9),
    }
}
