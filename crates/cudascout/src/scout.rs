//! The `Scout` builder and its result types.

use std::{
    ffi::OsStr,
    fmt,
    path::{Path, PathBuf},
};

use cudascout_core::{
    ArchList, Finding, Origin, Version,
    host::HostPath,
    machine::{Machine, Query, QueryOptions},
    query::{self, ComponentLocation},
    request::{Purpose, Request, Requirement, RequirementKind},
    rules,
    tables::gpus,
    text,
};

use crate::build_script;

/// A query about a machine. Each builder method has the meaning of the command-line option of the
/// same name, and overrides the project's `cudascout.toml`.
///
/// ```
/// use cudascout::{Scout, Syntax};
///
/// let list = Scout::new().cuda("11.7").gpu("RTX 4090").arch()?;
/// assert_eq!(list.spelt(Syntax::Cmake), "86");
/// # Ok::<(), cudascout::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Scout {
    root_directory: Option<PathBuf>,
    variables: Vec<(String, String)>,
    toolkit: Option<String>,
    requirements: Vec<String>,
    gpus: Vec<String>,
    driver: Option<String>,
}

impl Scout {
    /// Creates a query about this machine, with the environment of this process.
    pub fn new() -> Self {
        Self::default()
    }

    /// Examines the system mounted at `root` instead, with an empty environment.
    pub fn root(self, root: impl AsRef<Path>) -> Self {
        Self { root_directory: Some(root.as_ref().to_owned()), ..self }
    }

    /// Treats the environment variable `name` as set to `value`.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.to_owned(), text::from_os(value)));
        self
    }

    /// Uses the toolkit that has the path or version `path_or_version`.
    pub fn cuda(self, path_or_version: impl AsRef<OsStr>) -> Self {
        Self { toolkit: Some(text::from_os(path_or_version)), ..self }
    }

    /// Reports an error unless `requirement`, such as `cudnn`, `cudnn@9` or `cudnn>=8.9,<10`, is
    /// satisfied. Can be repeated.
    pub fn require(mut self, requirement: &str) -> Self {
        self.requirements.push(requirement.to_owned());
        self
    }

    /// Checks against the GPU `name` instead of the local GPUs. Can be repeated.
    pub fn gpu(mut self, name: &str) -> Self {
        self.gpus.push(name.to_owned());
        self
    }

    /// Checks against the driver `version` instead of the local driver.
    pub fn driver(self, version: &str) -> Self {
        Self { driver: Some(version.to_owned()), ..self }
    }

    /// Finds `name`: a library, a tool, `toolkit` or `driver`. It may include a version, as in
    /// [`Self::require`].
    pub fn find(&self, name: &str) -> Result<Found, Error> {
        let (query, kind) = self.create_lookup_query(name)?;
        let machine = query.discover_machine(|scope| scope.allows_early_stop = true);
        let (location, findings) = find_location(&machine, kind)?;
        Ok(Found::new(location, findings))
    }

    /// Returns the architectures to compile for the target GPUs, among those that the toolkit
    /// supports.
    pub fn arch(&self) -> Result<ArchList, Error> {
        let (query, _) = self.create_lookup_query("toolkit")?;
        let machine =
            query.discover_machine(|scope| scope.includes_hardware |= self.gpus.is_empty());
        let result = query::compute_arch_list(&machine.create_selection());
        let os = machine.inventory.get_os();
        (result.value)
            .ok_or_else(|| Error::Findings(machine.request.create_findings(result.diagnostics, os)))
    }

    /// Returns the problems with the machine's driver, toolkit and libraries, most severe first.
    pub fn doctor(&self) -> Result<Vec<Finding>, Error> {
        let machine = self.create_query(Purpose::Diagnose)?.discover_machine(|_| {});
        let diagnostics = rules::check_selection(&machine.create_selection());
        Ok(machine.request.create_findings(diagnostics, machine.inventory.get_os()))
    }

    /// Creates a lookup query that also requires `name`, and returns the kind of that requirement.
    pub(crate) fn create_lookup_query(
        &self,
        name: &str,
    ) -> Result<(Query, RequirementKind), Error> {
        let mut query = self.create_query(Purpose::Lookup)?;
        let requirement: Requirement = name.parse().map_err(Error::from_input_error)?;
        let kind = requirement.kind;
        query.request.requirements.push(requirement);
        Ok((query, kind))
    }

    fn create_query(&self, purpose: Purpose) -> Result<Query, Error> {
        let requirements: Result<_, _> =
            self.requirements.iter().map(|text| text.parse()).collect();
        let gpus: Result<_, _> = self.gpus.iter().map(|name| gpus::resolve_name(name)).collect();
        let driver = self.driver.as_deref().map(str::parse).transpose();
        let options = QueryOptions {
            root_directory: self.root_directory.clone(),
            variables: self.variables.clone(),
            toolkit: self.toolkit.clone(),
            request: Request {
                requirements: requirements.map_err(Error::from_input_error)?,
                gpus: gpus.map_err(Error::from_input_error)?,
                driver: driver.map_err(Error::from_input_error)?,
                ..Request::default()
            },
            project_search: build_script::get_project_search(),
            ..QueryOptions::default()
        };
        let query = Query::open(&options, purpose).map_err(Error::from_input_error)?;
        build_script::print_project_directives(&query);
        Ok(query)
    }
}

