//! The Python packages that use the GPU: installed, locked or proposed.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Component, Dependency, FileDefect};
use crate::{
    Version,
    catalog::{FrameworkName, NumpyLimit},
    formats::device::{Compression, EntryKind, FatbinEntry, ModuleGroup, ModuleRole},
    gpu::{CodeKind, CodeTarget},
    host::{HostPath, Os},
    tables::{
        components::{self, ComponentSpec},
        releases,
    },
};

/// The GPU packages of one environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PythonPackages {
    /// The packages that have a profile, such as torch.
    pub frameworks: Vec<GpuPackage>,
    /// Every other distribution that has GPU code, or links CUDA or torch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_packages: Vec<GpuPackage>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overlaps: Vec<PackageOverlap>,
    /// The NVIDIA wheels that have a `.dist-info` directory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wheels: Vec<Package>,
    /// The conda packages of CUDA's libraries, if conda installed a framework.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conda_packages: Vec<Package>,
    /// NumPy, Triton and the other installed distributions whose versions a bug report needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related_packages: Vec<Package>,
    /// The name and directory of each framework or incompatible dependency that is imported from
    /// outside the environment, although the environment has its own copy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shadowing_copies: Vec<(String, HostPath)>,
}

impl PythonPackages {
    /// Returns the components whose wheels for two CUDA major versions overwrote each other.
    pub fn list_overwritten_components(&self) -> impl Iterator<Item = &'static ComponentSpec> {
        self.overlaps.iter().filter_map(|overlap| {
            let (wheel, _) = overlap.packages.first()?.name.rsplit_once("-cu")?;
            components::find_by_name(wheel.strip_prefix("nvidia-")?)
        })
    }

    /// Iterates over `frameworks` and then `other_packages`.
    pub fn iter_packages(&self) -> impl Iterator<Item = &GpuPackage> {
        self.frameworks.iter().chain(&self.other_packages)
    }

    pub fn find_framework(&self, name: &str) -> Option<&GpuPackage> {
        self.frameworks.iter().find(|framework| framework.name == name)
    }
}

/// One release of a distribution.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    /// The distribution name, such as `onnxruntime-gpu`.
    pub name: String,
    /// The version with its local segment, such as `2.5.1+cpu`.
    pub version: String,
}

impl Package {
    pub fn parse_version(&self) -> Option<Version> {
        Version::leading(&self.version)
    }

    /// Formats the requirement `name==version`.
    pub fn format_pinned_requirement(&self) -> String {
        format!("{}=={}", self.name, self.version)
    }
}

impl fmt::Display for Package {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", format!("{} {}", self.name, self.version).trim_end())
    }
}

/// Where the description of a [`GpuPackage`] comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PackageState {
    /// Its files were read.
    #[default]
    Installed,
    /// A lock or requirements file names it.
    Locked,
    /// A fix or a plan would install it.
    Proposed,
}

