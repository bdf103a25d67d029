//! Combines the diagnostics of the files of one input.

use std::collections::{BTreeMap, HashSet};

use cudascout_core::{Certainty, Code, Diagnostic, text::format_list};

use crate::{input::ScannedFile, inspection::InputGroup};

/// A diagnostic, and the file that it is about.
pub type FileDiagnostic<'a> = (&'a ScannedFile, Diagnostic);

/// More diagnostics than this with one code and certainty are merged into one.
const MAX_SEPARATE_DIAGNOSTICS: usize = 3;
/// The number of other files that a merged diagnostic names.
const MAX_LISTED_FILES: usize = 5;

/// Merges `diagnostics` that have the same code and certainty into one, which names the other files.
pub fn merge_diagnostics<'a>(
    diagnostics: impl IntoIterator<Item = FileDiagnostic<'a>>,
) -> Vec<Diagnostic> {
    let mut groups: BTreeMap<(Certainty, Code), Vec<_>> = BTreeMap::new();
    for (file, diagnostic) in diagnostics {
        let key = (diagnostic.certainty, diagnostic.rule.code);
        groups.entry(key).or_default().push((file, diagnostic));
    }
    let merge_group = |mut group: Vec<FileDiagnostic<'a>>| {
        if group.len() > MAX_SEPARATE_DIAGNOSTICS {
            let others = group.split_off(1);
            let listed = others.iter().take(MAX_LISTED_FILES);
            let mut names = Vec::from_iter(listed.map(|(file, _)| file.get_file_name().to_owned()));
            let omitted_count = others.len() - names.len();
            names.extend((omitted_count > 0).then(|| format!("{omitted_count} more")));
            group[0].1.evidence.push(format!("also affects {}", format_list(names)));
        }
        group.into_iter().map(|(_, diagnostic)| diagnostic)
    };
    groups.into_values().flat_map(merge_group).collect()
}

/// Lowers the certainty of each of `diagnostics` whose file has a working variant in `group`.
/// A package that has a build for each CUDA version loads only the compatible one.
pub fn downgrade_unused_variants<'a>(
    group: &InputGroup,
    diagnostics: Vec<FileDiagnostic<'a>>,
) -> Vec<FileDiagnostic<'a>> {
    let errors = diagnostics.iter().filter(|(_, diagnostic)| diagnostic.is_certain());
    let failing_paths: HashSet<_> = errors.map(|(file, _)| &file.display_path).collect();
    let working_variants: HashSet<_> = (group.rows.iter().map(|row| &row.file))
        .filter(|file| file.contents.is_ok() && !failing_paths.contains(&file.display_path))
        .map(|file| strip_variant(&file.display_path))
        .collect();
    let downgrade = |(file, diagnostic): FileDiagnostic<'a>| {
        if !diagnostic.is_certain()
            || !working_variants.contains(&strip_variant(&file.display_path))
        {
            return (file, diagnostic);
        }
        let evidence = "another variant of this file does not have this problem";
        (file, diagnostic.limit_certainty(Certainty::Possible).with_evidence([evidence]))
    };
    diagnostics.into_iter().map(downgrade).collect()
}

/// Replaces each architecture or CUDA version in `path` with `#`, such as the `90a` of
/// `gemm_sm90a.cubin` and the `126` of `libops_cuda126.so`. Variants of one file have the same result.
pub fn strip_variant(path: &str) -> String {
    let is_digit = |character: char| character.is_ascii_digit();
    let (mut output, mut remainder) = (String::new(), path);
    while let Some(start) = remainder.find(is_digit) {
        output += &remainder[..start];
        let suffix = remainder[start..].trim_start_matches(is_digit);
        let previous_word = (output.trim_end_matches('_'))
            .rsplit(|character: char| !character.is_ascii_alphabetic())
            .next()
            .unwrap_or_default();
        let is_variant = ["sm", "compute", "cuda", "cu"]
            .iter()
            .any(|prefix| previous_word.eq_ignore_ascii_case(prefix));
        output += if is_variant { "#" } else { &remainder[start..remainder.len() - suffix.len()] };
        remainder = suffix.strip_prefix(['a', 'f']).filter(|_| is_variant).unwrap_or(suffix);
    }
    output + remainder
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strips_only_architectures_and_cuda_versions() {
        for (left, right, are_variants) in [
            ("k/gemm_sm90a.cubin", "k/gemm_sm100.cubin", true),
            ("sm_80/k.so", "sm_120f/k.so", true),
            ("libops_cuda118.so", "libops_cuda130.so", true),
            ("bin/test1", "bin/test2", false),
            ("prism1.so", "prism2.so", false),
        ] {
            assert_eq!(strip_variant(left) == strip_variant(right), are_variants, "{left}");
        }
    }
}
