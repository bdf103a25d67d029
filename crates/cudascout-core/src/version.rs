//! Dotted versions such as `12.8` or `550.144.03`, their integer encodings, and version requests.

use std::{
    cmp::Ordering,
    fmt::{self, Write},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

/// A dotted version. Missing parts compare as zero, and the original text is kept for display.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline))]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    parts: Vec<u32>,
    text: String,
}

impl Version {
    /// Creates the version whose numbers are `parts`.
    pub fn new(parts: &[u32]) -> Self {
        let mut text = String::with_capacity(4 * parts.len());
        for part in parts {
            let _ = write!(text, "{part}.");
        }
        text.pop();
        Self { parts: parts.to_vec(), text }
    }

    /// Parses the version at the start of `text`: `13.5.79` from `13.5.79.post1`.
    pub fn leading(text: &str) -> Option<Self> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        text[..end].trim_end_matches('.').parse().ok()
    }

    /// Decodes `code` in the encoding of `CUDART_VERSION` and `CUDA_VERSION`: 12090 is 12.9.
    pub fn from_cuda_code(code: u32) -> Self {
        Self::new(&[code / 1000, code % 1000 / 10])
    }

    /// Decodes the number in a tag such as `cu128`, whose last digit is the minor version: a `tag`
    /// of 128 is 12.8. Cubins and the names of older DLLs use the same encoding.
    pub fn from_cuda_tag(tag: u32) -> Self {
        Self::new(&[tag / 10, tag % 10])
    }

    /// Formats the digits of a tag such as `cu128`: `128` for 12.8.
    pub fn to_cuda_tag(&self) -> String {
        format!("{}{}", self.major(), self.minor())
    }

    /// Decodes `code` in the encoding of `CUDNN_VERSION`, whose scale changed with cuDNN 9: 8905 is
    /// 8.9.5, and 90100 is 9.1.0. TensorRT and NCCL use the same encoding.
    pub fn from_cudnn_code(code: u32) -> Self {
        let scale = if code < 10_000 { 1000 } else { 10_000 };
        Self::new(&[code / scale, code % scale / 100, code % 100])
    }

    /// Returns the numbers of this version, without padding.
    pub fn parts(&self) -> &[u32] {
        &self.parts
    }

    /// Returns the first number.
    pub fn major(&self) -> u32 {
        self.get_part(0)
    }

    /// Returns the second number, or zero if there is none.
    pub fn minor(&self) -> u32 {
        self.get_part(1)
    }

    /// Returns only the major and minor version, which together name a CUDA release.
    pub fn release(&self) -> Self {
        self.truncated(2)
    }

    /// Returns the version that has at most the first `count` numbers of this one.
    pub fn truncated(&self, count: usize) -> Self {
        Self::new(&self.parts[..count.min(self.parts.len())])
    }

    /// Compares only the numbers that both `self` and `other` have, so that 9.10.2 equals 9.10.
    pub fn cmp_shared(&self, other: &Self) -> Ordering {
        let shared_count = self.parts.len().min(other.parts.len());
        self.parts[..shared_count].cmp(&other.parts[..shared_count])
    }

    /// Whether all numbers that both `self` and `other` have are equal.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.cmp_shared(other).is_eq()
    }

    /// Returns the first version after this series: 9.20 for 9.19.
    pub(crate) fn increment_last_part(&self) -> Self {
        let mut parts = self.parts.clone();
        if let Some(last) = parts.last_mut() {
            *last = last.saturating_add(1);
        }
        Self::new(&parts)
    }

    fn get_part(&self, index: usize) -> u32 {
        self.parts.get(index).copied().unwrap_or(0)
    }
}

/// The error for text that is not a dotted version.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not a version such as 12.9")]
pub struct ParseVersionError {
    text: String,
}

impl FromStr for Version {
    type Err = ParseVersionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().trim_prefix(['v', 'V']);
        let parse_part = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
        match text.split('.').map(parse_part).collect() {
            Some(parts) => Ok(Self { parts, text: text.to_owned() }),
            None => Err(ParseVersionError { text: text.to_owned() }),
        }
    }
}

impl TryFrom<String> for Version {
    type Error = ParseVersionError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.text
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let iter_indices = || 0..self.parts.len().max(other.parts.len());
        iter_indices()
            .map(|index| self.get_part(index))
            .cmp(iter_indices().map(|index| other.get_part(index)))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.text)
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.text)
    }
}

type Comparison = fn(Ordering) -> bool;

/// Longer operators come first, so that `>=` is not parsed as `>`.
const OPERATORS: [(&str, Comparison); 8] = [
    (">=", Ordering::is_ge),
    ("<=", Ordering::is_le),
    ("==", Ordering::is_eq),
    ("!=", Ordering::is_ne),
    (">", Ordering::is_gt),
    ("<", Ordering::is_lt),
    ("=", Ordering::is_eq),
    ("", Ordering::is_eq),
];

/// A request such as `9`, `8.9` or `>=8.9,<10`. A bound with fewer numbers matches its whole
/// series: 9.10.2 satisfies both `9` and `<=9.10`.
#[derive(Clone, Debug, Default)]
pub struct VersionRequest {
    bounds: Vec<(&'static str, Comparison, Version)>,
}

impl VersionRequest {
    /// Whether this request has no bounds.
    pub fn is_any(&self) -> bool {
        self.bounds.is_empty()
    }

