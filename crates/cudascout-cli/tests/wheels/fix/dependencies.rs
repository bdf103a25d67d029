//! Repairs of the wheels that a framework depends on.

use std::fs;

use super::{H100, V100, Wheel, Workspace};

pub fn create_module_wheel(name: &str, version: &str) -> Wheel {
    Wheel::new(name, version)
        .with_file(&format!("{name}/__init__.py"), format!("__version__ = '{version}'\n"))
}

#[test]
fn restores_numpy_and_triton_that_torch_needs() {
    let workspace = Workspace::for_uv();
    let torch = Wheel::for_torch("2.2.2", "12.6", "sm_90")
        .with_requirement("triton==2.2.0; sys_platform == 'linux'")
        .with_requirement("triton==9.0; sys_platform == 'win32'");
    workspace.index.add_wheel(torch);
    for (name, versions) in [("numpy", ["1.26.4", "2.6.0"]), ("triton", ["2.1.0", "2.2.0"])] {
        for version in versions {
            workspace.index.add_wheel(create_module_wheel(name, version));
        }
    }
    workspace.run_script("uv pip install torch==2.2.2 numpy && uv pip install triton==2.1.0");
    workspace.assert_repairs(&H100);
    assert_eq!(workspace.get_imported_version("numpy"), "1.26.4");
    assert_eq!(workspace.get_imported_version("triton"), "2.2.0");

    workspace.run_script("uv pip install torch==2.16.0 numpy==2.6.0");
    let output = workspace.shell.run_json(&[&["doctor"], &H100[..]].concat());
    assert_eq!(output.list_problems(), [""; 0]);
}

#[test]
fn restores_dependency_that_has_upgraded_numpy() {
    let workspace = Workspace::for_uv();
    (workspace.index)
        .add_wheel(Wheel::for_torch("2.2.2", "12.6", "sm_90").with_requirement("dtypes~=0.3.1"))
        .add_wheel(create_module_wheel("dtypes", "0.3.2").with_requirement("numpy"))
        .add_wheel(create_module_wheel("dtypes", "0.6.0").with_requirement("numpy>=2"))
        .add_wheel(create_module_wheel("numpy", "1.26.4"))
        .add_wheel(create_module_wheel("numpy", "2.6.0"));
    workspace.run_script("uv pip install torch==2.2.2 && uv pip install -U dtypes");
    workspace.append_to_module("torch", "import numpy\nassert numpy.__version__ < '2'");
    workspace.assert_repairs(&H100);
    assert_eq!(workspace.get_imported_version("dtypes"), "0.3.2");
    assert_eq!(workspace.get_imported_version("numpy"), "1.26.4");
}

#[test]
fn restores_cuda_bindings_that_old_cuda_python_overwrites() {
    let workspace = create_cupy_workspace(&["cuda-bindings"]);
    for (name, version) in [("cuda-bindings", "13.0.0"), ("cuda-python", "12.6.2")] {
        let source = format!("__version__ = '{version}'\n");
        let wheel = Wheel::new(name, version).with_file("cuda/bindings/__init__.py", source);
        workspace.index.add_wheel(wheel.with_library("cuda/bindings/driver.so", "", &[], ""));
    }
    workspace.run_script("uv pip install cupy-cuda13x nvidia-cuda-runtime nvidia-libraries");
    for script in ["true", "uv pip uninstall cuda-python"] {
        workspace.run_script(&format!("uv pip install cuda-python && {script}"));
        workspace.assert_repairs(&H100);
        assert_eq!(workspace.get_imported_version("cuda.bindings"), "13.0.0");
    }
}

/// Creates a workspace whose index has CuPy 14 with `requirements`, and the libraries that it loads.
fn create_cupy_workspace(requirements: &[&str]) -> Workspace {
    let workspace = Workspace::for_uv();
    let cupy = Wheel::new("cupy-cuda13x", "14.3.0").with_file("cupy/__init__.py", "");
    let cupy = requirements.iter().fold(cupy, |wheel, text| wheel.with_requirement(text));
    let libraries = ["libnvrtc.so.13", "libcublas.so.13"].into_iter().fold(
        Wheel::new("nvidia-libraries", "1").with_file("nvidia/cu13/include/vector_types.h", ""),
        |wheel, name| wheel.with_library(&format!("nvidia/cu13/lib/{name}"), "", &[], ""),
    );
    workspace.index.add_wheel(cupy).add_wheel(libraries);
    workspace
}

