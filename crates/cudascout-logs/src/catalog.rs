//! The catalog of known log messages, parsed from the files in `data/`.
//!
//! docs/explain.md documents their syntax.

use std::{
    collections::HashMap,
    sync::{LazyLock, OnceLock},
};

use cudascout_core::{Code, diagnostic::Rule};

use crate::pattern::MessagePattern;

/// If several entries match one line, the first takes precedence.
const CATALOG_FILES: &[&str] = &[
    include_str!("../data/facts.txt"),
    include_str!("../data/ignored.txt"),
    include_str!("../data/driver.txt"),
    include_str!("../data/architectures.txt"),
    include_str!("../data/compilers.txt"),
    include_str!("../data/toolchain.txt"),
    include_str!("../data/dependencies.txt"),
    include_str!("../data/libraries.txt"),
    include_str!("../data/library_calls.txt"),
    include_str!("../data/frameworks.txt"),
    include_str!("../data/settings.txt"),
    include_str!("../data/other.txt"),
    include_str!("../data/outcomes.txt"),
    include_str!("../data/keywords.txt"),
];

pub static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::parse_files);

/// What a matched line says about the job. Errors come first, highest rank first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// An error that states its cause.
    RootCause,
    /// A fatal error with several possible causes.
    Symptom,
    /// An error that matches no pattern, and is classified by its keywords.
    KeywordMatch,
    /// The job continues without a feature or library.
    Degradation,
    /// An error that results from many causes, so any other candidate cause ranks higher.
    SecondaryError,
    /// An error with no known cause.
    UnknownError,
    /// A marker that something failed, without a cause.
    Failure,
    /// The exit status of a CI step or a batch job. Later output belongs to other steps.
    StepFailure,
    Success,
    /// The user or a scheduler asks the program to stop.
    Shutdown,
    /// Information about the machine or the build.
    Fact,
    /// The first line of a record, which determines the severity of the following lines.
    RecordStart,
    /// A harmless message that looks like an error.
    Ignored,
    /// A named list of keywords.
    KeywordList,
}

impl Role {
    fn parse_name(name: &str) -> Option<Self> {
        Some(match name {
            "root-cause" => Self::RootCause,
            "symptom" => Self::Symptom,
            "keyword-match" => Self::KeywordMatch,
            "degradation" => Self::Degradation,
            "secondary-error" => Self::SecondaryError,
            "unknown-error" => Self::UnknownError,
            "failure" => Self::Failure,
            "step-failure" => Self::StepFailure,
            "shutdown" => Self::Shutdown,
            "success" => Self::Success,
            "fact" => Self::Fact,
            "record-start" => Self::RecordStart,
            "ignored" => Self::Ignored,
            "keyword-list" => Self::KeywordList,
            _ => return None,
        })
    }

    /// Whether a line with this role indicates a cause.
    pub fn is_candidate_cause(self) -> bool {
        self <= Self::SecondaryError
    }

    /// Whether a line with this role reports a problem, with or without a cause.
    pub fn is_error(self) -> bool {
        self <= Self::StepFailure
    }

    /// Whether a line with this role only says that something failed.
    pub fn is_failure_marker(self) -> bool {
        matches!(self, Self::Failure | Self::StepFailure)
    }

    /// Whether the patterns of this role apply to messages only, and not to quoted text.
    pub fn describes_message(self) -> bool {
        self <= Self::Shutdown || self == Self::Ignored
    }
}

/// The first word of a [`Statement`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Directive {
    Message,
    Subject,
    Value,
    Fix,
    Diagnose,
    Check,
    Reclassify,
    Redirect,
    Candidates,
    Ambiguous,
    Refute,
    Ignore,
    Package,
    CpuFallback,
    Os,
    Match,
    Keywords,
    Example,
}

impl Directive {
    fn parse_name(name: &str) -> Option<Self> {
        Some(match name {
            "message" => Self::Message,
            "subject" => Self::Subject,
            "value" => Self::Value,
            "fix" => Self::Fix,
            "diagnose" => Self::Diagnose,
            "check" => Self::Check,
            "reclassify" => Self::Reclassify,
            "redirect" => Self::Redirect,
            "candidates" => Self::Candidates,
            "ambiguous" => Self::Ambiguous,
            "refute" => Self::Refute,
            "package" => Self::Package,
            "ignore" => Self::Ignore,
            "cpu-fallback" => Self::CpuFallback,
            "os" => Self::Os,
            "match" => Self::Match,
            "keywords" => Self::Keywords,
            "example" => Self::Example,
            _ => return None,
        })
    }
}

