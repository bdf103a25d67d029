//! Identifies the toolkit's programs and the requirements of its nvcc. A program is run only if its
//! file does not contain the version.

use super::{
    compiler::is_launcher,
    context::{InstallationLayout, SearchContext},
    library,
};
use crate::{
    Version,
    arch::{Capability, CodeTarget},
    formats::{FileRange, c_header},
    host::{Host, HostPath, PROBE_TIMEOUT, Platform},
    inventory::{
        CompilerLimits, Component, FileDefect, Installation, InstallationDirectories,
        NvccProperties,
    },
    metadata::{library::open_binary, wheel::find_wheel},
    tables::{components::ComponentSpec, releases},
};

const VERSION_BANNER: &str = "Cuda compilation tools, release ";
const MAX_SCRIPT_SIZE: usize = 16 << 10;

/// Functions that glibc declares with an exception specification, and the first version that does.
const GLIBC_ADDITIONS: [(&str, [u32; 2]); 2] = [("cospi", [2, 41]), ("rsqrt", [2, 42])];

/// Returns the directory that identifies the toolkit of `program`: its parent, or the parent of the
/// nvcc that it resolves to.
pub(super) fn find_toolkit_directory(host: &Host, program: &HostPath) -> HostPath {
    let directory = program.get_parent_or_root();
    let target_directory = resolve_program(host, program).get_parent_or_root();
    let is_in_toolkit =
        host.is_same_file(&directory, &target_directory) || has_headers(host, program);
    if is_in_toolkit { directory } else { target_directory }
}

fn has_headers(host: &Host, program: &HostPath) -> bool {
    host.is_file(
        &program.get_parent_or_root().get_parent_or_root().join("include/cuda_runtime_api.h"),
    )
}

/// Returns the nvcc that `program` runs, if `program` is a script or compiler cache outside any
/// toolkit.
pub fn resolve_standalone_wrapper(host: &Host, program: &HostPath) -> Option<HostPath> {
    find_wrapped_program(host, program).filter(|_| !has_headers(host, program))
}

/// Resolves symlinks and wrappers.
fn resolve_program(host: &Host, program: &HostPath) -> HostPath {
    let target = find_wrapped_program(host, program).unwrap_or_else(|| program.clone());
    host.canonicalize(&target).unwrap_or(target)
}

/// Returns the program that the wrapper `program` runs. A script such as Debian's contains its
/// path; other wrappers, such as ccache, run the next program of that name on `PATH`.
fn find_wrapped_program(host: &Host, program: &HostPath) -> Option<HostPath> {
    let find_next_on_path = || {
        let is_other =
            |path: &HostPath| !host.is_same_file(path, program) && !is_launcher(host, path);
        host.find_programs(program.get_file_name()).find(is_other)
    };
    if host.is_symlink(program) && is_launcher(host, program) {
        return find_next_on_path();
    }
    let is_small = host.read_metadata(program).ok()?.len() < MAX_SCRIPT_SIZE as u64;
    let script = is_small.then(|| host.read_text(program, MAX_SCRIPT_SIZE).ok())??;
    let words = script
        .strip_prefix("#!")?
        .split(|character: char| character.is_whitespace() || "\"'=".contains(character));
    let mut paths = words.filter(|word| word.starts_with('/')).map(HostPath::new);
    let absolute_target =
        paths.find(|path| path.get_file_name() == program.get_file_name() && host.is_file(path));
    absolute_target.or_else(|| {
        script.contains(&format!(" {} \"$@\"", program.get_file_name())).then(find_next_on_path)?
    })
}

