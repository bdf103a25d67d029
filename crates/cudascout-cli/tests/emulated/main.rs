//! Tests of the Windows build under Wine and the Arm build under qemu, on NVIDIA's wheels for each
//! platform. Run by `cargo xtask test --emulated`, which builds both.

#![allow(clippy::disallowed_methods, reason = "tests set up real files and processes")]

#[path = "../support/mod.rs"]
mod support;

mod arm;
mod windows;
mod windows_builds;
mod wine;

/// Prints the version of the loaded cuDNN, and the status of a call that requires a sub-library.
const CALL_CUDNN: &str = r#"
    #include <cudnn.h>
    #include <stdio.h>
    int main(void) {
        cudnnTensorDescriptor_t tensor;
        int status = cudnnCreateTensorDescriptor(&tensor);
        printf("cuDNN %d, status %d\n", (int) cudnnGetVersion(), status);
    }"#;

/// Returns the program path that `cargo xtask` passes in `variable`.
fn get_program_path(variable: &str) -> std::path::PathBuf {
    std::env::var_os(variable).expect("run `cargo xtask test --emulated`").into()
}
