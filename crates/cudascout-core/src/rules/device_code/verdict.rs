//! Determines which code the driver loads for each module, and the resulting verdict for the file.

use std::fmt;

use serde::Serialize;

use super::{
    KernelDispatch,
    coverage::{self, CoverageGap},
};
use crate::{
    Version,
    arch::{Capability, CodeTarget, Compatibility},
    formats::device::{Compression, DeviceCode, EntryKind, FatbinEntry, ModuleGroup, ModuleRole},
    host::Os,
    inventory::{Driver, DriverCompatibility},
};

/// Whether a file's kernels run on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Native,
    /// They run after the driver has compiled their PTX.
    Jit,
    /// Some kernels run, and others fail at launch.
    Partial,
    Fails,
    NoDeviceCode,
    Unknown,
}

impl Verdict {
    pub fn can_run(self) -> bool {
        matches!(self, Self::Native | Self::Jit)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Native => "native",
            Self::Jit => "jit",
            Self::Partial => "partial",
            Self::Fails => "fails",
            Self::NoDeviceCode => "no-device-code",
            Self::Unknown => "unknown",
        })
    }
}

/// A variable, by its name, that changes which code the driver loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum JitSetting {
    Forced(&'static str),
    Disabled(&'static str),
}

/// The JIT variables that are enabled.
#[derive(Clone, Copy, Debug, Default)]
pub struct JitSettings {
    forced: Option<JitSetting>,
    disabled: Option<JitSetting>,
}

impl JitSettings {
    /// The PTX variable takes precedence over the one for all JIT compilation.
    pub const DISABLE_VARIABLES: [&str; 2] = ["CUDA_DISABLE_PTX_JIT", "CUDA_DISABLE_JIT"];
    const FORCE_VARIABLES: [&str; 2] = ["CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT"];

    pub fn from_variables<'a>(get_variable: impl Fn(&str) -> Option<&'a str>) -> Self {
        let find_enabled = |names: [&'static str; 2]| {
            let (name, value) =
                names.into_iter().find_map(|name| Some((name, get_variable(name)?)))?;
            (value.trim().parse() == Ok(1)).then_some(name)
        };
        Self {
            forced: find_enabled(Self::FORCE_VARIABLES).map(JitSetting::Forced),
            disabled: find_enabled(Self::DISABLE_VARIABLES).map(JitSetting::Disabled),
        }
    }

    /// Iterates over each enabled variable, with the kind of code that it makes the driver ignore.
    pub fn iter_exclusions(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.forced.into_iter().chain(self.disabled).map(|setting| match setting {
            JitSetting::Forced(name) => (name, "SASS"),
            JitSetting::Disabled(name) => (name, "PTX"),
        })
    }
}

/// The result of loading one module, worst first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ModuleOutcome {
    NotBuilt,
    /// It has code that a variable excludes.
    ExcludedBySetting(JitSetting),
    /// It has only PTX, from this CUDA, which the driver cannot compile.
    PtxTooNew(Version),
    /// It has code that the driver cannot decompress.
    UnsupportedCompression(Compression),
    Unknown(UnknownReason),
    Jit(CodeTarget),
    Native,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum UnknownReason {
    UnknownKind,
    NeedsDeviceLink,
    Concatenated,
    NotGuaranteed(CodeTarget),
}

impl Compression {
    /// Returns the first CUDA release whose driver is known to decompress it.
    pub fn get_min_cuda(self) -> Option<Version> {
        match self {
            Self::Uncompressed | Self::Lz4 => None,
            // From nvcc's manual, on `--compress-mode`.
            Self::Zstd => Some(Version::new(&[12, 4])),
            // The option was added in CUDA 13.4, but the driver of 13.2 runs its output.
            Self::Concatenated => Some(Version::new(&[13, 2])),
        }
    }
}

/// One GPU, and the driver and variables that affect which code it loads.
#[derive(Clone, Copy, Debug)]
pub(super) struct TargetDevice<'a> {
    pub capability: Capability,
    pub driver: Option<&'a Driver>,
    pub os: Os,
    pub jit: JitSettings,
}

