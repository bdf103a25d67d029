//! The machine that the solver selects packages for, and what its GPUs and driver support.

use super::{Conflict, Constraint, ManualStep};
use crate::{
    Version,
    arch::{self, CodeTarget, Compatibility, ToolkitSupport},
    inventory::{Driver, DriverCompatibility, Gpu, Inventory},
    platform::{Os, Platform},
    request::RuntimeTarget,
    tables::{architectures, cudnn, releases},
};

/// The GPUs, driver, platform and Python that a stack must work on. `None` means unknown.
#[derive(Clone, Debug)]
pub struct StackTarget {
    pub runtime: RuntimeTarget,
    pub platform: Platform,
    pub glibc: Option<Version>,
    /// The major and minor version.
    pub python: Option<Version>,
    /// The last major version of GCC whose programs run with the system's libstdc++.
    pub libstdcxx_gcc: Option<u32>,
}

impl StackTarget {
    pub fn new(platform: Platform, runtime: RuntimeTarget) -> Self {
        Self { runtime, platform, glibc: None, python: None, libstdcxx_gcc: None }
    }

    /// Creates the target with the platform and the Python of `inventory`.
    pub fn from_inventory(inventory: &Inventory, runtime: RuntimeTarget) -> Self {
        let (glibc, python) = (inventory.system.glibc.clone(), inventory.find_python_version());
        Self { glibc, python, ..Self::new(inventory.platform, runtime) }
    }

    /// Returns the constraints of the driver and of each GPU.
    pub(super) fn list_hardware_constraints(&self) -> Vec<Constraint> {
        let gpus = self.runtime.iter_capabilities().map(|(gpu, _)| Constraint::Gpu(gpu.clone()));
        let driver = self.runtime.driver.as_ref().map(Constraint::for_driver);
        gpus.chain(driver).collect()
    }

    /// Checks that the driver supports every GPU. If the local driver has dropped one, the result
    /// has no driver, so that the stack gets the step that installs a suitable one.
    pub(super) fn check_driver(&self) -> Result<Self, Box<Conflict>> {
        let Some(driver) = &self.runtime.driver else { return Ok(self.clone()) };
        let Some(branch) = driver.version.as_ref().map(Version::major) else {
            return Ok(self.clone());
        };
        for (gpu, capability) in self.runtime.iter_capabilities() {
            let Some(row) = architectures::find_by_arch(capability).filter(|row| !row.is_tegra)
            else {
                continue;
            };
            let reason = match (row.last_driver_branch, row.find_first_driver_branch()) {
                (Some(_), _) if row.is_dropped_by_driver(branch) && self.runtime.is_local => {
                    let runtime = RuntimeTarget { driver: None, ..self.runtime.clone() };
                    return Ok(Self { runtime, ..self.clone() });
                }
                (Some(last), _) if row.is_dropped_by_driver(branch) => {
                    format!("the last driver branch for {} GPUs is {last}", row.family)
                }
                (_, Some(first))
                    if branch < first && !self.runtime.is_local && !gpu.has_own_driver =>
                {
                    format!("this GPU needs driver {first} or newer")
                }
                _ => continue,
            };
            let (left, right) = (Constraint::Gpu(gpu.clone()), Constraint::for_driver(driver));
            return Err(Box::new(Conflict { left, right, reason }));
        }
        Ok(self.clone())
    }

    /// Returns the step that installs a driver for `cuda`, if the local GPUs have none.
    pub(super) fn find_driver_step(&self, cuda: &Version) -> Option<ManualStep> {
        let runtime = &self.runtime;
        if !runtime.is_local || runtime.gpus.is_empty() || runtime.driver.is_some() {
            return None;
        }
        let rows =
            runtime.iter_capabilities().filter_map(|(_, gpu)| architectures::find_by_arch(gpu));
        let max_branch = rows.filter_map(|row| row.last_driver_branch).min();
        let cuda_branch = releases::find_by_version(cuda)?.driver_branch;
        Some(ManualStep::InstallDriver {
            min_branch: cuda_branch.min(max_branch.unwrap_or(u32::MAX)),
            max_branch,
        })
    }

    pub(super) fn get_driver_compatibility(&self, cuda: &Version) -> DriverCompatibility {
        let get_compatibility =
            |driver: &Driver| driver.get_compatibility(&to_first_release(cuda), self.runtime.os);
        self.runtime.driver.as_ref().map_or(DriverCompatibility::Full, get_compatibility)
    }

    /// Whether `gpu` runs code for `targets` that `cuda` built. If `targets` is empty, they are
    /// those that `cuda` can build. PTX needs a driver that fully supports `cuda`.
    pub(super) fn can_run_code(&self, gpu: &Gpu, cuda: &Version, targets: &[CodeTarget]) -> bool {
        let Some(capability) = gpu.capability else { return true };
        if targets.is_empty() {
            let release = to_first_release(cuda);
            return ToolkitSupport::for_release(&release)
                .find_best_capability(capability)
                .is_some();
        }
        match arch::find_best_target(targets.iter().copied(), capability) {
            Some((Compatibility::Native, _)) => true,
            Some((Compatibility::Jit, _)) => {
                self.get_driver_compatibility(cuda) != DriverCompatibility::SassOnly
            }
            _ => false,
        }
    }

    /// Counts the GPUs of a newer generation than any that the release `cuda` compiles SASS for.
    pub fn count_ptx_only_gpus(&self, cuda: &Version) -> usize {
        let release = to_first_release(cuda);
        let support = ToolkitSupport::for_release(&release);
        let gpus = self.runtime.iter_capabilities().filter(|(_, gpu)| {
            support
                .find_best_capability(*gpu)
                .is_some_and(|best| best.get_major() < gpu.get_major())
        });
        gpus.count()
    }

    pub(super) fn has_glibc(&self, min_glibc: Option<&Version>) -> bool {
        self.glibc.as_ref().zip(min_glibc).is_none_or(|(glibc, min_glibc)| glibc >= min_glibc)
    }

    /// Returns the driver that cuDNN `version` for `cuda_major` needs, if this one is older.
    pub(super) fn find_unmet_cudnn_driver(
        &self,
        version: &Version,
        cuda_major: u32,
    ) -> Option<Version> {
        let driver = self.runtime.driver.as_ref().filter(|_| self.runtime.os == Os::Linux)?;
        let min_driver =
            cudnn::find_nearest_support(version, cuda_major)?.min_linux_driver.clone()?;
        let is_compat = driver.library.as_ref().is_some_and(|library| library.is_compat);
        let is_older = driver.version.as_ref()?.cmp_shared(&min_driver).is_lt();
        (is_older && !is_compat).then_some(min_driver)
    }
}

/// Whether cuDNN `version` for `cuda_major` supports `gpu`.
pub(super) fn is_supported_by_cudnn(gpu: &Gpu, version: &Version, cuda_major: u32) -> bool {
    let support = cudnn::find_nearest_support(version, cuda_major);
    support.zip(gpu.capability).is_none_or(|(support, gpu)| support.min_capability <= gpu)
}

/// Converts `cuda` to a major and minor version. A major version alone means its first release.
fn to_first_release(cuda: &Version) -> Version {
    Version::new(&[cuda.major(), cuda.minor()])
}

/// Explains which driver `cuda` needs on `target`.
pub(super) fn describe_min_driver(cuda: &Version, target: &StackTarget) -> String {
    match releases::find_by_version(cuda).and_then(|row| row.get_min_driver(target.runtime.os)) {
        Some(driver) => format!("CUDA {cuda} needs driver {driver} or newer"),
        None => format!("CUDA {cuda} needs a newer driver"),
    }
}
