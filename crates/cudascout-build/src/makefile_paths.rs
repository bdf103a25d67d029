//! Redirects the variables in which a project's Makefiles assume NVIDIA's default location, such as
//! `CUDA ?= /usr/local/cuda`, to the selected toolkit.

use std::collections::{BTreeMap, BTreeSet};

use cudascout_core::host::{Host, HostPath};

/// The toolkit's root for CMake's FindCUDA, but its `bin` for Makefiles derived from NVIDIA's samples.
pub const BIN_PATH_VARIABLE: &str = "CUDA_BIN_PATH";

const MAKEFILE_NAMES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
const DEFAULT_ROOTS: [&str; 2] = ["/usr/local/cuda", "/opt/cuda"];
const MAX_MAKEFILE_BYTES: usize = 1 << 20;
/// The number of included files and subdirectories that are examined.
const MAX_RELATED_FILE_COUNT: usize = 64;

/// `NAME OPERATOR VALUE` in a Makefile.
#[derive(Debug, PartialEq)]
struct Assignment<'a> {
    name: &'a str,
    operator: &'a str,
    value: &'a str,
}

fn parse_assignment(line: &str) -> Option<Assignment<'_>> {
    let (target, value) =
        line.split('#').next().filter(|_| !line.starts_with('\t'))?.split_once('=')?;
    let target = target.trim_start().trim_prefix("export ");
    let name = target.trim_end_matches(['?', ':', '+', '!']);
    let (operator, name) = (&target[name.len()..], name.trim());
    let is_identifier =
        name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    is_identifier.then_some(Assignment { name, operator, value: value.trim().trim_matches('"') })
}

/// Splits `/usr/local/cuda-8.0/bin/nvcc` into its root and `/bin/nvcc`.
fn split_default_root(value: &str) -> Option<(&str, &str)> {
    let rest = DEFAULT_ROOTS.iter().find_map(|root| value.strip_prefix(root))?;
    let suffix = rest.trim_start_matches(|character: char| {
        character.is_ascii_digit() || "-.".contains(character)
    });
    let is_plain_path =
        !value.contains([' ', '\t', '$', '\\']) && (suffix.is_empty() || suffix.starts_with('/'));
    is_plain_path.then(|| (&value[..value.len() - suffix.len()], suffix))
}

/// Reads the Makefile of `directory`, the files that it includes and, if it calls make again, the
/// Makefiles of the subdirectories.
fn read_makefiles(host: &Host, directory: &HostPath) -> Vec<String> {
    let read_file = |path: HostPath| host.read_text(&path, MAX_MAKEFILE_BYTES).ok();
    let read_makefile = |directory: &HostPath| {
        MAKEFILE_NAMES.iter().find_map(|name| read_file(directory.join(name)))
    };
    let Some(top) = read_makefile(directory) else { return Vec::new() };
    let included = (top.lines())
        .filter_map(|line| line.trim_prefix('-').strip_prefix("include "))
        .flat_map(str::split_whitespace)
        .take(MAX_RELATED_FILE_COUNT)
        .filter_map(|name| read_file(directory.join(name)));
    let mut texts = Vec::from_iter(included);
    if ["$(MAKE)", "${MAKE}", "make "].iter().any(|call| top.contains(call)) {
        let listing = host.list_directory_checked(directory);
        let subdirectories = listing.iter().filter(|name| !name.contains('.'));
        let subdirectories = subdirectories.take(MAX_RELATED_FILE_COUNT);
        texts.extend(subdirectories.filter_map(|name| read_makefile(&directory.join(name))));
    }
    texts.push(top);
    texts
}

/// Returns the environment variables that make the Makefiles of `directory` use the toolkit `root`.
///
/// A `?=` default gets a variable. Any other assignment is overridden through `MAKEFLAGS`, and only
/// if its toolkit does not exist. `get_variable` returns a variable of the user's environment.
pub fn list_variables<'a>(
    host: &Host,
    directory: &HostPath,
    root: &HostPath,
    get_variable: impl Fn(&str) -> Option<&'a str>,
) -> Vec<(String, String)> {
    let texts = read_makefiles(host, directory);
    let lines = texts.iter().flat_map(|text| text.lines());
    let assignments = lines.filter_map(parse_assignment).filter(|assignment| {
        let name = assignment.name.to_ascii_uppercase();
        name.contains("CUDA") || name.contains("NVCC")
    });
    let (mut defaults, mut overrides) = (BTreeMap::new(), BTreeMap::new());
    // An override would discard the other values of these names.
    let mut ambiguous_names = BTreeSet::new();
    for Assignment { name, operator, value } in assignments {
        match (split_default_root(value), operator) {
            (Some((_, suffix)), "?") => drop(defaults.insert(name, suffix)),
            (None, "?")
                if name == BIN_PATH_VARIABLE && value.trim_suffix('/').ends_with("/bin") =>
            {
                defaults.insert(name, "/bin");
            }
            (Some((default_root, suffix)), "" | ":" | "::")
                if !host.exists(&HostPath::new(default_root).join("bin/nvcc"))
                    && *overrides.entry(name).or_insert(suffix) == suffix => {}
            _ => drop(ambiguous_names.insert(name)),
        }
    }
    let defaults = defaults.into_iter().filter(|(name, _)| get_variable(name).is_none());
    let mut variables =
        Vec::from_iter(defaults.map(|(name, suffix)| (name.to_owned(), format!("{root}{suffix}"))));
    let flags = get_variable("MAKEFLAGS").unwrap_or_default();
    overrides
        .retain(|name, _| !ambiguous_names.contains(name) && !is_assigned_in_flags(flags, name));
    if !overrides.is_empty() && !root.as_str().contains([' ', '\t', '$', '\\']) {
        let words = overrides.iter().map(|(name, suffix)| format!(" {name}={root}{suffix}"));
        variables.push(("MAKEFLAGS".to_owned(), flags.to_owned() + &String::from_iter(words)));
    }
    variables
}

/// Whether `flags`, a value of `MAKEFLAGS`, assigns the variable `name`.
pub fn is_assigned_in_flags(flags: &str, name: &str) -> bool {
    flags
        .split_whitespace()
        .any(|word| word.split_once('=').is_some_and(|(other, _)| other == name))
}
