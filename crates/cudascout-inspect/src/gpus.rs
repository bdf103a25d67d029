//! Checks the GPU code of inspected files against GPUs and drivers.

use std::collections::HashSet;

use cudascout_core::{
    Certainty, Code, Diagnostic, Fix,
    arch::ArchVariant,
    inventory::{Driver, Gpu, Inventory, find_library_spec},
    machine::Machine,
    metadata::wheel::find_enclosing_site_directories,
    request::{Request, RuntimeTarget},
    rules::{
        self, FixBuilder,
        device_code::{DeviceCodeFile, GpuEvaluation, JitSettings, Verdict},
    },
};
use cudascout_python::{releases::TORCH_MAGMA_LIBRARY, rules::adapt_magma_diagnostic};

use crate::{
    input::ScannedFile,
    inspection::{FileRow, GpuColumn, InputGroup},
    merge::{FileDiagnostic, downgrade_unused_variants, merge_diagnostics, strip_variant},
};

/// The GPUs and drivers that the user named in place of the examined machine's.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    /// The values of `--gpu`.
    pub gpus: Vec<Gpu>,
    /// The value of `--driver`. It replaces the driver of each of `inventories`.
    pub driver: Option<Driver>,
    /// The machines of `--target`.
    pub inventories: Vec<Inventory>,
}

pub(crate) struct GpuChecker<'a> {
    pub columns: Vec<GpuColumn>,
    runtime_target: &'a RuntimeTarget,
    is_image: bool,
    jit_settings: JitSettings,
    fix_builder: FixBuilder<'a>,
}

impl<'a> GpuChecker<'a> {
    pub fn new(machine: &'a Machine, runtime_target: &'a RuntimeTarget, targets: &Targets) -> Self {
        let is_local = runtime_target.is_local;
        let settings = machine.inventory.system.image.as_ref();
        let apply_settings = |column: GpuColumn| GpuColumn {
            runtime_target: column.runtime_target.with_container(settings),
            ..column
        };
        Self {
            columns: create_columns(runtime_target, targets)
                .into_iter()
                .map(apply_settings)
                .collect(),
            is_image: settings.is_some(),
            runtime_target,
            jit_settings: JitSettings::from_variables(|name| {
                machine.get_variable(name).filter(|_| is_local || settings.is_some())
            }),
            fix_builder: match is_local {
                true => FixBuilder::for_inventory(&machine.inventory),
                false => FixBuilder::for_os(machine.inventory.get_os()),
            },
        }
    }

    /// Whether files are compared with any driver.
    pub fn has_driver(&self) -> bool {
        self.runtime_target.driver.is_some()
            || self.columns.iter().any(|column| column.runtime_target.driver.is_some())
    }

    /// Evaluates `file` for each column.
    pub fn evaluate_file(&self, file: &ScannedFile) -> Vec<GpuEvaluation> {
        let evaluate_column = |column: &GpuColumn| {
            let Ok(code) = &file.contents else {
                return GpuEvaluation::new(Verdict::Unknown, None);
            };
            let code_file = DeviceCodeFile {
                jit: self.jit_settings,
                ..DeviceCodeFile::new(&file.display_path, code)
            };
            let mut evaluation =
                code_file.evaluate_gpu(&column.gpu, &column.runtime_target, self.fix_builder);
            if evaluation.verdict == Verdict::NoDeviceCode && !code.unread_parts.is_empty() {
                evaluation.verdict = Verdict::Unknown;
            }
            evaluation
        };
        self.columns.iter().map(evaluate_column).collect()
    }

    /// Returns the diagnostics of `group` for each column or, without columns, for the driver.
    pub fn check_group(&self, group: &InputGroup) -> Vec<Diagnostic> {
        if !self.columns.is_empty() {
            let indices = 0..self.columns.len();
            return indices
                .flat_map(|index| merge_diagnostics(self.check_column(group, index)))
                .collect();
        }
        let diagnostics = group.rows.iter().filter_map(|FileRow { file, .. }| {
            let code_file = DeviceCodeFile::new(&file.display_path, file.contents.as_ref().ok()?);
            Some((file, code_file.check_driver_version(self.runtime_target, self.fix_builder)?))
        });
        merge_diagnostics(downgrade_unused_variants(group, diagnostics.collect()))
    }

    /// Checks that the driver of each column supports its GPUs.
    pub fn check_drivers(&self) -> impl Iterator<Item = Diagnostic> {
        self.columns.iter().flat_map(|column| {
            rules::driver::check_gpu_support(&column.runtime_target, self.fix_builder)
        })
    }

