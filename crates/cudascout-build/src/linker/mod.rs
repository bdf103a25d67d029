//! The linker wrapper, which gives a binary a RUNPATH for exactly the CUDA libraries that it links.
//!
//! GCC and Clang look for `ld` in `COMPILER_PATH` first. The directory that `run` and `env` put
//! there contains symlinks to this program, which acts as the wrapper when it is started as `ld`.
//! If the program is removed, the symlinks dangle and the compilers use their own linker.

#![expect(clippy::disallowed_methods, reason = "runs as the linker, outside any `Host`")]

mod arguments;
mod output_usage;

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    os::unix::process::{CommandExt, parent_id},
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result};
pub use arguments::{CudaLibrary, LinkArguments};
use cudascout_core::{formats::Binary, text};
use output_usage::OutputUsage;

use crate::prefix::linker::{
    DIRECTORY_NAME_PREFIX, GCC_OVERRIDE_NAME, LINKER_NAMES, MIRROR_VARIABLE, NO_RPATH_VARIABLE,
    PREFIX_VARIABLE,
};

/// A symlink to the prefix's libraries, next to a binary that CMake installs. CMake omits the
/// toolkit from the RUNPATH of a target that is linked as CUDA, and would not remove a path of ours.
const LIBRARY_LINK_NAME: &str = ".cudascout-lib";

/// Returns the linker name, such as `ld.gold`, that this process was started under.
pub fn get_invoked_name() -> Option<&'static str> {
    let program = PathBuf::from(env::args_os().next()?);
    LINKER_NAMES.into_iter().find(|name| program.file_name() == Some(name.as_ref()))
}

/// Runs the real linker `name` with this process's arguments, and returns its exit code.
pub fn run_wrapper(name: &str) -> Result<ExitCode> {
    let linker = find_real_linker(&resolve_linker_name(name))?;
    let original = replace_mirror_paths(env::args_os().skip(1).collect());
    let parsed = LinkArguments::parse(&original);
    let prefix = env::var_os(PREFIX_VARIABLE).map(PathBuf::from).filter(|_| parsed.is_dynamic_elf);
    let libraries = prefix.as_ref().filter(|_| env::var_os(NO_RPATH_VARIABLE).is_none());
    let mut libraries = libraries.map_or_default(|prefix| parsed.find_cuda_libraries(prefix));
    let destination = (!libraries.is_empty()).then(|| OutputUsage::detect(&parsed.output));
    match destination {
        Some(OutputUsage::Distribution) => libraries.clear(),
        Some(OutputUsage::CmakeInstall) => {
            libraries.retain(|library| !parsed.has_rpath_for(library));
            let directory = Path::new("$ORIGIN").join(LIBRARY_LINK_NAME);
            libraries.iter_mut().for_each(|library| library.directory.clone_from(&directory));
        }
        _ => {}
    }

    let create_command = |libraries: &[CudaLibrary]| {
        let rpath = format_rpath_arguments(libraries);
        let mut command = Command::new(&linker);
        // CMake's install step leaves an empty entry if it removes the first entries of a RUNPATH.
        match destination {
            Some(OutputUsage::LocalCmakeInstall | OutputUsage::CmakeInstall) => {
                command.args(rpath).args(&original)
            }
            _ => command.args(&original).args(rpath),
        };
        // CMake builds get no `LIBRARY_PATH`, and may still name a library without its directory.
        for directory in ["lib64", "lib64/stubs"] {
            if let Some(prefix) = &prefix {
                command.arg("-L").arg(prefix.join(directory));
            }
        }
        // These resolve the dependencies of shared libraries, and leave no trace in the output.
        for directory in ["lib64", "lib64/stubs/soname"] {
            if let Some(prefix) = &prefix {
                command.arg("-rpath-link").arg(prefix.join(directory));
            }
        }
        command
    };
    let cannot_start = || format!("cannot start the linker {}", linker.display());
    if libraries.is_empty() {
        return Err(create_command(&[]).exec()).with_context(cannot_start);
    }
    let mut status = create_command(&libraries).status().with_context(cannot_start)?;
    if status.success() && retain_needed_libraries(&mut libraries, &parsed.output) {
        // The first link has already printed the warnings.
        let output = create_command(&libraries).output().with_context(cannot_start)?;
        status = output.status;
        if !status.success() {
            eprint!("{}", String::from_utf8_lossy(&output.stderr));
        }
    }
    let needs_link = destination == Some(OutputUsage::CmakeInstall) && !libraries.is_empty();
    if let Some(prefix) = prefix.as_ref().filter(|_| needs_link && status.success()) {
        let (link, target) =
            (parsed.output.with_file_name(LIBRARY_LINK_NAME), prefix.join("lib64"));
        if fs::read_link(&link).is_ok_and(|current| current != target) {
            let _ = fs::remove_file(&link);
        }
        // The link of another target may already exist.
        let _ = std::os::unix::fs::symlink(target, link);
    }
    crate::signals::exit_with_status(status)
}

