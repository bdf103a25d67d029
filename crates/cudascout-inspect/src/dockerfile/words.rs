//! Splits and expands the words of instructions and of shell commands.

use std::{cell::Cell, collections::BTreeMap, rc::Rc};

/// Stands for a part of a word whose value is unknown until the build runs.
pub const UNKNOWN: char = '\0';
const MAX_NESTING_DEPTH: usize = 32;

/// The value of a variable or a word, and the line that defines it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    pub text: Rc<str>,
    pub line: usize,
}

impl Value {
    pub fn new(text: &str, line: usize) -> Self {
        Self { text: text.into(), line }
    }

    pub fn is_known(&self) -> bool {
        !self.text.contains(UNKNOWN)
    }
}

pub type Variables = BTreeMap<String, Value>;

/// The remaining work for one Dockerfile, in bytes. A few lines can expand to any size.
#[derive(Debug)]
pub struct Budget(Cell<usize>);

impl Budget {
    pub fn new(size: usize) -> Self {
        Self(Cell::new(size))
    }

    /// Subtracts `size`, and returns whether anything remains.
    pub fn charge_bytes(&self, size: usize) -> bool {
        self.0.update(|remaining| remaining.saturating_sub(size));
        self.0.get() > 0
    }
}

/// The text of an instruction or a here-document, without line continuations.
#[derive(Debug, Default)]
pub struct LogicalText {
    pub text: String,
    /// The offset in `text` at which each source line starts, with its number.
    lines: Vec<(usize, usize)>,
}

impl LogicalText {
    /// Joins the lines of `source`, which starts at `first_line`. With `removes_comments`, it omits
    /// the blank lines and comment lines after a continuation, as Docker does.
    pub fn new(source: &str, first_line: usize, escape: char, removes_comments: bool) -> Self {
        let mut logical = Self::default();
        for (line, number) in source.lines().zip(first_line..) {
            let trimmed = line.trim();
            if removes_comments
                && number > first_line
                && (trimmed.is_empty() || trimmed.starts_with('#'))
            {
                continue;
            }
            logical.lines.push((logical.text.len(), number));
            match line.trim_end().strip_suffix(escape) {
                Some(start) => logical.text += start,
                None => logical.text.extend([line, "\n"]),
            }
        }
        logical
    }

    pub fn get_line(&self, offset: usize) -> usize {
        let count = self.lines.partition_point(|(start, _)| *start <= offset);
        self.lines.get(count.saturating_sub(1)).map_or(1, |(_, number)| *number)
    }

    /// Iterates over the unexpanded words of an instruction, each with its offset.
    pub fn iter_words(&self, escape: char) -> impl Iterator<Item = (usize, &str)> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start =
                end + self.text[end..].find(|character: char| !character.is_ascii_whitespace())?;
            end = start
                + measure_word(&self.text[start..], escape, |byte| byte.is_ascii_whitespace());
            Some((start, &self.text[start..end]))
        })
    }
}

/// Returns the length of the word that starts `text`: up to the first byte for which `is_delimiter`
/// is true, outside quotes and substitutions.
pub fn measure_word(text: &str, escape: char, is_delimiter: impl Fn(u8) -> bool) -> usize {
    let (bytes, mut closers, mut index) = (text.as_bytes(), Vec::new(), 0);
    while let Some(&byte) = bytes.get(index) {
        match (closers.last(), byte, bytes.get(index + 1)) {
            (Some(&closer), ..) if closer == byte => drop(closers.pop()),
            (Some(b'\''), ..) => {}
            _ if char::from(byte) == escape => index += 1,
            (None, ..) if is_delimiter(byte) => break,
            (_, b'$', Some(&opener @ (b'(' | b'{'))) => {
                closers.push(if opener == b'(' { b')' } else { b'}' });
                index += 1;
            }
            (Some(b')'), b'(', _) => closers.push(b')'),
            (Some(b'"'), b'\'', _) => {}
            (_, b'\'' | b'"' | b'`', _) => closers.push(byte),
            _ => {}
        }
        index += 1;
    }
    index.min(text.len())
}

/// Expands variables and removes quotes.
#[derive(Clone, Copy)]
pub struct Expander<'a> {
    pub variables: &'a Variables,
    pub budget: &'a Budget,
    pub escape: char,
}

