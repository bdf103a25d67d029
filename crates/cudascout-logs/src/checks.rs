//! The `check` statements of the catalog: rules that determine the cause of a line from the facts.

use cudascout_core::{
    Certainty, Code, Diagnostic, Fix, Version,
    arch::{Capability, ToolkitSupport},
    diagnostic::{Impact, Subject},
    host::HostPath,
    inventory::{Component, FileDefect},
    rules::{self, arch::BuildArchList, catalog as core_rules},
    tables::components::{ComponentSpec, LibraryName},
};

use crate::{
    catalog::Role,
    facts::Facts,
    keyword_classifier::has_cuda_keyword,
    line_match::LineMatch,
    record::Phase,
    rule_catalog::{
        COMPILER_TEST_FAILED_FOR_NEWER_GPU, HEADER_NOT_ON_INCLUDE_PATH, HEADER_PACKAGE_MISSING,
        INSTALLED_LIBRARY_NOT_FOUND, TEST_FAILED_WITH_OLD_ARCH_LIST,
    },
    timeline::Problem,
};

/// The lowest compute capability with half precision arithmetic.
const MIN_HALF_PRECISION_CAPABILITY: Capability = Capability::from_number(53);

/// Whether `header` is installed together with the main header of `spec`. `get_component` assigns
/// every unknown header to the CUDA runtime, and cuDNN's front end is a separate project.
fn provides_header(spec: &ComponentSpec, header: &str) -> bool {
    const RUNTIME_HEADER_PREFIXES: &str = "builtin_types channel_descriptor cooperative_groups \
        cuComplex cuda.h cuda_awbarrier cuda_bf16 cuda_device_runtime cuda_fp cuda_gl_interop \
        cuda_occupancy cuda_pipeline cuda_runtime cudaGL cudaTypedefs device_ driver_ host_ \
        library_types math_ mma.h sm_ surface_ texture_ vector_";
    match spec.name {
        "cudart" => RUNTIME_HEADER_PREFIXES.split(' ').any(|prefix| header.starts_with(prefix)),
        _ => !header.starts_with("cudnn_frontend"),
    }
}

/// Whether `copy`, an installed copy of `spec`, has the version that `file_name` requires.
fn has_required_version(copy: &Component, spec: &ComponentSpec, file_name: &str) -> bool {
    let parse_version = |file_name: &str| LibraryName::parse(file_name)?.parse_version();
    let installed = parse_version(copy.path.get_file_name()).or(copy.version.clone());
    parse_version(file_name).zip(installed).is_none_or(|(required, installed)| {
        let is_versioned_by_major = required.major() >= 11 || spec.name == "cudnn";
        required.agrees_with(&installed)
            || (is_versioned_by_major && required.major() == installed.major())
    })
}

/// Passes `library`, a file of `copy`, to the build. If `line` is the error of a CMake Find module,
/// sets the variables that it lists as missing.
fn suggest_link_arguments(line: &LineMatch, copy: &Component, library: &HostPath) -> Fix {
    let missing_variables =
        line.text.split_once("(missing: ").and_then(|(_, rest)| rest.split(')').next());
    let format_definition = |name: &str| {
        let value = match name {
            _ if name.contains("_INCLUDE") => copy.include_dir.as_ref()?,
            _ if name.contains("_LIBRAR") => library,
            _ => return None,
        };
        Some(format!("-D{name}={value}"))
    };
    let definitions = Vec::from_iter(
        missing_variables.unwrap_or_default().split(' ').filter_map(format_definition),
    );
    if definitions.is_empty() {
        Fix::add_arguments([library]).with_comment("add this library to the link command")
    } else {
        Fix::add_arguments(definitions)
    }
}

