//! Selects the copy of a library, tool or file that is compatible with a toolkit.

use std::{cmp::Reverse, fmt};

use crate::{
    Code, Version,
    inventory::{
        Component, EnvironmentOverride, FileDefect, Installation, Inventory, Origin, SearchSource,
    },
    request::{ExplicitPath, Request, RequirementKind},
    tables::components::{ComponentKind, ComponentSpec, LibraryName},
};

/// The reason why a copy is not selected, least severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ComponentRejection {
    MissingHeaders,
    VersionMismatch,
    CudaMismatch,
    Defective,
    ToolkitMismatch,
    /// It is bundled with a framework, and the request does not require it.
    Bundled,
    Inactive,
    /// A variable or flag names another copy.
    Overridden,
}

impl fmt::Display for ComponentRejection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::MissingHeaders => "it has no headers",
            Self::VersionMismatch => "it is not the required version",
            Self::CudaMismatch => "it is built for another CUDA",
            Self::Defective => "it cannot be used",
            Self::ToolkitMismatch => "it belongs to another toolkit",
            Self::Bundled => "it is bundled with a framework",
            Self::Inactive => "its environment is not active",
            Self::Overridden => "a setting names another copy",
        })
    }
}

/// One copy of a component, and the reason to reject it.
#[derive(Clone, Copy, Debug)]
pub struct ComponentCandidate<'a> {
    pub installation: &'a Installation,
    pub component: &'a Component,
    pub rejection: Option<ComponentRejection>,
}

impl<'a> ComponentCandidate<'a> {
    /// Returns the CUDA version that it was built for: from its file, else from its installation.
    pub fn get_cuda(&self) -> Option<&'a Version> {
        self.component.built_for_cuda.as_ref().or(self
            .installation
            .cuda
            .as_ref()
            .filter(|_| self.installation.origin != Origin::System))
    }

    /// Whether its headers are of another release than its binary.
    pub fn has_header_mismatch(&self) -> bool {
        self.component
            .version
            .as_ref()
            .zip(self.component.header_version.as_ref())
            .is_some_and(|(version, header)| !version.release().agrees_with(header))
    }

    pub fn is_for_other_major(&self, toolkit: &Version) -> bool {
        self.get_cuda().is_some_and(|cuda| cuda.major() != toolkit.major())
    }

    /// Whether it is incompatible with the `toolkit` version. Before CUDA 11, minor versions count.
    pub fn is_for_other_release(&self, toolkit: &Version) -> bool {
        self.is_for_other_major(toolkit)
            || (toolkit.major() < 11
                && self.get_cuda().is_some_and(|cuda| !cuda.release().agrees_with(toolkit)))
    }

    /// Describes the rejection for a message.
    pub fn format_rejection(&self) -> Option<String> {
        Some(match (self.rejection?, &self.component.defect, self.get_cuda()) {
            (ComponentRejection::Defective, Some(defect), _) => defect.to_string(),
            (ComponentRejection::CudaMismatch, _, Some(cuda)) => {
                format!("it is built for CUDA {}", cuda.release())
            }
            (rejection, ..) => rejection.to_string(),
        })
    }
}

/// Every copy of one component, best first.
#[derive(Debug)]
pub struct ComponentSelection<'a> {
    pub spec: &'static ComponentSpec,
    /// The flag or variable that names it.
    pub override_setting: Option<&'a str>,
    pub candidates: Vec<ComponentCandidate<'a>>,
    /// The first candidate has no minor defect.
    is_best_intact: bool,
}

impl<'a> ComponentSelection<'a> {
    pub(super) fn new(
        inventory: &'a Inventory,
        request: &'a Request,
        toolkit: Option<&Installation>,
        spec: &'static ComponentSpec,
    ) -> Self {
        let explicit_path = request
            .libraries
            .iter()
            .find(|(other, _)| *other == spec)
            .map(|(_, explicit)| explicit);
        let find_override =
            |name: &&str| inventory.overrides.iter().find(|setting| setting.variable == *name);
        let variable_override = spec.variables.iter().find_map(find_override);
        let evaluator = CandidateEvaluator {
            inventory,
            request,
            toolkit,
            spec,
            explicit_path,
            variable_override,
        };
        let create_candidate = |(installation, component)| {
            let candidate = ComponentCandidate { installation, component, rejection: None };
            ComponentCandidate { rejection: evaluator.find_rejection(&candidate), ..candidate }
        };
        let mut candidates: Vec<_> =
            inventory.iter_copies(spec.name).map(create_candidate).collect();
        candidates.sort_by_key(|candidate| {
            let rank = candidate.installation.get_best_source().get_rank();
            let newest_first = Reverse(
                candidate
                    .component
                    .version
                    .as_ref()
                    .filter(|_| rank >= SearchSource::WellKnown.get_rank()),
            );
            (
                candidate.rejection,
                evaluator.has_minor_defect(candidate),
                evaluator.get_proximity(candidate.installation),
                rank,
                newest_first,
            )
        });
        let is_best_intact =
            candidates.first().is_some_and(|candidate| !evaluator.has_minor_defect(candidate));
        let override_setting = explicit_path
            .map(|explicit| &*explicit.setting)
            .or(variable_override.map(|setting| &*setting.variable));
        Self { spec, override_setting, candidates, is_best_intact }
    }

