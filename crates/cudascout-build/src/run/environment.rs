//! Computes the environment of one command under `run`.

use cudascout_core::{
    Code, Diagnostic,
    host::{FileCache, Host, HostPath},
    machine::Query,
    rules,
};

use super::{RunOptions, verify::BuildObserver};
use crate::{
    check::{self, BuildTool, CommandLine},
    libstdcxx, makefile_paths, prefix,
    settings::{ArchInjection, BuildEnvironment, EnvironmentOptions, managed_variables, runtime},
    wrapper::{ArchMode, ArchPolicy},
};

#[derive(Debug, Default)]
pub(super) struct PreparedEnvironment {
    /// An empty value removes the variable.
    pub variables: Vec<(String, String)>,
    pub injection: Option<ArchInjection>,
    /// `None` if nvcc is not wrapped.
    pub observer: Option<BuildObserver>,
    /// The wrapper, if it replaces the command's own path to the selected nvcc.
    pub replacement_program: Option<HostPath>,
    pub status_lines: Vec<String>,
    pub notes: Vec<Diagnostic>,
    /// `variables` select the toolkit, and the command names no other release than `--cuda`.
    pub selects_toolkit: bool,
    /// The command itself names the directory of its toolkit.
    pub has_toolkit_path: bool,
    /// What discovery has read, so that the check does not read it again.
    pub file_cache: FileCache,
}

