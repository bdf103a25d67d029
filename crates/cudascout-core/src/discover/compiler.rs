//! Finds host compilers. Directory names usually give the version, which avoids running each
//! compiler.

use std::io;

use super::{DiscoveryScope, python::PythonEnvironments};
use crate::{
    Version,
    formats::c_header,
    host::{Host, HostPath, Os, PROBE_TIMEOUT},
    inventory::{Compiler, CompilerFamily, Compilers, Installation, VisualStudio, parse_ccbin},
    store,
    tables::releases::{self, CudaRelease},
};

/// Programs that are invoked as a compiler and then run the next one on `PATH`.
const LAUNCHERS: [&str; 4] = ["ccache", "sccache", "distcc", "icecc"];

/// The oldest GCC or Clang that is searched for in `/usr/bin`.
const MIN_COMPILER_MAJOR: u32 = 5;
/// How many major versions are searched for beyond the newest that a known nvcc accepts.
const FUTURE_COMPILER_MAJOR_COUNT: u32 = 2;

pub(super) fn find_compilers(
    host: &Host,
    scope: &DiscoveryScope,
    installations: &[Installation],
    environments: &PythonEnvironments,
) -> Compilers {
    let mut compilers = Compilers { all: Vec::new(), visual_studios: find_visual_studios(host) };
    let nvcc_directories: Vec<_> = installations
        .iter()
        .filter_map(|installation| installation.nvcc.as_ref()?.directory.as_ref())
        .collect();
    if nvcc_directories.is_empty() && scope.extra_compilers.is_empty() {
        return compilers;
    }
    let default_name = if host.get_os() == Os::Windows { "cl" } else { "gcc" };
    let mut names = vec![default_name.to_owned(), "c++".to_owned()];
    names.extend(
        ["CUDAHOSTCXX", "NVCC_CCBIN", "CXX", "CC"]
            .iter()
            .filter_map(|name| host.get_variable(name))
            .map(str::to_owned),
    );
    names.extend(
        ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"]
            .iter()
            .filter_map(|name| parse_ccbin(host.get_variable(name)?)),
    );
    names.extend(scope.extra_compilers.iter().cloned());
    let selected_count = names.len();
    names.extend(nvcc_directories.iter().map(|directory| {
        directory.join(&host.get_os().format_executable_name(default_name)).to_string()
    }));
    let own_compilers = installations.iter().filter_map(Installation::get_own_compiler_path);
    names.extend(own_compilers.map(|path| path.to_string()));
    let alternatives =
        find_alternative_compilers(host, installations, environments, &compilers.visual_studios);
    for (index, name) in
        names.iter().cloned().chain(alternatives.iter().map(HostPath::to_string)).enumerate()
    {
        let Some(path) = locate_compiler(host, &name, default_name) else { continue };
        match compilers.all.iter_mut().find(|existing| existing.path == path) {
            Some(existing) if existing.names.contains(&name) => {}
            Some(existing) => existing.names.push(name),
            None => {
                let mut compiler = Compiler { names: vec![name], ..get_compiler(host, &path) };
                let is_runnable = host.get_os() == Os::Linux && !host.is_mounted();
                if compiler.version.is_none() && index < names.len() && is_runnable {
                    let result = query_compiler_version(host, &mut compiler);
                    // A compiler next to an nvcc may belong to a toolkit that is not in use.
                    if index < selected_count {
                        host.record_error(&compiler.path, result);
                    }
                }
                compilers.all.push(compiler);
            }
        }
    }
    compilers
}

pub(super) fn is_launcher(host: &Host, program: &HostPath) -> bool {
    host.canonicalize(program)
        .is_ok_and(|canonical_path| LAUNCHERS.contains(&canonical_path.get_file_name()))
}

/// Resolves `name`: a program name, a path, a directory as `-ccbin` accepts it, or a command with a
/// launcher.
fn locate_compiler(host: &Host, name: &str, default_name: &str) -> Option<HostPath> {
    let is_compiler = |path: &HostPath| !is_launcher(host, path);
    let find_program =
        |name: &str| host.find_programs(name).find(is_compiler).or_else(|| host.find_program(name));
    let find_in_directory = || {
        name.contains(['/', '\\'])
            .then(|| host.find_program(host.to_absolute_path(name).join(default_name).as_str()))?
    };
    let find_in_command = || {
        find_program(
            name.split_whitespace()
                .find(|word| !LAUNCHERS.iter().any(|launcher| word.ends_with(launcher)))?,
        )
    };
    find_program(name)
        .or_else(find_in_directory)
        .or_else(|| name.contains(' ').then(find_in_command)?)
}

