//! The symlink prefix: the selected CUDA set in the standard directory layout of a toolkit.

mod cache;
mod changes;
mod layout;
pub mod linker;
mod nvcc_wrapper;
mod pkg_config;
mod stub;
mod write;

use std::{
    collections::BTreeMap,
    hash::Hasher,
    path::{Path, PathBuf},
};

use anyhow::Result;
use cudascout_core::{
    Origin,
    host::{Host, HostPath},
    inventory::Installation,
    rules,
    select::{ComponentCandidate, Selection},
    tables::components::ComponentKind,
    text,
};
use serde::{Deserialize, Serialize};

pub use cache::check_configured_cache;
pub use layout::{format_nvcc_profile, get_import_library_path, list_target_links};
pub use write::write_import_library;

/// The directory of empty libraries that CMake 3.25's FindCUDAToolkit requires.
pub const CMAKE_STUB_DIRECTORY: &str = "lib64/stubs/cmake-3.25";

/// The toolkit and add-on libraries that are selected for a build.
#[derive(Debug)]
pub struct BuildSet<'a> {
    pub toolkit: &'a Installation,
    pub add_ons: Vec<ComponentCandidate<'a>>,
    /// The build uses another compiler than the toolkit's own, which nvcc must then not find.
    pub omits_compiler: bool,
}

impl<'a> BuildSet<'a> {
    pub fn from_selection(selection: &Selection<'a>) -> Option<Self> {
        let specs = rules::list_relevant_libraries(selection)
            .into_iter()
            .filter(|spec| spec.kind == ComponentKind::AddOn);
        let add_ons = specs
            .filter_map(|spec| selection.select_component(spec).get_selected().copied())
            .collect();
        Some(Self { toolkit: selection.toolkit?, add_ons, omits_compiler: false })
    }

    /// Whether the toolkit has a layout that build tools cannot use directly.
    pub fn needs_toolkit_prefix(&self) -> bool {
        matches!(
            self.toolkit.origin,
            Origin::Pip | Origin::Conda | Origin::HpcSdk | Origin::Bundled | Origin::Store
        )
    }

    /// Whether `<root>/include` and `-lNAME` fail to find the add-on `candidate`.
    pub fn needs_add_on_prefix(candidate: &ComponentCandidate<'_>) -> bool {
        let has_standard_headers =
            candidate.component.include_dir.as_ref().is_some_and(|directory| {
                directory.is_same_path(&candidate.installation.root.join("include"))
            });
        candidate.component.link_library.is_none()
            || (!has_standard_headers && candidate.installation.origin != Origin::System)
    }

    fn list_installation_roots(&self) -> Vec<HostPath> {
        let mut installation_roots: Vec<_> =
            self.add_ons.iter().map(|candidate| candidate.installation.root.clone()).collect();
        installation_roots.insert(0, self.toolkit.root.clone());
        installation_roots.dedup();
        installation_roots
    }

    /// Creates or updates the prefix in `directory`.
    pub fn write_prefix(&self, host: &Host, directory: &Path) -> Result<()> {
        let manifest = Manifest {
            installation_roots: self.list_installation_roots(),
            entries: layout::plan_entries(host, self),
        };
        write::install_prefix(host, directory, &manifest)
    }

    /// Creates or updates the prefix in the cache and returns its path, or `None` if none is needed.
    pub fn create_cached_prefix(&self, host: &Host) -> Result<Option<HostPath>> {
        if !self.needs_toolkit_prefix() && !self.add_ons.iter().any(Self::needs_add_on_prefix) {
            return Ok(None);
        }
        let mut entries = layout::plan_entries(host, self);
        // Install instructions copy these headers into `$CUDA_HOME/include`, which must not write
        // through a symlink into the package.
        for (path, entry) in &mut entries {
            if let Entry::Link(target) = entry
                && let Some(name) = path.strip_prefix("include/")
                && layout::find_add_on(name).is_some()
                && host.is_file(&host.to_absolute_path(target))
            {
                *entry = Entry::Copy(std::mem::take(target));
            }
        }
        let manifest = Manifest { installation_roots: self.list_installation_roots(), entries };
        cache::install_in_cache(host, &format!("roots/{}", self.get_stable_name(host)), &manifest)
            .map(Some)
    }

    /// Returns the prefix's directory name. CMake caches record it, so it stays the same when packages
    /// of one environment are upgraded or added.
    fn get_stable_name(&self, host: &Host) -> String {
        let is_external = |installation: &&Installation| {
            installation.root != self.toolkit.root
                && (installation.site_packages.is_none()
                    || installation.site_packages != self.toolkit.site_packages)
        };
        let mut hasher = fnv::FnvHasher::default();
        for installation in [self.toolkit]
            .into_iter()
            .chain(self.add_ons.iter().map(|candidate| candidate.installation).filter(is_external))
        {
            hasher.write(
                host.canonicalize(&installation.root)
                    .as_ref()
                    .unwrap_or(&installation.root)
                    .as_str()
                    .as_bytes(),
            );
        }
        if self.omits_compiler {
            hasher.write_u8(0);
        }
        format!(
            "cuda{}-{:016x}",
            self.toolkit.cuda.as_ref().map_or(0, cudascout_core::Version::major),
            hasher.finish()
        )
    }
}

/// The installations that a prefix was created from, and every entry that cudascout created in it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Manifest {
    #[serde(rename = "installs")]
    installation_roots: Vec<HostPath>,
    entries: Vec<(String, Entry)>,
}

type Entries = BTreeMap<String, Entry>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Entry {
    Link(String),
    /// A copy of this file, with its modification time.
    Copy(String),
    Text(String),
    /// A hard link to this program, or a copy of it on another file system.
    Program(String),
    /// The import library of this DLL, with its modification time.
    ImportLibrary(String),
    /// A link-time stub of libcuda or NVML, with the functions that `header` declares.
    DriverStub {
        header: HostPath,
        size: u64,
    },
}

fn to_path_buf(text: &str) -> PathBuf {
    text::to_os(text).into()
}
