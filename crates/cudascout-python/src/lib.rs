//! Installed Python packages: which frameworks an environment has, and whether they run on a GPU.
//!
//! `discovery` reads the packages without importing them, and [`rules`] checks the result.

mod discovery;
mod inactive_venv;
pub mod metadata;
mod pep440;
mod plugin;
pub mod preload_hook;
pub mod project;
pub mod releases;
pub mod requirement_check;
mod rule_catalog;
pub mod rules;
mod settings;
pub mod source;

pub use crate::{
    inactive_venv::find_inactive_venv, plugin::PythonPlugin, rule_catalog::RULES,
    rules::check_selection, settings::is_setting_of_other_software,
};

/// The name of the directory in which `fix` keeps an environment's lock and backups.
pub const STATE_DIRECTORY_NAME: &str = ".cudascout";

/// The directory in [`STATE_DIRECTORY_NAME`] with the files that the last `fix` replaced.
pub const UNDO_DIRECTORY_NAME: &str = "undo";
