use std::fs;

use xtask::packages::{CUDA_13, MESON};

use crate::{
    create_wheels_shell,
    support::{PROGRAM, Shell, builds::list_cmake_programs},
};

const EXPECTED_CUDNN_OUTPUT: &str = "cuDNN 92900, with the headers of 92900, for CUDA 13050";

fn get_wheel_path(directory: &str) -> String {
    CUDA_13.get_site_packages().join("nvidia").join(directory).to_str().unwrap().to_owned()
}

#[test]
fn runs_stock_cmake_example_after_cache_removal() {
    for cmake in list_cmake_programs() {
        create_wheels_shell()
            .build_stock_example(&cmake)
            .assert_output_contains("nvcc 13050, headers 13050, runtime 13050");
    }
}

#[test]
fn builds_cudnn_example() {
    for cmake in list_cmake_programs() {
        create_wheels_shell()
            .build_cudnn_example(&cmake, &[])
            .assert_output_contains(EXPECTED_CUDNN_OUTPUT);
    }
}

#[test]
fn fails_configuration_without_cudnn() {
    let ([cmake, _], shell) = (
        list_cmake_programs(),
        Shell::for_live_host().with_variable("CUDA_HOME", get_wheel_path("cu13/../../nowhere")),
    );
    shell
        .configure_cudnn_example(&cmake, &[])
        .assert_exit_code(1)
        .assert_output_contains("hint-invalid");
    let shell = Shell::for_live_host();
    shell
        .configure_cudnn_example(&cmake, &[])
        .assert_exit_code(1)
        .assert_output_contains_all(&["library-not-found", "/usr"])
        .assert_output_contains("CUDNN_ROOT")
        .assert_output_contains("-DUSE_CUDNN=0");
    shell
        .build_cudnn_example(&cmake, &["-DUSE_CUDNN=0"])
        .assert_output_contains("built without cuDNN");
}

#[test]
fn finds_cudnn_root_without_cudascout() {
    let root = format!("-DCUDNN_ROOT={}", get_wheel_path("cudnn"));
    for cmake in list_cmake_programs() {
        Shell::for_live_host()
            .build_cudnn_example(&cmake, &["-DCUDASCOUT_EXECUTABLE=", &root])
            .assert_output_contains(EXPECTED_CUDNN_OUTPUT);
    }
}

#[test]
fn sets_compiler_and_checks_versions_in_modules() {
    let project = r#"cmake_minimum_required(VERSION 3.25)
        list(APPEND CMAKE_MODULE_PATH "${CMAKE_SOURCE_DIR}/modules")
        include(CudaScout)
        project(p CXX CUDA)
        find_package(CUDAToolkit REQUIRED)
        find_package(CUDNN 10 QUIET)
        message(STATUS "ten: ${CUDNN_FOUND}")
        find_package(CUDNN 9.1...<10 REQUIRED)
        find_package(NCCL 2.32.7 EXACT REQUIRED)
        find_package(TensorRT QUIET)
        message(STATUS "${CUDAToolkit_VERSION} ${CUDNN_VERSION} ${NCCL_VERSION} ${TensorRT_FOUND} ${CMAKE_CUDA_ARCHITECTURES}")"#;
    for cmake in list_cmake_programs() {
        let shell = create_wheels_shell();
        shell
            .write_file("CMakeLists.txt", project)
            .run_cudascout(&["cmake", "modules"])
            .assert_exit_code(0);
        let configure = [
            &cmake,
            "-B",
            "b",
            &format!("-DCUDASCOUT_EXECUTABLE={PROGRAM}"),
            "-DCUDASCOUT_GPU=T4;A10",
        ];
        shell
            .run_program(&configure)
            .assert_exit_code(0)
            .assert_output_contains("ten: FALSE")
            .assert_output_contains("13.5.79 9.29.0 2.32.7 FALSE 75-real;86");
        fs::remove_dir_all(shell.home.path().join(".cache")).unwrap();
        shell.run_program(&configure).assert_exit_code(0).assert_output_contains("13.5.79 9.29.0");
        shell
            .run_program(&[&cmake, "-B", "b", "-DCUDASCOUT_GPU=H100"])
            .assert_exit_code(0)
            .assert_output_contains("FALSE 90\n");
        shell
            .run_program(&[&cmake, "-B", "b", "-DCMAKE_CUDA_ARCHITECTURES=52;75"])
            .assert_exit_code(1)
            .assert_output_contains("arch-unsupported");
    }
}

