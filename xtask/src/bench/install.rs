//! Benchmarks of `install`: its offline paths, and downloads into an empty store and cache.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use xtask::packages::{self, MICROMAMBA, UV};

use super::{Case, get_release_program};

/// Each tool, and the rounds of its two pairs of cases. A difference of 10% needs more rounds than a
/// factor of 3 does, and the most for the fastest tool.
const TOOLS: [(&str, [usize; 2]); 3] = [("pip", [3, 11]), ("uv", [3, 31]), ("micromamba", [3, 11])];

/// A download that directly follows another takes a fifth longer. Without this delay, only the
/// baseline would get a pause, from the test program of the preceding `install`.
const SETTLING_DELAY: Duration = Duration::from_secs(3);

/// Selects CUDA 13.2, the newest release that both registries have in full.
const TARGET: [&str; 4] = ["--gpu", "H100", "--cuda", "13.2"];

/// An empty store and empty caches, with one package manager on `PATH`.
struct Sandbox {
    directory: PathBuf,
    tool: PathBuf,
}

impl Sandbox {
    fn create(tool_name: &str) -> Result<Self> {
        let directory = packages::get_cache_directory()?.join("bench-install");
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir_all(directory.join("bin"))?;
        let set = if tool_name == "micromamba" { MICROMAMBA } else { UV };
        let tool = set.get_path().join("bin").join(tool_name);
        let compilers = ["gcc", "g++", "as", "ld"].map(|name| Path::new("/usr/bin").join(name));
        for program in compilers.iter().chain([&tool]) {
            symlink(program, directory.join("bin").join(program.file_name().unwrap_or_default()))?;
        }
        fs::write(
            directory.join("kernel.cu"),
            "__global__ void kernel(int *value) { *value = 1; }\n",
        )?;
        Ok(Self { directory, tool })
    }

    fn create_command(&self, program: &Path, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&self.directory).stdout(Stdio::null());
        command
            .env("PATH", self.directory.join("bin"))
            .env("UV_PYTHON", UV.get_path().join("bin/python"));
        for name in ["CUDASCOUT_HOME", "XDG_CACHE_HOME", "CONDA_PKGS_DIRS", "MAMBA_ROOT_PREFIX"] {
            command.env(name, self.directory.join(name.to_ascii_lowercase()));
        }
        command
    }
}

pub fn create_cases() -> Result<Vec<Case>> {
    let (cudascout, sandbox) = (get_release_program()?, Sandbox::create("uv")?);
    let create_command = |arguments: &[&str]| sandbox.create_command(&cudascout, arguments);
    let mut dry_run = create_command(&["install", "cudnn", "--gpu", "V100", "--dry-run"]);
    dry_run.env("CUDASCOUT_PROJECT", "none");
    fs::write(sandbox.directory.join("cudascout.toml"), "gpus = [\"H100\"]\n")?;
    xtask::run_checked(create_command(&["install"]).stderr(Stdio::null()))?;
    let cases = [
        ("`install cudnn --dry-run`", dry_run),
        ("`install --locked` with nothing to do", create_command(&["install", "--locked"])),
    ];
    Ok(cases.map(|(name, command)| Case { name: name.to_owned(), command, baseline: None }).into())
}

