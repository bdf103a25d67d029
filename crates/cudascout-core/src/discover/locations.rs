//! The locations that no variable or flag specifies, in order of rank.

use super::{
    SearchContext, nvcc,
    python::{self, PythonEnvironments},
};
use crate::{
    host::{Host, HostPath, Os},
    inventory::SearchSource,
    store,
    tables::components::{self, LibraryName},
};

const LINUX_DEFAULT_ROOTS: [&str; 3] = ["/usr/local/cuda", "/opt/cuda", "/run/current-system/sw"];

/// Relative to `/`.
const LINUX_WELL_KNOWN_PATTERNS: [&str; 15] = [
    "usr/local/cuda*",
    "usr/local/cudnn*",
    "usr/local/nccl*",
    "usr/local/TensorRT*",
    "usr/local/libcutensor*",
    "usr/local/libcusparse_lt*",
    "opt/cuda*",
    "opt/cudnn*",
    "opt/nccl*",
    "opt/TensorRT*",
    "opt/tensorrt*",
    "opt/libcutensor*",
    "opt/libcusparse_lt*",
    "opt/nvidia/cuda*",
    "opt/nvidia/hpc_sdk/Linux_*/2*",
];

/// Relative to Spack's `opt/spack`, which until Spack 1.0 had a directory for each compiler.
const SPACK_PACKAGES: [&str; 3] = ["cuda-*", "cudnn-*", "nccl-*"];

const PROGRAM_FILES: &str = r"C:\Program Files";

/// Relative to `Program Files`.
const WINDOWS_WELL_KNOWN_PATTERNS: [&str; 5] = [
    "NVIDIA GPU Computing Toolkit/CUDA/v*",
    "NVIDIA/CUDNN/v*",
    "NVIDIA GPU Computing Toolkit/TensorRT*",
    "NVIDIA cuTENSOR/v*",
    "NVIDIA cuSPARSELt/v*",
];

/// Variables that list prefixes or library directories, as environment modules and Spack set them.
const SEARCH_PATH_VARIABLES: [&str; 2] = ["CMAKE_PREFIX_PATH", "LIBRARY_PATH"];

/// Variables that EasyBuild's modules and the HPC SDK's set for a loaded package.
const MODULE_ROOT_VARIABLES: [&str; 4] = ["EBROOTCUDA", "EBROOTCUDNN", "EBROOTNCCL", "NVHPC_ROOT"];

type Locations = Vec<(SearchSource, HostPath)>;

/// A group of locations with consecutive ranks. A search may stop after any stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchStage {
    /// The locked set, the active environments and the first nvcc on `PATH`.
    Active,
    /// The system directories and the entries of search path variables.
    Configured,
    WellKnown,
    Inactive,
}

impl SearchStage {
    pub(super) const ALL: [Self; 4] =
        [Self::Active, Self::Configured, Self::WellKnown, Self::Inactive];

    /// Returns the rank of the last source that this stage searches.
    pub fn get_last_rank(self) -> usize {
        match self {
            Self::Active => SearchSource::Nvcc.get_rank(),
            Self::Configured => SearchSource::Python.get_rank(),
            Self::WellKnown => SearchSource::WellKnown.get_rank(),
            Self::Inactive => SearchSource::InactiveEnvironment.get_rank(),
        }
    }

    pub(super) fn list_locations(
        self,
        context: &SearchContext<'_>,
        environments: &PythonEnvironments,
    ) -> Locations {
        let host = context.host;
        match self {
            Self::Active => [
                attach_source(SearchSource::LockFile, find_locked_set(context)),
                environments.active.clone(),
                attach_source(SearchSource::Nvcc, iter_toolkits_on_path(host).take(1)),
            ]
            .concat(),
            Self::Configured => list_configured_locations(context, environments),
            Self::WellKnown => {
                attach_source(SearchSource::WellKnown, list_well_known_locations(host))
            }
            Self::Inactive => attach_source(
                SearchSource::InactiveEnvironment,
                python::find_inactive_environments(host),
            ),
        }
    }
}

fn attach_source(source: SearchSource, locations: impl IntoIterator<Item = HostPath>) -> Locations {
    locations.into_iter().map(|location| (source.clone(), location)).collect()
}

fn find_locked_set(context: &SearchContext<'_>) -> Option<HostPath> {
    let root = store::find_locked_set(context.host, context.scope.lock_path.as_ref()?);
    root.inspect(|root| context.host.trust_path(root))
}

