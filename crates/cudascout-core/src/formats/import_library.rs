//! Generates the import library of a DLL. Microsoft's linker needs one, and NVIDIA's wheels omit it.

use std::io::{self, Cursor};

use ar_archive_writer::{COFFShortExport, MachineTypes, write_import_library};
use object::{
    pe,
    read::pe::{ExportTable, ExportTarget},
};

use super::{Binary, InputFile};
use crate::{
    platform::{Cpu, Os},
    text,
};

/// The sections of exported variables. The import library has no thunk for a variable.
const DATA_SECTIONS: [&str; 2] = [".data", ".rdata"];

/// Returns an import library with every named export of `file`, a DLL whose name is `dll_name`.
pub fn create_import_library(file: impl Into<InputFile>, dll_name: &str) -> io::Result<Vec<u8>> {
    let dll = Binary::parse(file).map_err(io::Error::other)?;
    let platform = dll.get_platform();
    let machine = match (platform.os, platform.cpu) {
        (Os::Windows, Some(Cpu::X86_64)) => MachineTypes::AMD64,
        (Os::Windows, Some(Cpu::Aarch64)) => MachineTypes::ARM64,
        _ => return Err(io::Error::other("it is not a 64-bit DLL")),
    };
    let exports = (read_exports(&dll).filter(|exports| !exports.is_empty()))
        .ok_or_else(|| io::Error::other("its export table is missing or damaged"))?;
    let (is_mingw, supports_whole_archive) = (false, true);
    let mut output = Cursor::new(Vec::new());
    write_import_library(
        &mut output,
        dll_name,
        &exports,
        machine,
        is_mingw,
        supports_whole_archive,
        &[],
    )?;
    Ok(output.into_inner())
}

fn read_exports(dll: &Binary) -> Option<Vec<COFFShortExport>> {
    let (table_address, bytes) = dll.read_data_directory(pe::IMAGE_DIRECTORY_ENTRY_EXPORT)?;
    let table = ExportTable::parse(&bytes, table_address).ok()?;
    // The sections of a PE file are in the order of their addresses.
    let is_data = |address: u32| {
        let section = dll.get_sections().iter().rfind(|section| section.address <= address.into());
        section.is_some_and(|section| DATA_SECTIONS.contains(&section.name.as_str()))
    };
    // Without this limit, names that overlap could take memory quadratic in the table's size.
    let mut remaining_size = bytes.len();
    let read_export = |(name_pointer, index)| {
        let name = table.name_from_pointer(name_pointer).ok().filter(|name| !name.is_empty())?;
        remaining_size = remaining_size.checked_sub(name.len())?;
        let target = table.target_by_index(index).ok()?;
        Some(COFFShortExport {
            name: text::from_bytes(name),
            ext_name: None,
            symbol_name: None,
            import_name: None,
            export_as: None,
            ordinal: 0,
            noname: false,
            data: matches!(target, ExportTarget::Address(address) if is_data(address)),
            private: false,
            constant: false,
        })
    };
    table.name_iter().map(read_export).collect()
}
