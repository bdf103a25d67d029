//! The queries that return one value: the location of a component, and an architecture list.

use serde::Serialize;

use crate::{
    Certainty, Code, Diagnostic, Fix, Version,
    arch::{ArchList, ToolkitSupport},
    diagnostic::Subject,
    host::HostPath,
    inventory::Origin,
    request::{RequirementKind, RuntimeTarget, ToolkitChoice},
    rules::{self, FixBuilder, catalog},
    select::Selection,
    tables::releases,
};

/// The value of a query, which is `None` if an error prevents it, and the diagnostics.
#[derive(Debug)]
pub struct QueryResult<T> {
    pub value: Option<T>,
    pub diagnostics: Vec<Diagnostic>,
}

/// A library, tool or toolkit on the examined machine.
#[derive(Clone, Debug, Serialize)]
pub struct ComponentLocation {
    pub path: HostPath,
    pub version: Option<Version>,
    pub include_dir: Option<HostPath>,
    pub origin: Origin,
    pub built_for_cuda: Option<Version>,
    /// The file that `-lNAME` finds: the unversioned symlink, or on Windows the import library.
    pub link_library: Option<HostPath>,
    /// The root directory of its installation.
    pub root: HostPath,
    /// The include directories of the toolkit that it is compatible with.
    pub toolkit_include_dirs: Vec<HostPath>,
}

/// Returns the location of `kind`, which the request of `selection` must require.
pub fn find_location(
    selection: &Selection<'_>,
    kind: RequirementKind,
) -> QueryResult<ComponentLocation> {
    let list_toolkit_headers =
        || selection.toolkit.map(|toolkit| toolkit.directories.headers.clone()).unwrap_or_default();
    let value = match kind {
        RequirementKind::Component(_) | RequirementKind::Toolkit
            if selection.has_invalid_override() =>
        {
            None
        }
        RequirementKind::Component(spec) => {
            selection.select_component(spec).get_selected().map(|selected| ComponentLocation {
                path: selected.component.path.clone(),
                version: selected.component.version.clone(),
                include_dir: selected.component.include_dir.clone(),
                origin: selected.installation.origin,
                built_for_cuda: selected.component.built_for_cuda.clone(),
                link_library: selected.component.link_library.clone(),
                root: selected.installation.root.clone(),
                toolkit_include_dirs: match selection
                    .toolkit
                    .and_then(|toolkit| toolkit.cuda.as_ref())
                {
                    Some(cuda)
                        if selection.request.is_cuda_implied_by(spec)
                            && selected.is_for_other_major(cuda) =>
                    {
                        Vec::new()
                    }
                    _ => list_toolkit_headers(),
                },
            })
        }
        RequirementKind::Toolkit => selection
            .toolkit
            .filter(|toolkit| selection.request.is_version_accepted(kind, toolkit.cuda.as_ref()))
            .map(|toolkit| ComponentLocation {
                path: toolkit.root.clone(),
                version: toolkit.cuda.clone(),
                include_dir: toolkit
                    .find_component("cudart")
                    .and_then(|runtime| runtime.include_dir.clone()),
                origin: toolkit.origin,
                built_for_cuda: toolkit.cuda.as_ref().map(Version::release),
                link_library: None,
                root: toolkit.root.clone(),
                toolkit_include_dirs: list_toolkit_headers(),
            }),
        RequirementKind::Driver | RequirementKind::Gpu => find_driver_location(selection),
    };
    QueryResult { value, diagnostics: rules::check_selection(selection) }
}

fn find_driver_location(selection: &Selection<'_>) -> Option<ComponentLocation> {
    let driver = &selection.inventory.hardware.as_ref()?.driver;
    let library = driver
        .library
        .as_ref()
        .filter(|library| library.is_usable())
        .or(driver.find_real_library())?;
    let version = library.version.as_ref().or(driver.version.as_ref());
    selection.request.is_version_accepted(RequirementKind::Driver, version).then(|| {
        ComponentLocation {
            path: library.path.clone(),
            version: version.cloned(),
            include_dir: None,
            origin: Origin::System,
            built_for_cuda: driver.cuda.clone(),
            link_library: None,
            root: library.path.get_parent_or_root(),
            toolkit_include_dirs: Vec::new(),
        }
    })
}

