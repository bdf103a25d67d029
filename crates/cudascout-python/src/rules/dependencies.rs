//! Reports the Python requirements of a framework that are missing or unusable.

use cudascout_core::{
    Certainty, Diagnostic, Fix, Version,
    host::HostPath,
    inventory::{DependencyFault, GpuPackage, IncompatibleDependency, Package, PackageState},
    text::format_list,
};

use super::{FrameworkChecker, create_diagnostic};
use crate::{pep440, rule_catalog as catalog};

impl FrameworkChecker<'_> {
    pub(super) fn check_requirements(&self, framework: &GpuPackage) -> Vec<Diagnostic> {
        let (mut diagnostics, mut missing) = (Vec::new(), Vec::new());
        for dependency in &framework.incompatible_dependencies {
            let diagnostic = match &dependency.fault {
                DependencyFault::Missing => {
                    missing.push(format_requirement(dependency));
                    continue;
                }
                DependencyFault::MissingFiles => self.report_missing_files(framework, dependency),
                DependencyFault::OutsideDeclaredRange => {
                    self.report_declared_range(framework, dependency)
                }
                DependencyFault::AboveNumpyLimit => self.report_numpy_limit(framework, dependency),
                DependencyFault::OtherPython { python, site } => {
                    self.report_other_python(framework, dependency, python, site)
                }
            };
            diagnostics.push(self.adapt_to_shadowing_copy(diagnostic, &dependency.package));
        }
        diagnostics.extend(self.report_missing_requirements(framework, &missing));
        diagnostics
    }

    /// If `package` shadows the environment's own copy, makes hiding it the fix of `diagnostic`. An
    /// installer would change the copy that is not imported, or one that other environments share.
    pub(super) fn adapt_to_shadowing_copy(
        &self,
        diagnostic: Diagnostic,
        package: &Package,
    ) -> Diagnostic {
        let mut copies = self.packages.shadowing_copies.iter();
        let Some((name, site)) = copies.find(|(name, _)| *name == package.name) else {
            return diagnostic;
        };
        let fix = match self.is_on_python_path(site) {
            true => Fix::unset_variable("PYTHONPATH"),
            false => Fix::set_variable("PYTHONNOUSERSITE", "1"),
        };
        Diagnostic { fixes: vec![fix], ..diagnostic }
            .with_evidence([format!("the {name} in {site} shadows the one in the environment")])
    }

    pub(super) fn is_on_python_path(&self, site: &HostPath) -> bool {
        let mut entries = self.inventory.split_variable("PYTHONPATH");
        entries.any(|entry| site.as_str().ends_with(entry.trim_prefix("./").trim_suffix('/')))
    }

    fn report_missing_requirements(
        &self,
        framework: &GpuPackage,
        requirements: &[String],
    ) -> Option<Diagnostic> {
        let verb = if requirements.len() == 1 { "is" } else { "are" };
        (!requirements.is_empty()).then(|| {
            let list = format_list(requirements);
            let message = format!("{framework} requires {list}, which {verb} not installed");
            create_diagnostic(&catalog::FRAMEWORK_REQUIREMENT_MISSING, framework, message)
                .limit_certainty(Certainty::Likely)
                .with_evidence(["the import, or a later call, can fail with \"No module named\""])
                .with_fixes(self.suggest_locked_versions(framework))
                .with_fixes([self.fix_builder.install_wheels(requirements)])
        })
    }

    fn report_missing_files(
        &self,
        framework: &GpuPackage,
        dependency: &IncompatibleDependency,
    ) -> Diagnostic {
        let package = &dependency.package;
        let message = format!("{framework} requires {package}, whose files have been deleted");
        create_diagnostic(&catalog::FRAMEWORK_REQUIREMENT_MISSING, framework, message)
            .limit_certainty(Certainty::Likely)
            .with_fixes([self.fix_builder.reinstall_wheels([package.format_pinned_requirement()])])
    }

    fn report_declared_range(
        &self,
        framework: &GpuPackage,
        dependency: &IncompatibleDependency,
    ) -> Diagnostic {
        let name = dependency.package.name.as_str();
        let versions =
            dependency.package.parse_version().zip(pep440::find_min_version(&dependency.specifier));
        let is_older = versions.as_ref().is_some_and(|(installed, minimum)| installed < minimum);
        // CuPy's modules check the ABI of these two when they are imported.
        let has_other_abi = framework.name == "cupy"
            && matches!(name, "cuda-bindings" | "numpy")
            && versions.is_some_and(|(installed, minimum)| installed.major() != minimum.major());
        let (rule, certainty, evidence) = match name {
            "triton" if is_older => (
                &catalog::TRITON_TOO_OLD,
                self.get_gpu_certainty().max(Certainty::Likely),
                "with an older Triton, torch.compile can fail",
            ),
            "triton" => (
                &catalog::FRAMEWORK_DEPENDENCY_INCOMPATIBLE,
                self.get_gpu_certainty().max(Certainty::Likely),
                "with a newer Triton, torch.compile can fail",
            ),
            _ => (
                &catalog::FRAMEWORK_DEPENDENCY_INCOMPATIBLE,
                // JAX compares the version of jaxlib with this range.
                Certainty::certain_if(has_other_abi || name == "jaxlib"),
                "with a version outside the declared range, the import can fail",
            ),
        };
        // If the manifest has the wrong version, synchronizing fails.
        let mut projects = self.inventory.python.iter().flat_map(|python| &python.project);
        let is_in_manifest =
            projects.any(|project| project.dependencies.iter().any(|other| other.name == name));
        create_diagnostic(rule, framework, format_version_message(framework, dependency))
            .limit_certainty(certainty)
            .with_evidence([evidence])
            .with_fixes(self.suggest_locked_versions(framework).filter(|_| !is_in_manifest))
            .with_fixes([self.suggest_required_version(dependency)])
    }

    /// A lock file can have this NumPy too, so the fix declares the limit instead of synchronizing.
    fn report_numpy_limit(
        &self,
        framework: &GpuPackage,
        numpy: &IncompatibleDependency,
    ) -> Diagnostic {
        let limit = framework.find_numpy_limit(self.inventory.get_os());
        let message = format_version_message(framework, numpy);
        create_diagnostic(&catalog::NUMPY_TOO_NEW, framework, message)
            // torch is still imported, and only loses its conversions.
            .limit_certainty(Certainty::certain_if(framework.name != "torch"))
            .with_evidence(limit.map(|limit| format!("the import reports \"{}\"", limit.error)))
            .with_fixes([self.suggest_required_version(numpy)])
    }

    /// Reports that `dependency` in the directory `site` is built for the release `python`.
    fn report_other_python(
        &self,
        framework: &GpuPackage,
        dependency: &IncompatibleDependency,
        python: &Version,
        site: &HostPath,
    ) -> Diagnostic {
        let package = &dependency.package;
        let is_framework = package.name == framework.package.name;
        let label = match is_framework {
            true => package.to_string(),
            false => format!("{package}, which {framework} requires,"),
        };
        let message =
            format!("{label} is built for Python {python}, and this Python is another release");
        let fix = if self.is_on_python_path(site) {
            Fix::unset_variable("PYTHONPATH")
        } else if is_framework {
            self.suggest_reinstall(framework, false)
        } else {
            // The installed version may have no wheel for this Python.
            self.fix_builder.reinstall_wheels([format_requirement(dependency)])
        };
        create_diagnostic(&catalog::PACKAGE_FOR_OTHER_PYTHON, framework, message)
            .limit_certainty(Certainty::certain_if(is_framework || package.name == "numpy"))
            .with_evidence([format!("it is in {site}")])
            .with_fixes([fix])
    }

    fn suggest_required_version(&self, dependency: &IncompatibleDependency) -> Fix {
        let requirements = [format_requirement(dependency)];
        match dependency.is_installed_by_conda {
            true => self.fix_builder.install_conda_packages(requirements),
            false => self.fix_builder.install_wheels(requirements),
        }
    }
}

/// Whether the extension modules of `framework` itself are built for another Python release.
pub(super) fn is_built_for_other_python(framework: &GpuPackage) -> bool {
    let mut dependencies = framework.incompatible_dependencies.iter();
    dependencies.any(|dependency| dependency.package.name == framework.package.name)
}

fn format_requirement(dependency: &IncompatibleDependency) -> String {
    format!("{}{}", dependency.package.name, dependency.specifier)
}

fn format_version_message(framework: &GpuPackage, dependency: &IncompatibleDependency) -> String {
    let Package { version, .. } = &dependency.package;
    let state = if framework.state == PackageState::Installed { "installed" } else { "listed" };
    format!("{framework} needs {}, but {version} is {state}", format_requirement(dependency))
}
