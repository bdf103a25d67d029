//! Installs wheels into a directory with uv or pip, and reads the hashes that they resolved.

#![expect(clippy::disallowed_methods, reason = "reads what the installers wrote")]

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use cudascout_core::{
    Version,
    host::{HostPath, Os, PROBE_TIMEOUT},
};
use serde_json::Value;

use super::{Downloader, UnpackedPackage, read_file, write_file};
use crate::{
    InstallError,
    error::IoContext,
    host_path::to_host_path,
    package::Package,
    process::{run_captured, run_installer},
};

/// The options that install exactly the named wheels, and run none of their code.
const EXACT_OPTIONS: [&str; 2] = ["--no-deps", "--only-binary=:all:"];

/// A pip program, or an interpreter that has the module.
#[derive(Debug)]
pub(super) enum Pip {
    Program(HostPath),
    Module(HostPath),
}

impl Downloader<'_> {
    pub(super) fn download_wheels(
        &self,
        wheels: &[Package],
    ) -> Result<Vec<UnpackedPackage>, InstallError> {
        if let Some(uv) = self.installers.select_uv(self.host) {
            self.announce_download(wheels, "uv");
            return self.install_with_uv(uv, wheels.to_vec());
        }
        let pip = match self.find_pip() {
            Some(pip) => pip,
            None => self.install_pip()?,
        };
        self.announce_download(wheels, "pip");
        // If one requirement has a hash, pip requires one for all.
        let (hashed, unhashed): (Vec<_>, Vec<_>) =
            wheels.iter().cloned().partition(|wheel| wheel.sha256.is_some());
        let mut unpacked = Vec::new();
        for wheels in [hashed, unhashed].into_iter().filter(|wheels| !wheels.is_empty()) {
            unpacked.extend(self.install_with_pip(&pip, wheels)?);
        }
        Ok(unpacked)
    }

    /// uv reports no hashes when it installs, so a second process resolves them. If uv itself checks
    /// each download against the index, that process runs last and reads the index from uv's cache.
    /// Otherwise it runs first, and uv is given the hashes.
    fn install_with_uv(
        &self,
        uv: &HostPath,
        mut wheels: Vec<Package>,
    ) -> Result<Vec<UnpackedPackage>, InstallError> {
        let unresolved =
            Vec::from_iter(wheels.iter().filter(|wheel| wheel.sha256.is_none()).cloned());
        let mut target = None;
        if !unresolved.is_empty() {
            if unresolved.len() == wheels.len() && self.verifies_index_hashes(uv) {
                target = Some(self.run_uv_install(uv, &wheels)?);
            }
            let entries = match target.as_ref().map(|_| self.run_uv_compile(uv, &unresolved, true))
            {
                Some(Ok(entries)) => entries,
                // With `UV_NO_CACHE`, the installation has not cached the index.
                _ => self.run_uv_compile(uv, &unresolved, false)?,
            };
            assign_hashes(&mut wheels, &entries, "/name", "/wheels/0/hashes/sha256");
            // Of several compatible wheels of one version, uv may have installed another.
            let mut entries = entries.as_array().into_iter().flatten();
            target = target.filter(|_| entries.all(|entry| entry["wheels"][1].is_null()));
        }
        let target = target.map_or_else(|| self.run_uv_install(uv, &wheels), Ok)?;
        list_wheel_files(&target, wheels)
    }

    /// Returns the `packages` array of the `pylock.toml` that uv writes for `wheels`.
    fn run_uv_compile(
        &self,
        uv: &HostPath,
        wheels: &[Package],
        is_offline: bool,
    ) -> Result<Value, InstallError> {
        let (mut command, directory) = self.create_uv_pip_command(uv, "compile", wheels)?;
        let report_path = directory.join("pylock.toml");
        if is_offline {
            // Loading the certificates would take half of its time.
            command.arg("--offline").env_remove("SSL_CERT_FILE").env_remove("SSL_CERT_DIR");
        }
        command.args(["--quiet", "--generate-hashes", "--output-file"]).arg(&report_path);
        run_captured(command)?;
        Ok(toml::from_str(&read_file(&report_path)?).unwrap_or(Value::Null)["packages"].take())
    }

    /// Installs `wheels` in a new directory, and returns it.
    fn run_uv_install(&self, uv: &HostPath, wheels: &[Package]) -> Result<PathBuf, InstallError> {
        let (mut command, directory) = self.create_uv_pip_command(uv, "install", wheels)?;
        let target = directory.join("target");
        command.arg("--target").arg(&target);
        command
            .args(wheels.iter().all(|wheel| wheel.sha256.is_some()).then_some("--require-hashes"));
        run_installer(command).map(|()| target)
    }

    /// Returns `uv pip SUBCOMMAND` for `wheels`, and the new directory of its requirements file.
    fn create_uv_pip_command(
        &self,
        uv: &HostPath,
        subcommand: &str,
        wheels: &[Package],
    ) -> Result<(Command, PathBuf), InstallError> {
        let (mut command, directory) = (self.create_uv_command(uv)?, self.create_directory()?);
        command.args(["pip", subcommand]).args(EXACT_OPTIONS);
        command.args((subcommand == "install").then_some("--requirements"));
        command.arg(write_requirements(&directory, wheels)?);
        Ok((command, directory))
    }

    /// uv 0.13 and later reject a download whose hash differs from the index's.
    fn verifies_index_hashes(&self, uv: &HostPath) -> bool {
        let output = self.host.run_program(uv, &["--version"], PROBE_TIMEOUT).ok();
        let version = output.and_then(|output| Version::leading(output.stdout.trim_prefix("uv ")));
        version >= Some(Version::new(&[0, 13]))
    }

    fn install_with_pip(
        &self,
        pip: &Pip,
        mut wheels: Vec<Package>,
    ) -> Result<Vec<UnpackedPackage>, InstallError> {
        let directory = self.create_directory()?;
        let (target, report_path) = (directory.join("target"), directory.join("report.json"));
        let requirements = write_requirements(&directory, &wheels)?;
        let create_command = || {
            let mut command = self.create_pip_command(pip, &target)?;
            command.arg("--requirement").arg(&requirements);
            // pip before 22.2 ignores the variable, but would reject the option.
            command.env("PIP_REPORT", &report_path);
            Ok::<_, InstallError>(command)
        };
        run_installer(create_command()?)?;
        let report =
            fs::read(&report_path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let entries = &report.unwrap_or(Value::Null)["install"];
        assign_hashes(
            &mut wheels,
            entries,
            "/metadata/name",
            "/download_info/archive_info/hashes/sha256",
        );
        // pip before 23.1 has only this key.
        assign_hashes(&mut wheels, entries, "/metadata/name", "/download_info/archive_info/hash");
        list_wheel_files(&target, wheels)
    }

    pub(super) fn create_uv_command(&self, uv: &HostPath) -> Result<Command, InstallError> {
        let mut command = self.create_command(uv)?;
        // These settings describe the user's Python environments, not the store.
        for name in ["UV_CONSTRAINT", "UV_OVERRIDE", "UV_REQUIRE_HASHES", "UV_COMPILE_BYTECODE"] {
            command.env_remove(name);
        }
        // uv needs an interpreter, and would download one.
        if let (None, Some(python)) = (&self.installers.python, self.find_python())
            && self.host.get_variable("UV_PYTHON").is_none()
        {
            command.env("UV_PYTHON", python.to_path_buf());
        }
        Ok(command)
    }

    /// Creates the command that installs into `target`, without its requirements.
    pub(super) fn create_pip_command(
        &self,
        pip: &Pip,
        target: &Path,
    ) -> Result<Command, InstallError> {
        let (Pip::Program(program) | Pip::Module(program)) = pip;
        let mut command = self.create_command(program)?;
        if let Pip::Module(_) = pip {
            command.args(["-m", "pip"]);
        }
        command.arg("install").args(EXACT_OPTIONS);
        command
            .args(["--no-compile", "--no-user", "--disable-pip-version-check", "--target"])
            .arg(target);
        // These settings describe the user's Python environments, not the store.
        command.env_remove("PIP_CONSTRAINT").env_remove("PIP_PREFIX");
        command.envs([("PIP_REQUIRE_VIRTUALENV", "0"), ("PIP_ROOT_USER_ACTION", "ignore")]);
        Ok(command)
    }

    pub(super) fn find_pip(&self) -> Option<Pip> {
        let has_pip_module = |python: &&HostPath| {
            self.create_command(python).is_ok_and(|mut command| {
                command.args(["-c", "import pip"]);
                run_captured(command).is_ok()
            })
        };
        let find_module =
            || self.installers.python.iter().find(has_pip_module).cloned().map(Pip::Module);
        self.installers.pip.clone().map(Pip::Program).or_else(find_module)
    }

    /// Returns the interpreter on `PATH`, else that of pip, else the system's.
    pub(super) fn find_python(&self) -> Option<HostPath> {
        let pip = self.installers.pip.as_ref().and_then(|pip| self.host.canonicalize(pip).ok());
        let mut candidates = (pip.iter().map(|pip| pip.get_parent_or_root().join("python3")))
            .chain([HostPath::new("/usr/bin/python3")]);
        let find_other = || {
            let python = candidates.find(|python| self.host.is_file(python));
            python.inspect(|python| self.host.trust_path(python))
        };
        self.installers.python.clone().or_else(find_other)
    }

    /// Creates a temporary conda environment with pip.
    fn install_pip(&self) -> Result<Pip, InstallError> {
        let (tool, program) = self.installers.conda.as_ref().ok_or(InstallError::NoInstaller)?;
        (self.print_status)(&format!("downloading pip with {}", tool.get_name()));
        let directory = self.create_directory()?.join("pip");
        let prefix = self.run_conda_tool(*tool, program, &directory, &["pip".to_owned()], false)?;
        let python = if self.host.get_os() == Os::Windows { "python.exe" } else { "bin/python" };
        let python = to_host_path(&prefix).join(python);
        self.host.trust_path(&python);
        Ok(Pip::Module(python))
    }
}

