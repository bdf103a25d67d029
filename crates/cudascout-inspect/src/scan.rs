//! Reads every file in the named paths, in parallel.

use std::{cell::Cell, cmp::Reverse, path::Path, sync::Arc};

use anyhow::Context;
use cudascout_core::{
    formats::container::{ContainerFormat, has_extension},
    host::{Host, HostPath},
    parallel, text,
};
use indicatif::ProgressBar;

use crate::{
    content::{Content, classify_content, read_head},
    extract::{Extractor, Source},
    input::{Input, InputKind, Location, ScannedFile},
    progress::create_progress_bar,
    quota::Quota,
    walk::walk_directory,
    zip::{Member, Zip},
};

/// The cost of reading the headers of one file, in units of one decompressed byte.
const FILE_COST: u64 = 64 << 10;

/// One file or zip member to read.
#[derive(Debug)]
struct Task<'a> {
    input_index: usize,
    location: Location<'a>,
    /// See [`Source::is_required`].
    is_required: bool,
    /// The member to read, if `location` is a zip archive.
    member: Option<Member>,
    /// Shared by the members of one archive.
    quota: Arc<Quota>,
}

#[derive(Debug, Default)]
struct ScanPlan<'a> {
    inputs: Vec<Input>,
    tasks: Vec<Task<'a>>,
}

/// Reads the files in `paths`. `examined_host` is `None` for a snapshot, in which case every path
/// is read from `local_host`.
pub fn scan_inputs(
    paths: &[String],
    examined_host: Option<&Host>,
    local_host: &Host,
) -> Vec<Input> {
    let mut plan = ScanPlan::default();
    for path in paths {
        let location = locate_path(path, examined_host, local_host);
        if location.host.is_dir(&location.path) {
            plan.add_directory(&location);
        } else {
            plan.add_named_file(location);
        }
    }
    execute_plan(plan)
}

/// Reads the binaries `paths` of the examined `host`, and adds them to `input`, which is its root.
pub fn scan_listed_files(host: &Host, paths: Vec<HostPath>, input: Input) -> Input {
    let mut plan = ScanPlan::default();
    for path in paths {
        let display_path = format!("{}{path}", input.display_path);
        plan.add_task(0, Location { host, is_examined: true, path, display_path }, false);
    }
    plan.inputs.push(input);
    execute_plan(plan).swap_remove(0)
}

fn execute_plan(ScanPlan { inputs, mut tasks }: ScanPlan<'_>) -> Vec<Input> {
    tracing::debug!("reading {} files and archive members", tasks.len());
    // The largest member determines the total time, so it starts first.
    tasks.sort_by_key(|task| Reverse(task.estimate_cost()));
    let progress_bar = create_progress_bar(tasks.iter().map(Task::estimate_cost).sum());
    // Each input is followed by the wheels that were found in its archives.
    let mut groups = Vec::from_iter(inputs.into_iter().map(|input| vec![input]));
    for (task, (output, wheels)) in
        tasks.iter().zip(parallel::map_items(&tasks, |task| task.read_contents(&progress_bar)))
    {
        let group = &mut groups[task.input_index];
        group[0].files.extend(output.files);
        group[0].unchecked.extend(output.unchecked);
        group.extend(wheels);
    }
    let mut inputs = Vec::from_iter(groups.into_iter().flatten());
    inputs.iter_mut().for_each(|input| {
        input.files.sort_by(|left, right| left.display_path.cmp(&right.display_path))
    });
    inputs
}

/// Selects the host to read `path` from. Under `--root`, that is `examined_host`, except for a
/// relative path or a wheel that exists only on `local_host`.
pub fn locate_path<'a>(
    path: &str,
    examined_host: Option<&'a Host>,
    local_host: &'a Host,
) -> Location<'a> {
    let create_location = |host: &'a Host, is_examined| Location {
        host,
        is_examined,
        path: host.to_absolute_path(path),
        display_path: path.to_owned(),
    };
    let local = create_location(local_host, false);
    let Some(examined) = examined_host.map(|host| create_location(host, true)) else {
        return local;
    };
    let may_be_local = Path::new(&text::to_os(path)).is_relative() || has_extension(path, &["whl"]);
    let is_local =
        may_be_local && !examined.host.exists(&examined.path) && local_host.exists(&local.path);
    if is_local { local } else { examined }
}

