//! The value types that describe modules and their fatbin entries.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    Version,
    gpu::{Arch, CodeTarget},
    tables::releases,
};

/// The kind of code in one entry of a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EntryKind {
    #[serde(rename = "Machine")]
    Sass(Arch),
    Ptx {
        arch: Arch,
        isa: [u16; 2],
    },
    /// Input for link-time optimization, which a device link compiles to SASS.
    Lto(Arch),
    /// A kind that is newer than this program, or that NVIDIA has not documented.
    Unknown,
}

impl EntryKind {
    /// Returns the target, or `None` for an entry that the driver cannot load directly.
    pub fn to_target(self) -> Option<CodeTarget> {
        match self {
            Self::Sass(arch) => Some(CodeTarget::for_sass(arch)),
            Self::Ptx { arch, .. } => Some(CodeTarget::for_ptx(arch)),
            Self::Lto(_) | Self::Unknown => None,
        }
    }

    /// For PTX, returns the first CUDA release whose driver can compile it.
    pub fn get_min_cuda_for_ptx(self) -> Option<Version> {
        let Self::Ptx { isa: [major, minor], .. } = self else { return None };
        let (major, minor) = (u32::from(major), u32::from(minor));
        let release = releases::find_first_with_ptx_isa(&Version::new(&[major, minor]));
        // Since PTX 9.0 and CUDA 13.0, both version numbers increase together.
        Some(
            release
                .map_or_else(|| Version::new(&[major + 4, minor]), |release| release.cuda.clone()),
        )
    }
}

impl fmt::Display for EntryKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.to_target()) {
            (_, Some(target)) => target.fmt(formatter),
            (Self::Lto(arch), _) => write!(formatter, "lto_{arch}"),
            _ => formatter.pad("unknown"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Compression {
    #[serde(rename = "Plain")]
    Uncompressed,
    Lz4,
    Zstd,
    /// In one zstd frame with other entries, from `nvcc --concat`.
    Concatenated,
}

/// The code of a module for one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FatbinEntry {
    #[serde(rename = "form")]
    pub kind: EntryKind,
    #[serde(rename = "packing")]
    pub compression: Compression,
}

/// The role of a module in separate compilation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ModuleRole {
    /// The self-contained code of one source file.
    #[serde(rename = "Whole")]
    Standalone,
    /// The output of a device link. If it is incompatible with a GPU, the driver relinks the
    /// inputs.
    #[serde(rename = "Linked")]
    DeviceLinked,
    /// An input of a device link, from `-rdc=true`.
    Relocatable,
}

/// Modules that are built for the same targets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModuleGroup {
    pub role: ModuleRole,
    pub entries: Vec<FatbinEntry>,
    #[serde(rename = "count")]
    pub module_count: usize,
}

/// The number and total size of a set of entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryStats {
    pub entry_count: usize,
    /// In bytes.
    pub uncompressed_size: u64,
}

impl EntryStats {
    /// Merges the elements of `stats_by_kind` that have the same target, such as PTX of several ISA
    /// versions.
    pub fn merge_by_target(stats_by_kind: &BTreeMap<EntryKind, Self>) -> Vec<(EntryKind, Self)> {
        let mut merged = Vec::from_iter(stats_by_kind.iter().map(|(kind, stats)| (*kind, *stats)));
        merged.dedup_by(|(kind, stats), (merged_kind, merged_stats)| {
            let is_same_target =
                kind.to_target().is_some() && kind.to_target() == merged_kind.to_target();
            if is_same_target {
                merged_stats.entry_count += stats.entry_count;
                merged_stats.uncompressed_size =
                    merged_stats.uncompressed_size.saturating_add(stats.uncompressed_size);
            }
            is_same_target
        });
        merged
    }

    /// Counts one entry of `size` bytes.
    pub(super) fn add_entry(&mut self, size: u64) {
        self.entry_count += 1;
        self.uncompressed_size = self.uncompressed_size.saturating_add(size);
    }
}
