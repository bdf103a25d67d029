//! Locates the libraries of a framework, and simulates the Python code that loads them by path.

use cudascout_core::{
    Version,
    host::{HostPath, Os},
    inventory::{GpuPackage, find_library_spec},
    loader::{ObjectHandle, SimulatedProcess, cudnn},
    tables::{
        components::{self, LibraryName},
        sonames,
    },
};

use super::Environment;
use crate::{preload_hook, releases::get_wheel_library_directory};

/// The libraries that torch 2.6 and later always load from their wheels by path.
const TORCH_PRELOADED_LIBRARIES: [&str; 9] =
    ["cublasLt", "cublas", "cudnn", "nvrtc", "cudart", "cufft", "curand", "nvJitLink", "cusparse"];

/// Returns the glob patterns for the main CUDA library of `framework`, on Linux and on Windows.
pub(super) fn get_main_library_patterns(framework: &str) -> &'static [&'static str] {
    match framework {
        "torch" => &[
            "torch/lib/libtorch_cuda_cu.so",
            "torch/lib/libtorch_cuda.so",
            "torch/lib/libtorch.so",
            "torch/lib/torch_cuda_cu.dll",
            "torch/lib/torch_cuda.dll",
        ],
        "tensorflow" => &["tensorflow/libtensorflow_framework.so.2"],
        "jax" => &["jax_cuda13_plugin/_versions.so", "jax_cuda12_plugin/_versions.so"],
        "onnxruntime" => &[
            "onnxruntime/capi/libonnxruntime_providers_cuda.so",
            "onnxruntime/capi/onnxruntime_providers_cuda.dll",
        ],
        "cupy" => &["cupy_backends/cuda/libs/cublas.*", "cupy/cuda/cublas.*"],
        "ctranslate2" => &["ctranslate2.libs/libctranslate2*", "ctranslate2/ctranslate2.dll"],
        _ => &[],
    }
}

