//! Reads a direct call of nvcc.

use crate::check::setting::Setting;
use std::collections::HashSet;

use cudascout_core::{
    Syntax,
    arch::{ArchSetting, find_nvcc_option_values},
    host::HostPath,
    machine::Machine,
    tables::components::{self, ComponentKind, ComponentSpec},
};

use super::{
    ParsedCommand, ToolDetails,
    options_file::{ArgumentSource, ExpandedArguments},
};
use crate::{
    check::{
        build_config::{BuildConfig, ConflictingSetting, NvccFallback, ToolkitPart},
        build_tool::BuildTool,
        command_line::{CommandLine, SettingLocation},
        reader::CommandReader,
    },
    nvcc_options::{ARCH_OPTIONS, FLAG_VARIABLES},
};

/// With one of these options, nvcc does not run the host linker.
#[rustfmt::skip]
const NON_LINKING_OPTIONS: [&str; 20] = [
    "c", "compile", "dc", "device-c", "dw", "device-w", "dlink", "device-link", "ptx", "cubin",
    "fatbin", "optix-ir", "ltoir", "cuda", "E", "preprocess", "M", "MM", "generate-dependencies", "lib",
];

#[derive(Debug)]
pub struct NvccDetails {
    /// The command compiles a `.cu` file, and sets no architecture.
    pub uses_default_arch: bool,
    pub linked_libraries: Vec<&'static ComponentSpec>,
    /// The directories of `-L` and `LIBRARY_PATH`.
    pub library_directories: Vec<HostPath>,
}

/// Returns the architecture flags among `words`, joined by spaces.
pub(super) fn extract_arch_flags(words: &[&str]) -> String {
    let flags = ARCH_OPTIONS.iter().flat_map(|names| {
        find_nvcc_option_values(words, *names).map(|value| format!("{}={value}", names[0]))
    });
    flags.collect::<Vec<_>>().join(" ")
}

/// Whether a project's `text` contains an architecture option of nvcc. Apple's `-arch arm64` is not one.
pub(super) fn contains_arch_option(text: &str) -> bool {
    ["-gencode", "--generate-code", "--gpu-architecture", "-arch=", "-arch sm_", "-arch compute_"]
        .iter()
        .any(|option| text.contains(option))
}

pub(super) fn parse_command(reader: CommandReader<'_>) -> Option<ParsedCommand> {
    if reader.list_arguments().all(|(_, word)| {
        ["-V", "--version", "-h", "--help"].contains(&word) || word.contains("-list-gpu")
    }) {
        return None;
    }
    let arguments =
        ExpandedArguments::from_words(reader, reader.command_line.words.iter().cloned());
    let [prepended, appended] = FLAG_VARIABLES.map(|name| {
        let flags = reader.query.get_variable(name).unwrap_or_default();
        ExpandedArguments::from_words(reader, flags.split_whitespace().map(str::to_owned))
    });
    let parts = [&prepended, &arguments, &appended];
    let expanded_line =
        CommandLine { words: arguments.words.clone(), ..reader.command_line.clone() };
    let is_complete = parts.iter().all(|part| !part.is_incomplete);
    let variable_flags = [&prepended.words[..], &appended.words[..]];
    let expanded_reader = CommandReader { command_line: &expanded_line, ..reader };
    let mut command = parse_expanded_command(expanded_reader, variable_flags, is_complete);
    let config = &mut command.config;

    // A setting is corrected where it is written: in the original command, or in an options file.
    let settings = (config.conflicting_settings.iter_mut().map(|conflict| &mut conflict.setting))
        .chain(config.libraries.iter_mut().map(|(_, setting)| setting))
        .chain(&mut config.host_compiler);
    for setting in settings {
        let SettingLocation::Word { index, start } = setting.location else { continue };
        setting.location = match &arguments.sources[index] {
            ArgumentSource::Index(index) => SettingLocation::Word { index: *index, start },
            ArgumentSource::File(path) => {
                SettingLocation::InFile(format!("{} in {path}", setting.name))
            }
        };
    }
    let mut sourced_words = parts.iter().flat_map(|part| part.words.iter().zip(&part.sources));
    let arch_file = sourced_words.find_map(|(word, source)| match source {
        ArgumentSource::File(path)
            if ARCH_OPTIONS.as_flattened().contains(&word.split('=').next()?) =>
        {
            Some(path)
        }
        _ => None,
    });
    if let Some((path, (setting, _))) = arch_file.zip(config.arch_settings.first_mut()) {
        setting.location = SettingLocation::InFile(format!("the architecture flags in {path}"));
    }
    Some(command)
}

