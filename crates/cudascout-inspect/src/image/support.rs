//! Computes the GPUs and the oldest driver that the binaries of an image support.

use std::collections::{BTreeMap, BTreeSet};

use cudascout_core::{
    Version, arch::Capability, host::Os, inventory::ContainerSettings,
    rules::device_code::DeviceCodeFile, tables::releases,
};

use crate::{
    gpus::{is_arch_specific, is_vendor_library},
    input::ScannedFile,
    merge::strip_variant,
};

/// Returns the compute capabilities on which all of `files` run, or `None` if none has kernels, and
/// the oldest driver that runs them and satisfies `settings`.
///
/// Of several variants of a file, one is sufficient. NVIDIA's libraries and files for a single
/// architecture count only if there is no other GPU code, since a program may never load them.
pub fn compute_support<'a>(
    files: impl Iterator<Item = &'a ScannedFile>,
    settings: Option<&ContainerSettings>,
) -> (Option<Vec<Capability>>, Option<Version>) {
    let mut variants = BTreeMap::<_, (BTreeSet<Capability>, Option<Version>)>::new();
    for file in files {
        let code = file.contents.as_ref().ok().filter(|code| !code.module_groups.is_empty());
        let Some(code_file) = code.map(|code| DeviceCodeFile::new(&file.display_path, code)) else {
            continue;
        };
        let is_optional = is_vendor_library(file) || is_arch_specific(file);
        let key = (is_optional, strip_variant(&file.display_path));
        let (capabilities, min_driver) = variants.entry(key).or_default();
        let verdicts = code_file.list_verdicts_by_capability().into_iter();
        capabilities.extend(verdicts.filter_map(|(gpu, verdict)| verdict.can_run().then_some(gpu)));
        *min_driver =
            min_driver.take().into_iter().chain(code_file.get_min_driver(Os::Linux)).min();
    }
    let has_required_files = variants.keys().any(|(is_optional, _)| !is_optional);
    variants.retain(|(is_optional, _), _| !(has_required_files && *is_optional));
    let required_driver = (settings.and_then(ContainerSettings::get_required_cuda))
        .and_then(releases::find_by_version)
        .map(|release| Version::new(&[release.driver_branch]));
    let (capabilities, drivers): (Vec<_>, Vec<_>) = variants.into_values().unzip();
    (
        capabilities.into_iter().reduce(|left, right| &left & &right).map(Vec::from_iter),
        drivers.into_iter().flatten().chain(required_driver).max(),
    )
}