#[test]
fn leaves_cupy_only_wheels_of_its_cuda_major() {
    for has_torch in [false, true] {
        let workspace = create_cupy_workspace(&[]);
        let cupy = Wheel::new("cupy-cuda12x", "14.3.0").with_file("cupy/__init__.py", "");
        let libraries = Wheel::new("nvidia-libraries-cu12", "1")
            .with_file("nvidia/cuda_runtime/include/vector_types.h", "")
            .with_library("nvidia/cuda_nvrtc/lib/libnvrtc.so.12", "", &[], "")
            .with_library("nvidia/cublas/lib/libcublas.so.12", "", &[], "");
        workspace
            .index
            .add_wheel(cupy)
            .add_wheel(libraries)
            .add_wheel(Wheel::new("nvidia-cufft", "12.2"));
        let others = if has_torch { "torch nvidia-libraries" } else { "" };
        workspace.run_script(&format!(
            "uv pip install cupy-cuda12x nvidia-libraries-cu12 nvidia-cuda-runtime-cu12 nvidia-cufft {others}"
        ));
        workspace.assert_repairs(&H100);
        let listing = workspace.run_script("uv pip list").stdout;
        let is_listed = ["cupy-cuda13x", "nvidia-cufft"].map(|name| listing.contains(name));
        assert_eq!(is_listed, [has_torch; 2], "{listing}");
    }
}

#[test]
fn restores_dependencies_that_cupy_declares() {
    let requirements = ["numpy>=2.0,<3", "cuda-bindings>=2.0,<3", "cuda-pathfinder>=2.0.1"];
    let workspace = create_cupy_workspace(&requirements);
    let cases = [("numpy", "1.26.4"), ("cuda-bindings", "3.0.0"), ("cuda-pathfinder", "2.0.0")];
    for (name, version) in cases {
        workspace.index.add_wheel(Wheel::new(name, version)).add_wheel(Wheel::new(name, "2.0.1"));
    }
    workspace.run_script("uv pip install cupy-cuda13x nvidia-cuda-runtime nvidia-libraries");
    for (name, version) in cases {
        workspace.run_script(&format!("uv pip install {name}=={version}"));
        workspace.assert_repairs(&H100);
        workspace.run_script("uv pip check");
    }
}

#[test]
fn upgrades_wheels_that_lack_symbols_for_cusolver() {
    let workspace = create_cupy_workspace(&[]);
    let tree = xtask::tree::Tree::new_empty();
    let build_library = |name: &str, source: &str, flags: &[&str]| {
        let soname = format!("-Wl,-soname,{name},--default-symver,-rpath,$ORIGIN");
        tree.add_library(name, source, &[&[&*soname], flags].concat());
        fs::read(tree.resolve_path(name)).unwrap()
    };
    let cublas_path = "nvidia/cu13/lib/libcublasLt.so.13";
    for (version, source) in [("13.0.0", "void first(){}"), ("13.1.0", "void second(){}")] {
        let library = build_library("libcublasLt.so.13", source, &[]);
        workspace
            .index
            .add_wheel(Wheel::new("nvidia-cublas", version).with_file(cublas_path, library));
    }
    let cublas = tree.resolve_path("libcublasLt.so.13").display().to_string();
    let source = "void second(); void *table[] = {second};";
    let library = build_library("libcusolver.so.12", source, &["-Wl,--no-as-needed", &cublas]);
    let path = "nvidia/cu13/lib/libcusolver.so.12";
    workspace.index.add_wheel(Wheel::new("nvidia-cusolver", "12.0.4").with_file(path, library));
    workspace.run_script(
        "uv pip install cupy-cuda13x nvidia-cuda-runtime nvidia-libraries nvidia-cusolver nvidia-cublas==13.0.0",
    );
    let code = format!("import ctypes; ctypes.CDLL({:?})", workspace.get_site_path(path));
    workspace.run_python(&code).assert_exit_code(1).assert_output_contains("undefined symbol");
    workspace.assert_repairs(&H100);
    workspace.run_python(&code).assert_exit_code(0);
}

