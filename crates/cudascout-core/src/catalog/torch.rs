//! The packages that are built against torch, and PyTorch's own index.

use super::{PythonRange, iter_named_rows};
use crate::{Version, version::VersionRequest};

const EXTENSION_TABLE: &str = include_str!("../../data/catalog/torch-extensions.tsv");

/// A release on PyPI of torchvision, torchaudio or xformers.
#[derive(Clone, Debug)]
pub struct TorchExtension {
    pub name: &'static str,
    pub version_text: &'static str,
    /// The PEP 440 specifiers of its requirement on torch. Empty if it has none.
    pub torch_specifiers: &'static str,
    pub download_size: u64,
    python_range: PythonRange,
}

impl TorchExtension {
    pub fn supports_python(&self, python: &Version) -> bool {
        self.python_range.contains(python)
    }
}

/// Iterates over the releases of the extension `name`, newest first.
pub fn iter_torch_extensions(name: &str) -> impl Iterator<Item = TorchExtension> + use<> {
    iter_named_rows(EXTENSION_TABLE, name).filter_map(
        |[name, version_text, torch, python, size]| {
            Some(TorchExtension {
                name,
                version_text,
                torch_specifiers: torch.trim_prefix('-'),
                download_size: size.parse().ok()?,
                python_range: PythonRange(python),
            })
        },
    )
}

/// Finds the newest release of the extension `name` for the versions `torch` and `python`.
pub fn find_torch_extension(
    name: &str,
    torch: &Version,
    python: Option<&Version>,
) -> Option<TorchExtension> {
    iter_torch_extensions(name).find(|release| {
        // A release that does not pin torch needs that of its own version, or a later one.
        let accepts_torch = match release.torch_specifiers.parse::<VersionRequest>() {
            Ok(bounds) => bounds.is_satisfied_by(torch),
            Err(_) => Version::leading(release.version_text).is_some_and(|own| own <= *torch),
        };
        accepts_torch && python.is_none_or(|python| release.supports_python(python))
    })
}

/// Returns the requirement that selects a release of `name` for the versions `torch` and `python`.
/// An installer alone would take torchaudio 2.11.0, which declares no torch, for any older torch.
/// A `name` that is not an extension is returned unchanged.
pub fn format_extension_requirement(
    name: &str,
    torch: &Version,
    python: Option<&Version>,
) -> String {
    let mut releases = iter_torch_extensions(name);
    let undeclared = releases.find(|release| release.torch_specifiers.is_empty());
    let is_newer = |release: &TorchExtension| {
        Version::leading(release.version_text).is_some_and(|version| version > *torch)
    };
    match undeclared.filter(is_newer).and_then(|_| find_torch_extension(name, torch, python)) {
        Some(release) => format!("{name}=={}", release.version_text),
        None => name.to_owned(),
    }
}

/// Returns the URL of PyTorch's own index for the local version label `label`, such as `cu126`.
pub fn format_torch_index_url(label: &str) -> String {
    format!("https://download.pytorch.org/whl/{label}")
}
