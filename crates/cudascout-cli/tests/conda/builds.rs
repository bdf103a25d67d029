use xtask::packages::{CONDA_12, CUDA_13};

use crate::{
    create_conda_shell,
    support::{Shell, builds::list_cmake_programs},
};

/// Creates a shell in the state after `conda activate`, with conda's compiler and its directories
/// in the compiler flags.
fn create_activated_shell() -> Shell {
    let shell = create_conda_shell();
    let variables = shell.run_program(&["bash", "-c", "for script in $CONDA_PREFIX/etc/conda/activate.d/*.sh; do . $script >/dev/null; done; env -0"]).assert_exit_code(0);
    let variables = variables.stdout.split('\0').filter_map(|entry| entry.split_once('='));
    variables
        .filter(|(name, _)| !["HOME", "PWD", "_"].contains(name))
        .fold(shell, |shell, (name, value)| shell.with_variable(name, value))
}

#[test]
fn builds_examples() {
    for (cmake, shell) in
        list_cmake_programs().iter().zip([create_conda_shell(), create_activated_shell()])
    {
        shell
            .build_stock_example(cmake)
            .assert_output_contains("nvcc 12090, headers 12090, runtime 12090");
        shell
            .build_cudnn_example(cmake, &[])
            .assert_output_contains("cuDNN 91002, with the headers of 91002, for CUDA 12090");
    }
    create_conda_shell()
        .build_cargo_example()
        .assert_output_contains("cuDNN 91002, for CUDA 12090");
}

#[test]
fn avoids_conda_runtime_with_explicit_toolkit() {
    let (wheels, [_, cmake]) =
        (CUDA_13.get_site_packages().join("nvidia/cu13"), list_cmake_programs());
    let shell = create_activated_shell().with_variable("CUDAToolkit_ROOT", &wheels);
    shell
        .write_file("CMakeLists.txt", "project(p CXX)\nfind_package(CUDAToolkit)\n")
        .run_json(&["check", "--", &cmake, "."])
        .assert_exit_code(1)
        .get_finding("toolkit-mixed");
    shell
        .build_stock_example(&cmake)
        .assert_output_contains("nvcc 13050, headers 13050, runtime 13050");
}

#[test]
fn prefers_explicit_cudnn_to_conda() {
    let (wheels, [_, cmake]) = (CUDA_13.get_site_packages().join("nvidia"), list_cmake_programs());
    let toolkit = format!("-DCUDAToolkit_ROOT={}", wheels.join("cu13").display());
    for variable in ["CUDNN_ROOT", "CUDNN_PATH"] {
        let shell = create_activated_shell().with_variable(variable, wheels.join("cudnn"));
        shell
            .build_cudnn_example(&cmake, &[&toolkit])
            .assert_output_contains("cuDNN 92900, with the headers of 92900, for CUDA 13050");
    }
    // Simulates a project's Find module, which searches for `libcudnn.so` under `CUDNN_ROOT` and
    // then in the default paths.
    let shell = create_activated_shell().with_variable("CUDNN_ROOT", wheels.join("cudnn"));
    shell.write_file("CMakeLists.txt", "cmake_minimum_required(VERSION 3.25)\nproject(p CXX)\nfind_library(L cudnn PATHS $ENV{CUDNN_ROOT} PATH_SUFFIXES lib)\nfile(REAL_PATH ${L} L)\nmessage(STATUS ${L})\n");
    shell
        .run_cudascout(&["run", "--cuda", "13", "--", &cmake, "-B", "b"])
        .assert_exit_code(0)
        .assert_output_contains("nvidia/cudnn/lib/libcudnn.so.9");
}

#[test]
fn matches_nvcc_in_check() {
    let (shell, nvcc) = (create_conda_shell(), CONDA_12.get_path().join("bin/nvcc"));
    let archs = ["35", "50", "70", "88", "90a", "101", "103f", "107", "110", "121"];
    shell.assert_check_agrees_with_nvcc(
        nvcc.to_str().unwrap(),
        &archs,
        &["g++", "x86_64-conda-linux-gnu-g++", &shell.create_unsupported_gcc()],
    );
}
