//! Finds the parts of a Makefile that may call nvcc, and that the check does not evaluate.

use std::collections::BTreeSet;

use cudascout_core::{formats::container::has_extension, host::HostPath};

use super::nvcc::contains_arch_option;
use crate::{
    check::{
        reader::{CommandReader, MAX_FILE_COUNT},
        shell_words::{get_program_name, parse_assignment},
    },
    nvcc_options::OPTIONS_FILE_OPTIONS,
};

const MAKE_PROGRAMS: [&str; 4] = ["$(make)", "${make}", "make", "gmake"];

/// Programs that run a build of their own.
#[rustfmt::skip]
const BUILD_PROGRAMS: [&str; 10] =
    ["cmake", "ninja", "meson", "cargo", "bazel", "pip", "pip3", "uv", "setup.py", "configure"];

/// Interpreters without a version suffix. A make variable such as `$(PYTHON)` also matches.
#[rustfmt::skip]
const INTERPRETERS: [&str; 18] = [
    "python", "py", "pypy", "perl", "ruby", "node", "lua", "julia", "rscript", "tclsh", "sh",
    "bash", "dash", "zsh", "csh", "tcsh", "pwsh", "shell",
];

const SCRIPT_EXTENSIONS: [&str; 9] = ["py", "pl", "rb", "js", "lua", "jl", "bash", "ps1", "bat"];

/// Shell keywords and programs that are followed by the program to run.
const COMMAND_PREFIXES: [&str; 11] =
    ["if", "then", "else", "do", "{", "!", "env", "exec", "time", "nice", "sudo"];

/// Whether `text` contains nvcc's `--options-file` or `-optf`.
pub fn contains_options_file(text: &str) -> bool {
    text.split([' ', '\t', '=', '"', '\'']).any(|word| OPTIONS_FILE_OPTIONS.contains(&word))
}

/// Returns the file that make reads in `directory`. `name` is the value of `-f`.
pub fn find_makefile(
    reader: CommandReader<'_>,
    directory: &HostPath,
    name: Option<&str>,
) -> HostPath {
    let mut defaults = ["GNUmakefile", "makefile"].into_iter();
    let name = name.or_else(|| defaults.find(|name| reader.has_file(&directory.join(name))));
    directory.join(name.unwrap_or("Makefile"))
}

/// Follows `include` and recursive make from `top_file`, which make reads in `directory`.
/// `has_arch_setting` tells that the command line sets the architectures.
pub fn report_unevaluated_files(
    reader: CommandReader<'_>,
    top_file: &HostPath,
    directory: &HostPath,
    has_arch_setting: bool,
) {
    let mut visited = BTreeSet::from([reader.canonicalize_path(top_file)]);
    let mut pending = vec![(top_file.clone(), directory.clone())];
    while let Some((path, directory)) = pending.pop() {
        let text = reader.read_optional_file(&path).unwrap_or_default().replace("\\\n", " ");
        let lines = Vec::from_iter(text.lines().filter_map(|line| line.split('#').next()));
        let mentions_nvcc = |line: &&str| {
            ["nvcc", "cudacxx"].iter().any(|name| line.to_ascii_lowercase().contains(name))
        };
        if path != *top_file && lines.iter().any(mentions_nvcc) {
            reader.report_unchecked_file(
                &path,
                "it calls nvcc, and only the top Makefile is evaluated",
            );
        } else if !has_arch_setting && lines.iter().any(|line| contains_arch_option(line)) {
            reader
                .report_unchecked_file(&path, "its architecture flags for nvcc are not evaluated");
        } else if lines.iter().any(|line| contains_options_file(line)) {
            reader.report_unchecked_file(
                &path,
                "it names an options file for nvcc, which is not read",
            );
        }
        for line in lines {
            for reference in list_references(reader, line, &directory) {
                let Some(next) = reference else {
                    let cause = "it references a build file or script that is not evaluated";
                    reader.report_unchecked_file_part(
                        &path,
                        format!("`{}` in {path}", line.trim()),
                        cause,
                    );
                    break;
                };
                if visited.len() >= MAX_FILE_COUNT {
                    let cause = format!("the project has more than {MAX_FILE_COUNT} Makefiles");
                    return reader.report_unchecked_file(&next.0, cause);
                }
                if visited.insert(reader.canonicalize_path(&next.0)) {
                    pending.push(next);
                }
            }
        }
    }
}

