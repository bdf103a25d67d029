//! The ways in which an installation fails.

use std::{fmt::Display, io, path::Path};

use cudascout_core::{Diagnostic, Fix, diagnostic::Subject};

use crate::rule_catalog::{INSTALL_FAILED, INSTALLER_NOT_FOUND};

/// An installation failed, and changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error(
        "no package manager is on PATH; any one of uv, pip, micromamba, mamba, conda and pixi is enough"
    )]
    NoInstaller,
    /// `output` has the last lines that the program printed, unless they went to a terminal.
    #[error("{message}")]
    ProgramFailed { message: String, output: Vec<String> },
    #[error("cannot {operation}: {cause}")]
    Io { operation: String, cause: io::Error },
    /// A download or a file is not what was expected.
    #[error("{0}")]
    Invalid(String),
    /// The request became invalid while a parallel installation had the store's lock.
    #[error("{}", .0.message)]
    Rejected(Box<Diagnostic>),
    #[error("interrupted by signal {0}")]
    Interrupted(i32),
}

impl InstallError {
    pub fn to_diagnostic(&self) -> Diagnostic {
        let create_diagnostic =
            |rule| Diagnostic::new(rule, Subject::Machine, self.to_string()).mark_requested(true);
        match self {
            Self::NoInstaller => create_diagnostic(&INSTALLER_NOT_FOUND).with_fixes([
                Fix::instruct("install uv or micromamba; each is one file, and needs no root"),
                Fix::instruct("install pip, for example the system package python3-pip"),
            ]),
            Self::ProgramFailed { output, .. } => {
                create_diagnostic(&INSTALL_FAILED).with_evidence(output)
            }
            Self::Rejected(diagnostic) => (**diagnostic).clone(),
            _ => create_diagnostic(&INSTALL_FAILED),
        }
    }
}

/// Adds the failed operation to an I/O error.
pub(crate) trait IoContext<Value>: Sized {
    /// `operation` follows "cannot" in the message.
    fn with_operation(self, operation: impl Display) -> Result<Value, InstallError>;

    fn with_path(self, verb: &str, path: &Path) -> Result<Value, InstallError> {
        self.with_operation(format_args!("{verb} {}", path.display()))
    }
}

impl<Value> IoContext<Value> for io::Result<Value> {
    fn with_operation(self, operation: impl Display) -> Result<Value, InstallError> {
        self.map_err(|cause| InstallError::Io { operation: operation.to_string(), cause })
    }
}
