//! Runs cudascout as a child process, in an environment without this machine's CUDA settings.

// Each test binary uses only a subset of these helpers.
#![allow(dead_code)]

mod replay;

pub mod builds;
pub mod images;
pub mod inspect;
pub mod python_index;
pub mod terminal;
pub mod transcript;

use std::{
    ffi::OsStr,
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;
use xtask::{packages::SHELL_TOOLS, tree::Tree};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_cudascout");

/// Environment variables and options for commands, with a temporary home and working directory.
pub struct Shell {
    pub home: TempDir,
    variables: Vec<(String, String)>,
    options: Vec<String>,
    is_mounted: bool,
    is_replayed: bool,
}

impl Shell {
    pub fn for_live_host() -> Self {
        let shell = Self {
            home: TempDir::new().unwrap(),
            variables: Vec::new(),
            options: Vec::new(),
            is_mounted: false,
            is_replayed: true,
        };
        shell.with_variable(
            "PATH",
            format!("/usr/bin:/bin:{}/bin", SHELL_TOOLS.get_path().display()),
        )
    }

    pub fn for_tree(tree: &Tree) -> Self {
        Self::for_root(tree.get_root())
    }

    pub fn for_root(root: &Path) -> Self {
        Self {
            options: vec!["--root".into(), root.to_str().unwrap().into()],
            is_mounted: true,
            ..Self::for_live_host()
        }
    }

    /// Sets a variable of the examined machine.
    pub fn with_variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let value = value.as_ref().to_str().unwrap().to_owned();
        match self.is_mounted {
            true => self.options.extend(["--env".into(), format!("{name}={value}")]),
            false => self.variables.push((name.into(), value)),
        }
        self
    }

    /// Disables the comparison of each report with its replay from a snapshot. Needed if discovery
    /// has side effects on the machine.
    pub fn without_replay(self) -> Self {
        Self { is_replayed: false, ..self }
    }

    /// Prepends `directory` to the live `PATH`.
    pub fn with_path_prefix(self, directory: impl AsRef<Path>) -> Self {
        let (_, path) = self.variables.iter().rfind(|(name, _)| name == "PATH").unwrap().clone();
        self.with_variable("PATH", format!("{}:{path}", directory.as_ref().display()))
    }

    /// Creates a command for `program` with this shell's variables and working directory.
    pub fn create_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", self.home.path())
            .envs(self.variables.clone())
            .current_dir(&self.home);
        command
    }

    pub fn run_cudascout(&self, arguments: &[&str]) -> CommandOutput {
        self.run_with_input(arguments, b"")
    }

    pub fn run_with_input(&self, arguments: &[&str], input: &[u8]) -> CommandOutput {
        let mut stdin = tempfile::NamedTempFile::new().unwrap();
        stdin.write_all(input).unwrap();
        let output = CommandOutput::from_command(
            self.create_command(PROGRAM)
                .args(&self.options)
                .args(arguments)
                .stdin(Stdio::from(stdin.reopen().unwrap())),
        );
        if self.is_replayed && input.is_empty() {
            let options = self.options.iter().map(String::as_str);
            replay::assert_replay_matches(
                self,
                &Vec::from_iter(options.chain(arguments.iter().copied())),
                &output,
            );
        }
        output
    }

    /// Formats the result of `find name` as `version for cuda, origin: path`, with `?` for null
    /// fields.
    #[track_caller]
    pub fn describe_component(&self, name: &str) -> String {
        let report = self.run_json(&["find", name]).assert_exit_code(0).parse_json();
        let [version, cuda, origin, path] = ["version", "built_for_cuda", "origin", "path"]
            .map(|key| report[key].as_str().unwrap_or("?").to_owned());
        format!("{version} for {cuda}, {origin}: {path}")
    }

    /// Returns the field `key` of `find name`, or an empty string if it is null.
    #[track_caller]
    pub fn get_component_field(&self, name: &str, key: &str) -> String {
        self.run_json(&["find", name]).assert_exit_code(0).parse_json()[key]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// The errors and warnings of `doctor`.
    #[track_caller]
    pub fn list_doctor_problems(&self) -> Vec<String> {
        self.run_json(&["doctor"]).list_problems()
    }

    #[track_caller]
    pub fn assert_healthy(&self) {
        self.run_cudascout(&["doctor", "--strict"]).assert_exit_code(0);
    }

    /// Runs the command with `--json`.
    pub fn run_json(&self, arguments: &[&str]) -> CommandOutput {
        self.run_cudascout(&[&["--json"], arguments].concat())
    }
}

#[derive(Debug)]
pub struct CommandOutput {
    /// Negative for a signal.
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Runs `command`, and adds it to the test's transcript.
    pub fn from_command(command: &mut Command) -> Self {
        let output = Self::run_unrecorded(command);
        transcript::record_command(command, &output);
        output
    }

    /// Runs `command` without adding it to the test's transcript.
    pub fn run_unrecorded(command: &mut Command) -> Self {
        use std::os::unix::process::ExitStatusExt;
        let output =
            command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let decode = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let code = output.status.code().unwrap_or_else(|| -output.status.signal().unwrap());
        Self { exit_code: code, stdout: decode(&output.stdout), stderr: decode(&output.stderr) }
    }

    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.exit_code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Errors and warnings of a JSON report, as `severity code`.
    #[track_caller]
    pub fn list_problems(&self) -> Vec<String> {
        let findings = self.parse_json()["findings"].as_array().unwrap().clone();
        let problems = findings.iter().filter(|finding| finding["severity"] != "note");
        problems
            .map(|finding| {
                format!(
                    "{} {}",
                    finding["severity"].as_str().unwrap(),
                    finding["code"].as_str().unwrap()
                )
            })
            .collect()
    }

    #[track_caller]
    pub fn get_finding(&self, code: &str) -> Value {
        let findings = self.parse_json()["findings"].as_array().unwrap().clone();
        findings
            .into_iter()
            .find(|finding| finding["code"] == code)
            .unwrap_or_else(|| panic!("no {code} in {}", self.stdout))
    }

    /// Asserts that stdout or stderr contains `text`.
    #[track_caller]
    pub fn assert_output_contains(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts that stdout or stderr contains each of `values`.
    #[track_caller]
    pub fn assert_output_contains_all(mut self, values: &[&str]) -> Self {
        for value in values {
            self = self.assert_output_contains(value);
        }
        self
    }

    /// Asserts that a single line of stdout or stderr contains all of `values`, in any order.
    #[track_caller]
    pub fn assert_line_contains_all(self, values: &[&str]) -> Self {
        let mut lines = self.stdout.lines().chain(self.stderr.lines());
        assert!(
            lines.any(|line| values.iter().all(|value| line.contains(value))),
            "no line contains {values:?} in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

/// Makes `command` start with the default action for SIGINT and SIGQUIT, which a background job ignores.
#[cfg(unix)]
pub fn reset_terminal_signals(command: &mut Command) -> &mut Command {
    use std::os::unix::process::CommandExt;

    // SAFETY: `signal` is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            nix::libc::signal(nix::libc::SIGINT, nix::libc::SIG_DFL);
            nix::libc::signal(nix::libc::SIGQUIT, nix::libc::SIG_DFL);
            Ok(())
        })
    }
}

/// Lists the variables of this process that configure mirrors, proxies and certificates.
pub fn list_network_variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars().filter(|(name, _)| {
        let words = ["PROXY", "CERT", "CA_BUNDLE", "INDEX", "CHANNEL_ALIAS"];
        words.iter().any(|word| name.to_ascii_uppercase().contains(word))
    })
}
