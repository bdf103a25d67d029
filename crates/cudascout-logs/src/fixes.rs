//! Builds typed fixes from the `fix` and `diagnose` statements of the catalog.

use cudascout_core::{
    Fix, Version,
    arch::{Arch, ArchSetting, CodeTarget, Syntax},
    catalog::FrameworkName,
    diagnostic::{Action, CommandEdit, PackageChange, PackageManager, PackageOperation},
    inventory::Installation,
    rules::driver,
    tables::{architectures, components},
    version::VersionRequest,
};

use crate::{facts::Facts, line_match::LineMatch, templates::fill_placeholders};

/// A parsed `fix` or `diagnose` statement, with unfilled placeholders.
pub struct FixTemplate<'a> {
    body: FixBody<'a>,
    comment: Option<&'a str>,
}

enum FixBody<'a> {
    /// `manual TEXT`
    Manual(&'a str),
    /// `computed NAME`
    Computed(ComputedFix),
    /// `KIND ARGUMENT… && KIND ARGUMENT…`
    Steps(Vec<(StepKind, Vec<String>)>),
}

#[derive(Clone, Copy)]
enum StepKind {
    SetVariable,
    AppendNvccFlags,
    UnsetVariables,
    PrependDirectories,
    PipInstall,
    CondaInstall,
    AptInstall,
    RunCommand,
    AddArguments,
    DefineCmakeVariables,
    WrapInRun,
}

/// A list of alternative fixes that depends on the facts.
#[derive(Clone, Copy)]
pub enum ComputedFix {
    InstallDriver,
    NewerDriver,
    InstallFramework(FrameworkName),
    CompatibleBuild,
    InstallLibrary,
    LoadLibraryWheel,
    RebuildExtension,
    InstallToolkit,
    SelectedToolkit,
    OlderToolkit,
    NewerToolkit,
    Cuda12Toolkit,
    Nvtx2Toolkit,
    InstallNvmlHeaders,
    RequiredToolkit,
    MinimumToolkit,
    ToolkitForArch,
    TargetArchList,
    CorrectedArchList,
    SupportedArchList,
}

impl ComputedFix {
    fn parse_name(name: &str) -> Option<Self> {
        Some(match name {
            "install-driver" => Self::InstallDriver,
            "newer-driver" => Self::NewerDriver,
            "compatible-build" => Self::CompatibleBuild,
            "install-library" => Self::InstallLibrary,
            "load-library-wheel" => Self::LoadLibraryWheel,
            "rebuild-extension" => Self::RebuildExtension,
            "install-toolkit" => Self::InstallToolkit,
            "selected-toolkit" => Self::SelectedToolkit,
            "older-toolkit" => Self::OlderToolkit,
            "newer-toolkit" => Self::NewerToolkit,
            "cuda-12-toolkit" => Self::Cuda12Toolkit,
            "nvtx-2-toolkit" => Self::Nvtx2Toolkit,
            "install-nvml-headers" => Self::InstallNvmlHeaders,
            "required-toolkit" => Self::RequiredToolkit,
            "minimum-toolkit" => Self::MinimumToolkit,
            "toolkit-for-arch" => Self::ToolkitForArch,
            "target-arch-list" => Self::TargetArchList,
            "corrected-arch-list" => Self::CorrectedArchList,
            "supported-arch-list" => Self::SupportedArchList,
            _ => Self::InstallFramework(FrameworkName::from_name(name.strip_prefix("install-")?)?),
        })
    }
}

impl<'a> FixTemplate<'a> {
    /// Parses `text`. Returns `None` for an unknown kind or a wrong number of arguments.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (body, comment) =
            text.split_once("  # ").map_or((text, None), |(body, comment)| (body, Some(comment)));
        let body = match body.split_once(' ') {
            Some(("manual", instruction)) => FixBody::Manual(instruction),
            Some(("computed", name)) => FixBody::Computed(ComputedFix::parse_name(name)?),
            _ => {
                let words = shlex::split(body)?;
                let steps = words.split(|word| word == "&&").map(parse_step);
                FixBody::Steps(steps.collect::<Option<_>>()?)
            }
        };
        Some(Self { body, comment })
    }
}

