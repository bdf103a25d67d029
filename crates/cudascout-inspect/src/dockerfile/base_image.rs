//! What the name and tag of a base image reveal. No registry is queried.

use cudascout_core::{Version, tables::releases};

/// The driver branches that `NVIDIA_REQUIRE_CUDA` also accepts in `nvidia/cuda` images from a
/// version on, and whether it does so for GeForce GPUs. From `dist/*/base/Dockerfile` in NVIDIA's
/// container-images/cuda repository.
const COMPAT_BRANCHES: [(&str, &[u32], bool); 17] = [
    ("9.0", &[384, 396, 410, 418], false),
    ("11.0", &[418], false),
    ("11.1", &[418, 450], false),
    ("11.3", &[418, 450, 455, 460], true),
    ("11.4", &[418, 450], false),
    ("11.5", &[470], true),
    ("12.1", &[470, 525], true),
    ("12.3", &[470, 525, 535], true),
    ("12.5", &[470, 535, 550], false),
    ("12.8", &[470, 535, 550, 560, 565], false),
    ("12.8.2", &[535, 550, 560, 565, 570], false),
    ("13.0", &[535, 550, 565, 570, 575], false),
    ("13.1", &[535, 550, 570, 575, 580], false),
    ("13.1.2", &[535, 550, 560, 565, 570, 580], false),
    ("13.2", &[535, 570, 580, 590], false),
    ("13.3", &[535, 550, 560, 565, 570, 580], false),
    ("13.3.1", &[535, 570, 580, 590, 595], false),
];

/// The first NGC release, as YYMM, of each CUDA release. From NVIDIA's release notes and Frameworks
/// Support Matrix.
#[rustfmt::skip]
const NGC_RELEASES: [(u32, &str); 24] = [
    (1911, "10.2"), (2006, "11.0"), (2010, "11.1"), (2102, "11.2"), (2104, "11.3"), (2107, "11.4"),
    (2111, "11.5"), (2201, "11.6"), (2205, "11.7"), (2209, "11.8"), (2301, "12.0"), (2303, "12.1"),
    (2308, "12.2"), (2311, "12.3"), (2403, "12.4"), (2406, "12.5"), (2408, "12.6"), (2501, "12.8"),
    (2504, "12.9"), (2508, "13.0"), (2512, "13.1"), (2603, "13.2"), (2606, "13.3"), (2608, "13.4"),
];
/// The newest known NGC release, and its CUDA release.
const LAST_NGC_RELEASE: (u32, &str) = (2612, "13.5");

/// The last component of the names of images that have neither CUDA nor a GPU framework.
#[rustfmt::skip]
const PLAIN_IMAGES: [&str; 24] = [
    "scratch", "ubuntu", "debian", "alpine", "busybox", "fedora", "centos", "rockylinux", "almalinux",
    "amazonlinux", "archlinux", "ubi", "python", "node", "golang", "rust", "gcc", "buildpack-deps",
    "uv", "miniconda3", "miniforge3", "mambaforge", "micromamba", "nginx",
];

const CUDA_KEYWORDS: [&str; 14] = [
    "cuda",
    "cudnn",
    "nvidia",
    "nvcr",
    "gpu",
    "torch",
    "tensorflow",
    "tensorrt",
    "triton",
    "jax",
    "vllm",
    "sglang",
    "rapids",
    "cu1",
];

/// Parts of the names of images for the accelerators of other vendors.
const OTHER_ACCELERATOR_KEYWORDS: [&str; 8] =
    ["rocm", "xpu", "intel/", "habana", "neuronx", "musa", "ascend", "-tpu"];

/// The minor version of the `python3` package of each distribution, by a part of the image's name.
#[rustfmt::skip]
const SYSTEM_PYTHON_MINORS: [(&str, u32); 7] = [
    ("ubuntu20.04", 8), ("ubuntu22.04", 10), ("ubuntu24.04", 12), ("ubuntu26.04", 14),
    ("debianbullseye", 9), ("debianbookworm", 11), ("debiantrixie", 13),
];

