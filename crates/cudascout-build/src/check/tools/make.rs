//! Reads make and ninja commands. A Makefile can run anything, so only the settings on the
//! command line are certain.

use crate::check::setting::Setting;
use cudascout_core::{Syntax, host::HostPath, tables::components::TOOLKIT_VARIABLES};

use super::{
    ParsedCommand,
    arch_keywords::{is_single_arch_flag, may_set_archs},
    cmake, meson,
    nvcc::extract_arch_flags,
    submake,
};
use crate::{
    check::{
        build_config::{BuildConfig, ConflictingSetting, NvccFallback, ToolkitPart},
        build_tool::BuildTool,
        command_line::SettingLocation,
        reader::CommandReader,
        shell_words::get_program_name,
    },
    makefile_paths::is_assigned_in_flags,
    nvcc_options::FLAG_VARIABLES,
};

const NON_BUILD_ARGUMENTS: [&str; 5] = ["clean", "distclean", "help", "--help", "--version"];

/// Returns the directory that the command changes to.
pub(super) fn resolve_directory(reader: CommandReader<'_>) -> HostPath {
    let options = reader.list_option_values("-C").chain(reader.list_option_values("--directory"));
    options.fold(reader.resolve_path("."), |directory, option| directory.join(&option.value))
}

pub(super) fn parse_command(reader: CommandReader<'_>) -> Option<ParsedCommand> {
    if reader.list_arguments().last().is_some_and(|(_, word)| NON_BUILD_ARGUMENTS.contains(&word)) {
        return None;
    }
    let directory = resolve_directory(reader);
    if let Some(command) = cmake::read_build_directory(reader, &directory) {
        return Some(command);
    }
    if let Some(command) = meson::read_build_directory(reader, &directory) {
        return Some(command);
    }
    let file_option = reader.get_option("-f").or(reader.get_option("--file"));
    let is_ninja = get_program_name(reader.command_line.get_program()) == "ninja";
    let name = file_option.as_ref().map(|option| option.value.as_str());
    let path =
        submake::find_makefile(reader, &directory, name.or(is_ninja.then_some("build.ninja")));
    reader.report_if_absent(&path);
    let mut makefile = reader.read_optional_file(&path).unwrap_or_default();
    if is_ninja && ["nvcc", "subninja ", "include "].iter().any(|word| makefile.contains(word)) {
        reader.report_unchecked_file(
            &path,
            "only a Ninja file that CMake or Meson generated is evaluated",
        );
    }
    if is_ninja {
        makefile.clear();
    }
    let mut config = BuildConfig::new(Some(BuildTool::Make));
    config.searches_libraries_by_name = true;
    let root_name = find_root_variable(&makefile);
    for (index, word) in reader.list_arguments().filter(|(_, word)| !word.starts_with('-')) {
        if let Some((name, value)) = word.split_once('=') {
            if value.contains('$')
                && ["CUDA", "NVCC", "ARCH"].iter().any(|part| name.contains(part))
            {
                reader.report_unchecked_setting(
                    name,
                    format!("`{word}`"),
                    "only make can expand its value",
                );
            }
            if submake::contains_options_file(value) {
                reader.report_unchecked_setting(
                    name,
                    format!("`{word}`"),
                    "it names an options file for nvcc, which is not read",
                );
            }
            apply_assignment(&mut config, name, value, index, root_name);
        }
    }
    config.needs_nvcc = config.toolkit.is_some() || !config.arch_settings.is_empty();
    if config.toolkit.is_none() {
        apply_hardcoded_toolkit(reader, &mut config, &makefile);
    }
    let has_no_arch_setting = config.arch_settings.is_empty()
        && makefile.contains("nvcc")
        && !may_set_archs(&makefile)
        && !has_arch_flags(reader, &makefile);
    config.arch_flags_variable = has_no_arch_setting.then_some(FLAG_VARIABLES[1]);
    if config.conflicting_settings.is_empty() {
        config.nvcc_fallbacks = infer_nvcc_fallbacks(reader, &makefile);
    }
    if reader.should_report_unchecked() && !is_ninja {
        submake::report_unevaluated_files(
            reader,
            &path,
            &directory,
            !config.arch_settings.is_empty(),
        );
    }
    config.build_directory = Some(directory);
    config.root_variable = root_name.map(str::to_owned);
    config.allows_any_compiler = makefile.contains("ccbin") && config.host_compiler.is_none();
    Some(config.into())
}

/// Whether the command, or a variable that `makefile` expands, contains architecture flags.
fn has_arch_flags(reader: CommandReader<'_>, makefile: &str) -> bool {
    let names = makefile.split('$').filter_map(|rest| rest.get(1..)?.split([')', '}']).next());
    let inherited_values = names.filter_map(|name| reader.query.get_variable(name));
    let assigned_values =
        reader.list_arguments().filter_map(|(_, word)| Some(word.split_once('=')?.1));
    inherited_values.chain(assigned_values).any(|value| {
        let words = Vec::from_iter(value.split_whitespace());
        !extract_arch_flags(&words).is_empty() || words.into_iter().any(is_single_arch_flag)
    })
}

/// Returns the `NAME` of `$(NAME)/bin/nvcc` in `makefile`, if that name contains `CUDA`.
fn find_root_variable(makefile: &str) -> Option<&str> {
    makefile.split('$').find_map(|rest| {
        let (name, tail) = rest.strip_prefix(['(', '{'])?.split_once([')', '}'])?;
        let is_identifier =
            name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        (is_identifier
            && tail.starts_with("/bin/nvcc")
            && name.to_ascii_uppercase().contains("CUDA"))
        .then_some(name)
    })
}

