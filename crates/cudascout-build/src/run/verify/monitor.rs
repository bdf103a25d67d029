//! Detects nvcc processes that bypass the wrapper, by sampling the command's process tree.
//!
//! A compilation takes longer than the sampling interval. A command that exits within the first
//! interval is never sampled.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use cudascout_core::text;

use crate::wrapper::{
    call::NvccCall,
    state::{RECORDED_VARIABLE, SETTINGS_FILE},
};

const MIN_INTERVAL: Duration = Duration::from_millis(50);
const MAX_INTERVAL: Duration = Duration::from_millis(250);

/// A compilation that the wrapper did not record.
#[derive(Debug)]
pub struct UnwrappedCall {
    pub program: String,
    pub directory: PathBuf,
    pub outputs: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct ProcessMonitor {
    stop_sender: Sender<()>,
    thread: JoinHandle<Vec<UnwrappedCall>>,
}

impl ProcessMonitor {
    /// Starts to sample the descendants of this process. The thread inherits the signal mask, so
    /// call this after the command is spawned.
    pub fn start_sampling() -> Option<Self> {
        let (stop_sender, receiver) = mpsc::channel();
        let sample_until_stopped = move || {
            let (start, mut calls) = (Instant::now(), HashMap::new());
            let get_interval = || (start.elapsed() / 100).clamp(MIN_INTERVAL, MAX_INTERVAL);
            while receiver.recv_timeout(get_interval()) == Err(RecvTimeoutError::Timeout) {
                sample_descendants(&mut calls);
            }
            calls.into_values().collect()
        };
        Some(Self { stop_sender, thread: thread::Builder::new().spawn(sample_until_stopped).ok()? })
    }

    pub fn stop_sampling(self) -> Vec<UnwrappedCall> {
        drop(self.stop_sender);
        self.thread.join().unwrap_or_default()
    }
}

fn sample_descendants(calls: &mut HashMap<String, UnwrappedCall>) {
    let mut pending_ids = list_children("self");
    while let Some(id) = pending_ids.pop() {
        let process = Path::new("/proc").join(&id);
        if !fs::read(process.join("comm")).is_ok_and(|name| name == b"nvcc\n") {
            pending_ids.extend(list_children(&id));
        } else if let Some(call) = read_unwrapped_call(&process) {
            calls.insert(id, call);
        }
    }
}

fn list_children(process_id: &str) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{process_id}/task")).into_iter().flatten().flatten();
    let lists = tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
    lists.flat_map(|list| Vec::from_iter(list.split_whitespace().map(str::to_owned))).collect()
}

fn read_unwrapped_call(process: &Path) -> Option<UnwrappedCall> {
    let read_strings = |name: &str| {
        let bytes = fs::read(process.join(name)).ok()?;
        let strings = bytes.strip_suffix(b"\0")?.split(|byte| *byte == 0);
        Some(Vec::from_iter(strings.map(text::from_bytes)))
    };
    // The executable is read first, because the wrapper may become nvcc at any time.
    let program = fs::read_link(process.join("exe")).ok()?;
    let is_wrapper =
        program.ancestors().nth(2).is_some_and(|root| root.join(SETTINGS_FILE).exists());
    if is_wrapper
        || read_strings("environ")?.iter().any(|entry| entry.starts_with(RECORDED_VARIABLE))
    {
        return None;
    }
    let (words, directory) = (read_strings("cmdline")?, fs::read_link(process.join("cwd")).ok()?);
    let call = NvccCall::parse(words.get(1..)?, &text::from_os(&directory));
    let get_output = |source: &str| directory.join(text::to_os(&call.get_output(source)));
    let outputs = call.list_sources().into_iter().map(get_output).collect();
    call.builds_device_code().then(|| UnwrappedCall {
        program: text::from_os(program),
        directory,
        outputs,
    })
}
