//! The components that can be requested by name. A new library is one row of [`ALL`], and no row
//! lists versions.

use std::sync::LazyLock;

use crate::{Version, platform::Os};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ComponentKind {
    /// A program of the toolkit.
    Tool,
    /// A shared library of the toolkit.
    Library,
    /// A shared library that is released separately from the toolkit and built for one CUDA major.
    AddOn,
    /// Another file of the toolkit.
    File,
}

/// The names, files, variables and packages of one component.
#[derive(Debug, PartialEq, Eq)]
pub struct ComponentSpec {
    /// The name on the command line.
    pub name: &'static str,
    /// The name in messages.
    pub title: &'static str,
    pub kind: ComponentKind,
    /// The file name without `lib`, version and extension.
    pub stem: &'static str,
    /// The header that programs include.
    pub header: &'static str,
    /// The header that defines the version macros, if it is not `header`.
    pub version_header: &'static str,
    /// The prefix of the version macros: `PREFIX_MAJOR`, `PREFIX_MINOR` and the patch level.
    pub version_macros: &'static str,
    /// The variables that name an installation, highest priority first.
    pub variables: &'static [&'static str],
    /// The variables that name its include directory.
    pub include_variables: &'static [&'static str],
    /// The wheel family in `data/wheels.tsv`: the name without a suffix such as `-cu12`.
    pub wheel_name: &'static str,
    pub conda_name: &'static str,
}

const fn define_component(
    kind: ComponentKind,
    name: &'static str,
    title: &'static str,
    stem: &'static str,
) -> ComponentSpec {
    ComponentSpec {
        name,
        title,
        kind,
        stem,
        header: "",
        version_header: "",
        version_macros: "",
        variables: &[],
        include_variables: &[],
        wheel_name: "",
        conda_name: "",
    }
}

const fn define_tool(name: &'static str) -> ComponentSpec {
    define_component(ComponentKind::Tool, name, name, name)
}

const fn define_library(
    name: &'static str,
    title: &'static str,
    stem: &'static str,
    header: &'static str,
) -> ComponentSpec {
    ComponentSpec { header, ..define_component(ComponentKind::Library, name, title, stem) }
}

const fn define_add_on(
    name: &'static str,
    title: &'static str,
    stem: &'static str,
    header: &'static str,
) -> ComponentSpec {
    ComponentSpec { header, ..define_component(ComponentKind::AddOn, name, title, stem) }
}

const fn define_header(name: &'static str) -> ComponentSpec {
    ComponentSpec { header: name, ..define_component(ComponentKind::File, name, name, name) }
}

const fn define_npp_library(name: &'static str) -> ComponentSpec {
    define_library(name, name, name, "npp.h")
        .with_version_macros("", "NPP_VER")
        .with_packages("nvidia-npp", "libnpp-dev")
}

const fn define_tensorrt_library(
    name: &'static str,
    title: &'static str,
    stem: &'static str,
    header: &'static str,
) -> ComponentSpec {
    let variables = &[
        "TensorRT_ROOT",
        "TENSORRT_ROOT",
        "TENSORRT_HOME",
        "TENSORRT_INSTALL_PATH",
        "TRT_LIB_DIR",
        "TRT_LIBPATH",
    ];
    define_add_on(name, title, stem, header)
        .with_version_macros("NvInferVersion.h", "NV_TENSORRT")
        .with_variables(variables, &[])
        .with_packages("tensorrt", "")
}

impl ComponentSpec {
    const fn with_version_macros(
        self,
        version_header: &'static str,
        version_macros: &'static str,
    ) -> Self {
        Self { version_header, version_macros, ..self }
    }

    const fn with_packages(self, wheel_name: &'static str, conda_name: &'static str) -> Self {
        Self { wheel_name, conda_name, ..self }
    }

