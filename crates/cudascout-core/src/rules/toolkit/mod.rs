//! Checks that a toolkit is installed, complete and of one release.

mod unselected;

use std::collections::BTreeSet;

pub use unselected::report_skipped_toolkits;

use super::{FixBuilder, InstallMode, catalog, create_toolkit_subject, has_nvcc, is_nvcc_required};
use crate::{
    Certainty, Diagnostic, Fix, Version,
    diagnostic::Subject,
    host::HostPath,
    inventory::{FileDefect, Installation, Origin, SearchSource},
    request::{Purpose, RequirementKind, ToolkitChoice},
    select::{CRT_HEADERS, Selection, list_missing_components},
    tables::{components::ComponentKind, releases},
    text::format_list,
    version::VersionRequest,
};

const MAX_LISTED_TOOLKITS: usize = 3;

pub(super) fn check_toolkit(selection: &Selection<'_>) -> Vec<Diagnostic> {
    let mut diagnostics = match selection.toolkit {
        Some(toolkit) => check_selected_toolkit(selection, toolkit),
        None => Vec::from_iter(report_missing_toolkit(selection)),
    };
    if selection.request.purpose == Purpose::Diagnose {
        diagnostics.extend(unselected::check_unselected_compilers(selection));
    }
    diagnostics
}

fn check_selected_toolkit(selection: &Selection<'_>, toolkit: &Installation) -> Vec<Diagnostic> {
    let request = selection.request;
    let mut diagnostics = report_skipped_toolkits(selection);
    let unsatisfied_bounds = request
        .iter_version_bounds(RequirementKind::Toolkit)
        .find(|bounds| !toolkit.cuda.as_ref().is_some_and(|cuda| bounds.is_satisfied_by(cuda)));
    diagnostics.extend(unsatisfied_bounds.map(|bounds| report_missing_version(selection, bounds)));
    diagnostics.extend(check_platform(selection, toolkit));
    if request.purpose != Purpose::Lookup {
        diagnostics.extend(check_completeness(selection, toolkit));
        diagnostics.extend(check_component_releases(selection, toolkit));
    }
    if request.purpose == Purpose::Diagnose {
        diagnostics.extend(check_cccl(selection, toolkit));
        diagnostics.extend(check_nvcc_on_path(selection, toolkit));
        diagnostics.extend(check_environment_override(selection, toolkit));
    }
    diagnostics
}

fn report_missing_toolkit(selection: &Selection<'_>) -> Option<Diagnostic> {
    let Selection { inventory, request, candidates, .. } = selection;
    let bounds = match &request.toolkit {
        Some(ToolkitChoice::Version(bounds)) => Some(bounds),
        _ if selection.has_invalid_override() => return None,
        _ => request.iter_version_bounds(RequirementKind::Toolkit).next(),
    };
    if let Some(bounds) = bounds {
        return Some(report_missing_version(selection, bounds));
    }
    let is_required =
        request.purpose == Purpose::Build || request.is_required(RequirementKind::Toolkit);
    if !is_required && request.purpose != Purpose::Diagnose {
        return None;
    }
    let message = match inventory.iter_copies("nvcc").find(|(owner, _)| owner.cuda.is_none()) {
        Some((_, nvcc)) => format!("{} belongs to no toolkit whose version can be read", nvcc.path),
        None if candidates.is_empty() => "no CUDA toolkit is installed".to_owned(),
        None => "no CUDA toolkit is active".to_owned(),
    };
    // An extension must be built with the CUDA major version of its framework.
    let frameworks = inventory.packages.iter().flat_map(|packages| &packages.frameworks);
    let framework_major =
        frameworks.filter_map(|framework| framework.cuda.as_ref()).map(Version::major).max();
    let matches_framework =
        |cuda: &Version| framework_major.is_none_or(|major| cuda.major() == major);
    let fix_builder = FixBuilder::for_selection(selection);
    let release = fix_builder.select_default_release();
    let is_usable = |toolkit: &Installation| {
        has_nvcc(toolkit) && toolkit.cuda.as_ref().is_some_and(matches_framework)
    };
    let is_optional = framework_major.is_some() && !is_required;
    let toolkits = candidates.iter().take(MAX_LISTED_TOOLKITS);
    Some(
        Diagnostic::new(&catalog::TOOLKIT_NOT_INSTALLED, Subject::Machine, message)
            .limit_certainty(if is_required { Certainty::Certain } else { Certainty::Possible })
            .with_evidence(is_optional.then_some("only a build needs a complete toolkit"))
            .with_evidence(toolkits.map(|candidate| format!("found {}", candidate.installation)))
            .with_fixes(fix_builder.suggest_other_toolkit(is_usable, release.as_ref())),
    )
}

