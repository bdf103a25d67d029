//! Determines what a command needs and the machine is missing, for `run --install`.

use std::path::PathBuf;

use cudascout_core::{
    Code, Diagnostic,
    diagnostic::Subject,
    inventory::SearchSource,
    request::{Requirement, RequirementKind},
    tables::components::{self, ComponentSpec},
};
use cudascout_logs::ScanResult;

use super::PreparedRun;
use crate::rule_catalog::RUN_COMPILER_NEWER_THAN_LIBSTDCXX;

/// The arguments with which a Python command builds a package.
const PYTHON_BUILD_ARGUMENTS: [&str; 3] = ["pip", "build", "setup.py"];

impl PreparedRun<'_> {
    /// Lists what the flags, the project file, the command and its build files require.
    pub fn list_requirements(&self) -> Vec<Requirement> {
        let requested = &self.check_result.machine.request.requirements;
        requested.iter().chain(&self.check_result.file_requirements).cloned().collect()
    }

    /// Whether the check shows, before the command starts, that an installation is needed.
    pub fn needs_installation(&self) -> bool {
        if self.check_result.is_remote {
            return false;
        }
        let selection = self.check_result.machine.create_selection();
        let mut candidates = selection.candidates.iter();
        let has_suitable_toolkit = candidates.any(|candidate| {
            selection.is_selected(candidate.installation) && candidate.rejection.is_none()
        });
        (!has_suitable_toolkit && self.may_compile())
            || self.diagnostics.iter().any(|diagnostic| self.is_fixed_by_installation(diagnostic))
            || self.is_locked_set_missing()
    }

    /// Whether the project has a lock file, and no flag overrides it.
    fn has_lock_file(&self) -> bool {
        let machine = &self.check_result.machine;
        (machine.request.project.as_ref().zip(machine.host.as_ref())).is_some_and(
            |(project, host)| {
                project.overridden_keys.is_empty() && host.exists(&project.get_lock_path())
            },
        )
    }

    fn is_locked_set_missing(&self) -> bool {
        let mut installations = self.check_result.machine.inventory.installations.iter();
        self.has_lock_file()
            && !installations.any(|installation| installation.has_source(&SearchSource::LockFile))
    }

    /// Whether the project has a lock file, and the selected toolkit is not its set.
    pub(super) fn bypasses_lock_file(&self) -> bool {
        self.has_lock_file()
            && (self.check_result.machine.create_selection().toolkit)
                .is_none_or(|toolkit| !toolkit.has_source(&SearchSource::LockFile))
    }

    /// Whether the command is not merely a Python program, which rarely needs nvcc.
    pub(super) fn may_compile(&self) -> bool {
        let is_build_argument = |word: &String| PYTHON_BUILD_ARGUMENTS.contains(&word.as_str());
        self.check_result.tool.is_some()
            || !self.command_line.is_python_command()
            || self.command_line.words.iter().any(is_build_argument)
    }

    /// Whether another toolkit, compiler or library would resolve `diagnostic`, a result of the
    /// check before the command.
    pub fn is_fixed_by_installation(&self, diagnostic: &Diagnostic) -> bool {
        let is_required = |spec| {
            let mut requirements = self.list_requirements().into_iter();
            requirements.any(|requirement| requirement.kind == RequirementKind::Component(spec))
        };
        match diagnostic.rule.code {
            // The toolkit accepts that compiler, so `install` keeps it.
            _ if diagnostic.has_rule(&RUN_COMPILER_NEWER_THAN_LIBSTDCXX) => false,
            Code::ToolkitNotFound | Code::FrameworkCudaMismatch => true,
            Code::ToolkitIncomplete => self.may_compile() || diagnostic.is_certain(),
            Code::HostCompilerMissing | Code::HostCompilerUnsupported => self.may_compile(),
            Code::LibraryNotFound
            | Code::LibraryHeadersMissing
            | Code::LibraryVersionMismatch
            | Code::LibraryCudaMismatch => {
                find_subject_component(diagnostic).is_some_and(is_required)
            }
            _ => false,
        }
    }

    /// Whether the selection does not have `spec`, and a package supplies it.
    pub fn is_component_installable(&self, spec: &'static ComponentSpec) -> bool {
        let selection = self.check_result.machine.create_selection();
        let has_package = !spec.wheel_name.is_empty() || !spec.conda_name.is_empty();
        has_package && selection.select_component(spec).get_selected().is_none()
    }

    /// Returns the `CMakeCache.txt` that the command will create, unless it already exists.
    pub fn find_new_cmake_cache(&self) -> Option<PathBuf> {
        let result = &self.check_result;
        let directory = result.build_directory.as_ref().filter(|_| result.is_configure_step)?;
        let path = directory.join("CMakeCache.txt");
        (!result.machine.host.as_ref()?.exists(&path)).then(|| path.to_path_buf())
    }

    /// Whether `other` gives its command the same toolkit, libraries and compiler.
    pub fn has_same_environment(&self, other: &PreparedRun<'_>) -> bool {
        self.selection_variables == other.selection_variables
    }
}

/// Lists the components that a command did not find. `diagnostics` are the causes of its failure or
/// the failed searches of its configure step, and `scan_result` is the output of a failed command.
pub fn list_missing_components(
    diagnostics: &[Diagnostic],
    scan_result: Option<&ScanResult>,
) -> Vec<&'static ComponentSpec> {
    let logged = scan_result.map_or_default(ScanResult::list_missing_components);
    let mut components = Vec::from_iter(logged.into_iter().map(get_build_component));
    // An incomplete toolkit is only the alternative explanation of a missing header or library.
    let has_logged = !components.is_empty();
    let causes = diagnostics
        .iter()
        .filter(|cause| !has_logged || cause.rule.code != Code::ToolkitIncomplete);
    components.extend(causes.filter_map(find_missing_component));
    components.sort_by_key(|spec| spec.name);
    components.dedup();
    components
}

/// Returns the component that a command did not find according to `diagnostic`.
pub fn find_missing_component(diagnostic: &Diagnostic) -> Option<&'static ComponentSpec> {
    let spec = find_subject_component(diagnostic);
    let spec = match diagnostic.rule.code {
        Code::LibraryNotFound | Code::LibraryHeadersMissing => spec,
        Code::ToolkitNotFound | Code::ToolkitIncomplete => {
            spec.or_else(|| components::find_by_name("nvcc"))
        }
        _ => None,
    };
    spec.map(get_build_component)
}

/// Returns the component that a build needs in order to use `spec`. The library of NVML is part of
/// the driver, and `run` creates a stub of it from the header.
pub(super) fn get_build_component(spec: &'static ComponentSpec) -> &'static ComponentSpec {
    components::find_by_name("nvml.h").filter(|_| spec.is_driver_component()).unwrap_or(spec)
}

fn find_subject_component(diagnostic: &Diagnostic) -> Option<&'static ComponentSpec> {
    match &diagnostic.subject {
        Subject::Component(name) => components::find_by_name(name),
        _ => None,
    }
}
