//! Checks the copy of libcuda that programs load.

use crate::{
    Certainty, Diagnostic, Fix,
    diagnostic::Subject,
    host::Os,
    inventory::{DriverLibrary, Hardware, Inventory},
    rules::{FixBuilder, catalog, loading::UnsearchedLibraries},
    select::Selection,
    tables::components,
    text::format_list,
};

const DOCKER_WITH_DRIVER: &str =
    "docker run --gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility …";
pub const ERROR_803: &str =
    "\"system has unsupported display driver / cuda driver combination\" (error 803)";
pub const ERROR_804: &str =
    "\"forward compatibility was attempted on non supported HW\" (error 804)";

pub(super) fn check_library(inventory: &Inventory, hardware: &Hardware) -> Option<Diagnostic> {
    match &hardware.driver.library {
        Some(library) if library.is_empty => Some(report_empty_file(inventory, hardware, library)),
        Some(library) if library.is_stub => Some(report_stub(inventory, hardware, library)),
        Some(library) => check_version(inventory, hardware, library),
        None => check_unresolved_library(inventory, hardware),
    }
}

/// Checks `libcuda.so`, which Julia, cuDNN 8 and some others open instead of `libcuda.so.1`.
pub(super) fn check_unversioned_library(selection: &Selection<'_>) -> Option<Diagnostic> {
    let (inventory, fix_builder) = (selection.inventory, FixBuilder::for_selection(selection));
    let driver = &inventory.hardware.as_ref()?.driver;
    let diagnostic = match &driver.unversioned_library {
        Some(library) if library.is_stub => {
            let fix = fix_builder.remove_from_loader_path(&library.path.get_parent_or_root())?;
            let message = "programs that open libcuda.so would load the stub, which fails every call with \"CUDA driver is a stub library\"";
            let evidence =
                format!("{} is for linking only, and belongs on LIBRARY_PATH", library.path);
            Diagnostic::new(&catalog::LIBCUDA_STUB_LOADED, Subject::Driver, message)
                .with_evidence([evidence])
                .with_fixes([fix])
        }
        None if inventory.system.is_wsl && !inventory.system.is_mounted => {
            let library = driver.library.as_ref()?;
            let copies = selection.select_component(components::find_by_name("cudnn")?);
            let cudnn = copies.get_selected()?.component;
            cudnn.version.as_ref().filter(|version| version.major() == 8)?;
            let message = format!(
                "{} opens libcuda.so, which WSL's loader does not find",
                cudnn.format_label()
            );
            let subject = Subject::Component("cudnn".to_owned());
            Diagnostic::new(&catalog::LIBCUDA_OUTSIDE_LOADER_PATH, subject, message)
                .with_fixes([fix_builder.prepend_to_loader_path(&library.path)])
        }
        _ => return None,
    };
    Some(diagnostic.limit_certainty(Certainty::Likely))
}

/// Returns a fix after which the loader finds the driver's libcuda instead of `library`.
fn suggest_real_library(
    inventory: &Inventory,
    hardware: &Hardware,
    library: &DriverLibrary,
) -> Option<Fix> {
    let fix_builder = FixBuilder::for_inventory(inventory);
    let real = hardware.driver.find_real_library().filter(|real| real.path != library.path);
    (fix_builder.exclude_library(&library.path))
        .or_else(|| Some(fix_builder.prepend_to_loader_path(&real?.path)))
}

/// Adds the path of the driver's libcuda to a `diagnostic` about a stub or an empty file.
fn add_real_library(diagnostic: Diagnostic, hardware: &Hardware) -> Diagnostic {
    let real = hardware.driver.find_real_library();
    // Build machines without a GPU load the stub on purpose, so that their programs start.
    diagnostic
        .limit_certainty(Certainty::certain_if(!hardware.gpus.is_empty() || real.is_some()))
        .with_evidence(real.map(|real| format!("the driver's libcuda is {}", real.path)))
}

fn report_stub(inventory: &Inventory, hardware: &Hardware, library: &DriverLibrary) -> Diagnostic {
    let fix = suggest_real_library(inventory, hardware, library).unwrap_or_else(|| {
        Fix::run_command(["sudo", "rm", library.path.as_str()])
            .and_then(Fix::run_command(["sudo", "ldconfig"]))
    });
    let message = "programs would load the stub of libcuda, which fails every call with \"CUDA driver is a stub library\" (error 34)";
    let diagnostic = Diagnostic::new(&catalog::LIBCUDA_STUB_LOADED, Subject::Driver, message)
        .with_evidence([format!("{} is for linking only", library.path)])
        .with_fixes([fix]);
    add_real_library(diagnostic, hardware)
}

