//! Turns a record into facts, markers and at most one problem.

use std::{ops::Range, sync::LazyLock};

use regex_automata::meta::Regex;

use crate::{
    catalog::{CATALOG, CatalogEntry, Directive, Role},
    keyword_classifier::has_cuda_keyword,
    line::Line,
    line_match::LineMatch,
    literal_search::find_candidate_patterns,
    matcher::{create_line_match, describe_message, match_message},
    pattern::compile_regex,
    record::{Emitter, Record, Severity},
    scan_result::ScanResult,
    timeline::{Marker, detect_markers},
};

/// Words that indicate a problem in a line without an error marker.
static FAILURE_WORD: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?:^|[ \[(:'])(?:err(?:or)?[ :(\]]|fail(?:ed|ure|s)?\b|fatal|abort|unable to|cannot|can.t|could ?n|missing\b|unsupported|invalid\b|mismatch|incompatib|too old|too much memory",
        r"|not (?:found|detected|available|supported|installed|compiled|compatible)|unavailable|requires? |no (?:\w+ )?(?:cuda|gpu|nvidia))",
    ))
});

/// Counts of zero, and metrics whose name contains a failure word.
static HARMLESS_WORDS: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"\b(?:0|no|without|expected) (?:errors?|fail\w*)|\bfail\w*:? 0\b|(?:max|mean|abs\w*|rel\w*|test|train\w*|squared|l2) error|for errors|could not collect",
    )
});

/// A statement that the program continues without the GPU.
static FALLBACK_WORDS: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?:fall(?:ing|s)? ?back|switch\w*|default\w*|revert\w*) (?:to|on) (?:the |using )?'?cpu|(?:using|use|running on) (?:the )?cpu (?:instead|only)|will (?:be using|use|run on) (?:the )?cpu|\bcuda disabled \((?:no|failed)|(?:available|found|detected)[.,;:! -]+(?:will )?(?:using|use|running on) (?:the )?cpu",
    )
});

/// Whether `text` is a command line that a build tool echoes.
fn is_command_line(text: &str) -> bool {
    text.split(' ').filter(|word| word.len() > 1 && word.starts_with('-')).count() >= 3
}

/// Returns the entry for an error of `emitter` that matches no pattern.
fn get_default_entry(emitter: Emitter) -> &'static CatalogEntry {
    CATALOG.get_entry(match emitter {
        Emitter::Compiler | Emitter::Linker => "source-error",
        Emitter::CMake => "cmake-error",
        Emitter::Python | Emitter::Nvidia | Emitter::Other => "generic-error",
    })
}

impl ScanResult {
    /// Stores the match of the fact pattern `pattern_id` in `line`, and returns its range.
    pub(crate) fn add_fact(&mut self, pattern_id: usize, line: &Line) -> Option<Range<usize>> {
        let (range, captures) = CATALOG.patterns[pattern_id].pattern.find_match(&line.text)?;
        let entry = CATALOG.get_pattern_entry(pattern_id);
        if self.get_entry_matches(entry).iter().all(|stored| stored.captures != captures) {
            self.store_match(entry, &create_line_match(line, pattern_id, range.start, captures));
        }
        Some(range)
    }

    /// Stores the facts of `line`, and returns their entries.
    pub(crate) fn add_facts(&mut self, line: &Line) -> Vec<&'static CatalogEntry> {
        let mut pattern_ids = find_candidate_patterns(&line.text);
        pattern_ids.retain(|id| {
            CATALOG.get_pattern_role(*id) == Role::Fact && self.add_fact(*id, line).is_some()
        });
        pattern_ids.into_iter().map(|id| CATALOG.get_pattern_entry(id)).collect()
    }

    pub(crate) fn add_record(&mut self, mut record: Record) {
        let message_lines =
            record.messages.iter().flat_map(|message| &message.lines[..message.own_line_count]);
        let lines = Vec::from_iter(record.quoted_lines.iter().chain(message_lines));
        let Some(last_line_number) = lines.iter().map(|line| line.number).max() else { return };
        let facts = Vec::from_iter(lines.into_iter().flat_map(|line| self.add_facts(line)));
        self.timeline.advance_to(last_line_number);
        // Some wordings identify their package.
        let packages = facts.iter().flat_map(|fact| fact.iter_statements(Directive::Package));
        record.origin.packages.extend(packages.map(|statement| statement.text.to_owned()));

        let entry = self.add_problem(&record);
        let text = record.messages.first().map_or("", |message| &message.lines[0].text);
        let reports_fallback =
            |entry: &CatalogEntry| entry.iter_statements(Directive::CpuFallback).next().is_some();
        if facts.iter().chain(&entry).any(|entry| reports_fallback(entry))
            || FALLBACK_WORDS.is_match(text)
        {
            self.timeline.add_marker(Marker::Fallback);
        }
        match entry.map(|entry| entry.role) {
            Some(Role::Success) => self.timeline.add_marker(Marker::Success),
            Some(Role::Shutdown) => self.timeline.add_marker(Marker::Shutdown),
            None | Some(Role::Ignored) => {
                detect_markers(text).for_each(|marker| self.timeline.add_marker(marker))
            }
            Some(_) => {}
        }
    }

    /// Adds the problem that `record` reports, if any. Returns the entry that describes `record`.
    fn add_problem(&mut self, record: &Record) -> Option<&'static CatalogEntry> {
        let (emitter, last_message) = (record.origin.emitter, record.messages.last()?);
        let is_error = record.severity >= Severity::Error;
        let mut matches = Vec::new();
        for message in &record.messages {
            match match_message(message, emitter) {
                Some(found) => matches.push(found),
                None if is_error => {
                    matches.push((get_default_entry(emitter), describe_message(message)))
                }
                None => {}
            }
        }
        for (entry, line) in &matches {
            self.store_match(entry, line);
        }
        if let Some(entry) =
            matches.last().map(|(entry, _)| *entry).filter(|entry| entry.role == Role::Shutdown)
        {
            return Some(entry);
        }
        // In a chain, the first exception is the root cause, unless the program expected it.
        let get_rank = |(entry, line): &(&CatalogEntry, LineMatch)| {
            let is_expected = emitter == Emitter::Python
                && entry.role == Role::UnknownError
                && !has_cuda_keyword(&line.text);
            (entry.role, is_expected.then_some(std::cmp::Reverse(line.line_number)))
        };
        let best_match = if matches.len() > 1 {
            matches.into_iter().min_by_key(get_rank)
        } else {
            matches.pop()
        };
        let is_tentative = best_match.is_none();
        let is_metric = |(entry, line): &(&CatalogEntry, LineMatch)| {
            entry.id == "generic-error" && !is_error && HARMLESS_WORDS.is_match(&line.text)
        };
        let (entry, line) = best_match.filter(|found| !is_metric(found)).or_else(|| {
            let text = last_message.lines[0].text.as_str();
            let indicates_problem = (FAILURE_WORD.is_match(text) || FALLBACK_WORDS.is_match(text))
                && !HARMLESS_WORDS.is_match(text)
                && !is_command_line(text)
                && detect_markers(text).all(|marker| marker != Marker::BuildProgress);
            indicates_problem
                .then(|| (CATALOG.get_entry("generic-error"), describe_message(last_message)))
        })?;
        let is_tentative = is_tentative
            || record.severity < Severity::Unmarked && entry.role == Role::UnknownError;
        if entry.role.is_error() {
            let line = LineMatch { origin: record.origin.clone(), ..line };
            self.timeline.add_problem(entry, line, record.severity, is_tentative);
        }
        Some(entry)
    }
}
