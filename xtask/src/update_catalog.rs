//! Regenerates `crates/cudascout-core/data/catalog` with the scripts in `catalog/`.

use std::process::Command;

use anyhow::Result;
use xtask::{
    packages::{Installer, PackageSet},
    run_checked,
};

use crate::{get_target_directory, run_cargo};

/// The clients for PyPI and conda-forge. The scripts call internal modules of this version of pip.
const CATALOG_TOOLS: PackageSet = PackageSet {
    name: "catalog-tools",
    installer: Installer::Pip,
    packages: &["pip==26.3.1", "packaging==26.4", "py-rattler==0.30.2"],
};

/// Updates `tables`, or every table if it is empty.
pub fn update_catalog(tables: &[&str]) -> Result<()> {
    run_cargo(&["build", "-p", "cudascout-cli"], &[])?;
    run_checked(
        Command::new(CATALOG_TOOLS.get_path().join("bin/python"))
            .args(["-B", "xtask/src/catalog/update.py"])
            .arg(get_target_directory()?.join("debug/cudascout"))
            .args(tables),
    )
}
