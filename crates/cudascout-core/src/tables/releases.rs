//! CUDA releases, with the drivers and host compilers that each requires.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::{Version, platform::Os, version::VersionRequest};

/// The host compiler versions that an nvcc accepts. `None` means that a limit is unknown.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CompilerLimits {
    pub max_gcc: Option<u32>,
    pub max_clang: Option<u32>,
    /// The lowest and highest `_MSC_VER`.
    #[serde(rename = "msvc")]
    pub msvc_range: Option<(u32, u32)>,
}

/// One row of `data/releases.tsv`.
#[derive(Debug)]
pub struct CudaRelease {
    /// The major and minor version.
    pub cuda: Version,
    pub driver_branch: u32,
    cells: [&'static str; 13],
}

impl CudaRelease {
    fn from_cells(cells: [&'static str; 13]) -> Option<Self> {
        Some(Self { cuda: cells[1].parse().ok()?, driver_branch: cells[3].parse().ok()?, cells })
    }

    /// Returns the oldest driver on `os` that runs this release's SASS.
    pub fn get_min_driver(&self, os: Os) -> Option<Version> {
        self.cells[if os == Os::Windows { 5 } else { 4 }].parse().ok()
    }

    /// Returns the PTX ISA version that this release generates.
    pub fn get_ptx_isa(&self) -> Option<Version> {
        self.cells[6].parse().ok()
    }

    /// Returns the verified limits. An installation's `host_config.h` takes precedence over them.
    pub fn get_compiler_limits(&self) -> CompilerLimits {
        let [.., gcc, clang, msvc_min, msvc_max, _, unverified] = self.cells;
        let msvc = msvc_min.parse().ok().zip(msvc_max.parse().ok());
        CompilerLimits {
            max_gcc: gcc.parse().ok(),
            max_clang: clang.parse().ok(),
            msvc_range: msvc.filter(|_| super::is_verified(unverified, "msvc_max")),
        }
    }
}

const TABLE: &str = include_str!("../../data/releases.tsv");

/// Returns every known release and update, oldest first.
pub fn list_all() -> &'static [CudaRelease] {
    static ALL: LazyLock<Vec<CudaRelease>> =
        LazyLock::new(|| super::iter_rows(TABLE).filter_map(CudaRelease::from_cells).collect());
    &ALL
}

/// Returns the last update of the release `cuda`. A major version alone means its last release.
pub fn find_by_version(cuda: &Version) -> Option<&'static CudaRelease> {
    list_all().iter().rfind(|release| release.cuda.agrees_with(cuda))
}

/// Returns the newest release that satisfies `bounds`. An exact bound may name a release that is
/// newer than the tables.
pub fn find_newest_matching(bounds: &VersionRequest) -> Option<&Version> {
    let known = list_all()
        .iter()
        .rev()
        .map(|release| &release.cuda)
        .find(|cuda| bounds.is_satisfied_by(cuda));
    known.or(bounds
        .get_exact_version()
        .filter(|cuda| find_by_version(cuda).is_some() || is_newer_than_tables(cuda)))
}

/// Whether `cuda` is newer than the tables, so that what it supports is unknown.
pub fn is_newer_than_tables(cuda: &Version) -> bool {
    // Every search asks this, and most need no other row.
    let newest = super::iter_rows(TABLE).next_back().and_then(CudaRelease::from_cells);
    newest.is_some_and(|newest| cuda.release() > newest.cuda)
}

/// Whether the major of `cuda` is newer than these tables. Sonames, the minimum driver and the
/// oldest supported GPU change only with the major.
pub fn is_major_newer_than_tables(cuda: &Version) -> bool {
    list_all().last().is_some_and(|newest| cuda.major() > newest.cuda.major())
}

/// Whether the major version of `cuda` is older than the first release in the tables.
pub fn is_older_than_tables(cuda: &Version) -> bool {
    list_all().first().is_some_and(|oldest| cuda.major() < oldest.cuda.major())
}

/// Returns the first release that supports the PTX ISA version `isa`.
pub fn find_first_with_ptx_isa(isa: &Version) -> Option<&'static CudaRelease> {
    list_all()
        .iter()
        .find(|release| release.get_ptx_isa().is_some_and(|release_isa| release_isa >= *isa))
}

/// Returns the newest CUDA that `driver` supports, or `None` if its branch is newer than the
/// tables.
pub fn get_max_cuda_for_driver(driver: &Version) -> Option<Version> {
    /// Branch numbers are five apart, and a Windows driver's number exceeds its branch's by up to
    /// four.
    const BRANCH_WIDTH: u32 = 5;
    let branch = driver.major();
    if branch >= list_all().last()?.driver_branch + BRANCH_WIDTH {
        return None;
    }
    // These drivers report CUDA 12.7, for which no toolkit was released.
    if (565..570).contains(&branch) {
        return Some(Version::new(&[12, 7]));
    }
    list_all()
        .iter()
        .rfind(|release| release.driver_branch <= branch)
        .map(|release| release.cuda.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_row_in_order() {
        assert_eq!(list_all().len(), TABLE.lines().count() - 1);
        assert!(list_all().is_sorted_by_key(|release| (&release.cuda, release.driver_branch)));
    }

    #[test]
    fn matches_cuda_version_of_nvidia_smi() {
        let get_max_cuda = |driver: &str| {
            get_max_cuda_for_driver(&driver.parse().unwrap()).map(|cuda| cuda.to_string())
        };
        for (driver, expected) in [
            ("460.32.03", "11.2"),
            ("535.261.03", "12.2"),
            ("566.36", "12.7"),
            ("580.178.04", "13.0"),
            ("621.01", "13.5"),
        ] {
            assert_eq!(get_max_cuda(driver).as_deref(), Some(expected));
        }
        assert_eq!(get_max_cuda("700.10"), None);
    }
}
