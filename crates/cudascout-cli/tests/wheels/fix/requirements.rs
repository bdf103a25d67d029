//! The Python requirements of a framework, and the interpreter of its environment.

use std::fs;

use super::{H100, Wheel, Workspace, dependencies::create_module_wheel};

/// Installs a torch with `requirements`, and with the files of `REQUIRED_FILES`.
fn install_torch(workspace: &Workspace, requirements: &[&str]) {
    let torch = Wheel::for_torch("2.15.0", "13.0", "sm_90")
        .with_file("torch/bin/torch_shm_manager", "")
        .with_file("torchgen/__init__.py", "");
    let torch = requirements.iter().fold(torch, |wheel, text| wheel.with_requirement(text));
    workspace.index.add_wheel(torch);
    workspace.run_script("uv pip install torch==2.15.0");
}

fn list_problems(workspace: &Workspace) -> Vec<String> {
    let output = workspace.shell.run_json(&[&["doctor"], &H100[..]].concat());
    output.list_problems().iter().map(ToString::to_string).collect()
}

fn get_python_minor(workspace: &Workspace) -> u32 {
    workspace.run_python("import sys; print(sys.version_info.minor)").stdout.trim().parse().unwrap()
}

#[test]
fn restores_requirement_that_is_missing_or_outside_its_range() {
    let workspace = Workspace::for_uv();
    for version in ["1.0.0", "2.0.0", "3.0.0"] {
        for name in ["sympy", "triton", "pillow", "pillow-simd"] {
            workspace.index.add_wheel(create_module_wheel(name, version));
        }
    }
    let requirements = ["sympy>=2.0,<3", "triton==2.0.0", "pillow", "scipy; extra == 'scipy'"];
    install_torch(&workspace, &requirements);
    for arguments in ["uninstall sympy triton", "install sympy==1.0.0", "install -U triton"] {
        workspace.run_script(&format!("uv pip {arguments}"));
        workspace.assert_repairs(&H100);
        workspace.run_script("uv pip check");
    }
    workspace.run_script("uv pip install -U sympy pillow-simd && uv pip uninstall pillow");
    assert_eq!(list_problems(&workspace), [""; 0]);
}

#[test]
fn restores_version_that_indirect_requirement_needs() {
    let workspace = Workspace::for_uv();
    (workspace.index)
        .add_wheel(create_module_wheel("dtypes", "1.0").with_requirement("numpy>=2.0"))
        .add_wheel(create_module_wheel("numpy", "1.26.4"))
        .add_wheel(create_module_wheel("numpy", "2.4.0"));
    install_torch(&workspace, &["numpy>=1.20", "dtypes"]);
    workspace.run_script("uv pip install 'numpy<2'");
    workspace.assert_repairs(&H100);
    workspace.run_script("uv pip check");
}

#[test]
fn restores_subpackage_of_requirement() {
    let workspace = Workspace::for_uv();
    let sympy = create_module_wheel("sympy", "1.0.0").with_file("sympy/core/__init__.py", "pass");
    workspace
        .index
        .add_wheel(sympy.with_file("sympy/tests/__init__.py", "pass").with_recorded_sizes());
    install_torch(&workspace, &["sympy"]);
    workspace.run_script("rm -r .venv/lib/*/site-packages/sympy/tests");
    assert_eq!(list_problems(&workspace), [""; 0]);
    workspace.run_script("rm -r .venv/lib/*/site-packages/sympy/core");
    workspace.assert_repairs(&H100);
    workspace.run_python("import sympy.core").assert_exit_code(0);
}

#[test]
fn restores_indirect_requirement() {
    let workspace = Workspace::for_uv();
    let sympy = create_module_wheel("sympy", "1.0.0").with_requirement("mpmath<2");
    workspace.index.add_wheel(sympy.with_requirement("pywin32; sys_platform == 'win32'"));
    for version in ["1.0.0", "2.0.0"] {
        workspace.index.add_wheel(create_module_wheel("mpmath", version).with_requirement("sympy"));
    }
    install_torch(&workspace, &["sympy"]);
    assert_eq!(list_problems(&workspace), [""; 0]);
    workspace.run_script("uv pip uninstall mpmath");
    workspace.assert_repairs(&H100);
    workspace.run_script("uv pip check");
}

