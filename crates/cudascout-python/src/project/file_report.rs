//! Checks a project file: its default installation, and each extra that changes its GPU packages.

use cudascout_core::{
    Certainty, Code, Diagnostic, Fix, diagnostic::SourceLocation, request::RuntimeTarget,
    text::format_list,
};

use super::{
    fixes::SolutionCache,
    formats::{FileFormat, listing, visit_document},
    package_set::{OptionSelection, report_unchecked_input},
    report::{PackageReport, check_with_cache},
    source_file::{ReadContext, ReadError, SourceFile},
};

/// The packages are selected again for each extra, group, member or environment.
const MAX_OPTION_COUNT: usize = 1000;

/// The result for one way to install a project file.
#[derive(Debug)]
pub struct VariantReport {
    /// The extra, dependency group, workspace member or pixi environment that it adds.
    pub extra: Option<String>,
    pub report: PackageReport,
}

/// The result for a project file.
#[derive(Debug)]
pub struct FileReport {
    /// The selected installation comes first.
    pub variants: Vec<VariantReport>,
    /// The names that `extras` can have.
    pub available_extras: Vec<String>,
}

/// Checks `file` on `targets`, installed with those of `extras` that it has.
pub fn check_file(
    file: &SourceFile,
    format: FileFormat,
    extras: &[String],
    context: ReadContext<'_>,
    targets: &[RuntimeTarget],
) -> Result<FileReport, ReadError> {
    let recorded_target = find_recorded_target(file, format, context, targets)?;
    let targets = recorded_target.as_ref().map_or(targets, std::slice::from_ref);
    let cache = &SolutionCache::default();
    visit_document(file, format, context, |document| {
        let mut available_extras = document.list_options();
        available_extras.sort();
        available_extras.dedup();
        if available_extras.len() > MAX_OPTION_COUNT {
            return Err(file.create_file_error(format_args!(
                "it exceeds the limit of {MAX_OPTION_COUNT} extras, groups, members and environments"
            )));
        }
        let mut selection = OptionSelection::from_names(extras);
        selection.names.retain(|name| available_extras.contains(name));
        let selected_set = document.select_packages(&selection)?;
        let extra = (!selection.names.is_empty()).then(|| selection.names.join(", "));
        let mut variants =
            vec![VariantReport { extra, report: check_with_cache(&selected_set, targets, cache) }];
        for name in available_extras.iter().filter(|_| selection.names.is_empty()) {
            let set = document.select_packages(&OptionSelection::from_names([name]))?;
            if set.iter_specs().ne(selected_set.iter_specs()) {
                variants.push(VariantReport {
                    extra: Some(name.clone()),
                    report: check_with_cache(&set, targets, cache),
                });
            }
        }
        limit_optional_variants(&mut variants);
        if file.text.trim().is_empty() {
            // A failed export leaves such a file, but it may also be a placeholder.
            let location = SourceLocation::for_file(&file.path.display_path);
            let diagnostic = report_unchecked_input(&location, Some(&location), "it is empty");
            variants[0].report.diagnostics.push(diagnostic.limit_certainty(Certainty::Possible));
        }
        Ok(FileReport { variants, available_extras })
    })
}

/// Returns the hardware that `collect_env` recorded in `file`, where `targets` name none.
fn find_recorded_target(
    file: &SourceFile,
    format: FileFormat,
    context: ReadContext<'_>,
    targets: &[RuntimeTarget],
) -> Result<Option<RuntimeTarget>, ReadError> {
    let ([target], FileFormat::Listing) = (targets, format) else { return Ok(None) };
    let (set, hardware) = listing::read_listing(file, context)?;
    let has_named_driver = target.driver.as_ref().is_some_and(|driver| driver.library.is_none());
    Ok((target.is_local && !hardware.gpus.is_empty()).then(|| RuntimeTarget {
        gpus: hardware.gpus,
        driver: if has_named_driver { target.driver.clone() } else { hardware.driver },
        is_local: false,
        os: set.interpreter.map_or(target.os, |interpreter| interpreter.platform.os),
    }))
}

/// Removes the optional variants that have no other GPU packages than the first, and lowers the
/// certainty of the others, because nothing indicates that they are installed.
fn limit_optional_variants(variants: &mut Vec<VariantReport>) {
    let list_builds =
        |report: &PackageReport| {
            Vec::from_iter(report.packages.iter().map(|package| {
                (package.name.clone(), package.version.clone(), package.cuda.clone())
            }))
        };
    let has_cuda =
        |report: &PackageReport| report.packages.iter().any(|package| package.cuda.is_some());
    let has_error = |report: &PackageReport| report.diagnostics.iter().any(Diagnostic::is_certain);
    let mut optional = variants.split_off(1);
    let default = &mut variants[0].report;
    optional.retain(|variant| {
        !variant.report.packages.is_empty() || !variant.report.diagnostics.is_empty()
    });
    optional.retain(|variant| {
        list_builds(&variant.report) != list_builds(default)
            || (!has_cuda(default) && variant.report.diagnostics != default.diagnostics)
    });

    let is_working =
        |variant: &&VariantReport| has_cuda(&variant.report) && !has_error(&variant.report);
    let needs_extra = !has_cuda(default) && !optional.iter().any(|variant| is_working(&variant));
    for diagnostic in &mut default.diagnostics {
        let is_cpu_build = diagnostic.rule.code == Code::FrameworkCpuOnly;
        let is_resolved =
            |variant: &&VariantReport| {
                variant.report.diagnostics.iter().all(|other| {
                    other.rule != diagnostic.rule || other.subject != diagnostic.subject
                })
            };
        let extras = Vec::from_iter(
            optional
                .iter()
                .filter(is_working)
                .filter(is_resolved)
                .filter_map(|variant| variant.extra.as_ref()),
        );
        if !extras.is_empty() && (is_cpu_build || diagnostic.is_certain()) {
            let instruction = format!(
                "install with an extra that works ({}), and pass it to `--extra`",
                format_list(extras)
            );
            diagnostic.fixes.insert(0, Fix::instruct(instruction));
            if is_cpu_build {
                diagnostic.certainty = Certainty::Possible;
            }
        }
    }
    for VariantReport { extra, report } in &mut optional {
        let is_relevant = |diagnostic: &Diagnostic| {
            default.diagnostics.iter().all(|other| other.message != diagnostic.message)
                && match diagnostic.rule.code {
                    Code::NotChecked => !has_cuda(default),
                    _ => diagnostic.is_certain(),
                }
        };
        let evidence = format!("only with `--extra {}`", extra.as_deref().unwrap_or_default());
        let diagnostics = std::mem::take(&mut report.diagnostics).into_iter().filter(is_relevant);
        report.diagnostics = Vec::from_iter(diagnostics.map(|diagnostic| {
            diagnostic.limit_certainty(Certainty::likely_if(needs_extra)).with_evidence([&evidence])
        }));
    }
    variants.append(&mut optional);
}
