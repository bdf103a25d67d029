//! `completions` and `man`: generate shell completions and man pages from the argument definitions.

#![expect(clippy::disallowed_methods, reason = "writes the manual pages")]

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{Args, Command, CommandFactory, builder::PossibleValuesParser};
use clap_complete::Shell;
use cudascout_core::{Code, request::RequirementKind};

use crate::{Cli, output};

#[derive(Debug, Args)]
pub struct CompletionsArguments {
    /// The shell to generate the script for
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(Debug, Args)]
pub struct ManArguments {
    /// The output directory, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn print_completions(arguments: &CompletionsArguments) -> Result<ExitCode> {
    // The real parsers also accept versions and aliases, so only completions list possible values.
    fn create_name_parser() -> PossibleValuesParser {
        PossibleValuesParser::new(RequirementKind::list_names())
    }
    let code_parser = PossibleValuesParser::new(Code::ALL.iter().map(|(_, name, _)| *name));
    let cli = Cli::command();
    let mut command = Command::new("cudascout")
        .version(env!("CARGO_PKG_VERSION"))
        .args(cli.get_arguments())
        .subcommands(cli.get_subcommands().filter(|command| !command.is_hide_set()))
        .mut_arg("allow", |allow| allow.value_parser(code_parser))
        .mut_arg("require", |require| require.value_parser(create_name_parser()))
        .mut_subcommand("find", |find| {
            find.defer(|find| {
                <super::find::Arguments as Args>::augment_args(find)
                    .mut_arg("name", |name| name.value_parser(create_name_parser()))
            })
        });
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "cudascout", &mut script);
    output::print_raw(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

pub fn write_man_pages(ManArguments { directory }: &ManArguments) -> Result<ExitCode> {
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
        .with_context(|| format!("cannot write the man pages to {}", directory.display()))?;
    Ok(ExitCode::SUCCESS)
}
