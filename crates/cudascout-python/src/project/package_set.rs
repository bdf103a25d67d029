//! The packages that a file or command asks an installer for, before they are resolved.

use std::fmt::Display;

use cudascout_core::{
    Certainty, Diagnostic, Version,
    diagnostic::{SourceLocation, Subject},
    host::Platform,
    inventory::Package,
};
use uv_pep440::{Operator, VersionSpecifier, VersionSpecifiers};

use super::{known_packages, marker::MarkerEnvironment, source_file::ReadContext};
use crate::{metadata::normalize_name, rule_catalog::PROJECT_INPUT_NOT_CHECKED};

/// The minor versions of Python 3 to assume, in order of preference.
const ASSUMED_PYTHON_MINORS: [u32; 12] = [12, 13, 11, 10, 14, 15, 9, 8, 7, 6, 16, 17];
const MAX_PYTHON_PATCH: u32 = 30;
/// The limit on the requirements, specifiers and extras of one step, which are merged pairwise.
const MAX_TERM_COUNT: usize = 4000;

/// The syntax that a package is declared in, which decides how a fix changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    RequirementsFile,
    /// A PEP 508 string in `pyproject.toml`.
    Pyproject,
    /// A key in `[tool.poetry.dependencies]`.
    Poetry,
    Conda,
    PipCommand,
    UvAddCommand,
    /// The value of this environment variable.
    Variable(&'static str),
    UvLock,
    PoetryLock,
    PixiLock,
    Pylock,
    /// The output of `pip list`, `pip freeze` or `collect_env`.
    Listing,
    /// It is already in the environment that a command changes.
    Installed,
}

impl Syntax {
    /// Whether a list in this syntax also contains all dependencies.
    pub fn lists_dependencies(self) -> bool {
        use Syntax::{Installed, Listing, PixiLock, PoetryLock, Pylock, UvLock};
        matches!(self, UvLock | PoetryLock | PixiLock | Pylock | Listing | Installed)
    }
}

/// Where and how a package or an index is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    /// `None` for the argument of a command outside any file.
    pub location: Option<SourceLocation>,
    /// The text that a fix replaces.
    pub text: String,
    pub syntax: Syntax,
}

impl Declaration {
    pub fn new(location: impl Into<Option<SourceLocation>>, text: &str, syntax: Syntax) -> Self {
        Self { location: location.into(), text: text.to_owned(), syntax }
    }
}

/// The origin of a package's files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// PyPI or a mirror of it.
    #[default]
    Pypi,
    TorchIndex(TorchIndex),
    Conda {
        /// The build string, or a pattern for it. It may be empty.
        build: String,
        channel: String,
    },
    /// A source whose builds are not in the catalog, with a description.
    Other(&'static str),
}

/// One of PyTorch's indexes, or a mirror of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TorchIndex {
    /// The local version label of its builds, such as `cu126` or `cpu`.
    pub label: String,
    /// The installer also searches PyPI, and takes the highest version of both, as pip does.
    pub competes_with_pypi: bool,
    /// Its URL.
    pub declaration: Option<Declaration>,
}

impl Source {
    /// Returns the label of PyTorch's index, such as `cu126`.
    pub fn get_index_label(&self) -> Option<&str> {
        match self {
            Self::TorchIndex(index) => Some(&index.label),
            _ => None,
        }
    }

    /// Classifies the index at `url`, or the wheel at `url` in an index.
    pub fn from_index_url(url: &str, declaration: Option<Declaration>) -> Self {
        let url = url.to_ascii_lowercase();
        let mut segments = url.split('/').skip(3);
        let Some(label) = segments.find(|segment| is_build_label(segment)) else {
            return Self::Pypi;
        };
        if url.contains("/nightly/") {
            Self::Other("a nightly index")
        } else if url.contains("torch") && !url.contains("jetson")
            || url.contains(&format!("/whl/{label}"))
        {
            let label = label.to_owned();
            Self::TorchIndex(TorchIndex { label, competes_with_pypi: false, declaration })
        } else {
            Self::Other("an index with its own builds")
        }
    }
}

/// Whether `text` is a label such as `cu126`, `rocm6.4` or `cpu`.
pub fn is_build_label(text: &str) -> bool {
    let has_version = |prefix| {
        text.strip_prefix(prefix)
            .is_some_and(|rest: &str| rest.starts_with(|first: char| first.is_ascii_digit()))
    };
    matches!(text, "cpu" | "xpu") || has_version("cu") || has_version("rocm")
}

/// A requirement or a locked package.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackageSpec {
    /// The normalized name.
    pub name: String,
    pub extras: Vec<String>,
    pub specifiers: VersionSpecifiers,
    pub source: Source,
    pub declaration: Declaration,
}

