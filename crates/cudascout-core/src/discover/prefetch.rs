//! Reads the system's directories on a second thread while discovery searches the earlier stages.
//! It only fills the caches of the host, so no result depends on it.

use std::thread;

use super::{DiscoveryScope, compiler, gpu};
use crate::host::{Host, HostPath, Os};

/// Returns the result of `run_discovery`, which searches `host` with `scope`.
pub fn with_prefetch<Output>(
    host: &Host,
    scope: &DiscoveryScope,
    run_discovery: impl FnOnce() -> Output,
) -> Output {
    // A lookup usually ends before the thread has paid for itself.
    let is_useful = scope.includes_build_tools
        && !scope.skips_installations
        && host.get_os() == Os::Linux
        && !host.is_mounted()
        && !host.has_cached_listing();
    thread::scope(|threads| {
        if is_useful {
            // If threads are limited, discovery reads these files itself.
            let _ = thread::Builder::new().spawn_scoped(threads, || read_system_files(host));
        }
        run_discovery()
    })
}

fn read_system_files(host: &Host) {
    let multiarch = host.get_platform().cpu.map(|cpu| cpu.get_multiarch_triplet());
    let multiarch = multiarch.map(|triplet| format!("/usr/lib/{triplet}"));
    for directory in multiarch.as_deref().into_iter().chain(["/usr/lib64", "/usr/lib"]) {
        let _ = host.list_directory(&HostPath::new(directory));
    }
    if !host.exists(&HostPath::new("/proc/driver/nvidia")) {
        gpu::list_bus_gpus(host);
    }
    for path in compiler::list_system_compilers(host) {
        compiler::get_compiler(host, &path);
    }
}
