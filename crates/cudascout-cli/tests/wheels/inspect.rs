use std::{fs, process::Command};

use serde_json::json;
use xtask::packages::{CUDA_13, WINDOWS_CUDA_13};

use crate::support::{
    CommandOutput, Shell,
    inspect::{
        GPU_SOURCE_DIRECTORY, compare_with_cuobjdump, get_cuda_13_root, read_cuobjdump_targets,
        verify_recorded_gpu_runs,
    },
};

fn create_nvcc_command(shell: &Shell) -> Command {
    let mut nvcc = shell.create_command(get_cuda_13_root().join("bin/nvcc"));
    nvcc.arg("-L").arg(get_cuda_13_root().join("lib"));
    nvcc
}

fn compile_kernel(shell: &Shell, flags: &str, output: &str) {
    let source = format!("{GPU_SOURCE_DIRECTORY}/second.cu");
    CommandOutput::from_command(
        create_nvcc_command(shell).args(flags.split(' ')).args([&source, "-o", output]),
    )
    .assert_exit_code(0);
}

#[test]
fn matches_recorded_gpu_runs_of_cuda_13() {
    let shell = Shell::for_live_host();
    assert_eq!(verify_recorded_gpu_runs("13.5", || create_nvcc_command(&shell)), 18);
}

#[test]
fn matches_cuobjdump_on_libraries() {
    assert!(compare_with_cuobjdump(&CUDA_13.get_site_packages().join("nvidia")) >= 10);
}

#[test]
fn matches_cuobjdump_on_dlls() {
    assert!(compare_with_cuobjdump(&WINDOWS_CUDA_13.get_path().join("Python311")) >= 5);
}

#[test]
fn accepts_partial_coverage_of_nvidia_libraries() {
    let gpus =
        ["T4", "A100", "A10", "L4", "H100", "B200", "10.3", "RTX 5090"].map(|gpu| ["--gpu", gpu]);
    for (directory, library) in [
        (CUDA_13.get_site_packages(), "libcublasLt.so.13"),
        (WINDOWS_CUDA_13.get_path(), "cudnn_engines_precompiled64_9.dll"),
    ] {
        let inspect = ["inspect", directory.to_str().unwrap(), "--driver", "580.178.04"];
        let report = Shell::for_live_host()
            .run_json(&[&inspect, gpus.as_flattened()].concat())
            .assert_exit_code(0);
        assert_eq!(report.list_problems(), [""; 0]);
        assert_eq!(report.get_verdicts(library), ["native"; 8].join(" "));

        let report = Shell::for_live_host()
            .run_json(&[&inspect[..2], &["--gpu", "V100"]].concat())
            .assert_exit_code(1);
        assert_eq!(report.get_verdicts(library), "fails");
    }
}

#[test]
fn reads_every_nvcc_output_kind() {
    let shell = Shell::for_live_host();
    let concatenated = "-gencode arch=compute_80,code=[sm_80,compute_80] -gencode arch=compute_86,code=[sm_86,compute_86] -gencode arch=compute_90a,code=sm_90a --concat";
    for (flags, output, verdicts) in [
        ("-arch=sm_90a -c", "k.o", "fails native jit"),
        ("-arch=sm_80 -rdc=true -c", "relocatable.o", "native jit jit"),
        ("-gencode arch=compute_90,code=lto_90 -dc", "lto.o", "fails unknown unknown"),
        ("-arch=sm_80 -lib", "libk.a", "native jit jit"),
        ("-arch=sm_100f -shared -Xcompiler=-fPIC", "libk.so", "fails fails native"),
        ("-arch=sm_90 -fatbin", "k.fatbin", "fails native jit"),
        (&format!("{concatenated} -fatbin"), "all.fatbin", "native native jit"),
        (&format!("{concatenated} -lineinfo -Xptxas=-O2 -dc"), "all.o", "native native jit"),
    ] {
        compile_kernel(&shell, flags, output);
        let report =
            shell.run_json(&["inspect", output, "--gpu", "A100", "--gpu", "H100", "--gpu", "10.3"]);
        assert_eq!(
            report.get_file_entry(output)["targets"],
            read_cuobjdump_targets(&shell.home.path().join(output))
        );
        assert_eq!(report.get_verdicts(output), verdicts, "{flags}");
    }
    for target in ["sm_75", "sm_90a", "sm_100", "sm_100a", "sm_120f", "compute_90a", "compute_100f"]
    {
        let kind = if target.starts_with("sm") { "-cubin" } else { "-ptx" };
        compile_kernel(&shell, &format!("-arch={target} {kind}"), "alone");
        assert_eq!(
            shell.run_json(&["inspect", "alone"]).assert_exit_code(0).get_file_entry("alone")["targets"],
            json!({target: 1})
        );
    }
}

#[test]
fn infers_driver_from_static_runtime() {
    let shell = Shell::for_live_host();
    compile_kernel(
        &shell,
        "-gencode arch=compute_90,code=sm_90 -shared -Xcompiler=-fPIC -Xfatbin=-compress-all",
        "libk.so",
    );
    let report = shell
        .run_json(&["inspect", "libk.so", "--gpu", "H100", "--driver", "550"])
        .assert_exit_code(1);
    assert_eq!(report.list_problems(), ["error driver-too-old"]);
    assert_eq!(report.get_file_entry("libk.so")["built_with_cuda"], "13.5");
    assert_eq!(report.get_file_entry("libk.so")["supports"]["oldest_driver"], "580.65.06");
}

#[test]
fn requires_driver_595_for_concatenated_code() {
    let shell = Shell::for_live_host();
    compile_kernel(
        &shell,
        "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 --concat -c",
        "k.o",
    );
    for (driver, verdict) in [("580", "fails"), ("590", "unknown"), ("595", "native")] {
        let report = shell.run_json(&["inspect", "k.o", "--gpu", "H100", "--driver", driver]);
        assert_eq!(report.get_verdicts("k.o"), verdict);
    }
}

#[test]
fn rejects_truncated_files() {
    let shell = Shell::for_live_host();
    for (flags, output) in
        [("-lib", "k.a"), ("-c", "k.o"), ("-cubin", "k.cubin"), ("-fatbin", "k.fatbin")]
    {
        compile_kernel(&shell, &format!("-arch=sm_90 {flags}"), output);
        let bytes = fs::read(shell.home.path().join(output)).unwrap();
        for size in (1..8).map(|eighth| bytes.len() * eighth / 8) {
            fs::write(shell.home.path().join("cut"), &bytes[..size]).unwrap();
            let report = shell.run_json(&["inspect", "cut", "--gpu", "H100"]);
            assert_eq!(
                (report.exit_code, &*report.get_verdicts("cut")),
                (2, "unknown"),
                "{output} at {size}"
            );
        }
    }
}
