//! Turns [`QueryOptions`] into a [`Machine`]: an inventory, and the request to evaluate against it.
//!
//! The program and `Scout` both build their requests here.

mod early_stop;
mod missing_log;

use std::{fmt, io, path::PathBuf, sync::Arc};

pub use missing_log::MISSING_LOG_VARIABLE;

use crate::{
    Diagnostic,
    discover::{self, Discovery, DiscoveryScope, PackageFinder},
    host::{ContainerImage, Host, HostPath, Os},
    inventory::Inventory,
    loader::Loader,
    project::{self, Project, ProjectError, ProjectKey},
    replay,
    request::{Purpose, Request, RequirementKind, ToolkitChoice},
    rules,
    select::Selection,
};

/// Package discovery and the rules on those packages, supplied by a crate that depends on this one.
pub trait PackagePlugin: PackageFinder + fmt::Debug + Sync {
    /// Runs the core rules and the package rules on `selection`.
    fn check_selection(&self, selection: &Selection<'_>) -> Vec<Diagnostic>;
}

/// Which machine to examine, and what is requested of it.
#[derive(Clone, Debug, Default)]
pub struct QueryOptions {
    /// The mount point of the system to examine (`--root`).
    pub root_directory: Option<PathBuf>,
    /// The saved image to examine. It takes precedence over `root_directory`.
    pub root_image: Option<Arc<dyn ContainerImage>>,
    /// The recorded machine to examine (`--snapshot`).
    pub snapshot: Option<Inventory>,
    /// Environment variables to treat as set (`--env`).
    pub variables: Vec<(String, String)>,
    /// The interpreter or environment to treat as active (`--python`).
    pub python: Option<String>,
    /// The path or version of the toolkit to use (`--cuda`).
    pub toolkit: Option<String>,
    /// The request, except for its `purpose` and `toolkit`.
    pub request: Request,
    /// A program that implements `DRIVER_QUERY_COMMAND`. Without one, `nvidia-smi` is run.
    pub driver_query_program: Option<PathBuf>,
    /// Without one, Python packages are not examined.
    pub package_plugin: Option<&'static dyn PackagePlugin>,
    pub project_search: ProjectSearch,
}

/// Where the search for the project file starts. It is always on the local machine.
#[derive(Clone, Debug, Default)]
pub enum ProjectSearch {
    #[default]
    WorkingDirectory,
    Directory(String),
    Disabled,
}

impl QueryOptions {
    /// Reads the project file. `local_host` is the local machine, if the caller has opened it.
    pub fn read_project(&self, local_host: Option<&Host>) -> Result<Option<Project>, ProjectError> {
        let host = match (&self.project_search, local_host) {
            (ProjectSearch::Disabled, _) => return Ok(None),
            (ProjectSearch::WorkingDirectory, Some(host)) => host,
            (search, _) => &{
                let mut host = Host::for_local_machine();
                self.variables.iter().for_each(|(name, value)| host.set_variable(name, value));
                if let ProjectSearch::Directory(directory) = search {
                    host.set_working_directory(directory);
                }
                host
            },
        };
        let Some(mut project) = project::find_project(host)? else { return Ok(None) };
        let ignored_keys = host.get_variable(project::IGNORED_KEYS_VARIABLE).unwrap_or_default();
        for key in ignored_keys.split(',').filter_map(ProjectKey::from_name) {
            project.override_key(key);
        }
        Ok(Some(project))
    }
}

/// The options name a machine or path that cannot be examined.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("cannot read the root {}: {cause}", path.display())]
    UnreadableRoot { path: PathBuf, cause: io::Error },
    #[error("cannot read --python {path}: {cause}")]
    UnreadablePython { path: String, cause: io::Error },
    #[error("--root, --env and --python cannot change a snapshot; give them when it is taken")]
    ImmutableSnapshot,
    #[error(
        "the snapshot does not record what is at {0}; `list` shows the paths that it has, and `snapshot --cuda` adds one"
    )]
    PathNotRecorded(HostPath),
    #[error("`{command}` needs the live machine, not a snapshot")]
    HostRequired { command: String },
    #[error(transparent)]
    InvalidProject(#[from] ProjectError),
}

/// A machine that is not yet examined. Commands adjust `request` before they examine it.
#[derive(Debug)]
pub struct Query {
    source: MachineSource,
    pub request: Request,
    python: Option<HostPath>,
    package_plugin: Option<&'static dyn PackagePlugin>,
}

#[derive(Debug)]
enum MachineSource {
    /// The live machine, or a mounted root.
    Host(Box<Host>),
    Snapshot(Box<Inventory>),
}

