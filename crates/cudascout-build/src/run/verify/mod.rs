//! Finds out what the command of `run` really compiled, from the wrapper's call log, from the
//! outputs of nvcc processes that bypassed the wrapper, and from the objects of a reused tree.

#![expect(
    clippy::disallowed_methods,
    reason = "reads the build trees that the command of `run` changed"
)]

mod artifacts;
mod monitor;
mod report;

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use artifacts::{ArtifactReader, is_modified_since};
use cudascout_core::{
    ArchList, arch::Capability, formats::device::EntryKind, host::HostPath, text,
};
use monitor::{ProcessMonitor, UnwrappedCall};
use report::{CompiledFile, Observations, is_compatible};

use crate::{
    check::{BuildTool, CheckResult},
    wrapper::{
        ArchMode, ArchPolicy,
        state::{self, CallRecord, StateDirectory, TreeState},
    },
};

/// The wrapper as one `run` uses it.
#[derive(Debug)]
pub struct BuildObserver {
    pub wrapper_root: HostPath,
    pub policy: ArchPolicy,
    state: StateDirectory,
    log_path: PathBuf,
    start_time: SystemTime,
    monitor: Option<ProcessMonitor>,
}

impl BuildObserver {
    pub fn new(wrapper_root: HostPath, policy: ArchPolicy) -> Self {
        let state = StateDirectory::for_root(&wrapper_root.to_path_buf());
        let (log_path, start_time) = (state.create_log_path(), SystemTime::now());
        Self { wrapper_root, policy, state, log_path, start_time, monitor: None }
    }

    /// Returns the variables that the wrapper reads.
    pub fn list_variables(&self) -> [(String, String); 2] {
        let policy = serde_json::to_string(&self.policy).unwrap_or_default();
        [(state::POLICY_VARIABLE, policy), (state::LOG_VARIABLE, text::from_os(&self.log_path))]
            .map(|(name, value)| (name.to_owned(), value))
    }

    pub fn start_monitor(&mut self) {
        self.monitor = ProcessMonitor::start_sampling();
    }

    /// Collects what the command of `check_result` did, and saves the policy for its build trees.
    /// If `may_reuse_files`, the files that earlier commands compiled are read too.
    /// `read_generated_archs` returns the code that the next build of a tree will produce.
    pub fn finish_run(
        mut self,
        check_result: &CheckResult,
        may_reuse_files: bool,
        read_generated_archs: impl Fn(&Path) -> Option<ArchList>,
    ) -> Observations {
        let unwrapped_calls = self.monitor.take().map_or_default(ProcessMonitor::stop_sampling);
        let records = self.state.take_log(&self.log_path);
        let working_directory = env::current_dir().unwrap_or_default();
        let previous = self.state.read_tree(&working_directory).unwrap_or_default();
        let named_tree = (check_result.build_directory.as_ref())
            .and_then(|directory| fs::canonicalize(directory.to_path_buf()).ok())
            .filter(|directory| is_cuda_tree(directory));
        let call_directories = (records.iter().map(|record| to_path(&record.directory)))
            .chain(unwrapped_calls.iter().map(|call| call.directory.clone()));
        let call_directories = BTreeSet::from_iter(call_directories);
        // CMake rewrites this file whenever it configures a tree, also from a script.
        let is_reconfigured = |tree: &PathBuf| {
            is_modified_since(&tree.join("CMakeFiles/cmake.check_cache"), self.start_time)
        };
        let reconfigured_trees =
            previous.cmake_trees.iter().map(|tree| to_path(tree)).filter(is_reconfigured);
        let trees = BTreeSet::from_iter(
            (call_directories.iter().filter_map(|directory| find_cmake_tree(directory)))
                .chain(reconfigured_trees)
                .chain(named_tree.clone()),
        );

        let mut collector = Collector::new();
        collector.add_records(&records, check_result.tool.is_some());
        collector.add_unwrapped_calls(&unwrapped_calls, self.start_time);
        let outputs = BTreeSet::from_iter(collector.outputs.iter().map(text::from_os));
        if may_reuse_files {
            let has_compiled = !collector.is_empty();
            for tree in &trees {
                // A command such as `nvcc --version` may merely have been started in the tree.
                if Some(tree) == named_tree.as_ref()
                    || is_reconfigured(tree)
                    || collector.has_compiled_for_cmake(tree)
                {
                    // After a change of its settings, the next build may replace the objects.
                    let may_be_outdated = !has_compiled
                        && is_modified_since(&tree.join("CMakeCache.txt"), self.start_time);
                    collector.observations.is_inconclusive |= may_be_outdated;
                    let earlier_count = collector.observations.files.len();
                    collector.add_tree(tree, self.start_time);
                    if may_be_outdated
                        && let Some(list) = read_generated_archs(tree)
                        && self
                            .is_replaced_by(&collector.observations.files[earlier_count..], &list)
                    {
                        collector.observations.files.truncate(earlier_count);
                    }
                }
            }
            if trees.is_empty() && check_result.tool == Some(BuildTool::Make) {
                // A target such as `make docs` does not depend on these files.
                collector.observations.is_inconclusive |= !has_compiled && self.policy.is_local;
                collector.observations.has_unchanged_target =
                    previous.policy.as_ref().is_some_and(|policy| policy.gpus == self.policy.gpus);
                // Files in other directories may belong to another configuration.
                let directories =
                    BTreeSet::from_iter(collector.outputs.iter().filter_map(|path| path.parent()));
                let mut files = Vec::from_iter(previous.outputs.iter().map(|path| to_path(path)));
                files.retain(|path| {
                    !has_compiled
                        || path.parent().is_some_and(|parent| directories.contains(parent))
                });
                collector.add_files(files, self.start_time);
            }
        }
        if !call_directories.is_empty() || !trees.is_empty() {
            self.save_state(&working_directory, previous, &trees, outputs);
        }
        collector.into_observations()
    }

