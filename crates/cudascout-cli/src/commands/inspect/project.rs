//! The options for project files, and their description in the reports of `inspect`.

use clap::{Args, ValueEnum};
use cudascout_core::{
    Version,
    arch::Capability,
    diagnostic::SourceLocation,
    host::{Cpu, Os, Platform},
    inventory::BuildKind,
    rules::device_code::Verdict,
};
use cudascout_inspect::{ProjectOptions, ProjectReport};
use cudascout_python::project::CheckedPackage;
use schemars::JsonSchema;
use serde::Serialize;

use super::rows::{create_labeled_rows, format_families};
use crate::output::{BOLD, DIM, apply_style, format_table};

#[derive(Debug, Args)]
#[command(next_help_heading = "Project options")]
pub struct ProjectArguments {
    /// Install this extra, dependency group, workspace member or pixi environment [repeatable]
    #[arg(long, value_name = "NAME")]
    extra: Vec<String>,
    /// Select packages for this Python version instead of the project's
    #[arg(long, value_name = "VERSION", value_parser = parse_python_version)]
    python_version: Option<Version>,
    /// Select packages for this platform instead of the machine's
    #[arg(long, value_name = "PLATFORM", value_enum, ignore_case = true)]
    python_platform: Option<PlatformName>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum PlatformName {
    #[value(name = "linux-x86_64", alias = "linux")]
    Linux,
    #[value(name = "linux-aarch64")]
    LinuxArm,
    #[value(name = "windows-x86_64", alias = "windows")]
    Windows,
}

fn parse_python_version(text: &str) -> Result<Version, &'static str> {
    let version = text
        .trim()
        .parse::<Version>()
        .ok()
        .filter(|version| matches!(version.parts(), [3, _] | [3, _, _]));
    version.ok_or("expected a version such as 3.12")
}

impl ProjectArguments {
    pub fn to_options(&self) -> ProjectOptions {
        let platform = self.python_platform.map(|name| match name {
            PlatformName::Linux => Platform { os: Os::Linux, cpu: Some(Cpu::X86_64) },
            PlatformName::LinuxArm => Platform { os: Os::Linux, cpu: Some(Cpu::Aarch64) },
            PlatformName::Windows => Platform { os: Os::Windows, cpu: Some(Cpu::X86_64) },
        });
        ProjectOptions { extras: self.extra.clone(), python: self.python_version.clone(), platform }
    }
}

/// One way to install a lock file, a manifest or a package list.
#[derive(Debug, Serialize, JsonSchema)]
pub struct InspectedProject<'a> {
    /// The path of the file.
    path: &'a str,
    /// Its format, such as `uv.lock` or `requirements.txt`.
    format: &'a str,
    /// The extra, group, member or environment that is installed in addition.
    extra: Option<&'a str>,
    /// The Python version that packages were selected for.
    python: Option<Version>,
    /// The platform that packages were selected for.
    platform: Option<Platform>,
    /// The packages that may use the GPU.
    packages: Vec<ProjectPackage<'a>>,
    /// The compute capabilities that run the checked packages. Null if a GPU is named, or if no
    /// package is built with CUDA.
    capabilities: Option<&'a [Capability]>,
    /// The oldest driver that runs them. Null in the same cases.
    oldest_driver: Option<&'a Version>,
}

/// A GPU package that a project installs.
#[derive(Debug, Serialize, JsonSchema)]
struct ProjectPackage<'a> {
    name: &'a str,
    /// Null if it is not pinned, and the catalog cannot tell.
    version: Option<&'a str>,
    /// The device type that it is built for.
    build: BuildKind,
    /// The CUDA version that it is built with.
    cuda: Option<&'a Version>,
    /// It is not pinned, and `version` is what the catalog selects.
    assumed: bool,
    /// Whether the catalog describes its GPU code.
    checked: bool,
    /// The line that requires or locks it.
    location: Option<&'a SourceLocation>,
}

impl<'a> InspectedProject<'a> {
    pub fn new(project: &'a ProjectReport) -> Self {
        let report = &project.report;
        let packages = report.packages.iter().map(|package| ProjectPackage {
            name: &package.name,
            version: package.version.as_deref(),
            build: package.build_kind,
            cuda: package.cuda.as_ref(),
            assumed: package.is_assumed,
            checked: package.is_checked,
            location: package.location.as_ref(),
        });
        Self {
            path: &project.display_path,
            format: project.format,
            extra: project.extra.as_deref(),
            python: report.interpreter.as_ref().map(|interpreter| interpreter.version.truncated(2)),
            platform: report.interpreter.as_ref().map(|interpreter| interpreter.platform),
            packages: packages.collect(),
            capabilities: report.support.as_ref().map(|support| &support.capabilities[..]),
            oldest_driver: report.support.as_ref().and_then(|support| support.min_driver.as_ref()),
        }
    }
}

pub fn describe_project(project: &ProjectReport) -> String {
    let report = &project.report;
    let mut summary = Vec::from_iter(project.extra.iter().map(|extra| format!("--extra {extra}")));
    match report.interpreter.as_ref() {
        _ if report.packages.is_empty() => summary.push("no GPU packages".to_owned()),
        Some(interpreter) => {
            let suffix = if interpreter.is_assumed { " (assumed)" } else { "" };
            summary.push(format!(
                "Python {}{suffix}, {}",
                interpreter.version.truncated(2),
                interpreter.platform
            ));
        }
        None => summary.push("container image".to_owned()),
    }
    let mut rows =
        create_labeled_rows("Packages", report.packages.iter().map(CheckedPackage::to_string));
    if let Some(support) = &report.support {
        let verdicts = Vec::from_iter(
            support.capabilities.iter().map(|capability| (*capability, Verdict::Native)),
        );
        let families = format_families(&verdicts, Verdict::Native)
            .unwrap_or("no GPU runs all of its packages".to_owned());
        let is_complete = report.packages.iter().all(|package| package.is_checked);
        rows.extend(create_labeled_rows(
            if is_complete { "Runs on" } else { "At most" },
            [families],
        ));
        rows.extend(create_labeled_rows(
            "Driver",
            support.min_driver.iter().map(|driver| format!("{driver} or newer")),
        ));
    }
    format!(
        "\n{}  {}\n{}",
        apply_style(BOLD, &project.display_path),
        apply_style(DIM, summary.join(", ")),
        format_table(rows)
    )
}
