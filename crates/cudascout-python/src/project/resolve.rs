//! Selects the version of each GPU package that an installer would, according to the catalog.

use cudascout_core::{
    catalog::{self, FrameworkBuild, FrameworkName},
    diagnostic::SourceLocation,
};
use uv_pep440::VersionSpecifiers;

use super::{
    known_packages,
    package_set::{InstallStep, Interpreter, PackageSet, PackageSpec, Source, Syntax},
};

/// The packages whose releases are each built for particular releases of torch.
pub const TORCH_DEPENDENTS: [&str; 4] = ["vllm", "torchvision", "torchaudio", "xformers"];

/// A package in the environment that a [`PackageSet`] produces.
#[derive(Clone, Debug)]
pub struct ResolvedPackage {
    /// All requirements on it, with the declaration of the most specific one. If only another
    /// package requires it, the declaration is that package's.
    pub spec: PackageSpec,
    /// With its local label. `None` if the catalog cannot tell.
    pub version: Option<String>,
    /// The package that requires it, if nothing names it.
    pub required_by: Option<String>,
    /// The index of the step that installed it.
    pub step_index: usize,
}

impl ResolvedPackage {
    /// Whether the version is the catalog's choice.
    pub fn is_assumed(&self) -> bool {
        self.version.is_some() && self.spec.find_pinned_version().is_none()
    }

    pub fn get_location(&self) -> Option<SourceLocation> {
        self.spec.declaration.location.clone()
    }

    pub fn get_public_version(&self) -> Option<&str> {
        self.version.as_deref()?.split('+').next()
    }

    pub fn get_local_label(&self) -> Option<&str> {
        Some(self.version.as_deref()?.split_once('+')?.1)
    }
}

pub fn is_accepted(specifiers: &VersionSpecifiers, version: &str) -> bool {
    version.parse().is_ok_and(|version| specifiers.contains(&version))
}

/// One release in the catalog.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub version: String,
    /// The specifiers of its requirement on torch.
    pub torch_specifiers: &'static str,
    pub supports_python: bool,
}

impl Candidate {
    /// Whether it can be installed with the release `torch_version` of torch.
    pub fn accepts_torch(&self, torch_version: &str) -> bool {
        let public_version = torch_version.split('+').next().unwrap_or_default();
        // A torchaudio that does not pin torch needs that of its own version, or a later one.
        let implied = || format!(">={}", self.version);
        let specifiers = if self.torch_specifiers.is_empty() {
            implied()
        } else {
            self.torch_specifiers.to_owned()
        };
        specifiers.parse().is_ok_and(|specifiers| is_accepted(&specifiers, public_version))
    }
}

/// Lists the releases of the package `name` in `source`, newest first.
pub fn list_candidates(name: &str, source: &Source, interpreter: &Interpreter) -> Vec<Candidate> {
    let (platform, python) = (interpreter.platform, &interpreter.version);
    let create_candidate = |build: &FrameworkBuild, version| Candidate {
        version,
        torch_specifiers: build
            .iter_requirements()
            .find(|(name, _)| *name == "torch")
            .map_or("", |(_, specifiers)| specifiers),
        supports_python: build.supports_python(python),
    };
    let distribution = match name {
        "jax" | "jaxlib" => "jax-cuda12-plugin",
        "onnxruntime" => "onnxruntime-gpu",
        "tensorflow-cpu" => "tensorflow",
        _ => name,
    };
    let Some(framework) = FrameworkName::from_distribution(distribution) else {
        let extensions = catalog::iter_torch_extensions(name).map(|extension| Candidate {
            version: extension.version_text.to_owned(),
            torch_specifiers: extension.torch_specifiers,
            supports_python: extension.supports_python(python),
        });
        let wheels = catalog::iter_packages(catalog::PackageSource::Pypi, name, platform);
        let wheels = wheels.map(|wheel| Candidate {
            version: wheel.version_text.to_owned(),
            torch_specifiers: "",
            supports_python: true,
        });
        return extensions.chain(wheels).collect();
    };
    let builds = catalog::iter_framework_builds(framework, platform)
        .filter(|build| build.distribution == distribution);
    let mut candidates = Vec::new();
    for build in builds {
        let (label, includes_pypi) = match source {
            Source::TorchIndex(index) if name == "torch" => {
                (Some(index.label.as_str()), index.competes_with_pypi)
            }
            _ => (None, true),
        };
        // The catalog has no rows for the CPU, ROCm and XPU indexes, which have every release.
        let version = match (build.index, label) {
            (None, Some(label)) if !label.starts_with("cu") => {
                format!("{}+{label}", build.version_text)
            }
            (None, _) if includes_pypi => build.version_text.to_owned(),
            (index, _) if index.is_some() && index == label => build.format_full_version(),
            _ => continue,
        };
        candidates.push(create_candidate(&build, version));
    }
    // A local version is higher than the public one.
    candidates.sort_by_cached_key(|candidate| {
        std::cmp::Reverse(candidate.version.parse::<uv_pep440::Version>().ok())
    });
    candidates
}

