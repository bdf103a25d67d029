//! Replaces the tokens of a string that are not on the allow-list with numbered placeholders.
//!
//! A token is a path component, or a word of a list, a command or a message. Its replacement
//! depends only on the text before it, so a path and its parent directory stay related.

use std::collections::HashMap;

use cudascout_core::host::Os;

use super::vocabulary::{WORD_SEPARATORS, WordClass, classify_word};

/// Followed by a number that counts distinct tokens, and so reveals nothing of their text.
const PLACEHOLDER: &str = "NAME";

const DELIMITERS: &str = "/\\:;,= \t\r\n\"'`()[]{}<>*!~$";

/// What the preceding text allows in a token.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    /// A user name or the value of an unknown option: nothing.
    Private,
    /// After a product name or a comparison operator: a version number.
    Version,
    Other,
}

#[derive(Debug)]
pub struct Redactor {
    os: Os,
    placeholder_numbers: HashMap<String, usize>,
}

impl Redactor {
    pub fn new(os: Os) -> Self {
        Self { os, placeholder_numbers: HashMap::new() }
    }

    /// Redacts a field of the inventory, which may be a version.
    pub fn redact_field(&mut self, text: &str) -> String {
        if text.split('.').all(|part| is_number(part, usize::MAX)) {
            // A longer major version is an identifier, such as one in a directory name. The
            // replacement must still parse as a version.
            let has_long_major = text.find('.').unwrap_or(text.len()) > 5;
            return if has_long_major { "99999" } else { text }.to_owned();
        }
        let is_version = text.split_once('.').is_some_and(|(major, _)| is_number(major, 4))
            && !text.contains(is_delimiter);
        self.redact_tokens(text, if is_version { Position::Version } else { Position::Other })
    }

    /// Redacts user input, such as the value of a variable.
    pub fn redact_text(&mut self, text: &str) -> String {
        self.redact_tokens(text, Position::Other)
    }

    fn redact_tokens(&mut self, text: &str, initial_position: Position) -> String {
        let mut output = String::with_capacity(text.len());
        let (mut rest, mut previous) = (text, "");
        let (mut is_in_path, mut was_replaced, mut is_home_parent) = (false, false, false);
        while !rest.is_empty() {
            let (delimiters, tail) = split_while(rest, is_delimiter);
            let (token, tail) = split_while(tail, |character| !is_delimiter(character));
            let is_component = delimiters.ends_with(['/', '\\']);
            let is_child = is_component && delimiters.trim_matches(['/', '\\']).is_empty();
            let ends_path = delimiters.contains(": ")
                || delimiters.contains(['`', '('])
                || (delimiters == " " && token.starts_with('-'));
            is_in_path = is_component || (is_in_path && !ends_path);
            let position = match () {
                () if is_child && is_home_parent => Position::Private,
                // Home directories are often grouped by the user's initial.
                () if is_component
                    && token.len() == 1
                    && token.starts_with(char::is_alphabetic) =>
                {
                    Position::Private
                }
                () if was_replaced && delimiters.starts_with('=') => Position::Private,
                () if delimiters.contains(['<', '>'])
                    || delimiters.len() == 2 && delimiters.ends_with('=') =>
                {
                    Position::Version
                }
                () if (is_child || delimiters == " ") && !was_replaced && is_product(previous) => {
                    Position::Version
                }
                () if output.is_empty() => initial_position,
                () => Position::Other,
            };
            let is_drive = !is_component
                && token.len() == 1
                && (tail.starts_with(":\\") || (self.os == Os::Windows && tail.starts_with(':')));
            let replacement = (!is_drive).then(|| self.replace_token(token, position, is_in_path));
            let replacement = replacement.flatten();
            output.extend([delimiters, replacement.as_deref().unwrap_or(token)]);
            is_home_parent = is_component
                && (token.eq_ignore_ascii_case("users")
                    || (token == "home" && (!is_child || previous.is_empty())));
            (rest, previous, was_replaced) = (tail, token, replacement.is_some());
        }
        output
    }

