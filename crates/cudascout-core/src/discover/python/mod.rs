//! Finds Python and conda environments and their package directories, without running Python.

mod inactive;
mod managers;

pub use inactive::find_inactive_environments;
pub use managers::is_unlocked_uv_project;

use self::managers::is_created_by_uv;
use super::{DiscoveryScope, version_manager};
use crate::{
    Version,
    host::{Host, HostPath, Os},
    inventory::{PythonEnvironment, SearchSource},
};

const MAX_CONFIG_SIZE: usize = 1 << 16;
const MAX_PTH_DIRECTORIES: usize = 64;

#[derive(Debug, Default)]
pub struct PythonEnvironments {
    pub active: Vec<(SearchSource, HostPath)>,
    /// The package directories of a Python that is not a virtual or conda environment.
    pub base_site_directories: Vec<HostPath>,
    pub current: Option<PythonEnvironment>,
    /// Whether `--python` specifies the interpreter.
    pub is_named: bool,
}

#[derive(Clone, Debug)]
struct Interpreter {
    /// The path by which it was selected, which decides whether its packages are trusted.
    path: HostPath,
    prefix: HostPath,
}

impl Interpreter {
    fn from_prefix(prefix: HostPath) -> Self {
        Self { path: prefix.clone(), prefix }
    }
}

pub(super) fn find_environments(host: &Host, scope: &DiscoveryScope) -> PythonEnvironments {
    let mut environments =
        PythonEnvironments { is_named: scope.python.is_some(), ..PythonEnvironments::default() };
    let path_interpreter = find_interpreter_on_path(host);
    let explicit = scope.python.as_ref().map(|path| {
        let resolved = resolve_interpreter(host, path).or(path_interpreter.clone());
        resolved.unwrap_or_else(|| Interpreter::from_prefix(path.get_parent_or_root()))
    });
    let read_prefix_variable = |name| host.get_variable_path(name).map(Interpreter::from_prefix);
    let (virtual_env, conda) =
        (read_prefix_variable("VIRTUAL_ENV"), read_prefix_variable("CONDA_PREFIX"));
    let is_selected_by_flag_only = explicit.as_ref().is_some_and(|explicit| {
        let is_same = |other: &Interpreter| other.prefix == explicit.prefix;
        !virtual_env.as_ref().or(path_interpreter.as_ref()).is_some_and(is_same)
            && !(path_interpreter.is_none() && conda.as_ref().is_some_and(is_same))
    });
    let shell = [
        ("VIRTUAL_ENV", virtual_env),
        (
            "first on PATH",
            path_interpreter.clone().filter(|python| is_environment(host, &python.prefix)),
        ),
    ];
    let candidates = if explicit.is_some() { vec![("--python", explicit)] } else { shell.to_vec() };
    let candidates = candidates.into_iter().chain([("CONDA_PREFIX", conda)]);
    let active = Vec::from_iter(candidates.filter_map(|(reason, python)| Some((reason, python?))));
    let to_source = |reason: &str| SearchSource::Environment(reason.to_owned());
    let python_path = host.get_variable_paths("PYTHONPATH");
    environments
        .active
        .extend(python_path.into_iter().map(|entry| (to_source("PYTHONPATH"), entry)));
    environments
        .active
        .extend(active.iter().map(|(reason, python)| (to_source(reason), python.prefix.clone())));

    let mut interpreters = active.iter().map(|(_, python)| python);
    let selected =
        interpreters.find(|python| host.is_dir(&python.prefix)).or(path_interpreter.as_ref());
    let Some(Interpreter { path, prefix }) = selected else { return environments };
    let sites = list_import_directories(host, prefix, path);
    let environment = Some(prefix).filter(|prefix| is_environment(host, prefix));
    sites.iter().chain(environment).for_each(|root| host.delegate_trust(path, root));
    match active.first() {
        Some((reason, _)) => {
            let external = sites
                .iter()
                .filter(|site| !environment.is_some_and(|prefix| site.is_within(prefix)));
            environments.active.extend(external.map(|site| (to_source(reason), site.clone())));
        }
        None => environments.base_site_directories.clone_from(&sites),
    }
    let current = read_environment(host, prefix, sites, scope.includes_build_tools);
    let interpreter = (scope.python.is_some() && environment.is_none() && host.is_file(path))
        .then(|| path.clone());
    environments.current =
        Some(PythonEnvironment { is_selected_by_flag_only, interpreter, ..current });
    environments
}

