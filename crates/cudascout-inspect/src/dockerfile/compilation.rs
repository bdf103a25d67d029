//! Recognizes the commands that compile CUDA code, and their architecture settings.

use cudascout_core::{
    ArchList, Certainty, Syntax, Version,
    arch::{ArchSetting, ToolkitSupport, project_options},
};

use super::{
    shell::Command,
    words::{UNKNOWN, Value},
};

/// With one of these options, configuration fails without nvcc.
const REQUIRING_OPTIONS: [&str; 6] =
    ["GGML_CUDA", "GGML_CUBLAS", "LLAMA_CUDA", "LLAMA_CUBLAS", "SD_CUDA", "WHISPER_CUBLAS"];

/// Packages that PyPI has only as source, and whose `setup.py` runs nvcc.
#[rustfmt::skip]
const SOURCE_EXTENSIONS: [&str; 5] =
    ["flash-attn", "mamba-ssm", "causal-conv1d", "nvdiffrast", "grouped-gemm"];

/// With one of these, a `setup.py` may omit its CUDA code.
const SETUP_CONDITIONS: [&str; 6] =
    ["is_available", "CUDA_HOME", "environ", "getenv", "try:", "sys.argv"];

/// An architecture setting that a command reads.
#[derive(Clone, Debug)]
pub struct ArchValue {
    pub name: String,
    pub value: Value,
    pub syntax: Syntax,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompilationKind {
    /// It runs nvcc and compiles nothing.
    Query,
    Native,
    /// A torch extension. `is_isolated` if pip installs a separate torch for its build.
    TorchExtension {
        is_isolated: bool,
        detects_gpu: bool,
    },
}

/// A command that runs nvcc.
#[derive(Clone, Debug)]
pub struct Compilation {
    /// Its name in messages.
    pub description: String,
    pub line: usize,
    pub kind: CompilationKind,
    /// The certainty that the command runs nvcc.
    pub certainty: Certainty,
    pub archs: Option<ArchValue>,
    /// The version of that nvcc.
    pub cuda: Option<Version>,
}

/// Returns the compilation that `command` performs. `read_file` reads a path of the stage.
pub fn recognize_compilation(
    command: Command<'_>,
    read_file: &dyn Fn(&str) -> Option<String>,
) -> Option<Compilation> {
    let program = command.get_program_name();
    match program.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.') {
        "nvcc" => Some(recognize_nvcc(command)),
        "cmake" => recognize_cmake(command, read_file),
        "make" => {
            let option = command.iter_arguments().find(|word| {
                word.strip_suffix("=1").is_some_and(|name| {
                    REQUIRING_OPTIONS.contains(&name) || matches!(name, "CUDA" | "USE_CUDA")
                })
            })?;
            Some(create_compilation(command, format!("make {option}"), Certainty::Likely))
        }
        "pip" | "python" | "uv" => recognize_python_build(command, read_file),
        _ => None,
    }
}

/// Returns a possible compilation if `command` starts a build whose use of CUDA is unknown.
pub fn recognize_build_tool(command: Command<'_>) -> Option<Compilation> {
    let program = command.get_program_name();
    let is_build = matches!(
        (program, command.iter_arguments().next()),
        ("make" | "ninja", _)
            | ("cmake", Some("--build"))
            | ("meson", Some("compile"))
            | ("cargo" | "bazel", Some("build"))
    );
    is_build.then(|| create_compilation(command, program.to_owned(), Certainty::Possible))
}

fn create_compilation(
    command: Command<'_>,
    description: String,
    certainty: Certainty,
) -> Compilation {
    let (line, kind) = (command.get_line(), CompilationKind::Native);
    Compilation { description, line, kind, certainty, archs: None, cuda: None }
}

fn read_arch_variable(command: Command<'_>, name: &str, syntax: Syntax) -> Option<ArchValue> {
    Some(ArchValue { name: name.to_owned(), value: command.get_variable(name)?.clone(), syntax })
}

