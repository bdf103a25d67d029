//! Rules for a configured build directory: its generated flags, its toolkit and its failed searches.

use crate::check::build_config::FailedSearch;
use cudascout_core::{
    ArchList, Certainty, Code, Diagnostic, Fix, Syntax,
    arch::ArchSetting,
    diagnostic::Subject,
    rules::FixBuilder,
    text::{format_count, format_list},
};

use super::{BuildChecker, Problem};
use crate::{
    check::{
        build_tool::BuildTool,
        command_line::CommandLineEdit,
        generated::{CompileGroup, GeneratedBuild},
        reader::create_unchecked_diagnostic,
        tools::cmake::input::FRESH_FLAG,
    },
    rule_catalog::{
        BUILD_FILE_NOT_CHECKED, CMAKE_CONFIGURED_WITHOUT_COMPONENT, CMAKE_TOOLKIT_CHANGED,
        MESON_TOOLKIT_CHANGED,
    },
};

impl BuildChecker<'_> {
    /// Returns the code that the commands of `group` produce, or `None` if that is unknown.
    fn get_group_archs(&self, group: &CompileGroup) -> Option<ArchList> {
        let support = self.get_arch_support();
        let target_list = self.create_target_arch_list();
        let is_wrapped = self.config.has_nvcc_wrapper && !group.uses_clang;
        let list = match &group.setting {
            ArchSetting::Unspecified if is_wrapped && !target_list.is_empty() => {
                return Some(target_list);
            }
            ArchSetting::Native if is_wrapped && !self.selection.runtime_target.is_local => {
                return Some(target_list);
            }
            ArchSetting::Unspecified => self.get_default_archs()?,
            ArchSetting::Native => self.get_native_archs().filter(|list| !list.is_empty())?,
            setting => setting.to_arch_list(support)?,
        };
        let is_supported = |arch| support.is_none_or(|support| support.can_build(arch));
        if !is_wrapped || list.get_archs().into_iter().all(is_supported) {
            return Some(list);
        }
        let supported_targets = list.iter_targets().filter(|target| is_supported(target.arch));
        Some(supported_targets.chain(target_list.iter_targets()).collect())
    }

    /// Returns the code that any command of `build` produces. Some files may be for one GPU only.
    pub(super) fn merge_generated_archs(&self, build: &GeneratedBuild) -> ArchList {
        let lists =
            Vec::from_iter(build.groups.iter().filter_map(|group| self.get_group_archs(group)));
        lists.iter().flat_map(ArchList::iter_targets).collect()
    }

    /// Checks that the toolkit supports the generated flags, and that their code runs on the GPUs.
    pub(super) fn check_generated_archs(&self) -> Vec<Problem> {
        let Some(build) = &self.config.generated_build else { return Vec::new() };
        let (directory, list) = (&build.directory, self.merge_generated_archs(build));
        let subject = || Subject::File(directory.to_string());
        let mut problems = Vec::new();
        let has_unknown_group =
            build.groups.iter().any(|group| self.get_group_archs(group).is_none());
        if has_unknown_group {
            let description = format!("the architecture list in {directory}");
            let cause = "it depends on a GPU or toolkit that was not detected";
            problems.push(
                create_unchecked_diagnostic(&BUILD_FILE_NOT_CHECKED, subject(), description, cause)
                    .into(),
            );
        }
        if list.is_empty() {
            return problems;
        }
        let required = self.suggest_arch_list(&list).unwrap_or_default();
        let edits = (self.config.arch_options.as_ref())
            .filter(|_| !required.is_empty())
            .map_or_default(|options| options.create_edits(&list, &required));
        let list_fix = (self.config.arch_options.as_ref())
            .and_then(|options| options.suggest_list_argument(&list, &required))
            .map(|argument| {
                Fix::add_arguments([argument]).with_comment("if the option accepts a list")
            });
        let label = format!("the architecture list in {directory}, {},", list.spelt(Syntax::Cmake));
        let command_count = build.groups.iter().map(|group| group.command_count).sum();
        let evidence = format!(
            "read from the generated flags of {}",
            format_count(command_count, "compile command")
        );
        let uses_nvcc = build.groups.iter().all(|group| !group.uses_clang);
        let uses_default =
            build.groups.iter().any(|group| group.setting == ArchSetting::Unspecified);
        let mut diagnostics = self.check_arch_list(&label, &list);
        // All unsupported architectures have the same fix, so they are reported once.
        if let [first, _, ..] = &mut diagnostics[..]
            && let Some(support) =
                self.get_arch_support().filter(|_| first.rule.code == Code::ArchUnsupported)
        {
            let unsupported = list.get_archs().into_iter().filter(|arch| !support.can_build(*arch));
            first
                .evidence
                .push(format!("the unsupported architectures are {}", format_list(unsupported)));
            diagnostics.truncate(1);
        }
        for diagnostic in diagnostics {
            let is_unsupported = diagnostic.rule.code == Code::ArchUnsupported;
            let is_fixed_by_run = uses_nvcc
                && self.config.run_invocation.is_none()
                && (is_unsupported || uses_default);
            let may_be_repaired = is_fixed_by_run && self.config.has_cached_wrapper;
            let is_certain =
                !may_be_repaired && (is_unsupported || (build.is_complete && !has_unknown_group));
            let mut diagnostic = (diagnostic.with_subject(subject()).with_evidence([&evidence]))
                .limit_certainty(Certainty::certain_if(is_certain));
            if may_be_repaired {
                let note = "this tree calls the nvcc wrapper of `run`, which corrects the flags unless --keep-arch was given";
                diagnostic.evidence.push(note.to_owned());
            }
            let mut edits = edits.clone();
            // The oldest architecture alone gives the other GPUs only PTX.
            if list_fix.is_some() && diagnostic.rule.code == Code::ArchJitOnly {
                edits.clear();
            }
            diagnostic.fixes.extend(list_fix.clone());
            if is_fixed_by_run && edits.is_empty() {
                edits.push(CommandLineEdit::WrapWithRun);
            } else if is_fixed_by_run {
                diagnostic.fixes.push(Fix::wrap_in_run());
            } else if edits.is_empty() && list_fix.is_none() {
                diagnostic.fixes.push(self.create_manual_arch_fix(build, &required));
            }
            problems.push(Problem::new(diagnostic, edits));
        }
        problems
    }

    fn create_manual_arch_fix(&self, build: &GeneratedBuild, required: &ArchList) -> Fix {
        if self.config.tool == Some(BuildTool::OnnxRuntime) {
            let cache = build.directory.join("CMakeCache.txt");
            return Fix::run_command(["cmake", "-E", "rm", cache.as_str()])
                .with_comment("it stores the earlier list; then repeat the command");
        }
        Fix::instruct(format!(
            "the project's build files set this list: change it there to {}",
            required.spelt(Syntax::Cmake)
        ))
    }

    /// Reports that the cached nvcc was replaced by another release after the configure step.
    pub(super) fn check_toolkit_change(&self) -> Option<Problem> {
        let (setting, configured_version) = self.config.configured_nvcc.as_ref()?;
        let (directory, path) =
            (self.config.build_directory.as_ref()?, self.machine.resolve_path(&setting.value));
        // Meson finds a bare name on `PATH` in every build.
        let on_path = self.selection.toolkit.filter(|_| setting.value == "nvcc");
        let current_version =
            (on_path.into_iter().chain(self.inventory.find_installations_at(&path)))
                .find_map(|toolkit| toolkit.find_component("nvcc")?.version.as_ref())?;
        let (configured, current) = (configured_version.release(), current_version.release());
        (configured != current).then(|| {
            let message = format!(
                "{directory} was configured with CUDA {configured}, but its nvcc is now CUDA {current}"
            );
            let subject = Subject::File(directory.to_string());
            if self.config.tool == Some(BuildTool::Meson) {
                let mut words = (self.config.run_invocation.clone())
                    .unwrap_or_else(|| ["cudascout", "run"].map(str::to_owned).into());
                words.retain(|word| word != "--");
                words.extend(["--", "meson", "setup", "--wipe", directory.as_str()].map(str::to_owned));
                let diagnostic = Diagnostic::new(&MESON_TOOLKIT_CHANGED, subject, message)
                    .limit_certainty(Certainty::Likely)
                    .with_evidence(["Meson keeps the headers and libraries that it detected first"])
                    .with_fixes([Fix::run_command(words).with_comment("in the source directory")]);
                return diagnostic.into();
            }
            let diagnostic = Diagnostic::new(&CMAKE_TOOLKIT_CHANGED, subject, message)
                .limit_certainty(Certainty::Likely)
                .with_evidence([
                    setting.format_assignment(),
                    "CMake keeps the version that it detected first, and objects of both releases may be linked together".to_owned(),
                    "--fresh also discards the cached -D options, so pass them again".to_owned(),
                ]);
            Problem::new(diagnostic, [CommandLineEdit::for_flag(FRESH_FLAG)])
        })
    }

    /// Reports each component that the configure step did not find.
    pub(super) fn check_failed_searches(&self) -> impl Iterator<Item = Problem> {
        self.config.failed_searches.iter().map(|FailedSearch { spec, entry_name, option_name }| {
            let title = if spec.name == "nvcc" { "CUDA" } else { spec.title };
            let message = format!(
                "the configure step did not find {title}, and the project is built without it"
            );
            let subject = Subject::Component(spec.name.to_owned());
            let diagnostic = Diagnostic::new(&CMAKE_CONFIGURED_WITHOUT_COMPONENT, subject, message)
                .limit_certainty(Certainty::Likely)
                .with_evidence([format!("{entry_name} in CMakeCache.txt is NOTFOUND")]);
            let fix_builder = FixBuilder::for_selection(self.selection);
            let cuda = (self.selection.toolkit.and_then(|toolkit| toolkit.cuda.clone()))
                .or_else(|| fix_builder.select_default_release());
            let fixes = match self.selection.select_component(spec).get_selected() {
                Some(selected) => vec![Fix::instruct(format!(
                    "{} is installed: pass its location with -D{entry_name}",
                    selected.component.path
                ))],
                None => {
                    cuda.map_or_default(|cuda| fix_builder.provide_component(spec, None, &cuda))
                }
            };
            let disabling_fix = option_name.as_ref().map(|name| {
                Fix::add_arguments([format!("-D{name}=OFF")])
                    .with_comment(format!("if {title} is not needed"))
            });
            diagnostic.with_fixes(fixes).with_fixes(disabling_fix).into()
        })
    }
}
