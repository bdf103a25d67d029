//! Copies one output stream of the command to its destination.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::UnixStream,
    },
    thread::{self, JoinHandle},
};

use cudascout_logs::Stream;
use nix::{
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};

use super::{
    CHUNK_SIZE, Recorder,
    group_monitor::fork_helper,
    terminal::{PseudoTerminal, copy_window_size},
};

/// An upper bound on the output that a pseudo-terminal buffers beyond what `FIONREAD` reports.
const TERMINAL_BUFFER_SIZE: usize = 128 << 10;
/// How often input that nobody has read is offered to the pseudo-terminal again.
const INPUT_RETRY_MILLISECONDS: u8 = 15;

pub struct Relay {
    stream: Stream,
    /// The non-blocking read end of a pipe, or the master of a pseudo-terminal.
    source: File,
    sink: File,
    terminal: Option<PseudoTerminal>,
    is_packet_mode: bool,
    /// False after end of file on `source` or an error on `sink`.
    is_open: bool,
    write_error: Option<io::Error>,
    recorder: Option<Recorder>,
    buffer: Vec<u8>,
}

/// A [`Relay`] on its own thread, so that a slow reader delays neither signals nor the other stream.
pub struct RelayThread {
    /// A byte requests a flush and is echoed when that is done. End of file stops the thread.
    control: UnixStream,
    /// The real terminal and the master, if the relay has a pseudo-terminal.
    terminals: Option<(File, File)>,
    thread: JoinHandle<Option<io::Result<Relay>>>,
}

impl Relay {
    pub fn new(stream: Stream, source: File, sink: File, terminal: Option<PseudoTerminal>) -> Self {
        Self {
            stream,
            source,
            sink,
            is_packet_mode: terminal.is_some(),
            terminal,
            is_open: true,
            write_error: None,
            recorder: None,
            buffer: vec![0; CHUNK_SIZE],
        }
    }

    pub fn spawn_thread(mut self, recorder: &Recorder) -> io::Result<RelayThread> {
        self.recorder = Some(recorder.clone());
        let (control, thread_control) = UnixStream::pair()?;
        let terminals = match self.is_packet_mode {
            true => Some((self.sink.try_clone()?, self.source.try_clone()?)),
            false => None,
        };
        let thread = thread::Builder::new().spawn(move || {
            self.copy_until_stopped(Some(&thread_control));
            self.flush_output();
            if let Some(mut terminal) = self.terminal.take() {
                let _ = terminal.restore_mode(&self.sink);
            }
            // With the slave closed, this detects end of file unless a background process remains.
            self.copy_chunk();
            // Dropping `source` makes the command's next write fail, as one to `sink` would.
            self.write_error.take().map(Err).or(self.is_open.then_some(Ok(self)))
        })?;
        Ok(RelayThread { control, terminals, thread })
    }

    fn copy_until_stopped(&mut self, control: Option<&UnixStream>) {
        let mut has_unread_input = false;
        while self.is_open {
            let input = self.terminal.as_ref().and_then(|terminal| terminal.input.as_ref());
            let mut descriptors = [
                (Some(self.source.as_raw_fd()), libc::POLLIN),
                (Some(self.sink.as_raw_fd()), 0),
                (control.map(AsRawFd::as_raw_fd), libc::POLLIN),
                (input.filter(|_| !has_unread_input).map(AsRawFd::as_raw_fd), libc::POLLIN),
            ]
            .map(|(fd, events)| libc::pollfd {
                fd: fd.unwrap_or(-1),
                events,
                revents: 0,
            });
            let timeout = if has_unread_input { INPUT_RETRY_MILLISECONDS.into() } else { -1 };
            // SAFETY: the pointer and the count describe `descriptors`.
            unsafe { libc::poll(descriptors.as_mut_ptr(), descriptors.len() as _, timeout) };
            let [has_output, is_sink_closed, has_request, has_input] =
                descriptors.map(|descriptor| descriptor.revents != 0);
            if has_output {
                self.copy_chunk();
            }
            self.is_open &= !is_sink_closed;
            has_unread_input = has_input
                && self.terminal.as_ref().is_some_and(|pty| !pty.forward_input(&self.source));
            if has_request && let Some(mut control) = control {
                if control.read_exact(&mut [0]).is_err() {
                    return;
                }
                self.flush_output();
                let _ = control.write_all(&[0]);
            }
        }
    }

    /// Copies the output that is buffered now. It returns even if a process keeps writing.
    fn flush_output(&mut self) {
        let mut buffered_count: libc::c_int = 0;
        // SAFETY: `FIONREAD` writes one `int`.
        unsafe { libc::ioctl(self.source.as_raw_fd(), libc::FIONREAD, &raw mut buffered_count) };
        let mut remaining_count =
            buffered_count as usize + if self.is_packet_mode { TERMINAL_BUFFER_SIZE } else { 0 };
        while remaining_count > 0
            && let count @ 1.. = self.copy_chunk()
        {
            remaining_count = remaining_count.saturating_sub(count);
        }
    }

    /// Copies one read of `source` without waiting for it, and returns its byte count.
    fn copy_chunk(&mut self) -> usize {
        if !self.is_open {
            return 0;
        }
        let count = match self.source.read(&mut self.buffer) {
            Ok(count @ 1..) => count,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return 0,
            // A master reports end of file as `EIO`.
            _ => {
                self.is_open = false;
                return 0;
            }
        };
        if let Some(terminal) = &mut self.terminal {
            let _ = terminal.synchronize_mode(&self.sink);
        }
        let bytes = &self.buffer[usize::from(self.is_packet_mode)..count];
        if let Err(error) = write_blocking(&self.sink, bytes) {
            self.is_open = false;
            // A terminal fails only after a hangup, which the command learns of by itself.
            let is_closed = self.is_packet_mode || error.kind() == io::ErrorKind::BrokenPipe;
            self.write_error = (!is_closed).then_some(error);
        }
        if let Some(recorder) = &self.recorder {
            recorder.append_output(self.stream, bytes);
        }
        count
    }

    /// Continues in a new process, which exits when the command's background processes have all
    /// closed the stream.
    pub fn detach_process(mut self) -> io::Result<()> {
        self.recorder = None;
        let descriptors = [self.source.as_raw_fd(), self.sink.as_raw_fd()];
        fork_helper("output-relay", &descriptors, || self.copy_until_stopped(None)).map(drop)
    }
}

impl RelayThread {
    /// Waits until the output that the command has written to a terminal is displayed.
    pub fn flush_terminal(&self) {
        let mut control = &self.control;
        if self.terminals.is_some() {
            let _ = control.write_all(&[0]).and_then(|()| control.read_exact(&mut [0]));
        }
    }

    /// Gives the pseudo-terminal the real terminal's size, and returns whether that changed it.
    pub fn update_window_size(&self) -> bool {
        self.terminals.as_ref().is_some_and(|(terminal, master)| copy_window_size(terminal, master))
    }

    /// Copies the buffered output and ends the thread. Returns the relay if the stream is still
    /// open, or the error that caused output to be lost.
    pub fn stop_thread(self) -> io::Result<Option<Relay>> {
        drop(self.control);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).transpose()
    }
}

/// Like `write_all`, but also for a `sink` that another process has made non-blocking.
fn write_blocking(mut sink: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match sink.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                poll(&mut [PollFd::new(sink.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE)?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
