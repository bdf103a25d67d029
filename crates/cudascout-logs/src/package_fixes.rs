//! Fixes that install or rebuild the package that failed, or a library that it requires.

use std::ops::RangeInclusive;

use cudascout_core::{
    Fix, Version,
    arch::Syntax,
    catalog::FrameworkName,
    diagnostic::{Action, PackageManager},
    platform::{Cpu, Os, Platform},
    solver::StackTarget,
    tables::components::{ComponentKind, LibraryName},
};
use cudascout_python::releases::get_wheel_library_directory;

use crate::{facts::Facts, line_match::LineMatch};

/// The import names of packages that call the GPU code of others, and have none of their own.
const PURE_PYTHON_PACKAGES: &str = "accelerate diffusers IPython ipykernel lightning peft pip \
    pytorch_lightning ray setuptools torch transformers triton ultralytics";

impl Facts<'_> {
    /// Returns the distribution name of the compiled torch extension that raised `line`.
    pub fn find_extension(&self, line: &LineMatch) -> Option<String> {
        let name =
            (line.get_capture("package").or(line.origin.packages.last().map(String::as_str)))
                .filter(|name| PURE_PYTHON_PACKAGES.split(' ').all(|other| other != *name))?;
        // A top-level native module is named after its distribution, as in `flash_attn_2_cuda`.
        let name = name.trim_start_matches('_').trim_suffix("_cuda").trim_suffix("_2");
        (name.len() > 2).then(|| name.replace('_', "-"))
    }

    /// Builds the extension that raised `line` from source, for the installed torch and the GPUs.
    pub fn suggest_extension_rebuild(&self, line: &LineMatch) -> Option<Fix> {
        let extension = self.find_extension(line)?;
        let options = [
            "--force-reinstall",
            "--no-deps",
            "--no-build-isolation",
            "--no-cache-dir",
            "--no-binary",
            &extension,
        ];
        let install =
            self.fix_builder.install_wheels_with_options([&extension], &options.map(str::to_owned));
        let list = self.runtime_target.create_arch_list(self.get_arch_support());
        let fix = match list.is_empty() {
            true => install,
            false => Fix::set_variable("TORCH_CUDA_ARCH_LIST", list.spelt(Syntax::Torch))
                .and_then(install),
        };
        Some(fix.with_comment("if it is not from PyPI, pass its source directory instead"))
    }

    /// Installs the wheel of the library that `line` failed to load into the environment of the
    /// traceback, and adds its directory to the loader's path.
    pub fn suggest_library_wheel(&self, line: &LineMatch) -> Option<Fix> {
        let site_packages = line.origin.site_packages.as_ref().filter(|_| self.os == Os::Linux)?;
        let (spec, release_range) = (line.get_component()?, line.get_release_range());
        let cuda =
            release_range.as_ref().map(RangeInclusive::end).or(self.runtime_version.as_ref())?;
        // TensorRT's wheel has another layout.
        spec.format_wheel_name(cuda.major())
            .filter(|name| name.starts_with("nvidia-") && cuda.major() >= 11)?;
        let directory =
            format!("{site_packages}/{}", get_wheel_library_directory(spec, cuda.major(), self.os));
        // The other alternatives install the library outside `site_packages`.
        let is_wheel_change = |action: &Action| {
            matches!(action, Action::ChangePackages(change) if !matches!(
                change.manager,
                PackageManager::Conda { .. } | PackageManager::Apt | PackageManager::Dnf
            ))
        };
        let mut fixes = self.suggest_library_install(line).into_iter();
        let install = fixes.find(|fix| fix.actions.iter().all(is_wheel_change))?;
        Some(install.and_then(Fix::prepend_directories(self.os.get_loader_variable(), [directory])))
    }

    /// Returns the framework that raised `line`, or else torch if the log shows it.
    pub fn find_framework(&self, line: &LineMatch) -> Option<FrameworkName> {
        let find_by_import_name =
            |name: &String| FrameworkName::from_name(name.split('_').next()?.trim_suffix("lib"));
        let is_torch = self.scan_result.has_match("torch") || line.contains_text("torch");
        let mut frameworks = line.origin.packages.iter().rev().filter_map(find_by_import_name);
        frameworks.next().or(is_torch.then_some(FrameworkName::Torch))
    }

    /// Installs a build of `framework` that the solver selects for the GPUs and the driver.
    pub fn suggest_framework_install(&self, framework: FrameworkName) -> Vec<Fix> {
        let target = &self.runtime_target;
        // `install` would keep an onnxruntime-gpu whose files the CPU package overwrote.
        if target.gpus.is_empty()
            && target.driver.is_none()
            && framework != FrameworkName::Onnxruntime
        {
            let install = Fix::run_command(["cudascout", "install", framework.as_str()]);
            return vec![install.with_comment("on the machine with the GPU")];
        }
        let cpu = if self.scan_result.has_match("arm") { Cpu::Aarch64 } else { Cpu::X86_64 };
        let python = self.scan_result.iter_fact_values("python").find_map(Version::leading);
        let platform = Platform { os: self.os, cpu: Some(cpu) };
        let builder = self.fix_builder.with_target(target);
        let stack_target = match self.selection {
            Some(_) => builder.create_stack_target(),
            None => StackTarget { python, ..StackTarget::new(platform, target.clone()) },
        };
        builder.suggest_other_framework_build(framework, &stack_target)
    }

    /// Replaces the framework that raised `line` with a build that supports the GPUs and the driver.
    pub fn suggest_compatible_build(&self, line: &LineMatch) -> Vec<Fix> {
        self.find_framework(line).map_or_default(|name| self.suggest_framework_install(name))
    }

    /// Installs the library that `line` mentions. Empty if it or the CUDA version is unknown.
    pub fn suggest_library_install(&self, line: &LineMatch) -> Vec<Fix> {
        let release_range = line.get_release_range();
        let cuda = release_range.as_ref().map(RangeInclusive::end).or(self.cuda_version.as_ref());
        let (Some(spec), Some(cuda)) = (line.get_component(), cuda) else { return Vec::new() };
        let required_major = line
            .get_capture("lib")
            .filter(|_| spec.kind == ComponentKind::AddOn)
            .and_then(|file_name| LibraryName::parse(file_name)?.parse_version())
            .and_then(|version| version.major().to_string().parse().ok());
        self.fix_builder.with_target(&self.runtime_target).install_component(
            spec,
            required_major.as_ref(),
            cuda,
        )
    }
}
