//! The package managers that download for cudascout.
//!
//! Any one of them is enough: a conda tool can supply pip, and uv or pip can supply py-rattler.

#![expect(clippy::disallowed_methods, reason = "prepares the installers' directories")]

pub(crate) mod compiler;
mod conda;
mod detection;
mod wheels;

use std::{
    cell::Cell,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use cudascout_core::{
    Version,
    host::{Host, HostPath},
    text::format_count,
};
pub use detection::{CondaTool, Installers};

use crate::{
    InstallError,
    error::IoContext,
    package::{Package, format_size},
};

/// A package that an installer has unpacked.
#[derive(Debug)]
pub(crate) struct UnpackedPackage {
    /// With the build and hash that the installer reported.
    pub package: Package,
    pub root: PathBuf,
    /// The package's files, relative to `root`.
    pub paths: Vec<String>,
}

/// Runs the installers for one set.
pub(crate) struct Downloader<'a> {
    host: &'a Host,
    installers: &'a Installers,
    cuda: &'a Version,
    /// For everything that is not needed after the installation.
    staging_directory: PathBuf,
    directory_count: Cell<usize>,
    print_status: &'a dyn Fn(&str),
}

impl<'a> Downloader<'a> {
    pub fn new(
        host: &'a Host,
        installers: &'a Installers,
        cuda: &'a Version,
        staging_directory: PathBuf,
        print_status: &'a dyn Fn(&str),
    ) -> Self {
        let directory_count = Cell::new(0);
        Self { host, installers, cuda, staging_directory, directory_count, print_status }
    }

    /// Downloads and unpacks the CUDA `packages`, with the CUDA packages that conda's depend on.
    pub fn download_packages(
        &self,
        packages: &[Package],
    ) -> Result<Vec<UnpackedPackage>, InstallError> {
        let (conda_packages, wheels): (Vec<_>, Vec<_>) =
            packages.iter().cloned().partition(Package::is_conda);
        let mut unpacked = Vec::new();
        if !conda_packages.is_empty() {
            unpacked = self.download_conda_packages(&conda_packages)?;
        }
        if !wheels.is_empty() {
            unpacked.extend(self.download_wheels(&wheels)?);
        }
        Ok(unpacked)
    }

    fn create_directory(&self) -> Result<PathBuf, InstallError> {
        let index = self.directory_count.replace(self.directory_count.get() + 1);
        let directory = self.staging_directory.join(index.to_string());
        fs::create_dir_all(&directory).with_path("create", &directory).map(|()| directory)
    }

    /// The installer's temporary files go to the store, because `/tmp` is often too small for them.
    fn create_command(&self, program: &HostPath) -> Result<Command, InstallError> {
        let command = self.host.create_command(program);
        let mut command = command.with_operation(format_args!("run {program}"))?;
        command.envs(["TMPDIR", "TEMP", "TMP"].map(|name| (name, &self.staging_directory)));
        Ok(command)
    }

    fn announce_download(&self, packages: &[Package], tool: &str) {
        let size = format_size(packages.iter().map(|package| package.size).sum());
        let count = format_count(packages.len(), "package");
        (self.print_status)(&format!("downloading {count} ({size}) with {tool}"));
    }
}

fn write_file(path: &Path, text: &str) -> Result<(), InstallError> {
    fs::write(path, text).with_path("write", path)
}

fn read_file(path: &Path) -> Result<String, InstallError> {
    fs::read_to_string(path).with_path("read", path)
}
