use std::path::PathBuf;

use xtask::packages::{CONDA_12, CUDA_13};

use crate::{create_conda_shell, support::Shell};

#[test]
fn accepts_healthy_environment() {
    assert_eq!(
        create_conda_shell()
            .run_json(&["doctor", "--gpu", "V100", "--require", "cudnn@9.10"])
            .assert_exit_code(0)
            .list_problems(),
        [""; 0]
    );
}

fn get_wheel_path(directory: &str) -> PathBuf {
    CUDA_13.get_site_packages().join("nvidia").join(directory)
}

#[test]
fn finds_package_paths_and_versions() {
    let prefix = CONDA_12.get_path();
    for shell in [create_conda_shell(), Shell::for_live_host().with_path_prefix(prefix.join("bin"))]
    {
        for (name, versions, path) in [
            ("nvcc", "12.9.86 for 12.9", "bin/nvcc"),
            ("cudart", "12.9.79 for 12.9", "lib/libcudart.so.12"),
            ("cudnn", "9.10.2 for 12.9", "lib/libcudnn.so.9"),
            ("nccl", "2.26.5 for 12.8", "lib/libnccl.so.2"),
        ] {
            assert_eq!(
                shell.describe_component(name),
                format!("{versions}, conda: {}", prefix.join(path).display())
            );
        }
        let headers = PathBuf::from(shell.get_component_field("cudart", "include_dir"));
        assert_eq!(headers, prefix.join("targets/x86_64-linux/include"));
    }
}

#[test]
fn warns_of_cuda_home_and_path_conflict() {
    let shell = Shell::for_live_host()
        .with_path_prefix(CONDA_12.get_path().join("bin"))
        .with_variable("CUDA_HOME", get_wheel_path("cu13"))
        .with_variable("LD_LIBRARY_PATH", CONDA_12.get_path().join("lib"));
    let found = shell.run_json(&["find", "cudart"]).assert_exit_code(0);
    assert_eq!(found.list_problems(), ["warning toolkit-mixed"]);
    assert_eq!(
        found.parse_json()["path"],
        get_wheel_path("cu13/lib/libcudart.so.13").to_str().unwrap()
    );
    assert_eq!(found.parse_json()["include_dir"], get_wheel_path("cu13/include").to_str().unwrap());
    shell.run_cudascout(&["doctor"]).assert_output_contains_all(&[
        "toolkit-mixed",
        "CUDA_HOME",
        "13.5",
        "12.9",
    ]);
}

#[test]
fn rejects_cuda_12_cudnn_with_toolkit_13() {
    let shell = Shell::for_live_host()
        .with_variable("CUDA_HOME", get_wheel_path("cu13"))
        .with_variable("CUDNN_ROOT", CONDA_12.get_path());
    let output = shell.run_cudascout(&["find", "cudnn"]).assert_exit_code(1);
    output.assert_output_contains_all(&["library-cuda-mismatch", "9.10.2", "12.9", "13.5"]);
    assert_eq!(shell.list_doctor_problems(), ["error library-cuda-mismatch"]);
}

#[test]
fn uses_headers_and_library_of_explicit_root() {
    let shell_with_root = create_conda_shell().with_variable("CUDNN_ROOT", get_wheel_path("cudnn"));
    shell_with_root
        .run_cudascout(&["find", "cudnn"])
        .assert_exit_code(1)
        .assert_output_contains("library-cuda-mismatch");
    let found = shell_with_root
        .with_variable("CUDAToolkit_ROOT", get_wheel_path("cu13"))
        .run_json(&["find", "cudnn"])
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(found["path"], get_wheel_path("cudnn/lib/libcudnn.so.9").to_str().unwrap());
    assert_eq!(found["include_dir"], get_wheel_path("cudnn/include").to_str().unwrap());
}