/// Describes the virtual environment that could be created in `prefix`.
pub fn describe_new_environment(host: &Host, prefix: &HostPath) -> PythonEnvironment {
    read_environment(host, prefix, Vec::new(), false)
}

fn read_environment(
    host: &Host,
    prefix: &HostPath,
    sites: Vec<HostPath>,
    reads_torch: bool,
) -> PythonEnvironment {
    let site_directories = [host.get_variable_paths("PYTHONPATH"), sites].concat();
    let mut torch_sites = site_directories.iter().filter(|_| reads_torch);
    let (needs_uv, pip_fallback) = match is_environment(host, prefix) {
        true => managers::select_pip_substitute(host, prefix, &site_directories),
        false => (false, None),
    };
    PythonEnvironment {
        is_conda: host.is_dir(&prefix.join("conda-meta")),
        needs_uv,
        pip_fallback,
        project: managers::find_owning_project(host, prefix),
        is_externally_managed: is_externally_managed(host, prefix),
        is_selected_by_flag_only: false,
        interpreter: None,
        is_project: false,
        torch_cuda: torch_sites.find_map(|site| read_torch_cuda(host, site)).flatten(),
        prefix: prefix.clone(),
        site_directories,
    }
}

/// Lists the inactive environments of the project that contains the working directory, the default
/// one first.
fn list_project_environments(host: &Host) -> Vec<HostPath> {
    let working_directory = host.to_absolute_path(".");
    let is_project = |directory: &HostPath| {
        ["pyproject.toml", "pixi.toml"].iter().any(|name| host.exists(&directory.join(name)))
    };
    let project = working_directory.ancestors().find(is_project);
    let project = project.as_ref().unwrap_or(&working_directory);
    let uv_name = host.get_variable("UV_PROJECT_ENVIRONMENT").unwrap_or(".venv");
    let mut prefixes = vec![working_directory.join(".venv"), working_directory.join("venv")];
    prefixes.extend([uv_name, ".pixi/envs/default"].map(|name| project.join(name)));
    prefixes.extend(host.glob(project, ".pixi/envs/*"));
    prefixes.retain(|prefix| host.is_dir(prefix));
    prefixes
}

/// Returns the project's environment, unless the user has specified or activated another. If the
/// shell's Python `has_frameworks`, only a uv, Poetry or pixi environment takes precedence, because those
/// tools run without activation.
pub(super) fn find_project_environment(
    host: &Host,
    environments: &PythonEnvironments,
    has_frameworks: bool,
) -> Option<PythonEnvironment> {
    // conda activates its base environment in every shell.
    let is_activated = environments.current.as_ref().is_some_and(|python| {
        is_environment(host, &python.prefix) && !host.exists(&python.prefix.join("condabin"))
    });
    if host.is_mounted() || environments.is_named || is_activated {
        return None;
    }
    let mut prefixes = list_project_environments(host).into_iter();
    let prefix = prefixes.find(|prefix| is_environment(host, prefix))?;
    let is_tool_managed = || {
        is_created_by_uv(host, &prefix)
            || host.exists(&prefix.get_parent_or_root().join("uv.lock"))
            || host.exists(&prefix.get_parent_or_root().join("poetry.lock"))
            || prefix.strip_suffix(".pixi/envs/*").is_some()
    };
    (!has_frameworks || is_tool_managed()).then(|| {
        let environment =
            read_environment(host, &prefix, find_import_directories(host, &prefix), true);
        PythonEnvironment { is_selected_by_flag_only: true, is_project: true, ..environment }
    })
}

fn is_externally_managed(host: &Host, prefix: &HostPath) -> bool {
    !is_environment(host, prefix)
        && !host.glob(prefix, "lib/python3*/EXTERNALLY-MANAGED").is_empty()
}

pub fn is_environment(host: &Host, prefix: &HostPath) -> bool {
    host.exists(&prefix.join("pyvenv.cfg")) || host.exists(&prefix.join("conda-meta"))
}

/// Returns the prefix of `directory` if that is `bin` or `Scripts`, else `directory` itself.
fn strip_program_directory(directory: HostPath) -> HostPath {
    directory.strip_suffix("bin").or(directory.strip_suffix("Scripts")).unwrap_or(directory)
}

