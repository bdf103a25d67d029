//! Parses the command line of `cmake`, and the build directories that it has configured.

use crate::check::setting::CacheEntries;
use cudascout_core::host::HostPath;

use super::{
    CmakeInvocation, input,
    presets::{Preset, PresetKind, read_preset},
};
use crate::check::{
    command_line::SettingLocation,
    reader::{CommandReader, ReadStage},
    tools::{ParsedCommand, visual_studio::VisualStudioConfig},
};

/// Options whose value is the next word.
#[rustfmt::skip]
const VALUE_OPTIONS: [&str; 19] = [
    "-S", "-B", "-C", "-D", "-U", "-G", "-T", "-A", "-j", "-t", "--preset", "--toolchain",
    "--install-prefix", "--target", "--config", "--parallel", "--log-level", "--project-file",
    "--presets-file",
];

const NON_BUILD_OPTIONS: [&str; 6] =
    ["-E", "-P", "--install", "--open", "--version", "--list-presets"];

pub fn parse_command(reader: CommandReader<'_>) -> Option<ParsedCommand> {
    let is_non_build_option =
        |word: &str| NON_BUILD_OPTIONS.contains(&word) || word.starts_with("--help");
    if reader.list_arguments().any(|(_, word)| is_non_build_option(word)) {
        return None;
    }
    let is_build_only = reader.has_argument("--build");
    if is_build_only && is_clean_step(reader) {
        return None;
    }
    let program = reader.command_line.get_program();
    if reader.has_argument("--workflow") {
        return parse_workflow(reader, program);
    }
    let (source_directory, build_directory, preset) = resolve_directories(reader, is_build_only);
    if is_build_only {
        reader.report_if_absent(&build_directory.join("CMakeCache.txt"));
        return Some(read_build_step(reader, program, &build_directory));
    }
    let cached_entries = input::read_cache(reader, &build_directory);
    let cached_source =
        cached_entries.get("CMAKE_HOME_DIRECTORY").filter(|_| source_directory == build_directory);
    let source_directory = cached_source
        .map_or(source_directory, |cached_source| reader.resolve_path(&cached_source.value));
    reader.report_if_absent(&source_directory.join("CMakeLists.txt"));
    let mut new_entries = preset.entries;
    new_entries.extend(input::parse_definitions(reader));
    let mut entries = CacheEntries::new();
    for file in reader.list_option_values("-C") {
        let path = reader.resolve_path(&file.value);
        reader.report_if_absent(&path);
        input::apply_script(reader, &path, &mut entries);
    }
    // When the compiler changes, CMake restarts with an empty cache.
    let compilers =
        new_entries.get("CMAKE_CUDA_COMPILER").zip(cached_entries.get("CMAKE_CUDA_COMPILER"));
    let is_compiler_changed = compilers.is_some_and(|(new, old)| {
        let resolved_program = reader.get_host().and_then(|host| host.find_program(&new.value));
        !resolved_program
            .unwrap_or(reader.resolve_path(&new.value))
            .is_same_path(&reader.resolve_path(&old.value))
    });
    let is_fresh =
        reader.has_argument(input::FRESH_FLAG) && reader.stage != ReadStage::AfterCommand;
    let replaces_cached_compiler = is_compiler_changed && !is_fresh && new_entries.len() > 1;
    if !is_fresh && !is_compiler_changed {
        entries.extend(apply_removals(reader, cached_entries));
    }
    entries.extend(new_entries);

    let get_value = |flag: &'static str, field: &str, entry: &str| {
        let option_value = reader.get_option(flag).map(|setting| setting.value);
        option_value
            .or(preset.fields.get(field).cloned())
            .or(entries.get(entry).map(|setting| setting.value.clone()))
    };
    let visual_studio = VisualStudioConfig::from_generator(
        reader,
        get_value("-G", "generator", "CMAKE_GENERATOR").as_deref(),
        get_value("-T", "toolset", "CMAKE_GENERATOR_TOOLSET").as_deref(),
        reader
            .get_option("-T")
            .and_then(|setting| setting.strip_prefix("cuda="))
            .map_or(SettingLocation::for_new_word("-Tcuda="), |setting| setting.location),
    );
    let toolchain = get_value("--toolchain", "toolchainFile", "CMAKE_TOOLCHAIN_FILE");
    if let Some(file) = toolchain.as_deref().or(reader.query.get_variable("CMAKE_TOOLCHAIN_FILE")) {
        let path_in_build_directory =
            Some(build_directory.join(file)).filter(|path| reader.has_file(path));
        let path = path_in_build_directory.unwrap_or(source_directory.join(file));
        if !file.is_empty() {
            reader.report_if_absent(&path);
            input::apply_script(reader, &path, &mut entries);
        }
    }
    let invocation = CmakeInvocation {
        environment: preset.environment,
        replaces_cached_compiler,
        program: Some(program.to_owned()),
        build_directory: Some(build_directory),
        ..CmakeInvocation::new(
            reader,
            entries,
            Some(&source_directory),
            input::create_definition_location,
        )
    };
    Some(invocation.into_parsed_command(visual_studio))
}

