//! Compares the compiled code with the target GPUs. Nothing here does I/O.

use std::collections::BTreeSet;

use cudascout_core::{
    ArchList, Certainty, Diagnostic, Fix, Syntax, Version,
    arch::{Arch, Capability, CodeTarget, Compatibility},
    diagnostic::{CommandEdit, Subject},
    formats::device::EntryKind,
    inventory::Gpu,
    request::RuntimeTarget,
    rules::arch::check_ptx_driver_support,
    text::{format_count, format_list},
};

use super::artifacts::INSPECTION_TIMEOUT;
use crate::{
    rule_catalog::{
        RUN_ARCH_REMOVED, RUN_EXTENSION_WITHOUT_CUDA, RUN_OUTPUT_MISSING_GPU,
        RUN_OUTPUT_NOT_CHECKED,
    },
    wrapper::format_dropped_archs,
};

/// The device code of one source file or object.
#[derive(Debug)]
pub struct CompiledFile {
    pub code: BTreeSet<EntryKind>,
    /// An earlier command compiled it.
    pub is_reused: bool,
}

impl CompiledFile {
    fn can_run_on(&self, gpu: Capability) -> bool {
        self.code.iter().any(|kind| can_run_on(*kind, gpu))
    }

    /// If `gpu` can use only PTX, returns the oldest CUDA release of that PTX. `toolkit_cuda` is
    /// the release of the code that the wrapper recorded without an ISA version.
    fn find_required_ptx_release(
        &self,
        gpu: Capability,
        toolkit_cuda: &Version,
    ) -> Option<Version> {
        let find_release = |kind: &EntryKind| match kind {
            EntryKind::Ptx { isa: [0, 0], .. } => Some(toolkit_cuda.release()),
            _ => kind.get_min_cuda_for_ptx(),
        };
        // Other code has no release, and `None` is the minimum.
        self.code.iter().filter(|kind| can_run_on(**kind, gpu)).map(find_release).min()?
    }
}

fn can_run_on(kind: EntryKind, gpu: Capability) -> bool {
    match kind {
        // A device link compiles it for any later architecture.
        EntryKind::Lto(arch) => is_compatible(CodeTarget::for_ptx(arch), gpu),
        _ => kind.to_target().is_none_or(|target| is_compatible(target, gpu)),
    }
}

pub(super) fn is_compatible(target: CodeTarget, gpu: Capability) -> bool {
    target.get_compatibility(gpu) != Compatibility::Incompatible
}

/// What a command compiled or reused.
#[derive(Debug, Default)]
pub struct Observations {
    pub files: Vec<CompiledFile>,
    pub dropped_archs: BTreeSet<Arch>,
    /// The architectures of the recorded calls, and those that `--only-arch` would leave.
    pub compiled_archs: BTreeSet<Arch>,
    pub needed_archs: BTreeSet<Arch>,
    /// Why some output is missing from `files`.
    pub unchecked_cause: Option<String>,
    /// Reading the output files stopped at the time limit.
    pub is_timed_out: bool,
    /// The CMake tree whose objects were reused.
    pub cmake_tree: Option<String>,
    /// The reused files were compiled for the same target GPUs, so a rebuild would not change them.
    pub has_unchanged_target: bool,
    /// `files` may not be the result that the user asked for.
    pub is_inconclusive: bool,
}

impl Observations {
    /// Returns the line that says what was compiled, or `None` if nothing was.
    pub fn format_summary(&self, target: &RuntimeTarget) -> Option<String> {
        let qualifier = if self.is_timed_out { "at least " } else { "" };
        let describe_files = |is_reused: bool, verb: &str| {
            let files =
                Vec::from_iter(self.files.iter().filter(|file| file.is_reused == is_reused));
            let count = format_count(files.len(), "CUDA file");
            (!files.is_empty())
                .then(|| format!("{verb} {qualifier}{count} for {}", format_code(files)))
        };
        let mut parts = Vec::from_iter(
            describe_files(false, "compiled").into_iter().chain(describe_files(true, "reused")),
        );
        for (gpu, capability) in target.iter_capabilities() {
            let count = self.files.iter().filter(|file| !file.can_run_on(capability)).count();
            if (1..self.files.len()).contains(&count) {
                parts.push(format!("no code for {} in {count} of them", gpu.name));
            }
        }
        if self.needed_archs.len() < self.compiled_archs.len() {
            parts.push(format!(
                "--only-arch would compile {} of these {} architectures",
                self.needed_archs.len(),
                self.compiled_archs.len()
            ));
        }
        (!self.files.is_empty()).then(|| parts.join("; "))
    }

    pub fn report_dropped_archs(&self) -> Option<Diagnostic> {
        (!self.dropped_archs.is_empty()).then(|| {
            let message = format_dropped_archs(&self.dropped_archs);
            Diagnostic::new(&RUN_ARCH_REMOVED, Subject::Compiler("nvcc".to_owned()), message)
                .limit_certainty(Certainty::Likely)
                .with_evidence(["nvcc would have failed with \"Unsupported gpu architecture\""])
        })
    }

    /// Reports that a `setup.py` which tests for a GPU has compiled no CUDA code.
    pub fn report_omitted_cuda(&self) -> Option<Diagnostic> {
        (self.files.is_empty() && self.unchecked_cause.is_none()).then(|| {
            let message = "the build compiled no CUDA code, so the extension may be CPU-only";
            Diagnostic::new(&RUN_EXTENSION_WITHOUT_CUDA, Subject::File("setup.py".to_owned()), message)
                .limit_certainty(Certainty::Likely)
                .with_evidence(["setup.py tests torch.cuda.is_available(), which is false on a machine without a GPU"])
                .with_fixes([Fix::instruct("remove that test from setup.py, or build on a machine with a GPU")])
        })
    }

