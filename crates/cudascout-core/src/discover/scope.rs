//! The parts of a machine that discovery examines.

use crate::{
    host::HostPath,
    inventory::Installation,
    tables::components::{self, ComponentSpec},
};

/// What discovery examines. Anything that it excludes is not read.
#[derive(Clone, Debug, Default)]
pub struct DiscoveryScope {
    /// Examines only the system, its Python and, with `includes_hardware`, the GPUs and driver.
    pub skips_installations: bool,
    /// Examines every component, rather than nvcc, the runtime and `components`.
    pub includes_all_components: bool,
    pub components: Vec<&'static ComponentSpec>,
    /// If false, the GPUs and driver are examined only if they could affect the selection.
    pub includes_hardware: bool,
    /// Examines host compilers, and other facts that only a build or a full report needs.
    pub includes_build_tools: bool,
    /// Examines the Python frameworks, and the libraries that each would load.
    pub includes_frameworks: bool,
    /// Skips the frameworks if there is a CUDA build of torch, whose release a toolkit must follow.
    pub needs_only_framework_release: bool,
    /// Selects the environment of a uv, Poetry or pixi project even if it has no framework yet.
    pub prefers_project_environment: bool,
    /// Additional paths to search, from flags or a build command.
    pub extra_paths: Vec<HostPath>,
    /// Additional compilers to identify, from a build command.
    pub extra_compilers: Vec<String>,
    /// The interpreter or environment to treat as active.
    pub python: Option<HostPath>,
    /// The path of the project's lock file, which may not exist.
    pub lock_path: Option<HostPath>,
    /// The inventory serves one request only, so the search may stop as soon as no later stage can
    /// change the result.
    pub allows_early_stop: bool,
    /// No fix is suggested from the inventory, so a problem is no reason to continue the search.
    pub omits_fix_sources: bool,
    /// That request is a lookup, which needs no sibling installations. `Query` sets this.
    pub is_single_lookup: bool,
}

impl DiscoveryScope {
    /// Returns the widest scope, which a snapshot records.
    pub fn for_snapshot() -> Self {
        Self {
            includes_all_components: true,
            includes_hardware: true,
            includes_build_tools: true,
            includes_frameworks: true,
            ..Self::default()
        }
    }

    /// Returns the scope that a report on the machine shows and checks.
    pub fn for_report() -> Self {
        let names = ["ptxas", "cicc", "libdevice", "cudart", "nvjitlink"]
            .iter()
            .chain(&components::MAIN_ADD_ONS);
        let components = names.filter_map(|name| components::find_by_name(name)).collect();
        Self {
            components,
            includes_all_components: false,
            includes_frameworks: false,
            ..Self::for_snapshot()
        }
    }

    /// Whether `spec` is requested, rather than examined only to identify a toolkit.
    pub(super) fn is_requested(&self, spec: &ComponentSpec) -> bool {
        self.includes_all_components
            || self.components.iter().any(|component| component.name == spec.name)
    }

    pub fn includes_component(&self, spec: &ComponentSpec) -> bool {
        self.is_requested(spec) || matches!(spec.name, "nvcc" | "cudart")
    }

    /// Whether the GPUs and driver are requested, or could decide between `installations`.
    pub fn needs_hardware(&self, installations: &[Installation]) -> bool {
        let count_copies = |spec: &ComponentSpec| {
            installations
                .iter()
                .flat_map(|installation| installation.iter_copies(spec.name))
                .count()
        };
        self.includes_hardware
            || installations.iter().filter(|installation| installation.cuda.is_some()).count() > 1
            || self.components.iter().any(|spec| count_copies(spec) > 1)
    }
}
