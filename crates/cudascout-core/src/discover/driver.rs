//! Examines the GPUs and driver: from kernel files, and with a child process only if those are
//! insufficient.

use std::time::Duration;

use super::{
    context::SearchContext,
    gpu::{self, GpuDevice},
    visible_devices,
};
use crate::{
    Version,
    host::{Host, HostPath, Os},
    inventory::{Driver, DriverLibrary, Gpu, Hardware, Installation, SystemInfo},
    metadata::driver::read_driver_library,
    tables::{gpus, releases},
};

/// The hidden subcommand with which the program queries the driver in a child process. It prints
/// the output of `nvidia-smi` for `SMI_QUERY_ARGUMENTS`, and then `cuda, <code>`.
pub const DRIVER_QUERY_COMMAND: &str = "query-driver";

const SMI_QUERY_ARGUMENTS: [&str; 2] =
    ["--query-gpu=driver_version,compute_cap,uuid,name", "--format=csv,noheader"];

/// A driver without persistence mode takes seconds to initialize a few GPUs.
const DRIVER_QUERY_TIMEOUT: Duration = Duration::from_secs(5);

/// Directories in which driver libraries are installed, and which the loader must be configured to
/// search.
const DRIVER_DIRECTORIES: [&str; 11] = [
    "/usr/lib/wsl/lib",
    "/usr/local/nvidia/lib64",
    "/usr/lib/x86_64-linux-gnu/nvidia/current",
    "/usr/lib/aarch64-linux-gnu/nvidia",
    "/usr/lib/aarch64-linux-gnu/tegra",
    "/opt/nvidia/l4t-gpu-libs/openrm",
    "/run/opengl-driver/lib",
    "/usr/lib64/nvidia",
    "/usr/lib64",
    "/usr/lib/x86_64-linux-gnu",
    "/.singularity.d/libs",
];

/// Directories that WSL and JetPack add to the loader's configuration at each boot, so that a
/// mounted image does not list them.
const BOOT_REGISTERED_DIRECTORIES: [&str; 4] = ["wsl/lib", "nvidia", "tegra", "openrm"];

pub(super) fn discover_hardware(context: &SearchContext<'_>, system: &SystemInfo) -> Hardware {
    let host = context.host;
    if host.is_image() {
        return Hardware::default();
    }
    let module_version =
        (host.get_os() == Os::Linux).then(|| read_module_version(host, system)).flatten();
    let (mut devices, query_error) = match gpu::list_driver_gpus(host, system) {
        Ok(devices) if !devices.is_empty() => (Some(devices), None),
        result => (
            gpu::list_bus_gpus(host),
            result.err().map(|error| format!("/proc/driver/nvidia: {error}")),
        ),
    };
    // Without a GPU or kernel module, the driver's libraries affect no result.
    let has_no_gpu = host.get_os() == Os::Linux
        && !system.is_wsl
        && module_version.is_none()
        && devices.as_ref().is_none_or(Vec::is_empty);
    let mut driver = if has_no_gpu && !context.scope.includes_hardware {
        Driver::default()
    } else {
        find_driver_libraries(context, system)
    };
    driver.query_error = query_error;
    driver.version = match host.get_os() {
        Os::Windows => driver.library.as_ref().and_then(|library| library.version.clone()),
        Os::Linux => module_version,
    };
    driver.cuda = compute_max_cuda(&driver, system);
    if needs_driver_query(host, system, &driver, devices.as_deref().unwrap_or_default()) {
        devices = query_driver(host, system, &mut driver).or(devices);
    }
    // Windows and WSL do not expose GPUs as files, but a live machine without a driver has no
    // usable GPU.
    let are_devices_listed =
        devices.as_ref().is_some_and(|devices| !devices.is_empty() || !system.is_wsl);
    let are_devices_known =
        are_devices_listed || (!host.is_mounted() && driver.find_real_library().is_none());
    let mut devices = devices.unwrap_or_default();
    visible_devices::apply_visible_devices(host, &mut devices);
    Hardware {
        gpus: devices.into_iter().map(|device| device.gpu).collect(),
        are_devices_known,
        is_fabric_manager_missing: !has_no_gpu
            && !system.is_container
            && is_fabric_manager_missing(host),
        driver,
    }
}

fn compute_max_cuda(driver: &Driver, system: &SystemInfo) -> Option<Version> {
    let installed_version =
        driver.get_version().or_else(|| driver.find_real_library()?.version.as_ref());
    let compat = driver.library.iter().filter(|library| library.is_compat);
    let versions = compat.filter_map(|library| library.version.as_ref()).chain(installed_version);
    // A Jetson's driver numbers do not follow the desktop's.
    versions.max().filter(|_| !system.is_jetson).and_then(releases::get_max_cuda_for_driver)
}

