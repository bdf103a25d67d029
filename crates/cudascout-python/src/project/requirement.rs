//! Parses one requirement: PEP 508, the paths and URLs that pip accepts, or a conda match spec.

use cudascout_core::diagnostic::SourceLocation;
use uv_pep440::VersionSpecifiers;

use super::{
    known_packages,
    package_set::{Declaration, PackageSpec, Source, Syntax},
};
use crate::metadata::{normalize_name, split_name};

const MAX_QUOTED_LENGTH: usize = 60;

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a valid requirement")]
pub struct InvalidRequirement(String);

impl InvalidRequirement {
    pub fn new(text: &str) -> Self {
        // A pasted line may have an invisible character, or a dash that looks like a hyphen.
        let format_character = |character: char| match character.is_ascii() {
            true => character.to_string(),
            false => character.escape_unicode().to_string(),
        };
        Self(text.chars().take(MAX_QUOTED_LENGTH).map(format_character).collect())
    }
}

/// What a requirement installs.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every value is a `Package`, and none is stored"
)]
pub enum RequirementTarget {
    Package(PackageSpec),
    /// A project in a local directory.
    Directory {
        path: String,
        extras: Vec<String>,
    },
}

/// Parses `text`, and returns its target and its marker, which may be empty.
pub fn parse_requirement<'a>(
    text: &'a str,
    location: Option<&SourceLocation>,
    syntax: Syntax,
) -> Result<(RequirementTarget, &'a str), InvalidRequirement> {
    // In a URL, only a semicolon next to a space starts the marker.
    let parts = match text.contains("://") {
        true => text.split_once("; ").or(text.split_once(" ;")),
        false => text.split_once(';'),
    };
    let (text, marker) = parts.unwrap_or((text, ""));
    let text = text.trim();
    let declaration = Declaration::new(location.cloned(), text, syntax);
    let (name, suffix) = split_name(text);
    let (extras, suffix) = split_extras(suffix.trim_start());
    let is_named = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    let spec = if let Some(url) = suffix.strip_prefix('@').filter(|_| is_named) {
        PackageSpec { name: normalize_name(name), ..parse_url(url.trim(), declaration) }
    } else if text.starts_with(|first: char| !first.is_ascii() && !first.is_alphanumeric()) {
        return Err(InvalidRequirement::new(text));
    } else if text.contains("://") || is_archive(text) {
        return Ok((RequirementTarget::Package(parse_url(text, declaration)), marker));
    } else if text.starts_with('.') || text.contains(['/', '\\']) {
        let (path, extras) = text.split_at(text.find('[').unwrap_or(text.len()));
        let (path, extras) = (path.trim_prefix("file:").to_owned(), split_extras(extras).0);
        return Ok((RequirementTarget::Directory { path, extras }, marker));
    } else {
        let suffix = suffix.strip_circumfix('(', ')').unwrap_or(suffix).trim().trim_suffix(',');
        let spec = PackageSpec::new(name, declaration);
        match suffix.parse() {
            Ok(specifiers) if is_named => PackageSpec { specifiers, ..spec },
            // Installers differ in the legacy specifiers that they accept.
            Err(_)
                if is_named
                    && suffix.starts_with(['<', '>', '=', '!', '~'])
                    && !known_packages::may_involve_cuda(&spec.name) =>
            {
                spec
            }
            _ => return Err(InvalidRequirement::new(text)),
        }
    };
    Ok((RequirementTarget::Package(PackageSpec { extras, ..spec }), marker))
}

/// Splits a leading `[a, b]` from `text`.
fn split_extras(text: &str) -> (Vec<String>, &str) {
    match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((extras, rest)) => (
            extras.split(',').map(|extra| normalize_name(extra.trim())).collect(),
            rest.trim_start(),
        ),
        None => (Vec::new(), text),
    }
}

fn is_archive(path: &str) -> bool {
    [".whl", ".tar.gz", ".zip"].iter().any(|extension| path.ends_with(extension))
}