/// Resolves `path`: an interpreter, its directory or a prefix. Returns `None` for a shim that
/// selects no Python.
fn resolve_interpreter(host: &Host, path: &HostPath) -> Option<Interpreter> {
    let parent = strip_program_directory(path.get_parent_or_root());
    let prefix = if !host.is_file(path) {
        strip_program_directory(path.clone())
    } else if is_environment(host, &parent) {
        parent
    } else if let Some(manager_root) = parent.strip_suffix("shims") {
        version_manager::resolve_shim(host, &manager_root)?
    } else {
        host.canonicalize(path).map_or(parent, |canonical_path| {
            strip_program_directory(canonical_path.get_parent_or_root())
        })
    };
    Some(Interpreter { path: path.clone(), prefix })
}

/// Finds the first interpreter or environment on `PATH`.
fn find_interpreter_on_path(host: &Host) -> Option<Interpreter> {
    let names = ["python3", "python"].map(|name| host.get_os().format_executable_name(name));
    host.list_program_directories().iter().find_map(|directory| {
        let python = names.iter().map(|name| directory.join(name)).find(|path| host.is_file(path));
        match python {
            Some(python) => resolve_interpreter(host, &python),
            None => Some(Interpreter {
                path: directory.join(&names[0]),
                prefix: strip_program_directory(directory.clone()),
            })
            .filter(|python| is_environment(host, &python.prefix)),
        }
    })
}

/// Returns `name` if it is an interpreter's library directory, such as `python3.12` or
/// `python3.13t`.
fn parse_release(name: &str) -> Option<&str> {
    parse_release_version(name).map(|_| name)
}

/// Parses the version in the name of an interpreter or its library directory, such as `python3.12`.
pub fn parse_release_version(name: &str) -> Option<Version> {
    Some(Version::new(&[3, name.strip_prefix("python3.")?.trim_suffix("t").parse().ok()?]))
}

/// Removes the `sites` of releases other than `release`. Debian's `python3` directory applies to
/// all.
fn retain_release(sites: &mut Vec<HostPath>, release: &str) {
    sites.retain(|site| {
        parse_release(site.get_parent_or_root().get_file_name()).is_none_or(|name| name == release)
    });
}

/// Finds the package directories inside `prefix`.
pub fn find_site_directories(host: &Host, prefix: &HostPath) -> Vec<HostPath> {
    let patterns: &[&str] = match host.get_os() {
        Os::Windows => &["Lib/site-packages"],
        Os::Linux if prefix.as_str() == "/usr" => &[
            "local/lib/python3*/dist-packages",
            "local/lib*/python3*/site-packages",
            "lib/python3/dist-packages",
            "lib64/python3*/site-packages",
            "lib/python3*/site-packages",
        ],
        // In most virtual environments `lib64` is a symlink to `lib`.
        Os::Linux if host.is_symlink(&prefix.join("lib64")) => &["lib/python3*/site-packages"],
        Os::Linux => &["lib64/python3*/site-packages", "lib/python3*/site-packages"],
    };
    let mut directories: Vec<_> =
        patterns.iter().flat_map(|pattern| host.glob(prefix, pattern)).collect();
    // In conda environments, `python3.1` is a symlink to the real directory.
    directories.reverse();
    directories.dedup_by(|left, right| host.is_same_file(left, right));
    directories.reverse();
    directories
}

/// Finds the package directories that the Python of `prefix` imports from.
pub fn find_import_directories(host: &Host, prefix: &HostPath) -> Vec<HostPath> {
    list_import_directories(host, prefix, prefix)
}

