//! The description of a machine's GPUs, driver, toolkit, libraries and frameworks.

use std::fmt::Display;

use crate::{
    Version,
    inventory::{BuildKind, Driver, Gpu, GpuPackage, Installation, Origin, SearchSource},
    project::Project,
    rules,
    select::{ComponentCandidate, HostCompiler, Selection},
    tables::components,
};

/// What a selection uses on one machine. `doctor` shows it, and `fleet` groups machines by it.
#[derive(Debug)]
pub struct MachineSummary<'a> {
    /// Every GPU of the machine, or else the requested ones.
    pub gpus: Vec<Gpu>,
    /// Whether the inventory lists all GPUs of the machine.
    pub are_gpus_known: bool,
    /// Whether `gpus` are those of the machine.
    is_local: bool,
    /// The settings of the project file that are in effect.
    pub project: Option<&'a Project>,
    /// The requested driver, or else that of the machine. `None` if neither applies.
    pub driver: Option<&'a Driver>,
    pub toolkit: Option<&'a Installation>,
    /// The setting or search source that selected `toolkit`.
    toolkit_source: Option<String>,
    /// The CUDA wheels of the active Python environment, unless they are `toolkit`.
    pub wheels: Option<&'a Installation>,
    /// The selected copy of each relevant library.
    pub libraries: Vec<ComponentCandidate<'a>>,
    pub host_compiler: Option<HostCompiler<'a>>,
    pub frameworks: &'a [GpuPackage],
    /// The GPU packages that are not frameworks.
    pub other_packages: &'a [GpuPackage],
}

/// One line of a [`MachineSummary`].
#[derive(Debug)]
pub struct SummaryEntry {
    /// Such as `Driver` or `cuDNN`.
    pub label: String,
    /// The version or model, which machines are compared by.
    pub value: String,
    /// Text that continues `value`, such as ` for CUDA 12.4`.
    pub details: String,
    /// A path or a state. It can be empty.
    pub annotation: String,
}

impl SummaryEntry {
    pub fn new(label: &str, value: impl Display, annotation: impl Display) -> Self {
        Self {
            label: label.to_owned(),
            value: value.to_string(),
            details: String::new(),
            annotation: annotation.to_string(),
        }
    }

    pub fn from_framework(framework: &GpuPackage) -> Self {
        let build = match framework.build_kind {
            BuildKind::Cuda if framework.cuda.is_none() => " for CUDA",
            BuildKind::Cuda | BuildKind::Unknown => "",
            BuildKind::Cpu => ", CPU only",
            BuildKind::OtherAccelerator => ", for another vendor's GPUs",
        };
        let loaded_cudnn = framework.find_loaded_cudnn().and_then(|file| file.version.as_ref());
        let cudnn = match (loaded_cudnn, &framework.min_cudnn) {
            (Some(version), _) => format!(", loads cuDNN {version}"),
            (None, Some(version)) => format!(", needs cuDNN {version}"),
            (None, None) => String::new(),
        };
        let value = framework.package.version.clone() + &format_cuda_suffix(&framework.cuda);
        let path = framework.site_packages.join(&framework.name);
        Self { details: format!("{build}{cudnn}"), ..Self::new(&framework.name, value, path) }
    }
}

impl<'a> MachineSummary<'a> {
    pub fn from_selection(selection: &Selection<'a>) -> Self {
        let Selection { inventory, request, runtime_target, toolkit, .. } = selection;
        let hardware = inventory.hardware.as_ref();
        let local_hardware =
            hardware.filter(|_| runtime_target.is_local && inventory.system.image.is_none());
        let libraries = (rules::list_relevant_libraries(selection).into_iter())
            .filter(|spec| spec.name != "nvcc" && !selection.has_invalid_override())
            .filter_map(|spec| selection.select_component(spec).get_selected().copied());
        Self {
            gpus: local_hardware.map_or(&runtime_target.gpus, |hardware| &hardware.gpus).clone(),
            are_gpus_known: hardware.is_some_and(|hardware| hardware.are_devices_known),
            is_local: runtime_target.is_local,
            project: request.project.as_ref(),
            driver: request.driver.as_ref().or(local_hardware.map(|hardware| &hardware.driver)),
            toolkit: *toolkit,
            toolkit_source: selection.format_reason(),
            wheels: find_unselected_wheels(selection),
            libraries: libraries.collect(),
            host_compiler: toolkit
                .and_then(|toolkit| HostCompiler::for_toolkit(inventory, toolkit, None)),
            frameworks: inventory.packages.as_ref().map_or(&[], |packages| &packages.frameworks),
            other_packages: inventory
                .packages
                .as_ref()
                .map_or(&[], |packages| &packages.other_packages),
        }
    }

