//! Creates the diagnostic for device code that does not run natively on a GPU.

use std::collections::BTreeSet;

use super::{
    DeviceCodeFile, KernelDispatch,
    coverage::{CoverageGap, MIN_LIBRARY_MODULES},
    find_driver_branch,
    verdict::{JitSetting, ModuleEvaluation, ModuleOutcome, UnknownReason},
};
use crate::{
    Certainty, Diagnostic, Fix, Version,
    arch::{ArchList, Capability, CodeTarget, Compatibility, Syntax, ToolkitSupport},
    diagnostic::Subject,
    formats::device::{Compression, EntryKind, FileKind, ModuleGroup, ModuleName},
    inventory::Gpu,
    request::RuntimeTarget,
    rules::{
        FixBuilder,
        arch::{MIN_HALF_PRECISION_CAPABILITY, check_ptx_driver_support},
        catalog,
    },
    tables::{architectures, releases},
    text::format_list,
};

const MAX_NAMED_MODULES: usize = 5;

impl DeviceCodeFile<'_> {
    /// Reports the worst outcome in `evaluation`, which is for `gpu` under the driver of `target`.
    pub(super) fn report_evaluation(
        &self,
        evaluation: &ModuleEvaluation<'_>,
        (gpu, capability): (&Gpu, Capability),
        target: &RuntimeTarget,
        fix_builder: FixBuilder<'_>,
    ) -> Option<Diagnostic> {
        let ModuleEvaluation { unsupported_groups, module_count, .. } = evaluation;
        let unsupported_count: usize =
            unsupported_groups.iter().map(|group| group.module_count).sum();
        let is_partial = unsupported_count < *module_count;
        let label = match is_partial {
            true => {
                format!("{}, in {unsupported_count} of its {module_count} modules,", self.label)
            }
            false => self.label.to_owned(),
        };
        let contents = || format_contents(unsupported_groups, is_partial);
        let rebuild = || self.can_rebuild.then(|| self.suggest_rebuild(capability));
        let suggest_driver = |cuda: &Version| {
            let branch = find_driver_branch(cuda)?.major();
            let last_branch =
                architectures::find_by_arch(capability).and_then(|row| row.last_driver_branch);
            last_branch
                .is_none_or(|last_branch| branch <= last_branch)
                .then(|| fix_builder.install_driver(Some(branch), true))
        };
        let mut diagnostic = match &evaluation.worst_outcome {
            ModuleOutcome::Native => return self.report_static_library(unsupported_count, gpu),
            ModuleOutcome::Jit(ptx) => {
                // A PTX file is meant for JIT compilation, and NVIDIA ships a few small kernels so.
                let is_intended = self.code.kind == FileKind::Ptx
                    || (self.is_nvidia_library() && unsupported_count < MIN_LIBRARY_MODULES);
                self.report_ptx_only(&label, ptx.arch.capability, gpu, capability)
                    .limit_certainty(Certainty::likely_if(!is_intended))
                    .with_fixes(rebuild())
            }
            ModuleOutcome::Unknown(reason) => self.report_unknown_outcome(*reason, gpu),
            ModuleOutcome::NotBuilt => {
                let message = format!("{label} has no code that {gpu} can run");
                let effect = "each such kernel fails with \"no kernel image is available for execution on the device\"";
                Diagnostic::new(&catalog::DEVICE_CODE_MISSING_GPU, self.get_subject(), message)
                    .with_evidence([&contents(), effect])
                    .with_fixes(rebuild())
            }
            ModuleOutcome::PtxTooNew(cuda) => {
                let driver_cuda = target.driver.as_ref()?.cuda.as_ref()?.release();
                let older_toolkit = format!("build it with CUDA {driver_cuda} or older");
                check_ptx_driver_support(self.get_subject(), &label, cuda, gpu, target)?
                    .with_fixes(rebuild().filter(|_| self.code.kind != FileKind::Ptx))
                    .with_fixes(
                        (self.can_rebuild && !self.is_nvidia_library())
                            .then(|| Fix::instruct(older_toolkit)),
                    )
                    .with_fixes(suggest_driver(cuda))
            }
            ModuleOutcome::ExcludedBySetting(setting) => {
                let (rule, variable) = match *setting {
                    JitSetting::Forced(variable) => (&catalog::JIT_FORCED_WITHOUT_PTX, variable),
                    JitSetting::Disabled(variable) => {
                        (&catalog::JIT_DISABLED_WITHOUT_SASS, variable)
                    }
                };
                let message =
                    format!("{variable}=1 excludes all the code that {label} has for {gpu}");
                Diagnostic::new(rule, Subject::Variable(variable.to_owned()), message)
                    .with_evidence([contents()])
                    .with_fixes([Fix::unset_variable(variable)])
            }
            ModuleOutcome::UnsupportedCompression(compression) => {
                let flag = match compression {
                    Compression::Concatenated => "--concat",
                    _ => "--compress-mode",
                };
                let driver = target.driver.as_ref()?;
                let message =
                    format!("{driver} cannot decompress the code that {label} has for {gpu}");
                Diagnostic::new(
                    &catalog::DEVICE_CODE_COMPRESSION_UNSUPPORTED,
                    self.get_subject(),
                    message,
                )
                .with_evidence([format!("it is compressed by `nvcc {flag}`")])
                .with_fixes(
                    self.can_rebuild.then(|| Fix::instruct(format!("build it without {flag}"))),
                )
                .with_fixes(compression.get_min_cuda().and_then(|cuda| suggest_driver(&cuda)))
            }
        };
        if is_partial {
            diagnostic = diagnostic.with_evidence(self.format_module_names(unsupported_groups));
        }
        Some(match evaluation.coverage_gap {
            CoverageGap::Uncertain => diagnostic.limit_certainty(Certainty::Likely).with_evidence(
                ["this is harmless if the program checks the GPU before it launches these kernels"],
            ),
            _ => diagnostic,
        })
    }

    /// Reports the modules without code for `gpu` that are attributed to a static NVIDIA library.
    fn report_static_library(&self, module_count: usize, gpu: &Gpu) -> Option<Diagnostic> {
        let KernelDispatch::StaticallyLinked(library) = self.dispatch else { return None };
        (module_count > 0).then(|| {
            let message = format!(
                "{} has {module_count} modules without code for {gpu}, which are assumed to belong to the statically linked {library}",
                self.label
            );
            let fix = Fix::instruct("inspect the object files to check the modules of your own sources");
            Diagnostic::new(&catalog::DEVICE_CODE_NOT_CHECKED, self.get_subject(), message)
                .limit_certainty(Certainty::Possible)
                .with_fixes([fix])
        })
    }

    fn report_ptx_only(
        &self,
        label: &str,
        ptx_capability: Capability,
        gpu: &Gpu,
        gpu_capability: Capability,
    ) -> Diagnostic {
        let message = format!(
            "{label} gives {gpu} only PTX for {ptx_capability}, which the driver compiles at the first start"
        );
        let drops_half_precision = ptx_capability < MIN_HALF_PRECISION_CAPABILITY
            && gpu_capability >= MIN_HALF_PRECISION_CAPABILITY;
        let effect = "half-precision code is compiled out below 5.3: such kernels give wrong results and no error";
        Diagnostic::new(&catalog::DEVICE_CODE_PTX_ONLY, self.get_subject(), message)
            .limit_certainty(Certainty::likely_if(ptx_capability != gpu_capability))
            .with_evidence(drops_half_precision.then_some(effect))
    }

    fn report_unknown_outcome(&self, reason: UnknownReason, gpu: &Gpu) -> Diagnostic {
        let (rule, reason) = match reason {
            UnknownReason::UnknownKind => (
                &catalog::DEVICE_CODE_NOT_CHECKED,
                "it has a fatbin entry of an unknown kind".to_owned(),
            ),
            UnknownReason::NeedsDeviceLink => (
                &catalog::DEVICE_CODE_NOT_CHECKED,
                "its LTO code becomes SASS when it is linked".to_owned(),
            ),
            UnknownReason::Concatenated => (
                &catalog::DEVICE_CODE_COMPRESSION_UNSUPPORTED,
                "it is compressed by `nvcc --concat`, which is newer than this driver".to_owned(),
            ),
            UnknownReason::NotGuaranteed(code) => (
                &catalog::DEVICE_CODE_MISSING_GPU,
                format!("NVIDIA does not guarantee that {code} runs on it"),
            ),
        };
        let message = format!("whether {} runs on {gpu} is unknown: {reason}", self.label);
        Diagnostic::new(rule, self.get_subject(), message).limit_certainty(Certainty::Likely)
    }

    /// Names the first modules of `groups` by their source file and a kernel.
    fn format_module_names(&self, groups: &[&ModuleGroup]) -> Vec<String> {
        let names = groups.iter().filter_map(|group| self.code.module_names.get(&group.entries));
        let format_name = |name: &ModuleName| {
            let source_file = name.source_file.iter().map(|file| format!(" compiled from {file}"));
            let kernel = name.kernel.iter().map(|kernel| format!(" with the kernel {kernel}"));
            format!("affected: the module{}", String::from_iter(source_file.chain(kernel)))
        };
        names.flatten().take(MAX_NAMED_MODULES).map(format_name).collect()
    }

    /// Returns the instruction to build the file for `capability`, with a toolkit that supports it.
    fn suggest_rebuild(&self, capability: Capability) -> Fix {
        let cuda = self
            .code
            .cuda
            .as_ref()
            .and_then(releases::find_by_version)
            .map(|release| &release.cuda);
        let native_capability = cuda
            .and_then(|cuda| ToolkitSupport::for_release(cuda).find_best_capability(capability))
            .filter(|best| {
                CodeTarget::for_sass(*best).get_compatibility(capability) == Compatibility::Native
            });
        let other_toolkit = (cuda.zip(architectures::find_by_arch(capability)))
            .filter(|_| native_capability.is_none())
            .map(|(cuda, row)| match &row.last_toolkit {
                Some(last_toolkit) if row.is_dropped_by(cuda) => {
                    format!("CUDA {last_toolkit} or older")
                }
                _ => format!("CUDA {} or later", row.first_toolkit),
            });
        if self.is_nvidia_library() {
            let suffix = other_toolkit.map_or_default(|toolkit| format!(", built for {toolkit}"));
            return Fix::instruct(format!(
                "install a release of it that supports {capability}{suffix}"
            ));
        }
        let capability = native_capability.unwrap_or(capability);
        let sass = CodeTarget::for_sass(capability);
        let flags = match self.code.kind {
            FileKind::Cubin | FileKind::Ptx => format!("-arch={sass}"),
            _ => format!(
                "{} (add {} to CMAKE_CUDA_ARCHITECTURES, or {capability} to TORCH_CUDA_ARCH_LIST)",
                ArchList::from_iter([sass]).spelt(Syntax::Nvcc),
                capability.to_number()
            ),
        };
        let toolkit = other_toolkit.map_or_default(|toolkit| format!("{toolkit} and "));
        Fix::instruct(format!("build it with {toolkit}{flags}"))
    }
}

/// Lists the kinds of code in `groups`, which are only part of the file if `is_partial`.
fn format_contents(groups: &[&ModuleGroup], is_partial: bool) -> String {
    let kinds =
        BTreeSet::from_iter(groups.iter().flat_map(|group| &group.entries).map(|entry| entry.kind));
    let mut names = Vec::from_iter(kinds.iter().map(EntryKind::to_string));
    names.dedup();
    format!(
        "{} {}",
        if is_partial { "those modules contain" } else { "it contains" },
        format_list(names)
    )
}
