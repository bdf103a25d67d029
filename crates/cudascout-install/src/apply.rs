//! Applies the store's part of a plan: download, assemble, compile a program, and commit.

use std::path::{Path, PathBuf};

use cudascout_core::{
    Diagnostic,
    host::{Host, HostPath},
    machine::Machine,
    text,
};

use crate::{
    InstallError, Plan,
    host_path::to_host_path,
    installer::{Downloader, Installers},
    interrupt::check_interrupted,
    lock_file::{LockEntry, LockFile},
    package::{Package, SetContents},
    plan::{
        Planner, SetChange,
        placement::{CompilerSource, SetBuild},
    },
    store::{SetBuilder, StoreState, StoreTransaction, Verification},
    verify,
};

/// The result of an installation.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Whether the store or the lock file changed.
    pub is_changed: bool,
    /// The set that satisfies the request; `None` if it needs none.
    pub set_directory: Option<HostPath>,
    /// The toolkit that builds use instead of the set, unless `--cuda` names the set.
    pub preferred_toolkit: Option<String>,
    /// The problems that remain with the set.
    pub diagnostics: Vec<Diagnostic>,
}

/// Applies `plan` to the store and the lock file. After an error both are unchanged.
///
/// It leaves the Python environment's packages to the caller. `plan.machine` is examined again.
pub fn apply_plan(plan: &mut Plan, print_status: &dyn Fn(&str)) -> Result<Outcome, InstallError> {
    let mut outcome = Outcome::default();
    if plan.changes_store() {
        let (Some(store), Some(planner), Some(machine)) =
            (&plan.store, &plan.planner, &mut plan.machine)
        else {
            let message = "the plan is for another machine or platform; only --dry-run can show it";
            return Err(InstallError::Invalid(message.to_owned()));
        };
        let needs_download =
            plan.change.iter().any(|change| change.iter_downloads().next().is_some());
        if needs_download && plan.installers.is_empty() {
            return Err(InstallError::NoInstaller);
        }
        let transaction = StoreTransaction::begin(store, print_status)?;
        // A parallel installation may have changed the store or the lock file.
        let state = store.read_state();
        let (_, change) = planner
            .plan_change(&state, Verification::AllFiles)
            .map_err(|mut errors| InstallError::Rejected(errors.swap_remove(0).into()))?;
        if let Some(change) = change.as_ref().filter(|change| change.has_effect()) {
            let installation = Installation {
                transaction: &transaction,
                state: &state,
                planner,
                installers: &plan.installers,
                print_status,
            };
            outcome.diagnostics = installation.apply_change(change, machine)?;
            outcome.is_changed = true;
        }
        plan.change = change;
    }
    outcome.set_directory = plan.get_set_directory();
    if let Some((machine, directory)) = plan.machine.as_mut().zip(outcome.set_directory.as_ref()) {
        outcome.diagnostics.extend(verify::check_set(machine, directory));
        outcome.preferred_toolkit = verify::find_preferred_toolkit(machine, directory);
    }
    Ok(outcome)
}

struct Installation<'a> {
    transaction: &'a StoreTransaction<'a>,
    state: &'a StoreState,
    planner: &'a Planner,
    installers: &'a Installers,
    print_status: &'a dyn Fn(&str),
}

