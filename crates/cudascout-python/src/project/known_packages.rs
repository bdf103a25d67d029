//! Decides from its name whether a package may involve CUDA, and which framework it installs.

use std::sync::LazyLock;

use cudascout_core::{Version, catalog::FrameworkName, tables};

use crate::metadata::normalize_name;

/// The packages of frameworks that [`FrameworkName::from_distribution`] does not name.
#[rustfmt::skip]
const FRAMEWORK_PARTS: [&str; 11] = [
    "torchvision", "torchaudio", "jax", "jaxlib", "onnxruntime", "tensorflow-cpu", "pytorch",
    "pytorch-cpu", "cpuonly", "libtpu", "jax-metal",
];

/// Packages with their own GPU code, whose names do not show it.
#[rustfmt::skip]
const UNCATALOGED_PACKAGES: [&str; 33] = [
    "apex", "auto-gptq", "autoawq-kernels", "bitsandbytes", "causal-conv1d", "cudf", "cuml", "cupy",
    "deepspeed", "detectron2", "exllamav2", "flash-attn", "flash-attn-3", "flashinfer-python", "gsplat",
    "kaolin", "lmdeploy", "mamba-ssm", "minkowskiengine", "mmcv", "mmcv-full", "natten",
    "nvdiffrast", "onnxruntime-training", "pytorch3d", "sageattention", "sgl-kernel", "tf-nightly",
    "tinycudann", "torch-cluster", "torch-scatter", "torch-sparse", "xformers",
];

/// The prefixes of libraries, tools and bindings that are checked through the framework that loads
/// them, or that have no GPU code.
#[rustfmt::skip]
const SUPPORT_PREFIXES: [&str; 16] = [
    "nvidia-", "cuda", "libcu", "libnv", "libnpp", "cudnn", "nccl", "pytorch-cuda", "pytorch-mutex",
    "jax-cuda", "jax-rocm", "nvtx", "cutensor", "custatevec", "nvshmem", "arm-variant",
];

/// Conda's packages whose version is a CUDA release, in order of precedence.
pub const CONDA_CUDA_PACKAGES: [&str; 7] = [
    "pytorch-cuda",
    "cuda-version",
    "cudatoolkit",
    "cuda-toolkit",
    "cuda",
    "cuda-runtime",
    "cuda-cudart",
];

/// A package that requires a framework, from `dependents.tsv`.
pub struct Dependent {
    name: &'static str,
    extra: Option<&'static str>,
    pub framework: &'static str,
    /// Its releases accept only some versions of `framework`.
    pub restricts_version: bool,
}

static DEPENDENTS: LazyLock<Vec<Dependent>> = LazyLock::new(|| {
    let rows = tables::iter_rows::<3>(include_str!("../../data/dependents.tsv"));
    Vec::from_iter(rows.map(|[package, framework, versions]| {
        let (name, extra) = package
            .trim_suffix(']')
            .split_once('[')
            .map_or((package, None), |(name, extra)| (name, Some(extra)));
        Dependent { name, extra, framework, restricts_version: versions == "restricts" }
    }))
});

/// Finds the framework that the package `name` requires when it is installed with `extras`.
pub fn find_dependent(name: &str, extras: &[String]) -> Option<&'static Dependent> {
    DEPENDENTS.iter().find(|dependent| {
        dependent.name == name
            && dependent.extra.is_none_or(|expected| extras.iter().any(|extra| extra == expected))
    })
}

/// Returns the CUDA version in a part of `text` such as `cu12`, `cu118`, `cuda12x` or `cuda11.8`.
pub fn find_cuda_tag(text: &str) -> Option<Version> {
    text.match_indices("cu").find_map(|(index, _)| {
        let suffix = text[index + 2..].trim_prefix("da");
        let version = Version::leading(suffix)
            .filter(|_| !text[..index].ends_with(|last: char| last.is_ascii_alphabetic()))?;
        match version.major() {
            9..=19 => Some(version.truncated(2)),
            tag @ 90..=199 => Some(Version::from_cuda_tag(tag)),
            _ => None,
        }
    })
}

/// Whether `name` is an NVIDIA library, tool or binding, and not a package with kernels of its own.
fn is_support_package(name: &str) -> bool {
    SUPPORT_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        && !name.starts_with("nvidia-dali")
}

/// Whether the package `name` probably has GPU code that the catalog does not describe.
pub fn has_uncataloged_code(name: &str) -> bool {
    let is_gpu_word =
        |word: &str| matches!(word, "gpu" | "cuda" | "tensorrt") || find_cuda_tag(word).is_some();
    UNCATALOGED_PACKAGES.contains(&name)
        || name.starts_with("transformer-engine")
        || name == "pycuda"
        || (name.split('-').any(is_gpu_word)
            && !name.starts_with("gpu-")
            && !is_support_package(name)
            && FrameworkName::from_distribution(name).is_none())
}

fn is_gpu_package(name: &str) -> bool {
    FrameworkName::from_distribution(name).is_some()
        || FRAMEWORK_PARTS.contains(&name)
        || has_uncataloged_code(name)
}

/// Whether the package with the normalized `name` can affect a verdict.
pub fn is_relevant_name(name: &str) -> bool {
    name == "numpy" || may_involve_cuda(name)
}

/// Whether the package with the normalized `name` is, uses or requires a CUDA package.
pub fn may_involve_cuda(name: &str) -> bool {
    is_gpu_package(name)
        || is_support_package(name)
        || name == "triton"
        || DEPENDENTS.iter().any(|dependent| dependent.name == name)
}

/// Whether a word of `text` is the name of a framework or of a package with GPU code.
pub fn mentions_gpu_package(text: &str) -> bool {
    let mut words = text
        .split(|character: char| !character.is_ascii_alphanumeric() && !"-_".contains(character));
    words.any(|word| {
        !matches!(word, "gpu" | "GPU" | "cuda" | "CUDA") && is_gpu_package(&normalize_name(word))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_cuda_version_in_names_labels_and_builds() {
        for (text, expected) in [
            ("cudf-cu12", Some("12")),
            ("cupy-cuda12x", Some("12")),
            ("pt21cu118", Some("11.8")),
            ("cu124torch2.6cxx11abifalse", Some("12.4")),
            ("py3.10_cuda11.8_cudnn8.7.0_0", Some("11.8")),
            ("cuda129_mkl_py312", Some("12.9")),
            ("docu12", None),
            ("cudnn89", None),
        ] {
            assert_eq!(find_cuda_tag(text).map(String::from).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn separates_uncataloged_code_from_support_packages() {
        for name in ["flash-attn", "cudf-cu12", "faiss-gpu", "tensorrt", "nvidia-dali-cuda120"] {
            assert!(has_uncataloged_code(name), "{name}");
        }
        for name in [
            "numpy",
            "gpustat",
            "nvidia-ml-py",
            "nvidia-cublas-cu12",
            "cuda-pathfinder",
            "cupy-cuda12x",
            "curl",
        ] {
            assert!(!has_uncataloged_code(name), "{name}");
        }
    }
}
