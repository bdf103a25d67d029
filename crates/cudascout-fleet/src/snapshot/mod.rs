//! Snapshots: the inventory of a machine as one line of JSON.

mod ansible;
mod format;
mod hostname;
mod input;
pub(crate) mod label;
pub(crate) mod records;
mod redact;
mod target;

pub(crate) use format::{Envelope, parse_inventory, truncate_text};
pub use format::{Snapshot, format_json_line};
pub use hostname::read_hostname;
pub use input::load_inventory;
pub(crate) use input::open_input;
pub(crate) use redact::strip_placeholder_numbers;
pub use redact::{Redactor, redact_for_report, redact_inventory};
pub use target::apply_targets;
pub(crate) use target::merge_runtime_targets;
