//! Runs the `console` blocks of the README and of each page under `docs`.
//!
//! Each page runs as one bash session, in a temporary directory with a copy of `examples`, the CUDA
//! 13 wheels as the active environment, and CMake on `PATH`. A line that starts with `$ ` is a
//! command, continued by a final `\`. The lines below it are its complete stdout and stderr, where
//! `...` matches any text, including newlines. The command must succeed unless they contain
//! `error`. Commands that cannot run here belong in `sh` blocks.

use std::{fs, path::Path};

use xtask::packages::{CUDA_13, NEWEST_CMAKE};

use crate::support::{CommandOutput, PROGRAM, Shell};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Follows each command's output, with its exit code.
const EXIT_MARKER: &str = "\u{1e}exit ";

#[derive(Debug, PartialEq)]
struct Example {
    command: String,
    expected: String,
}

fn parse_examples(page: &str) -> Vec<Example> {
    let mut examples: Vec<Example> = Vec::new();
    let mut is_in_block = false;
    for line in page.lines() {
        match (line.strip_prefix("$ "), examples.last_mut()) {
            _ if line.starts_with("```") => is_in_block = line == "```console",
            _ if !is_in_block => {}
            (Some(command), _) => {
                examples.push(Example { command: command.into(), expected: String::new() });
            }
            (None, Some(last)) if last.command.ends_with('\\') => {
                last.command += &format!("\n{line}");
            }
            (None, Some(last)) => last.expected += &format!("{line}\n"),
            (None, None) => panic!("a console block starts with a command, not `{line}`"),
        }
    }
    examples
}

/// Whether `actual` matches `expected`. Whitespace runs are equal, because column widths depend on
/// path lengths.
fn matches_pattern(expected: &str, actual: &str) -> bool {
    let normalize_whitespace = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let actual = normalize_whitespace(actual);
    let segments: Vec<_> = expected.split("...").map(normalize_whitespace).collect();
    let [first, middle @ .., last] = &segments[..] else { return segments[0] == actual };
    let rest = middle
        .iter()
        .fold(actual.strip_prefix(first), |rest, segment| Some(rest?.split_once(segment)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

/// Runs the examples of `page`, and describes each mismatch.
fn list_mismatches(page: &str) -> Vec<String> {
    let examples = parse_examples(page);
    let shell = Shell::for_live_host()
        .with_path_prefix(NEWEST_CMAKE.get_path().join("bin"))
        .with_path_prefix(CUDA_13.get_path().join("bin"))
        .with_path_prefix(Path::new(PROGRAM).parent().unwrap());
    let steps =
        examples.iter().map(|example| format!("{}\necho \"{EXIT_MARKER}$?\"\n", example.command));
    let script = format!(
        "(cd \"$0\" && tar c --exclude target examples) 2>/dev/null | tar x 2>/dev/null\nexec 2>&1\n{}",
        String::from_iter(steps)
    );
    let session =
        CommandOutput::from_command(shell.create_command("bash").args(["-c", &script, ROOT]));
    let mut rest = session.stdout.as_str();
    let check_example = |Example { command, expected }: &Example| {
        let Some((actual, after)) = rest.split_once(EXIT_MARKER) else {
            return Some(format!("$ {command}\nwas not reached: {rest}"));
        };
        let code;
        (code, rest) = after.split_once('\n').unwrap();
        let is_match =
            matches_pattern(expected, actual) && (code == "0" || expected.contains("error"));
        (!is_match).then(|| format!("$ {command}\n{expected}but it exits {code} after\n{actual}"))
    };
    examples.iter().filter_map(check_example).collect()
}

#[test]
fn matches_documented_output() {
    let root = Path::new(ROOT);
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let (mut count, mut report) = (0, String::new());
    for path in pages.chain([root.join("README.md")]).filter(|path| path.is_file()) {
        let page = fs::read_to_string(&path).unwrap();
        count += parse_examples(&page).len();
        for mismatch in list_mismatches(&page) {
            report += &format!("\n== {}\n{mismatch}", path.file_name().unwrap().display());
        }
    }
    assert!(count > 0 && report.is_empty(), "{count} examples{report}");
}

#[test]
fn detects_wrong_example() {
    let count_mismatches =
        |block: &str| list_mismatches(&format!("```console\n{block}\n```\n")).len();
    assert_eq!(count_mismatches("$ A=1\n$ echo $A \\\n  2 3\n1 ... 3"), 0);
    assert_eq!(count_mismatches("$ echo 1 2 3\n1 ... 2"), 1);
    assert_eq!(count_mismatches("$ echo 1"), 1);
    assert_eq!(count_mismatches("$ false"), 1);
}
