//! Routes a build's nvcc calls through the wrapper.

use cudascout_core::{
    host::{HostPath, Os},
    select::Selection,
    tables::components::TOOLKIT_VARIABLES,
};

use super::{BuildEnvironment, EnvironmentOptions, OTHER_ROOT_VARIABLES};
use crate::prefix::{BuildSet, linker};

impl BuildEnvironment<'_> {
    /// Creates the wrapper, and makes the variables that lead to nvcc lead to it. If the cache is
    /// not writable, the command runs without the wrapper.
    pub(super) fn configure_nvcc_wrapper(
        &mut self,
        selection: &Selection<'_>,
        options: EnvironmentOptions<'_>,
    ) {
        let Some((root, nvcc)) = self.create_wrapper_root(selection).zip(self.nvcc.clone()) else {
            return;
        };
        let wrapper = root.join("bin/nvcc");
        // CMake may install the directory in which it found a library as a RUNPATH. A prefix is in
        // the cache like its mirror, but any other toolkit's libraries must keep their own paths.
        let is_prefix = self.prefix.as_ref() == Some(&self.root);
        let is_cmake_search_root = |name: &str| {
            name == "CUDAToolkit_ROOT"
                || (name == "CUDA_ROOT" && (options.is_cmake_build || !is_prefix))
                || (options.is_cmake_build && !is_prefix)
        };
        for name in TOOLKIT_VARIABLES.into_iter().chain(OTHER_ROOT_VARIABLES).chain(["NVCC"]) {
            let Some(value) = self.get_variable(name) else { continue };
            if value == self.root.as_str() && !is_cmake_search_root(name) {
                self.set_variable(name, &root);
            } else if let Some(flags) = value.strip_prefix(nvcc.as_str())
                && (flags.is_empty() || flags.starts_with(' '))
            {
                self.set_variable(name, format!("{wrapper}{flags}"));
            }
        }
        // FindCUDA otherwise takes nvcc from the directory that `nvcc -v` reports.
        self.set_default("CUDA_NVCC_EXECUTABLE", &wrapper);
        // CMake searches its prefixes before `PATH`, for example for `-DCMAKE_CUDA_COMPILER=nvcc`.
        // It finds programs directly in a prefix too, and this one has no libraries.
        for name in ["PATH", "CMAKE_PREFIX_PATH"] {
            self.prepend_directory(name, &root.join("bin"));
        }
        if let Some(host) =
            self.machine.host.as_ref().filter(|_| !is_prefix && !options.is_cmake_build)
            && let Ok(directory) = linker::create_wrapper_directory(host, self.host_compiler)
        {
            self.prepend_directory("COMPILER_PATH", &directory);
            self.set_variable(linker::MIRROR_VARIABLE, format!("{root}:{}", self.root));
        }
        self.wrapper_root = Some(root);
    }

    fn create_wrapper_root(&self, selection: &Selection<'_>) -> Option<HostPath> {
        let host = self.machine.host.as_ref().filter(|host| host.get_os() == Os::Linux)?;
        let build_set = BuildSet::from_selection(selection)?;
        let root = build_set
            .create_wrapper_root(host, &self.root, self.nvcc.as_ref()?)
            .inspect_err(|error| tracing::debug!("nvcc is not wrapped: {error:#}"))
            .ok()?;
        (!root.as_str().contains(':') && self.get_variable("PATH").is_some()).then_some(root)
    }
}
