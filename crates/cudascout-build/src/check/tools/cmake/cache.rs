//! Reads what a configure step recorded about CUDA: the compiler's version, and failed searches.

use crate::check::setting::Setting;
use std::collections::BTreeMap;

use cudascout_core::{
    Version,
    host::HostPath,
    tables::components::{self, ComponentKind, ComponentSpec},
};

use super::input::split_definition;
use crate::check::{
    build_config::{FailedSearch, is_falsy, is_truthy},
    reader::CommandReader,
    setting::CacheEntries,
};

/// The entries in which CMake and its find modules store the path of nvcc.
const NVCC_ENTRIES: [&str; 3] =
    ["CMAKE_CUDA_COMPILER", "CUDA_NVCC_EXECUTABLE", "CUDAToolkit_NVCC_EXECUTABLE"];

/// Returns the cached path of nvcc, and the version that it had when CMake first found it.
pub fn find_configured_nvcc(entries: &CacheEntries) -> Option<(Setting, Version)> {
    let get_cached = |name: &str| entries.get(name).filter(|setting| setting.is_cached);
    [
        ("CMAKE_CUDA_COMPILER", "CMAKE_CUDA_COMPILER_VERSION"),
        ("CUDA_NVCC_EXECUTABLE", "CUDA_VERSION"),
    ]
    .into_iter()
    .find_map(|(path, version)| {
        Some((get_cached(path)?.clone(), get_cached(version)?.value.parse().ok()?))
    })
    .filter(|(setting, _)| !setting.value.contains("clang"))
}

/// The cache entries whose names mention one component.
#[derive(Default)]
struct ComponentEntries<'a> {
    enabled_option: Option<&'a str>,
    has_disabled_option: bool,
    /// The name of each search result, and whether it is a path.
    headers: Vec<(&'a str, bool)>,
    files: Vec<(&'a str, bool)>,
}

/// Lists the components that the project in `build_directory` would use, but did not find.
pub fn list_failed_searches(
    reader: CommandReader<'_>,
    build_directory: &HostPath,
) -> Vec<FailedSearch> {
    let text =
        reader.read_optional_file(&build_directory.join("CMakeCache.txt")).unwrap_or_default();
    // NVTX 3 has no library, and a missing runtime fails the configure step.
    let specs = components::ALL.iter().filter(|spec| {
        spec.name == "nvcc"
            || (spec.is_shared_library() && !["nvtx", "cudart"].contains(&spec.name))
    });
    let mut components =
        BTreeMap::from_iter(specs.map(|spec| (spec.name, (spec, ComponentEntries::default()))));
    for line in text.lines().filter(|line| !line.starts_with(['#', '/'])) {
        let Some((name, start)) = split_definition(line) else { continue };
        let (value, lowercase_name) = (&line[start..], name.to_ascii_lowercase());
        let is_found = !value.ends_with("NOTFOUND");
        let is_path = line[..start].ends_with("PATH=") && !value.is_empty();
        for word in lowercase_name.split('_') {
            let is_option =
                !is_path && lowercase_name.ends_with(word) && line[..start].ends_with(":BOOL=");
            let key = if word == "cuda" || word == "cudatoolkit" { "nvcc" } else { word };
            let Some((_, entries)) = components.get_mut(key) else { continue };
            if is_option {
                entries.enabled_option =
                    entries.enabled_option.or(is_truthy(value).then_some(name));
                entries.has_disabled_option |= is_falsy(value);
            } else if key == "nvcc" {
                entries.files.extend(NVCC_ENTRIES.contains(&name).then_some((name, is_found)));
            } else if is_path && lowercase_name.contains("inc") {
                entries.headers.push((name, is_found));
            } else if is_path && lowercase_name.contains("lib") {
                entries.files.push((name, is_found));
            }
        }
    }
    let find_failure = |(spec, entries): (&'static ComponentSpec, ComponentEntries<'_>)| {
        // FindCUDAToolkit searches for every library of the toolkit, and for NVML, in any project.
        let is_always_searched = spec.kind == ComponentKind::Library || spec.is_driver_component();
        if entries.enabled_option.is_none() && (is_always_searched || entries.has_disabled_option) {
            return None;
        }
        let failed_results = [&entries.headers, &entries.files]
            .into_iter()
            .find(|results| !results.is_empty() && results.iter().all(|(_, is_found)| !is_found))?;
        let option_name = entries.enabled_option.map(str::to_owned);
        Some(FailedSearch { spec, entry_name: failed_results[0].0.to_owned(), option_name })
    };
    components.into_values().filter_map(find_failure).collect()
}
