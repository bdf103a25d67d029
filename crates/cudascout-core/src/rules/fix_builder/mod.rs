//! Builds the fixes that depend on the machine: its package managers, environments and variables.

mod frameworks;
mod packages;
mod pip;
mod project;
mod solution;
mod wheel_change;

pub use wheel_change::{WheelChange, WheelIndex};

use super::has_nvcc;
use crate::{
    Version,
    diagnostic::{EnvironmentEdit, Fix, PackageChange, PackageManager, PackageOperation, Shell},
    host::{HostPath, Os},
    inventory::{Installation, Inventory, Origin, SearchSource},
    request::{RuntimeTarget, ToolkitChoice},
    select::Selection,
    solver::ManualStep,
    tables::components::TOOLKIT_VARIABLES,
};

/// Builds fixes for one operating system, using the inventory and the selection if it has them.
#[derive(Clone, Copy, Debug)]
pub struct FixBuilder<'a> {
    os: Os,
    inventory: Option<&'a Inventory>,
    selection: Option<&'a Selection<'a>>,
    runtime_target: Option<&'a RuntimeTarget>,
    install_mode: InstallMode,
}

/// How an install command treats the package that is already installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstallMode {
    Default,
    /// Rewrites the named wheels, and leaves their dependencies unchanged.
    ReinstallWheels,
    /// Like `ReinstallWheels`, for wheels without a `RECORD`, which pip refuses to uninstall.
    OverwriteWheels,
    ReinstallWheelsWithDependencies,
    /// Like `ReinstallWheels`, with the newest versions that the requirements allow.
    UpgradeWheels,
    ReinstallCondaPackages,
    /// Uninstalls this wheel, which contains the same files as the new one.
    ReplaceWheel(&'static str),
}

impl<'a> FixBuilder<'a> {
    /// Creates a builder for a machine of which only `os` is known.
    pub fn for_os(os: Os) -> Self {
        Self {
            os,
            inventory: None,
            selection: None,
            runtime_target: None,
            install_mode: InstallMode::Default,
        }
    }

    /// Sets how the install commands treat a package that is already installed.
    pub fn with_install_mode(self, install_mode: InstallMode) -> Self {
        Self { install_mode, ..self }
    }

    /// Sets the GPUs and the driver that the versions in a fix must support.
    pub fn with_target(self, runtime_target: &'a RuntimeTarget) -> Self {
        Self { runtime_target: Some(runtime_target), ..self }
    }

    /// Creates a builder that uses the variables and the Python environment of `inventory`.
    pub fn for_inventory(inventory: &'a Inventory) -> Self {
        Self { inventory: Some(inventory), ..Self::for_os(inventory.get_os()) }
    }

    /// Creates a builder that also uses the selected toolkit and its alternatives.
    pub fn for_selection(selection: &'a Selection<'a>) -> Self {
        Self { selection: Some(selection), ..Self::for_inventory(selection.inventory) }
            .with_target(&selection.runtime_target)
    }

    /// The shell that fixes for this machine are rendered in.
    pub fn get_shell(self) -> Shell {
        self.os.into()
    }

    /// Puts the directory of `library` first in the loader's variable.
    pub fn prepend_to_loader_path(self, library: &HostPath) -> Fix {
        Fix::prepend_directories(self.os.get_loader_variable(), [library.get_parent_or_root()])
    }

    /// Removes `directory` from the loader's variable. Returns `None` if it is not in it.
    pub fn remove_from_loader_path(self, directory: &HostPath) -> Option<Fix> {
        let (name, inventory) = (self.os.get_loader_variable(), self.inventory?);
        let (removed, kept): (Vec<_>, Vec<_>) = inventory
            .split_variable(name)
            .partition(|entry| directory.join(entry).is_same_path(directory));
        let value = kept.join(&self.os.get_path_list_separator().to_string());
        (!removed.is_empty()).then(|| {
            if kept.is_empty() { Fix::unset_variable(name) } else { Fix::set_variable(name, value) }
        })
    }

