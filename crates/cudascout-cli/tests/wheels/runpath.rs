//! The RUNPATH of binaries that are linked under `run` and `env`.

use std::fs::{self, File};

use cudascout_core::formats::Binary;
use xtask::packages::{CUDA_13, PYTHON_BUILD_TOOLS};

use crate::{
    create_wheels_shell,
    support::{Shell, builds::list_cmake_programs},
};

const PLAIN_SOURCE: &str = "int main(void) { return 0; }\n";
const CUDNN_SOURCE: &str =
    "unsigned long cudnnGetVersion(void);\nint main(void) { return cudnnGetVersion() != 92900; }\n";

fn create_shell() -> Shell {
    let shell = create_wheels_shell();
    shell.write_file("plain.c", PLAIN_SOURCE).write_file("cudnn.c", CUDNN_SOURCE);
    shell
}

fn read_runpath(shell: &Shell, path: &str) -> Option<String> {
    let file = File::open(shell.home.path().join(path)).unwrap();
    let linkage = Binary::parse(file).unwrap().read_linkage();
    linkage.runpath.or(linkage.rpath)
}

fn get_cudnn_directory() -> String {
    let directory = fs::canonicalize(CUDA_13.get_site_packages().join("nvidia/cudnn/lib")).unwrap();
    directory.to_str().unwrap().to_owned()
}

#[test]
fn adds_only_linked_cuda_directories() {
    let (shell, cudnn) = (create_shell(), get_cudnn_directory());
    shell.write_file("flags.rsp", "-l cudnn\n");
    for (arguments, expected) in [
        ("plain.c", None),
        ("plain.c -static-pie", None),
        ("plain.c -lm -lcudart_static", None),
        ("plain.c -Wl,--as-needed -lcudnn", None),
        ("cudnn.c -lcudnn", Some(cudnn.clone())),
        ("cudnn.c -Wl,--as-needed -lnccl -lcudnn", Some(cudnn.clone())),
        ("cudnn.c -l:libcudnn.so.9 -fuse-ld=bfd", Some(cudnn.clone())),
        ("cudnn.c $CUDA_HOME/lib64/libcudnn.so", Some(cudnn.clone())),
        ("cudnn.c @flags.rsp", Some(cudnn.clone())),
        ("cudnn.c -lcudnn -Wl,-rpath,/opt/app", Some(format!("/opt/app:{cudnn}"))),
    ] {
        shell
            .run_cudascout(&["run", "--", "sh", "-c", &format!("gcc {arguments} -o out")])
            .assert_exit_code(0);
        assert_eq!(read_runpath(&shell, "out"), expected, "{arguments}");
        shell.run_script("./out").assert_exit_code(0);
    }
}

