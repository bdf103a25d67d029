//! Reads a CMake project. `enable_language(CUDA)` and `FindCUDAToolkit` search in different ways.

pub mod cache;
mod command;
pub mod input;
pub mod lexer;
pub mod opencv;
mod presets;
mod project;
pub mod requirements;
mod subfiles;

pub use command::{
    find_source_directory, is_clean_step, parse_command, read_build_directory,
    read_source_directory,
};
use cudascout_core::{
    Syntax,
    arch::ArchSetting,
    host::HostPath,
    inventory::parse_ccbin,
    request::{Requirement, RequirementKind},
};
use opencv::OpenCvArchs;
pub use project::Project;
use requirements::{RequiredLibrary, RequiredVersion};

use super::{
    ParsedCommand, ToolDetails, nvcc::extract_arch_flags, visual_studio::VisualStudioConfig,
};
use crate::{
    check::{
        arch_options::ArchOptions,
        build_config::{
            ArchCacheEntry, BuildConfig, ConflictingSetting, NvccFallback, ToolkitPart, is_falsy,
            is_truthy,
        },
        build_tool::BuildTool,
        command_line::SettingLocation,
        generated::GeneratedBuild,
        reader::{CommandReader, ReadStage},
        setting::{ARCHS_ENTRY, CacheEntries, Setting},
        shell_words::get_program_name,
    },
    wrapper,
};

#[derive(Debug)]
pub struct CmakeDetails {
    /// The `cmake` program. `None` if another tool provides it.
    pub program: Option<String>,
    /// The command is a build step, which accepts no new settings.
    pub is_build_only: bool,
    pub project: Project,
    pub required_libraries: Vec<RequiredLibrary>,
    pub required_versions: Vec<RequiredVersion>,
    pub visual_studio: Option<VisualStudioConfig>,
    pub opencv_archs: Option<OpenCvArchs>,
    /// The setting that names nvcc.
    pub compiler: Option<Setting>,
    pub uses_clang: bool,
    pub has_cached_compiler: bool,
    /// The command changes the compiler of a configured directory, and also sets other entries.
    pub replaces_cached_compiler: bool,
    /// `CUDAToolkit_ROOT` is set.
    pub has_toolkit_root: bool,
    /// `CUDA_CUDART` is set.
    pub has_cudart_entry: bool,
    /// Where to add `CMAKE_CUDA_ARCHITECTURES`.
    pub arch_location: SettingLocation,
}

impl CmakeDetails {
    /// Lists the libraries and toolkit versions that the configure step is certain to require.
    pub fn list_requirements(&self) -> Vec<Requirement> {
        let libraries = self.required_libraries.iter();
        let versions = self.required_versions.iter().filter(|version| version.is_certain);
        let convert_version = |RequiredVersion { release, is_exact, .. }: &RequiredVersion| {
            let version = format!("{}{release}", if *is_exact { "" } else { ">=" }).parse().ok()?;
            Some(Requirement { kind: RequirementKind::Toolkit, version })
        };
        (libraries.map(|library| RequirementKind::Component(library.spec).into()))
            .chain(versions.filter_map(convert_version))
            .collect()
    }

    /// Whether the architecture `list` has a family-specific entry, such as `100f`.
    pub fn has_family_arch(list: &str) -> bool {
        let mut archs = list.split(';').filter_map(|entry| entry.split('-').next());
        archs.any(|arch| arch.ends_with('f') && arch.starts_with(char::is_numeric))
    }
}

/// The inputs of one CMake run.
pub struct CmakeInvocation<'a> {
    reader: CommandReader<'a>,
    entries: CacheEntries,
    /// The environment variables of a preset.
    environment: CacheEntries,
    project: Project,
    project_name: String,
    /// The variables of the top `CMakeLists.txt` that a `-D` option overrides, with their defaults.
    variable_defaults: Vec<(String, String)>,
    required_libraries: Vec<RequiredLibrary>,
    required_versions: Vec<RequiredVersion>,
    /// Returns where to write a new cache entry of the given name.
    create_location: fn(&str) -> SettingLocation,
    program: Option<String>,
    is_build_only: bool,
    build_directory: Option<HostPath>,
    source_directory: Option<HostPath>,
    /// A hard-coded list is the project's only CUDA setting, and is evaluated.
    has_hardcoded_archs: bool,
    replaces_cached_compiler: bool,
}

