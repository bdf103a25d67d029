//! One reader for each project file format, and the detection of the format.

pub mod conda;
pub mod document;
pub mod listing;
mod pixi_lock;
mod poetry_lock;
mod pylock;
mod uv_lock;

use cudascout_core::Version;
use document::{Document, Manifest};

use super::{
    package_set::Interpreter,
    source_file::{ReadContext, ReadError, SourceFile},
    step_builder::{Installer, Role, StepBuilder},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileFormat {
    UvLock,
    Pylock,
    PoetryLock,
    PixiLock,
    Pyproject,
    CondaEnvironment,
    Requirements,
    /// The output of `pip list`, `pip freeze`, `conda list` or `collect_env`.
    Listing,
}

impl FileFormat {
    /// Returns the format that the file name `name` indicates, in any case.
    pub fn from_file_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        Some(match name.rsplit_once('.')? {
            ("uv", "lock") => Self::UvLock,
            (stem, "lock") if stem.ends_with(".py") => Self::UvLock,
            ("poetry", "lock") => Self::PoetryLock,
            ("pixi", "lock") => Self::PixiLock,
            ("pyproject", "toml") => Self::Pyproject,
            (stem, "toml") if stem.split('.').next() == Some("pylock") => Self::Pylock,
            (stem, "yml" | "yaml") if stem.starts_with("environment") => Self::CondaEnvironment,
            (stem, "txt") if stem.starts_with("requirements") || stem.ends_with("requirements") => {
                Self::Requirements
            }
            _ => return None,
        })
    }

    /// Detects the format of `text`, which is standard input or a file with another name.
    pub fn from_text(text: &str) -> Option<Self> {
        let has_line = |prefix: &str| text.lines().any(|line| line.starts_with(prefix));
        Some(if has_line("[[package]]") {
            if has_line("[metadata]") || has_line("python-versions") {
                Self::PoetryLock
            } else {
                Self::UvLock
            }
        } else if has_line("lock-version") {
            Self::Pylock
        } else if has_line("[project]")
            || has_line("[tool.poetry")
            || has_line("[dependency-groups]")
        {
            Self::Pyproject
        } else if has_line("environments:") && has_line("version:") {
            Self::PixiLock
        } else if has_line("dependencies:") {
            Self::CondaEnvironment
        } else if listing::is_listing(text) {
            Self::Listing
        } else if conda::is_spec_file(text) || is_requirements_text(text) {
            Self::Requirements
        } else if listing::has_package_lines(text) {
            Self::Listing
        } else {
            return None;
        })
    }

    pub fn get_name(self) -> &'static str {
        match self {
            Self::UvLock => "uv.lock",
            Self::Pylock => "pylock.toml",
            Self::PoetryLock => "poetry.lock",
            Self::PixiLock => "pixi.lock",
            Self::Pyproject => "pyproject.toml",
            Self::CondaEnvironment => "environment.yml",
            Self::Requirements => "requirements.txt",
            Self::Listing => "package list",
        }
    }

    pub fn is_lock_file(self) -> bool {
        self < Self::Pyproject
    }
}

/// Whether `text` is a valid requirements file that constrains a version, includes a file or names a
/// GPU package.
fn is_requirements_text(text: &str) -> bool {
    use super::{
        known_packages::mentions_gpu_package, package_set::Syntax, requirement::parse_requirement,
    };

    let lines = text
        .lines()
        .filter_map(|line| line.split('#').next())
        .map(|line| line.trim().trim_suffix('\\'));
    let mut lines = lines.filter(|line| !line.is_empty());
    let is_valid = |line: &str| {
        line.starts_with('-')
            || parse_requirement(
                line.split(" -").next().unwrap_or_default(),
                None,
                Syntax::RequirementsFile,
            )
            .is_ok()
    };
    lines.clone().all(is_valid)
        && lines.any(|line| {
            // A path is a valid requirement too, and so is a C comment such as `//===`.
            let starts_with_name = line.starts_with(char::is_alphanumeric);
            let is_constraint = line.contains("==") || line.contains(">=");
            line.starts_with("-r ")
                || (starts_with_name && (is_constraint || mentions_gpu_package(line)))
        })
}

/// Parses `file` as `format`, and passes the result to `use_document`. Without a Python version in
/// `context`, that of a `.python-version` beside `file` applies.
pub fn visit_document<T>(
    file: &SourceFile,
    format: FileFormat,
    context: ReadContext<'_>,
    use_document: impl FnOnce(&dyn Document) -> Result<T, ReadError>,
) -> Result<T, ReadError> {
    let pinned_python = context
        .host
        .read_text(&file.path.get_parent().path.join(".python-version"), 4096)
        .ok()
        .and_then(|text| {
            let line = text
                .lines()
                .map(str::trim)
                .find(|line| !line.is_empty() && !line.starts_with('#'))?;
            Version::leading(line.trim_prefix("cpython").trim_start_matches(['-', '@']))
        });
    let context = ReadContext { python: context.python.or(pinned_python.as_ref()), ..context };
    match format {
        FileFormat::UvLock => use_document(&uv_lock::UvLock::parse_file(file, context)?),
        FileFormat::Pylock => use_document(&pylock::Pylock::parse_file(file, context)?),
        FileFormat::PoetryLock => {
            use_document(&poetry_lock::PoetryLock::parse_file(file, context)?)
        }
        FileFormat::PixiLock => use_document(&pixi_lock::PixiLock::parse_file(file, context)?),
        FileFormat::Pyproject => use_document(&Manifest::parse_file(file, context)?),
        FileFormat::CondaEnvironment => use_document(&conda::read_environment_file(file, context)?),
        FileFormat::Listing => use_document(&listing::read_listing(file, context)?.0),
        FileFormat::Requirements if listing::is_listing(&file.text) => {
            use_document(&listing::read_listing(file, context)?.0)
        }
        FileFormat::Requirements if conda::is_spec_file(&file.text) => {
            use_document(&conda::create_conda_set(conda::parse_spec_file(file, "")?, context))
        }
        FileFormat::Requirements => {
            let interpreter = Interpreter::select_version(&context, None);
            let mut builder = StepBuilder::new(context, &interpreter, Installer::Pip);
            builder.add_requirements_file(file, Role::Requirement)?;
            use_document(&builder.finish_set())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn does_not_detect_c_header_as_requirements() {
        let header =
            "//===---===//\n// Part of libcu++\n#ifndef GUARD_H\n#include <cuda.h>\n#endif\n";
        assert_eq!(FileFormat::from_text(header), None);
        assert_eq!(
            FileFormat::from_text("./local\ntorch==2.8.0\n"),
            Some(FileFormat::Requirements)
        );
    }
}
