//! Checks that a framework loads the libraries that it needs.

use cudascout_core::{
    Certainty, Code, Diagnostic, Fix, Version,
    inventory::{Dependency, GpuPackage, LibraryFile, LoadKind, Origin, WheelRequirement},
    rules::{
        InstallMode,
        loading::{self, ResolvedBinary},
    },
    tables::components::{ComponentKind, ComponentSpec},
};

use super::{
    FrameworkChecker, GpuIntent, MISSING_SYMBOL_EVIDENCE, create_diagnostic, create_subject,
    get_cuda_major, has_code, is_component,
};
use crate::{
    pep440,
    rule_catalog::{FRAMEWORK_CUDNN_SHADOWED, FRAMEWORK_CUDNN_TOO_OLD, TORCH_WHEEL_TOO_OLD},
};

impl FrameworkChecker<'_> {
    pub(super) fn check_libraries(&self, framework: &GpuPackage) -> Vec<Diagnostic> {
        let cudnn_diagnostic = self.check_cudnn_version(framework);
        let mut diagnostics = self.check_dependencies(framework, cudnn_diagnostic.is_some());
        let has_missing_library = has_code(&diagnostics, Code::LibraryNotFound);
        // A symbol that is known to be missing supersedes one that may be.
        let has_missing_symbol = (diagnostics.iter()).any(|diagnostic| {
            diagnostic.rule.code == Code::LibraryVersionMismatch && diagnostic.is_certain()
        });
        if framework.name == "torch" && !has_missing_symbol {
            let wheels = framework.wheel_requirements.iter();
            diagnostics
                .extend(wheels.filter_map(|wheel| self.check_wheel_version(framework, wheel)));
        }
        diagnostics.extend(cudnn_diagnostic);
        if !has_code(&diagnostics, Code::LibraryCudaMismatch) {
            diagnostics.extend(self.check_pathfinder_wheels(framework));
        }
        if !has_missing_library || self.find_libdevice().is_some() {
            diagnostics.extend(self.check_xla_tools(framework));
        }
        if !has_missing_library || self.packages.find_framework("torch").is_some() {
            diagnostics.extend(self.check_runtime_headers(framework));
        }
        diagnostics
    }

    /// Runs the loader rules on the dependencies of `framework`, except cuDNN if `skips_cudnn`.
    fn check_dependencies(&self, framework: &GpuPackage, skips_cudnn: bool) -> Vec<Diagnostic> {
        let is_skipped = |dependency: &Dependency| {
            // The machine rules check the driver, and a file that is not a binary may be a placeholder.
            dependency.resolved.as_ref().is_some_and(|copy| {
                dependency.is_driver()
                    || copy.defect.as_ref().is_some_and(|defect| !defect.is_fatal())
            }) || self.is_assumed_installed(framework, dependency)
                || (skips_cudnn && is_component(dependency, "cudnn"))
        };
        let dependencies: Vec<_> = framework
            .dependencies
            .iter()
            .filter(|dependency| !is_skipped(dependency))
            .map(|dependency| self.exclude_substitutes(framework, dependency))
            .collect();
        let binary = ResolvedBinary {
            label: &framework.to_string(),
            dependencies: &dependencies,
            is_program: false,
            has_assumed_dependencies: framework.has_assumed_dependencies,
            cuda: framework.cuda.as_ref(),
        };
        let mut diagnostics: Vec<_> = (loading::group_diagnostics_by_cause(binary, self.inventory)
            .into_iter())
        .filter_map(|(diagnostic, causes)| {
            let diagnostic = diagnostic.with_subject(create_subject(framework));
            self.adapt_loader_diagnostic(framework, diagnostic, &causes)
        })
        .collect();
        // One command installs every missing library.
        diagnostics.sort_by_key(|diagnostic| (diagnostic.certainty, diagnostic.rule.code));
        diagnostics.dedup_by(|later, earlier| {
            later.rule.code == Code::LibraryNotFound
                && earlier.rule.code == later.rule.code
                && later.certainty > earlier.certainty
        });
        diagnostics
    }

    /// Returns `dependency` without the unsearched copies that must not replace the wheel of
    /// `package`: all outside the environment if that wheel's file is missing or damaged, and those in the
    /// store if the wheel is required and not installed.
    pub(super) fn exclude_substitutes(
        &self,
        package: &GpuPackage,
        dependency: &Dependency,
    ) -> Dependency {
        let mut result = dependency.clone();
        let is_lost = (dependency.resolved.as_ref()).is_none_or(|copy| {
            copy.defect.is_some() && copy.path.is_within(&package.site_packages)
        });
        let Some(spec) = dependency.find_spec().filter(|_| is_lost) else {
            return result;
        };
        let name = get_cuda_major(package).and_then(|major| spec.format_wheel_name(major));
        let is_installed = self.packages.wheels.iter().any(|wheel| Some(&*wheel.name) == name);
        let is_required =
            self.find_wheel_requirement(package, spec).is_some_and(|wheel| !wheel.is_optional);
        let is_in_store = |copy: &LibraryFile| {
            self.inventory.installations.iter().any(|installation| {
                installation.origin == Origin::Store && copy.path.is_within(&installation.root)
            })
        };
        result.unused_copies.retain(|copy| {
            copy.is_intended
                || copy.path.is_within(&package.site_packages)
                || !(is_installed || (is_required && is_in_store(copy)))
        });
        if result.unused_copies.len() < dependency.unused_copies.len() {
            result.other_versions.clear();
        }
        result
    }

    /// torch and XLA reject a cuDNN that is older than the one that they were built with.
    fn check_cudnn_version(&self, framework: &GpuPackage) -> Option<Diagnostic> {
        let is_torch = framework.name == "torch";
        let compares_versions = match framework.name.as_str() {
            "torch" => {
                self.inventory.get_variable("PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK") != Some("1")
            }
            name => matches!(name, "jax" | "tensorflow"),
        };
        let min_cudnn = framework.min_cudnn.as_ref().filter(|_| compares_versions)?;
        let mut dependencies =
            framework.dependencies.iter().filter(|dependency| is_component(dependency, "cudnn"));
        dependencies.find_map(|dependency| {
            let loaded = dependency.resolved.as_ref()?;
            // torch is built with exactly the cuDNN that it bundles.
            let required = (dependency.unused_copies.iter().find(|copy| copy.is_intended))
                .and_then(|copy| copy.version.as_ref())
                .filter(|_| is_torch && min_cudnn.parts().len() == 1)
                .map_or_else(|| min_cudnn.clone(), Version::release);
            let is_sufficient = |version: &Version| version.cmp_shared(&required).is_ge();
            let version = loaded.version.as_ref().filter(|version| !is_sufficient(version))?;
            let expected = dependency
                .unused_copies
                .iter()
                .find(|copy| copy.version.as_ref().is_some_and(is_sufficient));
            let message =
                format!("{framework} needs cuDNN {required} or later, but loads {version}");
            let diagnostic = match expected {
                Some(expected) => create_diagnostic(&FRAMEWORK_CUDNN_SHADOWED, framework, message)
                    .with_fixes(loading::suggest_shadowing_fixes(loaded, expected, self.inventory)),
                None => {
                    let shared_fix = self.suggest_shared_cuda_major().into_iter().next();
                    create_diagnostic(&FRAMEWORK_CUDNN_TOO_OLD, framework, message).with_fixes(
                        shared_fix
                            .or_else(|| self.suggest_library_install(framework, &[dependency])),
                    )
                }
            };
            let sublibrary_evidence = (dependency.name.contains("cudnn_") && expected.is_some())
                .then(|| {
                    format!(
                        "cuDNN loads its sub-libraries with dlopen, which ignores {}'s RPATH",
                        framework.name
                    )
                });
            Some(
                diagnostic
                    .with_evidence(loading::format_shadowing_evidence(loaded, expected))
                    .with_evidence(sublibrary_evidence)
                    .limit_certainty(if is_torch {
                        Certainty::Certain
                    } else {
                        self.get_gpu_certainty()
                    }),
            )
        })
    }

    /// Reports `wheel` if another package made pip replace the version that `torch` pins with an
    /// older one.
    fn check_wheel_version(
        &self,
        torch: &GpuPackage,
        wheel: &WheelRequirement,
    ) -> Option<Diagnostic> {
        let WheelRequirement { name, specifier, .. } = wheel;
        let (installed, required) =
            (wheel.installed_version.as_ref()?, pep440::find_unmet_minimum(wheel)?);
        if wheel.is_optional || name.contains("cudnn") {
            return None;
        }
        // pip considers the requirement satisfied if a second `.dist-info` directory does.
        let has_duplicate =
            self.packages.wheels.iter().filter(|other| other.name == *name).count() > 1;
        let mode = if has_duplicate { InstallMode::ReinstallWheels } else { InstallMode::Default };
        let message =
            format!("{torch} is built with {name} {required}, but {installed} is installed");
        Some(
            create_diagnostic(&TORCH_WHEEL_TOO_OLD, torch, message)
                .limit_certainty(Certainty::Likely)
                .with_evidence([MISSING_SYMBOL_EVIDENCE])
                .with_fixes([self
                    .fix_builder
                    .with_install_mode(mode)
                    .install_wheels([format!("{name}{specifier}")])]),
        )
    }

    /// Adjusts the certainty and fixes of `diagnostic`, which a loader rule reported for
    /// `dependencies`, to the behavior of `framework`. Returns `None` to omit it.
    fn adapt_loader_diagnostic(
        &self,
        framework: &GpuPackage,
        mut diagnostic: Diagnostic,
        dependencies: &[&Dependency],
    ) -> Option<Diagnostic> {
        let (code, first) = (diagnostic.rule.code, dependencies[0]);
        let fails_import = framework.name == "torch"
            && dependencies.iter().any(|dependency| {
                dependency.load_kind == LoadKind::Linked && !dependency.is_driver()
            });
        let is_in_wheel = |copy: &LibraryFile| copy.path.is_within(&framework.site_packages);
        let is_possible = diagnostic.certainty == Certainty::Possible;
        match (code, &first.resolved) {
            // The Python process may already have loaded a library that is not part of CUDA.
            (_, None) if is_possible && !fails_import => return None,
            (_, None) if is_possible && first.name.starts_with("libnv") => {
                diagnostic.certainty = Certainty::Likely;
                let mut wheels = framework.wheel_requirements.iter();
                if wheels.any(|wheel| wheel.installed_version.is_none() && !wheel.is_optional) {
                    let requirement = framework.package.format_pinned_requirement();
                    diagnostic.fixes.push(self.fix_builder.install_wheels([requirement]));
                }
            }
            (Code::LibraryShadowed, Some(loaded))
                if loaded.is_valid() && self.is_compatible_copy(framework, first, loaded) =>
            {
                diagnostic.certainty = Certainty::Possible;
            }
            // Only the fix for the overlap restores a wheel that another one has overwritten.
            (Code::LibraryCudaMismatch, Some(loaded))
                if is_in_wheel(loaded)
                    && self
                        .packages
                        .list_overwritten_components()
                        .any(|spec| first.find_spec() == Some(spec)) =>
            {
                return None;
            }
            // The newest wheel would violate the framework's pin.
            (Code::LibraryVersionMismatch, Some(loaded))
                if is_in_wheel(loaded)
                    && let Some(spec) = first.find_spec()
                    && let Some(wheel) = self.find_wheel_requirement(framework, spec) =>
            {
                let requirement = format!("{}{}", wheel.name, wheel.specifier);
                diagnostic.fixes = vec![self.fix_builder.reinstall_wheels([requirement])];
            }
            (Code::LibraryNotFound, Some(loaded))
                if loaded.path.is_within(&framework.site_packages.join(&framework.name)) =>
            {
                diagnostic.fixes = vec![self.suggest_reinstall(framework, false)];
            }
            (Code::LibraryNotOnLoaderPath, _) => {
                if let Some(preload) = self.suggest_preload(framework, dependencies) {
                    diagnostic.fixes.insert(0, preload);
                    diagnostic = diagnostic.limit_certainty(Certainty::Likely);
                }
                if framework.name == "ctranslate2"
                    && dependencies.iter().all(|dependency| dependency.name.contains("cudnn"))
                {
                    diagnostic
                        .fixes
                        .extend(self.suggest_build_for_installed_cuda(framework, first));
                }
            }
            (
                Code::LibraryNotFound | Code::LibraryCudaMismatch | Code::LibraryVersionMismatch,
                None,
            ) if first.find_spec().is_some() => {
                if self.gpu_intent == GpuIntent::NoGpu && !fails_import {
                    return None;
                }
                diagnostic = self.adapt_unresolved_diagnostic(
                    framework,
                    diagnostic,
                    dependencies,
                    fails_import,
                );
            }
            _ => {}
        }
        // The other wheels in that directory are usually as unsuitable.
        if let Some(loaded) = &first.resolved
            && !is_in_wheel(loaded)
            && loaded.path.ancestors().any(|directory| {
                directory.has_file_name("nvidia")
                    && self.is_on_python_path(&directory.get_parent_or_root())
            })
        {
            diagnostic.fixes.insert(0, Fix::unset_variable("PYTHONPATH"));
        }
        // A wheel's file is missing even if a copy for another CUDA version is installed.
        let is_file_missing = code == Code::LibraryNotFound
            || (code == Code::LibraryCudaMismatch
                && dependencies.iter().all(|dependency| {
                    dependency.resolved.is_none() && is_toolkit_library(dependency)
                }));
        if is_file_missing
            && let Some(fix) = self.suggest_library_reinstall(framework, dependencies)
        {
            let evidence =
                "its package is listed as installed, but one of its files is missing or damaged";
            diagnostic = Diagnostic { fixes: vec![fix], ..diagnostic }.with_evidence([evidence]);
        }
        Some(if fails_import {
            diagnostic
        } else {
            diagnostic.limit_certainty(self.get_gpu_certainty())
        })
    }

    /// Adjusts `diagnostic` for `dependencies`, which are CUDA libraries that the loader does not find.
    fn adapt_unresolved_diagnostic(
        &self,
        framework: &GpuPackage,
        mut diagnostic: Diagnostic,
        dependencies: &[&Dependency],
        fails_import: bool,
    ) -> Diagnostic {
        let (name, cudnn_conflict) = (framework.name.as_str(), self.find_cudnn_conflict(framework));
        // For a library of the toolkit, the loader rule's last fix installs the toolkit.
        let needs_toolkit = name != "torch" && dependencies.iter().copied().any(is_toolkit_library);
        let toolkit_fix = diagnostic.fixes.pop().filter(|_| needs_toolkit);
        // Another build does not help while a linked library is installed for no CUDA version.
        let needs_wheels = cudnn_conflict.is_none()
            && framework.dependencies.iter().any(|dependency| {
                dependency.find_spec().is_some()
                    && dependency.load_kind == LoadKind::Linked
                    && has_no_copy(dependency)
            });
        let build_fix = self
            .suggest_build_for_installed_cuda(framework, dependencies[0])
            .filter(|_| !needs_wheels);
        let fixes = [build_fix, self.suggest_library_install(framework, dependencies), toolkit_fix];
        diagnostic.fixes = fixes.into_iter().flatten().collect();
        if name == "tensorflow" {
            diagnostic.evidence.push("TensorFlow then runs only on the CPU".to_owned());
            diagnostic.evidence.extend(cudnn_conflict.map(|owner| {
                format!("its wheels would overwrite the cuDNN of {owner}, so a separate environment is safer")
            }));
        }
        let is_not_installed = diagnostic.rule.code == Code::LibraryNotFound;
        diagnostic.limit_certainty(match self.gpu_intent {
            // The default wheels of these two have CUDA support, even for users of the CPU.
            GpuIntent::Unknown
                if is_not_installed && matches!(name, "tensorflow" | "ctranslate2") =>
            {
                Certainty::Possible
            }
            GpuIntent::Unknown if is_not_installed && !fails_import => Certainty::Likely,
            GpuIntent::Available | GpuIntent::Unknown if name == "tensorflow" => Certainty::Likely,
            _ => Certainty::Certain,
        })
    }

    /// Whether to assume that `dependency` is installed: only the tables say that `framework` needs
    /// it, no copy was found, and a package that would contain it is installed.
    fn is_assumed_installed(&self, framework: &GpuPackage, dependency: &Dependency) -> bool {
        let has_toolkit = || {
            self.inventory.iter_toolkits().any(|toolkit| {
                !self.inventory.is_inactive(toolkit)
                    && toolkit.cuda.as_ref().map(Version::major) == get_cuda_major(framework)
            })
        };
        let has_wheels =
            framework.wheel_requirements.iter().any(|wheel| wheel.installed_version.is_some());
        framework.has_assumed_dependencies
            && has_no_copy(dependency)
            && dependency.find_spec().is_some()
            && (matches!(framework.name.as_str(), "torch" | "jax")
                || (is_toolkit_library(dependency) && (has_wheels || has_toolkit())))
    }

    /// Finds the requirement of `framework` on the wheel of `spec`.
    pub(super) fn find_wheel_requirement<'f>(
        &self,
        framework: &'f GpuPackage,
        spec: &ComponentSpec,
    ) -> Option<&'f WheelRequirement> {
        let name = spec.format_wheel_name(get_cuda_major(framework)?)?;
        framework.wheel_requirements.iter().find(|wheel| wheel.name == name)
    }

    /// Whether `framework` accepts `loaded`, which shadows the wheel's copy of `dependency`.
    fn is_compatible_copy(
        &self,
        framework: &GpuPackage,
        dependency: &Dependency,
        loaded: &LibraryFile,
    ) -> bool {
        let Some(spec) = dependency.find_spec() else { return false };
        if loaded
            .built_for_cuda
            .as_ref()
            .is_some_and(|cuda| Some(cuda.major()) != get_cuda_major(framework))
        {
            return false;
        }
        // cuSPARSE determines the minimum nvJitLink, and the loader simulation has compared their
        // symbols if the binaries were readable.
        if spec.name == "nvjitlink" {
            return dependency.load_kind == LoadKind::Linked && !framework.has_assumed_dependencies;
        }
        let min_version = self
            .find_wheel_requirement(framework, spec)
            .and_then(|wheel| pep440::find_min_version(&wheel.specifier));
        match min_version.zip(loaded.version.as_ref()) {
            Some((min_version, version)) => version.cmp_shared(&min_version.release()).is_ge(),
            None => spec.name != "cudnn",
        }
    }
}

fn is_toolkit_library(dependency: &Dependency) -> bool {
    dependency.find_spec().is_some_and(|spec| spec.kind != ComponentKind::AddOn)
}

/// Whether no copy of `dependency` was found, in any version or directory.
fn has_no_copy(dependency: &Dependency) -> bool {
    dependency.resolved.is_none()
        && dependency.unused_copies.is_empty()
        && dependency.other_versions.is_empty()
}
