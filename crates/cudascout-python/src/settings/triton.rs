//! Finds what Triton needs to compile its launcher, a C extension module, on first use.

use cudascout_core::host::{Host, HostPath};

/// Whether `CC` is set, or one of the compilers that Triton otherwise uses is on `PATH`.
pub(super) fn has_default_compiler(host: &Host) -> bool {
    host.get_variable("CC").is_some()
        || ["gcc", "clang"].iter().any(|name| host.find_program(name).is_some())
}

/// Returns the path of `Python.h` for the environment `prefix`, if the compiler would not find it.
pub(super) fn find_missing_header(host: &Host, prefix: &HostPath) -> Option<HostPath> {
    // The headers of a virtual environment are those of its base interpreter.
    let interpreter = host.canonicalize(&prefix.join("bin/python3")).ok()?;
    let (base_prefix, release) = (interpreter.parent()?.parent()?, interpreter.get_file_name());
    let is_standard_layout = (["lib", "lib64"].iter())
        .any(|directory| host.is_file(&base_prefix.join(&format!("{directory}/{release}/os.py"))));
    // The directory name can have ABI flags, as in `python3.13t`.
    let headers = host.glob(&base_prefix, &format!("include/{release}*/Python.h"));
    let mut directories =
        ["CPATH", "C_INCLUDE_PATH"].iter().flat_map(|name| host.get_variable_paths(name));
    let is_found = !headers.is_empty()
        || directories.any(|directory| host.is_file(&directory.join("Python.h")));
    (is_standard_layout && !is_found)
        .then(|| base_prefix.join(&format!("include/{release}/Python.h")))
}