impl<'a> CmakeInvocation<'a> {
    /// Reads the project in `source`, which is `None` for a package that is not downloaded yet.
    pub fn new(
        reader: CommandReader<'a>,
        mut entries: CacheEntries,
        source: Option<&HostPath>,
        create_location: fn(&str) -> SettingLocation,
    ) -> Self {
        let calls = source
            .map_or_default(|source| lexer::read_calls(reader, &source.join("CMakeLists.txt")));
        let project = Project::from_calls(&calls);
        let hardcoded_archs =
            project::find_hardcoded_archs(&calls).filter(|_| project.always_enables_cuda);
        let has_hardcoded_archs = hardcoded_archs.is_some();
        if let Some(list) = hardcoded_archs {
            let setting = Setting::new(ARCHS_ENTRY, list, create_location(ARCHS_ENTRY));
            entries.insert(
                ARCHS_ENTRY.to_owned(),
                setting.with_source_file("CMakeLists.txt").pin_to_file(),
            );
        }
        let project_call = calls.iter().find(|call| call.command == "project");
        let project_name = (entries.get("CMAKE_PROJECT_NAME").map(|setting| &setting.value))
            .or(project_call.and_then(|call| call.arguments.first()));
        Self {
            reader,
            project_name: project_name.cloned().unwrap_or_default(),
            variable_defaults: project::list_variable_defaults(&calls),
            required_libraries: requirements::list_required_libraries(&calls, &entries),
            required_versions: requirements::list_top_file_versions(&calls, &entries),
            entries,
            environment: CacheEntries::new(),
            project,
            create_location,
            program: None,
            is_build_only: false,
            build_directory: None,
            source_directory: source.cloned(),
            has_hardcoded_archs,
            replaces_cached_compiler: false,
        }
    }

    pub fn into_parsed_command(
        mut self,
        visual_studio: Option<VisualStudioConfig>,
    ) -> ParsedCommand {
        let compiler_setting = self
            .get_entry("CMAKE_CUDA_COMPILER")
            .or_else(|| self.get_variable("CUDACXX", "CMAKE_CUDA_COMPILER"))
            .filter(|_| visual_studio.is_none());
        let uses_clang = compiler_setting
            .as_ref()
            .is_some_and(|setting| get_program_name(&setting.value).contains("clang"));
        let compiler = compiler_setting
            .filter(|_| !uses_clang)
            .and_then(|setting| self.resolve_compiler_path(setting));
        let uses_find_module_only = (self.project.uses_find_cuda_toolkit
            && !self.project.enables_cuda)
            || uses_clang
            || visual_studio.is_some();

        let mut config = BuildConfig::new(Some(BuildTool::Cmake));
        config.needs_nvcc = !uses_clang && self.is_nvcc_required();
        self.read_toolkit(&mut config, compiler.clone(), uses_find_module_only);
        if self.is_build_only || visual_studio.is_some() {
            config.nvcc_fallbacks = &[];
        }
        config.conflicting_settings = self.list_conflicting_settings();
        self.read_host_compiler(&mut config, uses_find_module_only);
        self.read_configured_tree(&mut config);
        let uses_settings = config.generated_build.is_none() && !self.is_cuda_disabled();
        let opencv_archs = OpenCvArchs::from_invocation(&self).filter(|_| uses_settings);
        if uses_settings {
            config.arch_settings =
                if opencv_archs.is_some() { Vec::new() } else { self.list_arch_settings() };
            self.iter_new_entries()
                .for_each(|(name, setting)| config.add_project_option(name, setting));
            let has_new_arch_setting = opencv_archs.is_some()
                || config.arch_settings.iter().any(|(setting, _)| !setting.is_cached);
            config.arch_cache_entry = self
                .find_arch_cache_entry()
                .filter(|_| !has_new_arch_setting && !self.is_build_only);
        }
        if self.is_cuda_disabled() {
            self.required_versions.retain(|version| version.is_certain);
        }
        if let Some(source) = &self.source_directory
            && self.reader.should_report_unchecked()
            && !self.is_build_only
            && uses_settings
        {
            subfiles::report_unevaluated_files(
                self.reader,
                source,
                !config.arch_settings.is_empty(),
                self.has_hardcoded_archs,
                &mut self.required_versions,
            );
        }
        let has_cached_compiler = self.has_cached_compiler();
        config.is_configured =
            self.is_build_only && (has_cached_compiler || self.project.uses_find_cuda);
        config.is_cached_toolkit_binding = self.is_build_only || !has_cached_compiler;
        config.searches_libraries_by_name = !self.is_build_only;
        config.uses_visual_studio = visual_studio.is_some();
        config.may_detect_gpu =
            !self.project.has_no_arch_setting && config.generated_build.is_none();
        config.project_arch_setting =
            opencv_archs.as_ref().and_then(|archs| archs.settings.first().cloned());
        config.build_directory.clone_from(&self.build_directory);
        let details = CmakeDetails {
            is_build_only: self.is_build_only,
            project: self.project,
            visual_studio,
            opencv_archs,
            compiler,
            uses_clang,
            has_cached_compiler,
            replaces_cached_compiler: self.replaces_cached_compiler,
            has_toolkit_root: self.get_toolkit_root().is_some(),
            has_cudart_entry: self.get_entry("CUDA_CUDART").is_some(),
            arch_location: (self.create_location)(ARCHS_ENTRY),
            required_libraries: self.required_libraries,
            required_versions: self.required_versions,
            program: self.program,
        };
        ParsedCommand { config, details: ToolDetails::Cmake(Box::new(details)) }
    }

