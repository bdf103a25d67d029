//! Simulates the sequence in which the dynamic loader adds libraries to a process.

mod cudnn_loading;

use std::{collections::BTreeSet, sync::Arc};

use super::{Loader, image::BinaryImage};
use crate::{
    host::{HostPath, Os},
    inventory::{FileDefect, LoadKind, LoadSource, find_library_spec},
};

/// A large Python process has fewer than a thousand libraries.
const MAX_REQUESTS: usize = 8192;

pub(super) type SearchDirectories = Vec<(HostPath, LoadSource)>;

/// A file in a [`SimulatedProcess`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectHandle(pub(super) usize);

#[derive(Clone, Debug)]
pub(super) struct LoadedObject {
    pub path: HostPath,
    pub image: Arc<BinaryImage>,
    pub load_source: LoadSource,
    /// The value of `$ORIGIN`.
    pub(super) origin: HostPath,
    /// The names by which it was requested.
    names: Vec<String>,
    /// The object that links it, whose RPATH it inherits; `None` if it was loaded at run time.
    pub(super) parent: Option<ObjectHandle>,
}

#[derive(Clone, Debug)]
pub(super) struct LoadRequest {
    pub name: String,
    pub requester: ObjectHandle,
    pub load_kind: LoadKind,
    pub resolved: Option<ObjectHandle>,
}

#[derive(Clone, Debug)]
pub struct SimulatedProcess<'a> {
    pub(super) loader: &'a Loader<'a>,
    pub(super) objects: Vec<LoadedObject>,
    pub(super) requests: Vec<LoadRequest>,
    pub(super) program: Option<ObjectHandle>,
    /// On Windows, the directory of Python, which does not search `PATH` for linked libraries.
    pub(super) python_directory: Option<HostPath>,
    pub(super) dll_directories: SearchDirectories,
    /// The directory of the program's ELF interpreter, if that is not the system's, as on Nix and
    /// Gentoo Prefix.
    pub(super) interpreter_directory: Option<HostPath>,
    /// The names of the wheels that are older than a framework requires. Their symbols are compared
    /// with the imports of the framework, which is otherwise too slow.
    pub outdated_wheels: Vec<String>,
    /// The number of leading `objects` whose dependencies are loaded.
    linked_count: usize,
}

impl<'a> SimulatedProcess<'a> {
    fn new(loader: &'a Loader<'a>) -> Self {
        Self {
            loader,
            objects: Vec::new(),
            requests: Vec::new(),
            program: None,
            python_directory: None,
            dll_directories: Vec::new(),
            interpreter_directory: None,
            outdated_wheels: Vec::new(),
            linked_count: 0,
        }
    }

    /// Starts the program `file`, or loads the library `file` into a program without CUDA.
    pub fn for_file(loader: &'a Loader<'a>, file: &HostPath) -> Self {
        let mut process = Self::new(loader);
        process.program = process.add_object(file, LoadSource::Path, None);
        process.start_process();
        process
    }

    /// Starts the Python of `prefix`, with nothing imported. Its RPATH, such as conda's, applies to
    /// every module.
    pub fn for_python(loader: &'a Loader<'a>, prefix: &HostPath) -> Self {
        let mut process = Self::new(loader);
        if loader.host.get_os() == Os::Windows {
            process.python_directory = Some(prefix.clone());
            if loader.host.is_dir(&prefix.join("conda-meta")) {
                process.add_dll_directory(prefix.join("Library/bin"));
            }
            return process;
        }
        let interpreter = ["bin/python3", "bin/python"].map(|name| prefix.join(name));
        process.program =
            interpreter.iter().find_map(|path| process.add_object(path, LoadSource::Path, None));
        process.linked_count = process.objects.len();
        process.start_process();
        process
    }

