//! Finds the CUDA symbols that an ELF file imports without linking their library.

use crate::{
    formats::Binary,
    tables::components::{self, LibraryName},
};

/// The prefix of the symbols that only nvcc's device link step defines.
const DEVICE_LINK_PREFIX: &str = "__cudaRegisterLinkedBinary";

/// A symbol that a file imports.
#[derive(Clone, Debug)]
pub struct UnlinkedSymbol {
    pub name: String,
    /// The stem of the library that defines it, such as `cublas`. `None` if the device link does.
    pub library_stem: Option<&'static str>,
}

/// Lists the CUDA symbols that `binary` imports, and whose library is not in `needed_libraries`.
pub(super) fn list_unlinked_symbols(
    binary: &Binary,
    needed_libraries: &[String],
) -> Vec<UnlinkedSymbol> {
    let is_linked = |stem: &str| {
        let mut names = needed_libraries.iter().filter_map(|name| LibraryName::parse(name));
        // cuDNN has libraries such as `libcudnn_ops`, and auditwheel appends `-HASH`.
        names.any(|name| name.stem == stem || name.stem.split(['_', '-']).next() == Some(stem))
    };
    let convert_symbol = |name: String| {
        let library_stem = match name.starts_with(DEVICE_LINK_PREFIX) {
            true => None,
            false => Some(find_library_stem(&name).filter(|stem| !is_linked(stem))?),
        };
        Some(UnlinkedSymbol { name, library_stem })
    };
    binary.read_imported_symbols().into_iter().filter_map(convert_symbol).collect()
}

/// Returns the stem of the library whose functions have the prefix of `symbol`.
fn find_library_stem(symbol: &str) -> Option<&'static str> {
    const IRREGULAR_PREFIXES: [(&str, &str); 6] = [
        ("cuda", "cudart"),
        ("__cuda", "cudart"),
        ("cu", "cuda"),
        ("cuFile", "cufile"),
        ("nvml", "nvidia-ml"),
        ("nvtx", "nvToolsExt"),
    ];
    let has_prefix = |prefix: &str| {
        symbol.strip_prefix(prefix).is_some_and(|suffix| suffix.starts_with(char::is_uppercase))
    };
    let libraries = components::ALL.iter().filter(|spec| spec.is_shared_library());
    (IRREGULAR_PREFIXES.into_iter().chain(libraries.map(|spec| (spec.stem, spec.stem))))
        .filter(|(prefix, _)| has_prefix(prefix))
        .max_by_key(|(prefix, _)| prefix.len())
        .map(|(_, stem)| stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_symbol_to_library() {
        for (symbol, expected) in [
            ("cudaMalloc", Some("cudart")),
            ("__cudaRegisterFatBinary", Some("cudart")),
            ("cuInit", Some("cuda")),
            ("cublasSgemm_v2", Some("cublas")),
            ("cusparseLtInit", Some("cusparseLt")),
            ("cuTensorMapEncodeTiled", Some("cuda")),
            ("cuFileRead", Some("cufile")),
            ("CUDA_CHECK", None),
            ("nvmlInit_v2", Some("nvidia-ml")),
            ("cudaify", None),
            ("curl_easy_init", None),
            ("PyInit_cuda", None),
        ] {
            assert_eq!(find_library_stem(symbol), expected, "{symbol}");
        }
    }
}
