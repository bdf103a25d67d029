//! The releases of NumPy and other packages that do not work with a framework, although the declared
//! requirements allow them.

use super::FrameworkName::{self, Cupy, Jax, Onnxruntime, Tensorflow, Torch};
use crate::{Version, platform::Os};

/// An upper bound on NumPy.
#[derive(Clone, Copy, Debug)]
pub struct NumpyLimit {
    pub specifier: &'static str,
    /// The newest series that `specifier` allows, as a version pattern.
    pub newest_series: &'static str,
    /// The error that a later NumPy causes.
    pub error: &'static str,
}

const NUMPY_1_ABI: NumpyLimit = NumpyLimit {
    specifier: "<2",
    newest_series: "1.*",
    error: "A module that was compiled using NumPy 1.x cannot be run in NumPy 2",
};

/// In NumPy 2.6, `issubdtype` is a built-in function, on which TensorFlow cannot set an attribute.
const PYTHON_ISSUBDTYPE: NumpyLimit = NumpyLimit {
    specifier: "<2.6",
    newest_series: "2.5.*",
    error: "'builtin_function_or_method' object has no attribute '_tf_api_names'",
};

impl FrameworkName {
    /// Finds the limit of this framework's wheel of `version` for `os`.
    pub fn find_numpy_limit(self, version: &Version, os: Os) -> Option<NumpyLimit> {
        let is_before = |release: &[u32]| *version < Version::new(release);
        match self {
            Cupy if is_before(&[13, 2]) => Some(NUMPY_1_ABI),
            Jax if is_before(&[0, 4, 26]) => Some(NUMPY_1_ABI),
            Onnxruntime if is_before(&[1, 19]) => Some(NUMPY_1_ABI),
            Tensorflow if is_before(&[2, 18]) => Some(NUMPY_1_ABI),
            Tensorflow if is_before(&[2, 22, 2]) => Some(PYTHON_ISSUBDTYPE),
            Torch if is_before(if os == Os::Windows { &[2, 4, 1] } else { &[2, 3] }) => {
                Some(NUMPY_1_ABI)
            }
            _ => None,
        }
    }

    /// Returns the bound on another dependency that an installation of `version` needs.
    pub fn find_dependency_bound(self, version: &Version) -> Option<&'static str> {
        match (self, version.major(), version.minor()) {
            // These require Keras 3 and NumPy 1, with which Keras 3.16 cannot save a model.
            (Tensorflow, 2, 16 | 17) => Some("keras<3.16"),
            // `torch.utils.cpp_extension` imports `pkg_resources.packaging`.
            (Torch, ..2, _) | (Torch, 2, ..2) => Some("setuptools<70"),
            _ => None,
        }
    }
}

/// Returns the requirement that selects a transformers for an old `torch`. It declares its minimum
/// torch only in an extra, and disables an older one.
pub fn find_transformers_requirement(torch: &Version) -> Option<String> {
    match (torch.major(), torch.minor()) {
        // Later releases that declare torch 2.0 use `torch.compiler`, which 2.1 added.
        (..2, _) | (2, 0) => Some("transformers[torch]<4.50".to_owned()),
        (2, ..6) => Some("transformers[torch]".to_owned()),
        _ => None,
    }
}