/// Derives a package from the `url` or path of a wheel, a source archive or a repository.
pub fn parse_url(url: &str, declaration: Declaration) -> PackageSpec {
    let (path, fragment) = url.split_once('#').unwrap_or((url, ""));
    let path = path.split('?').next().unwrap_or_default().trim_end_matches('/');
    let file_name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    let file_name = file_name.replace("%2B", "+").replace("%2b", "+");
    if let Some(stem) = file_name.strip_suffix(".whl")
        && let [name, version, ..] = Vec::from_iter(stem.split('-'))[..]
    {
        let source = match Source::from_index_url(path, None) {
            Source::Pypi if !path.contains("/packages/") => {
                Source::Other("a wheel outside any index")
            }
            source => source,
        };
        return PackageSpec::new(name, declaration).with_source(source).with_version(version);
    }
    let egg_name = fragment.split('&').find_map(|parameter| parameter.strip_prefix("egg="));
    let name = split_name(egg_name.unwrap_or(&file_name)).0.trim_suffix(".git");
    let version_start = name
        .match_indices('-')
        .find(|(index, _)| name[index + 1..].starts_with(|first: char| first.is_ascii_digit()));
    let name = version_start.map_or(name, |(index, _)| &name[..index]);
    PackageSpec::new(name, declaration).with_source(Source::Other("a source archive or repository"))
}

/// Parses a conda match spec, such as `conda-forge::pytorch=2.7=cuda126*` or `cudnn >=9,<10`, or the
/// URL of a package. `default_channel` applies if it names none.
pub fn parse_conda_spec(
    declaration: Declaration,
    default_channel: &str,
) -> Result<PackageSpec, InvalidRequirement> {
    let text = declaration.text.trim().to_owned();
    let path = text.split('#').next().unwrap_or_default();
    if let Some(stem) = path.strip_suffix(".conda").or(path.strip_suffix(".tar.bz2")) {
        let mut segments = stem.rsplit('/');
        let file_name = segments.next().unwrap_or_default();
        let [build, version, name] = Vec::from_iter(file_name.rsplitn(3, '-'))[..] else {
            return Err(InvalidRequirement::new(&text));
        };
        let channel = segments.nth(1).unwrap_or_default().to_owned();
        let source = Source::Conda { build: build.to_owned(), channel };
        return Ok(PackageSpec::new(name, declaration).with_version(version).with_source(source));
    }
    let (channel, spec_text) = text.rsplit_once("::").unwrap_or((default_channel, &text));
    let (name, suffix) = split_name(spec_text);
    let (suffix, options) = suffix.split_once('[').unwrap_or((suffix, ""));
    let find_option = |key: &str| {
        let value = options.split_once(key)?.1.trim_start_matches([' ', '=']);
        match value.strip_prefix(['"', '\'']) {
            Some(quoted) => quoted.split(['"', '\'']).next(),
            None => value.split([',', ']']).next(),
        }
    };
    // The build follows a space or `=` that comes after the end of a version.
    let suffix = suffix.trim();
    let build_start = suffix.match_indices([' ', '=']).map(|(index, _)| index).find(|&index| {
        suffix[..index].ends_with(|last: char| last.is_ascii_alphanumeric() || last == '*')
            && !suffix[index + 1..].trim_start().starts_with([',', '|', '<', '>'])
    });
    let (version, build) =
        build_start.map_or((suffix, ""), |index| (&suffix[..index], suffix[index + 1..].trim()));
    let version = find_option("version").unwrap_or(version);
    let build = find_option("build").unwrap_or(build).to_owned();
    // conda lists the packages that pip installed with this build string.
    let source = if build == "pypi_0" {
        Source::Pypi
    } else {
        Source::Conda { build, channel: channel.to_owned() }
    };
    let spec = PackageSpec::new(name, declaration).with_source(source);
    match convert_conda_version(version) {
        _ if name.is_empty() => Err(InvalidRequirement::new(&text)),
        Some(specifiers) => Ok(PackageSpec { specifiers, ..spec }),
        None if known_packages::may_involve_cuda(&spec.name) => Err(InvalidRequirement::new(&text)),
        None => Ok(spec),
    }
}

