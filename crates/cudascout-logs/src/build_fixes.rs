//! Fixes that change the settings of the build tool that the log shows.

use cudascout_core::{
    Fix,
    arch::{ArchList, Syntax, project_options},
};

use crate::{facts::Facts, line_match::LineMatch, record::Phase};

impl Facts<'_> {
    /// Whether the log shows that the user builds the program of `line`, and can change its flags.
    pub fn shows_build(&self, line: &LineMatch) -> bool {
        let has_build_step =
            ["cmake", "nvcc-invoked"].iter().any(|id| self.scan_result.has_match(id));
        line.origin.phase != Phase::Run || self.logged_archs.is_some() || has_build_step
    }

    /// Passes each `NAME=VALUE` of `definitions` to CMake, which pip and uv run indirectly.
    pub fn define_cmake_variables(&self, definitions: impl IntoIterator<Item = String>) -> Fix {
        let arguments =
            Vec::from_iter(definitions.into_iter().map(|definition| format!("-D{definition}")));
        match self.scan_result.has_match("wheel-build") {
            true => Fix::set_variable("CMAKE_ARGS", arguments.join(" "))
                .with_comment("together with any other CMAKE_ARGS that you use"),
            false => Fix::add_arguments(arguments),
        }
    }

    /// Adds `flags` to every nvcc call, after the machine's `NVCC_APPEND_FLAGS`. nvcc uses the last
    /// value of an option, so they override the project's.
    pub fn append_nvcc_flags(&self, flags: &[String]) -> Fix {
        const VARIABLE: &str = "NVCC_APPEND_FLAGS";
        let value = self.selection.and_then(|selection| selection.inventory.get_variable(VARIABLE));
        let words = value.into_iter().flat_map(str::split_whitespace);
        let words =
            words.filter(|word| flags.iter().all(|flag| flag != word || !flag.contains('=')));
        let words = Vec::from_iter(words.chain(flags.iter().map(String::as_str)));
        Fix::set_variable(VARIABLE, words.join(" "))
    }

    /// Returns the CMake definitions for `list`, if the log names a project's own option.
    fn create_project_definitions(&self, list: &ArchList) -> Option<Vec<(String, String)>> {
        // The names that do not contain their project's name are also parts of unrelated names.
        let option = project_options::ALL.iter().find(|option| {
            let name = option.name.to_ascii_lowercase();
            name.contains(option.project) && self.scan_result.contains_text(&name)
        });
        let kokkos_option = || {
            project_options::find_option("kokkos", |_| false)
                .filter(|_| self.scan_result.contains_text("architecture currently enabled"))
        };
        option.or_else(kokkos_option)?.create_definitions(list, |_| None)
    }

    /// Passes `list` to the build tool that the log shows.
    pub fn create_arch_list_fix(&self, list: &ArchList) -> Fix {
        let has_match = |entry_id| self.scan_result.has_match(entry_id);
        let logged_syntax = self.logged_archs.as_ref().map(|logged| logged.syntax);
        let uses_torch = match logged_syntax {
            Some(Syntax::Torch) => true,
            Some(Syntax::Nvcc) | None => has_match("torch"),
            Some(_) => false,
        };
        let cmake_definition = format!("CMAKE_CUDA_ARCHITECTURES={}", list.spelt(Syntax::Cmake));
        let nvcc_arguments = list.spelt(Syntax::Nvcc);
        if uses_torch {
            Fix::set_variable("TORCH_CUDA_ARCH_LIST", list.spelt(Syntax::Torch))
        } else if logged_syntax == Some(Syntax::Nvcc) && !has_match("cmake") {
            Fix::add_arguments(nvcc_arguments.split(' '))
        } else if has_match("onnxruntime-build") {
            Fix::add_arguments(["--cmake_extra_defines", &cmake_definition])
        } else if let Some(definitions) = self.create_project_definitions(list) {
            self.define_cmake_variables(
                definitions.iter().map(|(name, value)| format!("{name}={value}")),
            )
        } else if logged_syntax.is_some() || has_match("cmake") {
            self.define_cmake_variables([cmake_definition])
        } else {
            self.define_cmake_variables([cmake_definition])
                .with_comment(format!("for CMake; for nvcc, use {nvcc_arguments}"))
        }
    }
}
