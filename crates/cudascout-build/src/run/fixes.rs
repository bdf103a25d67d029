//! Adapts fixes to a command that `run` starts.

use cudascout_core::{
    Diagnostic, Fix, Shell,
    diagnostic::{Action, CommandEdit, EnvironmentEdit},
    project::ProjectKey,
    tables::components::TOOLKIT_VARIABLES,
};

use super::{PreparedRun, autoconf::AutoconfTree};
use crate::check::{BuildTool, FRESH_FLAG, find_cuda_option};

impl PreparedRun<'_> {
    /// Adapts the fixes of `diagnostic` to the user's shell, which has none of the variables that
    /// `run` added, and in which `run` is already in use.
    pub(super) fn adapt_fixes(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        self.check_result.adapt_argument_fixes(&self.command_line, &mut diagnostic);
        let is_added = |name: &str| self.added_variables.contains(&name);
        let is_redundant = |action: &Action| match action {
            Action::EditEnvironment(EnvironmentEdit::Unset { name }) => is_added(name),
            Action::EditEnvironment(EnvironmentEdit::Set { name, .. }) => {
                name != "CUDA_HOME" && TOOLKIT_VARIABLES.contains(&name.as_str()) && is_added(name)
            }
            Action::EditCommand(CommandEdit::WrapInRun { options }) => {
                let invocation = self.command_line.run_invocation.as_deref().unwrap_or_default();
                options.iter().all(|option| invocation.contains(option))
            }
            _ => false,
        };
        for fix in &mut diagnostic.fixes {
            let root = fix.actions.iter().find_map(|action| match action {
                Action::EditEnvironment(EnvironmentEdit::Set { name, value })
                    if name == "CUDA_HOME" =>
                {
                    Some(value)
                }
                _ => None,
            });
            // `--cuda` or the project file would override the variable.
            let has_toolkit = self.options.flags.has_toolkit
                || self.check_result.machine.request.is_set_by_project(ProjectKey::Cuda);
            match root.filter(|_| has_toolkit) {
                Some(root) => *fix = Fix::select_toolkit(root),
                None => fix.actions.retain(|action| !is_redundant(action)),
            }
        }
        diagnostic.fixes.retain(|fix| !fix.actions.is_empty());
        diagnostic
    }

    /// Replaces each fix of `diagnostic` that selects another toolkit by a complete command that
    /// also discards the results of the failed build. A CMake or Autoconf tree would keep its toolkit.
    pub(super) fn complete_toolkit_fixes(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        let (result, line) = (&self.check_result, &self.command_line);
        let is_cmake_tree = result.is_configure_step || result.configure_command.is_some();
        let autoconf_tree = self.find_autoconf_tree();
        if line.script.is_some()
            || (self.has_toolkit_path
                && result.configure_command.is_none()
                && autoconf_tree.is_none())
        {
            return diagnostic;
        }
        let shell = Shell::from(result.machine.inventory.get_os());
        for fix in &mut diagnostic.fixes {
            let activates_environment = (fix.actions.iter()).any(|action| {
                matches!(action, Action::EditEnvironment(EnvironmentEdit::Activate { .. }))
            });
            let is_configured = is_cmake_tree || autoconf_tree.is_some();
            if is_configured && activates_environment {
                fix.comment = Some("then configure a new build directory".to_owned());
            }
            let Some(mut options) = find_toolkit_options(fix, is_configured) else { continue };
            let mut invocation = line.run_invocation.clone().unwrap_or_default();
            if let Some(range) = find_cuda_option(&invocation) {
                invocation.drain(range);
            }
            invocation.retain(|word| word != "--");
            options.retain(|option| option != "--install" || !invocation.contains(option));
            let assignments = line.variables.iter().map(|(name, value)| format!("{name}={value}"));
            invocation.extend(options.into_iter().chain(["--".to_owned()]).chain(assignments));
            let format_run = |words: &[String], flag: Option<&str>| {
                let words = invocation.iter().chain(words).map(String::as_str);
                shell.format_command(words.chain(flag))
            };
            let replace = |command| Fix::from(CommandEdit::Replace { command });
            *fix = match &result.configure_command {
                Some(words) => {
                    let separator = if shell == Shell::PowerShell { ";" } else { " &&" };
                    let words =
                        Vec::from_iter(words.iter().cloned().chain(result.format_cached_archs()));
                    let configure = format_run(&words, Some(FRESH_FLAG));
                    replace(format!("{configure}{separator} {}", format_run(&line.words, None)))
                        .with_comment("--fresh discards the cached -D options, so pass them again")
                }
                None if is_cmake_tree => replace(format_run(&line.words, Some(FRESH_FLAG))),
                // `make -B` would run `configure` again for every Makefile.
                None if let Some(AutoconfTree { directory, configure_command }) =
                    &autoconf_tree =>
                {
                    let (directory, configure) = (
                        shell.quote_argument(directory.as_str()),
                        format_run(configure_command, None),
                    );
                    let build = format_run(&line.words, None);
                    replace(format!("(cd {directory} && make clean && {configure}) && {build}"))
                        .with_comment("change any option that names the previous toolkit")
                }
                None => {
                    let flag = (result.tool == Some(BuildTool::Make)).then_some("-B");
                    replace(format_run(&line.words, flag))
                }
            };
        }
        diagnostic
    }
}

/// Returns the options of `run` that select the toolkit of `fix`, if it selects one. Setting
/// `CUDA_HOME` is sufficient by itself, unless `is_configured`.
fn find_toolkit_options(fix: &Fix, is_configured: bool) -> Option<Vec<String>> {
    match fix.actions.first()? {
        Action::EditCommand(CommandEdit::WrapInRun { options }) => {
            let install = options.iter().filter(|option| *option == "--install");
            Some(install.chain(&options[find_cuda_option(options)?]).cloned().collect())
        }
        Action::EditEnvironment(EnvironmentEdit::Set { name, value })
            if is_configured && name == "CUDA_HOME" =>
        {
            Some(vec!["--cuda".to_owned(), value.clone()])
        }
        Action::SelectToolkit { toolkit } if is_configured => {
            Some(vec!["--cuda".to_owned(), toolkit.clone()])
        }
        _ => None,
    }
}
