//! GPU architectures: the architecture settings of build tools, what a toolkit can build, and what
//! a GPU can run.

mod list;
pub mod project_options;
mod setting;
mod support;

pub use list::{ArchList, Syntax};
pub use setting::{ArchSetting, ArchSyntaxError, find_nvcc_option_values, split_gencode};
pub use support::{Compatibility, ToolkitSupport, find_best_target};

pub use crate::gpu::{Arch, ArchVariant, Capability, CodeKind, CodeTarget, ParseArchError};
