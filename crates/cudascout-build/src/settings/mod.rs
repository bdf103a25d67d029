//! The environment variables that make a build use the selected CUDA set.

mod archs;
pub mod format;
pub mod managed_variables;
mod nvcc_wrapper;
mod paths;
pub mod runtime;
mod summary;

use anyhow::Result;
use cudascout_core::{
    ArchList, Syntax, Version,
    host::{HostPath, Os},
    inventory::{Compiler, Installation, SearchSource},
    machine::Machine,
    select::{
        ComponentCandidate, HostCompiler, Selection, find_compatible_compiler,
        find_requested_compiler,
    },
    store::{self, HOST_COMPILER_DIRECTORY},
    tables::components::TOOLKIT_VARIABLES,
};

use crate::prefix::BuildSet;

pub use archs::ArchInjection;
pub use summary::ArchEffect;

/// The toolkit root variables of FindCUDA and XLA, which discovery does not read.
const OTHER_ROOT_VARIABLES: [&str; 2] = ["CUDA_BIN_PATH", "LOCAL_CUDA_PATH"];

const ARCH_VARIABLES: [(&str, Syntax); 5] = [
    ("CUDAARCHS", Syntax::Cmake),
    ("TORCH_CUDA_ARCH_LIST", Syntax::Torch),
    ("MXNET_CUDA_ARCH", Syntax::Torch),
    ("HERMETIC_CUDA_COMPUTE_CAPABILITIES", Syntax::Xla),
    ("TF_CUDA_COMPUTE_CAPABILITIES", Syntax::Xla),
];

#[derive(Clone, Copy, Debug, Default)]
pub struct EnvironmentOptions<'a> {
    /// The CMake program that the build starts, if it is not the one on `PATH`.
    pub cmake_program: Option<&'a str>,
    /// Do not set the architecture list.
    pub should_keep_archs: bool,
    /// Add no RUNPATH to the binaries that are linked.
    pub is_rpath_disabled: bool,
    /// Omit `LIBRARY_PATH`. CMake treats its directories as implicit, so a tree that is configured
    /// with it does not build without it.
    pub is_cmake_build: bool,
    /// Set `CXX`, which torch checks against nvcc's host compiler limits.
    pub is_torch_build: bool,
    /// The build may include torch's headers.
    pub may_include_torch_headers: bool,
    /// nvcc is called through the wrapper.
    pub wraps_nvcc: bool,
    /// Route nvcc calls through the wrapper.
    pub should_wrap_nvcc: bool,
}

/// The directories where a build finds one add-on library.
#[derive(Debug)]
pub struct AddOnPaths<'a> {
    pub candidate: ComponentCandidate<'a>,
    pub root: HostPath,
    pub include_directory: HostPath,
    pub library_directory: HostPath,
}

#[derive(Debug)]
pub struct BuildEnvironment<'a> {
    machine: &'a Machine,
    pub toolkit: &'a Installation,
    /// The toolkit's root directory, or the symlink prefix that replaces it.
    pub root: HostPath,
    prefix: Option<HostPath>,
    /// The CMake that the build starts.
    cmake_program: String,
    pub nvcc: Option<HostPath>,
    /// The mirror of `root` whose nvcc is the wrapper.
    pub wrapper_root: Option<HostPath>,
    pub add_ons: Vec<AddOnPaths<'a>>,
    /// Set only if nvcc's default host compiler is missing, unsupported or not the requested one.
    pub host_compiler: Option<&'a Compiler>,
    pub archs: Option<ArchList>,
    pub is_rpath_disabled: bool,
    pub variables: Vec<(String, String)>,
}

