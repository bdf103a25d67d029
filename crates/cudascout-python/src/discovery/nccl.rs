//! Finds the NCCL functions that a framework imports and the loaded NCCL does not define.
//!
//! Each NCCL release adds functions without symbol versions, so only a comparison of names shows
//! whether an older copy is sufficient.

use cudascout_core::{
    host::{Host, HostPath},
    inventory::{GpuPackage, LoadKind},
};

use crate::pep440;

/// Records in the NCCL dependency of `framework` the first symbol that `main_library` imports and
/// that NCCL does not define. The symbol table is large, so it is read only if NCCL is older than
/// the version that `framework` requires.
pub(super) fn record_missing_symbol(
    host: &Host,
    framework: &mut GpuPackage,
    main_library: &HostPath,
) -> Option<()> {
    let requirement =
        framework.wheel_requirements.iter().find(|wheel| wheel.name.starts_with("nvidia-nccl"))?;
    let min_version = pep440::find_min_version(&requirement.specifier)?;
    let dependency = (framework.dependencies.iter_mut())
        .find(|dependency| dependency.find_spec().is_some_and(|spec| spec.name == "nccl"))?;
    let copy = dependency.resolved.as_mut().filter(|copy| {
        copy.is_valid() && copy.version.as_ref().is_some_and(|version| *version < min_version)
    })?;
    let defined_symbols = host.open_binary(&copy.path)?.read_defined_symbols();
    let missing_symbol = (host.open_binary(main_library)?.read_imported_symbols().into_iter())
        .find(|symbol| symbol.starts_with("nccl") && !defined_symbols.contains(symbol))?;
    copy.missing_symbols.push(missing_symbol);
    // The framework may have preloaded it by path, but it is `main_library` that fails to load.
    (dependency.needed_by, dependency.load_kind) = (main_library.clone(), LoadKind::Linked);
    Some(())
}
