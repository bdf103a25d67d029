//! The nvcc wrapper, which records each call and adapts its architectures to the target GPUs.
//!
//! The wrapper is a hard link or copy of this program, named `bin/nvcc` in a mirror of the toolkit
//! root. It depends on neither `run` nor the installed program, since build trees record its path.

pub(crate) mod call;
#[cfg(unix)]
mod compiler_cache;
#[cfg(unix)]
mod flag_sources;
#[cfg(unix)]
mod program;
#[cfg_attr(not(unix), allow(dead_code))]
mod rewrite;
#[cfg_attr(not(unix), allow(dead_code))]
pub(crate) mod state;

use std::collections::BTreeSet;

pub use call::NvccCall;
use cudascout_core::{arch::Arch, text::format_list};
#[cfg(unix)]
pub use program::{get_invoked_path, run_wrapper};
pub use rewrite::{ArchMode, ArchPolicy, rewrite_archs};

/// Starts the directory name of every mirror that contains a wrapper.
pub(crate) const ROOT_NAME_PREFIX: &str = "cudascout-nvcc-";

pub(crate) fn format_dropped_archs(archs: &BTreeSet<Arch>) -> String {
    let names = format_list(archs.iter().map(|arch| format!("compute_{arch}")));
    format!("removed {names} from nvcc's arguments: not supported by this CUDA toolkit")
}