/// Lists the other installed compilers, which fixes suggest if nvcc rejects the default one.
fn find_alternative_compilers(
    host: &Host,
    installations: &[Installation],
    environments: &PythonEnvironments,
    studios: &[VisualStudio],
) -> Vec<HostPath> {
    if host.get_os() == Os::Windows {
        let list_toolsets = |studio: &VisualStudio| {
            host.glob(&studio.root, "VC/Tools/MSVC/*/bin/Hostx64/x64/cl.exe")
        };
        return studios.iter().flat_map(list_toolsets).collect();
    }
    let mut alternatives = list_system_compilers(host);
    let toolkits = installations
        .iter()
        .filter(|installation| installation.find_usable_component("nvcc").is_some())
        .map(|installation| &installation.root);
    for prefix in toolkits.chain(environments.active.iter().map(|(_, prefix)| prefix)) {
        let names = host
            .get_platform()
            .list_possible_cpus()
            .into_iter()
            .map(|cpu| cpu.get_multiarch_triplet().replace("-linux", "-conda-linux"));
        alternatives.extend(names.map(|triple| prefix.join(&format!("bin/{triple}-g++"))));
    }
    // A set may have only a compiler, for a toolkit outside the store.
    let sets =
        store::find_store_directory(host).map_or_default(|root| store::list_sets(host, &root));
    alternatives
        .extend(sets.iter().map(|set| set.join(store::HOST_COMPILER_DIRECTORY).join("g++")));
    alternatives.extend(host.find_program("g++"));
    alternatives
}

/// Lists the C++ compilers in the system directories of a Linux `host`.
pub(super) fn list_system_compilers(host: &Host) -> Vec<HostPath> {
    let root = host.to_absolute_path("/");
    // `/usr/bin` has thousands of entries, so looking up each name is faster than listing it.
    let list_names = |name: &'static str, max_major: Option<u32>| {
        let majors = MIN_COMPILER_MAJOR..=max_major.unwrap_or(0) + FUTURE_COMPILER_MAJOR_COUNT;
        [name.to_owned()].into_iter().chain(majors.map(move |major| format!("{name}-{major}")))
    };
    let limits = releases::list_all().last().map_or_default(CudaRelease::get_compiler_limits);
    let system_directory = root.join("usr/bin");
    let names = list_names("g++", limits.max_gcc).chain(list_names("clang++", limits.max_clang));
    let mut alternatives = Vec::from_iter(
        names.map(|name| system_directory.join(&name)).filter(|path| host.is_file(path)),
    );
    for pattern in ["usr/local/bin/g++*", "opt/rh/*/root/usr/bin/g++"] {
        alternatives.extend(host.glob(&root, pattern));
    }
    alternatives
}

/// Returns the cached facts about the compiler at `path`.
pub(super) fn get_compiler(host: &Host, path: &HostPath) -> Compiler {
    host.get_or_read("compiler", path, || identify_compiler(host, path.clone()))
}

fn identify_compiler(host: &Host, path: HostPath) -> Compiler {
    // Debian's nvcc calls a wrapper script, which runs the target of the symlink `cuda-g++`.
    let debian_compiler = path
        .strip_suffix("lib/nvidia-cuda-toolkit/bin/*")
        .and_then(|usr| host.canonicalize(&usr.join("bin/cuda-g++")).ok());
    let canonical_path =
        debian_compiler.or_else(|| host.canonicalize(&path).ok()).unwrap_or_else(|| path.clone());
    let name = canonical_path.get_file_name().to_ascii_lowercase();
    let name_version = name
        .rsplit(|character: char| !character.is_ascii_digit() && character != '.')
        .next()
        .and_then(|suffix| suffix.parse::<Version>().ok());
    let mut compiler = Compiler {
        path,
        names: Vec::new(),
        family: CompilerFamily::Other,
        version: None,
        is_c_only: false,
        has_own_sysroot: name.contains("-conda-"),
    };
    if name == "cl.exe" {
        compiler.family = CompilerFamily::Msvc;
        compiler.version = canonical_path
            .strip_suffix("bin/*/*/cl.exe")
            .and_then(|toolset| toolset.get_file_name().parse().ok());
    } else if name.contains("clang") {
        compiler.family = CompilerFamily::Clang;
        compiler.version = name_version.or_else(|| {
            find_common_version(
                host.glob(&canonical_path.get_parent_or_root().get_parent_or_root(), "lib/clang/*")
                    .iter()
                    .map(HostPath::get_file_name),
            )
        });
    } else if name.contains("gcc") || name.contains("g++") || compiler.has_own_sysroot {
        compiler.family = CompilerFamily::Gcc;
        let prefix = canonical_path.get_parent_or_root().get_parent_or_root();
        let mut backends: Vec<_> = ["lib/gcc/*/*/cc1", "libexec/gcc/*/*/cc1", "lib64/gcc/*/*/cc1"]
            .iter()
            .flat_map(|pattern| host.glob(&prefix, pattern))
            .map(|cc1| cc1.get_parent_or_root())
            .collect();
        backends.retain(|directory| {
            directory.get_file_name().parse().is_ok_and(|version| {
                name_version.as_ref().is_none_or(|expected| expected.agrees_with(&version))
            })
        });
        compiler.is_c_only = !backends.is_empty()
            && !backends.iter().any(|directory| host.exists(&directory.join("cc1plus")));
        compiler.version =
            find_common_version(backends.iter().map(HostPath::get_file_name)).or(name_version);
    }
    compiler
}

