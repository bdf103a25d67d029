//! The tracebacks of CPython, IPython, rich and pytest, and Python's warnings.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

use super::{
    Emitter, Message, Origin, Phase, Record, Severity,
    message::{create_message, detect_severity},
};
use crate::{
    line::{Line, LineReader},
    pattern::compile_regex,
};

const TRACEBACK_HEADER: &str = "Traceback (most recent call last)";
const CHAIN_SEPARATORS: [&str; 2] =
    ["During handling of the above exception", "The above exception was the direct cause"];
/// The maximum number of lines in the text of a warning, or of an exception in a chain.
const MAX_MESSAGE_LINES: usize = 16;
/// A traceback is truncated if more lines than this follow a frame without being indented.
const MAX_UNINDENTED_LINES: usize = 3;
/// The frames of torch that only call the code of another package.
const DISPATCH_FRAMES: [&str; 5] =
    ["_ops.py", "function.py", "module.py", "_contextlib.py", "in check_error"];
/// Frames that indicate a build.
const BUILD_FRAMES: [&str; 4] = ["setup.py", "cpp_extension.py", "setuptools", "_in_process.py"];

static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?-i)^(?:\| |│ )?(?:File ['~/<A-Z]|Cell In ?\[|<ipython-input|\S+\.py(?::\d+:?)? in \S)",
    )
});

static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?-i)^(?:\| )?(?:[\w.]*(?:Error|Exception|Exit|Interrupt|Iteration|Warning|Failed|Group)\w*|(?:\w+\.)+(?:[A-Z]\w+|error))(?::|$)",
    )
});

/// Whether `text` is the title of a failed test in pytest's report.
fn is_pytest_title(text: &str) -> bool {
    text.starts_with("__")
        && text.ends_with("__")
        && (text.contains("test") || text.contains("Test"))
}

/// Whether `text` is the header of a traceback, or a frame of one whose header is missing.
pub fn starts_traceback(text: &str) -> bool {
    text.contains(TRACEBACK_HEADER) || is_pytest_title(text) || FRAME.is_match(text)
}

/// Splits `text` after its first `site-packages`, and also returns the name of the package there.
fn split_package_path(text: &str) -> Option<(&str, &str, &str)> {
    let index = text.find("site-packages").or_else(|| text.find("dist-packages"))?;
    let (before, path) = text.split_at(index + "site-packages".len());
    let is_separator = |character: char| !character.is_ascii_alphanumeric() && character != '_';
    Some((before, path, path.trim_start_matches(['/', '\\']).split(is_separator).next()?))
}

impl Origin {
    /// Adds the first installed package whose path is in `text`.
    pub(super) fn add_package(&mut self, text: &str) {
        let Some((before, path, name)) = split_package_path(text) else { return };
        let directory = before
            .rsplit(['\'', ' ', '('])
            .next()
            .filter(|path| path.starts_with('/') && !path.contains("/pip-"));
        self.site_packages = directory.map(str::to_owned).or(self.site_packages.take());
        let is_dispatch =
            DISPATCH_FRAMES.iter().any(|frame| text.contains(frame)) && name == "torch";
        // A top-level native module belongs to the package that imports it.
        let is_imported_module = path.contains(&format!("{name}.cp"))
            && self.packages.last().is_some_and(|importer| importer != name);
        if !name.is_empty() && !is_imported_module {
            self.packages
                .insert(if is_dispatch { 0 } else { self.packages.len() }, name.to_owned());
            self.packages.dedup();
        }
    }
}

/// Parses the traceback that starts with `first_line`, with the exceptions that are chained to it.
pub fn parse_traceback(first_line: Line, reader: &mut LineReader<'_>) -> Record {
    let is_pytest = is_pytest_title(&first_line.text);
    let is_warning = detect_severity(&first_line) == Severity::Warning;
    let severity = if is_warning { Severity::Warning } else { Severity::Error };
    let mut record = Record { severity, ..Record::default() };
    record.origin.emitter = Emitter::Python;
    let header = first_line.text.contains(TRACEBACK_HEADER).then(|| first_line.clone());
    let base_indent =
        if header.is_some() { first_line.indent } else { first_line.indent.saturating_sub(2) };
    add_quoted_line(&mut record, first_line);
    let mut unindented_count = 0;
    while let Some(next) = reader.peek_line(0) {
        let text = next.text.as_str();
        let is_exception = match is_pytest {
            true => next.get_prefix().trim_end().ends_with('E'),
            false => {
                EXCEPTION.is_match(text) && (next.indent <= base_indent + 2 || text.contains(": "))
            }
        };
        if is_exception && is_pytest && !record.messages.is_empty() && !EXCEPTION.is_match(text) {
            // pytest explains an assertion with the values of its operands.
            record.quoted_lines.extend(reader.take_line());
            continue;
        }
        if is_exception {
            let line = reader.take_line().expect("the line was peeked");
            record.origin.add_package(&line.text);
            record.messages.push(create_message(line, reader));
            if !is_pytest && !skip_to_chained_traceback(&mut record, reader) {
                break;
            }
            continue;
        }
        let is_frame = FRAME.is_match(text) || text.contains(TRACEBACK_HEADER);
        let is_indented = next.indent > base_indent || !text.starts_with(char::is_alphabetic);
        unindented_count = if is_frame { 0 } else { unindented_count + usize::from(!is_indented) };
        let is_end = match is_pytest {
            true => is_pytest_title(text) || text.starts_with("==") || text.starts_with("--"),
            false => {
                let follows_frame =
                    record.quoted_lines.last().is_some_and(|line| FRAME.is_match(&line.text));
                let has_ended = if follows_frame {
                    let is_error =
                        text.split_once("error: ").is_some_and(|(start, _)| !start.contains('('));
                    next.starts_message() || text.contains(". ") || is_error
                } else {
                    !precedes_frame(reader)
                };
                !is_frame && !is_indented && (unindented_count > MAX_UNINDENTED_LINES || has_ended)
            }
        };
        if is_end {
            break;
        }
        add_quoted_line(&mut record, reader.take_line().expect("the line was peeked"));
    }
    if record.origin.location.is_empty() {
        record.origin.location =
            record.quoted_lines.last().map_or_default(|line| line.text.clone());
    }
    if record.messages.is_empty() {
        record.messages.extend(header.map(|header| Message::from_lines(vec![header])));
    }
    record
}

