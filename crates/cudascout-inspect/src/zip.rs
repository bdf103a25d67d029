//! Reads the members of zip archives, and the requirements of wheels.

use std::io::{self, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use cudascout_core::{
    formats::{FileRange, InputFile, container::has_extension},
    text,
};
use cudascout_python::metadata::{MAX_METADATA_BYTES, Metadata};
use cudascout_python::source::may_load_libraries;
use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator};

use crate::{input::InputKind, quota::Quota};

/// The buffer size for decompression, in bytes.
pub const CHUNK_SIZE: usize = 256 << 10;
pub const CORRUPT_ARCHIVE_MESSAGE: &str = "the archive is truncated or damaged";

#[derive(Debug)]
pub struct Zip(ZipArchive<RangeReader>);

#[derive(Debug)]
struct RangeReader(FileRange);

impl ReaderAt for RangeReader {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        Ok(self.0.read_into(offset, buffer)?.len())
    }
}

#[derive(Debug)]
pub struct Member {
    pub name: String,
    pub size: u64,
    method: CompressionMethod,
    is_encrypted: bool,
    location: ZipArchiveEntryWayfinder,
}

impl Zip {
    pub fn open(file: InputFile) -> Result<Self> {
        let bytes = FileRange::from_file(file)?;
        let size = bytes.get_size();
        let archive = ZipLocator::new().locate_in_reader(RangeReader(bytes), &mut [0; 4096], size);
        Ok(Self(archive.map_err(|(_, error)| error).context(CORRUPT_ARCHIVE_MESSAGE)?))
    }

    /// Lists the files, and charges their number and sizes to `quota`.
    pub fn list_members(&self, quota: &Quota) -> Result<Vec<Member>> {
        let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
        let mut entries = self.0.entries(&mut buffer);
        let (mut members, mut entry_count, mut compressed_size) = (Vec::new(), 0, 0_u64);
        while let Some(entry) = entries.next_entry().context(CORRUPT_ARCHIVE_MESSAGE)? {
            let size = entry.uncompressed_size_hint();
            quota.charge_member(size)?;
            entry_count += 1;
            compressed_size = compressed_size.saturating_add(entry.compressed_size_hint());
            if !entry.is_dir() || size > 0 {
                members.push(Member {
                    name: text::from_bytes(entry.file_path().as_ref()),
                    size,
                    method: entry.compression_method(),
                    is_encrypted: entry.flags().is_encrypted(),
                    location: entry.wayfinder(),
                });
            }
        }
        // The sizes of overlapping members add up to more than the size of the archive.
        ensure!(
            entry_count >= self.0.entries_hint() && compressed_size <= self.0.end_offset(),
            CORRUPT_ARCHIVE_MESSAGE
        );
        Ok(members)
    }

    /// Opens `member` for decompression. Reading to the end verifies its size and CRC.
    pub fn open_member(&self, member: &Member) -> Result<impl Read> {
        ensure!(!member.is_encrypted, "it is encrypted");
        let entry = self.0.get_entry(member.location).context(CORRUPT_ARCHIVE_MESSAGE)?;
        let decoder: Box<dyn Read> = match member.method {
            CompressionMethod::STORE => Box::new(entry.reader()),
            CompressionMethod::DEFLATE => {
                let capacity = (member.size / 8).clamp(4096, CHUNK_SIZE as u64) as usize;
                Box::new(DeflateDecoder::new(BufReader::with_capacity(capacity, entry.reader())))
            }
            other => bail!("it is compressed with {other}, and only deflate is read"),
        };
        Ok(entry.verifying_reader(decoder).take(member.size.saturating_add(1)))
    }

    /// Reads the requirements in the wheel's `METADATA`. Returns `None` if it is not in `members`.
    pub fn read_wheel_kind(&self, members: &[Member]) -> Result<Option<InputKind>> {
        let is_metadata = |member: &&Member| {
            member.name.strip_suffix(".dist-info/METADATA").is_some_and(|stem| !stem.contains('/'))
        };
        let Some(member) = members.iter().find(is_metadata) else { return Ok(None) };
        let metadata = Metadata::parse(&self.read_text(member)?);
        metadata.check_complete(|| member.size)?;
        let is_loader = |member: &Member| {
            has_extension(&member.name, &["py", "pth"])
                && self.read_text(member).ok().is_none_or(|text| may_load_libraries(&text))
        };
        let requirements = metadata.requirements;
        let depends_on_search_path = members.iter().any(|member| member.name.ends_with(".so"))
            && !members.iter().any(is_loader);
        Ok(Some(InputKind::Wheel { requirements, depends_on_search_path }))
    }

    fn read_text(&self, member: &Member) -> Result<String> {
        let mut bytes = Vec::new();
        let mut reader = self.open_member(member)?.take(MAX_METADATA_BYTES as u64);
        reader.read_to_end(&mut bytes).context(CORRUPT_ARCHIVE_MESSAGE)?;
        Ok(text::decode_file_contents(&bytes))
    }
}
