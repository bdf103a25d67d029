//! Collects the packages of the store for one CUDA release, with all their NVIDIA dependencies.

use super::{
    Goal, GoalName, InstalledToolkit, StackTarget, goal::get_component,
    target::is_supported_by_cudnn,
};
use crate::{
    Version,
    catalog::{self, CatalogPackage, PackageSource},
    tables::components::{self, ComponentKind, ComponentSpec},
};

/// The tools that also read the output of earlier releases. PyPI has them only since CUDA 13.2.
const STANDALONE_TOOLS: [&str; 3] = ["cuobjdump", "nvdisasm", "cu++filt"];

/// Returns the name of the package of `source` that has `spec` for `cuda_major`.
fn find_package_name(
    spec: &ComponentSpec,
    source: PackageSource,
    cuda_major: u32,
) -> Option<&'static str> {
    match (source, spec.conda_name) {
        // `cuda-nvcc` would also install GCC.
        (PackageSource::CondaForge, "cuda-nvcc") => Some("cuda-nvcc-impl"),
        // Before CUDA 13, culibos is one of the static libraries of the runtime.
        (PackageSource::CondaForge, _) if spec.name == "culibos" && cuda_major < 13 => {
            Some(get_component("cudart").conda_name)
        }
        (PackageSource::CondaForge, name) => Some(name),
        _ => spec.format_wheel_name(cuda_major),
    }
}

/// Iterates over the packages of `source` that have `spec` for `cuda`, newest first, and then
/// over the later releases of one of [`STANDALONE_TOOLS`].
pub(super) fn iter_component_packages<'a>(
    spec: &ComponentSpec,
    source: PackageSource,
    cuda: &'a Version,
    target: &'a StackTarget,
) -> impl Iterator<Item = CatalogPackage> + use<'a> {
    let name = find_package_name(spec, source, cuda.major());
    let iter_packages = move || {
        name.into_iter().flat_map(move |name| catalog::iter_packages(source, name, target.platform))
    };
    let is_standalone = source == PackageSource::Pypi && STANDALONE_TOOLS.contains(&spec.name);
    let later_packages = iter_packages().filter(move |package| {
        is_standalone
            && package
                .iter_cuda_versions()
                .any(|later| later.major() == cuda.major() && later > *cuda)
    });
    iter_packages().filter(|package| package.is_for_cuda(cuda)).chain(later_packages)
}

/// The packages that were selected so far.
pub(super) struct PackageSet<'a> {
    pub goal: &'a Goal,
    pub target: &'a StackTarget,
    pub cuda: &'a Version,
    /// The source of the compiler and runtime.
    pub source: PackageSource,
    /// The toolkit that the set adds libraries to, and whose components it therefore omits.
    pub base_toolkit: Option<&'a InstalledToolkit>,
    pub packages: Vec<CatalogPackage>,
}

impl PackageSet<'_> {
    /// Returns the sources for `spec`, preferred first. PyPI has newer add-on libraries. A set of
    /// wheels gets no conda package, because that would bring a second runtime.
    fn list_sources(&self, spec: &ComponentSpec) -> &'static [PackageSource] {
        use PackageSource::{CondaForge, Pypi};
        match (self.source, self.goal.sources.pypi) {
            (CondaForge, true) if spec.kind == ComponentKind::AddOn => &[Pypi, CondaForge],
            (CondaForge, true) => &[CondaForge, Pypi],
            (CondaForge, false) => &[CondaForge],
            _ => &[Pypi],
        }
    }

    /// Finds the newest package of `spec` that the goal and the target allow. A cuDNN that needs a
    /// newer driver is the last choice.
    pub fn find_package(&self, spec: &'static ComponentSpec) -> Option<CatalogPackage> {
        let (target, major, is_cudnn) = (self.target, self.cuda.major(), spec.name == "cudnn");
        let requirements =
            Vec::from_iter(self.goal.iter_bounded_requirements(GoalName::Component(spec)));
        let is_allowed = |package: &CatalogPackage| {
            let version = &package.version;
            let supports_gpu = |gpu| !is_cudnn || is_supported_by_cudnn(gpu, version, major);
            target.has_glibc(package.min_glibc.as_ref())
                && requirements.iter().all(|item| item.version.is_satisfied_by(version))
                && target.runtime.gpus.iter().all(supports_gpu)
        };
        let iter_allowed = || {
            (self.list_sources(spec).iter())
                .flat_map(|source| iter_component_packages(spec, *source, self.cuda, target))
                .filter(is_allowed)
        };
        let supports_driver = |package: &CatalogPackage| {
            !is_cudnn || target.find_unmet_cudnn_driver(&package.version, major).is_none()
        };
        iter_allowed().find(supports_driver).or_else(|| iter_allowed().next())
    }

    /// Adds the runtime with its headers and, if `with_nvcc`, the compiler. Returns `None` if the
    /// source does not have them.
    pub fn add_toolkit(&mut self, with_nvcc: bool) -> Option<()> {
        // Before CUDA 13, the wheel of ptxas has the `crt` headers that the runtime's include.
        let compiler = if with_nvcc { "nvcc" } else { "ptxas" };
        // Only conda's runtime depends on CCCL, and `cuda_fp16.h` includes it.
        let cccl = (self.source == PackageSource::Pypi).then_some("cccl");
        for name in [compiler, "cudart"].into_iter().chain(cccl) {
            let package = self.find_package(get_component(name));
            self.add_package(package.filter(|package| package.source == self.source)?)?;
        }
        Some(())
    }

    pub fn add_component(&mut self, spec: &'static ComponentSpec) -> Option<()> {
        self.add_package(self.find_package(spec)?)?;
        // The runtime-compiled engines of cuDNN load NVRTC, which its wheel does not declare.
        if spec.name == "cudnn" {
            for name in ["cublas", "nvrtc"] {
                self.add_dependency(get_component(name))?;
            }
        }
        Some(())
    }

    fn add_dependency(&mut self, spec: &'static ComponentSpec) -> Option<()> {
        let has_component = |toolkit: &InstalledToolkit| {
            toolkit.components.iter().any(|(installed, _)| *installed == spec)
        };
        match self.base_toolkit.is_some_and(has_component) {
            true => Some(()),
            false => self.add_component(spec),
        }
    }

    /// Adds `package` and its dependencies. Each of these gets the version of this release: the
    /// newest NVVM that the metadata of nvcc allows generates PTX that its ptxas rejects.
    fn add_package(&mut self, package: CatalogPackage) -> Option<()> {
        if self
            .packages
            .iter()
            .any(|other| (other.name, other.source) == (package.name, package.source))
        {
            return Some(());
        }
        let (source, dependencies) = (package.source, package.iter_dependencies());
        self.packages.push(package);
        for name in dependencies {
            let mut specs = components::ALL.iter().filter(|spec| {
                spec.name != "ptxas"
                    && find_package_name(spec, source, self.cuda.major()) == Some(name)
            });
            match specs.next() {
                // conda installs the dependencies of its packages from its own channel.
                Some(spec) if source == PackageSource::Pypi => self.add_dependency(spec)?,
                _ => {
                    let mut packages = catalog::iter_packages(source, name, self.target.platform);
                    if let Some(package) = packages.find(|package| package.is_for_cuda(self.cuda)) {
                        self.add_package(package)?;
                    }
                }
            }
        }
        Some(())
    }
}
