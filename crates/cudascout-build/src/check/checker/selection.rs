//! Applies the rules that every command shares, and adds edits for the build command.

use crate::check::setting::Setting;
use cudascout_core::{
    Certainty, Code, Diagnostic, Fix,
    diagnostic::{Action, EnvironmentEdit, Subject},
    rules,
    tables::components::{ComponentSpec, TOOLKIT_VARIABLES},
};

use super::{BuildChecker, Problem};
use crate::check::{
    FRESH_FLAG,
    command_line::{CommandLineEdit, SettingLocation},
};

impl BuildChecker<'_> {
    /// Checks the selected toolkit and libraries. Adds edits where an installed one is compatible.
    pub(super) fn check_selection(&self) -> Vec<Problem> {
        let mut diagnostics = rules::check_selection(self.selection);
        // A variable that is also the tool's toolkit setting is reported once.
        diagnostics.dedup_by(|later, earlier| {
            get_invalid_setting(later).is_some()
                && get_invalid_setting(later) == get_invalid_setting(earlier)
        });
        diagnostics.into_iter().map(|diagnostic| self.add_selection_edits(diagnostic)).collect()
    }

    fn add_selection_edits(&self, mut diagnostic: Diagnostic) -> Problem {
        if let Some((name, path)) = self.find_corrected_toolkit_variable()
            && get_invalid_setting(&diagnostic) == Some(name)
        {
            diagnostic.certainty = Certainty::Certain;
            let edit = CommandLineEdit::Set(SettingLocation::Variable(name), path.to_string());
            return Problem::new(diagnostic, [edit]);
        }
        let is_caused_by_toolkit = match diagnostic.rule.code {
            Code::HintInvalid => self.selection.has_invalid_override(),
            // The tool's own setting names another release than the required one.
            Code::ToolkitNotFound => {
                self.config.toolkit.as_ref().is_some_and(|setting| setting.is_cached)
            }
            Code::ToolkitIncomplete
            | Code::DriverTooOld
            | Code::ArchUnsupported
            | Code::WrongPlatform => true,
            _ => false,
        };
        let edits = match self.find_affected_library(&diagnostic) {
            Some((spec, setting)) => self.create_library_edits(spec, &setting.location),
            None if is_caused_by_toolkit && diagnostic.is_certain() => self
                .find_complete_toolkit()
                .map_or_default(|toolkit| self.create_toolkit_edits(toolkit)),
            None => Vec::new(),
        };
        // A variable has no effect if the command names the toolkit.
        if is_caused_by_toolkit
            && self.config.toolkit.as_ref().is_some_and(|setting| !setting.is_variable())
        {
            diagnostic.fixes.retain(|fix| !is_toolkit_variable_fix(fix));
        }
        if is_caused_by_toolkit && diagnostic.rule.code == Code::ToolkitNotFound {
            for fix in &mut diagnostic.fixes {
                fix.comment
                    .get_or_insert_with(|| format!("then configure again with {FRESH_FLAG}"));
            }
        }
        Problem::new(diagnostic, edits)
    }

    /// Returns the library setting that `diagnostic` is about, or whose library is certain to fail.
    fn find_affected_library(
        &self,
        diagnostic: &Diagnostic,
    ) -> Option<&(&'static ComponentSpec, Setting)> {
        self.config.libraries.iter().find(|(spec, setting)| match &diagnostic.subject {
            Subject::Variable(name) => *name == setting.format_origin(),
            Subject::Component(name) => diagnostic.is_certain() && name == spec.name,
            _ => false,
        })
    }

    /// Reports a driver mismatch. Compiling needs no driver, but many builds query it for the GPU.
    pub(super) fn check_driver_mismatch(&self) -> Option<Problem> {
        if !self.selection.runtime_target.is_local {
            return None;
        }
        let mismatch = rules::machine::check_gpu_access(self.inventory)
            .into_iter()
            .find(|diagnostic| diagnostic.rule.code == Code::DriverMismatch)?;
        let effect = "a build that queries nvidia-smi or the driver for the GPU gets an error";
        Some(mismatch.limit_certainty(Certainty::Likely).with_evidence([effect]).into())
    }
}

/// Returns the name of the variable or flag that `diagnostic` reports as invalid.
fn get_invalid_setting(diagnostic: &Diagnostic) -> Option<&str> {
    match (diagnostic.rule.code, &diagnostic.subject) {
        (Code::HintInvalid, Subject::Variable(name)) => Some(name),
        _ => None,
    }
}

fn is_toolkit_variable_fix(fix: &Fix) -> bool {
    matches!(
        fix.actions.first(),
        Some(Action::EditEnvironment(EnvironmentEdit::Set { name, .. }))
            if TOOLKIT_VARIABLES.contains(&name.as_str())
    )
}
