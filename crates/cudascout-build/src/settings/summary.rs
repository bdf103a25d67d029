//! The one-line summary of the selected CUDA set and architectures.

use cudascout_core::Syntax;
use cudascout_core::{inventory::Compiler, select::Selection, text::format_list};

use super::{BuildEnvironment, managed_variables};

/// What effect the selected architectures have on a build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchEffect<'a> {
    /// The build tool uses them.
    UsedByTool,
    /// They are a default, which the project may override.
    DefaultOnly,
    /// The command builds a configured tree, which keeps its list.
    AlreadyConfigured,
    /// They are set in variables that the build may not read.
    VariablesOnly,
    /// The command specifies this list instead.
    Overridden(&'a str),
}

impl BuildEnvironment<'_> {
    pub fn format_summary(&self, selection: &Selection<'_>, effect: ArchEffect<'_>) -> String {
        let cuda = self.toolkit.cuda.as_ref();
        let toolkit = cuda.map(|cuda| format!("CUDA {} ({})", cuda.release(), self.toolkit.origin));
        let parts = toolkit
            .into_iter()
            .chain(self.add_ons.iter().map(|add_on| add_on.candidate.component.format_label()))
            .chain(self.host_compiler.map(Compiler::format_label));
        let is_kept = selection.request.toolkit.is_none()
            && selection
                .override_setting
                .is_some_and(|name| managed_variables::is_managed(self.machine, name));
        let kept = if is_kept { ", kept from an earlier `env` until --cuda" } else { "" };
        let project = selection.request.project.as_ref();
        let source = project.map_or_default(|project| format!("; settings from {}", project.path));
        let archs = self.format_arch_summary(selection, effect);
        format!("{}{kept}; {archs}{source}", format_list(parts))
    }

    fn format_arch_summary(&self, selection: &Selection<'_>, effect: ArchEffect<'_>) -> String {
        let inherited = ["CUDAARCHS", "TORCH_CUDA_ARCH_LIST"].into_iter().filter_map(|name| {
            Some((
                self.machine.get_variable(name)?,
                managed_variables::is_managed(self.machine, name),
            ))
        });
        let mut inherited = inherited.filter(|(list, _)| match effect {
            ArchEffect::Overridden(explicit) => explicit == *list,
            ArchEffect::AlreadyConfigured => false,
            _ => true,
        });
        let list = match (inherited.next(), effect, &self.archs) {
            (Some((list, true)), ..) => {
                return format!(
                    "architectures {list}, kept from an earlier `env` until --gpu or --keep-arch"
                );
            }
            (_, ArchEffect::Overridden(list), _)
            | (Some((list, _)), ArchEffect::VariablesOnly, _) => {
                return format!("your architectures {list}");
            }
            (_, ArchEffect::AlreadyConfigured, _) => {
                return "the architectures that the tree was configured with".to_owned();
            }
            (.., None) => return "the project's own architectures".to_owned(),
            (.., Some(list)) => list.spelt(Syntax::Cmake),
        };
        let gpus = format_list(selection.runtime_target.gpus.iter().map(|gpu| &gpu.name));
        let condition = match effect {
            ArchEffect::VariablesOnly => ", set in CUDAARCHS and TORCH_CUDA_ARCH_LIST",
            ArchEffect::DefaultOnly => ", unless the project sets its own list",
            _ => "",
        };
        match selection.runtime_target.is_local {
            true => format!(
                "architectures {list} for this machine's {gpus}{condition}, so the result runs only on such GPUs (--keep-arch keeps the project's list)"
            ),
            false => format!("architectures {list} for {gpus}{condition}"),
        }
    }
}
