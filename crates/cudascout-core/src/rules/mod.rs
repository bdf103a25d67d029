//! The rules: pure functions from a [`Selection`] to diagnostics. [`catalog`] declares them.
//!
//! Rules that take a few facts instead of a selection, such as those in [`arch`], are also used
//! for logs, binaries and fleets.

pub mod arch;
pub mod catalog;
pub mod compiler;
mod conflict;
pub mod container;
pub mod device_code;
pub mod driver;
mod fix_builder;
pub mod library;
pub mod loading;
pub mod machine;
mod overrides;
mod project;
pub mod toolkit;
mod unchecked;

pub use catalog::RULES;
pub use conflict::report_conflict;
pub use fix_builder::{FixBuilder, InstallMode, WheelChange, WheelIndex};

use crate::{
    Certainty, Diagnostic, Severity,
    diagnostic::{SeverityPolicy, Subject},
    inventory::{Installation, find_library_spec},
    request::{Purpose, Request, RequirementKind},
    select::Selection,
    tables::components::{self, ComponentSpec, MAIN_ADD_ONS},
};

/// Runs every rule that applies to the purpose of `selection`, and returns the diagnostics, most
/// severe first. The host compiler and architectures of a build depend on its build tool, so the
/// caller checks those.
pub fn check_selection(selection: &Selection<'_>) -> Vec<Diagnostic> {
    let request = selection.request;
    let needs_toolkit = request.purpose != Purpose::Lookup
        || request.requirements.iter().any(|requirement| {
            !matches!(requirement.kind, RequirementKind::Driver | RequirementKind::Gpu)
                && request.is_checked(requirement.kind)
        });
    let mut diagnostics = Vec::new();
    if needs_toolkit {
        diagnostics.extend(overrides::check_overrides(selection));
        diagnostics.extend(toolkit::check_toolkit(selection));
    }
    if !selection.has_invalid_override() {
        let is_missing_nvcc_reported = diagnostics
            .iter()
            .any(|diagnostic| diagnostic.has_rule(&catalog::TOOLKIT_CANNOT_COMPILE))
            && !selection.toolkit.is_some_and(has_nvcc);
        diagnostics.extend(
            list_relevant_libraries(selection)
                .into_iter()
                .filter(|spec| spec.name != "nvcc" || !is_missing_nvcc_reported)
                .flat_map(|spec| library::check_library(selection, spec)),
        );
    }
    if request.purpose == Purpose::Diagnose {
        diagnostics.extend(loading::check_older_toolkit_shadowing(selection));
    }
    diagnostics.extend(machine::check_machine(selection));
    if request.purpose != Purpose::Lookup {
        diagnostics.extend(driver::check_driver(selection));
        diagnostics.extend(arch::check_selected_toolkit(selection));
        diagnostics.extend(project::check_requested_compiler(selection));
    }
    if request.purpose == Purpose::Diagnose {
        diagnostics.extend(
            (selection.inventory.system.image.iter()).flat_map(|settings| {
                container::check_container(settings, &selection.runtime_target)
            }),
        );
        diagnostics.extend(unchecked::report_unchecked(selection));
        diagnostics.extend(compiler::check_default_compilers(selection));
    }
    project::add_setting_sources(request, &mut diagnostics);
    if let Some(request) = request.create_additional_request() {
        diagnostics.extend(check_selection(&Selection::new(selection.inventory, &request)));
    }
    let policy = SeverityPolicy { purpose: request.purpose, ..SeverityPolicy::default() };
    // Callers treat a certain diagnostic as one that fails this job.
    Diagnostic::sort_and_deduplicate(diagnostics.into_iter().map(|diagnostic| {
        let is_error = policy.get_severity(&diagnostic) == Severity::Error;
        diagnostic.limit_certainty(Certainty::certain_if(is_error))
    }))
}

/// Returns the components that are shown and checked for `selection`, without duplicates.
pub fn list_relevant_libraries(selection: &Selection<'_>) -> Vec<&'static ComponentSpec> {
    let mut specs = match selection.request.purpose {
        Purpose::Lookup => Vec::new(),
        _ => Vec::from_iter(MAIN_ADD_ONS.iter().filter_map(|name| components::find_by_name(name))),
    };
    for spec in selection.request.iter_required_components() {
        if !specs.contains(&spec) && selection.request.is_checked(RequirementKind::Component(spec))
        {
            specs.push(spec);
        }
    }
    specs
}

/// Returns the component that `subject` is, or that it is a library file of.
pub fn find_subject_component(subject: &Subject) -> Option<&'static ComponentSpec> {
    match subject {
        Subject::Component(name) => components::find_by_name(name),
        Subject::File(path) => find_library_spec(path.rsplit(['/', '\\']).next()?),
        _ => None,
    }
}

fn create_toolkit_subject(toolkit: &Installation) -> Subject {
    Subject::Toolkit(toolkit.root.to_string())
}

/// Returns the subject for the library `file_name`: its component if it is known, else the name.
fn create_library_subject(file_name: &str) -> Subject {
    match find_library_spec(file_name) {
        Some(spec) => Subject::Component(spec.name.to_owned()),
        None => Subject::File(file_name.to_owned()),
    }
}

fn has_nvcc(toolkit: &Installation) -> bool {
    toolkit.find_usable_component("nvcc").is_some()
}

fn is_nvcc_required(request: &Request) -> bool {
    request.iter_required_components().any(|spec| spec.name == "nvcc")
}
