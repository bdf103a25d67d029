//! Reads a project file within a size limit, and converts its byte offsets to line numbers.

use std::{cell::OnceCell, fmt::Display, io::Read, ops::Range};

use cudascout_core::{
    Version,
    diagnostic::SourceLocation,
    host::{Host, HostPath, Platform},
    text,
};
use serde::{Deserialize, de::DeserializeOwned};

use super::known_packages::is_relevant_name;
use crate::metadata::normalize_name;

const MAX_FILE_MIB: u64 = 32;

/// The reason why a project file is refused.
#[derive(Debug, thiserror::Error)]
#[error("{location}: {cause}")]
pub struct ReadError {
    pub location: SourceLocation,
    pub cause: String,
}

impl ReadError {
    pub(super) fn new(location: SourceLocation, cause: impl Display) -> Self {
        Self { location, cause: cause.to_string() }
    }
}

/// A path on a host, and its form in reports.
#[derive(Clone, Debug)]
pub struct ProjectPath {
    pub path: HostPath,
    pub display_path: String,
}

impl ProjectPath {
    /// Appends the relative or absolute path `tail`.
    pub fn join(&self, tail: &str) -> Self {
        let tail = tail.trim_prefix("./");
        let path = self.path.join(tail);
        let is_absolute = tail.starts_with(['/', '\\']) || tail.get(1..2) == Some(":");
        let display_path = match self.display_path.trim_prefix("./") {
            directory if is_absolute || matches!(directory, "" | ".") => tail.to_owned(),
            directory if matches!(tail, "" | ".") => directory.to_owned(),
            directory => format!("{}/{tail}", directory.trim_end_matches(['/', '\\'])),
        };
        Self { path, display_path }
    }

    pub fn get_parent(&self) -> Self {
        let length = self.display_path.rfind(['/', '\\']).map_or(0, |index| index + 1);
        let display_path = self.display_path[..length].to_owned();
        Self { path: self.path.get_parent_or_root(), display_path }
    }
}

/// The machine that files are read from, and the one that packages are selected for.
#[derive(Clone, Copy)]
pub struct ReadContext<'a> {
    pub host: &'a Host,
    /// The platform for which markers are evaluated.
    pub platform: Platform,
    /// The Python version. `None` uses the project's own, or assumes one.
    pub python: Option<&'a Version>,
    /// Maps a path, as a command wrote it, to a path of `host`. `None` means that it is unavailable.
    pub locate_path: &'a dyn Fn(&str) -> Option<ProjectPath>,
    pub get_variable: &'a dyn Fn(&str) -> Option<String>,
}

/// The decoded text of a project file.
#[derive(Debug)]
pub struct SourceFile {
    pub path: ProjectPath,
    pub text: String,
    line_ends: OnceCell<Vec<usize>>,
}

impl SourceFile {
    pub fn read_file(host: &Host, path: &ProjectPath) -> Result<Self, ReadError> {
        tracing::debug!("reading the project file {}", path.path);
        let file = (host.open_file(&path.path))
            .map_err(|error| ReadError::new(SourceLocation::for_file(&path.display_path), error))?;
        Self::from_reader(file, path)
    }

    /// Reads `path` if it exists.
    pub(super) fn read_optional_file(
        host: &Host,
        path: &ProjectPath,
    ) -> Result<Option<Self>, ReadError> {
        host.exists(&path.path).then(|| Self::read_file(host, path)).transpose()
    }

    /// Reads the content of `path` from `reader`. It refuses binary data and merge conflicts.
    pub fn from_reader(reader: impl Read, path: &ProjectPath) -> Result<Self, ReadError> {
        let create_error = |cause: &dyn Display| {
            ReadError::new(SourceLocation::for_file(&path.display_path), cause)
        };
        let (mut bytes, limit) = (Vec::new(), MAX_FILE_MIB << 20);
        reader.take(limit + 1).read_to_end(&mut bytes).map_err(|error| create_error(&error))?;
        if bytes.len() as u64 > limit {
            return Err(create_error(&format_args!("it exceeds the limit of {MAX_FILE_MIB} MiB")));
        }
        let text = text::decode_file_contents(&bytes);
        let file = Self { path: path.clone(), text, line_ends: OnceCell::new() };
        let conflict_offset = memchr::memmem::find_iter(file.text.as_bytes(), "<<<<<<< ")
            .find(|&offset| offset == 0 || file.text.as_bytes()[offset - 1] == b'\n');
        if let Some(offset) = memchr::memchr(0, file.text.as_bytes()) {
            Err(file.create_error(
                offset,
                "it has a zero byte, so it is not UTF-8 text, or UTF-16 text with a BOM",
            ))
        } else if let Some(offset) = conflict_offset {
            Err(file.create_error(offset, "it has an unresolved merge conflict"))
        } else if file.text.starts_with("version https://git-lfs") {
            Err(create_error(&"it is a Git LFS pointer, not the file itself"))
        } else {
            Ok(file)
        }
    }

