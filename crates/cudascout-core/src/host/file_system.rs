//! Cached, read-only access to the files and directories of a host.

use std::{
    any::Any,
    borrow::Cow,
    io::{self, Read},
    mem,
    path::PathBuf,
    sync::Arc,
};

use foldhash::HashMap;

use super::{FileMetadata, FileType, Host, HostPath, Os, lock_mutex};
use crate::{
    formats::{Binary, InputFile},
    text,
};

/// The maximum length of a path on Linux.
const MAX_PATH_LENGTH: usize = 4096;

/// The entry names of a directory, unsorted.
pub type DirectoryListing = Arc<[String]>;

/// The results of [`Host::get_or_read`], by the name of the fact and the path of its file.
pub(super) type FileFacts = HashMap<(&'static str, HostPath), Box<dyn Any + Send>>;

/// The listings, file types, resolved symlinks and file facts that a [`Host`] has read.
#[derive(Debug, Default)]
pub struct FileCache {
    listings: HashMap<HostPath, DirectoryListing>,
    file_types: HashMap<HostPath, Option<FileType>>,
    resolved_paths: HashMap<HostPath, HostPath>,
    facts: FileFacts,
}

impl Host {
    /// Returns `path` with every symlink resolved.
    pub fn canonicalize(&self, path: &HostPath) -> io::Result<HostPath> {
        if path.as_str().len() > MAX_PATH_LENGTH {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        #[cfg(windows)]
        if !self.is_mounted {
            return Ok(HostPath::new(&text::from_os(dunce::canonicalize(path.to_path_buf())?)));
        }
        self.symlinks.resolve(path)
    }

    /// Whether `left` and `right` exist and resolve to the same file or directory.
    pub fn is_same_file(&self, left: &HostPath, right: &HostPath) -> bool {
        matches!((self.canonicalize(left), self.canonicalize(right)), (Ok(left), Ok(right)) if left.is_same_path(&right))
    }

    /// Returns `path` as the storage needs it: resolved, unless the operating system does that.
    fn to_storage_path<'a>(&self, path: &'a HostPath) -> io::Result<Cow<'a, HostPath>> {
        Ok(if self.is_mounted { Cow::Owned(self.canonicalize(path)?) } else { Cow::Borrowed(path) })
    }

    /// Returns the path at which this process can access `path`. A file of an image has none.
    pub fn to_native_path(&self, path: &HostPath) -> io::Result<PathBuf> {
        self.storage.to_native_path(&*self.to_storage_path(path)?)
    }

    /// Reads the metadata of `path` after symlink resolution. The result is not cached.
    pub fn read_metadata(&self, path: &HostPath) -> io::Result<FileMetadata> {
        self.storage.read_metadata(&*self.to_storage_path(path)?)
    }

    /// Returns the cached file type of `path` after symlink resolution.
    fn get_file_type(&self, path: &HostPath) -> Option<FileType> {
        if let Some(cached) = lock_mutex(&self.file_types).get(path) {
            return *cached;
        }
        let file_type = self.read_metadata(path).ok().map(|metadata| metadata.file_type);
        lock_mutex(&self.file_types).insert(path.clone(), file_type);
        file_type
    }

    pub fn exists(&self, path: &HostPath) -> bool {
        self.get_file_type(path).is_some()
    }

    pub fn is_file(&self, path: &HostPath) -> bool {
        self.get_file_type(path) == Some(FileType::File)
    }

    pub fn is_dir(&self, path: &HostPath) -> bool {
        self.get_file_type(path) == Some(FileType::Directory)
    }

    /// Removes and returns all cached file data. Call it after another process may have changed
    /// files.
    pub fn take_cache(&self) -> FileCache {
        FileCache {
            listings: mem::take(&mut lock_mutex(&self.listings)),
            file_types: mem::take(&mut lock_mutex(&self.file_types)),
            resolved_paths: mem::take(&mut lock_mutex(&self.symlinks.cache)),
            facts: mem::take(&mut lock_mutex(&self.facts)),
        }
    }

    /// Replaces the cached file data with `cache`, which another `Host` read from the same machine.
    pub fn set_cache(&mut self, cache: FileCache) {
        (self.listings, self.file_types, self.symlinks.cache) =
            (cache.listings.into(), cache.file_types.into(), cache.resolved_paths.into());
        self.facts = cache.facts.into();
    }

    /// Whether a directory listing is cached, as after an earlier search.
    pub(crate) fn has_cached_listing(&self) -> bool {
        !lock_mutex(&self.listings).is_empty()
    }

    /// Clears the cached file data in `directory`. Call it after writing there.
    pub fn invalidate_directory(&self, directory: &HostPath) {
        let is_outside = |path: &HostPath| !path.as_str().starts_with(directory.as_str());
        lock_mutex(&self.file_types).retain(|path, _| is_outside(path));
        lock_mutex(&self.listings).retain(|path, _| is_outside(path));
        lock_mutex(&self.symlinks.cache).retain(|path, _| is_outside(path));
        lock_mutex(&self.facts).retain(|(_, path), _| is_outside(path));
    }

    /// Returns the cached fact `name` about the file `path`, or caches the result of `read_fact`.
    /// That function may depend on files only, and must not record an unchecked input.
    pub(crate) fn get_or_read<Fact: Any + Clone + Send>(
        &self,
        name: &'static str,
        path: &HostPath,
        read_fact: impl FnOnce() -> Fact,
    ) -> Fact {
        let key = (name, path.clone());
        let cached =
            lock_mutex(&self.facts).get(&key).and_then(|fact| fact.downcast_ref()).cloned();
        cached.unwrap_or_else(|| {
            let fact = read_fact();
            lock_mutex(&self.facts).insert(key, Box::new(fact.clone()));
            fact
        })
    }

    /// Whether the last component of `path` is a symlink, even a dangling one.
    pub fn is_symlink(&self, path: &HostPath) -> bool {
        let parent = path.get_parent_or_root();
        let name = path.get_file_name();
        let target = (self.to_storage_path(&parent))
            .and_then(|directory| self.storage.read_symlink(&directory.join(name)));
        name != ".." && matches!(target, Ok(Some(_)))
    }

    /// Lists the entry names of `directory`. The result is cached.
    pub fn list_directory(&self, directory: &HostPath) -> io::Result<DirectoryListing> {
        if let Some(listing) = lock_mutex(&self.listings).get(directory) {
            return Ok(Arc::clone(listing));
        }
        let listing = DirectoryListing::from(
            self.storage.list_directory(&*self.to_storage_path(directory)?)?,
        );
        lock_mutex(&self.listings).insert(directory.clone(), Arc::clone(&listing));
        Ok(listing)
    }

    /// Returns the sorted paths below `base` that match `pattern`. Each component of the
    /// `/`-separated `pattern` may contain one `*`.
    pub fn glob(&self, base: &HostPath, pattern: &str) -> Vec<HostPath> {
        let Some(star_index) = pattern.find('*') else {
            return Some(base.join(pattern)).filter(|path| self.exists(path)).into_iter().collect();
        };
        let (directory, prefix) =
            pattern[..star_index].rsplit_once('/').unwrap_or(("", &pattern[..star_index]));
        let (suffix, rest) =
            pattern[star_index + 1..].split_once('/').unwrap_or((&pattern[star_index + 1..], ""));
        let directory = base.join(directory);
        let is_equal = |part: Option<&str>, expected: &str| match self.get_os() {
            Os::Windows => part.is_some_and(|part| part.eq_ignore_ascii_case(expected)),
            Os::Linux => part == Some(expected),
        };
        let matches_pattern = |name: &&String| {
            name.len() >= prefix.len() + suffix.len()
                && is_equal(name.get(..prefix.len()), prefix)
                && is_equal(name.get(name.len() - suffix.len()..), suffix)
        };
        let listing = self.list_directory(&directory).unwrap_or_default();
        let mut paths: Vec<_> =
            listing.iter().filter(matches_pattern).map(|name| directory.join(name)).collect();
        paths.sort();
        if rest.is_empty() {
            paths
        } else {
            paths.iter().flat_map(|path| self.glob(path, rest)).collect()
        }
    }

    /// Opens the regular file `path`. A pipe or device is an error, since reading it could block.
    pub fn open_file(&self, path: &HostPath) -> io::Result<InputFile> {
        self.storage.open_file(&*self.to_storage_path(path)?)
    }

    /// Opens the ELF or PE file `path`. Returns `None` if it is unreadable, truncated or of another
    /// format.
    pub fn open_binary(&self, path: &HostPath) -> Option<Binary> {
        Binary::parse(self.open_file(path).ok()?).ok()
    }

    /// Reads at most the first `limit` bytes of the file `path` as text, with `\n` line endings.
    pub fn read_text(&self, path: &HostPath, limit: usize) -> io::Result<String> {
        read_text(self.open_file(path)?, limit)
    }
}

/// Reads at most the first `limit` bytes of `file` as text.
pub(super) fn read_text(file: InputFile, limit: usize) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(limit.min(1 << 16));
    match file {
        // Unlike `InputFile`, a `File` reads into the buffer without zeroing it first.
        InputFile::Native { file, .. } => file.take(limit as u64).read_to_end(&mut bytes)?,
        file => file.take(limit as u64).read_to_end(&mut bytes)?,
    };
    Ok(text::decode_file_contents(&bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_new_file_after_clearing_cache() {
        let (directory, host) = (tempfile::tempdir().unwrap(), Host::for_local_machine());
        let path = host.to_absolute_path(&text::from_os(directory.path())).join("nvcc");
        assert!(
            !host.is_file(&path)
                && host.list_directory(&path.get_parent_or_root()).unwrap().is_empty()
        );
        std::fs::write(path.to_path_buf(), "").unwrap();
        host.take_cache();
        assert!(host.is_file(&path));
        assert_eq!(*host.list_directory(&path.get_parent_or_root()).unwrap(), ["nvcc"]);
    }
}
