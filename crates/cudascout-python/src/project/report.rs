//! Checks a set of packages with the rules of `doctor`, and locates each diagnostic in its file.

use std::{collections::BTreeMap, fmt};

use cudascout_core::{
    Certainty, Code, Diagnostic, Fix, Version,
    arch::{ArchVariant, Capability},
    catalog::FrameworkName,
    diagnostic::{Action, CommandEdit, PackageChange, PackageManager, SourceLocation, Subject},
    host::Os,
    inventory::{BuildKind, Gpu, Inventory, PythonPackages, RuntimeSettings, SystemInfo},
    request::RuntimeTarget,
    rules::{FixBuilder, driver},
    tables::{architectures, releases},
    text::format_list,
};

use super::{
    cudnn::InstalledCudnn,
    describe::{DescribedPackage, Describer},
    edits::Editor,
    fixes::{FixFinder, SolutionCache},
    known_packages::find_cuda_tag,
    package_set::{InstallStep, Interpreter, PackageSet, Syntax},
    resolve::{ResolvedPackage, TORCH_DEPENDENTS, is_accepted, resolve_packages},
};
use crate::{
    rule_catalog::{
        NUMPY_TOO_NEW, PROJECT_LIBRARIES_NOT_INCLUDED, PROJECT_LOCK_OUTDATED,
        PROJECT_PACKAGE_NOT_CHECKED,
    },
    rules,
};

/// The result of checking one environment.
#[derive(Debug, Default)]
pub struct PackageReport {
    pub interpreter: Option<Interpreter>,
    pub packages: Vec<CheckedPackage>,
    pub diagnostics: Vec<Diagnostic>,
    /// `None` if the user named a GPU, or no package is a CUDA build.
    pub support: Option<Support>,
}

/// A GPU package that would be installed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckedPackage {
    pub name: String,
    pub version: Option<String>,
    pub build_kind: BuildKind,
    pub cuda: Option<Version>,
    /// It is not pinned, and `version` is the one that the catalog selects.
    pub is_assumed: bool,
    /// Its GPU code is known.
    pub is_checked: bool,
    /// The major version of cuDNN that it loads, if no package installs that.
    pub missing_cudnn: Option<u32>,
    pub location: Option<SourceLocation>,
}

impl PackageReport {
    /// Returns the command in the first fix that only replaces the checked command.
    pub fn find_corrected_command(&self) -> Option<String> {
        let errors = self.diagnostics.iter().filter(|diagnostic| diagnostic.is_certain());
        errors.flat_map(|diagnostic| &diagnostic.fixes).find_map(|fix| match &fix.actions[..] {
            [Action::EditCommand(CommandEdit::Replace { command })] => Some(command.clone()),
            _ => None,
        })
    }
}

impl fmt::Display for CheckedPackage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut details = Vec::from_iter(match self.build_kind {
            BuildKind::Cpu => Some("CPU only".to_owned()),
            BuildKind::OtherAccelerator => Some("not for CUDA".to_owned()),
            _ => self.cuda.as_ref().map(|cuda| format!("CUDA {cuda}")),
        });
        details.extend(self.is_assumed.then(|| "assumed".to_owned()));
        details.extend((!self.is_checked).then(|| "not checked".to_owned()));
        formatter.write_str(&self.name)?;
        self.version.iter().try_for_each(|version| write!(formatter, " {version}"))?;
        if details.is_empty() { Ok(()) } else { write!(formatter, " ({})", details.join(", ")) }
    }
}

/// The hardware on which the rules report no error.
#[derive(Debug)]
pub struct Support {
    pub capabilities: Vec<Capability>,
    pub min_driver: Option<Version>,
}

impl Support {
    /// Lists the compute capabilities of all known GPUs, except Tegra.
    pub fn list_all_capabilities() -> Vec<Capability> {
        let rows = architectures::list_all().iter();
        let rows = rows.filter(|row| row.arch.variant == ArchVariant::Base && !row.is_tegra);
        rows.map(|row| row.arch.capability).collect()
    }
}

