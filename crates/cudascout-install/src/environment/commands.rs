//! Runs the package manager calls of a fix, bound to one environment.

use std::{io, process::Command};

use cudascout_core::{
    Fix, Shell,
    diagnostic::{Action, PackageChange, PackageManager, PackageOperation},
    host::HostPath,
    inventory::{ProjectTool, parse_requirement_name},
    text,
};

use super::{TargetEnvironment, manifest};
use crate::{InstallError, error::IoContext, process};

/// These would make pip or uv write outside the environment, and so outside its backup.
const DESTINATION_VARIABLES: [&str; 5] =
    ["PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "UV_SYSTEM_PYTHON"];

impl TargetEnvironment<'_> {
    /// Whether `action` changes only this environment and its project.
    pub fn can_apply(self, action: &Action) -> bool {
        match action {
            Action::SetProjectIndex(_) => true,
            Action::ChangePackages(change) => match &change.manager {
                PackageManager::Apt | PackageManager::Dnf => false,
                PackageManager::Conda { prefix, .. } => {
                    self.python.is_conda
                        && change.operation != PackageOperation::Create
                        && prefix.as_ref().is_none_or(|path| path == self.python.prefix.as_str())
                }
                _ => true,
            },
            _ => false,
        }
    }

    /// Applies the actions of `fix` in order. The caller has begun a transaction.
    pub fn apply_fix(self, fix: &Fix, print_status: &dyn Fn(&str)) -> Result<(), InstallError> {
        let shell = Shell::from(self.host.get_os());
        for action in &fix.actions {
            let line = shell.format_fix(&action.clone().into());
            match action {
                _ if !self.can_apply(action) => {
                    return Err(InstallError::Invalid(format!(
                        "this step is not automatic: {line}"
                    )));
                }
                Action::SetProjectIndex(index) if index.tool != ProjectTool::Poetry => {
                    print_status(&format!("adding the index {} to {}", index.name, index.manifest));
                    manifest::write_index(index)?;
                }
                Action::SetProjectIndex(index) => {
                    print_status(&line);
                    let arguments = index.to_arguments().unwrap_or_default();
                    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
                    process::run_installer(self.create_command(&arguments)?)?;
                }
                Action::ChangePackages(change) => {
                    print_status(&line);
                    self.run_package_manager(change)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn run_package_manager(self, change: &PackageChange) -> Result<(), InstallError> {
        let bound_change = self.bind_change(change);
        let mut arguments = bound_change.to_arguments();
        // With `-m` alone, Python would import modules of the working directory.
        if let PackageManager::PipModule { .. } = bound_change.manager {
            arguments.insert(1, "-I");
        }
        let mut command = self.create_command(&arguments)?;
        // A source build of a GPU package takes up to hours, and needs a toolkit.
        let names = Vec::from_iter(change.packages.iter().map(|item| parse_requirement_name(item)));
        if change.operation == PackageOperation::Install
            || change.operation == PackageOperation::Resolve
        {
            let packages = names.iter().filter(|name| !name.starts_with("tensorrt"));
            let packages = Vec::from_iter(packages.map(String::as_str));
            for (variable, separator) in [("PIP_ONLY_BINARY", ","), ("UV_NO_BUILD_PACKAGE", " ")] {
                if !packages.is_empty() && self.host.get_variable(variable).is_none() {
                    command.env(variable, packages.join(separator));
                }
            }
        }
        // conda hides the CUDA builds on a machine without a driver, such as a container build.
        if !self.has_driver
            && self.host.get_variable("CONDA_OVERRIDE_CUDA").is_none()
            && let Some(cuda) =
                change.packages.iter().find_map(|item| item.strip_prefix("cuda-version="))
        {
            command.env(
                "CONDA_OVERRIDE_CUDA",
                if cuda.contains('.') { cuda.to_owned() } else { format!("{cuda}.9") },
            );
        }
        // Only the errors of a dry run or an uninstallation are of interest.
        match change.operation {
            PackageOperation::Resolve if self.python.needs_uv => process::run_captured(command),
            PackageOperation::Uninstall | PackageOperation::Bootstrap => {
                process::run_captured(command)
            }
            _ => process::run_installer(command),
        }
    }

    /// Returns `change` with this environment as its explicit target, and without prompts.
    fn bind_change(self, change: &PackageChange) -> PackageChange {
        let python = self.python.get_interpreter(self.host.get_os()).to_string();
        let mut options = change.options.clone();
        let manager = match &change.manager {
            PackageManager::Pip { .. } => PackageManager::PipModule { python },
            PackageManager::Uv { .. } => PackageManager::Uv { python: Some(python) },
            PackageManager::Conda { program, .. } => {
                options.insert(0, "--yes".to_owned());
                let variable = if program == "conda" { "CONDA_EXE" } else { "MAMBA_EXE" };
                PackageManager::Conda {
                    program: self.host.get_variable(variable).unwrap_or(program).to_owned(),
                    prefix: Some(self.python.prefix.to_string()),
                }
            }
            PackageManager::Project { tool, .. } => PackageManager::Project {
                tool: *tool,
                directory: (self.python.project.as_ref())
                    .map(|project| project.manifest.get_parent_or_root().to_string()),
            },
            manager => manager.clone(),
        };
        PackageChange { manager, options, ..change.clone() }
    }

    /// Creates the command for `arguments`, of which the first is the program.
    fn create_command(self, arguments: &[&str]) -> Result<Command, InstallError> {
        let (host, name) = (self.host, arguments[0]);
        let program = host.find_program(name).ok_or(io::Error::from(io::ErrorKind::NotFound));
        let program: HostPath = program.with_operation(format_args!("find {name} on PATH"))?;
        // The user selected this environment, and the conda client of their shell.
        let conda_programs = ["CONDA_EXE", "MAMBA_EXE"].map(|name| host.get_variable_path(name));
        if program.is_within(&self.python.prefix) || conda_programs.contains(&Some(program.clone()))
        {
            host.trust_path(&program);
        }
        let mut command =
            host.create_command(&program).with_operation(format_args!("run {program}"))?;
        command.args(arguments[1..].iter().map(|argument| text::to_os(argument)));
        // The working directory selects the configuration of uv, which can name a mirror.
        command.current_dir(host.to_absolute_path(".").to_path_buf());
        for variable in DESTINATION_VARIABLES {
            command.env_remove(variable);
        }
        command.env("PIP_USER", "0");
        let prefix = self.python.prefix.to_path_buf();
        match self.python.project.as_ref().map(|project| project.tool) {
            Some(ProjectTool::Uv) => command.env("UV_PROJECT_ENVIRONMENT", prefix),
            Some(ProjectTool::Poetry) => {
                command.env("VIRTUAL_ENV", prefix).env_remove("CONDA_DEFAULT_ENV")
            }
            _ => &mut command,
        };
        Ok(command)
    }
}
