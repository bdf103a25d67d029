//! The commands of a shell script, as in `sh -c 'cd build && cmake ..'`.

use std::ops::Range;

use cudascout_core::Code;

use super::shell_words::{get_program_name, parse_assignment};

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
const MAX_COMMANDS: usize = 64;

/// Commands that build nothing, and change no existing file.
#[rustfmt::skip]
const READ_ONLY_COMMANDS: [&str; 19] = [
    "mkdir", "set", "echo", "printf", "pwd", "true", "false", ":", "ls", "cat", "head", "tail", "grep",
    "test", "[", "which", "sleep", "date", "wait",
];

/// Commands that build nothing, and may change a build's input files.
const FILE_COMMANDS: [&str; 7] = ["rm", "cp", "mv", "ln", "tee", "touch", "chmod"];

/// After one of these, the variables, the working directory or the control flow are unknown.
#[rustfmt::skip]
const STATE_COMMANDS: [&str; 26] = [
    "cd", "export", "unset", "source", ".", "eval", "pushd", "popd", "module", "ml", "conda", "mamba",
    "micromamba", "spack", "alias", "declare", "read", "if", "for", "while", "until", "case",
    "function", "{", "!", "[[",
];

/// A job count at the end of a command does not affect the check.
const JOB_OPTIONS: [&str; 6] =
    [" -j", " -j ", " --parallel ", " --parallel=", " --jobs ", " --jobs="];

/// One build command in a script, with the state that the preceding commands leave.
#[derive(Clone, Debug, Default)]
pub struct ScriptContext {
    /// The whole command line, unmodified.
    pub words: Vec<String>,
    /// The index of the script in `words`.
    index: usize,
    /// The byte range of the build command in the script.
    span: Range<usize>,
    /// Each `cd` before that command.
    pub directory_changes: Vec<String>,
    pub exported_variables: Vec<(String, String)>,
    /// The `NAME=VALUE` words before that command.
    pub inline_variables: Vec<(String, String)>,
    /// The operands of each preceding `rm`, each with the number of preceding `directory_changes`.
    pub removed_paths: Vec<(usize, String)>,
    /// A preceding command may have changed files in a way that is not modelled.
    pub may_have_changed_files: bool,
    /// `||` handles its failure, or makes it run only after another failure.
    pub is_optional: bool,
}

