//! The parts of a readable file that may contain GPU code and were not read.

use std::fmt;

/// The maximum number of directories of one RPATH or RUNPATH that the loader simulation searches.
pub(super) const MAX_SEARCH_DIRECTORIES: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnreadPart {
    /// The first member of a static archive that is code or a container, but no object or fatbin.
    ArchiveMember(String),
    /// GCC's `-flto` keeps the fatbin in compressed top-level assembly until the link.
    HostLtoAssembly,
    OffloadingSection,
    NoSectionTable,
    OversizedDynamicSection,
    /// The cubin that records the toolkit's version could not be decompressed.
    ToolkitVersion,
}

impl fmt::Display for UnreadPart {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::ArchiveMember(name) => {
                return write!(formatter, "its member {name} is not an ELF or COFF object or a fatbin");
            }
            Self::HostLtoAssembly => "it was compiled with -flto, so a fatbin in it is readable only after linking",
            Self::OffloadingSection => "it has a section of OpenMP or LLVM offloading code, which is not a fatbin",
            Self::NoSectionTable => "its section table has been removed, so its libraries and any compressed code are unknown",
            Self::OversizedDynamicSection => "it exceeds the limit of 4096 dynamic entries, or of 1 MiB and 2048 directories in an RPATH",
            Self::ToolkitVersion => "its CUDA version is in a cubin that is damaged or larger than 8 MiB, so the driver was not compared with it",
        })
    }
}
