//! The CUDA and cuDNN versions of each framework's default wheels, and the layout of NVIDIA's wheels.

use cudascout_core::{
    Version,
    catalog::{self, FrameworkName},
    host::{Cpu, Os, Platform},
    tables::{
        self,
        components::{ComponentKind, ComponentSpec},
    },
};

use crate::pep440;

/// What the wheel on PyPI of one release of a framework needs.
#[derive(Debug)]
pub(crate) struct DefaultBuild {
    pub cuda: Version,
    /// The oldest supported cuDNN. `None` if it does not use cuDNN.
    pub min_cudnn: Option<Version>,
}

/// Finds the default build of `version` of the framework with the import name `name`.
pub(crate) fn find_default_build(name: &str, version: &Version) -> Option<DefaultBuild> {
    find_catalog_build(name, version).or_else(|| find_legacy_build(name, version))
}

fn find_catalog_build(name: &str, version: &Version) -> Option<DefaultBuild> {
    let framework = FrameworkName::from_name(name)?;
    let [distribution] = framework.list_distributions() else { return None };
    let linux = Platform { os: Os::Linux, cpu: Some(Cpu::X86_64) };
    let build = catalog::find_framework_build(distribution, &version.to_string(), linux)?;
    let (_, cudnn_specifiers) = (build.iter_requirements())
        .chain(build.iter_undeclared_requirements())
        .find(|(name, _)| name.contains("cudnn"))
        .unwrap_or_default();
    let min_cudnn = pep440::find_min_version(cudnn_specifiers).map(|version| version.release());
    // The others load any release of their major version, and their binaries name only that.
    let has_release = matches!(framework, FrameworkName::Torch | FrameworkName::Tensorflow);
    Some(DefaultBuild { cuda: build.cuda?.truncated(if has_release { 2 } else { 1 }), min_cudnn })
}

/// Finds a release that is older than the catalog, and is identified but never installed.
fn find_legacy_build(name: &str, version: &Version) -> Option<DefaultBuild> {
    let mut rows = tables::iter_rows(include_str!("../data/legacy_releases.tsv"));
    rows.find_map(|[framework, first, last, cuda, cudnn]| {
        let is_in_range = framework == name
            && version.cmp_shared(&first.parse().ok()?).is_ge()
            && version.cmp_shared(&last.parse().ok()?).is_le();
        is_in_range
            .then_some(DefaultBuild { cuda: cuda.parse().ok()?, min_cudnn: cudnn.parse().ok() })
    })
}

/// The library of torch whose GPU code is entirely from MAGMA.
pub const TORCH_MAGMA_LIBRARY: &str = "libtorch_cuda_linalg.so";

/// Returns the directory, relative to `site-packages`, of the libraries in the wheel of `spec` for
/// `cuda_major` and `os`.
pub fn get_wheel_library_directory(spec: &ComponentSpec, cuda_major: u32, os: Os) -> String {
    let has_shared_directory = cuda_major >= 13 && spec.kind != ComponentKind::AddOn;
    let package = match has_shared_directory {
        true => format!("cu{cuda_major}"),
        false => spec.wheel_name.trim_start_matches("nvidia-").replace('-', "_"),
    };
    let subdirectory = match os {
        Os::Linux => "lib",
        Os::Windows if has_shared_directory => "bin/x86_64",
        Os::Windows => "bin",
    };
    format!("nvidia/{package}/{subdirectory}")
}
