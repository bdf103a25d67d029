//! Identifies the package manager of a Python environment, and the project that owns it.

use toml::{Table, Value};

use crate::{
    host::{Host, HostPath, Os},
    inventory::{
        DependencySection, PipFallback, ProjectDependency, ProjectTool, PythonProject,
        parse_requirement_name,
    },
    metadata::wheel::parse_dist_info_names,
};

const MAX_FILE_SIZE: usize = 1 << 20;
const PYPROJECT: &str = "pyproject.toml";

pub(super) fn is_created_by_uv(host: &Host, prefix: &HostPath) -> bool {
    read_venv_setting(host, prefix, "uv").is_some()
}

fn read_venv_setting(host: &Host, prefix: &HostPath, key: &str) -> Option<String> {
    let config = host.read_text(&prefix.join("pyvenv.cfg"), MAX_FILE_SIZE).ok()?;
    let mut settings = config.lines().filter_map(|line| line.split_once('='));
    settings.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().to_owned())
}

/// Returns whether the environment in `prefix` has no pip and needs uv and, if there is no uv
/// either, how to run pip. `sites` are its package directories.
pub(super) fn select_pip_substitute(
    host: &Host,
    prefix: &HostPath,
    sites: &[HostPath],
) -> (bool, Option<PipFallback>) {
    let (pip, python, ensurepip) = match host.get_os() {
        Os::Linux => ("bin/pip", "bin/python", "../lib*/python3*/ensurepip"),
        Os::Windows => ("Scripts/pip.exe", "Scripts/python.exe", "Lib/ensurepip"),
    };
    if host.exists(&prefix.join(pip)) {
        return (false, None);
    }
    if host.is_mounted() && is_created_by_uv(host, prefix) {
        return (true, None);
    }
    if !host.exists(&prefix.join(python)) {
        return (is_created_by_uv(host, prefix), None);
    }
    if host.find_program("uv").is_some() {
        return (true, None);
    }
    let home = read_venv_setting(host, prefix, "home")
        .map_or_else(|| prefix.join("bin"), |home| host.to_absolute_path(&home));
    let has_ensurepip = match ensurepip.strip_prefix("../") {
        Some(pattern) => !host.glob(&home.get_parent_or_root(), pattern).is_empty(),
        None => host.exists(&home.join(ensurepip)),
    };
    let fallback = if sites.iter().any(|site| host.exists(&site.join("pip/__main__.py"))) {
        PipFallback::Module
    } else if has_ensurepip {
        PipFallback::Ensurepip
    } else {
        PipFallback::External
    };
    (false, Some(fallback))
}

/// Finds the project whose tool would revert a change to the environment in `prefix`.
pub(super) fn find_owning_project(host: &Host, prefix: &HostPath) -> Option<PythonProject> {
    let find_current_manifest = |names: &[&str]| {
        (host.to_absolute_path(".").ancestors()).find_map(|directory| {
            names.iter().map(|name| directory.join(name)).find(|path| host.is_file(path))
        })
    };
    if let Some(root) = prefix.strip_suffix(".pixi/envs/*") {
        let names = ["pixi.toml", PYPROJECT];
        let manifest = names.map(|name| root.join(name)).into_iter().find(|p| host.is_file(p))?;
        let is_current = find_current_manifest(&names).as_ref() == Some(&manifest);
        let dependencies = list_dependencies(&read_manifest(host, &manifest)?);
        let tool = ProjectTool::Pixi;
        return Some(PythonProject { tool, manifest, root, is_current, dependencies });
    }
    let has_lock_file =
        |tool: ProjectTool, root: &HostPath| host.exists(&root.join(&tool.get_lock_file_name()));
    let find_root =
        |tool| host.to_absolute_path(".").ancestors().find(|root| has_lock_file(tool, root));
    let parent = prefix.get_parent_or_root();
    let find_local_tool = || {
        let mut tools = [ProjectTool::Uv, ProjectTool::Poetry].into_iter();
        (tools.find(|tool| has_lock_file(*tool, &parent)))
            .or_else(|| find_new_project_tool(host, &parent, prefix))
    };
    let (tool, root) = if prefix.has_file_name(".venv")
        && let Some(tool) = find_local_tool()
    {
        (tool, parent)
    } else if let Some(name) = host.get_variable("UV_PROJECT_ENVIRONMENT")
        && let Some(root) = find_root(ProjectTool::Uv)
        && host.is_same_file(&root.join(name), prefix)
    {
        (ProjectTool::Uv, root)
    } else if host.exists(&parent.join("envs.toml")) || prefix.get_file_name().contains("-py3.") {
        let root = find_root(ProjectTool::Poetry).or_else(|| {
            let root = find_current_manifest(&[PYPROJECT])?.get_parent_or_root();
            (find_new_project_tool(host, &root, prefix)? == ProjectTool::Poetry).then_some(root)
        })?;
        is_poetry_environment(host, prefix, &root).then_some((ProjectTool::Poetry, root))?
    } else {
        return None;
    };
    let current_manifest = find_current_manifest(&[PYPROJECT]);
    let mut manifest = root.join(PYPROJECT);
    let mut content = read_manifest(host, &manifest)?;
    if find_value(&content, "tool.uv.workspace").is_some()
        && let Some(member) = current_manifest.as_ref().filter(|path| path.is_within(&root))
    {
        (manifest, content) = (member.clone(), read_manifest(host, member)?);
    }
    let is_current = current_manifest.as_ref() == Some(&manifest);
    let dependencies = list_dependencies(&content);
    Some(PythonProject { tool, manifest, root, is_current, dependencies })
}

