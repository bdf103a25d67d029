//! Fuzzes the files of a project: lock files, manifests, package lists, Dockerfiles, `cudascout.toml`,
//! `cudascout.lock`, and the generated files in `build`. `split_files` defines the input format.

#![no_main]

use std::{env, fs, sync::LazyLock};

use cudascout_fuzz::{FILE_SEPARATOR, create_machine, run_cli, split_files};
use xtask::tree::Tree;

static MACHINE: LazyLock<Tree> = LazyLock::new(create_machine);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (root, directory) = (MACHINE.get_root().to_str().unwrap(), MACHINE.resolve_path("project"));
    let _ = fs::remove_dir_all(&directory);
    let mut files = split_files(bytes, FILE_SEPARATOR).peekable();
    let Some(&(first_path, _)) = files.peek() else { return };
    for (path, content) in files {
        let path = directory.join(path);
        let _ = fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content));
    }
    env::set_current_dir(if directory.exists() { &directory } else { MACHINE.get_root() }).unwrap();
    let command: &[&str] = match first_path {
        "cudascout.toml" => &["install", "--dry-run", "--gpu", "T4"],
        "cudascout.lock" => &["install", "--dry-run", "--gpu", "T4", "--locked"],
        "list.txt" => &["inspect", "--root", root, "/project/list.txt"],
        _ if first_path.starts_with("build/") => {
            &["check", "--root", root, "--", "cmake", "--build", "/project/build"]
        }
        _ => &["inspect", "--root", root, "/project"],
    };
    run_cli(command);
});
