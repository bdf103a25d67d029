//! Collects what one call of pip or uv installs, through requirements files, their includes and
//! local projects.

use std::collections::HashSet;

use cudascout_core::{Diagnostic, diagnostic::SourceLocation, host::HostPath};

use super::{
    known_packages,
    options::{Argument, PIP_SHORT_OPTIONS, parse_arguments},
    package_set::{
        Declaration, InstallStep, Interpreter, OptionSelection, PackageSet, PackageSpec, Source,
        Syntax, TorchIndex, is_build_label, report_unchecked_input,
    },
    pyproject::{Item, Pyproject, SectionKind, SourceTarget},
    requirement::{RequirementTarget, parse_requirement},
    source_file::{ProjectPath, ReadContext, ReadError, SourceFile},
};

const MAX_INCLUDE_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Installer {
    /// It takes the highest version of all indexes, and ignores `[tool.uv]`.
    Pip,
    /// It takes a package from the first index that has it. Poetry is modelled as uv.
    Uv,
}

/// The list of an [`InstallStep`] that a requirement is added to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Requirement,
    Constraint,
    Override,
}

/// Where a requirement or an option is written.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub location: Option<&'a SourceLocation>,
    /// The directory that included files are relative to. `None` is the working directory.
    pub directory: Option<&'a ProjectPath>,
    pub syntax: Syntax,
    pub role: Role,
}

impl Origin<'_> {
    pub fn create_error(&self, cause: impl std::fmt::Display) -> ReadError {
        ReadError::new(
            self.location.cloned().unwrap_or_else(|| SourceLocation::for_file("the command")),
            cause,
        )
    }
}

pub struct StepBuilder<'a> {
    context: ReadContext<'a>,
    interpreter: &'a Interpreter,
    installer: Installer,
    pub step: InstallStep,
    main_index: Source,
    extra_index: Source,
    /// The files that were read, each with its role and extras.
    visited: HashSet<(HostPath, Role, Vec<String>)>,
    depth: usize,
    diagnostics: Vec<Diagnostic>,
}

impl<'a> StepBuilder<'a> {
    pub fn new(
        context: ReadContext<'a>,
        interpreter: &'a Interpreter,
        installer: Installer,
    ) -> Self {
        Self {
            context,
            interpreter,
            installer,
            step: InstallStep::default(),
            main_index: Source::Pypi,
            extra_index: Source::Pypi,
            visited: HashSet::new(),
            depth: 0,
            diagnostics: Vec::new(),
        }
    }

    /// Applies the index options to the requirements, and returns the result.
    pub fn finish_set(mut self) -> PackageSet {
        let default_source = match (self.main_index, self.extra_index, self.installer) {
            (Source::Pypi, Source::TorchIndex(index), Installer::Pip) => {
                Source::TorchIndex(TorchIndex { competes_with_pypi: true, ..index })
            }
            (Source::Pypi, extra_index, _) => extra_index,
            (main_index, Source::Pypi, _) | (main_index, _, Installer::Pip) => main_index,
            (_, extra_index, Installer::Uv) => extra_index,
        };
        self.step.default_source = default_source;
        PackageSet { diagnostics: self.diagnostics, ..PackageSet::new(self.interpreter, self.step) }
    }

    /// Applies the `argument` of a command or of a line in a requirements file.
    pub fn add_argument(
        &mut self,
        argument: Argument<'_>,
        origin: Origin<'_>,
    ) -> Result<(), ReadError> {
        let (name, value) = match argument {
            Argument::Operand(text) | Argument::Option("editable", text) => {
                return self.add_requirement(text, origin);
            }
            Argument::Option(name, value) => (name, value),
        };
        let declaration = || Some(Declaration::new(origin.location.cloned(), value, origin.syntax));
        let classify_index = || match value.contains('$') {
            true if value.rsplit('/').next().is_some_and(|last| last.contains('$')) => {
                Source::Other("an index whose URL has an unset variable")
            }
            _ => Source::from_index_url(value, declaration()),
        };
        match name {
            "requirement" | "requirements" => self.include_file(value, origin)?,
            "constraint" | "constraints" => {
                self.include_file(value, Origin { role: Role::Constraint, ..origin })?
            }
            "override" | "overrides" => {
                self.include_file(value, Origin { role: Role::Override, ..origin })?
            }
            "index-url" | "default-index" => self.main_index = classify_index(),
            "extra-index-url" | "find-links" | "index" => {
                // A page of links with builds of other packages does not affect torch.
                let source = classify_index();
                if self.extra_index == Source::Pypi
                    && (matches!(source, Source::TorchIndex(_))
                        || value.contains(['$'])
                        || value.contains("nightly"))
                {
                    self.extra_index = source;
                }
            }
            "torch-backend" if is_build_label(value) => {
                let index = TorchIndex {
                    label: value.to_owned(),
                    competes_with_pypi: false,
                    declaration: declaration(),
                };
                self.extra_index = Source::TorchIndex(index);
            }
            "torch-backend" => {
                self.extra_index =
                    Source::Other("the index that uv selects for the installing machine")
            }
            "no-binary" => self.step.has_source_build = true,
            "no-deps" => self.step.skips_dependencies = true,
            "upgrade" | "force-reinstall" | "reinstall" | "ignore-installed" => {
                self.step.replaces_installed = true
            }
            _ => {}
        }
        Ok(())
    }

