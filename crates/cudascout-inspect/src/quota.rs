//! The limits on the members and the decompressed size of one archive.

use std::{
    cell::Cell,
    io::{self, Read, Seek, SeekFrom},
    sync::atomic::{AtomicU64, Ordering},
};

const MAX_MEMBER_COUNT: u64 = 1_000_000;
const MAX_TOTAL_GIB: u64 = 64;
/// The `tar` crate keeps long names and PAX records in memory.
pub const MAX_TAR_HEADER_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum QuotaError {
    #[error("it exceeds the limit of {0} members")]
    MemberCount(u64),
    #[error("it exceeds the limit of {0} GiB unpacked")]
    TotalSize(u64),
}

/// Counts the members and decompressed bytes of one file on disk, at all levels of nesting.
#[derive(Debug)]
pub struct Quota {
    max_member_count: u64,
    max_total_gib: u64,
    member_count: AtomicU64,
    byte_count: AtomicU64,
}

impl Default for Quota {
    fn default() -> Self {
        Self::new(MAX_MEMBER_COUNT, MAX_TOTAL_GIB)
    }
}

impl Quota {
    pub fn new(max_member_count: u64, max_total_gib: u64) -> Self {
        Self { max_member_count, max_total_gib, member_count: 0.into(), byte_count: 0.into() }
    }

    /// Counts one member of `size` decompressed bytes.
    pub fn charge_member(&self, size: u64) -> Result<(), QuotaError> {
        if self.member_count.fetch_add(1, Ordering::Relaxed) >= self.max_member_count {
            return Err(QuotaError::MemberCount(self.max_member_count));
        }
        self.charge_bytes(size)
    }

    /// Counts `size` decompressed bytes.
    pub fn charge_bytes(&self, size: u64) -> Result<(), QuotaError> {
        let size = size.min((self.max_total_gib << 30) + 1);
        let total_size = self.byte_count.fetch_add(size, Ordering::Relaxed) + size;
        if total_size <= self.max_total_gib << 30 {
            Ok(())
        } else {
            Err(QuotaError::TotalSize(self.max_total_gib))
        }
    }
}

/// A reader that fails after `remaining_bytes`, which the caller resets between tar headers.
pub struct LimitedReader<'a, Reader> {
    pub reader: Reader,
    pub remaining_bytes: &'a Cell<u64>,
}

impl<Reader: Read> Read for LimitedReader<'_, Reader> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        let remaining_bytes = self.remaining_bytes.get().checked_sub(length as u64);
        self.remaining_bytes.set(remaining_bytes.ok_or_else(|| {
            io::Error::other(format!("a tar header exceeds {MAX_TAR_HEADER_BYTES} bytes"))
        })?);
        Ok(length)
    }
}

impl<Reader: Seek> Seek for LimitedReader<'_, Reader> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.reader.seek(target)
    }
}
