//! The text report of `inspect`: a description of each file, then a table of files against GPUs.

use std::iter;

use cudascout_core::{
    Severity,
    formats::device::{DeviceCode, EntryKind, EntryStats},
    inventory::{Dependency, LibraryFile},
    rules::device_code::{DeviceCodeFile, GpuEvaluation, Verdict},
};
use cudascout_inspect::{FileRow, GpuColumn, InputGroup, InputKind, Inspection};
use indicatif::HumanBytes;

use super::{
    project::describe_project,
    rows::{create_labeled_rows, format_families},
};
use crate::output::{BOLD, DIM, PLAIN, SUCCESS, apply_style, format_table, get_severity_style};

/// With more files than this, only the table is shown.
const MAX_DESCRIBED_FILES: usize = 6;
const ITEMS_PER_LINE: usize = 4;
const MAX_UNUSED_COPIES: usize = 2;

/// Formats `inspection`. If `is_verbose`, every file is described.
pub fn format_report(inspection: &Inspection, is_verbose: bool) -> String {
    let has_table =
        !inspection.columns.is_empty() && iter_shown_groups(inspection).next().is_some();
    let file_count: usize = inspection.groups.iter().map(|group| group.rows.len()).sum();
    let has_descriptions = is_verbose || !has_table || file_count <= MAX_DESCRIBED_FILES;
    let mut text = String::from_iter(inspection.projects.iter().map(describe_project));
    for group in iter_shown_groups(inspection) {
        let heading = apply_style(BOLD, &group.display_path);
        let requirements = group.iter_cuda_requirements().map(|requirement| &requirement.text);
        let requirement_rows = create_labeled_rows("Requires", requirements);
        let image = inspection.find_image(group);
        if let Some(image) = image {
            text += &super::image::describe_image(image);
        } else if group.rows.is_empty() && !has_table {
            let summary = if group.unchecked.is_empty() { "no GPU code" } else { "not fully read" };
            text += &format!("\n{heading}  {}\n", apply_style(DIM, summary));
        } else if !requirement_rows.is_empty() {
            text += &format!("\n{heading}\n{}", format_table(requirement_rows));
        }
        for row in group.rows.iter().filter(|_| has_descriptions && (is_verbose || image.is_none()))
        {
            text.extend(row.file.contents.iter().map(|code| describe_file(inspection, row, code)));
        }
    }
    if has_table {
        text += &format!("\n{}", format_verdict_table(inspection));
    }
    text
}

/// Omits a directory without GPU code if the report describes project files instead.
fn iter_shown_groups(inspection: &Inspection) -> impl Iterator<Item = &InputGroup> {
    let has_projects = !inspection.projects.is_empty() || !inspection.project_errors.is_empty();
    inspection.iter_visible_groups().filter(move |group| {
        !(has_projects
            && group.kind == InputKind::Directory
            && group.rows.is_empty()
            && group.unchecked.is_empty())
    })
}

fn describe_file(inspection: &Inspection, row: &FileRow, code: &DeviceCode) -> String {
    let mut summary = vec![match code.module_count {
        0 => "no GPU code".to_owned(),
        _ if code.module_groups.is_empty() => "no kernels".to_owned(),
        1 => "1 module".to_owned(),
        count => format!("{count} modules"),
    }];
    summary.extend(code.cuda.iter().map(|cuda| format!("CUDA {cuda}")));
    summary.extend(code.platform.iter().map(ToString::to_string));

    let get_label = |(kind, _): &(EntryKind, EntryStats)| match kind {
        EntryKind::Sass(_) => "SASS",
        EntryKind::Ptx { .. } => "PTX",
        EntryKind::Lto(_) | EntryKind::Unknown => "Other code",
    };
    let mut rows = Vec::new();
    let targets = EntryStats::merge_by_target(&code.entry_stats);
    for chunk in targets.chunk_by(|left, right| get_label(left) == get_label(right)) {
        rows.extend(create_labeled_rows(get_label(&chunk[0]), format_targets(chunk)));
    }
    let relocatable_targets = EntryStats::merge_by_target(&code.relocatable_stats);
    rows.extend(create_labeled_rows("Relocatable", format_targets(&relocatable_targets)));

    let code_file = DeviceCodeFile::new(&row.file.display_path, code);
    let verdicts = code_file.list_verdicts_by_capability();
    rows.extend(create_labeled_rows("Runs on", format_families(&verdicts, Verdict::Native)));
    rows.extend(create_labeled_rows("Through PTX", format_families(&verdicts, Verdict::Jit)));
    let driver = code_file.get_min_driver(inspection.get_target_os(code)).map(|min_driver| {
        let ptx_suffix = (code_file.get_min_driver_for_ptx())
            .filter(|ptx_driver| ptx_driver.major() > min_driver.major())
            .map_or_default(|ptx_driver| format!("; {ptx_driver} or newer for its PTX"));
        format!("{min_driver} or newer{ptx_suffix}")
    });
    rows.extend(create_labeled_rows("Driver", driver));

    let dependencies = &row.libraries.dependencies;
    if dependencies.is_empty() {
        let names = Vec::from_iter(row.file.iter_cuda_libraries());
        let lines = names.chunks(ITEMS_PER_LINE).map(|chunk| chunk.join(", "));
        rows.extend(create_labeled_rows("Needs", lines));
    }
    let dependencies = dependencies.iter().filter(|dependency| dependency.is_cuda_or_broken());
    rows.extend(create_labeled_rows("Libraries", dependencies.flat_map(format_dependency)));
    format!(
        "\n{}  {}\n{}",
        apply_style(BOLD, &row.file.display_path),
        apply_style(DIM, summary.join(", ")),
        format_table(rows)
    )
}