/// Computes the architecture list for the target GPUs of `selection`, for the selected toolkit or
/// for a release that `--cuda` names and that is not installed.
pub fn compute_arch_list(selection: &Selection<'_>) -> QueryResult<ArchList> {
    let (target, fix_builder) = (&selection.runtime_target, FixBuilder::for_selection(selection));
    let requested_release = match (&selection.request.toolkit, selection.toolkit) {
        (Some(ToolkitChoice::Version(bounds)), None) => releases::find_newest_matching(bounds),
        _ => None,
    };
    let mut diagnostics = rules::check_selection(selection);
    // The list needs no installed toolkit, unless a setting names one.
    if !selection.has_invalid_override() || requested_release.is_some() {
        diagnostics.retain(|diagnostic| diagnostic.rule.code != Code::ToolkitNotFound);
    }
    let support = requested_release
        .map(ToolkitSupport::for_release)
        .or(selection.toolkit.and_then(|toolkit| toolkit.get_toolkit_support()));
    diagnostics.extend(report_unknown_gpus(target));
    if let Some(support) = support {
        // For the same reason, naming another release is the cheapest fix.
        let select_release = target.find_newest_release().map(Fix::select_toolkit);
        for mut diagnostic in rules::arch::check_toolkit_gpu_support(support, target, fix_builder) {
            let is_new = |fix: &Fix| diagnostic.is_certain() && !diagnostic.fixes.contains(fix);
            let fix = select_release.clone().filter(is_new);
            diagnostic.fixes.splice(..0, fix);
            diagnostics.push(diagnostic);
        }
    } else {
        diagnostics.extend(rules::arch::check_common_release(target));
    }
    let is_valid = !diagnostics.iter().any(Diagnostic::is_certain);
    if selection.request.driver.is_some() {
        diagnostics.extend(check_requested_driver(selection, support.map(|support| support.cuda)));
    }
    QueryResult {
        value: Some(target.create_arch_list(support)).filter(|list| is_valid && !list.is_empty()),
        diagnostics: Diagnostic::sort_and_deduplicate(diagnostics),
    }
}

fn report_unknown_gpus(target: &RuntimeTarget) -> impl Iterator<Item = Diagnostic> {
    let unknown_gpus = target.gpus.iter().filter(|gpu| gpu.capability.is_none()).map(|gpu| {
        (Subject::Gpu(gpu.name.clone()), format!("the compute capability of {gpu} is unknown"))
    });
    let no_gpu = (target.gpus.is_empty())
        .then(|| (Subject::Machine, "this machine has no GPU to build for".to_owned()));
    unknown_gpus.chain(no_gpu).map(|(subject, message)| {
        let fix = Fix::run_command(["cudascout", "arch", "--gpu", "RTX 4090"])
            .with_comment("with your GPU's name or compute capability, or a cloud instance type");
        Diagnostic::new(&catalog::TARGET_GPU_UNKNOWN, subject, message).with_fixes([fix])
    })
}

/// Checks the driver of `--driver` against `cuda` and the GPUs. The architecture list is correct for
/// any driver, so these diagnostics are warnings.
fn check_requested_driver(
    selection: &Selection<'_>,
    cuda: Option<&Version>,
) -> impl Iterator<Item = Diagnostic> {
    let (target, fix_builder) = (&selection.runtime_target, FixBuilder::for_selection(selection));
    let too_old_for_cuda = cuda.and_then(|cuda| {
        let label = format!("CUDA {}", cuda.release());
        Some(
            rules::driver::check_cuda_support(&label, cuda, target)?
                .with_fixes(target.find_newest_release().map(Fix::select_toolkit))
                .with_fixes(rules::driver::suggest_newer_driver(cuda, target, fix_builder)),
        )
    });
    (too_old_for_cuda.into_iter())
        .chain(rules::driver::check_gpu_support(target, fix_builder))
        .map(|diagnostic| diagnostic.limit_certainty(Certainty::Likely))
}
