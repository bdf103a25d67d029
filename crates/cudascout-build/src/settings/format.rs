//! Writes the build environment for a shell or a build tool. Every value is quoted as text.

use anyhow::{Context, Result, ensure};
use cudascout_core::{
    Fix, Shell, Syntax,
    host::{HostPath, Os},
};

use super::BuildEnvironment;

/// The syntax that the build environment is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// sh, bash, zsh or PowerShell.
    Shell(Shell),
    Fish,
    /// A batch file.
    Cmd,
    /// Lines for `$GITHUB_ENV`.
    Github,
    /// An initial cache script for `cmake -C`.
    Cmake,
    /// Arguments for ONNX Runtime's build script.
    Onnxruntime,
    /// A `.clangd` file.
    Clangd,
}

/// The nvcc options that clang rejects. A final `*` matches any suffix, and `arch=*` matches the
/// value of `-gencode`.
#[rustfmt::skip]
const NVCC_ONLY_OPTIONS: [&str; 27] = [
    "-forward-unknown-to-host*", "--generate-code*", "-gencode*", "arch=*", "-arch=*",
    "--gpu-architecture*", "-code=*", "--gpu-code*", "-ccbin*", "--compiler-bindir*", "-rdc*",
    "--options-file*", "-Xcompiler*", "--compiler-options*", "-Xptxas*", "-Xcudafe*", "-Xfatbin*",
    "--expt-*", "-expt-*", "--extended-lambda", "-extended-lambda", "--use_fast_math",
    "-use_fast_math", "-lineinfo", "--threads*", "-compress-mode*", "--diag-suppress*",
];

impl Format {
    /// Whether the output sets environment variables.
    pub fn sets_variables(self) -> bool {
        !matches!(self, Self::Cmake | Self::Onnxruntime | Self::Clangd)
    }

    /// Formats `environment`. `reset_variables` has the new values of the variables that an earlier
    /// `env` set; an empty value removes the variable.
    pub fn format_environment(
        self,
        environment: &BuildEnvironment<'_>,
        reset_variables: &[(String, String)],
    ) -> Result<String> {
        match self {
            Self::Cmake => Ok(format_cmake_cache(environment).join("\n")),
            Self::Clangd => Ok(format_clangd_config(environment)),
            Self::Onnxruntime => Ok(Shell::from(environment.machine.inventory.get_os())
                .format_arguments(list_onnxruntime_flags(environment)?)),
            _ => self.format_script(&environment.variables, reset_variables),
        }
    }

    pub fn format_script(
        self,
        variables: &[(String, String)],
        reset_variables: &[(String, String)],
    ) -> Result<String> {
        let is_not_assigned =
            |(name, _): &&(String, String)| variables.iter().all(|(other, _)| other != name);
        let reset_variables =
            reset_variables.iter().filter(is_not_assigned).map(|(name, value)| {
                match value.is_empty() {
                    true => Ok(self.format_removal(name)),
                    false => self.format_assignment(name, value),
                }
            });
        let assignments = variables.iter().map(|(name, value)| self.format_assignment(name, value));
        let lines: Vec<_> = reset_variables.chain(assignments).collect::<Result<_>>()?;
        Ok(lines.join(if self == Self::Cmd { "\r\n" } else { "\n" }))
    }

    fn format_assignment(self, name: &str, value: &str) -> Result<String> {
        Ok(match self {
            Self::Fish => {
                format!("set -gx {name} '{}'", value.replace('\\', r"\\").replace('\'', r"\'"))
            }
            Self::Shell(shell) => shell.format_fix(&Fix::set_variable(name, value)),
            Self::Cmd => {
                ensure!(
                    !value.contains(['\r', '\n']),
                    "the value of {name} contains a line break, which a batch file cannot express"
                );
                format!("@set \"{name}={}\"", escape_batch_value(value))
            }
            Self::Github if value.contains(['\r', '\n']) => {
                let delimiter = (0..)
                    .map(|number| format!("END{number}"))
                    .find(|delimiter| !value.contains(delimiter))
                    .unwrap_or_default();
                format!("{name}<<{delimiter}\n{value}\n{delimiter}")
            }
            Self::Github | Self::Cmake | Self::Onnxruntime | Self::Clangd => {
                format!("{name}={value}")
            }
        })
    }

