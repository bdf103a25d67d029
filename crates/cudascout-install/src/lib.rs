//! Installs CUDA sets into the store with the user's own package managers, and reads and writes
//! `cudascout.lock`.
//!
//! [`create_plan`] works offline and changes nothing. [`apply_plan`] carries the plan out.

mod apply;
pub mod environment;
mod error;
pub mod fix;
mod host_path;
pub mod installer;
pub mod interrupt;
mod lock_file;
mod package;
mod plan;
pub mod process;
pub mod rule_catalog;
mod store;
mod uninstall;
mod verify;

pub use apply::{Outcome, apply_plan};
pub use error::InstallError;
pub use package::format_size;
pub use plan::{InstallOptions, PackageSummary, Plan, PlanSummary, create_plan};
pub use rule_catalog::RULES;
pub use store::Store;
pub use uninstall::{SetFilter, remove_sets};
