//! Parses PTX text, whose first two directives are its ISA version and its target.

use memchr::memmem;

use super::EntryKind;

/// The maximum offset of the first directives, which may follow comments.
pub(super) const HEAD_SIZE: usize = 64 << 10;

/// Parses the target and ISA version in `head`, the start of a file. Returns `None` if it is not
/// PTX.
pub(super) fn parse_entry_kind(head: &[u8]) -> Option<EntryKind> {
    let text = decode_text(head);
    let mut rest = text.trim_start_matches('\u{feff}');
    let mut read_token = || {
        loop {
            rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == ',');
            rest = match rest.get(..2) {
                Some("//") => rest.split_once(['\n', '\r'])?.1,
                Some("/*") => rest[2..].split_once("*/")?.1,
                _ => break,
            };
        }
        let token;
        (token, rest) = rest.split_at(rest.find([' ', '\t', '\r', '\n', ',', '/'])?);
        Some(token)
    };
    read_token().filter(|directive| *directive == ".version")?;
    let (major, minor) = read_token()?.split_once('.')?;
    let isa = [major.parse().ok()?, minor.parse().ok()?];
    read_token().filter(|directive| *directive == ".target")?;
    // Options such as `texmode_independent` may come first.
    let arch = (0..4).find_map(|_| {
        read_token().and_then(|token| token.strip_prefix("sm_").or(token.strip_prefix("compute_")))
    });
    Some(EntryKind::Ptx { arch: arch?.parse().ok()?, isa })
}

/// Whether the PTX that starts with `head` and ends with `tail` ends between two statements,
/// according to its last line.
pub(super) fn is_complete(head: &[u8], tail: &[u8]) -> bool {
    let bom = head.get(..2).filter(|start| start[0] >= 0xfe).unwrap_or_default();
    let text = decode_text(&[bom, tail].concat());
    let lines = text.split(['\n', '\r']).filter_map(|line| line.split("//").next());
    let mut lines = lines.map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\0'));
    let is_in_body = text.rfind('{') > text.rfind('}');
    let is_statement_end = |last_line: &str| {
        last_line.ends_with(['}', ';', '/'])
            || [".version", ".target", ".address_size", ".file"]
                .iter()
                .any(|start| last_line.starts_with(start))
    };
    !is_in_body && lines.rfind(|line| !line.is_empty()).is_none_or(is_statement_end)
}

/// Whether `text` contains a kernel or function.
pub(super) fn has_code(text: &[u8]) -> bool {
    [".entry", ".func"].iter().any(|directive| memmem::find(text, directive.as_bytes()).is_some())
}

/// Returns the symbol of the first kernel in `text`.
pub(super) fn find_kernel_name(text: &[u8]) -> Option<&[u8]> {
    const DIRECTIVE: &[u8] = b".entry ";
    let rest = &text[memmem::find(text, DIRECTIVE)? + DIRECTIVE.len()..];
    rest.split(|byte| *byte == b'(' || byte.is_ascii_whitespace()).next()
}

/// Decodes `bytes` as UTF-8, or as UTF-16 after a BOM. PowerShell saves redirected output as
/// UTF-16.
fn decode_text(bytes: &[u8]) -> String {
    let decode_unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(decode_unit)))
}
