//! Simulates importing a framework and using the GPU, in the order of its initialization code, to
//! find the libraries that it loads.

use cudascout_core::{
    Version,
    discover::library::find_file,
    host::{HostPath, Os},
    inventory::{
        BuildKind, Dependency, FileDefect, GpuPackage, Installation, LoadKind, Origin,
        find_library_spec,
    },
    loader::{ObjectHandle, SimulatedProcess, cudnn},
    metadata::library::{infer_cuda_from_file_name, open_binary},
    tables::components::LibraryName,
};

use super::{Environment, device_code, nccl, preload::get_main_library_patterns};
use crate::pep440;

/// The libraries that XLA opens with `dlopen`. If one is missing, it does not use the GPU.
const XLA_LIBRARIES: [&str; 7] =
    ["cudart", "cublas", "cublasLt", "cusparse", "cusolver", "cufft", "cudnn"];
/// The libraries besides cuBLAS that CuPy loads on the first use of a submodule, in dependency order.
const CUPY_MATH_LIBRARIES: [&str; 4] = ["cufft", "curand", "cusparse", "cusolver"];
const MAX_PLUGIN_SOURCE_BYTES: usize = 64 << 10;
/// A library up to this size may only forward to another, so it says nothing about the build.
const MAX_SHIM_BYTES: u64 = 1 << 20;

/// The state of the simulated import of one framework.
struct ImportSimulation<'a, 'f> {
    environment: &'a Environment<'a>,
    process: SimulatedProcess<'a>,
    framework: &'f mut GpuPackage,
    main_library: Option<HostPath>,
    /// The number of requests by the preload hook, which may be for an earlier build.
    preload_request_count: usize,
}

impl<'a> Environment<'a> {
    /// Sets the GPU code and the dependencies of `framework`. `torch` is the CUDA build of torch
    /// in this environment, which some frameworks import first.
    pub(super) fn simulate_import(
        &'a self,
        framework: &mut GpuPackage,
        torch: Option<&GpuPackage>,
    ) {
        let main_library = self.find_main_library(framework);
        tracing::debug!(?main_library, "simulating the import of {framework}");
        device_code::read_device_code(self.host, framework, main_library.as_ref());
        if get_main_library_patterns(&framework.name).is_empty() {
            return;
        }
        let mut process = self.start_python_process();
        let wheels = framework.wheel_requirements.iter();
        process.outdated_wheels = Vec::from_iter(
            wheels
                .filter(|wheel| pep440::find_unmet_minimum(wheel).is_some())
                .map(|wheel| wheel.name.clone()),
        );
        self.run_preload_hook(&mut process, &framework.name);
        let preload_request_count = process.iter_requested_names().count();
        let mut simulation = ImportSimulation {
            environment: self,
            process,
            framework,
            main_library,
            preload_request_count,
        };
        match simulation.framework.name.as_str() {
            "torch" => simulation.import_torch(),
            "tensorflow" | "jax" => simulation.import_xla(),
            "onnxruntime" => simulation.import_onnxruntime(),
            "cupy" => simulation.import_cupy(),
            "ctranslate2" => simulation.import_ctranslate2(torch),
            _ => {}
        }
        simulation.store_dependencies();
    }

    fn iter_active_installations(&self) -> impl Iterator<Item = &Installation> {
        let installations = self.inventory.installations.iter();
        installations.filter(|installation| self.inventory.is_available_to_python(installation))
    }

    /// Iterates over the installations that CuPy and cuda-pathfinder can find. They find a set of the
    /// store only through `CUDA_PATH` or `CUDA_HOME`.
    fn iter_cupy_installations(&self) -> impl Iterator<Item = &Installation> {
        self.iter_active_installations().filter(|installation| {
            installation.origin != Origin::Store
                || (["CUDA_PATH", "CUDA_HOME"].iter())
                    .filter_map(|name| self.host.get_variable_path(name))
                    .any(|root| self.host.is_same_file(&root, &installation.root))
        })
    }

    /// Whether an active installation or the loader's variable has a library file called `name`.
    fn has_library_file(&self, name: &str) -> bool {
        let directories: Vec<_> = (self.iter_active_installations())
            .flat_map(|installation| installation.directories.libraries.clone())
            .chain(self.loader.list_variable_directories())
            .collect();
        find_file(self.host, &directories, name).is_some()
    }

