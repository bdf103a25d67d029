//! `explain` on logs of real nvcc, CMake, CTest, linker and loader failures.

use std::fs;

use xtask::packages::{CUDA_13, NEWEST_CMAKE, OLDEST_CMAKE};

use crate::{
    create_wheels_shell,
    support::{CommandOutput, Shell},
};

const KERNEL: &str = "__global__ void fill(int *out) { int unused; *out = 1; }\nint main() {}\n";

/// Runs `script` with `$CUDA` set to the toolkit root, and returns its output.
fn capture_log(shell: &Shell, script: &str) -> String {
    fs::write(shell.home.path().join("main.cu"), KERNEL).unwrap();
    let mut command = shell.create_command("sh");
    command.env("CUDA", CUDA_13.get_site_packages().join("nvidia/cu13"));
    CommandOutput::from_command(command.args(["-c", &format!("exec 2>&1; {script}")])).stdout
}

fn run_explain(shell: &Shell, options: &[&str], log: &str) -> CommandOutput {
    shell
        .run_with_input(&[&["explain", "--json"], options].concat(), log.as_bytes())
        .assert_exit_code(0)
}

#[track_caller]
fn assert_cause(shell: &Shell, script: &str, code: &str) {
    let log = capture_log(shell, script);
    assert_eq!(
        run_explain(shell, &[], &log).list_problems().first(),
        Some(&format!("error {code}")),
        "{script}\n{log}"
    );
}

#[test]
fn explains_nvcc_failures() {
    for (script, code) in [
        ("$CUDA/bin/nvcc -arch=sm_61 -c main.cu", "arch-unsupported"),
        ("$CUDA/bin/nvcc -arch=8.6 -c main.cu", "arch-invalid"),
        ("$CUDA/bin/nvcc -gencode arch=compute_,code=sm_ -c main.cu", "arch-unspecified"),
        ("$CUDA/bin/nvcc -gencode arch=sm_80,code=sm_80 -c main.cu", "arch-invalid"),
        ("$CUDA/bin/nvcc -dc main.cu && g++ main.o $CUDA/lib/libcudart.so.13", "unrelated"),
        (
            "g++ -x c++ -std=c++14 -I$CUDA/include -I$CUDA/include/cccl -include thrust/sort.h -E /dev/null >/dev/null",
            "library-version-mismatch",
        ),
        (
            "echo 'int f(cudaDeviceProp p) { return p.clockRate; }' >>main.cu; $CUDA/bin/nvcc -c main.cu",
            "library-version-mismatch",
        ),
        (
            "echo 'int cudaResize(int); int main() { return cudaResize(1); }' >a.cpp; g++ a.cpp",
            "unrelated",
        ),
        ("g++ -x c++ -include opencv2/core/cuda.hpp -c /dev/null", "unrelated"),
        ("PATH=/nowhere $CUDA/bin/nvcc -c main.cu", "host-compiler-missing"),
        ("$CUDA/bin/nvcc -ccbin /nowhere/g++ -c main.cu", "host-compiler-missing"),
        ("$CUDA/bin/nvcc -include cudnn.h -c main.cu", "library-headers-missing"),
        ("$CUDA/bin/nvcc -L$CUDA/lib main.cu -lcudnn", "library-not-found"),
        ("echo 'int f() { return cuont; }' >>main.cu; $CUDA/bin/nvcc -c main.cu", "unrelated"),
        (
            "$CUDA/bin/nvcc -c main.cu -Xcompiler -U__GNUC__,-D__GNUC__=99",
            "host-compiler-unsupported",
        ),
        ("$CUDA/bin/nvcc -c main.cu && g++ main.o", "library-not-found"),
        (
            "$CUDA/bin/nvcc -ptx main.cu && sed -i 's/^.version.*/.version 99.0/' main.ptx && $CUDA/bin/ptxas main.ptx",
            "toolkit-mixed",
        ),
    ] {
        assert_cause(&Shell::for_live_host(), script, code);
    }
}

#[test]
fn explains_failures_of_old_and_new_cmake() {
    let format_link_project = |variable: &str| {
        format!(
            "find_library({variable} nonesuch)\nfile(TOUCH a.cpp)\nadd_executable(cudnn_test a.cpp)\ntarget_link_libraries(cudnn_test ${{{variable}}})"
        )
    };
    for cmake in [OLDEST_CMAKE, NEWEST_CMAKE] {
        for (body, options, code) in [
            ("find_package(CUDAToolkit REQUIRED)", "-DCUDAToolkit_ROOT=/nowhere", "hint-invalid"),
            (
                "find_package(CUDAToolkit REQUIRED)",
                "-DCUDAToolkit_ROOT=$CUDA",
                "toolkit-incomplete",
            ),
            ("find_package(cuDNN REQUIRED)", "", "library-not-found"),
            ("find_package(Nonesuch REQUIRED)", "", "unrelated"),
            ("enable_language(CUDA)", "-DCMAKE_CXX_COMPILER=g++-0", "host-compiler-missing"),
            ("set(ENV{CUDACXX} /nowhere/nvcc)\nenable_language(CUDA)", "", "hint-invalid"),
            (
                "set(ENV{CUDAHOSTCXX} g++-0)\nenable_language(CUDA)",
                "-DCMAKE_CUDA_COMPILER=$CUDA/bin/nvcc",
                "host-compiler-missing",
            ),
            ("find_library(TRT nvinfer_none REQUIRED)", "", "library-not-found"),
            (&format_link_project("CUDNN_LIB"), "", "library-not-found"),
            (&format_link_project("SSL_LIB"), "", "unrelated"),
        ] {
            let project = format!("cmake_minimum_required(VERSION 3.20)\nproject(p CXX)\n{body}");
            let script = format!("echo '{project}' >CMakeLists.txt; cmake -B build {options}");
            assert_cause(
                &Shell::for_live_host().with_path_prefix(cmake.get_path().join("bin")),
                &script,
                code,
            );
        }
    }
}