/// Parses a command whose options files are expanded. `variable_flags` are the words of
/// `FLAG_VARIABLES`, and `is_complete` tells whether every options file was read.
fn parse_expanded_command(
    reader: CommandReader<'_>,
    variable_flags: [&[String]; 2],
    is_complete: bool,
) -> ParsedCommand {
    let [prepended, appended] = variable_flags.map(|flags| flags.iter().map(String::as_str));
    let arguments = reader.list_arguments().map(|(_, word)| word);
    let words = Vec::from_iter(prepended.chain(arguments).chain(appended));
    let is_link_step = !words.iter().any(|word| {
        word.starts_with('-') && NON_LINKING_OPTIONS.contains(&word.trim_start_matches('-'))
    });
    let linked_libraries = if is_link_step { list_linked_libraries(reader) } else { Vec::new() };
    let program_index = reader.command_line.get_program_index();
    let mut config = BuildConfig {
        needs_nvcc: true,
        toolkit: reader
            .get_word_setting("the command's nvcc", program_index, 0)
            .filter(|setting| setting.value.contains(['/', '\\'])),
        toolkit_part: ToolkitPart::Nvcc,
        toolkit_location: Some(SettingLocation::Word { index: program_index, start: 0 }),
        nvcc_fallbacks: &[NvccFallback::Path],
        required_components: linked_libraries.clone(),
        host_compiler: reader.get_option("-ccbin").or(reader.get_option("--compiler-bindir")),
        host_compiler_location: SettingLocation::for_new_word("-ccbin="),
        allows_any_compiler: words.iter().any(|word| word.ends_with("-allow-unsupported-compiler")),
        ..BuildConfig::new(Some(BuildTool::Nvcc))
    };

    // `-I` and `-L` may name the headers or libraries of another toolkit.
    let headers = find_directory_option(reader, "-I", "cuda_runtime_api.h");
    let runtime = find_directory_option(reader, "-L", "libcudart_static.a");
    config.conflicting_settings.extend(
        [
            (headers, ToolkitPart::Headers),
            (runtime.filter(|_| is_link_step), ToolkitPart::Libraries),
        ]
        .into_iter()
        .filter_map(|(setting, part)| Some(create_toolkit_conflict(reader, setting?, part))),
    );
    for spec in linked_libraries.iter().filter(|spec| spec.kind == ComponentKind::AddOn) {
        let directory = find_directory_option(reader, "-L", &format!("lib{}.so", spec.stem));
        config.libraries.extend(directory.map(|setting| (*spec, setting)));
    }
    let arch_flags = extract_arch_flags(&words);
    if !arch_flags.is_empty() {
        let setting = Setting::new("the command", arch_flags, SettingLocation::NvccArchFlags);
        config.arch_settings.push((setting, Syntax::Nvcc));
    }
    let has_cuda_source = words.iter().any(|word| word.ends_with(".cu") || *word == "cu");
    let details = NvccDetails {
        uses_default_arch: has_cuda_source
            && is_complete
            && ArchSetting::from_nvcc_arguments(&words) == Ok(ArchSetting::Unspecified),
        linked_libraries,
        library_directories: list_library_directories(reader),
    };
    ParsedCommand { config, details: ToolDetails::Nvcc(details) }
}

/// Splits each value of `option` at commas.
fn split_option_values(reader: CommandReader<'_>, option: &'static str) -> Vec<String> {
    reader
        .list_option_values(option)
        .flat_map(|setting| Vec::from_iter(setting.value.split(',').map(str::to_owned)))
        .collect()
}

/// Lists the CUDA libraries that `-l` names, without duplicates.
fn list_linked_libraries(reader: CommandReader<'_>) -> Vec<&'static ComponentSpec> {
    let find_spec = |name: &String| {
        components::find_by_name(name).filter(|spec| spec.is_shared_library() && spec.stem == name)
    };
    let mut seen = HashSet::new();
    let names = split_option_values(reader, "-l");
    names.iter().filter(|name| seen.insert(*name)).filter_map(find_spec).collect()
}

fn list_library_directories(reader: CommandReader<'_>) -> Vec<HostPath> {
    let library_path =
        reader.query.get_variable("LIBRARY_PATH").into_iter().flat_map(|list| list.split(':'));
    let option_values = split_option_values(reader, "-L");
    let directories = option_values.iter().map(String::as_str).chain(library_path);
    directories.map(|directory| reader.resolve_path(directory)).collect()
}

/// Returns the first value of `option` that is a directory with `file_name`, as a search does.
fn find_directory_option(
    reader: CommandReader<'_>,
    option: &'static str,
    file_name: &str,
) -> Option<Setting> {
    reader
        .list_option_values(option)
        .find(|setting| reader.has_file(&reader.resolve_path(&setting.value).join(file_name)))
}

/// Converts `setting`, the directory of `part`, to a path at which discovery finds its toolkit.
fn create_toolkit_conflict(
    reader: CommandReader<'_>,
    setting: Setting,
    part: ToolkitPart,
) -> ConflictingSetting {
    let directory = reader.resolve_path(&setting.value);
    let path =
        if part == ToolkitPart::Headers { directory.get_parent_or_root() } else { directory };
    ConflictingSetting::new(Setting { value: path.to_string(), ..setting }, part)
}

/// Lists the flags that nvcc gets from `FLAG_VARIABLES` and from a build tool's `variable`.
pub fn list_inherited_flags<'a>(machine: &'a Machine, variable: &str) -> Vec<&'a str> {
    let values =
        FLAG_VARIABLES.into_iter().chain([variable]).filter_map(|name| machine.get_variable(name));
    values.flat_map(str::split_whitespace).collect()
}
