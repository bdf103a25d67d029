//! The GPUs and drivers that each cuDNN build supports.

use std::sync::LazyLock;

use crate::{Version, gpu::Capability};

/// The requirements of a range of cuDNN versions, from `data/cudnn.tsv`.
#[derive(Debug)]
pub struct CudnnSupport {
    /// The newest cuDNN version in the range.
    pub last_version: Version,
    pub min_capability: Capability,
    /// Whether `min_capability` has a source, and so may cause an error.
    pub is_verified: bool,
    pub min_linux_driver: Option<Version>,
}

/// Iterates over the version ranges built for `cuda_major`, each with its first version.
fn iter_builds(cuda_major: u32) -> impl Iterator<Item = (&'static Version, &'static CudnnSupport)> {
    static ALL: LazyLock<Vec<(Vec<u32>, Version, CudnnSupport)>> = LazyLock::new(|| {
        let parse_row = |[first, last, _, cuda, min_cc, _, driver, _, unverified]: [&str; 9]| {
            let majors = cuda.split(',').filter_map(Version::leading).map(|cuda| cuda.major());
            let support = CudnnSupport {
                last_version: last.parse().ok()?,
                min_capability: min_cc.parse().ok()?,
                is_verified: super::is_verified(unverified, "min_cc"),
                min_linux_driver: driver.parse().ok(),
            };
            Some((majors.collect(), first.parse().ok()?, support))
        };
        super::iter_rows(include_str!("../../data/cudnn.tsv")).filter_map(parse_row).collect()
    });
    let rows = ALL.iter().filter(move |(majors, ..)| majors.contains(&cuda_major));
    rows.map(|(_, first, support)| (first, support))
}

/// Returns the requirements of version `cudnn` built for `cuda_major`. Returns `None` if that build
/// is not in the table or `cudnn` has only a major version.
pub fn find_support(cudnn: &Version, cuda_major: u32) -> Option<&'static CudnnSupport> {
    let contains_version = |(first, support): &(&Version, &CudnnSupport)| {
        cudnn.parts().len() > 1
            && cudnn.cmp_shared(first).is_ge()
            && cudnn.cmp_shared(&support.last_version).is_le()
    };
    iter_builds(cuda_major).find(contains_version).map(|(_, support)| support)
}

/// Like [`find_support`], but a version that is newer than the table needs at least what the last
/// one does.
pub fn find_nearest_support(cudnn: &Version, cuda_major: u32) -> Option<&'static CudnnSupport> {
    let builds = iter_builds(cuda_major).filter(|(first, _)| cudnn.cmp_shared(first).is_ge());
    builds.last().map(|(_, support)| support).filter(|_| cudnn.parts().len() > 1)
}
