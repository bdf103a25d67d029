//! `run --install`: installs what a command is missing, before it starts and after it has run.

use std::{
    collections::{BTreeSet, HashSet},
    io::Read,
    path::PathBuf,
    slice,
};

use anyhow::Result;
use cudascout_build::run::PreparedRun;
use cudascout_core::{
    Certainty, Code, Diagnostic, Version,
    machine::{MISSING_LOG_VARIABLE, Query},
    request::{Requirement, RequirementKind, ToolkitChoice},
    tables::components::ComponentSpec,
    text::{self, format_list},
};
use cudascout_install::{InstallOptions, create_plan};
use tempfile::NamedTempFile;

use super::request::RunRequest;
use crate::{
    commands::install::{InstallResult, install_quietly},
    output,
};

/// The state of `run --install` across the attempts of one command.
pub struct InstallSession {
    /// What the attempts did not find. Each requirement causes at most one more attempt.
    attempted_requirements: HashSet<String>,
    /// The file of [`MISSING_LOG_VARIABLE`]. `None` if the temporary directory is not writable.
    missing_log: Option<NamedTempFile>,
    /// The `CMakeCache.txt` that the command creates, if it did not exist before the first attempt.
    new_cmake_cache: Option<PathBuf>,
}

impl InstallSession {
    /// Installs what the check of `run` shows to be missing, and prepares `run` again if so.
    pub fn start<'a>(request: &mut RunRequest<'a>, run: &mut PreparedRun<'a>) -> Result<Self> {
        let new_cmake_cache = run.find_new_cmake_cache();
        let session = Self {
            attempted_requirements: HashSet::new(),
            missing_log: NamedTempFile::new().ok(),
            new_cmake_cache,
        };
        if !run.needs_installation() {
            return Ok(session);
        }
        let InstallResult { cuda, diagnostics, .. } = install_requirements(request, run, &[])?;
        if let Some(cuda) = &cuda {
            *run = prepare_with_release(request, cuda)?;
        }
        // A command that would start without `--install` is not stopped because no better set exists.
        let has_toolkit = run.check_result.machine.create_selection().toolkit.is_some();
        let limit_conflict = |diagnostic: Diagnostic| match diagnostic.rule.code {
            Code::RequirementsConflict if has_toolkit => {
                diagnostic.limit_certainty(Certainty::Likely)
            }
            _ => diagnostic,
        };
        run.diagnostics.splice(..0, diagnostics.into_iter().map(limit_conflict));
        Ok(session)
    }

    /// Installs those of `missing_components` that no earlier attempt has reported, and returns the
    /// next attempt after `run`. Returns `None` if that would be no different, and then appends the
    /// reason to `diagnostics`.
    pub fn prepare_retry<'a>(
        &mut self,
        request: &mut RunRequest<'a>,
        run: &PreparedRun<'a>,
        missing_components: &[&'static ComponentSpec],
        is_success: bool,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<Option<PreparedRun<'a>>> {
        let components = missing_components.iter().map(|spec| RequirementKind::Component(spec));
        let mut missing = Vec::from_iter(components.map(Requirement::from));
        // A program that succeeded may only have tested for a library, and must not run twice.
        if !is_success || run.check_result.generates_build_files {
            missing.splice(..0, self.read_missing_log()?);
        }
        missing.retain(|requirement| self.attempted_requirements.insert(requirement.to_string()));
        if missing.is_empty() {
            return Ok(None);
        }
        // A component that has no package must not prevent the installation of the others.
        let has_solution = |requirement: &&Requirement| {
            let query = create_install_query(request, run, slice::from_ref(requirement));
            (query.ok().flatten())
                .is_some_and(|query| create_plan(query, &InstallOptions::default()).is_ok())
        };
        let solvable = Vec::from_iter(missing.iter().filter(has_solution).cloned());
        let missing = if solvable.is_empty() { missing } else { solvable };
        let installation = install_requirements(request, run, &missing)?;
        let certainty = Certainty::certain_if(!is_success);
        let Some(cuda) = &installation.cuda else {
            let errors = installation.diagnostics.into_iter();
            diagnostics.extend(errors.map(|error| match error.rule.code {
                Code::RequirementsConflict => error.limit_certainty(certainty),
                _ => error,
            }));
            return Ok(None);
        };
        if !installation.is_changed {
            // Another installed toolkit may have the component. A new CMake tree can switch to it.
            let next_run = prepare_with_release(request, cuda)?;
            let can_switch_toolkit =
                !is_success && self.new_cmake_cache.is_some() && next_run.needs_installation();
            if next_run.has_same_environment(run) && !can_switch_toolkit {
                return Ok(None);
            }
        }
        self.remove_cmake_cache();
        let mut next_run = prepare_with_release(request, cuda)?;
        next_run.diagnostics.splice(..0, installation.diagnostics);
        let titles = BTreeSet::from_iter(missing.iter().map(|entry| entry.kind.to_string()));
        output::print_status(&format!("running the command again, with {}", format_list(titles)));
        Ok(Some(next_run))
    }

    /// Makes the CMake modules and build scripts that `run` starts report what they do not find.
    pub fn attach_missing_log(&self, run: &mut PreparedRun<'_>) {
        if let Some(file) = &self.missing_log {
            run.set_variable(MISSING_LOG_VARIABLE, text::from_os(file.path()));
        }
    }

    /// Returns the requirements that were appended since the previous call.
    fn read_missing_log(&mut self) -> Result<Vec<Requirement>> {
        let mut lines = String::new();
        if let Some(file) = &mut self.missing_log {
            file.read_to_string(&mut lines)?;
        }
        Ok(lines.lines().filter_map(|line| line.parse().ok()).collect())
    }

    /// Removes the cache of the previous attempt, which records its toolkit and its failed searches.
    #[expect(clippy::disallowed_methods, reason = "removes a file that the command created")]
    fn remove_cmake_cache(&self) {
        if let Some(Err(error)) = self.new_cmake_cache.as_ref().map(std::fs::remove_file) {
            tracing::debug!("CMakeCache.txt is not removed: {error}");
        }
    }
}

