//! The search paths of compilers, linkers and the dynamic loader.

use cudascout_core::Origin;
use cudascout_core::{
    Version,
    host::HostPath,
    inventory::{Installation, SearchSource},
    text::quote_sh_argument,
};

use super::{AddOnPaths, BuildEnvironment, EnvironmentOptions};
use crate::{
    cmake_version,
    nvcc_options::SYSTEM_INCLUDE_VARIABLES,
    prefix::{CMAKE_STUB_DIRECTORY, linker},
};

impl<'a> BuildEnvironment<'a> {
    /// Returns the directories that compilers do not search by default, highest precedence last.
    fn list_nonstandard_directories(
        &self,
        get_add_on_directory: fn(&AddOnPaths<'_>) -> HostPath,
        prefix_subdirectory: &str,
    ) -> Vec<HostPath> {
        let external_add_ons = self.add_ons.iter().filter(|add_on| {
            add_on.candidate.installation.origin != Origin::System && add_on.root != self.root
        });
        let toolkit_directory = self
            .prefix
            .as_ref()
            .filter(|prefix| **prefix == self.root)
            .map(|prefix| prefix.join(prefix_subdirectory));
        toolkit_directory.into_iter().chain(external_add_ons.map(get_add_on_directory)).collect()
    }

    /// Extends `PATH` and `CMAKE_PREFIX_PATH`.
    pub(super) fn extend_program_paths(&mut self) {
        // A system `bin` directory first on `PATH` would shadow the Python of an active environment.
        let is_shadowed =
            self.machine.inventory.iter_toolkits().any(|other| {
                other.has_source(&SearchSource::Nvcc) && other.root != self.toolkit.root
            });
        if self.toolkit.origin != Origin::System || is_shadowed {
            let programs = self
                .nvcc
                .as_ref()
                .map_or_else(|| self.root.join("bin"), HostPath::get_parent_or_root);
            self.prepend_directory("PATH", &programs);
        }
        // FindCUDAToolkit searches a conda environment for libcudart before nvcc's directories.
        let roots = self
            .add_ons
            .iter()
            .map(|add_on| &add_on.root)
            .filter(|root| Some(*root) == self.prefix.as_ref());
        let toolkit_root = (self.toolkit.origin != Origin::System).then_some(&self.root);
        for root in Vec::from_iter(toolkit_root.into_iter().chain(roots).cloned()) {
            self.prepend_directory("CMAKE_PREFIX_PATH", &root);
        }
    }

    /// Windows finds DLLs on `PATH`.
    pub(super) fn extend_dll_path(&mut self) {
        let directories = self.add_ons.iter().map(|add_on| {
            if add_on.root == self.root || Some(&add_on.root) == self.prefix.as_ref() {
                add_on.root.join("bin")
            } else {
                add_on.candidate.component.path.get_parent_or_root()
            }
        });
        let runtime = self
            .toolkit
            .find_usable_component("cudart")
            .filter(|_| self.root == self.toolkit.root)
            .map(|runtime| runtime.path.get_parent_or_root());
        for directory in Vec::from_iter(runtime.into_iter().chain(directories)) {
            self.prepend_directory("PATH", &directory);
        }
    }

    pub(super) fn extend_compiler_paths(&mut self, options: EnvironmentOptions<'_>) {
        for directory in
            self.list_nonstandard_directories(|add_on| add_on.include_directory.clone(), "include")
        {
            self.prepend_directory("CPATH", &directory);
        }
        for directory in self
            .find_torch_include_directories()
            .into_iter()
            .filter(|_| options.may_include_torch_headers)
        {
            self.append_directory("CPATH", &directory);
        }
        if options.wraps_nvcc && !self.has_conflicting_conda_headers() {
            self.demote_include_directories();
        }
        if let Some(prefix) = self.prefix.clone() {
            self.append_directory("PKG_CONFIG_PATH", &prefix.join("lib64/pkgconfig"));
        }
        if let Some(directory) = self.find_cmake_stub_directory() {
            self.prepend_directory("CMAKE_LIBRARY_PATH", &directory);
        }
        if !options.is_cmake_build {
            let stubs = self.prefix.as_ref().map(|prefix| prefix.join("lib64/stubs"));
            for directory in
                stubs.into_iter().chain(self.list_nonstandard_directories(
                    |add_on| add_on.library_directory.clone(),
                    "lib64",
                ))
            {
                self.prepend_directory("LIBRARY_PATH", &directory);
            }
        }
    }

    /// Repeats the directories added to `CPATH` in [`SYSTEM_INCLUDE_VARIABLES`].
    ///
    /// GCC and Clang then search them after a project's `-isystem` directories instead of before.
    /// They stay in `CPATH`, since CMake would otherwise omit them from its compile flags.
    fn demote_include_directories(&mut self) {
        let inherited = self.machine.get_variable("CPATH").unwrap_or_default();
        let directories = self.get_variable("CPATH").unwrap_or_default().split(':');
        let added =
            directories.filter(|directory| !inherited.split(':').any(|other| other == *directory));
        for directory in Vec::from_iter(added.map(HostPath::new)) {
            for name in SYSTEM_INCLUDE_VARIABLES {
                self.append_directory(name, &directory);
            }
        }
    }

    /// Whether an active conda environment has an unselected toolkit or add-on. Its activation script
    /// passes its headers with `-isystem`.
    fn has_conflicting_conda_headers(&self) -> bool {
        let is_unselected = |installation: &Installation| {
            let has_other_copy = |add_on: &AddOnPaths<'_>| {
                add_on.candidate.installation.root != installation.root
                    && installation
                        .components
                        .iter()
                        .any(|component| component.name == add_on.candidate.component.name)
            };
            (installation.cuda.is_some() && installation.root != self.toolkit.root)
                || self.add_ons.iter().any(has_other_copy)
        };
        self.machine.inventory.installations.iter().any(|installation| {
            installation.origin == Origin::Conda
                && installation.is_in_active_environment()
                && is_unselected(installation)
        })
    }

