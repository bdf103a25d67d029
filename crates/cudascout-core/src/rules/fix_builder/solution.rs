//! Asks the solver for the versions that a fix names.

use std::{cell::RefCell, collections::HashMap};

use super::FixBuilder;
use crate::{
    Version,
    catalog::{FrameworkName, PackageSource},
    diagnostic::{Action, Fix},
    inventory::BuildKind,
    platform::Platform,
    request::{RuntimeTarget, ToolkitChoice},
    solver::{
        Conflict, Constraint, Destination, Goal, GoalName, GoalRequirement, InstalledStack,
        InstalledToolkit, ManualStep, Stack, StackPackage, StackTarget, solve_stack,
    },
    tables::components::{ComponentKind, ComponentSpec},
    version::VersionRequest,
};

const MAX_CACHED_SOLUTIONS: usize = 256;

thread_local! {
    /// The solver's results, by the `Debug` form of its inputs. The nodes of a fleet share them.
    static SOLUTIONS: RefCell<HashMap<String, Option<Stack>>> = RefCell::default();
}

impl FixBuilder<'_> {
    /// Returns the target of the solver. Without a runtime target, any GPU and driver is accepted.
    pub fn create_stack_target(self) -> StackTarget {
        let unknown =
            || RuntimeTarget { gpus: Vec::new(), driver: None, is_local: true, os: self.os };
        let runtime = self.runtime_target.cloned().unwrap_or_else(unknown);
        match self.inventory {
            Some(inventory) => StackTarget::from_inventory(inventory, runtime),
            None => StackTarget::new(Platform { os: self.os, cpu: None }, runtime),
        }
    }

    fn describe_installed(self) -> InstalledStack {
        self.inventory.map_or_default(InstalledStack::from_inventory)
    }

    /// Solves `goal` as if `toolkits` were the only ones.
    fn solve_with_toolkits(self, goal: &Goal, toolkits: Vec<InstalledToolkit>) -> Option<Stack> {
        let installed = InstalledStack { toolkits, ..self.describe_installed() };
        let target = self.create_stack_target();
        SOLUTIONS.with_borrow_mut(|solutions| {
            if solutions.len() >= MAX_CACHED_SOLUTIONS {
                solutions.clear();
            }
            let entry = solutions.entry(format!("{goal:?}{installed:?}{target:?}"));
            entry.or_insert_with(|| solve_stack(goal, &installed, &target).ok()).clone()
        })
    }

    /// Returns the release within `bounds` that `cudascout install` would select for a new toolkit.
    pub fn select_release(self, bounds: &VersionRequest) -> Option<Version> {
        let goal = Goal { cuda: bounds.clone(), ..Goal::for_names([GoalName::for_nvcc()]) };
        Some(self.solve_with_toolkits(&goal, Vec::new())?.cuda)
    }

    /// Like [`Self::select_release`], without bounds.
    pub fn select_default_release(self) -> Option<Version> {
        self.select_release(&VersionRequest::default())
    }

    /// Selects the version of the add-on library `spec` within `bounds` that the target supports,
    /// and its CUDA release, which is within `cuda`.
    pub fn select_library(
        self,
        spec: &'static ComponentSpec,
        bounds: Option<&VersionRequest>,
        cuda: VersionRequest,
    ) -> Option<(Version, Version)> {
        let version = bounds.cloned().unwrap_or_default();
        let requirements = vec![GoalRequirement { name: GoalName::Component(spec), version }];
        let stack =
            self.solve_with_toolkits(&Goal { requirements, cuda, ..Goal::default() }, Vec::new())?;
        let names = [spec.format_wheel_name(stack.cuda.major()), Some(spec.conda_name)];
        let package = stack.packages.iter().find(|package| names.contains(&Some(&package.name)))?;
        Some((Version::leading(&package.version)?, stack.cuda))
    }

    /// Returns the `cudascout install` command that adds `requirement` for the release `cuda` to
    /// the store. Returns `None` if that would not provide it.
    pub fn install_in_store(self, requirement: GoalRequirement, cuda: &Version) -> Option<Fix> {
        let request = self.selection.map(|selection| selection.request);
        let supplements_toolkit = match requirement.name {
            GoalName::Component(spec) => spec.kind == ComponentKind::AddOn,
            _ => true,
        };
        let has_toolkit_path =
            request.is_some_and(|request| matches!(request.toolkit, Some(ToolkitChoice::Path(_))));
        let arguments = self.format_install_arguments([requirement.to_string()], &cuda.release());
        let goal = Goal {
            requirements: vec![requirement],
            cuda: cuda.release().into(),
            ..Goal::default()
        };
        let toolkits =
            if supplements_toolkit { self.describe_installed().toolkits } else { Vec::new() };
        let stack = self.solve_with_toolkits(&goal, toolkits)?;
        let needs_download = |step: &ManualStep| {
            matches!(step, ManualStep::InstallToolkit { .. } | ManualStep::InstallLibrary { .. })
        };
        if stack.packages.is_empty()
            || stack.manual_steps.iter().any(needs_download)
            || (has_toolkit_path && !supplements_toolkit)
        {
            return None;
        }
        let fix = Fix::from(Action::InstallStack { arguments });
        Some(if supplements_toolkit { fix } else { self.unset_toolkit_variables(fix) })
    }

    /// Returns the `cudascout install` command that replaces torch together with the toolkit, if a
    /// build may extend a torch whose CUDA major version does not support the target.
    pub fn replace_torch_and_toolkit(self) -> Option<Fix> {
        self.selection.filter(|selection| selection.request.may_extend_torch)?;
        let torch_cuda = self.get_python()?.torch_cuda.as_ref()?;
        if self.select_release(&torch_cuda.truncated(1).into()).is_some() {
            return None;
        }
        let names = [GoalName::Framework(FrameworkName::Torch), GoalName::for_nvcc()];
        let stack = self.solve_with_toolkits(&Goal::for_names(names), Vec::new())?;
        let names = names.map(|name| name.as_str().to_owned());
        let arguments = self.format_install_arguments(names, &stack.cuda.truncated(1));
        let comment = format!(
            "replaces torch, whose CUDA {torch_cuda} does not support the GPU or the driver"
        );
        Some(
            self.unset_toolkit_variables(Action::InstallStack { arguments }.into())
                .with_comment(comment),
        )
    }

    /// Appends to `names` the options that select `cuda` and repeat the user's GPUs and driver.
    fn format_install_arguments(
        self,
        names: impl IntoIterator<Item = String>,
        cuda: &Version,
    ) -> Vec<String> {
        let mut options = vec![("--cuda", cuda.to_string())];
        if let Some(target) = self.runtime_target {
            let capabilities = target.iter_capabilities().filter(|_| !target.is_local);
            options.extend(capabilities.map(|(_, capability)| ("--gpu", capability.to_string())));
            let is_named = !target.is_local
                || self.selection.is_some_and(|selection| selection.request.driver.is_some());
            let driver = target.driver.as_ref().filter(|_| is_named);
            options.extend(
                driver.and_then(|driver| Some(("--driver", driver.get_version()?.to_string()))),
            );
        }
        options.dedup();
        let options = options.into_iter().flat_map(|(name, value)| [name.to_owned(), value]);
        names.into_iter().chain(options).collect()
    }

    /// Returns the alternatives that give the environment a working CUDA build of `framework`. They
    /// also replace the other frameworks that could not share an environment with it. If the first
    /// needs PyTorch's own index, the second uses only PyPI.
    pub fn suggest_framework(self, framework: FrameworkName) -> Vec<Fix> {
        let is_between_packages = |conflict: &&Conflict| {
            [&conflict.left, &conflict.right]
                .iter()
                .all(|side| matches!(side, Constraint::Requirement(_) | Constraint::Installed(_)))
        };
        match self.solve_framework(
            framework,
            &self.describe_installed(),
            &self.create_stack_target(),
        ) {
            Ok(stacks) => stacks.iter().map(|stack| self.install_frameworks(stack)).collect(),
            Err(conflicts) => {
                Vec::from_iter(conflicts.iter().find(is_between_packages).map(|conflict| {
                    Fix::instruct(format!("install {framework} in a separate environment"))
                        .with_comment(conflict.reason.clone())
                }))
            }
        }
    }

    /// Like [`Self::suggest_framework`], when a log shows that the installed build does not work
    /// on `target`.
    pub fn suggest_other_framework_build(
        self,
        framework: FrameworkName,
        target: &StackTarget,
    ) -> Vec<Fix> {
        let mut installed = self.describe_installed();
        installed.frameworks.retain(|other| other.name != framework);
        // A name that is not installed is harmless to pip and uv.
        let old_names: &[&str] = match framework {
            FrameworkName::Onnxruntime => &["onnxruntime", "onnxruntime-gpu"],
            FrameworkName::Torch => &["torch"],
            _ => &[],
        };
        let stacks = self.solve_framework(framework, &installed, target).unwrap_or_default();
        Vec::from_iter(stacks.into_iter().map(|mut stack| {
            stack.removals.extend(old_names.iter().map(|name| (*name).to_owned()));
            self.install_frameworks(&stack)
        }))
    }

    /// Returns the best stack for `framework` and the installed CUDA frameworks and, if that needs
    /// PyTorch's index, the best one from PyPI. Empty if nothing needs to change.
    fn solve_framework(
        self,
        framework: FrameworkName,
        installed: &InstalledStack,
        target: &StackTarget,
    ) -> Result<Vec<Stack>, Vec<Conflict>> {
        let packages = self.inventory.and_then(|inventory| inventory.packages.as_ref());
        let others = (packages.iter().flat_map(|packages| packages.iter_packages()))
            .filter(|package| {
                package.build_kind == BuildKind::Cuda && !package.is_installed_by_conda
            })
            .filter_map(|package| FrameworkName::from_name(&package.name));
        let goal = Goal::for_names(others.chain([framework]).map(GoalName::Framework));
        let stack = solve_stack(&goal, installed, target)?;
        let is_indexed = |package: &StackPackage| package.source == PackageSource::Pytorch;
        let pypi_stack = (stack.packages.iter().any(is_indexed))
            .then(|| solve_stack(&Goal { pypi_only: true, ..goal }, installed, target).ok());
        let mut stacks = Vec::from_iter([stack].into_iter().chain(pypi_stack.flatten()));
        stacks.retain(|stack| stack.iter_packages(Destination::PythonEnvironment).next().is_some());
        Ok(stacks)
    }

    /// Selects the newest build of `framework` for the CUDA major version of `cuda` that uses no
    /// other major version of cuDNN than that of `cudnn`.
    pub fn select_framework_build(
        self,
        framework: FrameworkName,
        cuda: &Version,
        cudnn: Option<&Version>,
    ) -> Option<StackPackage> {
        let mut goal = Goal::for_names([GoalName::Framework(framework)]);
        goal.cuda = cuda.truncated(1).into();
        goal.framework_cudnn_major = cudnn.map(Version::major);
        let stack = solve_stack(&goal, &InstalledStack::default(), &self.create_stack_target());
        stack.ok()?.packages.into_iter().next()
    }
}
