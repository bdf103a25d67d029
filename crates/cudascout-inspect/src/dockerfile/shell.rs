//! Lists the commands that the script of a `RUN` instruction executes, without running any.
//!
//! It follows assignments, `cd`, `&&`, `||`, groups, and `if` with string comparisons. A command
//! under any other condition is reported as conditional.

use super::words::{
    Budget, Expander, LogicalText, UNKNOWN, Value, Variables, measure_word, split_name,
};

const SEPARATORS: [&str; 9] = ["&&", "||", ";;", ";", "\n", "|", "&", "(", ")"];

/// Programs that start the command in their arguments.
const WRAPPERS: [&str; 8] = ["sudo", "env", "time", "nice", "exec", "nohup", "ccache", "retry"];

/// Programs whose exit code is used as a condition.
#[rustfmt::skip]
const PROBES: [&str; 9] = ["command", "which", "type", "grep", "dpkg", "id", "ls", "nvidia-smi", "uname"];

/// One simple command of a script.
#[derive(Clone, Copy, Debug)]
pub struct Command<'a> {
    /// The program and its arguments. It is not empty.
    pub words: &'a [Value],
    pub variables: &'a Variables,
    pub directory: &'a str,
    /// It is unknown whether it runs.
    pub is_conditional: bool,
    /// `||` or `if` handles its failure.
    pub is_optional: bool,
    /// Its failure fails the instruction.
    pub is_fatal: bool,
}

impl Command<'_> {
    pub fn get_program_name(&self) -> &str {
        self.words[0].text.rsplit('/').next().unwrap_or_default()
    }

    pub fn get_line(&self) -> usize {
        self.words[0].line
    }

    pub fn iter_arguments(&self) -> impl Iterator<Item = &str> + Clone {
        self.words[1..].iter().map(|word| &*word.text)
    }

    /// Returns the variable `name`, unless it is unset or empty.
    pub fn get_variable(&self, name: &str) -> Option<&Value> {
        self.variables.get(name).filter(|value| !value.text.is_empty())
    }
}

/// The unexpanded words of a command, each with its offset, and the separator after them.
#[derive(Debug, Default)]
struct Segment<'a> {
    words: Vec<(usize, &'a str)>,
    separator: &'static str,
}

/// A condition. `None` is unknown.
type Truth = Option<bool>;

fn combine_and(left: Truth, right: Truth) -> Truth {
    if left == Some(false) || right == Some(false) { Some(false) } else { left.and(right) }
}

fn negate_truth(value: Truth) -> Truth {
    value.map(|value| !value)
}

/// An open `if`, loop, `case` or group.
#[derive(Debug)]
struct Block {
    /// Whether the block itself is executed.
    is_entered: Truth,
    /// Whether no earlier branch of an `if` was taken.
    has_no_match: Truth,
    /// Whether the current commands are executed.
    is_active: Truth,
    /// The working directory to restore after a subshell.
    outer_directory: Option<String>,
}

pub struct Interpreter<'a> {
    pub variables: Variables,
    pub directory: String,
    pub budget: &'a Budget,
    /// `set -e` is in effect.
    pub exits_on_error: bool,
}

