//! The inputs of a build that no instruction changes.

use cudascout_core::{
    host::{Host, Platform},
    request::RuntimeTarget,
};
use cudascout_python::project::ProjectPath;

use super::{source::SourceText, words::Budget};

/// The inputs that all stages share.
#[derive(Clone, Copy)]
pub struct BuildInputs<'a> {
    pub host: &'a Host,
    pub source: &'a SourceText<'a>,
    pub context: &'a ProjectPath,
    pub platform: Platform,
    /// All target GPUs with their oldest driver, for which fixes are selected.
    pub target: &'a RuntimeTarget,
    /// `RUN` instructions have access to a GPU.
    pub has_gpu: bool,
    pub budget: &'a Budget,
}
