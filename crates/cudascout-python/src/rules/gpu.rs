//! Checks that the driver supports a framework, and that the framework has code for the GPUs.

use cudascout_core::{
    Certainty, Code, Diagnostic, Fix, Version,
    arch::{Capability, CodeTarget, Compatibility, ToolkitSupport, find_best_target},
    diagnostic::Subject,
    formats::device::{DeviceCode, FileKind, ModuleGroup},
    host::Os,
    inventory::{DriverCompatibility, Gpu, GpuPackage, PackageState},
    rules::{
        FixBuilder,
        device_code::{DeviceCodeFile, GpuEvaluation, JitSettings, KernelDispatch, Verdict},
        driver, library,
    },
    solver::InstalledFramework,
    text::format_list,
};

use super::{FrameworkChecker, GpuIntent, create_diagnostic, create_subject};
use crate::rule_catalog::{
    FRAMEWORK_WITHOUT_DRIVER, FRAMEWORK_WITHOUT_GPU_CODE, RUNTIME_COMPILER_DROPPED_GPU,
};

impl FrameworkChecker<'_> {
    /// Returns the diagnostics of the first check that fails: the driver, the JIT variables, the
    /// GPU code, cuDNN, then MAGMA.
    pub(super) fn check_gpu_support(&self, framework: &GpuPackage) -> Vec<Diagnostic> {
        let Some(cuda) = &framework.cuda else { return Vec::new() };
        if let Some(diagnostic) =
            self.check_driver(framework, cuda).or_else(|| self.check_jit_variables(framework))
        {
            return vec![diagnostic];
        }
        let mut diagnostics = self.check_gpus(framework);
        if diagnostics.is_empty() {
            diagnostics
                .extend(self.check_cudnn(framework, cuda).or_else(|| self.check_magma(framework)));
        }
        diagnostics
    }

    /// Whether `cuda` can compile for every GPU.
    pub(super) fn supports_all_gpus(&self, cuda: &Version) -> bool {
        let release = to_first_release(cuda);
        self.target.iter_capabilities().all(|(_, capability)| {
            ToolkitSupport::for_release(&release).find_best_capability(capability).is_some()
        })
    }

    /// Whether the driver supports `cuda`, and `cuda` supports every GPU.
    pub(super) fn supports_cuda(&self, cuda: &Version) -> bool {
        self.target.driver.as_ref().is_none_or(|driver| {
            driver.get_compatibility(&to_first_release(cuda), self.target.os)
                != DriverCompatibility::TooOld
        }) && self.supports_all_gpus(cuda)
    }

    fn check_driver(&self, framework: &GpuPackage, cuda: &Version) -> Option<Diagnostic> {
        let (label, release) =
            (format!("{framework}, built with CUDA {cuda}"), to_first_release(cuda));
        let diagnostic = driver::check_cuda_support(&label, &release, self.target)?;
        // A newer driver does not help a build that has no code for a GPU.
        let targets = InstalledFramework::from_package(framework)
            .map_or_default(|installed| installed.targets);
        let has_code = targets.is_empty()
            || (self.target.iter_capabilities())
                .all(|(_, gpu)| find_best_target(targets.iter().copied(), gpu).is_some());
        let driver_fix =
            driver::suggest_newer_driver(&release, self.target, self.get_target_fix_builder());
        Some(
            diagnostic
                .with_subject(create_subject(framework))
                .with_fixes(self.suggest_compatible_build(framework))
                .with_fixes(driver_fix.filter(|_| has_code)),
        )
    }

    /// Reports a variable such as `CUDA_FORCE_PTX_JIT` that makes the driver ignore usable code.
    fn check_jit_variables(&self, framework: &GpuPackage) -> Option<Diagnostic> {
        let settings = JitSettings::from_variables(|name| {
            self.inventory.get_variable(name).filter(|_| self.target.is_local)
        });
        self.target.gpus.iter().find_map(|gpu| {
            let evaluate = |settings| {
                self.evaluate_sample(
                    &framework.to_string(),
                    &framework.module_groups,
                    gpu,
                    settings,
                )
            };
            let GpuEvaluation { verdict, diagnostic: finding, .. } = evaluate(settings);
            finding.filter(|_| {
                verdict == Verdict::Fails && evaluate(JitSettings::default()).verdict.can_run()
            })
        })
    }

    fn check_gpus(&self, framework: &GpuPackage) -> Vec<Diagnostic> {
        let (mut diagnostics, mut failing_capabilities) = (Vec::new(), Vec::new());
        let mut has_working_gpu = false;
        for (gpu, capability) in self.target.iter_capabilities() {
            let diagnostic = self.check_gpu_code(framework, gpu, capability);
            match diagnostic.as_ref().is_some_and(Diagnostic::is_certain) {
                true => failing_capabilities.push(capability),
                false => has_working_gpu = true,
            }
            diagnostics.extend(diagnostic);
        }
        let can_hide_gpus = has_working_gpu && self.target.is_local;
        for diagnostic in diagnostics.iter_mut().filter(|diagnostic| diagnostic.is_certain()) {
            let mut build_fixes = self.suggest_compatible_build(framework);
            if build_fixes.is_empty() {
                build_fixes.push(Fix::instruct(format!(
                    "install a build of {} that has code for this GPU, or build it from source",
                    framework.name
                )));
            }
            diagnostic.fixes.splice(..0, build_fixes);
            if can_hide_gpus {
                diagnostic.fixes.splice(..0, self.suggest_hiding_gpus(&failing_capabilities));
                diagnostic.certainty = Certainty::Likely;
            }
        }
        diagnostics
    }

    fn check_gpu_code(
        &self,
        framework: &GpuPackage,
        gpu: &Gpu,
        capability: Capability,
    ) -> Option<Diagnostic> {
        if framework.module_groups.is_empty() {
            return check_cuda_release(framework, gpu, capability);
        }
        let (label, modules) = (framework.to_string(), &framework.module_groups);
        let evaluation = self.evaluate_sample(&label, modules, gpu, JitSettings::default());
        let diagnostic = evaluation.diagnostic?.with_subject(create_subject(framework));
        // A sample cannot prove `Verdict::Partial`.
        match evaluation.verdict {
            Verdict::Fails => Some(diagnostic),
            Verdict::Jit => Some(diagnostic.limit_certainty(Certainty::Possible)),
            _ => None,
        }
    }

    fn check_cudnn(&self, framework: &GpuPackage, cuda: &Version) -> Option<Diagnostic> {
        let version = match framework.state {
            PackageState::Installed => framework.find_loaded_cudnn()?.version.as_ref()?,
            _ => (framework.wheel_requirements.iter())
                .find(|wheel| wheel.name.starts_with("nvidia-cudnn"))?
                .installed_version
                .as_ref()?,
        };
        library::check_cudnn_support(version, cuda, self.target, self.fix_builder)
            .filter(|diagnostic| diagnostic.rule.code == Code::ArchUnsupported)
    }

    fn check_magma(&self, framework: &GpuPackage) -> Option<Diagnostic> {
        let (label, modules) =
            (format!("the MAGMA in {framework}"), &framework.magma_module_groups);
        let diagnostic = (self.target.gpus.iter())
            .filter_map(|gpu| {
                self.evaluate_sample(&label, modules, gpu, JitSettings::default()).diagnostic
            })
            .find(|diagnostic| diagnostic.rule.code == Code::ArchNotBuilt)?;
        Some(
            adapt_magma_diagnostic(diagnostic)
                .with_subject(create_subject(framework))
                .limit_certainty(Certainty::Possible),
        )
    }

    /// Evaluates the sampled `modules` for `gpu`. `label` names them in messages.
    fn evaluate_sample(
        &self,
        label: &str,
        modules: &[ModuleGroup],
        gpu: &Gpu,
        jit: JitSettings,
    ) -> GpuEvaluation {
        let code =
            DeviceCode { module_groups: modules.to_vec(), ..DeviceCode::new(FileKind::Linked) };
        let code_file = DeviceCodeFile {
            jit,
            can_rebuild: false,
            dispatch: KernelDispatch::Framework,
            ..DeviceCodeFile::new(label, &code)
        };
        code_file.evaluate_gpu(gpu, self.target, self.get_target_fix_builder())
    }

    /// Returns the builder for driver fixes. The driver of a `--target` is on another machine.
    fn get_target_fix_builder(&self) -> FixBuilder<'_> {
        if self.target.is_local { self.fix_builder } else { FixBuilder::for_os(self.target.os) }
    }

    /// Suggests the variables that hide the local GPUs with one of `failing_capabilities`.
    fn suggest_hiding_gpus(&self, failing_capabilities: &[Capability]) -> Option<Fix> {
        let indices: Vec<_> = (self.inventory.hardware.as_ref()?.gpus.iter())
            .filter(|gpu| gpu.bound_module.is_none() && !gpu.is_device_file_missing)
            .enumerate()
            .filter(|(_, gpu)| {
                !gpu.is_hidden
                    && gpu
                        .capability
                        .is_none_or(|capability| !failing_capabilities.contains(&capability))
            })
            .map(|(index, _)| index.to_string())
            .collect();
        Some(
            Fix::set_variable("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
                .and_then(Fix::set_variable("CUDA_VISIBLE_DEVICES", indices.join(","))),
        )
    }

    /// Reports CUDA builds on a machine without a GPU. That is not a fault of the machine, so the
    /// certainty is `Possible`.
    pub(super) fn check_missing_driver(&self) -> Option<Diagnostic> {
        let driver = &self.inventory.hardware.as_ref()?.driver;
        // A Linux container image gets its driver when it starts.
        let has_no_gpu = self.gpu_intent == GpuIntent::NoGpu
            || (self.gpu_intent == GpuIntent::Unknown && self.inventory.get_os() == Os::Windows);
        let names =
            Vec::from_iter(self.iter_cuda_frameworks().map(|framework| &framework.package.name));
        (has_no_gpu && !names.is_empty() && driver.find_real_library().is_none()).then(|| {
            let message = format!(
                "this machine has no NVIDIA GPU with a driver, so {} cannot use CUDA",
                format_list(names)
            );
            let fix = Fix::run_command(["cudascout", "--gpu", "RTX 4090"])
                .with_comment("checks this environment for the GPU that it will run on");
            Diagnostic::new(&FRAMEWORK_WITHOUT_DRIVER, Subject::Driver, message)
                .limit_certainty(Certainty::Possible)
                .with_fixes([fix])
        })
    }
}

