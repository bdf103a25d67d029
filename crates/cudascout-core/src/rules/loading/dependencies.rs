//! Checks that a binary can load and run with the dependencies that the loader finds for it.

use super::{
    Shadowing, UnsearchedLibraries, format_shadowing_evidence, format_truncated_list,
    suggest_exclusion,
};
use crate::{
    Certainty, Diagnostic, Fix, Version,
    diagnostic::Rule,
    host::{HostPath, Os},
    inventory::{Dependency, FileDefect, Inventory, LibraryFile, LoadKind, find_library_spec},
    metadata::library::infer_cuda_from_file_name,
    rules::{FixBuilder, InstallMode, catalog, create_library_subject},
    tables::components::ComponentKind,
};

/// A binary or package, and the result of resolving its dependencies.
#[derive(Clone, Copy, Debug)]
pub struct ResolvedBinary<'a> {
    /// Its name in messages.
    pub label: &'a str,
    pub dependencies: &'a [Dependency],
    /// A library, unlike a program, can rely on its host process for libraries other than CUDA's.
    pub is_program: bool,
    /// The libraries that it opens at run time come from the tables, not from its files.
    pub has_assumed_dependencies: bool,
    /// The CUDA version that it was built with, if that is known from more than file names.
    pub cuda: Option<&'a Version>,
}

/// Returns one diagnostic for each cause of a load failure of `binary`. A missing or mismatched
/// driver is reported by [`crate::rules::machine`] instead.
pub fn check_dependencies(binary: ResolvedBinary<'_>, inventory: &Inventory) -> Vec<Diagnostic> {
    let diagnostics = group_diagnostics_by_cause(binary, inventory).into_iter();
    diagnostics.map(|(diagnostic, _)| diagnostic).collect()
}

/// Like [`check_dependencies`], and also returns the dependencies that each diagnostic is about.
pub fn group_diagnostics_by_cause<'a>(
    binary: ResolvedBinary<'a>,
    inventory: &Inventory,
) -> Vec<(Diagnostic, Vec<&'a Dependency>)> {
    let cuda = binary.cuda.cloned().or_else(|| {
        binary
            .dependencies
            .iter()
            .find_map(|dependency| infer_cuda_from_file_name(&dependency.name))
    });
    let checker = DependencyChecker { binary, inventory, cuda };
    let mut groups: Vec<(LoadFault, Vec<&Dependency>)> = Vec::new();
    for dependency in binary.dependencies {
        let Some(fault) = checker.find_fault(dependency) else { continue };
        let group = groups.iter_mut().find(|(group_fault, members)| {
            *group_fault == fault && fault.has_same_cause(members[0], dependency)
        });
        match group {
            Some((_, members)) => members.push(dependency),
            None => groups.push((fault, vec![dependency])),
        }
    }
    let iter_groups =
        |fault| groups.iter().filter(move |group| group.0 == fault).map(|(_, members)| members);
    // If a wrong copy needs symbols that an intact library lacks, only the wrong copy is reported.
    let report_group = |(fault, members): &(LoadFault, Vec<&'a Dependency>)| {
        let mut diagnostic = checker.report_fault(*fault, members)?;
        match fault {
            LoadFault::Unusable
                if iter_groups(LoadFault::WrongCopy)
                    .any(|wrong_copies| is_intact_dependency_of(members[0], wrong_copies)) =>
            {
                return None;
            }
            LoadFault::WrongCopy
                if let Some(affected) = iter_groups(LoadFault::Unusable)
                    .find(|unusable| is_intact_dependency_of(unusable[0], members)) =>
            {
                diagnostic.certainty = checker.get_certainty(affected);
                let evidence = format!("it does not load with the other {}", affected[0].name);
                diagnostic.evidence.push(evidence);
            }
            _ => {}
        }
        Some((diagnostic, members.clone()))
    };
    groups.iter().filter_map(report_group).collect()
}

/// Whether `dependency` resolves to an undamaged file, and one of `dependents` needs it.
fn is_intact_dependency_of(dependency: &Dependency, dependents: &[&Dependency]) -> bool {
    let mut dependent_files = dependents.iter().filter_map(|dependent| dependent.resolved.as_ref());
    dependency.resolved.as_ref().is_some_and(|file| file.defect.is_none() && !file.is_stub)
        && dependent_files.any(|file| file.path == dependency.needed_by)
}

