//! An installed or installable build of a framework, and whether two can share an environment.

use std::fmt;

use super::{InstalledFramework, InstalledStack, StackTarget};
use crate::{
    Version,
    catalog::{self, FrameworkBuild, FrameworkName},
    gpu::CodeTarget,
    inventory::Package,
    platform::{Cpu, Os, Platform},
    version::VersionRequest,
};

/// The wheels that install the same paths for every CUDA major version.
const OVERLAPPING_FAMILIES: [&str; 4] =
    ["nvidia-cudnn", "nvidia-nccl", "nvidia-cusparselt", "nvidia-nvshmem"];

/// Returns the family of the wheel `name` if its builds for two CUDA major versions overlap.
pub(super) fn find_overlapping_family(name: &str) -> Option<&'static str> {
    let (family, _) = name.rsplit_once("-cu")?;
    OVERLAPPING_FAMILIES.into_iter().find(|other| *other == family)
}

/// A requirement of a framework on an NVIDIA wheel or on torch.
#[derive(Clone, Debug)]
pub(super) struct WheelBounds {
    pub name: &'static str,
    pub specifiers: &'static str,
    pub bounds: VersionRequest,
    /// The lowest version that `bounds` allow, if they have a lower bound.
    pub min_version: Option<Version>,
    /// Whether installing the framework installs this wheel.
    pub is_declared: bool,
    overlapping_family: Option<&'static str>,
}

impl WheelBounds {
    pub fn new((name, specifiers): (&'static str, &'static str), is_declared: bool) -> Self {
        let lower_bound = (specifiers.split(','))
            .find_map(|clause| clause.strip_prefix(">=").or(clause.strip_prefix("==")));
        let min_version = lower_bound.and_then(Version::leading).map(|version| {
            let mut parts = version.parts().to_vec();
            parts.resize(parts.len().max(4), 0);
            Version::new(&parts)
        });
        let (bounds, overlapping_family) =
            (specifiers.parse().unwrap_or_default(), find_overlapping_family(name));
        Self { name, specifiers, bounds, min_version, is_declared, overlapping_family }
    }

    /// Whether it selects a single version.
    pub fn is_pinned(&self) -> bool {
        self.specifiers.starts_with("==") && self.specifiers.matches('.').count() > 1
    }

    /// Whether a version satisfies both. If one does, so does the higher of the lower bounds.
    fn intersects(&self, other: &Self) -> bool {
        self.min_version.as_ref().max(other.min_version.as_ref()).is_none_or(|version| {
            self.bounds.is_satisfied_by(version) && other.bounds.is_satisfied_by(version)
        })
    }
}

/// Why two builds cannot be installed together.
pub(super) enum Incompatibility {
    /// They need these two wheels, which have the same files.
    SharedFiles(&'static str, &'static str),
    /// They need different versions of this package.
    Versions(&'static str),
}

/// A CUDA build of a framework.
#[derive(Clone, Debug)]
pub(super) struct FrameworkChoice {
    pub name: FrameworkName,
    pub version: Version,
    pub cuda: Version,
    pub targets: Vec<CodeTarget>,
    pub requirements: Vec<WheelBounds>,
    /// `None` for an installed build that is not in the catalog.
    pub build: Option<FrameworkBuild>,
    pub is_installed: bool,
    /// Whether the goal allows changes to it and to its libraries.
    pub is_requested: bool,
}

impl FrameworkChoice {
    /// Returns `None` if `build` has no CUDA.
    pub fn for_build(build: FrameworkBuild) -> Option<Self> {
        let declared = build.iter_requirements().map(|item| WheelBounds::new(item, true));
        let undeclared = build.iter_undeclared_requirements();
        let requirements = declared.chain(undeclared.map(|item| WheelBounds::new(item, false)));
        Some(Self {
            name: build.framework,
            version: build.version.clone(),
            cuda: build.cuda.clone()?,
            targets: build.list_targets(),
            requirements: requirements.collect(),
            build: Some(build),
            is_installed: false,
            is_requested: true,
        })
    }

