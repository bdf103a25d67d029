//! Renders toolkits, libraries and driver libraries with their status, for `list` and `find --why`.

use cudascout_core::{
    host::HostPath,
    inventory::{DriverLibrary, Installation, Inventory},
    select::Selection,
    summary::{self, CandidateStatus},
    tables::components::ComponentSpec,
};

use crate::output::{BOLD, DIM, PLAIN, SUCCESS, apply_style};

#[derive(Debug)]
pub struct ListEntry<'a> {
    is_selected: bool,
    title: String,
    path: &'a HostPath,
    status: String,
}

impl<'a> ListEntry<'a> {
    fn new(
        title: String,
        path: &'a HostPath,
        installation: &Installation,
        status: &CandidateStatus<'_>,
    ) -> Self {
        let (origin, source) = (installation.origin, installation.get_best_source());
        let is_selected = *status == CandidateStatus::Selected;
        Self { is_selected, title, path, status: format!("{origin}, from {source}; {status}") }
    }

    fn format_lines(&self) -> String {
        let (marker, style) = if self.is_selected { ("*", SUCCESS) } else { (" ", DIM) };
        format!(
            "{} {}  {}\n    {}\n",
            apply_style(SUCCESS, marker),
            apply_style(BOLD, &self.title),
            apply_style(PLAIN, self.path),
            apply_style(style, &self.status)
        )
    }
}

/// Formats `heading` and two lines for each of `entries`. Returns "" if there are no entries.
pub fn format_section(heading: &str, entries: &[ListEntry<'_>]) -> String {
    if entries.is_empty() {
        return String::new();
    }
    let lines = String::from_iter(entries.iter().map(ListEntry::format_lines));
    format!("{}\n{lines}\n", apply_style(BOLD, heading))
}

pub fn list_toolkit_entries<'a>(selection: &Selection<'a>) -> Vec<ListEntry<'a>> {
    let entries = selection.candidates.iter().filter_map(|candidate| {
        let toolkit = candidate.installation;
        let title = format!("CUDA {}", toolkit.cuda.as_ref()?);
        let status = summary::get_toolkit_status(selection, toolkit)?;
        Some(ListEntry::new(title, &toolkit.root, toolkit, &status))
    });
    entries.collect()
}

/// Returns an entry for each copy of the component `spec`, best first.
pub fn list_component_entries<'a>(
    selection: &Selection<'a>,
    spec: &'static ComponentSpec,
) -> Vec<ListEntry<'a>> {
    let copies = selection.select_component(spec);
    let entries = copies.candidates.iter().map(|candidate| {
        let component = candidate.component;
        let title =
            component.format_label() + &summary::format_cuda_suffix(&component.built_for_cuda);
        let status = summary::get_component_status(selection, &copies, candidate);
        ListEntry::new(title, &component.path, candidate.installation, &status)
    });
    entries.collect()
}

pub fn list_driver_entries(inventory: &Inventory) -> Vec<ListEntry<'_>> {
    let Some(driver) = inventory.hardware.as_ref().map(|hardware| &hardware.driver) else {
        return Vec::new();
    };
    let loaded = driver.library.iter().map(|library| create_driver_entry(library, true));
    let others = driver.other_libraries.iter().map(|library| create_driver_entry(library, false));
    loaded.chain(others).collect()
}

fn create_driver_entry(library: &DriverLibrary, is_loaded: bool) -> ListEntry<'_> {
    let kind = match library {
        DriverLibrary { is_empty: true, .. } => " (empty)",
        DriverLibrary { is_stub: true, .. } => " (stub)",
        DriverLibrary { is_compat: true, .. } => " (forward compatibility)",
        _ => "",
    };
    let version = library.version.as_ref().map_or_default(|version| format!(" {version}"));
    let status =
        if is_loaded { "programs load this copy" } else { "programs do not load this copy" };
    ListEntry {
        is_selected: is_loaded,
        title: format!("libcuda{version}{kind}"),
        path: &library.path,
        status: status.to_owned(),
    }
}
