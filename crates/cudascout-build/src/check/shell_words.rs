//! Parses single words of a shell command.

/// Splits `word` into a variable name and a value, if it has the form `NAME=VALUE`.
pub fn parse_assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=')?;
    let is_identifier = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    is_identifier.then(|| (name.to_owned(), value.to_owned()))
}

/// Returns the lowercase file name of the program `word`, without `.exe`.
pub fn get_program_name(word: &str) -> String {
    let name = word.rsplit(['/', '\\']).next().unwrap_or_default().to_ascii_lowercase();
    name.trim_suffix(".exe").to_owned()
}
