//! Connects package discovery and the package rules to `Query`.

use cudascout_core::{
    Diagnostic,
    discover::{PackageFinder, python::PythonEnvironments},
    host::Host,
    inventory::{Inventory, PythonPackages, RuntimeSettings},
    loader::Loader,
    machine::PackagePlugin,
    select::Selection,
};

/// The value of `QueryOptions::package_plugin` that enables this crate.
#[derive(Debug)]
pub struct PythonPlugin;

impl PackageFinder for PythonPlugin {
    fn discover_packages(
        &self,
        loader: &Loader<'_>,
        inventory: &Inventory,
        environments: &PythonEnvironments,
    ) -> Option<PythonPackages> {
        crate::discovery::discover_frameworks(loader, inventory, environments)
    }

    fn discover_settings(&self, host: &Host, inventory: &Inventory) -> RuntimeSettings {
        crate::settings::read_settings(host, inventory)
    }
}

impl PackagePlugin for PythonPlugin {
    fn check_selection(&self, selection: &Selection<'_>) -> Vec<Diagnostic> {
        crate::rules::check_selection(selection)
    }
}
