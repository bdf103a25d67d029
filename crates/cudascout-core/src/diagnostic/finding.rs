//! The report form of a diagnostic.

use std::{collections::HashSet, fmt};

use serde::{Deserialize, Serialize};

use super::{Action, Code, Diagnostic, Severity, SeverityPolicy, Shell, SourceLocation, Subject};
use crate::text::escape_control_characters;

/// One problem or noteworthy fact, as text and JSON reports show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Finding {
    /// The category, which `--allow` takes.
    #[cfg_attr(feature = "schemars", schemars(with = "String"))]
    pub code: Code,
    /// How much it matters to the requested job.
    pub severity: Severity,
    /// What is wrong, in one sentence.
    pub message: String,
    /// The facts that show it.
    pub evidence: Vec<String>,
    /// Commands or instructions that fix it, cheapest first. One of them is enough.
    pub fixes: Vec<String>,
    /// The identifier of the rule that reported it.
    #[serde(default)]
    pub rule: String,
    /// What it is about.
    #[serde(default)]
    pub subject: Subject,
    /// The steps of each entry of `fixes`, at the same index.
    #[serde(default)]
    pub actions: Vec<Vec<Action>>,
    /// The position in a project file that causes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<SourceLocation>,
}

impl Finding {
    pub(super) fn render(severity: Severity, diagnostic: Diagnostic, shell: Shell) -> Self {
        let Diagnostic { rule, subject, message, evidence, mut fixes, location, .. } = diagnostic;
        fixes.dedup_by(|later, earlier| later.actions == earlier.actions);
        Self {
            code: rule.code,
            severity,
            message,
            evidence,
            fixes: fixes.iter().map(|fix| shell.format_fix(fix)).collect(),
            rule: rule.id.to_owned(),
            subject,
            actions: fixes.into_iter().map(|fix| fix.actions).collect(),
            location,
        }
    }

    /// Whether the severity is [`Severity::Error`].
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl SeverityPolicy<'_> {
    /// Renders `diagnostics` for `shell`, most severe first and without duplicates.
    pub fn create_findings(
        &self,
        diagnostics: impl IntoIterator<Item = Diagnostic>,
        shell: Shell,
    ) -> Vec<Finding> {
        let render =
            |diagnostic| Finding::render(self.get_severity(&diagnostic), diagnostic, shell);
        let mut findings = Vec::from_iter(diagnostics.into_iter().map(render));
        findings.sort_by_key(|finding| finding.severity);
        let mut seen = HashSet::new();
        findings.retain(|Finding { code, message, location, .. }| {
            seen.insert((*code, message.clone(), location.clone()))
        });
        findings
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}[{}]: {}",
            self.severity,
            self.code,
            escape_control_characters(&self.message)
        )?;
        if let Some(location) = &self.location {
            write!(formatter, "\n --> {}", escape_control_characters(&location.to_string()))?;
        }
        for line in &self.evidence {
            write!(formatter, "\n  | {}", escape_control_characters(line))?;
        }
        for (index, fix) in self.fixes.iter().enumerate() {
            let label = if index == 0 { "fix:" } else { " or:" };
            write!(formatter, "\n  = {label} {}", escape_control_characters(fix))?;
        }
        Ok(())
    }
}
