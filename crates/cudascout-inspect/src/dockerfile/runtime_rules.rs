//! Checks that the image of a Dockerfile's final stage runs on the target GPUs and drivers.

use cudascout_core::{
    ArchList, Certainty, Code, Diagnostic, Fix, Version,
    arch::{Compatibility, ToolkitSupport, find_best_target},
    diagnostic::{Action, Subject},
    host::HostPath,
    inventory::{BuildKind, ContainerSettings, DriverLibrary, Gpu},
    request::RuntimeTarget,
    rules::{
        FixBuilder,
        arch::{BuildArchList, check_toolkit_gpu_support},
        catalog,
        container::check_container,
        driver,
    },
    tables::releases,
};
use cudascout_python::project::{
    CheckedPackage, PROJECT_CUDNN_NOT_INCLUDED, PROJECT_LIBRARIES_NOT_INCLUDED, PackageReport,
    Support, check_packages,
};

use super::{
    base_image::{ImageFamily, mentions_cuda},
    build_rules::create_arch_fix,
    compilation::{Compilation, CompilationKind},
    inputs::BuildInputs,
    library_rules::LibraryChecker,
    rule_catalog::DOCKERFILE_TORCH_CUDA_MISMATCH,
    shell::join_path,
    stage::Stage,
};

const COMPAT_DIRECTORY: &str = "/usr/local/cuda/compat";

/// Checks the image of `stage` on the hosts `targets`.
pub fn check_final_stage(
    inputs: BuildInputs<'_>,
    stage: &Stage,
    targets: &[RuntimeTarget],
) -> PackageReport {
    let settings = create_settings(stage);
    let targets =
        Vec::from_iter(targets.iter().map(|target| target.clone().with_container(Some(&settings))));
    let mut report = check_packages(&stage.packages, &targets);
    let base_location = Some(inputs.source.locate_line(stage.base.line));
    if stage.base.framework.is_none() {
        // These only stand for the image's own builds.
        report.packages.retain(|package| package.location != base_location);
        report.diagnostics.retain(|diagnostic| diagnostic.location != base_location);
    }
    let checker = RuntimeChecker { inputs, stage, settings: &settings, packages: &report.packages };
    let libraries = LibraryChecker { inputs, stage };
    let mut diagnostics =
        Vec::from_iter(targets.iter().flat_map(|target| checker.check_target(target)));
    diagnostics.extend(
        report
            .diagnostics
            .iter()
            .filter_map(|diagnostic| checker.adjust_package_diagnostic(diagnostic.clone())),
    );
    diagnostics.extend(
        stage
            .compilations
            .iter()
            .filter_map(|compilation| libraries.check_copied_code(compilation)),
    );
    diagnostics.extend(report.packages.iter().filter_map(|package| libraries.check_cudnn(package)));
    diagnostics.extend(checker.note_torch_cuda());
    diagnostics.extend(checker.note_default_archs());
    diagnostics.extend(stage.unchecked_installs.iter().cloned());
    if diagnostics.is_empty()
        && report.packages.is_empty()
        && stage.base.cuda.is_none()
        && stage.has_other_cuda
        && stage.compilations.is_empty()
    {
        diagnostics.push(inputs.source.report_unchecked(
            stage.base.line,
            "the CUDA that this stage installs or copies",
            "only that of a base image or a Python package is known",
        ));
    }
    report.interpreter.take_if(|_| report.packages.is_empty());
    if targets.iter().all(|target| target.is_local || target.gpus.is_empty()) {
        report.support = checker.compute_support(report.support.take());
    }
    let base = &stage.base;
    if base.cuda.is_some()
        || (base.family == ImageFamily::Unknown && mentions_cuda(&base.reference))
    {
        let image = CheckedPackage {
            name: base.reference.clone(),
            version: None,
            build_kind: if base.cuda.is_some() { BuildKind::Cuda } else { BuildKind::Unknown },
            cuda: base.cuda.as_ref().map(Version::release),
            is_assumed: false,
            is_checked: base.cuda.is_some() && stage.unchecked_installs.is_empty(),
            missing_cudnn: None,
            location: base_location,
        };
        report.packages.insert(0, image);
    }
    PackageReport { diagnostics, ..report }
}

