//! Tests on NVIDIA's wheels, with real nvcc and CMake. Run by `cargo xtask test`.

#![allow(clippy::disallowed_methods, reason = "tests set up real files and processes")]

#[path = "../support/mod.rs"]
mod support;

mod architectures;
mod builds;
mod check_inputs;
mod differential;
mod docs;
mod explain;
mod find;
mod fix;
mod frameworks;
mod generated_flags;
mod images;
mod import_library;
mod inspect;
mod inspect_distribution;
mod nvcc_wrapper;
mod package_fixes;
mod prefix_contents;
mod project_file;
mod runpath;
mod torch_extensions;

use support::Shell;
use xtask::packages::CUDA_13;

/// Creates a shell whose active virtual environment contains the CUDA 13 wheels.
fn create_wheels_shell() -> Shell {
    Shell::for_live_host().with_path_prefix(CUDA_13.get_path().join("bin"))
}
