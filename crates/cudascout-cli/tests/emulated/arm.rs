use std::{fs, path::PathBuf};

use xtask::packages::{CUDA_13, Installer, PackageSet};

use crate::{
    CALL_CUDNN, get_program_path,
    support::{CommandOutput, Shell},
};

const ARM_CUDA_13: PackageSet = PackageSet {
    name: "arm-cuda-13",
    installer: Installer::WheelsForPlatform {
        platforms: &["manylinux2014_aarch64", "manylinux_2_27_aarch64"],
        site_packages: "lib/python3.11/site-packages",
    },
    packages: xtask::packages::WINDOWS_CUDA_13.packages,
};

/// cuDNN requires zlib, which the cross compiler's sysroot does not contain.
const ARM_ZLIB: PackageSet = PackageSet {
    name: "arm-zlib",
    installer: Installer::CondaForPlatform("linux-aarch64"),
    packages: &["libzlib=1.3"],
};

fn run_in_qemu(shell: &Shell, program: PathBuf, arguments: &[&str]) -> CommandOutput {
    let mut qemu = shell.create_command("qemu-aarch64");
    CommandOutput::from_command(
        qemu.args(["-L", "/usr/aarch64-linux-gnu"]).arg(program).args(arguments),
    )
}

fn run_cudascout(shell: &Shell, arguments: &[&str]) -> CommandOutput {
    run_in_qemu(shell, get_program_path("CUDASCOUT_ARM_PROGRAM"), arguments)
}

fn create_arm_wheels_shell() -> Shell {
    Shell::for_live_host().with_variable("VIRTUAL_ENV", ARM_CUDA_13.get_path())
}

#[test]
fn accepts_arm_wheels() {
    let shell = create_arm_wheels_shell();
    let doctor = run_cudascout(&shell, &["doctor", "--json", "--gpu", "GH200"]).assert_exit_code(0);
    assert_eq!(doctor.list_problems(), [""; 0]);
    let report = doctor.parse_json();
    assert_eq!(report["platform"]["cpu"], "aarch64");
    let cudnn = &report["libraries"]["cudnn"];
    assert_eq!((&cudnn["version"], &cudnn["built_for_cuda"]), (&"9.29.0".into(), &"13.5".into()));
    let nvcc = report["toolkit"]["nvcc"].as_str().unwrap();
    let version = report["toolkit"]["version"].as_str().unwrap();
    run_in_qemu(&shell, nvcc.into(), &["--version"])
        .assert_exit_code(0)
        .assert_output_contains(&format!("V{version}"));
}

#[test]
fn rejects_wheels_of_other_cpu() {
    let shell = Shell::for_live_host().with_variable("VIRTUAL_ENV", CUDA_13.get_path());
    run_cudascout(&shell, &["find", "cudnn"])
        .assert_exit_code(1)
        .assert_output_contains("wrong-platform");
}

#[test]
fn plans_installation_of_arm_packages() {
    let arguments = ["install", "cudnn", "--gpu", "GH200", "--dry-run", "--json", "--driver"];
    // The catalog has no nvcc 12 for Arm, so that is a manual step.
    for (driver, cuda_major, exit_code) in [("535", "12", 1), ("580", "13", 0)] {
        let output = run_cudascout(&Shell::for_live_host(), &[&arguments[..], &[driver]].concat());
        let report = output.assert_exit_code(exit_code).parse_json();
        assert!(report["plan"]["cuda"].as_str().unwrap().starts_with(cuda_major), "{report}");
        assert!(report["commands"].to_string().contains(&format!("nvidia-cudnn-cu{cuda_major}==")));
    }
}

#[test]
fn links_cudnn_from_prefix() {
    let shell = create_arm_wheels_shell();
    run_cudascout(&shell, &["prefix", "root"]).assert_exit_code(0);
    fs::write(shell.home.path().join("main.c"), CALL_CUDNN).unwrap();
    let flags =
        ["main.c", "-Iroot/include", "-Lroot/lib64", "-lcudnn", "-Wl,-rpath,$ORIGIN/root/lib64"];
    CommandOutput::from_command(shell.create_command("aarch64-linux-gnu-gcc").args(flags))
        .assert_exit_code(0);
    let shell = shell.with_variable("LD_LIBRARY_PATH", ARM_ZLIB.get_path().join("lib"));
    run_in_qemu(&shell, "./a.out".into(), &[])
        .assert_exit_code(0)
        .assert_output_contains("cuDNN 92900, status 0");
}
