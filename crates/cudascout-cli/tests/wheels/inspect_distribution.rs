//! `inspect` as a release gate, on the output of nvcc.

use xtask::packages::{CUDA_13, WHEEL_TOOLS};

use crate::support::{CommandOutput, Shell, inspect::get_cuda_13_root};

/// Runs `script` in the home directory of `shell`, with `$CUDA` set to the toolkit.
#[track_caller]
fn run_script(shell: &Shell, script: &str) -> CommandOutput {
    CommandOutput::from_command(
        shell.create_command("sh").env("CUDA", get_cuda_13_root()).args(["-ec", script]),
    )
    .assert_exit_code(0)
}

#[test]
fn names_stale_module_among_nine() {
    let shell = Shell::for_live_host();
    run_script(
        &shell,
        r#"for i in 1 2 3 4 5 6 7 8 9; do
             echo "__global__ void kernel$i(int *p) { *p = $i; }" > k$i.cu
             flags='-gencode arch=compute_80,code=sm_80'
             [ $i = 5 ] || flags="$flags -gencode arch=compute_90,code=sm_90"
             "$CUDA/bin/nvcc" $flags -Xcompiler=-fPIC -c k$i.cu
           done
           "$CUDA/bin/nvcc" -L"$CUDA/lib" -shared k?.o -o libk.so"#,
    );
    shell.run_json(&["inspect", "--strict", "--gpu", "A100", "libk.so"]).assert_exit_code(0);
    let report =
        shell.run_json(&["inspect", "--strict", "--gpu", "H100", "libk.so"]).assert_exit_code(1);
    assert_eq!(report.get_verdicts("libk.so"), "partial");
    assert!(!report.assert_output_contains("kernel5").stdout.contains("kernel4"));
}

#[test]
fn reads_object_in_archives_of_real_tools() {
    let shell = Shell::for_live_host().with_path_prefix(CUDA_13.get_path().join("bin"));
    run_script(
        &shell,
        r#"echo '__global__ void fill(int *p) { *p = 1; }' > k.cu
           "$CUDA/bin/nvcc" -arch=sm_90 -c k.cu
           "$CUDA/bin/nvcc" -arch=sm_90 -Xcompiler=-flto -c k.cu -o lto.o
           mkdir -p dist/oci/blobs/sha256
           tar czf dist/k.tar.gz k.o
           tar --format=v7 -cf dist/v7.tar k.o
           python -m zipfile -c dist/k.zip k.o
           cp dist/k.tar.gz dist/oci/blobs/sha256/0a1b"#,
    );
    let report =
        shell.run_json(&["inspect", "--gpu", "T4", "--gpu", "H100", "dist"]).assert_exit_code(1);
    for archive in ["k.tar.gz", "v7.tar", "k.zip", "0a1b"] {
        assert_eq!(report.get_verdicts(&format!("{archive}/k.o")), "fails native");
    }
    shell.run_json(&["inspect", "--strict", "--gpu", "H100", "dist"]).assert_exit_code(0);
    let report =
        shell.run_json(&["inspect", "--strict", "--gpu", "T4", "lto.o"]).assert_exit_code(1);
    assert_eq!(report.list_problems(), ["warning not-checked"]);
}

#[test]
fn fixes_rpath_of_wheel() {
    let shell = Shell::for_live_host().with_path_prefix(WHEEL_TOOLS.get_path().join("bin"));
    run_script(
        &shell,
        r#"mkdir -p tree/k/lib tree/k-1.dist-info 'my dist' build/site-packages/nvidia
           ln -s "$CUDA" build/site-packages/nvidia/cu13
           echo 'int helper() { return 1; }' | g++ -xc++ -shared -fPIC -o tree/k/lib/libhelper.so -
           echo 'int helper(); int call() { return helper(); } __global__ void fill() {}' > k.cu
           "$CUDA/bin/nvcc" -arch=sm_90 -shared -Xcompiler=-fPIC -cudart=none k.cu -o tree/k/k.so \
             -L"$CUDA/lib" -l:libcudart.so.13 -Ltree/k/lib -lhelper \
             -Xlinker -rpath="$PWD/tree/k/lib:$PWD/build/site-packages/nvidia/cu13/lib"
           printf 'Wheel-Version: 1.0\nTag: py3-none-any\n' > tree/k-1.dist-info/WHEEL
           printf 'Name: k\nVersion: 1\n' > tree/k-1.dist-info/METADATA
           wheel pack -d 'my dist' tree
           rm -r tree build"#,
    );
    let run_inspect = || shell.run_json(&["inspect", "--strict", "--gpu", "H100", "my dist"]);
    let finding = run_inspect().assert_exit_code(1).get_finding("rpath-not-portable");
    run_script(&shell, &format!("export TMPDIR=$PWD\n{}", finding["fixes"][0].as_str().unwrap()));
    run_inspect().assert_exit_code(0);
    run_script(
        &shell,
        r#"python -m zipfile -e 'my dist'/*.whl site
           mkdir site/nvidia
           ln -s "$CUDA" site/nvidia/cu13
           python -c 'import ctypes; ctypes.CDLL("site/k/k.so")'"#,
    );
}

