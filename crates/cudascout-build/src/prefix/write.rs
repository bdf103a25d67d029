//! Writes a prefix atomically, and never changes a file that cudascout did not create.

#![expect(clippy::disallowed_methods, reason = "writes the prefix")]

use std::{
    collections::BTreeSet,
    fs::{self, File},
    hash::Hasher,
    io,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use cudascout_core::{
    discover::PREFIX_MANIFEST,
    formats::import_library::create_import_library,
    host::{Host, HostPath},
    text,
};

use super::{
    Entry, Manifest,
    changes::{self, ChangeDetector},
    stub, to_path_buf,
};
use crate::signals::SignalGuard;

const LOCK_FILE: &str = ".cudascout-lock";
/// The manifest of a complete toolkit is well under 1 MiB.
const MAX_MANIFEST_SIZE: usize = 64 << 20;
/// Starts the name of each staging directory.
const STAGING_PREFIX: &str = ".cudascout-staging";

pub(super) fn install_prefix(host: &Host, directory: &Path, manifest: &Manifest) -> Result<()> {
    if is_up_to_date(host, directory, manifest) {
        return Ok(());
    }
    let directory = &std::path::absolute(directory)?;
    let _deferred_signals = SignalGuard::block_interrupts();
    if directory.symlink_metadata().is_err() {
        match create_prefix(host, directory, manifest) {
            // A parallel run created it first.
            Err(_) if directory.exists() => {}
            created => return created,
        }
    }
    let is_foreign = |entry: &fs::DirEntry| entry.file_name() != LOCK_FILE && !is_staging(entry);
    if let Some(entry) = fs::read_dir(directory)?
        .flatten()
        .find(is_foreign)
        .filter(|_| !directory.join(PREFIX_MANIFEST).exists())
    {
        bail!(
            "it contains `{}`, which cudascout did not create; specify a new or empty directory",
            entry.file_name().display()
        );
    }
    let _lock = lock_prefix(directory)?;
    update_prefix(host, directory, &omit_replaced_entries(host, directory, manifest)?)
}

/// Returns `manifest` without the stubs, import libraries and pkg-config files for which the user
/// has added a file.
fn omit_replaced_entries(host: &Host, directory: &Path, manifest: &Manifest) -> Result<Manifest> {
    let recorded = read_manifest(host, directory)?;
    let is_replaced = |entry_path: &str| {
        (entry_path.ends_with(".pc")
            || entry_path.ends_with(".lib")
            || entry_path.contains("/libnvidia-ml.so"))
            && directory.join(to_path_buf(entry_path)).symlink_metadata().is_ok()
            && recorded.entries.iter().all(|(other, _)| other != entry_path)
    };
    let entries = manifest.entries.iter().filter(|(entry_path, _)| !is_replaced(entry_path));
    Ok(Manifest {
        installation_roots: manifest.installation_roots.clone(),
        entries: entries.cloned().collect(),
    })
}

/// Builds the prefix in a draft directory beside `directory`, and renames it.
///
/// The draft's name depends only on `directory`, so the run after a `kill -9` completes it.
fn create_prefix(host: &Host, directory: &Path, manifest: &Manifest) -> Result<()> {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(directory.file_name().context("it has no name")?.as_encoded_bytes());
    #[cfg(unix)]
    hasher.write_u32(nix::unistd::geteuid().as_raw());
    let draft = directory.with_file_name(format!(".cudascout-draft-{:016x}", hasher.finish()));
    fs::create_dir_all(&draft)?;
    #[cfg(unix)]
    ensure!(
        std::os::unix::fs::MetadataExt::uid(&draft.symlink_metadata()?)
            == nix::unistd::geteuid().as_raw()
            || fs::read_dir(&draft)?.next().is_none(),
        "{} belongs to another user",
        draft.display()
    );
    let lock = lock_prefix(&draft)?;
    let result = match directory.exists() {
        true => Err(io::Error::from(io::ErrorKind::AlreadyExists).into()),
        false => update_prefix(host, &draft, manifest),
    };
    // Windows neither renames nor removes a directory that contains an open file.
    let _lock = cfg!(unix).then_some(lock);
    let result = result.and_then(|()| Ok(fs::rename(&draft, directory)?));
    if result.is_err() {
        let _ = fs::remove_dir_all(&draft);
    }
    result
}

/// Waits for the lock of the prefix in `directory`, which is held until the file is dropped.
fn lock_prefix(directory: &Path) -> io::Result<File> {
    let file =
        File::options().create(true).write(true).truncate(false).open(directory.join(LOCK_FILE))?;
    file.lock()?;
    Ok(file)
}

fn is_staging(entry: &fs::DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes())
}

/// Removes the staging directories that killed runs left in `directory`.
fn remove_stale_staging(directory: &Path) -> io::Result<()> {
    for entry in Vec::from_iter(fs::read_dir(directory)?.flatten().filter(is_staging)) {
        // The compiler of a killed run may still create files under the old name.
        let renamed = entry.path().with_added_extension("old");
        fs::rename(entry.path(), &renamed)?;
        fs::remove_dir_all(renamed)?;
    }
    Ok(())
}

