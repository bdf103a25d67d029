//! Applies the commands of a `RUN` instruction to its stage: package installs and compilations.

use cudascout_core::{Certainty, Diagnostic, Version};
use cudascout_python::project::{self, ReadContext, SourceFile, mentions_gpu_package};

use super::{
    base_image::{ImageFamily, NvccState, mentions_cuda},
    build_rules::check_compilation,
    compilation::{Compilation, CompilationKind, recognize_build_tool, recognize_compilation},
    inputs::BuildInputs,
    shell::{Command, Interpreter, has_exit_flag, join_path},
    stage::Stage,
    words::{LogicalText, UNKNOWN},
};

/// The cost of resolving the packages of one command, in bytes.
const INSTALL_COST: usize = 32 << 10;
const MAX_SHELL_DEPTH: usize = 4;

#[rustfmt::skip]
const SYSTEM_PACKAGE_MANAGERS: [&str; 10] =
    ["apt", "apt-get", "dpkg", "dnf", "microdnf", "yum", "rpm", "zypper", "pacman", "spack"];
const CONDA_PROGRAMS: [&str; 4] = ["conda", "mamba", "micromamba", "pixi"];

pub struct CommandChecker<'a> {
    pub inputs: BuildInputs<'a>,
    pub stage: &'a mut Stage,
    pub diagnostics: &'a mut Vec<Diagnostic>,
}

