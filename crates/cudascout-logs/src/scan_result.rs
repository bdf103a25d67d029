//! The facts and problems that the scan of a log found.

use cudascout_core::{discover::DiscoveryScope, host::Os, select::Selection};

use crate::{
    catalog::{CATALOG, CatalogEntry, Directive, Role},
    line_match::LineMatch,
    timeline::Timeline,
};

/// The number of distinct values that are stored for each fact: the first ones and the last.
const MAX_MATCHES_PER_ENTRY: usize = 8;

/// The facts and problems of a complete log.
pub struct ScanResult {
    /// The first line for each distinct set of captures, indexed like the catalog's entries.
    matches_by_entry: Vec<Vec<LineMatch>>,
    pub(crate) timeline: Timeline,
    /// The number of lines in the log.
    pub line_count: u64,
    /// The exit status of the command was a failure.
    pub(crate) is_known_to_fail: bool,
    /// The name of the log in its archive.
    pub member_name: Option<String>,
    /// The other logs of that archive that show a failure.
    pub other_failed_members: Vec<String>,
}

impl ScanResult {
    pub(crate) fn create_empty() -> Self {
        Self {
            matches_by_entry: vec![Vec::new(); CATALOG.entries.len()],
            timeline: Timeline::default(),
            line_count: 0,
            is_known_to_fail: false,
            member_name: None,
            other_failed_members: Vec::new(),
        }
    }

    /// Adds the components that the log mentions, and the Python frameworks, to `scope`.
    pub fn extend_scope(&self, scope: &mut DiscoveryScope) {
        let problem_lines = self.timeline.problems.iter().map(|problem| &problem.line);
        let lines = self.iter_matches().chain(problem_lines);
        scope.components.extend(lines.filter_map(LineMatch::get_component));
        scope.includes_frameworks = true;
    }

    /// Returns the operating system of `selection` or, without one, the one that the log shows.
    pub fn get_os(&self, selection: Option<&Selection<'_>>) -> Os {
        if let Some(selection) = selection {
            return selection.inventory.get_os();
        }
        let mut entries = self.iter_matched_entries();
        let is_windows = entries.any(|(entry, _)| entry.has_statement(Directive::Os, "windows"));
        if is_windows { Os::Windows } else { Os::Linux }
    }

    /// Stores `line` for `entry`, unless a stored line has the same captures.
    pub(crate) fn store_match(&mut self, entry: &CatalogEntry, line: &LineMatch) {
        let matches = &mut self.matches_by_entry[entry.index];
        if matches.iter().all(|stored| stored.captures != line.captures) {
            matches.truncate(MAX_MATCHES_PER_ENTRY - 1);
            matches.push(line.clone());
        }
    }

    pub(crate) fn iter_matched_entries(
        &self,
    ) -> impl Iterator<Item = (&'static CatalogEntry, &Vec<LineMatch>)> {
        CATALOG
            .entries
            .iter()
            .zip(&self.matches_by_entry)
            .filter(|(_, matches)| !matches.is_empty())
    }

    fn iter_matches(&self) -> impl Iterator<Item = &LineMatch> {
        self.matches_by_entry.iter().flatten()
    }

    pub(crate) fn get_entry_matches(&self, entry: &CatalogEntry) -> &[LineMatch] {
        &self.matches_by_entry[entry.index]
    }

    pub(crate) fn get_matches(&self, entry_id: &str) -> &[LineMatch] {
        CATALOG.find_entry_index(entry_id).map_or(&[], |index| &self.matches_by_entry[index])
    }

    pub(crate) fn has_match(&self, entry_id: &str) -> bool {
        !self.get_matches(entry_id).is_empty()
    }

    /// Whether any matched line contains the lowercase `substring`, in any case.
    pub(crate) fn contains_text(&self, substring: &str) -> bool {
        self.iter_matches().any(|line| line.contains_text(substring))
    }

    /// Returns the captures called `name` of the fact entries, most reliable first.
    pub(crate) fn iter_fact_values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.iter_matched_entries()
            .filter(|(entry, _)| entry.role == Role::Fact)
            .flat_map(|(_, matches)| matches)
            .filter_map(move |line| line.get_capture(name))
    }
}
