//! `list`: prints every installation, and why it was or was not selected.

use std::process::ExitCode;

use anyhow::Result;
use cudascout_core::{
    Origin, Version,
    diagnostic::Purpose,
    host::HostPath,
    inventory::Installation,
    rules,
    select::Selection,
    summary::{self, CandidateStatus},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::candidate_list::{
    format_section, list_component_entries, list_driver_entries, list_toolkit_entries,
};
use crate::{
    options::Options,
    output::{self, Report},
};

/// Every installation.
#[derive(Serialize, JsonSchema)]
pub struct ListReport<'a> {
    #[serde(rename = "installs")]
    installations: Vec<ListedInstallation<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct ListedInstallation<'a> {
    root: &'a HostPath,
    origin: Origin,
    /// Null if the installation contains only libraries.
    cuda: Option<&'a Version>,
    /// The variables and search locations that led to the installation.
    sources: Vec<String>,
    #[serde(rename = "chosen")]
    is_selected: bool,
    /// Why the toolkit was or was not selected. Null if the installation is not a toolkit.
    status: Option<String>,
    components: Vec<ListedComponent<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct ListedComponent<'a> {
    name: &'a str,
    path: &'a HostPath,
    version: Option<&'a Version>,
    include_dir: Option<&'a HostPath>,
    link_library: Option<&'a HostPath>,
    built_for_cuda: Option<&'a Version>,
    /// Why the file cannot be used.
    defect: Option<String>,
    #[serde(rename = "chosen")]
    is_selected: bool,
}

pub fn run_command(options: &Options) -> Result<ExitCode> {
    let machine = options
        .create_query(Purpose::Diagnose)?
        .discover_machine(|scope| scope.includes_all_components = options.json);
    let selection = machine.create_selection();
    let report = Report::for_machine(options, &machine, summary::check_request(&selection));
    if options.json {
        let installations = (machine.inventory.installations.iter())
            .map(|installation| describe_installation(&selection, installation));
        report.print_json(ListReport { installations: installations.collect() })?;
    } else {
        let findings = output::format_findings(&report.findings);
        output::print_stdout(&format!("{}\n{findings}", format_sections(&selection).trim_end()))?;
    }
    Ok(report.get_exit_code())
}

fn format_sections(selection: &Selection<'_>) -> String {
    let libraries = (rules::list_relevant_libraries(selection).into_iter())
        .flat_map(|spec| list_component_entries(selection, spec));
    let text = [
        format_section("Toolkits", &list_toolkit_entries(selection)),
        format_section("Libraries", &Vec::from_iter(libraries)),
        format_section("Driver libraries", &list_driver_entries(selection.inventory)),
    ]
    .concat();
    if text.is_empty() { "No CUDA installation was found.".to_owned() } else { text }
}

fn describe_installation<'a>(
    selection: &Selection<'_>,
    installation: &'a Installation,
) -> ListedInstallation<'a> {
    let components = installation.components.iter().map(|component| ListedComponent {
        name: &component.name,
        path: &component.path,
        version: component.version.as_ref(),
        include_dir: component.include_dir.as_ref(),
        link_library: component.link_library.as_ref(),
        built_for_cuda: component.built_for_cuda.as_ref(),
        defect: component.defect.as_ref().map(ToString::to_string),
        is_selected: summary::is_selected_component(selection, component),
    });
    let mut sources = Vec::from_iter(installation.iter_sources().map(ToString::to_string));
    sources.dedup();
    let status = summary::get_toolkit_status(selection, installation);
    ListedInstallation {
        root: &installation.root,
        origin: installation.origin,
        cuda: installation.cuda.as_ref(),
        sources,
        is_selected: selection.is_selected(installation),
        status: status.map(format_json_status),
        components: components.collect(),
    }
}

/// Returns the JSON value of `status`, which is stable, unlike the wording of the text report.
fn format_json_status(status: CandidateStatus<'_>) -> String {
    let reason = match &status {
        CandidateStatus::Selected => return "chosen".to_owned(),
        CandidateStatus::Overridden(setting) => &format!("{setting} names another"),
        CandidateStatus::Rejected(reason) => reason.as_str(),
        CandidateStatus::InactiveEnvironment => "its environment is not active",
        CandidateStatus::Bundled => "it is a program's own",
        CandidateStatus::LowerRank | CandidateStatus::NoToolkit => "another ranks higher",
    };
    format!("passed over: {reason}")
}
