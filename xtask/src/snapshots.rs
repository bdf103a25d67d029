//! Detects `insta` snapshot files that no test refers to.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use anyhow::{Result, ensure};

const SNAPSHOT_DIRECTORY: &str = "crates/cudascout-cli/tests/snapshots";

/// Runs `test_command`, which must run every snapshot test, and fails if it fails or leaves a
/// snapshot file unreferenced.
pub fn run_tests_and_check_references(test_command: &mut Command) -> Result<()> {
    let references = tempfile::NamedTempFile::new()?;
    xtask::run_checked(test_command.env("INSTA_SNAPSHOT_REFERENCES_FILE", references.path()))?;
    // insta writes each path and its newline in one call, so parallel tests do not interleave.
    let referenced: BTreeSet<_> =
        fs::read_to_string(&references)?.lines().map(fs::canonicalize).collect::<Result<_, _>>()?;

    let mut unreferenced = Vec::new();
    for entry in walkdir::WalkDir::new(Path::new(SNAPSHOT_DIRECTORY).canonicalize()?) {
        let path = entry?.into_path();
        if path.extension() == Some("snap".as_ref()) && !referenced.contains(&path) {
            unreferenced.push(path.display().to_string());
        }
    }
    ensure!(
        unreferenced.is_empty(),
        "no test refers to these snapshots; delete or rename them:\n{}",
        unreferenced.join("\n")
    );
    Ok(())
}
