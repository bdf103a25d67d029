//! One module per command: its arguments, its report types and `run_command`.

mod arch;
mod candidate_list;
mod check;
mod cmake;
pub mod doctor;
mod env;
mod examination;
mod explain;
mod find;
mod fix;
mod fleet;
mod inspect;
mod install;
mod list;
mod prefix;
mod probe_run;
mod reference;
mod run;
mod schema;
mod snapshot;
mod uninstall;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Subcommand;
use cudascout_core::discover::DRIVER_QUERY_COMMAND;
use cudascout_install::environment;
use cudascout_probe::{self as probe, driver_api};

use crate::{options::Options, output};

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Install nvcc, cuDNN, GCC or a Python framework that suits the GPU, without root
    Install(install::Arguments),
    /// Remove CUDA sets that `install` has installed
    Uninstall(uninstall::Arguments),
    /// Run a build command with a compatible CUDA set, and explain a failure
    Run(run::Arguments),
    /// Report the problems of a build command without running it
    Check(check::Arguments),
    /// Print the environment variables that make builds use the selected toolkit
    Env(env::Arguments),
    /// Print the path of a library, a tool, the toolkit or the driver
    Find(find::Arguments),
    /// Print the CUDA architecture list for the target GPUs
    Arch(arch::Arguments),
    /// Create a directory of symlinks with the standard CUDA toolkit layout
    Prefix(prefix::Arguments),
    /// Write the CMake modules (CudaScout, FindCUDNN, FindNCCL, FindTensorRT)
    Cmake(cmake::Arguments),
    /// Show the GPUs, driver, toolkit and libraries, and report problems [default]
    Doctor(doctor::Arguments),
    /// Repair the problems that `doctor` reports, with one plan that can be undone
    Fix(fix::Arguments),
    /// Find the cause of a failure in a build or runtime log
    Explain(explain::Arguments),
    /// Check that a binary, wheel, lock file, Dockerfile or image runs on the GPU
    Inspect(inspect::Arguments),
    /// List every CUDA installation, and why it was or was not selected
    List,
    /// Record this machine as one line of JSON, redacted for use in a bug report
    Snapshot(snapshot::Arguments),
    /// Compare the snapshots of many machines, and print one architecture list for all
    Fleet(fleet::Arguments),
    /// Print a shell completion script
    Completions(reference::CompletionsArguments),
    /// Write the man pages to a directory
    Man(reference::ManArguments),
    /// Print the JSON Schema of the --json output
    Schema,
    #[command(name = DRIVER_QUERY_COMMAND, hide = true)]
    QueryDriver,
    #[command(name = probe::CHILD_COMMAND, hide = true)]
    Probe(probe::ChildArguments),
    #[command(name = environment::WATCHDOG_COMMAND, hide = true)]
    Watchdog { store: String },
}

impl Command {
    /// Returns `command`, or `doctor` if there is none. The options of `doctor` may precede its name.
    pub fn resolve_default(command: Option<Self>, doctor: doctor::Arguments) -> Result<Self> {
        match command {
            Some(command) if !doctor.probe && doctor.format.is_none() => Ok(command),
            Some(Self::Doctor(later)) => Ok(Self::Doctor(doctor.merge_arguments(later))),
            None => Ok(Self::Doctor(doctor)),
            Some(_) if !doctor.probe => bail!("--format must follow the name of the command"),
            Some(_) => bail!("--probe must follow `doctor` or `fix`"),
        }
    }

    /// Returns the number of `-v` flags that apply to the log. `inspect` uses the first itself.
    pub fn get_log_verbosity(&self, options: &Options) -> u8 {
        options.verbosity.saturating_sub(matches!(self, Self::Inspect(_)).into())
    }

    pub fn run_command(self, options: &Options) -> Result<ExitCode> {
        match self {
            Self::Doctor(arguments) => doctor::run_command(options, &arguments),
            Self::Inspect(arguments) => inspect::run_command(options, &arguments),
            Self::Fix(arguments) => fix::run_command(options, &arguments),
            Self::List => list::run_command(options),
            Self::Find(arguments) => find::run_command(options, &arguments),
            Self::Arch(arguments) => arch::run_command(options, &arguments),
            Self::Env(arguments) => env::run_command(options, &arguments),
            Self::Prefix(arguments) => prefix::run_command(options, &arguments),
            Self::Cmake(arguments) => cmake::run_command(options, &arguments),
            Self::Check(arguments) => check::run_command(options, arguments),
            Self::Run(arguments) => run::run_command(options, arguments),
            Self::Install(arguments) => install::run_command(options, arguments),
            Self::Uninstall(arguments) => uninstall::run_command(options, &arguments),
            Self::Completions(arguments) => reference::print_completions(&arguments),
            Self::Man(arguments) => reference::write_man_pages(&arguments),
            Self::Schema => schema::run_command(),
            Self::Snapshot(arguments) => snapshot::run_command(options, arguments),
            Self::Fleet(arguments) => fleet::run_command(options, &arguments),
            Self::Explain(arguments) => explain::run_command(options, &arguments),
            Self::Probe(arguments) => probe::run_child(&arguments),
            Self::Watchdog { store } => {
                Ok(environment::run_watchdog(&store).map(|()| ExitCode::SUCCESS)?)
            }
            Self::QueryDriver => {
                Ok(output::print_raw(&driver_api::query_driver()?).map(|()| ExitCode::SUCCESS)?)
            }
        }
    }
}