fn get_manifest_path(host: &Host, directory: &Path) -> HostPath {
    host.to_absolute_path(&text::from_os(directory.join(PREFIX_MANIFEST)))
}

fn read_manifest(host: &Host, directory: &Path) -> Result<Manifest> {
    let path = get_manifest_path(host, directory);
    let manifest: Manifest = match host.read_text(&path, MAX_MANIFEST_SIZE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Manifest::default(),
        text => serde_json::from_str(&text.with_context(|| format!("cannot read {path}"))?)
            .with_context(|| format!("its {PREFIX_MANIFEST} is damaged; delete the directory"))?,
    };
    let is_relative = |entry_path: &str| {
        Path::new(entry_path).components().all(|part| matches!(part, Component::Normal(_)))
    };
    ensure!(
        manifest.entries.iter().all(|(entry_path, _)| is_relative(entry_path)),
        "its {PREFIX_MANIFEST} names files outside it"
    );
    Ok(manifest)
}

pub(super) fn is_up_to_date(host: &Host, directory: &Path, manifest: &Manifest) -> bool {
    let path = get_manifest_path(host, directory);
    let is_recorded = |expected: String| {
        host.read_text(&path, expected.len() + 1).is_ok_and(|recorded| recorded == expected)
    };
    let mut changes = ChangeDetector::new(directory, &path.to_path_buf());
    serde_json::to_string(manifest).is_ok_and(is_recorded)
        && manifest.entries.iter().all(|entry @ (entry_path, kind)| {
            let is_unchanged = match kind {
                Entry::Link(_) | Entry::Copy(_) => changes.is_parent_unchanged(entry_path),
                // A file can be edited in place, and a stub that failed to compile is missing.
                _ => changes.is_parent_unchanged(entry_path) && changes.is_unchanged(entry_path),
            };
            (is_unchanged || matches_entry(&directory.join(to_path_buf(entry_path)), kind))
                && !is_outdated_copy(directory, entry)
        })
}

fn matches_entry(path: &Path, entry: &Entry) -> bool {
    let is_plain_file = || path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
    match entry {
        Entry::Link(target) => {
            fs::read_link(path).is_ok_and(|actual| actual == to_path_buf(target))
                || (cfg!(windows) && is_plain_file())
        }
        Entry::Text(content) => {
            is_plain_file() && fs::read(path).is_ok_and(|bytes| bytes == *text::to_bytes(content))
        }
        Entry::Copy(_) | Entry::Program(_) | Entry::ImportLibrary(_) | Entry::DriverStub { .. } => {
            is_plain_file()
        }
    }
}

/// Updates the prefix in `directory` to `manifest`. The caller holds its lock.
///
/// Every write that can run out of space happens in a staging directory, before the first change.
fn update_prefix(host: &Host, directory: &Path, manifest: &Manifest) -> Result<()> {
    let recorded = read_manifest(host, directory)?;
    let is_intact = |(entry_path, entry): &&(String, Entry)| {
        let path = directory.join(to_path_buf(entry_path));
        matches_entry(&path, entry)
            && path
                .ancestors()
                .skip(1)
                .take_while(|ancestor| *ancestor != directory)
                .all(|ancestor| !ancestor.is_symlink())
    };
    let owned: Vec<_> = recorded.entries.iter().filter(is_intact).collect();
    let owned_paths: BTreeSet<_> =
        owned.iter().map(|(entry_path, _)| directory.join(to_path_buf(entry_path))).collect();
    let is_kept =
        |entry: &&(String, Entry)| owned.contains(entry) && !is_outdated_copy(directory, entry);
    let new_entries: Vec<_> = manifest.entries.iter().filter(|entry| !is_kept(entry)).collect();
    for (entry_path, _) in &new_entries {
        if let Some(path) =
            find_conflicting_path(directory, &directory.join(to_path_buf(entry_path)), &owned_paths)
        {
            bail!("{} already exists, and cudascout did not create it", path.display());
        }
    }

    remove_stale_staging(directory)?;
    let staging = tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(directory)?.keep();
    let changed = stage_entries(host, &staging, &new_entries, &recorded, manifest).and_then(|()| {
        // Until the last step the manifest lists both sets, so that a killed run can be repeated.
        fs::rename(staging.join("both"), directory.join(PREFIX_MANIFEST))?;
        for (entry_path, _) in owned.iter().filter(|(entry_path, _)| {
            manifest.entries.binary_search_by(|(other, _)| other.cmp(entry_path)).is_err()
        }) {
            remove_entry(directory, &directory.join(to_path_buf(entry_path)))?;
        }
        for (index, (entry_path, _)) in new_entries.iter().enumerate() {
            let (staged, path) =
                (staging.join(index.to_string()), directory.join(to_path_buf(entry_path)));
            if staged.symlink_metadata().is_ok() {
                fs::create_dir_all(path.parent().unwrap_or(directory))?;
                fs::rename(staged, &path)?;
            }
        }
        fs::rename(staging.join("final"), directory.join(PREFIX_MANIFEST))?;
        changes::record_verification(&directory.join(PREFIX_MANIFEST));
        Ok(())
    });
    changed.and(fs::remove_dir_all(staging).map_err(Into::into))
}

