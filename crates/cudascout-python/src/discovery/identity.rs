//! Identifies the build of each framework. The sources, in order of priority, are its files, its
//! package name and version, and the table of default wheels.

use cudascout_core::{
    Version,
    discover::python,
    host::{Cpu, Os, Platform},
    inventory::{BuildKind, FileDefect, GpuPackage, Package, PackageState, TorchDependency},
};

use super::{
    overlap,
    site_packages::{SitePackages, find_assigned_value, parse_cuda_version},
};
use crate::{pep440, releases};

pub(super) type FrameworkReader = fn(&SitePackages<'_>) -> Option<GpuPackage>;

pub(super) const FRAMEWORK_READERS: [FrameworkReader; 10] = [
    read_torch,
    |site| read_torch_extension(site, "torchvision"),
    |site| read_torch_extension(site, "torchaudio"),
    read_bitsandbytes,
    read_tensorflow,
    read_jax,
    read_onnxruntime,
    read_cupy,
    read_ctranslate2,
    read_paddle,
];

impl SitePackages<'_> {
    /// Reads the framework `name`, with an unknown build. `file_version` is the version in its
    /// module, which overrides that of `package`. Returns `None` if both are absent.
    fn read_framework(
        &self,
        name: &str,
        package: Option<Package>,
        file_version: Option<&str>,
    ) -> Option<GpuPackage> {
        let wheel_requirements =
            package.as_ref().map_or_default(|package| self.read_requirements(package, "nvidia-"));
        let is_installed_by_conda =
            package.as_ref().is_some_and(|package| self.is_installed_by_conda(package));
        let file_version = file_version.filter(|version| Version::leading(version).is_some());
        let package = match (package, file_version) {
            (package, None) => package?,
            (Some(package), Some(version))
                if Version::leading(version) == package.parse_version() =>
            {
                package
            }
            (package, Some(version)) => Package {
                name: package.map_or_else(|| name.to_owned(), |package| package.name),
                version: version.to_owned(),
            },
        };
        Some(GpuPackage {
            is_installed_by_conda,
            wheel_requirements,
            ..GpuPackage::new(name, package, PackageState::Installed, self.directory.clone())
        })
    }

    /// Like [`Self::read_text`], but makes no system call if the module of `path` is absent.
    fn read_module_text(&self, path: &str) -> String {
        let module = path.split('/').next().unwrap_or_default();
        if self.has_entry(module) { self.read_text(path) } else { String::new() }
    }

    /// Selects the package whose files are installed, among those whose name starts with `prefix`
    /// and that `is_candidate` accepts.
    fn select_package(&self, prefix: &str, is_candidate: fn(&Package) -> bool) -> Option<Package> {
        self.select_installed(&self.list_packages(prefix), is_candidate)
    }
}

/// Sets the build of a [`Framework`].
trait FrameworkBuilder {
    /// Marks it as built for `cuda`, or else for the CUDA version of its default wheel.
    fn with_cuda(self, cuda: Option<Version>) -> Self;
    fn with_build_kind(self, build_kind: BuildKind) -> Self;
    /// Sets the build from the local label of `version`, such as `+cpu` or `+cu124`.
    fn with_local_label(self, version: &str) -> Self;
}

impl FrameworkBuilder for GpuPackage {
    fn with_cuda(mut self, cuda: Option<Version>) -> Self {
        let series = (self.package.parse_version())
            .and_then(|version| releases::find_default_build(&self.name, &version));
        self.cuda = cuda.or_else(|| Some(series.as_ref()?.cuda.clone()));
        let declared_cudnn = (self.wheel_requirements.iter())
            .find(|wheel| wheel.name.starts_with("nvidia-cudnn-cu"))
            .and_then(|wheel| pep440::find_min_version(&wheel.specifier));
        // torch's other builds use other cuDNN versions than its default wheel.
        let default_cudnn =
            series.and_then(|series| series.min_cudnn).filter(|_| self.name != "torch");
        self.min_cudnn = declared_cudnn.map(|version| version.release()).or(default_cudnn);
        self.with_build_kind(BuildKind::Cuda)
    }

