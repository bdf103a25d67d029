//! Checks the project file's host compiler, and attributes other diagnostics to its settings.

use super::{FixBuilder, catalog};
use crate::{
    Code, Diagnostic, Fix,
    diagnostic::Subject,
    inventory::CompilerFamily,
    project::ProjectKey,
    request::{Request, RequirementKind},
    select::{HostCompiler, Selection, find_requested_compiler},
};

/// Reports that no compiler satisfies the request, unless a variable names another host compiler.
pub(super) fn check_requested_compiler(selection: &Selection<'_>) -> Option<Diagnostic> {
    let (inventory, toolkit) = (selection.inventory, selection.toolkit?);
    let request = selection.request.host_compiler.as_ref()?;
    let is_overridden = HostCompiler::for_toolkit(inventory, toolkit, None)?.setting.is_some()
        || inventory.get_variable("CUDAHOSTCXX").is_some_and(|value| !value.is_empty());
    if is_overridden || find_requested_compiler(inventory, toolkit, request).is_some() {
        return None;
    }
    let fix = match request.family {
        CompilerFamily::Gcc => FixBuilder::for_inventory(inventory)
            .install_conda_packages([format!("gxx{}", request.version.to_package_specifier())]),
        _ => Fix::instruct(format!("install {request}")),
    };
    let mut labels = Vec::from_iter(
        inventory.compilers.as_ref()?.all.iter().map(|compiler| compiler.format_label()),
    );
    labels.sort();
    labels.dedup();
    let message = format!("the project's host compiler, {request}, is not installed");
    let subject = Subject::Compiler(request.to_string());
    Some(
        Diagnostic::new(&catalog::HOST_COMPILER_VERSION_NOT_FOUND, subject, message)
            .mark_requested(true)
            .with_evidence(labels.iter().map(|label| format!("found {label}")))
            .with_fixes([fix]),
    )
}

/// Adds to the evidence of `diagnostics` the lines of the project file that they depend on.
pub(super) fn add_setting_sources(request: &Request, diagnostics: &mut [Diagnostic]) {
    let Some(project) = &request.project else { return };
    let is_required = |name: &str| {
        let mut kinds = project.requirements.iter().map(|requirement| requirement.kind);
        kinds.any(|kind| matches!(kind, RequirementKind::Component(spec) if spec.name == name))
    };
    for diagnostic in diagnostics {
        let key = match (diagnostic.rule.code, &diagnostic.subject) {
            (Code::ToolkitNotFound, _) => ProjectKey::Cuda,
            (Code::DriverTooOld, _) if request.driver.is_some() => ProjectKey::Driver,
            (Code::ArchUnsupported, _) | (_, Subject::Gpu(_)) if !request.gpus.is_empty() => {
                ProjectKey::Gpus
            }
            (_, Subject::Component(name)) if is_required(name) => ProjectKey::Require,
            _ if diagnostic.has_rule(&catalog::HOST_COMPILER_VERSION_NOT_FOUND) => {
                ProjectKey::HostCompiler
            }
            _ => continue,
        };
        diagnostic.evidence.extend(project.format_source(key));
    }
}
