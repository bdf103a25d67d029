//! Checks the container settings and variables that hide GPUs from programs.

use crate::{
    Certainty, Diagnostic, Fix,
    diagnostic::Subject,
    inventory::{Gpu, Hardware, Inventory},
    rules::catalog,
};

pub(super) fn check_visibility(inventory: &Inventory, hardware: &Hardware) -> Option<Diagnostic> {
    check_container(inventory, hardware)
        .or_else(|| check_visible_devices(inventory, hardware))
        .or_else(|| check_device_order(inventory, hardware))
}

fn check_container(inventory: &Inventory, hardware: &Hardware) -> Option<Diagnostic> {
    let (driver, gpus) = (&hardware.driver, &hardware.gpus);
    let create_diagnostic = |message| {
        Diagnostic::new(&catalog::CONTAINER_WITHOUT_GPU, Subject::Machine, message).with_fixes([
            Fix::instruct("docker run --gpus all …")
                .with_comment("with the NVIDIA Container Toolkit on the host"),
            Fix::instruct("in Kubernetes, request the resource nvidia.com/gpu"),
        ])
    };
    let is_library_missing = inventory.system.is_container
        && driver.find_real_library().is_none()
        && inventory.get_variable("NVIDIA_DRIVER_CAPABILITIES").is_none_or(includes_compute);
    let are_devices_missing = !gpus.is_empty() && gpus.iter().all(|gpu| gpu.is_device_file_missing);
    if are_devices_missing || (is_library_missing && driver.version.is_some()) {
        let device = gpus.first().map_or_else(|| driver.to_string(), Gpu::to_string);
        let evidence =
            format!("the host has {device}, but its device files and libraries are not mounted");
        return Some(
            create_diagnostic("this container was started without the GPU")
                .with_evidence([evidence]),
        );
    }
    // CUDA's images set this variable, and are built without a GPU.
    let expects_gpu = inventory.get_variable("NVIDIA_VISIBLE_DEVICES").is_some();
    (is_library_missing && expects_gpu && !hardware.are_devices_known).then(|| {
        create_diagnostic(
            "this container has no driver: it can build, but its programs cannot use a GPU",
        )
        .limit_certainty(Certainty::Possible)
    })
}

/// Whether this value of `NVIDIA_DRIVER_CAPABILITIES` makes the runtime mount libcuda.
fn includes_compute(capabilities: &str) -> bool {
    capabilities.is_empty()
        || capabilities.split(',').any(|name| matches!(name.trim(), "compute" | "all"))
}

fn check_visible_devices(inventory: &Inventory, hardware: &Hardware) -> Option<Diagnostic> {
    const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
    let value = inventory.get_variable(VARIABLE)?;
    let gpus = Vec::from_iter(
        hardware
            .gpus
            .iter()
            .filter(|gpu| gpu.bound_module.is_none() && !gpu.is_device_file_missing),
    );
    let entries = Vec::from_iter(value.split(',').take(gpus.len() + 1).map(str::trim));
    let has_duplicate = (1..entries.len()).any(|index| entries[..index].contains(&entries[index]));
    // A UUID starts with `GPU-` or `MIG-`.
    let starts_with_device =
        value.trim_start().starts_with(|first: char| matches!(first, '0'..='9' | 'G' | 'M'));
    let reason = match gpus.len() {
        0 if hardware.are_devices_known
            || hardware.driver.get_version().is_none()
            || starts_with_device =>
        {
            return None;
        }
        0 => "it does not start with a GPU index or UUID".to_owned(),
        _ if gpus.iter().any(|gpu| !gpu.is_hidden) => return None,
        _ if has_duplicate => "the driver rejects a list that names a GPU twice".to_owned(),
        1 => "the only GPU is number 0".to_owned(),
        gpu_count => format!("the GPUs are numbered 0 to {}", gpu_count - 1),
    };
    let truncation = (value.contains(',') && !has_duplicate)
        .then_some("the list ends at its first entry that names no GPU");
    let message = format!("{VARIABLE}=\"{value}\" hides every GPU");
    Some(
        Diagnostic::new(
            &catalog::VISIBLE_DEVICES_HIDE_GPUS,
            Subject::Variable(VARIABLE.to_owned()),
            message,
        )
        .limit_certainty(Certainty::certain_if(!gpus.is_empty()))
        .with_evidence([reason])
        .with_evidence(truncation)
        .with_fixes([Fix::unset_variable(VARIABLE), Fix::set_variable(VARIABLE, "0")]),
    )
}

/// The driver accepts two values, and fails to initialize with any other, even an empty one.
fn check_device_order(inventory: &Inventory, hardware: &Hardware) -> Option<Diagnostic> {
    const VARIABLE: &str = "CUDA_DEVICE_ORDER";
    let value = (inventory.get_variable(VARIABLE))
        .filter(|value| !["PCI_BUS_ID", "FASTEST_FIRST"].contains(value))?;
    hardware.gpus.iter().any(Gpu::is_accessible).then(|| {
        let message = format!(
            "{VARIABLE}=\"{value}\" hides every GPU: programs fail with \"invalid device ordinal\" (error 101)"
        );
        Diagnostic::new(&catalog::DEVICE_ORDER_INVALID, Subject::Variable(VARIABLE.to_owned()), message)
            .with_evidence(["the driver accepts only PCI_BUS_ID and FASTEST_FIRST, in upper case"])
            .with_fixes([Fix::set_variable(VARIABLE, "PCI_BUS_ID"), Fix::unset_variable(VARIABLE)])
    })
}