/// Prints the medians of commands that download. Each run starts with an empty store and cache.
pub fn measure_downloads() -> Result<()> {
    let cudascout = get_release_program()?;
    println!(
        "\n| From nothing | Tool | Download | Time | Without the test program |\n|---|---|---|---|---|"
    );
    for (tool, round_counts) in TOOLS {
        let sandbox = Sandbox::create(tool)?;
        let mut dry_run =
            sandbox.create_command(&cudascout, &[&["install", "--dry-run"], &TARGET[..]].concat());
        let plan = String::from_utf8(dry_run.stdout(Stdio::piped()).output()?.stdout)?;
        let (_, commands) =
            plan.split_once("Equivalent commands:\n").context("the plan has no command")?;
        let words = commands.lines().next().unwrap_or_default().split_whitespace().skip(1);
        let mut equivalent = Vec::from_iter(words.map(|word| word.trim_matches('\'')));
        let full_toolkit = match tool {
            "micromamba" => {
                "create --yes -p ./cuda --override-channels -c conda-forge cuda-toolkit=13.2"
            }
            "pip" => "install --target cuda cuda-toolkit[all]==13.2.*",
            _ => "pip install --target cuda cuda-toolkit[all]==13.2.*",
        };
        equivalent.extend((tool == "micromamba").then_some("--yes"));
        let build =
            [&["run", "--install"], &TARGET[..], &["--", "nvcc", "-c", "kernel.cu"]].concat();
        let cases = [
            ("`run --install -- nvcc -c kernel.cu`", &cudascout, build),
            ("The tool installs `cuda-toolkit`", &sandbox.tool, full_toolkit.split(' ').collect()),
            ("`install`", &cudascout, [&["install", "--verbose"], &TARGET[..]].concat()),
            ("The tool installs the same packages", &sandbox.tool, equivalent),
        ];
        let mut measurements = cases.each_ref().map(|_| Vec::new());
        // Deleting a whole toolkit slows the next run, so only the cases of one pair alternate.
        let pairs = cases.chunks(2).zip(measurements.chunks_mut(2));
        for ((cases, measurements), round_count) in pairs.zip(round_counts) {
            for _ in 0..round_count {
                for ((_, program, arguments), runs) in cases.iter().zip(&mut *measurements) {
                    let command = Sandbox::create(tool)?.create_command(program, arguments);
                    runs.push(measure_run(command)?);
                }
            }
        }
        for ((name, ..), mut runs) in cases.iter().zip(measurements) {
            runs.sort_by_key(|run| run.time - run.proof_time);
            let Measurement { byte_count, time, proof_time } = runs[runs.len() / 2];
            let without_proof =
                (!proof_time.is_zero()).then(|| format!("{:.2?}", time - proof_time));
            let megabytes = byte_count / 1_000_000;
            println!(
                "| {name} | {tool} | {megabytes} MB | {time:.2?} | {} |",
                without_proof.unwrap_or_default()
            );
        }
        fs::remove_dir_all(sandbox.directory)?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Measurement {
    byte_count: u64,
    time: Duration,
    /// The time of the test program's compilation, if the debug log shows it.
    proof_time: Duration,
}

fn measure_run(mut command: Command) -> Result<Measurement> {
    // Otherwise the previous run's files are still being written.
    xtask::run_checked(&mut Command::new("sync"))?;
    std::thread::sleep(SETTLING_DELAY);
    let (initial_byte_count, start) = (read_received_bytes()?, Instant::now());
    let mut child = command.stderr(Stdio::piped()).spawn()?;
    let (mut proof_start, mut proof_time, mut log) = (start, Duration::ZERO, String::new());
    for line in BufReader::new(child.stderr.take().context("no pipe")?).lines() {
        let line = line?;
        if line.contains("compiling a test program") {
            proof_start = Instant::now();
        } else if line.ends_with("nvcc has exited") {
            proof_time = proof_start.elapsed();
        }
        log.extend([&line, "\n"]);
    }
    ensure!(child.wait()?.success(), "{command:?} failed:\n{log}");
    Ok(Measurement {
        time: start.elapsed(),
        proof_time,
        byte_count: read_received_bytes()? - initial_byte_count,
    })
}

/// Returns the bytes that all network interfaces except loopback have received.
fn read_received_bytes() -> Result<u64> {
    let table = fs::read_to_string("/proc/net/dev")?;
    let rows = table
        .lines()
        .filter_map(|line| line.split_once(':'))
        .filter(|(name, _)| name.trim() != "lo");
    Ok(rows
        .filter_map(|(_, counters)| counters.split_whitespace().next()?.parse::<u64>().ok())
        .sum())
}
