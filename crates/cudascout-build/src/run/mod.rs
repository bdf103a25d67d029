//! The steps of `run`: prepare the environment, check the command in it, start the command, and
//! verify its result or explain its failure.

mod autoconf;
mod environment;
mod fixes;
mod missing;
mod spawn;
mod verify;

use std::{io, path::Path};

use anyhow::Result;
use cudascout_core::{
    Certainty, Code, Diagnostic,
    diagnostic::Purpose,
    host::HostPath,
    machine::Query,
    project::{self, Project, ProjectKey},
    request::{RuntimeTarget, ToolkitChoice},
    rules::catalog::ARCH_LIST_UNSUPPORTED,
    tables::components::{self, TOOLKIT_VARIABLES},
    text,
};
use cudascout_logs::ScanResult;
use environment::{PreparedEnvironment, prepare_environment};
pub use missing::{find_missing_component, list_missing_components};
use verify::BuildObserver;

use crate::{
    check::{self, CheckResult, CommandLine},
    child::{Launcher, RunningCommand},
    settings::{ArchInjection, managed_variables::SelectionFlags},
    wrapper::ArchMode,
};

/// The options of `run` that affect the command's environment.
#[derive(Clone, Copy, Debug)]
pub struct RunOptions<'a> {
    pub flags: SelectionFlags,
    /// `--no-rpath`
    pub is_rpath_disabled: bool,
    /// `--only-arch`
    pub should_narrow_archs: bool,
    /// The assignments of `--env`.
    pub user_variables: &'a [(String, String)],
}

/// A command with its environment, checked and ready to start.
#[derive(Debug)]
pub struct PreparedRun<'a> {
    options: RunOptions<'a>,
    pub command_line: CommandLine,
    /// An empty value removes the variable.
    variables: Vec<(String, String)>,
    /// Those of `variables` that depend only on the selection.
    selection_variables: Vec<(String, String)>,
    /// What was selected, and why the cache was not used, one line each.
    pub status_lines: Vec<String>,
    pub diagnostics: Vec<Diagnostic>,
    pub check_result: CheckResult,
    /// The toolkit variables that only `run` sets, and not the user's shell.
    added_variables: Vec<&'static str>,
    observer: Option<BuildObserver>,
    /// The flag variable to which the check added the wrapper's flags, and its real value.
    simulated_variable: Option<(String, String)>,
    /// `variables` select the toolkit, in place of `--cuda`.
    selects_toolkit: bool,
    /// The command itself names the directory of its toolkit.
    has_toolkit_path: bool,
}

/// What a finished command compiled.
#[derive(Debug, Default)]
pub struct Verification {
    /// One line, unless the command failed or compiled no CUDA code.
    pub summary: Option<String>,
    pub diagnostics: Vec<Diagnostic>,
}

