//! The table rows that the descriptions of all kinds of input share.

use std::{fmt::Display, iter};

use cudascout_core::{arch::Capability, rules::device_code::Verdict, tables::architectures};

use crate::output::{DIM, PLAIN, apply_style};

/// Creates one table row for each of `values`. Only the first row shows `label`.
pub fn create_labeled_rows(
    label: &str,
    values: impl IntoIterator<Item = impl Display>,
) -> Vec<Vec<String>> {
    let labels = iter::once(label).chain(iter::repeat(""));
    let create_row = |(label, value)| {
        vec![apply_style(DIM, format_args!("  {label}")), apply_style(PLAIN, value)]
    };
    labels.zip(values).map(create_row).collect()
}

/// Formats the capabilities whose verdict is `expected`, such as `Ampere (8.0, 8.6), Ada (8.9)`.
pub fn format_families(verdicts: &[(Capability, Verdict)], expected: Verdict) -> Option<String> {
    let mut families: Vec<(&str, Vec<String>)> = Vec::new();
    for (capability, _) in verdicts.iter().filter(|(_, verdict)| *verdict == expected) {
        let family = architectures::find_by_arch(*capability)?.family;
        match families.iter_mut().find(|(name, _)| *name == family) {
            Some((_, capabilities)) => capabilities.push(capability.to_string()),
            None => families.push((family, vec![capability.to_string()])),
        }
    }
    let items = (families.iter())
        .map(|(family, capabilities)| format!("{family} ({})", capabilities.join(", ")));
    (!families.is_empty()).then(|| Vec::from_iter(items).join(", "))
}
