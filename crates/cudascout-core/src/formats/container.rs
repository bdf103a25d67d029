//! Detects archives, compressed streams and file system images by their magic numbers.

/// A format that can contain other files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerFormat {
    Zip,
    Tar,
    Compressed(Compression),
    /// A format that has no reader, with its name as a noun phrase.
    Unsupported(&'static str),
}

/// The formats of a compressed stream that have a decoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

impl Compression {
    /// Detects the format of a stream that starts with `head`. Media types are often wrong.
    pub fn detect(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ if head.starts_with(b"\xfd7zXZ\0") => Some(Self::Xz),
            _ if head.starts_with(b"BZh") && head.get(4..10) == Some(b"1AY&SY") => {
                Some(Self::Bzip2)
            }
            _ => None,
        }
    }
}

/// The offset, magic number and name of each format that has no reader.
const UNSUPPORTED_FORMATS: &[(usize, &[u8], &str)] = &[
    (0, b"\x04\x22\x4d\x18", "LZ4-compressed data"),
    (0, b"\x02\x21\x4c\x18", "LZ4-compressed data"),
    (0, b"LZIP\x01", "lzip-compressed data"),
    (0, b"\x89LZO\0", "lzop-compressed data"),
    (0, b"\x5d\0\0\x80\0\xff\xff\xff\xff", "LZMA-compressed data"),
    (0, b"\x1f\x9d\x90", "LZW-compressed data"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (0, b"Rar!\x1a\x07", "a RAR archive"),
    (0, b"PK\x07\x08PK", "a split zip archive"),
    (0, b"!<arch>\ndebian-binary", "a deb package"),
    (0, b"\xed\xab\xee\xdb", "an rpm package"),
    (0, b"07070100", "a cpio archive"),
    (0, b"07070200", "a cpio archive"),
    (0, b"07070700", "a cpio archive"),
    (0, b"MSCF\0\0\0\0", "a cabinet archive"),
    (0, b"xar!\0", "a xar archive"),
    (0, b"hsqs", "a squashfs image"),
    (32, b"SIF_MAGIC", "an Apptainer (SIF) image"),
    (7, b"\0AI\x02", "an AppImage"),
    (0, b"QFI\xfb", "a qcow2 disk image"),
    (0, b"KDMV", "a VMDK disk image"),
    (0, b"vhdxfile", "a VHDX disk image"),
    (512, b"EFI PART", "a disk image"),
    (0, b"\x10\xff\x10\xad", "an LLVM offloading binary"),
];

/// Formats whose magic number is shared with documents or is located past the first kilobyte.
const UNSUPPORTED_EXTENSIONS: [(&str, &str); 5] = [
    ("msi", "a Windows Installer package"),
    ("iso", "an ISO 9660 image"),
    ("ext4", "an ext4 image"),
    ("erofs", "an EROFS image"),
    ("lzma", "LZMA-compressed data"),
];

impl ContainerFormat {
    /// Detects the format of the file `name`, whose first bytes are `head`.
    pub fn detect(name: &str, head: &[u8]) -> Option<Self> {
        let has_magic =
            |offset, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
        // A tar archive starts with a member's name, which may equal any magic number.
        if has_magic(257, b"ustar\0") || has_magic(257, b"ustar  \0") {
            return Some(Self::Tar);
        }
        let unsupported_format =
            UNSUPPORTED_FORMATS.iter().find(|(offset, magic, _)| has_magic(*offset, magic));
        match head {
            [b'P', b'K', 3, 4, ..] => Some(Self::Zip),
            _ if let Some(compression) = Compression::detect(head) => {
                Some(Self::Compressed(compression))
            }
            _ if let Some((.., format)) = unsupported_format => Some(Self::Unsupported(format)),
            // clang's `-flto` writes objects as bitcode. A `.bc` file, such as libdevice, is compiler input.
            [b'B', b'C', 0xc0, 0xde, ..] if !has_extension(name, &["bc"]) => {
                Some(Self::Unsupported("LLVM bitcode"))
            }
            _ if is_self_extracting(head) => Some(Self::Unsupported("a self-extracting installer")),
            // Tar archives of the V7 format have no magic number.
            _ if has_extension(name, &["tar"]) && head.iter().any(|&byte| byte != 0) => {
                Some(Self::Tar)
            }
            _ if has_extension(name, &["whl", "zip"]) && !has_magic(0, b"PK\x05\x06") => {
                Some(Self::Zip)
            }
            _ => UNSUPPORTED_EXTENSIONS
                .iter()
                .find(|(extension, _)| has_extension(name, &[extension]))
                .map(|(_, format)| Self::Unsupported(format)),
        }
    }
}

/// Whether `head` starts a self-extracting shell script. Makeself creates NVIDIA's `.run` files,
/// and constructor creates conda's installers.
fn is_self_extracting(head: &[u8]) -> bool {
    let markers = ["generated using Makeself", "Created by constructor", "Self-Extracting"];
    head.starts_with(b"#!")
        && markers.iter().any(|marker| memchr::memmem::find(head, marker.as_bytes()).is_some())
}

/// Whether the last extension of `name` is one of `extensions`, ignoring case.
pub fn has_extension(name: &str, extensions: &[&str]) -> bool {
    name.rsplit_once('.').is_some_and(|(_, actual)| {
        extensions.iter().any(|expected| expected.eq_ignore_ascii_case(actual))
    })
}
