//! `run`: prepares the environment, checks the command in it, runs it, and verifies the result.

mod install;
mod request;

use std::{
    io,
    process::{ExitCode, ExitStatus},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use cudascout_build::{
    check::CommandLine,
    child::{Completion, Launcher, RunningCommand},
    run::{PreparedRun, RunOptions, Verification, find_missing_component, list_missing_components},
    signals,
};
use cudascout_core::{
    Diagnostic, Fix, Shell,
    diagnostic::{Action, CommandEdit},
    host::Platform,
    tables::components::ComponentSpec,
};
use install::InstallSession;
use request::RunRequest;
use schemars::JsonSchema;
use serde::Serialize;

use super::env::BuildArguments;
use crate::{
    options::{self, Options, create_text_parser},
    output::{self, Report},
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// Install what the build is missing, and run it again after it fails for a CUDA header or library
    #[arg(long)]
    install: bool,
    /// Start the command even if the check finds an error
    #[arg(long)]
    force: bool,
    /// Compile only the code that the target GPUs would use
    #[arg(long, conflicts_with = "keep_arch")]
    only_arch: bool,
    #[command(flatten)]
    build: BuildArguments,
    /// The build command, after `--`
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true, allow_hyphen_values = true, value_parser = create_text_parser())]
    command: Vec<String>,
}

/// Printed only if an error prevents the command from starting.
#[derive(Serialize, JsonSchema)]
pub struct RunReport<'a> {
    /// The command with the fixes applied.
    #[serde(rename = "corrected")]
    corrected_command: Option<&'a str>,
}

pub fn run_command(options: &Options, arguments: Arguments) -> Result<ExitCode> {
    ensure!(
        options.root.is_none() && options.snapshot.is_none(),
        "`run` builds on this machine and does not accept --root or --snapshot; to build for another machine, pass its snapshot to --target"
    );
    let mut launcher = (!arguments.install).then(Launcher::prepare);
    let leading_arguments = options::get_leading_arguments(arguments.command.len());
    let install_fix =
        (!arguments.install).then(|| create_install_fix(&leading_arguments, &arguments.command));
    let mut command_line = CommandLine::new(arguments.command)?;
    command_line.run_invocation =
        Some(["cudascout".to_owned()].into_iter().chain(leading_arguments).collect());
    let options = &options.for_build_command(&command_line)?;
    let run_options = RunOptions {
        flags: arguments.build.get_selection_flags(options),
        is_rpath_disabled: arguments.build.no_rpath,
        should_narrow_archs: arguments.only_arch,
        user_variables: &options.env,
    };
    let mut request = RunRequest {
        options,
        run_options,
        command_line,
        added_requirements: Vec::new(),
        fallback_release: None,
    };
    let mut run = request.prepare_run()?;
    let mut session = None;
    if arguments.install {
        session = Some(InstallSession::start(&mut request, &mut run)?);
    }
    loop {
        let mut diagnostics = std::mem::take(&mut run.diagnostics);
        let is_installable = |diagnostic: &Diagnostic| run.is_fixed_by_installation(diagnostic);
        suggest_installation(&mut diagnostics, install_fix.as_ref(), is_installable);
        if !report_check(options, &run, diagnostics, arguments.force)? {
            return Ok(ExitCode::FAILURE);
        }
        session.iter().for_each(|session| session.attach_missing_log(&mut run));
        let command = run.spawn_command(launcher.take().unwrap_or_default());
        let Attempt { status, mut diagnostics, missing_components } = match command {
            Ok(command) => wait_for_attempt(&request, &mut run, command)?,
            Err(error) => return Ok(report_start_error(&run, error)),
        };
        let is_success = status.success();
        if let Some(session) = &mut session
            && let Some(next_run) = session.prepare_retry(
                &mut request,
                &run,
                &missing_components,
                is_success,
                &mut diagnostics,
            )?
        {
            run = next_run;
            continue;
        }
        if missing_components.iter().any(|spec| run.is_component_installable(spec)) {
            let is_missing = |diagnostic: &Diagnostic| find_missing_component(diagnostic).is_some();
            suggest_installation(&mut diagnostics, install_fix.as_ref(), is_missing);
        }
        let report = Report::for_machine(options, &run.check_result.machine, diagnostics);
        output::print_stderr(&output::format_findings(&report.findings));
        if is_success {
            let exit_code = report.get_exit_code();
            // The process is about to exit, which frees the machine's caches faster.
            std::mem::forget(run.check_result);
            return Ok(exit_code);
        }
        // The process ends without running destructors, and the session has a temporary file.
        drop(session);
        signals::exit_with_status(status);
    }
}

