//! From an empty store and the real registries to a program that calls cuDNN.

use std::sync::Mutex;

use xtask::packages::{MESON, NEWEST_CMAKE, SHELL_TOOLS};

use crate::{
    machine::{TestMachine, Tool, list_planned_packages},
    support::{PROGRAM, builds::EXAMPLES_DIRECTORY, list_network_variables},
};

/// A store and its tool's cache take up to 6 GB, so only one exists at a time.
static DISK_LOCK: Mutex<()> = Mutex::new(());

const V100: [&str; 4] = ["--gpu", "V100", "--driver", "535"];
const RTX_5090: [&str; 4] = ["--gpu", "RTX 5090", "--driver", "580"];

const PROGRAM_SOURCE: &str = r#"#include <cstdio>
#include <cudnn.h>

__global__ void increment(int *value) { *value += 1; }

int main() {
    cudnnTensorDescriptor_t descriptor;
    if (cudnnCreateTensorDescriptor(&descriptor) != CUDNN_STATUS_SUCCESS) return 1;
    increment<<<1, 1>>>(nullptr);
    std::printf("%zu %d\n", cudnnGetVersion(), CUDART_VERSION);
}
"#;

/// Creates a machine with only `tool`, and with this one's mirrors, proxies and certificates.
pub fn create_machine(tool: Tool) -> TestMachine {
    list_network_variables().fold(TestMachine::new(&[tool]), |machine, (name, value)| {
        machine.with_variable(&name, value)
    })
}

/// Installs cuDNN for `target`, builds and runs a program, and returns its cuDNN and CUDA versions.
fn build_cudnn_program(machine: &TestMachine, target: &[&str]) -> (u32, u32) {
    let output =
        machine.run_install(&[&["cudnn", "--strict"], target].concat()).assert_exit_code(0);
    output.assert_output_contains_all(&["compiling a test program", "NVIDIA cuDNN"]);
    machine.write_file("main.cu", PROGRAM_SOURCE);
    let run_checked = |command: &str, arguments: &[&str]| {
        machine.run_cudascout(&[&[command], target, arguments].concat()).assert_exit_code(0)
    };
    run_checked("run", &["--", "nvcc", "main.cu", "-lcudnn", "-o", "main"]);
    run_checked("doctor", &["--require", "cudnn", "--require", "nvcc"]);
    run_checked("inspect", &["main"]);
    let output = machine.run_program(&["sh", "-c", "./main"]).assert_exit_code(0).stdout;
    let (cudnn, cuda) = output.trim().split_once(' ').unwrap();
    (cudnn.parse().unwrap(), cuda.parse().unwrap())
}

/// Builds for a V100 and an RTX 5090, each from an empty store.
fn assert_builds_for_both_gpus(create_machine: impl Fn() -> TestMachine) {
    let _guard = DISK_LOCK.lock();
    let (cudnn, cuda) = build_cudnn_program(&create_machine(), &V100);
    // cuDNN 9.11 dropped Volta.
    assert!(cuda / 1000 == 12 && cudnn < 91100, "CUDA {cuda}, cuDNN {cudnn}");
    let (_, cuda) = build_cudnn_program(&create_machine(), &RTX_5090);
    assert_eq!(cuda / 1000, 13);
}

#[test]
fn builds_with_only_pip() {
    assert_builds_for_both_gpus(|| create_machine(Tool::Pip));
}

#[test]
fn builds_with_only_uv() {
    assert_builds_for_both_gpus(|| {
        // py-rattler aborts in about one interpreter shutdown of ten; this aborts in each.
        let machine = create_machine(Tool::Uv);
        let script = "import atexit, os\natexit.register(os.abort)\n";
        machine.write_file("python/sitecustomize.py", script);
        let directory = machine.get_path("python");
        machine.with_variable("PYTHONPATH", directory)
    });
}

#[test]
fn builds_with_only_micromamba() {
    assert_builds_for_both_gpus(|| create_machine(Tool::Micromamba));
}

#[test]
fn builds_without_system_compiler() {
    assert_builds_for_both_gpus(|| create_machine(Tool::Uv).without_compilers());
}

#[test]
fn runs_program_that_nvcc_links_with_stub_library() {
    let _guard = DISK_LOCK.lock();
    let machine = create_machine(Tool::Micromamba);
    machine.install_set(&[&["nvcc", "nvrtc"], &V100[..]].concat());
    machine.write_file(
        "main.cu",
        "#include <nvrtc.h>\nint main() { int part; return nvrtcVersion(&part, &part); }\n",
    );
    let build = [&["run"], &V100[..], &["--", "nvcc", "main.cu", "-lnvrtc", "-o", "main"]].concat();
    machine.run_cudascout(&build).assert_exit_code(0);
    machine.run_program(&["sh", "-c", "./main"]).assert_exit_code(0);
}

