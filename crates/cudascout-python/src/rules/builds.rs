//! Suggests another build of a framework. The solver selects its version.

use cudascout_core::{
    Fix, Version,
    catalog::{FrameworkName, format_extension_requirement},
    host::Os,
    inventory::GpuPackage,
    rules::WheelChange,
};

use super::FrameworkChecker;
use crate::pep440;

impl FrameworkChecker<'_> {
    /// Whether the version of Python is at least `minimum`, or is unknown.
    pub(super) fn has_python(&self, minimum: [u32; 2]) -> bool {
        self.inventory.find_python_version().is_none_or(|python| python >= Version::new(&minimum))
    }

    /// Suggests a CUDA build of `framework` that works with the target and the other frameworks.
    pub(super) fn suggest_compatible_build(&self, framework: &GpuPackage) -> Vec<Fix> {
        let name = &framework.package.name;
        let instruction = match FrameworkName::from_name(&framework.name) {
            _ if self.inventory.system.is_jetson => {
                Some(format!("install NVIDIA's build of {name} for this JetPack"))
            }
            Some(FrameworkName::Jax | FrameworkName::Tensorflow)
                if self.inventory.get_os() == Os::Windows =>
            {
                Some("run it under WSL 2: its wheels for Windows have no CUDA support".to_owned())
            }
            Some(_) if !self.solves_builds => None,
            Some(name) => return self.fix_builder.suggest_framework(name),
            // Its CUDA version is not the cause.
            None if framework.cuda.as_ref().is_some_and(|cuda| self.supports_cuda(cuda)) => None,
            None => (self.fix_builder.select_default_release())
                .map(|cuda| format!("install a build of {name} for CUDA {cuda} or older")),
        };
        Vec::from_iter(instruction.map(Fix::instruct))
    }

    /// Suggests the newest build of `framework` for the installed libraries of `cuda` and `cudnn`.
    pub(super) fn suggest_build_for_libraries(
        &self,
        framework: &GpuPackage,
        cuda: &Version,
        cudnn: Option<&Version>,
    ) -> Option<Fix> {
        let name = FrameworkName::from_name(&framework.name)?;
        let build = self.fix_builder.select_framework_build(name, cuda, cudnn)?;
        let old_name = &framework.package.name;
        Some(self.fix_builder.change_wheels(&WheelChange {
            removals: Vec::from_iter((build.name != *old_name).then(|| old_name.clone())),
            ..WheelChange::from_requirements([format!("{}=={}", build.name, build.version)])
        }))
    }

    /// Suggests the builds of the installed torchvision and torchaudio for `torch`, which has `cuda`.
    pub(super) fn suggest_torch_extensions(&self, torch: &GpuPackage, cuda: &Version) -> Fix {
        let extensions = ["torchvision", "torchaudio"].into_iter();
        let extensions = extensions.filter(|name| self.packages.find_framework(name).is_some());
        let removals = Vec::from_iter(extensions.map(str::to_owned));
        // A torch without a local label is from the default index, which also has its extensions.
        let uses_default_index =
            !torch.is_installed_by_conda && pep440::is_public_version(&torch.package.version);
        let index = (!uses_default_index).then(|| {
            let packages = removals.iter().cloned().chain(["torch".to_owned()]).collect();
            self.fix_builder.create_torch_index(&format!("cu{}", cuda.to_cuda_tag()), packages)
        });
        let torch_pin = pep440::format_public_pin(&torch.package);
        let (version, python) =
            (torch.package.parse_version(), self.inventory.find_python_version());
        let requirements = removals.iter().map(|name| match &version {
            Some(version) => format_extension_requirement(name, version, python.as_ref()),
            None => name.clone(),
        });
        let requirements = torch_pin.into_iter().chain(requirements).collect();
        self.fix_builder.change_wheels(&WheelChange {
            requirements,
            removals,
            index,
            ..WheelChange::default()
        })
    }
}
