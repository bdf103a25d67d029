//! Shortens the start of the program on Linux. The nvcc and linker wrappers start once per compiled
//! file.
//!
//! The program is linked at a fixed address: a position-independent one relocates 20,000 pointers,
//! which takes as long as an empty process. The stack, the heap and the shared libraries still get
//! random addresses. GCC's unwinder is linked statically, so that `libgcc_s` is not loaded.

#![expect(clippy::disallowed_methods, reason = "reads the variables that Cargo sets")]

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let has_value = |name: &str, value: &str| env::var(name).is_ok_and(|actual| actual == value);
    let is_static = env::var("CARGO_CFG_TARGET_FEATURE")
        .is_ok_and(|features| features.split(',').any(|feature| feature == "crt-static"));
    if has_value("CARGO_CFG_TARGET_OS", "linux")
        && has_value("CARGO_CFG_TARGET_ENV", "gnu")
        && !is_static
    {
        println!("cargo::rustc-link-arg-bins=-no-pie");
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
