//! Records the files of an environment, and restores them without a package manager or a network.
//!
//! A backup consists of hard links, so it costs no time or space for the content. Package managers
//! unlink a file before they write its replacement, which leaves the linked content intact. The few
//! files that they edit in place are copied.

#![expect(clippy::disallowed_methods, reason = "saves and restores the files of an environment")]

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File, Metadata},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use cudascout_core::text;
use cudascout_python::STATE_DIRECTORY_NAME;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::{InstallError, error::IoContext};

/// Python regenerates these directories, and any program that runs may write to them.
const BYTECODE_DIRECTORY_NAME: &str = "__pycache__";

/// The files that a package manager can change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct BackupScope {
    /// Directory trees, which need not exist.
    pub directories: Vec<String>,
    /// The direct subdirectories of `directories` that are left alone.
    pub excluded_directories: Vec<String>,
    /// A project's manifest and lock file.
    pub files: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Entry {
    Directory,
    Symlink { target: String },
    File { size: u64, modified: SystemTime, inode: u64 },
}

/// The state of one path before and after a change. `None` means that it does not exist.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Change {
    path: String,
    /// The index is the name of the saved file.
    before: Option<(usize, Entry)>,
    after: Option<Entry>,
}

/// The state of a [`BackupScope`] at one time.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Backup {
    /// Contains the saved files.
    pub directory: String,
    entries: BTreeMap<String, Entry>,
}

pub(super) fn to_path(text: &str) -> PathBuf {
    text::to_os(text).into()
}

impl BackupScope {
    fn scan_entries(&self) -> Result<BTreeMap<String, Entry>, InstallError> {
        let mut entries = BTreeMap::new();
        let excluded = Vec::from_iter(self.excluded_directories.iter().map(|path| to_path(path)));
        for root in self.directories.iter().chain(&self.files).map(|root| to_path(root)) {
            if read_entry(&root)?.is_none() {
                continue;
            }
            let items = WalkDir::new(&root).follow_root_links(false).into_iter();
            for item in items.filter_entry(|item| {
                item.file_name() != BYTECODE_DIRECTORY_NAME
                    && item.file_name() != STATE_DIRECTORY_NAME
                    && !(item.depth() == 1 && excluded.iter().any(|path| path == item.path()))
            }) {
                let item = item.map_err(io::Error::from).with_path("list", &root)?;
                let entry = read_entry(item.path())?;
                entries.extend(entry.map(|entry| (text::from_os(item.path()), entry)));
            }
        }
        Ok(entries)
    }

    /// Whether a package manager may overwrite `path` without unlinking it.
    fn is_edited_in_place(&self, path: &str) -> bool {
        let native_path = to_path(path);
        self.files.iter().any(|file| file == path)
            || native_path.extension().is_some_and(|extension| extension == "pth")
            || native_path.parent().is_some_and(|parent| parent.ends_with("conda-meta"))
    }

    fn contains(&self, path: &str) -> bool {
        let path = to_path(path);
        path.components().all(|component| component != std::path::Component::ParentDir)
            && !self.excluded_directories.iter().any(|root| path.starts_with(to_path(root)))
            && self
                .directories
                .iter()
                .chain(&self.files)
                .any(|root| path.starts_with(to_path(root)))
    }
}

/// Returns `None` if `path` does not exist, or is a socket, a pipe or a device.
fn read_entry(path: &Path) -> Result<Option<Entry>, InstallError> {
    let convert_metadata = |metadata: Metadata| {
        Ok(if metadata.is_symlink() {
            Some(Entry::Symlink { target: text::from_os(fs::read_link(path)?) })
        } else if metadata.is_dir() {
            Some(Entry::Directory)
        } else if metadata.is_file() {
            let (size, modified) = (metadata.len(), metadata.modified()?);
            Some(Entry::File { size, modified, inode: get_inode(&metadata) })
        } else {
            None
        })
    };
    match fs::symlink_metadata(path).and_then(convert_metadata) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        result => result.with_path("read", path),
    }
}

pub(super) fn get_inode(_metadata: &Metadata) -> u64 {
    cfg_select! {
        unix => std::os::unix::fs::MetadataExt::ino(_metadata),
        _ => 0,
    }
}

