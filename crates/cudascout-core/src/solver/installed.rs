//! What is already installed, reduced to what the solver needs.

use crate::{
    Version,
    catalog::FrameworkName,
    gpu::CodeTarget,
    inventory::{
        BuildKind, CompilerFamily, GpuPackage, Installation, Inventory, Origin, Package,
        SearchSource,
    },
    select,
    tables::components::{ComponentKind, ComponentSpec},
};

/// The default has nothing installed, and unknown compilers.
#[derive(Clone, Debug, Default)]
pub struct InstalledStack {
    /// The preferred toolkit comes first.
    pub toolkits: Vec<InstalledToolkit>,
    /// The C++ compilers. If they are unknown, a suitable one is assumed.
    pub compilers: Option<Vec<InstalledCompiler>>,
    pub frameworks: Vec<InstalledFramework>,
    /// NVIDIA's wheels, torchvision and torchaudio in the Python environment.
    pub wheels: Vec<Package>,
}

#[derive(Clone, Debug)]
pub struct InstalledToolkit {
    pub cuda: Version,
    /// Its usable components, and the add-on libraries that are installed for its major version.
    pub components: Vec<(&'static ComponentSpec, Option<Version>)>,
}

#[derive(Clone, Debug)]
pub struct InstalledCompiler {
    pub family: CompilerFamily,
    pub version: Version,
    /// It has its own C headers, as conda's compilers do.
    pub has_own_sysroot: bool,
}

#[derive(Clone, Debug)]
pub struct InstalledFramework {
    pub name: FrameworkName,
    pub package: Package,
    /// `None` for a build without CUDA.
    pub cuda: Option<Version>,
    /// If empty, the catalog supplies them.
    pub targets: Vec<CodeTarget>,
    /// A CUDA library that it loads is missing, so the system does not provide its libraries.
    pub lacks_libraries: bool,
}

impl InstalledStack {
    pub fn from_inventory(inventory: &Inventory) -> Self {
        let mut active = Vec::from_iter(inventory.installations.iter().filter(|installation| {
            !inventory.is_inactive(installation)
                && installation.origin != Origin::Bundled
                && *installation.get_best_source() != SearchSource::Explicit
        }));
        active.sort_by_key(|installation| installation.get_best_source().get_rank());
        let toolkits = active.iter().filter_map(|toolkit| convert_toolkit(toolkit, &active));
        let compilers = inventory.compilers.as_ref().map(|compilers| {
            let cxx_compilers = compilers.all.iter().filter(|compiler| !compiler.is_c_only);
            Vec::from_iter(cxx_compilers.filter_map(|compiler| {
                let (family, version) = (compiler.family, compiler.version.clone()?);
                Some(InstalledCompiler {
                    family,
                    version,
                    has_own_sysroot: compiler.has_own_sysroot,
                })
            }))
        });
        let iter_packages = || inventory.packages.iter().flat_map(|all| all.iter_packages());
        let extensions = iter_packages().filter(|package| is_torch_extension(&package.name));
        let wheels = inventory.packages.iter().flat_map(|packages| &packages.wheels);
        let mut frameworks =
            Vec::from_iter(iter_packages().filter_map(InstalledFramework::from_package));
        // A build does not examine frameworks, and knows only the CUDA release of torch.
        let torch_cuda = inventory.python.as_ref().and_then(|python| python.torch_cuda.clone());
        if inventory.packages.is_none() && torch_cuda.is_some() {
            let package = Package { name: "torch".to_owned(), version: String::new() };
            let (name, cuda) = (FrameworkName::Torch, torch_cuda);
            frameworks.push(InstalledFramework {
                name,
                package,
                cuda,
                targets: Vec::new(),
                lacks_libraries: false,
            });
        }
        Self {
            toolkits: toolkits.collect(),
            compilers,
            frameworks,
            wheels: wheels.chain(extensions.map(|package| &package.package)).cloned().collect(),
        }
    }

    pub(super) fn find_framework(&self, name: FrameworkName) -> Option<&InstalledFramework> {
        self.frameworks.iter().find(|framework| framework.name == name)
    }

    pub(super) fn find_wheel(&self, name: &str) -> Option<&Package> {
        self.wheels.iter().find(|wheel| wheel.name == name)
    }

    /// Iterates over the installed packages that must be replaced together with torch.
    pub(super) fn iter_torch_extensions(&self) -> impl Iterator<Item = &Package> {
        self.wheels.iter().filter(|wheel| is_torch_extension(&wheel.name))
    }
}

fn is_torch_extension(name: &str) -> bool {
    matches!(name, "torchvision" | "torchaudio")
}

impl InstalledFramework {
    /// Converts `package`. Returns `None` if the catalog has no builds of it.
    pub fn from_package(package: &GpuPackage) -> Option<Self> {
        let main_group = package.module_groups.iter().max_by_key(|group| group.module_count);
        let entries = main_group.into_iter().flat_map(|group| &group.entries);
        Some(Self {
            name: FrameworkName::from_name(&package.name)?,
            package: package.package.clone(),
            lacks_libraries: (package.dependencies.iter()).any(|dependency| {
                dependency.resolved.is_none()
                    && dependency.find_spec().is_some_and(|spec| !spec.is_driver_component())
            }),
            cuda: package.cuda.clone().filter(|_| package.build_kind == BuildKind::Cuda),
            targets: entries.filter_map(|entry| entry.kind.to_target()).collect(),
        })
    }
}

/// Converts `toolkit`, with the add-on libraries of `installations` that are built for it.
fn convert_toolkit(
    toolkit: &Installation,
    installations: &[&Installation],
) -> Option<InstalledToolkit> {
    let cuda = toolkit.cuda.clone()?;
    let can_compile = select::list_missing_components(toolkit).is_empty();
    let mut components = Vec::new();
    for installation in installations {
        let is_toolkit = std::ptr::eq(*installation, toolkit);
        for component in &installation.components {
            let Some(spec) = component.find_spec() else { continue };
            let built_for = component.built_for_cuda.as_ref().or(installation.cuda.as_ref());
            let is_compatible = match spec.kind {
                ComponentKind::AddOn => built_for.is_none_or(|other| other.major() == cuda.major()),
                _ => is_toolkit && (can_compile || spec.name != "nvcc"),
            };
            let has_headers = !spec.is_shared_library()
                || spec.header.is_empty()
                || component.include_dir.is_some();
            let is_intact = !component.defect.as_ref().is_some_and(|defect| defect.is_fatal());
            if is_compatible && has_headers && is_intact {
                components.push((spec, component.version.clone()));
            }
        }
    }
    Some(InstalledToolkit { cuda, components })
}
