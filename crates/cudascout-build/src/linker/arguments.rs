//! The parts of a GNU-style linker command line that decide the RUNPATH.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use cudascout_core::text;

/// Response files may include each other, also in a cycle, which the linker then reports. GNU ld
/// stops at the same count.
const MAX_RESPONSE_FILES: usize = 2000;

/// The loader searches these directories, and their multiarch subdirectories, without a RUNPATH.
const SYSTEM_DIRECTORIES: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

#[derive(Debug, PartialEq)]
enum Input {
    /// The value of `-l`, such as `cudnn` or `:libcudnn.so.9`.
    Library(String),
    SharedObject(PathBuf),
}

#[derive(Debug, Default, PartialEq)]
pub struct LinkArguments {
    pub output: PathBuf,
    /// The output is a dynamically linked ELF executable or a shared library.
    pub is_dynamic_elf: bool,
    search_directories: Vec<PathBuf>,
    rpath_directories: Vec<PathBuf>,
    inputs: Vec<Input>,
}

/// A shared library of the symlink prefix that a link command names.
#[derive(Debug)]
pub struct CudaLibrary {
    /// The unversioned file name, such as `libcudnn.so`.
    pub link_name: String,
    /// The directory of the real file, which outlives the cache.
    pub directory: PathBuf,
}

impl LinkArguments {
    pub fn parse(arguments: &[OsString]) -> Self {
        let expanded = expand_response_files(arguments);
        let to_path = |value: &str| PathBuf::from(text::to_os(value));
        let mut parsed = Self { output: "a.out".into(), ..Self::default() };
        let (mut is_elf, mut is_dynamic) = (false, false);
        let mut arguments = expanded.iter().map(String::as_str);
        while let Some(argument) = arguments.next() {
            let (option, attached) = match argument.split_once('=') {
                Some((option, value)) if ["-rpath", "--rpath"].contains(&option) => {
                    (option, Some(value))
                }
                Some((option, value)) if option.starts_with("--") => (option, Some(value)),
                _ if argument.starts_with("-l") || argument.starts_with("-L") => {
                    (&argument[..2], Some(&argument[2..]).filter(|value| !value.is_empty()))
                }
                _ => (argument, None),
            };
            let mut take_value = || attached.or_else(|| arguments.next()).unwrap_or_default();
            match option {
                "-o" | "--output" => parsed.output = to_path(take_value()),
                "-L" | "--library-path" => parsed.search_directories.push(to_path(take_value())),
                "-l" | "--library" => parsed.inputs.push(Input::Library(take_value().to_owned())),
                "-rpath" | "--rpath" | "-R" => {
                    parsed.rpath_directories.extend(take_value().split(':').map(to_path));
                }
                "--eh-frame-hdr" => is_elf = true,
                "-shared" | "--shared" | "-dynamic-linker" | "--dynamic-linker" => {
                    is_dynamic = true
                }
                _ if !option.starts_with('-') && option.contains(".so") => {
                    parsed.inputs.push(Input::SharedObject(to_path(option)));
                }
                _ => {}
            }
        }
        Self { is_dynamic_elf: is_elf && is_dynamic, ..parsed }
    }

    /// Whether a directory of the command's own `-rpath` contains `library`.
    pub fn has_rpath_for(&self, library: &CudaLibrary) -> bool {
        self.rpath_directories.iter().any(|directory| directory.join(&library.link_name).exists())
    }