    /// Returns the diagnostics of the column at `index`, adjusted for the other files of `group`.
    fn check_column<'g>(&self, group: &'g InputGroup, index: usize) -> Vec<FileDiagnostic<'g>> {
        let collect_variants = |is_included: fn(Verdict) -> bool| {
            let rows = group.rows.iter().filter(|row| is_included(row.evaluations[index].verdict));
            HashSet::<_>::from_iter(rows.map(|row| strip_variant(&row.file.display_path)))
        };
        let runnable_variants = collect_variants(Verdict::can_run);
        let native_variants = collect_variants(|verdict| verdict == Verdict::Native);
        let check_row = |FileRow { file, evaluations, .. }: &'g FileRow| {
            let (verdict, diagnostic) =
                (evaluations[index].verdict, evaluations[index].diagnostic.clone()?);
            let variant = strip_variant(&file.display_path);
            let is_in_package = file.is_member
                || file.path.iter().flat_map(find_enclosing_site_directories).next().is_some();
            let diagnostic = if verdict == Verdict::Jit && native_variants.contains(&variant) {
                diagnostic
                    .limit_certainty(Certainty::Possible)
                    .with_evidence(["another variant of this file has SASS for that GPU"])
            } else if verdict.can_run() {
                diagnostic
            } else if file.get_file_name() == TORCH_MAGMA_LIBRARY
                && diagnostic.rule.code == Code::ArchNotBuilt
            {
                adapt_magma_diagnostic(diagnostic)
            } else if runnable_variants.contains(&variant) {
                diagnostic
                    .limit_certainty(Certainty::Possible)
                    .with_evidence(["another variant of this file runs on that GPU"])
            } else if !runnable_variants.is_empty() && is_optional_wheel_library(file) {
                diagnostic.limit_certainty(Certainty::Possible).with_evidence([
                    "frameworks install this library for every GPU, and call it only on newer ones",
                ])
            } else if is_in_package && !runnable_variants.is_empty() && is_arch_specific(file) {
                diagnostic.limit_certainty(Certainty::Likely).with_evidence([
                    "this is harmless if the package loads the file only on the GPUs that it targets",
                ])
            } else if self.is_image && !runnable_variants.is_empty() && is_vendor_library(file) {
                diagnostic.limit_certainty(Certainty::Likely).with_evidence([
                    "this is harmless if no program of the image calls this library",
                ])
            } else if self.runtime_target.is_local
                && evaluations.iter().any(|evaluation| evaluation.verdict.can_run())
            {
                // An unsupported display GPU does not affect a program that uses the other GPUs.
                diagnostic.limit_certainty(Certainty::Likely).with_fixes([Fix::instruct(
                    "hide that GPU from the program with CUDA_VISIBLE_DEVICES",
                )])
            } else {
                diagnostic
            };
            Some((file, diagnostic))
        };
        group.rows.iter().filter_map(check_row).collect()
    }
}

/// Lists the machines to check for. The GPUs of each `--target` are paired with the driver of that
/// machine only.
pub(crate) fn list_runtime_targets(
    runtime_target: &RuntimeTarget,
    targets: &Targets,
) -> Vec<RuntimeTarget> {
    let mut runtime_targets = vec![runtime_target.clone()];
    if !targets.inventories.is_empty() {
        runtime_targets[0].gpus.clone_from(&targets.gpus);
        runtime_targets[0].driver.clone_from(&targets.driver);
        let request = Request { driver: targets.driver.clone(), ..Request::default() };
        runtime_targets.extend(targets.inventories.iter().map(|inventory| RuntimeTarget {
            is_local: false,
            ..RuntimeTarget::new(inventory, &request)
        }));
    }
    runtime_targets
}

/// Creates one column for each distinct pair of GPU and driver.
fn create_columns(runtime_target: &RuntimeTarget, targets: &Targets) -> Vec<GpuColumn> {
    let (mut columns, mut seen) = (Vec::new(), HashSet::new());
    for runtime_target in &list_runtime_targets(runtime_target, targets) {
        for gpu in &runtime_target.gpus {
            let driver = runtime_target.driver.as_ref().map(ToString::to_string);
            if seen.insert((gpu.to_string(), driver)) {
                columns
                    .push(GpuColumn { gpu: gpu.clone(), runtime_target: runtime_target.clone() });
            }
        }
    }
    columns
}

/// Whether every target of `file` is architecture-specific or family-specific, such as `sm_90a`.
pub(crate) fn is_arch_specific(file: &ScannedFile) -> bool {
    let kinds = file.contents.iter().flat_map(|code| code.entry_stats.keys());
    kinds.filter_map(|kind| kind.to_target()).all(|target| target.arch.variant != ArchVariant::Base)
}

/// Whether `file` is in an installed wheel of cuSPARSELt or NVSHMEM, which need newer GPUs than the
/// frameworks that require them.
fn is_optional_wheel_library(file: &ScannedFile) -> bool {
    let name = file.get_file_name();
    (name.contains("cusparseLt") || name.contains("nvshmem"))
        && file.path.iter().flat_map(find_enclosing_site_directories).next().is_some()
}

/// Whether `file` is part of NVIDIA's toolkit, libraries or wheels, which are installed as a whole.
pub(crate) fn is_vendor_library(file: &ScannedFile) -> bool {
    let directories = ["/usr/local/cuda", "/opt/nvidia/", "-packages/nvidia/"];
    find_library_spec(file.get_file_name()).is_some()
        || (file.path.iter())
            .any(|path| directories.iter().any(|part| path.as_str().contains(part)))
}
