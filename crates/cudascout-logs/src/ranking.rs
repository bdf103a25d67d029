//! Ranks the problems of a log: the root cause of the fatal record first, then its alternatives.
//! Secondary errors become evidence of the root cause.

use cudascout_core::{
    Certainty, Code, Diagnostic, request::Request, rules::find_subject_component,
    select::Selection, tables::components::ComponentSpec,
};

use crate::{
    catalog::{CATALOG, CatalogEntry, Directive, Role},
    facts::Facts,
    keyword_classifier::{classify_line, contains_keyword, has_cuda_keyword},
    line_match::LineMatch,
    outcome::{Outcome, Verdict},
    record::{Emitter, Phase, Severity},
    scan_result::ScanResult,
    timeline::Problem,
};

/// The maximum number of diagnostics for one log. More would obscure the first.
const MAX_DIAGNOSTIC_COUNT: usize = 6;
/// Further errors are not merged into a diagnostic that has this many evidence lines.
const MAX_EVIDENCE_COUNT: usize = 5;
/// The maximum number of problems of one entry whose causes are evaluated.
const MAX_PROBLEMS_PER_ENTRY: usize = 8;

/// The outcome of a job, and the causes of its problems.
#[derive(Debug)]
pub struct Explanation {
    pub outcome: Outcome,
    /// Most likely first.
    pub causes: Vec<Diagnostic>,
}

/// Whether the cause that `entry` reports may be in the CUDA installation.
fn is_cuda_related(entry: &CatalogEntry) -> bool {
    let mut redirects = entry.iter_statements(Directive::Redirect);
    match redirects.find(|statement| statement.conditions.is_empty()) {
        Some(statement) => is_cuda_related(CATALOG.get_entry(statement.text)),
        None => entry.code != Some(Code::Unrelated),
    }
}

impl Problem {
    pub fn is_cuda_related(&self) -> bool {
        is_cuda_related(self.entry)
    }

    /// Whether the message indicates a specific problem with the CUDA installation.
    pub fn names_cuda_cause(&self) -> bool {
        self.entry.role.is_candidate_cause() && is_cuda_related(self.entry)
    }

    /// Whether this error is plausibly the consequence of an earlier warning about CUDA.
    fn can_result_from_warning(&self) -> bool {
        match self.entry.role {
            Role::RootCause | Role::Symptom => false,
            _ if self.line.origin.emitter == Emitter::Compiler => false,
            Role::Failure | Role::StepFailure => true,
            Role::KeywordMatch => is_cuda_related(self.entry),
            _ => {
                is_cuda_related(self.entry) && self.entry.id != "unknown-failure"
                    || self.line.mentions_gpu()
                    || contains_keyword(&self.line, "cpu-fallback-error")
            }
        }
    }

    /// Whether this is an uncaught exception that an earlier error does not explain.
    fn is_independent_exception(&self) -> bool {
        let is_program_error = || {
            self.entry.id == "generic-error"
                && contains_keyword(&self.line, "program-error")
                && !self.line.mentions_gpu()
        };
        self.severity == Severity::Fatal
            && (self.entry.role == Role::RootCause && is_cuda_related(self.entry)
                || is_program_error())
    }

    /// Returns the diagnostic of `reported` that already explains this problem, which has `causes`.
    fn find_merge_target<'a>(
        &self,
        causes: &[Diagnostic],
        certainty: Certainty,
        reported: &'a mut [Diagnostic],
    ) -> Option<&'a mut Diagnostic> {
        let is_secondary =
            self.entry.role >= Role::SecondaryError || self.entry.role == Role::KeywordMatch;
        match certainty {
            Certainty::Certain if is_secondary => reported.first_mut(),
            Certainty::Likely if is_secondary => {
                reported.iter_mut().find(|diagnostic| diagnostic.rule.code != Code::Unrelated)
            }
            _ => reported.iter_mut().find(|diagnostic| {
                // Each library that a build omits gets its own diagnostic.
                let is_other_library = self.entry.code == Some(Code::LibraryNotFound)
                    && certainty == Certainty::Likely
                    && self.line.get_component().is_some_and(|spec| {
                        find_subject_component(&diagnostic.subject) != Some(spec)
                    });
                !is_other_library
                    && causes.iter().any(|cause| cause.rule.code == diagnostic.rule.code)
            }),
        }
    }

    fn format_evidence(&self) -> String {
        self.line.format_evidence() + if self.is_repeated { " (and similar lines)" } else { "" }
    }
}

