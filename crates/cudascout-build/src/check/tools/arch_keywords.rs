//! Detects a Makefile or `meson.build` that may choose its own architectures.

use crate::nvcc_options::SINGLE_ARCH_OPTIONS;

/// Whether nvcc may reject additional architectures when it gets the flag `word`.
pub(super) fn is_single_arch_flag(word: &str) -> bool {
    let name = word.trim_start_matches('-').split('=').next().unwrap_or_default();
    word.starts_with('-')
        && (SINGLE_ARCH_OPTIONS.contains(&name) || ["optf", "options-file"].contains(&name))
}

/// Whether a project file's `text` mentions architectures, references files that may, or uses an
/// nvcc mode that supports only one architecture.
pub(super) fn may_set_archs(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let keywords = [
        "arch",
        "gencode",
        "-code",
        "sm_",
        "ptx",
        "cubin",
        "$(make)",
        "${make}",
        "make -c",
        "subdir(",
        "subproject(",
        "&& make",
        "; make",
        ".sh",
        "setup.py",
    ];
    keywords.iter().any(|keyword| text.contains(keyword))
        || text.split([' ', '\t', '\n', '\r', '=']).any(is_single_arch_flag)
        || text.lines().any(|line| line.trim_start_matches([' ', '-', 's']).starts_with("include "))
}
