//! Checks the variables and flags that select a toolkit or a library.

use super::{FixBuilder, catalog, create_toolkit_subject, has_nvcc, list_relevant_libraries};
use crate::{
    Certainty, Diagnostic, Fix, Version,
    diagnostic::Subject,
    host::{HostPath, Os},
    inventory::{
        EnvironmentOverride, FileDefect, Installation, Inventory, Origin, SearchOutcome,
        SearchSource,
    },
    request::{ExplicitPath, Purpose, RequirementKind, ToolkitChoice},
    select::{ComponentCandidate, Selection},
    tables::components::{self, ComponentSpec, TOOLKIT_VARIABLES},
};

const TOOLKIT_TITLE: &str = "CUDA toolkit";
const MAX_ALTERNATIVES: usize = 3;

pub(super) fn check_overrides(selection: &Selection<'_>) -> Vec<Diagnostic> {
    let Selection { inventory, request, .. } = selection;
    let (settings, libraries) = (inventory.overrides.iter(), list_relevant_libraries(selection));
    let mut diagnostics = Vec::from_iter(
        settings.filter_map(|setting| check_variable(selection, setting, &libraries)),
    );
    if let Some(ToolkitChoice::Path(explicit)) = &request.toolkit
        && selection.has_invalid_override()
    {
        let fixes = (selection.iter_alternatives().take(MAX_ALTERNATIVES))
            .map(|toolkit| FixBuilder::for_selection(selection).switch_toolkit(toolkit));
        diagnostics
            .push(report_explicit_path(inventory, explicit, TOOLKIT_TITLE).with_fixes(fixes));
    }
    for (spec, explicit) in &request.libraries {
        let mut installations = inventory.find_installations_at(&explicit.path);
        if !installations.any(|installation| installation.find_component(spec.name).is_some()) {
            let copies = inventory.iter_copies(spec.name).take(MAX_ALTERNATIVES);
            diagnostics.push(
                report_explicit_path(inventory, explicit, spec.title)
                    .with_evidence(copies.map(|(_, copy)| format!("found {copy}"))),
            );
        }
    }
    diagnostics.extend(check_toolkit_settings(selection));
    diagnostics
}

/// Reports that the path of `explicit` does not contain the component named `title`.
fn report_explicit_path(inventory: &Inventory, explicit: &ExplicitPath, title: &str) -> Diagnostic {
    let ExplicitPath { setting, path, .. } = explicit;
    let outcome = (inventory.search_trace.iter())
        .filter(|step| step.path.is_same_path(path))
        .min_by_key(|step| step.source != SearchSource::Explicit)
        .map(|step| &step.outcome);
    let certainty = match outcome {
        Some(SearchOutcome::NotRecorded) => Certainty::Possible,
        _ => Certainty::Certain,
    };
    let message = format!("{setting} is {path}, {}", format_outcome(outcome, title));
    Diagnostic::new(&catalog::OVERRIDE_NOT_FOUND, Subject::Variable(setting.clone()), message)
        .limit_certainty(certainty)
        .with_evidence(format_defects(inventory.find_installations_at(path)))
}

/// Returns a clause that says why a path with this search `outcome` has no `title`.
fn format_outcome(outcome: Option<&SearchOutcome>, title: &str) -> String {
    match outcome {
        Some(SearchOutcome::Absent) => "which does not exist".to_owned(),
        Some(SearchOutcome::Unreadable(reason)) => format!("which cannot be read: {reason}"),
        Some(SearchOutcome::NotRecorded) => "which the snapshot does not record".to_owned(),
        Some(_) => format!("which contains no {title}"),
        None => format!("where no {title} was found"),
    }
}

fn format_defects<'a>(installations: impl Iterator<Item = &'a Installation>) -> Vec<String> {
    installations
        .flat_map(|installation| &installation.components)
        .filter_map(|component| Some(format!("{}: {}", component.path, component.defect.as_ref()?)))
        .collect()
}

