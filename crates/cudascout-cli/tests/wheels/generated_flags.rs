//! `check` and `run` read the flags that real CMake and Meson generate.

use xtask::packages::{CUDA_13, MESON, NEWEST_CMAKE};

use crate::support::{CommandOutput, Shell};

/// Creates a project with one kernel, whose `CMakeLists.txt` continues with `commands`.
fn create_project(commands: &str) -> Shell {
    let shell = Shell::for_live_host()
        .with_path_prefix(MESON.get_path().join("bin"))
        .with_path_prefix(NEWEST_CMAKE.get_site_packages().join("cmake/data/bin"))
        .with_path_prefix(CUDA_13.get_path().join("bin"))
        .without_replay();
    shell
        .write_file("k.cu", "__global__ void clear_value(int *value) { *value = 0; }\n")
        .write_file(
            "CMakeLists.txt",
            &format!("cmake_minimum_required(VERSION 3.20)\n{commands}\n"),
        );
    shell
}

fn run_command(shell: &Shell, command: &str) -> CommandOutput {
    shell.run_cudascout(&Vec::from_iter(command.split(' ')))
}

/// Asserts that `build_command` is rejected for an L4, and that the corrected command contains
/// `option` and builds `b/libk.a` for that GPU.
#[track_caller]
fn assert_option_fixes_build(shell: &Shell, build_command: &str, option: &str) {
    let output = run_command(shell, &format!("--json check --gpu L4 -- {build_command}"));
    assert_eq!(output.list_problems(), ["error arch-not-built"]);
    let output =
        run_command(shell, &format!("--json run --gpu L4 -- {build_command}")).assert_exit_code(1);
    let corrected = output.parse_json()["corrected"].as_str().unwrap().to_owned();
    assert!(corrected.contains(option), "{corrected}");
    shell.run_script(&corrected).assert_exit_code(0);
    run_command(shell, "inspect --strict --gpu L4 b/libk.a").assert_exit_code(0);
}

#[test]
fn stops_before_building_target_property_for_other_gpu() {
    let shell = create_project(
        "project(k CUDA)\nadd_library(k k.cu)\nset_target_properties(k PROPERTIES CUDA_ARCHITECTURES ${CUTLASS_NVCC_ARCHS})",
    );
    run_command(&shell, "run --gpu L4 -- cmake -B b -GNinja -DCUTLASS_NVCC_ARCHS=90a")
        .assert_exit_code(1)
        .assert_output_contains_all(&["error[arch-not-built]", "-DCUTLASS_NVCC_ARCHS=89"]);
    assert_option_fixes_build(&shell, "cmake --build b", "-DCUTLASS_NVCC_ARCHS=89");
}

#[test]
fn reads_find_cuda_scripts_of_both_generators() {
    for (generator, build_command) in [("", "make -C b"), (" -GNinja", "ninja -C b")] {
        let shell = create_project(
            "project(k CXX)\nfind_package(CUDA REQUIRED)\ncuda_select_nvcc_arch_flags(CUDA_NVCC_FLAGS ${CUDA_ARCH_LIST})\ncuda_add_library(k k.cu)",
        );
        run_command(&shell, &format!("run --gpu L4 -- cmake -B b -DCUDA_ARCH_LIST=9.0{generator}"))
            .assert_exit_code(1);
        assert_option_fixes_build(&shell, build_command, "-DCUDA_ARCH_LIST=8.9");
    }
}

#[test]
fn runs_build_with_unsupported_arch_that_check_reports() {
    let shell = create_project(
        "project(mxnet CUDA)\nset(MXNET_CUDA_ARCH Auto CACHE STRING \"\")\nadd_library(k k.cu)\ntarget_compile_options(k PRIVATE -gencode=arch=compute_53,code=sm_53)",
    );
    run_command(&shell, "run --gpu T4 -- cmake -B b").assert_exit_code(0);
    let output = run_command(&shell, "--json check --gpu T4 -- cmake --build b")
        .assert_output_contains_all(&["-DMXNET_CUDA_ARCH=7.5", "cudascout run"]);
    assert_eq!(output.list_problems(), ["warning arch-unsupported"]);
    shell.run_script("cmake --build b && cmake --build b --target clean").assert_exit_code(0);
    run_command(&shell, "run --gpu T4 -- cmake --build b").assert_exit_code(0);

    let script = "sed -i 's/\\(COMPILER_VERSION\\) \"13.5[.0-9]*\"/\\1 \"13.0.88\"/' b/CMakeFiles/*/CMakeCUDACompiler.cmake";
    shell.run_script(script).assert_exit_code(0);
    run_command(&shell, "run --gpu T4 --strict -- cmake --build b")
        .assert_exit_code(1)
        .assert_line_contains_all(&["warning[toolkit-mixed]", "13.0", "13.5"]);
}

#[test]
fn reads_meson_build_directory() {
    let shell = create_project("");
    shell.write_file(
        "meson.build",
        "project('k', 'cuda')\nstatic_library('k', 'k.cu', cuda_args: ['-arch=sm_90'])\n",
    );
    run_command(&shell, "run --gpu L4 -- meson setup b")
        .assert_exit_code(1)
        .assert_output_contains("error[arch-not-built]");
    for command in ["meson compile -C b", "ninja -C b"] {
        let output = run_command(&shell, &format!("--json check --gpu L4 -- {command}"));
        assert_eq!(output.list_problems(), ["error arch-not-built"]);
        run_command(&shell, &format!("check --strict --gpu H100 -- {command}")).assert_exit_code(0);
    }
}

