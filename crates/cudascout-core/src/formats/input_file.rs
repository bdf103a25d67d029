//! An open file, on disk or inside an archive.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
};

use super::FileRange;

/// A file that is open for reading.
#[derive(Debug)]
pub enum InputFile {
    /// It is read with `read`, since a file of `/proc` or `/sys` does not report its size.
    /// `size` is set if the metadata was read when the file was opened.
    Native { file: File, size: Option<u64> },
    /// A part of another file, such as a member of an uncompressed tar archive.
    Range { bytes: FileRange, position: u64 },
}

impl InputFile {
    pub fn get_size(&self) -> io::Result<u64> {
        match self {
            Self::Native { size: Some(size), .. } => Ok(*size),
            Self::Native { file, .. } => Ok(file.metadata()?.len()),
            Self::Range { bytes, .. } => Ok(bytes.get_size()),
        }
    }
}

impl From<File> for InputFile {
    fn from(file: File) -> Self {
        Self::Native { file, size: None }
    }
}

impl From<FileRange> for InputFile {
    fn from(bytes: FileRange) -> Self {
        Self::Range { bytes, position: 0 }
    }
}

impl FileRange {
    /// Creates the range that spans all of `file`.
    pub fn from_file(file: impl Into<InputFile>) -> io::Result<Self> {
        let file = file.into();
        let size = file.get_size()?;
        match file {
            InputFile::Native { file, .. } => Ok(Self::from_native_file(file, size)),
            InputFile::Range { bytes, .. } => Ok(bytes),
        }
    }
}

impl Read for InputFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Native { file, .. } => file.read(buffer),
            Self::Range { bytes, position } => {
                let length = bytes.read_into(*position, buffer)?.len();
                *position += length as u64;
                Ok(length)
            }
        }
    }
}

impl Seek for InputFile {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        match self {
            Self::Native { file, .. } => file.seek(target),
            Self::Range { bytes, position } => {
                let new_position = match target {
                    SeekFrom::Start(offset) => Some(offset),
                    SeekFrom::End(offset) => bytes.get_size().checked_add_signed(offset),
                    SeekFrom::Current(offset) => position.checked_add_signed(offset),
                };
                *position = new_position.ok_or(io::ErrorKind::InvalidInput)?;
                Ok(*position)
            }
        }
    }
}
