//! Checks the tools and headers of frameworks that compile kernels at run time.

use cudascout_core::{
    Certainty, Diagnostic, Fix, Version,
    host::HostPath,
    inventory::{Component, GpuPackage, XlaTools},
    tables::components,
};

use super::{FrameworkChecker, GpuIntent, create_diagnostic, get_cuda_major, is_component};
use crate::{pep440, rule_catalog as catalog};

impl FrameworkChecker<'_> {
    /// Iterates over the copies of `component` in active installations.
    fn iter_active_copies(&self, component: &'static str) -> impl Iterator<Item = &Component> {
        let copies = self.inventory.iter_copies(component);
        copies
            .filter(|(installation, _)| self.inventory.is_available_to_python(installation))
            .map(|(_, copy)| copy)
    }

    /// Finds a libdevice in an active installation, whether or not XLA searches its directory.
    pub(super) fn find_libdevice(&self) -> Option<&HostPath> {
        Some(&self.iter_active_copies("libdevice").next()?.path)
    }

    pub(super) fn check_xla_tools(&self, framework: &GpuPackage) -> Option<Diagnostic> {
        let tools = framework.xla_tools.as_ref()?;
        if let Some((ptxas, wheel_ptxas)) = tools.ptxas.as_ref().zip(tools.wheel_ptxas.as_ref()) {
            return self.check_shadowed_ptxas(framework, ptxas, wheel_ptxas);
        }
        (tools.ptxas.as_ref())
            .and_then(|ptxas| self.check_ptxas_version(framework, ptxas))
            .or_else(|| self.check_missing_tools(framework, tools))
    }

    /// Reports that `framework` runs `ptxas`, if that is too old to replace `wheel_ptxas`.
    fn check_shadowed_ptxas(
        &self,
        framework: &GpuPackage,
        ptxas: &Component,
        wheel_ptxas: &Component,
    ) -> Option<Diagnostic> {
        let (version, wheel_version) =
            (ptxas.version.as_ref()?.release(), wheel_ptxas.version.as_ref()?.release());
        let min_version = (self
            .find_wheel_requirement(framework, components::find_by_name("ptxas")?))
        .filter(|_| framework.name != "jax")
        .and_then(|wheel| pep440::find_min_version(&wheel.specifier))
        .map_or(wheel_version.clone(), |version| version.release());
        if version >= min_version {
            return None;
        }
        let message = format!(
            "{framework} runs the ptxas of CUDA {version} instead of the one in its wheel, of CUDA {wheel_version}"
        );
        Some(
            create_diagnostic(&catalog::XLA_WHEEL_PTXAS_SHADOWED, framework, message)
                .limit_certainty(self.get_gpu_certainty().max(Certainty::Likely))
                .with_evidence([
                    format!("used: {}", ptxas.path),
                    format!("unused: {}", wheel_ptxas.path),
                ])
                .with_evidence(["an older ptxas rejects newer PTX with \"Unsupported .version\""])
                .with_fixes([suggest_program_path(wheel_ptxas)]),
        )
    }

    /// Without a ptxas wheel, JAX runs the first ptxas on `PATH`, and ignores `CUDA_HOME`.
    fn check_ptxas_version(&self, framework: &GpuPackage, ptxas: &Component) -> Option<Diagnostic> {
        let (cuda_major, version) = (get_cuda_major(framework)?, ptxas.version.as_ref()?.release());
        // XLA skips any ptxas older than 11.8, and JAX for CUDA 13 was observed to work with 12.0.
        if framework.name != "jax" || cuda_major < 13 || version != Version::new(&[11, 8]) {
            return None;
        }
        let compatible_ptxas = (self.iter_active_copies("ptxas"))
            .find(|copy| copy.version.as_ref().map(Version::major) == Some(cuda_major));
        let wheel = components::find_by_name("ptxas")?.format_wheel_name(cuda_major);
        let message = format!(
            "{framework} is built for CUDA {cuda_major}, but runs the ptxas of CUDA {version}"
        );
        Some(
            create_diagnostic(&catalog::XLA_PTXAS_TOO_OLD, framework, message)
                .limit_certainty(self.get_gpu_certainty().max(Certainty::Likely))
                .with_evidence([format!("used: {}", ptxas.path)])
                .with_evidence(["with this ptxas, JAX can abort when it compiles"])
                .with_fixes(compatible_ptxas.map(suggest_program_path))
                .with_fixes(wheel.map(|wheel| self.fix_builder.install_wheels([wheel]))),
        )
    }

    fn check_missing_tools(&self, framework: &GpuPackage, tools: &XlaTools) -> Option<Diagnostic> {
        let missing_tools = match (&tools.ptxas, &tools.libdevice) {
            (None, None) => "ptxas and libdevice",
            (None, Some(_)) => "ptxas",
            (Some(_), None) => "libdevice",
            (Some(_), Some(_)) => return None,
        };
        // Later releases of JAX need neither.
        let may_need_neither = framework.name == "jax"
            && (framework.has_assumed_dependencies
                || framework.package.parse_version() >= Some(Version::new(&[0, 6])));
        if may_need_neither || self.gpu_intent == GpuIntent::NoGpu {
            return None;
        }
        let unsearched_libdevice = self.find_libdevice().filter(|_| tools.libdevice.is_none());
        let complete_toolkit = self.inventory.iter_toolkits().find(|toolkit| {
            toolkit.find_usable_component("ptxas").is_some()
                && toolkit.find_usable_component("libdevice").is_some_and(|libdevice| {
                    libdevice.path.get_parent_or_root().strip_suffix("nvvm/libdevice").is_some()
                })
        });
        let wheel =
            components::find_by_name("ptxas")?.format_wheel_name(get_cuda_major(framework)?);
        let wheel_fix = wheel.map(|wheel| {
            let wheel_root = framework.site_packages.join("nvidia/cuda_nvcc");
            self.fix_builder.install_wheels([wheel]).and_then(suggest_data_directory(&wheel_root))
        });
        let is_assumed = framework.has_assumed_dependencies && unsearched_libdevice.is_none();
        let message =
            format!("{framework} cannot find {missing_tools}, so compilation with XLA fails");
        Some(
            create_diagnostic(&catalog::XLA_TOOLS_MISSING, framework, message)
                .limit_certainty(if is_assumed { Certainty::Possible } else { Certainty::Likely })
                .with_evidence(
                    unsearched_libdevice.map(|path| format!("XLA does not search for {path}")),
                )
                .with_fixes(complete_toolkit.map(|toolkit| suggest_data_directory(&toolkit.root)))
                .with_fixes(wheel_fix),
        )
    }

    pub(super) fn check_runtime_headers(&self, framework: &GpuPackage) -> Option<Diagnostic> {
        if !framework.is_missing_headers || self.gpu_intent == GpuIntent::NoGpu {
            return None;
        }
        let cuda = framework.cuda.as_ref()?;
        let torch_cuda = (self.packages.find_framework("torch"))
            .and_then(|torch| torch.cuda.as_ref())
            .filter(|torch_cuda| torch_cuda.major() == cuda.major());
        let nvrtc_version = (framework.dependencies.iter())
            .find(|dependency| is_component(dependency, "nvrtc"))
            .and_then(|dependency| {
                dependency.resolved.as_ref().or(dependency.unused_copies.first())
            })
            .and_then(|copy| copy.version.as_ref())
            .filter(|version| version.parts().len() > 1)
            .or(torch_cuda);
        if nvrtc_version.is_some_and(|version| version.release() < Version::new(&[12, 2])) {
            return None;
        }
        let wheel = components::find_by_name("cudart")?.format_wheel_name(cuda.major())?;
        let requirement = format!("{wheel}=={}.*", nvrtc_version.unwrap_or(cuda).release());
        let fix = match self.packages.wheels.iter().find(|installed| installed.name == wheel) {
            Some(installed) => {
                self.fix_builder.reinstall_wheels([installed.format_pinned_requirement()])
            }
            None => self.fix_builder.install_wheels([requirement]),
        };
        let message =
            format!("{framework} cannot find the CUDA headers, which it needs to compile kernels");
        Some(
            create_diagnostic(&catalog::RUNTIME_COMPILER_HEADERS_MISSING, framework, message)
                .limit_certainty(Certainty::Likely)
                .with_evidence([r#"kernels that include cuda_fp16.h fail with: cannot open source file "vector_types.h""#])
                .with_fixes([fix]),
        )
    }
}

/// Suggests making `root` the directory in which XLA first searches for its tools.
fn suggest_data_directory(root: &HostPath) -> Fix {
    Fix::set_variable("XLA_FLAGS", format!("--xla_gpu_cuda_data_dir={root}"))
}

/// Suggests putting the directory of `program` first on `PATH`.
fn suggest_program_path(program: &Component) -> Fix {
    Fix::prepend_directories("PATH", [program.path.get_parent_or_root()])
}
