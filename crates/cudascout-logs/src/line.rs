//! Splits text into logical lines: prefixes are removed, JSON lines are decoded, and lines that a
//! terminal wrapped are rejoined.

use std::{
    collections::{HashSet, VecDeque},
    ops::Range,
    sync::LazyLock,
};

use memchr::{memchr2, memrchr2};
use regex_automata::meta::Regex;
use serde_json::{Map, Value};

use crate::pattern::compile_regex;

/// The maximum length of an excerpt.
const MAX_EXCERPT_BYTES: usize = 300;
/// One line of exactly such a width indicates wrapping, if no line is wider.
const COMMON_TERMINAL_WIDTHS: [usize; 5] = [80, 100, 120, 132, 160];
const TERMINAL_WIDTHS: Range<usize> = 60..300;

/// The line prefixes of CI services, Docker, MSBuild, CTest, Cargo, vLLM, pytest, journald, process
/// launchers and Markdown quotations.
static LINE_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?-i)^(?:\s*(?:(?:[^\t]+\t[^\t]+\t)?\[?\d{4}-\d\d-\d\dT[\d:.]+(?:Z\]?| - )|\[?\d\d:\d\d:\d\d\]?\s|#\d+ [\d.]+",
        r"|\d+\.\d+\s|\d+>|\d+:\s|##\[\w+\]|\[(?:rank\d+|default\d+|\d+|build|cmake|stderr|stdout)\]:?",
        r"|[a-zA-Z][\w.-]*\s+\|\s|\([^()]+ pid=\d+[^()]*\)|cargo:warning=|warning: [\w-]+@[\d.]+:|npm ERR!|E\s\s|>\s",
        r"|I\d{4} [\d:.]+ \d+ \w+\.py:\d+\]|[A-Z]+ \d\d-\d\d [\d:]+ \[?[\w./]+:\d+\]|\w{3} [ \d]\d [\d:]{8} \S+ [\w.-]+\[\d+\]:))*",
    ))
});

/// The start of a line that cannot be the rest of a wrapped line.
static MESSAGE_START: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?-i)^(?:Traceback \(|File '|CMake [EW]|-- [A-Z]|\[ *\d+[%/]|\d{4}-\d\d-\d\d|[EWIF]\d{4} |g?make[:\[]|ninja:",
        r"|\[?(?:ERROR|WARNING|INFO|FAILED)\b|(?:error|warning)[:\[]|[\w.]*[A-Z]\w*(?:Error|Exception)(?::|$))",
    ))
});

/// One logical line.
#[derive(Clone, Debug)]
pub struct Line {
    /// Starts at 1. The lines of one JSON object share a number.
    pub number: u64,
    pub raw: String,
    /// `raw` without prefixes, with single spaces, and with `'` for every quotation mark.
    pub text: String,
    /// The number of spaces between the prefixes and `text`.
    pub indent: usize,
    prefix_length: usize,
}

impl Line {
    /// Creates the line `bytes`. Invalid UTF-8 becomes `'`: in compiler output it is usually a
    /// quotation mark in a legacy code page.
    pub fn new(number: u64, bytes: &[u8]) -> Self {
        let raw = String::from_utf8_lossy(bytes).into_owned();
        let prefix_end = LINE_PREFIX.find(&raw).map_or(0, |prefix| prefix.end());
        let prefix_length = raw.floor_char_boundary(prefix_end);
        let (rest, mut text) = (&raw[prefix_length..], String::with_capacity(raw.len()));
        let indent = rest.len() - rest.trim_start().len();
        for character in rest.trim().chars() {
            match character {
                '"' | '`' | '‘' | '’' | '“' | '”' | '\u{fffd}' => text.push('\''),
                _ if !character.is_whitespace() => text.push(character),
                _ if text.ends_with(' ') => {}
                _ => text.push(' '),
            }
        }
        Self { number, raw, text, indent, prefix_length }
    }

    pub fn get_prefix(&self) -> &str {
        &self.raw[..self.prefix_length]
    }

    /// Whether the line starts like a message of its own.
    pub fn starts_message(&self) -> bool {
        MESSAGE_START.is_match(&self.text)
    }
}