/// Checks the environment that `set` produces on each of `targets`.
pub fn check_packages(set: &PackageSet, targets: &[RuntimeTarget]) -> PackageReport {
    check_with_cache(set, targets, &SolutionCache::default())
}

/// Like [`check_packages`]. `cache` must be used only with the same `targets`.
pub fn check_with_cache(
    set: &PackageSet,
    targets: &[RuntimeTarget],
    cache: &SolutionCache,
) -> PackageReport {
    let mut diagnostics = set.diagnostics.clone();
    let Some(interpreter) = &set.interpreter else {
        return PackageReport { diagnostics, ..PackageReport::default() };
    };
    if let Some(diagnostic) = set.steps.iter().find_map(InstallStep::check_size) {
        diagnostics.push(diagnostic);
        return PackageReport { diagnostics, ..PackageReport::default() };
    }
    let packages = &resolve_packages(set, interpreter);
    let describer = &Describer { packages, interpreter };
    let described = &describer.describe_packages();
    let merged_target = &merge_targets(targets, interpreter.platform.os);
    let checker = Checker {
        rule_input: describer.create_rule_input(described),
        inventory: create_empty_inventory(interpreter),
        finder: FixFinder {
            editor: Editor { set, packages, interpreter },
            describer,
            described,
            target: merged_target,
            cache,
        },
    };
    // The packages that a command leaves unchanged are for `doctor` to report.
    let reported = Vec::from_iter(
        described
            .iter()
            .filter(|package| package.resolved.spec.declaration.syntax != Syntax::Installed),
    );
    let has_cuda_build = reported.iter().any(|package| package.gpu_package.cuda.is_some());
    for target in targets {
        diagnostics.extend(checker.check_target(target));
        if has_cuda_build {
            diagnostics.extend(driver::check_gpu_support(target, FixBuilder::for_os(target.os)));
        }
    }
    diagnostics.extend(checker.check_lock_is_current());
    let cudnn = &InstalledCudnn::new(describer, described);
    diagnostics.extend(reported.iter().filter_map(|package| {
        checker.check_system_libraries(package).or_else(|| cudnn.check_package(package))
    }));
    diagnostics.extend(checker.report_unchecked_packages(&reported, &diagnostics));

    let has_named_gpu = targets.iter().any(|target| !target.is_local && !target.gpus.is_empty());
    PackageReport {
        interpreter: Some(interpreter.clone()),
        packages: reported
            .iter()
            .map(|package| Checker::summarize_package(package, cudnn))
            .collect(),
        diagnostics: Diagnostic::sort_and_deduplicate(diagnostics),
        support: (has_cuda_build && !has_named_gpu).then(|| checker.find_support()),
    }
}

/// Returns one target with all GPUs of `targets`, and their oldest driver.
pub fn merge_targets(targets: &[RuntimeTarget], default_os: Os) -> RuntimeTarget {
    let drivers = targets.iter().filter_map(|target| target.driver.as_ref());
    RuntimeTarget {
        gpus: targets.iter().flat_map(|target| target.gpus.clone()).collect(),
        driver: drivers.min_by_key(|driver| &driver.cuda).cloned(),
        is_local: false,
        os: targets.first().map_or(default_os, |target| target.os),
    }
}

/// Creates the inventory of a machine of which only the platform is known.
fn create_empty_inventory(interpreter: &Interpreter) -> Inventory {
    Inventory {
        platform: interpreter.platform,
        system: SystemInfo::default(),
        variables: BTreeMap::new(),
        overrides: Vec::new(),
        installations: Vec::new(),
        hardware: None,
        compilers: None,
        python: None,
        shell_python: None,
        packages: None,
        settings: RuntimeSettings::default(),
        search_trace: Vec::new(),
        unchecked_inputs: Vec::new(),
    }
}

struct Checker<'a> {
    rule_input: PythonPackages,
    inventory: Inventory,
    finder: FixFinder<'a>,
}

