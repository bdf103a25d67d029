//! Splits a stream into snapshots and other lines, each with its host label.
//!
//! The fragments of a snapshot can be interleaved with those of other hosts, because
//! `srun --label` wraps long lines and users pretty-print files.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Read},
};

use anyhow::Result;
use memchr::memmem;

use super::{
    ansible,
    format::{Envelope, MAX_SNAPSHOT_BYTES},
    label,
};

/// The first bytes of every snapshot that has not been reformatted.
const SNAPSHOT_PREFIX: &[u8] = br#"{"kind":"cudascout-snapshot""#;

/// A longer line probably comes from a device file, and may never end.
const MAX_LINE_BYTES: usize = 2 * MAX_SNAPSHOT_BYTES;

/// The number of bytes that are decoded of a line that is not a snapshot.
const MAX_DECODED_BYTES: usize = 1 << 16;

/// The line that `dshbak` and `clush -b` print above and below a host list.
const SEPARATOR: &[u8] = b"---------------";

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const ESCAPE: u8 = 0x1b;

pub enum Record<'a> {
    Snapshot(Result<Envelope<'a>>),
    /// Any other line. An empty one only records that its host exists.
    OtherLine(String),
    /// Ansible's `UNREACHABLE!` or `FAILED` result.
    TaskFailure(String),
}

/// Calls `on_record` with the label and each record of `input`. An unlabeled line has the label "".
pub fn read_records(
    mut input: impl BufRead,
    on_record: impl FnMut(&str, Record<'_>),
) -> io::Result<()> {
    let mut reader =
        RecordReader { on_record, partial_objects: BTreeMap::new(), section: Section::None };
    let mut line = Vec::new();
    let result = loop {
        line.clear();
        match input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line) {
            Ok(0) => break Ok(()),
            Ok(length) if length > MAX_LINE_BYTES => {
                break Err(io::Error::other(format!(
                    "a line is longer than the limit of {} MiB, so the rest was not read",
                    MAX_LINE_BYTES >> 20
                )));
            }
            Ok(_) => reader.read_line(&line),
            Err(error) => break Err(error),
        }
    };
    reader.flush_pending_records();
    result
}

/// The parser's state in output that names the hosts in a header, not on each line.
enum Section {
    None,
    /// The previous line was a [`SEPARATOR`].
    AfterSeparator,
    /// The line after a separator, which is a host list only if another separator follows.
    PossibleHeader(String),
    /// The output of this host list, as `dshbak` or `clush -b` gathers it.
    Gathered(String),
    /// The output of the host of the last Ansible header.
    Ansible(String),
}

struct RecordReader<Callback> {
    on_record: Callback,
    /// By label.
    partial_objects: BTreeMap<String, PartialObject>,
    section: Section,
}

