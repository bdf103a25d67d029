//! Relates a project file to its lock file.

use cudascout_core::{
    Diagnostic, Fix,
    diagnostic::Subject,
    host::{Host, HostPath, Platform},
    project::{self, FILE_NAME, LOCK_FILE_NAME},
    request::Request,
    solver::{Goal, GoalRequirement},
    text::format_list,
};

use super::SetChange;
use crate::{
    lock_file::{self, LockEntry, LockFile, ProjectSettings},
    rule_catalog::LOCK_FILE_OUTDATED,
    store::{self, Store, Verification},
};

/// The lock file of a project. It may not exist yet.
#[derive(Debug)]
pub(crate) struct ProjectLock {
    /// Without symlinks, as the store records it.
    pub path: HostPath,
    pub settings: ProjectSettings,
    /// Flags name other GPUs or another driver than the project file.
    has_other_target: bool,
}

impl ProjectLock {
    /// Returns `None` if `request` has no project file, or unless `is_locked`, if a flag overrides it.
    pub fn find(request: &Request, is_locked: bool) -> Result<Option<Self>, Box<Diagnostic>> {
        let report_missing_project = || {
            let message = format!(
                "--locked needs a {FILE_NAME} and a {LOCK_FILE_NAME}, and there is no {FILE_NAME} in or above the working directory"
            );
            Box::new(Diagnostic::new(&LOCK_FILE_OUTDATED, Subject::Machine, message))
        };
        let project = match &request.project {
            Some(project) if project.overridden_keys.is_empty() => project.clone(),
            _ if !is_locked => return Ok(None),
            Some(_) => {
                let project = project::find_project(&Host::for_local_machine()).ok().flatten();
                project.ok_or_else(report_missing_project)?
            }
            None => return Err(report_missing_project()),
        };
        let gpu_names = |gpus: &[cudascout_core::inventory::Gpu]| {
            Vec::from_iter(gpus.iter().map(|gpu| gpu.name.clone()))
        };
        let has_other_driver = request.driver.as_ref().map(|driver| driver.get_version())
            != project.driver.as_ref().map(|driver| driver.get_version());
        Ok(Some(Self {
            path: store::get_project_key(&project.get_lock_path()),
            settings: lock_file::normalize_settings(&project),
            has_other_target: has_other_driver
                || gpu_names(&request.gpus) != gpu_names(&project.gpus),
        }))
    }

    /// Returns the set of `store` that was installed from this lock file, if it is intact and still
    /// satisfies the lock file and `goal`.
    pub fn find_installed_set(
        &self,
        store: &Store,
        goal: &Goal,
        platform: Platform,
    ) -> Option<SetChange> {
        let name = store.read_projects().remove(&self.path).filter(|_| !self.has_other_target)?;
        let lock_file = LockFile::read(&self.path).ok()??;
        let entry = lock_file.find_entry(platform)?;
        let set = Store::read_set(&store.get_set_directory(&name))?;
        let is_installed = entry.settings == self.settings
            && lists_goal(entry, goal)
            && set.get_contents().contains(&entry.contents)
            && set.is_intact(Verification::MainFiles);
        is_installed.then(|| SetChange::keep_set(name, entry.contents.clone()))
    }

    /// Returns the entry for `platform` if it is up to date, else the reason why `--locked` fails.
    pub fn require_entry<'a>(
        &self,
        lock_file: Option<&'a LockFile>,
        platform: Platform,
    ) -> Result<&'a LockEntry, Box<Diagnostic>> {
        let lock_file = lock_file.ok_or_else(|| self.report_outdated("does not exist"))?;
        let entry = lock_file.find_entry(platform).ok_or_else(|| {
            let (expected, listed) =
                (lock_file::format_platform(platform), lock_file.list_platforms());
            self.report_outdated(&format!(
                "has no entry for {expected}, only for {}",
                format_list(listed)
            ))
        })?;
        let mut keys = self.settings.keys().chain(entry.settings.keys());
        let Some(key) = keys.find(|key| self.settings.get(*key) != entry.settings.get(*key)) else {
            return Ok(entry);
        };
        let [old_value, new_value] = [&entry.settings, &self.settings].map(|settings| {
            settings.get(key).map_or("unset".to_owned(), |value| format!("`{value}`"))
        });
        Err(self.report_outdated(&format!(
            "is out of date: `{key}` was {old_value} when it was written, and the project file now has {new_value}"
        )))
    }

    /// `predicate` follows the path of the lock file in the message.
    pub fn report_outdated(&self, predicate: &str) -> Box<Diagnostic> {
        let (subject, message) =
            (Subject::File(self.path.to_string()), format!("{} {predicate}", self.path));
        let fix = Fix::run_command(["cudascout", "install"])
            .with_comment("without --locked; then commit the lock file");
        Box::new(Diagnostic::new(&LOCK_FILE_OUTDATED, subject, message).with_fixes([fix]))
    }
}

/// Whether `entry` was solved for every requirement of `goal`.
pub(super) fn lists_goal(entry: &LockEntry, goal: &Goal) -> bool {
    let listed = entry.contents.parse_requirements();
    let is_listed = |expected: &GoalRequirement| {
        listed.iter().any(|requirement| {
            requirement.name == expected.name
                && (expected.version.is_any() || requirement.to_string() == expected.to_string())
        })
    };
    goal.cuda.is_satisfied_by(&entry.contents.cuda) && goal.requirements.iter().all(is_listed)
}
