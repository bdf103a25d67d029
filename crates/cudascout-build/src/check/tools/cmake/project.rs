//! Static analysis of the top `CMakeLists.txt`.

use cudascout_core::Version;

use super::lexer::Call;

/// The CUDA usage in the top `CMakeLists.txt`. Other files of the project may add to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Project {
    /// The file was read, and contains at least one command.
    pub is_known: bool,
    pub enables_cuda: bool,
    /// No option can disable the CUDA language.
    pub always_enables_cuda: bool,
    pub uses_find_cuda_toolkit: bool,
    /// It calls the old FindCUDA, which compiles without the CUDA language.
    pub uses_find_cuda: bool,
    pub mentions_cuda: bool,
    pub requires_cmake_3_25: bool,
    /// It has no other CMake file, and does not mention architectures.
    pub has_no_arch_setting: bool,
}

impl Project {
    pub fn from_calls(calls: &[Call]) -> Self {
        let (mut project, mut may_set_archs) = (Self::default(), false);
        for Call { command, arguments, is_unconditional, .. } in calls {
            // The first argument of `project` is its name.
            let operands = arguments.iter().skip(usize::from(command == "project"));
            let has_operand = |words: &[&str]| {
                operands
                    .clone()
                    .any(|operand| words.iter().any(|word| operand.eq_ignore_ascii_case(word)))
            };
            let arguments = arguments.join(" ").to_ascii_lowercase();
            match command.as_str() {
                "project" | "enable_language" if has_operand(&["cuda"]) => {
                    project.enables_cuda = true;
                    project.always_enables_cuda |= is_unconditional;
                }
                "find_package" => {
                    project.uses_find_cuda_toolkit |= has_operand(&["cudatoolkit", "cuda"]);
                    project.uses_find_cuda |= has_operand(&["cuda"]);
                }
                "cmake_minimum_required" => {
                    project.requires_cmake_3_25 = has_operand(&["3.25", "3.25.0", "3.25.1"])
                }
                "include" | "add_subdirectory" | "cuda_compile_ptx" | "cuda_compile_cubin" => {
                    may_set_archs = true
                }
                _ => {}
            }
            may_set_archs |=
                ["arch", "gencode", "torch"].iter().any(|keyword| arguments.contains(keyword));
            project.mentions_cuda |= arguments.contains("cuda");
            project.is_known = true;
        }
        Self { has_no_arch_setting: project.is_known && !may_set_archs, ..project }
    }
}

/// Lists the name and value of each `if(NOT DEFINED NAME) set(NAME VALUE)` in `calls`. A `-D`
/// option overrides such a default, although it is not in the cache.
pub fn list_variable_defaults(calls: &[Call]) -> Vec<(String, String)> {
    let parse_default = |[condition, assignment]: &[Call; 2]| {
        let (name, values) = assignment.arguments.split_first()?;
        let is_guard = matches!(&condition.arguments[..], [not, .., last]
            if not == "NOT" && last == name && condition.arguments.len() <= 3);
        (condition.command == "if"
            && is_guard
            && assignment.command == "set"
            && assignment.is_literal)
            .then(|| (name.clone(), values.join(";")))
    };
    calls.array_windows().filter_map(parse_default).collect()
}

/// Returns the architecture list that `calls` always set, if no input or other call can override it.
pub fn find_hardcoded_archs(calls: &[Call]) -> Option<String> {
    let (mut list, mut mention_count, mut overrides_cache) = (None, 0, false);
    for Call { command, arguments, is_unconditional, is_literal, .. } in calls {
        let command = command.as_str();
        let words = Vec::from_iter(arguments.iter().map(String::as_str));
        let lowercase_arguments = arguments.join(" ").to_ascii_lowercase();
        let may_set_archs = ["add_subdirectory", "include"].contains(&command)
            || ["cuda_architectures", "-arch", "gencode", "arch=", "torch"]
                .iter()
                .any(|keyword| lowercase_arguments.contains(keyword));
        mention_count += usize::from(may_set_archs);
        match (command, &words[..]) {
            // Before 3.21, enabling the language drops a variable that `CUDAARCHS` has a value for.
            ("cmake_minimum_required", [_, minimum_version, ..]) => {
                let minimum_version =
                    minimum_version.split("...").next().and_then(|version| version.parse().ok());
                overrides_cache |= minimum_version >= Some(Version::new(&[3, 21]));
            }
            ("project" | "enable_language", _) => overrides_cache |= words.contains(&"CUDA"),
            ("set", ["CMAKE_CUDA_ARCHITECTURES", values @ ..])
                if *is_unconditional && overrides_cache =>
            {
                let is_constant = *is_literal && !values.contains(&"CACHE");
                list = is_constant.then(|| values.join(";")).filter(|list| !list.is_empty());
            }
            // A target uses the list that is set when it is created.
            ("add_executable" | "add_library", _) if list.is_none() => mention_count += 1,
            _ => {}
        }
    }
    list.filter(|_| mention_count == 1)
}
