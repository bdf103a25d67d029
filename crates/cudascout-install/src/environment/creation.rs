//! Creates `.venv` for a user who has no Python environment yet, and suggests one otherwise.
#![expect(clippy::disallowed_methods, reason = "creates and removes the environment")]

use std::{fs, io};

use cudascout_core::{
    Fix,
    diagnostic::EnvironmentEdit,
    discover::python::{describe_new_environment, is_environment, is_unlocked_uv_project},
    host::{Host, HostPath, Os},
    inventory::{Inventory, ProjectTool, PythonEnvironment},
};

use crate::{InstallError, error::IoContext, process};

const DIRECTORY_NAME: &str = ".venv";

/// A virtual environment in the working directory that does not exist yet.
#[derive(Debug)]
pub struct NewEnvironment {
    pub python: PythonEnvironment,
}

impl NewEnvironment {
    /// Returns `None` if the user may mean another environment: that of a project in another
    /// directory, an inactive one, or a Python that already has GPU packages.
    pub fn find(host: &Host, inventory: &Inventory) -> Option<Self> {
        let prefix = host.to_absolute_path(DIRECTORY_NAME);
        let environment = Self { python: describe_new_environment(host, &prefix) };
        let is_uv_default = environment.is_in_uv_project()
            && host.find_program("uv").is_some()
            && host.get_variable("UV_PROJECT_ENVIRONMENT").is_none();
        let is_unambiguous = inventory.packages.is_none()
            && find_existing_environment(host)
                .is_none_or(|fix| is_uv_default && fix.actions == synchronize_with_uv().actions)
            && !host.exists(&prefix)
            && !host.is_symlink(&prefix);
        is_unambiguous.then_some(environment)
    }

    fn is_in_uv_project(&self) -> bool {
        self.python.project.as_ref().is_some_and(|project| project.tool == ProjectTool::Uv)
    }

    /// Creates it with uv or `venv`, from the Python on `PATH` or the one that a uv project requires.
    pub fn create(&self, host: &Host) -> Result<(), InstallError> {
        let (uv, path) = (host.find_program("uv"), self.python.prefix.to_path_buf());
        let python = find_python(host).filter(|_| uv.is_none() || !self.is_in_uv_project());
        let program = uv.as_ref().or(python.as_ref()).ok_or(io::ErrorKind::NotFound.into());
        let program = program.with_operation("find uv or Python on PATH")?;
        let mut command =
            host.create_command(program).with_operation(format_args!("run {program}"))?;
        match (&uv, &python) {
            (None, _) => command.args(["-I", "-m", "venv"]),
            (Some(_), None) => command.arg("venv"),
            (Some(_), Some(python)) => command.args(["venv", "--python"]).arg(python.to_path_buf()),
        };
        command.arg(&path).current_dir(self.python.prefix.get_parent_or_root().to_path_buf());
        // This fails if a parallel run has created it, so `remove` deletes only this run's files.
        fs::create_dir(&path).with_path("create", &path)?;
        process::run_captured(command).inspect_err(|_| self.remove())
    }

    /// Removes it after a failed installation.
    pub fn remove(&self) {
        if let Err(error) = fs::remove_dir_all(self.python.prefix.to_path_buf()) {
            tracing::debug!("{} is not removed: {error}", self.python.prefix);
        }
    }

    /// Returns the commands that create it.
    pub fn to_fix(&self, os: Os) -> Fix {
        if self.is_in_uv_project() {
            Fix::run_command(["uv", "venv"])
        } else {
            create_with_venv(os)
        }
    }

    pub fn create_activation_fix(&self, os: Os) -> Fix {
        activate_environment(DIRECTORY_NAME, os)
    }
}

pub(super) fn find_python(host: &Host) -> Option<HostPath> {
    ["python3", "python"].iter().find_map(|name| host.find_program(name))
}

pub(super) fn activate_environment(prefix: &str, os: Os) -> Fix {
    let script = if os == Os::Windows { r"\Scripts\Activate.ps1" } else { "/bin/activate" };
    EnvironmentEdit::Source { script: format!("{prefix}{script}") }.into()
}

fn create_with_venv(os: Os) -> Fix {
    let python = if os == Os::Windows { "python" } else { "python3" };
    Fix::run_command([python, "-m", "venv", DIRECTORY_NAME])
        .and_then(activate_environment(DIRECTORY_NAME, os))
}

fn synchronize_with_uv() -> Fix {
    Fix::run_command(["uv", "sync"])
}

/// Returns how to use the environment of the working directory or of its project.
fn find_existing_environment(host: &Host) -> Option<Fix> {
    let directories = Vec::from_iter(host.to_absolute_path(".").ancestors());
    let has_file = |name| directories.iter().any(|directory| host.exists(&directory.join(name)));
    let project =
        directories.iter().find(|directory| host.exists(&directory.join("pyproject.toml")));
    let prefixes = [DIRECTORY_NAME, "venv"].map(|name| host.to_absolute_path(name));
    let mut prefixes = prefixes.into_iter().chain(project.map(|root| root.join(DIRECTORY_NAME)));
    if has_file("poetry.lock") {
        Some(Fix::instruct("run this command under `poetry run`"))
    } else if has_file("pixi.lock") || has_file("pixi.toml") {
        Some(Fix::instruct("run this command under `pixi run`"))
    } else if let Some(prefix) = prefixes.find(|prefix| is_environment(host, prefix)) {
        Some(activate_environment(prefix.as_str(), host.get_os()))
    } else {
        let is_uv_project =
            has_file("uv.lock") || project.is_some_and(|root| is_unlocked_uv_project(host, root));
        (is_uv_project && host.find_program("uv").is_some()).then(synchronize_with_uv)
    }
}

/// Suggests the environment of the working directory or of its project, or else a new one.
pub(super) fn suggest_environment(host: &Host) -> Fix {
    find_existing_environment(host).unwrap_or_else(|| match host.find_program("uv") {
        Some(_) => Fix::run_command(["uv", "venv"])
            .and_then(activate_environment(DIRECTORY_NAME, host.get_os())),
        None => create_with_venv(host.get_os()),
    })
}
