//! Finds the lock files, manifests and package lists among the inputs, and checks them.

use std::{
    collections::{BTreeSet, HashSet},
    io,
};

use anyhow::{Result, bail};
use cudascout_core::{
    Certainty, Code, Diagnostic, Version,
    diagnostic::{SourceLocation, Subject},
    discover::python::{find_enclosing_environment, is_environment},
    host::{Host, Platform},
    request::RuntimeTarget,
    text::format_list,
};
use cudascout_python::project::{
    self, FileFormat, PackageReport, ProjectPath, ReadContext, ReadError, SourceFile,
};

use crate::{
    content::{Content, classify_content, read_head},
    dockerfile::{
        BuildOptions, check_compose_file, check_dockerfile, is_compose_name, is_dockerfile_name,
        is_dockerfile_text,
    },
    input::Location,
};

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";

const MAX_DIRECTORY_DEPTH: usize = 4;

/// Directories whose requirements are not those of the project that contains them.
#[rustfmt::skip]
const SKIPPED_DIRECTORIES: [&str; 26] = [
    "3rdparty", "__pycache__", "benchmark", "benchmarks", "build", "demo", "demos", "dist",
    "dist-packages", "doc", "docs", "example", "examples", "extern", "external", "node_modules",
    "samples", "site-packages", "target", "test", "tests", "third-party", "third_party", "thirdparty",
    "tutorials", "vendor",
];

/// Files that declare dependencies in a format that is not read.
const UNREAD_LOCK_FILES: [&str; 3] = ["pdm.lock", "Pipfile.lock", "conda-lock.yml"];
const UNREAD_MANIFESTS: [&str; 4] = ["pixi.toml", "Pipfile", "setup.py", "setup.cfg"];

/// How the Python packages of a project are installed.
#[derive(Clone, Debug, Default)]
pub struct ProjectOptions {
    /// The names of extras, dependency groups, workspace members or pixi environments.
    pub extras: Vec<String>,
    pub python: Option<Version>,
    /// `None` is the platform of the target machine.
    pub platform: Option<Platform>,
}

/// The result for one way to install a project file.
#[derive(Debug)]
pub struct ProjectReport {
    pub display_path: String,
    /// The name of the file format.
    pub format: &'static str,
    /// The extra, group, member or environment that is installed in addition.
    pub extra: Option<String>,
    pub report: PackageReport,
}

/// The results for all project files.
#[derive(Debug, Default)]
pub struct ProjectResults {
    pub reports: Vec<ProjectReport>,
    pub diagnostics: Vec<Diagnostic>,
    /// The files that were refused.
    pub errors: Vec<ReadError>,
}

/// Whether `location` is a project file, by its name or else by its content. A missing file counts.
pub(crate) fn is_project_file(location: &Location<'_>) -> bool {
    let Location { host, path, display_path, .. } = location;
    let has_project_text = || {
        let head = read_head(display_path, &mut host.open_file(path).ok()?).ok()?;
        let is_text = classify_content(display_path, &head) == Content::Other;
        let file =
            is_text.then(|| SourceFile::read_file(host, &to_project_path(location)).ok())??;
        (is_dockerfile_text(&file.text) || FileFormat::from_text(&file.text).is_some())
            .then_some(())
    };
    display_path == STANDARD_INPUT
        || (!host.is_dir(path)
            && (find_format(&to_project_path(location)).is_some()
                || is_container_file_name(path.get_file_name())
                || has_project_text().is_some()))
}

fn is_container_file_name(name: &str) -> bool {
    is_dockerfile_name(name) || is_compose_name(name)
}

fn to_project_path(location: &Location<'_>) -> ProjectPath {
    ProjectPath { path: location.path.clone(), display_path: location.display_path.clone() }
}

fn find_format(file: &ProjectPath) -> Option<FileFormat> {
    let name = file.path.get_file_name();
    let is_in_requirements = file.path.get_parent_or_root().has_file_name("requirements")
        && name.ends_with(".txt")
        && !name.contains("constraint");
    FileFormat::from_file_name(name).or(is_in_requirements.then_some(FileFormat::Requirements))
}

/// Whether a file of `format` is superseded by the `lock` file in the same directory.
fn is_outranked(format: FileFormat, lock: FileFormat) -> bool {
    match format {
        FileFormat::Pyproject => lock.is_lock_file(),
        FileFormat::CondaEnvironment => lock == FileFormat::PixiLock,
        _ => false,
    }
}

pub(crate) struct ProjectChecker<'a> {
    options: &'a ProjectOptions,
    platform: Platform,
    targets: &'a [RuntimeTarget],
    /// The variables of the examined machine.
    get_variable: &'a dyn Fn(&str) -> Option<String>,
    available_extras: BTreeSet<String>,
    results: ProjectResults,
}