/// Formats the entry count and size of each of `targets`, several on each line.
fn format_targets(targets: &[(EntryKind, EntryStats)]) -> impl Iterator<Item = String> {
    let format_target = |(kind, stats): &(EntryKind, EntryStats)| {
        format!("{kind} x{} ({})", stats.entry_count, HumanBytes(stats.uncompressed_size))
    };
    let chunks = targets.chunks(ITEMS_PER_LINE);
    chunks.map(move |chunk| Vec::from_iter(chunk.iter().map(format_target)).join(", "))
}

/// Formats the loaded copy of `dependency` with its load source, then the valid unused copies.
fn format_dependency(dependency: &Dependency) -> Vec<String> {
    let format_copy = |copy: &LibraryFile| {
        let version = copy.version.as_ref().filter(|version| version.parts().len() > 1);
        format!("{}{}", copy.path, version.map_or_default(|version| format!(" ({version})")))
    };
    let resolution = match &dependency.resolved {
        Some(copy) => format!("{}, through {}", format_copy(copy), copy.load_source),
        None => "not found".to_owned(),
    };
    let unused_lines = (dependency.unused_copies.iter().filter(|copy| copy.is_valid()))
        .take(MAX_UNUSED_COPIES)
        .map(|copy| format!("  unused: {}", format_copy(copy)));
    iter::once(format!("{}: {resolution}", dependency.name)).chain(unused_lines).collect()
}

fn format_verdict_table(inspection: &Inspection) -> String {
    fn create_row(first_cell: String, cells: impl Iterator<Item = String>) -> Vec<String> {
        iter::once(first_cell).chain(cells).collect()
    }
    let columns = &inspection.columns;
    let headings = columns.iter().map(|column| apply_style(BOLD, column.gpu.format_label()));
    let mut rows = vec![create_row(apply_style(BOLD, "File"), headings)];
    if columns.iter().any(|column| column.runtime_target.driver.is_some()) {
        let format_driver = |column: &GpuColumn| {
            apply_style(
                DIM,
                column.runtime_target.driver.as_ref().map_or_default(ToString::to_string),
            )
        };
        rows.push(create_row(apply_style(DIM, ""), columns.iter().map(format_driver)));
    }
    for group in iter_shown_groups(inspection) {
        let input_path = group.display_path.as_str();
        let has_members = group.rows.iter().any(|row| row.file.display_path != input_path);
        if group.rows.is_empty() || has_members {
            let cell = match has_members {
                true => String::new(),
                false => format_verdict(&group.get_empty_evaluation()),
            };
            rows.push(create_row(
                apply_style(PLAIN, input_path),
                iter::repeat_n(cell, columns.len()),
            ));
        }
        for FileRow { file, evaluations, .. } in &group.rows {
            let name = match file.display_path.strip_prefix(input_path).filter(|_| has_members) {
                Some(member) => format!("  {}", member.trim_start_matches(['/', '\\'])),
                None => file.display_path.clone(),
            };
            rows.push(create_row(apply_style(PLAIN, name), evaluations.iter().map(format_verdict)));
        }
    }
    format_table(rows)
}

fn format_verdict(evaluation: &GpuEvaluation) -> String {
    let style = match evaluation.verdict {
        Verdict::Native => SUCCESS,
        Verdict::Jit | Verdict::Unknown => get_severity_style(Severity::Warning),
        Verdict::Partial | Verdict::Fails => get_severity_style(Severity::Error),
        Verdict::NoDeviceCode => DIM,
    };
    apply_style(style, evaluation.verdict)
}
