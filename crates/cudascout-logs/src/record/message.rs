//! The extent and the severity of one message.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

use super::{Message, Severity};
use crate::{
    line::{Line, LineReader},
    pattern::{compile_regex, compile_regex_set},
};

/// The number of following lines that can complete a wrapped message.
const MAX_CONTINUATION_LINES: usize = 5;
/// A shorter line was not wrapped.
const MIN_WRAPPED_BYTES: usize = 30;

/// The level markers of loggers. The index of the pattern that matches first selects from [`LEVELS`].
static LEVEL_MARKERS: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex_set(&[
        r"(?-i)\b(?:INFO|DEBUG|TRACE)\b|\[(?:I|V|info|debug)\]|level=(?:info|debug)|(?:^|: )I \w+/|^I\d{4} ",
        r"(?-i)(?:[Ww]arning|WARNING)(?: *:| ?\]|\[| +[-|(]| at | \d\d-\d\d )|\[W(?:ARN)?[\]:\d ]|level=(?:warn|WARN)|(?:^|: )W \w+/|^W\d{4} |^-- ",
        r"(?-i)^(?:ERROR|FATAL|CRITICAL)\b(?:[^ ]| \()|[\[|-] ?(?:ERROR|FATAL|CRITICAL) *[\]|-]|##\[error\]|^F\d{4} |^(?:[a-z_]\w*\.)*[A-Z]\w*(?:Error|Exception): |^(?:[a-z_]\w*\.)+[A-Z][a-z]\w+: ",
        // TensorFlow and XLA also log harmless messages at this level.
        r"(?-i)(?:^|: )E \w+/|^E\d{4} ",
    ])
});
const LEVELS: [Severity; 4] =
    [Severity::Info, Severity::Warning, Severity::Error, Severity::Unmarked];

/// The location and level of a diagnostic of gcc, clang, nvcc, MSVC or rustc.
pub(super) static DIAGNOSTIC_START: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?-i)(?:\.\w+|/\w+|>)(?::\d+(?::\d+)?|\(\d+(?:,\d+)?\)) ?: (?:fatal |catastrophic )?(?:error|warning|note|remark)\b|^error\[E",
    )
});

/// Returns the severity that the first level marker of `line` states.
pub(super) fn detect_severity(line: &Line) -> Severity {
    // Cargo prints all output of a build script as warnings.
    let prefix =
        Some(line.get_prefix()).filter(|prefix| !prefix.is_empty() && !prefix.contains("warning"));
    // A launcher relays the output of its child at a level of its own.
    let marker = LEVEL_MARKERS.find(&line.text).or_else(|| LEVEL_MARKERS.find(prefix?));
    marker.map_or(Severity::Unmarked, |marker| LEVELS[marker.pattern().as_usize()])
}

/// Whether `text` is an exception with only a C++ source location, such as `Error: a.cu(12)`.
fn ends_with_location(text: &str) -> bool {
    let Some((_, location)) = text.split_once("Error: ") else { return false };
    let path = location.trim_end_matches(|character: char| {
        character.is_ascii_digit() || " :()".contains(character)
    });
    path.len() < location.len()
        && !path.contains(' ')
        && [".h", ".cc", ".cpp", ".cu", ".cuh"].iter().any(|extension| path.ends_with(extension))
}

/// Creates the message that starts with `line`, with the following lines that may complete it.
pub(super) fn create_message(line: Line, reader: &mut LineReader<'_>) -> Message {
    let is_header =
        line.text.ends_with(':') || line.text.starts_with('┌') || ends_with_location(&line.text);
    let own_line_count = if is_header { usize::MAX } else { 1 };
    let mut lines = vec![line];
    for index in 0..MAX_CONTINUATION_LINES {
        let previous = &lines[index];
        let may_continue = previous.raw.len() >= MIN_WRAPPED_BYTES
            || own_line_count > 1 && (index == 0 || !previous.text.is_empty() || index == 1);
        match reader.peek_line(index) {
            // The names that a diagnostic quotes must not become the text of a message.
            Some(next) if is_header && DIAGNOSTIC_START.is_match(&next.text) => break,
            Some(next) if may_continue && !next.starts_message() => lines.push(next.clone()),
            _ => break,
        }
    }
    // After a header, the message is on the first line that is not blank.
    let first_text_index =
        lines.iter().skip(1).position(|line| line.text.contains(char::is_alphanumeric));
    let own_line_count = own_line_count.min(first_text_index.map_or(1, |index| index + 2));
    Message { lines, own_line_count }
}