    const fn with_variables(
        self,
        variables: &'static [&'static str],
        include_variables: &'static [&'static str],
    ) -> Self {
        Self { variables, include_variables, ..self }
    }

    pub fn is_shared_library(&self) -> bool {
        matches!(self.kind, ComponentKind::Library | ComponentKind::AddOn)
    }

    /// Whether it is installed with the driver, and so has no package and no specific CUDA version.
    pub fn is_driver_component(&self) -> bool {
        self.name == "nvml"
    }

    /// Whether `stem` is the stem of its library file. NVML's stem is `nvml` on Windows.
    pub fn has_stem(&self, stem: &str) -> bool {
        self.stem.eq_ignore_ascii_case(stem)
            || (self.is_driver_component() && self.name.eq_ignore_ascii_case(stem))
    }

    /// Returns the conda package that contains its library. That of `conda_name` depends on it.
    pub fn get_conda_library_name(&self) -> &'static str {
        self.conda_name.trim_suffix("-dev")
    }

    /// Returns the PyPI name of the wheel that contains it for `cuda_major`, if one is published.
    pub fn format_wheel_name(&self, cuda_major: u32) -> Option<&'static str> {
        // Before CUDA 13, the compiler wheels contain only ptxas and libdevice.
        let is_unpackaged =
            cuda_major < 13 && self.kind == ComponentKind::Tool && self.name != "ptxas";
        super::wheels::find_name(self.wheel_name, cuda_major).filter(|_| !is_unpackaged)
    }

    /// Returns the version specifier for a wheel that contains the library `file_name`. It is empty
    /// if the soname is unrelated to the wheel's version, as for `libcufile.so.0` and
    /// `libnvvm.so.4`.
    pub fn format_wheel_specifier(&self, file_name: &str) -> String {
        let major =
            LibraryName::parse(file_name).and_then(|name| Some(name.parse_version()?.major()));
        let major = major.filter(|major| self.kind == ComponentKind::AddOn || *major >= 10);
        major.map_or_default(|major| format!("=={major}.*"))
    }

    /// Whether it is a single header that is packaged separately from the CUDA runtime's.
    pub fn is_header(&self) -> bool {
        self.kind == ComponentKind::File && !self.header.is_empty()
    }
}

const CUDNN_VARIABLES: &[&str] = &[
    "CUDNN_ROOT",
    "CUDNN_ROOT_DIR",
    "CUDNN_HOME",
    "CUDNN_PATH",
    "CUDNN_INSTALL_PATH",
    "LOCAL_CUDNN_PATH",
    "CUDNN_LIBRARY",
    "CUDNN_LIBRARY_PATH",
    "CUDNN_LIB_DIR",
    "CUDNN_LIB",
];
const NCCL_VARIABLES: &[&str] = &[
    "NCCL_ROOT",
    "NCCL_ROOT_DIR",
    "NCCL_HOME",
    "NCCL_INSTALL_PATH",
    "LOCAL_NCCL_PATH",
    "NCCL_LIB_DIR",
];

