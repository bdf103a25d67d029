//! `cudascout.lock`: for each platform, the exact packages of a project's set.

#![expect(clippy::disallowed_methods, reason = "reads and writes the lock file")]

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use cudascout_core::{
    Diagnostic, Fix,
    catalog::{self, PackageSource},
    diagnostic::Subject,
    host::{Cpu, HostPath, Os, Platform},
    project::{Project, ProjectKey},
    solver::GoalRequirement,
    text,
};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::{
    InstallError,
    error::IoContext,
    package::{Package, SetContents},
    rule_catalog::LOCK_FILE_INVALID,
};

const FORMAT_VERSION: i64 = 1;
const MAX_FILE_SIZE: u64 = 4 << 20;
const HEADER: &str = "# Written by `cudascout install`. Commit this file, and do not edit it.\n";

/// The normalized values of a project file, by key.
pub(crate) type ProjectSettings = BTreeMap<String, String>;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LockFile {
    version: i64,
    platforms: BTreeMap<String, LockEntry>,
}

/// The set of one platform.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct LockEntry {
    /// Reveals a file that was cut between two packages.
    package_count: usize,
    /// The settings that the set was solved for.
    pub settings: ProjectSettings,
    #[serde(flatten)]
    pub contents: SetContents,
}

impl LockEntry {
    pub fn new(settings: ProjectSettings, mut contents: SetContents) -> Self {
        for packages in [&mut contents.packages, &mut contents.compiler_packages] {
            packages.sort_by(|left, right| left.name.cmp(&right.name));
        }
        Self { package_count: contents.iter_packages().count(), settings, contents }
    }

    fn validate(&self) -> Result<(), String> {
        let package_count = self.contents.iter_packages().count();
        if package_count != self.package_count || package_count == 0 {
            let expected_count = self.package_count;
            return Err(format!(
                "package-count is {expected_count}, but {package_count} are listed"
            ));
        }
        for requirement in &self.contents.requirements {
            requirement.parse::<GoalRequirement>().map_err(|error| error.to_string())?;
        }
        if let Some(wheel) = self.contents.compiler_packages.iter().find(|entry| !entry.is_conda())
        {
            return Err(format!("the compiler package {wheel} is not from conda-forge"));
        }
        self.contents.iter_packages().try_for_each(validate_package)
    }
}

