//! Finds the frameworks whose cuDNN no package of a project installs, or the loader does not find.

use cudascout_core::{Certainty, Diagnostic, Fix, diagnostic::Subject, host::Os, rules::catalog};

use super::{
    describe::{DescribedPackage, Describer, parse_major},
    package_set::{Source, Syntax},
};
use crate::rule_catalog::PROJECT_CUDNN_NOT_INCLUDED;

/// The major versions of cuDNN that the packages of a project install.
pub struct InstalledCudnn {
    /// `None` if one of them is unknown.
    majors: Option<Vec<u32>>,
    /// They are in the directories of wheels, which the loader of Linux does not search.
    is_outside_loader_path: bool,
}

impl InstalledCudnn {
    pub fn new(describer: &Describer<'_>, described: &[DescribedPackage<'_>]) -> Self {
        let libraries = describer.packages.iter().filter(|package| {
            package.spec.name.starts_with("nvidia-cudnn-cu") || package.spec.name == "cudnn"
        });
        let library_majors = libraries.map(|package| {
            parse_major(&package.version.clone().unwrap_or(package.spec.specifiers.to_string()))
        });
        let torch_builds = described.iter().filter(|package| {
            matches!(&*package.gpu_package.name, "torch" | "pytorch")
                && package.gpu_package.cuda.is_some()
        });
        let has_conda_package = describer
            .packages
            .iter()
            .any(|package| matches!(package.spec.source, Source::Conda { .. }));
        Self {
            majors: library_majors.chain(torch_builds.map(|torch| torch.cudnn_major)).collect(),
            is_outside_loader_path: describer.interpreter.platform.os == Os::Linux
                && !has_conda_package,
        }
    }

    /// Returns the major version that `package` loads, if it is certainly not installed.
    pub fn find_missing_major(&self, package: &DescribedPackage<'_>) -> Option<u32> {
        let major = package.cudnn_major.filter(|_| {
            package.resolved.spec.declaration.syntax != Syntax::Listing
                && package.gpu_package.name != "vllm"
        })?;
        (!self.majors.as_ref()?.contains(&major)).then_some(major)
    }

    pub fn check_package(&self, package: &DescribedPackage<'_>) -> Option<Diagnostic> {
        self.report_missing_major(package).or_else(|| self.check_loader_path(package))
    }

    /// CTranslate2 opens the sub-libraries of cuDNN by name, and has no RUNPATH to their wheel.
    fn check_loader_path(&self, package: &DescribedPackage<'_>) -> Option<Diagnostic> {
        let framework = &package.gpu_package;
        let major = package.cudnn_major.filter(|major| {
            framework.name == "ctranslate2"
                && self.is_outside_loader_path
                && self.majors.as_ref().is_some_and(|majors| majors.contains(major))
        })?;
        let message = format!(
            "{framework} loads cuDNN {major}, and the loader does not search the directory of its wheel"
        );
        let subject = Subject::Package(framework.package.name.clone());
        Some(
            Diagnostic::new(&catalog::LIBRARY_OUTSIDE_LOADER_PATH, subject, message)
                .limit_certainty(Certainty::Likely)
                .with_evidence([format!("unless the machine has cuDNN {major}, loading it fails with \"cannot open shared object file\"")])
                .with_fixes([
                    Fix::instruct("require ctranslate2>=4.6.3, which does not load cuDNN"),
                    Fix::instruct("add nvidia/cudnn/lib in site-packages to LD_LIBRARY_PATH"),
                ])
                .with_location(package.resolved.get_location()),
        )
    }

    /// Reports that the cuDNN of `package` is missing. It is a warning if another one is installed.
    fn report_missing_major(&self, package: &DescribedPackage<'_>) -> Option<Diagnostic> {
        let (major, framework) = (self.find_missing_major(package)?, &package.gpu_package);
        let name = &framework.package.name;
        let other_major = self.majors.iter().flatten().next();
        let message =
            format!("{framework} loads cuDNN {major}, which no package of the project installs");
        let evidence = other_major
            .map(|other| format!("the project installs cuDNN {other}, which has other file names"));
        let fix = other_major
            .map(|other| Fix::instruct(format!("require a release of {name} for cuDNN {other}")));
        Some(
            Diagnostic::new(&PROJECT_CUDNN_NOT_INCLUDED, Subject::Package(name.clone()), message)
                .limit_certainty(Certainty::likely_if(other_major.is_some()))
                .with_evidence(evidence)
                .with_evidence([format!(
                    "unless the machine has cuDNN {major}, loading it fails with \"cannot open shared object file\""
                )])
                .with_fixes(fix)
                .with_location(package.resolved.get_location()),
        )
    }
}
