//! All access to a machine's files, variables and programs, live, under a mounted root or in a
//! container image.

#![expect(clippy::disallowed_methods, reason = "implements `Host`")]

mod environment;
mod file_system;
mod path;
mod process;
mod storage;
mod symlinks;
mod trust;
mod unchecked;

use std::{
    collections::BTreeMap,
    env, fs, io,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub use file_system::{DirectoryListing, FileCache};
use foldhash::HashMap;
pub use path::HostPath;
pub use process::{PROBE_TIMEOUT, ProcessOutput};
pub use storage::{ContainerImage, FileMetadata, ImageConfig, ImageEntry};
use storage::{FileType, Storage};
use symlinks::SymlinkResolver;
use trust::Trust;

pub use crate::platform::{Cpu, Os, Platform};
use crate::text;

/// A machine to inspect. File types, directory listings and resolved symlinks are cached.
#[derive(Debug)]
pub struct Host {
    platform: Platform,
    is_mounted: bool,
    storage: Storage,
    symlinks: SymlinkResolver,
    working_directory: HostPath,
    variables: Arc<BTreeMap<String, String>>,
    /// The name of each queried variable, with repetitions, separated by `=`.
    accessed_variables: Mutex<String>,
    listings: Mutex<HashMap<HostPath, DirectoryListing>>,
    /// The file type of each queried path after symlink resolution, or `None` if it does not exist.
    file_types: Mutex<HashMap<HostPath, Option<FileType>>>,
    facts: Mutex<file_system::FileFacts>,
    current_executable: Option<HostPath>,
    trust: Trust,
    /// The cause for each input that was not read in full.
    unchecked: Mutex<BTreeMap<HostPath, String>>,
}

impl Host {
    /// Creates the host for the local machine, with this process's variables and working directory.
    pub fn for_local_machine() -> Self {
        let mut host = Self::new(Storage::Local, Platform::for_current_process());
        if let Ok(directory) = env::current_dir() {
            host.working_directory = HostPath::new(&text::from_os(directory));
            host.trust.working_directory = host.working_directory.clone();
        }
        let to_entry = |(name, value)| {
            (host.normalize_variable_name(&text::from_os(name)).into_owned(), text::from_os(value))
        };
        host.variables = Arc::new(env::vars_os().map(to_entry).collect());
        host.trust.variables = Arc::clone(&host.variables);
        host
    }

    /// Creates the host for the system mounted at `root`, with no variables. It is Windows if it
    /// has `Windows/System32`.
    pub fn from_root(root: &Path) -> io::Result<Self> {
        fs::read_dir(root)?;
        let storage = Storage::Directory(root.to_owned());
        let mut host =
            Self::new(storage.clone(), Platform { os: Os::Windows, cpu: Some(Cpu::X86_64) });
        if !host.is_dir(&host.to_absolute_path("Windows/System32")) {
            host = Self::new(storage, Platform { os: Os::Linux, cpu: None });
        }
        Ok(host.with_detected_cpu())
    }

    /// Creates the host for a container of `image`, with its variables and working directory.
    pub fn from_image(image: &Arc<dyn ContainerImage>) -> Self {
        let config = image.get_config();
        let platform = Platform { os: Os::Linux, cpu: config.cpu };
        let mut host = Self::new(Storage::Image(Arc::clone(image)), platform);
        config.variables.iter().for_each(|(name, value)| host.set_variable(name, value));
        host.set_working_directory(&config.working_directory);
        host.with_detected_cpu()
    }

    /// Sets the CPU to that of the system's own programs, if one can be read.
    fn with_detected_cpu(mut self) -> Self {
        let system_binaries = ["Windows/System32/kernel32.dll", "bin/sh", "usr/bin/env"];
        let read_cpu = |file: &&str| {
            self.open_binary(&self.to_absolute_path("/").join(file))?.get_platform().cpu
        };
        self.platform.cpu = system_binaries.iter().find_map(read_cpu).or(self.platform.cpu);
        self
    }

    fn new(storage: Storage, platform: Platform) -> Self {
        let working_directory =
            HostPath::new(if platform.os == Os::Windows { r"C:\" } else { "/" });
        Self {
            platform,
            is_mounted: !matches!(storage, Storage::Local),
            symlinks: SymlinkResolver::new(storage.clone()),
            storage,
            trust: Trust::new(working_directory.clone()),
            working_directory,
            variables: Arc::default(),
            accessed_variables: Mutex::default(),
            listings: Mutex::default(),
            file_types: Mutex::default(),
            facts: Mutex::default(),
            current_executable: None,
            unchecked: Mutex::default(),
        }
    }

    pub fn get_platform(&self) -> Platform {
        self.platform
    }

    pub fn get_os(&self) -> Os {
        self.platform.os
    }

    pub fn is_mounted(&self) -> bool {
        self.is_mounted
    }

    /// Whether it is a saved container image. Such a host is also mounted.
    pub fn is_image(&self) -> bool {
        matches!(self.storage, Storage::Image(_))
    }

    /// Sets the `cpu` whose libraries are searched for, as cross-compilation requires.
    pub fn set_cpu(&mut self, cpu: Cpu) {
        self.platform.cpu = Some(cpu);
    }

    /// Sets the path of the `cudascout` executable, `program`, which queries the driver in a child
    /// process.
    pub fn set_current_executable(&mut self, program: &Path) {
        self.current_executable = Some(HostPath::new(&text::from_os(program)));
    }

    pub fn get_current_executable(&self) -> Option<&HostPath> {
        self.current_executable.as_ref()
    }
}

/// Locks `mutex`, ignoring poisoning.
fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
