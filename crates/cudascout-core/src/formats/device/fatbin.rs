//! Parses fatbin containers. Each is one module: the same kernels, compiled for each target.
//!
//! A container is a 16-byte header and a sequence of entries, each with a header of 64 bytes or
//! more and a payload. The headers contain all data for a listing, so payloads are skipped.

use super::{Compression, DeviceCodeError, EntryKind, FatbinEntry, error::MAX_ENTRIES};
use crate::{
    formats::FileRange,
    gpu::{Arch, ArchVariant, Capability},
};

pub(super) const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
const CONTAINER_HEADER_SIZE: usize = 16;
const ENTRY_HEADER_SIZE: usize = 64;
/// A real table of concatenated members has a few hundred bytes.
const MAX_MEMBER_TABLE_SIZE: usize = 1 << 20;

/// A read costs about as much as copying this many bytes, so headers within this distance share one
/// read.
const READ_COALESCING_DISTANCE: u64 = 4 << 10;
const MAX_BUFFER_SIZE: usize = 64 << 10;

const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;
const KIND_LTO: u16 = 8;
const KIND_CONCATENATED: u16 = 0x100;

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAG_SPECIFIC: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;

/// An entry and the location of its payload in the section.
#[derive(Clone, Copy, Debug)]
pub(super) struct StoredEntry {
    pub entry: FatbinEntry,
    /// The offset of the payload, which the members of a concatenation share.
    pub offset: u64,
    pub compressed_size: u64,
    /// The offset of the entry's code in the decompressed payload.
    pub decompressed_offset: u64,
    pub size: u64,
    /// The offset in the section and the length of the source file's name. Zeros if it has none.
    pub source_name_span: (u64, u32),
}

/// Reads the containers of a section or a `.fatbin` file in order.
pub(super) struct ContainerReader<'a> {
    section: &'a FileRange,
    next_offset: u64,
    /// The bytes last read, which start at `buffer_offset`.
    buffer: Vec<u8>,
    buffer_offset: u64,
}

impl<'a> ContainerReader<'a> {
    pub fn new(section: &'a FileRange) -> Self {
        Self { section, next_offset: 0, buffer: Vec::new(), buffer_offset: 0 }
    }

    /// Replaces `entries` with those of the next container, and returns the container's offset.
    pub fn read_next(
        &mut self,
        entries: &mut Vec<StoredEntry>,
    ) -> Result<Option<u64>, DeviceCodeError> {
        entries.clear();
        let Some(start) = self.skip_padding()? else { return Ok(None) };
        let header: [u8; CONTAINER_HEADER_SIZE] =
            self.read_header(start, self.section.get_size())?;
        if header[..4] != MAGIC || usize::from(read_u16(&header, 6)) < CONTAINER_HEADER_SIZE {
            return Err(DeviceCodeError::Corrupt("a fatbin header is missing or invalid"));
        }
        if read_u16(&header, 4) != 1 {
            return Err(DeviceCodeError::Unsupported("its fatbin has an unknown format version"));
        }
        let mut offset = start + u64::from(read_u16(&header, 6));
        self.next_offset =
            compute_end_offset(offset, read_u64(&header, 8), self.section.get_size())?;
        while offset < self.next_offset {
            offset = self.read_entry(offset, entries)?;
            if entries.len() > MAX_ENTRIES {
                return Err(DeviceCodeError::TooManyEntries);
            }
        }
        Ok(Some(start))
    }

