//! Rules for libraries that are installed, but that a project's search does not find.

use cudascout_core::{
    Certainty, Diagnostic, Origin,
    diagnostic::Subject,
    host::Os,
    inventory::{Installation, SearchSource},
    request::Request,
    rules,
    select::{ComponentCandidate, ComponentSelection, Selection},
    tables::components::ComponentSpec,
};

use super::{BuildChecker, Problem};
use crate::{
    check::{
        build_tool::BuildTool,
        command_line::{CommandLineEdit, SettingLocation},
    },
    prefix::BuildSet,
    rule_catalog::{
        BUILD_LIBRARY_LINK_NAME_MISSING, BUILD_LIBRARY_OUTSIDE_SEARCH_PATH, BUILD_LIBRARY_SHADOWED,
    },
};

impl BuildChecker<'_> {
    /// Returns the edits that set `location` to the copy of `spec` that is selected by default.
    pub(super) fn create_library_edits(
        &self,
        spec: &'static ComponentSpec,
        location: &SettingLocation,
    ) -> Vec<CommandLineEdit> {
        let request = Request { libraries: Vec::new(), ..self.selection.request.clone() };
        let selection = Selection::new(self.inventory, &request);
        let Some(selected) = selection.select_component(spec).get_selected().copied() else {
            return Vec::new();
        };
        let edit = CommandLineEdit::Set(location.clone(), selected.installation.root.to_string());
        match (BuildSet::needs_add_on_prefix(&selected), self.config.tool) {
            (false, _) => vec![edit],
            (true, Some(BuildTool::Make)) => vec![edit, CommandLineEdit::WrapWithRun],
            (true, _) => Vec::new(),
        }
    }

    /// Checks each library that the build requires, or that a setting names.
    pub(super) fn check_library_search(&self, toolkit: &Installation) -> Vec<Problem> {
        if !self.config.searches_libraries_by_name {
            return Vec::new();
        }
        let check_library = |spec| {
            let library = self.selection.select_component(spec);
            if !self.config.required_components.contains(&spec)
                && library.override_setting.is_none()
            {
                return None;
            }
            self.check_link_name(spec, &library)
                .or_else(|| self.check_library_directory(spec, &library, toolkit))
        };
        let specs = rules::list_relevant_libraries(self.selection);
        specs.into_iter().filter_map(check_library).collect()
    }

    /// Reports a `library` outside `toolkit` and the system directories, which no setting names.
    fn check_library_directory(
        &self,
        spec: &ComponentSpec,
        library: &ComponentSelection<'_>,
        toolkit: &Installation,
    ) -> Option<Problem> {
        let ComponentCandidate { installation, component, .. } = library.get_selected()?;
        // ONNX Runtime requires an explicit directory, which a separate rule checks.
        let is_outside_search_path = library.override_setting.is_none()
            && self.config.tool != Some(BuildTool::OnnxRuntime)
            && installation.origin == Origin::Standalone
            && *installation.get_best_source() == SearchSource::WellKnown
            && installation.cuda.is_none()
            && !installation.root.is_within(&toolkit.root)
            && !["/usr", "/usr/local"].contains(&installation.root.as_str());
        if !is_outside_search_path {
            return None;
        }
        let message = format!(
            "{} is outside the build's search path, and no setting names its directory",
            component.format_label()
        );
        let headers =
            component.include_dir.iter().map(|directory| format!("its headers are in {directory}"));
        let subject = Subject::Component(spec.name.to_owned());
        let diagnostic = Diagnostic::new(&BUILD_LIBRARY_OUTSIDE_SEARCH_PATH, subject, message)
            .limit_certainty(Certainty::Likely)
            .with_evidence([component.path.as_str()])
            .with_evidence(headers);
        Some(Problem::new(diagnostic, [CommandLineEdit::WrapWithRun]))
    }

    /// Reports a `library` with no `libNAME.so`, as in a wheel. A search by name skips it, and may
    /// find another copy.
    fn check_link_name(
        &self,
        spec: &'static ComponentSpec,
        library: &ComponentSelection<'_>,
    ) -> Option<Problem> {
        let (component, os) = (library.get_selected()?.component, self.inventory.get_os());
        if component.link_library.is_some()
            || !spec.is_shared_library()
            || component.is_header_only()
            || component.defect.is_some()
            || (os == Os::Linux && self.is_searched_in_symlink_prefix(spec, library))
        {
            return None;
        }
        let link_name = match os {
            Os::Windows => format!("{}.lib", spec.stem),
            Os::Linux => format!("lib{}.so", spec.stem),
        };
        let linkable_copy = library.candidates.iter().find(|candidate| {
            candidate.component.link_library.is_some()
                && !self.inventory.is_inactive(candidate.installation)
        });
        let (subject, label) = (Subject::Component(spec.name.to_owned()), component.format_label());
        let diagnostic = match linkable_copy {
            Some(other) => {
                let other_label = other.component.format_label();
                let message =
                    format!("a search for {link_name} can find {other_label} instead of {label}");
                Diagnostic::new(&BUILD_LIBRARY_SHADOWED, subject, message)
                    .with_evidence([other.component.path.as_str()])
            }
            None => {
                let message = format!("a search for {link_name} would not find {label}");
                Diagnostic::new(&BUILD_LIBRARY_LINK_NAME_MISSING, subject, message)
            }
        };
        let diagnostic = diagnostic
            .limit_certainty(Certainty::Likely)
            .with_evidence([format!("there is no {link_name} for {}", component.path)]);
        Some(Problem::new(diagnostic, (os == Os::Linux).then_some(CommandLineEdit::WrapWithRun)))
    }

    /// Whether the build searches a symlink prefix for `library`.
    fn is_searched_in_symlink_prefix(
        &self,
        spec: &ComponentSpec,
        library: &ComponentSelection<'_>,
    ) -> bool {
        let root = (self.config.find_library_setting(spec).map(|setting| setting.value.as_str()))
            .or_else(|| self.machine.get_variable(library.override_setting?))
            .or_else(|| self.machine.get_variable("CUDA_HOME"));
        // With make, the linker does the search, and also searches `LIBRARY_PATH`.
        let library_path = (self.machine.get_variable("LIBRARY_PATH"))
            .filter(|_| self.config.tool == Some(BuildTool::Make));
        root.into_iter()
            .chain(library_path.iter().flat_map(|list| list.split(':')))
            .any(|directory| self.is_in_symlink_prefix(directory))
    }
}