    /// Whether an active installation or a wheel has the runtime headers for the CUDA of `cupy`.
    fn has_runtime_headers(&self, cupy: &GpuPackage) -> bool {
        let cuda_major = cupy.cuda.as_ref().map(Version::major);
        let toolkit_directories = (self.iter_cupy_installations())
            .filter(|installation| {
                installation.origin != Origin::Bundled
                    && installation
                        .cuda
                        .as_ref()
                        .is_none_or(|cuda| Some(cuda.major()) == cuda_major)
            })
            .flat_map(|installation| installation.directories.headers.clone());
        let library_directories = self.list_wheel_directories("cudart", cupy);
        let wheel_directories = (library_directories.iter())
            .flat_map(|directory| directory.ancestors().skip(1).take(2))
            .map(|root| root.join("include"));
        toolkit_directories.chain(wheel_directories).any(|directory| {
            let names = ["vector_types.h", "cuda_runtime_api.h"];
            names.iter().any(|name| self.host.exists(&directory.join(name)))
        })
    }

    /// Whether the library at `path` is too large to be a shim, and has no GPU code.
    fn is_cpu_only_library(&self, path: &HostPath) -> bool {
        open_binary(self.host, path).is_ok_and(|binary| {
            binary.get_bytes().get_size() > MAX_SHIM_BYTES
                && binary.find_section(".nv_fatbin").or(binary.find_section(".nv_fatb")).is_none()
        })
    }
}

impl ImportSimulation<'_, '_> {
    fn load_main_library(&mut self) -> Option<ObjectHandle> {
        self.process.load_from_python(self.main_library.as_ref()?)
    }

    /// Records a fatal defect of the main library, whose handle is `handle`.
    fn record_defect(&mut self, handle: Option<ObjectHandle>) {
        let defect = handle.and_then(|handle| self.process.get_defect(handle)).cloned();
        self.framework.defect = self.main_library.clone().zip(defect.filter(FileDefect::is_fatal));
    }

    /// Returns `handle` if it is a valid binary, or else an assumed object that reaches the wheels
    /// of `stems`.
    fn validate_or_assume(&mut self, handle: Option<ObjectHandle>, stems: &[&str]) -> ObjectHandle {
        self.record_defect(handle);
        let valid_handle = handle.filter(|handle| self.process.get_defect(*handle).is_none());
        valid_handle.unwrap_or_else(|| self.add_assumed_object(stems))
    }

    /// Adds a synthetic main library whose RUNPATH has the wheels of `stems` and conda's `lib`.
    fn add_assumed_object(&mut self, stems: &[&str]) -> ObjectHandle {
        let (environment, framework) = (self.environment, &mut *self.framework);
        framework.has_assumed_dependencies = true;
        let is_conda = environment.host.is_dir(&environment.prefix.join("conda-meta"));
        let runpath: Vec<_> = (stems.iter())
            .flat_map(|stem| environment.list_wheel_directories(stem, framework))
            .chain(is_conda.then(|| environment.prefix.join("lib")))
            .collect();
        self.process.add_assumed_object(&framework.site_packages.join(&framework.name), &runpath)
    }

    /// Simulates a `dlopen` by `requester` of each library in `stems`.
    fn open_libraries(&mut self, requester: ObjectHandle, stems: &[&str], load_kind: LoadKind) {
        for stem in stems {
            let Some(name) = self.environment.find_file_name(stem, self.framework) else {
                continue;
            };
            self.process.open_library(requester, &[name], load_kind);
        }
    }

    /// Iterates over the file names that the framework itself has requested.
    fn iter_own_requests(&self) -> impl Iterator<Item = &str> {
        self.process.iter_requested_names().skip(self.preload_request_count)
    }

    /// Finds the first file name by which the framework requested the library `component`.
    fn find_requested_name(&self, component: &str) -> Option<&str> {
        let mut names = self.iter_own_requests();
        names.find(|name| find_library_spec(name).is_some_and(|spec| spec.name == component))
    }

    fn has_requested(&self, component: &str) -> bool {
        self.find_requested_name(component).is_some()
    }

    /// Replaces the CUDA and cuDNN versions from the tables if the linked file names disagree.
    fn update_versions_from_linkage(&mut self) {
        let linked_cuda = self.iter_own_requests().find_map(infer_cuda_from_file_name);
        if let Some(linked) = linked_cuda
            && self.framework.cuda.as_ref().is_none_or(|cuda| !linked.agrees_with(cuda))
        {
            self.framework.cuda = Some(linked);
        }
        if let Some(linked) = self.find_requested_name("cudnn").and_then(parse_major_version)
            && self.framework.min_cudnn.as_ref().is_none_or(|cudnn| cudnn.major() != linked.major())
        {
            self.framework.min_cudnn = Some(linked);
        }
    }

