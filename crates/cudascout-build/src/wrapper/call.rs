//! Classifies one call of nvcc from its arguments.

use crate::nvcc_options::{NvccArgument, SINGLE_ARCH_OPTIONS, parse_arguments};

/// Parts of the paths that build tools use to identify a compiler or to test a flag.
#[rustfmt::skip]
const PROBE_PATH_PARTS: [&str; 9] = [
    "CMakeFiles/CMakeTmp", "CMakeFiles/CMakeScratch", "CompilerIdCUDA", "/cmTC_", "__cmake_determine",
    "meson-private", "conftest.", "flag_check", "/dev/null",
];

/// With one of these options, nvcc writes no SASS, PTX or LTO IR of ordinary kernels.
#[rustfmt::skip]
const NO_CODE_OPTIONS: [&str; 14] = [
    "E", "preprocess", "M", "MM", "generate-dependencies", "generate-nonsystem-dependencies",
    "dryrun", "fdevice-syntax-only", "clean", "clean-targets", "optix-ir", "tilebc", "tilecubin",
    "tilefatbin",
];

/// The arguments of one call, including those in options files and flag variables.
#[derive(Clone, Debug)]
pub struct NvccCall<'a> {
    pub arguments: Vec<NvccArgument<'a>>,
    /// The call identifies the compiler or tests a flag, and its output is discarded.
    pub is_probe: bool,
}

impl<'a> NvccCall<'a> {
    /// Parses `words`, the arguments of a call in the working directory `directory`.
    pub fn parse(words: &'a [String], directory: &str) -> Self {
        let mut call = Self { arguments: parse_arguments(words), is_probe: false };
        let paths = call.iter_inputs().chain(call.find_value(["o", "output-file"]));
        let is_probe = (paths.chain([directory]))
            .any(|path| PROBE_PATH_PARTS.iter().any(|part| path.contains(part)));
        call.is_probe = is_probe;
        call
    }

    /// Whether the call has one of the options `names`, which have no leading dashes.
    pub fn has_option(&self, names: &[&str]) -> bool {
        self.arguments.iter().any(|argument| is_option(argument, names))
    }

    /// Iterates over the values of the option whose short and long forms are `names`.
    pub fn iter_values(&self, names: [&'static str; 2]) -> impl Iterator<Item = &'a str> {
        let options = self.arguments.iter().filter(move |argument| is_option(argument, &names));
        options.filter_map(|argument| argument.value)
    }

    pub fn find_value(&self, names: [&'static str; 2]) -> Option<&'a str> {
        self.iter_values(names).last()
    }

    /// Iterates over the input files. It may include the value of an option such as `-std`.
    pub fn iter_inputs(&self) -> impl Iterator<Item = &'a str> {
        let names = self.arguments.iter().map(|argument| argument.name);
        names.filter(|name| *name == "-" || !name.starts_with('-'))
    }

    /// Returns the inputs that are compiled as CUDA.
    pub fn list_sources(&self) -> Vec<&'a str> {
        let is_cuda_language = self.find_value(["x", "x"]) == Some("cu");
        let is_source = |path: &&str| match path.rsplit_once('.').map(|(_, extension)| extension) {
            Some("cu" | "ptx") => true,
            Some("o" | "obj" | "a" | "so") | None => false,
            Some(_) => is_cuda_language,
        };
        self.iter_inputs().filter(is_source).collect()
    }

    /// Whether an input is already compiled for one architecture.
    pub fn has_device_code_input(&self) -> bool {
        self.iter_inputs().any(|path| path.ends_with(".ptx") || path.ends_with(".cubin"))
    }

    pub fn is_single_arch(&self) -> bool {
        self.has_option(&SINGLE_ARCH_OPTIONS)
    }

    /// Whether the call compiles CUDA sources for the build's result.
    pub fn builds_device_code(&self) -> bool {
        !self.is_probe && !self.has_option(&NO_CODE_OPTIONS) && !self.list_sources().is_empty()
    }

    /// Returns this call without `-E`: the compilation that a compiler cache is looking up.
    #[cfg(unix)]
    pub fn to_compilation(&self) -> Self {
        let mut call = self.clone();
        call.arguments.retain(|argument| !is_option(argument, &["E", "o"]));
        call
    }

    /// Returns the path of the file that the code of `source` is written to.
    pub fn get_output(&self, source: &str) -> String {
        if let Some(output) = self.find_value(["o", "output-file"]) {
            return output.to_owned();
        }
        let file_name = source.rsplit('/').next().unwrap_or(source);
        let stem = file_name.rsplit_once('.').map_or(file_name, |(stem, _)| stem);
        let is_object = self.has_option(&["c", "compile", "dc", "device-c", "dw", "device-w"]);
        let extension =
            ["ptx", "cubin", "fatbin"].into_iter().find(|phase| self.has_option(&[phase]));
        let name = (extension.or(is_object.then_some("o")))
            .map_or("a.out".to_owned(), |extension| format!("{stem}.{extension}"));
        match self.find_value(["odir", "output-directory"]) {
            Some(directory) => format!("{directory}/{name}"),
            None => name,
        }
    }
}

fn is_option(argument: &NvccArgument<'_>, names: &[&str]) -> bool {
    argument.name.starts_with('-') && names.contains(&argument.name.trim_start_matches('-'))
}
