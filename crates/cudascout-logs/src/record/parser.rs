//! The record formats of compilers, CMake and loggers.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

use super::{
    Emitter, Message, Origin, Phase, Record, Severity,
    message::{DIAGNOSTIC_START, create_message, detect_severity},
    python,
};
use crate::{
    line::{Line, LineReader},
    pattern::compile_regex,
};

/// The number of lines of a CMake message that one pattern can span.
const MAX_CMAKE_PATTERN_LINES: usize = 12;

/// Source code as compilers and test runners quote it, stack frames, and test names.
static QUOTED_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?-i)^(?:\d* ?\|(?:$| *[\^~-]+(?: |$))|\d+ \||(?:│|\|) ?(?:❱ )?\d+ |(?:-*>|\d+) (?:\d+ )?(?:f?'|#|raise |if |assert |warn|return )",
        r"|--> |[\^~ ]+$|\[ (?:RUN|OK) \]|(?:case|except|assert|elif|if) .*[:)]$|warnings\.warn\(|f?'[^']*'[,)]*$|frame #\d|In file included from )",
        r"|\braise [\w.]+\(|\b(?:printf|fprintf|TORCH_CHECK)\(|cerr <<|::\S+ PASSED\b",
    ))
});

/// Substrings that identify the emitter of a line.
const EMITTER_MARKERS: [(Emitter, Phase, &[&str]); 4] = [
    (
        Emitter::Linker,
        Phase::Link,
        &["ld: ", "ld.gold: ", "collect2: ", "undefined reference to", " LNK"],
    ),
    (
        Emitter::Nvidia,
        Phase::Compile,
        &["nvcc fatal", "nvcc error", "ptxas ", "fatbinary ", "nvlink ", "nvrtc: "],
    ),
    (
        Emitter::Nvidia,
        Phase::Run,
        &[
            "nvidia-container",
            "nvidia-ctk",
            "NCCL WARN",
            "NCCL failure",
            "[TRT]",
            "NVRM: ",
            "NVIDIA-SMI ",
        ],
    ),
    (Emitter::Other, Phase::Configure, &["configure: ", "meson.build:"]),
];

/// Parses the record at the position of `reader`. Returns `None` at the end of the text.
pub fn parse_record(reader: &mut LineReader<'_>) -> Option<Record> {
    let line = reader.take_line()?;
    let text = line.text.as_str();
    Some(if text.is_empty() {
        Record::default()
    } else if python::starts_traceback(text) {
        python::parse_traceback(line, reader)
    } else if text.contains("CMake Error") || text.contains("CMake Warning") {
        parse_cmake_message(line, reader)
    } else if QUOTED_TEXT.is_match(text) {
        Record { quoted_lines: vec![line], ..Record::default() }
    } else if let Some(start) = DIAGNOSTIC_START.find(text) {
        let is_error = text.as_bytes()[start.range()].windows(5).any(|word| word == b"error");
        parse_diagnostic(line, is_error, reader)
    } else {
        parse_plain_message(line, reader)
    })
}

/// Parses a compiler diagnostic with its source excerpt. Warnings and notes describe the source
/// code, so they have no message.
fn parse_diagnostic(mut line: Line, is_error: bool, reader: &mut LineReader<'_>) -> Record {
    let mut origin =
        Origin { emitter: Emitter::Compiler, phase: Phase::Compile, ..Origin::default() };
    origin.add_package(&line.text);
    let mut record = Record { origin, severity: Severity::Error, ..Record::default() };
    if is_error {
        line.text.truncate(line.text.find("; did you mean").unwrap_or(line.text.len()));
        record.messages.push(create_message(line, reader));
    } else {
        record.quoted_lines.push(line);
    }
    // nvcc and clang quote a source line without a line number, above a caret.
    if reader.peek_line(1).is_some_and(|line| line.text.starts_with(['^', '~'])) {
        record.quoted_lines.extend(reader.take_line());
    }
    let is_excerpt = |line: &Line| line.text.starts_with('|') || QUOTED_TEXT.is_match(&line.text);
    while let Some(line) = reader.take_line_if(is_excerpt) {
        record.quoted_lines.push(line);
    }
    record.origin.location = record.quoted_lines.first().map_or_default(|line| line.text.clone());
    record
}

/// Parses a CMake error or warning. CMake wraps each line of the message, and of any compiler
/// output in it, as a paragraph.
fn parse_cmake_message(header: Line, reader: &mut LineReader<'_>) -> Record {
    let severity =
        if header.text.contains("CMake Error") { Severity::Error } else { Severity::Warning };
    // Text that was pasted into a web form has lost its indentation.
    let header_indent = header.indent;
    let is_indented = reader.peek_line(0).is_some_and(|line| line.indent > header_indent);
    let mut lines = vec![header];
    while let Some(line) = reader.take_line_if(|line| match line.text.as_str() {
        "" => true,
        text if text.starts_with("Call Stack")
            || text.starts_with("CMake ") && line.starts_message() =>
        {
            false
        }
        _ if is_indented => line.indent > header_indent,
        _ => {
            lines[0].text.ends_with(':')
                && !line.starts_message()
                && lines.len() < MAX_CMAKE_PATTERN_LINES
        }
    }) {
        lines.push(line);
    }
    let start = Message::from_lines(lines[..lines.len().min(MAX_CMAKE_PATTERN_LINES)].to_vec());
    let mut record = Record { severity, messages: vec![start], ..Record::default() };
    record.origin =
        Origin { emitter: Emitter::CMake, phase: Phase::Configure, ..Origin::default() };
    for paragraph in lines[1..].split(|line| line.text.is_empty()).filter(|lines| !lines.is_empty())
    {
        record.messages.push(Message::from_lines(paragraph.to_vec()));
    }
    record
}

fn parse_plain_message(line: Line, reader: &mut LineReader<'_>) -> Record {
    let has_marker = |markers: &[&str]| markers.iter().any(|marker| line.text.contains(marker));
    let marker = EMITTER_MARKERS.iter().find(|(.., markers)| has_marker(markers));
    let (emitter, phase) = marker.map_or_default(|(emitter, phase, _)| (*emitter, *phase));
    let origin = Origin { emitter, phase, ..Origin::default() };
    let mut record = Record { origin, severity: detect_severity(&line), ..Record::default() };
    record.origin.add_package(&line.text);
    let own_lines = if record.severity == Severity::Warning {
        python::take_warning_lines(&line, reader)
    } else {
        Vec::new()
    };
    record.messages.push(match own_lines.is_empty() {
        true => create_message(line, reader),
        false => Message::from_lines([line].into_iter().chain(own_lines).collect()),
    });
    record
}
