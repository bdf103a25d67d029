//! Derives the runtime target of a build from the GPUs and drivers in snapshots.

use std::{collections::HashSet, path::PathBuf};

use anyhow::{Result, ensure};
use cudascout_core::{
    host::Os,
    inventory::Gpu,
    request::{Request, RuntimeTarget},
    text::format_list,
};

use super::input::load_inventory;

/// Adds to `request` the GPUs and the oldest driver of the snapshots at `paths`.
///
/// The GPUs that `request` already has (`--gpu`) are kept, and its driver (`--driver`) takes
/// precedence.
pub fn apply_targets(request: &mut Request, paths: &[PathBuf]) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let load_target = |path: &PathBuf| {
        load_inventory(path).map(|inventory| RuntimeTarget::new(&inventory, &Request::default()))
    };
    let targets: Vec<_> = paths.iter().map(load_target).collect::<Result<_>>()?;
    let merged = merge_runtime_targets(&targets);
    ensure!(
        !merged.gpus.is_empty() || !request.gpus.is_empty(),
        "no GPU is recorded in {}; take the snapshot on a machine with GPUs, or name one with --gpu",
        format_list(paths.iter().map(|path| path.display()))
    );
    let has_own_driver = request.driver.is_none();
    request.gpus.extend(merged.gpus.into_iter().map(|gpu| Gpu { has_own_driver, ..gpu }));
    request.driver = request.driver.take().or(merged.driver);
    Ok(())
}

/// Returns the target of one build that runs on all `targets`: every GPU, and the oldest driver.
pub fn merge_runtime_targets<'a>(
    targets: impl IntoIterator<Item = &'a RuntimeTarget, IntoIter: Clone>,
) -> RuntimeTarget {
    let targets = targets.into_iter();
    let mut seen_models = HashSet::new();
    let gpus: Vec<_> = targets
        .clone()
        .flat_map(|target| &target.gpus)
        .filter(|gpu| seen_models.insert((&gpu.name, gpu.capability)))
        .map(|gpu| Gpu { name: gpu.name.clone(), capability: gpu.capability, ..Gpu::default() })
        .collect();
    // The driver of a login node without a GPU runs no kernels. A driver that is newer than the
    // tables has no `cuda` limit, and sorts last.
    let oldest_driver = targets
        .filter(|target| gpus.is_empty() || !target.gpus.is_empty())
        .filter_map(|target| Some((target.driver.as_ref()?, target.os)))
        .min_by_key(|(driver, _)| (driver.cuda.is_none(), &driver.cuda, driver.get_version()));
    RuntimeTarget {
        driver: oldest_driver.map(|(driver, _)| driver.clone()),
        os: oldest_driver.map_or(Os::Linux, |(_, os)| os),
        is_local: false,
        gpus,
    }
}
