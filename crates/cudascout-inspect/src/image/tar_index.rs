//! Lists the entries of a tar archive, each with the position of its data.
//!
//! An uncompressed archive is read in place: only its headers are read here. The files of a
//! compressed one are copied to one unnamed temporary file, so no entry name reaches the disk.

use std::{
    cell::Cell,
    io::{self, BufReader, BufWriter, Read, Write},
};

use anyhow::{Context, Result, bail, ensure};
use cudascout_core::{
    formats::{
        FileRange, InputFile,
        container::{Compression, has_extension},
    },
    text,
};
use indicatif::ProgressBar;
use tar::EntryType;

use crate::{
    compression::create_decoder,
    content::{Content, classify_content, read_head},
    quota::{LimitedReader, MAX_TAR_HEADER_BYTES, Quota},
    zip::{CHUNK_SIZE, CORRUPT_ARCHIVE_MESSAGE},
};

/// The limit of Linux.
const MAX_PATH_LENGTH: usize = 4096;
/// Discovery reads no larger file that is not a binary.
const MAX_DATA_FILE_SIZE: u64 = 64 << 20;
/// A longer name counts as one more member for each such length, which bounds memory.
const NAME_BYTES_PER_MEMBER: usize = 256;

#[derive(Debug)]
pub struct TarEntry {
    pub path: Box<str>,
    pub kind: TarEntryKind,
}

#[derive(Debug)]
pub enum TarEntryKind {
    Directory,
    Symlink(Box<str>),
    HardLink(Box<str>),
    /// `offset` is `None` if the data was not kept.
    File {
        offset: Option<u64>,
        size: u64,
    },
    Special,
}

/// What the archive is expected to be, which decides the files that a compressed one keeps.
#[derive(Clone, Copy, Debug)]
pub enum TarRole {
    /// Large data files, such as model weights, are not kept.
    Layer,
    /// Every file is kept.
    Image,
    /// Like `Image`, but decompression stops at a file whose path the function rejects.
    PossibleImage(fn(&str) -> bool),
}

/// Collects the entries of one archive.
#[derive(Debug)]
pub struct TarIndexer<'a> {
    pub role: TarRole,
    pub quota: &'a Quota,
    pub progress_bar: &'a ProgressBar,
    /// After an error, the entries up to the one that failed.
    pub entries: Vec<TarEntry>,
}