/// Converts conda's `version` constraint to PEP 440. Of several alternatives, it takes the last.
fn convert_conda_version(version: &str) -> Option<VersionSpecifiers> {
    let clauses = version.rsplit('|').next()?.split(',').filter_map(|clause| {
        let number = clause.trim_start_matches([' ', '<', '>', '=', '!', '~']);
        let operator = clause[..clause.len() - number.len()].trim();
        let prefix = number.trim_end().trim_end_matches(['*', '.']);
        let is_prefix = number.contains('*')
            || (matches!(operator, "" | "=") && prefix.matches('.').count() < 2);
        (!prefix.is_empty()).then(|| match operator {
            "" | "=" | "==" if is_prefix => format!("=={prefix}.*"),
            "!=" if is_prefix => format!("!={prefix}.*"),
            "" | "=" => format!("=={prefix}"),
            _ => format!("{operator}{prefix}"),
        })
    });
    Vec::from_iter(clauses).join(",").parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse_conda_text(text: &str) -> Result<PackageSpec, InvalidRequirement> {
        parse_conda_spec(Declaration::new(None, text, Syntax::Conda), "defaults")
    }

    #[test]
    fn parses_names_versions_and_markers() {
        for (text, name, specifiers, expected_marker) in [
            ("Torch (>= 2.4) ;os_name=='nt'", "torch", ">=2.4", "os_name=='nt'"),
            ("jax [cuda12, k8s] == 0.6.2", "jax", "==0.6.2", ""),
            (
                "https://example.org/whl/cu126/torch-2.7.1%2Bcu126-cp312-cp312-linux_x86_64.whl#sha256=0",
                "torch",
                "==2.7.1+cu126",
                "",
            ),
            (
                "git+https://example.org/a/b.git@v1#egg=flash_attn ; os_name=='nt'",
                "flash-attn",
                "",
                "os_name=='nt'",
            ),
            ("apex @ git+ssh://git@example.org/a/b.git", "apex", "", ""),
            ("numpy>=1.*", "numpy", "", ""),
        ] {
            let (target, marker) = parse_requirement(text, None, Syntax::RequirementsFile).unwrap();
            let RequirementTarget::Package(spec) = target else {
                panic!("{text} is not a package")
            };
            assert_eq!(
                (&*spec.name, &*spec.specifiers.to_string(), marker),
                (name, specifiers, expected_marker)
            );
        }
        for text in ["torch=2.1", "pip install torch", "==1", "torch[a"] {
            assert!(parse_requirement(text, None, Syntax::RequirementsFile).is_err(), "{text}");
        }
    }

    #[test]
    fn parses_conda_versions_builds_and_channels() {
        for (text, specifiers, build, channel) in [
            (
                "pytorch=2.1.0=py3.10_cuda11.8_cudnn8.7.0_0",
                "==2.1.0",
                "py3.10_cuda11.8_cudnn8.7.0_0",
                "defaults",
            ),
            ("conda-forge::pytorch 2.7.* cuda126*", "==2.7.*", "cuda126*", "conda-forge"),
            ("pytorch >= 2.4 , <2.6", ">=2.4, <2.6", "", "defaults"),
            ("pytorch=*=*cuda*", "", "*cuda*", "defaults"),
            ("pytorch[version='>=2,<3', build=cuda*]", ">=2, <3", "cuda*", "defaults"),
            (
                "https://example.org/pytorch/linux-64/pytorch-2.5.1-cpu_0.conda#0a",
                "==2.5.1",
                "cpu_0",
                "pytorch",
            ),
        ] {
            let spec = parse_conda_text(text).unwrap();
            assert_eq!((&*spec.name, &*spec.specifiers.to_string()), ("pytorch", specifiers));
            assert_eq!(spec.source, Source::Conda { build: build.into(), channel: channel.into() });
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn returns_normalized_name_or_error(text in "(torch|A_b|é|[-=<>!~*.,;@#/: \\[\\]()'0-2]|\\.whl|://){0,12}") {
            let mut specs = Vec::from_iter(parse_conda_text(&text));
            if let Ok((RequirementTarget::Package(spec), _)) = parse_requirement(&text, None, Syntax::PipCommand) {
                specs.push(spec);
            }
            prop_assert!(specs.iter().all(|spec| spec.name == normalize_name(&spec.name)));
        }
    }
}