    /// Whether `version` satisfies every bound. It does not if it has too few numbers to decide.
    pub fn is_satisfied_by(&self, version: &Version) -> bool {
        self.bounds.iter().all(|(operator, comparison, bound)| {
            let extra_parts = bound.parts.get(version.parts.len()..).unwrap_or_default();
            let ordering = version.cmp_shared(bound);
            let is_series_start = *operator == ">=" && extra_parts.iter().all(|&part| part == 0);
            comparison(ordering) && (ordering.is_ne() || extra_parts.is_empty() || is_series_start)
        })
    }

    /// Adds the bound that excludes the versions after the series `last`.
    pub fn with_upper_bound(mut self, last: Version) -> Self {
        self.bounds.push(("<=", Ordering::is_le, last));
        self
    }

    /// Creates the request for `first` and every later version.
    pub fn at_least(first: Version) -> Self {
        Self { bounds: vec![(">=", Ordering::is_ge, first)] }
    }

    /// Returns the version if this request is a single equality bound.
    pub fn get_exact_version(&self) -> Option<&Version> {
        match &self.bounds[..] {
            [("" | "=" | "==", _, version)] => Some(version),
            _ => None,
        }
    }

    /// Formats this request as a version specifier of pip and conda, such as `==9.*`.
    pub fn to_package_specifier(&self) -> String {
        let bounds = self.bounds.iter().map(|(operator, _, bound)| match *operator {
            "" | "=" | "==" => format!("=={bound}.*"),
            // A bound matches its whole series here, while pip and conda pad it with zeros.
            "!=" => format!("!={bound}.*"),
            ">" => format!(">={}", bound.increment_last_part()),
            "<=" => format!("<{}", bound.increment_last_part()),
            _ => format!("{operator}{bound}"),
        });
        bounds.collect::<Vec<_>>().join(",")
    }
}

impl From<Version> for VersionRequest {
    /// Creates the request for every version in the series `version`.
    fn from(version: Version) -> Self {
        Self { bounds: vec![("", Ordering::is_eq, version)] }
    }
}

impl FromStr for VersionRequest {
    type Err = ParseVersionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse_bound = |text: &str| {
            let text = text.trim();
            let (operator, comparison) = OPERATORS
                .into_iter()
                .find(|(name, _)| text.starts_with(name))
                .unwrap_or(OPERATORS[7]);
            let number = text[operator.len()..].trim_end_matches(".*").trim_end_matches(".x");
            Ok((operator, comparison, number.parse()?))
        };
        Ok(Self { bounds: text.split(',').map(parse_bound).collect::<Result<_, Self::Err>>()? })
    }
}

impl fmt::Display for VersionRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bounds = self.bounds.iter().map(|(operator, _, bound)| format!("{operator}{bound}"));
        formatter.pad(&bounds.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_satisfied(request: &str, version: &str) -> bool {
        request.parse::<VersionRequest>().unwrap().is_satisfied_by(&version.parse().unwrap())
    }

    #[test]
    fn matches_whole_series_of_short_bound() {
        assert!(is_satisfied("9", "9.29.0") && is_satisfied("<=9.10", "9.10.2"));
        assert!(is_satisfied(">=8.9, <10", "9.1.0") && !is_satisfied(">=8.9,<10", "10.0.0"));
        assert!(!is_satisfied("9.1", "9.10.2") && !is_satisfied(">9.10", "9.10.2"));
    }

    #[test]
    fn rejects_version_with_too_few_parts() {
        assert!(is_satisfied("7", "7") && is_satisfied(">=7.0", "7") && is_satisfied("<8.2", "7"));
        assert!(!is_satisfied("7.6", "7") && !is_satisfied(">=7.6", "7"));
    }

    #[test]
    fn decodes_packed_versions() {
        assert_eq!(Version::from_cudnn_code(8905).to_string(), "8.9.5");
        assert_eq!(Version::from_cudnn_code(92900).to_string(), "9.29.0");
        assert_eq!(Version::from_cuda_code(13050).to_string(), "13.5");
        assert_eq!(Version::from_cuda_tag(128).to_string(), "12.8");
        assert_eq!(Version::from_cuda_tag(92).to_string(), "9.2");
        assert_eq!(Version::new(&[12, 8, 1]).to_cuda_tag(), "128");
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn preserves_text_and_orders_numerically(left_text in "[0-9]{1,3}(\\.[0-9]{1,3}){2}", right_text in "[0-9]{1,3}(\\.[0-9]{1,3}){2}") {
            let (left, right): (Version, Version) = (left_text.parse().unwrap(), right_text.parse().unwrap());
            prop_assert_eq!(left.to_string(), left_text);
            prop_assert_eq!(left.cmp(&right), left.parts().cmp(right.parts()));
        }

        #[test]
        fn round_trips_request_through_display(text in "[0-9.,<>=!* xv]{0,12}") {
            if let Ok(request) = text.parse::<VersionRequest>() {
                let reparsed: VersionRequest = request.to_string().parse().unwrap();
                prop_assert_eq!(reparsed.to_string(), request.to_string());
            }
        }
    }
}