impl Query {
    /// Opens the machine that `options` specify, and creates the request for `purpose`.
    pub fn open(options: &QueryOptions, purpose: Purpose) -> Result<Self, QueryError> {
        let changes_host = options.root_directory.is_some()
            || options.root_image.is_some()
            || !options.variables.is_empty()
            || options.python.is_some();
        let (source, python) = match &options.snapshot {
            Some(_) if changes_host => return Err(QueryError::ImmutableSnapshot),
            Some(inventory) => (MachineSource::Snapshot(inventory.clone().into()), None),
            None => {
                let host = open_host(options)?;
                let python = options.python.as_ref().map(|python| resolve_python(&host, python));
                (MachineSource::Host(host.into()), python.transpose()?)
            }
        };
        let request = Request { purpose, ..options.request.clone() };
        let mut query = Self { source, request, python, package_plugin: options.package_plugin };
        query.request.toolkit = (options.toolkit.as_ref())
            .map(|toolkit| ToolkitChoice::parse(toolkit, |path| query.resolve_path(path)));
        if let Some(ToolkitChoice::Path(explicit)) = &query.request.toolkit {
            match &query.source {
                MachineSource::Host(host) => host.trust_path(&explicit.path),
                MachineSource::Snapshot(inventory) => {
                    if !replay::was_searched(inventory, &explicit.path) {
                        return Err(QueryError::PathNotRecorded(explicit.path.clone()));
                    }
                }
            }
        }
        if let Some(project) =
            options.read_project(query.get_host().filter(|host| !host.is_mounted()))?
        {
            query.request.merge_project(project);
        }
        Ok(query)
    }

    /// Returns `None` for a snapshot.
    pub fn get_host(&self) -> Option<&Host> {
        match &self.source {
            MachineSource::Host(host) => Some(host),
            MachineSource::Snapshot(_) => None,
        }
    }

    /// Returns `None` for a snapshot.
    pub fn get_host_mut(&mut self) -> Option<&mut Host> {
        match &mut self.source {
            MachineSource::Host(host) => Some(host),
            MachineSource::Snapshot(_) => None,
        }
    }

    pub fn get_os(&self) -> Os {
        match &self.source {
            MachineSource::Host(host) => host.get_os(),
            MachineSource::Snapshot(inventory) => inventory.get_os(),
        }
    }

    /// Converts `text` to an absolute path in the syntax of the examined machine.
    pub fn resolve_path(&self, text: &str) -> HostPath {
        match &self.source {
            MachineSource::Host(host) => host.to_absolute_path(text),
            MachineSource::Snapshot(inventory) => resolve_snapshot_path(inventory.get_os(), text),
        }
    }

    /// Returns the variable `name` of the examined machine, unless it is empty. A snapshot has only
    /// the variables that it recorded.
    pub fn get_variable(&self, name: &str) -> Option<&str> {
        match &self.source {
            MachineSource::Host(host) => host.get_variable(name),
            MachineSource::Snapshot(inventory) => get_snapshot_variable(inventory, name),
        }
    }

    /// Treats the variable `name` as set to `value`, as a shell does for `NAME=VALUE command`.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        let os = self.get_os();
        match &mut self.source {
            MachineSource::Host(host) => host.set_variable(name, value),
            MachineSource::Snapshot(inventory) => {
                replay::set_variable(inventory, name, value, |text| resolve_snapshot_path(os, text))
            }
        }
    }

    /// Treats `environment` as the active one, unless `--python` specifies one.
    pub fn set_default_python(&mut self, environment: HostPath) {
        self.python.get_or_insert(environment);
    }

    /// Examines the machine. `adjust_scope` changes the scope that the request alone needs.
    pub fn discover_machine(self, adjust_scope: impl FnOnce(&mut DiscoveryScope)) -> Machine {
        let Self { source, mut request, python, package_plugin } = self;
        let mut scope = DiscoveryScope {
            python,
            // A build without errors needs no fix from an inactive environment.
            allows_early_stop: request.purpose == Purpose::Build,
            ..create_discovery_scope(&request)
        };
        adjust_scope(&mut scope);
        // The local GPUs, which `request` may replace until they are known, can need another toolkit.
        scope.allows_early_stop &=
            request.purpose != Purpose::Diagnose || request.project.is_none();
        scope.is_single_lookup = scope.allows_early_stop && request.purpose == Purpose::Lookup;
        let (inventory, host) = match source {
            MachineSource::Host(host) => {
                (run_discovery(&host, &scope, &request, package_plugin), Some(*host))
            }
            MachineSource::Snapshot(inventory) => {
                (replay::restrict_to_scope(*inventory, &scope), None)
            }
        };
        request.restore_local_target(&inventory);
        let machine = Machine { host, inventory, request, scope, package_plugin };
        missing_log::record_missing_components(&machine);
        machine
    }
}

/// An examined machine, and the request to evaluate against it.
#[derive(Debug)]
pub struct Machine {
    /// `None` for a snapshot.
    pub host: Option<Host>,
    pub inventory: Inventory,
    pub request: Request,
    scope: DiscoveryScope,
    package_plugin: Option<&'static dyn PackagePlugin>,
}

