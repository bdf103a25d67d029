//! Finds the cause of a failure in the log of a build or a run.
//!
//! ```text
//! let mut log = Log::for_failed_command(&command);   // or Log::default()
//! log.append_output(Stream::Stdout, bytes);          // in chunks of any size
//! log.append_output(Stream::Stderr, bytes);
//! let explanation = log.finish_scan().explain_outcome(&request, Some(&selection));
//! ```
//!
//! The stages, by module:
//!
//! 1. `input` unpacks the container. `log` and `line` turn bytes into logical lines.
//! 2. `scanner` selects the lines to parse, and `record` groups them into records.
//! 3. `classifier` matches each record against `catalog`, and adds it to the `timeline`.
//! 4. `facts` combines what the log proves with the request and the machine.
//! 5. `outcome` decides whether the job failed, and which problems were fatal.
//! 6. `ranking` orders the problems, and `causes` turns each into diagnostics with `fixes`.

mod build_fixes;
mod catalog;
mod causes;
mod checks;
mod classifier;
mod entry_rules;
mod facts;
mod fixes;
mod input;
mod keyword_classifier;
mod line;
mod line_match;
mod literal_search;
mod log;
mod machine_diagnostics;
mod matcher;
mod outcome;
mod package_fixes;
mod pattern;
mod ranking;
mod record;
mod rule_catalog;
mod scan_result;
mod scanner;
mod templates;
#[cfg(test)]
mod tests;
mod timeline;

pub use entry_rules::list_rules;
pub use input::{ReadError, read_file, read_stream};
pub use line_match::find_component;
pub use log::{Log, Stream};
pub use outcome::Outcome;
pub use ranking::Explanation;
pub use rule_catalog::RULES;
pub use scan_result::ScanResult;
