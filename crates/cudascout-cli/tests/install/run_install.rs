//! `run --install` with real build tools, from an empty store.

use std::{fs, path::Path};

use xtask::packages::{AUTOCONF, NEWEST_CMAKE, SHELL_TOOLS, UV};

use crate::{
    machine::{TestMachine, Tool},
    real_packages::create_machine,
    support::{CommandOutput, PROGRAM, Shell},
};

const KERNEL: &str = "__global__ void k() {}\nint main() { return 0; }\n";
const NVJPEG_PROGRAM: &str = "#include <nvjpeg.h>\n__global__ void k() {}\nint main() { int v; return nvjpegGetProperty(MAJOR_VERSION, &v); }\n";

fn create_build_machine() -> TestMachine {
    let machine = create_machine(Tool::Uv);
    machine.add_program(&SHELL_TOOLS.get_path().join("bin/make"));
    machine.add_program(&NEWEST_CMAKE.get_site_packages().join("cmake/data/bin/cmake"));
    machine
}

fn run_with_install(machine: &Shell, command: &[&str]) -> CommandOutput {
    machine.run_cudascout(&[&["run", "--gpu", "H100", "--install", "--"], command].concat())
}

fn count_retries(output: &CommandOutput) -> usize {
    output.stderr.matches("running the command again").count()
}

#[test]
fn installs_headers_and_libraries_for_make() {
    let machine = create_build_machine();
    let includes = "#include <cuda_profiler_api.h>\n#include <nvml.h>\n";
    machine
        .write_file("k.cu", &format!("{includes}{NVJPEG_PROGRAM}"))
        .write_file("Makefile", "k: k.o\n\tnvcc k.o -o k -lnvjpeg -lnvfatbin -lnvidia-ml -Xlinker --as-needed\nk.o:\n\tnvcc -c k.cu\n");
    machine
        .run_cudascout(&["run", "--", "make"])
        .assert_output_contains("cudascout run --install -- make");
    let output = run_with_install(&machine, &["make"]).assert_exit_code(0);
    assert_eq!(
        (count_retries(&output), output.stdout.contains("Download")),
        (4, false),
        "{output:?}"
    );
    machine.run_script("./k").assert_exit_code(0);

    // With nothing missing, the option changes nothing.
    let plain = machine.run_cudascout(&["run", "--gpu", "H100", "--", "make"]);
    assert_eq!(run_with_install(&machine, &["make"]).stderr, plain.stderr);

    // A nested query, as from a build script, reports its requirement without any error text.
    let script = "\"$0\" find cuobjdump 2>/dev/null";
    let output = run_with_install(&machine, &["sh", "-c", script, PROGRAM]).assert_exit_code(0);
    assert!(output.stdout.ends_with("bin/cuobjdump\n"), "{output:?}");

    machine.write_file("f.cu", "#include <cufile.h>\n");
    machine
        .run_cudascout(&["run", "--", "nvcc", "-c", "f.cu"])
        .assert_exit_code(1)
        .assert_output_contains("cudascout run --install -- nvcc -c f.cu");

    // A failure that no installation resolves keeps its exit code, and is not repeated.
    for message in [
        "a.c:1:1: fatal error: nvjpeg.h",
        "a.c:1:1: fatal error: zlib.h",
        "ld: cannot find -lcudla",
    ] {
        let script = "echo attempt; echo \"$0: No such file or directory\" >&2; exit 7";
        let output = run_with_install(&machine, &["sh", "-c", script, message]).assert_exit_code(7);
        assert_eq!(output.stdout, "attempt\n");
    }
}

#[test]
fn installs_required_and_optional_libraries_for_cmake() {
    let machine = create_build_machine();
    machine
        .write_file("k.cu", NVJPEG_PROGRAM)
        .write_file("cudascout.toml", "gpus = ['H100']")
        .write_file(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.25)\nproject(p CUDA)\nfind_package(CUDAToolkit REQUIRED)\nadd_subdirectory(k)\n\
             option(USE_CUFILE \"\" ON)\nif(NOT TARGET CUDA::cuFile)\n  message(STATUS \"no cuFile\")\nendif()\n",
        )
        .write_file("k/CMakeLists.txt", "add_executable(k ../k.cu)\ntarget_link_libraries(k CUDA::nvjpeg)\n");
    let run_cmake = |arguments: &[&str]| {
        machine.run_cudascout(&[&["run", "--install", "--", "cmake"], arguments].concat())
    };
    let output = run_cmake(&["-B", "b"]).assert_exit_code(0);
    assert_eq!(count_retries(&output), 2, "{output:?}");
    run_cmake(&["--build", "b"]).assert_exit_code(0);
    machine.run_script("b/k/k").assert_exit_code(0);
    let lock_file = fs::read_to_string(machine.home.path().join("cudascout.lock")).unwrap();
    assert!(
        lock_file.contains("nvidia-nvjpeg") && lock_file.contains("nvidia-cufile"),
        "{lock_file}"
    );

    // Another machine installs the locked set in one step.
    machine.run_script("rm -r b .local/share/cudascout .cache/cudascout").assert_exit_code(0);
    let output = run_cmake(&["-B", "b"]).assert_exit_code(0);
    assert!(count_retries(&output) == 0 && !output.stdout.contains("no cuFile"), "{output:?}");
    assert_eq!(fs::read_to_string(machine.home.path().join("cudascout.lock")).unwrap(), lock_file);
}