pub(super) fn identify_tool(
    host: &Host,
    spec: &ComponentSpec,
    layout: &InstallationLayout,
    directories: &InstallationDirectories,
    has_headers: bool,
) -> Option<Component> {
    let file = host.get_os().format_executable_name(spec.name);
    let mut paths = directories.programs.iter().map(|directory| directory.join(&file));
    let path = paths.find(|path| host.exists(path) || host.is_symlink(path))?;
    let mut tool = Component::new(spec.name, path.clone());
    let canonical_path = resolve_program(host, &path);
    let contains_program = |prefix: &HostPath| {
        host.canonicalize(prefix).is_ok_and(|prefix| {
            canonical_path
                .get_parent_or_root()
                .ancestors()
                .take(3)
                .any(|ancestor| ancestor.is_same_path(&prefix))
        })
    };
    // A symlink or wrapper in `/usr/bin` is not a second toolkit.
    if !has_headers && !layout.prefixes.iter().any(contains_program) {
        return None;
    }
    // The modes under a mounted root need not be those of its system.
    if !host.is_mounted()
        && host.read_metadata(&path).is_ok_and(|file| file.lacks_execute_permission)
    {
        tool.defect = Some(FileDefect::NotExecutable);
    } else if spec.name == "cicc" {
        tool.version = layout
            .site_packages
            .as_ref()
            .and_then(|site_packages| find_wheel(host, site_packages, spec, None))
            .map(|wheel| wheel.version);
    } else if matches!(spec.name, "nvcc" | "ptxas") {
        match read_version(host, &canonical_path) {
            Ok(version) => tool.version = version,
            Err(defect) => tool.defect = Some(defect),
        }
    }
    Some(tool)
}

/// Reads the version of `program`. Returns `None` if its file does not contain the version and it
/// may not be run.
pub fn read_version(host: &Host, program: &HostPath) -> Result<Option<Version>, FileDefect> {
    let version = host.get_or_read("banner", program, || read_embedded_version(host, program))?;
    if version.is_some() || host.is_mounted() {
        return Ok(version);
    }
    if host.record_error(program, host.check_executable(program)).is_none() {
        return Ok(None);
    }
    let output = host.run_program(program, &["--version"], PROBE_TIMEOUT).map_err(|error| {
        FileDefect::Broken(format!("`{} --version` failed: {error}", program.get_file_name()))
    })?;
    match output.stdout.split_once(VERSION_BANNER).and_then(|(_, text)| parse_banner(text)) {
        None if output.is_success => {
            Err(FileDefect::Suspect("it does not name its version".to_owned()))
        }
        None => {
            let message = output.stderr.lines().next().unwrap_or("no message");
            Err(FileDefect::Broken(format!(
                "`{} --version` failed: {message}",
                program.get_file_name()
            )))
        }
        version => Ok(version),
    }
}

/// Reads the version from the banner in the file of `program`.
fn read_embedded_version(host: &Host, program: &HostPath) -> Result<Option<Version>, FileDefect> {
    let bytes = match open_binary(host, program) {
        Ok(binary) => {
            // In a cross-compilation, the compiler runs on this machine, not on the target.
            let platform = if host.is_mounted() {
                host.get_platform()
            } else {
                Platform::for_current_process()
            };
            if !platform.can_load(binary.get_platform()) {
                return Err(FileDefect::WrongPlatform(binary.get_platform()));
            }
            Some(binary.get_constant_data().clone())
        }
        Err(FileDefect::NotBinary) => host.open_file(program).and_then(FileRange::from_file).ok(),
        Err(defect) => return Err(defect),
    };
    Ok(bytes.and_then(|bytes| bytes.find_after(VERSION_BANNER, parse_banner)))
}

/// Parses the `text` that follows `VERSION_BANNER`.
fn parse_banner(text: &str) -> Option<Version> {
    (text.split_once(", V").and_then(|(_, full)| Version::leading(full)))
        .or_else(|| Version::leading(text))
}

/// Reads the version of the first runtime headers in `directories`.
pub(super) fn read_runtime_header_version(
    host: &Host,
    directories: &[HostPath],
) -> Option<Version> {
    let read_header = |path: HostPath| {
        host.record_error(&path, host.read_text(&path, library::HEADER_READ_LIMIT))
    };
    let (directory, main_header) = directories.iter().find_map(|directory| {
        Some((directory, read_header(directory.join("cuda_runtime_api.h"))?))
    })?;
    c_header::parse_define(&main_header, "CUDART_VERSION")
        .or_else(|| c_header::parse_define(&read_header(directory.join("cuda.h"))?, "CUDA_VERSION"))
        .map(Version::from_cuda_code)
}

