//! Repairs of packages whose own files were deleted, truncated or overwritten.

use std::fs;

use serde_json::Value;

use super::{H100, V100, Wheel, Workspace};

/// An ONNX Runtime whose `__version__` is `NAME VERSION`. A GPU build has code for `targets`.
fn create_onnxruntime(name: &str, version: &str, targets: Option<&str>) -> Wheel {
    let source = format!("int variant[{}] = {{1}};", 1024 * name.len());
    let wheel = Wheel::new(name, version)
        .with_file("onnxruntime/__init__.py", format!("__version__ = '{name} {version}'\n"))
        .with_library("onnxruntime/capi/onnxruntime_pybind11_state.so", &source, &[], "$ORIGIN");
    let wheel = wheel.with_recorded_sizes();
    let Some(targets) = targets else { return wheel };
    let code = xtask::fatbin::format_c_source(&xtask::fatbin::create_module(targets));
    wheel.with_library("onnxruntime/capi/libonnxruntime_providers_cuda.so", &code, &[], "$ORIGIN")
}

#[test]
fn reinstalls_package_that_lost_its_own_file() {
    let workspace = Workspace::for_uv();
    workspace.index.add_wheel(Wheel::for_torch_extension("xformers", "0.0.40", "2.16.0"));
    workspace.run_script("uv pip install xformers");
    let paths =
        ["torch/lib/libtorch_cpu.so", "torch/__init__.py", "torch", "xformers/_C.so", "xformers"];
    for path in paths {
        workspace.run_script(&format!("rm -r '{}'", workspace.get_site_path(path).display()));
        workspace.run_python("import xformers, torch; torch.__version__").assert_exit_code(1);
        workspace.assert_repairs(&H100);
        assert_eq!(workspace.get_imported_version("xformers"), "0.0.40", "{path}");
        assert_eq!(workspace.get_imported_version("torch"), "2.16.0", "{path}");
    }
}

#[test]
fn reports_truncated_library_but_not_stripped_or_optional_one() {
    let workspace = Workspace::for_uv();
    let mut wheel = Wheel::for_torch_extension("kernels", "1.0", "2.16.0").with_recorded_sizes();
    for path in ["kernels/libplugin.so", "kernels/test/libfixture.so"] {
        wheel = wheel.with_library(path, "int run(){return 0;}", &[], "$ORIGIN");
    }
    workspace.index.add_wheel(wheel);
    workspace.run_script("uv pip install --link-mode copy kernels");
    let plugin = workspace.get_site_path("kernels/libplugin.so");
    workspace.run_script(&format!("strip '{}'", plugin.display()));
    fs::remove_file(workspace.get_site_path("kernels/test/libfixture.so")).unwrap();
    assert_eq!(
        workspace.shell.run_json(&[&["doctor"], &H100[..]].concat()).list_problems(),
        [""; 0]
    );
    fs::write(&plugin, "").unwrap();
    workspace.assert_repairs(&H100);
    workspace.run_python(&format!("import ctypes; ctypes.CDLL({plugin:?})")).assert_exit_code(0);
}

#[test]
fn reinstalls_nvidia_wheel_with_damaged_library_that_nothing_links() {
    let workspace = Workspace::for_uv();
    let [main, engines, optional] = ["libcudnn.so.9", "libcudnn_engines.so.9", "libextra.so.9"]
        .map(|name| format!("nvidia/cudnn/lib/{name}"));
    let wheel = Wheel::new("nvidia-cudnn-cu13", "9.19.0.56").with_recorded_sizes();
    let add_library = |wheel: Wheel, path: &&String| wheel.with_library(path, "", &[], "");
    workspace.index.add_wheel([&main, &engines, &optional].iter().fold(wheel, add_library));
    workspace.run_script("uv pip install --link-mode copy torch nvidia-cudnn-cu13");
    let [engines, optional] = [engines, optional].map(|path| workspace.get_site_path(&path));
    let content = fs::read(&optional).unwrap();
    fs::write(&optional, &content[..1000]).unwrap();
    workspace.assert_repairs(&H100);
    assert_eq!(fs::read(&optional).unwrap(), content);
    fs::remove_file(&engines).unwrap();
    workspace.assert_repairs(&H100);
    assert!(engines.exists());
    fs::remove_file(&optional).unwrap();
    let output = workspace.shell.run_json(&[&["doctor"], &H100[..]].concat());
    assert_eq!(output.list_problems(), [""; 0]);
}

