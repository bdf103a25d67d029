//! Reads the install commands of pip, uv, Poetry, pixi and conda.

use cudascout_core::{Version, diagnostic::SourceLocation};

use super::{
    formats::{FileFormat, conda, visit_document},
    options::{
        Argument, PIP_SHORT_OPTIONS, ShortOptions, UV_PROJECT_FLAGS, has_option, iter_values,
        parse_arguments,
    },
    package_set::{
        Declaration, Interpreter, OptionSelection, PackageSet, PackageSpec, Syntax,
        report_unchecked_input,
    },
    pyproject::Pyproject,
    requirement::parse_conda_spec,
    source_file::{ProjectPath, ReadContext, ReadError, SourceFile},
    step_builder::{Installer, Origin, Role, StepBuilder},
};

const CONDA_SHORT_OPTIONS: ShortOptions = &[
    ('n', "name"),
    ('p', "prefix"),
    ('c', "channel"),
    ('f', "file"),
    ('r', "root-prefix"),
    ('h', "help"),
];
const PROJECT_SHORT_OPTIONS: ShortOptions = &[
    ('E', "extras"),
    ('e', "environment"),
    ('C', "directory"),
    ('P', "project"),
    ('m', "manifest-path"),
    ('w', "workspace"),
    ('h', "help"),
];

/// The variables that select an index, each with its option.
const PIP_VARIABLES: [(&str, &str); 4] = [
    ("PIP_INDEX_URL", "index-url"),
    ("PIP_EXTRA_INDEX_URL", "extra-index-url"),
    ("PIP_FIND_LINKS", "find-links"),
    ("PIP_CONSTRAINT", "constraint"),
];
const UV_VARIABLES: [(&str, &str); 7] = [
    ("UV_INDEX_URL", "index-url"),
    ("UV_DEFAULT_INDEX", "index-url"),
    ("UV_INDEX", "index"),
    ("UV_EXTRA_INDEX_URL", "index"),
    ("UV_TORCH_BACKEND", "torch-backend"),
    ("UV_CONSTRAINT", "constraint"),
    ("UV_OVERRIDE", "override"),
];

/// Returns what the command `words` installs, or `None` if it is not an install command.
/// `location` is its position in a file, if it has one. Unreadable input is reported in the set.
pub fn read_install_command(
    words: &[String],
    location: Option<&SourceLocation>,
    context: &ReadContext<'_>,
) -> Option<PackageSet> {
    let (first, mut rest) = words.split_first()?;
    let file_name = first.rsplit(['/', '\\']).next()?.to_ascii_lowercase();
    let versioned_name = file_name.trim_suffix(".exe");
    let mut program =
        versioned_name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
    let named_python = Version::leading(&versioned_name[program.len()..])
        .filter(|version| version.parts().len() > 1);
    if matches!(program, "python" | "py") {
        let index = rest
            .iter()
            .position(|word| word == "-m" || !word.starts_with('-'))
            .filter(|&index| rest[index] == "-m")?;
        (program, rest) = (rest.get(index + 1)?, &rest[index + 2..]);
    }
    let subcommand = rest.iter().find(|word| ["pip", "sync", "add"].contains(&word.as_str()));
    let is_uv_project = program == "uv" && subcommand.is_some_and(|word| word != "pip");
    let arguments = &parse_arguments(
        rest,
        match program {
            "pip" | "uv" => PIP_SHORT_OPTIONS,
            "poetry" | "pixi" => PROJECT_SHORT_OPTIONS,
            "conda" | "mamba" | "micromamba" => CONDA_SHORT_OPTIONS,
            _ => return None,
        },
        if is_uv_project { UV_PROJECT_FLAGS } else { &[] },
    );
    let python = named_python.or_else(|| {
        iter_values(arguments, &["python", "python-version"]).find_map(Version::leading)
    });
    let context = ReadContext { python: python.as_ref().or(context.python), ..*context };
    let reader = CommandReader { arguments, location, context };
    let result = match (program, &reader.list_operands()[..]) {
        _ if has_option(arguments, &["help"]) => return None,
        ("pip", ["install", ..]) => reader.read_pip_install(Installer::Pip, 1),
        ("uv", ["pip", "install", ..]) => reader.read_pip_install(Installer::Uv, 2),
        ("uv", ["pip", "sync", files @ ..]) => reader.read_pip_sync(files),
        ("uv", ["sync", ..]) => reader.read_project(&["uv.lock", "pyproject.toml"]),
        ("uv", ["add", ..]) => reader.read_uv_add(),
        ("poetry", ["install" | "sync", ..]) => {
            reader.read_project(&["poetry.lock", "pyproject.toml"])
        }
        ("pixi", ["install", ..]) => reader.read_project(&["pixi.lock"]),
        ("conda" | "mamba" | "micromamba", ["env", "create" | "update", ..]) => {
            reader.read_conda_install(&[], Some("environment.yml"))
        }
        ("conda" | "mamba" | "micromamba", ["create" | "install", specs @ ..]) => {
            reader.read_conda_install(specs, None)
        }
        _ => return None,
    };
    let mut set = result.unwrap_or_else(|ReadError { location: error_location, cause }| {
        let is_in_file = error_location.line.is_some() || location.is_some();
        PackageSet::from_diagnostic(report_unchecked_input(
            &error_location.path,
            is_in_file.then_some(&error_location),
            cause,
        ))
    });
    set.steps.iter_mut().for_each(|step| step.command = words.to_vec());
    Some(set)
}

