//! Positioned reads from part of a file. Files are not memory-mapped, so a file that is truncated
//! during a read cannot cause SIGBUS.

use std::{fs::File, io, ops::Range, sync::Arc};

use memchr::memmem;

/// A byte range of an open file: the whole file, an archive member or a section.
#[derive(Clone, Debug)]
pub struct FileRange {
    file: Arc<File>,
    start: u64,
    size: u64,
}

impl FileRange {
    pub(super) fn from_native_file(file: File, size: u64) -> Self {
        Self { size, file: Arc::new(file), start: 0 }
    }

    pub fn get_size(&self) -> u64 {
        self.size
    }

    /// Returns the `size` bytes at `offset`, or `None` if they exceed this range.
    pub fn get_subrange(&self, offset: u64, size: u64) -> Option<Self> {
        (offset.checked_add(size)? <= self.size).then(|| Self {
            file: Arc::clone(&self.file),
            start: self.start + offset,
            size,
        })
    }

    /// Fills `buffer` from `offset`, up to the end of the range. Returns the filled part.
    pub fn read_into<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let read_size = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let mut filled_size = 0;
        while filled_size < read_size {
            let position = self.start + offset + filled_size as u64;
            #[cfg(unix)]
            let read = std::os::unix::fs::FileExt::read_at;
            #[cfg(windows)]
            let read = std::os::windows::fs::FileExt::seek_read;
            match read(self.file.as_ref(), &mut buffer[filled_size..read_size], position)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => filled_size += count,
            }
        }
        Ok(&buffer[..read_size])
    }

    /// Reads at most `limit` bytes from `offset`.
    pub fn read(&self, offset: u64, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size.saturating_sub(offset).min(limit as u64) as usize];
        self.read_into(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Calls `parse` with up to 128 bytes of text after each occurrence of `marker` in the first 64
    /// MiB, and returns the first `Some`.
    pub fn find_after<T>(&self, marker: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        const CHUNK_SIZE: usize = 24 << 10;
        const CONTEXT_SIZE: usize = 128;
        const MAX_SEARCH_SIZE: u64 = 64 << 20;
        let finder = memmem::Finder::new(marker);
        let mut buffer = vec![0; CHUNK_SIZE + marker.len() + CONTEXT_SIZE];
        for offset in (0..self.size.min(MAX_SEARCH_SIZE)).step_by(CHUNK_SIZE) {
            let chunk = self.read_into(offset, &mut buffer).ok()?;
            for start in finder.find_iter(chunk).take_while(|&start| start < CHUNK_SIZE) {
                let following = &chunk[start + marker.len()..];
                if let Some(value) =
                    parse(&String::from_utf8_lossy(&following[..following.len().min(CONTEXT_SIZE)]))
                {
                    return Some(value);
                }
            }
        }
        None
    }

    /// Creates a reader for the `object` crate. It retains all that it reads, so use it only for
    /// headers.
    pub fn to_header_cache(&self) -> HeaderCache {
        HeaderCache(object::ReadCache::new(Cursor { range: self.clone(), position: 0 }))
    }
}

/// A caching reader that rejects a table larger than any real one, which the header of a sparse
/// file can declare.
pub struct HeaderCache(object::ReadCache<Cursor>);

impl<'a> object::ReadRef<'a> for &'a HeaderCache {
    fn len(self) -> Result<u64, ()> {
        (&self.0).len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        const MAX_TABLE_SIZE: u64 = 256 << 20;
        if size > MAX_TABLE_SIZE { Err(()) } else { (&self.0).read_bytes_at(offset, size) }
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        (&self.0).read_bytes_at_until(range, delimiter)
    }
}

struct Cursor {
    range: FileRange,
    position: u64,
}

impl object::ReadCacheOps for Cursor {
    fn len(&mut self) -> Result<u64, ()> {
        Ok(self.range.size)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let count = self.range.read_into(self.position, buffer).map_err(drop)?.len();
        self.position += count as u64;
        Ok(count)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), ()> {
        if self.read(buffer)? == buffer.len() { Ok(()) } else { Err(()) }
    }
}