impl<Callback: FnMut(&str, Record<'_>)> RecordReader<Callback> {
    fn read_line(&mut self, line: &[u8]) {
        // Concatenated files keep their byte order marks.
        let line = line.trim_suffix(b"\n").trim_suffix(b"\r").trim_prefix(BYTE_ORDER_MARK);
        // clush can color its labels. Valid JSON contains no raw escape character.
        let stripped_line =
            memchr::memchr(ESCAPE, line).map(|_| anstream::adapter::strip_bytes(line).into_vec());
        let line = stripped_line.as_deref().unwrap_or(line);
        if ansible::is_error_context(line) {
            return;
        }
        let is_separator = line.starts_with(SEPARATOR);
        let section = match std::mem::replace(&mut self.section, Section::None) {
            Section::PossibleHeader(previous_line) if !is_separator => {
                (self.on_record)("", Record::OtherLine(previous_line));
                Section::None
            }
            section => section,
        };
        self.section = match section {
            Section::PossibleHeader(header) => {
                let hosts = header.split(' ').next().unwrap_or_default();
                (self.on_record)(hosts, Record::OtherLine(String::new()));
                Section::Gathered(hosts.to_owned())
            }
            _ if is_separator => Section::AfterSeparator,
            _ if let Some(header) = ansible::Header::parse(line) => {
                self.read_ansible_header(&header)
            }
            Section::AfterSeparator if !line.contains(&b'{') && !line.contains(&b':') => {
                Section::PossibleHeader(decode_line(line))
            }
            Section::Ansible(_) if line == b"}" && self.partial_objects.is_empty() => Section::None,
            Section::Ansible(host) if !is_labeled_snapshot(line) => {
                self.read_content(&host, line);
                // Ansible prints a snapshot on one line, and a later one is another host's.
                let is_snapshot = line.starts_with(SNAPSHOT_PREFIX);
                if is_snapshot { Section::None } else { Section::Ansible(host) }
            }
            Section::Gathered(hosts) => {
                let is_tool_error = line.starts_with(b"clush: ") || line.starts_with(b"pdsh@");
                let tool_error = label::split_label(line).filter(|_| is_tool_error);
                let (label, content) = tool_error.unwrap_or((&hosts, line));
                self.read_content(label, content);
                Section::Gathered(hosts)
            }
            _ => {
                let (label, content) = label::split_label(line).unwrap_or(("", line));
                self.read_content(label, content);
                Section::None
            }
        };
    }

    fn read_ansible_header(&mut self, header: &ansible::Header<'_>) -> Section {
        if header.is_failure {
            let result = decode_line(header.result);
            let result = result.trim_suffix(" => {").trim_suffix(" >>");
            (self.on_record)(header.host, Record::TaskFailure(result.to_owned()));
        } else {
            (self.on_record)(header.host, Record::OtherLine(String::new()));
            self.read_content(header.host, header.get_inline_output());
        }
        if header.has_body() { Section::Ansible(header.host.to_owned()) } else { Section::None }
    }

    /// Reads `content`, the part of a line after `label`, and splits it before each snapshot.
    ///
    /// If a host terminates in mid-line, the next host's snapshot follows on that line, unlabeled.
    fn read_content(&mut self, mut label: &str, content: &[u8]) {
        let mut start = 0;
        for end in memmem::find_iter(content, SNAPSHOT_PREFIX).chain([content.len()]) {
            let fragment = &content[start..end];
            self.read_fragment(label, fragment);
            if is_object_start(fragment) {
                label = "";
            }
            start = end;
        }
    }

    fn read_fragment(&mut self, label: &str, mut fragment: &[u8]) {
        if fragment.starts_with(SNAPSHOT_PREFIX)
            && let Some(object) = self.partial_objects.remove(label)
        {
            self.emit_snapshot(label, &object);
        }
        let mut object = self.partial_objects.remove(label);
        if object.is_none() && is_object_start(fragment) {
            if let Ok(envelope) = Envelope::parse(fragment) {
                return (self.on_record)(label, Record::Snapshot(Ok(envelope)));
            }
            object = Some(PartialObject::default());
        }
        if let Some(mut object) = object {
            let Some(remainder) = object.append_fragment(fragment) else {
                self.partial_objects.insert(label.to_owned(), object);
                return;
            };
            self.emit_snapshot(label, &object);
            fragment = remainder;
        }
        let line = decode_line(fragment);
        if !is_ignorable(&line) {
            (self.on_record)(label, Record::OtherLine(line));
        }
    }

    fn emit_snapshot(&mut self, label: &str, object: &PartialObject) {
        (self.on_record)(label, Record::Snapshot(Envelope::parse(&object.bytes)));
    }

    /// Emits what is still buffered at the end of the input.
    fn flush_pending_records(mut self) {
        if let Section::PossibleHeader(line) = &self.section {
            (self.on_record)("", Record::OtherLine(line.clone()));
        }
        for (label, object) in std::mem::take(&mut self.partial_objects) {
            self.emit_snapshot(&label, &object);
        }
    }
}

fn is_object_start(fragment: &[u8]) -> bool {
    fragment.trim_ascii_start().starts_with(b"{")
}

fn is_labeled_snapshot(line: &[u8]) -> bool {
    label::split_label(line).is_some_and(|(_, content)| content.starts_with(SNAPSHOT_PREFIX))
}

/// Whether `line` is blank, Markdown syntax, or a progress message of `srun`.
fn is_ignorable(line: &str) -> bool {
    let language = line.trim_start_matches(['`', '~', '>', ' ']);
    let is_fence = language.len() + 3 <= line.len()
        && language.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_progress = line.starts_with("srun: job ") && line.ends_with(" resources");
    language.is_empty() || is_fence || is_progress
}

fn decode_line(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes[..bytes.len().min(MAX_DECODED_BYTES)].trim_ascii()).into_owned()
}

/// The start of a JSON object, with the lexer state that is needed to find its end.
#[derive(Default)]
struct PartialObject {
    bytes: Vec<u8>,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl PartialObject {
    /// Appends `fragment` up to the end of the object, and returns the remainder. Returns `None`
    /// if the object is still incomplete and within the size limit.
    fn append_fragment<'a>(&mut self, fragment: &'a [u8]) -> Option<&'a [u8]> {
        for (index, byte) in fragment.iter().enumerate() {
            self.bytes.push(*byte);
            match (byte, self.is_in_string) {
                _ if self.is_escaped => self.is_escaped = false,
                (b'\\', true) => self.is_escaped = true,
                (b'"', _) => self.is_in_string = !self.is_in_string,
                (b'{', false) => self.depth += 1,
                (b'}', false) => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if self.depth == 0 && *byte == b'}' {
                return Some(&fragment[index + 1..]);
            }
        }
        (self.bytes.len() > MAX_SNAPSHOT_BYTES).then_some(&[])
    }
}
