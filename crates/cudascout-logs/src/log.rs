//! Buffers the output of a process as lines without control sequences, and scans it in blocks.

use std::slice;

use anstream::adapter::StripBytes;
use memchr::{memchr2, memchr3, memrchr2};

use crate::{
    scan_result::ScanResult,
    scanner::{Scanner, TAIL_BYTES},
};

/// The number of bytes that are scanned at a time.
const BLOCK_BYTES: usize = 384 << 10;
/// A longer line is split into segments that overlap by [`OVERLAP_BYTES`].
const MAX_LINE_BYTES: usize = 128 << 10;
const OVERLAP_BYTES: usize = 4096;

const ESCAPE: u8 = 0x1b;
const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();

/// The stream that a process wrote to.
#[derive(Clone, Copy, Debug)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// A log that is scanned while it is written. It is `Send`, and its memory use is bounded.
#[derive(Default)]
pub struct Log {
    /// The unterminated last line of each stream.
    partial_lines: [Vec<u8>; 2],
    /// Complete lines that are not yet scanned, without control sequences.
    text: Vec<u8>,
    scanner: Scanner,
}

impl Log {
    /// Creates the log of `command`, whose arguments are scanned for facts. The result assumes
    /// that the command failed, so discard the log if it succeeds.
    pub fn for_failed_command(command: &[impl AsRef<str>]) -> Self {
        let arguments = Vec::from_iter(command.iter().map(AsRef::as_ref));
        Self { scanner: Scanner::for_failed_command(&arguments.join(" ")), ..Self::default() }
    }

    /// Appends `bytes` from `stream`. They may start and end anywhere in a line.
    pub fn append_output(&mut self, stream: Stream, bytes: &[u8]) {
        for chunk in bytes.chunks(MAX_LINE_BYTES) {
            let partial_line = &mut self.partial_lines[stream as usize];
            let first_line_end = memchr2(b'\n', b'\r', chunk).map_or(0, |index| index + 1);
            let last_line_end = memrchr2(b'\n', b'\r', chunk).map_or(0, |index| index + 1);
            if first_line_end > 0 {
                partial_line.extend_from_slice(&chunk[..first_line_end]);
                append_plain_text(&mut self.text, partial_line);
                append_plain_text(&mut self.text, &chunk[first_line_end..last_line_end]);
                partial_line.clear();
            }
            partial_line.extend_from_slice(&chunk[last_line_end..]);
            if partial_line.len() > MAX_LINE_BYTES {
                append_plain_text(&mut self.text, partial_line);
                self.text.push(b'\r');
                partial_line.drain(..partial_line.len() - OVERLAP_BYTES);
            }
            if self.text.len() >= BLOCK_BYTES + TAIL_BYTES {
                let block = &self.text[..self.text.len() - TAIL_BYTES];
                let end = memrchr2(b'\n', b'\r', block).map_or(block.len(), |index| index + 1);
                self.scanner.scan_block(&self.text, end);
                self.text.drain(..end);
            }
        }
    }

    /// Scans the buffered output, and returns the matches of the whole log.
    pub fn finish_scan(mut self) -> ScanResult {
        for partial_line in &self.partial_lines {
            append_plain_text(&mut self.text, partial_line);
            if self.text.last().is_some_and(|byte| *byte != b'\n') {
                self.text.push(b'\n');
            }
        }
        self.scanner.finish_scan(&self.text)
    }
}

/// Appends `bytes` to `text` without escape sequences and NULs, and with spaces instead of the
/// no-break spaces of text copied from a web page.
///
/// Only the escape sequences pass through `anstream`: its state machine takes a step per byte,
/// which for the whole of a colored log would be several times slower than the scan.
fn append_plain_text(text: &mut Vec<u8>, mut bytes: &[u8]) {
    let mut cache = EscapeSequenceCache::default();
    while let Some(index) = memchr3(ESCAPE, 0, NO_BREAK_SPACE[0], bytes) {
        text.extend_from_slice(&bytes[..index]);
        bytes = &bytes[index..];
        let consumed_length = match bytes[0] {
            ESCAPE => cache.measure_sequence(bytes),
            0 => bytes.iter().take_while(|byte| **byte == 0).count(),
            _ if bytes.starts_with(NO_BREAK_SPACE) => {
                text.push(b' ');
                NO_BREAK_SPACE.len()
            }
            byte => {
                text.push(byte);
                1
            }
        };
        bytes = &bytes[consumed_length..];
    }
    text.extend_from_slice(bytes);
}

/// The first escape sequences of up to 8 bytes that were parsed. A colored log repeats a few
/// sequences, and comparing one word is faster than parsing them again.
#[derive(Default)]
struct EscapeSequenceCache {
    /// The little-endian bytes, the mask that selects them, and the length of each sequence.
    sequences: Vec<(u64, u64, usize)>,
}

impl EscapeSequenceCache {
    const CAPACITY: usize = 16;

    /// Returns the length of the escape sequence at the start of `bytes`. An unterminated sequence
    /// ends with its line, so that it cannot hide the rest of the log.
    fn measure_sequence(&mut self, bytes: &[u8]) -> usize {
        let word = bytes.first_chunk().map_or(0, |chunk| u64::from_le_bytes(*chunk));
        if let Some((.., length)) =
            self.sequences.iter().find(|(value, mask, _)| word & mask == *value)
        {
            return *length;
        }
        let mut stripper = StripBytes::new();
        for (index, byte) in bytes.iter().enumerate() {
            if matches!(byte, b'\n' | b'\r') {
                return index;
            }
            stripper.strip_next(slice::from_ref(byte)).next();
            if stripper == StripBytes::new() {
                let length = index + 1;
                if word != 0 && length <= size_of::<u64>() && self.sequences.len() < Self::CAPACITY
                {
                    let mask = u64::MAX >> (64 - 8 * length);
                    self.sequences.push((word & mask, mask, length));
                }
                return length;
            }
        }
        bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_control_sequences_and_keeps_other_bytes() {
        let cases: [(&[u8], &[u8]); 8] = [
            (b"\x1b[1ma\x1b[1mb\x1b[1;2mc\x1b[1\nlast line", b"abc\nlast line"),
            (b"\x1b[01;31m\x1b[Kerror:\x1b[m x", b"error: x"),
            (b"\x1b]8;;file:///\xc3\xa9\x1b\\link\x1b]8;;\x07.", b"link."),
            (b"\x1b(Bplain", b"plain"),
            (b"\x1b]0;unterminated title\nerror", b"\nerror"),
            (b"\x91\x1b[1mname\x1b[m\x92", b"\x91name\x92"),
            (b"a\0\0b\xc2\xa0c\xc2\xab", b"ab c\xc2\xab"),
            (b"end\x1b", b"end"),
        ];
        for (input, expected) in cases {
            let mut text = Vec::new();
            append_plain_text(&mut text, input);
            assert_eq!(text, expected, "{}", input.escape_ascii());
        }
    }
}
