//! Symbols and symbol versions, which the dynamic loader checks after it has found a library.

use object::{LittleEndian as LE, elf, pe, read::elf::Sym};

use super::{
    Binary, FileRange,
    binary::{cast_records, parse_c_string},
};

type Symbol = elf::Sym64<LE>;

const MAX_VERSION_TABLE_SIZE: usize = 1 << 16;
const MAX_SYMBOLS: usize = 1 << 20;
const MAX_NAME_LENGTH: usize = 8 << 10;

/// A symbol version that an ELF file requires from one of its libraries.
#[derive(Clone, Debug)]
pub struct RequiredSymbolVersion {
    pub library: String,
    pub version: String,
    index: u16,
}

/// The hash values of the symbols that an ELF file defines, in the layout of `.gnu.hash`.
///
/// A lookup compares 31 bits of the hash and reads no name, because the names of a C++ library
/// have tens of megabytes.
#[derive(Debug)]
pub struct SymbolHashTable {
    /// The index of each bucket's first symbol, followed by the hash values.
    words: Vec<u8>,
    bucket_count: usize,
    /// The index of the symbol that has the first hash value.
    first_index: usize,
}

impl SymbolHashTable {
    pub fn contains(&self, name: &str) -> bool {
        self.iter_indices(name).next().is_some()
    }

    /// Iterates over the indices of the symbols that have the hash value of `name`.
    fn iter_indices(&self, name: &str) -> impl Iterator<Item = usize> {
        let hash = elf::gnu_hash(name.as_bytes());
        let (buckets, values) = self.words.as_chunks::<4>().0.split_at(self.bucket_count);
        let index = u32::from_le_bytes(buckets[hash as usize % self.bucket_count]) as usize;
        let chain = index.checked_sub(self.first_index).and_then(|start| values.get(start..));
        // The lowest bit marks the last value of a bucket.
        let chain = chain.unwrap_or_default().split_inclusive(|value| value[0] & 1 == 1).next();
        let entries = (index..).zip(chain.unwrap_or_default());
        entries
            .filter(move |(_, value)| u32::from_le_bytes(**value) | 1 == hash | 1)
            .map(|(index, _)| index)
    }
}

impl Binary {
    /// Finds the address and size of each of the defined symbols `names`. Returns `None` if the
    /// file has no symbol table.
    pub(super) fn find_defined_symbols<const N: usize>(
        &self,
        names: [&str; N],
    ) -> Option<[Option<(u64, u64)>; N]> {
        const SYMBOL_SIZE: usize = size_of::<Symbol>();
        let (table, symbols) = (self.read_symbol_hash_table()?, self.find_section(".dynsym")?);
        let mut strings = self.open_string_table();
        Some(names.map(|name| {
            table.iter_indices(name).take(16).find_map(|index| {
                let bytes = symbols.read((index * SYMBOL_SIZE) as u64, SYMBOL_SIZE).ok()?;
                let symbol = cast_records::<Symbol>(&bytes).first()?;
                (!symbol.is_undefined(LE) && strings.read_string(symbol.st_name(LE)) == name)
                    .then(|| (symbol.st_value(LE), symbol.st_size(LE)))
            })
        }))
    }

    /// Reads the hash table of the symbols that this ELF file defines. Returns `None` if it has no
    /// symbol table.
    pub fn read_symbol_hash_table(&self) -> Option<SymbolHashTable> {
        self.find_section(".dynsym")?;
        self.read_gnu_hash_table().or_else(|| Some(self.compute_hash_table()))
    }

    /// Computes a table of one bucket, for a file that has no `.gnu.hash`.
    fn compute_hash_table(&self) -> SymbolHashTable {
        let table = self.read_section(".dynsym", MAX_SYMBOLS * size_of::<Symbol>());
        let symbols = cast_records::<Symbol>(&table);
        let mut defined = Vec::from_iter(
            symbols.iter().enumerate().filter(|(_, symbol)| !symbol.is_undefined(LE)),
        );
        defined.sort_unstable_by_key(|(_, symbol)| symbol.st_name(LE));
        let (mut words, mut strings) = (vec![[0; 4]; 1 + symbols.len()], self.open_string_table());
        for (index, symbol) in defined {
            let name = strings.read_string(symbol.st_name(LE));
            words[1 + index] = (elf::gnu_hash(name.as_bytes()) & !1).to_le_bytes();
        }
        SymbolHashTable { words: words.into_flattened(), bucket_count: 1, first_index: 0 }
    }

