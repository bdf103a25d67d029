//! Identifies one copy of the driver library (`libcuda.so.1` or `nvcuda.dll`).

use super::library::open_binary;
use crate::{
    Version,
    formats::Binary,
    host::{Host, HostPath, Os},
    inventory::DriverLibrary,
};

/// Identifies the driver library at `path`, which resolves to `canonical_path`.
pub(crate) fn read_driver_library(
    host: &Host,
    path: HostPath,
    canonical_path: &HostPath,
) -> DriverLibrary {
    let name_version = (canonical_path.get_file_name().strip_prefix("libcuda.so."))
        .and_then(Version::leading)
        .filter(|version| version.major() >= 100);
    let binary = name_version.is_none().then(|| open_binary(host, canonical_path).ok()).flatten();
    // WSL's library is a small shim, and a Jetson's file name has no desktop driver version.
    let may_be_small = canonical_path.is_within(&HostPath::new("/usr/lib/wsl"))
        || canonical_path.has_file_name("libcuda.so.1.1");
    let has_stub_content =
        host.get_os() == Os::Linux && !may_be_small && binary.as_ref().is_some_and(is_stub);
    let is_compat = canonical_path.ancestors().take(3).any(|directory| {
        directory.has_file_name("compat") || directory.has_file_name("cuda-compat")
    });
    DriverLibrary {
        kernel_branches: is_compat
            .then(|| read_kernel_branches(host, canonical_path))
            .flatten()
            .unwrap_or_default(),
        version: name_version
            .or_else(|| convert_windows_file_version(&binary?.read_file_version()?)),
        is_stub: has_stub_content || canonical_path.get_parent_or_root().has_file_name("stubs"),
        is_compat,
        // In an image, the container runtime mounts libcuda over the empty file at start-up.
        is_empty: !host.is_mounted()
            && host.read_metadata(canonical_path).is_ok_and(|metadata| metadata.len() == 0),
        path,
    }
}

/// Reads the driver branches in the ELF note `.note.cuda.fwd_compatibility`, which older libraries
/// do not have. Its descriptor is JSON:
/// `{"format":1,"CUDA version":"13.2","driver":[535,570],"device":[1,2]}`.
fn read_kernel_branches(host: &Host, library: &HostPath) -> Option<Vec<u32>> {
    const SECTION: &str = ".note.cuda.fwd_compatibility";
    const NOTE_HEADER_SIZE: usize = 12;
    #[derive(serde::Deserialize)]
    struct Descriptor {
        /// Absent or empty on a Jetson.
        #[serde(default)]
        driver: Vec<u32>,
    }
    let note =
        host.open_binary(library)?.find_section(SECTION)?.read(0, 1 << 16).unwrap_or_default();
    let parse_descriptor = || {
        let name_size = u32::from_le_bytes(*note.first_chunk()?) as usize;
        let json = note.get(NOTE_HEADER_SIZE + name_size.next_multiple_of(4)..)?;
        serde_json::from_slice::<Descriptor>(json.split(|&byte| byte == 0).next()?).ok()
    };
    let descriptor = parse_descriptor();
    if descriptor.is_none() {
        host.record_unchecked(library, format_args!("its ELF note {SECTION} cannot be parsed"));
    }
    Some(descriptor?.driver)
}

/// Whether `binary` is the link-time stub: it is small, has no dependencies, and its `cuInit` only
/// returns an error.
fn is_stub(binary: &Binary) -> bool {
    const MAX_STUB_SIZE: u64 = 1 << 20;
    let returns_error = || {
        let [statuses] = binary.find_returned_constants(["cuInit"]);
        statuses.is_none_or(|statuses| statuses.iter().any(|&status| status != 0))
    };
    binary.get_bytes().get_size() < MAX_STUB_SIZE
        && binary.read_linkage().needed.is_empty()
        && returns_error()
}

/// Converts the `file_version` of `nvcuda.dll` to a driver version: 32.0.16.1047 is 610.47.
fn convert_windows_file_version(file_version: &Version) -> Option<Version> {
    let &[_, _, high, low] = file_version.parts() else { return None };
    let digits = high % 10 * 10_000 + low;
    format!("{}.{:02}", digits / 100, digits % 100).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converts_windows_file_version_to_driver_version() {
        let convert =
            |text: &str| convert_windows_file_version(&text.parse().unwrap()).unwrap().to_string();
        assert_eq!(convert("32.0.16.1047"), "610.47");
        assert_eq!(convert("31.0.15.208"), "502.08");
    }
}