    fn format_removal(self, name: &str) -> String {
        match self {
            Self::Fish => format!("set -e {name}"),
            Self::Shell(shell) => shell.format_fix(&Fix::unset_variable(name)),
            Self::Cmd => format!("@set \"{name}=\""),
            Self::Github | Self::Cmake | Self::Onnxruntime | Self::Clangd => format!("{name}="),
        }
    }
}

/// Escapes `value` for `set "…"`, where each of its quotation marks toggles quoting.
fn escape_batch_value(value: &str) -> String {
    let mut is_quoted = true;
    let escape = |character: char| {
        is_quoted ^= character == '"';
        match character {
            '%' => "%%".to_owned(),
            '&' | '|' | '<' | '>' | '^' | '(' | ')' if !is_quoted => format!("^{character}"),
            _ => character.to_string(),
        }
    };
    value.chars().map(escape).collect()
}

/// Quotes `text` as a CMake argument in which nothing is expanded.
pub fn quote_cmake_string(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('$', r"\$")
            .replace('\r', r"\r")
            .replace('\n', r"\n")
    )
}

/// Returns `set(… CACHE …)` lines. They omit `FORCE`, so that `-D` overrides them.
fn format_cmake_cache(environment: &BuildEnvironment<'_>) -> Vec<String> {
    let is_windows = environment.machine.inventory.get_os() == Os::Windows;
    let path = |path: &HostPath| {
        if is_windows { path.as_str().replace('\\', "/") } else { path.to_string() }
    };
    let (machine, root) = (environment.machine, path(&environment.root));
    let host_compiler = machine
        .get_variable("CUDAHOSTCXX")
        .map(str::to_owned)
        .or(environment.host_compiler.map(|compiler| path(&compiler.path)));
    let get_replacement = |name: &str| {
        let value = environment.get_variable(name).map(str::to_owned);
        value.filter(|_| {
            environment.replaces_system_compiler() && machine.get_variable(name).is_none()
        })
    };
    let archs = machine
        .get_variable("CUDAARCHS")
        .map(str::to_owned)
        .or(environment.archs.as_ref().map(|list| list.spelt(Syntax::Cmake)));
    let runtime =
        environment.toolkit.find_usable_component("cudart").filter(|_| !is_windows).and_then(
            |runtime| match environment.root == environment.toolkit.root {
                true => runtime.link_library.clone(),
                false => Some(environment.root.join("lib64/libcudart.so")),
            },
        );
    let rpath_directories = environment
        .prefix
        .iter()
        .flat_map(|_| environment.list_real_library_directories())
        .map(|(directory, _)| path(&directory))
        .collect::<Vec<_>>();
    let mut entries = vec![
        ("CMAKE_CUDA_COMPILER".to_owned(), "FILEPATH", environment.nvcc.as_ref().map(path)),
        ("CUDAToolkit_ROOT".to_owned(), "PATH", Some(root.clone())),
        ("CUDA_TOOLKIT_ROOT_DIR".to_owned(), "PATH", Some(root)),
        // Otherwise FindCUDAToolkit would find the runtime of an active conda environment.
        ("CUDA_CUDART".to_owned(), "FILEPATH", runtime.as_ref().map(path)),
        (
            "CMAKE_LIBRARY_PATH".to_owned(),
            "PATH",
            environment.find_cmake_stub_directory().as_ref().map(path),
        ),
        ("CMAKE_CUDA_HOST_COMPILER".to_owned(), "FILEPATH", host_compiler),
        ("CMAKE_C_COMPILER".to_owned(), "FILEPATH", get_replacement("CC")),
        ("CMAKE_CXX_COMPILER".to_owned(), "FILEPATH", get_replacement("CXX")),
        ("CMAKE_CUDA_ARCHITECTURES".to_owned(), "STRING", archs),
        (
            "CMAKE_BUILD_RPATH".to_owned(),
            "STRING",
            Some(rpath_directories.join(";"))
                .filter(|list| !list.is_empty() && !is_windows && !environment.is_rpath_disabled),
        ),
    ];
    let roots = environment.add_ons.iter().filter_map(|add_on| {
        Some((add_on.candidate.component.find_spec()?.variables.first()?, &add_on.root))
    });
    entries.extend(roots.map(|(name, root)| ((*name).to_owned(), "PATH", Some(path(root)))));
    let format_entry = |(name, kind, value): (String, &str, Option<String>)| {
        Some(format!(
            "set({name} {} CACHE {kind} \"Chosen by cudascout\")",
            quote_cmake_string(&value?)
        ))
    };
    entries.into_iter().filter_map(format_entry).collect()
}