    fn read_gnu_hash_header(&self) -> Option<elf::GnuHashHeader<LE>> {
        let bytes = self.read_section(".gnu.hash", size_of::<elf::GnuHashHeader<LE>>());
        cast_records(&bytes).first().copied()
    }

    fn read_gnu_hash_table(&self) -> Option<SymbolHashTable> {
        let header = self.read_gnu_hash_header()?;
        let offset = size_of_val(&header) as u64 + 8 * u64::from(header.bloom_count.get(LE));
        let words = self.find_section(".gnu.hash")?.read(offset, 8 * MAX_SYMBOLS).ok()?;
        let bucket_count = header.bucket_count.get(LE) as usize;
        let first_index = header.symbol_base.get(LE) as usize;
        (1..=words.len() / 4).contains(&bucket_count).then_some(SymbolHashTable {
            words,
            bucket_count,
            first_index,
        })
    }

    /// Reads the non-weak symbol versions that this file requires.
    pub fn read_required_versions(&self) -> Vec<RequiredSymbolVersion> {
        let (table, mut strings) =
            (self.read_section(".gnu.version_r", MAX_VERSION_TABLE_SIZE), self.open_string_table());
        let mut requirements = Vec::new();
        for (offset, requirement) in
            iter_records::<elf::Verneed<LE>>(&table, 0, |requirement| requirement.vn_next.get(LE))
        {
            let library = strings.read_string(requirement.vn_file.get(LE));
            let first_offset = offset + requirement.vn_aux.get(LE) as usize;
            let versions = iter_records::<elf::Vernaux<LE>>(&table, first_offset, |auxiliary| {
                auxiliary.vna_next.get(LE)
            });
            for (offset, auxiliary) in
                versions.take((MAX_VERSION_TABLE_SIZE / 16).saturating_sub(requirements.len()))
            {
                const FLAG_WEAK: u16 = 2;
                if read_u16(&table, offset + 4) & FLAG_WEAK == 0 {
                    requirements.push(RequiredSymbolVersion {
                        library: library.clone(),
                        version: strings.read_string(auxiliary.vna_name.get(LE)),
                        index: read_u16(&table, offset + 6),
                    });
                }
            }
        }
        requirements
    }

    /// Reads the symbol versions that this file defines. The loader treats a file that defines none
    /// as satisfying every version.
    pub fn read_defined_versions(&self) -> Vec<String> {
        let (table, mut strings) =
            (self.read_section(".gnu.version_d", MAX_VERSION_TABLE_SIZE), self.open_string_table());
        let read_name = |(offset, definition): (usize, &elf::Verdef<LE>)| {
            let auxiliary = table.get(offset + definition.vd_aux.get(LE) as usize..)?;
            Some(strings.read_string(
                object::from_bytes::<elf::Verdaux<LE>>(auxiliary).ok()?.0.vda_name.get(LE),
            ))
        };
        iter_records::<elf::Verdef<LE>>(&table, 0, |definition| definition.vd_next.get(LE))
            .filter_map(read_name)
            .collect()
    }

    /// Reads the symbols that this file imports with a version in `requirements`.
    pub fn read_versioned_imports(&self, requirements: &[&RequiredSymbolVersion]) -> Vec<String> {
        let versions = self.read_section(".gnu.version", MAX_SYMBOLS * 2);
        let is_required = |&index: &usize| {
            requirements
                .iter()
                .any(|requirement| requirement.index == read_u16(&versions, index * 2) & 0x7fff)
        };
        let indices: Vec<_> = (0..versions.len() / 2).filter(is_required).collect();
        let count = indices.last().map_or_default(|last| last + 1);
        let table = self.read_section(".dynsym", count * size_of::<Symbol>());
        let symbols =
            indices.into_iter().filter_map(|index| cast_records::<Symbol>(&table).get(index));
        self.read_symbol_names(
            symbols.filter(|symbol| symbol.is_undefined(LE) && !symbol.is_weak()),
        )
    }

