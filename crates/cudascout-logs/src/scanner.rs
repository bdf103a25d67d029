//! Selects the parts of a log to parse, and passes their records to the [`ScanResult`].
//!
//! The end of a log is parsed completely. Before it, only the records around a line that matches a
//! pattern are parsed.

use std::cell::LazyCell;

use aho_corasick::dfa::DFA;

use crate::{
    catalog::{CATALOG, Role},
    line::{Line, LineReader, find_line_range},
    literal_search::{DENSE_AUTOMATON, LiteralMatch, build_dense_automaton, find_literals},
    record::parse_record,
    scan_result::ScanResult,
};

/// The number of bytes at the end of a log that are parsed completely. It is also the lookahead for
/// a record that extends past its block.
pub const TAIL_BYTES: usize = 128 << 10;
/// The number of lines before a match that may be the start of its record.
const CONTEXT_LINE_COUNT: usize = 2;
/// After this many blocks, the automaton is rebuilt without the redundant patterns. A build log
/// repeats some facts in every line, and each match interrupts the search.
const REBUILD_BLOCK_COUNTS: [usize; 2] = [8, 256];

/// The last occurrence of a fact. Build logs repeat the same path or flag in every command.
#[derive(Clone, Default)]
struct FactOccurrence {
    /// The matched text, and the byte after it.
    text: Vec<u8>,
    /// The offset of the pattern's literal in `text`.
    literal_offset: usize,
}

pub struct Scanner {
    result: ScanResult,
    /// The offset in the current block up to which records were parsed.
    parsed_end: usize,
    /// The offset in the current block up to which `result.line_count` counts the lines.
    counted_end: usize,
    /// By pattern id: whether a further match can add nothing to `result`.
    is_redundant: Vec<bool>,
    /// By pattern id.
    last_facts: Vec<Option<FactOccurrence>>,
    block_count: usize,
    /// Replaces [`DENSE_AUTOMATON`] in a large log.
    reduced_automaton: Option<DFA>,
    /// A pattern became redundant after the automaton in use was built.
    is_automaton_stale: bool,
}

impl Default for Scanner {
    fn default() -> Self {
        let pattern_ids = 0..CATALOG.patterns.len();
        Self {
            result: ScanResult::create_empty(),
            parsed_end: 0,
            counted_end: 0,
            is_redundant: pattern_ids
                .map(|id| CATALOG.get_pattern_role(id) == Role::Ignored)
                .collect(),
            last_facts: vec![None; CATALOG.patterns.len()],
            block_count: 0,
            reduced_automaton: None,
            is_automaton_stale: false,
        }
    }
}

impl Scanner {
    /// Creates a scanner for the output of a failed command, with the facts of `command_line`.
    pub fn for_failed_command(command_line: &str) -> Self {
        let mut scanner = Self::default();
        scanner.result.is_known_to_fail = true;
        scanner.result.add_facts(&Line::new(0, command_line.as_bytes()));
        scanner
    }

    /// Scans `text[..end]`, which is not the last block. The next block starts at `end`.
    pub fn scan_block(&mut self, text: &[u8], end: usize) {
        self.scan_matching_lines(text, end);
        self.count_lines(text, end);
        (self.parsed_end, self.counted_end) = (self.parsed_end.saturating_sub(end), 0);
        self.block_count += 1;
        // The first rebuild also drops the ignored messages.
        let can_shrink = self.is_automaton_stale || self.reduced_automaton.is_none();
        if can_shrink && REBUILD_BLOCK_COUNTS.contains(&self.block_count) {
            self.is_automaton_stale = false;
            self.reduced_automaton = Some(build_dense_automaton(|id| !self.is_redundant[id]));
        }
    }

    /// Scans `text`, the last block.
    pub fn finish_scan(mut self, text: &[u8]) -> ScanResult {
        let tail_start = find_line_range(text, text.len().saturating_sub(TAIL_BYTES)).start;
        if tail_start > 0 {
            self.scan_matching_lines(text, tail_start);
        }
        let start = tail_start.max(self.parsed_end).min(text.len());
        let mut reader =
            LineReader::new(text, start, self.count_lines(text, start)).with_terminal_width();
        self.result.timeline.start_tail();
        while let Some(record) = parse_record(&mut reader) {
            self.result.add_record(record);
        }
        self.count_lines(text, text.len());
        self.result
    }

