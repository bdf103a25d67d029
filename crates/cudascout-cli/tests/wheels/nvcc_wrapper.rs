//! The nvcc wrapper repairs and narrows architecture lists, and `run` verifies the result.

use std::fs;

use xtask::packages::{CCACHE, CUDA_13, MESON, NEWEST_CMAKE, SCCACHE};

use crate::{
    architectures::{create_shell_with_kernel, list_sass_architectures},
    support::{PROGRAM, Shell},
};

const OLD_LIST: &str = "-gencode arch=compute_53,code=sm_53 -gencode arch=compute_80,code=sm_80";

fn create_build_shell() -> Shell {
    create_shell_with_kernel()
        .with_variable("VIRTUAL_ENV", CUDA_13.get_path())
        .with_path_prefix(NEWEST_CMAKE.get_site_packages().join("cmake/data/bin"))
        .with_path_prefix(MESON.get_path().join("bin"))
}

/// Returns the code, such as `elf,sm=90`, that the output of `nvcc -dryrun` would embed.
fn list_planned_code(output: &str) -> String {
    let images = output.split("kind=").skip(1).filter_map(|rest| rest.split(",file").next());
    let mut images = Vec::from_iter(images);
    images.sort_unstable();
    images.dedup();
    images.join(" ")
}

#[test]
fn rewrites_flags_from_every_source() {
    let shell = create_shell_with_kernel();
    shell
        .write_file("outer.rsp", "\"-DTEXT=a b\" -optf inner.rsp\r\n")
        .write_file("inner.rsp", "\"--generate-code=arch=compute_53,code=[sm_53]\" -DINNER");
    let (repaired, native) = ("elf,sm=80 elf,sm=90 ptx,sm=90", "elf,sm=90 ptx,sm=90");
    for (options, command, expected) in [
        ("", format!("nvcc {OLD_LIST}"), repaired),
        ("", format!("$CUDA_HOME/bin/nvcc {OLD_LIST}"), repaired),
        ("", format!("$CUDA_PATH/bin/nvcc {OLD_LIST}"), repaired),
        ("", format!("$CUDACXX {OLD_LIST}"), repaired),
        ("", format!("NVCC_PREPEND_FLAGS=\"{OLD_LIST}\" nvcc"), repaired),
        ("", "NVCC_APPEND_FLAGS=-arch=sm_60 nvcc -arch=sm_80".to_owned(), native),
        ("", "nvcc --options-file outer.rsp".to_owned(), native),
        ("", "nvcc -arch=native".to_owned(), native),
        ("", format!("{PROGRAM} run --gpu T4 -- nvcc"), "elf,sm=75 ptx,sm=75"),
        ("--only-arch", "nvcc -arch=all".to_owned(), "elf,sm=90"),
        ("--only-arch", "nvcc -arch=sm_100a".to_owned(), "elf,sm=100a ptx,sm=100 ptx,sm=100a"),
        ("--keep-arch", "nvcc".to_owned(), "elf,sm=75 ptx,sm=75"),
    ] {
        shell.write_file("build.sh", &format!("{command} -dryrun -c k.cu 2>&1"));
        let output =
            shell.run_script(&format!("cudascout run --gpu H100 {options} -- sh build.sh"));
        let stdout = output.assert_exit_code(0).stdout;
        assert_eq!(list_planned_code(&stdout), expected, "{options} {command}");
        assert_eq!(
            stdout.contains("TEXT=a b") && stdout.contains("INNER"),
            command.ends_with("rsp")
        );
    }
    let command = format!("nvcc {OLD_LIST} -dryrun -c k.cu");
    shell.run_script(&format!("cudascout run --gpu H100 -- {command}")).assert_exit_code(0);
    shell
        .run_script(&format!("cudascout run --gpu H100 --keep-arch --force -- {command}"))
        .assert_exit_code(1)
        .assert_output_contains("Unsupported gpu architecture");
}