#[test]
fn reinstalls_torch_and_triton_that_lost_a_program() {
    let workspace = Workspace::for_uv();
    let ptxas = "triton/backends/nvidia/bin/ptxas";
    let triton = create_module_wheel("triton", "3.0.0").with_file(ptxas, "");
    workspace.index.add_wheel(triton.with_library("triton/_C/libtriton.so", "", &[], ""));
    install_torch(&workspace, &["triton"]);
    workspace.run_script(&format!("chmod a-x .venv/lib/*/site-packages/{ptxas}"));
    let finding = workspace
        .shell
        .run_json(&[&["doctor"], &H100[..]].concat())
        .get_finding("library-not-found");
    workspace.run_script(finding["fixes"][0].as_str().unwrap());
    assert_eq!(list_problems(&workspace), [""; 0]);
    for path in [ptxas, "torch/bin/torch_shm_manager", "torchgen/__init__.py"] {
        let path = workspace.get_site_path(path);
        fs::remove_file(&path).unwrap();
        workspace.assert_repairs(&H100);
        assert!(path.exists(), "{path:?}");
    }
}

#[test]
fn ignores_directories_of_interrupted_uninstallation() {
    let workspace = Workspace::for_uv();
    install_torch(&workspace, &[]);
    workspace.run_script(
        "cd .venv/lib/*/site-packages && mv torch ./~orch && mv torch-2.15.0.dist-info ./~orch-2.15.0.dist-info",
    );
    assert_eq!(list_problems(&workspace), [""; 0]);
}

#[test]
fn reports_requirement_that_is_built_for_another_python() {
    let workspace = Workspace::for_uv();
    let minor = get_python_minor(&workspace);
    for (version, minor) in [("1.0.0", minor + 1), ("2.0.0", minor)] {
        let path = format!("numpy/_core.cpython-3{minor}-x86_64-linux-gnu.so");
        let numpy = create_module_wheel("numpy", version).with_library(&path, "", &[], "");
        workspace.index.add_wheel(numpy);
    }
    install_torch(&workspace, &["numpy"]);
    assert_eq!(list_problems(&workspace), [""; 0]);
    workspace.run_script("uv pip install --target other numpy==1.0.0");
    let other_site = workspace.shell.home.path().join("other");
    let shell = workspace.shell.with_variable("PYTHONPATH", other_site);
    let finding = shell.run_json(&[&["doctor"], &H100[..]].concat()).get_finding("wrong-platform");
    assert_eq!(finding["fixes"][0], "unset PYTHONPATH");
}

#[test]
fn relinks_interpreter_that_was_removed_or_upgraded() {
    let workspace = Workspace::for_uv();
    install_torch(&workspace, &[]);
    let newer_name = format!("python3.{}", get_python_minor(&workspace) + 1);
    workspace.shell.write_file(&newer_name, "");
    for target in ["removed", &newer_name] {
        workspace.run_script(&format!("ln -sf ~/{target} .venv/bin/python"));
        let output = workspace.shell.run_json(&[&["doctor"], &H100[..]].concat());
        let finding = output.assert_exit_code(1).get_finding("setting-invalid");
        workspace.run_script(finding["fixes"][0].as_str().unwrap());
        assert_eq!(workspace.get_imported_version("torch"), "2.15.0");
    }
}

#[test]
fn keeps_numpy_below_limit_of_tensorflow() {
    let workspace = Workspace::for_uv();
    let tensorflow = Wheel::new("tensorflow", "2.22.1")
        .with_requirement("numpy>=1.26.0")
        .with_file("tensorflow/python/platform/build_info.py", "{'is_cuda_build': False}");
    (workspace.index.add_wheel(tensorflow))
        .add_wheel(create_module_wheel("numpy", "2.5.5"))
        .add_wheel(create_module_wheel("numpy", "2.6.0"));
    workspace.run_script("uv pip install tensorflow");
    workspace.assert_repairs(&["--allow", "framework-cpu-only"]);
    assert_eq!(workspace.get_imported_version("numpy"), "2.5.5");

    let arguments = ["install", "tensorflow@2.22.1", "--dry-run"];
    let output = Workspace::new().shell.run_cudascout(&[&arguments, &H100[..]].concat());
    output.assert_output_contains("'numpy<2.6'");
}

