//! Benchmarks of whole processes, compared with baseline tools.

mod bindings;
mod builds;
mod discovery;
mod explain;
mod fleet;
mod images;
mod inspect;
mod install;
mod projects;
mod python_packages;

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use wait4::Wait4;

type Group = fn() -> Result<Vec<Case>>;

const GROUPS: &[(&str, Group)] = &[
    ("discovery", discovery::create_cases),
    ("python-packages", python_packages::create_cases),
    ("builds", builds::create_cases),
    ("fleet", fleet::create_cases),
    ("inspect", inspect::create_cases),
    ("images", images::create_archive_cases),
    ("gzip-images", images::create_gzip_cases),
    ("projects", projects::create_cases),
    ("bindings", bindings::create_cases),
    ("explain", explain::create_cases),
    ("install", install::create_cases),
];

/// The directory in the scratch directory that a baseline may fill. It is removed after each run,
/// outside the measured time.
const OUTPUT_DIRECTORY: &str = "output";

/// The minimum duration of a case, which also runs at least three rounds.
const CASE_DURATION: Duration = Duration::from_secs(3);

/// Each command repeats for this long in each round, so that one cold start does not dominate.
const ROUND_DURATION: Duration = Duration::from_millis(100);

pub struct Case {
    pub name: String,
    pub command: Command,
    /// The name and command of the tool to compare with.
    pub baseline: Option<(&'static str, Command)>,
}

/// Returns the path of the copy of the release binary that is measured.
pub fn get_release_program() -> Result<PathBuf> {
    Ok(crate::get_target_directory()?.join("bench-bin/cudascout"))
}

/// Copies the release binary, as `cargo install --path` does. The linker leaves its own output in
/// the page cache as single pages, which take longer to map than those of a copied file.
fn install_release_program() -> Result<()> {
    let program = get_release_program()?;
    let directory = program.parent().unwrap_or(&program);
    remove_directory(directory)?;
    std::fs::create_dir_all(directory)?;
    std::fs::copy(crate::get_target_directory()?.join("release/cudascout"), &program)?;
    Ok(())
}

/// Returns the directory for large inputs, which is removed after each group.
fn get_scratch_directory() -> Result<PathBuf> {
    Ok(crate::get_target_directory()?.join("bench-scratch"))
}

/// Creates the empty scratch directory, and returns its path.
pub fn create_scratch_directory() -> Result<PathBuf> {
    remove_scratch_directory()?;
    let directory = get_scratch_directory()?;
    std::fs::create_dir_all(&directory)?;
    Ok(directory)
}

fn remove_scratch_directory() -> Result<()> {
    remove_directory(&get_scratch_directory()?)
}

fn remove_directory(directory: &Path) -> Result<()> {
    if directory.exists() {
        std::fs::remove_dir_all(directory)?;
    }
    Ok(())
}

pub fn run_benchmarks(names: &[&str]) -> Result<()> {
    let groups: Vec<_> =
        GROUPS.iter().filter(|(name, _)| names.is_empty() || names.contains(name)).collect();
    ensure!(
        !groups.is_empty(),
        "the groups are {:?}",
        GROUPS.iter().map(|(name, _)| name).collect::<Vec<_>>()
    );
    install_release_program()?;
    println!(
        "| Case | Time | Peak memory | Baseline | Baseline time | Speedup |\n|---|---|---|---|---|---|"
    );
    for (_, cases) in groups {
        for case in cases()? {
            println!("{}", measure_case(case)?);
        }
        remove_scratch_directory()?;
    }
    if names.contains(&"install") {
        install::measure_downloads()?;
    }
    Ok(())
}

/// Formats the median times of `case` as a table row. Both commands alternate, so that they see the
/// same system load.
fn measure_case(mut case: Case) -> Result<String> {
    let (mut times, mut baseline_times, mut peak_memory) = (Vec::new(), Vec::new(), 0);
    measure_run(&mut case.command)?;
    let output_directory = get_scratch_directory()?.join(OUTPUT_DIRECTORY);
    let mut round_count = 0;
    let start = Instant::now();
    while round_count < 3 || start.elapsed() < CASE_DURATION {
        let round_start = Instant::now();
        while round_start.elapsed() < ROUND_DURATION {
            let (time, memory) = measure_run(&mut case.command)?;
            times.push(time);
            peak_memory = peak_memory.max(memory);
        }
        round_count += 1;
        let round_start = Instant::now();
        while let Some((_, baseline)) =
            case.baseline.as_mut().filter(|_| round_start.elapsed() < ROUND_DURATION)
        {
            baseline_times.push(measure_run(baseline)?.0);
            remove_directory(&output_directory)?;
        }
    }
    let get_median_milliseconds = |mut times: Vec<Duration>| {
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1000.0
    };
    let median_time = get_median_milliseconds(times);
    let comparison = case.baseline.map_or(" | | ".to_owned(), |(name, _)| {
        let baseline_time = get_median_milliseconds(baseline_times);
        format!("{name} | {baseline_time:.1} ms | {:.2}", baseline_time / median_time)
    });
    Ok(format!(
        "| {} | {median_time:.1} ms | {:.1} MiB | {comparison} |",
        case.name,
        peak_memory as f64 / f64::from(1 << 20)
    ))
}

/// Returns the wall time and peak memory of `command`. Exit code 1 (problems found) counts as a
/// valid run.
fn measure_run(command: &mut Command) -> Result<(Duration, u64)> {
    let start = Instant::now();
    let usage = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?
        .wait4()?;
    let elapsed = start.elapsed();
    ensure!(matches!(usage.status.code(), Some(0 | 1)), "{command:?} failed: {}", usage.status);
    Ok((elapsed, usage.rusage.maxrss))
}
