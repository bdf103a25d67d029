//! Inspection of binaries, wheels and archives: their GPU code and their library dependencies.
//!
//! [`inspect_paths`] is the entry point. `scan` reads the inputs, and `evaluate` runs the checks in
//! `gpus`, `libraries`, `requirements` and `rpath`.

mod compression;
mod content;
pub mod dockerfile;
mod evaluate;
mod extract;
mod gpus;
mod image;
mod input;
mod inspection;
mod libraries;
mod merge;
mod progress;
mod project;
mod quota;
mod requirements;
mod rpath;
mod rule_catalog;
mod scan;
mod symbols;
mod unchecked;
mod walk;
mod zip;

use anyhow::Result;
use cudascout_core::{
    host::{Host, HostPath},
    inventory::Inventory,
    loader::Loader,
    machine::{Query, QueryOptions, open_host},
    parallel,
    request::{Purpose, RuntimeTarget},
    rules,
};

pub use crate::{
    gpus::Targets,
    image::open_root_image,
    input::{InputKind, ScannedFile, UncheckedPath},
    inspection::{FileRow, GpuColumn, ImageSummary, InputGroup, Inspection, ResolvedLibraries},
    project::{ProjectOptions, ProjectReport},
    rule_catalog::RULES,
};
pub use compression::create_decoder;

/// Reads the files in `paths`, and checks them for the machine that `options` specify.
///
/// `options.request` has the GPUs of all `targets` and their oldest driver. A path that cannot be
/// read is not an error here: see [`Inspection::iter_read_errors`].
pub fn inspect_paths(
    paths: &[String],
    options: &QueryOptions,
    targets: &Targets,
    project_options: &ProjectOptions,
) -> Result<Inspection> {
    let query = Query::open(options, Purpose::Lookup)?;
    let mut targets = targets.clone();
    if let Some(project) = &query.request.project {
        targets.gpus.extend(project.gpus.iter().cloned());
        targets.driver = targets.driver.or(project.driver.clone());
    }
    let targets = &targets;
    // Discovery owns the host of `query`, and runs concurrently with the scan.
    let local_host = Host::for_local_machine();
    let root_host = options.root_directory.is_some().then(|| open_host(options)).transpose()?;
    let examined_host = query.get_host().map(|_| root_host.as_ref().unwrap_or(&local_host));
    let (paths, images) = image::partition_paths(paths, examined_host, &local_host);
    let locations = paths.iter().map(|path| scan::locate_path(path, examined_host, &local_host));
    let (project_files, other_locations): (Vec<_>, Vec<_>) =
        locations.partition(project::is_project_file);
    let paths =
        &Vec::from_iter(other_locations.iter().map(|location| location.display_path.clone()));
    let uses_local_gpus = targets.gpus.is_empty() && targets.inventories.is_empty();
    let has_requirements = !options.request.requirements.is_empty() && !paths.is_empty();
    let (mut machine, inputs) = parallel::run_concurrently(
        || {
            query.discover_machine(|scope| {
                scope.includes_hardware |= uses_local_gpus;
                scope.skips_installations = !has_requirements;
            })
        },
        || scan::scan_inputs(paths, examined_host, &local_host),
    )?;

    let loader = machine.host.as_ref().map(Loader::new);
    // A search for all installations is needed only to report unused copies of a CUDA library.
    if let Some((loader, host)) = loader.as_ref().zip(examined_host)
        && libraries::has_cuda_dependency(&inputs, loader, &machine.inventory)
    {
        let inventory =
            discover_installations(options, libraries::find_environments(&inputs, host))?;
        machine.inventory.installations = inventory.installations;
        machine.inventory.python = inventory.python;
    }
    let mut inspection = evaluate::evaluate_inputs(inputs, &machine, loader.as_ref(), targets);

    let runtime_targets = gpus::list_runtime_targets(
        &RuntimeTarget::new(&machine.inventory, &machine.request),
        targets,
    );
    let platform = targets.inventories.first().unwrap_or(&machine.inventory).platform;
    let get_variable = |name: &str| machine.get_variable(name).map(str::to_owned);
    let mut checker =
        project::ProjectChecker::new(project_options, platform, &runtime_targets, &get_variable);
    let directories =
        other_locations.iter().filter(|location| location.host.is_dir(&location.path));
    project_files.iter().chain(directories).for_each(|location| checker.check_location(location));
    let results = checker.finish_checks()?;
    inspection.diagnostics.extend(results.diagnostics);
    (inspection.projects, inspection.project_errors) = (results.reports, results.errors);
    if has_requirements {
        inspection.diagnostics.extend(rules::check_selection(&machine.create_selection()));
    }
    for (path, source) in images {
        image::inspect_images(path, source, options, targets, &mut inspection)?;
    }
    Ok(inspection)
}

/// Discovers every installation, including those in the Python `environments` of the inputs.
fn discover_installations(
    options: &QueryOptions,
    environments: Vec<HostPath>,
) -> Result<Inventory> {
    tracing::debug!("searching all installations for copies of the libraries that the inputs load");
    let mut query = Query::open(options, Purpose::Lookup)?;
    // A file in an environment is loaded by that environment's Python, even if it is not active.
    if let Some(environment) = environments.first() {
        query.set_default_python(environment.clone());
    }
    let machine = query.discover_machine(|scope| {
        scope.includes_all_components = true;
        scope.extra_paths.extend(environments);
    });
    Ok(machine.inventory)
}
