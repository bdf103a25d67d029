//! Describes a selection for reports: the selected versions, and the status of each candidate.

mod candidates;
mod machine;
mod search;

pub use candidates::{
    CandidateStatus, check_request, get_component_status, get_toolkit_status, is_selected_component,
};
pub use machine::{MachineSummary, SummaryEntry, format_cuda_suffix};
pub use search::list_unmatched_patterns;
