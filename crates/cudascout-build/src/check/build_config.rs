//! The settings of a build, in a form that is common to all build tools.

use super::setting::Setting;
use cudascout_core::{
    Certainty, Diagnostic, Syntax, Version,
    arch::ArchSetting,
    host::HostPath,
    inventory::Installation,
    tables::components::{self, ComponentSpec},
};

use super::{
    arch_options::ArchOptions, build_tool::BuildTool, command_line::SettingLocation,
    generated::GeneratedBuild,
};

/// The part of a toolkit that a setting names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolkitPart {
    Root,
    Nvcc,
    Runtime,
    Headers,
    Libraries,
}

impl ToolkitPart {
    /// Returns the path of this part in `toolkit`, or its root if the part is missing.
    pub fn get_path(self, toolkit: &Installation) -> HostPath {
        let cudart = toolkit.find_usable_component("cudart");
        let path = match self {
            Self::Root => None,
            Self::Nvcc => toolkit.find_usable_component("nvcc").map(|nvcc| nvcc.path.clone()),
            Self::Runtime => {
                cudart.map(|cudart| cudart.link_library.as_ref().unwrap_or(&cudart.path).clone())
            }
            Self::Headers => cudart.and_then(|cudart| cudart.include_dir.clone()),
            Self::Libraries => cudart.map(|cudart| cudart.path.get_parent_or_root()),
        };
        path.unwrap_or(toolkit.root.clone())
    }
}

/// An additional setting that names a toolkit, which must be the toolkit of the compiler.
#[derive(Debug)]
pub struct ConflictingSetting {
    pub setting: Setting,
    pub part: ToolkitPart,
    /// The certainty that the build fails if the toolkits differ.
    pub certainty: Certainty,
}

impl ConflictingSetting {
    /// Creates one that the build always uses.
    pub fn new(setting: Setting, part: ToolkitPart) -> Self {
        Self { setting, part, certainty: Certainty::Certain }
    }

    /// Creates one that the build may ignore.
    pub fn new_uncertain(setting: Setting, part: ToolkitPart) -> Self {
        Self { setting, part, certainty: Certainty::Likely }
    }
}

/// Where a tool searches for nvcc when no setting names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NvccFallback {
    Path,
    /// `/usr/local/cuda`, or the installer's `CUDA_PATH`.
    SystemDefault,
    /// The newest `/usr/local/cuda-X.Y`.
    NewestVersioned,
    /// The system default, or that of a distribution, such as `/opt/cuda`.
    AnyDefault,
}

/// The cache entry through which `run` can pass architectures to CMake.
#[derive(Debug)]
pub struct ArchCacheEntry {
    pub location: SettingLocation,
    pub syntax: Syntax,
    /// The value from an earlier run.
    pub cached_value: Option<ArchSetting>,
    /// The project does not change it, and a new build directory initializes it from `CUDAARCHS`.
    pub is_final: bool,
}

/// A component that the configure step searched for and did not find.
#[derive(Debug)]
pub struct FailedSearch {
    pub spec: &'static ComponentSpec,
    /// The cache entry whose value is `NOTFOUND`.
    pub entry_name: String,
    /// The option that enables the component, such as `USE_CUDNN`.
    pub option_name: Option<String>,
}

/// The input of the rules that all tools share. A reader sets the fields that apply to its tool.
#[derive(Debug)]
pub struct BuildConfig {
    pub tool: Option<BuildTool>,
    /// The command runs in a container or on another machine.
    pub is_remote: bool,
    /// The build directory that the command configures or builds.
    pub build_directory: Option<HostPath>,
    /// The command that accepts new settings, if this command only builds.
    pub configure_command: Option<Vec<String>>,
    /// The command only builds a directory whose CUDA settings are already configured.
    pub is_configured: bool,
    /// The command writes the build files of a directory.
    pub generates_build_files: bool,
    /// The generated compile commands, if the build uses them. They replace `arch_settings`.
    pub generated_build: Option<GeneratedBuild>,
    /// The cached path of nvcc, and its version at the configure step.
    pub configured_nvcc: Option<(Setting, Version)>,
    /// The components that the command has searched for without success.
    pub failed_searches: Vec<FailedSearch>,
    /// The words of `cudascout run` before the command, if it starts the command.
    pub run_invocation: Option<Vec<String>>,
    /// The wrapper of `run` adds missing architecture flags, and replaces unsupported ones.
    pub has_nvcc_wrapper: bool,
    /// The build directory calls that wrapper even without `run`.
    pub has_cached_wrapper: bool,
    /// Diagnostics from the reader: inputs that the tool rejects, and inputs that were not checked.
    pub input_diagnostics: Vec<Diagnostic>,

    /// The build is certain to call nvcc. Otherwise a missing compiler is not an error.
    pub needs_nvcc: bool,
    /// The setting that selects the toolkit.
    pub toolkit: Option<Setting>,
    pub toolkit_part: ToolkitPart,
    /// Where to add a toolkit setting. `None` if only `run` reliably passes one to the tool.
    pub toolkit_location: Option<SettingLocation>,
    /// Empty if the tool's search order is unknown.
    pub nvcc_fallbacks: &'static [NvccFallback],
    pub conflicting_settings: Vec<ConflictingSetting>,
    /// The project's variable for the toolkit root, which `run` also sets.
    pub root_variable: Option<String>,
    /// `run` must prepare the toolkit of a cached setting instead of selecting one.
    pub is_cached_toolkit_binding: bool,
    /// The build imports the torch of the command's Python environment.
    pub uses_installed_torch: bool,

