//! The link stubs, pkg-config files and clangd configuration for wheels, and source code that
//! CUDA 13 rejects.

use std::fs;

use cudascout_core::discover::PREFIX_MANIFEST;
use serde_json::Value;
use xtask::packages::{CUDA_13_WITH_NVML, PKG_CONFIG};

use crate::{create_wheels_shell, support::Shell};

#[test]
fn links_nvml_stub_without_loading_it() {
    let source = "int nvmlInit_v2(void);\nint main(void) { return nvmlInit_v2(); }\n";
    let command = ["run", "--", "gcc", "main.c", "-lnvidia-ml"];
    let shell = Shell::for_live_host().with_path_prefix(CUDA_13_WITH_NVML.get_path().join("bin"));
    shell.write_file("main.c", source).run_cudascout(&command).assert_exit_code(0);
    let output = shell
        .run_program(&["readelf", "-d", "a.out"])
        .assert_output_contains("[libnvidia-ml.so.1]");
    assert!(!output.stdout.contains("stubs"), "{}", output.stdout);
}

#[test]
fn offers_nvml_headers_for_missing_stub() {
    for log in [
        "/usr/bin/ld: cannot find -lnvidia-ml: No such file or directory\n",
        "configure: error: libnvidia-ml not found. Install appropriate nvidia-driver package\n",
        "configure: WARNING: Specified --enable-nvml switch, but could not\nconfigure: error: Cannot continue\n",
    ] {
        let output = create_wheels_shell()
            .run_with_input(&["--json", "explain", "--here", "-"], log.as_bytes());
        let finding = &output.parse_json()["findings"][0];
        assert_eq!(finding["rule"], "log-nvml-stub-not-found", "{log}");
        assert!(finding["fixes"][0].as_str().unwrap().contains("nvidia-nvml-dev"), "{finding}");
    }
}

#[test]
fn builds_with_pkg_config_flags() {
    let shell = create_wheels_shell()
        .with_variable("PKG_CONFIG", PKG_CONFIG.get_path().join("bin/pkg-config"));
    shell.write_file("main.c", "#include <cuda_runtime_api.h>\nint main(void) { int version = 0; cudaRuntimeGetVersion(&version); return version != 13050; }\n");
    let script = "$PKG_CONFIG --modversion cudart cuda cublas-13.5 nccl && gcc main.c $($PKG_CONFIG --cflags --libs cudart-13.5)";
    let output = shell.run_cudascout(&["run", "--", "sh", "-c", script]).assert_exit_code(0);
    assert_eq!(output.stdout, "13.5\n13.5\n13.5\n2.32.7\n");
    shell.run_program(&["sh", "-c", "./a.out"]).assert_exit_code(0);
}

#[test]
fn prints_clangd_flags_that_find_headers() {
    let shell = create_wheels_shell();
    let output =
        shell.run_cudascout(&["env", "--gpu", "L4", "--format", "clangd"]).assert_exit_code(0);
    let mut lists = output.stdout.lines().filter_map(|line| line.strip_prefix("  Add: "));
    let include_flags: Vec<&str> = serde_json::from_str(lists.next().unwrap()).unwrap();
    shell.write_file("main.cpp", "#include <cudnn.h>\n#include <thrust/version.h>\n");
    shell
        .run_program(&[&["g++", "-E", "-o", "main.ii", "main.cpp"], &include_flags[..]].concat())
        .assert_exit_code(0);
    assert!(lists.next().unwrap().contains("\"--cuda-gpu-arch=sm_89\""));
}

#[test]
fn offers_cuda_12_for_changed_api() {
    let shell = create_wheels_shell();
    for (source, release) in [
        ("void f(void *p, cudaStream_t s) { cudaMemPrefetchAsync(p, 1, 0, s); }", "12.9"),
        ("int f(cudaDeviceProp p) { return p.clockRate; }", "12.9"),
        ("#include <cuda.h>\nvoid f(CUcontext *c) { cuCtxCreate(c, 0, 0); }", "12.9"),
        ("void f(cudaGraph_t g, size_t *n) { cudaGraphGetEdges(g, 0, 0, n); }", "12.9"),
        ("void f() { cudaThreadSynchronize(); }", "12.9"),
        ("#include <nvToolsExt.h>", "12.8"),
    ] {
        shell.write_file("k.cu", source);
        for compiler in ["nvcc -ptx", "g++ -fsyntax-only -include cuda_runtime.h -x c++"] {
            let command = format!("run --gpu L4 -- {compiler} k.cu");
            (shell.run_cudascout(&Vec::from_iter(command.split(' '))))
                .assert_output_contains("error[library-version-mismatch]")
                .assert_output_contains(&format!(
                    "--gpu L4 --install --cuda {release} -- {compiler}"
                ))
                .assert_output_contains(&format!("cuda-version={release}"));
        }
    }
}

#[test]
fn updates_prefix_that_has_no_pkg_config_entries() {
    let shell = create_wheels_shell();
    shell.run_cudascout(&["prefix", "cuda"]).assert_exit_code(0);
    let prefix = shell.home.path().join("cuda");
    let manifest_path = prefix.join(PREFIX_MANIFEST);
    let mut manifest: Value = serde_json::from_slice(&fs::read(&manifest_path).unwrap()).unwrap();
    manifest["entries"]
        .as_array_mut()
        .unwrap()
        .retain(|entry| !entry[0].as_str().unwrap().ends_with(".pc"));
    fs::write(manifest_path, manifest.to_string()).unwrap();
    fs::remove_dir_all(prefix.join("lib64/pkgconfig")).unwrap();
    shell.write_file("cuda/lib64/pkgconfig/cudart.pc", "Name: custom\n");
    for _ in 0..2 {
        shell.run_cudascout(&["prefix", "cuda"]).assert_exit_code(0);
        let read_file =
            |name: &str| fs::read_to_string(prefix.join("lib64/pkgconfig").join(name)).unwrap();
        assert_eq!(read_file("cudart.pc"), "Name: custom\n");
        assert!(read_file("cudart-13.5.pc").contains("-lcudart"));
    }
}

#[test]
fn detects_change_directly_after_writing_prefix() {
    let shell = create_wheels_shell();
    let write_prefix = || shell.run_cudascout(&["prefix", "cuda"]);
    write_prefix().assert_exit_code(0);
    let get_path = |name: &str| shell.home.path().join("cuda").join(name);
    for name in ["include/cuda.h", "lib64/libcudnn.so", "bin/nvcc", "lib", "lib64/stubs/libcuda.so"]
    {
        fs::remove_file(get_path(name)).unwrap();
        write_prefix().assert_exit_code(0);
        assert!(get_path(name).exists(), "{name}");
    }
    let profile = fs::read(get_path("bin/nvcc.profile")).unwrap();
    fs::write(get_path("bin/nvcc.profile"), "").unwrap();
    write_prefix().assert_exit_code(2).assert_output_contains("nvcc.profile already exists");
    fs::write(get_path("bin/nvcc.profile"), profile).unwrap();
    write_prefix().assert_exit_code(0);
    // Restoring the modification time of the directory must not hide the change.
    let directory = fs::File::open(get_path("lib64")).unwrap();
    let time = directory.metadata().unwrap().modified().unwrap();
    fs::remove_file(get_path("lib64/libcudnn.so")).unwrap();
    std::os::unix::fs::symlink("libcudart.so", get_path("lib64/libcudnn.so")).unwrap();
    directory.set_modified(time).unwrap();
    write_prefix().assert_exit_code(2).assert_output_contains("cudascout did not create it");
}
