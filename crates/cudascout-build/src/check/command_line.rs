//! A command line, and the locations of the settings in it.

use std::ops::Range;

use anyhow::{Result, ensure};
use cudascout_core::{host::Os, machine::Query, text::quote_sh_argument};

use super::{
    script::{ParsedScript, ScriptContext, has_several_commands},
    shell_words::{get_program_name, parse_assignment},
};

/// Programs that only start the command in their arguments.
const WRAPPERS: [&str; 10] =
    ["env", "time", "nice", "nohup", "ccache", "sccache", "bash", "sh", "call", "exec"];

/// Programs that start a command after their own options or operands.
#[rustfmt::skip]
const LAUNCHERS: [&str; 14] = [
    "sudo", "doas", "timeout", "env", "time", "nice", "ionice", "stdbuf", "xargs", "sshpass", "sh",
    "bash", "dash", "zsh",
];

/// Programs that run a command in a container, in another root or on another machine.
#[rustfmt::skip]
const REMOTE_PROGRAMS: [&str; 46] = [
    "docker", "docker-compose", "nvidia-docker", "podman", "podman-compose", "podman-hpc", "buildah",
    "buildctl", "nerdctl", "ctr", "apptainer", "singularity", "enroot", "shifter", "ch-run", "sarus",
    "distrobox", "toolbox", "devcontainer", "lxc", "incus", "chroot", "schroot", "systemd-nspawn",
    "wsl", "vagrant", "cibuildwheel", "cross", "ssh", "pdsh", "clush", "ansible", "ansible-playbook",
    "kubectl", "oc", "helm", "sbatch", "srun", "salloc", "qsub", "qrsh", "bsub", "flux",
    "condor_submit", "gcloud", "sky",
];

/// A build command, with its variable assignments and its enclosing script.
#[derive(Clone, Debug)]
pub struct CommandLine {
    /// The `NAME=VALUE` words before the program.
    pub variables: Vec<(String, String)>,
    /// The program and its arguments.
    pub words: Vec<String>,
    /// The `cudascout run` words that precede the command, if `run` starts it.
    pub run_invocation: Option<Vec<String>>,
    /// The options that `run` needs to make the same selection as this check.
    pub selection_options: Vec<String>,
    /// The shell script that contains the command, if any.
    pub script: Option<ScriptContext>,
}

/// Where a setting is written, or where it can be added.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingLocation {
    /// The word at `index`, from the byte offset `start`.
    Word {
        index: usize,
        start: usize,
    },
    /// Words to add. The value is appended to the last one.
    NewWords(Vec<String>),
    Variable(&'static str),
    /// The word that starts with `prefix` in the variable `name`, which contains several words.
    InVariable {
        name: &'static str,
        prefix: String,
    },
    /// Every `-arch`, `-code` and `-gencode`.
    NvccArchFlags,
    /// The architecture flags in the word at `index`, from the byte offset `start`.
    ArchFlagsInWord {
        index: usize,
        start: usize,
    },
    /// A word to add, which has no value.
    Flag(&'static str),
    /// The description of a setting in a file, which the command cannot override.
    InFile(String),
}

impl SettingLocation {
    /// Returns `-ccbin` in `NVCC_APPEND_FLAGS`, which overrides any earlier `-ccbin`.
    pub fn for_last_ccbin() -> Self {
        Self::InVariable { name: "NVCC_APPEND_FLAGS", prefix: "-ccbin=".to_owned() }
    }

    /// Returns a new word that consists of `prefix` and the value.
    pub fn for_new_word(prefix: &str) -> Self {
        Self::NewWords(vec![prefix.to_owned()])
    }
}

/// One change to a command line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommandLineEdit {
    Set(SettingLocation, String),
    WrapWithRun,
}

impl CommandLineEdit {
    /// Returns the edit that adds `flag`.
    pub fn for_flag(flag: &'static str) -> Self {
        Self::Set(SettingLocation::Flag(flag), String::new())
    }
}

/// Returns the indices of `--cuda` and its value in `run_invocation`.
pub fn find_cuda_option(run_invocation: &[String]) -> Option<Range<usize>> {
    let index = run_invocation.iter().position(|word| word.split('=').next() == Some("--cuda"))?;
    let word_count = if run_invocation[index] == "--cuda" { 2 } else { 1 };
    Some(index..run_invocation.len().min(index + word_count))
}

impl CommandLine {
    /// Parses `words`. If they are `sh -c SCRIPT`, the build command is the first of the script.
    pub fn new(words: Vec<String>) -> Result<Self> {
        let shell_command = Self::from_simple_command(words)?;
        let parsed = ParsedScript::from_words(&shell_command.words).unwrap_or_default();
        let first = parsed.commands.into_iter().next();
        Ok(first
            .and_then(|command| shell_command.with_script_command(command))
            .unwrap_or(shell_command))
    }

