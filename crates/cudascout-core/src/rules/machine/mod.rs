//! Checks that programs on this machine can use its GPUs, and that the required GPU and driver exist.

mod libcuda;
mod visibility;

pub(super) use libcuda::{ERROR_803, ERROR_804};

use super::{FixBuilder, catalog};
use crate::{
    Certainty, Code, Diagnostic, Fix,
    diagnostic::Subject,
    host::Os,
    inventory::{Driver, DriverLibrary, Gpu, Hardware, Inventory},
    request::{Purpose, RequirementKind},
    select::Selection,
    tables::architectures,
    text::format_list,
};

pub(super) fn check_machine(selection: &Selection<'_>) -> Vec<Diagnostic> {
    let Selection { inventory, request, .. } = selection;
    let is_gpu_required = request.is_required(RequirementKind::Gpu);
    let is_driver_required = request.is_required(RequirementKind::Driver);
    let is_required = is_gpu_required || is_driver_required;
    let is_local_report = request.purpose == Purpose::Diagnose && selection.runtime_target.is_local;
    let mut diagnostics =
        if is_required || is_local_report { check_gpu_access(inventory) } else { Vec::new() };
    if request.purpose == Purpose::Lookup && !is_gpu_required {
        diagnostics.retain(|diagnostic| diagnostic.rule.code != Code::GpuHidden);
    }
    if is_required {
        diagnostics.iter_mut().for_each(|diagnostic| diagnostic.certainty = Certainty::Certain);
    }
    if is_local_report && diagnostics.is_empty() {
        diagnostics.extend(libcuda::check_unversioned_library(selection));
    }
    if !diagnostics.iter().any(Diagnostic::is_certain) {
        let driver_diagnostic =
            is_driver_required.then(|| check_required_driver(selection)).flatten();
        diagnostics.extend(
            driver_diagnostic.or_else(|| is_gpu_required.then(|| check_required_gpu(selection))?),
        );
    }
    diagnostics
}

/// Reports what prevents programs from using the GPUs of `inventory`. Having no GPU is not reported.
pub fn check_gpu_access(inventory: &Inventory) -> Vec<Diagnostic> {
    // An image gets its GPUs and driver when a container starts.
    let hardware = inventory.hardware.as_ref().filter(|_| inventory.system.image.is_none());
    let Some(hardware) = hardware else { return Vec::new() };
    let visibility = visibility::check_visibility(inventory, hardware);
    let library = match &hardware.driver.library {
        // A container without the devices has no driver libraries either.
        None | Some(DriverLibrary { is_empty: true, .. }) if visibility.is_some() => None,
        _ => libcuda::check_library(inventory, hardware),
    };
    let readiness = check_readiness(hardware).filter(|_| library.is_none());
    [visibility, library, check_kernel_module(inventory, hardware), readiness]
        .into_iter()
        .flatten()
        .collect()
}

fn check_required_driver(selection: &Selection<'_>) -> Option<Diagnostic> {
    let request = selection.request;
    let local_driver = selection.inventory.hardware.as_ref().map(|hardware| &hardware.driver);
    let fixes = [FixBuilder::for_selection(selection).install_driver(None, true)];
    if request.driver.is_none() && local_driver.and_then(Driver::find_real_library).is_none() {
        let libraries = local_driver.into_iter().flat_map(|driver| &driver.other_libraries);
        let evidence =
            libraries.map(|library| format!("{} is not a complete driver", library.path));
        let message = "no NVIDIA driver is installed";
        return Some(
            Diagnostic::new(&catalog::DRIVER_NOT_INSTALLED, Subject::Driver, message)
                .with_evidence(evidence)
                .with_fixes(fixes),
        );
    }
    let version = request.driver.as_ref().or(local_driver).and_then(Driver::get_version);
    (!request.is_version_accepted(RequirementKind::Driver, version)).then(|| {
        let message = format!(
            "driver {} is required, but the version is {}",
            format_list(request.iter_version_bounds(RequirementKind::Driver)),
            version.map_or("unknown".to_owned(), ToString::to_string)
        );
        Diagnostic::new(&catalog::DRIVER_VERSION_UNSATISFIED, Subject::Driver, message)
            .with_fixes(fixes)
    })
}

