//! Saved container images: `docker save` archives and OCI layouts.
//!
//! `source` opens one, with `manifest` for its metadata and `tar_index` for its archives.
//! `file_tree` merges the layers into the file system of a `Host`, and `check` inspects that host.

mod check;
mod file_tree;
mod manifest;
mod source;
mod support;
mod tar_index;

pub use check::{inspect_images, partition_paths};
pub use source::open_root_image;