/// Installs a set with the requirements of `run` and with `missing`, and adds both to `request`.
fn install_requirements(
    request: &mut RunRequest<'_>,
    run: &PreparedRun<'_>,
    missing: &[Requirement],
) -> Result<InstallResult> {
    let query = create_install_query(request, run, missing)?;
    request.added_requirements = [&run.list_requirements(), missing].concat();
    Ok(query.map_or_default(|query| install_quietly(query, &InstallOptions::default())))
}

/// Returns `None` if `--cuda` names a path without a toolkit, which no installation corrects.
fn create_install_query(
    request: &RunRequest<'_>,
    run: &PreparedRun<'_>,
    missing: &[Requirement],
) -> Result<Option<Query>> {
    let machine = &run.check_result.machine;
    let mut query = request.create_query()?;
    query.request.requirements = [&run.list_requirements(), missing].concat();
    query.request.requirements.push("nvcc".parse()?);
    // A toolkit that `--cuda` names by its path can use only libraries of the same release.
    if let Some(ToolkitChoice::Path(_)) = query.request.toolkit {
        let toolkit = machine.create_selection().toolkit;
        let Some(cuda) = toolkit.and_then(|toolkit| toolkit.cuda.as_ref()) else { return Ok(None) };
        query.request.toolkit = Some(ToolkitChoice::Version(cuda.release().into()));
    }
    // The command may name another environment than the active one, with its own torch.
    if let Some(python) = &machine.inventory.python {
        query.set_default_python(python.prefix.clone());
    }
    Ok(Some(query))
}

/// Prepares the command. If a variable such as `CUDA_HOME` still selects an unsuitable toolkit,
/// a toolkit of the release `cuda` replaces it.
fn prepare_with_release<'a>(
    request: &mut RunRequest<'a>,
    cuda: &Version,
) -> Result<PreparedRun<'a>> {
    let run = request.prepare_run()?;
    if !run.needs_installation() || request.fallback_release.is_some() {
        return Ok(run);
    }
    let fallback_request = RunRequest { fallback_release: Some(cuda.clone()), ..request.clone() };
    let replacement = fallback_request.prepare_run()?;
    if replacement.needs_installation() {
        return Ok(run);
    }
    output::print_status(&format!(
        "using CUDA {cuda}, because the toolkit that the environment names cannot build this command"
    ));
    *request = fallback_request;
    Ok(replacement)
}
