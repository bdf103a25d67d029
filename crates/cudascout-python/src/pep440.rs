//! Reads PEP 440 versions and version specifiers.

use cudascout_core::{
    Version,
    inventory::{Package, WheelRequirement},
};
use uv_pep440::{Operator, VersionSpecifiers};

fn parse_version(version: &str) -> Option<uv_pep440::Version> {
    version.parse().ok()
}

/// Returns the normalized local label of `version`, such as the `cu124` of `2.5.1+cu124`.
pub fn find_local_label(version: &str) -> Option<String> {
    let version = parse_version(version)?;
    version.is_local().then(|| version.local().to_string())
}

/// Whether PyPI can have `version`: it is valid, and has no local label.
pub fn is_public_version(version: &str) -> bool {
    parse_version(version).is_some_and(|version| !version.is_local())
}

/// Formats the requirement that keeps `package` installed: `torch==2.9.0a0` for `2.9.0a0+vendor`.
/// With the release alone, an installer would replace a pre-release or a nightly build.
pub fn format_public_pin(package: &Package) -> Option<String> {
    Some(format!("{}=={}", package.name, parse_version(&package.version)?.without_local()))
}

/// Returns the post-release number of `version`, such as the `117` of `2.4.2.post117`.
pub fn find_post_number(version: &str) -> Option<u64> {
    parse_version(version)?.post()
}

/// Returns the inclusive lower bound of `specifiers`.
pub fn find_min_version(specifiers: &str) -> Option<Version> {
    use Operator::{Equal, EqualStar, GreaterThanEqual, TildeEqual};
    find_bound(specifiers, &[Equal, EqualStar, GreaterThanEqual, TildeEqual])
}

/// Whether `specifiers` allow `version`. Invalid specifiers allow every version.
pub fn allows_release(specifiers: &str, version: &Version) -> bool {
    let version = uv_pep440::Version::new(version.parts().iter().map(|&part| u64::from(part)));
    specifiers
        .parse::<VersionSpecifiers>()
        .ok()
        .is_none_or(|specifiers| specifiers.contains(&version))
}

/// Returns the version that `specifiers` pin with `==`.
pub fn find_pinned_version(specifiers: &str) -> Option<Version> {
    find_bound(specifiers, &[Operator::Equal, Operator::EqualStar])
}

/// Returns the highest version in `specifiers` that follows one of `operators`.
fn find_bound(specifiers: &str, operators: &[Operator]) -> Option<Version> {
    let specifiers: VersionSpecifiers = specifiers.parse().ok()?;
    let bounds = specifiers.iter().filter(|specifier| operators.contains(specifier.operator()));
    Version::leading(&bounds.map(|specifier| specifier.version()).max()?.to_string())
}

/// Returns the minimum version of `wheel`, if the installed release is older.
pub fn find_unmet_minimum(wheel: &WheelRequirement) -> Option<Version> {
    let installed = wheel.installed_version.as_ref()?;
    find_min_version(&wheel.specifier).filter(|minimum| installed.release() < minimum.release())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_inclusive_lower_bound() {
        for (specifiers, expected) in [
            ("==9.19.0.56", Some("9.19.0.56")),
            ("<10.0,>=9.8", Some("9.8")),
            (">=9.1,~=9.8", Some("9.8")),
            ("==13.*", Some("13")),
            (">9,!=9.5", None),
            ("", None),
        ] {
            let actual = find_min_version(specifiers).map(|version| version.to_string());
            assert_eq!(actual.as_deref(), expected, "{specifiers}");
        }
        assert_eq!(find_pinned_version(">=2.8"), None);
        assert_eq!(find_pinned_version("==2.8.0+cu128"), Some(Version::new(&[2, 8, 0])));
    }

    #[test]
    fn reads_local_label_and_post_number() {
        assert_eq!(find_local_label("0.4.20+CUDA12_cudnn89").as_deref(), Some("cuda12.cudnn89"));
        assert_eq!(find_local_label("2.5.1"), None);
        assert_eq!(find_post_number("2.4.2.post117"), Some(117));
        assert!(is_public_version("2.6.0rc1"));
        assert!(!is_public_version("2.5.1+cpu"));
    }
}