/// Returns what the NVIDIA Container Toolkit would read from the image of `stage`.
fn create_settings(stage: &Stage) -> ContainerSettings {
    let base = &stage.base;
    // An unknown base image may have `NVIDIA_REQUIRE_CUDA`, which `CUDA_VERSION` only substitutes for.
    let is_certain = |name: &str| name != "CUDA_VERSION" || base.family != ImageFamily::Unknown;
    let variables =
        stage.environment.iter().filter(|(name, value)| value.is_known() && is_certain(name));
    let compat_library =
        base.get_driver_branch().filter(|_| !stage.is_compat_removed).map(|branch| DriverLibrary {
            path: HostPath::new(COMPAT_DIRECTORY).join("libcuda.so.1"),
            version: Some(Version::new(&[branch])),
            is_stub: false,
            is_compat: true,
            kernel_branches: base
                .get_compat_branches()
                .map_or_default(|(branches, _)| branches.to_vec()),
            is_empty: false,
        });
    let loader_path = stage.environment.get("LD_LIBRARY_PATH").map_or("", |value| &value.text);
    let overriding_library = loader_path.split(':').find_map(|directory| {
        let path = join_path(directory, "libcuda.so.1");
        match stage.stub_link.as_ref() == Some(&path) {
            true => Some(DriverLibrary {
                path: HostPath::new(&path),
                version: None,
                is_stub: true,
                is_compat: false,
                kernel_branches: Vec::new(),
                is_empty: false,
            }),
            false => compat_library
                .clone()
                .filter(|library| base.has_cuda_constraint && library.path.as_str() == path),
        }
    });
    ContainerSettings {
        overriding_library,
        compat_library,
        is_compat_tested_at_start: base.family == ImageFamily::Ngc,
        ..ContainerSettings::from_variables(
            &variables.map(|(name, value)| (name.clone(), value.text.to_string())).collect(),
        )
    }
}

#[derive(Clone, Copy)]
struct RuntimeChecker<'a> {
    inputs: BuildInputs<'a>,
    stage: &'a Stage,
    settings: &'a ContainerSettings,
    packages: &'a [CheckedPackage],
}