    /// Whether `files` were compiled with other flags than `list`, which covers the target GPUs.
    fn is_replaced_by(&self, files: &[CompiledFile], list: &ArchList) -> bool {
        let archs = list.get_archs();
        let mut targets =
            files.iter().flat_map(|file| &file.code).filter_map(|kind| kind.to_target());
        let is_covered =
            |gpu: &Capability| list.iter_targets().any(|target| is_compatible(target, *gpu));
        targets.any(|target| !archs.contains(&target.arch))
            && self.policy.gpus.iter().all(is_covered)
    }

    /// Saves the policy for later builds without `run`, and what later runs need to detect reuse.
    fn save_state(
        &self,
        working_directory: &Path,
        mut current: TreeState,
        trees: &BTreeSet<PathBuf>,
        outputs: BTreeSet<String>,
    ) {
        // Only a command that has `--only-arch` gets a shorter list than it asks for.
        let mode =
            if self.policy.mode == ArchMode::Keep { ArchMode::Keep } else { ArchMode::Repair };
        let update_policy = |saved: Option<ArchPolicy>| {
            let policy = saved.filter(|_| self.policy.gpus.is_empty());
            Some(ArchPolicy { mode, ..policy.unwrap_or_else(|| self.policy.clone()) })
        };
        let write_state = |directory: &Path, state: &TreeState| {
            if let Err(error) = self.state.write_tree(directory, state) {
                tracing::debug!("cannot save the state of {}: {error}", directory.display());
            }
        };
        for tree in trees.iter().filter(|tree| *tree != working_directory) {
            let saved = self.state.read_tree(tree).unwrap_or_default();
            write_state(tree, &TreeState { policy: update_policy(saved.policy), ..saved });
        }
        if trees.is_empty() {
            current.outputs.extend(outputs);
        }
        if trees.is_empty() || trees.contains(working_directory) {
            current.policy = update_policy(current.policy);
        }
        current.cmake_trees.extend(trees.iter().map(text::from_os));
        for paths in [&mut current.outputs, &mut current.cmake_trees] {
            paths.retain(|path| to_path(path).exists());
        }
        write_state(working_directory, &current);
    }
}

fn to_path(path: &str) -> PathBuf {
    text::to_os(path).into()
}

fn find_cmake_tree(directory: &Path) -> Option<PathBuf> {
    directory.ancestors().find(|path| path.join("CMakeCache.txt").exists()).map(Path::to_owned)
}

/// Whether `directory` is a CMake tree that has found a CUDA compiler.
fn is_cuda_tree(directory: &Path) -> bool {
    fs::read(directory.join("CMakeCache.txt")).is_ok_and(|bytes| {
        let cache = text::from_bytes(&bytes);
        cache.contains("\nCMAKE_CUDA_COMPILER:") || cache.contains("\nCUDA_NVCC_EXECUTABLE:")
    })
}

/// Merges the sources of [`Observations`], so that each output counts once.
struct Collector {
    reader: ArtifactReader,
    observations: Observations,
    outputs: BTreeSet<PathBuf>,
    /// The code of the files that a compiler cache looked up, by source path.
    cache_lookups: BTreeMap<PathBuf, BTreeSet<EntryKind>>,
}

