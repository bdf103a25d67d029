//! Separates here-documents from their instructions. The parser supports one only at the start of a
//! command, and BuildKit supports any number at any position, as in `RUN cat <<EOF > file`.

use std::{collections::BTreeMap, ops::Range};

use super::words::LogicalText;

/// A Dockerfile without its here-documents.
#[derive(Debug)]
pub struct MaskedText {
    /// It has the offsets of the original. Here-documents are blank, and their `<<` is `__`.
    pub text: String,
    /// The span of an instruction's first here-document, by the offset of the instruction.
    pub bodies: BTreeMap<usize, Range<usize>>,
}

/// A here-document that has no terminator.
#[derive(Debug)]
pub struct UnterminatedError {
    /// The offset of its instruction.
    pub offset: usize,
    pub delimiter: String,
}

pub fn mask_here_documents(text: &str) -> Result<MaskedText, UnterminatedError> {
    let mut directives = text.lines().map(str::trim).take_while(|line| line.starts_with('#'));
    let has_backtick = directives.any(|line| line.contains("escape") && line.ends_with('`'));
    let escape = if has_backtick { '`' } else { '\\' };
    let is_ignored = |line: &str| matches!(line.trim_start().chars().next(), None | Some('#'));
    let mut masked = MaskedText { text: String::new(), bodies: BTreeMap::new() };
    let mut lines = text.split_inclusive('\n');
    while let Some(line) = lines.next() {
        let start = masked.text.len();
        let mut end = start + line.len();
        let mut is_continued = !is_ignored(line) && line.trim_end().ends_with(escape);
        while is_continued && let Some(next) = lines.next() {
            is_continued = is_ignored(next) || next.trim_end().ends_with(escape);
            end += next.len();
        }
        let instruction = &text[start..end];
        let offset = end - instruction.trim_start().len();
        let delimiters = list_delimiters(instruction, escape);
        masked.text += &instruction.replace("<<", if delimiters.is_empty() { "<<" } else { "__" });
        for (delimiter, strips_tabs) in delimiters {
            let body_start = masked.text.len();
            loop {
                let body = body_start..masked.text.len();
                let Some(line) = lines.next() else {
                    return Err(UnterminatedError { offset, delimiter });
                };
                masked.text.extend(line.bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }));
                let content = if strips_tabs { line.trim_start_matches('\t') } else { line };
                if content.trim_end() == delimiter {
                    masked.bodies.entry(offset).or_insert(body);
                    break;
                }
            }
        }
    }
    Ok(masked)
}

/// Lists the delimiter of each here-document of `instruction`, and whether it strips leading tabs.
fn list_delimiters(instruction: &str, escape: char) -> Vec<(String, bool)> {
    let text = LogicalText::new(instruction, 1, escape, true);
    let mut words = text.iter_words('\\').map(|(_, word)| word);
    let keyword = words.next().unwrap_or_default().to_ascii_uppercase();
    let mut delimiters = Vec::new();
    while matches!(&*keyword, "RUN" | "COPY" | "ADD" | "ONBUILD")
        && let Some(word) = words.next()
    {
        let redirection = word.trim_start_matches(|first: char| first.is_ascii_digit());
        let Some(operand) = redirection.strip_prefix("<<").filter(|rest| !rest.contains('<'))
        else {
            continue;
        };
        let name = Some(operand.trim_prefix("-")).filter(|name| !name.is_empty());
        let name = name.or_else(|| words.next());
        delimiters.extend(
            name.map(|name| (name.replace(['\'', '"', '\\'], ""), operand.starts_with('-'))),
        );
    }
    delimiters
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn preserves_offsets_of_lines(text in "(RUN |<<E|<<-|\nE\n|[ \t\r\n#'\\\\é])*") {
            if let Ok(masked) = mask_here_documents(&text) {
                let list_lengths = |text: &str| Vec::from_iter(text.split('\n').map(str::len));
                prop_assert_eq!(list_lengths(&masked.text), list_lengths(&text));
                prop_assert!(masked.bodies.into_values().all(|body| text.get(body).is_some()));
            }
        }
    }
}
