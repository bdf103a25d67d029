//! The state of a search: the visited locations, and the installations found in them.

use std::{io, ops::Range};

use foldhash::HashMap;

use super::{
    context::{InstallationLayout, SearchContext, classify_io_error},
    installation, layout,
};
use crate::{
    host::HostPath,
    inventory::{Inventory, SearchOutcome, SearchSource, SearchStep},
};

pub(super) struct Search<'a> {
    pub context: SearchContext<'a>,
    pub inventory: Inventory,
    /// Maps a canonical root and CUDA variant to the first path that led to that root, and the
    /// indexes of its installations.
    visited_roots: HashMap<(HostPath, String), (HostPath, Range<usize>)>,
    /// Caches the layouts at the paths in variables. After `env`, about thirty variables contain
    /// the same three paths.
    variable_layouts: HashMap<HostPath, Vec<InstallationLayout>>,
}

impl<'a> Search<'a> {
    pub fn new(context: SearchContext<'a>, inventory: Inventory) -> Self {
        Self {
            context,
            inventory,
            visited_roots: HashMap::default(),
            variable_layouts: HashMap::default(),
        }
    }

    /// Adds the installations at `location` to the inventory, and records that `source` led there.
    pub fn visit_location(&mut self, source: &SearchSource, location: &HostPath) {
        let layouts = match self.detect_layouts(source, location) {
            Ok(layouts) => layouts,
            Err(error) => {
                let outcome = classify_io_error(&error);
                if outcome != SearchOutcome::Absent
                    && self.may_contain_installation(source, location)
                {
                    self.context.host.record_unchecked(location, error);
                }
                return self.record_step(source, location, outcome);
            }
        };
        if layouts.is_empty() {
            self.record_step(source, location, SearchOutcome::Searched(Vec::new()));
        }
        for layout in layouts {
            let canonical_root = self
                .context
                .host
                .canonicalize(&layout.root)
                .unwrap_or_else(|_| layout.root.clone());
            let index_range = self.identify_layout(&layout, &canonical_root, source, location);
            let discovery_paths: &[_] = match layout.is_sibling {
                true => &[(&SearchSource::InactiveEnvironment, &canonical_root)],
                false => &[(source, location), (source, &canonical_root)],
            };
            for installation in &mut self.inventory.installations[index_range] {
                for &(source, path) in discovery_paths {
                    let known_paths = &mut installation.discovery_paths;
                    if !known_paths.iter().any(|known| known.0 == *source && known.1 == *path) {
                        known_paths.push((source.clone(), path.clone()));
                    }
                }
            }
        }
    }

    /// Whether the unreadable `path` needs a `not-checked` warning.
    fn may_contain_installation(&self, source: &SearchSource, path: &HostPath) -> bool {
        match source {
            // `hint-invalid` reports these.
            SearchSource::Variable(_) | SearchSource::Explicit => false,
            // No program of this user can use an entry below an inaccessible directory.
            SearchSource::SearchPath(_) | SearchSource::Environment(_) => {
                self.context.host.exists(path) || path.as_str().contains("cuda")
            }
            _ => true,
        }
    }

    fn detect_layouts(
        &mut self,
        source: &SearchSource,
        location: &HostPath,
    ) -> io::Result<Vec<InstallationLayout>> {
        let is_variable = matches!(source, SearchSource::Variable(_));
        if let Some(layouts) = self.variable_layouts.get(location).filter(|_| is_variable) {
            return Ok(layouts.clone());
        }
        let layouts = layout::detect_layouts(&self.context, location, source)?;
        if is_variable {
            self.variable_layouts.insert(location.clone(), layouts.clone());
        }
        Ok(layouts)
    }

    /// Identifies the installations in `layout`, unless `canonical_root` was visited before, and
    /// returns their indexes in the inventory.
    fn identify_layout(
        &mut self,
        layout: &InstallationLayout,
        canonical_root: &HostPath,
        source: &SearchSource,
        location: &HostPath,
    ) -> Range<usize> {
        let key = (canonical_root.clone(), layout.cuda_variant.clone());
        if let Some((first_path, index_range)) = self.visited_roots.get(&key).cloned() {
            self.record_step(source, location, SearchOutcome::SameAs(first_path));
            return index_range;
        }
        let (installations, outcome) = installation::identify_installations(&self.context, layout);
        self.record_step(source, &layout.root, outcome);
        let start = self.inventory.installations.len();
        self.inventory.installations.extend(installations);
        let index_range = start..self.inventory.installations.len();
        self.visited_roots.insert(key, (layout.root.clone(), index_range.clone()));
        index_range
    }

    fn record_step(&mut self, source: &SearchSource, location: &HostPath, outcome: SearchOutcome) {
        tracing::debug!(%location, %source, ?outcome, "searched");
        self.inventory.search_trace.push(SearchStep {
            path: location.clone(),
            source: source.clone(),
            outcome,
        });
    }
}