#[derive(Debug, Default)]
pub struct ParsedScript {
    /// Each build command with its words.
    pub commands: Vec<(ScriptContext, Vec<String>)>,
    /// Each part that was skipped, with the cause.
    pub unparsed: Vec<(String, &'static str)>,
}

impl ParsedScript {
    /// Returns `None` unless `words` are `sh -c SCRIPT` or an equivalent.
    pub fn from_words(words: &[String]) -> Option<Self> {
        let (shell, rest) = words.split_first()?;
        let is_option = |(index, word): &(usize, &String)| {
            word.starts_with('-')
                || (*index > 0
                    && rest[index - 1].starts_with('-')
                    && rest[index - 1].ends_with('o'))
        };
        let option_count = rest.iter().enumerate().take_while(is_option).count();
        let has_script = rest[..option_count]
            .iter()
            .any(|flag| flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c'));
        let text = rest
            .get(option_count)
            .filter(|_| has_script && SHELLS.contains(&&*get_program_name(shell)))?;
        let mut state = ScriptContext {
            words: words.to_vec(),
            index: option_count + 1,
            ..ScriptContext::default()
        };
        let (mut parsed, mut start, mut follows_or) = (Self::default(), 0, false);
        while start < text.len() {
            let result = scan_command(text, start).and_then(|segment| {
                state.is_optional = follows_or || segment.separator == "||";
                parsed.add_command(text, &segment, &mut state)?;
                Ok(segment)
            });
            match result {
                Ok(segment) => (start, follows_or) = (segment.next, segment.separator == "||"),
                Err(cause) => {
                    parsed.unparsed.push((text[start..].trim().to_owned(), cause));
                    break;
                }
            }
        }
        Some(parsed)
    }

    /// An error means that the rest of the script cannot be checked.
    fn add_command(
        &mut self,
        text: &str,
        segment: &Segment,
        state: &mut ScriptContext,
    ) -> Result<(), &'static str> {
        const UNKNOWN_STATE: &str = "only a shell can evaluate its first command";
        let source = text[segment.span.clone()].trim();
        let start = segment.span.end - text[segment.span.clone()].trim_start().len();
        let without_jobs = ["$(nproc)", "\"$(nproc)\"", "`nproc`"].iter().find_map(|count| {
            let rest = source.strip_suffix(count)?;
            JOB_OPTIONS.iter().find_map(|option| rest.strip_suffix(option))
        });
        let source = without_jobs.unwrap_or(source).trim_end();
        let is_literal = segment.first_expansion.is_none_or(|index| index >= start + source.len())
            && !segment.has_late_arguments;
        let command = shlex::split(source).ok_or("it has an unterminated quote")?;
        let words = Vec::from_iter(command.iter().map(String::as_str));
        let program = words.iter().copied().find(|word| parse_assignment(word).is_none());
        let has_substitution = source.contains("$(") || source.contains('`');
        match (program, &words[..]) {
            (_, []) => {}
            (_, ["cd", directory]) if is_literal && !directory.starts_with('-') => {
                state.directory_changes.push((*directory).to_owned());
            }
            (_, ["export", operands @ ..]) if is_literal => {
                state
                    .exported_variables
                    .extend(operands.iter().filter_map(|word| parse_assignment(word)));
            }
            (_, ["unset", names @ ..]) if is_literal => {
                state
                    .exported_variables
                    .extend(names.iter().map(|name| ((*name).to_owned(), String::new())));
            }
            (_, ["rm", operands @ ..]) if is_literal => {
                let paths = operands.iter().filter(|word| !word.starts_with('-'));
                let depth = state.directory_changes.len();
                state.removed_paths.extend(paths.map(|path| (depth, (*path).to_owned())));
            }
            (_, ["exit", ..]) if state.is_optional => {}
            (None, _) => return Err(UNKNOWN_STATE),
            (Some(program), _) if STATE_COMMANDS.contains(&program) => return Err(UNKNOWN_STATE),
            (Some(program), _) if READ_ONLY_COMMANDS.contains(&program) && !has_substitution => {
                state.may_have_changed_files |= segment.has_redirection;
            }
            (Some(program), _) if FILE_COMMANDS.contains(&program) && !has_substitution => {
                state.may_have_changed_files = true;
            }
            _ if !is_literal => {
                self.unparsed.push((source.to_owned(), "only a shell can expand its arguments"));
                state.may_have_changed_files = true;
            }
            _ if self.commands.len() == MAX_COMMANDS => {
                return Err("the script has more than 64 build commands");
            }
            _ => {
                let span = start..start + source.len();
                self.commands.push((ScriptContext { span, ..state.clone() }, command));
            }
        }
        Ok(())
    }
}

impl ScriptContext {
    /// Whether a problem of `code` in this command fails the script, whatever its other commands do.
    pub fn is_failure_certain(&self, code: Code) -> bool {
        let depends_on_files = !matches!(
            code,
            Code::ArchInvalid | Code::ArchNotBuilt | Code::ArchJitOnly | Code::ArchUnsupported
        );
        !(self.is_optional || (self.may_have_changed_files && depends_on_files))
    }

    /// Adds `text` to the build command.
    pub fn append_to_command(&mut self, text: &str) {
        self.words[self.index].insert_str(self.span.end, &format!(" {text}"));
        self.span.end += text.len() + 1;
    }

