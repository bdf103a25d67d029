//! The value types that describe a GPU and the code compiled for it. They read no table.

mod target;

use std::fmt;

use serde::{Deserialize, Serialize};
pub use target::{Arch, ArchVariant, Capability, CodeKind, CodeTarget, ParseArchError};

/// A GPU of a machine, or a GPU model that the user named.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Gpu {
    pub name: String,
    /// Absent for a GPU that is newer than the tables if the driver could not be queried.
    pub capability: Option<Capability>,
    /// The kernel module that the GPU is bound to if it is not NVIDIA's, such as `nouveau`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "held_by")]
    pub bound_module: Option<String>,
    /// Its device file is missing, as in a container that was started without this GPU.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "withheld")]
    pub is_device_file_missing: bool,
    /// `CUDA_VISIBLE_DEVICES` excludes it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "masked")]
    pub is_hidden: bool,
    /// It is from a snapshot, whose driver may be newer than the driver that is checked.
    #[serde(skip)]
    pub has_own_driver: bool,
}

impl Gpu {
    /// Creates an accessible GPU with the product `name` and the compute `capability`.
    pub fn new(name: &str, capability: Capability) -> Self {
        Self { name: name.to_owned(), capability: Some(capability), ..Self::default() }
    }

    /// Whether it is a GeForce or TITAN, which forward compatibility does not support.
    pub fn is_consumer(&self) -> bool {
        ["GeForce", "TITAN"].iter().any(|brand| self.name.contains(brand))
    }

    /// Whether CUDA programs can access it.
    pub fn is_accessible(&self) -> bool {
        !self.is_hidden && !self.is_device_file_missing && self.bound_module.is_none()
    }

    /// Formats the short name for tables, such as `RTX 3090 (8.6)`. Messages use `Display`, which
    /// gives `RTX 3090 (compute capability 8.6)`.
    pub fn format_label(&self) -> String {
        self.format_name("")
    }

    /// Formats the name and, unless it is unknown or part of the name, the capability after
    /// `capability_prefix`.
    fn format_name(&self, capability_prefix: &str) -> String {
        match self.capability.filter(|_| !self.name.starts_with("sm_")) {
            Some(capability) => format!("{} ({capability_prefix}{capability})", self.name),
            None => self.name.clone(),
        }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.format_name("compute capability "))
    }
}
