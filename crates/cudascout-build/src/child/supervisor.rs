//! Starts the command, forwards signals to it, and stops when it is suspended.

use std::{
    ffi::CStr,
    fs::File,
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use cudascout_logs::Stream;
use nix::{
    errno::Errno,
    libc,
    sys::{
        prctl,
        signal::{self, SigHandler, SigSet, SigmaskHow, Signal},
        termios::{SetArg, Termios, tcgetattr, tcsetattr},
    },
    unistd::{Pid, getpgid, getpgrp, getpid, tcsetpgrp},
};

use super::{
    Completion, Recorder,
    capture::Capture,
    group_monitor::{GroupMonitor, SignalBits, query_helper, take_pending_signals},
    relay::RelayThread,
    terminal::is_foreground,
};

/// Whether `SIGPIPE` was ignored before Rust's runtime changed its disposition.
static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static RECORD_SIGPIPE_DISPOSITION: extern "C" fn() = {
    extern "C" fn record_disposition() {
        // SAFETY: a zeroed `sigaction` is valid, and a null new action only queries the current one.
        let handler = unsafe {
            let mut action = std::mem::zeroed::<libc::sigaction>();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &raw mut action);
            action.sa_sigaction
        };
        WAS_SIGPIPE_IGNORED.store(handler == libc::SIG_IGN, Relaxed);
    }
    record_disposition
};

pub struct RunningCommand {
    process: Pid,
    capture: Capture,
    monitor: GroupMonitor,
    original_mask: SigSet,
    /// The mode of the terminal on stdout, if this process started in its foreground.
    terminal_mode: Option<Termios>,
    received_signals: SignalBits,
}

/// Starts one command.
#[derive(Default)]
pub struct Launcher {
    monitor: Option<GroupMonitor>,
}

impl Launcher {
    /// Starts the helper process ahead of the command. A fork is cheaper while this process is
    /// small, and the helper initializes itself while the command is prepared.
    pub fn prepare() -> Self {
        Self { monitor: GroupMonitor::spawn().ok() }
    }

    /// Replaces this process with `command`. Returns only on an error.
    pub fn exec_command(self, mut command: Command) -> io::Error {
        drop(self.monitor);
        // SAFETY: the hook is async-signal-safe.
        unsafe { command.pre_exec(restore_sigpipe) }.exec()
    }

    /// Starts `command` with the signal mask and dispositions that this process started with.
    pub fn spawn_command(self, mut command: Command) -> io::Result<RunningCommand> {
        let original_mask = get_forwarded_signals().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: no handler function is installed. An ignored `SIGCHLD` would discard the exit status.
        let original_sigchld = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let monitor = self.monitor.map_or_else(GroupMonitor::spawn, Ok)?;
        let capture = Capture::attach(&mut command)?;
        let terminal_mode = tcgetattr(io::stdout()).ok().filter(|_| is_foreground(io::stdout()));
        let monitor_socket = monitor.socket.try_clone()?;
        let prepare_child = move || {
            // `SIGKILL` cannot be forwarded.
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            // The command missed the group signals from before `fork`, so those must be forwarded.
            let _ = query_helper(&monitor_socket);
            // SAFETY: this is the disposition that the process started with.
            unsafe { signal::signal(Signal::SIGCHLD, original_sigchld) }?;
            restore_sigpipe()?;
            Ok(original_mask.thread_set_mask()?)
        };
        // SAFETY: the hook only makes async-signal-safe system calls.
        let child = unsafe { command.pre_exec(prepare_child) }.spawn()?;
        let process = Pid::from_raw(child.id().cast_signed());
        Ok(RunningCommand {
            process,
            capture,
            monitor,
            original_mask,
            terminal_mode,
            received_signals: 0,
        })
    }
}

fn restore_sigpipe() -> io::Result<()> {
    if WAS_SIGPIPE_IGNORED.load(Relaxed) {
        // SAFETY: no handler function is installed.
        unsafe { signal::signal(Signal::SIGPIPE, SigHandler::SigIgn) }?;
    }
    Ok(())
}

/// All signals but the two that stop a background job which uses the terminal.
fn get_forwarded_signals() -> SigSet {
    let mut signals = SigSet::all();
    signals.remove(Signal::SIGTTIN);
    signals.remove(Signal::SIGTTOU);
    signals
}

