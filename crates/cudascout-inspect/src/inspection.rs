//! The result of an inspection: a table of files against GPUs, and its diagnostics.

use std::collections::HashSet;

use cudascout_core::{
    Diagnostic, Version,
    arch::Capability,
    formats::device::DeviceCode,
    host::Os,
    inventory::{Dependency, Gpu},
    request::RuntimeTarget,
    rules::device_code::{GpuEvaluation, Verdict},
    summary::SummaryEntry,
};
use cudascout_python::{metadata::Requirement, project::ReadError};

use crate::{
    input::{InputKind, ScannedFile, UncheckedPath},
    project::ProjectReport,
    rule_catalog::PATH_NOT_INSPECTED,
    unchecked::report_unchecked_paths,
};

#[derive(Debug)]
pub struct Inspection {
    pub columns: Vec<GpuColumn>,
    pub groups: Vec<InputGroup>,
    pub images: Vec<ImageSummary>,
    /// The lock files, manifests and package lists. Their diagnostics are in `diagnostics`.
    pub projects: Vec<ProjectReport>,
    /// The project files that were refused.
    pub project_errors: Vec<ReadError>,
    /// The files that the loader simulation could not read in full.
    pub(crate) unchecked_loader_inputs: Vec<UncheckedPath>,
    pub diagnostics: Vec<Diagnostic>,
    /// The operating system of the examined machine, which decides the syntax of fixes.
    pub machine_os: Os,
    /// The operating system whose driver versions apply to a file that names none.
    pub(crate) driver_os: Os,
}

/// A GPU, with the driver of the machine that has it.
#[derive(Debug)]
pub struct GpuColumn {
    pub gpu: Gpu,
    pub runtime_target: RuntimeTarget,
}

/// One input, and those of its files that may use CUDA.
#[derive(Debug)]
pub struct InputGroup {
    pub display_path: String,
    pub kind: InputKind,
    pub rows: Vec<FileRow>,
    pub unchecked: Vec<UncheckedPath>,
}

#[derive(Debug)]
pub struct FileRow {
    pub file: ScannedFile,
    /// One for each column, at the same index.
    pub evaluations: Vec<GpuEvaluation>,
    pub libraries: ResolvedLibraries,
}

/// The libraries that the loader would give a file. Empty if the file is not loadable here.
#[derive(Debug, Default)]
pub struct ResolvedLibraries {
    pub dependencies: Vec<Dependency>,
    pub(crate) is_program: bool,
    /// It links libraries of torch, which loads CUDA for it.
    pub(crate) is_torch_extension: bool,
}

impl Inspection {
    /// Returns the operating system whose driver versions apply to `code`.
    pub fn get_target_os(&self, code: &DeviceCode) -> Os {
        code.platform.map_or(self.driver_os, |platform| platform.os)
    }

    /// Iterates over the groups to show. It omits a directory or archive that has only wheels,
    /// because each wheel is a group.
    pub fn iter_visible_groups(&self) -> impl Iterator<Item = &InputGroup> {
        let has_only_wheels = |index: usize, group: &InputGroup| {
            group.rows.is_empty()
                && group.unchecked.is_empty()
                && matches!(group.kind, InputKind::Directory | InputKind::Archive)
                && self.groups.get(index + 1).is_some_and(|next| {
                    next.kind.is_wheel() && next.display_path.starts_with(&group.display_path)
                })
        };
        let groups = self.groups.iter().enumerate();
        groups.filter_map(move |(index, group)| (!has_only_wheels(index, group)).then_some(group))
    }

    /// Returns the description of `group` if it is a saved image.
    pub fn find_image(&self, group: &InputGroup) -> Option<&ImageSummary> {
        self.images.iter().find(|image| image.display_path == group.display_path)
    }

    /// Adds the input `path`, which could not be read because of `error`.
    pub(crate) fn add_read_error(&mut self, path: &str, error: anyhow::Error) {
        let unchecked = vec![UncheckedPath { path: path.to_owned(), cause: format!("{error:#}") }];
        self.diagnostics.extend(report_unchecked_paths(&PATH_NOT_INSPECTED, &unchecked));
        let evaluations = self.columns.iter().map(|_| GpuEvaluation::new(Verdict::Unknown, None));
        let rows = vec![FileRow {
            file: ScannedFile::new(path.to_owned(), Err(error)),
            evaluations: evaluations.collect(),
            libraries: ResolvedLibraries::default(),
        }];
        let (display_path, kind) = (path.to_owned(), InputKind::File);
        self.groups.push(InputGroup { display_path, kind, rows, unchecked });
    }

    /// Iterates over every path that was not read in full.
    pub fn iter_unchecked_paths(&self) -> impl Iterator<Item = &UncheckedPath> {
        self.groups.iter().flat_map(|group| &group.unchecked).chain(&self.unchecked_loader_inputs)
    }

    /// Iterates over the paths that could not be read, each with its error.
    pub fn iter_read_errors(&self) -> impl Iterator<Item = (&str, &anyhow::Error)> {
        let files = self.groups.iter().flat_map(|group| &group.rows).map(|row| &row.file);
        files.filter_map(|file| Some((file.display_path.as_str(), file.contents.as_ref().err()?)))
    }
}

impl InputGroup {
    /// Returns the evaluation, for any GPU, of a group that has no rows.
    pub fn get_empty_evaluation(&self) -> GpuEvaluation {
        let is_complete = self.unchecked.is_empty();
        GpuEvaluation::new(if is_complete { Verdict::NoDeviceCode } else { Verdict::Unknown }, None)
    }

    /// Iterates over the requirements of a wheel that name NVIDIA packages.
    pub fn iter_cuda_requirements(&self) -> impl Iterator<Item = &Requirement> {
        const PREFIXES: [&str; 4] = ["nvidia-", "cuda-", "tensorrt", "cutensor"];
        let requirements = match &self.kind {
            InputKind::Wheel { requirements, .. } => requirements.as_slice(),
            _ => &[],
        };
        requirements.iter().filter(|requirement| {
            PREFIXES.iter().any(|prefix| requirement.name.starts_with(prefix))
        })
    }

    /// Returns [`Self::iter_cuda_requirements`] without markers and without duplicates.
    pub fn list_requirements_without_markers(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        let requirements = self.iter_cuda_requirements().map(Requirement::strip_marker);
        requirements.filter(|requirement| seen.insert(*requirement)).collect()
    }
}

/// The description of one inspected image.
#[derive(Debug)]
pub struct ImageSummary {
    /// That of its [`InputGroup`].
    pub display_path: String,
    pub names: Vec<String>,
    pub platform: String,
    /// The platforms of the same file that were not checked.
    pub other_platforms: Vec<String>,
    pub layer_count: usize,
    /// Its toolkit, libraries and Python frameworks.
    pub entries: Vec<SummaryEntry>,
    /// The compute capabilities that run its GPU code. `None` if it has none.
    pub capabilities: Option<Vec<Capability>>,
    /// The oldest driver that runs it without forward compatibility.
    pub min_driver: Option<Version>,
}
