//! Selects a CUDA release, libraries, a host compiler and framework builds that work together on
//! the target. It prefers the smallest change to what is installed, and then the newest versions.
//!
//! Frameworks are selected first, because the toolkit follows their CUDA release. Resolving the
//! other dependencies is left to pip, uv or conda.

mod compiler;
mod conflict;
mod environment;
mod framework_choice;
mod frameworks;
mod goal;
mod installed;
mod package_set;
mod stack;
mod target;
#[cfg(test)]
mod tests;
mod toolkit;

pub use conflict::{Conflict, Constraint};
pub use environment::find_cudnn_pin;
pub use goal::{AvailableSources, Goal, GoalName, GoalRequirement};
pub use installed::{InstalledCompiler, InstalledFramework, InstalledStack, InstalledToolkit};
pub use stack::{Destination, ManualStep, Stack, StackPackage};
pub use target::StackTarget;

/// Returns what to install, in addition to `installed`, so that `goal` works on `target`.
///
/// A framework in `goal` is kept if it works, and any other installed framework is never changed.
pub fn solve_stack(
    goal: &Goal,
    installed: &InstalledStack,
    target: &StackTarget,
) -> Result<Stack, Vec<Conflict>> {
    let target = &target.check_driver().map_err(|conflict| vec![*conflict])?;
    let frameworks = frameworks::select_frameworks(goal, installed, target)?;
    let framework_cuda = frameworks.first().map(|framework| &framework.cuda);
    let mut stack = match framework_cuda {
        Some(cuda) if goal.iter_components().next().is_none() && !goal.requires_gcc() => {
            Stack::new(cuda.clone())
        }
        _ => toolkit::select_toolkit(goal, installed, target, framework_cuda)?,
    };
    environment::add_changes(&mut stack, &frameworks, installed, target);
    stack.manual_steps.splice(..0, target.find_driver_step(&stack.cuda));
    stack.manual_steps.dedup();
    Ok(stack)
}