/// Whether `left` and `right` are equal except for the inode, which a copy does not keep.
fn has_same_content(left: Option<&Entry>, right: Option<&Entry>) -> bool {
    match (left, right) {
        (
            Some(Entry::File { size, modified, .. }),
            Some(Entry::File { size: other_size, modified: other_modified, .. }),
        ) => (size, modified) == (other_size, other_modified),
        _ => left == right,
    }
}

/// Links `source` to `destination`. Copies it, with its modification time, if `needs_copy` or the
/// file system refuses the link.
fn duplicate_file(source: &Path, destination: &Path, needs_copy: bool) -> io::Result<()> {
    if !needs_copy && fs::hard_link(source, destination).is_ok() {
        return Ok(());
    }
    let (mut input, mut output) = (File::open(source)?, File::create_new(destination)?);
    io::copy(&mut input, &mut output)?;
    let metadata = input.metadata()?;
    output.set_modified(metadata.modified()?)?;
    output.set_permissions(metadata.permissions())
}

impl Backup {
    /// Saves the files of `scope` in the new directory `directory`.
    pub fn create(scope: &BackupScope, directory: &Path) -> Result<Self, InstallError> {
        fs::create_dir_all(directory).with_path("create", directory)?;
        let entries = scope.scan_entries()?;
        for (index, (path, entry)) in entries.iter().enumerate() {
            if let Entry::File { .. } = entry {
                let (source, destination) = (to_path(path), directory.join(index.to_string()));
                duplicate_file(&source, &destination, scope.is_edited_in_place(path))
                    .with_path("back up", &source)?;
            }
        }
        Ok(Self { directory: text::from_os(directory), entries })
    }

    /// Lists the paths of `scope` that differ from the backup, each directory before its content.
    pub fn list_changes(&self, scope: &BackupScope) -> Result<Vec<Change>, InstallError> {
        let mut current = scope.scan_entries()?;
        let mut changes = Vec::new();
        for (index, (path, entry)) in self.entries.iter().enumerate() {
            let after = current.remove(path);
            // A file that another process edited in place is not part of the change, and its link
            // in the backup has the same content.
            let is_linked = |inode| {
                let saved_path = to_path(&self.directory).join(index.to_string());
                inode != 0 && fs::metadata(saved_path).is_ok_and(|saved| get_inode(&saved) == inode)
            };
            if after.as_ref() != Some(entry)
                && !matches!(after, Some(Entry::File { inode, .. }) if is_linked(inode))
            {
                changes.push(Change {
                    path: path.clone(),
                    before: Some((index, entry.clone())),
                    after,
                });
            }
        }
        let additions = current.into_iter();
        changes.extend(additions.map(|(path, entry)| Change {
            path,
            before: None,
            after: Some(entry),
        }));
        changes.sort_by(|left, right| left.path.cmp(&right.path));
        Ok(changes)
    }

    /// Returns `scope` to the saved state. It can be repeated after an interruption.
    pub fn restore(&self, scope: &BackupScope) -> Result<(), InstallError> {
        revert_changes(&self.list_changes(scope)?, scope, &to_path(&self.directory))
    }
}

impl Change {
    /// Returns the path if it was changed again afterwards.
    pub fn find_later_edit(&self) -> Result<Option<&str>, InstallError> {
        let current = read_entry(&to_path(&self.path))?;
        Ok((!has_same_content(current.as_ref(), self.after.as_ref())).then_some(&self.path))
    }

    /// Returns the modification time, if the path is a package's record or a file of the project.
    pub fn read_installation_time(&self, scope: &BackupScope) -> Option<SystemTime> {
        let is_record = self.path.ends_with(".dist-info") && self.before.is_none();
        (is_record || scope.is_edited_in_place(&self.path))
            .then(|| fs::symlink_metadata(to_path(&self.path)).ok()?.modified().ok())?
    }
}

