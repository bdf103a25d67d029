//! Benchmarks of `find` and `doctor`, in an active environment of NVIDIA's wheels and on large
//! machines.

use std::{ffi::OsStr, fs, process::Command};

use anyhow::Result;
use xtask::{
    packages::{self, CUDA_13, Installer, PackageSet},
    tree::Tree,
};

use super::{Case, get_release_program};

pub const BASELINE_TOOLS: PackageSet = PackageSet {
    name: "peers",
    installer: Installer::Pip,
    packages: &["cuda-pathfinder==1.10.2", "cuda-doctor==0.2.0"],
};

pub fn create_cases() -> Result<Vec<Case>> {
    let create_command = |program: &OsStr, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(arguments).env("VIRTUAL_ENV", CUDA_13.get_path());
        command
    };
    let cudascout = get_release_program()?;
    let mut pathfinder = create_command(
        CUDA_13.get_path().join("bin/python").as_os_str(),
        &[
            "-c",
            "from cuda.pathfinder import find_nvidia_header_directory as find; print(find('cudnn'))",
        ],
    );
    pathfinder.env("PYTHONPATH", BASELINE_TOOLS.get_site_packages());
    xtask::run_checked(pathfinder.stdout(std::process::Stdio::null()))?;
    let doctor = create_command(
        BASELINE_TOOLS.get_path().join("bin/cuda-doctor").as_os_str(),
        &["diagnose"],
    );
    let mut cases = vec![
        Case {
            name: "`find cudnn`".into(),
            command: create_command(cudascout.as_os_str(), &["find", "cudnn"]),
            baseline: Some(("cuda-pathfinder, header lookup", pathfinder)),
        },
        Case {
            name: "`doctor`".into(),
            command: create_command(cudascout.as_os_str(), &["doctor"]),
            baseline: Some(("cuda-doctor", doctor)),
        },
    ];
    cases.extend(create_large_machine_cases()?);
    Ok(cases)
}

/// Creates cases on synthetic machines with many toolkits, packages or `PATH` entries.
fn create_large_machine_cases() -> Result<Vec<Case>> {
    const SITE: &str = "/venv/lib/python3.12/site-packages";
    let tree = Tree::for_linux();
    for minor in 0..20 {
        let (root, version) = (format!("/many/usr/local/cuda-12.{minor}"), format!("12.{minor}.1"));
        tree.add_toolkit(&root, &version);
        tree.add_cudnn(&format!("{root}/lib64"), &format!("{root}/include"), "9.1.0", "12.4");
    }
    let cudnn = format!("{SITE}/nvidia/cudnn");
    tree.add_venv("/venv").add_toolkit(&format!("{SITE}/nvidia/cu13"), "13.0.88");
    tree.add_cudnn(&format!("{cudnn}/lib"), &format!("{cudnn}/include"), "9.14.0", "13.0");
    for index in 0..5000 {
        tree.add_directory(&format!("{SITE}/package{index}"))
            .add_dist_info(SITE, &format!("package{index}-1.0"));
    }
    let directories: Vec<_> = (0..200).map(|index| format!("/many/sw/module{index}/bin")).collect();
    directories.iter().for_each(|directory| _ = tree.add_script(&format!("{directory}/tool"), ""));
    let path = format!("PATH={}:/many/usr/local/cuda-12.4/bin", directories.join(":"));

    let root = packages::get_cache_directory()?.join("large-machine");
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    xtask::run_checked(Command::new("cp").arg("-a").arg(tree.get_root()).arg(&root))?;
    let machines = [
        ("20 toolkits", root.join("many"), "PATH=/usr/bin"),
        ("5,000 packages", root.clone(), "VIRTUAL_ENV=/venv"),
        ("200 directories on PATH", root.clone(), &path),
    ];
    let mut cases = Vec::new();
    for (size, root, variable) in machines {
        for subcommand in ["find cudnn", "doctor"] {
            let mut cudascout = Command::new(get_release_program()?);
            cudascout.args(subcommand.split(' ')).args(["--env", variable, "--root"]).arg(&root);
            cases.push(Case {
                name: format!("`{subcommand}`, {size}"),
                command: cudascout,
                baseline: None,
            });
        }
    }
    Ok(cases)
}
