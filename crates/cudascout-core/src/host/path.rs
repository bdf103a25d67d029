//! Absolute paths in the syntax of the inspected system.

use std::fmt;

use serde::{Deserialize, Serialize};
use typed_path::Utf8WindowsPath;

/// An absolute path on the inspected machine: `/usr/local/cuda` or `C:\CUDA`, regardless of the
/// system that this program runs on.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline))]
#[serde(transparent)]
pub struct HostPath(String);

impl HostPath {
    /// Parses `absolute` in Linux or Windows syntax and removes redundant separators and dots.
    pub fn new(absolute: &str) -> Self {
        if absolute.starts_with('/') {
            Self("/".into()).join(absolute.trim_start_matches('/'))
        } else {
            Self(Utf8WindowsPath::new(&absolute.replace('/', "\\")).normalize().into_string())
        }
    }

    /// Returns the path as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Converts the path to a native `PathBuf`. It does not apply the root of a mounted system.
    pub fn to_path_buf(&self) -> std::path::PathBuf {
        crate::text::to_os(&self.0).into()
    }

    /// Appends `tail`, in which `/` is a separator on every system. An absolute `tail` replaces the
    /// path.
    #[must_use]
    pub fn join(&self, tail: &str) -> Self {
        if self.is_windows() {
            return Self::new(Utf8WindowsPath::new(&self.0).join(tail).as_str());
        }
        let mut path = String::with_capacity(self.0.len() + 1 + tail.len());
        path.push_str(if tail.starts_with('/') { "/" } else { &self.0 });
        // `..` is kept, because after a symlink only the file system can resolve it.
        for name in tail.split(['/']).filter(|name| !matches!(*name, "" | ".")) {
            if !path.ends_with('/') {
                path.push('/');
            }
            path.push_str(name);
        }
        Self(path)
    }

    /// Returns the parent directory, or `None` for a root.
    pub fn parent(&self) -> Option<Self> {
        self.split_last(&self.0).map(|(parent, _)| Self(parent.to_owned()))
    }

    /// Splits `path`, which is this path or an ancestor, into its parent and its last component.
    fn split_last<'a>(&self, path: &'a str) -> Option<(&'a str, &'a str)> {
        if self.is_windows() {
            return Some((
                Utf8WindowsPath::new(path).parent()?.as_str(),
                path.rsplit('\\').next()?,
            ));
        }
        let index = path.bytes().rposition(|byte| byte == b'/')?;
        (index + 1 < path.len()).then(|| (&path[..index.max(1)], &path[index + 1..]))
    }

    /// Returns the parent directory, or the path itself for a root.
    #[must_use]
    pub fn get_parent_or_root(&self) -> Self {
        self.parent().unwrap_or_else(|| self.clone())
    }

    /// Iterates over this path and each of its ancestor directories.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// Returns the last component.
    pub fn get_file_name(&self) -> &str {
        let separator = if self.is_windows() { b'\\' } else { b'/' };
        &self.0[self.0.bytes().rposition(|byte| byte == separator).map_or(0, |index| index + 1)..]
    }

    /// Whether the last component is `name`. Windows paths ignore case.
    pub fn has_file_name(&self, name: &str) -> bool {
        self.is_equal_text(self.get_file_name(), name)
    }

    /// Whether `other` is the same path. Windows paths ignore case. Symlinks are not resolved.
    pub fn is_same_path(&self, other: &Self) -> bool {
        self.is_equal_text(&self.0, &other.0)
    }

    /// Whether this path is `directory` or one of its descendants.
    pub fn is_within(&self, directory: &Self) -> bool {
        if self.is_windows() {
            return self.ancestors().any(|ancestor| ancestor.is_same_path(directory));
        }
        (self.0.strip_prefix(directory.0.trim_suffix('/')))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Removes the last components if they match the `/`-separated `tail`, in which `*` matches any
    /// one component.
    pub fn strip_suffix(&self, tail: &str) -> Option<Self> {
        let path = tail.rsplit(['/']).try_fold(self.as_str(), |path, expected| {
            let (parent, name) = self.split_last(path)?;
            (expected == "*" || self.is_equal_text(name, expected)).then_some(parent)
        });
        path.map(|path| Self(path.to_owned()))
    }

    pub(super) fn is_windows(&self) -> bool {
        !self.0.starts_with('/')
    }

    fn is_equal_text(&self, left: &str, right: &str) -> bool {
        if self.is_windows() { left.eq_ignore_ascii_case(right) } else { left == right }
    }
}

impl fmt::Display for HostPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

impl fmt::Debug for HostPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalizes_paths_in_syntax_of_system() {
        assert_eq!(
            HostPath::new("/usr//local/./cuda/").join("bin/nvcc").as_str(),
            "/usr/local/cuda/bin/nvcc"
        );
        assert_eq!(
            HostPath::new("C:/CUDA/v12.4/").join("../v13.0/bin").as_str(),
            r"C:\CUDA\v13.0\bin"
        );
        assert_eq!(HostPath::new(r"C:\CUDA").get_parent_or_root().as_str(), r"C:\");
        assert_eq!(HostPath::new("/").parent(), None);
    }

    #[test]
    fn compares_whole_components_with_directory() {
        let path = HostPath::new("/usr/local/cuda-12");
        let is_within = |directory| path.is_within(&HostPath::new(directory));
        assert!(["/", "/usr", "/usr/local/cuda-12"].into_iter().all(is_within));
        assert!(!["/usr/local/cuda", "/usr/local/cuda-12/bin", r"C:\"].into_iter().any(is_within));
    }

    #[test]
    fn ignores_case_only_on_windows() {
        assert!(HostPath::new(r"C:\cuda\BIN\x64").strip_suffix("bin/*").is_some());
        assert!(HostPath::new("/cuda/BIN").strip_suffix("bin").is_none());
    }
}
