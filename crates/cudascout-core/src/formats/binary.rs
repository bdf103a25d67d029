//! ELF and PE files: platform, sections, linked libraries and exported functions.

use std::io;

use object::{
    Endianness, FileKind, LittleEndian as LE, ReadRef, elf, pe,
    read::{
        elf::{Dyn, FileHeader, ProgramHeader, SectionHeader},
        pe::{ExportTable, ImageNtHeaders},
    },
};

use super::{FileRange, InputFile};
use crate::{
    platform::{Cpu, Os, Platform},
    text,
};

/// The size limit of a string or symbol table. No real table is larger.
const MAX_TABLE_SIZE: usize = 64 << 20;
const MAX_NAME_LENGTH: usize = 4096;
const MAX_DYNAMIC_SECTION_SIZE: usize = 64 << 10;
/// The size limit of an RPATH or RUNPATH. Those of Spack and Bazel have tens of kilobytes.
const MAX_SEARCH_PATH_LENGTH: usize = 1 << 20;

/// Why a file could not be read as a program or library.
#[derive(Debug, thiserror::Error)]
pub enum BinaryError {
    /// It has neither an ELF nor a PE header.
    #[error("it is not an ELF or PE file")]
    UnknownFormat,
    /// Its headers describe more bytes than it has.
    #[error("it is truncated or damaged")]
    Truncated,
    #[error(transparent)]
    Unreadable(io::Error),
}

/// A section that has bytes in the file.
#[derive(Clone, Debug)]
pub struct Section {
    pub name: String,
    pub address: u64,
    pub bytes: FileRange,
}

/// The entries from which the dynamic loader finds a file's libraries.
#[derive(Clone, Debug, Default)]
pub struct Linkage {
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// It was linked with `-z nodefaultlib`.
    pub skips_default_directories: bool,
    /// The dynamic section or a search path exceeds its size limit.
    pub is_truncated: bool,
}

/// An open ELF or PE file whose headers have been read.
#[derive(Debug)]
pub struct Binary {
    bytes: FileRange,
    platform: Platform,
    sections: Vec<Section>,
    /// The address and size of each PE data directory.
    data_directories: Vec<(u32, u32)>,
}

impl Binary {
    /// Parses the headers of `file`.
    pub fn parse(file: impl Into<InputFile>) -> Result<Self, BinaryError> {
        Self::parse_range(FileRange::from_file(file).map_err(BinaryError::Unreadable)?)
    }

    /// Parses the headers in `bytes`, such as an archive member.
    pub fn parse_range(bytes: FileRange) -> Result<Self, BinaryError> {
        let cache = bytes.to_header_cache();
        let platform = Platform { os: Os::Linux, cpu: None };
        let mut binary =
            Self { bytes, platform, sections: Vec::new(), data_directories: Vec::new() };
        match FileKind::parse(&cache) {
            Ok(FileKind::Elf64) => binary.read_elf::<elf::FileHeader64<Endianness>>(&cache)?,
            Ok(FileKind::Elf32) => binary.read_elf::<elf::FileHeader32<Endianness>>(&cache)?,
            Ok(FileKind::Pe64) => {
                binary.read_pe::<pe::ImageNtHeaders64>(&cache).ok_or(BinaryError::Truncated)?
            }
            Ok(FileKind::Pe32) => {
                binary.read_pe::<pe::ImageNtHeaders32>(&cache).ok_or(BinaryError::Truncated)?
            }
            _ => return Err(BinaryError::UnknownFormat),
        }
        Ok(binary)
    }