/// Returns the location of `kind` on `machine` with the warnings and notes on it, or the errors.
pub(crate) fn find_location(
    machine: &Machine,
    kind: RequirementKind,
) -> Result<(ComponentLocation, Vec<Finding>), Error> {
    let result = query::find_location(&machine.create_selection(), kind);
    let findings = machine.request.create_findings(result.diagnostics, machine.inventory.get_os());
    match result.value {
        Some(location) if !findings.iter().any(Finding::is_error) => Ok((location, findings)),
        _ => Err(Error::Findings(findings)),
    }
}

/// A library, tool or toolkit that is compatible with the selected set.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Found {
    /// The file; for the toolkit, its root directory.
    pub path: PathBuf,
    /// The version, with as many components as its files specify.
    pub version: Option<Version>,
    /// The directory of its headers.
    pub include_dir: Option<PathBuf>,
    /// The include directories of the matching toolkit, which its headers depend on.
    pub toolkit_include_dirs: Vec<PathBuf>,
    /// The installer or package manager that created the installation.
    pub origin: Origin,
    /// The CUDA release that it was built for.
    pub built_for_cuda: Option<Version>,
    /// Warnings and notes on the selection.
    pub findings: Vec<Finding>,
}

impl Found {
    pub(crate) fn new(location: ComponentLocation, findings: Vec<Finding>) -> Self {
        Self {
            path: location.path.to_path_buf(),
            version: location.version,
            include_dir: location.include_dir.as_ref().map(HostPath::to_path_buf),
            toolkit_include_dirs: (location.toolkit_include_dirs.iter())
                .map(HostPath::to_path_buf)
                .collect(),
            origin: location.origin,
            built_for_cuda: location.built_for_cuda,
            findings,
        }
    }
}

/// The reason that a query failed. `Debug` prints the same text as `Display`, because build scripts
/// unwrap their results.
#[derive(Clone)]
#[non_exhaustive]
pub enum Error {
    /// A name, version or path in the query is invalid.
    Input(String),
    /// The machine does not satisfy the query. The findings give the causes and their fixes.
    Findings(Vec<Finding>),
}

impl Error {
    fn from_input_error(error: impl fmt::Display) -> Self {
        Self::Input(error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(message) => formatter.write_str(&text::escape_control_characters(message)),
            Self::Findings(findings) => {
                findings.iter().try_for_each(|finding| write!(formatter, "\n{finding}\n"))
            }
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}
