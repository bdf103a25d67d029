//! Reports what was skipped or could not be read as `not-checked`.

use std::collections::BTreeMap;

use cudascout_core::{
    Certainty, Diagnostic,
    diagnostic::{Rule, Subject},
    formats::device::{EntryKind, ModuleGroup, UnreadPart},
};

use crate::input::{Input, UncheckedPath};

/// The number of additional paths that a diagnostic lists for one cause. The JSON report lists all.
const MAX_LISTED_PATHS: usize = 20;

/// Lists every path of `input` that was not read in full. `has_gpus` and `has_driver` indicate
/// whether `input` is compared with any GPU or driver.
pub fn list_unchecked_paths(input: &Input, has_gpus: bool, has_driver: bool) -> Vec<UncheckedPath> {
    let mut unchecked = input.unchecked.clone();
    for file in &input.files {
        let mut add_cause =
            |cause| unchecked.push(UncheckedPath { path: file.display_path.clone(), cause });
        let code = match &file.contents {
            Ok(code) => code,
            Err(error) => {
                add_cause(format!("{error:#}"));
                continue;
            }
        };
        let is_relevant = |part: &&UnreadPart| has_driver || **part != UnreadPart::ToolkitVersion;
        code.unread_parts.iter().filter(is_relevant).for_each(|part| add_cause(part.to_string()));
        // For a GPU, the verdict `unknown` reports this where it matters.
        let has_unknown_entry = |modules: &ModuleGroup| {
            modules.entries.iter().any(|entry| entry.kind == EntryKind::Unknown)
        };
        if !has_gpus && code.module_groups.iter().any(has_unknown_entry) {
            add_cause("it has a fatbin entry of an unknown kind".to_owned());
        }
    }
    unchecked.sort();
    unchecked
}

/// Creates one diagnostic of `rule` for each cause in `unchecked`.
pub fn report_unchecked_paths(rule: &'static Rule, unchecked: &[UncheckedPath]) -> Vec<Diagnostic> {
    let mut paths_by_cause = BTreeMap::<_, Vec<_>>::new();
    for UncheckedPath { path, cause } in unchecked {
        paths_by_cause.entry(cause).or_default().push(path);
    }
    let create_diagnostic = |(cause, paths): (&String, Vec<&String>)| {
        let message = format!("{} was not checked: {cause}", paths[0]);
        let others = paths[1..].iter().take(MAX_LISTED_PATHS).map(|path| format!("also {path}"));
        let omitted_count = paths[1..].len().saturating_sub(MAX_LISTED_PATHS);
        Diagnostic::new(rule, Subject::File(paths[0].clone()), message)
            .limit_certainty(Certainty::Likely)
            .with_evidence(others)
            .with_evidence((omitted_count > 0).then(|| format!("and {omitted_count} more")))
    };
    paths_by_cause.into_iter().map(create_diagnostic).collect()
}
