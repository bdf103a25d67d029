//! Determines the host compiler that nvcc uses, and which installed compilers it accepts.

use crate::{
    Version,
    host::{Cpu, Os},
    inventory::{Compiler, CompilerFamily, CompilerLimits, Installation, Inventory, parse_ccbin},
    request::CompilerRequest,
};

/// The host compiler that nvcc runs.
#[derive(Clone, Debug)]
pub struct HostCompiler<'a> {
    /// The value of `-ccbin`, or the name of nvcc's default compiler.
    pub name: String,
    /// The variable or build setting that supplies `name`.
    pub setting: Option<String>,
    /// `None` if the program does not exist.
    pub resolved: Option<&'a Compiler>,
}

impl<'a> HostCompiler<'a> {
    /// Determines the host compiler of `toolkit`. `flag` is the name and value of a setting that
    /// reaches nvcc's command line as `-ccbin`. Returns `None` if `inventory` does not record
    /// compilers, or `toolkit` has no nvcc.
    pub fn for_toolkit(
        inventory: &'a Inventory,
        toolkit: &Installation,
        flag: Option<(&str, &str)>,
    ) -> Option<Self> {
        let (compilers, nvcc) = (inventory.compilers.as_ref()?, toolkit.nvcc.as_ref()?);
        let nvcc_directory = nvcc.directory.as_ref()?;
        let read_flags_variable =
            |name: &'static str| Some((name, parse_ccbin(inventory.get_variable(name)?)?));
        let variable = inventory
            .get_variable("NVCC_CCBIN")
            .filter(|value| nvcc.reads_ccbin_variable && !value.is_empty());
        // The last `-ccbin` takes precedence.
        let explicit = read_flags_variable("NVCC_APPEND_FLAGS")
            .or(flag.map(|(setting, name)| (setting, name.to_owned())))
            .or_else(|| read_flags_variable("NVCC_PREPEND_FLAGS"))
            .or(variable.map(|name| ("NVCC_CCBIN", name.to_owned())));
        if let Some((setting, name)) = explicit {
            return Some(Self {
                resolved: compilers.find_by_name(&name),
                name,
                setting: Some(setting.to_owned()),
            });
        }
        let name = if inventory.get_os() == Os::Windows { "cl" } else { "gcc" };
        let adjacent_compiler = compilers.find_by_name(
            nvcc_directory.join(&inventory.get_os().format_executable_name(name)).as_str(),
        );
        let own_compiler =
            toolkit.get_own_compiler_path().and_then(|path| compilers.find_by_name(path.as_str()));
        Some(Self {
            name: name.to_owned(),
            setting: None,
            resolved: own_compiler.or(adjacent_compiler).or(compilers.find_by_name(name)),
        })
    }
}

/// The reason why a toolkit does not work with a host compiler.
#[derive(Clone, Debug)]
pub struct CompilerIncompatibility {
    /// A predicate whose subject is the toolkit, such as `accepts gcc up to 11`.
    pub reason: String,
    /// nvcc's version check rejects it. Other conflicts depend on the source code and on patches.
    pub is_rejected_by_nvcc: bool,
}

