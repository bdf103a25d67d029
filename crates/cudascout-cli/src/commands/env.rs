//! `env`: prints the variables that make builds use the selected CUDA set.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use cudascout_build::{
    check, prefix,
    settings::{
        ArchEffect, BuildEnvironment, EnvironmentOptions,
        format::Format,
        managed_variables::{self, SelectionFlags},
        runtime,
    },
};
use cudascout_core::{Shell, diagnostic::Purpose, machine::Machine};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    options::Options,
    output::{self, OrderedMap, Report},
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// The shell or build tool that reads the output
    #[arg(long, value_enum, default_value_t = FormatName::Sh, ignore_case = true)]
    format: FormatName,
    #[command(flatten)]
    build: BuildArguments,
    /// Only add the active Python's CUDA wheels to the library search path, to run programs
    #[arg(long, conflicts_with = "keep_arch")]
    runtime: bool,
}

// The options that `env` and `run` share.
#[derive(Clone, Copy, Debug, Args)]
pub struct BuildArguments {
    /// Do not change the project's architecture list
    #[arg(long)]
    pub keep_arch: bool,
    /// Add no RUNPATH to the binaries that are linked
    #[arg(long)]
    pub no_rpath: bool,
}

impl BuildArguments {
    pub fn get_selection_flags(self, options: &Options) -> SelectionFlags {
        SelectionFlags {
            keeps_archs: self.keep_arch,
            has_gpus: !options.gpu.is_empty() || !options.target.is_empty(),
            has_toolkit: options.cuda.is_some(),
            has_python: options.python.is_some(),
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum FormatName {
    /// eval "$(cudascout env)", in sh, bash or zsh
    #[value(aliases = ["bash", "zsh"])]
    Sh,
    /// cudascout env --format fish | source
    Fish,
    /// cudascout env --format powershell | Out-String | Invoke-Expression
    #[value(alias = "pwsh")]
    Powershell,
    /// A batch file to call
    Cmd,
    /// Lines to append to $GITHUB_ENV
    Github,
    /// A file for cmake -C
    Cmake,
    /// Flags for ONNX Runtime's build script
    Onnxruntime,
    /// cudascout env --format clangd > .clangd
    Clangd,
}

impl From<FormatName> for Format {
    fn from(name: FormatName) -> Self {
        match name {
            FormatName::Sh => Self::Shell(Shell::Posix),
            FormatName::Fish => Self::Fish,
            FormatName::Powershell => Self::Shell(Shell::PowerShell),
            FormatName::Cmd => Self::Cmd,
            FormatName::Github => Self::Github,
            FormatName::Cmake => Self::Cmake,
            FormatName::Onnxruntime => Self::Onnxruntime,
            FormatName::Clangd => Self::Clangd,
        }
    }
}

/// The variables that make builds use the selected CUDA set, regardless of `--format`.
#[derive(Serialize, JsonSchema)]
pub struct EnvReport {
    /// Null after an error.
    variables: Option<OrderedMap<String>>,
}

pub fn run_command(options: &Options, arguments: &Arguments) -> Result<ExitCode> {
    let format = Format::from(arguments.format);
    let sets_variables = format.sets_variables();
    let mut query = options.create_query(Purpose::Build)?;
    let flags = arguments.build.get_selection_flags(options);
    let reset_variables = managed_variables::reset_managed_variables(&mut query, flags);
    if arguments.runtime {
        ensure!(
            sets_variables,
            "--runtime sets an environment variable, which --format cmake, onnxruntime and clangd cannot express"
        );
        return print_runtime_variables(
            options,
            format,
            &query.discover_machine(|_| {}),
            &reset_variables,
        );
    }
    query.request.may_extend_torch = sets_variables;
    if format == Format::Onnxruntime {
        query.request.requirements.push("cudnn".parse().map_err(anyhow::Error::msg)?);
    }
    let machine = query.discover_machine(|_| {});
    let selection = machine.create_selection();
    let environment_options = EnvironmentOptions {
        should_keep_archs: arguments.build.keep_arch,
        is_rpath_disabled: arguments.build.no_rpath,
        cmake_program: machine.get_variable("CMAKE_COMMAND"),
        may_include_torch_headers: sets_variables,
        ..EnvironmentOptions::default()
    };
    let environment = BuildEnvironment::prepare(&machine, &selection, environment_options)?;
    prefix::check_configured_cache(&machine).inspect(|reason| output::print_status(reason));

    let host_compiler = environment.as_ref().and_then(|environment| environment.host_compiler);
    let diagnostics = check::check_environment(&machine, &selection, host_compiler).into_iter();
    let diagnostics = diagnostics.map(|diagnostic| runtime::add_runtime_fix(&machine, diagnostic));
    let report = Report::for_machine(options, &machine, diagnostics);
    let Some(environment) = environment.filter(|_| !report.has_error()) else {
        return report.print_value(None, || EnvReport { variables: None });
    };
    let script = format.format_environment(&environment, &reset_variables)?;
    if !options.json {
        output::print_status(&environment.format_summary(&selection, ArchEffect::VariablesOnly));
    }
    report.print_value(Some(script), || create_json_fields(&environment.variables))
}

fn print_runtime_variables(
    options: &Options,
    format: Format,
    machine: &Machine,
    reset_variables: &[(String, String)],
) -> Result<ExitCode> {
    let variables = match runtime::create_runtime_variables(machine) {
        Ok(variables) => variables,
        Err(diagnostic) => {
            let report = Report::for_machine(options, machine, [*diagnostic]);
            return report.print_value(None, || EnvReport { variables: None });
        }
    };
    let script = format.format_script(&variables, reset_variables)?;
    Report::create_empty(options).print_value(Some(script), || create_json_fields(&variables))
}

fn create_json_fields(variables: &[(String, String)]) -> EnvReport {
    EnvReport { variables: Some(variables.iter().cloned().collect()) }
}
