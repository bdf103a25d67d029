//! Checks that a package with native code for torch is built for the torch of its environment.

use cudascout_core::{
    Certainty, Diagnostic, Fix, Version,
    inventory::{BuildKind, GpuPackage, LoadKind, PackageState, TorchDependency},
    metadata::library::infer_cuda_from_file_name,
    text::{format_count, format_list},
};

use super::{FrameworkChecker, create_diagnostic};
use crate::{pep440, rule_catalog as catalog};

impl FrameworkChecker<'_> {
    /// Reports the first way in which `extension` does not match torch. Its libraries and GPU code
    /// are then irrelevant, because the fix replaces them.
    pub(super) fn check_torch_compatibility(&self, extension: &GpuPackage) -> Option<Diagnostic> {
        // Snapshots of earlier releases have only `mismatched_packages`.
        let recorded_dependency = extension.mismatched_packages.as_ref().map(|(expected, _)| {
            let specifier = format!("=={}", expected.version);
            TorchDependency { specifier, ..TorchDependency::default() }
        });
        let dependency = extension.torch.as_ref().or(recorded_dependency.as_ref());
        let Some(torch) = self.packages.find_framework("torch") else {
            return self.check_missing_torch(extension, dependency?);
        };
        let release_mismatch = dependency
            .and_then(|dependency| self.check_torch_release(extension, dependency, torch));
        let diagnostics = [
            self.check_torchvision_build(extension, torch),
            dependency.and_then(|dependency| self.check_cpu_torch(extension, dependency, torch)),
            release_mismatch,
            self.check_torch_cuda(extension, torch),
        ];
        diagnostics.into_iter().flatten().min_by_key(|diagnostic| diagnostic.certainty)
    }

    fn check_missing_torch(
        &self,
        extension: &GpuPackage,
        dependency: &TorchDependency,
    ) -> Option<Diagnostic> {
        (extension.state == PackageState::Installed).then(|| {
            let message = format!("{extension} links libtorch, but torch is not installed");
            create_diagnostic(&catalog::TORCH_NOT_INSTALLED, extension, message)
                .limit_certainty(Certainty::Likely)
                .with_fixes([self
                    .fix_builder
                    .install_wheels([format_torch_requirement(dependency)])])
        })
    }

    fn check_cpu_torch(
        &self,
        extension: &GpuPackage,
        dependency: &TorchDependency,
        torch: &GpuPackage,
    ) -> Option<Diagnostic> {
        let has_no_cuda = matches!(torch.build_kind, BuildKind::Cpu | BuildKind::OtherAccelerator);
        (dependency.needs_cuda_build && has_no_cuda).then(|| {
            let message =
                format!("{extension} is built for a torch with CUDA, but {torch} has none");
            let instruction =
                format!("install {} from the index that torch came from", extension.package.name);
            create_diagnostic(&catalog::TORCH_EXTENSION_NEEDS_CUDA_TORCH, extension, message)
                .with_evidence([
                    "loading it fails with \"libtorch_cuda.so: cannot open shared object file\"",
                ])
                .with_fixes(self.suggest_compatible_build(torch))
                .with_fixes([Fix::instruct(instruction)])
        })
    }

    fn check_torch_release(
        &self,
        extension: &GpuPackage,
        dependency: &TorchDependency,
        torch: &GpuPackage,
    ) -> Option<Diagnostic> {
        let installed = torch.package.parse_version()?;
        let pinned = pep440::find_pinned_version(&dependency.specifier);
        let built_for = dependency.built_for.as_ref().or(pinned.as_ref());
        let is_other_release = |version: &&Version| version.release() != installed.release();
        let is_excluded =
            pinned.is_none() && !pep440::allows_release(&dependency.specifier, &installed);
        let expected = match built_for.filter(is_other_release) {
            Some(version) => format!("torch {version}"),
            None if is_excluded => format!("torch{}", dependency.specifier),
            None if dependency.missing_symbols.is_some() => match dependency.specifier.as_str() {
                "" => "another build of torch".to_owned(),
                specifier => format!("another build of torch{specifier}"),
            },
            None => return None,
        };
        let min_version = pep440::find_min_version(&dependency.specifier);
        let (certainty, evidence) = match &dependency.missing_symbols {
            Some(missing) => {
                let (file_name, count) = (missing.file.get_file_name(), missing.count);
                let evidence = vec![
                    format!(
                        "{file_name} imports {} that this torch does not define",
                        format_count(count, "symbol")
                    ),
                    format!("loading it fails with \"undefined symbol: {}\"", missing.example),
                ];
                (Certainty::certain_if(missing.is_main_library), evidence)
            }
            // The stable ABI exists so that one build works with every later release.
            None if dependency.uses_stable_abi && pinned.is_none() && !is_excluded => return None,
            None if dependency.uses_stable_abi
                && min_version.is_none_or(|minimum| minimum < installed) =>
            {
                let evidence = "its libraries use torch's stable ABI, so they still load";
                (Certainty::Possible, vec![evidence.to_owned()])
            }
            None => {
                let evidence = format!(
                    "`import {}` most likely fails: its operators work with only one release of torch",
                    extension.name
                );
                (Certainty::Likely, vec![evidence])
            }
        };
        let message = format!("{extension} is built for {expected}, but {torch} is installed");
        let torch_requirement = match built_for.filter(is_other_release) {
            Some(version) if pinned.is_none() => Some(format!("torch=={}.*", version.release())),
            Some(_) => Some(format_torch_requirement(dependency)),
            None => is_excluded.then(|| format_torch_requirement(dependency)),
        };
        let torch_fix =
            torch_requirement.filter(|_| !torch.is_installed_by_conda).map(|requirement| {
                let extension_requirement = extension.package.format_pinned_requirement();
                self.fix_builder.install_wheels([extension_requirement, requirement])
            });
        Some(
            create_diagnostic(&catalog::TORCH_EXTENSION_VERSION_MISMATCH, extension, message)
                .limit_certainty(certainty)
                .with_evidence(evidence)
                .with_fixes([self.suggest_extension_for_torch(extension, torch)])
                .with_fixes(torch_fix),
        )
    }

    /// Reports an `extension` that cannot use its build for another CUDA version than that of `torch`.
    fn check_torch_cuda(&self, extension: &GpuPackage, torch: &GpuPackage) -> Option<Diagnostic> {
        let torch_cuda = torch.cuda.as_ref()?;
        let (versions, certainty, evidence) = if !extension.cuda_variants.is_empty() {
            let evidence = "its GPU functions fail with \"CUDA binary not found\"".to_owned();
            (format_list(&extension.cuda_variants), self.get_gpu_certainty(), evidence)
        } else {
            let cuda = extension.cuda.as_ref().filter(|cuda| cuda.major() != torch_cuda.major())?;
            let missing_library = extension.dependencies.iter().find(|dependency| {
                dependency.resolved.is_none()
                    && dependency.load_kind == LoadKind::Linked
                    && infer_cuda_from_file_name(&dependency.name).is_some()
            });
            let name = match missing_library {
                // Its own requirements would supply the library.
                Some(_) if !extension.wheel_requirements.is_empty() => return None,
                Some(dependency) => dependency.name.as_str(),
                None if extension.state == PackageState::Installed => return None,
                None => "libcudart.so",
            };
            let is_loaded_with_torch =
                extension.torch.is_some() || extension.package.name == "bitsandbytes";
            let evidence =
                format!("loading it fails with \"{name}: cannot open shared object file\"");
            let certainty = Certainty::certain_if(missing_library.is_some());
            is_loaded_with_torch.then(|| (cuda.to_string(), certainty, evidence))?
        };
        // The build for this torch may be the file that is lost.
        let reinstall = (extension.defect.is_some() && !extension.cuda_variants.is_empty())
            .then(|| self.suggest_reinstall(extension, false));
        let message =
            format!("{extension} is built for CUDA {versions}, but {torch} for CUDA {torch_cuda}");
        Some(
            create_diagnostic(
                &catalog::INSTALLED_TORCH_EXTENSION_CUDA_MISMATCH,
                extension,
                message,
            )
            .limit_certainty(certainty)
            .with_evidence([evidence])
            .with_fixes(reinstall)
            .with_fixes([self.suggest_extension_for_torch(extension, torch)]),
        )
    }

    /// torchvision and torchaudio compare their CUDA version with torch's when they are imported.
    fn check_torchvision_build(
        &self,
        extension: &GpuPackage,
        torch: &GpuPackage,
    ) -> Option<Diagnostic> {
        let (name, torch_cuda) = (extension.name.as_str(), torch.cuda.as_ref()?);
        let first_lenient_release: &[u32] = match name {
            "torchvision" => &[0, 14],
            "torchaudio" => &[2, 11, 1],
            _ => return None,
        };
        let create_with_fix = |rule, message| {
            create_diagnostic(rule, extension, message)
                .with_fixes([self.suggest_extension_for_torch(extension, torch)])
        };
        if extension.build_kind == BuildKind::Cpu && name == "torchvision" {
            let message = format!(
                "{extension} is built without CUDA, so its operators fail on the GPU tensors of {torch}"
            );
            let diagnostic = create_with_fix(&catalog::TORCH_EXTENSION_WITHOUT_CUDA, message);
            return Some(diagnostic.limit_certainty(self.get_cpu_fallback_certainty()));
        }
        let cuda = extension.cuda.as_ref()?;
        let compares_minor =
            extension.package.parse_version()? < Version::new(first_lenient_release);
        (cuda.major() != torch_cuda.major() || (compares_minor && !cuda.agrees_with(torch_cuda)))
            .then(|| {
                let message = format!(
                    "{extension} is built for CUDA {cuda}, but {torch} for CUDA {torch_cuda}"
                );
                create_with_fix(&catalog::INSTALLED_TORCH_EXTENSION_CUDA_MISMATCH, message)
                    .with_evidence([format!("`import {name}` fails")])
            })
    }

    /// Suggests replacing `extension` with a build for the installed `torch`.
    fn suggest_extension_for_torch(&self, extension: &GpuPackage, torch: &GpuPackage) -> Fix {
        let name = &extension.package.name;
        match (&torch.cuda, pep440::format_public_pin(&torch.package)) {
            (Some(cuda), _) if matches!(name.as_str(), "torchvision" | "torchaudio") => {
                self.suggest_torch_extensions(torch, cuda)
            }
            _ if extension.is_installed_by_conda => {
                self.fix_builder.install_conda_packages([name.clone()])
            }
            (_, Some(torch_pin)) if pep440::is_public_version(&extension.package.version) => {
                self.fix_builder.upgrade_wheel(name, [name.clone(), torch_pin])
            }
            _ => Fix::instruct(format!(
                "install the build of {name} for {torch}, or build it from source with `--no-build-isolation`"
            )),
        }
    }
}

fn format_torch_requirement(dependency: &TorchDependency) -> String {
    format!("torch{}", dependency.specifier)
}
