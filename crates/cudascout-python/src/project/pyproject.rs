//! Parses the dependency tables of `pyproject.toml`: the standard ones, and those of uv and Poetry.

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};
use uv_pep440::VersionSpecifiers;

use super::{
    marker::MarkerEnvironment,
    package_set::{Declaration, InstallStep, OptionSelection, PackageSpec, Source, Syntax},
    requirement::parse_url,
    source_file::{ReadError, SourceFile},
};
use crate::metadata::normalize_name;

type Value<'a> = Spanned<DeValue<'a>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SectionKind {
    Main,
    Extra,
    Group { is_default: bool },
}

/// The main dependencies, an extra or a dependency group.
#[derive(Debug)]
pub struct Section {
    pub kind: SectionKind,
    pub name: String,
    pub items: Vec<Item>,
}

#[derive(Debug)]
pub enum Item {
    /// A PEP 508 requirement.
    Requirement(Declaration),
    /// A dependency in Poetry's syntax, and its marker.
    Poetry(Box<PackageSpec>, String),
    IncludedGroup(String),
    /// The path of a requirements file.
    File(String),
}

/// An entry of `[tool.uv.sources]`, or the `source` of a Poetry dependency.
#[derive(Debug)]
pub struct SourceRule {
    pub package: String,
    pub marker: String,
    /// The extra or group to which it is limited.
    pub section: Option<String>,
    pub target: SourceTarget,
}

#[derive(Debug)]
pub enum SourceTarget {
    Index(Source),
    /// A wheel or a repository, which also decides the version.
    Direct(Box<PackageSpec>),
    Directory(String),
}

#[derive(Debug, Default)]
pub struct Pyproject {
    pub name: String,
    pub requires_python: Option<String>,
    pub sections: Vec<Section>,
    pub constraints: Vec<Declaration>,
    pub overrides: Vec<Declaration>,
    /// The sets of extras and groups that cannot be installed together.
    conflicts: Vec<Vec<String>>,
    pub source_rules: Vec<SourceRule>,
    /// The first index that applies to all packages and is not a mirror of PyPI.
    pub default_source: Source,
    /// The main dependencies are computed by the build back end.
    pub has_dynamic_dependencies: bool,
}

fn get_value<'a>(root: &'a Value<'a>, path: &str) -> Option<&'a Value<'a>> {
    path.split('.').try_fold(root, |value, key| value.get_ref().get(key))
}

fn get_string<'a>(root: &'a Value<'a>, path: &str) -> Option<&'a str> {
    get_value(root, path)?.get_ref().as_str()
}

fn is_true(root: &Value<'_>, key: &str) -> bool {
    root.get_ref().get(key).and_then(|value| value.get_ref().as_bool()) == Some(true)
}

/// Returns the elements of the array `value`, or `value` itself.
fn list_elements<'a>(value: impl Into<Option<&'a Value<'a>>>) -> &'a [Value<'a>] {
    value.into().map_or_default(|value| {
        value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| &array[..])
    })
}

fn iter_strings<'a>(root: &'a Value<'a>, path: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    list_elements(get_value(root, path)).iter().filter_map(|value| value.get_ref().as_str())
}

fn iter_entries<'a>(
    root: &'a Value<'a>,
    path: &str,
) -> impl Iterator<Item = (&'a str, &'a Value<'a>)> + use<'a> {
    let table = get_value(root, path).and_then(|value| value.get_ref().as_table());
    table.into_iter().flatten().map(|(key, value)| (&**key.get_ref(), value))
}

struct Parser<'a> {
    file: &'a SourceFile,
    root: &'a Value<'a>,
    project: Pyproject,
}

impl Pyproject {
    pub fn parse_file(file: &SourceFile) -> Result<Self, ReadError> {
        let table = DeTable::parse(&file.text).map_err(|error| file.convert_toml_error(&error))?;
        let root = &Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        let mut parser = Parser { file, root, project: Self::default() };
        parser.read_standard_tables()?;
        parser.read_uv_tables()?;
        parser.read_poetry_tables();
        Ok(parser.project)
    }

    /// Whether `selection` names a section that cannot be installed with the section `name`.
    pub fn has_conflict(&self, name: &str, selection: &OptionSelection) -> bool {
        let mut sets = self.conflicts.iter().filter(|set| set.iter().any(|member| member == name));
        sets.any(|set| set.iter().any(|other| other != name && selection.has_name(other)))
    }

