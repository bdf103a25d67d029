//! Creates conda-forge environments with micromamba, mamba, conda, pixi or py-rattler.
//!
//! Each of them checks an archive against the hash in the channel's index, and records that hash in
//! `conda-meta`, where it is compared with the expected one.

#![expect(clippy::disallowed_methods, reason = "reads what the installers wrote")]

use std::{
    fs,
    path::{Path, PathBuf},
};

use cudascout_core::{
    catalog::PackageSource,
    host::{Cpu, HostPath, Os},
};
use serde::Deserialize;

use super::{CondaTool, Downloader, UnpackedPackage, compiler, read_file, write_file};
use crate::{InstallError, error::IoContext, package::Package, process::run_installer};

const RATTLER_REQUIREMENT: &str = "py-rattler==0.30.2";
const RATTLER_SCRIPT: &str = include_str!("create_environment.py");

/// A file of `conda-meta`.
#[derive(Debug, Deserialize)]
struct PrefixRecord {
    name: String,
    version: String,
    build: String,
    sha256: Option<String>,
    size: Option<u64>,
    license: Option<String>,
    #[serde(default)]
    depends: Vec<String>,
    #[serde(default)]
    files: Vec<String>,
}

impl PrefixRecord {
    /// NVIDIA's packages are built for any system's C++ runtime, so a set omits conda's own, which
    /// would replace it in every program.
    fn is_cuda_package(&self) -> bool {
        self.name == "cuda-version"
            || self.depends.iter().any(|spec| spec.split(' ').next() == Some("cuda-version"))
    }
}

