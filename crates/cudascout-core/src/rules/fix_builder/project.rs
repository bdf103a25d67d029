//! Builds the fixes that change the manifest of a uv, Poetry or pixi project, so that the next
//! synchronization keeps them.

use std::collections::{BTreeMap, BTreeSet};

use super::{FixBuilder, WheelChange};
use crate::{
    diagnostic::{Action, Fix, PackageChange, PackageManager, PackageOperation, ProjectIndex},
    inventory::{DependencySection, ProjectTool, PythonProject, parse_requirement_name},
};

/// Creates a call of the tool of `project`.
pub(super) fn run_project_tool(
    project: &PythonProject,
    operation: PackageOperation,
    packages: Vec<String>,
    options: Vec<String>,
) -> PackageChange {
    let directory =
        (!project.is_current).then(|| project.manifest.get_parent_or_root().to_string());
    let manager = PackageManager::Project { tool: project.tool, directory };
    PackageChange { manager, operation, packages, options }
}

impl FixBuilder<'_> {
    /// Records `change` in the manifest of `project` and resolves it, and only then changes the
    /// environment.
    pub(super) fn change_project(self, project: &PythonProject, change: &WheelChange) -> Fix {
        let editor = ProjectEditor { project, change };
        let additions = editor.create_additions();
        let requested = BTreeSet::from_iter(
            change.requirements.iter().map(|requirement| parse_requirement_name(requirement)),
        );
        // Adding a declared package would keep its extras, its source and, without a specifier, its
        // version.
        let (replaced, removed): (BTreeSet<_>, BTreeSet<_>) =
            (change.removals.iter().chain(&change.upgrades))
                .map(|name| parse_requirement_name(name))
                .partition(|name| requested.contains(name));
        let [replaced, removed] = [replaced, removed].map(|names| editor.create_removals(&names));
        let upgrade_options = Vec::from_iter(
            (change.upgrades.iter().filter(|_| project.tool == ProjectTool::Uv))
                .flat_map(|name| ["--upgrade-package".to_owned(), name.clone()]),
        );
        if let [addition] = &additions[..]
            && change.removals.is_empty()
            && change.index.is_none()
            && replaced.is_empty()
        {
            let options = [addition.options.clone(), upgrade_options].concat();
            return PackageChange { options, ..addition.clone() }.into();
        }
        let defer = |mut step: PackageChange| {
            let option = match project.tool {
                ProjectTool::Uv => "--frozen",
                ProjectTool::Poetry => "--lock",
                ProjectTool::Pixi => "--no-install",
            };
            step.options.insert(0, option.to_owned());
            Fix::from(step)
        };
        let mut steps = Vec::from_iter(replaced.into_iter().map(defer));
        steps.extend(editor.create_index_step());
        steps.extend(additions.into_iter().chain(removed).map(defer));
        if project.tool == ProjectTool::Uv {
            steps.push(editor.run_tool(PackageOperation::Resolve, [], upgrade_options).into());
        }
        // The packages that share files with the new ones must be uninstalled first.
        if project.tool != ProjectTool::Pixi && !change.removals.is_empty() {
            steps.push(self.run_pip(PackageOperation::Uninstall, &change.removals, &[]));
        }
        steps.push(self.synchronize_project(&editor, &requested).into());
        steps.into_iter().collect()
    }

    /// Restores the locked versions, if the environment's project declares the package `name`.
    pub fn restore_locked_versions(self, name: &str) -> Option<Fix> {
        let project = self.get_python()?.project.as_ref()?;
        let editor = ProjectEditor { project, change: &WheelChange::default() };
        (project.dependencies.iter().any(|dependency| dependency.name == name))
            .then(|| self.synchronize_project(&editor, &BTreeSet::from([name.to_owned()])).into())
    }

    /// Installs the lock file, with the sections that declare one of `requested`.
    fn synchronize_project(
        self,
        editor: &ProjectEditor<'_>,
        requested: &BTreeSet<String>,
    ) -> PackageChange {
        let tool = editor.project.tool;
        if tool == ProjectTool::Pixi {
            let operation = match editor.change.removals.is_empty() {
                true => PackageOperation::Synchronize,
                false => PackageOperation::Reinstall,
            };
            return editor.run_tool(operation, [], self.get_pixi_environment_options());
        }
        let sections = BTreeSet::from_iter(requested.iter().map(|name| editor.find_section(name)));
        let options = sections.into_iter().flat_map(|section| match (section, tool) {
            (DependencySection::Main, _) => Vec::new(),
            (DependencySection::Group(name), ProjectTool::Uv) => vec!["--group".to_owned(), name],
            (DependencySection::Group(name), _) => vec!["--with".to_owned(), name],
            (DependencySection::Extra(name), ProjectTool::Uv) => vec!["--extra".to_owned(), name],
            (DependencySection::Extra(name), _) => vec!["--extras".to_owned(), name],
        });
        editor.run_tool(PackageOperation::Synchronize, [], options.collect())
    }

    /// Returns the options that select the examined pixi environment.
    pub(super) fn get_pixi_environment_options(self) -> Vec<String> {
        match self.get_python().map(|python| python.prefix.get_file_name()) {
            None | Some("default") => Vec::new(),
            Some(name) => vec!["--environment".to_owned(), name.to_owned()],
        }
    }
}

