//! Resolves the paths that a query specifies, such as that of `--cuda`, against a snapshot.

use crate::{
    host::HostPath,
    inventory::{Installation, Inventory, SearchOutcome, SearchSource, SearchStep},
};

/// Whether `inventory` records what is at `location`.
pub fn was_searched(inventory: &Inventory, location: &HostPath) -> bool {
    find_outcome(inventory, location) != SearchOutcome::NotRecorded
}

/// Replaces the explicit paths that the snapshot was taken with by `locations`. As on the live
/// machine, their installations come first, under the path that the user specified.
pub(super) fn set_explicit_paths(inventory: &mut Inventory, locations: &[HostPath]) {
    let is_recorded = |location: &&HostPath| {
        let mut discovery_paths =
            inventory.installations.iter().flat_map(|installation| &installation.discovery_paths);
        discovery_paths.any(|(source, discovery_path)| {
            *source == SearchSource::Explicit && discovery_path.is_same_path(location)
        }) || inventory
            .search_trace
            .iter()
            .any(|step| step.source == SearchSource::Explicit && step.path.is_same_path(location))
    };
    let (recorded, added): (Vec<_>, Vec<_>) = locations.iter().partition(is_recorded);
    let outcomes = added.iter().map(|&location| (location, find_outcome(inventory, location)));
    let mut steps: Vec<_> = outcomes
        .filter(|(location, _)| {
            !inventory
                .installations
                .iter()
                .any(|installation| contains_path(installation, location))
        })
        .map(|(location, outcome)| SearchStep {
            path: location.clone(),
            source: SearchSource::Explicit,
            outcome,
        })
        .collect();
    for installation in &mut inventory.installations {
        let matching: Vec<_> =
            added.iter().filter(|location| contains_path(installation, location)).collect();
        if let Some(location) = matching.first() {
            let root = installation.root.clone();
            if let Some(alias) = find_root_alias(installation, location).cloned() {
                rebase_installation(installation, &alias);
            }
            steps.extend(create_explicit_step(&mut inventory.search_trace, &root, installation));
        }
        if !recorded.iter().any(|location| installation.is_at(location)) {
            installation.discovery_paths.retain(|(source, _)| *source != SearchSource::Explicit);
        }
        installation.discovery_paths.splice(
            0..0,
            matching.iter().map(|&&location| (SearchSource::Explicit, location.clone())),
        );
    }
    inventory
        .search_trace
        .retain(|step| step.source != SearchSource::Explicit || !recorded.is_empty());
    inventory.search_trace.splice(0..0, steps);
    inventory
        .installations
        .sort_by_key(|installation| !installation.has_source(&SearchSource::Explicit));
}

/// Makes `source` refer to `location`, or to nothing if that is `None`, instead of its recorded
/// path.
pub(super) fn redirect_source(
    inventory: &mut Inventory,
    source: &SearchSource,
    location: Option<&HostPath>,
) {
    let step = location.map(|location| SearchStep {
        path: location.clone(),
        source: source.clone(),
        outcome: find_outcome(inventory, location),
    });
    for step in inventory.search_trace.iter_mut().filter(|step| step.source == *source) {
        step.source = SearchSource::WellKnown;
    }
    inventory.search_trace.extend(step);
    for installation in &mut inventory.installations {
        for entry in
            installation.discovery_paths.iter_mut().filter(|(path_source, _)| path_source == source)
        {
            entry.0 = SearchSource::WellKnown;
        }
        if let Some(location) = location.filter(|location| contains_path(installation, location)) {
            if let Some(alias) = find_root_alias(installation, location).cloned() {
                rebase_installation(installation, &alias);
            }
            installation.discovery_paths.insert(0, (source.clone(), location.clone()));
        }
    }
}

pub(super) fn contains_file(inventory: &Inventory, file: &HostPath) -> bool {
    inventory.installations.iter().any(|installation| contains_path(installation, file))
}