    /// Returns one entry for each distinct GPU model and state.
    pub fn describe_gpus(&self) -> Vec<SummaryEntry> {
        let gpus = &self.gpus;
        let is_first = |(index, gpu): &(usize, &Gpu)| !gpus[..*index].contains(gpu);
        let describe_gpu = |(_, gpu): (usize, &Gpu)| {
            let state = match &gpu.bound_module {
                Some(module) => &format!("bound to the {module} kernel module"),
                None if gpu.is_device_file_missing => "not passed to this container",
                None if gpu.is_hidden => "hidden by CUDA_VISIBLE_DEVICES",
                None if !self.is_local => match self.project {
                    Some(project) if !project.gpus.is_empty() => {
                        &format!("from {}", project.path.get_file_name())
                    }
                    _ => "from --gpu or --target",
                },
                None => "",
            };
            let label = gpu.format_label();
            match gpus.iter().filter(|other| *other == gpu).count() {
                1 => SummaryEntry::new("GPU", label, state),
                count => SummaryEntry::new("GPU", format_args!("{count} x {label}"), state),
            }
        };
        gpus.iter().enumerate().filter(is_first).map(describe_gpu).collect()
    }

    /// Returns `None` if it is unknown whether there is a driver.
    pub fn describe_driver(&self) -> Option<SummaryEntry> {
        let driver = self.driver?;
        let real_library = driver.find_real_library();
        if driver.version.is_none() && real_library.is_none() {
            return Some(SummaryEntry::new("Driver", "none", ""));
        }
        let version = driver.version.as_ref().or_else(|| real_library?.version.as_ref());
        let limit = driver.cuda.as_ref().map_or_default(|cuda| format!(", runs CUDA up to {cuda}"));
        let library = driver.library.as_ref().or(real_library);
        let path = library.map_or_default(|library| library.path.as_str());
        Some(SummaryEntry::new("Driver", format_version(version) + &limit, path))
    }

    pub fn describe_toolkit(&self) -> Option<SummaryEntry> {
        let toolkit = self.toolkit?;
        let has_nvcc = toolkit.find_usable_component("nvcc").is_some();
        let suffix = if has_nvcc { "" } else { ", without nvcc" };
        let source = self.toolkit_source.as_ref().map_or_default(|name| format!(", from {name}"));
        Some(SummaryEntry::new(
            "Toolkit",
            format_args!("CUDA {}{suffix}", format_version(toolkit.cuda.as_ref())),
            format_args!("{}{source}", toolkit.root),
        ))
    }

    pub fn describe_project(&self) -> Option<SummaryEntry> {
        let project = self.project?;
        Some(SummaryEntry::new("Project", project.format_settings(), &project.path))
    }

    pub fn describe_wheels(&self) -> Option<SummaryEntry> {
        let wheels = self.wheels?;
        let value = format!("CUDA {} for Python packages", format_version(wheels.cuda.as_ref()));
        Some(SummaryEntry::new("Wheels", value, &wheels.root))
    }

    pub fn describe_libraries(&self) -> impl Iterator<Item = SummaryEntry> {
        self.libraries.iter().map(|ComponentCandidate { component, .. }| {
            let label = components::get_title(&component.name).trim_prefix("the ");
            let version = format_version(component.version.as_ref());
            SummaryEntry {
                details: format_cuda_suffix(&component.built_for_cuda),
                ..SummaryEntry::new(label, version, &component.path)
            }
        })
    }

    /// Returns `None` if the toolkit needs no host compiler, or if none was found.
    pub fn describe_compiler(&self) -> Option<SummaryEntry> {
        let HostCompiler { setting, resolved, .. } = self.host_compiler.as_ref()?;
        let compiler = (*resolved)?;
        let source = setting.as_ref().map_or_default(|setting| format!(", from {setting}"));
        let annotation = format!("{}{source}", compiler.path);
        Some(SummaryEntry::new("Compiler", compiler.format_label(), annotation))
    }
}

/// Returns a suffix such as ` for CUDA 12.4`, or an empty string if `cuda` is `None`.
pub fn format_cuda_suffix(cuda: &Option<Version>) -> String {
    cuda.as_ref().map_or_default(|cuda| format!(" for CUDA {cuda}"))
}

/// Formats the `version` of something that is installed.
fn format_version(version: Option<&Version>) -> String {
    version.map_or("found".to_owned(), Version::to_string)
}

fn find_unselected_wheels<'a>(selection: &Selection<'a>) -> Option<&'a Installation> {
    let is_python_source = |source: &SearchSource| {
        matches!(source, SearchSource::Environment(_) | SearchSource::Python)
    };
    selection.inventory.iter_toolkits().find(|installation| {
        installation.origin == Origin::Pip
            && installation.iter_sources().any(is_python_source)
            && !selection.is_selected(installation)
    })
}
