//! Reads pip, uv and `setup.py` commands that build a PyTorch extension or a CMake project.

use crate::check::setting::Setting;
use cudascout_core::{ArchList, Syntax, arch::ArchSetting, host::HostPath};

use super::{
    ParsedCommand, ToolDetails,
    cmake::{CmakeInvocation, Project, input::split_definition, lexer::read_calls},
    nvcc::contains_arch_option,
    visual_studio::VisualStudioConfig,
};
use crate::check::{
    build_config::{BuildConfig, ConflictingSetting, NvccFallback, ToolkitPart},
    build_tool::BuildTool,
    command_line::SettingLocation,
    reader::CommandReader,
    setting::CacheEntries,
    shell_words::get_program_name,
};

/// Options of pip and uv whose value is a path, but not the project's.
#[rustfmt::skip]
const PATH_OPTIONS: [&str; 16] = [
    "-r", "--requirement", "-c", "--constraint", "-t", "--target", "-f", "--find-links", "-w",
    "--wheel-dir", "-o", "--outdir", "--prefix", "--root", "--python", "--cache-dir",
];

/// Commands of `setup.py` that compile nothing.
const NON_BUILD_ARGUMENTS: [&str; 5] = ["clean", "sdist", "egg_info", "--help", "--version"];

#[derive(Debug)]
pub struct TorchDetails {
    /// pip installs a separate torch for the build.
    pub is_isolated: bool,
    /// The command names a project directory on this machine.
    pub is_local_project: bool,
    /// The text of the project's `setup.py`.
    pub setup_script: Option<String>,
    /// `setup.py` mentions architecture flags. torch adds no flags to a project that has its own.
    pub has_arch_flags: bool,
}

impl TorchDetails {
    /// Whether `setup.py` tests for a GPU, and has no `FORCE_CUDA` that overrides the test.
    pub fn tests_for_gpu(&self) -> bool {
        let script = self.setup_script.as_deref().unwrap_or_default();
        script.contains("cuda.is_available") && !script.contains("FORCE_CUDA")
    }
}

pub(super) fn parse_command(reader: CommandReader<'_>) -> Option<ParsedCommand> {
    let words = &reader.command_line.words[reader.command_line.get_program_index()..];
    let script = words.iter().take(4).find(|word| get_program_name(word) == "setup.py");
    let is_pip = words.iter().take(3).any(|word| get_program_name(word).starts_with("pip"))
        && ["install", "wheel"].iter().any(|subcommand| reader.has_argument(subcommand));
    let is_build_frontend = words
        .array_windows()
        .take(2)
        .any(|[first, second]| ["-m", "uv"].contains(&first.as_str()) && second == "build");
    let is_non_build_command =
        words.last().is_some_and(|word| NON_BUILD_ARGUMENTS.contains(&word.as_str()));
    if is_non_build_command || (script.is_none() && !is_pip && !is_build_frontend) {
        return None;
    }
    let project = script
        .map(|script| reader.resolve_path(script).get_parent_or_root())
        .or_else(|| find_project_directory(reader))
        .or(is_build_frontend.then(|| reader.resolve_path(".")));
    let text = project
        .as_ref()
        .and_then(|directory| reader.read_optional_file(&directory.join("setup.py")));
    let is_isolated = script.is_none()
        && !["--no-build-isolation", "--no-isolation", "-n"]
            .iter()
            .any(|flag| reader.has_argument(flag));
    let entries = read_cmake_entries(reader);
    let has_user_arch_list = reader.get_variable("TORCH_CUDA_ARCH_LIST").is_some()
        && !reader
            .query
            .get_variable("CUDASCOUT_SET")
            .is_some_and(|managed_variables| managed_variables.contains("TORCH_CUDA_ARCH_LIST"));
    match &text {
        Some(text) if text.contains("CUDAExtension") => {}
        _ if entries.keys().any(|name| {
            name.contains("CUDA") || name.contains("CUBLAS") || name.contains("CUDNN")
        }) =>
        {
            return Some(parse_cmake_build(reader, entries, project));
        }
        _ if project.as_ref().is_some_and(|directory| is_plain_scikit_build(reader, directory)) => {
            return Some(parse_cmake_build(reader, entries, project));
        }
        Some(text) if text.contains("cpp_extension") && has_user_arch_list => {}
        None if is_independent_of_torch(reader, project.as_ref()) => return None,
        None if has_user_arch_list || !is_isolated => {}
        _ => return None,
    }
    if let Some((directory, text)) = project.as_ref().zip(text.as_ref())
        && contains_arch_option(text)
        && parse_literal_archs(text).is_empty()
    {
        let cause = "the architecture flags that it computes are not evaluated";
        reader.report_unchecked_file(&directory.join("setup.py"), cause);
    }
    let has_arch_flags = text.as_ref().is_some_and(|text| {
        ["-gencode", "-arch", "arch=", "TORCH_CUDA_ARCH_LIST"]
            .iter()
            .any(|keyword| text.contains(keyword))
    });
    // `PYTORCH_NVCC` may start with a compiler cache.
    let nvcc_override = reader.get_variable("PYTORCH_NVCC").and_then(|setting| {
        let value = setting.value.rsplit(' ').next()?.to_owned();
        Some(ConflictingSetting::new(Setting { value, ..setting }, ToolkitPart::Nvcc))
    });
    let config = BuildConfig {
        needs_nvcc: text.is_some() || has_user_arch_list || project.is_some(),
        toolkit: reader.get_variable("CUDA_HOME").or_else(|| reader.get_variable("CUDA_PATH")),
        toolkit_location: Some(SettingLocation::Variable("CUDA_HOME")),
        nvcc_fallbacks: &[NvccFallback::Path, NvccFallback::SystemDefault],
        conflicting_settings: Vec::from_iter(nvcc_override),
        uses_installed_torch: !is_isolated,
        host_compiler: reader.get_variable("CC"),
        host_compiler_location: SettingLocation::Variable("CC"),
        arch_settings: Vec::from_iter(
            reader.get_variable("TORCH_CUDA_ARCH_LIST").map(|setting| (setting, Syntax::Torch)),
        ),
        may_override_torch_archs: text.is_none() || has_arch_flags,
        ..BuildConfig::new(Some(BuildTool::Torch))
    };
    let details = TorchDetails {
        is_isolated,
        is_local_project: project.is_some(),
        setup_script: text,
        has_arch_flags,
    };
    Some(ParsedCommand { config, details: ToolDetails::Torch(details) })
}

