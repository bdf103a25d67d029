//! Rules for CMake's Visual Studio generators.

use cudascout_core::{Certainty, Diagnostic, Version, inventory::Installation, rules};

use crate::{
    check::{
        checker::{BuildChecker, Problem, toolkit::create_toolkit_subject},
        command_line::CommandLineEdit,
        tools::visual_studio::VisualStudioConfig,
    },
    rule_catalog::VISUAL_STUDIO_USES_OTHER_TOOLKIT,
};

/// Checks that Visual Studio has the MSBuild files of `toolkit`, and that `config` selects them.
pub(super) fn check_integration(
    checker: &BuildChecker<'_>,
    config: &VisualStudioConfig,
    toolkit: &Installation,
) -> Option<Problem> {
    // A toolset that is a path provides the toolkit's own MSBuild files.
    let toolset_release = config.cuda_toolset.as_deref().map(str::parse::<Version>);
    let toolset_release = toolset_release.transpose().ok()?;
    let visual_studio = checker.inventory.compilers.as_ref()?.visual_studios.last()?;
    let toolkit_release = toolkit.cuda.as_ref()?.release();
    if let Some(diagnostic) =
        rules::compiler::check_visual_studio_integration(checker.inventory, toolkit)
    {
        return Some(diagnostic.into());
    }
    let msbuild_release = toolset_release
        .or(visual_studio.cuda_releases.iter().max().cloned())
        .filter(|release| *release != toolkit_release)?;
    let certainty =
        if checker.config.toolkit.is_some() { Certainty::Certain } else { Certainty::Likely };
    let message =
        format!("Visual Studio would compile with CUDA {msbuild_release}, not with {toolkit}");
    let cause = config.cuda_toolset.is_none().then_some(
        "without a `cuda=` toolset, it uses the newest CUDA whose MSBuild files are installed",
    );
    let subject = create_toolkit_subject(toolkit);
    let diagnostic = Diagnostic::new(&VISUAL_STUDIO_USES_OTHER_TOOLKIT, subject, message)
        .limit_certainty(certainty)
        .with_evidence(cause);
    let edit = CommandLineEdit::Set(config.toolset_location.clone(), toolkit_release.to_string());
    Some(Problem::new(diagnostic, [edit]))
}