/// Checks the compiler of `family` and `version`, on `cpu`, against the toolkit `cuda`, whose nvcc
/// enforces `limits`.
pub fn find_compiler_incompatibility(
    cuda: &Version,
    limits: CompilerLimits,
    family: CompilerFamily,
    version: &Version,
    cpu: Option<Cpu>,
) -> Option<CompilerIncompatibility> {
    let reject = |reason| Some(CompilerIncompatibility { reason, is_rejected_by_nvcc: true });
    let report_conflict = |reason: &str| {
        Some(CompilerIncompatibility { reason: reason.to_owned(), is_rejected_by_nvcc: false })
    };
    let (cuda, release) = ((cuda.major(), cuda.minor()), (version.major(), version.minor()));
    let msc_ver = release.1.saturating_add(1900);
    match (family, limits) {
        (CompilerFamily::Gcc, CompilerLimits { max_gcc: Some(max), .. }) if release.0 > max => {
            reject(format!("accepts gcc up to {max}"))
        }
        (CompilerFamily::Clang, CompilerLimits { max_clang: Some(max), .. }) if release.0 > max => {
            reject(format!("accepts clang up to {max}"))
        }
        (CompilerFamily::Msvc, CompilerLimits { msvc_range: Some((min, max)), .. })
            if release.0 == 14 && !(min..=max).contains(&msc_ver) =>
        {
            reject(format!(
                "accepts MSVC 14.{:02} to 14.{:02}",
                min.saturating_sub(1900),
                max.saturating_sub(1900)
            ))
        }
        (CompilerFamily::Gcc, _) if release >= (11, 2) && cuda <= (11, 5) => {
            report_conflict("cannot compile <functional> of libstdc++ 11.2 or later")
        }
        (CompilerFamily::Gcc, _) if release == (10, 3) && cuda <= (11, 3) => {
            report_conflict("cannot compile <chrono> of gcc 10.3")
        }
        (CompilerFamily::Gcc, _)
            if release == (13, 2) && cuda <= (12, 4) && cpu == Some(Cpu::Aarch64) =>
        {
            report_conflict("cannot compile the Arm headers of gcc 13.2")
        }
        (CompilerFamily::Msvc, _) if release >= (14, 51) && cuda < (13, 2) => {
            report_conflict("is rejected by the STL of MSVC 14.51, which requires CUDA 13.2")
        }
        (CompilerFamily::Msvc, _) if release >= (14, 40) && cuda < (12, 4) => {
            report_conflict("is rejected by the STL of MSVC 14.40, which requires CUDA 12.4")
        }
        _ => None,
    }
}

impl Compiler {
    /// Checks this compiler against `toolkit`. An unknown version is assumed to be compatible.
    pub fn find_incompatibility(
        &self,
        inventory: &Inventory,
        toolkit: &Installation,
    ) -> Option<CompilerIncompatibility> {
        let nvcc = toolkit.nvcc.as_ref()?;
        let check_version = || {
            find_compiler_incompatibility(
                toolkit.cuda.as_ref()?,
                nvcc.compiler_limits,
                self.family,
                self.version.as_ref()?,
                inventory.platform.cpu,
            )
        };
        check_version().or_else(|| {
            let function = nvcc.glibc_conflicts.first().filter(|_| !self.has_own_sysroot)?;
            let reason = format!(
                "declares `{function}` differently from glibc {}",
                inventory.system.glibc.as_ref()?
            );
            Some(CompilerIncompatibility { reason, is_rejected_by_nvcc: false })
        })
    }
}

/// Returns the preferred C++ compiler in `inventory` that is compatible with `toolkit`.
pub fn find_compatible_compiler<'a>(
    inventory: &'a Inventory,
    toolkit: &Installation,
) -> Option<&'a Compiler> {
    let is_compatible = |compiler: &&Compiler| {
        compiler.version.is_some()
            && !compiler.is_c_only
            && compiler.family != CompilerFamily::Other
            && compiler.find_incompatibility(inventory, toolkit).is_none()
    };
    let compatible = inventory.compilers.as_ref()?.all.iter().filter(is_compatible);
    // The system's gcc is preferred, because the system's linker always accepts its objects.
    compatible.min_by_key(|compiler| {
        (
            compiler.family,
            compiler.has_own_sysroot,
            std::cmp::Reverse(&compiler.version),
            !compiler.path.get_file_name().contains("++"),
            // A versioned name refers to the same compiler after the default changes.
            !compiler.path.get_file_name().ends_with(|last: char| last.is_ascii_digit()),
        )
    })
}

/// Returns the compiler in `inventory` that satisfies `request`, preferring one that is compatible
/// with `toolkit`.
pub fn find_requested_compiler<'a>(
    inventory: &'a Inventory,
    toolkit: &Installation,
    request: &CompilerRequest,
) -> Option<&'a Compiler> {
    let compilers = inventory.compilers.as_ref()?.all.iter();
    compilers.filter(|compiler| request.is_satisfied_by(compiler)).min_by_key(|compiler| {
        (
            compiler.find_incompatibility(inventory, toolkit).is_some(),
            compiler.has_own_sysroot,
            std::cmp::Reverse(&compiler.version),
            !compiler.path.get_file_name().contains("++"),
        )
    })
}