impl Installation<'_> {
    /// Returns the reason why the proof was skipped, if it was.
    fn apply_change(
        &self,
        change: &SetChange,
        machine: &mut Machine,
    ) -> Result<Vec<Diagnostic>, InstallError> {
        let (mut staged_set, mut diagnostics) = (None, Vec::new());
        let installed_set = self.state.sets.iter().find(|set| set.name == change.name);
        let mut contents = installed_set.map_or(&change.contents, |set| set.get_contents()).clone();
        if let Some(build) = &change.build {
            let host = machine
                .require_host("install")
                .map_err(|error| InstallError::Invalid(error.to_string()))?;
            let download_directory = self.transaction.create_staging_directory("download")?;
            let directory;
            (directory, contents) = self.build_set(host, change, build, &download_directory)?;
            // The set has its own links, so the downloads are deleted while the proof compiles.
            self.transaction.remove_in_background(download_directory);
            let output_directory = self.transaction.create_staging_directory("proof")?;
            let root = to_host_path(&directory);
            diagnostics.extend(verify::compile_proof(
                machine,
                &root,
                &contents,
                &output_directory,
                self.print_status,
            )?);
            staged_set = Some(directory);
        }
        self.commit_change(change, contents, staged_set.as_deref())?;
        Ok(diagnostics)
    }

    /// Returns the unpublished directory of the set, and its resolved packages.
    fn build_set(
        &self,
        host: &Host,
        change: &SetChange,
        build: &SetBuild,
        download_directory: &Path,
    ) -> Result<(PathBuf, SetContents), InstallError> {
        let (cuda, transaction) = (&change.contents.cuda, self.transaction);
        let downloader = Downloader::new(
            host,
            self.installers,
            cuda,
            download_directory.to_owned(),
            self.print_status,
        );
        let mut downloads = downloader.download_packages(&build.missing_packages)?;
        let (compiler_prefix, compiler_packages) = match &build.compiler {
            CompilerSource::System => (None, Vec::new()),
            CompilerSource::Reused(index) => {
                let manifest = &self.state.sets[*index].manifest;
                (manifest.compiler_prefix.clone(), manifest.contents.compiler_packages.clone())
            }
            CompilerSource::Missing(packages) => {
                let (prefix, packages) = downloader
                    .install_compiler(&transaction.get_new_compiler_directory(), packages)?;
                let relative_prefix = prefix.strip_prefix(transaction.get_compilers_directory());
                (relative_prefix.ok().map(text::from_os), packages)
            }
        };
        // conda also returns dependencies that the set has. A new package may need another version.
        downloads.retain(|download| {
            !build.reused_packages.iter().any(|(_, package)| {
                package.name == download.package.name
                    && (!package.is_dependency || package.satisfies(&download.package))
            })
        });
        let mut builder =
            SetBuilder::new(transaction.create_staging_directory("set")?, host.get_os());
        let mut packages = Vec::new();
        for (index, package) in &build.reused_packages {
            if downloads.iter().all(|download| download.package.name != package.name) {
                builder.add_installed(&self.state.sets[*index], package)?;
                packages.push(package.clone());
            }
        }
        for download in downloads {
            check_interrupted()?;
            builder.add_unpacked(&download)?;
            packages.push(download.package);
        }
        let contents = SetContents {
            cuda: cuda.clone(),
            requirements: build.requirements.clone(),
            packages,
            compiler_packages,
        };
        Ok((builder.finish(contents.clone(), compiler_prefix)?, contents))
    }

    /// Writes every file first, so that only renames are left once the first change is visible.
    fn commit_change(
        &self,
        change: &SetChange,
        installed: SetContents,
        staged_set: Option<&Path>,
    ) -> Result<(), InstallError> {
        let (mut lock_file, mut projects_file) = (None, None);
        if let Some(project) = &self.planner.project {
            if change.updates_lock_file {
                let entry = LockEntry::new(
                    project.settings.clone(),
                    select_locked_packages(&change.contents, installed),
                );
                let current = LockFile::read(&project.path).map_err(InstallError::Rejected)?;
                lock_file = Some(current.unwrap_or_default().stage_entry(
                    &project.path,
                    self.planner.target.platform,
                    entry,
                )?);
            }
            if change.records_project {
                let mut projects = self.state.projects.clone();
                projects.insert(project.path.clone(), change.name.clone());
                projects_file = Some(self.transaction.stage_projects(&projects)?);
            }
        }
        check_interrupted()?;
        let exchange_set = || {
            staged_set.map_or(Ok(()), |staged| self.transaction.exchange_set(staged, &change.name))
        };
        exchange_set()?;
        let result = projects_file.into_iter().chain(lock_file).try_for_each(|file| file.commit());
        if result.is_err() {
            let _ = exchange_set();
            let _ = self
                .transaction
                .stage_projects(&self.state.projects)
                .and_then(|file| file.commit());
        }
        result
    }
}

/// Returns `requested` with the hashes and dependencies of `installed`, which may be a superset.
fn select_locked_packages(requested: &SetContents, mut installed: SetContents) -> SetContents {
    let has_unresolved_dependencies =
        requested.packages.iter().any(|package| package.is_conda() && package.sha256.is_none());
    let is_requested =
        |package: &Package| requested.packages.iter().any(|other| other.name == package.name);
    installed.packages.retain(|package| {
        is_requested(package) || (package.is_dependency && has_unresolved_dependencies)
    });
    SetContents { requirements: requested.requirements.clone(), ..installed }
}