impl RuntimeChecker<'_> {
    /// Whether programs certainly use the CUDA of the base image, and not that of Python packages.
    fn uses_base_cuda(self) -> bool {
        let has_own_cuda = self.packages.iter().any(|package| package.build_kind != BuildKind::Cpu);
        self.stage.base.family == ImageFamily::Ngc || !has_own_cuda
    }

    /// Replaces the fixes of `diagnostic` that are not instructions with a change of the base image.
    fn suggest_base_image(self, mut diagnostic: Diagnostic) -> Diagnostic {
        let (base, source) = (&self.stage.base, self.inputs.source);
        let release = self
            .inputs
            .target
            .find_newest_release()
            .filter(|release| base.cuda.as_ref().is_none_or(|cuda| !cuda.agrees_with(release)));
        let edit = release.as_ref().and_then(|release| base.create_version_fix(source, release));
        let instruction = release
            .filter(|_| diagnostic.fixes.is_empty())
            .map(|release| Fix::instruct(format!("use a base image for CUDA {release}")));
        diagnostic.fixes.splice(..0, edit.or(instruction));
        diagnostic.with_location(source.locate_line(base.line))
    }

    fn check_target(self, target: &RuntimeTarget) -> Vec<Diagnostic> {
        let (base, source) = (&self.stage.base, self.inputs.source);
        let locate_diagnostic = |diagnostic: Diagnostic| {
            let variable = match &diagnostic.subject {
                Subject::Variable(name) => {
                    self.stage.environment.get(name).filter(|value| value.line != base.line)
                }
                _ if diagnostic.rule.code == Code::StubDriver => {
                    self.stage.environment.get("LD_LIBRARY_PATH")
                }
                _ => None,
            };
            match variable {
                Some(value) => diagnostic.with_location(source.locate_line(value.line)),
                // The version of the compatibility library is inferred from the tag.
                None if diagnostic.rule.code == Code::DriverMismatch => {
                    self.suggest_base_image(diagnostic.limit_certainty(Certainty::Likely))
                }
                None => self.suggest_base_image(diagnostic),
            }
        };
        let mut diagnostics = Vec::from_iter(
            check_container(self.settings, target).into_iter().map(locate_diagnostic),
        );
        let needs_compat = target
            .driver
            .as_ref()
            .and_then(|driver| releases::get_max_cuda_for_driver(driver.version.as_ref()?))
            .zip(base.cuda.as_ref())
            .is_some_and(|(max_cuda, cuda)| max_cuda < cuda.release());
        if needs_compat && base.has_assumed_branches() && !target.gpus.iter().any(Gpu::is_consumer)
        {
            let description = format!("the forward compatibility of {}", base.reference);
            diagnostics = Vec::from_iter(
                diagnostics
                    .into_iter()
                    .map(|diagnostic| diagnostic.limit_certainty(Certainty::Likely)),
            );
            diagnostics.push(source.report_unchecked(
                base.line,
                description,
                "the driver branches that it supports are unknown",
            ));
        }
        let is_driver_rejected =
            diagnostics.iter().any(|diagnostic| diagnostic.rule.code == Code::DriverTooOld);
        let check_cuda = |label: &str, cuda: &Version| {
            let driver_diagnostic =
                driver::check_cuda_support(label, cuda, target).filter(|_| !is_driver_rejected);
            let diagnostics = check_toolkit_gpu_support(
                ToolkitSupport::for_release(cuda),
                target,
                FixBuilder::for_os(target.os),
            );
            // Their fixes install a toolkit on this machine.
            Vec::from_iter(
                diagnostics
                    .into_iter()
                    .chain(driver_diagnostic)
                    .map(|diagnostic| Diagnostic { fixes: Vec::new(), ..diagnostic }),
            )
        };
        if let Some(cuda) = &base.cuda {
            let certainty = match self.uses_base_cuda() {
                true => Certainty::certain_if(self.stage.unchecked_installs.is_empty()),
                false => Certainty::Possible,
            };
            let base_diagnostics = check_cuda(&base.reference, cuda).into_iter();
            diagnostics.extend(
                base_diagnostics.map(|diagnostic| {
                    self.suggest_base_image(diagnostic.limit_certainty(certainty))
                }),
            );
            diagnostics.extend(driver::check_gpu_support(target, FixBuilder::for_os(target.os)));
        }
        for compilation in &self.stage.compilations {
            let location = source.locate_line(compilation.line);
            let toolkit_diagnostics = compilation.cuda.iter().flat_map(|cuda| {
                check_cuda(&format!("the code of line {}", compilation.line), cuda)
            });
            let toolkit_diagnostics = toolkit_diagnostics
                .filter(|diagnostic| !diagnostic.has_rule(&catalog::TOOLKIT_OLDER_THAN_GPU));
            let toolkit_diagnostics = toolkit_diagnostics.map(|diagnostic| {
                self.suggest_base_image(diagnostic).with_location(location.clone())
            });
            let compilation_diagnostics =
                toolkit_diagnostics.chain(self.check_arch_list(compilation, target));
            diagnostics.extend(
                compilation_diagnostics
                    .map(|diagnostic| diagnostic.limit_certainty(compilation.certainty)),
            );
        }
        diagnostics
    }

    /// Checks that the architecture list of `compilation` covers the GPUs of `target`.
    fn check_arch_list(self, compilation: &Compilation, target: &RuntimeTarget) -> Vec<Diagnostic> {
        let Some((archs, list)) = compilation.archs.as_ref().zip(compilation.get_arch_list())
        else {
            return Vec::new();
        };
        let support = compilation.cuda.as_ref().map(ToolkitSupport::for_release);
        let build_list = BuildArchList {
            setting: &archs.format_label(),
            list: &list,
            support,
            uses_half_precision: false,
        };
        let extended_list = ArchList::from_iter(
            list.iter_targets().chain(self.inputs.target.create_arch_list(support).iter_targets()),
        );
        let mut diagnostics = build_list.check_targets(target);
        diagnostics.retain(|diagnostic| !diagnostic.has_rule(&catalog::ARCH_LIST_UNSUPPORTED));
        let (fix, location) = (
            create_arch_fix(self.inputs, archs, &extended_list),
            self.inputs.source.locate_line(archs.value.line),
        );
        let fix = (extended_list != list).then_some(fix);
        diagnostics
            .into_iter()
            .map(|diagnostic| diagnostic.with_fixes(fix.clone()).with_location(location.clone()))
            .collect()
    }

    /// Adapts `diagnostic`, which is about a Python package, to what else the image has.
    fn adjust_package_diagnostic(self, mut diagnostic: Diagnostic) -> Option<Diagnostic> {
        let (stage, source) = (self.stage, self.inputs.source);
        let package = self
            .packages
            .iter()
            .find(|package| diagnostic.subject == Subject::Package(package.name.clone()));
        if let Some(package) =
            package.filter(|_| diagnostic.has_rule(&PROJECT_LIBRARIES_NOT_INCLUDED))
        {
            return LibraryChecker { inputs: self.inputs, stage }
                .check_system_libraries(package, diagnostic);
        }
        if diagnostic.has_rule(&PROJECT_CUDNN_NOT_INCLUDED)
            && (stage.base.family != ImageFamily::Plain || stage.has_other_cuda)
            && stage.base.framework.as_ref().is_none_or(|name| !name.starts_with("torch"))
        {
            return None;
        }
        // A line that names one of these may put the wheel's cuDNN, or another, on the loader's path.
        let has_line = |text: &&str| source.iter_lines_with(text).next().is_some();
        if diagnostic.has_rule(&catalog::LIBRARY_OUTSIDE_LOADER_PATH)
            && (["cudnn", "LD_LIBRARY_PATH", "ldconfig"].iter().any(has_line)
                || !matches!(stage.base.family, ImageFamily::Plain | ImageFamily::Cuda))
        {
            return None;
        }
        if diagnostic.location == Some(source.locate_line(stage.base.line)) {
            diagnostic.fixes.retain(|fix| {
                fix.actions.iter().all(|action| matches!(action, Action::Manual { .. }))
            });
            let fix = stage.base.suggest_framework_image(self.inputs);
            diagnostic.fixes.splice(..0, fix.filter(|_| diagnostic.rule.code != Code::NotChecked));
        }
        for fix in &mut diagnostic.fixes {
            // The requirements that stand for the packages of the base image are in no line.
            let base_location = source.locate_line(stage.base.line);
            fix.actions.retain(|action| !matches!(action, Action::EditFile(edit) if edit.location == base_location));
        }
        diagnostic.fixes =
            diagnostic.fixes.into_iter().map(|fix| source.relocate_edits(fix)).collect();
        if diagnostic.rule.code == Code::DriverTooOld
            && stage.base.has_unknown_compat
            && !self.inputs.target.gpus.iter().any(Gpu::is_consumer)
        {
            let evidence =
                "the forward-compatibility libraries of the base image may support this driver";
            diagnostic = diagnostic.limit_certainty(Certainty::Likely).with_evidence([evidence]);
        }
        // Something that was not read may have installed or replaced the package.
        let is_certain = stage.unchecked_installs.is_empty()
            && !(stage.base.family == ImageFamily::Unknown
                && package.is_none_or(|package| package.is_assumed));
        Some(diagnostic.limit_certainty(Certainty::certain_if(is_certain)))
    }

    /// Notes the first compilation whose architectures the Dockerfile does not set.
    fn note_default_archs(self) -> Option<Diagnostic> {
        let compilation = self.stage.compilations.iter().find(|compilation| {
            compilation.archs.is_none()
                && compilation.cuda.is_some()
                && !matches!(
                    compilation.kind,
                    CompilationKind::TorchExtension { detects_gpu: true, .. }
                )
        })?;
        let description = format!("the GPU code of {}", compilation.description);
        let cause = "the Dockerfile does not set its architectures; `docker save` the image, and inspect the archive";
        let diagnostic = self.inputs.source.report_unchecked(compilation.line, description, cause);
        Some(diagnostic.limit_certainty(Certainty::Possible))
    }

    /// Notes a torch for another CUDA major version than the base image.
    fn note_torch_cuda(self) -> Option<Diagnostic> {
        let (base, torch) =
            (&self.stage.base, self.packages.iter().find(|package| package.name == "torch")?);
        let has_no_extension = self
            .stage
            .compilations
            .iter()
            .all(|compilation| compilation.kind == CompilationKind::Native);
        let cuda = base.cuda.as_ref().filter(|_| has_no_extension)?.release();
        torch.cuda.as_ref().filter(|torch_cuda| torch_cuda.major() != cuda.major())?;
        let message = format!("{} has CUDA {cuda}, and the image installs {torch}", base.reference);
        Some(
            Diagnostic::new(
                &DOCKERFILE_TORCH_CUDA_MISMATCH,
                Subject::Package("torch".to_owned()),
                message,
            )
            .limit_certainty(Certainty::Possible)
            .with_evidence([
                "torch uses its own CUDA libraries, so only the build of an extension would fail",
            ])
            .with_location(torch.location.clone()),
        )
    }

    /// Restricts `package_support` to what the base image and the compiled code support.
    fn compute_support(self, package_support: Option<Support>) -> Option<Support> {
        let compilations = self
            .stage
            .compilations
            .iter()
            .filter(|compilation| compilation.certainty != Certainty::Possible);
        let base_cuda = self
            .stage
            .base
            .cuda
            .as_ref()
            .filter(|_| self.uses_base_cuda() || package_support.is_none());
        let releases = Vec::from_iter(
            compilations.clone().flat_map(|compilation| &compilation.cuda).chain(base_cuda),
        );
        let Support { mut capabilities, min_driver } = package_support.or_else(|| {
            releases.first().map(|_| Support {
                capabilities: Support::list_all_capabilities(),
                min_driver: None,
            })
        })?;
        capabilities.retain(|gpu| {
            let has_code = |list: ArchList| {
                find_best_target(list.iter_targets(), *gpu).is_some_and(|(compatibility, _)| {
                    matches!(compatibility, Compatibility::Native | Compatibility::Jit)
                })
            };
            releases
                .iter()
                .all(|cuda| ToolkitSupport::for_release(cuda).find_best_capability(*gpu).is_some())
                && compilations.clone().filter_map(Compilation::get_arch_list).all(has_code)
        });
        let required_driver = self
            .settings
            .get_required_cuda()
            .and_then(releases::find_by_version)
            .map(|release| Version::new(&[release.driver_branch]));
        let drivers = releases.iter().filter_map(|cuda| {
            releases::find_by_version(cuda)?.get_min_driver(self.inputs.platform.os)
        });
        Some(Support {
            capabilities,
            min_driver: drivers.chain(min_driver).chain(required_driver).max(),
        })
    }
}
