//! Selects a toolkit from an inventory, and then the libraries that are compatible with it.

mod compiler;
mod library;
mod toolkit_rejection;

use std::cmp::Reverse;

pub use compiler::{
    CompilerIncompatibility, HostCompiler, find_compatible_compiler, find_compiler_incompatibility,
    find_requested_compiler,
};
pub use library::{ComponentCandidate, ComponentRejection, ComponentSelection};
pub use toolkit_rejection::{CRT_HEADERS, ToolkitRejection, list_missing_components};

use crate::{
    Code,
    inventory::{Installation, Inventory, Origin, SearchSource},
    request::{Request, RuntimeTarget, ToolkitChoice},
    tables::components::{ComponentSpec, TOOLKIT_VARIABLES},
};

/// A toolkit, and the most severe reason to reject it.
#[derive(Clone, Debug)]
pub struct ToolkitCandidate<'a> {
    pub installation: &'a Installation,
    pub rejection: Option<ToolkitRejection>,
}

/// The toolkit that is selected for a request, and the other candidates.
#[derive(Debug)]
pub struct Selection<'a> {
    pub inventory: &'a Inventory,
    pub request: &'a Request,
    pub runtime_target: RuntimeTarget,
    /// Every toolkit, in order of rank.
    pub candidates: Vec<ToolkitCandidate<'a>>,
    /// The flag or variable that names the toolkit. No other toolkit is selected in its place.
    pub override_setting: Option<&'a str>,
    pub toolkit: Option<&'a Installation>,
}

impl<'a> Selection<'a> {
    /// Ranks the toolkits of `inventory`, and selects the first with the least severe rejection.
    pub fn new(inventory: &'a Inventory, request: &'a Request) -> Self {
        let runtime_target = RuntimeTarget::new(inventory, request);
        // A diagnosis selects the same toolkit as a build for the project's GPUs.
        let additional_target = (request.create_additional_request())
            .map(|request| RuntimeTarget::new(inventory, &request));
        let mut toolkits: Vec<_> = inventory.iter_toolkits().collect();
        toolkits.sort_by_key(|installation| {
            let source = installation.get_best_source();
            let is_unordered =
                matches!(source, SearchSource::WellKnown | SearchSource::InactiveEnvironment);
            (
                installation.origin == Origin::Bundled,
                source.get_rank(),
                Reverse(installation.cuda.as_ref().filter(|_| is_unordered)),
            )
        });
        let create_candidate = |installation| ToolkitCandidate {
            installation,
            rejection: toolkit_rejection::find_worst_rejection(
                inventory,
                request,
                additional_target.as_ref().unwrap_or(&runtime_target),
                installation,
            ),
        };
        let candidates = toolkits.into_iter().map(create_candidate).collect();
        let is_valid = |name: &str| {
            inventory.iter_toolkits().any(|installation| {
                installation.has_source(&SearchSource::Variable(name.to_owned()))
            })
        };
        let selects_toolkit = |name: &&str| {
            TOOLKIT_VARIABLES.contains(name)
                && (!request.allowed_codes.contains(&Code::HintInvalid) || is_valid(name))
        };
        let override_setting = match &request.toolkit {
            Some(ToolkitChoice::Path(explicit)) => Some(explicit.setting.as_str()),
            Some(ToolkitChoice::Version(_)) => Some(
                (request.project.as_ref().filter(|project| project.cuda.is_some()))
                    .map_or("--cuda", |project| project.path.get_file_name()),
            ),
            None => inventory
                .overrides
                .iter()
                .map(|setting| setting.variable.as_str())
                .find(selects_toolkit),
        };
        let mut selection = Self {
            inventory,
            request,
            runtime_target,
            candidates,
            override_setting,
            toolkit: None,
        };
        let eligible = selection.list_eligible_candidates();
        selection.toolkit = eligible
            .iter()
            .min_by_key(|candidate| candidate.rejection.as_ref().map(ToolkitRejection::get_penalty))
            .map(|best| best.installation);
        selection
    }

    /// Whether `installation` matches `override_setting`. Without an override, every one does.
    pub fn is_allowed_by_override(&self, installation: &Installation) -> bool {
        match (&self.request.toolkit, self.override_setting) {
            (Some(ToolkitChoice::Path(explicit)), _) => installation.is_at(&explicit.path),
            (Some(ToolkitChoice::Version(bounds)), _) => {
                installation.cuda.as_ref().is_some_and(|cuda| bounds.is_satisfied_by(cuda))
            }
            (None, Some(variable)) => {
                installation.has_source(&SearchSource::Variable(variable.to_owned()))
            }
            (None, None) => true,
        }
    }

    /// Returns the candidates that can be selected.
    fn list_eligible_candidates(&self) -> Vec<&ToolkitCandidate<'a>> {
        let is_eligible = |installation: &Installation| match self.override_setting {
            Some(_) => self.is_allowed_by_override(installation),
            None => {
                *installation.get_best_source() != SearchSource::Explicit
                    && !self.inventory.is_inactive(installation)
            }
        };
        let mut eligible: Vec<_> = self
            .candidates
            .iter()
            .filter(|candidate| is_eligible(candidate.installation))
            .collect();
        // A runtime that a framework bundles is eligible only if no other toolkit is.
        if eligible.iter().any(|candidate| candidate.installation.origin != Origin::Bundled) {
            eligible.retain(|candidate| candidate.installation.origin != Origin::Bundled);
        }
        eligible
    }

    /// Whether a flag or variable names a toolkit that does not exist, so that none is selected.
    pub fn has_invalid_override(&self) -> bool {
        self.override_setting.is_some() && self.toolkit.is_none()
    }

    pub fn is_selected(&self, installation: &Installation) -> bool {
        self.toolkit.is_some_and(|toolkit| std::ptr::eq(toolkit, installation))
    }

    /// Returns the eligible toolkits that rank above the selected one, each with its rejection.
    pub fn list_skipped_toolkits(&self) -> Vec<(&'a Installation, &ToolkitRejection)> {
        let higher_ranked = self
            .list_eligible_candidates()
            .into_iter()
            .take_while(|candidate| !self.is_selected(candidate.installation));
        higher_ranked
            .filter_map(|candidate| Some((candidate.installation, candidate.rejection.as_ref()?)))
            .collect()
    }

    /// Whether `toolkit` satisfies the request. It may lack nvcc, unless the request is a build.
    pub fn is_compatible(&self, toolkit: &Installation) -> bool {
        self.candidates.iter().any(|candidate| {
            std::ptr::eq(candidate.installation, toolkit)
                && matches!(candidate.rejection, None | Some(ToolkitRejection::NoCompiler))
        })
    }

    /// Returns the other compatible toolkits, in order of rank.
    pub fn iter_alternatives(&self) -> impl Iterator<Item = &'a Installation> {
        self.candidates.iter().map(|candidate| candidate.installation).filter(|installation| {
            self.is_compatible(installation)
                && !self.is_selected(installation)
                && installation.origin != Origin::Bundled
        })
    }

    /// Returns the flag, variable or search source that the selected toolkit comes from.
    pub fn format_reason(&self) -> Option<String> {
        Some(
            self.override_setting
                .map_or(self.toolkit?.get_best_source().to_string(), str::to_owned),
        )
    }

    /// Ranks every copy of `spec` for the selected toolkit.
    pub fn select_component(&self, spec: &'static ComponentSpec) -> ComponentSelection<'a> {
        ComponentSelection::new(self.inventory, self.request, self.toolkit, spec)
    }
}