    /// Reads the undefined, non-weak symbols of this file.
    pub fn read_imported_symbols(&self) -> Vec<String> {
        // They precede the symbols of `.gnu.hash`. GNU ld writes 1 there if it has none.
        let first_index = self.read_gnu_hash_header().map(|header| header.symbol_base.get(LE));
        let count =
            first_index.filter(|&index| index > 1).map_or(MAX_SYMBOLS, |index| index as usize);
        let table = self.read_section(".dynsym", count.min(MAX_SYMBOLS) * size_of::<Symbol>());
        let symbols = cast_records::<Symbol>(&table).iter();
        self.read_symbol_names(
            symbols.filter(|symbol| symbol.is_undefined(LE) && !symbol.is_weak()),
        )
    }

    /// Reads the symbols that this file defines.
    pub fn read_defined_symbols(&self) -> Vec<String> {
        let table = self.read_section(".dynsym", MAX_SYMBOLS * size_of::<Symbol>());
        self.read_symbol_names(
            cast_records::<Symbol>(&table).iter().filter(|symbol| !symbol.is_undefined(LE)),
        )
    }

    /// Reads the names of a PE file's delay-loaded DLLs.
    pub fn read_delay_imports(&self) -> Vec<String> {
        let (_, table) =
            self.read_data_directory(pe::IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT).unwrap_or_default();
        let read_name = |record: &[u8]| {
            let (import, _) = object::from_bytes::<pe::ImageDelayloadDescriptor>(record).ok()?;
            Some(parse_c_string(
                &self.read_at_address(import.dll_name_rva.get(LE).into(), 260)?,
                260,
            ))
        };
        table
            .chunks(size_of::<pe::ImageDelayloadDescriptor>())
            .take(4096)
            .map_while(read_name)
            .collect()
    }

    fn read_symbol_names<'a>(&self, symbols: impl Iterator<Item = &'a Symbol>) -> Vec<String> {
        let mut offsets: Vec<_> = symbols.map(|symbol| symbol.st_name(LE)).collect();
        offsets.sort_unstable();
        offsets.dedup();
        let mut strings = self.open_string_table();
        offsets.into_iter().map(|offset| strings.read_string(offset)).collect()
    }

    fn read_section(&self, section: &str, limit: usize) -> Vec<u8> {
        self.find_section(section).and_then(|bytes| bytes.read(0, limit).ok()).unwrap_or_default()
    }

    fn open_string_table(&self) -> StringTableReader<'_> {
        StringTableReader {
            table: self.find_section(".dynstr"),
            buffer_offset: 0,
            buffer: Vec::new(),
        }
    }
}

/// Reads a string table, which has many megabytes in a C++ library, through a small buffer.
struct StringTableReader<'a> {
    table: Option<&'a FileRange>,
    buffer_offset: usize,
    buffer: Vec<u8>,
}

impl StringTableReader<'_> {
    fn read_string(&mut self, offset: u32) -> String {
        let offset = offset as usize;
        let rest =
            offset.checked_sub(self.buffer_offset).and_then(|index| self.buffer.get(index..));
        if !rest.is_some_and(|rest| rest.contains(&0)) {
            let read = self.table.and_then(|table| table.read(offset as u64, MAX_NAME_LENGTH).ok());
            (self.buffer_offset, self.buffer) = (offset, read.unwrap_or_default());
        }
        parse_c_string(&self.buffer[offset - self.buffer_offset..], MAX_NAME_LENGTH)
    }
}

fn read_u16(bytes: &[u8], offset: usize) -> u16 {
    bytes
        .get(offset..)
        .and_then(<[u8]>::first_chunk)
        .map_or_default(|pair| u16::from_le_bytes(*pair))
}

/// Iterates over a linked list of records in `table`, with their offsets, from `first_offset`.
/// `get_next_distance` returns the distance from a record to the next.
fn iter_records<Record: object::Pod>(
    table: &[u8],
    first_offset: usize,
    get_next_distance: fn(&Record) -> u32,
) -> impl Iterator<Item = (usize, &Record)> {
    let read_record =
        move |offset: usize| Some((offset, object::from_bytes(table.get(offset..)?).ok()?.0));
    std::iter::successors(read_record(first_offset), move |&(offset, record)| {
        match get_next_distance(record) as usize {
            distance if distance < size_of::<Record>() => None,
            distance => read_record(offset + distance),
        }
    })
}