impl PackageSpec {
    /// Creates a requirement for any version of `name` from PyPI.
    pub fn new(name: &str, declaration: Declaration) -> Self {
        let (name, specifiers) = (normalize_name(name), VersionSpecifiers::empty());
        Self { name, extras: Vec::new(), specifiers, source: Source::Pypi, declaration }
    }

    /// Requires exactly `version`. If that is not valid PEP 440, the source becomes unknown.
    pub fn with_version(self, version: &str) -> Self {
        match version.parse() {
            Ok(version) => {
                Self { specifiers: VersionSpecifier::equals_version(version).into(), ..self }
            }
            Err(_) => Self { source: Source::Other("an unversioned source"), ..self },
        }
    }

    pub fn with_source(self, source: Source) -> Self {
        Self { source, ..self }
    }

    /// Returns the version that `==` or `===` requires.
    pub fn find_pinned_version(&self) -> Option<&uv_pep440::Version> {
        let mut specifiers = self.specifiers.iter();
        let pin = specifiers.find(|specifier| {
            matches!(specifier.operator(), Operator::Equal | Operator::ExactEqual)
        });
        pin.map(VersionSpecifier::version)
    }
}

/// The Python version and platform that packages are selected for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interpreter {
    pub platform: Platform,
    /// With three components.
    pub version: Version,
    /// Nothing specifies the minor version.
    pub is_assumed: bool,
}

impl Interpreter {
    /// Selects the version of `context` or else a common one, within `requires_python`.
    pub(super) fn select_version(context: &ReadContext<'_>, requires_python: Option<&str>) -> Self {
        let specifiers = requires_python.and_then(|text| text.parse::<VersionSpecifiers>().ok());
        let is_allowed = |version: &Version| {
            let version =
                uv_pep440::Version::new(version.parts().iter().map(|&part| u64::from(part)));
            specifiers.iter().all(|specifiers| specifiers.contains(&version))
        };
        let find_patch = |major, minor| {
            (0..=MAX_PYTHON_PATCH)
                .rev()
                .map(|patch| Version::new(&[major, minor, patch]))
                .find(is_allowed)
        };
        let requested =
            context.python.filter(|python| python.parts().len() > 1).and_then(|python| {
                let complete = Some(python.truncated(3)).filter(|python| python.parts().len() == 3);
                complete.filter(is_allowed).or_else(|| find_patch(python.major(), python.minor()))
            });
        let mut candidates = ASSUMED_PYTHON_MINORS.iter().filter_map(|&minor| find_patch(3, minor));
        let assumed = candidates.next().unwrap_or_else(|| Version::new(&[3, 12, 0]));
        let is_assumed = requested.is_none() && candidates.next().is_some();
        Self { platform: context.platform, version: requested.unwrap_or(assumed), is_assumed }
    }

    pub(super) fn create_environment<'a>(&'a self, extras: &'a [String]) -> MarkerEnvironment<'a> {
        MarkerEnvironment { platform: self.platform, python: &self.version, extras }
    }
}

/// The packages that one call of an installer resolves together.
#[derive(Clone, Debug, Default)]
pub struct InstallStep {
    /// Only those that may involve CUDA.
    pub specs: Vec<PackageSpec>,
    /// They restrict versions, and install nothing.
    pub constraints: Vec<PackageSpec>,
    /// They replace the specifiers of every requirement for the same package.
    pub overrides: Vec<PackageSpec>,
    /// The source of the dependencies that no spec names.
    pub default_source: Source,
    /// The normalized names of the installed packages that it removes.
    pub removals: Vec<String>,
    /// `--no-deps`.
    pub skips_dependencies: bool,
    /// `--upgrade` or `--force-reinstall`: installed versions of `specs` are not kept.
    pub replaces_installed: bool,
    /// It installs into the active environment, as `pip install` does.
    pub changes_active_environment: bool,
    /// It installs a local project or a repository, which may compile CUDA code.
    pub has_source_build: bool,
    /// The command that performs it, if any.
    pub command: Vec<String>,
}

impl InstallStep {
    /// Returns a `not-checked` diagnostic if it exceeds [`MAX_TERM_COUNT`].
    pub(super) fn check_size(&self) -> Option<Diagnostic> {
        let mut term_count = 0;
        let spec =
            self.specs.iter().chain(&self.constraints).chain(&self.overrides).find(|spec| {
                term_count += 1 + spec.specifiers.len() + spec.extras.len();
                term_count > MAX_TERM_COUNT
            })?;
        let cause = format!(
            "it exceeds the limit of {MAX_TERM_COUNT} GPU requirements, specifiers and extras"
        );
        Some(report_unchecked_input("the package list", spec.declaration.location.as_ref(), cause))
    }

