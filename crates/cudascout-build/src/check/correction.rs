//! Applies edits to a command line, and formats the result for the user's shell.

use cudascout_core::{
    Fix, Shell, host::Os, tables::components::TOOLKIT_VARIABLES, text::quote_sh_argument,
};

use super::{
    command_line::{CommandLine, CommandLineEdit, SettingLocation, find_cuda_option},
    tools::cmake::input::FRESH_FLAG,
};
use crate::nvcc_options::{ARCH_OPTIONS, FLAG_VARIABLES};

/// A command line with edits applied.
pub struct CorrectedCommand<'a> {
    original: &'a CommandLine,
    /// Returns the value that a variable has in the command's environment.
    get_inherited_value: &'a dyn Fn(&str) -> Option<String>,
    variables: Vec<(String, String)>,
    run_invocation: Vec<String>,
    /// The replacement of each original word.
    words: Vec<Vec<String>>,
    added_words: Vec<String>,
}

impl<'a> CorrectedCommand<'a> {
    /// Applies `edits` to `original`, in order.
    pub fn new(
        original: &'a CommandLine,
        get_inherited_value: &'a dyn Fn(&str) -> Option<String>,
        edits: &[&CommandLineEdit],
    ) -> Self {
        let variables =
            original.script.as_ref().map_or(&original.variables, |script| &script.inline_variables);
        let mut corrected = Self {
            original,
            get_inherited_value,
            variables: variables.clone(),
            run_invocation: original.run_invocation.clone().unwrap_or_default(),
            words: original.words.iter().map(|word| vec![word.clone()]).collect(),
            added_words: Vec::new(),
        };
        for edit in edits {
            match edit {
                CommandLineEdit::Set(location, value) => corrected.set_value(location, value),
                CommandLineEdit::WrapWithRun => {
                    let options = original.selection_options.iter().map(String::as_str);
                    let words = ["cudascout", "run"].into_iter().chain(options).chain(["--"]);
                    corrected.run_invocation = words.map(str::to_owned).collect();
                }
            }
        }
        corrected
    }

    /// Formats the command for the shell of `os`. If there is a `configure_command`, new words are
    /// added to it, and it runs first.
    pub fn format_command(mut self, os: Os, configure_command: Option<&[String]>) -> String {
        let shell = Shell::from(os);
        let format_assignment = |(name, value): &(String, String)| match os {
            Os::Linux => format!("{name}={} ", shell.quote_argument(value)),
            Os::Windows => format!("{}; ", shell.format_fix(&Fix::set_variable(name, value))),
        };
        let assignments: String = self.variables.iter().map(format_assignment).collect();
        let (original, run_invocation) = (self.original, &self.run_invocation);
        // With a script, `run` precedes the shell instead of the build command.
        let prefix: &[String] = if original.script.is_none() { run_invocation } else { &[] };
        let format_words = |words: Vec<String>| {
            assignments.clone() + &shell.format_command(prefix.iter().chain(&words))
        };
        let command = match configure_command.filter(|_| !self.added_words.is_empty()) {
            Some(configure_command) => {
                let separator = if os == Os::Windows { ";" } else { " &&" };
                format!(
                    "{}{separator} {}",
                    format_words([configure_command, &self.added_words].concat()),
                    format_words(self.words.concat())
                )
            }
            None => {
                // The words after `--` belong to another program.
                let end_index = original.words.iter().position(|word| word == "--");
                self.words.insert(end_index.unwrap_or(self.words.len()), self.added_words);
                format_words(self.words.concat())
            }
        };
        let Some(script) = &original.script else { return command };
        let shell_assignments: String = original.variables.iter().map(format_assignment).collect();
        let shell_words = script.replace_command(&command);
        shell_assignments + &shell.format_command(run_invocation.iter().chain(&shell_words))
    }

    fn set_value(&mut self, location: &SettingLocation, value: &str) {
        match location {
            SettingLocation::Word { index, start } => self.replace_suffix(*index, *start, value),
            SettingLocation::ArchFlagsInWord { index, start } => {
                let other_flags = remove_arch_flags(&self.original.words[*index][*start..]);
                self.replace_suffix(*index, *start, format!("{other_flags} {value}").trim_start());
            }
            SettingLocation::NvccArchFlags => self.replace_arch_flags(value),
            SettingLocation::NewWords(words) => {
                let Some((last_word, leading_words)) = words.split_last() else { return };
                self.added_words.retain(|word| word != FRESH_FLAG || !leading_words.contains(word));
                self.added_words.extend_from_slice(leading_words);
                self.added_words.push(format!("{last_word}{value}"));
            }
            SettingLocation::Flag(flag) if self.added_words.iter().any(|word| word == flag) => {}
            SettingLocation::Flag(flag) => self.added_words.push((*flag).to_owned()),
            // `--cuda` overrides the variable, so its value is replaced instead.
            SettingLocation::Variable(name)
                if TOOLKIT_VARIABLES.contains(name)
                    && let Some(range) = find_cuda_option(&self.run_invocation) =>
            {
                self.run_invocation.splice(range, ["--cuda", value].map(str::to_owned));
            }
            SettingLocation::Variable(name) => self.set_variable(name, value.to_owned()),
            SettingLocation::InVariable { name, prefix } => {
                self.set_word_in_variable(name, prefix, value);
            }
            SettingLocation::InFile(_) => {}
        }
    }

