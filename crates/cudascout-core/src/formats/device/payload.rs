//! Reads and decompresses the payload of a fatbin entry.

use super::{Compression, EntryKind, cubin::Cubin, fatbin::StoredEntry, ptx};
use crate::formats::FileRange;

/// A module without kernels has a few kilobytes. A module above this size is assumed to have
/// kernels.
const MAX_EMPTY_MODULE_SIZE: u64 = 32 << 10;

/// The location of one entry's code. It is read on demand.
#[derive(Clone, Debug)]
pub(super) struct Payload {
    pub section: FileRange,
    pub stored_entry: StoredEntry,
}

impl Payload {
    /// Whether it is certain to contain no kernel or function.
    pub fn is_empty(&self) -> bool {
        // The members of a concatenation are consecutive, so the limit includes those before it.
        let is_small = self.stored_entry.size <= MAX_EMPTY_MODULE_SIZE;
        let bytes = is_small.then(|| self.decompress(16 * MAX_EMPTY_MODULE_SIZE)).flatten();
        bytes.is_some_and(|bytes| match self.stored_entry.entry.kind {
            EntryKind::Sass(_) => Cubin::parse(&*bytes).is_some_and(|cubin| !cubin.has_code),
            EntryKind::Ptx { .. } => {
                ptx::parse_entry_kind(&bytes).is_some() && !ptx::has_code(&bytes)
            }
            EntryKind::Lto(_) | EntryKind::Unknown => false,
        })
    }

    /// Returns the entry's code. Returns `None` if it is corrupt, or if its compressed size or
    /// decompressed end offset exceeds `limit`.
    pub fn decompress(&self, limit: u64) -> Option<Vec<u8>> {
        let StoredEntry { entry, offset, compressed_size, decompressed_offset, size, .. } =
            self.stored_entry;
        let end = decompressed_offset
            .checked_add(size)
            .filter(|end| compressed_size.max(*end) <= limit)?;
        let compressed = self.section.read(offset, compressed_size as usize).ok()?;
        let bytes = match entry.compression {
            Compression::Uncompressed => compressed,
            compression => decompress(compression, &compressed, end as usize, limit)?,
        };
        Some(bytes.get(decompressed_offset as usize..end as usize)?.to_vec())
    }
}

/// Decompresses the first `size` bytes of `compressed`, with a zstd window of at most `limit`
/// bytes.
#[cfg(feature = "decompression")]
fn decompress(
    compression: Compression,
    compressed: &[u8],
    size: usize,
    limit: u64,
) -> Option<Vec<u8>> {
    use std::io::Read;
    let mut bytes = vec![0; size];
    if compression == Compression::Lz4 {
        let filled_size = lz4_flex::block::decompress_into(compressed, &mut bytes).ok()?;
        bytes.truncate(filled_size);
    } else {
        let decoder =
            ruzstd::decoding::StreamingDecoder::new_with_max_window_size(compressed, limit);
        decoder.ok()?.read_exact(&mut bytes).ok()?;
    }
    Some(bytes)
}

#[cfg(not(feature = "decompression"))]
fn decompress(_: Compression, _: &[u8], _: usize, _: u64) -> Option<Vec<u8>> {
    None
}
