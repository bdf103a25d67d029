//! Which code runs on a GPU, and which architectures a toolkit can build.

use super::{Arch, ArchList, ArchVariant, Capability, CodeKind, CodeTarget};
use crate::{
    Version,
    tables::{architectures, releases},
};

/// Thor was 10.1 until CUDA 13 renamed it 11.0.
const THOR_CAPABILITIES: [Capability; 2] =
    [Capability::from_number(101), Capability::from_number(110)];

/// The compatibility of code with a GPU, ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Compatibility {
    Incompatible,
    /// SASS of another minor version on or for a Tegra, for which NVIDIA guarantees no
    /// compatibility.
    NotGuaranteed,
    /// PTX, which the driver must be new enough to compile.
    Jit,
    Native,
}

impl CodeTarget {
    /// Returns the compatibility of code for this target with a GPU of compute capability `gpu`.
    pub fn get_compatibility(self, gpu: Capability) -> Compatibility {
        let built = self.arch.capability;
        let is_same_chip = built == gpu
            || (THOR_CAPABILITIES.contains(&built) && THOR_CAPABILITIES.contains(&gpu));
        let is_later_minor = built.get_major() == gpu.get_major() && built < gpu;
        let can_run = is_same_chip
            || match (self.arch.variant, self.kind) {
                (ArchVariant::Base, CodeKind::Ptx) => built < gpu,
                (ArchVariant::Base, CodeKind::Sass) => is_later_minor,
                (ArchVariant::Specific, _) => false,
                (ArchVariant::Family, _) => {
                    match (architectures::find_by_arch(self.arch), architectures::find_by_arch(gpu))
                    {
                        (Some(row), Some(_)) => row.supported_gpus.contains(&gpu),
                        _ => is_later_minor,
                    }
                }
            };
        match self.kind {
            _ if !can_run => Compatibility::Incompatible,
            CodeKind::Ptx => Compatibility::Jit,
            CodeKind::Sass if !is_same_chip && (built.is_tegra() || gpu.is_tegra()) => {
                Compatibility::NotGuaranteed
            }
            CodeKind::Sass => Compatibility::Native,
        }
    }
}

/// Returns the element of `targets` that `gpu` would use, with its compatibility.
pub fn find_best_target(
    targets: impl IntoIterator<Item = CodeTarget>,
    gpu: Capability,
) -> Option<(Compatibility, CodeTarget)> {
    targets
        .into_iter()
        .map(|target| (target.get_compatibility(gpu), target))
        .filter(|(compatibility, _)| *compatibility != Compatibility::Incompatible)
        .max()
}

/// The architectures that one toolkit can build.
#[derive(Clone, Copy, Debug)]
pub struct ToolkitSupport<'a> {
    pub cuda: &'a Version,
    /// The list that nvcc reports. It is empty unless the toolkit is newer than the tables.
    pub nvcc_capabilities: &'a [Capability],
}

impl<'a> ToolkitSupport<'a> {
    /// Creates the support of the release `cuda` according to the tables.
    pub fn for_release(cuda: &'a Version) -> Self {
        Self { cuda, nvcc_capabilities: &[] }
    }

    /// Whether nvcc accepts `arch`. A toolkit newer than the tables is assumed to accept an unknown
    /// architecture from 10.0 on.
    pub fn can_build(self, arch: impl Into<Arch>) -> bool {
        let arch = arch.into();
        if !self.nvcc_capabilities.is_empty() {
            return self.nvcc_capabilities.contains(&arch.capability);
        }
        match architectures::find_by_arch(arch) {
            Some(row) => row.is_supported_by(self.cuda),
            None => releases::is_newer_than_tables(self.cuda) && arch.capability.get_major() >= 10,
        }
    }

    /// Returns every compute capability that the toolkit can build, oldest first.
    pub fn list_capabilities(self) -> Vec<Capability> {
        let base_rows =
            architectures::list_all().iter().filter(|row| row.arch.variant == ArchVariant::Base);
        let mut capabilities: Vec<_> = base_rows
            .map(|row| row.arch.capability)
            .chain(self.nvcc_capabilities.iter().copied())
            .collect();
        capabilities.retain(|&capability| self.can_build(capability));
        capabilities.sort();
        capabilities.dedup();
        capabilities
    }

    /// Returns the capability to build for `gpu`: its own, or else the newest that it can run.
    pub fn find_best_capability(self, gpu: Capability) -> Option<Capability> {
        if self.can_build(gpu) {
            return Some(gpu);
        }
        let candidates = self.list_capabilities().into_iter();
        let candidates = candidates.filter(|&built| {
            !built.is_tegra()
                || CodeTarget::for_sass(built).get_compatibility(gpu) == Compatibility::Native
        });
        let targets =
            candidates.flat_map(|built| [CodeTarget::for_sass(built), CodeTarget::for_ptx(built)]);
        find_best_target(targets, gpu).map(|(_, target)| target.arch.capability)
    }

    /// Creates the architecture list for those of `gpus` that the toolkit supports.
    pub fn create_arch_list(self, gpus: impl IntoIterator<Item = Capability>) -> ArchList {
        let selections: Vec<_> = gpus
            .into_iter()
            .filter_map(|gpu| Some((gpu, self.find_best_capability(gpu)?)))
            .collect();
        let ptx_selections = selections.iter().filter(|(gpu, built)| {
            CodeTarget::for_sass(*built).get_compatibility(*gpu) != Compatibility::Native
        });
        let list = ArchList::covering(selections.iter().map(|(_, built)| *built));
        list.iter_targets()
            .chain(ptx_selections.map(|(_, built)| CodeTarget::for_ptx(*built)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_documented_compatibility() {
        for (target, gpu, expected) in [
            ("sm_80", "8.9", Compatibility::Native),
            ("sm_86", "8.0", Compatibility::Incompatible),
            ("sm_86", "9.0", Compatibility::Incompatible),
            ("compute_52", "12.0", Compatibility::Jit),
            ("compute_90a", "10.0", Compatibility::Incompatible),
            ("sm_100f", "10.7", Compatibility::Native),
            ("compute_100f", "12.0", Compatibility::Incompatible),
            ("sm_80", "8.7", Compatibility::NotGuaranteed),
            ("compute_101a", "11.0", Compatibility::Jit),
        ] {
            assert_eq!(
                target.parse::<CodeTarget>().unwrap().get_compatibility(gpu.parse().unwrap()),
                expected,
                "{target} on {gpu}"
            );
        }
    }

    #[test]
    fn selects_newest_compatible_capability() {
        for (cuda, gpu, expected) in [
            ("10.2", "7.5", Some(75)),
            ("11.7", "8.9", Some(86)),
            ("12.4", "12.0", Some(90)),
            ("12.9", "11.0", Some(101)),
            ("13.0", "7.0", None),
            ("14.0", "13.0", Some(130)),
            ("13.5", "13.0", Some(121)),
        ] {
            let best = ToolkitSupport::for_release(&cuda.parse().unwrap())
                .find_best_capability(gpu.parse().unwrap());
            assert_eq!(best.map(Capability::to_number), expected, "CUDA {cuda} for {gpu}");
        }
    }
}
