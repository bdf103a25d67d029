//! Rules that compare a build's architecture settings with its toolkit, GPUs and driver.

use crate::check::setting::Setting;
use cudascout_core::{
    ArchList, Certainty, Diagnostic, Fix, Syntax,
    arch::{ArchSetting, ToolkitSupport},
    diagnostic::Subject,
    inventory::{Gpu, Installation},
    rules::{FixBuilder, arch::BuildArchList},
    tables::architectures,
    version::VersionRequest,
};

use super::{BuildChecker, Problem};
use crate::{
    check::{
        command_line::{CommandLineEdit, SettingLocation},
        tools::nvcc::list_inherited_flags,
    },
    rule_catalog::{
        BUILD_ARCH_LIST_MALFORMED, BUILD_ARCH_NOT_DETECTABLE, BUILD_DETECTED_GPU_UNSUPPORTED,
    },
};

/// What torch does with no `TORCH_CUDA_ARCH_LIST` and no GPU.
pub(super) const TORCH_DETECTION_FAILURE: &str =
    "torch then fails with \"IndexError: list index out of range\"";

impl BuildChecker<'_> {
    /// Returns the architectures that the selected toolkit supports.
    pub(super) fn get_arch_support(&self) -> Option<ToolkitSupport<'_>> {
        self.selection.toolkit?.get_toolkit_support()
    }

    /// Returns the list that covers the target GPUs with the selected toolkit.
    pub(super) fn create_target_arch_list(&self) -> ArchList {
        self.selection.runtime_target.create_arch_list(self.get_arch_support())
    }

    /// Returns the edit that writes `list` to `location` in `syntax`, unless `list` is empty.
    pub(super) fn create_arch_edit(
        &self,
        location: &SettingLocation,
        syntax: Syntax,
        list: &ArchList,
    ) -> Option<CommandLineEdit> {
        let value = match location {
            SettingLocation::Variable("CUDA_COMPUTE_CAP") => list.get_archs().first()?.to_string(),
            // A Makefile appends this value to its own `-arch=`.
            SettingLocation::Word { .. } if syntax == Syntax::Nvcc => {
                format!("sm_{}", list.get_archs().first()?)
            }
            _ => self.tool_rules.format_archs(list, syntax),
        };
        (!list.is_empty()).then(|| CommandLineEdit::Set(location.clone(), value))
    }

    /// Checks that `setting` is valid in `syntax`, and that its code runs on the target GPUs.
    pub(super) fn check_arch_setting(&self, setting: &Setting, syntax: Syntax) -> Vec<Problem> {
        let label = match syntax {
            Syntax::Nvcc => format!("`{}`", setting.value),
            _ => setting.format_assignment(),
        };
        let create_edit = |list: ArchList| self.create_arch_edit(&setting.location, syntax, &list);
        let parsed = match ArchSetting::parse(&setting.value, syntax) {
            Ok(parsed) => parsed,
            Err(error) => {
                // The fix keeps the intended list if that list has no error.
                let intended = error.suggestion.unwrap_or_default();
                let is_usable = !intended.is_empty()
                    && !self.check_arch_list(&label, &intended).iter().any(Diagnostic::is_certain);
                let list =
                    if is_usable { Some(intended) } else { self.suggest_arch_list(&intended) };
                let message = format!("{}: {}", setting.format_origin(), error.reason);
                let diagnostic =
                    Diagnostic::new(&BUILD_ARCH_LIST_MALFORMED, setting.to_subject(), message);
                return vec![Problem::new(diagnostic, list.and_then(create_edit))];
            }
        };
        let list = match (&parsed, self.get_native_archs()) {
            (ArchSetting::Native, Some(native)) if native.is_empty() => {
                return vec![self.report_native_without_gpu(&label, setting, syntax)];
            }
            (ArchSetting::Native, native) => native,
            _ => parsed.to_arch_list(self.get_arch_support()),
        };
        let Some(list) = list.and_then(|list| {
            self.tool_rules.get_effective_archs(self, &setting.value, &parsed, list)
        }) else {
            return Vec::new();
        };
        let suggested = self.suggest_arch_list(&list);
        let edit = suggested.clone().and_then(create_edit);
        let uses_half_precision = self.config.uses_half_precision;
        let create_problem = |diagnostic: Diagnostic| {
            let diagnostic = diagnostic.with_subject(setting.to_subject());
            let mut remaining = suggested.iter().flat_map(|list| self.check_arch_list("", list));
            match remaining.any(|other| other.is_certain() && other.rule == diagnostic.rule) {
                true => diagnostic.with_fixes(self.suggest_toolkit_for_gpus()).into(),
                false => Problem::new(diagnostic, edit.clone()),
            }
        };
        let build_list =
            BuildArchList { uses_half_precision, ..self.create_build_list(&label, &list) };
        let diagnostics = build_list.check_targets(&self.selection.runtime_target);
        diagnostics.into_iter().map(create_problem).collect()
    }

    /// Suggests a toolkit that builds SASS for every target GPU.
    fn suggest_toolkit_for_gpus(&self) -> Vec<Fix> {
        let iter_capabilities =
            || self.selection.runtime_target.iter_capabilities().map(|(_, capability)| capability);
        let supports_gpus = |toolkit: &Installation| {
            toolkit.get_toolkit_support().is_some_and(|support| {
                iter_capabilities().all(|capability| support.can_build(capability))
            })
        };
        let fix_builder = FixBuilder::for_selection(self.selection);
        let rows = iter_capabilities().filter_map(architectures::find_by_arch);
        let release = (rows.map(|row| row.first_toolkit.clone()).max())
            .and_then(|minimum| fix_builder.select_release(&VersionRequest::at_least(minimum)));
        fix_builder.suggest_other_toolkit(supports_gpus, release.as_ref())
    }

    /// Checks `list`, which messages call `label`, against the toolkit and the target GPUs.
    pub(super) fn check_arch_list(&self, label: &str, list: &ArchList) -> Vec<Diagnostic> {
        self.create_build_list(label, list).check_targets(&self.selection.runtime_target)
    }

    /// Returns a replacement for `list` that the toolkit can build and the target GPUs can run.
    pub(super) fn suggest_arch_list(&self, list: &ArchList) -> Option<ArchList> {
        self.create_build_list("", list).suggest_arch_list(&self.selection.runtime_target)
    }

    fn create_build_list<'a>(&'a self, label: &'a str, list: &'a ArchList) -> BuildArchList<'a> {
        let support = self.get_arch_support();
        BuildArchList { setting: label, list, support, uses_half_precision: false }
    }

    /// Returns the list that `native` means for the accessible GPUs, or `None` if they are unknown.
    pub(super) fn get_native_archs(&self) -> Option<ArchList> {
        let hardware = self.inventory.hardware.as_ref().filter(|hardware| {
            hardware.are_devices_known || self.selection.runtime_target.is_local
        })?;
        let gpus = hardware.gpus.iter().filter(|gpu| gpu.is_accessible());
        Some(ArchList::covering(gpus.map(|gpu| gpu.capability).collect::<Option<Vec<_>>>()?))
    }

    /// Whether the machine is known to have no GPU that a build can detect.
    pub(crate) fn has_no_local_gpu(&self) -> bool {
        self.get_native_archs().is_some_and(|native| native.is_empty())
    }

    fn report_native_without_gpu(&self, label: &str, setting: &Setting, syntax: Syntax) -> Problem {
        let (certainty, effect) = match syntax {
            Syntax::Torch => (Certainty::Certain, TORCH_DETECTION_FAILURE),
            Syntax::Cmake => (
                Certainty::Likely,
                "some CMake releases then fail, and the others build for nvcc's default architecture",
            ),
            _ => (
                Certainty::Likely,
                "nvcc then builds for its default architecture, with only a warning",
            ),
        };
        let message = format!("{label} detects the local GPU, but this machine has none");
        self.report_undetectable_archs(setting, syntax, message, effect).limit_certainty(certainty)
    }

    /// Reports that the architecture `variable` is not set, and that there is no GPU to detect.
    pub(super) fn report_unset_arch_variable(
        &self,
        variable: &'static str,
        syntax: Syntax,
        effect: &str,
    ) -> Problem {
        let setting = Setting::new(variable, "", SettingLocation::Variable(variable));
        let message = format!("{variable} is not set, and this machine has no GPU to detect");
        self.report_undetectable_archs(&setting, syntax, message, effect)
    }

    fn report_undetectable_archs(
        &self,
        setting: &Setting,
        syntax: Syntax,
        message: String,
        effect: &str,
    ) -> Problem {
        let edit =
            self.create_arch_edit(&setting.location, syntax, &self.create_target_arch_list());
        let fix = edit.is_none().then(|| {
            Fix::instruct(match self.selection.runtime_target.gpus.is_empty() {
                true => "specify the target GPU: cudascout run --gpu 'RTX 4090' -- <this command>",
                false => "select a toolkit that supports the target GPU, and use `cudascout run`",
            })
        });
        let diagnostic = Diagnostic::new(&BUILD_ARCH_NOT_DETECTABLE, setting.to_subject(), message);
        Problem::new(diagnostic.with_evidence([effect]).with_fixes(fix), edit)
    }

    /// Reports each GPU that is newer than the toolkit, if the project may detect it and pass its
    /// architecture to nvcc.
    pub(super) fn check_newer_gpus(&self) -> Vec<Problem> {
        let may_detect_gpu = self.config.may_detect_gpu && self.config.get_arch_setting().is_none();
        let Some(support) = self.get_arch_support().filter(|_| may_detect_gpu) else {
            return Vec::new();
        };
        let check_gpu = |(gpu, capability): (&Gpu, _)| {
            // A separate rule reports a GPU that is too old.
            let fallback =
                support.find_best_capability(capability).filter(|best| *best != capability)?;
            let message = format!(
                "CUDA {} is older than {gpu}, and builds for {fallback} instead",
                support.cuda.release()
            );
            let subject = Subject::Gpu(gpu.name.clone());
            let diagnostic = Diagnostic::new(&BUILD_DETECTED_GPU_UNSUPPORTED, subject, message)
                .limit_certainty(Certainty::Likely)
                .with_evidence([
                    "a project that detects the GPU fails with \"Unsupported gpu architecture\"",
                ])
                .with_fixes(self.suggest_toolkit_for_gpus());
            Some(diagnostic.into())
        };
        self.selection.runtime_target.iter_capabilities().filter_map(check_gpu).collect()
    }

    /// Checks nvcc's default architecture, if neither the project nor a flag variable sets one.
    pub(super) fn check_unset_archs(&self) -> Vec<Problem> {
        let Some(variable) = self.config.arch_flags_variable else { return Vec::new() };
        let flags = list_inherited_flags(self.machine, variable);
        if ArchSetting::from_nvcc_arguments(&flags) != Ok(ArchSetting::Unspecified) {
            return Vec::new();
        }
        self.check_default_archs(variable, &SettingLocation::Variable(variable), Syntax::Nvcc)
            .into_iter()
            .map(|problem| problem.limit_certainty(Certainty::Likely))
            .collect()
    }

    /// Returns the code that nvcc generates if it gets no architecture flag.
    pub(super) fn get_default_archs(&self) -> Option<ArchList> {
        let support = self.get_arch_support()?;
        Some(ArchList::covering(match support.cuda.major() {
            ..=10 => "30".parse().ok(),
            11 | 12 => "52".parse().ok(),
            _ => support.list_capabilities().first().copied(),
        }))
    }

    /// Checks nvcc's default architecture. The fix adds the setting `name` at `location`.
    pub(super) fn check_default_archs(
        &self,
        name: &str,
        location: &SettingLocation,
        syntax: Syntax,
    ) -> Vec<Problem> {
        let Some(list) = self.get_default_archs() else { return Vec::new() };
        let label = format!("nvcc's default architecture, {},", list.spelt(Syntax::Cmake));
        let edit = self.create_arch_edit(location, syntax, &self.create_target_arch_list());
        let create_problem = |diagnostic: Diagnostic| {
            Problem::new(diagnostic.with_subject(Subject::Variable(name.to_owned())), edit.clone())
        };
        self.check_arch_list(&label, &list).into_iter().map(create_problem).collect()
    }
}
