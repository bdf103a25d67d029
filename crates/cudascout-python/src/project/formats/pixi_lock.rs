//! Reads the environments of `pixi.lock`, format versions 4 to 7.

use std::collections::{BTreeMap, HashSet};

use cudascout_core::{
    diagnostic::SourceLocation,
    host::{Cpu, Os},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_saphyr::Spanned;

use super::{
    conda::create_conda_set,
    document::{Document, verify_format_version},
};
use crate::{
    metadata::normalize_name,
    project::{
        package_set::{Declaration, OptionSelection, PackageSet, Syntax, report_unchecked_input},
        requirement::{parse_conda_spec, parse_url},
        source_file::{ReadContext, ReadError, SourceFile},
    },
};

const DEFAULT_ENVIRONMENT: &str = "default";

#[derive(Deserialize)]
struct Lock {
    /// From version 7, a platform can have a name other than its conda subdirectory.
    #[serde(default)]
    platforms: Vec<NamedPlatform>,
    environments: BTreeMap<String, Environment>,
    /// It is required, because it follows `environments` in a complete file.
    #[serde(rename = "packages")]
    _records: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct NamedPlatform {
    name: String,
    subdir: Option<String>,
    #[serde(default)]
    virtual_packages: Vec<String>,
}

#[derive(Deserialize)]
struct Environment {
    #[serde(default)]
    packages: BTreeMap<String, Vec<PackageReference>>,
}

#[derive(Deserialize)]
struct PackageReference {
    conda: Option<Spanned<String>>,
    pypi: Option<Spanned<String>>,
}

pub struct PixiLock<'a> {
    file: &'a SourceFile,
    lock: Lock,
    context: ReadContext<'a>,
}

impl<'a> PixiLock<'a> {
    pub fn parse_file(file: &'a SourceFile, context: ReadContext<'a>) -> Result<Self, ReadError> {
        // Other versions have other keys, so the version is verified first.
        let version = file
            .text
            .lines()
            .find_map(|line| line.strip_prefix("version:")?.split_whitespace().next());
        let version =
            version.ok_or_else(|| file.create_file_error("it is damaged: it has no `version`"))?;
        verify_format_version(file, version.trim_matches(['"', '\'']), 4..=7)?;
        let records = find_records(&file.text);
        let lock: Lock = file.parse_yaml_prefix(file.text.len() - records.len())?;
        let record_count = records.lines().filter(|line| line.starts_with('-')).count();
        let lists =
            lock.environments.values().flat_map(|environment| environment.packages.values());
        let urls =
            lists.flatten().filter_map(|package| package.conda.as_ref().or(package.pypi.as_ref()));
        let url_count = HashSet::<_>::from_iter(urls.map(|url| &url.value)).len();
        if (1..url_count).contains(&record_count) {
            return Err(file.create_file_error(format_args!(
                "it is damaged: its environments have {url_count} packages, and it describes {record_count}"
            )));
        }
        Ok(Self { file, lock, context })
    }

    /// Returns the packages of `environment` for the platform. Of several named platforms, it prefers
    /// the first that requires CUDA.
    fn find_packages<'l>(&self, environment: &'l Environment) -> Option<&'l [PackageReference]> {
        let subdirectory = match (self.context.platform.os, self.context.platform.cpu) {
            (Os::Windows, _) => "win-64",
            (Os::Linux, Some(Cpu::Aarch64)) => "linux-aarch64",
            (Os::Linux, Some(Cpu::Ppc64le)) => "linux-ppc64le",
            (Os::Linux, _) => "linux-64",
        };
        let platforms = self.lock.platforms.iter();
        let mut platforms =
            Vec::from_iter(platforms.filter(|platform| {
                platform.subdir.as_ref().unwrap_or(&platform.name) == subdirectory
            }));
        platforms.sort_by_key(|platform| {
            !platform.virtual_packages.iter().any(|name| name.starts_with("__cuda"))
        });
        let mut names =
            platforms.iter().map(|platform| platform.name.as_str()).chain([subdirectory]);
        names.find_map(|name| environment.packages.get(name)).map(Vec::as_slice)
    }
}

/// Returns the items of the final `packages` list of `text`. They are most of a lock file, and the
/// URLs in `environments` have all that is needed. It is empty for any other layout.
fn find_records(text: &str) -> &str {
    const KEY: &str = "\npackages:";
    let records = memchr::memmem::find(text.as_bytes(), KEY.as_bytes())
        .map_or("", |index| &text[index + KEY.len()..]);
    let is_list = records.starts_with("\n- ")
        && records.lines().all(|line| line.is_empty() || line.starts_with([' ', '-']));
    if is_list { records } else { "" }
}

impl Document for PixiLock<'_> {
    fn list_options(&self) -> Vec<String> {
        let environments = self.lock.environments.iter();
        let optional = environments.filter(|(name, environment)| {
            *name != DEFAULT_ENVIRONMENT && self.find_packages(environment).is_some()
        });
        optional.map(|(name, _)| normalize_name(name)).collect()
    }

    fn select_packages(&self, selection: &OptionSelection) -> Result<PackageSet, ReadError> {
        let environments = &self.lock.environments;
        let named = environments.iter().find(|(name, _)| selection.has_name(name));
        let selected = named.or(environments.get_key_value(DEFAULT_ENVIRONMENT));
        let packages = selected.and_then(|(_, environment)| self.find_packages(environment));
        let declare_url = |url: &Spanned<String>| {
            Declaration::new(
                self.file.locate_line(url.referenced.line() as usize),
                &url.value,
                Syntax::PixiLock,
            )
        };
        let mut specs = Vec::new();
        for package in packages.unwrap_or_default() {
            // A package without a file name is built from the workspace.
            let conda = package
                .conda
                .iter()
                .filter(|url| url.value.ends_with(".conda") || url.value.ends_with(".tar.bz2"));
            specs.extend(conda.filter_map(|url| parse_conda_spec(declare_url(url), "").ok()));
            let pypi = package.pypi.iter().filter(|url| url.value.contains("://"));
            specs.extend(
                pypi.map(|url| parse_url(url.value.trim_prefix("direct+"), declare_url(url))),
            );
        }
        let mut set = create_conda_set(specs, self.context);
        let has_packages = |environment: &Environment| {
            environment.packages.values().any(|packages| !packages.is_empty())
        };
        if environments.values().any(has_packages)
            && environments.values().all(|environment| self.find_packages(environment).is_none())
        {
            let location = SourceLocation::for_file(&self.file.path.display_path);
            let cause = format!("it has no packages for {}", self.context.platform);
            set.diagnostics.push(report_unchecked_input(&location, Some(&location), cause));
        }
        Ok(set)
    }
}
