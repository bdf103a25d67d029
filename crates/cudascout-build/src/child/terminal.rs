//! The pseudo-terminal that replaces a terminal on stdout or stderr.
//!
//! The real terminal still does all input and output processing. A program that controls the
//! terminal through its output descriptor, as ncurses and `less` do, has its mode changes copied to
//! the real terminal and receives input while it is blocked in `read`.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::OpenOptionsExt,
    },
};

use nix::{
    errno::Errno,
    fcntl::OFlag,
    libc, pty,
    sys::termios::{LocalFlags, OutputFlags, SetArg, Termios, tcgetattr, tcsetattr},
    unistd::{getpgrp, tcgetpgrp},
};

pub struct PseudoTerminal {
    /// A non-blocking descriptor of the slave, separate from the command's.
    slave: File,
    /// The real terminal, non-blocking. `None` unless it is the controlling terminal.
    pub input: Option<File>,
    initial_mode: Termios,
    current_mode: Termios,
    /// The real terminal's mode from before the first change that was copied to it.
    saved_mode: Option<Termios>,
}

impl PseudoTerminal {
    /// Opens a pseudo-terminal with the mode and size of `terminal`, and returns it with its master
    /// and the command's slave. The master is in packet mode: each read starts with a status byte.
    pub fn open(terminal: &File) -> io::Result<(Self, OwnedFd, OwnedFd)> {
        let master = pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
        pty::unlockpt(&master)?;
        let slave_path = pty::ptsname_r(&master)?;
        let open_device = |path: &str, flags| {
            File::options().read(true).write(true).custom_flags(libc::O_NOCTTY | flags).open(path)
        };
        let slave = open_device(&slave_path, libc::O_NONBLOCK)?;
        let mut mode = tcgetattr(terminal)?;
        // `EXTPROC` turns off input processing, and reports each mode change to the master.
        mode.local_flags.insert(LocalFlags::EXTPROC);
        mode.output_flags.remove(OutputFlags::OPOST);
        tcsetattr(&slave, SetArg::TCSANOW, &mode)?;
        // SAFETY: `TIOCPKT` reads one `int`.
        Errno::result(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCPKT, &1_i32) })?;
        copy_window_size(terminal, &slave);
        let input =
            tcgetpgrp(terminal).ok().and_then(|_| open_device("/dev/tty", libc::O_NONBLOCK).ok());
        let mode = tcgetattr(&slave)?;
        let pseudo_terminal =
            Self { slave, input, initial_mode: mode.clone(), current_mode: mode, saved_mode: None };
        Ok((pseudo_terminal, master.into(), open_device(&slave_path, 0)?.into()))
    }

    /// Copies a mode change of the pseudo-terminal to `terminal`. In a background job this raises
    /// `SIGTTOU`, as the command's own call would have.
    pub fn synchronize_mode(&mut self, terminal: &File) -> nix::Result<()> {
        let mut mode = tcgetattr(&self.slave)?;
        if mode == self.current_mode {
            return Ok(());
        }
        self.current_mode = mode.clone();
        if mode == self.initial_mode {
            return self.restore_mode(terminal);
        }
        let saved_mode = self.saved_mode.get_or_insert(tcgetattr(terminal)?);
        mode.local_flags.remove(LocalFlags::EXTPROC);
        mode.output_flags |= saved_mode.output_flags & OutputFlags::OPOST;
        tcsetattr(terminal, SetArg::TCSANOW, &mode)
    }

    /// Undoes the changes that [`Self::synchronize_mode`] made to `terminal`.
    pub fn restore_mode(&mut self, terminal: &File) -> nix::Result<()> {
        self.saved_mode.take().map_or(Ok(()), |mode| tcsetattr(terminal, SetArg::TCSANOW, &mode))
    }

    /// Moves pending input to `master` if a process is blocked reading the slave, and returns
    /// whether it did. Other input stays in the real terminal, for the command or the shell.
    pub fn forward_input(&self, mut master: &File) -> bool {
        // Linux serializes the readers of a terminal, so an empty non-blocking read fails with
        // `EAGAIN` exactly while another read is in progress.
        let has_reader = nix::unistd::read(&self.slave, &mut []) == Err(Errno::EAGAIN);
        let Some(mut input) = self.input.as_ref().filter(|_| has_reader) else { return false };
        let mut buffer = [0; 4096];
        match input.read(&mut buffer) {
            Ok(count @ 1..) => master.write_all(&buffer[..count]).is_ok(),
            _ => false,
        }
    }
}

/// Copies the window size from `source` to `destination`, and returns whether that changed it.
pub fn copy_window_size(source: &File, destination: &File) -> bool {
    let get_size = |terminal: &File| {
        let mut size = [0_u16; 4];
        // SAFETY: `TIOCGWINSZ` writes one `winsize`, which is four `unsigned short` fields.
        let result = unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) };
        (result == 0).then_some(size)
    };
    let new_size = get_size(source).filter(|size| Some(*size) != get_size(destination));
    new_size.is_some_and(|size| {
        // SAFETY: `TIOCSWINSZ` reads one `winsize`.
        unsafe { libc::ioctl(destination.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) == 0 }
    })
}

/// Whether this process is in the foreground process group of `terminal`.
pub fn is_foreground(terminal: impl AsFd) -> bool {
    tcgetpgrp(terminal) == Ok(getpgrp())
}
