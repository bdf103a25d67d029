//! The errors and size limits of the GPU code readers.

use std::io;

use crate::formats::BinaryError;

/// The maximum number of entries in one file. The largest real libraries have tens of thousands.
pub(super) const MAX_ENTRIES: usize = 1_000_000;
/// The maximum number of entries after modules with the same targets are grouped. Real libraries
/// have a few hundred.
pub(super) const MAX_GROUPED_ENTRIES: usize = 10_000;
pub(super) const MAX_ARCHIVE_MEMBERS: usize = 200_000;

/// Why the GPU code of a file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum DeviceCodeError {
    #[error("it is not a program, library, object, archive, fatbin, cubin or PTX file")]
    UnknownFormat,
    #[error("it is truncated or damaged: {0}")]
    Corrupt(&'static str),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error(
        "it exceeds the limit of {MAX_ENTRIES} fatbin entries, {MAX_GROUPED_ENTRIES} entries in distinct modules, or {MAX_ARCHIVE_MEMBERS} archive members"
    )]
    TooManyEntries,
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

pub(super) const INVALID_HEADERS_ERROR: DeviceCodeError =
    DeviceCodeError::Corrupt("its headers do not match its contents");

impl From<BinaryError> for DeviceCodeError {
    fn from(error: BinaryError) -> Self {
        match error {
            BinaryError::Unreadable(error) => Self::Unreadable(error),
            _ => INVALID_HEADERS_ERROR,
        }
    }
}
