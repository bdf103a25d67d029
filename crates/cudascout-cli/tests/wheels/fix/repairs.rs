//! Each kind of automatic repair.

use std::fs;

use super::{H100, V100, Workspace};
use crate::support::terminal::Terminal;

#[test]
fn replaces_torch_for_old_gpu_and_undoes_it() {
    let workspace = Workspace::for_pip();
    workspace.run_script(".venv/bin/pip install torch==2.16.0");
    let [expected, _] = workspace.publish_v100_builds();
    let files = workspace.read_files();
    let doctor = workspace.shell.run_cudascout(&[&["doctor"], &V100[..]].concat());
    let last_line = doctor.stdout.lines().last().unwrap();
    assert!(
        last_line.starts_with("`cudascout fix --gpu V100 --driver 535` can repair"),
        "{last_line}"
    );

    let plan = workspace.run_fix(&V100, &["--dry-run"]).assert_exit_code(0).parse_json();
    assert_eq!(plan["plan"]["packages"][0]["version"], expected.as_str());
    let output = workspace.shell.run_cudascout(&[&["fix", "--dry-run"], &V100[..]].concat());
    assert!(!output.stdout.contains("No problems found"), "{output:?}");
    workspace.run_fix(&V100, &[]).assert_exit_code(2).assert_output_contains("pass --yes");
    workspace.assert_files_equal(&files);

    assert_eq!(workspace.assert_repairs(&V100)["plan"], plan["plan"]);
    assert_eq!(workspace.get_imported_version("torch"), expected);

    workspace.index.set_hook(|_| false);
    assert_eq!(workspace.run_fix(&[], &["--undo", "--yes"]).parse_json()["status"], "undone");
    workspace.assert_files_equal(&files);
    assert_eq!(workspace.get_imported_version("torch"), "2.16.0");
    assert!(!workspace.prefix.join(".cudascout").exists());
}

#[test]
fn falls_back_to_pypi_if_torch_index_is_unreachable() {
    let workspace = Workspace::for_uv();
    workspace.run_script("uv pip install torch==2.16.0");
    let [_, expected] = workspace.publish_v100_builds();
    workspace.index.set_hook(|path| !path.starts_with("/whl"));
    workspace.assert_repairs(&V100);
    assert_eq!(workspace.get_imported_version("torch"), expected);
}

#[test]
fn reports_conflict_if_no_build_supports_gpus() {
    let workspace = Workspace::for_uv();
    workspace.run_script("uv pip install torch==2.16.0");
    let files = workspace.read_files();
    let output =
        workspace.run_fix(&["--gpu", "K80", "--gpu", "RTX 5090"], &["--yes"]).assert_exit_code(1);
    assert!(
        output.get_finding("requirements-conflict")["message"].as_str().unwrap().contains("K80")
    );
    workspace.assert_files_equal(&files);
}

#[test]
fn installs_missing_library_and_reinstalls_damaged_one() {
    let workspace = Workspace::for_uv();
    workspace.run_script("uv pip install --no-deps torch");
    for _ in 0..2 {
        workspace.run_python("import torch").assert_output_contains("libcudart.so.13");
        workspace.assert_repairs(&H100);
        assert_eq!(workspace.get_imported_version("torch"), "2.16.0");
        fs::remove_file(workspace.get_site_path("nvidia/cu13/lib/libcudart.so.13")).unwrap();
    }
}

#[test]
fn prints_fix_of_variable_without_applying_it() {
    let mut workspace = Workspace::for_uv();
    workspace.run_script("uv pip install torch");
    workspace.shell = workspace.shell.with_variable("CUDA_HOME", "/missing");
    let files = workspace.read_files();
    let output = workspace.run_fix(&H100, &["--yes"]);
    assert_eq!(output.parse_json()["status"], "unchanged");
    assert!(output.get_finding("hint-invalid")["fixes"].to_string().contains("CUDA_HOME"));
    workspace.assert_files_equal(&files);
    assert!(!workspace.shell.run_cudascout(&["doctor"]).stdout.contains("cudascout fix"));
}

#[test]
fn asks_for_confirmation_in_terminal() {
    let workspace = Workspace::for_uv();
    workspace.run_script("uv pip install --no-deps torch");
    for (answer, expected_exit_code) in [("\n", 1), (" Yes\n", 0)] {
        let mut terminal = Terminal::spawn(workspace.create_fix_command(&H100, &[]));
        terminal.expect_output("uv pip install").expect_output("[y/N]").send_input(answer);
        assert_eq!(terminal.wait_for_exit().0, expected_exit_code);
        workspace.run_python("import torch").assert_exit_code(expected_exit_code);
    }
}
