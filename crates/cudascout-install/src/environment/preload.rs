//! Installs the import hook that loads libraries which are not on the loader's path.
//!
//! The loader reuses a loaded library whose SONAME matches, so loading a file by its path makes it
//! available to a package without `LD_LIBRARY_PATH`, however Python was started.

#![expect(clippy::disallowed_methods, reason = "writes the import hook")]

use std::{fmt, fs};

use cudascout_core::{host::HostPath, text};
use cudascout_python::preload_hook::{self, LIBRARY_LIST, MODULE_NAME, PATH_FILE};

use super::TargetEnvironment;
use crate::{InstallError, error::IoContext};

/// The libraries to load before Python imports the top-level modules of one package.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preload {
    pub modules: Vec<String>,
    /// The file names that the package requests.
    pub library_names: Vec<String>,
    /// The directories that contain them, once the packages of the same step are installed.
    pub directories: Vec<HostPath>,
}

impl fmt::Display for Preload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "preload {} from {} when Python imports {}",
            text::format_list(&self.library_names),
            text::format_list(&self.directories),
            text::format_list(&self.modules)
        )
    }
}

impl TargetEnvironment<'_> {
    /// Returns the path of the `.pth` file that enables the hook.
    pub fn get_preload_path(self) -> Option<HostPath> {
        Some(self.python.iter_own_site_directories().next()?.join(PATH_FILE))
    }

    /// Adds `preload` to the hook. The caller has begun a transaction.
    pub fn write_preload(self, preload: &Preload) -> Result<(), InstallError> {
        let path_file = self.get_preload_path().ok_or_else(|| {
            InstallError::Invalid(format!("{} has no site-packages directory", self.python.prefix))
        })?;
        let site = path_file.get_parent_or_root();
        // An earlier step may have written the hook, or installed the libraries.
        self.host.invalidate_directory(&self.python.prefix);
        let mut libraries = Vec::new();
        for name in &preload.library_names {
            self.collect_library(name, &preload.directories, &mut Vec::new(), &mut libraries)?;
        }
        let mut entries = Vec::from_iter(preload.modules.iter().flat_map(|module| {
            libraries.iter().map(move |library| (module.clone(), library.clone()))
        }));
        if entries.is_empty() {
            return Ok(());
        }
        // A library that the hook already lists may depend on the new ones.
        for entry in preload_hook::read_entries(self.host, &site) {
            if !entries.contains(&entry) && entry.1.to_path_buf().exists() {
                entries.push(entry);
            }
        }
        let package = site.join(MODULE_NAME);
        fs::create_dir_all(package.to_path_buf()).with_path("create", &package.to_path_buf())?;
        let files = [
            (package.join("__init__.py"), include_str!("preload_hook.py").to_owned()),
            (package.join(LIBRARY_LIST), preload_hook::format_entries(&entries, &site)),
            (
                path_file,
                format!(
                    "# Written by `cudascout fix`. Before Python imports a module, this hook loads the CUDA libraries\n\
                     # that {MODULE_NAME}/{LIBRARY_LIST} lists for it. Delete this file to disable the hook.\n\
                     import {MODULE_NAME}\n"
                ),
            ),
        ];
        for (path, content) in files {
            let path = path.to_path_buf();
            // The backup is a hard link to the old file.
            let _ = fs::remove_file(&path);
            fs::write(&path, text::to_bytes(&content)).with_path("write", &path)?;
        }
        Ok(())
    }

    /// Appends the file `name` of `directories` to `libraries`, after those of its dependencies that
    /// are in `directories` too. `ancestors` are the names that led to it.
    fn collect_library(
        self,
        name: &str,
        directories: &[HostPath],
        ancestors: &mut Vec<String>,
        libraries: &mut Vec<HostPath>,
    ) -> Result<(), InstallError> {
        let mut paths = directories.iter().map(|directory| directory.join(name));
        let Some(path) = paths.find(|path| path.to_path_buf().is_file()) else { return Ok(()) };
        if libraries.contains(&path) || ancestors.iter().any(|ancestor| ancestor == name) {
            return Ok(());
        }
        if !path.is_within(&self.python.prefix) {
            self.host.check_loadable(&path).with_operation(format_args!("preload {path}"))?;
        }
        ancestors.push(name.to_owned());
        let dependencies =
            self.host.open_binary(&path).map_or_default(|binary| binary.read_linkage().needed);
        // The directory can also contain a C++ runtime, which must not replace the system's.
        for dependency in dependencies.iter().filter(|name| preload_hook::is_preloadable(name)) {
            self.collect_library(dependency, directories, ancestors, libraries)?;
        }
        ancestors.pop();
        libraries.push(path);
        Ok(())
    }
}
