//! The project file: `cudascout.toml`, or `[tool.cudascout]` in `pyproject.toml`.
//!
//! It has only versions and names, so reading the file of an untrusted checkout grants no trust and
//! runs nothing. `Query::open` merges it into the request.

mod parser;

use std::{
    fmt,
    io::{self, Read},
};

use crate::{
    formats::InputFile,
    gpu::Gpu,
    host::{Host, HostPath},
    inventory::Driver,
    requirement::{CompilerRequest, Requirement},
    text,
    version::VersionRequest,
};

pub const FILE_NAME: &str = "cudascout.toml";
pub const LOCK_FILE_NAME: &str = "cudascout.lock";
const PYPROJECT_FILE_NAME: &str = "pyproject.toml";

/// Names the project file or its directory. The value `none` disables the file.
pub const PROJECT_VARIABLE: &str = "CUDASCOUT_PROJECT";
/// The comma-separated keys to ignore. `run` sets it, so that its flags also override the file in
/// the CMake modules and build scripts that its command starts.
pub const IGNORED_KEYS_VARIABLE: &str = "CUDASCOUT_PROJECT_IGNORE";

const MAX_FILE_SIZE: u64 = 4 << 20;

/// A key of the project file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProjectKey {
    Cuda,
    Require,
    Gpus,
    Driver,
    HostCompiler,
}

impl ProjectKey {
    pub const ALL: [Self; 5] =
        [Self::Cuda, Self::Require, Self::Gpus, Self::Driver, Self::HostCompiler];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Require => "require",
            Self::Gpus => "gpus",
            Self::Driver => "driver",
            Self::HostCompiler => "host-compiler",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|key| key.as_str() == name)
    }
}

/// The settings of a project file.
#[derive(Clone, Debug)]
pub struct Project {
    /// A path of the local machine, even if a root or a snapshot is examined.
    pub path: HostPath,
    pub cuda: Option<VersionRequest>,
    pub requirements: Vec<Requirement>,
    pub gpus: Vec<Gpu>,
    pub driver: Option<Driver>,
    pub host_compiler: Option<CompilerRequest>,
    /// The keys that are in the file, but that a flag overrides in whole or in part.
    pub overridden_keys: Vec<ProjectKey>,
    /// The one-based line number of each key in the file.
    key_lines: Vec<(ProjectKey, usize)>,
}

impl Project {
    pub fn get_lock_path(&self) -> HostPath {
        self.path.get_parent_or_root().join(LOCK_FILE_NAME)
    }

    /// Removes the setting of `key`.
    pub fn override_key(&mut self, key: ProjectKey) {
        match key {
            ProjectKey::Cuda => self.cuda = None,
            ProjectKey::Require => self.requirements.clear(),
            ProjectKey::Gpus => self.gpus.clear(),
            ProjectKey::Driver => self.driver = None,
            ProjectKey::HostCompiler => self.host_compiler = None,
        }
        if self.key_lines.iter().any(|(other, _)| *other == key) {
            self.overridden_keys.push(key);
        }
    }

    /// Formats the value of `key`. Returns `None` if it is absent or overridden.
    pub fn format_value(&self, key: ProjectKey) -> Option<String> {
        let text = match key {
            ProjectKey::Cuda => self.cuda.as_ref()?.to_string(),
            ProjectKey::Require => text::format_list(&self.requirements),
            ProjectKey::Gpus => text::format_list(self.gpus.iter().map(|gpu| &gpu.name)),
            ProjectKey::Driver => self.driver.as_ref()?.get_version()?.to_string(),
            ProjectKey::HostCompiler => self.host_compiler.as_ref()?.to_string(),
        };
        Some(text).filter(|text| !text.is_empty())
    }

    /// Formats the settings in effect, such as `cuda 12.9; gpus V100 and H100`.
    pub fn format_settings(&self) -> String {
        let format_setting =
            |key: ProjectKey| Some(format!("{} {}", key.as_str(), self.format_value(key)?));
        match Vec::from_iter(ProjectKey::ALL.into_iter().filter_map(format_setting)) {
            settings if settings.is_empty() => "no settings".to_owned(),
            settings => settings.join("; "),
        }
    }

