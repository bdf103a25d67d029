//! Resolves symlinks one component at a time, so that no path escapes a mounted root.

use std::{io, sync::Mutex};

use foldhash::HashMap;

use super::{HostPath, Storage, lock_mutex};

/// The limit of Linux on the symlinks in one path resolution.
const MAX_SYMLINKS: u32 = 40;

#[derive(Debug)]
pub(super) struct SymlinkResolver {
    storage: Storage,
    /// Resolved paths. Paths share most ancestors, and each lookup is slow on a network mount.
    pub(super) cache: Mutex<HashMap<HostPath, HostPath>>,
}

impl SymlinkResolver {
    pub(super) fn new(storage: Storage) -> Self {
        Self { storage, cache: Mutex::default() }
    }

    /// Returns `path` with every symlink resolved.
    pub(super) fn resolve(&self, path: &HostPath) -> io::Result<HostPath> {
        let mut remaining_symlinks = MAX_SYMLINKS;
        self.resolve_with_limit(path, &mut remaining_symlinks)
    }

    /// Resolves `path`, and decrements `remaining_symlinks` for each symlink.
    fn resolve_with_limit(
        &self,
        path: &HostPath,
        remaining_symlinks: &mut u32,
    ) -> io::Result<HostPath> {
        let lock_cache = || lock_mutex(&self.cache);
        if let Some(resolved) = lock_cache().get(path) {
            return Ok(resolved.clone());
        }
        let mut unresolved = Vec::new();
        let mut resolved = None;
        for ancestor in path.ancestors() {
            resolved = lock_cache().get(&ancestor).cloned();
            if resolved.is_some() {
                break;
            } else if ancestor.parent().is_none() {
                resolved = canonicalize_root(&ancestor);
            } else {
                unresolved.push(ancestor);
            }
        }
        let mut resolved = resolved.ok_or(io::ErrorKind::NotFound)?;
        for ancestor in unresolved.into_iter().rev() {
            resolved =
                self.resolve_entry(&resolved, ancestor.get_file_name(), remaining_symlinks)?;
            lock_cache().insert(ancestor, resolved.clone());
        }
        Ok(resolved)
    }

    /// Resolves the entry `name` of the resolved path `directory`. Windows paths ignore case.
    fn resolve_entry(
        &self,
        directory: &HostPath,
        name: &str,
        remaining_symlinks: &mut u32,
    ) -> io::Result<HostPath> {
        if name == ".." {
            return Ok(directory.get_parent_or_root());
        }
        let mut entry = directory.join(name);
        let mut target = self.storage.read_symlink(&entry);
        if target.is_err() && entry.is_windows() {
            let names = self.storage.list_directory(directory)?;
            let actual_name = names.iter().find(|other| other.eq_ignore_ascii_case(name));
            entry = directory.join(actual_name.ok_or(io::ErrorKind::NotFound)?);
            target = self.storage.read_symlink(&entry);
        }
        let Some(target) = target? else { return Ok(entry) };
        *remaining_symlinks = remaining_symlinks
            .checked_sub(1)
            .ok_or_else(|| io::Error::other("too many levels of symbolic links"))?;
        self.resolve_with_limit(&directory.join(&target), remaining_symlinks)
    }
}

/// Returns the canonical form of `root` if it is `/` or `C:\`, the only drive of a mounted Windows
/// system.
fn canonicalize_root(root: &HostPath) -> Option<HostPath> {
    let canonical = HostPath::new(if root.is_windows() { r"C:\" } else { "/" });
    canonical.is_same_path(root).then_some(canonical)
}
