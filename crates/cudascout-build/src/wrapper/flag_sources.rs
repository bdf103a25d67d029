//! Reads and edits the sources of nvcc's flags: arguments, flag variables and options files.

#![expect(clippy::disallowed_methods, reason = "reads the options files of nvcc")]

use std::{fs, io};

use cudascout_core::text;

use super::state::StateDirectory;
use crate::nvcc_options::{OPTIONS_FILE_OPTIONS, parse_arguments, split_options};

/// An options file that includes itself reaches this limit.
const MAX_OPTIONS_FILES: usize = 256;

pub fn split_words(flags: &str) -> Vec<String> {
    split_options(flags, true).into_iter().map(|(word, _)| word).collect()
}

fn read_options_file(path: &str) -> io::Result<String> {
    let path = text::to_os(path);
    // Reading a pipe would take its content from nvcc.
    match fs::metadata(&path)?.is_file() {
        true => Ok(text::from_bytes(&fs::read(path)?)),
        false => Err(io::ErrorKind::InvalidInput.into()),
    }
}

/// Returns `words` with each options file replaced by its content.
pub fn expand_options_files(words: &[String]) -> io::Result<Vec<String>> {
    fn append_words(
        words: &[String],
        output: &mut Vec<String>,
        count: &mut usize,
    ) -> io::Result<()> {
        for argument in parse_arguments(words) {
            match argument.value.filter(|_| OPTIONS_FILE_OPTIONS.contains(&argument.name)) {
                None => output.extend_from_slice(&words[argument.indices]),
                Some(paths) => {
                    for path in paths.split(',') {
                        *count += 1;
                        if *count > MAX_OPTIONS_FILES {
                            return Err(io::ErrorKind::InvalidInput.into());
                        }
                        append_words(&split_words(&read_options_file(path)?), output, count)?;
                    }
                }
            }
        }
        Ok(())
    }
    let mut output = Vec::new();
    append_words(words, &mut output, &mut 0)?;
    Ok(output)
}

/// Returns `source_texts`, which correspond to `words`, without the architecture options. An
/// options file that has some is replaced by a copy in `state`, whose argument `quote` formats.
fn remove_from_words(
    words: &[String],
    source_texts: &[&str],
    state: &StateDirectory,
    quote: fn(String) -> String,
) -> io::Result<Vec<String>> {
    let mut kept = Vec::new();
    for argument in parse_arguments(words).into_iter().filter(|option| !option.is_arch_option()) {
        let Some(paths) = argument.value.filter(|_| OPTIONS_FILE_OPTIONS.contains(&argument.name))
        else {
            kept.extend(source_texts[argument.indices].iter().map(|text| (*text).to_owned()));
            continue;
        };
        for path in paths.split(',') {
            let content = read_options_file(path)?;
            let edited = remove_from_text(&content, state)?;
            let path = match split_words(&edited) == split_words(&content) {
                true => path.to_owned(),
                false => text::from_os(state.store_content(&text::to_bytes(&edited), "rsp")?.0),
            };
            kept.extend([argument.name.to_owned(), quote(path)]);
        }
    }
    Ok(kept)
}

/// Removes the architecture options from the command-line `arguments`.
pub fn remove_from_arguments(
    arguments: &[String],
    state: &StateDirectory,
) -> io::Result<Vec<String>> {
    let source_texts = Vec::from_iter(arguments.iter().map(String::as_str));
    remove_from_words(arguments, &source_texts, state, |path| path)
}

/// Removes the architecture options from `flags`, the text of a variable or an options file. The
/// other options keep their quoting.
pub fn remove_from_text(flags: &str, state: &StateDirectory) -> io::Result<String> {
    let (words, source_texts): (Vec<_>, Vec<_>) = split_options(flags, true).into_iter().unzip();
    let quote = |path: String| if path.contains(' ') { format!("\"{path}\"") } else { path };
    Ok(remove_from_words(&words, &source_texts, state, quote)?.join(" "))
}
