//! The base of cudascout: types, tables, binary readers, `Host`, the inventory, the loader
//! simulation, discovery, selection, diagnostics and rules.
//!
//! Every build script that uses `cudascout` compiles this crate, so it stays small and has no C.
//! Its API serves the other cudascout crates and may change in any release.

pub mod arch;
pub mod catalog;
pub mod diagnostic;
pub mod discover;
pub mod formats;
pub mod gpu;
pub mod host;
pub mod inventory;
pub mod load_order;
pub mod loader;
pub mod machine;
pub mod metadata;
pub mod parallel;
pub mod platform;
pub mod project;
pub mod query;
pub mod replay;
pub mod request;
mod requirement;
pub mod rules;
pub mod select;
pub mod solver;
pub mod store;
pub mod summary;
pub mod tables;
pub mod text;
pub mod version;

pub use {
    arch::{ArchList, Syntax},
    diagnostic::{Certainty, Code, Diagnostic, Finding, Fix, Severity, Shell},
    inventory::Origin,
    version::Version,
};

/// Returns the proptest configuration with a fixed seed and no persistence files.
#[cfg(test)]
fn create_proptest_config() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
