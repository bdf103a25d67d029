//! Reads one `site-packages` directory: its distributions, and the values in their Python files.

use std::{collections::HashSet, sync::OnceLock};

use cudascout_core::{
    Version,
    host::{DirectoryListing, Host, HostPath},
    inventory::{Package, WheelRequirement},
    metadata::wheel::parse_dist_info_names,
};

use crate::metadata::{MAX_METADATA_BYTES, Metadata, normalize_name};

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_INSTALLER_BYTES: usize = 64;
const MAX_RECORD_BYTES: usize = 8 << 20;
/// The number of binaries in a `RECORD` whose sizes are compared.
const COMPARED_FILE_COUNT: usize = 16;
/// The number of occurrences of a key that [`find_assigned_value`] examines.
const MAX_KEY_OCCURRENCES: usize = 256;

pub(crate) struct SitePackages<'a> {
    pub host: &'a Host,
    pub directory: HostPath,
    listing: DirectoryListing,
    /// The names of `listing` in lowercase, because it is searched once for each package.
    lowercase_names: OnceLock<HashSet<String>>,
}

impl<'a> SitePackages<'a> {
    pub fn read(host: &'a Host, directory: HostPath) -> Self {
        Self {
            host,
            listing: host.list_directory_checked(&directory),
            directory,
            lowercase_names: OnceLock::new(),
        }
    }

    /// Whether the directory has an entry called `name`, in any case.
    pub fn has_entry(&self, name: &str) -> bool {
        let create_index = || self.listing.iter().map(|entry| entry.to_ascii_lowercase()).collect();
        self.lowercase_names.get_or_init(create_index).contains(&name.to_ascii_lowercase())
    }

    /// Whether the directory has the package or module `name`, or an `.egg-info` of that name.
    pub fn has_module(&self, name: &str) -> bool {
        let mut stems = self.listing.iter().filter_map(|entry| entry.split(['.', '-']).next());
        stems.any(|stem| stem.eq_ignore_ascii_case(name))
    }

    /// Whether the distribution `name` has a `.dist-info`, or the `.egg-info` of older installers.
    pub fn has_metadata(&self, name: &str) -> bool {
        let mut egg_names = self.listing.iter().filter_map(|entry| entry.strip_suffix(".egg-info"));
        self.find_package(name).is_some()
            || egg_names
                .any(|stem| stem.split('-').next().map(normalize_name).as_deref() == Some(name))
    }

    /// Lists the distributions whose normalized name starts with `prefix`, by name and version.
    pub fn list_packages(&self, prefix: &str) -> Vec<Package> {
        // Comparing the first word avoids normalizing every name.
        let first_word = prefix.split('-').next().unwrap_or_default();
        let mut packages: Vec<_> = parse_dist_info_names(&self.listing)
            .filter(|(name, _)| {
                name.get(..first_word.len())
                    .is_some_and(|start| start.eq_ignore_ascii_case(first_word))
            })
            .map(|(name, version)| Package {
                name: normalize_name(name),
                version: version.to_owned(),
            })
            .filter(|package| package.name.starts_with(prefix))
            .collect();
        packages.sort_by_key(|package| (package.name.clone(), package.parse_version()));
        packages
    }

    /// Iterates over every distribution and its `.dist-info` directory.
    pub fn iter_dist_infos(&self) -> impl Iterator<Item = (Package, HostPath)> {
        parse_dist_info_names(&self.listing).map(|(name, version)| {
            let package = Package { name: normalize_name(name), version: version.to_owned() };
            (package, self.directory.join(&format!("{name}-{version}.dist-info")))
        })
    }

    /// Finds the distribution `name`. If an interrupted upgrade or `--ignore-installed` left two,
    /// returns the one whose files are installed, or else the newer.
    pub fn find_package(&self, name: &str) -> Option<Package> {
        self.select_installed(&self.list_packages(name), |package| package.name == name)
    }