fn list_store_sets(host: &Host) -> Vec<HostPath> {
    let directory = store::find_store_directory(host);
    let roots = directory.map_or_default(|directory| store::list_sets(host, &directory));
    roots.iter().for_each(|root| host.trust_path(root));
    roots
}

fn iter_toolkits_on_path(host: &Host) -> impl Iterator<Item = HostPath> {
    let programs = host.get_variable("PATH").into_iter().flat_map(|_| host.find_programs("nvcc"));
    programs
        .filter(|program| !super::compiler::is_launcher(host, program))
        .map(|program| nvcc::find_toolkit_directory(host, &program))
}

fn list_configured_locations(
    context: &SearchContext<'_>,
    environments: &PythonEnvironments,
) -> Locations {
    let host = context.host;
    let mut locations = attach_source(SearchSource::SystemDefault, list_system_defaults(host));
    locations.extend(attach_source(
        SearchSource::SearchPath("PATH".to_owned()),
        iter_toolkits_on_path(host).skip(1),
    ));
    for variable in [host.get_os().get_loader_variable()]
        .iter()
        .chain(&SEARCH_PATH_VARIABLES)
        .chain(&MODULE_ROOT_VARIABLES)
    {
        let source = SearchSource::SearchPath((*variable).to_owned());
        locations.extend(attach_source(source, host.get_variable_paths(variable)));
    }
    locations.extend(attach_source(SearchSource::Store, list_store_sets(host)));
    if host.get_os() == Os::Linux {
        let includes_nvml = components::find_by_name("nvml")
            .is_some_and(|nvml| context.scope.includes_component(nvml));
        let is_cuda_library = |name: &str| {
            LibraryName::parse(name).is_some_and(|name| {
                name.find_spec().is_some() || (includes_nvml && name.stem == "nvidia-ml")
            })
        };
        locations.extend(attach_source(
            SearchSource::System,
            [host.to_absolute_path("/usr"), host.to_absolute_path("/usr/local")],
        ));
        locations.extend(attach_source(
            SearchSource::System,
            context.loader.list_ldconfig_directories(is_cuda_library),
        ));
    }
    locations
        .extend(attach_source(SearchSource::Python, environments.base_site_directories.clone()));
    locations
}

/// Returns the glob patterns of the well-known directories on `os`, for display.
pub fn list_well_known_patterns(os: Os) -> Vec<HostPath> {
    let (base, patterns) = match os {
        Os::Linux => ("/", &LINUX_WELL_KNOWN_PATTERNS[..]),
        Os::Windows => (PROGRAM_FILES, &WINDOWS_WELL_KNOWN_PATTERNS[..]),
    };
    patterns.iter().map(|pattern| HostPath::new(base).join(pattern)).collect()
}

fn list_system_defaults(host: &Host) -> Vec<HostPath> {
    match host.get_os() {
        Os::Linux => LINUX_DEFAULT_ROOTS.map(HostPath::new).into(),
        Os::Windows => host.get_variable_paths("CUDA_PATH"),
    }
}

fn list_well_known_locations(host: &Host) -> Vec<HostPath> {
    let expand_patterns = |base: HostPath, patterns: &[&str]| -> Vec<HostPath> {
        patterns.iter().flat_map(|pattern| host.glob(&base, pattern)).collect()
    };
    if host.get_os() == Os::Windows {
        let program_files =
            host.to_absolute_path(host.get_variable("ProgramFiles").unwrap_or(PROGRAM_FILES));
        // The installer also sets a variable for each release, wherever it is installed.
        let registered_roots =
            host.iter_variables().filter(|(name, _)| name.starts_with("CUDA_PATH_V"));
        let registered_roots =
            registered_roots.map(|(_, value)| host.to_absolute_path(value)).collect();
        return [
            expand_patterns(program_files, &WINDOWS_WELL_KNOWN_PATTERNS),
            expand_patterns(host.to_absolute_path(r"C:\"), &["TensorRT*", "tools/cuda"]),
            registered_roots,
        ]
        .concat();
    }
    let spack_root =
        host.get_variable_path("SPACK_ROOT").unwrap_or_else(|| host.to_absolute_path("/opt/spack"));
    let targets = host.glob(&spack_root, "opt/spack/*");
    let compilers: Vec<_> = targets.iter().flat_map(|target| host.glob(target, "gcc-*")).collect();
    let packages = targets
        .into_iter()
        .chain(compilers)
        .flat_map(|parent| expand_patterns(parent, &SPACK_PACKAGES));
    expand_patterns(host.to_absolute_path("/"), &LINUX_WELL_KNOWN_PATTERNS)
        .into_iter()
        .chain(packages)
        .collect()
}
