//! Distinguishes a signal sent to this process from one sent to its process group.
//!
//! The command has already received the second kind, and `siginfo_t` does not tell them apart. So a
//! helper process in the same group blocks all signals and reports which are pending. Linux signals
//! the newest member of a group first, so the helper has a group signal before this process does.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, RawFd},
        unix::{fs::FileExt, net::UnixStream},
    },
    ptr,
};

use nix::{
    libc,
    sys::{
        signal::{SigSet, Signal, kill},
        wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid},
    },
    unistd::{ForkResult, Pid, fork},
};

/// A set of signal numbers: bit `n` is signal `n`.
pub type SignalBits = u128;

pub struct GroupMonitor {
    process: Pid,
    pub socket: UnixStream,
    /// Group signals that the helper has reported and this process has not handled yet.
    unhandled_signals: SignalBits,
}

impl GroupMonitor {
    pub fn spawn() -> io::Result<Self> {
        let (socket, mut helper_socket) = UnixStream::pair()?;
        let process = fork_helper("signal-monitor", &[helper_socket.as_raw_fd()], || {
            while helper_socket.read_exact(&mut [0]).is_ok() {
                let _ = helper_socket.write_all(&take_pending_signals().to_ne_bytes());
            }
        })?;
        Ok(Self { process, socket, unhandled_signals: 0 })
    }

    /// Whether `signal`, which this process has just received, was sent to the whole group.
    pub fn take_group_signal(&mut self, signal: i32) -> bool {
        // After `SIGSTOP` to the group and `SIGCONT` to this process, the helper could not reply.
        let state = waitid(Id::Pid(self.process), WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG);
        let was_stopped = matches!(state, Ok(WaitStatus::Stopped(..)));
        if was_stopped {
            let _ = kill(self.process, Signal::SIGCONT);
        }
        let own_signals = SignalBits::from(was_stopped) << libc::SIGCONT;
        self.unhandled_signals |= query_helper(&self.socket).unwrap_or(0) & !own_signals;
        let is_group_signal = self.unhandled_signals & (1 << signal) != 0;
        self.unhandled_signals &= !(1 << signal);
        is_group_signal
    }

    /// Does not wait for the helper's exit; dropping the monitor does.
    pub fn kill_helper(&self) {
        let _ = kill(self.process, Signal::SIGKILL);
    }
}

impl Drop for GroupMonitor {
    fn drop(&mut self) {
        self.kill_helper();
        let _ = waitpid(self.process, None);
    }
}

/// Returns the signals that the helper has received since the last query. Async-signal-safe.
pub fn query_helper(mut socket: &UnixStream) -> io::Result<SignalBits> {
    let mut reply = [0; size_of::<SignalBits>()];
    socket.write_all(&[0]).and_then(|()| socket.read_exact(&mut reply))?;
    Ok(SignalBits::from_ne_bytes(reply))
}

/// Dequeues and returns the calling thread's pending signals.
pub fn take_pending_signals() -> SignalBits {
    let (all_signals, timeout) = (SigSet::all(), libc::timespec::default());
    let mut signals = 0;
    // SAFETY: the set and the timeout are initialized, and the `siginfo_t` pointer may be null.
    while let signal @ 1.. =
        unsafe { libc::sigtimedwait(all_signals.as_ref(), ptr::null_mut(), &timeout) }
    {
        signals |= 1 << signal;
    }
    signals
}

/// Runs `body` in a forked process called `name`, with all signals blocked and no descriptors but
/// `kept_descriptors`.
pub fn fork_helper(name: &str, kept_descriptors: &[RawFd], body: impl FnOnce()) -> io::Result<Pid> {
    let previous_mask = SigSet::all().thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_BLOCK)?;
    // SAFETY: the child makes system calls and allocates, which the C library supports after `fork`.
    // It takes no other lock, and exits without running destructors.
    let result = unsafe { fork() };
    if let Ok(ForkResult::Child) = result {
        let _ = rename_process(name);
        let _ = std::env::set_current_dir("/");
        let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let descriptors: Vec<RawFd> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        for descriptor in descriptors.into_iter().filter(|fd| !kept_descriptors.contains(fd)) {
            // SAFETY: the owners of these descriptors are never used or dropped in this process.
            unsafe { libc::close(descriptor) };
        }
        body();
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(0) }
    }
    previous_mask.thread_set_mask()?;
    match result? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => unreachable!("the helper has exited"),
    }
}

/// Replaces this process's name and command line. Otherwise `pkill cudascout` would signal the
/// monitor too, and be mistaken for a group signal.
fn rename_process(name: &str) -> io::Result<()> {
    /// The index of `arg_start` among the fields of `/proc/self/stat` that follow the name.
    const ARG_START_INDEX: usize = 45;
    fs::write("/proc/self/comm", name)?;
    let status = fs::read_to_string("/proc/self/stat")?;
    let fields = status.rsplit(')').next().unwrap_or_default().split_whitespace();
    let mut addresses = fields.skip(ARG_START_INDEX).map(str::parse::<u64>);
    if let (Some(Ok(start)), Some(Ok(end))) = (addresses.next(), addresses.next()) {
        let mut command_line = name.as_bytes().to_vec();
        command_line.resize(end.saturating_sub(start + 1) as usize, 0);
        File::options().write(true).open("/proc/self/mem")?.write_all_at(&command_line, start)?;
    }
    Ok(())
}
