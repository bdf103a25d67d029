//! Classifies an error that matches no pattern by its keywords, such as "cuDNN" and "not found".

use std::sync::LazyLock;

use crate::{
    catalog::{CATALOG, CatalogEntry, Directive},
    line_match::LineMatch,
    pattern::MessagePattern,
};

/// A number after one of these words is an error code.
const ERROR_CODE_PREFIXES: [&str; 13] = [
    "error",
    "err",
    "code",
    "failure",
    "failed",
    "returned",
    "returning",
    "status",
    "result",
    "curesult",
    "cudaerror",
    "cudasuccess",
    "cuinit",
];

const SOURCE_EXTENSIONS: [&str; 14] =
    ["c", "cc", "cpp", "cu", "cuh", "h", "hpp", "o", "py", "rs", "go", "jl", "txt", "cmake"];

/// Returns the words of `line` in lowercase, each between spaces, with `#` before an error code.
///
/// Directories, source file names and C++ signatures are omitted, because many of them contain "cuda".
fn tokenize_line(line: &str) -> String {
    let line = line.to_ascii_lowercase();
    let is_separator = |character: char| !character.is_ascii_alphanumeric();
    let is_source_file = |name: &&str| {
        let mut extensions =
            name.split('.').skip(1).filter_map(|suffix| suffix.split(is_separator).next());
        extensions.any(|extension| SOURCE_EXTENSIONS.contains(&extension))
    };
    let is_function_signature = |word: &str| {
        word.contains("::") && word.contains('(') && !word.contains("error")
            || word.trim_end_matches([',', ')', '*']).ends_with("_t")
    };
    let words = line
        .split(' ')
        .filter_map(|word| word.rsplit(['/', '\\']).next())
        .filter(|name| !is_source_file(name) && !is_function_signature(name))
        .flat_map(|name| name.split(is_separator))
        .filter(|word| !word.is_empty());
    let mut tokens = String::from(" ");
    let mut previous_word = "";
    for word in words {
        // The exit status of a process is not a CUDA error code.
        let expects_code = ERROR_CODE_PREFIXES.contains(&previous_word) && !line.contains("exit");
        if expects_code && word.starts_with(|character: char| character.is_ascii_digit()) {
            tokens.push('#');
        }
        tokens.extend([word, " "]);
        previous_word = word;
    }
    tokens
}

/// Returns the terms of the keyword list `list_id`.
fn iter_keywords(list_id: &str) -> impl Iterator<Item = &'static str> {
    let statements = CATALOG.get_entry(list_id).iter_statements(Directive::Keywords);
    statements.flat_map(|statement| statement.text.split('|'))
}

/// Whether `tokens` contains `term`: a phrase, a prefix (`mismatch*`) or a keyword list (`@library`).
fn contains_term(tokens: &str, term: &str) -> bool {
    if let Some(list_id) = term.strip_prefix('@') {
        return iter_keywords(list_id).any(|term| contains_term(tokens, term));
    }
    let (phrase, is_prefix) = (term.trim_suffix('*'), term.ends_with('*'));
    tokens.match_indices(phrase).any(|(start, _)| {
        tokens[..start].ends_with(' ')
            && (is_prefix || tokens[start + phrase.len()..].starts_with(' '))
    })
}

/// Whether `tokens` satisfies `expression`, such as `cudnn|nccl & @missing & !graph|node`.
fn evaluate_expression(tokens: &str, expression: &str) -> bool {
    expression.split(" & ").all(|clause| {
        let has_term = clause.trim_prefix('!').split('|').any(|term| contains_term(tokens, term));
        has_term != clause.starts_with('!')
    })
}

/// Whether `line` contains a term of the keyword list `list_id`, even inside a word or a path.
pub fn contains_keyword(line: &LineMatch, list_id: &str) -> bool {
    let text = line.text.to_ascii_lowercase();
    iter_keywords(list_id).any(|term| text.contains(term))
}

impl LineMatch {
    /// Whether the message, or the statement that raised it, refers to CUDA or a GPU.
    pub fn mentions_gpu(&self) -> bool {
        let source_line = self.origin.location.rsplit(", in ").next().unwrap_or_default();
        has_cuda_keyword(&self.text) || has_cuda_keyword(source_line)
    }
}

pub fn has_cuda_keyword(text: &str) -> bool {
    contains_term(&tokenize_line(text), "@cuda-related")
}

/// Returns the first entry with a `match` statement that `line` satisfies, and `line` with the
/// library that it mentions as a capture.
pub fn classify_line(line: &LineMatch) -> Option<(&'static CatalogEntry, LineMatch)> {
    static LIBRARY: LazyLock<MessagePattern> = LazyLock::new(|| MessagePattern::new("{lib:cuDNN}"));
    let tokens = tokenize_line(&line.text);
    if !evaluate_expression(&tokens, "@cuda-related & !@excluded-phrases") {
        return None;
    }
    let entry = CATALOG.entries.iter().find(|entry| {
        let mut statements = entry.iter_statements(Directive::Match);
        statements.any(|statement| evaluate_expression(&tokens, statement.text))
    })?;
    let captures = LIBRARY.find_match(&line.text).map_or_default(|(_, captures)| captures);
    Some((entry, LineMatch { captures, ..line.clone() }))
}
