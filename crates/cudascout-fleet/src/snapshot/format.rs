//! Serializes and parses the snapshot format, and enforces its limits.

use anyhow::{Result, anyhow, bail, ensure};
use cudascout_core::{inventory::Inventory, text::escape_json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

/// The value of `kind`, which distinguishes a snapshot from other JSON.
pub const KIND: &str = "cudascout-snapshot";

/// Incremented only when an older release would misread a snapshot, and not for a new field.
const FORMAT_VERSION: u64 = 1;

/// The size limit of one snapshot: hundreds of times the size for a machine with many toolkits.
pub const MAX_SNAPSHOT_BYTES: usize = 16 << 20;

pub const NOT_SNAPSHOT_MESSAGE: &str = "it is not the output of `cudascout snapshot`";

/// The number of characters that [`truncate_text`] keeps.
const MAX_QUOTED_CHARACTERS: usize = 200;

/// The inventory of one machine, with the version of its format.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Snapshot {
    // The record reader recognizes a snapshot by this field being first.
    #[schemars(extend("const" = KIND))]
    kind: &'static str,
    #[schemars(extend("const" = FORMAT_VERSION))]
    format: u64,
    /// The version of cudascout that wrote the snapshot.
    program: &'static str,
    /// Null without `--hostname`.
    hostname: Option<String>,
    /// The facts of the machine. docs/clusters.md lists them.
    #[schemars(with = "Map<String, Value>")]
    inventory: Value,
}

impl Snapshot {
    /// Creates a snapshot of `inventory`, a serialized [`Inventory`] that may be redacted.
    pub fn new(hostname: Option<String>, inventory: Value) -> Self {
        let program = env!("CARGO_PKG_VERSION");
        Self { kind: KIND, format: FORMAT_VERSION, program, hostname, inventory }
    }
}

/// Serializes `record` as one line of ASCII, which code pages, mail and terminals do not alter.
pub fn format_json_line(record: &impl Serialize) -> serde_json::Result<String> {
    Ok(escape_json(&serde_json::to_string(record)?, |_| true) + "\n")
}

/// A parsed snapshot whose inventory is still JSON text, because its schema depends on `format`.
#[derive(Debug, Deserialize)]
pub struct Envelope<'a> {
    kind: Option<String>,
    format: Option<u64>,
    /// The version of cudascout that wrote the snapshot.
    program: Option<String>,
    pub hostname: Option<String>,
    #[serde(borrow)]
    inventory: Option<&'a RawValue>,
}

impl<'a> Envelope<'a> {
    /// Parses `bytes`, and checks that they are a snapshot in a supported format.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        check_size(bytes)?;
        let envelope: Self = serde_json::from_slice(bytes).map_err(convert_json_error)?;
        ensure!(envelope.kind.as_deref() == Some(KIND), NOT_SNAPSHOT_MESSAGE);
        match envelope.format {
            Some(FORMAT_VERSION) => Ok(envelope),
            Some(version @ FORMAT_VERSION..) => bail!(
                "its format {version} is newer than this program's format {FORMAT_VERSION}; upgrade to cudascout {}",
                truncate_text(envelope.program.as_deref().unwrap_or("of a later release"))
            ),
            _ => bail!("it is damaged: `format` is missing or 0"),
        }
    }

    /// Returns the unparsed inventory, which is the same text for identical machines.
    pub fn get_inventory_json(&self) -> &'a str {
        self.inventory.map_or("{}", RawValue::get)
    }
}

/// Fails if `bytes` exceeds [`MAX_SNAPSHOT_BYTES`].
pub fn check_size(bytes: &[u8]) -> Result<()> {
    ensure!(
        bytes.len() <= MAX_SNAPSHOT_BYTES,
        "it is larger than the limit of {} MiB",
        MAX_SNAPSHOT_BYTES >> 20
    );
    Ok(())
}

/// Parses the inventory in `json`, and checks its count limits.
pub fn parse_inventory(json: &str) -> Result<Inventory> {
    let inventory = serde_json::from_str(json).map_err(convert_json_error)?;
    check_count_limits(&inventory)?;
    Ok(inventory)
}

fn convert_json_error(error: serde_json::Error) -> anyhow::Error {
    match error.is_eof() {
        true => anyhow!("it is damaged: the JSON is truncated"),
        false => anyhow!("it is damaged: {}", truncate_text(&error.to_string())),
    }
}

/// Shortens `text` for a message. Text from an input can be megabytes long.
pub fn truncate_text(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Limits the lists that selection compares pairwise, and so the time that it takes.
fn check_count_limits(inventory: &Inventory) -> Result<()> {
    let Inventory { installations, hardware, packages, overrides, variables, .. } = inventory;
    let component_count =
        installations.iter().map(|installation| installation.components.len()).sum();
    let path_count =
        installations.iter().map(|installation| installation.discovery_paths.len()).sum();
    let counts = [
        ("installations", installations.len(), 1000),
        ("libraries and tools", component_count, 10_000),
        ("paths to installations", path_count, 10_000),
        ("GPUs", hardware.as_ref().map_or(0, |hardware| hardware.gpus.len()), 1000),
        ("frameworks", packages.as_ref().map_or(0, |packages| packages.frameworks.len()), 100),
        (
            "GPU packages",
            packages.as_ref().map_or(0, |packages| packages.other_packages.len()),
            10_000,
        ),
        ("variables", overrides.len().max(variables.len()), 1000),
    ];
    for (noun, count, limit) in counts {
        ensure!(count <= limit, "it lists {count} {noun}, more than the limit of {limit}");
    }
    Ok(())
}