struct ProjectEditor<'a> {
    project: &'a PythonProject,
    change: &'a WheelChange,
}

impl ProjectEditor<'_> {
    fn run_tool(
        &self,
        operation: PackageOperation,
        packages: impl IntoIterator<Item = String>,
        options: Vec<String>,
    ) -> PackageChange {
        run_project_tool(self.project, operation, packages.into_iter().collect(), options)
    }

    /// Finds the section that declares the distribution `name`, by default the main one.
    fn find_section(&self, name: &str) -> DependencySection {
        let mut dependencies = self.project.dependencies.iter();
        (dependencies.find(|dependency| dependency.name == name))
            .map_or_default(|dependency| dependency.section.clone())
    }

    fn format_section_options(
        &self,
        section: &DependencySection,
        operation: PackageOperation,
    ) -> Vec<String> {
        let options = match (self.project.tool, section) {
            (ProjectTool::Pixi, DependencySection::Main) => vec!["--pypi"],
            (_, DependencySection::Main) => Vec::new(),
            (
                ProjectTool::Pixi,
                DependencySection::Group(name) | DependencySection::Extra(name),
            ) => {
                vec!["--pypi", "--feature", name]
            }
            (_, DependencySection::Group(name)) => vec!["--group", name],
            (ProjectTool::Poetry, _) if operation == PackageOperation::Uninstall => Vec::new(),
            (_, DependencySection::Extra(name)) => vec!["--optional", name],
        };
        options.into_iter().map(str::to_owned).collect()
    }

    /// Creates one call for each section and source of the requirements.
    fn create_additions(&self) -> Vec<PackageChange> {
        let tool = self.project.tool;
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for requirement in &self.change.requirements {
            let name = parse_requirement_name(requirement);
            let source = match self.change.find_index(requirement) {
                // The step that sets the index declares it.
                Some(_) if tool == ProjectTool::Pixi => continue,
                index => index.filter(|_| tool == ProjectTool::Poetry).map(|index| &index.name),
            };
            // Without a specifier, Poetry considers only the newest version.
            let is_unbounded =
                tool == ProjectTool::Poetry && !requirement.contains(['=', '<', '>']);
            let requirement = format!("{requirement}{}", if is_unbounded { ">=0" } else { "" });
            let key = (source.is_none(), source, self.find_section(&name));
            groups.entry(key).or_default().push(requirement);
        }
        let create_addition = |((_, source, section), requirements)| {
            let mut options = self.format_section_options(&section, PackageOperation::Install);
            options.extend(
                Option::into_iter(source)
                    .flat_map(|name: &String| ["--source".to_owned(), name.clone()]),
            );
            let python =
                self.change.python_specifier.iter().filter(|_| tool == ProjectTool::Poetry);
            options.extend(python.flat_map(|specifier| ["--python".to_owned(), specifier.clone()]));
            self.run_tool(PackageOperation::Install, requirements, options)
        };
        groups.into_iter().map(create_addition).collect()
    }

    /// Creates one call for each section that is the first to declare one of `names`.
    fn create_removals(&self, names: &BTreeSet<String>) -> Vec<PackageChange> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for name in names {
            if self.project.dependencies.iter().any(|dependency| dependency.name == *name) {
                groups.entry(self.find_section(name)).or_default().push(name.clone());
            }
        }
        let create_removal = |(section, names)| {
            let options = self.format_section_options(&section, PackageOperation::Uninstall);
            self.run_tool(PackageOperation::Uninstall, names, options)
        };
        groups.into_iter().map(create_removal).collect()
    }

    fn create_index_step(&self) -> Option<Fix> {
        let index = self.change.index.as_ref()?;
        let requirements = self.change.requirements.iter();
        let project_index = ProjectIndex {
            tool: self.project.tool,
            manifest: self.project.manifest.to_string(),
            name: index.name.clone(),
            url: index.url.clone(),
            requirements: (requirements.filter(|item| self.change.find_index(item).is_some()))
                .cloned()
                .collect(),
        };
        Some(Action::SetProjectIndex(project_index).into())
    }
}