#[test]
fn matches_message_wrapped_by_cmake() {
    let compiler_error = "mathcalls.h(79): error: exception specification is incompatible with that of previous function \"cospi\"";
    for padding in [0, 20, 40] {
        let shell = Shell::for_live_host().with_path_prefix(NEWEST_CMAKE.get_path().join("bin"));
        let nvcc = format!(
            "#!/bin/sh\ncase $* in *CompilerId.cu*) echo '/{}/{compiler_error}' >&2; exit 1;; esac\nexec $CUDA/bin/nvcc \"$@\"",
            "x".repeat(padding)
        );
        fs::write(shell.home.path().join("nvcc"), nvcc).unwrap();
        let script = "chmod +x nvcc; echo 'cmake_minimum_required(VERSION 3.20)\nproject(p CUDA)' >CMakeLists.txt; CUDACXX=$PWD/nvcc cmake -B build";
        let log = capture_log(&shell, script);
        assert!(!log.contains(compiler_error), "{log}");
        let finding = run_explain(&shell, &[], &log).get_finding("host-compiler-unsupported");
        assert!(finding["message"].as_str().unwrap().contains("glibc"), "{finding}");
    }
}

#[test]
fn ignores_failed_cmake_probes() {
    let project = "cmake_minimum_required(VERSION 3.16)\nproject(p C CUDA)\nadd_executable(app main.cu)\ninclude(CheckIncludeFile)\ncheck_include_file(nonesuch.h HAS)";
    for (cmake, log_file) in
        [(OLDEST_CMAKE, "CMakeError.log"), (NEWEST_CMAKE, "CMakeConfigureLog.yaml")]
    {
        let shell = Shell::for_live_host().with_path_prefix(cmake.get_path().join("bin"));
        let script = format!(
            "echo '{project}' >CMakeLists.txt; CUDACXX=$CUDA/bin/nvcc LIBRARY_PATH=$CUDA/lib cmake -B build"
        );
        let printed = capture_log(&shell, &script);
        let recorded = capture_log(&shell, &format!("cat build/CMakeFiles/{log_file}"));
        assert!(
            printed.contains("Generating done") && recorded.contains("fatal error"),
            "{printed}"
        );
        for log in [printed, recorded] {
            assert_eq!(run_explain(&shell, &[], &log).list_problems(), [""; 0], "{log}");
        }
    }
}

#[test]
fn accepts_successful_verbose_build() {
    let shell = Shell::for_live_host();
    let log = capture_log(
        &shell,
        "$CUDA/bin/nvcc -v -Xptxas -v -Xcompiler -Wall -L$CUDA/lib -arch=sm_80 main.cu && echo built",
    );
    assert!(log.contains("warning") && log.ends_with("built\n"), "{log}");
    assert_eq!(run_explain(&shell, &[], &log).list_problems(), [""; 0]);
}

#[test]
fn fixes_library_off_loader_path() {
    let shell = create_wheels_shell();
    let libraries = CUDA_13.get_site_packages().join("nvidia/cudnn/lib");
    let build = format!(
        "echo 'int main() {{}}' >a.c; cc a.c -Wl,--no-as-needed -L{} -l:libcudnn.so.9",
        libraries.display()
    );
    let output =
        run_explain(&shell, &["--here"], &capture_log(&shell, &format!("{build} && ./a.out")));
    assert_eq!(output.list_problems(), ["error library-not-on-loader-path"]);
    let fix = output.parse_json()["findings"][0]["fixes"][0].as_str().unwrap().to_owned();
    assert_eq!(capture_log(&shell, &format!("{fix}; ./a.out && echo runs")), "runs\n");
}

#[test]
fn searches_for_library_from_log_in_run() {
    let shell = create_wheels_shell();
    let build =
        "echo 'int main() {}' >a.c; cc a.c -Wl,--no-as-needed -L$CUDA/lib -l:libnvrtc.so.13";
    assert_eq!(capture_log(&shell, build), "");
    let output = shell
        .run_cudascout(&["run", "--", "env", "-u", "LD_LIBRARY_PATH", "./a.out"])
        .assert_exit_code(127);
    let library = CUDA_13.get_site_packages().join("nvidia/cu13/lib/libnvrtc.so.13");
    assert!(output.stderr.contains(library.to_str().unwrap()), "{}", output.stderr);
    // The cause is certain, so no alternative cause is listed.
    assert_eq!(output.stderr.matches("[library-").count(), 1, "{}", output.stderr);
}

#[test]
fn overrides_old_cxx_standard_of_project() {
    let shell = Shell::for_live_host();
    let build = "$CUDA/bin/nvcc -std=c++14 -include thrust/pair.h -c main.cu && echo built";
    let log = capture_log(&shell, build);
    let finding = run_explain(&shell, &[], &log).get_finding("library-version-mismatch");
    let log = capture_log(&shell, &format!("{}\n{build}", finding["fixes"][0].as_str().unwrap()));
    assert!(log.ends_with("built\n"), "{finding}\n{log}");
}