#[test]
fn reinstalls_truncated_wheel_library_instead_of_using_another_copy() {
    let workspace = Workspace::for_uv();
    workspace.run_script("uv pip install --link-mode copy torch");
    let library = workspace.get_site_path("nvidia/cu13/lib/libcudart.so.13");
    let (content, toolkit) =
        (fs::read(&library).unwrap(), workspace.shell.home.path().join("cuda"));
    fs::create_dir_all(toolkit.join("lib64")).unwrap();
    fs::write(toolkit.join("lib64/libcudart.so.13"), &content).unwrap();
    fs::write(&library, &content[..1000]).unwrap();
    let shell = workspace.shell.with_variable("CMAKE_PREFIX_PATH", toolkit);
    let output = shell.run_json(&[&["doctor"], &H100[..]].concat());
    let findings = &output.parse_json()["findings"];
    let is_about_torch = |finding: &&Value| finding["message"].as_str().unwrap().contains("torch");
    let finding = findings.as_array().unwrap().iter().find(is_about_torch).unwrap();
    assert!(finding["fixes"][0].as_str().unwrap().contains("--force-reinstall"), "{finding}");
}

#[test]
fn restores_onnxruntime_gpu_and_keeps_required_cpu_distribution() {
    let workspace = Workspace::for_uv();
    (workspace.index)
        .add_wheel(create_onnxruntime("onnxruntime", "1.26.0", None))
        .add_wheel(create_onnxruntime("onnxruntime-gpu", "1.26.0", Some("sm_70")))
        .add_wheel(Wheel::new("whisper", "1").with_requirement("onnxruntime"));
    workspace.run_script("uv pip install onnxruntime-gpu && uv pip install whisper");
    assert_eq!(workspace.get_imported_version("onnxruntime"), "onnxruntime 1.26.0");
    let options = ["--allow", "library-not-found", "--allow", "not-checked"];
    workspace.assert_repairs(&[&V100[..], &options].concat());
    workspace.run_script("uv pip check && uv pip install whisper");
    assert_eq!(workspace.get_imported_version("onnxruntime"), "onnxruntime-gpu 1.26.0");
}

#[test]
fn uninstalls_both_overlapping_distributions_before_it_installs_one() {
    let workspace = Workspace::for_uv();
    (workspace.index)
        .add_wheel(create_onnxruntime("onnxruntime", "1.26.0", None))
        .add_wheel(create_onnxruntime("onnxruntime-gpu", "1.26.0", Some("sm_70")));
    workspace.run_script("uv pip install onnxruntime-gpu && uv pip install onnxruntime");
    workspace.publish_v100_plan(&["onnxruntime@1.26.0"]);
    workspace.shell.run_json(&[&["install", "onnxruntime@1.26.0"], &V100[..]].concat());
    assert_eq!(workspace.get_imported_version("onnxruntime"), "onnxruntime-gpu 1.26.0");
}

#[test]
fn installs_missing_cuda_pathfinder_and_nvrtc_builtins() {
    let workspace = Workspace::for_uv();
    let builtins = "nvidia/cu13/lib/libnvrtc-builtins.so.13.0";
    (workspace.index)
        .add_wheel(Wheel::new("cuda-pathfinder", "1.2").with_file("pathfinder.py", ""))
        .add_wheel(Wheel::new("nvidia-cuda-nvrtc", "13.0.88").with_library(builtins, "", &[], ""))
        .add_wheel(
            Wheel::for_torch_extension("kernels", "1", "2.16.0")
                .with_requirement("cuda-pathfinder>=1"),
        );
    workspace
        .run_script("uv pip install kernels nvidia-cuda-nvrtc && uv pip uninstall cuda-pathfinder");
    fs::remove_file(workspace.get_site_path(builtins)).unwrap();
    workspace.assert_repairs(&H100);
    workspace.run_python("import kernels, pathfinder").assert_exit_code(0);
    assert!(workspace.get_site_path(builtins).exists());
}

