//! Checks that the commands of a Dockerfile that compile CUDA code succeed.

use cudascout_core::{
    ArchList, Certainty, Diagnostic, Fix, Syntax,
    arch::{ArchSetting, ToolkitSupport},
    diagnostic::Subject,
    request::RuntimeTarget,
    rules::arch::BuildArchList,
};
use cudascout_python::project::check_packages;

use super::{
    base_image::{ImageFamily, NvccState},
    compilation::{ArchValue, Compilation, CompilationKind},
    inputs::BuildInputs,
    rule_catalog::{
        DOCKERFILE_ARCH_LIST_MALFORMED, DOCKERFILE_ARCH_NOT_DETECTABLE, DOCKERFILE_NVCC_MISSING,
        DOCKERFILE_TORCH_CUDA_MISMATCH,
    },
    shell::Command,
    stage::Stage,
};

const TORCH_ARCH_VARIABLE: &str = "TORCH_CUDA_ARCH_LIST";
const TORCH_DETECTION_FAILURE: &str =
    "torch then fails with \"IndexError: list index out of range\"";

/// Checks `compilation`, which `command` performs in `stage`.
pub fn check_compilation(
    inputs: BuildInputs<'_>,
    stage: &Stage,
    compilation: &Compilation,
    command: Command<'_>,
) -> Vec<Diagnostic> {
    let checker = CompilationChecker { inputs, stage, compilation };
    let diagnostics = match stage.nvcc {
        // The condition is often a test for nvcc.
        NvccState::Absent | NvccState::LikelyAbsent
            if command.is_optional || command.is_conditional =>
        {
            Vec::new()
        }
        NvccState::Absent | NvccState::LikelyAbsent => vec![checker.report_missing_nvcc()],
        _ if compilation.kind == CompilationKind::Query => Vec::new(),
        _ => {
            let diagnostics = [
                checker.check_torch_cuda(),
                checker.check_unset_archs(),
                checker.check_unknown_toolkit(),
            ];
            diagnostics.into_iter().flatten().chain(checker.check_arch_setting()).collect()
        }
    };
    let certainty =
        compilation.certainty.max(Certainty::certain_if(command.is_fatal && !command.is_optional));
    let locate_diagnostic = |diagnostic: Diagnostic| {
        let location = diagnostic
            .location
            .clone()
            .unwrap_or_else(|| inputs.source.locate_line(compilation.line));
        diagnostic.limit_certainty(certainty).with_location(location)
    };
    diagnostics.into_iter().map(locate_diagnostic).collect()
}

/// Returns the fix that sets `archs` to `list`.
pub fn create_arch_fix(inputs: BuildInputs<'_>, archs: &ArchValue, list: &ArchList) -> Fix {
    let (line, old_value, new_value) =
        (archs.value.line, &archs.value.text, list.spelt(archs.syntax));
    match archs.syntax {
        Syntax::Nvcc => (inputs.source.create_edit(line, old_value, &new_value))
            .unwrap_or_else(|| Fix::instruct(format!("pass {new_value} to nvcc"))),
        _ => inputs.source.create_value_edit(line, &archs.name, old_value, &new_value),
    }
}

#[derive(Clone, Copy)]
struct CompilationChecker<'a> {
    inputs: BuildInputs<'a>,
    stage: &'a Stage,
    compilation: &'a Compilation,
}