    fn with_build_kind(self, build_kind: BuildKind) -> Self {
        Self { build_kind, ..self }
    }

    fn with_local_label(self, version: &str) -> Self {
        match pep440::find_local_label(version) {
            Some(label) if label.starts_with("cpu") => self.with_build_kind(BuildKind::Cpu),
            Some(label) if label.starts_with("cu") => self.with_cuda(parse_cuda_version(&label)),
            Some(label) if label.starts_with("rocm") || label.starts_with("xpu") => {
                self.with_build_kind(BuildKind::OtherAccelerator)
            }
            _ => self,
        }
    }
}

/// Finds the CUDA version that `text` assigns to `key`.
fn find_assigned_cuda(text: &str, key: &str) -> Option<Version> {
    parse_cuda_version(find_assigned_value(text, key)?)
}

/// Reads torch or one of its extensions, whose `version.py` contains `text`.
fn read_torch_package(site: &SitePackages<'_>, name: &str, text: &str) -> Option<GpuPackage> {
    let file_version = find_assigned_value(text, "__version__");
    let framework = site.read_framework(name, site.find_package(name), file_version)?;
    let version = file_version.unwrap_or(&framework.package.version).to_owned();
    Some(framework.with_local_label(&version))
}

fn read_torch(site: &SitePackages<'_>) -> Option<GpuPackage> {
    const VERSION_FILE: &str = "torch/version.py";
    let text = site.read_module_text(VERSION_FILE);
    let has_value = |key| find_assigned_value(&text, key).is_some();
    if !text.is_empty() && !has_value("__version__") && site.find_package("torch").is_none() {
        site.host.record_unchecked(&site.directory.join(VERSION_FILE), "it has no `__version__`");
    }
    let torch = read_torch_package(site, "torch", &text)?;
    Some(match python::read_torch_cuda(site.host, &site.directory).flatten() {
        Some(cuda) => torch.with_cuda(Some(cuda.release())),
        None if torch.build_kind != BuildKind::Unknown => torch,
        None if has_value("hip") || has_value("xpu") => {
            torch.with_build_kind(BuildKind::OtherAccelerator)
        }
        None if text.lines().any(|line| line.starts_with("cuda") && line.contains("None")) => {
            torch.with_build_kind(BuildKind::Cpu)
        }
        None => torch,
    })
}

fn read_torch_extension(site: &SitePackages<'_>, name: &str) -> Option<GpuPackage> {
    let text = site.read_module_text(&format!("{name}/version.py"));
    let mut extension = read_torch_package(site, name, &text)?;
    let specifier = (site.read_requirements(&extension.package, "torch").into_iter())
        .find(|requirement| requirement.name == "torch")
        .map(|requirement| requirement.specifier);
    extension.torch =
        specifier.map(|specifier| TorchDependency { specifier, ..TorchDependency::default() });
    Some(match find_assigned_cuda(&text, "cuda") {
        Some(cuda) if extension.build_kind == BuildKind::Unknown => extension.with_cuda(Some(cuda)),
        _ => extension,
    })
}

/// Detects the early bitsandbytes wheels, which install on Windows but have only Linux libraries.
fn read_bitsandbytes(site: &SitePackages<'_>) -> Option<GpuPackage> {
    const NAME: &str = "bitsandbytes";
    if site.host.get_os() != Os::Windows || !site.has_entry(NAME) {
        return None;
    }
    let list_files = |pattern| site.host.glob(&site.directory.join(NAME), pattern);
    let linux_library =
        list_files("*.so").into_iter().next().filter(|_| list_files("*.dll").is_empty())?;
    let package = (site.list_packages(NAME).pop())
        .unwrap_or_else(|| Package { name: NAME.to_owned(), version: String::new() });
    let platform = Platform { os: Os::Linux, cpu: None };
    let defect = Some((linux_library, FileDefect::WrongPlatform(platform)));
    Some(GpuPackage { defect, ..site.read_framework(NAME, Some(package), None)? })
}

