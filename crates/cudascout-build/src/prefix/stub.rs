//! Builds link-time stubs of the driver's libraries, which NVIDIA's wheels omit.

#![expect(clippy::disallowed_methods, reason = "writes the source of the stub")]

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use cudascout_core::{
    host::{Host, HostPath},
    store::HOST_COMPILER_DIRECTORY,
    text,
};

const MAX_HEADER_SIZE: usize = 32 << 20;
const COMPILER_TIMEOUT: Duration = Duration::from_secs(60);

/// A library that the driver provides at run time.
pub(super) struct DriverLibrary {
    pub header_name: &'static str,
    pub link_name: &'static str,
    function_prefix: &'static str,
    /// The status that every function of the stub returns.
    error_code: u8,
}

pub(super) const DRIVER_LIBRARIES: [DriverLibrary; 2] = [
    // CUDA_ERROR_STUB_LIBRARY
    DriverLibrary {
        header_name: "cuda.h",
        link_name: "libcuda.so",
        function_prefix: "cu",
        error_code: 34,
    },
    // NVML_ERROR_DRIVER_NOT_LOADED
    DriverLibrary {
        header_name: "nvml.h",
        link_name: "libnvidia-ml.so",
        function_prefix: "nvml",
        error_code: 9,
    },
];

/// Returns the names in the text `header` that start with `prefix`, including the per-thread stream
/// variants of libcuda's functions.
fn list_driver_functions(header: &str, prefix: &str) -> BTreeSet<String> {
    let words = header.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let named = words.filter(|word| {
        word.strip_prefix(prefix)
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()))
    });
    let per_thread = [("__CUDA_API_PTDS(cu", "_ptds"), ("__CUDA_API_PTSZ(cu", "_ptsz")]
        .into_iter()
        .flat_map(|(wrapper, suffix)| {
            header
                .split(wrapper)
                .skip(1)
                .filter_map(move |rest| Some(format!("cu{}{suffix}", rest.split_once(')')?.0)))
        });
    named.map(str::to_owned).chain(per_thread).collect()
}

/// Finds a C compiler on `PATH`, else that of the store's set that contains `header`.
pub(super) fn find_c_compiler(host: &Host, header: &HostPath) -> Option<HostPath> {
    let find_own_compiler = || {
        let path = header.strip_suffix("include/*")?.join(HOST_COMPILER_DIRECTORY).join("gcc");
        host.is_file(&path).then_some(path)
    };
    ["cc", "gcc", "clang"]
        .iter()
        .find_map(|name| host.find_program(name))
        .or_else(find_own_compiler)
}

/// Compiles a library at `output` with the functions of `header`, which all return an error.
pub(super) fn build_driver_stub(host: &Host, header: &HostPath, output: &Path) -> Result<()> {
    let DriverLibrary { link_name, function_prefix, error_code, .. } = (DRIVER_LIBRARIES.iter())
        .find(|library| header.has_file_name(library.header_name))
        .context("the header belongs to no driver library")?;
    let functions =
        list_driver_functions(&host.read_text(header, MAX_HEADER_SIZE)?, function_prefix);
    let aliases: String = functions
        .iter()
        .map(|name| format!("int {name}(void) __attribute__((alias(\"stub\")));\n"))
        .collect();
    let source = output.with_extension("c");
    fs::write(&source, format!("static int stub(void) {{ return {error_code}; }}\n{aliases}"))?;
    let arguments = [
        "-shared",
        "-fPIC",
        "-nostdlib",
        &format!("-Wl,-soname,{link_name}.1"),
        &text::from_os(&source),
        "-o",
        &text::from_os(output),
    ];
    let result = host.run_program(
        &find_c_compiler(host, header).context("there is no C compiler")?,
        &arguments,
        COMPILER_TIMEOUT,
    )?;
    ensure!(result.is_success, "{}", result.stderr);
    Ok(())
}
