//! Checks which copy of a library the loader finds: for the dependencies of a binary, and for the
//! libraries of a selection. Both use the wording and the fixes in this file.

mod dependencies;
mod selected;

pub use dependencies::{ResolvedBinary, check_dependencies, group_diagnostics_by_cause};
pub(super) use selected::{check_linked_copy, check_loaded_copy, check_older_toolkit_shadowing};

use super::{FixBuilder, catalog};
use crate::{
    Diagnostic, Fix,
    diagnostic::{Rule, Subject},
    host::{HostPath, Os},
    inventory::{Inventory, LibraryFile, LoadSource},
    text::format_list,
};

/// The number of names or paths that a diagnostic lists in full.
const MAX_LISTED_ITEMS: usize = 3;

/// Installed libraries in directories that the loader does not search.
pub(super) struct UnsearchedLibraries<'a> {
    os: Os,
    /// One library of each directory.
    paths: Vec<&'a HostPath>,
}

impl<'a> UnsearchedLibraries<'a> {
    pub(super) fn new(os: Os, paths: impl IntoIterator<Item = &'a HostPath>) -> Self {
        let mut paths = Vec::from_iter(paths);
        paths.sort_by_cached_key(|path| path.get_parent_or_root());
        paths.dedup_by_key(|path| path.get_parent_or_root());
        Self { os, paths }
    }

    fn iter_directories(&self) -> impl Iterator<Item = HostPath> {
        self.paths.iter().map(|path| path.get_parent_or_root())
    }

    /// Creates the diagnostic. `message_start` precedes "installed in", such as "cuDNN 9.1.0 is".
    pub(super) fn report(
        &self,
        rule: &'static Rule,
        subject: Subject,
        message_start: &str,
    ) -> Diagnostic {
        let variable = self.os.get_loader_variable();
        let error = match self.os {
            Os::Linux => "cannot open shared object file",
            Os::Windows => "was not found",
        };
        let location = match &self.paths[..] {
            [path] => format!("{}, which is", path.get_parent_or_root()),
            paths => format!("{} directories that are", paths.len()),
        };
        let message =
            format!("{message_start} installed in {location} not on {variable} (\"{error}\")");
        Diagnostic::new(rule, subject, message)
            .with_evidence(self.iter_evidence())
            .with_fixes([Fix::prepend_directories(variable, self.iter_directories())])
    }

    fn iter_evidence(&self) -> impl Iterator<Item = String> {
        self.paths.iter().take(MAX_LISTED_ITEMS).map(|path| format!("found {path}"))
    }
}

/// A copy of a library that the loader finds before the expected copy.
struct Shadowing<'a> {
    loaded_path: &'a HostPath,
    load_source: &'a LoadSource,
    expected_path: &'a HostPath,
    /// Removing the loaded copy from the search path is enough to load the expected one.
    is_expected_next: bool,
}

impl<'a> Shadowing<'a> {
    fn from_files(loaded: &'a LibraryFile, expected: &'a LibraryFile) -> Self {
        Self {
            loaded_path: &loaded.path,
            load_source: &loaded.load_source,
            expected_path: &expected.path,
            is_expected_next: expected.load_source != LoadSource::NotSearched
                || expected.is_intended,
        }
    }

    fn report(&self, inventory: &Inventory, message: String) -> Diagnostic {
        let subject = Subject::File(self.expected_path.to_string());
        Diagnostic::new(&catalog::LIBRARY_SHADOWED_AT_LOAD, subject, message)
            .with_evidence(format_load_evidence(
                self.loaded_path,
                self.load_source,
                Some(self.expected_path),
            ))
            .with_fixes(self.suggest_fixes(inventory))
    }

    fn suggest_fixes(&self, inventory: &Inventory) -> Vec<Fix> {
        let prepend =
            FixBuilder::for_inventory(inventory).prepend_to_loader_path(self.expected_path);
        let exclusion = || suggest_exclusion(self.loaded_path, self.load_source, inventory);
        match (self.load_source, inventory.get_os()) {
            (LoadSource::Preload, _) => Vec::from_iter(exclusion()),
            (LoadSource::LoaderVariable(Os::Linux), _) if self.is_expected_next => {
                exclusion().into_iter().chain([prepend]).collect()
            }
            (LoadSource::LoaderVariable(_) | LoadSource::Runpath, _)
            | (LoadSource::System, Os::Linux) => vec![prepend],
            (_, Os::Linux) => vec![Fix::set_variable("LD_PRELOAD", self.expected_path)],
            (_, Os::Windows) => vec![Fix::instruct(format!("remove {}", self.loaded_path))],
        }
    }
}

/// Returns the evidence that names the `loaded` copy, how it is found, and the `expected` copy.
pub fn format_shadowing_evidence(
    loaded: &LibraryFile,
    expected: Option<&LibraryFile>,
) -> Vec<String> {
    format_load_evidence(&loaded.path, &loaded.load_source, expected.map(|copy| &copy.path))
}

/// Returns the fixes after which the loader finds `expected` instead of `loaded`.
pub fn suggest_shadowing_fixes(
    loaded: &LibraryFile,
    expected: &LibraryFile,
    inventory: &Inventory,
) -> Vec<Fix> {
    Shadowing::from_files(loaded, expected).suggest_fixes(inventory)
}

fn format_load_evidence(
    loaded_path: &HostPath,
    load_source: &LoadSource,
    expected_path: Option<&HostPath>,
) -> Vec<String> {
    std::iter::once(format!("loaded: {loaded_path}, through {load_source}"))
        .chain(expected_path.map(|path| format!("unused: {path}")))
        .collect()
}

/// Returns the fix after which the loader no longer finds `path` through `load_source`.
fn suggest_exclusion(
    path: &HostPath,
    load_source: &LoadSource,
    inventory: &Inventory,
) -> Option<Fix> {
    let (fix_builder, directory) =
        (FixBuilder::for_inventory(inventory), path.get_parent_or_root());
    match load_source {
        LoadSource::Preload => {
            fix_builder.exclude_library(path).or_else(|| Some(Fix::unset_variable("LD_PRELOAD")))
        }
        LoadSource::Rpath | LoadSource::Runpath => {
            Some(Fix::instruct(format!("relink without {directory} in the RPATH or RUNPATH")))
        }
        _ => fix_builder.remove_from_loader_path(&directory),
    }
}

/// Lists the first distinct `names`, and counts the rest.
fn format_truncated_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut seen = std::collections::HashSet::new();
    let mut names = Vec::from_iter(names.filter(|name| seen.insert(*name)).map(str::to_owned));
    if names.len() > MAX_LISTED_ITEMS + 1 {
        let omitted_count = names.split_off(MAX_LISTED_ITEMS).len();
        names.push(format!("{omitted_count} more"));
    }
    format_list(names)
}
