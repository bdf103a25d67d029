//! Removes sets from the store.

use cudascout_core::{host::HostPath, store::parse_set_name, version::VersionRequest};

use crate::{InstallError, Store, store::StoreTransaction};

/// Which sets to remove.
#[derive(Clone, Debug)]
pub enum SetFilter {
    All,
    /// Every set of a matching CUDA release.
    Release(VersionRequest),
    /// The set with this directory name, such as `cuda-12.9-2`.
    Name(String),
}

impl SetFilter {
    fn matches_set(&self, directory: &HostPath) -> bool {
        let name = directory.get_file_name();
        match self {
            Self::All => true,
            Self::Release(request) => {
                parse_set_name(name).is_some_and(|cuda| request.is_satisfied_by(&cuda))
            }
            Self::Name(expected) => name == expected,
        }
    }
}

/// Removes the sets of `store` that match `filter`, and the compilers that only they use. Returns
/// their directories.
pub fn remove_sets(
    store: &Store,
    filter: &SetFilter,
    print_status: &dyn Fn(&str),
) -> Result<Vec<HostPath>, InstallError> {
    if !store.exists() {
        return Ok(Vec::new());
    }
    let transaction = StoreTransaction::begin(store, print_status)?;
    let mut directories = store.list_sets();
    directories.retain(|directory| filter.matches_set(directory));
    for directory in &directories {
        transaction.remove_set(directory.get_file_name())?;
    }
    // On a full disk, this frees the space for the next write.
    transaction.remove_uncommitted_files();
    // A later set may get the name of a removed one, and must not inherit its projects.
    let mut projects = store.read_projects();
    let is_removed = |name: &str| directories.iter().any(|path| path.get_file_name() == name);
    if projects.extract_if(.., |_, name| is_removed(name)).count() > 0 {
        transaction.stage_projects(&projects)?.commit()?;
    }
    Ok(directories)
}
