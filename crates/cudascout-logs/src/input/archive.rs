//! Reads the logs in a zip or tar archive, and selects the one to explain.

use std::io::{self, Read};

use rawzip::{CompressionMethod, ZipArchive};

use super::{ReadError, read_container};
use crate::{outcome::Outcome, scan_result::ScanResult};

/// The worst log among the members that were read.
#[derive(Default)]
struct MemberSelection {
    /// The outcome, the directory depth and the result of that log.
    selected: Option<(Outcome, usize, ScanResult)>,
    /// The directory depth and the name of each failed log.
    failed_members: Vec<(usize, String)>,
}

impl MemberSelection {
    /// Scans the member `name`. Empty and binary members are skipped.
    fn add_member(
        &mut self,
        name: &[u8],
        source: &mut dyn Read,
        depth: usize,
    ) -> Result<(), ReadError> {
        let mut result = match read_container(source, depth + 1) {
            Err(
                ReadError::Empty
                | ReadError::Binary
                | ReadError::NoTextMember
                | ReadError::NoNotebookOutput,
            ) => {
                return Ok(());
            }
            result => result?,
        };
        let name = String::from_utf8_lossy(name).replace(char::is_control, "");
        // GitHub's archive has the log of each job, and its steps again in a subdirectory.
        let (outcome, directory_depth) = (result.get_outcome(), name.matches('/').count());
        if outcome == Outcome::Failed {
            self.failed_members.push((directory_depth, name.clone()));
        }
        result.member_name = Some(name);
        let is_worse =
            |selected: &(Outcome, usize, _)| (outcome, directory_depth) < (selected.0, selected.1);
        if self.selected.as_ref().is_none_or(is_worse) {
            self.selected = Some((outcome, directory_depth, result));
        }
        Ok(())
    }

    fn into_result(self) -> Result<ScanResult, ReadError> {
        let (_, selected_depth, mut result) = self.selected.ok_or(ReadError::NoTextMember)?;
        let names = self.failed_members.into_iter().filter(|(depth, _)| *depth == selected_depth);
        result.other_failed_members = names.map(|(_, name)| name).skip(1).collect();
        Ok(result)
    }
}

/// Scans the zip archive `source`, which is inside `depth` containers. Its index is at its end, so
/// it is copied to a temporary file.
pub fn read_zip(mut source: impl Read, depth: usize) -> Result<ScanResult, ReadError> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut source, &mut file)?;
    let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let archive = ZipArchive::from_file(file, &mut buffer)?;
    let (mut entries, mut selection) = (archive.entries(&mut buffer), MemberSelection::default());
    while let Some(header) = entries.next_entry()? {
        let entry = archive.get_entry(header.wayfinder())?;
        let mut member: Box<dyn Read> = match header.compression_method() {
            _ if header.flags().is_encrypted() => {
                return Err(io::Error::other("the zip archive is encrypted").into());
            }
            CompressionMethod::STORE => Box::new(entry.reader()),
            CompressionMethod::DEFLATE => {
                Box::new(flate2::read::DeflateDecoder::new(entry.reader()))
            }
            method => {
                let message = format!("the zip compression method {method:?} is not supported");
                return Err(io::Error::other(message).into());
            }
        };
        selection.add_member(header.file_path().as_ref(), &mut member, depth)?;
    }
    selection.into_result()
}

/// Scans the tar archive `source`, which is inside `depth` containers.
pub fn read_tar(source: impl Read, depth: usize) -> Result<ScanResult, ReadError> {
    let (mut archive, mut selection) = (tar::Archive::new(source), MemberSelection::default());
    for entry in archive.entries()? {
        let mut entry = entry?;
        let name = entry.path_bytes().into_owned();
        selection.add_member(&name, &mut entry, depth)?;
    }
    selection.into_result()
}
