//! Reads the device code of a build's output files, within a time limit.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use cudascout_core::formats::{
    FileRange,
    device::{DeviceCode, EntryKind},
};

pub const INSPECTION_TIMEOUT: Duration = Duration::from_secs(2);
/// The number of modules that are read of each file.
const MAX_MODULE_COUNT: usize = 64;

#[derive(Debug)]
pub struct ArtifactReader {
    start: Instant,
}

impl ArtifactReader {
    pub fn start_timer() -> Self {
        Self { start: Instant::now() }
    }

    pub fn is_timed_out(&self) -> bool {
        self.start.elapsed() > INSPECTION_TIMEOUT
    }

    /// Returns the device code in `path`, or `None` if the file was not read.
    pub fn read_code(&self, path: &Path) -> Option<BTreeSet<EntryKind>> {
        (!self.is_timed_out() && path.is_file()).then_some(())?;
        let bytes = File::open(path).and_then(FileRange::from_file).ok()?;
        let code = DeviceCode::read_sample(&bytes, MAX_MODULE_COUNT).ok()?;
        Some(code.entry_stats.into_keys().chain(code.relocatable_stats.into_keys()).collect())
    }

    /// Returns the files below `directory` whose names end with one of `suffixes`. Skips symlinks,
    /// hidden directories and CMake's probes.
    pub fn find_files(&self, directory: &Path, suffixes: &[&str]) -> Vec<PathBuf> {
        let (mut files, mut directories) = (Vec::new(), vec![directory.to_owned()]);
        while let Some(directory) = directories.pop().filter(|_| !self.is_timed_out()) {
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                let (name, Ok(file_type)) = (entry.file_name(), entry.file_type()) else {
                    continue;
                };
                let name = name.to_string_lossy();
                let is_skipped = name.starts_with('.')
                    || ["CompilerIdCUDA", "CMakeTmp", "CMakeScratch"].contains(&&*name);
                if file_type.is_dir() && !is_skipped {
                    directories.push(entry.path());
                } else if file_type.is_file() && suffixes.iter().any(|end| name.ends_with(end)) {
                    files.push(entry.path());
                }
            }
        }
        files
    }
}

/// Whether `path` was modified at or after `time`. File times lag the clock by up to one timer tick.
pub fn is_modified_since(path: &Path, time: SystemTime) -> bool {
    let modified = fs::metadata(path).and_then(|metadata| metadata.modified());
    modified.is_ok_and(|modified| modified + Duration::from_millis(10) >= time)
}
