//! Parsers for binary and text file formats. They do not depend on `Host` or the inventory.

mod binary;
pub mod c_header;
mod constants;
pub mod container;
pub mod device;
#[cfg(feature = "import-library")]
pub mod import_library;
mod input_file;
pub mod ld_cache;
mod range;
mod resources;
mod symbols;

pub use binary::{Binary, BinaryError, Linkage, Section};
pub use input_file::InputFile;
pub use range::FileRange;
pub use symbols::{RequiredSymbolVersion, SymbolHashTable};
