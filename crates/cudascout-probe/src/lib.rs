//! `doctor --probe`: runs a kernel, a cuDNN convolution and an operation in each Python framework.
//!
//! A broken driver can hang and a broken cuDNN can abort, so each probe runs in a child process
//! with a timeout, and prints an event for each step that it completes.

mod child;
mod diagnostics;
pub mod driver_api;
mod event;
mod frameworks;
mod report;
mod result;
mod rule_catalog;
mod runner;

pub use crate::{
    child::{ChildArguments, run_child},
    diagnostics::{diagnose_framework_result, diagnose_results},
    frameworks::{
        DEFAULT_FRAMEWORK_TIMEOUT, FrameworkResult, import_distributions, run_framework_probes,
    },
    report::{ProbeReport, ProbeStep},
    result::ProbeResult,
    rule_catalog::RULES,
    runner::{CHILD_COMMAND, DEFAULT_TIMEOUT, run_probes},
};
