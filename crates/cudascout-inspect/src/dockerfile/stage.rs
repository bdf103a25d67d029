//! The state of a build stage after each instruction.

use std::collections::BTreeSet;

use cudascout_core::{Diagnostic, Version};
use cudascout_python::project::PackageSet;

use super::{
    base_image::{BaseImage, NvccState},
    compilation::Compilation,
    context::CopiedFiles,
    words::Variables,
};

/// Parts of the paths at which Python environments are copied between stages.
const ENVIRONMENT_KEYWORDS: [&str; 7] =
    ["venv", "-packages", "conda", "mamba", ".local", ".pixi", "lib/python"];

#[derive(Clone, Debug, Default)]
pub struct Stage {
    pub base: BaseImage,
    /// The variables of `ENV` and `ARG`, which instructions see.
    pub variables: Variables,
    /// The variables of `ENV`, which a container sees.
    pub environment: Variables,
    pub directory: String,
    /// `SHELL` has the option `-e`.
    pub exits_on_error: bool,
    pub files: CopiedFiles,
    pub nvcc: NvccState,
    /// It may have CUDA libraries that are not from `base`.
    pub has_other_cuda: bool,
    /// A command removes the forward-compatibility libraries.
    pub is_compat_removed: bool,
    /// The path of a `libcuda.so.1` that a command created from the toolkit's stub.
    pub stub_link: Option<String>,
    /// The version that the base image or a command names.
    pub python: Option<Version>,
    /// The distribution's `python3` package is installed.
    pub has_system_python: bool,
    /// Another Python may be installed, by conda or pyenv.
    pub has_other_python: bool,
    pub packages: PackageSet,
    /// The directories that `packages` may be installed below.
    pub package_directories: BTreeSet<String>,
    /// The install commands that were not evaluated.
    pub unchecked_installs: Vec<Diagnostic>,
    /// The commands that compiled its GPU code, in any stage.
    pub compilations: Vec<Compilation>,
    /// The stages whose `packages` it has copied.
    copied_environments: BTreeSet<usize>,
}

impl Stage {
    /// Adds what `COPY --from` takes from the path `source` of `other`, the stage at `index`.
    pub fn copy_from_stage(&mut self, index: usize, other: &Self, source: &str) {
        let source = source.trim_end_matches(['/', '*']);
        let is_system_directory = matches!(source, "" | "/usr" | "/usr/local" | "/opt");
        if is_system_directory
            || ["cuda", "libcu", "libnv"].iter().any(|part| source.contains(part))
        {
            self.add_unknown_cuda();
        }
        for compilation in &other.compilations {
            if self.compilations.iter().all(|known| known.line != compilation.line) {
                self.compilations.push(compilation.clone());
            }
        }
        let has_packages = is_system_directory
            || matches!(source, "/usr/local/lib" | "/install")
            || ENVIRONMENT_KEYWORDS.iter().any(|keyword| source.contains(keyword))
            || (other.package_directories.iter())
                .any(|directory| format!("{directory}/").starts_with(&format!("{source}/")));
        if has_packages && self.copied_environments.insert(index) {
            self.packages.append(other.packages.clone());
            self.unchecked_installs.extend(other.unchecked_installs.iter().cloned());
        }
    }

    /// Returns the version of the Python that `program` installs packages for, if it is known.
    pub fn find_python(&self, program: &str) -> Option<Version> {
        // uv selects a Python for the project.
        let uses_system = self.has_system_python && !self.has_other_python && program != "uv";
        self.python.clone().or_else(|| self.base.find_system_python().filter(|_| uses_system))
    }

    /// Records that CUDA files of an unknown version were added.
    pub fn add_unknown_cuda(&mut self) {
        self.has_other_cuda = true;
        self.nvcc = NvccState::Unknown;
    }

    /// Estimates the bytes that a clone allocates.
    pub fn estimate_size(&self) -> usize {
        let item_count = self.variables.len()
            + self.files.get_copy_count()
            + self.compilations.len()
            + self.unchecked_installs.len();
        item_count * 128 + (16 << 10)
    }
}
