//! Makes a change to an environment atomic, exclusive and reversible.
//!
//! ```text
//! PREFIX/.cudascout/lock
//!                   pending/     the state before the running change; `journal.json` completes it
//!                   checkpoint/  the state before its current step
//!                   undo/        the files that the last `fix` replaced, and `changes.json`
//! ```

#![expect(
    clippy::disallowed_methods,
    reason = "writes the lock and the journal, and starts the watchdog"
)]

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, SystemTime},
};

use cudascout_core::text;
use cudascout_python::UNDO_DIRECTORY_NAME;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::backup::{
    Backup, BackupScope, Change, get_inode, prune_backup, remove_tree, revert_changes,
    sum_saved_sizes, to_path,
};
use crate::{
    InstallError,
    error::IoContext,
    interrupt::{self, InterruptGuard},
};

/// The hidden subcommand that calls [`run_watchdog`].
pub const WATCHDOG_COMMAND: &str = "__rollback";

const JOURNAL: &str = "journal.json";
const CHANGES: &str = "changes.json";

/// The watchdog updates the modification time of the journal at this interval.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// A package that was installed this long after the last heartbeat is not part of the change.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

/// Where an environment's backups are, and what they contain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupStore {
    pub(super) directory: String,
    pub(super) scope: BackupScope,
}

/// The exclusive right to change an environment.
#[derive(Debug)]
pub struct EnvironmentLock {
    store: BackupStore,
    _file: File,
}

/// What `--undo` reverts.
#[derive(Debug, Serialize, Deserialize)]
pub struct UndoRecord {
    /// The store that recorded it. A copy of the environment has another.
    directory: String,
    /// One line for each step of the change.
    pub descriptions: Vec<String>,
    changes: Vec<Change>,
}

impl BackupStore {
    fn get_path(&self, name: &str) -> PathBuf {
        to_path(&self.directory).join(name)
    }

    pub fn get_undo_directory(&self) -> PathBuf {
        self.get_path(UNDO_DIRECTORY_NAME)
    }

    /// Whether a change is running, or was interrupted and not rolled back.
    pub fn has_pending_change(&self) -> bool {
        self.get_path("pending").join(JOURNAL).exists()
    }

    pub fn read_undo_record(&self) -> Result<Option<UndoRecord>, InstallError> {
        let record: Option<UndoRecord> = read_json(&self.get_undo_directory().join(CHANGES))?;
        Ok(record.filter(|record| record.directory == self.directory))
    }

    /// Takes the lock. If another process has it, calls `report_wait` and waits.
    pub fn acquire_lock(&self, report_wait: &dyn Fn()) -> Result<EnvironmentLock, InstallError> {
        let (directory, path) = (to_path(&self.directory), self.get_path("lock"));
        loop {
            fs::create_dir_all(&directory).with_path("create", &directory)?;
            let file = match File::create(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                result => result.with_path("create", &path)?,
            };
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => {
                    report_wait();
                    file.lock().with_path("lock", &path)?;
                }
                Err(TryLockError::Error(error)) => return Err(error).with_path("lock", &path),
            }
            // The previous owner may have removed the file.
            let inode = get_inode(&file.metadata().with_path("read", &path)?);
            if fs::metadata(&path).is_ok_and(|metadata| get_inode(&metadata) == inode) {
                return Ok(EnvironmentLock { store: self.clone(), _file: file });
            }
        }
    }
}

