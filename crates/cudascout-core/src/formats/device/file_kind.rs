//! Detects the kinds of file that can contain GPU code.

use serde::Serialize;

use super::{cubin, fatbin, ptx};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    /// A program or shared library, ELF or PE.
    Linked,
    Object,
    Archive,
    Fatbin,
    Cubin,
    Ptx,
}

impl FileKind {
    /// The number of bytes that [`Self::detect`] requires, except for PTX after a long comment.
    pub const HEAD_SIZE: usize = 1024;

    /// Detects the kind of file from `head`, its first bytes.
    pub fn detect(head: &[u8]) -> Option<Self> {
        Some(match head {
            _ if cubin::is_cubin(head) => Self::Cubin,
            [0x7f, b'E', b'L', b'F', ..] if head.get(16..18) == Some(&[1, 0]) => Self::Object,
            [0x7f, b'E', b'L', b'F', ..] => Self::Linked,
            // Text may also start with these letters, but has no zero bytes.
            [b'M', b'Z', ..] if head.contains(&0) => Self::Linked,
            _ if head.starts_with(b"!<arch>\n") || head.starts_with(b"!<thin>\n") => Self::Archive,
            _ if head.starts_with(&fatbin::MAGIC) => Self::Fatbin,
            // COFF has no magic number, so match the machine type and an empty optional header.
            [0x64, 0x86 | 0xaa, ..] if head.get(16..18) == Some(&[0, 0]) => Self::Object,
            _ if is_big_coff(head) => Self::Object,
            _ => return ptx::parse_entry_kind(head).map(|_| Self::Ptx),
        })
    }
}

/// Whether `head` starts a COFF object in the `/bigobj` format.
pub(super) fn is_big_coff(head: &[u8]) -> bool {
    head.starts_with(&[0, 0, 0xff, 0xff, 2, 0]) && head.get(12..14) == Some(&[0xc7, 0xa1])
}
