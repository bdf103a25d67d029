//! The file and line that a diagnostic refers to.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A position in a project file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SourceLocation {
    /// The path of the file, as reports show it.
    pub path: String,
    /// The line number, from 1. Null for the file as a whole.
    pub line: Option<usize>,
}

impl SourceLocation {
    pub fn new(path: impl Into<String>, line: usize) -> Self {
        Self { path: path.into(), line: Some(line) }
    }

    /// Creates the location of the whole file `path`.
    pub fn for_file(path: impl Into<String>) -> Self {
        Self { path: path.into(), line: None }
    }
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.path)?;
        self.line.iter().try_for_each(|line| write!(formatter, ":{line}"))
    }
}