/// Returns the source directory of the command, which for a configured tree is in its cache.
pub fn find_source_directory(reader: CommandReader<'_>) -> HostPath {
    let is_build_only = reader.has_argument("--build");
    let (source_directory, build_directory, _) = resolve_directories(reader, is_build_only);
    let uses_cache = is_build_only || source_directory == build_directory;
    (uses_cache.then(|| read_source_directory(reader, &build_directory)).flatten())
        .unwrap_or(source_directory)
}

/// Returns the source directory of `build_directory`, if CMake has configured it.
pub fn read_source_directory(
    reader: CommandReader<'_>,
    build_directory: &HostPath,
) -> Option<HostPath> {
    let cache = reader.read_file(&build_directory.join("CMakeCache.txt")).ok()?;
    let value = cache.lines().find_map(|line| line.strip_prefix("CMAKE_HOME_DIRECTORY:INTERNAL="));
    value.map(|value| reader.resolve_path(value))
}

/// Whether the only target of a build step is one that compiles nothing.
pub fn is_clean_step(reader: CommandReader<'_>) -> bool {
    let arguments = Vec::from_iter(reader.list_arguments().map(|(_, word)| word));
    matches!(arguments[..], ["--build", _, "--target" | "-t", "clean" | "help"])
}

/// Parses `--workflow`. It accepts no settings, so only a configured build directory is checked.
fn parse_workflow(reader: CommandReader<'_>, cmake_program: &str) -> Option<ParsedCommand> {
    let get_operand = || find_operand(reader).map(str::to_owned);
    let name = reader.get_option("--preset").map(|setting| setting.value).or_else(get_operand)?;
    let source_directory = reader.resolve_path(".");
    let preset = read_preset(reader, &source_directory, PresetKind::Workflow, &name)?;
    let build_directory = source_directory.join(preset.fields.get("binaryDir")?);
    let sets_cuda = preset.entries.keys().any(|name| name.starts_with("CMAKE_CUDA_"));
    let mut configure_command =
        [cmake_program, "--preset", &preset.name].map(str::to_owned).to_vec();
    configure_command.extend(
        reader.get_option("--presets-file").map(|file| format!("--presets-file={}", file.value)),
    );
    let mut command = read_build_directory(reader, &build_directory)
        .filter(|_| !sets_cuda && !reader.has_argument(input::FRESH_FLAG))?;
    command.config.configure_command = Some(configure_command);
    Some(command)
}

/// Reads `build_directory` for `make` or `ninja`, if CMake has configured it.
pub fn read_build_directory(
    reader: CommandReader<'_>,
    build_directory: &HostPath,
) -> Option<ParsedCommand> {
    reader
        .has_file(&build_directory.join("CMakeCache.txt"))
        .then(|| read_build_step(reader, "cmake", build_directory))
}

