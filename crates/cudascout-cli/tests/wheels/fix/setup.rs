//! `install FRAMEWORK` without an environment, and with `--with`.

use xtask::packages::POETRY;

use super::{V100, Wheel, Workspace, get_uv_directory, link_program};
use crate::support::CommandOutput;

fn install_torch(workspace: &Workspace, arguments: &[&str]) -> CommandOutput {
    workspace.shell.run_json(&[&["install", "torch"], &V100[..], arguments].concat())
}

#[test]
fn creates_environment_if_there_is_none() {
    for workspace in [Workspace::new(), Workspace::new().with_tool(get_uv_directory())] {
        let [expected, _] = workspace.publish_v100_builds();
        assert!(!workspace.prefix.exists());
        install_torch(&workspace, &[]).assert_exit_code(0);
        assert_eq!(workspace.get_imported_version("torch"), expected);
    }
}

#[test]
fn removes_new_environment_if_installation_fails() {
    let workspace = Workspace::new().with_tool(get_uv_directory());
    workspace.publish_v100_builds();
    let output = install_torch(&workspace, &["--with", "unpublished"]).assert_exit_code(1);
    output.assert_output_contains("unpublished");
    assert!(!workspace.prefix.exists());
}

#[test]
fn suggests_activation_of_empty_environment_instead_of_replacing_it() {
    let workspace = Workspace::new().with_venv(&["--without-pip"]).with_tool(get_uv_directory());
    let files = workspace.read_files();
    let finding = install_torch(&workspace, &[]).assert_exit_code(1).get_finding("install-failed");
    let fix = finding["fixes"][0].as_str().unwrap();
    assert!(fix.starts_with(". ") && fix.ends_with(".venv/bin/activate"), "{fix}");
    workspace.assert_files_equal(&files);
}

#[test]
fn creates_environment_of_uv_project() {
    let workspace = Workspace::new().with_tool(get_uv_directory());
    workspace.run_script("uv init --name app --no-package --vcs none");
    let ([expected, _], files) = (workspace.publish_v100_builds(), workspace.read_files());
    install_torch(&workspace, &["--dry-run"]).assert_exit_code(0).assert_output_contains("uv add");
    install_torch(&workspace, &["--with", "unpublished"]).assert_exit_code(1);
    workspace.assert_files_equal(&files);
    for _ in ["without a lock file", "with a lock file"] {
        install_torch(&workspace, &[]).assert_exit_code(0);
        workspace.run_script("uv sync --locked");
        assert_eq!(workspace.get_imported_version("torch"), expected);
        workspace.run_script("rm -r .venv");
    }
}

#[test]
fn keeps_manifest_of_unlocked_project_that_has_dependencies() {
    let workspace = Workspace::new().with_tool(get_uv_directory());
    workspace.run_script(
        "uv init --name app --no-package --vcs none && uv add --frozen other && cp pyproject.toml original",
    );
    workspace.publish_v100_builds();
    let finding = install_torch(&workspace, &[]).assert_exit_code(1).get_finding("install-failed");
    assert_eq!(finding["fixes"][0], "uv sync");
    workspace.run_script("uv venv");
    let workspace = workspace.activate();
    install_torch(&workspace, &[]).assert_exit_code(0);
    workspace.run_script("cmp pyproject.toml original && test ! -e uv.lock");
}

#[test]
fn records_framework_in_new_poetry_project() {
    let mut workspace = Workspace::new().with_tool(link_program(&POETRY.get_path(), "poetry"));
    workspace.shell = workspace.shell.with_variable("POETRY_KEYRING_ENABLED", "false");
    let manifest = format!(
        "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = []\n\
         [build-system]\nbuild-backend = 'poetry.core.masonry.api'\nrequires = ['poetry-core']\n\
         [tool.poetry]\npackage-mode = false\n\
         [[tool.poetry.source]]\nname = 'mock'\nurl = '{}/simple'\npriority = 'primary'\n",
        workspace.index.url
    );
    workspace.shell.write_file("pyproject.toml", &manifest);
    let [expected, _] = workspace.publish_v100_builds();
    install_torch(&workspace, &[]).assert_exit_code(0);
    workspace.run_script("poetry sync && grep -q 'torch.*python.*version <' pyproject.toml");
    assert_eq!(workspace.get_imported_version("torch"), expected);
}

