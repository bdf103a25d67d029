//! Converts the failures of probes to diagnostics.

mod cudnn;
mod driver;
mod frameworks;

use std::time::Duration;

use cudascout_core::{
    Diagnostic, Fix,
    diagnostic::{Impact, Subject},
    inventory::{Inventory, find_library_spec},
    select::Selection,
};

pub use frameworks::diagnose_framework_result;

use crate::result::ProbeResult;

/// Returns the diagnostics of `results`.
///
/// If one of `predictions` predicts a failure, the new diagnostic takes its fixes, which are based
/// on more facts.
pub fn diagnose_results(
    results: &[ProbeResult],
    selection: &Selection<'_>,
    predictions: &[Diagnostic],
) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for result in results {
        let diagnose_failure = |failure| match &result.cudnn {
            Some(library) => cudnn::diagnose_failure(failure, library, selection),
            None => driver::diagnose_failure(failure, selection.inventory),
        };
        let version_mismatch = cudnn::check_runtime_version(result, selection.inventory.get_os());
        for mut diagnostic in result.iter_failures().map(diagnose_failure).chain(version_mismatch) {
            let prediction = predictions.iter().find(|prediction| {
                prediction.rule.code == diagnostic.rule.code
                    && !prediction.fixes.is_empty()
                    && is_about_cudnn(prediction, selection.inventory) == result.cudnn.is_some()
            });
            if let Some(prediction) = prediction {
                diagnostic.fixes.clone_from(&prediction.fixes);
            }
            diagnostics.push(diagnostic);
        }
    }
    diagnostics
}

/// Whether `diagnostic` is about cuDNN: its files, its wheels, or a framework that fails to load it.
fn is_about_cudnn(diagnostic: &Diagnostic, inventory: &Inventory) -> bool {
    let is_cudnn_file =
        |name: &str| find_library_spec(name).is_some_and(|spec| spec.name == "cudnn");
    match &diagnostic.subject {
        Subject::Component(name) => name == "cudnn",
        Subject::File(path) => path.rsplit(['/', '\\']).next().is_some_and(is_cudnn_file),
        Subject::Package(name) if name.starts_with("nvidia-cudnn") => true,
        // A framework's diagnostics on the driver and the GPUs have `Impact::Launch`.
        Subject::Package(name) if diagnostic.impact == Impact::Load => {
            (inventory.packages.iter().flat_map(|packages| &packages.frameworks))
                .filter(|framework| framework.package.name == *name)
                .flat_map(|framework| &framework.dependencies)
                .filter(|dependency| is_cudnn_file(&dependency.name))
                .any(|cudnn| {
                    !cudnn.resolved.as_ref().is_some_and(|copy| copy.is_valid() && copy.is_intended)
                })
        }
        _ => false,
    }
}

fn suggest_longer_timeout(timeout: &Duration, comment: &str) -> Fix {
    let seconds = (timeout.as_secs() * 5).max(120);
    Fix::add_arguments(["--probe-timeout".to_owned(), seconds.to_string()]).with_comment(comment)
}