    fn import_torch(&mut self) {
        let environment = self.environment;
        let wheel_cudnn = (environment.list_wheel_directories("cudnn", self.framework).iter())
            .flat_map(|directory| environment.host.glob(directory, "libcudnn.so.*"))
            .next();
        if self.framework.min_cudnn.is_none() {
            self.framework.min_cudnn =
                wheel_cudnn.as_ref().and_then(|path| parse_major_version(path.get_file_name()));
        }
        let handle = environment.load_torch(&mut self.process, self.framework);
        self.record_defect(handle);
        // The first call of `torch.linalg` loads this library, which links cuSOLVER.
        let linalg = self.framework.site_packages.join("torch/lib/libtorch_cuda_linalg.so");
        if let Some(handle) = handle.filter(|_| self.framework.defect.is_none())
            && let Some(binary) = environment.host.open_binary(&linalg)
        {
            let mut names = binary.read_linkage().needed.into_iter();
            if let Some(name) = names.find(|name| name.starts_with("libcusolver.so")) {
                self.process.open_library(handle, &[name], LoadKind::Optional);
            }
        }
        self.process.load_cudnn_sublibraries();
        let has_sublibraries =
            self.process.iter_requested_names().any(|name| name.starts_with("libcudnn_"));
        if handle.is_some() && self.has_requested("cudnn") {
            self.update_versions_from_linkage();
        }
        // Even if torch's binaries are unreadable, cuDNN loads its sub-libraries with `dlopen`.
        if !has_sublibraries
            && wheel_cudnn.is_some()
            && self.framework.min_cudnn >= Some(Version::new(&[8]))
        {
            (self.process, self.preload_request_count) = (environment.start_python_process(), 0);
            let requester = self.add_assumed_object(&["cudnn"]);
            self.open_libraries(requester, &["cudnn"], LoadKind::RunTime);
            self.process.load_cudnn_sublibraries();
        }
    }

    fn import_xla(&mut self) {
        let (environment, host) = (self.environment, self.environment.host);
        let plugin_source = (self.framework.name == "jax")
            .then(|| host.glob(&self.framework.site_packages, "jax_plugins/xla_cuda*/__init__.py"))
            .and_then(|mut paths| host.read_text(&paths.pop()?, MAX_PLUGIN_SOURCE_BYTES).ok())
            .unwrap_or_default();
        // JAX's plug-in does not initialize unless it can read the version of CUPTI.
        let needs_cupti = plugin_source.contains("cupti_get_version")
            && host.get_variable("JAX_SKIP_CUDA_CONSTRAINTS_CHECK").is_none();
        let libraries =
            Vec::from_iter(XLA_LIBRARIES.into_iter().chain(needs_cupti.then_some("cupti")));
        if plugin_source.contains("_load_nvidia_libraries") {
            environment.load_from_wheels(&mut self.process, &libraries, self.framework);
        }
        let handle = self.load_main_library();
        let stems = [&libraries[..], &["nvJitLink"]].concat();
        let requester = self.validate_or_assume(handle, &stems);
        self.update_versions_from_linkage();
        self.open_libraries(requester, &libraries, LoadKind::RunTime);
        // cuSPARSE links nvJitLink from CUDA 12 on.
        if let Some(name) = environment.find_file_name("nvJitLink", self.framework)
            && self.process.can_resolve(requester, &name)
            && !self.has_requested("nvjitlink")
        {
            self.open_libraries(requester, &["nvJitLink"], LoadKind::RunTime);
        }
        self.process.load_cudnn_sublibraries();
    }

    fn import_onnxruntime(&mut self) {
        let handle =
            self.main_library.as_ref().and_then(|path| self.process.load_from_native_code(path));
        let requester = self.validate_or_assume(handle, &[]);
        self.update_versions_from_linkage();
        if !self.has_requested("cublas") && !self.has_requested("cublaslt") {
            let stems = ["cublasLt", "cublas", "cudart", "cudnn"];
            self.open_libraries(requester, &stems, LoadKind::RunTime);
        } else if !self.has_requested("cudnn") {
            // Later releases open cuDNN only for the operators that use it.
            self.open_libraries(requester, &["cudnn"], LoadKind::Optional);
        }
        self.process.load_cudnn_sublibraries();
    }