/// Prints the `diagnostics` of the check before the command. Returns whether the command may start.
fn report_check(
    options: &Options,
    run: &PreparedRun<'_>,
    diagnostics: Vec<Diagnostic>,
    is_forced: bool,
) -> Result<bool> {
    let report = Report::for_machine(options, &run.check_result.machine, diagnostics);
    let is_stopped = report.is_failure() && !is_forced;
    if is_stopped && options.json {
        let corrected_command = run.check_result.corrected_command.as_deref();
        report.print_json(RunReport { corrected_command })?;
        return Ok(false);
    }
    run.status_lines.iter().for_each(|line| output::print_status(line));
    output::print_stderr(output::format_findings(&report.findings).trim_start_matches('\n'));
    if is_stopped {
        output::print_stderr(&format!(
            "\n{}; the command was not started (--force starts it anyway)\n",
            output::format_finding_counts(&report.findings)
        ));
    }
    Ok(!is_stopped)
}

/// Prints `error`, and returns the exit code that a shell has for it.
fn report_start_error(run: &PreparedRun<'_>, error: io::Error) -> ExitCode {
    let exit_code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    let context = format!("cannot start {}", run.command_line.get_argv()[0]);
    output::print_error(&anyhow::Error::from(error).context(context));
    ExitCode::from(exit_code)
}

/// The result of running the command once.
struct Attempt {
    status: ExitStatus,
    diagnostics: Vec<Diagnostic>,
    /// The components whose absence made the command fail, or configure the project without them.
    missing_components: Vec<&'static ComponentSpec>,
}

fn wait_for_attempt(
    request: &RunRequest<'_>,
    run: &mut PreparedRun<'_>,
    command: RunningCommand,
) -> Result<Attempt> {
    let Completion { status, failure_log, write_error } =
        command.wait_for_exit(&run.command_line.words).context("cannot wait for the command")?;
    let Verification { summary, mut diagnostics } =
        run.verify_build(status.success(), || request.create_query());
    if let Some(error) = write_error {
        return Err(anyhow::Error::from(error).context("cannot write the command's output"));
    }
    summary.iter().for_each(|line| output::print_status(line));
    if status.success() {
        diagnostics.extend(run.check_configured_tree(&diagnostics, || request.create_query())?);
    }
    let scan_result = failure_log.map(|log| log.finish_scan());
    if let Some(scan_result) = &scan_result {
        diagnostics.extend(run.explain_failure(scan_result));
    }
    diagnostics.extend(run.check_configure_log());
    let missing_components = list_missing_components(&diagnostics, scan_result.as_ref());
    Ok(Attempt { status, diagnostics, missing_components })
}

/// Creates the fix that repeats this invocation with `--install`.
fn create_install_fix(leading_arguments: &[String], command: &[String]) -> Fix {
    let options = leading_arguments.iter().map(String::as_str).filter(|word| *word != "--");
    let words = ["cudascout"].into_iter().chain(options).chain(["--install", "--"]);
    let shell = Shell::from(Platform::for_current_process().os);
    let command = shell.format_command(words.chain(command.iter().map(String::as_str)));
    CommandEdit::Replace { command }.into()
}

/// Adds `install_fix` to the first of `diagnostics` that `is_installable`, after the fixes that
/// install nothing.
fn suggest_installation(
    diagnostics: &mut [Diagnostic],
    install_fix: Option<&Fix>,
    is_installable: impl Fn(&Diagnostic) -> bool,
) {
    let Some(fix) = install_fix else { return };
    let Some(diagnostic) = diagnostics.iter_mut().find(|diagnostic| is_installable(diagnostic))
    else {
        return;
    };
    let is_edit = |action: &Action| {
        matches!(
            action,
            Action::EditCommand(_) | Action::EditEnvironment(_) | Action::SelectToolkit { .. }
        )
    };
    let index = diagnostic.fixes.iter().take_while(|fix| fix.actions.iter().all(is_edit)).count();
    diagnostic.fixes.insert(index, fix.clone());
}
