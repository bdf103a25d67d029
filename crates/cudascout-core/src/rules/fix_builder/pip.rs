//! Builds the fixes that change wheels, with the package manager of the examined environment.

use super::{FixBuilder, InstallMode, WheelChange, WheelIndex, project::run_project_tool};
use crate::{
    Version,
    catalog::format_torch_index_url,
    diagnostic::{EnvironmentEdit, Fix, PackageChange, PackageManager, PackageOperation},
    host::{HostPath, Os},
    inventory::{PipFallback, ProjectTool, parse_requirement_name},
};

impl FixBuilder<'_> {
    /// Applies `change` in the way that the `InstallMode` selects. In a uv, Poetry or pixi project
    /// it edits the manifest. The requirements are resolved before anything is uninstalled.
    pub fn change_wheels(self, change: &WheelChange) -> Fix {
        let flags: &[&str] = match self.install_mode {
            InstallMode::ReplaceWheel(wheel) => {
                let mut change = change.clone();
                change.removals.push(wheel.to_owned());
                return self.with_install_mode(InstallMode::Default).change_wheels(&change);
            }
            InstallMode::OverwriteWheels if !self.uses_uv() => &["--ignore-installed", "--no-deps"],
            InstallMode::ReinstallWheels | InstallMode::OverwriteWheels => {
                &["--force-reinstall", "--no-deps"]
            }
            InstallMode::ReinstallWheelsWithDependencies => &["--force-reinstall"],
            InstallMode::UpgradeWheels => &["--upgrade", "--force-reinstall", "--no-deps"],
            InstallMode::Default | InstallMode::ReinstallCondaPackages => &[],
        };
        let Some(project) = self.get_python().and_then(|python| python.project.as_ref()) else {
            return self.change_environment(change, flags);
        };
        let names = change.requirements.iter().map(|item| parse_requirement_name(item)).collect();
        match self.install_mode {
            _ if !change.pip_options.is_empty() => self.change_environment(change, flags),
            InstallMode::UpgradeWheels => {
                self.change_project(project, &WheelChange { upgrades: names, ..change.clone() })
            }
            _ if flags.is_empty() => self.change_project(project, change),
            // Rewriting the files of the locked versions does not change the manifest.
            _ if project.tool == ProjectTool::Pixi => {
                let options = self.get_pixi_environment_options();
                run_project_tool(project, PackageOperation::Reinstall, names, options).into()
            }
            _ => self.change_environment(change, flags),
        }
    }

    /// Applies `change` with pip or `uv pip`, passing `flags` to each installation.
    fn change_environment(self, change: &WheelChange, flags: &[&str]) -> Fix {
        let mut options = flags.to_vec();
        // uv's `--upgrade` would also upgrade NumPy and every other dependency.
        match self.uses_uv() {
            true => {
                options.extend(change.upgrades.iter().flat_map(|name| ["--upgrade-package", name]))
            }
            false => options.extend(change.upgrades.first().map(|_| "--upgrade")),
        }
        options.extend(change.pip_options.iter().map(String::as_str));
        let (indexed, others): (Vec<_>, Vec<_>) =
            change.requirements.iter().cloned().partition(|item| change.find_index(item).is_some());
        // uv ranks `--index-url` below a mirror in `UV_DEFAULT_INDEX`, `UV_INDEX` or `uv.toml`.
        let index_flag = if self.uses_uv() { "--index" } else { "--index-url" };
        let index_options = change.index.iter().flat_map(|index| [index_flag, &index.url]);
        let index_options = options.iter().copied().chain(index_options).collect();
        let calls = [(indexed, index_options), (others, options)];
        let run_calls = |operation| {
            (calls.iter().filter(|(requirements, _)| !requirements.is_empty()))
                .map(move |(requirements, options)| self.run_pip(operation, requirements, options))
        };
        let mut steps = Vec::from_iter(self.bootstrap_pip());
        if !change.removals.is_empty() && !self.needs_new_environment() {
            // `--dry-run` needs pip 22.2, which every Python from 3.11 on includes.
            let may_have_old_pip = !self.uses_uv()
                && self.get_python_version().is_some_and(|python| python < Version::new(&[3, 11]));
            steps.extend(
                may_have_old_pip.then(|| {
                    self.run_pip(PackageOperation::Install, &["pip>=22.2".to_owned()], &[])
                }),
            );
            steps.extend(run_calls(PackageOperation::Resolve));
            steps.push(self.run_pip(PackageOperation::Uninstall, &change.removals, &[]));
        }
        steps.into_iter().chain(run_calls(PackageOperation::Install)).collect()
    }

    /// Installs pip into an environment that has no package manager.
    fn bootstrap_pip(self) -> Option<Fix> {
        let python = self.get_python()?;
        (python.pip_fallback == Some(PipFallback::Ensurepip)).then(|| {
            let python = python.get_interpreter(self.os).to_string();
            let (manager, operation) =
                (PackageManager::PipModule { python }, PackageOperation::Bootstrap);
            PackageChange { manager, operation, packages: Vec::new(), options: Vec::new() }.into()
        })
    }

    /// Returns PyTorch's index for the local version label `label`, such as `cu126`, as the source
    /// of `packages`. `CUDASCOUT_TORCH_INDEX` specifies a mirror.
    pub fn create_torch_index(self, label: &str, packages: Vec<String>) -> WheelIndex {
        let mirror_url = (self.inventory)
            .and_then(|inventory| inventory.get_variable("CUDASCOUT_TORCH_INDEX"))
            .filter(|url| !url.trim().is_empty());
        let url = mirror_url.map_or_else(
            || format_torch_index_url(label),
            |url| format!("{}/{label}", url.trim().trim_end_matches('/')),
        );
        WheelIndex { name: format!("pytorch-{label}"), url, packages }
    }

    /// Installs `packages`, in the way that the `InstallMode` selects.
    pub fn install_wheels(self, packages: impl IntoIterator<Item = impl Into<String>>) -> Fix {
        self.change_wheels(&WheelChange::from_requirements(packages))
    }

    /// Like [`Self::install_wheels`], with further `options` of pip.
    pub fn install_wheels_with_options(
        self,
        packages: impl IntoIterator<Item = impl Into<String>>,
        options: &[String],
    ) -> Fix {
        let change = WheelChange::from_requirements(packages);
        self.change_wheels(&WheelChange { pip_options: options.to_vec(), ..change })
    }

    /// Rewrites the files of `packages`, which pip considers installed.
    pub fn reinstall_wheels(self, packages: impl IntoIterator<Item = String>) -> Fix {
        self.with_install_mode(InstallMode::ReinstallWheels).install_wheels(packages)
    }

    /// Installs `requirements`, with the newest `package` that they allow.
    pub fn upgrade_wheel(
        self,
        package: &str,
        requirements: impl IntoIterator<Item = String>,
    ) -> Fix {
        let change = WheelChange::from_requirements(requirements);
        self.change_wheels(&WheelChange { upgrades: vec![package.to_owned()], ..change })
    }

    /// Uninstalls `old_packages`, and installs `packages` with `options`. Packages that share files
    /// must be uninstalled first, so a dry run checks that the replacement resolves before that.
    pub fn replace_wheels(
        self,
        old_packages: impl IntoIterator<Item = impl Into<String>>,
        packages: impl IntoIterator<Item = impl Into<String>>,
        options: &[String],
    ) -> Fix {
        self.change_wheels(&WheelChange {
            removals: old_packages.into_iter().map(Into::into).collect(),
            pip_options: options.to_vec(),
            ..WheelChange::from_requirements(packages)
        })
    }

    /// The major and minor version of Python, from a directory such as `python3.10` or `Python310`.
    pub fn get_python_version(self) -> Option<Version> {
        let frameworks = self.inventory?.packages.iter().flat_map(|packages| &packages.frameworks);
        let site_directories = frameworks.map(|framework| &framework.site_packages);
        let site_directories = site_directories
            .chain(self.get_python().into_iter().flat_map(|python| &python.site_directories));
        site_directories.flat_map(|site_directory| site_directory.ancestors().take(3)).find_map(
            |directory| {
                let name = directory.get_file_name();
                let minor = name.strip_prefix("python3.").or(name.strip_prefix("Python3"))?;
                Some(Version::new(&[3, Version::leading(minor)?.major()]))
            },
        )
    }

    fn uses_uv(self) -> bool {
        self.get_python().is_some_and(|python| {
            python.needs_uv
                || python.project.as_ref().is_some_and(|project| project.tool == ProjectTool::Uv)
        })
    }

    /// Whether the Python is externally managed (PEP 668), and none of its wheels are in use.
    fn needs_new_environment(self) -> bool {
        self.get_python().is_some_and(|python| python.is_externally_managed) && !self.has_wheels()
    }

    /// Applies `operation` to `packages` with the installer of the examined environment.
    pub(super) fn run_pip(
        self,
        operation: PackageOperation,
        packages: &[String],
        options: &[&str],
    ) -> Fix {
        let needs_environment = self.needs_new_environment();
        let python = self.get_python().filter(|_| !needs_environment);
        let inactive_prefix =
            python.filter(|python| python.is_selected_by_flag_only).map(|python| &python.prefix);
        let manager = if self.uses_uv() {
            PackageManager::Uv { python: inactive_prefix.map(ToString::to_string) }
        } else if let Some(environment) = python
            && let Some(fallback) = environment.pip_fallback
        {
            let python = environment.get_interpreter(self.os).to_string();
            match fallback {
                PipFallback::External => PackageManager::ExternalPip { python },
                PipFallback::Module | PipFallback::Ensurepip => {
                    PackageManager::PipModule { python }
                }
            }
        } else if let Some(interpreter) = python.and_then(|python| python.interpreter.as_ref()) {
            PackageManager::PipModule { python: interpreter.to_string() }
        } else {
            let pip = if self.os == Os::Windows { "Scripts/pip" } else { "bin/pip" };
            let program =
                inactive_prefix.map_or("pip".to_owned(), |prefix| prefix.join(pip).to_string());
            PackageManager::Pip { program }
        };
        let flag = python
            .is_some_and(|python| python.is_externally_managed)
            .then_some("--break-system-packages");
        let options = flag.iter().chain(options).map(|&option| option.to_owned()).collect();
        let change =
            Fix::from(PackageChange { manager, operation, packages: packages.to_vec(), options });
        if !needs_environment {
            return change;
        }
        let interpreter = self.get_python().and_then(|python| python.interpreter.as_ref());
        Fix::run_command([interpreter.map_or("python3", HostPath::as_str), "-m", "venv", ".venv"])
            .and_then(EnvironmentEdit::Source { script: ".venv/bin/activate".to_owned() }.into())
            .and_then(change)
    }

    /// Whether packages are in use that a new environment would not contain.
    fn has_wheels(self) -> bool {
        self.inventory.is_some_and(|inventory| {
            let mut wheels = inventory
                .installations
                .iter()
                .filter(|installation| installation.site_packages.is_some());
            inventory.packages.is_some()
                || wheels.any(|installation| !inventory.is_inactive(installation))
        })
    }
}
