//! Describes resolved packages as the `GpuPackage`s that the rules of `doctor` check.

use cudascout_core::{
    Version,
    catalog::{self, FrameworkBuild, FrameworkName},
    host::HostPath,
    inventory::{
        BuildKind, DependencyFault, GpuPackage, IncompatibleDependency, Package, PackageOverlap,
        PackageState, PythonPackages, TorchDependency, WheelRequirement,
    },
};

use super::{
    known_packages::{CONDA_CUDA_PACKAGES, find_cuda_tag, has_uncataloged_code},
    package_set::{Interpreter, Source, Syntax},
    resolve::{ResolvedPackage, TORCH_DEPENDENTS, find_build, list_candidates},
};
use crate::pep440;

/// The newest release on the `pytorch` channel, which is no longer updated.
const LAST_PYTORCH_CHANNEL_VERSION: [u32; 3] = [2, 5, 1];

/// A package that the rules check.
#[derive(Debug)]
pub struct DescribedPackage<'a> {
    pub resolved: &'a ResolvedPackage,
    pub gpu_package: GpuPackage,
    /// Why its GPU code is unknown, if it is.
    pub unchecked_cause: Option<String>,
    /// The major version of the cuDNN that it loads.
    pub cudnn_major: Option<u32>,
    /// It is not a framework, such as an extension or conda's CUDA runtime.
    is_other: bool,
}

pub struct Describer<'a> {
    pub packages: &'a [ResolvedPackage],
    pub interpreter: &'a Interpreter,
}