#[test]
fn omits_runpath_with_no_rpath() {
    let shell = create_shell();
    shell
        .run_cudascout(&["run", "--no-rpath", "--", "gcc", "cudnn.c", "-lcudnn", "-o", "a"])
        .assert_exit_code(0);
    shell
        .run_script(r#"eval "$(cudascout env --no-rpath)"; gcc cudnn.c -lcudnn -o b"#)
        .assert_exit_code(0);
    shell.run_script(r#"eval "$(cudascout env)"; gcc cudnn.c -lcudnn -o c"#).assert_exit_code(0);
    let runpaths = ["a", "b", "c"].map(|name| read_runpath(&shell, name));
    assert_eq!(runpaths, [None, None, Some(get_cudnn_directory())]);
}

#[test]
fn keeps_default_makefile_ldflags() {
    let shell = create_shell();
    shell
        .write_file("m.c", "#include <math.h>\nint main(int n, char **v) { return cos(n) > 1; }\n");
    shell.write_file("Makefile", "LDFLAGS ?= -lm\nall: m.o\n\t$(CC) m.o $(LDFLAGS) -o m\n");
    shell.run_cudascout(&["run", "--", "make"]).assert_exit_code(0);
    assert_eq!(
        shell.run_cudascout(&["run", "--", "sh", "-c", "echo ${LDFLAGS-unset}"]).stdout,
        "unset\n"
    );
}

#[test]
fn links_without_installed_driver() {
    let shell = create_shell();
    shell.write_file("d.c", "int cuInit(int);\nint start(void) { return cuInit(0); }\n");
    shell.write_file("m.c", "int start(void);\nint main(void) { return start(); }\n");
    let script = "gcc -shared -fPIC d.c -lcuda -o libd.so && gcc m.c -L. -ld -o m";
    shell.run_cudascout(&["run", "--", "sh", "-c", script]).assert_exit_code(0);
    assert_eq!(read_runpath(&shell, "libd.so"), None);
}

#[test]
fn omits_absolute_runpath_in_cmake_install() {
    let (shell, [_, cmake]) = (create_shell(), list_cmake_programs());
    shell.write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.25)\nproject(p C)\nfind_library(CUDNN cudnn REQUIRED)\n\
         add_subdirectory(app)\nadd_executable(tool cudnn.c)\ntarget_link_libraries(tool ${CUDNN})\n",
    );
    shell.write_file(
        "app/CMakeLists.txt",
        "add_executable(app ../cudnn.c)\ntarget_link_libraries(app ${CUDNN})\nadd_executable(plain ../plain.c)\n\
         set_target_properties(app PROPERTIES INSTALL_RPATH $ORIGIN)\ninstall(TARGETS app plain)\n",
    );
    shell.run_cudascout(&["run", "--", &cmake, "-B", "b"]).assert_exit_code(0);
    shell.run_cudascout(&["run", "--", &cmake, "--build", "b"]).assert_exit_code(0);
    shell.run_program(&[&cmake, "--install", "b", "--prefix", "stage"]).assert_exit_code(0);
    assert_eq!(read_runpath(&shell, "stage/bin/app").as_deref(), Some("$ORIGIN"));
    assert_eq!(read_runpath(&shell, "stage/bin/plain"), None);
    shell.run_script("b/app/app && rm -r .cache && b/tool").assert_exit_code(0);
}

#[test]
fn adds_runpath_to_pip_install_but_not_wheel() {
    let shell = create_shell();
    shell.write_file(
        "project/setup.py",
        "from setuptools import Extension, setup\nsetup(name='e', version='1', ext_modules=[Extension('e', ['e.c'], libraries=['cudnn'])])\n",
    );
    shell.write_file("project/e.c", CUDNN_SOURCE);
    let python = PYTHON_BUILD_TOOLS.get_path().join("bin/python");
    let run_pip = |arguments: &str| {
        let pip =
            format!("{} -m pip -q {arguments} --no-build-isolation --no-index", python.display());
        let script = format!("rm -rf project/build; {pip} ./project");
        shell.run_cudascout(&["run", "--", "sh", "-c", &script]).assert_exit_code(0);
    };
    run_pip("install --target installed");
    run_pip("wheel -w dist");
    let unpack = format!("{} -m zipfile -e dist/*.whl unpacked", python.display());
    shell
        .run_script(&format!(
            "{unpack} && cp installed/e.*.so local.so && cp unpacked/e.*.so wheel.so"
        ))
        .assert_exit_code(0);
    // The interpreter's own link flags may add a RUNPATH to both.
    let [local, wheel] = ["local.so", "wheel.so"].map(|name| read_runpath(&shell, name));
    let expected = Vec::from_iter(wheel.into_iter().chain([get_cudnn_directory()])).join(":");
    assert_eq!(local, Some(expected));
}

