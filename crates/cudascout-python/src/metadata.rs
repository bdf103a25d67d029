//! Parses the `METADATA` file of a distribution and the PEP 508 requirements in it.

/// The maximum number of bytes to read from a `METADATA` file. Its header fields must fit in it.
pub const MAX_METADATA_BYTES: usize = 1 << 20;

/// The reason why the header fields of a `METADATA` file are incomplete.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the header fields of its METADATA exceed the limit of {MAX_METADATA_BYTES} bytes")]
pub struct HeadersTooLong;

/// The header fields of a `METADATA` file.
#[derive(Debug, Default)]
pub struct Metadata {
    /// Whether it has a `Metadata-Version` field and no binary data.
    pub is_valid: bool,
    /// Whether an empty line, which precedes the description, ends the header fields.
    has_separator: bool,
    /// The `Requires-Dist` fields, in file order.
    pub requirements: Vec<Requirement>,
}

impl Metadata {
    /// Parses the header fields at the start of `text`. Field names are case-insensitive.
    pub fn parse(text: &str) -> Self {
        let mut metadata = Self::default();
        let (mut has_version, mut has_binary_data) = (false, false);
        for line in text.lines() {
            if line.is_empty() {
                metadata.has_separator = true;
                break;
            }
            has_binary_data |= line.contains('\0');
            let Some((name, value)) = line.split_once(':') else { continue };
            has_version |= name.eq_ignore_ascii_case("Metadata-Version");
            if name.eq_ignore_ascii_case("Requires-Dist") {
                metadata.requirements.push(Requirement::parse(value));
            }
        }
        Self { is_valid: has_version && !has_binary_data, ..metadata }
    }

    /// Fails if the file is longer than [`MAX_METADATA_BYTES`] and its header fields do not end in
    /// the parsed part. `get_file_size` is called only if that depends on it.
    pub fn check_complete(
        &self,
        get_file_size: impl FnOnce() -> u64,
    ) -> Result<(), HeadersTooLong> {
        let is_complete = self.has_separator || get_file_size() <= MAX_METADATA_BYTES as u64;
        if is_complete { Ok(()) } else { Err(HeadersTooLong) }
    }
}

/// A PEP 508 requirement: `name[extras] specifiers ; marker`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    /// The normalized distribution name.
    pub name: String,
    /// The requirement as written.
    pub text: String,
}

impl Requirement {
    pub fn parse(text: &str) -> Self {
        let text = text.trim();
        Self { name: normalize_name(split_name(text).0), text: text.to_owned() }
    }

    /// Returns the requirement as written, without its environment marker.
    pub fn strip_marker(&self) -> &str {
        self.text.split_once(';').map_or(&self.text, |(requirement, _)| requirement.trim_end())
    }

    /// Returns the version specifiers in the order written, such as `<10.0,>=9.8`. The result is
    /// empty if there are none, or if they are not valid PEP 440, as for `name @ URL`.
    pub fn format_specifiers(&self) -> String {
        let (_, suffix) = split_name(self.strip_marker());
        let suffix = suffix.split_once(']').map_or(suffix, |(_extras, specifiers)| specifiers);
        let specifiers = suffix.replace(['(', ')', ' ', '\t'], "");
        let is_valid = specifiers.parse::<uv_pep440::VersionSpecifiers>().is_ok();
        if is_valid { specifiers } else { String::new() }
    }

    /// Iterates over the extras that it requests, such as `cublas` in `cuda-toolkit[cublas]`.
    pub fn iter_extras(&self) -> impl Iterator<Item = &str> {
        let suffix = split_name(self.strip_marker()).1.trim_start();
        let list = suffix.strip_prefix('[').and_then(|suffix| suffix.split(']').next());
        list.into_iter().flat_map(|list| list.split(',')).map(str::trim)
    }

    /// Whether its marker makes it part of an extra.
    pub fn is_optional(&self) -> bool {
        self.text.split_once(';').is_some_and(|(_, marker)| marker.contains("extra"))
    }
}

/// Returns the version specifiers with which `requirements` require `name`. The result is empty
/// if they differ by platform, because markers are not evaluated.
pub(crate) fn find_specifiers(requirements: &[Requirement], name: &str) -> String {
    let mut specifiers = (requirements.iter())
        .filter(|requirement| requirement.name == name && !requirement.is_optional())
        .map(Requirement::format_specifiers);
    let first = specifiers.next().unwrap_or_default();
    if specifiers.all(|other| other == first) { first } else { String::new() }
}

/// Splits `requirement` after the distribution name.
pub(crate) fn split_name(requirement: &str) -> (&str, &str) {
    let is_delimiter =
        |character: char| !character.is_ascii_alphanumeric() && !"-_.".contains(character);
    requirement.split_at(requirement.find(is_delimiter).unwrap_or(requirement.len()))
}

/// Converts a distribution `name` to the form in which pip compares names.
pub(crate) fn normalize_name(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '.'], "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_requirement_into_name_specifiers_and_marker() {
        for (text, name, specifiers, is_optional) in [
            (" NVIDIA_cudnn.cu12 (<10.0, >=9.8)", "nvidia-cudnn-cu12", "<10.0,>=9.8", false),
            ("torch==2.8.0; platform_system == 'Linux'", "torch", "==2.8.0", false),
            ("cuda-toolkit[cublas,nvrtc]==13.*; extra == 'ctk'", "cuda-toolkit", "==13.*", true),
            ("nvidia-nccl-cu12 @ file:///nccl.whl", "nvidia-nccl-cu12", "", false),
            ("", "", "", false),
        ] {
            let requirement = Requirement::parse(text);
            assert_eq!(requirement.name, name);
            assert_eq!(requirement.format_specifiers(), specifiers, "{text}");
            assert_eq!(requirement.is_optional(), is_optional, "{text}");
        }
    }

    #[test]
    fn parses_only_header_fields_with_any_case_and_line_ending() {
        let text = "metadata-version: 2.1\r\nrequires-dist: a\r\n\r\nRequires-Dist: b\r\n\0";
        let metadata = Metadata::parse(text);
        assert!(metadata.is_valid);
        assert_eq!(metadata.requirements, [Requirement::parse("a")]);
        assert_eq!(metadata.check_complete(|| u64::MAX), Ok(()));
    }

    #[test]
    fn detects_invalid_or_truncated_header_fields() {
        assert!(!Metadata::parse("Name: a\n").is_valid);
        let metadata = Metadata::parse("Metadata-Version: 2.1\n");
        assert_eq!(metadata.check_complete(|| 22), Ok(()));
        assert_eq!(metadata.check_complete(|| u64::MAX), Err(HeadersTooLong));
    }
}
