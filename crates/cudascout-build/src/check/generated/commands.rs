//! Parses the architecture flags of generated nvcc and clang commands.

use std::collections::HashMap;

use cudascout_core::{
    arch::{Arch, ArchSetting, CodeTarget, find_nvcc_option_values},
    host::{HostPath, Os},
};

use crate::{
    check::{reader::CommandReader, shell_words::get_program_name},
    nvcc_options::FLAG_VARIABLES,
};

/// A command for a file that is not a CUDA source is parsed only if it contains one of these.
const CUDA_KEYWORDS: [&str; 5] = ["sm_", "compute_", "nvcc", "_generated_", "-arch=native"];
const CLANG_ARCH_OPTIONS: [&str; 2] = ["--cuda-gpu-arch", "--offload-arch"];

/// The compile commands that have the same architecture flags.
#[derive(Debug)]
pub struct CompileGroup {
    pub setting: ArchSetting,
    pub uses_clang: bool,
    pub command_count: usize,
}

/// Groups commands by their architecture flags.
pub(super) struct CommandCollector<'a> {
    reader: CommandReader<'a>,
    pub groups: Vec<CompileGroup>,
    /// Why the flags of a command are unknown, for the first such command.
    pub unchecked_cause: Option<String>,
    /// A command builds an `ExternalProject`, whose flags are in another build directory.
    pub has_external_project: bool,
    /// The words of each response file that was read, by its path.
    response_files: HashMap<String, Vec<String>>,
}

impl<'a> CommandCollector<'a> {
    pub fn new(reader: CommandReader<'a>) -> Self {
        Self {
            reader,
            groups: Vec::new(),
            unchecked_cause: None,
            has_external_project: false,
            response_files: HashMap::new(),
        }
    }

    /// Adds `count` calls of the shell command `text` in `directory`, if it compiles CUDA code.
    pub fn add_command(
        &mut self,
        text: &str,
        directory: &HostPath,
        is_cuda_source: bool,
        count: usize,
    ) {
        self.has_external_project = self.has_external_project || text.contains("-stamp/");
        if !is_cuda_source && !CUDA_KEYWORDS.iter().any(|keyword| text.contains(keyword)) {
            return;
        }
        let result = self.split_words(text).and_then(|words| {
            let mut directory = directory.clone();
            for command in words.split(|word| word == "&&") {
                match command {
                    [program, .., path] if program == "cd" => directory = directory.join(path),
                    _ => self.add_simple_command(command, &directory, is_cuda_source, count)?,
                }
            }
            Ok(())
        });
        self.unchecked_cause = self.unchecked_cause.take().or(result.err());
    }

    fn split_words(&self, text: &str) -> Result<Vec<String>, String> {
        let words = match self.reader.query.get_os() {
            Os::Linux => shlex::split(text),
            Os::Windows => shlex::split(&text.replace("\\\"", "\"").replace(['\\', '\''], "/")),
        };
        words.ok_or_else(|| "a command has an unterminated quotation".to_owned())
    }

    fn add_simple_command(
        &mut self,
        words: &[String],
        directory: &HostPath,
        is_cuda_source: bool,
        count: usize,
    ) -> Result<(), String> {
        let script = words.array_windows().find_map(|[option, path]| {
            (option == "-P" && path.contains("_generated_")).then(|| directory.join(path))
        });
        let script_flags =
            script.map(|path| self.read_find_cuda_flags(&path, words)).transpose()?;
        let (words, is_cuda_source) = match script_flags.flatten() {
            Some(flags) => (flags, true),
            None => {
                let calls_nvcc = words.iter().any(|word| get_program_name(word) == "nvcc");
                let is_nvcc_compilation =
                    calls_nvcc && words.iter().any(|word| word.ends_with(".cu"));
                (
                    self.expand_response_files(words, directory)?,
                    is_cuda_source || is_nvcc_compilation,
                )
            }
        };
        if words.iter().any(|word| word == "-dlink" || word == "--device-link") {
            return Ok(());
        }
        let clang_setting = parse_clang_flags(&words);
        let uses_clang = clang_setting.is_some();
        let setting = match clang_setting {
            Some(setting) => setting,
            // The variables apply to nvcc only.
            None if !is_cuda_source
                && ArchSetting::from_nvcc_arguments(&words)
                    .is_ok_and(|setting| setting == ArchSetting::Unspecified) =>
            {
                return Ok(());
            }
            None => {
                let [prepended, appended] = FLAG_VARIABLES.map(|name| {
                    self.reader.query.get_variable(name).unwrap_or_default().split_whitespace()
                });
                let words = prepended.chain(words.iter().map(String::as_str)).chain(appended);
                ArchSetting::from_nvcc_arguments(&Vec::from_iter(words))
                    .map_err(|error| error.reason)?
            }
        };
        let is_same_group =
            |group: &&mut CompileGroup| group.setting == setting && group.uses_clang == uses_clang;
        match self.groups.iter_mut().find(is_same_group) {
            Some(group) => group.command_count += count,
            None => self.groups.push(CompileGroup { setting, uses_clang, command_count: count }),
        }
        Ok(())
    }

