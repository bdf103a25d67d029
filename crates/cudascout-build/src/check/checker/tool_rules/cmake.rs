//! Rules for CMake.

use crate::check::setting::Setting;
use cudascout_core::{
    Certainty, Diagnostic, Fix, Origin, Syntax, Version,
    arch::{ArchSetting, ArchVariant, CodeTarget},
    diagnostic::Subject,
    inventory::{Installation, SearchSource},
    rules::FixBuilder,
    tables::components,
};

use super::visual_studio;
use crate::{
    check::{
        checker::{BuildChecker, Problem, ToolRules, toolkit::create_toolkit_subject},
        command_line::CommandLineEdit,
        facts::CLANG_CURAND_HEADER,
        reader::create_unchecked_diagnostic,
        tools::cmake::{
            CmakeDetails,
            input::FRESH_FLAG,
            opencv::OpenCvArchs,
            requirements::{RequiredLibrary, RequiredVersion},
        },
    },
    rule_catalog::{
        BUILD_FILE_NOT_CHECKED, BUILD_WHEELS_WITHOUT_PREFIX, CLANG_CURAND_HEADER_MISSING,
        CMAKE_COMPILER_IS_DIRECTORY, CMAKE_DISCARDS_CACHE_ENTRIES, CMAKE_FINDS_OTHER_RUNTIME,
        CMAKE_REQUIRED_LIBRARY_MISSING, CMAKE_REQUIRED_VERSION_MISMATCH,
        CMAKE_REQUIRES_NVTX_LIBRARY, CMAKE_TOO_OLD_FOR_ARCH_LIST,
    },
};

impl ToolRules for CmakeDetails {
    fn check_build(&self, checker: &BuildChecker<'_>) -> Vec<Problem> {
        let mut problems = Vec::from_iter(check_arch_syntax_support(checker));
        problems
            .extend(self.opencv_archs.iter().flat_map(|archs| check_opencv_archs(checker, archs)));
        problems.extend(self.check_compiler_change(checker));
        let Some(toolkit) = checker.selection.toolkit.filter(|_| !self.is_build_only) else {
            return problems;
        };
        if let Some(config) = &self.visual_studio {
            problems.extend(visual_studio::check_integration(checker, config, toolkit));
        }
        problems.extend(self.check_compiler_path(checker, toolkit));
        problems.extend(self.check_runtime_search(checker, toolkit));
        problems.extend(
            self.required_libraries
                .iter()
                .filter_map(|library| check_required_library(checker, toolkit, library)),
        );
        problems.extend(
            self.required_versions
                .iter()
                .filter_map(|version| check_required_version(checker, toolkit, version)),
        );
        problems.extend(check_nvtx_library(checker, toolkit));
        problems.extend(check_curand_header(checker, toolkit));
        if checker.config.get_arch_setting().is_none()
            && checker.config.generated_build.is_none()
            && self.project.has_no_arch_setting
            && self.project.enables_cuda
            && !self.uses_clang
        {
            let name = "CMAKE_CUDA_ARCHITECTURES";
            problems.extend(checker.check_default_archs(name, &self.arch_location, Syntax::Cmake));
        }
        problems
    }

    /// If `CUDACXX` already names `toolkit`, only the cached compiler has to be discarded.
    fn create_switch_edits(
        &self,
        checker: &BuildChecker<'_>,
        toolkit: &Installation,
    ) -> Vec<CommandLineEdit> {
        if self.has_cached_compiler
            && !self.is_build_only
            && let Some(nvcc) = checker.machine.get_variable("CUDACXX")
            && (toolkit.is_at(&checker.machine.resolve_path(nvcc).get_parent_or_root())
                || checker.is_in_symlink_prefix(nvcc))
        {
            return vec![CommandLineEdit::for_flag(FRESH_FLAG)];
        }
        checker.create_toolkit_edits(toolkit)
    }
}

