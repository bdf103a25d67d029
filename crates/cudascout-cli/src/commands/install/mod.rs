//! `install`: solves for a CUDA set, shows the plan, and installs it in the store.

mod frameworks;
mod text;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Args;
use cudascout_core::{
    Certainty, Diagnostic, Shell, Version,
    diagnostic::Purpose,
    host::{HostPath, Platform},
    inventory::Inventory,
    machine::Query,
    request::{RequirementError, ToolkitChoice},
    solver::{GoalName, GoalRequirement},
};
use cudascout_fleet::snapshot;
use cudascout_install::{
    InstallError, InstallOptions, Outcome, Plan, PlanSummary, environment::NewEnvironment,
    interrupt,
};
use schemars::JsonSchema;
use serde::Serialize;

use self::frameworks::EnvironmentChange;
use crate::{
    options::Options,
    output::{self, Report},
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// nvcc (the default), a library such as cudnn@9, gcc, or a framework such as torch
    #[arg(value_name = "NAME[@VERSION]", value_parser = parse_name)]
    names: Vec<GoalRequirement>,
    /// Also install these Python packages, in versions that keep the frameworks' builds
    #[arg(long = "with", value_name = "PACKAGE", num_args = 1.., value_parser = parse_extra_requirement)]
    extra_requirements: Vec<String>,
    /// Print the plan and the equivalent commands, offline, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Install exactly the packages of cudascout.lock, or fail
    #[arg(long)]
    locked: bool,
    /// Use no build from PyTorch's own index
    #[arg(long)]
    pypi_only: bool,
    /// Accepted as by `fix` and other installers; `install` never asks for confirmation
    #[arg(short = 'y', long = "yes", hide = true)]
    _yes: bool,
}

fn parse_name(text: &str) -> Result<GoalRequirement, String> {
    text.parse().map_err(|error| match error {
        RequirementError::UnknownName { .. } => {
            format!(
                "{error}\n\nFor another Python package, name a framework and add `--with {text}`"
            )
        }
        error => error.to_string(),
    })
}

impl Arguments {
    fn create_environment_change(&self, plan: &Plan) -> EnvironmentChange {
        EnvironmentChange::new(plan, &self.names, &self.extra_requirements, self.pypi_only)
    }
}

/// Accepts a name with optional extras and versions, and no option, path or URL.
fn parse_extra_requirement(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_valid = text.starts_with(|character: char| character.is_ascii_alphanumeric())
        && text.chars().all(|character| {
            character.is_ascii_alphanumeric() || "-_.[], <>=!~*+".contains(character)
        });
    is_valid.then(|| text.to_owned()).ok_or(
        "expected a package name with optional extras and versions, such as 'transformers>=5'",
    )
}

/// The plan of an installation, and its result.
#[derive(Default, Serialize, JsonSchema)]
pub struct InstallReport {
    /// Null if there is no solution, or the lock file is refused.
    plan: Option<PlanSummary>,
    /// The set in the store that satisfies the request, or would with `--dry-run`. Null if none is
    /// needed, and after a failure.
    path: Option<HostPath>,
    /// Whether anything was installed, or the lock file was written.
    #[serde(rename = "changed")]
    is_changed: bool,
    /// With `--dry-run`, the commands that download the same packages.
    commands: Vec<String>,
}

pub fn run_command(options: &Options, arguments: Arguments) -> Result<ExitCode> {
    ensure!(
        arguments.extra_requirements.is_empty()
            || arguments.names.iter().any(|item| matches!(item.name, GoalName::Framework(_))),
        "--with needs a framework before it, as in `cudascout install torch --with torchvision`"
    );
    install_packages(options, &arguments, None)
}

