//! Checks that programs link and load the selected copy of a library.

use super::{Shadowing, UnsearchedLibraries};
use crate::{
    Certainty, Diagnostic, Fix, Version,
    diagnostic::{PackageChange, PackageManager, PackageOperation, Shell, Subject},
    inventory::{Component, Inventory, LoadSource, Origin},
    rules::{FixBuilder, catalog},
    select::{ComponentCandidate, ComponentSelection, Selection},
};

/// Checks that a program without a RUNPATH loads `selected`, or a copy of the same version.
pub(in crate::rules) fn check_loaded_copy(
    inventory: &Inventory,
    selected: &ComponentCandidate<'_>,
) -> Option<Diagnostic> {
    let expected = selected.component;
    if expected.loader_resolved_path.is_none() {
        let uses_runpath = matches!(
            selected.installation.origin,
            Origin::Pip | Origin::Conda | Origin::Nix | Origin::Bundled | Origin::Store
        );
        return (!uses_runpath).then(|| {
            let subject = Subject::Component(expected.name.to_string());
            let message_start = format!("{} is", expected.format_label());
            UnsearchedLibraries::new(inventory.get_os(), [&expected.path])
                .report(&catalog::LIBRARY_OUTSIDE_LOADER_PATH, subject, &message_start)
                .limit_certainty(Certainty::Possible)
        });
    }
    let loaded = find_shadowing_copy(inventory, expected)?;
    let has_other_version = (loaded.version.as_ref().zip(expected.version.as_ref()))
        .is_some_and(|(loaded, expected)| !loaded.agrees_with(expected));
    (has_other_version || have_different_majors(&loaded.built_for_cuda, &expected.built_for_cuda))
        .then(|| report_shadowing(inventory, loaded, expected))?
}

/// Checks that no older cudart or nvJitLink shadows that of a toolkit in use. All releases of a
/// major version share these file names, and an older one lacks symbols that newer programs need.
/// Wheels load cudart through an RPATH that takes precedence, but not nvJitLink.
pub(in crate::rules) fn check_older_toolkit_shadowing(
    selection: &Selection<'_>,
) -> Option<Diagnostic> {
    let inventory = selection.inventory;
    let toolkits = inventory.iter_toolkits().filter(|toolkit| {
        selection.is_selected(toolkit)
            || (toolkit.origin == Origin::Pip && toolkit.is_in_active_environment())
    });
    let mut libraries = toolkits.flat_map(|toolkit| {
        let runtime =
            toolkit.find_usable_component("cudart").filter(|_| toolkit.origin != Origin::Pip);
        runtime.into_iter().chain(toolkit.find_usable_component("nvjitlink"))
    });
    libraries.find_map(|expected| {
        let loaded = find_shadowing_copy(inventory, expected)?;
        let is_older =
            loaded.version.as_ref()?.release().cmp_shared(expected.version.as_ref()?).is_lt();
        is_older.then(|| report_shadowing(inventory, loaded, expected))?
    })
}

/// Checks that `-l` links the copy that a setting names. conda's compilers search the `lib`
/// directory of the environment first.
pub(in crate::rules) fn check_linked_copy(
    inventory: &Inventory,
    copies: &ComponentSelection<'_>,
) -> Option<Diagnostic> {
    let (setting, expected) = (copies.override_setting?, copies.get_selected()?.component);
    let is_linked_first = |candidate: &&ComponentCandidate<'_>| {
        candidate.installation.origin == Origin::Conda
            && candidate.installation.is_in_active_environment()
            && candidate.component.link_library.is_some()
            && have_different_majors(&candidate.component.version, &expected.version)
    };
    let (spec, linked) = (copies.spec, copies.candidates.iter().find(is_linked_first)?.component);
    let message = format!(
        "{setting} names {}, but `-l{}` can find the environment's {} first",
        expected.format_label(),
        spec.stem,
        linked.format_label()
    );
    let quoted_path = Shell::from(inventory.get_os()).quote_argument(expected.path.as_str());
    let remove_package = (!spec.conda_name.is_empty()).then(|| PackageChange {
        manager: PackageManager::Conda {
            program: FixBuilder::for_inventory(inventory).get_conda_program().to_owned(),
            prefix: None,
        },
        operation: PackageOperation::Uninstall,
        packages: vec![spec.conda_name.to_owned()],
        options: vec!["--force".to_owned()],
    });
    Some(
        Diagnostic::new(
            &catalog::LIBRARY_SHADOWED_AT_LINK,
            Subject::File(expected.path.to_string()),
            message,
        )
        .limit_certainty(Certainty::Likely)
        .with_evidence([format!("named: {}", expected.path), format!("found: {}", linked.path)])
        .with_fixes([Fix::instruct(format!("link it by its path: {quoted_path}"))])
        .with_fixes(remove_package),
    )
}

/// Whether both versions are known and their major versions differ.
fn have_different_majors(first: &Option<Version>, second: &Option<Version>) -> bool {
    matches!((first, second), (Some(first), Some(second)) if first.major() != second.major())
}

/// Returns the other copy that the loader finds under the file name of `expected`.
fn find_shadowing_copy<'a>(
    inventory: &'a Inventory,
    expected: &Component,
) -> Option<&'a Component> {
    let loaded_path =
        expected.loader_resolved_path.as_ref().filter(|path| **path != expected.path)?;
    inventory.iter_copies(&expected.name).map(|(_, copy)| copy).find(|copy| {
        copy.path.is_same_path(loaded_path)
            || (copy.loader_resolved_path.as_ref() == Some(&copy.path)
                && copy.path.get_file_name() == loaded_path.get_file_name())
    })
}

/// Returns `None` unless the loader's variable is the cause, because a RUNPATH takes precedence
/// over the system directories.
fn report_shadowing(
    inventory: &Inventory,
    loaded: &Component,
    expected: &Component,
) -> Option<Diagnostic> {
    let loaded_path = expected.loader_resolved_path.as_ref()?;
    let directory = loaded_path.get_parent_or_root();
    FixBuilder::for_inventory(inventory).remove_from_loader_path(&directory).map(|_| {
        let shadowing = Shadowing {
            loaded_path,
            load_source: &LoadSource::LoaderVariable(inventory.get_os()),
            expected_path: &expected.path,
            is_expected_next: true,
        };
        let message = format!(
            "{} makes programs load {} instead of {}",
            inventory.get_os().get_loader_variable(),
            loaded.format_label(),
            expected.format_label()
        );
        shadowing.report(inventory, message).limit_certainty(Certainty::Likely)
    })
}
