//! Simulates the dynamic loader of Linux or Windows, without running anything.
//!
//! [`resolve_dependencies`] resolves the libraries of one file. [`SimulatedProcess`] exposes the
//! individual steps, to model code that loads libraries at run time.
//!
//! ```no_run
//! use cudascout_core::{discover, host::Host, loader};
//!
//! let host = Host::for_local_machine();
//! let inventory = discover::discover_inventory(&host, &discover::DiscoveryScope::for_report());
//! let file = host.to_absolute_path("build/app");
//! let dependencies = loader::resolve_dependencies(&loader::Loader::new(&host), &inventory, &file);
//! ```

pub mod cudnn;
mod dependencies;
mod image;
mod process;
mod search_order;

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use image::BinaryImage;
pub use process::{ObjectHandle, SimulatedProcess};

use crate::{
    formats::{Binary, FileRange, ld_cache},
    host::{Host, HostPath, Os, Platform},
    inventory::{Dependency, Inventory},
    metadata::library::{self, LibraryVersions},
    tables::components,
    tables::components::{ComponentSpec, LibraryName},
    text,
};

const MAX_CACHE_SIZE: usize = 32 << 20;
const MAX_CONFIG_SIZE: usize = 1 << 16;

/// Returns the direct and transitive dependencies of `file`, and the libraries that cuDNN then
/// loads. Each is listed once, for its first requester, and again for any requester for which it
/// lacks symbols.
///
/// One `loader` can be shared by any number of files and threads. Unused copies are searched for in
/// the installations of `inventory`, regardless of its scope. A `.pyd` file is loaded with Python's
/// search order.
pub fn resolve_dependencies(
    loader: &Loader<'_>,
    inventory: &Inventory,
    file: &HostPath,
) -> Vec<Dependency> {
    let mut process = if file.get_file_name().to_ascii_lowercase().ends_with(".pyd") {
        let prefix = inventory.python.as_ref().map(|python| python.prefix.clone());
        let mut process = SimulatedProcess::for_python(
            loader,
            &prefix.unwrap_or_else(|| file.get_parent_or_root()),
        );
        process.load_from_python(file);
        process
    } else {
        SimulatedProcess::for_file(loader, file)
    };
    process.load_cudnn_sublibraries();
    process.collect_dependencies(inventory)
}

/// Whether `file` is a program, and not a library.
pub fn is_program(loader: &Loader<'_>, file: &HostPath) -> bool {
    loader.get_image(file).is_some_and(|image| image.is_program)
}

/// The search configuration of a machine's dynamic loader, with a cache of the files read.
#[derive(Debug)]
pub struct Loader<'a> {
    host: &'a Host,
    cache: OnceLock<Option<Vec<u8>>>,
    lib_directories: OnceLock<Vec<String>>,
    system_preloads: OnceLock<Vec<String>>,
    images: Mutex<HashMap<HostPath, Option<Arc<BinaryImage>>>>,
    versions: Mutex<HashMap<HostPath, LibraryVersions>>,
    missing_directories: Mutex<HashSet<HostPath>>,
}

impl<'a> Loader<'a> {
    pub fn new(host: &'a Host) -> Self {
        Self {
            host,
            cache: OnceLock::new(),
            lib_directories: OnceLock::new(),
            system_preloads: OnceLock::new(),
            images: Mutex::default(),
            versions: Mutex::default(),
            missing_directories: Mutex::default(),
        }
    }

