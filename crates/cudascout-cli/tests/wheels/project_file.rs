//! The project file in CMake and Cargo builds.

use std::fs;

use crate::{
    create_wheels_shell,
    support::{PROGRAM, builds::list_cmake_programs},
};

#[test]
fn reconfigures_cmake_after_project_file_changes() {
    let ([_, cmake], shell) = (list_cmake_programs(), create_wheels_shell());
    shell.run_cudascout(&["cmake", "source/cmake"]).assert_exit_code(0);
    shell.write_file("source/cudascout.toml", "gpus = ['A100']").write_file(
        "source/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.24)\ninclude(cmake/CudaScout.cmake)\nproject(p NONE)\nfile(WRITE ${CMAKE_BINARY_DIR}/archs \"${CMAKE_CUDA_ARCHITECTURES}\")\n",
    );
    let read_archs = || fs::read_to_string(shell.home.path().join("b/archs")).unwrap();
    let program = format!("-DCUDASCOUT_EXECUTABLE={PROGRAM}");
    shell.run_program(&[&cmake, "-S", "source", "-B", "b", &program]).assert_exit_code(0);
    assert_eq!(read_archs(), "80");
    shell.write_file("source/cudascout.toml", "gpus = ['H100']");
    shell.run_program(&[&cmake, "--build", "b"]).assert_exit_code(0);
    assert_eq!(read_archs(), "90");
}

#[test]
fn reruns_build_script_after_project_file_changes() {
    let shell = create_wheels_shell();
    let crate_directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../cudascout");
    shell
        .write_file(
            "Cargo.toml",
            &format!(
                "[package]\nname = 'project-file'\nedition = '2024'\n[build-dependencies]\ncudascout.path = '{crate_directory}'\n"
            ),
        )
        .write_file(
            "build.rs",
            r#"fn main() {
                let list = cudascout::Scout::new().arch().unwrap();
                println!("cargo::rerun-if-changed=build.rs");
                println!("cargo::rustc-env=ARCHS={}", list.spelt(cudascout::Syntax::Cmake));
            }"#,
        )
        .write_file("src/main.rs", r#"fn main() { print!(env!("ARCHS")) }"#);
    for (gpu, expected) in [("A100", "80"), ("H100", "90")] {
        shell.write_file("cudascout.toml", &format!("gpus = ['{gpu}']"));
        assert_eq!(shell.run_cargo("run", shell.home.path()).assert_exit_code(0).stdout, expected);
    }
}

#[test]
fn reads_project_file_of_source_directory() {
    let shell = create_wheels_shell();
    shell
        .write_file("cudascout.toml", "gpus = ['T4']")
        .write_file("app/cudascout.toml", "gpus = ['A100']")
        .write_file("app/src/meson.build", "")
        .write_file("other/Makefile", "");
    let source_entry = format!("CMAKE_HOME_DIRECTORY:INTERNAL={}/app", shell.home.path().display());
    shell.write_file("build/CMakeCache.txt", &source_entry);
    let commands = [
        ("cmake -S app -B new", "A100"),
        ("cmake app/src", "A100"),
        ("cmake --build build", "A100"),
        ("ninja -C build", "A100"),
        ("make -C app", "A100"),
        ("meson setup new app/src", "A100"),
        ("cargo build --manifest-path app/Cargo.toml", "A100"),
        ("pip install ./app", "A100"),
        ("cd app && make", "A100"),
        ("make -C other", "T4"),
        ("make -C /usr", "T4"),
        ("CUDA_HOME=app make", "T4"),
    ];
    let shell = shell.without_replay();
    for (command, gpu) in commands {
        shell.run_cudascout(&["check", "--", command]).assert_line_contains_all(&["GPU", gpu]);
    }
    let output = shell.run_cudascout(&["check", "--env=CUDASCOUT_PROJECT=.", "--", "make -C app"]);
    output.assert_line_contains_all(&["GPU", "T4"]);
}

#[test]
fn says_that_locked_set_is_not_used() {
    let shell = create_wheels_shell();
    shell.write_file("cudascout.toml", "gpus = ['A100']");
    let run_command = || shell.run_cudascout(&["run", "--", "true"]).assert_exit_code(0).stderr;
    assert!(!run_command().contains("cudascout.lock"));
    shell.write_file("cudascout.lock", "version = 1");
    assert!(run_command().contains("the set of cudascout.lock is not used"));
}
