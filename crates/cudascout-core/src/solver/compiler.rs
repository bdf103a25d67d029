//! Selects a host compiler for a CUDA release.

use super::{
    Destination, Goal, GoalName, InstalledCompiler, InstalledStack, ManualStep, Stack,
    StackPackage, StackTarget,
};
use crate::{
    Version,
    catalog::{self, CatalogPackage, PackageSource},
    inventory::CompilerFamily,
    platform::{Cpu, Os},
    select::find_compiler_incompatibility,
    tables::releases,
};

/// Returns the last major version of GCC that CUDA `release` accepts.
pub(super) fn find_newest_gcc(release: &Version) -> Option<u32> {
    releases::find_by_version(release)?.get_compiler_limits().max_gcc
}

/// Whether the nvcc of `cuda` works with `compiler` on `target`.
fn is_compatible(compiler: &InstalledCompiler, cuda: &Version, target: &StackTarget) -> bool {
    let limits = releases::find_by_version(cuda).map_or_default(|row| row.get_compiler_limits());
    let (family, version) = (compiler.family, &compiler.version);
    // These versions of glibc declare `sinpi` and `rsqrt` differently from CUDA's headers.
    let has_glibc_conflict = target.glibc.as_ref().is_some_and(|glibc| {
        let (glibc, cuda) = ((glibc.major(), glibc.minor()), (cuda.major(), cuda.minor()));
        (glibc >= (2, 41) && cuda <= (12, 9)) || (glibc >= (2, 42) && cuda <= (13, 1))
    });
    // CUDA 11 and later compile C++17.
    let is_too_old = family == CompilerFamily::Gcc && version.major() < 7 && cuda.major() >= 11;
    let is_native = family != CompilerFamily::Other
        && (family == CompilerFamily::Msvc) == (target.platform.os == Os::Windows);
    is_native
        && !is_too_old
        && (compiler.has_own_sysroot || !has_glibc_conflict)
        && find_compiler_incompatibility(cuda, limits, family, version, target.platform.cpu)
            .is_none()
}

/// Lists conda-forge's builds of `package`, `gxx_impl` or `sysroot`, that run on `target`.
fn list_packages(package: &str, target: &StackTarget) -> Vec<CatalogPackage> {
    let cpu = if target.platform.cpu == Some(Cpu::Aarch64) { "aarch64" } else { "64" };
    let name = format!("{package}_linux-{cpu}");
    let packages = catalog::iter_packages(PackageSource::CondaForge, &name, target.platform);
    packages.filter(|package| target.has_glibc(package.min_glibc.as_ref())).collect()
}

/// Adds a host compiler for `stack.cuda` to `stack`, unless one is installed or none is needed.
/// Returns `None` if no compiler satisfies both `goal` and that release.
pub(super) fn add_compiler(
    mut stack: Stack,
    goal: &Goal,
    installed: &InstalledStack,
    target: &StackTarget,
) -> Option<Stack> {
    let (cuda, requires_gcc) = (stack.cuda.clone(), goal.requires_gcc());
    let is_usable = |compiler: &InstalledCompiler| {
        let mut requirements = goal.iter_bounded_requirements(GoalName::Gcc);
        is_compatible(compiler, &cuda, target)
            && (!requires_gcc || compiler.family == CompilerFamily::Gcc)
            && requirements
                .all(|requirement| requirement.version.is_satisfied_by(&compiler.version))
    };
    let has_compiler =
        installed.compilers.as_ref().map_or(!requires_gcc, |all| all.iter().any(is_usable));
    if has_compiler || !(requires_gcc || goal.requires_nvcc()) {
        return Some(stack);
    }
    if target.platform.os == Os::Windows {
        stack.manual_steps.push(ManualStep::InstallMsvc { cuda });
        return (!requires_gcc).then_some(stack);
    }
    let usable = list_packages("gxx_impl", target).into_iter().filter(|package| {
        let (family, version) = (CompilerFamily::Gcc, package.version.clone());
        is_usable(&InstalledCompiler { family, version, has_own_sysroot: true })
    });
    // A Python extension gets the system's libstdc++ if another module has loaded that first.
    let gcc = usable.min_by_key(|package| {
        target.libstdcxx_gcc.is_some_and(|major| package.version.major() > major)
    });
    match gcc.as_ref().zip(list_packages("sysroot", target).first()) {
        Some((gcc, sysroot)) if goal.sources.conda_forge => stack
            .packages
            .extend([gcc, sysroot].map(|row| StackPackage::from_catalog(row, Destination::Store))),
        None if goal.iter_bounded_requirements(GoalName::Gcc).next().is_some() => return None,
        _ => {
            let max_major = gcc.map(|gcc| gcc.version.major()).or(find_newest_gcc(&cuda))?;
            stack.manual_steps.push(ManualStep::InstallGcc { max_major });
        }
    }
    Some(stack)
}