    /// Selects, among the `packages` that `is_candidate` accepts, the one whose files are
    /// installed, or else the last.
    pub fn select_installed(
        &self,
        packages: &[Package],
        is_candidate: impl Fn(&Package) -> bool,
    ) -> Option<Package> {
        let mut candidates =
            Vec::from_iter(packages.iter().filter(|package| is_candidate(package)).cloned());
        self.find_file_owner(&candidates).or(candidates.pop())
    }

    /// Finds the only one of several `candidates` whose `RECORD` matches the installed binaries.
    pub fn find_file_owner(&self, candidates: &[Package]) -> Option<Package> {
        if candidates.len() < 2 {
            return None;
        }
        let mut owners = candidates.iter().filter(|package| self.matches_record(package));
        owners.next().filter(|_| owners.next().is_none()).cloned()
    }

    /// Whether the first binaries in the `RECORD` of `package` have their recorded sizes.
    fn matches_record(&self, package: &Package) -> bool {
        let record = (self.find_dist_info_file(package, "RECORD"))
            .and_then(|path| self.host.read_text_checked(&path, MAX_RECORD_BYTES))
            .unwrap_or_default();
        let entries = record.lines().filter_map(|line| {
            let (path, fields) = line.split_once(',')?;
            let size = fields.rsplit(',').next()?.trim().parse::<u64>().ok()?;
            let is_binary =
                [".so", ".dll", ".pyd"].iter().any(|extension| path.contains(extension));
            is_binary.then_some((path, size))
        });
        let mut entries = entries.take(COMPARED_FILE_COUNT).peekable();
        entries.peek().is_some()
            && entries.all(|(path, size)| {
                self.host
                    .read_metadata(&self.directory.join(path))
                    .is_ok_and(|file| file.len() == size)
            })
    }

    /// Reads the version file at `relative_path`, or returns an empty string. A file that exists
    /// and is unreadable, too large, empty or binary is recorded as unchecked.
    pub fn read_text(&self, relative_path: &str) -> String {
        let path = self.directory.join(relative_path);
        let Some(text) = self.host.read_text_checked(&path, MAX_TEXT_BYTES) else {
            return String::new();
        };
        if text.trim().is_empty() || text.contains('\0') {
            self.host.record_unchecked(&path, "it is empty or contains binary data");
        }
        text
    }

    fn read_metadata(&self, package: &Package) -> Option<Metadata> {
        self.read_metadata_file(&self.find_dist_info_file(package, "METADATA")?)
    }

    /// Reads the `METADATA` at `path`. An invalid or truncated file is recorded as unchecked.
    pub fn read_metadata_file(&self, path: &HostPath) -> Option<Metadata> {
        let host = self.host;
        let metadata =
            Metadata::parse(&host.record_error(path, host.read_text(path, MAX_METADATA_BYTES))?);
        let get_file_size = || host.read_metadata(path).map_or(0, |file| file.len());
        if !metadata.is_valid {
            host.record_unchecked(path, "it is not valid package metadata");
        } else if let Err(error) = metadata.check_complete(get_file_size) {
            host.record_unchecked(path, error);
        }
        Some(metadata)
    }

    /// Returns the path of `file_name` in the `.dist-info` directory of `package`.
    pub fn find_dist_info_file(&self, package: &Package, file_name: &str) -> Option<HostPath> {
        let (name, version) = parse_dist_info_names(&self.listing).find(|(name, version)| {
            *version == package.version && normalize_name(name) == package.name
        })?;
        Some(self.directory.join(&format!("{name}-{version}.dist-info/{file_name}")))
    }

    pub fn is_installed_by_conda(&self, package: &Package) -> bool {
        self.find_dist_info_file(package, "INSTALLER")
            .and_then(|path| self.host.read_text(&path, MAX_INSTALLER_BYTES).ok())
            .is_some_and(|installer| installer.trim() == "conda")
    }

