//! Finds the CUDA settings in a project's CMake files that the check does not evaluate.

use crate::check::setting::ARCHS_ENTRY;
use std::collections::BTreeSet;

use cudascout_core::host::HostPath;

use super::{
    lexer::{Call, read_calls},
    requirements::{RequiredVersion, list_required_versions},
};
use crate::check::{
    reader::{CommandReader, MAX_FILE_COUNT},
    tools::nvcc::contains_arch_option,
};

/// Commands that add a project whose sources are downloaded or built separately.
#[rustfmt::skip]
const SUBPROJECT_COMMANDS: [&str; 6] = [
    "fetchcontent_makeavailable", "cpmaddpackage", "cpmfindpackage", "cpmgetpackage",
    "externalproject_add", "rapids_cpm_find",
];

/// Follows `add_subdirectory` and `include` from the top `CMakeLists.txt` of `source`.
/// `has_arch_list` tells that CMake gets an architecture list, which disables a project's default.
/// `has_hardcoded_archs` tells that the project's only CUDA setting is evaluated. The CUDA versions
/// that the other files require are appended to `required_versions`.
pub fn report_unevaluated_files(
    reader: CommandReader<'_>,
    source_directory: &HostPath,
    has_arch_list: bool,
    has_hardcoded_archs: bool,
    required_versions: &mut Vec<RequiredVersion>,
) {
    let top_file = source_directory.join("CMakeLists.txt");
    let mut visited = BTreeSet::from([top_file.clone()]);
    let mut pending = vec![(top_file.clone(), source_directory.clone())];
    while let Some((path, directory)) = pending.pop() {
        let calls = read_calls(reader, &path);
        if path != top_file {
            required_versions.extend(list_required_versions(&calls, path.as_str(), &[]));
        }
        if let Some(call) = calls.iter().find(|call| SUBPROJECT_COMMANDS.contains(&&*call.command))
        {
            let cause = "it adds a subproject whose files are not read";
            reader.report_unchecked_file_part(&path, format!("{path}:{}", call.line_number), cause);
        }
        if !has_hardcoded_archs && let Some(call) = find_cuda_setting(&calls, has_arch_list) {
            let cause = "the CUDA architectures or compiler that it sets are not evaluated";
            reader.report_unchecked_file_part(&path, format!("{path}:{}", call.line_number), cause);
        }
        for call in
            calls.iter().filter(|call| matches!(&*call.command, "add_subdirectory" | "include"))
        {
            let Some(argument) = call.arguments.first() else { continue };
            let name = [
                ("${CMAKE_CURRENT_SOURCE_DIR}", &directory),
                ("${CMAKE_CURRENT_LIST_DIR}", &path.get_parent_or_root()),
                ("${CMAKE_SOURCE_DIR}", source_directory),
                ("${PROJECT_SOURCE_DIR}", source_directory),
            ]
            .iter()
            .fold(argument.clone(), |name, (from, to)| name.replace(from, to.as_str()));
            let next = match &*call.command {
                _ if name.contains('$') => {
                    let location = format!("{argument} in {path}:{}", call.line_number);
                    reader.report_unchecked_file_part(
                        &path,
                        location,
                        "the path depends on a CMake variable",
                    );
                    continue;
                }
                "add_subdirectory" => {
                    (directory.join(&name).join("CMakeLists.txt"), directory.join(&name))
                }
                _ if name.contains(['/', '.']) => (directory.join(&name), directory.clone()),
                // A module is the project's own if it is in a conventional module directory.
                _ => {
                    let modules = ["cmake", "cmake/Modules", "cmake/modules", "CMake", "."]
                        .map(|modules| source_directory.join(&format!("{modules}/{name}.cmake")));
                    let Some(module) = modules.into_iter().find(|module| reader.has_file(module))
                    else {
                        continue;
                    };
                    (module, directory.clone())
                }
            };
            if visited.len() >= MAX_FILE_COUNT {
                let cause = format!("the project has more than {MAX_FILE_COUNT} CMake files");
                return reader.report_unchecked_file(&next.0, cause);
            }
            if visited.insert(reader.canonicalize_path(&next.0)) {
                pending.push(next);
            }
        }
    }
}

fn find_cuda_setting(calls: &[Call], has_arch_list: bool) -> Option<&Call> {
    // For each open `if`: whether it, or an enclosing one, tests the architecture list.
    let mut guards: Vec<bool> = Vec::new();
    calls.iter().find(|call| {
        let has_argument = |word: &str| call.arguments.iter().any(|argument| argument == word);
        let is_guarded = guards.last() == Some(&true);
        let first = call.arguments.first().map_or("", String::as_str);
        match &*call.command {
            "if" => guards
                .push(is_guarded || has_argument(ARCHS_ENTRY) || has_argument("ENV{CUDAARCHS}")),
            "endif" => drop(guards.pop()),
            "message" | "elseif" | "option" => {}
            "set" if first == ARCHS_ENTRY => {
                return !(has_arch_list
                    && (is_guarded || (has_argument("CACHE") && !has_argument("FORCE"))));
            }
            "set" if ["CMAKE_CUDA_COMPILER", "CMAKE_CUDA_HOST_COMPILER"].contains(&first) => {
                return true;
            }
            _ => {
                return (has_argument("CUDA_ARCHITECTURES")
                    && !has_argument("${CMAKE_CUDA_ARCHITECTURES}"))
                    || call.arguments.iter().any(|argument| contains_arch_option(argument));
            }
        }
        false
    })
}
