//! Reads files and, recursively, the members of zip and tar archives and compressed streams.
//!
//! Members are streamed. Only code and nested zip archives need random access, and each of those
//! is copied to an unnamed temporary file.

use std::{
    cell::Cell,
    io::{self, BufReader, Read, Write},
    sync::mpsc,
};

use anyhow::{Context, Result, bail, ensure};
use cudascout_core::{
    formats::{
        FileRange, InputFile,
        container::{ContainerFormat, has_extension},
    },
    parallel,
    rules::device_code::read_device_code,
    text,
};

use crate::{
    compression::create_decoder,
    content::{Content, classify_content, read_head, verify_text_script},
    input::{Input, InputKind, ScannedFile, UncheckedPath},
    quota::{LimitedReader, MAX_TAR_HEADER_BYTES, Quota},
    zip::{CHUNK_SIZE, CORRUPT_ARCHIVE_MESSAGE, Member, Zip},
};

const MAX_MEMBER_GIB: u64 = 8;
/// A `.tar.gz` is two levels.
const MAX_DEPTH: usize = 8;
const TAR_BLOCK_SIZE: u64 = 512;

/// A file or an archive member that is being read.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    /// For a member, `ARCHIVE/MEMBER`.
    pub path: &'a str,
    /// The number of containers that enclose it.
    pub depth: usize,
    /// Whether it was named on the command line or is a wheel, so that a failure is an error.
    pub is_required: bool,
}

/// Collects the contents of one file or member.
pub struct Extractor<'a> {
    quota: &'a Quota,
    /// Receives the number of bytes of each chunk that is copied.
    report_progress: &'a dyn Fn(u64),
    pub output: Input,
    /// Wheels inside other archives, each of which is a separate input.
    pub wheels: Vec<Input>,
}

impl<'a> Extractor<'a> {
    pub fn new(quota: &'a Quota, report_progress: &'a dyn Fn(u64)) -> Self {
        Self { quota, report_progress, output: Input::new("", InputKind::File), wheels: Vec::new() }
    }

    /// Reads `file`, which is on disk, according to its content.
    pub fn read_file(&mut self, source: Source<'_>, mut file: InputFile) -> Result<()> {
        let head = read_head(source.path, &mut file)?;
        match classify_content(source.path, &head) {
            Content::Container(ContainerFormat::Zip) => return self.read_zip(source, file),
            Content::Container(_) => {
                let reader = BufReader::with_capacity(CHUNK_SIZE, file);
                return self.read_stream(source, None, &mut head.as_slice().chain(reader));
            }
            Content::Mismatch(cause) if !source.is_required => bail!(cause),
            Content::Script => {
                verify_text_script(&mut head.as_slice().chain(&mut file))?;
                if source.is_required {
                    self.read_code(source, Ok(file));
                }
            }
            Content::Other if !source.is_required => {}
            _ => self.read_code(source, Ok(file)),
        }
        Ok(())
    }

    /// Reads `member` of `zip`, whose source is `archive`.
    pub fn read_zip_member(&mut self, archive: Source<'_>, zip: &Zip, member: &Member) {
        let path = format!("{}/{}", archive.path, member.name);
        let source = Source { path: &path, depth: archive.depth + 1, ..archive };
        let result = zip
            .open_member(member)
            .and_then(|mut reader| self.read_stream(source, Some(member.size), &mut reader));
        self.record_failure(source, result);
    }

    /// Records an error in `result` as a read error if `source` is required, or else as unchecked.
    pub fn record_failure(&mut self, source: Source<'_>, result: Result<()>) {
        let (Err(error), path) = (result, source.path.to_owned()) else { return };
        tracing::debug!("cannot read {path}: {error:#}");
        if source.is_required {
            self.output.files.push(ScannedFile::new(path, Err(error)));
        } else {
            self.output.unchecked.push(UncheckedPath { path, cause: format!("{error:#}") });
        }
    }

    /// Reads the device code in `file`. Damaged code is an error even if `source` is not required.
    fn read_code(&mut self, source: Source<'_>, file: Result<InputFile>) {
        let contents = file.and_then(|file| {
            let bytes = FileRange::from_file(file)?;
            ensure!(bytes.get_size() > 0, "it is empty");
            Ok(read_device_code(source.path, &bytes)?)
        });
        let is_member = source.depth > 0;
        self.output
            .files
            .push(ScannedFile { is_member, ..ScannedFile::new(source.path.into(), contents) });
    }

    /// Reads `reader` according to its content. `size` is its length if it is a member of a zip or tar archive.
    fn read_stream(
        &mut self,
        source: Source<'_>,
        size: Option<u64>,
        reader: &mut dyn Read,
    ) -> Result<()> {
        let head = read_head(source.path, reader).context(CORRUPT_ARCHIVE_MESSAGE)?;
        let reader = &mut head.as_slice().chain(reader);
        let content = classify_content(source.path, &head);
        // The containers inside a required archive are not required.
        let source = Source { is_required: source.is_required && size.is_none(), ..source };
        let mut read_content = || match content {
            Content::Other => Ok(()),
            Content::Script => verify_text_script(reader),
            Content::Mismatch(cause) => bail!(cause),
            Content::Code => {
                let file = self.copy_to_temporary_file(reader, size);
                self.read_code(source, file);
                Ok(())
            }
            Content::Container(ContainerFormat::Unsupported(format)) => {
                bail!("it is {format}, a format that is not read")
            }
            Content::Container(_) if source.depth >= MAX_DEPTH => {
                bail!("it exceeds the limit of {MAX_DEPTH} nested archives")
            }
            Content::Container(ContainerFormat::Zip) => {
                let file = self.copy_to_temporary_file(reader, size)?;
                self.read_zip(source, file)
            }
            Content::Container(ContainerFormat::Tar) => self.read_tar(source, reader),
            Content::Container(ContainerFormat::Compressed(compression)) => {
                let source = Source { depth: source.depth + 1, ..source };
                let reader = BufReader::with_capacity(CHUNK_SIZE, &mut *reader);
                self.read_stream(source, None, &mut create_decoder(compression, reader))
            }
        };
        let result = read_content();
        self.record_failure(source, result);
        Ok(())
    }