/// Finds the tool of the project in `root`, if the project and its environment `prefix` are as
/// `uv init` or `poetry new` leaves them. Both tools write a lock file with the first dependency, so
/// dependencies or installed packages without one show that the user works with pip or `uv pip`.
fn find_new_project_tool(host: &Host, root: &HostPath, prefix: &HostPath) -> Option<ProjectTool> {
    let manifest = read_manifest(host, &root.join(PYPROJECT))?;
    let is_empty = |site: &HostPath| {
        parse_dist_info_names(&host.list_directory(site).unwrap_or_default())
            .all(|(name, _)| matches!(name, "pip" | "setuptools" | "wheel"))
    };
    // Poetry 1 lists the interpreter as a dependency.
    if list_dependencies(&manifest).iter().any(|dependency| dependency.name != "python")
        || !super::find_site_directories(host, prefix).iter().all(is_empty)
    {
        return None;
    }
    let backend = find_value(&manifest, "build-system.build-backend").and_then(Value::as_str);
    if backend.is_some_and(|name| name.starts_with("poetry.")) {
        return host.find_program("poetry").map(|_| ProjectTool::Poetry);
    }
    let uses_uv = is_created_by_uv(host, prefix) || !host.exists(prefix);
    (uses_uv && is_unlocked_uv_project(host, root)).then_some(ProjectTool::Uv)
}

/// Whether `root` has a manifest as `uv init` writes it. Its first `uv sync` would uninstall the
/// packages that the manifest does not list.
pub fn is_unlocked_uv_project(host: &Host, root: &HostPath) -> bool {
    let Some(manifest) = read_manifest(host, &root.join(PYPROJECT)) else { return false };
    let is_default_layout = match manifest.get("build-system") {
        Some(table) => table.get("build-backend").and_then(Value::as_str) == Some("uv_build"),
        None => host.exists(&root.join(".python-version")),
    };
    manifest.get("project").is_some()
        && (is_default_layout || find_value(&manifest, "tool.uv").is_some())
}

/// Poetry names an environment outside the project `NAME-HASH-pyVERSION`.
fn is_poetry_environment(host: &Host, prefix: &HostPath, root: &HostPath) -> bool {
    const MAX_NAME_LENGTH: usize = 42;
    let Some(content) = read_manifest(host, &root.join(PYPROJECT)) else { return false };
    let name = (["project.name", "tool.poetry.name"].iter())
        .find_map(|path| find_value(&content, path)?.as_str())
        .unwrap_or("non-package-mode");
    let mut name = parse_requirement_name(name);
    name.truncate(MAX_NAME_LENGTH);
    prefix.get_file_name().starts_with(&format!("{name}-"))
}

fn read_manifest(host: &Host, path: &HostPath) -> Option<Value> {
    let text = host.read_text_checked(path, MAX_FILE_SIZE)?;
    // The project's tool reports a syntax error when it runs.
    Some(Value::Table(text.parse::<Table>().unwrap_or_default()))
}

fn find_value<'a>(table: &'a Value, dotted_path: &str) -> Option<&'a Value> {
    dotted_path.split('.').try_fold(table, |value, key| value.get(key))
}

/// Lists the PyPI dependencies in every section of the `pyproject.toml` or `pixi.toml` `manifest`.
fn list_dependencies(manifest: &Value) -> Vec<ProjectDependency> {
    use DependencySection::{Extra, Group, Main};

    let main_lists = [
        "project.dependencies",
        "tool.poetry.dependencies",
        "tool.pixi.pypi-dependencies",
        "pypi-dependencies",
    ];
    let mut lists = Vec::from_iter(main_lists.map(|path| (Main, find_value(manifest, path))));
    lists.push((Group("dev".to_owned()), find_value(manifest, "tool.uv.dev-dependencies")));
    type SectionConstructor = fn(String) -> DependencySection;
    let named_lists: [(SectionConstructor, _, _); 5] = [
        (Extra, "project.optional-dependencies", None),
        (Group, "dependency-groups", None),
        (Group, "tool.poetry.group", Some("dependencies")),
        (Group, "tool.pixi.feature", Some("pypi-dependencies")),
        (Group, "feature", Some("pypi-dependencies")),
    ];
    for (create_section, path, key) in named_lists {
        let sections = find_value(manifest, path).and_then(Value::as_table).into_iter().flatten();
        lists.extend(sections.map(|(name, section)| {
            (create_section(name.clone()), key.map_or(Some(section), |key| section.get(key)))
        }));
    }
    let mut dependencies = Vec::new();
    for (section, list) in lists {
        let requirements = match list {
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            Some(Value::Table(table)) => table.keys().map(String::as_str).collect(),
            _ => Vec::new(),
        };
        dependencies.extend(requirements.into_iter().map(|requirement| ProjectDependency {
            name: parse_requirement_name(requirement),
            section: section.clone(),
        }));
    }
    dependencies
}