    /// Reports each GPU of `target` that can run none of the files, and output that was not read.
    pub fn check_gpus(&self, target: &RuntimeTarget) -> Vec<Diagnostic> {
        let is_covered = |gpu| self.files.iter().any(|file| file.can_run_on(gpu));
        // A machine may have a display GPU that the build is not meant for.
        let may_be_unused =
            target.is_local && target.iter_capabilities().any(|(_, gpu)| is_covered(gpu));
        let needs_unread_files =
            self.is_timed_out && target.iter_capabilities().any(|(_, gpu)| !is_covered(gpu));
        let unchecked_cause = self.unchecked_cause.clone().or(needs_unread_files.then(|| {
            format!("reading the output files took more than {} s", INSPECTION_TIMEOUT.as_secs())
        }));
        let is_certain = !self.is_inconclusive && unchecked_cause.is_none() && !may_be_unused;
        let uncovered = (target.iter_capabilities())
            .filter(|(_, capability)| !self.files.is_empty() && !is_covered(*capability));
        let mut diagnostics = Vec::from_iter(uncovered.map(|(gpu, _)| {
            self.report_missing_gpu(gpu, target).limit_certainty(Certainty::certain_if(is_certain))
        }));
        if let Some(cause) = unchecked_cause.filter(|_| !target.gpus.is_empty()) {
            let message = format!("the compiled architectures were not checked: {cause}");
            diagnostics.push(
                Diagnostic::new(&RUN_OUTPUT_NOT_CHECKED, Subject::Machine, message)
                    .with_fixes([Fix::instruct("run `cudascout inspect` on the build's result")]),
            );
        }
        diagnostics
    }

    /// Reports each GPU of `target` for which files have only PTX that its driver cannot compile. The files
    /// were compiled by the release `toolkit_cuda`.
    pub fn check_driver(&self, target: &RuntimeTarget, toolkit_cuda: &Version) -> Vec<Diagnostic> {
        let check_gpu = |(gpu, capability): (&Gpu, Capability)| {
            let usable = self.files.iter().filter(|file| file.can_run_on(capability));
            let releases = Vec::from_iter(
                usable.map(|file| file.find_required_ptx_release(capability, toolkit_cuda)),
            );
            let (cuda, subject) =
                (releases.iter().flatten().max()?, Subject::Gpu(gpu.name.clone()));
            // The program may use only the files that have other code.
            let has_other_code = releases.iter().any(|release| release.as_ref() != Some(cuda));
            let label = if has_other_code { "part of the build" } else { "the build" };
            let diagnostic = check_ptx_driver_support(subject, label, cuda, gpu, target)?;
            let driver_cuda = target.driver.as_ref()?.cuda.as_ref()?.release().to_string();
            let is_certain = !has_other_code
                && !self.is_inconclusive
                && !self.is_timed_out
                && self.unchecked_cause.is_none()
                && !(target.is_local && target.gpus.len() > 1);
            let options = ["--install", "--cuda", &driver_cuda].map(str::to_owned).into();
            Some(diagnostic.limit_certainty(Certainty::certain_if(is_certain)).with_fixes([
                CommandEdit::WrapInRun { options }.into(),
                Fix::instruct(format!(
                    "add `{}` to the project's nvcc flags, unless it generates .ptx files; then make a clean build",
                    ArchList::from_iter([CodeTarget::for_sass(capability)]).spelt(Syntax::Nvcc)
                )),
            ]))
        };
        target.iter_capabilities().filter_map(check_gpu).collect()
    }

    fn report_missing_gpu(&self, gpu: &Gpu, target: &RuntimeTarget) -> Diagnostic {
        let message =
            format!("the build has no code that {gpu} can run, only {}", format_code(&self.files));
        let list = ArchList::covering(target.iter_capabilities().map(|(_, gpu)| gpu));
        let is_reused = self.files.iter().all(|file| file.is_reused);
        let fix = match &self.cmake_tree {
            Some(tree) if is_reused => format!(
                "delete the build directory {tree}, which keeps the architectures and objects of an earlier build"
            ),
            None if is_reused && !self.has_unchanged_target => {
                "rebuild the outputs, for example with `make -B`".to_owned()
            }
            _ => format!(
                "set the project's architecture option to {}, or add `{}` to its nvcc flags or to NVCC_APPEND_FLAGS; then make a clean build",
                list.spelt(Syntax::Cmake),
                list.spelt(Syntax::Nvcc)
            ),
        };
        Diagnostic::new(&RUN_OUTPUT_MISSING_GPU, Subject::Gpu(gpu.name.clone()), message)
            .with_evidence([
                "each kernel fails with \"no kernel image is available for execution on the device\"",
            ])
            .with_fixes([
                Fix::instruct(fix),
                Fix::instruct("if the build is for another GPU, pass that GPU to `run --gpu`"),
            ])
    }
}

fn format_code<'a>(files: impl IntoIterator<Item = &'a CompiledFile>) -> String {
    let kinds = BTreeSet::from_iter(files.into_iter().flat_map(|file| &file.code));
    let mut names = Vec::from_iter(kinds.into_iter().map(EntryKind::to_string));
    // PTX of several ISA versions has one name.
    names.dedup();
    format_list(names)
}