struct CommandReader<'a> {
    arguments: &'a [Argument<'a>],
    location: Option<&'a SourceLocation>,
    context: ReadContext<'a>,
}

impl CommandReader<'_> {
    fn list_operands(&self) -> Vec<&str> {
        let operands = self.arguments.iter().filter_map(|argument| match argument {
            Argument::Operand(text) => Some(*text),
            Argument::Option(..) => None,
        });
        operands.collect()
    }

    fn create_origin(&self, syntax: Syntax) -> Origin<'_> {
        Origin { location: self.location, directory: None, syntax, role: Role::Requirement }
    }

    /// Adds the index variables, the options, and then the operands after `subcommand_length`.
    fn add_arguments(
        &self,
        builder: &mut StepBuilder<'_>,
        installer: Installer,
        subcommand_length: usize,
        syntax: Syntax,
    ) -> Result<(), ReadError> {
        let variables =
            if installer == Installer::Pip { &PIP_VARIABLES[..] } else { &UV_VARIABLES };
        for (variable, option) in variables {
            for value in (self.context.get_variable)(variable)
                .iter()
                .flat_map(|values| values.split_whitespace())
            {
                builder.add_argument(
                    Argument::Option(option, value),
                    Origin { location: None, ..self.create_origin(Syntax::Variable(variable)) },
                )?;
            }
        }
        let is_requirement = |argument: &Argument<'_>| {
            matches!(argument, Argument::Operand(_) | Argument::Option("editable", _))
        };
        let arguments = self.arguments.iter().copied();
        let (requirements, options): (Vec<_>, Vec<_>) = arguments
            .filter(|argument| *argument != Argument::Option("editable", ""))
            .partition(is_requirement);
        let mut arguments =
            options.into_iter().chain(requirements.into_iter().skip(subcommand_length));
        arguments
            .try_for_each(|argument| builder.add_argument(argument, self.create_origin(syntax)))
    }

    fn read_pip_install(
        &self,
        installer: Installer,
        subcommand_length: usize,
    ) -> Result<PackageSet, ReadError> {
        let mut files = iter_values(self.arguments, &["requirement", "requirements"]);
        if let Some(path) = files.find(|path| is_pylock(path)) {
            return self.read_first_file(&[path.to_owned()], None);
        }
        let interpreter = Interpreter::select_version(&self.context, None);
        let mut builder = StepBuilder::new(self.context, &interpreter, installer);
        self.add_arguments(&mut builder, installer, subcommand_length, Syntax::PipCommand)?;
        builder.step.changes_active_environment =
            !has_option(self.arguments, &["target", "prefix", "root", "python"]);
        Ok(builder.finish_set())
    }

    fn read_pip_sync(&self, files: &[&str]) -> Result<PackageSet, ReadError> {
        let options = self
            .arguments
            .iter()
            .copied()
            .filter(|argument| matches!(argument, Argument::Option(..)));
        let files = files.iter().map(|file| Argument::Option("requirement", file));
        let arguments =
            &Vec::from_iter(options.chain([Argument::Option("no-deps", "")]).chain(files));
        CommandReader { arguments, ..*self }.read_pip_install(Installer::Uv, 0)
    }

    /// Returns the path of the file `name` in the project's directory, as a command would write it.
    fn format_project_path(&self, name: &str) -> String {
        let directory =
            iter_values(self.arguments, &["project", "directory", "manifest-path"]).last();
        directory.map_or_else(
            || name.to_owned(),
            |directory| {
                format!(
                    "{}/{name}",
                    directory.trim_suffix("/pixi.toml").trim_suffix("/pyproject.toml")
                )
            },
        )
    }

    /// Finds the project's files `names` in its directory or, as uv and Poetry do, in an ancestor.
    fn list_project_paths(&self, names: &[&str]) -> Vec<String> {
        let prefixes = (0..8).map(|depth| "../".repeat(depth));
        prefixes
            .flat_map(|prefix| {
                names.iter().map(move |name| self.format_project_path(&format!("{prefix}{name}")))
            })
            .collect()
    }

    fn locate_file(&self, path: &str) -> Option<ProjectPath> {
        (self.context.locate_path)(path).filter(|located| self.context.host.is_file(&located.path))
    }

    /// Reads the first of `paths` that exists, as `format` or else the format of its name.
    fn read_first_file(
        &self,
        paths: &[String],
        format: Option<FileFormat>,
    ) -> Result<PackageSet, ReadError> {
        let Some((text, path)) =
            paths.iter().find_map(|text| Some((text, self.locate_file(text)?)))
        else {
            return Ok(PackageSet::from_diagnostic(report_unchecked_input(
                &paths[0],
                self.location,
                "the file was not found",
            )));
        };
        let format = format
            .or(FileFormat::from_file_name(text.rsplit(['/', '\\']).next().unwrap_or_default()))
            .unwrap_or(FileFormat::Requirements);
        let has_flag = |names: &[&str]| has_option(self.arguments, names);
        let names = iter_values(
            self.arguments,
            &["extra", "extras", "group", "only-group", "only", "with", "package", "environment"],
        );
        let only_groups = Vec::from_iter(
            iter_values(self.arguments, &["only-group", "only"]).flat_map(|names| names.split(',')),
        );
        let selection = OptionSelection {
            includes_all_extras: has_flag(&["all-extras"]),
            includes_all_groups: has_flag(&["all-groups"]),
            includes_all_members: has_flag(&["all-packages"]),
            excludes_default_groups: has_flag(&["no-dev", "no-default-groups", "without"])
                || !only_groups.is_empty(),
            excludes_project: has_flag(&["only-dev"])
                || !(only_groups.is_empty() || only_groups.contains(&"main")),
            ..OptionSelection::from_names(names.flat_map(|names| names.split([',', ' '])))
        };
        let file = SourceFile::read_file(self.context.host, &path)?;
        let mut set = visit_document(&file, format, self.context, |document| {
            document.select_packages(&selection)
        })?;
        let excluded = Vec::from_iter(iter_values(self.arguments, &["no-install-package"]));
        set.steps
            .iter_mut()
            .for_each(|step| step.specs.retain(|spec| !excluded.contains(&spec.name.as_str())));
        Ok(set)
    }

    fn read_project(&self, names: &[&str]) -> Result<PackageSet, ReadError> {
        self.read_first_file(&self.list_project_paths(names), None)
    }

    /// Returns the project's packages, followed by the new ones. Those replace the project's
    /// requirements on the same packages, and keep their sources.
    fn read_uv_add(&self) -> Result<PackageSet, ReadError> {
        let manifest_path = self
            .list_project_paths(&["pyproject.toml"])
            .iter()
            .find_map(|path| self.locate_file(path));
        let manifest = manifest_path
            .map(|path| Pyproject::parse_file(&SourceFile::read_file(self.context.host, &path)?))
            .transpose()?;
        let mut set = manifest
            .as_ref()
            .map(|_| self.read_project(&["uv.lock", "pyproject.toml"]))
            .transpose()?
            .unwrap_or_default();
        let interpreter = set
            .interpreter
            .clone()
            .unwrap_or_else(|| Interpreter::select_version(&self.context, None));
        let mut builder = StepBuilder::new(self.context, &interpreter, Installer::Uv);
        self.add_arguments(&mut builder, Installer::Uv, 1, Syntax::UvAddCommand)?;
        let mut added = builder.finish_set();
        if let Some(manifest) = manifest {
            added
                .steps
                .iter_mut()
                .for_each(|step| manifest.apply_indexes(step, interpreter.create_environment(&[])));
        }
        set.manifest_specs
            .retain(|required| added.iter_specs().all(|spec| spec.name != required.name));
        set.append(added);
        Ok(set)
    }

    fn read_conda_install(
        &self,
        operands: &[&str],
        default_file: Option<&str>,
    ) -> Result<PackageSet, ReadError> {
        let channel = conda::select_channel(iter_values(self.arguments, &["channel"]));
        let parse_operand = |text: &&str| {
            parse_conda_spec(Declaration::new(self.location.cloned(), text, Syntax::Conda), channel)
        };
        let specs: Result<Vec<PackageSpec>, _> = operands.iter().map(parse_operand).collect();
        let mut specs =
            specs.map_err(|error| self.create_origin(Syntax::Conda).create_error(error))?;
        let mut set = PackageSet::default();
        let mut paths = Vec::from_iter(iter_values(self.arguments, &["file"]));
        paths.extend(default_file.filter(|_| paths.is_empty()));
        for path in paths {
            match self
                .locate_file(path)
                .filter(|_| !path.ends_with(".yml") && !path.ends_with(".yaml"))
            {
                Some(path) => specs.extend(conda::parse_spec_file(
                    &SourceFile::read_file(self.context.host, &path)?,
                    channel,
                )?),
                None => set.append(
                    self.read_first_file(&[path.to_owned()], Some(FileFormat::CondaEnvironment))?,
                ),
            }
        }
        set.append(conda::create_conda_set(specs, self.context));
        Ok(set)
    }
}

fn is_pylock(path: &str) -> bool {
    FileFormat::from_file_name(path.rsplit(['/', '\\']).next().unwrap_or_default())
        == Some(FileFormat::Pylock)
}