fn report_missing_version(selection: &Selection<'_>, bounds: &VersionRequest) -> Diagnostic {
    let is_in_bounds = |toolkit: &Installation| {
        toolkit.cuda.as_ref().is_some_and(|cuda| bounds.is_satisfied_by(cuda))
    };
    let toolkits = selection.candidates.iter().map(|candidate| candidate.installation);
    let message = match (selection.toolkit, selection.override_setting) {
        (Some(toolkit), Some(setting)) => {
            format!("CUDA {bounds} is required, but {setting} names {toolkit}")
        }
        _ if toolkits.clone().any(is_in_bounds) => {
            format!("CUDA {bounds} is installed only in environments that are not active")
        }
        _ => format!("no CUDA {bounds} is installed"),
    };
    // Other rules report a requested release that the GPUs or the driver do not support.
    let fix_builder = FixBuilder::for_selection(selection);
    let release = (fix_builder.select_release(bounds))
        .or_else(|| FixBuilder::for_inventory(selection.inventory).select_release(bounds));
    let evidence = toolkits.filter_map(|toolkit| {
        Some(format!("found CUDA {} at {}", toolkit.cuda.as_ref()?, toolkit.root))
    });
    Diagnostic::new(
        &catalog::TOOLKIT_VERSION_NOT_FOUND,
        Subject::Toolkit(bounds.to_string()),
        message,
    )
    .with_evidence(evidence)
    .with_fixes(fix_builder.suggest_other_toolkit(is_in_bounds, release.as_ref()))
}

fn check_platform(selection: &Selection<'_>, toolkit: &Installation) -> Option<Diagnostic> {
    let names: &[&str] = match selection.request.purpose {
        Purpose::Lookup => &["cudart"],
        _ => &["cudart", "nvcc"],
    };
    let mut components = names.iter().filter_map(|name| toolkit.find_component(name));
    let (component, platform) = components.find_map(|component| match &component.defect {
        Some(FileDefect::WrongPlatform(platform)) => Some((component, platform)),
        _ => None,
    })?;
    let message = format!(
        "{toolkit} is built for {platform}, but this machine is {}",
        selection.inventory.platform
    );
    let fixes =
        FixBuilder::for_selection(selection).suggest_other_toolkit(|_| true, toolkit.cuda.as_ref());
    Some(
        Diagnostic::new(&catalog::TOOLKIT_WRONG_PLATFORM, create_toolkit_subject(toolkit), message)
            .with_evidence([component.path.as_str()])
            .with_fixes(fixes),
    )
}

/// Returns the command that makes the programs of `toolkit` executable, if one of them is not.
fn suggest_execute_permission(toolkit: &Installation) -> Option<Fix> {
    const NVCC_HELPERS: [&str; 3] = ["cudafe++", "fatbinary", "nvlink"];
    let defect = Some(FileDefect::NotExecutable);
    let tools = Vec::from_iter(toolkit.components.iter().filter(|tool| tool.defect == defect));
    let mut paths = BTreeSet::from_iter(tools.iter().map(|tool| tool.path.clone()));
    let mut option = None;
    // If several have lost the permission, so have those that discovery does not examine.
    if paths.len() > 1 {
        let directories = BTreeSet::from_iter(paths.iter().map(HostPath::get_parent_or_root));
        if matches!(toolkit.origin, Origin::System | Origin::Conda) {
            // Other software shares these directories.
            let nvcc = paths.iter().find(|path| path.get_file_name() == "nvcc").cloned();
            let directory = nvcc.as_ref().map(HostPath::get_parent_or_root);
            paths.extend(directory.iter().flat_map(|bin| NVCC_HELPERS.map(|name| bin.join(name))));
        } else {
            (option, paths) = (Some("-R"), directories);
        }
    }
    let words = ["chmod"].into_iter().chain(option).chain(["a+x"]);
    let words = words.chain(paths.iter().map(HostPath::as_str)).map(str::to_owned);
    (!paths.is_empty()).then(|| Fix::run_command(words))
}

