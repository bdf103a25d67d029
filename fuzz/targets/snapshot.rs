//! Fuzzes the snapshot input of each command that accepts one.

#![no_main]

use std::sync::LazyLock;

use cudascout_fuzz::run_cli;
use xtask::tree::Tree;

static DIRECTORY: LazyLock<Tree> = LazyLock::new(Tree::new_empty);

const COMMANDS: [&str; 7] = [
    "doctor --snapshot",
    "list --snapshot",
    "find cudnn --why --snapshot",
    "arch --cuda 12.9 --target",
    "snapshot --snapshot",
    "fleet --require cudnn@9",
    "check --snapshot",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = DIRECTORY.add_file("snapshot", bytes).resolve_path("snapshot");
    for command in COMMANDS {
        let build = ["--", "pip", "install", "."].into_iter().filter(|_| command.contains("check"));
        run_cli(&Vec::from_iter(command.split(' ').chain(file.to_str()).chain(build)));
    }
});