    /// Returns the inputs that are libraries of the symlink prefix `prefix`, and that neither the
    /// system directories nor the command's own `-rpath` provide.
    pub fn find_cuda_libraries(&self, prefix: &Path) -> Vec<CudaLibrary> {
        let resolve = |input: &Input| {
            let file_name = match input {
                Input::Library(name) => {
                    name.strip_prefix(':').map_or_else(|| format!("lib{name}.so"), str::to_owned)
                }
                Input::SharedObject(path) => text::from_os(path.file_name()?),
            };
            let link_name = format!("{}.so", file_name.split_once(".so")?.0);
            let real_path = fs::canonicalize(prefix.join("lib64").join(&link_name)).ok()?;
            let linked_path = match input {
                Input::Library(_) => {
                    (self.search_directories.iter().chain([&prefix.join("lib64")]))
                        .find_map(|directory| fs::canonicalize(directory.join(&file_name)).ok())?
                }
                Input::SharedObject(path) => fs::canonicalize(path).ok()?,
            };
            let directory = real_path.parent()?.to_owned();
            // nvcc searches `stubs` first. The program then loads the library beside that directory.
            let is_stub = || {
                fs::canonicalize(directory.join("stubs").join(&link_name))
                    .is_ok_and(|stub| stub == linked_path)
            };
            (linked_path == real_path || is_stub()).then_some(CudaLibrary { link_name, directory })
        };
        let is_reachable = |directory: &Path| {
            let is_multiarch = directory.as_os_str().as_encoded_bytes().ends_with(b"-linux-gnu");
            let base = directory.parent().filter(|_| is_multiarch).unwrap_or(directory);
            SYSTEM_DIRECTORIES.iter().any(|system| base == Path::new(system))
                || self.rpath_directories.iter().any(|rpath| rpath == directory)
        };
        // A RUNPATH cannot express a directory that contains its separator.
        let is_expressible =
            |directory: &Path| !directory.as_os_str().as_encoded_bytes().contains(&b':');
        (self.inputs.iter().filter_map(resolve))
            .filter(|library| {
                !is_reachable(&library.directory) && is_expressible(&library.directory)
            })
            .collect()
    }
}

/// Returns `arguments` with each `@FILE` replaced by the arguments in that file.
fn expand_response_files(arguments: &[OsString]) -> Vec<String> {
    let mut pending = Vec::from_iter(arguments.iter().rev().map(text::from_os));
    let (mut expanded, mut file_count) = (Vec::new(), 0);
    while let Some(argument) = pending.pop() {
        let path = argument.strip_prefix('@').map(text::to_os);
        // Reading a pipe would take the arguments away from the linker.
        let path = path.filter(|path| file_count < MAX_RESPONSE_FILES && Path::new(path).is_file());
        let content = path.and_then(|path| fs::read(path).ok());
        file_count += usize::from(content.is_some());
        match content.and_then(|bytes| shlex::split(&text::from_bytes(&bytes))) {
            Some(arguments) => pending.extend(arguments.into_iter().rev()),
            None => expanded.push(argument),
        }
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(command_line: &str) -> LinkArguments {
        LinkArguments::parse(&Vec::from_iter(command_line.split(' ').map(OsString::from)))
    }

    #[test]
    fn parses_attached_separate_and_long_options_alike() {
        let expected = parse("-o out -L/a -lcudnn -rpath /b -shared --eh-frame-hdr");
        assert!(expected.is_dynamic_elf);
        assert_eq!(expected.inputs, [Input::Library("cudnn".into())]);
        for command_line in [
            "-o out -L /a -l cudnn -rpath=/b -shared --eh-frame-hdr",
            "--output=out --library-path=/a --library=cudnn --rpath=/b --shared --eh-frame-hdr",
        ] {
            assert_eq!(parse(command_line), expected, "{command_line}");
        }
    }

    #[test]
    fn stops_expanding_response_file_that_includes_itself() {
        let directory = tempfile::tempdir().unwrap();
        let argument = format!("@{}", directory.path().join("a.rsp").display());
        fs::write(&argument[1..], format!("-o out {}", format!("{argument} ").repeat(20))).unwrap();
        assert_eq!(parse(&argument).output, Path::new("out"));
    }

    #[test]
    fn resolves_link_stub_to_library_beside_it() {
        let root = tempfile::tempdir().unwrap();
        let root = fs::canonicalize(root.path()).unwrap();
        for directory in ["lib64/stubs", "other"] {
            fs::create_dir_all(root.join(directory)).unwrap();
            fs::write(root.join(directory).join("libnvrtc.so"), "").unwrap();
        }
        fs::write(root.join("lib64/libnvrtc.so"), "").unwrap();
        let list_directories = |search_directory: &str| {
            let arguments = parse(&format!("-L{} -lnvrtc", root.join(search_directory).display()));
            let libraries = arguments.find_cuda_libraries(&root);
            Vec::from_iter(libraries.into_iter().map(|library| library.directory))
        };
        assert_eq!(list_directories("lib64/stubs"), [root.join("lib64")]);
        assert!(list_directories("other").is_empty());
    }

    #[test]
    fn static_and_non_elf_links_are_not_dynamic_elf() {
        assert!(!parse("--eh-frame-hdr -static -pie --no-dynamic-linker a.o").is_dynamic_elf);
        assert!(!parse("-m i386pep --shared a.o").is_dynamic_elf);
    }
}