impl<'a> ScanPlan<'a> {
    /// Adds an input, and returns its index.
    fn add_input(&mut self, location: &Location<'_>, kind: InputKind) -> usize {
        self.inputs.push(Input::new(&location.display_path, kind));
        self.inputs.len() - 1
    }

    fn add_task(&mut self, input_index: usize, location: Location<'a>, is_required: bool) {
        let quota = Arc::default();
        self.tasks.push(Task { input_index, location, is_required, member: None, quota });
    }

    fn add_named_file(&mut self, location: Location<'a>) {
        let file = location.host.open_file(&location.path);
        let head = file.and_then(|mut file| read_head(&location.display_path, &mut file));
        let kind = match head.map(|head| classify_content(&location.display_path, &head)) {
            Ok(Content::Container(ContainerFormat::Zip)) => return self.add_zip(&location),
            Ok(Content::Container(_)) => InputKind::Archive,
            _ => InputKind::File,
        };
        let input_index = self.add_input(&location, kind);
        self.add_task(input_index, location, true);
    }

    fn add_directory(&mut self, root: &Location<'a>) {
        let input_index = self.add_input(root, InputKind::Directory);
        if let Err(error) = root.host.list_directory(&root.path) {
            self.inputs[input_index]
                .files
                .push(ScannedFile::new(root.display_path.clone(), Err(error.into())));
            return;
        }
        let (files, unchecked) = walk_directory(root);
        self.inputs[input_index].unchecked = unchecked;
        for location in files {
            if has_extension(&location.display_path, &["whl"]) {
                self.add_zip(&location);
            } else {
                self.add_task(input_index, location, false);
            }
        }
    }

    /// Adds a task for each member, so that all cores decompress.
    fn add_zip(&mut self, location: &Location<'a>) {
        let (input_index, quota) = (self.add_input(location, InputKind::Archive), Arc::default());
        let input = &mut self.inputs[input_index];
        if has_extension(&location.display_path, &["whl"]) {
            input.kind = InputKind::UNKNOWN_WHEEL;
        }
        let mut list_members = || {
            let zip = Zip::open(location.host.open_file(&location.path)?)?;
            let members = zip.list_members(Arc::as_ref(&quota))?;
            if let Some(kind) = zip.read_wheel_kind(&members)? {
                input.kind = kind;
            }
            anyhow::Ok(members)
        };
        match list_members() {
            Ok(members) => self.tasks.extend(members.into_iter().map(|member| Task {
                input_index,
                location: location.clone(),
                is_required: true,
                member: Some(member),
                quota: Arc::clone(&quota),
            })),
            Err(error) => {
                input.files.push(ScannedFile::new(location.display_path.clone(), Err(error)))
            }
        }
    }
}

impl Task<'_> {
    fn estimate_cost(&self) -> u64 {
        FILE_COST + self.member.as_ref().map_or(0, |member| member.size.min(1 << 40))
    }

    /// Returns the files and unchecked paths to add to the task's input, and the nested wheels.
    fn read_contents(&self, progress_bar: &ProgressBar) -> (Input, Vec<Input>) {
        let Location { host, is_examined, path, display_path } = &self.location;
        let remaining_cost = Cell::new(self.estimate_cost());
        let report_progress = |bytes: u64| {
            let bytes = bytes.min(remaining_cost.get());
            remaining_cost.update(|cost| cost - bytes);
            progress_bar.inc(bytes);
        };
        let mut extractor = Extractor::new(&self.quota, &report_progress);
        let source = Source { path: display_path, depth: 0, is_required: self.is_required };
        let file = match host.open_file(path) {
            Err(error) if host.is_mounted() && !host.exists(path) => {
                Err(error).context("under --root, paths are those of that system")
            }
            file => file.map_err(Into::into),
        };
        let result = file.and_then(|file| match &self.member {
            Some(member) => {
                Zip::open(file).map(|zip| extractor.read_zip_member(source, &zip, member))
            }
            None => extractor.read_file(source, file),
        });
        extractor.record_failure(source, result);
        report_progress(u64::MAX);
        for file in extractor.output.files.iter_mut().filter(|file| *is_examined && !file.is_member)
        {
            file.path = Some(path.clone());
        }
        (extractor.output, extractor.wheels)
    }
}
