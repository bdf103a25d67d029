//! One reader for each build tool, modelled on that tool's source. Readers return plain data.
//!
//! To add a build tool:
//! 1. Add a [`BuildTool`](super::BuildTool) variant, and a module here whose `parse_command` fills a
//!    [`BuildConfig`]. Call it from [`parse_command`]. The shared rules then check the tool's
//!    toolkit, host compiler, libraries and architectures.
//! 2. If the tool needs rules of its own, return their input as a [`ToolDetails`] variant, and
//!    implement `ToolRules` for it in a new file in `checker/tool_rules/`.

mod arch_keywords;
pub mod cargo;
pub mod cmake;
mod make;
mod meson;
pub mod nvcc;
pub mod onnxruntime;
mod options_file;
pub mod python;
pub mod python_environment;
pub mod source_directory;
mod submake;
pub mod unknown;
pub mod visual_studio;

use super::{build_config::BuildConfig, reader::CommandReader, shell_words::get_program_name};
use crate::rule_catalog::{REMOTE_COMMAND_NOT_CHECKED, UNKNOWN_COMMAND_NOT_CHECKED};

/// The result of a reader.
#[derive(Debug)]
pub struct ParsedCommand {
    pub config: BuildConfig,
    pub details: ToolDetails,
}

impl From<BuildConfig> for ParsedCommand {
    fn from(config: BuildConfig) -> Self {
        Self { config, details: ToolDetails::None }
    }
}

/// The input of the rules that are specific to one tool.
#[derive(Debug)]
pub enum ToolDetails {
    Cargo(cargo::CargoDetails),
    Cmake(Box<cmake::CmakeDetails>),
    Nvcc(nvcc::NvccDetails),
    OnnxRuntime(onnxruntime::OnnxRuntimeDetails),
    Torch(python::TorchDetails),
    /// Only the shared rules apply.
    None,
}

/// Parses the command of `reader` with the reader for its program.
pub fn parse_command(reader: CommandReader<'_>) -> ParsedCommand {
    let program = reader.command_line.get_program();
    let program_name = get_program_name(program);
    let unversioned_name = strip_version(&program_name);
    let command = onnxruntime::parse_command(reader).or_else(|| match unversioned_name {
        "cmake" => cmake::parse_command(reader),
        "nvcc" => nvcc::parse_command(reader),
        "make" | "gmake" | "ninja" => make::parse_command(reader),
        "meson" => meson::parse_command(reader),
        "cargo" => cargo::parse_command(reader),
        "pip" | "python" | "py" | "uv" | "setup.py" => python::parse_command(reader),
        _ => None,
    });
    if command.is_none()
        && let Some(remote_program) = reader.command_line.find_remote_program()
    {
        if let Some(own_program) = reader.command_line.find_own_remote_program() {
            reader.report_unchecked_command(
                &REMOTE_COMMAND_NOT_CHECKED,
                format!("the command that {own_program} starts"),
                "it runs in a container or on another machine; run `cudascout check` there",
            );
        } else if program_name != "git" && !is_non_build_command(reader, &program_name) {
            reader.report_unchecked_command(
                &UNKNOWN_COMMAND_NOT_CHECKED,
                format!("the command `{program}`"),
                format!("its build settings are not known, and its script runs {remote_program}"),
            );
        }
        return BuildConfig { is_remote: true, ..BuildConfig::new(None) }.into();
    }
    let command =
        command.unwrap_or_else(|| unknown::create_config(|name| reader.get_variable(name)).into());
    if command.config.tool.is_none() && !is_non_build_command(reader, &program_name) {
        reader.report_unchecked_command(
            &UNKNOWN_COMMAND_NOT_CHECKED,
            format!("the command `{program}`"),
            "its build settings are not known, so only the environment is checked",
        );
    }
    command
}

/// Returns `python` for the program name `python3.12`.
fn strip_version(program_name: &str) -> &str {
    program_name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.')
}

/// Whether the command is a clean, install or query operation of a known tool.
fn is_non_build_command(reader: CommandReader<'_>, program_name: &str) -> bool {
    let arguments = Vec::from_iter(reader.list_arguments().map(|(_, word)| word));
    match (program_name, &arguments[..]) {
        ("cmake", ["--build", ..]) => cmake::is_clean_step(reader),
        ("cmake", ["-E", operation, ..]) => !["env", "chdir", "time"].contains(operation),
        ("cmake", ["--install" | "--version" | "--help" | "--list-presets", ..])
        | ("make" | "gmake" | "ninja", ["clean" | "distclean" | "help" | "--help" | "--version"])
        | ("make" | "gmake" | "ninja", ["-C", _, "clean" | "distclean"])
        | ("cargo", ["clean" | "fmt" | "fetch" | "--version", ..])
        | ("nvcc", _) => true,
        _ => false,
    }
}
