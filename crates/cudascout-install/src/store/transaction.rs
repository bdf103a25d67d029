//! Exclusive write access to the store. Each change becomes visible by one rename.

#![expect(clippy::disallowed_methods, reason = "writes the store")]

use std::{
    cell::Cell,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
    time::{SystemTime, UNIX_EPOCH},
};

use cudascout_core::store::{PROJECTS_FILE, ProjectSets, SETS_DIRECTORY};

use super::{COMPILERS_DIRECTORY, Store};
use crate::{InstallError, error::IoContext, interrupt::InterruptGuard, lock_file::StagedFile};

pub(super) const LOCK_FILE: &str = ".cudascout-lock";
const STAGING_DIRECTORY: &str = ".cudascout-staging";
const COMPILER_PREFIX: &str = "cudascout-";

/// Precedes the name of a set that is being replaced, where two directories cannot be exchanged.
const PREVIOUS_SET_PREFIX: &str = ".cudascout-previous-";

/// Precedes the name of a set that is being removed.
const REMOVED_SET_PREFIX: &str = ".cudascout-removed-";

/// Holds the store's lock. Dropping it removes everything that was not committed.
pub(crate) struct StoreTransaction<'a> {
    store: &'a Store,
    /// Distinguishes this transaction's directories from those that the descendants of a killed
    /// installer may still write to.
    id: String,
    /// The thread of [`Self::remove_in_background`].
    removal_thread: Cell<Option<JoinHandle<io::Result<()>>>>,
    _lock: File,
    _interrupt_guard: InterruptGuard,
}

