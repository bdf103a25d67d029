//! The problems of a log in order, with the progress and success markers between them.

use std::{collections::HashMap, sync::LazyLock};

use regex_automata::meta::Regex;

use crate::{
    catalog::{CatalogEntry, Role},
    line_match::LineMatch,
    pattern::{compile_regex, compile_regex_set},
    record::Severity,
};

/// With more distinct problems than this, those before the end of the log are grouped by entry.
const MAX_DISTINCT_PROBLEMS: usize = 2048;
/// The maximum number of lines between an error and the report of a fallback to the CPU.
const MAX_FALLBACK_DISTANCE: u64 = 40;

/// The index of the pattern that matches first selects from [`MARKERS`].
static MARKER_PATTERNS: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex_set(&[
        r"^(?:\[ *\d+%\]|\[\d+/\d+\]|Compiling \S|Collecting \S|Building wheel|Step \d+/\d+ :|#\d+ \[)",
        r"\b(?:epoch|step|iter|iteration)[ :=\[#]+\d|\bloss'?[ :=]+\d|[1-9]\d*%\||HTTP/1\.1' 200|\d tokens/s|startup complete|\d \(ignored\)$",
        r"(?:^|[\]:.] )(?:[a-z]+ ){0,3}(?:done|finished|completed?|succeeded|success|successful|successfully|passed|ok)(?:[.!]*$| in \d| success)",
    ])
});
const MARKERS: [Marker; 3] = [Marker::BuildProgress, Marker::Progress, Marker::Completion];

/// A counter such as `3/10`, or a full progress bar.
static COUNTER: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\b\d+/\d+\b|100%\|"));

/// A line that shows how the job proceeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    /// A step of a build starts. Steps run in parallel, so this says nothing about an earlier error.
    BuildProgress,
    /// A program completes an iteration or a request.
    Progress,
    /// A line such as "Done", which a script may print whatever happened.
    Completion,
    /// A known tool reports success.
    Success,
    /// The user or a scheduler asks the program to stop.
    Shutdown,
    /// The program continues without the GPU.
    Fallback,
}

/// Returns the markers that the generic wording of `text` indicates.
pub fn detect_markers(text: &str) -> impl Iterator<Item = Marker> {
    let marker = MARKER_PATTERNS.find(text).map(|found| MARKERS[found.pattern().as_usize()]);
    let is_last_step = matches!(marker, Some(Marker::Progress | Marker::BuildProgress))
        && !text.contains(" : ")
        && COUNTER.find(text).is_some_and(|found| {
            text[found.range()].split_once('/').is_none_or(|(index, count)| index == count)
        });
    marker.into_iter().chain(is_last_step.then_some(Marker::Completion))
}

/// A line number, with the markers that precede it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    pub line_number: u64,
    pub progress_count: u64,
    pub success_count: u64,
    pub last_shutdown_line: Option<u64>,
}

/// A record that reports a problem, and its repetitions.
#[derive(Clone)]
pub struct Problem {
    pub entry: &'static CatalogEntry,
    pub line: LineMatch,
    pub severity: Severity,
    /// Only a word such as "failed" indicates a problem.
    pub is_tentative: bool,
    /// The program reported that it continues without the GPU.
    pub has_fallback: bool,
    pub is_repeated: bool,
    pub first_position: Position,
    pub last_position: Position,
}

#[derive(Default)]
pub struct Timeline {
    pub problems: Vec<Problem>,
    /// The position of the last record.
    pub position: Position,
    /// The last success or completion that no progress follows, with the number of records since.
    pub final_marker: Option<(Marker, usize)>,
    /// The index in `problems` for each entry id, severity and distinguishing text.
    indexes: HashMap<(&'static str, Severity, String), usize>,
    is_in_tail: bool,
    has_failure: bool,
}

impl Timeline {
    /// Stops limiting the number of problems, for the end of the log.
    pub fn start_tail(&mut self) {
        self.is_in_tail = true;
    }

    /// Moves to the record at `line_number`.
    pub fn advance_to(&mut self, line_number: u64) {
        self.position.line_number = line_number;
        self.final_marker =
            self.final_marker.map(|(marker, record_count)| (marker, record_count + 1));
    }

    pub fn add_marker(&mut self, marker: Marker) {
        let position = &mut self.position;
        match marker {
            Marker::BuildProgress => self.final_marker = None,
            Marker::Progress => {
                (position.progress_count, self.final_marker) = (position.progress_count + 1, None)
            }
            Marker::Completion => self.final_marker = Some((marker, 0)),
            Marker::Success => {
                (position.success_count, self.final_marker) =
                    (position.success_count + 1, Some((marker, 0)))
            }
            Marker::Shutdown => position.last_shutdown_line = Some(position.line_number),
            Marker::Fallback => {
                let is_recent = |problem: &&mut Problem| {
                    problem.last_position.line_number + MAX_FALLBACK_DISTANCE
                        >= position.line_number
                };
                self.problems
                    .iter_mut()
                    .filter(is_recent)
                    .for_each(|problem| problem.has_fallback = true);
            }
        }
    }

    /// Adds a problem at the current position. One that differs from an earlier one only in numbers
    /// that no pattern captures counts as its repetition.
    pub fn add_problem(
        &mut self,
        entry: &'static CatalogEntry,
        line: LineMatch,
        severity: Severity,
        is_tentative: bool,
    ) {
        let (position, index) = (self.position, self.problems.len());
        let mut key_text = String::new();
        if self.is_in_tail || index < MAX_DISTINCT_PROBLEMS {
            let is_significant = |character: &char| {
                !character.is_ascii_digit() || !entry.role.is_candidate_cause() && self.is_in_tail
            };
            key_text.extend(line.text.chars().filter(is_significant));
            key_text.extend(line.captures.iter().map(|(_, value)| value.as_str()));
        }
        let problem = Problem {
            entry,
            line,
            severity,
            is_tentative,
            has_fallback: false,
            is_repeated: false,
            first_position: position,
            last_position: position,
        };
        match self
            .problems
            .get_mut(*self.indexes.entry((entry.id, severity, key_text)).or_insert(index))
        {
            None => self.problems.push(problem),
            Some(earlier) => {
                let previous = earlier.last_position;
                let has_continued = earlier.has_fallback
                    || (previous.progress_count, previous.success_count)
                        != (position.progress_count, position.success_count);
                if has_continued && !self.has_failure {
                    *earlier = problem;
                }
                (earlier.last_position, earlier.is_repeated) = (position, true);
            }
        }
        self.has_failure |= matches!(entry.role, Role::Failure | Role::StepFailure);
    }
}
