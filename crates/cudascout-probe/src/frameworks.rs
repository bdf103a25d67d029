//! Runs `operations.py` for each installed framework, in the Python of the examined environment.

use std::{io, time::Duration};

use cudascout_core::{
    host::{Host, HostPath, Os},
    inventory::{BuildKind, Inventory, Package, PythonEnvironment},
    metadata::wheel::parse_dist_info_names,
    parallel,
};
use serde::Deserialize;

use crate::report::{ProbeReport, ProbeStep};

const SCRIPT: &str = include_str!("operations.py");

/// The first import of a large framework compiles thousands of modules.
pub const DEFAULT_FRAMEWORK_TIMEOUT: Duration = Duration::from_secs(120);

/// The limit on parallel Python processes, each of which can load a whole framework.
const MAX_PROCESS_COUNT: usize = 8;

/// One operation of `operations.py`.
#[derive(Debug)]
pub(crate) struct Operation {
    pub name: String,
    /// The distribution that it tests.
    pub package: Package,
    /// It is a dependency of other packages, and a program may never use it on the GPU.
    pub is_optional: bool,
    /// It was installed a moment ago, so an upgrade would change nothing.
    pub is_newly_installed: bool,
}

/// A Python exception, as `operations.py` prints it.
#[derive(Debug, Deserialize)]
pub(crate) struct Exception {
    #[serde(rename = "type")]
    pub type_name: String,
    pub message: String,
    /// The directory in `site-packages` of the code that raised it.
    pub package: Option<String>,
}

#[derive(Debug)]
pub(crate) enum Outcome {
    Passed,
    /// No GPU works, so the framework was only imported.
    Imported,
    /// Python raised `exception`, or else crashed.
    Failed {
        exception: Option<Exception>,
        output: String,
    },
    TimedOut(Duration),
    /// Python was not started, for this reason.
    Skipped(String),
}

/// The outcome of the operation in one framework.
#[derive(Debug)]
pub struct FrameworkResult {
    pub(crate) operation: Operation,
    pub(crate) outcome: Outcome,
}

impl FrameworkResult {
    /// Whether Python ran to its end, or crashed.
    pub fn is_conclusive(&self) -> bool {
        !matches!(self.outcome, Outcome::TimedOut(_) | Outcome::Skipped(_))
    }

    /// Whether the operation uses `software`, such as `torch` or `nccl`.
    pub fn uses_software(&self, software: &str) -> bool {
        let name = &self.operation.name;
        software == name || software == "torch" && matches!(name.as_str(), "nccl" | "triton")
    }
}

/// Runs the operations of all frameworks in `inventory` in parallel. Unless `has_working_gpu`, it
/// only imports them.
pub fn run_framework_probes(
    host: &Host,
    inventory: &Inventory,
    has_working_gpu: bool,
    timeout: Duration,
) -> Vec<FrameworkResult> {
    let Some(python) = &inventory.python else { return Vec::new() };
    let mut operations = list_operations(host, inventory, python);
    operations.retain(|operation| has_working_gpu || !operation.is_optional);
    run_operations(
        host,
        python,
        operations,
        if has_working_gpu { "run" } else { "import" },
        timeout,
    )
}

/// Imports the main module of each installed distribution in `names`, which are normalized.
pub fn import_distributions(
    host: &Host,
    python: &PythonEnvironment,
    names: &[String],
) -> Vec<FrameworkResult> {
    let operations = names.iter().filter_map(|name| {
        let package = find_distribution(host, python, &[name])?;
        Some(Operation {
            name: name.clone(),
            package,
            is_optional: false,
            is_newly_installed: true,
        })
    });
    run_operations(host, python, operations.collect(), "distribution", DEFAULT_FRAMEWORK_TIMEOUT)
}

fn run_operations(
    host: &Host,
    python: &PythonEnvironment,
    operations: Vec<Operation>,
    mode: &str,
    timeout: Duration,
) -> Vec<FrameworkResult> {
    parallel::map_with_threads(operations.len().min(MAX_PROCESS_COUNT), operations, |operation| {
        let outcome = match run_script(host, python, [&operation.name, mode], timeout) {
            Ok(Outcome::Passed) if mode != "run" => Outcome::Imported,
            Ok(outcome) => outcome,
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Outcome::TimedOut(timeout),
            Err(error) => Outcome::Skipped(error.to_string()),
        };
        FrameworkResult { operation, outcome }
    })
}

