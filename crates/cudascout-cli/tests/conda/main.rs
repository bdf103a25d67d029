//! Tests on real conda-forge packages. Run by `cargo xtask test --conda`.

#![allow(clippy::disallowed_methods, reason = "tests set up real files and processes")]

#[path = "../support/mod.rs"]
mod support;

mod builds;
mod explain;
mod find;
mod fix;
mod inspect;

use support::Shell;
use xtask::packages::CONDA_12;

/// Creates a shell whose active conda environment contains CUDA 12.
fn create_conda_shell() -> Shell {
    Shell::for_live_host()
        .with_variable("CONDA_PREFIX", CONDA_12.get_path())
        .with_path_prefix(CONDA_12.get_path().join("bin"))
}
