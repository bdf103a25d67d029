//! The grammar of cmake-language(7): command invocations, their arguments, and comments.

use cudascout_core::host::HostPath;

use crate::check::reader::CommandReader;

const BLOCKS: [&str; 6] = ["if", "foreach", "while", "function", "macro", "block"];

/// One command invocation, such as `set(A "b c")`.
#[derive(Debug)]
pub struct Call {
    /// In lower case.
    pub command: String,
    /// With escape sequences decoded, and unquoted lists split. Variable references remain.
    pub arguments: Vec<String>,
    /// No argument contains a variable reference.
    pub is_literal: bool,
    /// It is outside every block, and no `return` precedes it.
    pub is_unconditional: bool,
    pub line_number: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub line_number: usize,
    pub cause: &'static str,
}

/// The calls of a file. A syntax error is reported as `not-checked`, and yields no calls.
pub fn read_calls(reader: CommandReader<'_>, path: &HostPath) -> Vec<Call> {
    parse_calls(&reader.read_optional_file(path).unwrap_or_default()).unwrap_or_else(|error| {
        reader
            .report_unchecked_file(path, format!("line {} has {}", error.line_number, error.cause));
        Vec::new()
    })
}

pub fn parse_calls(text: &str) -> Result<Vec<Call>, SyntaxError> {
    let mut lexer = Lexer { rest: text, line_number: 1 };
    let (mut calls, mut blocks, mut may_have_returned) = (Vec::new(), Vec::new(), false);
    let mut definition_depth = 0_usize;
    loop {
        lexer.skip_separation()?;
        if lexer.rest.is_empty() {
            return Ok(calls);
        }
        let mut call = lexer.read_call()?;
        let is_definition = |name: &str| usize::from(matches!(name, "function" | "macro"));
        if let Some(block) = BLOCKS.iter().find(|block| **block == call.command) {
            blocks.push(*block);
            definition_depth += is_definition(block);
        } else if call.command.strip_prefix("end").is_some_and(|name| BLOCKS.contains(&name)) {
            definition_depth -= blocks.pop().map_or(0, is_definition);
        }
        may_have_returned |= call.command == "return" && definition_depth == 0;
        call.is_unconditional = blocks.is_empty() && !may_have_returned;
        calls.push(call);
    }
}

struct Lexer<'a> {
    rest: &'a str,
    line_number: usize,
}

