//! Builds the fixes that install toolkits and libraries into the examined environment.

use super::{FixBuilder, InstallMode};
use crate::{
    Version, catalog,
    diagnostic::{
        Applicability, EnvironmentEdit, Fix, PackageChange, PackageManager, PackageOperation,
    },
    host::Os,
    inventory::{GpuPackage, Origin, PythonEnvironment, parse_requirement_name},
    solver::{GoalName, GoalRequirement},
    tables::{
        components::{ComponentKind, ComponentSpec, LibraryName, TOOLKIT_VARIABLES},
        releases, sonames, wheels,
    },
    version::VersionRequest,
};

const ARCHIVE_URL: &str = "https://developer.nvidia.com/cuda-toolkit-archive";

impl<'a> FixBuilder<'a> {
    /// Returns the instruction to install `release` with NVIDIA's installer.
    pub fn download_toolkit(release: &Version) -> Fix {
        Fix::instruct(format!("install CUDA {release} from {ARCHIVE_URL}"))
    }

    /// Returns the alternatives that install the compiler and runtime of CUDA `release`: into the
    /// store, and into the environment. The latter is first if it completes the selected toolkit.
    pub fn install_toolkit(self, release: &Version) -> Vec<Fix> {
        if let Some(fix) = self.replace_torch_and_toolkit() {
            return vec![fix];
        }
        let store_fix = (self.install_mode == InstallMode::Default)
            .then(|| self.install_in_store(GoalName::for_nvcc().into(), release));
        let completes_toolkit = self.get_toolkit().is_some_and(|toolkit| {
            matches!(toolkit.origin, Origin::Pip | Origin::Conda)
                && toolkit.cuda.as_ref().is_some_and(|cuda| cuda.release() == release.release())
        });
        insert_store_fix(
            self.install_toolkit_packages(release),
            store_fix.flatten(),
            completes_toolkit,
        )
    }

    /// Returns the alternatives that install or repair CUDA `release` in the environment.
    pub fn install_toolkit_packages(self, release: &Version) -> Vec<Fix> {
        let release = release.release();
        if releases::find_by_version(&release).is_none() {
            let is_newer = releases::is_newer_than_tables(&release);
            return Vec::from_iter(is_newer.then(|| {
                Fix::instruct(format!(
                    "install CUDA {release} from {ARCHIVE_URL}, if it is released"
                ))
            }));
        }
        let pinned = ["nvidia-cuda-nvcc", "nvidia-cuda-crt", "nvidia-nvvm", "nvidia-cuda-runtime"]
            .map(|wheel| format!("{wheel}=={release}.*"));
        let cccl = format!("nvidia-cuda-cccl{}", format_cccl_bound(&release));
        let pip_fix =
            (release.major() >= 13).then(|| self.install_wheels(pinned.into_iter().chain([cccl])));
        let conda_fix = (release.major() >= 12).then(|| {
            self.install_conda_packages(["cuda-nvcc".to_owned(), format!("cuda-version={release}")])
        });
        // If the packages replace the selected toolkit in place, the variables that name it stay
        // valid.
        let current =
            self.get_toolkit().and_then(|toolkit| Some((toolkit, toolkit.cuda.as_ref()?)));
        let replaces_wheels = current.is_some_and(|(toolkit, cuda)| {
            toolkit.origin == Origin::Pip
                && toolkit.is_in_active_environment()
                && cuda.major() == release.major()
        });
        let is_conda = self.get_origin() == Some(Origin::Conda);
        let pip_fix = pip_fix
            .map(|fix| if replaces_wheels { fix } else { self.unset_toolkit_variables(fix) });
        let conda_fix =
            conda_fix.map(|fix| if is_conda { fix } else { self.unset_toolkit_variables(fix) });
        let mut fixes = self.select_package_manager(pip_fix, conda_fix);
        if release.major() < 13 {
            fixes.push(Self::download_toolkit(&release));
        }
        fixes
    }

    /// Returns the alternatives that provide the missing `spec` to a build with the toolkit `cuda`:
    /// the store, and those of [`Self::install_component`], which are first if the toolkit or the
    /// active environment has a package manager.
    pub fn provide_component(
        self,
        spec: &'static ComponentSpec,
        bounds: Option<&VersionRequest>,
        cuda: &Version,
    ) -> Vec<Fix> {
        let (name, version) = (GoalName::Component(spec), bounds.cloned().unwrap_or_default());
        let store_fix = self.install_in_store(GoalRequirement { name, version }, cuda);
        let prefers_environment = match self.get_origin() {
            Some(Origin::Store) => false,
            Some(Origin::Pip | Origin::Conda) => true,
            _ => self.get_python().is_some_and(|python| {
                python.is_conda
                    || python.is_selected_by_flag_only
                    || self
                        .inventory
                        .and_then(|inventory| inventory.get_variable("VIRTUAL_ENV"))
                        .is_some()
            }),
        };
        insert_store_fix(self.install_component(spec, bounds, cuda), store_fix, prefers_environment)
    }

