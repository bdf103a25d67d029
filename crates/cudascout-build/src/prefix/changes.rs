//! Finds the parts of a prefix that have not changed since its manifest was written, so that
//! each run need not read hundreds of symlinks.
//!
//! Creating, removing or replacing an entry changes the status time (ctime) of its directory, and
//! so do moving and restoring that directory. No program can set that time.

#![expect(clippy::disallowed_methods, reason = "reads the prefix")]

use std::path::Path;

use super::to_path_buf;

/// Seconds and nanoseconds since the epoch.
type Timestamp = (i64, i64);

pub(super) struct ChangeDetector<'a> {
    prefix: &'a Path,
    verification_time: Option<Timestamp>,
    /// The last queried directory and its result. The entries of a manifest are sorted.
    last_query: Option<(&'a str, bool)>,
}

impl<'a> ChangeDetector<'a> {
    pub fn new(prefix: &'a Path, manifest_path: &Path) -> Self {
        let verification_time = read_times(manifest_path).map(|(modified, _)| modified);
        Self { prefix, verification_time, last_query: None }
    }

    /// Whether the file or directory `entry_path` exists and is unchanged. One with the manifest's
    /// own timestamp may have changed within the resolution of the file system's clock.
    pub fn is_unchanged(&self, entry_path: &str) -> bool {
        let times = read_times(&self.prefix.join(to_path_buf(entry_path)));
        times.is_some_and(|(_, changed)| Some(changed) < self.verification_time)
    }

    pub fn is_parent_unchanged(&mut self, entry_path: &'a str) -> bool {
        let directory = entry_path.rsplit_once('/').map_or("", |(directory, _)| directory);
        let cached = self.last_query.filter(|(last_directory, _)| *last_directory == directory);
        let query = cached.unwrap_or_else(|| (directory, self.is_unchanged(directory)));
        self.last_query.insert(query).1
    }
}

cfg_select! {
    unix => {
        /// Sets the modification time of `manifest_path` by the file system's clock. Call it when
        /// every entry is correct. After a failure, the entries are read instead.
        pub(super) fn record_verification(manifest_path: &Path) {
            use nix::{
                fcntl::AT_FDCWD,
                sys::{
                    stat::{UtimensatFlags, utimensat},
                    time::TimeSpec,
                },
            };
            // Linux assigns a precise timestamp to a file whose previous one has been read.
            read_times(manifest_path);
            let (now, flags) = (&TimeSpec::UTIME_NOW, UtimensatFlags::NoFollowSymlink);
            let _ = utimensat(AT_FDCWD, manifest_path, now, now, flags);
        }

        /// Returns the modification time and the status time of `path`.
        fn read_times(path: &Path) -> Option<(Timestamp, Timestamp)> {
            use std::os::unix::fs::MetadataExt;
            let metadata = path.metadata().ok()?;
            Some((
                (metadata.mtime(), metadata.mtime_nsec()),
                (metadata.ctime(), metadata.ctime_nsec()),
            ))
        }
    }
    _ => {
        pub(super) fn record_verification(_manifest_path: &Path) {}

        fn read_times(_path: &Path) -> Option<(Timestamp, Timestamp)> {
            None
        }
    }
}
