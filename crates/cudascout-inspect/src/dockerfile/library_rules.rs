//! Checks that the final stage has the CUDA libraries that its packages and programs load.

use cudascout_core::{Certainty, Diagnostic, Fix, Version, diagnostic::Subject};
use cudascout_python::project::CheckedPackage;

use super::{
    base_image::ImageFamily,
    compilation::Compilation,
    inputs::BuildInputs,
    rule_catalog::{DOCKERFILE_CUDNN_MISSING, DOCKERFILE_RUNTIME_CUDA_MISMATCH},
    stage::Stage,
};

#[derive(Clone, Copy)]
pub struct LibraryChecker<'a> {
    pub inputs: BuildInputs<'a>,
    pub stage: &'a Stage,
}

impl LibraryChecker<'_> {
    /// Checks the base image for the CUDA libraries of `package`. `diagnostic` reports that no
    /// Python package has them.
    pub fn check_system_libraries(
        self,
        package: &CheckedPackage,
        diagnostic: Diagnostic,
    ) -> Option<Diagnostic> {
        let (stage, base, required) = (self.stage, &self.stage.base, package.cuda.as_ref()?);
        let is_complete = !stage.has_other_cuda && stage.unchecked_installs.is_empty();
        let Some(cuda) = &base.cuda else {
            let certainty = Certainty::likely_if(is_complete && base.family == ImageFamily::Plain);
            let is_from_base = package.location == Some(self.inputs.source.locate_line(base.line));
            return (!is_from_base).then_some(Diagnostic { certainty, ..diagnostic });
        };
        if cuda.major() == required.major() {
            return (is_complete && base.reference.contains("-base-"))
                .then_some(Diagnostic { certainty: Certainty::Likely, ..diagnostic });
        }
        let message = format!(
            "{package} needs the libraries of CUDA {}, and {} has CUDA {}",
            required.major(),
            base.reference,
            cuda.release()
        );
        Some(
            Diagnostic::new(&DOCKERFILE_RUNTIME_CUDA_MISMATCH, diagnostic.subject, message)
                .limit_certainty(if stage.has_other_cuda {
                    Certainty::Possible
                } else {
                    Certainty::certain_if(is_complete && !package.is_assumed)
                })
                .with_evidence(["using the GPU fails with \"cannot open shared object file\""])
                .with_fixes([Fix::instruct(format!(
                    "require a build of {} for CUDA {}",
                    package.name,
                    cuda.major()
                ))])
                .with_location(diagnostic.location),
        )
    }

    /// Reports code from a stage whose CUDA major version is not that of the final base image.
    pub fn check_copied_code(self, compilation: &Compilation) -> Option<Diagnostic> {
        let base = &self.stage.base;
        let (built, cuda) = (compilation.cuda.as_ref()?.release(), base.cuda.as_ref()?.release());
        (built.major() != cuda.major() && !self.stage.has_other_cuda).then(|| {
            let message = format!("line {} compiles with CUDA {built}, and {} has CUDA {cuda}", compilation.line, base.reference);
            // The program may link CUDA statically.
            Diagnostic::new(&DOCKERFILE_RUNTIME_CUDA_MISMATCH, Subject::Toolkit(cuda.to_string()), message)
                .limit_certainty(compilation.certainty.max(Certainty::Likely))
                .with_evidence(["unless it is linked statically, the program fails with \"cannot open shared object file\""])
                .with_fixes(base.create_version_fix(self.inputs.source, &built))
                .with_location(self.inputs.source.locate_line(base.line))
        })
    }

    /// Checks an `nvidia/cuda` base image for the cuDNN of `package`.
    pub fn check_cudnn(self, package: &CheckedPackage) -> Option<Diagnostic> {
        let (stage, base, required) = (self.stage, &self.stage.base, package.missing_cudnn?);
        let cuda = base.cuda.as_ref().filter(|_| base.family == ImageFamily::Cuda)?;
        let installed = base.find_cudnn_major();
        if stage.has_other_cuda
            || installed == Some(required)
            || cuda.major() != package.cuda.as_ref()?.major()
        {
            return None;
        }
        let contents = installed.map_or("none".to_owned(), |major| format!("cuDNN {major}"));
        let message =
            format!("{package} needs cuDNN {required}, and {} has {contents}", base.reference);
        let has_cudnn_variant = installed.is_none()
            && required == 9
            && cuda.release() >= Version::new(&[12, 4])
            && !base.reference.contains('@');
        let edit = ["-runtime-", "-devel-"]
            .into_iter()
            .filter(|flavor| has_cudnn_variant && base.reference.contains(flavor))
            .find_map(|flavor| {
                self.inputs.source.create_edit(base.line, flavor, &format!("-cudnn{flavor}"))
            });
        // CTranslate2 loads cuDNN only for a model with convolutions, such as Whisper.
        let is_certain = stage.unchecked_installs.is_empty()
            && !package.is_assumed
            && package.name != "ctranslate2";
        Some(
            Diagnostic::new(
                &DOCKERFILE_CUDNN_MISSING,
                Subject::Package(package.name.clone()),
                message,
            )
            .limit_certainty(Certainty::certain_if(is_certain))
            .with_evidence([format!(
                "loading it fails with \"libcudnn.so.{required}: cannot open shared object file\""
            )])
            .with_fixes([edit.unwrap_or_else(|| {
                Fix::instruct(format!("use a base image with cuDNN {required}"))
            })])
            .with_location(package.location.clone()),
        )
    }
}
