//! Classifies a file by its first bytes.

use std::io::{self, Read};

use anyhow::{Result, ensure};
use cudascout_core::formats::{
    container::{ContainerFormat, has_extension},
    device::FileKind,
};

/// The start of bare LTO IR, which only a linker reads. NVSHMEM names such a file `.fatbin`.
const LTO_IR_MAGIC_NUMBER: &[u8] = b"\xed\x43\x4e\x7f";

/// Mach-O (three forms), AppleDouble and WebAssembly files are named like libraries, and have no CUDA code.
const FOREIGN_MAGIC_NUMBERS: [&[u8]; 5] =
    [b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\0\x05\x16\x07", b"\0asm"];

const MAX_SCRIPT_MIB: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Code,
    Container(ContainerFormat),
    /// The file extension indicates code, but the content does not, for this reason.
    Mismatch(&'static str),
    /// It starts with `#!`, and may have a binary payload after its text.
    Script,
    Other,
}

/// Reads the first bytes of the file `name` from `reader`, as many as [`classify_content`] needs.
pub fn read_head(name: &str, reader: &mut dyn Read) -> io::Result<Vec<u8>> {
    // PTX may start with a long license comment.
    let size = if has_extension(name, &["ptx"]) { 64 << 10 } else { FileKind::HEAD_SIZE };
    let mut head = Vec::with_capacity(size);
    reader.take(size as u64).read_to_end(&mut head)?;
    Ok(head)
}

/// Fails if the script in `reader` has a binary payload, which a zero byte indicates.
pub fn verify_text_script(reader: &mut dyn Read) -> Result<()> {
    let mut reader = reader.take((MAX_SCRIPT_MIB << 20) + 1);
    let mut buffer = [0; 16 << 10];
    loop {
        let length = reader.read(&mut buffer)?;
        ensure!(
            !buffer[..length].contains(&0),
            "it is a script with a binary payload, a format that is not read"
        );
        if length == 0 {
            ensure!(
                reader.limit() > 0,
                "it exceeds the limit of {MAX_SCRIPT_MIB} MiB for a script"
            );
            return Ok(());
        }
    }
}

/// Classifies the file `name`, which starts with the bytes `head`.
pub fn classify_content(name: &str, head: &[u8]) -> Content {
    let is_code = FileKind::detect(head).is_some();
    let format = ContainerFormat::detect(if is_code { "" } else { name }, head);
    let is_device_code_name = has_extension(name, &["cubin", "fatbin", "ptx"]);
    let unversioned_name =
        name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
    let has_code_name =
        is_device_code_name || has_extension(unversioned_name, &["so", "dll", "pyd"]);
    match format {
        Some(format) => Content::Container(format),
        None if is_code => Content::Code,
        None if !has_code_name && head.starts_with(b"#!") => Content::Script,
        None if !has_code_name => Content::Other,
        None if FOREIGN_MAGIC_NUMBERS.iter().any(|magic| head.starts_with(magic)) => Content::Other,
        None if head.starts_with(LTO_IR_MAGIC_NUMBER) => Content::Other,
        None if head.is_empty() => Content::Mismatch("it is empty"),
        // A file of zeros is damaged code, which the reader reports.
        None if head.iter().all(|&byte| byte == 0) => Content::Code,
        None if head.starts_with(b"version https://git-lfs") => {
            Content::Mismatch("it is a Git LFS pointer, not the file itself")
        }
        None if is_device_code_name || head.contains(&0) => {
            Content::Mismatch("its content is not in the format that its extension names")
        }
        // A linker script.
        None => Content::Other,
    }
}