impl<'a> Lexer<'a> {
    fn consume(&mut self, length: usize) -> &'a str {
        let (consumed, rest) = self.rest.split_at(length);
        self.line_number += consumed.bytes().filter(|byte| *byte == b'\n').count();
        self.rest = rest;
        consumed
    }

    fn consume_while(&mut self, predicate: impl Fn(char) -> bool) -> &'a str {
        self.consume(self.rest.find(|character| !predicate(character)).unwrap_or(self.rest.len()))
    }

    fn consume_character(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.consume(character.len_utf8());
        Some(character)
    }

    fn create_error(&self, cause: &'static str) -> SyntaxError {
        SyntaxError { line_number: self.line_number, cause }
    }

    /// Skips white space, line comments and bracket comments.
    fn skip_separation(&mut self) -> Result<(), SyntaxError> {
        loop {
            self.consume_while(|character| character.is_ascii_whitespace());
            if !self.rest.starts_with('#') {
                return Ok(());
            }
            self.consume(1);
            if self.read_bracket()?.is_none() {
                self.consume_while(|character| character != '\n');
            }
        }
    }

    /// The content of `[=[ … ]=]`, if one starts here.
    fn read_bracket(&mut self) -> Result<Option<&'a str>, SyntaxError> {
        let Some(tail) = self.rest.strip_prefix('[') else { return Ok(None) };
        let level = tail.len() - tail.trim_start_matches('=').len();
        let Some(content) = tail[level..].strip_prefix('[') else { return Ok(None) };
        let length = content
            .find(&format!("]{}]", &tail[..level]))
            .ok_or_else(|| self.create_error("an unterminated bracket"))?;
        self.consume(length + 2 * (level + 2));
        Ok(Some(content[..length].trim_prefix('\n')))
    }

    fn read_call(&mut self) -> Result<Call, SyntaxError> {
        let line_number = self.line_number;
        let name = self.consume_while(|c| c.is_ascii_alphanumeric() || c == '_');
        self.consume_while(|character| matches!(character, ' ' | '\t'));
        if name.is_empty() || !self.rest.starts_with('(') {
            return Err(self.create_error("text that is not a command invocation"));
        }
        self.consume(1);
        let mut call = Call {
            command: name.to_ascii_lowercase(),
            arguments: Vec::new(),
            is_literal: true,
            is_unconditional: false,
            line_number,
        };
        let mut depth = 1_usize;
        loop {
            self.skip_separation()?;
            if let Some(content) = self.read_bracket()? {
                call.arguments.push(content.to_owned());
                continue;
            }
            match self.rest.chars().next() {
                None => return Err(SyntaxError { line_number, cause: "an unclosed parenthesis" }),
                Some(parenthesis @ ('(' | ')')) => {
                    self.consume(1);
                    depth = if parenthesis == '(' { depth + 1 } else { depth - 1 };
                    if depth == 0 {
                        return Ok(call);
                    }
                    call.arguments.push(parenthesis.to_string());
                }
                Some('"') => {
                    let argument = self.read_quoted(&mut call)?;
                    call.arguments.push(argument);
                }
                Some(_) => self.read_unquoted(&mut call)?,
            }
        }
    }

    fn read_quoted(&mut self, call: &mut Call) -> Result<String, SyntaxError> {
        let (unterminated, mut value) = (self.create_error("an unterminated quote"), String::new());
        self.consume(1);
        loop {
            match self.consume_character() {
                None => return Err(unterminated),
                Some('"') => return Ok(value),
                Some(character) => self.append_element(character, &mut value, call),
            }
        }
    }

    fn read_unquoted(&mut self, call: &mut Call) -> Result<(), SyntaxError> {
        let mut value = String::new();
        while let Some(character) = self.rest.chars().next() {
            match character {
                '(' | ')' | '#' => break,
                _ if character.is_ascii_whitespace() => break,
                // The legacy form `-Da="b c"` keeps its quotes.
                '"' => value += &format!("\"{}\"", self.read_quoted(call)?),
                ';' => {
                    self.consume(1);
                    call.arguments.extend((!value.is_empty()).then(|| std::mem::take(&mut value)));
                }
                _ => {
                    self.consume(character.len_utf8());
                    self.append_element(character, &mut value, call);
                }
            }
        }
        call.arguments.extend((!value.is_empty()).then_some(value));
        Ok(())
    }

    /// Appends `character`, which was consumed, or the escape sequence that it starts.
    fn append_element(&mut self, character: char, value: &mut String, call: &mut Call) {
        if character == '$' {
            call.is_literal &= !["{", "ENV{", "CACHE{"].iter().any(|s| self.rest.starts_with(s));
        }
        if character != '\\' {
            return value.push(character);
        }
        match self.consume_character() {
            None | Some('\n') => {}
            Some('t') => value.push('\t'),
            Some('r') => value.push('\r'),
            Some('n') => value.push('\n'),
            Some(escaped) => value.push(escaped),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn parses_every_argument_form() {
        let text = "#[=[ set(A 1) ]] \n]=]\nSeT (A \"b) #\\\"\\\nc\" [==[\n${d}]]]==] e;;f\\ g #x)\n -Dh=\"i j\" (k))";
        let calls = parse_calls(text).unwrap();
        assert_eq!((calls.len(), &*calls[0].command, calls[0].line_number), (1, "set", 3));
        let expected = ["A", "b) #\"c", "${d}]]", "e", "f g", "-Dh=\"i j\"", "(", "k", ")"];
        assert_eq!(calls[0].arguments, expected);
        assert!(calls[0].is_literal);
    }

    #[test]
    fn reports_line_of_syntax_error() {
        for text in ["\nset(A \"b)", "\nset(A", "\n#[[ x", "\nword"] {
            assert_eq!(parse_calls(text).unwrap_err().line_number, 2, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn preserves_bracket_content_and_terminates(text in "(set|[()\\[\\]=#\"\\\\;$ é{\n]){0,24}") {
            let _ = parse_calls(&text);
            let calls = parse_calls(&format!("a([=========[x{text}x]=========])")).unwrap();
            prop_assert_eq!(&calls[0].arguments, &[format!("x{text}x")]);
        }
    }
}