    /// Appends the entry at `offset` to `entries`, and returns its end offset.
    fn read_entry(
        &mut self,
        offset: u64,
        entries: &mut Vec<StoredEntry>,
    ) -> Result<u64, DeviceCodeError> {
        let header: [u8; ENTRY_HEADER_SIZE] = self.read_header(offset, self.next_offset)?;
        let header_size = u64::from(read_u32(&header, 4));
        // Toolkits before CUDA 7 wrote 48 bytes, without the size of the decompressed payload.
        if header_size < 48 {
            return Err(DeviceCodeError::Corrupt("a fatbin entry has no header"));
        }
        let payload_offset = compute_end_offset(offset, header_size, self.next_offset)?;
        let end = compute_end_offset(payload_offset, read_u64(&header, 8), self.next_offset)?;
        let compression = match read_u64(&header, 40) {
            flags if flags & FLAG_ZSTD != 0 => Compression::Zstd,
            flags if flags & FLAG_LZ4 != 0 => Compression::Lz4,
            _ => Compression::Uncompressed,
        };
        let (compressed_size, size) = match compression {
            Compression::Uncompressed => (end - payload_offset, end - payload_offset),
            _ => (read_u32(&header, 16).into(), read_u64(&header, 56)),
        };
        compute_end_offset(payload_offset, compressed_size, end)?;
        let entry = FatbinEntry { kind: parse_entry_kind(&header), compression };
        let source_name_span = match u64::from(read_u32(&header, 32)) {
            start if (48..header_size).contains(&start) => (offset + start, read_u32(&header, 36)),
            _ => (0, 0),
        };
        let stored = StoredEntry {
            entry,
            offset: payload_offset,
            compressed_size,
            decompressed_offset: 0,
            size,
            source_name_span,
        };
        if read_u16(&header, 0) != KIND_CONCATENATED {
            entries.push(stored);
            return Ok(end);
        }
        let table = compute_end_offset(offset, read_u32(&header, 20).into(), payload_offset)?;
        let table = self
            .section
            .read(table, MAX_MEMBER_TABLE_SIZE.min((payload_offset - table) as usize))?;
        // The table's layout is inferred from samples, so a mismatch is not reported as corruption.
        entries.extend(parse_members(&table, stored).unwrap_or_else(|| vec![stored]));
        Ok(end)
    }

    /// Skips the zeros with which linkers align containers. Returns the next container's offset.
    fn skip_padding(&mut self) -> Result<Option<u64>, DeviceCodeError> {
        while self.next_offset < self.section.get_size() {
            let bytes = self.read_bytes(self.next_offset, 1)?;
            let zero_count = bytes.iter().take_while(|&&byte| byte == 0).count();
            let is_found = zero_count < bytes.len();
            self.next_offset += zero_count as u64;
            if is_found {
                return Ok(Some(self.next_offset));
            }
        }
        Ok(None)
    }

    fn read_header<const N: usize>(
        &mut self,
        offset: u64,
        end: u64,
    ) -> Result<[u8; N], DeviceCodeError> {
        compute_end_offset(offset, N as u64, end)?;
        self.read_bytes(offset, N)?.first_chunk().copied().ok_or(OUT_OF_BOUNDS_ERROR)
    }

    /// Returns at least `count` bytes from `offset`, if the section has them. One read covers a
    /// container's header and its first entry's, and the read size grows while reads are close
    /// together.
    fn read_bytes(&mut self, offset: u64, count: usize) -> Result<&[u8], DeviceCodeError> {
        let buffer_end = self.buffer_offset + self.buffer.len() as u64;
        if offset < self.buffer_offset || offset + count as u64 > buffer_end {
            let grown_size = if offset < buffer_end + READ_COALESCING_DISTANCE {
                self.buffer.len() * 4
            } else {
                0
            };
            self.buffer.resize(
                grown_size.clamp(CONTAINER_HEADER_SIZE + ENTRY_HEADER_SIZE, MAX_BUFFER_SIZE),
                0,
            );
            let filled_size = self.section.read_into(offset, &mut self.buffer)?.len();
            self.buffer.truncate(filled_size);
            self.buffer_offset = offset;
        }
        Ok(&self.buffer[(offset - self.buffer_offset) as usize..])
    }
}

/// Returns the offset of the first byte sequence in `bytes` that matches a container header.
pub(super) fn find_first_container(bytes: &FileRange) -> Result<Option<u64>, DeviceCodeError> {
    const CHUNK_SIZE: usize = 64 << 10;
    let header = [MAGIC, [1, 0, CONTAINER_HEADER_SIZE as u8, 0]].concat();
    let mut buffer = vec![0; CHUNK_SIZE + header.len()];
    for offset in (0..bytes.get_size()).step_by(CHUNK_SIZE) {
        if let Some(index) = memchr::memmem::find(bytes.read_into(offset, &mut buffer)?, &header) {
            return Ok(Some(offset + index as u64));
        }
    }
    Ok(None)
}

const OUT_OF_BOUNDS_ERROR: DeviceCodeError =
    DeviceCodeError::Corrupt("a size in a fatbin header exceeds the available data");

/// Returns `start + size`, or an error if that exceeds `end`.
fn compute_end_offset(start: u64, size: u64, end: u64) -> Result<u64, DeviceCodeError> {
    start.checked_add(size).filter(|&sum| sum <= end).ok_or(OUT_OF_BOUNDS_ERROR)
}

