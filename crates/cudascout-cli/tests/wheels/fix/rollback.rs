//! Failures, signals and parallel runs leave the old state or the new one.

use std::{
    fs,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Stdio},
    sync::{Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use super::{H100, V100, Workspace};

const TIMEOUT: Duration = Duration::from_secs(120);

/// Creates an environment whose torch `fix` uninstalls, before it installs another.
fn create_v100_workspace() -> Workspace {
    let mut workspace = Workspace::for_uv();
    workspace.shell = workspace.shell.with_variable("UV_NO_CACHE", "1");
    workspace.run_script("uv pip install torch==2.16.0");
    let _versions = workspace.publish_v100_builds();
    workspace
}

/// Starts `fix`, and returns once it has uninstalled torch. Its downloads block until the returned
/// sender is dropped.
fn start_blocked_fix(workspace: &Workspace) -> (Child, mpsc::Sender<()>) {
    let module = workspace.get_site_path("torch/version.py");
    let ((blocked_sender, blocked), (release_sender, release)) = (mpsc::channel(), mpsc::channel());
    let release = Mutex::new(release);
    workspace.index.set_hook(move |_| {
        if !module.exists() {
            let _ = blocked_sender.send(());
            let _ = release.lock().unwrap().recv();
        }
        true
    });
    let mut command = workspace.create_fix_command(&V100, &["--yes"]);
    let child = crate::support::reset_terminal_signals(&mut command)
        .process_group(0)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    blocked.recv_timeout(TIMEOUT).unwrap();
    (child, release_sender)
}

fn get_process_id(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

#[test]
fn restores_environment_if_download_fails_after_removal() {
    let workspace = create_v100_workspace();
    let (files, module) = (workspace.read_files(), workspace.get_site_path("torch/version.py"));
    workspace.index.set_hook(move |_| module.exists());
    let output = workspace.run_fix(&V100, &["--yes"]).assert_exit_code(1);
    assert_eq!(output.parse_json()["status"], "unchanged");
    assert!(output.get_finding("install-failed")["evidence"].to_string().contains("torch"));
    workspace.assert_files_equal(&files);
    workspace.shell.run_json(&[&["install", "torch"], &V100[..]].concat()).assert_exit_code(1);
    workspace.assert_files_equal(&files);
    assert!(!workspace.prefix.join(".cudascout").exists());
}

#[test]
fn restores_environment_after_signal() {
    let workspace = create_v100_workspace();
    let files = workspace.read_files();
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
        let (mut child, _release) = start_blocked_fix(&workspace);
        match signal {
            Signal::SIGTERM => kill(get_process_id(&child), signal).unwrap(),
            _ => killpg(get_process_id(&child), signal).unwrap(),
        }
        assert_eq!(child.wait().unwrap().signal(), Some(signal as i32));
        let start_time = Instant::now();
        while signal == Signal::SIGKILL && workspace.prefix.join(".cudascout").exists() {
            assert!(start_time.elapsed() < TIMEOUT, "the watchdog did not finish");
            thread::sleep(Duration::from_millis(20));
        }
        workspace.assert_files_equal(&files);
    }
}

#[test]
fn recovers_in_next_run_if_watchdog_is_killed() {
    let workspace = create_v100_workspace();
    let files = workspace.read_files();
    let (mut child, _release) = start_blocked_fix(&workspace);
    let id = get_process_id(&child);
    let get_children = |stat: String| {
        let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
        (fields[1] == id.to_string())
            .then(|| Pid::from_raw(stat.split(' ').next().unwrap().parse().unwrap()))
    };
    kill(id, Signal::SIGSTOP).unwrap();
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let children = processes
        .filter_map(|entry| get_children(fs::read_to_string(entry.path().join("stat")).ok()?));
    children.chain([id]).for_each(|id| kill(id, Signal::SIGKILL).unwrap());
    child.wait().unwrap();
    workspace.run_python("import torch.version").assert_exit_code(1);
    workspace
        .run_fix(&H100, &["--yes"])
        .assert_exit_code(0)
        .assert_output_contains("rolled back an interrupted");
    workspace.assert_files_equal(&files);
}

#[test]
fn waits_for_parallel_run() {
    let workspace = create_v100_workspace();
    let (mut first, release) = start_blocked_fix(&workspace);
    let mut command = workspace.create_fix_command(&V100, &["--yes", "--json"]);
    let mut second = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    let mut stderr = std::io::BufReader::new(second.stderr.take().unwrap());
    std::io::BufRead::read_line(&mut stderr, &mut line).unwrap();
    assert!(line.contains("waiting for another change"), "{line}");
    drop(release);
    assert!(first.wait().unwrap().success());
    let output = second.wait_with_output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8(output.stdout).unwrap().contains(r#""status": "unchanged""#));
    assert_ne!(workspace.get_imported_version("torch"), "2.16.0");
}

#[test]
fn refuses_undo_that_would_lose_later_change() {
    let workspace = create_v100_workspace();
    workspace.assert_repairs(&V100);
    workspace.run_script("uv pip uninstall torch");
    let files = workspace.read_files();
    workspace
        .run_fix(&[], &["--undo", "--yes"])
        .assert_exit_code(1)
        .assert_output_contains("was changed after it");
    workspace.assert_files_equal(&files);
}
