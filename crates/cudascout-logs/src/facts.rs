//! The facts about the failed job, combined from the log, the request and the machine.

use std::collections::HashSet;

use cudascout_core::{
    Version,
    arch::{ArchList, ArchSetting, Capability, Syntax, ToolkitSupport},
    host::Os,
    inventory::{Driver, Gpu},
    request::{Request, RuntimeTarget, ToolkitChoice},
    rules::FixBuilder,
    select::Selection,
    tables::{gpus, releases},
    text::format_list,
};

use crate::{line_match::LineMatch, scan_result::ScanResult};

/// An architecture list that the log shows for the build.
pub struct LoggedArchList<'a> {
    /// The name of the variable or option that contains the list.
    pub setting_name: &'static str,
    /// The description of the list in messages, such as `CMAKE_CUDA_ARCHITECTURES=52`.
    pub setting_label: String,
    pub list: ArchList,
    pub syntax: Syntax,
    pub line: &'a LineMatch,
}

pub struct Facts<'a> {
    pub scan_result: &'a ScanResult,
    /// The machine that wrote the log, if it is known.
    pub selection: Option<&'a Selection<'a>>,
    pub runtime_target: RuntimeTarget,
    /// The toolkit or runtime version in the log, or else that of the machine.
    pub cuda_version: Option<Version>,
    /// The CUDA version that the program runs with. A framework includes its own runtime.
    pub runtime_version: Option<Version>,
    /// The same, if the log alone shows it.
    pub logged_runtime_version: Option<Version>,
    pub logged_archs: Option<LoggedArchList<'a>>,
    pub fix_builder: FixBuilder<'a>,
    pub os: Os,
}

impl<'a> Facts<'a> {
    /// Combines the facts. The GPUs and driver of `selection`, or else `request`, override the log's.
    pub fn new(
        scan_result: &'a ScanResult,
        request: &Request,
        selection: Option<&'a Selection<'a>>,
    ) -> Self {
        let os = scan_result.get_os(selection);
        let mut runtime_target = match selection {
            Some(selection) => selection.runtime_target.clone(),
            None => RuntimeTarget {
                gpus: request.gpus.clone(),
                driver: request.driver.clone(),
                is_local: false,
                os,
            },
        };
        if runtime_target.gpus.is_empty() {
            runtime_target.gpus = extract_gpus(scan_result);
        }
        runtime_target.driver = runtime_target.driver.or_else(|| extract_driver(scan_result));
        let cuda_version = extract_cuda_version(scan_result, "cuda", "cudacode")
            .or_else(|| selection?.toolkit?.cuda.clone())
            .or_else(|| match &request.toolkit {
                Some(ToolkitChoice::Version(version)) => version.get_exact_version().cloned(),
                _ => None,
            });
        let runtime_version = extract_build_version(scan_result).or_else(|| {
            if !scan_result.has_match("torch") {
                return cuda_version.clone();
            }
            selection?.inventory.packages.as_ref()?.find_framework("torch")?.cuda.clone()
        });
        // A Python package brings its own runtime, whichever toolkit is installed.
        let logged_runtime_version = extract_build_version(scan_result).or_else(|| {
            extract_cuda_version(scan_result, "cuda", "cudacode")
                .filter(|_| !scan_result.has_match("traceback"))
        });
        Self {
            logged_runtime_version,
            scan_result,
            selection,
            runtime_target,
            cuda_version,
            runtime_version,
            logged_archs: extract_arch_setting(scan_result)
                .or_else(|| extract_nvcc_arch_list(scan_result)),
            fix_builder: selection.map_or(FixBuilder::for_os(os), FixBuilder::for_selection),
            os,
        }
    }

    pub fn get_arch_support(&self) -> Option<ToolkitSupport<'_>> {
        self.cuda_version.as_ref().map(ToolkitSupport::for_release)
    }
}

/// Resolves the longest prefix of `text` that is a GPU name, because a name may run into the next
/// table column. An older nvidia-smi truncates names, as in `GeForce RTX 208...`.
fn resolve_gpu_name(text: &str) -> Option<Gpu> {
    let words = Vec::from_iter(text.split(' ').take(7));
    let prefixes = (1..=words.len()).rev().map(|word_count| words[..word_count].join(" "));
    prefixes
        .filter(|name| {
            name.contains(|character: char| character.is_ascii_digit()) || name.contains("TITAN ")
        })
        .find_map(|name| {
            gpus::resolve_name(&name).or_else(|_| gpus::resolve_name(&(name + "0"))).ok()
        })
}

