//! Reads the operating system's properties, and the variables that affect CUDA.

use std::collections::BTreeMap;

use super::DiscoveryScope;
use crate::{
    Version,
    formats::c_header,
    host::{Host, Os},
    inventory::SystemInfo,
    tables::components::{self, TOOLKIT_VARIABLES},
};

/// The variables that an inventory records, in addition to the override variables.
#[rustfmt::skip]
const VARIABLES: &[&str] = &[
    "PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "LIBRARY_PATH", "CPATH", "CMAKE_PREFIX_PATH", "PYTHONPATH",
    "VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES",
    "NVIDIA_DRIVER_CAPABILITIES", "CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT", "CC", "CXX", "CUDAHOSTCXX",
    "CUDA_FORCE_JIT", "CUDA_DISABLE_JIT", "CONDA_EXE", "MAMBA_EXE", "CUDASCOUT_TORCH_INDEX",
    "NVCC", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "PYTORCH_NVCC", "CUDAARCHS",
    "TORCH_CUDA_ARCH_LIST", "CUDA_COMPUTE_CAP", "CMAKE_GENERATOR",
    "JAX_PLATFORMS", "PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK",
];

pub(super) fn read_variables(host: &Host) -> BTreeMap<String, String> {
    let specs = components::ALL.iter();
    let library_variables =
        specs.flat_map(|spec| spec.variables.iter().chain(spec.include_variables));
    let names = VARIABLES.iter().chain(&TOOLKIT_VARIABLES).chain(library_variables);
    names
        .filter_map(|&name| Some((name.to_owned(), host.get_raw_variable(name)?.to_owned())))
        .collect()
}

pub(super) fn read_system_info(host: &Host, scope: &DiscoveryScope) -> SystemInfo {
    let is_mounted = host.is_mounted();
    if host.get_os() == Os::Windows {
        return SystemInfo { is_mounted, ..SystemInfo::default() };
    }
    let root = host.to_absolute_path("/");
    if is_mounted && host.list_directory(&root).is_ok_and(|names| names.is_empty()) {
        host.record_unchecked(&root, "the --root directory is empty");
    }
    let read_file = |path: &str| host.read_text_checked(&host.to_absolute_path(path), 1 << 16);
    let exists_any =
        |paths: &[&str]| paths.iter().any(|path| host.exists(&host.to_absolute_path(path)));
    let os_release = read_file("/etc/os-release")
        .or_else(|| read_file("/usr/lib/os-release"))
        .unwrap_or_default();
    let get_field = |key: &str| {
        os_release
            .lines()
            .find_map(|line| Some(line.trim().strip_prefix(key)?.trim_matches(['"', '\''])))
    };
    let read_glibc_minor =
        || c_header::parse_define(&read_file("/usr/include/features.h")?, "__GLIBC_MINOR__");
    SystemInfo {
        name: get_field("PRETTY_NAME=").map(str::to_owned),
        distribution_ids: ["ID=", "ID_LIKE="]
            .into_iter()
            .filter_map(get_field)
            .flat_map(str::split_whitespace)
            .map(str::to_owned)
            .collect(),
        glibc: scope
            .includes_build_tools
            .then(read_glibc_minor)
            .flatten()
            .map(|minor| Version::new(&[2, minor])),
        is_wsl: exists_any(&["/usr/lib/wsl", "/dev/dxg"]),
        is_container: host.is_image()
            || exists_any(&["/.dockerenv", "/run/.containerenv", "/.singularity.d"])
            || host.get_variable("KUBERNETES_SERVICE_HOST").is_some(),
        is_jetson: exists_any(&["/etc/nv_tegra_release"]),
        is_mounted,
        conda_program: (["conda", "mamba", "micromamba"].into_iter())
            .find(|name| scope.includes_build_tools && host.find_program(name).is_some())
            .map(str::to_owned),
        image: None,
    }
}