/// Whether the files omit a fact that a working driver could report.
fn needs_driver_query(
    host: &Host,
    system: &SystemInfo,
    driver: &Driver,
    devices: &[GpuDevice],
) -> bool {
    let is_known = driver.cuda.is_some()
        && !devices.is_empty()
        && devices.iter().all(|device| device.gpu.capability.is_some());
    let can_respond = || {
        host.get_os() == Os::Windows
            || system.is_wsl
            || system.is_jetson
            || host.exists(&host.to_absolute_path("/dev/nvidiactl"))
    };
    !is_known
        && driver.query_error.is_none()
        && !host.is_mounted()
        && driver.find_real_library().is_some()
        && can_respond()
}

fn read_module_version(host: &Host, system: &SystemInfo) -> Option<Version> {
    let files = ["/sys/module/nvidia/version", "/proc/driver/nvidia/version"].map(HostPath::new);
    let (file, text) =
        files.iter().find_map(|file| Some((file, host.read_text_checked(file, 1 << 16)?)))?;
    let words = text.lines().next().unwrap_or_default().split_whitespace();
    let version = words.filter(|word| word.contains('.')).find_map(|word| word.parse().ok());
    // Some Jetson kernel modules have no version number.
    if version.is_none() && !system.is_jetson {
        host.record_unchecked(file, "it contains no driver version");
    }
    version
}

fn find_driver_libraries(context: &SearchContext<'_>, system: &SystemInfo) -> Driver {
    let SearchContext { host, loader, .. } = context;
    let name = if host.get_os() == Os::Windows { "nvcuda.dll" } else { "libcuda.so.1" };
    let mut driver = Driver::default();
    // A preloaded library is matched by its soname, which is also `libcuda.so.1` for the stub.
    let preloads = loader
        .iter_variable_preloads()
        .filter(|entry| entry.contains("/libcuda.so"))
        .map(|entry| host.to_absolute_path(entry));
    let mut search_results =
        preloads.filter(|path| loader.is_search_match(path)).chain(loader.search_library(name));
    driver.library = search_results.next().and_then(|path| identify_library(host, path));
    add_other_libraries(host, &mut driver, search_results);
    if host.get_os() == Os::Windows {
        return driver;
    }
    let well_known_paths =
        DRIVER_DIRECTORIES.iter().map(|directory| HostPath::new(directory).join(name));
    add_other_libraries(
        host,
        &mut driver,
        well_known_paths.filter(|path| loader.is_search_match(path)),
    );
    if driver.library.is_none() && host.is_mounted() && (system.is_wsl || system.is_jetson) {
        let is_registered = |library: &DriverLibrary| {
            BOOT_REGISTERED_DIRECTORIES
                .iter()
                .any(|suffix| library.path.get_parent_or_root().strip_suffix(suffix).is_some())
        };
        let index = driver.other_libraries.iter().position(is_registered);
        driver.library = index.map(|index| driver.other_libraries.remove(index));
    }
    if context.scope.includes_hardware {
        let unversioned_path = loader.search_library("libcuda.so").next();
        driver.unversioned_library = unversioned_path.and_then(|path| identify_library(host, path));
    }
    driver
}

/// Adds the forward-compatibility libraries of toolkits and of `cuda-compat` packages, which are
/// not on the loader's default path.
pub(super) fn add_compat_libraries(
    context: &SearchContext<'_>,
    driver: &mut Driver,
    installations: &[Installation],
) {
    let toolkits = installations
        .iter()
        .filter(|installation| installation.cuda.is_some() && installation.site_packages.is_none());
    let paths = toolkits.map(|installation| installation.root.join("compat/libcuda.so.1"));
    let host = context.host;
    let standalone = host.glob(&host.to_absolute_path("/"), "usr/local/cuda*/compat/libcuda.so.1");
    let conda = host
        .get_variable_path("CONDA_PREFIX")
        .map(|prefix| prefix.join("cuda-compat/libcuda.so.1"));
    let paths = paths.chain(standalone).chain(conda);
    add_other_libraries(host, driver, paths.filter(|path| context.loader.is_search_match(path)));
}

fn add_other_libraries(host: &Host, driver: &mut Driver, paths: impl Iterator<Item = HostPath>) {
    for path in paths {
        let mut known_libraries = driver.library.iter().chain(&driver.other_libraries);
        if !known_libraries.any(|library| host.is_same_file(&library.path, &path)) {
            driver.other_libraries.extend(identify_library(host, path));
        }
    }
}

fn identify_library(host: &Host, path: HostPath) -> Option<DriverLibrary> {
    host.canonicalize(&path)
        .ok()
        .map(|canonical_path| read_driver_library(host, path, &canonical_path))
}

