//! A new Wine prefix in which `C:\my env` is a virtual environment with CUDA 13 and cudascout.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use xtask::packages::{Installer, PackageSet, WINDOWS_CUDA_13, get_cache_directory};

use crate::{get_program_path, support::CommandOutput};

pub const VENV_PATH: &str = r"C:\my env";
/// A second toolkit, set in the system-wide `CUDA_PATH` as by NVIDIA's installer.
pub const SYSTEM_TOOLKIT_PATH: &str = r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v13.5";

const PYTHON: PackageSet = PackageSet {
    name: "windows-python",
    installer: Installer::CondaForPlatform("win-64"),
    packages: &["python=3.11"],
};

/// Rust's standard library imports this function, which Wine 8 lacks.
const PROCESS_PRNG: &str = "
    unsigned char SystemFunction036(void *, unsigned long);
    __declspec(dllexport) int ProcessPrng(void *to, unsigned long long size) {
        return SystemFunction036(to, size);
    }";

static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = get_cache_directory().unwrap().join("wine");
    if prefix.exists() {
        fs::remove_dir_all(&prefix).unwrap();
    }
    CommandOutput::from_command(create_wine_command(&prefix).args(["wineboot", "--init"]))
        .assert_exit_code(0);
    let drive = prefix.join("drive_c");
    CommandOutput::from_command(create_wine_command(&prefix).args(["winecfg", "-v", "win10"]))
        .assert_exit_code(0);
    compile_with_mingw(
        &drive,
        PROCESS_PRNG,
        &["-shared", "-o", "windows/system32/bcryptprimitives.dll"],
    );

    copy_with_hard_links(&PYTHON.get_path(), &drive.join("Python"));
    let venv = [r"C:\Python\python.exe", "-m", "venv", "--without-pip", VENV_PATH];
    CommandOutput::from_command(create_wine_command(&prefix).args(venv)).assert_exit_code(0);
    let site = drive.join("my env/Lib/site-packages");
    copy_with_hard_links(&WINDOWS_CUDA_13.get_path().join("Python311/Lib/site-packages"), &site);
    let package = concat!(env!("CARGO_MANIFEST_DIR"), "/../../bindings/python/cudascout");
    xtask::run_checked(Command::new("cp").args(["-r", package]).arg(&site)).unwrap();
    fs::copy(
        get_program_path("CUDASCOUT_WINDOWS_PROGRAM"),
        drive.join("my env/Scripts/cudascout.exe"),
    )
    .unwrap();

    let installed = drive.join(SYSTEM_TOOLKIT_PATH[3..].replace('\\', "/"));
    fs::create_dir_all(&installed).unwrap();
    copy_with_hard_links(&site.join("nvidia/cu13"), &installed);
    let key = r"HKLM\SYSTEM\CurrentControlSet\Control\Session Manager\Environment";
    let set_system_variable = ["reg", "add", key, "/v", "CUDA_PATH", "/d", SYSTEM_TOOLKIT_PATH];
    CommandOutput::from_command(create_wine_command(&prefix).args(set_system_variable))
        .assert_exit_code(0);
    prefix
});

fn create_wine_command(prefix: &Path) -> Command {
    let mut wine = Command::new("wine");
    wine.env_clear().env("PATH", "/usr/bin:/bin").env("LANG", "C.UTF-8");
    wine.env("WINEPREFIX", prefix).env("WINEDEBUG", "-all");
    // Without these, Wine offers to download .NET and a browser.
    wine.env("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe=");
    wine
}

pub fn copy_with_hard_links(from: &Path, to: &Path) {
    xtask::run_checked(Command::new("cp").arg("-alT").args([from, to])).unwrap();
}

/// Runs MinGW's compiler in `directory`.
pub fn compile_with_mingw(directory: &Path, source: &str, flags: &[&str]) {
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    fs::write(&file, source).unwrap();
    let mut gcc = Command::new("x86_64-w64-mingw32-gcc-win32");
    xtask::run_checked(gcc.arg(file.path()).args(flags).current_dir(directory)).unwrap();
}

/// Runs the lines as a batch file called `name`.
pub fn run_batch_file(name: &str, lines: &[&str]) -> CommandOutput {
    fs::write(get_drive_path().join(name), format!("@echo off\r\n{}\r\n", lines.join("\r\n")))
        .unwrap();
    run_program(&["cmd", "/c", name])
}

/// Returns the host path of `C:\`.
pub fn get_drive_path() -> PathBuf {
    PREFIX.join("drive_c")
}

/// Runs a Windows program in `C:\`, with the environment's `Scripts` directory first on `PATH`.
pub fn run_program(arguments: &[&str]) -> CommandOutput {
    CommandOutput::from_command(&mut create_command(arguments))
}

/// Creates the command that [`run_program`] runs.
pub fn create_command(arguments: &[&str]) -> Command {
    let mut wine = create_wine_command(&PREFIX);
    wine.env("WINEPATH", format!(r"{VENV_PATH}\Scripts")).current_dir(get_drive_path());
    wine.args(arguments);
    wine
}
