//! `check`: reports the problems of a build command without running it.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use cudascout_build::check::{self, BuildTool, CommandLine};
use cudascout_core::diagnostic::Purpose;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    options::{self, Options, create_text_parser},
    output::{self, BOLD, FormatArgument, OrderedMap, PLAIN, Report, apply_style},
};

#[derive(Debug, Args)]
pub struct Arguments {
    #[command(flatten)]
    output: FormatArgument,
    /// The build command, after `--`
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true, allow_hyphen_values = true, value_parser = create_text_parser())]
    command: Vec<String>,
}

/// The problems of a build command.
#[derive(Serialize, JsonSchema)]
pub struct CheckReport<'a> {
    /// The build tool. Null if it is not recognized.
    tool: Option<&'a str>,
    /// The toolkit, compilers and architectures that the build tool would use.
    #[serde(rename = "picks")]
    selections: OrderedMap<&'a str>,
    /// The command with the fixes applied.
    #[serde(rename = "corrected")]
    corrected_command: Option<&'a str>,
}

pub fn run_command(options: &Options, arguments: Arguments) -> Result<ExitCode> {
    // A snapshot may come from a pipe, so the first command's queries read each file only once.
    let has_snapshot = options.snapshot.is_some();
    let target = if has_snapshot { options.target.clone() } else { Vec::new() };
    let query = Options { target, ..options.clone() }.create_query(Purpose::Build)?;
    let leading_arguments = options::get_leading_arguments(arguments.command.len());
    let command_line = CommandLine {
        selection_options: options::filter_selection_options(&leading_arguments),
        ..CommandLine::from_pasted_words(arguments.command, &query)?
    };
    let options = &options.for_build_command(&command_line)?;
    let create_query = || options.create_query(Purpose::Build);
    let query = if has_snapshot { query } else { create_query()? };
    let result = check::check_all_commands(query, &command_line, create_query)?;
    let tool = result.tool.map(BuildTool::get_display_name);
    let rows = || result.summary_rows.iter().map(|(label, value)| (*label, value.as_str()));
    let format_text = || {
        let description = tool.unwrap_or(match result.summary_rows.is_empty() {
            _ if result.installs_packages => "installs packages",
            true => "runs in a container or on another machine",
            false => "not a recognized build tool, so only the environment is checked",
        });
        let rows = [("Command", description)].into_iter().chain(rows());
        output::format_table(
            rows.map(|(label, value)| vec![apply_style(BOLD, label), apply_style(PLAIN, value)]),
        )
    };
    let create_fields = || CheckReport {
        tool,
        selections: rows()
            .map(|(label, value)| (label.to_lowercase().replace(' ', "_"), value))
            .collect(),
        corrected_command: result.corrected_command.as_deref(),
    };
    Report::for_machine(options, &result.machine, result.diagnostics.clone())
        .with_format(arguments.output.format)
        .print_report(format_text, create_fields)
}