    /// Formats the location and value of `key`. Returns `None` if it is absent or overridden.
    pub fn format_source(&self, key: ProjectKey) -> Option<String> {
        let (_, line) = self.key_lines.iter().find(|(other, _)| *other == key)?;
        Some(format!("{}:{line} sets {} to {}", self.path, key.as_str(), self.format_value(key)?))
    }
}

/// The project file cannot be read, or is invalid.
#[derive(Debug, thiserror::Error)]
pub struct ProjectError {
    pub path: HostPath,
    /// One-based.
    pub line: Option<usize>,
    pub message: String,
}

impl ProjectError {
    fn new(path: &HostPath, message: impl fmt::Display) -> Self {
        Self { path: path.clone(), line: None, message: message.to_string() }
    }
}

impl fmt::Display for ProjectError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map_or_default(|line| format!(":{line}"));
        write!(formatter, "{}{line}: {}", self.path, self.message)
    }
}

/// Reads the file that [`PROJECT_VARIABLE`] names, or else the nearest one in or above the working
/// directory of `host`.
pub fn find_project(host: &Host) -> Result<Option<Project>, ProjectError> {
    let path = match host.get_variable(PROJECT_VARIABLE).map(str::trim) {
        Some(value) if value.eq_ignore_ascii_case("none") => return Ok(None),
        Some(value) => host.to_absolute_path(value),
        None => {
            let mut directories = host.to_absolute_path(".").ancestors();
            let project =
                directories.find_map(|directory| read_directory(host, &directory).transpose());
            return project.transpose();
        }
    };
    let project = match host.is_dir(&path) {
        true => read_directory(host, &path)?,
        false => read_file(host, &path)?,
    };
    let message = format_args!(
        "{PROJECT_VARIABLE} names no {FILE_NAME}, and no {PYPROJECT_FILE_NAME} with [tool.cudascout]"
    );
    project.map(Some).ok_or_else(|| ProjectError::new(&path, message))
}

fn read_directory(host: &Host, directory: &HostPath) -> Result<Option<Project>, ProjectError> {
    let project = read_file(host, &directory.join(FILE_NAME))?;
    match (project, read_file(host, &directory.join(PYPROJECT_FILE_NAME))?) {
        (Some(project), Some(other)) => Err(ProjectError::new(
            &project.path,
            format_args!("{} also has [tool.cudascout]; remove one of the two", other.path),
        )),
        (project, other) => Ok(project.or(other)),
    }
}

/// Returns `None` if `path` does not exist, or is a `pyproject.toml` without `[tool.cudascout]`.
fn read_file(host: &Host, path: &HostPath) -> Result<Option<Project>, ProjectError> {
    let is_pyproject = path.has_file_name(PYPROJECT_FILE_NAME);
    let mut bytes = Vec::new();
    let read_bytes = |file: InputFile| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes);
    match host.open_file(path).and_then(read_bytes) {
        Ok(_) => {}
        Err(error) if is_pyproject || error.kind() == io::ErrorKind::NotFound => return Ok(None),
        // A parent of the working directory may be inaccessible.
        Err(_) if !host.exists(path) => return Ok(None),
        Err(error) => return Err(ProjectError::new(path, format_args!("cannot read it: {error}"))),
    }
    let text = text::decode_file_contents(&bytes);
    if is_pyproject && !text.contains("cudascout") {
        return Ok(None);
    }
    if bytes.len() as u64 > MAX_FILE_SIZE {
        let message = format_args!("it exceeds the size limit of {} MiB", MAX_FILE_SIZE >> 20);
        return Err(ProjectError::new(path, message));
    }
    tracing::debug!("reading the project file {path}");
    parser::parse_project(path, &text, is_pyproject)
}
