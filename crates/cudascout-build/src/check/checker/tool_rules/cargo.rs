//! Rules for cargo build scripts that compile kernels.

use crate::check::setting::Setting;
use cudascout_core::{Diagnostic, Syntax, arch::ArchSetting};

use crate::{
    check::{
        checker::{BuildChecker, Problem, ToolRules},
        tools::cargo::CargoDetails,
    },
    rule_catalog::CARGO_COMPUTE_CAP_MALFORMED,
};

impl ToolRules for CargoDetails {
    fn check_build(&self, checker: &BuildChecker<'_>) -> Vec<Problem> {
        if let Some(setting) = &self.invalid_capability {
            return vec![report_invalid_capability(checker, setting)];
        }
        let is_undetectable = self.needs_compute_capability
            && checker.config.arch_settings.is_empty()
            && checker.has_no_local_gpu();
        Vec::from_iter(is_undetectable.then(|| {
            let effect = "the kernels' build script then runs nvidia-smi, and fails";
            checker.report_unset_arch_variable("CUDA_COMPUTE_CAP", Syntax::Cmake, effect)
        }))
    }
}

fn report_invalid_capability(checker: &BuildChecker<'_>, setting: &Setting) -> Problem {
    let message = format!(
        "CUDA_COMPUTE_CAP: the kernels' build script requires one number such as 80, not `{}`",
        setting.value
    );
    let mut list = checker.create_target_arch_list();
    if list.is_empty() {
        list = match ArchSetting::parse(&setting.value, Syntax::Cmake) {
            Ok(parsed) => parsed.to_arch_list(None),
            Err(error) => error.suggestion,
        }
        .unwrap_or_default();
    }
    Problem::new(
        Diagnostic::new(&CARGO_COMPUTE_CAP_MALFORMED, setting.to_subject(), message),
        checker.create_arch_edit(&setting.location, Syntax::Cmake, &list),
    )
}