/// Returns the step that searches `installation`, recorded at `root`, before all others. Its steps
/// in `trace` become `SameAs`.
fn create_explicit_step(
    trace: &mut [SearchStep],
    root: &HostPath,
    installation: &Installation,
) -> Option<SearchStep> {
    let mut explicit_step = None;
    for step in trace {
        match &step.outcome {
            SearchOutcome::Searched(_) if step.path == *root && explicit_step.is_none() => {
                let outcome = SearchOutcome::Searched(installation.directories.libraries.clone());
                explicit_step = Some(SearchStep {
                    path: installation.root.clone(),
                    source: SearchSource::Explicit,
                    outcome,
                });
            }
            SearchOutcome::SameAs(name) if name == root => {}
            _ => continue,
        }
        step.outcome = SearchOutcome::SameAs(installation.root.clone());
    }
    explicit_step
}

fn find_outcome(inventory: &Inventory, location: &HostPath) -> SearchOutcome {
    if let Some(installation) =
        inventory.installations.iter().find(|installation| contains_path(installation, location))
    {
        return SearchOutcome::SameAs(installation.root.clone());
    }
    let covers_location = |step: &&SearchStep| {
        step.path.is_same_path(location)
            || (step.outcome == SearchOutcome::Absent && location.is_within(&step.path))
    };
    inventory
        .search_trace
        .iter()
        .find(covers_location)
        .map_or(SearchOutcome::NotRecorded, |step| step.outcome.clone())
}

/// Whether `location` is `installation` or one of its recorded directories and files, under any
/// alias of its root.
fn contains_path(installation: &Installation, location: &HostPath) -> bool {
    let rebased = find_root_alias(installation, location)
        .and_then(|alias| rebase_path(location, alias, &installation.root));
    installation.is_at(location)
        || iter_recorded_paths(installation)
            .any(|recorded_path| recorded_path.is_same_path(rebased.as_ref().unwrap_or(location)))
}

fn iter_recorded_paths(installation: &Installation) -> impl Iterator<Item = &HostPath> {
    let directories = &installation.directories;
    let files = installation
        .components
        .iter()
        .flat_map(|copy| copy.link_library.iter().chain([&copy.path]));
    [&directories.programs, &directories.libraries, &directories.headers]
        .into_iter()
        .flatten()
        .chain(files)
}

/// Finds an alias of the root of `installation` that `location` starts with. Discovery paths that
/// are subdirectories of the root, or environments that contain it, are not aliases.
fn find_root_alias<'a>(
    installation: &'a Installation,
    location: &HostPath,
) -> Option<&'a HostPath> {
    let discovery_paths =
        installation.discovery_paths.iter().map(|(_, discovery_path)| discovery_path);
    let shortest = discovery_paths
        .filter(|discovery_path| location.is_within(discovery_path))
        .min_by_key(|path| path.as_str().len())?;
    let is_subdirectory = shortest.has_file_name("stubs")
        || iter_recorded_paths(installation).any(|recorded_path| {
            recorded_path.has_file_name(shortest.get_file_name())
                && !recorded_path.is_same_path(&installation.root)
        });
    let is_ancestor = installation.site_packages.is_some() || installation.root.is_within(shortest);
    (!is_subdirectory && !is_ancestor).then_some(shortest)
}

/// Replaces the prefix `old_root` of `path` with `new_root`; `None` if `path` is not within it.
fn rebase_path(path: &HostPath, old_root: &HostPath, new_root: &HostPath) -> Option<HostPath> {
    let suffix =
        path.as_str().get(old_root.as_str().len()..).filter(|_| path.is_within(old_root))?;
    Some(new_root.join(suffix.trim_start_matches(['/', '\\'])))
}

fn rebase_installation(installation: &mut Installation, alias: &HostPath) {
    let root = std::mem::replace(&mut installation.root, alias.clone());
    let directories = &mut installation.directories;
    let directories =
        [&mut directories.programs, &mut directories.libraries, &mut directories.headers];
    let files = installation.components.iter_mut().flat_map(|copy| {
        let resolved_path =
            copy.loader_resolved_path.as_mut().filter(|resolved| **resolved == copy.path);
        let related_paths = copy.include_dir.iter_mut().chain(&mut copy.link_library);
        related_paths.chain(resolved_path).chain([&mut copy.path])
    });
    for path in directories.into_iter().flatten().chain(files) {
        if let Some(rebased) = rebase_path(path, &root, alias) {
            *path = rebased;
        }
    }
}
