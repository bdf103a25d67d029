//! The builds of Python frameworks, from `frameworks.tsv`.

use std::fmt;

use super::{PythonRange, get_platform_name, iter_named_rows, split_list};
use crate::{
    Version,
    gpu::CodeTarget,
    platform::{Cpu, Os, Platform},
    tables::{self, wheels},
};

const TORCH_INDEX_TABLE: &str = include_str!("../../data/catalog/torch-index.tsv");
const TABLE: &str = include_str!("../../data/catalog/frameworks.tsv");

/// A framework that can be requested by name. The solver selects builds in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FrameworkName {
    Vllm,
    Torch,
    Tensorflow,
    Jax,
    Onnxruntime,
    Ctranslate2,
    Cupy,
}

impl FrameworkName {
    pub const ALL: [Self; 7] = [
        Self::Vllm,
        Self::Torch,
        Self::Tensorflow,
        Self::Jax,
        Self::Onnxruntime,
        Self::Ctranslate2,
        Self::Cupy,
    ];

    /// Returns the name on the command line, which is also the import name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Vllm => "vllm",
            Self::Torch => "torch",
            Self::Tensorflow => "tensorflow",
            Self::Jax => "jax",
            Self::Onnxruntime => "onnxruntime",
            Self::Ctranslate2 => "ctranslate2",
            Self::Cupy => "cupy",
        }
    }

    /// Returns the distributions that contain its CUDA builds, newest CUDA first.
    pub fn list_distributions(self) -> &'static [&'static str] {
        match self {
            Self::Vllm => &["vllm"],
            Self::Torch => &["torch"],
            Self::Tensorflow => &["tensorflow"],
            Self::Jax => &["jax-cuda13-plugin", "jax-cuda12-plugin"],
            Self::Onnxruntime => &["onnxruntime-gpu"],
            Self::Ctranslate2 => &["ctranslate2"],
            Self::Cupy => &["cupy-cuda13x", "cupy-cuda12x", "cupy-cuda11x"],
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|framework| framework.as_str() == name)
    }

    pub fn from_distribution(distribution: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|name| name.list_distributions().contains(&distribution))
    }
}

impl fmt::Display for FrameworkName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

/// One release of a distribution, for one platform and from one index.
#[derive(Clone, Debug)]
pub struct FrameworkBuild {
    pub framework: FrameworkName,
    /// For JAX, this is its CUDA plug-in, which has the same version as `jax`.
    pub distribution: &'static str,
    pub version: Version,
    /// The exact version without a local label, such as `0.8.5.post1`.
    pub version_text: &'static str,
    /// The label of PyTorch's index, such as `cu126`. `None` for PyPI.
    pub index: Option<&'static str>,
    /// The CUDA release that built it. `None` for a CPU build.
    pub cuda: Option<Version>,
    pub min_glibc: Option<Version>,
    /// The size of the wheel in bytes.
    pub download_size: u64,
    /// The size of the NVIDIA wheels and other large wheels that it needs, in bytes.
    pub dependency_size: u64,
    /// Whether every fact was read from this wheel.
    pub is_verified: bool,
    targets_cell: &'static str,
    requirements: Vec<(&'static str, &'static str)>,
    undeclared_cell: &'static str,
    extras_cell: &'static str,
    python_range: PythonRange,
}

impl FrameworkBuild {
    /// Returns the SASS and PTX targets of its main library. Empty if they are unknown.
    pub fn list_targets(&self) -> Vec<CodeTarget> {
        split_list(self.targets_cell, ',').filter_map(|target| target.parse().ok()).collect()
    }

    pub fn supports_python(&self, python: &Version) -> bool {
        self.python_range.contains(python)
    }

    /// Returns the oldest Python and, unless the wheel has no upper bound, the newest.
    pub fn get_python_range(&self) -> (Version, Option<Version>) {
        self.python_range.parse_bounds()
    }

    /// Iterates over the name and the PEP 440 specifiers of the requirements, with its CUDA extras,
    /// that it may share with other frameworks: torch, cuDNN, NCCL, cuBLAS and a few more.
    pub fn iter_requirements(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.requirements.iter().copied()
    }

    /// Like [`Self::iter_requirements`], for the NVIDIA wheels that it loads and does not declare.
    pub fn iter_undeclared_requirements(
        &self,
    ) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        split_list(self.undeclared_cell, ' ').map(split_requirement)
    }

    /// Returns the name that users install, and the extras that add its CUDA libraries.
    pub fn get_install_name(&self) -> (&'static str, Vec<&'static str>) {
        match self.distribution.strip_circumfix("jax-", "-plugin") {
            Some(extra) => ("jax", vec![extra]),
            None => (self.distribution, split_list(self.extras_cell, ',').collect()),
        }
    }

    /// Formats the version with the local label of its index, such as `2.14.1+cu126`.
    pub fn format_full_version(&self) -> String {
        format!("{}{}", self.version_text, self.index.map_or_default(|label| format!("+{label}")))
    }
}

