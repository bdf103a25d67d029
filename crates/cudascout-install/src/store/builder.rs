//! Builds the directory of a set from hard links to downloaded packages and to other sets.
//!
//! A hard link keeps the modification time, so adding a package makes no build tree out of date.

#![expect(clippy::disallowed_methods, reason = "writes the store")]

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use cudascout_build::prefix::{
    format_nvcc_profile, get_import_library_path, list_target_links, write_import_library,
};
use cudascout_core::{
    host::{Os, Platform},
    store::{HOST_COMPILER_DIRECTORY, SET_MANIFEST},
    tables::components::LibraryName,
};

use super::{
    COMPILERS_DIRECTORY, layout,
    set::{FileSizes, HEADER_LIST, InstalledSet, MANIFEST_FORMAT, SetManifest, Verification},
};
use crate::{
    InstallError,
    error::IoContext,
    installer::{UnpackedPackage, compiler::format_program_name},
    package::{Package, SetContents},
};

/// The name in [`HOST_COMPILER_DIRECTORY`] of each program of conda's GCC. `ld` and `as` are
/// omitted: the system's compiler must not find them.
const COMPILER_PROGRAMS: [(&str, &str); 8] = [
    ("gcc", "gcc"),
    ("cc", "gcc"),
    ("g++", "g++"),
    ("c++", "g++"),
    ("ar", "ar"),
    ("ranlib", "ranlib"),
    ("nm", "nm"),
    ("strip", "strip"),
];

#[derive(Debug)]
pub(crate) struct SetBuilder {
    /// It is at the same depth in the store as a set, so relative symlinks stay valid.
    directory: PathBuf,
    os: Os,
    files: BTreeMap<String, FileSizes>,
    created_directories: HashSet<PathBuf>,
    /// Whether [`Self::move_header_directory`] succeeded, by the directory's path in the download.
    moved_directories: HashMap<PathBuf, bool>,
}

impl SetBuilder {
    pub fn new(directory: PathBuf, os: Os) -> Self {
        let (files, created_directories, moved_directories) = Default::default();
        Self { directory, os, files, created_directories, moved_directories }
    }

    /// Adds the files that `package` has in `set`.
    pub fn add_installed(
        &mut self,
        set: &InstalledSet,
        package: &Package,
    ) -> Result<(), InstallError> {
        let files = set.list_files(&package.name, Verification::AllFiles).into_iter().flatten();
        let sizes = FileSizes::from_iter(files.map(|(path, size)| (path.clone(), *size)));
        for path in sizes.keys() {
            let source = set.directory.join(path);
            match fs::read_link(&source) {
                Ok(target) => self.add_symlink(path, &target)?,
                Err(_) => self.add_file(path, &source)?,
            }
        }
        self.files.insert(package.name.clone(), sizes);
        Ok(())
    }

    /// Adds the files of `unpacked`. Those of a wheel may be moved from its `root`.
    pub fn add_unpacked(&mut self, unpacked: &UnpackedPackage) -> Result<(), InstallError> {
        let (UnpackedPackage { package, root, paths }, os) = (unpacked, self.os);
        let map_path = |path: &str| match package.is_conda() {
            true => layout::map_conda_path(path, os),
            false => layout::map_wheel_path(&package.name, path, os),
        };
        let canonical_root = fs::canonicalize(root).with_path("read", root)?;
        let mut sizes = FileSizes::new();
        for (path, destination) in paths.iter().filter_map(|path| Some((path, map_path(path)?))) {
            if !package.is_conda() && self.move_header_directory(root, path, &destination)? {
                let moved = self.directory.join(&destination);
                sizes.insert(destination, fs::metadata(&moved).with_path("read", &moved)?.len());
                continue;
            }
            let mut source = root.join(path);
            let mut metadata = fs::symlink_metadata(&source).with_path("read", &source)?;
            if metadata.is_symlink() {
                // A dangling symlink refers to an optional package.
                let Ok(resolved) = fs::canonicalize(&source) else { continue };
                source = resolved;
                metadata = fs::metadata(&source).with_path("read", &source)?;
            }
            // A symlink may also lead into the installer's cache, which can be cleaned.
            let target = source.strip_prefix(&canonical_root).ok().and_then(Path::to_str);
            match target.and_then(map_path).filter(|target| *target != destination) {
                _ if metadata.is_dir() => continue,
                Some(target) => {
                    self.add_symlink(&destination, &create_relative_path(&destination, &target))?;
                }
                None => self.add_file(&destination, &source)?,
            }
            sizes.insert(destination, metadata.len());
        }
        self.files.insert(package.name.clone(), sizes);
        Ok(())
    }

    /// If `destination` is in `include/NAME`, and the set lacks that directory, moves all of it
    /// from `root`: one rename replaces the 2,000 hard links of CCCL. Returns whether the file
    /// `path` has been moved to `destination`.
    fn move_header_directory(
        &mut self,
        root: &Path,
        path: &str,
        destination: &str,
    ) -> Result<bool, InstallError> {
        let parts = destination.strip_prefix("include/").and_then(|rest| rest.split_once('/'));
        let Some((name, suffix)) = parts else { return Ok(false) };
        let source = root.join(path.trim_suffix(suffix).trim_suffix('/'));
        if let Some(is_moved) = self.moved_directories.get(&source) {
            return Ok(*is_moved);
        }
        let mut is_moved = false;
        self.create_entry(&format!("include/{name}"), |directory| {
            // With `UV_LINK_MODE=symlink`, every file is a symlink into uv's cache.
            is_moved = !root.join(path).is_symlink() && fs::rename(&source, directory).is_ok();
            Ok(())
        })?;
        self.moved_directories.insert(source, is_moved);
        Ok(is_moved)
    }

