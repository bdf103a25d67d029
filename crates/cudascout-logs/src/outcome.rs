//! Decides whether the job failed, and which of its problems were fatal, before any cause is sought.

use std::fmt;

use crate::{
    catalog::Role,
    facts::Facts,
    keyword_classifier::contains_keyword,
    record::{Emitter, Phase, Severity},
    timeline::{Marker, Position, Problem},
};

/// The maximum number of records between a tool's report of success and the end of the log.
const MAX_RECORDS_AFTER_SUCCESS: usize = 6;
/// The same for a line such as "Done".
const MAX_RECORDS_AFTER_COMPLETION: usize = 3;
/// The maximum number of lines between a requested shutdown and an error that results from it.
const MAX_SHUTDOWN_DISTANCE: u64 = 300;
/// A tentative error indicates a failure only within this many lines of the end of the log.
const MAX_TENTATIVE_DISTANCE: u64 = 8;
/// The maximum number of lines between a failure marker and an error that it revives.
const MAX_REVIVAL_DISTANCE: u64 = 60;

/// How a job ended, worst first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The job stopped with an error.
    Failed,
    /// The job continued without the GPU or a library.
    Degraded,
    /// The log shows neither a failure nor a success.
    Unknown,
    /// The log ends with a report of success.
    Succeeded,
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Failed => "failed",
            Self::Degraded => "degraded",
            Self::Unknown => "unknown",
            Self::Succeeded => "succeeded",
        })
    }
}

/// The problems of a log by their effect on the job, each list in log order.
pub struct Verdict {
    pub outcome: Outcome,
    /// The errors and failure markers of the step that failed.
    pub errors: Vec<Problem>,
    /// CUDA problems that the job continued after.
    pub warnings: Vec<Problem>,
    /// Other errors that the job continued after.
    pub notes: Vec<Problem>,
}

impl Problem {
    /// Whether a tool reports its own exit status, which no later output can outrank.
    fn is_exit_status(&self) -> bool {
        // A program can catch the exception for a failed child process.
        self.entry.role.is_failure_marker()
            && self.line.origin.emitter != Emitter::Python
            && self.severity >= Severity::Unmarked
    }

    /// Whether the emitter itself says that this problem is not fatal.
    fn is_declared_non_fatal(&self, line_count: u64) -> bool {
        self.severity < Severity::Unmarked
            || self.has_fallback
            || self.entry.role == Role::Degradation
            || (self.is_tentative && contains_keyword(&self.line, "recovery"))
            || (self.line.line_number < line_count && contains_keyword(&self.line, "non-fatal"))
    }

    /// Whether the job made progress or succeeded between this problem and `end`.
    fn is_recovered_before(&self, end: Position) -> bool {
        let position = if self.last_position.line_number <= end.line_number {
            self.last_position
        } else {
            self.first_position
        };
        // A progress bar is redrawn once when an exception closes it.
        let required_progress = if self.line.origin.emitter == Emitter::Python { 2 } else { 1 };
        let has_progress = end.progress_count >= position.progress_count + required_progress;
        end.success_count > position.success_count
            || has_progress
                && (self.line.origin.phase == Phase::Run
                    || self.line.origin.emitter == Emitter::Python)
    }

    fn follows_shutdown(&self) -> bool {
        let Position { line_number, last_shutdown_line, .. } = self.first_position;
        last_shutdown_line
            .is_some_and(|shutdown_line| line_number <= shutdown_line + MAX_SHUTDOWN_DISTANCE)
    }
}

impl Facts<'_> {
    /// Sorts `problems`, which are in log order, by their effect on the job.
    pub fn decide_outcome(&self, mut problems: Vec<Problem>) -> Verdict {
        let (timeline, line_count) = (&self.scan_result.timeline, self.scan_result.line_count);
        // The steps after a failed CI step only clean up.
        if let Some(index) =
            problems.iter().position(|problem| problem.entry.role == Role::StepFailure)
        {
            problems.truncate(index + 1);
        }
        let exit_position = problems
            .iter()
            .find(|problem| problem.is_exit_status())
            .map(|problem| problem.first_position);
        let has_exit_status = exit_position.is_some() || self.scan_result.is_known_to_fail;
        let (mut errors, mut warnings, mut recovered) = (Vec::new(), Vec::new(), Vec::new());
        for problem in problems {
            let line_number = problem.first_position.line_number;
            let end = exit_position
                .filter(|exit| line_number <= exit.line_number)
                .unwrap_or(timeline.position);
            if problem.is_exit_status() {
                errors.push(problem);
            } else if problem.is_declared_non_fatal(line_count) {
                warnings.push(problem);
            } else if problem.is_recovered_before(end) || problem.follows_shutdown() {
                recovered.push(problem);
            } else {
                errors.push(problem);
            }
        }
        // Output of parallel jobs, or buffered output, can separate an error from its exit status.
        if has_exit_status
            && errors.iter().all(|error| error.entry.role.is_failure_marker() || error.is_tentative)
        {
            let exit_line = exit_position.unwrap_or(timeline.position).line_number;
            let is_near_exit = |problem: &mut Problem| {
                !problem.is_tentative
                    && problem.last_position.line_number + MAX_REVIVAL_DISTANCE >= exit_line
            };
            errors.splice(..0, recovered.extract_if(.., is_near_exit));
        }
        let is_near_end = |error: &Problem| {
            error.last_position.line_number + MAX_TENTATIVE_DISTANCE >= line_count
        };
        let is_complete = timeline.final_marker.is_some_and(|(marker, record_count)| {
            record_count
                <= if marker == Marker::Success {
                    MAX_RECORDS_AFTER_SUCCESS
                } else {
                    MAX_RECORDS_AFTER_COMPLETION
                }
        });
        let has_failed =
            has_exit_status || errors.iter().any(|error| !error.is_tentative || is_near_end(error));
        let has_open_error = !errors.is_empty();
        if !has_failed {
            warnings.append(&mut errors);
        }
        let (recovered_warnings, mut notes): (Vec<_>, Vec<_>) = recovered
            .into_iter()
            .partition(|problem| problem.names_cuda_cause() && !problem.follows_shutdown());
        notes.retain(|note| !note.is_tentative);
        warnings.extend(recovered_warnings);
        warnings.retain(Problem::names_cuda_cause);
        warnings.sort_by_key(|warning| warning.line.line_number);
        let outcome = if has_failed {
            Outcome::Failed
        } else if warnings.iter().any(|warning| !warning.is_tentative || warning.has_fallback) {
            Outcome::Degraded
        } else if is_complete && !has_open_error {
            // A guess about a warning does not contradict a success.
            warnings.clear();
            Outcome::Succeeded
        } else {
            Outcome::Unknown
        };
        Verdict { outcome, errors, warnings, notes }
    }
}
