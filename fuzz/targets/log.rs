//! Fuzzes the log input of `explain`, with and without a machine.

#![no_main]

use std::sync::LazyLock;

use cudascout_fuzz::{create_machine, run_cli};
use xtask::tree::Tree;

static MACHINE: LazyLock<Tree> = LazyLock::new(create_machine);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let log = MACHINE.add_file("log", bytes).resolve_path("log");
    let explain =
        ["explain", log.to_str().unwrap(), "--root", MACHINE.get_root().to_str().unwrap()];
    run_cli(if bytes.len().is_multiple_of(4) { &explain } else { &explain[..2] });
});