/// Returns the first requirement of the command that is a directory.
pub(super) fn find_project_directory(reader: CommandReader<'_>) -> Option<HostPath> {
    let targets = reader
        .list_arguments()
        .filter(|(index, _)| !PATH_OPTIONS.contains(&&*reader.command_line.words[index - 1]));
    let mut targets =
        targets.filter_map(|(_, word)| word.trim_start_matches("--editable=").split('[').next());
    let is_directory = |word: &&str| {
        (word.starts_with('.') || word.contains(['/', '\\']))
            && !word.starts_with('-')
            && !word.contains("://")
            && ![".txt", ".whl", ".gz", ".zip"].iter().any(|extension| word.ends_with(extension))
    };
    targets.find(is_directory).map(|directory| reader.resolve_path(directory))
}

/// Lists the lowercase names of the packages in a TOML array of requirements.
fn list_requirement_names(requirements: Option<&toml::Value>) -> impl Iterator<Item = String> {
    let requirements = requirements.and_then(toml::Value::as_array).into_iter().flatten();
    requirements.filter_map(toml::Value::as_str).filter_map(|requirement| {
        let mut parts = requirement
            .trim()
            .split(|character: char| !character.is_alphanumeric() && !"-_.".contains(character));
        Some(parts.next()?.to_ascii_lowercase().replace('_', "-"))
    })
}

/// Whether `project` has a `pyproject.toml` that does not require torch.
fn is_independent_of_torch(reader: CommandReader<'_>, project: Option<&HostPath>) -> bool {
    let pyproject =
        project.and_then(|directory| reader.read_toml(&directory.join("pyproject.toml")));
    pyproject.is_some_and(|pyproject| {
        [["build-system", "requires"], ["project", "dependencies"]]
            .iter()
            .flat_map(|[table, key]| {
                list_requirement_names(pyproject.get(table).and_then(|table| table.get(key)))
            })
            .all(|name| name != "torch")
    })
}