#[test]
fn lists_numpy_in_markdown_report() {
    let workspace = Workspace::for_uv();
    workspace.index.add_wheel(create_module_wheel("numpy", "2.5.5"));
    workspace.index.add_wheel(Wheel::new("numba-cuda", "0.30.0"));
    install_torch(&workspace, &["numpy", "numba-cuda"]);
    let output = workspace.shell.run_cudascout(&["doctor", "--format", "markdown"]);
    output.assert_output_contains_all(&["numpy==2.5.5", "numba-cuda==0.30.0"]);
}

#[test]
fn notes_store_toolkit_that_frameworks_do_not_use() {
    let mut workspace = Workspace::for_uv();
    install_torch(&workspace, &[]);
    let store = xtask::tree::Tree::new_empty();
    store.add_toolkit("/sets/cuda-11.0", "11.0.221");
    fs::write(store.resolve_path("/sets/cuda-11.0/.cudascout-set.json"), "{}").unwrap();
    workspace.run_script("touch uv.lock pyproject.toml");
    workspace.shell = (workspace.shell.with_variable("VIRTUAL_ENV", ""))
        .with_variable("CUDASCOUT_HOME", store.resolve_path("/"));
    assert_eq!(list_problems(&workspace), [""; 0]);
    let output = workspace.shell.run_json(&[&["doctor", "--require", "nvcc"], &H100[..]].concat());
    assert_eq!(output.get_finding("arch-jit-only")["severity"], "warning");
}

#[test]
fn hides_package_that_shadows_working_copy() {
    let mut workspace = Workspace::for_uv();
    for version in ["1.0.0", "2.0.0"] {
        workspace.index.add_wheel(create_module_wheel("sympy", version));
    }
    workspace.index.add_wheel(Wheel::for_torch("2.0.0", "12.6", "sm_70"));
    install_torch(&workspace, &["sympy>=2"]);
    for (directory, requirement) in [("first", "sympy==1.0.0"), ("second", "torch==2.0.0")] {
        workspace.run_script(&format!("uv pip install --target {directory} {requirement}"));
        let site = workspace.shell.home.path().join(directory);
        workspace.shell = workspace.shell.with_variable("PYTHONPATH", site);
        let report =
            workspace.shell.run_json(&[&["fix", "--dry-run"], &H100[..]].concat()).parse_json();
        assert_eq!(report["steps"], serde_json::json!([]), "{report}");
        assert_eq!(report["findings"][0]["fixes"], serde_json::json!(["unset PYTHONPATH"]));
    }
}

#[test]
fn install_repairs_framework_that_is_already_installed() {
    let workspace = Workspace::for_uv();
    workspace.index.add_wheel(create_module_wheel("sympy", "1.0.0"));
    install_torch(&workspace, &["sympy"]);
    workspace.run_script("uv pip uninstall sympy");
    workspace.shell.run_json(&[&["install", "torch"], &H100[..]].concat()).assert_exit_code(0);
    assert_eq!(workspace.get_imported_version("sympy"), "1.0.0");
    assert_eq!(workspace.get_imported_version("torch"), "2.15.0");
}

#[test]
fn restores_requirement_that_lost_its_files_or_its_metadata() {
    let workspace = Workspace::for_uv();
    let numpy = create_module_wheel("numpy", "2.0.0");
    (workspace.index)
        .add_wheel(numpy.with_library("numpy.libs/libblas.so", "", &[], ""))
        .add_wheel(Wheel::new("six", "1").with_file("six.py", ""))
        .add_wheel(Wheel::new("np-nightly", "1").with_file("numpy/__init__.py", ""));
    install_torch(&workspace, &["numpy", "six"]);
    for paths in ["numpy", "numpy.libs", "six.py", "numpy-*.dist-info numpy/__init__.py"] {
        workspace.run_script(&format!("cd .venv/lib/*/site-packages && rm -r {paths}"));
        workspace.assert_repairs(&H100);
        workspace.run_python("import six; from numpy import __version__").assert_exit_code(0);
    }
    workspace.run_script("uv pip uninstall numpy && uv pip install np-nightly");
    assert_eq!(list_problems(&workspace), [""; 0]);
}
