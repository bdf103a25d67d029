//! Reads `poetry.lock`. From format 2.1, each package has its groups and markers. For older files,
//! they are derived from the package's wheels and from the manifest.

use std::collections::{BTreeMap, HashMap, HashSet};

use cudascout_core::host::{Cpu, Os};
use serde::{Deserialize, de::IgnoredAny};
use toml::Spanned;

use super::document::{Document, Manifest, verify_format_version};
use crate::{
    metadata::{normalize_name, split_name},
    project::{
        known_packages,
        package_set::{
            Declaration, InstallStep, Interpreter, OptionSelection, PackageSet, PackageSpec,
            Source, Syntax,
        },
        pyproject::convert_poetry_version,
        requirement::parse_url,
        source_file::{ReadContext, ReadError, SourceFile},
    },
};

#[derive(Deserialize)]
struct Lock {
    #[serde(default)]
    package: Vec<Package>,
    #[serde(default)]
    extras: BTreeMap<String, Vec<String>>,
    /// The last table of the file.
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Metadata {
    lock_version: Option<String>,
    python_versions: Option<String>,
}

#[derive(Deserialize)]
struct Package {
    name: Spanned<String>,
    version: String,
    #[serde(default)]
    optional: bool,
    groups: Option<Vec<String>>,
    markers: Option<Markers>,
    source: Option<PackageSource>,
    #[serde(default)]
    files: Vec<Artifact>,
    #[serde(default)]
    dependencies: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Markers {
    Shared(String),
    ByGroup(BTreeMap<String, String>),
}

#[derive(Deserialize)]
struct PackageSource {
    #[serde(default, rename = "type")]
    kind: String,
    #[serde(default)]
    url: String,
}

#[derive(Deserialize)]
struct Artifact {
    file: String,
}

pub struct PoetryLock<'a> {
    file: &'a SourceFile,
    lock: Lock,
    interpreter: Interpreter,
    manifest: Option<Manifest<'a>>,
}

impl<'a> PoetryLock<'a> {
    pub fn parse_file(file: &'a SourceFile, context: ReadContext<'a>) -> Result<Self, ReadError> {
        let lock: Lock = file.parse_toml_lock()?;
        verify_format_version(file, lock.metadata.lock_version.as_deref().unwrap_or("1"), 1..=2)?;
        let python = lock.metadata.python_versions.as_deref().and_then(convert_poetry_version);
        let interpreter = Interpreter::select_version(
            &context,
            python.map(|python| python.to_string()).as_deref(),
        );
        let manifest = Manifest::find_for_lock(file, &interpreter, context)?;
        Ok(Self { file, lock, interpreter, manifest })
    }

    fn is_default_group(&self, name: &str) -> bool {
        self.manifest
            .as_ref()
            .and_then(|manifest| manifest.is_default_group(&normalize_name(name)))
            .unwrap_or(true)
    }

    /// Returns the names of the packages of `extras`, and of their dependencies.
    fn collect_extra_packages(&self, extras: &[String]) -> HashSet<String> {
        let packages_by_name = HashMap::<_, _>::from_iter(
            self.lock
                .package
                .iter()
                .map(|package| (normalize_name(package.name.get_ref()), package)),
        );
        let lists =
            self.lock.extras.iter().filter(|(name, _)| extras.contains(&normalize_name(name)));
        let (mut pending, mut names) =
            (Vec::from_iter(lists.flat_map(|(_, list)| list)), HashSet::new());
        while let Some(requirement) = pending.pop() {
            let name = normalize_name(split_name(requirement).0);
            let package = packages_by_name.get(&name);
            if names.insert(name) {
                pending.extend(package.iter().flat_map(|package| package.dependencies.keys()));
            }
        }
        names
    }