    /// Reads the requirements of `package` whose name starts with `prefix`.
    pub fn read_requirements(&self, package: &Package, prefix: &str) -> Vec<WheelRequirement> {
        let requirements = self.read_metadata(package).unwrap_or_default().requirements;
        let installed_packages = self.list_packages(prefix);
        (requirements.into_iter())
            .filter(|requirement| requirement.name.starts_with(prefix))
            .map(|requirement| WheelRequirement {
                installed_version: (self.select_installed(&installed_packages, |package| {
                    package.name == requirement.name
                }))
                .and_then(|installed| installed.parse_version()),
                specifier: requirement.format_specifiers(),
                is_optional: requirement.is_optional(),
                name: requirement.name,
            })
            .collect()
    }
}

/// Finds the value of `key` in `text`, in the form `key = 'value'`, `key: type = 'value'`,
/// `('key', 'value')`, `'key': value` or `#define key "value"`. Python's `None` is no value.
pub(super) fn find_assigned_value<'t>(text: &'t str, key: &str) -> Option<&'t str> {
    const QUOTES: [char; 2] = ['\'', '"'];
    let parse_value = |(key_index, _): (usize, &str)| {
        let (prefix, suffix) = (&text[..key_index], text[key_index + key.len()..].lines().next()?);
        let line_start = prefix.rsplit('\n').next().unwrap_or_default().trim();
        let value = match suffix.strip_prefix(QUOTES) {
            Some(suffix) if prefix.ends_with(QUOTES) && !line_start.starts_with("__all__") => {
                suffix.trim_start().strip_prefix([',', ':'])?
            }
            _ if line_start == "#define" => suffix.strip_prefix([' ', '\t'])?,
            _ if line_start.is_empty() && suffix.starts_with([' ', '\t', ':', '=']) => {
                suffix.split_once('=')?.1
            }
            _ => return None,
        };
        value.trim_start().trim_start_matches(QUOTES).split(['\'', '"', ',', ')', '}', '#']).next()
    };
    text.match_indices(key)
        .take(MAX_KEY_OCCURRENCES)
        .find_map(parse_value)
        .map(str::trim)
        .filter(|value| !matches!(*value, "" | "None"))
}

/// Parses the CUDA version in `12.4`, `12.x`, `cu124`, `cuda101`, `cuda12x`, `10020`, or the
/// `64_112` of TensorFlow on Windows.
pub(super) fn parse_cuda_version(text: &str) -> Option<Version> {
    let digits = text
        .trim_prefix("64_")
        .trim_start_matches(|character: char| character.is_ascii_alphabetic());
    let version = Version::leading(digits)?;
    let version = match *version.parts() {
        [tag @ 80..1000] => Version::from_cuda_tag(tag),
        [code] if code >= 1000 => Version::from_cuda_code(code),
        _ => version.release(),
    };
    (version.major() >= 7).then_some(version)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn finds_value_in_every_assignment_syntax() {
        for text in [
            "__all__ = ['cuda', 'hip']\r\ncuda: Optional[str] = '12.4'\r\n",
            "cuda_x = 1\ncuda=\"12.4\"  # built",
            "info = OrderedDict([('is_cuda', True), ('cuda', '12.4')])",
            "info = {\n  \"cuda\": \"12.4\",\n}",
            "#define cuda \"12.4\"",
        ] {
            assert_eq!(find_assigned_value(text, "cuda"), Some("12.4"), "{text}");
        }
        assert_eq!(find_assigned_value("cuda = None\n# cuda = '9.0'", "cuda"), None);
    }

    #[test]
    fn parses_every_cuda_version_format() {
        let cases = [
            ("cu124", "12.4"),
            ("cuda12x", "12"),
            ("64_112", "11.2"),
            ("12.5.1", "12.5"),
            ("10020", "10.2"),
        ];
        for (text, expected) in cases {
            assert_eq!(parse_cuda_version(text).unwrap().to_string(), expected);
        }
        assert_eq!(parse_cuda_version("cpu"), None);
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn returns_substring_of_one_line(text in "(cuda|[ =:,'\"\n\r#é1.)])*") {
            prop_assert!(find_assigned_value(&text, "cuda").is_none_or(|value| !value.contains('\n') && text.contains(value)));
        }
    }
}
