//! Typed diagnostics, their fixes, the severity policy, and the report form of a diagnostic.
//!
//! A rule returns a [`Diagnostic`]. [`SeverityPolicy::create_findings`] turns diagnostics into the
//! [`Finding`]s that users see. No code inspects a message or a rendered fix: a diagnostic is
//! identified by its [`Rule`] and its [`Subject`].

mod code;
mod finding;
mod fix;
mod location;
mod rule;
mod severity;
mod shell;
mod subject;
#[cfg(test)]
mod tests;

pub use code::{Code, ParseCodeError};
pub use finding::Finding;
pub use fix::{
    Action, Applicability, CommandEdit, EnvironmentEdit, FileEdit, Fix, PackageChange,
    PackageManager, PackageOperation, ProjectIndex,
};
pub use location::SourceLocation;
pub use rule::{Impact, Rule};
pub use severity::{Certainty, Purpose, Severity, SeverityPolicy};
pub use shell::Shell;
pub use subject::Subject;

/// One problem or noteworthy fact, with its evidence and its fixes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Diagnostic {
    pub rule: &'static Rule,
    pub subject: Subject,
    /// The stage that is affected. It defaults to that of `rule`.
    pub impact: Impact,
    pub certainty: Certainty,
    /// The user asked for `subject` by a flag, a variable or a requirement.
    pub is_requested: bool,
    /// One sentence that names the subject and the values involved.
    pub message: String,
    pub evidence: Vec<String>,
    /// Alternatives, cheapest first.
    pub fixes: Vec<Fix>,
    /// The position in a project file that causes it.
    pub location: Option<SourceLocation>,
}

impl Diagnostic {
    /// Creates a diagnostic of `rule` about `subject`, with [`Certainty::Certain`].
    pub fn new(rule: &'static Rule, subject: Subject, message: impl Into<String>) -> Self {
        Self {
            rule,
            subject,
            impact: rule.impact,
            certainty: Certainty::Certain,
            is_requested: false,
            message: message.into(),
            evidence: Vec::new(),
            fixes: Vec::new(),
            location: None,
        }
    }

    /// Returns `diagnostics`, most certain first and without duplicates.
    pub fn sort_and_deduplicate(diagnostics: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut diagnostics = Vec::from_iter(diagnostics);
        diagnostics.sort_by_key(|diagnostic| diagnostic.certainty);
        let mut seen = std::collections::HashSet::new();
        diagnostics.retain(|Self { rule, message, location, .. }| {
            seen.insert((rule.id, message.clone(), location.clone()))
        });
        diagnostics
    }

    /// Appends `lines` to the evidence.
    pub fn with_evidence(mut self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.evidence.extend(lines.into_iter().map(Into::into));
        self
    }

    /// Appends `fixes` to the alternatives.
    pub fn with_fixes(mut self, fixes: impl IntoIterator<Item = impl Into<Fix>>) -> Self {
        self.fixes.extend(fixes.into_iter().map(Into::into));
        self
    }

    /// Replaces the subject, for a caller that knows more about it than the rule.
    pub fn with_subject(self, subject: Subject) -> Self {
        Self { subject, ..self }
    }

    /// Sets the position in a project file that causes it.
    pub fn with_location(self, location: impl Into<Option<SourceLocation>>) -> Self {
        Self { location: location.into(), ..self }
    }

    /// Replaces the impact that the rule declares.
    pub fn with_impact(self, impact: Impact) -> Self {
        Self { impact, ..self }
    }

    /// Lowers the certainty to `maximum`, unless it is already lower.
    pub fn limit_certainty(self, maximum: Certainty) -> Self {
        Self { certainty: self.certainty.max(maximum), ..self }
    }

    /// Records whether the user asked for the subject. See [`SeverityPolicy::get_severity`].
    pub fn mark_requested(self, is_requested: bool) -> Self {
        Self { is_requested, ..self }
    }

    pub fn is_certain(&self) -> bool {
        self.certainty == Certainty::Certain
    }

    /// Whether this is a diagnostic of `rule`.
    pub fn has_rule(&self, rule: &Rule) -> bool {
        self.rule == rule
    }
}
