//! Parses cubins: ELF files with the SASS for one GPU architecture.

use memchr::memmem;
use object::{
    LittleEndian as LE, ReadRef, elf,
    read::elf::{FileHeader, SectionHeader},
};

use super::fatbin::decode_arch;
use crate::{
    Version,
    gpu::{Arch, ArchVariant},
};

/// The header's layout changed with this version of the ABI, in CUDA 12.8 for Blackwell and in
/// CUDA 13 for all.
const NEW_ABI_VERSION: u8 = 8;
const MAX_NOTE_SIZE: u64 = 4096;

#[derive(Debug)]
pub(super) struct Cubin {
    pub arch: Arch,
    /// The toolkit that built it.
    pub cuda: Option<Version>,
    pub has_code: bool,
}

/// Whether `head` starts an ELF file whose machine is `EM_CUDA`.
pub(super) fn is_cubin(head: &[u8]) -> bool {
    head.starts_with(&elf::ELFMAG) && head.get(18..20) == Some(&[190, 0])
}

/// Returns the symbol of a kernel or function in `cubin`, from the name of its `.text` section.
pub(super) fn find_kernel_name(cubin: &[u8]) -> Option<&[u8]> {
    let sections = elf::FileHeader64::<LE>::parse(cubin).ok()?.sections(LE, cubin).ok()?;
    sections
        .iter()
        .find_map(|section| sections.section_name(LE, section).ok()?.strip_prefix(b".text."))
}

impl Cubin {
    /// Parses the headers and notes in `data`. Returns `None` if it is not a valid cubin.
    pub fn parse<'a>(data: impl ReadRef<'a>) -> Option<Self> {
        let header = elf::FileHeader64::<LE>::parse(data).ok()?;
        header.program_headers(LE, data).ok()?;
        let sections = header.sections(LE, data).ok().filter(|table| !table.is_empty())?;
        let read_note = |name: &str| {
            let (offset, size) = sections.section_by_name(LE, name.as_bytes())?.1.file_range(LE)?;
            data.read_bytes_at(offset, size.min(MAX_NOTE_SIZE)).ok()
        };
        let read_u32 = |offset| Some(data.read_at::<object::U32<LE>>(offset).ok()?.get(LE));
        let flags = read_u32(48)?;
        let (number, is_specific, toolkit_tag) = if header.e_ident.abi_version < NEW_ABI_VERSION {
            (flags & 0xff, flags & 0x800 != 0, read_u32(20))
        } else {
            let attributes = read_note(".nv.compat").unwrap_or_default().as_chunks().0;
            let release =
                read_note(".note.nv.cuinfo").and_then(|note| note.get(28..)?.first_chunk());
            (
                flags >> 8 & 0xff,
                flags & 0x8 != 0 || attributes.contains(&[2, 9, 1, 0]),
                release.map(|code| u32::from_le_bytes(*code)),
            )
        };
        // Only the recorded command line distinguishes a family-specific cubin from a base one.
        let command = read_note(".note.nv.tkinfo").unwrap_or_default();
        let variant = match memmem::find(command, format!("sm_{number}f").as_bytes()) {
            _ if is_specific => ArchVariant::Specific,
            Some(_) => ArchVariant::Family,
            None => ArchVariant::Base,
        };
        let is_code = |section| {
            let name = sections.section_name(LE, section).ok();
            name.is_none_or(|name| memmem::find(name, b".text").is_some())
        };
        Some(Self {
            arch: decode_arch(number, variant)?,
            cuda: toolkit_tag.filter(|code| (50..300).contains(code)).map(Version::from_cuda_tag),
            has_code: sections.iter().any(is_code),
        })
    }
}
