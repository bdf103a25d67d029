//! Rules for the build of a PyTorch extension.

use cudascout_core::{
    Certainty, Diagnostic, Fix, Syntax,
    arch::{Arch, ArchSetting},
    diagnostic::Subject,
};

use crate::{
    check::{
        checker::{
            BuildChecker, Problem, ToolRules, archs::TORCH_DETECTION_FAILURE,
            toolkit::create_toolkit_subject,
        },
        command_line::{CommandLineEdit, SettingLocation},
        facts::TorchVariant,
        tools::python::{TorchDetails, parse_literal_archs},
    },
    nvcc_options::FLAG_VARIABLES,
    rule_catalog::{
        BUILD_WHEELS_WITHOUT_PREFIX, TORCH_ARCH_LIST_CMAKE_KEYWORD, TORCH_ARCH_LIST_EMPTY_ENTRY,
        TORCH_EXTENSION_CPU_ONLY_TORCH, TORCH_EXTENSION_FORCE_CUDA_UNSET,
        TORCH_EXTENSION_ISOLATED_BUILD,
    },
};

const ARCH_VARIABLE: &str = "TORCH_CUDA_ARCH_LIST";

impl ToolRules for TorchDetails {
    fn check_build(&self, checker: &BuildChecker<'_>) -> Vec<Problem> {
        let installed_torch = checker.facts.installed_torch;
        let is_known_extension =
            self.setup_script.is_some() || (self.is_local_project && installed_torch.is_some());
        let certainty = if is_known_extension { Certainty::Certain } else { Certainty::Likely };
        if installed_torch == Some(TorchVariant::CpuOnly) && !self.is_isolated {
            return vec![report_cpu_only_torch().limit_certainty(certainty)];
        }
        let force_cuda_problem = self.check_force_cuda(checker);
        // A build that omits its CUDA code does not use the architecture list.
        let arch_certainty =
            if force_cuda_problem.is_some() { Certainty::Likely } else { certainty };
        let arch_problems = [
            check_empty_entry(checker),
            self.check_cmake_keyword(checker),
            self.check_hardcoded_archs(checker),
            self.check_unset_archs(checker),
        ];
        let other_problems = [
            force_cuda_problem,
            check_wheel_layout(checker).map(|problem| problem.limit_certainty(certainty)),
            self.check_build_isolation(checker),
        ];
        (arch_problems.into_iter().flatten())
            .map(|problem| problem.limit_certainty(arch_certainty))
            .chain(other_problems.into_iter().flatten())
            .collect()
    }
}

impl TorchDetails {
    fn check_unset_archs(&self, checker: &BuildChecker<'_>) -> Option<Problem> {
        let may_use_torch = self.setup_script.is_some() || checker.facts.installed_torch.is_some();
        let is_undetectable = may_use_torch
            && checker.config.arch_settings.is_empty()
            && !self.has_arch_flags
            && checker.has_no_local_gpu();
        is_undetectable.then(|| {
            checker.report_unset_arch_variable(
                ARCH_VARIABLE,
                Syntax::Torch,
                TORCH_DETECTION_FAILURE,
            )
        })
    }

    /// Reports a `setup.py` that reads `FORCE_CUDA`, if that is unset and there is no GPU.
    fn check_force_cuda(&self, checker: &BuildChecker<'_>) -> Option<Problem> {
        const VARIABLE: &str = "FORCE_CUDA";
        let may_omit_cuda = self.setup_script.as_ref()?.contains(VARIABLE)
            && checker.machine.get_variable(VARIABLE).is_none()
            && checker.has_no_local_gpu();
        may_omit_cuda.then(|| {
            let message =
                "this machine has no GPU, so setup.py may omit the CUDA code unless FORCE_CUDA is 1";
            let subject = Subject::Variable(VARIABLE.to_owned());
            Problem::new(
                Diagnostic::new(&TORCH_EXTENSION_FORCE_CUDA_UNSET, subject, message)
                    .limit_certainty(Certainty::Likely),
                [CommandLineEdit::Set(SettingLocation::Variable(VARIABLE), "1".to_owned())],
            )
        })
    }

    /// Reports a target GPU that none of the architecture flags in `setup.py` supports.
    fn check_hardcoded_archs(&self, checker: &BuildChecker<'_>) -> Option<Problem> {
        let (script, support) = (self.setup_script.as_ref()?, checker.get_arch_support()?);
        let runtime_target = &checker.selection.runtime_target;
        let script_list = parse_literal_archs(script);
        let oldest_capability = script_list.get_archs().first()?.capability;
        let detects_gpu =
            ["get_device_", "nvidia-smi", "native"].iter().any(|keyword| script.contains(keyword));
        // Flags such as `sm_90a` apply to single files, while the other files use torch's list.
        let has_specific_arch =
            script_list.get_archs().iter().any(|arch| *arch != Arch::from(arch.capability));
        if script.contains(ARCH_VARIABLE)
            || (runtime_target.is_local && detects_gpu)
            || has_specific_arch
        {
            return None;
        }
        let [prepended, appended] =
            FLAG_VARIABLES.map(|name| checker.machine.get_variable(name).unwrap_or_default());
        let variable_list = parse_literal_archs(&format!("{prepended} {appended}"));
        let list = (script_list.iter_targets().chain(variable_list.iter_targets()))
            .filter(|target| support.can_build(target.arch))
            .collect();
        let label = format!("the list in setup.py, {},", script_list.spelt(Syntax::Cmake));
        let cause = "torch ignores TORCH_CUDA_ARCH_LIST if setup.py passes architecture flags; setup.py may have its own option";
        let diagnostic = (checker.check_arch_list(&label, &list).into_iter())
            .find(Diagnostic::is_certain)?
            .with_subject(Subject::File("setup.py".to_owned()))
            .limit_certainty(Certainty::Likely)
            .with_evidence([cause]);
        if runtime_target.iter_capabilities().any(|(_, capability)| capability < oldest_capability)
        {
            let instruction =
                format!("check whether the project supports GPUs before {oldest_capability}");
            return Some(diagnostic.with_fixes([Fix::instruct(instruction)]).into());
        }
        let flags = format!("{appended} {}", checker.create_target_arch_list().spelt(Syntax::Nvcc));
        let location = SettingLocation::Variable(FLAG_VARIABLES[1]);
        Some(Problem::new(diagnostic, [CommandLineEdit::Set(location, flags.trim_start().into())]))
    }

