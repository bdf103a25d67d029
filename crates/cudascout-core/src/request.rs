//! What the user requests, and the GPUs and driver that the result must support.

use std::collections::HashSet;

use crate::{
    Code, Diagnostic, Finding, Version,
    arch::{ArchList, Capability, ToolkitSupport},
    diagnostic::SeverityPolicy,
    host::{HostPath, Os},
    inventory::{ContainerSettings, Driver, Gpu, Inventory},
    project::{Project, ProjectKey},
    tables::components::{ComponentKind, ComponentSpec},
    version::VersionRequest,
};
pub use crate::{
    diagnostic::Purpose,
    requirement::{CompilerRequest, Requirement, RequirementError, RequirementKind},
};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub purpose: Purpose,
    pub toolkit: Option<ToolkitChoice>,
    /// Library locations that a build command or `--in` specifies.
    pub libraries: Vec<(&'static ComponentSpec, ExplicitPath)>,
    pub requirements: Vec<Requirement>,
    /// If not empty, replaces the local GPUs.
    pub gpus: Vec<Gpu>,
    pub driver: Option<Driver>,
    /// Findings with these codes neither fail the command nor block its result.
    pub allowed_codes: Vec<Code>,
    /// Whether a lookup needs headers too. A build always does.
    pub requires_headers: bool,
    /// Whether the build may be an extension of the active environment's torch.
    pub may_extend_torch: bool,
    pub host_compiler: Option<CompilerRequest>,
    /// The settings of the project file that no flag overrides. The other fields include them.
    pub project: Option<Project>,
    /// The GPUs and driver of `project` are checked in addition to the local ones, and are not in
    /// `gpus` and `driver`.
    pub has_additional_target: bool,
}

impl Request {
    /// Adds the settings of `project` that this request does not already have.
    pub fn merge_project(&mut self, mut project: Project) {
        let overrides = [
            (ProjectKey::Cuda, self.toolkit.is_some()),
            (ProjectKey::Gpus, !self.gpus.is_empty()),
            (ProjectKey::Driver, self.driver.is_some()),
        ];
        for (key, _) in overrides.into_iter().filter(|(_, is_overridden)| *is_overridden) {
            project.override_key(key);
        }
        let requirement_count = project.requirements.len();
        project.requirements.retain(|requirement| match requirement.kind {
            RequirementKind::Toolkit if self.toolkit.is_some() => false,
            RequirementKind::Driver | RequirementKind::Gpu if self.purpose == Purpose::Lookup => {
                false
            }
            kind => self.iter_version_bounds(kind).next().is_none(),
        });
        if project.requirements.len() < requirement_count {
            project.overridden_keys.push(ProjectKey::Require);
        }
        self.toolkit = self.toolkit.take().or(project.cuda.clone().map(ToolkitChoice::Version));
        self.requirements.extend(project.requirements.iter().cloned());
        self.gpus.extend(project.gpus.iter().cloned());
        self.driver = self.driver.take().or(project.driver.clone());
        self.host_compiler = self.host_compiler.take().or(project.host_compiler.clone());
        self.project = Some(project);
    }

    /// Whether the project file sets `key`, and no flag overrides it.
    pub fn is_set_by_project(&self, key: ProjectKey) -> bool {
        self.project.as_ref().is_some_and(|project| project.format_value(key).is_some())
    }

    /// Makes a diagnosis cover the GPUs of `inventory`, if the project file would replace them or
    /// their driver. Otherwise a broken local driver would go unreported.
    pub fn restore_local_target(&mut self, inventory: &Inventory) {
        let has_local_gpus =
            inventory.hardware.as_ref().is_some_and(|hardware| !hardware.gpus.is_empty());
        let has_gpu_flag = !self.gpus.is_empty() && !self.is_set_by_project(ProjectKey::Gpus);
        if self.purpose != Purpose::Diagnose || !has_local_gpus || has_gpu_flag {
            return;
        }
        let has_project_driver = self.is_set_by_project(ProjectKey::Driver);
        self.has_additional_target = has_project_driver || self.is_set_by_project(ProjectKey::Gpus);
        self.gpus.clear();
        self.driver.take_if(|_| has_project_driver);
    }

    /// Returns the request for the project's GPUs and driver, if `has_additional_target`.
    pub fn create_additional_request(&self) -> Option<Self> {
        let project = self.project.as_ref().filter(|_| self.has_additional_target)?;
        Some(Self {
            gpus: project.gpus.clone(),
            driver: self.driver.clone().or(project.driver.clone()),
            has_additional_target: false,
            ..self.clone()
        })
    }

    /// Makes the project's `cuda` a requirement on the toolkit that a build tool finds by itself.
    pub fn convert_project_cuda_to_requirement(&mut self) {
        let is_from_project = self.is_set_by_project(ProjectKey::Cuda);
        if let Some(ToolkitChoice::Version(version)) = self.toolkit.take_if(|_| is_from_project) {
            self.requirements.push(Requirement { kind: RequirementKind::Toolkit, version });
        }
    }

    /// Whether a missing `kind` is reported. For a lookup, the project's requirements only affect
    /// the selection, so that `find nvcc` does not fail for a missing cuDNN.
    pub fn is_checked(&self, kind: RequirementKind) -> bool {
        let count_matches = |requirements: &[Requirement]| {
            requirements.iter().filter(|requirement| requirement.kind == kind).count()
        };
        let project = self.project.as_ref().filter(|_| self.purpose == Purpose::Lookup);
        count_matches(&self.requirements)
            > project.map_or(0, |project| count_matches(&project.requirements))
    }