/// Whether an entry is a hard link, copy or import library whose source has changed since.
fn is_outdated_copy(directory: &Path, (entry_path, entry): &(String, Entry)) -> bool {
    let read_size_and_time = |path: PathBuf| {
        fs::metadata(path).ok().map(|metadata| (metadata.len(), metadata.modified().ok()))
    };
    let get_path = || directory.join(to_path_buf(entry_path));
    let source = match entry {
        Entry::ImportLibrary(dll) => {
            let read_time = |path| read_size_and_time(path).map(|(_, time)| time);
            return read_time(to_path_buf(dll)) != read_time(get_path());
        }
        Entry::Copy(source) | Entry::Program(source) => source,
        Entry::Link(source) if cfg!(windows) => source,
        _ => return false,
    };
    read_size_and_time(to_path_buf(source)) != read_size_and_time(get_path())
}

/// Finds a file that is not in `owned` at `path`, below it, or in place of one of its ancestors.
fn find_conflicting_path(
    directory: &Path,
    path: &Path,
    owned: &BTreeSet<PathBuf>,
) -> Option<PathBuf> {
    let mut ancestors: Vec<_> =
        path.ancestors().take_while(|ancestor| *ancestor != directory).collect();
    ancestors.reverse();
    for ancestor in ancestors {
        let metadata = ancestor.symlink_metadata().ok().filter(|_| !owned.contains(ancestor))?;
        if !metadata.is_dir() {
            return Some(ancestor.to_owned());
        }
    }
    fs::read_dir(path)
        .ok()?
        .flatten()
        .find_map(|entry| find_conflicting_path(path, &entry.path(), owned))
}

fn stage_entries(
    host: &Host,
    staging: &Path,
    new_entries: &[&(String, Entry)],
    recorded: &Manifest,
    manifest: &Manifest,
) -> Result<()> {
    for (index, (entry_path, entry)) in new_entries.iter().enumerate() {
        let path = staging.join(index.to_string());
        match entry {
            Entry::Link(target) => create_link(to_path_buf(target), &path)
                .with_context(|| format!("cannot link {entry_path}"))?,
            Entry::Copy(source) => drop(copy_file(source, &path)?),
            Entry::Program(source) => {
                if fs::hard_link(to_path_buf(source), &path).is_err() {
                    let _copy = copy_file(source, &path)?;
                    #[cfg(unix)]
                    _copy.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
                }
            }
            Entry::Text(content) => fs::write(&path, text::to_bytes(content))?,
            // A damaged DLL must not stop the builds that do not link it.
            Entry::ImportLibrary(dll) => match write_import_library(&to_path_buf(dll), &path) {
                Err(error) if error.kind() == io::ErrorKind::Other => {
                    tracing::debug!("cannot create the import library of {dll}: {error}");
                }
                result => result?,
            },
            // Few builds need the stub, so a failure of the C compiler is left for the build to report.
            Entry::DriverStub { header, .. } => drop(stub::build_driver_stub(host, header, &path)),
        }
    }
    let both = Manifest {
        installation_roots: manifest.installation_roots.clone(),
        entries: [&recorded.entries[..], &manifest.entries].concat(),
    };
    fs::write(staging.join("both"), serde_json::to_vec(&both)?)?;
    Ok(fs::write(staging.join("final"), serde_json::to_vec(manifest)?)?)
}

/// Writes the import library of the DLL at `dll_path` to `path`, with the DLL's modification time.
/// The error for a damaged DLL has the kind `Other`.
pub fn write_import_library(dll_path: &Path, path: &Path) -> io::Result<()> {
    let dll = File::open(dll_path)?;
    let time = dll.metadata()?.modified()?;
    let bytes =
        create_import_library(dll, &text::from_os(dll_path.file_name().unwrap_or_default()))?;
    let mut file = File::create(path)?;
    io::Write::write_all(&mut file, &bytes)?;
    file.set_modified(time)
}

/// Copies the content and the modification time of `source` to `path`, and returns the copy.
fn copy_file(source: &str, path: &Path) -> io::Result<File> {
    let (mut source, mut copy) = (File::open(to_path_buf(source))?, File::create(path)?);
    io::copy(&mut source, &mut copy)?;
    copy.set_modified(source.metadata()?.modified()?)?;
    Ok(copy)
}

#[cfg(unix)]
use std::os::unix::fs::symlink as create_link;

/// Hard links need the same volume, and symlinks need a privilege; a copy is the last resort.
#[cfg(windows)]
fn create_link(target: PathBuf, path: &Path) -> io::Result<()> {
    let target = &target;
    fs::hard_link(target, path)
        .or_else(|_| std::os::windows::fs::symlink_file(target, path))
        .or_else(|_| fs::copy(target, path).map(drop))
}

/// Removes the file `path`, and its ancestors below `directory` that become empty.
fn remove_entry(directory: &Path, path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| {
        if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
    })?;
    let _ = path
        .ancestors()
        .skip(1)
        .take_while(|ancestor| *ancestor != directory)
        .try_for_each(fs::remove_dir);
    Ok(())
}