    /// Reports `All`, `Common` and `Auto`. torch's CMake build accepts them, `cpp_extension` does not.
    fn check_cmake_keyword(&self, checker: &BuildChecker<'_>) -> Option<Problem> {
        let (setting, _) = checker.config.arch_settings.first()?;
        if ArchSetting::parse(&setting.value, Syntax::Torch) != Ok(ArchSetting::Unspecified) {
            return None;
        }
        let may_bypass_torch = self.has_arch_flags
            || self.setup_script.as_ref().is_some_and(|script| !script.contains("CUDAExtension"));
        let message = format!(
            "{}: an extension's build fails with \"Unknown CUDA arch ({}) or GPU not supported\"",
            setting.format_assignment(),
            setting.value
        );
        let mut list = checker.create_target_arch_list();
        if list.is_empty() {
            list =
                ArchSetting::AllMajor.to_arch_list(checker.get_arch_support()).unwrap_or_default();
        }
        let certainty = if may_bypass_torch { Certainty::Likely } else { Certainty::Certain };
        Some(Problem::new(
            Diagnostic::new(&TORCH_ARCH_LIST_CMAKE_KEYWORD, setting.to_subject(), message)
                .limit_certainty(certainty),
            checker.create_arch_edit(&setting.location, Syntax::Torch, &list),
        ))
    }

    /// Reports an isolated build, because the torch that pip downloads for it is unknown.
    fn check_build_isolation(&self, checker: &BuildChecker<'_>) -> Option<Problem> {
        let cuda_major = checker.selection.toolkit?.cuda.as_ref()?.major();
        (self.is_isolated && self.setup_script.is_some()).then(|| {
            let message = format!(
                "the isolated build installs a separate torch, and fails unless that is built for CUDA {cuda_major}"
            );
            let fix =
                Fix::instruct("install the torch that you will use, and add --no-build-isolation");
            Diagnostic::new(&TORCH_EXTENSION_ISOLATED_BUILD, create_torch_subject(), message)
                .limit_certainty(Certainty::Possible)
                .with_fixes([fix])
                .into()
        })
    }
}

fn create_torch_subject() -> Subject {
    Subject::Package("torch".to_owned())
}

fn report_cpu_only_torch() -> Problem {
    let message = "the installed torch is built without CUDA, so it cannot build a CUDA extension";
    Diagnostic::new(&TORCH_EXTENSION_CPU_ONLY_TORCH, create_torch_subject(), message)
        .with_evidence([
            "it fails with \"CUDA_HOME environment variable is not set\", even if CUDA_HOME is set",
        ])
        .with_fixes([Fix::instruct(
            "install a CUDA build of torch: https://pytorch.org/get-started/locally/",
        )])
        .into()
}

/// Reports an empty entry. `cpp_extension` splits the list at every space and semicolon.
fn check_empty_entry(checker: &BuildChecker<'_>) -> Option<Problem> {
    let (setting, _) = checker.config.arch_settings.first()?;
    let entries = setting.value.split([';', ' ']);
    // The fix for any other error in the list replaces the whole list.
    let has_other_error = || {
        let problems = checker.check_arch_setting(setting, Syntax::Torch);
        problems.iter().any(|problem| problem.diagnostic.is_certain())
    };
    if !entries.clone().any(str::is_empty) || has_other_error() {
        return None;
    }
    let message = format!(
        "{} has an extra space or `;`, which torch rejects (\"Unknown CUDA arch\")",
        setting.name
    );
    let value = Vec::from_iter(entries.filter(|entry| !entry.is_empty())).join(";");
    Some(Problem::new(
        Diagnostic::new(&TORCH_ARCH_LIST_EMPTY_ENTRY, setting.to_subject(), message),
        [CommandLineEdit::Set(setting.location.clone(), value)],
    ))
}

fn check_wheel_layout(checker: &BuildChecker<'_>) -> Option<Problem> {
    let toolkit = checker.selection.toolkit?;
    checker.uses_wheels_without_prefix(toolkit).then(|| {
        let message = "the extension would not link: NVIDIA's wheels have no libcudart.so symlink (\"cannot find -lcudart\")";
        Problem::new(
            Diagnostic::new(&BUILD_WHEELS_WITHOUT_PREFIX, create_toolkit_subject(toolkit), message)
                .with_evidence([toolkit.to_string()]),
            [CommandLineEdit::WrapWithRun],
        )
    })
}