#[test]
fn builds_cargo_example() {
    create_wheels_shell()
        .build_cargo_example()
        .assert_output_contains("cuDNN 92900, for CUDA 13050");
}

#[test]
fn links_libraries_and_compiles_for_gpu() {
    let shell = create_wheels_shell();
    shell.write_file("a.cu", "#include <cuda.h>\n#include <cudnn.h>\n__global__ void k() {}\nint main(int n, char **) { return cudnnGetVersion() != 92900; }\n");
    shell
        .run_cudascout(&["run", "--gpu", "A100", "--", "nvcc", "a.cu", "-lcudnn", "-o", "a"])
        .assert_exit_code(0)
        .assert_line_contains_all(&["80", "A100"]);
    shell
        .run_program(&[&get_wheel_path("cu13/bin/cuobjdump"), "--list-elf", "a"])
        .assert_output_contains("sm_80");
    shell.write_file(
        "d.c",
        "#include <cuda.h>\nint main() { CUdeviceptr p; return cuInit(0) + cuMemAlloc(&p, 1); }\n",
    );
    shell.run_cudascout(&["run", "--", "gcc", "d.c", "-lcuda", "-o", "d"]).assert_exit_code(0);
    fs::remove_dir_all(shell.home.path().join(".cache")).unwrap();
    shell.run_program(&["sh", "-c", "./a"]).assert_exit_code(0);
}

#[test]
fn matches_nvcc_in_check() {
    let shell = create_wheels_shell();
    let archs = ["52", "70", "75", "8.6", "87", "90a", "90f", "100f", "101", "107", "121a", "999"];
    shell.assert_check_agrees_with_nvcc(
        &get_wheel_path("cu13/bin/nvcc"),
        &archs,
        &["g++", "/usr/bin", "no-such-compiler", &shell.create_unsupported_gcc()],
    );
    shell.write_file("a.cu", "int main() {}\n").assert_check_agrees(&[
        &get_wheel_path("cu13/bin/nvcc"),
        "a.cu",
        "-lcudnn",
    ]);
}

#[test]
fn matches_cmake_in_check() {
    let compiler = format!("-DCMAKE_CUDA_COMPILER={}", get_wheel_path("cu13/bin/nvcc"));
    for (cmake, lists) in list_cmake_programs()
        .iter()
        .zip([["7.5", "100f", "all-major"], ["70;75", "120f-real", "sm_80"]])
    {
        let shell = create_wheels_shell();
        shell.write_file(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.24)\nproject(p CUDA)\n",
        );
        for list in lists {
            shell.assert_check_agrees(&[
                cmake,
                "-B",
                "b",
                &compiler,
                "-D",
                &format!("CMAKE_CUDA_ARCHITECTURES:STRING={list}"),
            ]);
        }
    }
    let ([_, cmake], shell) = (list_cmake_programs(), create_wheels_shell());
    shell.write_file("CMakeLists.txt", "cmake_minimum_required(VERSION 3.24)\nproject(p CXX CUDA)\nfind_package(CUDAToolkit REQUIRED)\n");
    shell.assert_check_agrees(&[&cmake, "-B", "b"]);
    shell.assert_check_agrees(&[&cmake, "-B", "b", &compiler]);
}

#[test]
fn reconfigures_build_directory_in_fix() {
    let ([_, cmake], shell) = (list_cmake_programs(), create_wheels_shell());
    shell.write_file("k.cu", "__global__ void k() {}\n").write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.24)\nproject(p CUDA)\nadd_library(k k.cu)\n",
    );
    shell.run_cudascout(&["run", "--gpu", "H100", "--", &cmake, "-B", "b"]).assert_exit_code(0);
    let check = ["check", "--gpu", "A100", "--", &cmake, "--build", "b"];
    shell
        .run_script(
            shell.run_json(&check).assert_exit_code(1).parse_json()["corrected"].as_str().unwrap(),
        )
        .assert_exit_code(0);
    shell
        .run_program(&[&get_wheel_path("cu13/bin/cuobjdump"), "--list-elf", "b/libk.a"])
        .assert_output_contains("sm_80");
    shell.run_cudascout(&check).assert_exit_code(0);
}