    /// Loads the ELF interpreter and the preloaded libraries, and then the program's dependencies.
    fn start_process(&mut self) {
        let host = self.loader.host;
        if let Some(program) = self.objects.first_mut().filter(|object| object.image.is_program) {
            // The kernel gives the loader a program's canonical path.
            program.origin = program.image.canonical_path.get_parent_or_root();
            let interpreter =
                program.image.interpreter.as_deref().map(|path| host.to_absolute_path(path));
            let is_nonstandard = |path: &HostPath| {
                !["/lib", "/usr/lib"].iter().any(|prefix| path.as_str().starts_with(prefix))
            };
            let loader =
                interpreter.and_then(|path| self.add_object(&path, LoadSource::System, None));
            let loader = loader
                .map(|handle| &self.objects[handle.0])
                .filter(|object| is_nonstandard(&object.path));
            self.interpreter_directory =
                loader.map(|object| object.image.canonical_path.get_parent_or_root());
        }
        if host.get_os() == Os::Linux {
            let variable_names = self.loader.iter_variable_preloads();
            let system_entries = self
                .loader
                .get_system_preloads()
                .iter()
                .map(|name| (name.as_str(), LoadSource::Path));
            let names =
                variable_names.map(|name| (name, LoadSource::Preload)).chain(system_entries);
            for (name, load_source) in names.filter(|(name, _)| !name.is_empty()) {
                let found = self.find_first_match(self.program, name, LoadKind::Linked);
                found.and_then(|(path, _)| self.add_object(&path, load_source, self.program));
            }
        }
        self.link_pending_objects();
    }

    /// Simulates `os.add_dll_directory`.
    pub fn add_dll_directory(&mut self, directory: HostPath) {
        self.dll_directories.push((directory, LoadSource::AddedDllDirectory));
    }

    /// Loads the file at `path`, as `import` and `ctypes` do.
    pub fn load_from_python(&mut self, path: &HostPath) -> Option<ObjectHandle> {
        let handle = self.add_object(path, LoadSource::Package, None);
        self.link_pending_objects();
        handle
    }

    /// Loads the file at `path` from native code, which on Windows also searches `PATH`.
    pub fn load_from_native_code(&mut self, path: &HostPath) -> Option<ObjectHandle> {
        let handle = self.add_object(path, LoadSource::Path, None);
        self.link_pending_objects();
        handle
    }

    /// Adds a stub for the unreadable file at `path`, with `runpath` as its RUNPATH.
    pub fn add_assumed_object(&mut self, path: &HostPath, runpath: &[HostPath]) -> ObjectHandle {
        let directories: Vec<_> = runpath.iter().map(HostPath::as_str).collect();
        let mut image = BinaryImage::new(path.clone());
        image.linkage.runpath = Some(directories.join(":"));
        let (image, origin, names) = (Arc::new(image), path.get_parent_or_root(), Vec::new());
        let load_source = LoadSource::Path;
        self.objects.push(LoadedObject {
            path: path.clone(),
            image,
            load_source,
            origin,
            names,
            parent: None,
        });
        ObjectHandle(self.objects.len() - 1)
    }

    /// Excludes the requests so far from the result. The libraries stay loaded.
    pub fn clear_requests(&mut self) {
        self.requests.clear();
    }

    /// Makes `requester` load the first of `names` that it finds. The request is recorded under the
    /// last name.
    pub fn open_library(
        &mut self,
        requester: ObjectHandle,
        names: &[String],
        load_kind: LoadKind,
    ) -> Option<ObjectHandle> {
        let handle = self.request_library(requester, names, load_kind);
        self.link_pending_objects();
        handle
    }

    /// Loads the libraries that each requested cuDNN loads on first use.
    pub fn load_cudnn_sublibraries(&mut self) {
        let resolved = self.requests.iter().filter_map(|request| request.resolved);
        let handles: BTreeSet<_> = resolved.chain(self.program).collect();
        handles.into_iter().for_each(|handle| cudnn_loading::open_sublibraries(self, handle));
    }

    /// Whether `requester` would find a library named `name`.
    pub fn can_resolve(&self, requester: ObjectHandle, name: &str) -> bool {
        self.find_loaded(name).is_some()
            || self.find_first_match(Some(requester), name, LoadKind::Linked).is_some()
    }

