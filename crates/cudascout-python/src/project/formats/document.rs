//! The interface of a parsed project file, and the parts that the lock file readers share.

use std::ops::RangeInclusive;

use crate::project::{
    package_set::{Interpreter, OptionSelection, PackageSet},
    pyproject::{Pyproject, SectionKind},
    source_file::{ProjectPath, ReadContext, ReadError, SourceFile},
    step_builder::{Installer, StepBuilder},
};

/// A parsed project file.
pub trait Document {
    /// Lists the extras, groups, members or environments that are not installed by default.
    fn list_options(&self) -> Vec<String>;

    /// Returns the packages that are installed with `selection`.
    fn select_packages(&self, selection: &OptionSelection) -> Result<PackageSet, ReadError>;
}

impl Document for PackageSet {
    fn list_options(&self) -> Vec<String> {
        Vec::new()
    }

    fn select_packages(&self, _: &OptionSelection) -> Result<PackageSet, ReadError> {
        Ok(self.clone())
    }
}

/// A `pyproject.toml`, as uv or Poetry installs it.
pub struct Manifest<'a> {
    pub project: Pyproject,
    interpreter: Interpreter,
    directory: ProjectPath,
    context: ReadContext<'a>,
}

impl<'a> Manifest<'a> {
    pub fn parse_file(file: &SourceFile, context: ReadContext<'a>) -> Result<Self, ReadError> {
        let project = Pyproject::parse_file(file)?;
        let interpreter = Interpreter::select_version(&context, project.requires_python.as_deref());
        Ok(Self { project, interpreter, directory: file.path.get_parent(), context })
    }

    /// Reads the `pyproject.toml` beside `lock_file`, whose packages are selected for `interpreter`.
    pub fn find_for_lock(
        lock_file: &SourceFile,
        interpreter: &Interpreter,
        context: ReadContext<'a>,
    ) -> Result<Option<Self>, ReadError> {
        let path = lock_file.path.get_parent().join("pyproject.toml");
        let manifest = SourceFile::read_optional_file(context.host, &path)?
            .map(|file| Self::parse_file(&file, context));
        Ok(manifest
            .transpose()?
            .map(|manifest| Self { interpreter: interpreter.clone(), ..manifest }))
    }

    /// Whether the dependency group `name` is installed by default, if the manifest has it.
    pub fn is_default_group(&self, name: &str) -> Option<bool> {
        let sections = self.project.sections.iter().filter(|section| section.name == name);
        let flags = sections.filter_map(|section| match section.kind {
            SectionKind::Group { is_default } => Some(is_default),
            _ => None,
        });
        flags.max()
    }

    /// Records the requirements of `selection` in `locked_set`, so that fixes can edit them.
    pub fn attach_requirements(
        &self,
        locked_set: &mut PackageSet,
        selection: &OptionSelection,
    ) -> Result<(), ReadError> {
        for step in self.select_packages(selection)?.steps {
            let is_overridden = |name: &str| step.overrides.iter().any(|spec| spec.name == name);
            let specs = step.specs.iter().filter(|spec| !is_overridden(&spec.name));
            locked_set.manifest_specs.extend(step.overrides.iter().chain(specs).cloned());
        }
        Ok(())
    }
}

impl Document for Manifest<'_> {
    fn list_options(&self) -> Vec<String> {
        let sections = self.project.sections.iter();
        let optional = sections.filter(|section| {
            matches!(section.kind, SectionKind::Extra | SectionKind::Group { is_default: false })
        });
        optional.map(|section| section.name.clone()).collect()
    }

    fn select_packages(&self, selection: &OptionSelection) -> Result<PackageSet, ReadError> {
        let mut builder = StepBuilder::new(self.context, &self.interpreter, Installer::Uv);
        builder.add_project(&self.project, &self.directory, selection)?;
        Ok(builder.finish_set())
    }
}

/// Fails unless the major part of `version`, the format version of `file`, is in `supported`.
pub fn verify_format_version(
    file: &SourceFile,
    version: &str,
    supported: RangeInclusive<u32>,
) -> Result<(), ReadError> {
    let major = version.split('.').next().and_then(|major| major.parse().ok());
    match major.is_some_and(|major| supported.contains(&major)) {
        true => Ok(()),
        false => Err(file.create_file_error(format_args!(
            "its format version is {version}, and the supported versions are {}",
            cudascout_core::text::format_list(supported)
        ))),
    }
}