fn write_requirements(directory: &Path, wheels: &[Package]) -> Result<PathBuf, InstallError> {
    let format_line = |wheel: &Package| {
        let hash = wheel.sha256.as_ref().map_or_default(|hash| format!(" --hash=sha256:{hash}"));
        format!("{}{hash}\n", wheel.format_requirement())
    };
    let path = directory.join("requirements.txt");
    write_file(&path, &String::from_iter(wheels.iter().map(format_line))).map(|()| path)
}

/// Sets each unknown hash of `wheels` from the array `entries`. `name_pointer` and `hash_pointer`
/// are the JSON pointers to those values in an entry.
fn assign_hashes(wheels: &mut [Package], entries: &Value, name_pointer: &str, hash_pointer: &str) {
    for wheel in wheels.iter_mut().filter(|wheel| wheel.sha256.is_none()) {
        wheel.sha256 = entries.as_array().into_iter().flatten().find_map(|entry| {
            let name = entry.pointer(name_pointer)?.as_str()?;
            let hash = entry.pointer(hash_pointer)?.as_str()?.trim_prefix("sha256=");
            (normalize_name(name) == normalize_name(&wheel.name) && hash.len() == 64)
                .then(|| hash.to_owned())
        });
    }
}

fn normalize_name(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '.'], "_")
}

/// Reads the `RECORD` of each of `wheels` in `target`.
fn list_wheel_files(
    target: &Path,
    wheels: Vec<Package>,
) -> Result<Vec<UnpackedPackage>, InstallError> {
    let entries = fs::read_dir(target).with_path("read the installer's output", target)?;
    let names =
        Vec::from_iter(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()));
    let read_record = |package: Package| {
        let is_metadata_directory = |name: &&String| {
            let distribution =
                name.strip_suffix(".dist-info").and_then(|stem| stem.rsplit_once('-'));
            distribution
                .is_some_and(|(name, _)| normalize_name(name) == normalize_name(&package.name))
        };
        let directory = names.iter().find(is_metadata_directory).ok_or_else(|| {
            InstallError::Invalid(format!("the installer succeeded, but did not install {package}"))
        })?;
        let record = read_file(&target.join(directory).join("RECORD"))?;
        // Each line has a path, a hash and a size.
        let paths = record.lines().filter_map(|line| line.rsplitn(3, ',').nth(2));
        let paths = paths.map(|path| path.trim_matches('"').replace('\\', "/")).collect();
        Ok(UnpackedPackage { package, root: target.to_owned(), paths })
    };
    wheels.into_iter().map(read_record).collect()
}