pub(super) fn prepare_environment(
    mut query: Query,
    command_line: &CommandLine,
    options: RunOptions<'_>,
) -> PreparedEnvironment {
    let mut variables = managed_variables::reset_managed_variables(&mut query, options.flags);
    let preview = check::preview_command(query, command_line);
    let (machine, tool) = (&preview.machine, preview.tool);
    let selection = machine.create_selection();
    let program = command_line.words[command_line.get_program_index()].as_str();
    let environment_options = EnvironmentOptions {
        should_keep_archs: options.flags.keeps_archs,
        is_rpath_disabled: options.is_rpath_disabled,
        cmake_program: program.ends_with("cmake").then_some(program),
        is_cmake_build: matches!(tool, Some(BuildTool::Cmake | BuildTool::OnnxRuntime)),
        is_torch_build: tool == Some(BuildTool::Torch),
        may_include_torch_headers: matches!(tool, Some(BuildTool::Torch) | None),
        wraps_nvcc: true,
        should_wrap_nvcc: true,
    };
    let mut status_lines = Vec::from_iter(prefix::check_configured_cache(machine));
    // A command that needs no CUDA must also run where no cache can be written.
    let environment = BuildEnvironment::prepare(machine, &selection, environment_options)
        .inspect_err(|error| {
            status_lines.push(format!("the CUDA environment is not prepared: {error:#}"))
        })
        .unwrap_or_default();

    if let Some(environment) = &environment {
        // The paths of a toolkit that cannot build this command would only lengthen the fixes.
        let can_build =
            environment.nvcc.is_some() || !matches!(tool, Some(BuildTool::Torch | BuildTool::Nvcc));
        let is_useful =
            |(name, _): &&(String, String)| can_build || managed_variables::is_arch_variable(name);
        variables.extend(environment.variables.iter().filter(is_useful).cloned());
    }
    if tool.is_none() && (environment.is_none() || command_line.is_python_command()) {
        let name = machine.inventory.get_os().get_loader_variable();
        let assigned = variables.iter().rfind(|(other, _)| other == name);
        let value = assigned.map(|(_, value)| value.as_str()).or(machine.get_variable(name));
        variables.extend(runtime::create_loader_path(machine, value));
    }
    let Some(environment) = environment else {
        return PreparedEnvironment { variables, status_lines, ..PreparedEnvironment::default() };
    };

    let unset_root_variable = preview.root_variable.clone().filter(|name| {
        environment.nvcc.is_some()
            && machine.get_variable(name).is_none()
            && variables.iter().all(|(other, _)| other != name)
    });
    let wrapper_root = environment.wrapper_root.as_ref();
    let root = wrapper_root.unwrap_or(&environment.root);
    variables.extend(unset_root_variable.map(|name| (name, root.to_string())));
    // A script may call make.
    let may_run_make =
        tool == Some(BuildTool::Make) || (tool.is_none() && !command_line.is_python_command());
    if let Some(host) = machine.host.as_ref().filter(|_| may_run_make && environment.nvcc.is_some())
    {
        let directory =
            preview.build_directory.clone().unwrap_or_else(|| host.to_absolute_path("."));
        let mut added = makefile_paths::list_variables(host, &directory, root, |name| {
            machine.get_variable(name)
        });
        let has_bin_path = added.iter().any(|(name, _)| name == makefile_paths::BIN_PATH_VARIABLE);
        variables.retain(|(name, _)| !has_bin_path || name != makefile_paths::BIN_PATH_VARIABLE);
        added.retain(|(name, _)| variables.iter().all(|(other, _)| other != name));
        variables.extend(added);
    }
    let is_redirected = |name: &String| {
        let mut flags = variables.iter().filter(|(other, _)| other == "MAKEFLAGS");
        flags.any(|(_, value)| makefile_paths::is_assigned_in_flags(value, name))
    };
    let has_toolkit_path = preview.has_toolkit_path
        && !preview.toolkit_file_variable.as_ref().is_some_and(is_redirected);
    let names_selected_nvcc = |host: &Host| {
        let nvcc = environment.toolkit.find_usable_component("nvcc");
        nvcc.is_some_and(|nvcc| host.is_same_file(&nvcc.path, &machine.resolve_path(program)))
    };
    let replacement_program = wrapper_root.map(|root| root.join("bin/nvcc")).filter(|_| {
        program.ends_with("/nvcc")
            && command_line.script.is_none()
            && machine.host.as_ref().is_some_and(names_selected_nvcc)
    });
    let is_wrapped = replacement_program.is_some() || (wrapper_root.is_some() && !has_toolkit_path);
    let (effect, injection) =
        environment.inject_archs(&selection, &preview, command_line, is_wrapped);
    let policy = ArchPolicy {
        mode: match options {
            _ if options.flags.keeps_archs => ArchMode::Keep,
            _ if options.should_narrow_archs => ArchMode::Narrow,
            _ => ArchMode::Repair,
        },
        gpus: selection.runtime_target.iter_capabilities().map(|(_, gpu)| gpu).collect(),
        is_local: selection.runtime_target.is_local,
    };
    status_lines.push(environment.format_summary(&selection, effect));
    let mut notes = rules::toolkit::report_skipped_toolkits(&selection);
    // Wheels without nvcc beside a complete toolkit are normal.
    notes.retain(|note| note.rule.code != Code::ToolkitIncomplete);
    let program_name = program.rsplit('/').next().unwrap_or_default();
    let may_build_extension = tool == Some(BuildTool::Torch)
        || ["pip", "uv", "poetry", "maturin"].iter().any(|name| program_name.starts_with(name))
        || command_line.words.iter().any(|word| ["-shared", "pip", "setup.py"].contains(&&**word))
        || (command_line.is_python_command()
            && command_line.words.iter().any(|word| word == "build"));
    let compiler = environment.host_compiler.filter(|_| environment.replaces_system_compiler());
    if let Some((host, compiler)) =
        machine.host.as_ref().zip(compiler).filter(|_| may_build_extension)
    {
        notes.extend(libstdcxx::check_extension_compiler(host, compiler));
    }
    PreparedEnvironment {
        variables,
        injection,
        observer: wrapper_root.map(|root| BuildObserver::new(root.clone(), policy)),
        replacement_program,
        status_lines,
        notes,
        selects_toolkit: !preview.conflicts_with_cuda_flag,
        has_toolkit_path,
        file_cache: machine.host.as_ref().map_or_default(Host::take_cache),
    }
}