    /// Returns the location of the byte at `offset`.
    pub(super) fn locate_offset(&self, offset: usize) -> SourceLocation {
        let line_ends = (self.line_ends)
            .get_or_init(|| memchr::memchr_iter(b'\n', self.text.as_bytes()).collect());
        self.locate_line(line_ends.partition_point(|&end| end < offset) + 1)
    }

    pub(super) fn locate_line(&self, line: usize) -> SourceLocation {
        SourceLocation::new(&self.path.display_path, line)
    }

    pub(super) fn create_error(&self, offset: usize, cause: impl Display) -> ReadError {
        ReadError::new(self.locate_offset(offset), cause)
    }

    /// Creates an error about the file as a whole.
    pub(super) fn create_file_error(&self, cause: impl Display) -> ReadError {
        ReadError::new(SourceLocation::for_file(&self.path.display_path), cause)
    }

    /// Returns the text in `span`, without the quotes of a TOML string.
    pub(super) fn get_unquoted_text(&self, span: Range<usize>) -> &str {
        let text = self.text.get(span).unwrap_or_default();
        text.strip_circumfix('"', '"').or(text.strip_circumfix('\'', '\'')).unwrap_or(text)
    }

    /// Parses a lock file, without the wheels and source archives of the packages that do not involve
    /// CUDA. They are most of its text.
    pub(super) fn parse_toml_lock<T: DeserializeOwned>(&self) -> Result<T, ReadError> {
        const ARTIFACT_LINES: [(&str, &str); 4] = [
            ("{ url = ", " },"),
            ("{file = ", "},"),
            ("sdist = { ", " }"),
            ("wheels = [{ ", " }]"),
        ];
        let (mut text, mut is_irrelevant) = (String::with_capacity(self.text.len()), false);
        for line in self.text.split_inclusive('\n') {
            let content = line.trim_ascii();
            if let Some(name) = content.strip_circumfix("name = \"", '"') {
                is_irrelevant = !is_relevant_name(&normalize_name(name));
            }
            is_irrelevant &= !content.starts_with("[[");
            if is_irrelevant
                && ARTIFACT_LINES
                    .iter()
                    .any(|(start, end)| content.starts_with(start) && content.ends_with(end))
            {
                // A comment of the same length preserves every offset.
                text.extend(["#", &line[1..]]);
            } else {
                text += line;
            }
        }
        toml::from_str(&text).map_err(|error| self.convert_toml_error(&error))
    }

    pub(super) fn convert_toml_error(&self, error: &toml::de::Error) -> ReadError {
        let cause = format!("it is damaged: {}", error.message());
        self.create_error(error.span().map_or(0, |span| span.start), cause)
    }

    pub fn parse_yaml<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ReadError> {
        self.parse_yaml_prefix(self.text.len())
    }

    /// Parses the first `length` bytes.
    pub(super) fn parse_yaml_prefix<'a, T: Deserialize<'a>>(
        &'a self,
        length: usize,
    ) -> Result<T, ReadError> {
        // The size limit of the file bounds the input, so these limits only bound alias expansion.
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! { max_events: 16_000_000, max_nodes: 8_000_000 },
        };
        serde_saphyr::from_str_with_options(&self.text[..length], options).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line() as usize);
            let message = error.to_string();
            let cause = message.lines().next().unwrap_or_default().trim_prefix("error: ");
            ReadError::new(self.locate_line(line.max(1)), format!("it is damaged: {cause}"))
        })
    }
}