impl Expander<'_> {
    /// Expands `word` to one value, as in an assignment.
    pub fn expand_word(self, word: &str) -> String {
        self.expand_nested(word, false, 0).concat()
    }

    /// Expands `word`, and splits the values of unquoted variables at white space, as a shell does.
    pub fn expand_fields(self, word: &str) -> Vec<String> {
        let mut fields = self.expand_nested(word, true, 0);
        let is_empty_string = fields.len() == 1 && word.starts_with(['"', '\'']);
        fields.retain(|field| is_empty_string || !field.is_empty());
        fields
    }

    fn expand_nested(self, word: &str, splits_fields: bool, depth: usize) -> Vec<String> {
        let (mut fields, mut field) = (Vec::new(), String::new());
        let (mut rest, mut is_quoted) = (word, false);
        while let Some(character) = pop_character(&mut rest) {
            match character {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => {
                    let literal;
                    (literal, rest) = rest.split_once('\'').unwrap_or((rest, ""));
                    field += literal;
                }
                _ if character == self.escape
                    && (!is_quoted || rest.starts_with(['"', '$', '`', self.escape])) =>
                {
                    field.extend(pop_character(&mut rest));
                }
                '`' => {
                    rest = rest.split_once('`').map_or("", |(_, rest)| rest);
                    field.push(UNKNOWN);
                }
                '$' => {
                    let mut value = self.expand_substitution(&mut rest, depth);
                    if !self.budget.charge_bytes(value.len()) {
                        value = UNKNOWN.into();
                    }
                    let is_separator = |character: char| {
                        splits_fields && !is_quoted && character.is_ascii_whitespace()
                    };
                    for (index, part) in value.split(is_separator).enumerate() {
                        fields.extend((index > 0).then(|| std::mem::take(&mut field)));
                        field += part;
                    }
                }
                _ => field.push(character),
            }
        }
        fields.push(field);
        fields
    }

    /// Consumes and expands the start of `rest`, which follows a `$`.
    fn expand_substitution(self, rest: &mut &str, depth: usize) -> String {
        if let Some(opener) = rest.chars().next().filter(|first| matches!(first, '{' | '(')) {
            let closer = if opener == '{' { b'}' } else { b')' };
            let length = measure_word(&rest[1..], self.escape, |byte| byte == closer);
            let expression = &rest[1..=length];
            *rest = rest.get(length + 2..).unwrap_or_default();
            let is_evaluated = opener == '{' && depth < MAX_NESTING_DEPTH;
            let value = is_evaluated.then(|| self.evaluate_expression(expression, depth + 1));
            return value.flatten().unwrap_or_else(|| UNKNOWN.into());
        }
        let name;
        (name, *rest) = split_name(rest);
        match self.variables.get(name) {
            Some(value) => value.text.to_string(),
            None if name.is_empty() && !rest.starts_with(['?', '@', '*', '!', '#', '$']) => {
                "$".to_owned()
            }
            None => UNKNOWN.into(),
        }
    }

    /// Evaluates the text in `${…}`. Returns `None` if the result is unknown.
    fn evaluate_expression(self, expression: &str, depth: usize) -> Option<String> {
        let (name, modifier) = split_name(expression);
        let value = self.variables.get(name).map(|value| &*value.text);
        let operators =
            [":-", ":=", ":+", ":?", "-", "=", "+", "?", "%%", "%", "##", "#", "//", "/"];
        let operator = operators.into_iter().find(|operator| modifier.starts_with(operator));
        let Some(operator) = operator else {
            return value.filter(|_| modifier.is_empty()).map(str::to_owned);
        };
        let operand = self.expand_nested(&modifier[operator.len()..], false, depth).concat();
        // The base image may define any variable, but rarely one that has a default here.
        let set_value = value.filter(|value| !(value.is_empty() && operator.starts_with(':')));
        match operator.trim_prefix(":") {
            "-" | "=" => return Some(set_value.map_or(operand, str::to_owned)),
            "+" => return Some(set_value.map_or_default(|_| operand)),
            "?" => return set_value.map(str::to_owned),
            _ => {}
        }
        let value = value
            .filter(|value| !value.contains(UNKNOWN) && self.budget.charge_bytes(value.len()))?;
        let literal = operand.trim_matches('*');
        let (pattern, replacement) = operand.split_once('/').unwrap_or((&operand, ""));
        if literal.is_empty() || literal.contains(['*', '?', '[', UNKNOWN]) {
            return None;
        }
        let result = match (operator, operand.starts_with('*'), operand.ends_with('*')) {
            ("%" | "%%", false, false) => value.trim_suffix(literal),
            ("#" | "##", false, false) => value.trim_prefix(literal),
            ("%", false, true) => value.rsplit_once(literal).map_or(value, |(start, _)| start),
            ("%%", false, true) => value.split(literal).next()?,
            ("#", true, false) => value.split_once(literal).map_or(value, |(_, end)| end),
            ("##", true, false) => value.rsplit(literal).next()?,
            ("/", false, false) => &value.replacen(pattern, replacement, 1),
            ("//", false, false) if self.budget.charge_bytes(value.len() * replacement.len()) => {
                &value.replace(pattern, replacement)
            }
            _ => return None,
        };
        Some(result.to_owned())
    }
}

fn pop_character(text: &mut &str) -> Option<char> {
    let character = text.chars().next()?;
    *text = &text[character.len_utf8()..];
    Some(character)
}

/// Splits `text` after the variable name at its start, which may be empty.
pub fn split_name(text: &str) -> (&str, &str) {
    let is_end = |character: char| !character.is_ascii_alphanumeric() && character != '_';
    text.split_at(text.find(is_end).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_like_shell() {
        let variables = [("V", "12.4.1"), ("EMPTY", ""), ("LIST", "a b")];
        let variables =
            &variables.map(|(name, text)| (name.to_owned(), Value::new(text, 1))).into();
        let expander = Expander { variables, budget: &Budget::new(1000), escape: '\\' };
        for (word, expected) in [
            ("cu${V%.*}-$V", "cu12.4-12.4.1"),
            ("${V%%.*},${V#*.},${V##*.},${V//./},${V/./-}", "12,4.1,1,1241,12-4.1"),
            ("${EMPTY:-${V}}${EMPTY-x}${UNSET:+x}${V:+y}", "12.4.1y"),
            (r#"x$LIST"$LIST"'$V'\$V"#, "xa|ba b$V$V"),
            ("$(echo ')' $(date))-$UNSET-`id`-${V:0:2}", "\0-\0-\0-\0"),
        ] {
            assert_eq!(expander.expand_fields(word).join("|"), expected, "{word}");
        }
    }
}
