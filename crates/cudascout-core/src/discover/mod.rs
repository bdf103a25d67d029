//! Builds an [`Inventory`] from a [`Host`].
//!
//! `locations` and `overrides` list the paths to search, `layout` finds the directories below each
//! path, and `installation` identifies what they contain. Discovery selects nothing. It runs in
//! stages, and the caller of [`Discovery`] decides when to stop.

mod compiler;
mod container;
mod context;
mod directories;
mod driver;
mod gpu;
mod installation;
mod layout;
pub mod library;
mod locations;
pub mod nvcc;
mod overrides;
mod prefetch;
pub mod python;
mod scope;
mod search;
mod system;
mod version_manager;
mod visible_devices;

use context::SearchContext;
pub use driver::DRIVER_QUERY_COMMAND;
pub use layout::PREFIX_MANIFEST;
pub use locations::{SearchStage, list_well_known_patterns};
pub use nvcc::resolve_standalone_wrapper;
pub(crate) use prefetch::with_prefetch;
use python::PythonEnvironments;
pub use scope::DiscoveryScope;
use search::Search;

use crate::{
    host::Host,
    inventory::{Inventory, PythonPackages, RuntimeSettings, SearchSource, UncheckedInput},
    loader::Loader,
};

/// Finds the frameworks in a Python environment. `cudascout-python` implements it.
pub trait PackageFinder {
    /// Examines the environment `inventory.python`; `None` if it has no framework.
    fn discover_packages(
        &self,
        loader: &Loader<'_>,
        inventory: &Inventory,
        environments: &PythonEnvironments,
    ) -> Option<PythonPackages>;

    /// Reads the settings that the software in `inventory` uses.
    fn discover_settings(&self, host: &Host, inventory: &Inventory) -> RuntimeSettings;
}

/// Runs every stage of discovery on `host`, without examining Python packages.
pub fn discover_inventory(host: &Host, scope: &DiscoveryScope) -> Inventory {
    let loader = Loader::new(host);
    let mut discovery = Discovery::start(&loader, scope, None);
    while discovery.search_next_stage().is_some() {}
    discovery.finish()
}

/// A search in progress.
pub struct Discovery<'a> {
    search: Search<'a>,
    environments: PythonEnvironments,
    package_finder: Option<&'a dyn PackageFinder>,
    remaining_stages: &'static [SearchStage],
}

impl<'a> Discovery<'a> {
    /// Reads the system and the Python environments of the host of `loader`, and searches the paths
    /// that flags and variables specify.
    pub fn start(
        loader: &'a Loader<'a>,
        scope: &'a DiscoveryScope,
        package_finder: Option<&'a dyn PackageFinder>,
    ) -> Self {
        let host = loader.get_host();
        overrides::list_variables().for_each(|name| host.trust_variable(name));
        let mut system = system::read_system_info(host, scope);
        system.image = container::read_container_settings(loader);
        let environments = python::find_environments(host, scope);
        let (glibc, prefix_sources) = (system.glibc.clone(), Default::default());
        let context = SearchContext { host, scope, loader, glibc, prefix_sources };
        let inventory = Inventory {
            platform: host.get_platform(),
            system,
            variables: system::read_variables(host),
            overrides: Vec::new(),
            installations: Vec::new(),
            hardware: None,
            compilers: None,
            python: environments.current.clone(),
            shell_python: None,
            packages: None,
            settings: RuntimeSettings::default(),
            search_trace: Vec::new(),
            unchecked_inputs: Vec::new(),
        };
        let mut search = Search::new(context, inventory);
        if scope.skips_installations {
            return Self { search, environments, package_finder, remaining_stages: &[] };
        }
        // An installation keeps the first path that leads to it, so explicit paths come first.
        for path in &scope.extra_paths {
            search.visit_location(&SearchSource::Explicit, path);
        }
        search.inventory.overrides = overrides::search_overrides(&mut search);
        Self { search, environments, package_finder, remaining_stages: &SearchStage::ALL }
    }