    /// Finds the source of the package `name`. The extras of `environment` are the selected sections.
    pub fn find_source(
        &self,
        name: &str,
        environment: MarkerEnvironment<'_>,
    ) -> Option<&SourceTarget> {
        let rule = self.source_rules.iter().find(|rule| {
            rule.package == name
                && rule.section.iter().all(|section| environment.extras.contains(section))
                && environment.evaluate_marker(&rule.marker) == Ok(true)
        });
        rule.map(|rule| &rule.target)
    }

    /// Applies the project's indexes to the requirements of `step`, unless it has its own index.
    pub fn apply_indexes(&self, step: &mut InstallStep, environment: MarkerEnvironment<'_>) {
        if step.default_source != Source::Pypi {
            return;
        }
        step.default_source = self.default_source.clone();
        for spec in &mut step.specs {
            if let Some(SourceTarget::Index(source)) = self.find_source(&spec.name, environment) {
                spec.source = source.clone();
            }
        }
    }
}

impl<'a> Parser<'a> {
    fn create_declaration(&self, value: &Value<'_>) -> Result<Declaration, ReadError> {
        let offset = value.span().start;
        let text = (value.get_ref().as_str())
            .ok_or_else(|| self.file.create_error(offset, "it is damaged: expected a string"))?;
        Ok(Declaration::new(self.file.locate_offset(offset), text, Syntax::Pyproject))
    }

    fn add_section(&mut self, kind: SectionKind, name: &str, items: Vec<Item>) {
        self.project.sections.push(Section { kind, name: normalize_name(name), items });
    }

    fn add_requirement_list(
        &mut self,
        kind: SectionKind,
        name: &str,
        list: Option<&'a Value<'a>>,
    ) -> Result<(), ReadError> {
        let items =
            list_elements(list).iter().map(|value| match get_string(value, "include-group") {
                Some(group) => Ok(Item::IncludedGroup(normalize_name(group))),
                None => self.create_declaration(value).map(Item::Requirement),
            });
        let items = items.collect::<Result<_, _>>()?;
        if list.is_some() {
            self.add_section(kind, name, items);
        }
        Ok(())
    }

    fn read_standard_tables(&mut self) -> Result<(), ReadError> {
        let root = self.root;
        let name = get_string(root, "project.name").or(get_string(root, "tool.poetry.name"));
        self.project.name = name.map_or_default(normalize_name);
        self.project.requires_python =
            get_string(root, "project.requires-python").map(str::to_owned);
        self.add_requirement_list(SectionKind::Main, "", get_value(root, "project.dependencies"))?;
        for (name, list) in iter_entries(root, "project.optional-dependencies") {
            self.add_requirement_list(SectionKind::Extra, name, Some(list))?;
        }
        let default_groups = get_value(root, "tool.uv.default-groups");
        for (name, list) in iter_entries(root, "dependency-groups") {
            let is_default = default_groups.map_or(name == "dev", |groups| {
                groups.get_ref().as_str() == Some("all")
                    || iter_strings(root, "tool.uv.default-groups")
                        .any(|group| normalize_name(group) == normalize_name(name))
            });
            self.add_requirement_list(SectionKind::Group { is_default }, name, Some(list))?;
        }

        let list_files = |value, path| {
            Vec::from_iter(iter_strings(value, path).map(|path| Item::File(path.to_owned())))
        };
        let mut files = list_files(root, "tool.setuptools.dynamic.dependencies.file");
        files.extend(list_files(root, "tool.hatch.metadata.hooks.requirements_txt.files"));
        let is_dynamic = get_value(root, "project").is_none()
            || iter_strings(root, "project.dynamic").any(|key| key == "dependencies");
        self.project.has_dynamic_dependencies =
            is_dynamic && files.is_empty() && get_value(root, "tool.poetry").is_none();
        self.add_section(SectionKind::Main, "", files);
        for (name, table) in iter_entries(root, "tool.setuptools.dynamic.optional-dependencies") {
            self.add_section(SectionKind::Extra, name, list_files(table, "file"));
        }
        Ok(())
    }

    fn classify_index(&self, url: &Value<'_>) -> Source {
        let text = url.get_ref().as_str().unwrap_or_default();
        Source::from_index_url(text, self.create_declaration(url).ok())
    }

    /// Returns the source of the entry of the array `path` that has the name `name`.
    fn find_named_index(&self, path: &str, name: &str) -> Source {
        let mut indexes = list_elements(get_value(self.root, path)).iter();
        let index = indexes.find(|index| get_string(index, "name") == Some(name));
        index
            .and_then(|index| get_value(index, "url"))
            .map_or_default(|url| self.classify_index(url))
    }