impl Machine {
    pub fn create_selection(&self) -> Selection<'_> {
        Selection::new(&self.inventory, &self.request)
    }

    /// Repeats discovery through its last stage, after a command that may have changed the machine.
    /// `adjust_scope` changes the scope of the previous discovery.
    pub fn refresh_inventory(&mut self, adjust_scope: impl FnOnce(&mut DiscoveryScope)) {
        let Some(host) = &self.host else { return };
        host.take_cache();
        (self.scope.allows_early_stop, self.scope.is_single_lookup) = (false, false);
        adjust_scope(&mut self.scope);
        self.inventory = run_discovery(host, &self.scope, &self.request, self.package_plugin);
        self.request.restore_local_target(&self.inventory);
    }

    /// See [`Query::resolve_path`].
    pub fn resolve_path(&self, text: &str) -> HostPath {
        match &self.host {
            Some(host) => host.to_absolute_path(text),
            None => resolve_snapshot_path(self.inventory.get_os(), text),
        }
    }

    /// See [`Query::get_variable`].
    pub fn get_variable(&self, name: &str) -> Option<&str> {
        match &self.host {
            Some(host) => host.get_variable(name),
            None => get_snapshot_variable(&self.inventory, name),
        }
    }

    /// Returns the live or mounted host, or for a snapshot an error that names `command`.
    pub fn require_host(&self, command: &str) -> Result<&Host, QueryError> {
        self.host.as_ref().ok_or_else(|| QueryError::HostRequired { command: command.to_owned() })
    }
}

/// Returns the smallest scope that is sufficient to evaluate `request`.
pub fn create_discovery_scope(request: &Request) -> DiscoveryScope {
    let mut scope = match request.purpose {
        Purpose::Lookup => DiscoveryScope::default(),
        _ => DiscoveryScope::for_report(),
    };
    scope.lock_path = request.project.as_ref().map(Project::get_lock_path);
    scope.components.extend(request.iter_required_components());
    scope.includes_hardware |=
        request.is_required(RequirementKind::Driver) || request.is_required(RequirementKind::Gpu);
    if let Some(ToolkitChoice::Path(explicit)) = &request.toolkit {
        scope.extra_paths.push(explicit.path.clone());
    }
    scope.extra_paths.extend(request.libraries.iter().map(|(_, explicit)| explicit.path.clone()));
    scope
}

/// Runs the stages of discovery, and stops once `request` is decided if `scope` allows that.
fn run_discovery(
    host: &Host,
    scope: &DiscoveryScope,
    request: &Request,
    package_plugin: Option<&dyn PackagePlugin>,
) -> Inventory {
    let check_selection = |selection: &Selection<'_>| match package_plugin {
        _ if scope.omits_fix_sources => Vec::new(),
        Some(plugin) => plugin.check_selection(selection),
        None => rules::check_selection(selection),
    };
    let package_finder = package_plugin.map(|plugin| plugin as &dyn PackageFinder);
    discover::with_prefetch(host, scope, || {
        let loader = Loader::new(host);
        let mut discovery = Discovery::start(&loader, scope, package_finder);
        while let Some(stage) = discovery.search_next_stage() {
            if scope.allows_early_stop
                && early_stop::can_stop_after(stage, &mut discovery, request, check_selection)
            {
                tracing::debug!(
                    ?stage,
                    "stopping the search: no later stage can change the result"
                );
                return discovery.into_inventory();
            }
        }
        discovery.finish()
    })
}

/// Opens the live machine, root or image that `options` specify, with their variables.
pub fn open_host(options: &QueryOptions) -> Result<Host, QueryError> {
    let mut host = match &options.root_directory {
        _ if let Some(image) = &options.root_image => Host::from_image(image),
        Some(path) => Host::from_root(path)
            .map_err(|cause| QueryError::UnreadableRoot { path: path.clone(), cause })?,
        None => Host::for_local_machine(),
    };
    for (name, value) in &options.variables {
        host.set_user_variable(name, value);
    }
    if let Some(program) = &options.driver_query_program {
        host.set_current_executable(program);
    }
    Ok(host)
}

/// Resolves `python`, a program name or a path, and marks the result as trusted.
fn resolve_python(host: &Host, python: &str) -> Result<HostPath, QueryError> {
    let path = host.find_program(python).unwrap_or_else(|| host.to_absolute_path(python));
    host.read_metadata(&path)
        .map_err(|cause| QueryError::UnreadablePython { path: python.to_owned(), cause })?;
    host.trust_path(&path);
    Ok(path)
}

/// A snapshot has no working directory, so a relative `text` resolves to an unrecorded path.
fn resolve_snapshot_path(os: Os, text: &str) -> HostPath {
    HostPath::new(if os == Os::Windows { r"C:\WORKDIR" } else { "/WORKDIR" }).join(text)
}

fn get_snapshot_variable<'a>(inventory: &'a Inventory, name: &str) -> Option<&'a str> {
    inventory.get_variable(name).filter(|value| !value.trim().is_empty())
}
