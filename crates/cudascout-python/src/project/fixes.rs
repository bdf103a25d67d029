//! Asks the solver for builds that work on the target, and returns them as edits.

use std::{cell::RefCell, rc::Rc};

use cudascout_core::{
    Fix, Version,
    catalog::FrameworkName,
    inventory::{BuildKind, Package},
    request::RuntimeTarget,
    rules::driver,
    solver::{self, Goal, GoalName, InstalledFramework, InstalledStack, Stack, StackTarget},
    tables::releases,
};

use super::{
    describe::{DescribedPackage, Describer},
    edits::{Changes, Editor, Pin},
    package_set::{Source, Syntax},
    resolve::{ResolvedPackage, is_accepted, list_candidates},
};

/// The versions of `pytorch-cuda` on the `pytorch` channel, newest first.
const PYTORCH_CUDA_VERSIONS: [[u32; 2]; 3] = [[12, 4], [12, 1], [11, 8]];

/// The solver's results for one target. The extras of a project mostly have the same GPU packages.
#[derive(Default)]
pub struct SolutionCache(RefCell<Vec<(SolverInput, Option<Rc<Stack>>)>>);

#[derive(PartialEq, Eq)]
struct SolverInput {
    frameworks: Vec<(Package, Option<Version>)>,
    wheels: Vec<Package>,
    python: Option<Version>,
    pypi_only: bool,
}

impl SolutionCache {
    fn get_or_solve(
        &self,
        input: SolverInput,
        solve_input: impl FnOnce() -> Option<Stack>,
    ) -> Option<Rc<Stack>> {
        let mut solutions = self.0.borrow_mut();
        match solutions.iter().find(|(other, _)| *other == input) {
            Some((_, stack)) => stack.clone(),
            None => solutions.push_mut((input, solve_input().map(Rc::new))).1.clone(),
        }
    }
}

pub struct FixFinder<'a> {
    pub editor: Editor<'a>,
    pub describer: &'a Describer<'a>,
    pub described: &'a [DescribedPackage<'a>],
    /// All GPUs, with the oldest driver.
    pub target: &'a RuntimeTarget,
    pub cache: &'a SolutionCache,
}