impl<'a> BuildEnvironment<'a> {
    /// Computes the variables for `selection`. Returns `None` if it has no toolkit.
    ///
    /// On a live machine this creates the symlink prefix and the linker wrapper in the cache.
    pub fn prepare(
        machine: &'a Machine,
        selection: &Selection<'a>,
        options: EnvironmentOptions<'_>,
    ) -> Result<Option<Self>> {
        let Some(mut build_set) = BuildSet::from_selection(selection) else { return Ok(None) };
        let live_host = machine.host.as_ref().filter(|host| !host.is_mounted());
        let host_compiler = find_replacement_compiler(machine, build_set.toolkit);
        build_set.omits_compiler = (host_compiler.zip(build_set.toolkit.get_own_compiler_path()))
            .is_some_and(|(compiler, own)| {
                compiler.path != own && live_host.is_some_and(|host| host.exists(&own))
            });
        let prefix =
            live_host.map(|host| build_set.create_cached_prefix(host)).transpose()?.flatten();
        let (toolkit, os) = (build_set.toolkit, machine.inventory.get_os());
        let toolkit_prefix = prefix.as_ref().filter(|_| build_set.needs_toolkit_prefix());
        let add_on = |candidate| {
            let is_in_prefix = toolkit_prefix.is_some() || BuildSet::needs_add_on_prefix(candidate);
            locate_add_on(candidate, prefix.as_ref().filter(|_| is_in_prefix), os)
        };
        let mut environment = Self {
            machine,
            toolkit,
            root: toolkit_prefix.unwrap_or(&toolkit.root).clone(),
            nvcc: toolkit.find_usable_component("nvcc").map(|nvcc| {
                toolkit_prefix.map_or(nvcc.path.clone(), |root| {
                    root.join("bin").join(nvcc.path.get_file_name())
                })
            }),
            add_ons: build_set.add_ons.iter().filter_map(add_on).collect(),
            prefix,
            wrapper_root: None,
            cmake_program: options.cmake_program.unwrap_or("cmake").to_owned(),
            host_compiler,
            archs: Some(selection.runtime_target.create_arch_list(toolkit.get_toolkit_support()))
                .filter(|list| !list.is_empty() && !options.should_keep_archs),
            is_rpath_disabled: options.is_rpath_disabled,
            variables: Vec::new(),
        };
        environment.set_all_variables(selection, options);
        Ok(Some(environment))
    }

    fn set_all_variables(&mut self, selection: &Selection<'_>, options: EnvironmentOptions<'_>) {
        self.set_toolkit_variables(selection);
        self.set_add_on_variables();
        self.set_compiler_variables(options);
        self.set_arch_variables();
        self.extend_program_paths();
        match self.machine.inventory.get_os() {
            Os::Windows => self.extend_dll_path(),
            Os::Linux => {
                self.extend_compiler_paths(options);
                self.configure_linker();
                self.extend_loader_path();
            }
        }
        if options.should_wrap_nvcc {
            self.configure_nvcc_wrapper(selection, options);
        }
        managed_variables::record_managed_variables(self.machine, &mut self.variables);
    }

