//! Reads snapshot files and standard input.

#![expect(clippy::disallowed_methods, reason = "reads the files named on the command line")]

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use cudascout_core::inventory::Inventory;
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem;

use super::{
    format::{KIND, MAX_SNAPSHOT_BYTES, NOT_SNAPSHOT_MESSAGE, check_size, parse_inventory},
    records::{self, Record},
};

/// Opens the file at `path`, or standard input for `-`. UTF-16, as PowerShell writes it, is
/// converted to UTF-8, and a byte order mark is removed.
pub fn open_input(path: &Path) -> io::Result<impl Read + use<>> {
    tracing::debug!("reading snapshots from {}", path.display());
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source))
}

/// Reads the only snapshot in the file at `path`, ignoring host labels and surrounding text.
pub fn load_inventory(path: &Path) -> Result<Inventory> {
    read_single_snapshot(path)
        .with_context(|| format!("cannot use the snapshot {}", path.display()))
}

fn read_single_snapshot(path: &Path) -> Result<Inventory> {
    let mut bytes = Vec::new();
    open_input(path)?.take(MAX_SNAPSHOT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    check_size(&bytes)?;
    ensure!(!bytes.trim_ascii().is_empty(), "it is empty");
    let (mut inventory, mut first_error, mut usable_count) = (None, None, 0);
    records::read_records(&bytes[..], |_, record| match record {
        Record::Snapshot(Ok(envelope)) => {
            usable_count += 1;
            inventory.get_or_insert_with(|| parse_inventory(envelope.get_inventory_json()));
        }
        Record::Snapshot(Err(error)) => drop(first_error.get_or_insert(error)),
        Record::OtherLine(_) | Record::TaskFailure(_) => {}
    })?;
    // Damaged records count too: the usable one may be from another machine than the intended one.
    let record_count = memmem::find_iter(&bytes, &format!("\"{KIND}\"")).count().max(usable_count);
    ensure!(
        record_count <= 1,
        "it contains {record_count} snapshots; save each to its own file, or compare them with `cudascout fleet`"
    );
    inventory.unwrap_or_else(|| Err(first_error.unwrap_or_else(|| anyhow!(NOT_SNAPSHOT_MESSAGE))))
}