impl<'a> PreparedRun<'a> {
    /// Prepares the environment for `command_line`, and checks the command in it. `create_query`
    /// is called once for each of these two steps.
    pub fn prepare(
        mut command_line: CommandLine,
        options: RunOptions<'a>,
        create_query: impl Fn() -> Result<Query>,
    ) -> Result<Self> {
        let mut query = create_query()?;
        let added_variables = (TOOLKIT_VARIABLES.iter())
            .chain(components::ALL.iter().flat_map(|spec| spec.variables))
            .copied()
            .filter(|name| query.get_variable(name).is_none())
            .collect();
        let PreparedEnvironment {
            mut variables,
            injection,
            observer,
            replacement_program,
            status_lines,
            notes,
            selects_toolkit,
            has_toolkit_path,
            file_cache,
        } = prepare_environment(create_query()?, &command_line, options);

        let mut wrapper_flags = None;
        match &injection {
            Some(ArchInjection::Variable(name, value)) => {
                variables.push((name.clone(), value.clone()))
            }
            Some(ArchInjection::Arguments { arguments, is_checked: true }) => {
                command_line = append_arguments(command_line, arguments);
            }
            Some(ArchInjection::Wrapper(name, value)) => {
                wrapper_flags = Some((name.clone(), value.clone()));
            }
            _ => {}
        }
        let simulated_variable = (wrapper_flags.as_ref()).map(|(name, _)| {
            (name.clone(), query.get_variable(name).unwrap_or_default().to_owned())
        });
        if let Some(host) = query.get_host_mut() {
            host.set_cache(file_cache);
        }
        // The variables now select the toolkit, and the check must follow them as the tool will.
        if selects_toolkit {
            query.request.toolkit = None;
        }
        variables.extend(list_project_variables(query.request.project.as_ref()));
        let checked_variables = Vec::from_iter(variables.iter().cloned().chain(wrapper_flags));
        let mut check_result = check::check_command(query, &command_line, &checked_variables);

        if let Some(ArchInjection::Arguments { arguments, is_checked: false }) = injection {
            command_line = append_arguments(command_line, &arguments);
        }
        if let Some(observer) = &observer {
            variables.extend(observer.list_variables());
            let calls_wrapper = replacement_program.is_some()
                || matches!(&check_result.machine.request.toolkit, Some(ToolkitChoice::Path(toolkit))
                    if toolkit.path.is_within(&observer.wrapper_root));
            if calls_wrapper && observer.policy.mode != ArchMode::Keep {
                check_result
                    .diagnostics
                    .retain(|diagnostic| !diagnostic.has_rule(&ARCH_LIST_UNSUPPORTED));
            }
        }
        if let Some(wrapper) = replacement_program {
            let index = command_line.get_program_index();
            command_line.words[index] = wrapper.to_string();
        }
        let diagnostics = Vec::new();
        let mut run = Self {
            options,
            command_line,
            variables,
            selection_variables: checked_variables,
            status_lines,
            diagnostics,
            check_result,
            added_variables,
            observer,
            simulated_variable,
            selects_toolkit,
            has_toolkit_path,
        };
        if run.may_compile() && run.bypasses_lock_file() {
            run.status_lines.push(format!(
                "the set of {} is not used; `cudascout install` installs it, and updates an outdated file",
                project::LOCK_FILE_NAME
            ));
        }
        let relevant =
            run.check_result.diagnostics.iter().filter(|diagnostic| run.is_relevant(diagnostic));
        run.diagnostics =
            relevant.cloned().chain(notes).map(|diagnostic| run.adapt_fixes(diagnostic)).collect();
        Ok(run)
    }

    /// Sets the variable `name` to `value` for the command, without checking it again.
    pub fn set_variable(&mut self, name: &str, value: String) {
        self.variables.push((name.to_owned(), value));
    }

    /// Starts the command. An interactive shell replaces this process instead.
    pub fn spawn_command(&mut self, launcher: Launcher) -> io::Result<RunningCommand> {
        let user_variables = self.options.user_variables.iter().chain(&self.command_line.variables);
        let user_variables = Vec::from_iter(user_variables.cloned());
        let host = self.check_result.machine.host.as_ref();
        let command = spawn::spawn_command(
            launcher,
            host,
            &self.command_line,
            &user_variables,
            &self.variables,
        )?;
        self.observer.iter_mut().for_each(BuildObserver::start_monitor);
        Ok(command)
    }

    /// Reports what the finished command compiled. Unless `is_success`, that is only the
    /// architectures that the wrapper removed.
    pub fn verify_build(
        &mut self,
        is_success: bool,
        create_query: impl Fn() -> Result<Query>,
    ) -> Verification {
        let Some(observer) = self.observer.take() else { return Verification::default() };
        let is_only_configured =
            self.check_result.is_configure_step && self.command_line.script.is_none();
        let read_generated_archs = |tree: &Path| {
            let directory = HostPath::new(&text::from_os(tree));
            check::read_generated_archs(&create_query().ok()?, &self.command_line, &directory)
        };
        let may_reuse_files = is_success && !is_only_configured;
        let observations =
            observer.finish_run(&self.check_result, may_reuse_files, read_generated_archs);
        let machine = &self.check_result.machine;
        let mut verification = Verification {
            summary: None,
            diagnostics: Vec::from_iter(observations.report_dropped_archs()),
        };
        if is_success {
            let target = RuntimeTarget::new(&machine.inventory, &machine.request);
            verification.summary = observations.format_summary(&target);
            verification.diagnostics.extend(observations.check_gpus(&target));
            // A selection is not needed unless the command has compiled something.
            if let Some(toolkit) =
                verification.summary.as_ref().and_then(|_| machine.create_selection().toolkit)
                && let Some(cuda) = &toolkit.cuda
            {
                let diagnostics = observations.check_driver(&target, cuda).into_iter();
                (verification.diagnostics)
                    .extend(diagnostics.map(|diagnostic| self.complete_toolkit_fixes(diagnostic)));
            }
            if self.check_result.may_omit_cuda {
                verification.diagnostics.extend(observations.report_omitted_cuda());
            }
        }
        verification
    }

