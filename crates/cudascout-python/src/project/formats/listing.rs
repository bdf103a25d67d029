//! Reads pasted lists of installed packages: `pip list`, `pip freeze`, `conda list` and PyTorch's
//! `collect_env`.

use std::collections::HashSet;

use cudascout_core::{
    Version,
    host::{Cpu, Os, Platform},
    inventory::{Driver, Gpu},
    tables::gpus,
};
use serde::Deserialize;

use crate::project::{
    package_set::{Declaration, InstallStep, Interpreter, PackageSet, PackageSpec, Source, Syntax},
    requirement::{RequirementTarget, parse_requirement},
    source_file::{ReadContext, ReadError, SourceFile},
};

/// The GPUs and the driver that `collect_env` reports.
#[derive(Clone, Debug, Default)]
pub struct RecordedHardware {
    pub gpus: Vec<Gpu>,
    pub driver: Option<Driver>,
}

#[derive(Deserialize)]
struct JsonPackage {
    name: String,
    version: String,
}

/// Removes the indentation and the quotation marker that a pasted `line` may have.
fn strip_markup(line: &str) -> &str {
    line.trim_start_matches(|first: char| first == '>' || first.is_whitespace()).trim_end()
}

/// Whether `text` is the output of `pip list --format json`.
fn is_json_listing(text: &str) -> bool {
    text.trim_start().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'))
}

/// Whether `text` has the heading of a package table, or a line of `collect_env`.
pub fn is_listing(text: &str) -> bool {
    let is_heading = |line: &str| {
        let mut words = line.split_whitespace();
        let mut has_words = |expected: &[&str]| {
            let result = expected.iter().all(|expected| {
                words.next().is_some_and(|word| word.eq_ignore_ascii_case(expected))
            });
            words = line.split_whitespace();
            result
        };
        has_words(&["Package", "Version"])
            || has_words(&["#", "Name", "Version", "Build"])
            || has_words(&["PyTorch", "version:"])
            || has_words(&["PyTorch", "version", ":"])
            || has_words(&["[pip3]"])
            || has_words(&["[pip]"])
            || has_words(&["[conda]"])
    };
    is_json_listing(text) || text.lines().map(strip_markup).any(is_heading)
}

/// Whether most lines of `text` pin a package, or name a package and its version.
pub fn has_package_lines(text: &str) -> bool {
    let lines = text
        .lines()
        .map(strip_markup)
        .filter(|line| !line.is_empty() && !line.starts_with(['#', '`', '$', '-']));
    let is_package = |line: &&str| {
        parse_package_line(line, Declaration::new(None, "", Syntax::Listing)).is_some()
    };
    lines.clone().filter(is_package).count() * 2 > lines.count()
}

/// Parses `name==version`, `name @ URL`, `name version` or `name version build channel`.
fn parse_package_line(line: &str, declaration: Declaration) -> Option<PackageSpec> {
    let line = line.trim_prefix("[pip3]").trim_prefix("[pip]").trim_prefix("[conda]").trim_start();
    if let Ok((RequirementTarget::Package(spec), _)) =
        parse_requirement(line, declaration.location.as_ref(), Syntax::Listing)
    {
        return (spec.find_pinned_version().is_some() || line.contains(" @ ")).then_some(spec);
    }
    let mut words = line.split_whitespace();
    let name = words.next().filter(|name| {
        name.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
    })?;
    let version =
        words.next().filter(|version| version.starts_with(|first: char| first.is_ascii_digit()))?;
    let source = match (words.next(), words.next()) {
        (None | Some("pypi_0"), _) => Source::Pypi,
        (Some(path), _) if path.contains(['/', '\\']) => Source::Other("an editable installation"),
        (Some(build_number), None) if build_number.parse::<u32>().is_ok() => Source::Pypi,
        (Some(build), channel) => Source::Conda {
            build: build.to_owned(),
            channel: channel.unwrap_or("defaults").to_owned(),
        },
    };
    Some(PackageSpec::new(name, declaration).with_source(source).with_version(version))
}

pub fn read_listing(
    file: &SourceFile,
    context: ReadContext<'_>,
) -> Result<(PackageSet, RecordedHardware), ReadError> {
    let create_declaration =
        |index: usize| Declaration::new(file.locate_line(index + 1), "", Syntax::Listing);
    let (mut specs, mut hardware) = (Vec::new(), RecordedHardware::default());
    let (mut platform, mut python, mut torch) = (context.platform, None, None);
    if is_json_listing(&file.text) {
        let packages: Vec<JsonPackage> = file.parse_yaml()?;
        specs.extend(packages.iter().map(|package| {
            PackageSpec::new(&package.name, create_declaration(0)).with_version(&package.version)
        }));
    }
    for (index, line) in file.text.lines().map(strip_markup).enumerate() {
        let Some((key, value)) =
            line.split_once(':').filter(|_| !line.contains("://") && !line.contains(":\\"))
        else {
            specs.extend(parse_package_line(line, create_declaration(index)));
            continue;
        };
        let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
        match key.as_str() {
            "pytorch version" if value != "N/A" => {
                torch =
                    Some(PackageSpec::new("torch", create_declaration(index)).with_version(value))
            }
            "python version" => python = Version::leading(value),
            "nvidia driver version" => hardware.driver = value.parse().ok(),
            "os" | "python platform" if value.contains("Windows") => {
                platform = Platform { os: Os::Windows, cpu: Some(Cpu::X86_64) }
            }
            "python platform" if value.starts_with("Linux") => {
                platform = Platform {
                    os: Os::Linux,
                    cpu: Some(if value.contains("aarch64") { Cpu::Aarch64 } else { Cpu::X86_64 }),
                };
            }
            _ if key == "gpu models and configuration"
                || key.strip_prefix("gpu ").is_some_and(|number| number.parse::<u32>().is_ok()) =>
            {
                hardware.gpus.extend(gpus::resolve_name(value.trim_prefix("GPU 0:").trim()));
            }
            _ => {}
        }
    }
    hardware.gpus.dedup_by(|later, earlier| later.name == earlier.name);

    // The imported torch takes precedence. Its conda record, if any, names the build.
    let has_conda_torch = specs.iter().any(|spec| spec.name == "pytorch");
    if has_conda_torch
        && torch
            .as_ref()
            .and_then(PackageSpec::find_pinned_version)
            .is_none_or(|version| !version.is_local())
    {
        specs.retain(|spec| spec.name != "torch");
    } else if let Some(torch) = torch {
        specs.retain(|spec| !matches!(spec.name.as_str(), "torch" | "pytorch"));
        specs.insert(0, torch);
    }
    let (mut step, mut names) = (InstallStep::default(), HashSet::new());
    specs
        .into_iter()
        .filter(|spec| names.insert(spec.name.clone()))
        .for_each(|spec| step.add_spec(spec));
    let context = ReadContext { platform, python: python.as_ref().or(context.python), ..context };
    Ok((PackageSet::new(&Interpreter::select_version(&context, None), step), hardware))
}
