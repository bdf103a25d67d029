//! Builds for Windows and Arm, with Rust from conda-forge, which has their standard libraries.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use xtask::{
    packages::{Installer, PackageSet},
    run_checked,
};

use crate::get_target_directory;

const WINDOWS: &str = "x86_64-pc-windows-gnu";
const ARM: &str = "aarch64-unknown-linux-gnu";
const MINGW: &str = "x86_64-w64-mingw32-gcc-win32";

/// Features that are stable in the required Rust release but still unstable in [`CROSS_RUST`].
const STABILIZED_FEATURES: [&str; 9] = [
    "cold_path",
    "assert_matches",
    "cfg_select",
    "if_let_guard",
    "push_mut",
    "result_option_map_or_default",
    "str_from_utf16_endian",
    "strip_circumfix",
    "trim_prefix_suffix",
];

/// The newest conda-forge release that has the standard library of every target.
const CROSS_RUST: PackageSet = PackageSet {
    name: "rust-cross",
    installer: Installer::CondaWithoutDependencies,
    packages: &[
        "rust=1.94.0",
        "rust-src=1.94.0",
        "rust-std-x86_64-unknown-linux-gnu=1.94.0",
        "rust-std-aarch64-unknown-linux-gnu=1.94.0",
        "rust-std-x86_64-pc-windows-msvc=1.94.0",
    ],
};

/// Creates a Cargo command of [`CROSS_RUST`] that runs `subcommand` on the program for `target`.
fn create_cargo_command(subcommand: &str, target: &str) -> Result<Command> {
    let programs = CROSS_RUST.get_path().join("bin");
    let workspace_flags = format!(
        "profile.dev.rustflags=['-Zcrate-attr=feature({})', '-Dwarnings', '-Aunused_features']",
        STABILIZED_FEATURES.join(",")
    );
    let mut cargo = Command::new(programs.join("cargo"));
    cargo
        .args([subcommand, "--locked", "-p", "cudascout-cli", "--target", target, "--target-dir"])
        .arg(get_target_directory()?.join(CROSS_RUST.name))
        .args(["--ignore-rust-version", "-Zprofile-rustflags", "--config", &workspace_flags])
        .args(["--config", "profile.dev.package.'*'.rustflags=[]"])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTC", programs.join("rustc"))
        .env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", "cc")
        // `cargo run` has pointed this at its own toolchain.
        .env_remove("LD_LIBRARY_PATH");
    Ok(cargo)
}

pub fn check_windows() -> Result<()> {
    run_checked(create_cargo_command("check", "x86_64-pc-windows-msvc")?.args(["-p", "cudascout"]))
}

/// Builds both programs and runs the tests of `tests/emulated` on them.
/// `test_arguments` are Cargo's arguments that run the tests of the workspace.
pub fn run_emulated_tests(test_arguments: &[&str], arguments: &[&str]) -> Result<()> {
    run_checked(
        Command::new(env!("CARGO"))
            .args(test_arguments)
            .args(["--features", "cudascout-cli/emulated-tests", "--test", "emulated"])
            .args(arguments)
            .env("CUDASCOUT_WINDOWS_PROGRAM", build_for_windows()?)
            .env("CUDASCOUT_WINDOWS_BUILD_SCRIPT", get_artifact_path(WINDOWS, "examples/link.exe")?)
            .env("CUDASCOUT_ARM_PROGRAM", build_for_arm()?),
    )
}

fn get_artifact_path(target: &str, name: &str) -> Result<PathBuf> {
    Ok(get_target_directory()?.join(CROSS_RUST.name).join(target).join("debug").join(name))
}

fn build_for_arm() -> Result<PathBuf> {
    run_checked(
        create_cargo_command("build", ARM)?
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc"),
    )?;
    get_artifact_path(ARM, "cudascout")
}

/// conda-forge has no standard library for MinGW, so it is built from source.
fn build_for_windows() -> Result<PathBuf> {
    let rustlib = CROSS_RUST.get_path().join("lib/rustlib");
    let objects = rustlib.join(WINDOWS).join("lib");
    fs::create_dir_all(&objects)?;
    for name in ["rsbegin", "rsend"] {
        run_checked(
            Command::new(CROSS_RUST.get_path().join("bin/rustc"))
                .args(["--target", WINDOWS, "--emit=obj", "-o"])
                .arg(objects.join(format!("{name}.o")))
                .arg(rustlib.join(format!("src/rust/library/rtstartup/{name}.rs")))
                .env("RUSTC_BOOTSTRAP", "1"),
        )?;
    }
    run_checked(
        create_cargo_command("build", WINDOWS)?
            .args(["-p", "cudascout", "--bin", "cudascout", "--example", "link"])
            .args(["-Zbuild-std=std,panic_abort", "--config", "profile.dev.panic='abort'"])
            .env("CARGO_TARGET_X86_64_PC_WINDOWS_GNU_LINKER", MINGW),
    )?;
    get_artifact_path(WINDOWS, "cudascout.exe")
}