impl TarIndexer<'_> {
    /// Reads `archive`, and returns the data that the offsets of the entries refer to.
    pub fn read_archive(&mut self, archive: &FileRange) -> Result<FileRange> {
        match Compression::detect(&archive.read(0, 16)?) {
            Some(compression) => self.read_compressed(archive, compression),
            None => self.read_uncompressed(archive).map(|()| archive.clone()),
        }
    }

    fn read_uncompressed(&mut self, archive: &FileRange) -> Result<()> {
        let remaining_bytes = Cell::new(MAX_TAR_HEADER_BYTES);
        let reader = InputFile::from(archive.clone());
        let mut tar =
            tar::Archive::new(LimitedReader { reader, remaining_bytes: &remaining_bytes });
        let mut position = 0;
        for entry in tar.entries_with_seek()? {
            let entry = entry.map_err(describe_header_error)?;
            remaining_bytes.set(MAX_TAR_HEADER_BYTES);
            let (start, size) = (entry.raw_file_position(), entry.size());
            if let Some(offset) = self.add_entry(&entry, 0)? {
                *offset = Some(start);
                ensure!(archive.get_subrange(start, size).is_some(), CORRUPT_ARCHIVE_MESSAGE);
            }
            self.progress_bar.inc(start - position);
            position = start;
        }
        self.progress_bar.inc(archive.get_size().saturating_sub(position));
        Ok(())
    }

    fn read_compressed(
        &mut self,
        archive: &FileRange,
        compression: Compression,
    ) -> Result<FileRange> {
        let describe_failure = || {
            let directory = std::env::temp_dir();
            format!("cannot decompress it in {}, which TMPDIR selects", directory.display())
        };
        let file = tempfile::tempfile().with_context(describe_failure)?;
        let mut writer = BufWriter::with_capacity(CHUNK_SIZE, file);
        let input = self.progress_bar.wrap_read(InputFile::from(archive.clone()));
        let decoder = create_decoder(compression, BufReader::with_capacity(CHUNK_SIZE, input));
        let remaining_bytes = Cell::new(MAX_TAR_HEADER_BYTES);
        let reader = BufReader::with_capacity(CHUNK_SIZE, decoder);
        let mut tar =
            tar::Archive::new(LimitedReader { reader, remaining_bytes: &remaining_bytes });
        let (mut written_size, mut buffer, role) = (0, vec![0; CHUNK_SIZE], self.role);
        for entry in tar.entries()? {
            let mut entry = match entry {
                // `umoci insert` omits the padding of the last file, which Docker accepts.
                Err(error)
                    if error.kind() == io::ErrorKind::Other
                        && remaining_bytes.get() == MAX_TAR_HEADER_BYTES
                        && !self.entries.is_empty() =>
                {
                    break;
                }
                entry => entry.map_err(describe_header_error)?,
            };
            remaining_bytes.set(u64::MAX);
            let (size, path) = (entry.size(), text::from_bytes(&entry.path_bytes()));
            let offset = self.add_entry(&entry, size)?;
            if let TarRole::PossibleImage(is_expected) = role {
                ensure!(offset.is_none() || is_expected(&path), "{path} is not part of an image");
            }
            let head = read_head(&path, &mut entry).context(CORRUPT_ARCHIVE_MESSAGE)?;
            let offset = offset.filter(|_| {
                !matches!(role, TarRole::Layer)
                    || size <= MAX_DATA_FILE_SIZE
                    || has_extension(&path, &["whl"])
                    || classify_content(&path, &head) == Content::Code
            });
            let (mut content, mut copied_size) = (head.as_slice().chain(&mut entry), 0);
            while let length @ 1.. = content.read(&mut buffer).context(CORRUPT_ARCHIVE_MESSAGE)? {
                if offset.is_some() {
                    writer.write_all(&buffer[..length]).with_context(describe_failure)?;
                }
                copied_size += length as u64;
            }
            ensure!(copied_size == size, CORRUPT_ARCHIVE_MESSAGE);
            if let Some(offset) = offset {
                *offset = Some(written_size);
                written_size += size;
            }
            remaining_bytes.set(MAX_TAR_HEADER_BYTES);
        }
        // The checksum is verified at the end of the stream.
        io::copy(&mut tar.into_inner(), &mut io::sink()).context(CORRUPT_ARCHIVE_MESSAGE)?;
        let file = writer.into_inner().map_err(io::Error::from).with_context(describe_failure)?;
        Ok(FileRange::from_file(file)?)
    }

    /// Records `entry`, which costs `decompressed_size` bytes. For a regular file, returns its
    /// offset for the caller to set.
    fn add_entry(
        &mut self,
        entry: &tar::Entry<'_, impl Read>,
        decompressed_size: u64,
    ) -> Result<Option<&mut Option<u64>>> {
        let (path, target) = (entry.path_bytes(), entry.link_name_bytes().unwrap_or_default());
        if path.len().max(target.len()) > MAX_PATH_LENGTH {
            bail!("the path of a member exceeds the limit of {MAX_PATH_LENGTH} bytes");
        }
        self.quota.charge_member(decompressed_size)?;
        for _ in 0..(path.len() + target.len()) / NAME_BYTES_PER_MEMBER {
            self.quota.charge_member(0)?;
        }
        let entry_type = entry.header().entry_type();
        let kind = match entry_type {
            EntryType::XGlobalHeader => return Ok(None),
            EntryType::Symlink => TarEntryKind::Symlink(text::from_bytes(&target).into()),
            EntryType::Link => TarEntryKind::HardLink(text::from_bytes(&target).into()),
            _ if entry_type.is_dir() || path.ends_with(b"/") => TarEntryKind::Directory,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                TarEntryKind::File { offset: None, size: entry.size() }
            }
            _ => TarEntryKind::Special,
        };
        let path = text::from_bytes(&path).into();
        Ok(match &mut self.entries.push_mut(TarEntry { path, kind }).kind {
            TarEntryKind::File { offset, .. } if !entry_type.is_gnu_sparse() => Some(offset),
            _ => None,
        })
    }
}

/// The `tar` crate quotes the bytes of a bad header, so its message goes only to the log.
fn describe_header_error(error: io::Error) -> anyhow::Error {
    tracing::debug!("cannot read a tar header: {error:?}");
    anyhow::anyhow!(CORRUPT_ARCHIVE_MESSAGE)
}
