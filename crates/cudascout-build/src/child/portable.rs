//! Process handling without a pseudo-terminal, for Windows. A console stays attached to the
//! command, and only redirected output is recorded.

use std::{
    io::{self, IsTerminal, Read, Write},
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

use cudascout_logs::Stream;

use super::{CHUNK_SIZE, Completion, Recorder};

/// After the command exits, its pipes are read until they have been idle for this long in total…
const IDLE_TIMEOUT: Duration = Duration::from_millis(500);
/// …or have delivered more bytes than they can buffer.
const MAX_DRAIN_BYTES: usize = 4 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct RunningCommand(Child);

#[derive(Default)]
struct Counters {
    /// Writes in progress, which may be blocked by a slow reader.
    active_writes: AtomicUsize,
    byte_count: AtomicUsize,
}

/// Starts one command.
#[derive(Default)]
pub struct Launcher {}

impl Launcher {
    pub fn prepare() -> Self {
        Self {}
    }

    /// Runs `command` without interception and exits with its code. Returns only on an error.
    pub fn exec_command(self, mut command: Command) -> io::Error {
        match ignore_interrupts().and_then(|()| command.status()) {
            Ok(status) => crate::signals::exit_with_status(status),
            Err(error) => error,
        }
    }

    pub fn spawn_command(self, mut command: Command) -> io::Result<RunningCommand> {
        if !io::stdout().is_terminal() {
            command.stdout(Stdio::piped());
        }
        if !io::stderr().is_terminal() {
            command.stderr(Stdio::piped());
        }
        ignore_interrupts()?;
        command.spawn().map(RunningCommand)
    }
}

/// The console sends Ctrl+C to the command as well.
fn ignore_interrupts() -> io::Result<()> {
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default()).map(drop)
}

impl RunningCommand {
    /// Copies the command's piped output until it exits.
    pub fn wait_for_exit(mut self, command_words: &[String]) -> io::Result<Completion> {
        let (recorder, counters) = (Recorder::new(command_words), Arc::new(Counters::default()));
        // The channel disconnects when both copy threads have ended.
        let (error_sender, errors) = mpsc::channel();
        let spawn_copy =
            |mut pipe: Box<dyn Read + Send>, mut sink: Box<dyn Write + Send>, stream| {
                let (recorder, counters) = (recorder.clone(), Arc::clone(&counters));
                let error_sender = error_sender.clone();
                thread::Builder::new().spawn(move || {
                    let mut buffer = vec![0; CHUNK_SIZE];
                    while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                        counters.active_writes.fetch_add(1, Relaxed);
                        let result = sink.write_all(&buffer[..count]).and_then(|()| sink.flush());
                        recorder.append_output(stream, &buffer[..count]);
                        counters.byte_count.fetch_add(count, Relaxed);
                        counters.active_writes.fetch_sub(1, Relaxed);
                        if let Err(error) = result {
                            if error.kind() != io::ErrorKind::BrokenPipe {
                                let _ = error_sender.send(error);
                            }
                            break;
                        }
                    }
                })
            };
        if let Some(pipe) = self.0.stdout.take() {
            spawn_copy(Box::new(pipe), Box::new(io::stdout()), Stream::Stdout)?;
        }
        if let Some(pipe) = self.0.stderr.take() {
            spawn_copy(Box::new(pipe), Box::new(io::stderr()), Stream::Stderr)?;
        }
        drop(error_sender);
        let status = self.0.wait()?;

        // A background process may keep the pipes open indefinitely.
        let byte_limit = counters.byte_count.load(Relaxed) + MAX_DRAIN_BYTES;
        let (mut idle_time, mut write_error) = (Duration::ZERO, None);
        while idle_time < IDLE_TIMEOUT && counters.byte_count.load(Relaxed) < byte_limit {
            match errors.recv_timeout(POLL_INTERVAL) {
                Ok(error) => write_error = Some(error),
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
                Err(_) if counters.active_writes.load(Relaxed) == 0 => idle_time += POLL_INTERVAL,
                Err(_) => {}
            }
        }
        let failure_log = status.code().is_some_and(|code| code != 0).then(|| recorder.take_log());
        Ok(Completion { status, failure_log, write_error })
    }
}
