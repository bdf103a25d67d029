//! Finds the literals of the catalog's patterns in text, with an Aho-Corasick automaton.

use std::{hint::cold_path, ops::Range, sync::LazyLock};

use aho_corasick::{
    Anchored,
    automaton::{Automaton, StateID},
    dfa::DFA,
    nfa::noncontiguous::NFA,
};
use cudascout_core::parallel;

use crate::catalog::CATALOG;

/// A dense automaton contains at most this many bytes of each literal, which bounds its construction
/// time. The rest of a literal is compared at each match.
const MAX_PREFIX_BYTES: usize = 14;
/// The same for [`SPARSE_AUTOMATON`]. For a small log, construction takes longer than the search.
const MAX_SPARSE_PREFIX_BYTES: usize = 5;
/// The number of parts of a block that are searched in lockstep. A transition depends on the
/// previous one, so a single search would wait for memory at every byte.
const LANE_COUNT: usize = 6;
/// The distance between two lanes. With a constant, one register addresses all lanes without bounds
/// checks, and the states stay in registers. It is not a power of two, to avoid cache conflicts.
const LANE_BYTES: usize = 1088;
/// The number of bytes that the lanes read. Each completes a prefix that extends into the next one.
const WINDOW_BYTES: usize = WINDOW_STRIDE + MAX_PREFIX_BYTES;
/// The distance between two windows.
const WINDOW_STRIDE: usize = LANE_COUNT * LANE_BYTES;
/// For fewer windows, starting a second thread takes longer than it saves.
const MIN_PARALLEL_WINDOW_COUNT: usize = 32;
/// An improbable text that replaces an excluded literal, to preserve the ids of the other patterns.
const PLACEHOLDER: &[u8] = b"qzjxkvgzfjhxbz";

static CORE_COUNT: LazyLock<usize> = LazyLock::new(parallel::get_core_count);

/// Fast to build, for a small log.
static SPARSE_AUTOMATON: LazyLock<NFA> =
    LazyLock::new(|| build_sparse_automaton(MAX_SPARSE_PREFIX_BYTES, |_| true));

/// Fast to search, for the first blocks of a large log.
pub static DENSE_AUTOMATON: LazyLock<DFA> = LazyLock::new(|| build_dense_automaton(|_| true));

/// Maps `byte` to one of the 31 symbols that the automata read. It ignores case, and also merges
/// other bytes, which the comparison at each match distinguishes. A row of the dense automaton then
/// has 32 transitions instead of 128, so the frequent states fit in the L1 cache.
fn fold_byte(byte: u8) -> u8 {
    (byte & 0x1f).min(30)
}

fn build_sparse_automaton(prefix_length: usize, is_included: impl Fn(usize) -> bool) -> NFA {
    let prefixes = (0..CATALOG.patterns.len()).map(|pattern_id| {
        let literal = if is_included(pattern_id) { get_literal(pattern_id) } else { PLACEHOLDER };
        Vec::from_iter(literal.iter().take(prefix_length).copied().map(fold_byte))
    });
    let result = NFA::builder().prefilter(false).build(prefixes);
    result.expect("the catalog is within the limits of the automaton")
}

/// Builds an automaton for [`find_literals`] with only the patterns whose id satisfies `is_included`.
pub fn build_dense_automaton(is_included: impl Fn(usize) -> bool) -> DFA {
    let automaton = build_sparse_automaton(MAX_PREFIX_BYTES, is_included);
    let result = DFA::builder().build_from_noncontiguous(&automaton);
    result.expect("the catalog is within the limits of the automaton")
}

/// An occurrence of the literal of a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LiteralMatch {
    pub offset: usize,
    pub pattern_id: usize,
}

fn get_literal(pattern_id: usize) -> &'static [u8] {
    CATALOG.patterns[pattern_id].pattern.literal.as_bytes()
}

/// Returns the ids of the patterns whose literal occurs in `line`, sorted.
pub fn find_candidate_patterns(line: &str) -> Vec<usize> {
    let (automaton, text, mut matches) = (&*SPARSE_AUTOMATON, line.as_bytes(), Vec::new());
    let search = Search { automaton, text, is_included: |_| true };
    search.search_rest(0, &mut matches);
    let mut pattern_ids = Vec::from_iter(matches.into_iter().map(|found| found.pattern_id));
    pattern_ids.sort_unstable();
    pattern_ids.dedup();
    pattern_ids
}

