//! Compares the interpreter of a virtual environment with the release of its packages.

use cudascout_core::{
    Version,
    discover::python::parse_release_version,
    host::Host,
    inventory::{InterpreterFault, PythonEnvironment},
};

/// Lists the Python releases that the package directories in the prefix of `python` are named for.
pub(crate) fn list_python_releases(python: &PythonEnvironment) -> Vec<Version> {
    (python.iter_own_site_directories())
        .filter_map(|site| parse_release_version(site.get_parent_or_root().get_file_name()))
        .collect()
}

pub(super) fn find_fault(host: &Host, python: &PythonEnvironment) -> Option<InterpreterFault> {
    let path = python.prefix.join("bin/python");
    // An unpacked image may omit the interpreter.
    if host.is_mounted() || !host.exists(&python.prefix.join("pyvenv.cfg")) {
        return None;
    }
    let actual = match host.canonicalize(&path) {
        Ok(target) => Some(parse_release_version(target.get_file_name())?),
        Err(_) if host.is_symlink(&path) => None,
        Err(_) => return None,
    };
    let mut releases = list_python_releases(python);
    let is_usable = actual.as_ref().is_some_and(|actual| releases.contains(actual));
    Some(InterpreterFault { expected: releases.pop().filter(|_| !is_usable)?, actual })
}