impl CmakeDetails {
    /// Reports that CMake before 4.0 may drop the other `-D` entries when the compiler changes.
    fn check_compiler_change(&self, checker: &BuildChecker<'_>) -> Option<Problem> {
        let version = checker.facts.cmake_version.as_ref()?;
        if !self.replaces_cached_compiler || version.major() >= 4 {
            return None;
        }
        let message = format!(
            "when CMAKE_CUDA_COMPILER changes, CMake {version} deletes the cache and may drop the other -D settings"
        );
        let diagnostic =
            Diagnostic::new(&CMAKE_DISCARDS_CACHE_ENTRIES, create_cmake_subject(), message)
                .limit_certainty(Certainty::Likely)
                .with_fixes([Fix::instruct("delete CMakeCache.txt in the build directory")]);
        let supports_fresh = *version >= Version::new(&[3, 24]);
        Some(Problem::new(
            diagnostic,
            supports_fresh.then(|| CommandLineEdit::for_flag(FRESH_FLAG)),
        ))
    }

    fn check_compiler_path(
        &self,
        checker: &BuildChecker<'_>,
        toolkit: &Installation,
    ) -> Option<Problem> {
        let setting = self.compiler.as_ref().filter(|_| checker.facts.is_compiler_directory)?;
        let message = format!(
            "{} is the directory {}, but CMake requires the path of nvcc",
            setting.format_origin(),
            setting.value
        );
        Some(Problem::new(
            Diagnostic::new(&CMAKE_COMPILER_IS_DIRECTORY, setting.to_subject(), message),
            checker.create_toolkit_edits(toolkit),
        ))
    }

    /// Checks that FindCUDAToolkit finds the `libcudart.so` of `toolkit`. It searches a conda
    /// environment before the compiler's directories.
    fn check_runtime_search(
        &self,
        checker: &BuildChecker<'_>,
        toolkit: &Installation,
    ) -> Option<Problem> {
        let prefix_path_source = SearchSource::SearchPath("CMAKE_PREFIX_PATH".to_owned());
        let conda_source = SearchSource::Environment("CONDA_PREFIX".to_owned());
        let uses_wheels_directly = checker.uses_wheels_without_prefix(toolkit);
        let is_searched_first = !uses_wheels_directly
            && (self.has_toolkit_root || toolkit.has_source(&prefix_path_source));
        let starts_with_symlink_prefix = (checker.machine.get_variable("CMAKE_PREFIX_PATH"))
            .and_then(|list| list.split(':').next())
            .is_some_and(|directory| checker.is_in_symlink_prefix(directory));
        if self.has_cudart_entry || is_searched_first || starts_with_symlink_prefix {
            return None;
        }
        let get_release = |toolkit: &Installation| toolkit.cuda.as_ref().map(Version::release);
        let conda_runtime = (checker.inventory.iter_toolkits())
            .filter(|other| {
                other.has_source(&prefix_path_source) || other.has_source(&conda_source)
            })
            .filter(|other| {
                other.origin == Origin::Conda && get_release(other) != get_release(toolkit)
            })
            .find_map(|other| {
                Some((other, other.find_usable_component("cudart")?.link_library.as_ref()?))
            });
        let subject = create_toolkit_subject(toolkit);
        let diagnostic = if let Some((conda_toolkit, link_library)) = conda_runtime {
            let message = format!(
                "FindCUDAToolkit would combine nvcc {} with the runtime of CUDA {}",
                get_release(toolkit)?,
                get_release(conda_toolkit)?
            );
            Diagnostic::new(&CMAKE_FINDS_OTHER_RUNTIME, subject, message)
                .with_evidence([format!("it finds {link_library} first")])
        } else if uses_wheels_directly
            && (self.project.uses_find_cuda_toolkit || !self.project.has_no_arch_setting)
        {
            let message = "FindCUDAToolkit cannot use NVIDIA's wheels directly: they have no libcudart.so symlink (\"missing: CUDA_CUDART\")";
            Diagnostic::new(&BUILD_WHEELS_WITHOUT_PREFIX, subject, message)
                .with_evidence([toolkit.to_string()])
        } else {
            return None;
        };
        let certainty = if self.project.uses_find_cuda_toolkit {
            Certainty::Certain
        } else {
            Certainty::Likely
        };
        Some(Problem::new(diagnostic.limit_certainty(certainty), [CommandLineEdit::WrapWithRun]))
    }
}

fn create_cmake_subject() -> Subject {
    Subject::Compiler("cmake".to_owned())
}

