//! `fix`, for a failure that only importing or running a framework shows.

use super::{H100, Wheel, Workspace};

#[test]
fn repairs_failure_that_only_probe_finds() {
    let workspace = Workspace::for_uv();
    let create_numpy =
        |version, source| Wheel::new("numpy", version).with_file("numpy/__init__.py", source);
    let numba = Wheel::new("numba-cuda", "0.30.4")
        .with_requirement("numpy")
        .with_file("numba/__init__.py", "import numba_cuda")
        .with_file("numba_cuda/__init__.py", "import numpy\nnumpy.row_stack");
    (workspace.index.add_wheel(numba))
        .add_wheel(create_numpy("2.4.6", "row_stack = None"))
        .add_wheel(create_numpy("2.5.2", ""));
    workspace.run_script("uv pip install numba-cuda");
    workspace.run_python("import numba").assert_exit_code(1);
    // Without a visible GPU the probe only imports, which is all that these packages support.
    let shell = workspace.shell.with_variable("CUDA_VISIBLE_DEVICES", "");
    let workspace = Workspace { shell, ..workspace };

    let output = workspace.shell.run_cudascout(&["doctor", "--probe"]);
    output.assert_output_contains("`cudascout fix --probe` can repair 1 finding");
    for expected in ["applied", "unchanged"] {
        let output = workspace.run_fix(&[], &["--probe", "--yes"]);
        assert_eq!(output.parse_json()["status"], expected, "{output:?}");
        workspace.run_python("import numba").assert_exit_code(0);
    }
}

#[test]
fn reports_failed_import_that_no_file_predicts() {
    let workspace = Workspace::for_uv();
    workspace.run_script("uv pip install torch");
    workspace.append_to_module("torch", "raise RuntimeError('no backend')");
    workspace.run_fix(&H100, &["--dry-run"]).assert_exit_code(0);
    workspace.run_fix(&H100, &["--yes"]).assert_exit_code(1).assert_output_contains("no backend");
}

#[test]
fn reverts_step_that_breaks_import() {
    let workspace = Workspace::for_uv();
    let torch = Wheel::for_torch("2.2.2", "12.6", "sm_90").with_requirement("numpy");
    let create_numpy =
        |version, source| Wheel::new("numpy", version).with_file("numpy/__init__.py", source);
    (workspace.index.add_wheel(torch))
        .add_wheel(create_numpy("1.26.4", "raise SystemError"))
        .add_wheel(create_numpy("2.6.0", "pass"));
    workspace.run_script("uv pip install torch==2.2.2");
    workspace.append_to_module("torch", "import numpy");
    let output = workspace.run_fix(&H100, &["--yes"]);
    assert_eq!(output.parse_json()["status"], "unchanged", "{output:?}");
    workspace.run_python("import torch").assert_exit_code(0);
}

#[test]
fn does_not_upgrade_framework_for_name_that_its_requirement_lacks() {
    let workspace = Workspace::for_uv();
    let create_extensions = |version, source| {
        Wheel::new("extensions", version).with_file("extensions/__init__.py", source)
    };
    (workspace.index)
        .add_wheel(Wheel::for_torch("2.15.0", "13.0", "sm_90").with_requirement("extensions>=2"))
        .add_wheel(create_extensions("1", "pass"))
        .add_wheel(create_extensions("2", "TypeIs = None"));
    workspace
        .run_script("uv pip install torch==2.15.0 && uv pip install --target extra extensions==1");
    workspace.append_to_module("torch", "from extensions import TypeIs");
    let output = workspace
        .shell
        .run_script(&format!("PYTHONPATH=$PWD/extra cudascout fix --yes {}", H100.join(" ")));
    assert!(!output.stdout.contains("upgrade"), "{output:?}");
    output.assert_exit_code(1).assert_output_contains("unset PYTHONPATH");
}