/// A distribution that has GPU code or uses CUDA's libraries, or the CPU build of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuPackage {
    /// The import name, such as `onnxruntime`.
    pub name: String,
    pub package: Package,
    /// A snapshot has only installed packages.
    #[serde(skip)]
    pub state: PackageState,
    /// The `site-packages` that contains it, or the file that names it.
    #[serde(rename = "site")]
    pub site_packages: HostPath,
    /// conda installed it, and pip could not remove it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "is_condas")]
    pub is_installed_by_conda: bool,
    #[serde(rename = "build")]
    pub build_kind: BuildKind,
    pub cuda: Option<Version>,
    /// The oldest supported cuDNN; `None` if it needs no cuDNN, or the version is unknown.
    #[serde(rename = "cudnn")]
    pub min_cudnn: Option<Version>,
    /// Its main library, and the defect that prevents it from loading.
    pub defect: Option<(HostPath, FileDefect)>,
    /// The CUDA libraries that it would load, and any other that would fail.
    pub dependencies: Vec<Dependency>,
    /// Its binaries could not be read, so `dependencies` are those that its release is known to
    /// use.
    #[serde(rename = "is_assumed")]
    pub has_assumed_dependencies: bool,
    /// The NVIDIA wheels that it declares.
    #[serde(rename = "wheels")]
    pub wheel_requirements: Vec<WheelRequirement>,
    /// The first modules of its GPU code.
    #[serde(rename = "code")]
    pub module_groups: Vec<ModuleGroup>,
    /// The first module of the MAGMA in torch, which is built with a separate architecture list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "magma_code")]
    pub magma_module_groups: Vec<ModuleGroup>,
    /// JAX's CUDA plug-in and the installed jaxlib, if their versions differ. For a torch
    /// extension in a snapshot without `torch`, the torch that it was built for and the installed torch.
    #[serde(rename = "unpaired")]
    pub mismatched_packages: Option<(Package, Package)>,
    #[serde(rename = "xla")]
    pub xla_tools: Option<XlaTools>,
    /// It compiles kernels at run time, and cannot find the runtime headers.
    #[serde(rename = "lacks_headers")]
    pub is_missing_headers: bool,
    /// `None` unless it has native code that is built against torch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub torch: Option<TorchDependency>,
    /// The CUDA versions of the builds among which it selects at run time, if none of them is for
    /// the installed torch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cuda_variants: Vec<Version>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub incompatible_dependencies: Vec<IncompatibleDependency>,
}

/// A distribution, such as NumPy or Triton, without a working copy of which a framework can fail.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IncompatibleDependency {
    /// Its version is empty if it is not installed.
    pub package: Package,
    /// The versions that the framework works with, such as `<2`.
    pub specifier: String,
    #[serde(default)]
    pub fault: DependencyFault,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_installed_by_conda: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DependencyFault {
    /// The framework's `Requires-Dist` excludes the installed version.
    #[default]
    OutsideDeclaredRange,
    /// The installed version exceeds the framework's `NumpyLimit`.
    AboveNumpyLimit,
    Missing,
    /// It is installed, but its module or its vendored libraries have been deleted.
    MissingFiles,
    /// Its extension modules in `site` are built for the Python release `python`. The distribution
    /// can be the framework itself.
    OtherPython {
        python: Version,
        site: HostPath,
    },
}

/// The torch that the native code of a package is built against.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TorchDependency {
    /// The version specifiers of its requirement on torch, such as `==2.8.0`. It can be empty.
    pub specifier: String,
    /// The release of torch that its version or its files name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_for: Option<Version>,
    /// The symbols that it imports from torch, and that the installed torch does not define.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_symbols: Option<MissingSymbols>,
    /// It imports only the C functions of torch's stable ABI, which later releases keep.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_stable_abi: bool,
    /// It links torch's CUDA libraries, which a CPU build does not have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_cuda_build: bool,
}

/// The undefined symbols of one library that nothing in its process defines.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MissingSymbols {
    pub file: HostPath,
    /// `file` is the largest GPU library of its package, and so is not an optional one.
    pub is_main_library: bool,
    pub count: usize,
    /// One of them, as the loader prints it.
    pub example: String,
}

impl GpuPackage {
    /// Creates a package with the import name `name`, of which nothing else is known. `location`
    /// is its `site-packages`, or the file that names it.
    pub fn new(name: &str, package: Package, state: PackageState, location: HostPath) -> Self {
        Self {
            name: name.to_owned(),
            package,
            state,
            site_packages: location,
            is_installed_by_conda: false,
            build_kind: BuildKind::Unknown,
            cuda: None,
            min_cudnn: None,
            defect: None,
            dependencies: Vec::new(),
            has_assumed_dependencies: false,
            wheel_requirements: Vec::new(),
            module_groups: Vec::new(),
            magma_module_groups: Vec::new(),
            mismatched_packages: None,
            xla_tools: None,
            is_missing_headers: false,
            torch: None,
            cuda_variants: Vec::new(),
            incompatible_dependencies: Vec::new(),
        }
    }

