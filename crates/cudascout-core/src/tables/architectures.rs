//! The toolkits and drivers that support each GPU architecture.

use std::sync::LazyLock;

use crate::{
    Version,
    gpu::{Arch, Capability},
};

/// One row of `data/architectures.tsv`.
#[derive(Debug)]
pub struct Architecture {
    pub arch: Arch,
    pub family: &'static str,
    pub is_tegra: bool,
    pub first_toolkit: Version,
    /// `None` if the newest toolkit still supports it.
    pub last_toolkit: Option<Version>,
    pub last_driver_branch: Option<u32>,
    /// The GPUs that can run an `a` or `f` target.
    pub supported_gpus: Vec<Capability>,
}

impl Architecture {
    /// Whether the release `toolkit` can build this architecture.
    pub fn is_supported_by(&self, toolkit: &Version) -> bool {
        get_release_key(&self.first_toolkit) <= get_release_key(toolkit)
            && !self.is_dropped_by(toolkit)
    }

    /// Returns the first driver branch that supports it.
    pub fn find_first_driver_branch(&self) -> Option<u32> {
        Some(super::releases::find_by_version(&self.first_toolkit)?.driver_branch)
    }

    /// Whether a driver with the major version `branch` no longer supports it.
    pub fn is_dropped_by_driver(&self, branch: u32) -> bool {
        /// A Windows driver's major version is up to this much higher than its branch.
        const MAX_BRANCH_OFFSET: u32 = 4;
        self.last_driver_branch.is_some_and(|last| branch > last + MAX_BRANCH_OFFSET)
    }

    /// Whether this architecture was removed in the release `toolkit` or earlier.
    pub fn is_dropped_by(&self, toolkit: &Version) -> bool {
        self.last_toolkit
            .as_ref()
            .is_some_and(|last| get_release_key(toolkit) > get_release_key(last))
    }
}

/// Returns the major and minor version. Unlike [`Version::release`], it does not allocate.
fn get_release_key(toolkit: &Version) -> (u32, u32) {
    (toolkit.major(), toolkit.minor())
}

impl Capability {
    /// Whether this is the compute capability of a Jetson or another system on a chip.
    pub fn is_tegra(self) -> bool {
        find_by_arch(self).is_some_and(|row| row.is_tegra)
    }
}

/// Returns every known architecture, oldest first.
pub fn list_all() -> &'static [Architecture] {
    static ALL: LazyLock<Vec<Architecture>> = LazyLock::new(|| {
        let parse_row = |[sm, family, tegra, first, last, _, branch, gpus]: [&'static str; 8]| {
            Some(Architecture {
                arch: sm.strip_prefix("sm_")?.parse().ok()?,
                family,
                is_tegra: tegra == "yes",
                first_toolkit: first.parse().ok()?,
                last_toolkit: last.parse().ok(),
                last_driver_branch: branch.parse().ok(),
                supported_gpus: gpus
                    .split(',')
                    .filter_map(|capability| capability.parse().ok())
                    .collect(),
            })
        };
        super::iter_rows(TABLE).filter_map(parse_row).collect()
    });
    &ALL
}

const TABLE: &str = include_str!("../../data/architectures.tsv");

/// Returns the row of `arch`.
pub fn find_by_arch(arch: impl Into<Arch>) -> Option<&'static Architecture> {
    let arch = arch.into();
    list_all().iter().find(|row| row.arch == arch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_row_in_order() {
        assert_eq!(list_all().len(), TABLE.lines().count() - 1);
        assert!(list_all().is_sorted_by_key(|row| row.arch));
    }
}
