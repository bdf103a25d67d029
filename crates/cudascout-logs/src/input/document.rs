//! Extracts the program output from a Jupyter notebook or a Markdown document.

use std::io::Read;

use pulldown_cmark::{Event, Parser, Tag};
use serde::Deserialize;

use super::{HEADER_BYTES, ReadError};

/// A larger input is not parsed as Markdown.
pub const MAX_MARKDOWN_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Notebook {
    cells: Vec<Cell>,
}

#[derive(Deserialize)]
struct Cell {
    #[serde(default)]
    outputs: Vec<CellOutput>,
}

/// The text of a `stream`, `error` or `execute_result` output.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CellOutput {
    text: Option<MultilineText>,
    data: DisplayData,
    traceback: Vec<String>,
    ename: Option<String>,
    evalue: String,
}

#[derive(Default, Deserialize)]
struct DisplayData {
    #[serde(rename = "text/plain")]
    text: Option<MultilineText>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum MultilineText {
    Joined(String),
    Lines(Vec<String>),
}

impl CellOutput {
    fn into_text(self) -> String {
        match (self.text.or(self.data.text), self.ename) {
            (Some(MultilineText::Joined(text)), _) => text,
            (Some(MultilineText::Lines(lines)), _) => lines.concat(),
            (None, Some(name)) if self.traceback.is_empty() => format!("{name}: {}", self.evalue),
            (None, _) => self.traceback.join("\n"),
        }
    }
}

/// Whether `header` is the start of a JSON object with a notebook's top-level keys.
pub fn is_notebook(header: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&header[..header.len().min(HEADER_BYTES)]);
    let first_key = text.trim_start().strip_prefix('{').and_then(|rest| rest.split('"').nth(1));
    first_key.is_some_and(|key| match key {
        "cells" | "nbformat" | "nbformat_minor" => true,
        "metadata" => text.contains("\"kernelspec\"") || text.contains("\"cells\""),
        _ => false,
    })
}

/// Returns the outputs of the notebook `source`. The source code of cells is omitted.
pub fn read_notebook(source: impl Read) -> Result<String, ReadError> {
    let notebook: Notebook = serde_json::from_reader(source)?;
    let outputs = notebook.cells.into_iter().flat_map(|cell| cell.outputs);
    let mut texts = outputs.map(CellOutput::into_text).filter(|text| !text.is_empty()).peekable();
    texts.peek().ok_or(ReadError::NoNotebookOutput)?;
    Ok(texts.map(|text| if text.ends_with('\n') { text } else { text + "\n" }).collect())
}

/// Returns `bytes` without the delimiters of code spans that fill a line or start it with a message,
/// without the colon before a code block, with HTML entities decoded, and with the outputs of a
/// notebook in place of its code block. Only the last changes line numbers.
/// Returns `None` if there is nothing to replace.
///
/// All other markup is kept, because Markdown would read `__init__` in a plain log as emphasis.
pub fn unwrap_markdown(bytes: &[u8]) -> Option<String> {
    let has_markup = memchr::memchr2(b'`', b'&', bytes).is_some();
    let text = str::from_utf8(bytes).ok().filter(|_| has_markup)?;
    let (mut plain_text, mut copied_end) = (String::new(), 0);
    let mut events = Parser::new(text).into_offset_iter();
    while let Some((event, range)) = events.next() {
        let source = &text[range.clone()];
        let replacement = match &event {
            Event::Start(Tag::CodeBlock(_)) => {
                // With its colon, a caption such as "Error:" would be read as a message.
                let preceding_text = text.get(copied_end..range.start)?.trim_end();
                if let Some(caption) = preceding_text.strip_suffix(':')
                    && source.starts_with("```")
                {
                    plain_text += caption;
                    copied_end += preceding_text.len();
                }
                let code = String::from_iter(events.by_ref().map_while(|(event, _)| match event {
                    Event::Text(part) => Some(part.into_string()),
                    _ => None,
                }));
                match is_notebook(code.as_bytes()).then(|| read_notebook(code.as_bytes())) {
                    Some(Ok(outputs)) => outputs,
                    _ => continue,
                }
            }
            Event::Code(_) => {
                let before = text[..range.start].trim_end_matches(' ');
                let after = text[range.end..].trim_start_matches(' ');
                let starts_line = before.is_empty() || before.ends_with(['\n', '\r', '>']);
                let ends_line = after.is_empty() || after.starts_with(['\n', '\r']);
                let is_message = source.contains(": ") && !source.contains('\n');
                if !(starts_line && (ends_line || is_message)) {
                    continue;
                }
                source.trim_matches('`').to_owned()
            }
            Event::Text(decoded) if source.starts_with('&') && !decoded.contains('\n') => {
                decoded.to_string()
            }
            _ => continue,
        };
        plain_text.extend([text.get(copied_end..range.start)?, &replacement]);
        copied_end = range.end;
    }
    (copied_end > 0).then(|| plain_text + &text[copied_end..])
}