/// A verdict, and the outcomes that it is based on.
#[derive(Clone, Debug)]
pub(super) struct ModuleEvaluation<'a> {
    pub verdict: Verdict,
    /// The worst outcome among the modules that determine the verdict.
    pub worst_outcome: ModuleOutcome,
    pub coverage_gap: CoverageGap,
    /// The modules without suitable code, whether or not that is intended.
    pub unsupported_groups: Vec<&'a ModuleGroup>,
    pub module_count: usize,
}

impl TargetDevice<'_> {
    pub fn evaluate_modules(
        self,
        code: &DeviceCode,
        dispatch: KernelDispatch,
    ) -> ModuleEvaluation<'_> {
        let iter_groups = |role| code.module_groups.iter().filter(move |group| group.role == role);
        let relinked =
            iter_groups(ModuleRole::Relocatable).map(|group| self.evaluate_module(group)).min();
        let is_linked = iter_groups(ModuleRole::DeviceLinked).next().is_some();
        let outcomes = Vec::from_iter(code.module_groups.iter().filter_map(|group| {
            let outcome = match (group.role, self.evaluate_module(group), &relinked) {
                (ModuleRole::Relocatable, ..) if is_linked => return None,
                // The driver relinks only from the PTX of the inputs.
                (ModuleRole::DeviceLinked, outcome, Some(relinked_outcome))
                    if !matches!(
                        relinked_outcome,
                        ModuleOutcome::Native
                            | ModuleOutcome::Unknown(UnknownReason::NeedsDeviceLink)
                    ) =>
                {
                    outcome.max(relinked_outcome.clone())
                }
                (_, outcome, _) => outcome,
            };
            Some((group, outcome))
        }));
        let module_count = outcomes.iter().map(|(group, _)| group.module_count).sum();
        let evaluate_coverage = |is_supported: fn(&ModuleOutcome) -> bool| {
            let filter_groups = |expected| {
                let matching =
                    outcomes.iter().filter(move |(_, outcome)| is_supported(outcome) == expected);
                Vec::from_iter(matching.map(|(group, _)| *group))
            };
            let (mut supported_groups, unsupported_groups) =
                (filter_groups(true), filter_groups(false));
            let supports_none = supported_groups.is_empty();
            // NVIDIA stores many kernels outside the fatbin, or compiles them at run time. The
            // remaining empty modules show which GPUs a library supports.
            let empty_groups =
                code.empty_module_groups.iter().filter(|_| dispatch == KernelDispatch::Nvidia);
            let empty_groups = Vec::from_iter(
                empty_groups.filter(|group| self.evaluate_module(group) == ModuleOutcome::Native),
            );
            if empty_groups.iter().map(|group| group.module_count).sum::<usize>()
                >= coverage::MIN_LIBRARY_MODULES
            {
                supported_groups.extend(empty_groups);
            }
            let coverage_gap = match unsupported_groups.is_empty() {
                true => CoverageGap::Intended,
                false => coverage::evaluate_coverage_gap(
                    &supported_groups,
                    &unsupported_groups,
                    dispatch,
                ),
            };
            (coverage_gap, supports_none, unsupported_groups)
        };
        let create_evaluation =
            |verdict, worst_outcome, coverage_gap, unsupported_groups| ModuleEvaluation {
                verdict,
                worst_outcome,
                coverage_gap,
                unsupported_groups,
                module_count,
            };
        let iter_outcomes = || outcomes.iter().map(|(_, outcome)| outcome.clone());

        let (coverage_gap, _, unsupported_groups) =
            evaluate_coverage(|outcome| *outcome == ModuleOutcome::Native);
        if coverage_gap == CoverageGap::Intended {
            let verdict = if module_count == 0 { Verdict::NoDeviceCode } else { Verdict::Native };
            return create_evaluation(
                verdict,
                ModuleOutcome::Native,
                coverage_gap,
                unsupported_groups,
            );
        }
        let (coverage_gap, ..) = evaluate_coverage(ModuleOutcome::can_run);
        if coverage_gap == CoverageGap::Intended {
            let worst_outcome = iter_outcomes()
                .filter(ModuleOutcome::can_run)
                .min()
                .unwrap_or(ModuleOutcome::Native);
            let jit_outcomes =
                outcomes.iter().filter(|(_, outcome)| matches!(outcome, ModuleOutcome::Jit(_)));
            return create_evaluation(
                Verdict::Jit,
                worst_outcome,
                coverage_gap,
                jit_outcomes.map(|pair| pair.0).collect(),
            );
        }
        let (coverage_gap, supports_none, unsupported_groups) =
            evaluate_coverage(ModuleOutcome::may_run);
        if coverage_gap == CoverageGap::Intended {
            let worst_outcome = iter_outcomes()
                .filter(ModuleOutcome::may_run)
                .min()
                .unwrap_or(ModuleOutcome::Native);
            return create_evaluation(
                Verdict::Unknown,
                worst_outcome,
                coverage_gap,
                unsupported_groups,
            );
        }
        // If a newer driver would fix some modules, that outcome is reported.
        let worst_outcome = iter_outcomes()
            .filter(|outcome| !outcome.may_run())
            .max()
            .unwrap_or(ModuleOutcome::NotBuilt);
        create_evaluation(
            if supports_none { Verdict::Fails } else { Verdict::Partial },
            worst_outcome,
            coverage_gap,
            unsupported_groups,
        )
    }

    fn evaluate_module(self, group: &ModuleGroup) -> ModuleOutcome {
        group
            .entries
            .iter()
            .map(|entry| self.evaluate_entry(*entry))
            .max()
            .unwrap_or(ModuleOutcome::NotBuilt)
    }

    fn evaluate_entry(self, FatbinEntry { kind, compression }: FatbinEntry) -> ModuleOutcome {
        let target = match (kind, kind.to_target()) {
            (_, Some(target)) => target,
            (EntryKind::Lto(arch), _)
                if CodeTarget::for_ptx(arch).get_compatibility(self.capability)
                    == Compatibility::Incompatible =>
            {
                return ModuleOutcome::NotBuilt;
            }
            (EntryKind::Lto(_), _) => {
                return ModuleOutcome::Unknown(UnknownReason::NeedsDeviceLink);
            }
            _ => return ModuleOutcome::Unknown(UnknownReason::UnknownKind),
        };
        let is_too_new = |cuda: &Version| {
            self.driver.is_some_and(|driver| {
                driver.get_compatibility(cuda, self.os) != DriverCompatibility::Full
            })
        };
        let compatibility = target.get_compatibility(self.capability);
        let outcome = match (
            compatibility,
            if compatibility == Compatibility::Jit { self.jit.disabled } else { self.jit.forced },
        ) {
            (Compatibility::Incompatible, _) => return ModuleOutcome::NotBuilt,
            (_, Some(setting)) => return ModuleOutcome::ExcludedBySetting(setting),
            (Compatibility::Jit, _) => {
                match self.driver.and_then(|_| kind.get_min_cuda_for_ptx()).filter(is_too_new) {
                    Some(cuda) => return ModuleOutcome::PtxTooNew(cuda),
                    None => ModuleOutcome::Jit(target),
                }
            }
            (Compatibility::NotGuaranteed, _) => {
                ModuleOutcome::Unknown(UnknownReason::NotGuaranteed(target))
            }
            (Compatibility::Native, _) => ModuleOutcome::Native,
        };
        match self.driver.and_then(|_| compression.get_min_cuda()).filter(is_too_new) {
            None => outcome,
            // The driver of CUDA 13.0 fails; the test with that of 13.1 was inconclusive.
            Some(_)
                if compression == Compression::Concatenated
                    && !is_too_new(&Version::new(&[13, 1])) =>
            {
                ModuleOutcome::Unknown(UnknownReason::Concatenated)
            }
            Some(_) => ModuleOutcome::UnsupportedCompression(compression),
        }
    }
}

impl ModuleOutcome {
    fn can_run(&self) -> bool {
        matches!(self, Self::Native | Self::Jit(_))
    }

    fn may_run(&self) -> bool {
        self.can_run() || matches!(self, Self::Unknown(_))
    }
}