    /// Iterates over the paths of the loaded files, in load order.
    pub fn iter_loaded_paths(&self) -> impl Iterator<Item = &HostPath> {
        self.objects.iter().map(|object| &object.path)
    }

    /// Iterates over the names of the linked libraries that were not found.
    pub fn iter_unresolved_names(&self) -> impl Iterator<Item = &str> {
        let requests = self.requests.iter();
        requests
            .filter(|request| request.resolved.is_none() && request.load_kind == LoadKind::Linked)
            .map(|request| request.name.as_str())
    }

    pub fn get_path(&self, handle: ObjectHandle) -> &HostPath {
        &self.objects[handle.0].path
    }

    /// Returns the defect that prevents `handle` from loading.
    pub fn get_defect(&self, handle: ObjectHandle) -> Option<&FileDefect> {
        self.objects[handle.0].image.defect.as_ref()
    }

    /// Returns the library names requested so far.
    pub fn iter_requested_names(&self) -> impl Iterator<Item = &str> {
        self.requests.iter().map(|request| request.name.as_str())
    }

    /// Loads the dependencies of each new object, breadth first, as glibc does.
    fn link_pending_objects(&mut self) {
        while let Some(object) = self.objects.get(self.linked_count) {
            let (requester, image) = (ObjectHandle(self.linked_count), Arc::clone(&object.image));
            self.linked_count += 1;
            // Windows system libraries have many imports that only Windows can resolve.
            let is_system = self.loader.host.get_os() == Os::Windows
                && object.load_source == LoadSource::System;
            if is_system && find_library_spec(object.path.get_file_name()).is_none() {
                continue;
            }
            let needed = image.linkage.needed.iter().map(|name| (name, LoadKind::Linked));
            for (name, load_kind) in
                needed.chain(image.delay_imports.iter().map(|name| (name, LoadKind::Optional)))
            {
                self.request_library(requester, std::slice::from_ref(name), load_kind);
            }
        }
    }

    fn request_library(
        &mut self,
        requester: ObjectHandle,
        names: &[String],
        load_kind: LoadKind,
    ) -> Option<ObjectHandle> {
        if self.requests.len() >= MAX_REQUESTS {
            let cause = format_args!("its process requests more than {MAX_REQUESTS} libraries");
            self.loader.host.record_unchecked(&self.objects[requester.0].path, cause);
            return None;
        }
        let resolved = names.iter().find_map(|name| {
            self.find_loaded(name).or_else(|| {
                let (path, load_source) =
                    self.find_first_match(Some(requester), name, load_kind)?;
                let handle = self.add_object(
                    &path,
                    load_source,
                    (load_kind == LoadKind::Linked).then_some(requester),
                )?;
                self.objects[handle.0].names.push(name.clone());
                Some(handle)
            })
        });
        self.requests.push(LoadRequest {
            name: names.last()?.clone(),
            requester,
            load_kind,
            resolved,
        });
        resolved
    }

    /// Finds the loaded library that satisfies any further request for `name`.
    pub fn find_loaded(&self, name: &str) -> Option<ObjectHandle> {
        let has_name = |object: &LoadedObject| match self.loader.host.get_os() {
            Os::Windows => object.path.has_file_name(name),
            Os::Linux => {
                object.names.iter().chain(&object.image.linkage.soname).any(|alias| alias == name)
            }
        };
        self.objects.iter().position(has_name).map(ObjectHandle)
    }

    fn add_object(
        &mut self,
        path: &HostPath,
        load_source: LoadSource,
        parent: Option<ObjectHandle>,
    ) -> Option<ObjectHandle> {
        let image = self.loader.get_image(path)?;
        let existing_index = self
            .objects
            .iter()
            .position(|object| object.image.canonical_path.is_same_path(&image.canonical_path));
        Some(ObjectHandle(existing_index.unwrap_or_else(|| {
            let (origin, names) = (path.get_parent_or_root(), Vec::new());
            self.objects.push(LoadedObject {
                path: path.clone(),
                image,
                load_source,
                origin,
                names,
                parent,
            });
            self.objects.len() - 1
        })))
    }
}
