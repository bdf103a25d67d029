//! `find`: prints the path of one library, tool, toolkit or driver.

mod search_trace;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use cudascout_build::prefix::write_import_library;
use cudascout_core::{
    Origin, Version,
    diagnostic::Purpose,
    host::{HostPath, Os},
    inventory::SearchStep,
    load_order::list_loadable_files,
    machine::{Machine, Query},
    query::{self, ComponentLocation},
    request::{ExplicitPath, Requirement, RequirementKind},
    text,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    options::{Options, create_text_parser},
    output::{self, Report},
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// A library (cudnn, nccl, tensorrt, cudart, cublas…), a tool (nvcc, ptxas…), libdevice,
    /// cudadevrt, driver or toolkit
    #[arg(value_name = "NAME[@VERSION]")]
    name: Requirement,
    /// Show every searched location, and why each copy was or was not selected
    #[arg(long)]
    why: bool,
    /// Select only a copy that has its header files
    #[arg(long)]
    headers: bool,
    /// Select only a copy in this directory or installation
    #[arg(long = "in", value_name = "DIR", value_parser = create_text_parser())]
    directory: Option<String>,
    /// Also print the libraries to load before this one, one per line, in load order
    #[arg(long)]
    load_order: bool,
    /// If the library is a DLL without an import library, generate one at this path
    #[arg(long, value_name = "FILE")]
    import_library: Option<PathBuf>,
}

/// One library, tool, toolkit or driver. If none is found, its properties are null.
#[derive(Serialize, JsonSchema)]
pub struct FindReport<'a> {
    path: Option<&'a HostPath>,
    version: Option<&'a Version>,
    include_dir: Option<&'a HostPath>,
    origin: Option<Origin>,
    /// A CUDA release such as 12.9.
    built_for_cuda: Option<&'a Version>,
    /// The file that `-lNAME` links: the unversioned symlink, or on Windows the import library.
    link_library: Option<&'a HostPath>,
    /// The root directory of the installation that contains `path`.
    root: Option<&'a HostPath>,
    /// The include directories of the matching toolkit.
    toolkit_include_dirs: &'a [HostPath],
    /// Present only with `--load-order`: the files to load, with the requested library last.
    #[serde(skip_serializing_if = "Option::is_none")]
    load_order: Option<Option<&'a [HostPath]>>,
    /// Present only with `--why`: every searched location.
    #[serde(skip_serializing_if = "Option::is_none")]
    search: Option<&'a [SearchStep]>,
}

impl<'a> FindReport<'a> {
    fn from_location(location: Option<&'a ComponentLocation>) -> Self {
        Self {
            path: location.map(|location| &location.path),
            version: location.and_then(|location| location.version.as_ref()),
            include_dir: location.and_then(|location| location.include_dir.as_ref()),
            origin: location.map(|location| location.origin),
            built_for_cuda: location.and_then(|location| location.built_for_cuda.as_ref()),
            link_library: location.and_then(|location| location.link_library.as_ref()),
            root: location.map(|location| &location.root),
            toolkit_include_dirs: location.map_or(&[], |location| &location.toolkit_include_dirs),
            load_order: None,
            search: None,
        }
    }
}

pub fn run_command(options: &Options, arguments: &Arguments) -> Result<ExitCode> {
    let kind = arguments.name.kind;
    let machine = create_query(options, arguments)?.discover_machine(|scope| {
        scope.includes_all_components |= arguments.load_order;
        scope.allows_early_stop = !arguments.why && !arguments.load_order;
    });
    let selection = machine.create_selection();
    let result = query::find_location(&selection, kind);
    let report = Report::for_machine(options, &machine, result.diagnostics);
    let mut location = result.value.filter(|_| !report.has_error());
    if let Some((location, path)) = location.as_mut().zip(arguments.import_library.as_ref()) {
        add_import_library(&machine, location, std::path::absolute(path)?)?;
    }
    if arguments.why && !options.json {
        output::print_stderr(&search_trace::format_search(&selection, kind));
    }
    let host =
        arguments.load_order.then(|| machine.require_host("find --load-order")).transpose()?;
    let files = match (&location, host) {
        (Some(location), Some(host)) => {
            Some(list_loadable_files(host, &selection, &location.path)?)
        }
        (Some(location), None) => Some(vec![location.path.clone()]),
        (None, _) => None,
    };
    let lines = files.as_ref().map(|files| Vec::from_iter(files.iter().map(HostPath::as_str)));
    report.print_value(lines.map(|lines| lines.join("\n")), || FindReport {
        load_order: arguments.load_order.then_some(files.as_deref()),
        search: arguments.why.then_some(&machine.inventory.search_trace),
        ..FindReport::from_location(location.as_ref())
    })
}

/// Generates the import library of `location` at `path`, if it is a DLL that has none.
fn add_import_library(
    machine: &Machine,
    location: &mut ComponentLocation,
    path: PathBuf,
) -> Result<()> {
    let is_dll = machine.inventory.get_os() == Os::Windows
        && location.path.get_file_name().to_ascii_lowercase().ends_with(".dll");
    if is_dll && location.link_library.is_none() {
        let dll = machine.require_host("find --import-library")?.to_native_path(&location.path)?;
        write_import_library(&dll, &path).with_context(|| {
            format!("cannot write the import library of {} to {}", location.path, path.display())
        })?;
        location.link_library = Some(HostPath::new(&text::from_os(path)));
    }
    Ok(())
}

/// Validates `arguments`, and adds them to the query of `options`.
fn create_query(options: &Options, arguments: &Arguments) -> Result<Query> {
    let kind = arguments.name.kind;
    let spec = match kind {
        RequirementKind::Gpu => {
            bail!("a GPU has no path; to check for one, run `cudascout doctor --require gpu`")
        }
        RequirementKind::Component(spec) => Some(spec),
        _ => None,
    };
    let is_loadable =
        kind == RequirementKind::Driver || spec.is_some_and(|spec| spec.is_shared_library());
    ensure!(
        is_loadable || !arguments.load_order,
        "--load-order requires a shared library, and {kind} is not one"
    );
    let mut query = options.create_query(Purpose::Lookup)?;
    query.request.requirements.insert(0, arguments.name.clone());
    query.request.requires_headers = arguments.headers;
    if let Some(directory) = &arguments.directory {
        let spec =
            spec.with_context(|| format!("--in requires a library or a tool, not {kind}"))?;
        let path = query.resolve_path(directory);
        query.get_host().inspect(|host| host.trust_path(&path));
        query.request.libraries.push((spec, ExplicitPath { setting: "--in".to_owned(), path }));
    }
    Ok(query)
}
