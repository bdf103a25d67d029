//! Explains the failures of the operations in Python frameworks.

use cudascout_core::{
    Certainty, Code, Diagnostic, Fix,
    catalog::{FrameworkName, iter_framework_builds},
    diagnostic::{Impact, Subject},
    inventory::Inventory,
    rules::FixBuilder,
};

use super::suggest_longer_timeout;
use crate::{
    frameworks::{Exception, FrameworkResult, Operation, Outcome},
    rule_catalog as catalog,
};

/// The number of lines of an exception or a crash that a diagnostic quotes.
const QUOTED_LINE_COUNT: usize = 3;
const MAX_LINE_LENGTH: usize = 300;

/// Returns the diagnostic of `result`, if it is a failure. Its cause is one of `predictions`, or
/// the first that `explain_output` finds in the output of Python.
pub fn diagnose_framework_result(
    result: &FrameworkResult,
    inventory: &Inventory,
    predictions: &[Diagnostic],
    explain_output: impl FnOnce(&str) -> Vec<Diagnostic>,
) -> Option<Diagnostic> {
    let operation = &result.operation;
    let (label, subject) =
        (operation.format_label(), Subject::Package(operation.package.name.clone()));
    let diagnostic = match &result.outcome {
        Outcome::Passed | Outcome::Imported => return None,
        Outcome::Skipped(cause) => Diagnostic::new(
            &catalog::PROBE_FRAMEWORK_SKIPPED,
            subject,
            format!("{label} was not probed"),
        )
        .with_evidence([cause])
        .with_fixes([Fix::instruct("activate its environment, or name it with --python")]),
        Outcome::TimedOut(timeout) => {
            let message = format!("{label} did not finish within {} s", timeout.as_secs());
            Diagnostic::new(&catalog::PROBE_FRAMEWORK_TIMED_OUT, subject, message)
                .with_fixes([suggest_longer_timeout(timeout, "if the machine is only slow")])
        }
        Outcome::Failed { exception, output } => {
            let (message, lines) = match exception {
                Some(Exception { type_name, message, .. }) => (
                    format!("{label} failed with {type_name}"),
                    Vec::from_iter(list_lines(message).take(QUOTED_LINE_COUNT)),
                ),
                None => {
                    let lines = Vec::from_iter(list_lines(output));
                    // A C++ exception is followed by its stack trace.
                    let start = (lines.iter().position(|line| line.starts_with("what():"))).map_or(
                        lines.len().saturating_sub(QUOTED_LINE_COUNT)..lines.len(),
                        |index| index..index + 1,
                    );
                    (format!("{label} crashed"), lines[start].to_vec())
                }
            };
            let failure = Diagnostic::new(&catalog::PROBE_FRAMEWORK_FAILED, subject, message)
                .with_evidence(lines);
            let missing_name = exception
                .as_ref()
                .and_then(|exception| explain_missing_name(exception, operation, inventory));
            // Only the version of a package removes a name from a Python module.
            let is_relevant = |prediction: &&Diagnostic| {
                missing_name.is_none() || prediction.rule.code == Code::LibraryVersionMismatch
            };
            let predictions = &Vec::from_iter(predictions.iter().filter(is_relevant).cloned());
            let cause = (find_prediction(&failure, output, predictions).cloned())
                .or_else(|| explain_output(output).into_iter().find(is_specific_cause))
                .or(missing_name)
                .or_else(|| {
                    predictions.iter().find(|prediction| is_fatal_setting(prediction)).cloned()
                });
            match cause {
                Some(Diagnostic { rule, message, fixes, .. }) => {
                    Diagnostic { rule, fixes, ..failure }
                        .with_evidence([format!("cause: {message}")])
                }
                None => failure,
            }
        }
    };
    Some(diagnostic.limit_certainty(Certainty::certain_if(!operation.is_optional)))
}

fn list_lines(text: &str) -> impl Iterator<Item = String> {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.map(|line| line.chars().take(MAX_LINE_LENGTH).collect())
}

fn is_specific_cause(diagnostic: &Diagnostic) -> bool {
    !matches!(diagnostic.rule.code, Code::Unrelated | Code::CauseUnknown | Code::NotChecked)
}

fn is_fatal_setting(diagnostic: &Diagnostic) -> bool {
    diagnostic.rule.code == Code::SettingInvalid && diagnostic.is_certain()
}

/// Finds an error about the package of `failure`, or about a variable that `output` names.
fn find_prediction<'a>(
    failure: &Diagnostic,
    output: &str,
    predictions: &'a [Diagnostic],
) -> Option<&'a Diagnostic> {
    predictions.iter().find(|prediction| match &prediction.subject {
        _ if prediction.impact == Impact::Unknown
            || prediction.certainty == Certainty::Possible =>
        {
            false
        }
        Subject::Variable(name) => name.contains('_') && output.contains(name),
        subject => *subject == failure.subject,
    })
}

/// Explains an `exception` that one package raised because another has no attribute that it uses,
/// as in "module 'numpy' has no attribute 'row_stack'".
fn explain_missing_name(
    exception: &Exception,
    operation: &Operation,
    inventory: &Inventory,
) -> Option<Diagnostic> {
    let mut quoted_names = exception.message.split('\'').skip(1).step_by(2);
    let (first, second) = (quoted_names.next()?, quoted_names.next()?);
    let (module, name) = match exception.type_name.as_str() {
        "AttributeError" if exception.message.starts_with("module '") => (first, second),
        "ImportError" if exception.message.starts_with("cannot import name '") => (second, first),
        _ => return None,
    };
    let dependency = module.split('.').next()?;
    let dependent =
        exception.package.as_deref().filter(|package| *package != dependency)?.replace('_', "-");
    let message =
        format!("{dependent} uses {module}.{name}, which the installed {dependency} does not have");
    let find_framework = |name| inventory.packages.as_ref()?.find_framework(name);
    // The newest release of a framework may not support the GPU.
    let can_upgrade = !operation.is_newly_installed && find_framework(&dependent).is_none();
    let fix = can_upgrade.then(|| {
        FixBuilder::for_inventory(inventory).upgrade_wheel(&dependent, [dependent.clone()])
    });
    let newest_release = find_framework(dependency).and_then(|framework| {
        let release = framework.package.parse_version()?.release();
        let mut builds =
            iter_framework_builds(FrameworkName::from_name(dependency)?, inventory.platform);
        (builds.next()?.version.release() <= release).then_some(release)
    });
    let example = newest_release.map_or_default(|release| {
        format!(": `cudascout install` accepts '{dependency}<{release}'")
    });
    let alternative =
        Fix::instruct(format!("install a release of {dependency} that has {name}{example}"));
    Some(
        Diagnostic::new(
            &catalog::PROBE_PYTHON_PACKAGE_MISMATCH,
            Subject::Package(dependent),
            message,
        )
        .with_fixes(fix.into_iter().chain([alternative])),
    )
}
