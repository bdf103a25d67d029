//! Reads `pylock.toml` (PEP 751).

use serde::Deserialize;
use toml::Spanned;

use super::document::{Document, verify_format_version};
use crate::{
    metadata::normalize_name,
    project::{
        package_set::{
            Declaration, InstallStep, Interpreter, OptionSelection, PackageSet, PackageSpec,
            Source, Syntax,
        },
        requirement::parse_url,
        source_file::{ReadContext, ReadError, SourceFile},
    },
};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Lock {
    lock_version: String,
    requires_python: Option<String>,
    #[serde(default)]
    extras: Vec<String>,
    #[serde(default)]
    dependency_groups: Vec<String>,
    #[serde(default)]
    default_groups: Vec<String>,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: Spanned<String>,
    version: Option<String>,
    #[serde(default)]
    marker: String,
    index: Option<String>,
    archive: Option<Artifact>,
    vcs: Option<Artifact>,
    directory: Option<Artifact>,
    #[serde(default)]
    wheels: Vec<Artifact>,
}

#[derive(Deserialize)]
struct Artifact {
    #[serde(default)]
    url: String,
}

pub struct Pylock<'a> {
    file: &'a SourceFile,
    lock: Lock,
    interpreter: Interpreter,
}

impl<'a> Pylock<'a> {
    pub fn parse_file(file: &'a SourceFile, context: ReadContext<'_>) -> Result<Self, ReadError> {
        let lock: Lock = file.parse_toml_lock()?;
        verify_format_version(file, &lock.lock_version, 1..=1)?;
        let interpreter = Interpreter::select_version(&context, lock.requires_python.as_deref());
        Ok(Self { file, lock, interpreter })
    }

    fn create_spec(&self, package: &Package) -> PackageSpec {
        let name = package.name.get_ref();
        let declaration = Declaration::new(
            self.file.locate_offset(package.name.span().start),
            name,
            Syntax::Pylock,
        );
        let index = package.index.as_ref().or(package.wheels.first().map(|wheel| &wheel.url));
        let source = match (&package.archive, &package.vcs) {
            (Some(archive), _) => parse_url(&archive.url, declaration.clone()).source,
            (_, Some(_)) => Source::Other("a repository"),
            _ => index.map_or_default(|url| Source::from_index_url(url, None)),
        };
        PackageSpec::new(name, declaration)
            .with_source(source)
            .with_version(package.version.as_deref().unwrap_or_default())
    }
}

impl Document for Pylock<'_> {
    fn list_options(&self) -> Vec<String> {
        let groups = self
            .lock
            .dependency_groups
            .iter()
            .filter(|group| !self.lock.default_groups.contains(group));
        self.lock.extras.iter().chain(groups).map(|name| normalize_name(name)).collect()
    }

    fn select_packages(&self, selection: &OptionSelection) -> Result<PackageSet, ReadError> {
        let mut names = selection.names.clone();
        names.extend(self.lock.default_groups.iter().map(|group| normalize_name(group)));
        let (environment, mut step) =
            (self.interpreter.create_environment(&names), InstallStep::default());
        for package in self.lock.packages.iter().filter(|package| package.directory.is_none()) {
            let is_active = environment.evaluate_marker(&package.marker);
            if is_active
                .map_err(|error| self.file.create_error(package.name.span().start, error))?
            {
                step.add_spec(self.create_spec(package));
            }
        }
        Ok(PackageSet::new(&self.interpreter, step))
    }
}
