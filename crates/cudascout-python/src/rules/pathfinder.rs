//! Checks the libraries that cuda-pathfinder selects for CuPy. It takes the wheel of the newest
//! CUDA major version before any other copy, whichever version CuPy was built for.

use cudascout_core::{
    Certainty, Diagnostic, Fix, Version,
    arch::ToolkitSupport,
    inventory::{GpuPackage, PackageState},
    tables::components::{self, ComponentSpec},
    text::format_list,
};

use super::{FrameworkChecker, create_diagnostic, get_cuda_major};
use crate::rule_catalog as catalog;

const LIBRARIES: [&str; 6] = ["nvrtc", "cublas", "cufft", "curand", "cusolver", "cusparse"];
/// The major versions whose wheel directories cuda-pathfinder searches, in its order.
const SEARCHED_MAJORS: [u32; 2] = [13, 12];

impl FrameworkChecker<'_> {
    /// Reports the wheels for another CUDA major version that `cupy` would load.
    pub(super) fn check_pathfinder_wheels(&self, cupy: &GpuPackage) -> Option<Diagnostic> {
        let own_major = get_cuda_major(cupy)
            .filter(|_| cupy.uses_pathfinder() && cupy.state == PackageState::Installed)?;
        let find_other_wheel = |spec: &'static ComponentSpec| {
            let (major, name) = SEARCHED_MAJORS.into_iter().find_map(|major| {
                let name = spec.format_wheel_name(major)?;
                self.packages.wheels.iter().any(|wheel| wheel.name == name).then_some((major, name))
            })?;
            (major != own_major).then_some((spec, major, name))
        };
        let specs = LIBRARIES.into_iter().filter_map(components::find_by_name);
        let wheels = Vec::from_iter(specs.filter_map(find_other_wheel));
        let &(_, other_major, _) = wheels.first()?;
        let names = Vec::from_iter(wheels.iter().map(|&(.., name)| name));
        let has_component = |name| wheels.iter().any(|(spec, ..)| spec.name == name);
        let other_cuda = Version::new(&[other_major, 0]);
        let support = ToolkitSupport::for_release(&other_cuda);
        let has_unsupported_gpu = other_major > own_major
            && (self.target.iter_capabilities())
                .any(|(_, gpu)| support.find_best_capability(gpu).is_none());
        let fails_to_compile = has_component("nvrtc") && has_unsupported_gpu;
        let fix = if other_major < own_major {
            let own_wheels =
                wheels.iter().filter_map(|(spec, ..)| spec.format_wheel_name(own_major));
            self.fix_builder.install_wheels(own_wheels)
        } else {
            self.suggest_one_major(cupy, other_major, &names)
        };
        let message = format!(
            "{cupy} is built for CUDA {own_major}, but cuda-pathfinder loads {} of CUDA {other_major} for it",
            format_list(wheels.iter().map(|(spec, ..)| spec.title))
        );
        let diagnostic = create_diagnostic(&catalog::CUPY_LOADS_OTHER_CUDA, cupy, message)
            .limit_certainty(Certainty::certain_if(fails_to_compile))
            .with_evidence([format!("installed: {}", format_list(&names))])
            .with_evidence(fails_to_compile.then_some("that NVRTC cannot compile for the GPU"))
            .with_evidence(
                has_component("cufft")
                    .then_some("cupy.fft can fail with \"cannot open shared object file\""),
            );
        Some(diagnostic.with_fixes([fix]))
    }

    /// Suggests removing the wheels `names` for the newer `other_major` or, if a package uses that
    /// version, replacing `cupy` by its build for it.
    fn suggest_one_major(&self, cupy: &GpuPackage, other_major: u32, names: &[&str]) -> Fix {
        let is_used = self.packages.iter_packages().any(|package| {
            get_cuda_major(package) == Some(other_major)
                || package.wheel_requirements.iter().any(|wheel| names.contains(&&*wheel.name))
        });
        if !is_used {
            return self.fix_builder.replace_wheels(names.iter().copied(), [""; 0], &[]);
        }
        let requirement = format!("cupy-cuda{other_major}x=={}", cupy.package.version);
        self.fix_builder.replace_wheels([&cupy.package.name], [requirement], &[])
    }
}