fn parse_step(words: &[String]) -> Option<(StepKind, Vec<String>)> {
    let (name, arguments) = words.split_first()?;
    let kind = match (name.as_str(), arguments.len()) {
        ("set", 2) => StepKind::SetVariable,
        ("nvcc", 1..) => StepKind::AppendNvccFlags,
        ("unset", 1..) => StepKind::UnsetVariables,
        ("prepend", 2..) => StepKind::PrependDirectories,
        ("pip", 1..) => StepKind::PipInstall,
        ("conda", 1..) => StepKind::CondaInstall,
        ("apt", 1..) => StepKind::AptInstall,
        ("run", 1..) => StepKind::RunCommand,
        ("arguments", 1..) => StepKind::AddArguments,
        ("cmake", 1..) => StepKind::DefineCmakeVariables,
        ("wrap", _) => StepKind::WrapInRun,
        _ => return None,
    };
    Some((kind, arguments.to_vec()))
}

fn create_install_fix(manager: PackageManager, packages: Vec<String>, options: &[&str]) -> Fix {
    let options = options.iter().map(|&option| option.to_owned()).collect();
    PackageChange { manager, operation: PackageOperation::Install, packages, options }.into()
}

/// Converts `cudascout install nvcc OPTION…` to `cudascout run --install OPTION…`. A toolkit in the
/// store is not on `PATH`, and `run` without `--cuda` may still prefer the one that failed.
fn install_through_run(action: &mut Action) {
    if let Action::InstallStack { arguments } = action
        && arguments.first().is_some_and(|name| name == "nvcc")
    {
        arguments[0] = "--install".to_owned();
        *action = Action::EditCommand(CommandEdit::WrapInRun { options: arguments.clone() });
    }
}