    /// Adds `spec` if it may involve CUDA.
    pub fn add_spec(&mut self, spec: PackageSpec) {
        self.has_source_build |= !spec.declaration.syntax.lists_dependencies()
            && (matches!(spec.source, Source::Other(_))
                || known_packages::has_uncataloged_code(&spec.name))
            && !matches!(spec.source, Source::Conda { .. });
        if known_packages::is_relevant_name(&spec.name) {
            self.specs.push(spec);
        }
    }
}

/// The packages of one environment.
#[derive(Clone, Debug, Default)]
pub struct PackageSet {
    /// `None` if the set is empty.
    pub(super) interpreter: Option<Interpreter>,
    pub(super) steps: Vec<InstallStep>,
    /// The requirements in the manifest of a lock file, which fixes edit.
    pub(super) manifest_specs: Vec<PackageSpec>,
    /// The inputs that were not read.
    pub(super) diagnostics: Vec<Diagnostic>,
}

impl PackageSet {
    pub(super) fn new(interpreter: &Interpreter, step: InstallStep) -> Self {
        Self { interpreter: Some(interpreter.clone()), steps: vec![step], ..Self::default() }
    }

    pub(super) fn from_diagnostic(diagnostic: Diagnostic) -> Self {
        Self { diagnostics: vec![diagnostic], ..Self::default() }
    }

    /// Makes `installed` the content of the active environment, if the first step changes that.
    pub fn set_installed_packages(&mut self, installed: impl IntoIterator<Item = Package>) {
        if !self.steps.first().is_some_and(|step| step.changes_active_environment) {
            return;
        }
        let mut step = InstallStep::default();
        for Package { name, version } in installed {
            step.add_spec(
                PackageSpec::new(&name, Declaration::new(None, "", Syntax::Installed))
                    .with_version(&version),
            );
        }
        self.steps.insert(0, step);
    }

    /// Removes the packages `names` that earlier commands installed, as `pip uninstall` does.
    pub fn remove_packages<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        let removals = names.map(normalize_name).collect();
        self.steps.push(InstallStep { removals, ..InstallStep::default() });
    }

    /// Adds the packages that a `later` command installs into the same environment.
    pub fn append(&mut self, later: Self) {
        let interpreter = self.interpreter.take().filter(|interpreter| !interpreter.is_assumed);
        self.interpreter = interpreter.or(later.interpreter);
        self.steps.extend(later.steps);
        self.manifest_specs.extend(later.manifest_specs);
        self.diagnostics.extend(later.diagnostics);
    }

    /// Whether the installer may compile a package, so that the machine's toolkit matters.
    pub fn has_source_build(&self) -> bool {
        self.steps.iter().any(|step| step.has_source_build)
    }

    pub(super) fn iter_specs(&self) -> impl Iterator<Item = &PackageSpec> {
        self.steps.iter().flat_map(|step| &step.specs)
    }
}

/// Reports that the input `description` at `location` was not read, because of `cause`.
pub fn report_unchecked_input(
    description: impl Display,
    location: Option<&SourceLocation>,
    cause: impl Display,
) -> Diagnostic {
    let subject = location.map_or_default(|location| Subject::File(location.path.clone()));
    Diagnostic::new(
        &PROJECT_INPUT_NOT_CHECKED,
        subject,
        format!("{description} was not checked: {cause}"),
    )
    .limit_certainty(Certainty::Likely)
    .with_location(location.cloned())
}

/// The optional parts of a project to install.
#[derive(Clone, Debug, Default)]
pub struct OptionSelection {
    /// The normalized names of extras, dependency groups, workspace members or pixi environments.
    pub names: Vec<String>,
    pub includes_all_extras: bool,
    pub includes_all_groups: bool,
    pub includes_all_members: bool,
    pub excludes_default_groups: bool,
    /// `--only-group`: the dependencies of the project itself are not installed.
    pub excludes_project: bool,
}

impl OptionSelection {
    pub fn from_names(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = names.into_iter().map(|name| normalize_name(name.as_ref())).collect();
        Self { names, ..Self::default() }
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.names.contains(&normalize_name(name))
    }

    pub fn has_extra(&self, name: &str) -> bool {
        self.includes_all_extras || self.has_name(name)
    }

    /// Whether the group `name` is installed. `is_default` is whether it is without any option.
    pub fn has_group(&self, name: &str, is_default: bool) -> bool {
        self.includes_all_groups
            || self.has_name(name)
            || (is_default && !self.excludes_default_groups)
    }
}