fn check_completeness(selection: &Selection<'_>, toolkit: &Installation) -> Option<Diagnostic> {
    let missing = Some(list_missing_components(toolkit)).filter(|missing| !missing.is_empty())?;
    let is_requested = is_nvcc_required(selection.request);
    // conda's torch installs nvcc without the crt headers, only for Triton.
    let is_partial_conda_compiler =
        toolkit.origin == Origin::Conda && missing.contains(&CRT_HEADERS);
    let is_for_compiling = selection.request.purpose == Purpose::Build
        || is_requested
        || selection.override_setting.is_some()
        || (toolkit.find_component("nvcc").is_some() && !is_partial_conda_compiler);
    let defects = (toolkit.components.iter())
        .filter(|component| {
            component.find_spec().is_some_and(|spec| spec.kind == ComponentKind::Tool)
        })
        .filter_map(|tool| Some(format!("{}: {}", tool.path, tool.defect.as_ref()?)));
    let get_major = |toolkit: &Installation| toolkit.cuda.as_ref().map(Version::major);
    let is_pip = toolkit.origin == Origin::Pip;
    let has_no_nvcc_wheel = is_pip && get_major(toolkit).is_some_and(|major| major < 13);
    // A compiler of another major version is incompatible with the installed libraries.
    let needs_same_major = !is_for_compiling || (is_pip && !has_no_nvcc_wheel);
    let is_replacement = |other: &Installation| {
        list_missing_components(other).is_empty()
            && (!needs_same_major || get_major(other) == get_major(toolkit))
    };
    // nvcc and ptxas share a wheel, which pip considers installed if either file remains.
    let wheel_tools = ["nvcc", "ptxas"];
    let is_wheel_damaged = is_pip
        && wheel_tools.iter().any(|name| toolkit.find_component(name).is_some())
        && missing.iter().any(|name| wheel_tools.contains(name));
    let mode = if is_wheel_damaged { InstallMode::ReinstallWheels } else { InstallMode::Default };
    let fix_builder = FixBuilder::for_selection(selection).with_install_mode(mode);
    // The compiler matches the toolkit's own release, unless the target does not support that.
    let release = (toolkit.cuda.as_ref().map(Version::release)).and_then(|release| {
        (fix_builder.select_release(&release.clone().into()))
            .or_else(|| fix_builder.select_default_release())
            .filter(|_| !releases::is_newer_than_tables(&release))
            .or(Some(release))
    });
    // A reinstallation would link the same file from the installer's cache.
    let fixes = match suggest_execute_permission(toolkit) {
        Some(fix) => vec![fix],
        None => fix_builder.suggest_other_toolkit(is_replacement, release.as_ref()),
    };
    let message = format!("{toolkit} cannot compile CUDA code: it lacks {}", format_list(&missing));
    Some(
        Diagnostic::new(&catalog::TOOLKIT_CANNOT_COMPILE, create_toolkit_subject(toolkit), message)
            .mark_requested(is_requested)
            .limit_certainty(if is_for_compiling {
                Certainty::Certain
            } else {
                Certainty::Possible
            })
            .with_evidence(defects)
            .with_evidence(
                has_no_nvcc_wheel.then_some("NVIDIA's wheels contain nvcc only since CUDA 13"),
            )
            .with_fixes(fixes),
    )
}

/// Plain kernels compile without CCCL, so this is a note.
fn check_cccl(selection: &Selection<'_>, toolkit: &Installation) -> Option<Diagnostic> {
    let (nvcc, cuda) = (toolkit.nvcc.as_ref()?, toolkit.cuda.as_ref()?);
    (nvcc.is_missing_cccl && list_missing_components(toolkit).is_empty()).then(|| {
        let message = format!("{toolkit} lacks CCCL, which CUB, Thrust and cuda_fp16.h need");
        Diagnostic::new(&catalog::TOOLKIT_MISSING_CCCL, create_toolkit_subject(toolkit), message)
            .limit_certainty(Certainty::Possible)
            .with_fixes(FixBuilder::for_selection(selection).install_toolkit_packages(cuda))
    })
}

