//! Finds the source directory of a build command, where the search for the project file starts.

use cudascout_core::host::HostPath;

use super::{cmake, make, python};
use crate::check::{reader::CommandReader, shell_words::get_program_name};

/// Returns the source directory that the command of `reader` names, or else its working directory.
pub fn find_source_directory(reader: CommandReader<'_>) -> HostPath {
    let program_name = get_program_name(reader.command_line.get_program());
    let get_path = |name| reader.get_option(name).map(|option| reader.resolve_path(&option.value));
    let directory = match super::strip_version(&program_name) {
        "cmake" => Some(cmake::find_source_directory(reader)),
        "make" | "gmake" | "ninja" => {
            let directory = make::resolve_directory(reader);
            Some(cmake::read_source_directory(reader, &directory).unwrap_or(directory))
        }
        "meson" => get_path("-C").or_else(|| {
            let mut operands = reader.list_arguments().map(|(_, word)| reader.resolve_path(word));
            operands.find(|operand| reader.has_file(&operand.join("meson.build")))
        }),
        "cargo" => get_path("--manifest-path").map(|path| path.get_parent_or_root()),
        "pip" | "python" | "py" | "uv" => python::find_project_directory(reader)
            .filter(|path| reader.get_host().is_some_and(|host| host.is_dir(path))),
        _ => None,
    };
    directory.unwrap_or_else(|| reader.resolve_path("."))
}
