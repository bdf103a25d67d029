//! Determines why each toolkit and each copy of a component was or was not selected.

use std::fmt;

use crate::{
    Diagnostic,
    inventory::{Component, Installation, Origin},
    rules,
    select::{ComponentCandidate, ComponentSelection, Selection},
};

/// The result of selection for one toolkit or one copy of a component.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CandidateStatus<'a> {
    Selected,
    /// This flag or variable specifies another toolkit.
    Overridden(&'a str),
    /// It does not satisfy the request, for this reason.
    Rejected(String),
    InactiveEnvironment,
    /// It is bundled with an application.
    Bundled,
    /// It is usable, and another candidate has a higher rank.
    LowerRank,
    /// No component is selected, because the flag or variable for the toolkit is invalid.
    NoToolkit,
}

impl fmt::Display for CandidateStatus<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match self {
            Self::Selected => return formatter.write_str("selected"),
            Self::NoToolkit => return formatter.write_str("no toolkit is selected"),
            Self::Overridden(setting) => &format!("{setting} specifies another toolkit"),
            Self::Rejected(reason) => reason.as_str(),
            Self::InactiveEnvironment => "its environment is not active",
            Self::Bundled => "it is bundled with an application",
            Self::LowerRank => "another candidate has a higher rank",
        };
        write!(formatter, "skipped: {reason}")
    }
}

/// Returns the status of `installation`, or `None` if it is not a toolkit.
pub fn get_toolkit_status<'a>(
    selection: &Selection<'a>,
    installation: &Installation,
) -> Option<CandidateStatus<'a>> {
    let candidate = (selection.candidates.iter())
        .find(|candidate| std::ptr::eq(candidate.installation, installation))?;
    Some(match &candidate.rejection {
        _ if selection.is_selected(installation) => CandidateStatus::Selected,
        _ if !selection.is_allowed_by_override(installation) => {
            CandidateStatus::Overridden(selection.override_setting?)
        }
        Some(rejection) => CandidateStatus::Rejected(rejection.to_string()),
        _ if selection.inventory.is_inactive(installation) => CandidateStatus::InactiveEnvironment,
        _ if installation.origin == Origin::Bundled => CandidateStatus::Bundled,
        _ => CandidateStatus::LowerRank,
    })
}

/// Returns the status of `candidate`, which is one of the candidates of `copies`.
pub fn get_component_status(
    selection: &Selection<'_>,
    copies: &ComponentSelection<'_>,
    candidate: &ComponentCandidate<'_>,
) -> CandidateStatus<'static> {
    match candidate.format_rejection() {
        Some(reason) => CandidateStatus::Rejected(reason),
        None if selection.has_invalid_override() => CandidateStatus::NoToolkit,
        None if is_selected_copy(copies, candidate.component) => CandidateStatus::Selected,
        None => CandidateStatus::LowerRank,
    }
}

/// Whether `component` is the copy that `selection` selects.
pub fn is_selected_component(selection: &Selection<'_>, component: &Component) -> bool {
    !selection.has_invalid_override()
        && (component.find_spec())
            .is_some_and(|spec| is_selected_copy(&selection.select_component(spec), component))
}

fn is_selected_copy(copies: &ComponentSelection<'_>, component: &Component) -> bool {
    copies.get_selected().is_some_and(|selected| std::ptr::eq(selected.component, component))
}

/// Returns the certain diagnostics of `selection` if it has requirements or an invalid override,
/// and otherwise none: without those, only `doctor` reports the problems of a machine.
pub fn check_request(selection: &Selection<'_>) -> Vec<Diagnostic> {
    if !selection.has_invalid_override() && selection.request.requirements.is_empty() {
        return Vec::new();
    }
    rules::check_selection(selection).into_iter().filter(Diagnostic::is_certain).collect()
}