    /// Searches the locations of the next stage, and returns that stage; `None` after the last.
    pub fn search_next_stage(&mut self) -> Option<SearchStage> {
        let stage = *self.remaining_stages.split_off_first()?;
        let host = self.search.context.host;
        tracing::debug!(?stage, "searching");
        collect_unchecked_inputs(host, &mut self.search.inventory, false);
        for (source, path) in stage.list_locations(&self.search.context, &self.environments) {
            self.search.visit_location(&source, &path);
        }
        // An inactive environment only supplies fixes, so its read errors change no result.
        if stage == SearchStage::Inactive && !host.is_mounted() {
            host.take_unchecked().for_each(drop);
        }
        Some(stage)
    }

    pub fn get_inventory(&self) -> &Inventory {
        &self.search.inventory
    }

    /// Adds the facts that depend on the installations found so far: hardware, compilers and Python
    /// packages. With `forces_hardware`, the hardware is examined even if the scope does not need it.
    pub fn complete_inventory(&mut self, forces_hardware: bool) {
        let (context, inventory) = (&self.search.context, &mut self.search.inventory);
        let SearchContext { host, scope, .. } = *context;
        if inventory.hardware.is_none()
            && (forces_hardware || scope.needs_hardware(&inventory.installations))
        {
            inventory.hardware = Some(driver::discover_hardware(context, &inventory.system));
        }
        if let Some(hardware) = inventory.hardware.as_mut().filter(|_| scope.includes_hardware) {
            driver::add_compat_libraries(context, &mut hardware.driver, &inventory.installations);
        }
        inventory.compilers = scope.includes_build_tools.then(|| {
            compiler::find_compilers(host, scope, &inventory.installations, &self.environments)
        });
        collect_unchecked_inputs(host, inventory, false);
        let has_framework_release = || {
            inventory.python.as_ref().is_some_and(|python| python.torch_cuda.is_some())
                && python::find_project_environment(host, &self.environments, true).is_none()
        };
        if scope.includes_frameworks
            && inventory.packages.is_none()
            && !(scope.needs_only_framework_release && has_framework_release())
            && let Some(package_finder) = self.package_finder
        {
            self.add_python_packages(package_finder, scope.prefers_project_environment);
            let inventory = &mut self.search.inventory;
            inventory.settings = package_finder.discover_settings(host, inventory);
            collect_unchecked_inputs(host, &mut self.search.inventory, true);
        }
    }

    /// Completes the inventory and returns it.
    pub fn finish(mut self) -> Inventory {
        self.complete_inventory(false);
        self.into_inventory()
    }

    /// Returns the inventory unchanged, for a caller that has called [`Self::complete_inventory`].
    pub fn into_inventory(self) -> Inventory {
        self.search.inventory
    }

    /// Examines the shell's Python. The project's inactive environment replaces it if that has a
    /// framework or, with `prefers_project`, if a project tool manages it.
    fn add_python_packages(&mut self, package_finder: &dyn PackageFinder, prefers_project: bool) {
        let SearchContext { host, loader, .. } = self.search.context;
        let (inventory, environments) = (&mut self.search.inventory, &self.environments);
        inventory.packages = package_finder.discover_packages(loader, inventory, environments);
        let has_frameworks = inventory.packages.is_some();
        let Some(project) = python::find_project_environment(host, environments, has_frameworks)
        else {
            return;
        };
        // The search may have stopped before the stage of inactive environments.
        self.search.visit_location(&SearchSource::InactiveEnvironment, &project.prefix);
        let inventory = &mut self.search.inventory;
        let is_preferred = prefers_project && project.project.is_some();
        let shell_python = inventory.python.replace(project);
        match package_finder.discover_packages(loader, inventory, environments) {
            None if !is_preferred => inventory.python = shell_python,
            packages => (inventory.packages, inventory.shell_python) = (packages, shell_python),
        }
    }
}

/// Moves the inputs that `host` has recorded into `inventory`, which lists each path once, sorted.
fn collect_unchecked_inputs(host: &Host, inventory: &mut Inventory, is_framework_input: bool) {
    let inputs = &mut inventory.unchecked_inputs;
    inputs.extend(host.take_unchecked().map(|(path, cause)| UncheckedInput {
        path,
        cause,
        is_framework_input,
    }));
    inputs.sort_by(|left, right| left.path.cmp(&right.path));
    inputs.dedup_by(|later, first| later.path == first.path);
}
