//! Reads the facts that rules need and that the inventory does not record.
//!
//! They depend on the selected toolkit, so the readers cannot provide them. Each one is read only
//! for the commands whose rules use it.

use cudascout_core::{
    Origin, Version,
    discover::{PREFIX_MANIFEST, python::read_torch_cuda},
    host::{Host, HostPath, Os},
    inventory::Installation,
    machine::Machine,
    request::ToolkitChoice,
    select::Selection,
    tables::components::ComponentSpec,
};

use super::{
    build_config::BuildConfig,
    tools::{ParsedCommand, ToolDetails, cmake::CmakeDetails, nvcc::NvccDetails},
};
use crate::{cmake_version, prefix::CMAKE_STUB_DIRECTORY};

/// The cuRAND header that clang's CUDA wrapper header includes.
pub const CLANG_CURAND_HEADER: &str = "curand_mtgp32_kernel.h";

/// The kind of a torch package.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TorchVariant {
    CpuOnly,
    Cuda,
}

/// Facts about the machine's files and programs. A snapshot has the default values.
#[derive(Debug, Default)]
pub struct BuildFacts {
    /// The paths of toolkit and library settings that are in a symlink prefix.
    pub symlink_prefix_paths: Vec<HostPath>,
    /// Set only if the command uses a feature that depends on it.
    pub cmake_version: Option<Version>,
    /// The CUDA compiler setting of CMake names a directory.
    pub is_compiler_directory: bool,
    /// clang compiles the CUDA code, and the toolkit has no [`CLANG_CURAND_HEADER`].
    pub is_curand_header_missing: bool,
    /// The project calls the FindCUDAToolkit of CMake 3.25, which will find no libnvToolsExt.
    pub is_nvtx_library_missing: bool,
    /// The installed libraries that nvcc's `-l` names, and that are in no directory of the linker.
    pub unlinkable_libraries: Vec<&'static ComponentSpec>,
    /// The torch of the command's Python environment.
    pub installed_torch: Option<TorchVariant>,
}

impl BuildFacts {
    /// Reads the facts that the rules for `command` use.
    pub fn gather(machine: &Machine, selection: &Selection<'_>, command: &ParsedCommand) -> Self {
        let mut facts = Self::default();
        let Some(host) = &machine.host else { return facts };
        facts.symlink_prefix_paths = list_configured_paths(machine, selection, command);
        facts.symlink_prefix_paths.retain(|path| {
            path.ancestors().take(3).any(|directory| host.exists(&directory.join(PREFIX_MANIFEST)))
        });
        match &command.details {
            ToolDetails::Cmake(cmake) => {
                facts.gather_for_cmake(host, selection.toolkit, &command.config, cmake);
            }
            ToolDetails::Nvcc(nvcc) if host.get_os() == Os::Linux => {
                facts.unlinkable_libraries = (nvcc.linked_libraries.iter().copied())
                    .filter(|spec| is_library_unlinkable(host, selection, nvcc, spec))
                    .collect();
            }
            ToolDetails::Torch(_) => {
                facts.installed_torch = (machine.inventory.python.iter())
                    .flat_map(|python| &python.site_directories)
                    .find_map(|site_directory| read_torch_cuda(host, site_directory))
                    .map(|cuda| cuda.map_or(TorchVariant::CpuOnly, |_| TorchVariant::Cuda));
            }
            _ => {}
        }
        facts
    }

    fn gather_for_cmake(
        &mut self,
        host: &Host,
        toolkit: Option<&Installation>,
        config: &BuildConfig,
        cmake: &CmakeDetails,
    ) {
        if cmake.is_build_only {
            return;
        }
        let contains_file = |directories: &[HostPath], name: &str| {
            directories.iter().any(|directory| host.exists(&directory.join(name)))
        };
        self.is_compiler_directory = (cmake.compiler.as_ref())
            .is_some_and(|setting| host.is_dir(&host.to_absolute_path(&setting.value)));
        self.is_curand_header_missing = cmake.uses_clang
            && toolkit.is_some_and(|toolkit| {
                !contains_file(&toolkit.directories.headers, CLANG_CURAND_HEADER)
            });
        let Some(program) = &cmake.program else { return };
        self.is_nvtx_library_missing = cmake.project.uses_find_cuda_toolkit
            && cmake.project.requires_cmake_3_25
            && toolkit.is_some_and(|toolkit| {
                !contains_file(&toolkit.directories.libraries, "libnvToolsExt.so")
            })
            && (host.get_variable("CMAKE_LIBRARY_PATH"))
                .is_none_or(|directories| !directories.contains(CMAKE_STUB_DIRECTORY))
            && cmake_version::may_need_stub_libraries(host, program);
        let arch_setting = config.get_cmake_arch_setting();
        let needs_patch_level = self.is_nvtx_library_missing
            || arch_setting.is_some_and(|setting| CmakeDetails::has_family_arch(&setting.value));
        if needs_patch_level || arch_setting.is_some() || cmake.replaces_cached_compiler {
            self.cmake_version = cmake_version::detect_version(host, program, needs_patch_level);
        }
    }
}

/// Lists the paths by which the tool of `command` reaches its toolkit and its libraries.
fn list_configured_paths(
    machine: &Machine,
    selection: &Selection<'_>,
    command: &ParsedCommand,
) -> Vec<HostPath> {
    let split_variable =
        |name| machine.get_variable(name).into_iter().flat_map(|list| list.split(':'));
    let mut values = Vec::new();
    if command.config.searches_libraries_by_name {
        let overrides = machine.inventory.overrides.iter().map(|entry| entry.variable.as_str());
        values.extend(overrides.chain(["CUDA_HOME"]).filter_map(|name| machine.get_variable(name)));
        values.extend(command.config.libraries.iter().map(|(_, setting)| setting.value.as_str()));
        values.extend(split_variable("LIBRARY_PATH"));
    }
    if let ToolDetails::Cmake(_) = command.details {
        values.extend(machine.get_variable("CUDACXX"));
        values.extend(split_variable("CMAKE_PREFIX_PATH").next());
    }
    let mut paths = Vec::from_iter(values.into_iter().map(|value| machine.resolve_path(value)));
    if let Some(ToolkitChoice::Path(explicit)) = &selection.request.toolkit {
        paths.push(explicit.path.clone());
    }
    paths
}

/// Whether the library `spec` is installed, but no directory that the linker searches for `nvcc`
/// contains its `.so` or `.a` file.
fn is_library_unlinkable(
    host: &Host,
    selection: &Selection<'_>,
    nvcc: &NvccDetails,
    spec: &'static ComponentSpec,
) -> bool {
    let Some(toolkit) = selection.toolkit else { return false };
    let library = selection.select_component(spec);
    let system_directories = (library.candidates.iter())
        .filter(|candidate| candidate.installation.origin == Origin::System)
        .map(|candidate| candidate.component.path.get_parent_or_root());
    let contains_library = |directory: HostPath| {
        ["so", "a"]
            .iter()
            .any(|extension| host.exists(&directory.join(&format!("lib{}.{extension}", spec.stem))))
    };
    let directories = nvcc.library_directories.iter().chain(&toolkit.directories.libraries);
    library.get_selected().is_some()
        && !directories.cloned().chain(system_directories).any(contains_library)
}
