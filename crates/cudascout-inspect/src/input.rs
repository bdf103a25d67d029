//! The inputs of an inspection, and the files that were read from them.

use anyhow::Result;
use cudascout_core::{
    formats::device::DeviceCode,
    host::{Host, HostPath},
    inventory::{find_library_spec, is_driver_library},
};
use cudascout_python::metadata::Requirement;

/// A file, directory or archive that the user named, or a wheel inside one.
#[derive(Debug)]
pub(crate) struct Input {
    pub display_path: String,
    pub kind: InputKind,
    /// Whether it is a wheel inside another archive.
    pub is_nested: bool,
    pub files: Vec<ScannedFile>,
    pub unchecked: Vec<UncheckedPath>,
}

impl Input {
    pub fn new(display_path: &str, kind: InputKind) -> Self {
        Self {
            display_path: display_path.into(),
            kind,
            is_nested: false,
            files: Vec::new(),
            unchecked: Vec::new(),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum InputKind {
    File,
    Directory,
    Archive,
    Wheel {
        requirements: Vec<Requirement>,
        /// It has shared objects, and none of its Python code can load NVIDIA's libraries for them.
        depends_on_search_path: bool,
    },
}

impl InputKind {
    /// A wheel whose metadata is not known.
    pub(crate) const UNKNOWN_WHEEL: Self =
        Self::Wheel { requirements: Vec::new(), depends_on_search_path: false };

    pub fn is_wheel(&self) -> bool {
        matches!(self, Self::Wheel { .. })
    }
}

/// A binary, or a path that could not be read as one.
#[derive(Debug)]
pub struct ScannedFile {
    pub display_path: String,
    /// Its path on the examined machine. `None` for an archive member or another machine's file.
    pub path: Option<HostPath>,
    /// Whether it was read from an archive.
    pub is_member: bool,
    pub contents: Result<DeviceCode>,
}

impl ScannedFile {
    pub(crate) fn new(display_path: String, contents: Result<DeviceCode>) -> Self {
        Self { display_path, path: None, is_member: false, contents }
    }

    pub fn get_file_name(&self) -> &str {
        self.display_path.rsplit(['/', '\\']).next().unwrap_or_default()
    }

    /// Iterates over the CUDA and driver libraries that the file links directly.
    pub fn iter_cuda_libraries(&self) -> impl Iterator<Item = &str> {
        let names = self.contents.iter().flat_map(|code| &code.needed_libraries);
        names
            .map(String::as_str)
            .filter(|name| find_library_spec(name).is_some() || is_driver_library(name))
    }

    /// Whether it has GPU code, links a CUDA library, imports its symbols, or could not be read.
    pub(crate) fn may_use_cuda(&self) -> bool {
        !self
            .contents
            .as_ref()
            .is_ok_and(|code| code.module_count == 0 && code.unlinked_symbols.is_empty())
            || self.iter_cuda_libraries().next().is_some()
    }
}

/// A path that may affect the result and was not read in full.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UncheckedPath {
    pub path: String,
    pub cause: String,
}

/// A path, and the machine to read it from.
#[derive(Clone, Debug)]
pub(crate) struct Location<'a> {
    pub host: &'a Host,
    /// Whether `host` is the examined machine.
    pub is_examined: bool,
    pub path: HostPath,
    pub display_path: String,
}