/// Every known component.
#[rustfmt::skip]
pub static ALL: &[ComponentSpec] = &[
    define_tool("nvcc").with_packages("nvidia-cuda-nvcc", "cuda-nvcc"),
    define_tool("ptxas").with_packages("nvidia-cuda-nvcc", "cuda-nvcc"),
    define_tool("nvlink").with_packages("nvidia-cuda-nvcc", "cuda-nvcc"),
    define_tool("fatbinary").with_packages("nvidia-cuda-nvcc", "cuda-nvcc"),
    define_tool("bin2c").with_packages("nvidia-cuda-nvcc", "cuda-nvcc"),
    define_tool("cudafe++").with_packages("nvidia-cuda-nvcc", "cuda-nvcc"),
    define_tool("cicc").with_packages("nvidia-nvvm", "cuda-nvcc"),
    define_tool("cuobjdump").with_packages("nvidia-cuda-cuobjdump", "cuda-cuobjdump"),
    define_tool("nvdisasm").with_packages("nvidia-cuda-nvdisasm", "cuda-nvdisasm"),
    define_tool("nvprune").with_packages("", "cuda-nvprune"),
    define_tool("cu++filt").with_packages("nvidia-cuda-cuxxfilt", "cuda-cuxxfilt"),
    define_tool("cuda-gdb").with_packages("", "cuda-gdb"),
    define_tool("cuda-gdbserver").with_packages("", "cuda-gdb"),
    define_tool("tileiras").with_packages("nvidia-cuda-tileiras", ""),
    define_tool("compute-sanitizer").with_packages("nvidia-cuda-sanitizer-api", "cuda-sanitizer-api"),
    define_tool("cuda-memcheck"),
    define_tool("nvprof"),
    define_tool("ncu").with_packages("", "nsight-compute"),
    define_tool("nsys"),
    define_component(ComponentKind::File, "libdevice", "libdevice", "libdevice").with_packages("nvidia-nvvm", "cuda-nvcc"),
    define_component(ComponentKind::File, "cudadevrt", "cudadevrt", "cudadevrt").with_packages("nvidia-cuda-runtime", "cuda-cudart-dev"),
    define_component(ComponentKind::File, "cudart_static", "the static CUDA runtime", "cudart_static").with_packages("nvidia-cuda-runtime", "cuda-cudart-static"),
    define_component(ComponentKind::File, "culibos", "culibos", "culibos").with_packages("nvidia-cuda-culibos", ""),
    define_component(ComponentKind::File, "cufft_static", "the static cuFFT", "cufft_static").with_packages("", "libcufft-static"),
    define_component(ComponentKind::File, "cccl", "CCCL", "cccl").with_packages("nvidia-cuda-cccl", "cuda-cccl"),
    define_header("cuda_profiler_api.h").with_packages("nvidia-cuda-profiler-api", "cuda-profiler-api"),
    define_header("nvml.h").with_packages("nvidia-nvml-dev", "cuda-nvml-dev"),
    define_library("cudart", "the CUDA runtime", "cudart", "cuda_runtime_api.h").with_packages("nvidia-cuda-runtime", "cuda-cudart-dev"),
    define_library("cublas", "cuBLAS", "cublas", "cublas_api.h").with_version_macros("", "CUBLAS_VER").with_packages("nvidia-cublas", "libcublas-dev"),
    define_library("cublaslt", "cuBLASLt", "cublasLt", "cublas_api.h").with_version_macros("", "CUBLAS_VER").with_packages("nvidia-cublas", "libcublas-dev"),
    define_library("nvblas", "NVBLAS", "nvblas", "nvblas.h").with_packages("nvidia-cublas", "libcublas-dev"),
    define_library("cufft", "cuFFT", "cufft", "cufft.h").with_version_macros("", "CUFFT_VER").with_packages("nvidia-cufft", "libcufft-dev"),
    define_library("cufftw", "cuFFTW", "cufftw", "cufft.h").with_version_macros("", "CUFFT_VER").with_packages("nvidia-cufft", "libcufft-dev"),
    define_library("curand", "cuRAND", "curand", "curand.h").with_version_macros("", "CURAND_VER").with_packages("nvidia-curand", "libcurand-dev"),
    define_library("cusolver", "cuSOLVER", "cusolver", "cusolver_common.h").with_version_macros("", "CUSOLVER_VER").with_packages("nvidia-cusolver", "libcusolver-dev"),
    define_library("cusolvermg", "cuSOLVERMg", "cusolverMg", "cusolver_common.h").with_version_macros("", "CUSOLVER_VER").with_packages("nvidia-cusolver", "libcusolver-dev"),
    define_library("cusparse", "cuSPARSE", "cusparse", "cusparse.h").with_version_macros("", "CUSPARSE_VER").with_packages("nvidia-cusparse", "libcusparse-dev"),
    define_library("nvrtc", "NVRTC", "nvrtc", "nvrtc.h").with_packages("nvidia-cuda-nvrtc", "cuda-nvrtc-dev"),
    define_library("nvrtc-builtins", "NVRTC's built-ins", "nvrtc-builtins", "").with_packages("nvidia-cuda-nvrtc", "cuda-nvrtc-dev"),
    define_library("nvjitlink", "nvJitLink", "nvJitLink", "nvJitLink.h").with_packages("nvidia-nvjitlink", "libnvjitlink-dev"),
    define_library("nvfatbin", "nvFatbin", "nvfatbin", "nvFatbin.h").with_packages("nvidia-nvfatbin", "libnvfatbin-dev"),
    define_library("nvjpeg", "nvJPEG", "nvjpeg", "nvjpeg.h").with_version_macros("", "NVJPEG_VER").with_packages("nvidia-nvjpeg", "libnvjpeg-dev"),
    define_library("nvvm", "NVVM", "nvvm", "nvvm.h").with_packages("nvidia-nvvm", "cuda-nvcc"),
    define_library("nvtx", "NVTX", "nvToolsExt", "nvToolsExt.h").with_packages("nvidia-nvtx", "cuda-nvtx-dev"),
    define_library("cupti", "CUPTI", "cupti", "cupti.h").with_packages("nvidia-cuda-cupti", "cuda-cupti-dev"),
    define_library("cufile", "cuFile", "cufile", "cufile.h").with_packages("nvidia-cufile", "libcufile-dev"),
    define_library("cudla", "cuDLA", "cudla", "cudla.h"),
    define_npp_library("nppc"), define_npp_library("nppial"), define_npp_library("nppicc"), define_npp_library("nppidei"), define_npp_library("nppif"), define_npp_library("nppig"),
    define_npp_library("nppim"), define_npp_library("nppist"), define_npp_library("nppisu"), define_npp_library("nppitc"), define_npp_library("npps"),
    define_add_on("cudnn", "cuDNN", "cudnn", "cudnn.h").with_version_macros("cudnn_version.h", "CUDNN").with_variables(CUDNN_VARIABLES, &["CUDNN_INCLUDE_DIR", "CUDNN_INCLUDE_PATH"]).with_packages("nvidia-cudnn", "cudnn"),
    define_add_on("nccl", "NCCL", "nccl", "nccl.h").with_version_macros("", "NCCL").with_variables(NCCL_VARIABLES, &["NCCL_INCLUDE_DIR", "NCCL_HDR_PATH"]).with_packages("nvidia-nccl", "nccl"),
    define_tensorrt_library("tensorrt", "TensorRT", "nvinfer", "NvInfer.h"),
    define_tensorrt_library("tensorrt-lean", "TensorRT lean", "nvinfer_lean", "NvInferRuntime.h").with_packages("tensorrt-lean", ""),
    define_tensorrt_library("nvinfer_plugin", "TensorRT's plug-ins", "nvinfer_plugin", "NvInferPlugin.h"),
    define_tensorrt_library("nvonnxparser", "TensorRT's ONNX parser", "nvonnxparser", "NvOnnxParser.h"),
    define_add_on("cutensor", "cuTENSOR", "cutensor", "cutensor.h").with_version_macros("", "CUTENSOR").with_variables(&["CUTENSOR_ROOT", "CUTENSOR_PATH"], &[]).with_packages("cutensor", "cutensor"),
    define_add_on("cusparselt", "cuSPARSELt", "cusparseLt", "cusparseLt.h").with_version_macros("", "CUSPARSELT_VER").with_variables(&["CUSPARSELT_ROOT", "CUSPARSELT_PATH"], &[]).with_packages("nvidia-cusparselt", "cusparselt"),
    define_add_on("cudss", "cuDSS", "cudss", "cudss.h").with_version_macros("", "CUDSS_VERSION").with_packages("nvidia-cudss", "libcudss-dev"),
    define_add_on("nvshmem", "NVSHMEM", "nvshmem_host", "nvshmem.h").with_packages("nvidia-nvshmem", "libnvshmem-dev"),
    define_add_on("cutensormg", "cuTENSORMg", "cutensorMg", "cutensorMg.h").with_packages("cutensor", "cutensor"),
    define_add_on("cutensormp", "cuTENSORMp", "cutensorMp", "cutensorMp.h").with_packages("cutensor", ""),
    define_add_on("cublasmp", "cuBLASMp", "cublasmp", "cublasmp.h").with_version_macros("", "CUBLASMP_VER").with_packages("nvidia-cublasmp", ""),
    define_add_on("cusolvermp", "cuSOLVERMp", "cusolverMp", "cusolverMp.h").with_version_macros("", "CUSOLVERMP_VER").with_packages("nvidia-cusolvermp", ""),
    define_add_on("cufftmp", "cuFFTMp", "cufftMp", "cufftMp.h").with_packages("nvidia-cufftmp", ""),
    define_add_on("mathdx", "MathDx", "mathdx", "libmathdx.h").with_version_macros("", "LIBMATHDX_VER").with_packages("nvidia-libmathdx", ""),
    define_add_on("custatevec", "cuStateVec", "custatevec", "custatevec.h").with_version_macros("", "CUSTATEVEC_VER").with_packages("custatevec", "custatevec"),
    define_add_on("cutensornet", "cuTensorNet", "cutensornet", "cutensornet.h").with_version_macros("", "CUTENSORNET").with_packages("cutensornet", "cutensornet"),
    define_add_on("cudensitymat", "cuDensityMat", "cudensitymat", "cudensitymat.h").with_version_macros("", "CUDENSITYMAT").with_packages("cudensitymat", ""),
    define_add_on("cupauliprop", "cuPauliProp", "cupauliprop", "cupauliprop.h").with_version_macros("", "CUPAULIPROP").with_packages("cupauliprop", ""),
    define_add_on("custabilizer", "cuStabilizer", "custabilizer", "custabilizer.h").with_version_macros("", "CUSTABILIZER").with_packages("custabilizer", ""),
    define_add_on("nvml", "NVML", "nvidia-ml", ""),
];

