//! Changes the packages of a Python environment with its own package manager, in a transaction.
//!
//! The commands are the actions of a [`Fix`], so `install`, `fix` and the fixes that reports print
//! do the same thing.

mod backup;
mod commands;
mod creation;
mod manifest;
mod preload;
mod transaction;

pub use creation::NewEnvironment;
use cudascout_core::{
    Diagnostic, Fix,
    diagnostic::Subject,
    discover::python::is_environment,
    host::{Host, HostPath, Os},
    inventory::{Inventory, PythonEnvironment},
    text,
};
use cudascout_python::STATE_DIRECTORY_NAME;
pub use preload::Preload;
pub use transaction::{
    BackupStore, EnvironmentLock, Transaction, UndoRecord, WATCHDOG_COMMAND, run_watchdog,
};

use self::{
    backup::BackupScope,
    creation::{activate_environment, find_python, suggest_environment},
};
use crate::{InstallError, rule_catalog::PYTHON_ENVIRONMENT_NOT_ACTIVE};

/// The directories of a virtual environment that wheels install into.
const VENV_DIRECTORIES: [&str; 8] =
    ["bin", "lib", "lib64", "include", "share", "etc", "man", "Scripts"];

/// The directories of a conda prefix that are not part of its environment, or that contain the
/// data of running services.
const CONDA_INSTALLATION_DIRECTORIES: [&str; 6] =
    ["pkgs", "envs", "conda-bld", "var", "tmp", STATE_DIRECTORY_NAME];

/// A Python environment that the user has activated or named, or whose project they are in.
#[derive(Clone, Copy, Debug)]
pub struct TargetEnvironment<'a> {
    host: &'a Host,
    pub python: &'a PythonEnvironment,
    has_driver: bool,
}

impl<'a> TargetEnvironment<'a> {
    /// Returns the environment of `inventory`, or the diagnostic that says why it is not changed.
    pub fn select(host: &'a Host, inventory: &'a Inventory) -> Result<Self, Box<Diagnostic>> {
        let (message, fixes) = match &inventory.python {
            Some(python) if python.is_project && python.project.is_none() => (
                format!("the environment {} is not active", python.prefix),
                vec![activate_environment(python.prefix.as_str(), host.get_os())],
            ),
            Some(python) if python.is_externally_managed => (
                format!(
                    "no virtual environment is active, and the Python in {} is externally managed (PEP 668)",
                    python.prefix
                ),
                vec![suggest_environment(host)],
            ),
            Some(python)
                if python.interpreter.is_some() || is_environment(host, &python.prefix) =>
            {
                let has_driver = (inventory.hardware.as_ref())
                    .is_some_and(|hardware| hardware.driver.find_real_library().is_some());
                return Ok(Self { host, python, has_driver });
            }
            python => {
                let interpreter = python.as_ref().and_then(|_| find_python(host));
                let flag = interpreter.map(|path| {
                    Fix::add_arguments(["--python", path.as_str()])
                        .with_comment("changes this Python's own packages")
                });
                let fixes = [suggest_environment(host)].into_iter().chain(flag).collect();
                ("no virtual or conda environment is active".to_owned(), fixes)
            }
        };
        let diagnostic = Diagnostic::new(&PYTHON_ENVIRONMENT_NOT_ACTIVE, Subject::Machine, message);
        Err(diagnostic.with_fixes(fixes).into())
    }

    pub fn get_backup_store(self) -> BackupStore {
        let prefix = &self.python.prefix;
        let mut state_parent = prefix;
        let directories: Vec<_> = if self.python.is_conda {
            let names = self.host.list_directory_checked(prefix);
            let names = (names.iter().map(String::as_str).chain(VENV_DIRECTORIES))
                .filter(|name| !CONDA_INSTALLATION_DIRECTORIES.contains(name));
            names.map(|name| prefix.join(name)).collect()
        } else if is_environment(self.host, prefix) {
            VENV_DIRECTORIES.iter().map(|name| prefix.join(name)).collect()
        } else {
            state_parent = self.python.iter_own_site_directories().next().unwrap_or(prefix);
            let programs = match self.host.get_os() {
                Os::Windows => "Scripts",
                Os::Linux if prefix.as_str() == "/usr" => "local/bin",
                Os::Linux => "bin",
            };
            self.python
                .iter_own_site_directories()
                .cloned()
                .chain([prefix.join(programs)])
                .collect()
        };
        let resolve_symlinks = |path: &HostPath| {
            self.host.canonicalize(path).unwrap_or_else(|_| path.clone()).to_string()
        };
        // `lib64` is usually a symlink to `lib`, and on Windows `lib` is `Lib`.
        let real_prefix = HostPath::new(&resolve_symlinks(prefix));
        let resolve_directory = |directory: &HostPath| match self.host.is_dir(directory) {
            true => resolve_symlinks(directory),
            false => real_prefix.join(directory.get_file_name()).to_string(),
        };
        let mut directories = Vec::from_iter(directories.iter().map(resolve_directory));
        // An environment that the user has not selected cannot extend its own scope.
        directories
            .retain(|path| !self.python.is_project || HostPath::new(path).is_within(&real_prefix));
        // A conda package can create any top-level directory, as CUDA's do with `targets`.
        let mut excluded_directories = Vec::new();
        if self.python.is_conda {
            directories.retain(|path| !HostPath::new(path).is_within(&real_prefix));
            directories.push(real_prefix.to_string());
            excluded_directories.extend(
                CONDA_INSTALLATION_DIRECTORIES.map(|name| real_prefix.join(name).to_string()),
            );
        }
        directories.sort();
        directories.dedup();
        let files = self.python.project.iter().flat_map(|project| {
            [project.manifest.clone(), project.root.join(&project.tool.get_lock_file_name())]
        });
        let files = files.map(|path| resolve_symlinks(&path)).collect();
        let directory = HostPath::new(&resolve_symlinks(state_parent)).join(STATE_DIRECTORY_NAME);
        BackupStore {
            directory: directory.to_string(),
            scope: BackupScope { directories, excluded_directories, files },
        }
    }

    /// Takes the lock of the environment, and rolls back a change that was interrupted.
    pub fn acquire_lock(
        self,
        print_status: &dyn Fn(&str),
    ) -> Result<EnvironmentLock, InstallError> {
        let prefix = text::escape_control_characters(self.python.prefix.as_str());
        let report_wait = || print_status(&format!("waiting for another change to {prefix}"));
        let lock = self.get_backup_store().acquire_lock(&report_wait)?;
        if lock.recover_pending_change()? {
            print_status(&format!("rolled back an interrupted change to {prefix}"));
        }
        Ok(lock)
    }
}
