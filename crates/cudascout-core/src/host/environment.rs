//! The environment variables, working directory and program search path of a host.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use super::{Host, HostPath, Os, lock_mutex};
use crate::formats::container;

impl Host {
    /// Sets the variable `name` to `value` for discovery, as a build command or a project would. It
    /// grants no trust and is not passed to child processes.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        let key = self.normalize_variable_name(name).into();
        Arc::make_mut(&mut self.variables).insert(key, value.to_owned());
    }

    /// Returns the value of the variable `name`, even if it is empty.
    pub fn get_raw_variable(&self, name: &str) -> Option<&str> {
        lock_mutex(&self.accessed_variables).extend([name, "="]);
        self.variables.get(&*self.normalize_variable_name(name)).map(String::as_str)
    }

    /// Returns the value of the variable `name`. An empty value counts as unset, as in build tools.
    pub fn get_variable(&self, name: &str) -> Option<&str> {
        self.get_raw_variable(name).filter(|value| !value.trim().is_empty())
    }

    /// Reads the system-wide variable `name` from the Windows registry. Returns `None` on any other
    /// host, or if the registry cannot be read.
    pub fn read_machine_variable(&self, name: &str) -> Option<String> {
        #[cfg(windows)]
        if !self.is_mounted {
            let key = r"SYSTEM\CurrentControlSet\Control\Session Manager\Environment";
            let key = windows_registry::LOCAL_MACHINE.open(key).ok()?;
            return Some(key.get_string(name).unwrap_or_default());
        }
        let _ = name;
        None
    }

    /// Returns the name of every variable that was queried so far, whether it is set or not.
    pub fn list_accessed_variables(&self) -> BTreeSet<String> {
        lock_mutex(&self.accessed_variables).split_terminator('=').map(str::to_owned).collect()
    }

    /// Iterates over the name and value of every variable.
    pub fn iter_variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Returns the map key for the variable `name`. Windows ignores the case of names.
    pub(super) fn normalize_variable_name<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.get_os() == Os::Windows { name.to_ascii_uppercase().into() } else { name.into() }
    }

    /// Converts `text` to an absolute path, relative to the working directory.
    pub fn to_absolute_path(&self, text: &str) -> HostPath {
        // `cd` may name a directory that does not exist yet, whose parent must be computed
        // lexically.
        let after_parent =
            text.strip_prefix("..").filter(|rest| rest.is_empty() || rest.starts_with('/'));
        match after_parent.filter(|_| !self.is_dir(&self.working_directory)) {
            Some(rest) => {
                self.working_directory.get_parent_or_root().join(rest.trim_start_matches('/'))
            }
            None => self.working_directory.join(text),
        }
    }

    /// Changes the base of relative paths, as `cd directory` does in a shell.
    pub fn set_working_directory(&mut self, directory: &str) {
        self.working_directory = self.to_absolute_path(directory);
    }

    /// Returns the value of the variable `name` as an absolute path.
    pub fn get_variable_path(&self, name: &str) -> Option<HostPath> {
        self.get_variable(name).map(|value| self.to_absolute_path(value))
    }

    /// Returns the non-empty entries of the list variable `name`, such as `PATH`, as absolute
    /// paths.
    pub fn get_variable_paths(&self, name: &str) -> Vec<HostPath> {
        let entries = self
            .get_variable(name)
            .unwrap_or_default()
            .split(self.get_os().get_path_list_separator());
        let entries =
            entries.map(
                |entry| if self.get_os() == Os::Windows { entry.trim_matches('"') } else { entry },
            );
        entries
            .filter(|entry| !entry.is_empty())
            .map(|entry| self.to_absolute_path(entry))
            .collect()
    }

    pub fn get_home_directory(&self) -> Option<HostPath> {
        self.get_variable_path(if self.get_os() == Os::Windows { "USERPROFILE" } else { "HOME" })
    }

    /// Returns the directories of `PATH`, or the system's default directories if it is unset.
    pub fn list_program_directories(&self) -> Vec<HostPath> {
        if self.get_os() == Os::Linux && self.get_raw_variable("PATH").is_none() {
            return ["/usr/local/bin", "/usr/bin", "/bin"].map(HostPath::new).into();
        }
        self.get_variable_paths("PATH")
    }

    /// Finds the program that a shell would run for `name`, which may be a path.
    pub fn find_program(&self, name: &str) -> Option<HostPath> {
        self.find_programs(name).next()
    }

    /// Finds every program named `name`, in the order of `PATH`.
    pub fn find_programs(&self, name: &str) -> impl Iterator<Item = HostPath> {
        let is_path = name.contains('/') || (self.get_os() == Os::Windows && name.contains('\\'));
        let directories = if is_path {
            vec![self.working_directory.clone()]
        } else {
            self.list_program_directories()
        };
        let has_extension = container::has_extension(name, &["exe", "bat", "cmd"]);
        let file_name = if has_extension {
            name.to_owned()
        } else {
            self.get_os().format_executable_name(name)
        };
        directories
            .into_iter()
            .map(move |directory| directory.join(&file_name))
            .filter(|path| self.is_file(path))
    }
}