/// Finds an installed distribution that has one of the normalized `names`.
fn find_distribution(host: &Host, python: &PythonEnvironment, names: &[&str]) -> Option<Package> {
    python.site_directories.iter().find_map(|site| {
        let listing = host.list_directory(site).ok()?;
        parse_dist_info_names(&listing).find_map(|(name, version)| {
            let name = name.to_ascii_lowercase().replace(['_', '.'], "-");
            names.contains(&&*name).then(|| Package { name, version: version.to_owned() })
        })
    })
}

fn list_operations(
    host: &Host,
    inventory: &Inventory,
    python: &PythonEnvironment,
) -> Vec<Operation> {
    let create_operation = |name: &str, package: &Package, is_optional| Operation {
        name: name.to_owned(),
        package: package.clone(),
        is_optional,
        is_newly_installed: false,
    };
    let find_distribution = |names: &[&str]| find_distribution(host, python, names);
    let mut operations = Vec::new();
    for framework in inventory.packages.iter().flat_map(|packages| &packages.frameworks) {
        if framework.build_kind != BuildKind::Cuda || framework.is_torch_extension() {
            continue;
        }
        operations.push(create_operation(&framework.name, &framework.package, false));
        if framework.name == "torch" {
            if framework
                .dependencies
                .iter()
                .any(|dependency| dependency.name.starts_with("libnccl."))
            {
                operations.push(create_operation("nccl", &framework.package, true));
            }
            let triton = find_distribution(&["triton", "pytorch-triton", "triton-windows"]);
            operations.extend(triton.map(|triton| create_operation("triton", &triton, true)));
        }
    }
    // Without numba-cuda, Numba's own CUDA target needs the NVVM of a toolkit outside of wheels.
    let has_toolkit = || {
        let mut copies = inventory.iter_copies("libdevice");
        copies.any(|(installation, _)| {
            installation.site_packages.is_none() && !inventory.is_inactive(installation)
        })
    };
    let numba = find_distribution(&["numba-cuda"])
        .map(|package| (package, false))
        .or_else(|| Some((find_distribution(&["numba"]).filter(|_| has_toolkit())?, true)));
    operations.extend(
        numba.map(|(package, is_optional)| create_operation("numba", &package, is_optional)),
    );
    operations
}

fn find_interpreter(host: &Host, python: &PythonEnvironment) -> io::Result<HostPath> {
    // Its interpreter is usually a symlink to a trusted one, but its packages are not trusted.
    if python.is_project {
        return Err(io::Error::other(format!("{} is not activated", python.prefix)));
    }
    let names = match host.get_os() {
        Os::Linux => ["bin/python3", "bin/python"],
        Os::Windows => ["Scripts/python.exe", "python.exe"],
    };
    let mut candidates =
        python.interpreter.iter().cloned().chain(names.map(|name| python.prefix.join(name)));
    candidates
        .find(|path| host.is_file(path))
        .ok_or_else(|| io::Error::other(format!("{} has no Python interpreter", python.prefix)))
}

fn run_script(
    host: &Host,
    python: &PythonEnvironment,
    [name, mode]: [&str; 2],
    timeout: Duration,
) -> io::Result<Outcome> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct ScriptResult {
        #[serde(deserialize_with = "Option::deserialize")]
        exception: Option<Exception>,
    }
    let output =
        host.run_program(&find_interpreter(host, python)?, &["-c", SCRIPT, name, mode], timeout)?;
    let result = output.stdout.lines().rev().find_map(|line| serde_json::from_str(line).ok());
    Ok(match result {
        Some(ScriptResult { exception: None }) => Outcome::Passed,
        result => Outcome::Failed {
            exception: result.and_then(|result| result.exception),
            output: output.stderr,
        },
    })
}

impl Operation {
    /// Formats what it tests, such as `torch 2.8.0` or `NCCL in torch 2.8.0`.
    pub fn format_label(&self) -> String {
        let prefix = if self.name == "nccl" { "NCCL in " } else { "" };
        format!("{prefix}{}", self.package)
    }
}

impl FrameworkResult {
    pub fn format_row(&self) -> String {
        let predicate = match self.outcome {
            Outcome::Passed => "ran on the GPU",
            Outcome::Imported => "was imported",
            Outcome::Failed { .. } => "failed",
            Outcome::TimedOut(_) => "timed out",
            Outcome::Skipped(_) => "was skipped",
        };
        format!("{} {predicate}", self.operation.format_label())
    }

    pub fn create_report(&self) -> ProbeReport {
        ProbeReport {
            step: ProbeStep::Framework,
            library: None,
            package: Some(self.operation.package.name.clone()),
            has_passed: matches!(self.outcome, Outcome::Passed | Outcome::Imported),
            results: vec![self.format_row()],
        }
    }
}