fn parse_entry_kind(header: &[u8; ENTRY_HEADER_SIZE]) -> EntryKind {
    let variant = match read_u64(header, 40) {
        flags if flags & FLAG_SPECIFIC != 0 => ArchVariant::Specific,
        flags if flags & FLAG_FAMILY != 0 => ArchVariant::Family,
        _ => ArchVariant::Base,
    };
    match (read_u16(header, 0), decode_arch(read_u32(header, 28), variant)) {
        (KIND_CUBIN, Some(arch)) => EntryKind::Sass(arch),
        (KIND_PTX, Some(arch)) => {
            EntryKind::Ptx { arch, isa: [read_u16(header, 26), read_u16(header, 24)] }
        }
        (KIND_LTO, Some(arch)) => EntryKind::Lto(arch),
        _ => EntryKind::Unknown,
    }
}

/// Creates the architecture `sm_{number}` with `variant`, if `number` is in the valid range.
pub(super) fn decode_arch(number: u32, variant: ArchVariant) -> Option<Arch> {
    let capability = Capability::from_number(number as u16);
    (10..1000).contains(&number).then_some(Arch { capability, variant })
}

/// Parses the entries that `nvcc --concat` merged into `outer`. `table` has a count, its own size,
/// and then a header for each member, which ends after the member's last string.
fn parse_members(table: &[u8], outer: StoredEntry) -> Option<Vec<StoredEntry>> {
    let counts: &[u8; 8] = table.first_chunk()?;
    let mut rest = table.get(8..read_u32(counts, 4) as usize)?;
    let mut members = Vec::new();
    for _ in 0..read_u32(counts, 0) {
        let header: &[u8; ENTRY_HEADER_SIZE] = rest.first_chunk()?;
        let find_string_end = |descriptor: usize| {
            let pair: &[u8; 8] = rest.get(descriptor..)?.first_chunk()?;
            let (offset, length) = (u64::from(read_u32(pair, 0)), u64::from(read_u32(pair, 4)));
            Some(if offset == 0 { 0 } else { offset + length + 1 })
        };
        let options_end = match read_u32(header, 20) as usize {
            0 => 0,
            descriptor => find_string_end(descriptor)?.max(descriptor as u64 + 8),
        };
        let end =
            find_string_end(32)?.max(options_end).max(ENTRY_HEADER_SIZE as u64).next_multiple_of(8);
        members.push(StoredEntry {
            entry: FatbinEntry {
                kind: parse_entry_kind(header),
                compression: Compression::Concatenated,
            },
            decompressed_offset: read_u32(header, 4).into(),
            size: read_u64(header, 8),
            ..outer
        });
        rest = rest.get(usize::try_from(end).ok()?..)?;
    }
    (rest.is_empty() && !members.is_empty()).then_some(members)
}

fn read_u16<const N: usize>(header: &[u8; N], offset: usize) -> u16 {
    u16::from_le_bytes(std::array::from_fn(|index| header[offset + index]))
}

fn read_u32<const N: usize>(header: &[u8; N], offset: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|index| header[offset + index]))
}

pub(super) fn read_u64<const N: usize>(header: &[u8; N], offset: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| header[offset + index]))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    /// Builds a container with one cubin for `arch`, whose payload is `payload`.
    fn build_container(arch: u8, payload: &[u8]) -> Vec<u8> {
        let mut entry = [0; 64];
        (entry[0], entry[4], entry[28]) = (2, 64, arch);
        entry[8..16].copy_from_slice(&(payload.len() as u64).to_le_bytes());
        let size = (64 + payload.len() as u64).to_le_bytes();
        [&MAGIC[..], &[1, 0, 16, 0], &size, &entry, payload].concat()
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn finds_containers_at_any_distance(modules in prop::collection::vec((50u8..120, prop_oneof![0usize..20, 0usize..900], prop_oneof![0usize..3, 0usize..9000]), 1..24)) {
            let (mut file, mut expected, mut offset) = (tempfile::tempfile().unwrap(), Vec::new(), 0);
            for (arch, nested_count, padding) in modules {
                let bytes = [build_container(arch, &build_container(35, b"nested..").repeat(nested_count)), vec![0; padding * 8]].concat();
                file.write_all(&bytes).unwrap();
                expected.push((offset, format!("sm_{arch}")));
                offset += bytes.len() as u64;
            }
            let section = FileRange::from_file(file).unwrap();
            let (mut containers, mut entries) = (ContainerReader::new(&section), Vec::new());
            let actual = std::iter::from_fn(|| Some((containers.read_next(&mut entries).unwrap()?, entries[0].entry.kind.to_string())));
            prop_assert_eq!(Vec::from_iter(actual), expected);
        }
    }
}