impl<'a> ProjectChecker<'a> {
    /// `platform` applies unless `options` specify one.
    pub fn new(
        options: &'a ProjectOptions,
        platform: Platform,
        targets: &'a [RuntimeTarget],
        get_variable: &'a dyn Fn(&str) -> Option<String>,
    ) -> Self {
        let platform = options.platform.unwrap_or(platform);
        Self {
            options,
            platform,
            targets,
            get_variable,
            available_extras: BTreeSet::new(),
            results: ProjectResults::default(),
        }
    }

    /// Returns the results. Fails if no file has one of the requested extras.
    pub fn finish_checks(mut self) -> Result<ProjectResults> {
        let is_available = |name: &&String| {
            self.available_extras.contains(&name.to_ascii_lowercase().replace(['_', '.'], "-"))
        };
        if let Some(name) = self
            .options
            .extras
            .iter()
            .find(|name| !is_available(name))
            .filter(|_| self.results.errors.is_empty())
        {
            match self.available_extras.is_empty() {
                true => bail!(
                    "--extra {name}: no input has an optional extra, group, member or environment"
                ),
                false => bail!(
                    "--extra {name}: no input has it; the names are {}",
                    format_list(&self.available_extras)
                ),
            }
        }
        let ProjectResults { reports, diagnostics, errors } = &mut self.results;
        diagnostics.extend(errors.iter().map(|ReadError { location, cause }| {
            project::report_unchecked_input(&location.path, Some(location), cause)
        }));
        diagnostics.extend(
            reports.iter_mut().flat_map(|project| std::mem::take(&mut project.report.diagnostics)),
        );
        // A Dockerfile installs the same requirements files that are checked directly.
        let mut seen = HashSet::new();
        diagnostics.retain(|diagnostic| {
            seen.insert((
                diagnostic.message.clone(),
                diagnostic.location.clone(),
                diagnostic.certainty as u8,
            ))
        });
        Ok(self.results)
    }

    /// Checks the project file at `location`, or the project files in that directory.
    pub fn check_location(&mut self, location: &Location<'_>) {
        let (host, path) = (location.host, &to_project_path(location));
        if location.display_path != STANDARD_INPUT && host.is_dir(&path.path) {
            // The requirements files of installed packages say nothing about their environment.
            let is_installed = path
                .path
                .ancestors()
                .any(|ancestor| ancestor.get_file_name().ends_with("-packages"))
                || find_enclosing_environment(host, &path.path)
                    .is_some_and(|environment| environment == path.path);
            if !is_installed {
                self.check_directory(host, path, 0, false);
            }
            return;
        }
        // A hook passes a changed manifest by name.
        let find_lock = |format| {
            let locks = list_project_files(host, &path.get_parent()).into_iter();
            locks
                .filter(|(lock, _)| is_outranked(format, *lock))
                .map(|(_, lock_path)| lock_path)
                .next()
        };
        let path = &find_format(path).and_then(find_lock).unwrap_or_else(|| path.clone());
        match self.check_file(host, path, &path.get_parent()) {
            Ok(reports) => self.add_reports(reports),
            Err(error) => self.results.errors.push(error),
        }
    }

    fn add_reports(&mut self, mut reports: Vec<ProjectReport>) {
        reports.retain(|new| {
            self.results.reports.iter().all(|old| old.display_path != new.display_path)
        });
        self.results.reports.extend(reports);
    }

    /// Checks the file `path`, whose relative requirements are resolved in `directory`.
    fn check_file(
        &mut self,
        host: &Host,
        path: &ProjectPath,
        directory: &ProjectPath,
    ) -> Result<Vec<ProjectReport>, ReadError> {
        let file = match path.display_path == STANDARD_INPUT {
            true => SourceFile::from_reader(
                io::stdin().lock(),
                &ProjectPath { display_path: "<stdin>".to_owned(), ..path.clone() },
            )?,
            false => SourceFile::read_file(host, path)?,
        };
        let options = &BuildOptions { cpu: self.platform.cpu, ..BuildOptions::default() };
        let create_report = |format, report| ProjectReport {
            display_path: file.path.display_path.clone(),
            format,
            extra: None,
            report,
        };
        if is_compose_name(path.path.get_file_name()) {
            let reports = check_compose_file(host, &file, options, self.targets)?;
            return Ok(reports
                .into_iter()
                .map(|report| create_report("Compose file", report))
                .collect());
        } else if is_dockerfile_name(path.path.get_file_name())
            || (find_format(path).is_none() && is_dockerfile_text(&file.text))
        {
            let report = check_dockerfile(host, &file, options, self.targets)?;
            return Ok(vec![create_report("Dockerfile", report)]);
        }
        let format = find_format(path).or_else(|| FileFormat::from_text(&file.text)).ok_or_else(|| ReadError {
            location: SourceLocation::for_file(&file.path.display_path),
            cause: "it is not a lock file, a manifest, a Dockerfile, or the output of pip list, pip freeze or collect_env".to_owned(),
        })?;
        let context = ReadContext {
            host,
            platform: self.platform,
            python: self.options.python.as_ref(),
            locate_path: &|text| Some(directory.join(text)),
            get_variable: self.get_variable,
        };
        let result =
            project::check_file(&file, format, &self.options.extras, context, self.targets)?;
        self.available_extras.extend(result.available_extras);
        Ok(Vec::from_iter(result.variants.into_iter().map(|variant| ProjectReport {
            display_path: file.path.display_path.clone(),
            format: format.get_name(),
            extra: variant.extra,
            report: variant.report,
        })))
    }