    /// Returns the alternatives that install a version of `spec` within `bounds` into the
    /// environment. It is empty if the toolkit `cuda` has another major version of `spec`.
    pub fn install_component(
        self,
        spec: &'static ComponentSpec,
        bounds: Option<&VersionRequest>,
        cuda: &Version,
    ) -> Vec<Fix> {
        // Each CUDA has one major version of a toolkit library. A SONAME below 10 is not its
        // version.
        let soname_version = sonames::find_file_name(spec.stem, cuda, Os::Linux)
            .and_then(|name| LibraryName::parse(name)?.parse_version());
        let requested = bounds.and_then(VersionRequest::get_exact_version);
        if spec.kind == ComponentKind::Library
            && soname_version.zip(requested).is_some_and(|(soname_version, requested)| {
                soname_version.major() >= 10 && soname_version.major() != requested.major()
            })
        {
            return Vec::new();
        }
        if wheels::is_before_first_release(spec.wheel_name, cuda)
            && spec.kind != ComponentKind::File
        {
            return vec![Fix::instruct(format!(
                "use a later CUDA: {} has no package for CUDA {}",
                spec.title,
                cuda.release()
            ))];
        }
        if spec.kind != ComponentKind::AddOn && self.get_origin() == Some(Origin::Standalone) {
            return self.extend_standalone_toolkit(spec, cuda);
        }
        let bounds = match spec.name {
            "cudnn" => match self.narrow_cudnn_bounds(spec, bounds, cuda) {
                Ok(bounds) => bounds,
                Err(other_cuda_fix) => return vec![other_cuda_fix],
            },
            _ => bounds.cloned(),
        };
        let bounds = bounds.as_ref();
        let is_versioned_as_toolkit = spec.wheel_name.starts_with("nvidia-cuda-")
            || ["nvidia-nvvm", "nvidia-nvml-dev", "nvidia-nvtx"].contains(&spec.wheel_name);
        // PyPI has no wheels of the toolkit before CUDA 11.7.
        let has_release =
            !is_versioned_as_toolkit || cuda.cmp_shared(&Version::new(&[11, 7])).is_ge();
        let specifier = match bounds {
            Some(bounds) => bounds.to_package_specifier(),
            None if spec.name == "cccl" => format_cccl_bound(cuda),
            None if is_versioned_as_toolkit => format!("=={}.*", cuda.release()),
            None => String::new(),
        };
        let wheel = spec
            .format_wheel_name(cuda.major())
            .filter(|_| has_release && !wheels::is_before_first_release(spec.wheel_name, cuda))
            .filter(|wheel| {
                !(is_versioned_as_toolkit && bounds.is_none() && spec.name != "cccl")
                    || !catalog::skips_release(wheel, cuda, self.create_stack_target().platform)
            });
        let pip_fix = wheel.map(|wheel| self.install_wheels([format!("{wheel}{specifier}")]));
        let cuda_pin = format!(
            "{}={}",
            if cuda.major() >= 11 { "cuda-version" } else { "cudatoolkit" },
            cuda.release()
        );
        let is_packaged = !spec.conda_name.is_empty()
            && (spec.kind == ComponentKind::AddOn || cuda.major() >= 12);
        let conda_fix = is_packaged.then(|| {
            self.install_conda_packages([
                format!(
                    "{}{}",
                    spec.conda_name,
                    bounds.map_or_default(VersionRequest::to_package_specifier)
                ),
                cuda_pin,
            ])
        });
        if pip_fix.is_none() && conda_fix.is_none() && spec.kind != ComponentKind::AddOn {
            return vec![download_complete_toolkit(cuda)];
        }
        self.select_package_manager(pip_fix, conda_fix)
    }