/// Returns the literals in `text` of the patterns whose id satisfies `is_included`, by offset.
pub fn find_literals(
    automaton: &DFA,
    text: &[u8],
    is_included: impl Fn(usize) -> bool + Sync,
) -> Vec<LiteralMatch> {
    let search = Search { automaton, text, is_included };
    let window_count = text.len().saturating_sub(MAX_PREFIX_BYTES) / WINDOW_STRIDE;
    let search_windows = |indexes: Range<usize>| {
        let mut matches = Vec::new();
        for start in indexes.map(|index| index * WINDOW_STRIDE) {
            let window = text[start..].first_chunk().expect("`window_count` windows fit in `text`");
            search.search_window(automaton, window, start, &mut matches);
        }
        matches
    };
    let halves = [0..window_count / 2, window_count / 2..window_count];
    let thread_count = if window_count < MIN_PARALLEL_WINDOW_COUNT { 1 } else { *CORE_COUNT };
    let mut matches = parallel::map_with_threads(thread_count, halves, search_windows).concat();
    search.search_rest(window_count * WINDOW_STRIDE, &mut matches);
    matches.sort_unstable();
    matches.dedup();
    matches
}

struct Search<'a, Searcher, Filter> {
    automaton: &'a Searcher,
    text: &'a [u8],
    is_included: Filter,
}

impl<Searcher: Automaton, Filter: Fn(usize) -> bool> Search<'_, Searcher, Filter> {
    fn get_start_state(&self) -> StateID {
        self.automaton.start_state(Anchored::No).expect("unanchored search is the default")
    }

    /// Searches the lanes of `window`, which is at the offset `start` of `text`. `automaton` is
    /// `self.automaton`: only for a parameter does the compiler know that its fields do not change.
    #[inline(never)]
    fn search_window(
        &self,
        automaton: &Searcher,
        window: &[u8; WINDOW_BYTES],
        start: usize,
        matches: &mut Vec<LiteralMatch>,
    ) {
        let mut symbols = *window;
        symbols.iter_mut().for_each(|byte| *byte = fold_byte(*byte));
        let mut states = [self.get_start_state(); LANE_COUNT];
        for step in 0..LANE_BYTES + MAX_PREFIX_BYTES {
            for (lane, state) in states.iter_mut().enumerate() {
                let offset = lane * LANE_BYTES + step;
                *state = automaton.next_state(Anchored::No, *state, symbols[offset]);
                if automaton.is_special(*state) {
                    cold_path();
                    self.add_matches(*state, start + offset + 1, matches);
                }
            }
        }
    }

    /// Searches `text[start..]` in one lane.
    fn search_rest(&self, start: usize, matches: &mut Vec<LiteralMatch>) {
        let mut state = self.get_start_state();
        for offset in start..self.text.len() {
            state = self.automaton.next_state(Anchored::No, state, fold_byte(self.text[offset]));
            if self.automaton.is_match(state) {
                self.add_matches(state, offset + 1, matches);
            }
        }
    }

    /// Adds the literals whose prefix ends at `end`, where the automaton is in `state`.
    #[inline(never)]
    fn add_matches(&self, state: StateID, end: usize, matches: &mut Vec<LiteralMatch>) {
        let match_count =
            if self.automaton.is_match(state) { self.automaton.match_len(state) } else { 0 };
        let ids = (0..match_count).map(|index| self.automaton.match_pattern(state, index));
        for id in ids.filter(|id| (self.is_included)(id.as_usize())) {
            let (offset, literal) =
                (end - self.automaton.pattern_len(id), get_literal(id.as_usize()));
            let candidate = self.text[offset..].get(..literal.len());
            if candidate.is_some_and(|candidate| candidate.eq_ignore_ascii_case(literal)) {
                matches.push(LiteralMatch { offset, pattern_id: id.as_usize() });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignores_case_and_rejects_other_bytes_with_same_symbol() {
        let expected_ids = find_candidate_patterns("no kernel image is available");
        assert_eq!(find_candidate_patterns("NO KERNEL IMAGE IS AVAILABLE"), expected_ids);
        assert_eq!(fold_byte(b'@'), fold_byte(b' '));
        assert_eq!(find_candidate_patterns("no@kernel@image@is@available"), [0; 0]);
    }

    #[test]
    fn finds_literal_at_every_lane_boundary() {
        let literal = "no kernel image is available";
        let expected_ids = find_candidate_patterns(literal);
        assert!(!expected_ids.is_empty());
        let boundaries = (0..=LANE_COUNT + 1).map(|lane| lane * LANE_BYTES);
        let offsets = boundaries.flat_map(|offset| offset.saturating_sub(32)..offset + 16);
        for (offset, padding) in offsets.flat_map(|offset| [(offset, 0), (offset, WINDOW_BYTES)]) {
            let text = format!("{}{literal}{}", "~".repeat(offset), "~".repeat(padding));
            let matches = find_literals(&DENSE_AUTOMATON, text.as_bytes(), |_| true);
            assert_eq!(matches.len(), expected_ids.len(), "offset {offset}");
            assert_eq!(matches[0].offset, offset);
        }
    }
}
