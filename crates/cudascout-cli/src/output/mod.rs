//! Renders reports as text or JSON, and writes them to the standard streams or to files.

mod file;
mod github;
mod json;
mod report;
mod stream;
mod text;

pub use cudascout_core::text::format_count;
pub use file::write_atomically;
pub use github::FormatArgument;
pub use json::{JsonReport, OrderedMap, SchemaVersion};
pub use report::Report;
pub use stream::{print_error, print_raw, print_status, print_stderr, print_stdout};
pub use text::{
    BOLD, DIM, PLAIN, SUCCESS, apply_style, format_finding_counts, format_findings, format_table,
    get_severity_style,
};