impl Facts<'_> {
    /// Runs the check `name` for `line`. Returns `None` unless the facts determine the cause.
    pub fn run_check(&self, name: &str, line: &LineMatch) -> Option<Diagnostic> {
        match name {
            "gpu-access" => {
                rules::machine::check_gpu_access(self.selection?.inventory).into_iter().next()
            }
            "driver-installed" => self.check_driver_installed(),
            "driver-version" => self.check_driver_version(line),
            "arch-list" => self.check_logged_arch_list().into_iter().find(|diagnostic| {
                diagnostic.is_certain() && diagnostic.rule.code != Code::ArchJitOnly
            }),
            "test-arch-list" => self.check_arch_list_of_failed_test(),
            "toolkit-gpu-support" => self.check_toolkit_gpu_support(),
            "cudnn-support" => self.check_cudnn_support(),
            "runtime-library" => (self.check_library_release(line))
                .or_else(|| self.check_framework_library(line))
                .or_else(|| self.check_runtime_library(line)),
            "build-library" => match line.get_capture("header") {
                Some(header) => self.check_build_header(header, line),
                None => self.check_build_library(line),
            },
            _ => panic!("unknown check in the log catalog: {name}"),
        }
    }

    /// Runs the rules of `doctor` on the GPUs, the driver and the CUDA version that the log shows, for
    /// a run-time error of CUDA that does not state its cause.
    pub fn check_logged_stack(&self, problem: &Problem) -> Option<Diagnostic> {
        let Problem { entry, line, .. } = problem;
        let is_open = (Role::Symptom..=Role::UnknownError).contains(&entry.role)
            && entry.role != Role::Degradation;
        let is_driver_call = line.origin.phase == Phase::Run
            && line.captures.is_empty()
            && has_cuda_keyword(&line.text);
        let cuda = self
            .logged_runtime_version
            .as_ref()
            .filter(|_| is_open && is_driver_call && problem.is_cuda_related())?;
        self.check_release_gpus(cuda, line).or_else(|| self.check_driver_version(line))
    }

    /// Reports that the library that `line` failed to load belongs to CUDA releases that support
    /// none of the GPUs, so that installing it would not help.
    fn check_library_release(&self, line: &LineMatch) -> Option<Diagnostic> {
        let releases = line.get_release_range()?;
        self.check_release_gpus(releases.end(), line)
            .and(self.check_release_gpus(releases.start(), line))
    }

    /// Reports that the release `cuda`, which the program of `line` uses, supports none of the GPUs.
    fn check_release_gpus(&self, cuda: &Version, line: &LineMatch) -> Option<Diagnostic> {
        let support = ToolkitSupport::for_release(cuda);
        let diagnostics =
            rules::arch::check_toolkit_gpu_support(support, &self.runtime_target, self.fix_builder);
        let mut capabilities = self.runtime_target.iter_capabilities();
        let supports_any_gpu =
            capabilities.any(|(_, capability)| support.find_best_capability(capability).is_some());
        let diagnostic = diagnostics.into_iter().next().filter(|_| !supports_any_gpu)?;
        let fixes = self.suggest_compatible_build(line);
        Some(if fixes.is_empty() { diagnostic } else { Diagnostic { fixes, ..diagnostic } })
    }

    fn check_driver_installed(&self) -> Option<Diagnostic> {
        let hardware = self.selection?.inventory.hardware.as_ref().filter(|hardware| {
            hardware.driver.version.is_none() && hardware.driver.find_real_library().is_none()
        })?;
        let message = "this machine has no NVIDIA driver";
        let diagnostic =
            Diagnostic::new(&core_rules::DRIVER_NOT_INSTALLED, Subject::Driver, message);
        Some(if hardware.are_devices_known && hardware.gpus.is_empty() {
            diagnostic
                .with_evidence(["it also has no NVIDIA GPU"])
                .with_fixes([Fix::instruct("run the program on a machine with an NVIDIA GPU")])
        } else {
            diagnostic.with_fixes([self.fix_builder.install_driver(None, true)])
        })
    }

    fn check_driver_version(&self, line: &LineMatch) -> Option<Diagnostic> {
        let (cuda, target) = (self.runtime_version.as_ref()?, &self.runtime_target);
        let label = format!("CUDA {}", cuda.release());
        let diagnostic = rules::driver::check_cuda_support(&label, cuda, target)?;
        Some(if self.find_framework(line).is_some() {
            // A framework includes its own CUDA runtime, so another toolkit has no effect.
            diagnostic
                .with_fixes(self.suggest_compatible_build(line))
                .with_fixes(rules::driver::suggest_newer_driver(cuda, target, self.fix_builder))
        } else {
            diagnostic.with_fixes(rules::driver::suggest_toolkit_or_driver(
                cuda,
                target,
                self.fix_builder,
            ))
        })
    }

    fn check_cudnn_support(&self) -> Option<Diagnostic> {
        let logged = self.scan_result.iter_fact_values("cudnn").find_map(Version::leading)?;
        let is_packed = logged.major() > 100;
        let cudnn = if is_packed { Version::from_cudnn_code(logged.major()) } else { logged };
        let cuda = self.runtime_version.as_ref()?;
        rules::library::check_cudnn_support(&cudnn, cuda, &self.runtime_target, self.fix_builder)
    }

    /// Checks whether the toolkit's support for the GPU explains a failed compiler test.
    fn check_toolkit_gpu_support(&self) -> Option<Diagnostic> {
        let (support, target) = (self.get_arch_support()?, &self.runtime_target);
        let diagnostics = rules::arch::check_toolkit_gpu_support(support, target, self.fix_builder);
        let diagnostic = diagnostics.into_iter().next()?;
        if diagnostic.rule.code != Code::ArchJitOnly {
            return Some(diagnostic);
        }
        // PTX would run on this GPU, but the failed test compiles for its exact architecture.
        let message = format!(
            "CUDA {} is older than {}, so nvcc does not support the GPU's architecture",
            support.cuda.release(),
            match target.gpus.as_slice() {
                [gpu] => gpu.to_string(),
                _ => "one of the GPUs".to_owned(),
            }
        );
        Some(
            Diagnostic::new(&COMPILER_TEST_FAILED_FOR_NEWER_GPU, diagnostic.subject, message)
                .with_evidence(diagnostic.evidence)
                .with_fixes(diagnostic.fixes),
        )
    }

    /// Checks the logged architecture list against the GPUs and the driver.
    fn check_logged_arch_list(&self) -> Vec<Diagnostic> {
        let Some(logged) = &self.logged_archs else { return Vec::new() };
        let build = BuildArchList {
            setting: &logged.setting_label,
            list: &logged.list,
            support: self.get_arch_support(),
            uses_half_precision: ["onnxruntime", "onnxruntime-build"]
                .iter()
                .any(|entry_id| self.scan_result.has_match(entry_id)),
        };
        let corrected_list = build.suggest_arch_list(&self.runtime_target);
        let fix = corrected_list.map(|list| self.create_arch_list_fix(&list));
        let add_context = |diagnostic: Diagnostic| {
            // A slow start does not prove the cause of a failure.
            let is_only_slow = diagnostic.impact == Impact::Performance;
            let diagnostic = diagnostic
                .limit_certainty(if is_only_slow { Certainty::Likely } else { Certainty::Certain })
                .with_evidence([logged.line.format_evidence()])
                .with_fixes(fix.clone());
            Diagnostic { subject: Subject::Variable(logged.setting_name.to_owned()), ..diagnostic }
        };
        // The program was built, so the toolkit accepted the list, whichever version the log shows.
        build
            .check_targets(&self.runtime_target)
            .into_iter()
            .filter(|diagnostic| diagnostic.rule.code != Code::ArchUnsupported)
            .map(add_context)
            .collect()
    }

    /// Reports a logged architecture list that does not support the GPU or has no half precision.
    pub fn check_arch_list_of_failed_test(&self) -> Option<Diagnostic> {
        let logged = self.logged_archs.as_ref()?;
        let archs = logged.list.get_archs();
        let lacks_half_precision =
            archs.iter().all(|arch| arch.capability < MIN_HALF_PRECISION_CAPABILITY);
        if self.runtime_target.iter_capabilities().next().is_some() {
            return self.check_logged_arch_list().into_iter().find(|diagnostic| {
                diagnostic.is_certain()
                    || (lacks_half_precision && diagnostic.certainty == Certainty::Likely)
            });
        }
        let message = format!(
            "{} leaves a newer GPU with only old PTX, which has no half precision",
            logged.setting_label
        );
        let fixes = [
            Fix::run_command(["cudascout", "arch"])
                .with_comment("prints the list for this machine's GPU; rebuild with it"),
            Fix::instruct("cudascout explain --gpu NAME LOG")
                .with_comment("checks the list for the GPU of another machine"),
        ];
        let subject = Subject::Variable(logged.setting_name.to_owned());
        lacks_half_precision.then(|| {
            Diagnostic::new(&TEST_FAILED_WITH_OLD_ARCH_LIST, subject, message)
                .limit_certainty(Certainty::Likely)
                .with_evidence([logged.line.format_evidence()])
                .with_fixes(fixes)
        })
    }

    /// Returns the installed copies of the component of `line`: selected ones first, inactive last.
    /// Omits the copies for another major version than `cuda`.
    fn list_installed_copies(
        &self,
        line: &LineMatch,
        cuda: Option<&Version>,
    ) -> Option<Vec<&Component>> {
        let (spec, selection) = (line.get_component()?, self.selection?);
        let needs_header = line.get_capture("header").is_some();
        let mut copies = Vec::from_iter(selection.inventory.iter_copies(spec.name));
        copies.retain(|(_, copy)| needs_header || !copy.is_header_only());
        copies.retain(|(installation, copy)| {
            let built_for = copy.built_for_cuda.as_ref().or(installation.cuda.as_ref());
            built_for.zip(cuda).is_none_or(|(built_for, cuda)| built_for.major() == cuda.major())
        });
        copies.sort_by_key(|(installation, _)| {
            (!selection.is_selected(installation), selection.inventory.is_inactive(installation))
        });
        Some(copies.into_iter().map(|(_, copy)| copy).collect())
    }

    /// Determines why the library of `line` does not load: it is missing, has another version, is
    /// damaged, or is not on the loader's search path.
    fn check_runtime_library(&self, line: &LineMatch) -> Option<Diagnostic> {
        let (file_name, spec) = (line.get_capture("lib")?, line.get_component()?);
        let copies = self.list_installed_copies(line, None)?;
        let subject = Subject::Component(spec.name.to_owned());
        let matching_copy = copies
            .iter()
            .filter(|copy| has_required_version(copy, spec, file_name))
            .min_by_key(|copy| copy.defect.is_some());
        let diagnostic = match (matching_copy, copies.first()) {
            (None, None) => {
                let title = spec.title.trim_prefix("the ");
                let message = format!("{file_name} is required, and this machine has no {title}");
                Diagnostic::new(&core_rules::DEPENDENCY_MISSING, subject, message)
            }
            (None, Some(other_copy)) => {
                let rule = match line.get_release_range() {
                    Some(_) => &core_rules::DEPENDENCY_CUDA_MISMATCH,
                    None => &core_rules::DEPENDENCY_MAJOR_MISMATCH,
                };
                let label = other_copy.format_label();
                let message = format!("{file_name} is required, but this machine has {label}");
                Diagnostic::new(rule, subject, message).with_evidence([other_copy.path.as_str()])
            }
            (Some(copy), _) if let Some(defect) = &copy.defect => {
                let rule = match defect {
                    FileDefect::WrongPlatform(_) => &core_rules::LIBRARY_WRONG_PLATFORM,
                    _ => &core_rules::LIBRARY_DAMAGED,
                };
                Diagnostic::new(rule, subject, format!("{} cannot be used: {defect}", copy.path))
            }
            // The loader finds it now, so the machine does not show the cause.
            (Some(copy), _) if copy.loader_resolved_path.is_some() => return None,
            (Some(copy), _) => {
                let (directory, variable) =
                    (copy.path.get_parent_or_root(), self.os.get_loader_variable());
                let message =
                    format!("{file_name} is installed in {directory}, which is not on {variable}");
                return Some(
                    Diagnostic::new(&core_rules::LIBRARY_OUTSIDE_LOADER_PATH, subject, message)
                        .with_evidence([copy.path.as_str()])
                        .with_fixes([Fix::prepend_directories(variable, [directory])]),
                );
            }
        };
        Some(diagnostic.with_fixes(self.suggest_library_install(line)))
    }

    /// Locates `header`, which the compiler did not find, on the machine.
    fn check_build_header(&self, header: &str, line: &LineMatch) -> Option<Diagnostic> {
        let spec = line.get_component().filter(|spec| provides_header(spec, header))?;
        let subject = Subject::Component(spec.name.to_owned());
        let copies = self.list_installed_copies(line, self.cuda_version.as_ref())?;
        let Some(copy) = copies.iter().find(|copy| copy.include_dir.is_some()) else {
            let toolkit = self.selection?.toolkit.filter(|_| spec.is_header())?;
            let message = format!("{toolkit} does not have {header}, which is a separate package");
            let fixes = self.suggest_library_install(line);
            return Some(
                Diagnostic::new(&HEADER_PACKAGE_MISSING, subject, message).with_fixes(fixes),
            );
        };
        let directory = if copy.is_header_only() && !line.contains_text("nvtx3/") {
            copy.path.get_parent_or_root()
        } else {
            copy.include_dir.clone()?
        };
        let message = format!(
            "{header} is installed in {directory}, which is not on the build's include path"
        );
        let fixes = [Fix::add_arguments([format!("-I{directory}")]), Fix::wrap_in_run()];
        Some(Diagnostic::new(&HEADER_NOT_ON_INCLUDE_PATH, subject, message).with_fixes(fixes))
    }

    /// Locates the library of `line`, which the build did not find, on the machine.
    fn check_build_library(&self, line: &LineMatch) -> Option<Diagnostic> {
        let copies = self.list_installed_copies(line, self.cuda_version.as_ref())?;
        let copy = copies.iter().find(|copy| copy.defect.is_none())?;
        let library = copy.link_library.as_ref().unwrap_or(&copy.path);
        let subject = Subject::Component(line.get_component()?.name.to_owned());
        let message = format!("the build cannot find {}, which is installed", copy.format_label());
        Some(
            Diagnostic::new(&INSTALLED_LIBRARY_NOT_FOUND, subject, message)
                .with_evidence([copy.path.as_str()])
                .with_fixes([suggest_link_arguments(line, copy, library), Fix::wrap_in_run()]),
        )
    }
}
