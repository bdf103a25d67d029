//! Decodes, quotes and escapes external text for the operating system, shells and terminals.

use std::{
    borrow::Cow,
    ffi::{OsStr, OsString},
};

/// A byte that is not valid UTF-8 is stored as the private-use character at this base plus its
/// value, like Python's `surrogateescape`, so that any path round-trips through a `String`.
const RAW_BYTE_BASE: u32 = 0x10_FF00;

/// Returns the non-UTF-8 byte that `character` encodes, if any.
fn decode_raw_byte(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(RAW_BYTE_BASE)?)
        .ok()
        .filter(|byte| !byte.is_ascii())
}

/// Decodes `bytes` without loss. [`to_bytes`] is the inverse.
pub fn from_bytes(bytes: &[u8]) -> String {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.to_owned();
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        let invalid_bytes = chunk.invalid().iter();
        text.extend(
            invalid_bytes.filter_map(|&byte| char::from_u32(RAW_BYTE_BASE + u32::from(byte))),
        );
    }
    text
}

/// Decodes the `bytes` of a UTF-8 or UTF-16 text file, removes its BOM, and converts its line
/// endings to `\n`.
pub fn decode_file_contents(bytes: &[u8]) -> String {
    let decode_utf16 = |bytes: &[u8], decode_unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(
            bytes.as_chunks().0.iter().copied().map(decode_unit),
        ))
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => decode_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => decode_utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => from_bytes(rest),
    };
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

/// Encodes `text` as bytes. It is the inverse of [`from_bytes`].
pub fn to_bytes(text: &str) -> Cow<'_, [u8]> {
    if text.is_ascii() {
        return text.as_bytes().into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match decode_raw_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes.into()
}

/// Converts `value`, a native path, argument or variable, to text without loss.
pub fn from_os<Value: AsRef<OsStr>>(value: Value) -> String {
    from_bytes(value.as_ref().as_encoded_bytes())
}

/// Converts `text` to a native path, argument or variable. It is the inverse of [`from_os`].
pub fn to_os(text: &str) -> OsString {
    cfg_select! {
        unix => std::os::unix::ffi::OsStringExt::from_vec(to_bytes(text).into_owned()),
        _ => text.into(),
    }
}

/// Whether `character` is a control character or a bidirectional formatting character.
pub fn is_terminal_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces the terminal control characters and non-UTF-8 bytes in `text` with escape sequences.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    if !text.chars().any(|c| is_terminal_control(c) || decode_raw_byte(c).is_some()) {
        return text.into();
    }
    let escape_character = |character: char| match decode_raw_byte(character) {
        Some(byte) => format!("\\x{byte:02x}"),
        None if is_terminal_control(character) => character.escape_default().to_string(),
        None => character.to_string(),
    };
    text.chars().map(escape_character).collect::<String>().into()
}

/// Formats `argument` as one word of a POSIX shell, with quotes only if they are required.
pub fn quote_sh_argument(argument: &str) -> Cow<'_, str> {
    if is_safe_unquoted(argument, "/.-_+=:,@%") {
        return argument.into();
    }
    format!("'{}'", argument.replace('\'', r"'\''")).into()
}

/// Formats `argument` as one PowerShell argument, with quotes only if they are required.
pub fn quote_powershell_argument(argument: &str) -> Cow<'_, str> {
    // PowerShell splits an unquoted `-Da=1.2` at the dot.
    let is_split_at_dot =
        argument.starts_with('-') && !argument.starts_with("--") && argument.contains(['.', ':']);
    if is_safe_unquoted(argument, "\\/.-_+=:") && !is_split_at_dot {
        argument.into()
    } else {
        quote_powershell_string(argument).into()
    }
}

/// Formats `text` as a single-quoted PowerShell string, in which nothing is expanded.
pub fn quote_powershell_string(text: &str) -> String {
    let mut quoted = String::from("'");
    for character in text.chars() {
        // PowerShell ends a string at curly quotes too.
        if matches!(character, '\'' | '\u{2018}'..='\u{201b}') {
            quoted.push(character);
        }
        quoted.push(character);
    }
    quoted + "'"
}

/// Whether `argument` has only ASCII letters, digits and the characters of `punctuation`, and so
/// needs no quotes.
fn is_safe_unquoted(argument: &str, punctuation: &str) -> bool {
    !argument.is_empty()
        && !argument.starts_with('=')
        && argument.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Formats `items` as `a`, `a and b`, or `a, b and c`.
pub fn format_list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// Formats `count` with the singular or plural of `noun`: `1 line` or `2 lines`.
pub fn format_count(count: usize, noun: impl std::fmt::Display) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Replaces each character of `json` above `~` for which `is_unsafe` is true with a `\u` escape.
pub fn escape_json(json: &str, is_unsafe: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character > '~' && is_unsafe(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                escaped.push_str(&format!("\\u{unit:04x}"));
            }
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn round_trips_and_escapes_any_bytes(bytes in any::<Vec<u8>>()) {
            let text = from_bytes(&bytes);
            prop_assert_eq!(&*to_bytes(&text), &bytes[..]);
            prop_assert!(!escape_control_characters(&text).contains(char::is_control));
        }
    }
}
