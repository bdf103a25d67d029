//! Applies the rules to a parsed command, and collects the edits that correct the command.
//!
//! The rules do no I/O. Their inputs are the inventory, the parsed command and [`BuildFacts`].

mod archs;
mod compiler;
mod generated;
mod libraries;
mod selection;
mod summary;
mod tool_rules;
mod toolkit;

use cudascout_core::{
    ArchList, Certainty, Code, Diagnostic, Fix, Syntax,
    arch::ArchSetting,
    diagnostic::{CommandEdit, Severity, SeverityPolicy},
    inventory::{Installation, Inventory},
    machine::Machine,
    request::RequirementKind,
    select::Selection,
};

use super::{
    build_config::BuildConfig,
    command_line::{CommandLine, CommandLineEdit, SettingLocation},
    correction::CorrectedCommand,
    facts::BuildFacts,
    reader::ReadStage,
    tools::ParsedCommand,
};

/// The codes of problems that fail a build only if it calls nvcc.
const COMPILER_CODES: [Code; 5] = [
    Code::ToolkitNotFound,
    Code::ToolkitIncomplete,
    Code::HostCompilerMissing,
    Code::HostCompilerUnsupported,
    Code::VsIntegrationMissing,
];

/// A diagnostic, and the edits to the command that fix it.
#[derive(Debug)]
struct Problem {
    diagnostic: Diagnostic,
    edits: Vec<CommandLineEdit>,
}

impl Problem {
    fn new(diagnostic: Diagnostic, edits: impl IntoIterator<Item = CommandLineEdit>) -> Self {
        Self { diagnostic, edits: edits.into_iter().collect() }
    }

    fn limit_certainty(self, maximum: Certainty) -> Self {
        Self { diagnostic: self.diagnostic.limit_certainty(maximum), ..self }
    }
}

impl From<Diagnostic> for Problem {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::new(diagnostic, None)
    }
}

/// The rules of one build tool, and its exceptions to the shared rules.
trait ToolRules {
    /// Applies the rules that are specific to the tool.
    fn check_build(&self, checker: &BuildChecker<'_>) -> Vec<Problem>;

    /// Returns the edits that switch the compiler to `toolkit`, which another setting names.
    fn create_switch_edits(
        &self,
        checker: &BuildChecker<'_>,
        toolkit: &Installation,
    ) -> Vec<CommandLineEdit> {
        checker.create_toolkit_edits(toolkit)
    }

    /// Returns the code that the tool builds for the setting `value`, which parses as `parsed` and
    /// normally means `list`. Returns `None` if that is unknown.
    fn get_effective_archs(
        &self,
        _checker: &BuildChecker<'_>,
        _value: &str,
        _parsed: &ArchSetting,
        list: ArchList,
    ) -> Option<ArchList> {
        Some(list)
    }

    /// Formats `list` as the value of a setting in `syntax`.
    fn format_archs(&self, list: &ArchList, syntax: Syntax) -> String {
        list.spelt(syntax)
    }
}

/// The inputs of the rules for one command.
pub struct BuildChecker<'a> {
    /// Used for its variables and its path syntax, never for file access.
    machine: &'a Machine,
    inventory: &'a Inventory,
    selection: &'a Selection<'a>,
    config: &'a BuildConfig,
    facts: &'a BuildFacts,
    tool_rules: &'a dyn ToolRules,
}

impl<'a> BuildChecker<'a> {
    pub fn new(
        machine: &'a Machine,
        selection: &'a Selection<'a>,
        command: &'a ParsedCommand,
        facts: &'a BuildFacts,
    ) -> Self {
        Self {
            machine,
            inventory: &machine.inventory,
            selection,
            config: &command.config,
            facts,
            tool_rules: tool_rules::get_rules(&command.details),
        }
    }

    /// Returns the diagnostics, and `command_line` with the edits of all errors and warnings.
    pub fn check_and_correct(
        &self,
        command_line: &CommandLine,
        stage: ReadStage,
    ) -> (Vec<Diagnostic>, Option<String>) {
        let mut problems = match stage {
            ReadStage::AfterCommand => self
                .check_generated_archs()
                .into_iter()
                .chain(self.check_failed_searches())
                .collect(),
            _ => self.list_problems(),
        };
        for Problem { diagnostic, edits } in &mut problems {
            if self.get_severity(diagnostic) == Severity::Note {
                edits.clear();
            }
            edits.retain(|edit| match edit {
                CommandLineEdit::WrapWithRun => command_line.run_invocation.is_none(),
                CommandLineEdit::Set(SettingLocation::InFile(setting), value) => {
                    diagnostic.fixes.insert(0, Fix::instruct(format!("set {setting} to {value}")));
                    false
                }
                CommandLineEdit::Set(..) => true,
            });
        }
        let corrected_command = self.format_corrected_command(command_line, &problems);
        let add_command_fix = |Problem { mut diagnostic, edits }| {
            if let Some(command) = corrected_command.clone().filter(|_| !edits.is_empty()) {
                diagnostic.fixes.insert(0, CommandEdit::Replace { command }.into());
            }
            diagnostic
        };
        (problems.into_iter().map(add_command_fix).collect(), corrected_command)
    }