    /// Returns the replacement, or `None` if all of `token` is allowed. A leading product name and version, and the affixes of
    /// a binary's file name, are kept, because rules read them.
    fn replace_token(
        &mut self,
        token: &str,
        position: Position,
        is_in_path: bool,
    ) -> Option<String> {
        if token.trim_matches('.').is_empty() {
            return None;
        }
        let lowercase_token = token.to_ascii_lowercase();
        let (start, end) = if position == Position::Private {
            (0, token.len())
        } else if token.starts_with("GPU-") || token.starts_with("MIG-") {
            ("GPU-".len(), token.len())
        } else {
            let allowed_length = measure_allowed_prefix(&lowercase_token, position, is_in_path);
            if allowed_length == token.len() {
                return None;
            }
            let end = find_binary_extension(&lowercase_token).unwrap_or(token.len());
            let first_word = lowercase_token.split(WORD_SEPARATORS).next().unwrap_or_default();
            let start = match () {
                () if position == Position::Version || is_product(first_word) => allowed_length,
                () => token.len() - token.trim_start_matches('-').len(),
            };
            let is_library = start == 0 && end < token.len() && lowercase_token.starts_with("lib");
            (if is_library { "lib".len() } else { start }.min(end), end)
        };
        let key = if self.os == Os::Windows { &lowercase_token } else { token };
        let next_number = self.placeholder_numbers.len() + 1;
        let number =
            self.placeholder_numbers.entry(key[start..end].to_owned()).or_insert(next_number);
        // Keeps the placeholder's number apart from that of a suffix such as `64_9.dll`.
        let separator = if token[end..].starts_with("64") { "x" } else { "" };
        Some(format!("{}{PLACEHOLDER}{number}{separator}{}", &token[..start], &token[end..]))
    }
}

/// Returns `text` without the numbers of its placeholders, which differ between snapshots.
pub fn strip_placeholder_numbers(text: &str) -> String {
    let mut parts = text.split(PLACEHOLDER);
    let first = parts.next();
    let others = parts.map(|part| split_while(part, |character| character.is_ascii_digit()).1);
    first.into_iter().chain(others).collect::<Vec<_>>().join(PLACEHOLDER)
}

/// Returns the length of the allowed words at the start of the lower-case `token`.
fn measure_allowed_prefix(token: &str, position: Position, is_in_path: bool) -> usize {
    let words = || token.split(WORD_SEPARATORS);
    // Device indices, architectures and error codes, but no IP address or long identifier.
    let has_small_numbers = !is_in_path
        && words()
            .filter(|word| word.starts_with(|character: char| character.is_ascii_digit()))
            .count()
            <= 2
        && token
            .trim_start_matches(WORD_SEPARATORS)
            .starts_with(|character: char| character.is_ascii_digit());
    let mut max_digits = match position {
        Position::Version => 4,
        _ if has_small_numbers => 3,
        _ => 0,
    };
    let mut length = 0;
    for word in words() {
        max_digits = match classify_word(word) {
            _ if word.is_empty() => max_digits,
            _ if is_version_part(word, max_digits) => {
                if max_digits > 3 {
                    5
                } else {
                    max_digits
                }
            }
            _ if is_product(word) => 4,
            Some(WordClass::Name) => 0,
            // As in `cudnn_graph64_9.dll`.
            None if word.strip_suffix("64").and_then(classify_word) == Some(WordClass::Name) => 4,
            Some(WordClass::Message) if !is_in_path => 0,
            _ => return length,
        };
        length += word.len() + 1;
    }
    token.len()
}

/// Whether the last word of `token` is a product name, as in `cuda`, `cuda12x` and `Linux_x86_64`.
fn is_product(token: &str) -> bool {
    let lowercase_token = token.trim_suffix("_64").to_ascii_lowercase();
    let word = lowercase_token.rsplit(WORD_SEPARATORS).next().unwrap_or_default();
    let (name, version) = split_while(word, |character| character.is_ascii_alphabetic());
    let is_listed = |word| classify_word(word) == Some(WordClass::Product);
    // A letter and a number, such as `c101`, is a common form of host and account names.
    is_listed(word) || (name.len() > 1 && is_listed(name) && is_version_part(version, 3))
}

/// Whether `word` is a number of at most `max_digits` digits, with the affixes of versions.
fn is_version_part(word: &str, max_digits: usize) -> bool {
    let (prefix, rest) = split_while(word, |character| character.is_ascii_alphabetic());
    let (digits, suffix) = split_while(rest, |character| character.is_ascii_digit());
    let (tag, tag_number) = split_while(suffix, |character| character.is_ascii_alphabetic());
    // Nightly builds are numbered by date.
    let max_digits = if prefix == "dev" && max_digits > 4 { 8 } else { max_digits };
    ["", "v", "dev", "post", "rc"].contains(&prefix)
        && is_number(digits, max_digits)
        && ["", "a", "b", "f", "x", "rc"].contains(&tag)
        && (tag_number.is_empty() || is_number(tag_number, 1))
}