    fn read_elf<'a, Header: FileHeader<Endian = Endianness>>(
        &mut self,
        data: impl ReadRef<'a>,
    ) -> Result<(), BinaryError> {
        let header = Header::parse(data).map_err(|_| BinaryError::UnknownFormat)?;
        let endian = header.endian().map_err(|_| BinaryError::UnknownFormat)?;
        self.platform.cpu = Some(match header.e_machine(endian) {
            _ if !header.is_class_64() => Cpu::Other,
            elf::EM_X86_64 => Cpu::X86_64,
            elf::EM_AARCH64 => Cpu::Aarch64,
            elf::EM_PPC64 => Cpu::Ppc64le,
            _ => Cpu::Other,
        });
        self.sections =
            self.read_elf_sections(header, endian, data).ok_or(BinaryError::Truncated)?;
        Ok(())
    }

    fn read_elf_sections<'a, Header: FileHeader>(
        &self,
        header: &Header,
        endian: Header::Endian,
        data: impl ReadRef<'a>,
    ) -> Option<Vec<Section>> {
        for segment in header.program_headers(endian, data).ok()? {
            let (offset, size) = segment.file_range(endian);
            self.bytes.get_subrange(offset, size)?;
        }
        let headers = header.section_headers(endian, data).ok()?;
        if headers.is_empty() {
            return Some(Vec::new());
        }
        let names =
            headers.get(header.shstrndx(endian, data).ok()? as usize)?.file_range(endian)?;
        let names = self.bytes.get_subrange(names.0, names.1)?.read(0, MAX_TABLE_SIZE).ok()?;
        let stored_sections =
            headers.iter().filter_map(|section| Some((section, section.file_range(endian)?)));
        stored_sections
            .map(|(section, (offset, size))| {
                Some(Section {
                    name: parse_c_string(names.get(section.sh_name(endian) as usize..)?, 64),
                    address: section.sh_addr(endian).into(),
                    bytes: self.bytes.get_subrange(offset, size)?,
                })
            })
            .collect()
    }

    fn read_pe<'a, Headers: ImageNtHeaders>(&mut self, data: impl ReadRef<'a>) -> Option<()> {
        let mut offset = pe::ImageDosHeader::parse(data).ok()?.nt_headers_offset().into();
        let (headers, directories) = Headers::parse(data, &mut offset).ok()?;
        let cpu = match headers.file_header().machine.get(LE) {
            pe::IMAGE_FILE_MACHINE_AMD64 => Cpu::X86_64,
            pe::IMAGE_FILE_MACHINE_ARM64 => Cpu::Aarch64,
            _ => Cpu::Other,
        };
        self.platform = Platform { os: Os::Windows, cpu: Some(cpu) };
        self.data_directories =
            directories.iter().map(pe::ImageDataDirectory::address_range).collect();
        for section in headers.sections(data, offset).ok()?.iter() {
            let (offset, size) = section.pe_file_range();
            self.sections.push(Section {
                name: parse_c_string(&section.name, 8),
                address: section.virtual_address.get(LE).into(),
                bytes: self.bytes.get_subrange(offset.into(), size.into())?,
            });
        }
        Some(())
    }

    pub fn get_platform(&self) -> Platform {
        self.platform
    }

    pub fn get_bytes(&self) -> &FileRange {
        &self.bytes
    }

    pub fn get_sections(&self) -> &[Section] {
        &self.sections
    }

    pub fn find_section(&self, name: &str) -> Option<&FileRange> {
        self.sections.iter().find(|section| section.name == name).map(|section| &section.bytes)
    }

    /// Returns the section that contains string constants, or the whole file if there is none.
    pub fn get_constant_data(&self) -> &FileRange {
        self.find_section(".rodata").or(self.find_section(".rdata")).unwrap_or(&self.bytes)
    }

    /// Reads at most `limit` bytes at the virtual `address`.
    pub(super) fn read_at_address(&self, address: u64, limit: usize) -> Option<Vec<u8>> {
        let mut loaded = self.sections.iter().filter(|section| section.address != 0);
        loaded.find_map(|section| {
            let offset = address
                .checked_sub(section.address)
                .filter(|&offset| offset < section.bytes.get_size())?;
            section.bytes.read(offset, limit).ok()
        })
    }

    /// Reads the address and contents of the PE data directory `index`.
    pub(super) fn read_data_directory(&self, index: usize) -> Option<(u32, Vec<u8>)> {
        let &(address, size) = self.data_directories.get(index)?;
        Some((address, self.read_at_address(address.into(), MAX_TABLE_SIZE.min(size as usize))?))
    }

    /// Reads the libraries that this file requires, and its library search paths.
    pub fn read_linkage(&self) -> Linkage {
        let linkage = if self.platform.os == Os::Windows {
            self.read_pe_linkage()
        } else {
            self.read_elf_linkage()
        };
        linkage.unwrap_or_default()
    }

    fn read_elf_linkage(&self) -> Option<Linkage> {
        let strings = self.find_section(".dynstr")?;
        let dynamic = self.find_section(".dynamic")?;
        let table = dynamic.read(0, MAX_DYNAMIC_SECTION_SIZE).ok()?;
        let read_string =
            |offset: u64, limit| Some(parse_c_string(&strings.read(offset, limit).ok()?, limit));
        let (mut linkage, mut rpath, mut runpath) = (Linkage::default(), None, None);
        for entry in cast_records::<elf::Dyn64<LE>>(&table) {
            let value = entry.d_val(LE);
            match entry.d_tag(LE) {
                elf::DT_NULL => break,
                elf::DT_NEEDED => linkage.needed.extend(read_string(value, MAX_NAME_LENGTH)),
                elf::DT_SONAME => linkage.soname = read_string(value, MAX_NAME_LENGTH),
                elf::DT_RPATH => rpath = Some(value),
                elf::DT_RUNPATH => runpath = Some(value),
                elf::DT_FLAGS_1 => {
                    linkage.skips_default_directories = value & elf::DF_1_NODEFLIB.0 != 0
                }
                _ => {}
            }
        }
        let read_search_path = |offset| {
            let short_path =
                read_string(offset, MAX_NAME_LENGTH).filter(|list| list.len() < MAX_NAME_LENGTH);
            short_path.or_else(|| read_string(offset, MAX_SEARCH_PATH_LENGTH))
        };
        let (rpath, runpath) =
            (rpath.and_then(read_search_path), runpath.and_then(read_search_path));
        let is_truncated = dynamic.get_size() > MAX_DYNAMIC_SECTION_SIZE as u64
            || rpath.iter().chain(&runpath).any(|list| list.len() >= MAX_SEARCH_PATH_LENGTH);
        Some(Linkage { rpath, runpath, is_truncated, ..linkage })
    }

    /// Reads the path of an ELF program's dynamic loader.
    pub fn read_interpreter(&self) -> Option<String> {
        Some(parse_c_string(
            &self.find_section(".interp")?.read(0, MAX_NAME_LENGTH).ok()?,
            MAX_NAME_LENGTH,
        ))
    }

    fn read_pe_linkage(&self) -> Option<Linkage> {
        let (_, table) = self.read_data_directory(pe::IMAGE_DIRECTORY_ENTRY_IMPORT)?;
        let imports =
            cast_records::<pe::ImageImportDescriptor>(&table).iter().take(MAX_NAME_LENGTH);
        let names =
            imports.map_while(|import| self.read_at_address(import.name.get(LE).into(), 260));
        Some(Linkage {
            needed: names.map(|name| parse_c_string(&name, 260)).collect(),
            ..Linkage::default()
        })
    }

    /// Finds the address and size of each of the exported functions `names`. PE files record no
    /// size, and give 0.
    pub(super) fn find_exports<const N: usize>(
        &self,
        names: [&str; N],
    ) -> Option<[Option<(u64, u64)>; N]> {
        if self.platform.os == Os::Windows {
            // The reader of the `object` crate would load the whole section, which is 32 MB in
            // cuDNN.
            let (address, bytes) = self.read_data_directory(pe::IMAGE_DIRECTORY_ENTRY_EXPORT)?;
            let table = ExportTable::parse(&bytes, address).ok()?;
            return Some(names.map(|name| {
                let has_name = |&(pointer, _): &(u32, _)| {
                    table.name_from_pointer(pointer) == Ok(name.as_bytes())
                };
                Some((table.address_by_index(table.name_iter().find(has_name)?.1).ok()?.into(), 0))
            }));
        }
        self.find_defined_symbols(names)
    }
}

/// Casts `bytes` to a slice of records, ignoring a partial last record.
pub(super) fn cast_records<T: object::Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>())
        .map_or(&[], |(records, _)| records)
}

/// Parses the NUL-terminated string in the first `limit` bytes of `bytes`.
pub(super) fn parse_c_string(bytes: &[u8], limit: usize) -> String {
    let bytes = &bytes[..bytes.len().min(limit)];
    text::from_bytes(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())])
}
