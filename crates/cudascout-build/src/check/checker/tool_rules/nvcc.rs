//! Rules for a direct call of nvcc.

use cudascout_core::{
    ArchList, Diagnostic, Origin, Syntax, diagnostic::Subject, tables::components::ComponentSpec,
};

use crate::{
    check::{
        checker::{BuildChecker, Problem, ToolRules},
        command_line::{CommandLineEdit, SettingLocation},
        tools::nvcc::NvccDetails,
    },
    rule_catalog::NVCC_LIBRARY_NOT_LINKABLE,
};

impl ToolRules for NvccDetails {
    fn check_build(&self, checker: &BuildChecker<'_>) -> Vec<Problem> {
        let mut problems = Vec::new();
        if self.uses_default_arch {
            problems =
                checker.check_default_archs("-arch", &SettingLocation::NvccArchFlags, Syntax::Nvcc);
        }
        // A symlink prefix provides the link names that the wheels do not have.
        let has_symlink_prefix = checker.selection.toolkit.is_some_and(|toolkit| {
            toolkit.origin == Origin::Pip && !checker.uses_wheels_without_prefix(toolkit)
        });
        if !has_symlink_prefix {
            let specs = checker.facts.unlinkable_libraries.iter();
            problems.extend(specs.filter_map(|spec| report_unlinkable_library(checker, spec)));
        }
        problems
    }

    fn format_archs(&self, list: &ArchList, syntax: Syntax) -> String {
        match Vec::from_iter(list.get_archs()).as_slice() {
            [arch] => format!("-arch=sm_{arch}"),
            _ => list.spelt(syntax),
        }
    }
}

/// Reports that the library `spec` is installed, but `-lNAME` does not find it.
fn report_unlinkable_library(
    checker: &BuildChecker<'_>,
    spec: &'static ComponentSpec,
) -> Option<Problem> {
    let component = checker.selection.select_component(spec).get_selected()?.component;
    let (stem, path, label) = (spec.stem, &component.path, component.format_label());
    let message = format!("-l{stem} would not find {label} (\"cannot find -l{stem}\")");
    let cause = match component.link_library {
        Some(_) => format!("{path} is not in a directory that the linker searches"),
        None => format!("{path} has no lib{stem}.so symlink"),
    };
    let subject = Subject::Component(spec.name.to_owned());
    let diagnostic = Diagnostic::new(&NVCC_LIBRARY_NOT_LINKABLE, subject, message);
    Some(Problem::new(diagnostic.with_evidence([cause]), [CommandLineEdit::WrapWithRun]))
}