impl<'a> StoreTransaction<'a> {
    /// Waits for the lock, and removes what a killed process left.
    pub fn begin(store: &'a Store, print_status: &dyn Fn(&str)) -> Result<Self, InstallError> {
        let (sets_directory, lock_path) =
            (store.get_path(SETS_DIRECTORY), store.get_path(LOCK_FILE));
        fs::create_dir_all(&sets_directory).with_path("create", &sets_directory)?;
        let acquire_lock = || {
            let lock = File::options().create(true).append(true).open(&lock_path)?;
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    print_status(&format!("waiting for another installation in {}", store.root));
                    lock.lock()?;
                }
                result => result?,
            }
            Ok(lock)
        };
        let lock = acquire_lock().with_path("lock", &lock_path)?;
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let transaction = Self {
            store,
            id: format!("{:x}", time.as_micros()),
            removal_thread: Cell::default(),
            _lock: lock,
            _interrupt_guard: InterruptGuard::install(),
        };
        transaction.remove_uncommitted_files();
        Ok(transaction)
    }

    /// Creates an empty directory that is removed at the end of the transaction.
    pub fn create_staging_directory(&self, name: &str) -> Result<PathBuf, InstallError> {
        let directory = self.store.get_path(&format!("{STAGING_DIRECTORY}/{name}-{}", self.id));
        fs::create_dir_all(&directory).with_path("create", &directory).map(|()| directory)
    }

    /// Starts to remove the staging `directory`. The end of the transaction waits for that, and
    /// removes what is left.
    pub fn remove_in_background(&self, directory: PathBuf) {
        self.removal_thread
            .set(thread::Builder::new().spawn(|| fs::remove_dir_all(directory)).ok());
    }

    pub fn get_compilers_directory(&self) -> PathBuf {
        self.store.get_path(COMPILERS_DIRECTORY)
    }

    /// Returns the path for a new compiler. It is kept only if a committed set refers to it.
    pub fn get_new_compiler_directory(&self) -> PathBuf {
        self.get_compilers_directory().join(format!("{COMPILER_PREFIX}{}", self.id))
    }

    /// Writes `projects` to a file that replaces the store's when it is committed.
    pub fn stage_projects(&self, projects: &ProjectSets) -> Result<StagedFile, InstallError> {
        let path = self.store.get_path(PROJECTS_FILE);
        let text = serde_json::to_string_pretty(projects).map_err(io::Error::from);
        StagedFile::create(&path, &text.with_path("write", &path)?)
    }

    /// Makes the directory `staged` the set `name`. `staged` then contains the previous set, if any,
    /// so a second call undoes the first.
    pub fn exchange_set(&self, staged: &Path, name: &str) -> Result<(), InstallError> {
        let path = self.store.get_set_directory(name).to_path_buf();
        let result = match (staged.exists(), path.exists()) {
            (true, true) => self.exchange_directories(staged, &path, name),
            (true, false) => fs::rename(staged, &path),
            (false, _) => fs::rename(&path, staged),
        };
        result.with_path("replace", &path)
    }

    fn exchange_directories(&self, staged: &Path, path: &Path, name: &str) -> io::Result<()> {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        {
            use nix::{
                errno::Errno,
                fcntl::{AT_FDCWD, RenameFlags, renameat2},
            };
            match renameat2(AT_FDCWD, staged, AT_FDCWD, path, RenameFlags::RENAME_EXCHANGE) {
                // NFS and Lustre cannot exchange.
                Err(Errno::EINVAL | Errno::ENOSYS | Errno::EOPNOTSUPP) => {}
                result => return Ok(result?),
            }
        }
        // If this stops between the first two renames, `remove_uncommitted_files` restores the set.
        let previous = path.with_file_name(format!("{PREVIOUS_SET_PREFIX}{name}"));
        fs::rename(path, &previous)?;
        fs::rename(staged, path)?;
        let _ = fs::rename(&previous, staged);
        Ok(())
    }

    /// Hides the set `name` by a rename, which needs no free space. Its files are removed later.
    pub fn remove_set(&self, name: &str) -> Result<(), InstallError> {
        let path = self.store.get_set_directory(name).to_path_buf();
        let removed = path.with_file_name(format!("{REMOVED_SET_PREFIX}{}-{name}", self.id));
        fs::rename(&path, removed).with_path("remove", &path)
    }

    /// A failure here only wastes space until the next transaction.
    pub fn remove_uncommitted_files(&self) {
        let iter_entries = |directory: &str, prefix: &'static str| {
            let entries =
                fs::read_dir(self.store.get_path(directory)).into_iter().flatten().flatten();
            entries.filter_map(move |entry| {
                Some((entry.file_name().to_str()?.strip_prefix(prefix)?.to_owned(), entry.path()))
            })
        };
        let remove_directory = |path: &Path| {
            if let Err(error) = fs::remove_dir_all(path) {
                tracing::debug!("cannot remove {}: {error}", path.display());
            }
        };
        let mut has_unread_set = false;
        for (name, previous) in iter_entries(SETS_DIRECTORY, PREVIOUS_SET_PREFIX) {
            let path = previous.with_file_name(name);
            match path.exists() {
                true => remove_directory(&previous),
                false => has_unread_set |= fs::rename(&previous, path).is_err(),
            }
        }
        iter_entries(SETS_DIRECTORY, REMOVED_SET_PREFIX)
            .for_each(|(_, path)| remove_directory(&path));
        remove_directory(&self.store.get_path(STAGING_DIRECTORY));
        let compilers = Vec::from_iter(iter_entries(COMPILERS_DIRECTORY, COMPILER_PREFIX));
        if compilers.is_empty() || has_unread_set {
            return;
        }
        // A set whose manifest cannot be read may use any compiler.
        let sets = self.store.list_sets().iter().map(Store::read_set).collect::<Option<Vec<_>>>();
        let Some(sets) = sets else { return };
        for (_, path) in compilers {
            let mut prefixes = sets.iter().filter_map(|set| set.manifest.compiler_prefix.as_ref());
            if !prefixes
                .any(|prefix| self.get_compilers_directory().join(prefix).starts_with(&path))
            {
                remove_directory(&path);
            }
        }
    }
}

impl Drop for StoreTransaction<'_> {
    fn drop(&mut self) {
        self.removal_thread.take().map(JoinHandle::join);
        self.remove_uncommitted_files();
    }
}