/// `created_environment` is the environment that `options` name, if this command has created it.
fn install_packages(
    options: &Options,
    arguments: &Arguments,
    created_environment: Option<&NewEnvironment>,
) -> Result<ExitCode> {
    let query = options.create_query(Purpose::Build)?;
    if let Some(ToolkitChoice::Path(_)) = &query.request.toolkit {
        let value = options.cuda.as_deref().unwrap_or_default();
        bail!("`install` needs a version for --cuda, such as 12.9, not `{value}`");
    }
    let install_options = InstallOptions {
        names: arguments.names.clone(),
        is_locked: arguments.locked,
        is_pypi_only: arguments.pypi_only,
        target: read_target(options)?,
    };
    if !arguments.dry_run {
        ensure!(
            options.root.is_none() && options.snapshot.is_none(),
            "`install` changes this machine, and accepts --root and --snapshot only with --dry-run"
        );
        let local = Platform::for_current_process();
        if let Some(platform) = install_options
            .target
            .as_ref()
            .map(|target| target.platform)
            .filter(|target| !local.can_load(*target))
        {
            bail!(
                "--target is {platform}, whose packages do not run on this {local} machine; add --dry-run to see its plan"
            );
        }
    }
    let os = query.get_os();
    let create_report =
        |diagnostics: Vec<Diagnostic>| Report::new(options, Purpose::Build, os, diagnostics);
    let mut plan = match cudascout_install::create_plan(query, &install_options) {
        Ok(plan) => plan,
        Err(diagnostics) => {
            created_environment.inspect(|environment| environment.remove());
            let _ = create_report(diagnostics).print_report(String::new, InstallReport::default)?;
            return Ok(ExitCode::FAILURE);
        }
    };
    let (summary, mut diagnostics) = (plan.get_summary(), plan.report_manual_steps());
    let change = arguments.create_environment_change(&plan);
    let (new_environment, shell) = (change.find_new_environment(options, &plan), Shell::from(os));
    if arguments.dry_run {
        // The tool of a project installs the packages, even into a new environment.
        if let Some(new) = new_environment.as_ref().filter(|new| new.python.project.is_some())
            && let Some(machine) = &mut plan.machine
        {
            machine.inventory.python = Some(new.python.clone());
        }
        let change = arguments.create_environment_change(&plan);
        let creation = new_environment.iter().map(|new| shell.format_fix(&new.to_fix(os)));
        let commands =
            [creation.collect(), change.list_commands(shell), plan.list_equivalent_commands()]
                .concat();
        diagnostics.extend(
            (change.check_environment(&plan).filter(|_| new_environment.is_none()))
                .map(|diagnostic| diagnostic.limit_certainty(Certainty::Possible)),
        );
        let text = text::format_plan(&plan, &summary) + &text::format_commands(&commands);
        let path = plan.get_set_directory();
        let create_fields =
            || InstallReport { plan: Some(summary), path, is_changed: false, commands };
        return create_report(diagnostics).print_report(|| text, create_fields);
    }
    let host = plan.machine.as_ref().and_then(|machine| machine.host.as_ref());
    let blocker = match new_environment.zip(host) {
        Some((environment, host)) => match environment.create(host) {
            Ok(()) => {
                let python = Some(environment.python.prefix.to_string());
                let options = Options { python, ..options.clone() };
                return install_packages(&options, arguments, Some(&environment));
            }
            Err(error) => Some(error.to_diagnostic()),
        },
        None => change.check_environment(&plan),
    };
    if let Some(diagnostic) = blocker {
        let create_fields = || InstallReport { plan: Some(summary), ..InstallReport::default() };
        let _exit_code =
            create_report(vec![diagnostic]).print_report(String::new, create_fields)?;
        return Ok(ExitCode::FAILURE);
    }
    let plan_text = text::format_plan(&plan, &summary);
    match options.json {
        true if summary.packages.is_empty() => {}
        true => output::print_stderr(&plan_text),
        false => output::print_stdout(&(plan_text + "\n"))?,
    }
    let result = change.apply_plan(options, &mut plan);
    created_environment.filter(|_| result.is_err()).inspect(|environment| environment.remove());
    let result = finish_installation(result);
    let (is_success, outcome) = (result.is_ok(), result.unwrap_or_else(create_failure_outcome));
    let activation = created_environment.filter(|_| is_success).map_or_default(|environment| {
        format!("Activate it with: {}\n", shell.format_fix(&environment.create_activation_fix(os)))
    });
    let text =
        change.format_outcome(&plan, &outcome) + &activation + &text::format_outcome(&outcome);
    merge_diagnostics(&mut diagnostics, outcome.diagnostics);
    let (path, is_changed) = (outcome.set_directory, outcome.is_changed);
    let create_fields =
        || InstallReport { plan: Some(summary), path, is_changed, commands: Vec::new() };
    let exit_code = create_report(diagnostics).print_report(|| text, create_fields)?;
    // `--allow` cannot turn a failed installation into a success.
    Ok(if is_success { exit_code } else { ExitCode::FAILURE })
}