/// Without its file name and SONAME, the library is equivalent to one that is statically linked.
#[test]
fn recognizes_nvidia_library_by_soname_and_by_constants() {
    let shell = Shell::for_live_host().with_path_prefix(WHEEL_TOOLS.get_path().join("bin"));
    let run_inspect = || {
        shell.run_json(&["inspect", "--strict", "--gpu", "T4", "libmine.so"]).assert_exit_code(0)
    };
    run_script(&shell, r#"cp "$CUDA/lib/libcublas.so.13" libmine.so"#);
    assert_eq!(run_inspect().get_verdicts("libmine.so"), "native");
    run_script(&shell, "patchelf --set-soname libmine.so libmine.so");
    assert_eq!(run_inspect().assert_output_contains("cuBLAS").get_verdicts("libmine.so"), "native");
}

#[test]
fn reports_undefined_cuda_symbol_exactly_if_loading_fails() {
    let shell = Shell::for_live_host().with_path_prefix(CUDA_13.get_path().join("bin"));
    run_script(
        &shell,
        r#"echo '__global__ void fill(int *p) { *p = 1; }' > k.cu
           "$CUDA/bin/nvcc" -arch=sm_90 -Xcompiler=-fPIC -c k.cu
           "$CUDA/bin/nvcc" -arch=sm_90 -Xcompiler=-fPIC -dc k.cu -o relocatable.o
           echo 'int cublasCreate_v2(); int call() { return cublasCreate_v2(); }' > blas.c
           echo 'int cudaOwn(); int call() { return cudaOwn(); }' > caller.c
           echo 'int cudaOwn() { return 0; }' > own.c
           gcc -fPIC -c blas.c caller.c own.c
           link() { g++ -shared -L. -L"$CUDA/lib" -Wl,-rpath="$PWD:$CUDA/lib" -o "$@"; }
           link misordered.so -Wl,--as-needed -l:libcudart.so.13 k.o
           link unlinked.so relocatable.o -l:libcudart.so.13
           link blas.so k.o blas.o -l:libcudart.so.13
           link libshared.so k.o -l:libcudart.so.13
           link static.so k.o -lcudart_static
           link indirect.so k.o -Wl,--no-as-needed -lshared
           link libown.so own.o -Wl,--hash-style=sysv
           link caller.so caller.o -lown"#,
    );
    for (name, expected_fix) in [
        ("./misordered.so", Some("-lcudart")),
        ("./unlinked.so", Some("nvcc -dlink")),
        ("./blas.so", Some("-lcublas")),
        ("./libshared.so", None),
        ("./static.so", None),
        ("./indirect.so", None),
        ("./caller.so", None),
    ] {
        let script = format!("import ctypes; ctypes.CDLL({name:?})");
        let exit_code = i32::from(expected_fix.is_some());
        CommandOutput::from_command(shell.create_command("python").args(["-c", &script]))
            .assert_exit_code(exit_code);
        let report = shell.run_json(&["inspect", "--strict", "--gpu", "H100", name]);
        report.assert_exit_code(exit_code).assert_output_contains(expected_fix.unwrap_or(name));
    }
}

#[test]
fn adds_runpath_to_required_nvidia_wheel() {
    let shell = Shell::for_live_host().with_path_prefix(WHEEL_TOOLS.get_path().join("bin"));
    let build_wheel = |options: &str, python_source: &str| {
        let script = format!(
            r#"rm -rf dist site; mkdir -p tree/k tree/k-1.dist-info dist
               echo '__global__ void fill() {{}}' > k.cu
               echo '{python_source}' > tree/k/__init__.py
               "$CUDA/bin/nvcc" -arch=sm_90 -shared -Xcompiler=-fPIC -cudart=none k.cu \
                 -o tree/k/_k.so -L"$CUDA/lib" -l:libcudart.so.13 {options}
               printf 'Wheel-Version: 1.0\nTag: py3-none-any\n' > tree/k-1.dist-info/WHEEL
               printf 'Name: k\nVersion: 1\nRequires-Dist: nvidia-cuda-runtime\n' > tree/k-1.dist-info/METADATA
               wheel pack -d dist tree"#
        );
        run_script(&shell, &script);
    };
    let run_inspect = || shell.run_json(&["inspect", "--strict", "--gpu", "H100", "dist"]);
    for (options, code) in [
        ("", "library-not-on-loader-path"),
        ("-Xlinker -rpath=/home/ci/cuda/lib64", "rpath-not-portable"),
    ] {
        build_wheel(options, "from . import _k");
        let finding = run_inspect().assert_exit_code(1).get_finding(code);
        run_script(
            &shell,
            &format!("export TMPDIR=$PWD\n{}", finding["fixes"][0].as_str().unwrap()),
        );
        run_inspect().assert_exit_code(0);
        run_script(
            &shell,
            r#"python -m zipfile -e dist/*.whl site
               mkdir site/nvidia
               ln -s "$CUDA" site/nvidia/cu13
               python -c 'import ctypes; ctypes.CDLL("site/k/_k.so")'"#,
        );
    }
    build_wheel("", "from cuda.pathfinder import load_nvidia_dynamic_lib");
    run_inspect().assert_exit_code(0);
    build_wheel("", "from . import _k");
    run_script(&shell, "sed -i /Requires-Dist/d tree/*/METADATA && wheel pack -d dist tree");
    run_inspect().assert_output_contains(
        "add nvidia-cuda-runtime==13.* to its dependencies, and $ORIGIN/../nvidia/cu13/lib to the RUNPATH of k/_k.so",
    );
    build_wheel("-Xlinker -rpath=/home/ci/cuda/lib64", "import ctypes");
    run_script(&shell, "sed -i /Requires-Dist/d tree/*/METADATA && wheel pack -d dist tree");
    run_inspect().assert_output_contains("--set-rpath '$ORIGIN/../nvidia/cu13/lib'");
}
