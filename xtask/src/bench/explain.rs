//! `explain`, on the logs of a long build and a long run that fail at their very end.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    process::Command,
};

use anyhow::Result;

use super::{Case, get_release_program};

const BUILD_FAILURE: &str = "FAILED: ops/last.cu.o
/usr/local/cuda-12.0/include/crt/host_config.h:132:2: error: #error -- unsupported GNU version! gcc versions later than 12 are not supported!
ninja: build stopped: subcommand failed.
";

const RUN_FAILURE: &str =
    "\nRuntimeError: CUDA error: no kernel image is available for execution on the device\n";

/// The function that formats one step of a log, and the error at its end.
type LogTemplate = (fn(usize) -> String, &'static str);

/// Formats a unique progress line, nvcc command or warning for `step`.
fn format_build_step(step: usize) -> String {
    let kind = ["attention", "reduce", "convolution", "error_table", "gather"][step % 5];
    let source = format!("/src/project/ops/cuda/{kind}_{step}.cu");
    match step % 8 {
        0 => format!(
            "/usr/local/cuda-12.0/bin/nvcc -forward-unknown-to-host-compiler -DUSE_CUDA -I/src/project/include -isystem /usr/local/cuda-12.0/include -O3 -std=c++17 --generate-code=arch=compute_80,code=[compute_80,sm_80] -Xcompiler=-fPIC,-Werror=return-type -x cu -c {source} -o CMakeFiles/ops.dir/{step}.cu.o\n"
        ),
        1 => format!(
            "{source}({}): warning #177-D: variable \"status\" was declared but never referenced\n    cudaError_t status;\n                ^\n",
            step % 900
        ),
        _ => format!("[{step}/9999999] Building CUDA object CMakeFiles/ops.dir{source}.o\n"),
    }
}

/// Formats a colored progress bar or a logger line for `step`.
fn format_training_step(step: usize) -> String {
    let (epoch, second, loss) = (step / 999, step % 60, 1e3 / step as f64);
    match step % 5 {
        0 => format!(
            "\n12:{second:02}:01 INFO [rank0] step {step} on device cuda:0, mean error {loss}, GPU memory allocated: {epoch} MiB\n"
        ),
        _ => format!(
            "\r\x1b[32mEpoch {epoch}\x1b[0m: |█████▌    | {step}/9999999 [00:{second:02}<01:02, loss={loss:.4}]"
        ),
    }
}

fn write_log(path: &Path, size: usize, (step, failure): LogTemplate) -> Result<()> {
    let mut log = BufWriter::new(File::create(path)?);
    let mut written = 0;
    for lines in (1..).map(step) {
        log.write_all(lines.as_bytes())?;
        written += lines.len();
        if written >= size {
            break;
        }
    }
    log.write_all(failure.as_bytes())?;
    // Without the sync, disk writeback would overlap the measurement.
    Ok(log.into_inner()?.sync_all()?)
}

pub fn create_cases() -> Result<Vec<Case>> {
    let (build, training): (LogTemplate, LogTemplate) =
        ((format_build_step, BUILD_FAILURE), (format_training_step, RUN_FAILURE));
    let create_case = |(name, size, template): (&str, usize, LogTemplate)| {
        let log = crate::get_target_directory()?.join(name.replace(' ', "-"));
        write_log(&log, size, template)?;
        let (mut cudascout, mut grep) =
            (Command::new(get_release_program()?), Command::new("grep"));
        cudascout.arg("explain").arg(&log);
        // With its output discarded, grep stops at the first match, so the error is at the end of
        // the log.
        grep.args(["-c", "error:"]).arg(&log);
        Ok(Case {
            name: format!("`explain`, {name}"),
            command: cudascout,
            baseline: Some(("grep -c", grep)),
        })
    };
    let logs = [
        ("20 kB build log", 20_000, build),
        ("500 MB build log", 500_000_000, build),
        ("500 MB training log", 500_000_000, training),
    ];
    logs.into_iter().map(create_case).collect()
}
