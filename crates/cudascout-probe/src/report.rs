//! The JSON form of a probe result.

use cudascout_core::host::HostPath;
use schemars::JsonSchema;
use serde::Serialize;

/// The result of one step of `doctor --probe`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ProbeReport {
    pub step: ProbeStep,
    /// The cuDNN library that was called.
    pub library: Option<HostPath>,
    /// The distribution whose operation was run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    #[serde(rename = "passed")]
    pub has_passed: bool,
    /// The lines that the text report shows.
    pub results: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProbeStep {
    Kernel,
    Cudnn,
    Framework,
}
