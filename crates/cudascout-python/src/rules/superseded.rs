//! Identifies the core diagnostics on a framework's wheels that a framework rule reports better.

use cudascout_core::{
    Certainty, Code, Diagnostic,
    diagnostic::{Action, PackageOperation, Subject},
    host::HostPath,
    inventory::{Origin, SearchSource, find_library_spec},
    request::{Request, RequirementKind},
    rules::catalog::{CUDNN_DRIVER_TOO_OLD, CUDNN_GPU_UNSUPPORTED, LIBRARY_SHADOWED_AT_LINK},
    select::Selection,
    tables::components,
};

use super::{FrameworkChecker, get_cuda_major, is_component};

impl FrameworkChecker<'_> {
    /// Whether to omit `diagnostic`, which a core rule reported for `selection`.
    pub(super) fn is_superseded(&self, selection: &Selection<'_>, diagnostic: &Diagnostic) -> bool {
        let mut frameworks = self.iter_cuda_frameworks();
        match (diagnostic.rule.code, &diagnostic.subject) {
            (Code::LibraryShadowed, Subject::File(path)) => {
                let is_at_link_time = diagnostic.has_rule(&LIBRARY_SHADOWED_AT_LINK);
                let paths = self.list_competing_paths(&HostPath::new(path), is_at_link_time);
                (frameworks.flat_map(|framework| &framework.dependencies))
                    .flat_map(|dependency| {
                        dependency.resolved.iter().chain(&dependency.unused_copies)
                    })
                    .any(|copy| copy.is_intended && paths.contains(&copy.path))
            }
            _ if has_explicit_request(selection.request) => false,
            (Code::LibraryCudaMismatch, Subject::Component(name)) => {
                frameworks.next().is_some()
                    && self.packages.list_overwritten_components().any(|spec| spec.name == name)
            }
            (Code::LibraryNotFound, Subject::File(name)) => {
                let mut dependencies = frameworks.flat_map(|framework| &framework.dependencies);
                dependencies
                    .any(|dependency| dependency.resolved.is_none() && dependency.name == *name)
            }
            // The fix for a framework whose CUDA is too new for a GPU also installs another cuDNN.
            _ if diagnostic.has_rule(&CUDNN_GPU_UNSUPPORTED) => frameworks.any(|framework| {
                framework.min_cudnn.is_some()
                    && framework.cuda.as_ref().is_some_and(|cuda| !self.supports_all_gpus(cuda))
            }),
            // The cuDNN that torch needs is unknown until its files are restored.
            _ if diagnostic.has_rule(&CUDNN_DRIVER_TOO_OLD) => (self.packages.iter_packages())
                .any(|package| package.package.name == "torch" && package.defect.is_some()),
            // Selecting another toolkit does not affect a framework that installs its own runtime.
            (Code::DriverTooOld | Code::ArchUnsupported, Subject::Toolkit(name))
                if let Some(toolkit) = selection.toolkit
                    && let Some(cuda) = &toolkit.cuda =>
            {
                (name == toolkit.root.as_str() || *name == cuda.release().to_string())
                    && toolkit.find_usable_component("nvcc").is_none()
                    && frameworks.any(|framework| {
                        toolkit.root.is_within(&framework.site_packages)
                            && get_cuda_major(framework) == Some(cuda.major())
                    })
            }
            _ => false,
        }
    }

    /// Makes notes of the `diagnostics` on a toolkit that is selected only because the store has it,
    /// if the frameworks use none of its files. It was installed for another project or GPU.
    pub(super) fn downgrade_unused_store_toolkit(
        &self,
        selection: &Selection<'_>,
        diagnostics: &mut [Diagnostic],
    ) {
        let Some(toolkit) = selection.toolkit else { return };
        let dependencies = self.packages.iter_packages().flat_map(|package| &package.dependencies);
        let mut loaded_files = dependencies.filter_map(|dependency| dependency.resolved.as_ref());
        if *toolkit.get_best_source() != SearchSource::Store
            || has_explicit_request(selection.request)
            || self.iter_cuda_frameworks().next().is_none()
            || loaded_files.any(|file| file.path.is_within(&toolkit.root))
        {
            return;
        }
        for diagnostic in diagnostics {
            let is_about_toolkit = match &diagnostic.subject {
                Subject::Toolkit(_) | Subject::Compiler(_) => true,
                Subject::Component(name) => toolkit.find_component(name).is_some(),
                _ => false,
            };
            if is_about_toolkit && diagnostic.certainty != Certainty::Possible {
                diagnostic.certainty = Certainty::Possible;
                diagnostic.evidence.push("only a build uses this toolkit".to_owned());
            }
        }
    }

    /// Removes the fixes of `diagnostic` that would replace a wheel that a framework uses with the
    /// build for the toolkit's CUDA major version.
    pub(super) fn remove_breaking_fixes(&self, diagnostic: &mut Diagnostic) {
        let (Code::LibraryCudaMismatch, Subject::Component(name)) =
            (diagnostic.rule.code, &diagnostic.subject)
        else {
            return;
        };
        let is_loaded = self.iter_cuda_frameworks().any(|framework| {
            let dependencies = framework.dependencies.iter();
            let wheel = components::find_by_name(name)
                .and_then(|spec| self.find_wheel_requirement(framework, spec));
            wheel.is_some_and(|wheel| wheel.installed_version.is_some())
                || (dependencies.filter(|dependency| is_component(dependency, name)))
                    .filter_map(|dependency| dependency.resolved.as_ref())
                    .any(|copy| copy.path.is_within(&framework.site_packages))
        });
        let is_removal = |action: &Action| matches!(action, Action::ChangePackages(change) if change.operation == PackageOperation::Uninstall);
        diagnostic.fixes.retain(|fix| !is_loaded || !fix.actions.iter().any(is_removal));
    }

    /// Lists the library at `path` and the copies that can shadow it: the one that the loader
    /// finds or, if `is_at_link_time`, those in the active conda environment.
    fn list_competing_paths(&self, path: &HostPath, is_at_link_time: bool) -> Vec<HostPath> {
        let spec = find_library_spec(path.get_file_name());
        let copies = spec.into_iter().flat_map(|spec| self.inventory.iter_copies(spec.name));
        let competing_paths = copies.filter_map(|(installation, copy)| match is_at_link_time {
            true => (installation.origin == Origin::Conda
                && installation.is_in_active_environment())
            .then_some(&copy.path),
            false => copy.loader_resolved_path.as_ref().filter(|_| copy.path == *path),
        });
        competing_paths.chain([path]).cloned().collect()
    }
}

fn has_explicit_request(request: &Request) -> bool {
    request.toolkit.is_some()
        || request.requirements.iter().any(|requirement| requirement.kind != RequirementKind::Gpu)
}
