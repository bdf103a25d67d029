//! Runs a command as the session leader of a new pseudo-terminal.

use std::{
    fs::File,
    io::{Read, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{
            fs::OpenOptionsExt,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{Child, Command},
};

use nix::{
    fcntl::OFlag,
    libc,
    poll::{PollFd, PollFlags, poll},
    pty,
    sys::termios::{Termios, tcgetattr},
};

const READ_TIMEOUT_MILLISECONDS: u16 = 30_000;

pub struct Terminal {
    master: File,
    child: Child,
    output: String,
    /// The end of the last match of [`Self::expect_output`].
    match_end: usize,
}

impl Terminal {
    pub fn spawn(mut command: Command) -> Self {
        let master = pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        pty::unlockpt(&master).unwrap();
        let slave_path = pty::ptsname_r(&master).unwrap();
        let open_slave = || {
            let mut options = File::options();
            options.read(true).write(true).custom_flags(libc::O_NOCTTY).open(&slave_path).unwrap()
        };
        let master = File::from(OwnedFd::from(master));
        set_window_size(&master, 24, 80);
        command.env("TERM", "xterm").stdin(open_slave()).stdout(open_slave()).stderr(open_slave());
        // SAFETY: the hook only makes system calls.
        unsafe {
            super::reset_terminal_signals(&mut command).pre_exec(|| {
                nix::unistd::setsid()?;
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                Ok(())
            })
        };
        Self { master, child: command.spawn().unwrap(), output: String::new(), match_end: 0 }
    }

    pub fn send_input(&mut self, text: &str) -> &mut Self {
        self.master.write_all(text.as_bytes()).unwrap();
        self
    }

    /// Waits for `text` to appear after the previous match.
    #[track_caller]
    pub fn expect_output(&mut self, text: &str) -> &mut Self {
        loop {
            if let Some(offset) = self.output[self.match_end..].find(text) {
                self.match_end += offset + text.len();
                return self;
            }
            assert!(self.read_chunk(), "expected {text:?} in {:?}", self.output);
        }
    }

    pub fn resize_window(&mut self, row_count: u16, column_count: u16) -> &mut Self {
        set_window_size(&self.master, row_count, column_count);
        self
    }

    pub fn get_mode(&self) -> Termios {
        tcgetattr(&self.master).unwrap()
    }

    /// Returns the exit code, negative for a signal, and the whole output.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> (i32, String) {
        while self.read_chunk() {}
        let status = self.child.wait().unwrap();
        (status.code().unwrap_or_else(|| -status.signal().unwrap()), self.output.clone())
    }

    /// Returns false at end of file.
    #[track_caller]
    fn read_chunk(&mut self) -> bool {
        let mut descriptors = [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)];
        let ready_count = poll(&mut descriptors, READ_TIMEOUT_MILLISECONDS).unwrap();
        assert_eq!(ready_count, 1, "timeout after the output {:?}", self.output);
        let mut buffer = [0; 16 << 10];
        let count = self.master.read(&mut buffer).unwrap_or(0);
        self.output.extend(buffer[..count].iter().map(|byte| char::from(*byte)));
        count > 0
    }
}

fn set_window_size(master: &File, row_count: u16, column_count: u16) {
    let size = [row_count, column_count, 0, 0];
    // SAFETY: `TIOCSWINSZ` reads four `unsigned short` fields.
    assert_eq!(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) }, 0);
}