    /// Counts the lines up to `offset`, and returns the number of the line at `offset`.
    fn count_lines(&mut self, text: &[u8], offset: usize) -> u64 {
        let (start, end) = (self.counted_end.min(offset), self.counted_end.max(offset));
        let count = memchr::memchr_iter(b'\n', &text[start..end]).count() as u64;
        let line_count = &mut self.result.line_count;
        *line_count =
            if offset < self.counted_end { *line_count - count } else { *line_count + count };
        self.counted_end = offset;
        *line_count + 1
    }

    fn is_repeated_fact(&self, text: &[u8], literal: LiteralMatch) -> bool {
        self.last_facts[literal.pattern_id].as_ref().is_some_and(|last| {
            let start = literal.offset.checked_sub(last.literal_offset);
            start.is_some_and(|start| text[start..].starts_with(&last.text))
        })
    }

    /// Adds the facts of `text[..end]`, and the records that contain a known message.
    fn scan_matching_lines(&mut self, text: &[u8], end: usize) {
        let automaton = self.reduced_automaton.as_ref().unwrap_or_else(|| &DENSE_AUTOMATON);
        let mut literals = find_literals(automaton, &text[..end], |id| !self.is_redundant[id]);
        literals.retain(|literal| !self.is_repeated_fact(text, *literal));
        let mut remaining = literals.as_slice();
        while let Some(first) = remaining.first() {
            let range = find_line_range(text, first.offset);
            let line_literals;
            (line_literals, remaining) = remaining
                .split_at(remaining.partition_point(|literal| literal.offset <= range.end));
            if range.start < self.parsed_end {
                continue;
            }
            let new_literals = line_literals.iter().filter(|literal| {
                !self.is_redundant[literal.pattern_id] && !self.is_repeated_fact(text, **literal)
            });
            let mut pattern_ids = Vec::from_iter(new_literals.map(|literal| literal.pattern_id));
            pattern_ids.sort_unstable();
            pattern_ids.dedup();
            let line_number = self.count_lines(text, range.start);
            let line = LazyCell::new(|| Line::new(line_number, &text[range.clone()]));
            let mut has_message = false;
            for id in pattern_ids {
                let pattern = &CATALOG.patterns[id];
                if CATALOG.get_pattern_role(id) == Role::Fact {
                    self.add_fact(id, &line);
                } else {
                    // A JSON line matches only after it is decoded.
                    has_message = has_message
                        || pattern.is_multiline
                        || line.text.starts_with('{')
                        || pattern.pattern.find_match(&line.text).is_some();
                }
            }
            if has_message {
                self.parse_records(text, range.start);
            }
        }
    }

    fn add_fact(&mut self, pattern_id: usize, line: &Line) {
        let Some(range) = self.result.add_fact(pattern_id, line) else { return };
        let pattern = &CATALOG.patterns[pattern_id].pattern;
        self.is_redundant[pattern_id] = !pattern.has_captures();
        self.is_automaton_stale |= self.is_redundant[pattern_id];
        let text = format!("{}\n", line.text).as_bytes()[range.start..=range.end].to_vec();
        let literal = pattern.literal.as_bytes();
        let offset =
            text.windows(literal.len()).position(|window| window.eq_ignore_ascii_case(literal));
        self.last_facts[pattern_id] =
            offset.map(|literal_offset| FactOccurrence { text, literal_offset });
    }

    /// Parses the records from shortly before the line at `line_start` until that line is consumed.
    fn parse_records(&mut self, text: &[u8], line_start: usize) {
        let unparsed_text = &text[self.parsed_end..line_start];
        let context_start = memchr::memrchr_iter(b'\n', unparsed_text).nth(CONTEXT_LINE_COUNT);
        let start = self.parsed_end + context_start.map_or(0, |index| index + 1);
        let mut reader = LineReader::new(text, start, self.count_lines(text, start));
        while reader.get_offset() <= line_start
            && let Some(record) = parse_record(&mut reader)
        {
            self.result.add_record(record);
        }
        self.parsed_end = reader.get_offset();
    }
}