    fn import_cupy(&mut self) {
        let host = self.environment.host;
        let uses_pathfinder = self.framework.uses_pathfinder();
        if uses_pathfinder {
            self.load_with_pathfinder(&["nvrtc", "cublas", "nvJitLink"]);
            self.load_with_pathfinder(&CUPY_MATH_LIBRARIES);
        } else if host.get_os() == Os::Windows {
            let toolkit_root = host.get_variable_path("CUDA_PATH").or_else(|| {
                Some(host.find_program("nvcc")?.get_parent_or_root().get_parent_or_root())
            });
            for directory in
                toolkit_root.iter().flat_map(|root| [root.join("bin"), root.join("bin/x64")])
            {
                self.process.add_dll_directory(directory);
            }
        }
        let handle = self.load_main_library();
        let requester = self.validate_or_assume(handle, &[]);
        // cuda-pathfinder's libraries say nothing about the build: several keep their names.
        if !uses_pathfinder || self.framework.cuda.is_none() {
            self.update_versions_from_linkage();
        }
        // It opens NVRTC through ctypes, to which the RPATH of its modules does not apply.
        let module_path = self.framework.site_packages.join("cupy");
        let python_code = self.process.add_assumed_object(&module_path, &[]);
        self.open_libraries(python_code, &["nvrtc"], LoadKind::RunTime);
        self.open_libraries(requester, &["cublas"], LoadKind::Optional);
        // Before CuPy 14 its modules link them, for which Windows does not search `PATH`.
        if (uses_pathfinder || host.get_os() == Os::Linux)
            && !self.framework.has_assumed_dependencies
        {
            self.open_libraries(requester, &CUPY_MATH_LIBRARIES, LoadKind::Optional);
        }
        // From CUDA 12.2 on, the `cuda_fp16.h` that CuPy bundles includes runtime headers.
        self.framework.is_missing_headers = self.framework.cuda.as_ref().map(Version::major)
            >= Some(12)
            && !self.environment.has_runtime_headers(self.framework);
    }

    /// Simulates cuda-pathfinder, which loads each library in `stems` from a wheel, from the
    /// loader's search path, or else from any toolkit.
    fn load_with_pathfinder(&mut self, stems: &[&str]) {
        let environment = self.environment;
        environment.load_from_wheels(&mut self.process, stems, self.framework);
        let module_path = self.framework.site_packages.join(&self.framework.name);
        let requester = self.process.add_assumed_object(&module_path, &[]);
        for name in stems.iter().filter_map(|stem| environment.find_file_name(stem, self.framework))
        {
            if !self.process.can_resolve(requester, &name) {
                let mut directories =
                    environment.iter_cupy_installations().flat_map(|installation| {
                        // In a conda environment it searches only `lib`.
                        installation.directories.libraries.iter().filter(|directory| {
                            installation.origin != Origin::Conda
                                || !directory.as_str().contains("/targets/")
                        })
                    });
                directories
                    .find_map(|directory| self.process.load_from_python(&directory.join(&name)));
            }
        }
    }

    fn import_ctranslate2(&mut self, torch: Option<&GpuPackage>) {
        let (environment, os) = (self.environment, self.environment.host.get_os());
        // Its converters import torch if it is installed.
        if let Some(torch) = torch {
            environment.load_torch(&mut self.process, torch);
            environment.load_from_wheels(&mut self.process, &["cublas"], torch);
            self.process.clear_requests();
            self.preload_request_count = 0;
        }
        let site = &self.framework.site_packages;
        self.process.add_dll_directory(site.join("ctranslate2"));
        if os == Os::Linux
            && let Some(extension) = environment.host.glob(site, "ctranslate2/_ext.*").pop()
        {
            self.process.load_from_python(&extension);
        }
        let handle = self.load_main_library();
        let requester = self.validate_or_assume(handle, &[]);
        self.update_versions_from_linkage();
        if !self.framework.has_assumed_dependencies
            && self.main_library.as_ref().is_some_and(|path| environment.is_cpu_only_library(path))
        {
            (self.framework.build_kind, self.framework.cuda, self.framework.min_cudnn) =
                (BuildKind::Unknown, None, None);
            return self.process.clear_requests();
        }
        self.open_libraries(requester, &["cublas"], LoadKind::RunTime);
        self.process.load_cudnn_sublibraries();
        // It bundles the main library of cuDNN, but none of the sub-libraries.
        if let Some(major) = self.framework.min_cudnn.as_ref().map(Version::major)
            && !self.process.iter_requested_names().any(|name| name.contains("cudnn_"))
        {
            let mut names: Vec<_> = (cudnn::get_sublibraries(major).iter())
                .map(|stem| cudnn::format_file_name(os, stem, major))
                .filter(|name| environment.has_library_file(name))
                .collect();
            if names.is_empty() {
                names.push(cudnn::format_file_name(os, "cudnn", major));
            }
            for name in names {
                self.process.open_library(requester, &[name], LoadKind::RunTime);
            }
        }
    }

    /// Stores in the framework the requested libraries that are part of CUDA or fail to load.
    fn store_dependencies(self) {
        let Self { environment, process, framework, main_library, .. } = self;
        framework.dependencies = process.collect_dependencies(environment.inventory);
        framework.dependencies.retain(Dependency::is_cuda_or_broken);
        if let Some(main_library) = &main_library {
            nccl::record_missing_symbol(environment.host, framework, main_library);
        }
    }
}

/// Parses the major version in a library's `file_name`, such as the `9` of `libcudnn.so.9.1`.
fn parse_major_version(file_name: &str) -> Option<Version> {
    Some(LibraryName::parse(file_name)?.parse_version()?.truncated(1))
}