impl ScanResult {
    /// Returns the outcome of the job, and the causes of its problems.
    ///
    /// `selection` is the machine that wrote the log. Without it, `request` can provide the GPUs,
    /// the driver and the toolkit version.
    pub fn explain_outcome(
        &self,
        request: &Request,
        selection: Option<&Selection<'_>>,
    ) -> Explanation {
        let facts = Facts::new(self, request, selection);
        let verdict = facts.decide_outcome(facts.list_problems());
        let (outcome, mut diagnostics) = (verdict.outcome, Vec::<Diagnostic>::new());
        let ranked_problems = facts.rank_problems(verdict);
        for (index, (problem, certainty)) in ranked_problems.iter().enumerate() {
            tracing::debug!(
                "line {} matches log entry {}",
                problem.line.line_number,
                problem.entry.id
            );
            let earlier_problems = ranked_problems[..index]
                .iter()
                .filter(|(earlier, _)| earlier.entry.id == problem.entry.id);
            if diagnostics.len() >= MAX_DIAGNOSTIC_COUNT
                || earlier_problems.take(MAX_PROBLEMS_PER_ENTRY).count() == MAX_PROBLEMS_PER_ENTRY
            {
                continue;
            }
            let mut causes = facts.explain_problem(problem, *certainty);
            if let Some(target) = problem.find_merge_target(&causes, *certainty, &mut diagnostics) {
                // A line after a header such as `in function 'main':` is part of two records.
                let is_listed = ranked_problems[..index].iter().any(|(earlier, _)| {
                    (earlier.line.line_number, &earlier.line.excerpt)
                        == (problem.line.line_number, &problem.line.excerpt)
                });
                if target.evidence.len() < MAX_EVIDENCE_COUNT && !causes.is_empty() && !is_listed {
                    target.evidence.push(format!("also {}", problem.format_evidence()));
                }
                continue;
            }
            if let Some(cause) = causes.first_mut() {
                cause.evidence.insert(0, problem.format_evidence());
            }
            // The log shows that the user ran this job, so a compile or link problem is an error.
            diagnostics.extend(
                causes
                    .into_iter()
                    .map(|cause| cause.mark_requested(true).limit_certainty(*certainty)),
            );
        }
        // Reports sort by severity, so certainty must not increase along the list.
        let mut lowest_certainty = Certainty::Certain;
        for diagnostic in &mut diagnostics {
            lowest_certainty = lowest_certainty.max(diagnostic.certainty);
            diagnostic.certainty = lowest_certainty;
        }
        diagnostics.truncate(MAX_DIAGNOSTIC_COUNT);
        Explanation { outcome, causes: diagnostics }
    }

    /// Returns the causes of [`Self::explain_outcome`].
    pub fn find_causes(
        &self,
        request: &Request,
        selection: Option<&Selection<'_>>,
    ) -> Vec<Diagnostic> {
        self.explain_outcome(request, selection).causes
    }

    /// Returns how the job ended.
    pub fn get_outcome(&self) -> Outcome {
        self.create_verdict().outcome
    }

    /// Returns the components whose header or library the failed step did not find.
    pub fn list_missing_components(&self) -> Vec<&'static ComponentSpec> {
        let mut components = Vec::new();
        for error in self.create_verdict().errors {
            let checks_library = ["build-library", "runtime-library"]
                .iter()
                .any(|name| error.entry.has_statement(Directive::Check, name));
            let is_missing = checks_library || error.entry.id == "cmake-cuda-target-missing";
            components.extend(
                error.line.get_component().filter(|spec| is_missing && !components.contains(spec)),
            );
        }
        components
    }

    fn create_verdict(&self) -> Verdict {
        let facts = Facts::new(self, &Request::default(), None);
        facts.decide_outcome(facts.list_problems())
    }
}

