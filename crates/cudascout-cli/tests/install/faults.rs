//! After any fault, the store and the lock file have their old state or their new one.

use std::{
    fs,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Stdio},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use crate::{
    machine::{TestMachine, Tool},
    registry::{Registry, Response, wait_until},
    support::{CommandOutput, PROGRAM},
};

const EXTENDED_PROJECT: &str = "require = [\"curand\"]\n";

/// Creates a machine whose project is installed, and whose project file then gained cuRAND.
fn create_outdated_project(registry: &Registry, tool: Tool) -> TestMachine {
    let machine = registry.create_machine(&[tool]);
    registry.publish_packages(&machine, &["curand"]);
    machine.write_file("cudascout.toml", "");
    machine.install_set(&[]);
    machine.write_file("cudascout.toml", EXTENDED_PROJECT);
    registry.take_requests();
    machine
}

fn read_state(machine: &TestMachine) -> impl PartialEq + std::fmt::Debug + use<> {
    (machine.list_set_files(), machine.read_file("cudascout.lock"))
}

fn spawn_install(machine: &TestMachine, arguments: &[&str]) -> Child {
    let mut command = machine.create_command(PROGRAM);
    crate::support::reset_terminal_signals(&mut command)
        .arg("install")
        .args(arguments)
        .process_group(0);
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

#[test]
fn keeps_old_state_after_failed_or_altered_download() {
    for tool in [Tool::Uv, Tool::OldestUv, Tool::Pip, Tool::Micromamba] {
        let registry = Registry::start();
        let machine = create_outdated_project(&registry, tool);
        let old_state = read_state(&machine);
        for response in [Response::NotFound, Response::Truncated, Response::Altered] {
            registry.set_response(response);
            let output = machine.run_install(&[]);
            assert_eq!(output.list_problems(), ["error install-failed"], "{tool:?} {response:?}");
            assert_eq!((output.exit_code, read_state(&machine) == old_state), (1, true));
            machine.assert_no_temporary_files();
        }
        registry.set_response(Response::Complete);
        machine.install_set(&[]);
        machine.describe_component("curand");
    }
}

/// CUDA 12's `cublas_api.h` has an `#error` for programs that include it directly.
#[test]
fn includes_public_cublas_header_in_test_program() {
    let registry = Registry::start();
    let machine = (registry.create_machine(&[Tool::Uv]))
        .with_variable("MOCK_NVCC_COMMAND", "read -r line < proof.cu; echo \"$line\"; exit 1");
    registry.publish_packages(&machine, &["cublas"]);
    let output = machine.run_install(&["cublas"]).assert_exit_code(1);
    output.assert_output_contains("#include <cublas_v2.h>");
}

#[test]
fn keeps_old_state_if_test_program_does_not_compile() {
    let registry = Registry::start();
    let machine = create_outdated_project(&registry, Tool::Uv)
        .with_variable("MOCK_NVCC_COMMAND", "echo \"failed with $*\"; exit 1");
    let old_state = read_state(&machine);
    machine
        .run_install(&[])
        .assert_exit_code(1)
        .assert_line_contains_all(&["failed with", "-lcurand"]);
    assert_eq!(read_state(&machine), old_state);
    machine.assert_no_temporary_files();
}

#[test]
fn keeps_old_state_after_signal_during_download() {
    let registry = Registry::start();
    let machine = create_outdated_project(&registry, Tool::Uv);
    let old_state = read_state(&machine);
    // A terminal sends Ctrl-C to the process group; `kill` sends a signal to one process.
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL] {
        registry.set_response(Response::Stalled);
        registry.take_requests();
        let mut child = spawn_install(&machine, &[]);
        let process_id = Pid::from_raw(child.id().cast_signed());
        registry.wait_for_archive_request();
        if signal == Signal::SIGINT {
            killpg(process_id, signal)
        } else {
            kill(process_id, signal)
        }
        .unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal as i32));
        wait_until(|| !has_running_process(process_id));
        assert_eq!(read_state(&machine), old_state);
        if signal != Signal::SIGKILL {
            machine.assert_no_temporary_files();
        }
    }
    registry.set_response(Response::Complete);
    machine.install_set(&[]);
    machine.assert_no_temporary_files();
}

