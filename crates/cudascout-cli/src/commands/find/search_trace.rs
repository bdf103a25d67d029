//! Renders the search trace and the candidates for `find --why`.

use cudascout_core::{
    host::{HostPath, Os},
    inventory::{SearchOutcome, SearchSource, SearchStep},
    request::RequirementKind,
    select::Selection,
    summary::list_unmatched_patterns,
    text::format_list,
};

use crate::{
    commands::candidate_list::{
        format_section, list_component_entries, list_driver_entries, list_toolkit_entries,
    },
    output::{self, BOLD, DIM, PLAIN, apply_style},
};

/// Formats the locations that were searched for `kind`, the toolkits, and the copies of `kind`.
pub fn format_search(selection: &Selection<'_>, kind: RequirementKind) -> String {
    let inventory = selection.inventory;
    let copies = match kind {
        RequirementKind::Component(spec) => list_component_entries(selection, spec),
        RequirementKind::Driver => list_driver_entries(inventory),
        _ => Vec::new(),
    };
    let heading = match kind {
        RequirementKind::Component(spec) if spec.is_shared_library() => match inventory.get_os() {
            Os::Linux => format!("Searched for lib{}.so*", spec.stem),
            Os::Windows => format!("Searched for {}*.dll", spec.stem),
        },
        _ => "Searched".to_owned(),
    };
    let step_rows = (inventory.search_trace.iter())
        .filter_map(|step| Some(format_row(&step.source, &step.path, &format_outcome(step)?)));
    let patterns = list_unmatched_patterns(inventory);
    let pattern_rows = patterns
        .chunk_by(|left, right| left.get_parent_or_root() == right.get_parent_or_root())
        .map(|patterns| {
            let names = format_list(patterns.iter().map(HostPath::get_file_name));
            let outcome = apply_style(DIM, format_args!("no {names}"));
            format_row(&SearchSource::WellKnown, &patterns[0].get_parent_or_root(), &outcome)
        });
    format!(
        "{}\n{}\n{}{}",
        apply_style(BOLD, heading),
        output::format_table(step_rows.chain(pattern_rows)),
        format_section("Toolkits", &list_toolkit_entries(selection)),
        format_section("Copies", &copies)
    )
}

fn format_row(source: &SearchSource, path: &HostPath, styled_outcome: &str) -> Vec<String> {
    vec![
        apply_style(DIM, format_args!("  {source}")),
        format!("{}: {styled_outcome}", apply_style(PLAIN, path)),
    ]
}

/// Returns `None` if an earlier step has the same path as `step`.
fn format_outcome(step: &SearchStep) -> Option<String> {
    let format_relative_path =
        |directory: &HostPath| match directory.as_str().strip_prefix(step.path.as_str()) {
            Some("") => "the directory itself".to_owned(),
            Some(suffix) if directory.is_within(&step.path) => {
                suffix.trim_start_matches(['/', '\\']).to_owned()
            }
            _ => directory.to_string(),
        };
    Some(match &step.outcome {
        SearchOutcome::Absent => apply_style(DIM, "absent"),
        SearchOutcome::NotRecorded => apply_style(DIM, "not recorded"),
        SearchOutcome::Unreadable(reason) => {
            apply_style(PLAIN, format_args!("unreadable: {reason}"))
        }
        SearchOutcome::SameAs(path) if *path == step.path => return None,
        SearchOutcome::SameAs(path) => apply_style(DIM, format_args!("same as {path}")),
        SearchOutcome::Searched(directories) if directories.is_empty() => {
            apply_style(DIM, "no CUDA files")
        }
        SearchOutcome::Searched(directories) => {
            let directories = format_list(directories.iter().map(format_relative_path));
            apply_style(PLAIN, format_args!("listed {directories}"))
        }
    })
}
