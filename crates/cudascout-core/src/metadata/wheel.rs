//! Installed wheels, identified by the names of their `.dist-info` directories.

use crate::{
    Version,
    host::{Host, HostPath},
    tables::components::ComponentSpec,
};

/// Returns the `site-packages` and `dist-packages` directories that contain `path`, nearest first.
pub fn find_enclosing_site_directories(path: &HostPath) -> impl Iterator<Item = HostPath> {
    path.ancestors().filter(|directory| directory.get_file_name().ends_with("-packages"))
}

/// Returns the name and version of each `.dist-info` directory in `listing`. Names are not
/// normalized. An interrupted pip leaves a renamed directory such as `~orch-2.8.0.dist-info`, which
/// is omitted.
pub fn parse_dist_info_names(listing: &[String]) -> impl Iterator<Item = (&str, &str)> {
    let names = listing.iter().filter(|name| !name.starts_with('~'));
    names.filter_map(|name| name.strip_suffix(".dist-info")?.split_once('-'))
}

pub(crate) struct WheelVersion {
    pub version: Version,
    /// The CUDA major version in a name suffix such as `-cu12`.
    pub cuda: Option<Version>,
}

/// Finds the wheel in `site_packages` that provides `spec`; `None` if several match.
///
/// Wheel metadata can be stale, so the wheel's version must agree with `file_version`.
pub(crate) fn find_wheel(
    host: &Host,
    site_packages: &HostPath,
    spec: &ComponentSpec,
    file_version: Option<&Version>,
) -> Option<WheelVersion> {
    let listing =
        host.list_directory(site_packages).ok().filter(|_| !spec.wheel_name.is_empty())?;
    let base_name = spec.wheel_name.replace('-', "_");
    let mut wheels = parse_dist_info_names(&listing).filter_map(|(name, version)| {
        let cuda = match name.strip_prefix(&base_name)? {
            "" => None,
            suffix => Some(suffix.strip_prefix("_cu")?.trim_suffix("_libs").parse().ok()?),
        };
        let version = Version::leading(version)
            .filter(|version| file_version.is_none_or(|expected| expected.agrees_with(version)))?;
        Some(WheelVersion { version, cuda })
    });
    wheels.next().filter(|_| wheels.next().is_none())
}