    fn get_variable(&self, name: &str) -> Option<&str> {
        let value =
            self.variables.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str());
        value.or_else(|| self.machine.get_variable(name))
    }

    fn set_variable(&mut self, name: &str, value: impl ToString) {
        self.variables.retain(|(other, _)| other != name);
        self.variables.push((name.to_owned(), value.to_string()));
    }

    /// Sets `name` to `value` unless it already has a value.
    fn set_default(&mut self, name: &str, value: impl ToString) {
        if self.get_variable(name).is_none() {
            self.set_variable(name, value);
        }
    }

    /// Moves or inserts `directory` at the front of the list variable `name`.
    fn prepend_directory(&mut self, name: &str, directory: &HostPath) {
        let separator = self.machine.inventory.get_os().get_path_list_separator();
        let rest = self
            .get_variable(name)
            .into_iter()
            .flat_map(|list| list.split(separator))
            .filter(|entry| *entry != directory.as_str());
        let list = [directory.as_str()]
            .into_iter()
            .chain(rest)
            .collect::<Vec<_>>()
            .join(&separator.to_string());
        // A list cannot contain a directory whose path has the separator.
        if !directory.as_str().contains(separator) {
            self.set_variable(name, list);
        }
    }

    /// Adds `directory` at the end of the list variable `name`, unless it is already there.
    fn append_directory(&mut self, name: &str, directory: &HostPath) {
        let separator = self.machine.inventory.get_os().get_path_list_separator();
        let mut list =
            Vec::from_iter(self.get_variable(name).iter().flat_map(|value| value.split(separator)));
        if !list.contains(&directory.as_str()) && !directory.as_str().contains(separator) {
            list.push(directory.as_str());
        }
        let list = list.join(&separator.to_string());
        self.set_variable(name, list);
    }

    fn prepend_flags(&mut self, name: &str, flags: &str) {
        let previous = self.get_variable(name).unwrap_or_default();
        self.set_variable(
            name,
            if previous.contains(flags) {
                previous.to_owned()
            } else {
                format!("{flags} {previous}").trim_end().to_owned()
            },
        );
    }

    /// Whether the user's `variable` names an installation other than `installation`, or none.
    fn selects_other_installation(&self, variable: &str, installation: &Installation) -> bool {
        let is_override = self
            .machine
            .inventory
            .overrides
            .iter()
            .any(|entry| entry.variable == variable && entry.error.is_none());
        is_override && !installation.has_source(&SearchSource::Variable(variable.to_owned()))
    }

    fn set_toolkit_variables(&mut self, selection: &Selection<'_>) {
        for name in TOOLKIT_VARIABLES {
            // `--cuda` overrides the variables. Without it, a conflicting variable is kept and reported.
            if selection.request.toolkit.is_none()
                && self.selects_other_installation(name, self.toolkit)
            {
                continue;
            }
            match (name, self.nvcc.clone()) {
                ("CUDACXX", Some(nvcc))
                    if self.get_variable(name).is_none_or(|value| !value.contains("clang")) =>
                {
                    let flags = self
                        .get_variable(name)
                        .and_then(|value| Some(value[value.find(" -")?..].to_owned()));
                    self.set_variable(name, format!("{nvcc}{}", flags.unwrap_or_default()));
                }
                ("CUDACXX", _) => {}
                _ => self.set_variable(name, self.root.clone()),
            }
        }
        for name in OTHER_ROOT_VARIABLES {
            self.set_default(name, self.root.clone());
        }
    }

    fn set_add_on_variables(&mut self) {
        let mut assignments = Vec::new();
        for AddOnPaths { candidate, root, include_directory, library_directory } in &self.add_ons {
            let Some(spec) = candidate.component.find_spec() else { continue };
            let is_named_by_flag =
                self.machine.request.libraries.iter().any(|(other, _)| *other == spec);
            let is_assignable = |name: &&&str| {
                is_named_by_flag
                    || self.get_variable(name).is_none()
                    || (Some(root) == self.prefix.as_ref()
                        && !self.selects_other_installation(name, candidate.installation))
            };
            assignments.extend(spec.variables.iter().filter(is_assignable).map(|name| {
                (*name, if name.contains("LIB") { library_directory } else { root }.clone())
            }));
            assignments.extend(
                spec.include_variables
                    .iter()
                    .filter(|name| is_named_by_flag || self.get_variable(name).is_none())
                    .map(|name| (*name, include_directory.clone())),
            );
        }
        // If two add-ons share a variable, the first is the more complete one.
        for (name, path) in assignments {
            if !self.variables.iter().any(|(other, _)| other == name) {
                self.set_variable(name, path);
            }
        }
    }

    /// Whether the host compiler is the store's GCC, and newer than the system's. It must then link
    /// every program, because the system's libstdc++ is too old for its objects.
    pub fn replaces_system_compiler(&self) -> bool {
        let is_in_store = |compiler: &&Compiler| {
            compiler.path.get_parent_or_root().has_file_name(HOST_COMPILER_DIRECTORY)
        };
        let get_major = |compiler: &Compiler| compiler.version.as_ref().map(Version::major);
        let compilers = self.machine.inventory.compilers.as_ref();
        let default = compilers.and_then(|compilers| compilers.find_by_name("gcc"));
        self.host_compiler.filter(is_in_store).zip(default).is_some_and(|(own, default)| {
            is_in_store(&default) || default.is_c_only || get_major(own) > get_major(default)
        })
    }

    fn set_compiler_variables(&mut self, options: EnvironmentOptions<'_>) {
        let Some(compiler) = self.host_compiler else { return };
        for name in
            ["CUDAHOSTCXX", "NVCC_CCBIN"].into_iter().chain(options.is_torch_build.then_some("CXX"))
        {
            self.set_default(name, &compiler.path);
        }
        let directory = compiler.path.get_parent_or_root();
        if self.replaces_system_compiler() {
            self.prepend_directory("PATH", &directory);
            self.set_default("CC", directory.join("gcc"));
            self.set_default("CXX", directory.join("g++"));
        } else if directory.has_file_name(HOST_COMPILER_DIRECTORY) {
            // On a machine without a compiler, the set's own also compiles C and C++ files.
            self.append_directory("PATH", &directory);
        }
        match self.machine.inventory.get_os() {
            Os::Windows => self.prepend_directory("PATH", &compiler.path.get_parent_or_root()),
            // Older nvcc releases do not read `NVCC_CCBIN`.
            Os::Linux if !compiler.path.as_str().contains(char::is_whitespace) => {
                self.prepend_flags("NVCC_PREPEND_FLAGS", &format!("-ccbin={}", compiler.path))
            }
            Os::Linux => {}
        }
    }

    fn set_arch_variables(&mut self) {
        let Some(list) = self.archs.clone() else { return };
        for (name, syntax) in ARCH_VARIABLES {
            self.set_default(name, list.spelt(syntax));
        }
        // PyTorch extensions build without CUDA if they detect no GPU.
        if !self.machine.request.gpus.is_empty() {
            self.set_default("FORCE_CUDA", 1);
        }
        // candle accepts one architecture, and compiles PTX for it.
        if let Some(oldest) = list.get_archs().first() {
            self.set_default("CUDA_COMPUTE_CAP", oldest);
        }
    }
}

