//! Parses and evaluates inventories on worker threads while the input is being read.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    hash::BuildHasher,
    io,
    sync::{
        Mutex, PoisonError,
        mpsc::{self, SyncSender},
    },
};

use cudascout_core::{parallel, request::Request};

use super::profile::{MachineProfile, SelectionChecker};
use crate::snapshot;

/// Additional workers would be idle, because one thread reads all input.
const MAX_THREADS: usize = 4;

/// The number of inventories that can be queued.
const QUEUE_CAPACITY: usize = 32;

/// Identifies one distinct inventory. The numbers count up from 0 in the order of submission.
pub type TaskId = usize;

pub struct WorkerPool {
    sender: SyncSender<(TaskId, String)>,
    /// By the hash of the inventory's JSON. Most machines have the same inventory as another.
    task_ids: HashMap<u64, TaskId>,
}

impl WorkerPool {
    /// Queues the inventory `json`, unless the same text was submitted before.
    pub fn submit_inventory(&mut self, json: &str) -> TaskId {
        let (hash, next_id) = (self.task_ids.hasher().hash_one(json), self.task_ids.len());
        *self.task_ids.entry(hash).or_insert_with(|| {
            let _ = self.sender.send((next_id, json.to_owned()));
            next_id
        })
    }
}

/// The tasks whose profiles have the same group key.
pub struct TaskGroup {
    /// The profile of the earliest task, so that thread scheduling does not affect the report.
    pub profile: MachineProfile,
    /// The earliest task is first.
    pub task_ids: Vec<TaskId>,
}

#[derive(Default)]
pub struct WorkerResults {
    pub groups_by_key: BTreeMap<String, TaskGroup>,
    pub errors: Vec<(TaskId, anyhow::Error)>,
}

impl WorkerResults {
    fn add_profile(&mut self, task_id: TaskId, group_key: String, profile: MachineProfile) {
        match self.groups_by_key.entry(group_key) {
            Entry::Occupied(entry) => {
                let group = entry.into_mut();
                if group.task_ids[0] < task_id {
                    group.task_ids.push(task_id);
                } else {
                    group.profile = profile;
                    group.task_ids.insert(0, task_id);
                }
            }
            Entry::Vacant(entry) => {
                entry.insert(TaskGroup { profile, task_ids: vec![task_id] });
            }
        }
    }
}

/// Calls `produce`, and creates a profile from `request` and `check_selection` for each inventory
/// that it submits.
pub fn run_workers<T>(
    request: &Request,
    check_selection: SelectionChecker,
    produce: impl FnOnce(WorkerPool) -> T,
) -> io::Result<(T, WorkerResults)> {
    let (sender, receiver) = mpsc::sync_channel::<(TaskId, String)>(QUEUE_CAPACITY);
    let (receiver, results) = (Mutex::new(receiver), Mutex::new(WorkerResults::default()));
    let receive_task = || receiver.lock().ok()?.recv().ok();
    let run_worker = |_| {
        while let Some((task_id, json)) = receive_task() {
            let result = snapshot::parse_inventory(&json).map(|inventory| {
                let profile = MachineProfile::from_inventory(inventory, request, check_selection);
                (profile.get_group_key(), profile)
            });
            let mut results = results.lock().unwrap_or_else(PoisonError::into_inner);
            match result {
                Ok((group_key, profile)) => results.add_profile(task_id, group_key, profile),
                Err(error) => results.errors.push((task_id, error)),
            }
        }
    };
    let thread_count = parallel::get_core_count().min(MAX_THREADS);
    let (_, output) = parallel::run_concurrently(
        || parallel::map_with_threads(thread_count, 0..thread_count, run_worker),
        || produce(WorkerPool { sender, task_ids: HashMap::new() }),
    )?;
    Ok((output, results.into_inner().unwrap_or_else(PoisonError::into_inner)))
}