fn create_upgrade_fix(checker: &BuildChecker<'_>) -> Fix {
    FixBuilder::for_inventory(checker.inventory)
        .install_wheels_with_options(["cmake"], &["--upgrade".to_owned()])
}

/// Reports a value of `CMAKE_CUDA_ARCHITECTURES` that the installed CMake does not support.
fn check_arch_syntax_support(checker: &BuildChecker<'_>) -> Option<Problem> {
    let setting = checker.config.get_cmake_arch_setting()?;
    let version = checker.facts.cmake_version.as_ref()?;
    let has_family_arch = CmakeDetails::has_family_arch(&setting.value);
    let (minimum_version, certainty) = match setting.value.as_str() {
        "native" => (Version::new(&[3, 24]), Certainty::Certain),
        "all" | "all-major" => (Version::new(&[3, 23]), Certainty::Certain),
        _ if has_family_arch => (Version::new(&[3, 31, 10]), Certainty::Certain),
        // Earlier releases ignore the setting instead of rejecting it.
        _ => (Version::new(&[3, 18]), Certainty::Likely),
    };
    let is_before_4_0_2 =
        version.parts().len() > 2 && version.major() == 4 && *version < Version::new(&[4, 0, 2]);
    if version.cmp_shared(&minimum_version).is_ge() && !(has_family_arch && is_before_4_0_2) {
        return None;
    }
    let message = format!(
        "CMake {version} does not support {}; that needs {minimum_version}{}",
        setting.format_assignment(),
        if has_family_arch { " or 4.0.2" } else { "" }
    );
    let diagnostic = Diagnostic::new(&CMAKE_TOO_OLD_FOR_ARCH_LIST, create_cmake_subject(), message)
        .limit_certainty(certainty)
        .with_fixes([create_upgrade_fix(checker)]);
    let edit = create_numeric_arch_edit(checker, setting).filter(|_| diagnostic.is_certain());
    Some(Problem::new(diagnostic, edit))
}

/// Returns the edit that replaces the keyword or the `f` suffixes of `setting` by plain numbers.
fn create_numeric_arch_edit(
    checker: &BuildChecker<'_>,
    setting: &Setting,
) -> Option<CommandLineEdit> {
    let remove_family_suffix = |target: CodeTarget| match target.arch.variant {
        ArchVariant::Family => CodeTarget { arch: target.arch.capability.into(), ..target },
        _ => target,
    };
    let parsed = ArchSetting::parse(&setting.value, Syntax::Cmake).ok();
    let list = match parsed.and_then(|parsed| parsed.to_arch_list(checker.get_arch_support())) {
        Some(list) => list.iter_targets().map(remove_family_suffix).collect(),
        None => checker.create_target_arch_list(),
    };
    checker.create_arch_edit(&setting.location, Syntax::Cmake, &list)
}

fn check_opencv_archs(checker: &BuildChecker<'_>, archs: &OpenCvArchs) -> Vec<Problem> {
    let label =
        Vec::from_iter(archs.settings.iter().map(Setting::format_assignment)).join(" with ");
    let edits = checker.suggest_arch_list(&archs.list).map(|list| {
        archs.locations.clone().map(|(kind, location)| {
            let targets = list.iter_targets().filter(|target| target.kind == kind);
            let numbers = Vec::from_iter(targets.map(|target| target.arch.capability.to_string()));
            CommandLineEdit::Set(location, numbers.join(";"))
        })
    });
    let create_problem = |diagnostic| Problem::new(diagnostic, edits.iter().flatten().cloned());
    checker.check_arch_list(&label, &archs.list).into_iter().map(create_problem).collect()
}

