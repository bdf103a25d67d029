//! Lists GPUs from the kernel's files, with or without a driver.

use std::io;

use crate::{
    host::{Host, HostPath},
    inventory::{Gpu, SystemInfo},
    tables::gpus,
};

const PCI_DEVICES: &str = "/sys/bus/pci/devices";
const NVIDIA_VENDOR_ID: u32 = 0x10de;
const DISPLAY_CLASS: u32 = 0x03;

/// A Jetson's GPU is not a PCI device; the device tree identifies its chip.
const TEGRA_CHIPS: [(&str, &str); 6] = [
    ("tegra124", "Jetson TK1"),
    ("tegra210", "Tegra X1"),
    ("tegra186", "Tegra X2"),
    ("tegra194", "Xavier"),
    ("tegra234", "Orin"),
    ("tegra264", "Thor"),
];

/// A GPU with its UUID, which `CUDA_VISIBLE_DEVICES` may refer to. The inventory stores no UUID.
pub(super) struct GpuDevice {
    pub gpu: Gpu,
    pub uuid: String,
}

/// Lists the GPUs that are bound to NVIDIA's kernel module.
pub(super) fn list_driver_gpus(host: &Host, system: &SystemInfo) -> io::Result<Vec<GpuDevice>> {
    let directories = host.glob(&host.to_absolute_path("/proc/driver/nvidia/gpus"), "*");
    if directories.is_empty() {
        return Ok(Vec::new());
    }
    let files: Vec<_> = directories.iter().map(|directory| directory.join("information")).collect();
    let texts = host.read_driver_files(&files)?;
    let mut devices: Vec<_> = directories
        .iter()
        .zip(texts)
        .filter_map(|(directory, text)| {
            let device = parse_driver_gpu(host, directory, &text)?;
            if !text.contains("Model:") && device.gpu.capability.is_none() {
                let cause = "it is unreadable or has no `Model:` line, and the PCI ID is unknown";
                host.record_unchecked(&directory.join("information"), cause);
            }
            Some(device)
        })
        .collect();
    // A root's `/dev` is rarely mounted, and outside a container the first program that uses a GPU
    // creates its device file.
    let has_device_files = !host.is_mounted() || host.exists(&host.to_absolute_path("/dev/null"));
    if !has_device_files
        || (!system.is_container && devices.iter().all(|device| device.gpu.is_device_file_missing))
    {
        devices.iter_mut().for_each(|device| device.gpu.is_device_file_missing = false);
    }
    Ok(devices)
}

/// Parses the `information` file of `directory` in `/proc/driver/nvidia/gpus`. Returns `None` if
/// the driver excludes the GPU.
fn parse_driver_gpu(host: &Host, directory: &HostPath, information: &str) -> Option<GpuDevice> {
    let get_field =
        |key: &str| information.lines().find_map(|line| Some(line.strip_prefix(key)?.trim()));
    let model = get_field("Model:").filter(|model| !model.is_empty() && *model != "Unknown");
    let pci_gpu =
        read_pci_gpu(host, &host.to_absolute_path(PCI_DEVICES).join(directory.get_file_name()));
    let mut gpu = match pci_gpu {
        Some(gpu) if gpu.capability.is_some() => gpu,
        unknown => model.and_then(gpus::find_by_name).or(unknown).unwrap_or_default(),
    };
    if let Some(name) = model.or(gpu.name.is_empty().then_some("NVIDIA GPU")) {
        name.clone_into(&mut gpu.name);
    }
    gpu.is_device_file_missing = get_field("Device Minor:")
        .is_some_and(|minor| !host.exists(&host.to_absolute_path(&format!("/dev/nvidia{minor}"))));
    let uuid = get_field("GPU UUID:").unwrap_or_default().to_owned();
    (get_field("GPU Excluded:") != Some("Yes")).then_some(GpuDevice { gpu, uuid })
}

/// Identifies a Jetson's GPU by the board, or else the chip, in the device tree.
fn find_tegra_gpu(host: &Host) -> Option<Gpu> {
    let trees = ["/proc/device-tree", "/sys/firmware/devicetree/base"].map(HostPath::new);
    let tree = trees.iter().find(|tree| host.is_dir(tree))?;
    let read_file = |file: &str| host.read_text(&tree.join(file), 4096).unwrap_or_default();
    let (compatible, model) = (read_file("compatible"), read_file("model"));
    let chip = TEGRA_CHIPS.iter().find(|(chip, _)| compatible.contains(chip));
    let board = model.trim_end_matches(['\0', '\n']);
    let board_gpu = board.contains("Jetson").then(|| gpus::find_by_name(board)).flatten();
    board_gpu.or_else(|| gpus::find_by_name(chip?.1))
}

/// Lists the GPUs regardless of their kernel module, or returns `None` if the buses are not
/// visible.
pub(super) fn list_bus_gpus(host: &Host) -> Option<Vec<GpuDevice>> {
    let create_device = |gpu| GpuDevice { gpu, uuid: String::new() };
    if let Some(gpu) = find_tegra_gpu(host) {
        return Some(vec![create_device(gpu)]);
    }
    host.list_directory(&host.to_absolute_path(PCI_DEVICES)).ok()?;
    let read_gpu = |directory: &HostPath| {
        let driver = host.canonicalize(&directory.join("driver")).ok();
        let bound_module =
            driver.map(|driver| driver.get_file_name().to_owned()).filter(|name| name != "nvidia");
        Some(Gpu { bound_module, ..read_pci_gpu(host, directory)? })
    };
    let nvidia_devices =
        host.glob(&host.to_absolute_path(PCI_DEVICES), "*").into_iter().filter(|directory| {
            read_pci_attribute(host, directory, "vendor") == Some(NVIDIA_VENDOR_ID)
        });
    Some(nvidia_devices.filter_map(|directory| read_gpu(&directory)).map(create_device).collect())
}

fn read_pci_attribute(host: &Host, device: &HostPath, file: &str) -> Option<u32> {
    let path = device.join(file);
    host.get_or_read("number", &path, || {
        u32::from_str_radix(host.read_text(&path, 32).ok()?.trim().trim_prefix("0x"), 16).ok()
    })
}

fn read_pci_gpu(host: &Host, directory: &HostPath) -> Option<Gpu> {
    let id = u16::try_from(read_pci_attribute(host, directory, "device")?).ok()?;
    let is_gpu = read_pci_attribute(host, directory, "class")
        .is_none_or(|class| class >> 16 == DISPLAY_CLASS);
    is_gpu.then(|| {
        gpus::find_by_pci_id(id)
            .unwrap_or_else(|| Gpu { name: format!("NVIDIA GPU 10de:{id:04x}"), ..Gpu::default() })
    })
}