    /// Removes `file` from `LD_PRELOAD`, or else its directory from the loader's variable.
    pub fn exclude_library(self, file: &HostPath) -> Option<Fix> {
        const VARIABLE: &str = "LD_PRELOAD";
        let entries = self.inventory?.get_variable(VARIABLE).unwrap_or_default().split([':', ' ']);
        let (removed, kept): (Vec<_>, Vec<_>) = entries
            .filter(|entry| !entry.is_empty())
            .partition(|entry| file.get_parent_or_root().join(entry).is_same_path(file));
        match (removed.is_empty(), kept.is_empty()) {
            (true, _) => self.remove_from_loader_path(&file.get_parent_or_root()),
            (false, true) => Some(Fix::unset_variable(VARIABLE)),
            (false, false) => Some(Fix::set_variable(VARIABLE, kept.join(":"))),
        }
    }

    /// Makes `toolkit` the one that every tool uses.
    pub fn switch_toolkit(self, toolkit: &Installation) -> Fix {
        let root = toolkit.root.as_str();
        match self.selection.and_then(|selection| selection.request.toolkit.as_ref()) {
            Some(ToolkitChoice::Path(explicit)) if explicit.setting != "--cuda" => {}
            Some(_) => return Fix::select_toolkit(root),
            None => {}
        }
        let nvcc = toolkit.find_usable_component("nvcc").map(|nvcc| &nvcc.path);
        let is_set = |name: &&str| {
            *name == "CUDA_HOME"
                || self.inventory.is_some_and(|inventory| inventory.get_variable(name).is_some())
        };
        if let Some(activation) = self.activate_environment(toolkit) {
            return self.unset_toolkit_variables(activation);
        }
        // With `CUDA_HOME` set to their directory, `-lcudart` fails: wheels have no `libcudart.so`.
        let needs_prefix = toolkit.origin == Origin::Pip && nvcc.is_some() && self.os == Os::Linux;
        if needs_prefix && toolkit.is_in_active_environment() {
            let unsets = self.unset_toolkit_variables(Fix::default());
            return match unsets.actions.is_empty() {
                true => Fix::wrap_in_run(),
                false => unsets.with_comment("then build with `cudascout run`"),
            };
        }
        let settings = TOOLKIT_VARIABLES.into_iter().filter(is_set).map(|name| match nvcc {
            Some(nvcc) if name == "CUDACXX" => Fix::set_variable(name, nvcc.as_str()),
            None if name == "CUDACXX" => Fix::unset_variable(name),
            _ => Fix::set_variable(name, root),
        });
        // Prepending the system's `bin` to PATH would shadow the Python of an environment.
        let path_edit = nvcc
            .filter(|_| toolkit.origin != Origin::System)
            .map(|nvcc| self.add_to_path(toolkit, &nvcc.get_parent_or_root()));
        let fix = Fix::from_iter(settings.chain(path_edit));
        if needs_prefix { fix.with_comment("then build with `cudascout run`") } else { fix }
    }

    /// Activates the project's inactive virtual environment, if it contains the wheels of
    /// `toolkit`.
    fn activate_environment(self, toolkit: &Installation) -> Option<Fix> {
        let site_packages = toolkit
            .site_packages
            .as_ref()
            .filter(|_| self.inventory.is_some_and(|inventory| inventory.is_inactive(toolkit)))?;
        let prefix = site_packages
            .ancestors()
            .take(4)
            .find(|directory| [".venv", "venv"].contains(&directory.get_file_name()))?;
        let script = if self.os == Os::Windows { "Scripts/Activate.ps1" } else { "bin/activate" };
        Some(EnvironmentEdit::Source { script: prefix.join(script).to_string() }.into())
    }

    /// Adds `directory` of `toolkit` to PATH. The Python of another conda environment must not
    /// shadow the active one, so its directory is appended unless another nvcc is on PATH.
    fn add_to_path(self, toolkit: &Installation, directory: &HostPath) -> Fix {
        let is_nvcc_on_path = self.inventory.is_none_or(|inventory| {
            inventory
                .installations
                .iter()
                .any(|installation| installation.has_source(&SearchSource::Nvcc))
        });
        let is_inactive_conda =
            toolkit.origin == Origin::Conda && !toolkit.is_in_active_environment();
        match self.os {
            Os::Linux if is_inactive_conda && !is_nvcc_on_path => EnvironmentEdit::Append {
                name: "PATH".to_owned(),
                directories: vec![directory.to_string()],
            }
            .into(),
            _ => Fix::prepend_directories("PATH", [directory]),
        }
    }