fn check_required_library(
    checker: &BuildChecker<'_>,
    toolkit: &Installation,
    &RequiredLibrary { spec, line_number, is_linked, uses_find_cuda }: &RequiredLibrary,
) -> Option<Problem> {
    let library = checker.selection.select_component(spec);
    if library.get_selected().is_some() {
        return None;
    }
    let message = format!(
        "CMakeLists.txt:{line_number} requires {}, which {toolkit} does not have",
        spec.title
    );
    let effect = match uses_find_cuda {
        true => format!("CMake fails, because CUDA_{}_LIBRARY is \"set to NOTFOUND\"", spec.stem),
        false => format!("CMake fails with \"CUDA::{} but the target was not found\"", spec.stem),
    };
    let fixes = FixBuilder::for_selection(checker.selection).provide_component(
        spec,
        None,
        toolkit.cuda.as_ref()?,
    );
    let subject = Subject::Component(spec.name.to_owned());
    // CMake may find a copy that belongs to another toolkit.
    let certainty = Certainty::certain_if(is_linked && library.candidates.is_empty());
    let diagnostic = Diagnostic::new(&CMAKE_REQUIRED_LIBRARY_MISSING, subject, message);
    Some(diagnostic.limit_certainty(certainty).with_evidence([effect]).with_fixes(fixes).into())
}

/// Reports that `toolkit` does not have the version that `find_package` requires.
fn check_required_version(
    checker: &BuildChecker<'_>,
    toolkit: &Installation,
    RequiredVersion { release, is_exact, file, line_number, is_certain }: &RequiredVersion,
) -> Option<Problem> {
    let is_accepted = |toolkit: &Installation| {
        let ordering = toolkit.cuda.as_ref()?.cmp_shared(release);
        Some(if *is_exact { ordering.is_eq() } else { ordering.is_ge() })
    };
    if is_accepted(toolkit)? {
        return None;
    }
    let requirement = format!("CUDA {release} {}", if *is_exact { "exactly" } else { "or later" });
    let (location, subject) = (format!("{file}:{line_number}"), create_toolkit_subject(toolkit));
    if !is_certain {
        let cause = format!(
            "it requires {requirement}, but the call may be skipped or find another toolkit than {toolkit}"
        );
        return checker.config.run_invocation.is_none().then(|| {
            create_unchecked_diagnostic(&BUILD_FILE_NOT_CHECKED, subject, location, cause).into()
        });
    }
    let message = format!("{location} requires {requirement}, but CMake would find {toolkit}");
    let diagnostic = Diagnostic::new(&CMAKE_REQUIRED_VERSION_MISMATCH, subject, message)
        .with_fixes([Fix::instruct(format!("install or select {requirement}"))]);
    let edits = checker
        .find_complete_toolkit()
        .filter(|other| is_accepted(other) == Some(true))
        .map_or_default(|other| checker.create_toolkit_edits(other));
    Some(Problem::new(diagnostic, edits))
}

fn check_nvtx_library(checker: &BuildChecker<'_>, toolkit: &Installation) -> Option<Problem> {
    let version = checker.facts.cmake_version.as_ref()?;
    if !checker.facts.is_nvtx_library_missing || *version >= Version::new(&[3, 25, 2]) {
        return None;
    }
    let message =
        format!("FindCUDAToolkit of CMake {version} fails, because {toolkit} has no libnvToolsExt");
    let diagnostic = Diagnostic::new(&CMAKE_REQUIRES_NVTX_LIBRARY, create_cmake_subject(), message)
        .with_fixes([create_upgrade_fix(checker)]);
    // The symlink prefix of these toolkits contains a stub of the library.
    let has_prefix = matches!(toolkit.origin, Origin::Pip | Origin::Conda | Origin::Store);
    Some(Problem::new(diagnostic, has_prefix.then_some(CommandLineEdit::WrapWithRun)))
}

/// Reports a missing cuRAND header, which clang includes in every CUDA file.
fn check_curand_header(checker: &BuildChecker<'_>, toolkit: &Installation) -> Option<Problem> {
    if !checker.facts.is_curand_header_missing {
        return None;
    }
    let (spec, cuda) = (components::find_by_name("curand")?, toolkit.cuda.as_ref()?);
    let message = format!(
        "clang needs cuRAND's {CLANG_CURAND_HEADER} for every CUDA file, and {toolkit} does not have it"
    );
    let subject = Subject::Component(spec.name.to_owned());
    let diagnostic = Diagnostic::new(&CLANG_CURAND_HEADER_MISSING, subject, message)
        .limit_certainty(Certainty::Likely)
        .with_fixes(
            FixBuilder::for_selection(checker.selection).provide_component(spec, None, cuda),
        );
    Some(diagnostic.into())
}