    /// Returns the include directories of torch's wheels for the headers that the toolkit is missing.
    ///
    /// ATen includes those of cuBLAS, cuSPARSE and cuSOLVER, which a compiler-only toolkit omits.
    fn find_torch_include_directories(&self) -> Vec<HostPath> {
        const HEADERS: [&str; 6] =
            ["cublas_v2.h", "cusparse.h", "cusolverDn.h", "curand.h", "cufft.h", "nvrtc.h"];
        let (inventory, major) =
            (&self.machine.inventory, |cuda: &Option<Version>| cuda.as_ref().map(Version::major));
        let Some((host, python)) = self.machine.host.as_ref().zip(inventory.python.as_ref()) else {
            return Vec::new();
        };
        let is_used_by_torch = |wheels: &&Installation| {
            major(&wheels.cuda) == major(&python.torch_cuda)
                && major(&wheels.cuda) == major(&self.toolkit.cuda)
                && wheels.root != self.toolkit.root
                && wheels
                    .site_packages
                    .as_ref()
                    .is_some_and(|site| python.site_directories.contains(site))
        };
        let Some(wheels) = inventory.iter_toolkits().find(is_used_by_torch) else {
            return Vec::new();
        };
        let find_header_directory = |installation: &Installation, header| {
            installation
                .directories
                .headers
                .iter()
                .find(|directory| host.exists(&directory.join(header)))
                .cloned()
        };
        let missing_headers = HEADERS
            .into_iter()
            .filter(|header| find_header_directory(self.toolkit, header).is_none());
        missing_headers.filter_map(|header| find_header_directory(wheels, header)).collect()
    }

    pub(super) fn find_cmake_stub_directory(&self) -> Option<HostPath> {
        let (host, directory) =
            (self.machine.host.as_ref()?, self.prefix.as_ref()?.join(CMAKE_STUB_DIRECTORY));
        (cmake_version::may_need_stub_libraries(host, &self.cmake_program)
            && host.exists(&directory))
        .then_some(directory)
    }

    /// Returns the canonical directory of each selected shared library, with its installation.
    pub(super) fn list_real_library_directories(&self) -> Vec<(HostPath, &'a Installation)> {
        let get_real_directory = |path: &HostPath| {
            self.machine
                .host
                .as_ref()
                .and_then(|host| host.canonicalize(path).ok())
                .unwrap_or(path.clone())
                .get_parent_or_root()
        };
        let mut directories: Vec<_> = self
            .add_ons
            .iter()
            .map(|add_on| {
                (
                    get_real_directory(&add_on.candidate.component.path),
                    add_on.candidate.installation,
                )
            })
            .collect();
        directories.extend(
            self.toolkit
                .find_usable_component("cudart")
                .map(|runtime| (get_real_directory(&runtime.path), self.toolkit)),
        );
        // These layouts have a separate directory for each library.
        if matches!(self.toolkit.origin, Origin::Pip | Origin::HpcSdk) {
            let toolkit_directories = self
                .toolkit
                .directories
                .libraries
                .iter()
                .filter(|directory| directory.get_file_name().starts_with("lib"));
            directories
                .extend(toolkit_directories.map(|directory| (directory.clone(), self.toolkit)));
        }
        let mut seen = std::collections::HashSet::new();
        directories.retain(|(directory, installation)| {
            installation.origin != Origin::System && seen.insert(directory.clone())
        });
        directories
    }

