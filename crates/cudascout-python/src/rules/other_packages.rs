//! Checks a package that has no profile, from what its files or its lock file entry state.

use cudascout_core::{
    Certainty, Code, Diagnostic, Fix,
    inventory::{Dependency, GpuPackage, LoadKind, PackageState},
    rules::loading::{self, ResolvedBinary},
    text::format_list,
};

use super::{FrameworkChecker, GpuIntent, create_subject};

impl FrameworkChecker<'_> {
    pub(super) fn check_other_package(&self, package: &GpuPackage) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::from_iter(self.check_main_library(package));
        diagnostics.extend(self.check_torch_compatibility(package).map(|mut diagnostic| {
            // The other fixes change the manifest, which may be correct.
            let is_installed = package.state == PackageState::Installed;
            let restore = self.suggest_locked_versions(package).filter(|_| is_installed);
            let restore = restore.map(|fix| fix.with_comment("if the locked versions match"));
            diagnostic.fixes.splice(..0, restore);
            diagnostic
        }));
        if !diagnostics.iter().any(|diagnostic| diagnostic.certainty < Certainty::Possible) {
            diagnostics.extend(self.check_package_gpu_support(package));
            diagnostics.extend(self.check_package_libraries(package));
        }
        diagnostics
    }

    /// If `framework` is torch, names its extensions that do not run on the target either.
    pub(super) fn describe_affected_extensions(&self, framework: &GpuPackage) -> Option<String> {
        let extensions = self.packages.iter_packages().filter(|package| {
            framework.name == "torch"
                && is_built_for_torch(package)
                && self.check_gpu_support(package).iter().any(Diagnostic::is_certain)
        });
        let extensions = Vec::from_iter(extensions);
        (!extensions.is_empty()).then(|| format!("also affected: {}", format_list(extensions)))
    }

    fn check_package_gpu_support(&self, package: &GpuPackage) -> Vec<Diagnostic> {
        let mut diagnostics = self.check_gpu_support(package);
        // An extension is replaced together with torch, whose diagnostic has the fix. Of
        // several installed builds, the package that uses them selects one that works.
        let torch = self.packages.find_framework("torch").filter(|_| is_built_for_torch(package));
        let fails =
            |other: &GpuPackage| self.check_gpu_support(other).iter().any(Diagnostic::is_certain);
        let mut alternatives = (self.packages.other_packages.iter())
            .filter(|other| are_builds_of_one_package(package, other));
        if diagnostics.is_empty()
            || torch.is_some_and(fails)
            || alternatives.any(|other| !fails(other))
        {
            return Vec::new();
        }
        // PTX alone is a choice of the package's authors, and nothing for its user to fix.
        diagnostics.retain(|diagnostic| diagnostic.rule.code != Code::ArchJitOnly);
        // A package that loads no CUDA library, such as XGBoost, is often used only on the CPU.
        let needs_gpu = self.gpu_intent == GpuIntent::Required
            || package.torch.is_some()
            || !package.dependencies.is_empty()
            || package.package.name.contains("-cu");
        let certainty = Certainty::certain_if(needs_gpu);
        diagnostics.into_iter().map(|diagnostic| diagnostic.limit_certainty(certainty)).collect()
    }

    fn check_package_libraries(&self, package: &GpuPackage) -> Vec<Diagnostic> {
        let dependencies = Vec::from_iter(
            (package.dependencies.iter())
                .map(|dependency| self.exclude_substitutes(package, dependency)),
        );
        let binary = ResolvedBinary {
            label: &package.to_string(),
            dependencies: &dependencies,
            is_program: false,
            has_assumed_dependencies: false,
            cuda: package.cuda.as_ref(),
        };
        (loading::group_diagnostics_by_cause(binary, self.inventory).into_iter())
            .filter_map(|(diagnostic, causes)| {
                let diagnostic = diagnostic.with_subject(create_subject(package));
                self.adapt_package_diagnostic(package, diagnostic, &causes)
            })
            .collect()
    }

    /// Adjusts `diagnostic`, which a loader rule reported for the `dependencies` of `package`.
    /// Returns `None` to omit it.
    fn adapt_package_diagnostic(
        &self,
        package: &GpuPackage,
        mut diagnostic: Diagnostic,
        dependencies: &[&Dependency],
    ) -> Option<Diagnostic> {
        let first = dependencies[0];
        if let Some(loaded) = &first.resolved {
            // The rules on torch report the libraries that it has loaded.
            let torch = self.packages.find_framework("torch").filter(|_| package.torch.is_some());
            let is_loaded_by_torch = (torch.iter().flat_map(|torch| &torch.dependencies))
                .any(|dependency| dependency.name == first.name);
            // A reinstallation repairs a damaged file, and an upgrade does not.
            if loaded.defect.is_some()
                && let Some(fix) = self.suggest_library_reinstall(package, dependencies)
            {
                diagnostic.fixes = vec![fix];
            }
            return (!(is_loaded_by_torch && loaded.is_valid())).then_some(diagnostic);
        }
        let is_linked =
            dependencies.iter().any(|dependency| dependency.load_kind == LoadKind::Linked);
        let missing_wheels = package.wheel_requirements.iter().filter(|wheel| {
            wheel.installed_version.is_none()
                && !wheel.is_optional
                && !package.is_installed_by_conda
        });
        let missing_wheels = Vec::from_iter(missing_wheels.map(|wheel| &wheel.name));
        if !missing_wheels.is_empty() {
            let requirement = package.package.format_pinned_requirement();
            diagnostic.fixes.insert(0, self.fix_builder.install_wheels([requirement]));
            diagnostic.certainty = Certainty::certain_if(is_linked);
            let evidence =
                format!("not installed: {}, which it requires", format_list(missing_wheels));
            return Some(diagnostic.with_evidence([evidence]));
        }
        // A library that is not part of CUDA, such as FFmpeg or MPI, serves an optional feature.
        if diagnostic.certainty == Certainty::Possible {
            return None;
        }
        let is_in_wheel = |dependency: &&Dependency| {
            dependency.unused_copies.iter().any(|copy| copy.path.is_within(&package.site_packages))
        };
        if diagnostic.rule.code == Code::LibraryNotOnLoaderPath
            && dependencies.iter().all(is_in_wheel)
        {
            // Its Python code may search the wheels, although it does not require them.
            diagnostic = diagnostic.limit_certainty(Certainty::Likely);
            if self.packages.find_framework("torch").is_some_and(|torch| torch.cuda.is_some()) {
                let comment = format!("in Python, before {}", package.name);
                diagnostic.fixes.push(Fix::instruct("import torch").with_comment(comment));
            }
        }
        Some(diagnostic)
    }
}

fn is_built_for_torch(package: &GpuPackage) -> bool {
    package.torch.is_some() || package.is_torch_extension()
}

/// Whether `left` and `right` are `NAME-cu12` and `NAME-cu13`, for example.
fn are_builds_of_one_package(left: &GpuPackage, right: &GpuPackage) -> bool {
    let [left, right] = [left, right].map(|package| package.package.name.rsplit_once("-cu"));
    left.zip(right).is_some_and(|(left, right)| left.0 == right.0 && left.1 != right.1)
}
