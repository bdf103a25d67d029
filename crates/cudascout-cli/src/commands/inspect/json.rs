//! The JSON report of `inspect`.

use std::collections::BTreeMap;

use cudascout_core::{
    Version,
    arch::Capability,
    formats::device::{DeviceCode, EntryKind, EntryStats, FileKind},
    host::Platform,
    inventory::Dependency,
    rules::device_code::{DeviceCodeFile, GpuEvaluation, Verdict},
};
use cudascout_inspect::{FileRow, GpuColumn, Inspection};
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::image::InspectedImage;
use super::project::InspectedProject;

/// The GPU code and the library dependencies of files.
#[derive(Debug, Serialize, JsonSchema)]
pub struct InspectReport<'a> {
    /// The files that may use CUDA, and each input that has none.
    files: Vec<InspectedFile<'a>>,
    /// The wheels among the inputs.
    wheels: Vec<InspectedWheel<'a>>,
    /// The saved images among the inputs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    images: Vec<InspectedImage<'a>>,
    /// The lock files, manifests and package lists among the inputs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    projects: Vec<InspectedProject<'a>>,
    /// The paths that were not read in full.
    not_checked: Vec<NotCheckedPath<'a>>,
}

/// A binary, or a path from which no binary was read.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
enum InspectedFile<'a> {
    Binary(Box<InspectedBinary<'a>>),
    Other(InspectedPath<'a>),
}

/// A binary that was read.
#[derive(Debug, Serialize, JsonSchema)]
struct InspectedBinary<'a> {
    /// The path of the file. For an archive member, `ARCHIVE/MEMBER`.
    path: &'a str,
    /// The file format.
    kind: FileKind,
    /// The operating system and CPU of its host code.
    platform: Option<Platform>,
    /// The CUDA version that compiled it.
    built_with_cuda: Option<&'a Version>,
    /// The number of GPU code modules.
    modules: usize,
    /// The number of entries for each target, such as `sm_90a` or `compute_80`.
    targets: ValuesByTarget,
    /// The uncompressed size in bytes for each target.
    sizes: ValuesByTarget,
    /// The number of entries for each target that still need a device link step.
    relocatable_targets: ValuesByTarget,
    /// The GPUs and drivers that can run it.
    supports: SupportedHardware,
    /// The result for each selected GPU.
    verdicts: Vec<GpuVerdict<'a>>,
    /// The CUDA libraries that it links directly.
    needs: Vec<&'a str>,
    /// The libraries that the loader resolves for it on the examined machine.
    libraries: &'a [Dependency],
}

/// An input without GPU code, or a file that could not be read.
#[derive(Debug, Serialize, JsonSchema)]
struct InspectedPath<'a> {
    /// The path of the input or file.
    path: &'a str,
    /// Always empty.
    targets: ValuesByTarget,
    /// The result for each selected GPU.
    verdicts: Vec<GpuVerdict<'a>>,
    /// The reason why it could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// The GPUs and drivers that can run a binary.
#[derive(Debug, Serialize, JsonSchema)]
struct SupportedHardware {
    /// The compute capabilities for which it has SASS.
    native: Vec<Capability>,
    /// The compute capabilities for which the driver must compile its PTX.
    jit: Vec<Capability>,
    /// The oldest driver that runs it.
    oldest_driver: Option<Version>,
    /// The oldest driver that compiles its PTX.
    oldest_driver_for_ptx: Option<Version>,
}

/// Whether a file runs on one GPU.
#[derive(Debug, Serialize, JsonSchema)]
struct GpuVerdict<'a> {
    /// The name of the GPU.
    gpu: &'a str,
    /// Its compute capability.
    capability: Option<Capability>,
    /// The version of the driver that the GPU was checked with.
    driver: Option<&'a Version>,
    /// The result.
    verdict: Verdict,
    /// The number of modules that have no code for this GPU.
    modules_lacking: usize,
}

/// A wheel, and the NVIDIA packages that it requires.
#[derive(Debug, Serialize, JsonSchema)]
struct InspectedWheel<'a> {
    /// The path of the wheel.
    path: &'a str,
    /// Its requirements on NVIDIA packages, without markers.
    requires: Vec<&'a str>,
}

/// A path that was not read in full.
#[derive(Debug, Serialize, JsonSchema)]
struct NotCheckedPath<'a> {
    /// The path of the file or directory.
    path: &'a str,
    /// The reason.
    cause: &'a str,
}