/// MXNet takes its list from a cache variable. With no GPU, CMake's `Auto` starts at 5.3.
#[test]
fn repairs_project_list_after_cudascout_is_removed() {
    let shell = create_build_shell();
    shell.write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.13)\nproject(p CXX CUDA)\n\
         set(MXNET_CUDA_ARCH \"5.3;8.0\" CACHE STRING \"\")\n\
         include(${CMAKE_ROOT}/Modules/FindCUDA/select_compute_arch.cmake)\n\
         cuda_select_nvcc_arch_flags(FLAGS ${MXNET_CUDA_ARCH})\nlist(JOIN FLAGS \" \" FLAGS)\n\
         string(APPEND CMAKE_CUDA_FLAGS \" ${FLAGS}\")\nadd_library(k k.cu)\nadd_library(l k.cu)\n",
    );
    let configured = shell
        .run_script(&format!("cp {PROGRAM} copy && ./copy run --gpu 2080ti -- cmake -B b -GNinja"))
        .assert_exit_code(0);
    assert!(!configured.stderr.contains("compiled"), "{}", configured.stderr);
    fs::remove_file(shell.home.path().join("copy")).unwrap();
    let built = shell.run_script("cmake --build b").assert_exit_code(0);
    assert_eq!(built.stdout.matches("removed compute_53").count(), 1, "{}", built.stdout);
    assert_eq!(list_sass_architectures(&shell, "b/libk.a"), "sm_75 sm_80");
}

#[test]
fn configures_with_unsupported_cmake_list() {
    let shell = create_build_shell();
    let project = "cmake_minimum_required(VERSION 3.25)\nproject(p CUDA)\nadd_library(k k.cu)\n";
    shell.write_file("CMakeLists.txt", project);
    shell
        .run_script("cudascout run --gpu L4 -- cmake -B b -DCMAKE_CUDA_ARCHITECTURES=52")
        .assert_exit_code(0);
    shell.run_script("cudascout run -- cmake --build b").assert_exit_code(0);
    assert_eq!(list_sass_architectures(&shell, "b/libk.a"), "sm_89");
}

/// CTranslate2 uses FindCUDA with a list of its own.
#[test]
fn repairs_findcuda_list_for_gpus_of_each_tree() {
    let shell = create_build_shell();
    shell.write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.13)\nproject(p CXX)\nfind_package(CUDA REQUIRED)\n\
         cuda_select_nvcc_arch_flags(FLAGS ${CUDA_ARCH_LIST})\n\
         list(APPEND CUDA_NVCC_FLAGS ${FLAGS})\ncuda_add_library(k k.cu)\n",
    );
    for (gpu, tree, list) in [("L4", "a", "5.3"), ("T4", "b", "5.3"), ("L4", "c", "9.0")] {
        let configure = format!("cmake -B {tree} -GNinja -Wno-dev -DCUDA_ARCH_LIST={list}");
        // The generated flags of the last tree have no code for its GPU.
        shell
            .run_script(&format!("cudascout run --gpu {gpu} -- {configure}"))
            .assert_exit_code((tree == "c").into());
    }
    shell.run_script("cmake --build a").assert_exit_code(0);
    assert_eq!(list_sass_architectures(&shell, "a/libk.a"), "sm_89");
    shell
        .run_script("cudascout run --gpu H100 -- cmake --build b")
        .assert_exit_code(0)
        .assert_output_contains_all(&[
            "compiled 1 CUDA file for sm_90",
            "warning[arch-unsupported]",
        ]);
    shell
        .run_script("cudascout run --force --gpu L4 -- cmake --build c")
        .assert_exit_code(1)
        .assert_line_contains_all(&["error[arch-not-built]", "L4", "only sm_90"]);
}

