//! The CMake modules and `build.rs` with a project's locked set, started outside the project.

use std::fs;

use crate::{
    machine::{TestMachine, Tool},
    registry::Registry,
    support::{PROGRAM, builds::list_cmake_programs},
};

const CMAKE_PROJECT: &str = r#"cmake_minimum_required(VERSION 3.25)
list(APPEND CMAKE_MODULE_PATH "${CMAKE_SOURCE_DIR}/cmake")
include(CudaScout)
project(app NONE)
find_package(CUDNN REQUIRED)
file(REAL_PATH "${CMAKE_CUDA_COMPILER}" nvcc)
message(STATUS "selected ${nvcc} ${CUDNN_LIBRARY} ${CMAKE_CUDA_ARCHITECTURES}.")
"#;

const SETTINGS: &str = "[tool.cudascout]\nrequire = ['cudnn']\ngpus = ['A100']\n";

/// Installs CUDA 13.1 outside any project.
fn create_machine(registry: &Registry) -> TestMachine {
    let machine = registry.create_machine(&[Tool::Uv]);
    registry.install_set(&machine, &["cudnn", "--cuda", "13.1"]);
    machine
}

/// Locks CUDA 13.0 for the project in `app`, and leaves only the lock file to select it.
fn lock_older_set(registry: &Registry, machine: &TestMachine) {
    machine.write_file("app/pyproject.toml", &format!("{SETTINGS}cuda = '13.0'"));
    registry.install_set(machine, &["--env", "CUDASCOUT_PROJECT=app"]);
    machine.write_file("app/pyproject.toml", SETTINGS);
}

#[test]
fn configures_cmake_with_locked_set_of_source_directory() {
    let registry = Registry::start();
    let machine = create_machine(&registry);
    lock_older_set(&registry, &machine);
    machine.add_program(&xtask::packages::SHELL_TOOLS.get_path().join("bin/make"));
    machine.run_cudascout(&["cmake", "app/cmake"]).assert_exit_code(0);
    machine.write_file("app/CMakeLists.txt", CMAKE_PROJECT);
    machine.write_file("cudascout.toml", "cuda = '13.1'\ngpus = ['T4']");
    let set = machine.get_store_path("sets/cuda-13.0").display().to_string();
    let expected = format!("selected {set}/bin/nvcc {set}/lib64/libcudnn.so.9 80.");
    let program = format!("-DCUDASCOUT_EXECUTABLE={PROGRAM}");
    for cmake in list_cmake_programs() {
        machine.write_file("app/pyproject.toml", SETTINGS);
        let configure = [&cmake, "-S", "app", "-B", "build", &program];
        let under_run = [&[PROGRAM, "run", "--"], &configure[..]].concat();
        for command in [&under_run[..], &configure] {
            let _ = fs::remove_dir_all(machine.get_path("build"));
            machine.run_program(command).assert_exit_code(0).assert_output_contains(&expected);
        }
        assert_eq!(machine.run_program(&configure).assert_exit_code(0).stderr, "");
        machine.write_file("app/pyproject.toml", &format!("{SETTINGS}cuda = '13.1'"));
        let output = machine.run_program(&[&cmake, "--build", "build"]).assert_exit_code(0);
        output.assert_output_contains_all(&["CMake Warning", "app/pyproject.toml", "--fresh"]);
    }
}

#[test]
fn reruns_build_script_after_set_is_locked() {
    let registry = Registry::start();
    let machine = create_machine(&registry);
    let crate_directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../cudascout");
    let manifest = format!(
        "[package]\nname = 'locked-set'\nedition = '2024'\n[build-dependencies]\ncudascout.path = '{crate_directory}'\n"
    );
    let build_script = r#"fn main() {
        let cudnn = cudascout::Scout::new().link("cudnn").unwrap();
        println!("cargo::rustc-env=CUDNN={}", cudnn.path.display());
    }"#;
    machine
        .write_file("app/Cargo.toml", &manifest)
        .write_file("app/build.rs", build_script)
        .write_file("app/src/main.rs", r#"fn main() { print!(env!("CUDNN")) }"#)
        .write_file("app/pyproject.toml", SETTINGS);
    let store = machine.get_store_path("");
    let machine = machine.with_variable("CUDASCOUT_HOME", &store);
    let assert_linked_set = |name: &str| {
        let output = machine.run_cargo("run", &machine.get_path("app")).assert_exit_code(0);
        assert_eq!(output.stdout, format!("{}sets/{name}/lib64/libcudnn.so.9", store.display()));
    };
    assert_linked_set("cuda-13.1");
    lock_older_set(&registry, &machine);
    assert_linked_set("cuda-13.0");
}