fn is_add_on(dependency: &Dependency) -> bool {
    dependency.find_spec().is_some_and(|spec| spec.kind == ComponentKind::AddOn)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LoadFault {
    Missing,
    /// A usable copy is in a directory that the loader does not search.
    OutsideLoaderPath,
    /// Every copy has another major version in its file name.
    OtherMajor,
    /// The only copy is built for another CPU.
    WrongPlatform,
    /// The loaded copy is damaged, is a stub, or lacks symbols.
    Unusable,
    /// The loaded copy is older than the intended one, or is built for another CUDA.
    WrongCopy,
}

impl LoadFault {
    /// Whether one diagnostic covers this fault in both `first` and `second`.
    fn has_same_cause(self, first: &Dependency, second: &Dependency) -> bool {
        match (self, first.find_spec(), second.find_spec()) {
            (Self::Missing | Self::OutsideLoaderPath, first_spec, second_spec) => {
                first_spec.is_some() == second_spec.is_some()
            }
            (Self::OtherMajor, ..) => is_add_on(first) == is_add_on(second),
            (_, None, None) => first.name == second.name,
            (_, first_spec, second_spec) => first_spec == second_spec,
        }
    }
}

struct DependencyChecker<'a> {
    binary: ResolvedBinary<'a>,
    inventory: &'a Inventory,
    /// The CUDA version of `binary`.
    cuda: Option<Version>,
}

