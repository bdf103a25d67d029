//! Runs programs and reads kernel files that may hang, with a timeout.

use std::{
    io,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use process_control::{ChildExt, Control};

use super::{Host, HostPath, file_system::read_text};
use crate::text;

/// The timeout for a compiler's version query and for a read of the driver's kernel files.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

const MAX_OUTPUT_SIZE: usize = 1 << 20;

/// The output and exit status of a program.
#[derive(Debug)]
pub struct ProcessOutput {
    pub is_success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Host {
    /// Creates the command for `program` if [`Self::check_executable`] allows it. It has the user's
    /// variables, and starts outside the working directory.
    pub fn create_command(&self, program: &HostPath) -> io::Result<Command> {
        self.check_executable(program)?;
        let mut command = Command::new(program.to_path_buf());
        command.env_clear();
        for (name, value) in self.trust.variables.iter() {
            command.env(text::to_os(name), text::to_os(value));
        }
        // Relative search paths, shims and Windows' DLL search all start at the working directory.
        command.current_dir(cfg_select! {
            windows => std::env::var_os("SystemRoot").unwrap_or(r"C:\".into()),
            _ => "/",
        });
        Ok(command)
    }

    /// Runs `program` with `arguments` if [`Self::check_executable`] allows it, and terminates it
    /// after `timeout`.
    pub fn run_program(
        &self,
        program: &HostPath,
        arguments: &[&str],
        timeout: Duration,
    ) -> io::Result<ProcessOutput> {
        let mut command = self.create_command(program)?;
        tracing::debug!("running {program} with arguments {arguments:?}");
        command.args(arguments.iter().map(|argument| text::to_os(argument)));
        command
            .env("LC_ALL", "C")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let child = command.spawn()?;
        let create_size_filter = || {
            let mut total_size = 0;
            move |chunk: &[u8]| {
                total_size += chunk.len();
                if total_size > MAX_OUTPUT_SIZE {
                    let message =
                        format!("its output exceeds the limit of {MAX_OUTPUT_SIZE} bytes");
                    return Err(io::Error::other(message));
                }
                Ok(true)
            }
        };
        // The outer timeout applies if a grandchild process keeps the pipes open.
        let output = run_with_timeout(timeout + Duration::from_millis(200), move || {
            let control =
                child.controlled_with_output().time_limit(timeout).terminate_for_timeout();
            control.stdout_filter(create_size_filter()).stderr_filter(create_size_filter()).wait()
        })?;
        let output = output.ok_or_else(|| create_timeout_error(timeout))?;
        Ok(ProcessOutput {
            is_success: output.status.success(),
            stdout: text::from_bytes(&output.stdout),
            stderr: text::from_bytes(&output.stderr),
        })
    }

    /// Reads the files `paths` of the NVIDIA kernel module, which block if the module hangs. An
    /// unreadable file gives an empty string.
    pub fn read_driver_files(&self, paths: &[HostPath]) -> io::Result<Vec<String>> {
        let files: Vec<_> = paths.iter().map(|path| self.open_file(path).ok()).collect();
        let read_file = |file: Option<_>| file.and_then(|file| read_text(file, 1 << 16).ok());
        run_with_timeout(PROBE_TIMEOUT, move || {
            Ok(files.into_iter().map(|file| read_file(file).unwrap_or_default()).collect())
        })
    }
}

/// Runs `task` on a new thread, which is detached if it does not finish within `timeout`.
fn run_with_timeout<T: Send + 'static>(
    timeout: Duration,
    task: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();
    spawn_without_signals(move || drop(sender.send(task())))?;
    receiver.recv_timeout(timeout).map_err(|_| create_timeout_error(timeout))?
}

/// Starts a detached thread with all signals blocked. Otherwise the kernel could deliver a signal
/// to it while another thread has blocked that signal in order to wait for it.
fn spawn_without_signals(task: impl FnOnce() + Send + 'static) -> io::Result<()> {
    #[cfg(unix)]
    // SAFETY: a zeroed `sigset_t` is valid, and all pointers refer to local variables.
    let original_mask = unsafe {
        let [mut all_signals, mut original_mask] = [std::mem::zeroed::<libc::sigset_t>(); 2];
        libc::sigfillset(&raw mut all_signals);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const all_signals, &raw mut original_mask);
        original_mask
    };
    let result = thread::Builder::new().spawn(task);
    #[cfg(unix)]
    // SAFETY: `original_mask` is initialized, and the old mask may be null.
    unsafe {
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const original_mask, std::ptr::null_mut());
    }
    result.map(drop)
}

fn create_timeout_error(timeout: Duration) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("timed out after {} s", timeout.as_secs()))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn is_sigchld_blocked() -> io::Result<bool> {
        let status = std::fs::read_to_string("/proc/thread-self/status")?;
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
        Ok(u64::from_str_radix(mask.trim(), 16).unwrap() >> (libc::SIGCHLD - 1) & 1 == 1)
    }

    #[test]
    fn blocks_signals_only_in_detached_thread() {
        assert!(run_with_timeout(Duration::from_secs(60), is_sigchld_blocked).unwrap());
        assert!(!is_sigchld_blocked().unwrap());
    }
}
