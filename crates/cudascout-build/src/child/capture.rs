//! Chooses what the command gets as stdout and stderr.
//!
//! A terminal is replaced by a pseudo-terminal, a regular file is passed on unchanged, and anything
//! else is replaced by a pipe. Streams with one destination share one replacement, which keeps
//! their order.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek, SeekFrom},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    process::Command,
};

use cudascout_logs::Stream;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{CHUNK_SIZE, Recorder, relay::Relay, terminal::PseudoTerminal};

#[derive(Default)]
pub struct Capture {
    pub relays: Vec<Relay>,
    pub files: Vec<OutputFile>,
}

/// A regular file that the command writes directly. It is read back only after a failure.
pub struct OutputFile {
    stream: Stream,
    /// Positioned where the command's output starts.
    reader: File,
}

impl Capture {
    /// Sets the stdout and stderr of `command`.
    pub fn attach(command: &mut Command) -> io::Result<Self> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let get_identity = |file: &File| file.metadata().map(|data| (data.dev(), data.ino()));
        let is_shared = get_identity(&stdout)? == get_identity(&stderr)?;
        let mut capture = Self::default();
        let stdout_writer = capture.add_stream(Stream::Stdout, stdout)?;
        let stderr_writer = match is_shared {
            true => stdout_writer.as_ref().map(OwnedFd::try_clone).transpose()?,
            false => capture.add_stream(Stream::Stderr, stderr)?,
        };
        if let Some(writer) = stdout_writer {
            command.stdout(writer);
        }
        if let Some(writer) = stderr_writer {
            command.stderr(writer);
        }
        Ok(capture)
    }

    /// Returns the descriptor that replaces `sink`, or `None` if the command inherits `sink`.
    fn add_stream(&mut self, stream: Stream, sink: File) -> io::Result<Option<OwnedFd>> {
        if sink.metadata()?.is_file() {
            self.files.extend(OutputFile::open(stream, &sink).ok());
            return Ok(None);
        }
        let (source, writer, terminal) = if sink.is_terminal() {
            // Without `/dev/pts`, keeping the terminal takes priority over recording the output.
            let Ok((terminal, master, slave)) = PseudoTerminal::open(&sink) else {
                return Ok(None);
            };
            (master, slave, Some(terminal))
        } else {
            let (reader, writer) = io::pipe()?;
            (reader.into(), writer.into(), None)
        };
        fcntl(&source, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        self.relays.push(Relay::new(stream, source.into(), sink, terminal));
        Ok(Some(writer))
    }
}

impl OutputFile {
    fn open(stream: Stream, mut sink: &File) -> io::Result<Self> {
        let flags = OFlag::from_bits_retain(fcntl(sink, FcntlArg::F_GETFL)?);
        let start_offset = match flags.contains(OFlag::O_APPEND) {
            true => sink.metadata()?.len(),
            false => sink.stream_position()?,
        };
        let mut reader = File::open(format!("/proc/self/fd/{}", sink.as_raw_fd()))?;
        reader.seek(SeekFrom::Start(start_offset))?;
        Ok(Self { stream, reader })
    }

    /// Records the output up to the file's current end; a background process may still append.
    pub fn record_output(mut self, recorder: &Recorder) -> io::Result<()> {
        let length = self.reader.metadata()?.len().saturating_sub(self.reader.stream_position()?);
        let (mut reader, mut buffer) = (self.reader.take(length), vec![0; CHUNK_SIZE]);
        while let count @ 1.. = reader.read(&mut buffer)? {
            recorder.append_output(self.stream, &buffer[..count]);
        }
        Ok(())
    }
}
