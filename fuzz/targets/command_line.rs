//! Fuzzes `check`. The first line is the build command, and the rest is the content of each project
//! file.

#![no_main]

use std::sync::LazyLock;

use cudascout_core::text;
use cudascout_fuzz::{create_machine, run_cli};
use xtask::tree::Tree;

static MACHINE: LazyLock<Tree> = LazyLock::new(create_machine);

const FILES: [&str; 7] = [
    "CMakeLists.txt",
    "CMakePresets.json",
    "build/CMakeCache.txt",
    "toolchain.cmake",
    "Makefile",
    "setup.py",
    "Cargo.lock",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = text::from_bytes(bytes);
    let (line, project) = text.split_once('\n').unwrap_or((&text, ""));
    FILES.iter().for_each(|file| _ = MACHINE.add_file(file, project));
    let check = ["--root", MACHINE.get_root().to_str().unwrap(), "check", "--"];
    // The command is passed either as one argument or split into words.
    let words = if bytes.len().is_multiple_of(2) { vec![line] } else { line.split(' ').collect() };
    run_cli(&[&check[..], &words].concat());
});
