//! Each package manager, and the environments that are not changed.

use std::fs;

use xtask::packages::POETRY;

use super::{H100, V100, Wheel, Workspace, get_uv_directory, link_program};

const PROJECT: &str =
    "# comment\n[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\n";

fn install_torch(workspace: &Workspace, target: &[&str]) -> crate::support::CommandOutput {
    workspace.shell.run_json(&[&["install", "torch"], target].concat())
}

fn read_manifest(workspace: &Workspace) -> String {
    fs::read_to_string(workspace.shell.home.path().join("pyproject.toml")).unwrap()
}

#[test]
fn installs_torch_into_venv_without_pip_or_uv() {
    let workspace = Workspace::new().with_venv(&["--without-pip"]).activate();
    let [expected, _] = workspace.publish_v100_builds();
    install_torch(&workspace, &V100).assert_exit_code(0);
    assert_eq!(workspace.get_imported_version("torch"), expected);
    let files = workspace.read_files();
    install_torch(&workspace, &V100).assert_exit_code(0);
    workspace.assert_files_equal(&files);
}

#[test]
fn keeps_change_after_uv_sync() {
    let workspace = Workspace::new().with_venv(&["--without-pip"]).with_tool(get_uv_directory());
    let manifest =
        format!("{PROJECT}dependencies = ['other']\n[dependency-groups]\ndev = ['torch>=2.16']\n");
    workspace.shell.write_file("pyproject.toml", &manifest);
    workspace.index.add_wheel(Wheel::new("other", "2"));
    workspace.run_script("uv sync");
    let ([expected, _], files) = (workspace.publish_v100_builds(), workspace.read_files());
    let label = expected.split_once('+').unwrap().1;
    workspace.index.add_wheel_to(&format!("whl/{label}"), Wheel::new("other", "1"));

    workspace.assert_repairs(&V100);
    workspace.run_fix(&[], &["--undo", "--yes"]).assert_exit_code(0);
    workspace.assert_files_equal(&files);

    install_torch(&workspace, &V100).assert_exit_code(0);
    workspace.run_script("uv sync --locked && uv sync --upgrade");
    assert_eq!(workspace.get_imported_version("torch"), expected);
    assert!(workspace.get_site_path("other-2.dist-info").exists());
    let manifest = read_manifest(&workspace);
    assert!(
        manifest.starts_with("# comment") && manifest.contains("dependencies = ['other']"),
        "{manifest}"
    );
}

#[test]
fn installs_first_framework_of_uv_project() {
    let workspace = Workspace::new().with_venv(&["--without-pip"]).with_tool(get_uv_directory());
    workspace.shell.write_file("pyproject.toml", &format!("{PROJECT}dependencies = []\n"));
    workspace.run_script("uv sync");
    let [expected, _] = workspace.publish_v100_builds();
    install_torch(&workspace, &V100).assert_exit_code(0);
    workspace.run_script("uv sync --locked");
    assert_eq!(workspace.get_imported_version("torch"), expected);
}

#[test]
fn relaxes_pin_of_wheel_that_new_framework_pins() {
    let workspace = Workspace::new().with_tool(get_uv_directory());
    let torch =
        Wheel::for_torch("2.16.0", "13.0", "sm_90").with_requirement("nvidia-cublas==13.4.3.11");
    workspace.index.add_wheel(torch);
    for version in ["13.4.3.11", "13.11.0.59"] {
        workspace.index.add_wheel(Wheel::new("nvidia-cublas", version));
    }
    let manifest = format!("{PROJECT}dependencies = ['nvidia-cublas==13.11.0.59']\n");
    workspace.shell.write_file("pyproject.toml", &manifest);
    workspace.run_script("uv sync");
    let arguments = [&["install", "torch@2.16.0"], &H100[..]].concat();
    workspace.shell.run_json(&arguments).assert_exit_code(0);
    workspace.run_script("uv sync --locked && uv pip check");
    assert_eq!(workspace.get_imported_version("torch"), "2.16.0");
}

#[test]
fn restores_locked_dependency_without_editing_manifest() {
    let workspace = Workspace::new().with_venv(&["--without-pip"]).with_tool(get_uv_directory());
    for version in ["0.9.2", "0.10.2"] {
        let jax = Wheel::new("jax", version).with_requirement(&format!("jaxlib=={version}"));
        (workspace.index)
            .add_wheel(jax.with_file("jax/__init__.py", "import jaxlib"))
            .add_wheel(Wheel::new("jaxlib", version).with_file("jaxlib/__init__.py", ""));
    }
    let manifest = format!("{PROJECT}dependencies = ['jax==0.9.2']\n");
    workspace.shell.write_file("pyproject.toml", &manifest);
    workspace.run_script("uv sync");
    for script in ["uv pip uninstall jaxlib", "uv pip install --no-deps jax==0.10.2"] {
        workspace.run_script(script);
        workspace.assert_repairs(&[]);
        workspace.run_script("uv pip check");
        assert_eq!(read_manifest(&workspace), manifest);
    }

    // The manifest cannot be synchronized after this edit.
    workspace.run_script("uv add --frozen jaxlib==0.10.2 && uv pip install jaxlib==0.10.2");
    workspace.assert_repairs(&[]);
    workspace.run_script("uv sync --locked && uv pip check");
}

