//! Turns termination signals into errors, so that an installation removes its files before it exits.

use std::{
    io,
    process::{Child, ExitStatus},
    sync::atomic::{AtomicI32, Ordering},
};

#[cfg(unix)]
use nix::{
    libc,
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction},
};

use crate::InstallError;

/// The last signal that was received, or 0.
static RECEIVED_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// The process id of the running installer, or 0.
static CHILD_ID: AtomicI32 = AtomicI32::new(0);

/// Until it is dropped, SIGINT, SIGTERM, SIGHUP and SIGQUIT are recorded for
/// [`check_interrupted`], and forwarded to the running installer. An ignored signal stays ignored.
#[derive(Debug)]
#[must_use]
pub struct InterruptGuard {
    #[cfg(unix)]
    previous_actions: Vec<(Signal, SigAction)>,
}

impl InterruptGuard {
    #[cfg(unix)]
    pub fn install() -> Self {
        let action = SigAction::new(
            SigHandler::Handler(record_signal),
            SaFlags::SA_RESTART,
            SigSet::empty(),
        );
        let replace_action = |signal| {
            // SAFETY: `record_signal` is async-signal-safe.
            let previous = unsafe { sigaction(signal, &action) }.ok()?;
            if matches!(previous.handler(), SigHandler::SigIgn) {
                // SAFETY: this restores the action that was just replaced.
                unsafe { sigaction(signal, &previous) }.ok()?;
            }
            Some((signal, previous))
        };
        let signals = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
        Self { previous_actions: signals.into_iter().filter_map(replace_action).collect() }
    }

    /// On Windows, Ctrl-C ends the process at once, and the next installation removes its files.
    #[cfg(not(unix))]
    pub fn install() -> Self {
        Self {}
    }
}

#[cfg(unix)]
impl Drop for InterruptGuard {
    fn drop(&mut self) {
        for (signal, action) in &self.previous_actions {
            // SAFETY: this restores the action that `install` replaced.
            let _ = unsafe { sigaction(*signal, action) };
        }
    }
}

#[cfg(unix)]
extern "C" fn record_signal(signal: i32) {
    RECEIVED_SIGNAL.store(signal, Ordering::SeqCst);
    forward_signal();
}

/// Sends the received signal, if any, to the running installer.
fn forward_signal() {
    #[cfg(unix)]
    if let (signal @ 1.., child_id @ 1..) =
        (RECEIVED_SIGNAL.load(Ordering::SeqCst), CHILD_ID.load(Ordering::SeqCst))
    {
        // SAFETY: `kill` is async-signal-safe, and takes no pointer.
        unsafe { libc::kill(child_id, signal) };
    }
}

/// Waits for `child`, and forwards signals to it meanwhile.
pub(crate) fn wait_for_child(child: &mut Child) -> io::Result<ExitStatus> {
    CHILD_ID.store(child.id().cast_signed(), Ordering::SeqCst);
    forward_signal();
    let status = child.wait();
    CHILD_ID.store(0, Ordering::SeqCst);
    status
}

/// Fails if a signal was received under an [`InterruptGuard`].
pub fn check_interrupted() -> Result<(), InstallError> {
    match RECEIVED_SIGNAL.load(Ordering::SeqCst) {
        0 => Ok(()),
        signal => Err(InstallError::Interrupted(signal)),
    }
}

/// Ends the process by `signal`, so that a shell script that started it stops too.
pub fn exit_by_signal(signal: i32) -> ! {
    cfg_select! {
        unix => cudascout_build::signals::exit_with_status(
            std::os::unix::process::ExitStatusExt::from_raw(signal),
        ),
        _ => std::process::exit(128 + signal),
    }
}
