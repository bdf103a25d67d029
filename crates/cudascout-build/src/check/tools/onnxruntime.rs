//! Reads ONNX Runtime's `build.sh`, `build.bat` and `build.py`, which do not search for CUDA.

use crate::check::setting::Setting;
use cudascout_core::{
    Syntax, Version,
    arch::ArchSetting,
    host::{HostPath, Os},
    tables::components,
};

use super::{
    ParsedCommand, ToolDetails,
    cmake::input::{read_cache, split_definition},
    visual_studio::VisualStudioConfig,
};
use crate::check::{
    arch_options::ArchOptions,
    build_config::{ArchCacheEntry, BuildConfig, ConflictingSetting, ToolkitPart},
    build_tool::BuildTool,
    command_line::SettingLocation,
    generated::GeneratedBuild,
    reader::{CommandReader, ReadStage},
    setting::{ARCHS_ENTRY, CacheEntries},
    shell_words::get_program_name,
};

const DEFINES_OPTION: &str = "--cmake_extra_defines";

/// Options that distinguish this script from other scripts of the same name.
#[rustfmt::skip]
const IDENTIFYING_OPTIONS: [&str; 6] =
    ["--use_cuda", "--use_tensorrt", "--cuda_home", "--cudnn_home", "--cuda_version", DEFINES_OPTION];

#[derive(Debug)]
pub struct OnnxRuntimeDetails {
    pub visual_studio: Option<VisualStudioConfig>,
    /// The version of the source checkout.
    pub source_version: Option<Version>,
    pub cuda_version: Option<Setting>,
    pub uses_cuda: bool,
    pub has_cudnn_home: bool,
}

pub(super) fn parse_command(reader: CommandReader<'_>) -> Option<ParsedCommand> {
    let words = &reader.command_line.words[reader.command_line.get_program_index()..];
    let is_script =
        |word: &&String| ["build.sh", "build.bat", "build.py"].contains(&&*get_program_name(word));
    let script = words.iter().take(3).find(is_script)?;
    reader.list_arguments().find(|(_, word)| {
        word.split('=').next().is_some_and(|option| IDENTIFYING_OPTIONS.contains(&option))
    })?;
    let definitions = parse_definitions(reader);
    let get_home = |option: &'static str, variable: &'static str| {
        reader.get_option(option).or_else(|| reader.get_variable(variable))
    };
    let uses_cuda = reader.has_argument("--use_cuda") || reader.has_argument("--use_tensorrt");
    let cuda_version = reader.get_option("--cuda_version");
    let visual_studio = read_visual_studio(reader, cuda_version.as_ref());
    let arch_setting = (definitions.get("CMAKE_CUDA_ARCHITECTURES").cloned())
        .or_else(|| reader.get_variable("CUDAARCHS"))
        .filter(|_| uses_cuda);
    let mut config = BuildConfig {
        needs_nvcc: uses_cuda,
        toolkit: get_home("--cuda_home", "CUDA_HOME"),
        toolkit_location: Some(SettingLocation::NewWords(vec![
            "--cuda_home".to_owned(),
            String::new(),
        ])),
        conflicting_settings: Vec::from_iter(
            (definitions.get("CMAKE_CUDA_COMPILER"))
                .map(|setting| ConflictingSetting::new(setting.clone(), ToolkitPart::Nvcc)),
        ),
        searches_libraries_by_name: true,
        host_compiler: (reader.get_variable("CUDAHOSTCXX"))
            .or(definitions.get("CMAKE_CUDA_HOST_COMPILER").cloned()),
        host_compiler_location: SettingLocation::NewWords(vec![
            DEFINES_OPTION.to_owned(),
            "CMAKE_CUDA_HOST_COMPILER=".to_owned(),
        ]),
        allows_any_compiler: (definitions.values())
            .any(|setting| setting.value.contains("allow-unsupported-compiler")),
        uses_visual_studio: visual_studio.is_some(),
        arch_settings: Vec::from_iter(arch_setting.map(|setting| (setting, Syntax::Cmake))),
        uses_half_precision: true,
        ..BuildConfig::new(Some(BuildTool::OnnxRuntime))
    };
    let libraries = [
        ("cudnn", "--cudnn_home", "CUDNN_HOME", uses_cuda),
        ("tensorrt", "--tensorrt_home", "TENSORRT_HOME", reader.has_argument("--use_tensorrt")),
        ("nccl", "--nccl_home", "NCCL_HOME", reader.has_argument("--enable_nccl")),
    ];
    for (name, option, variable, _) in libraries.into_iter().filter(|(.., is_used)| *is_used) {
        config.require_component(name);
        config.libraries.extend(components::find_by_name(name).zip(get_home(option, variable)));
    }

    let script_directory = reader.resolve_path(script).get_parent_or_root();
    let checkout = script_directory.strip_suffix("tools/ci_build").unwrap_or(script_directory);
    if uses_cuda {
        read_build_directory(reader, &checkout, definitions.clone(), &mut config);
    }
    let details = OnnxRuntimeDetails {
        visual_studio,
        source_version: reader
            .read_optional_file(&checkout.join("VERSION_NUMBER"))
            .and_then(|text| Version::leading(text.trim())),
        has_cudnn_home: get_home("--cudnn_home", "CUDNN_HOME").is_some(),
        cuda_version,
        uses_cuda,
    };
    Some(ParsedCommand { config, details: ToolDetails::OnnxRuntime(details) })
}