fn recognize_nvcc(command: Command<'_>) -> Compilation {
    let compilation = create_compilation(command, "this command".to_owned(), Certainty::Certain);
    if command.iter_arguments().all(|word| matches!(word, "--version" | "-V")) {
        return Compilation { kind: CompilationKind::Query, ..compilation };
    }
    let mut flags = Vec::new();
    for (previous, word) in command.words.iter().zip(&command.words[1..]) {
        let is_arch_option = |text: &str| {
            ["-arch", "-gencode", "-code", "--gpu-architecture", "--generate-code", "--gpu-code"]
                .contains(&text.split('=').next().unwrap_or_default())
        };
        if is_arch_option(&word.text)
            || (is_arch_option(&previous.text) && !previous.text.contains('='))
        {
            flags.push(word);
        }
    }
    let text = Vec::from_iter(flags.iter().map(|word| &*word.text)).join(" ");
    let value = flags.first().map(|word| Value::new(&text, word.line));
    let archs =
        value.map(|value| ArchValue { name: "nvcc".to_owned(), value, syntax: Syntax::Nvcc });
    Compilation { archs, ..compilation }
}

/// Lists the name and value of each `-D` option in `words`.
fn list_definitions(words: &[Value]) -> Vec<(String, Value)> {
    let mut is_after_flag = false;
    let parse_word = |word: &Value| {
        let follows_flag = std::mem::replace(&mut is_after_flag, &*word.text == "-D");
        let definition = word.text.strip_prefix("-D").or(follows_flag.then_some(&word.text))?;
        let (name, value) = definition.split_once('=')?;
        Some((name.split(':').next()?.to_owned(), Value::new(value, word.line)))
    };
    words.iter().filter_map(parse_word).collect()
}

/// Evaluates the CMake `definitions` of `command`. `project_certainty` is the certainty that the
/// project enables CUDA without any option.
fn evaluate_definitions(
    command: Command<'_>,
    label: &str,
    definitions: &[(String, Value)],
    project_certainty: Option<Certainty>,
) -> Option<Compilation> {
    let is_on =
        |value: &Value| ["ON", "1", "TRUE", "YES"].contains(&&*value.text.to_ascii_uppercase());
    let is_cuda_switch = |name: &str| {
        let name = name.to_ascii_uppercase();
        name.ends_with("_CUDA")
            && !["NO_", "DISABLE", "WITHOUT"].iter().any(|word| name.contains(word))
    };
    let classify_definition = |(name, value): &(String, Value)| {
        let certainty = match name.as_str() {
            name if REQUIRING_OPTIONS.contains(&name) && is_on(value) => Certainty::Certain,
            name if is_cuda_switch(name) && is_on(value) => Certainty::Likely,
            _ => return None,
        };
        Some((certainty, format!("{label} -D{name}={}", value.text)))
    };
    let find_arch_definition = |(name, value): &(String, Value)| {
        let is_cmake_list =
            matches!(name.as_str(), "CMAKE_CUDA_ARCHITECTURES" | "DARKNET_CUDA_ARCHITECTURES");
        (is_cmake_list && !value.text.is_empty()).then(|| ArchValue {
            name: name.clone(),
            value: value.clone(),
            syntax: Syntax::Cmake,
        })
    };
    let has_project_option = definitions
        .iter()
        .any(|(name, _)| project_options::ALL.iter().any(|option| name.starts_with(option.name)));
    let defined_archs = definitions.iter().rev().find_map(find_arch_definition);
    let is_switched_off =
        definitions.iter().any(|(name, value)| is_cuda_switch(name) && !is_on(value));
    let implied_certainty = project_certainty
        .or((defined_archs.is_some() && !is_switched_off).then_some(Certainty::Likely));
    let evidence = definitions.iter().filter_map(classify_definition);
    let (certainty, description) =
        evidence.chain(implied_certainty.map(|certainty| (certainty, label.to_owned()))).min()?;
    let archs = defined_archs.or_else(|| {
        read_arch_variable(command, "CUDAARCHS", Syntax::Cmake).filter(|_| !has_project_option)
    });
    Some(Compilation { archs, ..create_compilation(command, description, certainty) })
}

