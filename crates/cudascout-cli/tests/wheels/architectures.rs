//! Builds under `run` contain device code for the architectures that it reports.

use std::collections::BTreeSet;

use xtask::packages::CUDA_13;

use crate::{
    create_wheels_shell,
    support::{PROGRAM, Shell, builds::list_cmake_programs},
};

pub fn create_shell_with_kernel() -> Shell {
    let shell = create_wheels_shell();
    shell.write_file("k.cu", "__global__ void k() {}\n");
    shell
}

/// Returns the SASS architectures that cuobjdump lists for `file`.
pub fn list_sass_architectures(shell: &Shell, file: &str) -> String {
    let cuobjdump = CUDA_13.get_site_packages().join("nvidia/cu13/bin/cuobjdump");
    let listing = shell
        .run_program(&[cuobjdump.to_str().unwrap(), "--list-elf", file])
        .assert_exit_code(0)
        .stdout;
    let archs = BTreeSet::from_iter(listing.split('.').filter(|part| part.starts_with("sm_")));
    Vec::from_iter(archs).join(" ")
}

#[test]
fn adds_arch_flags_only_to_nvcc_calls_without_any() {
    let shell = create_shell_with_kernel();
    let script = r#"set -e; nvcc -c k.cu -o plain.o; nvcc -ptx k.cu
        nvcc -gencode arch=compute_89,code=sm_89 -c k.cu -o own.o
        NVCC_APPEND_FLAGS=-arch=sm_86 nvcc -c k.cu -o flags.o
        test -f "$(dirname "$(command -v nvcc)")/../include/cuda.h""#;
    shell.write_file("build.sh", script);
    shell
        .run_cudascout(&["run", "--gpu", "A100", "--gpu", "H100", "--", "sh", "build.sh"])
        .assert_exit_code(0);
    let archs = ["plain.o", "own.o", "flags.o"].map(|file| list_sass_architectures(&shell, file));
    assert_eq!(archs, ["sm_80 sm_90", "sm_89", "sm_86"]);
    shell.run_program(&["grep", "-x", ".target sm_80", "k.ptx"]).assert_exit_code(0);
    let nested_doctor =
        shell.run_cudascout(&["run", "--gpu", "A100", "--", PROGRAM, "doctor", "--strict"]);
    nested_doctor.assert_exit_code(0).assert_output_contains("13.5");
}

#[test]
fn overrides_project_default_and_cached_list() {
    let ([_, cmake], shell) = (list_cmake_programs(), create_shell_with_kernel());
    shell.write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.24)\nif(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)\n\
         set(CMAKE_CUDA_ARCHITECTURES 86)\nendif()\nproject(p CUDA)\nadd_library(k k.cu)\n",
    );
    let script = format!("{cmake} -B b && {cmake} --build b");
    for (gpu, arch) in [("A100", "sm_80"), ("T4", "sm_75")] {
        shell.run_cudascout(&["run", "--gpu", gpu, "--", "sh", "-c", &script]).assert_exit_code(0);
        assert_eq!(list_sass_architectures(&shell, "b/libk.a"), arch);
    }
    shell
        .run_cudascout(&["run", "--", &cmake, "--build", "b"])
        .assert_line_contains_all(&["cudascout: ", "configured"]);
}

#[test]
fn builds_for_gpu_with_legacy_findcuda() {
    let ([cmake, _], shell) = (list_cmake_programs(), create_shell_with_kernel());
    shell.write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.12)\nproject(p CXX)\nfind_package(CUDA REQUIRED)\n\
         cuda_add_library(k k.cu)\n",
    );
    for (gpu, arch) in [("A100", "sm_80"), ("H100", "sm_90")] {
        shell.run_cudascout(&["run", "--gpu", gpu, "--", &cmake, "-B", "b"]).assert_exit_code(0);
        shell.run_program(&[&cmake, "--build", "b"]).assert_exit_code(0);
        assert_eq!(list_sass_architectures(&shell, "b/libk.a"), arch);
    }
}

#[test]
fn ignores_cached_list_overridden_by_project() {
    let ([_, cmake], shell) = (list_cmake_programs(), create_shell_with_kernel());
    let check =
        |tree| shell.run_cudascout(&["check", "--gpu", "T4", "--", &cmake, "--build", tree]);
    shell.write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.24)\nproject(p CUDA)\nif(OWN)\n\
         set(CMAKE_CUDA_ARCHITECTURES 75 90)\nendif()\nadd_library(k k.cu)\n",
    );
    shell.run_cudascout(&["run", "--gpu", "H100", "--", &cmake, "-B", "b"]).assert_exit_code(0);
    check("b")
        .assert_exit_code(1)
        .assert_output_contains_all(&["arch-not-built", "-DCMAKE_CUDA_ARCHITECTURES=75"]);
    shell
        .run_cudascout(&["run", "--gpu", "H100", "--", &cmake, "-B", "b", "-DOWN=1"])
        .assert_exit_code(0);
    check("b").assert_exit_code(0).assert_output_contains_all(&["75;90", "No problems found"]);
}
