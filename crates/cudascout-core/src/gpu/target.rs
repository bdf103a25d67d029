//! Compute capabilities and nvcc's compilation targets, as plain values.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Text that is not a valid [`Capability`], [`Arch`] or [`CodeTarget`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseArchError {
    #[error("`{0}` is not a compute capability such as 8.6")]
    InvalidCapability(String),
    #[error("`{0}` is not a target such as sm_86 or compute_86")]
    InvalidTarget(String),
}

/// A GPU's compute capability, such as 8.6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline))]
#[serde(try_from = "String", into = "String")]
pub struct Capability(u16);

impl Capability {
    /// Creates the capability from `number`, such as the 86 of `sm_86`.
    pub const fn from_number(number: u16) -> Self {
        Self(number)
    }

    /// Returns the number in the architecture's name: 86 for `sm_86`.
    pub fn to_number(self) -> u16 {
        self.0
    }

    /// Returns the major version: 8 for 8.6.
    pub fn get_major(self) -> u16 {
        self.0 / 10
    }
}

impl FromStr for Capability {
    type Err = ParseArchError;

    /// Parses `8.6` or `86`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = match text.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}"),
            _ => text.to_owned(),
        };
        let number = digits.parse().ok().filter(|number| (10..1000).contains(number));
        let number = number.filter(|_| !digits.starts_with(['+', '0']));
        number.map(Self).ok_or_else(|| ParseArchError::InvalidCapability(text.to_owned()))
    }
}

impl TryFrom<String> for Capability {
    type Error = ParseArchError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Capability> for String {
    fn from(capability: Capability) -> Self {
        capability.to_string()
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0 / 10, self.0 % 10)
    }
}

/// The suffix after an architecture's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ArchVariant {
    Base,
    /// `a`: the code runs only on this compute capability.
    Specific,
    /// `f`: the code runs on this and later compute capabilities of the same family.
    Family,
}

/// An architecture that the compiler targets: `90`, `90a` or `100f`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Arch {
    pub capability: Capability,
    pub variant: ArchVariant,
}

impl Arch {
    /// Returns `a`, `f` or the empty string.
    pub fn get_suffix(self) -> &'static str {
        match self.variant {
            ArchVariant::Base => "",
            ArchVariant::Specific => "a",
            ArchVariant::Family => "f",
        }
    }
}

impl From<Capability> for Arch {
    fn from(capability: Capability) -> Self {
        Self { capability, variant: ArchVariant::Base }
    }
}

impl FromStr for Arch {
    type Err = ParseArchError;

    /// Parses `90a` or `9.0a`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (number, variant) = match (text.strip_suffix('a'), text.strip_suffix('f')) {
            (Some(number), _) => (number, ArchVariant::Specific),
            (_, Some(number)) => (number, ArchVariant::Family),
            _ => (text, ArchVariant::Base),
        };
        Ok(Self { capability: number.parse()?, variant })
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.capability.0, self.get_suffix())
    }
}

/// SASS, which a GPU executes, or PTX, which the driver compiles at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CodeKind {
    Sass,
    Ptx,
}

/// One kind of code for one architecture: `sm_90a` or `compute_80`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CodeTarget {
    pub kind: CodeKind,
    pub arch: Arch,
}

impl CodeTarget {
    pub fn for_sass(arch: impl Into<Arch>) -> Self {
        Self { kind: CodeKind::Sass, arch: arch.into() }
    }

    pub fn for_ptx(arch: impl Into<Arch>) -> Self {
        Self { kind: CodeKind::Ptx, arch: arch.into() }
    }
}

impl FromStr for CodeTarget {
    type Err = ParseArchError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let target = match text.split_once('_').filter(|_| !text.contains('.')) {
            Some(("sm", arch)) => arch.parse::<Arch>().ok().map(Self::for_sass),
            Some(("compute", arch)) => arch.parse::<Arch>().ok().map(Self::for_ptx),
            _ => None,
        };
        target.ok_or_else(|| ParseArchError::InvalidTarget(text.to_owned()))
    }
}

impl TryFrom<String> for CodeTarget {
    type Error = ParseArchError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<CodeTarget> for String {
    fn from(target: CodeTarget) -> Self {
        target.to_string()
    }
}

impl fmt::Display for CodeTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.kind == CodeKind::Sass { "sm" } else { "compute" };
        write!(formatter, "{prefix}_{}", self.arch)
    }
}
