//! Describes a change to the wheels of an environment.

use crate::inventory::parse_requirement_name;

/// A change to the wheels of an environment, independent of its package manager.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WheelChange {
    /// In the syntax of PEP 508.
    pub requirements: Vec<String>,
    /// The distributions to uninstall once `requirements` resolve: those that contain the same
    /// files, and other builds of the same version.
    pub removals: Vec<String>,
    /// The distributions of `requirements` that get the newest allowed version.
    pub upgrades: Vec<String>,
    pub index: Option<WheelIndex>,
    /// Further options of pip, such as `--target`. A change with options bypasses a project's
    /// manifest.
    pub pip_options: Vec<String>,
    /// The releases of Python that `requirements` have wheels for, such as `<3.15`. Poetry needs it
    /// if a dependency has an upper bound on Python and the project has none.
    pub python_specifier: Option<String>,
}

/// A package index other than the user's default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WheelIndex {
    /// Its name in a project's manifest.
    pub name: String,
    pub url: String,
    /// The distributions that come from it.
    pub packages: Vec<String>,
}

impl WheelChange {
    pub fn from_requirements(requirements: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { requirements: requirements.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Finds the index that `requirement` comes from, unless that is the default one.
    pub(super) fn find_index(&self, requirement: &str) -> Option<&WheelIndex> {
        self.index
            .as_ref()
            .filter(|index| index.packages.contains(&parse_requirement_name(requirement)))
    }
}