/// A number for each compilation target.
#[derive(Debug, Default, JsonSchema)]
struct ValuesByTarget(#[schemars(with = "BTreeMap<String, u64>")] Vec<(String, u64)>);

/// Serializes an object whose keys keep the order of the targets.
impl Serialize for ValuesByTarget {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(target, value)| (target, value)))
    }
}

impl ValuesByTarget {
    fn new(stats: &BTreeMap<EntryKind, EntryStats>, get_value: fn(EntryStats) -> u64) -> Self {
        let targets = EntryStats::merge_by_target(stats).into_iter();
        Self(targets.map(|(kind, stats)| (kind.to_string(), get_value(stats))).collect())
    }
}

impl<'a> InspectReport<'a> {
    pub fn new(inspection: &'a Inspection) -> Self {
        let mut files = Vec::new();
        for group in inspection.iter_visible_groups() {
            files.extend(group.rows.iter().map(|row| InspectedFile::new(inspection, row)));
            if group.rows.is_empty() {
                let evaluation = group.get_empty_evaluation();
                files.push(InspectedFile::Other(InspectedPath {
                    path: &group.display_path,
                    targets: ValuesByTarget::default(),
                    verdicts: list_verdicts(inspection, std::iter::repeat(&evaluation)),
                    error: None,
                }));
            }
        }
        let wheels = inspection.groups.iter().filter(|group| group.kind.is_wheel());
        let wheels = wheels.map(|group| InspectedWheel {
            path: &group.display_path,
            requires: group.list_requirements_without_markers(),
        });
        let not_checked = (inspection.iter_unchecked_paths())
            .map(|unchecked| NotCheckedPath { path: &unchecked.path, cause: &unchecked.cause });
        let images = inspection.images.iter().map(InspectedImage::new).collect();
        let projects = inspection.projects.iter().map(InspectedProject::new).collect();
        Self {
            files,
            wheels: wheels.collect(),
            images,
            projects,
            not_checked: not_checked.collect(),
        }
    }
}

impl<'a> InspectedFile<'a> {
    fn new(inspection: &'a Inspection, row: &'a FileRow) -> Self {
        match &row.file.contents {
            Ok(code) => Self::Binary(InspectedBinary::new(inspection, row, code).into()),
            Err(error) => Self::Other(InspectedPath {
                path: &row.file.display_path,
                targets: ValuesByTarget::default(),
                verdicts: list_verdicts(inspection, &row.evaluations),
                error: Some(format!("{error:#}")),
            }),
        }
    }
}

impl<'a> InspectedBinary<'a> {
    fn new(inspection: &'a Inspection, row: &'a FileRow, code: &'a DeviceCode) -> Self {
        let code_file = DeviceCodeFile::new(&row.file.display_path, code);
        let verdicts = code_file.list_verdicts_by_capability();
        let list_capabilities = |expected: Verdict| {
            let matching = verdicts.iter().filter(|(_, verdict)| *verdict == expected);
            matching.map(|(capability, _)| *capability).collect()
        };
        let count_entries = |stats: EntryStats| stats.entry_count as u64;
        Self {
            path: &row.file.display_path,
            kind: code.kind,
            platform: code.platform,
            built_with_cuda: code.cuda.as_ref(),
            modules: code.module_count,
            targets: ValuesByTarget::new(&code.entry_stats, count_entries),
            sizes: ValuesByTarget::new(&code.entry_stats, |stats| stats.uncompressed_size),
            relocatable_targets: ValuesByTarget::new(&code.relocatable_stats, count_entries),
            supports: SupportedHardware {
                native: list_capabilities(Verdict::Native),
                jit: list_capabilities(Verdict::Jit),
                oldest_driver: code_file.get_min_driver(inspection.get_target_os(code)),
                oldest_driver_for_ptx: code_file.get_min_driver_for_ptx(),
            },
            verdicts: list_verdicts(inspection, &row.evaluations),
            needs: row.file.iter_cuda_libraries().collect(),
            libraries: &row.libraries.dependencies,
        }
    }
}

/// Pairs each column of `inspection` with the item of `evaluations` at the same index.
fn list_verdicts<'a, 'e>(
    inspection: &'a Inspection,
    evaluations: impl IntoIterator<Item = &'e GpuEvaluation>,
) -> Vec<GpuVerdict<'a>> {
    let cells = inspection.columns.iter().zip(evaluations);
    Vec::from_iter(cells.map(|(GpuColumn { gpu, runtime_target }, evaluation)| GpuVerdict {
        gpu: &gpu.name,
        capability: gpu.capability,
        driver: runtime_target.driver.as_ref().and_then(|driver| driver.get_version()),
        verdict: evaluation.verdict,
        modules_lacking: evaluation.unsupported_module_count,
    }))
}