    fn add_requirement(&mut self, text: &str, origin: Origin<'_>) -> Result<(), ReadError> {
        if text.contains('$') && !text.contains("://") {
            if text.starts_with('$') || known_packages::mentions_gpu_package(text) {
                let cause = "it has a variable that is not set";
                self.diagnostics.push(report_unchecked_input(
                    format_args!("`{text}`"),
                    origin.location,
                    cause,
                ));
            }
            return Ok(());
        }
        match self.parse_active_requirement(text, origin, &[])? {
            Some(RequirementTarget::Package(spec)) => self.add_spec(spec, origin.role),
            Some(RequirementTarget::Directory { path, extras }) => {
                let directory = (self.context.locate_path)(&path);
                self.add_directory(directory, &path, &extras, origin)?;
            }
            None => {}
        }
        Ok(())
    }

    /// Parses `text`. Returns `None` if its marker is false.
    fn parse_active_requirement(
        &self,
        text: &str,
        origin: Origin<'_>,
        extras: &[String],
    ) -> Result<Option<RequirementTarget>, ReadError> {
        let (target, marker) = parse_requirement(text, origin.location, origin.syntax)
            .map_err(|error| origin.create_error(error))?;
        Ok(self.evaluate_marker(marker, origin, extras)?.then_some(target))
    }

    fn evaluate_marker(
        &self,
        marker: &str,
        origin: Origin<'_>,
        extras: &[String],
    ) -> Result<bool, ReadError> {
        self.interpreter
            .create_environment(extras)
            .evaluate_marker(marker)
            .map_err(|error| origin.create_error(error))
    }

    pub fn add_spec(&mut self, spec: PackageSpec, role: Role) {
        match role {
            Role::Requirement => self.step.add_spec(spec),
            _ if !known_packages::is_relevant_name(&spec.name) => {}
            Role::Constraint => self.step.constraints.push(spec),
            Role::Override => self.step.overrides.push(spec),
        }
    }

    /// Reads `path` and passes it to `read_contents`, unless it was read before with `extras`.
    fn visit_file(
        &mut self,
        path: &ProjectPath,
        extras: &[String],
        origin: Origin<'_>,
        read_contents: impl FnOnce(&mut Self, &SourceFile) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let real_path =
            self.context.host.canonicalize(&path.path).unwrap_or_else(|_| path.path.clone());
        if !self.visited.insert((real_path, origin.role, extras.to_vec())) {
            return Ok(());
        } else if self.depth >= MAX_INCLUDE_DEPTH {
            return Err(origin.create_error(format_args!(
                "its includes exceed the depth limit of {MAX_INCLUDE_DEPTH}"
            )));
        }
        let file = SourceFile::read_file(self.context.host, path)?;
        self.depth += 1;
        let result = read_contents(self, &file);
        self.depth -= 1;
        result
    }

    /// Adds the requirements file or `pyproject.toml` at `path`.
    pub fn include_file(&mut self, path: &str, origin: Origin<'_>) -> Result<(), ReadError> {
        let located = origin
            .directory
            .map(|directory| directory.join(path))
            .or_else(|| (self.context.locate_path)(path));
        match located.filter(|located| self.context.host.exists(&located.path)) {
            Some(located) if located.path.has_file_name("pyproject.toml") => {
                self.add_directory(Some(located.get_parent()), path, &[], origin)
            }
            Some(located) => self.visit_file(&located, &[], origin, |builder, file| {
                builder.add_requirements_file(file, origin.role)
            }),
            None => {
                let (description, cause) = match path.contains("://") {
                    true => ("an included file", "it is a URL, and nothing is downloaded"),
                    false => (path, "the file was not found"),
                };
                self.diagnostics.push(report_unchecked_input(description, origin.location, cause));
                Ok(())
            }
        }
    }

