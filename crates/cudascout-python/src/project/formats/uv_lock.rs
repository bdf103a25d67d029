//! Reads `uv.lock`, and follows its dependency graph as `uv sync` does.

use std::collections::{BTreeMap, HashMap, HashSet};

use cudascout_core::diagnostic::SourceLocation;
use serde::Deserialize;
use toml::Spanned;

use super::document::{Document, Manifest, verify_format_version};
use crate::project::{
    known_packages,
    package_set::{
        Declaration, InstallStep, Interpreter, OptionSelection, PackageSet, PackageSpec, Source,
        Syntax, report_unchecked_input,
    },
    requirement::parse_url,
    source_file::{ReadContext, ReadError, SourceFile},
};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Lock {
    version: u32,
    requires_python: Option<String>,
    #[serde(default)]
    supported_markers: Vec<String>,
    #[serde(default)]
    manifest: Workspace,
    #[serde(default)]
    package: Vec<Package>,
}

#[derive(Default, Deserialize)]
struct Workspace {
    #[serde(default)]
    members: Vec<String>,
}

/// One key, such as `registry` or `editable`, and perhaps `subdirectory`.
type PackageSource = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Package {
    name: Spanned<String>,
    version: Option<String>,
    source: PackageSource,
    #[serde(default)]
    dependencies: Vec<Dependency>,
    #[serde(default)]
    optional_dependencies: BTreeMap<String, Vec<Dependency>>,
    #[serde(default, alias = "dependency-groups")]
    dev_dependencies: BTreeMap<String, Vec<Dependency>>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    version: Option<String>,
    source: Option<PackageSource>,
    #[serde(default)]
    marker: String,
    #[serde(default)]
    extra: Vec<String>,
    /// The index of the package that it refers to.
    #[serde(skip)]
    target_index: usize,
}

impl Package {
    fn get_directory(&self) -> Option<&str> {
        ["editable", "virtual", "directory"]
            .iter()
            .find_map(|key| self.source.get(*key))
            .map(String::as_str)
    }

    fn iter_all_dependencies(&mut self) -> impl Iterator<Item = &mut Dependency> {
        let optional =
            self.optional_dependencies.values_mut().chain(self.dev_dependencies.values_mut());
        self.dependencies.iter_mut().chain(optional.flatten())
    }

    /// Returns the name by which conflict markers refer to its extra or group `option`.
    fn encode_option(&self, kind: &str, option: &str) -> String {
        let name = self.name.get_ref();
        format!("{kind}-{}-{name}-{option}", name.len())
    }
}

pub struct UvLock<'a> {
    file: &'a SourceFile,
    lock: Lock,
    interpreter: Interpreter,
    manifest: Option<Manifest<'a>>,
    root_index: Option<usize>,
    /// The indices of the workspace members, including the root.
    member_indices: Vec<usize>,
    /// For each package, whether it is local, may involve CUDA or depends on one that does.
    is_traversed: Vec<bool>,
}