/// Lists each Makefile that `line` references, with its working directory; `None` for an unresolved one.
fn list_references(
    reader: CommandReader<'_>,
    line: &str,
    directory: &HostPath,
) -> Vec<Option<(HostPath, HostPath)>> {
    let is_literal = |name: &str| !name.contains(['$', '*', '`']);
    let mut words = line.split_whitespace();
    if matches!(words.next(), Some("include" | "-include" | "sinclude")) {
        // The compiler generates dependency files, which contain no recipes.
        let is_dependency = |name: &&str| {
            name.trim_end_matches([')', '}']).ends_with(".d") || name.to_uppercase().contains("DEP")
        };
        let resolve_include =
            |name| is_literal(name).then(|| (directory.join(name), directory.clone()));
        let names = Vec::from_iter(words);
        let is_generated = line.contains('$') && names.iter().any(is_dependency);
        return names.into_iter().filter(|_| !is_generated).map(resolve_include).collect();
    }
    let Some(recipe) = line.strip_prefix('\t').or(line.split_once(';').map(|parts| parts.1)) else {
        return Vec::new();
    };
    let (mut references, mut directory) = (Vec::new(), Some(directory.clone()));
    let join_literal = |directory: Option<HostPath>, name: &str| {
        is_literal(name).then_some(directory?.join(name.trim_matches(['"', '\''])))
    };
    for command in recipe.split([';', '&', '|']) {
        let command = command.trim_start_matches([' ', '\t', '@', '-', '+', '(']);
        let words = Vec::from_iter(command.split_whitespace());
        let is_make = |word: &&str| MAKE_PROGRAMS.contains(&&*get_program_name(word));
        let is_build_program = |word: &&str| {
            word.ends_with(".sh") || BUILD_PROGRAMS.contains(&&*get_program_name(word))
        };
        match words[..] {
            ["echo" | "printf" | "rm" | "mkdir" | "cp" | "install" | "chmod", ..] => {}
            ["cd", name, ..] => directory = join_literal(directory, name),
            _ if let Some(index) = words.iter().position(is_make) => {
                let get_option = |short: &str, long: &str| {
                    (index + 1..words.len()).find_map(|index| {
                        let word = words[index];
                        match word.strip_prefix(long).or(word.strip_prefix(short))? {
                            "" => words.get(index + 1).copied(),
                            value => Some(value.trim_prefix('=')),
                        }
                    })
                };
                let file = get_option("-f", "--file");
                let directory =
                    join_literal(directory.clone(), get_option("-C", "--directory").unwrap_or("."))
                        .filter(|_| file.is_none_or(is_literal));
                references.push(directory.map(|path| (find_makefile(reader, &path, file), path)));
            }
            _ if words.iter().take(3).any(is_build_program) => references.push(None),
            _ if is_script_command(reader, &words, directory.as_ref()) => references.push(None),
            _ => {}
        }
    }
    references
}

/// Whether the command `words`, which runs in `directory`, starts an interpreter or a script.
fn is_script_command(
    reader: CommandReader<'_>,
    words: &[&str],
    directory: Option<&HostPath>,
) -> bool {
    let is_program = |word: &&str| {
        !COMMAND_PREFIXES.contains(word)
            && !word.starts_with('-')
            && parse_assignment(word).is_none()
    };
    let Some(program) = words.iter().copied().find(is_program) else { return false };
    let program = program.trim_prefix("$(Q)").trim_matches(['"', '\'']);
    let name = get_program_name(program.trim_matches(['$', '(', ')', '{', '}']));
    let unversioned_name = name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
    // `$(shell COMMAND)` is a make function, unlike `$(SHELL)`.
    let is_interpreter = INTERPRETERS.contains(&unversioned_name) && program != "$(shell";
    let has_shebang = || {
        let text = reader.get_host()?.read_text(&directory?.join(program), 2).ok()?;
        Some(text == "#!")
    };
    (is_interpreter && !matches!(words, [_, "--version"]))
        || has_extension(&name, &SCRIPT_EXTENSIONS)
        || (program.contains('/') && has_shebang() == Some(true))
}