/// GCC 9 is older than the GCC of any supported system, and GCC 15 newer than that of most.
#[test]
fn mixes_store_compiler_with_system_compiler_and_libraries() {
    let _guard = DISK_LOCK.lock();
    let machine = create_machine(Tool::Uv);
    machine.add_program(&SHELL_TOOLS.get_path().join("bin/make"));
    // With glibc 2.32 or later, `shared_ptr` uses a symbol that the sysroot does not have.
    let source = "#include <memory>\nvoid print_exp(double);\n\
                  int main() { auto a = std::make_shared<int>(), b = a; print_exp(*b); }\n";
    machine.write_file("main.cpp", source);
    let source = "#include <cmath>\n#include <iostream>\n\
                  void print_exp(double x) { std::cout << exp(x) << std::endl; }\n";
    machine.write_file("k.cu", source);
    let project = "cmake_minimum_required(VERSION 3.25)\nproject(p CXX CUDA)\n\
                   add_executable(app main.cpp k.cu)\n";
    machine.write_file("CMakeLists.txt", project);
    let cmake = NEWEST_CMAKE.get_site_packages().join("cmake/data/bin/cmake");
    let script = format!(
        "g++ -c main.cpp && nvcc -c -O2 -Xcompiler=-ffast-math k.cu && nvcc k.o main.o -o by_nvcc && \
         g++ k.o main.o -lcudart -o by_gxx && {0} --fresh -B build && {0} --build build",
        cmake.display()
    );
    for major in [9, 15] {
        machine.write_file(
            "cudascout.toml",
            &format!("gpus = ['H100']\nhost-compiler = 'gcc@{major}'"),
        );
        machine.run_install(&[&format!("gcc@{major}"), "nvcc"]).assert_exit_code(0);
        let output = machine.run_cudascout(&["run", "--", "sh", "-c", &script]).assert_exit_code(0);
        output.assert_output_contains(&format!("gcc {major}"));
        let output = machine.run_program(&["sh", "-c", "./by_nvcc && ./by_gxx && build/app"]);
        assert_eq!(output.assert_exit_code(0).stdout, "1\n1\n1\n");
        if major == 9 {
            let program = std::fs::read(machine.get_path("by_nvcc")).unwrap();
            assert_eq!(memchr::memmem::find(&program, b"/compilers/"), None);
        }
    }
    // Another project uses the same set, but not its GCC.
    machine.write_file("cudascout.toml", "gpus = ['H100']\nhost-compiler = 'gcc@15'");
    machine.install_set(&[]);
    machine.write_file("other/cudascout.toml", "gpus = ['H100']");
    let script = format!("cd other && {PROGRAM} run -- sh -c 'echo $CUDAHOSTCXX'");
    let output = machine.run_program(&["sh", "-c", &script]).assert_exit_code(0);
    assert!(!output.stdout.contains("host-compiler"), "{output:?}");
    machine.write_file(
        "other/a.cu",
        "#include <cstdio>\nint main() { std::printf(\"%d\\n\", __GNUC__); cudaFree(0); }\n",
    );
    let script = format!(
        "cd other && {PROGRAM} env >/dev/null && {PROGRAM} run -- nvcc -ccbin=g++ -cudart shared a.cu && \
         test $(./a.out) = $(echo __GNUC__ | g++ -E -P -)"
    );
    machine.run_program(&["sh", "-c", &script]).assert_exit_code(0);
}

#[test]
fn builds_with_meson_in_exported_environment() {
    let _guard = DISK_LOCK.lock();
    let machine = create_machine(Tool::Uv);
    machine.run_install(&RTX_5090).assert_exit_code(0);
    for program in ["bin/meson", "bin/ninja"] {
        machine.add_program(&MESON.get_path().join(program));
    }
    machine.write_file("k.cpp", "#include <cuda_runtime.h>\nint main() { cudaFree(0); }\n");
    machine.write_file(
        "meson.build",
        "project('k', 'cpp', 'cuda')\nexecutable('k', 'k.cpp', dependencies: dependency('cuda'))\n",
    );
    let script =
        format!(r#"eval "$({PROGRAM} env)" && meson setup b && meson compile -C b && b/k"#);
    machine.run_program(&["sh", "-c", &script]).assert_exit_code(0);
    let build = ["run", "--install", "--cuda", "13.2", "--", "meson", "compile", "-C", "b"];
    let output = machine.run_cudascout(&build).assert_output_contains("warning[toolkit-mixed]");
    let fix = output.stderr.lines().find(|line| line.contains("--wipe")).unwrap();
    let script = format!("{PROGRAM} {}", fix.split_once("cudascout ").unwrap().1);
    machine.run_program(&["sh", "-c", &script]).assert_exit_code(0);
    assert!(!machine.run_cudascout(&build).assert_exit_code(0).stderr.contains("warning["));
}

#[test]
fn keeps_configured_tree_up_to_date_when_library_is_added() {
    let _guard = DISK_LOCK.lock();
    let machine = create_machine(Tool::Uv).without_compilers();
    machine.add_program(&SHELL_TOOLS.get_path().join("bin/make"));
    let cmake = NEWEST_CMAKE.get_site_packages().join("cmake/data/bin/cmake");
    let run_cmake = |arguments: &[&str]| {
        let prefix = ["run", "--gpu", "H100", "--", cmake.to_str().unwrap()];
        machine.run_cudascout(&[&prefix, arguments].concat()).assert_exit_code(0).stdout
    };
    machine.install_set(&["--gpu", "H100"]);
    run_cmake(&["-S", &format!("{EXAMPLES_DIRECTORY}/cmake-stock"), "-B", "build"]);
    assert!(run_cmake(&["--build", "build"]).contains("Building CUDA"));
    assert_eq!(list_planned_packages(&machine.install_set(&["nvjpeg"])), ["nvidia-nvjpeg"]);
    let output = run_cmake(&["--build", "build"]);
    assert!(!output.contains("Building"), "{output}");
    assert!(run_cmake(&["--build", "build", "--clean-first"]).contains("Building CUDA"));
    machine.run_program(&["sh", "-c", "build/stock_example"]).assert_exit_code(0);
    // The set's compiler also builds the link stub of libcuda.
    machine.write_file("driver.c", "#include <cuda.h>\nint main(void) { return cuInit(0); }\n");
    machine.run_cudascout(&["run", "--", "cc", "driver.c", "-lcuda"]).assert_exit_code(0);
}