#[test]
fn reinstalls_unloaded_wheel_and_pathfinder_whose_files_are_lost() {
    let workspace = Workspace::for_uv();
    let paths = ["cuda/pathfinder/__init__.py", "nvidia/cu13/lib/libcufft.so.12"];
    (workspace.index)
        .add_wheel(Wheel::new("cuda-pathfinder", "1.2").with_file(paths[0], ""))
        .add_wheel(Wheel::new("nvidia-cufft", "12.0.0.61").with_library(paths[1], "", &[], ""));
    workspace.run_script("uv pip install torch cuda-pathfinder nvidia-cufft");
    let paths = paths.map(|path| workspace.get_site_path(path));
    paths.iter().for_each(|path| fs::remove_file(path).unwrap());
    workspace.assert_repairs(&H100);
    assert!(paths.iter().all(|path| path.exists()));
}

#[test]
fn reinstalls_runtime_wheel_whose_headers_cupy_cannot_find() {
    let workspace = Workspace::for_uv();
    workspace.index.add_wheel(Wheel::new("cupy-cuda13x", "14.3.0"));
    workspace.run_script("uv pip install cupy-cuda13x nvidia-cuda-runtime");
    let output = workspace.shell.run_json(&[&["doctor"], &H100[..]].concat());
    let finding = output.get_finding("library-headers-missing");
    assert!(finding["fixes"][0].as_str().unwrap().contains("--force-reinstall"), "{finding}");
}

#[test]
fn ignores_preload_of_earlier_build_for_cuda_version() {
    let workspace = Workspace::for_uv();
    let provider = "onnxruntime/capi/libonnxruntime_providers_cuda.so";
    let wheel = create_onnxruntime("onnxruntime-gpu", "1.26.0", None);
    workspace.index.add_wheel(wheel.with_library(provider, "", &["libcudart.so.12"], "$ORIGIN"));
    workspace.run_script("uv pip install onnxruntime-gpu nvidia-cuda-runtime");
    let hook = workspace.get_site_path("_cudascout_preload");
    fs::create_dir(&hook).unwrap();
    fs::write(hook.join("libraries.txt"), "onnxruntime nvidia/cu13/lib/libcudart.so.13\n").unwrap();
    fs::write(hook.join("__init__.py"), "").unwrap();
    fs::write(workspace.get_site_path("cudascout-preload.pth"), "import _cudascout_preload\n")
        .unwrap();
    (workspace.shell.run_cudascout(&["doctor"]))
        .assert_output_contains("CUDA libraries for onnxruntime")
        .assert_output_contains("1.26.0 for CUDA 12");
}

#[test]
fn reinstalls_bitsandbytes_that_lost_its_build_for_torch() {
    let workspace = Workspace::for_uv();
    let code = xtask::fatbin::format_c_source(&xtask::fatbin::create_module("sm_90"));
    let paths = ["128", "130"].map(|tag| format!("bitsandbytes/libbitsandbytes_cuda{tag}.so"));
    let wheel = Wheel::new("bitsandbytes", "0.51.0").with_requirement("torch");
    workspace.index.add_wheel(
        paths.iter().fold(wheel, |wheel, path| wheel.with_library(path, &code, &[], "")),
    );
    workspace.run_script("uv pip install bitsandbytes");
    fs::remove_file(workspace.get_site_path(&paths[1])).unwrap();
    let output = workspace.shell.run_json(&[&["doctor"], &H100[..]].concat());
    let finding = output.get_finding("framework-cuda-mismatch");
    workspace.run_script(finding["fixes"][0].as_str().unwrap());
    assert!(workspace.get_site_path(&paths[1]).exists());
}

#[test]
fn replaces_cpu_build_that_another_requested_package_requires() {
    for workspace in [Workspace::for_uv(), Workspace::for_pip()] {
        (workspace.index)
            .add_wheel(create_onnxruntime("onnxruntime", "1.32.0", None))
            .add_wheel(create_onnxruntime("onnxruntime-gpu", "1.26.0", Some("sm_70")))
            .add_wheel(Wheel::new("transcriber", "1").with_requirement("onnxruntime"));
        workspace.publish_v100_plan(&["onnxruntime@1.26.0"]);
        let arguments = ["install", "onnxruntime@1.26.0", "--with", "transcriber"];
        workspace.shell.run_json(&[&arguments[..], &V100[..]].concat());
        assert_eq!(workspace.get_imported_version("onnxruntime"), "onnxruntime-gpu 1.26.0");
    }
}