    pub fn add_requirements_file(
        &mut self,
        file: &SourceFile,
        role: Role,
    ) -> Result<(), ReadError> {
        let directory = file.path.get_parent();
        let mut lines = file.text.lines().enumerate();
        while let Some((index, line)) = lines.next() {
            let mut line = line.trim().to_owned();
            while line.ends_with('\\') && !line.starts_with('#') {
                line.pop();
                line.extend(lines.next().map(|(_, next)| next.trim_end()));
            }
            let location = Some(&file.locate_line(index + 1));
            self.add_line(
                &line,
                Origin {
                    location,
                    directory: Some(&directory),
                    syntax: Syntax::RequirementsFile,
                    role,
                },
            )?;
        }
        Ok(())
    }

    /// Adds one logical `line` in the syntax of a requirements file.
    pub fn add_line(&mut self, line: &str, origin: Origin<'_>) -> Result<(), ReadError> {
        let find_word = |line: &str, prefix: &str| {
            let mut indices = line.match_indices(prefix).map(|(index, _)| index);
            indices
                .find(|&index| index == 0 || line[..index].ends_with(char::is_whitespace))
                .unwrap_or(line.len())
        };
        let line = self.expand_variables(line[..find_word(line, "#")].trim());
        if line.starts_with('-') {
            // The marker of an editable requirement is not split into words.
            let words = match line.strip_prefix("-e ").or(line.strip_prefix("--editable ")) {
                Some(rest) => {
                    vec![rest[..find_word(rest, "--")].trim().trim_matches('"').to_owned()]
                }
                None => shlex::split(&line.replace('\\', "/"))
                    .ok_or_else(|| origin.create_error("a quote is not closed"))?,
            };
            parse_arguments(&words, PIP_SHORT_OPTIONS, &[])
                .into_iter()
                .try_for_each(|argument| self.add_argument(argument, origin))
        } else if line.is_empty() {
            Ok(())
        } else {
            // The options of one requirement, such as `--hash`, do not select an index.
            self.add_requirement(&line[..find_word(&line, "-")], origin)
        }
    }

    /// Replaces each `${NAME}` in `line` whose variable is set, except in the credentials of a URL.
    fn expand_variables(&self, line: &str) -> String {
        let mut parts = line.split("${");
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        let mut offset = expanded.len();
        let credentials_end = line.rfind('@').filter(|_| line.contains("://"));
        for part in parts {
            let is_credential = credentials_end.is_some_and(|end| offset <= end);
            offset += part.len() + 2;
            let value = part.split_once('}').filter(|_| !is_credential);
            let value =
                value.and_then(|(name, rest)| Some((self.context.get_variable)(name)? + rest));
            expanded += &value.unwrap_or_else(|| format!("${{{part}"));
        }
        expanded
    }

    /// Adds the dependencies of the project in `directory`, which is written as `text`.
    fn add_directory(
        &mut self,
        directory: Option<ProjectPath>,
        text: &str,
        extras: &[String],
        origin: Origin<'_>,
    ) -> Result<(), ReadError> {
        let host = self.context.host;
        self.step.has_source_build = true;
        if self.step.skips_dependencies {
            return Ok(());
        }
        let Some(directory) = directory.filter(|directory| host.is_dir(&directory.path)) else {
            if known_packages::mentions_gpu_package(text) || origin.syntax == Syntax::PipCommand {
                let description = format_args!("the project in {text}");
                self.diagnostics.push(report_unchecked_input(
                    description,
                    origin.location,
                    "the directory was not found",
                ));
            }
            return Ok(());
        };
        let path = directory.join("pyproject.toml");
        if !host.is_file(&path.path) {
            return self.report_setup_script(&directory);
        }
        self.visit_file(&path, extras, origin, |builder, file| {
            let selection = OptionSelection {
                excludes_default_groups: true,
                ..OptionSelection::from_names(extras)
            };
            builder.add_project(&Pyproject::parse_file(file)?, &directory, &selection)
        })
    }