fn check_variable(
    selection: &Selection<'_>,
    setting: &EnvironmentOverride,
    relevant_libraries: &[&ComponentSpec],
) -> Option<Diagnostic> {
    let (inventory, name, value) = (selection.inventory, setting.variable.as_str(), &setting.value);
    let source = SearchSource::Variable(name.to_owned());
    let installations =
        inventory.installations.iter().filter(|installation| installation.has_source(&source));
    // Empty for a variable that selects the toolkit.
    let specs: Vec<&'static ComponentSpec> =
        components::ALL.iter().filter(|spec| spec.variables.contains(&name)).collect();
    // A snapshot records more variables than one query reads.
    if !specs.is_empty() && !relevant_libraries.iter().any(|spec| specs.contains(spec)) {
        return None;
    }
    let is_valid = installations.clone().any(|installation| match &specs[..] {
        [] => installation.cuda.is_some(),
        _ => specs.iter().any(|spec| installation.find_component(spec.name).is_some()),
    });
    let outcome =
        inventory.search_trace.iter().find(|step| step.source == source).map(|step| &step.outcome);
    let (rule, message) = match &setting.error {
        Some(error) => (&catalog::OVERRIDE_MALFORMED, format!("{name} {error}: `{value}`")),
        None if is_valid => return None,
        None => {
            let title = specs.first().map_or(TOOLKIT_TITLE, |spec| spec.title);
            let message = format!("{name} is {value}, {}", format_outcome(outcome, title));
            (&catalog::OVERRIDE_NOT_FOUND, message)
        }
    };
    let diagnostic = Diagnostic::new(rule, Subject::Variable(name.to_owned()), message);
    if outcome == Some(&SearchOutcome::NotRecorded) {
        return Some(diagnostic.limit_certainty(Certainty::Possible));
    }
    let is_in_effect = selection.override_setting == Some(name)
        || specs.iter().any(|spec| {
            (selection.request.purpose == Purpose::Diagnose
                || selection.request.is_required(RequirementKind::Component(spec)))
                && selection.select_component(spec).override_setting == Some(name)
        });
    let suggestion = setting.suggestion.clone().or_else(|| match specs.first() {
        Some(spec) => suggest_library_path(selection, spec, name),
        None => suggest_toolkit_path(selection, name),
    });
    let is_suggested_wheel = |toolkit: &&Installation| {
        specs.is_empty()
            && setting.suggestion.is_none()
            && suggestion.as_ref().is_some_and(|path| path.is_within(&toolkit.root))
            && toolkit.origin == Origin::Pip
    };
    let fix = match selection.iter_alternatives().chain(selection.toolkit).find(is_suggested_wheel)
    {
        Some(toolkit) => Some(FixBuilder::for_selection(selection).switch_toolkit(toolkit)),
        None => suggestion.map(|path| Fix::set_variable(name, path)),
    };
    // torch prefers `CUDA_HOME`, and CuPy and CMake skip a `CUDA_PATH` that does not exist.
    let is_harmless = name == "CUDA_PATH"
        && inventory.get_os() == Os::Linux
        && selection.request.purpose == Purpose::Diagnose
        && selection.override_setting == Some("CUDA_HOME")
        && outcome == Some(&SearchOutcome::Absent);
    let certainty = match is_harmless {
        true => Certainty::Possible,
        false => Certainty::certain_if(is_in_effect && !is_valid),
    };
    Some(
        diagnostic
            .limit_certainty(certainty)
            .with_evidence(format_defects(installations.filter(|_| !is_valid)))
            .with_fixes(fix)
            .with_fixes([Fix::unset_variable(name)]),
    )
}

