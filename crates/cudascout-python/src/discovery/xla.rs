//! Finds the ptxas and libdevice that XLA uses. It searches its data directory, `PATH`, the
//! well-known toolkit directories, and then the packages of the environment.

use cudascout_core::{
    Version,
    discover::nvcc,
    host::HostPath,
    inventory::{Component, GpuPackage, XlaTools},
    version::VersionRequest,
};

use super::Environment;

/// The JAX releases that were observed to run the ptxas on `PATH` instead of their wheel's.
const JAX_PREFERRING_PATH: &str = ">=0.4.32,<=0.5.0";

impl Environment<'_> {
    pub(super) fn find_xla_tools(&self, framework: &GpuPackage) -> XlaTools {
        let (host, is_jax) = (self.host, framework.name == "jax");
        let wheel_directory = match framework.cuda.as_ref().map(Version::major) {
            Some(major @ 13..) => format!("nvidia/cu{major}"),
            _ => "nvidia/cuda_nvcc".to_owned(),
        };
        let wheel_roots = self.sites.iter().map(|site| site.directory.join(&wheel_directory));
        let wheel_roots = Vec::from_iter(wheel_roots.filter(|root| host.is_dir(root)));
        let flag_directory =
            (host.get_variable("XLA_FLAGS").unwrap_or_default().split_whitespace())
                .find_map(|flag| flag.strip_prefix("--xla_gpu_cuda_data_dir="))
                .map(|directory| host.to_absolute_path(directory.trim_matches(['"', '\''])));
        let prefers_path = is_jax && flag_directory.is_none() && prefers_ptxas_on_path(framework);
        let data_directory = flag_directory.or_else(|| {
            host.get_variable_path("CUDA_ROOT").or(wheel_roots.first().cloned()).filter(|_| is_jax)
        });
        let toolkit_roots = [
            host.get_variable_path("CUDA_HOME"),
            (framework.cuda.as_ref())
                .map(|cuda| host.to_absolute_path(&format!("/usr/local/cuda-{cuda}"))),
            Some(host.to_absolute_path("/usr/local/cuda")),
            host.get_variable_path("CUDA_PATH"),
        ];
        let fallback_roots: Vec<_> = (toolkit_roots.into_iter().flatten())
            .chain(wheel_roots.iter().cloned())
            .chain([self.prefix.clone()])
            .collect();

        let find_file = |roots: &[HostPath], relative_path: &str| {
            roots.iter().map(|root| root.join(relative_path)).find(|path| host.is_file(path))
        };
        let program = format!("bin/{}", host.get_os().format_executable_name("ptxas"));
        let ptxas = (prefers_path.then(|| host.find_program("ptxas")).flatten())
            .or_else(|| find_file(data_directory.as_slice(), &program))
            .or_else(|| host.find_program("ptxas"))
            .or_else(|| find_file(&fallback_roots, &program));
        let wheel_ptxas = find_file(&wheel_roots, &program)
            .filter(|path| ptxas.as_ref().is_some_and(|used| !host.is_same_file(path, used)));
        let libdevice_roots: Vec<_> = (data_directory.into_iter().chain(fallback_roots))
            .chain(["/usr/lib/cuda", "/opt/cuda"].map(|root| host.to_absolute_path(root)))
            .collect();
        XlaTools {
            ptxas: ptxas.map(|path| self.identify_ptxas(path)),
            wheel_ptxas: wheel_ptxas.map(|path| self.identify_ptxas(path)),
            libdevice: find_file(&libdevice_roots, "nvvm/libdevice/libdevice.10.bc").or_else(
                || Some(host.to_absolute_path("libdevice.10.bc")).filter(|path| host.is_file(path)),
            ),
        }
    }

    /// Reads the version of the ptxas at `path`, unless the inventory already has it.
    fn identify_ptxas(&self, path: HostPath) -> Component {
        let mut copies = self.inventory.iter_copies("ptxas").map(|(_, copy)| copy);
        let version = match copies.find(|copy| self.host.is_same_file(&copy.path, &path)) {
            Some(copy) => copy.version.clone(),
            None => nvcc::read_version(self.host, &path).ok().flatten(),
        };
        Component { version, ..Component::new("ptxas", path) }
    }
}

fn prefers_ptxas_on_path(jax: &GpuPackage) -> bool {
    let range = JAX_PREFERRING_PATH.parse::<VersionRequest>().ok();
    range
        .zip(jax.package.parse_version())
        .is_some_and(|(range, version)| range.is_satisfied_by(&version))
}
