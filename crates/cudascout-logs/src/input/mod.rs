//! Reads a complete log from a file or a pipe, and unpacks its container. This module does all of
//! the crate's I/O.

#![expect(clippy::disallowed_methods, reason = "reads the log named on the command line")]

mod archive;
mod document;

use std::{
    fs::File,
    io::{self, BufReader, Cursor, Read},
    path::Path,
};

use cudascout_core::formats::container::Compression;
use cudascout_inspect::create_decoder;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{
    log::{Log, Stream},
    scan_result::ScanResult,
};

/// The number of bytes from which the format of the input is detected.
const HEADER_BYTES: usize = 4096;
const BUFFER_BYTES: usize = 128 << 10;
/// The maximum number of compression and archive layers around a log.
const MAX_CONTAINER_DEPTH: usize = 4;
/// Input is binary if more than this percentage of its header is control characters.
const MAX_CONTROL_PERCENTAGE: usize = 4;

/// The reason that a log cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is empty; if the command writes its errors to standard error, add 2>&1")]
    Empty,
    #[error("it is a binary file, not a text log")]
    Binary,
    #[error("the archive contains no text file")]
    NoTextMember,
    #[error("it has more than {MAX_CONTAINER_DEPTH} layers of compression and archives")]
    TooDeep,
    #[error("the notebook has no cell output; run it, and save it with its output")]
    NoNotebookOutput,
    #[error("the notebook is invalid: {0}")]
    InvalidNotebook(#[from] serde_json::Error),
    #[error("the zip archive is invalid: {0}")]
    InvalidZip(#[from] rawzip::Error),
    #[error("the {format:?} data is truncated or corrupt: {error}")]
    Corrupt { format: Compression, error: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Scans the file at `path`.
pub fn read_file(path: &Path) -> Result<ScanResult, ReadError> {
    read_stream(File::open(path)?)
}

/// Scans `source` to its end. The format is detected from the content.
pub fn read_stream(mut source: impl Read) -> Result<ScanResult, ReadError> {
    read_container(&mut source, 0)
}

fn read_header(source: impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut header = Vec::new();
    source.take(length as u64).read_to_end(&mut header).map(|_| header)
}

/// Scans `source`, which is inside `depth` containers.
fn read_container(source: &mut dyn Read, depth: usize) -> Result<ScanResult, ReadError> {
    if depth > MAX_CONTAINER_DEPTH {
        return Err(ReadError::TooDeep);
    }
    let header = read_header(&mut *source, HEADER_BYTES)?;
    let source = header.as_slice().chain(source);
    if let Some(format) = Compression::detect(&header) {
        let mut decoder = create_decoder(format, BufReader::new(source));
        return read_container(&mut decoder, depth + 1).map_err(|error| match error {
            ReadError::Io(error) => ReadError::Corrupt { format, error },
            error => error,
        });
    }
    match header.as_slice() {
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => archive::read_zip(source, depth),
        _ if header.get(257..262) == Some(b"ustar") && header.contains(&0) => {
            archive::read_tar(source, depth)
        }
        _ => read_text(source),
    }
}

/// Whether `header` has more control characters than terminal output has. NULs do not count: they
/// occur in UTF-16, and in a log that was truncated while it was open.
fn is_binary(header: &[u8]) -> bool {
    let bytes = header.iter().take(HEADER_BYTES).filter(|byte| **byte != 0);
    let control_count = bytes.clone().filter(|byte| matches!(byte, 1..=6 | 16..=26 | 28..=31));
    control_count.count() * 100 > bytes.count() * MAX_CONTROL_PERCENTAGE
}

/// Scans the uncompressed `source`. A byte order mark selects UTF-16.
fn read_text(source: impl Read) -> Result<ScanResult, ReadError> {
    let mut source =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut header = read_header(&mut source, document::MAX_MARKDOWN_BYTES)?;
    let is_complete = header.len() < document::MAX_MARKDOWN_BYTES;
    if is_complete && header.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0) {
        return Err(ReadError::Empty);
    }
    if is_binary(&header) {
        return Err(ReadError::Binary);
    }
    let mut log = Log::default();
    if document::is_notebook(&header) {
        let outputs = document::read_notebook(BufReader::new(Cursor::new(header).chain(source)))?;
        log.append_output(Stream::Stdout, outputs.as_bytes());
        return Ok(log.finish_scan());
    }
    if is_complete && let Some(text) = document::unwrap_markdown(&header) {
        header = text.into_bytes();
    }
    log.append_output(Stream::Stdout, &header);
    header.resize(BUFFER_BYTES, 0);
    loop {
        match source.read(&mut header)? {
            0 => return Ok(log.finish_scan()),
            length => log.append_output(Stream::Stdout, &header[..length]),
        }
    }
}
