//! The limits, variables and tools of the user's shell that CUDA software uses at run time.

use serde::{Deserialize, Serialize};

use crate::{Version, host::HostPath};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuntimeSettings {
    /// The soft `RLIMIT_AS` in bytes; `None` if it is unlimited or unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address_space_limit: Option<u64>,
    /// Values are validated during discovery, because a snapshot redacts them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub invalid_variables: Vec<InvalidVariable>,
    /// Triton is installed, and there is neither a `CC` variable nor gcc or clang on `PATH`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_c_compiler_missing: bool,
    /// Triton is installed, and the `Python.h` at this path does not exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_python_header: Option<HostPath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interpreter_fault: Option<InterpreterFault>,
}

/// The `bin/python` of a virtual environment cannot import the environment's packages, because its
/// base interpreter was removed or upgraded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InterpreterFault {
    /// The Python release that the packages are installed for.
    pub expected: Version,
    /// The release that the symlink resolves to; `None` if it is dangling.
    pub actual: Option<Version>,
}

impl RuntimeSettings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A variable with a value that installed software rejects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InvalidVariable {
    pub name: String,
    pub fault: VariableFault,
    /// The part of the value that has the fault.
    pub token: String,
    /// A valid value for the whole variable, if the intended one is evident.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correction: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VariableFault {
    Syntax,
    UnknownOption,
    InvalidValue,
    MissingProgram,
    MissingFile,
    NotDirectory,
    MissingInterface,
}