impl EnvironmentLock {
    /// Rolls back the change of a process that was killed. If packages were installed after it,
    /// keeps the current state instead. Returns whether it rolled back.
    pub fn recover_pending_change(&self) -> Result<bool, InstallError> {
        let (scope, directory) = (&self.store.scope, self.store.get_path("pending"));
        let journal = directory.join(JOURNAL);
        let backup: Option<Backup> = read_json(&journal)?;
        let mut is_rolled_back = false;
        if let Some(backup) = backup.filter(|backup| to_path(&backup.directory) == directory) {
            let heartbeat_time = fs::metadata(&journal).and_then(|metadata| metadata.modified());
            let end_time = heartbeat_time.with_path("read", &journal)? + HEARTBEAT_TIMEOUT;
            let changes = backup.list_changes(scope)?;
            is_rolled_back =
                changes.iter().all(|change| change.read_installation_time(scope) <= Some(end_time));
            if is_rolled_back {
                revert_changes(&changes, scope, &directory)?;
            }
        }
        self.discard_pending_change()?;
        Ok(is_rolled_back)
    }

    fn discard_pending_change(&self) -> Result<(), InstallError> {
        let journal = self.store.get_path("pending").join(JOURNAL);
        // A journal must not outlive any file that it lists.
        if journal.exists() {
            fs::remove_file(&journal).with_path("remove", &journal)?;
        }
        remove_tree(&self.store.get_path("checkpoint"))?;
        remove_tree(&self.store.get_path("pending"))
    }

    /// Saves the current state. Until the transaction ends, a termination signal becomes an error,
    /// and a watchdog process rolls back if this process is killed.
    pub fn begin_transaction(&self) -> Result<Transaction<'_>, InstallError> {
        let interrupt_guard = InterruptGuard::install();
        self.recover_pending_change()?;
        let directory = self.store.get_path("pending");
        let prepare = || {
            let backup = Backup::create(&self.store.scope, &directory)?;
            write_json(&directory.join(JOURNAL), &backup)?;
            Ok((backup, start_watchdog(&self.store).with_operation("start the rollback process")?))
        };
        let (backup, watchdog) = prepare().or_else(|error: InstallError| {
            self.discard_pending_change()?;
            Err(error)
        })?;
        Ok(Transaction { lock: self, backup, watchdog, step_count: 0, _guard: interrupt_guard })
    }

    /// Reverts the change of `record`, unless one of its files was changed again.
    pub fn undo_change(&self, record: &UndoRecord) -> Result<(), InstallError> {
        for change in &record.changes {
            if let Some(path) = change.find_later_edit()? {
                return Err(InstallError::Invalid(format!(
                    "cannot undo the last fix: {path} was changed after it, and that change would be lost"
                )));
            }
        }
        let directory = self.store.get_undo_directory();
        let transaction = self.begin_transaction()?;
        if let Err(error) = revert_changes(&record.changes, &self.store.scope, &directory) {
            transaction.roll_back()?;
            return Err(error);
        }
        transaction.commit()?;
        remove_tree(&directory)
    }
}

impl Drop for EnvironmentLock {
    fn drop(&mut self) {
        // On Windows, a process that waits for the lock could not detect the removal.
        if cfg!(unix) {
            let _ = fs::remove_file(self.store.get_path("lock"));
            let _ = fs::remove_dir(to_path(&self.store.directory));
        }
    }
}

/// A change in progress. If it is dropped without a commit or a rollback, it stays pending.
#[derive(Debug)]
#[must_use]
pub struct Transaction<'a> {
    lock: &'a EnvironmentLock,
    backup: Backup,
    watchdog: Child,
    /// The number of steps that were kept.
    step_count: usize,
    _guard: InterruptGuard,
}

