//! The one policy that decides how severe a diagnostic is, and whether a command fails.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Code, Diagnostic, Impact};

/// How much a finding matters to the requested job, most severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The job will fail or compute wrong results.
    Error,
    /// The job is likely to fail, or could not be checked.
    Warning,
    /// The job is not affected.
    Note,
}

impl fmt::Display for Severity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        })
    }
}

/// How sure a rule is that the impact occurs, most certain first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// The facts prove it.
    Certain,
    /// It occurs in typical use, or for some of the GPUs or code paths.
    Likely,
    /// It occurs only in a use that nothing indicates.
    Possible,
}

impl Certainty {
    /// Returns `Certain` if `condition` is true, else `Likely`.
    pub fn certain_if(condition: bool) -> Self {
        if condition { Self::Certain } else { Self::Likely }
    }

    /// Returns `Likely` if `condition` is true, else `Possible`.
    pub fn likely_if(condition: bool) -> Self {
        if condition { Self::Likely } else { Self::Possible }
    }
}

/// The job that a request is for, which decides what a CUDA set must provide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// A report on the whole machine.
    #[default]
    Diagnose,
    /// One path or value.
    Lookup,
    /// A compilation with nvcc.
    Build,
}

/// Maps diagnostics to severities for one command.
#[derive(Clone, Copy, Debug, Default)]
pub struct SeverityPolicy<'a> {
    pub purpose: Purpose,
    /// The codes of `--allow`.
    pub allowed_codes: &'a [Code],
    /// `--strict`: warnings fail the command too.
    pub is_strict: bool,
}

impl SeverityPolicy<'_> {
    /// Returns the severity of `diagnostic`. It is an error only if this job will fail.
    pub fn get_severity(&self, diagnostic: &Diagnostic) -> Severity {
        let can_fail_job = match diagnostic.impact {
            Impact::Performance | Impact::Unknown => false,
            // Many machines never compile.
            Impact::Compile | Impact::Link => {
                self.purpose != Purpose::Diagnose || diagnostic.is_requested
            }
            Impact::Load | Impact::Launch | Impact::Results => true,
        };
        match diagnostic.certainty {
            _ if self.allowed_codes.contains(&diagnostic.rule.code) => Severity::Note,
            Certainty::Certain if can_fail_job => Severity::Error,
            Certainty::Certain | Certainty::Likely => Severity::Warning,
            Certainty::Possible => Severity::Note,
        }
    }

    /// Whether a finding of `severity` makes the command exit with 1.
    pub fn is_failure(&self, severity: Severity) -> bool {
        severity == Severity::Error || (self.is_strict && severity == Severity::Warning)
    }
}
