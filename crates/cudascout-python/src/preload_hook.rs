//! The library list of the import hook that `cudascout fix` installs in `site-packages`.
//!
//! Each line has a top-level module, a space, and a library to load before that module is imported.
//! A relative path starts at `site-packages`.

use cudascout_core::{
    host::{Host, HostPath},
    inventory::{find_library_spec, is_driver_library},
};

/// The file that makes Python import [`MODULE_NAME`] at startup.
pub const PATH_FILE: &str = "cudascout-preload.pth";
pub const MODULE_NAME: &str = "_cudascout_preload";
/// The list's name in the directory of [`MODULE_NAME`].
pub const LIBRARY_LIST: &str = "libraries.txt";

const MAX_LIST_SIZE: usize = 1 << 20;

/// Whether the hook may load the library `file_name`. The driver's libraries must match the kernel
/// module, which can change.
pub fn is_preloadable(file_name: &str) -> bool {
    !is_driver_library(file_name)
        && (find_library_spec(file_name).is_some() || file_name.starts_with("libnv"))
}

/// Reads the module and library of each line of the hook in `site`, if it is enabled.
pub fn read_entries(host: &Host, site: &HostPath) -> Vec<(String, HostPath)> {
    if !host.exists(&site.join(PATH_FILE)) {
        return Vec::new();
    }
    let path = site.join(MODULE_NAME).join(LIBRARY_LIST);
    let list = host.read_text_checked(&path, MAX_LIST_SIZE).unwrap_or_default();
    let lines = list.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    (lines.filter_map(|line| line.split_once(' ')))
        .map(|(module, library)| (module.to_owned(), site.join(library.trim())))
        .collect()
}

/// Formats `entries` as the list of the hook in `site`.
pub fn format_entries(entries: &[(String, HostPath)], site: &HostPath) -> String {
    let format_line = |(module, library): &(String, HostPath)| {
        let relative_path = (library.as_str().strip_prefix(site.as_str()))
            .and_then(|suffix| suffix.strip_prefix(['/', '\\']));
        format!("{module} {}\n", relative_path.unwrap_or(library.as_str()))
    };
    entries.iter().map(format_line).collect()
}
