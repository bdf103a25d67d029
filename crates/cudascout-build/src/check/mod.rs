//! Checks a build command against the toolkit, compiler and architectures that its tool would use.
//!
//! 1. A reader in `tools` parses the command and the project's files into plain data.
//! 2. `discovery` examines the machine, including every path that the command names.
//! 3. `facts` reads what the rules need to know about the selected toolkit.
//! 4. `checker` applies the rules, which do no I/O, and `correction` formats the corrected command.
//!
//! To add a build tool, see the documentation of `tools`.

mod arch_options;
mod build_config;
mod build_tool;
mod checker;
mod command_line;
mod container;
mod correction;
mod discovery;
mod facts;
mod generated;
mod install;
mod reader;
mod script;
mod sequence;
mod setting;
mod shell_words;
mod tools;

pub use build_config::ArchCacheEntry;
use build_config::ConflictingSetting;
pub use build_tool::BuildTool;
use checker::BuildChecker;
pub(crate) use command_line::find_cuda_option;
pub use command_line::{CommandLine, SettingLocation};
use cudascout_core::{
    ArchList, Certainty, Code, Diagnostic, Fix, Syntax, Version,
    arch::ArchSetting,
    diagnostic::{Action, CommandEdit},
    host::{HostPath, Os},
    inventory::Compiler,
    machine::{Machine, Query},
    request::{Requirement, ToolkitChoice},
    select::Selection,
};
pub use discovery::find_source_directory;
use facts::BuildFacts;
use generated::GeneratedBuild;
use reader::{CommandReader, ReadStage};
pub use sequence::check_all_commands;
use setting::Setting;
pub(crate) use tools::cmake::input::FRESH_FLAG;
pub use tools::nvcc::list_inherited_flags;
use tools::{ParsedCommand, ToolDetails};

/// The result of checking a command.
#[derive(Debug)]
pub struct CheckResult {
    pub tool: Option<BuildTool>,
    /// The toolkit, compiler, libraries and architectures that the tool would use, with labels.
    pub summary_rows: Vec<(&'static str, String)>,
    pub diagnostics: Vec<Diagnostic>,
    pub corrected_command: Option<String>,
    pub machine: Machine,
    /// The build directory that the command configures or builds.
    pub(crate) build_directory: Option<HostPath>,
    /// The command configures `build_directory` with CMake.
    pub(crate) is_configure_step: bool,
    /// The command generates build files, which [`check_configured_tree`] can check afterwards.
    pub generates_build_files: bool,
    /// The command only installs prebuilt Python or conda packages, which were checked.
    pub installs_packages: bool,
    arch_options: Option<arch_options::ArchOptions>,
    /// The command that configures the tree, if this command only builds it.
    pub(crate) configure_command: Option<Vec<String>>,
    /// `setup.py` tests for a GPU, which this machine does not have.
    pub(crate) may_omit_cuda: bool,
    /// The libraries and toolkit version that the project's build files are certain to require.
    pub(crate) file_requirements: Vec<Requirement>,
    /// The command runs in a container or on another machine.
    pub(crate) is_remote: bool,
}

impl CheckResult {
    /// Returns the argument that restores the tree's architecture list after `--fresh`, unless the
    /// command names GPUs of its own.
    pub(crate) fn format_cached_archs(&self) -> Option<String> {
        let value = self.arch_options.as_ref()?.get_value(setting::ARCHS_ENTRY)?;
        (!value.is_empty() && self.machine.request.gpus.is_empty())
            .then(|| format!("-D{}={value}", setting::ARCHS_ENTRY))
    }