fn read_tensorflow(site: &SitePackages<'_>) -> Option<GpuPackage> {
    let other_names = ["tensorflow-intel", "tensorflow-aarch64", "tf-nightly", "tf-nightly-cpu"];
    let package = (site.select_package("tensorflow", overlap::is_tensorflow))
        .or_else(|| other_names.iter().find_map(|name| site.find_package(name)));
    let tensorflow = site.read_framework("tensorflow", package, None)?;
    let build_info = site.read_text("tensorflow/python/platform/build_info.py");
    let find_flag = |key| find_assigned_value(&build_info, key).map(|value| value == "True");
    let package_name = tensorflow.package.name.as_str();
    if find_flag("is_rocm_build") == Some(true) || package_name.ends_with("rocm") {
        return Some(tensorflow.with_build_kind(BuildKind::OtherAccelerator));
    }
    // 2.10 is the last release with CUDA on Windows.
    let is_cpu_by_default = package_name.ends_with("cpu")
        || (site.host.get_os() == Os::Windows
            && tensorflow.package.parse_version() >= Some(Version::new(&[2, 11])));
    if !find_flag("is_cuda_build").unwrap_or(!is_cpu_by_default) {
        return Some(tensorflow.with_build_kind(BuildKind::Cpu));
    }
    let cuda = find_assigned_cuda(&build_info, "cuda_version").or_else(|| {
        let path = "tensorflow/include/external/local_config_cuda/cuda/cuda/cuda_config.h";
        find_assigned_cuda(&site.read_text(path), "TF_CUDA_VERSION")
    });
    let mut tensorflow = tensorflow.with_cuda(cuda);
    if let Some(value) = find_assigned_value(&build_info, "cudnn_version")
        && let Some(cudnn) = Version::leading(value.trim_prefix("64_"))
        && tensorflow.min_cudnn.as_ref().is_none_or(|default| default.major() != cudnn.major())
    {
        tensorflow.min_cudnn = Some(cudnn);
    }
    Some(tensorflow)
}

fn read_jax(site: &SitePackages<'_>) -> Option<GpuPackage> {
    let jaxlib = site.find_package("jaxlib");
    let mut jax = site.read_framework("jax", site.find_package("jax").or(jaxlib.clone()), None)?;
    // CUDA support is in jaxlib, so its installer matters and not that of jax.
    jax.is_installed_by_conda =
        jaxlib.as_ref().is_some_and(|package| site.is_installed_by_conda(package));
    let packages = site.list_packages("jax-");
    let cuda_packages =
        || packages.iter().rev().filter(|package| package.name.starts_with("jax-cuda"));
    let plugin = cuda_packages().find(|package| package.name.ends_with("-plugin"));
    let cuda = match plugin.or(cuda_packages().next()) {
        Some(package) => parse_cuda_version(package.name.trim_prefix("jax-")),
        None => (site.host.glob(&site.directory, "jax_plugins/xla_cuda*").pop())
            .and_then(|directory| parse_cuda_version(&directory.get_file_name()["xla_".len()..])),
    };
    if cuda.is_some() {
        jax.wheel_requirements =
            plugin.map_or_default(|plugin| site.read_requirements(plugin, "nvidia-"));
        jax.mismatched_packages = jaxlib.and_then(|jaxlib| {
            let mismatched = cuda_packages()
                .find(|package| package.parse_version() != jaxlib.parse_version())?;
            Some((mismatched.clone(), jaxlib))
        });
        let uses_cudnn_9 = jax.package.parse_version() >= Some(Version::new(&[0, 4, 29]));
        let mut jax = jax.with_cuda(cuda);
        jax.min_cudnn.get_or_insert_with(|| Version::new(&[if uses_cudnn_9 { 9 } else { 8 }]));
        return Some(jax);
    }
    // Before the plugins, CUDA support was in jaxlib itself: `0.4.20+cuda12.cudnn89`.
    let jaxlib_version = jaxlib.map_or_default(|jaxlib| jaxlib.version);
    let has_other_accelerator = site.has_entry("libtpu")
        || packages
            .iter()
            .any(|package| package.name.contains("rocm") || package.name.contains("metal"));
    Some(match jax.with_local_label(&jaxlib_version) {
        jax if jax.build_kind == BuildKind::Cuda => {
            GpuPackage { min_cudnn: Some(Version::new(&[8])), ..jax }
        }
        jax if has_other_accelerator => jax.with_build_kind(BuildKind::OtherAccelerator),
        // conda-forge's builds of those releases have no local label.
        jax if !site.host.glob(&site.directory, "jaxlib/cuda/*.so").is_empty() => jax,
        jax => jax.with_build_kind(BuildKind::Cpu),
    })
}