/// Reads the logical lines of a text, with lookahead.
pub struct LineReader<'a> {
    text: &'a [u8],
    offset: usize,
    next_number: u64,
    terminal_width: Option<usize>,
    /// The lines that were read ahead, each with its offset in `text`.
    queue: VecDeque<(usize, Line)>,
}

impl<'a> LineReader<'a> {
    /// Starts at `offset`, which is the start of the line `line_number`.
    pub fn new(text: &'a [u8], offset: usize, line_number: u64) -> Self {
        Self {
            text,
            offset,
            next_number: line_number,
            terminal_width: None,
            queue: VecDeque::new(),
        }
    }

    /// Rejoins wrapped lines, if the widths of the remaining lines indicate a terminal.
    pub fn with_terminal_width(self) -> Self {
        let terminal_width =
            detect_terminal_width(&String::from_utf8_lossy(&self.text[self.offset..]));
        Self { terminal_width, ..self }
    }

    /// Returns the offset of the next line.
    pub fn get_offset(&self) -> usize {
        self.queue.front().map_or(self.offset, |(offset, _)| *offset)
    }

    /// Returns the line that is `index` lines after the next one.
    pub fn peek_line(&mut self, index: usize) -> Option<&Line> {
        while self.queue.len() <= index && self.offset < self.text.len() {
            self.read_ahead();
        }
        self.queue.get(index).map(|(_, line)| line)
    }

    pub fn take_line(&mut self) -> Option<Line> {
        self.take_line_if(|_| true)
    }

    pub fn take_line_if(&mut self, predicate: impl FnOnce(&Line) -> bool) -> Option<Line> {
        self.peek_line(0)?;
        self.queue.pop_front_if(|(_, line)| predicate(line)).map(|(_, line)| line)
    }

    fn peek_physical_line(&self) -> &'a [u8] {
        let rest = &self.text[self.offset..];
        &rest[..memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())]
    }

    fn take_physical_line(&mut self) -> &'a [u8] {
        let line = self.peek_physical_line();
        self.offset += line.len();
        self.offset += self.text[self.offset..].iter().take_while(|byte| **byte == b'\r').count();
        if self.text.get(self.offset) == Some(&b'\n') {
            (self.offset, self.next_number) = (self.offset + 1, self.next_number + 1);
        }
        line
    }

    fn read_ahead(&mut self) {
        let (offset, number) = (self.offset, self.next_number);
        let mut fragment = self.take_physical_line();
        let mut bytes = fragment.to_vec();
        while let Some(width) = self.terminal_width
            && is_wrapped(&String::from_utf8_lossy(fragment), width)
            && let next = self.peek_physical_line()
            && !next.is_empty()
            && next.get(..8) != fragment.get(..8)
            && !Line::new(0, next).starts_message()
        {
            fragment = self.take_physical_line();
            bytes.extend_from_slice(fragment);
        }
        self.push_line(offset, Line::new(number, &bytes));
    }

    /// Queues `line` or, if it is JSON, its decoded lines. Docker wraps a program's JSON in its own.
    fn push_line(&mut self, offset: usize, line: Line) {
        let Some(text) = decode_json_line(&line) else {
            return self.queue.push_back((offset, line));
        };
        for text in text.split('\n').flat_map(|text| text.trim_suffix('\r').split('\r')) {
            self.push_line(offset, Line::new(line.number, text.as_bytes()));
        }
    }
}

/// Whether `line` fills a terminal of `width` columns, and is not part of a rule, a table or a caret line.
fn is_wrapped(line: &str, width: usize) -> bool {
    let border_ends =
        ["==", "---", "___", "##", "**", "|", "-+", "│", "╮", "╯", "_ _", "_ _ ", " ^", "%]"];
    line.chars().count() == width && !border_ends.iter().any(|end| line.ends_with(end))
}