impl Facts<'_> {
    /// Returns the problems in log order, each with the entry that applies given the facts.
    fn list_problems(&self) -> Vec<Problem> {
        let mut problems =
            Vec::from_iter(self.scan_result.timeline.problems.iter().filter_map(|problem| {
                let mut problem = problem.clone();
                if let Some(id) = self
                    .select_statements(problem.entry, Directive::Reclassify, &problem.line)
                    .next()
                {
                    problem.entry = CATALOG.get_entry(id);
                }
                let is_ignored = |problem: &Problem| {
                    self.select_statements(problem.entry, Directive::Ignore, &problem.line)
                        .next()
                        .is_some()
                };
                Some(problem)
                    .filter(|problem| !is_ignored(problem))
                    .and_then(|problem| self.classify_unknown_error(problem))
            }));
        problems.sort_by_key(|problem| problem.first_position.line_number);
        problems
    }

    /// Classifies `problem` by its keywords if it states no cause. Returns `None` for a tentative
    /// problem that is not about CUDA and does not say that something failed.
    fn classify_unknown_error(&self, problem: Problem) -> Option<Problem> {
        let Problem { entry, line, .. } = &problem;
        // The words of a compiler error are the program's identifiers.
        let has_own_words = line.origin.emitter != Emitter::Compiler && entry.id != "source-error"
            || entry.id == "error-directive";
        if entry.role != Role::UnknownError || !has_own_words {
            return Some(problem);
        }
        if let Some((entry, line)) = classify_line(line) {
            let line = LineMatch {
                captures: [line.captures, problem.line.captures.clone()].concat(),
                ..line
            };
            let is_tentative = problem.is_tentative && entry.role == Role::KeywordMatch;
            return Some(Problem { entry, line, is_tentative, ..problem });
        }
        let is_generic = matches!(entry.id, "generic-error" | "cmake-error" | "error-directive");
        let is_from_cuda = line.origin.emitter == Emitter::Nvidia
            || has_cuda_keyword(&line.text) && !contains_keyword(line, "language-error")
            || line.origin.is_cuda_binding();
        if problem.is_tentative && !contains_keyword(line, "failure") {
            return None;
        }
        let entry = match (is_generic && is_from_cuda, problem.is_tentative) {
            (true, _) => CATALOG.get_entry("unknown-cuda-error"),
            (false, true) if !contains_keyword(line, "environment-error") => {
                CATALOG.get_entry("unknown-failure")
            }
            (false, _) => entry,
        };
        Some(Problem { entry, ..problem })
    }

    /// Returns the problems to report in rank order, each with its maximum certainty.
    fn rank_problems(&self, verdict: Verdict) -> Vec<(Problem, Certainty)> {
        let Verdict { mut errors, mut warnings, mut notes, outcome } = verdict;
        // The fatal record is the first error of a build, or else the last uncaught exception.
        let is_build_error = |error: &Problem| {
            error.line.origin.phase != Phase::Run && error.line.origin.emitter != Emitter::Python
        };
        if !errors.iter().any(is_build_error)
            && let Some(index) = errors.iter().rposition(|error| error.severity == Severity::Fatal)
            && errors[index].is_independent_exception()
        {
            let fatal_line_number = errors[index].line.line_number;
            let is_survived = |error: &mut Problem| {
                error.line.line_number < fatal_line_number && error.severity != Severity::Fatal
            };
            warnings.extend(errors.extract_if(.., is_survived).filter(Problem::names_cuda_cause));
        }
        if errors.iter().any(|error| !error.is_tentative && !error.entry.role.is_failure_marker()) {
            warnings.extend(
                errors.extract_if(.., |error| error.is_tentative).filter(Problem::names_cuda_cause),
            );
        }
        // A failed pkg-config query does not stop a recipe, and explains no error in the code.
        let has_entry = |id: &str| errors.iter().any(|error| error.entry.id == id);
        if (has_entry("undeclared-cuda-identifier") || has_entry("source-error"))
            && !has_entry("header-not-found")
        {
            let is_query = |error: &mut Problem| error.entry.id == "pkg-config-file-missing";
            warnings.extend(errors.extract_if(.., is_query));
        }
        errors.sort_by_key(|error| {
            let is_unstructured =
                error.entry.id == "generic-error" && error.line.origin.emitter == Emitter::Other;
            let is_caught = error.entry.id == "generic-error" && error.severity != Severity::Fatal;
            (error.entry.role, error.entry.id == "command-failed", is_unstructured, is_caught)
        });
        warnings.sort_by_key(|warning| warning.entry.role);
        self.promote_failed_test(&mut errors);
        // An error in the project's own code does not explain a later one about a CUDA API.
        let api_error_index = (errors.iter())
            .position(|error| error.entry.id == "undeclared-cuda-identifier")
            .filter(|_| errors[0].entry.id == "source-error");
        api_error_index.inspect(|&index| errors[..=index].rotate_right(1));
        // Only the first error that states no cause is of interest.
        let cause_count = errors
            .iter()
            .take_while(|error| error.entry.role.is_candidate_cause() || is_failed_test(error))
            .count();
        let failed_test_count =
            errors.iter().take(2).rposition(is_failed_test).map_or(0, |index| index + 1);
        let min_count = 1 + usize::from(api_error_index.is_some());
        errors.truncate(cause_count.max(failed_test_count).max(min_count));

        let mut promoted = Vec::new();
        let mut promoted_certainty = Certainty::Certain;
        if let Some(error) =
            errors.first().filter(|error| error.can_result_from_warning() && !is_failed_test(error))
        {
            let is_relevant = |warning: &mut Problem| {
                let is_other_package = contains_keyword(&warning.line, "optional-package")
                    && !contains_keyword(&error.line, "optional-package")
                    && !error
                        .line
                        .origin
                        .packages
                        .iter()
                        .any(|name| name != "torch" && warning.line.contains_text(name));
                !is_other_package
                    && (!warning.is_tentative || error.entry.role > Role::SecondaryError)
            };
            promoted.extend(warnings.extract_if(.., is_relevant));
            // Nothing links a warning to a bare exit status.
            promoted_certainty = Certainty::certain_if(!error.entry.role.is_failure_marker());
        }
        warnings.retain(|warning| !warning.is_tentative || outcome != Outcome::Failed);
        notes.truncate(usize::from(outcome != Outcome::Failed));
        let ranks = [
            (promoted, promoted_certainty),
            (errors, Certainty::Certain),
            (warnings, Certainty::Likely),
            (notes, Certainty::Possible),
        ];
        ranks
            .into_iter()
            .flat_map(|(problems, certainty)| {
                problems.into_iter().map(move |problem| (problem, certainty))
            })
            .collect()
    }

    /// Moves a failed test to the front of `errors` if the architecture list can explain it,
    /// whatever else the test printed.
    fn promote_failed_test(&self, errors: &mut Vec<Problem>) {
        let Some(index) = errors.iter().position(is_failed_test) else { return };
        let Some(diagnostic) = self.check_arch_list_of_failed_test() else { return };
        let failed_test = errors.remove(index);
        // GoogleTest prints a failed assertion like a compiler error.
        errors.retain(|error| {
            !error.entry.role.is_failure_marker() && error.entry.id != "source-error"
        });
        let ranks_first = diagnostic.is_certain()
            || errors.first().is_none_or(|error| is_cuda_related(error.entry));
        errors.insert(usize::from(!ranks_first), failed_test);
    }
}

fn is_failed_test(problem: &Problem) -> bool {
    problem.entry.has_statement(Directive::Check, "test-arch-list")
}
