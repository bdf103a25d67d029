//! Reads Meson commands, and the build directories that Meson has configured.

use cudascout_core::{Version, host::HostPath};

use super::{ParsedCommand, arch_keywords::may_set_archs, unknown};
use crate::check::{
    build_config::BuildConfig,
    build_tool::BuildTool,
    command_line::SettingLocation,
    generated::GeneratedBuild,
    reader::{CommandReader, ReadStage},
    setting::Setting,
};

pub(super) fn parse_command(reader: CommandReader<'_>) -> Option<ParsedCommand> {
    match reader.list_arguments().next()?.1 {
        "compile" if !reader.has_argument("--clean") => {
            let directory = reader.get_option("-C").map_or(".".to_owned(), |setting| setting.value);
            read_build_directory(reader, &reader.resolve_path(&directory))
        }
        "setup" if reader.stage == ReadStage::AfterCommand => (reader.list_arguments().skip(1))
            .map(|(_, word)| word)
            .chain(["."])
            .find_map(|word| read_build_directory(reader, &reader.resolve_path(word))),
        "setup" => Some(parse_setup_command(reader)),
        _ => None,
    }
}

/// Reads `directory` for a build step, if Meson has configured it.
pub(super) fn read_build_directory(
    reader: CommandReader<'_>,
    directory: &HostPath,
) -> Option<ParsedCommand> {
    reader.has_file(&directory.join("meson-private/coredata.dat")).then(|| {
        BuildConfig {
            build_directory: Some(directory.clone()),
            is_configured: true,
            configured_nvcc: read_configured_nvcc(reader, directory),
            generated_build: GeneratedBuild::read(reader, directory),
            ..BuildConfig::new(Some(BuildTool::Meson))
        }
        .into()
    })
}

/// Reads the nvcc that Meson detected for `directory`, usually a bare name, and its version.
fn read_configured_nvcc(
    reader: CommandReader<'_>,
    directory: &HostPath,
) -> Option<(Setting, Version)> {
    let text = reader.read_optional_file(&directory.join("meson-info/intro-compilers.json"))?;
    let compilers: serde_json::Value = serde_json::from_str(&text).ok()?;
    let compiler = &compilers["host"]["cuda"];
    let program = compiler["exelist"].as_array()?.last()?.as_str()?;
    let setting = Setting::new("cuda", program, SettingLocation::Variable("PATH"));
    Some((setting, Version::leading(compiler["version"].as_str()?)?))
}

/// Parses `meson setup`, which reads nvcc's flags from `CUFLAGS` once and stores them.
fn parse_setup_command(reader: CommandReader<'_>) -> ParsedCommand {
    let mut config = unknown::create_config(|name| reader.get_variable(name));
    config.generates_build_files = true;
    if let Some(text) = reader.read_optional_file(&reader.resolve_path("meson.build")) {
        let has_cuda_arguments = reader
            .list_arguments()
            .any(|(_, word)| word.contains("cuda_args") || word.contains("-file"));
        let has_no_arch_setting =
            text.contains("'cuda'") && !has_cuda_arguments && !may_set_archs(&text);
        config.arch_settings.clear();
        config.arch_flags_variable = has_no_arch_setting.then_some("CUFLAGS");
    }
    config.into()
}