impl FixFinder<'_> {
    /// Suggests builds that replace `subject`, which does not work on the target.
    pub fn suggest_builds(&self, subject: &ResolvedPackage) -> Vec<Fix> {
        if matches!(subject.spec.source, Source::Conda { .. }) {
            return Vec::from_iter(self.suggest_conda_cuda(subject));
        }
        let has_index = self.editor.find_torch_index().is_some();
        // A project that uses only PyPI is first offered a build from there.
        let preferences: &[bool] = if has_index { &[false] } else { &[true, false] };
        let stacks =
            preferences.iter().filter_map(|&pypi_only| self.solve_goal(subject, pypi_only));
        let pin_lists =
            stacks.map(|stack| self.list_pins(&stack, has_index)).filter(|pins| !pins.is_empty());
        let mut fixes =
            Vec::from_iter(pin_lists.filter_map(|pins| self.editor.create_fix(&pins, subject)));
        fixes.retain(|fix| !fix.actions.is_empty());
        fixes.dedup();
        fixes
    }

    fn solve_goal(&self, subject: &ResolvedPackage, pypi_only: bool) -> Option<Rc<Stack>> {
        let frameworks = self.described.iter().filter_map(
            |DescribedPackage { gpu_package, resolved, .. }| {
                let is_included = gpu_package.build_kind == BuildKind::Cuda
                    || resolved.spec.name == subject.spec.name;
                let name = FrameworkName::from_name(&gpu_package.name)
                    .filter(|_| is_included && !gpu_package.is_installed_by_conda)?;
                Some(InstalledFramework {
                    name,
                    package: gpu_package.package.clone(),
                    cuda: gpu_package.cuda.clone(),
                    targets: Vec::new(),
                    lacks_libraries: false,
                })
            },
        );
        // The dependencies of a replaced build are resolved again, so only explicit ones constrain it.
        let wheels = self.editor.packages.iter().filter(|package| {
            matches!(package.spec.name.as_str(), "torchvision" | "torchaudio")
                || package.spec.name.starts_with("nvidia-cudnn-cu")
        });
        let wheels = wheels.filter_map(|package| {
            Some(Package { name: package.spec.name.clone(), version: package.version.clone()? })
        });
        let installed = InstalledStack {
            frameworks: frameworks.collect(),
            wheels: wheels.collect(),
            ..InstalledStack::default()
        };
        let goal = Goal {
            pypi_only,
            ..Goal::for_names(
                installed.frameworks.iter().map(|framework| GoalName::Framework(framework.name)),
            )
        };
        let interpreter = self.editor.interpreter;
        let solve_for_python = |python: Option<Version>| {
            let frameworks = installed.frameworks.iter();
            let input = SolverInput {
                frameworks: frameworks
                    .map(|framework| (framework.package.clone(), framework.cuda.clone()))
                    .collect(),
                wheels: installed.wheels.clone(),
                python: python.clone(),
                pypi_only,
            };
            let target = StackTarget {
                python,
                ..StackTarget::new(interpreter.platform, self.target.clone())
            };
            self.cache.get_or_solve(input, || {
                solver::solve_stack(&goal, &installed, &target)
                    .ok()
                    .filter(|stack| stack.manual_steps.is_empty())
            })
        };
        if installed.frameworks.is_empty() {
            return None;
        }
        solve_for_python(Some(interpreter.version.truncated(2)))
            .or_else(|| interpreter.is_assumed.then(|| solve_for_python(None))?)
    }

    /// Converts `stack` to requirements. If `has_index`, torch stays on PyTorch's index.
    fn list_pins(&self, stack: &Stack, has_index: bool) -> Vec<Pin> {
        let mut pins = Vec::new();
        for package in &stack.packages {
            let old = self.describer.find_package(&package.name);
            let is_torch_package =
                matches!(package.name.as_str(), "torch" | "torchvision" | "torchaudio");
            // An installer adds the libraries that nothing pins, and cuDNN is the one that drops GPUs.
            if package.is_constraint && old.is_none() && !package.name.contains("cudnn") {
                continue;
            }
            let is_same_framework = |described: &&DescribedPackage<'_>| {
                FrameworkName::from_distribution(&package.name)
                    .is_some_and(|name| name.as_str() == described.gpu_package.name)
            };
            let old = self
                .described
                .iter()
                .find(is_same_framework)
                .map(|described| described.resolved)
                .or(old);
            let is_cuda_extra = |extra: &&String| extra.contains("cuda") || *extra == "cpu";
            let old_extras = old
                .iter()
                .flat_map(|old| &old.spec.extras)
                .filter(|extra| package.extras.is_empty() || !is_cuda_extra(extra));
            let mut extras = Vec::from_iter(package.extras.iter().chain(old_extras).cloned());
            extras.sort();
            extras.dedup();
            let default_label =
                (has_index && is_torch_package).then(|| format!("cu{}", stack.cuda.to_cuda_tag()));
            pins.push(Pin {
                name: package.name.clone(),
                extras,
                version: package.version.split('+').next().unwrap_or_default().to_owned(),
                index_label: package.index.clone().or(default_label),
                replaced_name: old.map_or(&package.name, |old| &old.spec.name).clone(),
            });
        }
        // vLLM decides the versions of torch and its extensions, unless the project also pins them.
        let torch_version =
            pins.iter().find(|pin| pin.name == "torch").map(|pin| pin.version.clone());
        for name in ["torchvision", "torchaudio", "xformers"] {
            if pins.iter().all(|pin| pin.name != name)
                && !self.editor.list_declarations(name).is_empty()
            {
                pins.extend(
                    torch_version
                        .as_ref()
                        .and_then(|version| self.find_extension_pin(name, version, None)),
                );
            }
        }
        if let Some(jax) = pins.iter().find(|pin| pin.name == "jax").cloned()
            && !self.editor.list_declarations("jaxlib").is_empty()
        {
            pins.push(Pin {
                name: "jaxlib".to_owned(),
                replaced_name: "jaxlib".to_owned(),
                extras: Vec::new(),
                ..jax
            });
        }
        pins
    }

    fn find_extension_pin(
        &self,
        name: &str,
        torch_version: &str,
        index_label: Option<&str>,
    ) -> Option<Pin> {
        let candidates = list_candidates(name, &Source::Pypi, self.editor.interpreter);
        let release =
            candidates.into_iter().find(|candidate| candidate.accepts_torch(torch_version))?;
        Some(Pin {
            name: name.to_owned(),
            extras: Vec::new(),
            version: release.version,
            index_label: index_label.map(str::to_owned),
            replaced_name: name.to_owned(),
        })
    }

    /// Suggests the build of `extension` for the project's torch.
    pub fn suggest_extension(&self, extension: &ResolvedPackage) -> Option<Fix> {
        let torch = self.describer.find_package("torch")?;
        let label = torch.get_local_label().filter(|_| extension.spec.name.starts_with("torch"));
        let pin = self.find_extension_pin(&extension.spec.name, torch.version.as_ref()?, label)?;
        if label.is_some()
            && extension.get_public_version() == Some(&pin.version)
            && extension.spec.declaration.syntax != Syntax::RequirementsFile
        {
            return Some(Fix::instruct(format!("take {} from the same index as torch", pin.name)));
        }
        self.editor.create_fix(&[pin], extension).filter(|fix| !fix.actions.is_empty())
    }

    /// Suggests the newest NumPy that `framework` works with.
    pub fn suggest_numpy(&self, framework: &ResolvedPackage) -> Option<Fix> {
        let described =
            self.described.iter().find(|other| std::ptr::eq(other.resolved, framework))?;
        let limit = described.gpu_package.find_numpy_limit(self.editor.interpreter.platform.os)?;
        let pin = Pin {
            name: "numpy".to_owned(),
            extras: Vec::new(),
            version: limit.newest_series.to_owned(),
            index_label: None,
            replaced_name: "numpy".to_owned(),
        };
        self.editor.create_fix(&[pin], self.describer.find_package("numpy")?)
    }

    /// Suggests the newest CUDA release for conda that the target supports.
    fn suggest_conda_cuda(&self, subject: &ResolvedPackage) -> Option<Fix> {
        let current = self.describer.find_conda_cuda();
        let name = current.as_ref().map_or("cuda-version", |(package, _)| &package.spec.name);
        let versions = match name {
            "pytorch-cuda" => {
                Vec::from_iter(PYTORCH_CUDA_VERSIONS.map(|parts| Version::new(&parts)))
            }
            _ => releases::list_all()
                .iter()
                .rev()
                .map(|release| release.cuda.clone())
                .filter(|cuda| name != "cudatoolkit" || cuda.major() < 12)
                .collect(),
        };
        let is_supported = |cuda: &Version| {
            self.target.are_gpus_supported_by(cuda)
                && driver::check_cuda_support(name, cuda, self.target).is_none()
                && current
                    .iter()
                    .all(|(package, _)| !is_accepted(&package.spec.specifiers, &cuda.to_string()))
        };
        let has_failing_release = current.iter().all(|(_, cuda)| {
            !self.target.are_gpus_supported_by(cuda)
                || driver::check_cuda_support(name, cuda, self.target).is_some()
        });
        let cuda = versions.into_iter().find(is_supported).filter(|_| has_failing_release)?;
        let requirement = format!("{name}={cuda}");
        let has_pinned_build = matches!(&subject.spec.source, Source::Conda { build, .. } if !build.is_empty() && !build.contains('*'));
        Some(match (subject.spec.declaration.syntax, current) {
            (Syntax::PixiLock, _) => Fix::run_command(["pixi", "add", &requirement]),
            (Syntax::Conda, Some((package, _))) if !has_pinned_build => {
                let (declaration, mut changes) = (&package.spec.declaration, Changes::default());
                let old_text = declaration.text.rsplit("::").next().unwrap_or_default();
                changes.replace_text(declaration, old_text, &requirement);
                changes.into_fix(
                    &self.editor.set.steps[package.step_index].command,
                    self.editor.interpreter,
                )
            }
            _ => Fix::instruct(format!(
                "require `{requirement}` and no particular build of {}, and solve the environment again",
                subject.spec.name
            )),
        })
    }
}
