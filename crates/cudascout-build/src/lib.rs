//! Builds: command parsers, the build environment, the symlink prefix, and the wrappers and
//! process supervision of `run`.

pub mod check;
pub mod child;
mod cmake_version;
pub mod libstdcxx;
#[cfg(unix)]
pub mod linker;
mod makefile_paths;
pub mod nvcc_options;
pub mod prefix;
mod rule_catalog;
pub mod run;
pub mod settings;
pub mod signals;
pub mod wrapper;

pub use rule_catalog::RULES;
