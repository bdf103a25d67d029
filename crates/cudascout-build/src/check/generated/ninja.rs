//! Extracts the commands of a `build.ninja` that CMake or Meson generated.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    io,
};

use cudascout_core::host::HostPath;

use super::TreeReader;
use crate::check::reader::MAX_FILE_COUNT;

/// The prefixes of the rules that compile a CUDA source file, in CMake and in Meson.
const CUDA_RULES: [&str; 2] = ["CUDA_COMPILER", "cuda_COMPILER"];
/// The rules whose inputs are the project's configuration files.
const REGENERATION_RULES: [&str; 2] = ["RERUN_CMAKE", "REGENERATE_BUILD"];
/// The variables of a build statement that contain compiler flags or a custom command.
const COMMAND_VARIABLES: [&str; 3] = ["FLAGS = ", "ARGS = ", "COMMAND = "];

/// The declaration that the following indented lines belong to.
enum Declaration {
    Rule(String),
    /// A build statement, with its rule and the value of its [`COMMAND_VARIABLES`].
    Build(String, String),
    Other,
}

pub(super) fn read_commands(tree: &mut TreeReader<'_>, path: &HostPath) -> io::Result<()> {
    let generation_time = tree.read_modification_time(path);
    let mut rule_commands = HashMap::new();
    // A rule may be declared in a file that is read after the statements that use it.
    let mut statement_counts: HashMap<(String, String), usize> = HashMap::new();
    let (mut pending_paths, mut seen_paths) = (vec![path.clone()], HashSet::new());
    while let Some(path) = pending_paths.pop() {
        if !seen_paths.insert(path.to_string()) {
            continue;
        } else if seen_paths.len() > MAX_FILE_COUNT {
            return Err(io::Error::other(format!("it has more than {MAX_FILE_COUNT} Ninja files")));
        }
        let mut declaration = Declaration::Other;
        let mut record_statement = |declaration| {
            if let Declaration::Build(rule, flags) = declaration {
                *statement_counts.entry((rule, flags)).or_default() += 1;
            }
        };
        let mut continued_text = String::new();
        tree.visit_lines(&path, |tree, line| {
            let Some(line) = &join_continuation(&mut continued_text, line) else { return Ok(()) };
            if line.starts_with(' ') {
                let line = line.trim_start();
                match &mut declaration {
                    Declaration::Rule(name)
                        if let Some(value) = line.strip_prefix("command = ") =>
                    {
                        rule_commands.insert(name.clone(), value.to_owned());
                    }
                    Declaration::Build(_, flags) => {
                        flags.extend(
                            COMMAND_VARIABLES.iter().find_map(|name| line.strip_prefix(name)),
                        );
                    }
                    _ => {}
                }
                return Ok(());
            }
            record_statement(std::mem::replace(&mut declaration, Declaration::Other));
            match line.split_once(' ') {
                Some(("rule", name)) => declaration = Declaration::Rule(name.to_owned()),
                Some(("include" | "subninja", name)) => {
                    pending_paths.push(tree.directory.join(&unescape_text(name)));
                }
                Some(("build", statement))
                    if let Some((rule, inputs)) = split_statement(statement) =>
                {
                    if REGENERATION_RULES.contains(&rule) {
                        for input in
                            inputs.replace("$ ", "\0").split(' ').filter(|input| !input.is_empty())
                        {
                            let input = unescape_text(&input.replace('\0', " "));
                            tree.check_input_time(&input, generation_time)?;
                        }
                    } else if rule.contains("_COMPILER") || rule.starts_with("CUSTOM_COMMAND") {
                        declaration = Declaration::Build(rule.to_owned(), String::new());
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        record_statement(declaration);
    }
    if rule_commands.is_empty() && statement_counts.is_empty() {
        return Err(io::Error::other(format!("{path} has no rule and no compile statement")));
    }
    let mut statements = Vec::from_iter(statement_counts);
    statements.sort();
    for ((rule, flags), count) in statements {
        let is_cuda_source = CUDA_RULES.iter().any(|prefix| rule.starts_with(prefix));
        // `CUDACXX` may contain flags, which become part of the rule.
        let rule_command = rule_commands.get(&rule).filter(|_| rule.contains("_COMPILER"));
        let command = format!("{} {flags}", rule_command.map_or("", String::as_str));
        tree.commands.add_command(&unescape_text(&command), tree.directory, is_cuda_source, count);
    }
    Ok(())
}

/// Returns the logical line that `line` completes, or appends `line` to `continued_text` if it
/// ends in an unescaped `$`. A comment is not continued.
fn join_continuation<'a>(continued_text: &mut String, line: &'a str) -> Option<Cow<'a, str>> {
    let is_continued = (line.len() - line.trim_end_matches('$').len()) % 2 == 1;
    if continued_text.is_empty() && (!is_continued || line.trim_start().starts_with('#')) {
        return Some(line.into());
    }
    let line = if continued_text.is_empty() { line } else { line.trim_start_matches(' ') };
    continued_text.push_str(&line[..line.len() - usize::from(is_continued)]);
    (!is_continued).then(|| std::mem::take(continued_text).into())
}

/// Splits `statement`, which is `OUTPUTS: RULE INPUTS`, into the rule and the inputs.
fn split_statement(statement: &str) -> Option<(&str, &str)> {
    let (index, _) =
        statement.match_indices(':').find(|(index, _)| !statement[..*index].ends_with('$'))?;
    let rest = statement[index + 1..].trim_start();
    Some(rest.split_once(' ').unwrap_or((rest, "")))
}

fn unescape_text(text: &str) -> String {
    text.replace("$ ", " ").replace("$:", ":").replace("$$", "$")
}
