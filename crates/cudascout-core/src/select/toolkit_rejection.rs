//! The reasons to reject a toolkit.

use std::fmt;

use super::{ComponentRejection, ComponentSelection};
use crate::{
    Version,
    host::Platform,
    inventory::{DriverCompatibility, FileDefect, Installation, Inventory, Origin},
    request::{Purpose, Request, RequirementKind, RuntimeTarget},
    tables::components::ComponentSpec,
    text::format_list,
};

/// The entry of [`list_missing_components`] for the headers in `include/crt`.
pub const CRT_HEADERS: &str = "the crt headers";

/// The reason why a toolkit is unsuitable for a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolkitRejection {
    WrongPlatform(Platform),
    Incomplete(Vec<&'static str>),
    VersionMismatch,
    /// A required component, and the rejection of its best copy if it has one.
    MissingComponent(&'static ComponentSpec, Option<ComponentRejection>),
    TorchCudaMismatch(Version),
    /// The GPU's name.
    UnsupportedGpu(String),
    TooNewForDriver,
    /// The toolkit can run programs, but one that also compiles is preferred.
    NoCompiler,
}

impl ToolkitRejection {
    /// If every toolkit is rejected, the one with the lowest penalty is selected.
    pub(super) fn get_penalty(&self) -> u8 {
        match self {
            Self::WrongPlatform(_) => 8,
            Self::Incomplete(_) => 7,
            Self::VersionMismatch => 6,
            Self::MissingComponent(..) => 5,
            Self::TorchCudaMismatch(_) => 4,
            Self::UnsupportedGpu(_) => 3,
            Self::TooNewForDriver => 2,
            Self::NoCompiler => 1,
        }
    }
}

impl fmt::Display for ToolkitRejection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongPlatform(platform) => write!(formatter, "it is built for {platform}"),
            Self::Incomplete(components) => {
                write!(formatter, "it lacks {}", format_list(components))
            }
            Self::VersionMismatch => formatter.pad("it is not the required version"),
            Self::MissingComponent(spec, Some(rejection))
                if *rejection <= ComponentRejection::Defective =>
            {
                write!(formatter, "{} is incompatible, because {rejection}", spec.title)
            }
            Self::MissingComponent(spec, _) => write!(formatter, "it lacks {}", spec.title),
            Self::TorchCudaMismatch(cuda) => write!(formatter, "torch was built for CUDA {cuda}"),
            Self::UnsupportedGpu(gpu) => write!(formatter, "it cannot target {gpu}"),
            Self::TooNewForDriver => formatter.pad("it is too new for the driver"),
            Self::NoCompiler => formatter.pad("it has no nvcc"),
        }
    }
}

/// Returns the components that `toolkit` lacks to compile a kernel, as messages name them.
pub fn list_missing_components(toolkit: &Installation) -> Vec<&'static str> {
    let is_absent = |name| toolkit.find_usable_component(name).is_none();
    let facts = toolkit.nvcc.as_ref();
    // Only a compiler that is split into several packages can lack its internal tools.
    let is_split =
        matches!(toolkit.origin, Origin::Pip | Origin::Conda | Origin::Store) && !is_absent("nvcc");
    let components = [
        ("nvcc", is_absent("nvcc")),
        ("the runtime's headers", facts.is_none_or(|facts| facts.header_version.is_none())),
        ("libdevice", !is_absent("nvcc") && is_absent("libdevice")),
        (CRT_HEADERS, is_split && facts.is_none_or(|facts| !facts.has_crt)),
        ("cicc", is_split && is_absent("cicc")),
        ("ptxas", is_split && is_absent("ptxas")),
    ];
    components.into_iter().filter(|(_, is_missing)| *is_missing).map(|(name, _)| name).collect()
}

/// Returns the reason with the highest penalty to reject `toolkit` for `request` and `target`.
pub(super) fn find_worst_rejection(
    inventory: &Inventory,
    request: &Request,
    target: &RuntimeTarget,
    toolkit: &Installation,
) -> Option<ToolkitRejection> {
    let (cuda, support) = (toolkit.cuda.as_ref()?, toolkit.get_toolkit_support()?);
    let has_nvcc = toolkit.find_usable_component("nvcc").is_some();
    let check_platform =
        || match &toolkit.find_component("cudart").or(toolkit.find_component("nvcc"))?.defect {
            Some(FileDefect::WrongPlatform(platform)) => {
                Some(ToolkitRejection::WrongPlatform(*platform))
            }
            _ => None,
        };
    let check_completeness = || {
        Some(list_missing_components(toolkit))
            .filter(|components| request.purpose == Purpose::Build && !components.is_empty())
            .map(ToolkitRejection::Incomplete)
    };
    let check_version = || {
        (!request.is_version_accepted(RequirementKind::Toolkit, Some(cuda)))
            .then_some(ToolkitRejection::VersionMismatch)
    };
    let check_components = || {
        let mut selections = request
            .iter_required_components()
            .map(|spec| ComponentSelection::new(inventory, request, Some(toolkit), spec));
        let copies = selections.find(|copies| copies.get_selected().is_none())?;
        Some(ToolkitRejection::MissingComponent(
            copies.spec,
            copies.candidates.first().and_then(|candidate| candidate.rejection),
        ))
    };
    let check_torch = || {
        let torch =
            inventory.python.as_ref()?.torch_cuda.as_ref().filter(|_| request.may_extend_torch)?;
        (torch.major() != cuda.major()).then(|| ToolkitRejection::TorchCudaMismatch(torch.clone()))
    };
    let check_gpus = || {
        // Libraries without a compiler can support a newer GPU through their PTX.
        let is_supported = |gpu| {
            support.find_best_capability(gpu).is_some_and(|best| {
                !has_nvcc || best.get_major() == gpu.get_major() || gpu.is_tegra()
            })
        };
        let (gpu, _) =
            target.iter_capabilities().find(|(_, capability)| !is_supported(*capability))?;
        Some(ToolkitRejection::UnsupportedGpu(gpu.to_string()))
    };
    let check_driver = || {
        (target.driver.as_ref()?.get_compatibility(cuda, target.os) == DriverCompatibility::TooOld)
            .then_some(ToolkitRejection::TooNewForDriver)
    };
    let prefers_compiler =
        request.purpose == Purpose::Diagnose || request.is_required(RequirementKind::Toolkit);
    let check_compiler = || (prefers_compiler && !has_nvcc).then_some(ToolkitRejection::NoCompiler);
    check_platform()
        .or_else(check_completeness)
        .or_else(check_version)
        .or_else(check_components)
        .or_else(check_torch)
        .or_else(check_gpus)
        .or_else(check_driver)
        .or_else(check_compiler)
}
