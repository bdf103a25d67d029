//! Runs a package manager or a compiler to completion.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, IsTerminal, PipeReader, Read},
    path::Path,
    process::{Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use cudascout_core::text;

use crate::{InstallError, error::IoContext, interrupt};

/// The number of output lines that an error shows.
const MAX_LINE_COUNT: usize = 30;
const MAX_LINE_SIZE: u64 = 4096;

/// How long a failed program's descendants may keep its output pipe open.
const PIPE_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs `command`. If standard error is a terminal, the program shows its own progress there.
pub fn run_installer(mut command: Command) -> Result<(), InstallError> {
    if !io::stderr().is_terminal() {
        return run_captured(command);
    }
    command.stdout(io::stderr()).stderr(io::stderr());
    wait_for_success(command, None)
}

/// Runs `command`, and keeps its output only for the error.
pub fn run_captured(mut command: Command) -> Result<(), InstallError> {
    let mut redirect_output = || {
        let (reader, writer) = io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(read_last_lines(reader)).is_ok())?;
        Ok(receiver)
    };
    let output = redirect_output().with_operation("capture the output of a program")?;
    wait_for_success(command, Some(output))
}

fn wait_for_success(
    mut command: Command,
    output: Option<Receiver<Vec<String>>>,
) -> Result<(), InstallError> {
    interrupt::check_interrupted()?;
    let program = Path::new(command.get_program()).to_owned();
    // The `Debug` form of a command includes its variables, which can contain credentials.
    tracing::debug!("running {} with arguments {:?}", program.display(), command.get_args());
    #[cfg(target_os = "linux")]
    // SAFETY: `prctl` is async-signal-safe.
    unsafe {
        use std::os::unix::process::CommandExt;

        use nix::sys::{prctl::set_pdeathsig, signal::Signal};
        command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?));
    }
    let mut child = command.stdin(Stdio::null()).spawn().with_path("start", &program)?;
    // `command` owns the write end of the pipe.
    drop(command);
    let status = interrupt::wait_for_child(&mut child);
    tracing::debug!("{} has exited", program.display());
    interrupt::check_interrupted()?;
    let status = status.with_path("wait for", &program)?;
    if status.success() {
        return Ok(());
    }
    Err(InstallError::ProgramFailed {
        message: format!("{} failed ({status})", program.file_name().unwrap_or_default().display()),
        output: output.and_then(|lines| lines.recv_timeout(PIPE_TIMEOUT).ok()).unwrap_or_default(),
    })
}

fn read_last_lines(pipe: PipeReader) -> Vec<String> {
    let (mut reader, mut lines, mut bytes) = (BufReader::new(pipe), VecDeque::new(), Vec::new());
    while let Ok(1..) = reader.by_ref().take(MAX_LINE_SIZE).read_until(b'\n', &mut bytes) {
        let line = text::from_bytes(bytes.trim_ascii_end());
        bytes.clear();
        tracing::debug!("{line}");
        if lines.len() == MAX_LINE_COUNT {
            lines.pop_front();
        }
        lines.extend((!line.is_empty()).then_some(line));
    }
    lines.into()
}
