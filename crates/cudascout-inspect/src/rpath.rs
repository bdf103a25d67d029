//! Checks the RPATH and RUNPATH of the members of wheels and other archives: absolute entries, and
//! missing entries for NVIDIA's wheels.

use std::collections::{BTreeSet, HashSet};

use cudascout_core::{
    Certainty, Diagnostic, Fix, Shell,
    diagnostic::Subject,
    formats::device::{DeviceCode, SearchPath},
    host::Os,
    inventory::find_library_spec,
    metadata::library::infer_cuda_from_file_name,
    text::format_list,
};
use cudascout_python::releases::get_wheel_library_directory;

use crate::{
    input::{Input, InputKind},
    rule_catalog::{ABSOLUTE_RPATH_IN_ARCHIVE, WHEEL_REQUIREMENT_UNREACHABLE},
};

/// Directories at which distributions and GPU vendors install libraries on every machine.
/// A name may continue with `/`, or with `-` and a version.
#[rustfmt::skip]
const SYSTEM_DIRECTORIES: &[&str] = &[
    "/lib", "/lib32", "/lib64", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec",
    "/usr/local/lib", "/usr/local/lib64", "/usr/local/cuda", "/usr/local/nvidia",
    "/opt/cuda", "/opt/nvidia", "/opt/rocm", "/opt/intel", "/opt/amazon", "/run/opengl-driver",
];
/// Directories of the manylinux, cibuildwheel and GitHub Actions containers. Published wheels
/// (scipy, triton, torchvision) keep them as unused entries.
const BUILD_CONTAINER_DIRECTORIES: &[&str] =
    &["/opt/_internal", "/opt/python", "/opt/rh", "/project", "/__w"];

const STORE_COMPILER_PATH_PART: &str = "/compilers/cudascout-";

/// The change to the search path of one member.
#[derive(Debug)]
struct SearchPathEdit<'a> {
    /// Relative to the input, if that is an archive.
    member: &'a str,
    is_runpath: bool,
    removed: Vec<&'a str>,
    replacement: Vec<String>,
}

/// Creates one diagnostic for all members of `input` whose search path fails on another machine.
pub fn check_search_paths(input: &Input) -> Option<Diagnostic> {
    let is_wheel = input.kind.is_wheel();
    let members = list_members(input);
    let member_directories: HashSet<_> =
        members.iter().map(|(name, _)| format!("/{}", split_path(name).0)).collect();
    // An archive that contains the directory, such as a root file system, installs it.
    let is_portable = |directory: &str| {
        let is_same_directory =
            |candidate: &String| candidate.ends_with(directory.trim_end_matches('/'));
        !directory.starts_with('/')
            || is_system_directory(directory)
            || (!is_wheel && member_directories.iter().any(is_same_directory))
    };
    let requirements = match &input.kind {
        InputKind::Wheel { requirements, .. } => requirements.as_slice(),
        _ => &[],
    };
    let is_required = |wheel_name: &str| {
        requirements.iter().any(|requirement| {
            [wheel_name, "cuda-toolkit", "torch"].contains(&requirement.name.as_str())
        })
    };
    let lacks_wheel_entries = lacks_wheel_entries(input, &members)
        && requirements.iter().any(|requirement| requirement.name.starts_with("nvidia-"));
    let empty_search_path = SearchPath { is_runpath: true, directories: Vec::new() };
    let edits = Vec::from_iter(members.iter().filter_map(|&(member, code)| {
        let SearchPath { is_runpath, directories } =
            code.search_path.as_ref().unwrap_or(&empty_search_path);
        let (kept, removed): (Vec<_>, Vec<_>) =
            directories.iter().map(String::as_str).partition(|directory| is_portable(directory));
        // The replacement of an absolute entry must also work once the requirements are declared.
        let is_reached = |name: &str| is_required(name) || (is_wheel && !removed.is_empty());
        let wheel_directories = list_wheel_directories(code, &members, is_reached);
        let is_unreachable =
            lacks_wheel_entries && !wheel_directories.is_empty() && is_extension_module(member);
        if removed.is_empty() && !is_unreachable {
            return None;
        }
        let mut replacement =
            Vec::from_iter(kept.into_iter().filter(|entry| !entry.is_empty()).map(str::to_owned));
        let site_directories = removed.iter().filter(|_| is_wheel);
        let site_directories =
            site_directories.filter_map(|entry| Some(entry.rsplit_once("/site-packages/")?.1));
        let targets = (find_bundled_directories(member, code, &members).into_iter())
            .chain(site_directories)
            .chain(wheel_directories.iter().map(String::as_str));
        for target in targets {
            let entry = format_origin_path(split_path(member).0, target);
            if !replacement.contains(&entry) {
                replacement.push(entry);
            }
        }
        Some(SearchPathEdit { member, is_runpath: *is_runpath, removed, replacement })
    }));
    let (subject, fix) = (Subject::File(input.display_path.clone()), || create_fix(input, &edits));
    let absolute_edits = edits.iter().filter(|edit| !edit.removed.is_empty());
    let Some(first) = absolute_edits.clone().min_by_key(|edit| edit.get_certainty()) else {
        let message = format!(
            "{} requires NVIDIA's wheels, but {} has no RUNPATH that leads to them",
            input.display_path,
            edits.first()?.member
        );
        let diagnostic = Diagnostic::new(&WHEEL_REQUIREMENT_UNREACHABLE, subject, message);
        return Some(diagnostic.limit_certainty(Certainty::Likely).with_fixes([fix()]));
    };
    let message = format!(
        "{} has an absolute {} that other machines do not have: {} in {}",
        input.display_path,
        if first.is_runpath { "RUNPATH" } else { "RPATH" },
        format_list(&first.removed),
        first.member,
    );
    let others = absolute_edits.filter(|edit| edit.member != first.member);
    let others =
        others.map(|edit| format!("also {} in {}", format_list(&edit.removed), edit.member));
    let mut removed_entries = edits.iter().flat_map(|edit| &edit.removed);
    let fixes = match removed_entries.any(|entry| entry.contains(STORE_COMPILER_PATH_PART)) {
        true => vec![
            Fix::instruct(
                "build it with a GCC that is no newer than that of the oldest target system",
            )
            .with_comment("that entry supplies the libstdc++ of the store's GCC"),
            fix().with_comment(
                "only if every target has as new a libstdc++; needs wheel and patchelf",
            ),
        ],
        false => vec![fix()],
    };
    Some(
        Diagnostic::new(&ABSOLUTE_RPATH_IN_ARCHIVE, subject, message)
            .limit_certainty(first.get_certainty())
            .with_evidence(others)
            .with_fixes(fixes),
    )
}