/// The add-on libraries that reports show and that are passed to builds.
pub const MAIN_ADD_ONS: [&str; 6] =
    ["cudnn", "nccl", "tensorrt", "tensorrt-lean", "cutensor", "cusparselt"];

/// The variables that name a toolkit, highest priority first.
pub const TOOLKIT_VARIABLES: [&str; 6] =
    ["CUDACXX", "CUDAToolkit_ROOT", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_TOOLKIT_ROOT_DIR"];

/// Finds the component whose name or file stem is `name`, ignoring case and a `lib` prefix.
pub fn find_by_name(name: &str) -> Option<&'static ComponentSpec> {
    let find_exact = |name: &str| {
        ALL.iter().find(|spec| {
            spec.name.eq_ignore_ascii_case(name) || spec.stem.eq_ignore_ascii_case(name)
        })
    };
    let find_cccl =
        || ["thrust", "cub", "libcudacxx"].contains(&name).then(|| find_exact("cccl"))?;
    find_exact(name).or_else(|| find_exact(name.strip_prefix("lib")?)).or_else(find_cccl)
}

/// Returns the title of the component `name`, or `name` if it is unknown.
pub fn get_title(name: &str) -> &str {
    find_by_name(name).map_or(name, |spec| spec.title)
}

/// A quick test of the first letter of `file_name`, which excludes most files of a system directory.
pub(crate) fn may_be_component_library(file_name: impl AsRef<[u8]>) -> bool {
    static IS_FIRST_LETTER: LazyLock<[bool; 256]> = LazyLock::new(|| {
        let mut table = [false; 256];
        let libraries = ALL.iter().filter(|spec| spec.is_shared_library());
        for letter in libraries.filter_map(|spec| spec.stem.bytes().next()) {
            table[usize::from(letter.to_ascii_lowercase())] = true;
        }
        table
    });
    let letter = file_name.as_ref().trim_prefix(b"lib").first();
    letter.is_some_and(|letter| IS_FIRST_LETTER[usize::from(letter.to_ascii_lowercase())])
}