impl Interpreter<'_> {
    /// Calls `visit_command` for each command of `script` that may run.
    pub fn run_script(mut self, script: &LogicalText, visit_command: &mut dyn FnMut(Command<'_>)) {
        let segments = split_segments(&script.text);
        let outcomes = list_failure_outcomes(&segments);
        let (mut blocks, mut status, mut previous_separator) =
            (Vec::<Block>::new(), Some(true), ";");
        let (mut is_in_condition, mut is_function_body) = (false, false);
        for (Segment { words, separator }, (is_handled, ends_script)) in
            segments.iter().zip(outcomes)
        {
            let mut is_reached = match previous_separator {
                "&&" => status,
                "||" => negate_truth(status),
                _ => Some(true),
            };
            let get_activity =
                |blocks: &[Block]| blocks.last().map_or(Some(true), |block| block.is_active);
            let open_block = |blocks: &mut Vec<Block>, condition: Truth, outer_directory| {
                let is_entered = combine_and(get_activity(blocks), condition);
                blocks.push(Block {
                    is_entered,
                    has_no_match: Some(true),
                    is_active: is_entered,
                    outer_directory,
                });
            };
            let (mut words, mut is_negated) = (&words[..], false);
            while let [(_, keyword), rest @ ..] = words {
                match (*keyword, blocks.last_mut()) {
                    ("if" | "{", _) => {
                        let condition =
                            is_reached.filter(|_| !std::mem::take(&mut is_function_body));
                        open_block(&mut blocks, condition, None);
                        (is_reached, is_in_condition) = (Some(true), *keyword == "if");
                    }
                    ("for" | "while" | "until" | "case", _) => {
                        open_block(&mut blocks, combine_and(is_reached, None), None);
                        if let ("for", Some((_, name))) = (*keyword, rest.first()) {
                            self.variables.remove(*name);
                        }
                        words = &[];
                        break;
                    }
                    ("then", Some(block)) => {
                        block.is_active = combine_and(block.is_active, status);
                        block.has_no_match = combine_and(block.has_no_match, negate_truth(status));
                        is_in_condition = false;
                    }
                    ("elif" | "else", Some(block)) => {
                        block.is_active = combine_and(block.is_entered, block.has_no_match);
                        is_in_condition = *keyword == "elif";
                    }
                    ("fi" | "done" | "esac" | "}", _) => (_, status) = (blocks.pop(), Some(true)),
                    ("!", _) => is_negated = true,
                    ("do", _) => {}
                    _ => break,
                }
                words = rest;
            }
            let is_executed = combine_and(get_activity(&blocks), is_reached);
            let is_in_subshell = blocks.last().is_some_and(|block| block.outer_directory.is_some());
            // Before `(` it is the name of a function, and before an unpaired `)` a pattern of `case`.
            let is_command = *separator != "(" && (*separator != ")" || is_in_subshell);
            if !words.is_empty() && is_command && is_executed != Some(false) {
                let flags = Command {
                    words: &[],
                    variables: &Variables::new(),
                    directory: "",
                    is_conditional: is_executed.is_none(),
                    is_optional: is_handled || is_in_condition || is_negated,
                    is_fatal: *separator != "|" && (ends_script || self.exits_on_error),
                };
                let result = self.run_command(script, words, flags, visit_command);
                let result = result.unwrap_or((!is_in_condition).then_some(true));
                let result = if is_negated { negate_truth(result) } else { result };
                status = match previous_separator {
                    "&&" => combine_and(status, result),
                    "||" => negate_truth(combine_and(negate_truth(status), negate_truth(result))),
                    _ => result,
                };
            }
            match *separator {
                "(" => {
                    is_function_body = !words.is_empty();
                    open_block(&mut blocks, is_reached, Some(self.directory.clone()));
                }
                ")" if is_in_subshell => {
                    self.directory =
                        blocks.pop().and_then(|block| block.outer_directory).unwrap_or_default();
                }
                _ => {}
            }
            previous_separator = separator;
        }
    }

    /// Executes the unexpanded `words`, with the flags of `template`. Returns the exit status of a
    /// condition, or `None` for a command that is expected to succeed.
    fn run_command(
        &mut self,
        script: &LogicalText,
        mut words: &[(usize, &str)],
        template: Command<'_>,
        visit_command: &mut dyn FnMut(Command<'_>),
    ) -> Option<Truth> {
        let expander = Expander { variables: &self.variables, budget: self.budget, escape: '\\' };
        let is_export = matches!(words[0].1, "export" | "local" | "declare" | "readonly");
        let mut assignments = Vec::new();
        while let [(offset, word), rest @ ..] = words {
            match split_name(word) {
                (name, value)
                    if let Some(value) = value.strip_prefix('=').filter(|_| !name.is_empty()) =>
                {
                    let value = Value::new(&expander.expand_word(value), script.get_line(*offset));
                    assignments.push((name, value));
                }
                _ if is_export || WRAPPERS.contains(word) || word.starts_with('-') => {}
                _ => break,
            }
            words = rest;
        }
        let fields = words.iter().flat_map(|(offset, word)| {
            let fields = expander.expand_fields(word).into_iter();
            fields.map(|field| Value::new(&field, script.get_line(*offset)))
        });
        let words = Vec::from_iter(fields);
        let texts = Vec::from_iter(words.iter().map(|word| &*word.text));
        let unknown = String::from(UNKNOWN);
        let select_text = |text| if template.is_conditional { &*unknown } else { text };
        match texts[..] {
            [] => {
                for (name, value) in &assignments {
                    self.variables.insert(
                        (*name).to_owned(),
                        Value::new(select_text(&value.text), value.line),
                    );
                }
            }
            ["cd" | "pushd", path] => {
                self.directory = join_path(&self.directory, select_text(path))
            }
            ["cd" | "popd", ..] => self.directory = unknown.clone(),
            ["unset", ref names @ ..] => {
                let value = Value::new(select_text(""), words[0].line);
                self.variables.extend(names.iter().map(|name| ((*name).to_owned(), value.clone())));
            }
            ["set", ref flags @ ..] => self.exits_on_error |= has_exit_flag(flags.iter().copied()),
            ["test", ref operands @ ..]
            | ["[", ref operands @ .., "]"]
            | ["[[", ref operands @ .., "]]"] => {
                return Some(evaluate_test(operands));
            }
            ["[" | "[[", ..] | [.., "]]"] => return Some(None),
            ["false"] => return Some(Some(false)),
            _ => {
                let previous_values =
                    Vec::from_iter(assignments.into_iter().map(|(name, value)| {
                        (name, self.variables.insert(name.to_owned(), value))
                    }));
                visit_command(Command {
                    words: &words,
                    variables: &self.variables,
                    directory: &self.directory,
                    ..template
                });
                for (name, value) in previous_values.into_iter().rev() {
                    match value {
                        Some(value) => self.variables.insert(name.to_owned(), value),
                        None => self.variables.remove(name),
                    };
                }
                return (PROBES.contains(&texts[0]) && template.is_optional).then_some(None);
            }
        }
        None
    }
}

/// Whether the options of a shell or of `set` include `-e`.
pub fn has_exit_flag<'a>(mut flags: impl Iterator<Item = &'a str>) -> bool {
    flags.any(|flag| {
        flag == "errexit"
            || (flag.starts_with('-') && !flag.starts_with("--") && flag.contains('e'))
    })
}

