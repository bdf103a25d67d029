//! Each package manager installs a locked set, and enforces its hashes.

use std::fs;

use crate::{
    machine::{TestMachine, Tool},
    registry::{Registry, is_archive},
};

/// Locks `settings` with `tool`, and installs that lock file in a second store.
fn assert_reproduces_lock_file(tool: Tool, settings: &str) {
    let registry = Registry::start();
    let machine = registry.create_machine(&[tool]);
    machine.write_file("cudascout.toml", settings);
    registry.install_set(&machine, &[]);
    assert!(machine.describe_component("cudnn").contains("store: "));
    let (lock_text, files) = (machine.read_file("cudascout.lock"), machine.list_set_files());
    assert!(!lock_text.contains("http") && !lock_text.contains("127.0.0.1"), "{lock_text}");
    assert!(!files.keys().any(|path| path.contains("libgcc")), "{files:?}");
    machine.assert_no_temporary_files();
    machine.run_cudascout(&["uninstall", "--all"]).assert_exit_code(0);

    let (_, hash) = lock_text.rsplit_once("sha256 = \"").unwrap();
    machine.write_file("cudascout.lock", &lock_text.replace(&hash[..64], &"0".repeat(64)));
    let output = machine.run_install(&["--locked"]).assert_exit_code(1);
    assert_eq!(output.list_problems(), ["error install-failed"]);
    output.assert_output_contains(&"0".repeat(64));
    assert!(machine.list_store_entries("sets").is_empty());
    assert!(machine.list_store_entries("compilers").is_empty());

    machine.write_file("cudascout.lock", &lock_text);
    machine.install_set(&["--locked"]);
    assert!(machine.list_set_files().keys().eq(files.keys()));
    assert_eq!(machine.read_file("cudascout.lock"), lock_text);
}

const WHEEL_PROJECT: &str = "cuda = \"13\"\nrequire = [\"cudnn\"]\n";
const CONDA_PROJECT: &str = "cuda = \"12.9\"\nrequire = [\"cudnn\"]\nhost-compiler = \"gcc@11\"\n";

#[test]
fn installs_with_uv() {
    assert_reproduces_lock_file(Tool::Uv, WHEEL_PROJECT);
}

#[test]
fn installs_with_oldest_uv() {
    assert_reproduces_lock_file(Tool::OldestUv, WHEEL_PROJECT);
}

#[test]
fn installs_the_locked_one_of_several_compatible_wheels() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv]);
    machine.write_file("cudascout.toml", WHEEL_PROJECT);
    registry.publish_packages(&machine, &[]);
    registry.add_second_build("nvidia-cudnn-cu13");
    let get_last_download = || {
        let mut paths = registry.take_requests().into_iter();
        paths.rfind(|path| is_archive(path) && path.contains("cudnn")).unwrap()
    };
    machine.install_set(&[]);
    let installed_wheel = get_last_download();
    machine.run_cudascout(&["uninstall", "--all"]).assert_exit_code(0);
    machine.install_set(&["--locked"]);
    assert_eq!(get_last_download(), installed_wheel);
}

#[test]
fn reads_hashes_from_cache_of_uv_and_keeps_no_symlink_into_it() {
    let mut results = Vec::new();
    for link_mode in ["hardlink", "symlink"] {
        let registry = Registry::start();
        let machine = (registry.create_machine(&[Tool::Uv]).with_variable("UV_NO_CACHE", "0"))
            .with_variable("UV_LINK_MODE", link_mode);
        let cache_directory = machine.get_path("uv-cache");
        let machine = machine.with_variable("UV_CACHE_DIR", &cache_directory);
        machine.write_file("cudascout.toml", WHEEL_PROJECT);
        registry.install_set(&machine, &[]);
        let requests = registry.take_requests();
        assert_eq!(requests.iter().filter(|path| path.ends_with("cudnn-cu13/")).count(), 1);
        fs::remove_dir_all(cache_directory).unwrap();
        let mut files = machine.list_set_files();
        files.retain(|path, _| path.contains("/include/nested/"));
        assert_eq!(files.len(), 2, "{files:?}");
        assert!(files.keys().all(|path| machine.get_store_path("sets").join(path).exists()));
        assert!(machine.read_file("cudascout.lock").contains("sha256 = "));
        results.push(files);
    }
    assert_eq!(results[0], results[1]);
}

#[test]
fn installs_with_pip() {
    assert_reproduces_lock_file(Tool::Pip, WHEEL_PROJECT);
}

#[test]
fn installs_with_micromamba() {
    assert_reproduces_lock_file(Tool::Micromamba, CONDA_PROJECT);
}

#[test]
fn installs_with_mamba() {
    assert_reproduces_lock_file(Tool::Mamba, CONDA_PROJECT);
}

#[test]
fn installs_with_conda() {
    assert_reproduces_lock_file(Tool::Conda, CONDA_PROJECT);
}

#[test]
fn installs_with_pixi() {
    assert_reproduces_lock_file(Tool::Pixi, CONDA_PROJECT);
}

#[test]
fn names_package_managers_if_there_is_none() {
    let machine = TestMachine::new(&[]);
    let output = machine.run_install(&[]).assert_exit_code(1);
    assert_eq!(output.get_finding("install-failed")["rule"], "installer-not-found");
    output.assert_output_contains_all(&["uv", "pip", "micromamba"]);
    assert!(!machine.get_store_path("").exists());
}

#[test]
fn ignores_installer_in_relative_path_entry() {
    let machine = TestMachine::new(&[]);
    machine.write_file("tools/uv", "#!/bin/sh\n: > \"$HOME/executed\"\n");
    fs::set_permissions(
        machine.get_path("tools/uv"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let path = format!("tools:{}", machine.get_path("bin").display());
    let machine = machine.with_variable("PATH", path);
    let output = machine.run_install(&[]).assert_exit_code(1);
    assert_eq!(output.get_finding("install-failed")["rule"], "installer-not-found");
    assert!(!machine.get_path("executed").exists());
}

#[test]
fn prefers_pip_if_only_pip_has_a_mirror() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv, Tool::Pip]);
    machine.run_cudascout(&["install", "--dry-run"]).assert_output_contains("  uv pip install");
    let machine = machine.with_variable("UV_DEFAULT_INDEX", "");
    machine.run_cudascout(&["install", "--dry-run"]).assert_output_contains("  pip install");
}

#[test]
fn ignores_project_settings_of_uv_and_environment_settings_of_pip() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv]);
    machine.write_file("uv.toml", "no-index = true\n");
    registry.install_set(&machine, &[]);
    let machine = registry.create_machine(&[Tool::Pip]);
    machine.write_file(
        ".config/pip/pip.conf",
        "[global]\nrequire-virtualenv = true\n[install]\nuser = true\n",
    );
    machine.install_set(&[]);
}