    /// Returns the target of a `url`, `git` or `path` key of `table`.
    fn find_direct_target(&self, table: &Value<'_>) -> Option<SourceTarget> {
        let value = ["url", "git", "path"].iter().find_map(|key| table.get_ref().get(*key))?;
        let declaration = self.create_declaration(value).ok()?;
        let url = declaration.text.clone();
        Some(
            match url.contains("://")
                || url.contains('@')
                || url.ends_with(".whl")
                || url.ends_with(".gz")
            {
                true => SourceTarget::Direct(parse_url(&url, declaration).into()),
                false => SourceTarget::Directory(url),
            },
        )
    }

    fn read_uv_tables(&mut self) -> Result<(), ReadError> {
        let root = self.root;
        let legacy_group = get_value(root, "tool.uv.dev-dependencies");
        self.add_requirement_list(SectionKind::Group { is_default: true }, "dev", legacy_group)?;
        let list_declarations = |path| {
            // A table is an override for the dependencies of one package.
            list_elements(get_value(root, path))
                .iter()
                .filter(|value| !value.get_ref().is_table())
                .map(|value| self.create_declaration(value))
                .collect::<Result<Vec<_>, _>>()
        };
        (self.project.constraints, self.project.overrides) = (
            list_declarations("tool.uv.constraint-dependencies")?,
            list_declarations("tool.uv.override-dependencies")?,
        );

        let get_section =
            |entry| get_string(entry, "extra").or(get_string(entry, "group")).map(normalize_name);
        let conflicts = list_elements(get_value(root, "tool.uv.conflicts")).iter();
        self.project.conflicts = conflicts
            .map(|set| list_elements(set).iter().filter_map(get_section).collect())
            .collect();

        let indexes = list_elements(get_value(root, "tool.uv.index"))
            .iter()
            .filter(|index| !is_true(index, "explicit"));
        let poetry_indexes =
            list_elements(get_value(root, "tool.poetry.source")).iter().filter(|index| {
                get_string(index, "priority").map_or(!is_true(index, "secondary"), |priority| {
                    matches!(priority, "default" | "primary")
                })
            });
        let urls = (indexes.chain(poetry_indexes).filter_map(|index| get_value(index, "url")))
            .chain(list_elements(get_value(root, "tool.uv.extra-index-url")))
            .chain(get_value(root, "tool.uv.index-url"));
        let mut sources = urls.map(|url| self.classify_index(url));
        self.project.default_source =
            sources.find(|source| *source != Source::Pypi).unwrap_or_default();

        for (name, entries) in iter_entries(root, "tool.uv.sources") {
            for entry in list_elements(entries) {
                let index = get_string(entry, "index")
                    .map(|index| self.find_named_index("tool.uv.index", index));
                let Some(target) =
                    index.map(SourceTarget::Index).or_else(|| self.find_direct_target(entry))
                else {
                    continue;
                };
                self.project.source_rules.push(SourceRule {
                    package: normalize_name(name),
                    marker: get_string(entry, "marker").map_or_default(str::to_owned),
                    section: get_section(entry),
                    target,
                });
            }
        }
        Ok(())
    }

    fn read_poetry_tables(&mut self) {
        let root = self.root;
        let python =
            get_string(root, "tool.poetry.dependencies.python").and_then(convert_poetry_version);
        self.project.requires_python =
            self.project.requires_python.take().or(python.map(|python| python.to_string()));
        // Beside `project.dependencies`, Poetry's table only adds sources to them.
        let has_standard_table = get_value(root, "project.dependencies").is_some();
        let items =
            self.read_poetry_dependencies(root, "tool.poetry.dependencies", &|_, is_optional| {
                !is_optional
            });
        self.add_section(
            SectionKind::Main,
            "",
            if has_standard_table { Vec::new() } else { items },
        );
        for (name, packages) in iter_entries(root, "tool.poetry.extras") {
            let packages =
                list_elements(packages).iter().filter_map(|package| package.get_ref().as_str());
            let packages = Vec::from_iter(packages.map(normalize_name));
            let is_included =
                |package: &String, is_optional| is_optional && packages.contains(package);
            let items =
                self.read_poetry_dependencies(root, "tool.poetry.dependencies", &is_included);
            self.add_section(SectionKind::Extra, name, items);
        }
        let legacy_items =
            self.read_poetry_dependencies(root, "tool.poetry.dev-dependencies", &|_, _| true);
        if !legacy_items.is_empty() {
            self.add_section(SectionKind::Group { is_default: true }, "dev", legacy_items);
        }
        for (name, group) in iter_entries(root, "tool.poetry.group") {
            let items = self.read_poetry_dependencies(group, "dependencies", &|_, _| true);
            self.add_section(
                SectionKind::Group { is_default: !is_true(group, "optional") },
                name,
                items,
            );
        }
    }