    pub fn get_host(&self) -> &'a Host {
        self.host
    }

    /// Returns every loadable file named `name`, in search order. The loader uses the first.
    pub fn search_library<'s>(&'s self, name: &'s str) -> impl Iterator<Item = HostPath> + 's {
        let join_name = |directories: Vec<HostPath>| {
            directories.into_iter().map(|directory| directory.join(name)).collect()
        };
        let (user, system) =
            (join_name(self.list_variable_directories()), self.list_system_candidates(name));
        let (first, last): (Vec<_>, Vec<_>) =
            if self.host.get_os() == Os::Windows { (system, user) } else { (user, system) };
        first.into_iter().chain(last).filter(|path| self.is_search_match(path))
    }

    fn get_image(&self, path: &HostPath) -> Option<Arc<BinaryImage>> {
        let lock_images = || self.images.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cached_value) = lock_images().get(path) {
            return cached_value.clone();
        }
        let image = BinaryImage::read(self.host, path).map(Arc::new);
        lock_images().insert(path.clone(), image.clone());
        image
    }

    /// Whether `directory` contains `name` or cannot be listed.
    fn may_contain(&self, directory: &HostPath, name: &str) -> bool {
        let lock_missing =
            || self.missing_directories.lock().unwrap_or_else(PoisonError::into_inner);
        if lock_missing().contains(directory) {
            return false;
        }
        match self
            .host
            .canonicalize(directory)
            .and_then(|canonical_path| self.host.list_directory(&canonical_path))
        {
            Ok(names) => names.iter().any(|entry| entry == name),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                lock_missing().insert(directory.clone());
                false
            }
            Err(_) => true,
        }
    }

    /// Reads the versions of the `spec` library at `canonical_path`, and caches them.
    pub fn read_library_versions(
        &self,
        spec: &ComponentSpec,
        canonical_path: &HostPath,
    ) -> LibraryVersions {
        // All sub-libraries of a cuDNN have the version of the one that contains it.
        let major = LibraryName::parse(canonical_path.get_file_name())
            .and_then(|name| name.parse_version());
        let version_source = major.filter(|_| spec.name == "cudnn").and_then(|version| {
            let stem = cudnn::get_sublibraries(version.major()).first()?;
            let name = cudnn::format_file_name(self.host.get_os(), stem, version.major());
            Some(
                self.get_image(&canonical_path.get_parent_or_root().join(&name))?
                    .canonical_path
                    .clone(),
            )
        });
        let version_source = version_source.as_ref().unwrap_or(canonical_path);
        let lock_versions = || self.versions.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cached_value) = lock_versions().get(version_source) {
            return cached_value.clone();
        }
        let versions = library::read_library_versions(self.host, spec, version_source);
        lock_versions().insert(version_source.clone(), versions.clone());
        versions
    }

    /// Lists the directories in `LD_LIBRARY_PATH`, or in `PATH` on Windows.
    pub fn list_variable_directories(&self) -> Vec<HostPath> {
        match (self.host.get_os(), self.host.get_variable("LD_LIBRARY_PATH")) {
            (Os::Windows, _) => self.host.get_variable_paths("PATH"),
            // glibc accepts either separator, and treats an empty entry as the working directory.
            (Os::Linux, Some(text)) => {
                text.split([':', ';']).map(|entry| self.host.to_absolute_path(entry)).collect()
            }
            (Os::Linux, None) => Vec::new(),
        }
    }

    /// Lists the paths for `name` from the cache and then the default directories. They may not
    /// exist.
    pub fn list_system_candidates(&self, name: &str) -> Vec<HostPath> {
        let mut paths = self.find_cache_entries(name);
        // The loader tries only the first cache entry, even if its file is missing.
        if paths.len() > 1 && !self.host.exists(&paths[0]) {
            paths.clear();
        }
        let configured = if self.get_cache().is_none() {
            self.list_configured_directories()
        } else {
            Vec::new()
        };
        paths.extend(
            configured
                .iter()
                .chain(&self.list_default_directories())
                .map(|directory| directory.join(name)),
        );
        paths
    }

    /// Lists the directories in which `ldconfig` recorded a CUDA library that satisfies `name_filter`.
    pub fn list_ldconfig_directories(&self, name_filter: impl Fn(&str) -> bool) -> Vec<HostPath> {
        let mut directories = match self.get_cache() {
            Some(_) => self
                .search_cache(|bytes| components::may_be_component_library(bytes), name_filter)
                .iter()
                .map(HostPath::get_parent_or_root)
                .collect(),
            None => self.list_configured_directories(),
        };
        directories.sort();
        directories.dedup();
        directories
    }

    /// Whether the loader would stop its search at `path`.
    pub fn is_search_match(&self, path: &HostPath) -> bool {
        if !self.host.exists(path) {
            return false;
        }
        let Ok(file) = image::open_library(self.host, path) else { return false };
        !Binary::parse(file).is_ok_and(|binary| self.skips_platform(binary.get_platform()))
    }

    /// The loader skips a library for another CPU, but stops at a corrupt one.
    fn skips_platform(&self, platform: Platform) -> bool {
        platform.os == self.host.get_os() && !self.host.get_platform().can_load(platform)
    }

    fn list_default_directories(&self) -> Vec<HostPath> {
        if self.host.get_os() == Os::Windows {
            let windows = self
                .host
                .to_absolute_path(self.host.get_variable("SystemRoot").unwrap_or(r"C:\Windows"));
            return vec![windows.join("System32"), windows];
        }
        let lib_names = self.get_lib_directories().iter().map(String::as_str);
        // Debian's loader searches `/lib` and `/usr/lib` last.
        let fallback = self
            .get_lib_directories()
            .last()
            .is_some_and(|name| name.contains('/'))
            .then_some("lib");
        let directories =
            lib_names.chain(fallback).flat_map(|name| [format!("/{name}"), format!("/usr/{name}")]);
        directories.map(|directory| HostPath::new(&directory)).collect()
    }

    /// Returns the possible values of `$LIB`. The location of libc shows which the distribution
    /// uses.
    fn get_lib_directories(&self) -> &[String] {
        self.lib_directories.get_or_init(|| {
            let cpus = self.host.get_platform().list_possible_cpus().into_iter();
            let multiarch = cpus.map(|cpu| format!("lib/{}", cpu.get_multiarch_triplet()));
            let libc = self.find_cache_entries("libc.so.6");
            match libc
                .first()
                .map(HostPath::get_parent_or_root)
                .as_ref()
                .map(HostPath::get_file_name)
            {
                Some("lib64") => vec!["lib64".to_owned()],
                Some(name) if name.contains("-linux-") => multiarch.collect(),
                _ => multiarch.chain(["lib64", "lib"].map(str::to_owned)).collect(),
            }
        })
    }

    /// Returns the entries of `LD_PRELOAD`, which glibc splits at colons and spaces.
    pub(crate) fn iter_variable_preloads(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let entries = self.host.get_variable("LD_PRELOAD").unwrap_or_default().split([':', ' ']);
        entries.filter(|entry| !entry.is_empty())
    }

    /// Returns the entries of `/etc/ld.so.preload`, which are loaded into every process.
    fn get_system_preloads(&self) -> &[String] {
        self.system_preloads.get_or_init(|| {
            let text =
                self.host.read_text_checked(&HostPath::new("/etc/ld.so.preload"), MAX_CONFIG_SIZE);
            let words = iter_uncommented_lines(text.as_deref().unwrap_or_default())
                .flat_map(|line| line.split([':', ' ', '\t']));
            words.map(str::to_owned).collect()
        })
    }

    fn get_cache(&self) -> Option<&[u8]> {
        let read_cache = || {
            let (host, path) = (self.host, HostPath::new("/etc/ld.so.cache"));
            let file = (host.get_os() == Os::Linux).then(|| host.open_file(&path))?;
            let file = host.record_error(&path, file.and_then(FileRange::from_file))?;
            let cache = host.record_error(&path, file.read(0, MAX_CACHE_SIZE))?;
            if file.get_size() > MAX_CACHE_SIZE as u64 {
                let cause =
                    format_args!("it exceeds the size limit of {} MiB", MAX_CACHE_SIZE >> 20);
                host.record_unchecked(&path, cause);
            } else if !cache.is_empty() && !ld_cache::is_complete(&cache) {
                let cause = "it is truncated or not in glibc's format; `sudo ldconfig` rebuilds it";
                host.record_unchecked(&path, cause);
            }
            Some(cache)
        };
        self.cache.get_or_init(read_cache).as_deref()
    }

    fn find_cache_entries(&self, name: &str) -> Vec<HostPath> {
        self.search_cache(|bytes| bytes.starts_with(name.as_bytes()), |entry| entry == name)
    }

    /// Returns the paths in the cache whose names satisfy `has_prefix` and `name_filter`.
    fn search_cache(
        &self,
        has_prefix: impl Fn(&[u8]) -> bool,
        name_filter: impl Fn(&str) -> bool,
    ) -> Vec<HostPath> {
        let entries = ld_cache::parse_entries(self.get_cache().unwrap_or_default(), has_prefix);
        let entries = entries.filter(|(name, _)| str::from_utf8(name).is_ok_and(&name_filter));
        entries.map(|(_, path)| self.host.to_absolute_path(&text::from_bytes(path))).collect()
    }

    /// Lists the directories in `ld.so.conf`. An image may have no cache, which is then generated
    /// from these when it first starts.
    fn list_configured_directories(&self) -> Vec<HostPath> {
        let etc = self.host.to_absolute_path("/etc");
        let files = ["ld.so.conf", "ld.so.conf.d/*.conf"]
            .into_iter()
            .flat_map(|pattern| self.host.glob(&etc, pattern));
        let texts: Vec<_> =
            files.filter_map(|file| self.host.read_text_checked(&file, MAX_CONFIG_SIZE)).collect();
        let lines = texts.iter().flat_map(|text| iter_uncommented_lines(text));
        lines.filter(|line| line.starts_with('/')).map(HostPath::new).collect()
    }
}

fn iter_uncommented_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.split('#').next()).map(str::trim)
}