impl Environment<'_> {
    pub(super) fn find_main_library(&self, framework: &GpuPackage) -> Option<HostPath> {
        let patterns = get_main_library_patterns(&framework.name).iter();
        patterns.flat_map(|pattern| self.host.glob(&framework.site_packages, pattern)).find(
            |path| {
                [".so", ".dll", ".pyd"]
                    .iter()
                    .any(|extension| path.get_file_name().contains(extension))
            },
        )
    }

    /// Returns the file name of the library `stem` for the CUDA or cuDNN version of `framework`.
    pub(super) fn find_file_name(&self, stem: &str, framework: &GpuPackage) -> Option<String> {
        let os = self.host.get_os();
        match stem {
            "cudnn" => {
                Some(cudnn::format_file_name(os, stem, framework.min_cudnn.as_ref()?.major()))
            }
            _ => sonames::find_file_name(stem, framework.cuda.as_ref()?, os).map(str::to_owned),
        }
    }

    /// Lists the directories in which a wheel for the CUDA of `framework` has the library `stem`.
    pub(super) fn list_wheel_directories(
        &self,
        stem: &str,
        framework: &GpuPackage,
    ) -> Vec<HostPath> {
        let Some((spec, cuda)) = components::find_by_name(stem).zip(framework.cuda.as_ref()) else {
            return Vec::new();
        };
        let directory = get_wheel_library_directory(spec, cuda.major(), self.host.get_os());
        let sites = self.sites.iter().filter(|site| site.has_entry("nvidia"));
        sites.map(|site| site.directory.join(&directory)).collect()
    }

    /// Loads each library in `stems` into `process` from the first wheel that has it.
    pub(super) fn load_from_wheels(
        &self,
        process: &mut SimulatedProcess<'_>,
        stems: &[&str],
        framework: &GpuPackage,
    ) {
        for stem in stems {
            let Some(name) = self.find_file_name(stem, framework) else { continue };
            self.list_wheel_directories(stem, framework)
                .iter()
                .find_map(|directory| process.load_from_python(&directory.join(&name)));
        }
    }

    /// Simulates `import torch` in `process`, up to the first use of cuDNN. Returns the handle of
    /// its main library.
    pub(super) fn load_torch(
        &self,
        process: &mut SimulatedProcess<'_>,
        torch: &GpuPackage,
    ) -> Option<ObjectHandle> {
        match self.host.get_os() {
            Os::Linux => self.load_torch_on_linux(process, torch),
            Os::Windows => self.load_torch_on_windows(process, torch),
        }
    }

    /// torch calls `os.add_dll_directory`, and then loads every DLL in `torch/lib`.
    fn load_torch_on_windows(
        &self,
        process: &mut SimulatedProcess<'_>,
        torch: &GpuPackage,
    ) -> Option<ObjectHandle> {
        let (host, library_directory) = (self.host, torch.site_packages.join("torch/lib"));
        process.add_dll_directory(library_directory.clone());
        process.add_dll_directory(self.prefix.join("Library/bin"));
        process.add_dll_directory(self.prefix.join("bin"));
        if let Some(cuda) = &torch.cuda
            && host.glob(&library_directory, "cudart64*.dll").is_empty()
        {
            let variable = format!("CUDA_PATH_V{}_{}", cuda.major(), cuda.minor());
            let toolkit_root = host.get_variable_path(&variable).unwrap_or_else(|| {
                let parent = "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA";
                host.to_absolute_path(&format!("{parent}/v{}", cuda.release()))
            });
            process.add_dll_directory(toolkit_root.join("bin"));
        }
        let dlls = host.glob(&library_directory, "*.dll");
        for dll in dlls.iter().filter(|dll| find_library_spec(dll.get_file_name()).is_some()) {
            process.load_from_native_code(dll);
        }
        process.load_from_native_code(&self.find_main_library(torch)?)
    }

    fn load_torch_on_linux(
        &self,
        process: &mut SimulatedProcess<'_>,
        torch: &GpuPackage,
    ) -> Option<ObjectHandle> {
        // conda symlinks torch's libraries to the environment's `lib`, which is their `$ORIGIN`.
        let resolve_conda_symlink = |path: HostPath| {
            (self.host.canonicalize(&path).ok())
                .filter(|target| target.get_parent_or_root().is_same_path(&self.prefix.join("lib")))
                .unwrap_or(path)
        };
        // If its RPATH does not reach the wheels, torch searches `sys.path` for them.
        if !torch.wheel_requirements.is_empty()
            && !self.host.is_dir(&torch.site_packages.join("nvidia"))
        {
            let paths = (self.sites.iter())
                .flat_map(|site| self.host.glob(&site.directory, "nvidia/*/lib/lib*"));
            let is_main_library = |path: &HostPath| {
                LibraryName::parse(path.get_file_name())
                    .is_some_and(|name| name.find_spec().is_some() || name.stem == "nvshmem_host")
            };
            for path in paths.filter(is_main_library) {
                process.load_from_python(&path);
            }
        }
        let global_dependencies = torch.site_packages.join("torch/lib/libtorch_global_deps.so");
        process.load_from_python(&resolve_conda_symlink(global_dependencies));
        if torch.package.parse_version() >= Some(Version::new(&[2, 6])) {
            self.load_from_wheels(process, &TORCH_PRELOADED_LIBRARIES, torch);
        }
        if torch.package.parse_version() >= Some(Version::new(&[2, 10])) {
            self.load_from_wheels(process, &["cupti", "nccl"], torch);
        }
        process.load_from_python(&resolve_conda_symlink(self.find_main_library(torch)?))
    }
}

impl Environment<'_> {
    /// Loads into `process` what the hook of `cudascout fix` loads before `module` is imported.
    pub(super) fn run_preload_hook(&self, process: &mut SimulatedProcess<'_>, module: &str) {
        let sites = self.inventory.python.iter().flat_map(|python| &python.site_directories);
        for (name, library) in sites.flat_map(|site| preload_hook::read_entries(self.host, site)) {
            if name == module && self.host.is_file(&library) {
                process.load_from_python(&library);
            }
        }
    }
}
