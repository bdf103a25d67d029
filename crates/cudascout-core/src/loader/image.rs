//! The parts of one binary that the dynamic loader reads.

use std::io;

use crate::{
    formats::{Binary, BinaryError, InputFile, Linkage, RequiredSymbolVersion},
    host::{Host, HostPath, Os},
    inventory::FileDefect,
};

const MIN_LIBRARY_SIZE: u64 = 4096;

/// Opens `path`, and records a file that exists but may not be read.
pub(super) fn open_library(host: &Host, path: &HostPath) -> io::Result<InputFile> {
    host.open_file(path).inspect_err(|error| {
        if error.kind() == io::ErrorKind::PermissionDenied && host.is_file(path) {
            host.record_unchecked(path, error);
        }
    })
}

#[derive(Debug)]
pub(super) struct BinaryImage {
    pub canonical_path: HostPath,
    pub defect: Option<FileDefect>,
    pub linkage: Linkage,
    pub delay_imports: Vec<String>,
    pub required_versions: Vec<RequiredSymbolVersion>,
    pub defined_versions: Vec<String>,
    pub is_program: bool,
    /// The dynamic loader that a Linux program specifies.
    pub interpreter: Option<String>,
}

impl BinaryImage {
    pub fn new(canonical_path: HostPath) -> Self {
        Self {
            canonical_path,
            defect: None,
            linkage: Linkage::default(),
            delay_imports: Vec::new(),
            required_versions: Vec::new(),
            defined_versions: Vec::new(),
            is_program: false,
            interpreter: None,
        }
    }

    /// Reads the binary at `path`, or returns `None` if the loader would find no file there.
    pub fn read(host: &Host, path: &HostPath) -> Option<Self> {
        let file = match open_library(host, path) {
            Err(error) if error.kind() != io::ErrorKind::Other => return None,
            Err(_) if !host.exists(path) => return None,
            file => file,
        };
        let mut image = Self::new(host.canonicalize(path).unwrap_or_else(|_| path.clone()));
        match file.map_err(BinaryError::Unreadable).and_then(Binary::parse) {
            Ok(binary) if !host.get_platform().can_load(binary.get_platform()) => {
                image.defect = Some(FileDefect::WrongPlatform(binary.get_platform()));
            }
            Ok(binary) => {
                image.linkage = binary.read_linkage();
                if image.linkage.is_truncated {
                    let cause = "its dynamic section, RPATH or RUNPATH exceeds the size limit";
                    host.record_unchecked(path, cause);
                }
                image.delay_imports = binary.read_delay_imports();
                image.required_versions = binary.read_required_versions();
                image.defined_versions = binary.read_defined_versions();
                image.interpreter =
                    binary.read_interpreter().filter(|_| image.linkage.soname.is_none());
                image.is_program = match host.get_os() {
                    Os::Linux => image.interpreter.is_some(),
                    Os::Windows => path.get_file_name().to_ascii_lowercase().ends_with(".exe"),
                };
            }
            // A crash can leave zeros in a file. A smaller one can be a placeholder or a linker script.
            Err(error @ BinaryError::UnknownFormat)
                if host.is_mounted()
                    || host.read_metadata(path).is_ok_and(|file| file.len() < MIN_LIBRARY_SIZE) =>
            {
                image.defect = Some(FileDefect::Suspect(error.to_string()));
            }
            Err(error) => image.defect = Some(FileDefect::Broken(error.to_string())),
        }
        Some(image)
    }

    /// Returns the RPATH, unless the file has a RUNPATH, which disables it.
    pub fn get_effective_rpath(&self) -> Option<&str> {
        self.linkage.rpath.as_deref().filter(|_| self.linkage.runpath.is_none())
    }
}