    /// The settings that name the directory of a library.
    pub libraries: Vec<(&'static ComponentSpec, Setting)>,
    pub required_components: Vec<&'static ComponentSpec>,
    /// The project searches for `libNAME.so` with its own code, which is not evaluated.
    pub searches_libraries_by_name: bool,

    pub host_compiler: Option<Setting>,
    /// Where to add a host compiler setting.
    pub host_compiler_location: SettingLocation,
    /// nvcc skips its version check of the host compiler.
    pub allows_any_compiler: bool,
    /// MSBuild selects the host compiler.
    pub uses_visual_studio: bool,

    pub arch_settings: Vec<(Setting, Syntax)>,
    /// An architecture setting in a project's own syntax, which only the tool's rules check.
    pub project_arch_setting: Option<Setting>,
    /// The project sets no architectures, and the flags in this variable reach its nvcc.
    pub arch_flags_variable: Option<&'static str>,
    pub arch_cache_entry: Option<ArchCacheEntry>,
    pub arch_options: Option<ArchOptions>,
    /// The project may derive its architectures from the local GPU.
    pub may_detect_gpu: bool,
    /// The project's flags may override `TORCH_CUDA_ARCH_LIST`.
    pub may_override_torch_archs: bool,
    /// The project's kernels use half-precision arithmetic.
    pub uses_half_precision: bool,
}

impl BuildConfig {
    /// Creates a configuration of `tool` with no settings.
    pub fn new(tool: Option<BuildTool>) -> Self {
        Self {
            tool,
            is_remote: false,
            build_directory: None,
            configure_command: None,
            is_configured: false,
            generates_build_files: false,
            generated_build: None,
            configured_nvcc: None,
            failed_searches: Vec::new(),
            run_invocation: None,
            has_nvcc_wrapper: false,
            has_cached_wrapper: false,
            arch_options: None,
            input_diagnostics: Vec::new(),
            needs_nvcc: false,
            toolkit: None,
            toolkit_part: ToolkitPart::Root,
            toolkit_location: None,
            nvcc_fallbacks: &[],
            conflicting_settings: Vec::new(),
            root_variable: None,
            is_cached_toolkit_binding: false,
            uses_installed_torch: false,
            libraries: Vec::new(),
            required_components: Vec::new(),
            searches_libraries_by_name: false,
            host_compiler: None,
            host_compiler_location: SettingLocation::for_last_ccbin(),
            allows_any_compiler: false,
            uses_visual_studio: false,
            arch_settings: Vec::new(),
            project_arch_setting: None,
            arch_flags_variable: None,
            arch_cache_entry: None,
            may_detect_gpu: false,
            may_override_torch_archs: false,
            uses_half_precision: false,
        }
    }

    /// Returns the architecture setting that the tool uses.
    pub fn get_arch_setting(&self) -> Option<&Setting> {
        (self.project_arch_setting.as_ref())
            .or(self.arch_settings.first().map(|(setting, _)| setting))
    }

    /// Returns the first of `arch_settings`, if it has CMake's syntax.
    pub fn get_cmake_arch_setting(&self) -> Option<&Setting> {
        let (setting, syntax) = self.arch_settings.first()?;
        (*syntax == Syntax::Cmake).then_some(setting)
    }

    /// Iterates over every setting that names a toolkit.
    pub fn iter_toolkit_settings(&self) -> impl Iterator<Item = &Setting> {
        let conflicts = self.conflicting_settings.iter().map(|conflict| &conflict.setting);
        self.toolkit.iter().chain(conflicts)
    }

    /// Whether `run` must prepare the toolkit that `setting` names instead of selecting one.
    pub fn is_binding_for_run(&self, setting: &Setting) -> bool {
        if setting.is_cached { self.is_cached_toolkit_binding } else { !setting.is_variable() }
    }

    /// Returns the setting that names the directory of the library `spec`.
    pub fn find_library_setting(&self, spec: &ComponentSpec) -> Option<&Setting> {
        self.libraries.iter().find(|(library, _)| *library == spec).map(|(_, setting)| setting)
    }

    pub fn require_component(&mut self, name: &str) {
        self.required_components.extend(components::find_by_name(name));
    }

    /// Applies the project option `name`, such as `USE_CUDNN=1` or `CUDNN_ROOT=/opt/cudnn`.
    pub fn add_project_option(&mut self, name: &str, setting: &Setting) {
        let uppercase_name = name.to_ascii_uppercase();
        for spec in ["cudnn", "nccl", "tensorrt"].into_iter().filter_map(components::find_by_name) {
            let prefix = uppercase_name.strip_suffix(&spec.name.to_ascii_uppercase());
            let is_switch = prefix.is_some_and(|prefix| {
                prefix.is_empty()
                    || ["USE_", "WITH_", "ENABLE_"].iter().any(|verb| prefix.ends_with(verb))
            });
            if is_switch && is_truthy(&setting.value) {
                self.required_components.push(spec);
            }
            if spec.variables.contains(&name)
                && self.find_library_setting(spec).is_none()
                && !setting.value.is_empty()
                && !setting.value.ends_with("NOTFOUND")
            {
                self.libraries.push((spec, setting.clone()));
            }
        }
    }
}

pub fn is_truthy(value: &str) -> bool {
    ["1", "on", "yes", "true", "y"].contains(&&*value.to_ascii_lowercase())
}

pub fn is_falsy(value: &str) -> bool {
    ["0", "off", "no", "false", "n"].contains(&&*value.to_ascii_lowercase())
}
