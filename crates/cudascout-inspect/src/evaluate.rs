//! Runs every check on the scanned inputs.

use cudascout_core::{loader::Loader, machine::Machine, request::RuntimeTarget, rules};

use crate::{
    gpus::{GpuChecker, Targets},
    input::{Input, InputKind, UncheckedPath},
    inspection::{FileRow, InputGroup, Inspection},
    libraries::LibraryChecker,
    requirements::check_wheel_requirements,
    rpath::check_search_paths,
    rule_catalog::{LOADER_INPUT_NOT_CHECKED, PATH_NOT_INSPECTED},
    unchecked::{list_unchecked_paths, report_unchecked_paths},
};

/// Evaluates `inputs` for `machine` and `targets`. `loader` is `None` if `machine` is a snapshot.
pub fn evaluate_inputs(
    inputs: Vec<Input>,
    machine: &Machine,
    loader: Option<&Loader<'_>>,
    targets: &Targets,
) -> Inspection {
    let runtime_target = &RuntimeTarget::new(&machine.inventory, &machine.request);
    let gpu_checker = GpuChecker::new(machine, runtime_target, targets);
    let library_checker = LibraryChecker { inventory: &machine.inventory, loader, runtime_target };
    let has_gpus = !gpu_checker.columns.is_empty();
    let has_kernels = (inputs.iter().flat_map(|input| &input.files))
        .flat_map(|file| &file.contents)
        .any(|code| !code.module_groups.is_empty());

    let (mut groups, mut diagnostics) = (Vec::new(), Vec::new());
    for input in inputs {
        let unchecked = list_unchecked_paths(&input, has_gpus, gpu_checker.has_driver());
        diagnostics.extend(report_unchecked_paths(&PATH_NOT_INSPECTED, &unchecked));
        diagnostics.extend(check_search_paths(&input));
        let requirement_diagnostics = check_wheel_requirements(&input);

        let Input { display_path, kind, mut files, .. } = input;
        files.retain(|file| kind == InputKind::File || file.may_use_cuda());
        let libraries = library_checker.resolve_libraries(&kind, &files);
        let rows = files.into_iter().zip(libraries).map(|(file, libraries)| FileRow {
            evaluations: gpu_checker.evaluate_file(&file),
            file,
            libraries,
        });
        let group = InputGroup { display_path, kind, rows: rows.collect(), unchecked };
        diagnostics.extend(gpu_checker.check_group(&group));
        diagnostics.extend(library_checker.check_group(&group));
        diagnostics.extend(requirement_diagnostics);
        groups.push(group);
    }

    if has_kernels {
        diagnostics.extend(gpu_checker.check_drivers());
        if has_gpus && runtime_target.is_local && targets.driver.is_none() {
            let mut access_diagnostics = rules::machine::check_gpu_access(&machine.inventory);
            access_diagnostics.retain(|access| {
                let mut errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_certain());
                !errors.any(|error| error.rule.code == access.rule.code)
            });
            diagnostics.extend(access_diagnostics);
        }
    }

    let recorded = loader.into_iter().flat_map(|loader| loader.get_host().take_unchecked());
    let unchecked_loader_inputs = Vec::from_iter(
        recorded.map(|(path, cause)| UncheckedPath { path: path.to_string(), cause }),
    );
    diagnostics.extend(report_unchecked_paths(&LOADER_INPUT_NOT_CHECKED, &unchecked_loader_inputs));
    Inspection {
        columns: gpu_checker.columns,
        groups,
        images: Vec::new(),
        projects: Vec::new(),
        project_errors: Vec::new(),
        unchecked_loader_inputs,
        diagnostics,
        machine_os: machine.inventory.get_os(),
        driver_os: runtime_target.os,
    }
}
