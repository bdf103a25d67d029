//! The description of a plan that reports show.

use cudascout_core::{
    Shell,
    catalog::PackageSource,
    host::{HostPath, Os},
    solver::{Destination, Stack, StackPackage},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Plan, placement::CompilerSource};
use crate::package::Package;

/// What is downloaded and installed.
#[derive(Debug, Serialize, JsonSchema)]
pub struct PlanSummary {
    /// The CUDA release, such as `12.9`.
    pub cuda: String,
    /// Without the packages that are already installed.
    pub packages: Vec<PackageSummary>,
    /// In bytes.
    pub download_size: u64,
    /// The names of NVIDIA's license agreements for the packages.
    pub licenses: Vec<String>,
}

/// One package of a plan.
#[derive(Debug, Serialize, JsonSchema)]
pub struct PackageSummary {
    pub name: String,
    pub version: String,
    /// The build string of a conda package.
    pub build: Option<String>,
    pub source: PackageSource,
    /// In bytes, with the dependencies that the plan does not list.
    pub download_size: u64,
    /// False if the catalog's row was not checked against the package itself.
    #[serde(rename = "verified")]
    pub is_verified: bool,
}

impl PlanSummary {
    pub fn from_stack(stack: &Stack) -> Self {
        Self {
            cuda: stack.cuda.to_string(),
            packages: stack.packages.iter().map(PackageSummary::from).collect(),
            download_size: stack.get_download_size(),
            licenses: stack.list_licenses().into_iter().map(str::to_owned).collect(),
        }
    }
}

impl From<&StackPackage> for PackageSummary {
    fn from(package: &StackPackage) -> Self {
        Self {
            name: package.name.clone(),
            version: package.version.clone(),
            build: package.build.clone(),
            source: package.source,
            download_size: package.download_size,
            is_verified: package.is_verified,
        }
    }
}

impl Plan {
    pub fn get_summary(&self) -> PlanSummary {
        let packages = self.stack.iter_packages(Destination::PythonEnvironment).cloned().collect();
        let mut summary = PlanSummary::from_stack(&Stack { packages, ..self.stack.clone() });
        for package in self.change.iter().flat_map(|change| change.iter_downloads()) {
            // A package with a hash has been installed before.
            let is_unverified = |row: &StackPackage| row.name == package.name && !row.is_verified;
            summary.packages.push(PackageSummary {
                name: package.name.clone(),
                version: package.version.clone(),
                build: package.build.clone(),
                source: package.source,
                download_size: package.size,
                is_verified: package.sha256.is_some()
                    || !self.stack.packages.iter().any(is_unverified),
            });
            summary.download_size += package.size;
            if !package.is_dependency
                && package.license.starts_with("NVIDIA")
                && !summary.licenses.contains(&package.license)
            {
                summary.licenses.push(package.license.clone());
            }
        }
        summary
    }

    /// Returns the commands that would download the same packages for the store into `./cuda-*`.
    pub fn list_equivalent_commands(&self) -> Vec<String> {
        let os = self.get_target().map_or(Os::Linux, |target| target.platform.os);
        let Some(build) = self.change.as_ref().and_then(|change| change.build.as_ref()) else {
            return Vec::new();
        };
        let format_command = |prefix: &[&str], packages: Vec<&Package>| {
            let requirements = packages.iter().map(|package| package.format_requirement());
            let words = prefix.iter().map(|word| (*word).to_owned()).chain(requirements);
            (!packages.is_empty()).then(|| Shell::from(os).format_command(words))
        };
        let host = self.machine.as_ref().and_then(|machine| machine.host.as_ref());
        let uses_uv = host.and_then(|host| self.installers.select_uv(host)).is_some();
        let wheel_command = ["uv", "pip", "install", "--no-deps", "--target", "cuda-wheels"];
        let conda = self.installers.conda.as_ref().map(|(_, program)| program);
        let conda = conda.map(HostPath::get_file_name).filter(|name| !name.starts_with("pixi"));
        let format_conda_command = |prefix, packages| {
            let program = conda.unwrap_or("micromamba");
            format_command(
                &[program, "create", "-p", prefix, "--override-channels", "-c", "conda-forge"],
                packages,
            )
        };
        let (conda_packages, wheels) =
            build.missing_packages.iter().partition(|package| package.is_conda());
        let compiler = match &build.compiler {
            CompilerSource::Missing(packages) => packages.iter().collect(),
            _ => Vec::new(),
        };
        let commands = [
            format_conda_command("./cuda-conda", conda_packages),
            format_command(&wheel_command[usize::from(!uses_uv)..], wheels),
            format_conda_command("./cuda-gcc", compiler),
        ];
        commands.into_iter().flatten().collect()
    }
}
