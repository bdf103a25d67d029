//! Reports a conflict of the solver.

use super::catalog;
use crate::{
    Diagnostic, Fix,
    diagnostic::Subject,
    solver::{Conflict, Constraint, GoalName},
};

/// Converts `conflict` to a diagnostic, with a fix for each side that the user can change.
pub fn report_conflict(conflict: &Conflict) -> Diagnostic {
    let sides = [&conflict.left, &conflict.right];
    let subject = sides.into_iter().find_map(|side| match side {
        Constraint::Requirement(requirement) => Some(match requirement.name {
            GoalName::Component(spec) => Subject::Component(spec.name.to_owned()),
            GoalName::Gcc => Subject::Compiler("gcc".to_owned()),
            GoalName::Framework(name) => Subject::Package(name.to_string()),
        }),
        Constraint::Cuda(bounds) => Some(Subject::Toolkit(bounds.to_string())),
        _ => None,
    });
    Diagnostic::new(
        &catalog::REQUIREMENTS_CONFLICT,
        subject.unwrap_or_default(),
        conflict.to_string(),
    )
    .mark_requested(true)
    .with_fixes(sides.into_iter().filter_map(suggest_change))
}

fn suggest_change(constraint: &Constraint) -> Option<Fix> {
    Some(Fix::instruct(match constraint {
        Constraint::Requirement(requirement) if !requirement.version.is_any() => {
            format!("request `{}` without a version", requirement.name.as_str())
        }
        Constraint::Cuda(_) => "request another CUDA version, or none".to_owned(),
        Constraint::Installed(package) => {
            format!(
                "request {} too, so that it can be replaced, or use a new environment",
                package.name
            )
        }
        Constraint::Python(_) => "use an environment with another Python version".to_owned(),
        Constraint::Driver(_) => "install a driver that supports both".to_owned(),
        Constraint::PypiOnly => "omit `--pypi-only`".to_owned(),
        _ => return None,
    }))
}