#[test]
fn installs_library_for_cargo_build_script() {
    let (machine, cargo) = (create_build_machine(), std::path::Path::new(env!("CARGO")));
    machine.add_program(cargo);
    machine.add_program(&cargo.with_file_name("rustc"));
    machine
        .write_file("Cargo.toml", "[package]\nname = 'k'\nedition = '2024'\n")
        .write_file("k.cu", KERNEL)
        .write_file(
            "build.rs",
            r#"fn main() {
                let status = std::process::Command::new("nvcc").args(["-ptx", "k.cu"]).status();
                assert!(status.unwrap().success());
                println!("cargo::rustc-link-lib=nvjpeg");
            }"#,
        )
        .write_file(
            "src/main.rs",
            r#"unsafe extern "C" { safe fn nvjpegGetProperty(kind: i32, value: &mut i32) -> i32; }
            fn main() { std::process::exit(nvjpegGetProperty(0, &mut 0)) }"#,
        );
    let output = run_with_install(&machine, &["cargo", "build", "--offline"]).assert_exit_code(0);
    assert_eq!(count_retries(&output), 1, "{output:?}");
    run_with_install(&machine, &["target/debug/k"]).assert_exit_code(0);
}

#[test]
fn replaces_runtime_only_toolkit_of_variable() {
    let tree = xtask::tree::Tree::new_empty();
    tree.add_toolkit("/cuda", "13.0.88").remove_path("/cuda/bin");
    let machine = create_build_machine().with_variable("CUDA_HOME", tree.resolve_path("/cuda"));
    machine.write_file("k.cu", KERNEL);
    for expects_download in [true, false] {
        let output = run_with_install(&machine, &["nvcc", "-ptx", "k.cu"]).assert_exit_code(0);
        assert_eq!(output.stderr.contains("Download"), expects_download, "{output:?}");
    }
}

#[test]
fn stops_before_command_if_installation_is_impossible() {
    let machine = create_build_machine();
    let arguments = ["run", "--install", "--gpu", "V100", "--cuda", "13", "--", "mkdir", "started"];
    let problems = machine.run_json(&arguments).assert_exit_code(1).list_problems();
    assert!(problems.contains(&"error requirements-conflict".to_owned()), "{problems:?}");
    // A Python program and a remote command need no toolkit on this machine.
    let python = UV.get_path().join("bin/python");
    run_with_install(&machine, &[python.to_str().unwrap(), "-c", "pass"]).assert_exit_code(0);
    run_with_install(&machine, &["/nonexistent/docker", "build", "."]).assert_exit_code(127);
    let exists = |name| machine.home.path().join(name).exists();
    assert!(!exists("started") && !exists(".local/share/cudascout"));
}

#[test]
fn installs_library_for_autoconf_and_configures_again_for_another_release() {
    let machine = create_build_machine();
    machine.add_program(Path::new(PROGRAM));
    // `configure` needs sed, grep and other utilities.
    let (own, autoconf) = (machine.get_path("bin"), AUTOCONF.get_path().join("bin"));
    let path = format!("{}:/usr/bin:/bin:{}", own.display(), autoconf.display());
    let shell = machine.with_variable("PATH", path);
    let configure = "AC_INIT([p], [1])\nAC_PROG_CC\nAC_PATH_PROG([NVCC], [nvcc])\n\
        AC_CHECK_LIB([nvjpeg], [nvjpegGetProperty])\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n";
    // CUDA 13 has removed `clockRate`.
    let source =
        format!("{NVJPEG_PROGRAM}int get_rate() {{ return cudaDeviceProp().clockRate; }}\n");
    shell.write_file("configure.ac", configure).write_file("k.cu", &source);
    shell.write_file("Makefile.in", "k: k.cu\n\t@NVCC@ k.cu -o k @LIBS@\nclean:\n\trm -f k\n");
    shell.run_script("autoconf").assert_exit_code(0);
    let output = run_with_install(&shell, &["./configure"]).assert_exit_code(0);
    assert_eq!(count_retries(&output), 1, "{output:?}");
    let output = run_with_install(&shell, &["make"]).assert_exit_code(2);
    let fix = output.stderr.lines().find_map(|line| line.strip_prefix("  = fix: ")).unwrap();
    shell.run_script(fix).assert_exit_code(0);
    shell.run_script("./k").assert_exit_code(0);
}