#[test]
fn keeps_change_after_poetry_sync() {
    let poetry_directory = link_program(&POETRY.get_path(), "poetry");
    let mut workspace = Workspace::new().with_venv(&[]).with_tool(poetry_directory).activate();
    workspace.shell = workspace.shell.with_variable("POETRY_KEYRING_ENABLED", "false");
    let manifest = format!(
        "{PROJECT}dependencies = ['torch']\n[tool.poetry]\npackage-mode = false\n\
         [[tool.poetry.source]]\nname = 'mock'\nurl = '{}/simple'\npriority = 'primary'\n",
        workspace.index.url
    );
    workspace.shell.write_file("pyproject.toml", &manifest);
    workspace.run_script("poetry install");
    let [expected, _] = workspace.publish_v100_builds();
    workspace.assert_repairs(&V100);
    workspace.run_script("poetry sync");
    assert_eq!(workspace.get_imported_version("torch"), expected);
    assert!(read_manifest(&workspace).contains(r#"priority = "explicit""#));
}

#[test]
fn refuses_environment_that_is_not_active() {
    let workspace = Workspace::for_uv();
    workspace.run_script("uv pip install --no-deps torch");
    let workspace =
        Workspace { shell: workspace.shell.with_variable("VIRTUAL_ENV", ""), ..workspace };
    let files = workspace.read_files();
    for output in [install_torch(&workspace, &V100), workspace.run_fix(&H100, &["--yes"])] {
        let finding = output.assert_exit_code(1).get_finding("install-failed");
        assert_eq!(finding["rule"], "python-environment-not-active");
        assert!(finding["fixes"][0].as_str().unwrap().ends_with(".venv/bin/activate"), "{finding}");
    }
    workspace.assert_files_equal(&files);
    workspace.assert_repairs(&[&H100[..], &["--python", ".venv"]].concat());
}

#[test]
fn refuses_externally_managed_python() {
    let workspace = Workspace::new();
    let shell = &workspace.shell;
    shell.write_file("system/lib/python3.12/EXTERNALLY-MANAGED", "");
    shell.write_file("system/lib/python3.12/site-packages/README.txt", "");
    shell.write_file("system/bin/python3", "#!/bin/sh\ntouch \"$HOME/executed\"\n");
    workspace.run_script("chmod +x system/bin/python3");
    let output = install_torch(&workspace, &["--python", "system/bin/python3"]).assert_exit_code(1);
    let finding = output.get_finding("install-failed");
    assert!(finding["message"].as_str().unwrap().contains("externally managed"), "{finding}");
    assert!(
        finding["fixes"][0].as_str().unwrap().starts_with("python3 -m venv .venv"),
        "{finding}"
    );
    assert!(!shell.home.path().join("executed").exists());
}

#[test]
fn keeps_printed_fix_after_uv_sync() {
    let workspace = Workspace::new().with_venv(&["--without-pip"]).with_tool(get_uv_directory());
    workspace.shell.write_file("pyproject.toml", &format!("{PROJECT}dependencies = ['torch']\n"));
    workspace.run_script("uv sync");
    let [expected, _] = workspace.publish_v100_builds();
    let finding =
        workspace.shell.run_json(&[&["doctor"], &V100[..]].concat()).get_finding("driver-too-old");
    let fix = finding["fixes"][0].as_str().unwrap();
    assert!(fix.contains(&workspace.index.url) && !fix.contains("https:"), "{fix}");
    workspace.run_script(&format!("{fix} && uv sync --locked"));
    assert_eq!(workspace.get_imported_version("torch"), expected);
}

#[test]
fn preloads_wheel_of_project_environment_that_is_not_active() {
    let workspace = Workspace::new().with_venv(&["--without-pip"]).with_tool(get_uv_directory());
    workspace.index.add_wheel(Wheel::for_kernels("kernels"));
    let manifest = format!("{PROJECT}dependencies = ['kernels', 'nvidia-cuda-runtime']\n");
    workspace.shell.write_file("pyproject.toml", &manifest);
    workspace.run_script("uv sync");
    workspace.assert_repairs(&H100);
    assert_eq!(workspace.get_imported_version("kernels"), "1.0");
    assert_eq!(read_manifest(&workspace), manifest);
}

#[test]
fn restores_locked_jax_that_matches_its_plugin() {
    let workspace = Workspace::new().with_tool(get_uv_directory());
    for version in ["0.9.2", "0.10.2"] {
        for name in ["jax", "jaxlib", "jax-cuda13-plugin"] {
            workspace.index.add_wheel(Wheel::new(name, version));
        }
    }
    let manifest = format!("{PROJECT}dependencies = ['jax', 'jaxlib', 'jax-cuda13-plugin']\n");
    workspace.shell.write_file("pyproject.toml", &manifest);
    workspace.run_script("uv sync && uv pip install jax==0.9.2 jaxlib==0.9.2");
    let output = workspace.shell.run_json(&[&["doctor"], &H100[..]].concat());
    assert_eq!(output.get_finding("library-version-mismatch")["fixes"][0], "uv sync --inexact");
}

#[test]
fn restores_locked_extension_without_changing_manifest() {
    let workspace = Workspace::new().with_tool(get_uv_directory());
    for (version, torch) in [("0.0.32", "2.8.0"), ("0.0.40", "2.16.0")] {
        workspace.index.add_wheel(Wheel::for_torch_extension("xformers", version, torch));
    }
    let manifest = format!("{PROJECT}dependencies = ['torch', 'xformers>=0.0.40,<1']\n");
    workspace.shell.write_file("pyproject.toml", &manifest);
    workspace.run_script("uv sync && uv pip install --no-deps xformers==0.0.32");
    workspace.assert_repairs(&H100);
    assert_eq!(read_manifest(&workspace), manifest);
}