    /// Adds an upper bound to `bounds` if the newest cuDNN for `cuda` that they allow does not
    /// support the target. If none does, the error is the instruction to use another CUDA.
    fn narrow_cudnn_bounds(
        self,
        spec: &'static ComponentSpec,
        bounds: Option<&VersionRequest>,
        cuda: &Version,
    ) -> Result<Option<VersionRequest>, Fix> {
        let select_version =
            |builder: Self| builder.select_library(spec, bounds, cuda.truncated(1).into());
        let newest = select_version(Self { runtime_target: None, ..self });
        match select_version(self) {
            Some((version, _)) if newest.as_ref().is_some_and(|(newest, _)| *newest != version) => {
                Ok(Some(bounds.cloned().unwrap_or_default().with_upper_bound(version.release())))
            }
            None if let Some((version, other_cuda)) =
                self.select_library(spec, bounds, VersionRequest::default())
                && other_cuda.major() < cuda.major()
                && !releases::is_major_newer_than_tables(cuda) =>
            {
                let (release, major) = (version.release(), other_cuda.major());
                Err(Fix::instruct(format!("use cuDNN {release} with CUDA {major}")))
            }
            _ => Ok(bounds.cloned()),
        }
    }

    /// NVIDIA's installers keep a toolkit in one directory, which no wheel can add to.
    fn extend_standalone_toolkit(self, spec: &ComponentSpec, cuda: &Version) -> Vec<Fix> {
        let release = format!("{}-{}", cuda.major(), cuda.minor());
        let package = find_repository_names(spec, cuda).filter(|_| cuda.major() >= 11).and_then(
            |(deb, rpm)| {
                self.install_system_package(
                    &format!("{deb}-{release}"),
                    &format!("{rpm}-{release}"),
                )
            },
        );
        let package = package.map(|fix| fix.with_comment("from NVIDIA's repository"));
        let download = download_complete_toolkit(cuda);
        package.into_iter().chain([download]).collect()
    }

    /// Precedes `fix`, which provides another toolkit, by unsetting the variables that name the
    /// old.
    pub(super) fn unset_toolkit_variables(self, fix: Fix) -> Fix {
        let is_set = |name: &&str| {
            self.inventory.is_some_and(|inventory| inventory.get_variable(name).is_some())
        };
        let unsets = TOOLKIT_VARIABLES.into_iter().filter(is_set).map(Fix::unset_variable);
        unsets.chain([fix]).collect()
    }

    pub(super) fn get_python(self) -> Option<&'a PythonEnvironment> {
        self.inventory?.python.as_ref()
    }

    /// Returns the installed torch if it is built with cuDNN `version`, which no fix may then
    /// replace.
    pub fn find_framework_with_cudnn(self, version: &Version) -> Option<&'a GpuPackage> {
        let torch = self.inventory?.packages.as_ref()?.find_framework("torch")?;
        (torch.min_cudnn.as_ref()?.release() == version.release()).then_some(torch)
    }

    fn get_origin(self) -> Option<Origin> {
        self.get_toolkit().map(|toolkit| toolkit.origin)
    }

    /// Whether `requirement` is a `cuda-version` that the Python environment's CUDA satisfies.
    fn has_conda_release(self, requirement: &str) -> bool {
        let release = requirement.strip_prefix("cuda-version=").and_then(Version::leading);
        let mut installations =
            self.inventory.iter().flat_map(|inventory| &inventory.installations);
        release.zip(self.get_python()).is_some_and(|(release, python)| {
            installations.any(|installation| {
                installation.origin == Origin::Conda
                    && installation.root.is_within(&python.prefix)
                    && installation.cuda.as_ref().is_some_and(|cuda| cuda.agrees_with(&release))
            })
        })
    }

    /// Installs `packages` into the conda environment of the selected toolkit, else into the active
    /// one, else into a new one.
    pub fn install_conda_packages(self, packages: impl IntoIterator<Item = String>) -> Fix {
        const NEW_PREFIX: &str = "./cuda-env";
        let program = self.get_conda_program().to_owned();
        let toolkit = self.get_toolkit().filter(|toolkit| toolkit.origin == Origin::Conda);
        let python = self.get_python().filter(|python| python.is_conda);
        if let Some(project) = python.and_then(|python| python.project.as_ref()) {
            let mut packages = Vec::from_iter(packages);
            // `pixi add` would replace the project's own pin, and unlock every CUDA package.
            packages.retain(|package| !self.has_conda_release(package));
            let (operation, options) = match self.install_mode {
                InstallMode::ReinstallCondaPackages => {
                    // `pixi reinstall` accepts only names.
                    packages = Vec::from_iter(
                        packages.iter().map(|package| parse_requirement_name(package)),
                    );
                    (PackageOperation::Reinstall, self.get_pixi_environment_options())
                }
                _ => (PackageOperation::Install, Vec::new()),
            };
            return super::project::run_project_tool(project, operation, packages, options).into();
        }
        let has_no_environment = self
            .inventory
            .is_some_and(|inventory| inventory.get_variable("CONDA_PREFIX").is_none());
        let (operation, prefix) = match (toolkit, python) {
            (Some(toolkit), _)
                if !python.is_some_and(|python| toolkit.root.is_within(&python.prefix)) =>
            {
                let prefix =
                    toolkit.root.strip_suffix("Library").unwrap_or_else(|| toolkit.root.clone());
                (PackageOperation::Install, Some(prefix.to_string()))
            }
            (_, Some(python)) if python.is_selected_by_flag_only => {
                (PackageOperation::Install, Some(python.prefix.to_string()))
            }
            (_, None) if has_no_environment => {
                (PackageOperation::Create, Some(NEW_PREFIX.to_owned()))
            }
            _ => (PackageOperation::Install, None),
        };
        let is_reinstall = self.install_mode == InstallMode::ReinstallCondaPackages
            && operation == PackageOperation::Install;
        let options =
            is_reinstall.then_some("--force-reinstall").into_iter().chain(["-c", "conda-forge"]);
        let install = Fix::from(PackageChange {
            manager: PackageManager::Conda { program: program.clone(), prefix },
            operation,
            packages: packages.into_iter().collect(),
            options: options.map(str::to_owned).collect(),
        });
        match operation {
            PackageOperation::Create => install.and_then(
                EnvironmentEdit::Activate { program, prefix: NEW_PREFIX.to_owned() }.into(),
            ),
            _ => install,
        }
    }

    /// Returns the conda client of the shell's hook, else the one on `PATH`. The hooks of mamba and
    /// micromamba set only `MAMBA_EXE`, and provide no `conda` command.
    pub fn get_conda_program(self) -> &'a str {
        let Some(inventory) = self.inventory else { return "conda" };
        match (inventory.get_variable("CONDA_EXE"), inventory.get_variable("MAMBA_EXE")) {
            (Some(_), _) => "conda",
            (None, Some(program)) if program.contains("micromamba") => "micromamba",
            (None, Some(_)) => "mamba",
            (None, None) => inventory.system.conda_program.as_deref().unwrap_or("conda"),
        }
    }

    /// Prefers `conda_fix` in a conda environment whose toolkit is not from wheels, else `pip_fix`.
    fn select_package_manager(self, pip_fix: Option<Fix>, conda_fix: Option<Fix>) -> Vec<Fix> {
        let in_conda = self.get_python().is_some_and(|python| python.is_conda);
        let origin = self.get_origin();
        let prefers_conda =
            origin == Some(Origin::Conda) || (in_conda && origin != Some(Origin::Pip));
        Vec::from_iter(if prefers_conda { conda_fix.or(pip_fix) } else { pip_fix.or(conda_fix) })
    }
}