/// Lists, as `ENTRIES to the RUNPATH of MEMBER`, what the wheel `input` would need to reach the
/// wheels of all CUDA libraries that it links.
pub fn list_missing_entries(input: &Input) -> Vec<String> {
    let members = list_members(input);
    let modules = members.iter().filter(|(member, _)| is_extension_module(member));
    let entries = modules.filter_map(|(member, code)| {
        let directories = list_wheel_directories(code, &members, |_| true).into_iter();
        let entries = directories.map(|target| format_origin_path(split_path(member).0, &target));
        let search_path = Vec::from_iter(entries).join(":");
        (!search_path.is_empty()).then(|| format!("{search_path} to the RUNPATH of {member}"))
    });
    if lacks_wheel_entries(input, &members) { entries.collect() } else { Vec::new() }
}

/// Lists the readable binaries in `input`, each with its path relative to it.
fn list_members(input: &Input) -> Vec<(&str, &DeviceCode)> {
    // A layer of a container image is unpacked at `/`, where absolute paths are valid.
    let members = input.files.iter().filter(|file| {
        file.is_member
            && !["blobs/sha256/", "/layer.tar/"].iter().any(|part| file.display_path.contains(part))
    });
    Vec::from_iter(members.filter_map(|file| {
        let name = file
            .display_path
            .trim_prefix(input.display_path.as_str())
            .trim_start_matches(['/', '\\']);
        Some((
            if name.is_empty() { &file.display_path } else { name },
            file.contents.as_ref().ok()?,
        ))
    }))
}

/// Whether nothing in the wheel `input` leads the loader to NVIDIA's wheels. One of `members` can
/// load a library for the others.
fn lacks_wheel_entries(input: &Input, members: &[(&str, &DeviceCode)]) -> bool {
    let mut entries =
        members.iter().flat_map(|(_, code)| &code.search_path).flat_map(|path| &path.directories);
    matches!(input.kind, InputKind::Wheel { depends_on_search_path: true, .. })
        && !entries.any(|entry| entry.contains("nvidia"))
}

/// Whether `import` loads `member`. A library is loaded by other code.
fn is_extension_module(member: &str) -> bool {
    !split_path(member).1.starts_with("lib")
}