/// Whether a frame or an exception follows the next line, which then is a wrapped or interleaved one.
fn precedes_frame(reader: &mut LineReader<'_>) -> bool {
    (1..=2).any(|index| {
        reader
            .peek_line(index)
            .is_some_and(|line| FRAME.is_match(&line.text) || EXCEPTION.is_match(&line.text))
    }) && reader
        .peek_line(0)
        .is_some_and(|line| !line.starts_message() && line.text.matches(' ').count() < 8)
}

/// Adds `line` to the quoted text of `record`, and updates the origin if it is a frame.
fn add_quoted_line(record: &mut Record, line: Line) {
    let (origin, text) = (&mut record.origin, line.text.as_str());
    if FRAME.is_match(text) || text.contains(".py:") {
        // A handler prints only the frames below itself, so it rarely starts at the top level.
        let is_top_level =
            ["<module>", "runpy", "Cell In", "<cell line"].iter().any(|name| text.contains(name));
        if origin.location.is_empty() && is_top_level && record.severity == Severity::Error {
            record.severity = Severity::Fatal;
        }
        if BUILD_FRAMES.iter().any(|name| text.contains(name)) {
            origin.phase = Phase::Compile;
        }
        origin.add_package(text);
        let package = split_package_path(text).map(|(.., name)| name);
        // NumPy raises the error for a removed name in its own `__getattr__`. The frame of a Cython
        // module has a relative path, and follows a frame of its package.
        if package != Some("numpy") && !text.contains(".pyx") {
            origin.calling_package = package.map(str::to_owned);
        }
        origin.location = text.to_owned();
    } else if !origin.location.is_empty() && origin.location.len() < 1024 {
        origin.location.extend([" ", text]);
    }
    record.quoted_lines.push(line);
}

/// Advances `reader` past the separator before a chained traceback, and adds the lines before it to
/// the last message of `record`. Returns `false`, without advancing, if the chain has ended.
fn skip_to_chained_traceback(record: &mut Record, reader: &mut LineReader<'_>) -> bool {
    for index in 0..MAX_MESSAGE_LINES {
        let Some(line) = reader.peek_line(index).filter(|line| !starts_traceback(&line.text))
        else {
            break;
        };
        if CHAIN_SEPARATORS.iter().any(|separator| line.text.starts_with(separator)) {
            let message = record.messages.last_mut().expect("an exception precedes the separator");
            message.lines.truncate(1);
            message.lines.extend((0..index).filter_map(|_| reader.take_line()));
            message.own_line_count = message.lines.len();
            reader.take_line();
            return true;
        }
    }
    false
}

/// Takes the rest of the warning that starts with `line`: the lines up to the source line that
/// Python prints below it, or else the lines that continue its sentence.
pub fn take_warning_lines(line: &Line, reader: &mut LineReader<'_>) -> Vec<Line> {
    if line.text.contains("Warning:") {
        for index in 0..MAX_MESSAGE_LINES {
            match reader.peek_line(index) {
                Some(next) if next.text.contains("warn(") => {
                    return (0..index).filter_map(|_| reader.take_line()).collect();
                }
                Some(next) if !next.starts_message() && !next.text.contains("Warning:") => {}
                _ => break,
            }
        }
    }
    let continues_sentence = |next: &Line| {
        let is_lowercase_word = next.text.split(' ').next().is_some_and(|word| {
            !word.is_empty() && word.chars().all(|character| character.is_ascii_lowercase())
        });
        let is_wrapped = line.raw.len() >= 70
            && line.text.ends_with(char::is_alphabetic)
            && is_lowercase_word
            && !next.text.contains(" : ");
        !next.starts_message() && (line.text.ends_with(':') || is_wrapped)
    };
    Vec::from_iter(reader.take_line_if(continues_sentence))
}
