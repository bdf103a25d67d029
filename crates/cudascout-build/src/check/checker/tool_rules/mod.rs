//! The rules that are specific to one build tool, in one file for each tool.

mod cargo;
mod cmake;
mod nvcc;
mod onnxruntime;
mod torch;
mod visual_studio;

use super::{BuildChecker, Problem, ToolRules};
use crate::check::tools::ToolDetails;

/// Returns the rules of the tool that `details` describe.
pub(super) fn get_rules(details: &ToolDetails) -> &dyn ToolRules {
    match details {
        ToolDetails::Cargo(cargo) => cargo,
        ToolDetails::Cmake(cmake) => &**cmake,
        ToolDetails::Nvcc(nvcc) => nvcc,
        ToolDetails::OnnxRuntime(onnxruntime) => onnxruntime,
        ToolDetails::Torch(torch) => torch,
        ToolDetails::None => &NoRules,
    }
}

/// The rules of a tool that has only the shared ones.
struct NoRules;

impl ToolRules for NoRules {
    fn check_build(&self, _checker: &BuildChecker<'_>) -> Vec<Problem> {
        Vec::new()
    }
}