    /// Checks the files in `directory`, which is `depth` levels below an input, and its
    /// subdirectories. `has_outer_lock` is whether an enclosing directory has a lock file.
    fn check_directory(
        &mut self,
        host: &Host,
        directory: &ProjectPath,
        depth: usize,
        has_outer_lock: bool,
    ) {
        let files = list_project_files(host, directory);
        let has_lock = files.iter().any(|(format, _)| format.is_lock_file());
        let base = if directory.path.has_file_name("requirements") {
            directory.get_parent()
        } else {
            directory.clone()
        };
        let mut reports = Vec::new();
        for (format, path) in &files {
            // The lock file of a workspace covers its members.
            if files.iter().any(|(lock, _)| is_outranked(*format, *lock))
                || (*format == FileFormat::Pyproject && has_outer_lock)
            {
                continue;
            }
            match self.check_file(host, path, &base) {
                Ok(file_reports) => {
                    reports.extend(file_reports.into_iter().map(|report| (*format, report)))
                }
                Err(error) if depth == 0 => self.results.errors.push(error),
                Err(ReadError { location, cause }) => {
                    self.results.diagnostics.push(project::report_unchecked_input(
                        &location.path,
                        Some(&location),
                        cause,
                    ));
                }
            }
        }
        let has_unread_lock = self.report_unread_files(host, directory, &reports);
        let dockerfile_reports = self.check_dockerfiles(host, directory);
        // A base image or an install command may pin what a requirements file leaves open.
        let has_image_pins =
            (dockerfile_reports.iter().filter(|project| project.format == "Dockerfile"))
                .flat_map(|project| &project.report.packages)
                .any(|package| package.version.is_some() && !package.is_assumed);
        rank_reports(&mut reports, has_unread_lock || has_image_pins);
        let reports = reports.into_iter().map(|(_, report)| report).chain(dockerfile_reports);
        self.add_reports(
            reports
                .filter(|project| {
                    depth == 0
                        || !project.report.packages.is_empty()
                        || !project.report.diagnostics.is_empty()
                })
                .collect(),
        );

        let mut names = Vec::from_iter(
            host.list_directory(&directory.path).unwrap_or_default().iter().cloned(),
        );
        names.retain(|name| {
            depth < MAX_DIRECTORY_DEPTH
                && !name.contains('.')
                && !SKIPPED_DIRECTORIES.contains(&name.as_str())
        });
        names.sort();
        for subdirectory in names.iter().map(|name| directory.join(name)) {
            let path = &subdirectory.path;
            if host.is_dir(path)
                && !host.is_symlink(path)
                && !is_environment(host, path)
                && !host.exists(&path.join(".git"))
            {
                self.check_directory(host, &subdirectory, depth + 1, has_outer_lock || has_lock);
            }
        }
    }

    /// Checks the Dockerfiles and Compose files in `directory`. One that is not valid may be a
    /// template, so it is only reported as unchecked.
    fn check_dockerfiles(&mut self, host: &Host, directory: &ProjectPath) -> Vec<ProjectReport> {
        let listing = host.list_directory(&directory.path).unwrap_or_default();
        let names = BTreeSet::from_iter(listing.iter().filter(|name| is_container_file_name(name)));
        let mut reports = Vec::new();
        for path in
            names.iter().map(|name| directory.join(name)).filter(|file| host.is_file(&file.path))
        {
            match self.check_file(host, &path, directory) {
                Ok(file_reports) => reports.extend(file_reports),
                Err(ReadError { location, cause }) => (self.results.diagnostics)
                    .push(project::report_unchecked_input(&location.path, Some(&location), cause)),
            }
        }
        // An image without any CUDA is a project's variant for the CPU.
        for ProjectReport { report, .. } in &mut reports {
            let has_cuda = report.packages.iter().any(|package| package.cuda.is_some());
            (report.diagnostics.iter_mut())
                .filter(|diagnostic| !has_cuda && diagnostic.rule.code == Code::FrameworkCpuOnly)
                .for_each(|diagnostic| diagnostic.certainty = Certainty::Possible);
        }
        reports
    }