    /// Whether `package` lists no files, or one that can be installed on the platform.
    fn has_compatible_file(&self, package: &Package) -> bool {
        let platform = self.interpreter.platform;
        let tag = match (platform.os, platform.cpu) {
            (Os::Windows, _) => "win_amd64",
            (Os::Linux, Some(Cpu::Aarch64)) => "_aarch64",
            (Os::Linux, _) => "_x86_64",
        };
        let is_compatible = |file: &str| {
            !file.ends_with(".whl")
                || file.ends_with("-any.whl")
                || (file.contains(tag) && !file.contains("macosx"))
        };
        package.files.is_empty()
            || package.files.iter().any(|artifact| is_compatible(&artifact.file))
    }

    fn create_spec(&self, package: &Package) -> Option<PackageSpec> {
        let name = package.name.get_ref();
        let declaration = Declaration::new(
            self.file.locate_offset(package.name.span().start),
            name,
            Syntax::PoetryLock,
        );
        let source = match package.source.as_ref().map(|source| (source.kind.as_str(), &source.url))
        {
            None => Source::Pypi,
            Some(("legacy", url)) => Source::from_index_url(url, None),
            Some(("url", url)) => parse_url(url, declaration.clone()).source,
            Some(("directory", _)) => return None,
            Some(_) => Source::Other("a repository or a local file"),
        };
        Some(PackageSpec::new(name, declaration).with_source(source).with_version(&package.version))
    }
}

impl Document for PoetryLock<'_> {
    fn list_options(&self) -> Vec<String> {
        let groups = self.lock.package.iter().flat_map(|package| package.groups.iter().flatten());
        let groups = HashSet::<_>::from_iter(groups)
            .into_iter()
            .filter(|group| !self.is_default_group(group));
        self.lock.extras.keys().chain(groups).map(|name| normalize_name(name)).collect()
    }

    fn select_packages(&self, selection: &OptionSelection) -> Result<PackageSet, ReadError> {
        let extras = self.lock.extras.keys().filter(|extra| selection.has_extra(extra));
        let extras = Vec::from_iter(extras.map(|extra| normalize_name(extra)));
        let (environment, extra_packages) =
            (self.interpreter.create_environment(&extras), self.collect_extra_packages(&extras));
        let mut set = PackageSet::new(&self.interpreter, InstallStep::default());
        self.manifest
            .iter()
            .try_for_each(|manifest| manifest.attach_requirements(&mut set, selection))?;

        let mut specs = Vec::new();
        for package in &self.lock.package {
            let name = normalize_name(package.name.get_ref());
            if !known_packages::is_relevant_name(&name) {
                continue;
            }
            let is_selected = |group: &&String| match group.as_str() {
                "main" => !selection.excludes_project || selection.has_name(group),
                _ => selection.has_group(group, self.is_default_group(group)),
            };
            let mut is_installed = package.groups.is_none()
                && (!package.optional || extra_packages.contains(&name))
                && self.has_compatible_file(package);
            for group in package.groups.iter().flatten().filter(is_selected) {
                let marker = match &package.markers {
                    Some(Markers::Shared(marker)) => marker.as_str(),
                    Some(Markers::ByGroup(markers)) => {
                        markers.get(group).map_or("", String::as_str)
                    }
                    None => "",
                };
                is_installed |= environment
                    .evaluate_marker(marker)
                    .map_err(|error| self.file.create_error(package.name.span().start, error))?;
            }
            specs.extend(self.create_spec(package).filter(|_| is_installed));
        }

        // Of several entries for one package, the one that the manifest requires is installed.
        let count_matches = |spec: &PackageSpec| {
            let requirements =
                set.manifest_specs.iter().filter(|required| required.name == spec.name);
            let has_version = |required: &PackageSpec| {
                spec.find_pinned_version()
                    .is_some_and(|version| required.specifiers.contains(version))
            };
            let has_index = |required: &PackageSpec| {
                required.source.get_index_label() == spec.source.get_index_label()
            };
            requirements
                .map(|required| u8::from(has_version(required)) + u8::from(has_index(required)))
                .max()
        };
        specs.sort_by_cached_key(|spec| {
            (
                spec.name.clone(),
                std::cmp::Reverse((count_matches(spec), spec.find_pinned_version().cloned())),
            )
        });
        specs.dedup_by(|later, earlier| later.name == earlier.name);
        set.steps[0].specs = specs;
        Ok(set)
    }
}
