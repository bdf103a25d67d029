//! The discovery and rules that `doctor`, `fix` and `install` share.

use anyhow::Result;
use cudascout_core::{diagnostic::Purpose, machine::Machine};
use cudascout_install::{InstallError, fix::Examination};

use crate::options::Options;

/// Examines the machine of `options`, with its Python packages.
pub fn discover_machine(options: &Options) -> Result<Machine> {
    discover_environment(options, false)
}

fn discover_environment(options: &Options, prefers_project: bool) -> Result<Machine> {
    Ok(options.create_query(Purpose::Diagnose)?.discover_machine(|scope| {
        scope.includes_frameworks = true;
        scope.prefers_project_environment = prefers_project;
        scope.allows_early_stop = true;
    }))
}

fn check_machine(machine: Machine) -> Examination {
    let diagnostics = cudascout_python::check_selection(&machine.create_selection());
    Examination { machine, diagnostics }
}

/// Returns the machine of `options`, and the diagnostics of `doctor` without `--probe`.
pub fn examine_machine(options: &Options) -> Result<Examination> {
    discover_machine(options).map(check_machine)
}

/// Like [`examine_machine`], during a change that must be rolled back on an error. With
/// `prefers_project`, the environment of the project is examined even if it has no GPU package.
pub fn examine_again(
    options: &Options,
    prefers_project: bool,
) -> Result<Examination, InstallError> {
    let machine = discover_environment(options, prefers_project);
    machine.map(check_machine).map_err(to_install_error)
}

pub fn to_install_error(error: anyhow::Error) -> InstallError {
    InstallError::Invalid(format!("{error:#}"))
}
