//! A set in the store, and its manifest.

#![expect(clippy::disallowed_methods, reason = "reads the store")]

use std::{
    cell::OnceCell,
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use cudascout_core::store::{HOST_COMPILER_DIRECTORY, SET_MANIFEST};
use serde::{Deserialize, Serialize};

use crate::package::{Package, SetContents};

pub(super) const MANIFEST_FORMAT: u32 = 1;

/// The file of a set that lists the thousands of headers in the subdirectories of `include`. They
/// are not in the manifest, which every plan reads.
pub(super) const HEADER_LIST: &str = ".cudascout-headers.json";

/// Maps the path of each file of a package, relative to the set, to its size.
pub(super) type FileSizes = BTreeMap<String, u64>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SetManifest {
    pub(super) format: u32,
    pub contents: SetContents,
    /// The conda prefix of `contents.compiler_packages`, relative to the store's `compilers`.
    pub compiler_prefix: Option<String>,
    /// By package name, without those in the [`HEADER_LIST`].
    pub(super) files: BTreeMap<String, FileSizes>,
}

/// How many files of a package are checked for existence and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verification {
    /// All but those in the [`HEADER_LIST`].
    MainFiles,
    AllFiles,
}

#[derive(Debug)]
pub(crate) struct InstalledSet {
    pub name: String,
    pub directory: PathBuf,
    pub manifest: SetManifest,
    headers: OnceCell<Option<BTreeMap<String, FileSizes>>>,
}

impl InstalledSet {
    pub(super) fn read(directory: &Path) -> io::Result<Self> {
        let manifest: SetManifest =
            serde_json::from_slice(&fs::read(directory.join(SET_MANIFEST))?)?;
        if manifest.format != MANIFEST_FORMAT {
            return Err(io::Error::other(format!("its format is {}", manifest.format)));
        }
        let name = directory.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, directory: directory.to_owned(), manifest, headers: OnceCell::new() })
    }

    pub fn get_contents(&self) -> &SetContents {
        &self.manifest.contents
    }

    /// Returns the files of the package `name`, or `None` if they are not recorded.
    pub(super) fn list_files(
        &self,
        name: &str,
        verification: Verification,
    ) -> Option<impl Iterator<Item = (&String, &u64)>> {
        let read_headers =
            || serde_json::from_slice(&fs::read(self.directory.join(HEADER_LIST)).ok()?).ok();
        let headers = match verification {
            Verification::MainFiles => None,
            Verification::AllFiles => self.headers.get_or_init(read_headers).as_ref()?.get(name),
        };
        Some(self.manifest.files.get(name)?.iter().chain(headers.into_iter().flatten()))
    }

    /// Returns this set's record of `expected`, if it has that package and its files are intact.
    pub fn find_package(&self, expected: &Package, verification: Verification) -> Option<&Package> {
        let package =
            self.get_contents().packages.iter().find(|entry| entry.satisfies(expected))?;
        let is_intact = |(path, size): (&String, &u64)| {
            fs::metadata(self.directory.join(path)).is_ok_and(|file| file.len() == *size)
        };
        self.list_files(&package.name, verification)?.all(is_intact).then_some(package)
    }

    /// Whether the set has its own compiler, and that still exists.
    pub fn has_usable_compiler(&self) -> bool {
        self.directory.join(HOST_COMPILER_DIRECTORY).join("g++").exists()
    }

    pub fn is_intact(&self, verification: Verification) -> bool {
        let SetContents { packages, compiler_packages, .. } = self.get_contents();
        packages.iter().all(|package| self.find_package(package, verification).is_some())
            && (compiler_packages.is_empty() || self.has_usable_compiler())
    }
}
