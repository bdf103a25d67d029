//! Converts native paths to the paths of a `Host`.

use std::path::Path;

use cudascout_core::{host::HostPath, text};

pub(crate) fn to_host_path(path: &Path) -> HostPath {
    HostPath::new(text::from_os(path).trim_prefix(r"\\?\"))
}