impl Facts<'_> {
    /// Returns the fixes of the statement `text` for `line`: none if a placeholder is unknown, and
    /// possibly several for a computed fix.
    pub fn create_fixes(&self, text: &str, line: &LineMatch) -> Vec<Fix> {
        let template =
            FixTemplate::parse(text).unwrap_or_else(|| panic!("invalid catalog fix: {text}"));
        self.fill_fix_template(&template, line).unwrap_or_default()
    }

    fn fill_fix_template(&self, template: &FixTemplate<'_>, line: &LineMatch) -> Option<Vec<Fix>> {
        let mut fixes = match &template.body {
            FixBody::Manual(instruction) => {
                // An instruction may be pasted into a shell, and `Shell` does not quote it.
                let shell = self.fix_builder.get_shell();
                let quote_value = |name: &str| {
                    Some(shell.quote_argument(&self.resolve_value(name, line)?).into_owned())
                };
                vec![Fix::instruct(fill_placeholders(instruction, quote_value)?)]
            }
            FixBody::Computed(kind) => {
                let mut fixes = self.compute_fixes(*kind, line)?;
                // The catalog lists `install-toolkit` after `wrap --install`.
                if !matches!(kind, ComputedFix::InstallToolkit) {
                    fixes.iter_mut().flat_map(|fix| &mut fix.actions).for_each(install_through_run);
                }
                fixes
            }
            FixBody::Steps(steps) => {
                let steps = steps.iter().map(|(kind, arguments)| {
                    let arguments = arguments.iter().map(|word| self.expand_template(word, line));
                    Some(self.create_step(*kind, arguments.collect::<Option<_>>()?))
                });
                vec![steps.collect::<Option<Fix>>()?]
            }
        };
        if let Some(comment) = template.comment {
            let comment = self.expand_template(comment, line)?;
            fixes.iter_mut().for_each(|fix| fix.comment = Some(comment.clone()));
        }
        Some(fixes)
    }

    fn create_step(&self, kind: StepKind, arguments: Vec<String>) -> Fix {
        match kind {
            StepKind::SetVariable => Fix::set_variable(&arguments[0], &arguments[1]),
            StepKind::AppendNvccFlags => self.append_nvcc_flags(&arguments),
            StepKind::UnsetVariables => {
                arguments.iter().map(|name| Fix::unset_variable(name)).collect()
            }
            StepKind::PrependDirectories => {
                Fix::prepend_directories(&arguments[0], &arguments[1..])
            }
            StepKind::PipInstall => {
                let (options, packages): (Vec<_>, Vec<_>) =
                    arguments.into_iter().partition(|argument| argument.starts_with('-'));
                self.fix_builder.install_wheels_with_options(packages, &options)
            }
            // `FixBuilder` may create a new environment, but these packages complete the failed one.
            StepKind::CondaInstall => {
                let program = self.fix_builder.get_conda_program().to_owned();
                let manager = PackageManager::Conda { program, prefix: None };
                create_install_fix(manager, arguments, &["-c", "conda-forge"])
            }
            StepKind::AptInstall => create_install_fix(PackageManager::Apt, arguments, &[]),
            StepKind::RunCommand => Fix::run_command(arguments),
            StepKind::AddArguments => Fix::add_arguments(arguments),
            StepKind::DefineCmakeVariables => self.define_cmake_variables(arguments),
            StepKind::WrapInRun => CommandEdit::WrapInRun { options: arguments }.into(),
        }
    }

    /// Returns the alternatives of `kind` for `line`, or `None` if a required fact is unknown.
    pub fn compute_fixes(&self, kind: ComputedFix, line: &LineMatch) -> Option<Vec<Fix>> {
        let target = &self.runtime_target;
        let builder = self.fix_builder.with_target(target);
        Some(match kind {
            ComputedFix::InstallDriver => vec![builder.install_driver(None, true)],
            ComputedFix::NewerDriver => match &self.runtime_version {
                Some(cuda) => vec![driver::suggest_newer_driver(cuda, target, builder)?],
                None => vec![Fix::instruct(
                    "install a newer driver from https://www.nvidia.com/drivers",
                )],
            },
            ComputedFix::InstallFramework(name) => self.suggest_framework_install(name),
            ComputedFix::CompatibleBuild => self.suggest_compatible_build(line),
            ComputedFix::InstallLibrary => self.suggest_library_install(line),
            ComputedFix::LoadLibraryWheel => vec![self.suggest_library_wheel(line)?],
            ComputedFix::RebuildExtension => vec![self.suggest_extension_rebuild(line)?],
            ComputedFix::InstallToolkit => builder.install_toolkit(
                &self.cuda_version.clone().or_else(|| builder.select_default_release())?,
            ),
            ComputedFix::SelectedToolkit => {
                let toolkit = self.selection?.toolkit?;
                toolkit.find_usable_component("nvcc")?;
                vec![builder.switch_toolkit(toolkit)]
            }
            ComputedFix::OlderToolkit => {
                let release = target.driver.as_ref().and(builder.select_default_release());
                builder.suggest_other_toolkit(|_| true, release.as_ref())
            }
            ComputedFix::NewerToolkit => {
                let is_newer = |cuda: &Version| {
                    self.cuda_version.as_ref().is_none_or(|used| cuda.release() > used.release())
                };
                builder.suggest_other_toolkit(
                    |toolkit| toolkit.cuda.as_ref().is_some_and(is_newer),
                    builder.select_default_release().filter(is_newer).as_ref(),
                )
            }
            ComputedFix::Cuda12Toolkit => {
                let is_cuda_12 = |toolkit: &Installation| {
                    toolkit.cuda.as_ref().is_some_and(|cuda| cuda.major() == 12)
                };
                builder.suggest_other_toolkit(
                    is_cuda_12,
                    builder.select_release(&Version::new(&[12]).into()).as_ref(),
                )
            }
            ComputedFix::Nvtx2Toolkit => {
                let last_release = Version::new(&[12, 8]);
                let has_nvtx_2 = |toolkit: &Installation| {
                    toolkit.cuda.as_ref().is_some_and(|cuda| cuda.release() <= last_release)
                };
                builder.suggest_other_toolkit(has_nvtx_2, Some(&last_release))
            }
            ComputedFix::InstallNvmlHeaders => {
                let spec = components::find_by_name("nvml.h")?;
                let is_installed = self.selection.is_some_and(|selection| {
                    selection.select_component(spec).get_selected().is_some()
                });
                builder.install_component(
                    spec,
                    None,
                    self.cuda_version.as_ref().filter(|_| !is_installed)?,
                )
            }
            ComputedFix::RequiredToolkit => {
                let required: Version = line.parse_capture("required")?;
                let has_required_release = |toolkit: &Installation| {
                    toolkit.cuda.as_ref().is_some_and(|cuda| cuda.release() == required.release())
                };
                builder.suggest_other_toolkit(has_required_release, Some(&required))
            }
            ComputedFix::MinimumToolkit => {
                let minimum: Version = line.parse_capture("minimum")?;
                let bounds = VersionRequest::at_least(minimum.clone());
                // Each major version removes APIs. CUDA 12 is the oldest that can be installed.
                let nearest_major = Version::new(&[minimum.major().max(12)]);
                let release = (builder
                    .select_release(&bounds.clone().with_upper_bound(nearest_major)))
                .or_else(|| builder.select_release(&bounds));
                let is_sufficient = |toolkit: &Installation| {
                    toolkit.cuda.as_ref().is_some_and(|cuda| bounds.is_satisfied_by(cuda))
                };
                builder.suggest_other_toolkit(is_sufficient, Some(&release.unwrap_or(minimum)))
            }
            ComputedFix::ToolkitForArch => {
                self.suggest_toolkit_for_arch(line.parse_capture("arch")?)?
            }
            ComputedFix::TargetArchList => {
                let list = target.create_arch_list(self.get_arch_support());
                Vec::from_iter((!list.is_empty()).then(|| self.create_arch_list_fix(&list)))
            }
            ComputedFix::CorrectedArchList => {
                let text = ["name", "list", "arch"].iter().find_map(|name| line.get_capture(name));
                let list = match ArchSetting::parse(text?, Syntax::Cmake) {
                    Ok(setting) => setting.to_arch_list(None),
                    Err(error) => error.suggestion,
                };
                vec![self.create_arch_list_fix(&list?)]
            }
            ComputedFix::SupportedArchList => {
                let (arch, support) =
                    (line.parse_capture::<Arch>("arch")?, self.get_arch_support()?);
                let nearest = support
                    .find_best_capability(arch.capability)
                    .filter(|_| !support.can_build(arch) && target.gpus.is_empty())?;
                let targets = [CodeTarget::for_sass(nearest), CodeTarget::for_ptx(nearest)];
                vec![self.create_arch_list_fix(&targets.into_iter().collect())]
            }
        })
    }

    fn suggest_toolkit_for_arch(&self, arch: Arch) -> Option<Vec<Fix>> {
        let architecture = architectures::find_by_arch(arch)?;
        let builder = self.fix_builder.with_target(&self.runtime_target);
        let default_release = builder.select_default_release();
        let release = (default_release.as_ref())
            .filter(|release| architecture.is_supported_by(release))
            .or(architecture.last_toolkit.as_ref())
            .unwrap_or(&architecture.first_toolkit);
        let can_build_arch = |toolkit: &Installation| {
            toolkit.get_toolkit_support().is_some_and(|support| support.can_build(arch))
        };
        Some(builder.suggest_other_toolkit(can_build_arch, Some(release)))
    }
}