    /// Reports the files in `directory` that mention a GPU package, have a format that is not read
    /// and are not superseded by `reports`. Returns whether one is a lock file.
    fn report_unread_files(
        &mut self,
        host: &Host,
        directory: &ProjectPath,
        reports: &[(FileFormat, ProjectReport)],
    ) -> bool {
        let listing = host.list_directory(&directory.path).unwrap_or_default();
        let has_lock = reports.iter().any(|(format, _)| format.is_lock_file());
        let has_packages = reports.iter().any(|(_, project)| {
            !project.report.packages.is_empty() || !project.report.diagnostics.is_empty()
        });
        let mut names =
            UNREAD_LOCK_FILES.iter().chain(UNREAD_MANIFESTS.iter().filter(|_| !has_packages));
        let unread = names.find(|name| {
            !has_lock
                && listing.iter().any(|entry| entry == *name)
                && SourceFile::read_file(host, &directory.join(name)).is_ok_and(|file| {
                    let declares_packages =
                        !name.starts_with("setup.") || file.text.contains("install_requires");
                    declares_packages && project::mentions_gpu_package(&file.text)
                })
        });
        self.results.diagnostics.extend(unread.map(|name| {
            let location = SourceLocation::for_file(directory.join(name).display_path);
            let cause = "it mentions a GPU package, and its format is not read; export it as a requirements file";
            project::report_unchecked_input(&location, Some(&location), cause)
        }));
        unread.is_some_and(|name| UNREAD_LOCK_FILES.contains(name))
    }
}

/// Lists the project files in `directory`, lock files first.
fn list_project_files(host: &Host, directory: &ProjectPath) -> Vec<(FileFormat, ProjectPath)> {
    let listing = host.list_directory(&directory.path).unwrap_or_default();
    let names = listing
        .iter()
        .filter(|name| FileFormat::from_file_name(name).is_some() || name.ends_with(".txt"));
    let mut files = Vec::from_iter(
        names.map(|name| directory.join(name)).filter_map(|path| Some((find_format(&path)?, path))),
    );
    files.retain(|(_, file)| !host.is_dir(&file.path));
    files.sort_by(|left, right| (left.0, &left.1.path).cmp(&(right.0, &right.1.path)));
    files
}

/// Lowers the certainty of the diagnostics in `reports`, the files of one directory, that another
/// file supersedes: an assumed version that it locks, and a CPU build beside a CUDA build.
fn rank_reports(reports: &mut [(FileFormat, ProjectReport)], has_unread_lock: bool) {
    let (mut pinned, mut cuda_names) = (Vec::new(), Vec::new());
    for (format, project) in reports.iter() {
        let packages = project.report.packages.iter();
        let is_main_file =
            project.display_path.rsplit(['/', '\\']).next() == Some("requirements.txt");
        let pins = packages
            .clone()
            .filter(|package| !package.is_assumed && (format.is_lock_file() || is_main_file));
        pinned.extend(pins.map(|package| (package.name.clone(), project.display_path.clone())));
        cuda_names.extend(
            packages
                .filter(|package| package.cuda.is_some())
                .map(|package| package.name.trim_suffix("-gpu").to_owned()),
        );
    }
    for (_, ProjectReport { report, .. }) in reports {
        for diagnostic in &mut report.diagnostics {
            let subject = report
                .packages
                .iter()
                .find(|package| diagnostic.subject == Subject::Package(package.name.clone()));
            let Some(package) = subject else { continue };
            if let Some((_, path)) =
                pinned.iter().find(|(name, _)| package.is_assumed && *name == package.name)
            {
                diagnostic.certainty = Certainty::Possible;
                diagnostic
                    .evidence
                    .push(format!("{path} pins {}, and takes precedence", package.name));
            } else if diagnostic.rule.code == Code::FrameworkCpuOnly
                && cuda_names.contains(&package.name)
                && package.cuda.is_none()
            {
                diagnostic.certainty = Certainty::Possible;
            } else if has_unread_lock && package.is_assumed {
                diagnostic.certainty = diagnostic.certainty.max(Certainty::Likely);
            }
        }
    }
}