fn locate_add_on<'a>(
    candidate: &ComponentCandidate<'a>,
    prefix: Option<&HostPath>,
    os: Os,
) -> Option<AddOnPaths<'a>> {
    let (root, include_directory, library_directory) = match prefix {
        Some(root) => (
            root.clone(),
            root.join("include"),
            root.join(if os == Os::Windows { "lib/x64" } else { "lib64" }),
        ),
        None => (
            candidate.installation.root.clone(),
            candidate.component.include_dir.clone()?,
            candidate
                .component
                .link_library
                .as_ref()
                .unwrap_or(&candidate.component.path)
                .get_parent_or_root(),
        ),
    };
    Some(AddOnPaths { candidate: *candidate, root, include_directory, library_directory })
}

/// Returns the requested compiler, or the one that was installed with `toolkit`, or else finds one
/// for it if the default one is missing or unsupported.
fn find_replacement_compiler<'a>(
    machine: &'a Machine,
    toolkit: &Installation,
) -> Option<&'a Compiler> {
    let default = HostCompiler::for_toolkit(&machine.inventory, toolkit, None)
        .filter(|host| host.setting.is_none() && machine.get_variable("CUDAHOSTCXX").is_none())?;
    let is_own =
        |compiler: &&Compiler| Some(&compiler.path) == toolkit.get_own_compiler_path().as_ref();
    let own_compiler = default.resolved.filter(is_own);
    match &machine.request.host_compiler {
        Some(request) if default.resolved.is_some_and(|found| request.is_satisfied_by(found)) => {
            return own_compiler;
        }
        Some(request) => return find_requested_compiler(&machine.inventory, toolkit, request),
        None if own_compiler.is_some() => {
            return find_default_for_project_set(machine, toolkit).or(own_compiler);
        }
        None => {}
    }
    let is_compatible = default.resolved.is_some_and(|compiler| {
        !compiler.is_c_only && compiler.find_incompatibility(&machine.inventory, toolkit).is_none()
    });
    find_compatible_compiler(&machine.inventory, toolkit).filter(|_| !is_compatible)
}

/// Returns the system's compiler if `toolkit` accepts it, and is the set of another project. The set's
/// GCC is then that project's choice.
fn find_default_for_project_set<'a>(
    machine: &'a Machine,
    toolkit: &Installation,
) -> Option<&'a Compiler> {
    let (host, inventory) = (machine.host.as_ref()?, &machine.inventory);
    let projects = store::read_project_sets(host, &store::find_store_directory(host)?);
    inventory.compilers.as_ref()?.find_by_name("c++").filter(|compiler| {
        projects.values().any(|name| name == toolkit.root.get_file_name())
            && !toolkit.has_source(&SearchSource::LockFile)
            && compiler.find_incompatibility(inventory, toolkit).is_none()
    })
}
