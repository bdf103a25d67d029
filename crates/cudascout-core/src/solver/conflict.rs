//! Constraints, and the search for the two that exclude every candidate.

use std::fmt;

use super::{AvailableSources, GoalRequirement};
use crate::{
    Version,
    inventory::{Driver, Gpu, Package},
    platform::Platform,
    version::VersionRequest,
};

/// One condition that a stack must satisfy.
#[derive(Clone, Debug)]
pub enum Constraint {
    Requirement(GoalRequirement),
    Cuda(VersionRequest),
    Gpu(Gpu),
    Driver(Option<Version>),
    Platform(Platform),
    Glibc(Version),
    Python(Version),
    /// A package that is installed and that the goal does not allow to be replaced.
    Installed(Package),
    Sources(AvailableSources),
    PypiOnly,
    /// The releases that this version of cudascout knows.
    Catalog,
}

impl Constraint {
    pub(super) fn for_driver(driver: &Driver) -> Self {
        Self::Driver(driver.get_version().cloned())
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Requirement(requirement) => write!(formatter, "`{requirement}`"),
            Self::Cuda(bounds) => write!(formatter, "CUDA {bounds}"),
            Self::Gpu(gpu) => gpu.fmt(formatter),
            Self::Driver(Some(version)) => write!(formatter, "driver {version}"),
            Self::Driver(None) => formatter.pad("the driver"),
            Self::Platform(platform) => platform.fmt(formatter),
            Self::Glibc(version) => write!(formatter, "glibc {version}"),
            Self::Python(version) => write!(formatter, "Python {version}"),
            Self::Installed(package) => write!(formatter, "the installed {package}"),
            Self::Sources(_) => formatter.pad("the available installers"),
            Self::PypiOnly => formatter.pad("`--pypi-only`"),
            Self::Catalog => formatter.pad("the catalog of this cudascout"),
        }
    }
}

/// Two constraints that no stack satisfies together.
#[derive(Clone, Debug)]
pub struct Conflict {
    pub left: Constraint,
    pub right: Constraint,
    /// Why `right` excludes the best candidate that `left` allows.
    pub reason: String,
}

impl fmt::Display for Conflict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} conflicts with {}: {}", self.left, self.right, self.reason)
    }
}

/// Something that constraints accept or reject.
pub(super) trait Candidate {
    type Context<'a>: Copy;

    fn satisfies(&self, constraint: &Constraint, context: Self::Context<'_>) -> bool;

    /// Explains why `constraint` rejects this candidate.
    fn describe_rejection(&self, constraint: &Constraint, context: Self::Context<'_>) -> String;
}

/// Returns those of `candidates` for `subject` that satisfy all `constraints`, in the same order.
///
/// If there are none, the conflict is between the first constraint that excludes all remaining
/// candidates, and the earlier constraint that had excluded the last ones that satisfy it.
pub(super) fn filter_candidates<Item: Candidate>(
    subject: Constraint,
    mut candidates: Vec<Item>,
    constraints: &[Constraint],
    context: Item::Context<'_>,
) -> Result<Vec<Item>, Box<Conflict>> {
    let count_satisfied = |candidate: &Item| {
        constraints.iter().take_while(|constraint| candidate.satisfies(constraint, context)).count()
    };
    let satisfied_counts = Vec::from_iter(candidates.iter().map(count_satisfied));
    let Some(&max_count) = satisfied_counts.iter().max() else {
        let reason = "it has no such package".to_owned();
        return Err(Box::new(Conflict { left: subject, right: Constraint::Catalog, reason }));
    };
    let Some(last_constraint) = constraints.get(max_count) else {
        let mut counts = satisfied_counts.iter();
        candidates.retain(|_| counts.next() == Some(&max_count));
        return Ok(candidates);
    };
    let ranked = || candidates.iter().zip(&satisfied_counts);
    let reason = (ranked().find(|(_, count)| **count == max_count))
        .map_or_default(|(best, _)| best.describe_rejection(last_constraint, context));
    let alternatives = ranked().filter(|(other, _)| other.satisfies(last_constraint, context));
    let (left, right) = match (alternatives.map(|(_, count)| *count).max(), last_constraint) {
        (Some(index), _) => (constraints[index].clone(), last_constraint.clone()),
        (None, Constraint::Requirement(_) | Constraint::Cuda(_)) if max_count == 0 => {
            (last_constraint.clone(), Constraint::Catalog)
        }
        (None, _) => (subject, last_constraint.clone()),
    };
    Err(Box::new(Conflict { left, right, reason }))
}