    /// Replaces the word at `index`, from the byte offset `start`, by `value`.
    fn replace_suffix(&mut self, index: usize, start: usize, value: &str) {
        self.words[index] = vec![format!("{}{value}", &self.original.words[index][..start])];
    }

    /// Replaces the architecture flags in nvcc's arguments and variables by `flags`.
    fn replace_arch_flags(&mut self, flags: &str) {
        for index in 1..self.words.len() {
            if is_arch_argument(&self.original.words, index) {
                self.words[index].clear();
            }
        }
        self.words[self.original.get_program_index()].extend(flags.split(' ').map(str::to_owned));
        for name in FLAG_VARIABLES {
            let current_flags = self.get_variable(name);
            let other_flags = remove_arch_flags(&current_flags);
            if !other_flags.split_whitespace().eq(current_flags.split_whitespace()) {
                self.set_variable(name, other_flags);
            }
        }
    }

    fn get_variable(&self, name: &str) -> String {
        match self.variables.iter().rfind(|(variable, _)| variable == name) {
            Some((_, value)) => value.clone(),
            None => (self.get_inherited_value)(name).unwrap_or_default(),
        }
    }

    fn set_variable(&mut self, name: &str, value: String) {
        self.variables.retain(|(variable, _)| variable != name);
        self.variables.push((name.to_owned(), value));
    }

    /// In the variable `name`, replaces the words that start with `prefix` by `prefix` and `value`.
    fn set_word_in_variable(&mut self, name: &str, prefix: &str, value: &str) {
        let (current_value, word) = (self.get_variable(name), format!("{prefix}{value}"));
        // scikit-build-core splits this variable at semicolons. CMake uses the last definition.
        if name == "SKBUILD_CMAKE_ARGS" {
            let value = format!("{current_value};{}", word.replace(';', r"\;"));
            return self.set_variable(name, value);
        }
        let word = if word.contains(' ') { quote_sh_argument(&word).into_owned() } else { word };
        let other_words =
            current_value.split(' ').filter(|word| !word.is_empty() && !word.starts_with(prefix));
        self.set_variable(name, Vec::from_iter(other_words.chain([word.as_str()])).join(" "));
    }
}

/// Whether `words[index]` is an architecture option of nvcc, or the value of one.
fn is_arch_argument(words: &[impl AsRef<str>], index: usize) -> bool {
    let is_option = |word: &str| ARCH_OPTIONS.as_flattened().contains(&word);
    words[index].as_ref().split('=').next().is_some_and(is_option)
        || (index > 0 && is_option(words[index - 1].as_ref()))
}

fn remove_arch_flags(flags: &str) -> String {
    let words = Vec::from_iter(flags.split_whitespace());
    let indices = (0..words.len()).filter(|index| !is_arch_argument(&words, *index));
    Vec::from_iter(indices.map(|index| words[index])).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preserves_unedited_words_and_variables() {
        let words = ["env", "A=1", "nvcc", "-arch", "sm_52", "-DX=a b", "-ccbin=cc"];
        let command_line = CommandLine::new(words.map(str::to_owned).into()).unwrap();
        let edits = [
            CommandLineEdit::Set(SettingLocation::NvccArchFlags, "-arch=sm_75".into()),
            CommandLineEdit::Set(SettingLocation::Word { index: 4, start: 7 }, "g++".into()),
            CommandLineEdit::Set(
                SettingLocation::InVariable { name: "B", prefix: "-Dy=".into() },
                "2".into(),
            ),
        ];
        let corrected = CorrectedCommand::new(
            &command_line,
            &|_| Some("-Dy=1 -Dz=1".into()),
            &edits.each_ref(),
        )
        .format_command(Os::Linux, None);
        assert_eq!(corrected, "A=1 B='-Dz=1 -Dy=2' nvcc -arch=sm_75 '-DX=a b' -ccbin=g++");
    }
}
