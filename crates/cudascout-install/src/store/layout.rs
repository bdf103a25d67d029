//! Maps the files of wheels and conda packages to the standard toolkit layout of a set.

use cudascout_core::host::Os;

/// The top-level directories of a toolkit.
const TOOLKIT_DIRECTORIES: [&str; 8] =
    ["bin", "include", "lib", "lib64", "nvvm", "cccl", "extras", "compute-sanitizer"];

/// Returns the path in a set of the file `path` of the wheel `package_name`, or `None` to omit it.
pub(crate) fn map_wheel_path(package_name: &str, path: &str, os: Os) -> Option<String> {
    let components = Vec::from_iter(path.split('/'));
    let (file_name, directories) = components.split_last()?;
    let is_omitted =
        |name: &&str| ["", "..", "__pycache__"].contains(name) || name.ends_with(".py");
    if components.iter().any(is_omitted) {
        return None;
    }
    let top_directory = directories.first()?;
    if top_directory.ends_with(".dist-info") {
        let is_license = file_name.to_ascii_lowercase().starts_with("license");
        return is_license.then(|| format!("licenses/{package_name}/{file_name}"));
    }
    if top_directory.ends_with("_libs") {
        let directory = if os == Os::Windows { "bin" } else { "lib64" };
        return Some(format!("{directory}/{}", components[1..].join("/")));
    }
    // Such as `nvidia/cu13/bin`, `nvidia/cublasmp/cu13/lib` or `cutensor/lib`.
    let index =
        (1..directories.len()).find(|&index| TOOLKIT_DIRECTORIES.contains(&directories[index]))?;
    map_toolkit_path(&components[index..].join("/"), os)
}

/// Returns the path in a set of the file `path` of a conda prefix, or `None` to omit it.
pub(crate) fn map_conda_path(path: &str, os: Os) -> Option<String> {
    let path = match path.strip_prefix("targets/") {
        Some(rest) => rest.split_once('/')?.1,
        None => path.trim_prefix("Library/"),
    };
    map_toolkit_path(path, os)
}

fn map_toolkit_path(path: &str, os: Os) -> Option<String> {
    match (os, path.split_once('/')?) {
        // These describe the package's own layout; the set and its symlink prefix get new ones.
        (Os::Linux, ("bin", "nvcc.profile")) => None,
        (_, ("lib", rest)) if rest.starts_with("pkgconfig/") => None,
        (Os::Linux, ("lib", rest)) => Some(format!("lib64/{rest}")),
        (_, (directory, _)) => TOOLKIT_DIRECTORIES.contains(&directory).then(|| path.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_wheel_paths() {
        let cases = [
            (Os::Linux, "nvidia/cu13/bin/nvcc", Some("bin/nvcc")),
            (Os::Linux, "nvidia/cu13/nvvm/bin/cicc", Some("nvvm/bin/cicc")),
            (Os::Linux, "nvidia/cu13/include/cccl/cub/cub.cuh", Some("include/cccl/cub/cub.cuh")),
            (Os::Linux, "nvidia/cudnn/lib/libcudnn.so.9", Some("lib64/libcudnn.so.9")),
            (
                Os::Linux,
                "nvidia/cublasmp/cu13/lib/libcublasmp.so.0",
                Some("lib64/libcublasmp.so.0"),
            ),
            (Os::Linux, "cutensor/include/cutensor.h", Some("include/cutensor.h")),
            (Os::Linux, "tensorrt_libs/libnvinfer.so.10", Some("lib64/libnvinfer.so.10")),
            (Os::Linux, "x-1.dist-info/licenses/License.txt", Some("licenses/x/License.txt")),
            (Os::Linux, "x-1.dist-info/RECORD", None),
            (Os::Linux, "nvidia/cublas/lib/__init__.py", None),
            (Os::Linux, "nvidia/cu13/bin/nvcc.profile", None),
            (Os::Linux, "../../bin/script", None),
            (Os::Linux, "bin/script", None),
            (Os::Windows, "nvidia/cu13/lib/x64/cudart.lib", Some("lib/x64/cudart.lib")),
            (Os::Windows, "nvidia/cu13/bin/nvcc.profile", Some("bin/nvcc.profile")),
        ];
        for (os, path, expected) in cases {
            assert_eq!(map_wheel_path("x", path, os).as_deref(), expected, "{path}");
        }
    }

    #[test]
    fn maps_conda_paths() {
        let cases = [
            ("targets/x86_64-linux/lib/stubs/libcuda.so", Some("lib64/stubs/libcuda.so")),
            ("targets/sbsa-linux/include/cuda.h", Some("include/cuda.h")),
            ("nvvm/lib64/libnvvm.so.4", Some("nvvm/lib64/libnvvm.so.4")),
            ("targets/x86_64-linux/nvvm", None),
            ("lib/pkgconfig/nccl.pc", None),
            ("etc/conda/activate.d/nvcc.sh", None),
        ];
        for (path, expected) in cases {
            assert_eq!(map_conda_path(path, Os::Linux).as_deref(), expected, "{path}");
        }
    }
}
