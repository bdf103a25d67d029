//! Reports why no copy of a library or tool was selected.

use super::{
    create_diagnostic, format_cuda_mismatch, get_damage_rule, select_install_mode, suggest_packages,
};
use crate::{
    Certainty, Diagnostic, Fix, Version,
    diagnostic::Rule,
    inventory::{FileDefect, Installation, Inventory, Origin, SearchOutcome, SearchSource},
    request::{Purpose, RequirementKind},
    rules::{FixBuilder, InstallMode, catalog, has_nvcc},
    select::{ComponentCandidate, ComponentRejection, ComponentSelection, Selection},
    tables::components::{ComponentKind, ComponentSpec},
    text::format_list,
};

const MAX_LISTED_PATHS: usize = 8;
const MAX_LISTED_COPIES: usize = 4;

/// Reports why the best of `copies` was rejected or, if `is_required`, that there is no copy.
pub(super) fn check_unresolved_library(
    selection: &Selection<'_>,
    copies: &ComponentSelection<'_>,
    is_required: bool,
) -> Option<Diagnostic> {
    let is_eligible = |candidate: &&ComponentCandidate<'_>| {
        candidate.rejection < Some(ComponentRejection::Bundled)
    };
    let Some(best) = copies.candidates.first().filter(is_eligible) else {
        // Another rule reports a setting that names no copy.
        return (is_required && copies.override_setting.is_none())
            .then(|| report_not_found(selection, copies));
    };
    // The library belongs to the toolkit of another set, which other projects select.
    if best.rejection == Some(ComponentRejection::CudaMismatch)
        && best.installation.origin == Origin::Store
        && has_nvcc(best.installation)
        && !is_required
        && copies.override_setting.is_none()
    {
        return None;
    }
    let (rule, message) = describe_rejection(selection, copies.spec, best)?;
    let setting = copies
        .override_setting
        .map(|setting| format!("{setting} names {}", best.installation.root));
    let rejections = copies.candidates.iter().take(MAX_LISTED_COPIES).filter_map(|candidate| {
        Some(format!("{}: {}", candidate.component, candidate.format_rejection()?))
    });
    let toolkit = (selection.toolkit.zip(selection.format_reason()))
        .filter(|_| best.rejection == Some(ComponentRejection::CudaMismatch))
        .map(|(toolkit, reason)| format!("toolkit: {toolkit}, from {reason}"));
    Some(
        create_diagnostic(rule, copies.spec, message)
            .mark_requested(is_required || setting.is_some())
            .limit_certainty(get_certainty(selection, copies, best, is_required))
            .with_evidence(setting)
            .with_evidence(rejections)
            .with_evidence(toolkit)
            .with_fixes(suggest_fixes(selection, copies, best, is_required)),
    )
}

/// Returns the rule and the message for the rejection of `candidate`.
fn describe_rejection(
    selection: &Selection<'_>,
    spec: &'static ComponentSpec,
    candidate: &ComponentCandidate<'_>,
) -> Option<(&'static Rule, String)> {
    let component = candidate.component;
    Some(match candidate.rejection? {
        ComponentRejection::MissingHeaders => {
            let headers = match spec.version_header {
                "" => spec.header.to_owned(),
                version_header => format!("{} with {version_header}", spec.header),
            };
            (
                &catalog::LIBRARY_WITHOUT_HEADERS,
                format!("{component} has no {headers}, which a build needs"),
            )
        }
        ComponentRejection::VersionMismatch => {
            let message = format!(
                "{} {} is required, but the installed version is {}",
                spec.title,
                format_list(
                    selection.request.iter_version_bounds(RequirementKind::Component(spec))
                ),
                component.version.as_ref().map_or("unknown".to_owned(), Version::to_string)
            );
            (&catalog::LIBRARY_VERSION_UNSATISFIED, message)
        }
        ComponentRejection::CudaMismatch => {
            let message = format_cuda_mismatch(candidate, selection.toolkit?.cuda.as_ref()?)?;
            (&catalog::LIBRARY_BUILT_FOR_OTHER_CUDA, message)
        }
        ComponentRejection::ToolkitMismatch => {
            (get_absence_rule(spec), format_missing_component(selection.toolkit?, spec))
        }
        _ => {
            let defect = component.defect.as_ref()?;
            let rule = match defect {
                FileDefect::WrongPlatform(_) => &catalog::LIBRARY_WRONG_PLATFORM,
                _ => get_damage_rule(spec),
            };
            (rule, format!("{} cannot be used: {defect}", component.path))
        }
    })
}

