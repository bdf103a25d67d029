//! Examines the machine for a command, and finds the toolkit that its build tool would use.

use super::setting::Setting;
use std::cell::RefCell;

use cudascout_core::{
    Diagnostic, Version,
    discover::resolve_standalone_wrapper,
    host::HostPath,
    inventory::{Inventory, SearchSource},
    machine::{Machine, Query},
    request::{ExplicitPath, RequirementKind},
};

use super::{
    build_config::{BuildConfig, NvccFallback},
    build_tool::BuildTool,
    command_line::CommandLine,
    reader::{CommandReader, ReadStage},
    script::ScriptContext,
    tools::{self, ParsedCommand, ToolDetails, python_environment},
};

/// Returns the source directory that `command_line` builds, or else its working directory.
pub fn find_source_directory(mut query: Query, command_line: &CommandLine) -> HostPath {
    if let Some(script) = &command_line.script {
        apply_directory_changes(&mut query, script);
    }
    let (query, stage, diagnostics) = (&query, ReadStage::Preview, &RefCell::default());
    let reader = CommandReader { query, command_line, stage, removed_paths: &[], diagnostics };
    tools::source_directory::find_source_directory(reader)
}

/// Parses `command_line`, and examines the machine of `query`, including every path and compiler
/// that the command names. `run_variables` override the variables of the command.
pub fn discover_for_command(
    mut query: Query,
    command_line: &CommandLine,
    run_variables: &[(String, String)],
    stage: ReadStage,
) -> (Machine, ParsedCommand) {
    let mut removed_paths = (command_line.script.as_ref())
        .map_or_default(|script| apply_directory_changes(&mut query, script));
    if stage == ReadStage::AfterCommand {
        removed_paths.clear();
    }
    for (name, value) in command_line.list_all_variables().chain(run_variables) {
        query.set_variable(name, value);
    }
    let diagnostics = RefCell::default();
    let reader = CommandReader {
        query: &query,
        command_line,
        stage,
        removed_paths: &removed_paths,
        diagnostics: &diagnostics,
    };
    let mut command = tools::parse_command(reader);
    let config = &mut command.config;
    tracing::debug!("build tool of `{}`: {:?}", command_line.get_program(), config.tool);

    // Only a build against the installed torch needs the packages of the command's interpreter.
    let needs_only_nvcc = config.tool.is_some() && !config.uses_installed_torch;
    let environment = python_environment::find_command_environment(reader).filter(|environment| {
        !(needs_only_nvcc
            && reader.get_host().is_some_and(|host| {
                python_environment::is_nvcc_only_in_active_environment(host, environment)
            }))
    });
    config.input_diagnostics = Diagnostic::sort_and_deduplicate(diagnostics.take());
    if let Some(environment) = environment {
        query.set_default_python(environment);
    }
    resolve_nvcc_wrappers(&query, config);

    let to_path = |setting: &Setting| setting.to_explicit_path(|value| query.resolve_path(value));
    let libraries = config.libraries.iter().map(|(spec, setting)| (*spec, to_path(setting)));
    let toolkit_paths =
        Vec::from_iter(config.iter_toolkit_settings().map(|setting| to_path(setting).path));
    query.request.libraries = libraries.collect();
    query.request.requirements.extend(
        config.required_components.iter().map(|spec| RequirementKind::Component(spec).into()),
    );
    query.request.may_extend_torch = config.tool == Some(BuildTool::Torch);
    let mut searched_components =
        Vec::from_iter(config.failed_searches.iter().map(|search| search.spec));
    let host_compiler = config.host_compiler.as_ref().map(|setting| setting.value.clone());
    if let ToolDetails::Cmake(details) = &command.details {
        searched_components.extend(details.required_libraries.iter().map(|library| library.spec));
    }
    let machine = query.discover_machine(|scope| {
        scope.components.extend(searched_components);
        scope.extra_paths.extend(toolkit_paths);
        scope.extra_compilers.extend(host_compiler);
    });
    (machine, command)
}

/// Applies each `cd` of `script` to `query`. Returns the absolute paths that the script removes.
fn apply_directory_changes(query: &mut Query, script: &ScriptContext) -> Vec<HostPath> {
    let mut removed_paths = Vec::new();
    let mut removals = script.removed_paths.iter().peekable();
    for change_count in 0..=script.directory_changes.len() {
        while let Some((_, path)) = removals.next_if(|(count, _)| *count == change_count) {
            removed_paths.push(query.resolve_path(path));
        }
        if let Some(host) = query.get_host_mut()
            && let Some(directory) = script.directory_changes.get(change_count)
        {
            host.set_working_directory(directory);
        }
    }
    removed_paths
}

/// Replaces each toolkit setting of `config` that names a wrapper script by the nvcc that it starts.
fn resolve_nvcc_wrappers(query: &Query, config: &mut BuildConfig) {
    let Some(host) = query.get_host() else { return };
    let conflicts = config.conflicting_settings.iter_mut().map(|conflict| &mut conflict.setting);
    let configured_nvcc = config.configured_nvcc.iter_mut().map(|(setting, _)| setting);
    for setting in config.toolkit.iter_mut().chain(conflicts).chain(configured_nvcc) {
        if let Some(nvcc) = resolve_standalone_wrapper(host, &query.resolve_path(&setting.value)) {
            setting.value = nvcc.to_string();
        }
    }
}

/// Returns the toolkit that `config` names, or else the one that the tool's search finds.
pub fn find_build_toolkit(machine: &Machine, config: &BuildConfig) -> Option<ExplicitPath> {
    if let Some(setting) = &config.toolkit {
        return Some(setting.to_explicit_path(|value| machine.resolve_path(value)));
    }
    config.nvcc_fallbacks.iter().find_map(|fallback| search_fallback(&machine.inventory, *fallback))
}

/// Returns the toolkit with nvcc that a tool finds at `fallback`.
fn search_fallback(inventory: &Inventory, fallback: NvccFallback) -> Option<ExplicitPath> {
    let toolkits =
        inventory.iter_toolkits().filter(|toolkit| toolkit.find_component("nvcc").is_some());
    let mut candidates = toolkits.flat_map(|toolkit| {
        toolkit.discovery_paths.iter().map(move |(source, path)| (toolkit, source, path))
    });
    let (_, source, path) = match fallback {
        NvccFallback::Path => candidates.find(|(_, source, _)| **source == SearchSource::Nvcc),
        NvccFallback::AnyDefault => {
            candidates.find(|(_, source, _)| **source == SearchSource::SystemDefault)
        }
        NvccFallback::SystemDefault => candidates.find(|(_, source, path)| {
            **source == SearchSource::SystemDefault && path.as_str() != "/opt/cuda"
        }),
        NvccFallback::NewestVersioned => candidates
            .filter(|(_, _, path)| path.as_str().starts_with("/usr/local/cuda-"))
            .max_by_key(|(toolkit, ..)| &toolkit.cuda),
    }?;
    Some(ExplicitPath { setting: source.to_string(), path: path.clone() })
}

/// Returns the CUDA release of the toolkit at `path`.
pub fn find_release_at(inventory: &Inventory, path: &HostPath) -> Option<Version> {
    inventory
        .find_installations_at(path)
        .find_map(|installation| installation.cuda.as_ref())
        .map(Version::release)
}
