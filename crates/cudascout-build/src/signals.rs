//! Defers signals during a critical section, and exits by a child's signal.

use std::process::ExitStatus;

#[cfg(unix)]
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// Blocks SIGINT, SIGTERM, SIGHUP and SIGQUIT until it is dropped.
#[derive(Debug)]
pub struct SignalGuard {
    #[cfg(unix)]
    earlier: Option<SigSet>,
}

impl SignalGuard {
    pub fn block_interrupts() -> Self {
        Self {
            #[cfg(unix)]
            earlier: SigSet::from_iter([
                Signal::SIGINT,
                Signal::SIGTERM,
                Signal::SIGHUP,
                Signal::SIGQUIT,
            ])
            .thread_swap_mask(SigmaskHow::SIG_BLOCK)
            .ok(),
        }
    }
}

#[cfg(unix)]
impl Drop for SignalGuard {
    fn drop(&mut self) {
        let _ = self.earlier.map(|earlier| earlier.thread_set_mask());
    }
}

/// Exits with the code of `status`, or by its signal.
pub fn exit_with_status(status: ExitStatus) -> ! {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        use nix::libc;
        // A core dump of this process would overwrite the command's.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_dumpable(false);
        let _ = SigSet::empty().thread_set_mask();
        // SAFETY: no handler function is installed.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        std::process::exit(128 + signal);
    }
    std::process::exit(status.code().unwrap_or(1))
}
