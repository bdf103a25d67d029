//! Checks whether each Python framework loads and can use the GPU.

mod builds;
mod dependencies;
mod gpu;
mod libraries;
mod library_fixes;
mod other_packages;
mod packages;
mod pathfinder;
mod runtime_compilation;
mod settings;
mod superseded;
mod torch_extension;
mod unchecked;

use cudascout_core::{
    Certainty, Code, Diagnostic,
    diagnostic::{Purpose, Rule, Subject},
    inventory::{BuildKind, Dependency, GpuPackage, Inventory, PackageState, PythonPackages},
    request::{RequirementKind, RuntimeTarget},
    rules::FixBuilder,
    select::Selection,
};
pub use gpu::adapt_magma_diagnostic;

const MISSING_SYMBOL_EVIDENCE: &str =
    "with an older library, the import can fail with \"undefined symbol\"";

/// The evidence that the user intends to run on a GPU, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum GpuIntent {
    /// The machine is known to have no GPU.
    NoGpu,
    /// The devices of the machine are not visible, as in a container image.
    Unknown,
    /// There is a GPU or a driver.
    Available,
    /// The user passed `--require gpu`.
    Required,
}

/// The facts that the framework rules share.
#[derive(Clone, Copy)]
struct FrameworkChecker<'a> {
    inventory: &'a Inventory,
    packages: &'a PythonPackages,
    target: &'a RuntimeTarget,
    fix_builder: FixBuilder<'a>,
    gpu_intent: GpuIntent,
    /// Fixes include the builds that the solver selects, which takes milliseconds for each.
    solves_builds: bool,
}

/// Runs the core rules on `selection` and, for [`Purpose::Diagnose`], the framework rules.
pub fn check_selection(selection: &Selection<'_>) -> Vec<Diagnostic> {
    let mut diagnostics = cudascout_core::rules::check_selection(selection);
    if selection.request.purpose == Purpose::Diagnose {
        let no_packages = PythonPackages::default();
        let packages = selection.inventory.packages.as_ref().unwrap_or(&no_packages);
        let checker = FrameworkChecker::new(selection, packages);
        diagnostics.retain(|diagnostic| !checker.is_superseded(selection, diagnostic));
        diagnostics.iter_mut().for_each(|diagnostic| checker.remove_breaking_fixes(diagnostic));
        checker.downgrade_unused_store_toolkit(selection, &mut diagnostics);
        diagnostics.extend(checker.check_settings(selection));
        diagnostics.extend(checker.check_packages());
        diagnostics.extend(checker.check_missing_driver());
        diagnostics.extend(checker.report_other_jit_variables(&diagnostics));
    }
    Diagnostic::sort_and_deduplicate(diagnostics)
}

/// Runs the package rules on `packages`, which need not be those of `inventory`, for `target`.
pub fn check_packages(
    packages: &PythonPackages,
    inventory: &Inventory,
    target: &RuntimeTarget,
) -> Vec<Diagnostic> {
    run_package_rules(packages, inventory, target, true)
}

/// Like [`check_packages`]. Without `solves_builds`, no fix replaces a framework's build.
pub(crate) fn run_package_rules(
    packages: &PythonPackages,
    inventory: &Inventory,
    target: &RuntimeTarget,
    solves_builds: bool,
) -> Vec<Diagnostic> {
    let checker = FrameworkChecker::for_target(packages, inventory, target, false);
    Diagnostic::sort_and_deduplicate(FrameworkChecker { solves_builds, ..checker }.check_packages())
}

/// Returns the diagnostics that [`check_selection`] reports for `framework`, one of the frameworks
/// of `selection`.
pub fn check_framework(selection: &Selection<'_>, framework: &GpuPackage) -> Vec<Diagnostic> {
    let packages = selection.inventory.packages.as_ref();
    packages.map_or_default(|packages| {
        FrameworkChecker::new(selection, packages).check_framework(framework)
    })
}

impl<'a> FrameworkChecker<'a> {
    fn new(selection: &'a Selection<'_>, packages: &'a PythonPackages) -> Self {
        let is_gpu_required = selection.request.is_required(RequirementKind::Gpu);
        Self::for_target(packages, selection.inventory, &selection.runtime_target, is_gpu_required)
    }

    fn for_target(
        packages: &'a PythonPackages,
        inventory: &'a Inventory,
        target: &'a RuntimeTarget,
        is_gpu_required: bool,
    ) -> Self {
        let gpu_intent = if is_gpu_required {
            GpuIntent::Required
        } else if !target.gpus.is_empty() || target.driver.is_some() {
            GpuIntent::Available
        } else if inventory.hardware.as_ref().is_some_and(|hardware| hardware.are_devices_known) {
            GpuIntent::NoGpu
        } else if inventory.system.is_wsl {
            GpuIntent::Available
        } else {
            GpuIntent::Unknown
        };
        Self {
            inventory,
            packages,
            target,
            fix_builder: FixBuilder::for_inventory(inventory).with_target(target),
            gpu_intent,
            solves_builds: true,
        }
    }

