//! `explain` on logs of real CMake and CTest runs with CUDA 12.

use std::fs;

use xtask::packages::NEWEST_CMAKE;

use crate::{create_conda_shell, support::CommandOutput};

const PROJECT: &str = "\
cmake_minimum_required(VERSION 3.20)
project(p CUDA)
message(STATUS \"CMAKE_CUDA_ARCHITECTURES=${CMAKE_CUDA_ARCHITECTURES}\")
add_executable(app main.cu)
enable_testing()
add_test(NAME fills COMMAND app)
";

/// Builds and tests a program that returns `status`, and explains the log for an RTX 2080 Ti.
fn build_and_explain(architectures: &str, status: u8) -> CommandOutput {
    let shell = create_conda_shell().with_path_prefix(NEWEST_CMAKE.get_path().join("bin"));
    fs::write(shell.home.path().join("CMakeLists.txt"), PROJECT).unwrap();
    fs::write(shell.home.path().join("main.cu"), format!("int main() {{ return {status}; }}"))
        .unwrap();
    let script = format!(
        "exec 2>&1; cmake -B b -DCMAKE_CUDA_ARCHITECTURES={architectures} && cmake --build b -v && ctest --test-dir b"
    );
    let log = CommandOutput::from_command(shell.create_command("sh").args(["-c", &script])).stdout;
    shell
        .run_with_input(&["explain", "--json", "--gpu", "2080ti"], log.as_bytes())
        .assert_exit_code(0)
}

#[test]
fn accepts_successful_build() {
    assert_eq!(build_and_explain("52", 0).list_problems(), [""; 0]);
}

#[test]
fn attributes_failed_test_to_arch_list() {
    assert_eq!(
        build_and_explain("86", 1)
            .assert_output_contains("-DCMAKE_CUDA_ARCHITECTURES=75")
            .list_problems()[0],
        "error arch-not-built"
    );
}

#[test]
fn reports_rejected_arch_list() {
    assert_eq!(build_and_explain("7.5", 0).list_problems()[0], "error arch-invalid");
    assert_eq!(build_and_explain("30", 0).list_problems()[0], "error arch-unsupported");
}