/// The result of [`install_quietly`].
#[derive(Default)]
pub struct InstallResult {
    /// The release of the toolkit that satisfies the request. `None` after a failure.
    pub cuda: Option<Version>,
    pub is_changed: bool,
    pub diagnostics: Vec<Diagnostic>,
}

/// Installs what `query` and `install_options` need in the store. It writes only to standard error,
/// and nothing if there is nothing to download.
pub fn install_quietly(query: Query, install_options: &InstallOptions) -> InstallResult {
    let mut plan = match cudascout_install::create_plan(query, install_options) {
        Ok(plan) => plan,
        Err(diagnostics) => return InstallResult { diagnostics, ..InstallResult::default() },
    };
    let (summary, mut diagnostics) = (plan.get_summary(), plan.report_manual_steps());
    let cuda = Some(plan.stack.cuda.clone());
    if !plan.changes_store() {
        return InstallResult { cuda, is_changed: false, diagnostics };
    }
    if !summary.packages.is_empty() {
        output::print_stderr(&text::format_plan(&plan, &summary));
    }
    let result = cudascout_install::apply_plan(&mut plan, &output::print_status);
    let cuda = cuda.filter(|_| result.is_ok());
    let outcome = finish_installation(result).unwrap_or_else(create_failure_outcome);
    merge_diagnostics(&mut diagnostics, outcome.diagnostics);
    InstallResult { cuda, is_changed: outcome.is_changed, diagnostics }
}

/// Returns `result`, or ends the process if a signal interrupted the installation.
fn finish_installation(result: Result<Outcome, InstallError>) -> Result<Outcome, InstallError> {
    if let Err(InstallError::Interrupted(signal)) = interrupt::check_interrupted() {
        if result.is_err() {
            output::print_status("interrupted; nothing was changed");
        }
        interrupt::exit_by_signal(signal);
    }
    result
}

fn create_failure_outcome(error: InstallError) -> Outcome {
    let diagnostic = error.to_diagnostic().with_evidence(["nothing was changed"]);
    Outcome { diagnostics: vec![diagnostic], ..Outcome::default() }
}

/// Appends to `manual_steps` those of `diagnostics` that no step already covers.
fn merge_diagnostics(manual_steps: &mut Vec<Diagnostic>, mut diagnostics: Vec<Diagnostic>) {
    diagnostics.retain(|other| manual_steps.iter().all(|step| step.rule.code != other.rule.code));
    manual_steps.extend(diagnostics);
}

/// Returns the first `--target` snapshot. All of them must have its platform.
fn read_target(options: &Options) -> Result<Option<Inventory>> {
    let mut inventories = options.target.iter().map(|path| snapshot::load_inventory(path));
    let Some(first) = inventories.next().transpose()? else { return Ok(None) };
    for inventory in inventories {
        let (expected, platform) = (first.platform, inventory?.platform);
        ensure!(
            expected.can_load(platform),
            "--target names both {expected} and {platform} machines; a set is for one platform"
        );
    }
    Ok(Some(first))
}