/// Inserts `store_fix` before `fixes` or, if `prefers_environment`, after those that are automatic.
fn insert_store_fix(
    mut fixes: Vec<Fix>,
    store_fix: Option<Fix>,
    prefers_environment: bool,
) -> Vec<Fix> {
    let is_preferred =
        |fix: &&Fix| prefers_environment && fix.get_applicability() == Applicability::Automatic;
    let index = fixes.iter().take_while(is_preferred).count();
    fixes.splice(index..index, store_fix);
    fixes
}

fn download_complete_toolkit(cuda: &Version) -> Fix {
    Fix::instruct(format!("install all of CUDA {} from {ARCHIVE_URL}", cuda.release()))
}

/// Returns the upper bound for the CCCL wheel, whose version can be lower than `release`.
fn format_cccl_bound(release: &Version) -> String {
    format!("<{}", release.release().increment_last_part())
}

/// Returns the names of `spec` in NVIDIA's apt and dnf repositories, which mostly match conda's.
fn find_repository_names(spec: &ComponentSpec, cuda: &Version) -> Option<(String, String)> {
    let (deb, rpm) = match spec.conda_name {
        "" | "nsight-compute" => return None,
        _ if wheels::is_before_first_release(spec.wheel_name, cuda) => return None,
        "cuda-cccl" if *cuda >= Version::new(&[13, 3]) => ("cccl", "cccl"),
        // The package that contains these differs between releases.
        _ if ["cicc", "libdevice", "nvvm"].contains(&spec.name) => {
            ("cuda-compiler", "cuda-compiler")
        }
        "cuda-cupti-dev" => ("cuda-cupti-dev", "cuda-cupti"),
        "cuda-nvtx-dev" => ("cuda-nvtx", "cuda-nvtx"),
        "cuda-sanitizer-api" => ("cuda-sanitizer", "cuda-sanitizer"),
        name => {
            let deb = name.replace("-static", "-dev");
            return Some((deb.clone(), deb.replace("-dev", "-devel")));
        }
    };
    Some((deb.to_owned(), rpm.to_owned()))
}