#[test]
fn isolates_arch_flags_between_nvcc_calls() {
    let shell = create_shell();
    let commands = "nvcc -c k.cu && nvcc -cubin k.cu";
    shell
        .write_file("k.cu", "__global__ void k() {}\n")
        .write_file("Makefile", &format!("all:\n\t{commands}\n"));
    for command in [&["sh", "-c", commands][..], &["make"]] {
        shell.run_script("rm -f k.o k.cubin").assert_exit_code(0);
        shell
            .run_cudascout(&[&["run", "--gpu", "H100", "--"], command].concat())
            .assert_exit_code(0);
        for file in ["k.o", "k.cubin"] {
            assert_eq!(
                shell.run_json(&["inspect", file, "--gpu", "H100"]).get_verdicts(file),
                "native"
            );
        }
    }
}

#[test]
fn reports_supported_release_to_cudarc() {
    let shell = create_shell();
    let query_nvcc_version = |features: &str, package: &str| {
        shell.write_file("crate/Cargo.toml", features);
        let script = format!(
            "echo ${{CUDARC_CUDA_VERSION-unset}}; CARGO_PKG_NAME={package} CARGO_MANIFEST_DIR=crate nvcc --version"
        );
        shell
            .run_cudascout(&["run", "--", "sh", "-c", &script])
            .assert_exit_code(0)
            .assert_output_contains("unset\n")
    };
    let features = "cuda-12090 = []\ncuda-13000 = []\ncuda-13020 = []\n";
    query_nvcc_version(features, "cudarc").assert_output_contains("release 13.2,");
    query_nvcc_version(features, "other").assert_output_contains("release 13.5,");
    query_nvcc_version("cuda-13050 = []\n", "cudarc").assert_output_contains("release 13.5,");
    query_nvcc_version("cuda-12090 = []\n", "cudarc").assert_output_contains("release 13.5,");
}

#[test]
fn keeps_precedence_of_project_system_headers() {
    let shell = create_shell();
    shell.write_file("include/cudnn.h", "#define PROJECT_HEADER 1\n");
    shell.write_file("h.c", "#include <cudnn.h>\n#include <nccl.h>\nint value = PROJECT_HEADER;\n");
    let script = "gcc -isystem include -c h.c && g++ -isystem include -c h.c";
    shell.run_cudascout(&["run", "--", "sh", "-c", script]).assert_exit_code(0);
}

#[test]
fn links_library_by_name_without_library_path() {
    let shell = create_shell();
    shell
        .run_cudascout(&["run", "--", "sh", "-c", "unset LIBRARY_PATH; gcc cudnn.c -lcudnn -o a"])
        .assert_exit_code(0);
    assert_eq!(read_runpath(&shell, "a"), Some(get_cudnn_directory()));
}

/// CMake treats the toolkit's directory as implicit for CUDA, and gives such a target no RUNPATH.
#[test]
fn runs_installable_cuda_target_in_build_tree() {
    let (shell, [_, cmake]) = (create_shell(), list_cmake_programs());
    shell.write_file(
        "main.cu",
        "#include <cublas_v2.h>\nint main() { return !cublasGetCudartVersion(); }\n",
    );
    shell.write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.25)\nproject(p CUDA CXX)\nfind_package(CUDAToolkit)\n\
         add_executable(app main.cu)\ntarget_link_libraries(app CUDA::cublas)\n\
         set_target_properties(app PROPERTIES INSTALL_RPATH $ORIGIN/../lib)\ninstall(TARGETS app)\n",
    );
    shell.run_cudascout(&["run", "--", &cmake, "-B", "b"]).assert_exit_code(0);
    shell.run_cudascout(&["run", "--", &cmake, "--build", "b"]).assert_exit_code(0);
    shell.run_script("b/app").assert_exit_code(0);
    shell.run_program(&[&cmake, "--install", "b", "--prefix", "stage"]).assert_exit_code(0);
    let runpath = read_runpath(&shell, "stage/bin/app");
    assert_eq!(runpath.as_deref(), Some("$ORIGIN/.cudascout-lib:$ORIGIN/../lib"));
}