#[test]
fn replaces_cached_list_of_onnxruntime() {
    let shell = create_project("project(onnxruntime CUDA)\nadd_library(k k.cu)");
    let script = "for word; do case $word in --cmake_extra_defines=*) definition=-D${word#*=};; esac; done\ncmake -GNinja -B build/Linux/Debug $definition && ninja -C build/Linux/Debug\n";
    shell.write_file("build.sh", script);
    run_command(&shell, "run --gpu T4 -- sh build.sh --use_cuda").assert_exit_code(0);
    run_command(&shell, "check --gpu H100 -- sh build.sh --use_cuda")
        .assert_output_contains("CMAKE_CUDA_ARCHITECTURES=75 in CMakeCache.txt");
    run_command(&shell, "run --gpu H100 -- sh build.sh --use_cuda").assert_exit_code(0);
    run_command(&shell, "inspect --strict --gpu H100 build/Linux/Debug/libk.a").assert_exit_code(0);
}

#[test]
fn names_kokkos_option_instead_of_repeating_flag() {
    let shell = create_project(
        "project(Kokkos NONE)\nmessage(FATAL_ERROR \"CUDA enabled but no NVIDIA GPU architecture currently enabled and auto-detection failed.\")",
    );
    let output = run_command(&shell, "run --gpu L4 -- cmake -B b -DCMAKE_CUDA_ARCHITECTURES=89")
        .assert_output_contains("-DKokkos_ARCH_ADA89=ON");
    assert!(!output.stderr.contains("-DCMAKE_CUDA_ARCHITECTURES"), "{}", output.stderr);
}

#[test]
fn warns_about_library_that_configure_step_omits() {
    let shell = create_project(
        "project(k NONE)\noption(USE_CUTENSOR \"\" ON)\nfind_file(CUTENSOR_INCLUDE cutensor.h)\nfind_path(CUDNN_INCLUDE_DIR cudnn.h)",
    );
    let output = run_command(&shell, "run --gpu L4 -- cmake -B b")
        .assert_exit_code(0)
        .assert_line_contains_all(&["warning[library-not-found]", "cuTENSOR"]);
    assert_eq!(output.stderr.matches("warning[").count(), 1, "{}", output.stderr);
    run_command(&shell, "run --strict --gpu L4 -- cmake -B b -DUSE_CUTENSOR=OFF")
        .assert_exit_code(0);
}

/// kmcuda has a default for its own variable, which is not in the cache.
#[test]
fn names_variable_that_has_default_in_project_file() {
    let shell = create_project(
        "project(k CXX)\nfind_package(CUDA REQUIRED)\nif (NOT DEFINED CUDA_ARCH)\nset(CUDA_ARCH \"90\")\nendif()\nset(CUDA_NVCC_FLAGS \"-arch sm_${CUDA_ARCH}\")\ncuda_add_library(k k.cu)",
    );
    run_command(&shell, "run --gpu L4 -- cmake -B b")
        .assert_exit_code(1)
        .assert_output_contains("-DCUDA_ARCH=89");
    assert_option_fixes_build(&shell, "cmake --build b", "-DCUDA_ARCH=89");
}

/// A configured tree keeps its toolkit, and make would reuse the objects of the first one.
#[test]
fn prints_complete_command_for_older_toolkit() {
    let shell = create_project("project(k CUDA)\nadd_library(k k.cu)");
    shell
        .write_file("k.cu", "int get_rate(cudaDeviceProp p) { return p.clockRate; }\n")
        .write_file("Makefile", "k.o:\n\tnvcc -c k.cu\n");
    run_command(&shell, "run --gpu L4 -- cmake -B b").assert_exit_code(0);
    let invocation = "cudascout run --gpu L4 --install --cuda 12.9 --";
    run_command(&shell, "run --gpu L4 --cuda 13 -- cmake --build b").assert_line_contains_all(&[
        &format!("{invocation} cmake -S "),
        &format!(" --fresh && {invocation} cmake --build b"),
    ]);
    run_command(&shell, "run --gpu L4 -- make")
        .assert_output_contains(&format!("{invocation} make -B"));
}

#[test]
fn suggests_list_for_option_with_one_number() {
    let shell = create_project(
        "project(k CUDA)\nadd_library(k k.cu)\nset_target_properties(k PROPERTIES CUDA_ARCHITECTURES \"${CUDA_ARCH}\")",
    );
    let configure = |value| {
        run_command(&shell, &format!("run --gpu T4 --gpu H100 -- cmake -B b -DCUDA_ARCH={value}"))
    };
    let output = configure("75").assert_output_contains("-DCUDA_ARCH=75;90");
    assert!(!output.stderr.contains("build files set"), "{}", output.stderr);
    assert!(!configure("75;90").assert_exit_code(0).stderr.contains("warning["));
}

#[test]
fn keeps_arch_list_in_fix_that_changes_toolkit() {
    let shell = create_project("project(k CUDA)\nadd_library(k k.cu)");
    shell.write_file("k.cu", "int get_rate() { return cudaDeviceProp().clockRate; }\n");
    run_command(&shell, "run --gpu A100 -- cmake -B b").assert_exit_code(0);
    run_command(&shell, "run -- cmake --build b")
        .assert_output_contains("-DCMAKE_CUDA_ARCHITECTURES=80 --fresh");
}
