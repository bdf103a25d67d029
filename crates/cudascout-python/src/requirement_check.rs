//! Finds the installed distributions whose `Requires-Dist` excludes the installed version of
//! another. pip and `uv pip` do not keep the requirements of packages that a command does not name.

use std::{collections::BTreeMap, fmt};

use cudascout_core::{
    host::{Host, HostPath},
    inventory::{Inventory, Package},
};
use uv_pep440::VersionSpecifiers;

use crate::{discovery::SitePackages, metadata::Requirement, project::is_marker_active};

#[derive(Clone, Debug)]
pub struct ViolatedRequirement {
    pub dependent: Package,
    pub specifiers: String,
    pub dependency: Package,
}

impl ViolatedRequirement {
    /// Whether `other` is between the same two distributions, in any versions.
    pub fn has_same_names(&self, other: &Self) -> bool {
        self.dependent.name == other.dependent.name && self.dependency.name == other.dependency.name
    }
}

impl fmt::Display for ViolatedRequirement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dependent, specifiers, dependency } = self;
        let name = &dependency.name;
        write!(formatter, "{dependent} requires {name}{specifiers}, but {dependency} is installed")
    }
}

/// Lists the violated requirements in the Python environment of `inventory`. Requirements on
/// NVIDIA's wheels are omitted, because the loader rules check their files.
pub fn list_violated_requirements(host: &Host, inventory: &Inventory) -> Vec<ViolatedRequirement> {
    let directories = inventory.python.iter().flat_map(|python| &python.site_directories);
    let sites = Vec::from_iter(directories.map(|path| SitePackages::read(host, path.clone())));
    let mut installed = BTreeMap::<String, (Package, &SitePackages<'_>, HostPath)>::new();
    for site in &sites {
        for (package, dist_info) in site.iter_dist_infos() {
            installed.entry(package.name.clone()).or_insert((package, site, dist_info));
        }
    }
    let check_requirement = |dependent: &Package, requirement: &Requirement| {
        let name = &requirement.name;
        let (dependency, ..) = installed.get(name)?;
        let specifiers = requirement.format_specifiers();
        let is_allowed = (specifiers.parse::<VersionSpecifiers>().ok()?)
            .contains(&dependency.version.parse().ok()?);
        let is_nvidia_wheel = name.starts_with("nvidia-") || name == "cuda-toolkit";
        (!is_allowed && !is_nvidia_wheel && is_marker_active(requirement, inventory)).then(|| {
            ViolatedRequirement {
                dependent: dependent.clone(),
                specifiers,
                dependency: dependency.clone(),
            }
        })
    };
    let mut violations = Vec::new();
    for (package, site, dist_info) in installed.values() {
        let metadata = site.read_metadata_file(&dist_info.join("METADATA")).unwrap_or_default();
        let requirements = metadata.requirements.iter();
        violations.extend(requirements.filter_map(|item| check_requirement(package, item)));
    }
    violations
}
