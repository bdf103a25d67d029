//! Selects those of `doctor`'s diagnostics for the machine that can explain a line of the log.

use cudascout_core::{
    Certainty, Code, Diagnostic,
    diagnostic::Subject,
    inventory::{Dependency, GpuPackage, Inventory},
    rules::{
        find_subject_component,
        loading::{self, ResolvedBinary},
    },
    tables::components::ComponentSpec,
};
use cudascout_python::{is_setting_of_other_software, rules::check_framework};

use crate::{
    catalog::Role,
    facts::Facts,
    line_match::LineMatch,
    record::{Emitter, Phase},
    timeline::Problem,
};

/// The codes of a library that the loader does not find in the required version.
const LOAD_FAILURE_CODES: [Code; 4] = [
    Code::LibraryNotFound,
    Code::LibraryNotOnLoaderPath,
    Code::LibraryVersionMismatch,
    Code::LibraryCudaMismatch,
];

/// The codes of a machine on which no program, or no program of one framework, can use the GPU.
const GPU_ACCESS_CODES: [Code; 9] = [
    Code::DriverMissing,
    Code::DriverTooOld,
    Code::DriverNotReady,
    Code::DriverMismatch,
    Code::StubDriver,
    Code::GpuHidden,
    Code::ArchNotBuilt,
    Code::FrameworkCpuOnly,
    Code::SettingInvalid,
];

fn is_library_code(code: Code) -> bool {
    LOAD_FAILURE_CODES.contains(&code)
        || matches!(code, Code::LibraryShadowed | Code::LibraryHeadersMissing)
}

fn iter_frameworks(inventory: &Inventory) -> impl Iterator<Item = &GpuPackage> {
    inventory.packages.iter().flat_map(|packages| &packages.frameworks)
}

/// A diagnostic of the machine, with the framework and the libraries that it is about.
struct MachineDiagnostic<'a> {
    diagnostic: Diagnostic,
    framework: Option<&'a GpuPackage>,
    /// The dependencies of `framework` that have this problem.
    dependencies: Vec<&'a Dependency>,
}

impl<'a> MachineDiagnostic<'a> {
    fn new(
        diagnostic: Diagnostic,
        framework: Option<&'a GpuPackage>,
        inventory: &Inventory,
    ) -> Self {
        let list_affected_dependencies = |framework: &'a GpuPackage| {
            let binary = ResolvedBinary {
                label: &framework.name,
                dependencies: &framework.dependencies,
                is_program: false,
                has_assumed_dependencies: framework.has_assumed_dependencies,
                cuda: framework.cuda.as_ref(),
            };
            let groups = loading::group_diagnostics_by_cause(binary, inventory).into_iter();
            let groups = groups.filter(|(cause, _)| cause.rule.code == diagnostic.rule.code);
            Vec::from_iter(groups.flat_map(|(_, dependencies)| dependencies))
        };
        let dependencies = framework.map_or_default(list_affected_dependencies);
        Self { diagnostic, framework, dependencies }
    }

    fn is_about_component(&self, spec: &ComponentSpec) -> bool {
        find_subject_component(&self.diagnostic.subject) == Some(spec)
            || self.dependencies.iter().any(|dependency| dependency.find_spec() == Some(spec))
    }
}