/// ONNX Runtime's script configures a tree whose cache keeps the list of the first run.
#[test]
fn fails_if_script_reuses_tree_of_other_gpu() {
    let shell = create_build_shell();
    shell
        .write_file("build.sh", "cmake -B out/Release -GNinja && ninja -C out/Release")
        .write_file(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.28)\nproject(p CUDA)\n\
         set(CMAKE_CUDA_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES}-real)\nadd_library(k k.cu)\n",
        );
    let build =
        |options: &str| shell.run_script(&format!("cudascout run {options} -- sh build.sh"));
    build("--gpu 2080ti")
        .assert_exit_code(0)
        .assert_output_contains("compiled 1 CUDA file for sm_75\n");
    build("--gpu H100").assert_exit_code(1).assert_output_contains_all(&[
        "reused 1 CUDA file for sm_75",
        "error[arch-not-built]",
        "delete the build directory",
    ]);
    build("--gpu H100 --allow arch-not-built").assert_exit_code(0);
    for (directory, command) in [(".", "true"), ("out/Release", "nvcc --version")] {
        let script = format!("cd {directory} && cudascout run --gpu H100 -- {command}");
        let stderr = shell.run_script(&script).assert_exit_code(0).stderr;
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
    }
    fs::remove_dir_all(shell.home.path().join("out/Release")).unwrap();
    build("--gpu H100")
        .assert_exit_code(0)
        .assert_output_contains("compiled 1 CUDA file for sm_90");
}

/// `build.sh --update` of ONNX Runtime only configures. The next build replaces the old objects.
#[test]
fn ignores_objects_that_reconfigured_tree_will_replace() {
    let shell = create_build_shell();
    let project = "cmake_minimum_required(VERSION 3.28)\nproject(p CUDA)\nadd_library(k k.cu)\n";
    shell.write_file("CMakeLists.txt", project).write_file(
        "build.sh",
        "cmake -B out -GNinja -DCMAKE_CUDA_ARCHITECTURES=$1-real && ${2:-ninja -C out}",
    );
    shell.run_script("cudascout run --gpu 2080ti -- sh build.sh 75").assert_exit_code(0);
    let configure_tree = |arch: &str| {
        let script = format!("cudascout run --gpu H100 -- sh build.sh {arch} true");
        shell.run_script(&script).assert_exit_code(0).stderr
    };
    let stderr = configure_tree("90");
    assert!(!stderr.contains("sm_75"), "{stderr}");
    assert!(configure_tree("80").contains("arch-not-built"));
}

/// causal-conv1d lists every architecture in its `setup.py`.
#[test]
fn reports_and_narrows_long_list() {
    let shell = create_shell_with_kernel();
    let flags = [75, 80, 90].map(|arch| format!("-gencode arch=compute_{arch},code=sm_{arch}"));
    let flags = flags.join(" ");
    shell.write_file("Makefile", &format!("k.o: k.cu\n\t$(CUDA_HOME)/bin/nvcc {flags} -c k.cu\n"));
    shell.run_script("cudascout run --gpu 8.6 -- make").assert_exit_code(0).assert_output_contains(
        "compiled 1 CUDA file for sm_75, sm_80 and sm_90; --only-arch would compile 1 of these 3",
    );
    shell.run_script("cudascout run --gpu 8.6 --only-arch -- make -B").assert_exit_code(0);
    assert_eq!(list_sass_architectures(&shell, "k.o"), "sm_80");
    shell
        .run_script("cudascout run --gpu H100 -- make")
        .assert_exit_code(1)
        .assert_output_contains_all(&["reused 1 CUDA file for sm_80", "make -B"]);
    shell.write_file("Makefile", "all:\n\tmkdir other; nvcc -c k.cu -o other/k.o\n");
    shell
        .run_script("cudascout run --gpu H100 -- make")
        .assert_output_contains("compiled 1 CUDA file for sm_90 and compute_90\n");
}

/// candle-kernels takes nvcc from `PATH`, and appends `a` to `CUDA_COMPUTE_CAP`.
#[test]
fn keeps_and_reports_architecture_specific_ptx() {
    let shell = create_shell_with_kernel();
    shell.write_file("build.sh", "nvcc --gpu-architecture=sm_${CUDA_COMPUTE_CAP}a --ptx k.cu");
    shell
        .run_script("cudascout run --gpu H100 --only-arch -- sh build.sh")
        .assert_exit_code(0)
        .assert_output_contains("compiled 1 CUDA file for compute_90a\n");
    shell
        .run_script("cudascout run --gpu H100 --gpu B200 -- sh build.sh")
        .assert_exit_code(1)
        .assert_line_contains_all(&["error[arch-not-built]", "B200"]);
}

