//! Counts the modules of a file and groups them by their targets.
//!
//! A payload is read only to determine whether a small module has any kernel, and which toolkit
//! built the file.

use std::collections::{BTreeMap, HashSet};

use super::{
    DeviceCode, DeviceCodeError, EntryKind, FatbinEntry, ModuleGroup, ModuleRole, UnreadPart,
    cubin::Cubin,
    error::{MAX_ENTRIES, MAX_GROUPED_ENTRIES},
    fatbin::{ContainerReader, StoredEntry, read_u64},
    names,
    payload::Payload,
};
use crate::formats::{FileRange, Section};

/// In a file with more modules than this, only the largest module of each group is sampled.
const MAX_SAMPLED_MODULES: usize = 48;
const MAX_SECTIONS: usize = 16;
const MAX_DECOMPRESSED_SIZE: u64 = 8 << 20;

const MAX_WRAPPER_BYTES: usize = 24 * MAX_ENTRIES;
const WRAPPER_MAGIC: u64 = 0x4662_43B1;
const DEVICE_LINK_WRAPPER_MAGIC: u64 = WRAPPER_MAGIC | 2 << 32;

/// The modules that have the same role and targets.
#[derive(Debug, Default)]
struct GroupSamples {
    count: usize,
    /// For each of the first modules, the entry that shows whether it has a kernel.
    first_payloads: Vec<Payload>,
    largest_payload: Option<Payload>,
}

/// Accumulates the modules of a file into a [`DeviceCode`].
#[derive(Debug)]
pub(super) struct ModuleIndex {
    pub code: DeviceCode,
    module_limit: usize,
    entry_count: usize,
    /// The total number of entries in the keys of `groups`.
    grouped_entry_count: usize,
    groups: BTreeMap<(ModuleRole, Vec<FatbinEntry>), GroupSamples>,
    smallest_cubin: Option<Payload>,
}

impl ModuleIndex {
    /// Creates an index that adds to `code` at most `module_limit` modules of each section.
    pub fn new(code: DeviceCode, module_limit: usize) -> Self {
        Self {
            code,
            module_limit,
            entry_count: 0,
            grouped_entry_count: 0,
            groups: BTreeMap::new(),
            smallest_cubin: None,
        }
    }

