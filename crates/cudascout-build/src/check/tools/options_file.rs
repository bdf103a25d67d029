//! Expands nvcc's `--options-file`.

use cudascout_core::{
    Diagnostic,
    diagnostic::Subject,
    host::{HostPath, Os},
};

use crate::{
    check::reader::{CommandReader, MAX_FILE_SIZE, ReadError},
    nvcc_options::{OPTIONS_FILE_OPTIONS, split_options},
    rule_catalog::NVCC_OPTIONS_FILE_INVALID,
};

const MAX_OPTIONS_FILES: usize = 256;

#[derive(Clone, Debug)]
pub enum ArgumentSource {
    /// The index in the original arguments.
    Index(usize),
    File(HostPath),
}

/// Arguments of nvcc, with each options file replaced by its content.
#[derive(Debug, Default)]
pub struct ExpandedArguments {
    pub words: Vec<String>,
    /// One for each word.
    pub sources: Vec<ArgumentSource>,
    /// An options file could not be read.
    pub is_incomplete: bool,
    open_files: Vec<HostPath>,
    file_count: usize,
    total_size: usize,
}

impl ExpandedArguments {
    pub fn from_words(reader: CommandReader<'_>, words: impl IntoIterator<Item = String>) -> Self {
        let mut expanded = Self::default();
        expanded.append_words(reader, words.into_iter().collect());
        expanded
    }

    fn append_words(&mut self, reader: CommandReader<'_>, words: Vec<String>) {
        let mut words = words.into_iter().enumerate();
        while let Some((index, word)) = words.next() {
            let names = match word.split_once('=') {
                Some((option, names)) if OPTIONS_FILE_OPTIONS.contains(&option) => names.to_owned(),
                None if OPTIONS_FILE_OPTIONS.contains(&&*word) => {
                    words.next().unwrap_or_default().1
                }
                _ => {
                    let file = self.open_files.last().cloned();
                    self.sources
                        .push(file.map_or(ArgumentSource::Index(index), ArgumentSource::File));
                    self.words.push(word);
                    continue;
                }
            };
            // A nested path is also relative to the working directory.
            for name in names.split(',').filter(|name| !name.is_empty()) {
                self.append_file(reader, reader.resolve_path(name));
            }
        }
    }

    fn append_file(&mut self, reader: CommandReader<'_>, path: HostPath) {
        let report_error = |cause| {
            let message = format!("nvcc rejects --options-file {path}: {cause}");
            let subject = Subject::File(path.to_string());
            reader.report_diagnostic(Diagnostic::new(&NVCC_OPTIONS_FILE_INVALID, subject, message));
        };
        self.file_count += 1;
        if self.open_files.contains(&path) {
            report_error("it includes itself");
        } else if self.file_count > MAX_OPTIONS_FILES || self.total_size > MAX_FILE_SIZE {
            reader.report_unchecked_file(
                &path,
                "the options files exceed 256 files or 8 MiB in total",
            );
        } else {
            match reader.read_file(&path) {
                Ok(text) => {
                    self.total_size += text.len();
                    self.open_files.push(path);
                    let words = split_options(&text, reader.query.get_os() == Os::Linux);
                    self.append_words(reader, words.into_iter().map(|(word, _)| word).collect());
                    self.open_files.pop();
                    return;
                }
                Err(ReadError::Absent) => report_error("it does not exist"),
                Err(ReadError::Unreadable(cause)) => reader.report_unchecked_file(&path, cause),
            }
        }
        self.is_incomplete = true;
    }
}