fn split_requirement(requirement: &'static str) -> (&'static str, &'static str) {
    requirement.split_at(requirement.find(['<', '>', '=', '!']).unwrap_or(requirement.len()))
}

/// Iterates over the builds of `distribution` on PyPI, newest first.
fn iter_pypi_builds(
    distribution: &str,
    platform: Platform,
) -> impl Iterator<Item = FrameworkBuild> + use<> {
    let (framework, platform_name) =
        (FrameworkName::from_distribution(distribution), get_platform_name(platform));
    let rows = iter_named_rows::<13>(TABLE, distribution);
    rows.filter(move |cells| cells[2] == platform_name).filter_map(move |cells| {
        let [distribution, version_text, _, cuda, targets_cell, python, glibc, size, ..] = cells;
        let [.., dependency_size, extras_cell, requirements, undeclared_cell, unverified] = cells;
        Some(FrameworkBuild {
            framework: framework?,
            distribution,
            version: Version::leading(version_text)?,
            version_text,
            index: None,
            cuda: Version::leading(cuda),
            min_glibc: Version::leading(glibc),
            download_size: size.parse().ok()?,
            dependency_size: dependency_size.parse().unwrap_or(0),
            is_verified: tables::is_verified(unverified, "targets"),
            targets_cell,
            requirements: split_list(requirements, ' ').map(split_requirement).collect(),
            undeclared_cell,
            extras_cell,
            python_range: PythonRange(python),
        })
    })
}

/// Returns the CUDA release of `version` of `distribution` on PyPI.
pub(crate) fn find_pypi_cuda(
    distribution: &str,
    version: &Version,
    platform: Platform,
) -> Option<Version> {
    let (version, platform_name) = (version.to_string(), get_platform_name(platform));
    let mut rows = iter_named_rows::<4>(TABLE, distribution);
    let [.., cuda] = rows.find(|cells| cells[1] == version && cells[2] == platform_name)?;
    Version::leading(cuda)
}

/// Returns the builds of `distribution` on `index`, or on PyPI if it is `None`, newest first.
fn list_index_builds(
    distribution: &str,
    index: Option<&str>,
    platform: Platform,
) -> Vec<FrameworkBuild> {
    match index {
        None => iter_pypi_builds(distribution, platform).collect(),
        Some(_) if distribution != "torch" => Vec::new(),
        Some(_) => iter_index_builds(platform).filter(|build| build.index == index).collect(),
    }
}

/// Iterates over all builds of `framework`, newest first. Within a version, PyPI comes first, and
/// then the newest CUDA.
pub fn iter_framework_builds(
    framework: FrameworkName,
    platform: Platform,
) -> impl Iterator<Item = FrameworkBuild> {
    let distributions = framework.list_distributions().iter();
    let mut builds =
        Vec::from_iter(distributions.flat_map(|name| iter_pypi_builds(name, platform)));
    if framework == FrameworkName::Torch {
        builds.extend(iter_index_builds(platform));
    }
    builds.sort_by(|left, right| right.version.cmp(&left.version));
    builds.into_iter()
}

/// Finds the build of `distribution` with `version`, such as `2.7.1` or `2.7.1+cu126`. A patch
/// release that is not in the catalog gets the newest build of its series, marked as unverified.
pub fn find_framework_build(
    distribution: &str,
    version: &str,
    platform: Platform,
) -> Option<FrameworkBuild> {
    let (public_version, label) =
        version.split_once('+').map_or((version, None), |(public, label)| (public, Some(label)));
    let (number, builds) =
        (Version::leading(public_version)?, list_index_builds(distribution, label, platform));
    let exact = (builds.iter().find(|build| build.version_text == public_version))
        .or_else(|| builds.iter().rfind(|build| build.version == number));
    exact.cloned().or_else(|| {
        let build = builds.into_iter().find(|build| build.version.release() == number.release())?;
        Some(FrameworkBuild { is_verified: false, ..build })
    })
}

/// Finds the build that an installer selects from `index`, or from PyPI if it is `None`: the newest
/// one for `python` whose version `accepts` allows.
pub fn find_default_build(
    distribution: &str,
    accepts: impl Fn(&str) -> bool,
    index: Option<&str>,
    platform: Platform,
    python: Option<&Version>,
) -> Option<FrameworkBuild> {
    list_index_builds(distribution, index, platform).into_iter().find(|build| {
        python.is_none_or(|python| build.supports_python(python)) && accepts(build.version_text)
    })
}

