//! The directories that the dynamic loader searches for one library request, in order.

use super::process::{ObjectHandle, SearchDirectories, SimulatedProcess};
use crate::{
    host::{HostPath, Os},
    inventory::{FileDefect, LoadKind, LoadSource},
};

/// A long RUNPATH has fewer than a thousand directories.
const MAX_SEARCH_DIRECTORIES: usize = 2048;

impl SimulatedProcess<'_> {
    /// Returns the file at which the search of `requester` for `name` stops.
    pub(super) fn find_first_match(
        &self,
        requester: Option<ObjectHandle>,
        name: &str,
        load_kind: LoadKind,
    ) -> Option<(HostPath, LoadSource)> {
        self.iter_candidates(requester, name, load_kind).find(|(path, _)| {
            self.loader.get_image(path).is_some_and(|image| match image.defect {
                Some(FileDefect::WrongPlatform(platform)) => !self.loader.skips_platform(platform),
                _ => true,
            })
        })
    }

    /// Returns every path that the loader would try when `requester` requests `name`, in order.
    pub(super) fn iter_candidates<'s>(
        &'s self,
        requester: Option<ObjectHandle>,
        name: &'s str,
        load_kind: LoadKind,
    ) -> Box<dyn Iterator<Item = (HostPath, LoadSource)> + 's> {
        let join_name = move |(directory, load_source): (HostPath, LoadSource)| {
            (directory.join(name), load_source)
        };
        let system = std::iter::once_with(move || self.list_system_paths(requester, name));
        let system = system.flatten().map(|path| (path, LoadSource::System));
        if self.loader.host.get_os() == Os::Windows {
            let (before, after) = self.list_windows_directories(requester, load_kind);
            let (before, after) =
                (before.into_iter().map(join_name), after.into_iter().map(join_name));
            return Box::new(before.chain(system).chain(after));
        }
        if name.contains('/') {
            return Box::new(
                self.expand_tokens(name, requester)
                    .into_iter()
                    .map(|path| (path, LoadSource::Path)),
            );
        }
        // A wheel's RUNPATH has many small directories, and one cached listing serves every name.
        let may_contain = move |(directory, load_source): &(HostPath, LoadSource)| {
            let is_wheel_directory = matches!(load_source, LoadSource::Rpath | LoadSource::Runpath)
                && directory.as_str().contains("-packages/");
            !is_wheel_directory || self.loader.may_contain(directory, name)
        };
        Box::new(
            self.list_linux_directories(requester)
                .into_iter()
                .filter(may_contain)
                .map(join_name)
                .chain(system),
        )
    }

    fn list_system_paths(&self, requester: Option<ObjectHandle>, name: &str) -> Vec<HostPath> {
        let mut paths = self.loader.list_system_candidates(name);
        if requester.is_some_and(|requester| {
            self.objects[requester.0].image.linkage.skips_default_directories
        }) {
            let defaults = self.loader.list_default_directories();
            paths.retain(|path| !defaults.iter().any(|directory| path.is_within(directory)));
        }
        self.interpreter_directory
            .iter()
            .map(|directory| directory.join(name))
            .chain(paths)
            .collect()
    }

    fn list_linux_directories(&self, requester: Option<ObjectHandle>) -> SearchDirectories {
        let runpath = requester
            .and_then(|requester| self.objects[requester.0].image.linkage.runpath.as_deref());
        let mut directories = Vec::new();
        let mut add_entries = |list: Option<&str>, separators: &[char], owner, load_source| {
            let entries = list.into_iter().filter(|list| !list.is_empty());
            let mut entries = entries.flat_map(|list| list.split(separators));
            let searched =
                entries.by_ref().take(MAX_SEARCH_DIRECTORIES.saturating_sub(directories.len()));
            directories.extend(
                searched
                    .flat_map(|entry| self.expand_tokens(entry, owner))
                    .map(|directory| (directory, load_source)),
            );
            if let Some(requester) = requester.filter(|_| entries.next().is_some()) {
                let cause = format_args!(
                    "its library search path exceeds {MAX_SEARCH_DIRECTORIES} directories"
                );
                self.loader.host.record_unchecked(&self.objects[requester.0].path, cause);
            }
        };
        if runpath.is_none() {
            let mut owners: Vec<_> =
                std::iter::successors(requester, |handle| self.objects[handle.0].parent).collect();
            let program = self.program.filter(|program| self.objects[program.0].image.is_program);
            owners.extend(program.filter(|program| !owners.contains(program)));
            for owner in owners {
                add_entries(
                    self.objects[owner.0].image.get_effective_rpath(),
                    &[':'],
                    Some(owner),
                    LoadSource::Rpath,
                );
            }
        }
        let variable = self.loader.host.get_raw_variable("LD_LIBRARY_PATH");
        add_entries(variable, &[':', ';'], self.program, LoadSource::LoaderVariable(Os::Linux));
        add_entries(runpath, &[':'], requester, LoadSource::Runpath);
        directories
    }

    /// Returns the directories searched before the system directories, and those searched after
    /// them.
    fn list_windows_directories(
        &self,
        requester: Option<ObjectHandle>,
        load_kind: LoadKind,
    ) -> (SearchDirectories, SearchDirectories) {
        let get_origin = |handle: ObjectHandle| {
            (self.objects[handle.0].origin.clone(), LoadSource::ApplicationDirectory)
        };
        let module =
            std::iter::successors(requester, |handle| self.objects[handle.0].parent).last();
        let path = self.loader.list_variable_directories().into_iter();
        let path = path.map(|directory| (directory, LoadSource::LoaderVariable(Os::Windows)));
        let path = std::iter::once((
            self.loader.host.to_absolute_path("."),
            LoadSource::ApplicationDirectory,
        ))
        .chain(path);
        let Some(python) = &self.python_directory else {
            return (Vec::from_iter(self.program.map(get_origin)), path.collect());
        };
        let mut before = Vec::from_iter(module.map(get_origin));
        before.push((python.clone(), LoadSource::ApplicationDirectory));
        before.extend(self.dll_directories.iter().cloned());
        // Native code that calls `LoadLibrary` still searches `PATH`. It does not search the
        // directories above, but a package that ships a DLL there has already loaded it.
        let is_import = load_kind == LoadKind::Linked
            && module
                .is_some_and(|module| self.objects[module.0].load_source == LoadSource::Package);
        (before, path.filter(|_| !is_import).collect())
    }

    /// Returns the possible expansions of `$ORIGIN`, `$LIB` and `$PLATFORM` in the path `entry` of
    /// `owner`.
    fn expand_tokens(&self, entry: &str, owner: Option<ObjectHandle>) -> Vec<HostPath> {
        let host = self.loader.host;
        if !entry.contains('$') {
            return vec![host.to_absolute_path(entry)];
        }
        let replace_token = |text: &str, name: &str, value: &str| {
            text.replace(&format!("${name}"), value).replace(&format!("${{{name}}}"), value)
        };
        let origin = owner.map_or("/", |owner| self.objects[owner.0].origin.as_str());
        let multiarch = host.get_platform().list_possible_cpus()[0].get_multiarch_triplet();
        let entry =
            replace_token(entry, "PLATFORM", multiarch.split('-').next().unwrap_or_default());
        let mut paths: Vec<_> = self
            .loader
            .get_lib_directories()
            .iter()
            .map(|lib| {
                host.to_absolute_path(&replace_token(
                    &replace_token(&entry, "LIB", lib),
                    "ORIGIN",
                    origin,
                ))
            })
            .collect();
        paths.dedup();
        paths
    }
}
