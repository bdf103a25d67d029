//! The store. `cudascout_core::store` has the part of its layout that discovery reads.
//!
//! | Path | Content |
//! |---|---|
//! | `sets/cuda-12.9` | A set. A change builds a new directory, and exchanges the two |
//! | `compilers/cudascout-*` | A conda environment with GCC. It is not relocatable, so it is created in place, and removed unless a set refers to it |
//! | `.cudascout-staging` | Downloads and unfinished sets |
//! | `.cudascout-lock` | Locked by the one process that may write |
//!
//! `CUDASCOUT_HOME` may contain the user's own files, so only these paths are ever removed.

#![expect(clippy::disallowed_methods, reason = "owns the store")]

mod builder;
mod layout;
mod set;
mod transaction;

use std::{fs, path::PathBuf};

pub(crate) use builder::SetBuilder;
use cudascout_core::{
    Version,
    host::{Host, HostPath},
    store::{self, ProjectSets, SETS_DIRECTORY},
    text,
};
pub(crate) use set::{InstalledSet, Verification};
pub(crate) use transaction::StoreTransaction;

use crate::{InstallError, host_path::to_host_path};

const COMPILERS_DIRECTORY: &str = "compilers";

/// The location of a store, which may not exist yet.
#[derive(Clone, Debug)]
pub struct Store {
    root: HostPath,
}

/// The content of a store at one time.
#[derive(Debug, Default)]
pub(crate) struct StoreState {
    /// In order of preference. A set whose manifest is damaged or of a later format is omitted.
    pub sets: Vec<InstalledSet>,
    pub projects: ProjectSets,
    /// Every entry of the directory of the sets.
    used_names: Vec<String>,
}

impl StoreState {
    /// Returns the first unused name for a set of the release `cuda`.
    pub fn find_free_name(&self, cuda: &Version) -> String {
        let (mut name, mut number) = (format!("cuda-{cuda}"), 1);
        while self.used_names.contains(&name) {
            number += 1;
            name = format!("cuda-{cuda}-{number}");
        }
        name
    }
}

impl Store {
    pub fn locate(host: &Host) -> Result<Self, InstallError> {
        let message = "there is no home directory; set CUDASCOUT_HOME to a directory for the store";
        let root = store::find_store_directory(host);
        Ok(Self { root: root.ok_or_else(|| InstallError::Invalid(message.to_owned()))? })
    }

    pub fn get_root(&self) -> &HostPath {
        &self.root
    }

    pub fn get_set_directory(&self, name: &str) -> HostPath {
        self.root.join(SETS_DIRECTORY).join(name)
    }

    /// Lists the directories of the sets. A `Host` caches listings, so each call uses a new one.
    pub fn list_sets(&self) -> Vec<HostPath> {
        store::list_sets(&Host::for_local_machine(), &self.root)
    }

    pub(crate) fn read_projects(&self) -> ProjectSets {
        store::read_project_sets(&Host::for_local_machine(), &self.root)
    }

    pub(crate) fn read_set(directory: &HostPath) -> Option<InstalledSet> {
        let set = InstalledSet::read(&directory.to_path_buf());
        set.inspect_err(|error| tracing::debug!("cannot read the set {directory}: {error}")).ok()
    }

    pub(crate) fn read_state(&self) -> StoreState {
        let entries = fs::read_dir(self.get_path(SETS_DIRECTORY)).into_iter().flatten().flatten();
        StoreState {
            used_names: entries.map(|entry| text::from_os(entry.file_name())).collect(),
            sets: self.list_sets().iter().filter_map(Self::read_set).collect(),
            projects: self.read_projects(),
        }
    }

    /// Whether anything was ever installed in this store.
    pub(crate) fn exists(&self) -> bool {
        self.get_path(transaction::LOCK_FILE).exists() || !self.list_sets().is_empty()
    }

    fn get_path(&self, relative_path: &str) -> PathBuf {
        self.root.join(relative_path).to_path_buf()
    }
}

/// Returns the key of the lock file `lock_path` in [`ProjectSets`]. The file need not exist.
pub(crate) fn get_project_key(lock_path: &HostPath) -> HostPath {
    let resolve_path =
        |path: &HostPath| Some(to_host_path(&fs::canonicalize(path.to_path_buf()).ok()?));
    let resolve_directory =
        || Some(resolve_path(&lock_path.parent()?)?.join(lock_path.get_file_name()));
    resolve_path(lock_path).or_else(resolve_directory).unwrap_or_else(|| lock_path.clone())
}
