//! The execution policy: which files may be executed or loaded.
//!
//! Trust comes from the system's directories and from the user: flags, and the variables that
//! this process started with. A path or variable from a project's files grants none.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
};

use super::{Host, HostPath, Os, lock_mutex};

/// Directories of system packages and NVIDIA's installers.
const SYSTEM_DIRECTORIES: [&str; 13] = [
    "/bin",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/bin",
    "/usr/local/cuda",
    "/opt/cuda",
    "/opt/nvidia",
    "/opt/rh",
    "/opt/spack",
    "/nix/store",
    r"C:\Program Files",
    r"C:\Windows\System32",
];

/// Variables that name an active environment or a loaded module.
const ROOT_VARIABLES: [&str; 5] =
    ["VIRTUAL_ENV", "CONDA_PREFIX", "EBROOTCUDA", "NVHPC_ROOT", "SPACK_ROOT"];

/// Variables whose value is a command line that may contain a compiler's absolute path.
const COMMAND_VARIABLES: [&str; 7] = [
    "CC",
    "CXX",
    "CUDACXX",
    "CUDAHOSTCXX",
    "NVCC_CCBIN",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
];

/// Variables whose absolute entries supply libraries.
const LIBRARY_PATH_VARIABLES: [&str; 5] =
    ["LD_LIBRARY_PATH", "LD_PRELOAD", "LIBRARY_PATH", "CMAKE_PREFIX_PATH", "PYTHONPATH"];

#[derive(Debug)]
pub(super) struct Trust {
    /// The process's variables with those of `--env`. Child processes get only these.
    pub variables: Arc<BTreeMap<String, String>>,
    /// The working directory of this process. `Host::set_working_directory` does not change it.
    pub working_directory: HostPath,
    grants: Mutex<Vec<Grant>>,
}

#[derive(Debug)]
struct Grant {
    root: HostPath,
    /// The path that must be trusted for this grant to apply.
    condition: Option<HostPath>,
}

impl Trust {
    pub fn new(working_directory: HostPath) -> Self {
        Self { variables: Arc::default(), working_directory, grants: Mutex::default() }
    }
}

impl Host {
    /// Sets a variable on behalf of the user. Unlike [`Self::set_variable`], it reaches child
    /// processes and may grant trust.
    pub fn set_user_variable(&mut self, name: &str, value: &str) {
        self.set_variable(name, value);
        let key = self.normalize_variable_name(name).into();
        Arc::make_mut(&mut self.trust.variables).insert(key, value.to_owned());
    }

    /// Trusts the file or directory `root`, which the user has named.
    pub fn trust_path(&self, root: &HostPath) {
        lock_mutex(&self.trust.grants).push(Grant { root: root.clone(), condition: None });
    }

    /// Trusts the path in the user's variable `name`.
    pub(crate) fn trust_variable(&self, name: &str) {
        self.get_user_path(name).iter().for_each(|root| self.trust_path(root));
    }

    /// Trusts `root` if `condition` is trusted, as for the packages of an interpreter.
    pub(crate) fn delegate_trust(&self, condition: &HostPath, root: &HostPath) {
        let grant = Grant { root: root.clone(), condition: Some(condition.clone()) };
        lock_mutex(&self.trust.grants).push(grant);
    }

