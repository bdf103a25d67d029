//! The [`Rule`] of each catalog entry that reports a diagnostic.
//!
//! Rules are created on first use, so that start-up does not pay for their documentation.

use std::ptr;

use cudascout_core::{
    Code,
    diagnostic::{Impact, Rule},
};

use crate::{
    catalog::{CATALOG, CatalogEntry, Directive},
    rule_catalog::RULES,
};

/// The number of log lines that the documentation of a rule shows.
const MAX_DOCUMENTED_LINES: usize = 3;

/// Returns every rule of this crate: [`RULES`], then one for each catalog entry that has a code.
pub fn list_rules() -> Vec<&'static Rule> {
    RULES.iter().copied().chain(CATALOG.entries.iter().filter_map(CatalogEntry::get_rule)).collect()
}

impl CatalogEntry {
    /// Returns the rule `log-<id>`, or `None` if the entry reports no diagnostic itself.
    pub fn get_rule(&'static self) -> Option<&'static Rule> {
        let code = self.code?;
        Some(self.cached_rule.get_or_init(|| {
            let message = self.get_default_message().expect("the entry has a default message");
            Rule {
                id: format!("log-{}", self.id).leak(),
                code,
                impact: get_impact(code),
                documentation: self.format_documentation(message).leak(),
                example: message,
            }
        }))
    }

    /// Returns the message that has no conditions and no placeholders.
    fn get_default_message(&self) -> Option<&'static str> {
        self.iter_statements(Directive::Message)
            .find(|statement| statement.conditions.is_empty() && !statement.text.contains('{'))
            .map(|statement| statement.text)
    }

    fn format_documentation(&self, message: &str) -> String {
        // Markdown would read `<name>` as HTML.
        let summary = format!("A log shows that {}.", message.replace('<', "\\<"));
        let mut lines = self.list_example_lines();
        if lines.is_empty() {
            // The entry has no pattern, and is reported for the lines of those that refer to it.
            let sources = CATALOG.entries.iter().filter(|entry| entry.has_reference_to(self.id));
            lines.extend(sources.filter_map(|entry| entry.list_example_lines().into_iter().next()));
        }
        lines.truncate(MAX_DOCUMENTED_LINES);
        if lines.is_empty() {
            return summary;
        }
        format!("{summary} Log lines that can indicate this:\n\n```text\n{}\n```", lines.join("\n"))
    }

    fn list_example_lines(&self) -> Vec<String> {
        let patterns = CATALOG.patterns.iter();
        patterns
            .filter(|pattern| ptr::eq(&CATALOG.entries[pattern.entry_index], self))
            .map(|pattern| pattern.pattern.format_example())
            .collect()
    }

    fn has_reference_to(&self, id: &str) -> bool {
        [Directive::Redirect, Directive::Candidates]
            .into_iter()
            .flat_map(|directive| self.iter_statements(directive))
            .any(|statement| statement.text.split(' ').any(|target| target == id))
    }
}

/// Returns the stage at which a logged problem with `code` typically occurs.
fn get_impact(code: Code) -> Impact {
    match code {
        Code::HintInvalid
        | Code::ToolkitNotFound
        | Code::ToolkitIncomplete
        | Code::ToolkitMixed
        | Code::LibraryHeadersMissing
        | Code::ArchUnsupported
        | Code::ArchUnspecified
        | Code::ArchInvalid
        | Code::HostCompilerUnsupported
        | Code::HostCompilerMissing
        | Code::VsIntegrationMissing
        | Code::BuildToolTooOld => Impact::Compile,
        Code::LibraryNotFound
        | Code::LibraryVersionMismatch
        | Code::LibraryCudaMismatch
        | Code::LibraryNotOnLoaderPath
        | Code::LibraryShadowed
        | Code::WrongPlatform
        | Code::FrameworkCudaMismatch => Impact::Load,
        Code::ArchJitOnly => Impact::Performance,
        // This includes `cause-unknown`: the job failed, which `Impact::Unknown` would not express.
        _ => Impact::Launch,
    }
}
