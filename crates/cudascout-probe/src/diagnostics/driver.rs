//! Diagnoses the failures of driver calls.

use cudascout_core::{
    Certainty, Diagnostic, Fix, diagnostic::Subject, host::HostPath, inventory::Inventory,
    rules::FixBuilder,
};

use super::suggest_longer_timeout;
use crate::{
    event::{ApiError, Failure},
    rule_catalog as catalog,
};

pub(super) fn diagnose_failure(failure: &Failure, inventory: &Inventory) -> Diagnostic {
    let create_diagnostic = |rule, message: &str| Diagnostic::new(rule, Subject::Driver, message);
    match failure {
        Failure::Skipped(library, cause) => Diagnostic::new(
            &catalog::PROBE_LIBRARY_SKIPPED,
            Subject::File(library.to_string()),
            format!("{library} was not probed: {cause}"),
        )
        .with_fixes([Fix::instruct(
            "activate its environment, name it with --python, or give its directory as an absolute path",
        )]),
        Failure::Load(loader_message) => {
            let message = "the probe could not load the driver's libcuda";
            let diagnostic = create_diagnostic(&catalog::PROBE_LIBCUDA_NOT_LOADED, message)
                .with_evidence([loader_message]);
            let has_no_gpu =
                inventory.hardware.as_ref().is_some_and(|hardware| hardware.gpus.is_empty());
            // A machine without a GPU does not need a driver.
            if has_no_gpu && find_libcuda(inventory).is_none() {
                return diagnostic.limit_certainty(Certainty::Likely);
            }
            diagnostic.with_fixes([FixBuilder::for_inventory(inventory).install_driver(None, true)])
        }
        Failure::Driver { error, gpu } => diagnose_status(error, gpu.as_deref(), inventory),
        Failure::WrongResult(operation) => {
            let message = format!("{operation} gave a wrong result");
            create_diagnostic(&catalog::PROBE_KERNEL_WRONG_RESULT, &message)
                .with_fixes([suggest_restart()])
        }
        Failure::Crashed(lines) | Failure::SublibraryNotLoaded(lines) => {
            create_diagnostic(&catalog::PROBE_DRIVER_CRASHED, "the driver crashed the probe")
                .with_evidence(lines)
                .with_fixes([suggest_restart()])
        }
        Failure::TimedOut(timeout) => {
            let message = format!("the driver ran no kernel within {} s", timeout.as_secs());
            create_diagnostic(&catalog::PROBE_TIMED_OUT, &message)
                .with_fixes([suggest_restart(), suggest_longer_timeout(timeout, "if the machine is only slow")])
        }
        Failure::Cudnn(error) => create_diagnostic(&catalog::PROBE_DRIVER_ERROR, &error.to_string()),
    }
}

/// Diagnoses the `CUresult` in `error`. `gpu` is the GPU that the call was for, if any.
fn diagnose_status(error: &ApiError, gpu: Option<&str>, inventory: &Inventory) -> Diagnostic {
    let (fix_builder, libcuda) = (FixBuilder::for_inventory(inventory), find_libcuda(inventory));
    let exclude_libcuda = || fix_builder.exclude_library(libcuda?);
    let install_driver = || fix_builder.install_driver(None, true);
    let (rule, cause, fix) = match error.status {
        2 if inventory.settings.address_space_limit.is_some() => (
            &catalog::PROBE_ADDRESS_SPACE_EXHAUSTED,
            "CUDA is out of memory under the address space limit of `ulimit -v`",
            Fix::run_command(["ulimit", "-v", "unlimited"]),
        ),
        2 | 46 => (
            &catalog::PROBE_GPU_BUSY,
            "its memory is full, or another process has exclusive access",
            Fix::run_command(["nvidia-smi"]).with_comment("lists the processes that use it"),
        ),
        34 => (
            &catalog::PROBE_STUB_LIBCUDA,
            "libcuda is the link-time stub",
            exclude_libcuda().unwrap_or_else(install_driver),
        ),
        36 => (&catalog::PROBE_DRIVER_TOO_OLD, "the driver is too old", install_driver()),
        100 | 101 => {
            (&catalog::PROBE_NO_DEVICE, "the driver detects no GPU", suggest_gpu_access(inventory))
        }
        102 => (
            &catalog::PROBE_VGPU_UNLICENSED,
            "the virtual GPU has no license",
            Fix::run_command(["sudo", "systemctl", "restart", "nvidia-gridd"]),
        ),
        209 => (
            &catalog::PROBE_NO_KERNEL_IMAGE,
            "the driver has no code for the GPU",
            install_driver(),
        ),
        221 => (
            &catalog::PROBE_JIT_COMPILER_MISSING,
            "the driver's PTX JIT compiler is missing",
            install_driver(),
        ),
        222 => {
            (&catalog::PROBE_PTX_UNSUPPORTED, "the driver cannot compile its PTX", install_driver())
        }
        802 => (
            &catalog::PROBE_SYSTEM_NOT_READY,
            "a driver service is not ready",
            Fix::run_command(["sudo", "systemctl", "start", "nvidia-fabricmanager"]),
        ),
        803 => (
            &catalog::PROBE_DRIVER_MISMATCH,
            "libcuda and the kernel module have different versions",
            exclude_libcuda().unwrap_or_else(suggest_restart),
        ),
        804 => (
            &catalog::PROBE_COMPAT_UNSUPPORTED,
            "this GPU cannot use a forward-compatibility libcuda",
            exclude_libcuda().unwrap_or_else(install_driver),
        ),
        805..=810 => (
            &catalog::PROBE_MPS_FAILED,
            "the MPS server rejected the client",
            // No `Action` represents a pipeline.
            Fix::instruct("echo quit | nvidia-cuda-mps-control")
                .with_comment("stops MPS for all of its clients"),
        ),
        _ => (&catalog::PROBE_DRIVER_ERROR, "the driver returned an error", suggest_restart()),
    };
    let location = gpu.map_or_default(|gpu| format!(" on {gpu}"));
    let subject = gpu.map_or(Subject::Driver, |gpu| Subject::Gpu(gpu.to_owned()));
    // A busy GPU may work later.
    let is_busy = *rule == catalog::PROBE_GPU_BUSY;
    Diagnostic::new(rule, subject, format!("the probe could not run a kernel{location}: {cause}"))
        .limit_certainty(if is_busy { Certainty::Likely } else { Certainty::Certain })
        .with_evidence([error.to_string()])
        .with_evidence(libcuda.map(|path| format!("programs load {path}")))
        .with_fixes([fix])
}

/// Returns the path of the libcuda that programs load.
fn find_libcuda(inventory: &Inventory) -> Option<&HostPath> {
    Some(&inventory.hardware.as_ref()?.driver.library.as_ref()?.path)
}

fn suggest_gpu_access(inventory: &Inventory) -> Fix {
    if inventory.get_variable("CUDA_VISIBLE_DEVICES").is_some() {
        Fix::unset_variable("CUDA_VISIBLE_DEVICES")
    } else if inventory.system.is_container {
        Fix::instruct("start the container with its GPUs: docker run --gpus all")
    } else {
        Fix::run_command(["sudo", "modprobe", "nvidia"])
    }
}

fn suggest_restart() -> Fix {
    Fix::instruct("restart the machine; if that does not help, reinstall the driver")
}