#[test]
fn links_repaired_and_narrowed_relocatable_code() {
    let shell = create_shell_with_kernel();
    let lto_list = OLD_LIST.replace("sm_", "lto_");
    shell.write_file(
        "build.sh",
        &format!(
            "set -e; nvcc {OLD_LIST} -dc k.cu; nvcc {OLD_LIST} -dlink k.o -o plain.o
            nvcc {lto_list} -dc k.cu; nvcc {OLD_LIST} -dlto -dlink k.o -o lto.o"
        ),
    );
    for (options, expected) in [("", "sm_80 sm_90"), ("--only-arch", "sm_90")] {
        shell
            .run_script(&format!("cudascout run --gpu H100 {options} -- sh build.sh"))
            .assert_exit_code(0);
        for file in ["plain.o", "lto.o"] {
            assert_eq!(list_sass_architectures(&shell, file), expected, "{options} {file}");
        }
    }
}

#[test]
fn inspects_output_of_hard_coded_nvcc() {
    let shell = create_shell_with_kernel();
    let nvcc = CUDA_13.get_site_packages().join("nvidia/cu13/bin/nvcc");
    let compile = format!("{} -gencode arch=compute_80,code=sm_80 -c k.cu", nvcc.display());
    shell.write_file("keep.sh", &compile).write_file("delete.sh", &format!("{compile}; rm k.o"));
    shell
        .run_script("cudascout run --gpu H100 -- sh keep.sh")
        .assert_exit_code(1)
        .assert_line_contains_all(&["error[arch-not-built]", "only sm_80"]);
    let copied = shell.run_script("cudascout run --gpu H100 -- sh -c 'sleep 0.2; cp k.o copy.o'");
    assert_eq!(copied.assert_exit_code(0).stderr.lines().count(), 1);
    shell
        .run_script("cudascout run --gpu H100 -- sh delete.sh")
        .assert_exit_code(0)
        .assert_line_contains_all(&["warning[not-checked]", "k.o"]);
    shell
        .run_cudascout(&[
            "run",
            "--gpu",
            "H100",
            "--",
            nvcc.to_str().unwrap(),
            "-arch=sm_52",
            "-c",
            "k.cu",
        ])
        .assert_exit_code(0);
    assert_eq!(list_sass_architectures(&shell, "k.o"), "sm_90");
}

/// Compiles through `launcher` for two GPUs, and again for the first.
fn compile_for_alternating_gpus(shell: &Shell, launcher: &str) {
    // ccache does not trust a file that was modified within the last seconds.
    shell.run_script("touch -d yesterday k.cu").assert_exit_code(0);
    for (gpu, arch) in [("A100", "sm_80"), ("A100", "sm_80"), ("H100", "sm_90"), ("A100", "sm_80")]
    {
        shell
            .run_script(&format!("cudascout run --gpu {gpu} -- {launcher} nvcc -c k.cu -o k.o"))
            .assert_exit_code(0)
            .assert_output_contains(&format!("compiled 1 CUDA file for {arch}"));
        assert_eq!(list_sass_architectures(shell, "k.o"), arch);
    }
}

#[test]
fn gets_no_object_of_other_gpu_from_ccache() {
    for sloppiness in ["", "time_macros,include_file_mtime,include_file_ctime"] {
        let shell = create_build_shell()
            .with_path_prefix(CCACHE.get_path().join("bin"))
            .with_variable("CCACHE_SLOPPINESS", sloppiness);
        compile_for_alternating_gpus(&shell, "ccache");
        let statistics = shell.run_program(&["sh", "-c", "ccache --print-stats"]).stdout;
        assert!(statistics.contains("preprocessed_cache_hit\t2\n"), "{statistics}");
    }
}

#[test]
fn gets_no_object_of_other_gpu_from_sccache() {
    let shell = create_shell_with_kernel().with_path_prefix(SCCACHE.get_path().join("bin"));
    let socket = shell.home.path().join("sccache.socket");
    let shell = shell
        .with_variable("SCCACHE_SERVER_UDS", socket)
        .with_variable("SCCACHE_IDLE_TIMEOUT", "60");
    shell.run_script("sccache --start-server >/dev/null 2>&1").assert_exit_code(0);
    compile_for_alternating_gpus(&shell, "sccache");
    shell.run_script("sccache --stop-server").assert_line_contains_all(&["Cache hits (CUDA"]);
}

