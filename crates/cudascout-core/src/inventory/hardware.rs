//! GPUs and their driver.

use std::fmt;

use serde::{Deserialize, Serialize};

pub use crate::gpu::Gpu;
use crate::{
    Version,
    host::{HostPath, Os},
    tables::releases,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hardware {
    /// In PCI order.
    pub gpus: Vec<Gpu>,
    /// Whether the machine's devices could be listed. A root without `/sys` does not expose them.
    #[serde(rename = "devices_known")]
    pub are_devices_known: bool,
    pub driver: Driver,
    /// NVSwitches need Fabric Manager, and it is not running.
    #[serde(rename = "fabric_manager_missing")]
    pub is_fabric_manager_missing: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Driver {
    /// The loaded kernel module; on Windows and WSL, the installed driver.
    pub version: Option<Version>,
    /// The newest CUDA it supports.
    pub cuda: Option<Version>,
    /// The libcuda that programs load.
    pub library: Option<DriverLibrary>,
    /// The library for the few programs that request the unversioned `libcuda.so`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "unnumbered")]
    pub unversioned_library: Option<DriverLibrary>,
    /// Copies that are shadowed or outside the loader's search path.
    pub other_libraries: Vec<DriverLibrary>,
    /// The error from querying the driver.
    #[serde(rename = "fault")]
    pub query_error: Option<String>,
}

impl Driver {
    /// Creates a driver of which only `version` is known.
    pub fn from_version(version: Version) -> Self {
        Self {
            cuda: releases::get_max_cuda_for_driver(&version),
            version: Some(version),
            ..Self::default()
        }
    }

    /// Returns the kernel module's version, else the library's.
    pub fn get_version(&self) -> Option<&Version> {
        self.version.as_ref().or_else(|| self.library.as_ref()?.version.as_ref())
    }

    /// Returns the compatibility with code that the toolkit `cuda` builds; `Full` if it is unknown.
    pub fn get_compatibility(&self, cuda: &Version, os: Os) -> DriverCompatibility {
        let Some(max_cuda) =
            self.cuda.as_ref().filter(|max_cuda| cuda.cmp_shared(max_cuda).is_gt())
        else {
            return DriverCompatibility::Full;
        };
        let is_compat = self.library.as_ref().is_some_and(|library| library.is_compat);
        let min_driver =
            releases::find_by_version(cuda).and_then(|release| release.get_min_driver(os));
        let is_below_minimum = !is_compat
            && self
                .get_version()
                .zip(min_driver)
                .is_some_and(|(version, min_driver)| version.cmp_shared(&min_driver).is_lt());
        // From CUDA 11 on, minor version compatibility applies within a major version.
        if cuda.major() >= 11 && cuda.major() == max_cuda.major() && !is_below_minimum {
            DriverCompatibility::SassOnly
        } else {
            DriverCompatibility::TooOld
        }
    }

    /// Finds the newest unused forward-compatibility libcuda that supports the kernel module and
    /// `gpus`.
    pub fn find_compat_library(&self, gpus: &[Gpu]) -> Option<&DriverLibrary> {
        let module_version =
            self.version.as_ref().filter(|_| !gpus.iter().any(Gpu::is_consumer))?;
        let supported = self.other_libraries.iter().filter(|library| {
            library.kernel_branches.contains(&module_version.major())
                && library.version.as_ref().is_some_and(|version| version > module_version)
        });
        supported.max_by_key(|library| &library.version)
    }

    /// Finds a libcuda that is neither a stub nor from a compatibility package, preferring one with
    /// the kernel module's version.
    pub fn find_real_library(&self) -> Option<&DriverLibrary> {
        let real_libraries = self
            .library
            .iter()
            .chain(&self.other_libraries)
            .filter(|library| library.is_usable() && !library.is_compat);
        real_libraries.min_by_key(|library| {
            library.version.is_some() && self.version.is_some() && library.version != self.version
        })
    }
}

/// The text is not a driver version.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a driver version such as 550 or 550.144.03")]
pub struct ParseDriverError(String);

impl std::str::FromStr for Driver {
    type Err = ParseDriverError;

    /// Parses `550` or `550.144.03`.
    fn from_str(text: &str) -> Result<Self, ParseDriverError> {
        let version = text.parse::<Version>().ok().filter(|version| version.major() >= 100);
        version.map(Self::from_version).ok_or_else(|| ParseDriverError(text.to_owned()))
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get_version() {
            Some(version) => write!(formatter, "driver {version}"),
            None => formatter.pad("the driver"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverCompatibility {
    Full,
    /// It runs the toolkit's SASS, but cannot compile its PTX.
    SassOnly,
    TooOld,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct DriverLibrary {
    pub path: HostPath,
    pub version: Option<Version>,
    /// The link-time stub, which fails every call.
    #[serde(rename = "stub")]
    pub is_stub: bool,
    /// From a `cuda-compat` package, which provides a newer libcuda for an older kernel module.
    #[serde(rename = "compat")]
    pub is_compat: bool,
    /// The kernel module branches that a `compat` library supports; empty if it lists none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernel_branches: Vec<u32>,
    /// A zero-length file, which a container runtime leaves where it had mounted the host's
    /// library.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "empty")]
    pub is_empty: bool,
}

impl DriverLibrary {
    /// Whether it can communicate with a kernel module.
    pub fn is_usable(&self) -> bool {
        !self.is_stub && !self.is_empty
    }
}
