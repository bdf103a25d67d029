//! The run-time environment: the active Python's CUDA wheels on the loader's search path.

use cudascout_core::{Code, Diagnostic, Fix, Origin, declare_rules, diagnostic::Subject};
use cudascout_core::{host::HostPath, inventory::find_library_spec, machine::Machine};

use super::managed_variables;

declare_rules! {
    /// `env --runtime` adds the library directories of NVIDIA's wheels to the loader's search path,
    /// and the active Python environment has no such wheels.
    NO_RUNTIME_WHEELS {
        id: "no-runtime-wheels",
        code: LibraryNotFound,
        impact: Load,
        example: "the active Python environment has no NVIDIA wheels",
    }
}

/// Returns the variables that `env --runtime` sets.
pub fn create_runtime_variables(
    machine: &Machine,
) -> Result<Vec<(String, String)>, Box<Diagnostic>> {
    let inherited = machine.get_variable(machine.inventory.get_os().get_loader_variable());
    let loader_path = create_loader_path(machine, inherited).ok_or_else(|| {
        let fix = Fix::run_command(["cudascout", "doctor"])
            .with_comment("lists the wheels that its frameworks need");
        let message = "the active Python environment has no NVIDIA wheels";
        Diagnostic::new(&NO_RUNTIME_WHEELS, Subject::Machine, message).with_fixes([fix])
    })?;
    let mut variables = vec![loader_path];
    managed_variables::record_managed_variables(machine, &mut variables);
    Ok(variables)
}

/// Adds `env --runtime` to the fixes of `diagnostic` if it reports a missing compiler and
/// `machine` has CUDA wheels.
pub fn add_runtime_fix(machine: &Machine, diagnostic: Diagnostic) -> Diagnostic {
    let is_applicable =
        matches!(diagnostic.rule.code, Code::ToolkitNotFound | Code::ToolkitIncomplete)
            && diagnostic.is_certain()
            && create_loader_path(machine, None).is_some();
    let fix = Fix::run_command(["cudascout", "env", "--runtime"])
        .with_comment("if you only run programs");
    diagnostic.with_fixes(is_applicable.then_some(fix))
}

/// Returns the loader's path variable with the wheels' directories before the `inherited` value,
/// or `None` if there are no CUDA wheels.
pub fn create_loader_path(machine: &Machine, inherited: Option<&str>) -> Option<(String, String)> {
    let (inventory, os) = (&machine.inventory, machine.inventory.get_os());
    let list_wheel_directories = |site: &HostPath| {
        let wheels = inventory.installations.iter().filter(|installation| {
            installation.origin == Origin::Pip && installation.site_packages.as_ref() == Some(site)
        });
        let directories = wheels.flat_map(|installation| &installation.directories.libraries);
        Vec::from_iter(
            directories
                .filter(|directory| contains_cuda_library(machine, directory))
                .map(HostPath::as_str),
        )
    };
    // Python imports from the first site directory that has the wheels, so later ones are ignored.
    let mut sites = inventory
        .python
        .iter()
        .flat_map(|python| &python.site_directories)
        .map(list_wheel_directories);
    let mut list = sites.find(|directories| !directories.is_empty())?;
    list.retain(|directory| !directory.contains(os.get_path_list_separator()));
    let rest = inherited.iter().flat_map(|list| list.split(os.get_path_list_separator()));
    let rest = Vec::from_iter(rest.filter(|entry| !list.contains(entry)));
    let value = [list, rest].concat().join(&os.get_path_list_separator().to_string());
    Some((os.get_loader_variable().to_owned(), value))
}

fn contains_cuda_library(machine: &Machine, directory: &HostPath) -> bool {
    let names =
        machine.host.as_ref().map(|host| host.list_directory(directory).unwrap_or_default());
    names.is_none_or(|names| names.iter().any(|name| find_library_spec(name).is_some()))
}
