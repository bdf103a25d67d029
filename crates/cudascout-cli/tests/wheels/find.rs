use std::path::Path;

use cudascout_core::Version;
use xtask::packages::{CUDA_13, WINDOWS_CUDA_13};

use crate::{
    create_wheels_shell,
    support::{CommandOutput, Shell},
};

#[test]
fn accepts_healthy_wheels() {
    assert_eq!(
        create_wheels_shell()
            .run_json(&["doctor", "--gpu", "H100", "--require", "cudnn@9.29"])
            .assert_exit_code(0)
            .list_problems(),
        [""; 0]
    );
}

#[test]
fn finds_wheel_paths_and_versions() {
    let (shell, nvidia) = (create_wheels_shell(), CUDA_13.get_site_packages().join("nvidia"));
    for (name, versions, path) in [
        ("toolkit", "13.5.79 for 13.5", "cu13"),
        ("nvcc", "13.5.79 for 13.5", "cu13/bin/nvcc"),
        ("ptxas", "13.5.79 for 13.5", "cu13/bin/ptxas"),
        ("cudart", "13.5.76 for 13.5", "cu13/lib/libcudart.so.13"),
        ("cublas", "13.11.0 for 13.5", "cu13/lib/libcublas.so.13"),
        ("libdevice", "? for 13.5", "cu13/nvvm/libdevice/libdevice.10.bc"),
        ("cudadevrt", "? for 13.5", "cu13/lib/libcudadevrt.a"),
        ("cudnn", "9.29.0 for 13.5", "cudnn/lib/libcudnn.so.9"),
    ] {
        assert_eq!(
            shell.describe_component(name),
            format!("{versions}, pip: {}", nvidia.join(path).display())
        );
    }
    assert!(shell.describe_component("nccl").starts_with("2.32.7 for 13."));
    assert_eq!(
        Path::new(&shell.get_component_field("cudnn", "include_dir")),
        nvidia.join("cudnn/include")
    );
}

#[test]
fn matches_cudnn_reported_cuda_version() {
    let shell = create_wheels_shell();
    let script = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).cudnnGetCudartVersion())";
    let mut python = shell.create_command(CUDA_13.get_path().join("bin/python"));
    let output = CommandOutput::from_command(python.args([
        "-c",
        script,
        &shell.get_component_field("cudnn", "path"),
    ]))
    .assert_exit_code(0);
    let cuda = Version::from_cuda_code(output.stdout.trim().parse().unwrap());
    assert_eq!(shell.get_component_field("cudnn", "built_for_cuda"), cuda.to_string());
}

#[test]
fn matches_nvcc_supported_architectures() {
    let shell = create_wheels_shell();
    let flags = shell
        .run_cudascout(&["arch", "--gpu", "T4", "--gpu", "RTX 5090", "--format", "nvcc"])
        .assert_exit_code(0);
    let compile = |flags: &str| {
        let mut nvcc = shell.create_command(shell.get_component_field("nvcc", "path"));
        CommandOutput::from_command(
            nvcc.args(flags.split_whitespace()).args(["--dryrun", "-c", "a.cu"]),
        )
        .exit_code
    };
    assert_eq!(compile(&flags.stdout), 0);
    shell
        .run_cudascout(&["arch", "--gpu", "V100"])
        .assert_exit_code(1)
        .assert_output_contains("CUDA 12.9");
    assert_ne!(compile("-arch=sm_70"), 0);
}

#[test]
fn finds_windows_wheels_under_root() {
    let (shell, nvidia) =
        (Shell::for_root(&WINDOWS_CUDA_13.get_path()), r"C:\Python311\Lib\site-packages\nvidia");
    shell.assert_healthy();
    for (name, versions, path) in [
        ("nvcc", "13.5.79 for 13.5", r"cu13\bin\nvcc.exe"),
        ("cudart", "13.5.76 for 13.5", r"cu13\bin\x86_64\cudart64_13.dll"),
        ("cudnn", "9.29.0 for 13.5", r"cudnn\bin\cudnn64_9.dll"),
    ] {
        assert_eq!(shell.describe_component(name), format!(r"{versions}, pip: {nvidia}\{path}"));
    }
    assert_eq!(
        shell.get_component_field("cudart", "link_library"),
        format!(r"{nvidia}\cu13\lib\x64\cudart.lib")
    );
}