#[test]
fn does_not_count_failed_compilation() {
    let shell = create_shell_with_kernel();
    shell.write_file("invalid.cu", "#error unsupported\n");
    shell.write_file("build.sh", "nvcc -arch=sm_120 -c invalid.cu || echo fallback");
    let output = shell.run_script("cudascout run --gpu L4 -- sh build.sh").assert_exit_code(0);
    assert_eq!(output.stdout, "fallback\n");
    assert!(!output.stderr.contains("compiled"), "{}", output.stderr);
}

#[test]
fn configures_project_that_links_installed_cublas() {
    let shell = create_build_shell();
    shell.write_file("main.cpp", "#include <cublas_v2.h>\nint main() { return !&cublasCreate; }\n");
    shell.write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.25)\nproject(p CXX)\nfind_package(CUDAToolkit REQUIRED)\n\
         add_executable(p main.cpp)\ntarget_link_libraries(p CUDA::cublas)\n",
    );
    let output = shell.run_script("cudascout run --gpu L4 -- cmake -B b").assert_exit_code(0);
    assert!(!output.stderr.contains("cuBLAS"), "{}", output.stderr);
    shell.run_script("cmake --build b && b/p").assert_exit_code(0);
}

/// warp-ctc and many other projects list only the SASS of the GPUs that existed at their release.
#[test]
fn offers_flags_that_extend_hard_coded_list() {
    let shell = create_build_shell();
    shell.write_file("Makefile", "k.o: k.cu\n\tnvcc -gencode=arch=compute_80,code=sm_80 -c k.cu\n");
    for (gpu, expected) in [("H100", "sm_80 sm_90"), ("T4", "sm_75 sm_80")] {
        let command = format!("cudascout run --gpu {gpu} -- make -B");
        let output = shell.run_script(&command).assert_exit_code(1);
        let flags = output.stderr.split('`').nth(1).unwrap();
        shell.run_script(&format!("NVCC_APPEND_FLAGS='{flags}' {command}")).assert_exit_code(0);
        assert_eq!(list_sass_architectures(&shell, "k.o"), expected);
    }
}

/// llama_cu_awq passes the result of CMake's GPU detection, which ends with `8.6+PTX` if it fails.
#[test]
fn repairs_detected_list_for_compiler_named_without_path() {
    let shell = create_build_shell();
    shell.write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.25)\nproject(p CUDA)\n\
         set(CMAKE_CUDA_ARCHITECTURES 53 86+PTX ${UNSET})\nadd_library(k k.cu)\n",
    );
    for command in ["cmake -B b -DCMAKE_CUDA_COMPILER=nvcc", "cmake --build b"] {
        shell.run_script(&format!("cudascout run --gpu H100 -- {command}")).assert_exit_code(0);
    }
    assert_eq!(list_sass_architectures(&shell, "b/libk.a"), "sm_86 sm_90");
}

#[test]
fn passes_fix_of_failed_build_step_to_configure_command() {
    let shell = create_build_shell();
    shell.write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.25)\nproject(p CUDA)\nadd_library(k k.cu)\n\
         add_custom_target(f COMMAND nvcc -arch=sm_101a -c ${CMAKE_SOURCE_DIR}/k.cu)\n",
    );
    shell.run_script("cudascout run --gpu A100 -- cmake -B b").assert_exit_code(0);
    let build = |gpu: &str| {
        let script = format!("cudascout run --force --gpu {gpu} -- cmake --build b -t f");
        shell.run_script(&script).assert_output_contains("Unsupported gpu architecture")
    };
    assert!(!build("A100").stderr.contains("-DCMAKE_CUDA_ARCHITECTURES=80"));
    build("T4").assert_line_contains_all(&["cmake -S", "=75", "then repeat the command"]);
}

/// PyTorch's extension-cpp example builds only its CPU code if torch finds no GPU.
#[test]
fn warns_about_extension_that_omits_its_cuda_code() {
    let shell = create_shell_with_kernel();
    for (statement, expected_count) in [("pass", 1), ("import os; os.system('nvcc -c k.cu')", 0)] {
        shell.write_file(
            "setup.py",
            &format!("# CUDAExtension if torch.cuda.is_available()\n{statement}\n"),
        );
        let output = shell.run_script("cudascout run --gpu L4 -- python3 setup.py build");
        let stderr = output.assert_exit_code(0).stderr;
        assert_eq!(
            stderr.matches("warning[framework-cpu-only]").count(),
            expected_count,
            "{stderr}"
        );
    }
}

