//! Compares every report that a test requests with the same report replayed from a snapshot.

use std::{fs, process::Command};

use cudascout_core::host::HostPath;
use serde_json::Value;

use super::{CommandOutput, PROGRAM, Shell};

const REPORT_COMMANDS: [&str; 4] = ["doctor", "list", "find", "arch"];

/// Options that select the machine, which are passed only to `snapshot`.
const MACHINE_OPTIONS: [&str; 3] = ["--root", "--env", "--python"];

/// The other shared options that take a value.
const OPTIONS_WITH_VALUE: [&str; 6] =
    ["--cuda", "--require", "--gpu", "--driver", "--target", "--allow"];

/// Options that skip discovery or need data that a snapshot does not record.
const UNREPLAYABLE_OPTIONS: &[&str] =
    &["--snapshot", "--probe", "--load-order", "--in", "--help", "-h", "--version", "-V"];

#[derive(Default)]
struct Replay {
    snapshot_arguments: Vec<String>,
    report_arguments: Vec<String>,
}

impl Replay {
    /// Returns `None` unless `arguments` request a report that can be replayed from a snapshot.
    fn from_arguments(shell: &Shell, arguments: &[&str]) -> Option<Self> {
        let (mut replay, mut command) = (Self::default(), None);
        let mut words = arguments.iter().copied();
        while let Some(word) = words.next() {
            let (name, attached) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
            if UNREPLAYABLE_OPTIONS.contains(&name) {
                return None;
            } else if MACHINE_OPTIONS.contains(&name) {
                replay
                    .snapshot_arguments
                    .push(format!("{name}={}", attached.or_else(|| words.next())?));
            } else if name == "--cuda" {
                let cuda = format!(
                    "--cuda={}",
                    make_cuda_absolute(shell, attached.or_else(|| words.next())?)
                );
                replay.snapshot_arguments.push(cuda.clone());
                replay.report_arguments.push(cuda);
            } else if OPTIONS_WITH_VALUE.contains(&word) {
                replay.report_arguments.extend([word.to_owned(), words.next()?.to_owned()]);
            } else {
                command = command.or(Some(word).filter(|word| !word.starts_with('-')));
                replay.report_arguments.push(word.to_owned());
            }
        }
        REPORT_COMMANDS.contains(&command.unwrap_or("doctor")).then_some(replay)
    }

    fn take_snapshot(&self, shell: &Shell, flags: &[&str]) -> String {
        let mut command = shell.create_command(PROGRAM);
        CommandOutput::run_unrecorded(
            command.arg("snapshot").args(&self.snapshot_arguments).args(flags),
        )
        .assert_exit_code(0)
        .stdout
    }

    /// Replaces the path in `--cuda` with its form in `redacted`, whose installations and named
    /// search steps correspond to those of `unredacted`.
    fn redact_cuda_option(&mut self, unredacted: &str, redacted: &str) {
        let list_strings = |snapshot: &str| {
            let inventory = &serde_json::from_str::<Value>(snapshot).unwrap()["inventory"];
            let steps = inventory["trace"].as_array().unwrap().iter();
            let named_steps = steps.filter(|step| step["source"] == "named");
            let parts: Value = named_steps.chain([&inventory["installs"]]).cloned().collect();
            let mut values = Vec::new();
            visit_leaves("", &parts, &mut |_, leaf| {
                values.extend(leaf.as_str().map(str::to_owned));
            });
            values
        };
        for word in &mut self.report_arguments {
            let Some(path) = word.strip_prefix("--cuda=").map(HostPath::new) else { continue };
            let mut pairs = list_strings(unredacted).into_iter().zip(list_strings(redacted));
            if let Some((_, redacted_path)) =
                pairs.find(|(exact_path, _)| exact_path == path.as_str())
            {
                *word = format!("--cuda={redacted_path}");
            }
        }
    }

