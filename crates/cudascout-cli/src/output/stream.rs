//! Writes to standard output and standard error.

use std::io::{self, IsTerminal, Write};

use cudascout_core::{
    Severity,
    text::{escape_control_characters, to_bytes},
};

use super::text::{DIM, apply_style, get_severity_style};

/// Treats a write to a closed pipe as successful, so that the exit code does not depend on when the
/// reader exited.
pub fn ignore_broken_pipe(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}

/// Writes styled `text` to standard output.
pub fn print_stdout(text: &str) -> io::Result<()> {
    let mut stdout = anstream::stdout().lock();
    ignore_broken_pipe(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
}

/// Writes styled `text` to standard error. A write error is ignored, because it cannot be reported.
pub fn print_stderr(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// Writes `text` to standard error as a one-line status message.
pub fn print_status(text: &str) {
    print_stderr(&format!("{}\n", apply_style(DIM, format_args!("cudascout: {text}"))));
}

/// Writes the exact bytes of `text` to standard output, for another program to read. Control
/// characters are escaped only if standard output is a terminal.
pub fn print_raw(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if stdout.is_terminal() {
        return text
            .lines()
            .try_for_each(|line| writeln!(stdout, "{}", escape_control_characters(line)));
    }
    ignore_broken_pipe(stdout.write_all(&to_bytes(text)).and_then(|()| stdout.flush()))
}

/// Writes `error` and its causes to standard error.
pub fn print_error(error: &anyhow::Error) {
    print_stderr(&format!(
        "{}: {}\n",
        apply_style(get_severity_style(Severity::Error), "error"),
        escape_control_characters(&format!("{error:#}"))
    ));
}
