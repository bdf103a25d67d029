//! The per-user cache, where `run` and `env` keep symlink prefixes and wrappers.
//!
//! Builds execute and compile what the cache contains, so a directory that another user can write
//! is never used.

#![expect(clippy::disallowed_methods, reason = "owns the cache directory")]

use std::path::Path;

use anyhow::{Result, anyhow};
use cudascout_core::{
    host::{Host, HostPath, Os},
    machine::Machine,
};

use super::{Manifest, write};

/// Writes `manifest` to `relative_path` in the first cache directory that is trusted and writable,
/// and returns the absolute path.
pub(super) fn install_in_cache(
    host: &Host,
    relative_path: &str,
    manifest: &Manifest,
) -> Result<HostPath> {
    let mut reasons = Vec::new();
    for cache_directory in list_cache_directories(host) {
        let directory = cache_directory.join(relative_path);
        match install_trusted(host, &directory.to_path_buf(), manifest) {
            Ok(()) => {
                host.invalidate_directory(&directory);
                return Ok(directory);
            }
            Err(error) => {
                tracing::debug!("skipping the cache directory {cache_directory}: {error:#}");
                reasons.push(format!("{cache_directory}: {error:#}"));
            }
        }
    }
    Err(anyhow!(
        "no cache directory is usable ({}); set CUDASCOUT_CACHE to a directory that only you can write",
        reasons.join("; ")
    ))
}

/// Returns why the directory in `CUDASCOUT_CACHE` is not trusted, if it is set and is not.
pub fn check_configured_cache(machine: &Machine) -> Option<String> {
    let host = machine.host.as_ref().filter(|host| !host.is_mounted())?;
    let directory = host.get_variable_path("CUDASCOUT_CACHE")?;
    let error = ensure_trusted(&directory.join("roots").to_path_buf()).err()?;
    Some(format!("CUDASCOUT_CACHE is not used: {error}"))
}

fn install_trusted(host: &Host, directory: &Path, manifest: &Manifest) -> Result<()> {
    ensure_trusted(directory)?;
    if write::is_up_to_date(host, directory, manifest) {
        return Ok(());
    }
    let _umask = RestrictedUmask::new();
    // Another user may create a missing directory first, so the check is repeated.
    std::fs::create_dir_all(directory.parent().unwrap_or(directory))?;
    ensure_trusted(directory)?;
    write::install_prefix(host, directory, manifest)
}

/// Returns the candidate cache directories, in order of preference.
fn list_cache_directories(host: &Host) -> Vec<HostPath> {
    let user_cache = match host.get_os() {
        Os::Windows => host.get_variable_path("LOCALAPPDATA"),
        Os::Linux => host
            .get_variable_path("XDG_CACHE_HOME")
            .or_else(|| Some(host.get_home_directory()?.join(".cache"))),
    };
    let temporary = cfg_select! {
        unix => {
            [host.get_variable_path("TMPDIR"), Some(host.to_absolute_path("/tmp")), host.get_variable_path("XDG_RUNTIME_DIR")]
                .map(|base| Some(base?.join(&format!("cudascout-{}", nix::unistd::geteuid()))))
        }
        _ => { [host.get_variable_path("TEMP").map(|base| base.join("cudascout"))] }
    };
    [host.get_variable_path("CUDASCOUT_CACHE"), user_cache.map(|base| base.join("cudascout"))]
        .into_iter()
        .chain(temporary)
        .flatten()
        .collect()
}

/// Fails if a user other than the current one and root can change what `directory` leads to.
#[cfg(unix)]
fn ensure_trusted(directory: &Path) -> Result<()> {
    use std::{fs, os::unix::fs::MetadataExt};

    use nix::unistd::{Gid, Group, User, geteuid};

    const STICKY: u32 = 0o1000;
    let user_id = geteuid();
    // In a user namespace, root's directories belong to the overflow user.
    let root_id = fs::metadata("/")?.uid();
    let is_private_group = |group_id: u32| {
        let user = User::from_uid(user_id).ok().flatten();
        let group = Group::from_gid(Gid::from_raw(group_id)).ok().flatten();
        user.zip(group).is_some_and(|(user, group)| {
            user.gid == group.gid
                && user.name == group.name
                && group.mem.iter().all(|member| *member == user.name)
        })
    };
    // The prefix and its parent directory get predictable names, so they may not be shared even
    // with the sticky bit.
    for (depth, path) in directory.ancestors().enumerate() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        anyhow::ensure!(
            [user_id.as_raw(), 0, root_id].contains(&metadata.uid()),
            "{} belongs to another user",
            path.display()
        );
        if metadata.is_symlink() {
            if let Ok(target) = fs::canonicalize(path) {
                ensure_trusted(&target.join(directory.strip_prefix(path)?))?;
            }
            continue;
        }
        let is_shared = metadata.mode() & 0o002 != 0
            || (metadata.mode() & 0o020 != 0 && !is_private_group(metadata.gid()));
        anyhow::ensure!(
            !metadata.is_dir() || !is_shared || (depth > 1 && metadata.mode() & STICKY != 0),
            "other users can write to {}",
            path.display()
        );
    }
    Ok(())
}

/// Access control lists are not read: `%LOCALAPPDATA%` and `%TEMP%` are private by default.
#[cfg(windows)]
fn ensure_trusted(_directory: &Path) -> Result<()> {
    Ok(())
}

/// While this lives, new files are not writable by the group or by others.
struct RestrictedUmask {
    #[cfg(unix)]
    previous: nix::sys::stat::Mode,
}

impl RestrictedUmask {
    fn new() -> Self {
        #[cfg(unix)]
        use nix::sys::stat::{Mode, umask};
        Self {
            #[cfg(unix)]
            previous: {
                let previous = umask(Mode::S_IRWXG | Mode::S_IRWXO);
                umask(previous | Mode::S_IWGRP | Mode::S_IWOTH);
                previous
            },
        }
    }
}

#[cfg(unix)]
impl Drop for RestrictedUmask {
    fn drop(&mut self) {
        nix::sys::stat::umask(self.previous);
    }
}
