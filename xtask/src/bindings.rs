//! Tests of the installed Python and Julia packages, with the CUDA 13 wheels.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use xtask::{
    packages::{CUDA_13, Installer, PackageSet, get_cache_directory},
    run_checked,
};

use crate::{ROOT, get_target_directory, run_cargo};

pub const PYTHON_TOOLS: PackageSet = PackageSet {
    name: "python-tools",
    installer: Installer::Pip,
    packages: &[
        "maturin==1.17.3",
        "ruff==0.17.8",
        "mypy==2.5.0",
        "pytest==9.2.0",
        "jsonschema==4.26.0",
        "py-rattler==0.30.2",
    ],
};

const JULIA: PackageSet =
    PackageSet { name: "julia", installer: Installer::Conda, packages: &["julia=1.12.5"] };

pub fn create_python_tool_command(name: &str) -> Command {
    Command::new(PYTHON_TOOLS.get_path().join("bin").join(name))
}

/// Builds the wheel with the Cargo `profile`, installs it in a new virtual environment, and returns
/// the interpreter.
pub fn create_wheel_environment(profile: &str) -> Result<PathBuf> {
    let directory = get_target_directory()?.join("python").join(profile);
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    let (dist, python) = (directory.join("dist"), directory.join("bin/python"));
    run_checked(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(&directory))?;
    run_checked(
        create_python_tool_command("maturin")
            .args(["build", "--quiet", "--profile", profile, "-o"])
            .arg(&dist),
    )?;
    let wheel = fs::read_dir(dist)?.next().context("maturin built no wheel")??.path();
    run_checked(
        create_python_tool_command("pip")
            .arg("--python")
            .arg(&python)
            .args(["install", "--quiet", "--disable-pip-version-check", "--no-index"])
            .arg(wheel),
    )?;
    let wheels = CUDA_13.get_site_packages();
    let site = directory.join(wheels.strip_prefix(CUDA_13.get_path())?);
    for entry in fs::read_dir(&wheels)? {
        let name = entry?.file_name();
        if name.as_encoded_bytes().starts_with(b"nvidia") {
            symlink(wheels.join(&name), site.join(name))?;
        }
    }
    Ok(python)
}

/// Creates a command for `program` without this machine's CUDA and Python variables.
pub fn create_isolated_command(program: impl AsRef<Path>) -> Result<Command> {
    let home = get_target_directory()?.join("home");
    fs::create_dir_all(&home)?;
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", home).env("LANG", "C.UTF-8");
    Ok(command)
}

/// Creates a Julia command in the package's project, with `CUDASCOUT_PROGRAM` set to `program`.
pub fn create_julia_command(program: &Path) -> Result<Command> {
    let mut julia = create_isolated_command(JULIA.get_path().join("bin/julia"))?;
    julia
        .arg(format!("--project={ROOT}/bindings/julia"))
        .env("JULIA_DEPOT_PATH", format!("{}/julia-depot:", get_cache_directory()?.display()))
        .env("CUDASCOUT_PROGRAM", program)
        .env("VIRTUAL_ENV", CUDA_13.get_path());
    Ok(julia)
}

pub fn test_python(arguments: &[&str]) -> Result<()> {
    run_checked(
        create_isolated_command(create_wheel_environment("dev")?)?
            .args(["-m", "pytest", "-q"])
            .args(arguments)
            .env("PYTHONPATH", PYTHON_TOOLS.get_site_packages()),
    )
}

pub fn test_julia() -> Result<()> {
    run_cargo(&["build", "-p", "cudascout-cli"], &[])?;
    run_checked(
        create_julia_command(&get_target_directory()?.join("debug/cudascout"))?
            .arg("bindings/julia/test/runtests.jl"),
    )
}
