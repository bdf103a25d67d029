//! Reports what was not checked: inputs that discovery skipped, and GPUs and CUDA releases that
//! are newer than the tables, where no file or driver supplies the missing facts.

use super::{catalog, create_toolkit_subject};
use crate::{
    Certainty, Diagnostic, Fix, diagnostic::Subject, inventory::BuildKind, select::Selection,
    tables::releases,
};

pub(super) fn report_unchecked(selection: &Selection<'_>) -> impl Iterator<Item = Diagnostic> {
    let unknown_versions = report_unknown_gpus(selection)
        .chain(report_unknown_toolkit(selection))
        .map(|diagnostic| diagnostic.with_fixes([Fix::instruct("upgrade cudascout")]));
    let inputs = selection.inventory.unchecked_inputs.iter().map(|input| {
        let message = format!("{} was not checked: {}", input.path, input.cause);
        Diagnostic::new(&catalog::INPUT_NOT_CHECKED, Subject::File(input.path.to_string()), message)
    });
    unknown_versions.chain(inputs).map(|diagnostic| diagnostic.limit_certainty(Certainty::Likely))
}

fn report_unknown_gpus(selection: &Selection<'_>) -> impl Iterator<Item = Diagnostic> {
    let mut frameworks =
        selection.inventory.packages.iter().flat_map(|packages| &packages.frameworks);
    let uses_cuda = selection.toolkit.is_some()
        || frameworks.any(|framework| framework.build_kind == BuildKind::Cuda);
    let gpus = selection.runtime_target.gpus.iter();
    gpus.filter(move |gpu| uses_cuda && gpu.capability.is_none()).map(|gpu| {
        let message = format!(
            "architecture support was not checked for {gpu}: its compute capability is unknown"
        );
        Diagnostic::new(&catalog::GPU_CAPABILITY_UNKNOWN, Subject::Gpu(gpu.name.clone()), message)
    })
}

fn report_unknown_toolkit(selection: &Selection<'_>) -> Vec<Diagnostic> {
    let target = &selection.runtime_target;
    let mut diagnostics = Vec::new();
    if let Some(toolkit) = selection.toolkit
        && let Some(support) = toolkit.get_toolkit_support()
        && releases::is_major_newer_than_tables(support.cuda)
    {
        let mut report = |consequence: &str| {
            let release = support.cuda.release();
            diagnostics.push(Diagnostic::new(
                &catalog::TOOLKIT_NEWER_THAN_TABLES,
                create_toolkit_subject(toolkit),
                format!("CUDA {release} is newer than this cudascout's tables, so {consequence}"),
            ));
        };
        if support.nvcc_capabilities.is_empty() && target.iter_capabilities().next().is_some() {
            report("its support for the GPUs was not checked");
        }
        if let Some(driver) = target.driver.as_ref().filter(|driver| driver.cuda.is_none()) {
            report(&format!("it was not checked against {driver}"));
        }
    }
    diagnostics
}