/// Finds the catalog's build of `package`, if it comes from PyPI or from PyTorch's index.
pub fn find_build(package: &ResolvedPackage, interpreter: &Interpreter) -> Option<FrameworkBuild> {
    let find_version =
        |version| catalog::find_framework_build(&package.spec.name, version, interpreter.platform);
    if !matches!(package.spec.source, Source::Pypi | Source::TorchIndex(_)) {
        return None;
    }
    let pypi_build = find_version(package.get_public_version()?);
    let Some(label) = package.get_local_label() else { return pypi_build };
    // `torch.__version__` has a local label even for the wheel on PyPI.
    let is_same_build = |build: &FrameworkBuild| {
        build.cuda.is_some() && build.cuda == known_packages::find_cuda_tag(label)
    };
    pypi_build.filter(is_same_build).or_else(|| find_version(package.version.as_deref()?))
}

/// Returns the packages of the environment after all steps of `set`.
pub fn resolve_packages(set: &PackageSet, interpreter: &Interpreter) -> Vec<ResolvedPackage> {
    let mut installed = Vec::new();
    for (step_index, step) in set.steps.iter().enumerate() {
        let mut resolver =
            Resolver { step, step_index, interpreter, installed: &installed, packages: Vec::new() };
        resolver.resolve_step();
        let packages = resolver.packages;
        installed.retain(|old: &ResolvedPackage| {
            packages.iter().all(|new| new.spec.name != old.spec.name)
                && !step.removals.contains(&old.spec.name)
        });
        // The libraries of a replaced torch are removed or overwritten.
        if packages.iter().any(|new| new.spec.name == "torch" && new.step_index == step_index) {
            installed.retain(|old| {
                !old.spec.name.starts_with("nvidia-")
                    || old.required_by.as_ref().is_some_and(|parent| parent != "torch")
            });
        }
        installed.extend(packages);
    }
    installed.sort_by_key(|package| package.step_index);
    installed
}

struct Resolver<'a> {
    step: &'a InstallStep,
    step_index: usize,
    interpreter: &'a Interpreter,
    installed: &'a [ResolvedPackage],
    packages: Vec<ResolvedPackage>,
}