/// Reads `build_directory` for a build step. That accepts no settings, so a corrected command first
/// configures the directory again with `cmake_program`.
fn read_build_step(
    reader: CommandReader<'_>,
    cmake_program: &str,
    build_directory: &HostPath,
) -> ParsedCommand {
    let entries = input::read_cache(reader, build_directory);
    let source_directory = entries
        .get("CMAKE_HOME_DIRECTORY")
        .map(|cached_source| reader.resolve_path(&cached_source.value));
    let source_arguments =
        source_directory.iter().flat_map(|source_directory| ["-S", source_directory.as_str()]);
    let configure_command = [cmake_program]
        .into_iter()
        .chain(source_arguments)
        .chain(["-B", build_directory.as_str()])
        .map(str::to_owned)
        .collect();
    let get_value = |name: &str| entries.get(name).map(|setting| setting.value.as_str());
    let visual_studio = VisualStudioConfig::from_generator(
        reader,
        get_value("CMAKE_GENERATOR"),
        get_value("CMAKE_GENERATOR_TOOLSET"),
        SettingLocation::for_new_word("-Tcuda="),
    );
    let invocation = CmakeInvocation {
        is_build_only: true,
        build_directory: Some(build_directory.clone()),
        ..CmakeInvocation::new(
            reader,
            entries,
            source_directory.as_ref(),
            input::create_definition_location,
        )
    };
    let mut command = invocation.into_parsed_command(visual_studio);
    command.config.configure_command = Some(configure_command);
    command
}

/// Returns the first argument that is neither an option nor the value of one.
fn find_operand(reader: CommandReader<'_>) -> Option<&str> {
    let is_operand = |(index, word): &(usize, &str)| {
        !word.starts_with('-')
            && !VALUE_OPTIONS.contains(&reader.command_line.words[index - 1].as_str())
    };
    reader
        .list_arguments()
        .take_while(|(_, word)| *word != "--")
        .find(is_operand)
        .map(|(_, word)| word)
}

/// Returns the source directory, the build directory and the preset of the command.
fn resolve_directories(
    reader: CommandReader<'_>,
    is_build_only: bool,
) -> (HostPath, HostPath, Preset) {
    let operand = find_operand(reader).map(|word| reader.resolve_path(word));
    let get_directory = |flag| {
        reader
            .get_option(flag)
            .filter(|_| !is_build_only)
            .map(|setting| reader.resolve_path(&setting.value))
    };
    let is_build_directory = |operand: &HostPath| {
        is_build_only
            || get_directory("-S").is_some()
            || reader.has_file(&operand.join("CMakeCache.txt"))
    };
    let source_directory = get_directory("-S")
        .or(operand.clone().filter(|_| !is_build_only))
        .unwrap_or(reader.resolve_path("."));
    let preset = reader.get_option("--preset").and_then(|name| {
        let kind = if is_build_only { PresetKind::Build } else { PresetKind::Configure };
        // An existing build directory selects the presets of its source directory.
        let cache = operand
            .as_ref()
            .filter(|_| get_directory("-S").is_none())
            .map_or_default(|build_directory| input::read_cache(reader, build_directory));
        let cached_source = cache
            .get("CMAKE_HOME_DIRECTORY")
            .map(|cached_source| reader.resolve_path(&cached_source.value));
        read_preset(reader, cached_source.as_ref().unwrap_or(&source_directory), kind, &name.value)
    });
    let preset = preset.unwrap_or_default();
    let preset_directory =
        preset.fields.get("binaryDir").map(|directory| source_directory.join(directory));
    let build_directory = get_directory("-B")
        .or(operand.filter(is_build_directory))
        .or(preset_directory)
        .unwrap_or(reader.resolve_path("."));
    (source_directory, build_directory, preset)
}

/// Returns `cached_entries` without the entries that `-U` removes.
fn apply_removals(reader: CommandReader<'_>, mut cached_entries: CacheEntries) -> CacheEntries {
    for pattern in reader.list_option_values("-U") {
        cached_entries.retain(|name, _| match pattern.value.contains('*') {
            true => !pattern.value.split('*').all(|part| name.contains(part)),
            false => *name != pattern.value,
        });
    }
    cached_entries
}
