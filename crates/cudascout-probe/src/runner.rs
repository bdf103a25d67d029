//! Starts the child processes and parses their output.

use std::{io, iter, time::Duration};

use anyhow::{Context, Result, ensure};
use cudascout_core::{
    host::{Host, HostPath},
    parallel,
    select::Selection,
    tables::components::{self, LibraryName},
};

use crate::{
    event::{Event, Failure},
    result::{CudnnLibrary, ProbeResult},
};

/// The hidden subcommand that calls [`run_child`](crate::run_child).
pub const CHILD_COMMAND: &str = "probe-gpu";

/// Initializing eight GPUs without persistence mode takes over ten seconds.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);

/// The number of final output lines to keep from a child that crashed.
const CRASH_LINE_COUNT: usize = 3;
const MAX_LINE_LENGTH: usize = 300;

/// Runs the kernel probe and then, if any GPU works, a probe for each cuDNN that is in use.
/// `timeout` applies to each probe.
pub fn run_probes(
    host: &Host,
    selection: &Selection<'_>,
    timeout: Duration,
) -> Result<Vec<ProbeResult>> {
    ensure!(
        !cfg!(all(unix, target_feature = "crt-static")),
        "this statically linked cudascout cannot load the driver; --probe needs a build for glibc"
    );
    let hardware = selection.inventory.hardware.as_ref();
    let libcuda = hardware.and_then(|hardware| hardware.driver.library.as_ref());
    if let Some(skipped) = libcuda.and_then(|library| check_loadable(host, &library.path)) {
        return Ok(vec![ProbeResult { cudnn: None, events: vec![skipped] }]);
    }
    let kernel_result = ProbeResult { cudnn: None, events: collect_events(host, None, timeout)? };
    let libraries = match kernel_result.count_working_gpus() {
        0 => Vec::new(),
        _ => list_cudnn_libraries(host, selection),
    };
    let cudnn_results = parallel::map_with_threads(libraries.len(), libraries, |cudnn| {
        let events = collect_events(host, Some(&cudnn.path), timeout)?;
        Ok(ProbeResult { cudnn: Some(cudnn), events })
    });
    iter::once(Ok(kernel_result)).chain(cudnn_results).collect()
}

/// Returns the event to report if the execution policy does not allow loading `library`.
fn check_loadable(host: &Host, library: &HostPath) -> Option<Event> {
    let refusal = host.check_loadable(library).err()?;
    Some(Event::Failed(Failure::Skipped(library.clone(), refusal.to_string())))
}

/// Lists the selected cuDNN, and every other one that a framework loads.
fn list_cudnn_libraries(host: &Host, selection: &Selection<'_>) -> Vec<CudnnLibrary> {
    let selected = components::find_by_name("cudnn")
        .and_then(|spec| selection.select_component(spec).get_selected().copied())
        .map(|candidate| (&candidate.component.path, &candidate.component.version));
    let loaded = (selection.inventory.packages.iter())
        .flat_map(|packages| &packages.frameworks)
        .flat_map(|framework| &framework.dependencies)
        .filter(|dependency| {
            LibraryName::parse(&dependency.name).is_some_and(|name| name.stem == "cudnn")
        })
        .filter_map(|dependency| dependency.resolved.as_ref())
        .map(|copy| (&copy.path, &copy.version));
    let mut libraries: Vec<CudnnLibrary> = Vec::new();
    for (path, version) in selected.into_iter().chain(loaded) {
        if !libraries.iter().any(|library| host.is_same_file(&library.path, path)) {
            libraries.push(CudnnLibrary { path: path.clone(), version: version.clone() });
        }
    }
    libraries
}

/// Runs one child process, which probes `cudnn` or else launches a kernel, and returns its events.
fn collect_events(host: &Host, cudnn: Option<&HostPath>, timeout: Duration) -> Result<Vec<Event>> {
    if let Some(skipped) = cudnn.and_then(|path| check_loadable(host, path)) {
        return Ok(vec![skipped]);
    }
    let program = host.get_current_executable().context("cannot find the cudascout executable")?;
    let arguments = Vec::from_iter(iter::once(CHILD_COMMAND).chain(cudnn.map(HostPath::as_str)));
    tracing::debug!(?arguments, ?timeout, "starting a probe");
    let output = match host.run_program(program, &arguments, timeout) {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            return Ok(vec![Event::Failed(Failure::TimedOut(timeout))]);
        }
        result => result.context("cannot run the probe")?,
    };
    // cuDNN writes its error messages to either stream.
    let lines = output.stdout.lines().chain(output.stderr.lines());
    let (mut events, mut messages) = (Vec::new(), Vec::new());
    for line in lines.filter(|line| !line.trim().is_empty()) {
        match serde_json::from_str(line) {
            Ok(event) => events.push(event),
            Err(_) => messages.push(line.chars().take(MAX_LINE_LENGTH).collect()),
        }
    }
    if !matches!(events.last(), Some(Event::Finished)) {
        let last_lines = messages.split_off(messages.len().saturating_sub(CRASH_LINE_COUNT));
        events.push(Event::Failed(classify_crash(host, cudnn, last_lines)));
    }
    Ok(events)
}

/// Classifies an early exit of the child that probed `cudnn`, by the `last_lines` of its output.
fn classify_crash(host: &Host, cudnn: Option<&HostPath>, last_lines: Vec<String>) -> Failure {
    let is_in_output = |text: &str| last_lines.iter().any(|line| line.contains(text));
    let names_sublibrary = cudnn.filter(|_| is_in_output("load")).is_some_and(|path| {
        let names = host.list_directory(&path.get_parent_or_root()).unwrap_or_default();
        names.iter().any(|name| name.contains("cudnn_") && is_in_output(name))
    });
    if names_sublibrary {
        Failure::SublibraryNotLoaded(last_lines)
    } else {
        Failure::Crashed(last_lines)
    }
}