impl Checker<'_> {
    fn run_rules(&self, target: &RuntimeTarget, solves_builds: bool) -> Vec<Diagnostic> {
        rules::run_package_rules(&self.rule_input, &self.inventory, target, solves_builds)
    }

    /// The rules' own fixes are needed only for a package list, or where no edit was found.
    fn check_target(&self, target: &RuntimeTarget) -> Vec<Diagnostic> {
        let list_diagnostics = |solves_builds| {
            let diagnostics = self.run_rules(target, solves_builds).into_iter();
            Vec::from_iter(diagnostics.filter_map(|diagnostic| self.locate_diagnostic(diagnostic)))
        };
        let has_edit = |diagnostic: &Diagnostic| {
            let mut actions = diagnostic.fixes.iter().flat_map(|fix| &fix.actions);
            actions.any(|action| {
                matches!(
                    action,
                    Action::EditFile(_) | Action::EditCommand(_) | Action::RunCommand { .. }
                )
            })
        };
        let mut specs = self.finder.editor.set.iter_specs();
        let is_listing = specs.any(|spec| spec.declaration.syntax == Syntax::Listing);
        let diagnostics = list_diagnostics(is_listing);
        match is_listing
            || diagnostics.iter().all(|diagnostic| {
                diagnostic.certainty == Certainty::Possible || has_edit(diagnostic)
            }) {
            true => diagnostics,
            false => list_diagnostics(true),
        }
    }

    fn summarize_package(
        described: &DescribedPackage<'_>,
        cudnn: &InstalledCudnn,
    ) -> CheckedPackage {
        let (package, resolved) = (&described.gpu_package, described.resolved);
        let version = Some(package.package.version.clone()).filter(|version| !version.is_empty());
        CheckedPackage {
            name: package.package.name.clone(),
            is_assumed: resolved.is_assumed(),
            version,
            build_kind: package.build_kind,
            cuda: package.cuda.clone(),
            is_checked: described.unchecked_cause.is_none(),
            missing_cudnn: cudnn.find_missing_major(described),
            location: resolved.get_location(),
        }
    }

    /// Finds the package that `diagnostic` is about. A library stands for the framework that loads it.
    fn find_subject(&self, diagnostic: &Diagnostic) -> Option<&ResolvedPackage> {
        match &diagnostic.subject {
            Subject::Package(name) => self.finder.describer.find_package(name),
            _ => {
                let mut described = self.finder.described.iter();
                described
                    .find(|package| !package.gpu_package.wheel_requirements.is_empty())
                    .map(|package| package.resolved)
            }
        }
    }

    /// Adds the location and the assumptions to `diagnostic`, and replaces the fixes that would
    /// change an installed environment with edits.
    fn locate_diagnostic(&self, mut diagnostic: Diagnostic) -> Option<Diagnostic> {
        let Some(package) = self.find_subject(&diagnostic) else { return Some(diagnostic) };
        let spec = &package.spec;
        match spec.declaration.syntax {
            Syntax::Installed => return None,
            Syntax::Listing => return Some(diagnostic.with_location(package.get_location())),
            _ => {}
        }
        let is_extension = TORCH_DEPENDENTS[1..].contains(&spec.name.as_str());
        let edits = match diagnostic.rule.code {
            _ if diagnostic.certainty == Certainty::Possible => Vec::new(),
            _ if diagnostic.has_rule(&NUMPY_TOO_NEW) => {
                Vec::from_iter(self.finder.suggest_numpy(package))
            }
            Code::LibraryVersionMismatch | Code::FrameworkCudaMismatch | Code::FrameworkCpuOnly
                if is_extension =>
            {
                Vec::from_iter(self.finder.suggest_extension(package))
            }
            Code::DriverTooOld
            | Code::ArchNotBuilt
            | Code::ArchUnsupported
            | Code::PtxTooNew
            | Code::FrameworkCpuOnly => self.finder.suggest_builds(package),
            _ => Vec::new(),
        };
        let is_about_machine = |action: &Action| match action {
            Action::ChangePackages(PackageChange { manager, .. }) => {
                matches!(manager, PackageManager::Apt | PackageManager::Dnf)
            }
            Action::Manual { .. } => {
                edits.is_empty()
                    || matches!(diagnostic.rule.code, Code::DriverTooOld | Code::PtxTooNew)
            }
            _ => false,
        };
        let mut fixes = std::mem::take(&mut diagnostic.fixes);
        fixes.retain(|fix| fix.actions.iter().all(is_about_machine));
        let overlap = self
            .rule_input
            .overlaps
            .iter()
            .find(|overlap| overlap.packages.iter().any(|member| member.name == spec.name));
        if let Some(overlap) = overlap.filter(|_| edits.is_empty() && fixes.is_empty()) {
            let names = format_list(overlap.packages.iter().map(|member| &member.name));
            fixes.push(Fix::instruct(format!(
                "change the requirements so that only one of {names} is installed"
            )));
        }
        Some(
            diagnostic
                .with_fixes(edits)
                .with_fixes(fixes)
                .with_evidence(self.describe_assumption(package))
                .with_location(package.get_location()),
        )
    }

    fn describe_assumption(&self, package: &ResolvedPackage) -> Option<String> {
        let (name, version) =
            (&package.spec.name, package.version.as_ref().filter(|_| package.is_assumed())?);
        let cause = match &package.required_by {
            Some(parent) => format!("{parent} requires {name}"),
            None => format!("{name} is not pinned"),
        };
        let python = self.finder.editor.interpreter.version.truncated(2);
        Some(format!(
            "assumed: {cause}, and {version} is what an installer selects today for Python {python}, according to the catalog"
        ))
    }

    /// Reports a requirement of the manifest that excludes the locked version.
    fn check_lock_is_current(&self) -> Option<Diagnostic> {
        let Editor { set, packages, .. } = self.finder.editor;
        let lock_syntax = set
            .iter_specs()
            .map(|spec| spec.declaration.syntax)
            .find(|syntax| matches!(syntax, Syntax::UvLock | Syntax::PoetryLock));
        set.manifest_specs.iter().find_map(|required| {
            let locked = packages.iter().find(|package| package.spec.name == required.name);
            let state = match locked.map(|package| package.version.as_ref()) {
                Some(Some(version)) if !is_accepted(&required.specifiers, version) && !required.specifiers.is_empty() => format!("has {version}"),
                Some(Some(version)) if required.source.get_index_label().zip(version.split_once('+')).is_some_and(|(label, (_, local))| !local.starts_with(label)) => format!("has {version}, from another index"),
                None if FrameworkName::from_distribution(&required.name).is_some() => "does not have it".to_owned(),
                _ => return None,
            };
            let is_poetry = lock_syntax == Some(Syntax::PoetryLock) || required.declaration.syntax == Syntax::Poetry;
            let message = format!("the lock file is out of date: the project requires {}{}, and the lock file {state}", required.name, required.specifiers);
            Some(
                Diagnostic::new(&PROJECT_LOCK_OUTDATED, Subject::Package(required.name.clone()), message)
                    .limit_certainty(Certainty::Likely)
                    .with_location(required.declaration.location.clone())
                    .with_fixes([Fix::run_command([if is_poetry { "poetry" } else { "uv" }, "lock"])]),
            )
        })
    }

    /// Reports a framework that loads CUDA libraries which no package of the set installs.
    fn check_system_libraries(&self, described: &DescribedPackage<'_>) -> Option<Diagnostic> {
        let package = &described.gpu_package;
        let is_wheel_framework = matches!(
            package.name.as_str(),
            "jax" | "tensorflow" | "onnxruntime" | "cupy" | "ctranslate2"
        ) && !package.is_installed_by_conda;
        let major = package
            .cuda
            .as_ref()
            .filter(|_| {
                is_wheel_framework && described.resolved.spec.declaration.syntax != Syntax::Listing
            })?
            .major();
        let describer = self.finder.describer;
        let cublas_wheels = describer.packages.iter().filter(|package| {
            package.spec.name.starts_with("nvidia-cublas") || package.spec.name == "libcublas"
        });
        let torch = self.rule_input.find_framework("torch").and_then(|torch| torch.cuda.clone());
        let supplied = cublas_wheels.filter_map(|wheel| {
            find_cuda_tag(&wheel.spec.name).or_else(|| Version::leading(wheel.version.as_ref()?))
        });
        let supplied_majors = Vec::from_iter(
            supplied
                .chain(torch)
                .chain(describer.find_conda_cuda().map(|(_, cuda)| cuda))
                .map(|cuda| cuda.major()),
        );
        if supplied_majors.contains(&major)
            || described.resolved.spec.extras.iter().any(|extra| extra == "ctk")
        {
            return None;
        }
        let message = format!(
            "{package} loads the libraries of CUDA {major}, which no package of the project installs"
        );
        let evidence = supplied_majors.first().map(|other| {
            format!("the project installs those of CUDA {other}, which have other file names")
        });
        Some(
            Diagnostic::new(&PROJECT_LIBRARIES_NOT_INCLUDED, Subject::Package(package.package.name.clone()), message)
                .limit_certainty(Certainty::likely_if(evidence.is_some()))
                .with_evidence(evidence)
                .with_evidence([format!("unless the machine has CUDA {major}, using the GPU fails with \"cannot open shared object file\"")])
                .with_location(described.resolved.get_location()),
        )
    }

    /// Reports the packages whose GPU code is unknown, with one diagnostic for each cause. A package
    /// that already has an error in `diagnostics` is omitted.
    fn report_unchecked_packages(
        &self,
        reported: &[&DescribedPackage<'_>],
        diagnostics: &[Diagnostic],
    ) -> Vec<Diagnostic> {
        let mut groups: Vec<(&str, Vec<&DescribedPackage<'_>>)> = Vec::new();
        for &package in reported {
            let subject = Subject::Package(package.gpu_package.package.name.clone());
            let has_error = diagnostics
                .iter()
                .any(|diagnostic| diagnostic.subject == subject && diagnostic.is_certain());
            let Some(cause) = package.unchecked_cause.as_deref().filter(|_| !has_error) else {
                continue;
            };
            match groups.iter_mut().find(|(other, _)| *other == cause) {
                Some((_, members)) => members.push(package),
                None => groups.push((cause, vec![package])),
            }
        }
        let create_diagnostic = |(cause, members): (&str, Vec<&DescribedPackage<'_>>)| {
            let first = &members[0].gpu_package;
            let others = (members.len() > 1).then(|| {
                format!(
                    "also {}",
                    format_list(members[1..].iter().map(|member| &member.gpu_package))
                )
            });
            Diagnostic::new(
                &PROJECT_PACKAGE_NOT_CHECKED,
                Subject::Package(first.package.name.clone()),
                format!("the GPU code of {first} was not checked: {cause}"),
            )
            .limit_certainty(Certainty::Likely)
            .with_evidence(others)
            .with_fixes([Fix::instruct(
                "run `cudascout inspect` on its wheel, or `cudascout doctor` after installing it",
            )])
            .with_location(members[0].resolved.get_location())
        };
        groups.into_iter().map(create_diagnostic).collect()
    }

    fn find_support(&self) -> Support {
        let os = self.finder.target.os;
        let is_supported = |capability: &Capability| {
            let target = RuntimeTarget {
                gpus: vec![Gpu::new("GPU", *capability)],
                driver: None,
                is_local: false,
                os,
            };
            let is_arch_error = |diagnostic: &Diagnostic| {
                diagnostic.is_certain()
                    && matches!(diagnostic.rule.code, Code::ArchNotBuilt | Code::ArchUnsupported)
            };
            !self.run_rules(&target, false).iter().any(is_arch_error)
        };
        let cudas = self.rule_input.iter_packages().filter_map(|package| package.cuda.as_ref());
        let find_min_driver = |cuda: &Version| {
            releases::find_by_version(&Version::new(&[cuda.major(), cuda.minor()]))?
                .get_min_driver(os)
        };
        Support {
            capabilities: Support::list_all_capabilities()
                .into_iter()
                .filter(is_supported)
                .collect(),
            min_driver: cudas
                .map(find_min_driver)
                .collect::<Option<Vec<_>>>()
                .and_then(|drivers| drivers.into_iter().max()),
        }
    }
}
