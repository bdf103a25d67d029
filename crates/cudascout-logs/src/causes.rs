//! Evaluates the statements of a catalog entry for one matched line, and returns its causes.

use cudascout_core::{Certainty, Code, Diagnostic, diagnostic::Subject};

use crate::{
    catalog::{CATALOG, CatalogEntry, Directive, Role},
    facts::Facts,
    line_match::LineMatch,
    timeline::Problem,
};

/// Parses the text of a `subject` statement, such as `package torch`.
pub fn parse_subject(text: &str) -> Option<Subject> {
    let (kind, name) = text.split_once(' ')?;
    let create_subject = match kind {
        "component" => Subject::Component,
        "package" => Subject::Package,
        "variable" => Subject::Variable,
        "compiler" => Subject::Compiler,
        _ => return None,
    };
    Some(create_subject(name.to_owned()))
}

/// What the facts say about the cause of a line.
enum Causes {
    /// A rule found the cause in the facts.
    Confirmed(Diagnostic),
    /// The candidates that no fact refutes, most likely first.
    Candidates(Vec<Diagnostic>),
}

/// The candidate causes of one line, while its statements are evaluated.
#[derive(Default)]
struct Deduction {
    /// Why each refuted candidate does not apply.
    refutations: Vec<String>,
    /// The command that distinguishes the candidates, or confirms the only one.
    diagnose_command: Option<String>,
    /// What the line shows, if it favors none of the candidates.
    ambiguous_symptom: Option<&'static str>,
}

