//! The checks that run nothing of the product.

use std::{fs, process::Command};

use anyhow::{Context, Result};
use xtask::{
    packages::{Installer, PackageSet},
    run_checked,
};

use crate::{bindings::create_python_tool_command, cross, run_cargo};

const LINTERS: PackageSet = PackageSet {
    name: "linters",
    installer: Installer::Conda,
    packages: &["actionlint=1.7.12", "shellcheck=0.11.0"],
};

pub fn run_lints() -> Result<()> {
    run_cargo(&["fmt", "--all", "--check"], &[])?;
    crate::module_cycles::check_workspace()?;
    let everything = ["--workspace", "--all-targets", "--all-features", "--locked"];
    run_cargo(&[&["clippy"], &everything[..]].concat(), &["--", "-D", "warnings"])?;
    run_checked(create_python_tool_command("ruff").arg("check"))?;
    run_checked(create_python_tool_command("ruff").args(["format", "--check"]))?;
    for platform in ["linux", "win32"] {
        run_checked(create_python_tool_command("mypy").args(["--platform", platform]))?;
    }
    check_workflows()?;
    cross::check_windows()
}

/// Runs actionlint on the workflows and on `action.yml`, and shellcheck on the CI script.
pub fn check_workflows() -> Result<()> {
    let linters = LINTERS.get_path().join("bin");
    let create_actionlint = || {
        let mut command = Command::new(linters.join("actionlint"));
        command.arg("-shellcheck").arg(linters.join("shellcheck"));
        command
    };
    run_checked(&mut create_actionlint())?;
    // actionlint finds the repository, and so `action.yml`, from the path of the workflow.
    let workflow = tempfile::Builder::new().suffix(".yml").tempfile_in(".github")?;
    fs::write(&workflow, convert_action_to_workflow(&fs::read_to_string("action.yml")?)?)?;
    run_checked(create_actionlint().arg(workflow.path()))?;
    run_checked(Command::new(linters.join("shellcheck")).arg(".ci/run"))
}

/// Returns a workflow with the inputs and steps of the composite `action`, because actionlint checks
/// only the steps of workflows. Its last step uses the action, so that the metadata is checked too.
fn convert_action_to_workflow(action: &str) -> Result<String> {
    let indent_section = |start: &str, end: &str, width: usize| {
        let (_, rest) =
            action.split_once(start).with_context(|| format!("no {start:?} in action.yml"))?;
        let lines = rest.lines().take_while(|line| *line != end);
        anyhow::Ok(String::from_iter(lines.map(|line| format!("{:width$}{line}\n", ""))))
    };
    let inputs = indent_section("\ninputs:\n", "outputs:", 4)?
        .replace("description:", "type: string\n        description:");
    let steps = indent_section("\n  steps:\n", "branding:", 0)?;
    Ok(format!(
        "on:\n  workflow_call:\n    inputs:\n{inputs}jobs:\n  action:\n    runs-on: ubuntu-24.04\n    steps:\n{steps}    - uses: ./\n"
    ))
}