/// Reverts the `changes` that are within `scope`, using the files saved in `directory`.
pub(super) fn revert_changes(
    changes: &[Change],
    scope: &BackupScope,
    directory: &Path,
) -> Result<(), InstallError> {
    let changes = Vec::from_iter(changes.iter().filter(|change| scope.contains(&change.path)));
    // Nothing is removed unless every saved file is intact.
    for Change { path, before, .. } in &changes {
        if let Some((index, entry @ Entry::File { .. })) = before
            && !has_same_content(
                read_entry(&directory.join(index.to_string()))?.as_ref(),
                Some(entry),
            )
        {
            return Err(InstallError::Invalid(format!(
                "cannot restore {path}: its backup in {} is missing, or was overwritten in place",
                directory.display()
            )));
        }
    }
    // Removing first frees the space of a full disk.
    for change in changes.iter().rev() {
        let path = to_path(&change.path);
        let result = match change.after {
            None => Ok(()),
            Some(Entry::Directory) => {
                remove_tree(&path.join(BYTECODE_DIRECTORY_NAME))?;
                fs::remove_dir(&path)
            }
            Some(_) => fs::remove_file(&path),
        };
        match result.as_ref().map_err(io::Error::kind) {
            // A package that was installed later can share the directory.
            Err(io::ErrorKind::DirectoryNotEmpty) => {}
            _ => result.with_path("remove", &path)?,
        }
    }
    for change in changes {
        let path = to_path(&change.path);
        let result = match &change.before {
            None => Ok(()),
            Some((_, Entry::Directory)) => fs::create_dir_all(&path),
            Some((_, Entry::Symlink { target })) => cfg_select! {
                unix => std::os::unix::fs::symlink(to_path(target), &path),
                _ => std::os::windows::fs::symlink_file(to_path(target), &path),
            },
            Some((index, Entry::File { .. })) => {
                let source = directory.join(index.to_string());
                duplicate_file(&source, &path, scope.is_edited_in_place(&change.path))
            }
        };
        result.with_path("restore", &path)?;
    }
    Ok(())
}

/// Deletes the files saved in `directory` that `changes` do not need.
pub(super) fn prune_backup(changes: &[Change], directory: &Path) -> io::Result<()> {
    let required: HashSet<_> =
        changes.iter().filter_map(|change| Some(change.before.as_ref()?.0)).collect();
    for item in fs::read_dir(directory)? {
        let item = item?;
        let index = item.file_name().to_str().and_then(|name| name.parse().ok());
        if index.is_some_and(|index| !required.contains(&index)) {
            fs::remove_file(item.path())?;
        }
    }
    Ok(())
}

/// Returns the total size of the files that `changes` replaced or removed.
pub(super) fn sum_saved_sizes(changes: &[Change]) -> u64 {
    let get_size = |change: &Change| match change.before {
        Some((_, Entry::File { size, .. })) => size,
        _ => 0,
    };
    changes.iter().map(get_size).sum()
}

/// Removes the directory `path`, if it exists.
pub(super) fn remove_tree(path: &Path) -> Result<(), InstallError> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_path("remove", path),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Replaces `path` by nothing, a directory, a symlink or a file, as `kind` selects.
    fn replace_path(root: &Path, (names, kind): &(Vec<u8>, u8)) {
        let mut path = root.to_owned();
        for name in names {
            if !fs::symlink_metadata(&path).is_ok_and(|metadata| metadata.is_dir()) {
                let _ = fs::remove_file(&path);
                fs::create_dir(&path).unwrap();
            }
            path.push(["a", "a.b", "a-c"][usize::from(*name)]);
        }
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        match kind {
            0 => {}
            1 => fs::create_dir(path).unwrap(),
            2 => std::os::unix::fs::symlink("missing", path).unwrap(),
            _ => fs::write(path, [*kind]).unwrap(),
        }
    }

    fn read_tree(root: &Path) -> Vec<(PathBuf, Option<Vec<u8>>, Option<PathBuf>)> {
        let paths = WalkDir::new(root).sort_by_file_name().into_iter().flatten();
        let paths = paths.map(walkdir::DirEntry::into_path);
        paths.map(|path| (path.clone(), fs::read(&path).ok(), fs::read_link(path).ok())).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn restores_tree_after_any_replacements(
            edits in prop::collection::vec((prop::collection::vec(0..3u8, 1..4), 0..7u8), 0..24),
        ) {
            let directory = tempfile::tempdir().unwrap();
            let root = directory.path().join("lib");
            let (earlier_edits, later_edits) = edits.split_at(edits.len() / 2);
            earlier_edits.iter().for_each(|edit| replace_path(&root, edit));
            let scope = BackupScope { directories: vec![text::from_os(&root)], ..BackupScope::default() };
            let backup = Backup::create(&scope, &directory.path().join("backup")).unwrap();
            let expected = read_tree(&root);
            later_edits.iter().for_each(|edit| replace_path(&root, edit));
            for _ in 0..2 {
                backup.restore(&scope).unwrap();
                prop_assert_eq!(&read_tree(&root), &expected);
            }
        }
    }
}