impl CommandChecker<'_> {
    /// Adds the Python framework of the base image to the packages.
    pub fn add_base_framework(&mut self) {
        let base = &self.stage.base;
        // An unpinned requirement keeps the image's own build, which is not in the catalog.
        let has_own_builds = base.family == ImageFamily::Ngc
            || (base.family == ImageFamily::Unknown && mentions_cuda(&base.reference));
        let own_builds =
            ["torch", "torchvision", "torchaudio", "tensorflow"].into_iter().filter(|name| {
                has_own_builds && base.reference.contains("tensorflow") == (*name == "tensorflow")
            });
        let requirements = own_builds
            .map(|name| format!("{name} @ git+file:///{name}"))
            .chain(base.framework.clone());
        let words =
            Vec::from_iter(["pip", "install"].map(str::to_owned).into_iter().chain(requirements));
        if words.len() > 2 {
            let context = ReadContext {
                host: self.inputs.host,
                platform: self.inputs.platform,
                python: None,
                locate_path: &|_| None,
                get_variable: &|_| None,
            };
            let location = self.inputs.source.locate_line(base.line);
            self.stage.packages = project::read_install_command(&words, Some(&location), &context)
                .unwrap_or_default();
        }
    }

    /// `depth` is the number of `sh -c` commands that enclose `command`.
    pub fn check_command(&mut self, command: Command<'_>, depth: usize) {
        let arguments = Vec::from_iter(command.iter_arguments());
        match (command.get_program_name(), &arguments[..]) {
            ("sh" | "bash", [flags @ .., last_flag, script])
                if last_flag.starts_with('-')
                    && last_flag.ends_with('c')
                    && depth < MAX_SHELL_DEPTH =>
            {
                let exits_on_error = has_exit_flag(flags.iter().chain([last_flag]).copied());
                self.run_nested_script(command, script, exits_on_error, depth + 1);
            }
            ("conda" | "mamba" | "micromamba", ["run", rest @ ..]) => {
                let is_option = |index: &usize| {
                    rest[*index].starts_with('-')
                        || (*index > 0
                            && ["-n", "-p", "--name", "--prefix"].contains(&rest[index - 1]))
                };
                let words = &command.words[2 + (0..rest.len()).take_while(is_option).count()..];
                if !words.is_empty() && depth < MAX_SHELL_DEPTH {
                    self.check_command(Command { words, ..command }, depth + 1);
                }
            }
            _ => {
                self.record_python(command);
                self.record_stub_link(command);
                self.record_system_changes(command);
                self.record_compilation(command);
                self.record_packages(command);
            }
        }
    }

    fn run_nested_script(
        &mut self,
        outer: Command<'_>,
        script: &str,
        exits_on_error: bool,
        depth: usize,
    ) {
        let budget = self.inputs.budget;
        if !budget.charge_bytes(outer.variables.len() * 16 + script.len()) {
            return;
        }
        let interpreter = Interpreter {
            variables: outer.variables.clone(),
            directory: outer.directory.to_owned(),
            budget,
            exits_on_error,
        };
        interpreter.run_script(
            &LogicalText::new(script, outer.get_line(), '\\', false),
            &mut |command| {
                let command = Command {
                    is_conditional: command.is_conditional || outer.is_conditional,
                    is_optional: command.is_optional || outer.is_optional,
                    is_fatal: command.is_fatal && outer.is_fatal,
                    ..command
                };
                self.check_command(command, depth);
            },
        );
    }

    /// Reads the file of the build context that is at `path` for `command`.
    fn read_file(&self, command: Command<'_>, path: &str) -> Option<String> {
        let BuildInputs { host, budget, .. } = self.inputs;
        let path = self
            .stage
            .files
            .locate_path(host, budget, command.directory, path)
            .filter(|_| budget.charge_bytes(INSTALL_COST / 8))?;
        Some(SourceFile::read_file(host, &path).ok()?.text)
            .filter(|text| budget.charge_bytes(text.len() / 8))
    }

    /// Records that `command` creates or removes a `libcuda.so.1` that is the toolkit's stub.
    fn record_stub_link(&mut self, command: Command<'_>) {
        let operands = command.iter_arguments().filter(|word| !word.starts_with('-'));
        let paths = Vec::from_iter(operands.map(|word| join_path(command.directory, word)));
        match (command.get_program_name(), &paths[..]) {
            ("ln" | "cp", [source, link])
                if source.ends_with("/stubs/libcuda.so")
                    && link.ends_with("/libcuda.so.1")
                    && !command.is_conditional =>
            {
                self.stage.stub_link = Some(link.clone());
            }
            ("rm" | "unlink" | "mv", _)
                if paths.iter().any(|path| path.contains("stubs") || path.contains("libcuda")) =>
            {
                self.stage.stub_link = None;
            }
            _ => {}
        }
    }

    /// Records the Python that `command` installs.
    fn record_python(&mut self, command: Command<'_>) {
        let (program, stage) = (command.get_program_name(), &mut *self.stage);
        let arguments = Vec::from_iter(command.iter_arguments());
        let prefix = match (program, &arguments[..]) {
            ("uv", ["venv", ..] | ["python", "install" | "pin", ..])
            | ("pyenv", ["global", ..]) => "",
            _ if SYSTEM_PACKAGE_MANAGERS.contains(&program)
                || CONDA_PROGRAMS.contains(&program) =>
            {
                "python"
            }
            _ => {
                let is_installer = |word: &str| {
                    ["conda", "forge", "mamba", "pyenv"]
                        .iter()
                        .any(|part| word.to_ascii_lowercase().contains(part))
                };
                stage.has_other_python |= command.words.iter().any(|word| is_installer(&word.text));
                return;
            }
        };
        let mut versions = arguments.iter().filter_map(|word| {
            Version::leading(
                word.trim_prefix("--python=").strip_prefix(prefix)?.trim_start_matches('='),
            )
        });
        let python = versions.rfind(|version| matches!(version.parts(), [3, _, ..]));
        stage.python = python.or(stage.python.take());
        stage.has_other_python |= !SYSTEM_PACKAGE_MANAGERS.contains(&program);
        stage.has_system_python |=
            arguments.contains(&"python3-pip") || arguments.contains(&"python3-venv");
    }

    /// Records the effect of a package manager or a script on the toolkit.
    fn record_system_changes(&mut self, command: Command<'_>) {
        let program = command.get_program_name();
        let mut operands = command.iter_arguments().filter(|word| !word.starts_with('-'));
        let is_conda = CONDA_PROGRAMS.contains(&program);
        if (program == "rm" || operands.clone().any(|word| matches!(word, "remove" | "purge")))
            && operands.clone().any(|word| word.contains("cuda") && word.contains("compat"))
        {
            self.stage.is_compat_removed = true;
        } else if SYSTEM_PACKAGE_MANAGERS.contains(&program) || is_conda {
            for package in operands {
                let is_environment_file = is_conda && (package == "env" || program == "pixi");
                let is_compiler = [
                    "nvcc",
                    "nvhpc",
                    "toolkit",
                    "compiler",
                    "cuda-tools",
                    "minimal-build",
                    "command-line",
                ]
                .iter()
                .any(|part| package.contains(part));
                let name = package
                    .rsplit("::")
                    .next()
                    .unwrap_or_default()
                    .split('=')
                    .next()
                    .unwrap_or_default();
                let is_metapackage = name
                    .strip_prefix("cuda")
                    .is_some_and(|suffix| suffix.chars().all(|next| !next.is_alphabetic()));
                if is_environment_file
                    || package.starts_with(UNKNOWN)
                    || is_metapackage
                    || (is_compiler && mentions_cuda(package) && !name.contains("container"))
                {
                    self.stage.add_unknown_cuda();
                    self.stage.nvcc = parse_package_release(name)
                        .filter(|_| !command.is_conditional)
                        .map_or_default(NvccState::Present);
                }
                self.stage.has_other_cuda |= package.contains("cuda")
                    || package.starts_with("libcu") && !package.starts_with("libcur");
            }
        } else if operands
            .clone()
            .any(|word| word.contains("nvcc") || word.starts_with("cuda-toolkit"))
            && program != "which"
            && program != "command"
        {
            self.stage.add_unknown_cuda();
        } else if let Some(script) = match program {
            "sh" | "bash" | "source" | "." | "xargs" => operands.next().or(Some("")),
            _ => Some(&*command.words[0].text).filter(|path| {
                path.starts_with("./") || path.ends_with(".sh") || path.ends_with(".run")
            }),
        } {
            self.record_script(command, script);
        }
    }

    /// Records that `command` runs the file `path`, which is not evaluated.
    fn record_script(&mut self, command: Command<'_>, path: &str) {
        let text = self.read_file(command, path);
        let name = path.rsplit('/').next().unwrap_or_default();
        if text.as_deref().map_or_else(
            || mentions_cuda(name),
            |text| mentions_gpu_package(text) || text.to_ascii_lowercase().contains("cuda"),
        ) {
            let cause = "it may install or compile CUDA software, and scripts are not evaluated";
            self.stage.unchecked_installs.push(self.inputs.source.report_unchecked(
                command.get_line(),
                format_args!("the script {path}"),
                cause,
            ));
            self.stage.add_unknown_cuda();
        } else if text.is_none()
            && self.stage.nvcc == NvccState::Absent
            && !name.contains("activate")
        {
            self.stage.nvcc = NvccState::LikelyAbsent;
        }
    }

    fn record_compilation(&mut self, command: Command<'_>) {
        let is_first_build =
            matches!(self.stage.nvcc, NvccState::Present(_)) && self.stage.compilations.is_empty();
        let Some(compilation) =
            recognize_compilation(command, &|path| self.read_file(command, path))
                .or_else(|| recognize_build_tool(command).filter(|_| is_first_build))
        else {
            return;
        };
        let cuda = match &self.stage.nvcc {
            NvccState::Present(cuda) => Some(cuda.clone()),
            _ => None,
        };
        let certainty = compilation.certainty.max(Certainty::certain_if(!command.is_conditional));
        let compilation = Compilation { cuda, certainty, ..compilation };
        if self.inputs.budget.charge_bytes(INSTALL_COST) {
            self.diagnostics.extend(check_compilation(
                self.inputs,
                self.stage,
                &compilation,
                command,
            ));
            self.stage.compilations.extend(
                Some(compilation).filter(|compilation| compilation.kind != CompilationKind::Query),
            );
        }
    }

    fn record_packages(&mut self, command: Command<'_>) {
        let BuildInputs { host, platform, source, budget, .. } = self.inputs;
        let words = Vec::from_iter(command.words.iter().map(|word| word.text.to_string()));
        // A variable that nothing defines is empty.
        let is_empty = |index: usize| {
            words[index].chars().all(|next| next == UNKNOWN)
                && index > 0
                && !words[index - 1].starts_with('-')
        };
        let words = Vec::from_iter(
            (0..words.len()).filter(|index| !is_empty(*index)).map(|index| words[index].clone()),
        );
        if let Some(index) = words
            .iter()
            .take(4)
            .position(|word| word == "uninstall")
            .filter(|_| budget.charge_bytes(INSTALL_COST))
        {
            return self
                .stage
                .packages
                .remove_packages(words[index + 1..].iter().map(String::as_str));
        }
        let stage = &*self.stage;
        let python = stage.find_python(command.get_program_name());
        let context = ReadContext {
            host,
            platform,
            python: python.as_ref(),
            locate_path: &|path| {
                stage
                    .files
                    .locate_path(host, budget, command.directory, path)
                    .filter(|_| budget.charge_bytes(INSTALL_COST))
            },
            get_variable: &|name| {
                command
                    .get_variable(name)
                    .filter(|value| value.is_known())
                    .map(|value| value.text.to_string())
            },
        };
        let Some(set) = project::read_install_command(
            &words,
            Some(&source.locate_line(command.get_line())),
            &context,
        ) else {
            return;
        };
        let text = words.join(" ");
        let cause = match command.is_conditional {
            _ if !budget.charge_bytes(INSTALL_COST) => return,
            true => Some("a condition that only the build can evaluate decides whether it runs"),
            false => text.contains(UNKNOWN).then_some("only the build can expand its arguments"),
        };
        if let Some(cause) = cause {
            let reads_file =
                words.iter().any(|word| matches!(&**word, "-r" | "--requirement" | "sync" | "env"));
            if reads_file || mentions_gpu_package(&text.replace(UNKNOWN, "12")) {
                self.stage.unchecked_installs.push(source.report_unchecked(
                    command.get_line(),
                    "this install command",
                    cause,
                ));
            }
            return;
        }
        let options = words
            .array_windows()
            .filter(|[option, _]| ["--prefix", "--target", "-t", "-p"].contains(&&**option));
        let variables = ["VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "PATH"]
            .map(|name| command.get_variable(name));
        let paths = (options.map(|[_, path]| &**path))
            .chain(variables.iter().flatten().filter_map(|value| value.text.split(':').next()))
            .chain(words.iter().any(|word| matches!(&**word, "sync" | "poetry")).then_some("."))
            .chain(words[0].contains('/').then_some(&*words[0]));
        self.stage.package_directories.extend(paths.map(|path| join_path(command.directory, path)));
        self.stage.packages.append(set);
    }
}

/// Returns the release in the name of one of NVIDIA's system packages, such as `cuda-nvcc-12-4`.
fn parse_package_release(name: &str) -> Option<Version> {
    let mut parts = name.strip_prefix("cuda-")?.rsplit('-');
    let (minor, major) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    Some(Version::new(&[major, minor]))
}