#[test]
fn recreates_cache_after_env() {
    let script = r#"eval "$(cudascout env)"; rm -r .cache; cudascout run -- nvcc -V"#;
    create_wheels_shell()
        .run_script(script)
        .assert_exit_code(0)
        .assert_output_contains("release 13.5");
}

#[test]
fn shares_prefix_between_parallel_runs() {
    let shell = create_wheels_shell();
    let outputs = std::thread::scope(|scope| {
        let runs: Vec<_> = (0..6)
            .map(|_| {
                scope.spawn(|| {
                    shell.run_cudascout(&[
                        "run",
                        "--",
                        "sh",
                        "-c",
                        "test -e $CUDA_HOME/lib64/libcudnn.so && echo $CUDA_HOME",
                    ])
                })
            })
            .collect();
        Vec::from_iter(runs.into_iter().map(|run| run.join().unwrap().assert_exit_code(0).stdout))
    });
    assert!(outputs.iter().all(|output| *output == outputs[0]));
    let roots = shell.run_script("ls -A .cache/cudascout/roots | cut -d- -f1").stdout;
    assert_eq!(roots, "cuda13\n");
}

#[test]
fn builds_for_gpu_with_make_and_meson() {
    let shell = create_wheels_shell()
        .with_variable("VIRTUAL_ENV", CUDA_13.get_path())
        .with_path_prefix(MESON.get_path().join("bin"));
    shell
        .write_file("k.cu", "__global__ void k() {}\nint main() { return 0; }\n")
        .write_file("Makefile", "k.o: k.cu\n\tnvcc -c k.cu\n")
        .write_file("meson.build", "project('k', 'cuda', 'cpp')\nexecutable('k', 'k.cu', dependencies: dependency('cuda'))\n");
    for command in [&["make"][..], &["meson", "setup", "b"], &["meson", "compile", "-C", "b"]] {
        shell
            .run_cudascout(&[&["run", "--gpu", "A100", "--"], command].concat())
            .assert_exit_code(0);
    }
    for file in ["k.o", "b/k"] {
        assert_eq!(
            shell.run_json(&["inspect", file, "--gpu", "A100"]).get_verdicts(file),
            "native"
        );
    }
}

#[test]
fn finds_wheel_cccl_in_cmake() {
    let ([_, cmake], shell) = (list_cmake_programs(), create_wheels_shell());
    let project = "cmake_minimum_required(VERSION 3.21)\nproject(p CXX)\nfind_package(CCCL CONFIG REQUIRED)\n";
    shell.write_file("CMakeLists.txt", project);
    shell
        .run_cudascout(&["run", "--", &cmake, "-B", "b"])
        .assert_exit_code(0)
        .assert_output_contains("Found Thrust");
}

#[test]
fn fixes_wrong_library_root_for_make() {
    let shell = create_wheels_shell();
    shell.write_file(
        "a.cpp",
        "#include <nccl.h>\nint main() { int v; return ncclGetVersion(&v); }\n",
    );
    shell.write_file(
        "Makefile",
        "a:\n\tg++ a.cpp -I$(NCCL_HOME)/include -L$(NCCL_HOME)/lib -lnccl\n",
    );
    let finding =
        shell.run_json(&["check", "--", "make", "NCCL_HOME=/nowhere"]).get_finding("hint-invalid");
    let output = shell.run_script(finding["fixes"][0].as_str().unwrap()).assert_exit_code(0);
    assert!(!output.stderr.contains("warning"), "{}", output.stderr);
}

#[test]
fn passes_toolkit_to_meson_dependency_and_to_bin_path_of_makefile() {
    let shell = (Shell::for_live_host().with_variable("VIRTUAL_ENV", CUDA_13.get_path()))
        .with_path_prefix(MESON.get_path().join("bin"));
    let makefile = "CUDA_BIN_PATH ?= $(CUDA_PATH)/bin\nall:\n\t$(CUDA_BIN_PATH)/nvcc --version\n";
    shell
        .write_file("meson.build", "project('p', 'cpp')\ndependency('cuda', version: '>=13')\n")
        .write_file("Makefile", makefile);
    for command in [&["meson", "setup", "build"][..], &["make"]] {
        shell
            .run_cudascout(&[&["run", "--gpu", "H100", "--"], command].concat())
            .assert_exit_code(0);
    }
}
