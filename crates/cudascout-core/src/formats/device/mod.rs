//! Reads the GPU code in a program, library, object, archive, fatbin, cubin or PTX file.

mod cubin;
mod entry;
mod error;
mod fatbin;
mod file_kind;
mod imports;
mod module_index;
mod names;
mod payload;
mod ptx;
mod reader;
mod unread;

use std::collections::{BTreeMap, BTreeSet};

pub use entry::{Compression, EntryKind, EntryStats, FatbinEntry, ModuleGroup, ModuleRole};
pub use error::DeviceCodeError;
pub use file_kind::FileKind;
pub use imports::UnlinkedSymbol;
pub use names::ModuleName;
pub use unread::UnreadPart;

use crate::{Version, platform::Platform};

/// The GPU code of a file and the metadata that determines where it runs.
#[derive(Clone, Debug)]
pub struct DeviceCode {
    pub kind: FileKind,
    /// The platform of a program, a library or an ELF object.
    pub platform: Option<Platform>,
    /// The libraries that it links.
    pub needed_libraries: Vec<String>,
    /// The CUDA symbols that it imports, and whose library is not in `needed_libraries`. Only
    /// [`Self::read`] and [`Self::read_with_module_names`] fill it.
    pub unlinked_symbols: Vec<UnlinkedSymbol>,
    pub soname: Option<String>,
    pub search_path: Option<SearchPath>,
    /// The toolkit that built it.
    pub cuda: Option<Version>,
    /// The number of modules, with or without kernels.
    pub module_count: usize,
    /// The entries that `cuobjdump` lists.
    pub entry_stats: BTreeMap<EntryKind, EntryStats>,
    /// The inputs of a device link that are stored with its output.
    pub relocatable_stats: BTreeMap<EntryKind, EntryStats>,
    /// The modules that contain kernels.
    pub module_groups: Vec<ModuleGroup>,
    pub empty_module_groups: Vec<ModuleGroup>,
    /// The names of some modules for each list of entries. Only [`Self::read_with_module_names`]
    /// fills it.
    pub module_names: BTreeMap<Vec<FatbinEntry>, Vec<ModuleName>>,
    /// An NVIDIA library that is linked into the file, if its constants were searched for one.
    pub static_library: Option<&'static str>,
    pub unread_parts: BTreeSet<UnreadPart>,
}

/// The RPATH or RUNPATH of an ELF file.
#[derive(Clone, Debug)]
pub struct SearchPath {
    /// `DT_RUNPATH` if true, and otherwise `DT_RPATH`.
    pub is_runpath: bool,
    pub directories: Vec<String>,
}

impl DeviceCode {
    /// Creates the result for a file of `kind` with no GPU code.
    pub fn new(kind: FileKind) -> Self {
        Self {
            kind,
            platform: None,
            needed_libraries: Vec::new(),
            unlinked_symbols: Vec::new(),
            soname: None,
            search_path: None,
            cuda: None,
            module_count: 0,
            entry_stats: BTreeMap::new(),
            relocatable_stats: BTreeMap::new(),
            module_groups: Vec::new(),
            empty_module_groups: Vec::new(),
            module_names: BTreeMap::new(),
            static_library: None,
            unread_parts: BTreeSet::new(),
        }
    }

    /// Creates the result for a cubin or PTX file, whose only entry has `entry_kind` and `size`
    /// bytes.
    fn from_single_entry(kind: FileKind, entry_kind: EntryKind, size: u64) -> Self {
        let entries =
            vec![FatbinEntry { kind: entry_kind, compression: Compression::Uncompressed }];
        Self {
            module_count: 1,
            entry_stats: [(entry_kind, EntryStats { entry_count: 1, uncompressed_size: size })]
                .into(),
            module_groups: vec![ModuleGroup {
                role: ModuleRole::Standalone,
                entries,
                module_count: 1,
            }],
            ..Self::new(kind)
        }
    }
}