#[test]
fn reports_missing_math_library_of_cupy() {
    let workspace = create_cupy_workspace(&[]);
    let path = "cupy_backends/cuda/libs/cublas.abi3.so";
    for version in ["13.6.0", "14.3.1"] {
        let cupy = Wheel::new("cupy-cuda13x", version).with_file("cupy/__init__.py", "");
        workspace.index.add_wheel(cupy.with_library(
            path,
            "",
            &[],
            "$ORIGIN/../../../nvidia/cu13/lib",
        ));
        workspace.run_script(&format!(
            "uv pip install --refresh cupy-cuda13x=={version} nvidia-cuda-runtime nvidia-libraries"
        ));
        let output = workspace.shell.run_json(&[&["doctor"], &H100[..]].concat());
        let finding = output.get_finding("library-not-found");
        assert!(finding["message"].as_str().unwrap().contains("libcufft.so.12"), "{finding}");
    }
}

/// Creates a workspace whose torch imports a function that only release 13.2.0 of `nvidia-cuda-cupti` has.
fn create_cupti_workspace() -> Workspace {
    let (workspace, tree) = (Workspace::for_pip(), xtask::tree::Tree::new_empty());
    let build_library = |name: &str, source: &str, flags: &[&str]| {
        let soname = format!("-Wl,-soname,{name},--default-symver,--no-as-needed");
        tree.add_library(name, source, &[&[&*soname], flags].concat());
        fs::read(tree.resolve_path(name)).unwrap()
    };
    let releases =
        [("13.0.0", "void first(){}"), ("13.2.0", "void second(){} char data[9999] = {1};")];
    for (version, source) in releases {
        let library = build_library("libcupti.so.13", source, &[]);
        let wheel = Wheel::new("nvidia-cuda-cupti", version).with_recorded_sizes();
        workspace.index.add_wheel(wheel.with_file("nvidia/cu13/lib/libcupti.so.13", library));
    }
    let cupti = tree.resolve_path("libcupti.so.13").display().to_string();
    let flags = [&*cupti, "-Wl,-rpath,$ORIGIN/../../nvidia/cu13/lib"];
    let library =
        build_library("libtorch_cpu.so", "void second(); void *table[] = {second};", &flags);
    let torch =
        Wheel::for_torch("2.15.0", "13.0", "sm_90").with_requirement("nvidia-cuda-cupti==13.2.0");
    workspace.index.add_wheel(torch.with_file("torch/lib/libtorch_cpu.so", library));
    workspace.run_script(".venv/bin/python -m pip install torch==2.15.0");
    workspace
}

#[test]
fn restores_wheel_that_lacks_symbol_for_torch() {
    let workspace = create_cupti_workspace();
    for options in ["", "--ignore-installed"] {
        workspace.run_script(&format!(
            ".venv/bin/python -m pip install {options} nvidia-cuda-cupti==13.0.0"
        ));
        workspace.run_python("import torch").assert_output_contains("undefined symbol");
        workspace.shell.run_json(&[&["doctor"], &H100[..]].concat()).assert_exit_code(1);
        workspace.assert_repairs(&H100);
        assert_eq!(workspace.get_imported_version("torch"), "2.15.0");
    }
}

#[test]
fn suggests_unsetting_python_path_with_outdated_wheel() {
    let workspace = create_cupti_workspace();
    workspace
        .run_script(".venv/bin/python -m pip install --target shared nvidia-cuda-cupti==13.0.0");
    let site = workspace.shell.home.path().join("shared");
    let shell = workspace.shell.with_variable("PYTHONPATH", site);
    let finding =
        shell.run_json(&[&["doctor"], &H100[..]].concat()).get_finding("library-shadowed");
    assert_eq!(finding["fixes"][0], "unset PYTHONPATH");
}