    fn read_zip(&mut self, source: Source<'_>, file: InputFile) -> Result<()> {
        let zip = Zip::open(file)?;
        let members = zip.list_members(self.quota)?;
        if !has_extension(source.path, &["whl"]) {
            members.iter().for_each(|member| self.read_zip_member(source, &zip, member));
            return Ok(());
        }
        let kind = zip.read_wheel_kind(&members)?.unwrap_or(InputKind::UNKNOWN_WHEEL);
        let mut wheel = Extractor::new(self.quota, self.report_progress);
        wheel.output = Input { is_nested: true, ..Input::new(source.path, kind) };
        members.iter().for_each(|member| wheel.read_zip_member(source, &zip, member));
        self.wheels.push(wheel.output);
        self.wheels.extend(wheel.wheels);
        Ok(())
    }

    fn read_tar(&mut self, archive: Source<'_>, reader: &mut dyn Read) -> Result<()> {
        let remaining_bytes = Cell::new(MAX_TAR_HEADER_BYTES);
        let mut tar =
            tar::Archive::new(LimitedReader { reader, remaining_bytes: &remaining_bytes });
        // Reading to the end finds concatenated archives, and verifies the CRC of a gzip stream.
        tar.set_ignore_zeros(true);
        for entry in tar.entries()? {
            let mut entry = entry.context(CORRUPT_ARCHIVE_MESSAGE)?;
            let size = entry.size();
            self.quota.charge_member(size)?;
            remaining_bytes.set(u64::MAX);
            let name = text::from_bytes(&entry.path_bytes());
            let path = format!("{}/{}", archive.path, name.trim_prefix("./"));
            let source = Source { path: &path, depth: archive.depth + 1, is_required: false };
            // The target of a symlink or hard link is a separate member.
            let has_content = size > 0 || entry.header().entry_type().is_file();
            let mut content = entry.by_ref().take(size);
            // An OCI whiteout is an empty file with the name of a deleted one.
            if has_content && !(size == 0 && path.contains("/.wh.")) {
                let result = self.read_stream(source, Some(size), &mut content);
                self.record_failure(source, result);
            }
            io::copy(&mut content, &mut io::sink()).context(CORRUPT_ARCHIVE_MESSAGE)?;
            ensure!(content.limit() == 0, CORRUPT_ARCHIVE_MESSAGE);
            remaining_bytes.set(MAX_TAR_HEADER_BYTES);
        }
        // An archive that was truncated between two members has no block of zeros at its end.
        ensure!(
            MAX_TAR_HEADER_BYTES - remaining_bytes.get() >= TAR_BLOCK_SIZE,
            CORRUPT_ARCHIVE_MESSAGE
        );
        Ok(())
    }

    /// Copies `reader` to an unnamed temporary file, and verifies `size` if it is known.
    fn copy_to_temporary_file(
        &self,
        reader: &mut dyn Read,
        size: Option<u64>,
    ) -> Result<InputFile> {
        let check_size = |size| {
            ensure!(
                size <= MAX_MEMBER_GIB << 30,
                "it exceeds the limit of {MAX_MEMBER_GIB} GiB for a member"
            );
            Ok(())
        };
        check_size(size.unwrap_or(0))?;
        let describe_failure = || format!("cannot unpack it in {}", std::env::temp_dir().display());
        let mut file = tempfile::tempfile().with_context(describe_failure)?;
        // One member is most of a large wheel, so one core decompresses it while another writes.
        let (sender, receiver) = mpsc::sync_channel::<Vec<u8>>(2);
        let write_chunks = || receiver.into_iter().try_for_each(|chunk| file.write_all(&chunk));
        let decompress_chunks = move || {
            let mut copied_size = 0;
            loop {
                let mut chunk = vec![0; CHUNK_SIZE];
                let length = reader.read(&mut chunk).context(CORRUPT_ARCHIVE_MESSAGE)?;
                chunk.truncate(length);
                if length == 0 || sender.send(chunk).is_err() {
                    return anyhow::Ok(copied_size);
                }
                copied_size += length as u64;
                check_size(copied_size)?;
                (self.report_progress)(length as u64);
                if size.is_none() {
                    self.quota.charge_bytes(length as u64)?;
                }
            }
        };
        let (write_result, copied_size) =
            parallel::run_concurrently(write_chunks, decompress_chunks)?;
        write_result.with_context(describe_failure)?;
        let copied_size = copied_size?;
        ensure!(size.is_none_or(|size| size == copied_size), CORRUPT_ARCHIVE_MESSAGE);
        Ok(file.into())
    }
}
