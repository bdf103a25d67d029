//! Checks the architecture list of a build against the toolkit and the target GPUs.

use super::{MIN_HALF_PRECISION_CAPABILITY, check_ptx_driver_support};
use crate::{
    Certainty, Diagnostic,
    arch::{
        Arch, ArchList, Capability, CodeTarget, Compatibility, Syntax, ToolkitSupport,
        find_best_target,
    },
    diagnostic::{Rule, Subject},
    inventory::Gpu,
    request::RuntimeTarget,
    rules::catalog,
    tables::architectures,
};

/// The architecture list of a build, and the toolkit that compiles it.
#[derive(Clone, Copy, Debug)]
pub struct BuildArchList<'a> {
    /// The name of the list in messages, such as `CMAKE_CUDA_ARCHITECTURES=52`.
    pub setting: &'a str,
    pub list: &'a ArchList,
    /// `None` if the toolkit is unknown.
    pub support: Option<ToolkitSupport<'a>>,
    /// The user passed the list to a project that is known to use half precision.
    pub uses_half_precision: bool,
}

impl BuildArchList<'_> {
    /// Checks the list against the toolkit, then against the GPUs of `target`. The diagnostics have
    /// no fixes: the caller formats [`Self::suggest_arch_list`] in the syntax of its build tool.
    pub fn check_targets(&self, target: &RuntimeTarget) -> Vec<Diagnostic> {
        if let Some(support) = self.support {
            let archs = self.list.get_archs().into_iter();
            let unsupported =
                Vec::from_iter(archs.filter_map(|arch| self.check_arch(support, arch)));
            if !unsupported.is_empty() {
                return unsupported;
            }
        }
        let covers_any_gpu = target
            .iter_capabilities()
            .any(|(_, gpu)| find_best_target(self.list.iter_targets(), gpu).is_some());
        let may_be_unused = target.is_local && covers_any_gpu && target.gpus.len() > 1;
        target
            .iter_capabilities()
            .filter_map(|(gpu, capability)| self.check_gpu(gpu, capability, target))
            .map(|diagnostic| {
                match may_be_unused && diagnostic.has_rule(&catalog::ARCH_LIST_MISSING_GPU) {
                    true => diagnostic.limit_certainty(Certainty::Likely),
                    false => diagnostic,
                }
            })
            .collect()
    }

    /// Returns the list for the GPUs of `target`, with the supported entries of this list unless it
    /// has only one, which is usually a default. If no GPU is known, returns this list with each
    /// unsupported entry replaced by the nearest one that the toolkit supports.
    pub fn suggest_arch_list(&self, target: &RuntimeTarget) -> Option<ArchList> {
        let gpu_list = target.create_arch_list(self.support);
        if !gpu_list.is_empty() {
            let is_deliberate = self.list.get_archs().len() > 1;
            let kept = ArchList::from_iter(self.list.iter_targets().filter(|code| {
                is_deliberate && self.support.is_none_or(|support| support.can_build(code.arch))
            }));
            return Some(kept.iter_targets().chain(gpu_list.iter_targets()).collect());
        }
        let support = self.support?;
        let find_supported_target = |code: CodeTarget| match support.can_build(code.arch) {
            true => Some(code),
            false => support
                .find_best_capability(code.arch.capability)
                .map(|capability| CodeTarget { arch: capability.into(), ..code }),
        };
        let list = ArchList::from_iter(self.list.iter_targets().filter_map(find_supported_target));
        Some(match list.is_empty() {
            true => ArchList::covering(support.list_capabilities().first().copied()),
            false => list,
        })
    }

    fn get_subject(&self) -> Subject {
        let name = self.setting.split_once('=').map_or(self.setting, |(name, _)| name);
        Subject::Variable(name.to_owned())
    }

    fn create_diagnostic(&self, rule: &'static Rule, predicate: &str) -> Diagnostic {
        Diagnostic::new(rule, self.get_subject(), format!("{} {predicate}", self.setting))
            .mark_requested(true)
    }

    fn check_arch(&self, support: ToolkitSupport<'_>, arch: Arch) -> Option<Diagnostic> {
        let reason = match architectures::find_by_arch(arch) {
            _ if support.can_build(arch) => return None,
            Some(row) if row.is_dropped_by(support.cuda) => {
                format!("the last release that supports it is CUDA {}", row.last_toolkit.as_ref()?)
            }
            Some(row) => format!("it needs CUDA {} or later", row.first_toolkit),
            None => "no known release supports it".to_owned(),
        };
        let predicate = format!(
            "requests {arch}, which CUDA {} cannot build: {reason}",
            support.cuda.release()
        );
        Some(self.create_diagnostic(&catalog::ARCH_LIST_UNSUPPORTED, &predicate))
    }

    fn check_gpu(
        &self,
        gpu: &Gpu,
        capability: Capability,
        target: &RuntimeTarget,
    ) -> Option<Diagnostic> {
        // No list fixes a GPU that the toolkit cannot target, and another rule reports it.
        let best_capability = self
            .support
            .map_or(Some(capability), |support| support.find_best_capability(capability))?;
        let diagnostic = match find_best_target(self.list.iter_targets(), capability) {
            Some((Compatibility::Native, _)) => return None,
            Some((Compatibility::Jit, _))
                if let Some(support) = self.support
                    && let Some(diagnostic) = check_ptx_driver_support(
                        self.get_subject(),
                        self.setting,
                        support.cuda,
                        gpu,
                        target,
                    ) =>
            {
                diagnostic
            }
            Some((Compatibility::Jit, ptx)) => {
                self.report_ptx_only(gpu, capability, ptx.arch.capability, best_capability)
            }
            Some((_, code)) => {
                let predicate = format!(
                    "gives {gpu} only {code}, which NVIDIA does not guarantee to run on it"
                );
                self.create_diagnostic(&catalog::ARCH_LIST_MISSING_GPU, &predicate)
                    .limit_certainty(Certainty::Likely)
            }
            None => {
                let predicate = format!("builds no code that {gpu} can run");
                let effect = "the build succeeds, and each kernel then fails with \"no kernel image is available for execution on the device\"";
                self.create_diagnostic(&catalog::ARCH_LIST_MISSING_GPU, &predicate)
                    .with_evidence([effect])
            }
        };
        let best_list = ArchList::covering([best_capability]).spelt(Syntax::Cmake);
        let evidence = match self.support {
            Some(support) if best_capability.get_major() < capability.get_major() => format!(
                "CUDA {} is older than {gpu}; its nearest architecture is {best_list}",
                support.cuda.release()
            ),
            _ => format!("{gpu} needs {best_list}"),
        };
        Some(diagnostic.with_evidence([evidence]))
    }

    /// `best_capability` is the nearest to `gpu_capability` that the toolkit supports.
    fn report_ptx_only(
        &self,
        gpu: &Gpu,
        gpu_capability: Capability,
        ptx_capability: Capability,
        best_capability: Capability,
    ) -> Diagnostic {
        let predicate = format!("gives {gpu} only PTX for {ptx_capability}");
        if self.uses_half_precision
            && ptx_capability < MIN_HALF_PRECISION_CAPABILITY
            && gpu_capability >= MIN_HALF_PRECISION_CAPABILITY
        {
            let predicate = format!("{predicate}, from which half precision is compiled out");
            return self
                .create_diagnostic(&catalog::ARCH_LIST_DROPS_HALF_PRECISION, &predicate)
                .with_evidence([
                    "the build succeeds, and its kernels then fail or give wrong results",
                ]);
        }
        let predicate = format!("{predicate}, which the driver compiles at the first start");
        self.create_diagnostic(&catalog::ARCH_LIST_PTX_ONLY, &predicate)
            .limit_certainty(Certainty::likely_if(ptx_capability != best_capability))
    }
}