    /// Reads the results of the last configure step, as far as they apply to this command.
    fn read_configured_tree(&self, config: &mut BuildConfig) {
        let options = ArchOptions::new(&self.entries, &self.project_name, self.create_location);
        config.arch_options = Some(options.with_defaults(&self.variable_defaults));
        let Some(directory) = &self.build_directory else { return };
        config.generates_build_files = !self.is_build_only;
        config.configured_nvcc = cache::find_configured_nvcc(&self.entries);
        config.has_cached_wrapper = ["CMAKE_CUDA_COMPILER", "CUDA_NVCC_EXECUTABLE"]
            .into_iter()
            .find_map(|name| self.get_entry(name))
            .is_some_and(|setting| setting.value.contains(wrapper::ROOT_NAME_PREFIX));
        let has_completed = self.reader.stage == ReadStage::AfterCommand;
        // `run` may add a new architecture list to a configure step.
        let repeats_configuration = !self.entries.is_empty()
            && self.iter_new_entries().next().is_none()
            && self.reader.command_line.run_invocation.is_none();
        if self.is_build_only || has_completed || repeats_configuration {
            config.generated_build = GeneratedBuild::read(self.reader, directory);
        }
        if has_completed {
            config.failed_searches = cache::list_failed_searches(self.reader, directory);
        }
    }

    fn get_entry(&self, name: &str) -> Option<Setting> {
        self.entries.get(name).filter(|setting| !setting.value.is_empty()).cloned()
    }

    fn iter_new_entries(&self) -> impl Iterator<Item = (&String, &Setting)> {
        self.entries.iter().filter(|(_, setting)| !setting.is_cached)
    }

    /// Returns the environment variable `name`. A preset's value overrides the shell's, and the cache
    /// entry `overriding_entry` overrides both. A build step reads no variable.
    fn get_variable(
        &self,
        name: &'static str,
        overriding_entry: impl Into<Option<&'static str>>,
    ) -> Option<Setting> {
        let preset_setting = self.environment.get(name).cloned().map(|setting| Setting {
            location: overriding_entry.into().map_or(setting.location, self.create_location),
            ..setting
        });
        preset_setting.or_else(|| self.reader.get_variable(name)).filter(|_| !self.is_build_only)
    }

    fn has_cached_compiler(&self) -> bool {
        self.get_entry("CMAKE_CUDA_COMPILER").is_some_and(|setting| setting.is_cached)
    }

    /// Whether an option such as `USE_CUDA` has a value that satisfies `predicate`.
    fn has_cuda_option(&self, predicate: fn(&str) -> bool) -> bool {
        let is_cuda_option =
            |name: &str| matches!(name.rsplit('_').next(), Some("CUDA" | "CUBLAS"));
        self.iter_new_entries()
            .any(|(name, setting)| is_cuda_option(name) && predicate(&setting.value))
    }

    fn is_cuda_disabled(&self) -> bool {
        self.has_cuda_option(is_falsy)
            && !self.has_cuda_option(is_truthy)
            && !self.project.always_enables_cuda
    }

    fn is_nvcc_required(&self) -> bool {
        let Project { is_known, enables_cuda, always_enables_cuda, uses_find_cuda_toolkit, .. } =
            self.project;
        let is_cuda_requested = self.has_cuda_option(is_truthy)
            || self.iter_new_entries().any(|(name, _)| name.starts_with("CMAKE_CUDA_"));
        match self.is_build_only {
            true => self.has_cached_compiler(),
            false if self.is_cuda_disabled() => false,
            false => {
                !is_known
                    || always_enables_cuda
                    || (is_cuda_requested && (enables_cuda || !uses_find_cuda_toolkit))
            }
        }
    }

