//! The JSON report of `doctor`.

use cudascout_core::{
    Origin, Version,
    host::{HostPath, Platform},
    inventory::{BuildKind, CompilerFamily, Driver, DriverLibrary, Gpu, GpuPackage, Installation},
    select::ComponentCandidate,
    summary::MachineSummary,
};
use cudascout_probe::ProbeReport;
use schemars::JsonSchema;
use serde::Serialize;

use crate::output::OrderedMap;

/// The machine's GPUs, driver, toolkit, libraries and frameworks, and their problems.
#[derive(Serialize, JsonSchema)]
pub struct DoctorReport<'a> {
    platform: Platform,
    gpus: &'a [Gpu],
    driver: Option<DriverSummary<'a>>,
    toolkit: Option<ToolkitSummary<'a>>,
    /// The CUDA wheels of the active Python environment, unless they are `toolkit`.
    wheels: Option<ToolkitSummary<'a>>,
    /// The selected copy of each library, by name.
    libraries: OrderedMap<LibrarySummary<'a>>,
    frameworks: Vec<FrameworkSummary<'a>>,
    /// Every other Python package that has GPU code, or links CUDA or torch. Absent if there is none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    packages: Vec<FrameworkSummary<'a>>,
    host_compiler: Option<CompilerSummary<'a>>,
    /// The path of the project file. Present only if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<&'a HostPath>,
    /// Present only with `--probe`.
    #[serde(skip_serializing_if = "Option::is_none")]
    probe: Option<Vec<ProbeReport>>,
}

#[derive(Serialize, JsonSchema)]
struct DriverSummary<'a> {
    version: Option<&'a Version>,
    /// The newest CUDA release that the driver supports.
    cuda: Option<&'a Version>,
    /// The libcuda that programs load.
    library: Option<&'a DriverLibrary>,
}

#[derive(Serialize, JsonSchema)]
struct ToolkitSummary<'a> {
    path: &'a HostPath,
    version: Option<&'a Version>,
    origin: Origin,
    nvcc: Option<&'a HostPath>,
}

#[derive(Serialize, JsonSchema)]
struct LibrarySummary<'a> {
    path: &'a HostPath,
    version: Option<&'a Version>,
    include_dir: Option<&'a HostPath>,
    origin: Origin,
    built_for_cuda: Option<&'a Version>,
}

#[derive(Serialize, JsonSchema)]
struct FrameworkSummary<'a> {
    /// The name to import.
    name: &'a str,
    /// The distribution name.
    package: &'a str,
    version: &'a str,
    path: HostPath,
    build: BuildKind,
    cuda: Option<&'a Version>,
    /// The oldest cuDNN that the framework supports.
    cudnn: Option<&'a Version>,
    loaded_cudnn: Option<&'a Version>,
    /// The path that each required library resolves to, or null if it is not found.
    libraries: OrderedMap<Option<&'a HostPath>>,
}

#[derive(Serialize, JsonSchema)]
struct CompilerSummary<'a> {
    path: &'a HostPath,
    family: CompilerFamily,
    version: Option<&'a Version>,
}

impl<'a> DoctorReport<'a> {
    pub fn new(
        platform: Platform,
        summary: &'a MachineSummary<'_>,
        probe: Option<Vec<ProbeReport>>,
    ) -> Self {
        let compiler = summary.host_compiler.as_ref().and_then(|compiler| compiler.resolved);
        Self {
            platform,
            gpus: &summary.gpus,
            driver: summary.driver.and_then(summarize_driver),
            toolkit: summary.toolkit.map(summarize_toolkit),
            wheels: summary.wheels.map(summarize_toolkit),
            libraries: summary.libraries.iter().map(summarize_library).collect(),
            frameworks: summary.frameworks.iter().map(summarize_framework).collect(),
            packages: summary.other_packages.iter().map(summarize_framework).collect(),
            host_compiler: compiler.map(|compiler| CompilerSummary {
                path: &compiler.path,
                family: compiler.family,
                version: compiler.version.as_ref(),
            }),
            project: summary.project.map(|project| &project.path),
            probe,
        }
    }
}

/// Returns `None` if no part of `driver` is installed.
fn summarize_driver(driver: &Driver) -> Option<DriverSummary<'_>> {
    let is_installed = driver.version.is_some()
        || driver.library.is_some()
        || driver.find_real_library().is_some();
    is_installed.then(|| DriverSummary {
        version: driver.get_version(),
        cuda: driver.cuda.as_ref(),
        library: driver.library.as_ref(),
    })
}

fn summarize_toolkit(toolkit: &Installation) -> ToolkitSummary<'_> {
    ToolkitSummary {
        path: &toolkit.root,
        version: toolkit.cuda.as_ref(),
        origin: toolkit.origin,
        nvcc: toolkit.find_usable_component("nvcc").map(|nvcc| &nvcc.path),
    }
}

fn summarize_library<'a>(candidate: &ComponentCandidate<'a>) -> (&'a str, LibrarySummary<'a>) {
    let component = candidate.component;
    let summary = LibrarySummary {
        path: &component.path,
        version: component.version.as_ref(),
        include_dir: component.include_dir.as_ref(),
        origin: candidate.installation.origin,
        built_for_cuda: component.built_for_cuda.as_ref(),
    };
    (&component.name, summary)
}

fn summarize_framework(framework: &GpuPackage) -> FrameworkSummary<'_> {
    let libraries = framework.dependencies.iter().map(|dependency| {
        (&dependency.name, dependency.resolved.as_ref().map(|library| &library.path))
    });
    FrameworkSummary {
        name: &framework.name,
        package: &framework.package.name,
        version: &framework.package.version,
        path: framework.site_packages.join(&framework.name),
        build: framework.build_kind,
        cuda: framework.cuda.as_ref(),
        cudnn: framework.min_cudnn.as_ref(),
        loaded_cudnn: framework.find_loaded_cudnn().and_then(|cudnn| cudnn.version.as_ref()),
        libraries: libraries.collect(),
    }
}