impl Transaction<'_> {
    /// Runs `step`, and reverts what it did if it returns an inner error. The outer error is that of
    /// the backup or a signal.
    pub fn try_step<Value, Rejection>(
        &mut self,
        step: impl FnOnce() -> Result<Value, Rejection>,
    ) -> Result<Result<Value, Rejection>, InstallError> {
        let store = &self.lock.store;
        let directory = store.get_path("checkpoint");
        let checkpoint =
            (self.step_count > 0).then(|| Backup::create(&store.scope, &directory)).transpose()?;
        let result = step();
        interrupt::check_interrupted()?;
        match result {
            Ok(_) => self.step_count += 1,
            Err(_) => checkpoint.as_ref().unwrap_or(&self.backup).restore(&store.scope)?,
        }
        remove_tree(&directory)?;
        Ok(result)
    }

    pub fn roll_back(self) -> Result<(), InstallError> {
        self.backup.restore(&self.lock.store.scope)?;
        self.lock.discard_pending_change()
    }

    /// Keeps the change, and deletes the backup.
    pub fn commit(self) -> Result<(), InstallError> {
        self.lock.discard_pending_change()
    }

    /// Keeps the change, and the files that revert it. Returns the size of those files in bytes.
    pub fn commit_with_undo(self, descriptions: Vec<String>) -> Result<u64, InstallError> {
        let store = &self.lock.store;
        let (pending, undo) = (store.get_path("pending"), store.get_undo_directory());
        let save_record = || {
            let changes = self.backup.list_changes(&store.scope)?;
            let record = UndoRecord { directory: store.directory.clone(), descriptions, changes };
            write_json(&pending.join(CHANGES), &record)?;
            remove_tree(&undo)?;
            fs::rename(&pending, &undo).with_path("create", &undo)?;
            Ok(record)
        };
        let record = match save_record() {
            Ok(record) => record,
            Err(error) => return self.roll_back().and(Err(error)),
        };
        // A failure only leaves hard links to installed files.
        let _ = fs::remove_file(undo.join(JOURNAL)).and(prune_backup(&record.changes, &undo));
        Ok(sum_saved_sizes(&record.changes))
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let _ = self.watchdog.kill().and_then(|()| self.watchdog.wait());
    }
}

/// Starts [`run_watchdog`] outside this process group, so that it survives the group's signals.
fn start_watchdog(store: &BackupStore) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(WATCHDOG_COMMAND).arg(serde_json::to_string(store)?);
    cfg_select! {
        unix => { std::os::unix::process::CommandExt::process_group(&mut command, 0); }
        _ => {
            const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
            std::os::windows::process::CommandExt::creation_flags(&mut command, CREATE_NEW_PROCESS_GROUP);
        }
    }
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

/// Waits until the parent process exits, and rolls back its pending change. `store_json` is the
/// parent's [`BackupStore`].
pub fn run_watchdog(store_json: &str) -> Result<(), InstallError> {
    /// The time for the parent's installer to receive its own SIGKILL.
    const EXIT_DELAY: Duration = Duration::from_millis(100);

    let store: BackupStore = serde_json::from_str(store_json)
        .map_err(|error| InstallError::Invalid(format!("invalid argument: {error}")))?;
    let journal = File::options().write(true).open(store.get_path("pending").join(JOURNAL));
    thread::spawn(move || {
        while journal.as_ref().is_ok_and(|file| file.set_modified(SystemTime::now()).is_ok()) {
            thread::sleep(HEARTBEAT_INTERVAL);
        }
    });
    io::copy(&mut io::stdin(), &mut io::sink()).with_operation("read standard input")?;
    if store.has_pending_change() {
        let lock = store.acquire_lock(&|| {})?;
        thread::sleep(EXIT_DELAY);
        lock.recover_pending_change()?;
    }
    Ok(())
}

/// Returns `None` if `path` does not exist.
fn read_json<Value: DeserializeOwned>(path: &Path) -> Result<Option<Value>, InstallError> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => serde_json::from_slice(&result.with_path("read", path)?).map_err(|error| {
            InstallError::Invalid(format!(
                "{} is damaged ({error}); delete its directory to keep the current state",
                text::from_os(path)
            ))
        }),
    }
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<(), InstallError> {
    let write_file = || {
        let temporary_path = path.with_extension("tmp");
        let mut file = File::create(&temporary_path)?;
        io::Write::write_all(&mut file, &serde_json::to_vec(value)?)?;
        file.sync_all()?;
        fs::rename(temporary_path, path)
    };
    write_file().with_path("write", path)
}