    /// Adapts the fixes of `diagnostic`, the cause of a failure of `command_line`: a new
    /// `CMAKE_CUDA_ARCHITECTURES` becomes the project's own option, a fix whose arguments the
    /// command or the cache already has is removed, and definitions go to the configure command.
    pub fn adapt_argument_fixes(&self, command_line: &CommandLine, diagnostic: &mut Diagnostic) {
        let create_project_arguments = |arguments: &[String]| {
            let value = arguments.first()?.strip_prefix("-DCMAKE_CUDA_ARCHITECTURES=")?;
            let list = ArchSetting::parse(value, Syntax::Cmake).ok()?.to_arch_list(None)?;
            let definitions = self.arch_options.as_ref()?.create_project_definitions(&list)?;
            Some(definitions.iter().map(|(name, value)| format!("-D{name}={value}")).collect())
        };
        diagnostic.fixes.retain_mut(|fix| {
            let [Action::EditCommand(CommandEdit::AddArguments { arguments })] =
                &mut fix.actions[..]
            else {
                return true;
            };
            if let Some(project_arguments) = create_project_arguments(arguments) {
                *arguments = project_arguments;
            }
            let is_cached = |argument: &str| {
                let (name, value) = argument.strip_prefix("-D")?.split_once('=')?;
                Some(self.arch_options.as_ref()?.get_value(name)? == value)
            };
            let is_new = !arguments.iter().all(|argument| {
                command_line.words.contains(argument) || is_cached(argument) == Some(true)
            });
            if let Some(configure_command) = &self.configure_command
                && arguments.iter().all(|argument| argument.starts_with("-D"))
            {
                let invocation = command_line.run_invocation.iter().flatten();
                let words =
                    Vec::from_iter(invocation.chain(configure_command).chain(&*arguments).cloned());
                *fix = Fix::run_command(words).with_comment("then repeat the command");
            }
            is_new
        });
    }
}

/// Checks `command_line` on the machine of `query`. `run_variables` are those that `run` sets.
pub fn check_command(
    query: Query,
    command_line: &CommandLine,
    run_variables: &[(String, String)],
) -> CheckResult {
    check_at_stage(query, command_line, run_variables, ReadStage::BeforeCommand)
}

/// Checks the build directory that `command_line` has just configured: its generated flags, and
/// the CUDA components that it did not find. The parameters are those of [`check_command`].
pub fn check_configured_tree(
    query: Query,
    command_line: &CommandLine,
    run_variables: &[(String, String)],
) -> Vec<Diagnostic> {
    check_at_stage(query, command_line, run_variables, ReadStage::AfterCommand).diagnostics
}

/// Returns the code that the generated flags of the build directory `directory` name, or `None` if
/// any command leaves that to nvcc or cannot be read.
pub(crate) fn read_generated_archs(
    query: &Query,
    command_line: &CommandLine,
    directory: &HostPath,
) -> Option<ArchList> {
    let (stage, diagnostics) = (ReadStage::AfterCommand, &Default::default());
    let reader = CommandReader { query, command_line, stage, removed_paths: &[], diagnostics };
    let build = GeneratedBuild::read(reader, directory).filter(|build| build.is_complete)?;
    let lists: Option<Vec<ArchList>> =
        build.groups.iter().map(|group| group.setting.to_arch_list(None)).collect();
    Some(lists?.iter().flat_map(ArchList::iter_targets).collect())
}

fn check_at_stage(
    mut query: Query,
    command_line: &CommandLine,
    run_variables: &[(String, String)],
    stage: ReadStage,
) -> CheckResult {
    // Without `run`, the build tool does not read the project file.
    if command_line.run_invocation.is_none() {
        query.request.convert_project_cuda_to_requirement();
    }
    let (mut machine, mut command) =
        discovery::discover_for_command(query, command_line, run_variables, stage);
    let config = &mut command.config;
    config.run_invocation.clone_from(&command_line.run_invocation);
    config.has_nvcc_wrapper = machine.inventory.get_os() == Os::Linux
        && (command_line.run_invocation.as_ref())
            .is_some_and(|words| words.iter().all(|word| word != "--keep-arch"));
    if machine.request.toolkit.is_some() {
        // `--cuda` replaces the tool's search. A toolkit that the command names must agree with it.
        if let Some(setting) = config.toolkit.take().filter(|setting| !setting.is_variable()) {
            config.conflicting_settings.push(ConflictingSetting::new(setting, config.toolkit_part));
        }
        config.nvcc_fallbacks = &[];
    } else {
        machine.request.toolkit =
            discovery::find_build_toolkit(&machine, config).map(ToolkitChoice::Path);
    }
    let selection = machine.create_selection();
    let facts = BuildFacts::gather(&machine, &selection, &command);
    let checker = BuildChecker::new(&machine, &selection, &command, &facts);
    let (diagnostics, corrected_command) = checker.check_and_correct(command_line, stage);
    let summary_rows =
        if command.config.is_remote { Vec::new() } else { checker.list_summary_rows() };
    let apply_script_limit = |diagnostic: Diagnostic| match &command_line.script {
        Some(script) if !script.is_failure_certain(diagnostic.rule.code) => {
            diagnostic.limit_certainty(Certainty::Likely)
        }
        _ => diagnostic,
    };
    let may_omit_cuda = matches!(&command.details, ToolDetails::Torch(details) if details.tests_for_gpu())
        && checker.has_no_local_gpu();
    let config = command.config;
    CheckResult {
        tool: config.tool,
        file_requirements: match &command.details {
            ToolDetails::Cmake(details) => details.list_requirements(),
            _ => Vec::new(),
        },
        is_remote: config.is_remote,
        summary_rows,
        diagnostics: diagnostics.into_iter().map(apply_script_limit).collect(),
        corrected_command,
        machine,
        is_configure_step: config.tool == Some(BuildTool::Cmake)
            && config.configure_command.is_none(),
        generates_build_files: config.generates_build_files,
        installs_packages: false,
        arch_options: config.arch_options,
        configure_command: config.configure_command,
        may_omit_cuda,
        build_directory: config.build_directory,
    }
}

/// What `run` needs to know about a command before it prepares the environment.
#[derive(Debug)]
pub struct CommandPreview {
    /// Its request includes the toolkit and the libraries that the command names.
    pub machine: Machine,
    pub tool: Option<BuildTool>,
    /// The architecture list that the command sets.
    pub archs: Option<String>,
    /// The project sets no architectures, and the flags in this variable reach its nvcc.
    pub arch_flags_variable: Option<&'static str>,
    pub arch_cache_entry: Option<ArchCacheEntry>,
    /// The project's variable for the toolkit root.
    pub root_variable: Option<String>,
    pub build_directory: Option<HostPath>,
    /// The command only builds a directory whose CUDA settings are already configured. Those of an
    /// external project are not.
    pub is_configured: bool,
    /// The project's `setup.py` mentions architectures, or cannot be read.
    pub may_override_torch_archs: bool,
    /// The command names a different CUDA release than `--cuda`.
    pub conflicts_with_cuda_flag: bool,
    /// The command names nvcc or the toolkit by path, and therefore bypasses a wrapper.
    pub has_toolkit_path: bool,
    /// The variable to which a build file assigns that path.
    pub toolkit_file_variable: Option<String>,
}

/// Parses `command_line` and examines the machine of `query`, without applying any rule.
pub fn preview_command(query: Query, command_line: &CommandLine) -> CommandPreview {
    let (mut machine, ParsedCommand { config, .. }) =
        discovery::discover_for_command(query, command_line, &[], ReadStage::Preview);
    let toolkit_setting =
        config.iter_toolkit_settings().find(|setting| config.is_binding_for_run(setting));
    let toolkit_file_variable = toolkit_setting
        .filter(|setting| setting.source_file.is_some())
        .map(|setting| setting.name.clone());
    let toolkit_path = toolkit_setting
        .map(|setting| setting.to_explicit_path(|value| machine.resolve_path(value)));
    let has_toolkit_path = toolkit_path.is_some();
    // A path with no toolkit is left to the check, because `run` may create it before then.
    let named_release = toolkit_path
        .as_ref()
        .and_then(|explicit| discovery::find_release_at(&machine.inventory, &explicit.path));
    if machine.request.toolkit.is_none() && named_release.is_some() {
        machine.request.toolkit = toolkit_path.map(ToolkitChoice::Path);
    }
    let selected_release = machine
        .create_selection()
        .toolkit
        .and_then(|toolkit| toolkit.cuda.as_ref())
        .map(Version::release);
    CommandPreview {
        tool: config.tool,
        archs: config.get_arch_setting().map(|setting| setting.value.clone()),
        arch_flags_variable: config.arch_flags_variable,
        is_configured: config.is_configured,
        may_override_torch_archs: config.may_override_torch_archs,
        arch_cache_entry: config.arch_cache_entry,
        root_variable: config.root_variable,
        build_directory: config.build_directory,
        has_toolkit_path,
        toolkit_file_variable,
        conflicts_with_cuda_flag: named_release.is_some() && named_release != selected_release,
        machine,
    }
}

/// Returns the diagnostics that any CUDA build on `machine` would have. The build gets
/// `default_host_compiler` unless `CUDAHOSTCXX` is set.
pub fn check_environment(
    machine: &Machine,
    selection: &Selection<'_>,
    default_host_compiler: Option<&Compiler>,
) -> Vec<Diagnostic> {
    let mut config = tools::unknown::create_config(|name| {
        Some(Setting::new(name, machine.get_variable(name)?, SettingLocation::Variable(name)))
    });
    config.needs_nvcc = true;
    config.host_compiler = config.host_compiler.or(default_host_compiler.map(|compiler| {
        Setting::new("cudascout", &compiler.path, SettingLocation::Variable("CUDAHOSTCXX"))
    }));
    let command = ParsedCommand::from(config);
    // An environment module or Visual Studio's developer prompt may add a compiler before the build.
    let limit_missing_compiler = |diagnostic: Diagnostic| match diagnostic.rule.code {
        Code::HostCompilerMissing if command.config.host_compiler.is_none() => {
            diagnostic.limit_certainty(Certainty::Likely)
        }
        _ => diagnostic,
    };
    let facts = BuildFacts::gather(machine, selection, &command);
    let checker = BuildChecker::new(machine, selection, &command, &facts);
    checker.check_without_command().into_iter().map(limit_missing_compiler).collect()
}
