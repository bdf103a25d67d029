//! Checks for builds without CUDA, damaged frameworks and incompatible packages.

use cudascout_core::{
    Certainty, Diagnostic, Fix, Version,
    catalog::{FrameworkName, find_framework_build},
    diagnostic::Subject,
    inventory::{FileDefect, GpuPackage, Package, PackageOverlap},
    rules::{InstallMode, WheelChange},
    text::format_list,
};

use super::{FrameworkChecker, GpuIntent, MISSING_SYMBOL_EVIDENCE, create_diagnostic};
use crate::{pep440, rule_catalog as catalog};

impl FrameworkChecker<'_> {
    pub(super) fn check_cpu_only_build(&self, framework: &GpuPackage) -> Option<Diagnostic> {
        let mut overlaps = self.packages.overlaps.iter();
        let has_overlap = overlaps.any(|overlap| overlap.packages.contains(&framework.package));
        if self.gpu_intent == GpuIntent::NoGpu || has_overlap {
            return None;
        }
        let is_intended = self.is_cpu_build_intended(framework);
        // An image with nvcc is intended for CUDA, even if it has no devices.
        let has_nvcc = (self.inventory.iter_toolkits())
            .any(|toolkit| toolkit.find_usable_component("nvcc").is_some());
        let certainty = match self.gpu_intent {
            _ if is_intended => Certainty::Possible,
            GpuIntent::Unknown if has_nvcc => Certainty::Likely,
            _ => self.get_cpu_fallback_certainty(),
        };
        let gpu = self.target.gpus.first().map_or("a GPU".to_owned(), ToString::to_string);
        let predicate =
            if framework.name == "jax" { "has no CUDA plugin" } else { "is built without CUDA" };
        let message = format!("{framework} {predicate}, so it cannot use {gpu}");
        let evidence = (framework.name == "torch" && has_nvcc && !is_intended).then_some(
            "building a CUDA extension also fails, with \"CUDA_HOME environment variable is not set\"",
        );
        Some(
            create_diagnostic(&catalog::FRAMEWORK_BUILT_WITHOUT_CUDA, framework, message)
                .limit_certainty(certainty)
                .with_evidence(evidence)
                .with_fixes(self.suggest_compatible_build(framework)),
        )
    }

    /// Whether there is evidence that the user chose the CPU build `framework`.
    fn is_cpu_build_intended(&self, framework: &GpuPackage) -> bool {
        let (name, package, gpus) =
            (framework.name.as_str(), &framework.package, &self.target.gpus);
        // Next to a CUDA framework, a CPU build is a data loader or a transitive dependency.
        let is_secondary = self.iter_cuda_frameworks().next().is_some()
            && (name != "torch"
                || pep440::find_local_label(&package.version)
                    .is_some_and(|label| label.starts_with("cpu")));
        is_secondary
            || package.name.ends_with("-cpu")
            || (name == "jax" && self.inventory.get_variable("JAX_PLATFORMS") == Some("cpu"))
            || (!gpus.is_empty() && gpus.iter().all(|gpu| gpu.is_hidden))
    }

    pub(super) fn check_main_library(&self, framework: &GpuPackage) -> Option<Diagnostic> {
        let (path, defect) = framework.defect.as_ref()?;
        if let FileDefect::MissingDependency(requirement) = defect {
            let message = format!("{framework} requires {requirement}, which is not installed");
            let diagnostic =
                create_diagnostic(&catalog::CUDA_REQUIREMENT_MISSING, framework, message);
            return Some(
                diagnostic
                    .with_fixes(self.suggest_locked_versions(framework))
                    .with_fixes([self.fix_builder.install_wheels([requirement])]),
            );
        }
        let is_wrong_platform = matches!(defect, FileDefect::WrongPlatform(_));
        let name = match path.get_file_name() {
            name if name.ends_with(".py") => path
                .as_str()
                .trim_prefix(framework.site_packages.as_str())
                .trim_start_matches(['/', '\\']),
            name => name,
        };
        let cannot_load = format!("cannot load {name}");
        // A reinstallation would link the same file from the installer's cache.
        let fix = match *defect == FileDefect::NotExecutable {
            true => Fix::run_command(["chmod", "-R", "a+x", path.get_parent_or_root().as_str()]),
            false => self.suggest_reinstall(framework, is_wrong_platform),
        };
        let (rule, predicate) = match defect {
            FileDefect::WrongPlatform(_) => (&catalog::FRAMEWORK_WRONG_PLATFORM, &*cannot_load),
            FileDefect::MissingMetadata => {
                (&catalog::FRAMEWORK_METADATA_MISSING, "may be partly installed")
            }
            _ => (&catalog::FRAMEWORK_LIBRARY_DAMAGED, &*cannot_load),
        };
        let is_uncertain = matches!(
            defect,
            FileDefect::Suspect(_) | FileDefect::MissingMetadata | FileDefect::NotExecutable
        );
        Some(
            create_diagnostic(rule, framework, format!("{framework} {predicate}: {defect}"))
                .limit_certainty(Certainty::certain_if(!is_uncertain))
                .with_evidence([path.as_str()])
                .with_fixes([fix]),
        )
    }

    /// Suggests synchronizing the project that declares `dependent`. Its lock file satisfies the
    /// requirements of `dependent`, and adding one of them to the manifest would block an upgrade.
    pub(super) fn suggest_locked_versions(&self, dependent: &GpuPackage) -> Option<Fix> {
        let name = &dependent.package.name;
        let name = if name.starts_with("jax-cuda") { "jax" } else { name };
        self.fix_builder.restore_locked_versions(name)
    }

    /// Suggests reinstalling `framework`: the newest version if `needs_upgrade`, else the same.
    pub(super) fn suggest_reinstall(&self, framework: &GpuPackage, needs_upgrade: bool) -> Fix {
        let (fix_builder, package) = (self.fix_builder, &framework.package);
        let wheel_fix_builder = fix_builder.with_install_mode(match framework.defect {
            Some((_, FileDefect::MissingMetadata)) => InstallMode::OverwriteWheels,
            _ => InstallMode::ReinstallWheels,
        });
        if framework.is_installed_by_conda {
            let name = if package.name == "torch" { "pytorch" } else { &framework.name };
            let fix_builder = fix_builder.with_install_mode(InstallMode::ReinstallCondaPackages);
            fix_builder.install_conda_packages([name.to_owned()])
        } else if needs_upgrade {
            let options = ["--force-reinstall", "--upgrade"].map(str::to_owned);
            fix_builder.install_wheels_with_options([&package.name], &options)
        } else if pep440::is_public_version(&package.version) {
            wheel_fix_builder.install_wheels([package.format_pinned_requirement()])
        } else if matches!(framework.name.as_str(), "torch" | "torchvision" | "torchaudio")
            && let Some(label) = pep440::find_local_label(&package.version)
            && label.strip_prefix("cu").is_some_and(|digits| digits.parse::<u32>().is_ok())
        {
            wheel_fix_builder.change_wheels(&WheelChange {
                index: Some(fix_builder.create_torch_index(&label, vec![package.name.clone()])),
                ..WheelChange::from_requirements([package.format_pinned_requirement()])
            })
        } else {
            Fix::instruct(format!("reinstall {package} from the index or file that it came from"))
        }
    }

    pub(super) fn check_jax_plugin_version(&self, jax: &GpuPackage) -> Option<Diagnostic> {
        let (plugin, jaxlib) = jax.mismatched_packages.as_ref()?;
        let (cuda_major, version) = (jax.cuda.as_ref()?.major(), jax.package.parse_version()?);
        // An installer ignores the extra of a release that has no plug-in for this CUDA.
        let plugin_name = format!("jax-cuda{cuda_major}-plugin");
        let is_published =
            find_framework_build(&plugin_name, &jax.package.version, self.inventory.platform)
                .is_some();
        let version = plugin
            .parse_version()
            .filter(|newer| !is_published && *newer > version)
            .unwrap_or(version);
        let requirement = format!("jax[cuda{cuda_major}]=={version}");
        let message = format!("{plugin} does not match {jaxlib}, so JAX may not use the GPU");
        Some(
            create_diagnostic(&catalog::JAX_PLUGIN_VERSION_MISMATCH, jax, message)
                .limit_certainty(self.get_cpu_fallback_certainty())
                .with_fixes(self.suggest_locked_versions(jax))
                .with_fixes([self.fix_builder.install_wheels([requirement])]),
        )
    }

    /// Lists the CUDA versions of the frameworks that load cuDNN.
    fn list_cudnn_user_cudas(&self) -> Vec<&Version> {
        (self.iter_cuda_frameworks())
            .filter(|framework| framework.min_cudnn.is_some() || framework.name == "torch")
            .filter_map(|framework| framework.cuda.as_ref())
            .collect()
    }

    /// Suggests builds for one CUDA major version, if the frameworks need cuDNN wheels for several.
    /// Those contain the same files, so installing either would break the other framework.
    pub(super) fn suggest_shared_cuda_major(&self) -> Vec<Fix> {
        let names =
            self.iter_cuda_frameworks().filter_map(|other| FrameworkName::from_name(&other.name));
        (names.max())
            .filter(|_| has_several_majors(&self.list_cudnn_user_cudas()))
            .map_or_default(|name| self.fix_builder.suggest_framework(name))
    }

    pub(super) fn check_overlap(&self, overlap: &PackageOverlap) -> Option<Diagnostic> {
        let (packages, file_owner) = (&overlap.packages, overlap.file_owner.as_ref());
        let first_name = &packages.first()?.name;
        let is_library = first_name.starts_with("nvidia-");
        let framework_cudas = if is_library { self.list_cudnn_user_cudas() } else { Vec::new() };
        let has_cuda_conflict = has_several_majors(&framework_cudas);
        let toolkit_cudas =
            self.inventory.iter_toolkits().filter_map(|toolkit| toolkit.cuda.as_ref());
        let matching_package = (framework_cudas.into_iter().chain(toolkit_cudas))
            .find_map(|cuda| packages.iter().find(|package| is_named_for_cuda(package, cuda)));
        let gpu_package = packages
            .iter()
            .find(|package| package.name.ends_with("-gpu") || package.name == "tensorflow");
        let expected = gpu_package.or(matching_package).or(packages.last())?;

        let (rule, certainty) = if is_library {
            (&catalog::LIBRARY_WHEELS_OVERLAP, Certainty::Likely)
        } else if gpu_package.is_some() {
            let certainty = self.get_cpu_fallback_certainty().min(Certainty::Likely);
            (&catalog::CPU_AND_GPU_PACKAGES_OVERLAP, certainty.max(self.get_gpu_certainty()))
        } else {
            (&catalog::FRAMEWORK_PACKAGES_OVERLAP, Certainty::Likely)
        };
        let is_harmless =
            file_owner == Some(expected) && !has_cuda_conflict && !first_name.starts_with("cupy");
        let has_older_files = is_library
            && file_owner.is_some_and(|owner| owner.parse_version() < expected.parse_version());
        let outcome = match file_owner {
            Some(owner) => format!("and those of {} were written last", owner.name),
            None => "so one has overwritten the other".to_owned(),
        };
        let message = format!("{} install the same files, {outcome}", format_list(packages));
        let installed = file_owner.or(packages.last())?;
        let names = packages.iter().map(|package| &package.name);
        let fixes = if is_library { self.suggest_shared_cuda_major() } else { Vec::new() };
        // faster-whisper and others require the CPU distribution, and would install it again.
        let overwrite = (expected.name == "onnxruntime-gpu" && file_owner != Some(expected))
            .then(|| self.fix_builder.reinstall_wheels([expected.format_pinned_requirement()]));
        let reinstall = fixes.is_empty().then(|| {
            self.fix_builder.replace_wheels(names, [expected.format_pinned_requirement()], &[])
        });
        Some(
            Diagnostic::new(rule, Subject::Package(installed.name.clone()), message)
                .limit_certainty(if is_harmless { Certainty::Possible } else { certainty })
                .with_evidence(has_older_files.then_some(MISSING_SYMBOL_EVIDENCE))
                .with_evidence(has_cuda_conflict.then_some(
                    "frameworks for different CUDA major versions cannot share these files",
                ))
                .with_fixes(fixes)
                .with_fixes(overwrite)
                .with_fixes(reinstall),
        )
    }
}

fn has_several_majors(versions: &[&Version]) -> bool {
    versions.array_windows().any(|[left, right]| left.major() != right.major())
}

/// Whether the name of `package` ends in the major version of `cuda`, as `-cu12` or `-cuda12x`.
fn is_named_for_cuda(package: &Package, cuda: &Version) -> bool {
    let suffixes = [format!("-cu{}", cuda.major()), format!("-cuda{}x", cuda.major())];
    suffixes.iter().any(|suffix| package.name.ends_with(suffix))
}