    /// Returns `words` with the content of each `@FILE` and `--options-file FILE` appended.
    fn expand_response_files(
        &mut self,
        words: &[String],
        directory: &HostPath,
    ) -> Result<Vec<String>, String> {
        let options_files = find_nvcc_option_values(words, ["-optf", "--options-file"]);
        let names = (options_files.flat_map(|names| names.split(',')))
            .chain(words.iter().filter_map(|word| word.strip_prefix('@')));
        let mut expanded = words.to_vec();
        // Ninja writes the file that a variable names, from the flags that `words` already contain.
        for path in names.filter(|name| !name.contains('$')).map(|name| directory.join(name)) {
            if !self.response_files.contains_key(path.as_str()) {
                let text =
                    self.reader.read_file(&path).map_err(|error| format!("{path}: {error}"))?;
                self.response_files.insert(path.to_string(), self.split_words(&text)?);
            }
            expanded.extend_from_slice(&self.response_files[path.as_str()]);
        }
        Ok(expanded)
    }

    /// Reads nvcc's flags from the script that FindCUDA generates for each source file. `words` is
    /// the command that runs it. Returns `None` if `path` is a different kind of script.
    fn read_find_cuda_flags(
        &self,
        path: &HostPath,
        words: &[String],
    ) -> Result<Option<Vec<String>>, String> {
        let text = self.reader.read_file(path).map_err(|error| format!("{path}: {error}"))?;
        let configuration = (words.iter())
            .find_map(|word| word.strip_prefix("build_configuration:STRING="))
            .map_or_default(|name| format!("CUDA_NVCC_FLAGS_{}", name.to_ascii_uppercase()));
        let assignments = text.lines().filter_map(|line| {
            let (name, value) = line.strip_prefix("set(")?.rsplit_once(')')?.0.split_once(' ')?;
            ["CUDA_NVCC_FLAGS", "nvcc_flags", &configuration].contains(&name).then_some(value)
        });
        let flags = assignments.flat_map(|value| value.split([';', ' ']));
        let flags =
            flags.map(|flag| flag.trim_matches('"').to_owned()).filter(|flag| !flag.is_empty());
        Ok(text.contains("set(CUDA_NVCC_EXECUTABLE ").then(|| flags.collect()))
    }
}

/// Parses the architecture options of clang. Returns `None` if `words` name no NVIDIA architecture.
fn parse_clang_flags(words: &[String]) -> Option<ArchSetting> {
    let names = find_nvcc_option_values(words, CLANG_ARCH_OPTIONS).flat_map(|list| list.split(','));
    let mut targets = Vec::new();
    for name in names {
        if name == "native" {
            return Some(ArchSetting::Native);
        }
        // Whether clang also embeds PTX depends on its version, so assume that it does.
        let arch = name.strip_prefix("sm_").and_then(|number| number.parse::<Arch>().ok());
        let is_ptx_excluded = find_nvcc_option_values(words, ["--no-cuda-include-ptx"; 2])
            .any(|excluded| excluded == "all" || excluded == name);
        targets.extend(arch.map(CodeTarget::for_sass));
        targets.extend(arch.filter(|_| !is_ptx_excluded).map(CodeTarget::for_ptx));
    }
    (!targets.is_empty()).then(|| ArchSetting::List(targets.into_iter().collect()))
}