    /// Runs the report on `snapshot`, without the variables of the recorded machine.
    fn run_report(&self, shell: &Shell, snapshot: &str) -> CommandOutput {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, snapshot).unwrap();
        let color_variables =
            shell.variables.iter().filter(|(name, _)| name.contains("COLOR")).cloned();
        let mut command = Command::new(PROGRAM);
        command.env_clear().envs(color_variables).current_dir(&shell.home);
        CommandOutput::run_unrecorded(
            command.arg("--snapshot").arg(file.path()).args(&self.report_arguments),
        )
    }
}

/// Makes a relative path in `cuda` absolute, because a snapshot records no working directory.
fn make_cuda_absolute(shell: &Shell, cuda: &str) -> String {
    match cuda.parse::<cudascout_core::version::VersionRequest>() {
        Err(_) if !cuda.contains([':', '\\']) => {
            let start = if shell.is_mounted { "/".as_ref() } else { shell.home.path() };
            start.join(cuda).to_str().unwrap().to_owned()
        }
        _ => cuda.to_owned(),
    }
}

fn visit_leaves(key: &str, value: &Value, visit: &mut impl FnMut(&str, &Value)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| visit_leaves(key, item, visit)),
        Value::Object(map) => map.iter().for_each(|(key, item)| visit_leaves(key, item, visit)),
        leaf => visit(key, leaf),
    }
}

/// Returns the values that redaction must preserve: the severities and codes of a text report, and
/// all of a JSON report except its paths, messages and search trace.
fn list_verdicts(output: &CommandOutput) -> (i32, Vec<String>) {
    let lines = output.stdout.lines().chain(output.stderr.lines());
    let headers = lines.filter_map(|line| Some(line.split_once("]: ")?.0));
    let mut values: Vec<_> =
        headers.filter(|header| !header.contains(' ')).map(str::to_owned).collect();
    let mut report: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
    report.as_object_mut().map(|fields| fields.remove("search"));
    for finding in report["findings"].as_array_mut().into_iter().flatten() {
        // These fields repeat paths and values from the message.
        finding["actions"].take();
        finding["subject"]["name"].take();
    }
    visit_leaves("", &report, &mut |key, leaf| {
        // Redaction replaces the hash that auditwheel adds, as in `libcudnn-74a4c495.so.9`.
        let key = key.split_once('-').filter(|_| key.contains(".so")).map_or(key, |(stem, _)| stem);
        let is_prose = leaf.as_str().is_some_and(|text| text.contains(['/', '\\', ' ', '=']));
        values.push(if is_prose { key.to_owned() } else { format!("{key} {leaf}") });
    });
    (output.exit_code, values)
}

/// Asserts that replay from an unredacted snapshot reproduces `live` exactly, and that replay from
/// a redacted one gives the same verdicts.
#[track_caller]
pub fn assert_replay_matches(shell: &Shell, arguments: &[&str], live: &CommandOutput) {
    let Some(mut replay) =
        Replay::from_arguments(shell, arguments).filter(|_| matches!(live.exit_code, 0 | 1))
    else {
        return;
    };
    let unredacted = replay.take_snapshot(shell, &["--no-redact"]);
    let replayed = replay.run_report(shell, &unredacted);
    let format_output = |output: &CommandOutput| {
        // `fix` needs the live machine.
        let stdout = output.stdout.split("`cudascout fix").next().unwrap_or_default();
        format!("exit {}\n{stdout}\n{}", output.exit_code, output.stderr)
    };
    assert!(
        format_output(&replayed) == format_output(live),
        "{arguments:?} differs from a snapshot: is a fact read outside the inventory, or one that \
         depends on the scope left out of snapshot/narrow.rs?\n--- live: {}\n--- snapshot: {}",
        format_output(live),
        format_output(&replayed)
    );
    let redacted = replay.take_snapshot(shell, &[]);
    if redacted != unredacted {
        replay.redact_cuda_option(&unredacted, &redacted);
        assert_eq!(
            list_verdicts(&replay.run_report(shell, &redacted)),
            list_verdicts(live),
            "{arguments:?} differs when redacted: is a word missing from snapshot/redact/vocabulary.txt?\n{redacted}"
        );
    }
}
