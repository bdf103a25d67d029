//! Reports the toolkits that were not selected, where other tools may still use them.

use crate::{
    Certainty, Diagnostic,
    diagnostic::Rule,
    inventory::{FileDefect, Installation, SearchSource},
    request::Purpose,
    rules::{FixBuilder, catalog, create_toolkit_subject, has_nvcc},
    select::{ComponentRejection, Selection, ToolkitRejection},
};

/// Reports why each toolkit that ranks above the selected one was skipped.
pub fn report_skipped_toolkits(selection: &Selection<'_>) -> Vec<Diagnostic> {
    (selection.list_skipped_toolkits().into_iter())
        .filter_map(|(toolkit, rejection)| report_skipped_toolkit(selection, toolkit, rejection))
        .collect()
}

fn find_rejection_rule(rejection: &ToolkitRejection) -> Option<&'static Rule> {
    Some(match rejection {
        // Runtime wheels beside a complete toolkit are normal.
        ToolkitRejection::NoCompiler => return None,
        ToolkitRejection::WrongPlatform(_) => &catalog::SKIPPED_TOOLKIT_WRONG_PLATFORM,
        ToolkitRejection::Incomplete(_) => &catalog::SKIPPED_TOOLKIT_INCOMPLETE,
        ToolkitRejection::VersionMismatch => &catalog::SKIPPED_TOOLKIT_VERSION_MISMATCH,
        ToolkitRejection::MissingComponent(_, Some(ComponentRejection::CudaMismatch)) => {
            &catalog::SKIPPED_TOOLKIT_LIBRARY_MISMATCH
        }
        ToolkitRejection::MissingComponent(..) => &catalog::SKIPPED_TOOLKIT_LIBRARY_MISSING,
        ToolkitRejection::TorchCudaMismatch(_) => &catalog::SKIPPED_TOOLKIT_TORCH_MISMATCH,
        ToolkitRejection::UnsupportedGpu(_) => &catalog::SKIPPED_TOOLKIT_GPU_UNSUPPORTED,
        ToolkitRejection::TooNewForDriver => &catalog::SKIPPED_TOOLKIT_TOO_NEW,
    })
}

fn report_skipped_toolkit(
    selection: &Selection<'_>,
    skipped: &Installation,
    rejection: &ToolkitRejection,
) -> Option<Diagnostic> {
    let (rule, selected) = (find_rejection_rule(rejection)?, selection.toolkit?);
    let (purpose, source) = (selection.request.purpose, skipped.get_best_source());
    let affects_other_tools = match rejection {
        ToolkitRejection::MissingComponent(_, Some(ComponentRejection::CudaMismatch)) => {
            purpose != Purpose::Build && source.get_rank() <= SearchSource::Nvcc.get_rank()
        }
        ToolkitRejection::UnsupportedGpu(_) | ToolkitRejection::TooNewForDriver => {
            purpose == Purpose::Diagnose && skipped.has_source(&SearchSource::Nvcc)
        }
        _ => false,
    };
    // No tool uses a variable that names a toolkit without nvcc.
    let is_switch_useful = purpose == Purpose::Diagnose
        && source.get_rank() <= SearchSource::SystemDefault.get_rank()
        && has_nvcc(selected);
    let fix = (affects_other_tools || is_switch_useful)
        .then(|| FixBuilder::for_selection(selection).switch_toolkit(selected));
    let evidence = affects_other_tools
        .then(|| format!("{selected} is selected instead, but other tools still use {source}"));
    Some(
        Diagnostic::new(
            rule,
            create_toolkit_subject(skipped),
            format!("skipped {skipped}: {rejection}"),
        )
        .limit_certainty(Certainty::likely_if(affects_other_tools))
        .with_evidence(evidence)
        .with_fixes(fix),
    )
}

/// Reports each nvcc that cannot run, in the active installations that were not selected.
pub(super) fn check_unselected_compilers(selection: &Selection<'_>) -> Vec<Diagnostic> {
    let check_compiler = |installation: &Installation| {
        let nvcc = installation.find_component("nvcc")?;
        let defect = nvcc
            .defect
            .as_ref()
            .filter(|defect| defect.is_fatal() || installation.cuda.is_none())?;
        let rule = match defect {
            FileDefect::WrongPlatform(_) => &catalog::UNSELECTED_NVCC_WRONG_PLATFORM,
            _ => &catalog::UNSELECTED_NVCC_DAMAGED,
        };
        let message = format!("{} does not work: {defect}", nvcc.path);
        Some(
            Diagnostic::new(rule, create_toolkit_subject(installation), message).limit_certainty(
                Certainty::likely_if(installation.has_source(&SearchSource::Nvcc)),
            ),
        )
    };
    let inventory = selection.inventory;
    (inventory.installations.iter())
        .filter(|installation| {
            !selection.is_selected(installation) && !inventory.is_inactive(installation)
        })
        .filter_map(check_compiler)
        .collect()
}