/// Returns the width of the widest line of `text`, if a terminal appears to have wrapped it.
fn detect_terminal_width(text: &str) -> Option<usize> {
    let lines = text.split(['\n', '\r']);
    let width = lines.clone().map(|line| line.chars().count()).max()?;
    // Lines from one format string have equal widths without any wrapping.
    let distinct_starts: HashSet<String> = lines
        .filter(|line| is_wrapped(line, width))
        .map(|line| line.chars().filter(char::is_ascii_alphabetic).take(6).collect())
        .filter(|start: &String| !start.is_empty())
        .collect();
    let required_count = match width {
        _ if COMMON_TERMINAL_WIDTHS.contains(&width) => 1,
        // Few terminals are this narrow, and short lines often have equal widths.
        ..70 => 3,
        _ => 2,
    };
    (TERMINAL_WIDTHS.contains(&width) && distinct_starts.len() >= required_count).then_some(width)
}

/// Returns the level, the message and the other text fields of `line`, if it is a JSON object or a
/// multiline field of an indented one.
fn decode_json_line(line: &Line) -> Option<String> {
    const LEVEL_KEYS: [&str; 5] = ["level", "levelname", "severity", "log.level", "lvl"];
    const MESSAGE_KEYS: [&str; 7] =
        ["message", "msg", "log", "event", "text", "textpayload", "data"];
    let source = line.raw[line.prefix_length..].trim().trim_suffix(',');
    let object: Map<String, Value> = match source.as_bytes().first()? {
        b'{' => match serde_json::from_str(source) {
            Ok(object) => object,
            // A log service truncates a long line, which still has the start of a traceback.
            Err(_) if source.starts_with("{\"") && source.contains("\\n") => {
                return Some(source[1..].replace("\\n", "\n").replace("\\\"", "\""));
            }
            Err(_) => return None,
        },
        b'"' if source.contains("\\n") => serde_json::from_str(&format!("{{{source}}}")).ok()?,
        _ => return None,
    };
    let (mut level, mut messages, mut details) = (String::new(), Vec::new(), Vec::new());
    let mut fields = VecDeque::from_iter(&object);
    while let Some((key, value)) = fields.pop_front() {
        let key_is_in = |keys: &[&str]| keys.iter().any(|name| name.eq_ignore_ascii_case(key));
        match value {
            Value::String(text) if key_is_in(&LEVEL_KEYS) => {
                level = format!("[{}] ", text.to_uppercase())
            }
            Value::String(text) if key_is_in(&MESSAGE_KEYS) => {
                messages.push(text.trim_suffix('\n'))
            }
            // Identifiers and timestamps have at most one space.
            Value::String(text) if text.matches(' ').count() > 1 => {
                details.push(text.trim_suffix('\n'))
            }
            Value::Object(object) => fields.extend(object),
            Value::Array(items) => fields.extend(items.iter().map(|item| (key, item))),
            _ => {}
        }
    }
    messages.extend(details);
    Some(anstream::adapter::strip_str(&(level + &messages.join("\n"))).to_string())
}

/// Returns the range of the physical line of `text` that contains `offset`. A carriage return also
/// ends a line, because progress bars use it.
pub fn find_line_range(text: &[u8], offset: usize) -> Range<usize> {
    let start = memrchr2(b'\n', b'\r', &text[..offset]).map_or(0, |end| end + 1);
    start..memchr2(b'\n', b'\r', &text[offset..]).map_or(text.len(), |end| offset + end)
}

/// Returns `line` without control characters. A long line is truncated around `literal`.
pub fn format_excerpt(line: &str, literal: &str) -> String {
    let line = line.trim().replace('\t', " ");
    let offset = line.to_ascii_lowercase().find(&literal.to_ascii_lowercase()).unwrap_or(0);
    let start = if offset < MAX_EXCERPT_BYTES * 2 / 3 {
        0
    } else {
        (offset - MAX_EXCERPT_BYTES / 3).min(line.len().saturating_sub(MAX_EXCERPT_BYTES))
    };
    let characters =
        line.char_indices().filter(|(index, _)| (start..start + MAX_EXCERPT_BYTES).contains(index));
    let format_ellipsis = |is_truncated| if is_truncated { "…" } else { "" };
    let excerpt: String = characters
        .map(|(_, character)| character)
        .filter(|character| !character.is_control())
        .collect();
    format!(
        "{}{excerpt}{}",
        format_ellipsis(start > 0),
        format_ellipsis(start + MAX_EXCERPT_BYTES < line.len())
    )
}