fn get_absence_rule(spec: &ComponentSpec) -> &'static Rule {
    match spec.is_shared_library() {
        true => &catalog::LIBRARY_NOT_INSTALLED,
        false => &catalog::TOOLKIT_COMPONENT_MISSING,
    }
}

fn format_missing_component(toolkit: &Installation, spec: &ComponentSpec) -> String {
    format!("{toolkit} has no {}", spec.title.trim_prefix("the "))
}

fn get_certainty(
    selection: &Selection<'_>,
    copies: &ComponentSelection<'_>,
    best: &ComponentCandidate<'_>,
    is_required: bool,
) -> Certainty {
    let (purpose, has_override) = (selection.request.purpose, copies.override_setting.is_some());
    if is_required || (has_override && purpose == Purpose::Diagnose) {
        return Certainty::Certain;
    }
    let is_in_use = selection.is_selected(best.installation)
        || match best.rejection {
            // Without an active toolkit of its own CUDA, it was installed for the selected one.
            Some(ComponentRejection::CudaMismatch) => {
                !has_matching_toolkit(selection.inventory, best)
            }
            _ => best.installation.get_best_source().get_rank() <= SearchSource::Python.get_rank(),
        };
    Certainty::likely_if(has_override || (is_in_use && purpose != Purpose::Build))
}

fn has_matching_toolkit(inventory: &Inventory, candidate: &ComponentCandidate<'_>) -> bool {
    let mut toolkits = inventory.iter_toolkits();
    toolkits.any(|toolkit| !inventory.is_inactive(toolkit) && has_same_major(toolkit, candidate))
}

fn has_same_major(toolkit: &Installation, candidate: &ComponentCandidate<'_>) -> bool {
    toolkit.cuda.as_ref().map(Version::major) == candidate.get_cuda().map(Version::major)
}

fn suggest_fixes(
    selection: &Selection<'_>,
    copies: &ComponentSelection<'_>,
    best: &ComponentCandidate<'_>,
    is_required: bool,
) -> Vec<Fix> {
    let spec = copies.spec;
    let unset = (copies.override_setting)
        .filter(|setting| spec.variables.contains(setting))
        .map(Fix::unset_variable);
    let has_overridden_copy = (copies.candidates.iter())
        .any(|candidate| candidate.rejection == Some(ComponentRejection::Overridden));
    let other_copy = unset
        .clone()
        .filter(|_| has_overridden_copy)
        .or_else(|| suggest_inactive_copy(selection, copies));
    let is_compatible = |toolkit: &Installation| match best.rejection {
        Some(ComponentRejection::CudaMismatch) => has_same_major(toolkit, best),
        _ => is_required,
    };
    let other_toolkit =
        FixBuilder::for_selection(selection).suggest_other_toolkit(is_compatible, None);
    // The variable would still override a new package, so each install unsets it first.
    let install_mode =
        if unset.is_some() { InstallMode::Default } else { select_install_mode(best, spec) };
    let installs = (suggest_packages(selection, spec, None, install_mode).into_iter())
        .map(|install| unset.clone().unwrap_or_default().and_then(install));
    other_copy.into_iter().chain(other_toolkit).chain(installs).collect()
}