    /// Marks it as built with `cuda`, which can be a major version alone.
    pub fn with_cuda_build(self, cuda: Version) -> Self {
        Self { build_kind: BuildKind::Cuda, cuda: Some(cuda), ..self }
    }

    /// Sets its GPU code to one module for `targets`. PTX gets the ISA version of `self.cuda`.
    pub fn with_code_targets(self, targets: &[CodeTarget]) -> Self {
        let isa = (self.cuda.as_ref())
            .and_then(|cuda| {
                releases::find_by_version(&Version::new(&[cuda.major(), cuda.minor()]))
            })
            .and_then(|release| release.get_ptx_isa())
            .map_or([1, 0], |isa| [isa.major() as u16, isa.minor() as u16]);
        let create_entry = |target: &CodeTarget| FatbinEntry {
            kind: match target.kind {
                CodeKind::Sass => EntryKind::Sass(target.arch),
                CodeKind::Ptx => EntryKind::Ptx { arch: target.arch, isa },
            },
            compression: Compression::Uncompressed,
        };
        let group = (!targets.is_empty()).then(|| ModuleGroup {
            role: ModuleRole::Standalone,
            entries: targets.iter().map(create_entry).collect(),
            module_count: 1,
        });
        Self { module_groups: Vec::from_iter(group), ..self }
    }

    /// Whether it is a torch extension, which must be built for the same CUDA release.
    pub fn is_torch_extension(&self) -> bool {
        matches!(self.name.as_str(), "torchvision" | "torchaudio" | "bitsandbytes")
    }

    /// Whether it compiles its kernels at run time, for the GPU that is present.
    pub fn needs_runtime_compiler(&self) -> bool {
        matches!(self.name.as_str(), "jax" | "cupy")
    }

    /// Whether it loads CUDA's libraries through cuda-pathfinder.
    pub fn uses_pathfinder(&self) -> bool {
        self.name == "cupy" && self.package.parse_version() >= Some(Version::new(&[14]))
    }

    /// Finds the upper bound on NumPy of its wheel for `os`.
    pub fn find_numpy_limit(&self, os: Os) -> Option<NumpyLimit> {
        FrameworkName::from_name(&self.name)?.find_numpy_limit(&self.package.parse_version()?, os)
    }

    /// Finds the cuDNN library that would execute its operations.
    pub fn find_loaded_cudnn(&self) -> Option<&super::LibraryFile> {
        let is_cudnn = |dependency: &&Dependency| {
            dependency.find_spec().is_some_and(|spec| spec.name == "cudnn")
        };
        self.dependencies.iter().rfind(is_cudnn)?.resolved.as_ref()
    }
}

impl fmt::Display for GpuPackage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.package.fmt(formatter)
    }
}

/// The device type that a framework was built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum BuildKind {
    Cuda,
    Cpu,
    /// For example ROCm or DirectML.
    OtherAccelerator,
    Unknown,
}

/// An NVIDIA wheel that a framework declares.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WheelRequirement {
    pub name: String,
    /// Such as `==9.19.0.56` or `<10.0,>=9.8`.
    pub specifier: String,
    /// It belongs to an extra.
    #[serde(rename = "optional")]
    pub is_optional: bool,
    #[serde(rename = "installed")]
    pub installed_version: Option<Version>,
}

/// The toolkit files used by XLA, the compiler in JAX and TensorFlow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct XlaTools {
    pub ptxas: Option<Component>,
    /// The ptxas of the environment's wheel, if XLA uses a different one.
    #[serde(rename = "own_ptxas")]
    pub wheel_ptxas: Option<Component>,
    pub libdevice: Option<HostPath>,
}

/// Packages that install the same files, so that only the last one installed is intact.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PackageOverlap {
    pub packages: Vec<Package>,
    /// The package whose files are present, if that can be determined.
    #[serde(rename = "winner")]
    pub file_owner: Option<Package>,
}