/// Whether `group` has a process other than a zombie, which a container's init may never reap.
fn has_running_process(group: Pid) -> bool {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok()).any(|stat| {
        let fields = Vec::from_iter(stat.rsplit(") ").next().unwrap().split(' '));
        fields[0] != "Z" && fields[2] == group.to_string()
    })
}

/// Injects a fault of `kind` at each change that adding a library makes to the file system.
fn inject_fault_at_each_change(kind: &str, is_network_file_system: bool) {
    let registry = Registry::start();
    let mut machine = create_outdated_project(&registry, Tool::Uv).with_fault_injector();
    if is_network_file_system {
        machine = machine.with_variable("FAULT_NETWORK_FILE_SYSTEM", "1");
    }
    let (old_files, old_lock) = (machine.list_set_files(), machine.read_file("cudascout.lock"));
    let (store, backup) = (machine.get_store_path(""), machine.get_path("backup"));
    let copy_directory = |source: &std::path::Path, destination: &std::path::Path| {
        let _ = fs::remove_dir_all(destination);
        xtask::run_checked(std::process::Command::new("cp").arg("-a").args([source, destination]))
            .unwrap();
    };
    copy_directory(&store, &backup);
    machine.install_set(&[]);
    let (new_files, new_lock) = (machine.list_set_files(), machine.read_file("cudascout.lock"));
    assert!(new_files != old_files && new_lock != old_lock);
    for index in 1.. {
        copy_directory(&backup, &store);
        machine.write_file("cudascout.lock", &old_lock);
        let mut command = machine.create_command(PROGRAM);
        command
            .args(["install", "--json"])
            .env("FAULT_KIND", kind)
            .env("FAULT_INDEX", index.to_string());
        let output = CommandOutput::from_command(&mut command);
        if output.exit_code == 0 {
            assert!(index > 20, "the injector saw only {index} changes");
            assert_eq!(
                (machine.list_set_files(), machine.read_file("cudascout.lock")),
                (new_files, new_lock)
            );
            return;
        }
        let (files, lock_text) = (machine.list_set_files(), machine.read_file("cudascout.lock"));
        if kind == "full" {
            assert_eq!(output.list_problems(), ["error install-failed"], "at change {index}");
            output.assert_output_contains("No space left on device");
            assert_eq!((&files, &lock_text), (&old_files, &old_lock), "at change {index}");
            machine.assert_no_temporary_files();
        } else if files != old_files {
            // Without an atomic exchange, the set is absent between two renames.
            assert!(
                files == new_files || (is_network_file_system && files.is_empty()),
                "at change {index}"
            );
            registry.take_requests();
            machine.install_set(&[]);
            assert!(registry.take_requests().iter().all(|path| path.contains("curand")));
            assert_eq!(
                (&machine.list_set_files(), &machine.read_file("cudascout.lock")),
                (&new_files, &new_lock)
            );
            machine.assert_no_temporary_files();
        } else {
            assert_eq!((output.exit_code, &lock_text), (-9, &old_lock), "at change {index}");
        }
    }
}

#[test]
fn keeps_old_state_on_full_disk() {
    inject_fault_at_each_change("full", false);
}

#[test]
fn keeps_old_or_new_state_when_killed() {
    inject_fault_at_each_change("kill", false);
}

#[test]
fn recovers_when_killed_on_network_file_system() {
    inject_fault_at_each_change("kill", true);
}

#[test]
fn merges_parallel_installations() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv]);
    registry.publish_packages(&machine, &["cudnn", "curand"]);
    registry.set_response(Response::Stalled);
    let first = spawn_install(&machine, &["cudnn"]);
    registry.wait_for_archive_request();
    // These plan for the empty store, and then wait for its lock.
    let mut others =
        [&["curand"][..], &["cudnn"], &[]].map(|arguments| spawn_install(&machine, arguments));
    for child in &mut others {
        let mut lines =
            std::io::BufRead::lines(std::io::BufReader::new(child.stderr.as_mut().unwrap()));
        assert!(lines.any(|line| line.unwrap().contains("waiting for another installation")));
    }
    registry.set_response(Response::Complete);
    for child in [first].into_iter().chain(others) {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(machine.list_store_entries("sets").len(), 1);
    machine
        .run_cudascout(&["find", "nvcc", "--require", "cudnn", "--require", "curand"])
        .assert_exit_code(0);
    machine.assert_no_temporary_files();
}
