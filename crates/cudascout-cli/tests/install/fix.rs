//! The steps of `fix` that install into the store.

use crate::{machine::Tool, registry::Registry};

#[test]
fn installs_cudnn_that_supports_old_gpu() {
    const V100: [&str; 4] = ["--gpu", "V100", "--driver", "535"];
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv, Tool::Micromamba]);
    let run_command = |command: &[&str]| {
        machine.run_json(&[command, &V100, &["--require", "nvcc", "--require", "cudnn"]].concat())
    };
    assert_ne!(run_command(&["doctor"]).list_problems(), [""; 0]);
    registry.publish_packages(&machine, &[&["nvcc", "cudnn"][..], &V100].concat());

    // No Python environment is active, so pip is not a fallback.
    let plan = machine.run_cudascout(&["fix", "--dry-run", "--require", "cudnn"]);
    assert!(!plan.assert_exit_code(0).stdout.contains("pip install"));

    let output = run_command(&["fix", "--yes"]).assert_exit_code(0);
    assert_eq!(output.parse_json()["status"], "applied", "{output:?}");
    assert_eq!(run_command(&["doctor"]).list_problems(), [""; 0]);
    assert_eq!(machine.list_store_entries("sets").len(), 1);

    let files = machine.list_set_files();
    assert_eq!(run_command(&["fix", "--yes"]).parse_json()["status"], "unchanged");
    assert_eq!(machine.list_set_files(), files);
}