    /// Returns the diagnostics when there is no command. An edit of a variable becomes a fix.
    pub fn check_without_command(&self) -> Vec<Diagnostic> {
        let add_variable_fix = |Problem { mut diagnostic, edits }| {
            if diagnostic.fixes.is_empty()
                && let Some(CommandLineEdit::Set(SettingLocation::Variable(name), value)) =
                    edits.first()
            {
                diagnostic.fixes.push(Fix::set_variable(name, value));
            }
            diagnostic
        };
        self.list_problems().into_iter().map(add_variable_fix).collect()
    }

    /// Applies the edits of `problems` to `command_line`. For each location, the first edit applies.
    fn format_corrected_command(
        &self,
        command_line: &CommandLine,
        problems: &[Problem],
    ) -> Option<String> {
        let mut edits: Vec<&CommandLineEdit> = Vec::new();
        for edit in problems.iter().flat_map(|problem| &problem.edits) {
            let has_same_location = |earlier: &&CommandLineEdit| match (earlier, edit) {
                (CommandLineEdit::Set(left, _), CommandLineEdit::Set(right, _)) => left == right,
                _ => false,
            };
            if !edits.iter().any(has_same_location) {
                edits.push(edit);
            }
        }
        let get_variable = |name: &str| self.machine.get_variable(name).map(str::to_owned);
        (!edits.is_empty()).then(|| {
            CorrectedCommand::new(command_line, &get_variable, &edits)
                .format_command(self.inventory.get_os(), self.config.configure_command.as_deref())
        })
    }

    /// Applies every rule. Returns the problems, most severe first.
    fn list_problems(&self) -> Vec<Problem> {
        let mut problems = self.check_selection();
        if !self.config.is_remote {
            self.add_local_problems(&mut problems);
        } else if self.selection.request.toolkit.is_none() || self.selection.toolkit.is_some() {
            // For a remote command, this machine matters only if it has no toolkit for `--cuda`.
            problems.clear();
        }
        problems.extend(self.config.input_diagnostics.iter().cloned().map(Problem::from));
        let needs_compiler = self.needs_compiler();
        let limit_compiler_problem = |problem: Problem| {
            let may_be_unused =
                !needs_compiler && COMPILER_CODES.contains(&problem.diagnostic.rule.code);
            if may_be_unused { problem.limit_certainty(Certainty::Likely) } else { problem }
        };
        let mut problems = Vec::from_iter(problems.into_iter().map(limit_compiler_problem));
        problems.sort_by_key(|problem| self.get_severity(&problem.diagnostic));
        problems
    }

    /// Adds the problems of a command that runs on this machine to `problems`.
    fn add_local_problems(&self, problems: &mut Vec<Problem>) {
        if let Some(toolkit) = self.selection.toolkit {
            problems.extend(self.check_toolkit_search(toolkit));
            let conflicts = self.check_conflicting_settings(toolkit);
            // While two settings name different toolkits, a library may match the other toolkit.
            if conflicts.iter().any(|conflict| conflict.diagnostic.is_certain()) {
                problems.retain(|Problem { diagnostic, .. }| {
                    diagnostic.is_certain() || diagnostic.rule.code != Code::LibraryCudaMismatch
                });
            }
            problems.extend(conflicts);
            problems.extend(self.check_library_search(toolkit));
            problems.extend(self.check_host_compiler(toolkit));
            problems.extend(self.check_torch_cuda_version(toolkit));
        }
        for (setting, syntax) in &self.config.arch_settings {
            problems.extend(self.check_arch_setting(setting, *syntax));
        }
        problems.extend(self.check_generated_archs());
        problems.extend(self.check_toolkit_change());
        problems.extend(self.tool_rules.check_build(self));
        problems.extend(self.check_unset_archs());
        problems.extend(self.check_newer_gpus());
        problems.extend(self.check_driver_mismatch());
    }

    /// Whether the build calls nvcc, or the user requested a toolkit.
    fn needs_compiler(&self) -> bool {
        let request = self.selection.request;
        self.config.needs_nvcc
            || self.selection.has_invalid_override()
            || request.is_required(RequirementKind::Toolkit)
            || request.iter_required_components().any(|spec| spec.name == "nvcc")
    }

    fn get_severity(&self, diagnostic: &Diagnostic) -> Severity {
        let request = self.selection.request;
        let (purpose, allowed_codes) = (request.purpose, &request.allowed_codes);
        SeverityPolicy { purpose, allowed_codes, is_strict: false }.get_severity(diagnostic)
    }

    /// Whether the machine is a snapshot, which records only the paths that were searched.
    fn is_snapshot(&self) -> bool {
        self.machine.host.is_none()
    }
}
