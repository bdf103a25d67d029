//! Matches the messages of a record against the catalog.

use std::ops::Range;

use crate::{
    catalog::{CATALOG, CatalogEntry, Role},
    line,
    line_match::LineMatch,
    literal_search::find_candidate_patterns,
    pattern::Captures,
    record::{Emitter, Message, Origin},
};

/// The number of bytes of a line that are stored on either side of a match.
const MAX_CONTEXT_BYTES: usize = 2048;

/// Returns the part of `text` around `offset`.
fn get_context(text: &str, offset: usize) -> String {
    let start = text.floor_char_boundary(offset.saturating_sub(MAX_CONTEXT_BYTES));
    text[start..text.floor_char_boundary(offset + MAX_CONTEXT_BYTES)].to_owned()
}

/// Creates the match of `pattern_id` at `offset` of the text of `line`.
pub fn create_line_match(
    line: &line::Line,
    pattern_id: usize,
    offset: usize,
    captures: Captures,
) -> LineMatch {
    let excerpt = line::format_excerpt(&line.raw, CATALOG.patterns[pattern_id].pattern.literal);
    let text = get_context(&line.text, offset);
    LineMatch { line_number: line.number, excerpt, text, captures, origin: Origin::default() }
}

/// Describes `message`, which matches no specific pattern, by all of its own text.
pub fn describe_message(message: &Message) -> LineMatch {
    let first_line = &message.lines[0];
    let text = if message.own_line_count > 1 {
        message.join_lines(false).0
    } else {
        first_line.text.clone()
    };
    let excerpt =
        line::format_excerpt(if message.own_line_count > 1 { &text } else { &first_line.raw }, "");
    let text = get_context(&text, 0);
    LineMatch {
        line_number: first_line.number,
        excerpt,
        text,
        captures: Vec::new(),
        origin: Origin::default(),
    }
}

/// Whether `range` of the compiler message `text` is inside one quoted name.
fn is_quoted_name(text: &str, range: &Range<usize>) -> bool {
    let (before, matched) = (&text.as_bytes()[..range.start], &text.as_bytes()[range.clone()]);
    let states_own_text = text.contains("#error")
        || text.contains("static assert")
        // clang prints the text of `#error` without the directive.
        || text.split_once("error: '").is_some_and(|(_, rest)| rest.find('\'') == rest.len().checked_sub(1));
    let quote_count = memchr::memchr_iter(b'\'', before).count();
    !states_own_text && quote_count % 2 == 1 && !matched.contains(&b'\'')
}

/// Returns the precedence of `pattern_id` among the patterns that match one message, lowest first.
fn get_precedence(pattern_id: usize) -> (u8, usize) {
    let class = match CATALOG.get_pattern_role(pattern_id) {
        Role::Ignored => 0,
        role if role.is_candidate_cause() => 1,
        Role::StepFailure => 2,
        Role::Failure => 3,
        Role::UnknownError => 4,
        _ => 5,
    };
    (class, pattern_id)
}

/// Returns the entry that describes `message`, which `emitter` wrote, and the line that it matches.
pub fn match_message(
    message: &Message,
    emitter: Emitter,
) -> Option<(&'static CatalogEntry, LineMatch)> {
    let first_line = &message.lines[0];
    let mut variants = vec![(first_line.text.clone(), vec![0])];
    if message.lines.len() > 1 {
        variants.extend([message.join_lines(false), message.join_lines(true)]);
    }
    let mut candidates = Vec::new();
    for (variant_index, (text, _)) in variants.iter().enumerate() {
        let pattern_ids = find_candidate_patterns(text).into_iter();
        let pattern_ids =
            pattern_ids.filter(|id| CATALOG.get_pattern_role(*id).describes_message());
        candidates.extend(pattern_ids.map(|id| (get_precedence(id), variant_index)));
    }
    candidates.sort_unstable();
    candidates.into_iter().find_map(|((_, pattern_id), variant_index)| {
        let ((text, offsets), pattern) = (&variants[variant_index], &CATALOG.patterns[pattern_id]);
        let (range, captures) = pattern.pattern.find_match(text)?;
        let entry = CATALOG.get_pattern_entry(pattern_id);
        let line_index = offsets.partition_point(|offset| *offset <= range.start) - 1;
        let spans_lines = offsets.get(line_index + 1).is_some_and(|offset| range.end > *offset);
        // The lines below a diagnostic may be source code, which only a multiline pattern expects.
        let is_source_code = || {
            spans_lines
                && !pattern.is_multiline
                && message.lines[line_index + 1].indent > first_line.indent
        };
        if line_index >= message.own_line_count
            || emitter == Emitter::Compiler && (is_quoted_name(text, &range) || is_source_code())
        {
            return None;
        }
        let line = &message.lines[line_index];
        let mut line_match = create_line_match(line, pattern_id, range.start, captures);
        if entry.role == Role::UnknownError && message.own_line_count > 1 {
            line_match = LineMatch { captures: line_match.captures, ..describe_message(message) };
        } else if variant_index > 0 || message.own_line_count > 1 {
            let (joined_text, _) = &variants[variant_index.max(1)];
            line_match.text = get_context(joined_text, range.start);
            if line.text.ends_with(':') && !spans_lines {
                let own_lines = message.lines[..message.own_line_count].iter();
                let value = own_lines.skip(line_index + 1).find(|next| !next.text.is_empty());
                if let Some(value) = value {
                    line_match.excerpt += &format!(" {}", line::format_excerpt(&value.text, ""));
                }
            } else if spans_lines {
                line_match.excerpt =
                    line::format_excerpt(&text[offsets[line_index]..], pattern.pattern.literal);
            }
        }
        Some((entry, line_match))
    })
}
