//! Reads the files and directories that `fleet` is given, and assigns each record to its hosts.

#![expect(clippy::disallowed_methods, reason = "reads the files named on the command line")]

use std::{
    collections::{HashMap, HashSet},
    io::BufReader,
    path::{Path, PathBuf},
};

use anyhow::Result;
use walkdir::WalkDir;

use super::{
    host_list,
    host_registry::{HostRegistry, SkipReason},
    worker_pool::{TaskId, WorkerPool},
};
use crate::snapshot::{
    Envelope, label, open_input,
    records::{self, Record},
    truncate_text,
};

/// The extensions that are removed from a file name to get a host name.
const EXTENSIONS: [&str; 5] = ["json", "jsonl", "txt", "out", "log"];

/// Reads `inputs`, and submits each inventory to `pool`.
pub fn read_inputs(inputs: &[PathBuf], pool: WorkerPool) -> HostRegistry {
    let mut reader = InputReader {
        pool,
        registry: HostRegistry::default(),
        remaining_host_count: host_list::MAX_HOSTS,
    };
    let mut files = Vec::new();
    for input in inputs {
        reader.collect_files(input, &mut files);
    }
    for (file, default_host) in files.iter().zip(derive_default_hosts(&files)) {
        reader.read_file(file, &default_host);
    }
    reader.registry
}

/// Returns for each of `files` the host name to use if its content has none. Files that would get
/// the same name are named by their paths.
fn derive_default_hosts(files: &[PathBuf]) -> Vec<String> {
    let mut files_by_host = HashMap::<_, HashSet<_>>::new();
    for file in files {
        files_by_host.entry(derive_host_name(file)).or_default().insert(file);
    }
    let derive_unique_name = |file: &PathBuf| {
        let host = derive_host_name(file);
        if files_by_host[&host].len() == 1 { host } else { file.display().to_string() }
    };
    files.iter().map(derive_unique_name).collect()
}

/// Returns `gpu01` for `gpu01.json`, and for the `snapshot.json.gpu01` that `rpdcp` writes.
fn derive_host_name(file: &Path) -> String {
    let file_name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_extension =
        |suffix: &str| EXTENSIONS.iter().any(|extension| extension.eq_ignore_ascii_case(suffix));
    match (file_name.rsplit_once('.'), file_name.split_once(".json.")) {
        _ if file == Path::new("-") => "stdin",
        (Some((stem, suffix)), _) if is_extension(suffix) => stem,
        (_, Some((_, host))) => host,
        _ => &file_name,
    }
    .to_owned()
}

struct InputReader {
    pool: WorkerPool,
    registry: HostRegistry,
    /// The number of hosts that host lists may still expand to.
    remaining_host_count: usize,
}

impl InputReader {
    /// Appends to `files` either `input` or, if it is a directory, the files under it.
    fn collect_files(&mut self, input: &Path, files: &mut Vec<PathBuf>) {
        if input == Path::new("-") || !input.is_dir() {
            return files.push(input.to_owned());
        }
        let initial_count = files.len();
        let mut entries = WalkDir::new(input).min_depth(1).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) if entry.file_name().as_encoded_bytes().starts_with(b".") => {
                    if entry.file_type().is_dir() {
                        entries.skip_current_dir();
                    }
                    self.registry.record_skipped(SkipReason::HiddenFile, entry.path().display());
                }
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) if entry.file_type().is_file() || entry.path().is_file() => {
                    files.push(entry.into_path());
                }
                // A pipe could block forever, and a directory symlink could form a cycle.
                Ok(entry) => {
                    self.registry.record_skipped(SkipReason::SpecialFile, entry.path().display());
                }
                Err(error) => {
                    self.registry.record_failure(input.display().to_string(), &error.to_string());
                }
            }
        }
        if files.len() == initial_count {
            let reason = "the directory contains no files";
            self.registry.record_failure(input.display().to_string(), reason);
        }
    }

    /// Reads the records of `file`. Those that name no host are assigned to `default_host`.
    fn read_file(&mut self, file: &Path, default_host: &str) {
        let (mut is_empty, mut has_labels, mut has_snapshots) = (true, false, false);
        let mut unnamed_tasks = Vec::new();
        let result = open_input(file).and_then(|input| {
            records::read_records(BufReader::with_capacity(1 << 16, input), |label, record| {
                is_empty = false;
                has_labels |= !label.is_empty();
                has_snapshots |= matches!(record, Record::Snapshot(_));
                match record {
                    Record::Snapshot(envelope) => {
                        unnamed_tasks.extend(self.submit_snapshot(label, envelope));
                    }
                    Record::TaskFailure(result) => {
                        self.registry.record_task_failure(label, &result);
                    }
                    Record::OtherLine(line) if label.is_empty() => {
                        self.registry.record_line(default_host.to_owned(), &line);
                    }
                    Record::OtherLine(line) => {
                        for host in self.expand_label(label) {
                            self.registry.record_line(host, &line);
                        }
                    }
                }
            })
        });
        // Unlabeled lines between snapshots come from the cluster tool, not from a failed host.
        if has_snapshots {
            self.registry.record_response(default_host);
        }
        let is_single_machine = unnamed_tasks.len() == 1 && !has_labels;
        for (index, task) in unnamed_tasks.into_iter().enumerate() {
            let host = match is_single_machine {
                true => default_host.to_owned(),
                false => format!("{default_host}#{}", index + 1),
            };
            self.registry.record_snapshot(host, &task);
        }
        let reason = match result {
            Err(error) => format!("{}: {error}", file.display()),
            Ok(()) if is_empty => "it is empty".to_owned(),
            Ok(()) => return,
        };
        self.registry.record_failure(default_host.to_owned(), &reason);
    }

    /// Submits the inventory of `envelope`, and records it for its hosts. Returns the task if
    /// neither `label` nor `envelope` names a host.
    fn submit_snapshot(
        &mut self,
        label: &str,
        envelope: Result<Envelope<'_>>,
    ) -> Option<Result<TaskId>> {
        let hostname = envelope.as_ref().ok().and_then(|envelope| envelope.hostname.as_deref());
        let hosts = match hostname.filter(|name| !name.is_empty() && label::is_unnamed(label)) {
            Some(name) => vec![truncate_text(name)],
            None if label.is_empty() => Vec::new(),
            None => self.expand_label(label),
        };
        let task =
            envelope.map(|envelope| self.pool.submit_inventory(envelope.get_inventory_json()));
        if hosts.is_empty() {
            return Some(task);
        }
        self.registry.record_response(label);
        for host in hosts {
            self.registry.record_snapshot(host, &task);
        }
        None
    }

    /// Expands the host list `label`. An invalid one is recorded, and counts as one host.
    fn expand_label(&mut self, label: &str) -> Vec<String> {
        let hosts = host_list::expand_ranges(label, self.remaining_host_count);
        let hosts = hosts.unwrap_or_else(|| {
            self.registry.record_skipped(SkipReason::InvalidHostList, truncate_text(label));
            vec![truncate_text(label)]
        });
        self.remaining_host_count -= hosts.len() - 1;
        hosts
    }
}