#[test]
fn rejects_output_whose_ptx_is_newer_than_driver() {
    let shell = create_build_shell();
    for (flags, driver, expected_exit_code) in [
        ("-arch=sm_75 -c", "580", 1),
        ("-arch=sm_80 -ptx", "580", 1),
        ("-arch=sm_80 -c", "580", 0),
        ("-arch=sm_75 -c", "999", 0),
    ] {
        shell.write_file("build.sh", &format!("nvcc {flags} k.cu"));
        let script = format!("cudascout run --gpu A100 --driver {driver} -- sh build.sh");
        let output = shell.run_script(&script).assert_exit_code(expected_exit_code);
        let has_fix = output.stderr.contains("--install --cuda 13.0 -- sh build.sh");
        assert_eq!(has_fix, expected_exit_code == 1, "{}", output.stderr);
    }
    shell.write_file("build.sh", "nvcc -arch=sm_80 -c k.cu && nvcc -arch=sm_80 -ptx k.cu");
    let output = shell.run_script("cudascout run --gpu A100 --driver 580 -- sh build.sh");
    output.assert_exit_code(0).assert_output_contains("warning[ptx-too-new]: part of the build");
}

#[test]
fn wraps_nvcc_of_makefile_whose_toolkit_does_not_exist() {
    let shell = create_build_shell();
    shell.write_file(
        "Makefile",
        "CUDA_HOME = /opt/cuda-1.0\nk.o:\n\t$(CUDA_HOME)/bin/nvcc -c k.cu\n",
    );
    let output =
        shell.run_script("cudascout run --gpu H100 --driver 580 -- make").assert_exit_code(0);
    assert!(!output.stderr.contains("warning["), "{}", output.stderr);
    output.assert_output_contains("compiled 1 CUDA file for sm_90");
}

#[test]
fn suggests_rebuild_only_if_target_has_changed() {
    let shell = create_build_shell();
    shell.write_file(
        "Makefile",
        "SMS ?= 89\nk.o:\n\tnvcc -gencode arch=compute_$(SMS),code=sm_$(SMS) -c k.cu\n",
    );
    for (gpu, expected) in
        [("A100", "architecture option"), ("A100", "architecture option"), ("T4", "make -B")]
    {
        let output = shell.run_script(&format!("cudascout run --gpu {gpu} -- make"));
        output.assert_exit_code(1).assert_output_contains(expected);
    }
}

#[test]
fn exports_only_newer_standard_to_fix_build() {
    for flags in ["-std=c++14", "-std=c++14 -Xcompiler -std=c++14"] {
        let shell = create_build_shell();
        shell.write_file("a.cu", "#include <thrust/version.h>\n");
        shell.write_file("Makefile", &format!("a.o:\n\tnvcc {flags} -c a.cu\n"));
        let output = shell.run_script("cudascout run --gpu H100 -- make").assert_exit_code(2);
        let fix = output.stderr.lines().find_map(|line| line.strip_prefix("  = fix: ")).unwrap();
        assert!(!fix.contains("gencode"), "{fix}");
        shell.run_script(&format!("{fix}\ncudascout run --gpu T4 -- make")).assert_exit_code(0);
    }
}

#[test]
fn replaces_missing_compiler_that_makefile_names() {
    let shell = create_build_shell();
    shell.write_file("Makefile", "k.o:\n\tnvcc -ccbin=g++-3 -c k.cu\n");
    let output = shell.run_script("cudascout run --gpu T4 -- make").assert_exit_code(2);
    assert!(!output.stderr.contains("apt install"), "{}", output.stderr);
    let fix = output.stderr.lines().find_map(|line| line.strip_prefix("  = fix: ")).unwrap();
    shell.run_script(&format!("{fix}\ncudascout run --gpu T4 -- make")).assert_exit_code(0);
}
