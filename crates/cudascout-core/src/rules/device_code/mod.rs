//! Checks, module by module, that the device code of a file runs on a GPU and its driver.

mod coverage;
mod dispatch;
mod report;
mod verdict;

use std::collections::BTreeSet;

pub use dispatch::{KernelDispatch, read_device_code};
use verdict::TargetDevice;
pub use verdict::{JitSettings, Verdict};

use super::{FixBuilder, catalog, driver};
use crate::{
    Certainty, Diagnostic, Fix, Version,
    arch::{ArchVariant, Capability, CodeTarget},
    diagnostic::Subject,
    formats::device::{DeviceCode, EntryKind, FileKind},
    host::Os,
    inventory::Gpu,
    request::RuntimeTarget,
    tables::{architectures, releases},
};

/// The device code of a file, and the settings that affect how it runs.
#[derive(Clone, Copy, Debug)]
pub struct DeviceCodeFile<'a> {
    /// Its name in messages, which ends with the file name.
    pub label: &'a str,
    pub code: &'a DeviceCode,
    pub jit: JitSettings,
    /// The user builds this file, so a fix may name a compiler flag.
    pub can_rebuild: bool,
    pub dispatch: KernelDispatch,
}

/// The result of checking one file against one GPU.
#[derive(Clone, Debug)]
pub struct GpuEvaluation {
    pub verdict: Verdict,
    /// Why the verdict is not `native`. Its fixes are for the person who builds the file.
    pub diagnostic: Option<Diagnostic>,
    /// The number of modules with kernels that lack the code that the verdict names. For `jit`,
    /// those that have only PTX.
    pub unsupported_module_count: usize,
    pub module_count: usize,
}

impl GpuEvaluation {
    pub fn new(verdict: Verdict, finding: Option<Diagnostic>) -> Self {
        Self { verdict, diagnostic: finding, unsupported_module_count: 0, module_count: 0 }
    }
}

impl<'a> DeviceCodeFile<'a> {
    pub fn new(subject: &'a str, code: &'a DeviceCode) -> Self {
        Self {
            can_rebuild: true,
            label: subject,
            code,
            jit: JitSettings::default(),
            dispatch: KernelDispatch::detect(subject, code),
        }
    }

    /// Checks the file against `gpu` and the driver of `target`.
    pub fn evaluate_gpu(
        &self,
        gpu: &Gpu,
        target: &RuntimeTarget,
        fix_builder: FixBuilder<'_>,
    ) -> GpuEvaluation {
        let driver_diagnostic = self.check_driver_version(target, fix_builder);
        if self.code.module_groups.is_empty() {
            return GpuEvaluation::new(Verdict::NoDeviceCode, driver_diagnostic);
        }
        if driver_diagnostic.is_some() {
            return GpuEvaluation::new(Verdict::Fails, driver_diagnostic);
        }
        let Some(capability) = gpu.capability else {
            let message = format!(
                "{} was not checked for {gpu}: the compute capability of that GPU is unknown",
                self.label
            );
            let fix =
                Fix::instruct("pass the GPU's compute capability with --gpu, such as --gpu 9.0");
            let diagnostic = Diagnostic::new(
                &catalog::GPU_CAPABILITY_UNKNOWN,
                Subject::Gpu(gpu.name.clone()),
                message,
            )
            .limit_certainty(Certainty::Likely)
            .with_fixes([fix]);
            return GpuEvaluation::new(Verdict::Unknown, Some(diagnostic));
        };
        let device = TargetDevice {
            capability,
            driver: target.driver.as_ref(),
            os: target.os,
            jit: self.jit,
        };
        let evaluation = device.evaluate_modules(self.code, self.dispatch);
        GpuEvaluation {
            verdict: evaluation.verdict,
            diagnostic: self.report_evaluation(&evaluation, (gpu, capability), target, fix_builder),
            unsupported_module_count: evaluation
                .unsupported_groups
                .iter()
                .map(|group| group.module_count)
                .sum(),
            module_count: evaluation.module_count,
        }
    }

    /// Reports that the driver of `target` does not support the file's CUDA version, on any GPU.
    pub fn check_driver_version(
        &self,
        target: &RuntimeTarget,
        fix_builder: FixBuilder<'_>,
    ) -> Option<Diagnostic> {
        // A program without kernels still initializes the runtime.
        let uses_cuda = self.code.kind == FileKind::Linked || !self.code.module_groups.is_empty();
        let cuda = self.code.cuda.as_ref().filter(|_| uses_cuda)?;
        let label = format!("{}, built with CUDA {cuda}", self.label);
        let rebuild = (fix_builder.with_target(target).select_default_release())
            .map(|release| Fix::instruct(format!("use a build of it for CUDA {release}")));
        let diagnostic =
            driver::check_cuda_support(&label, cuda, target)?.with_subject(self.get_subject());
        Some(diagnostic.with_fixes(rebuild).with_fixes(driver::suggest_newer_driver(
            cuda,
            target,
            fix_builder,
        )))
    }

    /// Returns the verdict for every known compute capability, assuming a driver that is new
    /// enough. A Tegra is included only if the file is built for it.
    pub fn list_verdicts_by_capability(&self) -> Vec<(Capability, Verdict)> {
        let rows = architectures::list_all().iter();
        let rows = rows.filter(|row| row.arch.variant == ArchVariant::Base);
        let built_for =
            BTreeSet::from_iter(self.iter_targets().map(|target| target.arch.capability));
        rows.filter(|row| !row.is_tegra || built_for.contains(&row.arch.capability))
            .map(|row| {
                let capability = row.arch.capability;
                let device = TargetDevice {
                    capability,
                    driver: None,
                    os: Os::Linux,
                    jit: JitSettings::default(),
                };
                (capability, device.evaluate_modules(self.code, self.dispatch).verdict)
            })
            .collect()
    }

    /// Returns the oldest driver for `os` that runs the file's SASS, or its PTX if it has no SASS.
    pub fn get_min_driver(&self, os: Os) -> Option<Version> {
        let entries = || self.code.module_groups.iter().flat_map(|group| &group.entries);
        let has_sass = entries().any(|entry| matches!(entry.kind, EntryKind::Sass(_)));
        let runtime =
            self.code.cuda.as_ref().map(|cuda| releases::find_by_version(cuda)?.get_min_driver(os));
        let compression_cuda = entries().map(|entry| entry.compression).min()?.get_min_cuda();
        let ptx = (!has_sass).then(|| self.get_min_driver_for_ptx());
        let min_versions = [runtime, compression_cuda.map(|cuda| find_driver_branch(&cuda)), ptx]
            .into_iter()
            .flatten();
        min_versions.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// Returns the oldest driver that compiles all of the file's PTX.
    pub fn get_min_driver_for_ptx(&self) -> Option<Version> {
        let entries = self.code.module_groups.iter().flat_map(|group| &group.entries);
        find_driver_branch(&entries.filter_map(|entry| entry.kind.get_min_cuda_for_ptx()).max()?)
    }

    fn iter_targets(&self) -> impl Iterator<Item = CodeTarget> {
        let entries = self.code.module_groups.iter().flat_map(|group| &group.entries);
        entries.filter_map(|entry| entry.kind.to_target())
    }

    fn is_nvidia_library(&self) -> bool {
        self.dispatch == KernelDispatch::Nvidia
    }

    fn get_subject(&self) -> Subject {
        Subject::File(self.label.to_owned())
    }
}

/// Returns the driver branch that was released with `cuda`.
fn find_driver_branch(cuda: &Version) -> Option<Version> {
    releases::find_by_version(cuda).map(|release| Version::new(&[release.driver_branch]))
}
