//! Whether a linked binary stays on this machine, and may therefore contain its absolute paths.

use std::{
    env,
    ffi::OsString,
    fs,
    os::unix::{ffi::OsStringExt, process::parent_id},
    path::{Path, PathBuf},
};

use cudascout_core::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputUsage {
    /// The binary runs where it is built, or is installed into a local Python environment.
    Local,
    /// CMake installs the binary, as a step of installing a package into a local Python environment.
    LocalCmakeInstall,
    /// The binary runs in its build tree, and `cmake --install` copies it.
    CmakeInstall,
    /// The binary goes into a wheel or conda package.
    Distribution,
}

/// What a Python packaging command does with the package that it builds. The greatest one decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Frontend {
    /// `setup.py bdist_wheel`, which older versions of pip also run in order to install.
    SetuptoolsWheel,
    Installer,
    PackageBuilder,
}

impl OutputUsage {
    /// Decides for the file `output` from the ancestor processes and the enclosing CMake build tree.
    pub fn detect(output: &Path) -> Self {
        let ancestors = std::iter::successors(Some(parent_id()), |pid| read_parent_id(*pid));
        let frontend = ancestors.filter_map(|pid| classify_command(&read_command_line(pid)?)).max();
        match frontend {
            Some(Frontend::PackageBuilder | Frontend::SetuptoolsWheel) => Self::Distribution,
            _ if !is_installed_by_cmake(output) => Self::Local,
            Some(Frontend::Installer) => Self::LocalCmakeInstall,
            None => Self::CmakeInstall,
        }
    }
}

pub fn read_command_line(pid: u32) -> Option<Vec<OsString>> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let arguments = bytes.strip_suffix(b"\0")?.split(|byte| *byte == 0);
    Some(arguments.map(|argument| OsString::from_vec(argument.to_vec())).collect())
}

fn read_parent_id(pid: u32) -> Option<u32> {
    let status = text::from_bytes(&fs::read(format!("/proc/{pid}/status")).ok()?);
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

fn classify_command(command_line: &[OsString]) -> Option<Frontend> {
    let arguments = Vec::from_iter(command_line.iter().map(text::from_os));
    let get_name = |argument: &String| {
        let file_name = argument.rsplit('/').next().unwrap_or_default().trim_prefix("-m");
        file_name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').to_owned()
    };
    let mut arguments = arguments.iter();
    let mut program = get_name(arguments.next()?);
    if program.starts_with("python") {
        let is_script_or_module = |argument: &&String| {
            !argument.starts_with('-') || (argument.starts_with("-m") && argument.len() > 2)
        };
        program = get_name(arguments.find(is_script_or_module)?);
    }
    let find_subcommand = |names: &[&str]| {
        arguments.clone().map(String::as_str).find(|argument| names.contains(argument))
    };
    match program.as_str() {
        "build" | "pyproject-build" | "cibuildwheel" | "conda-build" | "rattler-build" => {
            let is_python_tool = program != "build" || command_line.len() > arguments.len() + 1;
            is_python_tool.then_some(Frontend::PackageBuilder)
        }
        "setup.py" => match find_subcommand(&["bdist_wheel", "bdist", "install", "develop"])? {
            "install" | "develop" => Some(Frontend::Installer),
            _ => Some(Frontend::SetuptoolsWheel),
        },
        "pip" | "pipx" | "uv" | "poetry" | "pdm" | "hatch" | "flit" | "maturin" | "pixi"
        | "conda" => {
            match find_subcommand(&["wheel", "build", "install", "sync", "add", "run", "develop"])?
            {
                "wheel" | "build" => Some(Frontend::PackageBuilder),
                _ => Some(Frontend::Installer),
            }
        }
        _ => None,
    }
}

/// Whether an install script of the CMake build tree around the working directory copies `output`.
///
/// CMake removes only its own RUNPATH entries when it installs a file.
fn is_installed_by_cmake(output: &Path) -> bool {
    let (Ok(directory), Ok(output)) = (env::current_dir(), std::path::absolute(output)) else {
        return false;
    };
    let Some(tree) = directory.ancestors().find(|path| path.join("CMakeCache.txt").exists()) else {
        return false;
    };
    let output = fs::canonicalize(output.parent().unwrap_or(tree))
        .map(|parent| parent.join(output.file_name().unwrap_or_default()))
        .unwrap_or(output);
    let mut scripts = vec![tree.join("cmake_install.cmake")];
    let mut visited = std::collections::HashSet::new();
    while let Some(script) = scripts.pop() {
        let Ok(bytes) = fs::read(&script) else { continue };
        // Every path in a generated install script is an absolute, quoted argument.
        let content = text::from_bytes(&bytes);
        let paths = content.split('"').filter(|part| part.starts_with('/'));
        for path in paths.map(|path| PathBuf::from(text::to_os(path))) {
            if path.ends_with("cmake_install.cmake") {
                scripts.extend(visited.insert(path.clone()).then_some(path));
            } else if names_output(&path, &output, tree) {
                return true;
            }
        }
    }
    false
}

/// Whether `path` is the file `output`, which may not exist yet, or a directory of `tree` above it.
fn names_output(path: &Path, output: &Path, tree: &Path) -> bool {
    let Some(name) = path.file_name().filter(|name| output.iter().any(|part| part == *name)) else {
        return false;
    };
    let parent = path.parent().and_then(|parent| fs::canonicalize(parent).ok());
    parent.map(|parent| parent.join(name)).is_some_and(|path| {
        path == output || (output.starts_with(&path) && !tree.starts_with(&path))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classifies_python_packaging_commands() {
        for (command_line, expected) in [
            ("/v/bin/python3.12 /v/bin/pip3 install wheel .", Some(Frontend::Installer)),
            ("python -I -m pip -v wheel .", Some(Frontend::PackageBuilder)),
            ("python -mbuild", Some(Frontend::PackageBuilder)),
            ("python -m build --wheel", Some(Frontend::PackageBuilder)),
            ("uv --offline build", Some(Frontend::PackageBuilder)),
            ("uv pip install .", Some(Frontend::Installer)),
            ("python setup.py bdist_wheel", Some(Frontend::SetuptoolsWheel)),
            ("python setup.py build_ext --inplace", None),
            ("maturin pep517 build-wheel", None),
            ("./build all", None),
            ("cargo build", None),
        ] {
            let arguments = Vec::from_iter(command_line.split(' ').map(OsString::from));
            assert_eq!(classify_command(&arguments), expected, "{command_line}");
        }
    }
}