fn check_required_gpu(selection: &Selection<'_>) -> Option<Diagnostic> {
    let (request, gpus) = (selection.request, &selection.runtime_target.gpus);
    let Some(first_gpu) = gpus.first() else {
        let message = match &selection.inventory.hardware {
            Some(hardware) if hardware.are_devices_known => {
                "a GPU is required, but this machine has no NVIDIA GPU"
            }
            _ => "a GPU is required, but none can be detected",
        };
        let fix = Fix::add_arguments(["--gpu", "RTX 4090"])
            .with_comment("to check for a GPU of another machine");
        return Some(
            Diagnostic::new(&catalog::REQUIRED_GPU_MISSING, Subject::Machine, message)
                .with_fixes([fix]),
        );
    };
    let is_accepted = |gpu: &Gpu| {
        let version = gpu.capability.and_then(|capability| capability.to_string().parse().ok());
        request.is_version_accepted(RequirementKind::Gpu, version.as_ref())
    };
    (!gpus.iter().any(is_accepted)).then(|| {
        let message = format!(
            "a GPU of compute capability {} is required, but there is only {}",
            format_list(request.iter_version_bounds(RequirementKind::Gpu)),
            format_list(gpus)
        );
        Diagnostic::new(
            &catalog::REQUIRED_CAPABILITY_MISSING,
            Subject::Gpu(first_gpu.name.clone()),
            message,
        )
    })
}

fn check_kernel_module(inventory: &Inventory, hardware: &Hardware) -> Option<Diagnostic> {
    let (system, driver, gpu) = (&inventory.system, &hardware.driver, hardware.gpus.first()?);
    let needs_module = inventory.get_os() == Os::Linux && !system.is_wsl && !system.is_jetson;
    if !needs_module || driver.version.is_some() || driver.query_error.is_some() {
        return None;
    }
    let certainty = match gpu.bound_module.as_deref() {
        // The GPU is passed through to a virtual machine.
        Some("vfio-pci") => Certainty::Possible,
        _ => Certainty::certain_if(
            inventory.installations.iter().any(|installation| !inventory.is_inactive(installation)),
        ),
    };
    let library = driver.find_real_library();
    let fix = match library {
        Some(_) => Fix::run_command(["sudo", "modprobe", "nvidia"]).with_comment("or reboot"),
        None => {
            let architecture = gpu.capability.and_then(architectures::find_by_arch);
            FixBuilder::for_inventory(inventory)
                .install_driver(architecture.and_then(|row| row.last_driver_branch), false)
        }
    };
    let binding =
        gpu.bound_module.as_ref().map(|module| format!("it is bound to the {module} module"));
    let cause = library.map(|library| {
        format!(
            "{} is installed; Secure Boot or a new kernel can prevent its module from loading",
            library.path
        )
    });
    let message = format!("no NVIDIA driver is loaded for {gpu}");
    Some(
        Diagnostic::new(&catalog::KERNEL_MODULE_NOT_LOADED, Subject::Driver, message)
            .limit_certainty(certainty)
            .with_evidence(binding)
            .with_evidence(cause)
            .with_fixes([fix]),
    )
}

fn check_readiness(hardware: &Hardware) -> Option<Diagnostic> {
    if let Some(error) = &hardware.driver.query_error {
        let fix = Fix::instruct("restart the machine; if that does not help, reinstall the driver");
        return Some(
            Diagnostic::new(
                &catalog::DRIVER_NOT_RESPONDING,
                Subject::Driver,
                "the driver does not respond",
            )
            .with_evidence([error])
            .with_fixes([fix]),
        );
    }
    let message = "Fabric Manager is not running, so programs fail with \"system not yet initialized\" (error 802)";
    hardware.is_fabric_manager_missing.then(|| {
        Diagnostic::new(&catalog::FABRIC_MANAGER_NOT_RUNNING, Subject::Driver, message)
            .with_evidence(["these GPUs are connected by NVSwitches"])
            .with_fixes([Fix::run_command(["sudo", "systemctl", "start", "nvidia-fabricmanager"])])
    })
}