fn report_empty_file(
    inventory: &Inventory,
    hardware: &Hardware,
    library: &DriverLibrary,
) -> Diagnostic {
    let (rule, fix) = match hardware.driver.find_real_library() {
        Some(_) => (&catalog::LIBCUDA_SHADOWED, suggest_real_library(inventory, hardware, library)),
        None => (&catalog::LIBCUDA_EMPTY, Some(suggest_driver_libraries(inventory, None))),
    };
    let message =
        format!("{} is an empty file: programs fail with \"file too short\"", library.path);
    add_real_library(Diagnostic::new(rule, Subject::Driver, message).with_fixes(fix), hardware)
}

/// Returns the fix that provides a libcuda of `branch`, or of any branch for `None`.
fn suggest_driver_libraries(inventory: &Inventory, branch: Option<u32>) -> Fix {
    match inventory.system.is_container {
        true => Fix::instruct(DOCKER_WITH_DRIVER),
        false => FixBuilder::for_inventory(inventory).install_driver(branch, false),
    }
}

/// Checks that `library` works with the loaded kernel module.
fn check_version(
    inventory: &Inventory,
    hardware: &Hardware,
    library: &DriverLibrary,
) -> Option<Diagnostic> {
    let (system, driver) = (&inventory.system, &hardware.driver);
    let (module_version, version) = (driver.version.as_ref()?, library.version.as_ref()?);
    if module_version == version
        || system.is_wsl
        || system.is_jetson
        || inventory.get_os() == Os::Windows
    {
        return None;
    }
    let branches = &library.kernel_branches;
    let message = match hardware.gpus.iter().find(|gpu| gpu.is_consumer()) {
        _ if !library.is_compat => format!(
            "libcuda is {version}, but the kernel module is {module_version}: programs fail with {ERROR_803}"
        ),
        _ if version < module_version => format!(
            "the compatibility libcuda {version} is older than the kernel module {module_version}: programs fail with {ERROR_803}"
        ),
        Some(consumer_gpu) => format!(
            "the compatibility libcuda {version} does not support {}: programs fail with {ERROR_804}",
            consumer_gpu.name
        ),
        None if branches.is_empty() || branches.contains(&module_version.major()) => return None,
        None => format!(
            "the compatibility libcuda {version} supports the driver branches {}, but the kernel module is {module_version}: programs fail with {ERROR_803}",
            format_list(branches)
        ),
    };
    let fix_builder = FixBuilder::for_inventory(inventory);
    let (rule, other_compat_library) = match library.is_compat {
        true => (&catalog::COMPAT_LIBCUDA_UNSUPPORTED, driver.find_compat_library(&hardware.gpus)),
        false => (&catalog::LIBCUDA_VERSION_MISMATCH, None),
    };
    let has_matching_library =
        driver.other_libraries.iter().any(|other| other.version.as_ref() == Some(module_version));
    let fix = match suggest_real_library(inventory, hardware, library) {
        Some(fix) if has_matching_library || library.is_compat => fix,
        _ if system.is_container => Fix::instruct(format!(
            "remove {} from the image: the container runtime mounts the host's libcuda",
            library.path
        )),
        _ if version > module_version => Fix::run_command(["sudo", "reboot"])
            .with_comment("loads the kernel module that was installed with this libcuda"),
        _ => fix_builder.install_driver(Some(module_version.major()), false),
    };
    Some(
        Diagnostic::new(rule, Subject::Driver, message)
            .with_evidence([format!("programs load {}", library.path)])
            .with_fixes(
                other_compat_library.map(|other| fix_builder.prepend_to_loader_path(&other.path)),
            )
            .with_fixes([fix]),
    )
}

/// Checks a machine where the loader finds no `libcuda.so.1`.
fn check_unresolved_library(inventory: &Inventory, hardware: &Hardware) -> Option<Diagnostic> {
    let (system, driver) = (&inventory.system, &hardware.driver);
    if let Some(library) = driver.find_real_library() {
        // NixOS gives its own programs a RUNPATH to the driver.
        let is_nixos = library.path.as_str().starts_with("/run/opengl-driver/");
        return (driver.version.is_some() || system.is_wsl).then(|| {
            UnsearchedLibraries::new(inventory.get_os(), [&library.path])
                .report(
                    &catalog::LIBCUDA_OUTSIDE_LOADER_PATH,
                    Subject::Driver,
                    "the driver's libcuda is",
                )
                .limit_certainty(if is_nixos { Certainty::Possible } else { Certainty::Certain })
        });
    }
    let module_version = driver.version.as_ref()?;
    let message = format!("kernel module {module_version} is loaded, but there is no libcuda.so.1");
    Some(
        Diagnostic::new(&catalog::LIBCUDA_MISSING, Subject::Driver, message)
            // The container runtime mounts libcuda into an image when it starts.
            .limit_certainty(Certainty::certain_if(!system.is_mounted))
            .with_fixes([suggest_driver_libraries(inventory, Some(module_version.major()))]),
    )
}