impl Resolver<'_> {
    fn resolve_step(&mut self) {
        for spec in &self.step.specs {
            self.add_requirement(spec.clone(), None);
        }
        let skips_dependencies = self.step.skips_dependencies;
        let is_unresolved = |package: &ResolvedPackage| {
            !package.spec.declaration.syntax.lists_dependencies()
                && !matches!(package.spec.source, Source::Conda { .. })
        };
        let has_dependencies =
            |package: &ResolvedPackage| is_unresolved(package) && !skips_dependencies;
        let mut restricted_frameworks = Vec::new();
        for package in self.packages.clone().iter().filter(|package| has_dependencies(package)) {
            restricted_frameworks.extend(self.add_frameworks(package));
        }
        let has_torch = self.packages.iter().any(|package| package.spec.name == "torch");
        let is_selected_with_torch =
            |name: &str| name == "torch" || (has_torch && TORCH_DEPENDENTS.contains(&name));
        self.select_torch();
        for index in 0..self.packages.len() {
            let ResolvedPackage { spec, version, step_index, .. } = &self.packages[index];
            if restricted_frameworks.contains(&spec.name.as_str())
                && spec.find_pinned_version().is_none()
                && *step_index == self.step_index
            {
                self.packages[index].version = None;
            } else if version.is_none()
                && !is_selected_with_torch(&spec.name)
                && !spec.name.starts_with("nvidia-")
            {
                self.select_version(index, |_| true);
            }
        }
        let is_new = |package: &&ResolvedPackage| package.step_index == self.step_index;
        for package in Vec::from_iter(
            self.packages
                .iter()
                .filter(is_new)
                .filter(|package| has_dependencies(package))
                .cloned(),
        ) {
            self.add_libraries(&package);
        }
        for index in 0..self.packages.len() {
            if self.packages[index].spec.name.starts_with("nvidia-") {
                self.select_version(index, |_| true);
            }
        }
    }

    /// Merges `spec` into the requirements on its package.
    fn add_requirement(&mut self, mut spec: PackageSpec, required_by: Option<&str>) {
        let (step, name) = (self.step, spec.name.clone());
        if spec.source == Source::Pypi
            && (name == "torch" || TORCH_DEPENDENTS[1..].contains(&name.as_str()))
        {
            spec.source = step.default_source.clone();
        }
        let override_spec = step.overrides.iter().find(|other| other.name == name);
        if let Some(package) = self.packages.iter_mut().find(|package| package.spec.name == name) {
            if required_by.is_none()
                && spec.find_pinned_version().is_some()
                && package.spec.find_pinned_version().is_none()
            {
                package.spec.declaration = spec.declaration;
            }
            package.spec.extras.extend(spec.extras);
            if override_spec.is_none() {
                package.spec.specifiers =
                    package.spec.specifiers.iter().chain(spec.specifiers.iter()).cloned().collect();
            }
            return;
        }
        let mut required_by = required_by.map(str::to_owned);
        if let Some(other) = override_spec {
            (spec.specifiers, spec.declaration, required_by) =
                (other.specifiers.clone(), other.declaration.clone(), None);
        }
        for constraint in step.constraints.iter().filter(|other| other.name == name) {
            if spec.find_pinned_version().is_none() && constraint.find_pinned_version().is_some() {
                (spec.declaration, required_by) = (constraint.declaration.clone(), None);
            }
            spec.specifiers =
                spec.specifiers.iter().chain(constraint.specifiers.iter()).cloned().collect();
        }
        self.packages.push(ResolvedPackage {
            spec,
            version: None,
            required_by,
            step_index: self.step_index,
        });
    }

    /// Adds a requirement of `parent` on `name`.
    fn add_dependency(
        &mut self,
        parent: &ResolvedPackage,
        name: &str,
        specifiers: VersionSpecifiers,
        extras: Vec<String>,
    ) {
        let spec = PackageSpec {
            specifiers,
            extras,
            ..PackageSpec::new(name, parent.spec.declaration.clone())
        };
        self.add_requirement(spec, Some(&parent.spec.name));
    }

    /// Adds the frameworks that `package` requires. Returns one whose version it restricts in a way
    /// that the catalog does not record.
    fn add_frameworks(&mut self, package: &ResolvedPackage) -> Option<&'static str> {
        let PackageSpec { name, extras, specifiers, .. } = &package.spec;
        let any_version = VersionSpecifiers::empty;
        if TORCH_DEPENDENTS.contains(&name.as_str()) {
            self.add_dependency(package, "torch", any_version(), Vec::new());
        }
        for extra in extras.iter().filter(|extra| name == "jax" && extra.starts_with("cuda")) {
            let plugin = format!(
                "jax-cuda{}-plugin",
                known_packages::find_cuda_tag(extra).map_or(12, |cuda| cuda.major())
            );
            let extras =
                Vec::from_iter((!extra.ends_with("local")).then(|| "with-cuda".to_owned()));
            self.add_dependency(package, &plugin, specifiers.clone(), extras);
        }
        let dependent = known_packages::find_dependent(name, extras)?;
        self.add_dependency(package, dependent.framework, any_version(), Vec::new());
        dependent.restricts_version.then_some(dependent.framework)
    }

    /// Adds the NVIDIA wheels that the build of `package` requires.
    fn add_libraries(&mut self, package: &ResolvedPackage) {
        let Some(build) = find_build(package, self.interpreter) else { return };
        let cuda_extras = build.get_install_name().1;
        let has_extra =
            |extra: &String| extra == "with-cuda" || cuda_extras.contains(&extra.as_str());
        if cuda_extras.is_empty() || package.spec.extras.iter().any(has_extra) {
            for (name, specifiers) in
                build.iter_requirements().filter(|(name, _)| name.starts_with("nvidia-"))
            {
                self.add_dependency(
                    package,
                    name,
                    specifiers.parse().unwrap_or_else(|_| VersionSpecifiers::empty()),
                    Vec::new(),
                );
            }
        }
    }

    /// Lists the releases that satisfy the package at `index`, those for the Python version first.
    fn list_accepted_candidates(&self, index: usize) -> Vec<Candidate> {
        let spec = &self.packages[index].spec;
        if matches!(spec.source, Source::Conda { .. } | Source::Other(_)) {
            return Vec::new();
        }
        let mut candidates = list_candidates(&spec.name, &spec.source, self.interpreter);
        let pinned_extension = spec
            .find_pinned_version()
            .filter(|_| spec.name != "torch")
            .map(|version| version.clone().without_local());
        candidates.retain(|candidate| match &pinned_extension {
            Some(version) => candidate.version.parse().as_ref() == Ok(version),
            None => is_accepted(&spec.specifiers, &candidate.version),
        });
        candidates.sort_by_key(|candidate| !candidate.supports_python);
        candidates
    }

    /// Keeps the installed version of the package at `index` if it satisfies the requirements and
    /// `is_compatible`. Otherwise selects the first release that does.
    fn select_version(&mut self, index: usize, is_compatible: impl Fn(&Candidate) -> bool) {
        let ResolvedPackage { spec, required_by, .. } = &self.packages[index];
        let can_keep = !spec.declaration.syntax.lists_dependencies()
            && (!self.step.replaces_installed || required_by.is_some());
        let is_same_package = |old: &&ResolvedPackage| {
            old.spec.name == spec.name || (spec.name == "torch" && old.spec.name == "pytorch")
        };
        let kept = self.installed.iter().filter(is_same_package).find(|old| {
            can_keep
                && old.version.clone().is_none_or(|version| {
                    let releases = list_candidates(&spec.name, &Source::Pypi, self.interpreter);
                    let release = releases
                        .into_iter()
                        .find(|release| Some(&*release.version) == old.get_public_version());
                    is_accepted(&spec.specifiers, &version)
                        && release.is_none_or(|release| is_compatible(&release))
                })
                && (old.version.is_some() || spec.find_pinned_version().is_none())
        });
        if let Some(kept) = kept {
            let mut kept = kept.clone();
            // The command names it, so it is reported although it stays installed.
            if kept.spec.declaration.syntax == Syntax::Installed && required_by.is_none() {
                (kept.spec.declaration, kept.step_index) =
                    (spec.declaration.clone(), self.step_index);
            }
            self.packages[index] = kept;
            return;
        }
        let pinned = spec.find_pinned_version();
        let is_complete = pinned.is_some_and(|version| {
            version.is_local() || spec.name != "torch" || spec.source.get_index_label().is_none()
        });
        let mut version = match is_complete {
            true => None,
            false => self
                .list_accepted_candidates(index)
                .into_iter()
                .find(is_compatible)
                .map(|candidate| candidate.version),
        };
        if version.is_none()
            && let Some(pinned) = pinned
        {
            let label = match &spec.source {
                Source::TorchIndex(index)
                    if spec.name == "torch" && !pinned.is_local() && !index.competes_with_pypi =>
                {
                    format!("+{}", index.label)
                }
                _ => String::new(),
            };
            version = Some(format!("{pinned}{label}"));
        }
        self.packages[index].version = version;
    }

    /// Selects the newest torch for which every package of [`TORCH_DEPENDENTS`] has a release, and
    /// then those releases.
    fn select_torch(&mut self) {
        let find_index =
            |name: &str| self.packages.iter().position(|package| package.spec.name == name);
        let Some(torch_index) = find_index("torch") else { return };
        let dependent_indices = Vec::from_iter(TORCH_DEPENDENTS.into_iter().filter_map(find_index));
        let is_torch_pinned = self.packages[torch_index].spec.find_pinned_version().is_some();
        let constraining =
            dependent_indices.iter().filter(|_| !is_torch_pinned && !self.step.skips_dependencies);
        // A build from source requires no particular torch.
        let constraining = constraining
            .filter(|&&index| !matches!(self.packages[index].spec.source, Source::Other(_)));
        let candidate_lists =
            Vec::from_iter(constraining.map(|&index| self.list_accepted_candidates(index)));
        self.select_version(torch_index, |torch| {
            candidate_lists.iter().all(|candidates| {
                candidates.iter().any(|candidate| candidate.accepts_torch(&torch.version))
            })
        });
        let torch_version = self.packages[torch_index].version.clone();
        for index in dependent_indices {
            self.select_version(index, |candidate| {
                torch_version.iter().any(|version| candidate.accepts_torch(version))
            });
        }
    }
}