    /// Routes links through the linker wrapper. `LDFLAGS` would displace a build's own default.
    pub(super) fn configure_linker(&mut self) {
        let Some((host, prefix)) = self.machine.host.as_ref().zip(self.prefix.clone()) else {
            return;
        };
        if let Ok(directory) = linker::create_wrapper_directory(host, self.host_compiler) {
            self.prepend_directory("COMPILER_PATH", &directory);
            self.set_variable(linker::PREFIX_VARIABLE, &prefix);
        }
        if self.is_rpath_disabled {
            self.set_variable(linker::NO_RPATH_VARIABLE, 1);
        }
        self.remove_other_conda_flags(&prefix);
    }

    /// Removes the CUDA directories of an unselected conda environment from the compiler flags that
    /// its activation script sets.
    fn remove_other_conda_flags(&mut self, prefix: &HostPath) {
        let others: Vec<_> = self
            .machine
            .inventory
            .iter_toolkits()
            .filter(|other| other.origin == Origin::Conda && other.root != self.toolkit.root)
            .collect();
        let names_other_toolkit = |flag: &&str| {
            others.iter().any(|other| {
                flag.get(2..).is_some_and(|directory| {
                    directory.starts_with(other.root.join("targets").as_str())
                })
            })
        };
        for name in ["CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"] {
            let flags = self.get_variable(name).unwrap_or_default().to_owned();
            if flags.split(' ').any(|flag| names_other_toolkit(&flag)) {
                self.set_variable(
                    name,
                    flags
                        .split(' ')
                        .filter(|flag| !names_other_toolkit(flag))
                        .collect::<Vec<_>>()
                        .join(" "),
                );
            }
        }
        if !others.is_empty() && self.machine.get_variable("LDFLAGS").is_some() {
            self.prepend_flags(
                "LDFLAGS",
                &quote_sh_argument(&format!("-L{}", prefix.join("lib64"))),
            );
        }
    }

    /// Extends `LD_LIBRARY_PATH`. It takes precedence over a wheel's RUNPATH, so a directory is added
    /// only if it cannot shadow a wheel of the active Python.
    pub(super) fn extend_loader_path(&mut self) {
        let inventory = &self.machine.inventory;
        let sites = inventory
            .python
            .as_ref()
            .map(|python| &python.site_directories[..])
            .unwrap_or_default();
        let find_site_index = |installation: &Installation| {
            sites.iter().position(|site| installation.site_packages.as_ref() == Some(site))
        };
        let is_active_conda = |installation: &Installation| {
            installation.origin == Origin::Conda
                && matches!(installation.get_best_source(), SearchSource::Environment(_))
        };
        let python_installations: Vec<_> = inventory
            .installations
            .iter()
            .filter(|installation| {
                find_site_index(installation).is_some() || is_active_conda(installation)
            })
            .collect();
        let cannot_shadow_wheels = |installation: &Installation| match installation.origin {
            Origin::Pip => python_installations.iter().all(|other| {
                other.site_packages == installation.site_packages && other.origin == Origin::Pip
            }),
            // conda's `lib` would also replace libstdc++ and other libraries for every program.
            Origin::Conda | Origin::Nix | Origin::Bundled => false,
            _ => python_installations.is_empty(),
        };
        let is_loaded = |directory: &HostPath, installation: &Installation| {
            let selected_components = installation.components.iter().filter(|component| {
                component.name == "cudart"
                    || self
                        .add_ons
                        .iter()
                        .any(|add_on| add_on.candidate.component.path == component.path)
            });
            installation.origin != Origin::Pip
                && selected_components
                    .filter(|component| {
                        component.path.is_within(&installation.root)
                            || component.path.get_parent_or_root() == *directory
                    })
                    .all(|component| {
                        component.loader_resolved_path.as_ref() == Some(&component.path)
                    })
        };
        let mut directories = self.list_real_library_directories();
        directories.retain(|(directory, installation)| {
            cannot_shadow_wheels(installation) && !is_loaded(directory, installation)
        });
        for (directory, _) in directories.iter().rev() {
            self.prepend_directory("LD_LIBRARY_PATH", directory);
        }
    }
}