    /// Checks the build files that the command has generated, if it is a configure step. Problems
    /// with the code of a diagnostic in `reported`, or of one before the command, are not repeated.
    pub fn check_configured_tree(
        &self,
        reported: &[Diagnostic],
        create_query: impl Fn() -> Result<Query>,
    ) -> Result<Vec<Diagnostic>> {
        if !self.check_result.generates_build_files {
            return Ok(Vec::new());
        }
        let mut query = create_query()?;
        if self.selects_toolkit {
            query.request.toolkit = None;
        }
        let is_new = |diagnostic: &Diagnostic| {
            let mut earlier = reported.iter().chain(&self.check_result.diagnostics);
            !earlier.any(|earlier| {
                earlier.rule == diagnostic.rule
                    || (earlier.rule.code == diagnostic.rule.code && earlier.is_certain())
            })
        };
        let diagnostics = check::check_configured_tree(query, &self.command_line, &self.variables);
        let relevant = diagnostics
            .into_iter()
            .filter(|diagnostic| self.is_relevant(diagnostic))
            .filter(is_new);
        Ok(relevant.map(|diagnostic| self.adapt_fixes(diagnostic)).collect())
    }

    /// Returns the causes of the failure that `scan_result`, the command's output, shows.
    pub fn explain_failure(&mut self, scan_result: &ScanResult) -> Vec<Diagnostic> {
        let is_autoconf_tree = self.find_autoconf_tree().is_some();
        let CheckResult { tool, machine, configure_command, .. } = &mut self.check_result;
        // A command of no known build tool may be a program that uses a framework.
        if tool.is_none() {
            machine.request.purpose = Purpose::Diagnose;
        }
        // The variables select the same toolkit, and a fix may replace it with `--cuda`.
        if !self.has_toolkit_path || configure_command.is_some() || is_autoconf_tree {
            machine.request.toolkit = None;
        }
        if let Some((host, (name, value))) =
            machine.host.as_mut().zip(self.simulated_variable.as_ref())
        {
            host.set_variable(name, value);
        }
        machine.refresh_inventory(|scope| scan_result.extend_scope(scope));
        let causes = scan_result.find_causes(&machine.request, Some(&machine.create_selection()));
        let is_shown = |cause: &Diagnostic| {
            cause.certainty != Certainty::Possible || cause.rule.code == Code::Unrelated
        };
        let adapt_cause = |cause| self.complete_toolkit_fixes(self.adapt_fixes(cause));
        causes.into_iter().filter(is_shown).map(adapt_cause).collect()
    }

    fn is_relevant(&self, diagnostic: &Diagnostic) -> bool {
        match diagnostic.rule.code {
            // The command itself exercises what could not be checked.
            Code::NotChecked => false,
            // A Python program rarely needs nvcc, and a failure for that reason is explained.
            Code::ToolkitNotFound | Code::ToolkitIncomplete => {
                diagnostic.is_certain()
                    || self.check_result.tool.is_some()
                    || !self.command_line.is_python_command()
            }
            _ => true,
        }
    }
}

/// Returns the variables that make the CMake modules and build scripts of the command read the same
/// `project`, without the keys that flags override. The toolkit variables replace `cuda`.
fn list_project_variables(project: Option<&Project>) -> Vec<(String, String)> {
    let Some(project) = project else { return Vec::new() };
    let is_ignored =
        |key: &ProjectKey| *key == ProjectKey::Cuda || project.overridden_keys.contains(key);
    let ignored_keys = ProjectKey::ALL.into_iter().filter(is_ignored).map(ProjectKey::as_str);
    vec![
        (project::PROJECT_VARIABLE.to_owned(), project.path.to_string()),
        (project::IGNORED_KEYS_VARIABLE.to_owned(), Vec::from_iter(ignored_keys).join(",")),
    ]
}

fn append_arguments(command_line: CommandLine, arguments: &[String]) -> CommandLine {
    arguments.iter().fold(command_line, |command_line, argument| command_line.with_word(argument))
}