fn read_onnxruntime(site: &SitePackages<'_>) -> Option<GpuPackage> {
    let build_info = site.read_module_text("onnxruntime/capi/build_and_package_info.py");
    let file_version = find_assigned_value(&build_info, "__version__");
    // An interrupted installation has no `.dist-info` directory.
    let read_file_package = || {
        let name = find_assigned_value(&build_info, "package_name")?.to_owned();
        Some(Package { name, version: file_version?.to_owned() }).filter(overlap::is_onnxruntime)
    };
    let package =
        site.select_package("onnxruntime", overlap::is_onnxruntime).or_else(read_file_package);
    let onnxruntime = site.read_framework("onnxruntime", package, file_version)?;
    // conda's CUDA build is named `onnxruntime`, like PyPI's CPU build.
    let has_cuda_provider = || {
        let pattern = "onnxruntime/capi/*onnxruntime_providers_cuda.so";
        site.find_package("onnxruntime-gpu").is_none()
            && !site.host.glob(&site.directory, pattern).is_empty()
    };
    Some(match onnxruntime.package.name.as_str() {
        "onnxruntime" if !has_cuda_provider() => onnxruntime.with_build_kind(BuildKind::Cpu),
        "onnxruntime" | "onnxruntime-gpu" | "onnxruntime-training" => {
            onnxruntime.with_cuda(find_assigned_cuda(&build_info, "cuda_version"))
        }
        _ => onnxruntime.with_build_kind(BuildKind::OtherAccelerator),
    })
}

fn read_cupy(site: &SitePackages<'_>) -> Option<GpuPackage> {
    let package = site.select_package("cupy", overlap::is_cupy);
    let text = site.read_module_text("cupy/_version.py");
    let cupy = site.read_framework("cupy", package, find_assigned_value(&text, "__version__"))?;
    if cupy.package.name.contains("rocm") {
        return Some(cupy.with_build_kind(BuildKind::OtherAccelerator));
    }
    let cuda = find_assigned_cuda(&site.read_text("cupy/.data/_wheel.json"), "cuda")
        .or_else(|| parse_cuda_version(cupy.package.name.strip_prefix("cupy-")?));
    Some(cupy.with_cuda(cuda))
}

fn read_ctranslate2(site: &SitePackages<'_>) -> Option<GpuPackage> {
    const NAME: &str = "ctranslate2";
    let text = site.read_module_text("ctranslate2/version.py");
    let file_version = find_assigned_value(&text, "__version__");
    let ctranslate2 = site.read_framework(NAME, site.find_package(NAME), file_version)?;
    // Only its x86-64 wheels have CUDA support.
    let is_x86 = site.host.get_platform().cpu.is_none_or(|cpu| cpu == Cpu::X86_64);
    Some(if is_x86 { ctranslate2.with_cuda(None) } else { ctranslate2 })
}

fn read_paddle(site: &SitePackages<'_>) -> Option<GpuPackage> {
    let paddle = site.read_framework("paddle", site.find_package("paddlepaddle-gpu"), None)?;
    let text = site.read_text("paddle/version/__init__.py") + &site.read_text("paddle/version.py");
    // `2.4.2.post117` is built for CUDA 11.7.
    let cuda = find_assigned_cuda(&text, "cuda_version").or_else(|| {
        parse_cuda_version(&pep440::find_post_number(&paddle.package.version)?.to_string())
    });
    Some(GpuPackage { min_cudnn: None, ..paddle.with_cuda(cuda) })
}
