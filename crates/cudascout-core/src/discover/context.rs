//! What the steps that identify an installation share.

use std::{cell::RefCell, io};

use foldhash::HashMap;

use super::DiscoveryScope;
use crate::{
    Version,
    host::{Host, HostPath},
    inventory::{Origin, SearchOutcome},
    loader::Loader,
};

/// The inputs for identifying an installation.
pub(super) struct SearchContext<'a> {
    pub host: &'a Host,
    pub scope: &'a DiscoveryScope,
    pub loader: &'a Loader<'a>,
    pub glibc: Option<Version>,
    /// Caches the layouts of each symlink prefix, to which `run` points many variables.
    pub prefix_sources: RefCell<HashMap<HostPath, Vec<InstallationLayout>>>,
}

/// The prefixes that form one installation.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct InstallationLayout {
    pub root: HostPath,
    pub origin: Origin,
    /// Prefixes that contain the conventional directories. The root is first if it is one of them.
    pub prefixes: Vec<HostPath>,
    /// The CUDA release, if the root contains one build per release; otherwise empty.
    pub cuda_variant: String,
    pub site_packages: Option<HostPath>,
    /// Whether it was found next to the searched location, rather than at it.
    pub is_sibling: bool,
}

impl InstallationLayout {
    pub fn new(root: HostPath, origin: Origin) -> Self {
        Self {
            prefixes: vec![root.clone()],
            root,
            origin,
            cuda_variant: String::new(),
            site_packages: None,
            is_sibling: false,
        }
    }
}

pub(super) fn classify_io_error(error: &io::Error) -> SearchOutcome {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => SearchOutcome::Absent,
        _ => SearchOutcome::Unreadable(error.to_string()),
    }
}
