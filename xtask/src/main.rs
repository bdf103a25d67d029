//! Development tasks.

mod bench;
mod bindings;
mod cross;
mod lint;
mod module_cycles;
mod snapshots;
mod update_catalog;

use std::{env, path::PathBuf, process::Command};

use anyhow::{Context, Result, bail};

const USAGE: &str = "usage: cargo xtask TASK

  lint                         formatting, clippy, ruff, mypy, actionlint, Windows type check
  lint --workflows             only actionlint and shellcheck
  test [ARGUMENTS]             the Rust tests, on synthetic machines and real wheels
  test --conda [ARGUMENTS]     on conda-forge's CUDA
  test --install [ARGUMENTS]   `install`, with real package managers and registries
  test --python [ARGUMENTS]    the wheel, and the JSON Schema
  test --julia                 the Julia package
  test --emulated [ARGUMENTS]  the Windows program under Wine, and the Arm one under qemu
  update-catalog [TABLE…]      regenerates the package catalog
  bench [GROUP…]               benchmarks against baseline tools";

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn main() -> Result<()> {
    env::set_current_dir(ROOT)?;
    let arguments: Vec<String> = env::args().skip(1).collect();
    let test = [
        "test",
        "--workspace",
        "--exclude=cudascout-fuzz",
        "--no-fail-fast",
        "--features",
        "cudascout-cli/wheel-tests",
    ];
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["lint", "--cycles"] => module_cycles::check_workspace(),
        ["lint", "--workflows"] => lint::check_workflows(),
        ["lint"] => lint::run_lints(),
        ["test", "--conda", ref rest @ ..] => {
            let conda = ["--features", "cudascout-cli/conda-tests", "--test", "conda"];
            run_cargo(&[&test[..], &conda].concat(), rest)
        }
        ["test", "--install", ref rest @ ..] => {
            let install = ["--features", "cudascout-cli/install-tests", "--test", "install"];
            run_cargo(&[&test[..], &install].concat(), rest)
        }
        ["test", "--python", ref rest @ ..] => bindings::test_python(rest),
        ["test", "--julia"] => bindings::test_julia(),
        ["test", "--emulated", ref rest @ ..] => cross::run_emulated_tests(&test, rest),
        ["test"] => {
            snapshots::run_tests_and_check_references(Command::new(env!("CARGO")).args(test))
        }
        ["test", ref rest @ ..] => run_cargo(&test, rest),
        ["bench", ref names @ ..] => {
            run_cargo(&["build", "--release", "-p", "cudascout-cli"], &[])?;
            bench::run_benchmarks(names)
        }
        ["update-catalog", ref tables @ ..] => update_catalog::update_catalog(tables),
        _ => bail!(USAGE),
    }
}

fn run_cargo(arguments: &[&str], rest: &[&str]) -> Result<()> {
    xtask::run_checked(Command::new(env!("CARGO")).args(arguments).args(rest))
}

/// Returns Cargo's target directory, which contains this program.
fn get_target_directory() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("no target directory")?.to_owned())
}