impl<'a> UvLock<'a> {
    pub fn parse_file(file: &'a SourceFile, context: ReadContext<'a>) -> Result<Self, ReadError> {
        let mut lock: Lock = file.parse_toml_lock()?;
        verify_format_version(file, &lock.version.to_string(), 1..=1)?;
        let interpreter = Interpreter::select_version(&context, lock.requires_python.as_deref());
        let manifest = Manifest::find_for_lock(file, &interpreter, context)?;
        let dependents = link_dependencies(file, &mut lock.package)?;

        let packages = &lock.package;
        let root_index =
            packages.iter().position(|package| matches!(package.get_directory(), Some("." | "")));
        let member_names = HashSet::<_>::from_iter(&lock.manifest.members);
        let is_member = |&index: &usize| {
            Some(index) == root_index
                || (packages[index].get_directory().is_some()
                    && member_names.contains(packages[index].name.get_ref()))
        };
        let member_indices = Vec::from_iter((0..packages.len()).filter(is_member));
        let has_project =
            manifest.as_ref().is_some_and(|manifest| !manifest.project.name.is_empty());
        if member_indices.len() < member_names.len().max(has_project.into()) {
            return Err(
                file.create_file_error("it is damaged: it has no entry for the project itself")
            );
        }

        let mut is_traversed = vec![false; packages.len()];
        let mut pending = Vec::from_iter((0..packages.len()).filter(|&index| {
            packages[index].get_directory().is_some()
                || known_packages::is_relevant_name(packages[index].name.get_ref())
        }));
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut is_traversed[index], true) {
                pending.extend(&dependents[index]);
            }
        }
        Ok(Self { file, lock, interpreter, manifest, root_index, member_indices, is_traversed })
    }

    fn is_default_group(&self, name: &str) -> bool {
        self.manifest
            .as_ref()
            .and_then(|manifest| manifest.is_default_group(name))
            .unwrap_or(name == "dev")
    }

    /// Lists the indices of the packages that `selection` starts from.
    fn list_roots(&self, selection: &OptionSelection) -> Vec<usize> {
        let is_named = |&index: &usize| {
            selection.includes_all_members
                || selection.has_name(self.lock.package[index].name.get_ref())
        };
        match Vec::from_iter(self.member_indices.iter().copied().filter(is_named)) {
            named if !named.is_empty() => named,
            _ => self.root_index.map_or_else(|| self.member_indices.clone(), |index| vec![index]),
        }
    }

    /// Returns the installed packages, each with one of its extras or none. `active_options` are the
    /// values of `extra` in conflict markers.
    fn traverse_graph(
        &self,
        selection: &OptionSelection,
        active_options: &mut Vec<String>,
    ) -> Result<HashSet<(usize, Option<&str>)>, ReadError> {
        let (packages, mut visited, mut pending) = (&self.lock.package, HashSet::new(), Vec::new());
        let (mut edge_lists, mut marker_values) = (Vec::new(), HashMap::new());
        for index in self.list_roots(selection) {
            let root = &packages[index];
            active_options.push(format!(
                "project-{}-{}",
                root.name.get_ref().len(),
                root.name.get_ref()
            ));
            if !selection.excludes_project {
                let extras =
                    root.optional_dependencies.keys().filter(|extra| selection.has_extra(extra));
                pending.extend(
                    extras.map(|extra| (index, Some(extra.as_str()))).chain([(index, None)]),
                );
            }
            for (group, dependencies) in &root.dev_dependencies {
                let has_conflict = self
                    .manifest
                    .iter()
                    .any(|manifest| manifest.project.has_conflict(group, selection));
                if selection.has_group(group, self.is_default_group(group) && !has_conflict) {
                    active_options.push(root.encode_option("group", group));
                    edge_lists.push((index, dependencies));
                }
            }
        }
        while !pending.is_empty() || !edge_lists.is_empty() {
            for (index, extra) in pending.drain(..).filter(|node| visited.insert(*node)) {
                let package = &packages[index];
                let dependencies = extra.map_or(Some(&package.dependencies), |extra| {
                    package.optional_dependencies.get(extra)
                });
                edge_lists.extend(dependencies.map(|dependencies| (index, dependencies)));
                let option = extra.map(|extra| package.encode_option("extra", extra));
                if let Some(option) = option.filter(|option| !active_options.contains(option)) {
                    active_options.push(option);
                    marker_values.clear();
                }
            }
            let environment = self.interpreter.create_environment(active_options);
            for (index, dependencies) in edge_lists.drain(..) {
                for dependency in dependencies
                    .iter()
                    .filter(|dependency| self.is_traversed[dependency.target_index])
                {
                    // With conflicting extras, many dependencies have the same long marker.
                    let marker = dependency.marker.as_str();
                    let is_active = *marker_values
                        .entry(marker)
                        .or_insert_with(|| environment.evaluate_marker(marker));
                    if is_active.map_err(|error| {
                        self.file.create_error(packages[index].name.span().start, error)
                    })? {
                        let extras = dependency.extra.iter().map(|extra| Some(extra.as_str()));
                        pending.extend(
                            extras.chain([None]).map(|extra| (dependency.target_index, extra)),
                        );
                    }
                }
            }
        }
        Ok(visited)
    }

    fn create_spec(&self, package: &Package) -> PackageSpec {
        let name = package.name.get_ref();
        let declaration = Declaration::new(
            self.file.locate_offset(package.name.span().start),
            name,
            Syntax::UvLock,
        );
        let source = match (package.source.get("registry"), package.source.get("url")) {
            (Some(url), _) => Source::from_index_url(url, None),
            (_, Some(url)) => parse_url(url, declaration.clone()).source,
            _ => Source::Other("a repository or a local file"),
        };
        PackageSpec::new(name, declaration)
            .with_source(source)
            .with_version(package.version.as_deref().unwrap_or_default())
    }
}