impl Collector {
    fn new() -> Self {
        Self {
            reader: ArtifactReader::start_timer(),
            observations: Observations::default(),
            outputs: BTreeSet::new(),
            cache_lookups: BTreeMap::new(),
        }
    }

    fn is_empty(&self) -> bool {
        self.outputs.is_empty() && self.cache_lookups.is_empty()
    }

    fn has_compiled_for_cmake(&self, tree: &Path) -> bool {
        let is_cmake_object = |output: &PathBuf| {
            output.starts_with(tree) && output.iter().any(|name| name == "CMakeFiles")
        };
        !self.cache_lookups.is_empty() || self.outputs.iter().any(is_cmake_object)
    }

    fn add_code(&mut self, code: BTreeSet<EntryKind>, is_reused: bool) {
        if !code.is_empty() {
            self.observations.files.push(CompiledFile { code, is_reused });
        }
    }

    fn add_records(&mut self, records: &[CallRecord], is_build_tool: bool) {
        let mut sources = BTreeSet::new();
        for record in records {
            self.observations.dropped_archs.extend(&record.dropped_archs);
            let resolve_path = |path: &str| to_path(&record.directory).join(to_path(path));
            for (source, output) in &record.files {
                let (source, output) = (resolve_path(source), resolve_path(output));
                let archs = record.code.iter().flatten().filter_map(|kind| match kind {
                    EntryKind::Lto(arch) => Some(*arch),
                    _ => kind.to_target().map(|target| target.arch),
                });
                self.observations.compiled_archs.extend(archs);
                self.observations.needed_archs.extend(&record.needed_archs);
                if record.is_cache_lookup {
                    self.cache_lookups.insert(source, record.code.clone().unwrap_or_default());
                    continue;
                }
                match record.code.clone().or_else(|| self.reader.read_code(&output)) {
                    Some(code) => self.add_code(code, false),
                    None => self.report_unreadable(&output, "nvcc chose its architectures"),
                }
                sources.insert(source);
                self.outputs.insert(fs::canonicalize(&output).unwrap_or(output));
            }
        }
        self.cache_lookups.retain(|source, _| !sources.contains(source));
        // A configure script deletes the files that it compiles to test the compiler.
        self.observations.is_inconclusive = !is_build_tool
            && !self.outputs.is_empty()
            && !self.outputs.iter().any(|output| output.exists());
    }

    fn report_unreadable(&mut self, output: &Path, reason: &str) {
        let cause = format!("{} cannot be read, and {reason}", output.display());
        self.observations.unchecked_cause.get_or_insert(cause);
    }

    fn add_unwrapped_calls(&mut self, calls: &[UnwrappedCall], start_time: SystemTime) {
        for call in calls {
            for output in &call.outputs {
                if self.outputs.insert(fs::canonicalize(output).unwrap_or(output.clone())) {
                    match self.reader.read_code(output) {
                        Some(code) => self.add_code(code, false),
                        None => self.report_unreadable(
                            output,
                            &format!("the build called {} by its path", call.program),
                        ),
                    }
                }
            }
        }
        // Sampling may have missed other calls.
        for directory in BTreeSet::from_iter(calls.iter().map(|call| &call.directory)) {
            let mut files = self.reader.find_files(directory, &[".o", ".cubin", ".fatbin", ".ptx"]);
            files.retain(|path| is_modified_since(path, start_time));
            self.add_files(files, start_time);
        }
    }

    fn add_tree(&mut self, tree: &Path, start_time: SystemTime) {
        let objects = self.reader.find_files(tree, &[".cu.o", ".cu.obj"]);
        if !objects.is_empty() {
            // The objects include those that a compiler cache restored.
            self.cache_lookups.clear();
            self.observations.cmake_tree = Some(text::from_os(tree));
        }
        self.add_files(objects, start_time);
    }

    fn add_files(&mut self, paths: impl IntoIterator<Item = PathBuf>, start_time: SystemTime) {
        for path in paths {
            if self.outputs.insert(path.clone())
                && let Some(code) = self.reader.read_code(&path)
            {
                self.add_code(code, !is_modified_since(&path, start_time));
            }
        }
    }

    fn into_observations(mut self) -> Observations {
        for code in std::mem::take(&mut self.cache_lookups).into_values() {
            self.add_code(code, false);
        }
        self.observations.is_timed_out = self.reader.is_timed_out();
        self.observations
    }
}
