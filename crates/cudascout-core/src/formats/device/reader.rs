//! Locates the GPU code in each kind of file and builds its [`DeviceCode`].

use object::{
    Object, ObjectSection, pe,
    read::{
        archive::ArchiveFile,
        coff::{CoffFile, CoffHeader},
    },
};

use super::{
    DeviceCode, DeviceCodeError, EntryKind, FileKind, ModuleRole, SearchPath, UnreadPart, cubin,
    error::{INVALID_HEADERS_ERROR, MAX_ARCHIVE_MEMBERS},
    fatbin,
    file_kind::is_big_coff,
    imports::list_unlinked_symbols,
    module_index::ModuleIndex,
    ptx, unread,
};
use crate::{
    Version,
    formats::{Binary, FileRange, Section, container::ContainerFormat},
    platform::Cpu,
    text,
};

impl DeviceCode {
    /// Reads the headers of every module in `bytes`, which takes about a microsecond per entry.
    pub fn read(bytes: &FileRange) -> Result<Self, DeviceCodeError> {
        Self::read_sample(bytes, usize::MAX)
    }

    /// Reads at most the first `module_limit` modules of each section in `bytes`.
    pub fn read_sample(bytes: &FileRange, module_limit: usize) -> Result<Self, DeviceCodeError> {
        Self::parse(bytes, module_limit, false)
    }

    /// Like [`Self::read`], and also decompresses a few modules to fill [`Self::module_names`].
    pub fn read_with_module_names(bytes: &FileRange) -> Result<Self, DeviceCodeError> {
        Self::parse(bytes, usize::MAX, true)
    }

    fn parse(
        bytes: &FileRange,
        module_limit: usize,
        reads_names: bool,
    ) -> Result<Self, DeviceCodeError> {
        let kind = match FileKind::detect(&bytes.read(0, FileKind::HEAD_SIZE)?) {
            Some(kind) => kind,
            None => FileKind::detect(&bytes.read(0, ptx::HEAD_SIZE)?)
                .ok_or(DeviceCodeError::UnknownFormat)?,
        };
        let mut module_index = ModuleIndex::new(Self::new(kind), module_limit);
        match kind {
            FileKind::Cubin => {
                let cubin =
                    cubin::Cubin::parse(&bytes.to_header_cache()).ok_or(INVALID_HEADERS_ERROR)?;
                let code =
                    Self::from_single_entry(kind, EntryKind::Sass(cubin.arch), bytes.get_size());
                return Ok(Self { cuda: cubin.cuda, ..code });
            }
            FileKind::Ptx => {
                let head = bytes.read(0, ptx::HEAD_SIZE)?;
                let entry_kind = ptx::parse_entry_kind(&head).ok_or(INVALID_HEADERS_ERROR)?;
                // An even offset preserves the alignment of UTF-16.
                let tail_offset =
                    bytes.get_size().saturating_sub(ptx::HEAD_SIZE as u64).next_multiple_of(2);
                if !ptx::is_complete(&head, &bytes.read(tail_offset, ptx::HEAD_SIZE)?) {
                    return Err(DeviceCodeError::Corrupt("its text ends inside a function"));
                }
                return Ok(Self::from_single_entry(kind, entry_kind, bytes.get_size()));
            }
            FileKind::Fatbin => {
                module_index.add_containers(bytes, true, |_, _| ModuleRole::Standalone)?
            }
            FileKind::Archive => add_archive(&mut module_index, bytes)?,
            FileKind::Object => add_object(&mut module_index, bytes)?,
            FileKind::Linked => {
                let binary = add_binary(&mut module_index, bytes)?;
                let code = &mut module_index.code;
                code.add_linkage(&binary);
                if module_limit == usize::MAX {
                    code.unlinked_symbols = list_unlinked_symbols(&binary, &code.needed_libraries);
                }
            }
        }
        if reads_names {
            module_index.read_module_names();
        }
        let mut code = module_index.finish();
        let infer_from_ptx = || {
            code.entry_stats.keys().filter_map(|entry_kind| entry_kind.get_min_cuda_for_ptx()).min()
        };
        let build_version =
            code.cuda.take().or_else(|| infer_from_ptx().filter(|_| kind != FileKind::Fatbin));
        // The linked CUDA runtime determines the minimum driver.
        let runtime_version =
            code.needed_libraries.iter().find_map(|name| parse_runtime_version(name));
        code.cuda = match (runtime_version, build_version) {
            (Some(runtime_version), Some(build_version))
                if build_version.agrees_with(&runtime_version) =>
            {
                Some(build_version)
            }
            (runtime_version, build_version) => runtime_version.or(build_version),
        };
        if code.cuda.is_some() {
            code.unread_parts.remove(&UnreadPart::ToolkitVersion);
        }
        Ok(code)
    }

