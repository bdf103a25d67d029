//! Rules for ONNX Runtime's build script.

use crate::check::setting::Setting;
use cudascout_core::{
    ArchList, Certainty, Diagnostic, Fix, Version,
    arch::{Arch, ArchSetting, ArchVariant, CodeKind, CodeTarget},
    diagnostic::Subject,
    host::Os,
    inventory::Installation,
    tables::components,
};

use super::visual_studio;
use crate::{
    check::{
        checker::{BuildChecker, Problem, ToolRules, toolkit::create_toolkit_subject},
        command_line::{CommandLineEdit, SettingLocation},
        tools::onnxruntime::OnnxRuntimeDetails,
    },
    rule_catalog::{
        BUILD_WHEELS_WITHOUT_PREFIX, ONNXRUNTIME_CUDA_DISABLED, ONNXRUNTIME_CUDA_HOME_UNSET,
        ONNXRUNTIME_CUDA_VERSION_MISMATCH, ONNXRUNTIME_CUDNN_HOME_UNSET,
    },
};

/// The first release whose CMake code rewrites the architecture list.
const FIRST_REWRITING_RELEASE: [u32; 2] = [1, 23];

/// The capabilities that it builds as architecture-specific (`NNa`) code.
const ARCH_SPECIFIC_CAPABILITIES: [u16; 7] = [90, 100, 101, 103, 110, 120, 121];

impl ToolRules for OnnxRuntimeDetails {
    fn check_build(&self, checker: &BuildChecker<'_>) -> Vec<Problem> {
        if !self.uses_cuda {
            return Vec::from_iter(self.check_cpu_build(checker));
        }
        let Some(toolkit) = checker.selection.toolkit else { return Vec::new() };
        let version_problem = match &self.visual_studio {
            Some(config) => visual_studio::check_integration(checker, config, toolkit),
            None => self.check_cuda_version(toolkit),
        };
        let problems = [
            check_cuda_home(checker, toolkit),
            self.check_cudnn_home(checker),
            version_problem,
            check_wheel_layout(checker, toolkit),
        ];
        problems.into_iter().flatten().collect()
    }

    /// Recent releases build only SASS, except for the last `-virtual` entry and `f` targets.
    fn get_effective_archs(
        &self,
        checker: &BuildChecker<'_>,
        value: &str,
        parsed: &ArchSetting,
        list: ArchList,
    ) -> Option<ArchList> {
        let cuda_major = checker.get_arch_support().map(|support| support.cuda.major());
        let rewrites_list = match &self.source_version {
            Some(version) => *version >= Version::new(&FIRST_REWRITING_RELEASE),
            None => cuda_major.is_some_and(|major| major >= 12),
        };
        if !rewrites_list {
            return Some(list);
        }
        // These releases define `all` and `native` differently from CMake.
        let ArchSetting::List(_) = parsed else { return None };
        let last_virtual_arch =
            value.rsplit(';').find_map(|entry| entry.strip_suffix("-virtual")?.parse().ok());
        let rewrite_target = |target: CodeTarget| match (target.kind, target.arch.variant) {
            (CodeKind::Sass, ArchVariant::Base)
                if ARCH_SPECIFIC_CAPABILITIES.contains(&target.arch.capability.to_number())
                    && cuda_major.is_none_or(|major| major >= 12) =>
            {
                Some(CodeTarget::for_sass(Arch { variant: ArchVariant::Specific, ..target.arch }))
            }
            (CodeKind::Sass, _) | (_, ArchVariant::Family) => Some(target),
            (CodeKind::Ptx, _) => (last_virtual_arch == Some(target.arch)).then_some(target),
        };
        Some(list.iter_targets().filter_map(rewrite_target).collect())
    }
}

impl OnnxRuntimeDetails {
    /// Reports a command that has CUDA options, but no `--use_cuda`.
    fn check_cpu_build(&self, checker: &BuildChecker<'_>) -> Option<Problem> {
        let has_cuda_option = checker.config.toolkit.as_ref().is_some_and(Setting::is_argument)
            || self.cuda_version.is_some();
        has_cuda_option.then(|| {
            let message = "without --use_cuda, ONNX Runtime is built only for the CPU";
            let subject = Subject::Variable("--use_cuda".to_owned());
            Problem::new(
                Diagnostic::new(&ONNXRUNTIME_CUDA_DISABLED, subject, message)
                    .limit_certainty(Certainty::Likely),
                [CommandLineEdit::for_flag("--use_cuda")],
            )
        })
    }

    fn check_cudnn_home(&self, checker: &BuildChecker<'_>) -> Option<Problem> {
        if self.has_cudnn_home || checker.inventory.get_os() != Os::Linux {
            return None;
        }
        let spec = components::find_by_name("cudnn")?;
        checker.selection.select_component(spec).get_selected()?;
        let location = SettingLocation::NewWords(vec!["--cudnn_home".to_owned(), String::new()]);
        let edit = checker.create_library_edits(spec, &location).into_iter().next();
        let message = "the script does not search for cuDNN: it needs --cudnn_home or CUDNN_HOME";
        let subject = Subject::Variable("--cudnn_home".to_owned());
        Some(Problem::new(
            Diagnostic::new(&ONNXRUNTIME_CUDNN_HOME_UNSET, subject, message),
            [edit.unwrap_or(CommandLineEdit::WrapWithRun)],
        ))
    }

    /// Compares `--cuda_version` with `toolkit`. Without Visual Studio it only labels the output.
    fn check_cuda_version(&self, toolkit: &Installation) -> Option<Problem> {
        let (setting, release) = (self.cuda_version.as_ref()?, toolkit.cuda.as_ref()?.release());
        if setting.value.parse::<Version>().ok()?.agrees_with(&release) {
            return None;
        }
        let message = format!("--cuda_version is {}, but the toolkit is {toolkit}", setting.value);
        Some(Problem::new(
            Diagnostic::new(&ONNXRUNTIME_CUDA_VERSION_MISMATCH, setting.to_subject(), message)
                .limit_certainty(Certainty::Likely),
            [CommandLineEdit::Set(setting.location.clone(), release.to_string())],
        ))
    }
}

fn check_cuda_home(checker: &BuildChecker<'_>, toolkit: &Installation) -> Option<Problem> {
    (checker.config.toolkit.is_none() && !checker.is_selected_by_flag()).then(|| {
        let message = "the script does not search for CUDA: it needs --cuda_home or CUDA_HOME";
        let subject = Subject::Variable("--cuda_home".to_owned());
        Problem::new(
            Diagnostic::new(&ONNXRUNTIME_CUDA_HOME_UNSET, subject, message),
            checker.create_toolkit_edits(toolkit),
        )
    })
}

fn check_wheel_layout(checker: &BuildChecker<'_>, toolkit: &Installation) -> Option<Problem> {
    checker.uses_wheels_without_prefix(toolkit).then(|| {
        let message =
            "this build cannot use NVIDIA's wheels directly: they have no libcudart.so symlink";
        let fix = Fix::run_command(["cudascout", "env", "--format", "onnxruntime"])
            .with_comment("prints the flags for this command");
        Diagnostic::new(&BUILD_WHEELS_WITHOUT_PREFIX, create_toolkit_subject(toolkit), message)
            .with_fixes([fix])
            .into()
    })
}