#[test]
fn reports_framework_whose_import_fails() {
    let workspace = Workspace::for_uv();
    workspace.publish_v100_builds();
    let hook = "import sys; sys.modules['torch'] = None";
    workspace.index.add_wheel(Wheel::new("blocker", "1").with_file("blocker.pth", hook));
    let output = install_torch(&workspace, &["--with", "blocker"]);
    output.assert_exit_code(1).assert_output_contains("failed with ModuleNotFoundError");
}

#[test]
fn keeps_requested_torch_that_installed_extension_does_not_support() {
    let workspace = Workspace::for_uv();
    let [expected, _] = workspace.publish_v100_builds();
    (workspace.index)
        .add_wheel(Wheel::for_torch("2.1.0", "12.6", "sm_70"))
        .add_wheel(Wheel::for_torch_extension("kernels", "1", "2.1.0"));
    workspace.run_script("uv pip install kernels");
    let goal = format!("torch@{}", expected.split('+').next().unwrap());
    let output = workspace.shell.run_json(&[&["install", &goal], &V100[..]].concat());
    output.assert_output_contains("kernels 1 is built for torch 2.1.0");
    assert_eq!(workspace.get_imported_version("torch"), expected);
}

#[test]
fn records_framework_in_new_uv_project_with_empty_environment() {
    let workspace = Workspace::new().with_tool(get_uv_directory());
    workspace.run_script("uv init --name app --no-package --vcs none && uv venv");
    let workspace = workspace.activate();
    let ([expected, _], files) = (workspace.publish_v100_builds(), workspace.read_files());
    install_torch(&workspace, &["--with", "unpublished"]).assert_exit_code(1);
    workspace.assert_files_equal(&files);
    install_torch(&workspace, &[]).assert_exit_code(0);
    workspace.run_script("uv sync --locked");
    assert_eq!(workspace.get_imported_version("torch"), expected);
}

#[test]
fn installs_other_packages_without_replacing_torch() {
    for workspace in [Workspace::for_uv(), Workspace::for_pip()] {
        let [expected, _] = workspace.publish_v100_builds();
        let release = expected.split('+').next().unwrap();
        (workspace.index)
            .add_wheel(Wheel::for_torch_extension("xformers", "1", release))
            .add_wheel(Wheel::for_torch_extension("xformers", "2", "2.16.0"))
            .add_wheel(Wheel::new("trainer", "1").with_requirement("torch>=2.16"));
        install_torch(&workspace, &["--with", "xformers"]).assert_exit_code(0);
        assert_eq!(workspace.get_imported_version("xformers"), "1");
        assert_eq!(workspace.get_imported_version("torch"), expected);
        let files = workspace.read_files();
        install_torch(&workspace, &["--with", "trainer"]).assert_exit_code(1);
        workspace.assert_files_equal(&files);
    }
}

#[test]
fn reports_other_package_that_cannot_be_imported() {
    let workspace = Workspace::for_uv();
    workspace.publish_v100_builds();
    let source = "import torch\ntorch.added_later\n";
    (workspace.index).add_wheel(
        Wheel::new("python-trainer", "1").with_file("python_trainer/__init__.py", source),
    );
    let output = install_torch(&workspace, &["--with", "Python_Trainer>=1"]).assert_exit_code(1);
    assert!(!output.stdout.contains("upgrade"), "{output:?}");
    output.assert_output_contains("python-trainer 1 failed with AttributeError");
}

#[test]
fn rejects_option_or_url_as_package() {
    let workspace = Workspace::new();
    for argument in ["--with=-rfile.txt", "--with=a @ file:///a.whl", "--with=./a", "--with="] {
        let output = workspace.shell.run_cudascout(&["install", "torch", "--dry-run", argument]);
        output.assert_exit_code(2).assert_output_contains("expected a package name");
    }
    let output = workspace.shell.run_cudascout(&["install", "--dry-run", "--with", "numpy"]);
    output.assert_exit_code(2).assert_output_contains("--with needs a framework");
}
