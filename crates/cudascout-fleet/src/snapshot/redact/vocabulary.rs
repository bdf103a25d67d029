//! The allow-list: the words of `vocabulary.txt` and of the component table.

use std::{collections::HashMap, sync::LazyLock};

use cudascout_core::tables::components;

/// Separate the words of a token such as `libcudnn_ops.so.9`.
pub const WORD_SEPARATORS: [char; 4] = ['-', '_', '.', '+'];

/// The sections of `vocabulary.txt`, in order. A word has the first class that lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordClass {
    /// A version number may follow it.
    Product,
    Name,
    /// Allowed only outside paths.
    Message,
}

static WORDS: LazyLock<HashMap<String, WordClass>> = LazyLock::new(|| {
    let stems = components::ALL.iter().flat_map(|spec| [spec.name, spec.stem]);
    let products = stems.filter_map(|stem| stem.split(WORD_SEPARATORS).next());
    let mut words: HashMap<_, _> =
        products.map(|word| (word.to_ascii_lowercase(), WordClass::Product)).collect();
    let mut add_words = |text: &str, class| {
        for word in text.split(|character: char| !character.is_ascii_alphanumeric()) {
            words.entry(word.to_ascii_lowercase()).or_insert(class);
        }
    };
    let sections = include_str!("vocabulary.txt").split("\n[").skip(1);
    for (section, class) in sections.zip([WordClass::Product, WordClass::Name, WordClass::Message])
    {
        let lines = section.lines().skip(1).filter(|line| !line.starts_with('#'));
        lines.for_each(|line| add_words(line, class));
        if class == WordClass::Name {
            let names =
                components::ALL.iter().flat_map(|spec| [spec.name, spec.stem, spec.wheel_name]);
            names.for_each(|name| add_words(name, class));
        }
    }
    words
});

/// Returns the class of the lower-case `word`, with or without the `lib` of a library's file name.
pub fn classify_word(word: &str) -> Option<WordClass> {
    let classify_library = || WORDS.get(word.strip_prefix("lib")?);
    WORDS
        .get(word)
        .or_else(|| classify_library().filter(|class| **class != WordClass::Message))
        .copied()
}
