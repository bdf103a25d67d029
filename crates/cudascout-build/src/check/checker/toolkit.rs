//! Rules for the toolkit that the tool uses, and for settings that name a different toolkit.

use crate::check::setting::Setting;
use cudascout_core::{
    Certainty, Diagnostic, Origin, Version,
    diagnostic::Subject,
    host::{HostPath, Os},
    inventory::Installation,
    request::ToolkitChoice,
    rules::FixBuilder,
    select::list_missing_components,
};

use super::{BuildChecker, Problem};
use crate::{
    check::{
        build_config::{ConflictingSetting, ToolkitPart},
        build_tool::BuildTool,
        command_line::{CommandLineEdit, SettingLocation, find_cuda_option},
        discovery::find_release_at,
    },
    rule_catalog::{
        BUILD_SETTING_NAMES_NO_TOOLKIT, BUILD_SETTING_NAMES_OTHER_TOOLKIT,
        BUILD_TOOL_FINDS_NO_NVCC, TORCH_EXTENSION_CUDA_MISMATCH,
    },
};

impl<'a> BuildChecker<'a> {
    /// Returns an alternative toolkit that has every component that a build needs.
    pub(super) fn find_complete_toolkit(&self) -> Option<&'a Installation> {
        self.selection
            .iter_alternatives()
            .find(|toolkit| list_missing_components(toolkit).is_empty())
    }

    /// Returns the tool's toolkit variable and its intended value, if the value is only malformed.
    pub(super) fn find_corrected_toolkit_variable(&self) -> Option<(&'static str, &'a HostPath)> {
        let SettingLocation::Variable(name) = self.config.toolkit.as_ref()?.location else {
            return None;
        };
        let entry = self.inventory.overrides.iter().find(|entry| entry.variable == name)?;
        let path = entry.suggestion.as_ref()?;
        find_release_at(self.inventory, path).map(|_| (name, path))
    }

    /// Returns the edits that make the tool use `toolkit`.
    pub(super) fn create_toolkit_edits(&self, toolkit: &Installation) -> Vec<CommandLineEdit> {
        let is_from_wheels = toolkit.origin == Origin::Pip;
        let location = (self.config.toolkit.as_ref().map(|setting| &setting.location)).or(self
            .config
            .toolkit_location
            .as_ref()
            .filter(|_| !is_from_wheels));
        let path = self.config.toolkit_part.get_path(toolkit).to_string();
        let setting_edit = location.map(|location| CommandLineEdit::Set(location.clone(), path));
        // A tree that `run` configured has its architectures from `run`.
        let needs_run = is_from_wheels || setting_edit.is_none() || self.config.has_cached_wrapper;
        setting_edit.into_iter().chain(needs_run.then_some(CommandLineEdit::WrapWithRun)).collect()
    }

    /// Whether `--cuda` or the project file selects the toolkit.
    pub(super) fn is_selected_by_flag(&self) -> bool {
        self.selection.override_setting == Some("--cuda")
            || matches!(self.selection.request.toolkit, Some(ToolkitChoice::Version(_)))
    }

    /// Whether `path`, the value of a toolkit or library setting, is in a symlink prefix. Wheels have
    /// the standard toolkit layout there.
    pub(super) fn is_in_symlink_prefix(&self, path: &str) -> bool {
        self.facts.symlink_prefix_paths.contains(&self.machine.resolve_path(path))
    }

    /// Whether the tool uses the wheels of `toolkit` directly, without a symlink prefix.
    pub(super) fn uses_wheels_without_prefix(&self, toolkit: &Installation) -> bool {
        let Some(ToolkitChoice::Path(explicit)) = &self.selection.request.toolkit else {
            return false;
        };
        toolkit.origin == Origin::Pip
            && self.inventory.get_os() == Os::Linux
            && !self.is_selected_by_flag()
            && !self.facts.symlink_prefix_paths.contains(&explicit.path)
    }

    /// Reports that `toolkit` is installed, but the tool's search does not find it.
    pub(super) fn check_toolkit_search(&self, toolkit: &Installation) -> Option<Problem> {
        let tool = self.config.tool?;
        if self.selection.request.toolkit.is_some()
            || self.config.nvcc_fallbacks.is_empty()
            || toolkit.find_usable_component("nvcc").is_none()
        {
            return None;
        }
        let program = if tool == BuildTool::Nvcc { "the shell" } else { tool.get_display_name() };
        let search_order = match tool {
            BuildTool::Cmake => {
                "CMake reads CMAKE_CUDA_COMPILER, CUDACXX, PATH and CUDA_PATH, and ignores CUDA_HOME (\"No CMAKE_CUDA_COMPILER could be found\")"
            }
            BuildTool::Torch => {
                "torch searches CUDA_HOME, CUDA_PATH, PATH and /usr/local/cuda (\"CUDA_HOME environment variable is not set\")"
            }
            _ => "nvcc is not on PATH",
        };
        let message = format!("{program} would find no nvcc, although {toolkit} is installed");
        let diagnostic =
            Diagnostic::new(&BUILD_TOOL_FINDS_NO_NVCC, create_toolkit_subject(toolkit), message);
        Some(Problem::new(
            diagnostic.with_evidence([search_order]),
            self.create_toolkit_edits(toolkit),
        ))
    }

    /// Reports the settings that do not name `toolkit`. Those with the same edits are reported once.
    pub(super) fn check_conflicting_settings(&self, toolkit: &Installation) -> Vec<Problem> {
        let mut problems: Vec<Problem> = Vec::new();
        for conflict in &self.config.conflicting_settings {
            let Some(problem) = self.check_conflicting_setting(toolkit, conflict) else { continue };
            let is_covered_by = |earlier: &Problem| {
                !problem.edits.is_empty()
                    && earlier.edits == problem.edits
                    && earlier.diagnostic.certainty <= problem.diagnostic.certainty
            };
            if !problems.iter().any(is_covered_by) {
                problems.push(problem);
            }
        }
        problems
    }

    fn check_conflicting_setting(
        &self,
        toolkit: &Installation,
        ConflictingSetting { setting, part, certainty }: &ConflictingSetting,
    ) -> Option<Problem> {
        let compiler_release = toolkit.cuda.as_ref()?.release();
        let (origin, path) = (setting.format_origin(), self.machine.resolve_path(&setting.value));
        let edit =
            CommandLineEdit::Set(setting.location.clone(), part.get_path(toolkit).to_string());
        let Some(setting_release) = find_release_at(self.inventory, &path) else {
            // Variables have a separate rule, and a snapshot records only the searched paths.
            let is_checkable = matches!(
                setting.location,
                SettingLocation::Word { .. } | SettingLocation::NewWords(_)
            ) && matches!(part, ToolkitPart::Root | ToolkitPart::Nvcc)
                && !setting.is_cached
                && !self.is_snapshot();
            let message = format!("{origin} is {path}, which contains no CUDA toolkit");
            let diagnostic =
                Diagnostic::new(&BUILD_SETTING_NAMES_NO_TOOLKIT, setting.to_subject(), message)
                    .limit_certainty(*certainty);
            let run_edit = (toolkit.origin == Origin::Pip).then_some(CommandLineEdit::WrapWithRun);
            return is_checkable
                .then(|| Problem::new(diagnostic, [edit].into_iter().chain(run_edit)));
        };
        if setting_release == compiler_release {
            return None;
        }
        let message = format!(
            "{origin} is CUDA {setting_release}, but the compiler is CUDA {compiler_release}, from {}",
            self.selection.format_reason()?
        );
        let diagnostic =
            Diagnostic::new(&BUILD_SETTING_NAMES_OTHER_TOOLKIT, setting.to_subject(), message)
                .limit_certainty(*certainty)
                .with_evidence([format!("{origin}: {path}"), format!("compiler: {toolkit}")]);
        let cuda_option = self.config.run_invocation.as_deref().and_then(find_cuda_option);
        // The fix keeps the setting and changes the compiler, unless the command also names that.
        let is_compiler_explicit = self.config.toolkit.as_ref().is_some_and(Setting::is_argument)
            || self.is_selected_by_flag()
            || (setting.is_cached && cuda_option.is_some());
        let setting_toolkit = (self.inventory.find_installations_at(&path))
            .find(|installation| list_missing_components(installation).is_empty());
        let edits = match setting_toolkit.filter(|_| !is_compiler_explicit) {
            Some(setting_toolkit) => self.tool_rules.create_switch_edits(self, setting_toolkit),
            None => vec![edit],
        };
        Some(Problem::new(diagnostic, edits))
    }

    /// Reports that `toolkit` has a different major version than the CUDA of the installed torch.
    pub(super) fn check_torch_cuda_version(&self, toolkit: &Installation) -> Option<Problem> {
        let torch_cuda = self.inventory.python.as_ref()?.torch_cuda.as_ref()?;
        let toolkit_cuda = toolkit.cuda.as_ref()?;
        if !self.selection.request.may_extend_torch || toolkit_cuda.major() == torch_cuda.major() {
            return None;
        }
        let message = format!(
            "torch is built for CUDA {torch_cuda}, and cannot build extensions with CUDA {} (\"mismatches the version that was used to compile PyTorch\")",
            toolkit_cuda.release()
        );
        let certainty =
            if self.config.uses_installed_torch { Certainty::Certain } else { Certainty::Likely };
        let subject = Subject::Package("torch".to_owned());
        let diagnostic = Diagnostic::new(&TORCH_EXTENSION_CUDA_MISMATCH, subject, message)
            .limit_certainty(certainty)
            .with_evidence([format!("compiler: {toolkit}")])
            .with_fixes(FixBuilder::for_selection(self.selection).install_toolkit(torch_cuda));
        let edits = self
            .find_complete_toolkit()
            .filter(|other| other.cuda.as_ref().map(Version::major) == Some(torch_cuda.major()))
            .map_or_default(|other| self.create_toolkit_edits(other));
        Some(Problem::new(diagnostic, edits))
    }
}

/// Returns `toolkit` as the subject of a diagnostic.
pub(super) fn create_toolkit_subject(toolkit: &Installation) -> Subject {
    Subject::Toolkit(toolkit.root.to_string())
}
