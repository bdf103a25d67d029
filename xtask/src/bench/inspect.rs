//! `inspect`, on cuBLAS as a library and as a wheel.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use xtask::packages::{CUDA_13, get_cache_directory};

use super::{Case, get_release_program};

/// Unpacks the wheel `$1`, and lists the code of its libraries with the cuobjdump `$2`.
const UNZIP_AND_LIST: &str = r#"
directory=$(mktemp -d) && unzip -q "$1" -d "$directory" || exit 2
find "$directory" -name '*.so*' -exec "$2" --list-elf {} \;
rm -r "$directory"
"#;

pub fn create_cases() -> Result<Vec<Case>> {
    let toolkit = CUDA_13.get_site_packages().join("nvidia/cu13");
    let (cuobjdump, library) =
        (toolkit.join("bin/cuobjdump"), toolkit.join("lib/libcublasLt.so.13"));
    let (wheel, program) = (download_cublas_wheel()?, get_release_program()?);
    let create_inspect_command = |path: &PathBuf| {
        let mut command = Command::new(&program);
        command.arg("inspect").arg(path).args(["--gpu", "T4", "--gpu", "H100"]);
        command
    };
    let mut list = Command::new(&cuobjdump);
    list.arg("--list-elf").arg(&library);
    let mut unzip = Command::new("sh");
    unzip.args(["-c", UNZIP_AND_LIST, "sh"]).arg(&wheel).arg(&cuobjdump);
    Ok(vec![
        Case {
            name: "`inspect libcublasLt.so.13`".into(),
            command: create_inspect_command(&library),
            baseline: Some(("`cuobjdump --list-elf`", list)),
        },
        Case {
            name: "`inspect`, the cuBLAS wheel (400 MB)".into(),
            command: create_inspect_command(&wheel),
            baseline: Some(("unzip and cuobjdump", unzip)),
        },
    ])
}

fn download_cublas_wheel() -> Result<PathBuf> {
    let pin = CUDA_13.packages.iter().find(|pin| pin.starts_with("nvidia-cublas=="));
    let pin = pin.context("no cuBLAS is pinned")?;
    let directory = get_cache_directory()?.join(pin.replace("==", "-"));
    let find_wheel = || Some(fs::read_dir(&directory).ok()?.next()?.ok()?.path());
    if find_wheel().is_none() {
        let download = ["-m", "pip", "download", "--quiet", "--no-deps", pin, "--dest"];
        xtask::run_checked(Command::new("python3").args(download).arg(&directory))?;
    }
    find_wheel().context("pip downloaded no wheel")
}