impl<'a> CompilationChecker<'a> {
    fn get_support(self) -> Option<ToolkitSupport<'a>> {
        self.compilation.cuda.as_ref().map(ToolkitSupport::for_release)
    }

    /// Returns the list for the target GPUs or, if there are none, for each major architecture.
    fn suggest_arch_list(self) -> Option<ArchList> {
        let list = self.inputs.target.create_arch_list(self.get_support());
        Some(list).filter(|list| !list.is_empty()).or_else(|| {
            let capabilities = self.get_support()?.list_capabilities().into_iter();
            Some(ArchList::covering(
                capabilities.filter(|gpu| matches!(gpu.to_number(), 75 | 80 | 86 | 90 | 100 | 120)),
            ))
        })
    }

    fn report_missing_nvcc(self) -> Diagnostic {
        let (base, source) = (&self.stage.base, self.inputs.source);
        let flavor = ["runtime", "base"]
            .into_iter()
            .find(|flavor| base.reference.contains(&format!("-{flavor}")));
        let edit = flavor
            .filter(|_| base.family != ImageFamily::Plain && !base.reference.contains('@'))
            .and_then(|flavor| {
                (source.create_edit(base.line, &format!("-{flavor}"), "-devel"))
                    .or_else(|| source.create_edit(base.line, flavor, "devel"))
            });
        let fix = edit.unwrap_or_else(|| {
            let release = base.cuda.clone().or_else(|| self.inputs.target.find_newest_release());
            let suffix =
                release.map_or_default(|release| format!(" for CUDA {}", release.release()));
            Fix::instruct(format!(
                "compile in a stage that starts from a `devel` image of nvidia/cuda{suffix}"
            ))
        });
        let message = format!(
            "{} needs nvcc, which {} does not have",
            self.compilation.description, base.reference
        );
        Diagnostic::new(&DOCKERFILE_NVCC_MISSING, Subject::Component("nvcc".to_owned()), message)
            .limit_certainty(Certainty::certain_if(self.stage.nvcc == NvccState::Absent))
            .with_fixes([fix])
    }

    fn check_unknown_toolkit(self) -> Option<Diagnostic> {
        self.compilation.cuda.is_none().then(|| {
            let description = format!("the toolkit of {}", self.compilation.description);
            self.inputs.source.report_unchecked(
                self.compilation.line,
                description,
                "the version of its nvcc is unknown",
            )
        })
    }

    fn check_torch_cuda(self) -> Option<Diagnostic> {
        let CompilationKind::TorchExtension { is_isolated: false, .. } = self.compilation.kind
        else {
            return None;
        };
        let cuda = self.compilation.cuda.as_ref()?.release();
        let packages = check_packages(&self.stage.packages, &[]).packages;
        let torch =
            packages.iter().find(|package| matches!(&*package.name, "torch" | "pytorch"))?;
        let torch_cuda =
            torch.cuda.as_ref().filter(|torch_cuda| torch_cuda.major() != cuda.major())?;
        let message = format!(
            "{} builds an extension with CUDA {cuda}, and torch {} is built for CUDA {torch_cuda}",
            self.compilation.description,
            torch.version.as_deref().unwrap_or_default()
        );
        let location = torch.location.as_ref().map_or_default(|location| format!(" in {location}"));
        let assumption = torch.is_assumed.then(|| {
            format!("assumed: torch{location} is not pinned, so an installer selects the newest")
        });
        Some(
            Diagnostic::new(&DOCKERFILE_TORCH_CUDA_MISMATCH, Subject::Package("torch".to_owned()), message)
                .limit_certainty(Certainty::certain_if(self.stage.unchecked_installs.is_empty()))
                .with_evidence(["the build fails with \"The detected CUDA version mismatches the version that was used to compile PyTorch\""])
                .with_evidence(assumption)
                .with_fixes(self.stage.base.create_version_fix(self.inputs.source, &torch_cuda.release()))
                .with_fixes([Fix::instruct(format!("require a torch for CUDA {}{location}", cuda.major()))]),
        )
    }

    fn check_unset_archs(self) -> Option<Diagnostic> {
        let CompilationKind::TorchExtension { detects_gpu: true, .. } = self.compilation.kind
        else {
            return None;
        };
        // Other images may set the variable.
        let is_known_image =
            matches!(self.stage.base.family, ImageFamily::Plain | ImageFamily::Cuda)
                || self.stage.base.has_cuda_constraint;
        (is_known_image && !self.inputs.has_gpu).then(|| {
            let source = self.inputs.source;
            let location = source.locate_line(source.find_instruction_start(self.compilation.line));
            let fix = match self.suggest_arch_list() {
                Some(list) => Fix::edit_file(
                    &location,
                    "",
                    format!("ENV {TORCH_ARCH_VARIABLE}=\"{}\"", list.spelt(Syntax::Torch)),
                ),
                None => Fix::instruct(format!("set {TORCH_ARCH_VARIABLE}")),
            };
            let message = format!(
                "{TORCH_ARCH_VARIABLE} is not set, and an image is built without a GPU to detect"
            );
            Diagnostic::new(
                &DOCKERFILE_ARCH_NOT_DETECTABLE,
                Subject::Variable(TORCH_ARCH_VARIABLE.to_owned()),
                message,
            )
            .with_evidence([TORCH_DETECTION_FAILURE])
            .with_fixes([fix])
        })
    }

    /// Checks that the tool and the toolkit accept the architecture setting.
    fn check_arch_setting(self) -> Vec<Diagnostic> {
        let Some(archs) = &self.compilation.archs else { return Vec::new() };
        let (label, subject) = (archs.format_label(), Subject::Variable(archs.name.clone()));
        let (diagnostics, list) = match ArchSetting::parse(&archs.value.text, archs.syntax) {
            _ if !archs.value.is_known() => {
                let cause = "only the build can expand its value";
                return vec![self.inputs.source.report_unchecked(
                    archs.value.line,
                    &archs.name,
                    cause,
                )];
            }
            Err(error) => {
                let diagnostic = Diagnostic::new(
                    &DOCKERFILE_ARCH_LIST_MALFORMED,
                    subject,
                    format!("{}: {}", archs.name, error.reason),
                );
                (vec![diagnostic], error.suggestion.or_else(|| self.suggest_arch_list()))
            }
            Ok(ArchSetting::Native) if !self.inputs.has_gpu => {
                let effect = match archs.syntax {
                    Syntax::Torch => TORCH_DETECTION_FAILURE,
                    Syntax::Cmake => {
                        "some CMake releases then fail, and the others build for nvcc's default architecture"
                    }
                    _ => "nvcc then builds for its default architecture, with only a warning",
                };
                let message =
                    format!("{label} detects the local GPU, but an image is built without one");
                let diagnostic = Diagnostic::new(&DOCKERFILE_ARCH_NOT_DETECTABLE, subject, message)
                    .limit_certainty(Certainty::certain_if(archs.syntax == Syntax::Torch))
                    .with_evidence([effect]);
                (vec![diagnostic], self.suggest_arch_list())
            }
            Ok(ArchSetting::List(list)) => {
                let build_list = BuildArchList {
                    setting: &label,
                    list: &list,
                    support: self.get_support(),
                    uses_half_precision: false,
                };
                let no_gpus = RuntimeTarget { gpus: Vec::new(), ..self.inputs.target.clone() };
                (build_list.check_targets(&no_gpus), build_list.suggest_arch_list(&no_gpus))
            }
            Ok(_) => return Vec::new(),
        };
        let fix = list.map(|list| create_arch_fix(self.inputs, archs, &list));
        let location = self.inputs.source.locate_line(archs.value.line);
        diagnostics
            .into_iter()
            .map(|diagnostic| diagnostic.with_fixes(fix.clone()).with_location(location.clone()))
            .collect()
    }
}
