//! Extracts the commands of a `compile_commands.json`. It omits custom commands, so it is read only
//! if the generator's own files are missing.

use std::io;

use cudascout_core::{host::HostPath, text::quote_sh_argument};
use serde::Deserialize;

use super::TreeReader;

#[derive(Deserialize)]
struct DatabaseEntry {
    directory: String,
    file: String,
    command: Option<String>,
    #[serde(default)]
    arguments: Vec<String>,
}

pub(super) fn read_commands(tree: &mut TreeReader<'_>, path: &HostPath) -> io::Result<()> {
    let entries: Vec<DatabaseEntry> = serde_json::from_reader(tree.open_file(path)?)
        .map_err(|error| io::Error::other(format!("{path} is invalid: {error}")))?;
    for DatabaseEntry { directory, file, command, arguments } in entries {
        let command = command.unwrap_or_else(|| {
            Vec::from_iter(arguments.iter().map(|argument| quote_sh_argument(argument))).join(" ")
        });
        let directory = tree.directory.join(&directory);
        tree.commands.add_command(&command, &directory, file.ends_with(".cu"), 1);
    }
    Ok(())
}