/// Returns one GPU for each compute capability in the log.
fn extract_gpus(scan_result: &ScanResult) -> Vec<Gpu> {
    let names = scan_result.iter_fact_values("gpu").chain(scan_result.iter_fact_values("model"));
    let unnamed_gpus = scan_result
        .iter_fact_values("cap")
        .filter_map(|text| text.parse::<Capability>().ok())
        .map(|capability| Gpu::new(&format!("sm_{}", capability.to_number()), capability));
    let mut seen_capabilities = HashSet::new();
    let gpus = names.take(6).filter_map(resolve_gpu_name).chain(unnamed_gpus);
    gpus.filter(|gpu| seen_capabilities.insert(gpu.capability)).collect()
}

/// Returns the first plausible version among the captures `packed_name` (12040) and `name` (12.4).
fn extract_cuda_version(
    scan_result: &ScanResult,
    name: &str,
    packed_name: &str,
) -> Option<Version> {
    let packed_versions = scan_result
        .iter_fact_values(packed_name)
        .filter_map(|text| Some(Version::from_cuda_code(text.parse().ok()?)));
    let dotted_versions = scan_result.iter_fact_values(name).filter_map(|text| text.parse().ok());
    packed_versions.chain(dotted_versions).find(|version| (5..30).contains(&version.major()))
}

/// Returns the CUDA version that the program was built with, logged as `12.1` or `+cu121`.
fn extract_build_version(scan_result: &ScanResult) -> Option<Version> {
    let tag_versions = scan_result
        .iter_fact_values("builttag")
        .filter_map(|tag| tag.parse::<u32>().ok())
        .map(Version::from_cuda_tag);
    // Several releases share one file name; assume the newest.
    let library_versions = scan_result
        .get_matches("loaded-runtime")
        .iter()
        .filter_map(|line| Some(line.get_release_range()?.end().clone()));
    tag_versions
        .chain(scan_result.iter_fact_values("built").filter_map(Version::leading))
        .chain(library_versions)
        .next()
}

fn extract_driver(scan_result: &ScanResult) -> Option<Driver> {
    let driver = scan_result.iter_fact_values("driver").find_map(|text| text.parse().ok());
    // The driver's JIT compiler reports the newest PTX version that it accepts.
    let find_ptx_release = || {
        let ptx = scan_result.iter_fact_values("driverptx").find_map(|text| text.parse().ok())?;
        Some(releases::find_first_with_ptx_isa(&ptx)?.cuda.release())
    };
    match extract_cuda_version(scan_result, "drivercuda", "drivercode").or_else(find_ptx_release) {
        Some(cuda) => Some(Driver { cuda: Some(cuda), ..driver.unwrap_or_default() }),
        None => driver,
    }
}

/// Returns the last logged value of `CMAKE_CUDA_ARCHITECTURES`, or else of `TORCH_CUDA_ARCH_LIST`.
fn extract_arch_setting(scan_result: &ScanResult) -> Option<LoggedArchList<'_>> {
    let settings = [
        ("cmake-arch-list", Syntax::Cmake, "CMAKE_CUDA_ARCHITECTURES"),
        ("torch-arch-list", Syntax::Torch, "TORCH_CUDA_ARCH_LIST"),
    ];
    settings.into_iter().find_map(|(entry_id, syntax, setting_name)| {
        let line = scan_result.get_matches(entry_id).last()?;
        let value = line.get_capture("list")?.trim_end_matches([';', ',']);
        let list = ArchSetting::parse(value, syntax).ok()?.to_arch_list(None)?;
        let setting_label = format!("{setting_name}={value}");
        Some(LoggedArchList { setting_name, setting_label, list, syntax, line })
    })
}

/// Returns the architectures of the last logged nvcc command.
fn extract_nvcc_arch_list(scan_result: &ScanResult) -> Option<LoggedArchList<'_>> {
    let line = scan_result.get_matches("nvcc-arch-list").last()?;
    let command = line.text.replace(['\'', '\\'], "");
    let arguments = Vec::from_iter(command.split(' ').map(|word| word.trim_end_matches(',')));
    let list = ArchSetting::from_nvcc_arguments(&arguments).ok()?.to_arch_list(None)?;
    let setting_label = format!("nvcc's architecture list ({})", format_list(list.iter_targets()));
    Some(LoggedArchList {
        setting_name: "-gencode",
        setting_label,
        list,
        syntax: Syntax::Nvcc,
        line,
    })
}