fn recognize_cmake(
    command: Command<'_>,
    read_file: &dyn Fn(&str) -> Option<String>,
) -> Option<Compilation> {
    let arguments = Vec::from_iter(command.iter_arguments());
    if matches!(arguments[..], [] | ["--build" | "--install" | "--version" | "-E" | "-P", ..]) {
        return None;
    }
    let pairs = ["cmake"].iter().chain(&arguments).zip(&arguments);
    let sources = pairs.filter_map(|(previous, word)| match (*previous, word.strip_prefix("-S")) {
        (_, Some(path)) => Some(path).filter(|path| !path.is_empty()),
        ("-B" | "-G" | "-D" | "-C" | "-T" | "--preset" | "--toolchain", _) => None,
        _ => Some(*word).filter(|word| !word.starts_with('-')),
    });
    let text = read_file(&format!("{}/CMakeLists.txt", sources.last().unwrap_or(".")));
    let project_certainty =
        text.is_some_and(|text| declares_cuda_language(&text)).then_some(Certainty::Certain);
    evaluate_definitions(command, "cmake", &list_definitions(command.words), project_certainty)
}

/// Whether the only `project()` call in the CMake code `text` is unindented and names CUDA.
fn declares_cuda_language(text: &str) -> bool {
    let lines = text.lines().filter_map(|line| line.split('#').next());
    let text = String::from_iter(lines.flat_map(|line| ["\n", line])).to_ascii_lowercase();
    let calls =
        Vec::from_iter(text.split("\nproject(").skip(1).filter_map(|rest| rest.split(')').next()));
    let mut unquoted_words = calls
        .iter()
        .flat_map(|call| call.split('"').step_by(2))
        .flat_map(str::split_whitespace)
        .skip(1);
    calls.len() == 1 && unquoted_words.any(|word| word == "cuda")
}

