//! Reads the CUDA compile commands that CMake or Meson generated in a build directory.
//!
//! `ninja`, `makefiles` and `database` extract the commands of one file format each, and `commands`
//! parses their architecture flags.

mod commands;
mod database;
mod makefiles;
mod ninja;

use std::{
    borrow::Cow,
    io::{self, BufRead, BufReader},
    time::SystemTime,
};

use commands::CommandCollector;
pub use commands::CompileGroup;
use cudascout_core::{
    formats::InputFile,
    host::{Host, HostPath},
    text,
};

use super::reader::CommandReader;

/// The limit on the total size of the generated files that are read for one build directory.
const MAX_TOTAL_SIZE: u64 = 256 << 20;

/// The CUDA compile commands of a build directory.
#[derive(Debug)]
pub struct GeneratedBuild {
    pub directory: HostPath,
    /// Empty if the directory compiles no CUDA code, or if its commands could not be read.
    pub groups: Vec<CompileGroup>,
    /// The architecture flags of every command are in `groups`.
    pub is_complete: bool,
}

impl GeneratedBuild {
    /// Reads `directory`, and reports what it cannot read as `not-checked`. Returns `None` if it has
    /// no generated file of a known format.
    pub fn read(reader: CommandReader<'_>, directory: &HostPath) -> Option<Self> {
        type ReadCommands = fn(&mut TreeReader<'_>, &HostPath) -> io::Result<()>;
        let formats: [(&str, ReadCommands); 3] = [
            ("build.ninja", ninja::read_commands),
            ("CMakeFiles/Makefile.cmake", makefiles::read_commands),
            ("compile_commands.json", database::read_commands),
        ];
        let host = reader.get_host().filter(|_| reader.should_read_generated_files())?;
        let (path, read_commands) = (formats.into_iter())
            .map(|(name, read_commands)| (directory.join(name), read_commands))
            .find(|(path, _)| reader.has_file(path))?;
        let commands = CommandCollector::new(reader);
        let mut tree = TreeReader { host, directory, commands, total_size: 0 };
        let result = read_commands(&mut tree, &path);
        let description = format!("the architecture list in {directory}");
        let (groups, cause) = match result {
            Ok(()) if tree.commands.groups.is_empty() && tree.commands.has_external_project => (
                Vec::new(),
                Some("it builds an external project, which has its own build directory".to_owned()),
            ),
            Ok(()) => (tree.commands.groups, tree.commands.unchecked_cause),
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        if let Some(cause) = &cause {
            reader.report_unchecked_file_part(&path, description, cause);
        }
        Some(Self { directory: directory.clone(), groups, is_complete: cause.is_none() })
    }
}

/// Reads the files of one build directory, up to [`MAX_TOTAL_SIZE`].
struct TreeReader<'a> {
    host: &'a Host,
    directory: &'a HostPath,
    commands: CommandCollector<'a>,
    total_size: u64,
}

impl TreeReader<'_> {
    fn open_file(&mut self, path: &HostPath) -> io::Result<BufReader<InputFile>> {
        let file = (self.host.open_file(path))
            .map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?;
        self.total_size += file.get_size()?;
        if self.total_size > MAX_TOTAL_SIZE {
            return Err(io::Error::other("the generated files exceed the size limit of 256 MiB"));
        }
        Ok(BufReader::with_capacity(64 << 10, file))
    }

    /// Calls `visit_line` with each line of `path`, without its LF, CRLF or CR.
    fn visit_lines(
        &mut self,
        path: &HostPath,
        mut visit_line: impl FnMut(&mut Self, &str) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut file, mut buffer) = (self.open_file(path)?, Vec::new());
        while file.read_until(b'\n', &mut buffer)? > 0 {
            // In Ninja, `$ ` is an escaped space, and `$` alone continues the line.
            let mut lines = buffer.trim_ascii_end();
            if lines.ends_with(b"$") && buffer.get(lines.len()) == Some(&b' ') {
                lines = &buffer[..=lines.len()];
            }
            let lines =
                str::from_utf8(lines).map_or_else(|_| text::from_bytes(lines).into(), Cow::from);
            lines.split('\r').try_for_each(|line| visit_line(self, line))?;
            buffer.clear();
        }
        Ok(())
    }

    fn read_modification_time(&self, path: &HostPath) -> Option<SystemTime> {
        self.host.read_metadata(path).ok()?.modified().ok()
    }

    /// Fails if `input` is newer than `generation_time`. The build then generates other commands.
    fn check_input_time(&self, input: &str, generation_time: Option<SystemTime>) -> io::Result<()> {
        let path = self.directory.join(input);
        if generation_time.is_some() && self.read_modification_time(&path) > generation_time {
            return Err(io::Error::other(format!("{path} has changed since the configure step")));
        }
        Ok(())
    }
}
