//! Detects a virtual environment in the working directory that is not activated, as uv leaves it.

use cudascout_core::{host::Host, inventory::PythonEnvironment};

const DIRECTORY_NAMES: [&str; 2] = [".venv", "venv"];

/// Returns the name of the virtual environment in the working directory of the live `host`, unless
/// it is `active_environment`.
pub fn find_inactive_venv(
    host: &Host,
    active_environment: Option<&PythonEnvironment>,
) -> Option<&'static str> {
    let is_venv = |name: &&str| host.exists(&host.to_absolute_path(name).join("pyvenv.cfg"));
    let name = DIRECTORY_NAMES.into_iter().filter(|_| !host.is_mounted()).find(is_venv)?;
    let is_active = active_environment
        .is_some_and(|python| host.is_same_file(&python.prefix, &host.to_absolute_path(name)));
    (!is_active).then_some(name)
}