    /// Returns this command line with `words`, a command of its script, as the build command.
    pub(super) fn with_script_command(
        &self,
        (mut script, words): (ScriptContext, Vec<String>),
    ) -> Option<Self> {
        let build_command = Self::from_simple_command(words).ok()?;
        script.inline_variables = build_command.variables;
        Some(Self { words: build_command.words, script: Some(script), ..self.clone() })
    }

    /// Returns the program that runs this command, or another command of its script, remotely.
    pub(super) fn find_remote_program(&self) -> Option<String> {
        let words = self
            .script
            .as_ref()
            .map_or(&self.words[self.get_program_index()..], |script| &script.words);
        find_remote_name(words)
    }

    /// Returns the program that runs this command itself remotely.
    pub(super) fn find_own_remote_program(&self) -> Option<String> {
        find_remote_name(&self.words[self.get_program_index()..])
    }

    fn from_simple_command(mut words: Vec<String>) -> Result<Self> {
        if words.len() > 1 && words[0] == "env" && parse_assignment(&words[1]).is_some() {
            words.remove(0);
        }
        let variables: Vec<_> = words.iter().map_while(|word| parse_assignment(word)).collect();
        words.drain(..variables.len());
        ensure!(
            words.first().is_some_and(|program| !program.is_empty()),
            "the command names no program"
        );
        Ok(Self {
            variables,
            words,
            run_invocation: None,
            selection_options: Vec::new(),
            script: None,
        })
    }

    /// Like [`Self::new`], but also accepts a complete command as a single word.
    pub fn from_pasted_words(words: Vec<String>, query: &Query) -> Result<Self> {
        let is_program =
            |word: &str| query.get_host().is_some_and(|host| host.find_program(word).is_some());
        let split_words = match &words[..] {
            [line] if is_program(line) => None,
            // A semicolon with no space after it is treated as part of a CMake list.
            [line]
                if line.contains(['&', '|', '<', '>', '$', '`'])
                    || ((line.contains("; ") || line.contains('\n'))
                        && has_several_commands(line)) =>
            {
                (query.get_os() == Os::Linux)
                    .then(|| ["sh", "-c", line].map(str::to_owned).to_vec())
            }
            [line] if query.get_os() == Os::Windows => shlex::split(&line.replace('\\', r"\\")),
            [line] => shlex::split(line),
            _ => None,
        };
        Self::new(split_words.unwrap_or(words))
    }

    /// Lists the variables that the command line and its script assign. The last assignment applies.
    pub fn list_all_variables(&self) -> impl Iterator<Item = &(String, String)> {
        let script_variables = self
            .script
            .iter()
            .flat_map(|script| script.exported_variables.iter().chain(&script.inline_variables));
        self.variables.iter().chain(script_variables)
    }

    /// Returns this command line with `word` appended to the build command.
    pub fn with_word(&self, word: &str) -> Self {
        let mut line = self.clone();
        line.words.push(word.to_owned());
        line.script
            .iter_mut()
            .for_each(|script| script.append_to_command(&quote_sh_argument(word)));
        line
    }

    /// Returns the program to start, and its arguments.
    pub fn get_argv(&self) -> &[String] {
        self.script.as_ref().map_or(&self.words, |script| &script.words)
    }

    pub fn is_python_command(&self) -> bool {
        let program = get_program_name(self.get_program());
        ["python", "pytest", "ipython", "jupyter", "torchrun"]
            .iter()
            .any(|prefix| program.starts_with(prefix))
            || (program == "uv"
                && self.words.get(self.get_program_index() + 1).is_some_and(|word| word == "run"))
    }

    /// Returns the program of the build command, after wrappers such as `env` and `ccache`.
    pub fn get_program(&self) -> &str {
        &self.words[self.get_program_index()]
    }

    /// Returns the index of [`Self::get_program`] in `words`.
    pub fn get_program_index(&self) -> usize {
        let is_wrapper = |[program, argument]: &&[String; 2]| {
            WRAPPERS.contains(&&*get_program_name(program)) && !argument.starts_with('-')
        };
        self.words.array_windows().take_while(is_wrapper).count()
    }
}

/// Returns the remote program that the command `words` is, or that its launcher starts.
fn find_remote_name(words: &[String]) -> Option<String> {
    let program = get_program_name(&words[0]);
    let operands = words[1..].iter().filter(|_| LAUNCHERS.contains(&&*program));
    let operands = operands.flat_map(|word| word.split([' ', '\t', '\n', ';', '&', '|', '(']));
    let mut names = operands.map(get_program_name).chain([program.clone()]);
    names.find(|name| REMOTE_PROGRAMS.contains(&name.as_str()))
}
