//! Compares the cudascout commands that a test runs, and their output, with an `insta` snapshot.
//!
//! A test opts in with `let _transcript = Transcript::start();` as its first statement. Its
//! snapshot is `tests/snapshots/TIER/MODULE/TEST.snap`, which `INSTA_UPDATE=always` writes.

use std::{
    cell::RefCell, collections::HashMap, env, fmt::Write, process::Command, sync::LazyLock, thread,
};

use regex_automata::meta::Regex;
use serde_json::Value;

use super::{CommandOutput, PROGRAM};

/// Subcommands whose successful output is too large to review in a diff.
const BULKY_SUBCOMMANDS: [&str; 4] = ["snapshot", "schema", "man", "completions"];

/// A JSON value longer than this is split over several lines.
const MAX_JSON_WIDTH: usize = 160;

thread_local! {
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// Records the commands of the current thread, and asserts the snapshot when dropped.
#[must_use]
pub struct Transcript(());

impl Transcript {
    pub fn start() -> Self {
        RECORDING.set(Some(Recording::default()));
        Self(())
    }
}

impl Drop for Transcript {
    fn drop(&mut self) {
        let recording = RECORDING.take().expect("a test has at most one transcript");
        if thread::panicking() {
            return;
        }
        let test_thread = thread::current();
        let (module, test_name) = test_thread.name().unwrap().rsplit_once("::").unwrap();
        assert!(!recording.text.is_empty(), "the transcript of {test_name} has no command");
        let directory =
            format!("../snapshots/{}/{}", env!("CARGO_CRATE_NAME"), module.replace("::", "/"));
        insta::with_settings!({
            snapshot_path => directory,
            prepend_module_to_snapshot => false,
            omit_expression => true,
        }, {
            insta::assert_snapshot!(test_name, recording.text);
        });
    }
}

/// Adds `command` and its `output` to the current test's transcript, if there is one and the
/// output does not depend on the live machine.
pub(super) fn record_command(command: &Command, output: &CommandOutput) {
    if command.get_program() != PROGRAM {
        return;
    }
    let arguments = Vec::from_iter(command.get_args().map(|word| word.to_string_lossy()));
    let arguments = Vec::from_iter(arguments.iter().map(AsRef::as_ref));
    let is_bulky =
        output.exit_code == 0 && arguments.iter().any(|word| BULKY_SUBCOMMANDS.contains(word));
    if is_bulky || !is_hermetic(&arguments, output) {
        return;
    }
    RECORDING.with_borrow_mut(|recording| {
        if let Some(recording) = recording {
            recording.append_command(&arguments, output);
        }
    });
}

/// Whether the output is independent of the live machine's compilers, distribution and GPUs.
fn is_hermetic(arguments: &[&str], output: &CommandOutput) -> bool {
    let has_argument = |name| arguments.iter().any(|word| word.split('=').next() == Some(name));
    let is_usage_error = output.exit_code == 2 && output.stdout.is_empty();
    ["--root", "--snapshot", "fleet"].into_iter().any(has_argument)
        || ["inspect", "--gpu"].into_iter().all(has_argument)
        || has_argument("explain") && !has_argument("--here")
        || is_usage_error && !has_argument("run")
}

#[derive(Default)]
struct Recording {
    text: String,
    command_count: usize,
    /// The number of the command that first printed each long stream or top-level JSON field.
    first_occurrences: HashMap<String, usize>,
}

impl Recording {
    fn append_command(&mut self, arguments: &[&str], output: &CommandOutput) {
        self.command_count += 1;
        let words = arguments.iter().map(|word| {
            let word = apply_filters(word);
            let needs_quotes = word.is_empty() || word.contains([' ', '\n', '\'', '"', ';']);
            if needs_quotes { format!("{word:?}") } else { word }
        });
        let command_line = Vec::from_iter(words).join(" ");
        let (number, code) = (self.command_count, output.exit_code);
        writeln!(self.text, "#{number} $ cudascout {command_line}\nexit code: {code}").unwrap();
        for (name, stream) in [("stdout", &output.stdout), ("stderr", &output.stderr)] {
            if !stream.is_empty() {
                let text = self.format_stream(&apply_filters(stream));
                writeln!(self.text, "----- {name}\n{}", text.trim_suffix('\n')).unwrap();
            }
        }
        self.text.push('\n');
    }

    fn format_stream(&mut self, stream: &str) -> String {
        let Ok(Value::Object(mut fields)) = serde_json::from_str(stream) else {
            return self.deduplicate(stream.to_owned());
        };
        fields.values_mut().for_each(remove_libc_entries);
        let lines = fields
            .iter()
            .map(|(key, value)| format!("  {key:?}: {}", self.deduplicate(format_json(value, 1))));
        format!("{{\n{}\n}}", Vec::from_iter(lines).join(",\n"))
    }

    /// Returns `text`, or a reference to the earlier command that printed it.
    fn deduplicate(&mut self, text: String) -> String {
        if text.len() < 80 {
            return text;
        }
        match *self.first_occurrences.entry(text.clone()).or_insert(self.command_count) {
            number if number < self.command_count => format!("[same as #{number}]"),
            _ => text,
        }
    }
}

/// Removes the entries of libc and its loader, whose presence and paths depend on the live machine's linker.
fn remove_libc_entries(value: &mut Value) {
    match value {
        Value::Array(items) => {
            let is_libc = |name: &str| name == "libc.so.6" || name.starts_with("ld-linux");
            items.retain(|item| !item["name"].as_str().is_some_and(is_libc));
            items.iter_mut().for_each(remove_libc_entries);
        }
        Value::Object(fields) => fields.values_mut().for_each(remove_libc_entries),
        _ => {}
    }
}

/// Formats `value` at indentation level `depth`, with each short value on one line.
fn format_json(value: &Value, depth: usize) -> String {
    let compact = value.to_string();
    let (brackets, items): (_, Vec<_>) = match value {
        _ if compact.len() <= MAX_JSON_WIDTH => return compact,
        Value::Array(items) => {
            (['[', ']'], items.iter().map(|item| format_json(item, depth + 1)).collect())
        }
        Value::Object(fields) => {
            let format_field = |(key, item)| format!("{key:?}: {}", format_json(item, depth + 1));
            (['{', '}'], fields.iter().map(format_field).collect())
        }
        _ => return compact,
    };
    let ([open, close], indent) = (brackets, "  ".repeat(depth));
    format!("{open}\n{indent}  {}\n{indent}{close}", items.join(&format!(",\n{indent}  ")))
}

/// Replaces the parts of `text` that vary between runs, machines and releases with placeholders,
/// and escapes control characters.
fn apply_filters(text: &str) -> String {
    static FILTERS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let escape = regex_syntax::escape;
        let temporary_directory = env::temp_dir();
        let temporary_directory = escape(temporary_directory.to_str().unwrap().trim_suffix('/'));
        let filters = [
            (format!(r"{temporary_directory}/\.tmp[0-9A-Za-z]{{6}}"), "[TMP]"),
            (escape(PROGRAM), "[PROGRAM]"),
            (escape(env!("CARGO_MANIFEST_DIR")), "[CRATE]"),
            (escape(concat!("cudascout ", env!("CARGO_PKG_VERSION"))), "cudascout [VERSION]"),
            (escape(concat!('"', env!("CARGO_PKG_VERSION"), '"')), "\"[VERSION]\""),
        ];
        filters.map(|(pattern, placeholder)| (Regex::new(&pattern).unwrap(), placeholder)).into()
    });
    static PADDING: LazyLock<Regex> = LazyLock::new(|| Regex::new(" {3,}").unwrap());

    let mut text = text.to_owned();
    for (pattern, placeholder) in FILTERS.iter() {
        text = replace_matches(&text, pattern, placeholder);
    }
    if text.contains("[TMP]") {
        // Column widths depend on the length of the temporary path.
        text = replace_matches(&text, &PADDING, "  ");
    }
    let mut escaped = String::new();
    for character in text.chars() {
        match character.is_control() && !matches!(character, '\n' | '\t') {
            true => write!(escaped, "<{:02X}>", u32::from(character)).unwrap(),
            false => escaped.push(character),
        }
    }
    escaped
}

fn replace_matches(text: &str, pattern: &Regex, replacement: &str) -> String {
    Vec::from_iter(pattern.split(text).map(|span| &text[span])).join(replacement)
}