    /// Returns the whole command line, with `command` instead of the build command.
    pub fn replace_command(&self, command: &str) -> Vec<String> {
        let mut words = self.words.clone();
        words[self.index].replace_range(self.span.clone(), command);
        words
    }
}

/// One simple command. Offsets are bytes of the script.
#[derive(Debug, Default)]
struct Segment {
    /// Its words up to the first redirection or comment.
    span: Range<usize>,
    first_expansion: Option<usize>,
    has_redirection: bool,
    /// Arguments follow a redirection.
    has_late_arguments: bool,
    separator: &'static str,
    /// The start of the next command.
    next: usize,
}

/// Whether an unquoted separator divides `text` into several commands.
pub fn has_several_commands(text: &str) -> bool {
    scan_command(text, 0).is_ok_and(|segment| !text[segment.next..].trim().is_empty())
}

fn scan_command(text: &str, start: usize) -> Result<Segment, &'static str> {
    let mut segment = Segment { next: text.len(), ..Segment::default() };
    let (bytes, mut index, mut end) = (text.as_bytes(), start, None);
    let (mut quote, mut substitution_depth) = (None, 0_usize);
    let (mut word_start, mut expects_target) = (start, false);
    while let Some(&byte) = bytes.get(index) {
        let is_plain = quote.is_none() && substitution_depth == 0;
        let rest = &bytes[index..];
        if is_plain {
            let mut separators = ["&&", "||", "|&", ";", "\n", "|", "&"].into_iter();
            let separator = separators.find(|separator| rest.starts_with(separator.as_bytes()));
            if let Some(separator) = separator.filter(|_| !rest.starts_with(b"&>")) {
                (segment.separator, segment.next) = (separator, index + separator.len());
                break;
            } else if rest.starts_with(b"<<") {
                return Err("it has a here-document");
            } else if matches!(byte, b'<' | b'>' | b'&') {
                // The `2` of `2>&1` is not an argument.
                let is_descriptor = bytes[word_start..index].iter().all(u8::is_ascii_digit);
                end.get_or_insert(if is_descriptor { word_start } else { index });
                index += rest.iter().take_while(|byte| b"<>&".contains(byte)).count();
                (word_start, expects_target, segment.has_redirection) = (index, true, true);
                continue;
            } else if byte == b'#' && index == word_start {
                end.get_or_insert(index);
                index += rest.iter().take_while(|byte| **byte != b'\n').count();
                continue;
            } else if matches!(byte, b' ' | b'\t') {
                (index, word_start) = (index + 1, index + 1);
                continue;
            } else if index == word_start && !std::mem::take(&mut expects_target) {
                let is_descriptor = byte.is_ascii_digit() && rest.get(1) == Some(&b'>');
                segment.has_late_arguments |= segment.has_redirection && !is_descriptor;
            }
        }
        match (quote, byte) {
            (Some(open), _) if open == byte => quote = None,
            (Some(b'\''), _) => {}
            (_, b'\\') => index += 1,
            (_, b'$' | b'`') | (None, b'*' | b'?' | b'~' | b'{') => {
                segment.first_expansion.get_or_insert(index);
                if quote.is_none() && byte == b'`' {
                    quote = Some(byte);
                }
            }
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b'(') if substitution_depth > 0 || bytes[..index].ends_with(b"$") => {
                substitution_depth += 1;
            }
            (None, b')') if substitution_depth > 0 => substitution_depth -= 1,
            (None, b'(' | b')') => return Err("it has a subshell or a function"),
            _ => {}
        }
        index += 1;
    }
    segment.span = start..end.unwrap_or(index.min(text.len()));
    Ok(segment)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse_script(script: &str) -> ParsedScript {
        ParsedScript::from_words(&["/bin/bash", "-ec", script].map(str::to_owned)).unwrap()
    }

    #[test]
    fn finds_and_replaces_each_command() {
        let text = "mkdir -p b && cd b; export A='1;2' # c\n cmake '-DX=a;b' .. 2>&1 | tee $LOG; make -j$(nproc) > log 2>&1";
        let parsed = parse_script(text);
        assert_eq!(parsed.unparsed, []);
        let [(script, words), (_, later_words)] = &parsed.commands[..] else {
            panic!("{parsed:?}")
        };
        assert_eq!(words, &["cmake", "-DX=a;b", ".."]);
        assert_eq!(later_words, &["make"]);
        assert_eq!(
            (&script.directory_changes[0][..], &script.exported_variables[0].1[..]),
            ("b", "1;2")
        );
        assert_eq!(script.replace_command("X")[2], text.replace("cmake '-DX=a;b' ..", "X"));
    }

    #[test]
    fn reports_parts_that_need_a_shell() {
        for script in [
            "cd $DIR && make",
            "nvcc *.cu",
            "export PATH=\"/x:$PATH\"; make",
            "A=1; make",
            "(make)",
            "make 'x",
            "make > log ARCH=sm_80",
            "cat <<E\nmake\nE",
            "if true; then make; fi",
        ] {
            let parsed = parse_script(script);
            assert_eq!((parsed.commands.len(), parsed.unparsed.len()), (0, 1), "{script}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn span_contains_command(text in "(cd |make|export |A=| 2|[ ;&|>'\"\\\\\né$#()`])*") {
            for (script, words) in parse_script(&text).commands {
                prop_assert_eq!(shlex::split(&text[script.span]), Some(words));
            }
        }
    }
}