/// Returns a value for `variable` that selects a compatible copy of `spec`.
fn suggest_library_path(
    selection: &Selection<'_>,
    spec: &'static ComponentSpec,
    variable: &str,
) -> Option<HostPath> {
    let cuda = selection.toolkit.and_then(|toolkit| toolkit.cuda.as_ref());
    let is_compatible = |candidate: &ComponentCandidate<'_>| {
        let version = candidate.component.version.as_ref();
        !candidate.component.defect.as_ref().is_some_and(FileDefect::is_fatal)
            && selection.request.is_version_accepted(RequirementKind::Component(spec), version)
            && !cuda.is_some_and(|cuda| candidate.is_for_other_major(cuda))
    };
    let candidate = selection.select_component(spec).candidates.into_iter().find(is_compatible)?;
    Some(match variable.contains("LIB") {
        true => candidate.component.path.get_parent_or_root(),
        false => candidate.installation.root.clone(),
    })
}

/// Returns a value for `variable` that selects a toolkit with nvcc, which its readers expect.
fn suggest_toolkit_path(selection: &Selection<'_>, variable: &str) -> Option<HostPath> {
    let mut toolkits = selection.toolkit.into_iter().chain(selection.iter_alternatives());
    let toolkit = toolkits.find(|toolkit| has_nvcc(toolkit))?;
    Some(match variable {
        "CUDACXX" => toolkit.find_usable_component("nvcc")?.path.clone(),
        _ => toolkit.root.clone(),
    })
}

/// Checks that the toolkit variables and `PATH` select one release, as each tool reads another one.
fn check_toolkit_settings(selection: &Selection<'_>) -> Option<Diagnostic> {
    let selected = selection.toolkit?;
    let get_release = |toolkit: &Installation| toolkit.cuda.as_ref().map(Version::release);
    let resolve_source = |source: SearchSource| {
        let toolkit = (selection.inventory.iter_toolkits())
            .filter(|toolkit| toolkit.has_source(&source))
            .min_by_key(|toolkit| !selection.is_selected(toolkit))?;
        Some((source, toolkit))
    };
    let variables = TOOLKIT_VARIABLES.iter().map(|name| SearchSource::Variable((*name).to_owned()));
    let settings = Vec::from_iter(variables.chain([SearchSource::Nvcc]).filter_map(resolve_source));
    let (first_source, first) = settings.first()?;
    let fix_builder = FixBuilder::for_inventory(selection.inventory);
    let evidence = settings.iter().map(|(source, toolkit)| format!("{source}: {toolkit}"));
    let conflict = settings.iter().find(|(_, toolkit)| get_release(toolkit) != get_release(first));
    if let Some((other_source, other)) = conflict {
        let message = format!(
            "{first_source} is CUDA {}, but {other_source} is CUDA {}",
            get_release(first)?,
            get_release(other)?
        );
        let alternative = if get_release(other) == get_release(selected) { first } else { other };
        let mut toolkits = [selected, *alternative];
        toolkits.sort_by_key(|toolkit| !selection.is_compatible(toolkit));
        let subject = match first_source {
            SearchSource::Variable(name) => Subject::Variable(name.clone()),
            _ => Subject::Variable("PATH".to_owned()),
        };
        return Some(
            Diagnostic::new(&catalog::TOOLKIT_SETTINGS_CONFLICT, subject, message)
                .limit_certainty(Certainty::Likely)
                .with_evidence(evidence)
                .with_evidence([
                    "CMake uses PATH and torch uses CUDA_HOME, so one build can mix both",
                ])
                .with_fixes(toolkits.map(|toolkit| fix_builder.switch_toolkit(toolkit))),
        );
    }
    if get_release(first) == get_release(selected)
        || selection.override_setting.is_some()
        || selection.request.purpose != Purpose::Diagnose
    {
        return None;
    }
    let message = format!(
        "CUDA {} was selected, but a build without cudascout would use {first_source}, CUDA {}",
        get_release(selected)?,
        get_release(first)?
    );
    Some(
        Diagnostic::new(&catalog::TOOLKIT_NOT_DEFAULT, create_toolkit_subject(selected), message)
            .limit_certainty(Certainty::Possible)
            .with_evidence(evidence)
            .with_fixes([Fix::wrap_in_run(), fix_builder.switch_toolkit(selected)]),
    )
}