    /// Fails with `PermissionDenied` unless `program` may be executed.
    pub fn check_executable(&self, program: &HostPath) -> io::Result<()> {
        if self.is_mounted() {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "programs under a mounted root are not executed",
            ));
        }
        self.is_trusted(program).then_some(()).ok_or_else(|| {
            create_permission_error("it is not executed, since it is outside the system directories, the absolute PATH entries, and the active or named environments")
        })
    }

    /// Fails with `PermissionDenied` unless `library` may be loaded into a process.
    pub fn check_loadable(&self, library: &HostPath) -> io::Result<()> {
        let iter_entries =
            || LIBRARY_PATH_VARIABLES.iter().flat_map(|name| self.split_user_list(name));
        let is_selected = |entry: &str| {
            self.is_absolute(entry) && self.is_covered_by(library, &HostPath::new(entry))
        };
        // The file system's root covers everything except the working directory and the
        // environments.
        let is_outside_untrusted_directories = || {
            let canonical = self.canonicalize(library).unwrap_or_else(|_| library.clone());
            let is_in_relative_entry = |entry: &str| {
                let directory = self.trust.working_directory.join(entry);
                !self.is_absolute(entry)
                    && self.is_same_file(&directory, &library.get_parent_or_root())
            };
            canonical.ancestors().last().is_some_and(|root| self.is_covered_by(&canonical, &root))
                && !iter_entries().any(is_in_relative_entry)
        };
        let is_loadable = self.is_trusted(library)
            || iter_entries().any(is_selected)
            || is_outside_untrusted_directories();
        is_loadable.then_some(()).ok_or_else(|| {
            create_permission_error("it is not loaded, since it is in the working directory, a relative search path, or an environment that is neither active nor named")
        })
    }

    /// Whether `text` is an absolute path on this host.
    fn is_absolute(&self, text: &str) -> bool {
        match self.get_os() {
            Os::Linux => text.starts_with('/'),
            Os::Windows => typed_path::Utf8WindowsPath::new(text).is_absolute(),
        }
    }

    /// Iterates over the non-empty entries of the user's list variable `name`.
    fn split_user_list(&self, name: &str) -> impl Iterator<Item = &str> + use<'_> {
        let entries = self.get_user_variable(name).split(self.get_os().get_path_list_separator());
        entries.map(|entry| entry.trim_matches('"')).filter(|entry| !entry.is_empty())
    }

    fn get_user_variable(&self, name: &str) -> &str {
        self.trust.variables.get(&*self.normalize_variable_name(name)).map_or("", String::as_str)
    }

    /// Returns the path in the user's variable `name`. A project cannot set it.
    pub fn get_user_path(&self, name: &str) -> Option<HostPath> {
        let value = self.get_user_variable(name).trim().trim_matches(['"', '\'']);
        if value.is_empty() {
            return None;
        }
        let path = self.trust.working_directory.join(value);
        // A value such as `.` would trust whichever directory the user is in.
        let is_working_directory =
            !self.is_absolute(value) && self.is_same_file(&path, &self.trust.working_directory);
        (!is_working_directory).then_some(path)
    }

    fn is_trusted(&self, path: &HostPath) -> bool {
        let grants = lock_mutex(&self.trust.grants);
        let is_granted = |path: &HostPath| {
            let mut direct = grants.iter().filter(|grant| grant.condition.is_none());
            self.is_trusted_by_default(path)
                || direct.any(|grant| self.is_covered_by(path, &grant.root))
        };
        let is_delegated = |grant: &Grant| {
            grant.condition.as_ref().is_some_and(is_granted)
                && self.is_covered_by(path, &grant.root)
        };
        is_granted(path) || grants.iter().any(is_delegated)
    }

    fn is_trusted_by_default(&self, path: &HostPath) -> bool {
        let is_same_file =
            |other: &HostPath| other.is_same_path(path) || self.is_same_file(other, path);
        let is_in_directory = |text: &str| {
            self.is_absolute(text)
                && is_same_file(&HostPath::new(text).join(path.get_file_name()))
                && !self.is_dir(path)
        };
        let is_in_command = |name: &&str| {
            let value = self.get_user_variable(name);
            let iter_words = || value.split([' ', '=']);
            let is_ccbin = |word: &str| ["-ccbin", "--compiler-bindir"].contains(&word);
            let directory = iter_words().skip_while(|word| !is_ccbin(word)).nth(1).unwrap_or(value);
            let is_program = |word| self.is_absolute(word) && is_same_file(&HostPath::new(word));
            is_in_directory(directory) || iter_words().chain([value]).any(is_program)
        };
        let versioned_toolkits = path.ancestors().filter(|directory| {
            let release = directory.get_file_name().strip_prefix("cuda-");
            release.is_some_and(|release| release.parse::<crate::Version>().is_ok())
                && ["/usr/local", "/opt"].contains(&directory.get_parent_or_root().as_str())
        });
        let system = SYSTEM_DIRECTORIES.iter().filter(|directory| self.is_absolute(directory));
        let mut roots = (system.map(|directory| HostPath::new(directory)))
            .chain(versioned_toolkits)
            .chain(ROOT_VARIABLES.iter().filter_map(|name| self.get_user_path(name)));
        self.get_current_executable().is_some_and(|program| program.is_same_path(path))
            || self.split_user_list("PATH").any(is_in_directory)
            || roots.any(|root| self.is_covered_by(path, &root))
            || COMMAND_VARIABLES.iter().any(is_in_command)
    }

    /// Whether `path` is `root` or below it. Trust in `root` does not extend into the working
    /// directory or into another environment below it, such as `envs/NAME` of a conda base.
    fn is_covered_by(&self, path: &HostPath, root: &HostPath) -> bool {
        let is_boundary = |directory: HostPath| {
            directory.is_same_path(&self.trust.working_directory)
                || self.exists(&directory.join("pyvenv.cfg"))
                || self.exists(&directory.join("conda-meta"))
        };
        let is_covered = |path: &HostPath, root: &HostPath| {
            let mut directories =
                path.ancestors().take_while(|directory| !directory.is_same_path(root));
            path.is_within(root)
                && !directories
                    .any(|directory| directory.has_file_name("..") || is_boundary(directory))
        };
        is_covered(path, root)
            || matches!(
                (self.canonicalize(path), self.canonicalize(root)),
                (Ok(path), Ok(root)) if is_covered(&path, &root)
            )
    }
}

fn create_permission_error(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, message)
}