    /// Reads the table `path` of `parent`. `is_included` takes a name and its `optional` flag.
    fn read_poetry_dependencies(
        &mut self,
        parent: &'a Value<'a>,
        path: &str,
        is_included: &dyn Fn(&String, bool) -> bool,
    ) -> Vec<Item> {
        let mut items = Vec::new();
        for (name, entry) in iter_entries(parent, path).flat_map(|(name, entries)| {
            list_elements(entries).iter().map(move |entry| (name, entry))
        }) {
            let version = get_value(entry, "version").unwrap_or(entry);
            let text = self.file.get_unquoted_text(version.span());
            let location = self.file.locate_offset(version.span().start);
            let mut spec = PackageSpec::new(name, Declaration::new(location, text, Syntax::Poetry));
            spec.specifiers = version
                .get_ref()
                .as_str()
                .and_then(convert_poetry_version)
                .unwrap_or(spec.specifiers);
            spec.extras = iter_strings(entry, "extras").map(normalize_name).collect();

            let python = get_string(entry, "python").and_then(convert_poetry_version);
            let mut clauses =
                Vec::from_iter(python.iter().flat_map(|python| python.iter()).map(|specifier| {
                    let wildcard = if specifier.operator().is_star() { ".*" } else { "" };
                    format!(
                        "python_full_version {} '{}{wildcard}'",
                        specifier.operator(),
                        specifier.version()
                    )
                }));
            clauses.extend(
                get_string(entry, "platform")
                    .map(|platform| format!("sys_platform == '{platform}'")),
            );
            clauses.extend(get_string(entry, "markers").map(|markers| format!("({markers})")));
            let marker = clauses.join(" and ");

            let index = get_string(entry, "source")
                .map(|index| self.find_named_index("tool.poetry.source", index));
            if let Some(target) =
                index.map(SourceTarget::Index).or_else(|| self.find_direct_target(entry))
            {
                let (package, marker) = (spec.name.clone(), marker.clone());
                self.project.source_rules.push(SourceRule {
                    package,
                    marker,
                    section: None,
                    target,
                });
            }
            if is_included(&spec.name, is_true(entry, "optional")) {
                items.push(Item::Poetry(Box::new(spec), marker));
            }
        }
        items
    }
}

/// Converts Poetry's `constraint` to PEP 440. Of several alternatives, it takes the last.
pub fn convert_poetry_version(constraint: &str) -> Option<VersionSpecifiers> {
    let convert_clause = |clause: &str| {
        let number = clause.trim_start_matches(['^', '~', ' ']);
        if number == "*" {
            return Some(">=0".to_owned());
        } else if !number.starts_with(|first: char| first.is_ascii_digit()) {
            return Some(clause.to_owned());
        } else if number == clause {
            return Some(format!("=={number}"));
        }
        let version = number.parse::<uv_pep440::Version>().ok()?.without_local();
        let mut parts = version.release().to_vec();
        let last_index = parts.len() - 1;
        let index = match clause.starts_with('^') {
            true => parts.iter().position(|&part| part != 0).unwrap_or(last_index),
            false => last_index.min(1),
        };
        parts.truncate(index + 1);
        parts[index] = parts[index].saturating_add(1);
        Some(format!(">={version},<{}", uv_pep440::Version::new(parts)))
    };
    let alternative = constraint.rsplit('|').next()?.replace(" <", ",<").replace(" !", ",!");
    let clauses = alternative.split(',').map(str::trim).filter(|clause| !clause.is_empty());
    clauses.map(convert_clause).collect::<Option<Vec<_>>>()?.join(",").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converts_poetry_constraints() {
        for (constraint, expected) in [
            ("^2.1.0+cu118", ">=2.1.0, <3"),
            ("^0.20.1", ">=0.20.1, <0.21"),
            ("~2.4.1", ">=2.4.1, <2.5"),
            ("~=2.4", "~=2.4"),
            ("2.4.*", "==2.4.*"),
            (">=2.1 <2.4", ">=2.1, <2.4"),
            ("1.13.1 || 2.0.1", "==2.0.1"),
        ] {
            assert_eq!(convert_poetry_version(constraint).unwrap().to_string(), expected);
        }
    }
}
