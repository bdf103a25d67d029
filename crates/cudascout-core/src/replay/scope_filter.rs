//! Restricts a snapshot to a query's scope. A snapshot has more facts than one query reads, and
//! does not have the paths that the query specifies.

use super::explicit_paths::set_explicit_paths;
use crate::{
    discover::DiscoveryScope,
    host::{HostPath, Os},
    inventory::{Inventory, NvccProperties},
};

/// Returns `inventory` as discovery would have produced it for `scope`.
pub fn restrict_to_scope(mut inventory: Inventory, scope: &DiscoveryScope) -> Inventory {
    set_explicit_paths(&mut inventory, &scope.extra_paths);
    for installation in &mut inventory.installations {
        installation
            .components
            .retain(|copy| copy.find_spec().is_some_and(|spec| scope.includes_component(spec)));
    }
    inventory.installations.retain(|installation| {
        !installation.discovery_paths.is_empty()
            && (installation.cuda.is_some() || !installation.components.is_empty())
    });
    if !scope.needs_hardware(&inventory.installations) {
        inventory.hardware = None;
    }
    if !scope.includes_frameworks {
        (inventory.packages, inventory.settings) = Default::default();
        if inventory.python.as_ref().is_some_and(|python| python.is_project) {
            inventory.python = inventory.shell_python.take();
        }
        inventory.unchecked_inputs.retain(|input| !input.is_framework_input);
    }
    if !scope.includes_build_tools {
        remove_build_tools(&mut inventory);
    }
    for name in &scope.extra_compilers {
        register_compiler_name(&mut inventory, name);
    }
    inventory
}

fn remove_build_tools(inventory: &mut Inventory) {
    inventory.compilers = None;
    inventory.system.glibc = None;
    if let Some(python) = &mut inventory.python {
        python.torch_cuda = None;
    }
    for installation in &mut inventory.installations {
        installation.components.iter_mut().for_each(|copy| copy.loader_resolved_path = None);
        installation.nvcc = installation.nvcc.take().map(
            |NvccProperties { capabilities, header_version, .. }| NvccProperties {
                capabilities,
                header_version,
                ..NvccProperties::default()
            },
        );
    }
}

/// Adds `name` as an alias of a recorded compiler. If the snapshot never searched for `name`, the
/// compilers become unknown, so that the rules do not report it as missing.
pub(super) fn register_compiler_name(inventory: &mut Inventory, name: &str) {
    let os = inventory.get_os();
    let was_searched = name == if os == Os::Windows { "cl" } else { "gcc" }
        || ["CUDAHOSTCXX", "NVCC_CCBIN", "CXX", "CC"]
            .iter()
            .any(|variable| inventory.get_variable(variable) == Some(name));
    let directories: Vec<_> = match inventory.get_variable("PATH") {
        Some(_) => inventory.split_variable("PATH").map(HostPath::new).collect(),
        None => vec![HostPath::new(if os == Os::Windows { r"C:\" } else { "/usr/bin" })],
    };
    let Some(compilers) = &mut inventory.compilers else { return };
    if was_searched || compilers.find_by_name(name).is_some() {
        return;
    }
    let mut paths = directories.iter().flat_map(|directory| {
        [directory.join(name), directory.join(&os.format_executable_name(name))]
    });
    match paths.find_map(|path| {
        compilers.all.iter().position(|compiler| compiler.path.is_same_path(&path))
    }) {
        Some(index) => compilers.all[index].names.push(name.to_owned()),
        None => inventory.compilers = None,
    }
}
