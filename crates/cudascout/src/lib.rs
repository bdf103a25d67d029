//! Finds the CUDA installations on a machine, selects a compatible set, and reports what would fail.
//!
//! ```no_run
//! let cudnn = cudascout::Scout::new().find("cudnn>=9")?;
//! println!("{} has its headers in {:?}", cudnn.path.display(), cudnn.include_dir);
//! # Ok::<(), cudascout::Error>(())
//! ```
#![warn(missing_docs)]

mod build_script;
mod cargo;
mod scout;

pub use cudascout_core::{
    ArchList, Code, Finding, Origin, Severity, Syntax, Version,
    diagnostic::{Action, ParseCodeError, Subject},
    version::ParseVersionError,
};
pub use scout::{Error, Found, Scout};