    /// Searches for `program` on the `PATH` that CMake gets.
    fn find_program(&self, program: &str) -> Option<HostPath> {
        let host = self.reader.get_host()?;
        let Some(path) = self.environment.get("PATH").filter(|_| !program.contains(['/', '\\']))
        else {
            return host.find_program(program);
        };
        let mut directories = path.value.split(host.get_os().get_path_list_separator());
        directories.find_map(|directory| {
            host.find_program(host.to_absolute_path(directory).join(program).as_str())
        })
    }

    /// Converts a compiler `setting` to a path: removes its flags, and searches `PATH` for a name.
    /// Returns `None` for the name `nvcc` if it is not on `PATH`.
    fn resolve_compiler_path(&self, setting: Setting) -> Option<Setting> {
        let program = setting.value.split(';').next()?.split(" -").next()?.to_owned();
        let path = self.find_program(&program).map(|path| path.to_string());
        Some(Setting {
            value: path.or(Some(program).filter(|program| program != "nvcc"))?,
            ..setting
        })
    }

    fn get_toolkit_root(&self) -> Option<Setting> {
        let setting = self
            .get_entry("CUDAToolkit_ROOT")
            .or_else(|| self.get_variable("CUDAToolkit_ROOT", "CUDAToolkit_ROOT"))?;
        Some(Setting { value: setting.value.split(';').next()?.to_owned(), ..setting })
    }

    fn read_toolkit(
        &self,
        config: &mut BuildConfig,
        compiler: Option<Setting>,
        uses_find_module_only: bool,
    ) {
        let uses_root = compiler.is_none() && (uses_find_module_only || self.is_build_only);
        let (entry, part) = match uses_root {
            true => ("CUDAToolkit_ROOT", ToolkitPart::Root),
            false => ("CMAKE_CUDA_COMPILER", ToolkitPart::Nvcc),
        };
        let location = (self.create_location)(entry);
        // FindCUDAToolkit keeps the toolkit that it has cached, whatever `PATH` now contains.
        let cached_root = ["CUDAToolkit_NVCC_EXECUTABLE", "CUDAToolkit_BIN_DIR", "CUDA_CUDART"]
            .into_iter()
            .find_map(|name| self.get_entry(name).filter(|entry| entry.is_cached))
            .map(|cached| Setting { location: input::create_fresh_location(entry), ..cached });
        let root = cached_root
            .or(self.get_toolkit_root())
            .or(self.get_entry("CUDA_TOOLKIT_ROOT_DIR"))
            .filter(|_| uses_root);
        let search_nvcc = || {
            let setting = match self.find_program("nvcc") {
                Some(nvcc) => {
                    Setting { value: nvcc.to_string(), ..self.environment.get("PATH")?.clone() }
                }
                None => self.reader.get_host().and(self.get_variable("CUDA_PATH", None))?,
            };
            Some(Setting { location: location.clone(), ..setting })
        };
        config.toolkit = compiler.or(root).or_else(search_nvcc);
        (config.toolkit_location, config.toolkit_part) = (Some(location), part);
        config.nvcc_fallbacks = if uses_find_module_only {
            &[NvccFallback::Path, NvccFallback::SystemDefault, NvccFallback::NewestVersioned]
        } else {
            &[NvccFallback::Path]
        };
    }

    fn list_conflicting_settings(&self) -> Vec<ConflictingSetting> {
        let roots = [self.get_toolkit_root(), self.get_entry("CUDA_TOOLKIT_ROOT_DIR")];
        let mut conflicts = Vec::from_iter(
            roots
                .into_iter()
                .flatten()
                .map(|setting| ConflictingSetting::new(setting, ToolkitPart::Root)),
        );
        conflicts.extend(
            self.get_entry("CUDA_CUDART")
                .map(|setting| ConflictingSetting::new(setting, ToolkitPart::Runtime)),
        );
        if self.has_cached_compiler() && !self.is_build_only {
            // The cache overrides these settings, although the user may expect them to apply.
            let compiler_variable = self
                .get_variable("CUDACXX", None)
                .and_then(|setting| self.resolve_compiler_path(setting));
            conflicts.extend(
                compiler_variable
                    .map(|setting| ConflictingSetting::new(setting, ToolkitPart::Nvcc)),
            );
            conflicts.extend(
                self.get_variable("CUDA_HOME", None)
                    .map(|setting| ConflictingSetting::new_uncertain(setting, ToolkitPart::Root)),
            );
            let path_nvcc = self.find_program("nvcc").map(|nvcc| {
                Setting::new("nvcc on PATH", nvcc, SettingLocation::Variable("CUDACXX"))
            });
            conflicts.extend(
                path_nvcc
                    .map(|setting| ConflictingSetting::new_uncertain(setting, ToolkitPart::Nvcc)),
            );
        }
        conflicts
    }

