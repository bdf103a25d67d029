//! Finds packages with different names that install the same files. pip overwrites the files of
//! the earlier one without a warning.

use cudascout_core::{
    Version,
    inventory::{Package, PackageOverlap},
    loader::{Loader, cudnn},
    tables::components::{self, ComponentSpec},
};

use super::site_packages::SitePackages;
use crate::releases::get_wheel_library_directory;

pub(super) fn is_tensorflow(package: &Package) -> bool {
    matches!(package.name.strip_prefix("tensorflow"), Some("" | "-cpu" | "-gpu" | "-rocm"))
}

pub(super) fn is_onnxruntime(package: &Package) -> bool {
    matches!(
        package.name.strip_prefix("onnxruntime"),
        Some("" | "-directml" | "-gpu" | "-openvino" | "-rocm" | "-training")
    )
}

pub(super) fn is_cupy(package: &Package) -> bool {
    package.name == "cupy"
        || ["cupy-cuda", "cupy-rocm"].iter().any(|prefix| package.name.starts_with(prefix))
}

pub(super) fn find_overlaps(loader: &Loader<'_>, site: &SitePackages<'_>) -> Vec<PackageOverlap> {
    let framework_overlaps = [
        find_framework_overlap(site, "onnxruntime", is_onnxruntime),
        find_framework_overlap(site, "tensorflow", |package| {
            matches!(package.name.as_str(), "tensorflow" | "tensorflow-cpu")
        }),
        find_framework_overlap(site, "cupy", is_cupy),
        find_bindings_overlap(site),
    ];
    let library_overlaps = ["cudnn", "nccl", "cusparselt", "nvshmem"]
        .map(|name| find_library_overlap(loader, site, components::find_by_name(name)?));
    framework_overlaps.into_iter().chain(library_overlaps).flatten().collect()
}

/// Finds several packages whose name starts with `prefix` and that `is_variant` accepts.
fn find_framework_overlap(
    site: &SitePackages<'_>,
    prefix: &str,
    is_variant: fn(&Package) -> bool,
) -> Option<PackageOverlap> {
    let mut packages = site.list_packages(prefix);
    packages.retain(is_variant);
    packages.dedup_by(|left, right| left.name == right.name);
    // One conda package may have `.dist-info` directories under two names.
    (packages.len() > 1 && !packages.iter().all(|package| site.is_installed_by_conda(package)))
        .then(|| PackageOverlap { file_owner: site.find_file_owner(&packages), packages })
}

/// Finds a cuda-python from before 12.8, which has its own `cuda/bindings`, beside cuda-bindings.
fn find_bindings_overlap(site: &SitePackages<'_>) -> Option<PackageOverlap> {
    let find_package =
        |name: &str| site.list_packages(name).into_iter().find(|other| other.name == name);
    let cuda_python = find_package("cuda-python").filter(|package| {
        package.parse_version().is_some_and(|version| version < Version::new(&[12, 8]))
            && !site.is_installed_by_conda(package)
    })?;
    let packages = vec![cuda_python, find_package("cuda-bindings")?];
    Some(PackageOverlap { file_owner: site.find_file_owner(&packages), packages })
}

/// Finds wheels of the library `spec` for several CUDA major versions.
fn find_library_overlap(
    loader: &Loader<'_>,
    site: &SitePackages<'_>,
    spec: &ComponentSpec,
) -> Option<PackageOverlap> {
    let (prefix, os) = (format!("{}-cu", spec.wheel_name), site.host.get_os());
    let mut packages = site.list_packages(&prefix);
    // Different major versions of the library have different file names.
    let get_major = |package: &Package| Some(package.parse_version()?.major());
    let newest_major = packages.iter().filter_map(get_major).max()?;
    packages.retain(|package| get_major(package) == Some(newest_major));
    packages.dedup_by(|left, right| left.name == right.name);
    if packages.len() < 2 {
        return None;
    }
    let library_path = (site.directory.join(&get_wheel_library_directory(spec, 0, os)))
        .join(&cudnn::format_file_name(os, spec.stem, newest_major));
    let (_, built_for_cuda) = loader.read_library_versions(spec, &library_path);
    let file_owner = built_for_cuda
        .map(|cuda| format!("{prefix}{}", cuda.major()))
        .and_then(|name| packages.iter().find(|package| package.name == name).cloned())
        .or_else(|| site.find_file_owner(&packages));
    Some(PackageOverlap { file_owner, packages })
}
