//! Identifies modules by their source file or a kernel, for messages about missing code.

use std::collections::BTreeMap;

use super::{EntryKind, FatbinEntry, cubin, payload::Payload, ptx};
use crate::formats::binary::parse_c_string;

/// The maximum number of named modules for each list of targets.
const MAX_NAMES_PER_LIST: usize = 3;
/// The maximum number of bytes that are decompressed for all names of a file.
const MAX_DECOMPRESSED_BYTES: u64 = 16 << 20;
const MAX_NAME_LENGTH: usize = 200;

/// The identifiers of one module. nvcc records the source file only with some options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleName {
    pub source_file: Option<String>,
    /// The symbol of one of its kernels, as the compiler mangled it.
    pub kernel: Option<String>,
}

/// Reads the names of the first modules of each element of `lists`. Pass the rarest lists first.
pub(super) fn read_module_names<'a>(
    lists: impl IntoIterator<Item = (&'a [FatbinEntry], &'a [Payload])>,
) -> BTreeMap<Vec<FatbinEntry>, Vec<ModuleName>> {
    let (mut names, mut remaining_bytes) = (BTreeMap::<_, Vec<_>>::new(), MAX_DECOMPRESSED_BYTES);
    for (entries, payloads) in lists {
        let list_names = payloads.iter().filter_map(|payload| {
            let bytes = payload.decompress(remaining_bytes).unwrap_or_default();
            remaining_bytes = remaining_bytes.saturating_sub(bytes.len() as u64);
            let kernel = match payload.stored_entry.entry.kind {
                EntryKind::Sass(_) => cubin::find_kernel_name(&bytes),
                EntryKind::Ptx { .. } => ptx::find_kernel_name(&bytes),
                EntryKind::Lto(_) | EntryKind::Unknown => None,
            };
            // A module that was read and has no kernel is not missing any code.
            if kernel.is_none() && !bytes.is_empty() {
                return None;
            }
            let (offset, length) = payload.stored_entry.source_name_span;
            let identifier = payload.section.read(offset, MAX_NAME_LENGTH.min(length as usize));
            let source_file = identifier.ok().map(|bytes| parse_c_string(&bytes, MAX_NAME_LENGTH));
            let source_file = source_file.map(|name| name.trim().to_owned());
            let name = ModuleName {
                source_file: source_file.filter(|name| !name.is_empty()),
                kernel: kernel.map(|name| parse_c_string(name, MAX_NAME_LENGTH)),
            };
            (name.source_file.is_some() || name.kernel.is_some()).then_some(name)
        });
        names.entry(entries.to_vec()).or_default().extend(list_names.take(MAX_NAMES_PER_LIST));
    }
    names
}