/// Adjusts the certainty and fixes of `diagnostic`, which reports that torch's MAGMA has no code
/// for a GPU. Its builds for CUDA 13 start at compute capability 8.0, and few operations use it.
pub fn adapt_magma_diagnostic(diagnostic: Diagnostic) -> Diagnostic {
    let fix = Fix::instruct("torch.backends.cuda.preferred_linalg_library('cusolver')")
        .with_comment("in Python");
    let evidence = "torch.linalg uses MAGMA's kernels for lu_factor, det, inv and solve on batches of matrices";
    Diagnostic { fixes: vec![fix], ..diagnostic }
        .limit_certainty(Certainty::Likely)
        .with_evidence([evidence])
}

/// Checks whether the CUDA version of `framework` could have built code for `gpu`. This is the
/// fallback if no GPU code was read.
fn check_cuda_release(
    framework: &GpuPackage,
    gpu: &Gpu,
    capability: Capability,
) -> Option<Diagnostic> {
    let cuda = framework.cuda.as_ref()?;
    let release = to_first_release(cuda);
    let (rule, predicate) =
        match ToolkitSupport::for_release(&release).find_best_capability(capability) {
            None if framework.needs_runtime_compiler() => {
                (&RUNTIME_COMPILER_DROPPED_GPU, "no longer supports")
            }
            None => (&FRAMEWORK_WITHOUT_GPU_CODE, "has no code for"),
            // torch's wheels have no PTX for later architectures.
            Some(best_capability)
                if framework.name == "torch"
                    && CodeTarget::for_sass(best_capability).get_compatibility(capability)
                        == Compatibility::Incompatible =>
            {
                (&FRAMEWORK_WITHOUT_GPU_CODE, "has no SASS for")
            }
            Some(_) => return None,
        };
    let message = format!("{framework} is built with CUDA {cuda}, which {predicate} {gpu}");
    Some(create_diagnostic(rule, framework, message))
}

/// Converts `cuda` to a major and minor version. A major version alone means its first release.
fn to_first_release(cuda: &Version) -> Version {
    Version::new(&[cuda.major(), cuda.minor()])
}