    pub fn get_selected(&self) -> Option<&ComponentCandidate<'a>> {
        self.candidates.first().filter(|candidate| candidate.rejection.is_none())
    }

    /// Whether no copy from a source that ranks after `searched_rank` can be selected instead.
    pub fn is_final(&self, searched_rank: usize) -> bool {
        self.get_selected().is_some_and(|ComponentCandidate { installation, .. }| {
            let has_searched_rank = installation.origin != Origin::Bundled
                && installation.get_best_source().get_rank() <= searched_rank;
            self.override_setting.is_some() || (self.is_best_intact && has_searched_rank)
        })
    }
}

/// The location of a copy relative to the selected toolkit, most preferred first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Proximity {
    InUserSelectedToolkit,
    InActiveEnvironment,
    InToolkit,
    Elsewhere,
    Bundled,
}

/// The criteria that the copies of one component are evaluated by.
struct CandidateEvaluator<'a> {
    inventory: &'a Inventory,
    request: &'a Request,
    toolkit: Option<&'a Installation>,
    spec: &'static ComponentSpec,
    explicit_path: Option<&'a ExplicitPath>,
    variable_override: Option<&'a EnvironmentOverride>,
}

impl CandidateEvaluator<'_> {
    fn get_cuda(&self) -> Option<&Version> {
        self.toolkit?.cuda.as_ref()
    }

    fn is_in_toolkit(&self, installation: &Installation) -> bool {
        self.toolkit.is_some_and(|toolkit| is_part_of(installation, toolkit))
    }

    fn matches_override(
        &self,
        ComponentCandidate { installation, component, .. }: &ComponentCandidate<'_>,
    ) -> bool {
        let (is_at_path, value) = match (self.explicit_path, self.variable_override) {
            (Some(explicit), _) => (installation.is_at(&explicit.path), explicit.path.as_str()),
            (None, Some(setting)) => (
                installation.has_source(&SearchSource::Variable(setting.variable.clone())),
                &*setting.value,
            ),
            (None, None) => {
                return *installation.get_best_source() != SearchSource::Explicit
                    || self.is_in_toolkit(installation);
            }
        };
        // A setting may name one file in a directory that contains several versions.
        let file = value.rsplit(['/', '\\']).next().and_then(LibraryName::parse);
        let versions = file.and_then(|file| file.parse_version()).zip(component.version.as_ref());
        is_at_path && versions.is_none_or(|(requested, actual)| requested.major() == actual.major())
    }

    fn find_rejection(&self, candidate: &ComponentCandidate<'_>) -> Option<ComponentRejection> {
        let (ComponentCandidate { installation, component, .. }, Self { request, spec, .. }) =
            (candidate, self);
        let (requirement, is_in_toolkit) =
            (RequirementKind::Component(spec), self.is_in_toolkit(installation));
        let is_in_other_toolkit = installation.cuda.is_some()
            && self.toolkit.is_some_and(|toolkit| !std::ptr::eq(*installation, toolkit));
        let is_unused_bundle = installation.origin == Origin::Bundled
            && !is_in_toolkit
            && !request.is_required(requirement);
        let is_for_other_cuda =
            self.get_cuda().is_some_and(|cuda| candidate.is_for_other_major(cuda))
                && !request.allowed_codes.contains(&Code::LibraryCudaMismatch)
                && !request.is_cuda_implied_by(spec);
        let lacks_headers = !spec.header.is_empty() && component.include_dir.is_none();
        let rejections = [
            (ComponentRejection::Overridden, !self.matches_override(candidate)),
            (
                ComponentRejection::Inactive,
                self.inventory.is_inactive(installation) && !is_in_toolkit,
            ),
            (ComponentRejection::Bundled, is_unused_bundle),
            (
                ComponentRejection::ToolkitMismatch,
                spec.kind != ComponentKind::AddOn && is_in_other_toolkit,
            ),
            (
                ComponentRejection::Defective,
                component.defect.as_ref().is_some_and(FileDefect::is_fatal),
            ),
            (ComponentRejection::CudaMismatch, is_for_other_cuda),
            (
                ComponentRejection::VersionMismatch,
                !request.is_version_accepted(requirement, component.version.as_ref()),
            ),
            (ComponentRejection::MissingHeaders, request.needs_headers() && lacks_headers),
        ];
        rejections.into_iter().find(|(_, applies)| *applies).map(|(rejection, _)| rejection)
    }

    fn has_minor_defect(&self, candidate: &ComponentCandidate<'_>) -> bool {
        candidate.component.defect.is_some()
            || (self.request.needs_headers() && candidate.has_header_mismatch())
            || self.get_cuda().is_some_and(|cuda| candidate.is_for_other_release(cuda))
    }

    fn get_proximity(&self, installation: &Installation) -> Proximity {
        let prefers_toolkit = self.request.toolkit.is_some()
            || self.spec.kind != ComponentKind::AddOn
            || self.toolkit.is_some_and(is_user_selected);
        match (self.is_in_toolkit(installation), installation.is_in_active_environment()) {
            _ if installation.origin == Origin::Bundled => Proximity::Bundled,
            (true, _) if prefers_toolkit => Proximity::InUserSelectedToolkit,
            (_, true) => Proximity::InActiveEnvironment,
            (true, _) => Proximity::InToolkit,
            _ => Proximity::Elsewhere,
        }
    }
}

/// Whether the user selected `toolkit`, with a variable or by activating its environment.
fn is_user_selected(toolkit: &Installation) -> bool {
    toolkit.get_best_source().get_rank() < SearchSource::Nvcc.get_rank()
}

/// The wheels of one environment form one toolkit, although their directories differ.
fn is_part_of(installation: &Installation, toolkit: &Installation) -> bool {
    std::ptr::eq(installation, toolkit)
        || (installation.site_packages.is_some()
            && installation.site_packages == toolkit.site_packages)
}