    /// Returns the fix that selects an installed toolkit that satisfies `predicate`, if there is
    /// one, and then the fixes that install `release`.
    pub fn suggest_other_toolkit(
        self,
        predicate: impl Fn(&Installation) -> bool,
        release: Option<&Version>,
    ) -> Vec<Fix> {
        // Another toolkit alone would not match that torch.
        if let Some(fix) = self.replace_torch_and_toolkit() {
            return vec![fix];
        }
        let needs_nvcc = self.get_toolkit().is_some_and(has_nvcc);
        let installed = self.selection.and_then(|selection| {
            selection
                .iter_alternatives()
                .find(|toolkit| predicate(toolkit) && (has_nvcc(toolkit) || !needs_nvcc))
        });
        let packages = release.map(|release| self.install_toolkit(release)).unwrap_or_default();
        installed
            .map(|installation| self.switch_toolkit(installation))
            .into_iter()
            .chain(packages)
            .collect()
    }

    fn get_toolkit(self) -> Option<&'a Installation> {
        self.selection?.toolkit
    }

    /// Installs `debian_name` with apt or `fedora_name` with dnf. Returns `None` on other systems.
    pub fn install_system_package(self, debian_name: &str, fedora_name: &str) -> Option<Fix> {
        let system = &self.inventory?.system;
        let (manager, package) = if system.is_based_on("debian") {
            (PackageManager::Apt, debian_name)
        } else if system.is_based_on("fedora") || system.is_based_on("rhel") {
            (PackageManager::Dnf, fedora_name)
        } else {
            return None;
        };
        let (operation, packages) = (PackageOperation::Install, vec![package.to_owned()]);
        Some(PackageChange { manager, operation, packages, options: Vec::new() }.into())
    }

    /// Converts `step` to the fix for this machine.
    pub fn perform_manual_step(self, step: &ManualStep) -> Fix {
        match step {
            ManualStep::InstallDriver { min_branch, max_branch } => {
                self.install_driver(Some(max_branch.unwrap_or(*min_branch)), max_branch.is_none())
            }
            ManualStep::InstallGcc { max_major }
                if let Some(fix) = self.install_system_package(
                    &format!("g++-{max_major}"),
                    &format!("gcc{max_major}-c++"),
                ) =>
            {
                fix
            }
            _ => Fix::instruct(step.to_string()),
        }
    }

    /// Installs a driver of `branch` or, if `or_newer`, a later one. `None` accepts any branch.
    pub fn install_driver(self, branch: Option<u32>, or_newer: bool) -> Fix {
        // The driver of a `--target` is on another machine.
        let is_local = self.selection.is_none_or(|selection| selection.runtime_target.is_local);
        let system = self.inventory.filter(|_| is_local).map(|inventory| &inventory.system);
        let driver = branch.map_or("the NVIDIA driver".to_owned(), |branch| {
            format!("driver {branch}{}", if or_newer { " or newer" } else { "" })
        });
        Fix::instruct(match (system, branch) {
            (Some(system), _) if system.is_wsl => {
                format!("install {driver} in Windows, not in WSL: https://www.nvidia.com/drivers")
            }
            (Some(system), _) if system.is_container => {
                format!("install {driver} on the host of this container")
            }
            (Some(system), _) if system.is_jetson => {
                "install a newer JetPack, which includes the driver".to_owned()
            }
            (Some(system), None) if system.is_based_on("ubuntu") => {
                return Fix::run_command(["sudo", "ubuntu-drivers", "install"])
                    .and_then(Fix::run_command(["sudo", "reboot"]));
            }
            _ => format!("install {driver} from https://www.nvidia.com/drivers"),
        })
    }
}
