//! The options and variables of nvcc that select architectures.

/// nvcc inserts the flags in these variables before and after its command line.
pub const FLAG_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];

/// The short and long form of each architecture option.
pub const ARCH_OPTIONS: [[&str; 2]; 3] =
    [["-arch", "--gpu-architecture"], ["-code", "--gpu-code"], ["-gencode", "--generate-code"]];

/// With one of these options, nvcc accepts only one architecture.
#[rustfmt::skip]
pub const SINGLE_ARCH_OPTIONS: [&str; 11] = [
    "ptx", "cubin", "tilebc", "tilecubin", "E", "preprocess", "optix-ir", "ltoir", "dlto", "lto",
    "dlink-time-opt",
];

/// The short and long form of the option that reads further options from files.
pub const OPTIONS_FILE_OPTIONS: [&str; 2] = ["-optf", "--options-file"];

/// Options whose value may be the next argument and may look like a file or an option, besides those
/// that start with `-X`.
#[rustfmt::skip]
const VALUE_OPTIONS: &[&str] = &[
    "-o", "--output-file", "-odir", "--output-directory", "-x", "--x", "-include", "--pre-include",
    "-I", "--include-path", "-isystem", "--system-include", "-D", "--define-macro", "-U",
    "--undefine-macro", "-l", "--library", "-L", "--library-path", "-MF", "--dependency-output",
    "-MT", "--dependency-target-name", "-ccbin", "--compiler-bindir", "-run-args", "--run-args",
    "-keep-dir", "--keep-dir", "--compiler-options", "--linker-options", "--archive-options",
    "--ptxas-options", "--nvlink-options", "--nvprune-options", "--tileiras-options",
    "-arbin", "--archiver-binary", "-ldir", "--libdevice-directory", "-time", "--time",
    "-fdevice-time-trace", "--fdevice-time-trace", "-apply-controls", "--apply-controls",
    "-frandom-seed", "--frandom-seed",
];

/// One option of nvcc with its value, or one input file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NvccArgument<'a> {
    /// The option with its dashes, or the path of the input file.
    pub name: &'a str,
    pub value: Option<&'a str>,
    /// The indices of its one or two words.
    pub indices: std::ops::Range<usize>,
}

impl NvccArgument<'_> {
    pub fn is_arch_option(&self) -> bool {
        ARCH_OPTIONS.as_flattened().contains(&self.name)
    }
}

/// Groups `words` into arguments, so that the `-arch` of `-Xptxas -arch` is a value.
pub fn parse_arguments(words: &[String]) -> Vec<NvccArgument<'_>> {
    let takes_value = |name: &str| {
        (name.starts_with("-X") && name[1..].chars().all(char::is_alphabetic))
            || [VALUE_OPTIONS, ARCH_OPTIONS.as_flattened(), &OPTIONS_FILE_OPTIONS]
                .iter()
                .any(|names| names.contains(&name))
    };
    let (mut arguments, mut index) = (Vec::new(), 0);
    while let Some(word) = words.get(index) {
        let (name, value, word_count) = match word.split_once('=') {
            Some((name, value)) if word.starts_with('-') => (name, Some(value), 1),
            _ if takes_value(word) && index + 1 < words.len() => {
                (word.as_str(), Some(words[index + 1].as_str()), 2)
            }
            _ => (word.as_str(), None, 1),
        };
        arguments.push(NvccArgument { name, value, indices: index..index + word_count });
        index += word_count;
    }
    arguments
}

/// Splits the `text` of an options file into words, each with its source text. nvcc groups by
/// double quotes only, and has no comments.
pub fn split_options(text: &str, has_backslash_escapes: bool) -> Vec<(String, &str)> {
    let (mut words, mut word, mut start, mut is_quoted) = (Vec::new(), String::new(), 0, false);
    let mut characters = text.char_indices();
    while let Some((offset, character)) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '\\' if has_backslash_escapes => word.extend(characters.next().map(|(_, next)| next)),
            _ if character.is_ascii_whitespace() && !is_quoted => {
                words.push((std::mem::take(&mut word), &text[start..offset]));
                start = offset + 1;
            }
            _ => word.push(character),
        }
    }
    words.push((word, &text[start..]));
    words.retain(|(word, _)| !word.is_empty());
    words
}

/// The variables whose directories nvcc's host compiler searches after those of `-isystem`.
pub const SYSTEM_INCLUDE_VARIABLES: [&str; 2] = ["C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"];