    /// Returns `None` if `framework` has no CUDA. It keeps only the requirements on wheels that are
    /// installed, because a framework can also load its libraries from the system.
    pub fn for_installed(
        framework: &InstalledFramework,
        installed: &InstalledStack,
        target: &StackTarget,
    ) -> Option<Self> {
        let (name, cuda) = (framework.name, framework.cuda.clone()?);
        let Package { version: version_text, .. } = &framework.package;
        let find_build = |distribution: &&str| {
            let public_version = version_text.split('+').next()?;
            [version_text, public_version].into_iter().find_map(|version| {
                catalog::find_framework_build(distribution, version, target.platform)
                    .filter(|build| build.cuda.as_ref().map(Version::major) == Some(cuda.major()))
            })
        };
        let row = name.list_distributions().iter().find_map(find_build).and_then(Self::for_build);
        let (catalog_targets, mut requirements, build) =
            row.map_or_default(|row| (row.targets, row.requirements, row.build));
        // Installing its declared wheels would overwrite the files of another framework's wheel.
        let would_overwrite = |item: &WheelBounds| {
            framework.lacks_libraries
                && item.is_declared
                && item.overlapping_family.is_some()
                && matches!(name, FrameworkName::Jax | FrameworkName::Tensorflow)
                && (installed.wheels.iter())
                    .any(|wheel| find_overlapping_family(&wheel.name) == item.overlapping_family)
        };
        requirements.retain(|item| {
            item.name == "torch"
                || installed.find_wheel(item.name).is_some()
                || would_overwrite(item)
        });
        Some(Self {
            name,
            version: framework.package.parse_version()?,
            cuda,
            targets: Some(framework.targets.clone())
                .filter(|all| !all.is_empty())
                .unwrap_or(catalog_targets),
            requirements,
            build,
            is_installed: true,
            is_requested: true,
        })
    }

    pub fn find_index(&self) -> Option<&'static str> {
        self.build.as_ref()?.index
    }

    /// Whether it is for the same CUDA release as the Linux wheel of this torch version on PyPI.
    pub fn has_default_cuda(&self) -> bool {
        let linux = Platform { os: Os::Linux, cpu: Some(Cpu::X86_64) };
        let build = catalog::find_pypi_cuda("torch", &self.version, linux);
        build.is_some_and(|cuda| cuda == self.cuda)
    }

    pub fn find_requirement(&self, name: &str) -> Option<&WheelBounds> {
        self.requirements.iter().find(|requirement| requirement.name == name)
    }

    pub fn find_cudnn_requirement(&self) -> Option<&WheelBounds> {
        self.requirements.iter().find(|item| item.overlapping_family == Some("nvidia-cudnn"))
    }

    /// Whether both can be installed. Two builds that the goal does not name are left as they are.
    pub fn is_compatible(&self, other: &Self) -> bool {
        !(self.is_requested || other.is_requested) || self.find_incompatibility(other).is_none()
    }

    pub fn find_incompatibility(&self, other: &Self) -> Option<Incompatibility> {
        if self.rejects_torch(other) || other.rejects_torch(self) {
            return Some(Incompatibility::Versions("torch"));
        }
        let mut pairs = (self.requirements.iter())
            .flat_map(|left| other.requirements.iter().map(move |right| (left, right)));
        // Installed builds whose files are intact stay, even if their metadata disagrees.
        let checks_versions = !(self.is_installed && other.is_installed);
        pairs.find_map(|(left, right)| match left.name == right.name {
            true => (checks_versions && !left.intersects(right))
                .then_some(Incompatibility::Versions(left.name)),
            false => (left.overlapping_family.is_some()
                && left.overlapping_family == right.overlapping_family)
                .then_some(Incompatibility::SharedFiles(left.name, right.name)),
        })
    }

    /// Whether it is built against another torch than `torch`. Its own dependencies come from
    /// PyPI, so it needs torch from there too.
    fn rejects_torch(&self, torch: &Self) -> bool {
        torch.name == FrameworkName::Torch
            && self.find_requirement("torch").is_some_and(|requirement| {
                !requirement.bounds.is_satisfied_by(&torch.version)
                    || self.cuda.major() != torch.cuda.major()
                    || (torch.find_index().is_some() && !torch.is_installed)
            })
    }
}

impl fmt::Display for FrameworkChoice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = self.find_index().map_or_default(|label| format!("+{label}"));
        write!(formatter, "{} {}{label}", self.name, self.version)
    }
}
