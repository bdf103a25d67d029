//! The `cudascout` program.

fn main() -> std::process::ExitCode {
    cudascout_cli::run_cli(std::env::args_os()).unwrap_or_else(|error| error.exit())
}

/// Replaces the only function that the program needs from `libm`, so that the library is not loaded
/// at each start. The progress bar calls it.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
extern "C" fn pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}
