//! Tells an enclosing `run --install` what a build script or CMake module did not find.

#![expect(
    clippy::disallowed_methods,
    reason = "appends to a file of the parent process; Cargo must not track its variable"
)]

use std::{env, fs::File, io::Write};

use super::Machine;
use crate::request::{Requirement, RequirementKind};

/// Names an existing file, to which each unsatisfied requirement is appended as one line.
pub const MISSING_LOG_VARIABLE: &str = "CUDASCOUT_MISSING_LOG";

/// Appends the required components that `machine` does not have, if it is the local machine.
pub(super) fn record_missing_components(machine: &Machine) {
    let is_local = machine.host.as_ref().is_some_and(|host| !host.is_mounted());
    let Some(path) = env::var_os(MISSING_LOG_VARIABLE).filter(|_| is_local) else { return };
    let selection = machine.create_selection();
    let is_missing = |requirement: &&Requirement| match requirement.kind {
        RequirementKind::Component(spec) => {
            selection.select_component(spec).get_selected().is_none()
        }
        _ => false,
    };
    let missing = machine.request.requirements.iter().filter(is_missing);
    let lines = String::from_iter(missing.map(|requirement| format!("{requirement}\n")));
    let file = File::options().append(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(lines.as_bytes())) {
        tracing::debug!("cannot append to {MISSING_LOG_VARIABLE}: {error}");
    }
}