impl Facts<'_> {
    /// Returns the cause of `problem`. If the facts do not determine it, returns the candidate
    /// causes, most likely first. `certainty` is `Certain` for a fatal problem.
    pub fn explain_problem(&self, problem: &Problem, certainty: Certainty) -> Vec<Diagnostic> {
        let (entry, line, mut deduction) = (problem.entry, &problem.line, Deduction::default());
        let is_guess = entry.role == Role::KeywordMatch;
        let causes = match self.check_logged_stack(problem) {
            Some(diagnostic) => Causes::Confirmed(diagnostic),
            None => self.evaluate_entry(entry, line, is_guess, &mut deduction),
        };
        let mut candidates = match causes {
            Causes::Confirmed(diagnostic) => {
                return vec![Diagnostic { certainty: Certainty::Certain, ..diagnostic }];
            }
            Causes::Candidates(candidates) => candidates,
        };
        if candidates.is_empty() {
            let unknown_entry = CATALOG.get_entry("unknown-cuda-error");
            candidates.extend(self.create_diagnostic(unknown_entry, line));
            deduction.diagnose_command = self.format_diagnose_command(unknown_entry, line);
        }
        if let Some(diagnostic) = self.find_machine_cause(problem, &candidates, certainty) {
            return vec![Diagnostic { certainty: Certainty::Certain, ..diagnostic }];
        }
        let [first, alternatives @ ..] = candidates.as_mut_slice() else { return candidates };
        match deduction.ambiguous_symptom {
            _ if alternatives.is_empty() => {}
            Some(symptom) => {
                first.message = format!(
                    "{symptom}, and the log does not show which of {} causes applies; possibly, {}",
                    alternatives.len() + 1,
                    first.message
                );
                first.certainty = first.certainty.max(Certainty::Likely);
            }
            None => first.message.insert_str(0, "most likely, "),
        }
        if is_guess {
            first.certainty = first.certainty.max(Certainty::Likely);
            first.evidence.push(
                "this message matches no known pattern, and was classified by its keywords"
                    .to_owned(),
            );
        }
        first.evidence.extend(deduction.refutations);
        let label = if alternatives.is_empty() { "for details" } else { "to decide, run" };
        first
            .evidence
            .extend(deduction.diagnose_command.map(|command| format!("{label}: {command}")));
        for alternative in alternatives {
            alternative.message.insert_str(0, "or else, ");
            alternative.certainty = Certainty::Likely;
            alternative
                .evidence
                .push(format!("another possible cause of line {}", line.line_number));
        }
        candidates
    }

    /// Evaluates the statements of `entry` for `line`. With `is_guess`, the log does not state the
    /// cause of `entry` itself, so a fact can refute it.
    fn evaluate_entry(
        &self,
        entry: &'static CatalogEntry,
        line: &LineMatch,
        is_guess: bool,
        deduction: &mut Deduction,
    ) -> Causes {
        let mut entries = vec![entry];
        let statements = entry.statements.iter();
        for statement in
            statements.filter(|statement| self.evaluate_conditions(statement.conditions, line))
        {
            match statement.directive {
                Directive::Check if let Some(diagnostic) = self.run_check(statement.text, line) => {
                    // A suspected cause does not replace the report of the failure itself.
                    if entry.role == Role::Failure && !diagnostic.is_certain() {
                        return Causes::Candidates(
                            [diagnostic]
                                .into_iter()
                                .chain(self.create_diagnostic(entry, line))
                                .collect(),
                        );
                    }
                    return Causes::Confirmed(diagnostic);
                }
                Directive::Redirect => {
                    return self.evaluate_entry(
                        CATALOG.get_entry(statement.text),
                        line,
                        is_guess,
                        deduction,
                    );
                }
                Directive::Ambiguous => deduction.ambiguous_symptom = Some(statement.text),
                Directive::Candidates => {
                    entries.extend(statement.text.split(' ').map(|id| CATALOG.get_entry(id)))
                }
                _ => {}
            }
        }
        let mut candidates: Vec<Diagnostic> = Vec::new();
        for (index, candidate) in entries.into_iter().enumerate() {
            let Some(code) = candidate
                .code
                .filter(|code| candidates.iter().all(|cause| cause.rule.code != *code))
            else {
                continue;
            };
            let refutation = self
                .select_statements(candidate, Directive::Refute, line)
                .find_map(|reason| self.expand_template(reason, line));
            match refutation
                .filter(|_| is_guess || index > 0)
                .map(|reason| format!("not {code}: {reason}"))
            {
                Some(refutation) if deduction.refutations.contains(&refutation) => {}
                Some(refutation) => deduction.refutations.push(refutation),
                None => candidates.extend(self.create_diagnostic(candidate, line)),
            }
        }
        deduction.diagnose_command = self.format_diagnose_command(entry, line);
        Causes::Candidates(candidates)
    }

    /// Renders the first applicable `diagnose` statement of `entry`.
    fn format_diagnose_command(&self, entry: &CatalogEntry, line: &LineMatch) -> Option<String> {
        let command = self
            .select_statements(entry, Directive::Diagnose, line)
            .find_map(|text| self.create_fixes(text, line).pop())?;
        Some(self.fix_builder.get_shell().format_fix(&command))
    }

    /// Creates the diagnostic of `entry` itself, or returns `None` if it has no code.
    fn create_diagnostic(
        &self,
        entry: &'static CatalogEntry,
        line: &LineMatch,
    ) -> Option<Diagnostic> {
        let (rule, line) = (entry.get_rule()?, &self.add_values(entry, line));
        let message = self
            .select_statements(entry, Directive::Message, line)
            .find_map(|template| self.expand_template(template, line))?;
        let subject = self
            .select_statements(entry, Directive::Subject, line)
            .find_map(parse_subject)
            .or_else(|| self.infer_subject(rule.code, line));
        let fixes = self
            .select_statements(entry, Directive::Fix, line)
            .flat_map(|text| self.create_fixes(text, line));
        Some(Diagnostic::new(rule, subject.unwrap_or_default(), message).with_fixes(fixes))
    }

    /// Returns the subject of a diagnostic with `code` about `line`, if the facts identify one.
    fn infer_subject(&self, code: Code, line: &LineMatch) -> Option<Subject> {
        match code {
            Code::DriverMissing
            | Code::DriverTooOld
            | Code::DriverNotReady
            | Code::DriverMismatch
            | Code::StubDriver
            | Code::PtxTooNew => Some(Subject::Driver),
            Code::ToolkitIncomplete | Code::ToolkitMixed | Code::VsIntegrationMissing => {
                Some(Subject::Toolkit(self.cuda_version.as_ref()?.release().to_string()))
            }
            Code::ArchNotBuilt | Code::ArchJitOnly => match self.runtime_target.gpus.as_slice() {
                [gpu] => Some(Subject::Gpu(gpu.name.clone())),
                _ => None,
            },
            Code::ArchInvalid | Code::ArchUnsupported => {
                Some(Subject::Variable(self.logged_archs.as_ref()?.setting_name.to_owned()))
            }
            Code::Unrelated | Code::CauseUnknown => None,
            _ => Some(Subject::Component(line.get_component()?.name.to_owned())),
        }
    }
}
