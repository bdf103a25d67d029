//! The operating system and CPU of the inspected machine, as values.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An operating system that CUDA runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Os {
    /// Linux, including WSL.
    Linux,
    /// Windows.
    Windows,
}

impl Os {
    /// Returns the separator between the entries of `PATH`.
    pub fn get_path_list_separator(self) -> char {
        if self == Self::Windows { ';' } else { ':' }
    }

    /// Returns the file name of the executable `name`.
    pub fn format_executable_name(self, name: &str) -> String {
        if self == Self::Windows { format!("{name}.exe") } else { name.to_owned() }
    }

    /// Returns the name of the variable whose directories the dynamic loader searches.
    pub fn get_loader_variable(self) -> &'static str {
        if self == Self::Windows { "PATH" } else { "LD_LIBRARY_PATH" }
    }
}

impl fmt::Display for Os {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// A CPU architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Cpu {
    /// 64-bit x86.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
    /// 64-bit POWER.
    Ppc64le,
    /// Any other architecture, including all 32-bit ones.
    Other,
}

impl Cpu {
    /// Parses `name`, the first component of a target triple.
    pub fn from_name(name: &str) -> Self {
        match name {
            "x86_64" => Self::X86_64,
            "aarch64" => Self::Aarch64,
            "powerpc64" | "powerpc64le" => Self::Ppc64le,
            _ => Self::Other,
        }
    }

    /// Returns Debian's multiarch triplet, which names the library and header directories.
    pub fn get_multiarch_triplet(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64-linux-gnu",
            Self::Aarch64 => "aarch64-linux-gnu",
            Self::Ppc64le => "powerpc64le-linux-gnu",
            Self::Other => "arm-linux-gnueabihf",
        }
    }

    /// Returns the subdirectories of a toolkit's `targets` that contain code for this CPU.
    pub fn get_cuda_target_names(self) -> &'static [&'static str] {
        match self {
            Self::X86_64 => &["x86_64-linux"],
            Self::Aarch64 => &["sbsa-linux", "aarch64-linux"],
            Self::Ppc64le => &["ppc64le-linux"],
            Self::Other => &["armv7-linux-gnueabihf"],
        }
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::X86_64 => "x86-64",
            Self::Aarch64 => "Arm64",
            Self::Ppc64le => "POWER",
            Self::Other => "32-bit or other",
        })
    }
}

/// An operating system and a CPU architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Platform {
    /// The operating system.
    pub os: Os,
    /// The CPU architecture; absent for a mounted system in which it cannot be detected.
    pub cpu: Option<Cpu>,
}

impl Platform {
    /// Returns the platform of the current process.
    pub fn for_current_process() -> Self {
        let os = if cfg!(windows) { Os::Windows } else { Os::Linux };
        Self { os, cpu: Some(Cpu::from_name(std::env::consts::ARCH)) }
    }

    /// Whether this platform can load a file built for `other`. An unknown CPU matches any CPU.
    pub fn can_load(self, other: Self) -> bool {
        self.os == other.os
            && self.cpu.zip(other.cpu).is_none_or(|(cpu, other_cpu)| cpu == other_cpu)
    }

    /// Returns the CPU, or every CPU that CUDA supports if it is unknown.
    pub fn list_possible_cpus(self) -> Vec<Cpu> {
        self.cpu.map_or_else(|| vec![Cpu::X86_64, Cpu::Aarch64, Cpu::Ppc64le], |cpu| vec![cpu])
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cpu {
            Some(cpu) => write!(formatter, "{} {cpu}", self.os),
            None => self.os.fmt(formatter),
        }
    }
}