/// The fields of `package` become arguments of an installer, and the proof runs its programs. A
/// lock file may come from an untrusted checkout, so it can name no wheel outside the catalog.
fn validate_package(package: &Package) -> Result<(), String> {
    let is_identifier = |text: &&String| {
        text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._+!-".contains(&byte))
    };
    let mut fields = [&package.name, &package.version].into_iter().chain(&package.build);
    if let Some(field) = fields.find(|field| !is_identifier(field)) {
        return Err(format!("{field:?} is not a package name, version or build"));
    }
    let is_sha256 = |hash: &String| {
        hash.len() == 64 && hash.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    if !package.sha256.as_ref().is_some_and(is_sha256) {
        return Err(format!("the sha256 of {package} is not 64 lower-case hexadecimal digits"));
    }
    let is_known_wheel = || {
        let platforms =
            [(Os::Linux, Cpu::X86_64), (Os::Linux, Cpu::Aarch64), (Os::Windows, Cpu::X86_64)];
        platforms.into_iter().any(|(os, cpu)| {
            catalog::find_default_wheel(&package.name, |_| true, Platform { os, cpu: Some(cpu) })
                .is_some()
        })
    };
    match (package.source, &package.build) {
        (PackageSource::CondaForge, Some(_)) => Ok(()),
        (PackageSource::CondaForge, None) => Err(format!("{package} has no build")),
        (PackageSource::Pypi, None) if is_known_wheel() => Ok(()),
        _ => Err(format!("{package} is not a CUDA package that this cudascout knows")),
    }
}

impl Default for LockFile {
    fn default() -> Self {
        Self { version: FORMAT_VERSION, platforms: BTreeMap::new() }
    }
}

impl LockFile {
    /// Returns `None` if `path` does not exist.
    pub fn read(path: &HostPath) -> Result<Option<Self>, Box<Diagnostic>> {
        let report = |cause: String, fix: &str| {
            let subject = Subject::File(path.to_string());
            let diagnostic =
                Diagnostic::new(&LOCK_FILE_INVALID, subject, format!("{path} {cause}"));
            Box::new(diagnostic.with_fixes([Fix::instruct(fix)]))
        };
        let report_damage = |cause: String| {
            let fix = "restore it from version control, or delete it and run `cudascout install`";
            report(format!("is damaged: {cause}"), fix)
        };
        let text = match read_text(&path.to_path_buf()) {
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => {
                return Err(report(format!("cannot be read: {error}"), "correct or delete it"));
            }
        };
        let describe_error = |error: toml::de::Error| {
            let preceding_text = error.span().and_then(|span| text.get(..span.start));
            let line = preceding_text
                .map_or_default(|text| format!("line {}: ", text.matches('\n').count() + 1));
            report_damage(format!("{line}{}", error.message()))
        };
        #[derive(Deserialize)]
        struct Versioned {
            version: i64,
        }
        let lock_file = toml::from_str::<Self>(&text);
        // A later format may have any other keys.
        let version = match &lock_file {
            Ok(lock_file) => lock_file.version,
            Err(_) => toml::from_str::<Versioned>(&text).map_err(describe_error)?.version,
        };
        if version > FORMAT_VERSION {
            let cause = format!(
                "has format version {version}, but this cudascout reads only version {FORMAT_VERSION}"
            );
            return Err(report(cause, "upgrade cudascout"));
        }
        if version < 1 {
            return Err(report_damage(format!("there is no format version {version}")));
        }
        let lock_file = lock_file.map_err(describe_error)?;
        for (platform, entry) in &lock_file.platforms {
            entry.validate().map_err(|cause| report_damage(format!("for {platform}, {cause}")))?;
        }
        Ok(Some(lock_file))
    }

    pub fn find_entry(&self, platform: Platform) -> Option<&LockEntry> {
        self.platforms.get(&format_platform(platform))
    }

    pub fn list_platforms(&self) -> impl Iterator<Item = &String> {
        self.platforms.keys()
    }

    /// Writes this file with `entry` for `platform` to a temporary file beside `path`.
    pub fn stage_entry(
        mut self,
        path: &HostPath,
        platform: Platform,
        entry: LockEntry,
    ) -> Result<StagedFile, InstallError> {
        if let Some(package) = entry.contents.iter_packages().find(|entry| entry.sha256.is_none()) {
            return Err(InstallError::Invalid(format!(
                "cannot write {path}: the installer reported no SHA-256 for {package}; use uv, or pip 22.2 or later"
            )));
        }
        self.platforms.insert(format_platform(platform), entry);
        let text = toml::to_string(&self).map_err(io::Error::other);
        let text = text.with_operation(format_args!("write {path}"))?;
        StagedFile::create(&path.to_path_buf(), &format!("{HEADER}{text}"))
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_SIZE {
        let message = format!("it exceeds the size limit of {} MiB", MAX_FILE_SIZE >> 20);
        return Err(io::Error::other(message));
    }
    Ok(text::decode_file_contents(&bytes))
}

/// Formats the key of `platform` in the lock file, such as `linux-x86_64`.
pub(crate) fn format_platform(platform: Platform) -> String {
    let os = if platform.os == Os::Windows { "windows" } else { "linux" };
    let cpu = match platform.cpu {
        Some(Cpu::X86_64) | None => "x86_64",
        Some(Cpu::Aarch64) => "aarch64",
        Some(Cpu::Ppc64le) => "ppc64le",
        Some(Cpu::Other) => "other",
    };
    format!("{os}-{cpu}")
}

/// Returns the settings of `project` in a form that does not depend on spelling or order.
pub(crate) fn normalize_settings(project: &Project) -> ProjectSettings {
    let join_sorted = |mut items: Vec<String>| {
        items.sort();
        items.dedup();
        Some(items.join("; ")).filter(|text| !text.is_empty())
    };
    // A GPU's name in the tables may change between releases; its compute capability does not.
    let capabilities = project.gpus.iter().filter_map(|gpu| Some(gpu.capability?.to_string()));
    let format_value = |key| match key {
        ProjectKey::Require => {
            join_sorted(project.requirements.iter().map(ToString::to_string).collect())
        }
        ProjectKey::Gpus => join_sorted(capabilities.clone().collect()),
        key => project.format_value(key),
    };
    let keys = ProjectKey::ALL.into_iter();
    keys.filter_map(|key| Some((key.as_str().to_owned(), format_value(key)?))).collect()
}

/// The new content of a file, in a temporary file that is removed unless it is committed.
#[derive(Debug)]
pub(crate) struct StagedFile {
    file: NamedTempFile,
    path: PathBuf,
}

impl StagedFile {
    pub fn create(path: &Path, text: &str) -> Result<Self, InstallError> {
        let create_file = || {
            // `create_new` applies the umask, unlike tempfile's default.
            let mut file = tempfile::Builder::new()
                .prefix(".cudascout-")
                .make_in(path.parent().unwrap_or(path), |name| File::create_new(name))?;
            file.as_file_mut().write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            Ok(file)
        };
        Ok(Self { file: create_file().with_path("write", path)?, path: path.to_owned() })
    }

    /// Replaces the file by an atomic rename.
    pub fn commit(self) -> Result<(), InstallError> {
        let result = self.file.persist(&self.path).map(drop).map_err(io::Error::from);
        result.with_path("replace", &self.path)
    }
}