    /// Applies the severity policy of this request to `diagnostics`, and renders them for `os`.
    pub fn create_findings(&self, diagnostics: Vec<Diagnostic>, os: Os) -> Vec<Finding> {
        let policy = SeverityPolicy {
            purpose: self.purpose,
            allowed_codes: &self.allowed_codes,
            is_strict: false,
        };
        policy.create_findings(diagnostics, os.into())
    }

    pub fn needs_headers(&self) -> bool {
        self.requires_headers || self.purpose == Purpose::Build
    }

    pub fn is_required(&self, kind: RequirementKind) -> bool {
        self.requirements.iter().any(|requirement| requirement.kind == kind)
    }

    /// Whether `version` satisfies every requirement on `kind`. `None` satisfies no version bound.
    pub fn is_version_accepted(&self, kind: RequirementKind, version: Option<&Version>) -> bool {
        self.iter_version_bounds(kind)
            .all(|bound| version.is_some_and(|version| bound.is_satisfied_by(version)))
    }

    pub fn iter_version_bounds(
        &self,
        kind: RequirementKind,
    ) -> impl Iterator<Item = &VersionRequest> {
        let matching = self.requirements.iter().filter(move |requirement| requirement.kind == kind);
        matching.map(|requirement| &requirement.version).filter(|bound| !bound.is_any())
    }

    /// Whether the request is only for the path of one version of the toolkit library `spec`, as in
    /// `find cublas@12`. That version then implies the CUDA release.
    pub fn is_cuda_implied_by(&self, spec: &'static ComponentSpec) -> bool {
        self.purpose == Purpose::Lookup
            && spec.kind == ComponentKind::Library
            && self.toolkit.is_none()
            && !self.requires_headers
            && self.requirements.len() == 1
            && self.iter_version_bounds(RequirementKind::Component(spec)).next().is_some()
    }

    pub fn iter_required_components(&self) -> impl Iterator<Item = &'static ComponentSpec> {
        self.requirements.iter().filter_map(|requirement| match requirement.kind {
            RequirementKind::Component(spec) => Some(spec),
            _ => None,
        })
    }
}

/// A path, and the flag or setting that specified it.
#[derive(Clone, Debug)]
pub struct ExplicitPath {
    pub setting: String,
    pub path: HostPath,
}

#[derive(Clone, Debug)]
pub enum ToolkitChoice {
    Path(ExplicitPath),
    Version(VersionRequest),
}

impl ToolkitChoice {
    /// Parses the value of `--cuda`. If `text` is not a version, `resolve_path` makes it a path.
    pub fn parse(text: &str, resolve_path: impl FnOnce(&str) -> HostPath) -> Self {
        text.parse().map_or_else(
            |_| Self::Path(ExplicitPath { setting: "--cuda".to_owned(), path: resolve_path(text) }),
            Self::Version,
        )
    }
}

/// The GPUs and driver on which the result will run.
#[derive(Clone, Debug)]
pub struct RuntimeTarget {
    /// One entry per GPU model.
    pub gpus: Vec<Gpu>,
    /// `None` if there is no driver, or it is not to be checked.
    pub driver: Option<Driver>,
    /// Whether `gpus` are the examined machine's, rather than specified by the user.
    pub is_local: bool,
    /// The OS whose driver version numbers apply: Windows under WSL.
    pub os: Os,
}

impl RuntimeTarget {
    pub fn new(inventory: &Inventory, request: &Request) -> Self {
        let is_local = request.gpus.is_empty();
        let hardware = inventory.hardware.as_ref().filter(|_| is_local);
        let mut gpus =
            hardware.map_or_else(|| request.gpus.clone(), |hardware| hardware.gpus.clone());
        // Inaccessible GPUs count if there is no other, because the build may run on them later.
        if gpus.iter().any(Gpu::is_accessible) {
            gpus.retain(Gpu::is_accessible);
        }
        let mut seen_models = HashSet::new();
        gpus.retain(|gpu| seen_models.insert((gpu.name.clone(), gpu.capability)));
        let local_driver = hardware.map(|hardware| &hardware.driver).filter(|driver| {
            driver.version.is_some() || (driver.cuda.is_some() && !gpus.is_empty())
        });
        let os = if inventory.system.is_wsl { Os::Windows } else { inventory.get_os() };
        let driver = request.driver.as_ref().or(local_driver).cloned();
        Self { driver, gpus, is_local, os }.with_container(inventory.system.image.as_ref())
    }

    /// Returns the target as programs see it in a container with `settings`, if there are any.
    #[must_use]
    pub fn with_container(mut self, settings: Option<&ContainerSettings>) -> Self {
        if let Some((settings, driver)) = settings.zip(self.driver.as_mut()) {
            settings.apply_forward_compatibility(driver, &self.gpus);
        }
        self
    }

    /// Returns the GPUs whose compute capability is known.
    pub fn iter_capabilities(&self) -> impl Iterator<Item = (&Gpu, Capability)> + Clone {
        self.gpus.iter().filter_map(|gpu| Some((gpu, gpu.capability?)))
    }

    /// Whether the CUDA `release` can build SASS or PTX for every GPU.
    pub fn are_gpus_supported_by(&self, release: &Version) -> bool {
        let support = ToolkitSupport::for_release(release);
        self.iter_capabilities().all(|(_, gpu)| support.find_best_capability(gpu).is_some())
    }

    /// Returns the list that a toolkit with `support` builds for the GPUs. Without `support`, it
    /// has their own compute capabilities.
    pub fn create_arch_list(&self, support: Option<ToolkitSupport<'_>>) -> ArchList {
        let capabilities = self.iter_capabilities().map(|(_, capability)| capability);
        match support {
            Some(support) => support.create_arch_list(capabilities),
            None => ArchList::covering(capabilities),
        }
    }
}
