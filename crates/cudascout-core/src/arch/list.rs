//! Architecture lists and their syntax in each build tool.

use std::collections::BTreeSet;

use super::{Arch, Capability, CodeKind, CodeTarget};

/// A build tool's syntax for an architecture list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// `75-real;86`
    Cmake,
    /// `-gencode arch=compute_75,code=sm_75 …`
    Nvcc,
    /// `7.5;8.6+PTX`
    Torch,
    /// `sm_75,compute_86`
    Xla,
}

/// The SASS and PTX targets that a build generates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArchList(BTreeSet<CodeTarget>);

impl ArchList {
    /// Creates a list with SASS for each of `capabilities`, and PTX for the newest so that later
    /// GPUs can run the code.
    pub fn covering(capabilities: impl IntoIterator<Item = Capability>) -> Self {
        let mut targets: BTreeSet<_> = capabilities.into_iter().map(CodeTarget::for_sass).collect();
        targets.extend(targets.last().map(|newest| CodeTarget::for_ptx(newest.arch)));
        Self(targets)
    }

    /// Whether the list has no targets.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Iterates over the SASS targets and then the PTX targets, each oldest first.
    #[doc(hidden)]
    pub fn iter_targets(&self) -> impl Iterator<Item = CodeTarget> + Clone {
        self.0.iter().copied()
    }

    /// Returns the distinct architectures, oldest first.
    #[doc(hidden)]
    pub fn get_archs(&self) -> BTreeSet<Arch> {
        self.iter_targets().map(|target| target.arch).collect()
    }

    /// Formats the list in `syntax`.
    pub fn spelt(&self, syntax: Syntax) -> String {
        let format_entry = |arch: Arch| {
            let has_kind = |kind| self.0.contains(&CodeTarget { kind, arch });
            let (has_sass, has_ptx) = (has_kind(CodeKind::Sass), has_kind(CodeKind::Ptx));
            match syntax {
                Syntax::Cmake if has_sass && has_ptx => arch.to_string(),
                Syntax::Cmake => format!("{arch}-{}", if has_sass { "real" } else { "virtual" }),
                Syntax::Torch => {
                    format!(
                        "{}{}{}",
                        arch.capability,
                        arch.get_suffix(),
                        if has_ptx { "+PTX" } else { "" }
                    )
                }
                Syntax::Xla => format!("{}_{arch}", if has_ptx { "compute" } else { "sm" }),
                Syntax::Nvcc => {
                    let targets = self.iter_targets().filter(|target| target.arch == arch);
                    let flags =
                        targets.map(|target| format!("-gencode arch=compute_{arch},code={target}"));
                    flags.collect::<Vec<_>>().join(" ")
                }
            }
        };
        let separator = match syntax {
            Syntax::Cmake | Syntax::Torch => ";",
            Syntax::Nvcc => " ",
            Syntax::Xla => ",",
        };
        self.get_archs().into_iter().map(format_entry).collect::<Vec<_>>().join(separator)
    }
}

impl FromIterator<CodeTarget> for ArchList {
    fn from_iter<Targets: IntoIterator<Item = CodeTarget>>(targets: Targets) -> Self {
        Self(targets.into_iter().collect())
    }
}