    fn read_host_compiler(&self, config: &mut BuildConfig, uses_find_module_only: bool) {
        let flags =
            self.get_entry("CMAKE_CUDA_FLAGS").or_else(|| self.get_variable("CUDAFLAGS", None));
        // Only a later `-ccbin` overrides one among the flags.
        let ccbin_flag = flags.as_ref().and_then(|flags| {
            Some(Setting {
                value: parse_ccbin(&flags.value)?.to_string(),
                location: SettingLocation::for_last_ccbin(),
                ..flags.clone()
            })
        });
        // On a first run the variable overrides the cache entry.
        let from_variable =
            self.get_variable("CUDAHOSTCXX", None).filter(|_| !self.has_cached_compiler());
        config.host_compiler = ccbin_flag
            .or(from_variable)
            .or(self.get_entry("CMAKE_CUDA_HOST_COMPILER"))
            .or(self.get_entry("CUDA_HOST_COMPILER").filter(|_| uses_find_module_only));
        config.host_compiler_location = match self.has_cached_compiler() {
            true => input::create_fresh_location("CMAKE_CUDA_HOST_COMPILER"),
            false => (self.create_location)("CMAKE_CUDA_HOST_COMPILER"),
        };
        // The host compiler of a configured directory has passed CMake's test.
        config.allows_any_compiler = self.has_cached_compiler()
            || flags.is_some_and(|flags| flags.value.contains("allow-unsupported-compiler"));
    }

    /// Returns `None` if the entry contains more than a cached list, or the project would not use it.
    fn find_arch_cache_entry(&self) -> Option<ArchCacheEntry> {
        let Project { uses_find_cuda, enables_cuda, has_no_arch_setting, .. } = self.project;
        let uses_nvcc_flags_entry = uses_find_cuda && !enables_cuda && has_no_arch_setting;
        let (name, syntax) = if uses_nvcc_flags_entry {
            ("CUDA_NVCC_FLAGS", Syntax::Nvcc)
        } else {
            (ARCHS_ENTRY, Syntax::Cmake)
        };
        let cached_value = match self.get_entry(name) {
            None => None,
            Some(setting) if uses_nvcc_flags_entry => {
                let words = Vec::from_iter(setting.value.split(';'));
                let is_list =
                    words.iter().all(|word| word.contains("gencode") || word.contains("arch="));
                Some(
                    ArchSetting::parse(&extract_arch_flags(&words), syntax)
                        .ok()
                        .filter(|_| is_list && setting.is_cached)?,
                )
            }
            Some(setting) => Some(ArchSetting::parse(&setting.value, syntax).ok()?),
        };
        let may_compile = self.project.mentions_cuda
            || self.has_cuda_option(is_truthy)
            || self.has_cached_compiler();
        let is_final = has_no_arch_setting && !uses_nvcc_flags_entry;
        may_compile.then(|| ArchCacheEntry {
            location: (self.create_location)(name),
            syntax,
            cached_value,
            is_final,
        })
    }

    fn list_arch_settings(&self) -> Vec<(Setting, Syntax)> {
        let is_overridden = |setting: &Setting| {
            let may_be_overridden =
                setting.is_cached && self.project.is_known && !self.project.has_no_arch_setting;
            if may_be_overridden {
                let cause =
                    "the project may override it, and its compile flags are not generated yet";
                self.reader.report_unchecked_setting(&setting.name, setting.format_origin(), cause);
            }
            may_be_overridden
        };
        let cmake_setting = self
            .entries
            .get(ARCHS_ENTRY)
            .cloned()
            .or_else(|| self.get_variable("CUDAARCHS", ARCHS_ENTRY));
        let cmake_setting = cmake_setting
            .filter(|setting| !is_overridden(setting))
            .map(|setting| (setting, Syntax::Cmake));
        let torch_settings = ["TORCH_CUDA_ARCH_LIST", "MXNET_CUDA_ARCH"]
            .into_iter()
            .filter_map(|name| self.get_entry(name))
            .filter(|setting| !is_overridden(setting))
            .map(|setting| (setting, Syntax::Torch));
        cmake_setting.into_iter().chain(torch_settings).collect()
    }
}
