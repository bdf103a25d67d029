//! Starts the command of `run` with its environment.

#![expect(clippy::disallowed_methods, reason = "starts the command of `run`")]

use std::{
    io::{self, IsTerminal},
    process::Command,
};

use cudascout_core::{
    host::{Host, HostPath},
    text,
};

use crate::{
    check::CommandLine,
    child::{Launcher, RunningCommand},
    wrapper::state::LOG_VARIABLE,
};

/// Starts `command_line` with `user_variables` and then `variables`. An empty value in `variables`
/// removes the variable, unless the user assigned it.
pub(super) fn spawn_command(
    launcher: Launcher,
    host: Option<&Host>,
    command_line: &CommandLine,
    user_variables: &[(String, String)],
    variables: &[(String, String)],
) -> io::Result<RunningCommand> {
    let arguments = command_line.get_argv();
    let program =
        host.filter(|_| cfg!(windows)).and_then(|host| find_windows_program(host, &arguments[0]));
    let mut command = Command::new(
        program.map_or_else(|| text::to_os(&arguments[0]).into(), |path| path.to_path_buf()),
    );
    command.args(arguments[1..].iter().map(|argument| text::to_os(argument)));
    for (name, value) in user_variables.iter().chain(variables) {
        match value.is_empty() && user_variables.iter().all(|(other, _)| other != name) {
            true => command.env_remove(name),
            false => command.env(text::to_os(name), text::to_os(value)),
        };
    }
    // Unless it leads the foreground process group, `timeout` moves its command to the background,
    // where reading the terminal stops it.
    let needs_terminal = arguments[0].rsplit('/').next() == Some("timeout")
        || is_interactive_shell(&command_line.words);
    match needs_terminal && io::stdin().is_terminal() {
        true => {
            // No process would read the log.
            command.env_remove(LOG_VARIABLE);
            Err(launcher.exec_command(command))
        }
        false => launcher.spawn_command(command),
    }
}

/// Whether `words` start a shell that reads commands from the terminal, directly or through a
/// wrapper such as `env`. Its job control needs the controlling terminal on stderr, and its session
/// is not one log to explain.
fn is_interactive_shell(words: &[String]) -> bool {
    const SHELLS: [&str; 9] = ["sh", "ash", "bash", "dash", "ksh", "zsh", "fish", "csh", "tcsh"];
    let is_shell =
        |word: &String| word.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name));
    let Some(index) = words.iter().rposition(is_shell) else { return false };
    let mut arguments = words[index + 1..].iter();
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--rcfile" | "--init-file" | "-o" | "-O" => drop(arguments.next()),
            option if option.starts_with("--") => {}
            option if option.starts_with('-') && option.contains('i') => return true,
            option if option.starts_with('-') => {}
            _ => return false,
        }
    }
    true
}

/// Finds the program `name` as cmd does. Windows itself would search the `PATH` of this process,
/// and would try neither `.bat` nor the working directory.
fn find_windows_program(host: &Host, name: &str) -> Option<HostPath> {
    let files = ["", ".bat", ".cmd"].map(|extension| format!("{name}{extension}"));
    let local_files = files.iter().map(|file| host.to_absolute_path(file).to_string());
    files.iter().cloned().chain(local_files).find_map(|file| host.find_program(&file))
}