/// Reads the build directory of `checkout`. Its cached architecture list overrides `CUDAARCHS`.
fn read_build_directory(
    reader: CommandReader<'_>,
    checkout: &HostPath,
    definitions: CacheEntries,
    config: &mut BuildConfig,
) {
    let Some(host) = reader.get_host() else { return };
    let platform = if host.get_os() == Os::Windows { "Windows" } else { "Linux" };
    let root =
        (reader.get_option("--build_dir").map(|setting| reader.resolve_path(&setting.value)))
            .unwrap_or(checkout.join("build").join(platform));
    // With none of these options, the script performs every step.
    let has_step_option =
        ["--build", "--test", "--clean"].iter().any(|option| reader.has_argument(option));
    config.generates_build_files = reader.has_argument("--update") || !has_step_option;
    if reader.stage == ReadStage::AfterCommand {
        // Each configure step rewrites this file.
        let newest_stamp = (host.glob(&root, "*/CMakeFiles/cmake.check_cache").into_iter())
            .max_by_key(|path| {
                host.read_metadata(path).and_then(|metadata| metadata.modified()).ok()
            });
        if let Some(directory) = newest_stamp.and_then(|path| path.parent()?.parent()) {
            config.generated_build = GeneratedBuild::read(reader, &directory);
            let mut entries = read_cache(reader, &directory);
            entries.retain(|name, _| name == ARCHS_ENTRY);
            entries
                .values_mut()
                .for_each(|setting| setting.location = create_definition_location(ARCHS_ENTRY));
            entries.extend(definitions);
            config.arch_options = Some(ArchOptions::new(&entries, "", create_definition_location));
        }
        return;
    }
    let configuration =
        reader.get_option("--config").map_or("Debug".to_owned(), |setting| setting.value);
    let Some(cached) = read_cache(reader, &root.join(&configuration))
        .remove(ARCHS_ENTRY)
        .filter(|_| !definitions.contains_key(ARCHS_ENTRY))
    else {
        return;
    };
    let location = if config.generates_build_files {
        let location = create_definition_location(ARCHS_ENTRY);
        config.arch_cache_entry = Some(ArchCacheEntry {
            location: location.clone(),
            syntax: Syntax::Cmake,
            cached_value: ArchSetting::parse(&cached.value, Syntax::Cmake).ok(),
            is_final: true,
        });
        location
    } else {
        SettingLocation::NewWords(vec![
            "--update".to_owned(),
            format!("{DEFINES_OPTION}={ARCHS_ENTRY}="),
        ])
    };
    config.arch_settings = vec![(Setting { location, ..cached }, Syntax::Cmake)];
}

fn create_definition_location(name: &str) -> SettingLocation {
    SettingLocation::for_new_word(&format!("{DEFINES_OPTION}={name}="))
}

/// Parses the values of `--cmake_extra_defines`, which takes every word up to the next option.
fn parse_definitions(reader: CommandReader<'_>) -> CacheEntries {
    let mut is_in_list = false;
    let parse_definition = |(index, word): (usize, &str)| {
        is_in_list = word == DEFINES_OPTION || (is_in_list && !word.starts_with('-'));
        let start = match word.split_once('=') {
            Some((DEFINES_OPTION, _)) => DEFINES_OPTION.len() + 1,
            _ => is_in_list.then_some(0)?,
        };
        let (name, value_start) = split_definition(&word[start..])?;
        Some((name.to_owned(), reader.get_word_setting(name, index, start + value_start)?))
    };
    reader.list_arguments().filter_map(parse_definition).collect()
}

/// Reads the generator. The script passes `cuda_version` to Visual Studio as the toolset.
fn read_visual_studio(
    reader: CommandReader<'_>,
    cuda_version: Option<&Setting>,
) -> Option<VisualStudioConfig> {
    let generator = reader.get_option("--cmake_generator");
    VisualStudioConfig::from_generator(
        reader,
        Some(generator.as_ref().map_or("Visual Studio", |setting| &setting.value)),
        cuda_version.map(|setting| format!("cuda={}", setting.value)).as_deref(),
        cuda_version.map_or(SettingLocation::for_new_word("--cuda_version="), |setting| {
            setting.location.clone()
        }),
    )
}