/// The parts of a shared library's file name.
#[derive(Debug, PartialEq, Eq)]
pub struct LibraryName<'a> {
    pub stem: &'a str,
    /// `9.10.2` in `libcudnn.so.9.10.2`, `120_0` in `nvrtc64_120_0.dll`; empty if there is none.
    pub suffix: &'a str,
    pub os: Os,
}

impl<'a> LibraryName<'a> {
    /// Parses `file_name`. Returns `None` unless it names a `.so` file or a 64-bit DLL.
    pub fn parse(file_name: &'a str) -> Option<Self> {
        let is_version_character = |c: char| c.is_ascii_digit() || c == '.' || c == '_';
        let unversioned = file_name.trim_end_matches(is_version_character);
        if let Some(stem) = unversioned.strip_circumfix("lib", ".so") {
            return Some(Self {
                stem,
                suffix: file_name[unversioned.len()..].trim_start_matches('.'),
                os: Os::Linux,
            });
        }
        let (base, extension) = file_name.split_at_checked(file_name.len().checked_sub(4)?)?;
        let stem = extension
            .eq_ignore_ascii_case(".dll")
            .then(|| base.trim_end_matches(is_version_character))?;
        let version_text = &base[stem.len()..];
        // `cudart32_110.dll` is for 32-bit programs.
        let suffix = version_text.trim_prefix("64");
        (suffix.is_empty() || suffix.starts_with('_')).then(|| Self {
            stem,
            suffix: suffix.trim_start_matches('_'),
            os: Os::Windows,
        })
    }