#[test]
fn names_gpu_distribution_after_interrupted_installation() {
    let workspace = Workspace::for_uv();
    let build_info = "package_name = 'onnxruntime-gpu'\n__version__ = '1.26.0'\n";
    let wheel = create_onnxruntime("onnxruntime-gpu", "1.26.0", Some("sm_70"));
    workspace
        .index
        .add_wheel(wheel.with_file("onnxruntime/capi/build_and_package_info.py", build_info));
    workspace.run_script(
        "uv pip install --link-mode copy onnxruntime-gpu && cd .venv/lib/*/site-packages && \
         rm -r onnxruntime_gpu-*.dist-info && truncate -s 999 onnxruntime/capi/*providers_cuda.so",
    );
    let output = workspace.shell.run_json(&[&["doctor"], &V100[..]].concat());
    output.assert_output_contains("onnxruntime-gpu==1.26.0");
}

#[test]
fn restores_cusolver_that_torch_loads_on_first_use() {
    let workspace = Workspace::for_uv();
    let (name, version) = ("nvidia-cusolver", "12.0.4.66");
    let cusolver = Wheel::new(name, version);
    let torch = Wheel::for_torch("2.15.0", "13.0", "sm_90")
        .with_requirement(&format!("{name}=={version}"))
        .with_library("torch/lib/libtorch_cuda_linalg.so", "", &["libcusolver.so.12"], "$ORIGIN");
    (workspace.index.add_wheel(torch)).add_wheel(cusolver.with_library(
        "nvidia/cu13/lib/libcusolver.so.12",
        "",
        &[],
        "",
    ));
    workspace.run_script("uv pip install torch==2.15.0 && uv pip uninstall nvidia-cusolver");
    workspace.assert_repairs(&H100);
    workspace.run_script("uv pip check");
}

#[test]
fn reinstalls_framework_without_metadata() {
    for (workspace, pip) in
        [(Workspace::for_uv(), "uv pip"), (Workspace::for_pip(), ".venv/bin/python -m pip")]
    {
        workspace.run_script(&format!(
            "{pip} install torch && cd .venv/lib/*/site-packages && mv torch-*.dist-info torch.egg-info"
        ));
        let run_doctor = || workspace.shell.run_json(&[&["doctor"], &H100[..]].concat());
        assert_eq!(run_doctor().list_problems(), [""; 0]);
        workspace
            .run_script("cd .venv/lib/*/site-packages && rm -r torch.egg-info torch/__init__.py");
        let finding = run_doctor().get_finding("library-not-found");
        assert_eq!(finding["rule"], "framework-metadata-missing");
        workspace.assert_repairs(&H100);
        assert_eq!(workspace.get_imported_version("torch"), "2.16.0");
    }
}

#[test]
fn reinstalls_framework_without_record() {
    for (workspace, pip) in
        [(Workspace::for_uv(), "uv pip"), (Workspace::for_pip(), ".venv/bin/python -m pip")]
    {
        workspace.run_script(&format!(
            "{pip} install torch && cd .venv/lib/*/site-packages && rm torch-*.dist-info/RECORD torch/__init__.py"
        ));
        workspace.assert_repairs(&H100);
        assert_eq!(workspace.get_imported_version("torch"), "2.16.0");
        workspace.run_script("rm .venv/lib/*/site-packages/*.dist-info/RECORD");
        let output = workspace.shell.run_json(&[&["doctor"], &H100[..]].concat());
        assert_eq!(output.list_problems(), [""; 0]);
    }
}