/// One line of an entry: `directive(conditions) text`.
pub struct Statement {
    pub directive: Directive,
    /// Comma-separated, such as `windows,!gpus`. Empty if the statement is unconditional.
    pub conditions: &'static str,
    pub text: &'static str,
}

/// One kind of log message.
pub struct CatalogEntry {
    pub id: &'static str,
    /// The index in [`Catalog::entries`].
    pub index: usize,
    pub role: Role,
    /// The code of the entry's diagnostic, or `None` if it reports none itself.
    pub code: Option<Code>,
    pub statements: Vec<Statement>,
    /// The rule of the entry's diagnostic. `get_rule` creates it on first use.
    pub cached_rule: OnceLock<Rule>,
}

impl CatalogEntry {
    /// Returns the statements with `directive`, whatever their conditions.
    pub fn iter_statements(&self, directive: Directive) -> impl Iterator<Item = &Statement> {
        self.statements.iter().filter(move |statement| statement.directive == directive)
    }

    /// Whether the entry has the statement `directive text`.
    pub fn has_statement(&self, directive: Directive, text: &str) -> bool {
        self.iter_statements(directive).any(|statement| statement.text == text)
    }
}

pub struct CatalogPattern {
    pub entry_index: usize,
    pub pattern: MessagePattern,
    /// The pattern may extend into the source code that a compiler quotes.
    pub is_multiline: bool,
}

#[derive(Default)]
pub struct Catalog {
    pub entries: Vec<CatalogEntry>,
    /// The index of a pattern is its id.
    pub patterns: Vec<CatalogPattern>,
    entry_indexes: HashMap<&'static str, usize>,
}

impl Catalog {
    fn parse_files() -> Self {
        let mut catalog = Self::default();
        let lines = CATALOG_FILES.iter().flat_map(|file| file.lines());
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            catalog.add_line(line).unwrap_or_else(|| panic!("invalid log catalog line: {line}"));
        }
        catalog
    }

    /// Adds an entry header, a pattern or a statement. Returns `None` if `line` is invalid.
    fn add_line(&mut self, line: &'static str) -> Option<()> {
        let (head, text) = line.split_once(' ')?;
        if let Some(id) = head.strip_circumfix('[', ']') {
            let (role, code) = match text.split_once(' ') {
                Some((role, code)) => {
                    (role, Some(Code::ALL.iter().find(|(_, name, _)| *name == code)?.0))
                }
                None => (text, None),
            };
            self.entry_indexes.insert(id, self.entries.len());
            self.entries.push(CatalogEntry {
                id,
                index: self.entries.len(),
                role: Role::parse_name(role)?,
                code,
                statements: Vec::new(),
                cached_rule: OnceLock::new(),
            });
        } else if head.starts_with('>') {
            self.patterns.push(CatalogPattern {
                entry_index: self.entries.len().checked_sub(1)?,
                pattern: MessagePattern::new(text),
                is_multiline: head == ">>",
            });
        } else {
            // Conditions may contain spaces.
            let (head, text) =
                if head.contains('(') { line.split_once(") ")? } else { (head, text) };
            let (name, conditions) = head.split_once('(').unwrap_or((head, ""));
            let directive = Directive::parse_name(name)?;
            self.entries.last_mut()?.statements.push(Statement { directive, conditions, text });
        }
        Some(())
    }

    pub fn find_entry_index(&self, id: &str) -> Option<usize> {
        self.entry_indexes.get(id).copied()
    }

    /// Returns the entry `id`. Panics if there is none; the tests check every reference.
    pub fn get_entry(&self, id: &str) -> &CatalogEntry {
        &self.entries[self.find_entry_index(id).unwrap_or_else(|| panic!("no catalog entry {id}"))]
    }

    pub fn get_pattern_entry(&self, pattern_id: usize) -> &CatalogEntry {
        &self.entries[self.patterns[pattern_id].entry_index]
    }

    pub fn get_pattern_role(&self, pattern_id: usize) -> Role {
        self.get_pattern_entry(pattern_id).role
    }
}
