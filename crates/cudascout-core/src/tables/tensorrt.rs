//! The GPUs for which each TensorRT version builds engines. It contains no PTX for newer GPUs.

use crate::{Version, gpu::Capability};

/// The GPUs that a range of TensorRT versions supports, from `data/tensorrt.tsv`.
#[derive(Debug)]
pub struct TensorRtSupport {
    pub first_version: Version,
    /// `None` for the range that includes the current release.
    pub last_version: Option<Version>,
    min_capability: Capability,
    max_capability: Option<Capability>,
}

impl TensorRtSupport {
    pub fn supports_gpu(&self, gpu: Capability) -> bool {
        self.min_capability <= gpu && self.max_capability.is_none_or(|newest| gpu <= newest)
    }
}

/// Iterates over the version ranges, oldest first.
pub fn list_all() -> impl Iterator<Item = TensorRtSupport> {
    super::iter_rows(include_str!("../../data/tensorrt.tsv")).filter_map(
        |[first, last, oldest, newest]| {
            Some(TensorRtSupport {
                first_version: first.parse().ok()?,
                last_version: last.parse().ok(),
                min_capability: oldest.parse().ok()?,
                max_capability: newest.parse().ok(),
            })
        },
    )
}

/// Returns the range that contains `tensorrt`. Returns `None` if that version is not in the table
/// or has only a major version.
pub fn find_support(tensorrt: &Version) -> Option<TensorRtSupport> {
    list_all().filter(|_| tensorrt.parts().len() > 1).find(|row| {
        tensorrt.cmp_shared(&row.first_version).is_ge()
            && row.last_version.as_ref().is_none_or(|last| tensorrt.cmp_shared(last).is_le())
    })
}