/// Returns two YAML documents: the include directories for every file, and the flags for CUDA files.
fn format_clangd_config(environment: &BuildEnvironment<'_>) -> String {
    let root = &environment.root;
    let add_on_directories =
        environment.add_ons.iter().map(|add_on| add_on.include_directory.clone());
    let mut directories = vec![root.join("include")];
    if environment.toolkit.cuda.as_ref().is_some_and(|cuda| cuda.major() >= 13) {
        directories.push(root.join("include/cccl"));
    }
    for directory in add_on_directories {
        if !directories.contains(&directory) {
            directories.push(directory);
        }
    }
    let include_flags =
        Vec::from_iter(directories.iter().map(|directory| format!("-isystem{directory}")));
    let mut cuda_flags = vec![
        "-xcuda".to_owned(),
        format!("--cuda-path={root}"),
        "--no-cuda-version-check".to_owned(),
        "-Wno-unknown-cuda-version".to_owned(),
    ];
    let oldest_arch = environment.archs.as_ref().and_then(|list| list.get_archs().pop_first());
    cuda_flags.extend(oldest_arch.map(|arch| format!("--cuda-gpu-arch=sm_{arch}")));
    // A JSON array of strings is also a YAML sequence.
    format!(
        "CompileFlags:\n  Add: {}\n---\nIf:\n  PathMatch: .*\\.cuh?\nCompileFlags:\n  Compiler: clang++\n  Add: {}\n  Remove: {}",
        serde_json::json!(include_flags),
        serde_json::json!(cuda_flags),
        serde_json::json!(NVCC_ONLY_OPTIONS),
    )
}

fn list_onnxruntime_flags(environment: &BuildEnvironment<'_>) -> Result<Vec<String>> {
    let cuda = environment.toolkit.cuda.as_ref().context("the toolkit has no version")?.release();
    let mut flags = vec![
        "--use_cuda".to_owned(),
        "--cuda_home".to_owned(),
        environment.root.to_string(),
        format!("--cuda_version={cuda}"),
    ];
    let is_requested = |name: &str| {
        name == "cudnn"
            || environment.machine.request.iter_required_components().any(|spec| spec.name == name)
    };
    for add_on in
        environment.add_ons.iter().filter(|add_on| is_requested(&add_on.candidate.component.name))
    {
        flags.extend(match add_on.candidate.component.name.as_str() {
            "tensorrt" => vec![
                "--use_tensorrt".to_owned(),
                "--tensorrt_home".to_owned(),
                add_on.root.to_string(),
            ],
            name @ ("cudnn" | "nccl") => vec![format!("--{name}_home"), add_on.root.to_string()],
            _ => Vec::new(),
        });
    }
    let archs = environment
        .archs
        .as_ref()
        .filter(|_| environment.machine.get_variable("CUDAARCHS").is_none());
    let archs = archs.map(|list| format!("CMAKE_CUDA_ARCHITECTURES={}", list.spelt(Syntax::Cmake)));
    let host_compiler = environment
        .host_compiler
        .map(|compiler| format!("CMAKE_CUDA_HOST_COMPILER={}", compiler.path));
    flags.extend(
        archs
            .into_iter()
            .chain(host_compiler)
            .flat_map(|define| ["--cmake_extra_defines".to_owned(), define]),
    );
    Ok(flags)
}
