//! The packages that can be installed, from the tables in `data/catalog`.
//! `cargo xtask update-catalog` generates them. A lookup parses only the rows of one name.

mod dependency_limits;
mod frameworks;
mod packages;
mod torch;

use std::{fmt, str::FromStr};

pub use dependency_limits::{NumpyLimit, find_transformers_requirement};
pub(crate) use frameworks::find_pypi_cuda;
pub use frameworks::{
    FrameworkBuild, FrameworkName, find_default_build, find_framework_build, iter_framework_builds,
};
pub(crate) use packages::skips_release;
pub use packages::{CatalogPackage, find_default_wheel, iter_packages};
use serde::{Deserialize, Serialize};
pub use torch::{
    TorchExtension, find_torch_extension, format_extension_requirement, format_torch_index_url,
    iter_torch_extensions,
};

use crate::{
    Version,
    platform::{Cpu, Os, Platform},
    tables::iter_named_rows,
};

/// The repository that a package is downloaded from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum PackageSource {
    Pypi,
    CondaForge,
    /// PyTorch's own index.
    Pytorch,
}

impl PackageSource {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pypi => "pypi",
            Self::CondaForge => "conda-forge",
            Self::Pytorch => "pytorch",
        }
    }
}

impl fmt::Display for PackageSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

/// The text is not the name of a [`PackageSource`].
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a package source; the sources are pypi, conda-forge and pytorch")]
pub struct ParseSourceError(String);

impl FromStr for PackageSource {
    type Err = ParseSourceError;

    fn from_str(text: &str) -> Result<Self, ParseSourceError> {
        let mut sources = [Self::Pypi, Self::CondaForge, Self::Pytorch].into_iter();
        sources.find(|source| source.as_str() == text).ok_or_else(|| ParseSourceError(text.into()))
    }
}

/// An inclusive range of Python versions, such as `3.9-3.12`, or `3.9-` without an upper bound.
#[derive(Clone, Copy, Debug)]
struct PythonRange(&'static str);

impl PythonRange {
    fn parse_bounds(self) -> (Version, Option<Version>) {
        let (minimum, maximum) = self.0.split_once('-').unwrap_or_default();
        (minimum.parse().unwrap_or_else(|_| Version::new(&[3])), maximum.parse().ok())
    }

    fn contains(self, python: &Version) -> bool {
        let (minimum, maximum) = self.parse_bounds();
        *python >= minimum && maximum.is_none_or(|maximum| python.release() <= maximum)
    }
}

/// Returns the name of `platform` in the tables. An unknown CPU counts as x86-64.
fn get_platform_name(platform: Platform) -> &'static str {
    match (platform.os, platform.cpu.unwrap_or(Cpu::X86_64)) {
        (Os::Linux, Cpu::X86_64) => "linux-x86_64",
        (Os::Linux, Cpu::Aarch64) => "linux-aarch64",
        (Os::Windows, Cpu::X86_64) => "windows-x86_64",
        _ => "other",
    }
}

/// Iterates over the items of a list `cell`, which is `-` if it is empty.
fn split_list(cell: &'static str, separator: char) -> impl Iterator<Item = &'static str> + Clone {
    cell.split(separator).filter(|item| *item != "-")
}