    fn check_packages(&self) -> Vec<Diagnostic> {
        let PythonPackages { frameworks, other_packages, overlaps, .. } = self.packages;
        (overlaps.iter().filter_map(|overlap| self.check_overlap(overlap)))
            .chain(frameworks.iter().flat_map(|framework| {
                let diagnostics = self.check_framework(framework).into_iter();
                diagnostics.map(|item| self.adapt_to_shadowing_copy(item, &framework.package))
            }))
            .chain(other_packages.iter().flat_map(|package| self.check_other_package(package)))
            .chain(frameworks.iter().flat_map(|framework| self.check_requirements(framework)))
            .collect()
    }

    fn check_framework(&self, framework: &GpuPackage) -> Vec<Diagnostic> {
        // `check_requirements` reports it, and the fix replaces its files.
        if dependencies::is_built_for_other_python(framework) {
            return Vec::new();
        }
        if framework.is_torch_extension() {
            return self.check_other_package(framework);
        }
        let mut diagnostics = Vec::from_iter(self.check_main_library(framework));
        match framework.build_kind {
            BuildKind::Cpu => diagnostics.extend(self.check_cpu_only_build(framework)),
            BuildKind::Cuda => {
                diagnostics.extend(self.check_jax_plugin_version(framework));
                let gpu_diagnostics = self.check_gpu_support(framework).into_iter();
                diagnostics.extend(gpu_diagnostics.map(|diagnostic| {
                    diagnostic.with_evidence(self.describe_affected_extensions(framework))
                }));
                let replacement = diagnostics.iter().find(|diagnostic| {
                    let code = diagnostic.rule.code;
                    diagnostic.is_certain()
                        && matches!(
                            code,
                            Code::DriverTooOld | Code::ArchNotBuilt | Code::ArchUnsupported
                        )
                        && diagnostic.subject == create_subject(framework)
                });
                let replacement = replacement.map(|cause| (cause.rule.code, cause.fixes.clone()));
                for mut diagnostic in self.check_libraries(framework) {
                    // Installing this build's libraries would overwrite those of its replacement.
                    if let Some((code, fixes)) = &replacement
                        && matches!(
                            diagnostic.rule.code,
                            Code::LibraryNotFound | Code::LibraryCudaMismatch
                        )
                    {
                        let evidence =
                            format!("fix {code} first: another build needs other libraries");
                        diagnostic.evidence.push(evidence);
                        diagnostic.fixes.clone_from(fixes);
                    }
                    diagnostics.push(diagnostic);
                }
            }
            BuildKind::OtherAccelerator | BuildKind::Unknown => {}
        }
        // A framework with an error has not passed, and the fix may replace its files.
        if framework.state == PackageState::Installed
            && !diagnostics.iter().any(Diagnostic::is_certain)
        {
            diagnostics.extend(self.report_unchecked(framework));
        }
        diagnostics
    }

    /// Iterates over the CUDA builds of frameworks, except the extensions of torch.
    fn iter_cuda_frameworks(&self) -> impl Iterator<Item = &GpuPackage> {
        self.packages.frameworks.iter().filter(|framework| {
            framework.build_kind == BuildKind::Cuda && !framework.is_torch_extension()
        })
    }

    /// Returns the maximum certainty of a problem that occurs only when a GPU is used.
    fn get_gpu_certainty(&self) -> Certainty {
        if self.gpu_intent == GpuIntent::NoGpu { Certainty::Possible } else { Certainty::Certain }
    }

    /// Returns the certainty that a silent fallback to the CPU is a failure for the user.
    fn get_cpu_fallback_certainty(&self) -> Certainty {
        match self.gpu_intent {
            GpuIntent::Required => Certainty::Certain,
            GpuIntent::Available => Certainty::Likely,
            GpuIntent::Unknown | GpuIntent::NoGpu => Certainty::Possible,
        }
    }
}

/// Creates a diagnostic of `rule` whose subject is the package of `framework`.
fn create_diagnostic(rule: &'static Rule, framework: &GpuPackage, message: String) -> Diagnostic {
    Diagnostic::new(rule, create_subject(framework), message)
}

fn create_subject(framework: &GpuPackage) -> Subject {
    Subject::Package(framework.package.name.clone())
}

fn has_code(diagnostics: &[Diagnostic], code: Code) -> bool {
    diagnostics.iter().any(|diagnostic| diagnostic.rule.code == code)
}

fn get_cuda_major(framework: &GpuPackage) -> Option<u32> {
    Some(framework.cuda.as_ref()?.major())
}

/// Whether `dependency` is the library `component` or one of its sub-libraries.
fn is_component(dependency: &Dependency, component: &str) -> bool {
    dependency.find_spec().is_some_and(|spec| spec.name == component)
}
