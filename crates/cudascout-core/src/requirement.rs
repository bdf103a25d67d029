//! The names and version bounds that `--require` and the project file accept.

use std::{fmt, str::FromStr};

use crate::{
    inventory::{Compiler, CompilerFamily},
    tables::components::{self, ComponentSpec, LibraryName},
    version::{ParseVersionError, VersionRequest},
};

/// The text is not a valid [`Requirement`].
#[derive(Debug, thiserror::Error)]
pub enum RequirementError {
    #[error("`{name}` is not a name that cudascout knows; did you mean `{suggestion}`?")]
    MisspelledName { name: String, suggestion: &'static str },
    #[error("`{name}` is not a name that cudascout knows; the names are {}", .names.join(", "))]
    UnknownName { name: String, names: Vec<&'static str> },
    #[error("`{0}` cannot be installed by cudascout; `cudascout doctor` shows the steps")]
    NotInstallable(String),
    #[error("the number in this file name is not the library version; request `{0}`")]
    UnversionedSoname(&'static str),
    #[error(transparent)]
    InvalidVersion(#[from] ParseVersionError),
}

impl RequirementError {
    /// Creates the error for `name`, which is not one of `names`.
    pub(crate) fn for_unknown_name(name: String, names: Vec<&'static str>) -> Self {
        let nearest = names.iter().map(|other| (strsim::damerau_levenshtein(other, &name), *other));
        match nearest.min().filter(|(distance, _)| *distance <= 2 && 2 * distance < name.len()) {
            Some((_, suggestion)) => Self::MisspelledName { name, suggestion },
            None => Self::UnknownName { name, names },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequirementKind {
    Component(&'static ComponentSpec),
    Toolkit,
    Driver,
    Gpu,
}

impl RequirementKind {
    const NON_COMPONENT_NAMES: [(&str, Self); 3] =
        [("toolkit", Self::Toolkit), ("driver", Self::Driver), ("gpu", Self::Gpu)];
    const ALIASES: [(&str, Self); 3] =
        [("cuda", Self::Toolkit), ("libcuda", Self::Driver), ("nvcuda", Self::Driver)];

    /// Returns every name that can be requested, without aliases.
    pub fn list_names() -> impl Iterator<Item = &'static str> {
        let component_names = components::ALL.iter().map(|spec| spec.name);
        component_names.chain(Self::NON_COMPONENT_NAMES.map(|(name, _)| name))
    }
}

impl FromStr for RequirementKind {
    type Err = RequirementError;

    fn from_str(text: &str) -> Result<Self, RequirementError> {
        let name = text.trim().to_ascii_lowercase();
        let mut entries = Self::NON_COMPONENT_NAMES.into_iter().chain(Self::ALIASES);
        let kind = entries.find_map(|(entry_name, kind)| (entry_name == name).then_some(kind));
        kind.or_else(|| components::find_by_name(&name).map(Self::Component))
            .ok_or_else(|| RequirementError::for_unknown_name(name, Self::list_names().collect()))
    }
}

impl fmt::Display for RequirementKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Component(spec) => spec.title,
            Self::Toolkit => "the CUDA toolkit",
            Self::Driver => "the driver",
            Self::Gpu => "a GPU",
        })
    }
}

/// A name with optional version bounds: `cudnn`, `cudnn@9` or `cudnn>=8.9,<10`.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub kind: RequirementKind,
    pub version: VersionRequest,
}

impl From<RequirementKind> for Requirement {
    fn from(kind: RequirementKind) -> Self {
        Self { kind, version: VersionRequest::default() }
    }
}

impl Requirement {
    /// Converts a file name from a loader error, such as `libcudnn.so.9`.
    fn from_library_name(library: &LibraryName<'_>) -> Result<Self, RequirementError> {
        let kind =
            if library.stem == "cuda" { RequirementKind::Driver } else { library.stem.parse()? };
        let (RequirementKind::Component(spec), Some(version)) = (kind, library.parse_version())
        else {
            return Ok(kind.into());
        };
        match spec.name {
            "nvml" => Ok(kind.into()),
            "cudla" | "cufile" | "cupti" | "nvtx" | "nvvm" => {
                Err(RequirementError::UnversionedSoname(spec.name))
            }
            _ => Ok(Self { kind, version: version.truncated(1).into() }),
        }
    }
}

impl FromStr for Requirement {
    type Err = RequirementError;

    fn from_str(text: &str) -> Result<Self, RequirementError> {
        if let Some(library) = LibraryName::parse(text.trim()) {
            return Self::from_library_name(&library);
        }
        let (name, bounds) = split_version_bounds(text);
        let kind: RequirementKind = name.parse()?;
        match bounds {
            "" => Ok(kind.into()),
            _ => Ok(Self { kind, version: bounds.trim_start_matches('@').parse()? }),
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.kind {
            RequirementKind::Component(spec) => spec.name,
            RequirementKind::Toolkit => "toolkit",
            RequirementKind::Driver => "driver",
            RequirementKind::Gpu => "gpu",
        };
        write_name_and_bounds(formatter, name, &self.version)
    }
}

/// A host compiler family with optional version bounds: `gcc`, `gcc@11` or `clang>=16`.
#[derive(Clone, Debug)]
pub struct CompilerRequest {
    pub family: CompilerFamily,
    pub version: VersionRequest,
}

impl CompilerRequest {
    pub fn is_satisfied_by(&self, compiler: &Compiler) -> bool {
        compiler.family == self.family
            && !compiler.is_c_only
            && compiler.version.as_ref().is_some_and(|found| self.version.is_satisfied_by(found))
    }
}

/// The text is not a valid [`CompilerRequest`].
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not gcc, clang or msvc with an optional version, such as gcc@11")]
pub struct CompilerRequestError(String);

impl FromStr for CompilerRequest {
    type Err = CompilerRequestError;

    /// Also accepts a program name with a version suffix, such as `g++-11`.
    fn from_str(text: &str) -> Result<Self, CompilerRequestError> {
        let create_error = || CompilerRequestError(text.to_owned());
        let (name, bounds) = text.split_once('-').unwrap_or_else(|| split_version_bounds(text));
        let family = match &*name.trim().to_ascii_lowercase() {
            "gcc" | "g++" => CompilerFamily::Gcc,
            "clang" | "clang++" => CompilerFamily::Clang,
            "msvc" => CompilerFamily::Msvc,
            _ => return Err(create_error()),
        };
        let version = match bounds {
            "" => VersionRequest::default(),
            _ => bounds.trim_prefix('@').parse().map_err(|_| create_error())?,
        };
        Ok(Self { family, version })
    }
}

impl fmt::Display for CompilerRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.family {
            CompilerFamily::Clang => "clang",
            CompilerFamily::Msvc => "msvc",
            CompilerFamily::Gcc | CompilerFamily::Other => "gcc",
        };
        write_name_and_bounds(formatter, name, &self.version)
    }
}

/// Splits `text` before its first `@` or comparison operator.
fn split_version_bounds(text: &str) -> (&str, &str) {
    text.split_at(text.find(['@', '<', '>', '=', '!']).unwrap_or(text.len()))
}

fn write_name_and_bounds(
    formatter: &mut fmt::Formatter<'_>,
    name: &str,
    bounds: &VersionRequest,
) -> fmt::Result {
    let bounds = bounds.to_string();
    let separator = if bounds.starts_with(|first: char| first.is_ascii_digit()) { "@" } else { "" };
    write!(formatter, "{name}{separator}{bounds}")
}
