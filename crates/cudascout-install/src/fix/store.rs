//! Applies the steps of a plan that install a toolkit or a library into the store.

#![expect(clippy::disallowed_methods, reason = "runs this program again")]

use std::process::Command;

use cudascout_core::{
    host::{Host, HostPath},
    text,
};

use crate::{InstallError, SetFilter, Store, error::IoContext, process, remove_sets};

/// Runs `cudascout install` with `arguments`, which is atomic by itself.
pub(super) fn run_install_command(host: &Host, arguments: &[String]) -> Result<(), InstallError> {
    let mut command = Command::new(std::env::current_exe().with_operation("find cudascout")?);
    command
        .envs(host.iter_variables().map(|(name, value)| (text::to_os(name), text::to_os(value))));
    command.arg("install").args(arguments);
    process::run_installer(command)
}

/// The sets that the store had at one time.
pub(super) struct StoreCheckpoint {
    store: Store,
    sets: Vec<HostPath>,
}

impl StoreCheckpoint {
    pub fn create(host: &Host) -> Result<Self, InstallError> {
        let store = Store::locate(host)?;
        Ok(Self { sets: store.list_sets(), store })
    }

    /// Lists the names of the sets that were added since.
    pub fn list_new_sets(&self) -> Vec<String> {
        let new_sets = self.store.list_sets().into_iter().filter(|set| !self.sets.contains(set));
        new_sets.map(|set| set.get_file_name().to_owned()).collect()
    }
}

/// Removes the sets `names` from the store of `host`.
pub(super) fn remove_named_sets(
    host: &Host,
    names: &[String],
    print_status: &dyn Fn(&str),
) -> Result<(), InstallError> {
    names.iter().try_for_each(|name| {
        remove_sets(&Store::locate(host)?, &SetFilter::Name(name.clone()), print_status).map(drop)
    })
}