    /// Reports the setuptools files in `directory` that have requirements and mention a GPU package.
    fn report_setup_script(&mut self, directory: &ProjectPath) -> Result<(), ReadError> {
        for path in ["setup.py", "setup.cfg"].map(|name| directory.join(name)) {
            let file = SourceFile::read_optional_file(self.context.host, &path)?;
            if file.is_some_and(|file| {
                file.text.contains("require") && known_packages::mentions_gpu_package(&file.text)
            }) {
                let location = SourceLocation::for_file(&path.display_path);
                let cause = "it mentions a GPU package, and the dependencies that setuptools computes are not read";
                self.diagnostics.push(report_unchecked_input(
                    &path.display_path,
                    Some(&location),
                    cause,
                ));
            }
        }
        Ok(())
    }

    /// Adds the sections of `project`, which is in `directory`, that `selection` installs.
    pub fn add_project(
        &mut self,
        project: &Pyproject,
        directory: &ProjectPath,
        selection: &OptionSelection,
    ) -> Result<(), ReadError> {
        if project.has_dynamic_dependencies {
            self.report_setup_script(directory)?;
        }
        let create_origin = |location, role| Origin {
            location,
            directory: Some(directory),
            syntax: Syntax::Pyproject,
            role,
        };
        let mut selection = selection.clone();
        let mut targets = Vec::new();
        let mut remaining_sections = Vec::from_iter(&project.sections);
        // A section can select others, through `include-group` or the project's own name.
        while let Some(index) = remaining_sections.iter().position(|section| match section.kind {
            SectionKind::Main => !selection.excludes_project,
            SectionKind::Extra => selection.has_extra(&section.name),
            SectionKind::Group { is_default } => selection.has_group(
                &section.name,
                is_default && !project.has_conflict(&section.name, &selection),
            ),
        }) {
            let section = remaining_sections.remove(index);
            selection.names.push(section.name.clone());
            for item in &section.items {
                let target = match item {
                    Item::Requirement(Declaration { location, text, .. }) => self
                        .parse_active_requirement(
                            text,
                            create_origin(location.as_ref(), Role::Requirement),
                            &selection.names,
                        )?,
                    Item::Poetry(spec, marker) => {
                        let origin =
                            create_origin(spec.declaration.location.as_ref(), Role::Requirement);
                        self.evaluate_marker(marker, origin, &selection.names)?
                            .then(|| RequirementTarget::Package((**spec).clone()))
                    }
                    Item::IncludedGroup(name) => {
                        selection.names.push(name.clone());
                        None
                    }
                    Item::File(path) => self
                        .include_file(path, create_origin(None, Role::Requirement))
                        .map(|()| None)?,
                };
                match target {
                    Some(RequirementTarget::Package(spec)) if spec.name == project.name => {
                        selection.names.extend(spec.extras)
                    }
                    Some(RequirementTarget::Package(spec)) => {
                        targets.push((spec, Role::Requirement))
                    }
                    _ => {}
                }
            }
        }
        let uses_tool_tables = self.installer == Installer::Uv;
        for (declarations, role) in
            [(&project.constraints, Role::Constraint), (&project.overrides, Role::Override)]
        {
            for Declaration { location, text, .. } in
                declarations.iter().filter(|_| uses_tool_tables)
            {
                if let Some(RequirementTarget::Package(spec)) = self.parse_active_requirement(
                    text,
                    create_origin(location.as_ref(), role),
                    &selection.names,
                )? {
                    targets.push((spec, role));
                }
            }
        }
        if uses_tool_tables && self.extra_index == Source::Pypi {
            self.extra_index = project.default_source.clone();
        }
        for (spec, role) in targets {
            let environment = self.interpreter.create_environment(&selection.names);
            match project.find_source(&spec.name, environment).filter(|_| uses_tool_tables) {
                None => self.add_spec(spec, role),
                Some(SourceTarget::Index(source)) => {
                    self.add_spec(spec.with_source(source.clone()), role)
                }
                Some(SourceTarget::Direct(direct)) => {
                    self.add_spec(
                        PackageSpec { name: spec.name, extras: spec.extras, ..(**direct).clone() },
                        role,
                    );
                }
                Some(SourceTarget::Directory(path)) => {
                    let origin = Origin {
                        location: spec.declaration.location.as_ref(),
                        directory: None,
                        syntax: Syntax::Pyproject,
                        role,
                    };
                    self.add_directory(Some(directory.join(path)), path, &spec.extras, origin)?;
                }
            }
        }
        Ok(())
    }
}