fn evaluate_test(operands: &[&str]) -> Truth {
    match *operands {
        _ if operands.iter().any(|operand| operand.contains([UNKNOWN, '*'])) => None,
        [left, "=" | "==" | "-eq", right] => Some(left == right),
        [left, "!=" | "-ne", right] => Some(left != right),
        ["-z", text] => Some(text.is_empty()),
        ["-n", text] | [text] => Some(!text.is_empty()),
        _ => None,
    }
}

/// Appends `path` to the absolute `directory`, and resolves `.` and `..` lexically.
pub fn join_path(directory: &str, path: &str) -> String {
    let start = if path.starts_with(['/', UNKNOWN]) { "" } else { directory };
    let mut names = Vec::new();
    for name in start.split('/').chain(path.split('/')) {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            _ => names.push(name),
        }
    }
    // A longer path does not exist on Linux.
    Some(format!("/{}", names.join("/")))
        .filter(|path| path.len() <= 4096)
        .unwrap_or(UNKNOWN.into())
}

/// Returns, for each of `segments`, whether `||` handles its failure, and whether only `&&` follows.
fn list_failure_outcomes(segments: &[Segment<'_>]) -> Vec<(bool, bool)> {
    let (mut is_handled, mut ends_script, mut is_last) = (false, true, true);
    let mut outcomes = Vec::from_iter(segments.iter().rev().map(|segment| {
        match segment.separator {
            _ if is_last => {}
            "&&" | "|" | "(" | ")" => {}
            "||" => (is_handled, ends_script) = (true, false),
            _ => (is_handled, ends_script) = (false, false),
        }
        is_last &= segment.words.is_empty();
        (is_handled, ends_script)
    }));
    outcomes.reverse();
    outcomes
}

/// Splits `text` into simple commands, without comments, redirections and here-documents.
fn split_segments(text: &str) -> Vec<Segment<'_>> {
    let (mut segments, mut segment) = (Vec::<Segment<'_>>::new(), Segment::default());
    let (mut rest, mut delimiters) = (text, Vec::new());
    let take_word = |rest: &mut &'_ str| -> (usize, &str) {
        *rest = rest.trim_start_matches([' ', '\t']);
        let is_delimiter = |byte: u8| byte.is_ascii_whitespace() || b";&|()<>".contains(&byte);
        let (start, length) = (text.len() - rest.len(), measure_word(rest, '\\', is_delimiter));
        *rest = &rest[length..];
        (start, &text[start..start + length])
    };
    while let Some(first) = rest.chars().next() {
        let after_descriptor =
            rest.trim_prefix(|first: char| first.is_ascii_digit() || first == '&');
        if after_descriptor.starts_with(['<', '>']) {
            let is_here_document =
                after_descriptor.starts_with("<<") && !after_descriptor.starts_with("<<<");
            rest = after_descriptor.trim_start_matches(['<', '>']).trim_prefix(['&', '-', '|']);
            let (_, target) = take_word(&mut rest);
            delimiters.extend(is_here_document.then(|| target.trim_matches(['\'', '"', '\\'])));
        } else if let Some(separator) =
            SEPARATORS.into_iter().find(|separator| rest.starts_with(separator))
        {
            rest = &rest[separator.len()..];
            let is_continued = separator == "\n"
                && segment.words.is_empty()
                && segments.last().is_some_and(|last| matches!(last.separator, "&&" | "||" | "|"));
            if !is_continued {
                segments.push(Segment { separator, ..std::mem::take(&mut segment) });
            }
            for delimiter in
                if separator == "\n" { std::mem::take(&mut delimiters) } else { Vec::new() }
            {
                while let Some((line, following)) = rest.split_once('\n') {
                    rest = following;
                    if line.trim() == delimiter {
                        break;
                    }
                }
            }
        } else if first == '#' {
            rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
        } else if first.is_ascii_whitespace() {
            rest = &rest[1..];
        } else {
            segment.words.push(take_word(&mut rest));
        }
    }
    segments.push(segment);
    segments
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Formats each command of `script`, with `?` if it is conditional and `!` if it is fatal.
    fn list_commands(script: &str) -> String {
        let (budget, mut commands) = (&Budget::new(1 << 20), Vec::new());
        let interpreter = Interpreter {
            variables: Variables::new(),
            directory: "/".into(),
            budget,
            exits_on_error: false,
        };
        interpreter.run_script(&LogicalText::new(script, 1, '\\', false), &mut |command| {
            let words = Vec::from_iter(command.words.iter().map(|word| &*word.text));
            let suffix = match (command.is_conditional, command.is_fatal && !command.is_optional) {
                (true, _) => "?",
                (_, true) => "!",
                _ => "",
            };
            commands.push(format!("{}{}{suffix}", command.directory, words.join(" ")));
        });
        commands.join(", ")
    }

    #[test]
    fn follows_control_flow() {
        for (script, expected) in [
            ("a 2>&1 >log && (cd x && b) && c # d", "/a!, /xb!, /c!"),
            ("a; b | c", "/a, /b, /c!"),
            ("set -eux; a; b || c", "/a!, /b"),
            ("V=1; if [ $V = 0 ]; then a; elif [ -n \"$V\" ]; then b; else c; fi; d", "/b, /d!"),
            ("[ -f x ] && a || { b; c; }; d", "/a?, /b?, /c?, /d!"),
            ("case $X in 1|2) a;; *) b;; esac && c", "/a?, /b?, /c!"),
            ("f() { a; }\nfor i in 1; do b; done\nc", "/a?, /b?, /c!"),
            ("cat <<'E' > x\na\nE\nV=1 env W=2 b $V &&\n c", "/cat, /b \0!, /c!"),
        ] {
            assert_eq!(list_commands(script), expected, "{script}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn lists_at_most_one_command_for_each_byte(script in "(if |then |fi|A=|\\$\\{A|cd |[ a;&|<>'\"\\\\\né$#%/(){}`*])*") {
            prop_assert!(list_commands(&script).matches(", /").count() <= script.len());
        }
    }
}
