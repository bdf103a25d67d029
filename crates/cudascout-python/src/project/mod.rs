//! Checks the packages that a lock file, a manifest or an install command asks for, offline.
//!
//! 1. A reader in `formats`, or `command`, produces a [`PackageSet`].
//! 2. `resolve` selects the versions that are not pinned, from the catalog.
//! 3. `describe` converts the packages to the model of `doctor`, and `report` runs its rules.
//! 4. `fixes` asks the solver for other builds, and `edits` writes them in the file's syntax.

mod command;
mod cudnn;
mod describe;
mod edits;
mod file_report;
mod fixes;
mod formats;
mod known_packages;
mod marker;
mod options;
mod package_set;
mod pyproject;
mod report;
mod requirement;
mod resolve;
mod source_file;
mod step_builder;

pub(crate) use self::marker::is_marker_active;
pub use self::{
    command::read_install_command,
    file_report::{FileReport, VariantReport, check_file},
    formats::FileFormat,
    known_packages::mentions_gpu_package,
    package_set::{Interpreter, PackageSet, report_unchecked_input},
    report::{CheckedPackage, PackageReport, Support, check_packages, merge_targets},
    source_file::{ProjectPath, ReadContext, ReadError, SourceFile},
};
pub use crate::rule_catalog::{PROJECT_CUDNN_NOT_INCLUDED, PROJECT_LIBRARIES_NOT_INCLUDED};
