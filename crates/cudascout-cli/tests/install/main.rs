//! Tests of `install` with real package managers. Run by `cargo xtask test --install`.
//!
//! `real_packages`, `run_install` and `github_action` use PyPI and conda-forge; the other modules use a mock registry on loopback.

#![allow(clippy::disallowed_methods, reason = "tests set up real files and processes")]

#[path = "../support/mod.rs"]
mod support;

mod build_systems;
mod faults;
mod fix;
mod github_action;
mod installers;
mod lock_file;
mod machine;
mod real_packages;
mod registry;
mod run_install;
mod store;