/// Replaces the nvcc wrapper's root in `arguments` by the toolkit's, so that a build's own
/// `-rpath $CUDA_HOME/lib64` does not name the cache.
fn replace_mirror_paths(arguments: Vec<OsString>) -> Vec<OsString> {
    let roots = env::var_os(MIRROR_VARIABLE).map_or_default(text::from_os);
    // CMake's install step fails unless a binary has the RUNPATH that CMake asked for.
    let is_in_cmake_tree = || {
        let directory = env::current_dir().unwrap_or_default();
        directory.ancestors().any(|path| path.join("CMakeCache.txt").exists())
    };
    let Some((mirror, root)) = roots.split_once(':').filter(|_| !is_in_cmake_tree()) else {
        return arguments;
    };
    let replace_root = |argument| text::to_os(&text::from_os(argument).replace(mirror, root));
    arguments.into_iter().map(replace_root).collect()
}

/// Returns one `-rpath DIRECTORY` pair for each distinct directory of `libraries`.
fn format_rpath_arguments(libraries: &[CudaLibrary]) -> Vec<&OsStr> {
    let mut directories = Vec::new();
    for library in libraries {
        if !directories.contains(&library.directory.as_os_str()) {
            directories.push(library.directory.as_os_str());
        }
    }
    directories.into_iter().flat_map(|directory| ["-rpath".as_ref(), directory]).collect()
}

/// Removes the `libraries` that `output` has no `DT_NEEDED` entry for, as after `--as-needed` or
/// `-Bstatic`. Returns whether that changes the RUNPATH.
fn retain_needed_libraries(libraries: &mut Vec<CudaLibrary>, output: &Path) -> bool {
    let Some(binary) = File::open(output).ok().and_then(|file| Binary::parse(file).ok()) else {
        return false;
    };
    let needed = binary.read_linkage().needed;
    let previous_count = format_rpath_arguments(libraries).len();
    libraries.retain(|library| needed.iter().any(|name| name.starts_with(&library.link_name)));
    format_rpath_arguments(libraries).len() != previous_count
}

/// Returns the name of the linker that the compiler asked for when it started the wrapper `name`.
fn resolve_linker_name(name: &str) -> String {
    if name != GCC_OVERRIDE_NAME {
        return name.to_owned();
    }
    let options = env::var("COLLECT_GCC_OPTIONS").unwrap_or_default();
    let variant = options.rsplit_once("'-fuse-ld=").and_then(|(_, rest)| rest.split_once('\''));
    variant.map_or("ld".to_owned(), |(variant, _)| format!("ld.{variant}"))
}

/// Finds the linker `name` that the calling compiler would have started without the wrapper.
fn find_real_linker(name: &str) -> Result<PathBuf> {
    let is_wrapper_directory = |directory: &PathBuf| {
        let name = directory.file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(DIRECTORY_NAME_PREFIX.as_bytes())
    };
    let read_directories = |variable| {
        let list = env::var_os(variable).unwrap_or_default();
        let directories = env::split_paths(&list).filter(|path| !path.as_os_str().is_empty());
        Vec::from_iter(directories.filter(|directory| !is_wrapper_directory(directory)))
    };
    let compiler_directories = read_directories("COMPILER_PATH");
    if let Some(linker) = query_clang(name, &compiler_directories) {
        return Ok(linker);
    }
    // GCC exports its whole search path as `COMPILER_PATH`. A cross compiler then tries its own
    // prefix, such as `aarch64-linux-gnu-`, on `PATH`.
    let compiler = PathBuf::from(env::var_os("COLLECT_GCC").unwrap_or_default());
    let compiler_name = compiler.file_name().unwrap_or_default().to_string_lossy();
    let target = ["-gcc", "-g++", "-cc", "-c++", "-gfortran"]
        .into_iter()
        .find_map(|suffix| Some(compiler_name.rsplit_once(suffix)?.0));
    let program_directories = read_directories("PATH");
    let prefixed = target.into_iter().flat_map(|target| {
        program_directories.iter().map(move |directory| directory.join(format!("{target}-{name}")))
    });
    let mut candidates = (compiler_directories.iter().map(|directory| directory.join(name)))
        .chain(prefixed)
        .chain(program_directories.iter().map(|directory| directory.join(name)));
    let is_wrapper = |path: &Path| fs::canonicalize(path).ok() == env::current_exe().ok();
    candidates
        .find(|path| path.is_file() && !is_wrapper(path))
        .with_context(|| format!("cannot find the linker `{name}` on PATH"))
}

/// Asks the parent process, if it is a Clang driver, where it finds the linker `name` for its target.
fn query_clang(name: &str, compiler_directories: &[PathBuf]) -> Option<PathBuf> {
    let driver = fs::read_link(format!("/proc/{}/exe", parent_id())).ok()?;
    let driver_name = driver.file_name()?.to_string_lossy();
    (driver_name.contains("clang") || driver_name.contains("flang")).then_some(())?;
    let command_line = output_usage::read_command_line(parent_id())?;
    let output = Command::new(&driver)
        .arg0(command_line.first()?)
        .args(&command_line[1..])
        .arg(format!("-print-prog-name={name}"))
        .env("COMPILER_PATH", env::join_paths(compiler_directories).ok()?)
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let path: OsString =
        std::os::unix::ffi::OsStringExt::from_vec(output.stdout.trim_ascii_end().to_vec());
    Some(PathBuf::from(path)).filter(|path| path.is_absolute() && path.is_file())
}