/// Whether `project` builds CUDA code with scikit-build-core, and requires no torch, compiler or
/// CUDA setting of its own.
fn is_plain_scikit_build(reader: CommandReader<'_>, project: &HostPath) -> bool {
    let Some(pyproject) = reader.read_toml(&project.join("pyproject.toml")) else { return false };
    let get_build_setting = |key: &str| pyproject.get("build-system")?.get(key);
    let provides_cuda =
        |name: String| name == "torch" || name == "cuda-toolkit" || name.contains("nvcc");
    get_build_setting("build-backend").and_then(toml::Value::as_str)
        == Some("scikit_build_core.build")
        && !list_requirement_names(get_build_setting("requires")).any(provides_cuda)
        && !pyproject
            .get("tool")
            .and_then(|tool| tool.get("scikit-build"))
            .is_some_and(has_cuda_setting)
        && Project::from_calls(&read_calls(reader, &project.join("CMakeLists.txt")))
            .always_enables_cuda
}

/// Whether a key or string in `[tool.scikit-build]` may change CMake's CUDA settings.
fn has_cuda_setting(value: &toml::Value) -> bool {
    let is_relevant = |text: &str| {
        ["nvcc", "CUDA_", "CUDAARCHS", "source-dir", "toolchain", "preset"]
            .iter()
            .any(|part| text.contains(part))
    };
    match value {
        toml::Value::String(text) => is_relevant(text),
        toml::Value::Array(values) => values.iter().any(has_cuda_setting),
        toml::Value::Table(table) => {
            table.iter().any(|(key, value)| is_relevant(key) || has_cuda_setting(value))
        }
        _ => false,
    }
}

/// Reads the cache entries that scikit-build and similar back ends take from variables and from
/// pip's `--config-settings`.
fn read_cmake_entries(reader: CommandReader<'_>) -> CacheEntries {
    let mut entries = CacheEntries::new();
    for variable in ["CMAKE_ARGS", "SKBUILD_CMAKE_ARGS"] {
        let value = reader.get_variable(variable).map(|setting| setting.value).unwrap_or_default();
        let words = shlex::split(
            &value
                .replace(r"\;", ";")
                .replace(";-D", " -D")
                .replace("-D ", "-D")
                .replace('\\', "/"),
        )
        .unwrap_or_default();
        for word in words.iter().filter_map(|word| word.strip_prefix("-D")) {
            let Some((name, start)) = split_definition(word) else { continue };
            let location = SettingLocation::InVariable {
                name: variable,
                prefix: format!("-D{}", &word[..start]),
            };
            entries.insert(name.to_owned(), Setting::new(name, &word[start..], location));
        }
    }
    for (index, word) in reader.list_arguments() {
        let Some(offset) = ["cmake.define.", "cmake.args=-D"]
            .iter()
            .find_map(|key| Some(word.find(key)? + key.len()))
        else {
            continue;
        };
        entries.extend(split_definition(&word[offset..]).and_then(|(name, start)| {
            Some((name.to_owned(), reader.get_word_setting(name, index, offset + start)?))
        }));
    }
    entries
}

fn parse_cmake_build(
    reader: CommandReader<'_>,
    entries: CacheEntries,
    project: Option<HostPath>,
) -> ParsedCommand {
    let create_location = |name: &str| SettingLocation::InVariable {
        name: "CMAKE_ARGS",
        prefix: format!("-D{name}="),
    };

    let visual_studio = VisualStudioConfig::from_generator(
        reader,
        None,
        reader.query.get_variable("CMAKE_GENERATOR_TOOLSET"),
        SettingLocation::InVariable { name: "CMAKE_ARGS", prefix: "-Tcuda=".to_owned() },
    );
    CmakeInvocation::new(reader, entries, project.as_ref(), create_location)
        .into_parsed_command(visual_studio)
}

/// Returns the architectures of the literal nvcc flags in `text`, outside comments.
pub fn parse_literal_archs(text: &str) -> ArchList {
    let code = text.lines().filter_map(|line| line.split('#').next());
    let words = code.flat_map(|line| line.split([' ', '\t', '"', '\'']));
    let settings = words.filter_map(|word| match word.find("arch=compute_") {
        Some(offset) if word.contains("code=") => {
            ArchSetting::from_nvcc_arguments(&["-gencode", &word[offset..]]).ok()
        }
        _ => ArchSetting::from_nvcc_arguments(&[word]).ok(),
    });
    let lists = Vec::from_iter(settings.filter_map(|setting| setting.to_arch_list(None)));
    lists.iter().flat_map(ArchList::iter_targets).collect()
}