/// Packages that were upgraded separately leave a toolkit with parts of several releases.
fn check_component_releases(
    selection: &Selection<'_>,
    toolkit: &Installation,
) -> Option<Diagnostic> {
    let get_release = |name| Some(toolkit.find_usable_component(name)?.version.as_ref()?.release());
    let (nvcc, ptxas, cicc) = (get_release("nvcc")?, get_release("ptxas"), get_release("cicc"));
    let headers = toolkit.nvcc.as_ref().and_then(|facts| facts.header_version.as_ref());
    let mismatches = Vec::from_iter(
        [("ptxas", ptxas.as_ref()), ("cicc", cicc.as_ref()), ("the runtime's headers", headers)]
            .into_iter()
            .filter_map(|(name, release)| {
                Some(format!("{name} {}", release.filter(|release| **release != nvcc)?))
            }),
    );
    if mismatches.is_empty() {
        return None;
    }
    // ptxas rejects the PTX of a later cicc. Other combinations fail only CCCL's version check.
    let is_ptx_rejected = ptxas.is_some_and(|ptxas| *cicc.as_ref().unwrap_or(&nvcc) > ptxas);
    let effect = match is_ptx_rejected {
        true => "this ptxas rejects the newer PTX with \"Unsupported .version\"",
        false => {
            "code that includes CUB, Thrust or libcu++ may fail with \"CUDA compiler and CUDA toolkit headers are incompatible\""
        }
    };
    // A framework pins the runtime wheel, so the fix changes the compiler.
    let fixes =
        FixBuilder::for_selection(selection).install_toolkit_packages(headers.unwrap_or(&nvcc));
    let message = format!("{} has nvcc {nvcc} with {}", toolkit.root, format_list(&mismatches));
    Some(
        Diagnostic::new(&catalog::TOOLKIT_RELEASES_MIXED, create_toolkit_subject(toolkit), message)
            .limit_certainty(Certainty::certain_if(is_ptx_rejected))
            .with_evidence([effect])
            .with_fixes(fixes),
    )
}

/// NVIDIA's Linux installers do not add the toolkit to `PATH`.
fn check_nvcc_on_path(selection: &Selection<'_>, toolkit: &Installation) -> Option<Diagnostic> {
    let inventory = selection.inventory;
    let nvcc =
        toolkit.find_usable_component("nvcc").filter(|_| toolkit.origin == Origin::Standalone)?;
    let is_found = inventory.get_variable("CUDACXX").is_some()
        || inventory.installations.iter().any(|other| other.has_source(&SearchSource::Nvcc));
    let message = "nvcc is not on PATH, where makefiles and CMake's CUDA language look for it";
    (inventory.get_variable("PATH").is_some() && !is_found).then(|| {
        Diagnostic::new(&catalog::NVCC_NOT_ON_PATH, create_toolkit_subject(toolkit), message)
            .limit_certainty(Certainty::Possible)
            .with_fixes([Fix::prepend_directories("PATH", [nvcc.path.get_parent_or_root()])])
    })
}

/// Only cudascout finds the wheels in an environment that a toolkit variable names.
fn check_environment_override(
    selection: &Selection<'_>,
    toolkit: &Installation,
) -> Option<Diagnostic> {
    let name = selection.override_setting.filter(|name| *name != "CUDACXX")?;
    let value = selection.inventory.get_variable(name)?;
    let site_packages = toolkit.site_packages.as_ref().filter(|_| has_nvcc(toolkit))?;
    site_packages.is_within(&site_packages.join(value)).then(|| {
        let message = format!("{name} is {value}, where other tools find no bin/nvcc");
        Diagnostic::new(
            &catalog::OVERRIDE_NAMES_ENVIRONMENT,
            Subject::Variable(name.to_owned()),
            message,
        )
        .limit_certainty(Certainty::Possible)
        .with_evidence([format!("the wheels install it in {}", toolkit.root)])
        .with_fixes([Fix::wrap_in_run()])
    })
}
