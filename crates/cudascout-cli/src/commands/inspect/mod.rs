//! `inspect`: reports the GPU code in files, and whether they load and run.

mod image;
mod json;
mod project;
mod rows;
mod text;

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use cudascout_core::{diagnostic::SourceLocation, machine::QueryOptions, request::Purpose};
use cudascout_fleet::snapshot;
use cudascout_inspect::{Targets, inspect_paths};
pub use json::InspectReport;

use crate::{
    options::{Options, create_text_parser},
    output::{FormatArgument, Report},
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// Programs, libraries, objects, static libraries, fatbin, cubin or PTX files, wheels, zip or tar archives, saved images, Dockerfiles, directories, lock files, requirements files, or `-` for the output of pip list, pip freeze or collect_env
    #[arg(required = true, value_name = "PATH", value_parser = create_text_parser())]
    paths: Vec<String>,
    #[command(flatten)]
    output: FormatArgument,
    #[command(flatten)]
    project: project::ProjectArguments,
}

pub fn run_command(options: &Options, arguments: &Arguments) -> Result<ExitCode> {
    let recorded_machine = options.snapshot.as_deref().map(snapshot::load_inventory).transpose()?;
    let mut query_options =
        QueryOptions { snapshot: recorded_machine, ..options.to_query_options() };
    snapshot::apply_targets(&mut query_options.request, &options.target)?;
    let inventories = options.target.iter().map(|path| snapshot::load_inventory(path));
    let targets = Targets {
        gpus: options.gpu.clone(),
        driver: options.driver.clone(),
        inventories: inventories.collect::<Result<_, _>>()?,
    };
    let mut inspection =
        inspect_paths(&arguments.paths, &query_options, &targets, &arguments.project.to_options())?;

    let diagnostics = std::mem::take(&mut inspection.diagnostics);
    let report = Report::new(options, Purpose::Lookup, inspection.machine_os, diagnostics)
        .with_format(arguments.output.format);
    let binary_errors = inspection
        .iter_read_errors()
        .map(|(path, error)| (SourceLocation::for_file(path), format!("{error:#}")));
    let project_errors =
        inspection.project_errors.iter().map(|error| (error.location.clone(), error.cause.clone()));
    let errors = Vec::from_iter(binary_errors.chain(project_errors));
    let exit_code = report.print_report(
        || text::format_report(&inspection, options.verbosity > 0),
        || InspectReport::new(&inspection),
    )?;
    for (location, cause) in &errors {
        report.print_input_error(location, format!("cannot inspect {location}: {cause}"))?;
    }
    Ok(if errors.is_empty() { exit_code } else { ExitCode::from(2) })
}
