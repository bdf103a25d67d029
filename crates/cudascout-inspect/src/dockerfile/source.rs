//! The text of a Dockerfile: its line numbers, and the diagnostics and fixes that refer to them.

use std::fmt::Display;

use cudascout_core::{
    Certainty, Diagnostic, Fix,
    diagnostic::{Action, SourceLocation, Subject},
};

use super::{rule_catalog::DOCKERFILE_PART_NOT_CHECKED, words::UNKNOWN};

#[derive(Debug)]
pub struct SourceText<'a> {
    display_path: &'a str,
    /// Each line with its offset.
    lines: Vec<(usize, &'a str)>,
}

impl<'a> SourceText<'a> {
    pub fn new(display_path: &'a str, text: &'a str) -> Self {
        let lines = text
            .split_inclusive('\n')
            .scan(0, |offset, line| Some((std::mem::replace(offset, *offset + line.len()), line)));
        Self { display_path, lines: lines.collect() }
    }

    /// Returns the number of the line that has the byte at `offset`.
    pub fn get_line_number(&self, offset: usize) -> usize {
        self.lines.partition_point(|(start, _)| *start <= offset)
    }

    pub fn locate_line(&self, line: usize) -> SourceLocation {
        SourceLocation::new(self.display_path, line)
    }

    pub fn get_line_text(&self, line: usize) -> &'a str {
        self.lines.get(line.wrapping_sub(1)).map_or("", |(_, text)| text)
    }

    /// Iterates over the numbers of the lines that have `text`, except comments.
    pub fn iter_lines_with(&self, text: &str) -> impl Iterator<Item = usize> {
        let has_text = move |line: &str| line.contains(text) && !line.trim_start().starts_with('#');
        (1..=self.lines.len()).filter(move |line| has_text(self.get_line_text(*line)))
    }

    /// Returns the first line of the `RUN` instruction that includes `line`.
    pub fn find_instruction_start(&self, line: usize) -> usize {
        let is_start = |number: &usize| {
            self.get_line_text(*number)
                .split_whitespace()
                .next()
                .is_some_and(|word| word.eq_ignore_ascii_case("RUN"))
        };
        (1..=line).rfind(is_start).unwrap_or(line)
    }

    /// Moves each edit of `fix` from the first line of a command to the line that has its text. If
    /// a variable produces that text, the edit becomes an instruction.
    pub fn relocate_edits(&self, mut fix: Fix) -> Fix {
        for action in &mut fix.actions {
            let Action::EditFile(edit) = action else { continue };
            let Some(first_line) =
                edit.location.line.filter(|_| edit.location.path == self.display_path)
            else {
                continue;
            };
            let is_continued = |line: &usize| {
                let previous = self.get_line_text(line - 1).trim();
                *line == first_line || previous.ends_with('\\') || previous.starts_with('#')
            };
            let mut lines = (first_line..=self.lines.len()).take_while(is_continued);
            match lines.find(|line| contains_word(self.get_line_text(*line), &edit.old_text)) {
                Some(line) => edit.location.line = Some(line),
                None => {
                    let instruction = format!(
                        "in {}, use `{}` instead of `{}`",
                        edit.location, edit.new_text, edit.old_text
                    );
                    *action = Action::Manual { instruction };
                }
            }
        }
        fix
    }

    /// Finds the line that has `text`: `line` itself, or else the nearest `ARG` before it whose
    /// default has it.
    pub fn find_definition(&self, line: usize, text: &str) -> Option<usize> {
        let is_argument = |number: &usize| {
            let (keyword, rest) =
                self.get_line_text(*number).trim().split_once(' ').unwrap_or_default();
            keyword.eq_ignore_ascii_case("ARG")
                && rest.split_once('=').is_some_and(|(_, value)| value.contains(text))
        };
        self.get_line_text(line)
            .contains(text)
            .then_some(line)
            .or_else(|| (1..line).rfind(is_argument))
    }

    /// Creates the fix that replaces `old_text`, which `line` uses, with `new_text`.
    pub fn create_edit(&self, line: usize, old_text: &str, new_text: &str) -> Option<Fix> {
        let line = self.find_definition(line, old_text)?;
        (self.get_line_text(line).matches(old_text).count() == 1)
            .then(|| Fix::edit_file(&self.locate_line(line), old_text, new_text))
    }

    /// Creates the fix that changes the setting `name` in `line` from `old_value` to `new_value`.
    pub fn create_value_edit(
        &self,
        line: usize,
        name: &str,
        old_value: &str,
        new_value: &str,
    ) -> Fix {
        let assignment = format!("{name}={old_value}");
        let old_text =
            if self.get_line_text(line).contains(&assignment) { &assignment } else { old_value };
        let text = self.find_definition(line, old_text).map_or("", |line| self.get_line_text(line));
        let preceding_text = text.split(old_text).next().unwrap_or_default();
        let is_quoted = preceding_text.matches(['"', '\'']).count() % 2 == 1;
        let quote = if is_quoted || !new_value.contains([';', ' ']) { "" } else { "\"" };
        let new_text = format!("{}{quote}{new_value}{quote}", old_text.trim_suffix(old_value));
        (self.create_edit(line, old_text, &new_text))
            .unwrap_or_else(|| Fix::instruct(format!("set {name} to {new_value}")))
    }

    /// Reports that `description`, in `line`, was not checked because of `cause`.
    pub fn report_unchecked(
        &self,
        line: usize,
        description: impl Display,
        cause: &str,
    ) -> Diagnostic {
        let message = format!("{description} was not checked: {cause}").replace(UNKNOWN, "…");
        Diagnostic::new(
            &DOCKERFILE_PART_NOT_CHECKED,
            Subject::File(self.display_path.to_owned()),
            message,
        )
        .limit_certainty(Certainty::Likely)
        .with_location(self.locate_line(line))
    }
}

/// Whether `line` has `text` where it is not part of a longer name.
fn contains_word(line: &str, text: &str) -> bool {
    let is_name_character =
        |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    line.match_indices(text).any(|(start, _)| {
        !line[..start].ends_with(is_name_character)
            && !line[start + text.len()..].starts_with(is_name_character)
    })
}