/// Returns the newest version in `names`, if all have the same major version.
fn find_common_version<'a>(names: impl Iterator<Item = &'a str>) -> Option<Version> {
    let versions: Vec<Version> = names.filter_map(|name| name.parse().ok()).collect();
    versions
        .iter()
        .max()
        .filter(|newest| versions.iter().all(|version| version.major() == newest.major()))
        .cloned()
}

/// Runs `compiler` to read the predefined macros that nvcc's version check uses.
fn query_compiler_version(host: &Host, compiler: &mut Compiler) -> io::Result<()> {
    let output =
        host.run_program(&compiler.path, &["-dM", "-E", "-x", "c", "/dev/null"], PROBE_TIMEOUT)?;
    if !output.is_success {
        let message = output.stderr.lines().next().unwrap_or("no message");
        return Err(io::Error::other(format!("`-dM -E` failed: {message}")));
    }
    let parse_macros =
        |names: [&str; 3]| c_header::parse_version(&output.stdout, &names.map(str::to_owned));
    if output.stdout.contains("__NVCOMPILER") || output.stdout.contains("__INTEL") {
        compiler.family = CompilerFamily::Other;
    } else if let Some(clang) =
        parse_macros(["__clang_major__", "__clang_minor__", "__clang_patchlevel__"])
    {
        (compiler.family, compiler.version) = (CompilerFamily::Clang, Some(clang));
    } else if let Some(gcc) = parse_macros(["__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"]) {
        (compiler.family, compiler.version) = (CompilerFamily::Gcc, Some(gcc));
    }
    Ok(())
}

fn find_visual_studios(host: &Host) -> Vec<VisualStudio> {
    if host.get_os() != Os::Windows {
        return Vec::new();
    }
    let root = host.to_absolute_path(r"C:\");
    let read_instance_root = |state: HostPath| {
        let parsed = serde_json::from_str(&host.read_text_checked(&state, 8 << 20)?);
        let state: serde_json::Value =
            host.record_error(&state, parsed.map_err(io::Error::other))?;
        Some(host.to_absolute_path(state["installationPath"].as_str()?))
    };
    let well_known_roots = host
        .glob(&root, "Program Files*/Microsoft Visual Studio/*/*/VC")
        .into_iter()
        .map(|directory| directory.get_parent_or_root());
    let states =
        host.glob(&root, "ProgramData/Microsoft/VisualStudio/Packages/_Instances/*/state.json");
    let mut roots: Vec<_> =
        well_known_roots.chain(states.into_iter().filter_map(read_instance_root)).collect();
    roots.sort();
    roots.dedup_by(|a, b| a.is_same_path(b));
    let read_visual_studio = |root: HostPath| {
        let patterns = [
            "MSBuild/Microsoft/VC/v*/BuildCustomizations",
            "Common7/IDE/VC/VCTargets/BuildCustomizations",
        ];
        let customizations_directory =
            patterns.iter().find_map(|pattern| host.glob(&root, pattern).pop());
        let files = customizations_directory
            .iter()
            .flat_map(|directory| host.glob(directory, "CUDA *.props"));
        let cuda_releases =
            files.filter_map(|file| Version::leading(file.get_file_name().get(5..)?)).collect();
        VisualStudio { root, customizations_directory, cuda_releases }
    };
    roots.into_iter().map(read_visual_studio).collect()
}
