//! Finds the Python environment that a command uses.

use cudascout_core::{
    discover::python::find_enclosing_environment,
    host::{Host, HostPath},
};

use crate::check::{reader::CommandReader, shell_words::get_program_name};

/// Returns the environment of the command if it is not the active one: for example that of
/// `.venv/bin/pip`, or the one that uv selects.
pub fn find_command_environment(reader: CommandReader<'_>) -> Option<HostPath> {
    let (host, program) = (reader.get_host()?, reader.command_line.get_program());
    let activated_environment = get_activated_environment(host);
    let find_program_environment = |word: &str| {
        let is_path = word.contains(['/', '\\']) || word.starts_with('.');
        is_path.then(|| find_enclosing_environment(host, &reader.resolve_path(word)))?
    };
    let find_project_environment = || {
        let working_directory = reader.resolve_path(".");
        let mut candidates = working_directory.ancestors().map(|directory| directory.join(".venv"));
        candidates.find(|environment| host.exists(&environment.join("pyvenv.cfg")))
    };
    let program_name = get_program_name(program);
    let environment = match (&*program_name, reader.list_arguments().next()) {
        ("uv", Some((_, "pip"))) => {
            match reader.get_option("--python").or(reader.get_option("-p")) {
                Some(python) => find_program_environment(&python.value),
                None => activated_environment.is_none().then(find_project_environment)?,
            }
        }
        ("uv", Some((_, "run" | "sync" | "add"))) if !reader.has_argument("--active") => {
            find_project_environment()
        }
        (name, _) if name.starts_with("pip") || name.starts_with("python") => {
            find_program_environment(program)
        }
        _ => None,
    };
    // With a tool's private environment, as pipx creates, the active one stays on the build's `PATH`.
    environment.filter(|environment| {
        Some(environment) != activated_environment.as_ref()
            && (has_cuda_packages(host, environment) || find_active_environment(host).is_none())
    })
}

/// Whether the active environment has nvcc, and the command's `environment` does not.
pub fn is_nvcc_only_in_active_environment(host: &Host, environment: &HostPath) -> bool {
    let has_nvcc = |prefix: &HostPath| {
        let patterns = [
            "bin/nvcc",
            "lib*/python3*/site-packages/nvidia/cu*/bin/nvcc",
            "Lib/site-packages/nvidia/cu*/bin/nvcc.exe",
        ];
        patterns.iter().any(|pattern| !host.glob(prefix, pattern).is_empty())
    };
    find_active_environment(host).is_some_and(|active| has_nvcc(&active) && !has_nvcc(environment))
}

fn has_cuda_packages(host: &Host, environment: &HostPath) -> bool {
    let mut patterns = ["lib*/python3*/site-packages", "Lib/site-packages"]
        .into_iter()
        .flat_map(|site| ["nvidia", "torch"].map(|package| format!("{site}/{package}")));
    host.exists(&environment.join("bin/nvcc"))
        || patterns.any(|pattern| !host.glob(environment, &pattern).is_empty())
}

/// Returns the environment that `VIRTUAL_ENV` or `CONDA_PREFIX` names.
fn get_activated_environment(host: &Host) -> Option<HostPath> {
    host.get_variable_path("VIRTUAL_ENV").or(host.get_variable_path("CONDA_PREFIX"))
}

/// Returns the activated environment, or else that of the `python` on `PATH`.
fn find_active_environment(host: &Host) -> Option<HostPath> {
    get_activated_environment(host)
        .or_else(|| find_enclosing_environment(host, &host.find_program("python")?))
}