impl SearchPathEdit<'_> {
    /// Returns `Possible` for an entry from a build container, unless CUDA is loaded through it.
    fn get_certainty(&self) -> Certainty {
        let is_unused =
            self.removed.iter().any(|entry| is_within(entry, BUILD_CONTAINER_DIRECTORIES))
                && !self.removed.iter().any(|entry| entry.contains("/nvidia/"));
        if is_unused { Certainty::Possible } else { Certainty::Likely }
    }

    /// Returns the `patchelf` command that applies the edit, without its file argument.
    fn to_arguments(&self) -> Vec<String> {
        let search_path = self.replacement.join(":");
        let arguments: &[&str] = match self.is_runpath {
            _ if search_path.is_empty() => &["patchelf", "--remove-rpath"],
            true => &["patchelf", "--set-rpath", &search_path],
            false => &["patchelf", "--force-rpath", "--set-rpath", &search_path],
        };
        arguments.iter().map(ToString::to_string).collect()
    }
}

/// Creates the fix that applies `edits` to the members of `input`.
fn create_fix(input: &Input, edits: &[SearchPathEdit<'_>]) -> Fix {
    if !input.kind.is_wheel() || input.is_nested {
        let commands = edits.iter().map(|edit| {
            Fix::run_command(edit.to_arguments().into_iter().chain([format!("./{}", edit.member)]))
        });
        return Fix::from_iter(commands)
            .with_comment("on the unpacked files; then pack them again");
    }
    // The temporary directory needs a shell variable and a glob, which no `Action` represents.
    let shell = Shell::Posix;
    let commands = edits.iter().map(|edit| {
        let (command, member) =
            (shell.format_command(edit.to_arguments()), shell.quote_argument(edit.member));
        format!("{command} \"$d\"/*/{member}")
    });
    let output_directory =
        input.display_path.rsplit_once('/').map_or(".", |(directory, _)| directory);
    Fix::instruct(format!(
        "d=$(mktemp -d) && wheel unpack -d \"$d\" {} && {} && wheel pack -d {}/ \"$d\"/*",
        shell.quote_argument(&input.display_path),
        Vec::from_iter(commands).join(" && "),
        shell.quote_argument(output_directory),
    ))
    .with_comment("needs: pip install wheel patchelf")
}

fn is_system_directory(directory: &str) -> bool {
    is_within(directory, SYSTEM_DIRECTORIES)
        && !["/../", "/site-packages", "/dist-packages"].iter().any(|part| directory.contains(part))
}

fn is_within(directory: &str, parents: &[&str]) -> bool {
    let mut suffixes = parents.iter().filter_map(|parent| directory.strip_prefix(parent));
    suffixes.any(|suffix| matches!(suffix.as_bytes(), [] | [b'/', ..] | [b'-', b'0'..=b'9', ..]))
}

/// Finds, for each library that `code` links and `members` contains, the directory nearest to `member`.
fn find_bundled_directories<'a>(
    member: &str,
    code: &DeviceCode,
    members: &[(&'a str, &DeviceCode)],
) -> BTreeSet<&'a str> {
    let find_directory = |library: &String| {
        let copies = members.iter().filter(|(name, code)| {
            split_path(name).1 == library || code.soname.as_ref() == Some(library)
        });
        let directories = copies.map(|(name, _)| split_path(name).0);
        directories
            .min_by_key(|directory| format_origin_path(split_path(member).0, directory).len())
    };
    code.needed_libraries.iter().filter_map(find_directory).collect()
}

/// Lists the directories in `site-packages` of the CUDA libraries that `code` links, that `members`
/// do not contain, and for whose wheel name `is_required` holds.
fn list_wheel_directories(
    code: &DeviceCode,
    members: &[(&str, &DeviceCode)],
    is_required: impl Fn(&str) -> bool,
) -> BTreeSet<String> {
    let find_directory = |library: &String| {
        let spec = find_library_spec(library).filter(|_| library.contains(".so"))?;
        let cuda_major = code.cuda.clone().or_else(|| infer_cuda_from_file_name(library))?.major();
        (is_required(spec.format_wheel_name(cuda_major)?)
            && members.iter().all(|(name, _)| split_path(name).1 != library))
        .then(|| get_wheel_library_directory(spec, cuda_major, Os::Linux))
    };
    code.needed_libraries.iter().filter_map(find_directory).collect()
}

/// Splits `path` into its directory and its file name.
fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Formats the `$ORIGIN` entry by which a file in `origin` refers to `target`. Both are relative to
/// the same directory.
fn format_origin_path(origin: &str, target: &str) -> String {
    let [origin, target] = [origin, target]
        .map(|path| Vec::from_iter(path.split('/').filter(|name| !name.is_empty())));
    let common_count = origin.iter().zip(&target).take_while(|(left, right)| left == right).count();
    let parents = std::iter::repeat_n("..", origin.len() - common_count);
    let components =
        ["$ORIGIN"].into_iter().chain(parents).chain(target[common_count..].iter().copied());
    Vec::from_iter(components).join("/")
}
