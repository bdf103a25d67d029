//! The arguments, rendering and exit codes of the `cudascout` program.
//!
//! It is a library only for the fuzz targets. The stable API is in the `cudascout` crate.

mod commands;
mod help;
mod logging;
mod options;
mod output;

use std::{ffi::OsString, process::ExitCode};

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};

use crate::{commands::Command, options::Options};

const EXIT_CODE_HELP: &str = "Exit codes:
  0  No error was found
  1  An error was found, or the requested item was not found
  2  The command could not run, for example because of invalid arguments or unreadable input";

/// Installs a CUDA set that suits the GPU, passes it to any build, and diagnoses what would fail
#[derive(Debug, Parser)]
#[command(name = "cudascout", version, max_term_width = 100, after_help = EXIT_CODE_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    doctor: commands::doctor::Arguments,
    #[command(flatten)]
    options: Options,
}

/// Runs the command line `arguments`, whose first item is the program name.
///
/// # Errors
///
/// Returns clap's error, unprinted, for invalid arguments, `--help` and `--version`.
pub fn run_cli(arguments: impl IntoIterator<Item = OsString>) -> Result<ExitCode, clap::Error> {
    #[cfg(unix)]
    if let Some(name) = cudascout_build::linker::get_invoked_name() {
        let result = cudascout_build::linker::run_wrapper(name).inspect_err(output::print_error);
        return Ok(result.unwrap_or(ExitCode::FAILURE));
    }
    #[cfg(unix)]
    if let Some(path) = cudascout_build::wrapper::get_invoked_path() {
        let result = cudascout_build::wrapper::run_wrapper(&path).inspect_err(output::print_error);
        return Ok(result.unwrap_or(ExitCode::FAILURE));
    }
    let Cli { command, doctor, mut options } = parse_arguments(&Vec::from_iter(arguments))?;
    let result = Command::resolve_default(command, doctor).and_then(|command| {
        logging::enable_logging(command.get_log_verbosity(&options));
        options.load_root_image()?;
        command.run_command(&options)
    });
    Ok(result.unwrap_or_else(|error| {
        output::print_error(&error);
        ExitCode::from(2)
    }))
}

/// Parses `arguments`. The grouped help is created only if it is requested.
fn parse_arguments(arguments: &[OsString]) -> Result<Cli, clap::Error> {
    if let Some(cli) = parse_single_command(arguments) {
        return Ok(cli);
    }
    Cli::try_parse_from(arguments).map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp => {
            let result = help::group_commands(Cli::command()).try_get_matches_from(arguments);
            result.err().unwrap_or(error)
        }
        _ => error,
    })
}

/// Parses valid `arguments` that start with the name of a command. clap copies the global options
/// into every command that it knows, so this parser has only that one.
fn parse_single_command(arguments: &[OsString]) -> Option<Cli> {
    let mut commands = Command::augment_subcommands(clap::Command::default());
    let command = std::mem::take(commands.find_subcommand_mut(arguments.get(1)?)?);
    let parser = Options::augment_args(clap::Command::new("cudascout")).subcommand(command);
    let mut matches = parser.try_get_matches_from(arguments).ok()?;
    Some(Cli {
        options: Options::from_arg_matches_mut(&mut matches).ok()?,
        command: Some(Command::from_arg_matches_mut(&mut matches).ok()?),
        doctor: commands::doctor::Arguments::default(),
    })
}
