//! Reads conda's `environment.yml`, and its text files with one match spec on each line.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor},
};
use serde_saphyr::Spanned;

use crate::project::{
    package_set::{Declaration, InstallStep, Interpreter, PackageSet, PackageSpec, Syntax},
    requirement::parse_conda_spec,
    source_file::{ReadContext, ReadError, SourceFile},
    step_builder::{Installer, Origin, Role, StepBuilder},
};

#[derive(Deserialize)]
struct EnvironmentFile {
    channels: Option<Vec<String>>,
    dependencies: Option<Vec<Spanned<Dependency>>>,
}

enum Dependency {
    Conda(String),
    Pip(Vec<Spanned<Option<String>>>),
}

/// An untagged enum would lose the line numbers of the pip requirements.
impl<'de> Deserialize<'de> for Dependency {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DependencyVisitor)
    }
}

struct DependencyVisitor;

impl<'de> Visitor<'de> for DependencyVisitor {
    type Value = Dependency;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a conda package or a `pip:` list")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Dependency, E> {
        Ok(Dependency::Conda(text.to_owned()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Dependency, E> {
        Ok(Dependency::Pip(Vec::new()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Dependency, A::Error> {
        let mut dependency = Dependency::Pip(Vec::new());
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "pip" => {
                    dependency = Dependency::Pip(map.next_value::<Option<_>>()?.unwrap_or_default())
                }
                // micromamba's platform selectors.
                "sel(linux)" | "sel(unix)" => dependency = map.next_value()?,
                _ => _ = map.next_value::<de::IgnoredAny>()?,
            }
        }
        Ok(dependency)
    }
}

/// Selects the Python version that `specs` require.
fn select_interpreter(specs: &[PackageSpec], context: ReadContext<'_>) -> Interpreter {
    let python = specs.iter().find(|spec| spec.name == "python");
    Interpreter::select_version(&context, python.map(|spec| spec.specifiers.to_string()).as_deref())
}

/// Creates the set that conda installs for `specs`.
pub fn create_conda_set(specs: Vec<PackageSpec>, context: ReadContext<'_>) -> PackageSet {
    let interpreter = select_interpreter(&specs, context);
    let mut step = InstallStep::default();
    specs.into_iter().for_each(|spec| step.add_spec(spec));
    PackageSet::new(&interpreter, step)
}

/// Returns the one of `channels` that PyTorch would come from.
pub fn select_channel<'a>(channels: impl IntoIterator<Item = &'a str>) -> &'a str {
    let mut channels = channels.into_iter();
    channels
        .find(|channel| matches!(*channel, "pytorch" | "conda-forge" | "defaults"))
        .unwrap_or_default()
}

pub fn read_environment_file(
    file: &SourceFile,
    context: ReadContext<'_>,
) -> Result<PackageSet, ReadError> {
    let environment: EnvironmentFile = file.parse_yaml()?;
    let channel = select_channel(environment.channels.iter().flatten().map(String::as_str));
    let (mut specs, mut pip_lines) = (Vec::new(), Vec::new());
    for dependency in environment.dependencies.into_iter().flatten() {
        let location = file.locate_line(dependency.referenced.line() as usize);
        match dependency.value {
            Dependency::Pip(lines) => pip_lines.extend(lines),
            Dependency::Conda(text) => {
                let spec = parse_conda_spec(
                    Declaration::new(location.clone(), &text, Syntax::Conda),
                    channel,
                );
                specs.push(spec.map_err(|error| ReadError::new(location, error))?);
            }
        }
    }
    let interpreter = select_interpreter(&specs, context);
    let mut set = create_conda_set(specs, context);
    let (mut builder, directory) =
        (StepBuilder::new(context, &interpreter, Installer::Pip), file.path.get_parent());
    for line in pip_lines {
        let location = Some(&file.locate_line(line.referenced.line() as usize));
        let origin = Origin {
            location,
            directory: Some(&directory),
            syntax: Syntax::RequirementsFile,
            role: Role::Requirement,
        };
        builder.add_line(&line.value.unwrap_or_default(), origin)?;
    }
    set.append(builder.finish_set());
    Ok(set)
}

/// Whether `text` is the output of `conda list --export` or `conda list --explicit`.
pub fn is_spec_file(text: &str) -> bool {
    let has_build = |line: &str| {
        let mut parts = line.split('=');
        parts.clone().count() == 3
            && parts
                .all(|part| !part.is_empty() && !part.contains(['<', '>', '!', '~', ' ', '#', '/']))
    };
    let mut lines =
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.next().is_some_and(|line| line == "@EXPLICIT" || has_build(line))
}

/// Parses a file for `conda create --file`. `channel` applies to a spec that names none.
pub fn parse_spec_file(file: &SourceFile, channel: &str) -> Result<Vec<PackageSpec>, ReadError> {
    let mut specs = Vec::new();
    for (index, line) in file.text.lines().enumerate() {
        let (text, location) =
            (line.split('#').next().unwrap_or_default().trim(), file.locate_line(index + 1));
        if !text.is_empty() && text != "@EXPLICIT" {
            let spec =
                parse_conda_spec(Declaration::new(location.clone(), text, Syntax::Conda), channel);
            specs.push(spec.map_err(|error| ReadError::new(location, error))?);
        }
    }
    Ok(specs)
}
