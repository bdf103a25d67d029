//! Splits the arguments of pip, uv, Poetry, pixi and conda into options and operands.

/// The long options of these installers that take a value.
#[rustfmt::skip]
const VALUE_OPTIONS: &[&str] = &[
    "abi", "allow-insecure-host", "auth-file", "bounds", "branch", "build-constraint",
    "build-constraints", "cacert-path", "cache-dir", "cert", "channel", "channel-alias",
    "channel-priority", "client-cert", "clone", "color", "concurrent-downloads", "concurrent-solves",
    "config-file", "config-setting", "config-settings", "config-settings-package", "console",
    "constraint", "constraints", "default-index", "default-timeout", "directory", "editable",
    "environment", "environment-specifier", "exclude-newer", "exclude-newer-package", "excludes",
    "exists-action", "experimental", "extra", "extra-index-url", "extras", "file", "find-links",
    "fork-strategy", "format", "global-option", "group", "implementation", "index", "index-strategy",
    "index-url", "install-option", "keyring-provider", "link-mode", "lock-timeout", "log", "log-level",
    "manifest-path", "marker", "name", "no-binary", "no-binary-package", "no-build-isolation-package",
    "no-build-package", "no-editable-package", "no-extra", "no-group", "no-install-package",
    "no-sources-package", "only", "only-binary", "only-group", "optional", "output-format", "override",
    "overrides", "package", "pinning-strategy", "platform", "prefix", "prerelease",
    "prerelease-package", "progress-bar", "project", "proxy", "pypi-keyring-provider", "python",
    "python-platform", "python-version", "rc-file", "refresh-package", "reinstall-package",
    "relocate-prefix", "repodata-fn", "repodata-ttl", "report", "requirement", "requirements",
    "resolution", "resume-retries", "retries", "rev", "revision", "root", "root-prefix",
    "root-user-action", "safety-checks", "script", "shortcuts-only", "skip", "skip-with-deps", "solver",
    "src", "ssl-verify", "subdir", "tag", "target", "timeout", "tls-ca-store", "tls-root-certs",
    "torch-backend", "trusted-host", "upgrade-group", "upgrade-package", "upgrade-strategy",
    "use-deprecated", "use-feature", "with", "without", "workspace",
];

/// These take a value in pip and `uv pip`, and none in `uv sync` and `uv add`.
pub const UV_PROJECT_FLAGS: &[&str] = &["editable", "no-binary"];

/// The long name of each short option of one installer.
pub type ShortOptions = &'static [(char, &'static str)];

#[rustfmt::skip]
pub const PIP_SHORT_OPTIONS: ShortOptions = &[
    ('r', "requirement"), ('c', "constraint"), ('e', "editable"), ('i', "index-url"), ('f', "find-links"),
    ('t', "target"), ('C', "config-settings"), ('p', "python"), ('P', "upgrade-package"),
    ('U', "upgrade"), ('I', "force-reinstall"), ('m', "marker"), ('b', "build-constraints"),
    ('h', "help"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument<'a> {
    /// The long name without dashes, and the value, which is empty for a flag.
    Option(&'a str, &'a str),
    Operand(&'a str),
}

/// Parses `words`. A short option that is not in `short_options` is a flag, and is omitted. The long
/// options in `flags` take no value, unlike in the other installers.
pub fn parse_arguments<'a>(
    words: &'a [String],
    short_options: ShortOptions,
    flags: &[&str],
) -> Vec<Argument<'a>> {
    let (mut arguments, mut words) = (Vec::new(), words.iter().map(String::as_str));
    while let Some(word) = words.next() {
        if let Some(option) = word.strip_prefix("--") {
            let (name, value) = option.split_once('=').unwrap_or_else(|| {
                (
                    option,
                    if VALUE_OPTIONS.contains(&option) && !flags.contains(&option) {
                        words.next().unwrap_or_default()
                    } else {
                        ""
                    },
                )
            });
            arguments.push(Argument::Option(name, value));
        } else if let Some(letters) = word.strip_prefix('-') {
            for (index, letter) in letters.char_indices() {
                let Some(&(_, name)) = short_options.iter().find(|(short, _)| *short == letter)
                else {
                    continue;
                };
                if !VALUE_OPTIONS.contains(&name) {
                    arguments.push(Argument::Option(name, ""));
                    continue;
                }
                let attached =
                    Some(letters[index + 1..].trim_prefix('=')).filter(|value| !value.is_empty());
                arguments.push(Argument::Option(
                    name,
                    attached.or_else(|| words.next()).unwrap_or_default(),
                ));
                break;
            }
        } else {
            arguments.push(Argument::Operand(word));
        }
    }
    arguments
}

/// Iterates over the values of the options in `arguments` that have one of `names`.
pub fn iter_values<'a>(
    arguments: &[Argument<'a>],
    names: &[&str],
) -> impl Iterator<Item = &'a str> {
    arguments.iter().filter_map(|argument| match argument {
        Argument::Option(name, value) if names.contains(name) => Some(*value),
        _ => None,
    })
}

pub fn has_option(arguments: &[Argument<'_>], names: &[&str]) -> bool {
    iter_values(arguments, names).next().is_some()
}