    /// Adds the fatbins in `sections` of a program, library or object. PE files truncate section
    /// names to eight bytes.
    pub fn add_sections(&mut self, sections: &[Section]) -> Result<(), DeviceCodeError> {
        let find_sections = |name: &'static str| {
            sections.iter().filter(move |section| [name, &name[..8]].contains(&&*section.name))
        };
        let section_names = [".nv_fatbin", "__nv_relfatbin", ".nvFatBinSegment"];
        if section_names.into_iter().flat_map(find_sections).count() > MAX_SECTIONS {
            return Err(DeviceCodeError::Corrupt(
                "it has more fatbin sections than any linker writes",
            ));
        }
        let has_section = |prefix| sections.iter().any(|section| section.name.starts_with(prefix));
        if has_section(".gnu.lto_.asm") && !has_section(".nv_fatbin") {
            self.code.unread_parts.insert(UnreadPart::HostLtoAssembly);
        }
        if has_section(".llvm.offloading") || has_section(".gnu.offload_lto_") {
            self.code.unread_parts.insert(UnreadPart::OffloadingSection);
        }
        let mut linked_addresses = HashSet::new();
        for wrappers in find_sections(".nvFatBinSegment") {
            if wrappers.bytes.get_size() > MAX_WRAPPER_BYTES as u64 {
                return Err(DeviceCodeError::TooManyEntries);
            }
            let bytes = wrappers.bytes.read(0, MAX_WRAPPER_BYTES)?;
            let words =
                Vec::from_iter(bytes.as_chunks::<8>().0.iter().map(|word| read_u64(word, 0)));
            let link_wrappers =
                words.array_windows().filter(|[magic, _]| *magic == DEVICE_LINK_WRAPPER_MAGIC);
            // Only the low bits are compared, since a PE pointer includes the image base.
            linked_addresses.extend(
                link_wrappers.map(|&[_, pointer]| (pointer != 0).then_some(pointer as u16)),
            );
        }
        for section in find_sections(".nv_fatbin") {
            self.add_containers(&section.bytes, true, |offset, entries| {
                // Objects, and programs from some linkers, leave the pointer to a relocation.
                let is_linked = linked_addresses
                    .contains(&Some(section.address.wrapping_add(offset) as u16))
                    || linked_addresses.contains(&None);
                let has_ptx =
                    entries.iter().any(|entry| matches!(entry.kind, EntryKind::Ptx { .. }));
                if is_linked && !has_ptx {
                    ModuleRole::DeviceLinked
                } else {
                    ModuleRole::Standalone
                }
            })?;
        }
        // As in cuobjdump, the inputs of a device link are counted only if its output is absent.
        let is_counted = find_sections(".nv_fatbin").next().is_none();
        find_sections("__nv_relfatbin").try_for_each(|section| {
            self.add_containers(&section.bytes, is_counted, |_, _| ModuleRole::Relocatable)
        })
    }

    /// Adds the containers in `section`. They count toward `entry_stats` if `is_counted`, and
    /// otherwise toward `relocatable_stats`. `get_role` maps a container's offset and entries to
    /// its role.
    pub fn add_containers(
        &mut self,
        section: &FileRange,
        is_counted: bool,
        get_role: impl Fn(u64, &[FatbinEntry]) -> ModuleRole,
    ) -> Result<(), DeviceCodeError> {
        let (mut containers, mut entries) = (ContainerReader::new(section), Vec::new());
        let mut key = (ModuleRole::Standalone, Vec::new());
        for index in 0..self.module_limit {
            let Some(offset) = containers.read_next(&mut entries)? else {
                let is_zeroed = index == 0 && section.get_size() > 0;
                return if is_zeroed {
                    Err(DeviceCodeError::Corrupt("its fatbin contains only zeros"))
                } else {
                    Ok(())
                };
            };
            self.entry_count += entries.len().max(1);
            self.code.module_count += usize::from(is_counted);
            let stats = if is_counted {
                &mut self.code.entry_stats
            } else {
                &mut self.code.relocatable_stats
            };
            for stored in &entries {
                stats.entry(stored.entry.kind).or_default().add_entry(stored.size);
            }
            let (role, distinct_entries) = &mut key;
            distinct_entries.clear();
            distinct_entries.extend(entries.iter().map(|stored| stored.entry));
            distinct_entries.sort_unstable();
            distinct_entries.dedup();
            if !distinct_entries.is_empty() {
                *role = get_role(offset, distinct_entries);
                self.add_module(section, &entries, &key);
            }
            if self.entry_count > MAX_ENTRIES || self.grouped_entry_count > MAX_GROUPED_ENTRIES {
                return Err(DeviceCodeError::TooManyEntries);
            }
        }
        Ok(())
    }

    fn add_module(
        &mut self,
        section: &FileRange,
        entries: &[StoredEntry],
        key: &(ModuleRole, Vec<FatbinEntry>),
    ) {
        let create_payload =
            |stored: &StoredEntry| Payload { section: section.clone(), stored_entry: *stored };
        let is_cubin = |stored: &&StoredEntry| matches!(stored.entry.kind, EntryKind::Sass(_));
        let cubin = entries.iter().filter(is_cubin).min_by_key(|stored| stored.size);
        let smallest_size =
            self.smallest_cubin.as_ref().map_or(u64::MAX, |smallest| smallest.stored_entry.size);
        if let Some(cubin) = cubin.filter(|cubin| cubin.size < smallest_size) {
            self.smallest_cubin = Some(create_payload(cubin));
        }
        let group = match self.groups.get_mut(key) {
            Some(group) => group,
            None => {
                self.grouped_entry_count += key.1.len();
                self.groups.entry(key.clone()).or_default()
            }
        };
        group.count += 1;
        // A kernel may be compiled out for some targets, so the largest entry is sampled.
        let sample = entries.iter().max_by_key(|stored| (is_cubin(stored), stored.size));
        let Some(sample) = sample else { return };
        if group.first_payloads.len() < MAX_SAMPLED_MODULES {
            group.first_payloads.push(create_payload(sample));
        }
        if group
            .largest_payload
            .as_ref()
            .is_none_or(|largest| largest.stored_entry.size < sample.size)
        {
            group.largest_payload = Some(create_payload(sample));
        }
    }

    /// Fills `DeviceCode::module_names`.
    pub fn read_module_names(&mut self) {
        let mut groups = Vec::from_iter(&self.groups);
        groups.sort_by_key(|(_, group)| group.count);
        let groups = groups
            .into_iter()
            .map(|((_, entries), group)| (&entries[..], &group.first_payloads[..]));
        self.code.module_names = names::read_module_names(groups);
    }

    /// Separates the modules without kernels, reads the toolkit version, and returns the result.
    pub fn finish(mut self) -> DeviceCode {
        let is_fully_sampled =
            self.groups.values().map(|group| group.count).sum::<usize>() <= MAX_SAMPLED_MODULES;
        for ((role, entries), GroupSamples { count, first_payloads, largest_payload }) in
            self.groups
        {
            let nonempty_count = match is_fully_sampled {
                true => first_payloads.iter().filter(|payload| !payload.is_empty()).count(),
                false if largest_payload.is_some_and(|payload| payload.is_empty()) => 0,
                false => count,
            };
            let create_group = |count| {
                (count > 0).then(|| ModuleGroup {
                    role,
                    entries: entries.clone(),
                    module_count: count,
                })
            };
            self.code.module_groups.extend(create_group(nonempty_count));
            self.code.empty_module_groups.extend(create_group(count - nonempty_count));
        }
        let cubin = self.smallest_cubin.map(|payload| payload.decompress(MAX_DECOMPRESSED_SIZE));
        if cubin == Some(None) {
            self.code.unread_parts.insert(UnreadPart::ToolkitVersion);
        }
        self.code.cuda = cubin.flatten().and_then(|bytes| Cubin::parse(&*bytes)?.cuda);
        self.code
    }
}
