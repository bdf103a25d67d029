//! Reports what the other rules could not evaluate about a framework.

use cudascout_core::{
    Certainty, Diagnostic,
    inventory::{BuildKind, GpuPackage},
    tables::{architectures, releases},
};

use super::{FrameworkChecker, GpuIntent, create_diagnostic};
use crate::rule_catalog::{
    FRAMEWORK_CUDA_UNKNOWN, FRAMEWORK_GPU_NOT_CHECKED, FRAMEWORK_LIBRARIES_NOT_CHECKED,
};

impl FrameworkChecker<'_> {
    pub(super) fn report_unchecked(&self, framework: &GpuPackage) -> Vec<Diagnostic> {
        // CTranslate2's builds without CUDA are `BuildKind::Unknown`.
        let may_use_cuda = framework.build_kind == BuildKind::Cuda
            || (framework.build_kind == BuildKind::Unknown && framework.name != "ctranslate2");
        if !may_use_cuda {
            return Vec::new();
        }
        let diagnostics = match &framework.cuda {
            None => {
                let message = format!(
                    "{framework} was not checked against the driver and GPUs: its files give no CUDA version"
                );
                vec![create_diagnostic(&FRAMEWORK_CUDA_UNKNOWN, framework, message)]
            }
            Some(cuda) if releases::is_major_newer_than_tables(cuda) => {
                let cause = format!("CUDA {cuda} is newer than this cudascout's tables");
                vec![report_unchecked_libraries(framework, &cause)]
            }
            Some(_) => {
                let gpu_diagnostic = self.report_unchecked_gpu(framework);
                gpu_diagnostic
                    .into_iter()
                    .chain(self.report_unsimulated_import(framework))
                    .collect()
            }
        };
        let add_location = |diagnostic: Diagnostic| {
            diagnostic
                .with_evidence([format!("installed in {}", framework.site_packages)])
                .limit_certainty(self.get_gpu_certainty().max(Certainty::Likely))
        };
        diagnostics.into_iter().map(add_location).collect()
    }

    /// Discovery does not simulate Paddle's own library search. That applies to every working
    /// installation too, so the certainty is `Possible`.
    fn report_unsimulated_import(&self, framework: &GpuPackage) -> Option<Diagnostic> {
        (framework.name == "paddle" && self.gpu_intent != GpuIntent::NoGpu).then(|| {
            let cause = "Paddle's search for cuDNN and cuBLAS is not simulated";
            report_unchecked_libraries(framework, cause).limit_certainty(Certainty::Possible)
        })
    }

    fn report_unchecked_gpu(&self, framework: &GpuPackage) -> Option<Diagnostic> {
        let mut gpus =
            self.target.iter_capabilities().filter(|_| framework.module_groups.is_empty());
        if framework.needs_runtime_compiler() {
            let (gpu, _) =
                gpus.find(|(_, capability)| architectures::find_by_arch(*capability).is_none())?;
            let message = format!(
                "{framework} was not checked for {gpu}, which is newer than this cudascout's tables"
            );
            return Some(create_diagnostic(&FRAMEWORK_GPU_NOT_CHECKED, framework, message));
        }
        let (gpu, _) = gpus.next()?;
        // An unpacked image may contain stubs instead of its large files.
        let certainty =
            if self.inventory.system.is_mounted { Certainty::Possible } else { Certainty::Likely };
        let message = format!(
            "the GPU code of {framework} was not checked for {gpu}: none was found in its libraries"
        );
        Some(
            create_diagnostic(&FRAMEWORK_GPU_NOT_CHECKED, framework, message)
                .limit_certainty(certainty),
        )
    }
}

fn report_unchecked_libraries(framework: &GpuPackage, cause: &str) -> Diagnostic {
    let message =
        format!("the libraries that {framework} opens at run time were not checked: {cause}");
    create_diagnostic(&FRAMEWORK_LIBRARIES_NOT_CHECKED, framework, message)
}
