//! Detects the version of the CMake that a command starts.

use cudascout_core::{
    Version,
    host::{Host, PROBE_TIMEOUT},
};

/// Returns the version of the CMake `program`.
///
/// The name of its module directory has the major and minor version. `cmake --version` runs only if
/// there is no such directory, or if `needs_patch_level` is set.
pub fn detect_version(host: &Host, program: &str, needs_patch_level: bool) -> Option<Version> {
    let program = host.find_program(program)?;
    let query_version = || {
        tracing::debug!("starting {program} --version");
        let output = host.run_program(&program, &["--version"], PROBE_TIMEOUT).ok()?;
        Version::leading(output.stdout.split("version ").nth(1)?)
    };
    match read_module_directory_version(host, program.as_str()) {
        Some(version) if !needs_patch_level => Some(version),
        directory_version => query_version().or(directory_version),
    }
}

/// Returns the `X.Y` of the `share/cmake-X.Y` directory that belongs to `program`.
fn read_module_directory_version(host: &Host, program: &str) -> Option<Version> {
    let executable = host.canonicalize(&host.find_program(program)?).ok()?;
    let prefix = executable.get_parent_or_root().get_parent_or_root();
    ["share/cmake-*", "lib/python3*/site-packages/cmake/data/share/cmake-*"]
        .iter()
        .flat_map(|pattern| host.glob(&prefix, pattern))
        .filter_map(|directory| directory.get_file_name().strip_prefix("cmake-")?.parse().ok())
        .max()
}

/// Whether `program` is CMake 3.25, whose FindCUDAToolkit may require libraries that are absent.
///
/// Before 3.25.2, as in Debian 12, it fails without libnvToolsExt, which CUDA 12.9 removed. 3.25.0
/// also fails without libnvptxcompiler_static, which no wheel contains.
pub fn may_need_stub_libraries(host: &Host, program: &str) -> bool {
    read_module_directory_version(host, program) == Some(Version::new(&[3, 25]))
}