impl<'a> Describer<'a> {
    pub fn find_package(&self, name: &str) -> Option<&'a ResolvedPackage> {
        self.packages.iter().find(|package| package.spec.name == name)
    }

    /// Returns conda's package that fixes the CUDA release, and that release.
    pub fn find_conda_cuda(&self) -> Option<(&'a ResolvedPackage, Version)> {
        CONDA_CUDA_PACKAGES.iter().find_map(|name| {
            let package = self
                .find_package(name)
                .filter(|package| matches!(package.spec.source, Source::Conda { .. }))?;
            Some((
                package,
                pep440::find_pinned_version(&package.spec.specifiers.to_string())?.truncated(2),
            ))
        })
    }

    /// Returns the CUDA release of the runtime wheel, if there is exactly one.
    fn find_runtime_wheel_cuda(&self) -> Option<Version> {
        let mut wheels = self
            .packages
            .iter()
            .filter(|package| package.spec.name.starts_with("nvidia-cuda-runtime"));
        let version = wheels.next().filter(|_| wheels.next().is_none())?.version.as_ref()?;
        Some(Version::leading(version)?.truncated(2))
    }

    pub fn describe_packages(&self) -> Vec<DescribedPackage<'a>> {
        let mut described = Vec::from_iter(
            self.packages.iter().filter_map(|package| self.describe_package(package)),
        );
        for package in &mut described {
            let numpy = self.check_numpy_limit(package);
            package.gpu_package.incompatible_dependencies.extend(numpy);
        }
        let has_conda_cuda_build = described.iter().any(|package| {
            package.gpu_package.is_installed_by_conda && package.gpu_package.cuda.is_some()
        });
        if let Some((package, cuda)) = self.find_conda_cuda().filter(|_| !has_conda_cuda_build) {
            let mut runtime = create_description(package, &package.spec.name);
            runtime.gpu_package.package.version = cuda.to_string();
            // Beside a wheel that brings its own CUDA, the runtime may be unused.
            runtime.is_other = described.iter().any(|package| package.gpu_package.cuda.is_some());
            described.push(runtime.with_cuda(Some(cuda)));
        }
        described
    }

    /// Returns the pinned NumPy, if it is too new for `described`.
    fn check_numpy_limit(
        &self,
        described: &DescribedPackage<'_>,
    ) -> Option<IncompatibleDependency> {
        // conda rebuilds a release for a later NumPy, and so can a build from source.
        if !matches!(described.resolved.spec.source, Source::Pypi | Source::TorchIndex(_)) {
            return None;
        }
        let limit = described.gpu_package.find_numpy_limit(self.interpreter.platform.os)?;
        // A later step may replace NumPy.
        let numpy = self
            .find_package("numpy")
            .filter(|numpy| numpy.step_index >= described.resolved.step_index)?;
        let version = Version::leading(numpy.version.as_ref()?)?;
        (!pep440::allows_release(limit.specifier, &version)).then(|| IncompatibleDependency {
            package: to_package(numpy),
            specifier: limit.specifier.to_owned(),
            fault: DependencyFault::AboveNumpyLimit,
            is_installed_by_conda: false,
        })
    }

    fn describe_package(&self, package: &'a ResolvedPackage) -> Option<DescribedPackage<'a>> {
        let name = package.spec.name.as_str();
        if let Source::Conda { build, channel } = &package.spec.source {
            return self.describe_conda_package(package, build, channel);
        }
        match name {
            "jax" => Some(self.describe_jax(package)),
            "onnxruntime" => self
                .find_package("onnxruntime-gpu")
                .is_none()
                .then(|| create_description(package, name).with_build_kind(BuildKind::Cpu)),
            "tensorflow-cpu" => self
                .find_package("tensorflow")
                .is_none()
                .then(|| create_description(package, "tensorflow").with_build_kind(BuildKind::Cpu)),
            _ if name.starts_with("jax-") => None,
            _ if TORCH_DEPENDENTS.contains(&name) => Some(self.describe_torch_dependent(package)),
            _ if let Some(framework) = FrameworkName::from_distribution(name) => Some(
                self.describe_framework(create_description(package, framework.as_str()), package),
            ),
            _ if has_uncataloged_code(name) => {
                let description = create_description(package, name).with_cuda(
                    package
                        .get_local_label()
                        .and_then(find_cuda_tag)
                        .or_else(|| find_cuda_tag(name)),
                );
                Some(DescribedPackage {
                    is_other: true,
                    ..description.with_unchecked_cause("it is not in the catalog")
                })
            }
            _ => None,
        }
    }

    /// Completes `description` with the build of `package`, which has its GPU code.
    fn describe_framework(
        &self,
        description: DescribedPackage<'a>,
        package: &ResolvedPackage,
    ) -> DescribedPackage<'a> {
        let label = package.get_local_label().or(package
            .spec
            .source
            .get_index_label()
            .filter(|_| package.version.is_none()));
        if let Some(build_kind) = label.and_then(classify_non_cuda_label) {
            return description.with_build_kind(build_kind);
        }
        if let Some(build) = find_build(package, self.interpreter) {
            return self.apply_build(description, &build);
        }
        let cause = match (&package.spec.source, &package.version) {
            (Source::Other(source), _) => format!("it comes from {source}"),
            (_, Some(_)) => format!("the catalog has no such build for {}", self.interpreter.platform),
            (_, None) => "the catalog does not show which version would be installed; pin it or use a lock file".to_owned(),
        };
        let is_registry_build = !matches!(package.spec.source, Source::Other(_));
        let name = &package.spec.name;
        let is_exact_label = package.version.is_some()
            || matches!(&package.spec.source, Source::TorchIndex(index) if !index.competes_with_pypi);
        let cuda = (label
            .filter(|_| is_exact_label)
            .and_then(find_cuda_tag)
            .or_else(|| find_cuda_tag(name)))
        .or_else(|| {
            self.find_runtime_wheel_cuda()
                .filter(|_| is_registry_build && name == "torch" && package.version.is_some())
        });
        description.with_cuda(cuda).with_unchecked_cause(cause)
    }

    fn apply_build(
        &self,
        description: DescribedPackage<'a>,
        build: &FrameworkBuild,
    ) -> DescribedPackage<'a> {
        let Some(cuda) = &build.cuda else { return description.with_build_kind(BuildKind::Cpu) };
        let (mut description, targets) =
            (description.with_cuda(Some(cuda.clone())), build.list_targets());
        description.gpu_package = description.gpu_package.with_code_targets(&targets);
        let requirements = build.iter_requirements().chain(build.iter_undeclared_requirements());
        let requirements =
            Vec::from_iter(requirements.filter(|(name, _)| name.starts_with("nvidia-cudnn-cu")));
        description.cudnn_major =
            requirements.iter().find_map(|(_, specifier)| parse_major(specifier));
        description.gpu_package.wheel_requirements =
            Vec::from_iter(requirements.into_iter().filter_map(|(name, specifier)| {
                let installed_version =
                    Version::leading(self.find_package(name)?.version.as_ref()?);
                Some(WheelRequirement {
                    name: name.to_owned(),
                    specifier: specifier.to_owned(),
                    is_optional: false,
                    installed_version,
                })
            }));
        match targets.is_empty() {
            true => description.with_unchecked_cause("the catalog does not list its GPU code"),
            false => description,
        }
    }

    fn describe_jax(&self, jax: &'a ResolvedPackage) -> DescribedPackage<'a> {
        let mut description = create_description(jax, "jax");
        let names = || self.packages.iter().map(|package| package.spec.name.as_str());
        let jaxlib = self.find_package("jaxlib");
        if let Some(plugin) = names()
            .filter(|name| name.starts_with("jax-cuda") && name.ends_with("-plugin"))
            .max()
            .and_then(|name| self.find_package(name))
        {
            if plugin.required_by.is_some() {
                description.gpu_package.package.version =
                    plugin.version.clone().or(jax.version.clone()).unwrap_or_default();
            }
            let mismatched = jaxlib.filter(|jaxlib| {
                !jaxlib.is_assumed()
                    && !plugin.is_assumed()
                    && plugin.version.is_some()
                    && jaxlib.version != plugin.version
            });
            description.gpu_package.mismatched_packages =
                mismatched.map(|jaxlib| (to_package(plugin), to_package(jaxlib)));
            return self.describe_framework(description, plugin);
        }
        let has_other_accelerator = names()
            .any(|name| matches!(name, "libtpu" | "jax-metal") || name.starts_with("jax-rocm"))
            || jax.spec.extras.iter().any(|extra| extra == "tpu" || extra.starts_with("rocm"));
        let has_conda_jaxlib =
            jaxlib.is_some_and(|jaxlib| matches!(jaxlib.spec.source, Source::Conda { .. }));
        match jaxlib.and_then(ResolvedPackage::get_local_label).and_then(find_cuda_tag) {
            Some(cuda) => description
                .with_cuda(Some(cuda))
                .with_unchecked_cause("its jaxlib is not in the catalog"),
            None if has_other_accelerator => {
                description.with_build_kind(BuildKind::OtherAccelerator)
            }
            None if has_conda_jaxlib => description,
            None => description.with_build_kind(BuildKind::Cpu),
        }
    }

    fn describe_torch_dependent(&self, package: &'a ResolvedPackage) -> DescribedPackage<'a> {
        let (name, source) = (package.spec.name.as_str(), &package.spec.source);
        let candidates = list_candidates(name, &Source::Pypi, self.interpreter);
        let release = candidates
            .into_iter()
            .find(|candidate| Some(candidate.version.as_str()) == package.get_public_version());
        let release = release.filter(|_| !matches!(source, Source::Other(_)));
        let mut description = create_description(package, name);
        description.is_other = matches!(name, "vllm" | "xformers");
        description.gpu_package.torch = release.as_ref().map(|release| TorchDependency {
            specifier: release.torch_specifiers.to_owned(),
            uses_stable_abi: !release.torch_specifiers.starts_with("=="),
            ..TorchDependency::default()
        });
        match name {
            "vllm" => return self.describe_framework(description, package),
            "xformers" => {
                return description.with_unchecked_cause("the catalog does not list its GPU code");
            }
            _ => {}
        }
        let torch_label = self.find_package("torch").and_then(ResolvedPackage::get_local_label);
        let label = package.get_local_label().or(match source {
            Source::TorchIndex(index)
                if !index.competes_with_pypi || torch_label == Some(&index.label) =>
            {
                Some(&index.label)
            }
            _ => None,
        });
        if let Some(label) = label {
            return match classify_non_cuda_label(label) {
                Some(build_kind) => description.with_build_kind(build_kind),
                None => description.with_cuda(find_cuda_tag(label)),
            };
        }
        // With a page of links to all builds, pip's choice among them is not modelled.
        let syntax = package.spec.declaration.syntax;
        let is_from_pypi = torch_label.is_none()
            || !matches!(
                syntax,
                Syntax::RequirementsFile | Syntax::PipCommand | Syntax::Listing | Syntax::Installed
            );
        let torch_version = release
            .filter(|_| is_from_pypi)
            .and_then(|release| pep440::find_pinned_version(release.torch_specifiers));
        let torch_build = torch_version.and_then(|version| {
            catalog::find_framework_build("torch", &version.to_string(), self.interpreter.platform)
        });
        match torch_build.map(|build| build.cuda) {
            Some(None) => description.with_build_kind(BuildKind::Cpu),
            cuda => description.with_cuda(cuda.flatten()),
        }
    }

    fn describe_conda_package(
        &self,
        package: &'a ResolvedPackage,
        build: &str,
        channel: &str,
    ) -> Option<DescribedPackage<'a>> {
        let name = package.spec.name.as_str();
        let is_framework = matches!(
            name,
            "pytorch"
                | "pytorch-cpu"
                | "tensorflow"
                | "jaxlib"
                | "onnxruntime"
                | "ctranslate2"
                | "vllm"
        );
        // `pytorch-gpu` and `tensorflow-gpu` only select the build of another package.
        let is_selector = name.rsplit_once('-').is_some_and(|(base, suffix)| {
            matches!(suffix, "gpu" | "cpu") && self.find_package(base).is_some()
        });
        if is_selector || !(is_framework || has_uncataloged_code(name)) {
            return None;
        }
        // conda-forge's builds have PTX, so the rules for torch's wheels do not apply to them.
        let is_wheel_build = name == "pytorch"
            && (channel == "pytorch" || self.find_package("pytorch-cuda").is_some());
        let mut description =
            create_description(package, if is_wheel_build { "torch" } else { name });
        description.is_other =
            !is_framework && !matches!(name, "cupy" | "pytorch-gpu" | "tensorflow-gpu");
        let has_cpu_selector = name.starts_with("pytorch")
            && ["cpuonly", "pytorch-cpu"].iter().any(|name| self.find_package(name).is_some());
        if build.contains("cpu")
            || build.starts_with("mkl")
            || build.starts_with("eigen")
            || has_cpu_selector
        {
            return is_framework.then(|| description.with_build_kind(BuildKind::Cpu));
        }
        let Some(cuda) = find_cuda_tag(build).or_else(|| Some(self.find_conda_cuda()?.1)) else {
            return Some(description.with_unchecked_cause(
                "conda selects its build for the installing machine; pin `cuda-version`",
            ));
        };
        let label = format!("cu{}", cuda.to_cuda_tag());
        let wheel_build =
            catalog::iter_framework_builds(FrameworkName::Torch, self.interpreter.platform).find(
                |build| {
                    is_wheel_build
                        && build.index == Some(&label)
                        && build.version <= Version::new(&LAST_PYTORCH_CHANNEL_VERSION)
                        && super::resolve::is_accepted(&package.spec.specifiers, build.version_text)
                },
            );
        Some(match wheel_build {
            Some(build) => {
                description.gpu_package.package.version = build.version_text.to_owned();
                self.apply_build(description, &build)
            }
            None => description
                .with_cuda(Some(cuda))
                .with_unchecked_cause("the catalog does not list the GPU code of conda's builds"),
        })
    }

    /// Lists the groups of packages that install the same files.
    fn list_overlaps(&self) -> Vec<PackageOverlap> {
        let families: [fn(&str) -> bool; 6] = [
            |name| matches!(name, "onnxruntime" | "onnxruntime-gpu"),
            |name| matches!(name, "tensorflow" | "tensorflow-cpu"),
            |name| name.starts_with("cupy-cuda"),
            |name| name.starts_with("nvidia-cudnn-cu"),
            |name| name.starts_with("nvidia-nccl-cu"),
            |name| name.starts_with("nvidia-cusparselt-cu"),
        ];
        let create_overlap = |is_member: fn(&str) -> bool| {
            let members = self.packages.iter().filter(|package| {
                is_member(&package.spec.name)
                    && !matches!(package.spec.source, Source::Conda { .. })
            });
            let mut packages = Vec::from_iter(members.map(to_package));
            packages.sort_by(|left, right| left.name.cmp(&right.name));
            // Different major versions of a library have different file names.
            let get_major = |package: &Package| Some(package.parse_version()?.major());
            let newest_major = packages.iter().filter_map(get_major).max();
            packages.retain(|package| {
                !package.name.starts_with("nvidia-") || get_major(package) == newest_major
            });
            (packages.len() > 1).then_some(PackageOverlap { packages, file_owner: None })
        };
        families.into_iter().filter_map(create_overlap).collect()
    }

    /// Returns the input of the rules for `described`.
    pub fn create_rule_input(&self, described: &[DescribedPackage<'_>]) -> PythonPackages {
        let collect_packages = |is_other| {
            described
                .iter()
                .filter(|package| package.is_other == is_other)
                .map(|package| package.gpu_package.clone())
                .collect()
        };
        PythonPackages {
            frameworks: collect_packages(false),
            other_packages: collect_packages(true),
            overlaps: self.list_overlaps(),
            ..PythonPackages::default()
        }
    }
}

/// Returns the major version of a version, or of specifiers such as `==9.*` or `<10,>=9.8`.
pub fn parse_major(text: &str) -> Option<u32> {
    let mut clauses =
        text.split(',').map(str::trim).filter(|clause| !clause.starts_with(['<', '!']));
    Some(Version::leading(clauses.next()?.trim_start_matches(['=', '>', '~']))?.major())
}

fn classify_non_cuda_label(label: &str) -> Option<BuildKind> {
    let is_other_accelerator = label.starts_with("rocm") || label.starts_with("xpu");
    label
        .starts_with("cpu")
        .then_some(BuildKind::Cpu)
        .or(is_other_accelerator.then_some(BuildKind::OtherAccelerator))
}

fn to_package(package: &ResolvedPackage) -> Package {
    Package {
        name: package.spec.name.clone(),
        version: package.version.clone().unwrap_or_default(),
    }
}

/// Creates the description of `resolved` with the import name `name`, and an unknown build.
fn create_description<'a>(resolved: &'a ResolvedPackage, name: &str) -> DescribedPackage<'a> {
    let mut gpu_package =
        GpuPackage::new(name, to_package(resolved), PackageState::Locked, HostPath::new("/"));
    gpu_package.is_installed_by_conda = matches!(resolved.spec.source, Source::Conda { .. });
    DescribedPackage {
        resolved,
        gpu_package,
        unchecked_cause: None,
        cudnn_major: None,
        is_other: false,
    }
}

impl DescribedPackage<'_> {
    fn with_build_kind(mut self, build_kind: BuildKind) -> Self {
        self.gpu_package.build_kind = build_kind;
        self
    }

    fn with_cuda(self, cuda: Option<Version>) -> Self {
        match cuda {
            Some(cuda) => Self { gpu_package: self.gpu_package.with_cuda_build(cuda), ..self },
            None => self,
        }
    }

    fn with_unchecked_cause(self, cause: impl Into<String>) -> Self {
        Self { unchecked_cause: Some(cause.into()), ..self }
    }
}
