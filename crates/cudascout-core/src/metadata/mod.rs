//! Reads the version and defects of a library from its file or its wheel, without loading it.
//! Discovery and the loader simulation both use it.

pub(crate) mod driver;
pub mod library;
pub mod wheel;
