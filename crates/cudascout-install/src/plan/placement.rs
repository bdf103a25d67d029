//! Selects the directory of a set, and the packages that it cannot take from the store.

use cudascout_core::host::HostPath;

use crate::{
    package::{Package, SetContents, contains_all},
    store::{InstalledSet, StoreState, Verification},
};

/// The state that one set of the store must reach.
#[derive(Debug)]
pub(crate) struct SetChange {
    pub name: String,
    /// What the request needs. The set may have more.
    pub contents: SetContents,
    /// The new content of the set; `None` if it is not rebuilt.
    pub build: Option<SetBuild>,
    pub updates_lock_file: bool,
    /// The store does not yet record that this is the project's set.
    pub records_project: bool,
}

/// The origin of each package of a set that is built.
#[derive(Debug)]
pub(crate) struct SetBuild {
    pub requirements: Vec<String>,
    /// The packages that the store has, each with the index of its set in the [`StoreState`].
    pub reused_packages: Vec<(usize, Package)>,
    pub missing_packages: Vec<Package>,
    pub compiler: CompilerSource,
}

#[derive(Debug)]
pub(crate) enum CompilerSource {
    System,
    /// The compiler of the set with this index in the [`StoreState`].
    Reused(usize),
    Missing(Vec<Package>),
}

impl SetChange {
    pub fn keep_set(name: String, contents: SetContents) -> Self {
        Self { name, contents, build: None, updates_lock_file: false, records_project: false }
    }

    pub fn has_effect(&self) -> bool {
        self.build.is_some() || self.updates_lock_file || self.records_project
    }

    pub fn iter_downloads(&self) -> impl Iterator<Item = &Package> {
        self.build.iter().flat_map(|build| {
            let compiler = match &build.compiler {
                CompilerSource::Missing(packages) => packages.as_slice(),
                _ => &[],
            };
            build.missing_packages.iter().chain(compiler)
        })
    }
}

pub(super) struct Placement<'a> {
    pub state: &'a StoreState,
    /// The lock file of the project that the set is for.
    pub project_key: Option<&'a HostPath>,
    pub verification: Verification,
    pub is_locked: bool,
}

impl Placement<'_> {
    /// Places `contents` in an existing set if that takes nothing away from another user of the set,
    /// else in a new one. The set `preferred_name` is tried first.
    pub fn place_set(&self, contents: SetContents, preferred_name: Option<&String>) -> SetChange {
        let is_preferred = |set: &InstalledSet| Some(&set.name) == preferred_name;
        let mut sets = Vec::from_iter(
            self.state.sets.iter().filter(|set| set.get_contents().cuda == contents.cuda),
        );
        sets.sort_by_key(|set| !is_preferred(set));
        // A set's compiler replaces the system's, so unlike a library it is no harmless addition.
        let has_same_compiler_source = |set: &InstalledSet| {
            set.get_contents().compiler_packages.is_empty() == contents.compiler_packages.is_empty()
        };
        // The dependencies of an unresolved conda package are unknown, and a lock file needs them.
        let is_resolved =
            contents.packages.iter().all(|package| !package.is_conda() || package.sha256.is_some());
        let superset = sets.iter().find(|set| {
            is_resolved
                && set.get_contents().contains(&contents)
                && (has_same_compiler_source(set) || (self.is_locked && is_preferred(set)))
        });
        let find_replaceable = || {
            sets.iter().find(|set| {
                (is_preferred(set) && self.is_sole_user(set))
                    || (contents.contains(set.get_contents()) && has_same_compiler_source(set))
            })
        };
        let (name, build) = match superset {
            Some(set) if set.is_intact(self.verification) => (set.name.clone(), None),
            Some(set) => {
                (set.name.clone(), Some(self.locate_packages(set.get_contents(), &set.name)))
            }
            None => {
                let name = find_replaceable().map_or_else(
                    || self.state.find_free_name(&contents.cuda),
                    |set| set.name.clone(),
                );
                let build = self.locate_packages(&contents, &name);
                (name, Some(build))
            }
        };
        let records_project =
            self.project_key.is_some_and(|key| self.state.projects.get(key) != Some(&name));
        SetChange { name, contents, build, updates_lock_file: false, records_project }
    }

    /// Whether no other project than the requester uses `set`.
    fn is_sole_user(&self, set: &InstalledSet) -> bool {
        self.state
            .projects
            .iter()
            .all(|(key, name)| *name != set.name || Some(key) == self.project_key)
    }

    /// Finds each package of `contents` in the store, preferably in the set `name`.
    fn locate_packages(&self, contents: &SetContents, name: &str) -> SetBuild {
        let mut sets = Vec::from_iter(self.state.sets.iter().enumerate());
        sets.sort_by_key(|(_, set)| set.name != name);
        let (mut reused_packages, mut missing_packages) = (Vec::new(), Vec::new());
        for package in &contents.packages {
            let mut copies = sets.iter().filter_map(|(index, set)| {
                let is_dependency = package.is_dependency;
                let copy = set.find_package(package, self.verification)?;
                Some((*index, Package { is_dependency, ..copy.clone() }))
            });
            match (!package.is_conda() || package.sha256.is_some()).then(|| copies.next()).flatten()
            {
                Some(copy) => reused_packages.push(copy),
                None => missing_packages.push(package.clone()),
            }
        }
        let has_compiler = |set: &InstalledSet| {
            contains_all(&set.get_contents().compiler_packages, &contents.compiler_packages)
                && set.has_usable_compiler()
        };
        let compiler = match sets.iter().find(|(_, set)| has_compiler(set)) {
            _ if contents.compiler_packages.is_empty() => CompilerSource::System,
            Some((index, _)) => CompilerSource::Reused(*index),
            None => CompilerSource::Missing(contents.compiler_packages.clone()),
        };
        SetBuild {
            requirements: contents.requirements.clone(),
            reused_packages,
            missing_packages,
            compiler,
        }
    }
}