    /// Writes the generated files and the manifest, and returns the directory. `compiler_prefix` is
    /// relative to the store's `compilers`.
    pub fn finish(
        mut self,
        contents: SetContents,
        compiler_prefix: Option<String>,
    ) -> Result<PathBuf, InstallError> {
        if self.os == Os::Linux {
            self.add_library_links()?;
            compiler_prefix.iter().try_for_each(|prefix| self.add_compiler_links(prefix))?;
            let has_cccl_directory = self.directory.join("include/cccl").exists();
            let profile = format_nvcc_profile(has_cccl_directory, compiler_prefix.is_some());
            if contents.has_toolkit() {
                self.create_entry("bin/nvcc.profile", |path| fs::write(path, profile))?;
                list_target_links(Platform::for_current_process())
                    .try_for_each(|(path, target)| self.add_symlink(&path, Path::new(target)))?;
            }
        } else {
            self.add_import_libraries()?;
        }
        let mut files = std::mem::take(&mut self.files);
        let is_nested_header = |path: &String, _: &mut u64| {
            path.strip_prefix("include/").is_some_and(|rest| rest.contains('/'))
        };
        let headers = BTreeMap::from_iter(files.iter_mut().map(|(name, sizes)| {
            (name.clone(), FileSizes::from_iter(sizes.extract_if(.., is_nested_header)))
        }));
        self.create_entry(HEADER_LIST, |path| fs::write(path, serde_json::to_vec(&headers)?))?;
        let manifest = SetManifest { format: MANIFEST_FORMAT, contents, compiler_prefix, files };
        self.create_entry(SET_MANIFEST, |path| fs::write(path, serde_json::to_vec(&manifest)?))?;
        Ok(self.directory)
    }

    /// Adds `lib`, and the `libNAME.so` symlinks that `-lNAME` needs and that wheels omit.
    fn add_library_links(&mut self) -> Result<(), InstallError> {
        let paths = self.files.values().flat_map(FileSizes::keys);
        let file_names = paths.filter_map(|path| path.strip_prefix("lib64/"));
        let links = Vec::from_iter(file_names.filter_map(|file_name| {
            let name = LibraryName::parse(file_name)?;
            let is_soname = !file_name.contains('/') && !name.suffix.is_empty();
            is_soname.then(|| (format!("lib64/lib{}.so", name.stem), PathBuf::from(file_name)))
        }));
        links.iter().try_for_each(|(path, target)| self.add_symlink(path, target))?;
        self.add_symlink("lib", Path::new("lib64"))
    }

    /// Adds the `NAME.lib` files that wheels omit.
    fn add_import_libraries(&mut self) -> Result<(), InstallError> {
        let paths = self.files.values().flat_map(FileSizes::keys);
        let libraries = Vec::from_iter(paths.filter_map(|dll_path| {
            Some((self.directory.join(dll_path), get_import_library_path(dll_path)?))
        }));
        libraries.iter().try_for_each(|(dll_path, path)| {
            self.create_entry(path, |path| match path.exists() {
                true => Ok(()),
                false => write_import_library(dll_path, path),
            })
        })
    }

    fn add_compiler_links(&mut self, compiler_prefix: &str) -> Result<(), InstallError> {
        let programs =
            Path::new("../../..").join(COMPILERS_DIRECTORY).join(compiler_prefix).join("bin");
        COMPILER_PROGRAMS.into_iter().try_for_each(|(name, program)| {
            let target = programs.join(format_program_name(program));
            self.add_symlink(&format!("{HOST_COMPILER_DIRECTORY}/{name}"), &target)
        })
    }

    fn add_file(&mut self, path: &str, source: &Path) -> Result<(), InstallError> {
        self.create_entry(path, |destination| match fs::hard_link(source, destination) {
            // Some file systems have no hard links, and a cache may be on another one.
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                copy_file(source, destination)
            }
            result => result,
        })
    }

    fn add_symlink(&mut self, path: &str, target: &Path) -> Result<(), InstallError> {
        self.create_entry(path, |link| {
            cfg_select! {
                unix => std::os::unix::fs::symlink(target, link),
                _ => std::os::windows::fs::symlink_file(target, link),
            }
        })
    }

    /// Calls `create` with the absolute form of `path`. If two packages have a file, the first stays.
    fn create_entry(
        &mut self,
        path: &str,
        create: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<(), InstallError> {
        let path = self.directory.join(path);
        let parent = path.parent().unwrap_or(&self.directory);
        if self.created_directories.insert(parent.to_owned()) {
            fs::create_dir_all(parent).with_path("create", parent)?;
        }
        match create(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result.with_path("create", &path),
        }
    }
}

/// Copies `source` with its permissions and modification time, and never overwrites `destination`.
fn copy_file(source: &Path, destination: &Path) -> io::Result<()> {
    let (mut reader, mut writer) = (File::open(source)?, File::create_new(destination)?);
    let metadata = reader.metadata()?;
    io::copy(&mut reader, &mut writer)?;
    writer.set_permissions(metadata.permissions())?;
    writer.set_modified(metadata.modified()?)
}

/// Returns the content of a symlink at `link` that leads to `target`. Both are relative to the set.
fn create_relative_path(link: &str, target: &str) -> PathBuf {
    let directory = Path::new(link).parent().unwrap_or(Path::new(""));
    Path::new(target).strip_prefix(directory).map_or_else(
        |_| Path::new(&"../".repeat(link.matches('/').count())).join(target),
        Path::to_owned,
    )
}
