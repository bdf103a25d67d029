//! Resolves the `python` shims of pyenv, asdf and mise from their configuration files.

use crate::{
    Version,
    host::{Host, HostPath},
};

const MAX_CONFIG_SIZE: usize = 1 << 20;

/// In order of precedence within one directory.
const MISE_FILES: [&str; 7] = [
    "mise.local.toml",
    ".mise.local.toml",
    "mise.toml",
    ".mise.toml",
    ".config/mise.toml",
    ".config/mise/config.toml",
    ".tool-versions",
];

/// Returns the prefix that the shims in `root/shims` select, or `None` if they defer to the next
/// Python on `PATH`.
pub(super) fn resolve_shim(host: &Host, root: &HostPath) -> Option<HostPath> {
    let installations_directory = root.join("installs/python");
    let (directory, request) = if !host.is_dir(&installations_directory) {
        let read_global_request = || read_request(host, &root.join("version"));
        let request =
            find_request(host, "PYENV_VERSION", &[".python-version"]).or_else(read_global_request);
        (root.join("versions"), request?)
    } else if root.get_file_name().contains("mise") || host.is_symlink(&root.join("shims/python")) {
        (installations_directory, find_request(host, "MISE_PYTHON_VERSION", &MISE_FILES)?)
    } else {
        (installations_directory, find_request(host, "ASDF_PYTHON_VERSION", &[".tool-versions"])?)
    };
    // A project's file must not select a directory outside the manager's own.
    if request.contains("..") || request.contains(['\\', ':']) || request.starts_with('/') {
        let cause = format!("the Python version `{request}` is not the name of an installation");
        host.record_unchecked(&root.join("shims/python"), cause);
        return None;
    }
    (request != "system").then(|| find_installation(host, &directory, &request))
}

/// Returns the version in `variable`, else in the nearest of `file_names`, else in the home
/// directory.
fn find_request(host: &Host, variable: &str, file_names: &[&str]) -> Option<String> {
    let is_pyenv = variable == "PYENV_VERSION";
    let directories = host
        .to_absolute_path(".")
        .ancestors()
        .chain(host.get_home_directory().filter(|_| !is_pyenv));
    let mut files =
        directories.flat_map(|directory| file_names.iter().map(move |name| directory.join(name)));
    let from_variable = host.get_variable(variable).and_then(parse_version_list);
    from_variable.or_else(|| files.find_map(|file| read_request(host, &file)))
}

fn read_request(host: &Host, file: &HostPath) -> Option<String> {
    let text = host.is_file(file).then(|| host.read_text_checked(file, MAX_CONFIG_SIZE))??;
    let mut lines = text.lines().filter_map(|line| line.split('#').next()).map(str::trim);
    if file.get_file_name().ends_with(".toml") {
        let mut tools = lines.skip_while(|line| *line != "[tools]").skip(1);
        let line = tools.find(|line| {
            let key = line.split('=').next().unwrap_or_default();
            line.starts_with('[') || key.trim().trim_matches('"') == "python"
        })?;
        // The first string of `"3.12"`, `["3.12", "3.11"]` or `{ version = "3.12" }`.
        return Some(line.split_once('=')?.1.split(['"', '\'']).nth(1)?.to_owned());
    }
    if !file.has_file_name(".tool-versions") {
        return lines.find_map(parse_version_list);
    }
    lines.find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|tool| *tool == "python").and(words.next()).map(str::to_owned)
    })
}

fn parse_version_list(list: &str) -> Option<String> {
    list.split([':', ' ', '\t']).find(|word| !word.is_empty()).map(str::to_owned)
}

/// Returns the installation in `directory` named `request`, else the latest release with that
/// prefix.
fn find_installation(host: &Host, directory: &HostPath, request: &str) -> HostPath {
    let exact_path = directory.join(request);
    if host.exists(&exact_path) {
        return exact_path;
    }
    let prefix = format!("{}.", request.trim_prefix("python-"));
    let names = host.list_directory_checked(directory);
    let releases = names.iter().filter(|name| {
        (request == "latest" || name.starts_with(&prefix))
            && name.chars().all(|character| character.is_ascii_digit() || character == '.')
    });
    let latest = releases.max_by_key(|name| name.parse::<Version>().ok());
    latest.map_or(exact_path, |name| directory.join(name))
}