impl Facts<'_> {
    /// Returns the machine's diagnostic that confirms one of `candidates`, the possible causes of
    /// `problem`. If they leave the cause of a fatal GPU error open, any error of the machine that
    /// prevents GPU access is the cause.
    pub fn find_machine_cause(
        &self,
        problem: &Problem,
        candidates: &[Diagnostic],
        certainty: Certainty,
    ) -> Option<Diagnostic> {
        let (line, first_code) = (&problem.line, candidates.first()?.rule.code);
        let codes = Vec::from_iter(candidates.iter().map(|candidate| candidate.rule.code));
        if let Some(MachineDiagnostic { mut diagnostic, .. }) =
            self.list_machine_diagnostics(&codes, line).into_iter().next()
        {
            if diagnostic.fixes.is_empty() {
                let candidate =
                    candidates.iter().find(|candidate| candidate.rule.code == diagnostic.rule.code);
                diagnostic.fixes = candidate?.fixes.clone();
            }
            return Some(diagnostic);
        }
        let is_open = candidates.len() > 1
            || first_code == Code::CauseUnknown
            || matches!(problem.entry.role, Role::KeywordMatch | Role::UnknownError);
        let uses_gpu = line.origin.phase == Phase::Run
            && line.get_component().is_none()
            && (line.mentions_gpu() || line.origin.is_cuda_binding());
        if !is_open || !uses_gpu || certainty != Certainty::Certain {
            return None;
        }
        let mut diagnostics = self.list_machine_diagnostics(&GPU_ACCESS_CODES, line).into_iter();
        diagnostics.find_map(|MachineDiagnostic { diagnostic, framework, .. }| {
            // The toolkit's problems do not affect a Python package, which brings its own runtime.
            let is_about_toolkit =
                framework.is_none() && matches!(diagnostic.subject, Subject::Toolkit(_));
            (diagnostic.is_certain()
                && !(is_about_toolkit && line.origin.emitter == Emitter::Python))
                .then_some(diagnostic)
        })
    }

    /// Returns a framework's diagnostic for the library that `line` failed to load. A framework has
    /// its own search paths, and the diagnostic also covers the other libraries that it is missing.
    pub fn check_framework_library(&self, line: &LineMatch) -> Option<Diagnostic> {
        let file_name = line.get_capture("lib")?.to_ascii_lowercase();
        let is_logged_file =
            |dependency: &&Dependency| dependency.name.to_ascii_lowercase().contains(&file_name);
        self.list_machine_diagnostics(&LOAD_FAILURE_CODES, line)
            .into_iter()
            .find(|candidate| candidate.dependencies.iter().any(is_logged_file))
            .map(|candidate| candidate.diagnostic)
    }

    fn list_machine_diagnostics(
        &self,
        codes: &[Code],
        line: &LineMatch,
    ) -> Vec<MachineDiagnostic<'_>> {
        let Some(selection) = self.selection else { return Vec::new() };
        let can_explain_line = |candidate: &MachineDiagnostic<'_>| {
            let is_library_problem = is_library_code(candidate.diagnostic.rule.code);
            // The library checks decide whether a machine-wide library problem applies.
            let Some(framework) = candidate.framework else { return !is_library_problem };
            let is_same_library =
                line.get_component().map(|spec| candidate.is_about_component(spec));
            let packages = &line.origin.packages;
            if line.contains_text(&framework.name) {
                true
            } else if !packages.is_empty() {
                packages.iter().any(|package| package.starts_with(&framework.name))
                    && (!is_library_problem || is_same_library.unwrap_or(codes.len() > 1))
            } else if self.scan_result.contains_text(&framework.name) {
                !is_library_problem || is_same_library.unwrap_or(codes.len() > 1)
            } else {
                is_same_library == Some(true)
                    && self.can_be_any_framework(line, selection.inventory)
            }
        };
        let mut diagnostics = cudascout_python::check_selection(selection);
        // Only a traceback lists the software that a program uses.
        let uses_software = |name: &str| {
            let packages = &line.origin.packages;
            packages.is_empty()
                || packages.iter().any(|package| package.starts_with(name))
                || line.contains_text(name)
        };
        diagnostics.retain(|diagnostic| {
            diagnostic.certainty < Certainty::Possible
                && codes.contains(&diagnostic.rule.code)
                && !is_setting_of_other_software(diagnostic, uses_software)
        });
        let add_framework = |diagnostic| {
            // The subject of a framework's load failure is the library, so it does not identify the framework.
            let framework = iter_frameworks(selection.inventory)
                .find(|framework| check_framework(selection, framework).contains(&diagnostic));
            MachineDiagnostic::new(diagnostic, framework, selection.inventory)
        };
        diagnostics.into_iter().map(add_framework).filter(can_explain_line).collect()
    }

    /// Whether `line` can be from any installed framework. cuDNN aborts a process without the
    /// traceback that would identify one.
    fn can_be_any_framework(&self, line: &LineMatch, inventory: &Inventory) -> bool {
        let mut frameworks = iter_frameworks(inventory);
        let failures = self.scan_result.get_matches("command-failed");
        line.origin.emitter != Emitter::Python
            && !self.scan_result.has_match("traceback")
            && !line.contains_text("while loading shared libraries")
            && !frameworks.any(|framework| self.scan_result.contains_text(&framework.name))
            && failures.iter().all(|failure| failure.contains_text("aborted"))
    }
}
