//! Runs a command as a shell would, and records its output so that a failure can be explained.
//!
//! On Linux the command keeps this process's session, process group, controlling terminal and
//! standard input, so the kernel provides job control, `/dev/tty` and type-ahead. Only stdout and
//! stderr are intercepted.

#![expect(clippy::disallowed_methods, reason = "supervises the command of `run`")]

cfg_select! {
    target_os = "linux" => {
        mod capture;
        mod group_monitor;
        mod relay;
        mod supervisor;
        mod terminal;
        pub use supervisor::{Launcher, RunningCommand};
    }
    _ => {
        mod portable;
        pub use portable::{Launcher, RunningCommand};
    }
}

use std::{
    io,
    process::ExitStatus,
    sync::{Arc, Mutex, PoisonError},
};

use cudascout_logs::{Log, Stream};

/// The size of one read of the command's output.
const CHUNK_SIZE: usize = 64 << 10;
/// Output up to this size is scanned only if the command fails.
const MAX_UNSCANNED_BYTES: usize = 256 << 10;

/// The result of a command that has exited.
pub struct Completion {
    pub status: ExitStatus,
    /// The output of a failed command. `None` if it succeeded, was interrupted by a signal that
    /// this process received too, or wrote to a closed pipe.
    pub failure_log: Option<Log>,
    /// The error that caused output to be lost. A closed pipe is not one.
    pub write_error: Option<io::Error>,
}

/// A shared [`Log`] that is created on demand, because compiling its patterns takes longer than
/// a short command does.
#[derive(Clone)]
struct Recorder(Arc<Mutex<Recording>>);

#[derive(Default)]
struct Recording {
    command_words: Vec<String>,
    chunks: Vec<(Stream, Vec<u8>)>,
    byte_count: usize,
    log: Option<Log>,
}

impl Recorder {
    fn new(command_words: &[String]) -> Self {
        let recording = Recording { command_words: command_words.to_vec(), ..Recording::default() };
        Self(Arc::new(Mutex::new(recording)))
    }

    fn append_output(&self, stream: Stream, bytes: &[u8]) {
        let mut recording = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        recording.byte_count = recording.byte_count.saturating_add(bytes.len());
        if recording.byte_count <= MAX_UNSCANNED_BYTES {
            recording.chunks.push((stream, bytes.to_vec()));
        } else {
            let mut log = recording.take_log();
            log.append_output(stream, bytes);
            recording.log = Some(log);
        }
    }

    fn take_log(&self) -> Log {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take_log()
    }
}

impl Recording {
    fn take_log(&mut self) -> Log {
        let mut log =
            self.log.take().unwrap_or_else(|| Log::for_failed_command(&self.command_words));
        self.chunks.drain(..).for_each(|(stream, bytes)| log.append_output(stream, &bytes));
        log
    }
}
