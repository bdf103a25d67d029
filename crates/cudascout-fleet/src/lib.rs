//! Snapshots of machines: their format, their redaction, and their comparison across a fleet.

pub mod fleet;
mod rule_catalog;
pub mod snapshot;

pub use rule_catalog::RULES;