fn recognize_python_build(
    command: Command<'_>,
    read_file: &dyn Fn(&str) -> Option<String>,
) -> Option<Compilation> {
    let has_argument = |expected: &str| command.iter_arguments().any(|word| word == expected);
    let script =
        command.iter_arguments().take(3).find(|word| word.rsplit('/').next() == Some("setup.py"));
    let is_pip = command.get_program_name().starts_with("pip") || has_argument("pip");
    let subcommands: &[&str] = match script {
        Some(_) => &["install", "develop", "build", "build_ext", "bdist_wheel"],
        None if is_pip => &["install", "wheel"],
        None => return None,
    };
    let start = command.iter_arguments().position(|word| subcommands.contains(&word))? + 1;
    let takes_value = |word: &str| {
        ["-r", "-c", "-t", "-f", "-w", "-i", "-p"].contains(&word)
            || (word.starts_with("--")
                && [
                    "dir",
                    "url",
                    "links",
                    "target",
                    "prefix",
                    "python",
                    "requirement",
                    "constraint",
                ]
                .iter()
                .any(|end| word.ends_with(end)))
    };
    let pairs =
        command.words[start..].array_windows().filter(|[previous, _]| !takes_value(&previous.text));
    let operands =
        Vec::from_iter(pairs.map(|[_, word]| &*word.text).filter(|word| !word.starts_with('-')));
    let find_package = |names: &[&str]| {
        let get_name = |word: &&str| {
            word.split(['=', '<', '>', '~', '[']).next().unwrap_or_default().replace('_', "-")
        };
        operands.iter().map(get_name).find(|name| names.contains(&name.as_str()))
    };
    let is_directory = |word: &&&str| {
        (word.starts_with('.') || word.contains('/'))
            && !word.contains("://")
            && !word.ends_with(".whl")
            && !word.contains(['*', UNKNOWN])
    };
    let directory = match script {
        Some(script) => Some(script.trim_suffix("setup.py")),
        None => operands.iter().find(is_directory).and_then(|word| word.split('[').next()),
    };
    let has_source = directory.is_some() || operands.iter().any(|word| word.contains("git+"));
    let may_find_wheel = command
        .iter_arguments()
        .any(|word| word.contains("index-url") || word.contains("find-links") || word == "-f");

    let cmake_package = find_package(&["llama-cpp-python", "stable-diffusion-cpp-python"])
        .filter(|_| !may_find_wheel);
    if let Some(arguments) =
        command.get_variable("CMAKE_ARGS").filter(|_| has_source || cmake_package.is_some())
    {
        let words = arguments
            .text
            .split_whitespace()
            .map(|word| Value::new(&word.replace(['"', '\'', '\\'], ""), arguments.line));
        let label = format!("{} with", cmake_package.as_deref().unwrap_or("the package"));
        if let Some(compilation) =
            evaluate_definitions(command, &label, &list_definitions(&Vec::from_iter(words)), None)
        {
            let certainty =
                compilation.certainty.max(Certainty::certain_if(cmake_package.is_some()));
            return Some(Compilation { certainty, ..compilation });
        }
    }

    let archs = read_arch_variable(command, "TORCH_CUDA_ARCH_LIST", Syntax::Torch);
    let is_forced = command.get_variable("FORCE_CUDA").is_some_and(|value| &*value.text == "1");
    let setup_script = directory.and_then(|directory| {
        read_file(&format!("{}/setup.py", if directory.is_empty() { "." } else { directory }))
    });
    let has_own_archs = |text: &str| {
        ["gencode", "-arch", "TORCH_CUDA_ARCH_LIST"].iter().any(|word| text.contains(word))
    };
    let (description, certainty, uses_arch_list) = match &setup_script {
        Some(text) if text.contains("CUDAExtension") => {
            let certainty = match SETUP_CONDITIONS.iter().any(|word| text.contains(word)) {
                false => Certainty::Certain,
                true => Certainty::likely_if(is_forced || archs.is_some()),
            };
            ("setup.py".to_owned(), certainty, !has_own_archs(text))
        }
        _ if let Some(name) = find_package(&SOURCE_EXTENSIONS).filter(|_| !may_find_wheel) => {
            let skips_build =
                command.variables.keys().any(|name| name.ends_with("_SKIP_CUDA_BUILD"));
            (name, Certainty::likely_if(!skips_build), false)
        }
        None if has_source && (is_forced || archs.is_some()) => {
            ("the package".to_owned(), Certainty::Likely, archs.is_some())
        }
        _ => return None,
    };
    let is_isolated = script.is_none() && !has_argument("--no-build-isolation");
    Some(Compilation {
        kind: CompilationKind::TorchExtension {
            is_isolated,
            detects_gpu: uses_arch_list && archs.is_none(),
        },
        archs: archs.filter(|_| uses_arch_list),
        ..create_compilation(command, description, certainty)
    })
}

impl Compilation {
    /// Returns the code that it generates, if its architecture setting determines that.
    pub fn get_arch_list(&self) -> Option<ArchList> {
        let archs = self.archs.as_ref().filter(|archs| archs.value.is_known())?;
        let setting = ArchSetting::parse(&archs.value.text, archs.syntax).ok()?;
        setting.to_arch_list(self.cuda.as_ref().map(ToolkitSupport::for_release))
    }
}

impl ArchValue {
    /// Returns the setting as messages name it.
    pub fn format_label(&self) -> String {
        match self.syntax {
            Syntax::Nvcc => format!("`{}`", self.value.text),
            _ => format!("{}={}", self.name, self.value.text),
        }
    }
}