/// Iterates over the builds of torch on PyTorch's index, newest first. The table lists ranges of
/// releases, whose Python versions and sizes are taken from the same release on PyPI.
fn iter_index_builds(platform: Platform) -> impl Iterator<Item = FrameworkBuild> {
    let parse_row = |[label, first, last, platforms, targets, cudnn]: [&'static str; 6]| {
        platforms.split(',').find(|name| *name == get_platform_name(platform))?;
        let cuda = Version::from_cuda_tag(label.strip_prefix("cu")?.parse().ok()?);
        Some((label, Version::leading(first)?..=Version::leading(last)?, cuda, targets, cudnn))
    };
    let rows = Vec::from_iter(tables::iter_rows(TORCH_INDEX_TABLE).filter_map(parse_row));
    let linux = Platform { os: Os::Linux, cpu: Some(Cpu::X86_64) };
    iter_pypi_builds("torch", linux).flat_map(move |pypi_build| {
        let release = pypi_build.version.release();
        let matching_rows = rows.iter().filter(|(_, releases, ..)| releases.contains(&release));
        Vec::from_iter(matching_rows.map(|&(label, _, ref cuda, targets_cell, cudnn_bounds)| {
            let mut build = pypi_build.clone();
            if platform.os == Os::Windows {
                // The wheel contains its libraries.
                build.download_size += std::mem::take(&mut build.dependency_size);
                (build.requirements, build.min_glibc) = (Vec::new(), None);
            } else if build.cuda.as_ref() != Some(cuda) {
                let pypi_cudnn = build.iter_requirements().find(|(name, _)| name.contains("cudnn"));
                let bounds = pypi_cudnn.filter(|_| cudnn_bounds == "-");
                let cudnn_bounds = bounds.map_or(cudnn_bounds, |(_, bounds)| bounds);
                // These wheels overwrite those of another CUDA major version.
                let families =
                    ["nvidia-cusparselt", "nvidia-nvshmem"].into_iter().filter(|family| {
                        pypi_build.iter_requirements().any(|(name, _)| name.starts_with(family))
                    });
                build.requirements = [("nvidia-cudnn", cudnn_bounds), ("nvidia-nccl", "")]
                    .into_iter()
                    .chain(families.map(|family| (family, "")))
                    .filter_map(|(family, bounds)| {
                        Some((wheels::find_name(family, cuda.major())?, bounds))
                    })
                    .collect();
            }
            (build.index, build.cuda) = (Some(label), Some(cuda.clone()));
            (build.targets_cell, build.is_verified) = (targets_cell, false);
            build
        }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        platform::{Cpu, Os},
        version::VersionRequest,
    };

    const LINUX: Platform = Platform { os: Os::Linux, cpu: Some(Cpu::X86_64) };
    const WINDOWS: Platform = Platform { os: Os::Windows, ..LINUX };

    #[test]
    fn parses_every_linux_row() {
        let builds = FrameworkName::ALL.map(|name| iter_framework_builds(name, LINUX));
        let builds = Vec::from_iter(builds.into_iter().flatten());
        let pypi_build_count = builds.iter().filter(|build| build.index.is_none()).count();
        assert_eq!(pypi_build_count, TABLE.matches("\tlinux-x86_64\t").count());
        for build in builds {
            assert!(build.cuda.is_some(), "{build:?}");
            assert_eq!(build.list_targets().len(), build.targets_cell.split(',').count());
            for (_, bounds) in build.iter_requirements().filter(|(_, bounds)| !bounds.is_empty()) {
                assert!(bounds.parse::<VersionRequest>().is_ok(), "{build:?}");
            }
        }
    }

    #[test]
    fn finds_build_by_local_version() {
        let describe = |version, platform| {
            let build = find_framework_build("torch", version, platform)?;
            Some((build.cuda.map(String::from), build.is_verified))
        };
        assert_eq!(describe("2.7.1", LINUX), Some((Some("12.6".into()), true)));
        assert_eq!(describe("2.7.9", LINUX), Some((Some("12.6".into()), false)));
        assert_eq!(describe("2.7.1+cu118", LINUX), Some((Some("11.8".into()), false)));
        assert_eq!(describe("2.7.1", WINDOWS), Some((None, true)));
        assert_eq!(describe("2.16.0+cu126", LINUX), None);
    }

    #[test]
    fn finds_default_build_for_python() {
        let python = Version::new(&[3, 10]);
        let build = find_default_build("torch", |_| true, None, LINUX, Some(&python));
        assert_eq!(build.unwrap().version_text, "2.14.1");
    }
}