impl DependencyChecker<'_> {
    fn find_fault(&self, dependency: &Dependency) -> Option<LoadFault> {
        let Some(loaded) = &dependency.resolved else {
            return self.find_resolution_fault(dependency);
        };
        if !loaded.is_valid() {
            return Some(LoadFault::Unusable);
        }
        let intended =
            dependency.unused_copies.iter().find(|copy| copy.is_intended && copy.is_valid());
        let is_older = !loaded.is_intended
            && (loaded.version.as_ref().zip(intended.and_then(|copy| copy.version.as_ref())))
                .is_some_and(|(loaded, intended)| loaded.release().cmp_shared(intended).is_lt());
        (is_older || self.is_wrong_build(dependency, loaded)).then_some(LoadFault::WrongCopy)
    }

    /// Whether `copy` is for another CUDA than the binary. If the name of `dependency` implies that
    /// CUDA, the fault is in the library that needs it.
    fn is_wrong_build(&self, dependency: &Dependency, copy: &LibraryFile) -> bool {
        self.is_for_other_cuda(copy) && infer_cuda_from_file_name(&dependency.name).is_none()
    }

    /// Classifies a `dependency` that the loader does not find.
    fn find_resolution_fault(&self, dependency: &Dependency) -> Option<LoadFault> {
        let has_other_versions = !dependency.other_versions.is_empty();
        let is_wrong_platform =
            |copy: &LibraryFile| matches!(copy.defect, Some(FileDefect::WrongPlatform(_)));
        // Some builds of cuDNN 8 link the name that only development packages provide.
        if dependency.name == "libcuda.so" && has_other_versions {
            Some(LoadFault::OutsideLoaderPath)
        } else if dependency.is_driver() {
            None
        } else if let Some(copy) = self.find_usable_copy(dependency) {
            // The wheel for another CUDA would overwrite a copy in the Python environment.
            let mut sites =
                self.inventory.python.iter().flat_map(|python| &python.site_directories);
            let is_suitable = copy.is_intended
                || sites.any(|site| copy.path.is_within(site))
                || !self.is_wrong_build(dependency, copy);
            Some(if is_suitable { LoadFault::OutsideLoaderPath } else { LoadFault::Missing })
        } else if dependency.unused_copies.iter().any(is_wrong_platform) {
            Some(LoadFault::WrongPlatform)
        } else if dependency.find_spec().is_some() && has_other_versions {
            Some(LoadFault::OtherMajor)
        } else {
            Some(LoadFault::Missing)
        }
    }

    fn is_for_other_cuda(&self, copy: &LibraryFile) -> bool {
        (self.cuda.as_ref().zip(copy.built_for_cuda.as_ref()))
            .is_some_and(|(binary_cuda, copy_cuda)| binary_cuda.major() != copy_cuda.major())
    }

    fn find_usable_copy<'d>(&self, dependency: &'d Dependency) -> Option<&'d LibraryFile> {
        let is_usable = |copy: &&LibraryFile| {
            copy.missing_symbols.is_empty()
                && !copy.is_stub
                && !copy.defect.as_ref().is_some_and(FileDefect::is_fatal)
        };
        let copies = dependency.unused_copies.iter().filter(is_usable);
        copies.min_by_key(|copy| self.is_for_other_cuda(copy))
    }

    /// Returns how certain it is that a fault in any of `dependencies` makes the binary fail.
    fn get_certainty(&self, dependencies: &[&Dependency]) -> Certainty {
        let get_certainty = |dependency: &&Dependency| {
            let is_cuda_library = dependency.find_spec().is_some();
            let is_needed_by_cuda =
                find_library_spec(dependency.needed_by.get_file_name()).is_some();
            let may_be_loaded_by_host = dependency.resolved.is_none()
                && !(is_cuda_library || is_needed_by_cuda || self.binary.is_program);
            match dependency.load_kind {
                _ if may_be_loaded_by_host => Certainty::Possible,
                // NVIDIA's libraries rarely use these: few of cuDNN's engines call cuBLASLt.
                LoadKind::Optional => Certainty::likely_if(is_cuda_library && !is_needed_by_cuda),
                LoadKind::Linked | LoadKind::RunTime => Certainty::Certain,
            }
        };
        dependencies.iter().map(get_certainty).min().unwrap_or(Certainty::Certain)
    }

    /// Reports `fault` for `dependencies`, which must not be empty.
    fn report_fault(&self, fault: LoadFault, dependencies: &[&Dependency]) -> Option<Diagnostic> {
        let (first, binary_name) = (dependencies[0], self.binary.label);
        let names =
            format_truncated_list(dependencies.iter().map(|dependency| dependency.name.as_str()));
        let verb = if dependencies.len() == 1 { "is" } else { "are" };
        let install = || self.suggest_packages(dependencies, InstallMode::Default);
        let mut diagnostic = match fault {
            LoadFault::Missing => {
                let message = format!("{binary_name} needs {names}, which {verb} not installed");
                let other_builds = dependencies.iter().filter_map(|dependency| {
                    let copy = self.find_usable_copy(dependency)?;
                    let major = copy.built_for_cuda.as_ref()?.major();
                    Some(format!("{} is built for CUDA {major}", copy.path))
                });
                create_diagnostic(&catalog::DEPENDENCY_MISSING, first, message)
                    .with_evidence(other_builds)
                    .with_fixes(install())
            }
            LoadFault::OutsideLoaderPath => self
                .report_outside_loader_path(dependencies, &format!("{binary_name} needs {names},")),
            LoadFault::OtherMajor => {
                let (rule, cuda) = match is_add_on(first) {
                    true => (&catalog::DEPENDENCY_MAJOR_MISMATCH, None),
                    false => (&catalog::DEPENDENCY_CUDA_MISMATCH, self.cuda.as_ref()),
                };
                let cuda = cuda.map_or_default(|cuda| format!(" of CUDA {}", cuda.major()));
                let installed = format_truncated_list(
                    dependencies
                        .iter()
                        .map(|dependency| dependency.other_versions[0].get_file_name()),
                );
                let message =
                    format!("{binary_name} needs {names}{cuda}, but there is only {installed}");
                create_diagnostic(rule, first, message)
                    .with_evidence(
                        first.other_versions.iter().take(2).map(|path| format!("found {path}")),
                    )
                    .with_fixes(install())
            }
            LoadFault::WrongPlatform => {
                let copy = first.unused_copies.iter().find(|copy| copy.defect.is_some())?;
                let message =
                    format!("{binary_name} cannot use {}: {}", copy.path, copy.defect.as_ref()?);
                create_diagnostic(&catalog::LIBRARY_WRONG_PLATFORM, first, message)
                    .with_fixes(install())
            }
            LoadFault::Unusable => self.report_unusable_copy(first)?,
            LoadFault::WrongCopy => {
                return Some(self.report_wrong_copy(first)?.limit_certainty(Certainty::Likely));
            }
        };
        if matches!(
            fault,
            LoadFault::Missing | LoadFault::OutsideLoaderPath | LoadFault::OtherMajor
        ) && !first.needed_by.has_file_name(binary_name)
            && (first.load_kind == LoadKind::Linked || !self.binary.has_assumed_dependencies)
        {
            let verb = if first.load_kind == LoadKind::Linked { "links" } else { "opens" };
            diagnostic.evidence.insert(0, format!("{} {verb} {}", first.needed_by, first.name));
        }
        Some(diagnostic.limit_certainty(self.get_certainty(dependencies)))
    }

    fn report_outside_loader_path(
        &self,
        dependencies: &[&Dependency],
        message_start: &str,
    ) -> Diagnostic {
        let rule = &catalog::LIBRARY_OUTSIDE_LOADER_PATH;
        let (first, os) = (dependencies[0], self.inventory.get_os());
        let copies = dependencies.iter().filter_map(|dependency| self.find_usable_copy(dependency));
        let libraries = UnsearchedLibraries::new(os, copies.map(|copy| &copy.path));
        if let ([], Some(driver_path)) = (&libraries.paths[..], first.other_versions.first()) {
            let message = format!(
                "{message_start} a symlink that the loader does not find (\"cannot open shared object file\")"
            );
            let arguments = ["sudo", "ln", "-s", driver_path.as_str(), "/usr/lib/libcuda.so"];
            return create_diagnostic(rule, first, message)
                .with_evidence([format!("found {driver_path}")])
                .with_fixes([Fix::run_command(arguments)]);
        }
        let is_on_path = |directory: HostPath| {
            let mut entries = self.inventory.split_variable("PATH");
            entries.any(|entry| directory.join(entry).is_same_path(&directory))
        };
        let is_python_module =
            first.needed_by.get_file_name().to_ascii_lowercase().ends_with(".pyd");
        if os == Os::Windows && (is_python_module || libraries.iter_directories().all(is_on_path)) {
            let calls = Vec::from_iter(
                (libraries.iter_directories())
                    .map(|directory| format!("os.add_dll_directory({:?})", directory.as_str())),
            );
            let message = format!(
                "{message_start} installed in a directory that Python does not search (\"DLL load failed\")"
            );
            return create_diagnostic(rule, first, message)
                .with_evidence(libraries.iter_evidence())
                .with_evidence(["Python does not search PATH for the DLLs of a module"])
                .with_fixes([
                    Fix::instruct(calls.join("; ")).with_comment("in Python, before the import")
                ]);
        }
        libraries.report(rule, create_library_subject(&first.name), message_start)
    }

    fn report_unusable_copy(&self, dependency: &Dependency) -> Option<Diagnostic> {
        let (loaded, inventory) = (dependency.resolved.as_ref()?, self.inventory);
        let (rule, predicate) = match &loaded.defect {
            _ if loaded.is_stub => {
                (&catalog::LIBCUDA_STUB_LOADED, "is the link-time stub".to_owned())
            }
            Some(defect @ FileDefect::WrongPlatform(_)) => {
                (&catalog::LIBRARY_WRONG_PLATFORM, format!("cannot be used: {defect}"))
            }
            Some(defect) => (&catalog::LIBRARY_DAMAGED, format!("cannot be used: {defect}")),
            None => {
                let (symbol, dependent) =
                    (loaded.missing_symbols.first()?, dependency.needed_by.get_file_name());
                let predicate =
                    format!("lacks {symbol}, which {dependent} needs (\"undefined symbol\")");
                (&catalog::DEPENDENCY_MISSING_SYMBOL, predicate)
            }
        };
        let message = format!("{} loads a {} that {predicate}", self.binary.label, dependency.name);
        let expected = dependency.unused_copies.iter().find(|copy| copy.is_valid());
        let shadowing = expected.map(|expected| Shadowing::from_files(loaded, expected));
        let diagnostic = match shadowing {
            Some(shadowing) if !loaded.is_stub => shadowing.report(inventory, message),
            _ => create_diagnostic(rule, dependency, message)
                .with_evidence(format_shadowing_evidence(loaded, expected))
                .with_fixes(match shadowing {
                    Some(shadowing) => shadowing.suggest_fixes(inventory),
                    None if loaded.is_stub => Vec::from_iter(suggest_exclusion(
                        &loaded.path,
                        &loaded.load_source,
                        inventory,
                    )),
                    None => self.suggest_packages(&[dependency], InstallMode::UpgradeWheels),
                }),
        };
        let is_fatal = loaded.is_stub || loaded.defect.as_ref().is_none_or(FileDefect::is_fatal);
        Some(diagnostic.limit_certainty(Certainty::certain_if(is_fatal)))
    }

    fn report_wrong_copy(&self, dependency: &Dependency) -> Option<Diagnostic> {
        let (loaded, binary_name) = (dependency.resolved.as_ref()?, self.binary.label);
        let title = dependency.find_spec()?.title;
        let format_label = |copy: &LibraryFile| {
            let version = copy.version.as_ref().map_or_default(|version| format!(" {version}"));
            let cuda = copy.built_for_cuda.as_ref().filter(|_| self.is_for_other_cuda(loaded));
            let cuda = cuda.map_or_default(|cuda| format!(" for CUDA {}", cuda.major()));
            format!("{title}{version}{cuda}")
        };
        let loaded_label = format_label(loaded);
        if let Some(expected) = self.find_usable_copy(dependency)
            && !self.is_for_other_cuda(expected)
        {
            let message =
                format!("{binary_name} loads {loaded_label} instead of {}", format_label(expected));
            return Some(Shadowing::from_files(loaded, expected).report(self.inventory, message));
        }
        let major = self.cuda.as_ref()?.major();
        let message = format!("{binary_name} is built for CUDA {major}, but loads {loaded_label}");
        Some(
            create_diagnostic(&catalog::LIBRARY_BUILT_FOR_OTHER_CUDA, dependency, message)
                .with_evidence(format_shadowing_evidence(loaded, None))
                .with_fixes(self.suggest_packages(&[dependency], InstallMode::Default)),
        )
    }

    /// Returns alternatives that each install all of `dependencies`.
    fn suggest_packages(&self, dependencies: &[&Dependency], mode: InstallMode) -> Vec<Fix> {
        let fix_builder = FixBuilder::for_inventory(self.inventory).with_install_mode(mode);
        match dependencies[0].name.to_ascii_lowercase().as_str() {
            "libz.so.1" => {
                return Vec::from_iter(fix_builder.install_system_package("zlib1g", "zlib"));
            }
            "zlibwapi.dll" => {
                let instruction = "put zlib's zlibwapi.dll in a directory on PATH, or use cuDNN 8.9.5 or later, which does not need it";
                return vec![Fix::instruct(instruction)];
            }
            _ => {}
        }
        let Some(cuda) = &self.cuda else { return Vec::new() };
        let wheels =
            std::collections::BTreeSet::from_iter(dependencies.iter().filter_map(|dependency| {
                let spec = dependency.find_spec()?;
                let specifier = spec.format_wheel_specifier(&dependency.name);
                Some(format!("{}{specifier}", spec.format_wheel_name(cuda.major())?))
            }));
        let needs_toolkit = dependencies
            .iter()
            .any(|dependency| dependency.find_spec().is_some() && !is_add_on(dependency));
        let install_toolkit = needs_toolkit.then(|| {
            let release = if cuda.major() < 11 { cuda.release() } else { cuda.truncated(1) };
            FixBuilder::download_toolkit(&release)
        });
        let install_wheels = (!wheels.is_empty()).then(|| fix_builder.install_wheels(wheels));
        install_wheels.into_iter().chain(install_toolkit).collect()
    }
}

fn create_diagnostic(rule: &'static Rule, dependency: &Dependency, message: String) -> Diagnostic {
    Diagnostic::new(rule, create_library_subject(&dependency.name), message)
}