/// Queries the driver in a child process, updates `driver` from the output, and returns its GPUs.
fn query_driver(host: &Host, system: &SystemInfo, driver: &mut Driver) -> Option<Vec<GpuDevice>> {
    let output = match host.get_current_executable() {
        Some(program) => host.run_program(program, &[DRIVER_QUERY_COMMAND], DRIVER_QUERY_TIMEOUT),
        None => {
            let mut programs = host
                .find_programs("nvidia-smi")
                .chain(host.find_program("/usr/lib/wsl/lib/nvidia-smi"));
            let program = programs.find(|program| host.check_executable(program).is_ok())?;
            host.run_program(&program, &SMI_QUERY_ARGUMENTS, DRIVER_QUERY_TIMEOUT)
        }
    };
    let output =
        output.map_err(|error| driver.query_error = Some(format!("NVML: {error}"))).ok()?;
    // nvidia-smi also fails where there is no GPU.
    let has_failed = !output.is_success && host.get_current_executable().is_some();
    if let Some(library) = driver.find_real_library().filter(|_| has_failed) {
        let message = output.stderr.lines().next().unwrap_or("no message");
        host.record_unchecked(&library.path, format_args!("the NVML query failed: {message}"));
    }
    let mut devices = Vec::new();
    for line in output.stdout.lines() {
        match line.splitn(4, ',').map(str::trim).collect::<Vec<_>>()[..] {
            ["cuda", code] => {
                driver.cuda = code
                    .parse()
                    .ok()
                    .filter(|&code| code > 0)
                    .map(Version::from_cuda_code)
                    .or(driver.cuda.take())
            }
            // A Jetson has only a part of NVML, or none.
            ["fault", ..] if system.is_jetson => {}
            ["fault", reason] => driver.query_error = Some(format!("NVML: {reason}")),
            [version, capability, uuid, name] => {
                driver.version = driver.version.take().or(version.parse().ok());
                let capability =
                    capability.parse().ok().or_else(|| gpus::find_by_name(name)?.capability);
                devices.push(GpuDevice {
                    gpu: Gpu { name: name.to_owned(), capability, ..Gpu::default() },
                    uuid: uuid.to_owned(),
                });
            }
            _ => {}
        }
    }
    driver.cuda = driver.cuda.take().or_else(|| compute_max_cuda(driver, system));
    (!devices.is_empty()).then_some(devices)
}

/// Whether Fabric Manager is required and not running. CUDA fails on GPUs behind NVSwitches until
/// Fabric Manager has configured the switches.
fn is_fabric_manager_missing(host: &Host) -> bool {
    let root = host.to_absolute_path("/");
    let is_running = || {
        let is_fabric_manager = |comm: &HostPath| {
            host.read_text(comm, 32).is_ok_and(|name| name.starts_with("nv-fabricmanage"))
        };
        !host.glob(&root, "run/nvidia-fabricmanager/*").is_empty()
            || host.glob(&root, "proc/*/comm").iter().any(is_fabric_manager)
    };
    // A `/proc` that is mounted with `hidepid` shows a user only that user's processes.
    let are_processes_visible =
        || host.is_mounted() || host.read_text(&root.join("proc/1/comm"), 32).is_ok();
    !host.glob(&root, "proc/driver/nvidia-nvswitch/devices/*").is_empty()
        && are_processes_visible()
        && !is_running()
}

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "the tests start a shell")]
mod tests {
    use super::*;

    /// Returns the driver and GPU names that result from running `script` as the query program.
    #[cfg(unix)]
    fn query_script(script: &str) -> (Driver, Vec<String>) {
        let directory = tempfile::tempdir().unwrap();
        let program = directory.path().join("driver");
        // A file that this process has open for writing cannot be executed, so a child creates it.
        let write_command = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
        std::process::Command::new("sh")
            .args(["-c", write_command])
            .arg(&program)
            .arg(script)
            .status()
            .unwrap();
        let (mut host, mut driver) = (Host::for_local_machine(), Driver::default());
        host.set_current_executable(&program);
        let devices = query_driver(&host, &SystemInfo::default(), &mut driver).unwrap_or_default();
        (driver, devices.iter().map(|device| device.gpu.format_label()).collect())
    }

    #[test]
    #[cfg(unix)]
    fn parses_driver_output_and_reports_timeout() {
        let (driver, gpus) =
            query_script("echo '700.10, 13.0, GPU-1, NVIDIA Z9, Rev. 2'; echo 'cuda, 14000'");
        assert_eq!(driver.cuda, Some(Version::new(&[14, 0])));
        assert_eq!(gpus, ["NVIDIA Z9, Rev. 2 (13.0)"]);
        assert_eq!(
            query_script("exec sleep 600").0.query_error.unwrap(),
            "NVML: timed out after 5 s"
        );
    }
}
