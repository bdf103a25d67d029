//! The libraries that are known to select kernels by GPU at run time.
//!
//! Only these may contain modules that have no code for a GPU that the library supports.

use crate::formats::{
    Binary, FileRange,
    device::{DeviceCode, DeviceCodeError, FileKind},
};

/// Whether a file is known to select its kernels at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelDispatch {
    Unknown,
    /// It contains the code of this NVIDIA library beside its own.
    StaticallyLinked(&'static str),
    /// A framework or kernel library of a third party.
    Framework,
    Nvidia,
}

/// Library names, as [`extract_library_name`] returns them. A final `*` matches any suffix.
#[rustfmt::skip]
const NVIDIA_LIBRARIES: &[&str] = &[
    "cublas", "cublasLt", "cublasmp",
    "cudnn", "cudnn_adv*", "cudnn_cnn*", "cudnn_engines*", "cudnn_ext", "cudnn_graph",
    "cudnn_heuristic", "cudnn_ops*",
    "cudss", "cufft", "cufftMp", "cufft_static_nocallback", "cufile", "curand",
    "cusolver", "cusolverMg", "cusolverMp", "cusparse", "cusparseLt",
    "cutensor", "cutensorMg", "cutensorMp", "cutensornet", "custatevec", "cudensitymat",
    "nccl", "nppc", "nppi*", "npps",
    "nvinfer", "nvinfer_*", "nvjpeg", "nvjpeg2k", "nvshmem", "nvshmem_*",
];

/// As above. A pattern with a `/` also names the parent directory.
#[rustfmt::skip]
const FRAMEWORK_LIBRARIES: &[&str] = &[
    "torch", "torch_cuda*", "torch_nvshmem", "torchao/_C*", "fbgemm_gpu*", "mslk/*",
    "xla_cuda_plugin", "jax_cuda12_plugin/*", "jax_cuda13_plugin/*",
    "tensorflow", "tensorflow_cc", "tensorflow_framework", "_pywrap_tensorflow_internal",
    "onnxruntime_providers_cuda", "paddle", "phi", "phi_gpu", "phi_kernel_gpu",
    "vllm/*", "_vllm_fa*", "sgl_kernel/*", "common_ops", "xformers/*", "flash_attn*",
    "transformer_engine", "tensorrt_llm",
];

/// A string constant of each NVIDIA library with uneven coverage, which its callers do not contain.
const STATIC_LIBRARY_MARKERS: &[(&str, &str)] = &[
    ("cuBLAS", "CUBLAS_LOGINFO_DBG"),
    ("cuBLASLt", "CUBLASLT_HEURISTICS_CACHE_CAPACITY"),
    ("cuDNN", "CUDNN_BN_FINALIZE_STATISTICS_ENGINE"),
    ("cuRAND", "CURAND_DETAIL_OVERRIDE_MPCOUNT"),
    ("cuSOLVER", "CUSOLVERDN_NVTX_LEVEL"),
    ("cuSPARSE", "CUSPARSE_NVTX_LEVEL"),
    ("NCCL", "NCCL_TOPO_DUMP_FILE"),
];

impl KernelDispatch {
    /// Looks up the file at `path` by its name and by its SONAME, which survives renaming.
    pub fn detect(path: &str, code: &DeviceCode) -> Self {
        let mut components = path.rsplit(['/', '\\']);
        let (file_name, directory) = (components.next(), components.next());
        let names = [file_name, code.soname.as_deref()].into_iter().flatten();
        let is_match = |pattern: &&str| {
            let (expected_directory, pattern) = pattern.split_once('/').unwrap_or(("", pattern));
            (expected_directory.is_empty() || directory == Some(expected_directory))
                && names.clone().map(extract_library_name).any(|name| {
                    pattern
                        .strip_suffix('*')
                        .map_or(name == pattern, |start| name.starts_with(start))
                })
        };
        if NVIDIA_LIBRARIES.iter().any(is_match) {
            Self::Nvidia
        } else if FRAMEWORK_LIBRARIES.iter().any(is_match) {
            Self::Framework
        } else {
            code.static_library.map_or(Self::Unknown, Self::StaticallyLinked)
        }
    }
}

/// `cublas` for `libcublas.so.13`, `libcublas-1a2b3c4d.so.13`, `libcublas_static.a` or `cublas64_13.dll`.
fn extract_library_name(file_name: &str) -> &str {
    let stem = file_name.trim_prefix("lib").split(['.', '-']).next().unwrap_or_default();
    stem.split_once("64_").map_or(stem, |(name, _)| name).trim_suffix("_static")
}

/// Reads the GPU code of the file at `path`. Only if its modules differ in their targets and its
/// name is in no table is more than the headers read: its constants, and the names of its modules.
pub fn read_device_code(path: &str, bytes: &FileRange) -> Result<DeviceCode, DeviceCodeError> {
    let code = DeviceCode::read(bytes)?;
    if code.module_groups.len() < 2
        || KernelDispatch::detect(path, &code) != KernelDispatch::Unknown
    {
        return Ok(code);
    }
    if code.kind == FileKind::Linked {
        let binary = Binary::parse_range(bytes.clone())?;
        let contains_marker = |(_, marker): &&(_, &str)| {
            binary.get_constant_data().find_after(marker, |_| Some(())).is_some()
        };
        if let Some((library, _)) = STATIC_LIBRARY_MARKERS.iter().find(contains_marker) {
            return Ok(DeviceCode { static_library: Some(library), ..code });
        }
    }
    DeviceCode::read_with_module_names(bytes)
}
