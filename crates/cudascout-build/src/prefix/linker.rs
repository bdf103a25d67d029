//! The directory of symlinks that makes compilers call the linker wrapper.

use std::hash::Hasher;

use anyhow::{Context, Result};
use cudascout_core::{
    host::{Host, HostPath},
    inventory::Compiler,
};

use super::{Entry, Manifest, cache};

/// The names under which compilers look for a linker, by the value of `-fuse-ld`.
pub const LINKER_NAMES: [&str; 6] =
    ["ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold", GCC_OVERRIDE_NAME];
/// GCC prefers a program of this name to any `ld`. conda's GCC finds its own `ld` before the one in
/// `COMPILER_PATH`.
pub const GCC_OVERRIDE_NAME: &str = "real-ld";
/// Starts the name of every wrapper directory, so that the search for the real linker skips them.
pub const DIRECTORY_NAME_PREFIX: &str = "cudascout-linker-";
/// Names the symlink prefix whose libraries get a RUNPATH.
pub const PREFIX_VARIABLE: &str = "CUDASCOUT_LINK_PREFIX";
/// Contains the root of the nvcc wrapper, a colon, and the toolkit root that it mirrors.
pub const MIRROR_VARIABLE: &str = "CUDASCOUT_LINK_MIRROR";
/// Turns the RUNPATH off when it is set.
pub const NO_RPATH_VARIABLE: &str = "CUDASCOUT_NO_RPATH";

/// Creates the directory for `COMPILER_PATH` in the cache, and returns its path.
///
/// A variant such as `ld.gold` is wrapped only if it is on `PATH`, so that builds that probe for
/// it get the same answer. `compiler` is the one that replaces the default host compiler.
pub fn create_wrapper_directory(host: &Host, compiler: Option<&Compiler>) -> Result<HostPath> {
    let program =
        host.get_current_executable().context("the path of the cudascout program is unknown")?;
    let names = LINKER_NAMES.into_iter().filter(|name| match *name {
        "ld" => true,
        GCC_OVERRIDE_NAME => {
            host.get_variable("CONDA_PREFIX").is_some()
                || compiler.is_some_and(|compiler| compiler.has_own_sysroot)
        }
        _ => host.find_program(name).is_some(),
    });
    let entries =
        Vec::from_iter(names.map(|name| (name.to_owned(), Entry::Link(program.to_string()))));
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(program.as_str().as_bytes());
    entries.iter().for_each(|(name, _)| hasher.write(name.as_bytes()));
    let path = format!("wrappers/{DIRECTORY_NAME_PREFIX}{:016x}", hasher.finish());
    cache::install_in_cache(host, &path, &Manifest { installation_roots: Vec::new(), entries })
}
