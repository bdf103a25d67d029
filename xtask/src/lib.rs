//! Fixtures for tests and benchmarks: pinned real packages, and synthetic machines for layouts that
//! cannot be installed.

pub mod fatbin;
pub mod packages;
pub mod tree;

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Runs `command` with inherited output, and returns an error unless it succeeds.
pub fn run_checked(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}
