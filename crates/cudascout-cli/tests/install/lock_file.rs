//! `cudascout.lock` across machines, projects and edits of the project file.

use crate::{
    machine::{TestMachine, Tool, list_planned_packages},
    registry::Registry,
    support::{CommandOutput, PROGRAM},
};

const PROJECT: &str = "cuda = \"13.0\"\nrequire = [\"cudnn@9.14\"]\n";

fn create_locked_project(registry: &Registry) -> TestMachine {
    let machine = registry.create_machine(&[Tool::Uv]);
    machine.write_file("cudascout.toml", PROJECT);
    registry.install_set(&machine, &[]);
    machine
}

fn run_in_directory(machine: &TestMachine, directory: &str, arguments: &[&str]) -> CommandOutput {
    let mut command = machine.create_command(PROGRAM);
    command.current_dir(machine.get_path(directory)).args(arguments);
    CommandOutput::from_command(&mut command).assert_exit_code(0)
}

#[test]
fn needs_no_installer_or_network_if_lock_file_is_installed() {
    let registry = Registry::start();
    let machine = create_locked_project(&registry).with_variable("PATH", "/nonexistent");
    registry.take_requests();
    let report = machine.install_set(&["--locked"]);
    assert_eq!((&report["changed"], &report["plan"]["download_size"]), (&false.into(), &0.into()));
    assert_eq!(registry.take_requests(), [""; 0]);
}

#[test]
fn installs_lock_file_of_one_tool_with_another() {
    let registry = Registry::start();
    let (first, second) = (create_locked_project(&registry), registry.create_machine(&[Tool::Pip]));
    // Git may convert the line endings, and an editor may add a byte order mark.
    let lock_text = format!("\u{feff}{}", first.read_file("cudascout.lock").replace('\n', "\r\n"));
    second.write_file("cudascout.toml", PROJECT).write_file("cudascout.lock", &lock_text);
    second.install_set(&[]);
    assert!(second.list_set_files().keys().eq(first.list_set_files().keys()));
    assert_eq!(second.read_file("cudascout.lock"), lock_text);
}

#[test]
fn updates_only_the_changed_requirement_and_platform() {
    let registry = Registry::start();
    let machine = create_locked_project(&registry);
    let lock_text = machine.read_file("cudascout.lock");
    let other_entry = lock_text[lock_text.find("[platforms").unwrap()..]
        .replace("linux-x86_64", "windows-x86_64");
    machine.write_file("cudascout.lock", &format!("{lock_text}\n{other_entry}"));
    machine.write_file("cudascout.toml", "cuda = \"13\"\nrequire = [\"curand\", \"cudnn\"]\n");
    let output = machine.run_install(&["--locked"]).assert_exit_code(1);
    assert_eq!(output.get_finding("requirements-conflict")["rule"], "lock-file-outdated");

    assert_eq!(list_planned_packages(&registry.install_set(&machine, &[])), ["nvidia-curand"]);
    let updated_text = machine.read_file("cudascout.lock");
    assert!(updated_text.ends_with(&other_entry), "{updated_text}");
    assert_eq!(updated_text.matches("nvidia-curand").count(), 1);
    assert_eq!(machine.install_set(&["--locked"])["changed"], false);
}

#[test]
fn locks_additional_name_unless_locked() {
    let registry = Registry::start();
    let machine = create_locked_project(&registry);
    let lock_text = machine.read_file("cudascout.lock");
    machine.install_set(&["cudart", "--locked"]);
    machine.run_install(&["curand", "--locked"]).assert_exit_code(1);
    machine.run_install(&["--cuda", "13.2", "--locked"]).assert_exit_code(1);
    registry.install_set(&machine, &["--cuda", "13.2"]);
    assert_eq!(machine.read_file("cudascout.lock"), lock_text);
    registry.install_set(&machine, &["curand"]);
    assert!(machine.read_file("cudascout.lock").contains("nvidia-curand"));
    assert_eq!(machine.install_set(&["--locked"])["changed"], false);
}

#[test]
fn gives_each_project_its_own_versions() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv]);
    let projects = [("first", "9.14"), ("second", "9.15")];
    for (directory, cudnn) in projects {
        registry.publish_packages(&machine, &[&format!("cudnn@{cudnn}"), "--cuda", "13.0"]);
        machine.write_file(&format!("{directory}/cudascout.toml"), &PROJECT.replace("9.14", cudnn));
        registry.take_requests();
        run_in_directory(&machine, directory, &["install"]);
    }
    assert!(registry.take_requests().iter().all(|path| path.contains("cudnn")));
    registry.install_set(&machine, &["cudnn@9.16", "--cuda", "13.0"]);
    for (directory, cudnn) in [("first", "9.14"), ("second", "9.15"), (".", "9.16")] {
        let report =
            run_in_directory(&machine, directory, &["find", "cudnn", "--json"]).parse_json();
        assert!(report["version"].as_str().unwrap().starts_with(cudnn), "{directory}: {report}");
    }
}

#[test]
fn prefers_locked_set_to_newer_set() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv]);
    machine.write_file("project/cudascout.toml", "cuda = \"13\"\n");
    registry.install_set(&machine, &["--cuda", "13.0"]);
    run_in_directory(&machine, "project", &["install"]);
    registry.install_set(&machine, &["--cuda", "13.2"]);
    run_in_directory(&machine, "project", &["find", "nvcc"]).assert_output_contains("cuda-13.0");
    run_in_directory(&machine, ".", &["find", "nvcc"]).assert_output_contains("cuda-13.2");
}

#[test]
fn installs_other_set_if_locked_one_does_not_support_gpu() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv, Tool::Micromamba]);
    machine.write_file("cudascout.toml", "");
    registry.install_set(&machine, &["--gpu", "RTX 5090"]);
    let lock_text = machine.read_file("cudascout.lock");
    let output = machine.run_install(&["--locked", "--gpu", "V100"]).assert_exit_code(1);
    assert_eq!(output.list_problems(), ["error arch-unsupported"]);
    registry.install_set(&machine, &["--gpu", "V100"]);
    assert_eq!(machine.read_file("cudascout.lock"), lock_text);
    machine.run_cudascout(&["find", "nvcc", "--gpu", "V100"]).assert_output_contains("cuda-12");
}

#[test]
fn locks_release_with_sass_for_gpu_although_older_set_exists() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv, Tool::Micromamba]);
    registry.install_set(&machine, &["--gpu", "GTX 1080", "--driver", "535"]);
    let plan_release = |arguments: &[&str]| {
        let report = machine.run_install(&[&["--dry-run"], arguments].concat()).parse_json();
        report["plan"]["cuda"].as_str().unwrap().to_owned()
    };
    assert_eq!(plan_release(&["--gpu", "RTX 5090", "--driver", "575"]), "12.9");
    machine.write_file("cudascout.toml", "gpus = ['T4', 'RTX 5090']\ndriver = '575'\n");
    assert_eq!(plan_release(&[]), "12.9");
    // Nor does the older set decide the CUDA major version of a framework.
    machine.write_file("cudascout.toml", "gpus = 'H100'\ndriver = '580'\n");
    assert!(plan_release(&["cupy"]).starts_with("13."));
}
