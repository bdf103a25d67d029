//! Records the inputs that could not be read or parsed in full. Discovery moves the record into
//! `Inventory::unchecked`, and `doctor` reports each entry as `not-checked`.

use std::{fmt::Display, io};

use super::{DirectoryListing, Host, HostPath, file_system::read_text, lock_mutex};

impl Host {
    /// Records that `path`, which may be relevant to CUDA, was skipped, truncated or not parsed.
    /// `cause` completes "PATH was not checked: …". The first cause for a path is kept.
    pub fn record_unchecked(&self, path: &HostPath, cause: impl Display) {
        tracing::debug!("{path} was not checked: {cause}");
        lock_mutex(&self.unchecked).entry(path.clone()).or_insert_with(|| cause.to_string());
    }

    /// Returns the value of `result`. An error other than the absence of `path` is recorded.
    pub fn record_error<T>(&self, path: &HostPath, result: io::Result<T>) -> Option<T> {
        let is_absent = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        };
        if let Some(error) = result.as_ref().err().filter(|error| !is_absent(error)) {
            self.record_unchecked(path, error);
        }
        result.ok()
    }

    /// Reads up to `limit` bytes of the text file `path`. A read error or a longer file is
    /// recorded.
    pub fn read_text_checked(&self, path: &HostPath, limit: usize) -> Option<String> {
        let file = self.record_error(path, self.open_file(path))?;
        if file.get_size().is_ok_and(|size| size > limit as u64) {
            let size = match limit {
                ..0x400 => format!("{limit} bytes"),
                0x400..0x10_0000 => format!("{} KiB", limit >> 10),
                _ => format!("{} MiB", limit >> 20),
            };
            self.record_unchecked(path, format_args!("it exceeds the size limit of {size}"));
        }
        self.record_error(path, read_text(file, limit))
    }

    /// Lists `directory`. The listing is empty if it is absent or unreadable, and a read error is
    /// recorded.
    pub fn list_directory_checked(&self, directory: &HostPath) -> DirectoryListing {
        self.record_error(directory, self.list_directory(directory)).unwrap_or_default()
    }

    /// Removes and returns the recorded paths with their causes, sorted by path.
    pub fn take_unchecked(&self) -> impl Iterator<Item = (HostPath, String)> + use<> {
        std::mem::take(&mut *lock_mutex(&self.unchecked)).into_iter()
    }
}