/// Whether a stage has nvcc.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum NvccState {
    Absent,
    /// The base image has none, but a script that was not read may have installed one.
    LikelyAbsent,
    Present(Version),
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ImageFamily {
    /// It has no CUDA.
    Plain,
    /// `nvidia/cuda`.
    Cuda,
    /// `pytorch/pytorch`, `tensorflow/tensorflow` or `vllm/vllm-openai`.
    Framework,
    /// NVIDIA's monthly images, whose frameworks are NVIDIA's own builds.
    Ngc,
    /// It is for ROCm or another accelerator, and its packages do not use CUDA.
    OtherAccelerator,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct BaseImage {
    pub reference: String,
    /// The line of its `FROM`.
    pub line: usize,
    pub family: ImageFamily,
    /// The version of the CUDA libraries in `/usr/local/cuda`.
    pub cuda: Option<Version>,
    /// It is built on `nvidia/cuda`, and has its `NVIDIA_REQUIRE_CUDA`.
    pub has_cuda_constraint: bool,
    /// It is built on an `nvidia/cuda` of an unknown version, which has forward-compatibility libraries.
    pub has_unknown_compat: bool,
    pub nvcc: NvccState,
    pub python: Option<Version>,
    /// The requirement that describes its Python framework, such as `torch==2.5.1+cu124`.
    pub framework: Option<String>,
}

impl BaseImage {
    pub fn from_reference(reference: &str, line: usize) -> Self {
        let lowercase = reference.split('@').next().unwrap_or_default().to_ascii_lowercase();
        let (repository, tag) = lowercase
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((&lowercase, "latest"));
        let unknown = Self { reference: reference.to_owned(), line, ..Self::default() };
        let known = unknown.identify_image(repository, tag);
        known.unwrap_or(unknown)
    }

    /// The registry is ignored, so that mirrors are recognized.
    fn identify_image(&self, repository: &str, tag: &str) -> Option<Self> {
        let mut names = repository.rsplit('/');
        let (name, owner) = (names.next()?, names.next().unwrap_or("library"));
        let parts = Vec::from_iter(tag.split('-'));
        let version =
            Version::leading(tag.trim_prefix("v")).filter(|version| version.parts().len() > 1);
        let is_devel = parts.contains(&"devel");
        let is_runtime = parts.contains(&"runtime") || parts.contains(&"base");
        let create_cuda_image = |family, cuda: Version| Self {
            family,
            nvcc: if is_runtime { NvccState::Absent } else { NvccState::Present(cuda.clone()) },
            cuda: Some(cuda),
            has_cuda_constraint: true,
            ..self.clone()
        };
        let plain = Self { family: ImageFamily::Plain, nvcc: NvccState::Absent, ..self.clone() };
        let framework = Self { family: ImageFamily::Framework, ..plain.clone() };
        let derived =
            Self { nvcc: NvccState::Unknown, has_unknown_compat: true, ..framework.clone() };
        let has_keyword = |keywords: &[&str]| {
            keywords.iter().any(|keyword| repository.contains(keyword) || tag.contains(keyword))
        };
        Some(match (owner, name) {
            _ if has_keyword(&OTHER_ACCELERATOR_KEYWORDS) && !has_keyword(&["cuda", "nvidia"]) => {
                Self { family: ImageFamily::OtherAccelerator, ..self.clone() }
            }
            ("nvidia", "cuda" | "cudagl") => create_cuda_image(ImageFamily::Cuda, version?),
            ("pytorch", "pytorch") => {
                let cuda =
                    Version::leading(parts.iter().find_map(|part| part.strip_prefix("cuda"))?)?;
                let requirement = format!("torch=={}+cu{}", version?, cuda.to_cuda_tag());
                let image = if is_devel {
                    create_cuda_image(ImageFamily::Framework, cuda)
                } else {
                    framework
                };
                Self { framework: Some(requirement), ..image }
            }
            ("tensorflow", "tensorflow") if !parts.contains(&"gpu") => {
                Self { nvcc: NvccState::Unknown, ..plain }
            }
            ("tensorflow", "tensorflow") => {
                Self { framework: Some(format!("tensorflow[and-cuda]=={}", version?)), ..derived }
            }
            ("vllm", "vllm-openai") if parts.len() == 1 => {
                Self { framework: Some(format!("vllm=={}", version?)), ..derived }
            }
            (
                "nvidia",
                "pytorch" | "tensorflow" | "tensorrt" | "tritonserver" | "jax" | "cuda-dl-base",
            ) if !parts.iter().any(|part| matches!(*part, "trtllm" | "igpu")) => {
                let release = version.map(|version| {
                    version.major().saturating_mul(100).saturating_add(version.minor())
                })?;
                let mut releases = NGC_RELEASES.iter().chain([&LAST_NGC_RELEASE]);
                let (_, cuda) = releases
                    .rfind(|(first, _)| (*first..=LAST_NGC_RELEASE.0).contains(&release))?;
                let image = create_cuda_image(ImageFamily::Ngc, cuda.parse().ok()?);
                let nvcc = if name == "tritonserver" { NvccState::Unknown } else { image.nvcc };
                Self { has_cuda_constraint: false, nvcc, ..image }
            }
            _ if mentions_cuda(repository) || mentions_cuda(tag) => return None,
            (_, "python") => Self { python: version, ..plain },
            _ if PLAIN_IMAGES.contains(&name) => plain,
            _ => return None,
        })
    }

    /// Returns the driver branches that can run its CUDA through forward compatibility, and whether
    /// its constraint accepts GeForce GPUs with them.
    pub fn get_compat_branches(&self) -> Option<(&'static [u32], bool)> {
        let cuda = self.cuda.as_ref()?;
        let is_reached = |first: &str| first.parse::<Version>().is_ok_and(|first| first <= *cuda);
        let (_, branches, accepts_geforce) =
            COMPAT_BRANCHES.iter().rfind(|(first, ..)| is_reached(first))?;
        Some((branches, *accepts_geforce))
    }

    /// Whether its CUDA is newer than the table of [`Self::get_compat_branches`].
    pub fn has_assumed_branches(&self) -> bool {
        let newest = COMPAT_BRANCHES.last().and_then(|(first, ..)| first.parse::<Version>().ok());
        self.cuda
            .as_ref()
            .zip(newest)
            .is_some_and(|(cuda, newest)| cuda.release() > newest.release())
    }

    /// Returns the value of `NVIDIA_REQUIRE_CUDA` in the image, without the brands of virtual GPUs.
    pub fn format_constraint(&self) -> Option<String> {
        let cuda = self.cuda.as_ref()?.release();
        if !self.has_cuda_constraint {
            return Some("cuda>=9.0".to_owned());
        }
        let (branches, accepts_geforce) = self.get_compat_branches().unwrap_or_default();
        let brands =
            ["tesla", "nvidia", "quadro", "quadrortx", "nvidiartx", "grid", "geforce", "titan"];
        let brands = &brands[..if accepts_geforce { 8 } else { 6 }];
        let alternatives = branches.iter().flat_map(|branch| {
            brands
                .iter()
                .map(move |brand| format!(" brand={brand},driver>={branch},driver<{}", branch + 1))
        });
        Some(format!("cuda>={cuda}{}", String::from_iter(alternatives)))
    }

    /// Returns the major version of cuDNN in the tag of an `nvidia/cuda` image.
    pub fn find_cudnn_major(&self) -> Option<u32> {
        let (_, suffix) = self.reference.rsplit_once("-cudnn")?;
        // Tags have no number since CUDA 12.4.
        Some(Version::leading(suffix).map_or(9, |version| version.major()))
    }

    /// Returns the version of its distribution's `python3` package.
    pub fn find_system_python(&self) -> Option<Version> {
        let name = self.reference.replace(':', "");
        let (_, minor) = SYSTEM_PYTHON_MINORS.iter().find(|(part, _)| name.contains(part))?;
        Some(Version::new(&[3, *minor]))
    }

    /// Returns the driver branch of its CUDA release.
    pub fn get_driver_branch(&self) -> Option<u32> {
        Some(releases::find_by_version(self.cuda.as_ref()?)?.driver_branch)
    }
}

/// Whether `text` names CUDA or a GPU framework.
pub fn mentions_cuda(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    CUDA_KEYWORDS.iter().any(|keyword| text.contains(keyword))
}