/// Sets the target of every dependency. Returns the indices of the dependents of each package.
fn link_dependencies(
    file: &SourceFile,
    packages: &mut [Package],
) -> Result<Vec<Vec<usize>>, ReadError> {
    let mut candidates = HashMap::<_, Vec<_>>::new();
    for (index, package) in packages.iter().enumerate() {
        let candidate = (index, package.version.clone(), package.source.clone());
        candidates.entry(package.name.get_ref().clone()).or_default().push(candidate);
    }
    let mut dependents = vec![Vec::new(); packages.len()];
    for (index, package) in packages.iter_mut().enumerate() {
        let offset = package.name.span().start;
        for dependency in package.iter_all_dependencies() {
            let target = candidates.get(&dependency.name).into_iter().flatten().find(
                |(_, version, source)| {
                    (dependency.version.is_none() || dependency.version == *version)
                        && dependency.source.iter().all(|expected| expected == source)
                },
            );
            let create_error = || {
                file.create_error(
                    offset,
                    format_args!("it is damaged: the dependency {} has no entry", dependency.name),
                )
            };
            dependency.target_index = target.ok_or_else(create_error)?.0;
            dependents[dependency.target_index].push(index);
        }
    }
    Ok(dependents)
}

impl Document for UvLock<'_> {
    fn list_options(&self) -> Vec<String> {
        let mut options = Vec::new();
        for &index in &self.member_indices {
            let member = &self.lock.package[index];
            if self.root_index.is_none_or(|root_index| root_index == index) {
                let groups =
                    member.dev_dependencies.keys().filter(|group| !self.is_default_group(group));
                options.extend(member.optional_dependencies.keys().chain(groups).cloned());
            } else {
                options.push(member.name.get_ref().clone());
            }
        }
        options
    }

    fn select_packages(&self, selection: &OptionSelection) -> Result<PackageSet, ReadError> {
        // The first pass finds the extras that other extras activate, which markers depend on.
        let mut active_options = Vec::new();
        self.traverse_graph(selection, &mut active_options)?;
        let visited = self.traverse_graph(selection, &mut active_options)?;
        let mut step = InstallStep::default();
        for (index, package) in self.lock.package.iter().enumerate() {
            // The lock file of a script has no members.
            let is_installed = self.member_indices.is_empty() || visited.contains(&(index, None));
            if self.is_traversed[index] && is_installed && package.get_directory().is_none() {
                step.add_spec(self.create_spec(package));
            }
        }

        let mut set = PackageSet::new(&self.interpreter, step);
        let (environment, markers) =
            (self.interpreter.create_environment(&[]), &self.lock.supported_markers);
        if !markers.is_empty()
            && markers.iter().all(|marker| environment.evaluate_marker(marker) == Ok(false))
        {
            let location = SourceLocation::for_file(&self.file.path.display_path);
            let cause = format!("its `supported-markers` exclude {}", self.interpreter.platform);
            set.steps.clear();
            set.diagnostics.push(report_unchecked_input(&location, Some(&location), cause));
        } else if self.root_index.is_some_and(|index| self.list_roots(selection).contains(&index)) {
            self.manifest
                .iter()
                .try_for_each(|manifest| manifest.attach_requirements(&mut set, selection))?;
        }
        Ok(set)
    }
}