pub(super) fn read_nvcc_properties(
    context: &SearchContext<'_>,
    installation: &Installation,
    header_version: Option<Version>,
) -> NvccProperties {
    let host = context.host;
    let mut properties = NvccProperties { header_version, ..NvccProperties::default() };
    let (Some(nvcc), Some(cuda)) = (installation.find_usable_component("nvcc"), &installation.cuda)
    else {
        return properties;
    };
    if releases::is_newer_than_tables(cuda) && !host.is_mounted() {
        properties.capabilities = query_capabilities(host, &nvcc.path);
    }
    if !context.scope.includes_build_tools {
        return properties;
    }
    let program = resolve_program(host, &nvcc.path);
    let host_config = read_crt_header(host, installation, "host_config.h");
    let table_limits = releases::find_by_version(cuda)
        .map(releases::CudaRelease::get_compiler_limits)
        .unwrap_or_default();
    properties.has_crt = host_config.is_some();
    properties.is_missing_cccl = installation.site_packages.is_some()
        && !installation
            .directories
            .headers
            .iter()
            .any(|directory| host.exists(&directory.join("nv/target")));
    properties.compiler_limits =
        parse_compiler_limits(&host_config.unwrap_or_default(), table_limits);
    properties.reads_ccbin_variable = host.get_variable("NVCC_CCBIN").is_some()
        && open_binary(host, &program).map_or(true, |binary| {
            binary.get_constant_data().find_after("NVCC_CCBIN", |_| Some(())).is_some()
        });
    properties.directory = Some(program.get_parent_or_root());
    properties.glibc_conflicts = find_glibc_conflicts(context, installation);
    properties
}

fn query_capabilities(host: &Host, nvcc: &HostPath) -> Vec<Capability> {
    let output = host.run_program(nvcc, &["--list-gpu-code"], PROBE_TIMEOUT);
    let stdout = host.record_error(nvcc, output).map_or_default(|output| output.stdout);
    let targets = stdout.split_whitespace().filter_map(|word| word.parse::<CodeTarget>().ok());
    let capabilities = Vec::from_iter(targets.map(|target| target.arch.capability));
    if capabilities.is_empty() {
        host.record_unchecked(nvcc, "`--list-gpu-code` printed no architecture");
    }
    capabilities
}

fn read_crt_header(host: &Host, installation: &Installation, name: &str) -> Option<String> {
    let read_header =
        |directory: &HostPath| host.read_text_checked(&directory.join("crt").join(name), 1 << 20);
    installation.directories.headers.iter().find_map(read_header)
}

/// Returns the functions whose declarations conflict with glibc's. Some distributions patch
/// `math_functions.h`, so the header is read and the release is not consulted.
fn find_glibc_conflicts(context: &SearchContext<'_>, installation: &Installation) -> Vec<String> {
    let is_added = |first_version: &[u32]| {
        context.glibc.as_ref().is_some_and(|glibc| *glibc >= Version::new(first_version))
    };
    let added = GLIBC_ADDITIONS.iter().filter(|(_, first_version)| is_added(first_version));
    let mut names: Vec<_> = added.map(|(name, _)| (*name).to_owned()).collect();
    let math_header = (!names.is_empty())
        .then(|| read_crt_header(context.host, installation, "math_functions.h"));
    let math_header = math_header.flatten().unwrap_or_default();
    names.retain(|name| math_header.contains(&format!(" {name}(double x);")));
    names
}

fn parse_compiler_limits(host_config: &str, table_limits: CompilerLimits) -> CompilerLimits {
    let parse_limit =
        |error_text, comparison| c_header::parse_guard_limit(host_config, error_text, comparison);
    let parse_exclusive_limit = |error_text, name: &str| {
        c_header::parse_guard_limit(host_config, error_text, &format!("{name} >="))
            .and_then(|first_unsupported| first_unsupported.checked_sub(1))
    };
    let msvc_error_text = "unsupported Microsoft Visual Studio version";
    CompilerLimits {
        max_gcc: parse_limit("unsupported GNU version", "__GNUC__ >").or(table_limits.max_gcc),
        max_clang: parse_exclusive_limit("unsupported clang version", "__clang_major__")
            .or(table_limits.max_clang),
        msvc_range: parse_limit(msvc_error_text, "_MSC_VER <")
            .zip(
                parse_exclusive_limit(msvc_error_text, "_MSC_VER")
                    .or(parse_limit(msvc_error_text, "_MSC_VER >")),
            )
            .or(table_limits.msvc_range),
    }
}