    fn add_linkage(&mut self, binary: &Binary) {
        let linkage = binary.read_linkage();
        let is_runpath = linkage.runpath.is_some();
        // The loader ignores DT_RPATH if DT_RUNPATH is present.
        let directories = linkage.runpath.or(linkage.rpath);
        let directories =
            directories.map(|list| Vec::from_iter(list.split(':').map(str::to_owned)));
        let directory_count = directories.as_ref().map_or_default(Vec::len);
        if linkage.is_truncated || directory_count > unread::MAX_SEARCH_DIRECTORIES {
            self.unread_parts.insert(UnreadPart::OversizedDynamicSection);
        }
        // CUDA does not run on the other CPUs, for which firmware has no section table.
        if binary.get_sections().is_empty() && binary.get_platform().cpu != Some(Cpu::Other) {
            self.unread_parts.insert(UnreadPart::NoSectionTable);
        }
        (self.needed_libraries, self.soname) = (linkage.needed, linkage.soname);
        self.search_path = directories.map(|directories| SearchPath { is_runpath, directories });
    }
}

/// Parses the CUDA version in the file name `library`: `libcudart.so.12`, `libcudart.so.10.2`,
/// `cudart64_12.dll` or `cudart64_102.dll`.
fn parse_runtime_version(library: &str) -> Option<Version> {
    let name = library.to_ascii_lowercase();
    let release = match name.strip_prefix("cudart64_") {
        Some(rest) => match Version::leading(rest)?.major() {
            tag @ 50.. => Version::from_cuda_tag(tag),
            major => Version::new(&[major]),
        },
        // auditwheel puts a hash before `.so`.
        None => Version::leading(name.strip_prefix("libcudart")?.split_once(".so.")?.1)?,
    };
    // Every CUDA 11 release has the soname suffix 11.0.
    Some(release.truncated(if release.major() >= 11 { 1 } else { 2 }))
}

fn add_binary(
    module_index: &mut ModuleIndex,
    bytes: &FileRange,
) -> Result<Binary, DeviceCodeError> {
    let binary = Binary::parse_range(bytes.clone())?;
    if binary.get_sections().iter().all(|section| section.name.is_empty())
        && fatbin::find_first_container(bytes)?.is_some()
    {
        return Err(DeviceCodeError::Unsupported(
            "it contains a fatbin, but its section table has been removed",
        ));
    }
    module_index.code.platform = Some(binary.get_platform());
    module_index.add_sections(binary.get_sections())?;
    Ok(binary)
}

fn add_object(module_index: &mut ModuleIndex, bytes: &FileRange) -> Result<(), DeviceCodeError> {
    let head = bytes.read(0, 16)?;
    let sections = match head.first() {
        Some(0x7f) => return add_binary(module_index, bytes).map(drop),
        _ if is_big_coff(&head) => read_coff_sections::<pe::AnonObjectHeaderBigobj>(bytes),
        _ => read_coff_sections::<pe::ImageFileHeader>(bytes),
    };
    module_index.add_sections(&sections.ok_or(INVALID_HEADERS_ERROR)?)
}

fn read_coff_sections<Header: CoffHeader>(bytes: &FileRange) -> Option<Vec<Section>> {
    let cache = bytes.to_header_cache();
    let file = CoffFile::<_, Header>::parse(&cache).ok()?;
    let stored_sections =
        file.sections().filter_map(|section| Some((section.file_range()?, section)));
    stored_sections
        .map(|((offset, size), section)| {
            let name = section.name().unwrap_or_default().to_owned();
            Some(Section { name, address: 0, bytes: bytes.get_subrange(offset, size)? })
        })
        .collect()
}

fn add_archive(module_index: &mut ModuleIndex, bytes: &FileRange) -> Result<(), DeviceCodeError> {
    let cache = bytes.to_header_cache();
    let archive = ArchiveFile::parse(&cache).map_err(|_| INVALID_HEADERS_ERROR)?;
    if archive.is_thin() {
        return Err(DeviceCodeError::Unsupported(
            "a thin archive contains no code; pass its object files instead",
        ));
    }
    let mut unread_member = None;
    for (member_index, member) in archive.members().enumerate() {
        if member_index == MAX_ARCHIVE_MEMBERS {
            return Err(DeviceCodeError::TooManyEntries);
        }
        let member = member.map_err(|_| INVALID_HEADERS_ERROR)?;
        let (name, (offset, size)) = (member.name(), member.file_range());
        let member = bytes.get_subrange(offset, size).ok_or(INVALID_HEADERS_ERROR)?;
        let head = member.read(0, FileKind::HEAD_SIZE)?;
        match FileKind::detect(&head) {
            Some(FileKind::Object) => add_object(module_index, &member)?,
            Some(FileKind::Fatbin) => {
                module_index.add_containers(&member, true, |_, _| ModuleRole::Standalone)?
            }
            None if ContainerFormat::detect("", &head).is_none() => {}
            _ => _ = unread_member.get_or_insert_with(|| text::from_bytes(name)),
        }
    }
    module_index.code.unread_parts.extend(unread_member.map(UnreadPart::ArchiveMember));
    // An archive that is truncated between two members still lists the missing ones in its symbol
    // table.
    let symbols = archive.symbols().ok().flatten().into_iter().flatten().flatten();
    match symbols.map(|symbol| symbol.offset().0).max() {
        Some(offset) if offset >= bytes.get_size() => Err(INVALID_HEADERS_ERROR),
        _ => Ok(()),
    }
}
