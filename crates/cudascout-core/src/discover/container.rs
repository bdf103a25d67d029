//! Reads the settings and the copies of libcuda that matter when a container of an image starts.

use crate::{
    host::HostPath,
    inventory::{ContainerSettings, DriverLibrary},
    loader::Loader,
    metadata::driver::read_driver_library,
};

const LIBRARY_NAME: &str = "libcuda.so.1";

/// The directories into which the container runtime mounts the host's libcuda.
const MOUNT_DIRECTORIES: [&str; 3] =
    ["/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64"];

/// Returns `None` unless the host of `loader` is a container image.
pub(super) fn read_container_settings(loader: &Loader<'_>) -> Option<ContainerSettings> {
    let host = Some(loader.get_host()).filter(|host| host.is_image())?;
    let variables = host.iter_variables().map(|(name, value)| (name.into(), value.into()));
    // An image that was saved from a container has an empty file at each mount point.
    let identify_library = |path: HostPath| -> Option<DriverLibrary> {
        let canonical_path = host.canonicalize(&path).ok()?;
        let has_content = host.read_metadata(&canonical_path).ok()?.len() > 0;
        (has_content && loader.is_search_match(&path))
            .then(|| read_driver_library(host, path, &canonical_path))
    };
    let find_compat_library = |directory| {
        let mut paths = host.glob(&HostPath::new(directory), "libcuda.so.*");
        paths.retain(|path| path.get_file_name().matches('.').count() > 2);
        // The hook does nothing if there are several.
        identify_library(paths.pop().filter(|_| paths.is_empty())?)
    };
    let is_mount_directory = |directory: &HostPath| {
        MOUNT_DIRECTORIES.iter().any(|other| host.is_same_file(directory, &HostPath::new(other)))
    };
    let tested_library = find_compat_library("/usr/local/cuda/compat/lib.real");
    Some(ContainerSettings {
        is_compat_tested_at_start: tested_library.is_some(),
        compat_library: tested_library.or_else(|| find_compat_library("/usr/local/cuda/compat")),
        overriding_library: (loader.list_variable_directories().iter())
            .take_while(|directory| !is_mount_directory(directory))
            .find_map(|directory| identify_library(directory.join(LIBRARY_NAME))),
        system_library: (loader.list_system_candidates(LIBRARY_NAME).into_iter())
            .find_map(identify_library),
        ..ContainerSettings::from_variables(&variables.collect())
    })
}
