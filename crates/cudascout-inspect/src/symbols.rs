//! Reports the CUDA symbols that a library imports, and that none of its libraries defines.

use cudascout_core::{
    Certainty, Diagnostic, Fix, diagnostic::Subject, formats::device::UnlinkedSymbol, host::Host,
    tables::components::LibraryName, text::format_list,
};

use crate::{inspection::FileRow, rule_catalog::CUDA_SYMBOL_UNDEFINED};

/// The stems of the libraries that neither define nor load the symbols of another CUDA library.
const LEAF_LIBRARIES: [&str; 14] = [
    "c", "m", "dl", "rt", "pthread", "util", "stdc++", "c++", "gcc_s", "gomp", "gfortran",
    "cudart", "cuda", "nvrtc",
];

/// Checks the unlinked symbols of `row` against its resolved libraries, which are on `host`.
/// Returns `None` if a library that is not there may define them.
pub fn check_undefined_symbols(row: &FileRow, host: Option<&Host>) -> Option<Diagnostic> {
    let code = row.file.contents.as_ref().ok().filter(|code| !code.unlinked_symbols.is_empty())?;
    let dependencies = &row.libraries.dependencies;
    let is_leaf = |name: &str| {
        name.starts_with("ld-linux")
            || LibraryName::parse(name).is_some_and(|name| LEAF_LIBRARIES.contains(&name.stem))
    };
    let mut symbols = Vec::from_iter(&code.unlinked_symbols);
    let indirect_names = dependencies.iter().map(|dependency| &dependency.name);
    for name in code.needed_libraries.iter().chain(indirect_names) {
        let dependency = dependencies.iter().find(|dependency| dependency.name == *name);
        let library = dependency.and_then(|dependency| dependency.resolved.as_ref());
        let binary = library.and_then(|library| host?.open_binary(&library.path));
        match binary.and_then(|binary| binary.read_symbol_hash_table()) {
            Some(table) => symbols.retain(|symbol| !table.contains(&symbol.name)),
            None if is_leaf(name) && code.needed_libraries.contains(name) => {}
            None => return None,
        }
    }
    let UnlinkedSymbol { name, library_stem } = symbols.first()?;
    let (cause, instruction) = match library_stem {
        Some(stem) => {
            let mut stems = Vec::from_iter(symbols.iter().filter_map(|symbol| symbol.library_stem));
            stems.sort_unstable();
            stems.dedup();
            let options = format_list(stems.iter().map(|stem| format!("-l{stem}")));
            let instruction = format!("link it with {options}, after the object files");
            (format!("it does not link lib{stem}"), instruction)
        }
        None => (
            "its relocatable device code was not linked".to_owned(),
            "link it with nvcc, or add the output of `nvcc -dlink`; in CMake, set CUDA_RESOLVE_DEVICE_SYMBOLS".to_owned(),
        ),
    };
    let path = &row.file.display_path;
    let message = format!("{path} has the undefined symbol {name}: {cause}");
    Some(
        Diagnostic::new(&CUDA_SYMBOL_UNDEFINED, Subject::File(path.clone()), message)
            .limit_certainty(Certainty::Likely)
            .with_evidence(["it loads only in a process that already exports that symbol"])
            .with_fixes([Fix::instruct(instruction)]),
    )
}
