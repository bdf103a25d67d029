//! Reads `CUDA_ARCH_BIN` and `CUDA_ARCH_PTX`, which OpenCV and projects derived from it use.

use crate::check::setting::Setting;
use cudascout_core::{
    ArchList,
    arch::{CodeKind, CodeTarget},
};

use super::CmakeInvocation;
use crate::check::command_line::SettingLocation;

const ENTRIES: [(&str, CodeKind); 2] =
    [("CUDA_ARCH_BIN", CodeKind::Sass), ("CUDA_ARCH_PTX", CodeKind::Ptx)];

#[derive(Debug)]
pub struct OpenCvArchs {
    /// The entries that are set: one or both.
    pub settings: Vec<Setting>,
    pub list: ArchList,
    /// Where to write the list for each kind of code.
    pub locations: [(CodeKind, SettingLocation); 2],
}

impl OpenCvArchs {
    /// Returns `None` if another setting overrides the entries, or they contain more than numbers.
    pub(super) fn from_invocation(invocation: &CmakeInvocation<'_>) -> Option<Self> {
        let get_entry = |name| invocation.get_entry(name);
        let is_overridden = get_entry("CMAKE_CUDA_ARCHITECTURES")
            .is_some_and(|setting| !setting.is_cached)
            || get_entry("CUDA_GENERATION").is_some()
            || get_entry("CUDA_ARCH_NAME").is_some_and(|setting| setting.value != "Manual");
        let mut targets = Vec::new();
        for (name, kind) in ENTRIES {
            for number in get_entry(name).iter().flat_map(|setting| split_numbers(&setting.value)) {
                targets.push(CodeTarget { kind, arch: number.parse().ok()? });
            }
        }
        let get_location = |name| match get_entry(name) {
            Some(setting) => setting.location,
            None => (invocation.create_location)(name),
        };
        (!is_overridden && !targets.is_empty()).then(|| Self {
            settings: ENTRIES.iter().filter_map(|(name, _)| get_entry(name)).collect(),
            list: targets.into_iter().collect(),
            locations: ENTRIES.map(|(name, kind)| (kind, get_location(name))),
        })
    }
}

/// Splits `list` into numbers such as `86`. `8.6(8.0)` is SASS for 8.6, compiled from PTX for 8.0.
fn split_numbers(list: &str) -> Vec<String> {
    let entries = list.split([';', ',', ' ']).filter_map(|entry| entry.split('(').next());
    entries.filter(|entry| !entry.is_empty()).map(|entry| entry.replace('.', "")).collect()
}