impl Downloader<'_> {
    /// Returns `packages`, and unless all have a hash, the CUDA packages that they depend on.
    pub(super) fn download_conda_packages(
        &self,
        packages: &[Package],
    ) -> Result<Vec<UnpackedPackage>, InstallError> {
        let directory = self.create_directory()?.join("environment");
        let version_spec = format!("cuda-version=={}", self.cuda);
        let (_, unpacked) = self.create_environment(
            &directory,
            packages,
            Some(version_spec),
            PrefixRecord::is_cuda_package,
        )?;
        Ok(unpacked)
    }

    /// Creates the environment of the compiler `packages` in the new `directory`. Returns its
    /// prefix, and all of its packages.
    pub fn install_compiler(
        &self,
        directory: &Path,
        packages: &[Package],
    ) -> Result<(PathBuf, Vec<Package>), InstallError> {
        let (prefix, unpacked) = self.create_environment(directory, packages, None, |_| true)?;
        compiler::adapt_compiler(&prefix, &unpacked)?;
        Ok((prefix, unpacked.into_iter().map(|unpacked| unpacked.package).collect()))
    }

    /// If all `packages` have a hash, installs exactly those. Otherwise it also installs their
    /// dependencies within `constraint`, and returns those that `keeps_dependency` accepts.
    fn create_environment(
        &self,
        directory: &Path,
        packages: &[Package],
        constraint: Option<String>,
        keeps_dependency: fn(&PrefixRecord) -> bool,
    ) -> Result<(PathBuf, Vec<UnpackedPackage>), InstallError> {
        let is_exact = packages.iter().all(|package| package.sha256.is_some());
        let mut specs = Vec::from_iter(packages.iter().map(Package::format_requirement));
        if !is_exact && packages.iter().all(|package| package.name != "cuda-version") {
            specs.extend(constraint);
        }
        let prefix = match &self.installers.conda {
            Some((tool, program)) => {
                self.announce_download(packages, tool.get_name());
                self.run_conda_tool(*tool, program, directory, &specs, is_exact)?
            }
            None => {
                self.run_rattler(directory, packages, &specs, is_exact)?;
                directory.to_owned()
            }
        };
        let mut unpacked = Vec::new();
        for record in read_prefix_records(&prefix)? {
            let is_dependency = match packages.iter().find(|package| package.name == record.name) {
                Some(expected) => expected.is_dependency,
                None if !is_exact && keeps_dependency(&record) => true,
                None => continue,
            };
            let PrefixRecord { name, version, build, sha256, size, license, files, .. } = record;
            let (size, license) = (size.unwrap_or_default(), license.unwrap_or_default());
            let (source, build) = (PackageSource::CondaForge, Some(build));
            let package =
                Package { source, name, version, build, sha256, size, license, is_dependency };
            unpacked.push(UnpackedPackage { package, root: prefix.clone(), paths: files });
        }
        for expected in packages {
            let actual = unpacked.iter_mut().find(|entry| entry.package.name == expected.name);
            let actual = verify_package(expected, actual.map(|entry| &mut entry.package))?;
            actual.license.clone_from(&expected.license);
        }
        Ok((prefix, unpacked))
    }

    /// Installs `specs` in the new `directory`, and returns the prefix.
    pub(super) fn run_conda_tool(
        &self,
        tool: CondaTool,
        program: &HostPath,
        directory: &Path,
        specs: &[String],
        omits_dependencies: bool,
    ) -> Result<PathBuf, InstallError> {
        let mut command = self.create_command(program)?;
        // The set may be for another machine, whose driver the solver has already checked.
        command.env("CONDA_OVERRIDE_CUDA", self.cuda.to_string());
        if tool == CondaTool::Pixi {
            let manifest = self.write_pixi_workspace(directory, specs)?;
            command.args(["install", "--manifest-path"]).arg(manifest);
            command.env_remove("PIXI_LOCKED").env_remove("PIXI_FROZEN");
            return run_installer(command).map(|()| directory.join(".pixi/envs/default"));
        }
        command.args([
            "create",
            "--yes",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--no-pin",
        ]);
        command.args((tool == CondaTool::Conda).then_some("--no-default-packages"));
        command.args(omits_dependencies.then_some("--no-deps"));
        command.arg("--prefix").arg(directory).args(specs);
        command.env("CONDA_REGISTER_ENVS", "false");
        run_installer(command).map(|()| directory.to_owned())
    }

    /// Returns the path of the manifest.
    fn write_pixi_workspace(
        &self,
        directory: &Path,
        specs: &[String],
    ) -> Result<PathBuf, InstallError> {
        let platform = self.host.get_platform();
        let subdirectory = match (platform.os, platform.cpu) {
            (Os::Windows, _) => "win-64",
            (Os::Linux, Some(Cpu::Aarch64)) => "linux-aarch64",
            (Os::Linux, _) => "linux-64",
        };
        let mut manifest = format!(
            "[workspace]\nname = \"cudascout\"\nchannels = [\"conda-forge\"]\nplatforms = [\"{subdirectory}\"]\n\n[dependencies]\n"
        );
        for spec in specs {
            let mut fields = spec.split('=').filter(|field| !field.is_empty());
            let name = fields.next().unwrap_or_default();
            let version = fields.next().map_or("*".to_owned(), |version| format!("=={version}"));
            let build = fields.next().unwrap_or("*");
            manifest += &format!("{name:?} = {{ version = {version:?}, build = {build:?} }}\n");
        }
        let settings_directory = directory.join(".pixi");
        fs::create_dir_all(&settings_directory).with_path("create", &settings_directory)?;
        write_file(&settings_directory.join("config.toml"), "detached-environments = false\n")?;
        let path = directory.join("pixi.toml");
        write_file(&path, &manifest).map(|()| path)
    }

    fn run_rattler(
        &self,
        prefix: &Path,
        packages: &[Package],
        specs: &[String],
        omits_dependencies: bool,
    ) -> Result<(), InstallError> {
        let mut command = match self.installers.select_uv(self.host) {
            Some(uv) => {
                let mut command = self.create_uv_command(uv)?;
                command.args(["run", "--no-project", "--isolated", "--no-build"]);
                command.args(["--with", RATTLER_REQUIREMENT, "python"]);
                command
            }
            None => {
                let (pip, python) =
                    self.find_pip().zip(self.find_python()).ok_or(InstallError::NoInstaller)?;
                let target = self.staging_directory.join("rattler");
                if !target.exists() {
                    (self.print_status)("downloading py-rattler, a conda-forge client, with pip");
                    let mut command = self.create_pip_command(&pip, &target)?;
                    command.arg(RATTLER_REQUIREMENT);
                    run_installer(command)?;
                }
                let mut command = self.create_command(&python)?;
                command.env("PYTHONPATH", target);
                command
            }
        };
        self.announce_download(packages, "py-rattler");
        command.args(["-c", RATTLER_SCRIPT]).args(omits_dependencies.then_some("--no-deps"));
        command.arg(prefix).args(specs).env("CONDA_OVERRIDE_CUDA", self.cuda.to_string());
        run_installer(command)
    }
}

fn read_prefix_records(prefix: &Path) -> Result<Vec<PrefixRecord>, InstallError> {
    let directory = prefix.join("conda-meta");
    let entries = fs::read_dir(&directory).with_path("read the installer's output", &directory)?;
    let mut paths = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    paths.sort();
    let read_record = |path: &PathBuf| {
        serde_json::from_str(&read_file(path)?)
            .map_err(std::io::Error::from)
            .with_path("parse", path)
    };
    paths.iter().map(read_record).collect()
}

/// Returns `actual` if it is the `expected` package.
fn verify_package<'a>(
    expected: &Package,
    actual: Option<&'a mut Package>,
) -> Result<&'a mut Package, InstallError> {
    let message = match actual {
        Some(actual) if actual.satisfies(expected) => return Ok(actual),
        Some(actual) if actual.satisfies(&Package { sha256: None, ..expected.clone() }) => format!(
            "hash mismatch for {expected}: expected SHA-256 {}, got {}",
            expected.sha256.as_deref().unwrap_or_default(),
            actual.sha256.as_deref().unwrap_or("none")
        ),
        _ => format!(
            "the installer succeeded, but did not install {}",
            expected.format_requirement()
        ),
    };
    Err(InstallError::Invalid(message))
}
