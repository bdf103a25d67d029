//! Finds the toolkit version and libraries that a CMake project requires.

use crate::check::setting::CacheEntries;
use std::collections::HashMap;

use cudascout_core::{
    Version,
    tables::components::{self, ComponentKind, ComponentSpec},
};

use super::lexer::Call;
use crate::check::build_config::is_truthy;

/// A library that `find_package(CUDAToolkit)` must find.
#[derive(Debug)]
pub struct RequiredLibrary {
    pub spec: &'static ComponentSpec,
    pub line_number: usize,
    /// The project uses its `CUDA::` target. FindCUDAToolkit alone accepts a missing component.
    pub is_linked: bool,
    /// The project names it through the old FindCUDA module.
    pub uses_find_cuda: bool,
}

/// The version in `find_package(CUDAToolkit VERSION REQUIRED)`.
#[derive(Debug)]
pub struct RequiredVersion {
    /// The minimum, without a patch number: CMake compares that with nvcc's build number.
    pub release: Version,
    pub is_exact: bool,
    pub file: String,
    pub line_number: usize,
    /// The call is certain to run, and to find the toolkit that the command selects.
    pub is_certain: bool,
}

/// Lists the versions that the `calls` of the top `CMakeLists.txt` require with `entries`.
pub fn list_top_file_versions(calls: &[Call], entries: &CacheEntries) -> Vec<RequiredVersion> {
    let may_redirect_search = |call: &&Call| {
        let names = [
            "CUDAToolkit_ROOT",
            "CUDA_TOOLKIT_ROOT_DIR",
            "CMAKE_CUDA_COMPILER",
            "CUDACXX",
            "CMAKE_MODULE_PATH",
            "CMAKE_PREFIX_PATH",
            "CMAKE_PROGRAM_PATH",
            "ENV{",
        ];
        call.arguments.iter().any(|argument| match &*call.command {
            "include" => argument.contains(['/', '.', '$']),
            "set" | "list" => names.iter().any(|name| argument.contains(name)),
            _ => false,
        })
    };
    let redirect_line =
        calls.iter().find(may_redirect_search).map_or(usize::MAX, |call| call.line_number);
    let lines = list_executed_calls(calls, entries).into_iter().map(|call| call.line_number);
    let certain_lines = Vec::from_iter(lines.filter(|line| *line < redirect_line));
    list_required_versions(calls, "CMakeLists.txt", &certain_lines)
}

/// Lists the versions that the `calls` of `file` require. `certain_lines` is sorted.
pub fn list_required_versions(
    calls: &[Call],
    file: &str,
    certain_lines: &[usize],
) -> Vec<RequiredVersion> {
    let parse_call = |call: &Call| {
        let [package, version, options @ ..] = &call.arguments[..] else { return None };
        let has_option = |name: &str| options.iter().any(|option| option == name);
        if !["CUDAToolkit", "CUDA"].contains(&package.as_str()) || !has_option("REQUIRED") {
            return None;
        }
        // A find module that does not support version ranges ignores the upper bound.
        let minimum: Version = version.split("...").next()?.parse().ok()?;
        Some(RequiredVersion {
            release: minimum.truncated(2),
            is_exact: has_option("EXACT"),
            file: file.to_owned(),
            line_number: call.line_number,
            is_certain: certain_lines.binary_search(&call.line_number).is_ok(),
        })
    };
    calls.iter().filter(|call| call.command == "find_package").filter_map(parse_call).collect()
}

/// Lists the libraries that are required by those `calls` that are certain to run with `entries`.
pub fn list_required_libraries(calls: &[Call], entries: &CacheEntries) -> Vec<RequiredLibrary> {
    let calls = list_executed_calls(calls, entries);
    let is_linked = |spec: &ComponentSpec| {
        let target = format!("CUDA::{}", spec.stem);
        calls.iter().any(|call| call.arguments.contains(&target))
    };
    let mut libraries: Vec<RequiredLibrary> = Vec::new();
    for call in &calls {
        let arguments = call.arguments.iter().map(String::as_str);
        let names = match call.command.as_str() {
            "find_package"
                if call.arguments.first().is_some_and(|name| name == "CUDAToolkit")
                    && arguments.clone().any(|word| word == "REQUIRED") =>
            {
                Vec::from_iter(arguments.take_while(|word| *word != "OPTIONAL_COMPONENTS"))
            }
            "target_link_libraries" => {
                let names = arguments.filter_map(|word| {
                    (word.strip_prefix("CUDA::"))
                        .or(word.strip_circumfix("${CUDA_", "_LIBRARY}"))
                        .or(word.strip_circumfix("${CUDA_", "_LIBRARIES}"))
                });
                names.collect()
            }
            command if let Some(name) = command.strip_circumfix("cuda_add_", "_to_target") => {
                vec![name]
            }
            _ => continue,
        };
        // Other rules check the runtime, and NVTX 3 has no library.
        let specs = names
            .into_iter()
            .filter_map(|name| components::find_by_name(&name.to_ascii_lowercase()))
            .filter(|spec| {
                spec.kind == ComponentKind::Library && !["cudart", "nvtx"].contains(&spec.name)
            });
        for spec in specs {
            if libraries.iter().all(|library| library.spec != spec) {
                libraries.push(RequiredLibrary {
                    spec,
                    line_number: call.line_number,
                    is_linked: is_linked(spec),
                    uses_find_cuda: call.command != "find_package" && !is_linked(spec),
                });
            }
        }
    }
    libraries
}

/// Lists the calls whose enclosing blocks are all `if(OPTION)` with an option that is on.
fn list_executed_calls<'a>(calls: &'a [Call], entries: &CacheEntries) -> Vec<&'a Call> {
    let mut options: HashMap<&str, bool> = HashMap::new();
    let (mut executed_calls, mut blocks) = (Vec::new(), Vec::new());
    for call in calls {
        let is_executed = blocks.last().copied().unwrap_or(true);
        match (call.command.as_str(), &call.arguments[..]) {
            ("if", [name]) => blocks.push(is_executed && options.get(name.as_str()) == Some(&true)),
            ("if" | "foreach" | "while" | "function" | "macro", _) => blocks.push(false),
            ("else" | "elseif", _) => {
                blocks.last_mut().into_iter().for_each(|block| *block = false)
            }
            ("endif" | "endforeach" | "endwhile" | "endfunction" | "endmacro", _) => {
                blocks.pop();
            }
            ("option", [name, rest @ ..]) if is_executed => {
                let value = entries.get(name).map(|setting| &setting.value).or(rest.get(1));
                options.entry(name).or_insert(value.is_some_and(|value| is_truthy(value)));
            }
            ("set" | "unset", [name, ..]) => _ = options.insert(name, false),
            ("return", _) => break,
            _ if is_executed => executed_calls.push(call),
            _ => {}
        }
    }
    executed_calls
}
