//! Infers from a package's Python source, without running it, how the package finds its libraries.

/// Python code that loads NVIDIA's libraries, or imports a package that does, has one of these.
const LOADER_KEYWORDS: [&str; 9] = [
    "ctypes",
    "cffi",
    "load_library",
    "pathfinder",
    "library_path",
    "torch",
    "cupy",
    "jax",
    "tensorflow",
];

/// Whether the Python code `source` may load NVIDIA's libraries for an extension module.
pub fn may_load_libraries(source: &str) -> bool {
    let source = source.to_ascii_lowercase();
    let mut lines = source.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.any(|line| LOADER_KEYWORDS.iter().any(|keyword| line.contains(keyword)))
}