/// Returns the index of `64_9.dll`, `.so.1` or the like in the lower-case `file_name`.
fn find_binary_extension(file_name: &str) -> Option<usize> {
    let numbered_dll = file_name.strip_suffix(".dll").and_then(|name| name.rsplit_once("64_"));
    if let Some((stem, _)) = numbered_dll.filter(|(_, number)| is_number(number, 3)) {
        return Some(stem.len());
    }
    let mut name = file_name;
    for _ in 0..3 {
        name = name
            .rsplit_once('.')
            .filter(|(_, end)| is_number(end, 3))
            .map_or(name, |(start, _)| start);
    }
    [".so", ".dll", ".pyd", ".exe"].iter().find_map(|end| name.strip_suffix(end)).map(str::len)
}

fn is_number(text: &str, max_digits: usize) -> bool {
    (1..=max_digits).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_delimiter(character: char) -> bool {
    DELIMITERS.contains(character)
}

fn split_while(text: &str, predicate: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|character| !predicate(character)).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use cudascout_core::tables::components;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn replaces_unknown_tokens() {
        for (text, expected) in [
            ("/global/homes/m/mary/bin", "/global/homes/NAME1/NAME2/bin"),
            ("/data/alice@corp:/srv/alice@corp/lib", "/data/NAME1:/srv/NAME1/lib"),
            ("/home/nvidia/nvidia/cu13", "/home/NAME1/nvidia/cu13"),
            ("/scratch/1234/gpu01/10.1.2.3/c101", "/scratch/NAME1/NAME2/NAME3/NAME4"),
            ("/opt/cuda-12.4-acme/libacme.so.1", "/opt/cuda-12.4-NAME1/libNAME1.so.1"),
            ("/libs/libcudnn-74a4c495.so.9.1.0", "/libs/libcudnn-NAME1.so.9.1.0"),
            ("g++ -DPIN=123 -DKEY=cuda", "g++ -NAME1=NAME2 -NAME3=NAME4"),
            ("GPU-8f3a,0,GPU-8f3a,MIG-12", "GPU-NAME1,0,GPU-NAME1,MIG-NAME2"),
            ("no answer from 10.1.2.3:27000", "no answer from NAME1:NAME2"),
            ("cudnn_acme64_9.dll", "cudnn_NAME1x64_9.dll"),
            ("123456789", "99999"),
            ("2.6.0a0+acme.7", "2.6.0a0+NAME1"),
        ] {
            assert_eq!(Redactor::new(Os::Linux).redact_field(text), expected);
        }
        assert_eq!(
            Redactor::new(Os::Windows).redact_text(r"E:\Users\Ann O'Neil\bin;e:/users/ann o'neil"),
            r"E:\Users\NAME1 NAME2'NAME3\bin;e:/users/NAME1 NAME2'NAME3"
        );
    }

    #[test]
    fn keeps_public_names_and_versions() {
        let texts = [
            "/opt/venv/lib/python3.12/site-packages/nvidia/cu13/lib/libcublasLt.so.13",
            "/opt/nvidia/hpc_sdk/Linux_x86_64/24.5/cuda/12.4/../bin",
            "/usr/lib/x86_64-linux-gnu/libcuda.so.580.178.04",
            r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v12.4\bin\cudart64_12.dll",
            r"C:\Program Files (x86)\Microsoft Visual Studio\2022\BuildTools\VC\Tools\MSVC\14.41.34120",
            "cudnn_engines_precompiled64_9.dll",
            "Debian GNU/Linux 12 (bookworm)",
            "2.6.0.dev20241112+cu124",
            "<10.0,>=9.12.0.46",
            "7.5;9.0a+PTX 75-real",
            "-gencode arch=compute_90a,code=sm_90a -std=c++17 -ccbin g++-12",
            "/usr/lib: Permission denied (os error 13)",
        ];
        let names = components::ALL.iter().flat_map(|spec| [spec.name, spec.stem, spec.wheel_name]);
        for text in texts.into_iter().chain(names) {
            assert_eq!(Redactor::new(Os::Linux).redact_field(text), text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn preserves_parent_directory(parent in "(/(home|cuda|lib|file|é|12|qq|[-_. =:]|\\.so){1,4}){1,4}") {
            let mut redactor = Redactor::new(Os::Linux);
            let redacted_parent = redactor.redact_field(&parent);
            let redacted_child = redactor.redact_field(&format!("{parent}/qq"));
            prop_assert!(redacted_child.starts_with(&format!("{redacted_parent}/")), "{redacted_child}");
            prop_assert!(!redacted_child.contains(['q', 'é']), "{redacted_child}");
        }
    }
}