/// Returns the path that `makefile` assigns to `name`, if that is its only assignment and the
/// environment cannot override it.
fn find_hardcoded_path<'a>(makefile: &'a str, name: &str) -> Option<&'a str> {
    let mut depth = 0_usize;
    let mut paths = makefile.lines().filter_map(|line| {
        let line = line.split('#').next()?.trim();
        match line.split([' ', '\t', '(']).next()? {
            "ifeq" | "ifneq" | "ifdef" | "ifndef" | "define" => depth += 1,
            "endif" | "endef" => depth = depth.saturating_sub(1),
            "include" | "-include" | "sinclude" => return Some(None),
            _ => {}
        }
        let (target, value) = line.split_once('=')?;
        let is_assigned = target.split([' ', '\t', ':', '?', '+']).any(|word| word == name);
        let is_unconditional = target.trim_end_matches([' ', '\t', ':']) == name && depth == 0;
        is_assigned.then_some(is_unconditional.then_some(value.trim()))
    });
    let path = paths.next()?.filter(|_| paths.next().is_none())?;
    (path.starts_with('/') && !path.contains([' ', '$'])).then_some(path)
}

/// Applies an assignment in `makefile` such as `NVCC = /usr/local/cuda/bin/nvcc`, which only the
/// command line can override.
fn apply_hardcoded_toolkit(reader: CommandReader<'_>, config: &mut BuildConfig, makefile: &str) {
    let is_assigned = |name: &str| {
        reader
            .list_arguments()
            .any(|(_, word)| word.split_once('=').is_some_and(|(variable, _)| variable == name))
            || is_assigned_in_flags(
                reader.query.get_variable("MAKEFLAGS").unwrap_or_default(),
                name,
            )
    };
    let (name, part) = find_root_variable(makefile)
        .map_or(("NVCC", ToolkitPart::Nvcc), |name| (name, ToolkitPart::Root));
    let is_overridden = reader.has_argument("-e") || is_assigned(name) || is_assigned("NVCC");
    let Some(path) = find_hardcoded_path(makefile, name).filter(|_| !is_overridden) else { return };
    let setting = Setting::new(name, path, SettingLocation::for_new_word(&format!("{name}=")))
        .with_source_file("the Makefile");
    let nvcc = if part == ToolkitPart::Root {
        reader.resolve_path(path).join("bin/nvcc")
    } else {
        reader.resolve_path(path)
    };
    if !reader.has_file(&nvcc) {
        // The goal may need no nvcc.
        config.conflicting_settings.push(ConflictingSetting::new_uncertain(setting, part));
    } else if reader.has_file(&nvcc.get_parent_or_root().join("ptxas")) {
        // A wrapper or a compiler cache is in a directory without ptxas, and may start any toolkit.
        (config.toolkit, config.toolkit_part) = (Some(setting), part);
    }
}

/// Applies `name=value`, the word at `index`. `root_name` is the Makefile's toolkit root variable.
fn apply_assignment(
    config: &mut BuildConfig,
    name: &str,
    value: &str,
    index: usize,
    root_name: Option<&str>,
) {
    let start = name.len() + 1;
    let setting = Setting::new(name, value, SettingLocation::Word { index, start });
    let flags = extract_arch_flags(&Vec::from_iter(value.split_whitespace()));
    match name {
        // Only make can expand a variable reference.
        _ if value.is_empty() || value.contains('$') => {}
        "NVCC" | "CUDACXX" if value.contains('/') && !value.contains(' ') => {
            let previous_setting = config.toolkit.replace(setting);
            config.conflicting_settings.extend(
                previous_setting
                    .map(|setting| ConflictingSetting::new(setting, config.toolkit_part)),
            );
            config.toolkit_part = ToolkitPart::Nvcc;
        }
        "CUDACXX" => {}
        _ if TOOLKIT_VARIABLES.contains(&name)
            || ["CUDA_DIR", "USE_CUDA_PATH"].contains(&name)
            || root_name == Some(name) =>
        {
            match config.toolkit {
                Some(_) => config
                    .conflicting_settings
                    .push(ConflictingSetting::new(setting, ToolkitPart::Root)),
                None => config.toolkit = Some(setting),
            }
        }
        "HOST_COMPILER" | "CUDAHOSTCXX" | "NVCC_CCBIN" => config.host_compiler = Some(setting),
        _ if name.contains("ARCH")
            && value.starts_with("sm_")
            && !value.contains([' ', ',', ';']) =>
        {
            config
                .arch_settings
                .push((Setting { value: format!("-arch={value}"), ..setting }, Syntax::Nvcc));
        }
        _ if !flags.is_empty() => {
            let setting =
                Setting::new(name, flags, SettingLocation::ArchFlagsInWord { index, start });
            config.arch_settings.push((setting, Syntax::Nvcc));
        }
        _ => config.add_project_option(name, &setting),
    }
}

/// Infers where `makefile` searches for nvcc.
fn infer_nvcc_fallbacks(reader: CommandReader<'_>, makefile: &str) -> &'static [NvccFallback] {
    let mut names =
        ["CUDA_HOME", "CUDA_PATH", "NVCC"].into_iter().chain(find_root_variable(makefile));
    let has_toolkit_variable =
        names.any(|name| makefile.contains(name) && reader.query.get_variable(name).is_some());
    if has_toolkit_variable || !makefile.contains("nvcc") {
        &[]
    } else if makefile.contains("/usr/local/cuda") {
        &[NvccFallback::Path, NvccFallback::SystemDefault]
    } else if makefile.contains("/nvcc") {
        &[]
    } else {
        &[NvccFallback::Path]
    }
}