impl RunningCommand {
    /// Relays output and signals until the command exits. Output that its background processes
    /// write later is relayed by a detached process.
    pub fn wait_for_exit(mut self, command_words: &[String]) -> io::Result<Completion> {
        let recorder = Recorder::new(command_words);
        let relays = self.capture.relays.drain(..).map(|relay| relay.spawn_thread(&recorder));
        let relays = relays.collect::<io::Result<Vec<_>>>()?;
        let status = self.forward_signals(&relays)?;
        // From here on a signal ends this process, which may be blocked by a slow reader.
        self.received_signals |= take_pending_signals();
        self.original_mask.thread_set_mask()?;
        self.monitor.kill_helper();

        let mut write_error = None;
        for result in Vec::from_iter(relays.into_iter().map(RelayThread::stop_thread)) {
            let result =
                result.and_then(|relay| relay.map_or(Ok(()), |open| open.detach_process()));
            write_error = write_error.or(result.err());
        }
        if status.signal().is_some()
            && let Some(mode) = self.terminal_mode.filter(|_| is_foreground(io::stdout()))
        {
            let _ = tcsetattr(io::stdout(), SetArg::TCSANOW, &mode);
        }

        let expected_signals = self.received_signals | 1 << libc::SIGPIPE;
        let is_expected = status.signal().is_some_and(|signal| expected_signals & 1 << signal != 0);
        let failure_log = (!status.success() && !is_expected).then(|| {
            for file in self.capture.files {
                let _ = file.record_output(&recorder);
            }
            if let Some(signal) = status.signal() {
                // The line that a shell would have added to the log, such as "Segmentation fault".
                // SAFETY: `strsignal` returns a C string that is valid until its next call.
                let description = unsafe { CStr::from_ptr(libc::strsignal(signal)) };
                recorder.append_output(Stream::Stderr, description.to_bytes());
            }
            recorder.take_log()
        });
        Ok(Completion { status, failure_log, write_error })
    }

    fn forward_signals(&mut self, relays: &[RelayThread]) -> io::Result<ExitStatus> {
        let signals = get_forwarded_signals();
        loop {
            let mut signal = 0;
            // SAFETY: both pointers are valid. `SigSet::wait` rejects real-time signals.
            if let error @ 1.. = unsafe { libc::sigwait(signals.as_ref(), &raw mut signal) } {
                return Err(io::Error::from_raw_os_error(error));
            }
            if signal != libc::SIGCHLD {
                self.forward_signal(signal, relays);
                continue;
            }
            let (mut status, flags) = (0, libc::WNOHANG | libc::WUNTRACED);
            // SAFETY: `status` is a valid `int`.
            let result = unsafe { libc::waitpid(self.process.as_raw(), &raw mut status, flags) };
            if Errno::result(result)? != 0 {
                let status = ExitStatus::from_raw(status);
                match status.stopped_signal() {
                    Some(signal) => self.handle_stop(Signal::try_from(signal)?, relays)?,
                    None => return Ok(status),
                }
            }
        }
    }

    fn forward_signal(&mut self, signal: i32, relays: &[RelayThread]) {
        self.received_signals |= 1 << signal;
        let is_resized = matches!(signal, libc::SIGWINCH | libc::SIGCONT)
            && relays.iter().filter(|relay| relay.update_window_size()).count() > 0;
        let target = match self.monitor.take_group_signal(signal) {
            true => self.get_separate_group().map(|group| -group.as_raw()),
            false => Some(self.process.as_raw()),
        };
        if let Some(target) = target {
            // SAFETY: `kill` has no memory preconditions.
            unsafe { libc::kill(target, signal) };
        }
        if is_resized {
            // The command may have read the old size when the terminal's own `SIGWINCH` arrived.
            let _ = signal::killpg(getpgrp(), Signal::SIGWINCH);
        }
    }

    /// The process group that the command has created with `setpgid`. Started directly as the
    /// leader of this process's group, it would have stayed in that group.
    fn get_separate_group(&self) -> Option<Pid> {
        getpgid(Some(self.process))
            .ok()
            .filter(|group| *group == self.process && getpgrp() == getpid())
    }

    /// Stops this process by the `signal` that stopped the command, so that the shell sees it.
    fn handle_stop(&mut self, signal: Signal, relays: &[RelayThread]) -> io::Result<()> {
        if matches!(signal, Signal::SIGTTIN | Signal::SIGTTOU)
            && let Some(group) = self.get_separate_group()
            && let Ok(terminal) = File::open("/dev/tty")
            && is_foreground(&terminal)
        {
            let _ =
                tcsetpgrp(&terminal, group).and_then(|()| signal::killpg(group, Signal::SIGCONT));
            return Ok(());
        }
        let is_suspend_requested = self.received_signals & 1 << libc::SIGTSTP != 0;
        self.received_signals &= !(1 << libc::SIGTSTP);
        // Whoever sent `SIGSTOP` to the command alone will send `SIGCONT` to it alone.
        if signal == Signal::SIGSTOP && !is_suspend_requested {
            return Ok(());
        }
        relays.iter().for_each(RelayThread::flush_terminal);
        // The signal is raised first: otherwise a pending `SIGTSTP` would cause a stop of its own.
        signal::raise(signal)?;
        let mask = SigSet::from(Signal::SIGTSTP).thread_swap_mask(SigmaskHow::SIG_UNBLOCK)?;
        Ok(mask.thread_set_mask()?)
    }
}