#[test]
fn reinstalls_framework_with_lost_module_or_zeroed_library() {
    let workspace = Workspace::for_uv();
    let torch =
        Wheel::for_torch("2.15.0", "13.0", "sm_90").with_file("torch/data/loader.py", "pass");
    workspace.index.add_wheel(torch.with_file("torch/test/case.py", "pass").with_recorded_sizes());
    workspace.run_script("uv pip install torch==2.15.0");
    for script in [
        "rm __init__.py && touch __init__.py",
        "rm data/loader.py && touch data/loader.py",
        "rm -r data",
        "truncate -r lib/libtorch_cpu.so zeros && mv zeros lib/libtorch_cpu.so",
    ] {
        workspace.run_script(&format!("cd .venv/lib/*/site-packages/torch && {script}"));
        workspace.assert_repairs(&H100);
        workspace.run_python("import torch.data.loader; torch.__version__").assert_exit_code(0);
    }
    workspace.run_script("rm -r .venv/lib/*/site-packages/torch/test");
    let output = workspace.shell.run_json(&[&["doctor"], &H100[..]].concat());
    assert_eq!(output.list_problems(), [""; 0]);
}

#[test]
fn suggests_reinstalling_zeroed_library_for_every_package() {
    let workspace = Workspace::for_uv();
    workspace.index.add_wheel(Wheel::for_kernels("kernels").with_requirement("torch"));
    workspace.run_script(
        "uv pip install kernels && cd .venv/lib/*/site-packages/nvidia/cu13/lib && \
         truncate -r libcudart.so.13 zeros && mv zeros libcudart.so.13",
    );
    let report = workspace.shell.run_json(&[&["doctor"], &H100[..]].concat()).parse_json();
    let findings = report["findings"].as_array().unwrap().iter();
    let findings = Vec::from_iter(findings.filter(|finding| finding["rule"] == "library-damaged"));
    assert!(findings.iter().any(|finding| finding["subject"]["name"] == "kernels"), "{report}");
    for finding in findings {
        assert!(finding["fixes"][0].as_str().unwrap().contains("--force-reinstall"), "{finding}");
    }
}

#[test]
fn restores_nvshmem_that_wheel_for_other_cuda_overwrote() {
    let workspace = Workspace::for_uv();
    let path = "nvidia/nvshmem/lib/libnvshmem_host.so.3";
    for (major, size) in [(12, 1), (13, 99_999)] {
        let wheel = Wheel::new(&format!("nvidia-nvshmem-cu{major}"), "3.2.5").with_recorded_sizes();
        workspace.index.add_wheel(wheel.with_library(
            path,
            &format!("char data[{size}] = {{1}};"),
            &[],
            "",
        ));
    }
    workspace.run_script(
        "uv pip install torch nvidia-nvshmem-cu13 && uv pip install nvidia-nvshmem-cu12",
    );
    let report = workspace.assert_repairs(&H100);
    let metadata = fs::metadata(workspace.get_site_path(path));
    assert!(metadata.is_ok_and(|file| file.len() > 99_999), "{report}");
}

#[test]
fn hides_cpu_distribution_that_shadows_gpu_distribution() {
    let workspace = Workspace::for_uv();
    (workspace.index)
        .add_wheel(create_onnxruntime("onnxruntime", "1.26.0", None))
        .add_wheel(create_onnxruntime("onnxruntime-gpu", "1.26.0", Some("sm_70")));
    workspace
        .run_script("uv pip install onnxruntime-gpu && uv pip install --target extra onnxruntime");
    let site = workspace.shell.home.path().join("extra");
    let shell = workspace.shell.with_variable("PYTHONPATH", site);
    let finding =
        shell.run_json(&[&["doctor"], &V100[..]].concat()).get_finding("framework-cpu-only");
    assert_eq!(finding["fixes"], serde_json::json!(["unset PYTHONPATH"]));
}

#[test]
fn restores_libdevice_of_compiler_wheel() {
    let workspace = Workspace::for_uv();
    let path = "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc";
    let wheel = Wheel::new("nvidia-cuda-nvcc-cu12", "12.9.86").with_file(path, "BC");
    workspace.index.add_wheel(wheel.with_library(
        "nvidia/cuda_nvcc/nvvm/lib64/libnvvm.so",
        "",
        &[],
        "",
    ));
    workspace.run_script("uv pip install torch nvidia-cuda-nvcc-cu12");
    fs::remove_file(workspace.get_site_path(path)).unwrap();
    workspace.assert_repairs(&H100);
    assert!(workspace.get_site_path(path).exists());
}