fn iter_inactive_copies<'a>(
    copies: &'a ComponentSelection<'_>,
) -> impl Iterator<Item = &'a ComponentCandidate<'a>> {
    copies
        .candidates
        .iter()
        .filter(|candidate| candidate.rejection == Some(ComponentRejection::Inactive))
}

/// Returns a fix that selects a compatible copy in an inactive environment.
fn suggest_inactive_copy(
    selection: &Selection<'_>,
    copies: &ComponentSelection<'_>,
) -> Option<Fix> {
    let (request, spec) = (selection.request, copies.spec);
    let cuda = selection.toolkit.and_then(|toolkit| toolkit.cuda.as_ref());
    let is_compatible = |candidate: &&ComponentCandidate<'_>| {
        let component = candidate.component;
        component.defect.is_none()
            && request
                .is_version_accepted(RequirementKind::Component(spec), component.version.as_ref())
            && (!request.needs_headers()
                || component.include_dir.is_some()
                || spec.header.is_empty())
            && !cuda.is_some_and(|cuda| candidate.is_for_other_release(cuda))
    };
    let installation = iter_inactive_copies(copies).find(is_compatible)?.installation;
    match (cuda, &installation.cuda) {
        (None, Some(_)) => Some(FixBuilder::for_selection(selection).switch_toolkit(installation)),
        _ => Some(Fix::set_variable(spec.variables.first()?, &installation.root)),
    }
}

fn report_not_found(selection: &Selection<'_>, copies: &ComponentSelection<'_>) -> Diagnostic {
    let spec = copies.spec;
    let needs_toolkit = selection.toolkit.is_none() && !spec.is_shared_library();
    let rule = if needs_toolkit { &catalog::TOOLKIT_NOT_INSTALLED } else { get_absence_rule(spec) };
    let message = match selection.toolkit.filter(|_| spec.kind != ComponentKind::AddOn) {
        Some(toolkit) => format_missing_component(toolkit, spec),
        None if iter_inactive_copies(copies).next().is_none() => {
            format!("{} was not found", spec.title)
        }
        None => format!("{} is installed only in environments that are not active", spec.title),
    };
    let use_inactive_copy = suggest_inactive_copy(selection, copies);
    let set_variable = spec.variables.first().filter(|_| use_inactive_copy.is_none()).map(|name| {
        Fix::set_variable(name, format!("/path/to/{}", spec.name))
            .with_comment("if you have a copy elsewhere")
    });
    let inactive_copies = iter_inactive_copies(copies).take(MAX_LISTED_COPIES);
    create_diagnostic(rule, spec, message)
        .with_evidence(format_search_evidence(selection.inventory))
        .with_evidence(inactive_copies.map(|candidate| format!("found {}", candidate.component)))
        .with_fixes(use_inactive_copy)
        .with_fixes(suggest_packages(selection, spec, None, InstallMode::Default))
        .with_fixes(set_variable)
}

/// Lists the paths that discovery searched, and those that it could not read.
fn format_search_evidence(inventory: &Inventory) -> Vec<String> {
    let (mut searched, mut unreadable) = (Vec::new(), Vec::new());
    for step in &inventory.search_trace {
        match &step.outcome {
            _ if step.source == SearchSource::InactiveEnvironment => {}
            SearchOutcome::Searched(_) => searched.push(step.path.to_string()),
            SearchOutcome::Unreadable(reason) => {
                unreadable.push(format!("could not read {}: {reason}", step.path));
            }
            _ => {}
        }
    }
    searched.dedup();
    unreadable.truncate(MAX_LISTED_PATHS);
    if searched.len() > MAX_LISTED_PATHS + 1 {
        let omitted_count = searched.drain(MAX_LISTED_PATHS..).count();
        searched.push(format!("{omitted_count} more paths, which `find --why` lists"));
    }
    let summary = (!searched.is_empty()).then(|| format!("searched {}", format_list(searched)));
    summary.into_iter().chain(unreadable).collect()
}