#[test]
fn reports_library_of_cupy_that_only_store_has() {
    let workspace = create_cupy_workspace(&[]);
    workspace.run_script(
        "uv pip install cupy-cuda13x nvidia-cuda-runtime nvidia-libraries \
         && mkdir -p store/sets/cuda-13.0/lib64 && cd store/sets/cuda-13.0 \
         && echo {} > .cudascout-set.json && cd lib64 \
         && cp ~/.venv/lib/*/site-packages/nvidia/cu13/lib/* . \
         && rm ~/.venv/lib/*/site-packages/nvidia/cu13/lib/libnvrtc.so.13",
    );
    let store = workspace.shell.home.path().join("store");
    let shell = workspace.shell.with_variable("CUDASCOUT_HOME", &store);
    let arguments = [&["doctor"], &H100[..]].concat();
    let finding = shell.run_json(&arguments).get_finding("library-not-on-loader-path");
    assert!(finding["message"].as_str().unwrap().contains("libnvrtc.so.13"), "{finding}");
    let output =
        shell.with_variable("CUDA_HOME", store.join("sets/cuda-13.0")).run_json(&arguments);
    assert!(!output.stdout.contains("library-not-on-loader-path"), "{output:?}");
}

#[test]
fn installs_missing_jaxlib() {
    let workspace = Workspace::for_uv();
    (workspace.index)
        .add_wheel(create_module_wheel("jax", "0.9.2").with_requirement("jaxlib==0.9.2"))
        .add_wheel(create_module_wheel("jaxlib", "0.9.2"));
    workspace.run_script("uv pip install jax && uv pip uninstall jaxlib");
    workspace.assert_repairs(&[]);
    assert_eq!(workspace.get_imported_version("jaxlib"), "0.9.2");
}

#[test]
fn inspect_omits_replaced_files() {
    let workspace = Workspace::for_uv();
    workspace.publish_v100_builds();
    workspace.run_script("uv pip install torch==2.16.0");
    let inspect_environment =
        || workspace.shell.run_json(&[&["inspect", ".venv"], &V100[..]].concat());
    inspect_environment().assert_exit_code(1);
    workspace.assert_repairs(&V100);
    inspect_environment().assert_exit_code(0);
}

#[test]
fn restores_wheel_instead_of_preloading_copy_from_store() {
    let workspace = Workspace::for_uv();
    workspace.run_script("uv pip install torch");
    let library = workspace.get_site_path("nvidia/cu13/lib/libcudart.so.13");
    let store = workspace.shell.home.path().join("store");
    let set = store.join("sets/cuda-13.0");
    fs::create_dir_all(set.join("lib64")).unwrap();
    fs::copy(&library, set.join("lib64/libcudart.so.13")).unwrap();
    fs::write(set.join(".cudascout-set.json"), "{}").unwrap();
    let shell = workspace.shell.with_variable("CUDASCOUT_HOME", &store);
    let workspace = Workspace { shell, ..workspace };
    workspace.shell.run_cudascout(&["list"]).assert_output_contains("sets/cuda-13.0");
    for script in [&format!("rm '{}'", library.display()), "uv pip uninstall nvidia-cuda-runtime"] {
        workspace.run_script(script);
        workspace.run_python("import torch").assert_exit_code(1);
        workspace.assert_repairs(&H100);
        assert!(library.exists(), "{script}");
        assert!(!workspace.get_site_path("cudascout-preload.pth").exists(), "{script}");
    }
}

#[test]
fn inspect_accepts_optional_libraries_of_torch() {
    let workspace = Workspace::for_uv();
    let code = xtask::fatbin::format_c_source(&xtask::fatbin::create_module("sm_90"));
    let wheel = Wheel::new("nvidia-optional", "1")
        .with_library("nvidia/cusparselt/lib/libcusparseLt.so.0", &code, &[], "")
        .with_file("nvidia/nvshmem/lib/libnvshmem_device.ltoir.fatbin", *b"\xed\x43\x4e\x7f\0");
    workspace.index.add_wheel(wheel);
    workspace.run_script("uv pip install torch nvidia-optional");
    let output = workspace.shell.run_json(&["inspect", ".venv", "--gpu", "T4"]);
    assert_eq!(output.list_problems(), [""; 0]);
    assert_eq!(output.get_finding("arch-not-built")["severity"], "note");
}
