//! Finds the symbols that a library imports from torch, and that the installed torch does not define.

use std::sync::OnceLock;

use cudascout_core::{
    formats::SymbolHashTable,
    host::{Host, HostPath},
    inventory::GpuPackage,
};

use super::gpu_files::is_torch_library;

/// The C++ namespaces of torch, as they are mangled.
const MANGLED_NAMESPACES: [&str; 4] = ["2at", "3c10", "5torch", "6caffe2"];

/// The symbols that the installed torch defines. They are read on first use.
pub(super) struct TorchSymbols<'a> {
    host: &'a Host,
    library_directory: HostPath,
    tables: OnceLock<Vec<SymbolHashTable>>,
}

/// The symbols that one library imports from torch.
#[derive(Debug, Default)]
pub(super) struct TorchImports {
    pub missing_symbols: Vec<String>,
    /// Whether any is a C++ symbol, whose signature can change with each release.
    pub uses_cxx_abi: bool,
}

impl<'a> TorchSymbols<'a> {
    pub fn new(host: &'a Host, torch: &GpuPackage) -> Self {
        let library_directory = torch.site_packages.join("torch/lib");
        Self { host, library_directory, tables: OnceLock::new() }
    }

    /// Returns no table unless all are readable: a damaged torch is no fault of an extension.
    fn get_tables(&self) -> &[SymbolHashTable] {
        self.tables.get_or_init(|| {
            let listing = self.host.list_directory(&self.library_directory).unwrap_or_default();
            let tables = listing.iter().filter(|name| is_torch_library(name)).map(|name| {
                self.host.open_binary(&self.library_directory.join(name))?.read_symbol_hash_table()
            });
            let has_main_library = listing.iter().any(|name| name == "libtorch_cpu.so");
            tables.collect::<Option<_>>().filter(|_| has_main_library).unwrap_or_default()
        })
    }

    /// Reads the imports of `path`. A symbol that one of `other_libraries` defines is not missing.
    /// Returns `None` if the symbols of `path` or of torch cannot be read, as on Windows.
    pub fn read_imports(
        &self,
        path: &HostPath,
        other_libraries: impl Iterator<Item = HostPath>,
    ) -> Option<TorchImports> {
        let tables = Some(self.get_tables()).filter(|tables| !tables.is_empty())?;
        let mut symbols = self.host.open_binary(path)?.read_imported_symbols();
        symbols.retain(|symbol| is_torch_symbol(symbol));
        let uses_cxx_abi = symbols.iter().any(|symbol| symbol.starts_with("_Z"));
        symbols.retain(|symbol| !tables.iter().any(|table| table.contains(symbol)));
        for library in other_libraries {
            if symbols.is_empty() {
                break;
            }
            let binary = self.host.open_binary(&library);
            if let Some(table) = binary.and_then(|binary| binary.read_symbol_hash_table()) {
                symbols.retain(|symbol| !table.contains(symbol));
            }
        }
        Some(TorchImports { missing_symbols: symbols, uses_cxx_abi })
    }
}

/// Whether `symbol` is in a C++ namespace of torch, or is a function of its stable C ABI.
fn is_torch_symbol(symbol: &str) -> bool {
    let Some(mangled) = symbol.strip_prefix("_Z") else {
        return ["aoti_torch_", "torch_"].iter().any(|prefix| symbol.starts_with(prefix));
    };
    // Capital letters mark nested names, qualifiers, vtables, type information and thread locals.
    let name = mangled.trim_start_matches(|character: char| character.is_ascii_uppercase());
    MANGLED_NAMESPACES.iter().any(|namespace| name.starts_with(namespace))
}

#[cfg(test)]
mod tests {
    #[test]
    fn recognizes_torch_symbols() {
        for (symbol, expected) in [
            ("_ZN3c104cuda9SetDeviceEab", true),
            ("_ZNK2at10TensorBase8data_ptrIfEEPT_v", true),
            ("_ZTVN5torch8autograd4NodeE", true),
            ("aoti_torch_get_dim", true),
            ("_ZNSt6vectorIN2at6TensorEED2Ev", false),
            ("cudaMalloc", false),
        ] {
            assert_eq!(super::is_torch_symbol(symbol), expected, "{symbol}");
        }
    }
}