    /// Returns the component of this library. Driver libraries have separate rules and give `None`.
    pub fn find_spec(&self) -> Option<&'static ComponentSpec> {
        ALL.iter()
            .find(|spec| spec.has_stem(self.stem) && spec.is_shared_library())
            .filter(|spec| !spec.is_driver_component())
    }

    /// Parses the parts of the version that the file name contains.
    pub fn parse_version(&self) -> Option<Version> {
        let number = Version::leading(self.suffix)?;
        // DLL names of the toolkit pack major and minor: `cudart64_102`, `nvrtc64_120_0`, `cublas64_90`.
        let is_packed = self.os == Os::Windows && (30..1000).contains(&number.major());
        Some(match number.major() {
            packed if is_packed && packed < 110 => Version::from_cuda_tag(packed),
            packed if is_packed => Version::from_cuda_tag(packed).truncated(1),
            _ => number,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_test_accepts_every_library() {
        for spec in ALL.iter().filter(|spec| spec.is_shared_library()) {
            assert!(may_be_component_library(format!("lib{}.so", spec.stem)), "{}", spec.name);
            assert!(may_be_component_library(format!("{}.DLL", spec.stem.to_uppercase())));
        }
    }

    #[test]
    fn finds_every_component_by_name_and_stem() {
        for spec in ALL {
            assert_eq!(find_by_name(spec.name).unwrap().name, spec.name);
            assert_eq!(find_by_name(spec.stem).unwrap().name, spec.name);
        }
    }

    #[test]
    fn lists_every_wheel_family() {
        for spec in ALL.iter().filter(|spec| !spec.wheel_name.is_empty()) {
            assert!(
                crate::tables::wheels::find_name(spec.wheel_name, 13).is_some(),
                "{}",
                spec.wheel_name
            );
        }
    }

    #[test]
    fn parses_library_file_names() {
        let parse_file_name = |file| {
            let name = LibraryName::parse(file)?;
            Some((name.find_spec()?.name, name.parse_version().map(|version| version.to_string())))
        };
        for (file, name, version) in [
            ("libcudnn.so.10.0.1", "cudnn", "10.0.1"),
            ("CUDNN64_7.DLL", "cudnn", "7"),
            ("cudart64_102.dll", "cudart", "10.2"),
            ("nvJitLink_130_0.dll", "nvjitlink", "13"),
            ("nvinfer_lean_11.dll", "tensorrt-lean", "11"),
        ] {
            assert_eq!(parse_file_name(file), Some((name, Some(version.to_owned()))));
        }
        for file in [
            "cudart32_110.dll",
            "libcudnn_ops.so.9",
            "libcudnn.so.9.bak",
            "libnvrtc.alt.so.12",
            "é.dl",
        ] {
            assert_eq!(parse_file_name(file), None);
        }
    }
}
