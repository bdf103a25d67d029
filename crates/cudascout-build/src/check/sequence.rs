//! Checks every command of a shell script.

use anyhow::Result;
use cudascout_core::{Diagnostic, diagnostic::Subject, machine::Query};

use super::{
    BuildTool, CheckResult, CommandLine, check_command, container::check_image_build, install,
    reader::create_unchecked_diagnostic, script::ParsedScript,
};
use crate::rule_catalog::SHELL_SCRIPT_NOT_CHECKED;

/// The maximum number of characters of a script that one diagnostic quotes.
const MAX_EXCERPT_LENGTH: usize = 120;

/// Checks `command_line` with `query`, and each later command of its script with `create_query()`.
/// The result's tool and summary are those of the first command whose tool is known.
pub fn check_all_commands(
    query: Query,
    command_line: &CommandLine,
    create_query: impl Fn() -> Result<Query>,
) -> Result<CheckResult> {
    let mut result = check_command(query, command_line, &[]);
    check_image_build(command_line, &mut result)?;
    let mut package_set = install::read_install_step(command_line, &mut result);
    let parsed = ParsedScript::from_words(command_line.get_argv()).unwrap_or_default();
    let may_change_files = |step: &CheckResult| matches!(step.tool, None | Some(BuildTool::Torch));
    let mut may_have_changed_files = may_change_files(&result);
    let mut configured_directories =
        Vec::from_iter(result.build_directory.clone().filter(|_| result.is_configure_step));
    for (mut script, words) in parsed.commands.into_iter().skip(1) {
        script.may_have_changed_files |= may_have_changed_files;
        let Some(step_line) = command_line.with_script_command((script, words)) else { continue };
        let mut step = check_command(create_query()?, &step_line, &[]);
        check_image_build(&step_line, &mut step)?;
        may_have_changed_files |= may_change_files(&step);
        if let Some(set) = install::read_install_step(&step_line, &mut step) {
            package_set.get_or_insert_default().append(set);
        }
        if step.is_configure_step {
            configured_directories.extend(step.build_directory);
        } else if step.build_directory.is_some_and(|path| configured_directories.contains(&path)) {
            // The configure step was checked, and replaces the directory's current content.
            continue;
        }
        if result.tool.is_none() {
            (result.tool, result.summary_rows) = (step.tool, step.summary_rows);
        }
        result.corrected_command = result.corrected_command.or(step.corrected_command);
        result.diagnostics.append(&mut step.diagnostics);
    }
    for (source, cause) in parsed.unparsed {
        let excerpt = String::from_iter(source.chars().take(MAX_EXCERPT_LENGTH));
        let ellipsis = if excerpt.len() < source.len() { "…" } else { "" };
        result.diagnostics.push(create_unchecked_diagnostic(
            &SHELL_SCRIPT_NOT_CHECKED,
            Subject::Machine,
            format!("`{excerpt}{ellipsis}`"),
            cause,
        ));
    }
    if let Some(set) = package_set {
        install::check_installed_set(set, &mut result);
    }
    result.diagnostics = Diagnostic::sort_and_deduplicate(result.diagnostics);
    Ok(result)
}
