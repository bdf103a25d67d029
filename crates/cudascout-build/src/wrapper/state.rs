//! The files and variables that `run` and the wrapper share.
//!
//! | Name | Content |
//! |---|---|
//! | `ROOT/.cudascout-nvcc.json` | [`WrapperSettings`] |
//! | `CUDASCOUT_NVCC_POLICY` | The [`ArchPolicy`] of the current `run` |
//! | `ROOT/.cudascout-state/tree-HASH` | The [`TreeState`] of one directory |
//! | `ROOT/.cudascout-state/calls-ID` | One [`CallRecord`] per line, until `run` has read them |

#![expect(clippy::disallowed_methods, reason = "owns the state directory of the wrapper")]

use std::{
    collections::BTreeSet,
    fs::{self, File},
    hash::Hasher,
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use cudascout_core::{
    Version,
    arch::{Arch, Capability},
    formats::device::EntryKind,
};
use serde::{Deserialize, Serialize};

use super::rewrite::ArchPolicy;

pub const SETTINGS_FILE: &str = ".cudascout-nvcc.json";
pub const SETTINGS_FORMAT: u32 = 1;
pub const POLICY_VARIABLE: &str = "CUDASCOUT_NVCC_POLICY";
/// The path of the call log of the current `run`.
pub const LOG_VARIABLE: &str = "CUDASCOUT_NVCC_LOG";
/// Is set for an nvcc whose call was recorded.
pub const RECORDED_VARIABLE: &str = "CUDASCOUT_NVCC_RECORDED";

const LOG_NAME_PREFIX: &str = "calls-";
/// The log of a killed `run` is deleted after this time.
const MAX_LOG_AGE: Duration = Duration::from_hours(7 * 24);

/// The compiler that a wrapper starts.
#[derive(Debug, Serialize, Deserialize)]
pub struct WrapperSettings {
    pub format: u32,
    pub nvcc: String,
    /// The result of [`read_fingerprint`] when `cuda` and `capabilities` were determined.
    pub fingerprint: String,
    pub cuda: Version,
    /// Empty unless the toolkit is newer than the tables.
    pub capabilities: Vec<Capability>,
}

/// What earlier runs did in one directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TreeState {
    /// Applies to calls below the directory, unless a `run` provides a policy.
    pub policy: Option<ArchPolicy>,
    /// The CMake trees that commands configured or built from this directory.
    pub cmake_trees: BTreeSet<String>,
    /// The files with device code that commands compiled from this directory.
    pub outputs: BTreeSet<String>,
}

/// One call of the wrapper.
#[derive(Debug, Serialize, Deserialize)]
pub struct CallRecord {
    pub directory: String,
    /// The source and output path of each compiled file. Empty for a probe, a query or a link.
    pub files: Vec<(String, String)>,
    /// The call is a compiler cache's lookup, so the output paths are unknown.
    pub is_cache_lookup: bool,
    pub code: Option<BTreeSet<EntryKind>>,
    pub dropped_archs: BTreeSet<Arch>,
    pub needed_archs: BTreeSet<Arch>,
}

/// Returns a text that changes when the file `path` is replaced.
pub fn read_fingerprint(path: &Path) -> String {
    fs::metadata(path).map_or_default(|metadata| {
        let modified = metadata.modified().ok();
        let age = modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        format!("{}-{}", metadata.len(), age.unwrap_or_default().as_secs())
    })
}

pub fn hash_bytes(bytes: &[u8]) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    format!("{:016x}", hasher.finish())
}

/// The directory of the files that change from one run to the next.
#[derive(Clone, Debug)]
pub struct StateDirectory(PathBuf);

impl StateDirectory {
    pub fn for_root(wrapper_root: &Path) -> Self {
        Self(wrapper_root.join(".cudascout-state"))
    }

    /// Returns a path that no other `run` uses. The first call of the wrapper creates the file.
    pub fn create_log_path(&self) -> PathBuf {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        self.0.join(format!("{LOG_NAME_PREFIX}{}-{time:x}", std::process::id()))
    }

    fn get_tree_path(&self, directory: &Path) -> PathBuf {
        self.0.join(format!("tree-{}", hash_bytes(directory.as_os_str().as_encoded_bytes())))
    }

    /// Reads the state of the canonical path `directory`.
    pub fn read_tree(&self, directory: &Path) -> Option<TreeState> {
        serde_json::from_slice(&fs::read(self.get_tree_path(directory)).ok()?).ok()
    }

    pub fn write_tree(&self, directory: &Path, state: &TreeState) -> io::Result<()> {
        let path = self.get_tree_path(directory);
        write_temporary_file(&path, &serde_json::to_vec(state)?)?.persist(path)?;
        Ok(())
    }

    /// Returns the path of a file that contains `content`, and whether this call created it.
    pub fn store_content(&self, content: &[u8], extension: &str) -> io::Result<(PathBuf, bool)> {
        let path = self.0.join(hash_bytes(content)).with_extension(extension);
        if path.exists() {
            return Ok((path, false));
        }
        match write_temporary_file(&path, content)?.persist_noclobber(&path) {
            Ok(_) => Ok((path, true)),
            // A parallel call created it first.
            Err(_) if path.exists() => Ok((path, false)),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads and deletes the log `path`, and deletes the logs that killed runs left.
    pub fn take_log(&self, path: &Path) -> Vec<CallRecord> {
        let Ok(bytes) = fs::read(path) else { return Vec::new() };
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let is_expired = || {
                let modified = entry.metadata().and_then(|metadata| metadata.modified());
                modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_LOG_AGE))
            };
            if entry.file_name().as_encoded_bytes().starts_with(LOG_NAME_PREFIX.as_bytes())
                && (entry.path() == path || is_expired())
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        let lines = bytes.split(|byte| *byte == b'\n');
        lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }
}

/// Appends `record` to the log `path` in one write, so that parallel calls do not interleave.
pub fn append_record(path: &Path, record: &CallRecord) -> io::Result<()> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    create_parent_directory(path)?;
    File::options().create(true).append(true).open(path)?.write_all(&line)
}

/// Writes `content` to a new file beside `path`.
fn write_temporary_file(path: &Path, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new_in(create_parent_directory(path)?)?;
    file.write_all(content)?;
    Ok(file)
}

/// Creates the parent of `path`, which other users may not write whatever the umask is.
fn create_parent_directory(path: &Path) -> io::Result<&Path> {
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let builder = &mut fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(builder, 0o755);
    match builder.create(directory) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(directory),
    }
}