/// One prefix, such as `/usr`, may contain several releases; `interpreter` selects among them.
fn list_import_directories(
    host: &Host,
    prefix: &HostPath,
    interpreter: &HostPath,
) -> Vec<HostPath> {
    let mut prefix_sites = find_site_directories(host, prefix);
    if prefix_sites.is_empty() && is_environment(host, prefix) {
        host.list_directory_checked(&prefix.join("lib"));
    }
    let get_release = |path: &HostPath| parse_release(path.get_file_name()).map(str::to_owned);
    let site_releases = Vec::from_iter(
        prefix_sites.iter().filter_map(|site| get_release(&site.get_parent_or_root())),
    );
    let is_virtual = is_environment(host, prefix);
    let release = match &site_releases[..] {
        [only] if is_virtual => Some(only.clone()),
        _ => [interpreter.clone(), prefix.join("bin/python3")]
            .iter()
            .find_map(|path| get_release(&host.canonicalize(path).ok()?))
            .filter(|release| !is_virtual || site_releases.contains(release)),
    };
    release.iter().for_each(|release| retain_release(&mut prefix_sites, release));
    let find_user_site =
        || find_user_site_directory(host, prefix, release.as_ref().or(site_releases.first()));
    let pth_directories =
        Vec::from_iter(prefix_sites.iter().flat_map(|site| find_pth_directories(host, site)));
    let Some(config) = host.read_text_checked(&prefix.join("pyvenv.cfg"), MAX_CONFIG_SIZE) else {
        return [Vec::from_iter(find_user_site()), prefix_sites, pth_directories].concat();
    };
    let get_setting = |key: &str| {
        config
            .lines()
            .filter_map(|line| line.split_once('='))
            .find(|(name, _)| name.trim().eq_ignore_ascii_case(key))
            .map(|(_, value)| value.trim())
    };
    let includes_system_sites = get_setting("include-system-site-packages")
        .is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let home = get_setting("home").filter(|_| includes_system_sites);
    let mut base = home.map_or_default(|home| {
        find_site_directories(host, &strip_program_directory(host.to_absolute_path(home)))
    });
    release.iter().for_each(|release| retain_release(&mut base, release));
    let user_sites = Vec::from_iter(includes_system_sites.then(find_user_site).flatten());
    [prefix_sites, pth_directories, user_sites, base].concat()
}

/// Finds the directory that `pip install --user` writes to for the Python of `prefix`.
fn find_user_site_directory(
    host: &Host,
    prefix: &HostPath,
    release: Option<&String>,
) -> Option<HostPath> {
    let base = host.get_variable_path("PYTHONUSERBASE");
    let directory = match host.get_os() {
        Os::Linux => base
            .or_else(|| Some(host.get_home_directory()?.join(".local")))?
            .join("lib")
            .join(release?),
        // python.org's installer names both directories after the release: `Python311`.
        Os::Windows => base
            .or_else(|| Some(host.get_variable_path("APPDATA")?.join("Python")))?
            .join(prefix.get_file_name()),
    };
    Some(directory.join("site-packages")).filter(|directory| {
        host.get_variable("PYTHONNOUSERSITE").is_none() && host.is_dir(directory)
    })
}

/// Finds the package directories that the `.pth` files in `site` add, as `uv run --with` and
/// layered environments do.
fn find_pth_directories(host: &Host, site: &HostPath) -> Vec<HostPath> {
    let files = host.glob(site, "*.pth");
    let texts = Vec::from_iter(
        files.iter().filter_map(|file| host.read_text_checked(file, MAX_CONFIG_SIZE)),
    );
    let lines = texts.iter().flat_map(|text| text.lines()).filter(|line| !line.starts_with('#'));
    // A line is a path, or code with paths in quotes.
    let tokens = lines
        .flat_map(|line| line.split(['"', '\'']))
        .map(|token| token.trim().trim_end_matches(['/', '\\']));
    let directories =
        tokens.filter(|token| token.ends_with("-packages")).map(|path| site.join(path));
    let mut existing = directories.filter(|directory| host.is_dir(directory));
    let pth_directories = existing.by_ref().take(MAX_PTH_DIRECTORIES).collect();
    if existing.next().is_some() {
        let cause = format!("its .pth files add more than {MAX_PTH_DIRECTORIES} directories");
        host.record_unchecked(site, cause);
    }
    pth_directories
}

/// Finds the virtual or conda environment that contains `path`.
pub fn find_enclosing_environment(host: &Host, path: &HostPath) -> Option<HostPath> {
    path.ancestors().find(|directory| is_environment(host, directory))
}

/// Reads the CUDA release of the torch in `site`: `None` without torch, `Some(None)` for a build
/// without CUDA.
pub fn read_torch_cuda(host: &Host, site: &HostPath) -> Option<Option<Version>> {
    let module = host.read_text(&site.join("torch/version.py"), 1 << 16).ok()?;
    let value = module
        .lines()
        .filter(|line| line.starts_with("cuda"))
        .find_map(|line| line.split_once('='));
    Some(value.and_then(|(_, value)| value.trim().trim_matches(['\'', '"']).parse().ok()))
}
