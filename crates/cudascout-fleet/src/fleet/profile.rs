//! The properties that machines are grouped by: the selected versions and the diagnostics.
//! Installation paths and unselected installations are ignored.

use std::collections::BTreeMap;

use cudascout_core::{
    Diagnostic,
    discover::DiscoveryScope,
    host::Os,
    inventory::Inventory,
    machine::create_discovery_scope,
    replay,
    request::{Request, RuntimeTarget},
    select::Selection,
    summary::{MachineSummary, SummaryEntry},
};

use crate::snapshot;

/// A function that applies the rules to the selection of one machine.
pub type SelectionChecker = fn(&Selection<'_>) -> Vec<Diagnostic>;

/// A label such as `Driver`, and its value.
pub type Attribute = (String, String);

/// An attribute whose value differs between two profiles. An absent one has the value `none`.
#[derive(Debug)]
pub struct AttributeDifference<'a> {
    pub label: &'a str,
    pub value: &'a str,
    pub baseline_value: &'a str,
}

#[derive(Debug)]
pub struct MachineProfile {
    pub os: Os,
    pub attributes: Vec<Attribute>,
    pub diagnostics: Vec<Diagnostic>,
    pub runtime_target: RuntimeTarget,
    /// Whether the snapshot lists all GPUs of the machine.
    pub are_gpus_known: bool,
}

impl MachineProfile {
    /// Evaluates the recorded `inventory` for `request`, as `doctor` does.
    pub fn from_inventory(
        inventory: Inventory,
        request: &Request,
        check_selection: SelectionChecker,
    ) -> Self {
        let scope = DiscoveryScope { includes_frameworks: true, ..create_discovery_scope(request) };
        let inventory = replay::restrict_to_scope(inventory, &scope);
        let selection = Selection::new(&inventory, request);
        let summary = MachineSummary::from_selection(&selection);
        Self {
            os: inventory.get_os(),
            attributes: list_attributes(&summary, &inventory),
            diagnostics: check_selection(&selection),
            are_gpus_known: summary.are_gpus_known,
            runtime_target: selection.runtime_target,
        }
    }

    /// Returns a key that is equal for machines with the same attributes and diagnostics.
    pub(super) fn get_group_key(&self) -> String {
        let diagnostics = (self.diagnostics.iter())
            .map(|diagnostic| (diagnostic.certainty, diagnostic.rule.id, &diagnostic.message));
        let key = format!("{:?}{:?}", self.attributes, Vec::from_iter(diagnostics));
        snapshot::strip_placeholder_numbers(&key)
    }

    /// Returns the attributes whose values differ from those of `baseline`.
    pub fn list_differences<'a>(&'a self, baseline: &'a Self) -> Vec<AttributeDifference<'a>> {
        let absent_attributes =
            baseline.attributes.iter().filter(|(label, _)| self.get_attribute(label).is_none());
        let attributes = self.attributes.iter().chain(absent_attributes);
        attributes
            .map(|(label, _)| AttributeDifference {
                label,
                value: self.get_attribute(label).unwrap_or("none"),
                baseline_value: baseline.get_attribute(label).unwrap_or("none"),
            })
            .filter(|difference| difference.value != difference.baseline_value)
            .collect()
    }

    fn get_attribute(&self, label: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == label).map(|(_, value)| value.as_str())
    }
}

fn list_attributes(summary: &MachineSummary<'_>, inventory: &Inventory) -> Vec<Attribute> {
    let get_value = |entry: Option<SummaryEntry>, default: &str| {
        entry.map_or(default.into(), |entry| entry.value)
    };
    let mut attributes = vec![
        ("GPU".to_owned(), format_gpus(summary)),
        ("Driver".to_owned(), get_value(summary.describe_driver(), "unknown")),
        ("Toolkit".to_owned(), get_value(summary.describe_toolkit(), "none")),
    ];
    let entries = (summary.describe_libraries())
        .chain(summary.describe_compiler())
        .chain(summary.frameworks.iter().map(SummaryEntry::from_framework));
    attributes.extend(entries.map(|entry| (entry.label, entry.value)));
    let system = match &inventory.system.name {
        Some(name) => format!("{name}, {}", inventory.platform),
        None => inventory.platform.to_string(),
    };
    attributes.push(("System".to_owned(), system));
    attributes
}

/// Formats the GPUs as one value that does not depend on their PCI order.
fn format_gpus(summary: &MachineSummary<'_>) -> String {
    if summary.gpus.is_empty() {
        return if summary.are_gpus_known { "none" } else { "unknown" }.to_owned();
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for gpu in &summary.gpus {
        *counts.entry((!gpu.is_accessible(), gpu.format_label())).or_default() += 1;
    }
    let models = counts.into_iter().map(|((is_inaccessible, model), count)| {
        format!("{count} x {model}{}", if is_inaccessible { " out of reach" } else { "" })
    });
    Vec::from_iter(models).join(", ")
}
