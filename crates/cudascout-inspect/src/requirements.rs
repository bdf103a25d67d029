//! Compares the CUDA libraries that a wheel links with those that it contains or requires.

use std::collections::{BTreeSet, HashSet};

use cudascout_core::{
    Certainty, Diagnostic, Fix, diagnostic::Subject, inventory::find_library_spec,
    metadata::library::infer_cuda_from_file_name, text::format_list,
};
use cudascout_python::metadata::Requirement;

use crate::{
    input::{Input, InputKind, ScannedFile},
    rpath,
    rule_catalog::{WHEEL_REQUIREMENT_UNDECLARED, WHEEL_REQUIRES_OTHER_CUDA},
};

/// Reports the CUDA libraries that the wheel `input` links and that installing it does not provide.
pub fn check_wheel_requirements(input: &Input) -> Vec<Diagnostic> {
    let InputKind::Wheel { requirements, .. } = &input.kind else { return Vec::new() };
    let wheel = &input.display_path;
    let create_diagnostic =
        |rule, message: String| Diagnostic::new(rule, Subject::File(wheel.clone()), message);
    let bundled_names: HashSet<_> =
        input.files.iter().map(|file| file.get_file_name().to_ascii_lowercase()).collect();
    let external_libraries: BTreeSet<_> = (input.files.iter())
        .flat_map(ScannedFile::iter_cuda_libraries)
        .filter(|name| !bundled_names.contains(&name.to_ascii_lowercase()))
        .collect();
    // torch and NVIDIA's metapackage depend on the library wheels.
    let has_transitive_wheels = requirements
        .iter()
        .any(|requirement| matches!(requirement.name.as_str(), "torch" | "cuda-toolkit"));

    let (mut diagnostics, mut undeclared_libraries) = (Vec::new(), Vec::new());
    let built_for = input.files.iter().find_map(|file| file.contents.as_ref().ok()?.cuda.as_ref());
    for library in external_libraries {
        let Some(spec) = find_library_spec(library) else { continue };
        let providers = list_providers(requirements, spec.wheel_name);
        // Only these two have the CUDA version in their file name in every release.
        let cuda =
            infer_cuda_from_file_name(library).filter(|_| matches!(spec.name, "cudart" | "cublas"));
        match (providers.first(), cuda.map(|cuda| cuda.major())) {
            (None, _) if !has_transitive_wheels => undeclared_libraries.push(library),
            (Some(package), Some(major))
                if providers.iter().all(|name| spec.format_wheel_name(major) != Some(name)) =>
            {
                let message =
                    format!("{wheel} needs {library} of CUDA {major}, but requires {package}");
                let fix = (spec.format_wheel_name(major))
                    .map(|name| Fix::instruct(format!("require {name} instead")));
                diagnostics.push(
                    create_diagnostic(&WHEEL_REQUIRES_OTHER_CUDA, message)
                        .limit_certainty(Certainty::Likely)
                        .with_fixes(fix),
                );
            }
            _ => {}
        }
    }
    if !undeclared_libraries.is_empty() {
        let additions = BTreeSet::from_iter(undeclared_libraries.iter().filter_map(|library| {
            let spec = find_library_spec(library)?;
            let cuda = built_for.cloned().or_else(|| infer_cuda_from_file_name(library))?;
            let name = spec.format_wheel_name(cuda.major())?;
            Some(format!("{name}{}", spec.format_wheel_specifier(library)))
        }));
        let fix = (!additions.is_empty()).then(|| {
            let dependencies = format!("add {} to its dependencies", format_list(additions));
            let steps = [dependencies].into_iter().chain(rpath::list_missing_entries(input));
            Fix::instruct(Vec::from_iter(steps).join(", and "))
        });
        let message = format!(
            "{wheel} links {}, which it neither contains nor lists in Requires-Dist",
            format_list(undeclared_libraries)
        );
        diagnostics.push(
            create_diagnostic(&WHEEL_REQUIREMENT_UNDECLARED, message)
                .limit_certainty(Certainty::Possible)
                .with_fixes(fix),
        );
    }
    diagnostics
}

/// Lists the names in `requirements` that are `wheel_name`, with or without a `-cuNN` suffix.
fn list_providers<'a>(requirements: &'a [Requirement], wheel_name: &str) -> Vec<&'a str> {
    let is_provider = |name: &&str| {
        name.strip_prefix(wheel_name).is_some_and(|suffix| {
            suffix.is_empty()
                || suffix.strip_prefix("-cu").is_some_and(|major| major.parse::<u32>().is_ok())
        })
    };
    requirements.iter().map(|requirement| requirement.name.as_str()).filter(is_provider).collect()
}
